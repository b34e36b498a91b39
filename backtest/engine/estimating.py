"""scikit-learn estimators in the fold loop."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.tolerance import as_matrix, differences, scale_of
from backtest.data import (
    Flags,
    Floats,
    Ints,
    Rows,
    TimedTable,
    any_in_row,
    finite_values,
    name_rows,
    name_some,
    one_series,
    private_copy,
    require_finite,
    require_variation,
)
from backtest.engine.features import numeric_columns
from backtest.engine.forecasting import require_finite_predictions
from backtest.engine.loop import Outcome, Restart, run_folds
from backtest.engine.planning import CheckedPlan
from backtest.engine.probe import folds_to_probe, probe
from backtest.engine.problem import Problem
from backtest.engine.steps import is_pipeline, steps_of
from backtest.engine.weights import Weighting
from backtest.errors import DataError, FitError, LeakageError, SettingsError
from backtest.models.fitting import fit_weighted
from backtest.models.protocol import FoldContext, fresh, model_name
from backtest.notes import Note
from backtest.splits.plan import Fold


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
    weighting: Weighting | None = None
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
        fit_weighted(model, self.X.as_passed(rows), self.y.as_passed(rows), self._weights(rows))

    def _weights(self, rows: Rows) -> Floats | None:
        return None if self.weighting is None else self.weighting.of(rows)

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
        fit_weighted(
            last, private_copy(table, window), self.y.as_passed(train), self._weights(train)
        )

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
        probabilities[:, self._places(model.classes_)] = values
        return Outcome(probabilities, notes)

    def _places(self, learned: Iterable[Any]) -> list[int]:
        """By Python's equality, since a library may hand True back as 1 or as 1.0."""
        places = {label: at for at, label in enumerate(self.classes.tolist())}
        if unknown := [label for label in learned if label not in places]:
            raise FitError(
                f"Its classes_ hold {name_some(unknown)}, and y has {name_some(self.classes)}.",
                "Let classes_ be the labels themselves, or encode y as the model expects.",
            )
        return [places[label] for label in learned]

    def _probe(self, model: Any, fold: Fold) -> tuple[Note, ...]:
        needs_history, unchecked = probe(model, self.method, self.X, fold)
        if needs_history and not self.with_history:
            raise Restart("It needs earlier rows.")
        text = f"Unchecked by the probe: {self.name}, because {unchecked}."
        return (Note("unchecked", text),) if unchecked else ()

    def _blame_gaps(self, attempt: Callable[[Ints], object], rows: Rows) -> None:
        """Gaps in X are left to the model, which may fill them. If they made it fail, name them."""
        numbers, failed = numeric_columns(self.X).to_numpy(float, na_value=np.nan), np.array(rows)
        is_complete = ~any_in_row(~np.isfinite(numbers))
        if is_complete[failed].all():
            return
        try:
            if (usable := np.flatnonzero(is_complete[: failed[-1] + 1])).size:
                attempt(usable)
        except ValueError:  # it fails without the gaps too
            return
        require_finite(numbers[failed], self.X.axis.index[failed], "X")


def estimator_task(model: Any, problem: Problem, checked: CheckedPlan) -> Estimating:
    y = one_series(problem.y.values)
    if y.dtype.kind in "iuf":
        finite_values(y)
    elif (missing := y.isna().to_numpy()).any():
        raise DataError(f"y is missing at {name_rows(y.index, missing)}.", "Drop those rows.")
    require_variation(y)
    if checked.ends is None and not problem.allow_future:
        raise SettingsError(
            "An estimator's run must say when each label is known.",
            "Pass label_end=0 if y is known at its own row's time, label_end=5 if it looks 5 rows "
            "ahead, or a span or a Series of times; or let make_table measure it.",
        )
    for name in problem.copies_of_target[:1]:
        raise LeakageError(
            f"{model_name(model)} leaks from {checked.plan[0].describe(problem.axis)} on: its "
            f"feature {name!r} is the target itself, up to scale and shift.",
            "Drop the column, or lag it.",
        )
    classes = pd.Index(np.unique(y) if problem.method == "predict_proba" else [])
    X, weighting = (
        problem.features_for(model),
        problem.weighting if model is not problem.fallback else None,
    )
    return Estimating(
        model, model_name(model), problem.y, X, checked, problem.method, classes, weighting
    )


def class_columns(probabilities: Floats, classes: "pd.Index[Any]") -> dict[str, Any]:
    """`predicted` is the probability of the second of two classes, or the likeliest of more."""
    is_binary = len(classes) == 2
    return {
        "predicted": probabilities[:, 1] if is_binary else classes[probabilities.argmax(axis=1)],
        **{f"probability_{name}": probabilities[:, at] for at, name in enumerate(classes)},
    }


def predict_folds(
    task: Estimating, refit: int, n_jobs: int, may_fail: Flags | None = None
) -> tuple[list[Outcome], list[Note]]:
    """Run the loop, with the earlier rows attached if the probe finds that they matter."""
    plan = task.checked.plan
    task = replace(task, probed=folds_to_probe(plan, task.X))
    try:
        return run_folds(task, plan, refit, n_jobs, may_fail)
    except Restart:
        outcomes, notes = run_folds(replace(task, with_history=True), plan, refit, n_jobs, may_fail)
    attached = Note("method", f"{task.name} uses earlier rows, so it got them attached.")
    return outcomes, [attached, *notes]


def _agree(a: object, b: object) -> bool:
    left, right = as_matrix(a), as_matrix(b)
    return left.shape == right.shape and not differences(left, right, scale_of(left)).any()
