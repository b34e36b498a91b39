import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import mean_pinball_loss
from statsmodels.tsa.arima.model import ARIMA

import backtest as bt
from backtest.stats.coverage import coverage_pvalues
from tests.generated import folds_or_skip, indexes, noise, seeds, splitters

NINETY = [0.05, 0.95]
MODELS = [bt.Naive(), bt.Lagged(LinearRegression(), 1, pooled=True), LinearRegression()]


@settings(max_examples=25)
@given(st.data(), indexes(), seeds, st.sampled_from(MODELS), st.integers(0, 2))
def test_no_later_outcome_reaches_a_quantile(data, index, seed, model, reach):
    rng = np.random.default_rng(seed)
    y, X = (pd.Series(rng.normal(size=len(index)), index) for _ in range(2))
    cv, is_table = data.draw(splitters(index)), not hasattr(model, "forecast")
    assume(2 < len(folds_or_skip(bt.Purged(cv, reach), y)) < 15)
    options = {"X": X, "label_end": reach} if is_table else {}

    def rows(y):
        return bt.evaluate(model, y, cv=cv, quantiles=[0.2, 0.9], **options).predictions

    try:
        before = rows(y)
    except bt.DataError:  # too short a window for the lags
        assume(False)
    times, origin = index.get_level_values(0), before["origin"].iloc[len(before) // 2]
    after = rows(y.where(times <= origin, 100 * y + 5))
    known = before["origin"] <= origin
    pd.testing.assert_frame_equal(*(one[known].drop(columns="actual") for one in (before, after)))


def test_the_quantiles_are_those_of_the_errors_known_at_the_origin():
    y = noise(400).cumsum()
    rows = bt.evaluate(bt.Naive(), y, cv=bt.ExpandingWindow(200), quantiles=NINETY).predictions
    for _, row in rows.sample(20, random_state=0).iterrows():
        errors = y.diff()[140:][: row["origin"]]
        expected = row["predicted"] + np.quantile(errors, NINETY, method="weibull")
        np.testing.assert_allclose(row[["q0.05", "q0.95"]].to_numpy(float), expected)


def test_a_label_s_error_counts_only_once_the_label_has_ended(table):
    (y, X), options = table, {"cv": bt.ExpandingWindow(100, 100), "label_end": 5, "quantiles": 0.9}
    before, after = (
        bt.evaluate(LinearRegression(), target, X, **options).predictions["q0.9"]
        for target in (y, y + 50 * (np.arange(200) == 150))
    )
    assert (before != after).idxmax() == 56


@pytest.mark.parametrize("model", [bt.Naive(), bt.AR(1)], ids=repr)
def test_intervals_cover_fat_tailed_random_walks(model):
    walks = pd.DataFrame(np.random.default_rng(0).standard_t(3, (400, 30)).cumsum(axis=0))
    rows = bt.evaluate(model, walks, cv=bt.ExpandingWindow(200, 5, 2), quantiles=NINETY).predictions
    covered = rows["actual"].between(rows["q0.05"], rows["q0.95"]).groupby(rows["horizon"]).mean()
    assert covered[[1, 5]].between(0.87, 0.93).all()


def test_a_holdout_of_short_series_has_quantiles():
    walks = pd.DataFrame(np.random.default_rng(0).normal(size=(36, 400)).cumsum(axis=0))
    result = bt.evaluate(bt.Naive(), walks, cv=bt.LastFolds(1, 2), quantiles=NINETY)
    assert result.coverage["hit_rate"].tolist() == pytest.approx(NINETY, abs=0.025)
    assert result.coverage["n"].tolist() == [800, 800]


def test_a_fit_that_explodes_on_a_short_window_does_not_widen_the_intervals():
    rng = np.random.default_rng(0)
    y = pd.DataFrame(
        60 + 8 * np.sin(np.arange(66) * np.pi / 6)[:, None] + rng.normal(size=(66, 60))
    )
    rows = bt.evaluate(bt.AR(12), y, cv=bt.LastFolds(1, 12), quantiles=NINETY).predictions
    assert (rows["q0.95"] - rows["q0.05"]).max() < 100


def test_counts_get_no_negative_quantile():
    counts = np.random.default_rng(0).poisson(0.3, 200)
    rows = bt.evaluate(bt.Naive(), counts, cv=bt.LastFolds(30, 1), quantiles=NINETY).predictions
    assert rows["q0.05"].min() == 0


def test_a_model_s_own_quantiles_are_used():
    y, model = noise(90), bt.Statsmodels(ARIMA, order=(1, 0, 0))
    result = bt.evaluate(model, y, cv=bt.LastFolds(1, 4), quantiles=NINETY)
    expected = ARIMA(y.to_numpy()[:-4], order=(1, 0, 0)).fit().get_forecast(4).conf_int(alpha=0.1)
    np.testing.assert_allclose(result.predictions[["q0.05", "q0.95"]], expected)
    rows = result.predictions
    losses = [mean_pinball_loss(rows["actual"], rows[f"q{q}"], alpha=q) for q in NINETY]
    assert result.score("pinball") == pytest.approx(np.mean(losses))
    assert "q0.05 to q0.95" in result._repr_html_()


def test_the_coverage_tests_equal_the_g_test():
    hits = np.random.default_rng(0).random(500) < 0.08
    g = {"lambda_": "log-likelihood"}
    rate = stats.power_divergence(np.bincount(hits), [475, 25], **g)
    runs = stats.chi2_contingency(pd.crosstab(hits[:-1], hits[1:]), correction=False, **g)
    expected = rate.pvalue, stats.chi2.sf(rate.statistic + runs.statistic, 2)
    assert coverage_pvalues(hits, np.zeros(500), np.arange(500), 0.05) == pytest.approx(expected)
    kupiec, christoffersen = coverage_pvalues(
        np.arange(500) < 25, np.zeros(500), np.arange(500), 0.05
    )
    assert (kupiec, christoffersen) == pytest.approx((1, 0))


def test_quantiles_that_cannot_be_had_are_refused_or_counted(table):
    y, X = table
    with pytest.raises(bt.SettingsError, match="between 0 and 1"):
        bt.evaluate(bt.Naive(), y, cv=bt.LastFolds(1, 1), quantiles=[5, 95])
    with pytest.raises(bt.SettingsError, match="classifies"):
        bt.evaluate(
            LogisticRegression(), y > 0, X, cv=bt.LastFolds(1, 9), label_end=0, quantiles=0.5
        )
    result = bt.evaluate(bt.Naive(), y, cv=bt.ExpandingWindow(1), quantiles=NINETY)
    assert result.predictions["q0.05"].isna().sum() == 2
    assert "2 predictions had fewer" in result.notes[-1]


def test_series_that_move_together_are_not_counted_as_separate_evidence():
    rng, (series, times) = np.random.default_rng(0), np.divmod(np.arange(30 * 300), 300)
    rejected = []
    for _ in range(200):
        outcomes = 0.8 * rng.normal(size=300)[times] + 0.6 * rng.normal(size=len(times))
        tests = [(outcomes < -1.2816, times), (outcomes < -1.2816, np.arange(len(times)))]
        tests.append((outcomes < -0.9, times))
        rejected.append([coverage_pvalues(hits, series, at, 0.1) for hits, at in tests])
    right, as_independent, wrong = (np.array(rejected) < 0.05).mean(axis=0)
    assert (right.max() < 0.1, as_independent.min() > 0.3, wrong.min() > 0.9) == (True, True, True)
