"""Fill target weights: what is held as each bar opens, and what was traded to get there.

Tables have a row for each time and a column for each asset. Bar t runs from close t - 1 to close t.
A weight is a fraction of equity, and the rest is cash. A holding that is not traded is *carried*:
it keeps its shares, so its weight drifts with the prices. Costs play no part here.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from backtest.data import Array, Flags, Floats, Ints, any_in_row
from backtest.portfolio.market.assets import Assets

# A stretch of so many bars without a trade is compounded by itself. Shorter ones take less time bar
# by bar, side by side, than numpy's fixed cost for each.
_MIN_BARS_TO_COMPOUND = 128


@dataclass(frozen=True, eq=False)
class Orders:
    """Target weights, and the closes at which they are ordered."""

    assets: Assets
    targets: Floats
    """The latest target weights at each close."""
    placed: Flags | None = None
    """The closes at which an order for the target is placed. None if that is all of them."""


class Fills(NamedTuple):
    """The holdings and trades of target weights. Row t describes the bar that ends at close t."""

    held: Floats
    """Each asset's weight as the bar opens, after any trade there."""
    turnover: Floats
    """The trades that set up that holding, as a fraction of equity."""
    gross: Floats
    """What the holding and the cash beside it earn, before costs."""
    changes: Floats
    """The turnover by asset. It lacks the first row, so its row t is for bar t + 1."""
    overnight: Floats | None = None
    """What each old holding earns up to the open, as a fraction of the equity at the close before.

    None if orders fill at closes.
    """

    @property
    def equity_at_fill(self) -> Floats:
        """The equity as each bar's orders fill, as a fraction of that at the close before."""
        if self.overnight is None:
            return np.ones(len(self.held))
        return 1 + row_sums(self.overnight)


def fill(orders: Orders, cash: Floats, lag: int) -> Fills:
    """Trade the order of each close t just before bar t + `lag` earns.

    That is at the bar's open if the assets have overnight returns, and else at the close before
    it. An order for an asset that has no price there waits for the next. `cash` has the return on
    cash of each bar.
    """
    if orders.assets.overnight is None:
        return _fill_at_closes(orders, cash, lag)
    return _fill_at_opens(orders, cash, lag, has_no_open=np.isnan(orders.assets.overnight))


def _fill_at_opens(orders: Orders, cash: Floats, lag: int, has_no_open: Flags) -> Fills:
    """Cut each bar into a night and a day, and fill at the closes of those half bars.

    Orders are placed only at the end of a night, which is the open. So the old holding earns the
    night, and the new one the day. Cash earns all of its interest by day.
    """
    assets = orders.assets
    night_returns, day_returns = assets.legs()
    listed = _delayed(assets.holdable, 1)
    half_bars = replace(
        assets,
        returns=_interleaved(night_returns, day_returns),
        listed=_interleaved(listed, listed),
        halted=_interleaved(has_no_open, np.ones_like(listed)),
    )
    targets = _delayed(orders.targets, lag)
    placed = np.ones(len(cash), bool) if orders.placed is None else orders.placed
    half_orders = Orders(
        half_bars,
        targets=_interleaved(targets, targets),
        placed=_interleaved(_delayed(placed, lag), np.zeros_like(placed)),
    )
    halves = _fill_at_closes(half_orders, _interleaved(np.zeros_like(cash), cash), lag=1)

    nights = np.s_[0::2]
    days = np.s_[1::2]
    by_night = halves.gross[nights]
    compounded = (1 + by_night) * (1 + halves.gross[days]) - 1
    return Fills(
        held=halves.held[days],
        turnover=halves.turnover[days],
        gross=np.where(by_night > -1, compounded, by_night),  # no day follows a night that ruins
        changes=halves.changes[2::2],  # the days again, from the second on
        overnight=halves.held[nights] * half_bars.returns[nights],
    )


def _delayed(rows: Array, steps: int) -> Array:
    """Return the rows moved later by some steps, with zeros or False in front."""
    return np.concatenate([np.zeros_like(rows[:steps]), rows[: len(rows) - steps]])


def _interleaved(first: Array, second: Array) -> Array:
    """Return the rows of two arrays in turn: first[0], second[0], first[1], and so on."""
    return np.stack([first, second], axis=1).reshape(2 * len(first), *first.shape[1:])


def _fill_at_closes(orders: Orders, cash: Floats, lag: int) -> Fills:
    """Trade to each target `lag` - 1 closes after it was set, and let it drift until the next."""
    returns = orders.assets.returns
    held, carried = _holdings(orders, cash, lag)
    gross, drifted = _earn(held, returns, cash)
    changes = drifted[:-1]  # worked on in place, since the table may be large
    changes -= held[1:]
    if carried is not None:
        np.copyto(changes, 0.0, where=carried[1:])  # exactly, whatever the order of summation
    np.abs(changes, out=changes)
    turnover = np.zeros(len(held))
    turnover[1:] = row_sums(changes)
    return Fills(held, turnover, gross, changes)


def gross_returns(orders: Orders, cash: Floats) -> Floats:
    """Return what each bar earns before costs, if each order is traded at its own close."""
    held, _ = _holdings(orders, cash, lag=1)
    interest = _interest(held, cash)
    held *= orders.assets.returns
    gross = row_sums(held)
    gross += interest
    return gross


