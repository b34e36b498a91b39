"""Strategies that trade on a model's predictions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from backtest.audit.functions.subject import Function, Subject
from backtest.audit.functions.table import table_of
from backtest.data import Column, DataLike, Dataset, Floats, Frame, private_copy
from backtest.errors import DataError, SettingsError, require_choice
from backtest.evaluation.predictions import require_finite_predictions
from backtest.models.adapters import adapted
from backtest.models.protocol import (
    FoldContext,
    Model,
    clone_model,
    fold_context,
    is_forecaster,
    is_pooled,
    model_name,
)
from backtest.portfolio.market.assets import price_returns
from backtest.portfolio.market.prices import close_or_all, price_table
from backtest.portfolio.settings import KINDS
from backtest.splits.purged import label_ends

_CUTS_PER_FIT = 6


@dataclass
class ForecastStrategy(Model):
    """A strategy that forecasts the next return at each close, and holds its sign.

    Pass it to `validate`, which fits it afresh in each fold. It trades the `close` column, or
    else every column with an equal share.

    Parameters
    ----------
    forecaster
        A forecaster of one series, such as ``AR(2)``. Each asset's returns get their own copy.
    kind
        What the data holds: "prices", "returns" or "excess_returns". `validate` sets it to its
        own `kind`.

    Attributes
    ----------
    models_
        After `fit`, the fitted forecaster of each asset.

    Notes
    -----
    Between fits, the forecaster is updated with the new returns. One that has no `update` is fitted
    again at every close, which is slow.

    Examples
    --------
    >>> import backtest as bt
    >>> bars = bt.load_sample("sp500").loc["2018"]
    >>> strategy = bt.ForecastStrategy(bt.AR(2)).fit(bars.loc[:"2018-06"])
    >>> strategy.weights(bars).tail(5).tolist()
    [1.0, 1.0, -1.0, -1.0, -1.0]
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
        """Fit a forecaster to each asset's returns.

        Parameters
        ----------
        history
            The training rows. An asset with too short a history is left out, unless all are.

        Returns
        -------
        ForecastStrategy
            The strategy itself.
        """
        table, self.models_ = returns_of(history, self.kind), {}
        longest = table.count().max()
        for name, returns in table.items():
            model = clone_model(self.forecaster)
            try:
                model.fit(returns.dropna())
            except (ValueError, IndexError):
                if returns.count() == longest:
                    raise
            else:
                self.models_[name] = model
        return self

    def weights(self, history: DataLike, since: int = 0) -> Frame:
        """Give the weights at each close, each from the rows up to that close.

        Parameters
        ----------
        history
            The data up to the last close that needs a weight.
        since
            The position of the first row to forecast from. Earlier rows are left as NaN.

        Returns
        -------
        Series or DataFrame
            A Series for one asset, or a column for each of several.
        """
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
            model = fitted if hasattr(fitted, "update") else clone_model(self.forecaster)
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
    """A strategy that fits a scikit-learn estimator, and trades on its predictions.

    Pass it to `validate`, which fits it afresh in each fold.

    Parameters
    ----------
    estimator
        A classifier, a regressor or a pipeline. Each fit takes a copy.
    features
        A function of the data that returns the features. Each fit audits it.
    label
        A function of the data that returns what is to be predicted, as for `make_table`.
    to_weights
        Turns a Series of predictions into weights. By default it takes their sign, so classes
        of 0 and 1 mean flat and long. Probabilities are never negative, and must have a rule of
        their own, such as ``lambda p: 2 * p - 1``.
    method
        "predict", or "predict_proba" for the probabilities of the last class.

    Attributes
    ----------
    estimator_
        After `fit`, the fitted copy of the estimator.

    Notes
    -----
    The label is computed from the training rows alone, and its last rows, which are not known
    yet, are dropped. A row with a missing feature is neither fitted on nor predicted, so the
    position before it is held.

    Examples
    --------
    >>> import backtest as bt
    >>> from sklearn.linear_model import LinearRegression
    >>> close = bt.load_sample("sp500").loc["2018", "close"]
    >>> strategy = bt.EstimatorStrategy(
    ...     LinearRegression(),
    ...     features=lambda close: close.pct_change(5),
    ...     label=lambda close: close.pct_change().shift(-1),
    ... )
    >>> strategy.fit(close.loc[:"2018-06"]).weights(close).tail(5).tolist()
    [1.0, 1.0, 1.0, -1.0, -1.0]
    """

    estimator: Any
    features: Function
    label: Function
    to_weights: Callable[[Any], Any] = np.sign
    method: str = "predict"

    def __post_init__(self) -> None:
        require_choice(("predict", "predict_proba"), method=self.method)
        if self.method == "predict_proba" and self.to_weights is np.sign:
            raise SettingsError(
                "The sign of a probability is always 1, so this strategy would always be long.",
                "Give to_weights, as in to_weights=lambda p: 2 * p - 1.",
            )
        if isinstance(self.estimator, type) or not hasattr(self.estimator, self.method):
            raise SettingsError(
                f"EstimatorStrategy needs an estimator that has {self.method}.",
                "Pass one such as LogisticRegression().",
            )

    def __repr__(self) -> str:
        return f"EstimatorStrategy({type(self.estimator).__name__})"

    def fit(self, history: DataLike) -> Self:
        """Audit the features, and fit a copy of the estimator.

        Parameters
        ----------
        history
            The training rows.

        Returns
        -------
        EstimatorStrategy
            The strategy itself.
        """
        table = table_of(
            Dataset.of(history), self.features, self.label, _CUTS_PER_FIT, 0, 1, bounded=False
        )
        complete = table.X.notna().all(axis=1).to_numpy()
        self.estimator_ = clone_model(self.estimator)
        with fold_context(
            FoldContext(label_ends=partial(label_ends, table.label_end))
        ):  # for Tuned
            self.estimator_.fit(table.X[complete], table.y[complete])
        return self

    def weights(self, history: DataLike) -> object:
        """Predict each row that has all its features, and turn the predictions into weights.

        Parameters
        ----------
        history
            The data up to the last close that needs a weight.

        Returns
        -------
        Series
            What `to_weights` makes of the predictions.
        """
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
