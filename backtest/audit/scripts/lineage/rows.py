"""Which rows of its parents a column's rows come from, and so which times they belong to.

A *node* records a column and the parents that it was made from. A *copy* is a node that holds its
parent's cells, perhaps shifted, filtered or reordered. A map of rows is an array that has, for
each row of a node, the position of a row in the parent, or -1 if there is none.

A *moment* is twice a time's integer tick, less one for a bar's open, so that the open comes before
the rest of its bar. `NEVER` is the moment of a cell that has no time.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from backtest.audit.scripts.lineage.graph import Node, Nodes, Read, ancestry
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.sources import Source
from backtest.audit.scripts.runner.timing import Timing
from backtest.audit.scripts.values import NEVER, in_single_precision, is_discrete
from backtest.data import Array, Ints, Times

# A difference or a window may lose this many of an array's first rows.
_MOST_LOST_ROWS = 2
# The offsets at which a copy may lie in its parent are first sifted on this many cells.
_CELLS_SIFTED = 32
# Of those that are left, this many are checked, since each check reads the whole column.
_MOST_OFFSETS_TRIED = 200
# A pivot makes many columns of one long parent, so this many parents are kept ready to search.
_PARENTS_KEPT = 8
# The rows of these results are not their operands' rows, even if there are about as many.
_NOT_BY_ROW = (Kind.STATISTIC, Kind.EXTREME, Kind.COEFFICIENTS, Kind.METRIC, Kind.CORRELATION)


def same_rows(node: Node, parent: Node) -> Ints | None:
    """Map each row to the parent's row with the same label or position.

    Equally long columns go by position if either has no index or a `RangeIndex`, or if their labels
    cannot be matched. Without an index, a computed column that is a row or two shorter is set
    against its parent's last rows. Returns None if either is no column, or if their rows cannot be
    matched.
    """
    if node.cells is None or parent.cells is None:
        return None
    index = node.cells.index
    parents_index = parent.cells.index
    are_equally_long = node.rows == parent.rows
    if index is None or parents_index is None:
        return np.arange(node.rows) if are_equally_long else _rows_of_a_difference(node, parent)

    is_numbered = isinstance(index, pd.RangeIndex) or isinstance(parents_index, pd.RangeIndex)
    if are_equally_long and (is_numbered or index.equals(parents_index)):
        return np.arange(node.rows)
    rows = _rows_by_label(index, parents_index)
    if rows is None and are_equally_long:
        return np.arange(node.rows)
    return rows


def _rows_by_label(index: Times, parents_index: Times) -> Ints | None:
    """Map rows by their labels, with -1 for a label that the parent lacks.

    Returns None if it lacks them all, if its labels repeat, or if the numbers of levels differ.
    """
    if not parents_index.is_unique or index.nlevels != parents_index.nlevels:
        return None
    rows = parents_index.get_indexer(index)
    return rows if (rows >= 0).any() else None


def _rows_of_a_difference(node: Node, parent: Node) -> Ints | None:
    """Map a slightly shorter array, such as ``np.diff(close)``, to its parent's last rows."""
    n_lost = parent.rows - node.rows
    has_lost_a_few = 0 < n_lost <= _MOST_LOST_ROWS < node.rows
    if has_lost_a_few and node.kind not in _NOT_BY_ROW and not node.is_copy:
        return np.arange(n_lost, parent.rows)
    return None


def source_rows(node: Node, parent: Node) -> Ints | None:
    """Map each row to the parent's row that its value comes from; None if that cannot be told.

    For a computed column that is the same row. For a copy such as ``close.shift()`` it is another,
    which is found by the values. So it is for a value that fills a gap.
    """
    if node.is_copy and parent.rows and node.offset is not None:
        return node.offset + np.arange(node.rows)  # a batch, whose place was noted as it was made
    rows = same_rows(node, parent)
    if rows is not None and _fills_gaps(node, parent, rows):
        return _rows_of_a_filled_column(node, parent, rows)
    if not node.is_copy or not parent.rows:
        return rows
    copy = in_single_precision(node.values)
    original = _single_values(parent)
    if rows is not None and _is_copied_from(copy, original, rows):
        return rows
    rows = _rows_by_offset(copy, original)
    if rows is not None:
        return rows
    reversed_rows = _rows_by_offset(copy[::-1], original)
    if reversed_rows is not None:
        return reversed_rows[::-1]
    if is_discrete(parent.values):  # the few values of a shuffled signal do not tell its rows
        return None
    return _rows_by_value(copy, parent)


