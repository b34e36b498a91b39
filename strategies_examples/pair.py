"""A pair: when two prices drift apart, sell the dear one and buy the cheap one.

backtest validate strategies_examples/pair.py prices.csv --borrow-fee 0.01

The file has one price column for each of the two assets.
"""

import numpy as np
import pandas as pd

grid = {"window": [20, 60], "entry": [1.5, 2.0]}


def strategy(data, window=60, entry=2.0):
    first, second = data.columns
    spread = np.log(data[first] / data[second])
    score = (spread - spread.rolling(window).mean()) / spread.rolling(window).std()
    has_crossed = score * score.shift() < 0
    side = (-np.sign(score)).where(score.abs() > entry, has_crossed.map({True: 0.0})).ffill()
    return pd.DataFrame({first: side / 2, second: -side / 2})
