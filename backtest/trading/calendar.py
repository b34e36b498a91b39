"""How many bars make a year, and which bars open a period."""

import numpy as np

from backtest.data import Flags, Index, is_dated, wall_clock
from backtest.splits.spans import Length, Size, instants

_YEAR = 365.25
_USUAL_SPACINGS = {52: (6, 8), 12: (27, 35), 4: (85, 97), 1: (355, 375)}


def periods_per_year(times: Index) -> float:
    """From the usual spacing, where there is one; else the observed rate. Undated bars are days."""
    if not is_dated(times) or len(times) < 2:
        return 252
    wall = wall_clock(times)
    days, bars = np.unique(wall.astype("M8[D]").astype(int), return_counts=True)
    observed = (len(wall) - 1) * _YEAR / ((wall[-1] - wall[0]) / np.timedelta64(1, "D"))
    if len(days) == 1:
        return float(observed)
    spacing, days_a_year = np.median(np.diff(days)), (len(days) - 1) * _YEAR / np.ptp(days)
    for per_year, (low, high) in _USUAL_SPACINGS.items():
        if low <= spacing <= high and 0.75 < observed / per_year < 1.25:
            return per_year
    # In a handful of days, a weekend or a holiday can be the usual spacing.
    if not (spacing <= 4 if len(days) < 10 else spacing == 1 and days_a_year > 200):
        return float(observed)
    weekend = np.bincount((days + 3) % 7, minlength=7)[5:]
    every_day = weekend.all() and weekend.sum() > 0.2 * len(days)
    whole_days = bars[1:-1] if len(bars) > 2 else bars
    return (365 if every_day else 252) * int(np.bincount(whole_days).argmax())


def opens_period(times: Index, period: Size) -> Flags:
    """The first bar of each calendar period. Weeks start on Monday; a count is so many bars."""
    length = Length.of(period, "rebalance")
    if length.unit == "times":
        ticks = np.arange(len(times))
    else:
        instants(times)  # refuses integers
        unit = {"months": "M8[M]", "days": "M8[D]", "microseconds": "M8[us]"}[length.unit]
        ticks = wall_clock(times).astype(unit).astype(np.int64) + 3 * (length.unit == "days")
    return np.asarray(np.r_[True, np.diff(ticks // length.amount) != 0])
