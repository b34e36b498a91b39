"""Fit an estimator with more than X and y: sample weights, and rows on which to stop early."""

import inspect
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from backtest.data import PANDAS, Floats, TableLike, TimeAxis, private_copy
from backtest.errors import DataError, SettingsError, require_count
from backtest.models.protocol import Model, clone_model, current_fold, model_name, too_short


def weight_keyword(model: Any) -> str:
    """The keyword of `fit` that carries sample weights to the model, or to its last step."""
    from sklearn import get_config

    if not get_config()["enable_metadata_routing"]:
        if isinstance(steps := getattr(model, "steps", None), list) and hasattr(
            model, "named_steps"
        ):
            return f"{steps[-1][0]}__{weight_keyword(steps[-1][1])}"
        if hasattr(model, "cv") and hasattr(getattr(model, "estimator", None), "fit"):  # a search
            return weight_keyword(model.estimator)
    parameters = inspect.signature(model.fit).parameters
    if "sample_weight" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return "sample_weight"
    raise SettingsError(
        f"{model_name(model)} takes no sample_weight in its fit.",
        "Leave the weights out, or use a model that takes them.",
    )


def fit_weighted(model: Any, X: object, y: object, weights: Floats | None) -> Any:
    model.fit(X, y, **({} if weights is None else {weight_keyword(model): weights}))
    return model


@dataclass(repr=False)
class EarlyStopping(Model):
    """Stop a boosting model once it no longer improves on the last rows of its training window.

    Those last rows are held back, and the model is fitted on the rows before them. The wrapper is
    an estimator: it has ``fit(X, y)`` and `predict`, and `predict_proba` if the model does.

    Parameters
    ----------
    estimator
        A model of LightGBM, XGBoost or CatBoost, or scikit-learn's histogram gradient boosting. In
        a pipeline, wrap only the last step.
    last
        How much to hold back. A fraction between 0 and 1 is a share of the window's distinct times,
        and a whole number is a count of them.
    rounds
        Stop after this many boosting rounds without a better score on the held-back rows.

    Attributes
    ----------
    model_
        The fitted copy of `estimator`.

    Notes
    -----
    Inside `evaluate`, training rows whose labels reach into the held-back rows are dropped too. The
    model is not fitted again on the whole window after it has stopped. Sample weights count in the
    score on the held-back rows as they do in the fit.

    Examples
    --------
    >>> import backtest as bt
    >>> from sklearn.ensemble import HistGradientBoostingRegressor
    >>> y = bt.load_sample("nile")
    >>> booster = HistGradientBoostingRegressor(max_iter=1000)
    >>> model = bt.EarlyStopping(booster, rounds=5).fit(y.shift(1).to_frame()[1:], y[1:])
    >>> model.model_.n_iter_
    6
    """

    estimator: Any
    _: KW_ONLY
    last: float = 0.2
    rounds: int = 20

    def __post_init__(self) -> None:
        require_count(1, rounds=self.rounds)
        if not (isinstance(self.last, float) and 0 < self.last < 1):
            require_count(1, last=self.last)
        is_model = hasattr(self.estimator, "set_params") and not isinstance(self.estimator, type)
        if not (is_model and {"X_val", "eval_set"} & self._keywords):
            raise SettingsError(
                f"EarlyStopping needs a model whose fit takes eval_set or X_val; got "
                f"{model_name(self.estimator)}.",
                "Pass one such as LGBMRegressor(). In a pipeline, wrap just the last step.",
            )

    def __repr__(self) -> str:
        return (
            f"EarlyStopping({model_name(self.estimator)}, last={self.last}, rounds={self.rounds})"
        )

    @property
    def _keywords(self) -> set[str]:
        return set(inspect.signature(self.estimator.fit).parameters)

    def fit(self, X: TableLike, y: TableLike, sample_weight: TableLike | None = None) -> Self:
        dated = next((table for table in (y, X) if isinstance(table, PANDAS)), None)
        axis = TimeAxis.of(pd.RangeIndex(np.shape(y)[0]) if dated is None else dated.index)
        first = len(axis) - (int(self.last) or max(round(self.last * len(axis)), 1))
        label_ends = current_fold().label_ends
        ends = label_ends(axis) if label_ends else axis.positions
        train = np.flatnonzero((axis.positions < first) & (ends <= first))
        if not len(train):
            raise too_short(self, "one row before those that it holds back")
        held_back = np.flatnonzero(axis.positions >= first)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        self.model_ = clone_model(self.estimator)
        if "X_val" in self._keywords:
            self.model_.set_params(early_stopping=True, n_iter_no_change=self.rounds)
        else:
            self.model_.set_params(early_stopping_rounds=self.rounds)
        options = self._watching(
            private_copy(X, held_back),
            private_copy(y, held_back),
            None if weights is None else weights[held_back],
        )
        if weights is not None:
            options["sample_weight"] = weights[train]
        if "verbose" in self._keywords:
            options["verbose"] = False
        self.model_.fit(private_copy(X, train), private_copy(y, train), **options)
        return self

    def _watching(self, X: TableLike, y: TableLike, weights: Floats | None) -> dict[str, Any]:
        """The keywords by which the model's `fit` takes the held-back rows and their weights."""
        keywords = self._keywords
        if weights is not None and not weights.any():
            raise DataError(
                "The rows that EarlyStopping holds back all weigh nothing.",
                "Hold back more, or give some of the latest rows a weight.",
            )
        if "X_val" in keywords:  # scikit-learn
            return {"X_val": X, "y_val": y, "sample_weight_val": weights}
        rows = {"eval_X": X, "eval_y": y} if "eval_X" in keywords else {"eval_set": [(X, y)]}
        if weights is None:
            return rows
        for keyword in ("eval_sample_weight", "sample_weight_eval_set"):  # LightGBM and XGBoost
            if keyword in keywords:
                return {**rows, keyword: [weights]}
        if "cat_features" in keywords:  # CatBoost, whose own kind of table holds the weights
            from catboost import Pool

            categories = self.estimator.get_params().get("cat_features")
            return {"eval_set": Pool(X, y, cat_features=categories, weight=weights)}
        raise SettingsError(
            f"{model_name(self.estimator)} takes no weights for the rows that it stops by.",
            "Leave the weights out.",
        )

    def __getattr__(self, name: str) -> Any:
        if name in ("predict", "predict_proba") and hasattr(self.estimator, name):
            return lambda X: getattr(self.model_, name)(X)
        return self.model_.classes_ if name == "classes_" else super().__getattr__(name)

    def __sklearn_tags__(self) -> Any:
        return tags_of(self.estimator)


def tags_of(model: Any) -> Any:
    """scikit-learn's tags, for a model that stands in for this one."""
    from sklearn.base import BaseEstimator

    return (model if hasattr(model, "__sklearn_tags__") else BaseEstimator()).__sklearn_tags__()
