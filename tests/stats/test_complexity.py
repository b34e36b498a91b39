import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, strategies as st
from sklearn.linear_model import Ridge

import backtest as bt
from backtest.stats import bandwidth, linear_smoother, select_bandwidth
from tests.generated import seeds


def test_the_published_leave_one_out_example(published):
    case = published["loo_and_gcv"]
    fit = linear_smoother(case["x"], case["y"])
    assert (fit.loo, fit.gcv) == pytest.approx((case["loo"], case["gcv"]), abs=1e-6)


def test_longley_has_ten_correct_digits(published):
    data = sm.datasets.longley.load()
    fit = linear_smoother(data.exog, data.endog)
    np.testing.assert_allclose(fit.coef, published["longley"]["coef_const_first"], rtol=1e-10)
    ols = sm.OLS(data.endog, sm.add_constant(data.exog)).fit()
    assert (fit.df, fit.aic, fit.optimism) == pytest.approx(
        (7, ols.aic + 2, 2 * 7 * ols.scale / 16)
    )


@given(seeds, st.integers(1, 4), st.sampled_from([0, 0.1, 10]))
def test_the_shortcut_equals_brute_force(seed, width, penalty):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(12, width)) * 3 + 5, rng.normal(size=12)
    misses = [
        y[i] - linear_smoother(np.delete(X, i, 0), np.delete(y, i), penalty).coef @ np.r_[1, X[i]]
        for i in range(12)
    ]
    fit, ridge = linear_smoother(X, y, penalty), Ridge(penalty).fit(X, y)
    assert fit.loo == pytest.approx(np.mean(np.square(misses)))
    np.testing.assert_allclose(fit.coef, np.r_[ridge.intercept_, ridge.coef_], atol=1e-9)


def test_a_path_gives_each_penaltys_fit_and_survives_repeated_columns(table):
    y, X = table
    X = X.assign(again=X["a"], constant=0.1)
    path = linear_smoother(X, y, [0, 5])
    assert path.df[0] == pytest.approx(4)
    assert path.gcv.tolist() == pytest.approx([linear_smoother(X, y, p).gcv for p in (0, 5)])
    with pytest.raises(bt.SettingsError, match="0 or more"):
        linear_smoother(X, y, -1)


def test_bandwidths_match_r(r):
    case = r["bandwidth"]["faithful_eruptions"]
    assert select_bandwidth(case["x"], "ucv") == pytest.approx(case["ucv_n_n_minus_1"], rel=1e-3)
    assert select_bandwidth(case["x"], "bcv") == pytest.approx(case["bcv"], rel=1e-2)


@pytest.mark.parametrize("method", ["ucv", "bcv"])
def test_binning_gives_the_exact_answer(method, monkeypatch):
    x = np.random.default_rng(0).normal(size=700) + 6 * (np.arange(700) % 2)
    binned = select_bandwidth(x, method)
    monkeypatch.setattr(bandwidth, "_EXACT_UP_TO", 700)
    assert binned == pytest.approx(select_bandwidth(x, method), rel=2e-3)


def test_a_minimum_at_the_edge_is_reported():
    with pytest.warns(UserWarning, match="lower edge"):
        select_bandwidth(np.arange(200) % 4)


def test_a_path_through_zero_loses_no_badly_scaled_column():
    x = np.linspace(0, 3000, 100)
    X, y = x[:, None] ** np.arange(1, 7), np.sin(x / 300)
    assert linear_smoother(X, y, [0, 1]).loo[0] == pytest.approx(linear_smoother(X, y).loo)
