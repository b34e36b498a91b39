"""The two trading rules of the demo. The tour loads this file as the commands load a user's."""

import numpy as np
import pandas as pd


def buy_the_dip(data: pd.DataFrame) -> "pd.Series[float]":
    close = data["close"]
    trend = close.rolling(21, center=True).mean()
    return (trend - close) / close


def momentum(data: pd.DataFrame, lookback: int) -> object:
    return np.sign(data["close"].pct_change(lookback))
