"""The Gram matrices of an autoregression on many windows, from sums that never subtract.

The design of order p has a row ``[1, z[t-1], ..., z[t-p], z[t]]`` for each *target* ``z[t]``. Its
Gram matrix holds the sums of the products of its columns. Three ideas make those fast and accurate.

- A window's sum could be the difference of two cumulative sums, but an outlier long before the
  window would then cost it its digits. So each window is cut at an *anchor* inside it, and its sum
  is one that runs back from the anchor plus one that runs ahead. Anchors are multiples of a power
  of two, so that neighbouring windows have the same one and share those running sums.
- The entry for lags i and j is a sum of ``z[s] * z[s - (j - i)]`` over the targets moved back by i.
  So one running sum for each distance j - i serves a whole diagonal of the matrix.
- z is y less a *shift*, which is a typical value from just before the anchor. The intercept absorbs
  it. Without it, the sums of a series far from zero would spend their digits on its level.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from backtest.data import Floats, Ints

# The shift is the median of this many values: enough that a few outliers do not move it, and few
# enough that it follows the level of a series that wanders.
SHIFT_SAMPLE = 31

# These sizes change speed and memory, and no result. Larger arrays spread the cost of each call of
# NumPy over more windows, and smaller ones are likelier to stay in the processor's cache.
_CHUNK_ENTRIES = 400_000  # floats in the Gram matrices of one chunk
_MIN_CHUNK_WINDOWS = 64
_MAX_CHUNK_WINDOWS = 16_384
_BATCH_ENTRIES = 2_000_000  # floats in the running sums of one batch of anchors


class GramChunk(NamedTuple):
    """The Gram matrices of some of the windows."""

    windows: Ints
    """The positions of those windows in the `start` and `stop` that `lag_grams` was given."""
    gram: Floats
    """Of shape ``(order + 1, order + 2, len(windows))``: the upper triangle of each matrix, without
    its last row, which holds only the target's own square. The rest is uninitialised."""
    shifts: Floats
    """For each window, what was subtracted from y."""
    target_squares: Floats
    """For each window, the entry that `gram` lacks."""


def lag_grams(y: Floats, start: Ints, stop: Ints, order: int) -> Iterator[GramChunk]:
    """Yield the Gram matrices of the windows ``y[start[w]:stop[w]]``, a chunk at a time.

    The first `order` values of a window serve only as lags, and it must have at least
    ``2 * order + 2`` values. The chunks come in no particular order. The caller may overwrite a
    chunk's matrices but not keep them, because the next chunk uses the same array.

    The entries below the diagonal are uninitialised. A NaN in a window spreads to its matrix, and
    the caller then redoes that window by QR. A NaN outside a window does not reach its matrix.
    """
    windows_that_fit = _CHUNK_ENTRIES // (order + 2) ** 2
    chunk_size = int(np.clip(windows_that_fit, _MIN_CHUNK_WINDOWS, _MAX_CHUNK_WINDOWS))
    buffer = np.empty((order + 1, order + 2, min(chunk_size, len(start))))
    for windows, sums in running_sums(y, start, stop, order):
        n_targets = stop[windows] - start[windows] - order
        for at in range(0, len(windows), chunk_size):
            chunk = slice(at, at + chunk_size)
            gram = buffer[:, :, : len(windows[chunk])]
            sums.fill(gram, chunk)
            gram[0, 0] = n_targets[chunk]
            _, target_squares = sums.of_target(0, chunk, order)
            yield GramChunk(windows[chunk], gram, sums.shifts[chunk], target_squares)


def running_sums(
    y: Floats, start: Ints, stop: Ints, order: int
) -> Iterator[tuple[Ints, "RunningSums"]]:
    """Yield batches of window numbers, each with its sums. The arguments are as for `lag_grams`."""
    # An anchor must lie among the targets, even when they are moved back by the longest lag.
    for windows, anchors in _anchored_batches(start + order, stop - order, order):
        yield windows, RunningSums(y, order, anchors, start[windows] + order, stop[windows])


def floor_log2(lengths: Ints) -> Ints:
    """Return the exponent of the largest power of two that is at most each length."""
    _, exponents = np.frexp(lengths)  # of a mantissa from 0.5 to 1
    return np.asarray(exponents - 1)


