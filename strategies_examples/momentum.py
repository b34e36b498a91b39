"""Time-series momentum: long after a rise, short after a fall.

backtest validate strategies_examples/momentum.py sp500
"""

import numpy as np

grid = {"lookback": [20, 60, 120, 250]}


def strategy(data, lookback=120):
    return np.sign(data["close"].pct_change(lookback))
