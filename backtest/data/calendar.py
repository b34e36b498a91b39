"""What the spacing of times says: which periods are missing, and how many bars make a year."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from backtest.data.times import is_dated, ticks_of, wall_clock
from backtest.data.types import Array, Ints, Times
from backtest.data.words import show_time
from backtest.errors import DataError

Tick = Literal["count", "yyyymm", "us", "D", "W", "M"]

_YEAR, _DAY = 365.25, 86_400_000_000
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

    def following(self, time: Times, n: int) -> Times:
        """The stamps of the `n` periods that follow the one time in `time`."""
        if self.tick == "count":
            return time.repeat(n) + self.step * np.arange(1, n + 1)
        if self.tick == "yyyymm":
            years, months = np.divmod(_ticks(time, "yyyymm") + self.step * np.arange(1, n + 1), 12)
            numbers: Ints = 100 * years + months + 1
            return pd.Index(numbers)
        start = (time.to_timestamp() if isinstance(time, pd.PeriodIndex) else time)[0]
        offset = {
            "us": pd.offsets.Micro(self.step),
            "D": pd.DateOffset(days=self.step),
            "W": pd.DateOffset(weeks=self.step),
            "M": pd.offsets.MonthEnd(self.step)
            if start.is_month_end
            else pd.DateOffset(months=self.step),
        }[self.tick]
        stamps = pd.date_range(start, periods=n + 1, freq=offset)[1:]
        return stamps.to_period(time.freqstr) if isinstance(time, pd.PeriodIndex) else stamps

    def completed(self, times: Times) -> Times:
        """The times, with a stamp for every missing period."""
        steps = np.diff(self.periods(times))
        missing = [
            self.following(times[at : at + 1], steps[at] - 1) for at in np.flatnonzero(steps > 1)
        ]
        return times.append(missing).sort_values().rename(times.name)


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
    """The `n` stamps after the last. An exchange's days go on as weekdays, holidays and all."""
    if isinstance(times, pd.DatetimeIndex) and len(times) > 2:
        recent = times[-400:]
        by_weekday = recent.is_normalized and recent.day_of_week.max() < 5 and frequency is None
        by_weekday &= np.median(np.diff(_ticks(recent, "D"))) == 1
        if offset := offset_of(recent) or ("B" if by_weekday else None):
            return pd.date_range(times[-1], periods=n + 1, freq=offset, unit=times.unit)[1:]
    if isinstance(times, pd.DatetimeIndex) and frequency is None:
        raise DataError(
            f"The times keep to no calendar, so those after {show_time(times[-1])} are unknown.",
            "Pass X with the coming times as its index; it needs no columns.",
        )
    return (frequency or Frequency("count", 1)).following(times[-1:], n)


def _possible_ticks(times: Times) -> tuple[Tick, ...]:
    if not is_dated(times):
        years, months = np.divmod(ticks_of(times), 100)
        are_months = (years >= 1000) & (years < 3000) & (months >= 1) & (months <= 12)
        return ("yyyymm",) if are_months.all() else ("count",)
    if isinstance(times, pd.PeriodIndex) and (times[0].end_time - times[0].start_time).days > 1:
        return ("count",)
    days = pd.DatetimeIndex(wall_clock(times[:1000])).day
    return ("M", "us", "D", "W") if days.max() - days.min() < 7 else ("us", "D", "W")


def _ticks(times: Times, tick: Tick) -> Ints:
    if tick == "count":
        return ticks_of(times)
    if tick == "yyyymm":
        years, months = np.divmod(ticks_of(times), 100)
        return np.asarray(12 * years + months - 1)
    if tick == "us" and isinstance(times, pd.DatetimeIndex):
        return ticks_of(times.as_unit("us"))
    ticks = wall_clock(times).astype(f"M8[{'D' if tick == 'W' else tick}]").astype(np.int64)
    return (ticks + 3) // 7 if tick == "W" else ticks  # 1970 began on a Thursday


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
