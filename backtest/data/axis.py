"""The time axis of a table, and its checks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from backtest.data.calendar import Frequency, following_times, frequency_of
from backtest.data.times import is_dated, ticks_of, times_of
from backtest.data.types import Ints, Times
from backtest.data.words import describe_rows, show_time
from backtest.errors import DataError


@dataclass(frozen=True, eq=False)
class TimeAxis:
    """The distinct times of a table, and the rows that belong to each.

    A *position* counts distinct times and a *row* counts rows. They differ only in a panel.
    A *period* counts as a position does, but a missing one keeps its number.
    """

    times: Times
    starts: Ints
    """The first row of each time, and then the number of rows."""
    positions: Ints
    """The position of each row's time."""
    index: Times
    labels: "Times | None" = None
    """The rows' own labels, where their times came from a column."""
    panel: "TimeAxis | None" = None
    """The axis whose calendar this one follows, if it belongs to one series of a panel."""

    @classmethod
    def of(cls, index: Times, name: str = "The data") -> "TimeAxis":
        stamps = times_of(index)
        _check_times(stamps, name)
        if isinstance(index, pd.MultiIndex) and has_repeats(index):
            raise DataError(
                f"{name} repeats {describe_rows(index, index.duplicated())}.",
                "Keep one row for each time and id, as in "
                "data[~data.index.duplicated(keep='last')].",
            )
        return cls.unchecked(index)

    @classmethod
    def unchecked(cls, index: Times) -> "TimeAxis":
        """The axis of some rows of a table that has been checked."""
        stamps = times_of(index)
        keys, is_first = ticks_of(stamps), np.ones(len(index), dtype=bool)
        is_first[1:] = keys[1:] != keys[:-1]
        starts = np.r_[np.flatnonzero(is_first), len(index)]
        times = stamps if is_first.all() else stamps[is_first]
        return cls(times, starts, np.cumsum(is_first) - 1, index)

    def __len__(self) -> int:
        return len(self.times)

    @property
    def n_rows(self) -> int:
        return len(self.positions)

    @property
    def is_panel(self) -> bool:
        return self.n_rows > len(self) or isinstance(self.index, pd.MultiIndex)

    @property
    def ids(self) -> Times:
        """Each row's id. Rows that merely share a time are numbered within it."""
        if isinstance(self.index, pd.MultiIndex):
            return self.index.get_level_values(1)
        numbers: Ints = np.arange(self.n_rows) - self.starts[self.positions]
        return pd.Index(numbers)

    @cached_property
    def id_codes(self) -> tuple[Ints, Times]:
        """Each row's place among the sorted ids, and those ids."""
        if not isinstance(self.index, pd.MultiIndex):
            return pd.factorize(self.ids, sort=True)
        codes, labels = np.asarray(self.index.codes[1]), self.index.levels[1]
        used = np.flatnonzero(np.bincount(codes, minlength=len(labels)))
        ranks, (places, ids) = np.zeros(len(labels), int), pd.factorize(labels[used], sort=True)
        ranks[used] = places
        return ranks[codes], ids

    @cached_property
    def frequency(self) -> Frequency | None:
        return frequency_of(self.times) if self.panel is None else self.panel.frequency

    @cached_property
    def periods(self) -> Ints:
        """The period of each row's time. Without a regular calendar, that is its position."""
        if self.frequency is None:
            return self.positions
        return self.frequency.periods(self.times)[self.positions]

    @property
    def has_gaps(self) -> bool:
        return bool(self.periods[-1] != self.positions[-1])

    @cached_property
    def calendar(self) -> Times:
        """The times, with a stamp for every missing period."""
        return (
            self.frequency.completed(self.times) if self.frequency and self.has_gaps else self.times
        )

    def after(self, row: int, steps: int) -> Times:
        """The times of the periods that follow a row's, within the data or past its end."""
        known = self.calendar[self.periods[row] + 1 :][:steps]
        if len(known) == steps:
            return known
        return known.append(following_times(self.times, self.frequency, steps - len(known)))

    def first_gap(self, rows: range) -> str | None:
        """The first period that is missing among some consecutive rows, as text."""
        skips = np.flatnonzero(np.diff(self.periods[rows.start : rows.stop]) > 1)
        if self.frequency is None or not len(skips):
            return None
        missing = self.periods[rows.start + skips[:1]] + 1
        return show_time(self.frequency.stamps(self.times, missing)[0])

    def at(self, rows: Ints) -> Times:
        """The times of these rows."""
        return self.times.take(self.positions[rows])

    def label(self, row: int) -> str:
        """The time of one row, as text."""
        return show_time(self.times[int(self.positions[row])])


def has_repeats(index: Times) -> bool:
    """A panel whose codes only rise has none, which is quicker to see than by hashing."""
    if isinstance(index, pd.MultiIndex) and index.nlevels == 2:
        keys = np.asarray(index.codes[0], int) * (len(index.levels[1]) + 1) + index.codes[1]
        if (keys[1:] > keys[:-1]).all():
            return False
    return index.has_duplicates


def _check_times(stamps: Times, name: str) -> None:
    if len(stamps) == 0:
        raise DataError(f"{name} has no rows.", "Check the filter or the file that it came from.")
    if not is_dated(stamps) and not pd.api.types.is_integer_dtype(stamps):
        raise DataError(
            f"{name} is indexed by {stamps.dtype} values such as {stamps[:1].tolist()[0]!r}, which "
            f"are not times.",
            "Use a datetime, period or integer index (pd.to_datetime makes one); in a panel, time "
            "is the first level (see swaplevel).",
        )
    if stamps.hasnans:
        where = describe_rows(pd.RangeIndex(len(stamps)), np.asarray(stamps.isna()))
        raise DataError(f"{name} has no time at {where}.", "Drop them: data[data.index.notna()].")
    require_sorted(stamps, name, "Sort it with data.sort_index().")


def require_sorted(stamps: Times, name: str, remedy: str) -> None:
    if not stamps.is_monotonic_increasing:
        row = int(np.argmax(stamps[1:] < stamps[:-1])) + 1
        raise DataError(
            f"{name} is not sorted by time: row {row} ({show_time(stamps[row])}) comes after "
            f"{show_time(stamps[row - 1])}.",
            remedy,
        )
