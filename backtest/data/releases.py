"""Restamp data by the time at which it was published."""

from collections.abc import Hashable, Mapping

import pandas as pd

from backtest.data import (
    PANDAS,
    Frame,
    TableLike,
    TimedTable,
    Times,
    abbreviate,
    describe_rows,
    end_times,
    is_dated,
    is_foreign,
    times_of,
    to_pandas,
)
from backtest.data.calendar import months_spanned
from backtest.data.columns import as_times, index_from, key_columns
from backtest.data.joins import join
from backtest.data.spans import Length, Size, shift
from backtest.errors import DataError, SettingsError, describe_error

PERIOD = "period"


def as_known(
    table: TableLike, delay: Size | Mapping[Hashable, Size] | None = None, *, at: Hashable = None
) -> Frame:
    """Index a table by when each value was released, not by the time that it describes.

    The library takes a row to be known at its stamp. Use this first on data that is published
    late, such as economic figures and company filings. Give either `delay` or `at`.

    Parameters
    ----------
    table
        A Series or a DataFrame with times, or a panel.
    delay
        How long after its stamp a row is published: a span such as "45D", or a whole number if
        the index has no dates. A dict gives each column its own delay, and leaves a column that
        it does not name on time. Each value then stands once, at its release: use ``ffill()``
        for the latest known.
    at
        Instead of a delay, the column that holds each row's release time. The old stamps move to
        the column "period", so that a late filing or a revision still says what it describes.

    Returns
    -------
    Series or DataFrame
        A copy of the table, indexed and sorted by release time.

    Raises
    ------
    DataError
        If a release time in `at` is missing, or is before the row's own stamp.

    Notes
    -----
    The delay of a period counts from the period's end. Stamps that are all first days of months,
    quarters or years are taken as such periods, and their release falls at the very end of its
    day. A delay in months takes a month's end to a month's end.

    Examples
    --------
    >>> import backtest as bt
    >>> import pandas as pd
    >>> sales = pd.Series([5.0, 6.0], pd.to_datetime(["2024-03-31", "2024-06-30"]))
    >>> bt.as_known(sales, delay="45D").index.strftime("%Y-%m-%d").tolist()
    ['2024-05-15', '2024-08-14']
    >>> filings = sales.to_frame("sales").assign(filed=pd.to_datetime(["2024-05-02", "2024-08-09"]))
    >>> bt.as_known(filings, at="filed")
                sales     period
    2024-05-02    5.0 2024-03-31
    2024-08-09    6.0 2024-06-30
    """
    if (delay is None) == (at is None):
        raise SettingsError(
            "as_known takes either a delay or a column of release times.",
            "Give one of delay, such as '45D', and at.",
        )
    if not (isinstance(table, PANDAS) or is_foreign(table)):
        raise DataError(
            f"as_known got a {type(table).__name__}.", "Pass a Series or a DataFrame with times."
        )
    if delay is None:
        return _released_at(pd.DataFrame(to_pandas(table)), at)
    values = TimedTable.of(table, "The table").values
    if not isinstance(delay, Mapping):
        return _restamped(values, _delayed(times_of(values.index), delay))
    frame = pd.DataFrame(values)
    _require_columns(frame, list(delay))
    if frame.index.has_duplicates:
        raise DataError(
            "The table repeats times, so columns with their own delays cannot be lined up.",
            "Index it by (time, id).",
        )
    on_time = "0D" if is_dated(times_of(frame.index)) else 0
    return join([pd.DataFrame(as_known(frame[[name]], delay.get(name, on_time))) for name in frame])


def _require_columns(table: pd.DataFrame, names: list[Hashable]) -> None:
    if unknown := [name for name in names if name not in table.columns]:
        raise SettingsError(
            f"The table has no column {abbreviate(unknown)}.",
            f"Choose among: {abbreviate(table.columns)}.",
        )


def _delayed(times: Times, delay: Size) -> Times:
    length = Length.of(delay, "delay", least=0)
    if is_dated(times) == (length.unit == "times") and length.amount:
        wanted = "a span such as '45D'" if is_dated(times) else "a whole number"
        raise SettingsError(
            f"delay={delay!r} does not fit an index of {times.dtype}.", f"Give it as {wanted}."
        )
    if not is_dated(times):
        return times + length.amount
    if isinstance(times, pd.PeriodIndex):
        next_starts = (times + 1).to_timestamp()
    elif months := months_spanned(times):
        next_starts = shift(pd.DatetimeIndex(times), months, "months")
    else:
        return _moments_delayed(pd.DatetimeIndex(times), length)
    return shift(next_starts, length.amount, length.unit) - pd.Timedelta(1, "us")


def _moments_delayed(times: pd.DatetimeIndex, length: Length) -> Times:
    """Counting from the next day takes a month's end to a month's end, as for periods."""
    from_next_day = shift(shift(shift(times, 1, "days"), length.amount, length.unit), -1, "days")
    to_the_end = times.is_month_end & (length.unit == "months")
    return from_next_day.where(to_the_end, shift(times, length.amount, length.unit))


def _released_at(table: pd.DataFrame, at: Hashable) -> Frame:
    _require_columns(table, [at])
    if (missing := table[at].isna().to_numpy()).any():
        raise DataError(
            f"The column {at!r} is missing at {describe_rows(table.index, missing)}.",
            "Drop those rows, or give them a time by which they were surely public.",
        )
    released, table = end_times(as_times(table[at], "The table")), table.drop(columns=[at])
    if keys := key_columns(table, "The table"):
        table = table.drop(columns=list(keys)).set_axis(index_from(table, keys, "The table"))
    described = times_of(table.index)
    if is_dated(released) and not is_dated(described):  # row numbers say nothing of time
        return _restamped(table, released)
    ends = end_times(described)
    try:
        early = released < (ends.normalize() if isinstance(ends, pd.DatetimeIndex) else ends)
    except TypeError as error:
        raise DataError(
            f"The column {at!r} must hold times like the index's ({describe_error(error)}).",
            "Convert it with pd.to_datetime.",
        ) from error
    if early.any():
        raise DataError(
            f"The column {at!r} is before the row's own stamp at "
            f"{describe_rows(table.index, early)}.",
            "Name the column that says when each row was published.",
        )
    name = PERIOD if PERIOD not in table.columns else f"{PERIOD}_described"
    within_its_day = released.where(released >= ends, ends)
    return _restamped(table.assign(**{name: described}), within_its_day)


def _restamped(table: Frame, times: Times) -> Frame:
    index = table.index
    times = times.rename(index.names[0])
    others = [index.get_level_values(level) for level in range(1, index.nlevels)]
    restamped = table.set_axis(pd.MultiIndex.from_arrays([times, *others]) if others else times)
    return restamped.iloc[times.argsort(kind="stable")].copy()
