"""Find the first bar on which a stop or a target is touched, for many trades at once.

A table holds the extremes of every run of 1, 2, 4, ... bars. Each trade skips the longest run in
which nothing happens to it, and then ever shorter ones, so n bars take log2(n) steps.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Flags, Floats, Ints, real_values, show_time
from backtest.errors import DataError
from backtest.portfolio.market.units import require_prices

_OUTSIDE, _MOST_OUTSIDE = 0.005, 0.02
"""A close may lie this far outside its bar's range; or further, on this share of the bars."""
_MOST_KEPT = 4_000_000


class Touches(NamedTuple):
    bars: Ints
    """For each trade, the first bar that touches the level; past the last if none does."""
    levels: Floats
    """Where the level then stands."""


@dataclass(frozen=True, eq=False)
class Ranges:
    """Each bar's high, low and open. They are NaN where there is no close."""

    highs: Floats
    lows: Floats
    opens: Floats
    _runs: dict[tuple[int, int], "_Runs"] = field(default_factory=dict)

    @classmethod
    def of(cls, highs: Floats, lows: Floats, opens: Floats, *, closes: pd.DataFrame) -> "Ranges":
        last = real_values(closes, "The prices")
        for values, name in ((highs, "high"), (lows, "low"), (opens, "open")):
            require_prices(values, closes.add_suffix(f" at the {name}"))
        is_lacking = ~np.isnan(last) & ~(highs >= lows)
        if found := _too_many(is_lacking, closes):
            raise DataError(
                f"The high or the low of {found} is missing, or the two are swapped, so a stop "
                f"could be missed.",
                "Fill in or correct them, or drop those bars.",
            )
        outside = (last > highs * (1 + _OUTSIDE)) | (last < lows * (1 - _OUTSIDE))
        if found := _too_many(outside, closes):
            raise DataError(
                f"The price of {found} ends outside its high and low, as if only the closes were "
                f"adjusted for splits and dividends.",
                "Multiply each open, high and low by its day's adjusted close over its raw close.",
            )
        highs, lows = (
            np.where(np.isnan(last), np.nan, extreme(extreme(given, opens), last))
            for extreme, given in ((np.fmax, highs), (np.fmin, lows))
        )
        nearest = np.clip(closes.ffill().shift().to_numpy(float), lows, highs)
        return cls(highs, lows, np.where(np.isnan(opens), nearest, opens))

    def touches(
        self, name: str, asset: int, side: int, starts: Ints, fills: Floats, fractions: Floats
    ) -> Touches:
        """Watch one level of trades that start on some bars, given every bar's fill price.

        Where all have one fraction, it is watched from every bar and kept, as a grid repeats it.
        """
        runs, fraction = self._runs_of(asset, side), float(fractions[0])
        if fractions.min() != fractions.max():
            return runs.watch(name, starts, fills[starts], fractions)
        if (name, fraction) not in runs.kept:
            if len(runs.kept) * len(fills) > _MOST_KEPT:
                runs.kept.clear()
            runs.kept[name, fraction] = runs.watch(name, np.arange(len(fills)), fills, fraction)
        bars, levels = runs.kept[name, fraction]
        return Touches(bars.take(starts), levels.take(starts))

    def _runs_of(self, asset: int, side: int) -> "_Runs":
        """Only those of the latest asset are kept, which bounds the memory."""
        if (asset, side) not in self._runs:
            if (asset, -side) not in self._runs:
                self._runs.clear()
            worst, best = (self.lows, self.highs)[::side]
            self._runs[asset, side] = _Runs(side, side * worst[:, asset], side * best[:, asset])
        return self._runs[asset, side]


def _too_many(flags: Flags, closes: pd.DataFrame) -> str:
    """Words for the first asset with more than a few flagged bars, if there is one."""
    if not (is_many := flags.sum(axis=0) > _MOST_OUTSIDE * closes.count().to_numpy() + 1).any():
        return ""
    days = closes.index[flags[:, (asset := int(is_many.argmax()))]]
    return f"{closes.columns[asset]}, on {len(days):,} bars from {show_time(days[0])},"


class _Runs:
    """For each power, the run of 2 ** power bars from each bar on. A short's prices are negated."""

    def __init__(self, side: int, worst: Floats, best: Floats) -> None:
        n, worst, best = len(worst), np.append(worst, np.nan), np.append(best, np.nan)
        # `fall` is the least ratio of a bar's worst price to an earlier bar's best. `after` is the
        # bar that follows the run, where one more than the last stands for all later ones.
        fall, after = worst * np.nan, np.minimum(np.arange(n + 1) + 1, n)
        self.side, self.tables = side, [(worst, best, fall, after)]
        for _ in range(n.bit_length() - 1):
            fall = np.fmin(np.fmin(fall, fall[after]), worst[after] / np.abs(best))
            worst, best = np.fmin(worst, worst[after]), np.fmax(best, best[after])
            self.tables.append((worst, best, fall, after := after[after]))
        self.kept: dict[tuple[str, float], Touches] = {}

    def watch(self, name: str, at: Ints, entered_at: Floats, fraction: float | Floats) -> Touches:
        ratio = self.side + fraction if name == "take_profit" else self.side - fraction
        level, peak = entered_at * ratio, self.side * entered_at
        for worst, best, fall, after in reversed(self.tables):
            if name == "stop_loss":
                touched = worst.take(at) <= level
            elif name == "take_profit":
                touched = best.take(at) >= level
            else:
                touched = np.fmin(worst.take(at) / np.abs(peak), fall.take(at)) <= ratio
                peak = np.where(touched, peak, np.fmax(peak, best.take(at)))
            at = np.where(touched, at, after.take(at))
        return Touches(at, self.side * (np.abs(peak) * ratio if name == "trailing_stop" else level))
