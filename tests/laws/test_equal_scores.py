"""Equal forecasts get equal scores, whatever their windows and the order of the dict."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

import backtest as bt
from backtest.stats.losses import LOSSES
from tests.laws.catalogue import tables

OF_NUMBERS = sorted(set(LOSSES) - {"accuracy", "log_loss", "roc_auc", "bias"})


class Last(bt.Naive):
    def forecast_quantiles(self, steps, quantiles, X=None):
        return self.last_ + np.tile(np.subtract(quantiles, 0.5), (steps, 1))


@pytest.mark.parametrize("shape", ["single", "long"])
@pytest.mark.parametrize("loss", OF_NUMBERS)
def test_windows_folds_and_other_quantiles_do_not_matter(loss, shape):
    y = tables(0, shape)[0]
    runs = {
        "expanding": (bt.LastFolds(20, 1), [0.1, 0.9]),
        "rolling": (bt.LastFolds(20, 1, train_size=8), [0.1, 0.9]),
        "more folds": (bt.RollingOrigin(12), [0.1, 0.5, 0.9]),
    }
    results = {name: bt.evaluate(Last(), y, cv=cv, quantiles=q) for name, (cv, q) in runs.items()}
    own = results["expanding"].score(loss)
    assert results["rolling"].score(loss) == pytest.approx(own)
    table = bt.compare(results, loss=loss).table
    assert table["loss"].tolist() == pytest.approx([own] * 3)
    assert table["se"].tolist() == pytest.approx([table["se"].iloc[0]] * 3)


@pytest.mark.parametrize("loss", ["mase", "rmsse"])
def test_the_size_of_an_estimators_blocks_does_not_matter(loss):
    y, X, _ = tables(0)
    model = DummyRegressor(strategy="constant", constant=11)
    results = {
        size: bt.evaluate(model, y, X, cv=bt.ExpandingWindow(10, size), label_end=0)
        for size in (1, 30)
    }
    assert bt.compare(results, loss=loss).table["loss"].nunique() == 1


def test_quantiles_are_compared_on_the_rows_for_which_all_have_them():
    class Late(Last):
        def fit(self, y, X=None):
            self.n_rows_ = len(y)
            return super().fit(y)

        def forecast_quantiles(self, steps, quantiles, X=None):
            return super().forecast_quantiles(steps, quantiles) if self.n_rows_ > 3 else None

    y = tables(0)[0]
    options = {"cv": bt.ExpandingWindow(2), "quantiles": [0.1, 0.9]}
    results = {"all": bt.evaluate(Last(), y, **options), "late": bt.evaluate(Late(), y, **options)}
    results["late"].predictions.loc[:1, ["q0.1", "q0.9"]] = np.nan
    assert bt.compare(results, loss="pinball").table["loss"].nunique() == 1


@pytest.mark.parametrize("loss", ["mse", "mase"])
def test_the_order_of_the_dict_does_not_matter(loss):
    y, X, _ = tables(0)
    results = {
        name: bt.evaluate(LinearRegression(), y, X, cv=cv, label_end=0, refit=refit)
        for name, cv, refit in [
            ("rolling", bt.LastFolds(30, 1, train_size=10), 1),
            ("expanding", bt.LastFolds(30, 1), 1),
            ("seldom", bt.LastFolds(30, 1), 10),
        ]
    }
    first = bt.compare(results, loss=loss).table.sort_index()
    for order in permutations(results):
        other = bt.compare({name: results[name] for name in order}, loss=loss).table
        pd.testing.assert_frame_equal(other.sort_index(), first)


def test_the_order_in_which_the_series_come_does_not_matter():
    wide = tables(0, "long")[0].unstack()
    results = {
        name: bt.evaluate(bt.Naive(), y, cv=bt.LastFolds(10, 1))
        for name, y in {"ab": wide, "ba": wide.iloc[:, ::-1]}.items()
    }
    losses = bt.compare(results, loss="mase").table["loss"]
    assert losses.tolist() == pytest.approx([results["ab"].score("mase")] * 2)
