"""Least squares and ridge on many windows of a table, from each window's Gram matrix.

As in `gram`, each window is split at a pivot, and its sums run both ways from there, so that no row
outside it enters them. Standardising a feature is the same as scaling its penalty by its variance,
which the same matrix holds. So one matrix serves every model.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from backtest.data import Floats, Ints
from backtest.linear.kernel import cholesky

MAX_FEATURES = 64
_SHIFT_SAMPLE, _CHUNK_ENTRIES = 31, 600_000
_LEAST_SPREAD, _LEAST_SHARE = 1e-16, 1e-9

Columns = Callable[[int, int], Floats]
"""For the rows from one number to before another: each feature, and then the target."""


class Penalty(NamedTuple):
    alpha: float
    standardises: bool


class Fits(NamedTuple):
    """One column for each window. It is NaN where the sums cannot be trusted."""

    centres: Floats
    """Of each feature."""
    slopes: Floats
    level: Floats
    """The prediction at the centres."""

    def predict(self, features: Sequence[Floats] | Floats, windows: Ints | slice) -> Floats:
        predicted = self.level[windows].copy()
        for values, centre, slope in zip(features, self.centres, self.slopes, strict=True):
            predicted += (values - centre[windows]) * slope[windows]
        return predicted


def fit_windows(
    columns: Columns, width: int, start: Ints, stop: Ints, penalties: Sequence[Penalty]
) -> list[Fits]:
    """Fit each model, with an intercept, on the rows from each `start` to before its `stop`."""
    centres = np.empty((width + 1, len(start)))
    solved = np.empty((len(penalties), width + 1, len(start)))
    with np.errstate(all="ignore"):
        for windows, sums, shifts in _grams(columns, width, start, stop):
            centres[:, windows], scratch = shifts, np.empty((width + 1, width + 2, len(windows)))
            for coefficients, penalty in zip(solved, penalties, strict=True):
                coefficients[:, windows] = _solve(sums, shifts[:-1], penalty, scratch)
    return [Fits(centres[:-1], own[1:], own[0] + centres[-1]) for own in solved]


def _solve(sums: list[Floats], shifts: Floats, penalty: Penalty, gram: Floats) -> Floats:
    """The intercept and the slopes. A feature that is constant in a window gets no slope."""
    for at, row in enumerate(sums):
        gram[at, at:] = row
    features, n = np.arange(1, len(gram)), gram[0, 0].copy()
    squares = gram[features, features]
    variances, is_constant = squares / n - np.square(gram[0, 1:-1] / n), squares == 0
    units = variances if penalty.standardises else np.ones_like(variances)
    gram[features, features] = np.where(is_constant, 1.0, squares + penalty.alpha * units)
    is_trusted = cholesky(gram)
    # scikit-learn takes a spread near rounding for none, and drops a direction that is tiny.
    is_trusted &= ((variances > _LEAST_SPREAD * shifts**2) | is_constant).all(axis=0)
    left = np.where(is_constant, np.inf, np.square(gram[features, features]) / units).min(axis=0)
    is_trusted &= left > _LEAST_SHARE * np.where(is_constant, 0, n * variances / units).max(axis=0)
    coefficients = gram[:, -1].copy()
    for k in reversed(range(len(gram))):
        coefficients[k] /= gram[k, k]
        coefficients[:k] -= gram[:k, k] * coefficients[k]
    return np.where(is_trusted, coefficients, np.nan)


def _grams(
    columns: Columns, width: int, start: Ints, stop: Ints
) -> Iterator[tuple[Ints, list[Floats], Floats]]:
    """Chunks of windows; the upper triangle of [1, features, target] row by row; and the shifts."""
    size, held = max(_CHUNK_ENTRIES // (width + 2) ** 2, 64), list[tuple[Ints, Floats, Floats]]()
    levels = np.frexp(stop - start)[1] - 1
    pivots = stop >> levels << levels
    order = np.lexsort([levels, pivots])
    changes = np.flatnonzero((np.diff(pivots[order]) != 0) | (np.diff(levels[order]) != 0)) + 1
    for group in np.split(order, changes) if len(order) else ():
        pivot, first = int(pivots[group[0]]), int(start[group].min())
        shift = np.median(columns(max(pivot - _SHIFT_SAMPLE, first), pivot), axis=1)[:, None]
        back, ahead = (_RunningProducts(columns, shift, pivot, way, size) for way in (-1, 1))
        for at in range(0, len(group), size):
            part = group[at : at + size]
            sums = back.over(pivot - start[part])
            sums += ahead.over(stop[part] - pivot)
            held.append((part, sums, shift.repeat(len(part), axis=1)))
            if sum(len(windows) for windows, _, _ in held) >= size // 2:
                yield _joined(held, width)
                held = []
    if held:
        yield _joined(held, width)


def _joined(
    held: list[tuple[Ints, Floats, Floats]], width: int
) -> tuple[Ints, list[Floats], Floats]:
    windows, sums, shifts = (np.concatenate(parts, axis=-1) for parts in zip(*held, strict=True))
    return windows, np.split(sums, np.arange(width + 2, 2, -1).cumsum()), shifts


class _RunningProducts:
    """Sums of the columns' products over the rows that lie one way from a pivot.

    They are worked out a block of rows at a time. The sum at each block's start is kept.
    """

    def __init__(self, columns: Columns, shift: Floats, pivot: int, way: int, block: int) -> None:
        self._columns, self._shift, self._pivot, self._way, self._block = (
            columns,
            shift,
            pivot,
            way,
            block,
        )
        self._starts: list[Floats] = [np.zeros((len(shift) + 1) * (len(shift) + 2) // 2 - 1)]

    def over(self, counts: Ints) -> Floats:
        """One column of sums for each count of rows."""
        sums, blocks = np.empty((len(self._starts[0]), len(counts))), counts // self._block
        for block in np.unique(blocks).tolist():
            while len(self._starts) <= block:
                self._starts.append(self._running(len(self._starts) - 1, self._block)[:, -1].copy())
            own = counts[blocks == block] - block * self._block
            found = self._running(block, int(own.max())).take(own, axis=1)
            if len(own) == len(counts):
                return np.asarray(found)
            sums[:, blocks == block] = found
        return sums

    def _running(self, block: int, n_rows: int) -> Floats:
        near = self._pivot + self._way * block * self._block
        z = np.ones((len(self._shift) + 1, n_rows))
        rows = self._columns(*sorted([near, near + self._way * n_rows]))
        np.subtract(rows[:, :: self._way], self._shift, out=z[1:])
        table, at = np.empty((len(self._starts[block]), n_rows + 1)), 0
        table[:, 0] = self._starts[block]
        for column in range(len(z) - 1):
            np.multiply(z[column], z[column:], out=table[at : at + len(z) - column, 1:])
            at += len(z) - column
        return table.cumsum(axis=1, out=table)
