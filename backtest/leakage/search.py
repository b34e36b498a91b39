"""The audit's work: cut the data, compare the runs, and measure and locate what changes."""

import math
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from backtest.leakage.blame import Blame, Place
from backtest.leakage.comparison import Cut, Reference, changed_rows
from backtest.leakage.cuts import Cutter
from backtest.leakage.findings import Finding, Location
from backtest.leakage.hints import hints_in, hints_in_trace
from backtest.leakage.subject import Output, Subject
from backtest.leakage.tracing import Tracer
from backtest.parallel import each

GUIDING_STEPS, _LOCATING_STEPS = 3_000, 100_000


class Search:
    """Runs of one function at many cuts, within a budget of calls."""

    def __init__(
        self, subject: Subject, calls: float, n_jobs: int = 1, output: Output | None = None
    ) -> None:
        self.subject, self.last, self._n_jobs = subject, subject.timeline.last, n_jobs
        self.reference = Reference(subject, output or subject.run(self.last))
        self.calls_left = calls - (output is None)
        self.cuts: dict[int, Cut | None] = {}

    def try_cuts(self, positions: list[int]) -> None:
        new = [cut for cut in dict.fromkeys(positions) if cut not in self.cuts and cut < self.last]
        self.calls_left -= len(new)
        run = self.reference.altered if self.subject.timeline.strict else self.reference.cut
        self.cuts.update(zip(new, each(run, new, "cuts", self._n_jobs), strict=True))

    @property
    def shortest_usable(self) -> int:
        """The first cut past those at which the function fails for want of rows."""
        worked = min((at for at, cut in self.cuts.items() if cut), default=self.last)
        return max((at + 1 for at in self.cuts if at < worked), default=0)

    def revealing(self) -> dict[Hashable, list[Cut]]:
        """For each column that changes, the cuts that show it, earliest first."""
        found: dict[Hashable, list[Cut]] = {name: [] for name in self.reference.output.frame}
        for _, cut in sorted(self.cuts.items()):
            for column in cut.changes if cut else ():
                found.setdefault(column, []).append(cut)  # type: ignore[arg-type]
        return {column: cuts for column, cuts in found.items() if cuts}

    def cutter(self, trace: Tracer | None, seed: int) -> Cutter:
        rng, timeline, output = (
            np.random.default_rng(seed),
            self.subject.timeline,
            self.reference.output,
        )
        hints = hints_in(output.frame, output.positions, 1.5, rng)
        for key, table in timeline.tables.items():
            if table.ndim <= 2:
                hints += hints_in(table, timeline.positions[key], 1.0, rng)
        if trace:
            hints += hints_in_trace(trace, timeline, rng)
        return Cutter(self.last, hints, rng)

    def measure(self, calls: float) -> None:
        """Spend some calls on each column's true reach, and then on its first affected time."""
        floor = self.calls_left - calls
        for wanted in (self._longer_reach, self._earlier_start):
            while self.calls_left > floor:
                cuts = (wanted(column, cuts) for column, cuts in self.revealing().items())
                if (cut := next((cut for cut in cuts if cut is not None), None)) is None:
                    break
                self.try_cuts([cut])

    def _longer_reach(self, column: Hashable, cuts: list[Cut]) -> int | None:
        """Find the last cut that still changes the row which is known to read furthest."""
        furthest = max(cuts, key=lambda cut: cut.reach(column))
        reaches = [cut.reach(column) for cut in cuts]
        if self.reach(column, cuts) == math.inf or reaches.count(max(reaches)) > max(
            len(cuts) // 4, 3
        ):
            return None
        low = furthest.position
        high = min((at for at in self.cuts if at > low), default=self.last)
        return min(low + max(reaches), (low + high) // 2) if high - low > 1 else None

    def _earlier_start(self, column: Hashable, cuts: list[Cut]) -> int | None:
        high = min(cut.changes[column].first for cut in cuts)
        low = max((at for at in self.cuts if at < high), default=-1)
        return (low + high) // 2 if high - low > 1 else None

    def reach(self, column: Hashable, cuts: list[Cut]) -> float:
        """How many times ahead a column reads; infinite if that grows with the sample."""
        reaches = [cut.reach(column) for cut in cuts]
        recurs = reaches.count(max(reaches)) > 1
        return max(reaches) if recurs or 4 * max(reaches) <= self.last + 4 else math.inf

    def findings(self, seed: int, skip: frozenset[Hashable] = frozenset()) -> tuple[Finding, ...]:
        revealing = {name: cuts for name, cuts in self.revealing().items() if name not in skip}
        places = self._locate(revealing, seed)
        return tuple(
            self._finding(column, cuts, places.get(column, []))
            for column, cuts in revealing.items()
        )

    def _finding(self, column: Hashable, cuts: list[Cut], places: list[Place]) -> Finding:
        frame, changes = self.reference.output.frame, [cut.changes[column] for cut in cuts]
        rows = np.any([changed_rows(change, len(frame)) for change in changes], axis=0)
        sizes = [change.size for change in changes if change.size is not None]
        times = self.subject.timeline.times.take([cut.position for cut in cuts])
        return Finding(
            column=column,
            first_time=min(changes, key=lambda change: change.first).first_time,
            reach=self.reach(column, cuts),
            rows=int(rows.sum()) + max(change.extra for change in changes),
            size=max(sizes, default=None),
            locations=tuple(Location.at(*place) for place in places),
            _written=frame.get(column),
            _at_cuts=pd.Series([cut.latest.get(column, np.nan) for cut in cuts], index=times),
        )

    def _locate(
        self, revealing: dict[Hashable, list[Cut]], seed: int
    ) -> dict[Hashable, list[Place]]:
        """Trace the full run, and runs that have another future or none."""
        timeline, places = self.subject.timeline, {}
        if not revealing or self.calls_left < 2:
            return {}
        full = self._traced(self.subject, self.last)[0]
        left = dict(revealing)
        while left and self.calls_left >= 1:
            cut = _most_telling(left, self.last)
            shown = [column for column in left if column in cut.changes]
            altered = replace(self.subject, timeline=timeline.perturbed(cut.position, seed))
            for subject, seen in ((altered, self.last), (self.subject, cut.position)):
                if not shown or self.calls_left < (2 if subject is altered else 1):
                    continue
                trace, output = self._traced(subject, seen)
                changes = self.reference.changes(output, cut.position) if output else {}
                blames: dict[int, Blame] = {}
                for column in [column for column in shown if column in changes]:
                    upto = changes[column].clear
                    if upto not in blames:
                        blames[upto] = Blame(full, trace, timeline, upto, seen)
                    places[column] = blames[upto].places(column)
                    shown.remove(column)
            left = {name: cuts for name, cuts in left.items() if name not in cut.changes}
        return places

    def _traced(self, subject: Subject, cut: int) -> tuple[Tracer, Output | None]:
        self.calls_left -= 1
        trace = Tracer(cut + 1, _LOCATING_STEPS)
        return trace, subject.attempt(cut, trace)


def _most_telling(revealing: dict[Hashable, list[Cut]], last: int) -> Cut:
    """The cut that shows most columns, well clear of both the warm-up and the end."""
    cuts = {cut.position: cut for shown in revealing.values() for cut in shown}.values()
    aim = min(0.6 * last, 1000)
    return max(
        cuts, key=lambda cut: (len(revealing.keys() & cut.changes), -abs(cut.position - aim))
    )
