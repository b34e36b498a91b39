"""Autoregressions across missing periods, which a series marks with NaN."""

from collections.abc import Callable

import numpy as np

from backtest.data import Floats, Ints


def count_complete_rows(y: Floats, order: int) -> Ints:
    """Return the running count of complete rows: entry i is their number in ``y[:i]``.

    A row is complete if its value and the `order` values before it are all known, so that an
    autoregression can be fitted on it. The first `order` rows never are.
    """
    n_missing = np.r_[0, np.isnan(y).cumsum()]
    # For each row from number `order` on, the missing values up to it and before its oldest lag.
    missing_up_to_row = n_missing[order + 1 :]
    missing_before_lags = n_missing[: max(len(y) - order, 0)]
    is_complete = missing_up_to_row == missing_before_lags
    return np.asarray(np.r_[np.zeros(order + 1, dtype=int), is_complete.cumsum()])


def latest_values(y: Floats, n: int, predict: Callable[[Floats], float]) -> Floats:
    """Return the last `n` values of y, oldest first, with each missing one forecast.

    `predict` takes `n` consecutive values, oldest first, and returns the next. Values stay NaN if
    the series has no `n` known values in a row to start from.

    y must have at least `n` values, and is not changed.
    """
    # Go back to the latest run of n known values.
    start = len(y) - n
    while start > 0:
        missing = np.flatnonzero(np.isnan(y[start : start + n]))
        if not missing.size:
            break
        first_missing = start + int(missing[0])
        start = max(first_missing - n, 0)

    # Fill from there on, so that one forecast can serve as a lag of the next.
    tail = y[start:].copy()
    for at in np.flatnonzero(np.isnan(tail[n:])) + n:
        tail[at] = predict(tail[at - n : at])
    return tail[len(tail) - n :]


def forecast_ar(
    y: Floats, coefficients: Floats, steps: int, effects: Floats | None = None
) -> Floats:
    """Forecast the `steps` values after y, feeding each forecast back as a lag.

    `coefficients` holds the intercept, and then the weights of lag 1, lag 2 and so on. `effects`
    holds what other regressors add at each step. Lags that are NaN in y are forecast first,
    without any effects. If that cannot be done, as `latest_values` explains, the result is NaN.
    """
    order = len(coefficients) - 1

    def predict(oldest_first: Floats) -> float:
        return float(coefficients[0] + (coefficients[1:] * oldest_first[::-1]).sum())

    path = np.r_[latest_values(y, order, predict), np.empty(steps)]
    for step in range(steps):
        path[order + step] = predict(path[step : order + step])
        if effects is not None:
            path[order + step] += effects[step]
    return np.asarray(path[order:])
