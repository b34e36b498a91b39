"""The Gram matrices of many windows, from sums that never subtract.

Each window is split at a *pivot* on a power-of-two grid. Its sums are a suffix sum up to the
pivot plus a prefix sum from it, so a value outside the window never enters them. Windows that
share a pivot share those running sums. The entry for lags i and j is a sum of
``z[s] * z[s - (j - i)]`` over a window moved back by i, so one running sum per distance j - i
serves a whole diagonal.
"""

from collections.abc import Iterator

import numpy as np

from backtest.data import Floats, Ints

_SHIFT_SAMPLE = 31
_CHUNK_ENTRIES = 400_000
_BATCH_ENTRIES = 2_000_000


def grams(y: Floats, start: Ints, stop: Ints, order: int) -> Iterator[tuple[Ints, Floats, Floats]]:
    """Yield, chunk by chunk, which windows it holds, their Gram matrices and their shifts.

    Window w is ``y[start[w]:stop[w]]``, less its shift, and has at least ``2 * order + 2`` rows.
    A chunk's matrices are ``gram[i, j, w]`` for i <= j, without the target's own square. The
    array is reused for the next chunk.
    """
    chunk = int(np.clip(_CHUNK_ENTRIES // (order + 2) ** 2, 64, 16_384))
    buffer = np.empty((order + 1, order + 2, min(chunk, len(start))))
    for members, pivots in _batches(start + order, stop - order, order):
        first, last = start[members] + order, stop[members]
        sums = _RunningSums(y, order, pivots, first, last)
        for at in range(0, len(members), chunk):
            part = slice(at, at + chunk)
            gram = buffer[:, :, : len(members[part])]
            sums.fill(gram, part)
            gram[0, 0] = last[part] - first[part]
            yield members[part], gram, sums.shifts[part]


def _batches(low: Ints, high: Ints, order: int) -> Iterator[tuple[Ints, Ints]]:
    """Give each window a pivot in (low, high], and group windows of a similar length."""
    levels = np.frexp(high - low)[1] - 1
    for level in map(int, np.unique(levels)):
        members = np.flatnonzero(levels == level)
        cells = high[members] >> level
        cells_per_batch = max(1, _BATCH_ENTRIES // ((order + 2) * (3 * 2**level + 3 * order)))
        batches = cells // cells_per_batch
        for batch in np.unique(batches):
            chosen = batches == batch
            yield members[chosen], cells[chosen] << level


class _RunningSums:
    """Sums of z and of its lagged products, running both ways from each pivot."""

    def __init__(self, y: Floats, order: int, pivots: Ints, first: Ints, stop: Ints) -> None:
        distinct, group = np.unique(pivots, return_inverse=True)
        back, ahead = int((pivots - first).max()) + order, int((stop - pivots).max())
        recent = y.take(distinct[:, None] - 1 - np.arange(_SHIFT_SAMPLE), mode="clip")
        shifts = np.median(recent, axis=1)
        z = y.take(distinct[:, None] + np.arange(-back - order, ahead), mode="clip")
        z -= shifts[:, None]

        # Row 0 sums z itself, and row 1 + d sums the products at distance d. Column `back` is
        # the empty sum at the pivot, with suffix sums to its left and prefix sums to its right.
        table = np.zeros((order + 2, len(distinct), back + 1 + ahead))
        width = back + ahead
        for row, sums in enumerate(table):
            terms = z[:, order:]
            if row:
                terms = terms * z[:, order + 1 - row :][:, :width]
            np.cumsum(terms[:, back - 1 :: -1], axis=1, out=sums[:, back - 1 :: -1])
            np.cumsum(terms[:, back:], axis=1, out=sums[:, back + 1 :])

        self.shifts: Floats = shifts[group]
        self._table = table.reshape(order + 2, -1)
        centre = group * (width + 1) + back - pivots
        self._left, self._right = centre + first, centre + stop

    def fill(self, gram: Floats, part: slice) -> None:
        """Write the sums of some windows into `gram`, whose last column is the target."""
        left, right = self._left[part], self._right[part]
        for lag in range(len(gram)):
            table = self._table[: len(self._table) - lag]
            sums = table.take(left - lag, axis=1)
            sums += table.take(right - lag, axis=1)
            if lag:
                gram[0, lag], gram[lag, lag:-1] = sums[0], sums[1:]
            else:
                gram[0, -1], gram[1:, -1] = sums[0], sums[2:]
