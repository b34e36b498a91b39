"""What a strategy has to beat: buy and hold, or a series or several factors of the user's.

An *excess* return is a return less what cash earns on the same bar.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.data import (
    Flags,
    Floats,
    TableLike,
    TimedTable,
    any_in_row,
    describe_rows,
    is_dated,
    on_bars,
    periods_per_year,
    real_values,
)
from backtest.data.calendar import spelled_dates
from backtest.errors import DataError
from backtest.portfolio.fills import Orders, gross_returns
from backtest.portfolio.market.assets import Assets
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.market.prices import closes_in
from backtest.portfolio.market.units import looks_like_prices, require_returns

BUY_AND_HOLD = "buy and hold"
_NAME = "The benchmark"
# French's files call the return of bills RF, and the market's excess return Mkt-RF.
_BILLS = "rf"
_EXCESS_SUFFIXES = ("-rf", "_rf", "mktrf")

# Values are taken for gross returns, 1 + r, only if there are more than this many to judge by, and
# their mean is this close to 1.
_MIN_VALUES_FOR_GROSS_RETURNS = 30
_MAX_MEAN_RETURN = 0.1

# A benchmark is out of step if its correlation at a shift of one bar passes all of these limits.
# They are strict, because markets that close at different hours do lead each other somewhat.
_MIN_BARS_FOR_CORRELATION = 20
_MIN_SHIFTED_CORRELATION = 0.4
_MIN_RATIO_TO_UNSHIFTED = 1.5
_MIN_STANDARD_ERRORS = 4


class Benchmark(NamedTuple):
    """A benchmark on the bars. Every array has one row for each bar."""

    name: str
    excess: Floats
    """Its excess returns, with a column for each factor, or just one. 0 where it has none."""
    passive: Floats
    """The returns of buy and hold, whatever the benchmark is."""
    known: Flags | None = None
    """The bars that the user's own benchmark covers. None for buy and hold."""
    factors: tuple[Hashable, ...] = ()
    """The names of the columns, if there are several."""

    @property
    def is_buy_and_hold(self) -> bool:
        return self.known is None

    @property
    def excess_where_known(self) -> Floats:
        """Its excess returns, with NaN on the bars that it does not cover."""
        if self.known is None:
            return self.excess
        return np.where(self.known[:, None], self.excess, np.nan)


def benchmark_of(given: TableLike | None, assets: Assets, bars: Bars, span: slice) -> Benchmark:
    """Put the user's benchmark on the bars; or, if `given` is None, return buy and hold.

    It may hold prices or returns, which are told apart by their values. It is refused unless it
    covers every bar of `span` that counts as an observation.
    """
    passive = buy_and_hold(assets, bars, span.start)
    if given is None:
        return Benchmark(BUY_AND_HOLD, bars.less_cash(passive)[:, None], passive)

    timed = TimedTable.of(given, _NAME)
    table = _benchmark_columns(timed)
    # A series that has its times in a column can only come as a frame.
    is_series = timed.values.ndim == 1 or (bool(timed.keys) and table.shape[1] == 1)
    is_named_as_excess = str(table.columns[0]).lower().endswith(_EXCESS_SUFFIXES)
    excess = _excess_on_bars(table, bars, includes_cash=is_series and not is_named_as_excess)
    known = ~any_in_row(~np.isfinite(excess))
    _require_covered(known, assets, bars, span)
    excess = np.nan_to_num(excess)
    _require_in_step(excess[span, 0], passive[span])

    if table.shape[1] > 1:
        return Benchmark("the factors", excess, passive, known, tuple(table.columns))
    return Benchmark(_display_name(table.columns[0]), excess, passive, known)


def bills_among(given: TableLike | None) -> "pd.Series[float] | None":
    """Return the column of bill returns in a table of factors, or None if there is none."""
    if given is None:
        return None
    table = pd.DataFrame(TimedTable.of(given, _NAME).values)
    columns = [column for name, column in table.items() if str(name).lower() == _BILLS]
    return columns[0] if columns and table.shape[1] > 1 else None


def _benchmark_columns(timed: TimedTable) -> pd.DataFrame:
    """Return the close of a table of bars, or else every column but a factor file's "RF"."""
    if timed.axis.is_panel:
        raise DataError(f"{_NAME} has several rows for a time.", "Pass one row for each time.")
    table = closes_in(pd.DataFrame(timed.values), _NAME)
    if table.shape[1] == 1:
        return table
    is_factor = [str(name).lower() != _BILLS for name in table.columns]
    return table.loc[:, is_factor]


