"""Candidates share their rows and origins, and a choice leads to a dated forecast."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.signal import lfilter
from sklearn import metrics
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from statsmodels.tsa.api import SARIMAX, AutoReg

import backtest as bt
from backtest.stats.comparison import adjust_pvalues, cosine_test
from tests.generated import market, noise

CV = bt.ExpandingWindow(100, 25)


def test_candidates_on_a_ragged_panel_share_their_rows():
    y = pd.DataFrame({"old": market(200), "new": 20 * market(200, 1)[92:]})
    models = {"naive": bt.Naive(), "ar": bt.AR(9)}
    chosen = bt.select(models, y, cv=CV)
    compared = bt.compare({name: bt.evaluate(model, y, cv=CV) for name, model in models.items()})
    assert [len(one.predictions) for one in chosen.evaluations.values()] == [175, 175]
    assert compared.table["loss"].tolist() == chosen.table["loss"].tolist()
    assert bt.select_lookback(bt.Mean(), y, lookbacks=[2, 30, 90]).best == 2


def test_a_table_of_lags_does_not_compete_with_forecasts_of_many_steps():
    y = noise(200)
    X, models = y.shift().fillna(0), {"table": LinearRegression(), "ar": bt.AR(1)}
    with pytest.raises(bt.DataError, match=r"different origins.*Lagged"):
        bt.select(models, y, X, cv=CV, label_end=0)
    assert len(bt.select(models, y, X, cv=bt.LastFolds(9, 1), label_end=0).table) == 2


@pytest.mark.parametrize("loss", [metrics.r2_score, metrics.max_error, lambda a, p: -abs(a - p)])
def test_a_function_is_maximised_if_perfect_predictions_score_highest(table, loss):
    models = {"mean": DummyRegressor(), "ridge": Ridge()}
    chosen = bt.select(models, *table, cv=CV, label_end=0, loss=loss)
    assert chosen.best == bt.compare(chosen.evaluations, loss=loss).best == "ridge"


@pytest.mark.parametrize("labels", ["boolean", "Int64", "category", str])
def test_probabilities_land_in_their_class_whatever_its_type(table, labels):
    (y, X), options = table, {"cv": CV, "label_end": 0, "method": "predict_proba"}
    plain, typed = (
        bt.evaluate(LogisticRegression(), one, X, **options)
        for one in (y > 0, (y > 0).astype(labels))
    )
    area = metrics.roc_auc_score(plain.predictions["actual"], plain.predictions["predicted"])
    assert (typed.score("log_loss"), typed.score("roc_auc")) == pytest.approx(
        (plain.score("log_loss"), area)
    )


def test_a_panel_s_rank_correlation_is_the_mean_of_each_time_s():
    rng, index = np.random.default_rng(0), pd.MultiIndex.from_product([range(130), list("abcde")])
    common, own = rng.normal(size=130).repeat(5), rng.normal(0, 0.3, (2, 650))
    y, X = pd.Series(common - own.sum(axis=0), index), pd.Series(common + own[0], index)
    result = bt.evaluate(LinearRegression(), y, X, cv=CV, label_end=0)
    each = [
        stats.spearmanr(t["actual"], t["predicted"])[0]
        for _, t in result.predictions.groupby("time")
    ]
    assert result.score("rank_correlation") == pytest.approx(np.mean(each))
    assert np.mean(each) < 0 < result.scores("rank_correlation", by="id")["rank_correlation"].min()


def test_the_cosine_test_keeps_its_size_when_errors_persist():
    draws = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(1500, 1000)))
    assert 0.035 < np.mean([cosine_test(one, 1)[1] < 0.05 for one in draws]) < 0.075


def test_the_best_of_five_equal_models_seldom_stands_out():
    found = []
    for losses in np.random.default_rng(0).normal(size=(400, 5, 200)):
        gaps = losses[losses.mean(axis=1).argmax()] - losses[losses.mean(axis=1).argmin()]
        found.append(cosine_test(gaps, 1)[1])
    assert np.mean(np.array(found) < 0.05) > 0.2
    assert 0.02 < np.mean(adjust_pvalues(np.array(found), 5) < 0.05) < 0.07


def test_the_paired_rule_finds_a_weak_autoregression_that_the_classic_one_misses():
    draws = lfilter([1], [1, -0.2], np.random.default_rng(0).normal(size=(40, 1000)))
    picks = pd.DataFrame([bt.select_order(y, 5).best for y in draws])
    assert (picks["paired_se"] == 1).mean() > 0.8 > 0.5 > (picks["one_se"] == 1).mean()
    models = {order: bt.AR(order, hold_back=5) for order in range(6)}
    chosen = bt.select(models, draws[0], cv=bt.ExpandingWindow(250), rule="paired_se")
    assert chosen.best == picks["paired_se"][0]


@pytest.mark.parametrize(
    "model",
    [
        bt.Statsmodels(AutoReg, lags=1, trend="ct", seasonal=True, period=12),
        bt.Statsmodels(SARIMAX, order=(1, 0, 0), trend="ct"),
        bt.ForecastPipeline([bt.Detrend()], bt.Mean()),
    ],
    ids=["seasons", "trend", "pipeline"],
)
def test_a_window_that_rolls_on_keeps_the_fit_s_own_clock(model):
    y = noise(108) + np.arange(108) / 2 + 9 * np.sin(np.arange(108) * np.pi / 6)
    rolled, grown = (
        bt.evaluate(model, y, cv=kind(96, 1), refit=12)
        for kind in (bt.RollingOrigin, bt.ExpandingWindow)
    )
    np.testing.assert_allclose(rolled.predictions["predicted"], grown.predictions["predicted"])
    by_hand = model.fit(y[:96]).update(y[7:103]).forecast(1)
    assert by_hand == pytest.approx(grown.predictions["predicted"][7])


def test_future_columns_are_matched_by_name(table):
    X = table[1]
    model = bt.Statsmodels(AutoReg, lags=1).fit(5 * X["a"] - X["b"], X[["b", "a"]])
    assert model.forecast(1, pd.DataFrame({"a": [1], "c": [9], "b": [2]})) == pytest.approx(3)
    with pytest.raises(bt.DataError, match="fitted with the columns b, a"):
        model.forecast(1, pd.DataFrame({"x": [1], "y": [2]}))


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2015", periods=62, freq="ME"),
        pd.date_range("2015", periods=62, freq="BME"),
        pd.period_range("2015", periods=62, freq="Q"),
        pd.date_range("2024-03-28 12:00", periods=62, freq="h", tz="Europe/Paris"),
        pd.bdate_range("2024-01-01", periods=63).delete(20),
        pd.Index(range(1950, 2012)),
    ],
)
def test_a_forecast_goes_on_with_the_calendar(index):
    y = pd.Series(noise(60).to_numpy(), index[:60])
    chosen = pickle.loads(pickle.dumps(bt.select({1: bt.AR(1)}, y, cv=bt.LastFolds(9, 1))))
    forecast = chosen.forecast(2, quantiles=[0.1, 0.9])
    assert forecast["time"].tolist() == index[60:].tolist()
    np.testing.assert_allclose(forecast["predicted"], bt.AR(1).fit(y).forecast(2))
    assert (forecast["q0.9"] - forecast["q0.1"]).tolist() == pytest.approx([2.56] * 2, rel=0.3)


def test_an_estimator_forecasts_the_rows_that_it_is_given(table):
    y, X = table
    chosen = bt.select({1: Ridge()}, y[:197], X[:197], cv=CV, label_end=0, quantiles=[0.9])
    forecast = chosen.forecast(3, X[197:][["c", "b", "a"]])
    np.testing.assert_allclose(forecast["predicted"], chosen.model.predict(X[197:]))
    assert (forecast["q0.9"] - forecast["predicted"]).between(1, 1.6).all()


def test_every_model_is_tried_at_every_window():
    y, models = bt.load_sample("nile"), {"mean": bt.Mean(), "ar": bt.AR(1)}
    both = bt.select_lookback(models, y, lookbacks=[10, 30, "expanding"])
    for label, model in models.items():
        alone = bt.select_lookback(model, y, lookbacks=[10, 30, "expanding"])
        assert both.table.loc[label].to_numpy().tolist() == alone.table.to_numpy().tolist()
    assert both.best == both.table["loss"].idxmin()
    assert "percent worse than the best" in both._repr_html_()


def test_the_command_forecasts_with_dates(run):
    flags = ("--steps", 2, "--quantiles", "0.1,0.9", "--model", "ar:9", "--model", "naive")
    status, out, _ = run(
        "forecast", "sunspots", *flags, "--json", "--csv", "f.csv", "--report", "f.html"
    )
    assert (status, json.loads(out)["model"]) == (0, "ar:9")
    assert pd.read_csv("f.csv").columns.tolist() == ["time", "predicted", "q0.1", "q0.9"]
    assert pd.read_csv("f.csv")["time"].tolist() == [2009, 2010]
