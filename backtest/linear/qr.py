"""The careful way: factor one window's design by QR."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from backtest.data import Floats

_DEPENDENT = 1e-11
"""A column is dropped when the earlier ones explain all but this share of its norm."""
_LEAF_ROWS = 256


class Factor(NamedTuple):
    """The triangular factor of a design, in which a dropped column has no effect."""

    r: Floats
    dropped: int

    def residual_sums(self) -> Floats:
        """The residual sum of squares of each order, from 0 up."""
        return np.cumsum(self.r[:0:-1, -1] ** 2)[::-1]

    def coefficients(self, order: int) -> Floats:
        """The intercept, then the weights of lags 1 to `order`."""
        return np.linalg.solve(self.r[: order + 1, : order + 1], self.r[: order + 1, -1])


def design(y: Floats, order: int, first: int, stop: int) -> Floats:
    """The design's rows for the targets ``y[first:stop]``, less those that touch a gap."""
    newest_first = sliding_window_view(y[first - order : stop], order + 1)[:, ::-1]
    if np.isnan(y[first - order : stop]).any():
        newest_first = newest_first[~np.isnan(newest_first).any(axis=1)]
    return np.column_stack([np.ones(len(newest_first)), newest_first[:, 1:], newest_first[:, 0]])


def factorer(y: Floats, order: int) -> Callable[[int, int], Factor]:
    """Return a function that factors the design for the targets ``y[first:stop]``.

    Long windows are put together from the factors of aligned pieces. Neighbouring windows
    share those, so a long run of them costs little more than the first.
    """

    @lru_cache(maxsize=256)
    def reduced(first: int, stop: int) -> Floats:
        if stop - first <= _LEAF_ROWS:
            return _triangle(design(y, order, first, stop))
        piece = min(stop & -stop, 1 << (stop - first - 1).bit_length() - 1)
        return _triangle(reduced(first, stop - piece), reduced(stop - piece, stop))

    return lambda first, stop: _without_dependent_columns(reduced(int(first), int(stop)))


def factor(y: Floats, order: int, first: int) -> Factor:
    """Factor the design for the targets ``y[first:]``."""
    rows = 65_536  # at a time, so that a long series never has its whole design in memory
    r: Floats = np.empty((0, order + 2))
    for start in range(first, len(y), rows):
        r = _triangle(r, design(y, order, start, min(start + rows, len(y))))
    return _without_dependent_columns(r)


def _triangle(*blocks: Floats) -> Floats:
    return np.asarray(np.linalg.qr(np.vstack(blocks), mode="r"))


def _without_dependent_columns(r: Floats) -> Factor:
    """Drop, from left to right, each regressor that the earlier ones already span."""
    size = r.shape[1]
    norms = np.hypot.reduce(r, axis=0)
    kept = np.arange(size)
    while (weak := np.abs(r.diagonal()[:-1]) <= _DEPENDENT * norms[kept[:-1]]).any():
        first_weak = weak.argmax()
        kept = np.delete(kept, first_weak)
        r = _triangle(np.delete(r, first_weak, axis=1))
    if len(kept) == size:
        return Factor(r, 0)
    padded = np.eye(size)
    padded[np.ix_(kept, kept)] = r
    return Factor(padded, size - len(kept))
