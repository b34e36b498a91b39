"""Least squares and ridge regression on many windows of a table, as scikit-learn would fit them.

The design has the columns ``[1, features, target]``, and its *Gram matrix* holds the sums of their
products over a window's rows. Ridge regression adds its penalty to the features' diagonal entries.
Standardising a feature is the same as multiplying its penalty by its variance, which the same
matrix holds. So one matrix for each window serves every model.

Each window is cut at an *anchor* inside it, and its sums run both ways from there, so that no row
outside it enters them. Neighbouring windows have the same anchor, and share those running sums.
Each column is first reduced by a *shift*, a typical value from just before the anchor, so that the
sums do not spend their digits on its level.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from backtest.data import Flags, Floats, Ints
from backtest.linear.cholesky import back_substitute, cholesky
from backtest.linear.gram import SHIFT_SAMPLE, floor_log2

# Callers fit a wider table in the ordinary way. Cholesky's method takes about width**2 / 2 calls of
# NumPy for each chunk of windows, and the wider the table, the fewer windows a chunk holds.
MAX_FEATURES = 64

# These sizes change speed and memory, and no result. Larger chunks spread the cost of each call of
# NumPy over more windows, and smaller ones are likelier to stay in the processor's cache.
_CHUNK_ENTRIES = 600_000  # floats in the Gram matrices of one chunk
_MIN_CHUNK_WINDOWS = 64

# In two cases scikit-learn departs from the exact solution. A window that comes near either is not
# trusted, so that scikit-learn itself decides.
# StandardScaler takes a feature for constant if its variance is at most (n * 2.2e-16 * mean)**2.
# This share of the squared level is above that for windows of up to 45 million rows.
_MIN_RELATIVE_VARIANCE = 1e-16
# LinearRegression drops a direction whose singular value is below 1e-6 of the largest, which is
# 1e-12 in squares. This limit is higher, because pivots only approximate squared singular values.
_MIN_RELATIVE_PIVOT = 1e-9

Columns: TypeAlias = Callable[[int, int], Floats]
"""Takes `start` and `stop`, and returns those rows of a table, transposed: an array of shape
``(n_features + 1, stop - start)`` that holds each feature and then the target."""


class Penalty(NamedTuple):
    """One model. It is least squares if `alpha` is zero, and ridge regression otherwise."""

    alpha: float
    standardises: bool
    """Whether the features are scaled to a variance of 1 before the fit."""


class Fits(NamedTuple):
    """One model, fitted on each window. Its slopes and level are NaN where sums are not trusted."""

    centres: Floats
    """The value from which each feature is measured, of shape ``(n_features, n_windows)``."""
    slopes: Floats
    """In the features' own units, of shape ``(n_features, n_windows)``."""
    level: Floats
    """For each window, the prediction when all features are at their centres."""

    def predict(self, features: Sequence[Floats] | Floats, windows: Ints | slice) -> Floats:
        """Predict some rows, given as ``features[feature][row]``, by the fit of each one's window.

        `windows` holds the number of that window for each row. The rows of an untrusted window get
        NaN.
        """
        predicted = self.level[windows].copy()
        for values, centre, slope in zip(features, self.centres, self.slopes, strict=True):
            predicted += (values - centre[windows]) * slope[windows]
        return predicted


class _Chunk(NamedTuple):
    """The sums of some windows, which lie along the last axis of each field."""

    windows: Ints
    """The numbers of those windows."""
    sums: Floats
    """The upper triangle of the Gram matrix, row after row, without the target's own square."""
    shifts: Floats
    """What was subtracted from each feature, and then from the target."""


def fit_ridge_windows(
    columns: Columns, width: int, start: Ints, stop: Ints, penalties: Sequence[Penalty]
) -> list[Fits]:
    """Fit each model, with an intercept, on the rows from each `start` to before its `stop`.

    `width` is the number of features. The result has one item for each of the `penalties`, in their
    order. A window whose sums cannot be trusted, as when it holds a NaN, gets NaN for its slopes
    and its level. The caller must fit it in the ordinary way.
    """
    shifts = np.empty((width + 1, len(start)))
    coefficients = np.empty((len(penalties), width + 1, len(start)))
    with np.errstate(all="ignore"):  # a window that fails is found by `_solve`, and becomes NaN
        for chunk in _chunks(columns, width, start, stop):
            shifts[:, chunk.windows] = chunk.shifts
            gram = np.empty((width + 1, width + 2, len(chunk.windows)))
            for of_model, penalty in zip(coefficients, penalties, strict=True):
                _unpack(chunk.sums, gram)  # anew for each model, since solving overwrites it
                of_model[:, chunk.windows] = _solve(gram, chunk.shifts[:-1], penalty)
    return [
        Fits(centres=shifts[:-1], slopes=of_model[1:], level=of_model[0] + shifts[-1])
        for of_model in coefficients
    ]


