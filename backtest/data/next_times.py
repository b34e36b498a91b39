"""The times that come next, by one rule: they keep to what the latest times usually did.

That is the same day of the month, the same weekdays, and the same times on the wall clock. A
holiday is not usual, so it changes nothing.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from backtest.data.times import wall_clock
from backtest.data.types import Array, Ints, Times

_DAY = np.timedelta64(1, "D")
_WEEK = np.timedelta64(7, "D")
_A_MONDAY = np.datetime64("1970-01-05")
# What is usual is learned from this many of the latest stamps, or of the latest weeks.
_RECENT_STAMPS = 36
_RECENT_WEEKS = 12
# With fewer weeks than this, a holiday cannot be told from a weekday that is always closed.
_FEWEST_WEEKS = 3
# Times keep to a weekly pattern if it has this share of them.
_MOSTLY = 0.9


def in_months(times: Times, months: Array) -> Times:
    """Stamps in some months, each on the day of the month on which these times usually fall."""
    recent = wall_clock(times[-_RECENT_STAMPS:])
    days = recent.astype("M8[D]")
    own_months = days.astype("M8[M]")
    day_of_month = (days - _first_day(own_months)).astype(int)
    weekmask = np.arange(7) == _usual(_weekday(days))
    rules: list[Callable[[Array], Array]] = [
        _last_day,
        partial(_day_of_month, _usual(day_of_month)),
        lambda months: np.busday_offset(_first_day(months), 0, "forward"),
        lambda months: np.busday_offset(_last_day(months), 0, "backward"),
        lambda months: np.busday_offset(_last_day(months), 0, "backward", weekmask),
        partial(_nth_weekday, _usual(day_of_month // 7), weekmask),
    ]
    rule = max(rules, key=lambda rule: int((rule(own_months) == days).sum()))
    return on_days(times, rule(months))


def in_weeks(times: Times, weeks: Ints) -> Times:
    """Stamps in some weeks, as `week_of` counts them, on the usual weekday."""
    weekday = _usual(_weekday(wall_clock(times[-_RECENT_STAMPS:])))
    return on_days(times, _A_MONDAY + weeks * _WEEK + weekday * _DAY)


def on_days(times: Times, days: Array) -> Times:
    """Stamps on some days, at the usual time of day."""
    recent = wall_clock(times[-_RECENT_STAMPS:])
    return _spelled_like(times, days + _usual(recent - recent.astype("M8[D]")))


def week_of(moments: Array) -> Ints:
    """Weeks start on Monday."""
    return np.asarray((moments.astype("M8[D]") - _A_MONDAY) // _WEEK)


def after_closures(times: Times, n: int) -> "Times | None":
    """The next `n` on a calendar that closes for nights or weekends; None if it is no such one."""
    wall = wall_clock(times)
    recent = wall[wall > wall[-1] - _RECENT_WEEKS * _WEEK]
    slots = _usual_slots(recent)
    if len(recent) < 3 or np.isin(_into_the_week(recent), slots).mean() < _MOSTLY:
        return None
    weeks = week_of(recent[-1:]) + np.arange(n // len(slots) + 2)
    moments = (_A_MONDAY + weeks[:, None] * _WEEK + slots).ravel()
    return _spelled_like(times, moments[moments > recent[-1]][:n])


def _usual_slots(recent: Array) -> Array:
    """The times into the week that have a row in most weeks."""
    first = recent[0]
    last = recent[-1]
    if last - first >= _FEWEST_WEEKS * _WEEK:
        slots, n_seen = np.unique(_into_the_week(recent), return_counts=True)
        first_due = first + (slots - _into_the_week(first)) % _WEEK
        n_due = (last - first_due) // _WEEK + 1
        return np.asarray(slots[2 * n_seen > n_due])
    # Until then, take it that each working day is like the others.
    days = np.unique(recent.astype("M8[D]"))
    clocks, n_seen = np.unique(recent - recent.astype("M8[D]"), return_counts=True)
    is_daily = len(days) > 1 and np.median(np.diff(days).astype(int)) <= 2
    weekdays = np.union1d(np.arange(5), _weekday(days)) if is_daily else np.empty(0, dtype=int)
    return np.asarray((weekdays[:, None] * _DAY + clocks[2 * n_seen > len(days)]).ravel())


def _spelled_like(times: Times, wall: Array) -> Times:
    """Times on the wall clock, as periods or in a zone if these times are."""
    stamps = pd.DatetimeIndex(wall.astype(np.promote_types(wall.dtype, "M8[us]")), name=times.name)
    if isinstance(times, pd.PeriodIndex):
        return stamps.to_period(times.freqstr)
    own = pd.DatetimeIndex(times[:0])
    first_of_two = np.ones(len(stamps), dtype=bool)
    zoned = stamps.tz_localize(own.tz, ambiguous=first_of_two, nonexistent="shift_forward")
    return zoned.as_unit(own.unit)


def _usual(values: Array) -> Array:
    """The commonest value; of several, the latest."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    latest_first = counts[inverse][::-1]
    return np.asarray(values[::-1][latest_first.argmax()])


def _into_the_week(moments: Array) -> Array:
    return np.asarray((moments - _A_MONDAY) % _WEEK)


def _weekday(moments: Array) -> Ints:
    return np.asarray(_into_the_week(moments) // _DAY)


def _first_day(months: Array) -> Array:
    return months.astype("M8[D]")


def _last_day(months: Array) -> Array:
    return np.asarray(_first_day(months + np.timedelta64(1, "M")) - _DAY)


def _day_of_month(days_after_the_first: Array, months: Array) -> Array:
    return np.asarray(
        np.minimum(_first_day(months) + days_after_the_first * _DAY, _last_day(months))
    )


def _nth_weekday(n_before: Array, weekmask: Array, months: Array) -> Array:
    return np.asarray(np.busday_offset(_first_day(months), n_before, "forward", weekmask))
