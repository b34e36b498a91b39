"""Fills at the open, universes, long gaps and wild moves."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

import backtest as bt
from tests.generated import market, seeds


def at_opens(weights, opens, closes, lag, cost):
    """Count shares and cash. Costs come out of every holding alike at the close."""
    shares, cash, returns = np.zeros(closes.shape[1]), 1.0, []
    for t in range(1, len(closes)):
        before, paid = cash + shares @ closes.iloc[t - 1], 0.0
        if t >= lag and (chosen := closes.index[t - lag]) in weights.index:
            equity = cash + shares @ opens.iloc[t]
            wanted = (weights.loc[chosen] * equity / opens.iloc[t]).to_numpy()
            paid = cost * np.abs(wanted - shares) @ opens.iloc[t]
            shares, cash = wanted, equity - wanted @ opens.iloc[t]
        returns.append((cash + shares @ closes.iloc[t] - paid) / before - 1)
    return returns


@given(seeds, st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_fills_at_the_open_equal_a_loop_that_counts_shares(seed, assets, lag, sparse):
    rng = np.random.default_rng(seed)
    closes = pd.DataFrame({name: market(25, seed + name) for name in range(assets)})
    opens = closes * (1 + rng.normal(0, 0.01, closes.shape))
    weights = pd.DataFrame(rng.normal(size=closes.shape), closes.index)
    weights = weights[(rng.random(25) < 0.4) | (np.arange(25) == 3)] if sparse else weights
    result = bt.simulate(weights, {"prices": closes, "open": opens}, fill="open", lag=lag)
    expected = at_opens(weights, opens, closes, lag, 0.0005)
    np.testing.assert_allclose(result.returns, expected, atol=1e-12)


def test_a_panel_of_bars_fills_at_its_own_opens(sp500):
    bars, weights = sp500.iloc[:50], np.sign(sp500["close"].iloc[:50].diff())
    panel = pd.concat({"a": bars}).swaplevel()
    alone, in_panel = (
        bt.simulate(w, data, fill="open")
        for w, data in [(weights, bars), (weights.to_frame("a"), panel)]
    )
    assert in_panel.returns.tolist() == alone.returns.tolist()


def test_what_cannot_fill_is_refused(sp500):
    with pytest.raises(bt.DataError, match="fill='open'"):
        bt.simulate(np.sign(sp500["close"] - sp500["open"]).to_frame("open"), sp500)
    with pytest.raises(bt.DataError, match="needs opening prices"):
        bt.simulate(sp500["close"] * 0, sp500["close"], fill="open")


@pytest.fixture
def two():
    return pd.DataFrame({"a": market(300), "b": market(300, 1)})


def test_nothing_is_held_outside_the_universe_and_the_benchmark_holds_its_members(two):
    members = pd.DataFrame({"a": [True, False], "b": True}, two.index[[0, 100]])
    result = bt.simulate(two * 0 + 0.5, two, universe=members)
    assert (result.holdings["a"] != 0).tolist() == [True] * 100 + [False] * 199
    np.testing.assert_allclose(result.buy_and_hold.iloc[100:], two["b"].pct_change().iloc[101:])


def test_a_holding_without_prices_for_months_needs_a_word(two):
    weights, gappy = two * 0 + [1.0, 0.0], two.copy()
    gappy.iloc[100:200, 0] = np.nan
    with pytest.raises(bt.DataError, match="gaps='close'"):
        bt.simulate(weights, gappy)
    carried, closed = (bt.simulate(weights, gappy, gaps=gaps) for gaps in ("carry", "close"))
    assert carried.returns.iloc[199] == pytest.approx(two["a"].iloc[200] / two["a"].iloc[99] - 1)
    assert closed.returns.iloc[101:200].eq(0).all()
    assert bt.simulate(1 - weights, gappy).exposure == 1
    assert bt.simulate(weights, gappy, universe=gappy.notna()).returns.equals(closed.returns)


def test_a_price_in_another_unit_is_refused_unless_vouched_for(two):
    prices = two["a"].copy()
    prices.iloc[80] /= 100
    with pytest.raises(bt.DataError, match=str(prices.index[80].date())):
        bt.simulate(prices * 0 + 0.5, prices)
    assert bt.simulate(prices * 0 + 0.5, prices, vouch="prices").returns.max() > 40


def test_a_rate_that_ended_years_ago_is_not_carried(two):
    rates = pd.Series(0.02, two.index[:40])
    with pytest.raises(bt.DataError, match="risk_free_rate has no value"):
        bt.simulate(two * 0 + 0.3, two, risk_free_rate=rates)
