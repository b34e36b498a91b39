"""`Dataset`: the one form that the data of any public call takes, whatever was passed.

A user may pass one table or a dict of them. The distinct times of all the tables make one axis, on
which a *position* counts from 0. A *cut* is the position of the last time that a run may see. The
*main* table is the one named "prices", or else the first that has times.
"""

import copy
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.alignment import closing_bars
from backtest.data.columns import holds_dates, key_columns
from backtest.data.fingerprints import fingerprint
from backtest.data.frames import is_foreign, to_pandas
from backtest.data.table import TimedTable, time_first
from backtest.data.times import (
    end_times,
    in_terms_of,
    is_dated,
    is_zoned,
    positions_among,
    times_of,
)
from backtest.data.types import INTEGER_KINDS, PANDAS, Flags, Ints, Times
from backtest.data.vintages import Vintages
from backtest.errors import DataError

PRICES = "prices"
"""In a dict of tables, the key of the one that is traded."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """One table or a dict of them, on one time axis, at any time of which all can be cut."""

    tables: Mapping[Hashable, TimedTable]
    """The tables that have times. A table that was passed alone has the key None."""
    times: Times
    """The distinct times of all the tables, in order."""
    positions: Mapping[Hashable, Ints]
    """For each table, the position of each of its rows among `times`."""
    undated: Mapping[Hashable, Any] = field(default_factory=dict)
    """The entries of a dict that have no times, such as sectors. They are passed whole."""
    entries: tuple[Hashable, ...] = ()
    """The keys of the dict, in its order; () if a table was passed alone."""

    @classmethod
    def of(cls, data: object, name: str = "The data") -> "Dataset":
        """Check what a user passed, and return it as a dataset. Errors call a lone table `name`."""
        if isinstance(data, Dataset):
            return data
        if isinstance(data, Mapping):
            return cls._of_dict(data)
        table = data if isinstance(data, TimedTable) else TimedTable.of(data, name)
        return cls({None: table}, table.axis.times, {None: table.axis.positions})

    @classmethod
    def _of_dict(cls, data: Mapping[Hashable, object]) -> "Dataset":
        """Put a dict's tables with times on one axis, and set its other entries aside."""
        data = {key: _without_revisions(entry) for key, entry in data.items()}
        timed_keys = [key for key in data if _has_dates(data[key], key)]
        if not timed_keys:  # row numbers stand for times only where nothing has dates
            timed_keys = [key for key in data if _has_numbered_rows(data[key])]
        if not timed_keys:
            raise DataError("None of the tables is indexed by time.", "Give them a datetime index.")

        tables = {key: TimedTable.of(data[key], f"The table {key!r}") for key in timed_keys}
        own_times = {key: table.axis.times for key, table in tables.items()}
        if PRICES in tables:
            bars = own_times[PRICES]
            own_times = {key: _periods_at_closes(own, bars) for key, own in own_times.items()}
        times = _union_of_times(list(own_times.values()))
        positions = {}
        for key, table in tables.items():
            position_of_own_time = positions_among(own_times[key], times)
            positions[key] = position_of_own_time[table.axis.positions]
        undated = {key: entry for key, entry in data.items() if key not in tables}
        return cls(tables, times, positions, undated, entries=tuple(data))

    @property
    def last(self) -> int:
        """The position of the last time, which is the cut that hides nothing."""
        return len(self.times) - 1

    @property
    def main_key(self) -> Hashable:
        """The key of the main table in `tables`, which is None if a table was passed alone."""
        return PRICES if PRICES in self.tables else next(iter(self.tables))

    @property
    def main(self) -> TimedTable:
        """The main table. A result that has no times of its own is matched to its rows."""
        return self.tables[self.main_key]

    @property
    def fingerprint(self) -> str:
        """A short hash of the tables that have times."""
        return fingerprint({key: table.values for key, table in self.tables.items()})

    def n_rows(self, cut: int) -> int:
        """Return how many rows of the main table are known at a cut."""
        return int(self.positions[self.main_key].searchsorted(cut, side="right"))

    def passed_positions(self, cut: int) -> Ints:
        """Return the position of each row of the main table that is known at a cut.

        They are in the order in which `until` gives the rows. That is the user's order, which for a
        long table need not be the order of time.
        """
        rows = self.main.passed_order(range(self.n_rows(cut)))
        return self.positions[self.main_key][rows]

    def until(self, cut: int, since: int = 0) -> Any:
        """Return a private copy of what was known at a cut, in the form in which it was passed.

        The rows at the cut are included. The main table starts at the position `since`. The others
        keep all their earlier rows, and entries without times are copied whole.
        """
        if not self.entries:
            return self._copy_entry(None, cut, since)
        return {key: self._copy_entry(key, cut, since) for key in self.entries}

    def _copy_entry(self, key: Hashable, cut: int, since: int) -> Any:
        """Return one entry of what `until` returns."""
        if key in self.undated:
            return copy.deepcopy(self.undated[key])
        positions = self.positions[key]
        start = positions.searchsorted(since) if key == self.main_key else 0
        stop = positions.searchsorted(cut, side="right")
        return self.tables[key].as_passed(range(start, stop))

    def head(self, cut: int) -> "Dataset":
        """Return the dataset as it was at a cut, without any later row or time."""
        is_known = {key: positions <= cut for key, positions in self.positions.items()}
        return replace(self.keeping(is_known), times=self.times[: cut + 1])

    def between(self, first: int, cut: int) -> "Dataset":
        """Return the dataset as it was at a cut, without the rows before the position `first`.

        Any table but the main one keeps its earlier rows if it has rows at no more than half of the
        times, since its latest value may lie far back. `times` keeps its start too, so that
        positions do not change.
        """
        tables = {}
        kept_positions = {}
        for key, positions in self.positions.items():
            table = self.tables[key]
            is_dense = key == self.main_key or len(table.axis) > len(self.times) / 2
            start = positions.searchsorted(first) if is_dense else 0
            stop = positions.searchsorted(cut + 1)
            rows = np.arange(start, stop)
            tables[key] = table.take(rows)
            kept_positions[key] = positions[rows]
        return replace(self, tables=tables, positions=kept_positions, times=self.times[: cut + 1])

    def keeping(self, rows: Mapping[Hashable, Flags]) -> "Dataset":
        """Return the dataset with only the flagged rows of each table, and with all its `times`.

        `rows` has, under the key of each table, a flag for each of its rows in time order.
        """
        tables = {}
        for key, table in self.tables.items():
            is_kept = rows[key]
            tables[key] = table if is_kept.all() else table.take(np.flatnonzero(is_kept))
        kept_positions = {key: positions[rows[key]] for key, positions in self.positions.items()}
        return replace(self, tables=tables, positions=kept_positions)

    def place(self, index: Times, *, earlier: bool = False) -> Ints | None:
        """Return, for each row of an index, the position of the first time at or after its own.

        That is `len(times)` for a row after the last time. With `earlier`, it is the last time at
        or before its own, and -1 for a row before the first. Return None if no level of the index
        holds the dataset's kind of times.
        """
        by_time = time_first(index, self.times)
        if by_time is None:
            return None
        return self.positions_of(times_of(by_time), earlier=earlier)

    def positions_of(self, stamps: Times, *, earlier: bool = False) -> Ints:
        """Return the position of each stamp, as `place` does for the rows of an index.

        A period is at the bar of the prices that closes it, if one does, since it is traded there.
        A table that was passed alone counts as the prices.
        """
        if not self.entries or PRICES in self.tables:
            stamps = _periods_at_closes(stamps, self.main.axis.times)
        return positions_among(stamps, self.times, earlier=earlier)


