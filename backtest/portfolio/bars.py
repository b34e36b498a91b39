"""Prices as the ledger needs them: one row per bar, checked, and turned into returns."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import (
    Dataset,
    Flags,
    Floats,
    Ints,
    Times,
    any_in_row,
    is_dated,
    name_rows,
    name_some,
    periods_per_year,
    real_values,
    require_finite,
    wall_clock,
)
from backtest.data.columns import TARGET
from backtest.data.dataset import PRICES
from backtest.errors import DataError
from backtest.notes import Note, Option
from backtest.portfolio.cash import cash_returns
from backtest.portfolio.terms import Terms
from backtest.portfolio.units import require_prices, require_returns
from backtest.splits.spans import Length, Size, instants


@dataclass(frozen=True, eq=False)
class Assets:
    """Some price columns, with one row per time. Bar t runs from close t - 1 to close t."""

    names: "pd.Index[Any]"
    returns: Floats
    """A move across a gap is booked at the next price. Zero where there is no price."""
    priced: Flags
    """The bars on which an asset has a return."""
    listed: Flags | None
    """The closes from an asset's first price to its last. None if that is all of them."""
    halted: Flags | None
    """The closes in between at which it has no price. None if there are none."""
    last: Ints
    """The row of each asset's last price."""
    first_bar: int
    open: Flags
    """The bars that count as observations: some asset has a return, and it could be held."""
    per_year: float
    """How many of those make a year."""


@dataclass(frozen=True, eq=False)
class Bars:
    prices: pd.DataFrame
    """One column for each thing that weights may name."""
    terms: Terms
    periods_per_year: float
    cash: Floats
    """The risk-free return of each bar."""
    rebalances: Flags | None
    notes: tuple[Note, ...]
    _assets: dict[tuple[Hashable, ...], Assets] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Dataset, terms: Terms) -> "Bars":
        prices = price_table(data)
        times, per_year = prices.index, terms.periods_per_year or periods_per_year(prices.index)
        notes = []
        if not (terms.periods_per_year or is_dated(times)):
            text = "The bars have no dates, and were taken as days; see "
            notes.append(Note("assumed", text, Option("periods_per_year"), "."))
        rebalances = None if terms.rebalance is None else _opens_period(times, terms.rebalance)
        cash = cash_returns(terms, times, per_year)
        return cls(prices, terms, per_year, cash, rebalances, tuple(notes))

    @property
    def times(self) -> Times:
        return self.prices.index

    @cached_property
    def sole_column(self) -> Hashable:
        return sole_column(self.prices)

    def assets(self, names: tuple[Hashable, ...]) -> Assets:
        if names not in self._assets:
            self._assets[names] = self._load(names)
        return self._assets[names]

    def _load(self, names: tuple[Hashable, ...]) -> Assets:
        table, kind = self.prices[list(names)], self.terms.kind
        values = np.asfortranarray(real_values(table, "The prices"))
        known = ~np.isnan(values)
        require_finite(np.where(known, values, 0), table.index, "A price")
        if known.sum(axis=0).max() < 1 + (kind == "prices") or len(values) < 2:
            raise DataError(
                f"{name_some(names)} has too few prices for any return.", "Load more rows."
            )
        rows, first = np.arange(len(values))[:, None], known.argmax(axis=0)
        last = np.where(known.any(axis=0), len(values) - 1 - known[::-1].argmax(axis=0), -1)
        if kind == "prices":
            require_prices(values, table)
            returns = price_returns(pd.DataFrame(values)).to_numpy()
        else:
            require_returns(values, table, self.periods_per_year)
            returns = values + self.cash[:, None] * (kind == "excess_returns")
            known = known | (rows == first - 1)  # a first return implies a price before it
            first = first - 1
        priced = ~np.isnan(returns)
        returns = np.asfortranarray(np.where(priced, returns, 0.0))
        leaving = np.flatnonzero((last >= 0) & (last < len(values) - 1))
        returns[last[leaving] + 1, leaving] = self.terms.delisting_return
        listed = (rows >= first) & (rows <= last)
        halted = listed & ~known
        opened = any_in_row(priced | (returns != 0))
        first_bar, per_year = int(opened.argmax()), self.periods_per_year
        opened[0] = False  # no weight can come before the first row, so it is no observation
        if not self.terms.periods_per_year and opened.sum() > 20:  # stocks among coins, say
            per_year = min(periods_per_year(self.times[opened]), per_year)
        return Assets(
            table.columns,
            returns,
            priced,
            None if listed.all() else listed,
            halted if halted.any() else None,
            last,
            first_bar,
            opened,
            per_year,
        )


def price_table(data: Dataset) -> pd.DataFrame:
    """The traded table of any accepted data, with one row per time."""
    if data.entries and PRICES not in data.tables:
        raise DataError(
            f"The tables with times are {name_some(list(data.tables))}.",
            f"Name the one to trade {PRICES!r}.",
        )
    table, axis = pd.DataFrame(data.main.values), data.main.axis
    if isinstance(axis.index, pd.MultiIndex):
        is_long = TARGET in table.columns and not _closes(table)
        return pd.DataFrame(table[TARGET if is_long else sole_column(table)].unstack(1))
    if axis.is_panel:
        raise DataError(
            f"The prices repeat {name_rows(axis.index, axis.index.duplicated())}.",
            "Keep one row for each time, or index several assets by (time, id), as as_panel does.",
        )
    if table.columns.has_duplicates:
        raise DataError("Two price columns share a name.", "Give each its own.")
    return table


def sole_column(table: pd.DataFrame) -> Hashable:
    """The column that one series of weights trades: close, or the only one."""
    closes = _closes(table)
    if len(table.columns) == 1 or closes:
        return (closes or table.columns)[0]
    raise DataError(
        "One series of weights trades the close column or the only one, and the prices have "
        f"{name_some(table.columns)}.",
        "Return a DataFrame whose columns name those to trade.",
    )


def close_or_all(table: pd.DataFrame) -> pd.DataFrame:
    """Just the close column of a table of bars, and any other table whole."""
    return table[closes[:1]] if (closes := _closes(table)) else table


def _closes(table: pd.DataFrame) -> list[Hashable]:
    return [name for name in table.columns if str(name).lower() == "close"]


def price_returns(prices: pd.DataFrame) -> pd.DataFrame:
    """A move across a gap is booked at the next price."""
    return prices / prices.ffill().shift() - 1


def _opens_period(times: Times, period: Size) -> Flags:
    """The first bar of each calendar period. Weeks start on Monday; a count is so many bars."""
    length = Length.of(period, "rebalance")
    if length.unit == "times":
        ticks = np.arange(len(times))
    else:
        instants(times)  # refuses integers
        unit = {"months": "M8[M]", "days": "M8[D]", "microseconds": "M8[us]"}[length.unit]
        ticks = wall_clock(times).astype(unit).astype(np.int64) + 3 * (length.unit == "days")
    return np.asarray(np.r_[True, np.diff(ticks // length.amount) != 0])
