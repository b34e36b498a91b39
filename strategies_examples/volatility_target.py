"""Volatility targeting: stay long, and hold less when the market is rough.

backtest validate strategies_examples/volatility_target.py sp500
"""

grid = {"halflife": [10, 30, 90]}


def strategy(data, halflife=30, target=0.10):
    daily = data["close"].pct_change().ewm(halflife=halflife, min_periods=halflife).std()
    return (target / (daily * 252**0.5)).clip(upper=1.5)