def _holdings(orders: Orders, cash: Floats, lag: int) -> tuple[Floats, Flags | None]:
    """Return each asset's weight as each bar opens, and the `_carried_holdings`."""
    assets = orders.assets
    held = np.empty_like(assets.returns)
    held[:lag] = 0.0
    held[lag:] = orders.targets[: len(held) - lag]
    if assets.listed is not None:
        held[1:] *= assets.listed[:-1]
    carried = _carried_holdings(orders, lag)
    if carried is not None:
        _let_drift(held, carried, assets.returns, cash)
    return held, carried


def _interest(held: Floats, cash: Floats) -> "Floats | float":
    """Return what the cash beside each bar's holdings earns."""
    return (1 - row_sums(held)) * cash if cash.any() else 0.0


def _earn(held: Floats, returns: Floats, cash: Floats) -> tuple[Floats, Floats]:
    """Return each bar's gross return, and the weights as it closes, which are 0 if it ruins."""
    values = held * returns
    gross = row_sums(values) + _interest(held, cash)
    values += held
    return gross, _as_weights(values, equity=gross + 1)


def _as_weights(values: Floats, equity: Floats) -> Floats:
    """Divide each row of values by its equity, in place, and return them. Ruin leaves 0."""
    equity[equity <= 0] = np.inf
    values /= equity[:, None]
    return values


def row_sums(table: Floats) -> Floats:
    """Return the sum of each row. For speed, that of a single column is a view of it."""
    if table.shape[1] == 1:
        return table[:, 0]
    return np.asarray(table.sum(axis=1))


def _carried_holdings(orders: Orders, lag: int) -> Flags | None:
    """Flag, by bar and asset, the holdings that are not traded as the bar opens.

    Either no order is waiting, or the asset has no price. One that may not be held is never
    carried. The result is None if orders and prices are there at every close.

    The order of close t falls due at close t + lag - 1. Row t tells what happened at close t - 1.
    """
    assets = orders.assets
    if orders.placed is None and assets.halted is None:
        return None
    n_closes = len(orders.targets)
    is_due = np.ones(n_closes, dtype=bool)
    if orders.placed is not None:
        is_due[lag - 1 :] = orders.placed[: n_closes - lag + 1]
    listed = assets.holdable
    priced = listed if assets.halted is None else listed & ~assets.halted

    is_traded = np.logical_and(priced, is_due[:, None], order="F")
    if orders.placed is not None and not priced.all():
        # An order also waits for a price if it fell due after the asset's previous one.
        n_due = is_due.cumsum(dtype=np.min_scalar_type(n_closes))[:, None]
        n_filled = np.maximum.accumulate(np.multiply(priced, n_due, order="F"), axis=0)
        is_traded[1:] = n_filled[1:] > n_filled[:-1]

    carried = np.zeros_like(is_traded)
    carried[1:] = (listed & ~is_traded)[:-1]
    return carried


def _let_drift(held: Floats, carried: Flags, returns: Floats, cash: Floats) -> None:
    """Overwrite each carried holding in `held` with the weight at which the bar before left it.

    Each needs the bar before, but separate runs of such bars do not need each other. So the loop
    takes the first bar of every run at once, then the second, and so on. It crosses a long stretch
    in which nothing is traded in one step.
    """
    drifts = np.append(any_in_row(carried), False)
    stretch_ends = _ends_of_long_stretches(held, carried)
    bars = np.flatnonzero(drifts[1:] & ~drifts[:-1]) + 1
    while len(bars):
        ends = stretch_ends[bars]
        for run in ends.nonzero()[0]:
            _compound(held, returns, cash, start=bars[run], end=ends[run])
        single = bars[ends == 0]
        _, drifted = _earn(held[single - 1], returns[single - 1], cash[single - 1])
        held[single] = np.where(carried[single], drifted, held[single])
        next_bars = np.maximum(bars + 1, ends)
        bars = next_bars[drifts[next_bars]]


def _ends_of_long_stretches(held: Floats, carried: Flags) -> Ints:
    """Return, at the first bar of each long stretch without a trade, the bar after it; else 0.

    In such a stretch, each holding is either carried, or is 0 and was so on the bar before. The
    carried ones in `held` are not yet known.
    """
    may_be_held = carried | (held != 0)
    is_traded = (may_be_held[1:] | may_be_held[:-1]) & ~carried[1:]
    is_quiet = any_in_row(carried[1:]) & ~any_in_row(is_traded)
    edges = np.flatnonzero(np.diff(is_quiet, prepend=False, append=False)) + 1
    starts = edges[0::2]
    ends = edges[1::2]
    is_long = ends - starts >= _MIN_BARS_TO_COMPOUND
    ends_by_bar = np.zeros(len(held), int)
    ends_by_bar[starts[is_long]] = ends[is_long]
    return ends_by_bar


def _compound(held: Floats, returns: Floats, cash: Floats, start: int, end: int) -> None:
    """Overwrite the bars from `start` to just before `end` with the holding before, as it grows."""
    before = held[start - 1]
    earning = slice(start - 1, end - 1)
    values = held[start:end]
    np.add(returns[earning], 1, out=values)
    values[0] *= before
    values.cumprod(axis=0, out=values)
    deposit = (1 - before.sum()) * (1 + cash[earning]).cumprod()
    _as_weights(values, equity=row_sums(values) + deposit)
