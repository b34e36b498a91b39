"""Strategies that trade on a model's predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from backtest.data import Column, DataLike, Dataset, Floats, Frame, private_copy
from backtest.engine.forecasting import require_finite_predictions
from backtest.errors import DataError, SettingsError, require_choice
from backtest.leakage.subject import Function, Subject
from backtest.leakage.table import table_of
from backtest.models.libraries import adapted
from backtest.models.protocol import (
    FoldContext,
    Model,
    fresh,
    is_forecaster,
    is_pooled,
    model_name,
    within,
)
from backtest.portfolio.assets import price_returns
from backtest.portfolio.prices import close_or_all, price_table
from backtest.portfolio.terms import KINDS
from backtest.splits.purged import label_ends

_CUTS_PER_FIT = 6


@dataclass
class ForecastStrategy(Model):
    """Forecast the next return at each close, and hold its sign.

    It trades the close column, or else every column with an equal share. Between fits the
    forecaster is updated; one that has no `update` is fitted again at every close. `validate`
    sets `kind` to its own.
    """

    forecaster: Any
    kind: str = "prices"

    def __post_init__(self) -> None:
        require_choice(KINDS, kind=self.kind)
        self.forecaster = adapted(self.forecaster)
        if is_pooled(self.forecaster):
            raise SettingsError("ForecastStrategy fits each asset alone.", "Leave out pooled.")
        if not is_forecaster(self.forecaster) or isinstance(self.forecaster, type):
            raise SettingsError(
                "ForecastStrategy needs a forecaster, such as AR(2).",
                "For a regressor, use Lagged.",
            )

    def __repr__(self) -> str:
        return f"ForecastStrategy({model_name(self.forecaster)})"

    def fit(self, history: DataLike) -> Self:
        """An asset with too short a history is left out, unless all are."""
        table, self.models_ = returns_of(history, self.kind), {}
        longest = table.count().max()
        for name, returns in table.items():
            model = fresh(self.forecaster)
            try:
                model.fit(returns.dropna())
            except (ValueError, IndexError):
                if returns.count() == longest:
                    raise
            else:
                self.models_[name] = model
        return self

    def weights(self, history: DataLike, since: int = 0) -> Frame:
        """Weights for all the rows. Those before row `since` are skipped, and left as NaN."""
        returns = returns_of(history, self.kind)
        signs = pd.DataFrame(np.nan, returns.index, returns.columns)
        for name, model in self.models_.items():
            known = returns[name].notna().to_numpy()
            forecasts = self._forecasts(model, returns[name][known], int(known[:since].sum()))
            signs.loc[known, name] = np.sign(forecasts) / len(self.models_)
        return signs.ffill().iloc[:, 0] if signs.shape[1] == 1 else signs.ffill()

    def _forecasts(self, fitted: Any, returns: Column, since: int) -> Floats:
        forecasts, started = np.full(len(returns), np.nan), False
        for row in range(since, len(returns)):
            seen = private_copy(returns, range(row + 1))
            model = fitted if hasattr(fitted, "update") else fresh(self.forecaster)
            try:
                (model.update if model is fitted else model.fit)(seen)
            except (ValueError, IndexError):
                if started or row == len(returns) - 1:
                    raise
                continue  # too few rows yet
            forecasts[row], started = np.ravel(model.forecast(1))[0], True
            require_finite_predictions(forecasts[row : row + 1])
        return forecasts


def returns_of(history: DataLike, kind: str) -> pd.DataFrame:
    """Of the close column, or else of every column."""
    table = close_or_all(price_table(Dataset.of(history)))
    return price_returns(table) if kind == "prices" else table


@dataclass
class EstimatorStrategy(Model):
    """Fit a scikit-learn estimator on `features(history)` and `label(history)`, and trade on it.

    The label is computed from the training rows alone, and its last rows, which are not known
    yet, are dropped. `to_weights` gets a Series of predictions; with ``method="predict_proba"``,
    the probabilities of the last class.
    """

    estimator: Any
    features: Function
    label: Function
    to_weights: Callable[[Any], Any] = np.sign
    method: str = "predict"

    def __post_init__(self) -> None:
        require_choice(("predict", "predict_proba"), method=self.method)
        if isinstance(self.estimator, type) or not hasattr(self.estimator, self.method):
            raise SettingsError(
                f"EstimatorStrategy needs an estimator that has {self.method}.",
                "Pass one such as LogisticRegression().",
            )

    def __repr__(self) -> str:
        return f"EstimatorStrategy({type(self.estimator).__name__})"

    def fit(self, history: DataLike) -> Self:
        table = table_of(
            Dataset.of(history), self.features, self.label, _CUTS_PER_FIT, 0, 1, bounded=False
        )
        complete = table.X.notna().all(axis=1).to_numpy()
        self.estimator_ = fresh(self.estimator)
        with within(FoldContext(label_ends=partial(label_ends, table.label_end))):  # for Tuned
            self.estimator_.fit(table.X[complete], table.y[complete])
        return self

    def weights(self, history: DataLike) -> object:
        subject = Subject.of(self.features, history)
        X = subject.output(self.features(history), subject.data.last).frame
        complete = X.dropna()
        if self.method == "predict_proba" and len(self.estimator_.classes_) < 2:
            raise DataError(
                "The training window has labels of one class only, so no other has a probability.",
                "Lengthen the window.",
            )
        predicted = getattr(self.estimator_, self.method)(complete).reshape(len(complete), -1)
        weights = self.to_weights(pd.Series(predicted[:, -1], complete.index))
        return pd.Series(weights, complete.index) if isinstance(weights, np.ndarray) else weights
