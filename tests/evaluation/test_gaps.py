"""On a regular calendar, lags, seasons and horizons count periods and not rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings, strategies as st
from sklearn.linear_model import LinearRegression
from statsmodels.tsa.arima.model import ARIMA

import backtest as bt
from tests.generated import noise, seeds

MONTHS = pd.period_range("2015", periods=72, freq="M")
SEASON = pd.Series(np.tile(np.arange(12.0) ** 2, 6), MONTHS)
WAVE = pd.Series(np.sin(np.arange(72) / 2), MONTHS)


def without(y, *rows):
    return y.drop(y.index[list(rows)])


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (bt.SeasonalNaive(12), SEASON),
        (bt.Drift(), pd.Series(np.arange(72.0), MONTHS)),
        (bt.AR(2), WAVE),
        (bt.AutoAR(3), WAVE),
        (bt.Lagged(LinearRegression(), 2), WAVE),
        (bt.Tuned({1: bt.Naive(), 2: bt.AR(2)}, cv=bt.ExpandingWindow(12)), WAVE),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize("refit", [1, 3])
def test_an_exact_model_stays_exact_across_gaps(model, y, refit):
    result = bt.evaluate(
        model, without(y, 20, 40, 41), cv=bt.ExpandingWindow(30, 4, 1), refit=refit
    )
    assert result.score("mae") == pytest.approx(0, abs=1e-9)
    rows = result.predictions
    assert (rows["horizon"] == (rows["time"] - rows["origin"]).map(lambda gap: gap.n)).all()
    assert "lacks 3 periods, first 2016-09" in result.notes[0]


def test_a_shop_that_is_shut_in_the_test_block_stays_in_phase():
    days = pd.date_range("2024-01-01", periods=70)
    week = pd.Series(np.tile([10, 10, 10, 10, 10, 50, 90.0], 10), days)
    y = pd.DataFrame({"a": week, "b": week}).stack().drop([(days[55], "b"), (days[57], "b")])
    assert bt.evaluate(bt.SeasonalNaive(7), y, cv=bt.ExpandingWindow(56, 14)).score("mae") == 0


def test_a_model_that_cannot_bridge_a_gap_refuses_it_by_date():
    class Own:
        def fit(self, y, X=None):
            self.last = y.iloc[-12:].to_numpy()

        def forecast(self, steps, X=None):
            return np.resize(self.last, steps)

    with pytest.raises(bt.DataError, match="no row for 2018-05"):
        bt.evaluate(Own(), without(SEASON, 40), cv=bt.ExpandingWindow(48))
    assert bt.evaluate(Own(), without(SEASON, 66), cv=bt.ExpandingWindow(60, 12)).score() == 0


@settings(max_examples=25)
@given(seeds, st.integers(0, 3), st.integers(1, 3), st.booleans())
def test_the_kernel_bridges_gaps_as_the_loop_does(seed, order, refit, rolling):
    class InTheLoop(bt.AR):
        pass

    y = without(noise(72, seed).set_axis(MONTHS), *np.random.default_rng(seed).choice(72, 4))
    cv = (bt.RollingOrigin if rolling else bt.ExpandingWindow)(35, 3, 2)
    fast, slow = (bt.evaluate(kind(order), y, cv=cv, refit=refit) for kind in (bt.AR, InTheLoop))
    pd.testing.assert_frame_equal(fast.predictions, slow.predictions, atol=1e-9)


def test_orders_are_scored_on_the_rows_whose_lags_are_all_there():
    y = without(noise(72).set_axis(MONTHS), 30)
    lags = pd.concat({lag: y.reindex(MONTHS).shift(lag) for lag in range(3)}, axis=1).dropna()
    fit = sm.OLS(lags[0], sm.add_constant(lags[[1, 2]])).fit()
    assert bt.select_order(y, 2).table["aic"][2] == pytest.approx(fit.aic + 2)


def test_a_state_space_model_steps_over_a_gap_as_statsmodels_does():
    y = without(noise(72).set_axis(MONTHS), 30)
    result = bt.evaluate(bt.Statsmodels(ARIMA, order=(1, 0, 0)), y, cv=bt.ExpandingWindow(70))
    expected = ARIMA(y.reindex(MONTHS[:-1]).to_numpy(), order=(1, 0, 0)).fit().forecast(1)
    assert result.predictions["predicted"].tolist() == pytest.approx(expected)
