"""The k-th smallest value of many windows at once, each with a k of its own.

pandas' rolling quantile has one level for all windows, and to sort each window takes time in
proportion to its length. Here a window costs a dozen steps, however long it is. The method is the
range quantile query on a wavelet matrix.
"""

from itertools import pairwise

import numpy as np

from backtest.data import Floats, Ints

# Windows that start within this many values are searched together. Their arrays then stay in the
# processor's cache, and the number of steps does not grow with the data.
_STRETCH = 6000


def order_statistics(values: Floats, starts: Ints, stops: Ints, ranks: Ints) -> Floats:
    """Return ``np.sort(values[start:stop])[rank]`` for each window, in the shape of `ranks`.

    The last axis of `ranks` goes by window. There must be a window, and `starts` may never fall.
    """
    found = np.empty(ranks.shape)
    later_firsts = np.flatnonzero(np.diff(starts // _STRETCH)) + 1
    for first, after_last in pairwise([0, *later_firsts, len(starts)]):
        own = slice(first, after_last)
        offset = starts[first]
        stretch = values[offset : stops[own].max()]
        found[..., own] = _select(
            stretch, starts[own] - offset, stops[own] - offset, ranks[..., own]
        )
    return found


def _select(values: Floats, starts: Ints, stops: Ints, ranks: Ints) -> Floats:
    """Halve the candidates of every window, step by step, until one is left.

    Each value is known by its place in sorted order. A step moves the places whose next binary
    digit is 0 to the front, and keeps their order otherwise. So a window's low values stay
    together, and so do its high ones. The window goes on as the half that holds its rank.
    """
    by_size = values.argsort()
    places = np.empty_like(by_size)
    places[by_size] = np.arange(len(values))
    n_low_before = np.zeros(len(values) + 1, dtype=int)
    for digit in reversed(range(len(values).bit_length())):
        is_low = places & (1 << digit) == 0
        is_low.cumsum(out=n_low_before[1:])
        places = np.concatenate([places.compress(is_low), places.compress(~is_low)])

        low_starts = n_low_before[starts]
        low_stops = n_low_before[stops]
        n_low = low_stops - low_starts
        is_high = ranks >= n_low
        first_high = n_low_before[-1]
        starts = np.where(is_high, first_high + starts - low_starts, low_starts)
        stops = np.where(is_high, first_high + stops - low_stops, low_stops)
        ranks = ranks - n_low * is_high
    return values[by_size[places[starts]]]
