"""Splitters that only ever train on the past.

They lay their folds out in *positions*, which count distinct times, and turn those into rows at the
end. So the rows of a panel that share a time always stay together. The *bounds* of some folds are
an array of shape ``(4, n_folds)``: where the training windows start, where they stop, where the
test blocks start and where they stop. A stop is not included.

A `Length` is a count of times or a span of the calendar, and `Boundaries` are marks on the time
axis that can be moved by either: ``marks.plus(length, -1)`` moves them back by one length.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Ints, TimeAxis, Times, pluralise, show_time
from backtest.data.calendar import following_times, frequency_of
from backtest.data.spans import Boundaries, Length, Size
from backtest.errors import DataError, SettingsError, require_count
from backtest.notes import Message, Option
from backtest.splits.plan import Plan
from backtest.splits.splitter import Splitter

# All steps are laid out in arrays before the empty ones are dropped. This limit stops a step of
# seconds through years of data from filling the memory.
MAX_STEPS = 20_000_000


@dataclass(frozen=True, slots=True, repr=False)
class ExpandingWindow(Splitter):
    """Train on all history so far, and test on the block of times that follows.

    Each size is a count of distinct times, or a span such as "4h", "30D", "2W", "6M" or "2Y". A
    span needs data that is indexed by date.

    Parameters
    ----------
    min_train
        The size of the first training window.
    test_size
        The size of each test block. The last one may be shorter. "1WE", "1ME", "1QE" and "1YE" make
        each block a calendar week, month, quarter or year, and cannot be combined with `step`.
    step
        How far apart the folds start. By default it is `test_size`, so each time is tested once.
    gap
        How much to leave out between the training window and the test block.

    Notes
    -----
    Rows that share a time stay on the same side, so all the series of a panel have one cutoff.
    Folds are counted from the start, so new rows never move an earlier fold. Spans of a day or more
    follow the calendar, also across daylight saving.

    It also works as scikit-learn's ``cv=``. Where scikit-learn drops the index first, as `LassoCV`
    does, pass ``cv.on(X)``, which remembers the times of X.

    Examples
    --------
    >>> import backtest as bt
    >>> for train, test in bt.ExpandingWindow(3, test_size=2).split([0] * 8):
    ...     print(train, test)
    [0 1 2] [3 4]
    [0 1 2 3 4] [5 6]
    [0 1 2 3 4 5 6] [7]
    """

    min_train: Size
    test_size: Size = 1
    step: Size | None = None
    gap: Size = 0

    def __post_init__(self) -> None:
        _checked_lengths(self)

    def plan(
        self, axis: TimeAxis, X: object = None, y: object = None, groups: object = None
    ) -> Plan:
        return _walk_forward(self, axis)


@dataclass(frozen=True, slots=True, repr=False)
class RollingOrigin(Splitter):
    """Train on a window of fixed length that moves forward, and test on the block that follows.

    Each size is a count of distinct times, or a span such as "4h", "30D", "2W", "6M" or "2Y". A
    span needs data that is indexed by date.

    Parameters
    ----------
    train_size
        The size of every training window.
    test_size
        The size of each test block. The last one may be shorter. "1WE", "1ME", "1QE" and "1YE" make
        each block a calendar week, month, quarter or year, and cannot be combined with `step`.
    step
        How far apart the folds start. By default it is `test_size`, so each time is tested once.
    gap
        How much to leave out between the training window and the test block.

    Notes
    -----
    The notes of `ExpandingWindow` apply here too. To choose `train_size`, use `select_lookback`.

    Examples
    --------
    >>> import backtest as bt
    >>> for train, test in bt.RollingOrigin(3, test_size=2, gap=1).split([0] * 8):
    ...     print(train, test)
    [0 1 2] [4 5]
    [2 3 4] [6 7]
    """

    train_size: Size
    test_size: Size = 1
    step: Size | None = None
    gap: Size = 0

    def __post_init__(self) -> None:
        _checked_lengths(self)

    def plan(
        self, axis: TimeAxis, X: object = None, y: object = None, groups: object = None
    ) -> Plan:
        return _walk_forward(self, axis)


@dataclass(frozen=True, slots=True, repr=False)
class LastFolds(Splitter):
    """Test on the last few blocks of the data, and train on what comes before each.

    The folds are counted from the end, so new rows move them. Each size is a count of distinct
    times, or a span such as "30D" or "6M".

    Parameters
    ----------
    n_folds
        The number of test blocks. The last one ends with the data.
    test_size
        The size of each test block. ``LastFolds(1, 18)`` holds out the last 18 times.
    step
        How far apart the folds start. By default it is `test_size`, so the blocks do not overlap.
    train_size
        The size of a rolling training window. By default each fold trains on all history so far.
    per_series
        Whether each series of a panel counts the folds from its own last row. By default it does if
        most series end before the panel does. With False, all series share each fold's cutoff.

    Notes
    -----
    Counting for each series needs a forecaster that is fitted on one series at a time, and no
    `label_end`. A pooled model or an estimator would learn from the other series' later rows. For
    those the default is one cutoff, and ``per_series=True`` is refused.

    Examples
    --------
    >>> import backtest as bt
    >>> for train, test in bt.LastFolds(2, test_size=2).split([0] * 7):
    ...     print(train, test)
    [0 1 2] [3 4]
    [0 1 2 3 4] [5 6]
    """

    n_folds: int
    test_size: Size
    step: Size | None = None
    train_size: Size | None = None
    per_series: bool | None = None

    def __post_init__(self) -> None:
        require_count(1, n_folds=self.n_folds)
        Length.of(self.test_size, "test_size")
        if self.step is not None:
            Length.of(self.step, "step")
        if self.train_size is not None:
            Length.of(self.train_size, "train_size")

    @property
    def counts_times(self) -> bool:
        """Whether every size is a count of times, so that their dates do not matter."""
        sizes = (self.test_size, self.step, self.train_size)
        return all(Length.of(size, "size").unit == "times" for size in sizes if size is not None)

    def bounds(self, times: Times) -> Ints:
        """Return the folds' bounds, as positions in `times`. Some windows may be empty."""
        test_size = Length.of(self.test_size, "test_size")
        step = test_size if self.step is None else Length.of(self.step, "step")
        steps_from_end = np.arange(1 - self.n_folds, 1)  # up to 0, for the last fold
        test_stop = _end_of(times).plus(step, steps_from_end)
        test_start = test_stop.plus(test_size, -1)
        cutoffs = test_start.positions()
        if self.train_size is None:
            train_start = np.zeros_like(cutoffs)
        else:
            train_size = Length.of(self.train_size, "train_size")
            train_start = test_start.plus(train_size, -1).positions()
        return np.array([train_start, cutoffs, cutoffs, test_stop.positions()])

    def plan(
        self, axis: TimeAxis, X: object = None, y: object = None, groups: object = None
    ) -> Plan:
        if self.n_folds >= len(axis):  # refused before a huge number of folds is laid out
            raise self._too_few_times(axis)
        bounds = self.bounds(axis.times)
        train_start, train_stop, test_start, test_stop = bounds
        if (train_stop <= train_start).any() or (test_stop <= test_start).any():
            raise self._too_few_times(axis)
        return Plan.of(axis, axis.starts[bounds])

    def _too_few_times(self, axis: TimeAxis) -> DataError:
        return DataError(
            f"The data has {_describe_times(axis)}, which leaves a fold of {self!r} nothing to "
            "train or test on.",
            "Ask for fewer folds, change their size, or load more history.",
        )


