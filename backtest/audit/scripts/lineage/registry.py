"""Know a value again, wherever it turns up.

A column is known by its content, and a number by its identity or its value. So nothing has to
follow them through attributes, containers, files or a library's insides.
"""

import weakref
from collections import Counter, deque
from collections.abc import Callable, Hashable, ItemsView, Iterable, Sequence, ValuesView
from dataclasses import dataclass, field, replace
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from backtest.audit.scripts.lineage.graph import Node, Probe, Role, Slot
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.rewriting import Place
from backtest.audit.scripts.runner.sources import Source
from backtest.audit.scripts.values import (
    Cells,
    cells_from,
    in_single_precision,
    is_discrete,
    number_of,
    signatures,
)
from backtest.data import Array, Floats

# An array's last columns stand for all of it: in a table of windows they hold the latest values.
_MOST_ARRAY_COLUMNS = 32
# How many of a column's cells are looked up, to tell whether it is a copy of another.
_SPOT_CHECKS = 24
# A column of unknown origin is looked up in a hash table of values, with this many bits. Once that
# is full, it is still found among the latest columns.
_INDEX_BITS = 23
_RECENT_COLUMNS = 8
_MOST_SORTED_COLUMNS = 1000
_MOST_NAMESAKES = 24
_MOST_ITEMS = 2000
_DEEPEST = 3
# Data with more than this share below zero holds changes, and no levels.
_SIGNED_SHARE = 0.1


class Where(NamedTuple):
    """Where a value was met."""

    place: Place
    slot: Slot
    callers: tuple[int, ...]

    def part(self, position: int) -> "Where":
        return self._replace(slot=(*self.slot, position))


@dataclass(slots=True, eq=False)
class Operand:
    """A value, and the nodes that it holds."""

    value: Any
    nodes: list[Node] = field(default_factory=list)
    where: Where | None = None
    number: float | None = None
    cells: Cells | None = None
    positions: list[int] = field(default_factory=list)
    """For a table: the column of each node."""
    labels: list[Hashable] = field(default_factory=list)
    """For a table, or a view of one: the label of each node."""
    via: Kind | None = None
    """For a view, such as a rolling window: what made it."""
    keys: Sequence[Node] = ()
    """For a grouping: what it is by."""
    keyword: str | None = None
    is_literal: bool = False

    @property
    def role(self) -> Role:
        return max((node.role for node in self.nodes), default=Role.CONSTANT)

    @property
    def rows(self) -> int:
        """1 for a number, and 0 for what is neither a number nor a table."""
        return len(self.cells.values) if self.cells else int(self.number is not None)


def parts_of(value: object) -> list[Any]:
    """What a container holds."""
    if isinstance(value, dict):
        return list(value.values())
    is_container = isinstance(value, list | tuple | deque | ValuesView | ItemsView)
    return list(value) if is_container else []  # type: ignore[call-overload]


def tracked_columns(cells: Cells) -> list[int]:
    width = cells.values.shape[1]
    first = 0 if cells.labels else max(width - _MOST_ARRAY_COLUMNS, 0)
    has_values = ~np.isnan(cells.values[:, first:]).all(axis=0)
    return list((first + np.flatnonzero(has_values)).tolist())