def _anchored_batches(low: Ints, high: Ints, order: int) -> Iterator[tuple[Ints, Ints]]:
    """Yield batches of window numbers, with an anchor in ``(low, high]`` for each window.

    The anchor is the last multiple of ``2**level`` in that range, where ``2**level`` is the largest
    power of two that the range's length reaches. The windows of a batch have one level, so their
    running sums are about equally long.
    """
    levels = floor_log2(high - low)
    for level in map(int, np.unique(levels)):
        windows = np.flatnonzero(levels == level)
        spacing = 2**level
        multiples = high[windows] // spacing
        # The sums reach up to two spacings back from an anchor and one ahead, plus the lags.
        entries_per_anchor = (order + 2) * (3 * spacing + 3 * order)
        anchors_per_batch = max(1, _BATCH_ENTRIES // entries_per_anchor)
        batches = multiples // anchors_per_batch
        for batch in np.unique(batches):
            in_batch = batches == batch
            yield windows[in_batch], multiples[in_batch] * spacing


class RunningSums:
    """Sums of z and of its lagged products, running both ways from the anchors of some windows.

    `anchors`, `target_start` and `target_stop` have one entry for each window, and are places in y.
    """

    def __init__(
        self, y: Floats, order: int, anchors: Ints, target_start: Ints, target_stop: Ints
    ) -> None:
        distinct, anchor_of_window = np.unique(anchors, return_inverse=True)
        back = int((anchors - target_start).max()) + order
        ahead = int((target_stop - anchors).max())

        # One row for each distinct anchor. All rows are equally long, so some pass an end of y.
        # Their places are clipped, and no window's sums reach that far.
        recent = y.take(distinct[:, None] - 1 - np.arange(SHIFT_SAMPLE), mode="clip")
        shifts = np.median(recent, axis=1)
        # A missing period among those may lie before the window, which must not suffer for it.
        shifts = np.where(np.isnan(shifts), recent[:, 0], shifts)
        z = y.take(distinct[:, None] + np.arange(-back - order, ahead), mode="clip")
        z -= shifts[:, None]
        self.shifts: Floats = shifts[anchor_of_window]

        # With the anchors' sums end to end, one `take` serves windows of different anchors.
        self._table = _sums_from_anchors(z, order, back, ahead).reshape(order + 2, -1)
        anchor_column = anchor_of_window * (back + 1 + ahead) + back
        self._start_column = anchor_column + (target_start - anchors)
        self._stop_column = anchor_column + (target_stop - anchors)

    def of_target(self, n_lags: int, chunk: slice, n_held_back: int) -> Floats:
        """Return, for a chunk of windows, the sums of z[t], and of z[t] times lags 0 to `n_lags`.

        The targets z[t] follow the window's first `n_held_back` values, from `n_lags` to the order.
        """
        order = len(self._table) - 2
        table = self._table[: n_lags + 2]
        sums = table.take(self._start_column[chunk] - (order - n_held_back), axis=1)
        sums += table.take(self._stop_column[chunk], axis=1)
        return sums

    def fill(self, gram: Floats, chunk: slice) -> None:
        """Write a chunk of the windows into `gram`, all but the count of rows at ``gram[0, 0]``."""
        start = self._start_column[chunk]
        stop = self._stop_column[chunk]
        for lag in range(len(gram)):
            # Over the targets moved back by `lag`, sums[0] is the sum of z, and sums[1 + d] that of
            # the products at distance d. A distance that leads past the last lag is not needed.
            table = self._table[: len(self._table) - lag]
            sums = table.take(start - lag, axis=1)
            sums += table.take(stop - lag, axis=1)
            if lag == 0:  # the target, which is the design's last column
                gram[0, -1] = sums[0]
                gram[1:, -1] = sums[2:]
            else:
                gram[0, lag] = sums[0]
                gram[lag, lag:-1] = sums[1:]


def _sums_from_anchors(z: Floats, order: int, back: int, ahead: int) -> Floats:
    """Return the running sums ``table[term, anchor, column]``.

    Each row of z holds ``order + back`` values before an anchor, and `ahead` values from it on.
    Term 0 is z itself, and term ``1 + d`` is ``z[s] * z[s - d]``. Column `back` is the empty sum.
    Column ``back - n`` sums the n terms before the anchor, and ``back + n`` the n from it on.
    """
    width = back + ahead
    table = np.zeros((order + 2, len(z), width + 1))
    for term, sums in enumerate(table):
        values = z[:, order:]
        if term > 0:
            lagged_start = order - (term - 1)
            values = values * z[:, lagged_start : lagged_start + width]
        np.cumsum(values[:, back - 1 :: -1], axis=1, out=sums[:, back - 1 :: -1])
        np.cumsum(values[:, back:], axis=1, out=sums[:, back + 1 :])
    return table
