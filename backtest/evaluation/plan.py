"""Plan the folds, and have the guard check their bounds before any model sees a row."""

from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from backtest.data import Ints, Rows, TimeAxis, pluralise
from backtest.data.spans import Length, Marks, Size
from backtest.errors import DataError, SettingsError
from backtest.evaluation import guard
from backtest.models.protocol import FoldContext
from backtest.notes import Note
from backtest.splits.plan import Plan, Windows
from backtest.splits.purged import LabelEnd, Purged, label_ends, purge, unwrapped
from backtest.splits.splitter import BoundSplitter, Splitter, plan_of

MAX_PREDICTIONS = 50_000_000


class Lookback(NamedTuple):
    """How far back the training windows reach, so that one more fold can have the like."""

    size: Size | None = None
    """None for all history."""
    n_purged: int = 0
    """How many of a window's times are lost to purging."""

    def starts(self, axis: TimeAxis, stops: Ints) -> Ints:
        """The first positions of the windows that stop at some positions."""
        if self.size is None:
            return np.zeros_like(stops)
        length = Length.of(self.size, "train_size")
        times = axis.times
        if length.unit != "times":
            # A span goes back from the first test time, which may lie past the data.
            with suppress(DataError):
                times = times.append(axis.after(axis.n_rows - 1, 1))
        starts = Marks(times, stops).plus(length, -1).positions() + self.n_purged
        return np.asarray(np.minimum(starts, stops - 1))


class CheckedPlan(NamedTuple):
    plan: Plan
    ends: Ints | None
    """The position at which each row's label is known, if the run said."""
    notes: list[Note]
    allow_future: bool = False
    lookback: Lookback = Lookback()
    per_series: Ints | None = None
    """Where each series counts the folds from its own end: its `Panel.bounds` in each."""

    @property
    def label_reach(self) -> int:
        """How many times ahead the furthest label looks."""
        return 0 if self.ends is None else int((self.ends - self.plan.axis.positions).max())

    def context(self, train: Rows, known_ahead: tuple[Hashable, ...] | None = None) -> FoldContext:
        ends = None if self.ends is None else partial(self._ends_within, train)
        first_period = int(self.plan.axis.periods[train[0]])
        return FoldContext(first_period, known_ahead, ends, self.allow_future)

    def _ends_within(self, train: Rows, inner: TimeAxis) -> Ints:
        """The label ends of training rows, as positions on the axis that those rows form."""
        rows = np.asarray(train)[-inner.n_rows :]
        ends = np.asarray(self.ends)[rows]
        first_row_after = np.searchsorted(self.plan.axis.positions[rows], ends)
        inner_ends = np.r_[inner.positions, len(inner)][first_row_after]
        return np.asarray(np.maximum(inner_ends, inner.positions))

    def with_bounds(self, bounds: Ints, numbers: Ints | None = None) -> "CheckedPlan":
        """Other folds, by the rows at which their windows and test blocks start and stop."""
        train = Windows(bounds[0], bounds[1])
        test = Windows(bounds[2], bounds[3])
        return self._replace(plan=Plan(self.plan.axis, train, test, numbers), per_series=None)

    def one_more_fold(self) -> "CheckedPlan":
        """The fold that trains on the latest rows, and has none to test."""
        axis = self.plan.axis
        [start] = axis.starts[self.lookback.starts(axis, np.array([len(axis)]))]
        bounds = np.array([start, axis.n_rows, axis.n_rows, axis.n_rows])
        return self.with_bounds(bounds[:, None], np.array([len(self.plan)]))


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
    splitter = cv.cv if isinstance(cv, Purged) else cv
    unpurged = plan_of(splitter, axis, X, y)

    notes = []
    if allow_future:
        notes += guard.admit_future(unpurged, splitter, may_be_two_sided=not unbroken)
    else:
        guard.require_forward(unpurged, splitter, may_be_two_sided=not unbroken)
    require_few_predictions(int(unpurged.test.sizes.sum()))
    if unbroken:
        _require_consecutive(unpurged, splitter)

    ends = _label_ends(cv, axis, least_ends)
    plan = _purged(unpurged, ends, cv.embargo if isinstance(cv, Purged) else 0)
    if unbroken:
        plan = _cut_at_first_hole(plan)
    if n_purged := int((unpurged.train.sizes - plan.train.sizes).max()):
        text = (
            f"Purged up to {pluralise(n_purged, 'training row')} per fold, to keep labels clear of "
            f"the test block."
        )
        notes.append(Note("method", text))
    guard.require_reusable(plan, refit)
    return CheckedPlan(plan, ends, notes, allow_future, _lookback(splitter, unpurged, plan))


def require_few_predictions(total: int) -> None:
    if total > MAX_PREDICTIONS:
        raise SettingsError(
            f"These folds ask for {total:,} predictions; the limit is {MAX_PREDICTIONS:,}.",
            "Use a longer step or a shorter test_size.",
        )


def _require_consecutive(plan: Plan, splitter: Any) -> None:
    if with_holes := plan.train.holes | plan.test.holes:
        raise SettingsError(
            f"This model needs consecutive rows, and {type(splitter).__name__} skips some inside "
            f"fold {min(with_holes)}.",
            "Use ExpandingWindow or RollingOrigin.",
        )


def _label_ends(cv: Any, axis: TimeAxis, least_ends: Ints | None) -> Ints | None:
    if not isinstance(cv, Purged):
        return least_ends
    stated = label_ends(cv.label_end, axis)
    return stated if least_ends is None else np.maximum(stated, least_ends)


def _purged(plan: Plan, ends: Ints | None, embargo: Size) -> Plan:
    if ends is not None:
        return purge(plan, ends, embargo)
    if plan.axis.is_panel and plan.trains_on_future.any():  # a time is never on both sides
        return purge(plan, plan.axis.positions, embargo)
    return plan


def _cut_at_first_hole(plan: Plan) -> Plan:
    if not plan.train.holes:
        return plan
    stop = plan.train.stop.copy()
    for fold, holes in plan.train.holes.items():
        stop[fold] = holes[0]
    return Plan(plan.axis, Windows(plan.train.start, stop), plan.test)


def _lookback(splitter: Any, unpurged: Plan, plan: Plan) -> Lookback:
    """Our splitters say how long their windows are. Any other shows it in its last fold."""
    if plan.trains_on_future.any():
        return Lookback()
    positions = plan.axis.positions
    latest = int(unpurged.test.start.argmax())
    starts = positions[unpurged.train.start]
    last = int(positions[unpurged.train.stop[latest] - 1])
    n_purged = last - int(positions[plan.train.stop[latest] - 1])
    if isinstance(own := unwrapped(splitter), Splitter) and type(own).split is Splitter.split:
        return Lookback(getattr(own, "train_size", None), n_purged)
    if not starts[latest]:
        return Lookback()
    is_anchored = len(plan) > 1 and (starts == starts[latest]).all()
    if is_anchored:
        return Lookback(len(plan.axis) - int(starts[latest]))
    return Lookback(last + 1 - int(starts[latest]), n_purged)
