"""Choosing an order and a lookback, against one rolling regression for each candidate."""

from functools import partial

import numpy as np
import polars as pl
import polars_ols  # noqa: F401 (adds the least_squares namespace)
from scipy.signal import lfilter
from statsmodels.regression.rolling import RollingOLS

import backtest as bt
from tests.benchmarks.timing import best_times, faster, peak_megabytes, within


def series(n):
    return lfilter([1], [1, -0.6, 0.2], np.random.default_rng(0).normal(size=n))


def design(y, order):
    lags = [y[order - lag : len(y) - lag] for lag in range(1, order + 1)]
    return y[order:], np.column_stack([np.ones(len(y) - order), *lags])


def with_statsmodels(target, X, window, first):
    fit = RollingOLS(target, X, window, min_nobs=min(window, 400), expanding=True).fit(
        params_only=True
    )
    return np.mean((target[first:] - (fit.params[first - 1 : -1] * X[first:]).sum(axis=1)) ** 2)


def with_polars(target, X, window, first):
    frame = pl.DataFrame(X).with_columns(y=target)
    columns = frame.columns[:-1]
    fit = pl.col("y").least_squares.rolling_ols(
        *columns, window_size=window, min_periods=400, mode="coefficients"
    )
    params = frame.select(fit).unnest("coefficients").to_numpy()
    return np.mean((target[first:] - (params[first - 1 : -1] * X[first:]).sum(axis=1)) ** 2)


def every_order(peer, y, window):
    target, X = design(y, 20)
    return [peer(target, X[:, : order + 1], window, 980) for order in range(21)]


def main():
    y = series(5000)
    for name, data, cv, window in [
        ("expanding", y, bt.ExpandingWindow(1000), 4980),
        ("rolling", y[500:], bt.RollingOrigin(500), 480),
    ]:
        ours = partial(bt.select_order, data, 20, cv=cv)
        peers = [partial(every_order, peer, y, window) for peer in (with_polars, with_statsmodels)]
        for peer in peers:
            np.testing.assert_allclose(ours().table["cv_mse"], peer(), rtol=1e-6)
        times = best_times(ours, *peers)
        faster(f"select_order, {name}", times[0], "polars-ols", times[1], 8)
        faster(f"select_order, {name}", times[0], "RollingOLS", times[2], 20)

    lookbacks = range(50, 1001, 50)
    times = best_times(
        lambda: bt.select_lookback(bt.AR(5), y, lookbacks=lookbacks),
        lambda: [with_statsmodels(*design(y, 5), window - 5, 995) for window in lookbacks],
    )
    faster("select_lookback, 20 windows", times[0], "RollingOLS", times[1], 5)
    million = series(1_000_000)
    within(
        "select_order, 1,000,000 points",
        peak_megabytes(lambda: bt.select_order(million, 20)),
        "MB",
        2000,
    )
