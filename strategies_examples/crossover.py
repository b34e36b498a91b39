"""Moving-average crossover: long while the fast average is above the slow one, else in cash.

backtest validate strategies_examples/crossover.py sp500
"""

grid = {"fast": [10, 20, 50], "slow": [100, 150, 200, 250]}


def strategy(data, fast=50, slow=200):
    close = data["close"]
    lead = close.rolling(fast).mean() - close.rolling(slow).mean()
    return (lead > 0).astype(float).where(lead.notna())  # NaN marks the warm-up
