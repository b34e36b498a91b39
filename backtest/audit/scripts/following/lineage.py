"""Which node stands for a value that the running script holds.

Tables, floats and objects are known by their identity. Values that Python shares, such as True
and small integers, are known by the variable that holds them.
"""

import weakref
from collections import deque
from collections.abc import Iterator, ValuesView
from dataclasses import dataclass, field
from datetime import date
from types import BuiltinMethodType
from typing import Any

import numpy as np

from backtest.audit.scripts.following.graph import SAME, Edge, Key, Node, Role, Span
from backtest.audit.scripts.following.links import aligned
from backtest.audit.scripts.following.operands import Operand
from backtest.audit.scripts.following.roles import inherited, refine
from backtest.audit.scripts.following.subscripts import ALL, Writes
from backtest.audit.scripts.following.values import (
    Layout,
    frozen,
    is_number_list,
    is_tabular,
    layout_of,
    parts_of,
)
from backtest.data import PANDAS

_SHARED = (int, str, bytes, np.bool_, date, np.datetime64, type(None))
_DEEPEST = 3


@dataclass(slots=True, eq=False)
class Tracked:
    holder: Any
    """The value, or a weak reference to it."""
    node: Node | None = None
    view: Operand | None = None
    """For an indexer, a window or the like: the table behind it."""
    transposed: Node | None = None
    """The table that it is the transpose of."""
    writes: Writes | None = None
    items: dict[Any, Node | None] = field(default_factory=dict)
    """For a list or a dict: the nodes of what was put into it."""


def is_shared(value: object) -> bool:
    if type(value) is int:
        return -5 <= value <= 256
    return isinstance(value, _SHARED) or (isinstance(value, float) and value != value)


def own(value: Any) -> Any:
    """An equal value with an identity of its own, if it is a number that can have one."""
    is_plain = type(value) in (int, float) or isinstance(value, np.number)
    return value * 1 if is_plain and value == value else value


