"""Monthly rotation: hold the asset that has risen most. The data has one price column per asset.

backtest validate strategies_examples/rotation.py prices.csv
"""

grid = {"lookback": [60, 120, 250]}


def strategy(data, lookback=120):
    prices = data["close"].unstack() if data.index.nlevels > 1 else data  # a panel, or a wide table
    ranks = prices.pct_change(lookback).rank(axis=1, ascending=False, method="first")
    weights = (ranks == 1).astype(float).where(ranks.notna())
    # Rows for each month's first day only: in between, the holding drifts at no cost.
    return weights[~prices.index.to_period("M").duplicated()]
