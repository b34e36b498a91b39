"""Make nodes, and recognise their values wherever those turn up again.

A *node* is the record of a column, a number or an object that came from the data. A column is
recognised by its *signature*, a hash of its cells; a number by its identity or its value; and an
object by its identity. So nothing has to follow them through attributes, containers, files or a
library's insides.
"""

import weakref
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, ItemsView, Iterable, Sequence, ValuesView
from dataclasses import replace
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from backtest.audit.scripts.lineage.cell_index import CellIndex, is_distinctive, spot_checks
from backtest.audit.scripts.lineage.graph import Node, Probe, Role, number_of_node
from backtest.audit.scripts.lineage.operands import Operand, Where, label_at
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.sources import Source
from backtest.audit.scripts.values import Cells, cells_from, is_discrete, number_of
from backtest.data import Floats

# An array's last columns stand for all of it: in a table of windows they hold the latest values.
_MOST_ARRAY_COLUMNS = 32
# This many of the latest columns are kept under one label. Each may be searched for a cell.
_MOST_NAMESAKES = 24
# Only this many items of a container are searched, so that a huge one holds up no operation.
_MOST_ITEMS = 2000
# Containers are searched to this depth, which also ends the search in one that holds itself.
_DEEPEST_NESTING = 3
# Data with more than this share below zero holds changes, and no levels.
_SIGNED_SHARE = 0.1
# CPython keeps one object for each small integer, up to this one.
_LARGEST_SHARED_INT = 256
# A role that no more than one in this many of a column's cells have is an exception.
_RARE_ROLE_ONE_IN = 10
# It tells objects apart as `id` does, without raising an audit event for each number in a loop.
_identity = object.__hash__
_FLAGS = (bool, np.bool_)


class _Writes(NamedTuple):
    """What a loop has put into one list or column, cell by cell."""

    target: object
    """The list or table itself. Holding it keeps its `id` from being used again."""
    written: set[int]
    """The nodes of the values."""
    conditions: set[int]
    """The nodes of the tests under which they were written."""


def parts_of(value: object) -> list[Any]:
    """Return the items of a container, or the values of a dict; nothing for anything else."""
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple | deque | ValuesView | ItemsView):
        return list(value)
    return []


def tracked_columns(cells: Cells) -> list[int]:
    """Return the positions of the columns that get nodes.

    Those that are all NaN get none, and nor do the first columns of a wide array without labels.
    """
    width = cells.values.shape[1]
    first = 0 if cells.labels else max(width - _MOST_ARRAY_COLUMNS, 0)
    has_values = ~np.isnan(cells.values[:, first:]).all(axis=0)
    return list((first + np.flatnonzero(has_values)).tolist())


