"""Restamp data by the time at which it was published.

A row's *stamp* is the time that it is indexed by, and its *release* is the time at which it became
public. For a quarter's sales the stamp is that quarter, and the release is some weeks later.
"""

from collections.abc import Hashable, Mapping

import pandas as pd

from backtest.data.calendar import months_spanned
from backtest.data.columns import as_times, index_from, key_columns
from backtest.data.frames import is_foreign, to_pandas
from backtest.data.joins import join
from backtest.data.spans import Length, Size, shift
from backtest.data.table import TimedTable
from backtest.data.times import end_times, is_dated, times_of
from backtest.data.types import PANDAS, Frame, TableLike, Times
from backtest.data.words import abbreviate, describe_rows
from backtest.errors import DataError, SettingsError, describe_error

PERIOD = "period"
"""The column that keeps the old stamps, when a column of releases takes their place."""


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
            "Pass just one of the two, as in delay='45D' or at='filed'.",
        )
    if not (isinstance(table, PANDAS) or is_foreign(table)):
        raise DataError(
            f"as_known got a {type(table).__name__}.", "Pass a Series or a DataFrame with times."
        )
    if delay is None:
        return _index_by_release_column(pd.DataFrame(to_pandas(table)), at)
    values = TimedTable.of(table, "The table").values
    if isinstance(delay, Mapping):
        return _delay_each_column(pd.DataFrame(values), delay)
    return _restamp(values, _release_times(times_of(values.index), delay))


def _delay_each_column(frame: pd.DataFrame, delays: Mapping[Hashable, Size]) -> pd.DataFrame:
    """Return each value at its own column's release, with NaN at the releases of the others.

    A column that `delays` does not name has a delay of 0.
    """
    _require_columns(frame, list(delays))
    if frame.index.has_duplicates:
        raise DataError(
            "The table repeats times, so columns with their own delays cannot be lined up.",
            "Index it by (time, id).",
        )
    no_delay = "0D" if is_dated(times_of(frame.index)) else 0
    columns = []
    for name in frame:
        delayed = as_known(frame[[name]], delays.get(name, no_delay))
        columns.append(pd.DataFrame(delayed))
    return join(columns)


def _release_times(stamps: Times, delay: Size) -> Times:
    """Return the time at which each row is released, if that is `delay` after its stamp.

    If the stamps are periods, or are all midnights on the first of a month, the delay counts from
    the end of each one's period. So even a delay of 0 moves such stamps.
    """
    length = Length.of(delay, "delay", least=0)
    is_span = length.unit != "times"
    if length.amount != 0 and is_span != is_dated(stamps):
        wanted = "a span such as '45D'" if is_dated(stamps) else "a whole number"
        raise SettingsError(
            f"delay={delay!r} does not fit an index of {stamps.dtype}.", f"Give it as {wanted}."
        )
    if not is_dated(stamps):
        return stamps + length.amount

    if isinstance(stamps, pd.PeriodIndex):
        next_period_starts = (stamps + 1).to_timestamp()
    else:
        months_per_period = months_spanned(stamps)
        if months_per_period is None:
            return _delay_moments(pd.DatetimeIndex(stamps), length)
        next_period_starts = shift(pd.DatetimeIndex(stamps), months_per_period, "months")
    # A period ends one microsecond before the next one starts.
    return shift(next_period_starts, length.amount, length.unit) - pd.Timedelta(1, "us")


def _delay_moments(moments: pd.DatetimeIndex, length: Length) -> Times:
    """Add a delay to each moment. A delay in months takes a month's end to a month's end."""
    delayed = shift(moments, length.amount, length.unit)
    if length.unit != "months":
        # Releases carry no `freq`, though a delay in hours would keep that of the stamps.
        return pd.DatetimeIndex(delayed, freq=None)  # type: ignore[arg-type]
    # A month after 30 April would be 30 May. Counted from 1 May, it is the day before 1 June.
    next_days = shift(moments, 1, "days")
    delayed_next_days = shift(next_days, length.amount, "months")
    delayed_month_ends = shift(delayed_next_days, -1, "days")
    return delayed_month_ends.where(moments.is_month_end, delayed)


def _index_by_release_column(table: pd.DataFrame, at: Hashable) -> Frame:
    """Return the table indexed by its column `at`, with its old stamps in a column of their own.

    The rows are sorted by release. If the releases are dates and the old stamps are not, the stamps
    are taken for row numbers and dropped.
    """
    _require_columns(table, [at])
    is_missing = table[at].isna().to_numpy()
    if is_missing.any():
        raise DataError(
            f"The column {at!r} is missing at {describe_rows(table.index, is_missing)}.",
            "Drop those rows, or give them a time by which they were surely public.",
        )
    releases = end_times(as_times(table[at], "The table"))
    table = table.drop(columns=[at])
    keys = key_columns(table, "The table")
    if keys:
        index = index_from(table, keys, "The table")
        table = table.drop(columns=list(keys)).set_axis(index)

    stamps = times_of(table.index)
    if is_dated(releases) and not is_dated(stamps):  # row numbers say nothing of time
        return _restamp(table, releases)
    stamp_ends = end_times(stamps)
    _refuse_early_releases(releases, stamp_ends, table.index, at)
    # A release that is given as a date may be earlier in the day than its row's stamp.
    releases = releases.where(releases >= stamp_ends, stamp_ends)
    stamp_column = f"{PERIOD}_described" if PERIOD in table.columns else PERIOD
    return _restamp(table.assign(**{stamp_column: stamps}), releases)


def _refuse_early_releases(releases: Times, stamp_ends: Times, index: Times, at: Hashable) -> None:
    """Refuse a release before the day on which the time that its row describes ends."""
    earliest = stamp_ends.normalize() if isinstance(stamp_ends, pd.DatetimeIndex) else stamp_ends
    try:
        is_early = releases < earliest
    except TypeError as error:
        raise DataError(
            f"The column {at!r} must hold times like the index's ({describe_error(error)}).",
            "Convert it with pd.to_datetime.",
        ) from error
    if is_early.any():
        raise DataError(
            f"The column {at!r} is before the row's own stamp at {describe_rows(index, is_early)}.",
            "Name the column that says when each row was published.",
        )


def _restamp(table: Frame, times: Times) -> Frame:
    """Return a copy of the table with these times for its rows, sorted by them. Ids are kept.

    Rows with the same new time keep their order, and are not sorted by id.
    """
    old_index = table.index
    times = times.rename(old_index.names[0])
    new_index = times
    if old_index.nlevels > 1:
        ids = [old_index.get_level_values(level) for level in range(1, old_index.nlevels)]
        new_index = pd.MultiIndex.from_arrays([times, *ids])
    return table.set_axis(new_index).iloc[times.argsort(kind="stable")].copy()


def _require_columns(table: pd.DataFrame, names: list[Hashable]) -> None:
    unknown = [name for name in names if name not in table.columns]
    if unknown:
        raise SettingsError(
            f"The table has no column {abbreviate(unknown)}.",
            f"Choose among: {abbreviate(table.columns)}.",
        )
