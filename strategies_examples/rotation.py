"""Monthly rotation: hold the asset that has risen most, or cash if all have fallen.

backtest validate strategies_examples/rotation.py prices.csv

The file may have one price column for each asset, or a ticker column.
"""

import pandas as pd

grid = {"lookback": [60, 120, 250]}


def closes(data):
    if data.index.nlevels > 1:
        return data["close"].unstack()
    return data[["close"]] if "close" in data else data


def strategy(data, lookback=120):
    rises = closes(data).pct_change(lookback)
    leader = rises.rank(axis=1, ascending=False, method="first") == 1
    weights = (leader & (rises > 0)).astype(float).where(rises.notna())
    # Rows for each month's first day only: in between, the holding drifts at no cost.
    month = pd.Index(12 * weights.index.year + weights.index.month)
    return weights[~month.duplicated()]
