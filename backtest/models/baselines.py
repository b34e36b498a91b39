"""The forecasts that any model has to beat."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from backtest.data import Floats, TableLike
from backtest.errors import require_count
from backtest.linear.kernel import Request
from backtest.models.ar import AR
from backtest.models.batched import Batch
from backtest.models.protocol import Model, history, too_short


class Baseline(Model):
    is_baseline = True
    uses_features = False
    bridges_gaps = True


@dataclass
class Naive(Baseline):
    """Forecast every step as the last value seen.

    Attributes
    ----------
    last_
        The last value of the training window.

    Examples
    --------
    >>> import backtest as bt
    >>> model = bt.Naive().fit([1, 2, 4])
    >>> model.forecast(2).tolist()
    [4.0, 4.0]
    """

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        self.last_ = history(y, 1, self)[-1]
        return self

    update = fit

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return np.full(steps, self.last_)

    def forecast_windows(self, y: Floats, request: Request) -> Batch:
        return Batch(y[request.seen - 1].repeat(request.last - request.first))


@dataclass
class SeasonalNaive(Baseline):
    """Forecast each step as the value one season earlier.

    Parameters
    ----------
    period
        The length of a season in periods, such as 12 for monthly data that repeats every year.

    Attributes
    ----------
    season_
        The last `period` values, oldest first. The forecast repeats them.

    Notes
    -----
    If a period of the last season is missing, its value comes from the latest season that has it.

    Examples
    --------
    >>> import backtest as bt
    >>> quarterly = [10, 20, 30, 40, 11, 21, 31, 41]
    >>> bt.SeasonalNaive(4).fit(quarterly).forecast(5).tolist()
    [11.0, 21.0, 31.0, 41.0, 11.0]
    """

    period: int

    def __post_init__(self) -> None:
        require_count(1, period=self.period)

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        values = history(y, self.period, self)
        self.season_ = values[-self.period :].copy()
        for phase in np.flatnonzero(np.isnan(self.season_)):
            earlier = values[phase - self.period :: -self.period]
            if np.isnan(earlier).all():
                raise too_short(self, "one value for each period of the season")
            self.season_[phase] = earlier[~np.isnan(earlier)][0]
        return self

    update = fit

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return np.resize(self.season_, steps)

    def forecast_windows(self, y: Floats, request: Request) -> Batch:
        windows, targets = request.targets()
        seen, is_long = request.seen[windows], request.seen - request.since >= self.period
        earlier = y.take(seen - self.period + (targets - seen) % self.period, mode="clip")
        return Batch(np.where(is_long[windows], earlier, np.nan))


@dataclass
class Drift(Baseline):
    """Continue the straight line through the first and last values of the training window.

    Attributes
    ----------
    slope_
        The window's average change per period.
    last_
        The last value seen, from which the forecast starts.

    Examples
    --------
    >>> import backtest as bt
    >>> model = bt.Drift().fit([1, 2, 4])
    >>> model.slope_, model.forecast(2).tolist()
    (1.5, [5.5, 7.0])
    """

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        values = history(y, 2, self)
        self.slope_ = float(values[-1] - values[0]) / (len(values) - 1)
        return self.update(values)

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        self.last_ = float(history(y, 1, self)[-1])
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return self.last_ + self.slope_ * np.arange(1.0, steps + 1)

    def forecast_windows(self, y: Floats, request: Request) -> Batch:
        (windows, targets), spans = request.targets(), request.stop - 1 - request.start
        slopes = (y[request.stop - 1] - y[request.start]) / np.where(spans > 0, spans, np.nan)
        origins = request.seen[windows] - 1
        return Batch(y[origins] + slopes[windows] * (targets - origins))


@dataclass
class Mean(Baseline):
    """Forecast every step as the mean of the training window.

    Attributes
    ----------
    mean_
        That mean. With `refit` above 1 in `evaluate`, it stays the same until the next fit.

    Examples
    --------
    >>> import backtest as bt
    >>> model = bt.Mean().fit([1, 2, 6])
    >>> model.forecast(2).tolist()
    [3.0, 3.0]
    """

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        values = history(y, 1, self)
        self.mean_ = values[~np.isnan(values)].mean()
        return self

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        """The mean is the model's parameter, so new history changes nothing."""
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return np.full(steps, self.mean_)

    def forecast_windows(self, y: Floats, request: Request) -> Batch:
        return Batch(AR(0).forecast_windows(y, request).values)