def _end_of(times: Times) -> Boundaries:
    """Return the mark just after the last time.

    For datetimes on a regular calendar it lies at the time that would come next. Spans go back from
    there, so that three months hold three monthly rows.
    """
    end = Boundaries(times, np.array([len(times)]))
    frequency = frequency_of(times)
    if frequency and isinstance(times, pd.DatetimeIndex):
        return replace(end, times=times.append(following_times(times, frequency, 1)))
    return end


def _describe_times(axis: TimeAxis) -> str:
    return f"{pluralise(len(axis), 'distinct time')} ({axis.label(0)} to {axis.label(-1)})"


def next_window(cv: ExpandingWindow | RollingOrigin, axis: TimeAxis) -> range:
    """Return the training rows of a fold whose test block would start just after the data.

    The range is empty if the gap leaves no rows. It is not checked against `min_train`.
    """
    lengths = _checked_lengths(cv)
    train_stop = Boundaries(axis.times, np.array([len(axis)])).plus(lengths.gap, -1)
    first = 0
    if isinstance(cv, RollingOrigin):
        first = train_stop.plus(lengths.train, -1).positions()[0]
    stop = train_stop.positions()[0]
    return range(axis.starts[first], axis.starts[stop])


class _Lengths(NamedTuple):
    """The sizes of an `ExpandingWindow` or a `RollingOrigin`, parsed, with defaults filled in."""

    train: Length
    """Of the first training window if it expands, and of every one if it rolls."""
    test: Length
    step: Length
    gap: Length


