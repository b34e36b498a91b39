"""Time and memory at ten times the size. A ratio of 10 is linear."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import backtest as bt
from tests.benchmarks.batches import ridge, shops
from tests.benchmarks.loop import Idle, table
from tests.benchmarks.stops import GRID, crossover
from tests.benchmarks.timing import best_times, peak_megabytes
from tests.benchmarks.trading import LOOKBACKS, above_average
from tests.benchmarks.universe import stocks, winners
from tests.stats.test_sharpe import overfitting_probability

SCRIPT = """import pandas as pd
close = pd.read_csv("prices.csv", index_col=0, parse_dates=True).iloc[:, 0]
position = (close > close.rolling(20).mean()).shift()
print((position * close.pct_change()).mean())
"""


def script_on(folder, prices):
    own = Path(tempfile.mkdtemp(dir=folder))
    prices.to_csv(own / "prices.csv")
    (own / "trend.py").write_text(SCRIPT)
    return own / "trend.py"


def trades(wide):
    signals = bt.Signals(wide.diff() > 0, max_bars=5, size=1 / wide.shape[1])
    return bt.simulate(signals, wide).trades


def jobs(scale, folder):
    y, X = table(5000 * scale)
    prices, grid = np.exp(y.cumsum() / 1000), {"lookback": LOOKBACKS}
    returns = np.random.default_rng(0).normal(size=(5000, 200 * scale))
    bars = prices.to_frame("close").eval(
        "open = close.shift().bfill()\nhigh = close * 1.01\nlow = close / 1.01"
    )
    sales, last_folds = shops(500 * scale), bt.LastFolds(4, 14)
    pooled = bt.Lagged(ridge(), 7, pooled=True)
    return {
        "ridge on the kernel": partial(
            bt.evaluate, ridge(), y, X, cv=bt.RollingOrigin(500), label_end=0
        ),
        "many series": partial(bt.evaluate, bt.AR(7), sales, cv=last_folds),
        "their quantiles": partial(
            bt.evaluate, bt.Naive(), sales, cv=last_folds, quantiles=[0.1, 0.9]
        ),
        "a pooled model": partial(bt.evaluate, pooled, sales, cv=last_folds),
        "a sweep of signals": partial(bt.sweep, crossover, bars, grid=GRID),
        "many assets": partial(
            bt.validate, winners, stocks(5000, 100 * scale), grid={"lookback": [20, 60]}
        ),
        "their trades": partial(trades, stocks(2000, 50 * scale)),
        "a script": partial(bt.audit_script, script_on(folder, prices[: 1000 * scale])),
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
    with tempfile.TemporaryDirectory() as folder:
        compare(jobs(1, folder), jobs(10, folder))


def compare(smaller, larger):
    for (name, small), large in zip(smaller.items(), larger.values(), strict=True):
        before, after = best_times(small, large, rounds=2)
        memory = peak_megabytes(large) / peak_megabytes(small)
        print(
            f"{name}, ten times the size: {after / before:.1f} times the time, {memory:.1f} "
            f"times the memory"
        )
