"""What an audit costs besides the calls that it has to make."""

import time

import numpy as np
import pandas as pd

import backtest as bt
from tests.benchmarks.timing import best_times, within


def main():
    minutes = pd.date_range("2020", periods=100_000, freq="min")
    data, calls = pd.DataFrame(np.random.default_rng(0).normal(size=(100_000, 20)), minutes), []

    def rolling_mean(frame):
        start = time.perf_counter()
        result = frame.rolling(20).mean()
        calls.append(time.perf_counter() - start)
        return result

    [total] = best_times(lambda: bt.audit(rolling_mean, data), rounds=1)
    within("audit, 100,000 rows by 20", len(calls), "calls", 64)
    within("audit, its own work", total / sum(calls) - 1, "times those calls", 1)
