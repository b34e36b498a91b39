"""Fit autoregressions of several orders on many windows of a series, and forecast from each.

The design of the largest order p has the columns ``[1, y[t-1], ..., y[t-p], y[t]]``. A smaller
order uses only its first regressors. So one triangular factor R of the design serves every order:
order k takes the first k + 1 rows and columns of R, and as many entries of its last column, Q'y.

R comes from the window's Gram matrix by Cholesky's method, which is fast. Where that would lose too
many digits, R comes from a QR decomposition of the design itself.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from backtest.data import Flags, Floats, Ints
from backtest.linear.cholesky import MIN_PIVOT_RATIO, back_substitute, cholesky
from backtest.linear.gaps import forecast_ar
from backtest.linear.gram import lag_grams
from backtest.linear.qr import WindowFactorer, window_factorer
from backtest.linear.request import WindowBounds

# Residuals below this share of the series' level may be made of the rounding of its values.
_MIN_RELATIVE_ERROR = 1e-10


class Forecasts(NamedTuple):
    values: Floats
    """One row for each order, and one column for each forecast of the request."""
    ill_conditioned: Flags
    """For each window, whether it was redone by QR, which a missing period also causes."""
    dependent: Flags
    """For each window, whether a lag was dropped because earlier columns spanned it."""


def forecast_orders(y: Floats, request: WindowBounds, orders: Sequence[int]) -> Forecasts:
    """Fit each order on each window, and forecast by feeding each step back as a lag.

    All orders are fitted on the same targets: those of the window after its first ``max(orders)``
    values. NaN marks a missing period. Cholesky's method never trusts a window that has one, so it
    goes to QR, which leaves out the rows that touch the gap.

    The caller must leave out each window with fewer than ``max(orders) + 2`` complete rows, or with
    a history shorter than ``max(orders)``. Neither is checked here, and `request.since` is not
    read.
    """
    max_order = max(orders)
    sizes = request.sizes
    offsets = request.offsets
    values = np.empty((len(orders), int(sizes.sum())))
    ill_conditioned = np.zeros(len(sizes), dtype=bool)
    dependent = np.zeros(len(sizes), dtype=bool)
    factor_by_qr = window_factorer(y, max_order)

    with np.errstate(all="ignore"):  # a window that fails is found by `cholesky`, and redone
        for windows, r, shifts, _ in lag_grams(y, request.start, request.stop, max_order):
            is_trusted = cholesky(r)  # from here on, r holds factors and not Gram matrices
            for at in np.flatnonzero(~is_trusted):
                window = windows[at]
                factor = factor_by_qr(request.start[window] + max_order, request.stop[window])
                r[:, :, at] = factor.r[:-1]
                shifts[at] = 0.0  # QR works on y as it is
                ill_conditioned[window] = True
                dependent[window] = factor.n_dropped > 0

            seen = request.seen[windows]
            recursion = _Recursion(r, _lags_before(y, seen, max_order) - shifts, orders)
            n_skipped = request.first[windows] - seen
            n_wanted = sizes[windows]
            for step in range(int((n_skipped + n_wanted).max())):
                forecast = recursion.advance() + shifts
                place = step - n_skipped  # among each window's own forecasts
                is_wanted = (place >= 0) & (place < n_wanted)
                values[:, (offsets[windows] + place)[is_wanted]] = forecast[:, is_wanted]

    if np.isnan(y).any():
        _forecast_after_gaps(values, y, request, orders, factor_by_qr)
    return Forecasts(values, ill_conditioned, dependent)


def residual_sums(y: Floats, start: Ints, stop: Ints, max_order: int) -> Floats:
    """Return ``sums[order, window]`` of the squared residuals, for the orders up to `max_order`.

    All are fitted on the targets of the largest, and a window needs ``2 * max_order + 2`` values.
    One that lacks a period, is ill-conditioned or is fitted almost exactly gets NaN.
    """
    sums = np.empty((max_order + 1, len(start)))
    with np.errstate(all="ignore"):
        for windows, r, shifts, target_squares in lag_grams(y, start, stop, max_order):
            n_targets = r[0, 0].copy()
            is_trusted = cholesky(r)
            unexplained = target_squares - np.cumsum(np.square(r[:, -1]), axis=0)
            is_trusted &= unexplained[-1] > MIN_PIVOT_RATIO * target_squares
            is_trusted &= unexplained[-1] > n_targets * np.square(_MIN_RELATIVE_ERROR * shifts)
            sums[:, windows] = np.where(is_trusted, unexplained, np.nan)
    return sums


def _lags_before(y: Floats, places: Ints, order: int) -> Floats:
    """Return the `order` values before each place, newest first, as ``lags[lag - 1, place]``."""
    return np.asarray(y[places - 1 - np.arange(order)[:, None]])


def _forecast_after_gaps(
    values: Floats,
    y: Floats,
    request: WindowBounds,
    orders: Sequence[int],
    factor_by_qr: WindowFactorer,
) -> None:
    """Overwrite the forecasts in `values` of the windows whose latest lags include a missing one.

    Each order fills in the missing lags with its own forecasts, so these go one at a time. The
    filling starts from the latest run of known lags in y, even if that lies before `since`.
    """
    max_order = max(orders)
    sizes = request.sizes
    offsets = request.offsets
    lacks_a_lag = np.isnan(_lags_before(y, request.seen, max_order)).any(axis=0)
    for window in np.flatnonzero(lacks_a_lag):
        factor = factor_by_qr(request.start[window] + max_order, request.stop[window])
        history = y[: request.seen[window]]
        n_steps = request.last[window] - request.seen[window]
        columns = slice(offsets[window], offsets[window] + sizes[window])
        for row, order in enumerate(orders):
            ahead = forecast_ar(history, factor.coefficients(order), n_steps)
            values[row, columns] = ahead[-sizes[window] :]


class _Recursion:
    """The forecasts of several orders for a chunk of windows, one step after another.

    With p the largest order, `r` has the shape ``(p + 1, p + 2, n_windows)``, and holds each
    window's R with Q'y as its last column. `lags` has the shape ``(p, n_windows)``, newest first.
    """

    def __init__(self, r: Floats, lags: Floats, orders: Sequence[int]) -> None:
        self._r = r
        self._orders = list(orders)
        self._lags: list[Floats] = list(lags)
        self._is_first_step = True
        self._coefficients: Floats | None = None

    def advance(self) -> Floats:
        """Return the next step's forecasts, of shape ``(n_orders, n_windows)``."""
        forecast = self._first_step() if self._is_first_step else self._later_step()
        self._is_first_step = False
        max_order = len(self._r) - 1
        self._lags = [forecast, *self._lags][:max_order]
        return forecast

    def _first_step(self) -> Floats:
        """Forecast without any coefficients, which is possible while all orders have the same lags.

        With x the row of 1 and the lags, the forecast is ``x'b = x' inv(R) Q'y = u'Q'y``, where u
        solves ``R'u = x``. The first k + 1 entries of u are those that order k would get alone. So
        one solution serves all orders, whose forecasts are the partial sums of u times Q'y.
        """
        r = self._r
        u = np.array([np.ones(r.shape[-1]), *self._lags])
        for k in range(len(r)):
            u[k] /= r[k, k]
            u[k + 1 :] -= r[k, k + 1 : -1] * u[k]
        by_order = np.cumsum(u * r[:, -1], axis=0)
        return np.asarray(by_order[self._orders])

    def _later_step(self) -> Floats:
        """Forecast with each order's coefficients, since its lags now include its own forecasts."""
        if self._coefficients is None:
            self._coefficients = self._solve()
        forecast: Floats = self._coefficients[0].copy()
        for weight, lag in zip(self._coefficients[1:], self._lags, strict=True):
            forecast += weight * lag
        return forecast

    def _solve(self) -> Floats:
        """Return ``coefficients[term, order, window]``, where term 0 is the intercept.

        Each order solves ``R b = Q'y`` with zeros for the entries of Q'y past its own lags. That
        makes the coefficients of those lags zero, and leaves the others as in its own fit.
        """
        r = self._r[:, :, None]  # with an axis for the orders
        is_in_order = np.arange(len(r))[:, None] <= self._orders
        return back_substitute(r, r[:, -1] * is_in_order[:, :, None])
