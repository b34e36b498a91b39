"""The one ledger: from a strategy's output to orders, holdings, turnover and net returns.

Bar t runs from close t - 1 to close t. Returns are fractions. *Ruin* is a bar that loses all of
the equity: its net return is -1, and nothing is held or earned after it.
"""

from typing import NamedTuple

import numpy as np

from backtest.data import Floats, TimedTable, show_time
from backtest.errors import DataError
from backtest.notes import Message, Option
from backtest.portfolio.costs import Costs
from backtest.portfolio.growth import RETURN_ROUNDING
from backtest.portfolio.market.assets import Assets
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.market.units import MOST_LEVERAGE
from backtest.portfolio.orders import Execution, Instructions as Instructions, StrategyOutput
from backtest.portfolio.signals.orders import SignalOutput
from backtest.portfolio.signals.signals import Signals
from backtest.portfolio.tables import TableReader
from backtest.portfolio.weights import WeightOutput

# A net return at or below this loses everything, but for rounding.
_TOTAL_LOSS = -1 + RETURN_ROUNDING


class Ledger(NamedTuple):
    """The accounts of some orders. Row t describes the bar that ends at close t."""

    assets: Assets
    costs: Costs
    fills: Execution
    """The holdings, the turnover and the returns before costs."""
    net: Floats
    """The returns after costs."""
    ruin: int | None
    """The bar that took the equity to zero, or None if none did."""

    def end_of(self, span: slice) -> int:
        """Return the bar after the last that counts: the end of the span, or that after a ruin."""
        _, end, _ = span.indices(len(self.net))
        if self.ruin is None:
            return end
        return min(end, self.ruin + 1)


def read_output(given: object, bars: Bars, prices: TimedTable, n_rows: int) -> StrategyOutput:
    """Take what a strategy made of the first `n_rows` of `prices` as signals, or else as weights.

    This is the only place that tells the two kinds apart.
    """
    reader = TableReader(bars, prices, n_rows)
    if isinstance(given, Signals):
        return SignalOutput(given, reader)
    return WeightOutput(reader.by_time(given), bars)


def instructions_of(given: object, bars: Bars, prices: TimedTable, n_rows: int) -> Instructions:
    """Return the orders in what a strategy made of the first `n_rows` of `prices`."""
    return read_output(given, bars, prices, n_rows).orders()


def account(
    orders: Instructions, bars: Bars, *, lag: int | None = None, costs: Costs | None = None
) -> Ledger:
    """Fill the orders and charge for them. `lag` and `costs` default to the bars' own terms."""
    if lag is None:
        lag = bars.terms.lag
    if costs is None:
        costs = bars.costs(orders.assets)
    n_bars = len(bars.cash)
    fills = orders.fill(bars, min(lag, n_bars), costs)
    ruin = _first_ruin(fills.net)
    if ruin is not None:
        for rows in (fills.held, fills.gross, fills.turnover, fills.net):
            rows[ruin + 1 :] = 0.0
        fills.net[ruin] = -1.0
    return Ledger(orders.assets, costs, fills, fills.net, ruin)


def _first_ruin(net: Floats) -> int | None:
    """Return the first bar that loses everything or has NaN, or None if there is none."""
    if net.min() > _TOTAL_LOSS:
        return None
    survives = net > _TOTAL_LOSS
    return int(survives.argmin())


def recharged(ledger: Ledger, orders: Instructions, bars: Bars, costs: Costs) -> Ledger:
    """Return the accounts of a ledger's orders at other costs, reusing its fills if it can."""
    if ledger.ruin is None:
        fills = ledger.fills.recharged(costs)
        if fills is not None and _first_ruin(fills.net) is None:
            return Ledger(ledger.assets, costs, fills, fills.net, None)
    return account(orders, bars, costs=costs)


def book(orders: Instructions, bars: Bars) -> Ledger:
    """Return the `account` of a user's own orders, and refuse two likely slips in them.

    Those are weights in percent, and a holding across a long gap in its prices when `gaps` does
    not say what becomes of it.
    """
    ledger = account(orders, bars)
    # The check takes time, and percentages always show as ruin or as a huge trade.
    if ledger.ruin is not None or ledger.fills.turnover.max() >= MOST_LEVERAGE:
        orders.require_fractions()
    if bars.terms.gaps is None:
        _require_no_holding_in_gaps(ledger, bars)
    return ledger


def _require_no_holding_in_gaps(ledger: Ledger, bars: Bars) -> None:
    for asset, first_missing, next_priced in ledger.assets.absences:
        if ledger.fills.held[first_missing, asset]:
            last = show_time(bars.times[first_missing - 1])
            back = show_time(bars.times[next_priced])
            raise DataError(
                f"{ledger.assets.names[asset]} is held at its price of {last}, and has no other "
                f"until {back}.",
                Message(
                    "Pass ",
                    Option("gaps", "close"),
                    " if it left the universe, to sell at that price; or ",
                    Option("gaps", "carry"),
                    " if it was halted, to keep the holding.",
                ),
            )


def income_received(ledger: Ledger, bars: Bars, span: slice) -> float:
    """Return the income of a span of bars, less what the shorts paid.

    Each bar's is counted as a fraction of the equity at the close before.
    """
    assets = ledger.assets
    if assets.income is None:
        return 0.0
    held = ledger.fills.held
    if assets.overnight is None:
        return float((held * assets.income)[span].sum())

    # Orders fill at the open, so the income goes to what the bar before had left at its close.
    _, day = assets.legs()
    at_close = held * (1 + day)
    equity = at_close.sum(axis=1) + (1 - held.sum(axis=1)) * (1 + bars.cash)
    exits = ledger.fills.level_exits()
    at_close[exits.bar, exits.asset] = 0.0
    money = (at_close[:-1] * assets.income[1:]).sum(axis=1)
    received = np.zeros(len(held))
    np.divide(money, equity[:-1], out=received[1:], where=equity[:-1] > 0)
    return float(received[span].sum())


def observed(returns: Floats, assets: Assets, span: slice) -> Floats:
    """Return the rows of `returns` in a span, with one for each bar on which an asset has a price.

    The return of any other bar, such as interest, is added to that of the next bar with a price, or
    of the last if none follows. A span without any price is returned as it is.
    """
    values = returns[span]
    has_price = assets.open[span]
    if has_price.all() or not has_price.any():
        return values
    group_starts = np.r_[0, np.flatnonzero(has_price)[:-1] + 1]
    return np.asarray(np.add.reduceat(values, group_starts))


def excess_returns(ledger: Ledger, bars: Bars, span: slice) -> Floats:
    """Return what is `observed` of `excess_on_every_bar` in a span."""
    return observed(excess_on_every_bar(ledger, bars), ledger.assets, span)


def excess_on_every_bar(ledger: Ledger, bars: Bars) -> Floats:
    """Return the net returns less what cash earns. They are 0 after ruin.

    The result may share its memory with the ledger.
    """
    excess = bars.less_cash(ledger.net)
    if ledger.ruin is not None:  # the net returns, if these are they, are 0 there already
        excess[ledger.ruin + 1 :] = 0.0
    return excess
