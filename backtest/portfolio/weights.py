"""Target weights as one kind of order. The classes here follow the protocols in `orders.py`.

A weight is a fraction of equity. Tables have a row for each time and a column for each asset, and
bar t runs from close t - 1 to close t.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from backtest.data import (
    Flags,
    Floats,
    Frame,
    Times,
    any_in_row,
    on_bars,
    real_values,
    require_finite,
)
from backtest.errors import DataError
from backtest.notes import Note
from backtest.portfolio.costs import Costs
from backtest.portfolio.fills import Fills, Orders, fill
from backtest.portfolio.market.assets import Assets, flagged_cells, look_up
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.market.units import require_fractions
from backtest.portfolio.orders import Execution, Instructions, Stretch
from backtest.portfolio.positions import LevelExits, Positions, Reason, RoundTrips
from backtest.portfolio.tables import (
    WEIGHTS_NAME,
    audited_values,
    is_by_asset,
    is_on_every_bar,
    traded_columns,
    traded_names,
)

# Weights that vary by less than this share of the largest are constant, but for rounding.
_CONSTANT_WEIGHTS = 1e-9
# A floor that keeps a divisor positive.
_MIN_CHANGE = 1e-300


def first_true(flags: Flags) -> int:
    """Return the position of the first flag that is set, or the length if none is."""
    return int(flags.argmax()) if flags.any() else len(flags)


class WeightOutput(NamedTuple):
    """The weights that a strategy returned, with one row for each time that it named."""

    weights: Frame
    bars: Bars

    def audit_table(self) -> Frame:
        """Return the weights, with 0 for NaN and for the assets that they leave out."""
        return audited_values(self.weights, self.bars)

    def orders(self) -> "WeightOrders":
        """Return the weights on the bars' closes. NaN is flat.

        A close with no row places no order. With `rebalance`, the latest weights are ordered at
        each rebalance, and at no other close.
        """
        weights = self.weights
        times = self.bars.times
        names = traded_columns(weights, self.bars)
        if isinstance(weights, pd.DataFrame) and not len(weights.columns):
            weights = pd.DataFrame(np.nan, weights.index, list(names))
        if not is_on_every_bar(weights, self.bars):
            weights = on_bars(pd.DataFrame(weights), times, "orders", WEIGHTS_NAME)
        values = real_values(weights, "The weights").reshape(len(weights), len(names))
        targets, first_given = _finite_weights(values, weights.index)

        placed = None
        if len(weights) < len(times):
            closes = times.get_indexer(weights.index)
            placed = np.zeros(len(times), dtype=bool)
            placed[closes] = True
            first_given = int(closes[first_given:].min(initial=len(times)))
            targets = _held_until_next(targets, placed)
        if self.bars.rebalances is not None:
            placed = self.bars.rebalances
            targets = _held_until_next(targets[placed], placed)
        return WeightOrders(self.bars.assets(names), targets, placed, first_given)


def constant_orders(weights: object, bars: Bars, first_close: int) -> "WeightOrders | None":
    """Return one Series of weights by asset as orders that are right from `first_close` on.

    They take no time or memory for each bar. The result is None for any other output, and if no
    rebalance has come by that close, since nothing is held until one does.
    """
    if not isinstance(weights, pd.Series) or weights.empty or not is_by_asset(weights, bars.prices):
        return None
    if bars.rebalances is not None and first_true(bars.rebalances) > first_close:
        return None
    row = real_values(weights, "The weights")[None]
    names = traded_names(weights.index, bars)
    targets, _ = _finite_weights(row, bars.times)
    every_close = np.broadcast_to(targets, (len(bars.times), len(names)))
    return WeightOrders(bars.assets(names), every_close, bars.rebalances)


def _finite_weights(values: Floats, times: Times) -> tuple[Floats, int]:
    """Return the weights by row and asset, with 0 for NaN, and the first row that has a number.

    If no row has one, that is the number of rows. An infinite weight is refused. `times` start
    with those of the rows.
    """
    if np.isfinite(values.sum()):  # the quickest way to see that all are finite
        return values, 0
    is_missing = np.isnan(values)
    values = np.where(is_missing, 0.0, values)
    if not np.isfinite(values.sum()):
        require_finite(values, times[: len(values)], "A weight")
    return values, first_true(any_in_row(~is_missing))


def _held_until_next(rows: Floats, placed: Flags) -> Floats:
    """Spread one row for each placed order over all the closes. Before the first, they are 0."""
    flat = np.zeros(rows.shape[1])
    by_asset = np.vstack([flat, rows]).T  # so that each asset's column comes out contiguous
    return by_asset.take(placed.cumsum(), axis=1).T


@dataclass(frozen=True, eq=False)
class WeightOrders(Orders):
    """The `assets`, their latest `targets` at each close, and when those are `placed`.

    `placed` is None if an order is placed at every close.
    """

    first_given: int = 0
    """The first close at which the strategy gave a number and not NaN; past the last if none."""

    def scaled(self, factors: Floats) -> Self:
        """Return the same orders, each multiplied by the factor of its close and asset."""
        return replace(self, targets=self.targets * factors)

    def fill(self, bars: Bars, lag: int, costs: Costs) -> "WeightExecution":
        """Trade the order of each close t so that it earns bar t + `lag`, and charge for that."""
        return WeightExecution(fill(self, bars.cash, lag), self.assets, costs)

    def require_fractions(self) -> None:
        """Refuse weights that look like percentages."""
        require_fractions(self.targets, self.assets.returns, self.assets.per_year)

    def never_change(self, fills: Execution, span: slice, lag: int) -> bool:
        """Return whether the targets are the same at the close before each bar of a span."""
        chosen = self.targets[span.start - 1 : span.stop - 1]
        widest_range = np.ptp(chosen, axis=0).max()
        return bool(widest_range <= _CONSTANT_WEIGHTS * np.abs(chosen).max())

    def latest_weights(self, fills: Execution, bars: Bars, last_rule: Instructions) -> Floats:
        """Return the last targets of `last_rule`, with 0 for the assets here that it leaves out.

        The targets of these joined orders would not do: they are an earlier rule's until the last
        one places an order.
        """
        if last_rule.first_given == len(bars.times):
            raise DataError("The strategy gives no weight on this data.", "Load more history.")
        weights = np.zeros(len(self.assets.names))
        weights[self.assets.names.get_indexer(last_rule.assets.names)] = last_rule.targets[-1]
        return weights

    def at_closes(self, closes: slice) -> Self:
        """Return a copy with only the rows of some closes, which can be `joined` but not filled."""
        placed = None if self.placed is None else self.placed[closes].copy()
        return replace(self, targets=self.targets[closes].copy(), placed=placed)

    @classmethod
    def joined(cls, stretches: Sequence[Stretch[Self]], assets: Assets, first_given: int) -> Self:
        """Join stretches in time order. The targets are 0 at any close that none of them covers.

        Holdings carry from one stretch into the next, until that places an order.
        """
        targets = np.zeros(assets.returns.shape)
        placed = np.ones(len(targets), dtype=bool)
        for stretch in stretches:
            own = stretch.orders
            targets[stretch.closes, assets.names.get_indexer(own.assets.names)] = own.targets
            if own.placed is None:
                continue
            placed[stretch.closes] = own.placed
            first = stretch.closes.start
            if stretch.at_once and (first == 0 or (targets[first] != targets[first - 1]).any()):
                placed[first] = True
            n_waiting = first_true(placed[stretch.closes])
            targets[first : first + n_waiting] = targets[first - 1]
        return cls(assets, targets, None if placed.all() else placed, first_given)


class WeightExecution:
    """Filled target weights, with their costs. Row t describes the bar that ends at close t.

    `held` has each asset's weight as the bar opens, and `turnover` the fraction of equity that was
    traded to get there. `gross` and `net` are the returns before and after costs.
    """

    def __init__(self, fills: Fills, assets: Assets, costs: Costs) -> None:
        self._fills = fills
        self._assets = assets
        self._costs = costs
        self.held = fills.held
        self.turnover = fills.turnover
        self.gross = fills.gross
        self.net = fills.gross - costs.charged(fills)

    def recharged(self, costs: Costs) -> "WeightExecution":
        """Return the same fills at other costs, which come off the returns and move no weight."""
        return WeightExecution(self._fills, self._assets, costs)

    def total_exposure(self, bars: slice) -> float:
        """Return the sum of the longs and the shorts over some bars."""
        return float(np.abs(self.held[bars]).sum())

    def level_exits(self) -> LevelExits:
        """Return no exits, since weights have no stops or targets."""
        return LevelExits(np.empty(0, int), np.empty(0, int), np.empty(0))

    def notes(self, end: int) -> list[Note]:
        """Return no warnings, since weights state their own leverage."""
        return []

    def positions(self) -> Positions:
        """Return the trades. Each is a run of bars with one asset held on one side, at any size."""
        held = self.held
        n_bars = len(held)
        sides = np.sign(held).astype(np.int8)
        keeps_side = sides == np.vstack([np.zeros_like(sides[:1]), sides[:-1]])
        changes = np.vstack([np.zeros_like(held[:1]), self._fills.changes])

        # These have an item for each bar of each trade, by asset and then by time.
        asset, bar = flagged_cells(sides != 0)
        is_first = ~look_up(keeps_side, bar, asset)
        trip = is_first.cumsum() - 1

        # And these have an item for each trade.
        trip_asset = asset[is_first]
        start = bar[is_first]
        stop = start + np.bincount(trip)
        ordered = np.abs(look_up(held, bar, asset)) * (look_up(changes, bar, asset) > 0)
        largest_order = np.maximum.reduceat(ordered, np.flatnonzero(is_first))
        may_stay = self._assets.holdable[stop - 1, trip_asset]
        trips = RoundTrips(
            asset=trip_asset,
            weight=largest_order * sides[start, trip_asset],
            start=start,
            stop=np.where(stop == n_bars, n_bars + 1, stop),  # the last close sells nothing
            reason=np.where(may_stay, Reason.signal, Reason.universe),
            level_price=np.full(len(start), np.nan),
        )

        ended = np.flatnonzero(stop < n_bars)
        profits, exit_profits = self._profits(changes, keeps_side, trips.take(ended))
        trip = np.r_[trip, ended]
        profit = np.r_[look_up(profits, bar, asset), exit_profits]
        bar = np.r_[bar, stop[ended]]
        stakes = self._fills.equity_at_fill[start]
        with np.errstate(all="ignore"):  # after ruin
            log_equity = np.r_[0, np.log1p(self.net[:-1]).cumsum()]  # at the close before each bar
            growth_since_start = np.exp(log_equity[bar] - log_equity[start][trip])
            profit_on_stake = profit * growth_since_start / stakes[trip]
        return Positions(trips, trip, bar, profit, profit_on_stake, stakes)

    def _profits(
        self, changes: Floats, keeps_side: Flags, ended: RoundTrips
    ) -> tuple[Floats, Floats]:
        """Return the profit of each holding by bar and asset, and that of each ended trade's exit.

        Both are after costs, as fractions of the equity at the close before. An exit is booked on
        the bar after the trade's last. It is the cost of leaving, and the night before an open.
        `changes` has the turnover by bar and asset, and `keeps_side` flags where the side held is
        that of the bar before.
        """
        every_cell = np.s_[:]
        exits = ended.stop, ended.asset
        equity_at_fill = self._fills.equity_at_fill[:, None]
        paid = self._costs.of_trades(changes, every_cell) * equity_at_fill

        # Where a position changes sides, each of the two trades pays for its own part of the order.
        entering_share = np.abs(self.held[exits]) / np.maximum(changes[exits], _MIN_CHANGE)
        exit_profits = -paid[exits] * (1 - entering_share)
        paid[exits] *= entering_share

        moves = self._assets.returns
        overnight = self._fills.overnight
        if overnight is not None:
            _, moves = self._assets.legs()  # from the open to the close
            exit_profits += overnight[exits]
            paid -= overnight * keeps_side
        if self._costs.borrowing:
            paid += self._costs.of_shorts(self.held, every_cell)
        return self.held * moves * equity_at_fill - paid, exit_profits
