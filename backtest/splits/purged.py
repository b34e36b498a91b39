"""Drop the training rows whose labels overlap a test block."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from backtest.data import (
    Column,
    Ints,
    TimeAxis,
    Times,
    describe_rows,
    is_dated,
    pluralise,
    positions_among,
)
from backtest.data.spans import Length, Marks, Size
from backtest.data.times import is_zoned, same_index
from backtest.errors import DataError
from backtest.splits.plan import Plan, Windows
from backtest.splits.splitter import BoundSplitter, Splitter, plan_of, require_splitter

LabelEnd: TypeAlias = "Size | pd.Series[Any]"


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Purged(Splitter):
    """Drop the training rows of another splitter whose labels overlap a test block.

    A row's label is the value to be predicted. If it looks ahead, as a five-day return does, the
    last training labels already contain part of the test period.

    Parameters
    ----------
    cv
        Any splitter, from this package or from scikit-learn.
    label_end
        When each row's label is known. Give a count of distinct times after the row (0 if it is
        known at once), a span such as "5D", or a Series of times on the data's index.
    embargo
        A further count or span to drop after a test block, once its labels have ended. It matters
        only for splitters that train on later rows, such as K-fold and `Combinatorial`.

    Notes
    -----
    A training row before a test block stays if its label ends at or before the block's first time.
    A row after a block stays if the block's labels have ended by its time, and it is past the
    embargo. A fold that is left with no training rows raises `DataError`.

    Passing ``label_end=`` to `evaluate` is short for ``Purged(cv, label_end)``, so give only one.

    Examples
    --------
    >>> import backtest as bt
    >>> cv = bt.Purged(bt.ExpandingWindow(5, test_size=2), label_end=3)
    >>> for train, test in cv.split([0] * 9):
    ...     print(train, test)
    [0 1 2] [5 6]
    [0 1 2 3 4] [7 8]
    """

    cv: Any
    label_end: LabelEnd
    embargo: Size = 0

    def __post_init__(self) -> None:
        require_splitter(self.cv)
        Length.of(self.embargo, "embargo", least=0)
        if not isinstance(self.label_end, pd.Series):
            Length.of(self.label_end, "label_end", least=0)

    def plan(
        self, axis: TimeAxis, X: object = None, y: object = None, groups: object = None
    ) -> Plan:
        plan = plan_of(self.cv, axis, X, y, groups)
        return purge(plan, label_ends(self.label_end, axis), self.embargo)


def unwrapped(cv: Any) -> Any:
    """The splitter that lays the folds out, inside any purging or binding."""
    while isinstance(cv, Purged | BoundSplitter):
        cv = cv.cv
    return cv


def purge(plan: Plan, ends: Ints, embargo: Size) -> Plan:
    """Purge a plan, given the position at which each row's label is known."""
    axis = plan.axis
    if not (plan.trains_on_future.any() or plan.train.holes or (np.diff(ends) < 0).any()):
        known = np.searchsorted(ends, axis.positions[plan.test.start], side="right")
        train = Windows(plan.train.start, np.clip(known, plan.train.start, plan.train.stop))
    else:
        marks = Marks(axis.times, np.arange(len(axis) + 1))
        resume = marks.plus(Length.of(embargo, "embargo", least=0)).positions()
        train = Windows.around(_clear_rows(plan, fold, ends, resume) for fold in range(len(plan)))
    if not train.sizes.all():
        fold = plan[int(train.sizes.argmin())]
        raise DataError(
            f"Purging leaves none of the {pluralise(len(fold.train), 'training row')} of "
            f"{fold.describe(axis)}: labels reach up to {(ends - axis.positions).max():,} times "
            f"ahead, and the embargo is {embargo!r}.",
            "Lengthen the training window, or shorten the labels.",
        )
    return replace(plan, train=train)


def _clear_rows(plan: Plan, fold: int, ends: Ints, resume: Ints) -> Ints:
    """The training rows that end by the next test time, and start after earlier ones' labels."""
    train, test = plan.train.array(fold), plan.test.array(fold)
    trained, tested = plan.axis.positions[train], plan.axis.positions[test]
    earlier = np.searchsorted(tested, trained, side="right")
    clear_from = np.maximum.accumulate(resume[np.maximum(tested + 1, ends[test])])
    ended = ends[train] <= np.r_[tested, len(plan.axis)][earlier]
    return np.asarray(train[ended & (trained >= np.r_[0, clear_from][earlier])])


def label_ends(label_end: LabelEnd, axis: TimeAxis) -> Ints:
    """For each row, the position of the first time by which its label is known."""
    if not isinstance(label_end, pd.Series):
        length = Length.of(label_end, "label_end", least=0)
        return Marks(axis.times, np.arange(len(axis))).plus(length).positions()[axis.positions]
    ends = _aligned(label_end, axis)
    if ends.hasnans:
        raise DataError(
            f"label_end is missing at {describe_rows(axis.index, np.asarray(ends.isna()))}.",
            "Drop the rows whose labels are not known yet.",
        )
    if is_dated(ends) != is_dated(axis.times) or is_zoned(ends) != is_zoned(axis.times):
        raise DataError(
            f"label_end must hold times of the same kind and time zone as the data's index, but "
            f"its values are {ends.dtype} and the times are {axis.times.dtype}.",
            "Convert them. For a fixed reach, pass an int or a span.",
        )
    if (early := positions_among(ends, axis.times, earlier=True) < axis.positions).any():
        raise DataError(
            f"label_end is before the row's own time at {describe_rows(axis.index, early)}.",
            "Give the time at which each label is known, not how long that takes.",
        )
    return positions_among(ends, axis.times)


def _aligned(label_end: Column, axis: TimeAxis) -> Times:
    for index in (axis.index, axis.labels):
        if index is not None and same_index(label_end.index, index):
            return pd.Index(label_end)
        if index is not None and label_end.index.is_unique and index.isin(label_end.index).all():
            return pd.Index(label_end.reindex(index))
    raise DataError(
        f"label_end has {pluralise(len(label_end), 'row')} whose index does not cover the data's "
        f"{axis.n_rows:,}.",
        "Give it the same index as the data.",
    )
