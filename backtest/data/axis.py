"""The time axis of a table, and its checks.

A *panel* is a table of several series, with one row for each time and id. There are three ways to
count along a table, all from 0:

- A *row* counts rows.
- A *position* counts distinct times. It differs from the row only in a panel.
- A *period* counts the steps of a regular calendar, so one that is missing keeps its number.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from backtest.data.calendar import Frequency, following_times, frequency_of
from backtest.data.codes import narrowed, pairs_rise
from backtest.data.times import is_dated, ticks_of, times_of
from backtest.data.types import Ints, Times
from backtest.data.words import as_singular, describe_rows, show_time
from backtest.errors import DataError


@dataclass(frozen=True, eq=False)
class TimeAxis:
    """The distinct times of a table, and the rows that belong to each."""

    times: Times
    """The distinct times, in order."""
    starts: Ints
    """The first row of each time, and then the number of rows."""
    _positions: Ints
    """`positions`, in a panel as narrow integers."""
    index: Times
    """The time, or the (time, id), of each row."""
    labels: "Times | None" = None
    """The rows' own labels, if their times came from a column and not from the index."""
    panel: "TimeAxis | None" = None
    """For one series of a panel, the axis of the whole panel, whose calendar it follows."""

    @classmethod
    def of(cls, index: Times, name: str = "The data") -> "TimeAxis":
        """Check an index and return its axis. `name` is what an error calls the table."""
        name = as_singular(name)
        if not _has_sorted_time_codes(index):
            _require_sorted_times(times_of(index), name)
        if isinstance(index, pd.MultiIndex) and has_repeats(index):
            raise DataError(
                f"{name} repeats {describe_rows(index, index.duplicated())}.",
                "Keep one row for each time and id, as in "
                "data[~data.index.duplicated(keep='last')].",
            )
        return cls.unchecked(index)

    @classmethod
    def unchecked(cls, index: Times) -> "TimeAxis":
        """Return the axis of an index that needs no check, such as part of a checked one.

        The index must be sorted by time.
        """
        # A panel's codes tell its times apart as well as the times do, and need no looking up.
        marks = np.asarray(index.codes[0]) if isinstance(index, pd.MultiIndex) else ticks_of(index)
        is_new_time = np.ones(len(index), dtype=bool)
        is_new_time[1:] = marks[1:] != marks[:-1]
        if is_new_time.all():
            starts = np.arange(len(index) + 1)
            return cls(times_of(index), starts, starts[:-1], index)
        first_rows = np.flatnonzero(is_new_time)
        starts = np.r_[first_rows, len(index)]
        positions = narrowed(np.arange(len(first_rows)), len(first_rows)).repeat(np.diff(starts))
        return cls(times_of(index.take(first_rows)), starts, positions, index)

    def __len__(self) -> int:
        """Return the number of distinct times, which in a panel is not the number of rows."""
        return len(self.times)

    @property
    def n_rows(self) -> int:
        return len(self._positions)

    @cached_property
    def positions(self) -> Ints:
        """The position of each row's time."""
        return self._positions.astype(int, copy=False)

    def positions_at(self, rows: Ints) -> Ints:
        """Return ``positions[rows]``, without working out those of all the other rows."""
        return self._positions[rows].astype(int, copy=False)

    @property
    def is_panel(self) -> bool:
        """Whether the rows have ids, or some of them share a time."""
        return self.n_rows > len(self) or isinstance(self.index, pd.MultiIndex)

    @property
    def ids(self) -> Times:
        """Each row's id. Without ids in the index, the rows of each time are numbered from 0."""
        if isinstance(self.index, pd.MultiIndex):
            return self.index.get_level_values(1)
        numbers: Ints = np.arange(self.n_rows) - self.starts[self.positions]
        return pd.Index(numbers)

    @cached_property
    def id_codes(self) -> tuple[Ints, Times]:
        """Each row's place among the sorted distinct ids, and those ids."""
        codes, ids = self.narrow_id_codes
        return codes.astype(int, copy=False), ids

    @cached_property
    def narrow_id_codes(self) -> tuple[Ints, Times]:
        """`id_codes`, in a type that may hold little more than the number of ids."""
        if not isinstance(self.index, pd.MultiIndex):
            return pd.factorize(self.ids, sort=True)
        # The index has codes already, but its level may be unsorted, and hold ids that no row has.
        codes = np.asarray(self.index.codes[1])
        level = self.index.levels[1]
        is_used = np.zeros(len(level), dtype=bool)
        is_used[codes[-len(level) :]] = True
        if not is_used.all():  # in most panels, the last time has every id
            is_used[codes] = True
        places, ids = pd.factorize(level[is_used], sort=True)
        if np.array_equal(places, np.arange(len(level))):
            return codes, ids
        place_of_code = np.zeros(len(level), dtype=codes.dtype)
        place_of_code[is_used] = places
        return place_of_code[codes], ids

    @cached_property
    def frequency(self) -> Frequency | None:
        """The regular calendar that the times follow, or None if they follow none."""
        if self.panel is not None:
            return self.panel.frequency
        return frequency_of(self.times)

    @cached_property
    def periods(self) -> Ints:
        """The period of each row's time. Without a regular calendar, that is its position."""
        if self.frequency is None:
            return self.positions
        return self.period_of_position[self.positions]

    @cached_property
    def period_of_position(self) -> Ints:
        """The period of each distinct time."""
        if self.frequency is None:
            return np.arange(len(self))
        return self.frequency.periods(self.times)

    @property
    def has_gaps(self) -> bool:
        """Whether some period between the first and the last has no row.

        It is False without a regular calendar, where no time counts as missing.
        """
        return bool(self.period_of_position[-1] != len(self) - 1)

    @cached_property
    def calendar(self) -> Times:
        """The time of each period: the distinct times, with the missing ones filled in."""
        if self.frequency is not None and self.has_gaps:
            return self.frequency.completed(self.times)
        return self.times

    def after(self, row: int, steps: int) -> Times:
        """Return the times of the `steps` periods after a row's, even past the data's end.

        `row` is a row number. Periods that the data lacks are included. Without a regular calendar,
        the data's own later times come first. Past the end, `following_times` continues them, and
        raises a DataError if they keep to no pattern.
        """
        next_period = self.periods[row] + 1
        within_data = self.calendar[next_period:][:steps]
        n_past_end = steps - len(within_data)
        if n_past_end == 0:
            return within_data
        return within_data.append(following_times(self.times, self.frequency, n_past_end))

    def first_gap(self, rows: range) -> str | None:
        """Return the time of the first period that is missing between these rows, as text.

        Return None if none is missing, or if the times follow no regular calendar.
        """
        periods = self.periods[rows.start : rows.stop]
        before_gaps = np.flatnonzero(np.diff(periods) > 1)
        if self.frequency is None or not len(before_gaps):
            return None
        first_missing = periods[before_gaps[:1]] + 1
        return show_time(self.frequency.stamps(self.times, first_missing)[0])

    def at(self, rows: Ints) -> Times:
        """Return the time of each of these row numbers, in the order given and without ids."""
        return self.times.take(self.positions_at(rows))

    def label(self, row: int) -> str:
        """Return the time of one row, as text."""
        return show_time(self.times[int(self._positions[row])])


