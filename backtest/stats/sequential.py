"""Evidence that a mean return has fallen, which may be looked at after every bar.

It is a likelihood ratio: of "the edge is gone" against "the mean is the backtest's, give or take
that mean's error". While the second holds, the ratio ever reaches 20 with a chance of at most one
in 20, however often it is looked at (Ville 1939).
"""

import math

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from backtest.data import Floats
from backtest.stats.serial import persistence_factor

ALARM_RATIO = 20

# "Gone" is mostly a mean of zero. It may also be a loss, by so many further units of the yearly
# Sharpe ratio, so that a disaster is noticed soon. These are the falls and their weights.
_FURTHER_FALLS = np.array([0.0, 2.0, 6.0])
_WEIGHTS = np.array([0.9, 0.07, 0.03])
# A smaller fall than this, in the same units, would take decades to show. So for a weak backtest,
# "gone" starts this far below its mean.
_SMALLEST_FALL = 1.0

# The recent variance gives the latest bar this weight, as RiskMetrics does.
_WEIGHT_OF_LATEST_BAR = 0.06


def log_evidence_of_decay(backtest: Floats, live: Floats, per_year: float) -> Floats:
    """Return the logarithm of the ratio after each live bar. Both arrays hold excess returns.

    A bar counts for less while the recent variance is above the backtest's, so that a stormy spell
    raises no false alarm. The backtest's returns must vary.
    """
    mean = backtest.mean()
    variance = backtest.var(ddof=1)
    persistence = persistence_factor(backtest)
    squares = pd.Series(np.r_[variance, np.square(live - mean)])
    recent = squares.ewm(alpha=_WEIGHT_OF_LATEST_BAR, adjust=False).mean().to_numpy()
    variances = np.maximum(recent[:-1], variance) * persistence

    # Each likelihood is taken relative to that of the backtest's mean itself.
    surplus = np.cumsum((live - mean) / variances)
    information = np.cumsum(1 / variances)
    error_variance = variance * persistence / len(backtest)
    spread = 1 + error_variance * information
    if_consistent = error_variance * surplus**2 / (2 * spread) - np.log(spread) / 2

    sharpe_unit = math.sqrt(variance * persistence / per_year)
    falls = (max(mean, _SMALLEST_FALL * sharpe_unit) + _FURTHER_FALLS * sharpe_unit)[:, None]
    by_fall = -falls * surplus - falls**2 * information / 2
    return np.asarray(logsumexp(by_fall, axis=0, b=_WEIGHTS[:, None]) - if_consistent)
