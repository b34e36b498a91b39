"""Each model of the laws' catalogue, against a plain loop that fits the same model in each fold."""

from functools import partial

import numpy as np

import backtest as bt
from backtest.models.protocol import clone_model
from tests.benchmarks.everything import inputs
from tests.benchmarks.everything.job import Job, Work
from tests.laws.catalogue import MODELS

WINDOW = 250
STEPS = 3
REFIT = 25


def plain_loop(model, y, X, folds, refit):
    predicted = []
    for number, (train, test) in enumerate(folds):
        is_due = number % refit == 0
        if is_due:
            fitted = clone_model(model)
        if X is None:
            (fitted.fit if is_due else fitted.update)(y.iloc[train[0] : train[-1] + 1])
            predicted.append(np.ravel(fitted.forecast(len(test))))
        else:
            if is_due:
                fitted.fit(X.iloc[train], y.iloc[train])
            predicted.append(fitted.predict(X.iloc[test]))
    return np.concatenate(predicted)


def one_series(entry, refit, n_folds, folder):
    n_rows = WINDOW + STEPS * n_folds
    y, X = inputs.features(n_rows)
    if entry.forecasts:
        y = inputs.series(n_rows) + entry.shift
        X = None
    cv = bt.RollingOrigin(WINDOW, STEPS)
    options = {"refit": refit} if entry.forecasts else {"refit": refit, "label_end": 0}

    def ours():
        return bt.evaluate(entry.model, y, X, cv=cv, **options).predictions["predicted"]

    return Work(ours, partial(plain_loop, entry.model, y, X, list(cv.split(y)), refit), 1e-6)


def many_series(entry, n_series, folder):
    table = inputs.long_table(n_series)
    table["y"] += entry.shift
    return partial(bt.evaluate, entry.model, table, cv=bt.LastFolds(4, 14), quantiles=[0.1, 0.9])


def jobs_of(name, entry):
    n_fits = 20 if entry.is_slow else 100
    yield Job(f"{name}, a fit a fold", partial(one_series, entry, 1), n_fits, "a plain loop")
    yield Job(f"{name}, refit={REFIT}", partial(one_series, entry, REFIT), 200, "a plain loop")
    if entry.forecasts and "panels" in entry.takes:
        yield Job(f"{name}, many series with quantiles", partial(many_series, entry), n_fits // 10)


JOBS = [job for name, entry in MODELS.items() for job in jobs_of(name, entry)]
