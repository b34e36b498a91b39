"""The forecasts that any model has to beat.

Each can also do many folds at once, by the two methods that `batched.py` describes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from backtest.data import Floats, TableLike
from backtest.errors import require_count
from backtest.linear.request import WindowBounds
from backtest.models.ar import AR
from backtest.models.batched import Batch
from backtest.models.inputs import window_values, window_weights
from backtest.models.protocol import Model, too_short


class Baseline(Model):
    """The base of the baselines, which ignore X and accept NaN for a missing period."""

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
        self.last_ = window_values(y, 1, self)[-1]
        return self

    update = fit

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return np.full(steps, self.last_)

    def forecast_windows(self, y: Floats, request: WindowBounds) -> Batch:
        """Repeat each window's last value seen, once for each of its forecasts."""
        return Batch(y[request.seen - 1].repeat(request.sizes))

    forecast_origins = forecast_windows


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
        values = window_values(y, self.period, self)
        self.season_ = values[-self.period :].copy()
        for phase in np.flatnonzero(np.isnan(self.season_)):
            newest_first = values[phase - self.period :: -self.period]  # this phase of each season
            known = newest_first[~np.isnan(newest_first)]
            if not len(known):
                raise too_short(self, "one value for each period of the season")
            self.season_[phase] = known[0]
        return self

    update = fit

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return np.resize(self.season_, steps)

    def forecast_windows(self, y: Floats, request: WindowBounds) -> Batch:
        """Look up each forecast in the last season that its window has seen.

        A forecast is NaN if its window is shorter than a season, or if that value is missing. It is
        then left to `fit`, which refuses the window or looks in earlier seasons.
        """
        windows, targets = request.targets()
        seen = request.seen[windows]
        phase = (targets - seen) % self.period
        # A window shorter than a season may point before the start of y. It gets NaN below.
        values = y.take(seen - self.period + phase, mode="clip")
        has_a_season = request.seen - request.since >= self.period
        return Batch(np.where(has_a_season[windows], values, np.nan))

    forecast_origins = forecast_windows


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
        values = window_values(y, 2, self)
        self.slope_ = float(values[-1] - values[0]) / (len(values) - 1)
        return self.update(values)

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        """Move the start of the forecast to the window's last value. The slope stays the fit's."""
        self.last_ = float(window_values(y, 1, self)[-1])
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return self.last_ + self.slope_ * np.arange(1.0, steps + 1)

    def forecast_windows(self, y: Floats, request: WindowBounds) -> Batch:
        """Take each slope from the rows of the fit, and continue from the last value seen.

        A fit on a single row has no slope, and gives NaN.
        """
        n_changes = request.stop - 1 - request.start
        total_change = y[request.stop - 1] - y[request.start]
        slopes = total_change / np.where(n_changes > 0, n_changes, np.nan)
        return _along_slopes(slopes.repeat(request.sizes), y, request)

    def forecast_origins(self, y: Floats, request: WindowBounds) -> Batch:
        return _along_slopes(self.slope_, y, request)


def _along_slopes(slopes: Floats | float, y: Floats, request: WindowBounds) -> Batch:
    """Continue each window from its last value. There is one slope, or one for each forecast."""
    windows, targets = request.targets()
    origins = request.seen[windows] - 1
    return Batch(y[origins] + slopes * (targets - origins))


@dataclass
class Mean(Baseline):
    """Forecast every step as the mean of the training window, weighted by any `sample_weight`.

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

    def fit(
        self, y: TableLike, X: TableLike | None = None, sample_weight: TableLike | None = None
    ) -> Self:
        values = window_values(y, 1, self)
        is_known = ~np.isnan(values)
        weights = None
        if sample_weight is not None:
            weights = window_weights(sample_weight, len(values))[is_known]
            if not weights.any():
                raise too_short(self, "one row with a weight above zero")
        self.mean_ = np.average(values[is_known], weights=weights)
        return self

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        """The mean is the model's parameter, so new history changes nothing."""
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return np.full(steps, self.mean_)

    def forecast_windows(self, y: Floats, request: WindowBounds) -> Batch:
        """Forecast as an autoregression without lags does, whose intercept is the mean."""
        return Batch(AR(0).forecast_windows(y, request).values)

    def forecast_origins(self, y: Floats, request: WindowBounds) -> Batch:
        return Batch(np.full(request.sizes.sum(), self.mean_))
