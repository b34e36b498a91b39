"""From entry flags to trades: find where each would end, and then jump from trade to trade.

Orders fill just before a bar earns: at the close before it, or at its open. *Fill* s is the one
before bar s, so a flag at close t is for fill t + lag. A *level* is a stop or a target. It fills
inside a bar, so a trade that touches one on bar s is over by fill s + 1.
"""

from typing import NamedTuple

import numpy as np

from backtest.data import Flags, Ints
from backtest.portfolio.market.assets import Assets
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.positions import Reason, RoundTrips
from backtest.portfolio.signals.chain import chain_of
from backtest.portfolio.signals.entries import Entries
from backtest.portfolio.signals.stops import LEVELS, Stops, Watched


def round_trips(entries: Entries, assets: Assets, bars: Bars, lag: int) -> RoundTrips:
    """Return the trades that the entries open, at most one at a time in each asset.

    They include those whose entry fills only after the last bar. A trade that nothing ends has the
    number of bars plus `lag` as its `stop`.
    """
    timetable = _Timetable.of(assets, lag)
    n_entries = len(entries.close)
    start = timetable.first_priced(entries.close + lag, entries.asset)
    # All but the start is filled in for just the entries that the chain asks about.
    trips = RoundTrips(
        asset=entries.asset,
        weight=entries.weight,
        start=start,
        stop=np.empty(n_entries, int),
        reason=np.empty(n_entries, int),
        level_price=np.empty(n_entries),
    )
    n_fills = len(assets.key) * (timetable.never + 1)
    n_started_by = np.bincount(timetable.numbered(start, entries.asset), minlength=n_fills)
    n_started_by.cumsum(out=n_started_by)

    has_levels = any(level.name in entries.limits for level in LEVELS)
    stops = bars.stops(assets) if has_levels else None

    def follow(items: Ints) -> Ints:
        """Find where these entries' trades would end, and return the next entry after each."""
        own = entries.take(items)
        ended = _ended_by_orders(own, start.take(items), timetable, lag)
        if stops is not None:
            _end_at_levels(ended, own, stops, len(assets.returns))
        trips.stop[items] = ended.stop
        trips.reason[items] = ended.reason
        trips.level_price[items] = ended.level_price
        following = n_started_by.take(timetable.numbered(ended.stop - 1, own.asset))
        # An entry that ends before it starts, as it may while it waits for a price, is passed over.
        return np.maximum(following, items + 1)

    chain = chain_of(n_entries, follow)
    is_held = trips.stop.take(chain) > start.take(chain)
    return trips.take(chain[is_held])


def _ended_by_orders(
    entries: Entries, start: Ints, timetable: "_Timetable", lag: int
) -> RoundTrips:
    """Return the trade that each entry would open at its `start`, if it had no levels.

    Where several ways out end it by the same fill, a signal comes first, and then the time limit.
    """
    asset = entries.asset
    stop = timetable.first_priced(entries.exit + lag, asset)
    reason = np.full(len(stop), Reason.signal.value)

    other_ways: dict[Reason, Ints] = {}
    if "max_bars" in entries.limits:
        max_bars = np.fmin(entries.limits["max_bars"], timetable.never).astype(int)
        other_ways[Reason.max_bars] = timetable.first_priced(start + max_bars, asset)
    if timetable.next_barred is not None:
        other_ways[Reason.universe] = timetable.next_barred[entries.close + lag, asset]
    for way, way_stop in other_ways.items():
        reason[way_stop < stop] = way.value
        stop = np.minimum(stop, way_stop)
    return RoundTrips(asset, entries.weight, start, stop, reason, np.full(len(stop), np.nan))


def _end_at_levels(trips: RoundTrips, entries: Entries, stops: Stops, n_bars: int) -> None:
    """Cut short, in place, the entries' trades that touch a level before an order ends them."""
    limits = entries.limits
    fractions = {level: limits[level.name] for level in LEVELS if level.name in limits}
    end = np.minimum(trips.stop, n_bars)
    watched = Watched(trips.asset, np.minimum(trips.start, n_bars), end, fractions)
    touches = stops.touches(watched, is_long=trips.weight > 0)
    is_touched = touches.bars < end
    np.putmask(trips.stop, is_touched, touches.bars + 1)
    np.putmask(trips.reason, is_touched, touches.reasons)
    np.putmask(trips.level_price, is_touched, touches.prices)


class _Timetable(NamedTuple):
    """When the assets can trade. Each table is by fill, from 0 to `never`, and by asset."""

    next_priced: Ints | None
    """The first fill from there on that has a price. None if they all have."""
    next_barred: Ints | None
    """The first fill from there on after which the asset may not be held. None if there is none."""
    never: int
    """The fill that stands for never. It is later than that of any flag."""

    @classmethod
    def of(cls, assets: Assets, lag: int) -> "_Timetable":
        """Return it. After the data, an asset has prices, and stays barred if it was last."""
        never = len(assets.returns) + lag

        # No flag is for fill 0, so each table is made from the flags of the later fills.
        next_priced = None
        if assets.overnight is not None:
            has_open = ~np.isnan(assets.overnight[1:])
            if not has_open.all():
                next_priced = _next_flagged(has_open, never, after_data=True)
        elif assets.halted is not None:
            next_priced = _next_flagged(~assets.halted, never, after_data=True)

        may_be_held = assets.closes > 0  # not before it is listed, or once it is worthless
        if assets.listed is not None:
            may_be_held &= assets.listed
        next_barred = None
        if not may_be_held.all():
            next_barred = _next_flagged(~may_be_held, never, after_data=~may_be_held[-1])
        return cls(next_priced, next_barred, never)

    def first_priced(self, fills: Ints, asset: Ints) -> Ints:
        """Return the fills at which orders that are due at these can trade, at most `never`."""
        fills = np.minimum(fills, self.never)
        if self.next_priced is None:
            return fills
        return self.next_priced[fills, asset]

    def numbered(self, fills: Ints, asset: Ints) -> Ints:
        """Return a number for each asset's fill, such that they sort by asset and then by time."""
        return asset * (self.never + 1) + fills


def _next_flagged(flags: Flags, never: int, *, after_data: "bool | Flags") -> Ints:
    """Return, by fill from 0 to `never` and by asset, the first flagged one from there on.

    If there is none, it is `never`. `flags` starts at fill 1, and `after_data` is the flag of the
    fills that it does not reach.
    """
    is_flagged = np.zeros((never + 1, flags.shape[1]), dtype=bool, order="F")
    is_flagged[1 : len(flags) + 1] = flags
    is_flagged[len(flags) + 1 :] = after_data
    fills = np.where(is_flagged, np.arange(never + 1)[:, None], never)
    np.minimum.accumulate(fills[::-1], axis=0, out=fills[::-1])
    return fills
