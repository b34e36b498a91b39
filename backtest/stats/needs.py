"""Does a user's loss want a classifier's classes, or its probabilities? Try it, and see."""

import warnings
from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Floats

_ROWS_PER_CLASS = 50


class Needs(IntEnum):
    CLASSES = 0
    """It fails on probabilities, as scikit-learn's `accuracy_score` does."""
    EITHER = 1
    """It takes probabilities, but makes no more of them than of the likeliest class."""
    PREFERS_PROBABILITIES = 2
    """It changes with them, as `roc_auc_score` does."""
    PROBABILITIES = 3
    """It takes nothing else, as `log_loss`, although 0 and 1 would pass for some."""


def needs_of(function: Callable[[Any, Any], Any], classes: "pd.Index[Any]") -> Needs:
    rng = np.random.default_rng(0)
    actual = np.tile(classes.to_numpy(), _ROWS_PER_CLASS)
    chances = rng.dirichlet(np.ones(len(classes)), len(actual))
    # Other probabilities with the same likeliest classes, and in another order from row to row.
    powers = chances ** rng.uniform(0.3, 3, (len(actual), 1))
    others = powers / powers.sum(axis=1, keepdims=True)

    def score(probabilities: Floats) -> float | None:
        given = probabilities[:, 1] if len(classes) == 2 else probabilities
        try:
            with warnings.catch_warnings(action="ignore"):
                value = float(np.mean(function(actual.copy(), given.copy())))
        except Exception:  # whatever the function raises at input that it does not take
            return None
        return value if np.isfinite(value) else None

    first = score(chances)
    if first is None:
        return Needs.CLASSES
    if score(others) == first:
        return Needs.EITHER
    return Needs.PROBABILITIES if score(2 + chances) is None else Needs.PREFERS_PROBABILITIES
