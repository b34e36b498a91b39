import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

import backtest as bt
from tests.generated import market, momentum, seeds

CV, GRID = bt.ExpandingWindow(200, 100), {"lookback": [5, 20, 60]}


class Threshold:
    """Long while a day's return is above a quantile of the training returns."""

    def __init__(self, share=0.5):
        self.share = share

    def fit(self, history):
        self.returns = history.pct_change()

    def weights(self, history):
        return (history.pct_change() > self.returns.quantile(self.share)).astype(float)


def test_a_planted_trend_passes_and_noise_fails():
    assert bt.validate(momentum, market(2000, trend=0.003), grid=GRID).verdict == "pass"
    result = bt.validate(momentum, market(2000), grid=GRID)
    assert result.verdict == "fail"
    assert "not significantly positive at the 5% level" in result.reasons[0]


def test_each_fold_chooses_on_its_warmed_up_training_window():
    prices = market(700, 3)
    result = bt.validate(momentum, prices, grid=GRID, cv=CV)
    returns = bt.sweep(momentum, prices, grid=GRID).returns.iloc[60:]
    weights = pd.Series(0.0, prices.index)
    for fold in result.choices.itertuples():
        window = returns.loc[: fold.train_end]
        ratios = window.mean() / window.std() * 252**0.5
        assert (fold.candidate, fold.train_sharpe) == (ratios.idxmax(), pytest.approx(ratios.max()))
        weights[fold.train_end :] = momentum(prices, fold.lookback)[fold.train_end :]
    assert result.choices["lookback"].nunique() > 1  # so that a switch pays its costs below
    np.testing.assert_allclose(
        result.performance.returns, bt.simulate(weights, prices).returns[prices.index[200] :]
    )


@settings(max_examples=12)
@given(
    seeds, st.integers(210, 480), st.integers(1, 2), st.sampled_from([None, "1W"]), st.booleans()
)
def test_future_prices_change_no_earlier_choice_or_return(seed, cut, lag, rebalance, fitted):
    prices = market(500, seed)
    changed = prices.mask(np.arange(500) >= cut, 3 * market(500, seed + 1))
    strategy, grid = (Threshold, {"share": [0.3, 0.7]}) if fitted else (momentum, GRID)
    a, b = (
        bt.validate(strategy, p, grid=grid, cv=CV, lag=lag, rebalance=rebalance)
        for p in (prices, changed)
    )
    earlier = a.choices["train_end"] < prices.index[cut]
    assert a.choices["candidate"][earlier].tolist() == b.choices["candidate"][earlier].tolist()
    pd.testing.assert_frame_equal(
        a.scores[earlier.to_numpy()], b.scores[earlier.to_numpy()], check_exact=True
    )
    assert (
        a.performance.returns.iloc[: cut - 200].tolist()
        == b.performance.returns.iloc[: cut - 200].tolist()
    )


@pytest.mark.parametrize(
    ("strategy", "reason"),
    [
        (lambda p: p * 0 + 1, "multiple of buy and hold"),
        (lambda p: p * 0 + 0.37 + 1e-13 * np.sign(p.diff()), "multiple of buy and hold"),
        (lambda p: p.iloc[:1] * 0 + 1, "multiple of buy and hold"),
        (lambda p: p * 0, "never holds"),
        (lambda p: pd.Series(np.arange(len(p)) % 50 == 0, p.index), "only 6 bars"),
        (lambda p: p * 0 + np.random.default_rng().random(len(p)), "inconclusive"),
    ],
)
def test_what_cannot_show_skill_fails_with_its_reason(strategy, reason):
    rising = market(500) * 1.003 ** np.arange(500)
    result = bt.validate(strategy, rising, cv=CV, risk_free=0.04)
    assert result.verdict == "fail"
    assert reason in result.reasons[0]


def test_neither_interest_nor_a_rising_market_is_skill():
    def by_chance(prices):
        return pd.Series(np.random.default_rng(1).random(len(prices)) < 0.1, prices.index)

    assert bt.validate(by_chance, market(2000), risk_free=0.04, cost_bps=0).verdict == "fail"
    rising = bt.validate(by_chance, market(2000) * 1.003 ** np.arange(2000), cost_bps=0)
    assert (rising.verdict, rising.mean_pvalue < 0.05) == ("fail", True)


def test_a_leak_raises_even_in_a_candidate_that_is_never_chosen():
    def strategy(prices, peek):
        return -np.sign(prices.diff().shift(-1)) if peek else momentum(prices)

    with pytest.raises(bt.LeakageError, match="peek=True") as raised:
        bt.validate(strategy, market(500), grid={"peek": [False, True]}, cv=CV)
    assert "shift(-1)" in raised.value.audit.findings[0].locations[0].source


