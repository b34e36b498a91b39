"""The windows that a batch is asked to fit and forecast, and the recursion over their steps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from backtest.data import Flags, Floats, Ints


class WindowBounds(NamedTuple):
    """What to fit and forecast in a series y. Each field has one place in y for each window.

    A *place* is a position in y, from 0, and a *request* is an instance of this class.

    A model is fitted on ``y[start:stop]``, is then given ``y[since:seen]`` as its latest history,
    and forecasts ``y[first:last]``. The history differs from the rows of the fit only in a fold
    that reuses an earlier fold's fit. `first` is later than `seen` if the splitter has a gap.

    The forecasts for a request lie end to end: all those of the first window, then all those of
    the second, and so on.
    """

    start: Ints
    stop: Ints
    since: Ints
    seen: Ints
    first: Ints
    last: Ints

    @classmethod
    def at_origins(cls, seen: Ints, steps: int) -> "WindowBounds":
        """Return the request for some steps after each ``y[:seen]``."""
        start = np.zeros_like(seen)
        return cls(start, seen, start, seen, seen, seen + steps)

    @property
    def sizes(self) -> Ints:
        """The number of forecasts of each window."""
        return self.last - self.first

    @property
    def offsets(self) -> Ints:
        """Where each window's forecasts start among all the forecasts."""
        sizes = self.sizes
        return np.cumsum(sizes) - sizes

    def take(self, windows: Flags | Ints) -> "WindowBounds":
        """Return the request for only some of the windows."""
        return WindowBounds._make(bounds[windows] for bounds in self)

    def targets(self) -> tuple[Ints, Ints]:
        """Return, for each forecast, the number of its window and the place in y that it is for."""
        sizes = self.sizes
        windows = np.arange(len(sizes)).repeat(sizes)
        places = np.arange(len(windows)) + (self.first - self.offsets).repeat(sizes)
        return windows, places

    def holding(self, is_flagged: Flags) -> Flags:
        """Return for each window whether its fit or its history has a flagged place of y."""
        n_before = np.r_[0, is_flagged.cumsum()]
        in_fit = n_before[self.stop] > n_before[self.start]
        return np.asarray(in_fit | (n_before[self.seen] > n_before[self.since]))

    def spread(self, windows: Flags, values: Floats) -> Floats:
        """Return the forecasts of the flagged windows among NaN for those of the others.

        The forecasts lie along the last axis of `values`.
        """
        if windows.all():
            return values
        spread = np.full((*values.shape[:-1], self.sizes.sum()), np.nan)
        spread[..., windows.repeat(self.sizes)] = values
        return spread


def forecast_recursively(
    predict: Callable[[Floats], Floats], lags: Ints, y: Floats, request: WindowBounds
) -> Floats:
    """Return the request's forecasts end to end, feeding each step back as a lag of the next.

    `predict` takes ``lagged[lag, window]``, and returns the next value of each window. It is called
    once for each step, in order. The steps between a window's `seen` and its `first` serve only as
    lags. A lag is NaN if it is missing from y, or lies before the window's history.
    """
    # A ring of the latest values: step s reads the rows (s - lags) % size, and writes row s % size.
    size = int(lags.max(initial=1))
    places = request.seen + np.arange(-size, 0)[:, None]
    ring = y.take(places, mode="clip")
    ring[places < request.since] = np.nan

    values = np.full(request.sizes.sum(), np.nan)
    offsets = request.offsets
    for step in range(int((request.last - request.seen).max(initial=0))):
        with np.errstate(all="ignore"):  # a forecast that overflows is left to the loop over folds
            forecast = predict(ring[(step - lags) % size])
        ring[step % size] = forecast
        place = request.seen + step
        is_wanted = (place >= request.first) & (place < request.last)
        values[(offsets + place - request.first)[is_wanted]] = forecast[is_wanted]
    return values


def forecast_linear(coefficients: Floats, y: Floats, request: WindowBounds) -> Floats:
    """Forecast recursively from an intercept and the weights of lag 1, lag 2 and so on.

    `coefficients` has a column for each window, or is flat if all the windows share them.
    """
    if coefficients.ndim == 1:
        coefficients = coefficients[:, None]

    def predict(lagged: Floats) -> Floats:
        terms = np.empty((len(coefficients), lagged.shape[1]))
        terms[0] = coefficients[0]
        np.multiply(coefficients[1:], lagged, out=terms[1:])
        return sum_in_order(terms)

    return forecast_recursively(predict, np.arange(1, len(coefficients)), y, request)


def sum_in_order(terms: Floats) -> Floats:
    """Add up the rows from first to last, whatever the number of columns.

    NumPy's `sum` does so too, except for a single column, which it adds in pairs.
    """
    return np.asarray(terms.sum(axis=0) if terms.shape[1] > 1 else terms.cumsum(axis=0)[-1])
