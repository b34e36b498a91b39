"""The shortcuts that only long data takes give the answers of the plain way."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import backtest as bt
from backtest.data import periods_per_year
from backtest.portfolio import fills
from backtest.portfolio.positions import Reason
from backtest.portfolio.signals import chain
from backtest.portfolio.signals.runs import Extremes, Runs, Triggers
from backtest.portfolio.signals.stops import LEVELS
from tests.generated import seeds
from tests.portfolio.shares_and_cash import bars_of


@settings(max_examples=30)
@given(seeds, st.integers(1, 400), st.sampled_from([1, -1]), st.sets(st.sampled_from(LEVELS)))
def test_the_search_of_runs_finds_the_bar_that_a_loop_does(seed, n_bars, side, levels):
    rng = np.random.default_rng(seed)
    prices = side * 100 * np.exp(rng.normal(0, 0.01, n_bars).cumsum())
    starts = rng.integers(0, n_bars, 10)
    ends = rng.integers(starts, n_bars + 1)
    entries, fractions = prices[starts], rng.uniform(0, 0.2, 10)
    prices[rng.random(n_bars) < 0.1] = np.nan
    worst, best = prices - 0.2, prices + 0.2
    by_level = {
        Reason.stop_loss: np.abs(entries) * (side - fractions),
        Reason.take_profit: np.abs(entries) * (side + fractions),
        Reason.trailing_stop: side - fractions,
    }
    triggers = Triggers({level: by_level[level] for level in levels or LEVELS}, entries.copy())

    extremes = Extremes(worst, best) if side > 0 else Extremes(-best, -worst)
    found = Runs(extremes, side, np.full(n_bars, np.nan)).first_touched(starts, ends, triggers)

    for trade, peak in enumerate(entries):
        for bar in range(starts[trade], ends[trade]):
            is_touched = {
                Reason.stop_loss: worst[bar] <= by_level[Reason.stop_loss][trade],
                Reason.take_profit: best[bar] >= by_level[Reason.take_profit][trade],
                Reason.trailing_stop: worst[bar] / abs(peak) <= side - fractions[trade],
            }
            if any(is_touched[level] for level in triggers.by_level):
                assert (found[trade], triggers.peaks[trade]) == (bar, peak)
                break
            peak = np.fmax(peak, best[bar])
        else:
            assert found[trade] >= ends[trade]


@pytest.mark.parametrize(
    ("steps", "most_asked"),
    [
        (np.ones(3000, int), 3000),
        (np.r_[1, np.full(2999, 10)], 3000),  # the true chain meets no other
        (100 - np.arange(3000) % 100, 100),  # chains meet at once
    ],
)
def test_a_chain_asks_about_few_entries_and_none_twice(monkeypatch, steps, most_asked):
    monkeypatch.setattr(chain, "_BATCH", 50)
    following = np.minimum(np.arange(3000) + steps, 3000)
    asked = []

    def follow(items):
        asked.extend(items)
        return following[items]

    found = chain.chain_of(3000, follow)
    assert [0, *following[found]] == [*found, 3000]
    assert set(found) <= set(asked)
    assert len(set(asked)) == len(asked) <= most_asked


@pytest.mark.parametrize("level", ["stop_loss", "trailing_stop"])
def test_entries_in_batches_give_the_same_trades(monkeypatch, level):
    data = bars_of(400, assets="abc")
    signals = bt.Signals(data["prices"] > 0, size=0.3, take_profit=0.06, **{level: 0.05})
    expected = bt.simulate(signals, data).trades
    monkeypatch.setattr(chain, "_BATCH", 40)
    pd.testing.assert_frame_equal(bt.simulate(signals, data).trades, expected)


def test_levels_that_recur_in_a_sweep_give_the_same_returns():
    data = bars_of(200, assets="ab")

    def turns(data, days):
        side = np.sign(data["prices"].diff(days))
        return bt.Signals(side.abs() > 0, side=side, size=0.5, trailing_stop=0.02, take_profit=0.03)

    returns = bt.sweep(turns, data, grid={"days": [3, 5, 8]}).returns
    for column, days in zip(returns, (3, 5, 8), strict=True):
        assert returns[column].tolist() == bt.simulate(turns(data, days), data).returns.tolist()


@pytest.mark.parametrize("fill", ["close", "open"])
@pytest.mark.parametrize("leverage", [0.5, 15])
def test_a_long_drift_is_compounded_as_it_would_be_bar_by_bar(monkeypatch, fill, leverage):
    data = bars_of(200, assets="abc")
    for table in data.values():
        table.iloc[:30, 0] = table.iloc[59:63, 1] = table.iloc[150:, 2] = np.nan
    weights = data["prices"].iloc[::60].notna() * 0 + leverage * np.array([0.5, 0.2, -0.5])
    results = []
    for min_bars in (2, 1000):
        monkeypatch.setattr(fills, "_MIN_BARS_TO_COMPOUND", min_bars)
        results.append(bt.simulate(weights, data, fill=fill, risk_free=0.1, delisting_return=-1))
    for name in ("returns", "holdings", "turnover", "buy_and_hold"):
        np.testing.assert_allclose(*(getattr(one, name) for one in results), atol=1e-12)


def test_bars_are_counted_by_day_when_the_clocks_go_back_across_midnight():
    times = pd.date_range("2006-10-28", periods=200, freq="15min", tz="America/St_Johns")
    wall = times.tz_localize(None)
    assert not wall.normalize().is_monotonic_increasing
    assert periods_per_year(times) == periods_per_year(wall.sort_values())


def test_figures_that_are_read_late_do_not_see_later_changes_to_any_table():
    def run():
        data = pd.DataFrame({name: table["a"] for name, table in bars_of(60).items()})
        data = data.rename(columns={"prices": "close"})
        return data, bt.simulate(bt.Signals(data["close"].diff() > 0, stop_loss=0.01), data)

    (_, expected), (data, result) = run(), run()
    for table in (data, result.returns, result.buy_and_hold, result.excess_returns):
        table.iloc[:] = 1.0
    for name in ("cagr", "volatility", "sharpe_interval", "alpha", "beta", "max_drawdown"):
        assert getattr(result, name) == getattr(expected, name)
    pd.testing.assert_series_equal(result.benchmark_returns, expected.benchmark_returns)
    pd.testing.assert_frame_equal(result.trades, expected.trades)


def test_a_worthless_asset_is_not_watched_on_the_bars_of_the_next():
    data = bars_of(20, assets="ab")
    for table in data.values():
        table.iloc[10:, 0] = np.nan
    signals = bt.Signals(data["prices"] != 0, size=0.1, trailing_stop=0.5)
    trades = bt.simulate(signals, data, delisting_return=-1).trades
    assert trades["reason"].tolist() == ["delisted", "open"]


@pytest.mark.parametrize("fill", ["close", "open"])
@pytest.mark.parametrize("risk_free", [0, 0.1])
def test_one_asset_is_counted_as_it_would_be_beside_an_idle_one(fill, risk_free):
    data = bars_of(200, assets="ab")
    sides = np.sign(data["prices"].diff(3)).fillna(0).assign(b=0.0)
    terms = {"fill": fill, "risk_free": risk_free, "cost_bps": 20, "borrow_fee": 0.05}
    alone, together = (
        bt.simulate(bt.Signals(sides[names] != 0, side=sides, stop_loss=0.01), data, **terms)
        for names in (["a"], ["a", "b"])
    )
    for name in ("returns", "turnover", "exposure"):
        np.testing.assert_allclose(getattr(alone, name), getattr(together, name), atol=1e-12)
    np.testing.assert_allclose(alone.holdings["a"], together.holdings["a"], atol=1e-12)
    assert alone.exposure == pytest.approx(alone.holdings["a"].abs().mean())
