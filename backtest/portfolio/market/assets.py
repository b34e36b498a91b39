"""The traded assets: their returns, and the closes at which each can be held and traded.

Every array has one row for each time and, unless it says otherwise, one column for each asset. Row
t describes close t, or bar t, which runs from close t - 1 to close t.

An asset is *listed* from its first price to its last. A listed asset without a price is *halted*:
it can be held but not traded. An *absence* is a gap in its prices that is too long to be taken for
a halt, and during which it is not listed.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import (
    Array,
    Flags,
    Floats,
    Ints,
    Times,
    abbreviate,
    any_in_row,
    is_dated,
    periods_per_year,
    real_values,
    require_finite,
    wall_clock,
)
from backtest.errors import DataError
from backtest.portfolio.market.rates import missing_value_error, values_at_closes
from backtest.portfolio.market.units import require_one_unit, require_prices, require_returns
from backtest.portfolio.settings import TradingSettings

# A gap is an absence if it lasts over a month and also misses over three bars. The second limit
# keeps a missing row or two of monthly data from counting. Undated bars are taken as trading days.
_LONGEST_HALT = np.timedelta64(31, "D")
_LONGEST_UNDATED_HALT = 21
_MAX_BARS_IN_ANY_HALT = 3
# With no more observations than this, their spacing says too little about how many make a year.
_MIN_OBSERVATIONS_FOR_SPACING = 20


@dataclass(frozen=True, eq=False)
class Assets:
    """Some columns of the prices, as the ledger needs them."""

    names: "pd.Index[Any]"
    returns: Floats
    """Total returns, with any income. A move across a halt is booked at the next price, and a
    delisting return on the bar after the last. Other bars without a price have 0."""
    closes: Floats
    """The latest price at each close, without income. A table of returns is compounded from 1."""
    priced: Flags
    """The bars on which an asset's prices give it a return."""
    listed: Flags | None
    """The closes at which an asset may be held. None if that is all of them."""
    halted: Flags | None
    """The closes between its first price and its last at which it is halted. None if none is."""
    last: Ints
    """For each asset, the row of its last price, or -1 if it has none."""
    first_bar: int
    """The first bar on which some asset has a return."""
    open: Flags
    """For each bar, whether it is an observation: some asset has a return that could be earned."""
    per_year: float
    """How many observations make a year."""
    absences: Ints
    """A row for each absence: the asset, the first row without a price, and the next with one."""
    overnight: Floats | None = None
    """The part of each return up to the bar's open, with all of the income; NaN without an open.
    None unless orders fill at the open."""
    opens: Floats | None = None
    """The opening prices, with NaN on bars that are not `priced`. None when `overnight` is."""
    income: Floats | None = None
    """The part of `returns` that is income and no move of the price. None if there is none."""

    @classmethod
    def of(
        cls,
        table: pd.DataFrame,
        terms: TradingSettings,
        per_year: float,
        cash: Floats,
        dates: Times,
    ) -> "Assets":
        """Check a table of prices or returns, as `terms.kind` says, and return its assets.

        `per_year` is the number of rows in a year, `cash` the risk-free return of each, and `dates`
        the table's times, with integers read as dates if they spell any.
        """
        is_prices = terms.kind == "prices"
        # Each asset's column is contiguous, which makes sums over the assets faster.
        values = np.asfortranarray(real_values(table, "The prices"))
        has_value = ~np.isnan(values)
        _require_some_return(values, has_value, table, is_prices=is_prices)
        if is_prices:
            require_prices(values, table)
            closes = _latest(values)
            returns = _moves(values, closes)
        else:
            require_returns(values, table, per_year)
            returns = values.copy(order="F")
            if terms.kind == "excess_returns":
                returns += cash[:, None]
        if "prices" not in terms.vouched:
            require_one_unit(returns, has_value, table, is_prices)

        absences = _no_absences() if terms.gaps == "carry" else _absences(has_value, dates)
        listing = _listing(has_value, absences, is_prices=is_prices)
        returns[listing.comebacks] = np.nan  # nobody held it across the absence
        lacks_return = np.isnan(returns)
        np.copyto(returns, 0.0, where=lacks_return)
        priced = ~lacks_return

        last = listing.last
        leaving = np.flatnonzero((last >= 0) & (last < len(table) - 1))
        delisting_bars = last[leaving] + 1
        returns[delisting_bars, leaving] = _delisting_returns(terms, table, delisting_bars, leaving)
        if is_prices:
            for asset, bar in zip(leaving, delisting_bars, strict=True):
                closes[bar:, asset] *= 1 + returns[bar, asset]
        else:
            closes = np.cumprod(1 + returns, axis=0)

        is_observed = any_in_row(priced)
        is_observed[delisting_bars[returns[delisting_bars, leaving] != 0]] = True
        first_bar = int(is_observed.argmax())
        is_observed[0] = False  # no weight can come before the first row
        # These assets may trade on fewer rows than the table has, as stocks among coins do.
        if not terms.periods_per_year and is_observed.sum() > _MIN_OBSERVATIONS_FOR_SPACING:
            observed_dates = dates[1:] if is_observed[1:].all() else dates[is_observed]
            per_year = min(periods_per_year(observed_dates), per_year)
        return cls(
            names=table.columns,
            returns=returns,
            closes=closes,
            priced=priced,
            listed=listing.listed,
            halted=listing.halted,
            last=last,
            first_bar=first_bar,
            open=is_observed,
            per_year=per_year,
            absences=absences,
        )

    @cached_property
    def key(self) -> tuple[Hashable, ...]:
        """The names as a tuple, by which `Bars` keeps what it has worked out for these assets."""
        return tuple(self.names.tolist())

    def fill_prices(self, bars: Ints, assets: "Ints | int") -> Floats:
        """Return the price at which the holding of each bar and asset is bought.

        That is the close before. If orders fill at the open, it is the bar's open, or its close if
        it has none. A bar may be the one after the last. The price that cannot be known, of the
        first bar or else of that one, means nothing.
        """
        if self.opens is None:
            return look_up(self.closes, bars - 1, assets)
        bars = np.minimum(bars, len(self.opens) - 1)
        opens = look_up(self.opens, bars, assets)
        return np.where(np.isnan(opens), look_up(self.closes, bars, assets), opens)

    @property
    def holdable(self) -> Flags:
        """The same as `listed`, but always as an array."""
        if self.listed is None:
            return np.ones_like(self.priced)
        return self.listed

    def within(self, members: Flags) -> "Assets":
        """Return the same assets, listed only at the closes at which `members` flags them.

        An absence during which its asset leaves the universe is explained by that, and is dropped.
        """
        is_unexplained = [members[start:stop, asset].all() for asset, start, stop in self.absences]
        absences = self.absences[np.array(is_unexplained, dtype=bool)]
        return replace(self, listed=self.holdable & members, absences=absences)

    def with_opens(self, opens: Floats, closes: pd.DataFrame) -> "Assets":
        """Return the same assets, whose orders fill at these opens. Add any income afterwards.

        `closes` serves only to name the assets and the times in an error.
        """
        require_prices(opens, closes, suffix=" at the open")
        opens = np.where(self.priced, opens, np.nan)
        return replace(self, overnight=_moves(opens, self.closes), opens=opens)

    def with_income(self, paid: Floats) -> "Assets":
        """Return the same assets, whose returns include what is `paid` within each bar.

        Each amount is a fraction of the latest price before its bar. It is earned if the asset was
        listed at the close before, so limit the assets to a universe only afterwards.
        """
        income = np.zeros_like(self.returns)
        income[1:] = np.where(self.holdable[:-1], paid[1:], 0.0)
        if self.halted is not None:
            _defer_over_halts(income, self.halted)
        returns = self.returns + income
        if self.overnight is None:
            return replace(self, returns=returns, income=income)

        # Whoever buys at the open earns just the price's move from there. All the rest of the
        # total return falls to the night, as it does with opens that are adjusted like the closes.
        with np.errstate(divide="ignore", invalid="ignore"):  # a total loss, which has no open
            extra = income * (1 + self.overnight) / (1 + self.returns)
        return replace(self, returns=returns, income=income, overnight=self.overnight + extra)

    def night_returns(self) -> Floats:
        """Return each bar's return up to its open, or all of it for a bar without an open."""
        if self.overnight is None:
            return self.returns
        return np.where(np.isnan(self.overnight), self.returns, self.overnight)

    def legs(self) -> tuple[Floats, Floats]:
        """Return the `night_returns`, and those from each open on. They compound to `returns`."""
        night = self.night_returns()
        with np.errstate(invalid="ignore"):  # after a total loss
            day = (1 + self.returns) / (1 + night) - 1
        return night, np.nan_to_num(day)


