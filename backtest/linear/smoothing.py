"""Recursions that fade the past, on many windows of a series at once: EWMA and GARCH."""

from typing import NamedTuple

import numpy as np

from backtest.data import Floats, Ints
from backtest.linear.request import WindowBounds, forecast_recursively

# arch starts a window's recursion from a weighted mean of its first squares, the *backcast*. These
# are how many it takes, and the weight of each relative to the one before.
_BACKCAST_ROWS = 75
_BACKCAST_DECAY = 0.94
# A square whose weight has fallen below this is lost in the rounding of any later one.
_FORGOTTEN = 1e-30


def decayed_means(y: Floats, start: Ints, stop: Ints, decay: float) -> Floats:
    """Return the mean of each ``y[start:stop]``, with each value weighing `decay` times the next.

    A window is put together from one piece for each binary digit of its length, the shortest piece
    last. Nothing is subtracted, so no value outside a window costs it any precision.
    """
    lengths = stop - start
    totals = np.zeros(len(lengths))
    weights = np.ones(len(lengths))  # of the latest value that is not yet in the total
    pieces = y  # the decayed sum of the `size` values from each place on
    for digit in range(int(lengths.max(initial=0)).bit_length()):
        size = 2**digit
        windows = np.flatnonzero(lengths & size)
        n_covered = lengths[windows] & (2 * size - 1)
        totals[windows] += weights[windows] * pieces[stop[windows] - n_covered]
        weights[windows] *= decay**size
        pieces = decay**size * pieces[:-size] + pieces[size:]
    total_weights = -np.expm1(lengths * np.log(decay)) / (1 - decay)
    return np.asarray(totals / total_weights)


class GarchParameters(NamedTuple):
    """A variance is omega, plus alpha times the latest squares, plus beta times its own lags."""

    omega: float
    alpha: Floats
    beta: Floats


def forecast_garch(parameters: GarchParameters, squares: Floats, request: WindowBounds) -> Floats:
    """Return the request's forecasts of the variance, each from its window's history alone.

    A history needs as many values as there are alphas and betas.
    """
    omega, alpha, beta = parameters
    variances = list(_latest_variances(parameters, squares, request))

    def predict(lagged_squares: Floats) -> Floats:
        variance = np.full(lagged_squares.shape[1], omega)
        for weight, lag in zip([*alpha, *beta], [*lagged_squares, *variances], strict=True):
            variance += weight * lag
        variances[:] = [variance, *variances][: len(beta)]
        return variance  # which is also the forecast of the next square

    return forecast_recursively(predict, np.arange(1, len(alpha) + 1), squares, request)


def _latest_variances(
    parameters: GarchParameters, squares: Floats, request: WindowBounds
) -> Floats:
    """Return ``variances[lag - 1, window]`` before each window's `seen`, one lag for each beta."""
    from scipy.signal import lfilter  # it is slow to import, and arch has done so by now

    omega, alpha, beta = parameters
    lengths = request.seen - request.since
    # The recursion is linear. These say how much of a square, and of a constant, is in the variance
    # so many periods later.
    feedback = np.r_[1, -beta]
    impulse = np.zeros(lengths.max(initial=1))
    impulse[0] = 1
    of_a_square = lfilter(np.r_[0, alpha], feedback, impulse)
    of_a_constant = lfilter([1], feedback, impulse).cumsum()
    memory = int(np.flatnonzero(of_a_square > _FORGOTTEN).max(initial=0))
    oldest_first = of_a_square[memory:0:-1].copy()

    places = lengths - 1 - np.arange(len(beta))[:, None]  # within each window
    from_squares = np.empty(places.shape)
    stops = request.since + places
    starts = np.maximum(stops - memory, request.since)
    for cell, (start, stop) in enumerate(zip(starts.flat, stops.flat, strict=True)):
        from_squares.flat[cell] = squares[start:stop] @ oldest_first[memory - (stop - start) :]
    # Before a window, squares and variances equal the backcast. Less that, they start at zero.
    backcasts = _backcasts(squares, request.since, lengths)
    excess = from_squares - backcasts * of_a_square.cumsum()[places]
    constants = omega + (alpha.sum() + beta.sum() - 1) * backcasts
    return np.asarray(backcasts + excess + constants * of_a_constant[places])


def _backcasts(squares: Floats, starts: Ints, lengths: Ints) -> Floats:
    """Return the weighted mean of the first squares of each window."""
    first = int(starts.min(initial=len(squares)))
    backwards = squares[first : starts.max(initial=0) + _BACKCAST_ROWS][::-1]
    stops = len(backwards) - (starts - first)
    n_values = np.minimum(lengths, _BACKCAST_ROWS)
    return decayed_means(backwards, stops - n_values, stops, _BACKCAST_DECAY)
