"""What the spacing of times says: which periods are missing, and how many bars make a year.

Times follow a *regular calendar* if they are a fixed number of *ticks* apart, or a multiple of that
where a *period* is missing. A tick is one of these:

- "M", "W", "D" and "us" are months, weeks, days and microseconds.
- "yyyymm" is a month, where the times are integers such as 202401.
- "count" is one step of the index itself, where it holds other integers or pandas periods.

A *closure* is an hour, weekday or month that is missing as a rule, as an exchange's nights and
weekends are. Times with closures follow no regular calendar. A *bar* is one row of prices.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from backtest.data.next_times import (
    continue_weekly_pattern,
    stamps_in_months,
    stamps_in_weeks,
    stamps_on_days,
)
from backtest.data.times import (
    DAY,
    MICROSECONDS_PER_DAY,
    is_dated,
    is_zoned,
    ticks_of,
    wall_clock,
    week_of,
    weekday_of,
)
from backtest.data.types import INTEGER_KINDS, Array, Floats, Ints, Times
from backtest.data.words import show_time
from backtest.errors import DataError

Tick = Literal["count", "yyyymm", "us", "D", "W", "M"]

# Any two times are evenly spaced, so it takes three to show a calendar.
_MIN_TIMES_FOR_CALENDAR = 3
# The ticks to try are chosen on the first times only, for speed. Each is then checked on all.
_TIMES_TO_CHOOSE_TICKS = 1000
# Integers such as 202401 or 20240131 are taken as dates only in these years.
_FIRST_YEAR = 1000
_LAST_YEAR = 2999
# Plain integers may be years only in this narrower range, since row numbers look just the same.
_FIRST_PLAIN_YEAR = 1600
_LAST_PLAIN_YEAR = 2100

# Integers with a quarter or more of their range missing may be codes, and not a count of periods.
_MAX_MEAN_STEP_OF_INTEGERS = 4 / 3
# Nor is it a calendar if three quarters of the periods are missing: any dates fit a fine tick.
_MAX_MEAN_STEP_OF_DATES = 4
# Weeks and shorter periods must mostly follow each other, or they are irregular events.
_MIN_SHARE_OF_SINGLE_STEPS = 0.75

# The cycles in which a closure may recur, in ticks: a day and a week; a week; a year.
_CYCLES: dict[Tick, tuple[int, ...]] = {
    "us": (MICROSECONDS_PER_DAY, 7 * MICROSECONDS_PER_DAY),
    "D": (7,),
    "M": (12,),
}
# A part of a cycle is closed if it has a row less often than this. It is not 0, so that the odd
# special session does not hide a closure.
_CLOSED_BELOW_SHARE_SEEN = 0.25

_YEAR_OF_PERIOD_0 = 1970
_DAYS_PER_YEAR = 365.25
_TRADING_DAYS_PER_YEAR = 252
# The usual numbers of bars a year: days of an exchange or of the calendar; weeks to years.
_USUAL_DAYS_PER_YEAR = (_TRADING_DAYS_PER_YEAR, 365)
_USUAL_LONG_BARS_PER_YEAR = (52, 12, 4, 1)
# An observed number of bars a year that is within this share of a usual one is taken for it. That
# takes the 261 weekdays of a year for 252, and leaves 11 months a year as they are.
_ROUNDING_TOLERANCE = 0.05
# In fewer days than this, a long weekend can be the median distance between daily bars.
_MIN_DAYS_FOR_MEDIAN_STEP = 10
_LONG_WEEKEND_DAYS = 4
# A weekday trades if it has more than this share of the bars of the busiest one. So a few stray
# bars on a Saturday do not make it a trading day.
_MIN_SHARE_OF_BUSIEST_WEEKDAY = 0.2
# Fewer days than three working weeks cannot show that one of Monday to Friday never trades.
_MIN_DAYS_TO_SHOW_CLOSED_WEEKDAY = 15
# Months differ in length, and a month's end moves to a working day, but by less than a week.
_MAX_DAYS_OFF_WHOLE_MONTHS = 7


@dataclass(frozen=True)
class Frequency:
    """A regular calendar, on which a period lasts `step` ticks."""

    tick: Tick
    step: int

    def periods(self, times: Times) -> Ints:
        """Return each time's period, where the first of `times` is period 0.

        A missing period keeps its number, so the result skips it.
        """
        ticks = _count_ticks(times, self.tick)
        return np.asarray((ticks - ticks[0]) // self.step)

    def stamps(self, times: Times, periods: Ints) -> Times:
        """Return the times of some periods, where the first of `times` is period 0.

        They are of the same kind as `times`, and on their usual day and hour.
        """
        ticks_from_first = self.step * periods
        ticks = _count_ticks(times[:1], self.tick) + ticks_from_first
        match self.tick:
            case "count":
                return times[:1].repeat(len(periods)) + ticks_from_first
            case "yyyymm":
                years, months_since_january = np.divmod(ticks, 12)
                numbers: Ints = 100 * years + months_since_january + 1
                return pd.Index(numbers, name=times.name)
            case "M":
                return stamps_in_months(times, ticks.astype("M8[M]"))
            case "W":
                return stamps_in_weeks(times, ticks)
            case "D":
                return stamps_on_days(times, ticks.astype("M8[D]"))
            case "us":
                if isinstance(times, pd.PeriodIndex):
                    return pd.DatetimeIndex(ticks.astype("M8[us]")).to_period(times.freqstr)
                first = pd.DatetimeIndex(times[:1])
                moments = first.repeat(len(periods)) + ticks_from_first.astype("m8[us]")
                return moments.as_unit(first.unit)

    def completed(self, times: Times) -> Times:
        """Return the times, with one filled in for every missing period."""
        periods = self.periods(times)
        missing = np.setdiff1d(np.arange(periods[-1]), periods, assume_unique=True)
        return times.append(self.stamps(times, missing)).sort_values().rename(times.name)


def frequency_of(times: Times) -> Frequency | None:
    """Return the regular calendar that sorted, distinct times follow, or None if they follow none.

    An exchange's calendar is not regular: it closes each night or weekend, and so a holiday
    cannot be told from a gap.

    >>> frequency_of(pd.to_datetime(["2024-01-31", "2024-02-29", "2024-04-30", "2024-05-31"]))
    Frequency(tick='M', step=1)
    >>> print(frequency_of(pd.bdate_range("2024", periods=30)))
    None
    """
    if len(times) < _MIN_TIMES_FOR_CALENDAR:
        return None
    for tick in _ticks_to_try(times):
        ticks = _count_ticks(times, tick)
        distances = np.diff(ticks)
        step = int(distances.min())
        is_on_grid = step > 0 and not (distances % step).any()
        if is_on_grid and _is_dense_enough(times, tick, distances // step):
            if _has_closures(ticks, tick, step):
                return None
            return Frequency(tick, step)
    return None


def grid_steps(times: Times) -> Ints | None:
    """Number some sorted, distinct times on the coarsest grid that holds them all, from 0.

    Unlike `frequency_of`, this does not ask that most of the grid be filled. If the times are days
    and none is in a weekend, weekends are not counted. There must be two times or more.

    Times of day give None, since the hours that are missing may be those of a closure.

    >>> grid_steps(pd.to_datetime(["2024-01-04", "2024-01-05", "2024-01-10", "2024-01-19"]))
    array([ 0,  1,  4, 11])
    """
    times = spelled_dates(times)
    tick = _ticks_to_try(times)[0]
    if tick == "M" and not np.diff(_count_ticks(times, tick)).all():  # some share a month
        tick = _ticks_to_try(times)[1]
    if tick == "us":
        return None
    ticks = _count_ticks(times, tick)
    if tick == "D":
        days = ticks.astype("M8[D]")
        if np.is_busday(days).all():
            ticks = np.busday_count(days[0], days)
    return np.asarray((ticks - ticks[0]) // np.gcd.reduce(np.diff(ticks)))


def _ticks_to_try(times: Times) -> list[Tick]:
    """Return the ticks in which the times may be evenly spaced. The first that fits is taken."""
    if not is_dated(times):
        return ["yyyymm"] if _are_yyyymm(times) else ["count"]
    if isinstance(times, pd.PeriodIndex):
        length = times[0].end_time - times[0].start_time
        if length.days > 1:  # shorter periods are counted on the clock, to find their closures
            return ["count"]

    wall = pd.DatetimeIndex(wall_clock(times[:_TIMES_TO_CHOOSE_TICKS]))
    ticks: list[Tick] = []
    # Month ends and third Fridays move about, but by less than a week.
    if wall.day.max() - wall.day.min() < 7:
        ticks.append("M")
    # Days are counted on the wall clock, on which one may have 23 hours, or no midnight.
    if not _keeps_one_time_of_day(wall):
        ticks.append("us")
    return [*ticks, "D", "W"]


def _are_yyyymm(numbers: Times) -> bool:
    years, months = np.divmod(ticks_of(numbers), 100)
    is_year = (years >= _FIRST_YEAR) & (years <= _LAST_YEAR)
    is_month = (months >= 1) & (months <= 12)
    return bool((is_year & is_month).all())


def _keeps_one_time_of_day(wall: pd.DatetimeIndex) -> bool:
    """Return whether most times are at the same time of day, and no two are on the same date."""
    dates = wall.normalize()
    n_at_commonest_time = (wall - dates).value_counts().max()
    return bool(n_at_commonest_time > len(wall) / 2 and not dates.has_duplicates)


def _count_ticks(times: Times, tick: Tick) -> Ints:
    """Return each time as a whole number of ticks since some fixed start."""
    if tick == "count":
        return ticks_of(times)
    if tick == "yyyymm":
        years, months = np.divmod(ticks_of(times), 100)
        return np.asarray(12 * years + months - 1)
    if tick == "us" and isinstance(times, pd.DatetimeIndex):
        return ticks_of(times.as_unit("us"))  # in UTC, where the clocks never change
    if tick == "W":
        return week_of(wall_clock(times))
    return np.asarray(wall_clock(times).astype(f"M8[{tick}]").astype(np.int64))


def _is_dense_enough(times: Times, tick: Tick, steps: Ints) -> bool:
    """Return whether few enough periods are missing for the times to be a calendar with gaps.

    `steps` is the number of periods from each time to the next: 1, unless some are missing.
    """
    if not is_dated(times):
        return bool(steps.mean() < _MAX_MEAN_STEP_OF_INTEGERS)
    if steps.mean() >= _MAX_MEAN_STEP_OF_DATES:
        return False
    if tick in ("M", "count"):  # events do not fall on months, or come as periods, by chance
        return True
    return bool(np.mean(steps == 1) >= _MIN_SHARE_OF_SINGLE_STEPS)


def _has_closures(ticks: Ints, tick: Tick, step: int) -> bool:
    """Return whether most of the missing periods are missing as a rule, and not by accident.

    A *slot* is one period of a cycle, such as Sunday in the week or 3 o'clock in the day.

    `ticks` holds each time as a count of ticks, and a period lasts `step` of them. Ticks that have
    no entry in `_CYCLES` never have closures.
    """
    periods = (ticks - ticks[0]) // step
    last_period = periods[-1]
    n_missing = last_period + 1 - len(periods)
    for cycle in _CYCLES.get(tick, ()):
        n_slots, remainder = divmod(cycle, step)
        if remainder or not 1 < n_slots <= last_period:
            continue
        n_due = (last_period - np.arange(n_slots)) // n_slots + 1
        n_seen = np.bincount(periods % n_slots, minlength=n_slots)
        is_closed = n_seen < _CLOSED_BELOW_SHARE_SEEN * n_due
        # A slot that came round only once may be missing by accident. It still counts if as much
        # is missing as a weekend would take: more than one day in seven.
        may_be_weekend = tick != "M" and 7 * n_missing > last_period
        if not may_be_weekend:
            is_closed &= n_due > 1
        n_missing_in_closures = (n_due - n_seen)[is_closed].sum()
        if 2 * n_missing_in_closures > n_missing:
            return True
    return False


def following_times(times: Times, frequency: Frequency | None, n: int) -> Times:
    """Return the `n` times after the last. `frequency` is that of `times`, or None.

    Without a frequency, integers such as 20240131 go on as the dates that they spell. Other
    integers count on by 1, as do fewer than three pandas periods. Dates keep to their weekly
    pattern, and are refused if they have none.
    """
    steps_ahead = np.arange(1, n + 1)
    if frequency is not None:
        last_period = frequency.periods(times.take([0, -1]))[-1]
        return frequency.stamps(times, last_period + steps_ahead)

    days = _read_yyyymmdd(times)
    if days is not None:
        coming_days = pd.DatetimeIndex(following_times(days, frequency_of(days), n))
        return pd.Index(coming_days.strftime("%Y%m%d").astype(np.int64), name=times.name)

    are_few_periods = isinstance(times, pd.PeriodIndex) and len(times) < _MIN_TIMES_FOR_CALENDAR
    if not is_dated(times) or are_few_periods:
        return Frequency("count", 1).stamps(times[-1:], steps_ahead)

    coming = continue_weekly_pattern(times, n)
    if coming is None:
        raise DataError(
            f"The times keep to no calendar, so those after {show_time(times[-1])} are unknown.",
            "Pass X with the coming times as its index; it needs no columns.",
        )
    return coming


def _read_yyyymmdd(times: Times) -> pd.DatetimeIndex | None:
    """Return sorted integers such as 20240131 as dates, or None if they are not all such."""
    if is_dated(times):
        return None
    first_year = times[0] // 10_000
    last_year = times[-1] // 10_000
    if not _FIRST_YEAR <= first_year <= last_year <= _LAST_YEAR:
        return None
    days = pd.DatetimeIndex(pd.to_datetime(times.astype(str), format="%Y%m%d", errors="coerce"))
    return None if days.hasnans else days


def spelled_dates(times: Times) -> Times:
    """Return the dates that integers spell. Any other times come back as they are.

    Numbers such as 20240131 become datetimes, 202401 monthly periods, and 2024 yearly periods.
    Every one of the numbers must fit the form.

    >>> spelled_dates(pd.Index([202312, 202401])).astype(str).tolist()
    ['2023-12', '2024-01']
    """
    if not len(times) or times.dtype.kind not in INTEGER_KINDS:
        return times
    numbers = ticks_of(times)
    if numbers.min() >= _FIRST_PLAIN_YEAR and numbers.max() <= _LAST_PLAIN_YEAR:
        return pd.PeriodIndex.from_ordinals(numbers - _YEAR_OF_PERIOD_0, freq="Y")
    if _are_yyyymm(times):
        months = _count_ticks(times, "yyyymm") - 12 * _YEAR_OF_PERIOD_0
        return pd.PeriodIndex.from_ordinals(months, freq="M")
    days = _read_yyyymmdd(times)
    return times if days is None else days


def offset_of(times: pd.DatetimeIndex) -> pd.offsets.BaseOffset | None:
    """Return the pandas offset that leads from each time to the next, or None if none does.

    It is inferred from the times, so fewer than three give None.
    """
    return pd.DatetimeIndex(times, freq="infer").freq


def months_spanned(times: Times) -> int | None:
    """Return the length in months of the periods that the times start: 3 for quarters, say.

    It is the longest length that divides a year and fits every time. Return None unless all the
    times are midnight on the first of a month.

    >>> months_spanned(pd.date_range("2024-01-01", periods=3, freq="QS"))
    3
    """
    if not isinstance(times, pd.DatetimeIndex):
        return None
    if not times.is_normalized or not (times.day == 1).all():
        return None
    months = np.unique(_count_ticks(times, "M"))
    # A lone month is measured from January 1970, so 1 January starts a year, and 1 April a quarter.
    distances = np.diff(months) if len(months) > 1 else months
    return math.gcd(12, *distances.tolist())


def periods_per_year(times: Times) -> float:
    """Return the number of bars in a year, as measured from their sorted, distinct times.

    It is rounded to a usual number if it is within 5% of one: 1, 4, 12 or 52, or for daily and
    shorter bars 252 or 365 times the usual bars in a day. Undated bars, and a lone bar, give 252.
    """
    if not is_dated(times) or len(times) < 2:
        return _TRADING_DAYS_PER_YEAR
    wall = wall_clock(times)
    days, bars_by_day = _count_by_day(wall)
    if not _are_consecutive_trading_days(days):
        days_spanned = (wall[-1] - wall[0]) / DAY
        observed = float((len(wall) - 1) * _DAYS_PER_YEAR / days_spanned)
        return _round_to_usual(observed, list(_USUAL_LONG_BARS_PER_YEAR))

    bars_by_whole_day = bars_by_day
    is_intraday = len(wall) > len(days)
    if is_intraday and len(days) > 2:  # the data may start and end in the middle of a day
        bars_by_whole_day = bars_by_day[1:-1]
    observed = _trading_days_per_year(days, bars_by_day) * float(bars_by_whole_day.mean())
    usual_bars_a_day = int(np.bincount(bars_by_whole_day).argmax())
    return _round_to_usual(observed, [n_days * usual_bars_a_day for n_days in _USUAL_DAYS_PER_YEAR])


def years_between(times: Times) -> Floats:
    """Return the years from each of some sorted, distinct dates to the next.

    A year has 365.25 days. If the times are whole months apart, each month counts as a twelfth, so
    that it does not matter with which of its days a month is labelled.

    >>> (years_between(pd.to_datetime(["2024-01-31", "2024-02-29", "2024-04-30"])) * 12).tolist()
    [1.0, 2.0]
    """
    moments = wall_clock(times)
    if is_zoned(times) and not np.diff(_day_numbers(moments)).all():
        # Between bars of one day, the wall clock may go back by an hour.
        moments = pd.DatetimeIndex(times).tz_convert(None).to_numpy()
    ticks = moments.view(np.int64)
    days = np.subtract(ticks[1:], ticks[:-1], out=np.empty(ticks[1:].shape))
    days /= _ticks_a_day(moments)
    may_be_months = (days > _DAYS_PER_YEAR / 12 - _MAX_DAYS_OFF_WHOLE_MONTHS).all()
    if may_be_months:
        months = np.diff(moments.astype("M8[M]")).astype(int)
        days_off_whole_months = np.abs(days - months * _DAYS_PER_YEAR / 12)
        if (days_off_whole_months < _MAX_DAYS_OFF_WHOLE_MONTHS).all():
            return np.asarray(months / 12)
    days /= _DAYS_PER_YEAR
    return np.asarray(days)


def _day_numbers(moments: Array) -> Ints:
    """Return the day of each datetime64, from 0 for 1970-01-01. This is quicker than a cast."""
    return np.asarray(moments.view(np.int64) // _ticks_a_day(moments))


def _ticks_a_day(moments: Array) -> int:
    """Return how many of the unit in which some datetime64 are stored make a day."""
    day_after_epoch = np.datetime64("1970-01-02").astype(moments.dtype)
    return int(day_after_epoch.astype(np.int64))


def _count_by_day(wall: Array) -> tuple[Array, Ints]:
    """Return the distinct dates of some times on the wall clock, sorted, and the times on each."""
    ticks = wall.view(np.int64)
    if (ticks[1:] < ticks[:-1]).any():  # the clocks went back
        ticks = np.sort(ticks)
    ticks_a_day = _ticks_a_day(wall)
    numbers = np.arange(ticks[0] // ticks_a_day, ticks[-1] // ticks_a_day + 1)
    firsts = ticks.searchsorted(numbers[1:] * ticks_a_day)
    counts = np.diff(firsts, prepend=0, append=len(ticks))
    return numbers[counts > 0].astype("M8[D]"), counts[counts > 0]


def _are_consecutive_trading_days(days: Array) -> bool:
    """Return whether these distinct dates usually follow each other, as those of daily bars do."""
    if len(days) < 2:
        return False
    longest_step = _LONG_WEEKEND_DAYS if len(days) < _MIN_DAYS_FOR_MEDIAN_STEP else 1
    return bool(np.median(np.diff(days).astype(int)) <= longest_step)


def _round_to_usual(observed: float, usual_numbers: list[int]) -> float:
    """Return the first of the usual numbers that the observed one is near, or else the observed."""
    for usual in usual_numbers:
        if abs(observed / usual - 1) <= _ROUNDING_TOLERANCE:
            return usual
    return observed


def _trading_days_per_year(days: Array, bars_by_day: Ints) -> float:
    """Return how many days a year have bars, from the distinct dates and the bars on each.

    It is measured on the weekdays that trade, so that it does not matter where a weekend falls.
    """
    bars_by_weekday = np.bincount(weekday_of(days), weights=bars_by_day, minlength=7)
    is_trading_weekday = bars_by_weekday > _MIN_SHARE_OF_BUSIEST_WEEKDAY * bars_by_weekday.max()
    if len(days) < _MIN_DAYS_TO_SHOW_CLOSED_WEEKDAY:
        is_trading_weekday[:5] = True
    n_days_due = np.busday_count(days[0], days[-1] + DAY, weekmask=is_trading_weekday)
    share_traded = len(days) / n_days_due
    return float(share_traded * is_trading_weekday.sum() * _DAYS_PER_YEAR / 7)
