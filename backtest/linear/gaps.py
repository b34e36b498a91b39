"""Autoregressions across missing periods, which a series marks with NaN."""

from collections.abc import Callable

import numpy as np

from backtest.data import Floats, Ints


def complete_rows(y: Floats, order: int) -> Ints:
    """How many of the first 0, 1, 2, ... values are known, and have all of their lags."""
    missing = np.r_[0, np.isnan(y).cumsum()]
    is_complete = missing[order + 1 :] == missing[: max(len(y) - order, 0)]
    return np.asarray(np.r_[np.zeros(order + 1, dtype=int), is_complete.cumsum()])


def latest_values(y: Floats, n: int, predict: Callable[[Floats], float]) -> Floats:
    """The last `n` values, oldest first. A missing one is forecast from the `n` before it."""
    start = len(y) - n
    while start > 0 and (missing := np.flatnonzero(np.isnan(y[start : start + n]))).size:
        start = max(start + int(missing[0]) - n, 0)
    tail = y[start:].copy()
    for at in np.flatnonzero(np.isnan(tail[n:])) + n:
        tail[at] = predict(tail[at - n : at])
    return tail[len(tail) - n :]


def continued(y: Floats, coefficients: Floats, steps: int, effects: Floats | None = None) -> Floats:
    """The next values under an intercept and the weights of lags 1, 2, and so on.

    `effects` holds what other regressors add at each step.
    """
    order = len(coefficients) - 1

    def predict(lags: Floats) -> float:
        return float(coefficients[0] + (coefficients[1:] * lags[::-1]).sum())

    path = np.r_[latest_values(y, order, predict), np.empty(steps)]
    for step in range(steps):
        path[order + step] = predict(path[step : order + step])
        if effects is not None:
            path[order + step] += effects[step]
    return np.asarray(path[order:])
