"""The forecasts that any model has to beat."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from backtest.data import Data, Floats
from backtest.errors import require_count
from backtest.models.protocol import Model, history


@dataclass
class Naive(Model):
    """Repeat the last value.

    >>> Naive().fit([1, 2, 4]).forecast(2).tolist()
    [4.0, 4.0]
    """

    def fit(self, y: Data, X: Data = None) -> Self:
        self.last_ = history(y, 1, self)[-1]
        return self

    update = fit

    def forecast(self, steps: int, X: Data = None) -> Floats:
        return np.full(steps, self.last_)


@dataclass
class SeasonalNaive(Model):
    """Repeat the last `period` values.

    >>> SeasonalNaive(2).fit([1, 2, 4]).forecast(3).tolist()
    [2.0, 4.0, 2.0]
    """

    period: int

    def __post_init__(self) -> None:
        require_count(1, period=self.period)

    def fit(self, y: Data, X: Data = None) -> Self:
        self.season_ = history(y, self.period, self)[-self.period :].copy()
        return self

    update = fit

    def forecast(self, steps: int, X: Data = None) -> Floats:
        return np.resize(self.season_, steps)


@dataclass
class Drift(Model):
    """Continue from the last value at the window's average change.

    >>> Drift().fit([1, 2, 4]).forecast(2).tolist()
    [5.5, 7.0]
    """

    def fit(self, y: Data, X: Data = None) -> Self:
        values = history(y, 2, self)
        self.slope_ = float(values[-1] - values[0]) / (len(values) - 1)
        return self.update(values)

    def update(self, y: Data, X: Data = None) -> Self:
        self.last_ = float(history(y, 1, self)[-1])
        return self

    def forecast(self, steps: int, X: Data = None) -> Floats:
        return self.last_ + self.slope_ * np.arange(1.0, steps + 1)


@dataclass
class Mean(Model):
    """Repeat the window's mean.

    >>> Mean().fit([1, 2, 6]).forecast(2).tolist()
    [3.0, 3.0]
    """

    def fit(self, y: Data, X: Data = None) -> Self:
        self.mean_ = history(y, 1, self).mean()
        return self

    def update(self, y: Data, X: Data = None) -> Self:
        """The mean is the model's parameter, so new history changes nothing."""
        return self

    def forecast(self, steps: int, X: Data = None) -> Floats:
        return np.full(steps, self.mean_)
