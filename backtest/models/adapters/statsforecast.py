"""The models of statsforecast, such as `AutoETS`. They take arrays, and know nothing of dates."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, Self

import numpy as np

from backtest.data import Floats, TableLike
from backtest.errors import SettingsError
from backtest.linear.request import WindowBounds
from backtest.models.adapters.base import Adapter
from backtest.models.batched import Batch
from backtest.models.inputs import window_values
from backtest.models.protocol import cannot_update, clone_model, current_fold
from backtest.stats.coverage import Quantiles

# A level is rounded to this many decimals, so that 0.05 and 0.95 ask for the very same interval.
_LEVEL_DECIMALS = 8


def refuse_list_of_models(model: object, packages: Collection[str]) -> None:
    """Refuse `StatsForecast`, which holds models and is not one.

    `packages` names the packages that define the classes of `model`.
    """
    if "statsforecast" in packages and hasattr(model, "cross_validation"):
        raise SettingsError(
            f"{type(model).__name__} runs a list of models, as evaluate and select do.",
            "Pass one model, such as AutoETS().",
        )


class StatsforecastModel(Adapter):
    @property
    def uses_features(self) -> bool:
        """What statsforecast's own flag says, except for two models that use X without it."""
        from statsforecast.models import AutoMFLES

        model = getattr(self.model, "trend_forecaster", self.model)  # MSTL passes X on to it
        return isinstance(model, AutoMFLES) or bool(getattr(model, "uses_exog", True))

    def __sklearn_clone__(self) -> Self:
        """Copy the model without any earlier fit, for which statsforecast has no method."""
        model = clone_model(self.model)
        vars(model).pop("model_", None)
        return type(self)(model)

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        self._begin_fit(X)
        self._later: dict[str, Any] = {}  # the window of the latest update, once there is one
        self.model_.fit(**self._window(y, X))
        return self

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        """Keep the window for `forward`, which applies a fit to it and forecasts in one call."""
        if not hasattr(self.model_, "forward"):
            raise cannot_update(repr(self))
        self._later = self._window(y, X)
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return np.asarray(self._predict(steps, X)["mean"])

    def forecast_quantiles(
        self, steps: int, quantiles: Quantiles, X: TableLike | None = None
    ) -> Floats | None:
        """Return a row for each step and a column for each quantile.

        The result is None if an interval is missing from the model's output, or if asking for the
        intervals raises any error. The point forecast serves as the median.
        """
        try:
            outputs = self._predict(steps, X, **_level_keyword(quantiles))
        except Exception:  # a model that has no intervals of its own raises this very class
            return None
        return _quantiles_in(outputs, quantiles)

    def forecast_each_window(self, y: Floats, request: WindowBounds) -> Batch | None:
        """Call the model's own `forecast`, which fits a window and keeps nothing of it.

        That is how statsforecast cross-validates. A class of the user's might keep something, and
        so is left to the loop. So is a window that fails or lacks a period.
        """
        if not _is_all_of_the_library(self.model):
            return None
        model = clone_model(self).model
        levels = current_fold().quantiles
        values = np.full(request.sizes.sum(), np.nan)
        quantiles = np.full((len(values), len(levels)), np.nan)
        has_own_quantiles = False
        bounds = [request.start, request.stop, request.first, request.last, request.offsets]
        for start, stop, first, last, offset in np.transpose(bounds).tolist():
            rows = slice(offset, offset + last - first)
            with suppress(Exception):
                outputs = _forecast_window(model, y[start:stop], last - stop, levels)
                values[rows] = outputs["mean"][first - stop :]
                own = _quantiles_in(outputs, levels)
                if own is not None:
                    quantiles[rows] = own[first - stop :]
                    has_own_quantiles = True
        return Batch(values, quantiles=quantiles if has_own_quantiles else None)

    def _window(self, y: TableLike, X: TableLike | None) -> dict[str, Any]:
        """Return a window as the keywords of statsforecast's `fit` and `forward`."""
        values = window_values(y, 1, self).copy()
        return {"y": values, "X": self.regressors_.values(X, len(values))}

    def _predict(self, steps: int, X: TableLike | None, **options: Any) -> Any:
        """Forecast from the latest window. The result maps keys such as "mean" to arrays."""
        regressors = self.regressors_.values(X, steps)
        if self._later:
            return self.model_.forward(h=steps, X_future=regressors, **self._later, **options)
        return self.model_.predict(h=steps, X=regressors, **options)


def _is_all_of_the_library(model: object) -> bool:
    """Whether a model, and any model among its settings, is exactly of a class of statsforecast."""
    from statsforecast import models

    if type(model) is not getattr(models, type(model).__name__, None):
        return False
    inner = [value for value in vars(model).values() if hasattr(value, "fit") or callable(value)]
    return all(map(_is_all_of_the_library, inner))


def _forecast_window(model: Any, window: Floats, steps: int, quantiles: Quantiles) -> Any:
    """Return the model's outputs, with the intervals for the quantiles if it has any of its own."""
    if np.isnan(window).any():
        return {"mean": np.full(steps, np.nan)}
    if quantiles:
        with suppress(Exception):  # a model that has no intervals raises this very class
            return model.new().forecast(y=window.copy(), h=steps, **_level_keyword(quantiles))
    return model.new().forecast(y=window.copy(), h=steps)


def _level_keyword(quantiles: Quantiles) -> dict[str, list[float] | None]:
    """Return the keyword that asks for the intervals which end at these quantiles."""
    levels = {_interval_level(quantile) for quantile in quantiles} - {0}
    return {"level": sorted(levels) or None}


def _quantiles_in(outputs: Any, quantiles: Quantiles) -> Floats | None:
    """Return a column for each quantile, or None if there are none or the outputs lack one."""
    keys = [_output_key(quantile) for quantile in quantiles]
    if not keys or not all(key in outputs for key in keys):
        return None
    return np.column_stack([outputs[key] for key in keys])


def _interval_level(quantile: float) -> float:
    """Return the percentage that the central interval ending at a quantile covers: 90 for 0.05."""
    return round(abs(200 * quantile - 100), _LEVEL_DECIMALS)


def _output_key(quantile: float) -> str:
    """Return statsforecast's name for a quantile, such as "lo-90.0". The median is its "mean"."""
    level = _interval_level(quantile)
    if level == 0:
        return "mean"
    side = "lo" if quantile < 0.5 else "hi"
    return f"{side}-{level}"