def _without_revisions(entry: object) -> object:
    """Replace vintages by their newest value at each release, which can be cut at any time."""
    return entry.by_release() if isinstance(entry, Vintages) else entry


def _periods_at_closes(stamps: Times, bars: Times) -> Times:
    """Replace each period by the time of the bar that closes it, or by its end if none does.

    Other stamps, and periods of the bars' own kind, come back as they are.
    """
    if not isinstance(stamps, pd.PeriodIndex) or stamps.dtype == bars.dtype:
        return stamps
    if not is_dated(bars) or not len(bars):
        return stamps
    closing = closing_bars(stamps, bars)
    closes = pd.DatetimeIndex(end_times(bars))
    ends = pd.DatetimeIndex(in_terms_of(stamps, closes))
    if closes.unit == "ns":
        ends = ends.as_unit("ns")
    return ends.where(closing < 0, closes.take(closing).as_unit(ends.unit))


def _has_dates(entry: object, key: Hashable) -> bool:
    """Return whether an entry of a dict is a table with dates, in its index or in a column."""
    if not (isinstance(entry, PANDAS) or is_foreign(entry)):
        return False
    table = to_pandas(entry)
    index = table.index
    levels = index.levels if isinstance(index, pd.MultiIndex) else [index]
    if any(holds_dates(level) for level in levels):
        return True
    return isinstance(table, pd.DataFrame) and bool(key_columns(table, f"The table {key!r}"))


def _has_numbered_rows(entry: object) -> bool:
    """Return whether an entry of a dict is a table with an index of integers, or with none."""
    if isinstance(entry, PANDAS):
        return times_of(entry.index).dtype.kind in INTEGER_KINDS
    if isinstance(entry, np.ndarray):
        return entry.ndim > 0
    return is_foreign(entry)


def _union_of_times(indexes: list[Times]) -> Times:
    """Return the distinct times of several tables, in order, as one kind of time.

    If the tables' types of time differ, each period stands for its last microsecond.
    """
    # Periods go last, so that the first table with datetimes, if any has them, sets the zone.
    indexes = sorted(indexes, key=lambda times: isinstance(times, pd.PeriodIndex))
    if len({times.dtype for times in indexes}) > 1:
        _require_comparable(indexes)
        template = end_times(indexes[0])
        indexes = [in_terms_of(times, template) for times in indexes]
    first, *others = indexes
    if others and all(map(first.identical, others)):  # as the fields of bars are
        return first
    return first.append(others).unique().sort_values()


def _require_comparable(indexes: list[Times]) -> None:
    """Refuse zoned datetimes beside ones without a zone, and integers beside dates."""
    are_zoned = [is_zoned(times) for times in indexes if times.dtype.kind == "M"]
    if any(are_zoned) and not all(are_zoned):
        raise DataError(
            "Only some of the tables have a time zone.",
            "Give the others the same zone, with tz_localize.",
        )
    are_integers = [times.dtype.kind in INTEGER_KINDS for times in indexes]
    if any(are_integers) and not all(are_integers):
        raise DataError(
            "Only some of the tables have dates for times.", "Index all of them by date."
        )
