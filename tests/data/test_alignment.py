"""A second series on the bars, against what a user would have computed by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import backtest as bt
from backtest.data import on_bars
from tests.generated import market, momentum, seeds

DAILY = market(2600)
MONTHLY = DAILY.resample("ME").last()


def aligned(series, bars, holds):
    return on_bars(series.to_frame(), bars, holds, "It").iloc[:, 0]


def held(prices, **terms):
    return bt.simulate(pd.Series(1.0, prices.index), prices, cost_bps=0, **terms)


@given(seeds)
def test_compounded_returns_are_those_of_the_carried_prices(seed):
    rng = np.random.default_rng(seed)
    prices = market(200, seed)[np.r_[True, rng.random(198) < 0.9, True]]
    bars = DAILY.index[:200][:: rng.integers(1, 9)]
    expected = prices.reindex(bars, method="ffill").pct_change()
    np.testing.assert_allclose(aligned(prices, bars, "prices").pct_change(), expected)
    returns = aligned(prices.pct_change().dropna(), bars, "returns")
    np.testing.assert_allclose(returns[1:], expected[1:], atol=1e-14)


@pytest.mark.parametrize(
    "restamp",
    [
        lambda r: r.to_period("M"),
        lambda r: r.to_period("M").to_timestamp(),
        lambda r: r.tz_localize("Asia/Tokyo"),
    ],
)
def test_two_monthly_series_go_by_the_month(restamp):
    bars, returns = DAILY.resample("BME").last().index, MONTHLY.pct_change().dropna()
    assert aligned(restamp(returns), bars, "returns")[1:].tolist() == returns.tolist()


def test_closes_in_another_zone_go_by_the_instant():
    closes = DAILY.shift(16, "h").tz_localize("America/New_York")
    assert aligned(closes.tz_convert("Asia/Tokyo"), closes.index, "prices").equals(closes)


@pytest.mark.parametrize("holds", ["prices", "returns"])
def test_a_hole_is_not_taken_for_a_holiday(holds):
    series = DAILY if holds == "prices" else DAILY.pct_change().dropna()
    got = aligned(series.drop(series["2012-03-10":"2012-04-10"].index), MONTHLY.index[:-1], holds)
    missing = got[1:].index[got[1:].isna()].strftime("%Y-%m").tolist()
    assert missing == (["2012-03"] if holds == "prices" else ["2012-03", "2012-04"])


def test_a_daily_benchmark_is_compounded_to_monthly_bars():
    def nearly_always_long(prices):
        return (prices.pct_change() > -0.05) * 1.0

    prices = MONTHLY[:-1]
    got, right = (
        bt.validate(nearly_always_long, prices, benchmark=benchmark).alpha_pvalue
        for benchmark in (DAILY.pct_change().dropna(), prices)
    )
    assert got == pytest.approx(right)


def test_a_coarser_series_is_refused_by_name():
    with pytest.raises(bt.DataError, match="The benchmark is coarser than the bars"):
        bt.validate(momentum, DAILY, benchmark=MONTHLY)
    with pytest.raises(bt.DataError, match=r"risk_free is coarser.*risk_free_rate"):
        held(DAILY, risk_free=MONTHLY * 0 + 0.003)


def test_cash_earns_the_same_however_its_rate_is_given():
    prices, daily = MONTHLY[:-1], pd.Series(1.03 ** (1 / 365.25) - 1, pd.date_range("2010", "2020"))
    rates = pd.Series(0.03, pd.period_range("2009", "2020", freq="Y"))
    for terms in ({"risk_free": 0.03}, {"risk_free": daily}, {"risk_free_rate": rates}):
        result = held(prices, **terms)
        assert result.risk_free_rate == pytest.approx(0.03, abs=1e-4)
        assert result.sharpe == pytest.approx(held(prices, risk_free=0.03).sharpe, abs=1e-3)
    with pytest.raises(bt.DataError, match="risk_free_rate"):
        held(prices, risk_free=prices * 0 + 0.03)
    with pytest.raises(bt.DataError, match="Divide it by 100"):
        held(prices, risk_free_rate=100 * rates)


def test_a_bar_earns_the_rate_that_held_as_it_opened():
    prices = MONTHLY[:4]
    rates = pd.Series([0.0, 0.12], prices.index[[0, 2]])
    cash = bt.simulate(prices * 0, prices, risk_free_rate=rates).returns
    assert cash.tolist() == pytest.approx([0, 0, 1.12 ** (1 / 12) - 1])


def test_an_order_between_bars_waits_for_the_next_close():
    prices = DAILY[:260]
    weights = pd.Series(np.arange(11) / 10, pd.date_range("2010-01-31", periods=11, freq="ME"))
    at_closes = weights.set_axis(prices.index[prices.index.searchsorted(weights.index)])
    assert not at_closes.index.equals(weights.index)
    assert bt.simulate(weights, prices).returns.equals(bt.simulate(at_closes, prices).returns)