class Lineage:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.key: Key = ((0, 0, 0), 0)
        """Where new nodes are made."""
        self.callers: tuple[int, ...] = ()
        self.cells = 0
        self.last: tuple[Any, Node] | None = None
        """The value that the last expression gave, where its identity will not find its node."""
        self._entries: dict[int, Tracked] = {}
        self._variables: dict[str, tuple[int, list[tuple[Any, Node | None]]]] = {}

    def add(self, op: str, layout: Layout, edges: list[Edge], **facts: Any) -> Node:
        traits = facts.pop("traits", None) or inherited(edges, self.nodes, *layout[:2])
        key, is_numeric = facts.pop("key", self.key), facts.pop("is_numeric", True)
        node = Node(
            len(self.nodes), key, op, layout, edges, traits, is_numeric, self.callers, **facts
        )
        if node.shape == (1, 1):
            inputs = (self.nodes[edge.source] for edge in edges if edge.kind != "key")
            node.depth = 1 + max((one.depth for one in inputs), default=0)
        self.nodes.append(node)
        self.cells += layout.rows * layout.columns
        return node

    def entry(self, value: object) -> Tracked | None:
        return self._entries.get(id(value))

    def enter(
        self, value: object, node: Node | None = None, view: Operand | None = None
    ) -> Tracked:
        at = id(value)
        try:
            holder: Any = weakref.ref(value, lambda _: self._entries.pop(at, None))
        except TypeError:
            holder = value
        self._entries[at] = Tracked(holder, node, view)
        return self._entries[at]

    def give(self, operands: list[Operand]) -> Any:
        """Let the values be known by their nodes, and return the last."""
        for value, node in ((one.value, one.node) for one in operands if one.node):
            if is_shared(value):
                self.last = value, node
            else:
                self.enter(value, node)
        return operands[-1].value if operands else None

    def passing(self, operand: Operand) -> Any:
        """Pass a value on to the next expression, with a node that its identity may not find."""
        if operand.node:
            self.last = operand.value, operand.node
        return operand.value

    def behind(self, value: object) -> Operand:
        """The table behind a view, and the way to it; or the value itself."""
        entry = self.entry(value)
        return entry.view if entry and entry.view else Operand(value)

    def operand(self, value: object, variable: str | None = None) -> Operand:
        """Its node may be out of date; see `settled`."""
        last, self.last = self.last, None
        bound = self._variables.get(_name(variable), (0, []))[1] if variable else []
        for held, node in (*bound, *([last] if last else ())):
            if held is value:
                return Operand(value, node)
        entry = self._entries.get(id(value))
        return Operand(value, entry.node if entry else None)

    def is_bound(self, variable: str, value: object) -> bool:
        return any(held is value for held, _ in self._variables.get(_name(variable), (0, []))[1])

    def bind(self, variable: str, site: int, held: list[tuple[Any, Node | None]]) -> None:
        self._variables[_name(variable)] = site, held

    def bound_at(self, variable: str | None) -> int | None:
        return self._variables.get(_name(variable), (None,))[0] if variable else None

    def settled(self, operand: Operand) -> Operand:
        """With the table behind any view, and a node that covers every change made in place."""
        value, entry = operand.value, self._entries.get(id(operand.value))
        node = operand.node
        if entry and entry.view and entry.view.value is None:
            return Operand(value, None, operand.slot, operand.keyword, entry.view.via)
        if entry and entry.view:
            table = self.settled(self.operand(entry.view.value, None))
            return Operand(table.value, table.node, operand.slot, operand.keyword, entry.view.via)
        if operand.before is not None:
            return operand
        if isinstance(value, list | deque | tuple) and is_number_list(value):
            node = self._gathered(value, entry) or node
        elif entry and is_tabular(value):
            node = self._flushed(value, entry)
        return Operand(value, node, operand.slot, operand.keyword)

    def _flushed(self, table: Any, entry: Tracked) -> Node | None:
        if writes := entry.writes:
            edges, key = writes.edges(entry.node, self.nodes), ((writes.site, 0, 0), 0)
            entry.node, entry.writes = self.add("setitem", writes.layout, edges, key=key), None
        old, layout = entry.node, layout_of(table)
        if old is None or not old.is_numeric or is_current(old.layout, layout, table):
            return old
        edge = aligned(old, layout, "copy", by_label=old.layout.rows != layout.rows)
        if edge.rows.pooled and old.layout.rows < layout.rows:
            edge = edge._replace(rows=Span(slice(old.layout.rows)))
        if edge.columns.pooled:
            shared = slice(min(old.layout.columns, layout.columns))
            edge = edge._replace(columns=Span(shared, shared))
        edge = edge._replace(kind="reshape") if edge.rows.pooled else edge
        entry.node = self.add("setitem", layout, [edge], key=old.key, marks=old.marks & {"source"})
        return entry.node

    def _gathered(self, numbers: Any, entry: Tracked | None) -> Node | None:
        """A list of numbers, as a column."""
        old, items = (entry.node, entry.items) if entry else (None, {})
        old = old if old and old.is_numeric and old.layout.rows <= len(numbers) else None
        known = old.layout.rows if old else 0
        if known == len(numbers) and not items:
            return old
        later = {at: self.operand(numbers[at], None).node for at in range(known, len(numbers))}
        edges = [
            Edge(node.number, "copy", Span(slice(at, at + 1), ALL, True))
            for at, node in (later | items).items()
            if node and at < len(numbers)
        ]
        if old:
            kept: Any = np.setdiff1d(np.arange(known), list(items))
            edges.append(Edge(old.number, "copy", Span(kept, kept), SAME))
        if not edges:
            return None
        node = self.add("list", Layout(len(numbers)), edges, frozen=frozen(numbers))
        if all(self.nodes[edge.source].traits.role[0] == Role.LEVEL for edge in edges):
            refine(node, [], "")
        if isinstance(numbers, list):
            self.enter(numbers, node)
        return node

    def items(self, container: Any) -> list[Operand]:
        """What a list, a dict or the like holds, in order."""
        entry, parts = self.entry(container), parts_of(container)
        if entry and entry.view and isinstance(container, ValuesView):
            return [Operand(one.value, one.node) for one in entry.view.via["values"]]
        keys = container if isinstance(container, dict) else range(len(parts))
        put = entry.items if entry else {}
        return [
            Operand(part, put[key]) if put.get(key) else self.operand(part, None)
            for key, part in zip(keys, parts, strict=True)
        ]

    def leaves(self, *operands: Operand) -> list[Operand]:
        """The operands, settled, and whatever they hold that has a node."""
        return [leaf for one in operands for leaf in self._leaves(one, _DEEPEST)]

    def _leaves(self, operand: Operand, depth: int) -> Iterator[Operand]:
        yield (whole := self.settled(operand))
        value = operand.value
        value = value.__self__ if isinstance(value, BuiltinMethodType) else value  # as `scores.get`
        if depth and not (whole.node and (whole.node.is_numeric or "source" in whole.node.marks)):
            for item in self.items(value):
                item.keyword, item.slot = operand.keyword, -1
                yield from (leaf for leaf in self._leaves(item, depth - 1) if leaf.node)


def is_current(known: Layout, now: Layout, table: object) -> bool:
    if known.rows == 1 and known.columns == now.rows * now.columns:
        return True
    is_relabelled = isinstance(table, PANDAS) and (
        known.keys is not now.keys or known.labels is not now.labels
    )
    return known[:2] == now[:2] and not is_relabelled


def _name(variable: str) -> str:
    """An attribute goes by its own name, whatever its object is called."""
    return variable[max(variable.find("."), 0) :]
