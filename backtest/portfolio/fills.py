"""Fill orders: what is held as each bar opens, and what was traded to get there."""

from typing import NamedTuple

import numpy as np

from backtest.data import Flags, Floats, any_in_row
from backtest.portfolio.orders import Orders


class Fills(NamedTuple):
    """One row per time. Row t describes the bar that ends at close t."""

    held: Floats
    """Each asset's weight as the bar opens."""
    turnover: Floats
    """The trades that set up that holding, as a fraction of equity."""
    gross: Floats
    """What the holding and the cash beside it earn, before costs."""


def fill_at_closes(orders: Orders, cash: Floats, lag: int) -> Fills:
    """Trade to each target `lag` - 1 closes after it was set, and let it drift until the next."""
    assets = orders.assets
    lag, returns = min(lag, len(assets.returns)), assets.returns
    held = np.empty_like(returns)
    held[:lag], held[lag:] = 0.0, orders.targets[: len(held) - lag]
    if assets.listed is not None:
        held[1:] *= assets.listed[:-1]
    if (carried := _carried(orders, lag)) is not None:
        _let_drift(held, carried, returns, cash)

    gross, drifted = _one_bar(held, returns, cash)
    change = drifted[:-1]
    change -= held[1:]
    if carried is not None:
        change[carried[1:]] = 0.0  # exactly, whatever the order of summation
    turnover = np.zeros(len(held))
    turnover[1:] = _row_sums(np.abs(change, out=change))
    return Fills(held, turnover, gross)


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


def _carried(orders: Orders, lag: int) -> Flags | None:
    """The holdings that no trade sets as a bar opens: no order is waiting, or no price is there."""
    assets, n = orders.assets, len(orders.targets)
    if orders.placed is None and assets.halted is None:
        return None
    closes = np.arange(n)
    ordered = np.ones(n, dtype=bool)
    if orders.placed is not None:
        ordered[lag - 1 :] = orders.placed[: n - lag + 1]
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
