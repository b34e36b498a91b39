"""A scikit-learn estimator, which predicts each row of y from the same row of X."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from backtest.audit.tolerance import as_matrix, differences, scale_of
from backtest.data import (
    Array,
    Flags,
    Floats,
    Ints,
    Rows,
    TableLike,
    TimedTable,
    any_in_row,
    finite_values,
    is_sparse,
    name_rows,
    name_some,
    one_series,
    private_copy,
    real_values,
    require_finite,
    require_variation,
)
from backtest.errors import DataError, FitError, SettingsError
from backtest.evaluation import guard
from backtest.evaluation.intervals import Errors, Keys
from backtest.evaluation.loop import Outcome, Restart, fitted_in
from backtest.evaluation.panel import SeriesFolds
from backtest.evaluation.pipelines import classifies, is_pipeline, steps_of
from backtest.evaluation.plan import CheckedPlan
from backtest.evaluation.predictions import Predictions, require_finite_predictions
from backtest.evaluation.probe import folds_to_probe, probe
from backtest.evaluation.problem import Problem, Weighting
from backtest.evaluation.tasks.base import Task
from backtest.linear.ridge import MAX_FEATURES, fit_windows
from backtest.models.batched import penalty_of
from backtest.models.fitting import fit_weighted
from backtest.models.protocol import FoldContext, fresh
from backtest.notes import Note
from backtest.splits.plan import Fold
from backtest.splits.purged import purge
from backtest.stats.coverage import column_names


@dataclass(frozen=True, eq=False)
class EstimatorTask(Task):
    """Its folds are the plan's, and count the table's rows. All series are fitted together."""

    batch: Floats | None = None
    """What the kernel made for this model, along with others."""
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
                "Quantiles come from the earlier errors of a number that is predicted walking "
                "forward, and this run classifies or allows the future.",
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
        problem = self.problem
        y = one_series(problem.y.values)
        if y.dtype.kind in "iuf":
            finite_values(y)
        elif (is_missing := y.isna().to_numpy()).any():
            raise DataError(
                f"y is missing at {name_rows(y.index, is_missing)}.", "Drop those rows."
            )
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
        """With the earlier rows attached, if the probe finds that they matter."""
        problem = self.problem
        checked = self.checked._replace(plan=self.checked.plan.take(due))
        is_past_the_data = self.only_fits or self.coming
        runner = TableRunner(
            self.model,
            self.name,
            problem.y,
            self.X,
            checked,
            problem.method,
            self.classes,
            problem.weighting,
            probed=frozenset() if is_past_the_data else folds_to_probe(checked.plan, self.X),
            with_history=self.needs_history,
            coming=self.coming,
        )
        try:
            outcomes, notes = self.loop(runner, checked.plan, may_fail)
        except Restart:
            runner = replace(runner, with_history=True)
            outcomes, notes = self.loop(runner, checked.plan, may_fail)
            notes.insert(
                0, Note("method", f"{self.name} uses earlier rows, so it got them attached.")
            )
        made.put_outcomes(due, outcomes)
        made.notes += notes
        made.needs_history = runner.with_history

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
        """Each row comes with its features, so its horizon is one step, however old the fit is."""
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
        classes = self.classes
        if classes is None:
            quantiles = zip(column_names(self.problem.quantiles), made.quantiles.T, strict=True)
            return {"predicted": made.values[:, 0], **dict(quantiles)}
        chances = made.values
        predicted = chances[:, 1] if len(classes) == 2 else classes[chances.argmax(axis=1)]
        by_class = {f"probability_{name}": chances[:, at] for at, name in enumerate(classes)}
        return {"predicted": predicted, **by_class}

    # The quantiles. An error overlaps others as far as its label reaches, which is its horizon.

    def keys(self, made: Predictions) -> Keys:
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
        return Keys(series, np.full(len(series), self.checked.label_reach), origins)

    def errors(self, made: Predictions) -> Errors:
        """An error is known once its label is."""
        rows, entries = self.checked.plan.test.flatten()
        keys = self.keys(made)._replace(position=np.asarray(self.checked.ends)[rows])
        errors = np.asarray(self.problem.y.values, dtype=float)[rows] - made.values[:, 0]
        return Errors(keys, np.where(made.is_made[entries], errors, np.nan))

    def rehearsed_errors(self, first: SeriesFolds, n_steps: int) -> Errors:
        """Those on the last third of the first training window, after a fit on the rest."""
        axis = self.problem.axis
        ends = np.asarray(self.checked.ends)
        start = int(first.train.start[0])
        stop = int(first.train.stop[0])
        n_times = axis.positions[stop - 1] + 1 - axis.positions[start]
        split = axis.starts[axis.positions[start] + 2 * n_times // 3]
        if split == start or ends[start] >= axis.positions[split]:  # no row would be left to fit
            nothing = np.empty(0, dtype=int)
            return Errors(Keys(nothing, nothing, nothing), np.empty(0))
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


@dataclass(frozen=True, eq=False)
class TableRunner:
    """An estimator gets its training rows, and then the features of its test rows."""

    model: Any
    name: str
    y: TimedTable
    X: TimedTable
    checked: CheckedPlan
    method: str
    classes: "pd.Index[Any] | None"
    weighting: Weighting | None
    probed: frozenset[int]
    """The folds in which the guard's probe is run."""
    with_history: bool
    coming: TimedTable | None
    """What to predict from, for the fold that has no test rows."""

    def context(self, fold: Fold) -> FoldContext:
        return self.checked.context(fold.train)

    def fit(self, model: Any, fold: Fold) -> None:
        try:
            if self._warms_up(model, fold):
                self._fit_with_history(model, range(fold.train[0], fold.train[-1] + 1))
            else:
                self._fit_on(model, fold.train)
        except ValueError:
            # A step that reads ahead leaves NaN at the end: say that, not that NaN is refused.
            if len(fold.test):
                probe(model, None, self.X, fold)
            self._blame_gaps(lambda rows: self._fit_on(fresh(self.model), rows), fold.train)
            raise

    def _fit_on(self, model: Any, rows: Rows) -> None:
        fit_weighted(model, self.X.as_passed(rows), self.y.as_passed(rows), self._weights(rows))

    def _weights(self, rows: Rows) -> Floats | None:
        return None if self.weighting is None else self.weighting.of(rows)

    def _warms_up(self, model: Any, fold: Fold) -> bool:
        """Whether a pipeline that looks back has untested rows before its window."""
        if not (self.with_history and isinstance(fold.train, range) and is_pipeline(model)):
            return False
        is_tested_earlier = len(fold.test) > 0 and fold.test[0] <= fold.train[-1]
        return fold.train.start > 0 and not is_tested_earlier

    def _fit_with_history(self, pipeline: Any, train: range) -> None:
        """Each step learns from the window alone, but transforms it with the rows before it."""
        table = self.X.as_passed(range(train.stop))
        window = train
        *transformers, last = (step for _, step in steps_of(pipeline, fitted=False))
        for step in transformers:
            rows = private_copy(table, window)
            y = self.y.as_passed(train)
            if not hasattr(step, "fit_transform"):
                step.fit(rows, y)
                table = step.transform(table)
                continue
            as_fitted = step.fit_transform(rows, y)
            if _agree(as_fitted, step.transform(private_copy(table, window))):
                table = step.transform(table)
            else:  # it cross-fits, as a target encoder does, so no row is encoded by its own label
                table = as_fitted
                window = range(len(train))
        rows = private_copy(table, window)
        fit_weighted(last, rows, self.y.as_passed(train), self._weights(train))

    def update(self, model: Any, fold: Fold) -> None:
        """An estimator has no state besides its parameters."""

    def predict(self, model: Any, fold: Fold) -> Outcome:
        notes = self._probe(model, fold) if fold.number in self.probed else ()
        if self.coming:
            values = self._past_the_data(model, self.coming)
        else:
            values = self._test_block(model, fold)
        if values.dtype.kind == "f":
            require_finite_predictions(values)
        if self.classes is None:
            return Outcome(values[:, 0], notes)
        probabilities = np.zeros((len(values), len(self.classes)))
        probabilities[:, _places_among(self.classes, model.classes_)] = values
        return Outcome(probabilities, notes)

    def _test_block(self, model: Any, fold: Fold) -> Array:
        def predict_rows(rows: Rows) -> Array:
            return self._predicted(model, self.X.as_passed(rows), len(rows))

        rows = range(fold.test[-1] + 1) if self.with_history else fold.test
        try:
            values = predict_rows(rows)
        except ValueError:
            self._blame_gaps(predict_rows, rows)
            raise
        return values[fold.test] if self.with_history else values

    def _past_the_data(self, model: Any, coming: TimedTable) -> Array:
        n_rows = coming.axis.n_rows
        if not self.with_history:
            return self._predicted(model, coming.as_passed(range(n_rows)), n_rows)
        earlier = pd.DataFrame(self.X.values)
        table = pd.concat([earlier, pd.DataFrame(coming.values).set_axis(earlier.columns, axis=1)])
        return self._predicted(model, self.X.like(table), len(table))[-n_rows:]

    def _predicted(self, model: Any, features: object, n_rows: int) -> Array:
        values = np.array(getattr(model, self.method)(features))
        width = 1 if self.classes is None else len(model.classes_)
        if values.size != n_rows * width:
            raise FitError(
                f"{self.method} gave the shape {values.shape} for {n_rows} rows.",
                "Return one prediction for each row.",
            )
        return values.reshape(n_rows, width)

    def _probe(self, model: Any, fold: Fold) -> tuple[Note, ...]:
        needs_history, unchecked = probe(model, self.method, self.X, fold)
        if needs_history and not self.with_history:
            raise Restart("It needs earlier rows.")
        if not unchecked:
            return ()
        return (Note("unchecked", f"Unchecked by the probe: {self.name}, because {unchecked}."),)

    def _blame_gaps(self, attempt: Callable[[Ints], object], rows: Rows) -> None:
        """Gaps in X are left to the model, which may fill them. If they made it fail, name them."""
        numbers = guard.numeric_columns(self.X).to_numpy(float, na_value=np.nan)
        failed = np.array(rows)
        is_complete = ~any_in_row(~np.isfinite(numbers))
        if is_complete[failed].all():
            return
        usable = np.flatnonzero(is_complete[: failed[-1] + 1])
        try:
            if len(usable):
                attempt(usable)
        except ValueError:  # it fails without the gaps too
            return
        require_finite(numbers[failed], self.X.axis.index[failed], "X")


