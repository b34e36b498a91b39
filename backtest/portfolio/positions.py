"""Trades as arrays: when each began and ended, why, and what it earned on each bar.

Bar t runs from close t - 1 to close t. Bars and assets are given by their positions. A *level* is
a stop or a target, which fills inside a bar, while an order fills just before one.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from backtest.data import Flags, Floats, Ints


class Reason(IntEnum):
    """Why a trade ended, under the names that the table of trades shows. Levels come first."""

    stop_loss = 0
    take_profit = 1
    trailing_stop = 2
    signal = 3
    max_bars = 4
    universe = 5
    delisted = 6
    ruin = 7
    open = 8


class RoundTrips(NamedTuple):
    """Trades, sorted by asset and then by time. Each array has one item for each."""

    asset: Ints
    weight: Floats
    """The largest fraction of equity that was ordered. It is negative for a short."""
    start: Ints
    """The first bar on which it is held. That is past the last if its order has not filled yet."""
    stop: Ints
    """The first bar on which it is no longer held, even in part. It may be past the last."""
    reason: Ints
    """The value of a `Reason`."""
    level_price: Floats
    """The price at which a level filled, or NaN if the trade did not end at a level."""

    @property
    def at_level(self) -> Flags:
        """Which trades left at a level, inside bar `stop` - 1."""
        return self.reason <= Reason.trailing_stop.value

    def take(self, items: "Ints | Flags") -> "RoundTrips":
        """Return the trades that these positions or flags pick."""
        return RoundTrips._make(values[items] for values in self)


class Positions(NamedTuple):
    """Trades, with the profit of each on every bar from its first to the one that books its exit.

    `trip`, `bar` and the two profits have one item for each such pair of a trade and a bar.
    """

    trips: RoundTrips
    trip: Ints
    """The trade's position in `trips`."""
    bar: Ints
    profit: Floats
    """After costs, as a fraction of the equity at the close before the bar."""
    profit_on_stake: Floats
    """The same profit, as a fraction of the equity at the trade's entry."""
    stakes: Floats
    """For each trade, the equity at its entry, as a fraction of that at the close before."""

    def before(self, stop: int) -> "Positions":
        """Return the trades that start before bar `stop`, with their profits before that bar."""
        is_seen = self.bar < stop
        if is_seen.all():
            return self
        has_begun = self.trips.start < stop
        new_numbers = has_begun.cumsum() - 1
        return Positions(
            trips=self.trips.take(has_begun),
            trip=new_numbers[self.trip[is_seen]],
            bar=self.bar[is_seen],
            profit=self.profit[is_seen],
            profit_on_stake=self.profit_on_stake[is_seen],
            stakes=self.stakes[has_begun],
        )


class LevelExits(NamedTuple):
    """The trades that left inside a bar, at a stop or a target. There is one item for each."""

    bar: Ints
    asset: Ints
    price: Floats


def sum_by(groups: Ints, values: Floats, n_groups: int) -> Floats:
    """Return the sum of the values in each group, from group 0 on. An empty group gives 0."""
    sums = np.zeros(n_groups)
    np.add.at(sums, groups, values)
    return sums
