"""The quick ways to compare runs give the answers of the plain ones."""

from unittest import mock

import numpy as np
from hypothesis import given, settings, strategies as st
from hypothesis.extra.numpy import arrays

from backtest.audit.scripts.comparer import moved_cells
from backtest.audit.scripts.values import Cells, column_hashes
from backtest.audit.scripts.violations import _is_rare
from backtest.audit.tolerance import differences, scale_of
from backtest.data import distinct

SHAPE = 7, 2
FACTORS = st.sampled_from([1, 1 + 1e-12, 1 + 1e-7, 1 + 2**-17, 1 + 1e-4, 1.01, -1, np.nan, np.inf])
IN_SMALL_BLOCKS = mock.patch("backtest.audit.scripts.values._CELLS_PER_BLOCK", 3)


@settings(max_examples=40)
@given(
    first=arrays(float, SHAPE, elements=st.floats(width=32)),
    factors=arrays(float, SHAPE, elements=FACTORS),
)
def test_cells_move_by_the_tolerance_and_hash_alike_in_any_blocks(first, factors):
    with np.errstate(all="ignore"):
        now = first * factors
        hashes = column_hashes(first)
        with IN_SMALL_BLOCKS:
            assert (moved_cells(first, now) == differences(first, now, scale_of(first))).all()
            cells = Cells(first)
            assert cells.signatures([1]) + cells.signatures([0, 1]) == [hashes[1], *hashes]


@settings(max_examples=20)
@given(arrays(np.int64, st.tuples(st.integers(0, 9), st.just(2)), elements=st.integers(-3, 3)))
def test_sorting_finds_the_distinct_and_the_rare_values(values):
    expected, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    assert distinct(values).tolist() == expected.tolist()
    assert (_is_rare(values.astype(float)) == (counts[inverse] <= 2)).all()
