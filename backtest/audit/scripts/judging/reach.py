"""Walk back from a score, through sums and slices, to the cells at which it was earned."""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from backtest.audit.scripts.following import operations as ops
from backtest.audit.scripts.following.graph import Craft, Edge, Meeting, Node, Role
from backtest.data import Flags

Nodes = Mapping[int, Node]
_MOST_CHOICES, _FUNDING_STEPS, _MANY_ROWS = 2, 12, 20


@dataclass(eq=False)
class Reach:
    """What a walk back from some scores comes to."""

    meetings: list[tuple[Node, Flags]] = field(default_factory=list)
    choices: list[Node] = field(default_factory=list)
    """Those that gave a single score."""
    totals: list[Node] = field(default_factory=list)
    """The operations that sum many rows up."""
    keyed: list[tuple[Node, Flags]] = field(default_factory=list)
    """The series of scores that a key picked."""


def reached(starts: list[Node], nodes: Nodes, among: Flags | None = None) -> Reach:
    reach = Reach()
    cells = {n.number: np.ones(n.shape, dtype=bool) if among is None else among for n in starts}
    waiting = [-number for number in cells]
    heapq.heapify(waiting)

    unsigned: set[int] = set()  # the differences that are errors, as their signs get dropped

    def go(node: Node, edge: Edge, flags: Flags) -> None:
        source = nodes[edge.source]
        if source.traits.gap.any() and (node.number in unsigned or Role.ERROR in node.traits.role):
            unsigned.add(edge.source)
        if source.traits.scores.any() or edge.source in unsigned:
            if edge.source not in cells:
                cells[edge.source] = np.zeros(source.shape, dtype=bool)
                heapq.heappush(waiting, -edge.source)
            edge.spread(flags, cells[edge.source], back=True)

    while waiting:
        node = nodes[-heapq.heappop(waiting)]
        flags = cells.pop(node.number) & (node.traits.scores | node.traits.gap)
        if not flags.any():
            continue
        if node.meeting and (node.number in unsigned or not node.traits.gap.any()):
            flags = _in_grid(node, node.meeting, flags, nodes)
            reach.meetings.append((node, flags))
            if node.meeting.kind == "profit":
                go(node, node.meeting.outcome, flags)
            for edge in _funding(node.meeting, nodes):
                go(node, edge, np.ones((1, 1), dtype=bool))
            continue
        if (
            node.meeting
            and Role.WORTH in node.traits.role
            and node.traits.craft.max() == Craft.LEARNED
        ):
            continue  # it may be a forecast's bias, or a portfolio's excess return
        if len(reach.choices) < _MOST_CHOICES and flags.any(axis=1).sum() == 1:
            keys = (nodes[edge.source] for edge in node.edges if edge.kind == "key")
            reach.choices += filter(None, (_choice_behind(one, nodes) for one in (node, *keys)))
        if node.shape[0] == 1 and any(nodes[e.source].shape[0] > _MANY_ROWS for e in node.edges):
            reach.totals.append(node)
        if node.shape[0] > 1 and node.edges and node.edges[-1].kind == "key":
            reach.keyed.append((node, flags))
        for edge in (edge for edge in node.edges if edge.kind != "key"):
            go(node, edge, _running(flags) if node.op in ops.RUNNING else flags)
    return reach


def _funding(meeting: Meeting, nodes: Nodes) -> Iterator[Edge]:
    """The money that shares were bought with, which earlier trades have made."""
    waiting = [nodes[meeting.forecast.source]] if meeting.kind == "worth" else []
    for node in islice(waiting, _FUNDING_STEPS):
        for source in (nodes[edge.source] for edge in node.edges if edge.kind != "key"):
            if source.shape == (1, 1) and source.traits.scores.all():
                yield Edge(source.number, "formula")
            elif source.traits.role.max() == Role.SIGNAL:
                waiting.append(source)


def _choice_behind(node: Node, nodes: Nodes) -> Node | None:
    while node.op in ("if", "either") and node.edges:
        node = nodes[node.edges[-1].source]
    return node if "choice" in node.marks else None


def _running(flags: Flags) -> Flags:
    """One point of an equity curve has all the rows so far, and a stretch of it has its own."""
    rows = np.flatnonzero(flags.any(axis=1))
    spanned = np.zeros_like(flags)
    spanned[rows[0] + 1 if len(rows) > 1 and rows[0] else 0 : rows[-1] + 1] = flags.any(axis=0)
    return spanned


def _in_grid(node: Node, meeting: Meeting, flags: Flags, nodes: Nodes) -> Flags:
    """The cells that are scored: those that are reached, and have both of their values."""
    if node.shape != meeting.shape:
        rows = flags.any(axis=1, keepdims=True) if node.shape[0] == meeting.shape[0] else True
        flags = np.broadcast_to(rows, meeting.shape)
    for edge in (meeting.forecast, meeting.outcome):
        source, known = nodes[edge.source], np.zeros(meeting.shape, dtype=bool)
        cells = ~np.isnan(source.frozen.values) if source.frozen else np.ones(source.shape, bool)
        edge.spread(cells.reshape(source.shape), known)
        flags = flags & known
    return flags
