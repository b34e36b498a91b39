"""The one accounting routine: from target weights to holdings, turnover and net returns."""

from typing import NamedTuple

import numpy as np

from backtest.data import Flags, Floats, any_in_row
from backtest.trading.market import Assets, Market
from backtest.trading.targets import Targets


class Ledger(NamedTuple):
    """One row per time. Row t describes the bar that ends at close t."""

    assets: Assets
    held: Floats
    """Each asset's weight as the bar opens."""
    gross: Floats
    turnover: Floats
    net: Floats
    ruin: int | None
    """The bar that took the equity to zero, if one did."""


def account(targets: Targets, market: Market, *, lag: int | None = None, cost: float = 1) -> Ledger:
    """Trade to each target `lag` - 1 closes after it was set. `cost` scales the trading cost."""
    terms, assets = market.terms, targets.assets
    lag, returns = min(lag or terms.lag, len(assets.returns)), assets.returns
    held = np.empty_like(returns)
    held[:lag], held[lag:] = 0.0, targets.weights[: len(held) - lag]
    if assets.listed is not None:
        held[1:] *= assets.listed[:-1]
    if (carried := _carried(targets, lag)) is not None:
        _let_drift(held, carried, returns, market.cash)

    gross, drifted = _one_bar(held, returns, market.cash)
    change = drifted[:-1]
    change -= held[1:]
    if carried is not None:
        change[carried[1:]] = 0.0  # exactly, whatever the order of summation
    turnover = np.zeros(len(held))
    turnover[1:] = _row_sums(np.abs(change, out=change))
    net = gross - turnover * (cost * terms.cost_bps / 10_000)
    if terms.borrow_fee:
        net += np.minimum(held, 0).sum(axis=1) * (terms.borrow_fee / market.periods_per_year)

    ruin = None
    if not net.min() > -1:
        ruin = int(np.argmax(~(net > -1)))
        for series in (held, gross, turnover, net):
            series[ruin + 1 :] = 0.0
        net[ruin] = -1.0
    return Ledger(assets, held, gross, turnover, net, ruin)


def _one_bar(held: Floats, returns: Floats, cash: Floats) -> tuple[Floats, Floats]:
    """Each bar's gross return, and the weights as it closes. A bar that ruins leaves nothing."""
    drifted = held * returns
    gross = _row_sums(drifted) + ((1 - _row_sums(held)) * cash if cash.any() else 0.0)
    equity = gross + 1
    equity[equity <= 0] = np.inf
    drifted += held
    drifted /= equity[:, None]
    return gross, drifted


def _row_sums(table: Floats) -> Floats:
    return table[:, 0] if table.shape[1] == 1 else np.asarray(table.sum(axis=1))


def _carried(targets: Targets, lag: int) -> Flags | None:
    """The holdings that no trade sets as a bar opens: no order is waiting, or no price is there."""
    assets, n = targets.assets, len(targets.weights)
    if targets.orders is None and assets.halted is None:
        return None
    closes = np.arange(n)
    ordered = np.ones(n, dtype=bool)
    if targets.orders is not None:
        ordered[lag - 1 :] = targets.orders[: n - lag + 1]
    listed = np.ones(assets.returns.shape, dtype=bool) if assets.listed is None else assets.listed
    priced = listed if assets.halted is None else listed & ~assets.halted
    # An order waits for the asset's next price.
    last_order = np.maximum.accumulate(np.where(ordered, closes, -1))[:, None]
    last_price = np.maximum.accumulate(np.where(priced, closes[:, None], -1), axis=0)
    waiting = last_order > np.vstack([np.full(priced.shape[1], -1), last_price[:-1]])
    carried = np.zeros(priced.shape, dtype=bool)
    carried[1:] = (listed & ~(priced & waiting))[:-1]
    return carried


def _let_drift(held: Floats, carried: Flags, returns: Floats, cash: Floats) -> None:
    """Fill in the carried holdings, for the first bar of every stretch at once, then the second."""
    drifts = np.r_[any_in_row(carried), False]
    bars = np.flatnonzero(drifts[1:] & ~drifts[:-1]) + 1
    while len(bars):
        _, drifted = _one_bar(held[bars - 1], returns[bars - 1], cash[bars - 1])
        held[bars] = np.where(carried[bars], drifted, held[bars])
        bars = bars[drifts[bars + 1]] + 1


def buy_and_hold(assets: Assets, market: Market, first_bar: int) -> Floats:
    """Equal weights from a bar on, at no cost, set anew whenever an asset lists or leaves."""
    listed = np.ones(assets.returns.shape, dtype=bool) if assets.listed is None else assets.listed
    weights = listed / np.maximum(listed.sum(axis=1, keepdims=True), 1)
    orders = np.r_[True, any_in_row(listed[1:] != listed[:-1])]
    orders[max(first_bar - 1, 0)] = True
    one_asset = len(assets.names) == 1  # whose weight of 1 never drifts
    targets = Targets(assets, weights, None if one_asset else orders, 0)
    return account(targets, market, lag=1, cost=0).net


def observed(returns: Floats, assets: Assets, bars: slice) -> Floats:
    """The returns of some bars, where one without any price is merged into the next."""
    values, opened = returns[bars], assets.open[bars]
    if opened.all() or not opened.any():
        return values
    starts = np.r_[0, np.flatnonzero(opened)[:-1] + 1]
    return np.asarray(np.add.reduceat(values, starts))


def excess_returns(ledger: Ledger, market: Market, bars: slice) -> Floats:
    """Net returns less the risk-free rate, on the bars that count as observations."""
    excess = ledger.net - market.cash
    if ledger.ruin is not None:
        excess[ledger.ruin + 1 :] = 0.0
    return observed(excess, ledger.assets, bars)
