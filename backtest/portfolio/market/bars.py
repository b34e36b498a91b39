"""Prices as the ledger needs them: one row per bar, with the terms on which they trade."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from backtest.data import Dataset, Flags, Floats, Times, is_dated, periods_per_year
from backtest.data.spans import Length, Size
from backtest.notes import Message, Note, Option
from backtest.portfolio.costs import Costs, unit_impact
from backtest.portfolio.market.assets import Assets
from backtest.portfolio.market.cash import cash_returns
from backtest.portfolio.market.prices import field_of_bars, price_table, sole_column
from backtest.portfolio.market.rates import Rate
from backtest.portfolio.market.units import require_same_basis
from backtest.portfolio.market.universe import members, universe_table
from backtest.portfolio.settings import TradingSettings
from backtest.portfolio.signals.stops import Ranges

_Kept = TypeVar("_Kept")


@dataclass(frozen=True, eq=False)
class Bars:
    data: Dataset
    prices: pd.DataFrame
    """One column for each thing that weights may name."""
    terms: TradingSettings
    periods_per_year: float
    cash: Floats
    """The risk-free return of each bar."""
    rebalances: Flags | None
    notes: tuple[Note, ...]
    universe: pd.DataFrame | None
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Dataset, terms: TradingSettings) -> "Bars":
        prices = price_table(data)
        times, per_year = prices.index, terms.periods_per_year or periods_per_year(prices.index)
        notes = []
        if not (terms.periods_per_year or is_dated(times)):
            text = "The bars have no dates, and were taken as days; see "
            notes.append(Note("assumed", text, Option("periods_per_year"), "."))
        rebalances = None if terms.rebalance is None else _rebalances(times, terms.rebalance)
        cash = cash_returns(terms, times, per_year)
        universe = None if terms.universe is None else universe_table(terms.universe, times)
        return cls(data, prices, terms, per_year, cash, rebalances, tuple(notes), universe)

    @property
    def times(self) -> Times:
        return self.prices.index

    @cached_property
    def sole_column(self) -> Hashable:
        return sole_column(self.prices)

    def assets(self, names: tuple[Hashable, ...]) -> Assets:
        return self._once(Bars._assets, names)

    def costs(self, assets: Assets) -> Costs:
        return self._once(Bars._costs, assets.key)

    def unit_impact(self, assets: Assets) -> Rate:
        """The market impact of a capital of 1. It grows with the capital's square root."""
        return self._once(Bars._unit_impact, assets.key)

    def ranges(self, assets: Assets) -> Ranges:
        return self._once(Bars._ranges, assets.key)

    def _once(
        self, make: Callable[["Bars", pd.DataFrame], _Kept], names: tuple[Hashable, ...]
    ) -> _Kept:
        kept: _Kept | None = self._kept.get((make, names))
        if kept is None:
            kept = self._kept[make, names] = make(self, self.prices[list(names)])
        return kept

    def _assets(self, closes: pd.DataFrame) -> Assets:
        assets = Assets.of(closes, self.terms, self.periods_per_year, self.cash)
        if self.universe is not None:
            assets = assets.within(members(self.universe, closes.columns))
        if self.terms.fill == "open":
            need = Message(Option("fill", "open"), " needs opening prices")
            assets = assets.with_opens(field_of_bars(self.data, "open", closes, need), closes)
            if "prices" not in self.terms.vouched:
                require_same_basis(*assets.legs(), closes)
        return assets

    def _costs(self, closes: pd.DataFrame) -> Costs:
        trading, borrowing = (
            Rate.of(name, getattr(self.terms, name), self.times, closes.columns)
            for name in ("cost_bps", "borrow_fee")
        )
        impact = trading.scaled(0)
        if self.terms.capital is not None:
            impact = self.unit_impact(self.assets(tuple(closes))).scaled(self.terms.capital**0.5)
        return Costs(trading.scaled(1e-4), borrowing.scaled(1 / self.periods_per_year), impact)

    def _unit_impact(self, closes: pd.DataFrame) -> Rate:
        need = Message("The market impact of ", Option("capital"), " needs the shares traded")
        volume = field_of_bars(self.data, "volume", closes, need)
        return unit_impact(self.assets(tuple(closes)), volume, self.times)

    def _ranges(self, closes: pd.DataFrame) -> Ranges:
        need = Message("Stops and targets are watched on each bar's high and low, from its open")
        fields = (field_of_bars(self.data, name, closes, need) for name in ("high", "low", "open"))
        return Ranges.of(*fields, closes=closes)


def _rebalances(times: Times, size: Size) -> Flags:
    """Each period's first bar, or its last. The data's own last bar earns nothing."""
    period = Length.of(size, "rebalance", may_end=True)
    turns = np.diff(period.periods(times)) != 0
    return np.asarray(np.r_[turns, False] if period.to_period_end else np.r_[True, turns])
