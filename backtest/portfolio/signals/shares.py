"""Count the money of trades that keep their shares.

Bar t runs from close t - 1 to close t. Its orders fill just before it earns: at the close before,
or at its open. There, exits come first and pay their costs, and entries then take their size of the
equity that is left. Costs come out of cash, and income goes into it.

Each trade is first followed as if the equity were 1 at its entry. The true equity there is its
*stake*. Only that depends on the other trades, so only that is solved for all of them together.
In a single asset even that is not needed, since each trade ends before the next begins.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from backtest.data import Floats, Ints
from backtest.notes import Note
from backtest.portfolio.costs import Costs
from backtest.portfolio.market.assets import Assets, look_up
from backtest.portfolio.positions import LevelExits, Positions, RoundTrips, sum_by

# A warning comes when the open trades add up to more than this many times the equity, and as many
# times the largest size. The margin leaves room for a single trade to drift.
_MAX_QUIET_LEVERAGE = 1.5

_EVERY_ITEM = np.s_[:]


class _Amounts(NamedTuple):
    """Money that belongs to some items of `_Paths`. None comes up twice."""

    items: "Ints | slice"
    values: Floats


class _Paths(NamedTuple):
    """The trades, bar by bar, in money for a stake of 1.

    There is an *item* for each bar of each trade, up to the bar that books its exit. That is the
    trade's last bar if it leaves at a stop or a target, and the one after if it leaves by an order.
    """

    bar: Ints
    firsts: Ints
    """For each trade, the position of its first item."""
    lengths: Ints
    """For each trade, the number of its items."""
    held: Floats
    """The position's value once the bar's orders have filled."""
    profit: Floats
    """After costs, and with income."""
    early: _Amounts
    """The part of the profit that comes before the bar's entries: the night, and an exit's cost."""
    charges: list[_Amounts]
    """The costs of trading and of borrowing."""
    traded: list[_Amounts]
    """The value that is bought and sold."""


class _Scales(NamedTuple):
    """Two fractions of the equity at the close before a bar, for each item of `_Paths`."""

    unit: Floats
    """A unit of the item's money."""
    equity_at_fill: Floats
    """The equity as the bar's entries fill."""


