"""The door: whatever data a public call is given becomes a `Dataset`."""

import copy
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.columns import holds_dates, key_columns
from backtest.data.fingerprints import fingerprint
from backtest.data.frames import is_foreign, to_pandas
from backtest.data.table import TimedTable, time_first
from backtest.data.times import end_times, in_terms_of, is_zoned, positions_among, times_of
from backtest.data.types import PANDAS, Flags, Ints, Times
from backtest.errors import DataError

PRICES = "prices"
"""In a dict of tables, the key of the one that is traded."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """One table or a dict of them, on one time axis, at any time of which all can be cut.

    A *cut* is the position of the last time that a run may see.
    """

    tables: Mapping[Hashable, TimedTable]
    """A table that was passed alone has the key None."""
    times: Times
    positions: Mapping[Hashable, Ints]
    """For each table, the position of each of its rows."""
    undated: Mapping[Hashable, Any] = field(default_factory=dict)
    """The entries of a dict that have no times, such as sectors. They are passed whole."""
    entries: tuple[Hashable, ...] = ()
    """The keys of the dict, in its order."""

    @classmethod
    def of(cls, data: object, name: str = "The data") -> "Dataset":
        if isinstance(data, Dataset):
            return data
        if not isinstance(data, Mapping):
            table = data if isinstance(data, TimedTable) else TimedTable.of(data, name)
            return cls({None: table}, table.axis.times, {None: table.axis.positions})
        keys = [key for key in data if _is_dated(data[key], key)]
        keys = keys or [key for key in data if _is_numbered(data[key])]
        if not keys:
            raise DataError("None of the tables is indexed by time.", "Give them a datetime index.")
        tables = {key: TimedTable.of(data[key], f"The table {key!r}") for key in keys}
        times = _all_times([table.axis.times for table in tables.values()])
        positions = {
            k: positions_among(t.axis.times, times)[t.axis.positions] for k, t in tables.items()
        }
        undated = {key: entry for key, entry in data.items() if key not in tables}
        return cls(tables, times, positions, undated, tuple(data))

    @property
    def last(self) -> int:
        return len(self.times) - 1

    @property
    def main_key(self) -> Hashable:
        return PRICES if PRICES in self.tables else next(iter(self.tables))

    @property
    def main(self) -> TimedTable:
        """The table whose rows a result without times follows."""
        return self.tables[self.main_key]

    @property
    def fingerprint(self) -> str:
        return fingerprint({key: table.values for key, table in self.tables.items()})

    def n_rows(self, cut: int) -> int:
        """How many rows of the main table are known at a cut."""
        return int(self.positions[self.main_key].searchsorted(cut, side="right"))

    def passed_positions(self, cut: int) -> Ints:
        """The positions of the main table's rows, in the order in which `until` gives them."""
        return self.positions[self.main_key][self.main.passed_order(range(self.n_rows(cut)))]

    def until(self, cut: int, since: int = 0) -> Any:
        """A private copy of what was known at a cut, as it was passed in.

        Only the main table starts at `since`.
        """

        def known(key: Hashable) -> Any:
            if key in self.undated:
                return copy.deepcopy(self.undated[key])
            at = self.positions[key]
            start = at.searchsorted(since) if key == self.main_key else 0
            return self.tables[key].as_passed(range(start, at.searchsorted(cut, side="right")))

        return {key: known(key) for key in self.entries} if self.entries else known(None)

    def head(self, cut: int) -> "Dataset":
        """The dataset as it was at a cut."""
        known = self.keeping({key: at <= cut for key, at in self.positions.items()})
        return replace(known, times=self.times[: cut + 1])

    def between(self, first: int, cut: int) -> "Dataset":
        """The dataset at a cut, with its tables from `first` on. Those with few rows stay whole."""
        tables, positions = {}, {}
        for key, at in self.positions.items():
            is_dense = key == self.main_key or 2 * len(self.tables[key].axis) > len(self.times)
            rows = np.arange(*at.searchsorted([first * is_dense, cut + 1]))
            tables[key], positions[key] = self.tables[key].take(rows), at[rows]
        return replace(self, tables=tables, positions=positions, times=self.times[: cut + 1])

    def keeping(self, rows: Mapping[Hashable, Flags]) -> "Dataset":
        """The dataset with only the flagged rows of each table, on the same times."""
        tables = {
            key: table if rows[key].all() else table.take(np.flatnonzero(rows[key]))
            for key, table in self.tables.items()
        }
        positions = {key: at[rows[key]] for key, at in self.positions.items()}
        return replace(self, tables=tables, positions=positions)

    def place(self, index: Times, *, earlier: bool = False) -> Ints | None:
        """The first cut that includes each row of an index; None if it has no such times."""
        ordered = time_first(index, self.times)
        return (
            None
            if ordered is None
            else positions_among(times_of(ordered), self.times, earlier=earlier)
        )


def _is_dated(entry: object, key: Hashable) -> bool:
    if not (isinstance(entry, PANDAS) or is_foreign(entry)):
        return False
    table = to_pandas(entry)
    if any(map(holds_dates, getattr(table.index, "levels", [table.index]))):
        return True
    return isinstance(table, pd.DataFrame) and bool(key_columns(table, f"The table {key!r}"))


def _is_numbered(entry: object) -> bool:
    if isinstance(entry, PANDAS):
        return times_of(entry.index).dtype.kind in "iu"
    return is_foreign(entry) or (isinstance(entry, np.ndarray) and entry.ndim > 0)


def _all_times(stamps: list[Times]) -> Times:
    stamps = sorted(stamps, key=lambda times: isinstance(times, pd.PeriodIndex))
    if len({times.dtype for times in stamps}) > 1:
        if len({is_zoned(times) for times in stamps if times.dtype.kind == "M"}) > 1:
            raise DataError("Only some of the tables have a time zone.", "Use tz_localize.")
        if len({times.dtype.kind in "iu" for times in stamps}) > 1:
            raise DataError("Only some of the tables have dates for times.", "Give all dates.")
        stamps = [in_terms_of(times, end_times(stamps[0])) for times in stamps]
    return stamps[0].append(stamps[1:]).unique().sort_values()
