"""Where to cut. Random cuts miss a leak that acts on a few rows, so rare rows get their own.

A *hint* is a set of rows that are special in one way, in one series: the input, the output,
or a value that the function computes on the way. Cuts are picked to touch every hint.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from backtest.frames import Flags, Floats, Ints

_ROWS_PER_HINT = 24
_LARGEST = 3
_FEW_VALUES = 12
_MOST_COLUMNS = 48

Hint = tuple[float, Ints]
"""A weight, and the positions at which to cut."""


def hints_in(table: Any, positions: Ints, weight: float, rng: np.random.Generator) -> list[Hint]:
    """The hints in each column of a table whose rows are at these positions."""
    if len(positions) < 3:
        return []
    frame = pd.DataFrame(table, copy=False)
    if frame.index.nlevels > 1:  # a panel: one id after another, so that neighbours are comparable
        order = np.argsort(frame.index.codes[1], kind="stable")  # type: ignore[attr-defined]
        frame, positions = frame.iloc[order], positions[order]
    found = []
    for at in np.sort(rng.permutation(frame.shape[1])[:_MOST_COLUMNS]):
        for share, rows in _special_rows(_numbers(frame.iloc[:, at])):
            rarity = (_LARGEST / max(len(rows), _LARGEST)) ** 0.25
            if len(rows) > _ROWS_PER_HINT:
                rows = rng.choice(rows, _ROWS_PER_HINT, replace=False)
            if len(rows):
                found.append((weight * share * rarity, np.unique(positions[rows])))
    return found


def _numbers(column: "pd.Series[Any]") -> Floats:
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    return np.where(column.isna(), np.nan, pd.factorize(column.astype(str))[0])


def _special_rows(values: Floats) -> Iterator[tuple[float, Ints]]:
    missing = ~np.isfinite(values)
    if missing.all():
        return
    if missing.any():
        warm = np.arange(len(values)) > missing.argmin()
        yield from _runs(missing & warm, 2.0)
        yield 0.3, np.flatnonzero(missing[:-1] & ~missing[1:])
        yield 0.5, np.flatnonzero(missing[:-1] & ~missing[1:]) + 1
    sample = values[:: max(1, len(values) // 2000)]
    kinds, counts = np.unique(sample[np.isfinite(sample)], return_counts=True)
    if len(kinds) and (len(kinds) <= _FEW_VALUES or 2 * counts.max() > counts.sum()):
        usual = kinds[counts.argmax()]
        yield from _runs((values != usual) & ~missing, 2.0)
        if 2 < len(kinds) <= _FEW_VALUES:
            yield 1.0, np.flatnonzero(values == kinds[counts.argmin()])
            changes = np.flatnonzero(values[1:] != values[:-1])
            yield from ((0.5, changes), (0.5, changes + 1))
    if len(kinds) > _FEW_VALUES:
        with np.errstate(invalid="ignore", over="ignore"):
            moves = np.abs(np.diff(values))
        moves[~np.isfinite(moves)] = 0
        repeats = np.flatnonzero(values[1:] == values[:-1]) + 1
        if 2 * len(repeats) > len(values):  # a step function, whose steps are all special
            yield from ((1.0, np.flatnonzero(moves)), (1.0, np.flatnonzero(moves) + 1))
        else:
            yield 0.3, repeats
        largest = np.argpartition(moves, -_LARGEST)[-_LARGEST:]
        yield from ((0.5, largest), (0.5, largest + 1))


def _runs(flags: Flags, share: float) -> Iterator[tuple[float, Ints]]:
    """The first row of each run of flags, its last row, and the rows on either side."""
    edges = np.diff(np.r_[0, flags.astype(np.int8), 0])
    first, after = np.flatnonzero(edges > 0), np.flatnonzero(edges < 0)
    yield share, first
    yield share / 2, after - 1
    yield share / 2, first[first > 0] - 1
    yield share / 4, after[after < len(flags)]


class Cutter:
    """Deals out cuts, and never the same one twice."""

    def __init__(self, last: int, hints: Iterable[Hint], rng: np.random.Generator) -> None:
        distinct: dict[bytes, Hint] = {}
        for weight, cuts in sorted(hints, key=lambda hint: hint[0]):
            distinct[cuts.tobytes()] = weight, cuts[cuts < last]
        self._weights = np.array([weight for weight, _ in distinct.values()])
        members = [cuts for _, cuts in distinct.values()]
        self._hint = np.repeat(np.arange(len(members)), [len(cuts) for cuts in members]).astype(int)
        self._cuts, self._member = np.unique(
            np.concatenate([np.empty(0, int), *members]), return_inverse=True
        )
        self._hits = np.zeros(len(members))
        self._last, self._rng = last, rng
        self.dealt: set[int] = set()

    def deal(self, number: int, least: int = 0) -> list[int]:
        """Up to `number` new cuts from `least` on: some short, most guided, the rest spread out."""
        before = set(self.dealt)
        if not before and number >= 8:
            self.dealt |= {cut for cut in (1, 7, self._last - 1) if least <= cut < self._last}
        guided = len(before) + number - max(number // 3, 1)
        while len(self.dealt) < guided and (cut := self._guided(least)) is not None:
            self.dealt.add(cut)
        while len(self.dealt) < len(before) + number and (cut := self._spread(least)) is not None:
            self.dealt.add(cut)
        return sorted(self.dealt - before)

    def _guided(self, least: int) -> int | None:
        """The cut that does most for hints which have had few."""
        wanted = (self._weights / (1 + self._hits) ** 1.5)[self._hint]
        gain = np.sqrt(np.bincount(self._member, wanted**2, len(self._cuts)))
        gain *= self._rng.uniform(0.95, 1, len(gain))
        gain[(self._cuts < least) | np.isin(self._cuts, list(self.dealt))] = 0
        if not gain.any():
            return None
        self._hits[self._hint[self._member == gain.argmax()]] += 1
        return int(self._cuts[gain.argmax()])

    def _spread(self, least: int) -> int | None:
        """A cut near the middle of the longest stretch that has none."""
        edges = np.array(sorted({least - 1, self._last} | {c for c in self.dealt if c >= least}))
        if len(edges) < 2 or np.diff(edges).max() < 2:
            return None
        low, high = edges[np.diff(edges).argmax() :][:2]
        margin = max((high - low) // 3, 1)
        return int(self._rng.integers(low + margin, high - margin + 1))
