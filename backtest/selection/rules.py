"""From the losses of candidates to a choice."""

import numpy as np

from backtest.errors import DataError
from backtest.frames import Floats, Ints
from backtest.stats.serial import hac_lags, mean_by, standard_error

RULES = ("min", "one_se")


def loss_error(terms: Floats, times: Ints, overlap: int) -> float:
    """The standard error of a mean loss, from one mean per time.

    Rows that share a time are not independent evidence, so they count once.
    """
    by_time = mean_by(terms, times)
    if len(by_time) < 2:
        raise DataError(
            "The folds test a single time, which is too little to choose on. Shorten the first "
            "training window, or load more history."
        )
    return standard_error(by_time, hac_lags(len(by_time), overlap))


def choose(losses: Floats, errors: Floats, rule: str) -> int:
    """The position of the choice among candidates that are listed simplest first."""
    least = int(losses.argmin())
    slack = errors[least] if rule == "one_se" else 0.0
    return int(np.argmax(losses <= losses[least] + slack))
