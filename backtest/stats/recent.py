"""Weights for a blend of forecasts, from each candidate's recent losses.

A *recent* sum counts each loss `MEMORY` times as much as the one after it. The *leader* has the
least recent sum, and another candidate's weight falls exponentially with how far it is behind.
That distance is measured in standard deviations of the leader's own losses, so the weights do not
depend on the units or the zero of the loss.
"""

import numpy as np
import pandas as pd

from backtest.data import Floats

# A loss counts half after 23 more. A shorter memory follows a break sooner, and noise more often.
MEMORY = 0.97
# A candidate that is this many standard deviations behind gets 1/e of the leader's weight. This and
# `MEMORY` were chosen on the seeds 0 to 99 of the worlds in tests/benchmarks/lookback.py.
_TOLERANCE = 3.0
# Fewer losses say too little about their standard deviation.
_FEWEST_LOSSES = 3


def next_weights(losses: Floats) -> Floats:
    """Return the candidates' weights after the last row of `losses`."""
    return np.asarray(weights_after(losses)[-1])


def weights_after(losses: Floats) -> Floats:
    """Return the weights after 0, 1, 2 and so on up to all of the rows of `losses`.

    `losses` has a row for each time and a column for each candidate, with NaN for none. Each row
    of the result sums to 1. A row in which some candidate has no loss is no evidence. Until three
    rows are, the weights are equal.
    """
    losses = np.asarray(losses, dtype=float)
    is_complete = np.isfinite(losses).all(axis=1)
    evidence = losses[is_complete]
    # A level that all share would only cost the variances their precision.
    evidence = evidence - evidence[:1].min(axis=1, keepdims=True)

    means = recent_means(evidence)
    total_weights = (1 - MEMORY ** np.arange(1, len(evidence) + 1)) / (1 - MEMORY)
    sums = means * total_weights[:, None]
    variances = recent_means(evidence**2) - means**2
    leaders = sums.argmin(axis=1, keepdims=True)
    behind = sums - np.take_along_axis(sums, leaders, axis=1)
    variance = np.maximum(np.take_along_axis(variances, leaders, axis=1), np.finfo(float).tiny)
    with np.errstate(over="ignore"):  # beside a leader whose loss never varies, others get nothing
        relative = np.exp(-behind / (_TOLERANCE * np.sqrt(variance)))

    weights = np.vstack([np.ones(losses.shape[1]), relative])
    weights[:_FEWEST_LOSSES] = 1
    weights /= weights.sum(axis=1, keepdims=True)
    return np.asarray(weights[np.r_[0, is_complete.cumsum()]])


def recent_means(losses: Floats) -> Floats:
    """Return each column's recent mean at each row, that row included. There must be no NaN."""
    return np.asarray(pd.DataFrame(losses).ewm(alpha=1 - MEMORY).mean())
