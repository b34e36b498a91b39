"""Find the first bar that touches any of a trade's levels, for many trades at once.

Prices here are *signed*: they are multiplied by the trades' side. So for shorts too, a stop lies
below the price and a target above it.

The bars are cut into *runs* of 1, 2, 4, ... bars. Each length has half as many runs as the one
before, so all of them together take twice the memory of the bars. A trade skips ever longer runs
until one touches a level, and then halves that run down to a bar. One that lasts n bars takes about
2 log2(n) steps.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from backtest.data import Flags, Floats, Ints
from backtest.portfolio.positions import Reason


class Triggers(NamedTuple):
    """What sets off the levels of some trades. Each array has an item for each trade."""

    by_level: dict[Reason, Floats]
    """A signed price; or, for a trailing stop, a ratio to the size of the peak. NaN for none."""
    peaks: Floats | None
    """The best signed price since the entry. None without a trailing stop."""

    def take(self, items: Ints) -> "Triggers":
        """Return the triggers of the trades at these positions."""
        by_level = {level: values.take(items) for level, values in self.by_level.items()}
        return Triggers(by_level, None if self.peaks is None else self.peaks.take(items))


@dataclass(frozen=True, eq=False)
class Extremes:
    """The true lows and highs of consecutive runs, or NaN where a run has no price.

    A position past the last run reads that run. What it finds is too late for any trade.
    """

    lows: Floats
    highs: Floats

    @cached_property
    def doubled(self) -> "Extremes":
        """Those of the runs of twice the length, each made of one of these and the next."""
        return Extremes(np.fmin(*_pairs(self.lows)), np.fmax(*_pairs(self.highs)))

    def worst(self, runs: Ints, side: int) -> Floats:
        """Return the lowest signed price of some runs."""
        if side > 0:
            return self.lows.take(runs, mode="clip")
        return -self.highs.take(runs, mode="clip")

    def best(self, runs: Ints, side: int) -> Floats:
        """Return the highest signed price of some runs."""
        if side > 0:
            return self.highs.take(runs, mode="clip")
        return -self.lows.take(runs, mode="clip")

    def falls_across_pairs(self, side: int) -> Floats:
        """Return the worst price of each second run, over the size of the best of the first."""
        lows, later_lows = _pairs(self.lows)
        highs, later_highs = _pairs(self.highs)
        return later_lows / highs if side > 0 else -later_highs / lows


@dataclass(frozen=True, eq=False)
class Runs:
    """Consecutive runs of one `length`, as the longs (`side` 1) or the shorts (-1) see them."""

    extremes: Extremes
    side: int
    fall: Floats | None
    """The least ratio of a bar's worst price to the size of an earlier bar's best, in the run.
    None if no trailing stop is watched."""
    length: int = 1

    @cached_property
    def doubled(self) -> "Runs":
        """The runs of twice the length."""
        fall = None
        if self.fall is not None:
            fall_within = np.fmin(*_pairs(self.fall))
            fall = np.fmin(fall_within, self.extremes.falls_across_pairs(self.side))
        return Runs(self.extremes.doubled, self.side, fall, 2 * self.length)

    def touches(self, level: Reason, runs: Ints, triggers: Triggers) -> Flags:
        """Return whether each trade's run touches one of its levels."""
        trigger = triggers.by_level[level]
        if level is Reason.take_profit:
            return self.extremes.best(runs, self.side) >= trigger
        worst = self.extremes.worst(runs, self.side)
        if level is Reason.stop_loss:
            return worst <= trigger
        assert self.fall is not None
        assert triggers.peaks is not None
        fall = np.fmin(worst / np.abs(triggers.peaks), self.fall.take(runs, mode="clip"))
        return np.asarray(fall <= trigger)

    def first_touched(self, runs: Ints, ends: Ints, triggers: Triggers) -> Ints:
        """Return each trade's first run, from its item of `runs` on, that touches a level.

        A trade is watched until just before the bar in `ends`. If nothing touches it by then, its
        result is some run that starts there or later. The peaks of `triggers` are brought up to
        the start of each result, in place.
        """
        is_clear = self._is_clear(runs, triggers)
        found = runs + is_clear
        going_on = (is_clear & (found * self.length < ends)).nonzero()[0]
        if not len(going_on):
            return found

        # A first half is watched again as part of the longer run, and a second half is left behind.
        skipped = runs.take(going_on)
        later = triggers.take(going_on)
        if later.peaks is not None:
            self._raise_peaks(later.peaks, skipped, is_passed=(skipped & 1) == 1)
        longer = self.doubled.first_touched((skipped + 1) >> 1, ends.take(going_on), later)

        first_halves = 2 * longer
        is_clear = self._is_clear(first_halves, later)
        found[going_on] = first_halves + is_clear
        if triggers.peaks is not None and later.peaks is not None:
            self._raise_peaks(later.peaks, first_halves, is_passed=is_clear)
            triggers.peaks[going_on] = later.peaks
        return found

    def _is_clear(self, runs: Ints, triggers: Triggers) -> Flags:
        """Return whether each trade's run touches none of its levels."""
        touched = [self.touches(level, runs, triggers) for level in triggers.by_level]
        return ~reduce(np.logical_or, touched)

    def _raise_peaks(self, peaks: Floats, runs: Ints, *, is_passed: Flags) -> None:
        """Raise each peak, in place, to the best price of its run, if the trade has passed that."""
        raised = np.fmax(peaks, self.extremes.best(runs, self.side))
        np.putmask(peaks, is_passed, raised)


def _pairs(values: Floats) -> tuple[Floats, Floats]:
    """Return the first and the second of each pair of values. NaN follows a lone last one."""
    seconds = values[1::2]
    if len(values) % 2:
        seconds = np.append(seconds, np.nan)
    return values[::2], seconds
