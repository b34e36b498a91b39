"""Whether a user's loss function wants a classifier's classes or its probabilities.

A plain function does not say which, so it is tried on made-up probabilities.
"""

import warnings
from collections.abc import Callable
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from backtest.data import Array, Floats

LossFunction: TypeAlias = Callable[[Any, Any], Any]
"""A user's function of (actual, predicted), which returns one number, or one for each row."""

# Enough made-up rows that two scores are unlikely to agree by chance, and few enough to be quick.
_ROWS_PER_CLASS = 50


class Needs(IntEnum):
    """What a loss wants of a classifier. A higher value has more use for probabilities."""

    CLASSES = 0
    """It fails on probabilities, as scikit-learn's `accuracy_score` does."""
    EITHER = 1
    """It takes probabilities, but its score depends only on which class is likeliest."""
    PREFERS_PROBABILITIES = 2
    """Its score changes with the probabilities, but it takes any numbers, as `roc_auc_score`."""
    PROBABILITIES = 3
    """It takes only probabilities, as `log_loss`, and would mistake classes 0 and 1 for them."""


def needs_of(function: LossFunction, classes: "pd.Index[Any]") -> Needs:
    """Find what a function needs, by calling it up to three times on made-up predictions."""
    rng = np.random.default_rng(0)
    actual = np.tile(classes.to_numpy(), _ROWS_PER_CLASS)
    probabilities = rng.dirichlet(np.ones(len(classes)), len(actual))
    # Raising each row to a power of its own keeps its likeliest class, but changes the
    # probabilities, and their order from row to row.
    powers = probabilities ** rng.uniform(0.3, 3, (len(actual), 1))
    distorted = powers / powers.sum(axis=1, keepdims=True)

    score = _try_score(function, actual, probabilities)
    if score is None:
        return Needs.CLASSES
    if _try_score(function, actual, distorted) == score:
        return Needs.EITHER
    not_probabilities = 2 + probabilities
    if _try_score(function, actual, not_probabilities) is None:
        return Needs.PROBABILITIES
    return Needs.PREFERS_PROBABILITIES


def _try_score(function: LossFunction, actual: Array, probabilities: Floats) -> float | None:
    """Return the function's mean value, or None if it fails or the value is not finite.

    `probabilities` has a column for each class. Of two classes, the function gets only the second
    one's column, as scikit-learn's metrics expect.
    """
    is_binary = probabilities.shape[1] == 2
    predicted = probabilities[:, 1] if is_binary else probabilities
    try:
        with warnings.catch_warnings(action="ignore"):
            score = float(np.mean(function(actual.copy(), predicted.copy())))
    except Exception:  # a function may raise anything at input that it does not take
        return None
    return score if np.isfinite(score) else None
