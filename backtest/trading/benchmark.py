"""What a strategy has to beat."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Data, Floats, real_values, require_finite
from backtest.errors import DataError
from backtest.trading.accounting import buy_and_hold
from backtest.trading.market import (
    Assets,
    Market,
    close_or_all,
    looks_like_prices,
    on_bars,
    price_returns,
    require_returns,
)


class Benchmark(NamedTuple):
    name: str
    excess: Floats
    """Its returns above the risk-free rate, as columns, with one row per time."""
    given: bool = True


def benchmark_of(given: Data, assets: Assets, market: Market, bars: slice) -> Benchmark:
    """Buy and hold; or the user's prices or returns; or a frame of factors, which are excess."""
    cash = market.cash[:, None]
    if given is None:
        passive = buy_and_hold(assets, market, bars.start)[:, None]
        return Benchmark("buy and hold", passive - cash, given=False)
    table = close_or_all(pd.DataFrame(on_bars(given, market.times, "The benchmark")))
    if table.shape[1] > 1:
        table = table.loc[:, [str(name).lower() != "rf" for name in table.columns]]
    values = real_values(table, "The benchmark")
    if looks_like_prices(values, market.periods_per_year):
        excess = price_returns(table).to_numpy(float) - cash
    else:
        require_returns(values, table, market.periods_per_year)
        excess = values - cash * (given.ndim == 1 and market.terms.kind != "excess_returns")
    needed = np.zeros(len(excess), dtype=bool)
    needed[bars] = assets.open[bars]
    try:
        require_finite(np.where(needed[:, None], excess, 0), market.times, "The benchmark")
    except DataError as error:
        raise DataError(f"{str(error).partition('. ')[0]}. It must cover every test bar.") from None
    return Benchmark(
        "the benchmark" if table.shape[1] == 1 else "the factors", np.nan_to_num(excess)
    )
