"""Recursions that fade the past, on many windows of a series at once: EWMA and GARCH."""

from typing import NamedTuple

import numpy as np

from backtest.data import Floats, Ints
from backtest.linear.request import WindowBounds, forecast_recursively

# arch starts a window's recursion from a weighted mean of its first squares, the *backcast*. These
# are how many it takes, and the weight of each relative to the one before.
_BACKCAST_ROWS = 75
_BACKCAST_DECAY = 0.94
# About this many values are filtered at once, which bounds the memory.
_CHUNK_ENTRIES = 500_000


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
    # Windows with the same backcast have the same variances, as far as each goes.
    heads = [request.since, np.minimum(lengths, _BACKCAST_ROWS)]
    (starts, n_in_backcast), head_of_window = np.unique(heads, axis=1, return_inverse=True)
    ages = np.arange(lengths.max(initial=1))
    feedback = np.r_[1, -beta]
    response_to_constant = lfilter([1], feedback, np.ones(len(ages)))

    latest = np.empty((len(beta), len(lengths)))
    chunk_size = max(_CHUNK_ENTRIES // len(ages), 1)
    for first in range(0, len(starts), chunk_size):
        chunk = slice(first, first + chunk_size)
        histories = squares.take(starts[chunk, None] + ages, mode="clip")
        backcasts = _backcasts(histories, n_in_backcast[chunk])
        # Before a window, squares and variances equal the backcast. Less that, they start at zero.
        excess = lfilter(np.r_[0, alpha], feedback, histories - backcasts[:, None])
        constants = omega + (alpha.sum() + beta.sum() - 1) * backcasts

        windows = np.flatnonzero(head_of_window // chunk_size == first // chunk_size)
        rows = head_of_window[windows] - first
        places = lengths[windows] - 1 - np.arange(len(beta))[:, None]
        drift = constants[rows] * response_to_constant[places]
        latest[:, windows] = backcasts[rows] + drift + excess[rows, places]
    return latest


def _backcasts(histories: Floats, n_values: Ints) -> Floats:
    """Return the weighted mean of each row's first `n_values`."""
    heads = histories[:, :_BACKCAST_ROWS]
    weights = _BACKCAST_DECAY ** np.arange(heads.shape[1])
    totals = np.cumsum(heads * weights, axis=1)[np.arange(len(heads)), n_values - 1]
    return np.asarray(totals / weights.cumsum()[n_values - 1])
