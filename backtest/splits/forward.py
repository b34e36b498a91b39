"""Splitters that only ever train on the past."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from backtest.data import Ints, TimeAxis, Times, pluralise, show_time
from backtest.data.calendar import following_times, frequency_of
from backtest.data.spans import Length, Marks, Size
from backtest.errors import DataError, SettingsError, require_count
from backtest.notes import Message, Option
from backtest.splits.plan import Plan
from backtest.splits.splitter import Splitter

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
        _lengths(self)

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
        _lengths(self)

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
        for name in ("test_size", "step", "train_size"):
            if (size := getattr(self, name)) is not None or name == "test_size":
                Length.of(size, name)

    def bounds(self, times: Times) -> Ints:
        """Where each training window and test block starts and stops. Some may be empty."""
        test = Length.of(self.test_size, "test_size")
        step = test if self.step is None else Length.of(self.step, "step")
        # Spans go back from the next stamp, so that three months hold three monthly rows.
        end = Marks(times, np.array([len(times)]))
        if (frequency := frequency_of(times)) and isinstance(times, pd.DatetimeIndex):
            end = replace(end, times=times.append(following_times(times, frequency, 1)))
        stop = end.plus(step, np.arange(1 - self.n_folds, 1))
        start = stop.plus(test, -1)
        bounds = np.array([0 * start.positions(), *[start.positions()] * 2, stop.positions()])
        if self.train_size is not None:
            bounds[0] = start.plus(Length.of(self.train_size, "train_size"), -1).positions()
        return bounds

    def plan(
        self, axis: TimeAxis, X: object = None, y: object = None, groups: object = None
    ) -> Plan:
        bounds = self.bounds(axis.times) if self.n_folds < len(axis) else np.zeros((4, 1), int)
        if (bounds[1] <= bounds[0]).any() or (bounds[3] <= bounds[2]).any():
            raise DataError(
                f"The data has {pluralise(len(axis), 'distinct time')} ({axis.label(0)} to "
                f"{axis.label(-1)}), which leaves a fold of {self!r} nothing to train or test on.",
                "Ask for fewer folds, change their size, or load more history.",
            )
        return Plan.of(axis, axis.starts[bounds])


def next_window(cv: ExpandingWindow | RollingOrigin, axis: TimeAxis) -> range:
    """The training rows of a fold whose test block would start just after the data."""
    window, _, _, gap = _lengths(cv)
    stop = Marks(axis.times, np.array([len(axis)])).plus(gap, -1)
    first = stop.plus(window, -1).positions()[0] if isinstance(cv, RollingOrigin) else 0
    return range(axis.starts[first], axis.starts[stop.positions()[0]])


def _window(cv: ExpandingWindow | RollingOrigin) -> tuple[Size, str]:
    if isinstance(cv, RollingOrigin):
        return cv.train_size, "train_size"
    return cv.min_train, "min_train"


def _lengths(cv: ExpandingWindow | RollingOrigin) -> tuple[Length, Length, Length, Length]:
    window, test = Length.of(*_window(cv)), Length.of(cv.test_size, "test_size", may_end=True)
    step = test if cv.step is None else Length.of(cv.step, "step")
    if test.to_period_end and cv.step is not None:
        raise SettingsError(
            Message(Option("test_size", cv.test_size), " makes one fold for each calendar period."),
            Message("Leave out ", Option("step"), "."),
        )
    return window, test, step, Length.of(cv.gap, "gap", least=0)


def _walk_forward(cv: ExpandingWindow | RollingOrigin, axis: TimeAxis) -> Plan:
    window, test, step, gap = _lengths(cv)
    size, name = _window(cv)
    first_test = Marks(axis.times, np.array([0])).plus(window).plus(gap)
    if first_test.positions()[0] >= len(axis):
        raise DataError(
            Message(
                f"The data has {pluralise(len(axis), 'distinct time')} ({axis.label(0)} to "
                f"{axis.label(-1)}), but ",
                Option(name, size),
                " and ",
                Option("gap", cv.gap),
                " leave none to test.",
            ),
            "Shorten them, or load more history.",
        )
    n_steps = step.most_steps(axis.times)
    if n_steps > MAX_STEPS:
        raise SettingsError(
            f"{cv!r} takes about {n_steps:,} steps through this data; the limit is {MAX_STEPS:,}.",
            "Use a longer step.",
        )

    test_start = first_test.plus(step, np.arange(n_steps))
    test_stop = test_start.plus(test)
    if test.to_period_end:
        turns = np.flatnonzero(np.diff(test.periods(axis.times))) + 1
        edges = np.r_[turns[turns >= first_test.positions()[0]], len(axis), len(axis)]
        test_start, test_stop = Marks(axis.times, edges[:-1]), Marks(axis.times, edges[1:])
    train_stop = test_start.plus(gap, -1)
    train_start = train_stop.plus(window, -1)
    marks = (train_start, train_stop, test_start, test_stop)
    bounds = np.array([mark.positions() for mark in marks])
    if isinstance(cv, ExpandingWindow):
        bounds[0] = 0

    # Steps over a weekend can give empty test blocks, or several that start at one time.
    is_last_at_its_start = np.r_[np.diff(bounds[2]) > 0, True]
    bounds = bounds[:, (bounds[3] > bounds[2]) & is_last_at_its_start]
    if not bounds.size:
        raise DataError(
            f"No test block of {cv!r} holds any data.",
            Message("Lengthen ", Option("test_size"), "."),
        )
    if (empty := bounds[1] <= bounds[0]).any():
        fold = int(empty.argmax())
        raise DataError(
            f"Fold {fold}, which tests from {show_time(axis.times[bounds[2, fold]])}, has no data "
            f"in its training window of {size!r}.",
            Message("Lengthen ", Option(name), ", or give it as a count."),
        )
    return Plan.of(axis, axis.starts[bounds])
