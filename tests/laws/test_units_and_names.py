"""Units and names do not matter."""

from dataclasses import replace

import numpy as np
import pytest

import backtest as bt
from tests.laws.catalogue import MODELS, assert_same, for_every_model, job_for, numbers, tables

NAMES = [("PRC", "LAST"), ("=1+1", "q0.5"), ("y", "time"), ("ds", "y"), (2, 1), ("id", "unique_id")]
FOR_PANELS = [name for name, entry in MODELS.items() if entry.forecasts and "panels" in entry.takes]


@for_every_model(n_jobs=2)
def test_another_currency(entry, seed):
    job = job_for(entry, seed)
    factor = 1024.0 ** (-1, 2)[seed % 2]
    if hasattr(entry.model, "regressor"):
        factor = 16.0  # scikit-learn's least squares drops columns that are far smaller than others
    ours = numbers(replace(job, y=job.y * factor).evaluate().predictions) / factor
    tolerance = 1e-6 if entry.has_units else 1e-2
    np.testing.assert_allclose(ours, numbers(job.evaluate().predictions), tolerance, 1e-9)


@pytest.mark.parametrize("name", [*FOR_PANELS, "Tuned, pooled"])
def test_other_names_in_another_order(name):
    entry = MODELS.get(name, MODELS["Lagged, pooled"])
    model = entry.model if name in MODELS else bt.Tuned({0: entry.model}, cv=bt.LastFolds(2, 1))
    long = tables(0, "long")[0] + entry.shift
    options = {"cv": bt.LastFolds(1, 2)}
    if hasattr(entry.model, "forecast_quantiles"):
        options["quantiles"] = [0.1]
    expected = bt.evaluate(model, long, **options).predictions
    for first, second in NAMES:
        renamed = long.rename({"a": first, "b": second}, level=1)
        for y in (renamed, renamed.unstack()[[second, first]]):
            rows = bt.evaluate(model, y, **options).predictions
            rows["id"] = rows["id"].map({first: "a", second: "b"})
            assert_same(rows.sort_values(["time", "id"]), expected)


@for_every_model(n_jobs=2)
def test_features_in_other_units_under_other_names(entry, seed):
    if "features" in entry.takes:
        job = job_for(entry, seed, features=True, quantiles=False)
        X = (job.X * 4).rename(columns={"price": "=1+1", "other": "y"})
        other = replace(job, X=X)
        if entry.forecasts:
            other = replace(other, X=X.iloc[:, ::-1]).with_options(known_ahead=["=1+1"])
        assert_same(other.evaluate().predictions, job.evaluate().predictions)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("factor", [1e100, 1e200])
def test_units_too_large_to_square_are_refused_or_make_no_difference(factor):
    y, cv = tables(0)[0], bt.LastFolds(12, 2)

    def pvalues(y):
        results = {"last": bt.evaluate(bt.Naive(), y, cv=cv)}
        results |= {"mean": bt.evaluate(bt.Mean(), y, cv=cv)}
        return bt.compare(results).table["dm_pvalue"].tolist()

    try:
        found = pvalues(y * factor)
    except bt.DataError as error:
        found = error.remedy.partition(",")[0]
    assert found in (pytest.approx(pvalues(y)), "Divide y by a constant")
