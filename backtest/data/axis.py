"""The time axis of users' data, and its checks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.kinds import PANDAS, Data, Index, Ints
from backtest.data.words import name_rows, show_time
from backtest.errors import DataError


@dataclass(frozen=True, eq=False)
class TimeAxis:
    """The distinct times of some data, and the rows that belong to each.

    A *position* counts distinct times and a *row* counts rows. They differ only in a panel.
    """

    times: Index
    starts: Ints
    """The first row of each time, and then the number of rows."""
    positions: Ints
    """The position of each row's time."""
    index: Index

    @classmethod
    def of(cls, data: Data, name: str = "The data") -> "TimeAxis":
        """Read and check the time axis. A plain array counts its rows as times."""
        index = index_of(data, name)
        stamps = times_of(index)
        _check_times(stamps, name)
        if isinstance(index, pd.MultiIndex) and index.has_duplicates:
            raise DataError(
                f"{name} repeats {name_rows(index, index.duplicated())}.",
                "Keep one row for each time and id, as in "
                "data[~data.index.duplicated(keep='last')].",
            )
        keys = stamps.asi8 if hasattr(stamps, "asi8") else stamps.to_numpy()
        is_first = np.r_[True, keys[1:] != keys[:-1]]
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
    def ids(self) -> Index:
        """Each row's id. Rows that merely share a time are numbered within it."""
        if isinstance(self.index, pd.MultiIndex):
            return self.index.get_level_values(1)
        return pd.Index(np.arange(self.n_rows) - self.starts[self.positions])

    def at(self, rows: Ints) -> Index:
        """The times of these rows."""
        return self.times.take(self.positions[rows])

    def label(self, row: int) -> str:
        """The time of one row, as text."""
        return show_time(self.times[self.positions[row]])


def index_of(data: Data, name: str = "The data") -> Index:
    """The index of a pandas object, or the row numbers of an array."""
    if isinstance(data, PANDAS):
        return data.index
    if isinstance(data, pd.Index):
        return data if is_dated(times_of(data)) else pd.RangeIndex(len(data))
    if isinstance(data, list | tuple):
        return pd.RangeIndex(len(data))
    if getattr(data, "shape", ()):
        return pd.RangeIndex(data.shape[0])
    raise DataError(f"{name} must be a Series, a DataFrame or an array; got {type(data).__name__}.")


def times_of(index: Index) -> Index:
    """The time of each row: the index itself, or a panel's first level."""
    return index.get_level_values(0) if isinstance(index, pd.MultiIndex) else index


def is_dated(times: Index) -> bool:
    return isinstance(times, pd.DatetimeIndex | pd.PeriodIndex)


def wall_clock(times: Index) -> Any:
    """An array of what a local clock showed, with periods at their start. Other labels stay."""
    moments = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    return (moments.tz_localize(None) if is_dated(moments) else moments).to_numpy()


def end_times(times: Index) -> Index:
    """The times, with each period replaced by its last instant."""
    return times.to_timestamp(how="end") if isinstance(times, pd.PeriodIndex) else times


def _check_times(stamps: Index, name: str) -> None:
    if len(stamps) == 0:
        raise DataError(f"{name} has no rows.", "Check the filter or the file that it came from.")
    if not is_dated(stamps) and not pd.api.types.is_integer_dtype(stamps):
        raise DataError(
            f"{name} is indexed by {stamps.dtype} values such as {stamps[:1].tolist()[0]!r}, "
            "which are not times.",
            "Use a datetime, period or integer index (pd.to_datetime makes one); in a panel, "
            "time is the first level (see swaplevel).",
        )
    if stamps.hasnans:
        where = name_rows(pd.RangeIndex(len(stamps)), stamps.isna())
        raise DataError(f"{name} has no time at {where}.", "Drop them: data[data.index.notna()].")
    if not stamps.is_monotonic_increasing:
        row = int(np.argmax(stamps[1:] < stamps[:-1])) + 1
        raise DataError(
            f"{name} is not sorted by time: row {row} ({show_time(stamps[row])}) comes after "
            f"{show_time(stamps[row - 1])}.",
            "Sort it with data.sort_index().",
        )


def as_data(data: Data, name: str = "The data") -> Data:
    """Pass pandas objects through, and turn lists and other array-likes into arrays."""
    index_of(data, name)
    return data if isinstance(data, PANDAS) or hasattr(data, "tocsr") else np.asarray(data)
