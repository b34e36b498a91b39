"""Follow values out of tables, and into them, through subscripts."""

from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.scripts.following.graph import (
    POOLED,
    SAME,
    Craft,
    Edge,
    Meeting,
    Node,
    Role,
    Span,
)
from backtest.audit.scripts.following.lineage import Lineage, is_current
from backtest.audit.scripts.following.links import LONGEST_ROW, aligned
from backtest.audit.scripts.following.meetings import is_a_return
from backtest.audit.scripts.following.operands import Operand
from backtest.audit.scripts.following.subscripts import (
    ALL,
    Places,
    Writes,
    is_signal,
    picked,
    positions,
    taken,
)
from backtest.audit.scripts.following.values import Layout, frozen, is_number, is_tabular, layout_of
from backtest.audit.scripts.watching.rewriting import Place
from backtest.data import PANDAS

_NOT_UNDERSTOOD = (TypeError, ValueError, LookupError, AttributeError, pd.errors.InvalidIndexError)
_FEW_POSITIONS = 20


class Picker:
    def __init__(self, lineage: Lineage) -> None:
        self._lineage = lineage

    def read(self, table: Operand, key: Operand, result: Any) -> Node | None:
        """The node of ``table[key]``, unless the key is of a kind that is not understood."""
        lineage, behind = self._lineage, self._lineage.behind(table.value)
        value, via = behind.value, behind.via
        entry = lineage.entry(value)
        keys = [one for one in lineage.leaves(key) if one.node]
        try:
            if entry and entry.writes and is_number(result) and not keys:
                cell = picked(value, entry.writes.layout, via, key.value)
                cell = cell if entry.writes.layout.columns > 1 else (cell[0], 0)
                if (written := entry.writes.cell(*cell)) is not True:
                    old = entry.node if written is False else None
                    return self.cells(old, cell[0], cell[1], result) if old else written or None
            if (node := lineage.settled(table).node) is None:
                return None
            rows, columns = picked(value, node.layout, via, key.value)
        except _NOT_UNDERSTOOD:
            return None
        found = self.cells(node, rows, columns, result)
        return found and self._by_keys(found, keys, rows, result)

    def cells(self, node: Node, rows: Places, columns: Places, value: Any) -> Node | None:
        if is_number(value):
            layout, edge = Layout(), Edge(node.number, "copy", taken(rows), taken(columns))
            found = self._lineage.add("getitem", layout, [edge], frozen=frozen(value))
            return self._carrying(found, node)
        layout = layout_of(value)
        n, k = len(positions(rows, node.shape[0])), len(positions(columns, node.shape[1]))
        if type(rows) is int and type(columns) is not int and layout.rows * layout.columns == k:
            if k > max(LONGEST_ROW, node.shape[0]) and not isinstance(value, PANDAS):
                return None
            layout = Layout(1, k, None, layout.keys if layout.columns == 1 else None)
        if layout.rows != n or not (is_tabular(value) or isinstance(value, list)):
            return None
        across = taken(columns) if layout.columns == k else Span(ALL, taken(columns).source, True)
        kind: Any = "copy" if layout.columns == k else "reshape"
        found = self._lineage.add("getitem", layout, [Edge(node.number, kind, taken(rows), across)])
        return self._carrying(found, node) if kind == "copy" else None

    def _carrying(self, found: Node, table: Node) -> Node:
        found.marks |= table.marks & {"ranked", "coefficient"}
        if "shuffle" in table.marks and not is_signal(table):  # of positions
            found.marks.add("shuffle")
            found.defined = (*table.defined, table.site)
        carry_picker(found, self._lineage.nodes)
        return found

    def _by_keys(self, found: Node, keys: list[Operand], rows: Places, result: Any) -> Node:
        """A mask may well let the same rows through whatever the data. Labels surely matter."""
        edges = []
        for key, node in ((key, key.node) for key in keys if key.node):
            is_mask = np.ndim(key.value) > 0 and np.asarray(key.value).dtype.kind == "b"
            if not is_signal(node):
                found.defined += (node.site, *node.defined) * ("shuffle" in node.marks)
                found.marks |= node.marks & {"shuffle"}
            elif not is_mask:
                is_by_row = type(rows) is np.ndarray and len(rows) == node.shape[0]
                edges.append(Edge(node.number, "key", SAME if is_by_row else POOLED))
                found.picker = edges[-1] if np.ndim(key.value) else found.picker
            elif type(rows) is int or isinstance(rows, slice):
                edges.append(Edge(node.number, "key"))  # it picks columns
            elif len(rows) < 0.95 * node.layout.rows and node.traits.role.max() == Role.SIGNAL:
                found.picker = Edge(node.number, "key", Span(ALL, rows))
        found = self.met(found, result)
        if not edges:
            return found
        copy = Edge(found.number, "copy", SAME, SAME)
        facts = {"frozen": found.frozen, "marks": set(found.marks)}
        keyed = self._lineage.add("getitem", found.layout, [copy, *edges], **facts)
        if type(rows) is np.ndarray and found.layout.keys is None and found.picker:
            keyed.traits.craft[:] = Craft.LEARNED  # as from the nearest neighbours
        return keyed

    def met(self, node: Node, value: Any) -> Node:
        """Returns that a signal has picked are the outcomes of a portfolio."""
        is_single = node.layout.columns == 1 or (node.traits.role == Role.CHANGE).all()
        if node.picker is None or not is_single or not is_a_return(Operand(value, node)):
            return node
        if is_tabular(value) and len(value) > 8 and not (np.asarray(value) < 0).any():
            return node
        signal = self._lineage.nodes[node.picker.source]
        craft = signal.traits.craft[node.picker.columns.source].max()
        is_meant = "ranked" in signal.marks or craft == Craft.LEARNED or node.picker.rows.pooled
        outcome = Edge(node.number, "copy", SAME, SAME)
        ties: Any = "barred" if is_meant else "unclear"
        meeting = Meeting(node.picker, outcome, node.shape, "profit", ties, not is_meant)
        profit = self._lineage.add(node.op, node.layout, [outcome], meeting=meeting)
        profit.traits.role[:], profit.traits.gap[:] = Role.PROFIT, False
        return profit

    def write(self, table: Operand, key: Operand, value: Operand, place: Place) -> None:
        lineage, behind = self._lineage, self._lineage.behind(table.value)
        target, via = behind.value, behind.via
        entry, node = lineage.entry(target), lineage.settled(value).node
        if isinstance(target, list | dict):
            if node or entry:
                at = key.value % len(target) if isinstance(target, list) else key.value
                (entry or lineage.enter(target)).items[at] = node
            return
        keys = [one.node for one in lineage.leaves(key) if one.node and is_signal(one.node)]
        if not is_tabular(target) or not (entry or node or keys):
            return
        entry, layout = entry or lineage.enter(target), layout_of(target)
        known = entry.writes.layout if entry.writes else entry.node and entry.node.layout
        if known and not is_current(known, layout, target):
            lineage.settled(Operand(target))
        layout = entry.node.layout if entry.node else layout
        entry.writes = entry.writes or Writes(layout)
        entry.writes.site = place[0]
        try:
            rows, columns = picked(target, layout, via, key.value)
        except _NOT_UNDERSTOOD:
            rows, columns, keys = ALL, ALL, keys or ([node] if node else [])
        entry.writes.assign(rows, 0 if layout.columns == 1 else columns, node, keys)
        if any(_FEW_POSITIONS < key.shape[0] != layout.rows for key in keys):
            self._observe(target, place)

    def _observe(self, table: Any, place: Place) -> None:
        """Which rows a list of positions names can only be seen in the table that it fills."""
        if node := self._lineage.settled(Operand(table)).node:
            node.edges = [e._replace(kind="loose") if e.kind == "key" else e for e in node.edges]
            node.op, node.key = "scatter", (place, 1)
            node.frozen, node.is_observed = frozen(table), True


