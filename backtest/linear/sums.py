"""The Gram matrices of a table on many windows, from sums that never subtract.

The design has the columns ``[1, features, target]``, and its *Gram matrix* holds the sums of their
products over a window's rows.

Each window is cut at an *anchor* inside it, and its sums run both ways from there, so that no row
outside it enters them. Neighbouring windows have the same anchor, and share those running sums.
Each column is first reduced by a *shift*, a typical value from just before the anchor, so that the
sums do not spend their digits on its level.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from backtest.data import Floats, Ints
from backtest.linear.gram import SHIFT_SAMPLE, floor_log2

# These sizes change speed and memory, and no result. Larger chunks spread the cost of each call of
# NumPy over more windows, and smaller ones are likelier to stay in the processor's cache.
_CHUNK_ENTRIES = 600_000  # floats in the Gram matrices of one chunk
_MIN_CHUNK_WINDOWS = 64

Columns: TypeAlias = Callable[[int, int], Floats]
"""Takes `start` and `stop`, and returns those rows of a table, transposed: an array of shape
``(n_features + 1, stop - start)`` that holds each feature and then the target."""


class Chunk(NamedTuple):
    """The sums of some windows, which lie along the last axis of each field."""

    windows: Ints
    """The numbers of those windows."""
    sums: Floats
    """The upper triangle of the Gram matrix, row after row, without the target's own square."""
    shifts: Floats
    """What was subtracted from each feature, and then from the target."""

    def gram(self) -> Floats:
        """Return a new array with the upper triangles ``gram[i, j, window]``, for `cholesky`."""
        n_terms = len(self.shifts)  # the intercept takes the target's place in the count
        gram = np.empty((n_terms, n_terms + 1, len(self.windows)))
        at = 0
        for row in range(n_terms):
            length = n_terms + 1 - row
            gram[row, row:] = self.sums[at : at + length]
            at += length
        return gram


def window_sums(
    columns: Columns, width: int, start: Ints, stop: Ints, *, shifted: bool = True
) -> Iterator[Chunk]:
    """Yield the sums of all the windows, in chunks that are large enough to solve efficiently.

    The windows come by anchor, and not in the order given. Those of one level and anchor share a
    shift, which may draw on rows that lie before some of them, but on none after any. Unless
    `shifted`, it is zero.
    """
    size = max(_CHUNK_ENTRIES // (width + 2) ** 2, _MIN_CHUNK_WINDOWS)
    pending: list[Chunk] = []
    n_pending = 0
    for anchor, windows in _windows_by_anchor(start, stop):
        shift: Floats = np.zeros((width + 1, 1))
        if shifted:
            sample_start = max(anchor - SHIFT_SAMPLE, int(start[windows].min()))
            shift = np.median(columns(sample_start, anchor), axis=1)[:, None]
        back = _RunningProducts(columns, shift, anchor, direction=-1, block_rows=size)
        ahead = _RunningProducts(columns, shift, anchor, direction=1, block_rows=size)
        for at in range(0, len(windows), size):
            part = windows[at : at + size]
            sums = back.over(anchor - start[part])
            sums += ahead.over(stop[part] - anchor)
            pending.append(Chunk(part, sums, shift.repeat(len(part), axis=1)))
            n_pending += len(part)
            if n_pending >= size // 2:
                yield _concatenate(pending)
                pending = []
                n_pending = 0
    if pending:
        yield _concatenate(pending)


def _windows_by_anchor(start: Ints, stop: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each anchor with the numbers of the windows of one level that have it.

    A window's anchor is the last multiple of ``2**level`` in ``(start, stop]``, where ``2**level``
    is the largest power of two that the window's length reaches.
    """
    if not len(start):
        return
    levels = floor_log2(stop - start)
    anchors = (stop >> levels) << levels
    order = np.lexsort([levels, anchors])
    differs_from_next = (np.diff(anchors[order]) != 0) | (np.diff(levels[order]) != 0)
    for windows in np.split(order, np.flatnonzero(differs_from_next) + 1):
        yield int(anchors[windows[0]]), windows


def _concatenate(chunks: list[Chunk]) -> Chunk:
    return Chunk(
        windows=np.concatenate([chunk.windows for chunk in chunks]),
        sums=np.concatenate([chunk.sums for chunk in chunks], axis=1),
        shifts=np.concatenate([chunk.shifts for chunk in chunks], axis=1),
    )


class _RunningProducts:
    """Sums of the products of the design's columns, over the rows on one side of an anchor.

    `direction` is -1 for the rows before the anchor, and 1 for those from it on. `shift` has the
    shape ``(n_features + 1, 1)``. A running sum for every row would take too much memory, so they
    are worked out a block of rows at a time, and only the totals before each block are kept.
    """

    def __init__(
        self, columns: Columns, shift: Floats, anchor: int, direction: int, block_rows: int
    ) -> None:
        self._columns = columns
        self._shift = shift
        self._anchor = anchor
        self._direction = direction
        self._block_rows = block_rows
        n_columns = len(shift) + 1  # with the intercept's
        self._n_products = n_columns * (n_columns + 1) // 2 - 1  # without the target's own square
        self._totals_before: list[Floats] = [np.zeros(self._n_products)]

    def over(self, counts: Ints) -> Floats:
        """Return ``sums[product, i]`` over the ``counts[i]`` rows that are nearest the anchor."""
        blocks = counts // self._block_rows
        distinct = np.unique(blocks).tolist()
        if len(distinct) == 1:  # which saves a copy
            return self._ending_in(distinct[0], counts)
        sums = np.empty((self._n_products, len(counts)))
        for block in distinct:
            in_block = blocks == block
            sums[:, in_block] = self._ending_in(block, counts[in_block])
        return sums

    def _ending_in(self, block: int, counts: Ints) -> Floats:
        """Return the sums for counts of rows that all end in one block."""
        while len(self._totals_before) <= block:
            running = self._running(len(self._totals_before) - 1, self._block_rows)
            self._totals_before.append(running[:, -1].copy())  # a view would keep the whole table
        rows_in_block = counts - block * self._block_rows
        running = self._running(block, int(rows_in_block.max()))
        return np.asarray(running.take(rows_in_block, axis=1))

    def _running(self, block: int, n_rows: int) -> Floats:
        """Return ``sums[product, n]`` over the earlier blocks and n rows of this one.

        n runs from 0 to `n_rows`.
        """
        near = self._anchor + self._direction * block * self._block_rows
        far = near + self._direction * n_rows
        nearest_first = self._columns(min(near, far), max(near, far))[:, :: self._direction]
        design = np.ones((len(self._shift) + 1, n_rows))  # transposed
        np.subtract(nearest_first, self._shift, out=design[1:])

        table = np.empty((self._n_products, n_rows + 1))
        table[:, 0] = self._totals_before[block]
        at = 0
        for column in range(len(design) - 1):
            length = len(design) - column
            np.multiply(design[column], design[column:], out=table[at : at + length, 1:])
            at += length
        return table.cumsum(axis=1, out=table)
