"""No future value or time reaches training, on any calendar, panel, size, gap or label."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings, strategies as st
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import backtest as bt
from backtest.data import copier, private_copy
from tests.generated import folds_or_skip, indexes, noise, seeds, splitters


def random_table(index, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"row": np.arange(len(index)), "x": rng.normal(size=len(index))}, index=index)
    return X["x"] + rng.normal(size=len(index)), X


def root(array):
    while isinstance(getattr(array, "base", None), np.ndarray):
        array = array.base
    return array


@settings(max_examples=40)
@given(st.data(), indexes(), st.integers(0, 3))
def test_a_spy_in_a_pipeline_is_fitted_on_exactly_the_known_past(data, index, reach):
    cv, (y, X), fits = data.draw(splitters(index)), random_table(index, 0), []

    class Spy(TransformerMixin, BaseEstimator):
        def fit(self, X, y=None):
            assert not hasattr(self, "fitted_")
            self.fitted_ = True
            fits.append(X["row"].tolist())
            return self

        def transform(self, X):
            return X

    folds = folds_or_skip(bt.Purged(cv, reach), X)
    assume(len(folds) < 30)
    bt.evaluate(make_pipeline(Spy(), Ridge()), y, X, cv=cv, label_end=reach)
    position = pd.factorize(index.get_level_values(0))[0]
    for seen, (train, test) in zip(fits, folds, strict=True):
        assert seen == train.tolist()
        assert position[seen].max() + max(reach, 1) <= position[test].min()


@settings(max_examples=40)
@given(st.data(), indexes(), seeds, st.integers(1, 3), st.booleans())
def test_replacing_or_removing_the_future_changes_no_earlier_prediction(
    data, index, seed, refit, forecasts
):
    cv, (y, X) = data.draw(splitters(index)), random_table(index, seed)
    folds = folds_or_skip(cv, X)
    assume(1 < len(folds) < 30)
    last = len(folds) // 2 - 1
    cut = folds[last][1][-1] + 1
    assume(cut > 12)
    other_y, other_X = (100 * part for part in random_table(index, seed + 1))

    def predicted(y, X):
        if forecasts:
            rows = bt.evaluate(bt.Mean(), y, cv=cv, refit=refit).predictions
        else:
            model = make_pipeline(StandardScaler(), Ridge())
            rows = bt.evaluate(model, y, X, cv=cv, refit=refit, label_end=0).predictions
        return rows.query(f"fold <= {last}")["predicted"].tolist()

    try:
        shorter = predicted(y.iloc[:cut], X.iloc[:cut])
    except bt.DataError:  # no series of the panel has joined a fold yet
        assume(False)
    joined = [pd.concat([a.iloc[:cut], b.iloc[cut:]]) for a, b in ((y, other_y), (X, other_X))]
    assert predicted(y, X) == predicted(*joined) == shorter


@given(indexes(), st.integers(1, 25))
def test_nothing_later_can_be_reached_from_a_private_copy(index, size):
    y, X = random_table(index, 0)
    X.attrs["all"] = y
    X = X.astype(float)
    copy = copier(X)(range(size))
    pd.testing.assert_frame_equal(copy, private_copy(X, range(size)))
    pd.testing.assert_series_equal(copier(y)(range(1, size)), private_copy(y, range(1, size)))
    levels = getattr(copy.index, "levels", [copy.index])
    assert copy.attrs == {}
    assert levels[0].max() == index.get_level_values(0)[size - 1]
    assert root(np.asarray(getattr(levels[0], "asi8", levels[0]))).size <= size
    assert root(copy["x"].to_numpy()).size <= 2 * size


def test_a_model_that_writes_on_its_rows_harms_nobody():
    class Vandal(bt.Naive):
        def fit(self, y, X=None):
            super().fit(y.copy())
            y.array[:] = 0

    y, cv = noise(30), bt.ExpandingWindow(10)
    assert bt.evaluate(Vandal(), y, cv=cv).score() == bt.evaluate(bt.Naive(), y, cv=cv).score()
    private_copy(y, range(30)).array[:] = 0
    pd.testing.assert_series_equal(y, noise(30))


def test_results_are_frozen():
    with pytest.raises(AttributeError):
        bt.evaluate(bt.Naive(), noise(12), cv=bt.ExpandingWindow(10)).folds = None
