"""Follow the cells that one cut moves, from a forecast back toward the data."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from backtest.audit.scripts.following import operations as ops
from backtest.audit.scripts.following.graph import Edge, Node
from backtest.audit.scripts.judging.levels import Grids
from backtest.audit.scripts.judging.reach import Nodes
from backtest.audit.scripts.judging.rule import Check
from backtest.data import Flags

_LONGEST_PATH, _FEWEST_TRAINING_ROWS = 5000, 12


class Moved(NamedTuple):
    node: Node
    flags: Flags


@dataclass(frozen=True, eq=False)
class Trail:
    check: Check
    grids: Grids
    cut: int
    origin: int
    """That of the first forecast that the cut moves."""
    meeting: Node
    start: Moved

    @classmethod
    def of(cls, check: Check, faulty: Flags, grids: Grids) -> "Trail":
        """At the latest cut that moves some of the faulty forecasts."""
        levels = check.sample.forecasts(grids)
        cut = int(levels[faulty].max())
        faulty = faulty & (levels >= cut)
        meeting, cells = check.sample.among(faulty)[0]
        assert meeting.meeting
        node, flags = _behind(meeting.meeting.forecast, cells, check.levels.nodes)
        start = Moved(node, flags & (grids[node.number] >= cut))
        return cls(check, grids, cut, int(check.origin[faulty].min()), meeting, start)

    @property
    def nodes(self) -> Nodes:
        return self.check.levels.nodes

    def is_early(self, cells: Moved) -> bool:
        """Whether they stand for times before the cut, and so should not have moved."""
        return bool((self.check.levels.rows[cells.node.number][cells.flags] < self.cut).all())

    def inputs(self, cells: Moved) -> list[Moved]:
        """The moved cells that these were made from: early ones first, and tables before models."""
        found: dict[int, Flags] = {}
        for edge in cells.node.edges:
            if (moved := self.grids[edge.source] >= self.cut).any():
                flags = moved & _behind(edge, cells.flags, self.nodes).flags
                found[edge.source] = found.get(edge.source, False) | flags
        inputs = [Moved(self.nodes[at], flags) for at, flags in found.items() if flags.any()]
        return sorted(inputs, key=self._rank)

    def _rank(self, cells: Moved) -> tuple[int, ...]:
        """A model that is given a whole table is likelier to read a feature than the outcome."""
        node = cells.node
        return not self.is_early(cells), not node.is_numeric, node is self.outcome, node.shape[1]

    def path(self, start: Moved) -> list[Moved]:
        path = [start]
        while len(path) < _LONGEST_PATH and (inputs := self.inputs(path[-1])):
            path.append(inputs[0])
        return path

    def training(self, fit: Moved) -> list[Moved]:
        """The moved tables behind a fit, labels first. Some models get them when they are made."""
        inputs = [one for one in self.inputs(fit) if not one.node.marks & {"ranked", "text"}]
        tables = sorted((c for c in inputs if c.node.is_numeric), key=lambda c: c.node.shape[1])
        return tables or [table for one in inputs for table in self.training(one)]

    def is_too_late(self, fit: Node, table: Node) -> bool:
        """Whether a fit's training rows are too late themselves, and not just their labels."""
        spans = [edge.rows.source for edge in fit.edges if edge.source == table.number]
        latest = self.check.levels.rows[table.number][spans[0] if spans else slice(None)]
        latest = latest.min(axis=1).max()
        return bool(latest > self.origin or latest >= self.cut)

    def is_a_fit(self, node: Node) -> bool:
        shapes = (self.nodes[edge.source].shape for edge in node.edges)
        has_rows = any(rows > max(_FEWEST_TRAINING_ROWS, columns) for rows, columns in shapes)
        return ("fit" in node.marks and node.op != "if") or (node.op in ops.SOLVERS and has_rows)

    def pools(self, node: Node) -> bool:
        """Whether it sums up many rows."""
        computed = (edge for edge in node.edges if edge.kind in ("formula", "loose"))
        return any(self.nodes[e.source].shape[0] > max(2 * node.shape[0], 4) for e in computed)

    def takes_rows(self, node: Node) -> bool:
        is_a_part = not computes(node) and node.op != "dropna" and bool(node.edges)
        return is_a_part and 1 < node.shape[0] < self.nodes[node.edges[0].source].shape[0]

    def takes_columns(self, node: Node) -> bool:
        is_a_part = not computes(node) and bool(node.edges)
        return is_a_part and node.shape[1] < self.nodes[node.edges[0].source].shape[1]

    @cached_property
    def outcome(self) -> Node:
        """Where it was computed; or, if it is a column of the data, where it was picked."""
        node = picking = self.nodes[self.check.sample.meeting.outcome.source]
        flags = np.ones(node.shape, dtype=bool)
        while not computes(node):
            behind = (_behind(edge, flags, self.nodes) for edge in node.edges)
            if (source := next((one for one in behind if one.flags.any()), None)) is None:
                break
            picking = node if self.takes_columns(node) else picking
            node, flags = source
        return picking if "source" in node.marks else node


def _behind(edge: Edge, flags: Flags, nodes: Nodes) -> Moved:
    source = nodes[edge.source]
    edge.spread(flags, found := np.zeros(source.shape, dtype=bool), back=True)
    return Moved(source, found)


def computes(node: Node) -> bool:
    """Whether it does more than carry cells over, fill them or convert them."""
    carries = (
        node.op != "scatter" and bool(node.edges) and node.edges[0].kind in ("copy", "reshape")
    )
    return bool(node.steps) or not (carries or "source" in node.marks or node.op in ops.CARRYING)
