"""A model that selects while it fits, so that evaluating it is nested cross-validation."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from backtest.data import PANDAS, name_some
from backtest.data.columns import TARGET
from backtest.engine.problem import Problem
from backtest.errors import SettingsError
from backtest.models.fitting import tags_of
from backtest.models.protocol import Model, bridges_gaps, current_fold, is_forecaster, is_pooled
from backtest.selection.select import Criterion, select_on, usable
from backtest.splits.purged import LabelEnd
from backtest.splits.splitter import require_splitter
from backtest.stats.losses import LossLike

_DELEGATED = ("forecast", "forecast_quantiles", "update", "predict", "predict_proba")
_OF_CHANCES = ("log_loss", "roc_auc")


@dataclass(eq=False, repr=False)
class Tuned(Model):
    """A model that runs `select` each time it is fitted, and then predicts with the winner.

    Evaluating it is nested cross-validation: the inner folds are cut from each outer training
    window alone, so the choice does not flatter the score. It is a forecaster or an estimator, as
    its candidates are.

    Parameters
    ----------
    candidates
        A dict of models by label, listed simplest first. They must be all forecasters or all
        estimators, and either all or none of them pooled.
    cv
        The splitter that makes the inner folds. It must fit inside the shortest training window.
    loss, season, rule
        How to score the candidates and choose one, as in `select`.
    label_end, known_ahead, allow_future
        As in `evaluate`, for the inner folds. Inside `evaluate` they are inherited from the outer
        run, so they can be left out.
    refit, n_jobs
        As in `evaluate`, for the inner folds. These are not inherited.
    method
        "predict" or "predict_proba", for scoring the candidates. By default it is "predict_proba"
        if the loss is "log_loss" or "roc_auc", and otherwise "predict".

    Attributes
    ----------
    best_
        The label of the winner. After `evaluate`, the result's `choices` lists it for each fold.
    model_
        The winner, fitted on all the rows given.
    selection_
        The whole `Selection`, with every candidate's inner score.

    Examples
    --------
    >>> import backtest as bt
    >>> tuned = bt.Tuned(bt.from_grid(bt.AR, {"order": [2, 9]}), cv=bt.ExpandingWindow(50))
    >>> result = bt.evaluate(tuned, bt.load_sample("sunspots"), cv=bt.ExpandingWindow(200, 40))
    >>> result.choices.round(1)
       fold   choice  inner_mse
    0     0  order=2      246.5
    1     1  order=9      237.5
    2     2  order=9      273.0
    """

    candidates: Mapping[Any, Any]
    _: KW_ONLY
    cv: Any
    loss: LossLike = "mse"
    season: int = 1
    rule: str = "min"
    label_end: "LabelEnd | None" = None
    known_ahead: Iterable[Hashable] = ()
    refit: int = 1
    method: str | None = None
    allow_future: bool = False
    n_jobs: int = 1

    def __post_init__(self) -> None:
        Criterion.of(self.loss, self.season, self.rule)
        self.candidates = usable(self.candidates)
        require_splitter(self.cv)
        if isinstance(self.cv, Iterator):
            raise SettingsError(
                "Tuned splits anew in every fold.", "Pass a splitter, not its folds."
            )
        if len({(is_forecaster(one), is_pooled(one)) for one in self.candidates.values()}) > 1:
            raise SettingsError(
                "The candidates must be all forecasters or all estimators; and all or none pooled.",
                "Wrap each regressor in Lagged. To choose whether to pool, use select.",
            )

    def __repr__(self) -> str:
        return f"Tuned({name_some(list(self.candidates), 4)})"

    @property
    def bridges_gaps(self) -> bool:
        return all(map(bridges_gaps, self.candidates.values()))

    @property
    def pooled(self) -> bool:
        return all(map(is_pooled, self.candidates.values()))

    def fit(
        self,
        first: Any = None,
        second: Any = None,
        /,
        *,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Takes (y, X) if the candidates are forecasters, and (X, y) if they are estimators."""
        outer, ahead = current_fold(), self.known_ahead if is_forecaster(self) else ()
        by_place = (first, second) if is_forecaster(self) else (second, first)
        y, X = (
            named if given is None else given for given, named in zip(by_place, (y, X), strict=True)
        )
        if is_forecaster(self):
            ahead = ahead or outer.known_ahead or ()
            y, X, sample_weight = self._without_gaps(y, X, sample_weight)
        problem = Problem.of(
            y,
            X,
            label_end=self.label_end,
            known_ahead=ahead,
            refit=self.refit,
            method=self.method or ("predict_proba" if self.loss in _OF_CHANCES else "predict"),
            allow_future=self.allow_future or outer.allow_future,
            n_jobs=self.n_jobs,
            sample_weight=sample_weight,
        )
        if outer.label_ends and not self.pooled:
            problem = replace(problem, least_ends=outer.label_ends(problem.axis))
        self.selection_ = select_on(
            self.candidates, problem, self.cv, Criterion.of(self.loss, self.season, self.rule)
        )
        self.best_, self.model_ = self.selection_.best, self.selection_.model
        inner = {f"inner_{self.selection_.settings['loss']}": self.selection_.loss}
        self.choice_ = {"choice": self.best_, **inner}
        return self

    def _without_gaps(self, y: Any, X: Any, weights: Any) -> tuple[Any, Any, Any]:
        """Each candidate gets the gaps again, from the dates."""
        if self.pooled and isinstance(y, pd.DataFrame) and y.index.nlevels == 1 and TARGET not in y:
            weights = (
                None
                if weights is None
                else np.broadcast_to(np.reshape(weights, (len(y), -1)), y.shape).ravel()
            )
            y = y.stack(future_stack=True)
            if isinstance(X, PANDAS):
                X = X.reindex(y.index) if X.index.nlevels > 1 else X.reindex(y.index, level=0)
        if not (self.bridges_gaps or self.pooled) or not isinstance(y, pd.Series) or not y.hasnans:
            return y, X, weights
        is_known = y.notna().to_numpy()
        X = X[is_known] if X is not None and len(X) == len(y) else X
        return y[is_known], X, None if weights is None else np.asarray(weights)[is_known]

    def __getattr__(self, name: str) -> Any:
        """Offer just the methods that all the candidates have."""
        if name in _DELEGATED and all(hasattr(one, name) for one in self.candidates.values()):
            return lambda *arguments, **named: getattr(self.model_, name)(*arguments, **named)
        return self.model_.classes_ if name == "classes_" else super().__getattr__(name)

    def __sklearn_tags__(self) -> Any:
        return tags_of(next(iter(self.candidates.values())))
