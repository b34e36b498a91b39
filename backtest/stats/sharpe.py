"""Sharpe ratios and what can be inferred from them. Ratios here are per bar, not per year."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from backtest.data import Floats
from backtest.stats.serial import cosine_error

NORMAL = NormalDist()


def sharpe_from_sums(total: Any, squares: Any, n: Any) -> Any:
    """Mean over standard deviation. NaN where the returns vary by no more than rounding."""
    with np.errstate(divide="ignore", invalid="ignore"):
        spread = squares - total * total / n
        varies = (spread > 1e-12 * squares + 1e-28 * n) & (n > 1)
        return np.where(varies, total / n / np.sqrt(spread / (n - 1)), np.nan)


def sharpe_ratio(excess: Floats) -> float:
    return float(sharpe_from_sums(excess.sum(), excess @ excess, np.float64(len(excess))))


def sharpe_margin(excess: Floats) -> float:
    """Half of a 95% interval, allowing for fat tails and serial dependence (Lo 2002)."""
    from scipy.special import stdtrit

    error, freedom = cosine_error(_influence(excess))
    return float(stdtrit(freedom, 0.975) * error)


def sharpe_difference_pvalue(first: Floats, second: Floats) -> float:
    """Two-sided, for the null that two series on the same bars have one Sharpe ratio.

    Ledoit and Wolf's (2008) delta method, with the cosine variance. NaN if either has no ratio.
    """
    from scipy.special import stdtr

    gap = sharpe_ratio(first) - sharpe_ratio(second)
    if math.isnan(gap):
        return math.nan
    error, freedom = cosine_error(_influence(first) - _influence(second))
    return float(2 * stdtr(freedom, -abs(gap) / max(error, 1e-300))) if abs(gap) > 1e-12 else 1.0


def _influence(excess: Floats) -> Floats:
    """How much each bar moves the ratio, to first order."""
    z = (excess - excess.mean()) / excess.std()
    return np.asarray(z - sharpe_ratio(excess) / 2 * (z * z - 1))


def skew_kurtosis(excess: Floats) -> tuple[float, float]:
    """Skewness, and kurtosis, which is 3 for a normal distribution."""
    z = (excess - excess.mean()) / excess.std()
    return float(np.mean(z**3)), float(np.mean(z**4))


def _spread(sharpe: float, skew: float, kurtosis: float) -> float:
    return max(1 - skew * sharpe + (kurtosis - 1) / 4 * sharpe**2, 1e-12)


def probabilistic_sharpe(
    sharpe: float, n: int, skew: float = 0, kurtosis: float = 3, benchmark: float = 0
) -> float:
    """The confidence that the true ratio exceeds `benchmark` (Bailey and Lopez de Prado 2012)."""
    return NORMAL.cdf((sharpe - benchmark) * math.sqrt((n - 1) / _spread(sharpe, skew, kurtosis)))


def min_track_record(
    sharpe: float, skew: float = 0, kurtosis: float = 3, benchmark: float = 0, level: float = 0.05
) -> float:
    """The bars needed for that confidence to reach ``1 - level``; infinite if it never would."""
    if sharpe <= benchmark:
        return math.inf
    return (
        1
        + _spread(sharpe, skew, kurtosis) * (NORMAL.inv_cdf(1 - level) / (sharpe - benchmark)) ** 2
    )


def expected_max_sharpe(trials: int, variance: float) -> float:
    """The best ratio to expect from skill-free trials whose ratios have this variance."""
    if trials < 2:
        return 0.0
    near, far = NORMAL.inv_cdf(1 - 1 / trials), NORMAL.inv_cdf(1 - 1 / (trials * math.e))
    return math.sqrt(variance) * ((1 - np.euler_gamma) * near + np.euler_gamma * far)


def deflated_sharpe(
    sharpe: float, n: int, trials: int, variance: float, skew: float = 0, kurtosis: float = 3
) -> float:
    """The confidence that the best of `trials` beats luck (Bailey and Lopez de Prado 2014)."""
    return probabilistic_sharpe(sharpe, n, skew, kurtosis, expected_max_sharpe(trials, variance))
