"""Mean reversion: lean against the distance from a recent average, in standard deviations.

backtest validate strategies_examples/mean_reversion.py sp500
"""

grid = {"window": [5, 10, 20, 40]}


def strategy(data, window=10):
    recent = data["close"].rolling(window)
    z = (data["close"] - recent.mean()) / recent.std()
    return (-z / 2).clip(-1, 1)
