"""The audit's work. Cutting the data finds suspects, and an altered future decides."""

import math
from collections.abc import Collection, Hashable, Iterable
from functools import partial

import numpy as np

from backtest.audit.functions.diff import Cut, Reference
from backtest.audit.functions.futures import APART
from backtest.audit.functions.subject import Subject, TimedOutput
from backtest.audit.functions.windows import Windowed
from backtest.audit.perturbations import PERTURBATIONS, STRONG_PERTURBATIONS, Perturbation
from backtest.data import Ints, any_in_row
from backtest.parallel import parallel_map

_THOROUGH_CUTS = 3
"""At how many of a column's suspect cuts every kind of future is tried."""
_CLEAR_MOVE = 0.01
"""A leak that no cut showed is a step, so a move below this share of a column is rounding."""


class Search:
    """Runs of one function at many cuts, on data that is cut short or has another future."""

    def __init__(
        self, subject: Subject, seed: int = 0, n_jobs: int = 1, output: TimedOutput | None = None
    ) -> None:
        self.subject, self.last, self.seed, self._n_jobs = subject, subject.data.last, seed, n_jobs
        self.reference = Reference(subject, output or subject.run(self.last))
        self.cuts: dict[int, Cut] = {}
        self.futures: dict[tuple[int, Perturbation], Cut | None] = {}
        """None where that future has nothing to alter, or alters the function's own calendar."""
        self.windowed: Windowed | None = None
        """If set, each cut and each future is first tried on a window."""

    def try_cuts(self, positions: Iterable[int]) -> None:
        new = [cut for cut in dict.fromkeys(positions) if cut not in self.cuts and cut < self.last]
        self.cuts.update(zip(new, parallel_map(self._cut, new, "cuts", self._n_jobs), strict=True))

    def try_futures(self, pairs: Iterable[tuple[int, Perturbation]], least_move: float = 0) -> None:
        new = [pair for pair in dict.fromkeys(pairs) if pair not in self.futures]
        run = partial(self._future, least_move)
        self.futures.update(zip(new, parallel_map(run, new, "futures", self._n_jobs), strict=True))

    def _cut(self, position: int) -> Cut:
        if self.windowed and self.windowed.confirms(position):
            return Cut(position, "same")
        return self.reference.cut(position)

    def _future(self, least_move: float, at: tuple[int, Perturbation]) -> Cut | None:
        """Only a future that is tried without a suspicion may be settled on a window."""
        if least_move and self.windowed and self.windowed.confirms(*at, self.seed):
            return Cut(at[0], "same", at[1])
        return self.reference.altered(at, self.seed, least_move)

    def decide(self, skip: Collection[Hashable] = ()) -> None:
        """Alter the future at each suspect cut, until the past has moved or the futures run out."""
        for _ in range(_THOROUGH_CUTS):
            spoken_for: set[Hashable] = set()
            for cut in self._undecided(skip):
                questions = self._questions(cut, skip) - spoken_for
                if questions and (cut.position, PERTURBATIONS[-1]) not in self.futures:
                    spoken_for |= questions
                    for future in (*PERTURBATIONS, *APART):
                        if self._questions(cut, skip):
                            self.try_futures([(cut.position, future)])
        self.try_futures(
            (cut.position, f) for cut in self._undecided(skip) for f in STRONG_PERTURBATIONS
        )

    def provoke(self, since: int = 0) -> None:
        """Try a few extreme futures, for a leak that this data never triggered."""
        frame, positions = self.reference.output.frame, self.reference.output.positions
        numbers = frame.iloc[:, :100].select_dtypes(["number", "bool"])
        is_active = any_in_row(np.nan_to_num(numbers.to_numpy(float, na_value=np.nan)) != 0)
        for places in (positions[is_active], self.filled):
            if len(places := places[(places >= since) & (places < self.last)]):
                cuts = places[[len(places) * tenths // 10 for tenths in (6, 7, 8)]].tolist()
                self.try_futures(zip(cuts, STRONG_PERTURBATIONS, strict=True), _CLEAR_MOVE)
                if self._has_assets() and not self.moved():
                    # Early, so that the later rows outweigh the earlier ones in an asset's mean.
                    early = int(places[len(places) // 20])
                    self.try_futures([(early, APART[0])], _CLEAR_MOVE)
                return

    def _has_assets(self) -> bool:
        """Whether the output may be a choice among several series of the data."""
        tables = self.subject.data.tables.values()
        if any(table.axis.is_panel for table in tables):
            return True
        names = [name for table in tables for name in getattr(table.values, "columns", ())]
        return len(names) > 1 and bool(set(names) & set(self.reference.output.frame.columns))

    @property
    def filled(self) -> Ints:
        """The positions at which the full run has a value."""
        return self.reference.filled

    @property
    def suspects(self) -> list[Cut]:
        """The cuts that changed the past, or failed although there was a past to compare."""
        first = self.filled.min(initial=self.last)
        return [
            cut
            for at, cut in sorted(self.cuts.items())
            if cut.outcome == "changed" or (cut.outcome == "failed" and at >= first)
        ]

    @property
    def unexplained(self) -> list[Cut]:
        """The suspects past the warm-up at which the function fails on other futures too."""

        def worked(cut: Cut) -> int:
            runs = (self.futures.get((cut.position, future)) for future in STRONG_PERTURBATIONS)
            return sum(run is None or run.outcome != "failed" for run in runs)

        warm = self.shortest_usable
        return [cut for cut in self._undecided(()) if cut.position >= warm and worked(cut) < 2]

    @property
    def shortest_usable(self) -> int:
        """The first cut past those at which the function fails for want of rows."""
        worked = (at for at, cut in self.cuts.items() if cut.outcome != "failed")
        first = min(worked, default=self.last)
        return max((at + 1 for at in self.cuts if at < first), default=0)

    def changed(self) -> dict[Hashable, list[Cut]]:
        """For each column that changes when the data is cut short, the cuts that show it."""
        return self._by_column(self.cuts.values())

    def moved(self) -> dict[Hashable, list[Cut]]:
        """For each column that leaks, the altered futures that moved its past."""
        return self._by_column(filter(None, self.futures.values()))

    def leaks(self) -> dict[Hashable, list[Cut]]:
        """For each column that leaks, the cuts by which to measure it."""
        changed = self.changed()
        return {column: changed.get(column, cuts) for column, cuts in self.moved().items()}

    def _by_column(self, cuts: Iterable[Cut]) -> dict[Hashable, list[Cut]]:
        found: dict[Hashable, list[Cut]] = {}
        for cut in sorted(cuts, key=lambda cut: cut.position):
            for column in cut.changes:
                found.setdefault(column, []).append(cut)
        columns = self.reference.output.frame.columns.tolist() if found else []
        return {column: found[column] for column in columns if column in found} | found

    def _questions(self, cut: Cut, skip: Collection[Hashable]) -> set[Hashable]:
        """The columns that a cut casts doubt on. None stands for all, as a failure does."""
        moved = {column for run in self.futures.values() if run for column in run.changes}
        if cut.outcome == "failed":
            return set() if moved or skip else {None}
        return cut.changes.keys() - moved - set(skip)

    def _undecided(self, skip: Collection[Hashable]) -> list[Cut]:
        """The most telling first: those that show most, clear of the warm-up and the end."""
        aim = min(0.6 * self.last, 1000)
        cuts = [cut for cut in self.suspects if self._questions(cut, skip)]
        return sorted(cuts, key=lambda cut: (-len(cut.changes), abs(cut.position - aim)))

    def measure(self, calls: int) -> None:
        """Spend some calls on each leak's true reach, and then on its first affected time."""
        most = len(self.cuts) + calls
        for wanted in (self._longer_reach, self._earlier_start):
            while len(self.cuts) < most:
                moved = self.moved()
                cuts = (
                    wanted(name, cuts) for name, cuts in self.changed().items() if name in moved
                )
                if (cut := next((cut for cut in cuts if cut is not None), None)) is None:
                    break
                self.try_cuts([cut])

    def _longer_reach(self, column: Hashable, cuts: list[Cut]) -> int | None:
        """Find the last cut that still changes the row which is known to read furthest."""
        reaches = [cut.reach(column) for cut in cuts]
        is_settled = reaches.count(max(reaches)) > max(len(cuts) // 4, 3)
        if is_settled or self.reach(column, cuts) == math.inf:
            return None
        low = cuts[reaches.index(max(reaches))].position
        high = min((at for at in self.cuts if at > low), default=self.last)
        return min(low + max(reaches), (low + high) // 2) if high - low > 1 else None

    def _earlier_start(self, column: Hashable, cuts: list[Cut]) -> int | None:
        high = min(cut.changes[column].first for cut in cuts)
        low = max((at for at in self.cuts if at < high), default=-1)
        return (low + high) // 2 if high - low > 1 else None

    def reach(self, column: Hashable, cuts: list[Cut]) -> float:
        """How many times ahead a column reads; infinite if that grows with the sample."""
        reaches = list({cut.position: cut.reach(column) for cut in cuts}.values())
        recurs = reaches.count(max(reaches)) > 1
        return max(reaches) if recurs or 4 * max(reaches) <= self.last + 4 else math.inf
