"""Follow the dates of the data through the record. They aim the cuts, and decide nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from backtest.audit.scripts.following.graph import Craft, Node
from backtest.audit.scripts.judging.levels import NEVER, Grids, carried, likely_edges, row_edges
from backtest.audit.scripts.judging.reach import Nodes
from backtest.audit.scripts.judging.scores import Sample
from backtest.audit.scripts.watching.sources import DatedTable
from backtest.data import Flags, Ints, is_dated, times_of, wall_clock

Columns = dict[int, int]
"""For some columns of a table that was just read: their places among a source's numbers."""


@dataclass(frozen=True, eq=False)
class Dates:
    nodes: Nodes
    sources: list[DatedTable]
    samples: list[Sample]

    @cached_property
    def ticks(self) -> Ints:
        """The times at which outcomes can come. Whatever lies between two is known by the next."""
        feeding = {source for source, _ in self._of_outcomes(plain=False)}
        sources = feeding or [one for one in self.sources if any(one.measured)] or self.sources
        return np.unique(np.concatenate([one.ticks for one in sources]))

    def time(self, cut: int) -> object:
        tick = int(self.ticks[cut])
        return pd.Timestamp(tick, unit="us") if is_dated(self.sources[0].times) else tick

    def outcome_columns(self) -> set[str]:
        """The names of the data's columns that outcomes are copies or simple functions of."""
        feeding = list(self._of_outcomes(plain=False))
        if feeding and not any(source.measured[at] for source, at in feeding):
            return {str(one.numbers.columns[at]) for one, at in feeding if not one.calendar[at]}
        if not any(flag for source in self.sources for flag in source.measured):  # goals, say
            pairs = (zip(one.numbers.columns, one.calendar, strict=True) for one in self.sources)
            return {name for pair in pairs for name, is_calendar in pair if not is_calendar}
        return {str(source.numbers.columns[at]) for source, at in self._of_outcomes(plain=True)}

    @cached_property
    def rows(self) -> Grids:
        """The time that each cell's row stands for."""
        return carried(self.nodes, self._stamps, row_edges)

    @cached_property
    def own(self) -> Grids:
        """The time that each cell is from, whatever statistic or model has touched it."""
        return carried(self.nodes, self._stamps, lambda n: n.edges if n.steps else row_edges(n))

    @cached_property
    def latest(self) -> Grids:
        """The latest time that each cell seems to be made from."""
        return carried(self.nodes, self._stamps, partial(likely_edges, self.nodes))

    def _stamps(self, node: Node) -> "Ints | int":
        """The times of the rows of a table that was just read, or that has been rearranged."""
        if node.shape[0] < 2:
            return self._stamp(node) if node.frozen and "source" in node.marks else NEVER
        for source, columns in self._read_from(node):
            is_timed = np.ones(node.shape[1], dtype=bool)
            is_timed[[at for at, twin in columns.items() if not source.measured[twin]]] = False
            return np.where(is_timed | ~is_timed.any(), self._placed(source.ticks), NEVER)
        index = node.layout.keys
        if index is None or row_edges(node) or not is_dated(times_of(index)):
            return NEVER
        return self._placed(wall_clock(times_of(index)).astype("M8[us]").astype(np.int64))

    def _stamp(self, node: Node) -> int:
        """The time of a number that a loop has read from a file's next line."""
        for source in self.sources:
            row = slice(node.ordinal, node.ordinal + 1)
            if node.frozen and node.frozen.values[0, 0] in source.matrix[row]:
                return int(self._placed(source.ticks[row])[0, 0])
        return NEVER

    def _placed(self, ticks: Ints) -> Ints:
        return np.asarray(self.ticks.searchsorted(ticks, side="right") - 1)[:, None]

    def _read_from(self, node: Node) -> Iterator[tuple[DatedTable, Columns]]:
        """The source whose rows a table has, in their order, if it is the first to hold them."""
        inputs = (self.nodes[edge.source] for edge in node.edges)
        is_first = "source" in node.marks or all(one.shape[0] == 1 for one in inputs)
        for source in self.sources if node.frozen and is_first else ():
            if node.frozen and len(source.ticks) == node.shape[0]:
                some = slice(None, None, max(node.shape[0] // 50, 1))
                ours, theirs = node.frozen.values[some], source.matrix[some]
                alike = np.isclose(ours[:, :, None], theirs[:, None, :], equal_nan=True).all(axis=0)
                if alike.any():
                    yield source, {int(at): int(twin) for at, twin in np.argwhere(alike)}

    def _of_outcomes(self, *, plain: bool) -> Iterator[tuple[DatedTable, int]]:
        """The columns of the data that the outcomes come from."""
        cells: dict[int, Flags] = {}
        for number in (sample.meeting.outcome.source for sample in self.samples):
            cells[number] = np.ones(self.nodes[number].shape, dtype=bool)
        for node in reversed(list(self.nodes.values())):
            if (flags := cells.pop(node.number, None)) is None:
                continue
            for source, columns in self._read_from(node):
                yield from ((source, twin) for at, twin in columns.items() if flags[:, at].any())
            is_simple = node.traits.craft[flags.any(axis=0)].max(initial=0) <= Craft.CLASSED
            for edge in node.edges:
                given = self.nodes[edge.source]
                is_alone = len(node.edges) == 1 == given.shape[1]
                is_plain = is_simple and (edge.kind in ("copy", "reshape") or is_alone)
                if is_plain or (not plain and edge.kind != "key"):
                    into = cells.setdefault(edge.source, np.zeros(given.shape, dtype=bool))
                    edge.spread(flags, into, back=True)
