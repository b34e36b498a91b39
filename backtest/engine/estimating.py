"""scikit-learn estimators in the fold loop."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import (
    Data,
    Floats,
    Index,
    Rows,
    TimeAxis,
    copier,
    index_of,
    private_copy,
    require_finite,
)
from backtest.engine.forecasting import require_finite_predictions
from backtest.engine.loop import Outcome, run_folds
from backtest.engine.planning import CheckedPlan
from backtest.engine.probe import Probe, folds_to_probe
from backtest.engine.steps import is_pipeline, steps_of
from backtest.errors import FitError, LeakageError
from backtest.models.protocol import FoldContext
from backtest.splits.plan import Fold, Plan


class _NeedsHistory(FitError):
    """The probe found that earlier rows change the predictions, so the run starts again."""


@dataclass(frozen=True, eq=False)
class Estimating:
    """An estimator gets its training rows, and then the features of its test rows."""

    model: Any
    name: str
    y: Data
    X: Data
    checked: CheckedPlan
    method: str
    classes: Index
    probed: frozenset[int] = frozenset()
    with_history: bool = False

    @property
    def axis(self) -> TimeAxis:
        return self.checked.plan.axis

    @cached_property
    def _cut_X(self) -> Callable[[Rows], Data]:
        return copier(self.X)

    @cached_property
    def _cut_y(self) -> Callable[[Rows], Data]:
        return copier(self.y)

    def context(self, fold: Fold) -> FoldContext:
        return self.checked.context(fold.train)

    def fit(self, model: Any, fold: Fold) -> None:
        try:
            if self._warms_up(model, fold):
                self._fit_with_history(model, fold)
            else:
                model.fit(self._cut_X(fold.train), self._cut_y(fold.train))
        except ValueError as error:
            # A step that reads ahead leaves NaN at the end: say that, not that NaN is refused.
            if len(fold.test):
                Probe(model, None, self.X, self.axis, fold).run()
            self._blame_data(error, fold.train)
            raise

    def _warms_up(self, model: Any, fold: Fold) -> bool:
        forward = isinstance(fold.train, range) and fold.train[-1] < min(
            fold.test[:1], default=np.inf
        )
        if not (self.with_history and forward and fold.train[0] and is_pipeline(model)):
            return False
        # A target encoder's fit_transform is not fit and then transform.
        return "TargetEncoder" not in repr(model)

    def _fit_with_history(self, pipeline: Any, fold: Fold) -> None:
        """Each step learns from the window alone, but transforms it with the rows before it."""
        window, table = (
            range(fold.train[0], fold.train[-1] + 1),
            self._cut_X(range(fold.train[-1] + 1)),
        )
        *steps, (_, last) = steps_of(pipeline, fitted=False)
        for _, step in steps:
            step.fit(private_copy(table, window), self._cut_y(window))
            table = step.transform(table)
        last.fit(private_copy(table, window), self._cut_y(window))

    def update(self, model: Any, fold: Fold) -> None:
        """An estimator has no state besides its parameters."""

    def predict(self, model: Any, fold: Fold) -> Outcome:
        notes: tuple[str, ...] = ()
        if fold.number in self.probed:
            finding = Probe(model, self.method, self.X, self.axis, fold).run()
            if finding.needs_history and not self.with_history:
                raise _NeedsHistory
            if finding.unchecked:
                notes = (f"Unchecked by the probe: {self.name}, because {finding.unchecked}.",)
        rows = range(fold.test[-1] + 1) if self.with_history else fold.test
        try:
            values = np.array(getattr(model, self.method)(self._cut_X(rows)))
        except ValueError as error:
            self._blame_data(error, rows)
            raise
        width = len(model.classes_) if self.method == "predict_proba" else 1
        if values.size != len(rows) * width:
            raise FitError(f"{self.method} gave the shape {values.shape} for {len(rows)} rows.")
        values = values.reshape(len(rows), width)[fold.test if self.with_history else slice(None)]
        if values.dtype.kind == "f":
            require_finite_predictions(values)
        if self.method == "predict":
            return Outcome(values[:, 0], notes)
        probabilities = np.zeros((len(values), len(self.classes)))
        probabilities[:, self.classes.get_indexer(model.classes_)] = values
        return Outcome(probabilities, notes)

    def _blame_data(self, error: ValueError, rows: Any) -> None:
        """Gaps in X are left to the model, which may fill them. If it refuses them, name them."""
        if ("NaN" in str(error) or "infinity" in str(error)) and not hasattr(self.X, "tocsr"):
            numbers = _numeric_columns(private_copy(self.X, rows)).to_numpy(float, na_value=np.nan)
            require_finite(numbers, index_of(self.X)[rows], "X")


def predict_folds(task: Estimating, refit: int, n_jobs: int) -> tuple[list[Outcome], list[str]]:
    """Run the loop, with the earlier rows attached if the probe finds that they matter."""
    plan = task.checked.plan
    _require_target_absent(task, plan)
    task = replace(task, probed=folds_to_probe(plan, task.X))
    try:
        return run_folds(task, plan, refit, n_jobs)
    except _NeedsHistory:
        outcomes, notes = run_folds(replace(task, with_history=True), plan, refit, n_jobs)
    return outcomes, [f"{task.name} uses earlier rows, so it got them attached.", *notes]


def _numeric_columns(X: Data) -> pd.DataFrame:
    table = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X.reshape(len(X), -1), copy=False)
    coded = {name: c.cat.codes for name, c in table.select_dtypes("category").items()}
    table = pd.DataFrame(dict(table.items()) | coded) if coded else table
    return table.infer_objects().select_dtypes(["number", "bool"], exclude=["timedelta", "complex"])


def _require_target_absent(task: Estimating, plan: Plan) -> None:
    y = np.asarray(task.y)
    target = y.astype(float) if y.dtype.kind in "biuf" else pd.factorize(y)[0].astype(float)
    times = task.axis.at(np.arange(len(y)))
    ticks = np.asarray(getattr(times, "asi8", times))
    # Where time or its own last value already gives the target, so does an honest feature.
    clocks = (task.axis.positions, np.arange(len(y)), ticks - ticks[0], np.r_[np.nan, target[:-1]])
    if hasattr(task.X, "tocsr") or any(_is_affine(clock.astype(float), target) for clock in clocks):
        return
    numeric = _numeric_columns(task.X)
    for name, column in zip(
        numeric.columns, numeric.to_numpy(float, na_value=np.nan).T, strict=True
    ):
        if _is_affine(column, target):
            raise LeakageError(
                f"{task.name} leaks from {plan[0].describe(task.axis)} on: its feature {name!r} "
                "is the target itself, up to scale and shift.",
                "Drop the column, or lag it.",
            )


def _is_affine(feature: Floats, target: Floats) -> bool:
    known = np.isfinite(feature)
    if known.sum() < max(4, len(target) // 2):
        return False
    feature, target = feature[known] - feature[known].mean(), target[known] - target[known].mean()
    spread = np.square(feature).sum() * np.square(target).sum()
    return bool(spread > 0 and (feature * target).sum() ** 2 >= (1 - 1e-8) * spread)
