import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import mean_absolute_error

import backtest as bt
from backtest.stats import diebold_mariano
from tests.generated import noise

CV = bt.ExpandingWindow(50)


@pytest.mark.parametrize("sample", ["sunspots", "nile"])
def test_diebold_mariano_equals_r(r, sample):
    y, cases = bt.load_sample(sample), r[sample]["dm_test"]
    cases = [case for case in cases if case["h"] == 1 or case["varestimator"] == "bartlett"]
    assert len(cases) >= 4
    for case in cases:
        cv = (bt.ExpandingWindow if case["window"] == "expanding" else bt.RollingOrigin)(50, 3, 1)
        models = (bt.AR(r[sample]["tscv"]["ar_order"]), bt.Naive())
        rows = [
            bt.evaluate(model, y, cv=cv).predictions.query(f"horizon == {case['h']}")
            for model in models
        ]
        ar, naive = (abs(one["actual"] - one["predicted"]) ** case["power"] for one in rows)
        expected = case["statistic"], case["p_two_sided"]
        assert diebold_mariano(ar - naive, case["h"]) == pytest.approx(expected, rel=1e-7)


def test_a_comparison_tests_each_model_against_the_best(r):
    y = bt.load_sample("sunspots")
    runs = {
        name: bt.evaluate(model, y, cv=CV)
        for name, model in [("naive", bt.Naive()), ("ar", bt.AR(9)), ("twin", bt.AR(9))]
    }
    result = bt.compare(runs, lags=0)
    assert (result.best, result.confidence_set) == ("ar", ("ar", "twin"))
    assert result.table["dm_statistic"].tolist() == pytest.approx(
        [-r["sunspots"]["dm_test"][1]["statistic"], 0, 0]
    )
    assert result.table["skill"].tolist()[:2] == pytest.approx(
        [0, 1 - runs["ar"].score() / runs["naive"].score()]
    )


def test_identical_models_tie():
    run = bt.evaluate(bt.Mean(), noise(80), cv=CV)
    assert bt.compare({"a": run, "b": run}).table[["dm_pvalue", "mcs_pvalue"]].eq(1).all(axis=None)


def test_alternating_differences_have_a_positive_variance():
    assert 0 < diebold_mariano(np.tile([2.0, 0.0], 20), horizon=2)[0] < np.inf


def test_copies_of_a_series_add_no_evidence():
    def p_value(y):
        runs = {
            name: bt.evaluate(model, y, cv=CV)
            for name, model in [("mean", bt.Mean()), ("ar", bt.AR(2))]
        }
        return bt.compare(runs).table["dm_pvalue"].min()

    assert p_value(pd.concat([noise(90)] * 5, axis=1)) == pytest.approx(p_value(noise(90)))


def test_estimators_are_measured_against_their_training_mean_or_shares(table):
    (y, X), options = table, {"cv": bt.ExpandingWindow(100, 25), "label_end": 0}
    runs = {a: bt.evaluate(Ridge(a), y, X, **options) for a in (1, 1e12)}
    assert bt.compare(runs).table["skill"].tolist() == pytest.approx([0.65, 0], abs=0.1)
    runs = {c: bt.evaluate(LogisticRegression(C=c), y > 0, X, **options) for c in (1e-9, 1)}
    assert bt.compare(runs).best == 1


def test_runs_on_other_data_are_refused():
    runs = {seed: bt.evaluate(bt.Mean(), noise(80, seed), cv=CV) for seed in (0, 1)}
    with pytest.raises(bt.DataError, match="different test points"):
        bt.compare(runs)


def test_runs_are_compared_on_the_points_that_they_share():
    y = noise(80)
    early = bt.evaluate(bt.Mean(), y, cv=bt.ExpandingWindow(50))
    late = bt.evaluate(bt.Naive(), y, cv=bt.ExpandingWindow(60))
    alike = bt.evaluate(bt.Mean(), y, cv=bt.ExpandingWindow(60))
    found = bt.compare({"mean": early, "naive": late})
    pd.testing.assert_frame_equal(found.table, bt.compare({"mean": alike, "naive": late}).table)
    assert any("20 " in note for note in found.notes)


def test_a_loss_that_gives_one_number_gets_the_same_errors(table):
    cv = bt.ExpandingWindow(100, 100)
    runs = {a: bt.evaluate(Ridge(a), *table, cv=cv, label_end=0) for a in (1, 30)}
    named, total = (bt.compare(runs, loss=loss).table for loss in ("mae", mean_absolute_error))
    pd.testing.assert_frame_equal(named, total)


def test_probabilities_are_scored_against_0_and_1_whatever_the_classes_are(table):
    y, X = table
    options = {"cv": bt.ExpandingWindow(100, 100), "label_end": 0, "method": "predict_proba"}
    plain, named = (
        bt.evaluate(LogisticRegression(), labels, X, **options) for labels in (y > 0, (y > 0) + 1)
    )
    assert named.score("mse") == plain.score("mse")