def has_repeats(index: Times) -> bool:
    """Return `index.has_duplicates`, without hashing the rows if they are a sorted panel's."""
    # For 2,000 series of 730 days, pandas 2 takes 27 ms to hash them, and this takes about 1.
    is_panel = isinstance(index, pd.MultiIndex) and index.nlevels == 2
    if is_panel and pairs_rise(*map(np.asarray, cast(pd.MultiIndex, index).codes)):
        return False
    return index.has_duplicates


def _has_sorted_time_codes(index: Times) -> bool:
    """Whether the codes of a panel's index show that it has dates, all there and in order."""
    if not isinstance(index, pd.MultiIndex) or not len(index):
        return False
    level = index.levels[0]
    codes = np.asarray(index.codes[0])
    is_sound = is_dated(level) and level.is_monotonic_increasing and not level.hasnans
    return bool(is_sound and codes[0] >= 0 and (codes[1:] >= codes[:-1]).all())


def _require_sorted_times(stamps: Times, name: str) -> None:
    """Refuse labels that are not times, and times that are absent, missing or out of order."""
    if len(stamps) == 0:
        raise DataError(f"{name} has no rows.", "Check the filter or the file that it came from.")
    if not is_dated(stamps) and not pd.api.types.is_integer_dtype(stamps):
        example = stamps[:1].tolist()[0]  # as a plain Python value, whose repr names no numpy type
        raise DataError(
            f"{name} is indexed by {stamps.dtype} values such as {example!r}, which are not times.",
            "Use a datetime, period or integer index (pd.to_datetime makes one); in a panel, time "
            "is the first level (see swaplevel).",
        )
    if stamps.hasnans:
        where = describe_rows(pd.RangeIndex(len(stamps)), np.asarray(stamps.isna()))
        raise DataError(f"{name} has no time at {where}.", "Drop them: data[data.index.notna()].")
    require_sorted(stamps, name, "Sort it with data.sort_index().")


def require_sorted(stamps: Times, name: str, remedy: str) -> None:
    """Refuse times that ever go back, and name the first row that does. They may repeat."""
    if stamps.is_monotonic_increasing:
        return
    row = int(np.argmax(stamps[1:] < stamps[:-1])) + 1
    raise DataError(
        f"{name} is not sorted by time: row {row} ({show_time(stamps[row])}) comes after "
        f"{show_time(stamps[row - 1])}.",
        remedy,
    )
