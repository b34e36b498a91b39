"""Find: the scores that a script shows, and the forecasts and outcomes behind each."""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from backtest.audit.scripts.lineage.graph import (
    Branches,
    Choice,
    Evidence,
    Node,
    Observed,
    Orders,
    Pair,
    Read,
    Reads,
    Role,
    Shown,
    Stamps,
    Target,
    ancestry,
)
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.roles import SHORTEST_SERIES
from backtest.audit.scripts.lineage.rows import source_rows
from backtest.audit.scripts.operations import ROW_BY_ROW, Kind
from backtest.audit.scripts.runner.rewriting import Place
from backtest.data import Flags

# A line that shows more numbers than this is in a loop, and they count as one score.
_MOST_FROM_ONE_LINE = 12

Part = tuple[Pair, "Flags | None"]
"""A pair, and which of its rows are scored; None for all."""


@dataclass(eq=False)
class Sample:
    """The scored rows of one pair, or of the many small ones that a loop makes at one site."""

    parts: list[Part]

    @property
    def pair(self) -> Pair:
        return self.parts[0][0]

    @property
    def forecast_nodes(self) -> list[int]:
        return [number for pair, _ in self.parts for number in pair.forecast.nodes]

    @property
    def outcome_nodes(self) -> list[int]:
        numbers = [number for pair, _ in self.parts for number in pair.outcome.nodes]
        for pair, _ in self.parts:
            if isinstance(pair.outcome, Reads):
                numbers += {read.column for row in pair.outcome.rows for read in row}
        return numbers


@dataclass(eq=False)
class ReportedScore:
    """A number, a table or a curve that is shown, and that scores something."""

    shown: Shown
    nodes: list[Node]
    samples: list[Sample]
    tuned_by: Choice | None = None
    """The search on the same rows of which it reports the winner."""

    @cached_property
    def value(self) -> float | None:
        return self.nodes[0].value if len(self.nodes) == 1 else None

    @property
    def pairs(self) -> set[Pair]:
        return {pair for sample in self.samples for pair, _ in sample.parts}


def find_scores(recording: Recording) -> list[ReportedScore]:
    """What is printed or drawn comes first. Failing that, what is saved or merely computed."""
    finder = Finder(recording)
    public = [shown for shown in recording.shown if shown.how != "saved"]
    scores = finder.scores(public)
    saved = [shown for shown in recording.shown if shown.how == "saved"]
    for fallback in (saved, recording.scored):
        if not any(_is_firm(score) for score in scores):
            scores += [score for score in finder.scores(fallback) if _is_firm(score)]
    # A library may print its own results, so its run is a score wherever they go.
    known = {pair for score in scores for pair in score.pairs}
    runs = [shown for shown in recording.scored if _is_a_run(recording, shown)]
    if not any(isinstance(pair.forecast, Orders) for pair in known):
        scores += finder.scores(runs)
    if not any(_is_firm(score) for score in scores):
        scores += finder.decisions(public)
    return scores


def _is_firm(score: ReportedScore) -> bool:
    return any(sample.pair.evidence is Evidence.FIRM for sample in score.samples)


def _is_a_run(recording: Recording, shown: Shown) -> bool:
    return any(recording.nodes[number].kind is Kind.ENGINE for number in shown.nodes)


@dataclass
class Reach:
    """What a walk back from some scores has come to."""

    pairs: dict[Pair, "Flags | None"] = field(default_factory=dict)
    reads: dict[Place, dict[int, list[Read]]] = field(default_factory=dict)
    """The prices and returns that loops put into their accounts, by loop and pass."""