def _places_among(classes: "pd.Index[Any]", learned: Iterable[Any]) -> list[int]:
    """By Python's equality, since a library may hand True back as 1 or as 1.0."""
    places = {label: at for at, label in enumerate(classes.tolist())}
    if unknown := [label for label in learned if label not in places]:
        raise FitError(
            f"Its classes_ hold {name_some(unknown)}, and y has {name_some(classes)}.",
            "Let classes_ be the labels themselves, or encode y as the model expects.",
        )
    return [places[label] for label in learned]


def _agree(first: object, second: object) -> bool:
    left = as_matrix(first)
    right = as_matrix(second)
    return left.shape == right.shape and not differences(left, right, scale_of(left)).any()


# The fast path: linear models on the kernel


def with_shared_sums(tasks: Sequence[Task]) -> list[Task]:
    """The linear models that share their folds share the kernel's sums too."""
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
    """For tasks on one plan, a prediction for each test row; None or NaN where the loop must."""
    problem = tasks[0].problem
    plan = tasks[0].checked.plan
    penalties = [penalty_of(task.model) for task in tasks]
    if not any(penalties) or plan.train.holes or not _suits_the_kernel(problem, tasks[0].X):
        return [None] * len(tasks)
    X = real_values(tasks[0].X.values, "X")
    y = real_values(problem.y.values, "y")
    sources, fit_of_fold = np.unique(fitted_in(len(plan), problem.refit), return_inverse=True)
    fits = fit_windows(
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
    y = problem.y.values
    if problem.weighting or is_sparse(X.native) or y.ndim > 1:
        return False
    dtypes = set(pd.DataFrame(X.values).dtypes)
    are_numbers = all(
        isinstance(one, np.dtype) and one.kind in "biuf" for one in {*dtypes, y.dtype}
    )
    if not are_numbers or not 0 < X.values.shape[1] <= MAX_FEATURES:
        return False
    # scikit-learn would compute single-precision features in single precision.
    return bool(np.result_type(*dtypes, np.float32) == np.float64)
