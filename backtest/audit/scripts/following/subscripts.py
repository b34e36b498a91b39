"""Which cells a subscript reads or writes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.scripts.following import operations as ops
from backtest.audit.scripts.following.graph import POOLED, Edge, Node, Role, Span
from backtest.audit.scripts.following.links import aligned, narrowed
from backtest.audit.scripts.following.values import Layout, is_number
from backtest.data import PANDAS, Ints

Places = Any
"""Along one axis: a position, a slice, or an array of positions."""
ALL = slice(None)


def picked(table: Any, layout: Layout, via: Any, key: Any) -> tuple[Places, Places]:
    """The rows and columns that a subscript takes, where `via` names any indexer.

    Raises whatever pandas or numpy would for a key that this does not understand.
    """
    n, k, index, labels = layout
    by_place = "iloc" in via or "iat" in via or not isinstance(table, PANDAS)
    dimensions = getattr(table, "ndim", 1)
    if n == 1 and k > 1 and dimensions < 2:  # one row of a table
        return 0, _places(labels, k, key, by_place and not isinstance(key, str))
    if type(key) is tuple and dimensions > 2:
        return _places(None, n, key[0], True), ALL
    if type(key) is tuple and len(key) == 2 == dimensions and (via or by_place):
        return _places(index, n, key[0], by_place), _places(labels, k, key[1], by_place)
    if labels is not None and not ops.INDEXERS.intersection(via) and not isinstance(key, slice):
        kind = np.asarray(key).dtype.kind
        if kind in "UO" or (isinstance(table, pd.DataFrame) and kind != "b"):
            return ALL, _places(labels, k, key, False)
    counts = isinstance(key, slice) and all(
        b is None or is_number(b) for b in (key.start, key.stop)
    )
    return _places(index, n, key, by_place or (counts and not via)), ALL


def _places(labels: Any, size: int, key: Any, by_place: bool) -> Places:
    if isinstance(key, slice) and (by_place or key == ALL):
        return key
    if by_place and is_number(key):
        return int(key) % size
    if not by_place and pd.api.types.is_scalar(key):
        if isinstance(at := labels.get_loc(key), int | np.integer):
            return int(at)
    elif np.ndim(key) > 1:
        raise IndexError(key)
    found = np.arange(size)[key] if by_place else pd.Series(np.arange(size), labels).loc[key]
    return np.asarray(found) if np.ndim(found) else int(found)


def positions(places: Places, size: int) -> Ints:
    return np.atleast_1d(np.arange(size)[places])


def taken(places: Places) -> Span:
    """The span by which a result takes these places of its input."""
    return Span(ALL, slice(places, places + 1), True) if type(places) is int else Span(ALL, places)


@dataclass(eq=False)
class Writes:
    """What has been assigned into a table since it last had a node.

    A loop that fills a column cell by cell thus makes one node, and not one for each cell.
    """

    layout: Layout
    site: int = 0
    _edges: list[list[Edge]] = field(default_factory=list)
    _cells: dict[int, Node | None] = field(default_factory=dict)
    _touched: Any = False

    def __post_init__(self) -> None:
        self._owners = np.full(self.layout[:2], -1, np.int32)

    def assign(self, rows: Places, columns: Places, value: Node | None, keys: list[Node]) -> None:
        """`keys` are the signals that decide where the value goes."""
        n, k = self.layout[:2]
        if type(rows) is int and type(columns) is int and not keys:
            self._owners[rows, columns], self._cells[len(self._edges)] = len(self._edges), value
            cell = (Span(slice(at, at + 1), ALL, True) for at in (rows, columns))
            self._edges.append([Edge(value.number, "copy", *cell)] if value else [])
            return
        down, across = positions(rows, n), positions(columns, k)
        edges = [self._of_value(value, down, across)] if value and len(down) else []
        for key in keys:
            edge = aligned(key, self.layout, "key")
            if edge.rows.pooled:
                edge = edge._replace(rows=Span(down, ALL, True), columns=POOLED)
            elif key.layout.columns != k:
                edge = edge._replace(columns=Span(across, ALL, True))
            edges.append(edge)
        if keys:
            self._touched = True
        else:
            self._owners[np.ix_(down, across)] = len(self._edges)
        self._edges.append(edges)

    def _of_value(self, value: Node, down: Ints, across: Ints) -> Edge:
        edge, given = aligned(value, self.layout, "copy"), value.layout
        if not edge.rows.pooled and (given.keys is not None or len(down) == given.rows):
            rows = edge.rows
            if len(down) < self.layout.rows:
                rows = narrowed(rows, np.isin(np.arange(self.layout.rows), down), given.rows)
        else:
            rows = Span(down, ALL, len(down) != given.rows)
        is_exact = not rows.pooled or given.rows == 1 or len(down) == 1
        columns = Span(across, ALL, len(across) != given.columns)
        return Edge(value.number, "copy" if is_exact else "reshape", rows, columns)

    def cell(self, row: int, column: int) -> "Node | bool | None":
        """The node that was assigned there. False if nothing was, and True if that is unclear."""
        owner = int(self._owners[row, column])
        return True if self._touched else owner >= 0 and self._cells.get(owner, True)

    def edges(self, old: Node | None, nodes: list[Node]) -> list[Edge]:
        """For the table as it is now. What was overwritten no longer counts."""
        edges, kept = [], self._owners < 0
        if old is not None:
            whole = np.flatnonzero(kept.all(axis=0))
            edges.append(Edge(old.number, "copy", Span(), Span(whole, whole)))
            for at in np.flatnonzero(kept.any(axis=0) & ~kept.all(axis=0))[:, None]:
                rows = np.flatnonzero(kept[:, at[0]])
                edges.append(Edge(old.number, "copy", Span(rows, rows), Span(at, at)))
        for number, written in enumerate(self._edges):
            for edge in written:
                alive = self._owners[edge.rows.target][:, edge.columns.target] <= number
                if alive.all():
                    edges.append(edge)
                elif alive.any():
                    used = (self._owners[:, edge.columns.target] <= number).any(axis=1)
                    rows_left = narrowed(edge.rows, used, nodes[edge.source].layout.rows)
                    edges.append(edge._replace(rows=rows_left))
        return edges


def is_signal(node: Node | None) -> bool:
    return node is not None and bool(node.traits.role.max(initial=0) > Role.CONSTANT)
