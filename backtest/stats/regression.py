"""Alpha: the part of a mean return that a benchmark does not explain."""

from typing import NamedTuple

import numpy as np

from backtest.data import Floats
from backtest.stats.serial import hac_lags, standard_error


class Alpha(NamedTuple):
    alpha: float
    error: float
    """Newey-West's standard error."""
    betas: Floats
    residuals: Floats

    @property
    def t(self) -> float:
        return self.alpha / self.error if self.error else 0.0

    @property
    def pvalue(self) -> float:
        """One-sided, for the null that it is not positive."""
        from scipy.special import stdtr

        return float(stdtr(max(len(self.residuals) - 1 - len(self.betas), 1), -self.t))


def regress(returns: Floats, factors: Floats) -> Alpha:
    """Least squares of returns on a constant and the factors; with no factors, their mean."""
    n, means = len(returns), factors.mean(axis=0)
    centred, solver = _solved(factors)
    betas = solver @ returns
    residuals = returns - returns.mean() - centred @ betas
    influence = (1 - n * means @ solver) * residuals
    error = standard_error(influence, hac_lags(n)) if n > 1 else 0.0
    return Alpha(float(returns.mean() - means @ betas), error, betas, residuals)


def beta_errors(fit: Alpha, factors: Floats) -> Floats:
    """Newey-West's standard error of each beta."""
    n = len(factors)
    influences = n * _solved(factors)[1] * fit.residuals
    return np.array([standard_error(terms, hac_lags(n)) if n > 1 else 0.0 for terms in influences])


def _solved(factors: Floats) -> tuple[Floats, Floats]:
    """The factors less their means, and the matrix that takes returns to betas."""
    centred = np.where(np.ptp(factors, axis=0) > 1e-14, factors - factors.mean(axis=0), 0.0)
    return centred, np.linalg.pinv(centred, rcond=1e-10)