def test_a_fitted_strategy_goes_through_the_guard():
    prices, seen = market(500), []

    class Spy(Threshold):
        def fit(self, history):
            seen.append((len(history), history.index[-1]))
            super().fit(history)

    class Peeks(Threshold):
        def weights(self, history):
            return (history > history.median()).astype(float)

    result = bt.validate(Spy(), prices, cv=bt.RollingOrigin(200, 100))
    assert seen == [(200, end) for end in result.choices["train_end"]]
    assert not any("inconclusive" in reason for reason in result.reasons)
    with pytest.raises(bt.LeakageError, match="median"):
        bt.validate(Peeks(), prices, cv=CV)
    stale = Threshold()
    stale.scaler = StandardScaler().fit(prices.to_frame())
    with pytest.raises(bt.LeakageError, match="already fitted"):
        bt.validate(stale, prices, cv=CV)


def test_a_forecast_strategy_holds_the_sign_of_the_engines_forecast():
    returns = market(400).pct_change().dropna()
    result = bt.validate(bt.ForecastStrategy(bt.AR(2)), returns, cv=CV, kind="returns")
    forecasts = bt.evaluate(bt.AR(2), returns, cv=bt.ExpandingWindow(200), refit=100).predictions
    assert (
        result.performance.holdings.iloc[:, 0].tolist() == np.sign(forecasts["predicted"]).tolist()
    )


def test_an_estimator_strategy_has_its_features_audited():
    def made(features):
        return bt.EstimatorStrategy(Ridge(), features, lambda p: p.pct_change().shift(-1), np.sign)

    assert (
        bt.validate(made(lambda p: p.pct_change(5)), market(400), cv=CV).performance.exposure == 1
    )
    with pytest.raises(bt.LeakageError, match="reads 1 row ahead"):
        bt.validate(made(lambda p: p.pct_change().shift(-1)), market(400), cv=CV)


def test_panels_and_dicts_of_tables_trade_as_wide_prices_do():
    wide = pd.DataFrame({name: market(400, seed) for seed, name in enumerate("abc")})
    wide.iloc[:250, 2] = np.nan
    panel = wide.stack().dropna().to_frame("close")
    runs = [
        bt.validate(momentum, wide, cv=CV),
        bt.validate(
            lambda d: momentum(d["prices"]), {"prices": wide, "other": wide.iloc[::9]}, cv=CV
        ),
        bt.validate(lambda p: np.sign(p["close"].groupby(level=1).pct_change(20)), panel, cv=CV),
    ]
    for other in runs[1:]:
        np.testing.assert_allclose(other.performance.returns, runs[0].performance.returns)


def test_the_users_benchmark_replaces_buy_and_hold():
    prices = market(2000, trend=0.004)
    own = bt.simulate(momentum(prices), prices).returns
    rival = own + market(2000, 5).pct_change() / 10 + 0.001
    factors = pd.DataFrame({"rival": rival, "rf": 0.0001})
    for benchmark in (rival, factors, 100 * (1 + rival.fillna(0)).cumprod()):
        assert bt.validate(momentum, prices, benchmark=benchmark).alpha_pvalue > 0.5
    with pytest.raises(bt.DataError, match="must cover every test bar"):
        bt.validate(momentum, prices, benchmark=rival.iloc[:1000])


def test_the_trading_evidence_is_what_other_terms_would_give():
    prices = market(900, trend=0.004)
    result = bt.validate(momentum, prices, cv=CV)
    assert result.lagged_sharpe == bt.validate(momentum, prices, cv=CV, lag=2).performance.sharpe
    assert (
        result.double_cost_sharpe
        == bt.validate(momentum, prices, cv=CV, cost_bps=10).performance.sharpe
    )
    even = bt.validate(momentum, prices, cv=CV, cost_bps=result.break_even_bps)
    assert even.performance.returns.mean() == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"window": [3]}}, "cannot be called with the data and the grid"),
        ({"grid": {"lookback": 3}}, r"write \[3\]"),
        ({"grid": {"lookback": ["x"]}}, r"momentum\(lookback=x\) failed at .*generated.py"),
        ({"lookback": 3}, "own parameters go in grid"),
        ({"study": "study.db"}, "must be a Study"),
    ],
)
def test_bad_settings_name_their_cause(arguments, message):
    with pytest.raises(bt.BacktestError, match=message):
        bt.validate(momentum, market(300), **arguments)


def test_assets_picked_with_hindsight_are_a_leak():
    wide = pd.DataFrame({seed: market(500, seed) for seed in range(12)})

    def winners(prices):
        return prices.loc[:, prices.max() > 1.2 * prices.iloc[0]] * 0 + 0.1

    with pytest.raises(bt.LeakageError, match=r"prices.max\(\)"):
        bt.validate(winners, wide, cv=CV)


