"""The tables of a ledger's trades and of what each asset contributed, for either kind of order.

Bar t runs from close t - 1 to close t. A trade is held on the bars from its `start` to just before
its `stop`. An order fills just before a bar: at the close before it, or at its open. A *level*,
which is a stop or a target, fills inside a bar.
"""

import numpy as np
import pandas as pd

from backtest.data import Floats, Times
from backtest.portfolio.growth import zero_if_rounding
from backtest.portfolio.ledger import Ledger
from backtest.portfolio.positions import Positions, Reason, sum_by

_REASON_NAMES = pd.Index([reason.name for reason in Reason])


def trade_table(ledger: Ledger, times: Times, span: slice) -> pd.DataFrame:
    """Return a row for each trade that began before the end of a span, by entry and then by asset.

    `Performance.trades` describes the columns. A trade that is still open at the end, or at a ruin,
    is valued at that close.
    """
    assets = ledger.assets
    end = ledger.end_of(span)
    positions = ledger.fills.positions().before(end)
    trips = positions.trips
    net_returns = _net_returns(positions)
    if len(assets.key) > 1:  # they come by asset and then by entry
        by_entry = trips.start.argsort(kind="stable")
        trips = trips.take(by_entry)
        net_returns = net_returns[by_entry]
    at_level = trips.at_level

    # An order that fills at a close has that row's time, which is one before its bar's.
    rows_early = 1 if assets.overnight is None else 0
    entry_row = trips.start - rows_early
    exit_row = np.where(at_level, trips.stop - 1, trips.stop - rows_early)
    is_open = exit_row >= end
    if end < len(times):
        # An exit at the last close that counts is booked on the next bar, which does not.
        booking_bar = np.where(at_level, trips.stop - 1, trips.stop)
        is_open |= booking_bar >= end
    exit_row[is_open] = end - 1

    order_price = assets.fill_prices(np.minimum(trips.stop, len(times)), trips.asset)
    exit_price = np.where(at_level, trips.level_price, order_price)
    exit_price = np.where(is_open, assets.closes[end - 1, trips.asset], exit_price)

    outlasts_prices = trips.stop > assets.last[trips.asset] + 1
    reason = np.where(outlasts_prices & ~at_level, Reason.delisted, trips.reason)
    reason[is_open] = Reason.ruin if ledger.ruin == end - 1 else Reason.open

    columns = {
        "id": assets.names.take(trips.asset),
        "side": np.sign(trips.weight).astype(int),
        "entry_time": times.take(entry_row),
        "entry_price": assets.fill_prices(trips.start, trips.asset),
        "exit_time": times.take(exit_row),
        "exit_price": exit_price,
        "net_return": net_returns,
        "bars": exit_row - entry_row,
        "reason": _REASON_NAMES.take(reason),
    }
    return pd.DataFrame(columns, copy=False)


def _net_returns(positions: Positions) -> Floats:
    """Return each trade's profit in money, over its largest ordered weight of the equity at entry.

    One that breaks even but for rounding gets exactly 0.
    """
    weights = positions.trips.weight
    money = sum_by(positions.trip, positions.profit_on_stake, len(weights))
    return zero_if_rounding(money / np.abs(weights))


def contribution_table(ledger: Ledger, span: slice) -> pd.DataFrame:
    """Return, by asset, what its `long` and `short` trades added to the returns, and the `total`.

    Each is a plain sum over the bars up to the end of the span, after costs.
    """
    names = ledger.assets.names
    positions = ledger.fills.positions().before(ledger.end_of(span))
    trips = positions.trips
    profit = sum_by(positions.trip, positions.profit, len(trips.start))
    long = sum_by(trips.asset, profit * (trips.weight > 0), len(names))
    short = sum_by(trips.asset, profit * (trips.weight < 0), len(names))
    return pd.DataFrame({"long": long, "short": short, "total": long + short}, names.rename("id"))


def trade_record(trades: pd.DataFrame) -> dict[str, float]:
    """Return the figures of the closed trades in a `trade_table`.

    A trade that breaks even counts as a loss. A figure is NaN if no trade counts towards it.
    """
    closed = trades[trades["reason"] != "open"]
    returns = closed["net_return"]
    return {
        "hit_rate": float((returns > 0).mean()),
        "average_win": float(returns[returns > 0].mean()),
        "average_loss": float(returns[returns <= 0].mean()),
        "average_bars": float(closed["bars"].mean()),
    }
