"""The figures that a script shows, and the samples of forecasts and outcomes that they score."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Any

import numpy as np

from backtest.audit.scripts.following import operations as ops
from backtest.audit.scripts.following.graph import Craft, Edge, Meeting, Node, Shown, signature
from backtest.audit.scripts.judging.levels import NEVER, Grids
from backtest.audit.scripts.judging.reach import Nodes, Reach, reached
from backtest.data import Flags, Ints

_MOST_SELECTIONS = 100
_MANY_RIVALS, _MOST_FROM_ONE_LINE, _LONG_TABLE, _WHOLE_PART = 4, 12, 60, 20


@dataclass(eq=False)
class Sample:
    """The scored cells of one meeting, or of the many small ones that a loop makes at one site."""

    cells: list[tuple[Node, Flags]]
    forecast_craft: int
    is_ahead: bool
    """Whether its outcomes were shifted back from later rows."""
    selector: Node | None = None
    """What picked these cells from among those of other candidates, after they were scored."""

    @property
    def node(self) -> Node:
        return self.cells[0][0]

    @property
    def meeting(self) -> Meeting:
        assert self.node.meeting
        return self.node.meeting

    @cached_property
    def extent(self) -> tuple[int, int]:
        """The same for the same cells, whichever score they go into."""
        return self.node.number, sum(int(flags.sum()) for _, flags in self.cells)

    def forecasts(self, grids: Grids) -> Ints:
        return self._gathered(grids, 0)

    def outcomes(self, grids: Grids) -> Ints:
        return self._gathered(grids, 1)

    def forecast_values(self, nodes: Nodes) -> Ints:
        """Integers that are equal where the forecasts are, and zero where those are."""
        grids: Grids = {}
        for node in (nodes[meeting.forecast.source] for meeting in self._meetings):
            values = node.frozen.values if node.frozen else np.zeros(node.shape)
            bits = np.nan_to_num(values).astype(np.float32).view(np.uint32) // 2
            grids[node.number] = bits.astype(np.int32).reshape(node.shape)
        return self.forecasts(grids)

    @property
    def forecast_edges(self) -> list[Edge]:
        return [meeting.forecast for meeting in self._meetings]

    @property
    def _meetings(self) -> list[Meeting]:
        return [node.meeting for node, _ in self.cells if node.meeting]

    def _gathered(self, grids: Grids, side: int) -> Ints:
        parts = []
        for meeting, (_, cells) in zip(self._meetings, self.cells, strict=True):
            edge = (meeting.forecast, meeting.outcome)[side]
            grid = np.full(cells.shape, NEVER, np.int32)
            if grids:
                edge.spread(grids[edge.source], grid)
            parts.append(grid[cells])
        return np.concatenate(parts)

    def among(self, flags: Flags) -> list[tuple[Node, Flags]]:
        """The meetings' cells that have some of the flags, of which there is one for each."""
        found, start = [], 0
        for node, cells in self.cells:
            kept, stop = np.zeros_like(cells), start + int(cells.sum())
            kept[cells], start = flags[start:stop], stop
            found += [(node, kept)] if kept.any() else []
        return found


@dataclass(eq=False)
class Figure:
    """A number or a table that is shown, and that scores something."""

    shown: Shown
    node: Node
    samples: list[Sample]
    selections: list[Sample]
    best_of: Node | None = None
    """The choice that made it the best among many candidates on the same outcomes."""

    @property
    def is_strong(self) -> bool:
        return not all(sample.meeting.is_weak for sample in self.samples)

    @cached_property
    def value(self) -> float | None:
        cells = self.node.frozen
        return float(cells.values[0, 0]) if cells and cells.values.size == 1 else None


