"""Prices as the ledger needs them: one row per bar, with the terms on which they trade."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from backtest.data import (
    Dataset,
    Flags,
    Floats,
    TimedTable,
    Times,
    is_dated,
    name_rows,
    name_some,
    on_bars,
    one_series,
    periods_per_year,
    place,
    real_values,
    wall_clock,
)
from backtest.data.columns import TARGET
from backtest.data.dataset import PRICES
from backtest.errors import DataError
from backtest.notes import Note, Option, Words
from backtest.portfolio.assets import Assets
from backtest.portfolio.cash import cash_returns
from backtest.portfolio.terms import Terms
from backtest.portfolio.units import require_same_basis
from backtest.splits.spans import Length, Size, instants

OPENS = "open"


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
    opens: pd.DataFrame | None
    universe: pd.DataFrame | None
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
        opens = _opening_prices(data, prices) if terms.fill == "open" else None
        universe = None if terms.universe is None else _universe_table(terms.universe, times)
        return cls(prices, terms, per_year, cash, rebalances, tuple(notes), opens, universe)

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
        closes = self.prices[list(names)]
        assets = Assets.of(closes, self.terms, self.periods_per_year, self.cash)
        if self.universe is not None:
            assets = assets.within(_members(self.universe, closes))
        if self.opens is not None:
            assets = assets.with_opens(_of_each(self.opens, closes), closes)
            if "prices" not in self.terms.vouched:
                require_same_basis(*assets.legs(), closes)
        return assets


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


def _opening_prices(data: Dataset, prices: pd.DataFrame) -> pd.DataFrame:
    """The opens, under the names of the price columns that they belong to."""
    table = pd.DataFrame(data.main.values)
    fields = {str(name).lower(): name for name in table.columns}
    if OPENS in data.tables:
        opens = price_table(Dataset.of(data.tables[OPENS]))
        return (
            opens.set_axis(prices.columns, axis=1)
            if prices.shape[1] == opens.shape[1] == 1
            else opens
        )
    if OPENS in fields and "close" in fields:
        column = table[fields[OPENS]]
        return column.unstack(1) if column.index.nlevels > 1 else column.to_frame(fields["close"])
    raise DataError(
        Words(Option("fill", "open"), " needs opening prices, and the data has none."),
        "Pass bars with open and close columns; or, for one column per asset, a dict with the "
        "closes as 'prices' and the opens as 'open'.",
    )


def _of_each(opens: pd.DataFrame, closes: pd.DataFrame) -> pd.DataFrame:
    aligned = opens.reindex(index=closes.index, columns=closes.columns)
    if len(lacking := closes.columns[aligned.isna().all() & closes.notna().any()]):
        raise DataError(
            f"There are no opens for {name_some(lacking)} at the times of the closes.",
            "Give every traded asset its opens, on the same index.",
        )
    return aligned


def _universe_table(universe: object, times: Times) -> pd.DataFrame:
    """The flags on every bar. Each row holds until the next, and no flag is no member."""
    flags = TimedTable.of(universe, "The universe").values
    if flags.index.nlevels > 1:
        flags = one_series(flags, "The universe").unstack(1)
    table = pd.DataFrame(flags)
    values = np.nan_to_num(real_values(table, "The universe"))
    if not np.isin(values, (0, 1)).all():
        raise DataError("The universe holds other values than True and False.", "Pass flags.")
    table = pd.DataFrame(values, table.index, table.columns)
    if len(table) > 1 and place(table.index[-1:], times)[0] == 0:  # all from before the first bar
        table = table.iloc[-1:]
    return on_bars(table, times, "orders", "The universe").reindex(times).ffill() == 1


def _members(universe: pd.DataFrame, closes: pd.DataFrame) -> Flags:
    if universe.shape[1] == closes.shape[1] == 1:
        return universe.to_numpy()
    if not closes.columns.isin(universe.columns).any():
        raise DataError(
            f"The universe has {name_some(universe.columns)}, and the traded assets are "
            f"{name_some(closes.columns)}.",
            "Name its columns after the assets.",
        )
    return universe.reindex(columns=closes.columns, fill_value=False).to_numpy(bool)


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
