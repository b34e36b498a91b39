"""Which rows of its parents a column's rows come from, and so which times they belong to."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from backtest.audit.scripts.lineage.graph import Node, Nodes, Read, ancestry
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.sources import Source
from backtest.audit.scripts.runner.timing import Timing
from backtest.audit.scripts.values import NEVER, in_single_precision, is_discrete
from backtest.data import Array, Ints

# A difference or a window may lose this many of an array's first rows.
_MOST_LOST_ROWS = 2
_MOST_OFFSETS_TRIED = 200
_NOT_BY_ROW = (Kind.STATISTIC, Kind.EXTREME, Kind.COEFFICIENTS, Kind.METRIC, Kind.CORRELATION)


def same_rows(node: Node, parent: Node) -> Ints | None:
    """For each row, the parent's row with the same label or position; -1 if it has none."""
    ours, theirs = node.cells, parent.cells
    if ours is None or theirs is None:
        return None
    is_numbered = any(
        index is None or isinstance(index, pd.RangeIndex) for index in (ours.index, theirs.index)
    )
    if node.rows == parent.rows and (is_numbered or ours.index.equals(theirs.index)):  # type: ignore[union-attr]
        return np.arange(node.rows)
    if ours.index is not None and theirs.index is not None:
        if theirs.index.is_unique and ours.index.nlevels == theirs.index.nlevels:
            rows = theirs.index.get_indexer(ours.index)
            if (rows >= 0).any():
                return rows
        return np.arange(node.rows) if node.rows == parent.rows else None
    lost = parent.rows - node.rows
    is_a_difference = 0 < lost <= _MOST_LOST_ROWS < node.rows and node.kind not in _NOT_BY_ROW
    return np.arange(lost, parent.rows) if is_a_difference and not node.is_copy else None


def source_rows(node: Node, parent: Node) -> Ints | None:
    """For each row, the parent's row that its value comes from. A shift makes that another."""
    if not node.is_copy or not parent.rows:
        return same_rows(node, parent)
    if node.offset is not None:
        return node.offset + np.arange(node.rows)
    ours = in_single_precision(node.values)
    theirs = in_single_precision(parent.values)
    rows = same_rows(node, parent)
    if rows is not None and _agree(ours, theirs, rows):
        return rows
    rows = _by_offset(ours, theirs)
    if rows is None:
        rows = _by_offset(ours[::-1], theirs)
        rows = None if rows is None else rows[::-1]
    return _by_value(ours, theirs) if rows is None and not is_discrete(parent.values) else rows


def _agree(ours: Array, theirs: Array, rows: Ints) -> bool:
    is_known = ~np.isnan(ours) & (rows >= 0) & (rows < len(theirs))
    there = theirs[rows[is_known]]
    is_same = there == ours[is_known]
    is_filled = np.isnan(there) & (ours[is_known] == 0)
    return bool(
        is_known.any()
        and (is_same | is_filled).all()
        and 2 * is_known.sum() > (~np.isnan(ours)).sum()
    )


def _by_offset(ours: Array, theirs: Array) -> Ints | None:
    """The rows, if the column is a stretch of its parent."""
    telling = np.flatnonzero(~np.isnan(ours) & (ours != 0))
    if not len(telling):
        return None
    anchor = telling[len(telling) // 2]
    offsets = np.flatnonzero(theirs == ours[anchor]) - anchor
    head = slice(anchor, anchor + 32)
    for step in range(1, len(ours[head])):  # in a column of signals, few offsets survive this
        there = theirs[np.minimum(offsets + anchor + step, len(theirs) - 1)]
        is_outside = offsets + anchor + step >= len(theirs)
        offsets = offsets[
            (there == ours[anchor + step])
            | is_outside
            | np.isnan(ours[anchor + step])
            | np.isnan(there)
        ]
    for offset in offsets[::-1][:_MOST_OFFSETS_TRIED]:
        rows = np.arange(len(ours)) + offset
        if _agree(ours, theirs, rows):
            return np.where((rows >= 0) & (rows < len(theirs)), rows, -1)
    return None


def _by_value(ours: Array, theirs: Array) -> Ints:
    """A value that occurs twice says nothing of its row."""
    values, rows, counts = np.unique(theirs, return_index=True, return_counts=True)
    at = np.minimum(values.searchsorted(ours), len(values) - 1)
    return np.where((values[at] == ours) & (counts[at] == 1), rows[at], -1)


class Clock:
    """The latest moment that each cell is made from, leaving aside models and statistics."""

    def __init__(self, nodes: Nodes, timings: Mapping[Source, Timing]) -> None:
        self._nodes = nodes
        self._timings = timings
        self._moments: dict[int, Ints] = {}

    def of_column(self, number: int) -> Ints:
        if number not in self._moments:
            for node in ancestry([number], self._nodes, self._needed).values():
                if node.rows and node.number not in self._moments:
                    self._moments[node.number] = self._work_out(node)
        return self._moments[number]

    def of_reads(self, reads: "tuple[Read, ...] | list[Read]") -> int:
        return max((int(self.of_column(read.column)[read.row]) for read in reads), default=NEVER)

    def _needed(self, node: Node) -> list[int]:
        if node.number in self._moments:
            return []
        return [parent for parent in node.parents if self._nodes[parent].rows]

    def _work_out(self, node: Node) -> Ints:
        moments = np.full(node.rows, NEVER)
        if node.source:
            timing = self._timings.get(node.source[0])
            return timing.moments(node.source[1]) if timing else moments
        if node.reads:
            return np.full(node.rows, self.of_reads(node.reads))
        if node.items:
            items = (self._nodes[item] if item >= 0 else None for item in node.items)
            return np.array([self.of_number(item) if item else NEVER for item in items])
        is_placed = False
        for parent in map(self._nodes.__getitem__, node.parents):
            rows = source_rows(node, parent)
            if rows is not None:
                is_placed = True
                theirs = np.where(rows >= 0, self._moments[parent.number][rows], NEVER)
                moments = np.maximum(moments, theirs)
        assert node.cells
        stamps = node.cells.stamps()
        if stamps is None:
            return moments
        if not (is_placed or node.is_copy):
            return 2 * stamps
        # A value that recurs cannot be placed. If all the others are at their own dates, so is it.
        is_dated = moments > NEVER
        if node.is_copy and is_dated.any() and (moments == 2 * stamps)[is_dated].all():
            return np.where(np.isnan(node.values), NEVER, 2 * stamps)
        return moments

    def of_number(self, node: Node) -> int:
        if node.reads or node.rows:
            return self.of_reads(node.reads)
        return max((self.of_reads(self._nodes[one].reads) for one in node.parents), default=NEVER)
