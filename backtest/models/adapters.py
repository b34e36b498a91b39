"""Other libraries' models, as forecasters."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from backtest.data import Data, Floats
from backtest.errors import SettingsError, require_count
from backtest.models.protocol import (
    FoldContext,
    Model,
    fresh,
    future_regressors,
    history,
    regressors,
    within,
)


class Statsmodels(Model):
    """A statsmodels time-series class, such as ``Statsmodels(ARIMA, order=(1, 1, 1))``.

    Keywords go to the class, and `fit_options` to its `fit`. The columns of X that are known
    ahead become its `exog`. After fitting, `results_` is what statsmodels returned.
    """

    def __init__(
        self, model: type, *, fit_options: dict[str, Any] | None = None, **options: Any
    ) -> None:
        if not isinstance(model, type) or not hasattr(model, "fit"):
            raise SettingsError(
                "Statsmodels takes the class itself, which it fits anew in each fold, as in "
                f"Statsmodels(ARIMA, order=(1, 0, 0)); got a {type(model).__name__}."
            )
        self.model, self.fit_options, self.options = model, fit_options or {}, options

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"Statsmodels({self.model.__name__}{options})"

    def __sklearn_clone__(self) -> Self:
        return type(self)(self.model, fit_options=fresh(self.fit_options), **fresh(self.options))

    def fit(self, y: Data, X: Data = None) -> Self:
        model = self._on(y, X)
        quiet = {"disp": False} if "disp" in inspect.signature(model.fit).parameters else {}
        self.results_ = model.fit(**quiet | self.fit_options)
        return self

    def update(self, y: Data, X: Data = None) -> Self:
        if hasattr(self.results_, "apply"):
            self.results_ = self.results_.apply(history(y, 1, self), exog=regressors(X))
        elif hasattr(self.model, "smooth") and self.results_.nobs <= len(y):
            self.results_ = self._on(y, X).smooth(self.results_.params)
        else:
            raise SettingsError(
                f"{self.model.__name__} cannot take new history under old parameters.",
                "Use refit=1.",
            )
        return self

    def forecast(self, steps: int, X: Data = None) -> Floats:
        exog = {"exog": future_regressors(X, steps)} if self.has_exog_ else {}
        return np.asarray(self.results_.forecast(steps, **exog))

    def _on(self, y: Data, X: Data) -> Any:
        # Arrays, because statsmodels cannot forecast from dates that have no frequency.
        exog = regressors(X)
        self.has_exog_ = exog is not None
        given = {"exog": exog} if self.has_exog_ else {}
        return self.model(history(y, 1, self), **given, **self.options)


@dataclass
class Lagged(Model):
    """A scikit-learn regressor on past values of y. Later steps are forecast by iteration.

    `lags` is a count (3 means lags 1, 2 and 3) or the lags themselves. The columns of X that
    are known ahead follow the lags, at the target's own time.
    """

    regressor: Any
    lags: int | Sequence[int]

    def __post_init__(self) -> None:
        if not hasattr(self.regressor, "predict") or isinstance(self.regressor, type):
            raise SettingsError(f"Lagged needs a regressor such as Ridge(); got {self.regressor}.")
        for lag in list(np.ravel(self.lags)) or [self.lags]:
            require_count(1, lags=lag)

    @property
    def _lags(self) -> Any:
        lags = np.asarray(self.lags)
        return lags if lags.ndim else np.arange(1, lags + 1)

    def fit(self, y: Data, X: Data = None) -> Self:
        longest = int(self._lags.max())
        values, exog = history(y, longest + 1, self), regressors(X)
        features = values[np.arange(longest, len(values))[:, None] - self._lags]
        self.has_exog_ = exog is not None
        if exog is not None:
            features = np.hstack([features, exog[longest:]])
        self.regressor_ = fresh(self.regressor)
        with within(FoldContext(label_ends=lambda axis: axis.positions)):  # for Tuned
            self.regressor_.fit(features, values[longest:].copy())
        return self.update(values)

    def update(self, y: Data, X: Data = None) -> Self:
        longest = int(self._lags.max())
        self.recent_ = history(y, longest, self)[-longest:].copy()
        return self

    def forecast(self, steps: int, X: Data = None) -> Floats:
        exog = future_regressors(X, steps) if self.has_exog_ else np.empty((steps, 0))
        known, lags = len(self.recent_), self._lags
        path = np.r_[self.recent_, np.empty(steps)]
        for step in range(steps):
            features = np.r_[path[known + step - lags], exog[step]]
            path[known + step] = np.ravel(self.regressor_.predict(features[None]))[0]
        return np.asarray(path[known:])
