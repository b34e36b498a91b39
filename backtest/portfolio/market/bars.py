"""Prices as the ledger needs them: one row for each bar, with the terms on which they trade.

Bar t runs from close t - 1 to close t. Every array here has one row for each bar.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from backtest.data import (
    Dataset,
    Flags,
    Floats,
    Times,
    abbreviate,
    is_dated,
    periods_per_year,
)
from backtest.data.calendar import spelled_dates, years_between
from backtest.data.spans import Length, Size
from backtest.errors import DataError
from backtest.notes import Message, Note, Option
from backtest.portfolio.costs import Costs, unit_impact
from backtest.portfolio.market.assets import Assets
from backtest.portfolio.market.cash import cash_returns
from backtest.portfolio.market.income import income_table, require_paid_once
from backtest.portfolio.market.prices import (
    adjustment_notes,
    columns_of,
    field_of_bars,
    price_table,
    quoted_closes,
    sole_column,
    traded_value,
)
from backtest.portfolio.market.rates import Rate
from backtest.portfolio.market.units import require_same_basis
from backtest.portfolio.market.universe import members, universe_table
from backtest.portfolio.settings import TradingSettings
from backtest.portfolio.signals.ranges import Ranges
from backtest.portfolio.signals.stops import Stops

_BASIS_POINT = 1e-4
_Cached = TypeVar("_Cached")


@dataclass(frozen=True, eq=False)
class Bars:
    """The user's data and terms of trade, checked and put on the times of the prices.

    What depends on which assets are traded is worked out when it is first asked for, and is then
    kept, since every candidate of a grid asks again. So callers must not change it.
    """

    data: Dataset
    prices: pd.DataFrame
    """One column for each thing that weights may name. It holds returns if `terms.kind` says so."""
    terms: TradingSettings
    periods_per_year: float
    """How many bars make a year: the user's number, or else one that is measured and rounded."""
    cash: Floats
    """The risk-free return of each bar."""
    rebalances: Flags | None
    """The closes at which weights are traded. None if that is all of them."""
    notes: tuple[Note, ...]
    universe: pd.DataFrame | None
    """Whether each asset is a member at each close. None if no universe was given."""
    dates: Times
    """The same as `times`, except that integers which spell dates are replaced by those."""
    durations: Floats
    """How long each bar lasts, in years. The first has no close before it, and gets a usual one."""
    income: pd.DataFrame | None
    """What each column of `prices` pays within each bar. None if no income was given."""
    trade_once: bool
    """Whether only one set of orders will come, so that no large table need be kept for more."""
    _cache: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Dataset, terms: TradingSettings, *, trade_once: bool = False) -> "Bars":
        """Find the prices in the data, and put the terms that hold for all assets on their bars."""
        prices = price_table(data)
        times = prices.index
        dates = _dates_of(times, terms)
        per_year = terms.periods_per_year or periods_per_year(dates)
        durations = np.full(len(times), 1 / per_year)
        if is_dated(dates) and terms.periods_per_year is None:
            durations[1:] = years_between(dates)
        notes = _notes_on_times(times, dates, terms) + adjustment_notes(data)

        rebalances = None if terms.rebalance is None else _rebalances(dates, terms.rebalance)
        cash = cash_returns(terms, times, durations, per_year)
        universe = None
        if terms.universe is not None:
            universe = universe_table(terms.universe, times, prices.columns)
        income = None
        if terms.income is not None:
            income, income_notes = income_table(terms, data, prices, durations)
            notes += income_notes
        return cls(
            data=data,
            prices=prices,
            terms=terms,
            periods_per_year=per_year,
            cash=cash,
            rebalances=rebalances,
            notes=tuple(notes),
            universe=universe,
            dates=dates,
            durations=durations,
            income=income,
            trade_once=trade_once,
        )

    @property
    def times(self) -> Times:
        """The time of each close, as the user spelled it."""
        return self.prices.index

    @cached_property
    def sole_column(self) -> Hashable:
        """The column that one series of weights trades. It is an error if there is no such one."""
        return sole_column(self.prices)

    def years(self, span: slice) -> float:
        """Return the years that the returns of some bars cover.

        That is the time from the close before the first of them to the last close, with whole
        months as twelfths. Bars are counted instead if they have no dates, or if the user gave
        `periods_per_year`. Bar 0 counts as one usual bar in a table of returns, and as nothing in a
        table of prices, where it has no return.
        """
        start, stop, _ = span.indices(len(self.durations))
        if self.terms.kind == "prices":
            start = max(start, 1)
        return float(self.durations[start:stop].sum())

    def less_cash(self, returns: Floats) -> Floats:
        """Return each bar's return less what cash earns: the same array, if that is nothing."""
        return returns - self.cash if self.cash.any() else returns

    def assets(self, names: tuple[Hashable, ...]) -> Assets:
        """Return the assets of these columns of `prices`, in this order."""
        return self._cached(Bars._make_assets, names)

    def costs(self, assets: Assets) -> Costs:
        """Return the rates that these assets pay for trading, for borrowing and for impact."""
        return self._cached(Bars._make_costs, assets.key)

    def unit_impact(self, assets: Assets) -> Rate:
        """Return the market impact of a capital of 1. It grows with the capital's square root."""
        return self._cached(Bars._make_unit_impact, assets.key)

    def stops(self, assets: Assets) -> Stops:
        """Return what watches the assets' highs, lows and opens, or refuse data that lacks them."""
        if self.trade_once:
            return self._make_stops(columns_of(self.prices, assets.key))
        return self._cached(Bars._make_stops, assets.key)

    def _cached(
        self, make: Callable[["Bars", pd.DataFrame], _Cached], names: tuple[Hashable, ...]
    ) -> _Cached:
        """Return what `make` gives for these columns of `prices`, calling it only once."""
        made: _Cached | None = self._cache.get((make, names))
        if made is None:
            made = make(self, columns_of(self.prices, names))
            self._cache[make, names] = made
        return made

    def _make_assets(self, closes: pd.DataFrame) -> Assets:
        assets = Assets.of(closes, self.terms, self.periods_per_year, self.cash, self.dates)
        if self.terms.fill == "open":
            need = Message(Option("fill", "open"), " needs opening prices")
            assets = assets.with_opens(field_of_bars(self.data, "open", closes, need), closes)
            if "prices" not in self.terms.vouched:
                # This comes before the income, which would look like opens that stand apart.
                require_same_basis(assets.night_returns(), assets.returns, closes)
        if self.income is not None:
            paid = self.income[closes.columns].to_numpy()
            quoted = quoted_closes(self.data, closes, are_prices=self.terms.kind == "prices")
            require_paid_once(paid, assets, quoted)
            assets = assets.with_income(paid)
        if self.universe is not None:
            assets = assets.within(members(self.universe, closes.columns))
        return assets

    def _make_costs(self, closes: pd.DataFrame) -> Costs:
        basis_points = Rate.of("cost_bps", self.terms.cost_bps, self.times, closes.columns)
        yearly_fee = Rate.of("borrow_fee", self.terms.borrow_fee, self.times, closes.columns)
        impact = basis_points.scaled(0)
        if self.terms.capital is not None:
            assets = self.assets(tuple(closes.columns))
            impact = self.unit_impact(assets).scaled(self.terms.capital**0.5)
        return Costs(basis_points.scaled(_BASIS_POINT), yearly_fee.accrued(self.durations), impact)

    def _make_unit_impact(self, closes: pd.DataFrame) -> Rate:
        assets = self.assets(tuple(closes.columns))
        latest_prices = assets.closes if self.terms.kind == "prices" else None
        return unit_impact(assets, traded_value(self.data, closes, latest_prices), self.times)

    def _make_stops(self, closes: pd.DataFrame) -> Stops:
        need = Message("Stops and targets are watched on each bar's high and low, from its open")
        highs = field_of_bars(self.data, "high", closes, need)
        lows = field_of_bars(self.data, "low", closes, need)
        opens = field_of_bars(self.data, "open", closes, need)
        ranges = Ranges.of(highs, lows, opens, closes=closes)
        return Stops(ranges, self.assets(tuple(closes.columns)))


