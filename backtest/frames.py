"""The time axis of users' data: checks, private copies, fingerprints, names for rows."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from backtest.errors import DataError

Data: TypeAlias = Any
"""A Series, a DataFrame or an array, with one row per observation."""
Index: TypeAlias = Any
"""A pandas index of datetimes, periods or integers."""
Ints: TypeAlias = NDArray[np.integer[Any]]
Floats: TypeAlias = NDArray[np.floating[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Rows: TypeAlias = range | Ints

PANDAS = (pd.Series, pd.DataFrame)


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
                f"{name} repeats {name_rows(index, index.duplicated())}. Keep one row for each "
                f"time and id, as in data[~data.index.duplicated(keep='last')]."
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


def end_times(times: Index) -> Index:
    """The times, with each period replaced by its last instant."""
    return times.to_timestamp(how="end") if isinstance(times, pd.PeriodIndex) else times


def _check_times(stamps: Index, name: str) -> None:
    if len(stamps) == 0:
        raise DataError(f"{name} has no rows. Check the filter or the file that it came from.")
    if not is_dated(stamps) and not pd.api.types.is_integer_dtype(stamps):
        raise DataError(
            f"{name} is indexed by {stamps.dtype} values such as {stamps[:1].tolist()[0]!r}, which "
            f"are not times. Use a datetime, period or integer index (pd.to_datetime makes one); "
            f"in a panel, time is the first level (see swaplevel)."
        )
    if stamps.hasnans:
        where = name_rows(pd.RangeIndex(len(stamps)), stamps.isna())
        raise DataError(f"{name} has no time at {where}. Drop them: data[data.index.notna()].")
    if not stamps.is_monotonic_increasing:
        row = int(np.argmax(stamps[1:] < stamps[:-1])) + 1
        raise DataError(
            f"{name} is not sorted by time: row {row} ({show_time(stamps[row])}) comes after "
            f"{show_time(stamps[row - 1])}. Sort it with data.sort_index()."
        )


def as_data(data: Data, name: str = "The data") -> Data:
    """Pass pandas objects through, and turn lists and other array-likes into arrays."""
    index_of(data, name)
    return data if isinstance(data, PANDAS) or hasattr(data, "tocsr") else np.asarray(data)


def private_copy(data: Data, rows: Rows) -> Data:
    """Copy some rows, so that no other row's value or time can be reached from the copy.

    A slice would keep the whole array as its `base`, a MultiIndex would keep every time
    among its levels, and `attrs` may hold anything.
    """
    if not isinstance(data, PANDAS):
        return data[np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows]
    copy = data.iloc[rows.start : rows.stop] if isinstance(rows, range) else data.take(rows)
    if isinstance(rows, range) or len(rows) == len(data):  # take shares the rows if it takes all
        copy = copy.copy()
        copy.index = copy.index.copy(deep=True)
    if isinstance(copy.index, pd.MultiIndex):
        copy.index = copy.index.remove_unused_levels().copy(deep=True)
    copy.attrs = {}
    return copy


def copier(data: Data) -> Callable[[Rows], Data]:
    """`private_copy` for many cuts of one table: quicker if it has dates and one number type."""
    if not (isinstance(data, PANDAS) and isinstance(data.index, pd.DatetimeIndex)):
        return partial(private_copy, data)
    dtypes = set(data.dtypes) if isinstance(data, pd.DataFrame) else {data.dtype}
    plain = len(dtypes) == 1 and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes)
    if not plain or type(data) not in PANDAS:
        return partial(private_copy, data)
    return partial(_plain_copy, data, data.to_numpy(), data.index.array)


def _plain_copy(data: Data, values: Any, times: Any, rows: Rows) -> Data:
    if not isinstance(rows, range):
        return private_copy(data, rows)
    run = slice(rows.start, rows.stop)
    index = pd.DatetimeIndex(times[run], name=data.index.name, copy=True)
    if values.ndim == 1:
        return pd.Series(values[run].copy(), index, name=data.name, copy=False)
    return pd.DataFrame(values[run].copy(order="F"), index, data.columns.view(), copy=False)


def fingerprint(*tables: Data) -> str:
    """A short hash of values, times and column names, whatever unit the times are stored in."""
    digest = hashlib.sha256()
    for table in tables:
        if isinstance(table, Mapping):
            digest.update(repr([(key, fingerprint(part)) for key, part in table.items()]).encode())
        elif hasattr(table, "tocsr"):
            entries = table.tocoo()
            digest.update(fingerprint(entries.row, entries.col, entries.data).encode())
        elif table is not None:
            flat = table if isinstance(table, PANDAS) else table.reshape(len(table), -1)
            frame = pd.DataFrame(flat, copy=False)
            digest.update(repr(frame.columns.tolist()).encode())
            levels = map(frame.index.get_level_values, range(frame.index.nlevels))
            for part in (*levels, *(column for _, column in frame.items())):
                digest.update(_as_bytes(part))
    return digest.hexdigest()[:16]


def _as_bytes(part: Any) -> bytes:
    if part.dtype.kind == "M":
        return bytes(pd.DatetimeIndex(part).as_unit("us").view("i8").tobytes())
    if isinstance(part.dtype, np.dtype) and part.dtype.kind in "biuf":
        return bytes(part.to_numpy().tobytes())
    return pd.util.hash_array(np.asarray(part.astype(str), dtype=object)).tobytes()


def real_values(y: Data, name: str) -> Floats:
    """The values of a numeric table as floats, with NaN where they are missing."""
    if isinstance(y, pd.Series) and y.dtype == np.float64:
        return y.to_numpy()
    dtypes = y.dtypes if isinstance(y, pd.DataFrame) else [y.dtype]
    try:
        if wrong := [dtype for dtype in set(dtypes) if dtype.kind in "cmM"]:
            raise TypeError(f"its type is {wrong[0]}")
        if isinstance(y, PANDAS) and not all(
            dtype.kind != "O" and isinstance(dtype, np.dtype) for dtype in set(dtypes)
        ):
            return np.asarray(y.to_numpy(float, na_value=np.nan))
        return np.asarray(y.to_numpy() if isinstance(y, PANDAS) else y, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{name} must hold real numbers ({error}). Convert it with pd.to_numeric."
        ) from error


def finite_values(y: Data, name: str = "y") -> Floats:
    """The values of a numeric table, which must all be finite."""
    values = real_values(y, name)
    if not np.isfinite(values).all():
        require_finite(values, index_of(y), name)
    return values


def require_finite(values: Floats, index: Index, name: str) -> None:
    """Refuse missing and infinite values, and name their rows."""
    missing, infinite = any_in_row(np.isnan(values)), any_in_row(np.isinf(values))
    if missing.any():
        raise DataError(
            f"{name} is missing (NaN) at {name_rows(index, missing)}. Drop those rows with "
            f"dropna(), or fill them from the past with ffill()."
        )
    if infinite.any():
        raise DataError(
            f"{name} is infinite at {name_rows(index, infinite)}. Look for a division by zero or "
            f"the log of zero, and drop or correct those rows."
        )


def any_in_row(flags: Any) -> Flags:
    return np.asarray(np.asarray(flags).any(axis=tuple(range(1, np.ndim(flags)))))


def rows_of(data: Data, rows: Any) -> Data:
    """Some rows by number, as a view where there is one. Never hand this to users' code."""
    return data.iloc[rows] if isinstance(data, PANDAS) else data[rows]


