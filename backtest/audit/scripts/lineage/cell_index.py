"""Find the column that some values were taken from, and the row.

``close.shift()``, ``close[mask]`` and a shuffled split all hold cells of `close`, but none is
equal to it. They are traced by looking up a few of their values, the *spot checks*. Values are
compared in single precision, which parsers and networks all keep.
"""

from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np

from backtest.audit.scripts.lineage.graph import Node
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.values import INTEGERS, in_single_precision, is_discrete
from backtest.data import Array, Floats

# At most this many of a column's cells are looked up. More would be surer, and slower.
_SPOT_CHECKS = 24
# Round values such as 0.5 or 3 turn up in many columns, so it takes several to tell one.
_FEWEST_ROUND_VALUES = _SPOT_CHECKS // 4
# The hash table from values to columns has 2**23 buckets of four bytes, which take 32 MB.
_INDEX_BITS = 23
# A column whose buckets all belong to others is still found if it is one of this many latest.
_RECENT_COLUMNS = 8
# Sorted copies of this many columns are kept, which trades memory for sorting them again.
_MOST_SORTED_COLUMNS = 1000
# Single precision overflows a little above this.
_LARGEST_SINGLE = 1e38
# A prime near 2**32 over the golden ratio, which spreads similar values over the buckets.
_HASH_MULTIPLIER = np.uint32(0x9E3779B1)


class CellIndex:
    """The values of the columns seen so far. `nodes` is the growing list of all nodes."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        # For each bucket: the number of a column that has such a value, plus one; 0 for none.
        self._holders = np.zeros(2**_INDEX_BITS, dtype=np.int32)
        self._recent: deque[Node] = deque(maxlen=_RECENT_COLUMNS)
        self._sorted: dict[int, tuple[Array, Array]] = {}

    def add(self, column: Node) -> None:
        """Index a column's finite values.

        A bucket stays with the first column that had a value in it, unless a loaded column takes it
        over. Different values can share a bucket, so the index only suggests candidates.
        """
        buckets = _buckets(column.values[np.isfinite(column.values)])
        if column.kind is not Kind.LOAD:
            buckets = buckets[self._holders[buckets] == 0]
        self._holders[buckets] = column.number + 1

    def note_recent(self, column: Node) -> None:
        """Count a column among the latest, which are candidates for any values."""
        self._recent.append(column)

    def candidates(self, values: Floats) -> list[Node]:
        """Return the columns that may hold these values, for `original` to check.

        Those from the hash table come first, oldest first, since later ones may be mere copies. The
        latest few columns follow whatever they hold, so a column may be listed twice.
        """
        holders = np.unique(self._holders[_buckets(spot_checks(values))])
        indexed = [self._nodes[holder - 1] for holder in holders[holders > 0]]
        return [*indexed, *self._recent]

    def original(self, values: Floats, candidates: Iterable[Node]) -> Node | None:
        """Return the first of the candidates that holds every spot check of the values, if any.

        A spot check may be in any row, so order and length do not matter. Values of which none is
        finite give None.
        """
        checks = in_single_precision(spot_checks(values))
        if not len(checks):
            return None
        for candidate in candidates:
            if not candidate.rows:
                continue
            ordered, _ = self._in_order(candidate)
            if not len(ordered):
                continue
            nearest = np.minimum(ordered.searchsorted(checks), len(ordered) - 1)
            if (ordered[nearest] == checks).all():
                return candidate
        return None

    def row_of(self, column: Node, value: float, guesses: Iterable[object] = ()) -> int | None:
        """Return the position, from 0, at which a column holds a value; None if it does not.

        `guesses` are tried first, such as the `i` of ``close[i]``. One may be negative, and one
        that is no integer is skipped. It must hold exactly the value, and NaN is found only in this
        way. Failing those, the value is sought in single precision. If it recurs it is put at its
        last row, since an outcome that is dated late raises no false alarm.
        """
        values = column.values
        for guess in guesses:
            if isinstance(guess, INTEGERS) and -len(values) <= guess < len(values):
                cell = values[guess]
                if cell == value or (cell != cell and value != value):  # or both are NaN
                    return int(guess) % len(values)
        ordered, rows = self._in_order(column)
        single = np.float32(value) if abs(value) < _LARGEST_SINGLE else np.float32(np.nan)
        last = int(ordered.searchsorted(single, side="right")) - 1
        if last >= 0 and ordered[last] == single:
            return int(rows[last])
        return None

    def _in_order(self, column: Node) -> tuple[Array, Array]:
        """Return a column's values in single precision, sorted and without NaN, and their rows.

        Equal values stay in the order of their rows.
        """
        if column.number not in self._sorted:
            single = in_single_precision(column.values)
            n_known = np.count_nonzero(~np.isnan(single))
            rows = np.argsort(single, kind="stable")[:n_known]  # NaN sorts last
            if len(self._sorted) > _MOST_SORTED_COLUMNS:
                oldest = next(iter(self._sorted))
                del self._sorted[oldest]
            self._sorted[column.number] = single[rows], rows
        return self._sorted[column.number]


def spot_checks(values: Floats) -> Floats:
    """Return a few finite values from all along a column.

    Zeros are left out unless there is nothing else, since `fillna(0)` may have put them there.
    """
    finite = values[np.isfinite(values)]
    nonzero = finite[finite != 0]
    chosen = nonzero if len(nonzero) else finite
    return chosen[:: len(chosen) // _SPOT_CHECKS + 1]


def is_distinctive(values: Floats) -> bool:
    """Whether finding these values in a column could be more than chance.

    It takes one spot check with more than one decimal, or several different round ones. A long
    column that takes only a few distinct values is never distinctive.
    """
    checks = np.unique(spot_checks(values))
    are_round = (np.round(checks, 1) == checks).all()
    n_needed = _FEWEST_ROUND_VALUES if are_round else 1
    if len(checks) < n_needed:
        return False
    # A long column of a few values is a signal. A short one has few values whatever it is.
    return len(values) < _SPOT_CHECKS or not is_discrete(values)


def _buckets(values: Floats) -> Array:
    """Return each value's position in the hash table."""
    bits = in_single_precision(values).view(np.uint32)
    return np.asarray((bits * _HASH_MULTIPLIER) >> np.uint32(32 - _INDEX_BITS))
