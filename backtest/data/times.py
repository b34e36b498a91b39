"""The three kinds of time, and how a time of one kind finds its place among those of another.

Times are datetimes, periods or integers. The first two kinds are *dated*, and datetimes with a time
zone are *zoned*. The *wall clock* is the local time without its zone. A *stamp* is the time with
which a row is labelled.
"""

import numpy as np
import pandas as pd

from backtest.data.types import Array, Ints, Times
from backtest.errors import DataError, describe_error

MICROSECONDS_PER_DAY = 86_400_000_000
DAY = np.timedelta64(1, "D")
WEEK = np.timedelta64(7, "D")
FIRST_MONDAY = np.datetime64("1970-01-05")
"""Weeks start on Monday, and are counted from this one."""

_UNITS_COARSE_TO_FINE = ("s", "ms", "us", "ns")


def times_of(index: Times) -> Times:
    """Return the time of each row: the index itself, or a panel's first level."""
    return index.get_level_values(0) if isinstance(index, pd.MultiIndex) else index


def is_dated(times: Times) -> bool:
    """Return whether these are datetimes or periods. A MultiIndex never counts as dated."""
    return isinstance(times, pd.DatetimeIndex | pd.PeriodIndex)


def is_zoned(times: Times) -> bool:
    return isinstance(times, pd.DatetimeIndex) and times.tz is not None


def same_index(a: Times, b: Times) -> bool:
    """Return whether two indexes are equal, whatever unit their times are stored in.

    On pandas 2, `equals` alone tells equal times apart by that unit.
    """
    if a.equals(b):
        return True
    if a.shape != b.shape or a.nlevels != b.nlevels:
        return False
    for level in range(a.nlevels):
        left = a.get_level_values(level).astype(object)
        right = b.get_level_values(level).astype(object)
        if not left.equals(right):
            return False
    return True


def ticks_of(times: Times) -> Ints:
    """Return the integers that the times are stored as, which rise as the times do.

    Datetimes count their own unit since 1970 in UTC, periods count periods since 1970, and integers
    stay as they are. So the ticks of two indexes compare only if their units are the same.
    """
    return np.asarray(getattr(times, "asi8", times), dtype=np.int64)


def wall_clock(times: Times) -> Array:
    """Return what a local clock showed, as datetime64, with each period at its start.

    Labels that are not dated come back as they are. The result may share the memory of `times`.
    """
    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    if isinstance(times, pd.DatetimeIndex) and times.tz is not None:
        times = times.tz_localize(None)
    return times.to_numpy()


def in_zone_of(wall: pd.DatetimeIndex, zoned: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Return wall-clock times in the zone of `zoned`, or as they are if that has none.

    A time that occurs twice when the clocks go back is taken as the first of the two. One that is
    skipped when they go forward moves to the end of the skipped stretch.
    """
    is_summer_time = np.ones(len(wall), dtype=bool)
    return wall.tz_localize(zoned.tz, ambiguous=is_summer_time, nonexistent="shift_forward")


def week_of(moments: Array) -> Ints:
    """Return the week of each datetime64, where week 0 starts on `FIRST_MONDAY`."""
    return np.asarray((moments.astype("M8[D]") - FIRST_MONDAY) // WEEK)


def time_since_monday(moments: Array) -> Array:
    """Return how far into its week each datetime64 is, as timedelta64."""
    return np.asarray((moments - FIRST_MONDAY) % WEEK)


def weekday_of(moments: Array) -> Ints:
    """Return the weekday of each datetime64, from 0 for Monday to 6 for Sunday."""
    return np.asarray(time_since_monday(moments) // DAY)


def end_times(times: Times) -> Times:
    """Return the times, with each period replaced by its last microsecond."""
    if isinstance(times, pd.PeriodIndex):
        return times.to_timestamp(how="end").floor("us").as_unit("us")
    return times


def in_terms_of(stamps: Times, times: Times) -> Times:
    """Convert `stamps` to the kind of `times`: to their periods, or to datetimes in their zone.

    A period among the stamps stands for its end. If only one side has a zone, the wall clock is
    kept. If either side is not dated, the stamps come back as they are.
    """
    if stamps.dtype == times.dtype:
        return stamps
    if not is_dated(stamps) or not is_dated(times):
        return stamps
    moments = pd.DatetimeIndex(end_times(stamps))
    if isinstance(times, pd.PeriodIndex):
        return moments.tz_localize(None).to_period(times.freqstr)
    zone = pd.DatetimeIndex(times).tz
    if moments.tz is not None and zone is not None:
        return moments.tz_convert(zone)
    # Of a time that occurs twice when the clocks go back, take the later: no row is known early.
    is_summer_time = np.zeros(len(moments), dtype=bool)
    return moments.tz_localize(zone, ambiguous=is_summer_time, nonexistent="shift_forward")


def positions_among(stamps: Times, times: Times, *, earlier: bool = False) -> Ints:
    """Return, for each stamp, the position of the first of the sorted `times` at or after it.

    That is `len(times)` if there is none. With `earlier`, return the position of the last time at
    or before the stamp, which is -1 if there is none. The stamps are first converted by
    `in_terms_of`, so a datetime within one of the periods of `times` is at that period.
    """
    if stamps.dtype == times.dtype and stamps.equals(times[: len(stamps)]):
        return np.arange(len(stamps))
    try:
        stamps = in_terms_of(stamps, times)
        if isinstance(stamps, pd.DatetimeIndex) and isinstance(times, pd.DatetimeIndex):
            finer_unit = max(stamps.unit, times.unit, key=_UNITS_COARSE_TO_FINE.index)
            stamps = stamps.as_unit(finer_unit)
            times = times.as_unit(finer_unit)
        if earlier:
            return np.asarray(times.searchsorted(stamps, side="right")) - 1
        return np.asarray(times.searchsorted(stamps, side="left"))
    except (TypeError, ValueError) as error:
        raise DataError(
            f"Two sets of times cannot be compared ({describe_error(error)}).",
            "Give both the same kind of index.",
        ) from error
