"""What each column of a script's data is, going by its values alone.

A *structural* column only numbers the rows, repeats the calendar or tells the series of a panel
apart. A *measure* takes many values, as a price does. Any other column has few values: it is a
flag, a category or a class. Columns go by their positions in `Source.numbers`, and a *tick* is a
row's time as an integer.

The thresholds here are judgements. To take a column for structural, or for a flag, spares it from
being altered: that can hide a leak, while altering it wrongly can accuse an honest script.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from backtest.audit.scripts.runner.sources import Source
from backtest.data import Floats, Ints, distinct, wall_clock

NEARLY_ALWAYS = 0.98
"""A relation between columns is taken as a rule from this share of rows, or this correlation, on.

What it leaves to 1 is room for rounding and for a few odd rows.
"""
MAX_COMPARED_COLUMNS = 60
"""No more columns than this are compared with each other, so that a wide file costs little."""
# The same for a long file, and for the differences and ratios of two columns, which are many.
_MAX_SAMPLE_ROWS = 2000
_MAX_PAIRED_COLUMNS = 8

# A flag or a category has at most this many values.
_MAX_FLAG_VALUES = 20
# In a short table every column has few values, so a flag must also have this many rows to each.
_MIN_ROWS_PER_FLAG_VALUE = 4
# A category has no order. One that rises this steadily with a measure is itself a quantity.
_QUANTITY_CORRELATION = 0.5
# With fewer rows than this outside the largest class, a measure may separate them by chance.
_MIN_ROWS_IN_SMALLER_CLASSES = 10

_DATE_PARTS = ("year", "month", "day", "day_of_week", "day_of_year", "hour", "minute")
# The year has the most, and has four digits.
_MOST_VALUES_OF_A_DATE_PART = 10_000
# A part of the date that occurs only once fixes any column. It must recur this often on average.
_MIN_TIMES_PER_DATE_PART = 2
# A counter rises by one step, or by one other where it jumps, as yyyymm does at the new year.
_MAX_COUNTER_STEPS = 2

# One series has a row to each time, and two series have two. A panel starts halfway.
_MIN_PANEL_ROWS_PER_TIME = 1.5
# An id is the same in this share of a series' successive rows. The rest allows for one series
# that starts later than the one above it ends.
_MIN_SHARE_OF_SAME_ID = 0.995
# This share of the ids at one time were there at the time before. The rest may be new series.
_MIN_SHARE_OF_OLD_IDS = 0.8
# Ids are compared at up to this many times, spread over the table, since each takes a pass over it.
_MAX_TIMES_TO_COMPARE_IDS = 5


@dataclass(frozen=True, eq=False)
class ColumnProfile:
    """The kinds of the columns of one source. Each is worked out when it is first asked for."""

    source: Source
    outcomes: Collection[int]
    """The columns that the script's outcomes, the values that it forecasts, come from."""

    @cached_property
    def names(self) -> list[str]:
        return [str(name) for name in self.source.numbers.columns]

    @cached_property
    def structural(self) -> set[int]:
        """The columns that are constant, count the rows, repeat the calendar or hold ids."""
        columns = (column for _, column in self.source.numbers.items())
        return {at for at, column in enumerate(columns) if self._is_structural(at, column)}

    @cached_property
    def measures(self) -> list[int]:
        """The columns of numbers that are not structural, and have too many values for a flag."""
        most_for_a_flag = min(_MAX_FLAG_VALUES, len(self.source.ticks) // _MIN_ROWS_PER_FLAG_VALUE)
        varied = [at for at, count in enumerate(self._n_values) if count > most_for_a_flag]
        return [at for at in varied if at not in self.structural and at not in self.source.words]

    @cached_property
    def sample(self) -> pd.DataFrame:
        """Up to the last `_MAX_SAMPLE_ROWS` rows, to compare columns on. Columns go by position.

        Each row follows the one above it in time, except where a panel's next series begins.
        Unless most rows of the table do so already, only the first row at each time is taken.
        """
        ticks = self.source.ticks
        if _runs_forward(ticks):
            rows = np.arange(len(ticks))
        else:  # take the first row at each time, oldest first
            _, rows = np.unique(ticks, return_index=True)
        sample = self.source.numbers.iloc[rows[-_MAX_SAMPLE_ROWS:]].reset_index(drop=True)
        return sample.set_axis(range(sample.shape[1]), axis=1)

    def follows_a_measure(self, at: int) -> bool:
        """Return whether a column of few values is a measure in a coarser form.

        The sign of the day's return is one, and so is the quintile of a price.

        Either each class has a range of a measure to itself, or the column has more than two
        numeric values whose ranks correlate with a measure's. The changes of a measure, and the
        differences and ratios of two, count as measures here.
        """
        classes = self.sample[at]
        has_an_order = classes.nunique() > 2 and at not in self.source.words
        for measure in self._measures_and_their_moves():
            if is_split_by(classes, measure):
                return True
            if has_an_order and abs(classes.rank().corr(measure.rank())) > _QUANTITY_CORRELATION:
                return True
        return False

    def _measures_and_their_moves(self) -> Iterator["pd.Series[float]"]:
        """Yield each measure, its change and its growth; then differences and ratios of two."""
        columns = [self.sample[at] for at in self.measures[:MAX_COMPARED_COLUMNS]]
        for column in columns:
            yield from (column, column.diff(), column / column.shift())
        for first, second in combinations(columns[:_MAX_PAIRED_COLUMNS], 2):
            yield from (first - second, first / second)

    def _is_structural(self, at: int, column: "pd.Series[float]") -> bool:
        values = column.to_numpy()
        n_values = self._n_values[at]
        if _is_a_counter(values, self._time_order) or self._repeats_the_calendar(column, n_values):
            return True
        if n_values < 2:
            return True
        # What the script forecasts is no id, however seldom it changes.
        is_the_only_outcome = at in self.outcomes and len(self.outcomes) == 1
        return (
            _is_an_id(values, self.source.ticks, self.source.distinct_ticks)
            and not is_the_only_outcome
        )

    @cached_property
    def _n_values(self) -> list[int]:
        """How many different values each column has."""
        columns = self.source.numbers.to_numpy().T
        return [len(np.unique(values[~np.isnan(values)])) for values in columns]

    @cached_property
    def _time_order(self) -> Ints:
        return np.argsort(self.source.ticks, kind="stable")

    @cached_property
    def _date_parts(self) -> list[Ints]:
        """The year, the month, the week and so on of each row; none if the rows have no dates."""
        if not self.source.is_dated:
            return []
        times = pd.DatetimeIndex(wall_clock(self.source.times))
        parts = [getattr(times, part) for part in _DATE_PARTS]
        parts.append(times.isocalendar()["week"])
        return [np.asarray(part, dtype=np.int64) for part in parts]

    def _repeats_the_calendar(self, column: "pd.Series[float]", n_values: int) -> bool:
        """Return whether a part of the date fixes a column, as the month fixes a seasonal sine."""
        if n_values > _MOST_VALUES_OF_A_DATE_PART:
            return False
        for part in self._date_parts:
            if n_values > np.ptp(part) + 1:  # more values than the part has
                continue
            is_the_part_plus_a_constant = np.ptp(column.to_numpy() - part) == 0
            if is_the_part_plus_a_constant:
                return True
            n_times = len(self.source.distinct_ticks)
            recurs = n_times >= _MIN_TIMES_PER_DATE_PART * len(distinct(part))
            if recurs and column.groupby(part).nunique().max() == 1:
                return True
        return False


def is_split_by(classes: "pd.Series[float]", measure: "pd.Series[float]") -> bool:
    """Return whether each class has a range of the measure to itself, but for a few rows.

    Rows that lack either value are ignored. The answer is False if too few rows lie outside the
    largest class to tell.
    """
    table = pd.DataFrame({"class": classes, "measure": measure}).dropna().sort_values("measure")
    counts = table["class"].value_counts()
    if counts.empty:
        return False
    n_in_smaller_classes = len(table) - counts.max()
    if n_in_smaller_classes < _MIN_ROWS_IN_SMALLER_CLASSES:
        return False
    # In the measure's order, a clean split switches class once for each class after the first.
    # A row that lies in another class's range adds two switches.
    n_switches = (table["class"].diff().iloc[1:] != 0).sum()
    n_extra_switches = n_switches - (len(counts) - 1)
    return bool(n_extra_switches <= 2 * (1 - NEARLY_ALWAYS) * n_in_smaller_classes)


def _is_a_counter(values: Floats, time_order: Ints) -> bool:
    """Return whether a column numbers the rows or the times. `time_order` sorts the rows.

    It does if it holds whole numbers that never fall, from the top, from the bottom or in order of
    time, and its distinct values lie at most two sizes of step apart. Values may repeat, so a
    constant whole number passes, and so does a flag that switches only once.
    """
    if not (values % 1 == 0).all():
        return False
    orderings = (values, values[::-1], values[time_order])
    if not any((np.diff(ordered) >= 0).all() for ordered in orderings):
        return False
    steps = np.diff(np.unique(values))
    return np.unique(steps).size <= _MAX_COUNTER_STEPS


def _runs_forward(ticks: Ints) -> bool:
    """Return whether most rows are later than the row above.

    That is so for one series, oldest first, and for a panel that has one series after another.
    """
    return bool((np.diff(ticks) > 0).mean() > 0.5)


def _is_an_id(values: Floats, ticks: Ints, times: Ints) -> bool:
    """Return whether the table is a panel, and a column stays the same within each series.

    `ticks` has one for each row, and `times` are the distinct ones in order.
    """
    if len(ticks) / len(times) < _MIN_PANEL_ROWS_PER_TIME:
        return False
    if _runs_forward(ticks):
        continues_a_series = np.diff(ticks) > 0
        is_unchanged = values[1:] == values[:-1]
        return bool(is_unchanged[continues_a_series].mean() > _MIN_SHARE_OF_SAME_ID)
    # Nothing tells which row continues which, so compare all the values at successive times.
    stride = len(times) // _MAX_TIMES_TO_COMPARE_IDS + 1
    for at in range(1, len(times), stride):
        now = values[ticks == times[at]]
        before = values[ticks == times[at - 1]]
        are_distinct = len(np.unique(now)) == len(now)
        is_a_key = are_distinct and np.isin(now, before).mean() > _MIN_SHARE_OF_OLD_IDS
        if not is_a_key and not np.array_equal(now, before, equal_nan=True):
            return False
    return True
