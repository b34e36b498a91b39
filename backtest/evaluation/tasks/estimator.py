"""A scikit-learn estimator, which predicts each row of y from the same row of X.

It is fitted on all series together, so an *entry* here is simply a fold. Plain linear models are
fitted for all folds at once by the *kernel* in `linear/ridge.py`. The rest go through the loop.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from backtest.data import (
    Flags,
    Floats,
    Ints,
    TableLike,
    TimedTable,
    describe_rows,
    finite_values,
    is_sparse,
    one_series,
    real_values,
    require_variation,
)
from backtest.data.frames import is_one_array
from backtest.errors import DataError, SettingsError
from backtest.evaluation import guard
from backtest.evaluation.intervals import Errors, EvidenceKeys
from backtest.evaluation.loop import Restart, fitted_in
from backtest.evaluation.panel import SeriesFolds
from backtest.evaluation.pipelines import classifies, steps_of
from backtest.evaluation.predictions import Predictions
from backtest.evaluation.probe import folds_to_probe
from backtest.evaluation.problem import Problem
from backtest.evaluation.spot_checks import Probed, spot_checks_of_run
from backtest.evaluation.tasks.base import Task
from backtest.evaluation.tasks.table import TableRunner
from backtest.introspection.identity import digest
from backtest.linear.ridge import MAX_FEATURES, fit_ridge_windows
from backtest.models.batched import ignores_names, is_row_wise, penalty_of
from backtest.notes import Note
from backtest.splits.plan import Plan
from backtest.splits.purged import purge
from backtest.stats.coverage import column_names


@dataclass(frozen=True, eq=False)
class EstimatorTask(Task):
    """Its folds are the plan's, and count the table's rows. All series are fitted together."""

    batch: Floats | None = None
    """This model's prediction for each test row, if `with_shared_sums` has made them already."""
    needs_history: bool = False
    """Whether it is known already that the model reads the rows before those it predicts."""
    coming: TimedTable | None = None
    """The features to predict from, where they lie past the data."""

    forecasts: ClassVar[bool] = False

    @classmethod
    def fallback_type(cls) -> "type[EstimatorTask]":
        return EstimatorTask

    @classmethod
    def require_usable(cls, model: Any, problem: Problem) -> None:
        name = type(model).__name__
        if not hasattr(model, problem.method):
            raise SettingsError(
                f"The model needs fit and forecast, or fit and {problem.method}; {name} has "
                f"neither pair.",
                "Check the order of the arguments, which is evaluate(model, y, X).",
            )
        if problem.X is None:
            raise SettingsError(
                f"{name} is an estimator and needs features.",
                "Pass X, or forecast y from its own past with Lagged(estimator, lags=3).",
            )
        if problem.known_ahead:
            raise SettingsError(
                "known_ahead is for forecasters: an estimator sees all of X.", "Drop it."
            )
        if problem.quantiles and (problem.allow_future or classifies(model, problem.y.values)):
            raise SettingsError(
                "Quantiles are made from earlier numeric errors. A classifier has none, and with "
                "allow_future no error is earlier.",
                "Leave them out. A classifier has method='predict_proba'.",
            )

    @property
    def X(self) -> TimedTable:
        assert self.problem.X
        return self.problem.X

    @cached_property
    def classes(self) -> "pd.Index[Any] | None":
        if self.problem.method != "predict_proba":
            return None
        classes: pd.Index[Any] = pd.Index(np.unique(self.problem.y.values))
        return classes

    @property
    def classifies(self) -> bool:
        return classifies(self.model, self.problem.y.values)

    def check_data(self) -> list[Note]:
        """Refuse a y that is constant or has missing values, and a feature that is the target.

        Also refuse labels of unknown reach, unless `allow_future` is set. Return a note that X and
        y were not checked, unless `make_table` left notes of its own.
        """
        problem = self.problem
        y = one_series(problem.y.values)
        if y.dtype.kind in "iuf":
            finite_values(y)
        elif y.isna().any():
            missing = describe_rows(y.index, y.isna().to_numpy())
            raise DataError(f"y is missing at {missing}.", "Drop those rows.")
        require_variation(y)
        if self.checked.ends is None and not problem.allow_future:
            raise SettingsError(
                "An estimator's run must say when each label is known.",
                "Pass label_end=0 if y is known at its own row's time, label_end=5 if it looks 5 "
                "rows ahead, or a span or a Series of times; or let make_table measure it.",
            )
        guard.require_no_copy_of_target(problem.copies_of_target, self.name, self.checked.plan)
        if problem.audited:
            return []
        text = "X and y were taken as given: how they were computed was not checked."
        return [Note("unchecked", text)]

    def all_folds(self) -> SeriesFolds:
        plan = self.checked.plan
        numbers = np.arange(len(plan)) if plan.numbers is None else plan.numbers
        return SeriesFolds(np.zeros(len(plan), dtype=int), numbers, plan.train, plan.test)

    def predict(self, may_fail: Flags) -> Predictions:
        """Predict on the kernel where it can, and loop over the folds that are left."""
        plan = self.checked.plan
        sizes = np.array([self.coming.axis.n_rows]) if self.coming else plan.test.sizes
        width = 1 if self.classes is None else len(self.classes)
        made = Predictions(self.folds, sizes, len(self.problem.quantiles), width)
        entries = np.arange(len(plan))
        batch = self.batch
        if batch is None and sizes.any() and not self.coming:
            [batch] = _on_the_kernel([self])
        if batch is not None:
            made.put_batch(entries, batch)
        # The loop takes all the folds that share a fit, or none of them.
        sources = fitted_in(len(plan), self.problem.refit)
        due = entries[np.isin(sources, sources[~made.is_made])]
        if len(due):
            self._loop_over(due, may_fail[due], made)
        return made

    def _loop_over(self, due: Ints, may_fail: Flags, made: Predictions) -> None:
        """Run the folds `due` through the loop, and store their predictions in `made`.

        If the probe finds that a step reads earlier rows, as a rolling mean does, all the folds are
        run again with those rows attached.
        """
        problem = self.problem
        checked = self.checked._replace(plan=self.checked.plan.take(due))
        so_far = self._probed_so_far()
        probed = self._folds_to_probe(checked.plan, so_far)
        runner = TableRunner(
            self.model,
            self.name,
            *self._tables(),
            checked,
            problem.method,
            self.classes,
            problem.weighting,
            probed=probed,
            with_history=self.needs_history or so_far.needs_history,
            coming=self.coming,
        )
        try:
            outcomes, notes = self.loop(
                runner, checked.plan, may_fail, at_once=runner.predict_at_once
            )
        except Restart:
            runner = replace(runner, with_history=True)
            outcomes, notes = self.loop(runner, checked.plan, may_fail)
        if runner.with_history and not self.needs_history:
            text = f"{self.name} uses earlier rows, so it got them attached."
            notes.insert(0, Note("method", text))
        if probed and spot_checks_of_run().is_inner:  # or no other run would read it
            so_far.record(checked.plan, runner.with_history)
        made.put_outcomes(due, outcomes)
        made.notes += notes
        made.needs_history = runner.with_history

    def _tables(self) -> tuple[TimedTable, TimedTable]:
        """y and X for the loop: as arrays if the model cannot tell, and is not kept for the user.

        scikit-learn takes longer to check a frame than to fit a small model on it.
        """
        y = self.problem.y
        X = self.X
        is_kept = self.only_fits or self.coming
        are_plain = all(one.order is None and is_one_array(one.values) for one in (y, X))
        if is_kept or not are_plain or not isinstance(X.native, pd.DataFrame):
            return y, X
        if X.values.to_numpy().dtype == np.float32:  # another layout in memory rounds otherwise
            return y, X
        if not ignores_names(self.model, set(X.native.columns)):
            return y, X
        return replace(y, source=y.values.to_numpy()), replace(X, source=X.values.to_numpy())

    @cached_property
    def _is_row_wise(self) -> bool:
        return is_row_wise(self.model)

    def _probed_so_far(self) -> Probed:
        """What the other inner runs of an outer one have found, if there are any.

        Models share that if they differ only in a row-wise last step, which no probe can accuse.
        """
        spot_checks = spot_checks_of_run()
        if not spot_checks.is_inner or self._is_row_wise:
            return Probed()
        *transformers, last = steps_of(self.model, fitted=False)
        code = transformers if transformers and is_row_wise(last) else self.model
        return spot_checks.by_code[digest(code)]

    def _folds_to_probe(self, plan: Plan, so_far: Probed) -> frozenset[int]:
        """The numbers of the folds to probe."""
        if self.only_fits or self.coming:
            return frozenset()
        if self._is_row_wise:  # one probe confirms that, or else those of the outer run do
            return frozenset() if spot_checks_of_run().is_inner else frozenset([plan[0].number])
        return folds_to_probe(plan, self.X, so_far.places_due(plan))

    def stand_in(self, entries: Ints) -> "EstimatorTask":
        return EstimatorTask(
            self.problem.fallback,
            self.problem_of_the_fallback,
            self.checked._replace(plan=self.checked.plan.take(entries)),
            only_fits=self.only_fits,
            coming=self.coming,
        )

    # The results

    def table(self, made: Predictions) -> pd.DataFrame:
        """`Evaluation.predictions`. A row comes with its own features, so its horizon is 1."""
        plan = self.checked.plan
        axis = plan.axis
        rows, folds = plan.test.flatten()
        columns: dict[str, Any] = {"fold": folds}
        if plan.paths is not None:
            columns["path"] = plan.paths
        columns["origin"] = axis.times.take(np.maximum(axis.positions[rows] - 1, 0))
        columns["time"] = axis.at(rows)
        if axis.is_panel:
            columns["id"] = axis.ids.take(rows)
        columns["horizon"] = np.ones(len(rows), dtype=int)
        columns["actual"] = np.asarray(self.problem.y.values)[rows]
        predicted = self._predicted_columns(made)
        columns["predicted"] = predicted.pop("predicted")
        if self.problem.fallback is not None:
            columns["fallback"] = np.isin(folds, list(made.replaced))
        return pd.DataFrame(columns | predicted, copy=False)

    def _predicted_columns(self, made: Predictions) -> dict[str, Any]:
        """The column predicted, with a column for each quantile or for each class's probability."""
        classes = self.classes
        if classes is None:
            quantiles = zip(column_names(self.problem.quantiles), made.quantiles.T, strict=True)
            return {"predicted": made.values[:, 0], **dict(quantiles)}
        chances = made.values
        predicted = chances[:, 1] if len(classes) == 2 else classes[chances.argmax(axis=1)]
        by_class = {f"probability_{name}": chances[:, at] for at, name in enumerate(classes)}
        return {"predicted": predicted, **by_class}

    # The quantiles. An error overlaps others as far as its label reaches, which is its horizon.

    def keys(self, made: Predictions) -> EvidenceKeys:
        """Each prediction's series, horizon and origin, which pick the errors for its quantiles.

        The horizon is the labels' reach, and not the 1 of the table of predictions. A coming row
        whose id is not in the data has the series -1, which has no errors.
        """
        axis = self.problem.axis
        codes, ids = axis.id_codes
        series: Ints
        if self.coming:
            series = ids.get_indexer(self.coming.axis.ids)
            origins = np.full(len(series), len(axis))
        else:
            rows = self.checked.plan.test.flatten()[0]
            series = codes[rows]
            origins = axis.positions[rows] - 1
        return EvidenceKeys(series, np.full(len(series), self.checked.label_reach), origins)

    def errors(self, made: Predictions) -> Errors:
        """Each prediction's error, which is known once its label is."""
        rows, entries = self.checked.plan.test.flatten()
        keys = self.keys(made)._replace(position=np.asarray(self.checked.ends)[rows])
        errors = np.asarray(self.problem.y.values, dtype=float)[rows] - made.values[:, 0]
        return Errors(keys, np.where(made.is_made[entries], errors, np.nan))

    def rehearsed_errors(self, first: SeriesFolds, n_steps: int) -> Errors:
        """The errors on the last third of the first training window, after a fit on the rest.

        The first fold takes its quantiles from these, since it has no earlier fold.

        There are none if the window is too short to leave a row to fit on. `n_steps` is not used.
        """
        axis = self.problem.axis
        ends = np.asarray(self.checked.ends)
        start = int(first.train.start[0])
        stop = int(first.train.stop[0])
        n_times = axis.positions[stop - 1] + 1 - axis.positions[start]
        n_times_to_fit = 2 * n_times // 3
        split = axis.starts[axis.positions[start] + n_times_to_fit]
        if split == start or ends[start] >= axis.positions[split]:  # no row would be left to fit
            nothing = np.empty(0, dtype=int)
            return Errors(EvidenceKeys(nothing, nothing, nothing), np.empty(0))
        checked = self.checked.with_bounds(np.array([[start], [split], [split], [stop]]))
        checked = checked._replace(plan=purge(checked.plan, ends, 0))
        rehearsal = replace(self, checked=checked, batch=None)
        return rehearsal.errors(rehearsal.attempt(np.ones(1, dtype=bool)))

    # The forecast

    def one_more_fold(self, record: Predictions) -> Self:
        return replace(
            self,
            checked=self.checked.one_more_fold(),
            only_fits=True,
            batch=None,
            needs_history=record.needs_history,
        )

    def ahead(self, steps: int, X: TableLike | None) -> Self:
        """The task of predicting from the user's X, which must have the features of every step."""
        table = None if X is None else TimedTable.of(X, "X")
        if table is None or len(table.axis) != steps:
            raise DataError(
                f"{self.name} is an estimator, and needs X for each of the steps.",
                "Pass the features of those times; or forecast from past values with Lagged.",
            )
        self.require_usable(self.model, self.problem)
        names = list(self.X.values.keys())
        if set(names) <= set(table.values.keys()):
            table = table.select(names)
        return replace(self, coming=table, only_fits=False)

    def forecast_table(self, made: Predictions) -> pd.DataFrame:
        assert self.coming
        axis = self.coming.axis
        columns: dict[str, Any] = {"time": axis.at(np.arange(axis.n_rows))}
        if axis.is_panel:
            columns["id"] = axis.ids
        return pd.DataFrame(columns | self._predicted_columns(made))