class Finder:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._nodes = recording.nodes
        self._samples: dict[Hashable, Sample] = {}
        self._accounts: dict[Hashable, Pair] = {}

    def scores(self, shown: Iterable[Shown]) -> list[ReportedScore]:
        lines: dict[Hashable, dict[Node, Shown]] = defaultdict(dict)
        for one in shown:
            for node in self._numbers_in(one.nodes):
                lines[one.place[0], one.callers, one.how][node] = one
        found = []
        for line in lines.values():
            is_a_loop = len(line) > _MOST_FROM_ONE_LINE
            for nodes in [list(line)] if is_a_loop else [[node] for node in line]:
                if samples := self.samples_behind(nodes):
                    found.append(ReportedScore(line[nodes[-1]], nodes, samples))
        return found

    def _numbers_in(self, numbers: Iterable[int]) -> Iterator[Node]:
        """Through any text, to the scores that were put into it."""
        waiting = list(numbers)[::-1]
        seen = set()
        while waiting:
            node = self._nodes[waiting.pop()]
            if node.number in seen or not node.is_score:
                continue
            seen.add(node.number)
            if node.rows or node.value is not None or node.pair:
                yield node
            else:
                waiting += reversed(node.parents)

    def samples_behind(self, nodes: Iterable[Node]) -> list[Sample]:
        reach = self._walk(nodes)
        for loop, laps in reach.reads.items():
            if loop in self._recording.loops:
                reach.pairs[self._account(loop, laps)] = None
            for lap in laps:
                reach.pairs |= dict.fromkeys(self._recording.guarded.get((loop, lap), ()))
        groups: dict[Hashable, list[Part]] = defaultdict(list)
        for pair, rows in sorted(reach.pairs.items(), key=lambda part: part[0].order):
            if pair.site not in self._recording.training_sites and (rows is None or rows.any()):
                groups[_group_of(pair)].append((pair, rows))
        return [self._sample(parts) for parts in groups.values()]

    def _sample(self, parts: list[Part]) -> Sample:
        """The same rows are the same sample, whichever scores they go into."""
        key = tuple((id(pair), None if rows is None else rows.tobytes()) for pair, rows in parts)
        return self._samples.setdefault(key, Sample(parts))

    def _account(self, place: Place, laps: dict[int, list[Read]]) -> Pair:
        """A loop's decisions, against the prices at which it then traded or marked its book."""
        passes = sorted(laps)
        key = place, tuple(passes)
        if key not in self._accounts:
            decisions = self._recording.decisions.get(place, {})
            tests = tuple(number for lap in passes for number in decisions.get(lap, ()))
            outcome = Reads([list(dict.fromkeys(laps[lap])) for lap in passes])
            order = min((numbers[0] for numbers in decisions.values()), default=0)
            forecast = Branches(place, passes, tests)
            pair = Pair(place[0], (), order, forecast, outcome, (len(passes), 1), Target.PRICE)
            pair.callers = self._nodes[order].callers if decisions else ()
            pair.conditions = self._recording.loop_conditions.get(place, ())
            self._accounts[key] = pair
        return self._accounts[key]

    def _walk(self, starts: Iterable[Node]) -> Reach:
        """Back through scores only, with the rows of each that count, as far as the pairs."""
        reach = Reach()
        wanted: dict[int, Flags | None] = {node.number: None for node in starts}
        waiting = [-number for number in wanted]
        heapq.heapify(waiting)
        while waiting:
            node = self._nodes[-heapq.heappop(waiting)]
            rows = wanted.pop(node.number)
            if node.pair:
                scored = _rows_of_pair(node, rows)
                earlier = reach.pairs.get(node.pair, scored)
                reach.pairs[node.pair] = _union(earlier, scored)
            for parent, its_rows in self._parents(node, rows):
                if not parent.is_score and not parent.rows:
                    for read in (read for read in parent.reads if read.loop):
                        if self._nodes[read.column].role <= Role.CHANGE:
                            laps = reach.reads.setdefault(read.loop, {})  # type: ignore[arg-type]
                            laps.setdefault(read.lap, []).append(read)
                if _leads_on(node, parent):
                    if parent.number in wanted:
                        its_rows = _union(wanted[parent.number], its_rows)
                    else:
                        heapq.heappush(waiting, -parent.number)
                    wanted[parent.number] = its_rows
        return reach

    def _parents(self, node: Node, rows: "Flags | None") -> Iterator[tuple[Node, "Flags | None"]]:
        if node.items and rows is not None:
            numbers = {item for item, counts in zip(node.items, rows, strict=True) if counts}
            yield from ((self._nodes[number], None) for number in numbers if number >= 0)
            return
        for parent in map(self._nodes.__getitem__, node.parents):
            is_followed = parent.rows and _leads_on(node, parent)
            yield parent, _rows_in(parent, node, rows) if is_followed else None

    def decisions(self, shown: list[Shown]) -> list[ReportedScore]:
        """Where no pair is found: the predictions and the lines that are shown, by their dates."""
        found = []
        labels = {number for fit in self._recording.fits for number in fit.columns}
        for one in shown:
            for node in map(self._nodes.__getitem__, one.nodes):
                samples = self._dated(node, one) if node.number not in labels else []
                if samples:
                    found.append(ReportedScore(one, [node], samples))
        return found[-_MOST_FROM_ONE_LINE:]

    def _dated(self, node: Node, shown: Shown) -> list[Sample]:
        is_a_line = (
            shown.how == "drawn" and node.role >= Role.CLASS and node.rows >= SHORTEST_SERIES
        )
        is_a_prediction = node.role is Role.PREDICTION and node.rows > 1
        stamps = node.cells.stamps() if node.cells else None
        if not (is_a_line or is_a_prediction) or stamps is None or not node.probe:
            return []
        forecast = Observed(node.probe, (node.number,), columns=np.array([node.column]))
        shape = node.rows, 1
        pair = Pair(node.site, (), node.number, forecast, Stamps(stamps), shape, Target.PRICE)
        pair.evidence = Evidence.LOOSE
        fits = {fit for one in ancestry([node.number], self._nodes).values() for fit in one.fits}
        checks = [fit.check for fit in fits if fit.check][-1:]
        return [self._sample([(one, None)]) for one in (pair, *checks)]


