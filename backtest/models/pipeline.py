"""Transform the target, forecast it, and transform the forecast back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from backtest.data import PANDAS, Floats, TableLike, name_rows, one_series, private_copy
from backtest.errors import DataError, SettingsError, require_count
from backtest.models.libraries import adapted
from backtest.models.protocol import FirstWindow, Model, fresh, history, is_forecaster, is_pooled
from backtest.notes import Option, Words


class TargetStep(Model):
    """A transformer of one column. `inverse_transform` takes the values that come next.

    `start` is the period at which the column starts in the whole series.
    """

    def fit(self, column: Floats, start: int = 0) -> Self:
        return self


@dataclass
class Log(TargetStep):
    """Model the logarithm. The forecast that comes back is a median, not a mean."""

    def transform(self, column: Floats, start: int = 0) -> Floats:
        if (bad := np.ravel(column <= 0)).any():
            raise DataError(
                "Log needs positive values, and the training window has none at "
                f"{name_rows(pd.RangeIndex(len(column)), bad)}.",
                "Leave Log out, or put it before Difference.",
            )
        return np.log(column)

    def inverse_transform(self, column: Floats) -> Floats:
        return np.exp(column)


@dataclass
class Difference(TargetStep):
    """Model the change over `lag` rows."""

    lag: int = 1

    def __post_init__(self) -> None:
        require_count(1, lag=self.lag)

    def transform(self, column: Floats, start: int = 0) -> Floats:
        self.last_ = history(column, self.lag + 1, self)[-self.lag :].copy()
        return column[self.lag :] - column[: -self.lag]

    def inverse_transform(self, column: Floats) -> Floats:
        levels = np.r_[self.last_, np.ravel(column)]
        for phase in range(self.lag):
            levels[phase :: self.lag] = levels[phase :: self.lag].cumsum()
        return np.asarray(levels[self.lag :, None])


@dataclass
class Detrend(TargetStep):
    """Model what is left after a least-squares polynomial in the row number."""

    degree: int = 1

    def __post_init__(self) -> None:
        require_count(0, degree=self.degree)

    def fit(self, column: Floats, start: int = 0) -> Self:
        values = history(column, self.degree + 2, self)
        rows = start + np.arange(len(values))
        self.trend_ = np.polynomial.Polynomial.fit(rows, values, self.degree)
        return self

    def transform(self, column: Floats, start: int = 0) -> Floats:
        self.next_row_ = start + len(column)
        return column - self._trend(start, len(column))

    def inverse_transform(self, column: Floats) -> Floats:
        return column + self._trend(self.next_row_, len(column))

    def _trend(self, first_row: int, size: int) -> Floats:
        return np.asarray(self.trend_(first_row + np.arange(size)))[:, None]


@dataclass
class ForecastPipeline(Model):
    """Fit `steps` and then `forecaster` on the training window, and invert the forecast.

    A step is `Log`, `Difference`, `Detrend` or any scikit-learn transformer that has
    `inverse_transform`. Between refits, the steps keep their parameters as the model does.

    >>> from backtest import Mean
    >>> ForecastPipeline([Log(), Difference()], Mean()).fit([1, 2, 4]).forecast(2).round(6).tolist()
    [8.0, 16.0]
    """

    steps: Sequence[Any]
    forecaster: Any

    def __post_init__(self) -> None:
        self.forecaster = adapted(self.forecaster)
        if is_pooled(self.forecaster):
            raise SettingsError(
                "ForecastPipeline transforms one series, and this forecaster is pooled.",
                "Transform y beforehand with a fixed function such as np.log1p, or do not pool.",
            )
        if not isinstance(self.steps, Sequence) or not is_forecaster(self.forecaster):
            raise SettingsError(
                "ForecastPipeline takes a list of steps and then a forecaster, as in "
                "ForecastPipeline([Log()], AR(2)).",
                "Wrap a regressor in Lagged.",
            )
        for step in self.steps:
            if isinstance(step, type) or not hasattr(step, "inverse_transform"):
                raise SettingsError(
                    f"The step {step!r} cannot take a forecast back to the data's units.",
                    "Use an instance that has fit, transform and inverse_transform.",
                )

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        self.first_window_ = FirstWindow.of(y)
        self.steps_, self.forecaster_ = fresh(list(self.steps)), fresh(self.forecaster)
        self.forecaster_.fit(*self._transformed(y, X, fit=True))
        self.choice_ = getattr(self.forecaster_, "choice_", None)
        return self

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        if not hasattr(self.forecaster_, "update"):
            raise SettingsError(
                f"{type(self.forecaster).__name__} has no update(y, X=None) method, so it cannot "
                "take new history between refits.",
                Words("Add one, or use ", Option("refit", 1), "."),
            )
        self.forecaster_.update(*self._transformed(y, X, fit=False))
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        known = () if X is None else (X,)
        column = _column(self.forecaster_.forecast(steps, *known))
        for step in reversed(self.steps_):
            column = _column(step.inverse_transform(column))
        return column.ravel()

    def _transformed(self, y: TableLike, X: TableLike | None, *, fit: bool) -> list[object]:
        column, start = _column(history(y, 1, self)), self.first_window_.period_of(y)
        rows = len(column)
        for step in self.steps_:
            where = [start] if isinstance(step, TargetStep) else []
            if fit:
                step.fit(column, *where)
            column = _column(step.transform(column, *where))
        kept, target = range(rows - len(column), rows), column.ravel()
        transformed: list[object] = [target]
        if isinstance(y, PANDAS):
            transformed = [pd.Series(target, y.index[kept.start :], name=one_series(y).name)]
        return transformed if X is None else [*transformed, private_copy(X, kept)]


def _column(values: Any) -> Floats:
    return np.array(values, dtype=float).reshape(len(values), 1)
