"""Plan the folds, and check their bounds before any model sees a row."""

from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from backtest.data import Ints, Rows, TimeAxis, count
from backtest.errors import LeakageError, SettingsError
from backtest.models.protocol import FoldContext
from backtest.notes import Note
from backtest.splits.plan import Plan, Windows
from backtest.splits.purged import LabelEnd, Purged, label_ends, purge
from backtest.splits.splitter import BoundSplitter, plan_of

MAX_PREDICTIONS = 50_000_000
_ON_PURPOSE = " To score an estimator with hindsight on purpose, pass allow_future=True."


class CheckedPlan(NamedTuple):
    plan: Plan
    ends: Ints | None
    """The position at which each row's label is known, if the run said."""
    notes: list[Note]
    allow_future: bool = False
    per_series: Ints | None = None
    """Where each series counts the folds from its own end: its `Panel.bounds` in each."""
    scales_on_all_history: bool = False
    """For windows that are compared, whose MASE and RMSSE must share one scale."""

    @property
    def label_reach(self) -> int:
        return 0 if self.ends is None else int((self.ends - self.plan.axis.positions).max())

    def context(self, train: Rows, known_ahead: tuple[Hashable, ...] | None = None) -> FoldContext:
        ends = None if self.ends is None else partial(self._ends_within, train)
        return FoldContext(
            int(self.plan.axis.periods[train[0]]), known_ahead, ends, self.allow_future
        )

    def _ends_within(self, train: Rows, inner: TimeAxis) -> Ints:
        """The label ends of training rows, as positions on the axis that those rows form."""
        rows, ends = np.asarray(train)[-inner.n_rows :], np.asarray(self.ends)
        first_row_after = np.searchsorted(self.plan.axis.positions[rows], ends[rows])
        inner_ends = np.r_[inner.positions, len(inner)][first_row_after]
        return np.asarray(np.maximum(inner_ends, inner.positions))


def plan_folds(
    cv: Any,
    axis: TimeAxis,
    X: object,
    y: object = None,
    *,
    label_end: "LabelEnd | None" = None,
    least_ends: Ints | None = None,
    refit: int = 1,
    unbroken: bool = False,
    allow_future: bool = False,
) -> CheckedPlan:
    """Plan `cv` and purge it. With `unbroken`, every window is a run of consecutive past rows."""
    if isinstance(cv, BoundSplitter) and cv.axis.index.equals(axis.index):
        cv = cv.cv
    if label_end is not None:
        if isinstance(cv, Purged):
            raise SettingsError(
                "label_end= is shorthand for Purged(cv, label_end).", "Give only one."
            )
        cv = Purged(cv, label_end)
    splitter, embargo = (cv.cv, cv.embargo) if isinstance(cv, Purged) else (cv, 0)
    plan = plan_of(splitter, axis, X, y)
    if not allow_future:
        _require_forward(plan, splitter, unbroken)
    notes = _admit_future(plan, splitter, unbroken) if allow_future else []
    _require_workable(plan, splitter, unbroken)

    stated = label_ends(cv.label_end, axis) if isinstance(cv, Purged) else None
    known = [ends for ends in (stated, least_ends) if ends is not None]
    ends = np.max(known, axis=0) if known else None
    if ends is not None or (notes and axis.is_panel):  # a panel's time is never on both sides
        before, plan = plan, purge(plan, axis.positions if ends is None else ends, embargo)
        if unbroken:
            plan = _cut_at_first_hole(plan)
        if purged := int((before.train.sizes - plan.train.sizes).max()):
            text = (
                f"Purged up to {count(purged, 'training row')} per fold, to keep labels clear of "
                f"the test block."
            )
            notes.append(Note("method", text))
    if refit > 1:
        _require_reusable(plan, refit)
    return CheckedPlan(plan, ends, notes, allow_future)


def _require_forward(plan: Plan, splitter: Any, unbroken: bool) -> None:
    if not plan.trains_on_future.any():
        return
    fold, axis = plan[int(plan.trains_on_future.argmax())], plan.axis
    late = int((axis.positions[fold.train] >= axis.positions[fold.test[0]]).sum())
    raise LeakageError(
        f"The splitter {type(splitter).__name__} leaks in {fold.describe(axis)}: "
        f"{count(late, 'training row')} at or after the first test time.",
        "Use ExpandingWindow or RollingOrigin, which keep each time on one side and train only on "
        "the past." + ("" if unbroken else _ON_PURPOSE),
    )


def _admit_future(plan: Plan, splitter: Any, unbroken: bool) -> list[Note]:
    two_sided = np.flatnonzero(plan.trains_on_future).tolist()
    if unbroken and len(two_sided):
        raise SettingsError(
            f"A forecaster continues its training window, and {type(splitter).__name__} trains on "
            "rows after the test block.",
            "Use ExpandingWindow, or an estimator on a table of lags.",
        )
    for at in two_sided:
        if np.isin(plan.test.array(at), plan.train.array(at), kind="table").any():
            raise LeakageError(
                f"The splitter {type(splitter).__name__} leaks in {plan[at].describe(plan.axis)}: "
                "it trains on test rows, which allow_future does not admit.",
                "Keep them apart.",
            )
    note = (
        f"allow_future=True: {len(two_sided):,} of {count(len(plan), 'fold')} trained on later "
        f"rows than they tested, so this is not what a forecast at the time would have scored."
    )
    return [Note("warning", note)] if len(two_sided) else []


def require_few_predictions(total: int) -> None:
    if total > MAX_PREDICTIONS:
        raise SettingsError(
            f"These folds ask for {total:,} predictions; the limit is {MAX_PREDICTIONS:,}.",
            "Use a longer step or a shorter test_size.",
        )


def _require_workable(plan: Plan, splitter: Any, unbroken: bool) -> None:
    require_few_predictions(int(plan.test.sizes.sum()))
    if unbroken and (plan.train.holes or plan.test.holes):
        raise SettingsError(
            f"This model needs consecutive rows, and {type(splitter).__name__} skips some inside "
            f"fold {min(plan.train.holes | plan.test.holes)}.",
            "Use ExpandingWindow or RollingOrigin.",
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
            f"{plan[fold].describe(plan.axis)}, and these folds do not walk forward in time.",
            "Use refit=1.",
        )
