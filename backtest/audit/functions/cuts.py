"""Pick the cuts: so as to touch every hint, and to leave no long stretch untried."""

from collections.abc import Iterable

import numpy as np

from backtest.audit.functions.hints import Hint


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
        if number >= self._last - least:
            return list(range(least, self._last))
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
