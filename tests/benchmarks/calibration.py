"""How often `validate` passes, on markets where the truth is known. It takes some minutes."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import backtest as bt
from tests.generated import market, momentum

MARKETS, BARS = 400, 2500
CV, GRID = bt.ExpandingWindow(500, 250), {"lookback": [5, 10, 20, 40, 80, 120]}


def priced(returns):
    return pd.Series(100 * np.cumprod(1 + returns), pd.bdate_range("2010-01-01", periods=BARS))


def fat_tails(seed):
    return priced(np.random.default_rng(seed).standard_t(4, BARS) * 0.01 / 2**0.5)


def garch(seed):
    variance, returns = 1e-4, []
    for shock in np.random.default_rng(seed).normal(size=BARS):
        returns.append(shock * variance**0.5)
        variance = 0.02e-4 + 0.08 * returns[-1] ** 2 + 0.9 * variance
    return priced(np.array(returns))


def rising(seed):
    return priced(np.random.default_rng(seed).normal(0.001, 0.01, BARS))


def long_or_flat(prices, lookback):
    return momentum(prices, lookback).clip(lower=0)


CASES = {
    "fat-tailed noise": (fat_tails, momentum, 0),
    "GARCH noise": (garch, momentum, 0),
    "long or flat, constant drift": (rising, long_or_flat, 0),
    "planted trend, 5 bp": (lambda seed: market(BARS, seed, trend=0.0025), momentum, 5),
}


def passes(case, seed):
    prices, strategy, cost = CASES[case]
    result = bt.validate(strategy, prices(seed), grid=GRID, cv=CV, cost_bps=cost)
    return result.verdict == "pass", result.mean_pvalue < 0.05


def unrelated(prices, lag):
    return np.sign(prices.diff().shift(lag))


def search(seed):
    """Whether any of 20 rules passes within one study, and whether any would without it."""
    with tempfile.TemporaryDirectory() as folder:
        study, prices = bt.Study(Path(folder) / "study.db"), market(BARS, seed)
        runs = [
            bt.validate(unrelated, prices, grid={"lag": [lag]}, cv=CV, cost_bps=0, study=study)
            for lag in range(20)
        ]
    alone = any(max(run.mean_pvalue, run.alpha_pvalue) < 0.05 for run in runs)
    return any(run.verdict == "pass" for run in runs), alone


def main():
    with Parallel(-1) as pool:
        for number, case in enumerate(CASES):
            seeds = range(number * MARKETS, (number + 1) * MARKETS)
            passed, by_mean = np.mean(pool(delayed(passes)(case, seed) for seed in seeds), axis=0)
            print(f"{case}: {passed:.1%} pass; {by_mean:.1%} would on the mean alone", flush=True)
        kept, alone = np.mean(pool(delayed(search)(seed) for seed in range(MARKETS)), axis=0)
    print(f"20 rules on noise: any pass in {kept:.1%} with a study, and {alone:.1%} without")