def _dates_of(times: Times, terms: TradingSettings) -> Times:
    """Return the dates that integer times spell, or else the times themselves.

    A range without a name, such as 1990 to 2020, may be years or a slice of numbered rows. It is
    left undated if the user says how many bars make a year, and is otherwise refused.
    """
    dates = spelled_dates(times)
    is_unnamed_range = isinstance(times, pd.RangeIndex) and times.name is None
    if not is_unnamed_range or not is_dated(dates):
        return dates
    if terms.periods_per_year is None:
        raise DataError(
            f"The times run from {times[0]} to {times[-1]}, and may be dates or row numbers.",
            Message(
                "If they are dates, name the index, as with rename_axis('year'). If not, pass ",
                Option("periods_per_year"),
                ", such as 252 for trading days.",
            ),
        )
    return times


def _notes_on_times(times: Times, dates: Times, terms: TradingSettings) -> list[Note]:
    """Return a note on what undated times were taken for, unless the user said so."""
    if terms.periods_per_year or is_dated(times):
        return []
    if is_dated(dates):
        text = f"The times {abbreviate(times, 2)} were read as dates; if they are none, see "
    else:
        text = "The bars have no dates, and were taken as days; see "
    return [Note("assumed", text, Option("periods_per_year"), ".")]


def _rebalances(times: Times, size: Size) -> Flags:
    """Flag the first bar of each period of this size, or the last for a size such as "1ME".

    The data's own last bar is not flagged as a period's end, since that period may go on.
    """
    length = Length.of(size, "rebalance", may_end=True)
    is_new_period = np.diff(length.periods(times)) != 0  # from the second bar on
    if length.to_period_end:
        return np.asarray(np.r_[is_new_period, False])
    return np.asarray(np.r_[True, is_new_period])
