from math import comb

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import KFold

import backtest as bt
from tests.generated import folds_or_skip, indexes, noise, seeds


@given(
    indexes(),
    seeds,
    st.integers(0, 3),
    st.sampled_from([KFold(4), KFold(9, shuffle=True, random_state=0), bt.Combinatorial(5, 2)]),
)
def test_no_training_label_overlaps_a_test_label(index, seed, embargo, cv):
    start, times = pd.factorize(index.get_level_values(0))
    end = np.minimum(start + np.random.default_rng(seed).integers(0, 4, len(index)), len(times) - 1)
    data = pd.Series(0.0, index)
    for train, test in folds_or_skip(bt.Purged(cv, pd.Series(times[end], index), embargo), data):
        a, b = train[:, None], test[None, :]
        before = (start[a] < start[b]) & (end[a] <= start[b])
        after = start[a] >= np.maximum(end[b], start[b] + 1) + embargo
        assert (before | after).all()


@settings(max_examples=20)
@given(indexes(), st.integers(3, 6), st.integers(1, 2))
def test_every_path_covers_each_row_once(index, groups, tested):
    y = pd.Series(noise(len(index)).to_numpy(), index)
    result = bt.evaluate(
        DummyRegressor(),
        y,
        np.zeros(len(y)),
        cv=bt.Combinatorial(groups, tested),
        allow_future=True,
    )
    paths = result.predictions.groupby("path")["actual"]
    assert (len(result.folds), paths.ngroups) == (
        comb(groups, tested),
        comb(groups - 1, tested - 1),
    )
    assert all(sorted(path) == sorted(y) for _, path in paths)


def test_k_fold_never_puts_a_panels_time_on_both_sides():
    y = pd.Series(noise(21).to_numpy(), pd.MultiIndex.from_product([range(7), list("abc")]))
    folds = bt.evaluate(DummyRegressor(), y, np.zeros(21), cv=KFold(2), allow_future=True).folds
    assert folds[["n_train", "n_test"]].to_numpy().tolist() == [[9, 11], [9, 10]]


def test_combinatorial_needs_allow_future_and_a_sane_size(table):
    with pytest.raises(bt.LeakageError, match="allow_future=True"):
        bt.evaluate(DummyRegressor(), *table, cv=bt.Combinatorial(4, 2), label_end=0)
    with pytest.raises(bt.SettingsError, match="about 1e29 folds; the limit is 100,000"):
        bt.Combinatorial(100, 50)
