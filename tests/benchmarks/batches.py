"""Linear models on the kernel, against scikit-learn; and many series, against statsforecast.

statsforecast needs pandas 2, so that part runs with ``--no-group pandas3 --group pandas2``.
"""

from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import backtest as bt
from tests.benchmarks.loop import table
from tests.benchmarks.timing import best_times, faster

WINDOWS, PENALTIES, SAMPLE = [100, 200, 300, 500, 750, 1000], np.logspace(-2, 3, 10), 150


def ridge(alpha=1.0):
    return make_pipeline(StandardScaler(), Ridge(alpha))


def shops(n_series, days=730):
    dates = pd.date_range("2020", periods=days)
    ids = np.repeat([f"shop {number}" for number in range(n_series)], days)
    sales = np.random.default_rng(0).gamma(9, size=len(ids))
    return pd.DataFrame({"unique_id": ids, "ds": np.tile(dates, n_series), "y": sales})


def linear():
    """scikit-learn is timed on the first folds, and its time is scaled to all of them."""
    (y, X), cv = table(5000, 30), bt.RollingOrigin(500)
    folds = list(cv.split(X))[:SAMPLE]
    theirs = partial(cross_validate, ridge(), X, y, cv=folds, scoring="neg_mean_squared_error")
    one = partial(bt.evaluate, ridge(), y, X, cv=cv, label_end=0)
    models = {alpha: ridge(alpha) for alpha in PENALTIES}
    many = partial(bt.select_lookback, models, y, X, lookbacks=WINDOWS, label_end=0)
    errors = one().scores("mse", by="fold")["mse"][:SAMPLE]
    np.testing.assert_allclose(errors, -theirs()["test_score"], rtol=1e-7)
    times = best_times(one, many, theirs, rounds=3)
    faster(
        "scaler and ridge, 4,500 fits", times[0], "cross_validate", times[2] / SAMPLE * 4500, 100
    )
    faster("6 windows, 10 penalties", times[1], "cross_validate", times[2] / SAMPLE * 240_000, 300)


def many_series():
    from statsforecast import StatsForecast, models

    sales, peer = shops(2000), StatsForecast([models.SeasonalNaive(7)], "D")
    ours = partial(bt.evaluate, bt.SeasonalNaive(7), sales, cv=bt.LastFolds(4, 14))
    theirs = partial(peer.cross_validation, 14, sales, n_windows=4, step_size=14)
    expected = theirs().sort_values(["ds", "unique_id"])["SeasonalNaive"]
    np.testing.assert_allclose(ours().predictions["predicted"], expected)
    times = best_times(ours, theirs, rounds=9)
    faster("SeasonalNaive, 2,000 series", times[0], "statsforecast", times[1], 2)


def main():
    linear()
    if find_spec("statsforecast"):
        many_series()
    else:
        print("statsforecast is not installed, so many series were not timed.")
