"""Times and ids that stand in columns, as in a polars frame or a long table.

A *long table* holds several series, with a column of times and a column of ids. A *panel* holds the
same rows on a (time, id) index. The *keys* of a table are the names of those columns: (time, id),
or (time,) if it has no ids. Throughout, `name` is what an error calls the table.
"""

import datetime
import warnings
from collections.abc import Hashable, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from backtest.data.axis import TimeAxis, has_repeats
from backtest.data.codes import encoded, pairs_rise, stable_order
from backtest.data.dates import is_date, parse_dates
from backtest.data.dtypes import TEXT
from backtest.data.frames import is_foreign, to_pandas
from backtest.data.times import is_dated
from backtest.data.types import (
    INTEGER_KINDS,
    NUMBER_KINDS,
    Column,
    Flags,
    Ints,
    TableLike,
    Times,
)
from backtest.data.words import abbreviate, describe_rows
from backtest.errors import DataError, SettingsError

# The names that forecasting libraries give to the columns of a long table.
TIME = "ds"
ID = "unique_id"
TARGET = "y"
OTHER_NAMES = {TIME: ("date", "time"), ID: ("id",), TARGET: ("actual",)}
"""What a table of forecasts may call those columns instead."""

# A column is judged by its first value that is not missing. The search for one stops after this
# many rows, so that it costs nothing on a long table.
_ROWS_SEARCHED_FOR_DATE = 100


def as_panel(frame: TableLike, *, time: Hashable, id: Hashable | list[Hashable]) -> pd.DataFrame:
    """Turn a long table into a panel: a frame with one row for each time and series.

    A table whose columns are named `unique_id` and `ds` is read as a panel without this step.

    Parameters
    ----------
    frame
        A pandas or polars frame with one row for each time and id, in any order.
    time, id
        The names of the column of times and of the column that tells the series apart. Either may
        also be a level of the index. Times are datetimes, periods, integers or dates as text.
        `id` may be a list, as in ["store", "item"], which gives ids such as "north / tea".

    Returns
    -------
    pandas.DataFrame
        The other columns, on a (time, id) index that is sorted by time and then by id.

    Raises
    ------
    DataError
        If a time or an id is missing, or if the text of the dates can be read in more than one way.

    Notes
    -----
    When a panel has a column named `y`, `evaluate` takes that as the target and the other columns
    as the features.

    Examples
    --------
    >>> import backtest as bt
    >>> import pandas as pd
    >>> long = pd.DataFrame({"shop": ["b", "a", "a"], "year": [2023, 2024, 2023], "y": [7, 6, 5]})
    >>> bt.as_panel(long, time="year", id="shop")["y"].to_dict()
    {(2023, 'a'): 5, (2023, 'b'): 7, (2024, 'a'): 6}
    """
    table = to_pandas(frame) if is_foreign(frame) else frame
    if not isinstance(table, pd.DataFrame):
        raise DataError(
            f"as_panel got a {type(frame).__name__}.", "Pass a pandas or polars DataFrame."
        )
    id_columns = id if isinstance(id, list) else [id]
    keys = (time, *id_columns)
    keys_in_index = [key for key in keys if key in table.index.names and key not in table]
    if keys_in_index:
        table = table.reset_index(keys_in_index)
    if not id_columns or time in id_columns or any(key not in table.columns for key in keys):
        raise SettingsError(
            f"time={time!r} and id={id!r} are not two of the columns {abbreviate(table.columns)}.",
            "Name the column of times and the column of ids.",
        )
    index = index_from(table, keys, "The table")
    panel = table.drop(columns=list(keys)).set_axis(index).take(panel_order(index))
    TimeAxis.of(panel.index, "The table")  # refuses an empty table, and rows that repeat
    return panel


