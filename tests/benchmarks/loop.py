"""The fold loop with its guard, against scikit-learn's cross_validate on the same folds."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import backtest as bt
from tests.benchmarks.timing import best_times, faster


class Idle(BaseEstimator):
    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.zeros(len(X))


def table(rows, columns=10):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        rng.normal(size=(rows, columns)), pd.date_range("2000", periods=rows, freq="h")
    )
    return X[0] + rng.normal(size=rows), X


def main():
    (y, X), cv = table(5000), bt.ExpandingWindow(1000, 8)
    folds = list(cv.split(X))
    for name, model, target in [
        ("a do-nothing estimator", Idle(), 4),
        (
            "scaler and ridge, off the kernel",
            make_pipeline(StandardScaler(), Ridge(solver="svd")),
            1,
        ),
    ]:
        jobs = (
            partial(bt.evaluate, model, y, X, cv=cv, label_end=0),
            partial(cross_validate, model, X, y, cv=folds, scoring="neg_mean_squared_error"),
        )
        np.testing.assert_allclose(jobs[0]().scores(by="fold")["mse"], -jobs[1]()["test_score"])
        ours, theirs = best_times(*jobs)
        faster(f"500 folds, {name}", ours, "cross_validate", theirs, target)
