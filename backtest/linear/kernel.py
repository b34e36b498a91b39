"""The fast way: fit and forecast every order at every origin from Cholesky factors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from backtest.data import Flags, Floats, Ints
from backtest.linear.gaps import continued
from backtest.linear.gram import grams
from backtest.linear.qr import factorer

MIN_PIVOT_RATIO = 1e-5


class Forecasts(NamedTuple):
    values: Floats
    """One row per order. The columns run through each window's targets in turn."""
    ill_conditioned: Flags
    """The windows that were redone by QR."""
    dependent: Flags
    """The windows in which a lag was dropped because earlier columns spanned it."""


class Request(NamedTuple):
    """Fit on ``y[start:stop]``, see ``y[since:seen]``, and forecast ``y[first:last]``."""

    start: Ints
    stop: Ints
    since: Ints
    seen: Ints
    first: Ints
    last: Ints

    def take(self, windows: Flags) -> "Request":
        return Request._make(bounds[windows] for bounds in self)

    def targets(self) -> tuple[Ints, Ints]:
        """Each forecast's window, and the place in y that it is for."""
        sizes = self.last - self.first
        windows = np.arange(len(sizes)).repeat(sizes)
        return windows, np.arange(len(windows)) + (self.last - sizes.cumsum()).repeat(sizes)


def forecast_orders(y: Floats, request: Request, orders: Sequence[int]) -> Forecasts:
    """Fit each AR order on the windows' common samples, and forecast by iteration.

    NaN marks a missing period. A window that has one fails its pivots, and so goes to QR.
    """
    start, stop, _, seen, first, last = request
    top, sizes = max(orders), last - first
    offsets = np.cumsum(sizes) - sizes
    values = np.empty((len(orders), int(sizes.sum())))
    ill_conditioned, dependent = np.zeros((2, len(start)), dtype=bool)
    careful = factorer(y, top)

    with np.errstate(all="ignore"):  # a failed pivot is found by its ratio, and redone
        for windows, r, shifts in grams(y, start, stop, top):
            for column in np.flatnonzero(~cholesky(r)):
                window = windows[column]
                factor = careful(start[window] + top, stop[window])
                r[:, :, column], shifts[column] = factor.r[:-1], 0.0
                ill_conditioned[window], dependent[window] = True, factor.dropped > 0

            lags = y[seen[windows] - 1 - np.arange(top)[:, None]] - shifts
            skipped = first[windows] - seen[windows]
            path = _Path(r, lags, orders)
            for step in range(int((skipped + sizes[windows]).max())):
                forecast, place = path.advance() + shifts, step - skipped
                wanted = (place >= 0) & (place < sizes[windows])
                values[:, (offsets[windows] + place)[wanted]] = forecast[:, wanted]

    if np.isnan(y).any():  # just after a gap, each order fills in its own missing lags
        for window in np.flatnonzero(np.isnan(y[seen - 1 - np.arange(top)[:, None]]).any(axis=0)):
            factor, known = careful(start[window] + top, stop[window]), y[: seen[window]]
            for row, order in enumerate(orders):
                ahead = continued(known, factor.coefficients(order), last[window] - seen[window])
                values[row, offsets[window] :][: sizes[window]] = ahead[-sizes[window] :]
    return Forecasts(values, ill_conditioned, dependent)


def cholesky(gram: Floats) -> Flags:
    """Overwrite each upper triangle with its factor, and say which factors can be trusted."""
    trusted = np.ones(gram.shape[-1], dtype=bool)
    scratch = np.empty(gram.shape[1:])
    for j in range(len(gram)):
        row, product = gram[j, j:], scratch[j:]
        least_pivot = MIN_PIVOT_RATIO * row[0]
        for k in range(j):
            row -= np.multiply(gram[k, j:], gram[k, j], out=product)
        trusted &= (row[0] > least_pivot) & (row[0] > 1e-280) & np.isfinite(row[-1])
        row /= np.sqrt(row[0])
    return trusted


class _Path:
    """Forecasts of several orders for a chunk of windows, one step after another."""

    def __init__(self, r: Floats, lags: Floats, orders: Sequence[int]) -> None:
        self._r, self._orders = r, list(orders)
        self._recent: list[Floats] = list(lags)
        self._steps = 0
        self._coefficients: Floats | None = None

    def advance(self) -> Floats:
        forecast = self._later_step() if self._steps else self._first_step()
        self._recent = [forecast, *self._recent][: len(self._r) - 1]
        self._steps += 1
        return forecast

    def _first_step(self) -> Floats:
        """Solve R'u = x. Each order's forecast is then a partial sum of u times Q'y."""
        r = self._r
        u = np.array([np.ones(r.shape[-1]), *self._recent])
        for k in range(len(r)):
            u[k] /= r[k, k]
            u[k + 1 :] -= r[k, k + 1 : -1] * u[k]
        return np.asarray(np.cumsum(u * r[:, -1], axis=0)[self._orders])

    def _later_step(self) -> Floats:
        if self._coefficients is None:
            self._coefficients = self._solve()
        forecast: Floats = self._coefficients[0].copy()
        for weight, value in zip(self._coefficients[1:], self._recent, strict=True):
            forecast += weight * value
        return forecast

    def _solve(self) -> Floats:
        """Back-substitute for all orders: ``coefficients[term, order, window]``."""
        r = self._r
        in_order = np.arange(len(r))[:, None] <= self._orders
        coefficients: Floats = r[:, -1, None] * in_order[:, :, None]
        for k in reversed(range(len(r))):
            coefficients[k] /= r[k, k]
            coefficients[:k] -= r[:k, k, None] * coefficients[k]
        return coefficients