def _fills_gaps(node: Node, parent: Node, rows: Ints) -> bool:
    """Whether a column has its parent's values in these `rows`, and others than 0 in its gaps."""
    is_gap = np.isnan(parent.values)[rows] & (rows >= 0)
    if not np.nan_to_num(node.values[is_gap]).any() or is_discrete(parent.values):
        return False
    copy = in_single_precision(node.values)
    return _is_copied_from(copy, _single_values(parent), np.where(is_gap, -1, rows))


def _rows_of_a_filled_column(node: Node, parent: Node, rows: Ints) -> Ints:
    """Map a column that `_fills_gaps`.

    A value in a gap is the last one before it, or some other of the parent's, as in a panel.
    Failing those it is taken to rest on the value after the gap, as it does after `interpolate()`.
    """
    copy = in_single_precision(node.values)
    original = _single_values(parent)
    known = np.flatnonzero(~np.isnan(original))
    n_before = known.searchsorted(rows)
    before = known[np.maximum(n_before - 1, 0)]
    after = np.append(known, -1)[n_before]
    by_value = _rows_by_value(copy, parent)
    is_outside = (rows < 0) | np.isnan(copy)
    cases = [is_outside, after == rows, copy == original[before], by_value >= 0]
    return np.select(cases, [by_value, rows, before, by_value], default=after)


def _is_copied_from(copy: Array, original: Array, rows: Ints) -> bool:
    """Whether a map of rows places most of a copy's values, and each on an equal one.

    NaN in the copy is passed over, and a 0 may stand where the original has NaN.
    """
    has_value = ~np.isnan(copy)
    is_placed = has_value & (rows >= 0) & (rows < len(original))
    copied = copy[is_placed]
    originals = original[rows[is_placed]]
    is_filled = np.isnan(originals) & (copied == 0)  # by `fillna(0)`
    all_agree = ((originals == copied) | is_filled).all()
    return bool(all_agree and 2 * is_placed.sum() > has_value.sum())


