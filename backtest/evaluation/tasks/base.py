"""What all tasks do alike: call on the fallback, excuse short series, and add quantiles.

An *entry* is one series in one fold. The *fallback* is a second model, which stands in where the
first fails. A *rehearsal* forecasts the end of the first training window, so that the first fold
has earlier errors to take its quantiles from.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from backtest.data import Flags, Floats, Ints, TableLike
from backtest.evaluation.intervals import Errors, EvidenceKeys, error_quantiles
from backtest.evaluation.loop import FoldLoop, FoldResult, FoldRunner, PredictAtOnce
from backtest.evaluation.panel import SeriesFolds
from backtest.evaluation.plan import CheckedPlan
from backtest.evaluation.predictions import Predictions
from backtest.evaluation.problem import Problem
from backtest.models.protocol import TooShort, model_name
from backtest.notes import Note
from backtest.splits.plan import Plan


class FinishedTask(NamedTuple):
    """A task that has been run, whose errors are evidence for later forecasts."""

    task: "Task"
    made: Predictions


@dataclass(frozen=True, eq=False)
class Task(ABC):
    """One model on some folds of a problem.

    A rehearsal, the fallback's share and the forecast past the data are all the same task on
    other folds, and so take the same path.
    """

    model: Any
    problem: Problem
    checked: CheckedPlan
    given_folds: SeriesFolds | None = None
    """By default the task has all the folds of the plan."""
    only_fits: bool = False
    """Whether to keep the fitted models, and predict nothing."""
    fitted: Mapping[int, Any] = field(default_factory=dict)
    """By series, the models that are fitted already."""

    forecasts: ClassVar[bool]
    """Whether the model continues its training window, which must then be unbroken."""
    fits_each_series: ClassVar[bool] = False

    # What each kind of task says for itself

    @classmethod
    @abstractmethod
    def require_usable(cls, model: Any, problem: Problem) -> None:
        """Refuse a model that cannot take the problem's settings."""

    @classmethod
    @abstractmethod
    def fallback_type(cls) -> "type[Task]":
        """The kind of task that this kind's fallback must have."""

    @abstractmethod
    def check_data(self) -> list[Note]:
        """Refuse data that the model cannot take, or that leaks. Return what is assumed of it."""

    @abstractmethod
    def all_folds(self) -> SeriesFolds:
        """An entry for each series in each fold of the plan."""

    @abstractmethod
    def predict(self, may_fail: Flags) -> Predictions:
        """Predict every entry with the model itself: in a batch if it can, and else in the loop.

        An entry for which `may_fail` is True keeps its error in the result. Any other raises it.
        """

    @abstractmethod
    def table(self, made: Predictions) -> pd.DataFrame:
        """The table that becomes `Evaluation.predictions`."""

    @abstractmethod
    def stand_in(self, entries: Ints) -> "Task":
        """The task of running the fallback on some of the entries."""

    @abstractmethod
    def keys(self, made: Predictions) -> EvidenceKeys:
        """For each prediction, which errors are evidence for its quantiles."""

    @abstractmethod
    def errors(self, made: Predictions) -> Errors:
        """Each prediction's error, with the time at which it became known."""

    @abstractmethod
    def rehearsed_errors(self, first: SeriesFolds, n_steps: int) -> Errors:
        """The errors of a rehearsal inside the training windows of `first`, up to a horizon."""

    @abstractmethod
    def one_more_fold(self, record: Predictions) -> Self:
        """The task of fitting on the latest rows. `record` is what this one made."""

    @abstractmethod
    def ahead(self, steps: int, X: TableLike | None) -> Self:
        """From `one_more_fold`, the task of predicting what comes after the data."""

    @abstractmethod
    def forecast_table(self, made: Predictions) -> pd.DataFrame:
        """The table that `Selection.forecast` returns."""

    def lengthened(self, n_steps: int) -> Self:
        """The task of forecasting from the same origins, at every horizon up to `n_steps`.

        An estimator has only one horizon, so by default this is the task itself.
        """
        return self

    def bounded(self, quantiles: Floats, entries: Ints) -> Floats:
        """Keep quantiles within what their series can reach, which by default changes nothing.

        `entries` has each row's entry.
        """
        return quantiles

    @cached_property
    def start_late(self) -> Flags:
        """For each entry, whether its series began inside its window, and so may be too short."""
        return np.zeros(len(self.folds), dtype=bool)

    def ids_of(self, entries: Ints) -> "pd.Index[Any] | None":
        """The ids of some entries' series. None unless each entry belongs to one of many series."""
        return None

    def remarks(self, made: Predictions) -> list[Note]:
        """The notes on a run that its result should carry."""
        return made.notes

    @property
    def classes(self) -> "pd.Index[Any] | None":
        """The classes whose probabilities are predicted. None if no probabilities are."""
        return None

    @property
    def classifies(self) -> bool:
        return False

    # The one path

    @cached_property
    def name(self) -> str:
        return model_name(self.model)

    @cached_property
    def folds(self) -> SeriesFolds:
        return self.all_folds() if self.given_folds is None else self.given_folds

    def run(self) -> Predictions:
        """Predict every entry, and raise if one fails that the fallback cannot mend.

        An entry whose series is still too short may fail, and stays in the result's `failures`.
        """
        made = self.attempt(self.start_late)
        self._require_excused(made)
        return made

    def attempt(self, may_fail: Flags) -> Predictions:
        """Predict every entry, with the fallback wherever the model fails.

        An entry for which `may_fail` is False raises its error if no fallback can mend it.
        """
        if self.problem.fallback is None:
            return self.predict(may_fail)
        made = self.predict(np.ones_like(may_fail))
        if made.failures:
            failed = np.array(sorted(made.failures))
            made.fill_from(self.stand_in(failed).predict(may_fail[failed]), failed)
        return made

    def _require_excused(self, made: Predictions) -> None:
        """Raise the first failure that is not of a series that is still too short.

        A series is too short if the model says so, or if it started late and its window is shorter
        than every one that worked. If no entry worked, no failure is excused.
        """
        if not made.failures:
            return
        sizes = self.folds.train.sizes
        shortest_that_worked = sizes[made.is_made].min(initial=sizes.max())
        is_shorter = self.start_late & (sizes < shortest_that_worked)
        for entry, error in sorted(made.failures.items()):
            is_too_short = isinstance(error, TooShort) or is_shorter[entry]
            if not is_too_short or not made.is_made.any():
                raise error

    def add_quantiles(self, made: Predictions, record: FinishedTask) -> Floats | None:
        """Give quantiles, in `made` itself, to the predictions that have none of the model's own.

        They come from the errors in `record`, and from a rehearsal before its first fold. Return
        the quantiles that were added, with a row for each of those predictions, which is NaN if
        there were too few errors. Return None if none were asked for, or none were lacking.
        """
        rows = made.rows_of(made.is_made)
        if not self.problem.quantiles or not np.isnan(made.quantiles[rows]).any():
            return None
        rows = rows[np.isnan(made.quantiles[rows, 0])]
        keys = self.keys(made).take(rows)
        earlier = replace(record.task, problem=self.problem)
        errors = earlier.errors(record.made)
        if not np.isin(keys.horizon, errors.keys.horizon).all():
            # The forecast goes further than the folds did, so they are run again, that far ahead.
            earlier = earlier.lengthened(int(keys.horizon.max()))
            record = FinishedTask(earlier, earlier.attempt(np.ones(len(earlier.folds), dtype=bool)))
            errors = earlier.errors(record.made)

        entries = made.entries[rows]
        first = _first_folds(record.made, made, wanted=made.folds.series[entries])
        longest_horizon = max(errors.keys.horizon.max(), keys.horizon.max())
        rehearsed = earlier.rehearsed_errors(first, int(longest_horizon))
        spread = error_quantiles(rehearsed.joined(errors), keys, self.problem.quantiles)
        quantiles = self.bounded(made.values[rows] + spread, entries)
        made.quantiles[rows] = quantiles
        return quantiles

    # For the kinds of task to call

    def loop(
        self,
        runner: FoldRunner,
        plan: Plan,
        may_fail: Flags,
        series: int = 0,
        *,
        in_order: bool = False,
        at_once: PredictAtOnce | None = None,
    ) -> tuple[list[FoldResult], list[Note]]:
        """Run the fold loop with this task's settings. `series` picks a model from `fitted`."""
        fitted = self.fitted.get(series)
        loop = FoldLoop(
            runner, plan, self.problem.refit, may_fail, self.only_fits, fitted, in_order, at_once
        )
        return loop.run(self.problem.n_jobs)

    @property
    def problem_of_the_fallback(self) -> Problem:
        """The fallback is fitted for each fold that needs it, and is given no weights."""
        return self.problem.with_settings(refit=1, weighting=None, fallback=None)


def _first_folds(earlier: Predictions, later: Predictions, wanted: Ints) -> SeriesFolds:
    """For each wanted series, once and in order, the first entry in which it was predicted.

    That is from `earlier` if the series was predicted there, and otherwise from `later`.
    """
    folds = earlier.folds.take(earlier.is_made).joined(later.folds.take(later.is_made))
    series, firsts = np.unique(folds.series, return_index=True)
    return folds.take(firsts[np.isin(series, wanted)])
