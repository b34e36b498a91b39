"""Sweeps, validation and the probability of overfitting."""

from functools import partial

import numpy as np
import pandas as pd

import backtest as bt
from backtest.stats.overfitting import overfitting_probability
from tests.benchmarks.timing import best_times, faster, peak_megabytes, within
from tests.generated import market

LOOKBACKS = range(5, 205)


def above_average(prices, lookback):
    return (prices > prices.rolling(lookback).mean()) / (prices.size // len(prices))


def calls_alone(prices):
    for lookback in LOOKBACKS:
        above_average(prices, lookback)


def with_vectorbt(prices):
    import vectorbt

    ratios = []
    for windows in np.array_split(LOOKBACKS, 1 if prices.ndim == 1 else 20):  # to fit in memory
        average = vectorbt.MA.run(prices, windows)
        long = average.close_above(average.ma)
        portfolio = vectorbt.Portfolio.from_signals(
            average.close, long, ~long, fees=0.0005, freq="1D"
        )
        ratios.append(portfolio.sharpe_ratio())
    return ratios


def main():
    from purgedcv import probability_of_backtest_overfitting

    one, grid = market(5000), {"lookback": LOOKBACKS}
    hundred = pd.DataFrame({seed: market(5000, seed) for seed in range(100)})
    with_vectorbt(one)  # compiles it
    for name, prices, rounds, target in [("1 asset", one, 7, 4), ("100 assets", hundred, 1, 15)]:
        sweep = partial(bt.sweep, above_average, prices, grid=grid)
        ours, calls, theirs = best_times(
            sweep, partial(calls_alone, prices), partial(with_vectorbt, prices), rounds=rounds
        )
        faster(f"sweep, {name}", ours, "vectorbt", theirs, target)
        within(f"sweep, {name}", ours / calls, "times the strategy's calls", 2)
        within(f"sweep, {name}", peak_megabytes(sweep), "MB", 1000)

    ours, calls = best_times(
        partial(bt.validate, above_average, one, grid=grid), partial(calls_alone, one)
    )
    within("validate, 1 asset, SPA included", ours / calls, "times the strategy's calls", 20)

    returns = bt.sweep(above_average, one, grid=grid).returns.to_numpy()[-4992:]
    [ours], found = best_times(partial(overfitting_probability, returns)), []
    [theirs] = best_times(
        lambda: found.append(probability_of_backtest_overfitting(returns.T).pbo), rounds=1
    )
    np.testing.assert_allclose(overfitting_probability(returns), found[0], atol=1e-3)
    faster("probability of overfitting", ours, "purgedcv", theirs, 1000)