class Shares:
    """The accounts of trades that keep their shares. Row t describes the bar that ends at close t.

    `net` has the returns after costs, and `turnover` what was bought and sold, as a fraction of the
    equity. A sweep needs just those, so the other tables are made when they are asked for. `trips`
    has the trades whose entries have filled. The rows after a ruin mean nothing, and may be NaN.
    """

    def __init__(self, trips: RoundTrips, assets: Assets, cash: Floats, costs: Costs) -> None:
        n_bars = len(cash)
        is_filled = trips.start < n_bars
        if not is_filled.all():
            trips = trips.take(is_filled)
        paths = _follow(trips, assets, costs)
        profit = paths.profit
        early = paths.early
        discount = None
        if cash.any():
            # Count in units of a deposit that earns the interest, so that idle cash stays constant.
            growth = 1 + cash
            discount = _discounts(trips, paths, growth)
            interest_lost = _cash_tied_up(trips, paths, costs) * cash.take(paths.bar)
            profit = (profit - interest_lost) * discount / growth.take(paths.bar)
            early = _Amounts(early.items, early.values * discount[early.items])

        # Tables are worked on in place where they can be, since they may be large.
        with np.errstate(all="ignore"):  # after ruin
            if len(assets.key) == 1:
                unit, equity_at_fill = _scales_in_turn(paths, profit, early)
            else:
                unit, equity_at_fill = _scales_together(trips, paths, profit, early, n_bars)
            self.net: Floats = sum_by(paths.bar, profit * unit, n_bars)
            if discount is not None:  # back from units of the deposit to money
                self.net *= growth
                self.net += cash
                unit *= discount
            self._stakes = equity_at_fill.take(paths.firsts)
            unit_at_fill = np.divide(unit, equity_at_fill, out=equity_at_fill)
            self.turnover: Floats = _by_bar(paths.traded, unit_at_fill, paths.bar, n_bars)
            self._weights = np.multiply(paths.held, unit_at_fill, out=unit_at_fill)
        self.trips = trips
        self._shape = assets.returns.shape
        self._unit = unit
        self._bar = paths.bar
        self._lengths = paths.lengths
        self._profit = paths.profit
        self._charges = paths.charges

    @cached_property
    def held(self) -> Floats:
        """Each asset's weight as each bar opens, after any trade there."""
        n_bars, n_assets = self._shape
        cells = self._bar
        if n_assets > 1:
            cells = cells + (n_bars * self.trips.asset).repeat(self._lengths)
        with np.errstate(all="ignore"):
            return sum_by(cells, self._weights, n_bars * n_assets).reshape(self._shape, order="F")

    @cached_property
    def gross(self) -> Floats:
        """Each bar's return before costs."""
        with np.errstate(all="ignore"):
            return self.net + _by_bar(self._charges, self._unit, self._bar, len(self.net))

    def recharged(self, costs: Costs) -> None:
        """Return None: costs change the cash, and so every weight, so the count must start anew."""

    def total_exposure(self, bars: slice) -> float:
        """Return the sum of the longs and the shorts over some bars."""
        is_inside = (self._bar >= bars.start) & (self._bar < bars.stop)
        return float(np.abs(self._weights).sum(where=is_inside))

    def level_exits(self) -> LevelExits:
        """Return the trades that left at a stop or a target."""
        trips = self.trips.take(self.trips.at_level)
        return LevelExits(trips.stop - 1, trips.asset, trips.level_price)

    def positions(self) -> Positions:
        """Return the `trips`, with their profits on each bar."""
        trip = np.arange(len(self._lengths)).repeat(self._lengths)
        with np.errstate(all="ignore"):
            profit = self._profit * self._unit
        return Positions(self.trips, trip, self._bar, profit, self._profit, self._stakes)

    def notes(self, end: int) -> list[Note]:
        """Return a warning if the open trades came to far more than the equity and any one size."""
        if not len(self.trips.weight):
            return []
        sizes = np.where(self._bar < end, np.abs(self._weights), 0.0)
        may_overlap = self._shape[1] > 1
        leverage = (sum_by(self._bar, sizes, len(self.net)) if may_overlap else sizes).max()
        expected = max(np.abs(self.trips.weight).max(), 1)
        if leverage > _MAX_QUIET_LEVERAGE * expected:
            text = (
                f"The open trades came to as much as {leverage:.1f} times the equity. Each takes "
                f"its size, so lower that to borrow less."
            )
            return [Note("warning", text)]
        return []


def _by_bar(amounts: list[_Amounts], units: Floats, bar: Ints, n_bars: int) -> Floats:
    """Return each bar's sum of the amounts, each times its unit. `units` and `bar` are by item."""
    sums = np.zeros(n_bars)
    for items, values in amounts:
        np.add.at(sums, bar[items], values * units[items])
    return sums


