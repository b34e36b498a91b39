"""Other libraries' models, as forecasters."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from backtest.data import Floats, Ints, TableLike
from backtest.errors import SettingsError, require_count
from backtest.linear.gaps import latest_values
from backtest.models.protocol import (
    FoldContext,
    Model,
    current_fold,
    fresh,
    future_regressors,
    history,
    regressors,
    too_short,
    within,
)
from backtest.notes import Option, Words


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
        return type(self)(self.model, fit_options=fresh(self.fit_options), **fresh(self.options))

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        model = self._on(y, X)
        quiet = {"disp": False} if "disp" in inspect.signature(model.fit).parameters else {}
        self.results_ = model.fit(**quiet | self.fit_options)
        return self

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        if hasattr(self.results_, "apply"):
            self.results_ = self.results_.apply(
                history(y, 1, self), exog=regressors(X, current_fold().known_ahead)
            )
        elif hasattr(self.model, "smooth") and self.results_.nobs <= len(history(y, 1, self)):
            self.results_ = self._on(y, X).smooth(self.results_.params)
        else:
            raise SettingsError(
                f"{self.model.__name__} cannot take new history under old parameters.",
                Words("Use ", Option("refit", 1), "."),
            )
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        exog = {"exog": future_regressors(X, steps)} if self.has_exog_ else {}
        return np.asarray(self.results_.forecast(steps, **exog))

    def _on(self, y: TableLike, X: TableLike | None) -> Any:
        # Arrays, because statsmodels cannot forecast from dates that have no frequency.
        exog = regressors(X, current_fold().known_ahead)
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
    bridges_gaps = True

    def __post_init__(self) -> None:
        if not hasattr(self.regressor, "predict") or isinstance(self.regressor, type):
            raise SettingsError(
                f"Lagged needs a regressor; got {self.regressor}.", "Pass one such as Ridge()."
            )
        for lag in list(np.ravel(self.lags)) or [self.lags]:
            require_count(1, lags=lag)

    @property
    def _lags(self) -> Ints:
        lags = np.asarray(self.lags)
        return lags if lags.ndim else np.arange(1, lags + 1)

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        longest = int(self._lags.max())
        values, exog = history(y, longest + 1, self), regressors(X, current_fold().known_ahead)
        features = values[np.arange(longest, len(values))[:, None] - self._lags]
        self.has_exog_ = exog is not None
        if exog is not None:
            features = np.hstack([features, exog[longest:]])
        target = values[longest:]
        if not (complete := ~np.isnan(features[:, : len(self._lags)].sum(axis=1) + target)).any():
            raise too_short(self, "one row whose lags reach no missing period")
        self.regressor_ = fresh(self.regressor)
        with within(FoldContext(label_ends=lambda axis: axis.positions)):  # for Tuned
            self.regressor_.fit(features[complete], target[complete])
        return self.update(values)

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        longest = int(self._lags.max())
        self.recent_ = latest_values(history(y, longest, self), longest, self._next)
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        exog = future_regressors(X, steps) if self.has_exog_ else np.empty((steps, 0))
        known = len(self.recent_)
        path = np.r_[self.recent_, np.empty(steps)]
        for step in range(steps):
            path[known + step] = self._next(path[: known + step], *exog[step])
        return np.asarray(path[known:])

    def _next(self, past: Floats, *exog: float) -> float:
        features = np.r_[past[-self._lags], exog]
        return float(np.ravel(self.regressor_.predict(features[None]))[0])
