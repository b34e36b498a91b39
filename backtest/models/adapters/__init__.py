"""The forecasters of statsforecast, sktime, skforecast and pmdarima, taken as they are.

None of these packages is imported here. A model is known by the package of one of its classes.
"""

import copy
import inspect
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from backtest.data import PANDAS, Floats, TableLike, Times, one_series
from backtest.data.calendar import offset_of
from backtest.errors import SettingsError
from backtest.models.protocol import (
    FirstWindow,
    Model,
    Regressors,
    cannot_update,
    clone_model,
    history,
    model_name,
)
from backtest.stats.coverage import Quantiles


def adapted(model: Any) -> Any:
    """A model of one of these libraries as a forecaster, and any other as it is."""
    packages = {base.__module__.partition(".")[0] for base in type(model).__mro__}
    if packages & {"statsforecast", "mlforecast"} and hasattr(model, "cross_validation"):
        raise SettingsError(
            f"{type(model).__name__} runs a list of models, as evaluate and select do.",
            "Pass one model, such as AutoETS() or Lagged(regressor, 12, pooled=True).",
        )
    if "sktime" in packages and hasattr(model, "predict_quantiles"):
        return SktimeModel(model)
    adapters = {
        "statsforecast": StatsforecastModel,
        "skforecast": SkforecastModel,
        "pmdarima": PmdarimaModel,
    }
    return next((adapter(model) for name, adapter in adapters.items() if name in packages), model)


@dataclass(repr=False)
class Adapter(Model):
    """After fitting, `model_` is the library's own fitted model."""

    model: Any

    def __repr__(self) -> str:
        return model_name(self.model)

    def _start(self, X: TableLike | None) -> None:
        self.model_, self.regressors_ = clone_model(self.model), Regressors.of(X)

    def _exog(self, X: TableLike | None, index: Times) -> pd.DataFrame | None:
        if not self.regressors_.names:
            return None
        table = self.regressors_.table(X)
        self.regressors_.require_rows(len(table), len(index))
        return table.set_axis(index).rename(columns=str)


class StatsforecastModel(Adapter):
    @property
    def uses_features(self) -> bool:
        """By statsforecast's own flag, which two of its models lack although they use X."""
        from statsforecast.models import AutoMFLES

        model = getattr(self.model, "trend_forecaster", self.model)  # MSTL passes X on to it
        return isinstance(model, AutoMFLES) or bool(getattr(model, "uses_exog", True))

    def __sklearn_clone__(self) -> Self:
        """statsforecast has no unfitted copy, and its own runs may leave a fit in the model."""
        model = clone_model(self.model)
        vars(model).pop("model_", None)
        return type(self)(model)

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        self._start(X)
        self._later: dict[str, Any] = {}
        self.model_.fit(**self._window(y, X))
        return self

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        if not hasattr(self.model_, "forward"):
            raise cannot_update(repr(self))
        self._later = self._window(y, X)
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return np.asarray(self._predicted(steps, X)["mean"])

    def forecast_quantiles(
        self, steps: int, quantiles: Quantiles, X: TableLike | None = None
    ) -> Floats | None:
        levels = [round(abs(200 * level - 100), 8) for level in quantiles]
        try:
            made = self._predicted(steps, X, level=sorted(set(levels) - {0}) or None)
        except Exception:  # a bare one, from a model that has no intervals of its own
            return None
        keys = [
            f"{'lo' if quantile < 0.5 else 'hi'}-{level}" if level else "mean"
            for quantile, level in zip(quantiles, levels, strict=True)
        ]
        return np.column_stack([made[key] for key in keys]) if made.keys() >= set(keys) else None

    def _window(self, y: TableLike, X: TableLike | None) -> dict[str, Any]:
        values = history(y, 1, self).copy()
        return {"y": values, "X": self.regressors_.values(X, len(values))}

    def _predicted(self, steps: int, X: TableLike | None, **level: Any) -> Any:
        ahead = self.regressors_.values(X, steps)
        if self._later:
            return self.model_.forward(h=steps, X_future=ahead, **self._later, **level)
        return self.model_.predict(h=steps, X=ahead, **level)


