"""statsmodels' time-series classes, as forecasters."""

import inspect
from typing import Any, Self

import numpy as np

from backtest.data import Floats, TableLike
from backtest.errors import SettingsError
from backtest.models.protocol import (
    FirstWindow,
    Model,
    Regressors,
    cannot_update,
    clone_model,
    history,
)
from backtest.stats.coverage import Quantiles


class Statsmodels(Model):
    """Use a time-series class of statsmodels, such as ARIMA, as a forecaster.

    The model is built and fitted anew on each training window. The columns of X that are known
    ahead become its `exog`.

    Parameters
    ----------
    model
        The class itself, such as ``ARIMA``, and not an instance of it.
    fit_options
        Keywords for the model's `fit` method. By default its convergence messages are turned off.
    **options
        Keywords for the class, such as ``order=(1, 1, 1)``.

    Attributes
    ----------
    results_
        The results object that statsmodels returned.

    Notes
    -----
    State-space models and `AutoReg` give their own normal quantiles. State-space models other than
    exponential smoothing also accept missing periods. Most classes work with `refit` above 1 in
    `evaluate`, and the others raise `SettingsError`.

    The option `simple_differencing` is refused, because statsmodels would then forecast the
    differences. Use `Difference` in a `ForecastPipeline` instead.

    Examples
    --------
    >>> import backtest as bt
    >>> from statsmodels.tsa.arima.model import ARIMA
    >>> model = bt.Statsmodels(ARIMA, order=(1, 1, 0)).fit(bt.load_sample("nile"))
    >>> model.forecast(2).round().tolist()
    [730.0, 734.0]
    """

    def __init__(
        self, model: type, *, fit_options: dict[str, Any] | None = None, **options: Any
    ) -> None:
        if not isinstance(model, type) or not hasattr(model, "fit"):
            raise SettingsError(
                f"Statsmodels takes the class itself, which it fits anew in each fold; got a "
                f"{type(model).__name__}.",
                "Write, for example, Statsmodels(ARIMA, order=(1, 0, 0)).",
            )
        self.model, self.fit_options, self.options = model, fit_options or {}, options

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"Statsmodels({self.model.__name__}{options})"

    @property
    def bridges_gaps(self) -> bool:
        """A state-space model's filter steps over a missing value."""
        from statsmodels.tsa.statespace.mlemodel import MLEModel

        # Its exponential smoothing starts from a heuristic that has no room for gaps.
        return issubclass(self.model, MLEModel) and "initialization_method" not in (
            inspect.signature(self.model).parameters
        )

    def __sklearn_clone__(self) -> Self:
        return type(self)(
            self.model, fit_options=clone_model(self.fit_options), **clone_model(self.options)
        )

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        if self.options.get("simple_differencing"):
            raise SettingsError(
                "With simple_differencing, statsmodels forecasts the differences and not y.",
                "Leave it out, or use ForecastPipeline([Difference()], ...).",
            )
        self.first_window_, self.regressors_ = FirstWindow.of(y), Regressors.of(X)
        self.seen_ = self._columns(y, X)
        model = self._model()
        quiet = {"disp": False} if "disp" in inspect.signature(model.fit).parameters else {}
        self.results_ = model.fit(**quiet | self.fit_options)
        return self

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        """Trends, seasons and first states count from the fit's first row, so that row is kept."""
        start, window = (
            self.first_window_.period_of(y) - self.first_window_.period,
            self._columns(y, X),
        )
        can_take = hasattr(self.results_, "apply") or hasattr(self.model, "smooth")
        if not can_take or start > len(self.seen_):
            why = ", where the windows leave rows out between them" if can_take else ""
            raise cannot_update(self.model.__name__, why)
        self.seen_ = np.vstack([self.seen_[: max(start, 0)], window[max(-start, 0) :]])
        if hasattr(self.results_, "apply"):
            self.results_ = self.results_.apply(self.seen_[:, 0], **self._exog(self.seen_[:, 1:]))
        else:
            self.results_ = self._model().smooth(self.results_.params)
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        ahead = self._exog(self.regressors_.values(X, steps))
        return np.asarray(self.results_.forecast(steps, **ahead))

    def forecast_quantiles(
        self, steps: int, quantiles: Quantiles, X: TableLike | None = None
    ) -> Floats | None:
        """The normal ones of a state-space model or an autoregression."""
        from scipy.special import ndtri
        from statsmodels.tsa.ar_model import AutoReg

        ahead, n = self.regressors_.values(X, steps), len(self.seen_)
        if hasattr(self.results_, "get_forecast"):
            made = self.results_.get_forecast(steps, **self._exog(ahead))
        elif issubclass(self.model, AutoReg):
            made = self.results_.get_prediction(n, n + steps - 1, exog_oos=ahead)
        else:
            return None
        return np.asarray(made.predicted_mean[:, None] + made.se_mean[:, None] * ndtri(quantiles))

    def _columns(self, y: TableLike, X: TableLike | None) -> Floats:
        values = history(y, 1, self)
        known = self.regressors_.values(X, len(values))
        return np.column_stack([values] if known is None else [values, known])

    def _exog(self, values: Floats | None) -> dict[str, Any]:
        return {"exog": values} if self.regressors_.names else {}

    def _model(self) -> Any:
        # Arrays, because statsmodels cannot forecast from dates that have no frequency.
        return self.model(self.seen_[:, 0], **self._exog(self.seen_[:, 1:]), **self.options)
