"""Autoregressions with an intercept, fitted by least squares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from backtest.data import Floats, TableLike, pluralise, require_finite
from backtest.errors import DataError, SettingsError, require_choice, require_count
from backtest.linear.gaps import complete_rows, continued, latest_values
from backtest.linear.kernel import Request, forecast_orders
from backtest.linear.qr import factor
from backtest.models.batched import Batch
from backtest.models.protocol import Model, Regressors, history, too_short
from backtest.notes import Message, Note, Option
from backtest.stats.criteria import CRITERIA, information_criteria

MAX_ORDER = 500


def require_order(**orders: int) -> None:
    require_count(0, **orders)
    for name, order in orders.items():
        if order > MAX_ORDER:
            raise SettingsError(
                Message(Option(name, order), f" is past the limit of {MAX_ORDER}."), "Lower it."
            )


def rounding_floor(y: Floats) -> float:
    """The mean squared error below which a fit to `y` is exact, and only rounding differs."""
    return float((1e-13 * np.nanmedian(np.abs(y))) ** 2 + np.finfo(float).tiny)


def score_orders(y: Floats, max_order: int) -> dict[str, Floats]:
    """The criteria and training error of orders 0 to `max_order`, on their common sample."""
    n = int(complete_rows(y, max_order)[-1])
    rss = np.maximum(factor(y, max_order, max_order).residual_sums(), n * rounding_floor(y))
    return {**information_criteria(rss, n, np.arange(max_order + 1) + 2), "train_mse": rss / n}


def _regressors(columns: Regressors, X: TableLike | None, n_rows: int) -> Floats | None:
    """The values of the columns that are known ahead; None if there are none."""
    values = columns.values(X, n_rows)
    if values is not None:
        require_finite(values, pd.DataFrame(columns.table(X)).index, "X")
    return values


def _regression(y: Floats, X: Floats, order: int, first_target: int) -> tuple[Floats, float]:
    """The intercept, and the weights of the lags and of X; and the sum of squared errors."""
    rows = np.arange(first_target, len(y))
    design = np.column_stack([y[rows[:, None] - np.arange(1, order + 1)], X[rows]])
    # On standardised columns, the units of one cannot make least squares drop another. One that
    # never changes in the window gets no weight.
    means = design.mean(axis=0)
    scales = np.where(np.ptp(design, axis=0) > 0, design.std(axis=0), np.inf)
    target = y[rows] - y[rows].mean()
    standardised = (design - means) / scales
    solution = np.linalg.lstsq(standardised, target, rcond=None)[0]
    squared_errors = np.square(target - standardised @ solution).sum()
    weights = solution / scales
    return np.r_[y[rows].mean() - means @ weights, weights], float(squared_errors)


def _criteria_with_regressors(y: Floats, X: Floats, max_order: int) -> dict[str, Floats]:
    orders = np.arange(max_order + 1)
    n = len(y) - max_order
    rss = [_regression(y, X, order, max_order)[1] for order in orders.tolist()]
    return information_criteria(np.maximum(rss, n * rounding_floor(y)), n, orders + 2 + X.shape[1])


@dataclass
class AR(Model):
    """An autoregression: forecast each value from the `order` values before it.

    It has an intercept and is fitted by least squares. To forecast several steps, it feeds each
    forecast back as a lag. It also regresses on the columns of X that are known ahead, each at the
    time that is being forecast.

    Parameters
    ----------
    order
        The number of lags, from 0 to 500. Order 0 forecasts the mean.
    hold_back
        How many rows at the start of a training window serve only as lags. It is at least `order`,
        which is the default. Give several orders the same value to fit them on the same rows.

    Attributes
    ----------
    coef_
        The intercept, followed by the weights of lag 1, lag 2 and so on.
    feature_coef_
        The weight of each of those columns of X.
    lags_
        The last `order` values that it saw, newest first.

    Notes
    -----
    A training window needs at least ``hold_back + order + 2`` rows, and one more for each column of
    X. If a period is missing from the data, the rows whose lags reach it are left out of the fit,
    and a lag that a forecast lacks is itself forecast. With X, no period may be missing.

    Examples
    --------
    >>> import backtest as bt
    >>> model = bt.AR(2).fit(bt.load_sample("sunspots"))
    >>> model.coef_.round(2).tolist()
    [14.91, 1.39, -0.69]
    >>> model.forecast(3).round(1).tolist()
    [13.8, 32.1, 50.0]
    """

    order: int
    hold_back: int | None = None
    bridges_gaps = True

    def __post_init__(self) -> None:
        require_order(order=self.order)
        require_count(self.order, hold_back=self.first_target)

    def __repr__(self) -> str:
        hold_back = "" if self.hold_back is None else f", hold_back={self.hold_back}"
        return f"{type(self).__name__}({self.order}{hold_back})"

    @property
    def first_target(self) -> int:
        return self.order if self.hold_back is None else self.hold_back

    @property
    def min_rows(self) -> int:
        """Enough for the lags, the coefficients and one degree of freedom."""
        return self.first_target + self.order + 2

    def training_values(self, y: TableLike) -> Floats:
        """The values of a window, if it is long enough."""
        values = history(y, self.min_rows, self)
        if np.isnan(values).any():
            complete = complete_rows(values, self.order)
            if complete[-1] - complete[self.first_target] < self.order + 2:
                raise too_short(self, f"{self.order + 2} rows whose lags reach no missing period")
        return values

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        values = self.training_values(y)
        self.regressors_ = Regressors.of(X)
        known = self.training_regressors(self.regressors_, values, X)
        if known is None:
            coef = factor(values, self.order, self.first_target).coefficients(self.order)
        else:
            coef, _ = _regression(values, known, self.order, self.first_target)
        self.coef_ = coef[: self.order + 1]
        self.feature_coef_ = coef[self.order + 1 :]
        return self.update(values)

    def training_regressors(
        self, columns: Regressors, y: Floats, X: TableLike | None
    ) -> Floats | None:
        if columns.names and np.isnan(y).any():
            raise DataError(f"With X, {self!r} cannot bridge a missing value of y.", "Fill it.")
        if len(y) < (needed := self.min_rows + len(columns.names)):
            raise too_short(
                self, f"{pluralise(needed, 'row')} with these features, and has {len(y):,}"
            )
        return _regressors(columns, X, len(y))

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        values = history(y, self.order, self)
        latest = latest_values(values, self.order, lambda lags: continued(lags, self.coef_, 1)[0])
        self.lags_ = latest[::-1]
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        known = _regressors(self.regressors_, X, steps)
        effects = None if known is None else known @ self.feature_coef_
        return continued(self.lags_[::-1], self.coef_, steps, effects)

    def forecast_windows(self, y: Floats, request: Request, orders: Sequence[int] = ()) -> Batch:
        """With `orders`, a row for each of them, fitted on the same rows as this one."""
        start, stop = request.start, request.stop
        is_long = (stop - start >= self.min_rows) & (request.seen - request.since >= self.order)
        is_whole = np.ones_like(is_long)
        if np.isnan(y).any():
            complete = complete_rows(y, self.order)
            usable = complete[stop] - complete[np.minimum(start + self.first_target, stop)]
            is_long, is_whole = (
                is_long & (usable >= self.order + 2),
                usable == stop - start - self.first_target,
            )
        held_back = request._replace(start=start + self.first_target - self.order).take(is_long)
        values, redone, dependent = forecast_orders(y, held_back, orders or [self.order])
        if not is_long.all():
            some, values = (
                values,
                np.full((len(values), (request.last - request.first).sum()), np.nan),
            )
            values[:, is_long.repeat(request.last - request.first)] = some
        redone = (redone & is_whole[is_long]) | dependent  # a window with a gap always goes to QR
        text = (
            f"{redone.sum():,} of {pluralise(len(start), 'window')} were ill-conditioned and were "
            f"fitted by QR; in {dependent.sum():,}, lags that repeat earlier ones were dropped."
        )
        return Batch(values if orders else values[0], (Note("method", text),) * bool(redone.any()))


@dataclass
class AutoAR(Model):
    """An autoregression that chooses its own order each time it is fitted.

    It scores the orders from 0 to `max_order` on the same rows, and then fits the best one on the
    whole training window. Each order regresses on the columns of X that are known ahead.

    Parameters
    ----------
    max_order
        The largest number of lags to try, at most 500.
    criterion
        The information criterion that scores the orders: "aic", "aicc", "bic" or "hqic".

    Attributes
    ----------
    order_
        The chosen order. After `evaluate`, the result's `choices` lists it for each fold.
    model_
        The fitted `AR` of that order.

    Notes
    -----
    A training window needs at least ``2 * max_order + 2`` rows. Missing periods are treated as in
    `AR`, and the criteria are those of `select_order`.

    Examples
    --------
    >>> import backtest as bt
    >>> model = bt.AutoAR(max_order=12, criterion="bic").fit(bt.load_sample("sunspots"))
    >>> model.order_
    9
    >>> model.forecast(2).round(1).tolist()
    [31.5, 63.0]
    """

    max_order: int = 12
    criterion: str = "aic"
    bridges_gaps = True

    def __post_init__(self) -> None:
        require_order(max_order=self.max_order)
        require_choice(CRITERIA, criterion=self.criterion)

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        largest = AR(self.max_order)
        values = largest.training_values(history(y, largest.min_rows, self))
        known = largest.training_regressors(Regressors.of(X), values, X)
        if known is None:
            scores = score_orders(values, self.max_order)
        else:
            scores = _criteria_with_regressors(values, known, self.max_order)
        self.order_ = int(scores[self.criterion].argmin())
        self.model_ = AR(self.order_).fit(values, X)
        self.choice_ = {"choice": self.order_}
        return self

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        self.model_.update(y)
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return self.model_.forecast(steps, X)
