"""The level of a run: a study charges for what is new in it.

The chance that any run passes by luck is at most the sum, over the runs, of the chance that one
passes while its likest earlier run does not (Hunter 1976). The first run may spend 5%. A later one
may spend 1.9% divided by the number of independent runs, counting each by the share that it spent.
"""

from typing import NamedTuple

import numpy as np

from backtest.data import Floats

LEVEL, _LATER = 0.05, 0.019


class Charge(NamedTuple):
    level: float
    share: float
    """How much of an independent run it counts as."""


def charge(correlations: Floats, levels: Floats, shares: Floats) -> Charge:
    """For a run with these correlations to the earlier runs, which had these levels and shares.

    >>> unrelated = charge(np.zeros(1), np.array([0.05]), np.ones(1))
    >>> repeated = charge(np.ones(1), np.array([0.05]), np.ones(1))
    >>> np.round([unrelated, repeated], 3).tolist()
    [[0.01, 1.0], [0.05, 0.0]]
    """
    from scipy.special import ndtr, ndtri

    if not len(levels):
        return Charge(LEVEL, 1.0)
    budget, theirs = _LATER / (shares.sum() + 1), -ndtri(levels)
    rho = np.clip(correlations, -0.999, 1 - 1e-12)
    # Bisect for the lowest hurdle within the budget. It is never below that of the run it leans on.
    high = np.full(len(levels), -ndtri(budget))
    low = np.minimum(theirs, high)
    for _ in range(40):
        middle = (low + high) / 2
        is_dear = _passes_alone(middle, theirs, rho) > budget
        low, high = np.where(is_dear, middle, low), np.where(is_dear, high, middle)
    spent = _passes_alone(high.min(), theirs, rho).min()
    return Charge(float(f"{ndtr(-high.min()):.9g}"), float(np.clip(spent / budget, 0, 1)))


def _passes_alone(own: Floats, other: Floats, rho: Floats) -> Floats:
    """P(X > own and Y <= other) for standard normals and positive hurdles, by Owen (1956)."""
    from scipy.special import ndtr, owens_t

    root = np.sqrt(1 - rho**2)
    first = owens_t(own, (other - rho * own) / (own * root))
    second = owens_t(other, (own - rho * other) / (other * root))
    return np.asarray((ndtr(other) - ndtr(own)) / 2 + first + second)
