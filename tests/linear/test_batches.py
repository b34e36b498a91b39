"""The kernels for many windows, against a library's fit of each window."""

import numpy as np
import pandas as pd
import pytest
from arch import arch_model
from hypothesis import given, settings, strategies as st
from scipy.optimize import nnls

from backtest.linear.nonnegative import fit_nonnegative_windows
from backtest.linear.orders import forecast_each_order
from backtest.linear.request import WindowBounds
from backtest.linear.smoothing import GarchParameters, decayed_means, forecast_garch

SEEDS = st.integers(0, 2**20)
N = 200


def windows(rng, shortest):
    start = rng.integers(0, N - shortest - 2, 12)
    return start, rng.integers(start + shortest, N - 1)


def one_step(start, stop):
    return WindowBounds(start, stop, start, stop, stop, stop + 1)


def by_least_squares(window, order):
    rows = np.lib.stride_tricks.sliding_window_view(window, order)
    design = np.column_stack([np.ones(len(rows)), rows])
    return design[-1] @ np.linalg.lstsq(design[:-1], window[order:])[0]


@settings(max_examples=10)
@given(SEEDS)
def test_each_order_is_fitted_on_its_own_rows_and_reads_no_later_value(seed):
    rng = np.random.default_rng(seed)
    y = 50 + rng.normal(size=N).cumsum()
    start, stop = windows(rng, 50)
    orders = [1, 4, 9]
    values = forecast_each_order(y, one_step(start, stop), orders)
    expected = [
        [by_least_squares(y[a:b], p) for a, b in zip(start, stop, strict=True)] for p in orders
    ]
    np.testing.assert_allclose(values, expected, rtol=1e-9)

    alone = forecast_each_order(y[: stop[0]], one_step(start[:1], stop[:1]), orders)
    np.testing.assert_array_equal(alone[:, 0], values[:, 0])


def test_an_order_that_fits_exactly_is_not_trusted_and_nor_is_a_higher_one():
    wave = np.sin(np.arange(N) / 3)
    values = forecast_each_order(wave, one_step(np.array([0]), np.array([150])), [1, 2, 3])
    assert np.isnan(values[:, 0]).tolist() == [False, True, True]


@settings(max_examples=10)
@given(SEEDS)
def test_nonnegative_fits_equal_scipys(seed):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(4, N)) + rng.normal(size=(4, 1))
    start, stop = windows(rng, 20)
    fits = fit_nonnegative_windows(lambda a, b: table[:, a:b], 3, start, stop)
    design = np.column_stack([np.ones(N), table[:3].T])
    expected = [nnls(design[a:b], table[3, a:b])[0] for a, b in zip(start, stop, strict=True)]
    is_settled = np.isfinite(fits[0])
    assert is_settled.mean() > 0.5
    np.testing.assert_allclose(fits.T[is_settled], np.array(expected)[is_settled], atol=1e-9)


@settings(max_examples=10)
@given(SEEDS)
def test_decayed_means_equal_pandas_whatever_came_before_the_window(seed):
    rng = np.random.default_rng(seed)
    y = np.r_[1e30, rng.normal(size=N)]
    start, stop = np.add(windows(rng, 1), 1)
    pairs = zip(start, stop, strict=True)
    expected = [pd.Series(y[a:b]).ewm(alpha=0.1).mean().iloc[-1] for a, b in pairs]
    np.testing.assert_allclose(decayed_means(y, start, stop, 0.9), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("alpha", "beta"), [([0.1], [0.85]), ([0.1, 0.05], [0.1, 0.1]), ([0.4], [])]
)
def test_garch_forecasts_equal_archs(alpha, beta):
    returns = np.random.default_rng(0).standard_t(5, N)
    start = np.array([0, 3, 100])
    stop = np.array([190, 20, 180])
    request = WindowBounds(start, stop, start, stop, stop + 1, stop + 3)
    values = forecast_garch(
        GarchParameters(0.2, np.array(alpha), np.array(beta)), returns**2, request
    )
    expected = []
    for a, b in zip(start, stop, strict=True):
        model = arch_model(returns[a:b], mean="Zero", p=len(alpha), q=len(beta))
        expected += (
            model.fix([0.2, *alpha, *beta]).forecast(horizon=3).variance.iloc[-1, 1:].tolist()
        )
    np.testing.assert_allclose(values, expected, rtol=1e-12)