def _follow(trips: RoundTrips, assets: Assets, costs: Costs) -> _Paths:
    """Follow each trade from its entry to its exit, or to the last bar, for a stake of 1."""
    n_bars = len(assets.returns)
    at_level = trips.at_level
    exit_bar = trips.stop - at_level  # the bar that books it
    has_left = exit_bar < n_bars

    lengths = np.minimum(exit_bar, n_bars - 1) - trips.start + 1
    lasts = lengths.cumsum() - 1
    firsts = lasts - lengths + 1
    bar = (trips.start - firsts).repeat(lengths)
    bar += np.arange(len(bar))
    level_exits = lasts[at_level]
    order_exits = lasts[has_left & ~at_level]
    asset = 0 if len(assets.key) == 1 else trips.asset.repeat(lengths)

    # The position's value at the close before, at the bar's fill, and at the bar's end.
    shares_by_trade = trips.weight / assets.fill_prices(trips.start, trips.asset)
    shares = shares_by_trade.repeat(lengths)
    held = shares * assets.fill_prices(bar, asset)
    ending = shares * look_up(assets.closes, bar, asset)
    fills_at_opens = assets.overnight is not None
    before = shares * look_up(assets.closes, bar - 1, asset) if fills_at_opens else held
    held[firsts] = trips.weight
    before[firsts] = trips.weight  # an entry earns from its fill on
    ending[level_exits] = shares_by_trade[at_level] * trips.level_price[at_level]
    ending[order_exits] = held[order_exits]
    exits = lasts[has_left]
    sold = np.abs(ending[exits])
    profit = np.subtract(ending, before, out=ending)
    night = held - before if fills_at_opens else None
    held[order_exits] = 0.0

    # Income goes to whoever held the shares at the close before, once its orders had filled.
    if assets.income is not None:
        income = before * look_up(assets.income, bar, asset)
        if night is not None:
            income[firsts] = 0.0
            night += income
        profit += income

    bought = np.abs(trips.weight)
    exit_costs = costs.of_trades(sold, (exit_bar[has_left], trips.asset[has_left]))
    entry_costs = costs.of_trades(bought, (trips.start, trips.asset))
    charges = [_Amounts(exits, exit_costs), _Amounts(firsts, entry_costs)]
    if costs.borrowing:
        charges.append(_Amounts(_EVERY_ITEM, costs.of_shorts(held, (bar, asset))))
    for items, values in charges:
        profit[items] -= values

    early = _Amounts(order_exits, -exit_costs[~at_level[has_left]])
    if night is not None:
        night[early.items] += early.values
        early = _Amounts(_EVERY_ITEM, night)
    traded = [_Amounts(exits, sold), _Amounts(firsts, bought)]
    return _Paths(bar, firsts, lengths, held, profit, early, charges, traded)


def _discounts(trips: RoundTrips, paths: _Paths, growth: Floats) -> Floats:
    """Return, for each item, a deposit's value at the trade's entry over that as the bar opens.

    `growth` is the factor by which the deposit grows on each bar.
    """
    deposit = np.ones(len(growth))
    np.cumprod(growth[:-1], out=deposit[1:])
    return np.asarray(deposit.take(trips.start).repeat(paths.lengths) / deposit.take(paths.bar))


def _cash_tied_up(trips: RoundTrips, paths: _Paths, costs: Costs) -> Floats:
    """Return, for each item, the money that the trade keeps from earning that bar's interest.

    That is the position and any cost of entering it, less what the trade made before the fill.
    """
    tied_up = paths.held.copy()
    tied_up[paths.early.items] -= paths.early.values
    tied_up[paths.firsts] += costs.of_trades(np.abs(trips.weight), (trips.start, trips.asset))
    return tied_up


def _scales_in_turn(paths: _Paths, profit: Floats, early: _Amounts) -> _Scales:
    """Return what `_scales_together` would, for trades that follow one another.

    The equity is then the stake of the one open trade, plus what that has made so far.
    """
    equity = profit.cumsum()
    equity -= profit
    equity += (1 - equity.take(paths.firsts)).repeat(paths.lengths)
    unit = np.reciprocal(equity, out=equity)
    equity_at_fill = np.ones(len(unit))
    equity_at_fill[early.items] += early.values * unit[early.items]

    # A trade that enters on the bar that books the exit before it stakes what that exit leaves.
    later = paths.firsts[1:]
    at_an_exit = later[paths.bar.take(later) == paths.bar.take(later - 1)]
    unit[at_an_exit] = equity_at_fill[at_an_exit] = equity_at_fill.take(at_an_exit - 1)
    return _Scales(unit, equity_at_fill)


