"""scikit-learn estimators in the fold loop."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import (
    Floats,
    Ints,
    Rows,
    TimedTable,
    any_in_row,
    is_sparse,
    private_copy,
    require_finite,
    ticks_of,
)
from backtest.engine.forecasting import require_finite_predictions
from backtest.engine.loop import Outcome, run_folds
from backtest.engine.planning import CheckedPlan
from backtest.engine.probe import folds_to_probe, probe
from backtest.engine.steps import is_pipeline, steps_of
from backtest.errors import FitError, LeakageError
from backtest.models.protocol import FoldContext, fresh
from backtest.notes import Note
from backtest.splits.plan import Fold
from backtest.tracing.tolerance import as_matrix, differences, scale_of


class _NeedsHistory(FitError):
    """The probe found that earlier rows change the predictions, so the run starts again."""


@dataclass(frozen=True, eq=False)
class Estimating:
    """An estimator gets its training rows, and then the features of its test rows."""

    model: Any
    name: str
    y: TimedTable
    X: TimedTable
    checked: CheckedPlan
    method: str
    classes: "pd.Index[Any]"
    probed: frozenset[int] = frozenset()
    with_history: bool = False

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
        model.fit(self.X.as_passed(rows), self.y.as_passed(rows))

    def _warms_up(self, model: Any, fold: Fold) -> bool:
        if not (self.with_history and isinstance(fold.train, range) and is_pipeline(model)):
            return False
        return fold.train.start > 0 and not any(row <= fold.train[-1] for row in fold.test[:1])

    def _fit_with_history(self, pipeline: Any, train: range) -> None:
        """Each step learns from the window alone, but transforms it with the rows before it."""
        table, window = self.X.as_passed(range(train.stop)), train
        *steps, (_, last) = steps_of(pipeline, fitted=False)
        for _, step in steps:
            rows, y = private_copy(table, window), self.y.as_passed(train)
            if not hasattr(step, "fit_transform"):
                step.fit(rows, y)
            elif not _agree(
                fitted := step.fit_transform(rows, y), step.transform(private_copy(table, window))
            ):  # it cross-fits, as a target encoder does, so that no row is encoded by its label
                table, window = fitted, range(len(train))
                continue
            table = step.transform(table)
        last.fit(private_copy(table, window), self.y.as_passed(train))

    def update(self, model: Any, fold: Fold) -> None:
        """An estimator has no state besides its parameters."""

    def predict(self, model: Any, fold: Fold) -> Outcome:
        notes = self._probe(model, fold) if fold.number in self.probed else ()
        rows = range(fold.test[-1] + 1) if self.with_history else fold.test
        method = getattr(model, self.method)
        try:
            values = np.array(method(self.X.as_passed(rows)))
        except ValueError:
            self._blame_gaps(lambda rows: method(self.X.as_passed(rows)), rows)
            raise
        width = len(model.classes_) if self.method == "predict_proba" else 1
        if values.size != len(rows) * width:
            raise FitError(
                f"{self.method} gave the shape {values.shape} for {len(rows)} rows.",
                "Return one prediction for each row.",
            )
        values = values.reshape(len(rows), width)[fold.test if self.with_history else slice(None)]
        if values.dtype.kind == "f":
            require_finite_predictions(values)
        if self.method == "predict":
            return Outcome(values[:, 0], notes)
        probabilities = np.zeros((len(values), len(self.classes)))
        probabilities[:, self.classes.get_indexer(model.classes_)] = values
        return Outcome(probabilities, notes)

    def _probe(self, model: Any, fold: Fold) -> tuple[Note, ...]:
        needs_history, unchecked = probe(model, self.method, self.X, fold)
        if needs_history and not self.with_history:
            raise _NeedsHistory("It needs earlier rows.")
        text = f"Unchecked by the probe: {self.name}, because {unchecked}."
        return (Note("unchecked", text),) if unchecked else ()

    def _blame_gaps(self, attempt: Callable[[Ints], object], rows: Rows) -> None:
        """Gaps in X are left to the model, which may fill them. If they made it fail, name them."""
        numbers, failed = _numeric_columns(self.X).to_numpy(float, na_value=np.nan), np.array(rows)
        is_complete = ~any_in_row(~np.isfinite(numbers))
        if is_complete[failed].all():
            return
        try:
            if (usable := np.flatnonzero(is_complete[: failed[-1] + 1])).size:
                attempt(usable)
        except ValueError:  # it fails without the gaps too
            return
        require_finite(numbers[failed], self.X.axis.index[failed], "X")


def predict_folds(task: Estimating, refit: int, n_jobs: int) -> tuple[list[Outcome], list[Note]]:
    """Run the loop, with the earlier rows attached if the probe finds that they matter."""
    plan = task.checked.plan
    _require_target_absent(task)
    task = replace(task, probed=folds_to_probe(plan, task.X))
    try:
        return run_folds(task, plan, refit, n_jobs)
    except _NeedsHistory:
        outcomes, notes = run_folds(replace(task, with_history=True), plan, refit, n_jobs)
    attached = Note("method", f"{task.name} uses earlier rows, so it got them attached.")
    return outcomes, [attached, *notes]


def _agree(a: object, b: object) -> bool:
    left, right = as_matrix(a), as_matrix(b)
    return left.shape == right.shape and not differences(left, right, scale_of(left)).any()


def _numeric_columns(X: TimedTable) -> pd.DataFrame:
    table = pd.DataFrame(X.values)
    if is_sparse(X.native):
        return table.iloc[:, :0]
    coded = {name: c.cat.codes for name, c in table.select_dtypes("category").items()}
    table = pd.DataFrame(dict(table.items()) | coded) if coded else table
    return table.infer_objects().select_dtypes(["number", "bool"], exclude=["timedelta", "complex"])


def _require_target_absent(task: Estimating) -> None:
    y, plan = task.y.values.to_numpy(), task.checked.plan
    target = y.astype(float) if y.dtype.kind in "biuf" else pd.factorize(y)[0].astype(float)
    ticks = ticks_of(plan.axis.times)[plan.axis.positions]
    # Where time or its own last value already gives the target, so does an honest feature.
    clocks = (plan.axis.positions, np.arange(len(y)), ticks - ticks[0], np.r_[np.nan, target[:-1]])
    if any(_is_affine(clock.astype(float), target) for clock in clocks):
        return
    numeric = _numeric_columns(task.X)
    for name, column in zip(numeric, numeric.to_numpy(float, na_value=np.nan).T, strict=True):
        if _is_affine(column, target):
            raise LeakageError(
                f"{task.name} leaks from {plan[0].describe(plan.axis)} on: its feature {name!r} "
                f"is the target itself, up to scale and shift.",
                "Drop the column, or lag it.",
            )


def _is_affine(feature: Floats, target: Floats) -> bool:
    known = np.isfinite(feature)
    if known.sum() < max(4, len(target) // 2):
        return False
    feature, target = feature[known] - feature[known].mean(), target[known] - target[known].mean()
    spread = np.square(feature).sum() * np.square(target).sum()
    return bool(spread > 0 and (feature * target).sum() ** 2 >= (1 - 1e-8) * spread)
