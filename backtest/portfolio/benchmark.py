"""What a strategy has to beat."""

from collections.abc import Hashable
from dataclasses import replace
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
    on_bars,
    periods_per_year,
    real_values,
)
from backtest.errors import DataError
from backtest.portfolio.fills import Orders, fill
from backtest.portfolio.market.assets import Assets
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.market.prices import close_or_all
from backtest.portfolio.market.units import looks_like_prices, require_returns

_NAME, BUY_AND_HOLD = "The benchmark", "buy and hold"


class Benchmark(NamedTuple):
    name: str
    excess: Floats
    """Its returns above the risk-free rate, as columns, with one row per time."""
    passive: Floats
    """The returns of buy and hold."""
    known: Flags | None = None
    """The bars that it covers, if it is the user's own."""
    factors: tuple[Hashable, ...] = ()
    """The names of the columns, if there are several."""


def benchmark_of(given: TableLike | None, assets: Assets, bars: Bars, span: slice) -> Benchmark:
    """Buy and hold; or the user's prices or returns; or a frame of factors, which are excess."""
    cash, passive = bars.cash[:, None], buy_and_hold(assets, bars, span.start)
    if given is None:
        return Benchmark(BUY_AND_HOLD, passive[:, None] - cash, passive)
    timed = TimedTable.of(given, _NAME)
    if timed.axis.is_panel:
        raise DataError(f"{_NAME} has several rows for a time.", "Pass one row for each time.")
    table = close_or_all(pd.DataFrame(timed.values))
    if table.shape[1] > 1:
        table = table.loc[:, [str(name).lower() != "rf" for name in table.columns]]
    values, per_year = real_values(table, _NAME), periods_per_year(table.index)
    if looks_like_prices(values, per_year):
        _require_levels(table)
        prices = on_bars(table, bars.times, "prices", _NAME)
        excess = (prices / prices.shift() - 1).to_numpy() - cash
    else:
        require_returns(values, table, per_year)
        # A series that has its times in a column can only come as a frame.
        is_series = timed.values.ndim == 1 or (bool(timed.keys) and table.shape[1] == 1)
        returns = on_bars(table, bars.times, "returns", _NAME).to_numpy()
        excess = returns - cash * (is_series and bars.terms.kind != "excess_returns")
    missing = np.zeros(len(excess), dtype=bool)
    missing[span] = (assets.open & any_in_row(~np.isfinite(excess)))[span]
    if missing.any():
        raise DataError(
            f"{_NAME} has no return for {describe_rows(bars.times, missing)}.",
            "It must cover every test bar: extend it, or shorten the data.",
        )
    _require_in_step(np.nan_to_num(excess[span, 0]), passive[span])
    excess, known = np.nan_to_num(excess), ~any_in_row(~np.isfinite(excess))
    if table.shape[1] > 1:
        return Benchmark("the factors", excess, passive, known, tuple(table.columns))
    name = table.columns[0]
    is_named = isinstance(name, str) and name.strip().lower() not in ("", "close")
    return Benchmark(name if is_named else "the benchmark", excess, passive, known)


def _require_levels(table: pd.DataFrame) -> None:
    """Prices stay near where they were. Gross returns, 1 + r, start afresh from 1 on each bar."""
    values = table.iloc[:, 0].dropna().to_numpy(float)
    if len(values) > 30 and abs(values.mean() - 1) < 0.1 and np.diff(values).var() > values.var():
        raise DataError(
            f"{_NAME} scatters around 1, like gross returns and unlike prices.", "Subtract 1."
        )


def _require_in_step(benchmark: Floats, passive: Floats) -> None:
    """A benchmark that is a bar out of step would let the market's drift pass for alpha."""
    if not (len(passive) > 20 and benchmark.std() and passive.std()):
        return
    ours, theirs = ((series - series.mean()) / series.std() for series in (passive, benchmark))
    fits = np.abs([ours @ theirs, ours[1:] @ theirs[:-1], ours[:-1] @ theirs[1:]]) / len(ours)
    if fits[1:].max() > max(1.5 * fits[0], 0.4, 4 / len(ours) ** 0.5):
        side = "before" if fits[1] > fits[2] else "after"
        raise DataError(
            f"{_NAME} is out of step with the prices: their returns have a correlation of "
            f"{fits[0]:.2f} with its return on the same bar, and {fits[1:].max():.2f} with that on "
            f"the bar {side}.",
            "Stamp each bar of both by its close, not by its start; or put both at one frequency.",
        )


def buy_and_hold(assets: Assets, bars: Bars, first_bar: int) -> Floats:
    """Equal weights from a bar on, at no cost, set anew whenever an asset lists or leaves."""
    listed = assets.holdable
    weights = listed / np.maximum(listed.sum(axis=1, keepdims=True), 1)
    placed = np.r_[True, any_in_row(listed[1:] != listed[:-1])]
    placed[max(first_bar - 1, 0)] = True
    one_asset = len(assets.names) == 1  # whose weight of 1 never drifts
    orders = Orders(replace(assets, overnight=None), weights, None if one_asset else placed)
    return fill(orders, bars.cash, 1).gross
