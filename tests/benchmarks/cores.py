"""Two cores against one, on slow folds."""

from functools import partial

from statsmodels.tsa.arima.model import ARIMA

import backtest as bt
from tests.benchmarks.timing import best_times, faster


def main():
    model, y = bt.Statsmodels(ARIMA, order=(2, 0, 1)), bt.load_sample("sunspots")
    run = partial(bt.evaluate, model, y, cv=bt.ExpandingWindow(100))
    two, one = best_times(partial(run, n_jobs=2), run, rounds=2)
    faster("209 ARIMA folds on two cores, once started", two, "one core", one, 1.6)
