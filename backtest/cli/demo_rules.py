"""The two trading rules of the demo. The audit reads this file as it would a user's."""

import numpy as np

from backtest.data import Data


def buy_the_dip(data: Data) -> Data:
    close = data["close"]
    trend = close.rolling(21, center=True).mean()
    return (trend - close) / close


def momentum(data: Data, lookback: int) -> Data:
    return np.sign(data["close"].pct_change(lookback))