def key_columns(frame: pd.DataFrame, name: str) -> tuple[Hashable, ...]:
    """Return the keys of a frame; () if its index is dated or has several levels.

    The times are in the column "ds" if it holds dates or stands beside "unique_id", and else in the
    only column of dates. With no such column the result is (), and several are refused. Only a
    column named "unique_id" is taken for the ids.
    """
    if frame.index.nlevels > 1 or is_dated(frame.index):
        return ()
    id_keys = (ID,) if ID in frame.columns else ()
    # Beside the column of ids, the name is proof enough, and the times may be integers.
    if TIME in frame.columns and (id_keys or holds_dates(frame[TIME])):
        return (TIME, *id_keys)

    date_columns = []
    for place, dtype in enumerate(frame.dtypes):
        # The dtype is asked first, since taking each column out of a wide frame is slow.
        if dtype.kind not in NUMBER_KINDS and holds_dates(frame.iloc[:, place]):
            date_columns.append(frame.columns[place])
    if not date_columns:
        return ()
    if len(date_columns) > 1:
        raise DataError(
            f"{name} has no time index, and several columns of dates: {abbreviate(date_columns)}.",
            f"Index it by the one at which each row is known, as with "
            f"set_index({date_columns[0]!r}), or use as_panel. In polars, name that column "
            f"{TIME!r}.",
        )
    return (date_columns[0], *id_keys)


def holds_dates(values: "Column | Times") -> bool:
    """Return whether these are datetimes, periods, dates, or text that spells dates.

    Unless the dtype settles it, only the first value that is not missing is judged. Numbers such as
    20240131 are not dates here.
    """
    if values.dtype.kind == "M" or isinstance(values.dtype, pd.PeriodDtype):
        return True
    if values.dtype.kind in NUMBER_KINDS:
        return False
    if len(values) and isinstance(first := values.array[0], str):
        return is_a_time(first)
    present = pd.Index(values.array[:_ROWS_SEARCHED_FOR_DATE]).dropna()
    return len(present) > 0 and is_a_time(present[0])


def is_a_time(cell: object) -> bool:
    """Return whether one value is a date, a datetime, a period, or text that looks like a date."""
    if isinstance(cell, str):
        return is_date(cell.strip())
    return isinstance(cell, datetime.date | pd.Period | np.datetime64)


def index_from(frame: pd.DataFrame, keys: tuple[Hashable, ...], name: str) -> Times:
    """Return the index that the key columns stand for: the times, or (time, id), in row order."""
    time_column = frame[keys[0]]
    _refuse_missing(frame, keys[0], time_column.isna().to_numpy(), name)
    times = as_times(time_column, name)
    if len(keys) == 1:
        return times
    ids = frame[keys[1]] if len(keys) == 2 else joined_ids([frame[key] for key in keys[1:]])
    index = _panel_index(times, ids)
    lacks_id = np.asarray(index.codes[1]) < 0
    _refuse_missing(frame, keys[1], lacks_id, name)
    return index


def joined_ids(columns: Sequence[Column]) -> Column:
    """Return one id for each row, such as "north / tea", from the columns that key it together.

    It is missing only where all of them are.
    """
    parts = pd.concat(list(columns), axis=1, ignore_index=True)
    codes = parts.groupby(list(parts.columns), dropna=False, sort=False, observed=True).ngroup()
    distinct = parts[~codes.duplicated().to_numpy()].astype(TEXT)
    names = pd.Series([" / ".join(row) for row in distinct.fillna("").to_numpy().tolist()])
    if names.duplicated().any():
        repeated = names[names.duplicated()].iloc[0]
        raise DataError(f"Two series would both get the id {repeated!r}.", "Rename one.")
    names = names.mask(distinct.isna().all(axis=1).to_numpy())
    return names.take(codes.to_numpy()).set_axis(parts.index).rename("id")


def _panel_index(times: Times, ids: Column) -> pd.MultiIndex:
    """Return ``MultiIndex.from_arrays([times, ids])``, with less hashing."""
    time_codes, distinct_times = encoded(times)
    id_codes, distinct_ids = encoded(ids)
    levels: Any = [distinct_times, distinct_ids]
    codes: Any = [time_codes, id_codes]
    return pd.MultiIndex(levels, codes, names=[times.name, ids.name], verify_integrity=False)


def _refuse_missing(frame: pd.DataFrame, key: Hashable, is_missing: Flags, name: str) -> None:
    if is_missing.any():
        raise DataError(
            f"{name} has no {key} at {describe_rows(frame.index, is_missing)}.", "Drop those rows."
        )


