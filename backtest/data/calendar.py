"""What the spacing of times says: which periods are missing, and how many bars make a year."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from backtest.data.next_times import after_closures, in_months, in_weeks, on_days, week_of
from backtest.data.times import is_dated, ticks_of, wall_clock
from backtest.data.types import Array, Ints, Times
from backtest.data.words import show_time
from backtest.errors import DataError

Tick = Literal["count", "yyyymm", "us", "D", "W", "M"]

_YEAR, _DAY = 365.25, 86_400_000_000
_TIMES_LOOKED_AT = 1000
_NEAR = 0.05
"""How close the observed number of bars a year must be to a usual one, to be taken for it."""
_CYCLES: dict[Tick, tuple[int, ...]] = {"us": (_DAY, 7 * _DAY), "D": (7,), "M": (12,)}


@dataclass(frozen=True)
class Frequency:
    """A regular calendar, on which a period lasts `step` ticks."""

    tick: Tick
    step: int

    def periods(self, times: Times) -> Ints:
        """Each time's period, counted from the first. A missing period keeps its number."""
        ticks = _ticks(times, self.tick)
        return np.asarray((ticks - ticks[0]) // self.step)

    def stamps(self, times: Times, periods: Ints) -> Times:
        """Those of some periods, counted from the first of these times, and spelled as they are."""
        ticks = _ticks(times[:1], self.tick) + self.step * periods
        match self.tick:
            case "count":
                return times[:1].repeat(len(periods)) + self.step * periods
            case "yyyymm":
                years, months = np.divmod(ticks, 12)
                numbers: Ints = 100 * years + months + 1
                return pd.Index(numbers, name=times.name)
            case "M":
                return in_months(times, ticks.astype("M8[M]"))
            case "W":
                return in_weeks(times, ticks)
            case "D":
                return on_days(times, ticks.astype("M8[D]"))
        if isinstance(times, pd.PeriodIndex):
            return pd.DatetimeIndex(ticks.astype("M8[us]")).to_period(times.freqstr)
        first = pd.DatetimeIndex(times[:1])
        moments = first.repeat(len(periods)) + (self.step * periods).astype("m8[us]")
        return moments.as_unit(first.unit)

    def completed(self, times: Times) -> Times:
        """The times, with a stamp for every missing period."""
        periods = self.periods(times)
        missing = np.setdiff1d(np.arange(periods[-1]), periods, assume_unique=True)
        return times.append(self.stamps(times, missing)).sort_values().rename(times.name)


def frequency_of(times: Times) -> Frequency | None:
    """The regular calendar that the times follow, if they follow one.

    An exchange's calendar is not regular: it closes each night or weekend, and so a holiday
    cannot be told from a gap.

    >>> frequency_of(pd.to_datetime(["2024-01-31", "2024-02-29", "2024-04-30", "2024-05-31"]))
    Frequency(tick='M', step=1)
    >>> print(frequency_of(pd.bdate_range("2024", periods=30)))
    None
    """
    for tick in _possible_ticks(times) if len(times) > 2 else ():
        ticks = _ticks(times, tick)
        steps = np.diff(ticks)
        step = int(steps.min())
        if step > 0 and not (steps % step).any() and _is_full_enough(times, tick, steps // step):
            return None if _closes(ticks, tick, step) else Frequency(tick, step)
    return None


def offset_of(times: pd.DatetimeIndex) -> pd.offsets.BaseOffset | None:
    """The step of pandas that leads from each time to the next, if there is one."""
    return pd.DatetimeIndex(times, freq="infer").freq


def following_times(times: Times, frequency: Frequency | None, n: int) -> Times:
    """The `n` stamps after the last, by the rule in `stamps.py`."""
    if frequency is not None:
        [_, last] = frequency.periods(times.take([0, -1]))
        return frequency.stamps(times, last + np.arange(1, n + 1))
    if (days := _as_yyyymmdd(times)) is not None:
        coming = pd.DatetimeIndex(following_times(days, frequency_of(days), n))
        return pd.Index(coming.strftime("%Y%m%d").astype(np.int64), name=times.name)
    if not is_dated(times) or (len(times) < 3 and isinstance(times, pd.PeriodIndex)):
        return Frequency("count", 1).stamps(times[-1:], np.arange(1, n + 1))
    if (stamps := after_closures(times, n)) is None:
        raise DataError(
            f"The times keep to no calendar, so those after {show_time(times[-1])} are unknown.",
            "Pass X with the coming times as its index; it needs no columns.",
        )
    return stamps


def _as_yyyymmdd(times: Times) -> pd.DatetimeIndex | None:
    if is_dated(times) or not 10_000_000 <= times[0] <= times[-1] < 30_000_000:
        return None
    days = pd.DatetimeIndex(pd.to_datetime(times.astype(str), format="%Y%m%d", errors="coerce"))
    return None if days.hasnans else days


def _possible_ticks(times: Times) -> tuple[Tick, ...]:
    if not is_dated(times):
        years, months = np.divmod(ticks_of(times), 100)
        are_months = (years >= 1000) & (years < 3000) & (months >= 1) & (months <= 12)
        return ("yyyymm",) if are_months.all() else ("count",)
    if isinstance(times, pd.PeriodIndex) and (times[0].end_time - times[0].start_time).days > 1:
        return ("count",)
    wall = pd.DatetimeIndex(wall_clock(times[:_TIMES_LOOKED_AT]))
    # Days are counted on the wall clock, on which one may have 23 hours, or no midnight.
    clocks = wall - wall.normalize()
    is_daily = 2 * clocks.value_counts().max() > len(clocks) and not wall.normalize().has_duplicates
    ticks: tuple[Tick, ...] = ("D", "W") if is_daily else ("us", "D", "W")
    return ("M", *ticks) if wall.day.max() - wall.day.min() < 7 else ticks


def _ticks(times: Times, tick: Tick) -> Ints:
    if tick == "count":
        return ticks_of(times)
    if tick == "yyyymm":
        years, months = np.divmod(ticks_of(times), 100)
        return np.asarray(12 * years + months - 1)
    if tick == "us" and isinstance(times, pd.DatetimeIndex):
        return ticks_of(times.as_unit("us"))
    if tick == "W":
        return week_of(wall_clock(times))
    return np.asarray(wall_clock(times).astype(f"M8[{tick}]").astype(np.int64))


def _is_full_enough(times: Times, tick: Tick, steps: Ints) -> bool:
    """Months and longer periods are a calendar however many are missing. Others must be dense."""
    if not is_dated(times):  # numbers that are far apart may be codes
        return bool(steps.mean() < 4 / 3)
    return bool(steps.mean() < 4 and (tick in ("M", "count") or np.mean(steps == 1) >= 0.75))


def _closes(ticks: Ints, tick: Tick, step: int) -> bool:
    """Whether some hour, weekday or month is missing as a rule, and not by accident."""
    periods = (ticks - ticks[0]) // step
    missing = periods[-1] + 1 - len(periods)
    for slots in (cycle // step for cycle in _CYCLES.get(tick, ()) if cycle % step == 0):
        if 1 < slots <= periods[-1]:
            due = (periods[-1] - np.arange(slots)) // slots + 1
            seen = np.bincount(periods % slots, minlength=slots)
            # What came round only once is a closure only if it is as long as a weekend.
            recurs = (due > 1) | (tick != "M" and 7 * missing > periods[-1])
            if 2 * (due - seen)[recurs & (4 * seen < due)].sum() > missing:
                return True
    return False


def months_spanned(times: Times) -> int | None:
    """The length of the periods whose first days the stamps all are: 1, 3, 6 or 12 months.

    >>> months_spanned(pd.date_range("2024-01-01", periods=3, freq="QS"))
    3
    """
    if not (isinstance(times, pd.DatetimeIndex) and times.is_normalized and (times.day == 1).all()):
        return None
    months = np.unique(_ticks(times, "M"))
    return math.gcd(12, *(np.diff(months) if len(months) > 1 else months).tolist())


def periods_per_year(times: Times) -> float:
    """The usual number of bars a year, if the observed rate is within 5% of it; else that rate.

    Undated bars are taken as trading days.
    """
    if not is_dated(times) or len(times) < 2:
        return 252
    wall = wall_clock(times)
    days, bars = np.unique(wall.astype("M8[D]"), return_counts=True)
    rate = float((len(wall) - 1) * _YEAR / ((wall[-1] - wall[0]) / np.timedelta64(1, "D")))
    usual = [52, 12, 4, 1]
    # In a handful of days, a weekend or a holiday can be the usual spacing.
    if len(days) > 1 and np.median(np.diff(days).astype(int)) <= (4 if len(days) < 10 else 1):
        whole = bars[1:-1] if len(bars) > 2 and len(wall) > len(days) else bars
        rate = _trading_days_per_year(days, bars) * float(whole.mean())
        usual = [per_year * int(np.bincount(whole).argmax()) for per_year in (252, 365)]
    return next((number for number in usual if abs(rate / number - 1) <= _NEAR), rate)


def _trading_days_per_year(days: Array, bars: Ints) -> float:
    """Measured on the weekdays that trade, so that it does not matter where a weekend falls."""
    by_weekday = np.bincount((days.astype(int) + 3) % 7, bars, minlength=7)
    trades = by_weekday > 0.2 * by_weekday.max()
    trades[:5] |= len(days) < 15  # too few to show that a weekday never trades
    due = np.busday_count(days[0], days[-1] + np.timedelta64(1, "D"), weekmask=trades)
    return float(len(days) / due * trades.sum() * _YEAR / 7)
