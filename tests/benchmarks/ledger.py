"""Opening and listing a large study."""

import tempfile
from pathlib import Path

import backtest as bt
from tests.benchmarks.timing import best_times, within
from tests.generated import market


def scaled(prices, size):
    return (prices.diff(20) > 0) * size / 10_000


def main():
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