class Registry:
    """All the nodes of a run, and the tables by which a value is matched to its node."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        """Each is at the position of its number."""
        self.roots: list[Node] = []
        """The columns of the data."""
        self.cells_seen = 0
        """How many cells have been looked at, as a measure of the recorder's work."""
        self.cell_index = CellIndex(self.nodes)
        self._probe_numbers = count()
        # Columns. A table goes by its `id`.
        self._by_signature: dict[int, Node] = {}
        self._by_label_and_signature: dict[tuple[Hashable, int], Node] = {}
        self._by_table_and_signature: dict[tuple[int, int], Node] = {}
        self._last_columns: dict[int, list[Node]] = {}
        self._namesakes: dict[Hashable, dict[Node, None]] = {}  # ordered sets, latest last
        self._writes: dict[Hashable, _Writes] = {}
        # Numbers. Each is held beside its node, which keeps its `id` from being used again.
        self._numbers_by_id: dict[int, tuple[object, Node]] = {}
        self._numbers_by_value: dict[float, Node] = {}
        # Objects. The function returns the object for as long as it lives.
        self._objects_by_id: dict[int, tuple[Callable[[], object], Operand]] = {}

    # Making nodes

    def probe(
        self, where: Where, value: Cells | float, columns: Sequence[int] | None = None
    ) -> Probe:
        """Make a probe: a value of this run, and where later runs find theirs to compare."""
        return Probe(next(self._probe_numbers), where.place, where.slot, value, columns)

    def add(
        self,
        where: Where,
        kind: Kind,
        role: Role,
        parents: Sequence[Node],
        keys: Sequence[Node] = (),
    ) -> Node:
        """Make a node whose values come from `parents`, and whose cells were picked by `keys`."""
        # A constant that is set under a condition comes from the data behind that condition.
        origins = parents or keys
        roots = origins[0].roots if origins else frozenset()
        for origin in origins[1:]:
            if not origin.roots <= roots:  # or else the one set is shared, and not copied
                roots |= origin.roots
        node = Node(
            len(self.nodes),
            where.place[0],
            kind,
            role,
            tuple(map(number_of_node, parents)),
            tuple(map(number_of_node, keys)) if keys else (),
            roots,
            where.callers,
        )
        self.nodes.append(node)
        return node

    def add_source(self, source: Source, where: Where) -> list[Node]:
        """Make a root for each column of numbers in a table of data, and return the roots.

        The roots are in the order of the columns. A column that takes many values, with more than
        `_SIGNED_SHARE` of them below zero, has the role `CHANGE`. Any other is a `LEVEL`.
        """
        cells = Cells(source.numbers.to_numpy(), None, tuple(source.numbers.columns))
        probe = self.probe(where.in_slot(), cells)  # no run has it as a value
        roots = []
        for at, values in enumerate(cells.values.T):
            is_signed = (values < 0).mean() > _SIGNED_SHARE and not is_discrete(values)
            role = Role.CHANGE if is_signed else Role.LEVEL
            root = self.add(where, Kind.LOAD, role, [])
            root.roots = frozenset([root.number])
            root.source = source, at
            root.probe = probe
            root.column = at
            root.is_pure = True
            roots.append(root)
            self.cell_index.add(root)
        self.roots += roots
        return roots

    def add_copy(self, where: Where, kind: Kind, parent: Node, keys: Sequence[Node] = ()) -> Node:
        """Make a node for some or all of another's cells, which keep their role and traits.

        The caller still has to give it its cells or its value. It takes over no reads and no fits.
        """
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
        self, table: object, cells: Cells, where: Where, new: dict[int, Node]
    ) -> None:
        """Give the new nodes of a table their cells, and recognise those from now on.

        `new` has the nodes by the positions of their columns in `cells`.
        """
        if not new:
            return
        self._last_columns[id(table)] = list(new.values())
        kept = cells.take(list(new))
        probe = self.probe(where, kept, None if kept is cells else list(new))
        signed = zip(new.values(), cells.signatures(new), strict=True)
        for at, (node, signature) in enumerate(signed):
            node.probe = probe
            node.column = at
            node.signature = signature
            self._by_table_and_signature[id(table), signature] = node
            if node.label is not None:
                self.remember_label(node, node.label, signature)
            # Any two columns of zeros are alike, so a constant one goes by its table or label only.
            varies = np.fmin.reduce(node.values) != np.fmax.reduce(node.values)
            if varies or len(node.values) == 1:
                self._remember_content(node, signature)

    def _remember_content(self, column: Node, signature: int) -> None:
        """Recognise a column by its cells alone, in whatever table and under whatever label."""
        self._by_signature.setdefault(signature, column)
        self.cell_index.note_recent(column)
        if not column.is_copy or column.kind is Kind.LOAD:
            self.cell_index.add(column)

    def remember_label(self, column: Node, label: Hashable, signature: int) -> None:
        """Note that a column was just seen under a label."""
        self._by_label_and_signature[label, signature] = column
        namesakes = self._namesakes.setdefault(label, {})
        namesakes.pop(column, None)  # so that it moves to the end
        namesakes[column] = None
        if len(namesakes) > _MOST_NAMESAKES:
            oldest = next(iter(namesakes))
            del namesakes[oldest]

    def forget_content(self, cells: Cells) -> None:
        """Stop recognising these columns by their cells, since data fetched again is a new source.

        Their nodes remain, and are still found in the very tables that held them.
        """
        for at, signature in enumerate(cells.signatures(range(cells.values.shape[1]))):
            self._by_signature.pop(signature, None)
            self._by_label_and_signature.pop((label_at(cells, at), signature), None)

    def remember_number(self, value: object, node: Node) -> None:
        """Recognise a number from now on by its identity, and by its value if that is not whole.

        Flags and small Python integers are not remembered at all. Of several nodes with one value,
        the latest is found by that value.
        """
        is_a_flag = isinstance(value, _FLAGS)
        is_a_small_int = type(value) is int and abs(value) <= _LARGEST_SHARED_INT
        if is_a_flag or is_a_small_int:
            return  # all code shares these objects, so they say nothing of their origin
        self._numbers_by_id[_identity(value)] = value, node
        if node.value is not None and node.value % 1 != 0:
            self._numbers_by_value[node.value] = node

    def remember_object(self, value: object, operand: Operand) -> None:
        """Let an object, such as a model or a rolling window, stand for an operand's nodes."""
        try:
            reference: Callable[[], object] = weakref.ref(value)
        except TypeError:  # a list, a tuple or a text, which then has to be kept alive
            reference = lambda: value  # noqa: E731
        self._objects_by_id[id(value)] = reference, replace(operand, value=None, cells=None)

    def note_write(
        self, target: object, label: Hashable, nodes: Iterable[Node], conditions: Iterable[Node]
    ) -> None:
        """Remember what a loop puts into a column or a list, and under which conditions.

        A column goes by its label, and anything without one by the identity of `target`.

        So writes to columns of the same name are pooled, even if they are in different tables.
        """
        key = id(target) if label is None else ("column", label)
        writes = self._writes.get(key)
        if writes is None:
            writes = self._writes[key] = _Writes(target, set(), set())
        writes.written.update(node.number for node in nodes)
        writes.conditions.update(node.number for node in conditions)

    # Recognising them

    def columns_labelled(self, label: Hashable) -> list[Node]:
        """Return the columns that were lately seen under a label, latest first."""
        return list(reversed(self._namesakes.get(label, {})))

    def last_columns_of(self, table: object) -> list[Node]:
        """Return the nodes that were last made for a table, before it was changed in place.

        These are only the columns that were new at that time. The list is empty if it never had
        any.
        """
        return self._last_columns.get(id(table), [])

    def number_node(self, value: Any) -> Node | None:
        """Return the node of a single number, or None if it is not known.

        It goes by the object's identity, and failing that by its value, which finds no whole
        number.
        """
        known = self._numbers_by_id.get(_identity(value))
        if known is None:
            return self._numbers_by_value.get(float(value))
        _, node = known
        return node

    def column_node(
        self, table: object, label: Hashable, signature: int, given: Node | None = None
    ) -> Node | None:
        """Return the node of a column with this signature, or None if there is none yet.

        Several may have it: the gain of a position that is always long equals the return. So a
        column of the same table comes first, then one with the same label, then `given`, which is
        an operand of the operation at hand that has these cells, and last any column with these
        cells, unless they are a repeated constant.
        """
        return (
            self._by_table_and_signature.get((id(table), signature))
            or self._by_label_and_signature.get((label, signature))
            or given
            or self._by_signature.get(signature)
        )

    def object_operand(self, value: object) -> Operand | None:
        """Return what a remembered object stands for, or None for any other value."""
        known = self._objects_by_id.get(id(value))
        if known is None:
            return None
        reference, operand = known
        if reference() is not value:  # that object has gone, and this one has its `id`
            return None
        return replace(operand, value=value)

    def is_of_words(self, node: Node) -> bool:
        """Whether a node comes from nothing but columns of names, such as tickers.

        It is also True for a node that comes from no column of the data at all.
        """
        for root in node.roots:
            origin = self.nodes[root].source
            if origin is not None:
                source, column = origin
                if column not in source.words:
                    return False
        return True

    def operand(self, value: Any, where: Where, depth: int = 0) -> Operand:
        """Return any value of the script, with the nodes that are recognised in it.

        This is no mere look-up: it makes nodes for new columns that hold known values, and for a
        container that was filled under a condition. `depth` is the number of containers that the
        value was found inside.
        """
        number = number_of(value)
        if number is not None:
            node = self.number_node(value)
            return Operand(value, [node] if node else [], where, number)
        known = self.object_operand(value)
        if known:
            known.where = where
            return known
        if isinstance(value, str) or value is None:
            return Operand(value, [], where)
        cells = cells_from(value)
        if cells is not None:
            return self._table_operand(value, cells, where)
        if depth >= _DEEPEST_NESTING:
            return Operand(value, [], where)
        return self._container_operand(value, where, depth)

    def _container_operand(self, container: object, where: Where, depth: int) -> Operand:
        """Return a list, a tuple or a dict, with the nodes of all its items."""
        labels: list[Hashable] = []
        found = Operand(container, [], where, labels=labels)
        for at, part in enumerate(islice(parts_of(container), _MOST_ITEMS)):
            inner = self.operand(part, where.part(at), depth + 1)
            found.nodes += inner.nodes
            labels += inner.labels or [None] * len(inner.nodes)
        if isinstance(container, dict) and len(found.nodes) == len(container):
            found.labels = list(container)  # as in `pd.DataFrame({"close": close})`
        if found.nodes:
            return found
        # After `if momentum > 0: winners.append(ticker)`, the list depends on that test.
        writes = self._writes.get(id(container))
        if writes and writes.conditions:
            conditions = self._nodes_numbered(writes.conditions)
            found.nodes = [self.add(where, Kind.APPEND, Role.CLASS, [], conditions)]
            found.labels = [None]
        return found

    def _table_operand(self, table: object, cells: Cells, where: Where) -> Operand:
        """Return a table, with a node for each column that is known or holds known values."""
        positions: list[int] = []
        labels: list[Hashable] = []
        found = Operand(table, [], where, cells=cells, positions=positions, labels=labels)
        self.cells_seen += cells.values.size
        columns = tracked_columns(cells)
        new = {}
        for at, signature in zip(columns, cells.signatures(columns), strict=True):
            label = label_at(cells, at)
            node = self.column_node(table, label, signature)
            if node is None:
                node = self.adopt(table, label, cells.values[:, at], where)
                if node is None:
                    continue
                new[at] = node
            elif label is not None:
                self.remember_label(node, label, signature)
            found.nodes.append(node)
            positions.append(at)
            labels.append(label)
        self.remember_columns(table, cells, where, new)
        return found

    # Columns that no operation was seen to make

    def adopt(self, table: object, label: Hashable, values: Floats, where: Where) -> Node | None:
        """Make a node for a column of unknown origin; or return None if nothing in it is known.

        It may be a copy of a known column that was made out of sight. Or a loop may have filled
        it one cell at a time, as with ``equity.append(cash)``.
        """
        written, conditions = self._written_into(table, label)
        items = self._items(table, values, written)
        parent_numbers = {item for item in items if item >= 0} if items else written
        parents = self._nodes_numbered(parent_numbers)
        role = _usual_role(parents) if parents else Role.CLASS
        may_score = any(parent.may_score for parent in parents)
        # The prices of trades are all in the column of closes, but are no mere copy of it.
        is_picked = sum(parent.is_picked for parent in parents) > len(parents) / 2
        if not is_picked and is_distinctive(values):
            original = self.cell_index.original(values, self.cell_index.candidates(values))
            if original:
                means_the_same = original.role == role and original.may_score == may_score
                if not parents or means_the_same:
                    return self.add_copy(where, Kind.PLAIN, original)
        if not parents and not conditions:
            return None
        node = self.add(where, Kind.APPEND, role, parents, self._nodes_numbered(conditions))
        node.items = items
        node.may_score = may_score
        node.is_picked = is_picked
        node.is_pure = not conditions and all(parent.is_pure for parent in parents)
        node.pending = next((parent.pending for parent in parents if parent.pending), None)
        return node

    def _written_into(self, table: object, label: Hashable) -> tuple[set[int], set[int]]:
        """Return the nodes that loops wrote into a column, and those of their conditions."""
        written: set[int] = set()
        conditions: set[int] = set()
        for key in (id(table), ("column", label)):
            writes = self._writes.get(key)
            if writes:
                written |= writes.written
                conditions |= writes.conditions
        return written, conditions

    def _items(self, table: object, values: Floats, written: set[int]) -> list[int]:
        """Return the number of each cell's node as a single number, with -1 where it has none.

        The list is in the order of the rows. It is empty if too few of the cells are known.
        `written` has the nodes that loops put into the column.
        """
        if isinstance(table, list | tuple | deque) and number_of(table[0]) is not None:
            # A list holds the very objects that were put into it, so one is proof enough.
            known = [self.number_node(item) for item in table]
            n_needed = 1
        elif any(value in self._numbers_by_value for value in spot_checks(values).tolist()):
            # An array holds only their values, which may match by chance. So most must.
            known = self._by_values(values, written)
            n_fractions = int(np.count_nonzero(np.nan_to_num(values) % 1))
            n_needed = n_fractions // 2 + 1
        else:
            return []
        if sum(node is not None for node in known) < n_needed:
            return []
        return [node.number if node else -1 for node in known]

    def _by_values(self, values: Floats, written: set[int]) -> list[Node | None]:
        """Return the node of each value that is not whole, or None if it is not known.

        Gains in cents recur, so the cells with one value get those `written` with it, in order.
        """
        twins: dict[float | None, list[Node]] = defaultdict(list)
        for node in self._nodes_numbered(written):
            twins[node.value].append(node)
        last_first: list[Node | None] = []
        for value in reversed(values.tolist()):
            latest = self._numbers_by_value.get(value)
            last_first.append(twins[value].pop() if latest and twins.get(value) else latest)
        return last_first[::-1]

    def _nodes_numbered(self, numbers: Iterable[int]) -> list[Node]:
        """Return the nodes with these numbers, oldest first."""
        return [self.nodes[number] for number in sorted(numbers)]


def _usual_role(cells: list[Node]) -> Role:
    """Return the role of a column that was put together from these nodes.

    It is the highest role that is not rare among them. The very highest would not do, since the
    first passes of a loop may differ from the rest. Nor would the commonest, since a gain may
    come only on the bars with a trade.
    """
    counts = Counter(cell.role for cell in cells)
    commonest, _ = counts.most_common(1)[0]
    frequent = [role for role, n in counts.items() if _RARE_ROLE_ONE_IN * n > len(cells)]
    return max([commonest, *frequent])
