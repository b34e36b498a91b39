"""Plan the folds, and check their bounds before any model sees a row."""

from typing import Any, NamedTuple

import numpy as np

from backtest.errors import LeakageError, SettingsError
from backtest.frames import Data, Ints, TimeAxis, count
from backtest.splits.plan import Plan, Windows, plan_of
from backtest.splits.purged import LabelEnd, Purged, label_ends

MAX_PREDICTIONS = 50_000_000


class CheckedPlan(NamedTuple):
    plan: Plan
    ends: Ints | None
    """The position at which each row's label is known, if the run said."""
    notes: list[str]

    @property
    def label_reach(self) -> int:
        return 0 if self.ends is None else int((self.ends - self.plan.axis.positions).max())


def plan_folds(
    cv: Any,
    axis: TimeAxis,
    X: Data,
    y: Data = None,
    *,
    label_end: "LabelEnd | None" = None,
    refit: int = 1,
    unbroken: bool = False,
) -> CheckedPlan:
    """Plan `cv` and purge it. With `unbroken`, every window is a run of consecutive rows."""
    if label_end is not None:
        if isinstance(cv, Purged):
            raise SettingsError("label_end= is shorthand for Purged(cv, label_end). Give only one.")
        cv = Purged(cv, label_end)
    splitter = cv.cv if isinstance(cv, Purged) else cv
    plan = plan_of(splitter, axis, X, y)
    _require_forward(plan, splitter)
    if (total := int(plan.test.sizes.sum())) > MAX_PREDICTIONS:
        raise SettingsError(
            f"These folds ask for {total:,} predictions; the limit is {MAX_PREDICTIONS:,}. Use a "
            f"longer step or a shorter test_size."
        )
    if unbroken and (plan.train.holes or plan.test.holes):
        raise SettingsError(
            f"This model needs consecutive rows, and {type(splitter).__name__} skips some inside "
            f"fold {min(plan.train.holes | plan.test.holes)}. Use ExpandingWindow or RollingOrigin."
        )

    ends, notes = None, []
    if isinstance(cv, Purged):
        before, plan, ends = plan, cv.purge(plan), label_ends(cv.label_end, axis)
        if unbroken:
            plan = _cut_at_first_hole(plan)
        if purged := int((before.train.sizes - plan.train.sizes).max()):
            notes.append(
                f"Purged up to {count(purged, 'training row')} per fold, to keep labels clear of "
                f"the test block."
            )
    if refit > 1:
        _require_reusable(plan, refit)
    return CheckedPlan(plan, ends, notes)


def _require_forward(plan: Plan, splitter: Any) -> None:
    if not plan.trains_on_future.any():
        return
    fold, axis = plan[int(plan.trains_on_future.argmax())], plan.axis
    late = int((axis.positions[fold.train] >= axis.positions[fold.test[0]]).sum())
    raise LeakageError(
        f"The splitter {type(splitter).__name__} leaks in {fold.describe(axis)}: "
        f"{count(late, 'training row')} at or after the first test time. Use ExpandingWindow or "
        f"RollingOrigin, which keep each time on one side and train only on the past."
    )


def _cut_at_first_hole(plan: Plan) -> Plan:
    stop = plan.train.stop.copy()
    for fold, holes in plan.train.holes.items():
        stop[fold] = holes[0]
    return Plan(plan.axis, Windows(plan.train.start, stop), plan.test)


def fitted_in(plan: Plan, refit: int) -> Ints:
    """For each fold, the fold in which its model was fitted."""
    return np.arange(len(plan)) // refit * refit


def _require_reusable(plan: Plan, refit: int) -> None:
    """A model may serve later folds only if what was safe for its own fold is safe for them."""
    source = fitted_in(plan, refit)
    unsafe = (plan.test.start < plan.test.start[source]) | plan.trains_on_future[source]
    if unsafe.any():
        fold = int(unsafe.argmax())
        raise LeakageError(
            f"With refit={refit}, the model of fold {source[fold]} would serve "
            f"{plan[fold].describe(plan.axis)}, and these folds do not walk forward in time. "
            f"Use refit=1."
        )
