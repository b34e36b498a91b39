"""The one ledger: from orders to holdings, turnover and net returns."""

from typing import NamedTuple

import numpy as np

from backtest.data import Floats, show_time
from backtest.errors import DataError
from backtest.notes import Option, Words
from backtest.portfolio.assets import Assets
from backtest.portfolio.bars import Bars
from backtest.portfolio.costs import Costs
from backtest.portfolio.fills import fill
from backtest.portfolio.orders import Orders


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


def account(
    orders: Orders, bars: Bars, *, lag: int | None = None, costs: Costs | None = None
) -> Ledger:
    """Fill the orders and charge for them, on the bars' terms unless others are given."""
    fills = fill(orders, bars.cash, lag or bars.terms.lag)
    net = fills.gross - (Costs.of(bars) if costs is None else costs).charged(fills)
    ruin = None
    if not net.min() > -1:
        ruin = int(np.argmax(~(net > -1)))
        for series in (*fills, net):
            series[ruin + 1 :] = 0.0
        net[ruin] = -1.0
    return Ledger(orders.assets, fills.held, fills.gross, fills.turnover, net, ruin)


def book(orders: Orders, bars: Bars) -> Ledger:
    """`account` for the user's own orders, which may not hold across a long gap unasked."""
    ledger, assets = account(orders, bars), orders.assets
    for asset, start, stop in assets.absences if bars.terms.gaps is None else ():
        if ledger.held[start, asset]:
            last, back = map(show_time, bars.times[[start - 1, stop]])
            raise DataError(
                f"{assets.names[asset]} is held at its price of {last}, and has no other until "
                f"{back}.",
                Words(
                    "Pass ",
                    Option("gaps", "close"),
                    " if it left the universe, to sell at that price; or ",
                    Option("gaps", "carry"),
                    " if it was halted, to keep the holding.",
                ),
            )
    return ledger


def observed(returns: Floats, assets: Assets, span: slice) -> Floats:
    """The returns of some bars, where one without any price is merged into the next."""
    values, opened = returns[span], assets.open[span]
    if opened.all() or not opened.any():
        return values
    starts = np.r_[0, np.flatnonzero(opened)[:-1] + 1]
    return np.asarray(np.add.reduceat(values, starts))


def excess_returns(ledger: Ledger, bars: Bars, span: slice) -> Floats:
    """Net returns less the risk-free rate, on the bars that count as observations."""
    excess = ledger.net - bars.cash
    if ledger.ruin is not None:
        excess[ledger.ruin + 1 :] = 0.0
    return observed(excess, ledger.assets, span)
