"""Autoregressions with an intercept, fitted by least squares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from backtest.data import Floats, TableLike, count
from backtest.errors import SettingsError, require_choice, require_count
from backtest.linear.gaps import complete_rows, continued, latest_values
from backtest.linear.kernel import Request, forecast_orders
from backtest.linear.qr import factor
from backtest.models.batched import Batch
from backtest.models.protocol import Model, history, too_short
from backtest.notes import Note, Option, Words
from backtest.stats.criteria import CRITERIA, information_criteria

MAX_ORDER = 500


def require_order(**orders: int) -> None:
    require_count(0, **orders)
    for name, order in orders.items():
        if order > MAX_ORDER:
            raise SettingsError(
                Words(Option(name, order), f" is past the limit of {MAX_ORDER}."), "Lower it."
            )


def rounding_floor(y: Floats) -> float:
    """The mean squared error below which a fit to `y` is exact, and only rounding differs."""
    return float((1e-13 * np.nanmedian(np.abs(y))) ** 2 + np.finfo(float).tiny)


def score_orders(y: Floats, max_order: int) -> dict[str, Floats]:
    """The criteria and training error of orders 0 to `max_order`, on their common sample."""
    n = int(complete_rows(y, max_order)[-1])
    rss = np.maximum(factor(y, max_order, max_order).residual_sums(), n * rounding_floor(y))
    return {**information_criteria(rss, n, np.arange(max_order + 1) + 2), "train_mse": rss / n}


@dataclass
class AR(Model):
    """An autoregression of a given order. Later steps are forecast by iteration.

    The first `hold_back` rows of a window serve only as lags; the default is `order`. Give
    several orders one `hold_back` to fit them on the same rows. After fitting, `coef_` is the
    intercept followed by the weight of each lag. Rows whose lags reach a missing period are
    not fitted on, and a missing lag of a forecast is itself forecast.

    >>> AR(1).fit([1, 2, 4, 8, 16]).forecast(2).round(6).tolist()
    [32.0, 64.0]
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
        self.coef_ = factor(values, self.order, self.first_target).coefficients(self.order)
        return self.update(values)

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        values = history(y, self.order, self)
        latest = latest_values(values, self.order, lambda lags: continued(lags, self.coef_, 1)[0])
        self.lags_ = latest[::-1]
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return continued(self.lags_[::-1], self.coef_, steps)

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
            f"{redone.sum():,} of {count(len(start), 'window')} were ill-conditioned and were "
            f"fitted by QR; in {dependent.sum():,}, lags that repeat earlier ones were dropped."
        )
        return Batch(values if orders else values[0], (Note("method", text),) * bool(redone.any()))


@dataclass
class AutoAR(Model):
    """An autoregression that chooses its order each time it is fitted.

    `criterion` scores orders 0 to `max_order` on their common sample. The winner, `order_`,
    is then fitted on all of the window's rows.
    """

    max_order: int = 12
    criterion: str = "aic"
    bridges_gaps = True

    def __post_init__(self) -> None:
        require_order(max_order=self.max_order)
        require_choice(CRITERIA, criterion=self.criterion)

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        values = AR(self.max_order).training_values(history(y, AR(self.max_order).min_rows, self))
        self.order_ = int(score_orders(values, self.max_order)[self.criterion].argmin())
        self.model_ = AR(self.order_).fit(values)
        self.choice_ = {"choice": self.order_}
        return self

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        self.model_.update(y)
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return self.model_.forecast(steps)
