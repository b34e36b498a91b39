"""A model that selects while it fits, so that evaluating it is nested cross-validation."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import pandas as pd

from backtest.data import TableLike, name_some
from backtest.engine.problem import Problem
from backtest.errors import SettingsError
from backtest.models.protocol import Model, bridges_gaps, current_fold, is_forecaster
from backtest.selection.select import require_candidates, select_on
from backtest.splits.purged import LabelEnd
from backtest.splits.splitter import require_splitter
from backtest.stats.losses import LossLike

_DELEGATED = ("forecast", "update", "predict", "predict_proba")


@dataclass(eq=False, repr=False)
class Tuned(Model):
    """Each time it is fitted, run `select` on the rows given and become the winner.

    It is a forecaster or an estimator, as its candidates are. Inside `evaluate`, the inner folds
    are cut from the outer training rows alone, and inherit the outer run's `label_end`,
    `known_ahead` and `allow_future`. After fitting, `best_` is the label and `model_` the model.

    >>> from backtest import AR, ExpandingWindow, load_sample
    >>> Tuned({1: AR(1), 2: AR(2)}, cv=ExpandingWindow(50)).fit(load_sample("sunspots")).best_
    2
    """

    candidates: Mapping[Any, Any]
    _: KW_ONLY
    cv: Any
    loss: LossLike = "mse"
    rule: str = "min"
    label_end: "LabelEnd | None" = None
    known_ahead: Iterable[Hashable] = ()
    refit: int = 1
    method: str | None = None
    allow_future: bool = False
    n_jobs: int = 1

    def __post_init__(self) -> None:
        require_candidates(self.candidates, self.loss, self.rule)
        require_splitter(self.cv)
        if isinstance(self.cv, Iterator):
            raise SettingsError(
                "Tuned splits anew in every fold.", "Pass a splitter, not its folds."
            )
        if len(set(map(is_forecaster, self.candidates.values()))) > 1:
            raise SettingsError(
                "The candidates must be all forecasters or all estimators.",
                "Wrap each regressor in Lagged.",
            )

    def __repr__(self) -> str:
        return f"Tuned({name_some(list(self.candidates), 4)})"

    @property
    def bridges_gaps(self) -> bool:
        return all(map(bridges_gaps, self.candidates.values()))

    def fit(self, first: TableLike, second: TableLike | None = None, /, **named: TableLike) -> Self:
        """Takes (y, X) if the candidates are forecasters, and (X, y) if they are estimators."""
        outer = current_fold()
        y: Any
        if is_forecaster(self):
            y, X, ahead = first, named.get("X", second), self.known_ahead or outer.known_ahead
            if self.bridges_gaps and isinstance(y, pd.Series):
                y = y.dropna()  # each candidate gets the gaps again, from the dates
        else:
            X, y, ahead = first, named.get("y", second), ()
        method = self.method or ("predict_proba" if self.loss == "log_loss" else "predict")
        future = self.allow_future or outer.allow_future
        problem = Problem.of(
            y, X, self.label_end, ahead or (), self.refit, method, future, self.n_jobs
        )
        if outer.label_ends:
            problem = replace(problem, least_ends=outer.label_ends(problem.axis))
        self.selection_ = select_on(self.candidates, problem, self.cv, self.loss, self.rule)
        self.best_, self.model_ = self.selection_.best, self.selection_.model
        inner = {f"inner_{self.selection_.settings['loss']}": self.selection_.loss}
        self.choice_ = {"choice": self.best_, **inner}
        return self

    def __getattr__(self, name: str) -> Any:
        """Offer just the methods that all the candidates have."""
        if name in _DELEGATED and all(hasattr(one, name) for one in self.candidates.values()):
            return lambda *arguments, **named: getattr(self.model_, name)(*arguments, **named)
        return self.model_.classes_ if name == "classes_" else super().__getattr__(name)

    def __sklearn_tags__(self) -> Any:
        from sklearn.base import BaseEstimator

        first = next(iter(self.candidates.values()))
        return (first if hasattr(first, "__sklearn_tags__") else BaseEstimator()).__sklearn_tags__()