def _leads_on(node: Node, parent: Node) -> bool:
    """Whether a parent is a part of the same score, and not of the forecast that is scored."""
    if node.pair is None:
        return parent.is_score or parent.pending is not None or parent.is_picked
    is_compounded = parent.value is not None or parent.number in node.pair.outcome.nodes
    is_handed_over = isinstance(node.pair.forecast, Orders)
    return parent.role is Role.GAIN and (is_compounded or is_handed_over)


def _rows_in(parent: Node, node: Node, rows: "Flags | None") -> "Flags | None":
    """The rows of a parent that go into some rows of a node."""
    flags = np.zeros(parent.rows, dtype=bool)
    if not node.rows:
        if not (node.is_copy and node.reads):
            return None
        flags[node.reads[0].row] = True
        is_a_list_of_results = bool(parent.items) or parent.is_copy
        return flags if is_a_list_of_results or parent.kind is Kind.RUNNING else None
    there = source_rows(node, parent)
    if there is None or (node.is_copy and (there < 0).mean() > 0.5):
        return None
    there = there if rows is None else there[rows]
    flags[there[there >= 0]] = True
    if not node.is_copy and node.kind not in (
        *ROW_BY_ROW,
        Kind.TOTAL,
    ):  # it may read all earlier rows
        flags = np.maximum.accumulate(flags[::-1])[::-1]
    return None if flags.all() else flags


def _rows_of_pair(node: Node, rows: "Flags | None") -> "Flags | None":
    """The rows of a pair that go into some rows of its result."""
    pair = node.pair
    assert pair
    if rows is None or node.is_copy:
        return None
    if len(rows) == pair.shape[0]:
        return rows
    outcome = pair.outcome
    if not isinstance(outcome, Observed) or outcome.rows is None or not node.cells:
        return None
    theirs = getattr(outcome.probe.value, "index", None)
    if theirs is None or node.cells.index is None:
        return None
    return np.asarray(theirs[outcome.rows].isin(node.cells.index[rows]))


def _union(first: "Flags | None", second: "Flags | None") -> "Flags | None":
    return None if first is None or second is None else first | second


def _group_of(pair: Pair) -> Hashable:
    """Small pairs belong with those that the same loop over the bars made at the same site."""
    is_a_row = isinstance(pair.outcome, Observed) and pair.shape[1] == 1 and pair.shape[0] < 1000
    loops = [loop for loop in pair.within if len(loop.branches) > SHORTEST_SERIES]
    is_small = pair.shape[0] < SHORTEST_SERIES or (is_a_row and bool(loops))
    if not is_small or isinstance(pair.forecast, Orders):
        return pair
    if isinstance(pair.forecast, Branches):
        return pair.site, pair.callers
    loop = tuple(loops[-1:] or pair.within[:1])
    return pair.site, pair.callers, loop, pair.target, pair.forecast.needs_to_run
