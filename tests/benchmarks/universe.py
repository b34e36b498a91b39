"""`validate` on many assets, and its memory on many candidates."""

from functools import partial

import numpy as np
import pandas as pd

import backtest as bt
from tests.benchmarks.timing import best_times, peak_megabytes, within
from tests.generated import market, momentum

LOOKBACKS = [20, 60, 120, 250]


def stocks(n_days, n_assets=500, seed=0):
    returns = np.random.default_rng(seed).normal(0, 0.01, (n_days, n_assets))
    prices = pd.DataFrame(1 + returns, pd.bdate_range("1990", periods=n_days)).cumprod()
    return prices.add_prefix("s")


def winners(prices, lookback):
    return (prices.pct_change(lookback).rank(axis=1, pct=True) - 0.5) * 4 / prices.shape[1]


def winners_of_a_panel(panel, lookback):
    return winners(panel["close"].unstack(), lookback).stack()


def calls_alone(strategy, data):
    for lookback in LOOKBACKS:
        strategy(data, lookback)


def main():
    wide, grid = stocks(5000), {"lookback": LOOKBACKS}
    for name, strategy, data in [
        ("wide", winners, wide),
        ("a panel", winners_of_a_panel, wide.stack().to_frame("close")),
    ]:
        for costs in (5, 0):  # without costs, the folds choose more of the candidates
            validate = partial(bt.validate, strategy, data, grid=grid, cost_bps=costs)
            chosen = validate().choices["lookback"].nunique()
            ours, calls = best_times(validate, partial(calls_alone, strategy, data), rounds=2)
            work = f"validate, 500 assets, {name}, {chosen} chosen"
            within(work, ours / calls, "times the strategy's calls", 10)

    peak = peak_megabytes(
        lambda: bt.validate(momentum, market(5000), grid={"lookback": range(1, 1001)})
    )
    within("validate, 1,000 candidates, peak memory", peak / 40, "times their returns", 2.5)
