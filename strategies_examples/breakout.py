"""Signals: buy a new high, with a stop, a target and a time limit.

backtest validate strategies_examples/breakout.py sp500

The file needs open, high, low and close.
"""

import backtest as bt

grid = {"lookback": [20, 60], "stop": [0.02, 0.05]}


def strategy(data, lookback=20, stop=0.05):
    is_breakout = data["close"] > data["high"].rolling(lookback).max().shift()
    return bt.Signals(is_breakout, stop_loss=stop, take_profit=2 * stop, max_bars=60)
