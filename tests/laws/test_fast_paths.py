"""A fast path equals the loop. A subclass never takes one, and so is the loop's answer."""

import copy

import pandas as pd

from tests.laws.catalogue import MODELS, assert_same, for_every_model, job_for


@for_every_model()
def test_a_subclass_that_changes_nothing(entry, seed):
    job = job_for(entry, seed, features=not entry.forecasts, weights=False)
    subclass = copy.deepcopy(entry.model)
    subclass.__class__ = type("Subclass", (type(subclass),), {})
    looped = job.evaluate(subclass).predictions
    rows = job.evaluate().predictions
    assert_same(rows, looped)
    pd.testing.assert_frame_equal(rows.loc[:, :"actual"], looped.loc[:, :"actual"])


def test_workers():
    for name in ("AutoAR", "a tree"):
        job = job_for(MODELS[name], 0, panels=True, quantiles=True)
        assert_same(job.with_options(n_jobs=2).evaluate().predictions, job.evaluate().predictions)