def _unpack(sums: Floats, gram: Floats) -> None:
    """Write sums that lie row after row into the upper triangles of ``gram[i, j, window]``."""
    at = 0
    for row in range(len(gram)):
        length = gram.shape[1] - row
        gram[row, row:] = sums[at : at + length]
        at += length


def _solve(gram: Floats, feature_shifts: Floats, penalty: Penalty) -> Floats:
    """Return each window's intercept and slopes as a column, which is NaN if it cannot be trusted.

    `gram` has the shape ``(n_features + 1, n_features + 2, n_windows)``, and is overwritten. It
    holds sums of shifted columns, so the intercept is that of the shifted target and features.
    """
    features = np.arange(1, len(gram))
    n_rows = gram[0, 0].copy()
    squares = gram[features, features]
    means = gram[0, 1:-1] / n_rows
    variances = squares / n_rows - np.square(means)
    # The square of the unit in which the model sees each feature.
    units = variances if penalty.standardises else np.ones_like(variances)

    # A feature that always equals its shift has a row and a column of zeros. A 1 on the diagonal
    # makes the equations solvable, and gives it no slope.
    is_constant = squares == 0
    gram[features, features] = np.where(is_constant, 1.0, squares + penalty.alpha * units)
    is_trusted = cholesky(gram)

    has_spread = variances > _MIN_RELATIVE_VARIANCE * feature_shifts**2
    is_trusted &= (has_spread | is_constant).all(axis=0)
    pivots = np.square(gram[features, features]) / units
    is_trusted &= _keeps_every_direction(pivots, n_rows * variances / units, is_constant)

    coefficients = back_substitute(gram, gram[:, -1].copy())
    return np.where(is_trusted, coefficients, np.nan)


def _keeps_every_direction(pivots: Floats, centred_squares: Floats, is_constant: Flags) -> Flags:
    """Return for each window whether scikit-learn would drop no direction as too small.

    The arguments have the shape ``(n_features, n_windows)``. A feature's pivot is the part of its
    centred sum of squares, plus its penalty, that the earlier features leave unexplained.
    """
    smallest = np.where(is_constant, np.inf, pivots).min(axis=0)
    largest = np.where(is_constant, 0, centred_squares).max(axis=0)
    return np.asarray(smallest > _MIN_RELATIVE_PIVOT * largest)


def _chunks(columns: Columns, width: int, start: Ints, stop: Ints) -> Iterator[_Chunk]:
    """Yield the sums of all the windows, in chunks that are large enough to solve efficiently.

    The windows come by anchor, and not in the order given. Those of one level and anchor share a
    shift, which may draw on rows that lie before some of them, but on none after any.
    """
    size = max(_CHUNK_ENTRIES // (width + 2) ** 2, _MIN_CHUNK_WINDOWS)
    pending: list[_Chunk] = []
    n_pending = 0
    for anchor, windows in _windows_by_anchor(start, stop):
        sample_start = max(anchor - SHIFT_SAMPLE, int(start[windows].min()))
        shift = np.median(columns(sample_start, anchor), axis=1)[:, None]
        back = _RunningProducts(columns, shift, anchor, direction=-1, block_rows=size)
        ahead = _RunningProducts(columns, shift, anchor, direction=1, block_rows=size)
        for at in range(0, len(windows), size):
            part = windows[at : at + size]
            sums = back.over(anchor - start[part])
            sums += ahead.over(stop[part] - anchor)
            pending.append(_Chunk(part, sums, shift.repeat(len(part), axis=1)))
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


def _concatenate(chunks: list[_Chunk]) -> _Chunk:
    return _Chunk(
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
