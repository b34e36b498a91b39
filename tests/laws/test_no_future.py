"""No future index reaches training: what comes after an origin moves nothing made by then."""

from dataclasses import replace

import numpy as np
import pytest

from tests.laws.catalogue import MODELS, assert_same, for_every_model, job_for, plain_job


def with_another_future(job, origin):
    """An estimator may read its own row's features, and a forecaster the price."""

    def scaled(table, last_kept):
        is_later = table.index.get_level_values(0) > last_kept
        return table.mul(np.where(is_later, 3.0, 1.0), axis=0)

    X = job.X
    if X is not None and job.entry.forecasts:
        X = X.assign(other=scaled(X["other"], origin))
    elif X is not None:
        X = scaled(X, origin + 1)
    weights = None if job.weights is None else scaled(job.weights, origin)
    return replace(job, y=scaled(job.y, origin), X=X, weights=weights)


def check(job):
    rows = job.evaluate().predictions
    origin = rows["origin"][rows["fold"] == 1].min()
    other = with_another_future(job, origin).evaluate().predictions
    assert_same(rows[rows["origin"] <= origin], other[other["origin"] <= origin])


@for_every_model()
def test_another_future_changes_no_earlier_forecast(entry, seed):
    check(job_for(entry, seed))


def test_the_law_fails_for_a_model_that_is_told_the_future():
    class Told(type(plain_job(MODELS["Mean"]))):
        def evaluate(self):
            result = super().evaluate()
            result.predictions["predicted"] += self.y.mean()
            return result

    with pytest.raises(AssertionError):
        check(Told(**vars(plain_job(MODELS["Mean"]))))