class PmdarimaModel(Adapter):
    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        self._start(X)
        values = history(y, 1, self).copy()
        self.model_.fit(values, self.regressors_.values(X, len(values)))
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return np.asarray(self.model_.predict(steps, self.regressors_.values(X, steps)))

    def forecast_quantiles(
        self, steps: int, quantiles: Quantiles, X: TableLike | None = None
    ) -> Floats:
        def quantile(level: float) -> Floats:
            ahead, alpha = self.regressors_.values(X, steps), 2 * min(level, 1 - level)
            _, bounds = self.model_.predict(steps, ahead, return_conf_int=True, alpha=alpha)
            return np.asarray(bounds)[:, int(level > 0.5)]

        return np.column_stack([quantile(level) for level in quantiles])


class SktimeModel(Adapter):
    @property
    def uses_features(self) -> bool:
        return bool(self.model.get_tag("capability:exogenous", True, raise_error=False))

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        self._start(X)
        self.first_window_ = FirstWindow.of(y)
        self._index = _regular(y, self.first_window_.period, as_periods=True)
        self._windows = [self._window(y, X)]
        self._steps = 0
        self._twin: Any = None
        if not self.model_.get_tag("requires-fh-in-fit"):
            self.model_.fit(*self._windows[0])
        return self

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        start = self.first_window_.period_of(y) - self.first_window_.period
        self._index = _continued(self._windows[0][0].index[:1], start, np.shape(y)[0])
        series, exog = self._window(y, X)
        self._windows.append((series, exog))
        if not self.model_.is_fitted:
            return self
        if len(self._windows) == 2:  # the first update since the fit
            other_rows = series + (series.abs().max() or 1.0)
            self._twin = copy.deepcopy(self.model_).update(other_rows, exog, update_params=False)
        self.model_.update(series, exog, update_params=False)
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        ahead = self._ahead(steps, X)
        if self._twin is not None:
            self._require_response(self.model_, self._twin, ahead)
            self._twin = None
        return np.ravel(self.model_.predict(**ahead))[:steps]

    def _require_response(self, model: Any, twin: Any, ahead: dict[str, Any]) -> None:
        """Many of sktime's models take an update, and go on forecasting from their last fit.

        The twin was updated with other rows, so it must forecast otherwise. So must each member
        of an ensemble.
        """
        if np.array_equal(model.predict(**ahead), twin.predict(**ahead)):
            raise cannot_update(repr(self), ": its forecasts ignore the new rows")
        for ours, theirs in zip(_members(model), _members(twin), strict=True):
            self._require_response(ours, theirs, ahead)

    def forecast_quantiles(
        self, steps: int, quantiles: Quantiles, X: TableLike | None = None
    ) -> Floats | None:
        ahead = self._ahead(steps, X)
        if not self.model_.get_tag("capability:pred_int"):
            return None
        return np.asarray(self.model_.predict_quantiles(**ahead, alpha=list(quantiles)))[:steps]

    def _window(self, y: TableLike, X: TableLike | None) -> tuple["pd.Series[float]", Any]:
        return pd.Series(history(y, 1, self).copy(), self._index), self._exog(X, self._index)

    def _ahead(self, steps: int, X: TableLike | None) -> dict[str, Any]:
        """A model that must know its horizon to be fitted is fitted here."""
        horizon = np.arange(1, steps + 1)
        if self.model.get_tag("requires-fh-in-fit") and steps != self._steps:
            self.model_, self._steps = (
                clone_model(self.model).fit(*self._windows[0], fh=horizon),
                steps,
            )
            for window in self._windows[1:]:
                self.model_.update(*window, update_params=False)
        return {"fh": horizon, "X": self._exog(X, _continued(self._index[-1:], 1, steps))}