def _train_setting(cv: ExpandingWindow | RollingOrigin) -> tuple[str, Size]:
    """Return the name and the value of the setting that sizes the training window."""
    if isinstance(cv, RollingOrigin):
        return "train_size", cv.train_size
    return "min_train", cv.min_train


def _checked_lengths(cv: ExpandingWindow | RollingOrigin) -> _Lengths:
    """Parse a splitter's sizes, and refuse any that is not valid."""
    name, size = _train_setting(cv)
    train = Length.of(size, name)
    test = Length.of(cv.test_size, "test_size", may_end=True)
    step = test if cv.step is None else Length.of(cv.step, "step")
    if test.to_period_end and cv.step is not None:
        raise SettingsError(
            Message(Option("test_size", cv.test_size), " makes one fold for each calendar period."),
            Message("Leave out ", Option("step"), "."),
        )
    gap = Length.of(cv.gap, "gap", least=0)
    return _Lengths(train, test, step, gap)


def _walk_forward(cv: ExpandingWindow | RollingOrigin, axis: TimeAxis) -> Plan:
    """Lay the test blocks out from the start of the data, and a training window before each."""
    lengths = _checked_lengths(cv)
    test_start, test_stop = _test_blocks(cv, lengths, axis)
    train_stop = test_start.plus(lengths.gap, -1)
    train_start = train_stop.plus(lengths.train, -1)
    marks = (train_start, train_stop, test_start, test_stop)
    bounds = np.array([mark.positions() for mark in marks])
    if isinstance(cv, ExpandingWindow):
        bounds[0] = 0  # every training window starts with the data
    bounds = _drop_empty_and_repeated_tests(bounds)
    _require_data_in_folds(cv, axis, bounds)
    return Plan.of(axis, axis.starts[bounds])


def _test_blocks(
    cv: ExpandingWindow | RollingOrigin, lengths: _Lengths, axis: TimeAxis
) -> tuple[Boundaries, Boundaries]:
    """Return where the test blocks start and where they stop. Some may hold no data.

    Blocks that are calendar periods begin with the first period that starts once the first training
    window and the gap are over. The times between are not tested.
    """
    first_test = Boundaries(axis.times, np.array([0])).plus(lengths.train).plus(lengths.gap)
    first_position = first_test.positions()[0]
    if first_position >= len(axis):
        raise DataError(
            Message(
                f"The data has {_describe_times(axis)}, but ",
                Option(*_train_setting(cv)),
                " and ",
                Option("gap", cv.gap),
                " leave none to test.",
            ),
            "Shorten them, or load more history.",
        )
    n_steps = lengths.step.most_steps(axis.times)
    if n_steps > MAX_STEPS:
        raise SettingsError(
            f"{cv!r} takes about {n_steps:,} steps through this data; the limit is {MAX_STEPS:,}.",
            "Use a longer step.",
        )

    if lengths.test.to_period_end:  # each block is one week, month, quarter or year of the calendar
        period_starts = np.flatnonzero(np.diff(lengths.test.periods(axis.times))) + 1
        # The end stands twice, so that there is a block, if an empty one, where no period starts.
        edges = np.r_[period_starts[period_starts >= first_position], len(axis), len(axis)]
        return Boundaries(axis.times, edges[:-1]), Boundaries(axis.times, edges[1:])
    test_start = first_test.plus(lengths.step, np.arange(n_steps))
    return test_start, test_start.plus(lengths.test)


def _drop_empty_and_repeated_tests(bounds: Ints) -> Ints:
    """Keep the folds that have something to test; of those that start at one time, the last.

    Steps over a weekend give test blocks that are empty, or that all start on the Monday.
    """
    _, _, test_start, test_stop = bounds
    is_last_at_its_start = np.r_[np.diff(test_start) > 0, True]
    return bounds[:, (test_stop > test_start) & is_last_at_its_start]


def _require_data_in_folds(
    cv: ExpandingWindow | RollingOrigin, axis: TimeAxis, bounds: Ints
) -> None:
    """Refuse bounds that hold no fold, or a fold with an empty training window."""
    if not bounds.size:
        raise DataError(
            f"No test block of {cv!r} holds any data.",
            Message("Lengthen ", Option("test_size"), "."),
        )
    train_start, train_stop, test_start, _ = bounds
    is_empty = train_stop <= train_start
    if is_empty.any():
        fold = int(is_empty.argmax())
        name, size = _train_setting(cv)
        raise DataError(
            f"Fold {fold}, which tests from {show_time(axis.times[test_start[fold]])}, has no data "
            f"in its training window of {size!r}.",
            Message("Lengthen ", Option(name), ", or give it as a count."),
        )
