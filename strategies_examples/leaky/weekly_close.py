"""A mistake: each week's closing price is stamped on its Monday, and then used all week."""

import numpy as np


def strategy(data):
    weekly = data["close"].resample("W-MON", label="left", closed="left").last()
    return np.sign(weekly.reindex(data.index, method="ffill") - data["close"])
