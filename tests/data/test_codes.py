"""Each shortcut for regular labels gives what pandas or numpy gives for any labels."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from backtest.data.codes import codes_of_keys, encoded, groups_of, pairs_rise, stable_order

LABELS = [
    pd.Index(["b", "a", None, "d", "c"], dtype=object),
    pd.Index(["b", "a", None, "d", "c"], dtype="string"),
    pd.CategoricalIndex(list("badce"), categories=list("zedcba")),
    pd.Index([7, -2, 0, 10**12, 3]),
    pd.date_range("2020", periods=5, tz="Europe/Paris")[::-1],
    pd.period_range("2020", periods=5, freq="M"),
]


@st.composite
def nearly_regular_codes(draw):
    """Codes below 5 in runs or in rounds, of which one may be out of line or cut off."""
    some = draw(st.permutations(range(5)) | st.lists(st.integers(0, 4), min_size=1, max_size=6))
    codes = draw(st.sampled_from([np.repeat, np.tile]))(some, draw(st.integers(1, 4)))
    if draw(st.booleans()):
        codes[draw(st.integers(0, len(codes) - 1))] = draw(st.integers(0, 4))
    return codes[: max(len(codes) - draw(st.integers(0, 1)), 1)]


@given(nearly_regular_codes(), st.sampled_from(LABELS))
def test_labels_are_encoded_as_in_a_multi_index(places, labels):
    column = pd.Series(labels.take(places))
    expected = pd.MultiIndex.from_arrays([column])
    codes, level = encoded(column)
    np.testing.assert_array_equal(codes, expected.codes[0])
    pd.testing.assert_index_equal(level, expected.levels[0])


@given(nearly_regular_codes())
def test_the_order_is_that_of_a_stable_sort(codes):
    np.testing.assert_array_equal(stable_order(codes, 5), codes.argsort(kind="stable"))


@given(nearly_regular_codes(), st.sampled_from([1, 3, 10**9]))
def test_keys_get_the_codes_of_factorize(codes, spacing):
    keys = codes * spacing
    for ours, theirs in zip(codes_of_keys(keys), pd.factorize(keys, sort=True), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=4))
def test_pairs_rise_only_if_they_are_sorted_and_distinct(pairs):
    assert pairs_rise(*np.array(pairs).T) == (pairs == sorted(set(pairs)))


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("columns", [["id"], ["fold", "id"], ["id", "fold"]])
def test_groups_are_those_of_groupby(labels, columns):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"fold": rng.integers(3, size=20), "id": labels[rng.integers(5, size=20)]})
    expected = frame.groupby(columns, observed=True, dropna=False)
    groups, found = groups_of(frame, columns)
    np.testing.assert_array_equal(groups, expected.ngroup())
    assert found.to_frame(index=False).equals(expected.size().index.to_frame(index=False))
