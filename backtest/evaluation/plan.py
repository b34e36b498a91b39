"""Plan the folds, and have the guard check their bounds before any model sees a row.

A *position* counts the distinct times of the data, and a *row* its rows. The two differ in a panel,
which has several rows at each time. To *purge* is to drop the training rows whose labels are not
known until the test block has begun.
"""

from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from backtest.data import Ints, Rows, TimeAxis, pluralise
from backtest.data.spans import Boundaries, Length, Size
from backtest.errors import DataError, SettingsError
from backtest.evaluation import guard
from backtest.models.protocol import FoldContext
from backtest.notes import Note
from backtest.splits.plan import Plan, Windows
from backtest.splits.purged import LabelEnd, Purged, label_ends, purge, unwrapped
from backtest.splits.splitter import BoundSplitter, Splitter, SplitterLike, plan_of
from backtest.stats.coverage import Quantiles

# A result keeps every prediction, at some dozens of bytes each.
MAX_PREDICTIONS = 50_000_000


class Lookback(NamedTuple):
    """How far back the training windows reach, so that one more fold can have the like."""

    size: Size | None = None
    """None for all history."""
    n_purged: int = 0
    """How many of a window's times are lost to purging."""

    def starts(self, axis: TimeAxis, stops: Ints) -> Ints:
        """The position at which each window starts, given the position at which it stops."""
        if self.size is None:
            return np.zeros_like(stops)
        length = Length.of(self.size, "train_size")
        times = axis.times
        if length.unit != "times":
            # A span goes back from the first test time, which may lie past the data.
            with suppress(DataError):
                times = times.append(axis.after(axis.n_rows - 1, 1))
        starts = Boundaries(times, stops).plus(length, -1).positions() + self.n_purged
        return np.asarray(np.minimum(starts, stops - 1))


class CheckedPlan(NamedTuple):
    """Folds that the guard has passed, with what later steps need to know about them."""

    plan: Plan
    ends: Ints | None
    """The position at which each row's label is known, if the run said."""
    notes: list[Note]
    allow_future: bool = False
    lookback: Lookback = Lookback()
    per_series: Ints | None = None
    """If each series counts the folds from its own end, its `Panel.bounds` in each, in items and of
    the shape (4, n_series, n_folds). None if all the series share the cutoffs of `plan`."""
    quantiles: Quantiles = ()
    """The levels that the run asks for. A model that scores its own candidates may need them."""

    @property
    def label_reach(self) -> int:
        """How many times ahead the furthest label looks; 0 also if the run did not say."""
        return 0 if self.ends is None else int((self.ends - self.plan.axis.positions).max())

    def context(self, train: Rows, known_ahead: tuple[Hashable, ...] | None = None) -> FoldContext:
        """What a model may ask about the fold with these training rows, while it is fitted."""
        ends = None if self.ends is None else partial(self._ends_within, train)
        first_period = int(self.plan.axis.periods[train[0]])
        return FoldContext(
            first_period, known_ahead, ends, self.allow_future, quantiles=self.quantiles
        )

    def _ends_within(self, train: Rows, inner: TimeAxis) -> Ints:
        """When the training rows' labels end, as positions on those rows' own axis, `inner`.

        A model that makes folds of its own, such as `Tuned`, purges them by these.
        """
        rows = np.asarray(train)[-inner.n_rows :]
        ends = np.asarray(self.ends)[rows]
        first_row_after = np.searchsorted(self.plan.axis.positions[rows], ends)
        inner_ends = np.r_[inner.positions, len(inner)][first_row_after]
        return np.asarray(np.maximum(inner_ends, inner.positions))

    def with_bounds(self, bounds: Ints, numbers: Ints | None = None) -> "CheckedPlan":
        """The same run on other folds.

        `bounds` has a column for each fold, with the rows at which its training window starts and
        stops, and then those of its test block. `numbers` are the folds' numbers in messages.

        The new folds are neither purged nor checked by the guard, so the caller answers for them.
        """
        train_start, train_stop, test_start, test_stop = bounds
        train = Windows(train_start, train_stop)
        test = Windows(test_start, test_stop)
        return self._replace(plan=Plan(self.plan.axis, train, test, numbers), per_series=None)

    def one_more_fold(self) -> "CheckedPlan":
        """The fold that trains on the latest rows, and has none to test."""
        axis = self.plan.axis
        [start] = axis.starts[self.lookback.starts(axis, np.array([len(axis)]))]
        bounds = np.array([start, axis.n_rows, axis.n_rows, axis.n_rows])
        return self.with_bounds(bounds[:, None], np.array([len(self.plan)]))


def plan_folds(
    cv: SplitterLike,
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
    """Make the folds of `cv`, purge them, and have the guard check them.

    X and y are passed on to the splitter. `least_ends` holds, for each row, a position before which
    its label is not known, whatever `label_end` says. With `unbroken`, as a forecaster needs, every
    training window is a run of consecutive past rows. The other keywords are those of `evaluate`.
    """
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
    n_purged = int((unpurged.train.sizes - plan.train.sizes).max())
    if n_purged:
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
    with_holes = plan.train.holes | plan.test.holes
    if with_holes:
        raise SettingsError(
            f"This model needs consecutive rows, and {type(splitter).__name__} skips some inside "
            f"fold {min(with_holes)}.",
            "Use ExpandingWindow or RollingOrigin.",
        )


def _label_ends(cv: Any, axis: TimeAxis, least_ends: Ints | None) -> Ints | None:
    """The position at which each row's label is known: the later of what is stated and measured.

    `Purged` states it, and `least_ends` is what `make_table` measured. With neither, it is None.
    """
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
    """End each training window at the first row that purging took out of its middle."""
    if not plan.train.holes:
        return plan
    stop = plan.train.stop.copy()
    for fold, holes in plan.train.holes.items():
        stop[fold] = holes[0]
    return Plan(plan.axis, Windows(plan.train.start, stop), plan.test)


def _lookback(splitter: Any, unpurged: Plan, plan: Plan) -> Lookback:
    """How long the training windows are. Our splitters say; others' latest fold shows it.

    If any fold trains on the future, the answer is all history.
    """
    if plan.trains_on_future.any():
        return Lookback()
    latest = int(unpurged.test.start.argmax())
    stops = np.array([unpurged.train.stop[latest], plan.train.stop[latest]])
    last, last_kept = plan.axis.positions_at(stops - 1).tolist()
    n_purged = last - last_kept

    own = unwrapped(splitter)
    is_ours = isinstance(own, Splitter) and type(own).split is Splitter.split
    if is_ours:
        return Lookback(getattr(own, "train_size", None), n_purged)

    starts = plan.axis.positions_at(unpurged.train.start)
    first = int(starts[latest])
    if first == 0:
        return Lookback()
    expands_from_later = len(plan) > 1 and (starts == first).all()
    if expands_from_later:
        return Lookback(len(plan.axis) - first)
    return Lookback(last + 1 - first, n_purged)