def figures_of(shown: list[Shown], nodes: Nodes, repeats: Counter[Any]) -> list[Figure]:
    """Printed scores come first. Pictures, files and mere description count in their absence."""
    by_line: dict[Any, dict[int, Shown]] = {}
    for one in shown:
        for node in _numbers_in(one.nodes, nodes):
            how = "saved" if one.how == "printed" and _is_a_glance(node, nodes) else one.how
            line = by_line.setdefault((one.site, one.callers, node.site), {})
            line[node.number] = one._replace(how=how)
    found = []
    for line in by_line.values():
        for numbers in [list(line)] if len(line) > _MOST_FROM_ONE_LINE else [[n] for n in line]:
            reach = reached([nodes[number] for number in numbers], nodes)
            if samples := _samples(reach.meetings, nodes):
                best = next((c for c in reach.choices if _has_rivals(c, nodes, repeats)), None)
                picked, last = list(_selections(reach, nodes)), numbers[-1]
                found.append(Figure(line[last], nodes[last], samples, picked, best))
    if named := [one for one in found if one.shown.how == "named"]:
        return named + [one for one in found if one.shown.how == "printed" and one.is_strong]
    strong = [one for one in found if one.is_strong]
    for figure in strong:
        figure.samples = [sample for sample in figure.samples if not sample.meeting.is_weak]
    printed = [one for one in strong if one.shown.how == "printed"]
    kinds = {sample.meeting.kind == "error" for one in printed for sample in one.samples}
    drawn = [
        one
        for one in strong
        if one.shown.how == "drawn" and (one.samples[0].meeting.kind == "error") not in kinds
    ]
    described = [one for one in found if one.shown.how == "printed"]
    curves = [
        one for one in found if one.shown.how == "drawn" and one.samples[0].meeting.kind != "error"
    ]
    return printed + drawn or described or strong or curves


def _selections(reach: Reach, nodes: Nodes) -> Iterator[Sample]:
    for node, flags in reach.keyed[:_MOST_SELECTIONS]:
        if (key := nodes[node.edges[-1].source]).shape == (1, 1):
            for sample in _samples(reached([node], nodes, flags).meetings, nodes):
                sample.selector = key
                yield sample


def _numbers_in(numbers: Iterable[int], nodes: Nodes) -> Iterator[Node]:
    """Through any text, to the numbers that were put into it."""
    waiting, seen = list(numbers)[::-1], set()
    while waiting:
        node = nodes[waiting.pop()]
        if node.number in seen or not node.traits.scores.any():
            continue
        seen.add(node.number)
        if node.is_numeric or node.meeting:
            yield node
        elif "choice" not in node.marks:
            waiting += [edge.source for edge in reversed(node.edges) if edge.kind != "key"]


def _is_a_glance(node: Node, nodes: Nodes) -> bool:
    """Whether it is a look at the working table, and no summary."""
    while node.op in ops.GLANCES | {"round", "to_string"} and node.edges:
        node = nodes[node.edges[0].source]
    return node.layout.rows > _LONG_TABLE


def _samples(meetings: list[tuple[Node, Flags]], nodes: Nodes) -> list[Sample]:
    groups: dict[Any, list[tuple[Node, Flags]]] = {}
    is_a_loop = len(meetings) > 4 * _MOST_FROM_ONE_LINE
    for node, flags in reversed(meetings):
        is_whole = len(flags) >= _WHOLE_PART and not is_a_loop
        if flags.any():
            groups.setdefault((node.site, is_whole and node.number), []).append((node, flags))
    found = []
    for cells in groups.values():
        forecast, outcome = (nodes[edge.source].traits for edge in (cells[0][0].meeting or ())[:2])
        found.append(
            Sample(cells, min(forecast.craft.max(), Craft.LEARNED), bool(outcome.ahead.any()))
        )
    return found


def _has_rivals(choice: Node, nodes: Nodes, repeats: Counter[Any]) -> bool:
    meetings = [
        node for node, _ in reached([nodes[e.source] for e in choice.edges], nodes).meetings
    ]
    if not meetings:
        return False
    last = signature(meetings[0], nodes)
    if choice.op in ops.COMPARISONS:  # one of the tests in a loop that keeps the best so far
        return _MANY_RIVALS <= repeats[signature(choice, nodes)] <= repeats[last]
    widths: Counter[Any] = Counter()
    for node, meeting in ((node, node.meeting) for node in meetings if node.meeting):
        widths[signature(node, nodes)] += meeting.shape[1] // nodes[meeting.outcome.source].shape[1]
    return median(widths.values()) >= _MANY_RIVALS