def carry_picker(node: Node, nodes: list[Node]) -> None:
    """Rows that a signal picked are still those rows in a copy of some of them."""
    edge = node.edges[0] if node.edges else None
    picker = nodes[edge.source].picker if edge and edge.kind == "copy" else None
    if edge and picker and len(positions(edge.rows.target, node.shape[0])) == node.shape[0]:
        rows = picker.rows
        if not rows.pooled:
            theirs = positions(rows.source, nodes[picker.source].shape[0])[edge.rows.source]
            rows = Span(ALL, theirs, edge.rows.pooled)
        node.picker = picker._replace(rows=rows)


def ranked_by(node: Node, table: Node, names: Any) -> Edge | None:
    """The columns by which a table is sorted or grouped, if they are signals."""
    labels = table.layout.labels
    names = [name for name in (names if isinstance(names, list) else [names]) if type(name) is str]
    at = np.flatnonzero(labels.isin(names)) if labels is not None else np.arange(0)
    at = at[(table.traits.role[at] == Role.SIGNAL) | (table.traits.craft[at] > Craft.RAW)]
    at = at[table.traits.role[at] < Role.ERROR]
    rows = aligned(table, node.layout, "key").rows
    if not len(at) or rows.pooled or len(positions(rows.target, node.shape[0])) != node.shape[0]:
        return None
    return Edge(table.number, "key", Span(ALL, rows.source), POOLED._replace(source=at))