def look_up(table: Array, rows: Ints, assets: "Ints | int") -> Array:
    """Return ``table[rows, assets]``, by a quicker way if the table has one column."""
    if table.shape[1] == 1:
        return table[:, 0].take(rows)
    return np.asarray(table[rows, assets])


def flagged_cells(flags: Flags) -> tuple[Ints, Ints]:
    """Return the asset and the row of each flag that is set, by asset and then by row."""
    n_rows, n_assets = flags.shape
    cells = np.flatnonzero(flags.T)
    if n_assets == 1:  # spares the division
        return np.zeros(len(cells), int), cells
    return np.divmod(cells, n_rows)


def price_returns(prices: pd.DataFrame) -> pd.DataFrame:
    """Return each price's move since the latest one before it; NaN where either is lacking."""
    values = real_values(prices, "The prices")
    with np.errstate(divide="ignore", invalid="ignore"):  # these prices may be unchecked
        moves = _moves(values, _latest(values))
    return pd.DataFrame(moves, prices.index, prices.columns, copy=False)


def _latest(prices: Floats) -> Floats:
    """Return a new array with the latest price in each row, and NaN before the first."""
    if np.isnan(prices).any():
        prices = pd.DataFrame(prices, copy=False).ffill().to_numpy()
    return prices.copy(order="F")


