"""How many bars make a year, and which bars open a period."""

import numpy as np
import pandas as pd

from backtest.frames import Flags, Index, is_dated
from backtest.splits.spans import Length, Size, instants

_YEAR = 365.25
_USUAL_SPACINGS = {52: (6, 8), 12: (27, 35), 4: (85, 97), 1: (355, 375)}


def periods_per_year(times: Index) -> float:
    """From the usual spacing, where there is one; else the observed rate. Undated bars are days."""
    if not is_dated(times) or len(times) < 2:
        return 252
    wall = _wall_clock(times)
    days, bars = np.unique(wall.astype("M8[D]").astype(int), return_counts=True)
    spacing = np.median(np.diff(days)) if len(days) > 1 else 1
    observed = (len(days) - 1) * _YEAR / max(days[-1] - days[0], 1)
    for per_year, (low, high) in _USUAL_SPACINGS.items():
        if low <= spacing <= high and 0.75 < observed / per_year < 1.25 and bars.max() == 1:
            return per_year
    if (
        1 < len(days) < 4
        or (spacing == 1 and observed > 200 and len(days) > 1)
        or (spacing <= 3 and 1 < len(days) < 10)
    ):
        weekdays = np.bincount((days + 3) % 7, minlength=7)
        every_day = min(weekdays[5:]) > 0 and weekdays[5:].sum() > 0.2 * len(days)
        if spacing <= 4:
            whole_days = bars[1:-1] if len(bars) > 2 else bars
            return (365 if every_day else 252) * int(np.bincount(whole_days).argmax())
    return float((len(wall) - 1) * _YEAR / ((wall[-1] - wall[0]) / np.timedelta64(1, "D")))


def opens_period(times: Index, period: Size) -> Flags:
    """The first bar of each calendar period. Weeks start on Monday; a count is so many bars."""
    length = Length.of(period, "rebalance")
    if length.unit == "times":
        ticks = np.arange(len(times))
    else:
        instants(times)  # refuses integers
        unit = {"months": "M8[M]", "days": "M8[D]", "microseconds": "M8[us]"}[length.unit]
        ticks = _wall_clock(times).astype(unit).astype(np.int64) + 3 * (length.unit == "days")
    return np.asarray(np.r_[True, np.diff(ticks // length.amount) != 0])


def _wall_clock(times: Index) -> Index:
    moments = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    return moments.tz_localize(None).to_numpy()
