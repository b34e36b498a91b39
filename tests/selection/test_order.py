import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from sklearn.model_selection import KFold
from statsmodels.tsa.ar_model import AutoReg

import backtest as bt
from tests.generated import noise, seeds


@pytest.mark.parametrize("name", ["sunspots", "nile"])
def test_criteria_equal_r(r, name):
    y, expected = bt.load_sample(name), r[name]["criteria"]
    result = bt.select_order(y)
    for criterion in ("aic", "bic"):
        np.testing.assert_allclose(result.table[criterion], expected[criterion], rtol=1e-8)
        assert result.best[criterion] == expected["best"][criterion]
    rss = result.table["train_mse"] * expected["n_common"]
    np.testing.assert_allclose(rss, expected["rss"], rtol=1e-8)
    for order, coef in enumerate(expected["coef_const_then_lags"]):
        np.testing.assert_allclose(bt.AR(order, hold_back=12).fit(y).coef_, coef, rtol=1e-8)


def test_aicc_and_hqic_equal_statsmodels():
    y = bt.load_sample("sunspots").to_numpy()
    row, fit = bt.select_order(y).table.loc[4], AutoReg(y, 4, hold_back=12).fit()
    assert (row["aicc"], row["hqic"]) == pytest.approx((fit.aicc, fit.hqic), rel=1e-10)


def test_cv_loss_is_that_of_evaluate():
    y, cv = bt.load_sample("sunspots"), bt.RollingOrigin(60, 3, step=2, gap=1)
    expected = bt.evaluate(bt.AR(2, hold_back=6), y, cv=cv).score("mse")
    assert bt.select_order(y, 6, cv=cv).table.loc[2, "cv_mse"] == pytest.approx(expected)


@given(seeds, st.sampled_from([1e-9, 1e-3, 100, -1e7]), st.sampled_from([0, 1000]))
def test_the_choice_ignores_the_units(seed, scale, shift):
    y = noise(150, seed).rolling(3, min_periods=1).mean()
    best = bt.select_order(y, 6).best
    assert bt.select_order((y + shift) * scale, 6).best == best
    assert best["one_se"] <= best["cv"]


def test_white_noise_can_choose_order_zero():
    assert bt.select_order(noise(500)).best["bic"] == 0


def test_an_exact_recurrence_picks_its_own_order():
    assert set(bt.select_order(np.sin(0.3 * np.arange(200)), 6).best.values()) == {2}


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (noise(60).mask(np.arange(60) == 4), r"NaN\) at 1 row \(2015-01-07\).*dropna"),
        (noise(60).mask(np.arange(60) == 4, np.inf), r"infinite at 1 row \(2015-01-07\)"),
        (noise(60) * 0 + 3, "constant: all 60 rows"),
        (noise(60)[::-1], "sort_index"),
        (noise(20), "20 rows.*Lower max_order to 7"),
        (noise(60).astype(str) + "x", "real numbers"),
        (pd.DataFrame({"a": noise(60), "b": noise(60)}), "2 columns"),
        (pd.concat([noise(60), noise(60)]).sort_index(), "repeats some times"),
        ([], "no rows"),
    ],
)
def test_bad_data_names_the_rows_and_the_remedy(y, message):
    with pytest.raises(bt.DataError, match=message):
        bt.select_order(y)


def test_a_window_too_short_for_the_orders_is_refused():
    with pytest.raises(bt.DataError, match=r"fold 0.*at least 26 rows and has 20"):
        bt.select_order(noise(100), cv=bt.RollingOrigin(20))


def test_a_leaky_splitter_is_refused():
    with pytest.raises(bt.LeakageError, match="KFold"):
        bt.select_order(noise(100), 2, cv=KFold(3))
