"""Time and memory at ten times the size. A ratio of 10 is linear."""

from functools import partial

import numpy as np

import backtest as bt
from backtest.stats.overfitting import overfitting_probability
from tests.benchmarks.loop import Idle, table
from tests.benchmarks.timing import best_times, peak_megabytes
from tests.benchmarks.trading import LOOKBACKS, above_average


def jobs(scale):
    y, X = table(5000 * scale)
    prices, grid = np.exp(y.cumsum() / 1000), {"lookback": LOOKBACKS}
    returns = np.random.default_rng(0).normal(size=(5000, 200 * scale))
    return {
        "select_order": partial(bt.select_order, y, 20),
        "evaluate": partial(bt.evaluate, Idle(), y, X, cv=bt.RollingOrigin(1000, 8), label_end=0),
        "audit": partial(bt.audit, lambda frame: frame.rolling(20).mean(), X),
        "sweep": partial(bt.sweep, above_average, prices, grid=grid),
        "validate": partial(
            bt.validate, above_average, prices, grid=grid, cv=bt.ExpandingWindow(1000, 500)
        ),
        "probability of overfitting": partial(overfitting_probability, returns),
    }


def main():
    for (name, small), large in zip(jobs(1).items(), jobs(10).values(), strict=True):
        before, after = best_times(small, large, rounds=2)
        memory = peak_megabytes(large) / peak_megabytes(small)
        print(
            f"{name}, ten times the size: {after / before:.1f} times the time, {memory:.1f} "
            f"times the memory"
        )
