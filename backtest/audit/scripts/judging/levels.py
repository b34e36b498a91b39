"""How late in the data each cell of each value reaches.

A cut alters the data from one time on. A cell's *level* is the latest cut that moves it, as a
position among the data's times. A class or a signal often keeps its value although its inputs
have moved, so levels are also carried along every edge that is sure.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from backtest.audit.scripts.following.comparer import Changes
from backtest.audit.scripts.following.graph import SAME, Edge, Node
from backtest.data import Flags, Ints

NEVER, ALWAYS = -1, np.iinfo(np.int32).max
Grids = dict[int, Ints]
"""A level for each cell, by the numbers of the nodes."""


def carried(
    nodes: Mapping[int, Node],
    start: Callable[[Node], "Ints | int"],
    edges: Callable[[Node], Iterable[Edge]],
    finish: Callable[[Node, Ints], None] | None = None,
) -> Grids:
    """Each cell gets the highest of its own start and of the cells that some edges link it to."""
    grids: Grids = {}
    for number, node in nodes.items():
        grid = grids[number] = np.full(node.shape, start(node), np.int32)
        for edge in edges(node):
            edge.spread(grids[edge.source], grid)
        if finish:
            finish(node, grid)
    return grids


def likely_edges(nodes: Mapping[int, Node], node: Node) -> list[Edge]:
    return [edge for edge in node.edges if edge.is_likely(nodes[edge.source])]


def row_edges(node: Node) -> list[Edge]:
    """The edges that say which time a row stands for. A label stands for the time of its row."""
    if node.steps < 0:
        return [edge._replace(rows=SAME) for edge in node.edges[:1]]
    own = [e for e in node.edges if e.kind == "copy" or not (e.rows.pooled or e.kind == "key")]
    return own if node.shape[0] > 1 or (own and node.op == "getitem") else node.edges


@dataclass(eq=False)
class Observations:
    """The latest cuts at which each observed cell moved, and at which it went missing."""

    cuts: list[int] = field(default_factory=list)
    moved: Grids = field(default_factory=dict)
    lost: Grids = field(default_factory=dict)
    unsteady: dict[int, Flags] = field(default_factory=dict)
    """The cells that differ from run to run on the same data."""

    def add(self, cut: int, changes: Changes) -> None:
        self.cuts = sorted({*self.cuts, cut})
        for found, grids in zip(changes, (self.moved, self.lost), strict=True):
            for number, flags in found.items():
                grid = np.where(flags, np.int32(cut), np.int32(NEVER))
                grids[number] = np.maximum(grids.get(number, grid), grid)


@dataclass(frozen=True, eq=False)
class Levels:
    nodes: Mapping[int, Node]
    seen: Observations

    @cached_property
    def _unsteady(self) -> dict[int, Flags]:
        """The columns that vary on the same data, and all that is made from them."""
        if not (seen := self.seen.unsteady):
            return {}
        starts = {number: flags.any(axis=0).astype(int) for number, flags in seen.items()}
        grids = carried(self.nodes, lambda node: starts.get(node.number, 0), lambda n: n.edges)
        return {number: grid > 0 for number, grid in grids.items()}

    def _moved(self, node: Node) -> "Ints | int":
        grid, unsteady = (
            self.seen.moved.get(node.number, NEVER),
            self._unsteady.get(node.number),
        )
        return grid if unsteady is None else np.where(unsteady, NEVER, grid)

    @cached_property
    def sure(self) -> Grids:
        """The data is known to reach the cell from this late."""
        return carried(self.nodes, self._moved, lambda n: (e for e in n.edges if e.is_sure))

    @cached_property
    def likely(self) -> Grids:
        """The same, but through models and other values that cannot be compared."""
        return carried(self.nodes, self._moved, _unless_observed)

    @cached_property
    def possible(self) -> Grids:
        """No later data has been seen to reach it, where what went missing counts as moved."""

        def start(node: Node) -> "Ints | int":
            grid = self._moved(node)
            if not (node.edges and all(edge.is_sure for edge in node.edges)):
                grid = np.maximum(grid, self.seen.lost.get(node.number, NEVER))
            return np.where(self._unsteady.get(node.number, False), ALWAYS, grid)

        def edges(node: Node) -> Iterable[Edge]:
            is_fit = "fit" in node.marks and any(edge.is_sure for edge in node.edges)
            return (e for e in node.edges if e.is_sure) if is_fit else _unless_observed(node)

        return carried(self.nodes, start, edges, _across_gaps)

    @cached_property
    def chosen(self) -> Grids:
        """How late the scores reach that decided a choice, whether or not it was seen to flip."""
        if not any("choice" in node.marks for node in self.nodes.values()):
            return {}

        edges = partial(likely_edges, self.nodes)
        return carried(
            self.nodes, lambda n: self.sure[n.number] if "choice" in n.marks else NEVER, edges
        )

    @cached_property
    def rows(self) -> Grids:
        """The level of the time that each cell's row stands for."""

        def start(node: Node) -> "Ints | int":
            is_first = node.is_numeric and ("source" in node.marks or not row_edges(node))
            return (
                self.likely[node.number].max(axis=1, keepdims=True, initial=NEVER)
                if is_first
                else NEVER
            )

        return carried(self.nodes, start, row_edges)


def _unless_observed(node: Node) -> Iterable[Edge]:
    return (edge for edge in node.edges if edge.is_sure or not node.is_observed)


def _across_gaps(node: Node, grid: Ints) -> None:
    """No alteration moves a gap, or a zero in the data. Each takes the level of the next value."""
    if node.frozen is None or len(grid) < 2:
        return
    values = node.frozen.values
    gaps = np.isnan(values) | ((values == 0) & ("source" in node.marks))
    if (gaps := gaps & (grid > NEVER).any(axis=0)).any():
        rows = np.where(gaps, len(grid), np.arange(len(grid))[:, None])
        following = np.minimum.accumulate(rows[::-1], axis=0)[::-1]
        ended = np.vstack([grid, np.full_like(grid[:1], grid.max())])
        np.maximum(grid, np.take_along_axis(ended, following, axis=0), out=grid)