def _rows_by_offset(copy: Array, original: Array) -> Ints | None:
    """Map a copy that is one stretch of its original, as a shift or a slice is; or return None.

    Of several offsets that fit, the one latest in the original is taken. Rows that fall outside the
    original get -1. A copy of nothing but zeros and NaN gives None.
    """
    # Gaps and zeros may have been filled in, so the search starts from some other value.
    telling = np.flatnonzero(~np.isnan(copy) & (copy != 0))
    if not len(telling):
        return None
    anchor = telling[len(telling) // 2]
    offsets = np.flatnonzero(original == copy[anchor]) - anchor
    # A signal has the anchor's value in many rows, but few of those go on as the copy does.
    for row in range(anchor + 1, min(anchor + _CELLS_SIFTED, len(copy))):
        there = original[np.minimum(offsets + row, len(original) - 1)]
        is_outside = offsets + row >= len(original)
        is_unknown = is_outside | np.isnan(copy[row]) | np.isnan(there)
        offsets = offsets[(there == copy[row]) | is_unknown]
    for offset in offsets[::-1][:_MOST_OFFSETS_TRIED]:
        rows = np.arange(len(copy)) + offset
        if _is_copied_from(copy, original, rows):
            return np.where((rows >= 0) & (rows < len(original)), rows, -1)
    return None


@lru_cache(maxsize=_PARENTS_KEPT)
def _single_values(column: Node) -> Array:
    return in_single_precision(column.values)


@lru_cache(maxsize=_PARENTS_KEPT)
def _distinct_values(column: Node) -> tuple[Array, Array, Array]:
    """Return a column's values in order, with the first row and the count of each."""
    return np.unique(_single_values(column), return_index=True, return_counts=True)


def _rows_by_value(copy: Array, original: Node) -> Ints:
    """Map each value to the one row of the original that holds it.

    NaN gets -1, and so does a value that the original lacks or holds more than once.
    """
    values, rows, counts = _distinct_values(original)
    at = np.minimum(values.searchsorted(copy), len(values) - 1)
    return np.where((values[at] == copy) & (counts[at] == 1), rows[at], -1)


class Clock:
    """The latest moment that each cell is made from, leaving aside models and statistics.

    `timings` says when the cells of each table of data are known.
    """

    def __init__(self, nodes: Nodes, timings: Mapping[Source, Timing]) -> None:
        self._nodes = nodes
        self._timings = timings
        self._moments: dict[int, Ints] = {}

    def of_column(self, number: int) -> Ints:
        """Return the moment of each row of the column with this node number.

        A row that cannot be traced to a time has `NEVER`, which is less than any other moment. The
        array is kept for later calls, and must not be changed.
        """
        if number not in self._moments:
            # Oldest first, so that each finds its parents done, however long the chain is.
            for node in ancestry([number], self._nodes, self._columns_needed).values():
                if node.rows and node.number not in self._moments:
                    self._moments[node.number] = self._work_out(node)
        return self._moments[number]

    def of_reads(self, reads: Iterable[Read]) -> int:
        """Return the latest moment among some cells that were read; `NEVER` if there are none."""
        return max((int(self.of_column(read.column)[read.row]) for read in reads), default=NEVER)

    def of_outcome(self, reads: Sequence[Read]) -> int:
        """Return `of_reads`, or `NEVER` if only some of the cells of one column have a time.

        The return ``close[i] / close[i - 1]`` must not be dated by its earlier price alone.
        """
        moments = [(read.column, self.of_column(read.column)[read.row]) for read in reads]
        dated = {column for column, moment in moments if moment > NEVER}
        undated = {column for column, moment in moments if moment == NEVER}
        return NEVER if dated & undated else self.of_reads(reads)

    def of_number(self, node: Node) -> int:
        """Return the latest moment among the cells that a number, or else its parents, read.

        It looks no further back than the parents, and gives `NEVER` if it finds no reads. A column
        goes by its own reads alone.
        """
        if node.reads or node.rows:
            return self.of_reads(node.reads)
        parents = (self._nodes[number] for number in node.parents)
        return max((self.of_reads(parent.reads) for parent in parents), default=NEVER)

    def _columns_needed(self, node: Node) -> list[int]:
        """Return the parents whose moments must be worked out before this node's."""
        if node.number in self._moments:
            return []
        return [parent for parent in node.parents if self._nodes[parent].rows]

    def _work_out(self, node: Node) -> Ints:
        """Return the moments of a column whose parents have theirs already."""
        if node.source:
            source, column = node.source
            timing = self._timings.get(source)
            return timing.moments(column) if timing else np.full(node.rows, NEVER)
        if node.reads:  # one bar's row, across the assets
            return np.full(node.rows, self.of_reads(node.reads))
        if node.items:  # it was put together from single numbers
            return np.array([self._of_item(item) for item in node.items])
        return self._from_parents(node)

    def _of_item(self, number: int) -> int:
        return self.of_number(self._nodes[number]) if number >= 0 else NEVER

    def _from_parents(self, node: Node) -> Ints:
        """Return the latest moment among each row's parents, with `NEVER` where there is none.

        A computed column takes its own dates only if no parent's rows can be matched at all. A copy
        takes them, except where it is NaN, only if every row that was traced is at its own date.
        """
        moments = np.full(node.rows, NEVER)
        is_placed = False
        for number in node.parents:
            rows = source_rows(node, self._nodes[number])
            if rows is not None:
                is_placed = True
                inherited = np.where(rows >= 0, self._moments[number][rows], NEVER)
                moments = np.maximum(moments, inherited)

        assert node.cells
        stamps = node.cells.stamps()
        if stamps is None:
            return moments
        own_dates = 2 * stamps
        if not node.is_copy:
            return moments if is_placed else own_dates
        # A value that recurs cannot be placed. If all the others are at their own dates, so is it.
        is_dated = moments > NEVER
        if is_dated.any() and (moments == own_dates)[is_dated].all():
            return np.where(np.isnan(node.values), NEVER, own_dates)
        return moments