def one_series(y: Data, name: str = "y") -> Data:
    """A Series or a flat array; a table must have a single column."""
    y = as_data(y, name)
    if y.ndim == 2 and y.shape[1] == 1:
        return y.iloc[:, 0] if isinstance(y, pd.DataFrame) else y[:, 0]
    if y.ndim != 1:
        columns = f" ({name_some(y.columns)})" if isinstance(y, pd.DataFrame) else ""
        raise DataError(
            f"{name} must be one series, but it has {y.shape[1]} columns{columns}. Pass just one."
        )
    return y


def require_variation(y: Data, name: str = "y") -> None:
    """Refuse a constant series, on which every model is perfect."""
    values = np.asarray(y)
    if len(values) > 1 and (values == values[0]).all():
        raise DataError(
            f"{name} is constant: all {len(values):,} rows are {values[0]}. There is nothing to "
            f"predict; check that it is the column you meant."
        )


def show_time(time: object) -> str:
    """A time as people write it: a date carries no 00:00:00."""
    if isinstance(time, pd.Timestamp) and time == time.normalize():
        return time.strftime("%Y-%m-%d")
    return " ".join(map(show_time, time)) if isinstance(time, tuple) else str(time)


def name_some(names: Any, most: int = 8) -> str:
    """The first few of many names, and a count of the rest."""
    shown = ", ".join(show_time(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def count(number: int, noun: str) -> str:
    """A number with its noun, as in '1 row' and '2,500 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def name_rows(index: Index, chosen: Flags) -> str:
    """Say which rows, as in '2 rows (2020-01-02, 2020-03-09)'."""
    return f"{count(int(chosen.sum()), 'row')} ({name_some(index[chosen], 3)})"
