"""A model that selects while it fits, so that evaluating it is nested cross-validation."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from backtest.data import PANDAS, Floats, abbreviate, private_copy
from backtest.data.columns import key_columns
from backtest.data.spans import Size
from backtest.errors import SettingsError
from backtest.evaluation.evaluate import plan_for
from backtest.evaluation.plan import Lookback
from backtest.evaluation.problem import column_names_in
from backtest.evaluation.tasks import task_type
from backtest.linear.request import WindowBounds
from backtest.models.batched import Batch, batch_of
from backtest.models.fitting import tags_of, weight_keyword
from backtest.models.protocol import (
    Candidates,
    FoldContext,
    Model,
    ModelLike,
    bridges_gaps,
    clone_model,
    current_fold,
    fold_context,
    is_baseline,
    is_forecaster,
    is_pooled,
    model_name,
    uses_features,
)
from backtest.selection.lookback.memories import (
    EXPANDING,
    Decay,
    compete_on_memories,
    distinct_sizes,
    has_any,
    memories_of,
    require_weights,
)
from backtest.selection.select import Criterion, Selection, adapted_candidates, compete, tasks_on
from backtest.splits.purged import LabelEnd
from backtest.splits.splitter import SplitterLike, require_splitter
from backtest.stats.losses import LossLike

# The methods that are passed on to the winner.
_DELEGATED = ("forecast", "forecast_quantiles", "update", "predict", "predict_proba")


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
        estimators, and either all or none of them pooled. With `lookbacks` or `halflives`, it may
        be a single model.
    cv
        The splitter that makes the inner folds. It must fit inside the shortest training window.
    lookbacks, halflives
        Choose one of these too, as in `select_lookback`, and fit the winner with it. Of `cv`, only
        the test blocks then count. A lookback that is longer than the history at hand takes all of
        it. With `halflives` alone, "expanding" is their rival.
    loss, season, rule
        How to score the candidates and choose one, as in `select`. "pinball" scores the quantiles
        that the outer run asks for.
    label_end, known_ahead, allow_future
        As in `evaluate`, for the inner folds. Inside `evaluate` they are inherited from the outer
        run, so they can be left out.
    refit, n_jobs
        As in `evaluate`, for the inner folds. These are not inherited.
    method
        "predict" or "predict_proba", for scoring the candidates. By default it is "predict_proba"
        if the loss scores probabilities, as "log_loss" and scikit-learn's `log_loss` do.

    Attributes
    ----------
    best_
        The label of the winner: with lookbacks, a lookback or a pair of a label and a lookback.
        After `evaluate`, the result's `choices` lists it for each fold.
    model_
        The winner, fitted on all the rows given, or on as many as its lookback has.
    selection_
        The whole `Selection`, with every candidate's inner score. Its own `model` and `forecast`
        use those rows too.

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

    candidates: Candidates | ModelLike
    _: KW_ONLY
    cv: SplitterLike
    lookbacks: Iterable[Size] | None = None
    halflives: Iterable[Size] = ()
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
        given: Any = self.candidates
        if self._chooses_lookback and not isinstance(given, Mapping):
            given = {None: given}
        self.candidates = adapted_candidates(given)
        # Each fold reads these anew, so an iterator must become a list.
        if self.lookbacks is not None:
            self.lookbacks = distinct_sizes(self.lookbacks, "lookbacks")
        if has_any(self.halflives):
            self.halflives = distinct_sizes(self.halflives, "halflives")
            require_weights(self._models.values())
        require_splitter(self.cv)
        if isinstance(self.cv, Iterator):
            raise SettingsError(
                "Tuned splits each training window anew, so it cannot use ready-made folds.",
                "Pass a splitter, not its folds.",
            )
        if len(set(map(task_type, self._models.values()))) > 1:
            raise SettingsError(
                "The candidates must be all forecasters or all estimators; and all or none pooled.",
                "Wrap each regressor in Lagged. To choose whether to pool, use select.",
            )

    def __repr__(self) -> str:
        names = list(self._models)
        if names == [None]:
            names = [model_name(self._models[None])]
        lookback = ", with a lookback" if self._chooses_lookback else ""
        return f"Tuned({abbreviate(names, 4)}{lookback})"

    @property
    def _models(self) -> Mapping[Any, Any]:
        """The candidates by label. One that was given alone has the label None."""
        return cast("Mapping[Any, Any]", self.candidates)

    @property
    def _chooses_lookback(self) -> bool:
        return self.lookbacks is not None or has_any(self.halflives)

    @property
    def bridges_gaps(self) -> bool:
        return all(map(bridges_gaps, self._models.values()))

    @property
    def uses_features(self) -> bool:
        return any(map(uses_features, self._models.values()))

    @property
    def is_baseline(self) -> bool:
        return all(map(is_baseline, self._models.values()))

    @property
    def pooled(self) -> bool:
        return all(map(is_pooled, self._models.values()))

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
        """Choose a candidate on the inner folds, and fit it on all the rows given.

        By position it takes (y, X) if the candidates are forecasters, and (X, y) if they are
        estimators. Either may be given by keyword instead.
        """
        forecasts = is_forecaster(self)
        if not forecasts:
            first, second = second, first
        if first is not None:
            y = first
        if second is not None:
            X = second
        fold = current_fold()
        if forecasts:
            fold = self._with_own_columns(fold)

        self.selection_ = self._select(y, X, sample_weight, fold)
        self.best_ = self.selection_.best
        inner_loss = f"inner_{self.selection_.settings['loss']}"
        self.choice_ = {"choice": self.best_, inner_loss: self.selection_.loss}

        if forecasts and fold.future is None:  # outside a fold, y may be a long table or a panel
            self.model_ = self.selection_.model
        elif not self._chooses_lookback:
            self.model_ = self._fit_winner(y, X, sample_weight, fold)
        elif forecasts:
            self.model_ = self._fit_on_lookback(y, X, sample_weight, fold)
        else:
            self.model_ = self.selection_.model
        return self

    def _fit_on_lookback(self, y: Any, X: Any, weights: Any, fold: FoldContext) -> Any:
        """Fit the chosen forecaster in this fold, on the chosen window or with the half-life.

        y and the weights have a row for each period. X has none for a period that y lacks.
        """
        task = self.selection_._final.record.task
        axis = task.problem.axis
        has_value = pd.notna(np.asarray(y)).reshape(len(y), -1).any(axis=1)
        row_of_time = np.flatnonzero(has_value)

        if isinstance(task.problem.weighting, Decay):
            decay = np.zeros(len(y))
            decay[row_of_time] = task.problem.weighting.factors(axis.starts[: len(axis)])
            weights = decay if weights is None else (np.transpose(weights) * decay).T

        [first_time] = task.checked.lookback.starts(axis, np.array([len(axis)]))
        kept = range(row_of_time[first_time], len(y))
        if X is not None:
            first_row = first_time
            if self.pooled:
                first_row = (X.index.get_level_values(0) < y.index[kept.start]).sum()
            X = private_copy(X, range(first_row, len(X)))
        if weights is not None:
            weights = np.asarray(weights)[kept.start :]
        fold = fold._replace(first_period=fold.first_period + kept.start)
        return self._fit_winner(private_copy(y, kept), X, weights, fold)

    def _fit_winner(self, y: Any, X: Any, weights: Any, fold: FoldContext) -> Any:
        """Fit the chosen candidate just as it would be fitted in this fold without the wrapper."""
        winner = clone_model(self.selection_._final.record.task.model)
        if not is_forecaster(self):
            tables = [X, y]
        elif X is None:
            tables = [y]
        else:
            tables = [y, X]
        keywords = {} if weights is None else {weight_keyword(winner): weights}
        with fold_context(fold):
            winner.fit(*tables, **keywords)
        return winner

    def _with_own_columns(self, fold: FoldContext) -> FoldContext:
        """Narrow the fold's columns that are known ahead to this model's own, if it names any.

        It may not add to them: the run around it hands over the test rows of its own columns only.
        """
        own = column_names_in(self.known_ahead)
        if not own:
            return fold
        outer = own if fold.known_ahead is None else fold.known_ahead
        if unknown := [name for name in own if name not in outer]:
            raise SettingsError(
                f"Tuned takes {abbreviate(unknown)} as known ahead, and the run around it does "
                f"not.",
                "Name the columns in the known_ahead of that run, from which Tuned inherits them.",
            )
        return fold._replace(known_ahead=own)

    def _select(self, y: Any, X: Any, weights: Any, fold: FoldContext) -> Selection:
        """Run the candidates through the inner folds of one training window, and choose one."""
        known_ahead = self.known_ahead
        if is_forecaster(self):
            known_ahead = fold.known_ahead or ()
            y, X, weights = self._without_gaps(y, X, weights)
        criterion = Criterion.of(self.loss, self.season, self.rule)
        if criterion.loss.of_quantiles and not fold.quantiles:
            raise SettingsError(
                f"Tuned chooses by {criterion.loss.name}, at the quantiles of the run around it, "
                f"and there are none.",
                "Pass quantiles to evaluate or select.",
            )
        models = list(self._models.values())
        problem = criterion.problem(
            models,
            y,
            X,
            method=self.method,
            label_end=self.label_end,
            known_ahead=known_ahead,
            refit=self.refit,
            allow_future=self.allow_future or fold.allow_future,
            n_jobs=self.n_jobs,
            sample_weight=weights,
            quantiles=fold.quantiles if criterion.loss.of_quantiles else None,
        )
        if fold.label_ends and not self.pooled:  # the inner folds are purged as the outer are
            problem = replace(problem, least_ends=fold.label_ends(problem.axis))
        if self._chooses_lookback:
            memories = memories_of(self.lookbacks or [EXPANDING], self.halflives, problem.axis)
            selection, _ = compete_on_memories(self._models, memories, problem, self.cv, criterion)
            return selection
        # Whatever the inner windows were, the winner gets all the rows that it was given.
        checked = plan_for(models, problem, self.cv)._replace(lookback=Lookback())
        return compete(tasks_on(self._models, problem, checked), model_name(self.cv), criterion)

    def _without_gaps(self, y: Any, X: Any, weights: Any) -> tuple[Any, Any, Any]:
        """Drop the NaN that a fold puts in the place of missing periods.

        The inner run refuses NaN. It finds the same gaps again from the dates, and hands them to
        each candidate as the outer run would.

        It returns y, X and the weights. A pooled model's wide y is first stacked by time and id.
        Nothing is dropped unless the candidates are pooled or all bridge gaps.
        """
        if self.pooled and isinstance(y, pd.DataFrame) and _is_wide(y):
            y, X, weights = _stacked(y, X, weights)
        may_have_gaps = self.bridges_gaps or self.pooled
        if not (may_have_gaps and isinstance(y, pd.Series) and y.hasnans):
            return y, X, weights
        is_known = y.notna().to_numpy()
        if X is not None and len(X) == len(y):
            X = X[is_known]
        if weights is not None:
            weights = np.asarray(weights)[is_known]
        return y[is_known], X, weights

    def forecast_origins(self, y: Floats, request: WindowBounds) -> Batch | None:
        return batch_of(self.model_, "forecast_origins", y, request)

    def __getattr__(self, name: str) -> Any:
        """Offer just the methods that all the candidates have."""
        if name in _DELEGATED and all(hasattr(one, name) for one in self._models.values()):
            return lambda *arguments, **named: getattr(self.model_, name)(*arguments, **named)
        if name == "classes_":
            return self.model_.classes_
        return super().__getattr__(name)

    def __sklearn_tags__(self) -> Any:
        return tags_of(next(iter(self._models.values())))


def _is_wide(y: pd.DataFrame) -> bool:
    """Whether it has a column for each series, and no column of ids or times."""
    return y.index.nlevels == 1 and not key_columns(y, "y")


def _stacked(wide: pd.DataFrame, X: Any, weights: Any) -> tuple[Any, Any, Any]:
    """A wide y as one series by time and id, with the features and the weights on its rows."""
    y = wide.stack(future_stack=True)
    if weights is not None:
        by_time = np.reshape(weights, (len(wide), -1))
        weights = np.broadcast_to(by_time, wide.shape).ravel()
    if isinstance(X, PANDAS):
        is_by_id = X.index.nlevels > 1
        X = X.reindex(y.index) if is_by_id else X.reindex(y.index, level=0)
    return y, X, weights