def test_a_strategy_that_loads_later_rows_while_it_fits_cannot_pass(tmp_path):
    np.sign(market(500).diff().shift(-1)).to_pickle(tmp_path / "signal.pkl")

    class Loads:
        def fit(self, history):
            self.signal = pd.read_pickle(tmp_path / "signal.pkl")

        def weights(self, history):
            return self.signal.reindex(history.index)

    result = bt.validate(Loads(), market(500), cv=CV)
    assert (result.verdict, "self.signal" in result.reasons[0]) == ("inconclusive", True)


def test_a_fitted_strategy_that_learns_nothing_trades_as_its_function():
    seen = []

    class Same:
        def __init__(self, lookback):
            self.lookback = lookback

        def fit(self, history):
            seen.append(history)

        def weights(self, history):
            return momentum(history, self.lookback).to_numpy()[:, None]

    def make(unused=0, lookback=5):
        return Same(lookback)

    options = {"grid": {"lookback": [20]}, "cv": bt.ExpandingWindow(200, 30), "rebalance": "1M"}
    fitted, plain = (bt.validate(one, market(400), **options) for one in (make, momentum))
    assert fitted.performance.returns.equals(plain.performance.returns)
    assert fitted.reasons == plain.reasons


def test_a_candidate_with_no_signals_is_flat():
    def rare(prices, fold):
        return momentum(prices)[prices.pct_change().abs() > fold]

    result = bt.validate(rare, market(400), grid={"fold": [1, 0.01]}, cv=CV)
    assert set(result.choices["fold_"]) == {0.01}


def test_forecast_strategies_wait_for_late_listings_and_report_bad_forecasts():
    class Fading(bt.Mean):
        def update(self, y, X=None):
            self.mean_ = np.nan

    wide = pd.DataFrame({"old": market(400), "new": market(400, 1).iloc[197:]})
    held = bt.validate(bt.ForecastStrategy(bt.AR(2)), wide, cv=CV).performance.holdings["new"]
    assert (held != 0).tolist() == [False] * 100 + [True] * 100
    with pytest.raises(bt.FitError, match=r"fold 0 .*NaN"):
        bt.validate(bt.ForecastStrategy(Fading()), market(400), cv=CV)


def test_an_estimator_strategy_may_tune_and_use_its_own_windows_median():
    def above_median(prices):
        ahead = prices.pct_change().shift(-1)
        return ahead - ahead.median()

    tuned = bt.Tuned(bt.from_grid(Ridge, {"alpha": [1, 9]}), cv=bt.ExpandingWindow(100, 50))
    strategy = bt.EstimatorStrategy(tuned, lambda p: p.pct_change(5), above_median)
    assert bt.validate(strategy, market(400), cv=CV).performance.exposure == 1


def test_the_probability_of_overfitting_is_low_where_one_candidate_has_the_edge():
    def rule(prices, seed):
        coin = pd.Series(np.random.default_rng(seed).normal(size=len(prices)), prices.index)
        return np.sign(coin) if seed else momentum(prices)

    assert bt.validate(rule, market(1500, trend=0.006), grid={"seed": range(5)}).pbo < 0.05


def test_spa_does_not_take_the_markets_drift_for_alpha():
    def mostly_long(prices, seed):
        return pd.Series(np.random.default_rng(seed).random(len(prices)) < 0.9, prices.index)

    rising, grid = market(1500) * 1.003 ** np.arange(1500), {"seed": range(3)}
    assert bt.validate(mostly_long, rising, grid=grid).spa_pvalue > 0.2
    assert bt.validate(momentum, market(1500, trend=0.006), grid=GRID).spa_pvalue < 0.01


def test_the_sign_of_a_probability_is_refused():
    with pytest.raises(bt.SettingsError, match="always be long"):
        bt.EstimatorStrategy(LogisticRegression(), np.sign, np.sign, method="predict_proba")


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_price_that_leaps_and_goes_back_is_named(comes_back):
    close = market(300).rename("close")
    close.iloc[200 : 201 if comes_back else None] *= 2
    notes = bt.validate(lambda prices: np.sign(prices.diff(5)), close).notes
    named = [note for note in notes if f"close on {close.index[200].date()} (+" in note]
    assert bool(named) == comes_back


def test_a_rule_for_closes_that_is_given_a_panel_is_told_how_to_get_them():
    closes = pd.DataFrame({"a": market(300, 0), "b": market(300, 1)}).stack()
    panel = pd.DataFrame({"close": closes, "volume": 1.0})
    with pytest.raises(bt.DataError, match="unstack"):
        bt.validate(lambda prices: np.sign(prices.diff(5)), panel)