class Registry:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.roots: list[Node] = []
        self.cells_seen = 0
        self._probe_numbers = count()
        self._by_signature: dict[int, Node] = {}
        self._by_label: dict[tuple[Hashable, int], Node] = {}
        self._by_table: dict[tuple[int, int], Node] = {}
        self._last_columns: dict[int, list[Node]] = {}
        self._by_value: dict[float, Node] = {}
        self._by_identity: dict[int, tuple[Callable[[], Any], Operand]] = {}
        self._numbers: dict[int, tuple[Any, Node]] = {}
        self._writes: dict[Hashable, tuple[Any, set[int], set[int]]] = {}
        self._holders = np.zeros(2**_INDEX_BITS, dtype=np.int32)
        self._recent: deque[Node] = deque(maxlen=_RECENT_COLUMNS)
        self._sorted: dict[int, tuple[Array, Array]] = {}
        self._namesakes: dict[Hashable, dict[Node, None]] = {}

    # Making nodes

    def probe(self, where: Where, value: Cells | float, columns: Any = None) -> Probe:
        return Probe(next(self._probe_numbers), where.place, where.slot, value, columns)

    def add(
        self,
        where: Where,
        kind: Kind,
        role: Role,
        parents: Sequence[Node],
        keys: Sequence[Node] = (),
    ) -> Node:
        origins = parents or keys
        roots = origins[0].roots if origins else frozenset()
        for origin in origins[1:]:
            if not origin.roots <= roots:
                roots |= origin.roots
        numbers = tuple(parent.number for parent in parents)
        node = Node(len(self.nodes), where.place[0], kind, role, numbers)
        node.keys = tuple(key.number for key in keys)
        node.roots = roots
        node.callers = where.callers
        self.nodes.append(node)
        return node

    def add_source(self, source: Source, where: Where) -> list[Node]:
        cells = Cells(source.numbers.to_numpy(), None, tuple(source.numbers.columns))
        probe = self.probe(where._replace(slot=()), cells)  # no run has it as a value
        roots = []
        for at, values in enumerate(cells.values.T):
            is_signed = (values < 0).mean() > _SIGNED_SHARE and not is_discrete(values)
            root = self.add(where, Kind.LOAD, Role.CHANGE if is_signed else Role.LEVEL, [])
            root.roots = frozenset([root.number])
            root.source = source, at
            root.probe = probe
            root.column = at
            root.is_pure = True
            roots.append(root)
            self._index(root)
        self.roots += roots
        return roots

    def add_copy(self, where: Where, kind: Kind, parent: Node, keys: Sequence[Node] = ()) -> Node:
        node = self.add(where, kind, parent.role, [parent], keys)
        node.is_copy = True
        node.is_pure = parent.is_pure
        node.may_score = parent.may_score
        node.is_picked = parent.is_picked
        node.is_clipped = parent.is_clipped
        node.is_coefficient = parent.is_coefficient
        node.pending = parent.pending
        node.selector = parent.selector
        return node

    # Remembering values

    def remember_columns(
        self, value: Any, cells: Cells, where: Where, new: dict[int, Node]
    ) -> None:
        """Give the new nodes of a table their cells, and know them from now on."""
        if not new:
            return
        self._last_columns[id(value)] = list(new.values())
        kept = cells.take(list(new))
        probe = self.probe(where, kept, None if kept is cells else list(new))
        pairs = zip(new.values(), signatures(kept.values), strict=True)
        for at, (node, signature) in enumerate(pairs):
            node.probe = probe
            node.column = at
            node.signature = signature
            self._by_table[id(value), signature] = node
            if node.label is not None:
                self.name(node, node.label, signature)
            if np.nanmin(node.values) != np.nanmax(node.values) or len(node.values) == 1:
                self._by_signature.setdefault(signature, node)
                self._recent.append(node)
                if not node.is_copy or node.kind is Kind.LOAD:
                    self._index(node)

    def name(self, node: Node, label: Hashable, signature: int) -> None:
        self._by_label[label, signature] = node
        namesakes = self._namesakes.setdefault(label, {})
        namesakes.pop(node, None)
        namesakes[node] = None
        if len(namesakes) > _MOST_NAMESAKES:
            del namesakes[next(iter(namesakes))]

    def named(self, label: Hashable) -> list[Node]:
        """The columns that were lately seen under a label, latest first."""
        return list(reversed(self._namesakes.get(label, {})))

    def forget_content(self, cells: Cells) -> None:
        """The same data, fetched again, is a source of its own."""
        for at, signature in enumerate(signatures(cells.values)):
            self._by_signature.pop(signature, None)
            self._by_label.pop((cells.labels[at] if cells.labels else None, signature), None)

    def last_columns_of(self, table: Any) -> list[Node]:
        """Those that a table was last given, before it was changed in place."""
        return self._last_columns.get(id(table), [])

    def remember_number(self, value: Any, node: Node) -> None:
        """Flags and small whole numbers are shared by all, and so say nothing of their origin."""
        if isinstance(value, bool | np.bool_) or (type(value) is int and abs(value) <= 256):
            return
        self._numbers[id(value)] = value, node
        if node.value is not None and node.value % 1:
            self._by_value[node.value] = node

    def remember_object(self, value: Any, operand: Operand) -> None:
        try:
            reference: Callable[[], Any] = weakref.ref(value)
        except TypeError:
            reference = lambda: value  # noqa: E731
        self._by_identity[id(value)] = reference, replace(operand, value=None, cells=None)

    def note_write(self, target: Any, label: Hashable, nodes: Any, conditions: Any) -> None:
        """Remember what a loop puts into a column or a list, cell by cell."""
        key = id(target) if label is None else ("column", label)
        _, written, guards = self._writes.setdefault(key, (target, set(), set()))
        written.update(node.number for node in nodes)
        guards.update(node.number for node in conditions)

    # Knowing them again

    def number_node(self, value: Any) -> Node | None:
        if known := self._numbers.get(id(value)):
            return known[1]
        return self._by_value.get(float(value))

    def column_node(
        self, table: Any, label: Hashable, signature: int, given: Node | None = None
    ) -> Node | None:
        """`given` is an operand with these cells. A gain that is always long has a return's too."""
        return (
            self._by_table.get((id(table), signature))
            or self._by_label.get((label, signature))
            or given
            or self._by_signature.get(signature)
        )

    def object_operand(self, value: Any) -> Operand | None:
        known = self._by_identity.get(id(value))
        return replace(known[1], value=value) if known and known[0]() is value else None

    def operand(self, value: Any, where: Where, depth: int = 0) -> Operand:
        if (number := number_of(value)) is not None:
            node = self.number_node(value)
            return Operand(value, [node] if node else [], where, number)
        if known := self.object_operand(value):
            known.where = where
            return known
        if isinstance(value, str) or value is None:
            return Operand(value, [], where)
        if (cells := cells_from(value)) is not None:
            return self._table(value, cells, where)
        found = Operand(value, [], where)
        if depth < _DEEPEST:
            for at, part in enumerate(islice(parts_of(value), _MOST_ITEMS)):
                inner = self.operand(part, where.part(at), depth + 1)
                found.nodes += inner.nodes
                found.labels += inner.labels or [None] * len(inner.nodes)
            if isinstance(value, dict) and len(found.nodes) == len(value):
                found.labels = list(value)
            if not found.nodes and (writes := self._writes.get(id(value))) and writes[2]:
                found.nodes = [self.add(where, Kind.APPEND, Role.CLASS, [], self._at(writes[2]))]
                found.labels = [None]
        return found

    def _table(self, value: Any, cells: Cells, where: Where) -> Operand:
        found = Operand(value, [], where, cells=cells)
        self.cells_seen += cells.values.size
        columns = tracked_columns(cells)
        new = {}
        for at, signature in zip(columns, signatures(cells.values[:, columns]), strict=True):
            label = cells.labels[at] if cells.labels else None
            node = self.column_node(value, label, signature)
            if node is None and (node := self.adopt(value, label, cells.values[:, at], where)):
                new[at] = node
            if node:
                if label is not None and at not in new:
                    self.name(node, label, signature)
                found.nodes.append(node)
                found.positions.append(at)
                found.labels.append(label)
        self.remember_columns(value, cells, where, new)
        return found

    def adopt(self, table: Any, label: Hashable, values: Floats, where: Where) -> Node | None:
        """A node for a column that no operation was seen to make, if it holds known values."""
        items = self._items(table, values)
        found = {item for item in items if item >= 0}
        guards: set[int] = set()
        for key in (id(table), ("column", label)):
            if writes := self._writes.get(key):
                guards |= writes[2]
                if not items:
                    found |= writes[1]
        parents = self._at(found)
        role = _usual_role(parents) if parents else Role.CLASS
        is_picked = 2 * sum(parent.is_picked for parent in parents) > len(parents)
        if not is_picked and _is_telling(values):
            original = self.original(values, self.holders(values))
            is_scored = any(parent.may_score for parent in parents)
            if original and (
                not parents or (original.role, original.may_score) == (role, is_scored)
            ):
                return self.add_copy(where, Kind.PLAIN, original)
        if not parents and not guards:
            return None
        node = self.add(where, Kind.APPEND, role, parents, self._at(guards))
        node.items = items
        node.may_score = any(parent.may_score for parent in parents)
        node.is_picked = is_picked
        node.is_pure = not guards and all(parent.is_pure for parent in parents)
        node.pending = next((parent.pending for parent in parents if parent.pending), None)
        return node

    def _items(self, table: Any, values: Floats) -> list[int]:
        """The node of each cell, if enough of them are known as single numbers."""
        if isinstance(table, list | tuple | deque) and number_of(table[0]) is not None:
            known = [self.number_node(item) for item in table]
            needed = 1
        elif any(value in self._by_value for value in _spot_checks(values).tolist()):
            known = [self._by_value.get(value) for value in values.tolist()]
            needed = int(np.count_nonzero(np.nan_to_num(values) % 1)) // 2 + 1
        else:
            return []
        if sum(node is not None for node in known) < needed:
            return []
        return [node.number if node else -1 for node in known]

    def _at(self, numbers: Iterable[int]) -> list[Node]:
        return [self.nodes[number] for number in sorted(numbers)]

    def is_of_words(self, node: Node) -> bool:
        """Whether it comes from nothing but names, such as tickers."""
        columns = filter(None, (self.nodes[root].source for root in node.roots))
        return all(at in source.words for source, at in columns)

    def holders(self, values: Floats) -> list[Node]:
        """The columns that may hold these values. Oldest first, since a copy says less."""
        numbers = np.unique(self._holders[_slots(_spot_checks(values))])
        return [*(self.nodes[number - 1] for number in numbers[numbers > 0]), *self._recent]

    def _index(self, column: Node) -> None:
        """A value belongs to the first column that had it, or to the table it was read into."""
        slots = _slots(column.values[np.isfinite(column.values)])
        if column.kind is not Kind.LOAD:
            slots = slots[self._holders[slots] == 0]
        self._holders[slots] = column.number + 1

    def original(self, values: Floats, candidates: Iterable[Node]) -> Node | None:
        """The first of the columns that holds these values."""
        checks = in_single_precision(_spot_checks(values))
        if not len(checks):
            return None
        for candidate in candidates:
            if candidate.rows and len(ordered := self._in_order(candidate)[0]):
                at = np.minimum(ordered.searchsorted(checks), len(ordered) - 1)
                if (ordered[at] == checks).all():
                    return candidate
        return None

    def row_of(self, column: Node, value: float, guesses: Iterable[Any] = ()) -> int | None:
        """Where a column holds a value. Of several rows the last, which accuses nobody."""
        values = column.values
        for guess in guesses:
            if isinstance(guess, int | np.integer) and -len(values) <= guess < len(values):
                cell = values[guess]
                if cell == value or (cell != cell and value != value):
                    return int(guess) % len(values)
        ordered, rows = self._in_order(column)
        single = np.float32(value) if abs(value) < 1e38 else np.float32(np.nan)
        last = int(ordered.searchsorted(single, side="right")) - 1
        return int(rows[last]) if last >= 0 and ordered[last] == single else None

    def _in_order(self, column: Node) -> tuple[Array, Array]:
        if column.number not in self._sorted:
            single = in_single_precision(column.values)
            rows = np.argsort(single, kind="stable")[: np.count_nonzero(~np.isnan(single))]
            if len(self._sorted) > _MOST_SORTED_COLUMNS:
                del self._sorted[next(iter(self._sorted))]
            self._sorted[column.number] = single[rows], rows
        return self._sorted[column.number]


def _spot_checks(values: Floats) -> Floats:
    """Some of a column's values, without the zeros that fill gaps unless there are no others."""
    finite = values[np.isfinite(values)]
    telling = finite[finite != 0]
    chosen = telling if len(telling) else finite
    return chosen[:: len(chosen) // _SPOT_CHECKS + 1]


def _is_telling(values: Floats) -> bool:
    """Whether finding these values in a column could be more than chance."""
    checks = np.unique(_spot_checks(values))
    n_needed = _SPOT_CHECKS // 4 if (np.round(checks, 1) == checks).all() else 1
    return len(checks) >= n_needed and (len(values) < _SPOT_CHECKS or not is_discrete(values))


def _slots(values: Floats) -> Array:
    bits = in_single_precision(values).view(np.uint32)
    return np.asarray((bits * np.uint32(0x9E3779B1)) >> np.uint32(32 - _INDEX_BITS))


def _usual_role(nodes: list[Node]) -> Role:
    """The first passes of a loop may differ from the rest, and a score may come only at times."""
    roles = Counter(node.role for node in nodes)
    usual = roles.most_common(1)[0][0]
    return max(role for role, n in roles.items() if role == usual or 10 * n > len(nodes))