def _moves(prices: Floats, latest: Floats) -> Floats:
    """Return each price's move since the `latest` price of the row before."""
    moves = np.empty_like(latest)
    moves[:1] = np.nan
    with np.errstate(over="ignore"):
        np.divide(prices[1:], latest[:-1], out=moves[1:])
    moves -= 1
    return moves


def _require_some_return(
    values: Floats, has_value: Flags, table: pd.DataFrame, *, is_prices: bool
) -> None:
    """Refuse a table with an infinite value, or with too few values for any return."""
    if np.isinf(values).any():
        require_finite(np.where(has_value, values, 0), table.index, "A price")
    values_for_a_return = 2 if is_prices else 1
    has_enough = any(np.count_nonzero(column) >= values_for_a_return for column in has_value.T)
    if not has_enough or len(values) < 2:
        raise DataError(
            f"{abbreviate(table.columns)} has too few prices for any return.", "Load more rows."
        )


class _Listing(NamedTuple):
    """When each asset is listed and halted, and the row of its last price, as in `Assets`."""

    listed: Flags | None
    halted: Flags | None
    last: Ints
    comebacks: tuple[Ints, Ints]
    """The closes at which an asset is listed again after an absence, and those assets."""


def _listing(has_value: Flags, absences: Ints, *, is_prices: bool) -> _Listing:
    """Work out when each asset is listed, from the rows in which it has a price or a return."""
    n_rows, n_assets = has_value.shape
    # A first return implies a price in the row before it.
    rows_before_value = 0 if is_prices else 1
    comebacks = absences[:, 2] - rows_before_value, absences[:, 0]
    if has_value.all():
        return _Listing(None, None, np.full(n_assets, n_rows - 1), comebacks)

    first = np.maximum(has_value.argmax(axis=0) - rows_before_value, 0)
    last = n_rows - 1 - has_value[::-1].argmax(axis=0)
    last[~has_value.any(axis=0)] = -1
    rows = np.arange(n_rows)
    listed = ((rows >= first[:, None]) & (rows <= last[:, None])).T  # laid out as `has_value` is
    for asset, start, stop in absences:
        listed[start : stop - rows_before_value, asset] = False

    halted = listed & ~has_value
    halted[first, np.arange(n_assets)] = False
    halted[comebacks] = False
    return _Listing(
        None if listed.all() else listed, halted if halted.any() else None, last, comebacks
    )


def _no_absences() -> Ints:
    return np.empty((0, 3), int)


def outlasts_a_halt(before: Ints, after: Ints, n_missing: Ints, times: Times) -> Flags:
    """Return whether each gap, of so many missing prices between two rows, outlasts a halt."""
    if is_dated(times):
        clock = wall_clock(times)
        is_long = clock[after] - clock[before] > _LONGEST_HALT
    else:
        is_long = after - before > _LONGEST_UNDATED_HALT
    return np.asarray(is_long & (n_missing > _MAX_BARS_IN_ANY_HALT))


def _absences(has_value: Flags, times: Times) -> Ints:
    """Return the absences, in the form that `Assets.absences` describes."""
    if has_value.all():
        return _no_absences()
    # The last row before each change, by asset and then by time. A gap lies between a change from a
    # value and the next change, if that is in the same asset.
    changes = np.flatnonzero((has_value[1:] != has_value[:-1]).T)
    assets, rows = np.divmod(changes, len(has_value) - 1)
    gaps = np.flatnonzero(has_value[rows, assets][:-1] & (np.diff(assets) == 0))
    before = rows[gaps]
    after = rows[gaps + 1] + 1
    is_long = outlasts_a_halt(before, after, after - before - 1, times)
    return np.column_stack([assets[gaps], before + 1, after])[is_long]


def _delisting_returns(
    terms: TradingSettings, table: pd.DataFrame, bars: Ints, leaving: Ints
) -> Floats:
    """Return the delisting return of each leaving asset, on its bar among `bars`.

    It is 0 if the user set none, and an error if the user's table has none for it.
    """
    if terms.delisting_return is None:
        return np.zeros(len(leaving))
    given = values_at_closes("delisting_return", terms.delisting_return, table.index, table.columns)
    returns = np.broadcast_to(given, table.shape)[bars, leaving]
    is_unknown = np.isnan(returns)
    if is_unknown.any():
        first_time = table.index[bars[is_unknown].min()]
        assets = table.columns[leaving[is_unknown]]
        raise missing_value_error("delisting_return", assets, first_time)
    return np.asarray(returns)


def _defer_over_halts(income: Floats, halted: Flags) -> None:
    """Move the income of each halted bar, in place, to the next bar that is not halted.

    The holding cannot change in between, and the move of its price is booked there too.
    """
    # A halt ends before an asset's last price, so the last row is never halted.
    for bar in np.flatnonzero(any_in_row(halted)):
        waiting = halted[bar]
        income[bar + 1, waiting] += income[bar, waiting]
        income[bar, waiting] = 0.0