# The fast path: linear models on the kernel


def with_shared_sums(tasks: Sequence[Task]) -> list[Task]:
    """Return the tasks, with the kernel's predictions already made for the linear ones.

    Those on the same folds are solved together, since the sums over a window serve every penalty.
    """
    by_plan: dict[int, list[EstimatorTask]] = defaultdict(list)
    for task in tasks:
        if isinstance(task, EstimatorTask):
            by_plan[id(task.checked)].append(task)
    batched: dict[Task, Task] = {}
    for group in by_plan.values():
        for task, batch in zip(group, _on_the_kernel(group), strict=True):
            batched[task] = replace(task, batch=batch)
    return [batched.get(task, task) for task in tasks]


def _on_the_kernel(tasks: Sequence[EstimatorTask]) -> list[Floats | None]:
    """For each of some tasks on one plan and one problem, a prediction for every test row.

    The rows come fold after fold. A task gets None if the kernel does not suit its model, the data
    or the folds. A window that the kernel cannot trust gets NaN. Both are left to the loop.
    """
    problem = tasks[0].problem
    plan = tasks[0].checked.plan
    penalties = [penalty_of(task.model) for task in tasks]
    if not any(penalties) or plan.train.holes or not _suits_the_kernel(problem, tasks[0].X):
        return [None] * len(tasks)
    X = real_values(tasks[0].X.values, "X")
    y = real_values(problem.y.values, "y")
    # With refit, only some folds are fitted. Each row is predicted by the fit that serves its fold.
    sources, fit_of_fold = np.unique(fitted_in(len(plan), problem.refit), return_inverse=True)
    fits = fit_ridge_windows(
        lambda start, stop: np.vstack([X[start:stop].T, y[start:stop]]),
        X.shape[1],
        plan.train.start[sources],
        plan.train.stop[sources],
        [penalty for penalty in penalties if penalty],
    )
    rows, folds = plan.test.flatten()
    with np.errstate(all="ignore"):
        batches = iter([one.predict(X.T[:, rows], fit_of_fold[folds]) for one in fits])
    return [next(batches) if penalty else None for penalty in penalties]


def _suits_the_kernel(problem: Problem, X: TimedTable) -> bool:
    """Whether the data is a dense, unweighted table of plain numbers with a single target.

    It must have from 1 to `MAX_FEATURES` columns, whose common type computes in double precision.
    """
    y = problem.y.values
    if problem.weighting or is_sparse(X.native) or y.ndim > 1:
        return False
    if not 0 < X.values.shape[1] <= MAX_FEATURES:
        return False
    dtypes = set(pd.DataFrame(X.values).dtypes)
    if not all(map(_is_a_plain_number, [*dtypes, y.dtype])):
        return False
    # scikit-learn would compute single-precision features in single precision.
    return bool(np.result_type(*dtypes, np.float32) == np.float64)


def _is_a_plain_number(dtype: object) -> bool:
    """Pandas' own types, such as categories and nullable integers, are not."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"
