"""Times and ids that stand in columns, as in a polars frame or a long table."""

import datetime
import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.axis import TimeAxis, has_repeats
from backtest.data.dates import is_date, parse_dates
from backtest.data.dtypes import TEXT
from backtest.data.frames import is_foreign, to_pandas
from backtest.data.times import is_dated
from backtest.data.types import Column, Flags, Ints, TableLike, Times
from backtest.data.words import abbreviate, describe_rows
from backtest.errors import DataError, SettingsError

TIME, ID, TARGET = "ds", "unique_id", "y"
"""The names that forecasting libraries give to the columns of a long table."""


def as_panel(frame: TableLike, *, time: Hashable, id: Hashable) -> pd.DataFrame:
    """Turn a long table into a panel: a frame with one row for each time and series.

    A table whose columns are named `unique_id` and `ds` is read as a panel without this step.

    Parameters
    ----------
    frame
        A pandas or polars frame with one row for each time and id, in any order.
    time, id
        The names of the column of times and of the column that tells the series apart. Either may
        also be a level of the index. Times are datetimes, periods, integers or dates as text.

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
    if levels := [name for name in (time, id) if name in table.index.names and name not in table]:
        table = table.reset_index(levels)
    if time == id or any(name not in table.columns for name in (time, id)):
        raise SettingsError(
            f"time={time!r} and id={id!r} are not two of the columns {abbreviate(table.columns)}.",
            "Name the column of times and the column of ids.",
        )
    index = index_from(table, (time, id), "The table")
    order = panel_order(index)
    panel = table.drop(columns=[time, id]).set_axis(index).take(order)
    TimeAxis.of(panel.index, "The table")
    return panel


def key_columns(frame: pd.DataFrame, name: str) -> tuple[Hashable, ...]:
    """The column of times and that of ids, or just the first; none if the index has the times."""
    if frame.index.nlevels > 1 or is_dated(frame.index):
        return ()
    ids = (ID,) if ID in frame.columns else ()
    if TIME in frame.columns and (ids or holds_dates(frame[TIME])):
        return (TIME, *ids)
    worded = [at for at, dtype in enumerate(frame.dtypes) if dtype.kind not in "biufc"]
    dated = [frame.columns[at] for at in worded if holds_dates(frame.iloc[:, at])]
    if len(dated) > 1:
        raise DataError(
            f"{name} has no time index, and several columns of dates: {abbreviate(dated)}.",
            f"Index it by the one at which each row is known, as with set_index({dated[0]!r}), or "
            f"use as_panel. In polars, name that column {TIME!r}.",
        )
    return (*dated, *ids) if dated else ()


def holds_dates(values: "Column | Times") -> bool:
    """Whether these are datetimes, periods, dates, or text that spells dates."""
    if values.dtype.kind == "M" or isinstance(values.dtype, pd.PeriodDtype):
        return True
    if values.dtype.kind in "biufc":
        return False
    return any(map(is_a_time, pd.Index(values.array[:100]).dropna()[:1]))


def is_a_time(cell: object) -> bool:
    if isinstance(cell, str):
        return is_date(cell.strip())
    return isinstance(cell, datetime.date | pd.Period | np.datetime64)


def index_from(frame: pd.DataFrame, keys: tuple[Hashable, ...], name: str) -> Times:
    """The index that a column of times, and perhaps one of ids, stand for."""

    def require_known(key: Hashable, missing: Flags) -> None:
        if missing.any():
            raise DataError(
                f"{name} has no {key} at {describe_rows(frame.index, missing)}.", "Drop those rows."
            )

    require_known(keys[0], frame[keys[0]].isna().to_numpy())
    times = as_times(frame[keys[0]], name)
    if not keys[1:]:
        return times
    index = pd.MultiIndex.from_arrays([times, frame[keys[1]]])
    require_known(keys[1], np.asarray(index.codes[1]) < 0)
    return index


def as_times(column: Column, name: str) -> Times:
    """A column as datetimes, periods or integers. Text must have just one reading."""
    times = pd.Index(column)
    if is_dated(times) or times.dtype.kind in "iu":
        return times
    codes, distinct = pd.factorize(times)
    first = next(iter(distinct), None)
    read: Times
    try:
        if first is None or isinstance(first, datetime.date):
            read = pd.Index(pd.to_datetime(distinct.astype(object)))
        else:
            read = parse_dates(pd.Series(distinct.astype(str), dtype=TEXT), None, [])
        if not is_dated(read):  # pandas 2 leaves times with several offsets as objects
            raise TypeError("They have several offsets.")
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{name} has a column {column.name!r}, with values such as {first!r}, that cannot be "
            f"read as times in just one way.",
            "Convert it, as with pd.to_datetime(column, format=...), and utc=True for offsets.",
        ) from error
    return pd.Index(read.array.take(codes, allow_fill=True), name=times.name)


def rough_times(values: "Column | Times") -> Times:
    """For checks that only look for dates, and must go on where `as_times` refuses.

    Text with several readings then gets pandas' first choice, and text with none NaT.
    """
    try:
        return as_times(pd.Series(values), "The table")
    except DataError:
        with warnings.catch_warnings(action="ignore"):  # of the order of day and month
            read = pd.to_datetime(pd.Index(values), format="mixed", errors="coerce", utc=True)
        return pd.DatetimeIndex(read)


def panel_order(index: Times) -> Ints:
    """The order that sorts rows by time, and then by id."""
    panel: Any = index
    ranks = (pd.factorize(panel.levels[level], sort=True)[0] for level in (1, 0))
    return np.lexsort(
        [
            own.astype(panel.codes[at].dtype)[panel.codes[at]]
            for at, own in zip((1, 0), ranks, strict=True)
        ]
    )


def by_id(panel: Column) -> pd.DataFrame:
    """A column for each id, as `unstack` gives; and much quicker for floats."""
    index: Any = panel.index
    is_plain = panel.dtype == np.float64 and index.nlevels == 2 and not has_repeats(index)
    if (
        not is_plain
        or any(codes.min(initial=0) < 0 for codes in index.codes)
        or not index.levels[0].is_monotonic_increasing
    ):
        return panel.unstack(1)
    values = np.full(index.levshape, np.nan)
    values[index.codes[0], index.codes[1]] = panel.to_numpy()
    used = [
        np.bincount(codes, minlength=n) > 0
        for codes, n in zip(index.codes, index.levshape, strict=True)
    ]
    table = pd.DataFrame(values, index.levels[0], index.levels[1], copy=False)
    return table if all(flags.all() for flags in used) else table.iloc[used[0], used[1]]
