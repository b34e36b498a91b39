"""`Signals` as one kind of order. The classes here follow the protocols in `portfolio/orders.py`.

Closes and assets are given by their positions, and bar t runs from close t - 1 to close t. A weight
is a fraction of equity, and is negative for a short.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from backtest.data import Flags, Floats, Frame
from backtest.portfolio.costs import Costs
from backtest.portfolio.market.assets import Assets
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.orders import Execution, Instructions, Stretch
from backtest.portfolio.signals.entries import LIMITS, Entries, next_exits, read_signals
from backtest.portfolio.signals.exits import round_trips
from backtest.portfolio.signals.shares import Shares
from backtest.portfolio.signals.signals import Signals, deciding_tables
from backtest.portfolio.tables import TableReader, audited_values


class SignalOutput(NamedTuple):
    """The `Signals` that a strategy returned, with the reader that puts times to their tables."""

    signals: Signals
    reader: TableReader

    def orders(self) -> "SignalOrders":
        """Return the signals on the bars' closes."""
        read = read_signals(self.signals, self.reader)
        return SignalOrders(read.assets, read.entries, read.exit_flags)

    def audit_table(self) -> Frame:
        """Return the flags and every setting side by side, by time, with 0 for what is missing.

        A column is named for its setting, as "size", or for that and its asset, as "size of A".
        """

        def read(table: object) -> Frame:
            return audited_values(self.reader.by_time(table), self.reader.bars)

        parts = []
        for name, table in deciding_tables(self.signals, read).items():
            if isinstance(table, pd.Series):
                parts.append(table.to_frame(name))
            else:
                parts.append(table.add_prefix(f"{name} of "))
        return pd.DataFrame(pd.concat(parts, axis=1, sort=True).fillna(0.0))


@dataclass(frozen=True, eq=False)
class SignalOrders:
    """Entry flags with the terms of their trades, and exit flags, in some assets."""

    assets: Assets
    entries: Entries
    exit_flags: Flags
    """By close and asset."""
    first_given: int = 0
    """The first close at which a fitted strategy decides. Flags cannot mark a warm-up."""

    @property
    def targets(self) -> Floats:
        """The weight that each entry flag asks for, by close and asset, and 0 without a flag."""
        table = np.zeros(self.exit_flags.shape)
        table[self.entries.close, self.entries.asset] = self.entries.weight
        return table

    def scaled(self, factors: Floats) -> Self:
        """Return the same orders, with each size times the factor of its close and asset."""
        entries = self.entries
        weight = entries.weight * factors[entries.close, entries.asset]
        return replace(self, entries=entries._replace(weight=weight))

    def fill(self, bars: Bars, lag: int, costs: Costs) -> Shares:
        """Trade the flags of each close t just before bar t + `lag`, and count the money."""
        trips = round_trips(self.entries, self.assets, bars, lag)
        return Shares(trips, self.assets, bars.cash, costs)

    def require_fractions(self) -> None:
        """Do nothing, since each size was checked as it was read."""

    def never_change(self, fills: Execution, span: slice, lag: int) -> bool:
        """Return whether nothing trades in a span, once the orders of its first close have."""
        return not fills.turnover[span.start + lag : span.stop].any()

    def latest_weights(self, fills: Execution, bars: Bars, last_rule: Instructions) -> Floats:
        """Return each asset's weight once all orders so far have filled, valued at the last close.

        An open trade has drifted since its entry, and one that is still to fill has its size. After
        ruin, all are 0. `last_rule` is not needed, as these orders include its flags.
        """
        assets = self.assets
        weights = np.zeros(len(assets.key))
        if fills.net.min() <= -1:
            return weights
        n_bars = len(bars.times)
        trips = round_trips(self.entries, assets, bars, bars.terms.lag)
        is_filled = trips.start < n_bars
        filled = trips.take(is_filled)

        log_equity = np.r_[0, np.log1p(fills.net).cumsum()]  # at the close before each bar
        equity_then_over_now = np.exp(log_equity[filled.start] - log_equity[-1])
        entry_prices = assets.fill_prices(filled.start, filled.asset)
        price_now_over_then = assets.closes[-1, filled.asset] / entry_prices
        drift = np.ones(len(is_filled))
        drift[is_filled] = price_now_over_then * fills.positions().stakes * equity_then_over_now

        stays = trips.stop >= n_bars + bars.terms.lag
        weights[trips.asset[stays]] = (trips.weight * drift)[stays]
        return weights

    def at_closes(self, closes: slice) -> Self:
        """Return a copy with only the flags of some closes, which can be `joined` but not filled.

        Each entry keeps its close and its exit, which may be later, as positions among all closes.
        """
        is_inside = (self.entries.close >= closes.start) & (self.entries.close < closes.stop)
        return replace(
            self, entries=self.entries.take(is_inside), exit_flags=self.exit_flags[closes].copy()
        )

    @classmethod
    def joined(cls, stretches: Sequence[Stretch[Self]], assets: Assets, first_given: int) -> Self:
        """Join the stretches of several rules.

        A trade keeps the terms and the exits of the rule that opened it, also beyond its stretch.
        From the close at which that rule says no more, it obeys the joined flags.
        """
        exit_flags = np.zeros(assets.returns.shape, dtype=bool)
        parts = []
        for stretch in stretches:
            own = stretch.orders
            columns = assets.names.get_indexer(own.assets.names)
            exit_flags[stretch.closes, columns] = own.exit_flags
            parts.append(own.entries._replace(asset=columns[own.entries.asset]))
        entries = _concatenated(parts)
        sizes = [len(part.close) for part in parts]
        known_until = np.repeat([stretch.known_until for stretch in stretches], sizes)

        by_asset = np.lexsort([entries.close, entries.asset])
        entries = entries.take(by_asset)
        known_until = known_until[by_asset]
        later_exit = next_exits(entries, exit_flags, since=known_until)
        first_exit = np.where(entries.exit < known_until, entries.exit, later_exit)
        return cls(assets, entries._replace(exit=first_exit), exit_flags, first_given)


def _concatenated(parts: list[Entries]) -> Entries:
    """Return the entries of one part after another. A limit that a part lacks is NaN there."""
    limits = {}
    for name in LIMITS:
        if any(name in part.limits for part in parts):
            values = [part.limits.get(name, np.full(len(part.close), np.nan)) for part in parts]
            limits[name] = np.concatenate(values)
    return Entries(
        asset=np.concatenate([part.asset for part in parts]),
        close=np.concatenate([part.close for part in parts]),
        weight=np.concatenate([part.weight for part in parts]),
        exit=np.concatenate([part.exit for part in parts]),
        limits=limits,
    )
