"""A mistake: a centred average looks smooth because half of its window is in the future."""

import numpy as np


def strategy(data):
    trend = data["close"].rolling(21, center=True).mean()
    return np.sign(trend - data["close"])