def _scales_together(
    trips: RoundTrips, paths: _Paths, profit: Floats, early: _Amounts, n_bars: int
) -> _Scales:
    """Return the scales of trades that may overlap.

    `profit` and `early` are as in `paths`, but in units of a deposit if cash earns interest. The
    result is in the same units.
    """
    stakes = _stakes(trips, paths, profit, early, n_bars)
    staked = stakes.repeat(paths.lengths)
    gains = sum_by(paths.bar, staked * profit, n_bars)
    early_gains = _by_bar([early], staked, paths.bar, n_bars)
    equity = _equity(trips.start, stakes, gains, early_gains)
    unit = np.divide(staked, equity.take(paths.bar), out=staked)
    equity_at_fill = 1 + early_gains / equity
    return _Scales(unit, equity_at_fill.take(paths.bar))


def _stakes(
    trips: RoundTrips, paths: _Paths, profit: Floats, early: _Amounts, n_bars: int
) -> Floats:
    """Return the equity at each trade's entry, from 1 at the start."""
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import spsolve_triangular

    # Number the bars with entries from 1, and let 0 stand for the start. The equity at each is that
    # at the one before, plus what the open trades made in between, each times its own stake. That
    # is a triangular system of equations.
    has_entry = np.zeros(n_bars, dtype=bool)
    has_entry[trips.start] = True
    latest_entry = has_entry.cumsum(dtype=np.intc)  # the solver takes no wider positions
    own_entry = latest_entry[trips.start]
    n_equities = latest_entry[-1] + 1

    # From one fill to the next, a trade makes the rest of one bar and the early part of another.
    # The first item of a trade has no early part, so none passes to the trade before it.
    early_parts = np.zeros(len(profit))
    early_parts[early.items] = early.values
    made = profit - early_parts
    made[:-1] += early_parts[1:]
    next_entry = latest_entry.take(paths.bar) + 1

    # A trade's items up to one entry share a term of its equation.
    is_new_term = np.diff(next_entry, prepend=0) != 0
    is_new_term[paths.firsts] = True
    terms = np.flatnonzero(is_new_term)
    made = np.add.reduceat(made, terms)
    next_entry = next_entry.take(terms)
    staking_entry = own_entry.repeat(paths.lengths).take(terms)
    counts = next_entry < n_equities

    # The diagonal is written out, since scipy 1.15 solves wrongly if it has to insert it.
    equations = np.arange(n_equities, dtype=np.intc)
    rows = np.concatenate([equations, equations[1:], next_entry[counts]])
    columns = np.concatenate([equations, equations[:-1], staking_entry[counts]])
    factors = np.concatenate([np.ones(n_equities), np.full(n_equities - 1, -1.0), -made[counts]])
    system = csc_array((factors, (rows, columns)), shape=(n_equities, n_equities))
    at_start = np.zeros(n_equities)
    at_start[0] = 1.0
    equities = spsolve_triangular(system, at_start, unit_diagonal=True, overwrite_A=True)
    return np.asarray(equities[own_entry])


def _equity(starts: Ints, stakes: Floats, gains: Floats, early_gains: Floats) -> Floats:
    """Return the equity at the close before each bar.

    `starts` and `stakes` are by trade. `gains`, and the part of them that comes before the entries,
    are by bar. A running sum of all gains would lose the digits of an equity that falls far. So
    each run of bars from one entry to the next is summed as a share of that entry's stake, its
    *anchor*.
    """
    entry_bars, firsts = np.unique(starts, return_index=True)
    edges = np.concatenate([[0], entry_bars, [len(gains)]])
    run_starts = edges[:-1]
    lengths = edges[1:] - run_starts
    anchors = np.concatenate([[1.0], stakes[firsts]])

    anchor_of_bar = anchors.repeat(lengths)
    relative_gains = gains / anchor_of_bar
    gained_before = relative_gains.cumsum()
    gained_before -= relative_gains
    del relative_gains
    # A stake already holds the early gains of its bar, which the close before does not.
    offsets = 1 - gained_before[run_starts] - early_gains[run_starts] / anchors
    gained_before += offsets.repeat(lengths)
    return np.asarray(np.multiply(anchor_of_bar, gained_before, out=gained_before))