class SkforecastModel(Adapter):
    @property
    def pooled(self) -> bool:
        return "series" in inspect.signature(self.model.fit).parameters

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        self._start(X)
        if self.pooled and self.regressors_.names:
            raise SettingsError(
                "skforecast's models of several series are run without X.",
                "Leave out known_ahead, or use Lagged(regressor, lags, pooled=True).",
            )
        self.first_window_, self._last_window = FirstWindow.of(y), None
        self._index = _regular(y, self.first_window_.period, as_periods=False)
        residuals = {"store_in_sample_residuals": True} if self._has_quantiles else {}
        self.model_.fit(self._table(y), exog=self._exog(X, self._index), **residuals)
        return self

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        if "last_window_exog" in inspect.signature(self.model_.predict).parameters:
            raise cannot_update(repr(self))
        self._index = _regular(y, self.first_window_.period_of(y), as_periods=False)
        self._last_window = self._table(y)
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats | pd.DataFrame:
        made = self.model_.predict(**self._ahead(steps, X))
        if not self.pooled:
            return np.asarray(made)
        wide = made.pivot(columns="level", values="pred")
        return pd.DataFrame(wide.reindex(columns=self._ids.map(str)).set_axis(self._ids, axis=1))

    def forecast_quantiles(
        self, steps: int, quantiles: Quantiles, X: TableLike | None = None
    ) -> Floats | None:
        if not self._has_quantiles:
            return None
        ahead = self._ahead(steps, X)
        return np.asarray(self.model_.predict_quantiles(**ahead, quantiles=list(quantiles)))

    @property
    def _has_quantiles(self) -> bool:
        return hasattr(self.model, "predict_quantiles") and not self.pooled

    def _table(self, y: Any) -> Any:
        if not self.pooled:
            name = one_series(y).name if isinstance(y, PANDAS) else None
            return pd.Series(history(y, 1, self).copy(), self._index, name=str(name or "y"))
        y = y.loc[
            :, (y.count() > self.model.window_size) & y.tail(self.model.window_size).notna().all()
        ]
        self._ids = y.columns
        return y.set_axis(self._index).rename(columns=str)

    def _ahead(self, steps: int, X: TableLike | None) -> dict[str, Any]:
        exog = self._exog(X, _continued(self._index[-1:], 1, steps))
        return {"steps": steps, "last_window": self._last_window, "exog": exog}


def _members(ensemble: Any) -> list[Any]:
    """The fitted forecasters of an ensemble of sktime's, which may come with their names."""
    members = getattr(ensemble, "forecasters_", None)
    if not isinstance(members, list):
        return []
    return [member[1] if isinstance(member, tuple) else member for member in members]


def _regular(y: TableLike, first_period: int, *, as_periods: bool) -> Times:
    """The window's times with a frequency; or, where they keep to none, their numbers."""
    index = y.index if isinstance(y, PANDAS) else None
    if isinstance(index, pd.PeriodIndex):
        if as_periods:
            return index
        index = index.to_timestamp()
    frequency = offset_of(index) if isinstance(index, pd.DatetimeIndex) else None
    if not isinstance(index, pd.DatetimeIndex) or frequency in (None, "B"):  # holidays may follow
        return pd.RangeIndex(first_period, first_period + np.shape(y)[0])
    index = pd.date_range(index[0], periods=len(index), freq=frequency)
    is_long = (index[1] - index[0]).days > 27 or isinstance(index.freq, pd.offsets.Week)
    return index.tz_localize(None).to_period() if as_periods and is_long else index


def _continued(first: Times, skipped: int, n: int) -> Times:
    """`n` times, from so many periods after the one in `first`."""
    if isinstance(first, pd.PeriodIndex):
        return pd.period_range(first[0] + skipped, periods=n)
    if isinstance(first, pd.DatetimeIndex):
        return pd.date_range(first.shift(skipped)[0], periods=n, freq=first.freq)
    return pd.RangeIndex(first[0] + skipped, first[0] + skipped + n)
