"""Put a second series on the bars. Bar t runs from just after close t - 1 to close t."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from backtest.data.times import end_times, is_dated, is_zoned, positions_among, ticks_of, wall_clock
from backtest.data.types import Flags, Floats, Ints, Times
from backtest.data.values import any_in_row, real_values
from backtest.data.words import abbreviate, describe_rows
from backtest.errors import DataError
from backtest.notes import Message, Option

Quantity = Literal["prices", "returns", "rates", "orders"]

_DAY = 86_400_000_000
_LONG_WEEKEND, _LONGEST_HOLIDAY = 4 * _DAY, 11 * _DAY


def on_bars(series: pd.DataFrame, bars: Times, holds: Quantity, name: str) -> pd.DataFrame:
    """A table with one row per time, moved to the times of the bars.

    Prices are carried over their own holidays, and returns are compounded within each bar; a bar
    that they do not cover gets NaN. A rate holds until the next. An order waits for the next
    close, and a bar that gets no order has no row.

    >>> daily = pd.DataFrame({"r": 0.1}, pd.date_range("2024-01-01", periods=5))
    >>> on_bars(daily, daily.index[::2], "returns", "The benchmark")["r"].round(2).tolist()[1:]
    [0.21, 0.21]
    """
    if series.index.has_duplicates:
        raise DataError(
            f"{name} repeats {describe_rows(series.index, series.index.duplicated())}.",
            "Keep one row for each time.",
        )
    if len(series) and is_dated(series.index) != is_dated(bars):
        raise _apart(series.index, bars, name)
    if holds == "orders":
        return _waiting(series, bars, name)
    series = series if holds == "returns" else series.dropna(how="all").ffill()
    if not len(series):
        raise DataError(f"{name} has no values.", "Check the filter or the file that it came from.")
    values = real_values(series, name)
    if not series.index.equals(bars):
        clock = _Clock.of(series.index, bars, holds, name)
        values = clock.compounded(values) if holds == "returns" else clock.carried(values, holds)
    return pd.DataFrame(values, bars, series.columns)


def _waiting(orders: pd.DataFrame, bars: Times, name: str) -> pd.DataFrame:
    if not len(orders):
        return orders.set_axis(bars[:0])
    if not isinstance(bars, pd.PeriodIndex) and not isinstance(orders.index, pd.PeriodIndex):
        _require_alike_zones(orders.index, bars, name)
    orders = orders.sort_index()
    closes = positions_among(orders.index, bars)
    is_latest = np.r_[closes[1:] != closes[:-1], True] & (closes < len(bars))
    if not is_latest.any() or (len(orders) > 1 and not closes.any()):
        raise _apart(orders.index, bars, name)
    return orders.iloc[np.flatnonzero(is_latest)].set_axis(bars.take(closes[is_latest]))


@dataclass(frozen=True, eq=False)
class _Clock:
    """A series' stamps and the bars' closes, as integers that can be compared."""

    stamps: Ints
    closes: Ints
    longest_pause: float
    """The longest stretch between two stamps that is a holiday, and not a hole."""
    slack: float
    """How far the bars may reach past either end of the series."""

    @classmethod
    def of(cls, index: Times, bars: Times, holds: Quantity, name: str) -> "_Clock":
        if not is_dated(bars):
            stamps, closes = ticks_of(index), ticks_of(bars)
            clock = cls(stamps, closes, 1.6 * _spacing(stamps), 0)
        else:
            if holds == "rates" and isinstance(index, pd.PeriodIndex):
                index = index.to_timestamp()  # a month's rate holds through that month
            stamps, closes, daily = _moments(end_times(index), end_times(bars), holds, name)
            pause = max(_LONGEST_HOLIDAY, 1.6 * _spacing(stamps))
            clock = cls(stamps, closes, pause, _LONG_WEEKEND if daily else 0)
        if holds == "rates":
            return clock
        if stamps[0] > closes[-1] or stamps[-1] < closes[0]:
            raise _apart(index, bars, name)
        if _spacing(stamps) > 1.5 * _spacing(closes):
            raise DataError(
                Message(
                    name,
                    f" is coarser than the bars: its times run {abbreviate(index, 3)}, and theirs "
                    f"{abbreviate(bars, 3)}.",
                ),
                Message(
                    "Pass a series as fine as the bars, or resample the prices to its frequency. "
                    "For cash, ",
                    Option("risk_free_rate"),
                    " takes yearly rates at any frequency.",
                ),
            )
        return clock

    def carried(self, values: Floats, holds: Quantity) -> Floats:
        latest = self.stamps.searchsorted(self.closes, side="right") - 1
        known = self._current() if holds == "rates" else self._covered(self.stamps)
        return np.where(known[:, None], values[latest], np.nan)

    def _current(self) -> Flags:
        """The last rate holds for a quarter of a year, and thrice as long as any before it did."""
        longest = np.diff(self.stamps).max() if len(self.stamps) > 2 else np.inf
        is_stale = self.closes - self.stamps[-1] > max(3 * longest, 92 * _DAY)
        return np.asarray((self.closes >= self.stamps[0]) & ~is_stale)

    def compounded(self, returns: Floats) -> Floats:
        ends = self.stamps.searchsorted(self.closes, side="right")
        starts = np.r_[ends[0], ends[:-1]]
        padded = np.vstack([returns, np.zeros(returns.shape[1])])
        growth = np.multiply.reduceat(1 + padded, np.r_[starts, ends[-1]])[:-1] - 1
        counts = (ends - starts)[:, None]
        compounded = np.where(counts > 1, growth, padded[starts] * (counts == 1))
        compounded[any_in_row(counts == 0)] = 0.0

        # The first return began one step before its stamp, or before a long weekend.
        began = self.stamps[0] - int(max(1.1 * _spacing(self.stamps), self.slack))
        stamps = np.r_[began, self.stamps]
        holes = np.r_[0, np.cumsum(np.diff(stamps) > self.longest_pause)]
        covered = self._covered(stamps)
        opened = np.r_[False, covered[:-1]] | (np.r_[began - 1, self.closes[:-1]] >= began) & (
            starts == 0
        )
        whole = covered & opened & (holes[ends] == holes[starts])
        return np.where(whole[:, None], compounded, np.nan)

    def _covered(self, stamps: Ints) -> Flags:
        """The closes at which the latest stamp is no older than a holiday."""
        latest = stamps.searchsorted(self.closes, side="right") - 1
        oldest = min(self.longest_pause, _LONGEST_HOLIDAY)
        allowed = np.where(latest == len(stamps) - 1, self.slack, oldest)
        return np.asarray((latest >= 0) & (self.closes - stamps[latest] <= allowed))


def _moments(index: Times, bars: Times, holds: Quantity, name: str) -> tuple[Ints, Ints, bool]:
    """Microseconds, and whether the bars are days or longer.

    Such bars go by the local date, whatever the hour. Two weekly or monthly series go by the week
    or the month, whichever of its days each is stamped with.
    """
    if isinstance(index, pd.DatetimeIndex) and is_zoned(index) and is_zoned(bars):
        index = index if index.is_normalized else index.tz_convert(pd.DatetimeIndex(bars).tz)
    stamps, closes = (wall_clock(times).astype("M8[D]") for times in (index, bars))
    daily = bool(np.diff(closes).all())
    if not daily:
        if is_zoned(index) and is_zoned(bars):
            index, bars = (pd.DatetimeIndex(times).tz_convert(None) for times in (index, bars))
        elif holds != "rates":
            _require_alike_zones(index, bars, name)
        stamps, closes = wall_clock(index), wall_clock(bars)
    elif holds != "rates":
        spacings = {_spacing(days.astype(int)) for days in (stamps, closes)}
        if min(spacings) > 25:
            stamps, closes = stamps.astype("M8[M]"), closes.astype("M8[M]")
        elif spacings == {7}:  # back to Monday; 1970 began on a Thursday
            stamps, closes = (days - (days.astype(int) + 3) % 7 for days in (stamps, closes))
    return stamps.astype("M8[us]").astype(np.int64), closes.astype("M8[us]").astype(np.int64), daily


def _spacing(ticks: Ints) -> float:
    return float(np.median(np.diff(ticks))) if len(ticks) > 1 else 0.0


def _require_alike_zones(index: Times, bars: Times, name: str) -> None:
    if is_zoned(index) != is_zoned(bars):
        zoned, naive = (name, "the prices") if is_zoned(index) else ("The prices", name.lower())
        zone = str(pd.DatetimeIndex(index if is_zoned(index) else bars).tz)
        raise DataError(
            f"{zoned} came with a time zone, {zone}, and {naive} without one.",
            f"If both are on that clock, call .tz_localize({zone!r}) on {naive}, or "
            f".tz_localize(None) on {zoned.lower()}.",
        )


def _apart(index: Times, bars: Times, name: str) -> DataError:
    return DataError(
        Message(
            name,
            f" and the prices share no time: the first has {abbreviate(index, 2)} ({index.dtype}), "
            f"and the second {abbreviate(bars, 2)} ({bars.dtype}).",
        ),
        "Put both on the same kind of index, over the same dates.",
    )