def as_times(column: Column, name: str) -> Times:
    """Return a column as datetimes, periods or integers. Text must have just one reading.

    Integers stay integers, even those such as 20240131. Missing dates become NaT.
    """
    times = pd.Index(column)
    if is_dated(times) or times.dtype.kind in INTEGER_KINDS:
        return times
    # A long table repeats each time for every series, so each is parsed only once.
    codes, distinct = pd.factorize(times)
    first = next(iter(distinct), None)
    parsed: Times
    try:
        if first is None or isinstance(first, datetime.date):
            parsed = pd.Index(pd.to_datetime(distinct.astype(object)))
        else:
            texts = pd.Series(distinct.astype(str), dtype=TEXT)
            parsed = parse_dates(texts, date_format=None, notes=[])
        if not is_dated(parsed):  # pandas 2 leaves times with several offsets as objects
            raise TypeError("They have several offsets.")
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{name} has a column {column.name!r}, with values such as {first!r}, that cannot be "
            f"read as times in just one way.",
            "Convert it, as with pd.to_datetime(column, format=...), and utc=True for offsets.",
        ) from error
    # A missing value has the code -1, which becomes NaT.
    return pd.Index(parsed.array.take(codes, allow_fill=True), name=times.name)


def rough_times(values: "Column | Times") -> Times:
    """Return values as times, like `as_times`, but guess where that would refuse.

    Text with several readings then gets pandas' first choice, in UTC, and text with none gets NaT.
    This is for checks that only look for dates, and must not stop a run.
    """
    try:
        return as_times(pd.Series(values), "The table")
    except DataError:
        with warnings.catch_warnings(action="ignore"):  # pandas warns of the order of day and month
            guessed = pd.to_datetime(pd.Index(values), format="mixed", errors="coerce", utc=True)
        return pd.DatetimeIndex(guessed)


def is_in_panel_order(index: Times) -> bool:
    """Return whether a (time, id) index is sorted by time, and then by id, with no repeats."""
    panel_index = cast(pd.MultiIndex, index)
    return pairs_rise(_ranks_in_level(panel_index, 0), _ranks_in_level(panel_index, 1))


def panel_order(index: Times) -> Ints:
    """Return the row numbers that sort a (time, id) index by time, and then by id."""
    panel_index = cast(pd.MultiIndex, index)
    id_ranks = _ranks_in_level(panel_index, 1)
    time_ranks = _ranks_in_level(panel_index, 0)
    if (id_ranks[1:] >= id_ranks[:-1]).all():  # as in a table that goes series by series
        return stable_order(time_ranks, len(panel_index.levels[0]))
    return np.lexsort([id_ranks, time_ranks])  # the last key sorts first


def _ranks_in_level(index: pd.MultiIndex, level: int) -> Ints:
    """Return each row's rank among the labels of one level, which pandas may hold unsorted."""
    codes = np.asarray(index.codes[level])
    if index.levels[level].is_monotonic_increasing:
        return codes
    rank_of_code, _ = pd.factorize(index.levels[level], sort=True)
    # Codes have the narrowest integer type that holds them, and such a type sorts faster.
    return np.asarray(rank_of_code.astype(codes.dtype)[codes])


def unstack_ids(panel: Column) -> pd.DataFrame:
    """Return a panel's Series with a row for each time and a column for each id, like `unstack`."""
    # For 2,000 series of 730 days, filling an array takes 20 ms where `unstack` takes 45, and saves
    # a sixth of `simulate`. The panel in tests/benchmarks/universe.py takes this path.
    if not _is_plain_float_panel(panel):
        return panel.unstack(1)
    index = cast(pd.MultiIndex, panel.index)
    times, ids = index.levels
    time_codes, id_codes = index.codes
    values = np.full((len(times), len(ids)), np.nan)
    values[time_codes, id_codes] = panel.to_numpy()
    table = pd.DataFrame(values, times, ids, copy=False)

    # The levels of a sliced panel still hold the times and ids that it has lost.
    is_time_used = np.bincount(time_codes, minlength=len(times)) > 0
    is_id_used = np.bincount(id_codes, minlength=len(ids)) > 0
    if is_time_used.all() and is_id_used.all():
        return table
    return table.iloc[is_time_used, is_id_used]


def _is_plain_float_panel(panel: Column) -> bool:
    """Return whether `unstack_ids` can fill an array with this panel.

    It can if each value is a float64 with a (time, id) of its own, no label is missing, and the
    index's level of times is sorted. The rows may be in any order.
    """
    index = cast(pd.MultiIndex, panel.index)
    if panel.dtype != np.float64 or index.nlevels != 2 or has_repeats(index):
        return False
    has_missing_labels = any(codes.min(initial=0) < 0 for codes in index.codes)
    return not has_missing_labels and index.levels[0].is_monotonic_increasing