def _excess_on_bars(table: pd.DataFrame, bars: Bars, *, includes_cash: bool) -> Floats:
    """Return the excess returns of a table of prices or returns; NaN on bars that it misses.

    Returns count as excess already unless `includes_cash` is set; and always, if the traded data
    holds excess returns.
    """
    cash = bars.cash[:, None]
    values = real_values(table, _NAME)
    is_on_dates = is_dated(bars.dates)  # if not, the integers of both number their rows
    per_year = periods_per_year(spelled_dates(table.index) if is_on_dates else table.index)
    if looks_like_prices(values, per_year):
        _refuse_gross_returns(table)
        prices = on_bars(table, bars.times, "prices", _NAME)
        return np.asarray((prices / prices.shift() - 1).to_numpy() - cash)

    require_returns(values, table, per_year)
    returns = on_bars(table, bars.times, "returns", _NAME).to_numpy()
    if includes_cash and bars.terms.kind != "excess_returns":
        return np.asarray(returns - cash)
    return returns


def _display_name(column: Hashable) -> str:
    """Return the name of the benchmark's column, unless that says nothing about it."""
    if isinstance(column, str) and column.strip().lower() not in ("", "close"):
        return column
    return "the benchmark"


def _require_covered(known: Flags, assets: Assets, bars: Bars, span: slice) -> None:
    is_missing = np.zeros(len(known), dtype=bool)
    is_missing[span] = (assets.open & ~known)[span]
    if is_missing.any():
        raise DataError(
            f"{_NAME} has no return for {describe_rows(bars.times, is_missing)}.",
            "It must cover every test bar: extend it, or shorten the data.",
        )


def _refuse_gross_returns(table: pd.DataFrame) -> None:
    """Refuse a first column of gross returns, 1 + r, which would pass for prices.

    Prices stay near where they were, so their steps vary less than they do themselves. Gross
    returns start afresh from 1 on each bar, so their steps vary more.
    """
    values = table.iloc[:, 0].dropna().to_numpy(float)
    if len(values) <= _MIN_VALUES_FOR_GROSS_RETURNS:
        return
    is_around_1 = abs(values.mean() - 1) < _MAX_MEAN_RETURN
    if is_around_1 and np.diff(values).var() > values.var():
        raise DataError(
            f"{_NAME} scatters around 1, like gross returns and unlike prices.", "Subtract 1."
        )


def _require_in_step(benchmark: Floats, passive: Floats) -> None:
    """Refuse a benchmark whose returns match those of buy and hold a bar earlier or later.

    It would explain none of the strategy's returns, and so let the market's drift pass for alpha.
    """
    n_bars = len(passive)
    if n_bars <= _MIN_BARS_FOR_CORRELATION or benchmark.std() == 0 or passive.std() == 0:
        return
    ours = (passive - passive.mean()) / passive.std()
    theirs = (benchmark - benchmark.mean()) / benchmark.std()
    with_same_bar = abs(ours @ theirs) / n_bars
    with_bar_before = abs(ours[1:] @ theirs[:-1]) / n_bars
    with_bar_after = abs(ours[:-1] @ theirs[1:]) / n_bars

    shifted = max(with_bar_before, with_bar_after)
    limit = max(
        _MIN_RATIO_TO_UNSHIFTED * with_same_bar,
        _MIN_SHIFTED_CORRELATION,
        _MIN_STANDARD_ERRORS / n_bars**0.5,
    )
    if shifted > limit:
        side = "before" if with_bar_before > with_bar_after else "after"
        raise DataError(
            f"{_NAME} is out of step: the traded returns have a correlation of "
            f"{with_same_bar:.2f} with its return on the same bar, and {shifted:.2f} with that on "
            f"the bar {side}.",
            "Stamp each bar of both by its close, not by its start; or put both at one frequency.",
        )


def buy_and_hold(assets: Assets, bars: Bars, first_bar: int) -> Floats:
    """Return each bar's return, with income and without costs, of equal weights in the assets.

    The weights are set at the close before `first_bar`, and anew whenever an asset lists or leaves.
    In between they drift. They are traded at closes, whatever the terms say. The result may share
    its memory with the assets.
    """
    is_one_listed_asset = len(assets.names) == 1 and assets.listed is None
    if is_one_listed_asset and assets.returns[0, 0] == bars.cash[0]:  # the first bar earns cash
        return assets.returns[:, 0]

    is_reset = np.zeros(len(bars.cash), dtype=bool)
    is_reset[[0, max(first_bar - 1, 0)]] = True
    if assets.listed is None:
        weights = np.broadcast_to(1 / len(assets.names), assets.returns.shape)
    else:
        listed = assets.listed
        weights = listed / np.maximum(listed.sum(axis=1, keepdims=True), 1)
        is_reset[1:] |= any_in_row(listed[1:] != listed[:-1])

    placed = is_reset if len(assets.names) > 1 else None  # a lone asset's weight of 1 never drifts
    return gross_returns(Orders(assets, weights, placed), bars.cash)
