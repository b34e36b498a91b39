"""The time and the room that large studies take."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import backtest as bt
from tests.benchmarks.timing import best_times, within
from tests.generated import market


def scaled(prices, size):
    return (prices.diff(20) > 0) * size / 10_000


def growing_market():
    """The size of a study in which 500 assets are run 20 times, on one more row each time."""
    returns = np.random.default_rng(0).normal(0, 0.01, (5000, 500))
    prices = pd.DataFrame(1 + returns, pd.bdate_range("2000", periods=5000)).cumprod()
    with tempfile.TemporaryDirectory() as folder:
        study = bt.Study(Path(folder) / "study.db")
        for rows in range(4981, 5001):
            bt.validate(scaled, prices.iloc[:rows], grid={"size": [10]}, study=study)
        assert len(study.trials) == 1
        within("a study of 20 runs on 500 assets", study.path.stat().st_size / 1e6, "MB", 30)


def main():
    growing_market()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "study.db"
        for first in range(1, 10_001, 1000):
            bt.validate(
                scaled,
                market(2500),
                grid={"size": range(first, first + 1000)},
                study=bt.Study(path),
            )
        assert len(bt.Study(path).trials) == 10_000
        [seconds] = best_times(lambda: bt.Study(path).trials)
        within("a study of 10,000 trials, opened and listed", seconds, "s", 1)
