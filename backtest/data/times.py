"""Three kinds of time, and how a stamp of one kind finds its place among times of another."""

import numpy as np
import pandas as pd

from backtest.data.types import Array, Ints, Times
from backtest.errors import DataError, describe_error


def times_of(index: Times) -> Times:
    """The time of each row: the index itself, or a panel's first level."""
    return index.get_level_values(0) if isinstance(index, pd.MultiIndex) else index


def is_dated(times: Times) -> bool:
    return isinstance(times, pd.DatetimeIndex | pd.PeriodIndex)


def is_zoned(times: Times) -> bool:
    return isinstance(times, pd.DatetimeIndex) and times.tz is not None


def same_index(a: Times, b: Times) -> bool:
    """Like `equals`, which on pandas 2 tells equal times apart by their stored unit."""
    if a.equals(b) or a.shape != b.shape or a.nlevels != b.nlevels:
        return a.equals(b)
    levels = ((a.get_level_values(at), b.get_level_values(at)) for at in range(a.nlevels))
    return all(left.astype(object).equals(right.astype(object)) for left, right in levels)


def ticks_of(times: Times) -> Ints:
    """Integers that rise as the times do, in the unit that they are stored in."""
    return np.asarray(getattr(times, "asi8", times), dtype=np.int64)


def wall_clock(times: Times) -> Array:
    """What a local clock showed, with periods at their start. Other labels stay as they are."""
    moments = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    local = moments.tz_localize(None) if isinstance(moments, pd.DatetimeIndex) else moments
    return local.to_numpy()


def end_times(times: Times) -> Times:
    """The times, with each period replaced by its last microsecond."""
    if isinstance(times, pd.PeriodIndex):
        return times.to_timestamp(how="end").floor("us").as_unit("us")
    return times


def in_terms_of(stamps: Times, times: Times) -> Times:
    """Stamps as the kind of time that `times` are, where a period stands for its end."""
    if stamps.dtype == times.dtype or not (is_dated(stamps) and is_dated(times)):
        return stamps
    moments = pd.DatetimeIndex(end_times(stamps))
    if isinstance(times, pd.PeriodIndex):
        return moments.tz_localize(None).to_period(times.freqstr)
    zone = pd.DatetimeIndex(times).tz
    if moments.tz is not None and zone is not None:
        return moments.tz_convert(zone)
    later = np.zeros(len(moments), dtype=bool)
    return moments.tz_localize(zone, ambiguous=later, nonexistent="shift_forward")


def positions_among(stamps: Times, times: Times, *, earlier: bool = False) -> Ints:
    """The position of the first time at or after each stamp; or of the last at or before it."""
    if stamps.dtype == times.dtype and stamps.equals(times[: len(stamps)]):
        return np.arange(len(stamps))
    try:
        stamps = in_terms_of(stamps, times)
        if isinstance(stamps, pd.DatetimeIndex) and isinstance(times, pd.DatetimeIndex):
            finest = max(stamps.unit, times.unit, key=("s", "ms", "us", "ns").index)
            stamps, times = stamps.as_unit(finest), times.as_unit(finest)
        after = np.asarray(times.searchsorted(stamps, side="right" if earlier else "left"))
    except (TypeError, ValueError) as error:
        raise DataError(
            f"Two sets of times cannot be compared ({describe_error(error)}).",
            "Give both the same kind of index.",
        ) from error
    return after - 1 if earlier else after
