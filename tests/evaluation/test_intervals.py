import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings, strategies as st
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import mean_pinball_loss
from statsmodels.tsa.arima.model import ARIMA

import backtest as bt
from backtest.evaluation import intervals
from backtest.stats.coverage import (
    christoffersen_statistic,
    effective_sample_size,
    hits_of,
    kupiec_statistic,
)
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


class Normal:
    """Forecasts zero, with the quantiles of a normal variable."""

    def __init__(self, spread=1.0):
        self.spread = spread

    def fit(self, y, X=None):
        return self

    def forecast(self, steps, X=None):
        return np.zeros(steps)

    def forecast_quantiles(self, steps, quantiles, X=None):
        return np.tile(self.spread * stats.norm.ppf(quantiles), (steps, 1))


def test_the_coverage_tests_equal_the_g_test():
    y = noise(501)
    found = bt.evaluate(Normal(0.8), y, cv=bt.ExpandingWindow(1), quantiles=0.05).coverage
    hits = y.to_numpy()[1:] < 0.8 * stats.norm.ppf(0.05)
    g = {"lambda_": "log-likelihood"}
    rate = stats.power_divergence(np.bincount(hits), [475, 25], **g)
    runs = stats.chi2_contingency(pd.crosstab(hits[:-1], hits[1:]), correction=False, **g)
    both = stats.chi2.sf(rate.statistic + runs.statistic, 2)
    assert found.loc[0.05].tolist() == pytest.approx([500, hits.mean(), 500, rate.pvalue, both])


def test_hits_at_the_right_rate_fail_only_the_test_of_runs():
    hits = np.arange(500) < 25
    assert kupiec_statistic(hits.mean(), 500, 0.05) == pytest.approx(0, abs=1e-9)
    assert christoffersen_statistic(hits, np.zeros(500), np.arange(500)) > 100


def test_the_true_quantiles_of_counts_have_the_right_hit_rate():
    counts = np.random.default_rng(0).poisson(0.7, 2000).astype(float)
    for level in (0.05, 0.5, 0.95):
        true = np.full(2000, stats.poisson.ppf(level, 0.7))
        assert hits_of(counts, true, level).mean() == pytest.approx(level)
    assert hits_of(counts, np.zeros(2000), 0.95).mean() == (counts == 0).mean()


def test_quantiles_that_cannot_be_had_are_refused_or_counted(table):
    y, X = table
    with pytest.raises(bt.SettingsError, match="between 0 and 1"):
        bt.evaluate(bt.Naive(), y, cv=bt.LastFolds(1, 1), quantiles=[5, 95])
    with pytest.raises(bt.SettingsError, match="A classifier has none"):
        bt.evaluate(
            LogisticRegression(), y > 0, X, cv=bt.LastFolds(1, 9), label_end=0, quantiles=0.5
        )
    result = bt.evaluate(bt.Naive(), y, cv=bt.ExpandingWindow(1), quantiles=NINETY)
    assert result.predictions["q0.05"].isna().sum() == 2
    assert "2 predictions had fewer" in result.notes[-1]


def rejects(hits, times, level, overlap=1):
    n_tested = effective_sample_size(hits.astype(float), times, overlap, level)
    return stats.chi2.sf(kupiec_statistic(hits.mean(), n_tested, level), 1) < 0.05


def test_series_that_move_together_are_not_counted_as_separate_evidence():
    rng = np.random.default_rng(0)
    times = np.tile(np.arange(300), 30)
    rejected = []
    for _ in range(200):
        outcomes = 0.8 * rng.normal(size=300)[times] + 0.6 * rng.normal(size=len(times))
        tests = [(outcomes < -1.2816, times), (outcomes < -1.2816, np.arange(len(times)))]
        tests.append((outcomes < -0.9, times))
        rejected.append([rejects(hits, at, 0.1) for hits, at in tests])
    right, as_independent, wrong = np.mean(rejected, axis=0)
    assert right < 0.1
    assert as_independent > 0.3
    assert wrong > 0.9


def test_forecasts_that_overlap_are_not_counted_as_separate_evidence():
    rng = np.random.default_rng(0)
    origins, steps = np.meshgrid(np.arange(400), np.arange(1, 7))
    times = (origins + steps).ravel()
    rejected = []
    for _ in range(200):
        walk = rng.normal(size=407).cumsum()
        hits = ((walk[origins + steps] - walk[origins]) / steps**0.5 < -1.2816).ravel()
        rejected.append([rejects(hits, times, 0.1, overlap) for overlap in (6, 1)])
    right, as_apart = np.mean(rejected, axis=0)
    assert right < 0.1
    assert as_apart > 0.15


def plain_quantile(errors, horizon, level):
    """One forecast's quantile, from all the errors that it knows, oldest first."""
    r_squared = (errors[1:] @ errors[:-1] / (errors @ errors)) ** 2
    per_independent = max(min((1 + r_squared) / (1 - r_squared), (horizon + 1) / 2), 1)
    latest = errors[-intervals._MOST_ERRORS :]
    n_effective = max(len(latest) / per_independent, 2)
    share = (level * (n_effective + 1) - 1) / (n_effective - 1)
    if 0 <= share < 1:
        return np.quantile(latest, share)
    by_t = np.sqrt(np.mean(latest**2)) * stats.t.ppf(level, n_effective)
    return min(by_t, latest.min()) if share < 0 else max(by_t, latest.max())


def test_all_forecasts_at_once_get_what_each_gets_alone(monkeypatch):
    monkeypatch.setattr(intervals, "_MOST_ERRORS", 30)
    rng = np.random.default_rng(0)

    def keys(n):
        times = np.sort(rng.integers(-1, 300, n))
        return intervals.EvidenceKeys(rng.integers(3, size=n), rng.choice([1, 6], n), times)

    known, forecasts, levels = keys(600), keys(200).take(rng.permutation(200)), (0.01, 0.3, 0.93)
    errors = np.convolve(rng.normal(size=619), np.ones(20), "valid") * 1e6**known.series
    errors[::17] = np.nan
    found = intervals.error_quantiles(intervals.Errors(known, errors), forecasts, levels)
    for row, series, horizon, origin in zip(found, *forecasts, strict=True):
        is_own = (known.series == series) & (known.horizon == horizon)
        own = errors[is_own & (known.position <= origin) & ~np.isnan(errors)]
        if len(own) < 2:
            assert np.isnan(row).all()
        else:
            np.testing.assert_allclose(row, sorted(plain_quantile(own, horizon, q) for q in levels))
