"""Transform the target, forecast it, and transform the forecast back.

The steps pass a series to one another as a *column*, an array of shape ``(n, 1)``, because that is
what scikit-learn's transformers take.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, Self

import numpy as np
import pandas as pd

from backtest.data import PANDAS, Column, Floats, TableLike, describe_rows, one_series, private_copy
from backtest.errors import DataError, SettingsError, require_count
from backtest.linear.request import WindowBounds, forecast_recursively
from backtest.models.adapters import adapted
from backtest.models.batched import Batch, BatchMethod, batch_of
from backtest.models.fitting import weight_keyword
from backtest.models.inputs import FirstWindow, optional_argument, window_values
from backtest.models.protocol import (
    Model,
    ModelLike,
    clone_model,
    is_baseline,
    is_forecaster,
    is_pooled,
    uses_features,
)
from backtest.notes import Message, Option
from backtest.stats.coverage import Quantiles

_BatchCall = Callable[[Floats, WindowBounds], Batch | None]
"""What forecasts a batch of the transformed series: the later steps, around the forecaster."""


class TargetStep(Model):
    """The base of the built-in steps, each of which transforms one column.

    `fit` and `transform` take a training window, and `start`, the period at which that window
    starts in the whole series. `inverse_transform` takes forecasts of the periods that follow the
    window that was last transformed.
    """

    keeps_quantiles = True
    """Whether the inverse of a quantile is the quantile of the inverse. That is so if each value is
    taken back by itself, by an increasing function."""

    def fit(self, column: Floats, start: int = 0) -> Self:
        return self


@dataclass
class Log(TargetStep):
    """A step of `ForecastPipeline` that models the logarithm of the series.

    Notes
    -----
    Every value must be positive, so put this step before `Difference`. The forecast is taken back
    with the exponential and no correction, so it estimates a median and not a mean.

    Examples
    --------
    >>> import backtest as bt
    >>> model = bt.ForecastPipeline([bt.Log()], bt.Drift()).fit([1, 10, 100])
    >>> model.forecast(2).round(6).tolist()
    [1000.0, 10000.0]
    """

    def transform(self, column: Floats, start: int = 0) -> Floats:
        is_not_positive = np.ravel(column <= 0)
        if is_not_positive.any():
            raise DataError(
                "Log needs positive values, and the training window has none at "
                f"{describe_rows(pd.RangeIndex(len(column)), is_not_positive)}.",
                "Leave Log out, or put it before Difference.",
            )
        return np.log(column)

    def inverse_transform(self, column: Floats) -> Floats:
        return np.exp(column)

    def around_batch(self, inner: _BatchCall, y: Floats, request: WindowBounds) -> Batch | None:
        """Transform a whole series, let `inner` forecast many windows, and take those back."""
        is_not_positive = y <= 0
        batch = inner(np.log(np.where(is_not_positive, np.nan, y)), request)
        if batch is None:
            return None
        with np.errstate(over="ignore"):  # a forecast that overflows is left to the loop
            quantiles = None if batch.quantiles is None else np.exp(batch.quantiles)
            batch = batch._replace(values=np.exp(batch.values), quantiles=quantiles)
        return batch.without(request.holding(is_not_positive), request)


@dataclass
class Difference(TargetStep):
    """A step of `ForecastPipeline` that models the changes of the series.

    The forecast changes are added back onto the last values, so the result is in the series' units.

    Parameters
    ----------
    lag
        The number of rows over which a change is taken, such as 12 for the yearly change of monthly
        data. The training window loses this many rows at its start.

    Attributes
    ----------
    last_
        The last `lag` values before differencing.

    Examples
    --------
    >>> import backtest as bt
    >>> model = bt.ForecastPipeline([bt.Difference()], bt.Mean()).fit([10, 11, 14])
    >>> model.forecast(2).tolist()
    [16.0, 18.0]
    """

    lag: int = 1
    keeps_quantiles = False

    def __post_init__(self) -> None:
        require_count(1, lag=self.lag)

    def transform(self, column: Floats, start: int = 0) -> Floats:
        """Return the changes, which are `lag` rows fewer, and keep the last values in `last_`."""
        self.last_ = window_values(column, self.lag + 1, self)[-self.lag :].copy()
        return column[self.lag :] - column[: -self.lag]

    def inverse_transform(self, column: Floats) -> Floats:
        """Turn the changes that follow the window last transformed into levels.

        It is for forecasts, and does not give back the window that `transform` took.
        """
        levels = np.r_[self.last_, np.ravel(column)]
        # Each change builds on the level `lag` rows before it, so there are `lag` running sums.
        for phase in range(self.lag):
            levels[phase :: self.lag] = levels[phase :: self.lag].cumsum()
        return np.asarray(levels[self.lag :, None])

    def around_batch(self, inner: _BatchCall, y: Floats, request: WindowBounds) -> Batch | None:
        """Transform a whole series, let `inner` forecast many windows, and take those back."""
        lag = self.lag
        shortest = np.minimum(request.stop - request.start, request.seen - request.since)
        is_too_short = shortest <= lag  # such a window is left to the loop, whatever it gets here
        # A level needs all the changes since the origin, also those of the steps in a gap.
        of_changes = request._replace(
            start=np.minimum(request.start + lag, request.stop - 1),
            since=np.minimum(request.since + lag, request.seen - 1),
            first=request.seen,
        )
        batch = inner(y - y.take(np.arange(len(y)) - lag, mode="clip"), of_changes)
        if batch is None:
            return None
        offsets = of_changes.offsets
        steps = count()

        def next_level(lagged: Floats) -> Floats:
            changes = batch.values.take(offsets + next(steps), mode="clip")
            return np.asarray(lagged[0] + changes)

        levels = forecast_recursively(next_level, np.array([lag]), y, request)
        return batch._replace(values=levels, quantiles=None).without(is_too_short, request)


@dataclass
class Detrend(TargetStep):
    """A step of `ForecastPipeline` that removes a trend, and adds it back to the forecast.

    The trend is a polynomial in the row number, fitted by least squares on the training window.

    Parameters
    ----------
    degree
        The polynomial's degree: 0 removes the mean, 1 a straight line and 2 a parabola.

    Attributes
    ----------
    trend_
        The fitted trend, as a NumPy `Polynomial`.

    Examples
    --------
    >>> import backtest as bt
    >>> model = bt.ForecastPipeline([bt.Detrend(2)], bt.Mean()).fit([1, 4, 9, 16])
    >>> model.forecast(2).round(6).tolist()
    [25.0, 36.0]
    """

    degree: int = 1

    def __post_init__(self) -> None:
        require_count(0, degree=self.degree)

    def fit(self, column: Floats, start: int = 0) -> Self:
        values = window_values(column, self.degree + 2, self)
        rows = start + np.arange(len(values))
        self.trend_ = np.polynomial.Polynomial.fit(rows, values, self.degree)
        return self

    def transform(self, column: Floats, start: int = 0) -> Floats:
        """Subtract the fitted trend, and note the row at which the forecasts will start."""
        self.next_row_ = start + len(column)
        return column - self._trend(start, len(column))

    def inverse_transform(self, column: Floats) -> Floats:
        """Add the trend of the rows that follow the window last transformed."""
        return column + self._trend(self.next_row_, len(column))

    def _trend(self, first_row: int, size: int) -> Floats:
        """Return the trend as a column of `size` rows, from `first_row` of the whole series on."""
        return np.asarray(self.trend_(first_row + np.arange(size)))[:, None]


@dataclass
class ForecastPipeline(Model):
    """Transform a series, forecast it, and take the forecast back to the original units.

    The steps are fitted on each training window alone, so they learn nothing from the test rows.

    Parameters
    ----------
    steps
        A list of transformations of y, applied in order and undone in reverse. Each is `Log`,
        `Difference`, `Detrend` or a scikit-learn transformer that has `inverse_transform`.
    forecaster
        The model of the transformed series. It gets X untransformed, and it cannot be pooled over
        several series. Wrap a regressor in `Lagged`.

    Attributes
    ----------
    steps_, forecaster_
        The fitted copies of `steps` and `forecaster`.

    Notes
    -----
    With `refit` above 1 in `evaluate`, the steps keep their parameters between fits, as the
    forecaster does. A training window with a missing period is refused.

    If the steps are all `Log` or `Detrend`, the forecaster's own quantiles are taken back through
    them. Otherwise the quantiles come from the pipeline's earlier errors.

    Examples
    --------
    >>> import backtest as bt
    >>> growth = bt.ForecastPipeline([bt.Log(), bt.Difference()], bt.Mean())
    >>> growth.fit([100, 110, 121]).forecast(2).round(2).tolist()
    [133.1, 146.41]
    """

    steps: Sequence[Any]
    forecaster: ModelLike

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

    @property
    def uses_features(self) -> bool:
        return uses_features(self.forecaster)

    @property
    def is_baseline(self) -> bool:
        return is_baseline(self.forecaster)

    def fit(
        self, y: TableLike, X: TableLike | None = None, sample_weight: TableLike | None = None
    ) -> Self:
        self.first_window_ = FirstWindow.of(y)
        self.steps_ = clone_model(list(self.steps))
        self.forecaster_ = clone_model(self.forecaster)
        target, features = self._transform(y, X, fit_steps=True)
        options = {}
        if sample_weight is not None:
            kept_weights = np.asarray(sample_weight)[-len(target) :]  # a step may drop first rows
            options[weight_keyword(self.forecaster)] = kept_weights
        self.forecaster_.fit(target, *optional_argument(features), **options)
        self.choice_ = getattr(self.forecaster_, "choice_", None)
        return self

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        if not hasattr(self.forecaster_, "update"):
            raise SettingsError(
                f"{type(self.forecaster).__name__} has no update(y, X=None) method, so it cannot "
                "take new history between refits.",
                Message("Add one, or use ", Option("refit", 1), "."),
            )
        target, features = self._transform(y, X, fit_steps=False)
        self.forecaster_.update(target, *optional_argument(features))
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return self._inverse_transform(self.forecaster_.forecast(steps, *optional_argument(X)))

    def forecast_quantiles(
        self, steps: int, quantiles: Quantiles, X: TableLike | None = None
    ) -> Floats | None:
        """Return the forecaster's own quantiles in the units of y, by step and level.

        The result is None if the forecaster has none, or if any step lacks a true
        `keeps_quantiles`, as `Difference` and scikit-learn's transformers do. A fold then makes its
        quantiles from the pipeline's earlier errors.
        """
        are_kept = all(getattr(step, "keeps_quantiles", False) for step in self.steps_)
        if not are_kept or not hasattr(self.forecaster_, "forecast_quantiles"):
            return None
        transformed = self.forecaster_.forecast_quantiles(steps, quantiles, *optional_argument(X))
        if transformed is None:
            return None
        by_quantile = np.asarray(transformed).T
        return np.column_stack([self._inverse_transform(values) for values in by_quantile])

    def forecast_windows(self, y: Floats, request: WindowBounds) -> Batch | None:
        return self._batch(self.forecaster, "forecast_windows", y, request)

    def forecast_origins(self, y: Floats, request: WindowBounds) -> Batch | None:
        return self._batch(self.forecaster_, "forecast_origins", y, request)

    def _batch(
        self, forecaster: ModelLike, method: BatchMethod, y: Floats, request: WindowBounds
    ) -> Batch | None:
        """Transform y once for all the windows. That takes steps which learn nothing."""
        if not all("around_batch" in vars(type(step)) for step in self.steps):
            return None
        call: _BatchCall = partial(batch_of, forecaster, method)
        for step in reversed(self.steps):
            call = partial(step.around_batch, call)
        return call(y, request)

    def _transform(
        self, y: TableLike, X: TableLike | None, *, fit_steps: bool
    ) -> tuple["Floats | Column", TableLike | None]:
        """Pass a window through the steps, and return it with the rows of X that still match it.

        A step that shortens the window is taken to drop its first rows, as `Difference` does. The
        result keeps the times of y, if it has any.
        """
        column = _as_column(window_values(y, 1, self))
        n_rows = len(column)
        start = self.first_window_.period_of(y)
        for step in self.steps_:
            # To a transformer of scikit-learn's, a second argument would be a target.
            placement = [start] if isinstance(step, TargetStep) else []
            if fit_steps:
                step.fit(column, *placement)
            column = _as_column(step.transform(column, *placement))

        kept = range(n_rows - len(column), n_rows)
        target: Floats | Column = column.ravel()
        if isinstance(y, PANDAS):
            target = pd.Series(target, y.index[kept.start :], name=one_series(y).name)
        features = None if X is None else private_copy(X, kept)
        return target, features

    def _inverse_transform(self, forecasts: TableLike) -> Floats:
        """Take the forecasts of consecutive steps back to the units of y, as a flat array."""
        column = _as_column(forecasts)
        for step in reversed(self.steps_):
            column = _as_column(step.inverse_transform(column))
        return column.ravel()


def _as_column(values: Any) -> Floats:
    """Return a copy of shape ``(n, 1)``, which a step is free to overwrite."""
    return np.array(values, dtype=float).reshape(len(values), 1)
