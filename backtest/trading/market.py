"""Prices as the accounting needs them: checked, and turned into returns."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import (
    PANDAS,
    Data,
    Flags,
    Floats,
    Index,
    Ints,
    TimeAxis,
    any_in_row,
    as_data,
    is_dated,
    name_rows,
    name_some,
    real_values,
    require_finite,
)
from backtest.errors import DataError
from backtest.trading.calendar import opens_period, periods_per_year
from backtest.trading.terms import Terms


@dataclass(frozen=True, eq=False)
class Assets:
    """Some price columns, with one row per time. Bar t runs from close t - 1 to close t."""

    names: Index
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
class Market:
    prices: pd.DataFrame
    """One column for each thing that weights may name."""
    terms: Terms
    periods_per_year: float
    cash: Floats
    """The risk-free return of each bar."""
    rebalances: Flags | None
    notes: tuple[str, ...]
    _assets: dict[tuple[Hashable, ...], Assets] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Data, terms: Terms) -> "Market":
        prices = price_table(data)
        times, per_year = prices.index, terms.periods_per_year or periods_per_year(prices.index)
        assumed = not (terms.periods_per_year or is_dated(times))
        notes = ("The bars have no dates, and were taken as days; see periods_per_year.",) * assumed
        rebalances = None if terms.rebalance is None else opens_period(times, terms.rebalance)
        return cls(prices, terms, per_year, _cash(terms, times, per_year), rebalances, notes)

    @property
    def times(self) -> Index:
        return self.prices.index

    @cached_property
    def sole_column(self) -> Any:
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
            _require_prices(values, table)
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


def price_table(data: Data) -> pd.DataFrame:
    """The traded table of any accepted data, with one row per time."""
    if isinstance(data, Mapping):
        if "prices" not in data:
            raise DataError(
                f"The tables are {name_some(list(data))}.", "Name the one to trade 'prices'."
            )
        data = data["prices"]
    data = as_data(data, "The prices")
    axis = TimeAxis.of(data, "The prices")
    if isinstance(axis.index, pd.MultiIndex):
        return pd.DataFrame((data if data.ndim == 1 else data[sole_column(data)]).unstack(1))
    if axis.is_panel:
        raise DataError(
            f"The prices repeat {name_rows(axis.index, axis.index.duplicated())}.",
            "Keep one row for each time, or index several assets by (time, id).",
        )
    table = pd.DataFrame(data)
    if table.columns.has_duplicates:
        raise DataError("Two price columns share a name.", "Give each its own.")
    return table


def sole_column(table: pd.DataFrame) -> Any:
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


def _closes(table: pd.DataFrame) -> list[Any]:
    return [name for name in table.columns if str(name).lower() == "close"]


def price_returns(prices: pd.DataFrame) -> pd.DataFrame:
    """A move across a gap is booked at the next price."""
    return prices / prices.ffill().shift() - 1


def _require_prices(values: Floats, table: pd.DataFrame) -> None:
    if not (bad := values <= 0).any():
        return
    name = table.columns[int(bad.any(axis=0).argmax())]
    if (values < 0).sum() > 0.1 * np.isfinite(values).sum() or np.nanmax(values) < 1:
        raise DataError(
            f"{name} looks like returns, not prices: it is zero or negative at "
            f"{name_rows(table.index, any_in_row(bad))}.",
            "Pass kind='returns', with fractions.",
        )
    raise DataError(
        f"The price of {name} is zero or negative at {name_rows(table.index, any_in_row(bad))}, "
        f"down to {np.nanmin(values):g}. Returns are undefined there.",
        "Drop those rows, or set them to NaN to carry the holding across.",
    )


def looks_like_prices(values: Floats, per_year: float) -> bool:
    """Always positive, and too large to be returns: at once, or over a year."""
    known = values[~np.isnan(values)]
    if len(known) < 3 or known.min() <= 0:
        return False
    varies = len(known) > 30 and np.ptp(known) > 1e-6 * known.max()
    return bool(np.median(known) * (per_year if varies else 1) > 0.6)


def require_returns(values: Floats, table: pd.DataFrame, per_year: float) -> None:
    """Refuse prices and percentages where fractions are expected."""
    limit = 0.1 if per_year > 100 else 0.2 if per_year > 20 else 0.35 if per_year > 2 else 1
    for name, column in zip(table.columns, values.T, strict=True):
        moves = np.abs(column[(column != 0) & ~np.isnan(column)])
        if looks_like_prices(column, per_year):
            raise DataError(
                f"{name} is always positive and typically {np.median(moves):.4g}: it looks like "
                "prices, or returns in percent.",
                "Pass kind='prices', or returns as fractions.",
            )
        if (column < -1).any() or (len(moves) >= 20 and np.median(moves) > limit):
            raise DataError(
                f"The returns of {name} look like percent: they run from {np.nanmin(column):g} to "
                f"{np.nanmax(column):g}.",
                "Divide them by 100, so that 0.01 means 1%.",
            )


def on_bars(table: Data, times: Index, what: str) -> Data:
    """A table of the user's on the market's times, with NaN where it has no row."""
    if not isinstance(table, PANDAS) or TimeAxis.of(table, what).is_panel:
        raise DataError(f"{what} must be a Series or a DataFrame, with one row for each time.")
    if not times.isin(table.index).any():
        raise DataError(
            f"{what} shares no time with the prices: it has {name_some(table.index, 2)} "
            f"({table.index.dtype}), and they have {name_some(times, 2)} ({times.dtype}).",
            "Put it on their index.",
        )
    return table.reindex(times)


def _cash(terms: Terms, times: Index, per_year: float) -> Floats:
    if not isinstance(terms.risk_free, pd.Series):
        return np.full(len(times), np.expm1(np.log1p(terms.risk_free) / per_year))
    cash = real_values(on_bars(terms.risk_free, times, "risk_free"), "risk_free").copy()
    cash[0] = np.nan_to_num(cash[0])  # the first price ends no bar
    require_finite(cash, times, "risk_free")
    if np.abs(cash).mean() * per_year > 0.6:
        raise DataError(
            "A Series of risk_free holds each bar's return, and this one comes to "
            f"{cash.mean() * per_year:.0%} a year.",
            f"Divide yearly rates by {per_year:g}, and percentages by 100.",
        )
    return cash
