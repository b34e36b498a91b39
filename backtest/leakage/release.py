"""Restamp data by the time at which it was published."""

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from backtest.data import (
    PANDAS,
    Data,
    Index,
    TimeAxis,
    end_times,
    is_dated,
    name_rows,
    name_some,
    times_of,
)
from backtest.errors import DataError, SettingsError, cause
from backtest.leakage.subject import join
from backtest.splits.spans import Length, Size, shift


def as_known(
    table: Data, delay: Size | Mapping[Hashable, Size] | None = None, *, at: Hashable = None
) -> Data:
    """Index a table by when each value was released, not by the time that it describes.

    Parameters
    ----------
    delay
        How long after its stamp a row is published; a period counts from its end. A dict gives
        each column its own delay, and leaves a column that it does not name on time. Each value
        then stands once, at its release: use ``ffill()`` for the latest known.
    at
        Instead of a delay, the column that holds each row's release time.

    Examples
    --------
    >>> sales = pd.Series([5.0], index=pd.to_datetime(["2024-03-31"]))
    >>> as_known(sales, delay="45D").index.strftime("%Y-%m-%d").tolist()
    ['2024-05-15']
    """
    if (delay is None) == (at is None):
        raise SettingsError("Give one of delay, such as '45D', and at, a column of release times.")
    if not isinstance(table, PANDAS):
        raise DataError(f"as_known needs a Series or a DataFrame; got {type(table).__name__}.")
    if at is not None:
        _require_columns(table, [at])
        return _restamped(table.drop(columns=[at]), _release_times(table, at))
    TimeAxis.of(table, "The table")
    if not isinstance(delay, Mapping):
        return _restamped(table, _delayed(times_of(table.index), delay))
    _require_columns(table, list(delay))
    if table.index.has_duplicates:
        raise DataError("With a delay for each column, a panel must be indexed by (time, id).")
    on_time = "0D" if is_dated(times_of(table.index)) else 0
    return join([as_known(table[[name]], delay.get(name, on_time)) for name in table.columns])


def _require_columns(table: Data, names: list[Hashable]) -> None:
    columns = list(getattr(table, "columns", []))
    if unknown := [name for name in names if name not in columns]:
        raise SettingsError(
            f"The table has no column {name_some(unknown)}.", f"Choose among: {name_some(columns)}."
        )


def _delayed(times: Index, delay: Any) -> Index:
    length = Length.of(delay, "delay", least=0)
    if is_dated(times) == (length.unit == "times") and length.amount:
        wanted = "a span such as '45D'" if is_dated(times) else "a whole number"
        raise SettingsError(
            f"For an index of {times.dtype}, delay must be {wanted}; got {delay!r}."
        )
    if length.unit == "times" or not is_dated(times):
        return end_times(times) + length.amount if length.amount else end_times(times)
    if isinstance(times, pd.PeriodIndex):
        starts = shift((times + 1).to_timestamp(), length.amount, length.unit)
        return starts - pd.Timedelta(1, "us")
    # Counting from the next day takes a month's end to a month's end, as for periods.
    from_next_day = shift(shift(shift(times, 1, "days"), length.amount, length.unit), -1, "days")
    to_the_end = times.is_month_end & (length.unit == "months")
    return from_next_day.where(to_the_end, shift(times, length.amount, length.unit))


def _release_times(table: Data, at: Hashable) -> Index:
    stamps = times_of(table.index)
    released: Index = pd.Index(table[at])
    try:
        if released.dtype.kind not in "iuM" and not is_dated(released):
            released = pd.to_datetime(released, format="ISO8601")
        if isinstance(released, pd.PeriodIndex):
            released = end_times(released)
        numbered = is_dated(released) and not is_dated(stamps)  # row numbers say nothing of time
        stamps = released if numbered else stamps
        early = released < (end_times(stamps).normalize() if is_dated(stamps) else stamps)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"The column {at!r} must hold times like the index's ({cause(error)}).",
            "Convert it with pd.to_datetime.",
        ) from error
    if released.hasnans:
        raise DataError(
            f"The column {at!r} is missing at {name_rows(table.index, released.isna())}.",
            "Drop those rows, or give them a time by which they were surely public.",
        )
    if early.any():
        raise DataError(
            f"The column {at!r} is before the row's own stamp at {name_rows(table.index, early)}. "
            f"It must say when each row was published."
        )
    return released.where(released >= end_times(stamps), end_times(stamps))  # within its own day


def _restamped(table: Data, times: Index) -> Data:
    index = table.index
    times = times.rename(index.names[0])
    others = [index.get_level_values(level) for level in range(1, index.nlevels)]
    restamped = table.set_axis(pd.MultiIndex.from_arrays([times, *others]) if others else times)
    return restamped.iloc[times.argsort(kind="stable")].copy()
