"""Sweeps, validation and the probability of overfitting."""

from functools import partial

import numpy as np
import pandas as pd

import backtest as bt
from tests.benchmarks.timing import best_times, faster, peak_megabytes, within
from tests.generated import market
from tests.stats.test_sharpe import overfitting_probability

LOOKBACKS = range(5, 205)


def above_average(prices, lookback):
    return (prices > prices.rolling(lookback).mean()) / (prices.size // len(prices))


def calls_alone(prices):
    for lookback in LOOKBACKS:
        above_average(prices, lookback)


def with_vectorbt(prices):
    """Its returns for each lookback, with all of the equity in one asset and no fees."""
    import vectorbt

    average = vectorbt.MA.run(prices, list(LOOKBACKS))
    long = average.close_above(average.ma)
    return vectorbt.Portfolio.from_signals(average.close, long, ~long, freq="1D").returns()


def main():
    from purgedcv import probability_of_backtest_overfitting

    one, grid = market(5000), {"lookback": LOOKBACKS}
    hundred = pd.DataFrame({seed: market(5000, seed) for seed in range(100)})
    free = partial(bt.sweep, above_average, one, grid=grid, cost_bps=0)
    np.testing.assert_allclose(free().returns, with_vectorbt(one)[1:], atol=1e-12)
    ours, theirs = best_times(free, partial(with_vectorbt, one))
    print(f"sweep, 1 asset: vectorbt's returns, {theirs / ours:.1f} times as fast")
    for name, prices, rounds in [("1 asset", one, 7), ("100 assets", hundred, 1)]:
        sweep = partial(bt.sweep, above_average, prices, grid=grid)
        ours, calls = best_times(sweep, partial(calls_alone, prices), rounds=rounds)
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
