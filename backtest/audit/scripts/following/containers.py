"""Follow values through subscripts, views, lists and dicts, where no cell is computed."""

from collections import deque
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.scripts.following import operations as ops
from backtest.audit.scripts.following.conditions import conditioned
from backtest.audit.scripts.following.deriving import Deriver
from backtest.audit.scripts.following.graph import RESULT, SAME, Edge, Node, Role
from backtest.audit.scripts.following.lineage import Lineage, own
from backtest.audit.scripts.following.operands import Operand, Operation
from backtest.audit.scripts.following.picking import Picker, ranked_by
from backtest.audit.scripts.following.subscripts import ALL, is_signal
from backtest.audit.scripts.following.values import is_number, is_numeric, is_tabular, layout_of
from backtest.data import PANDAS

CONTAINERS = (list, tuple, dict, deque, set)


class Carrier:
    def __init__(self, lineage: Lineage, deriver: Deriver) -> None:
        self._lineage, self._deriver, self.picker = lineage, deriver, Picker(lineage)

    def is_a_field(self, value: Any, name: str) -> bool:
        """Whether ``value.name`` means ``value["name"]``."""
        table = self._lineage.behind(value).value
        if isinstance(value, tuple):
            return name in getattr(value, "_fields", ())
        if not isinstance(table, PANDAS) or hasattr(type(table), name) or name in ops.OWN_ROW:
            return False
        return name in (table.columns if isinstance(table, pd.DataFrame) else table.index)

    def subscript(self, action: Operation, result: Any) -> Any:
        lineage, table = self._lineage, action.given[0]
        key = action.given[1] if action.op == "getitem" else Operand(action.op)
        if isinstance(table.value, tuple) and action.is_attribute:
            key = Operand(table.value._fields.index(action.op))  # type: ignore[attr-defined]
        if lineage.behind(table.value).via.keys() & (ops.WINDOWS | ops.GROUPINGS):
            whole = lineage.settled(table)
            part = Operand(whole.value[key.value], via=whole.via)
            if node := self.picker.read(Operand(whole.value, whole.node), key, part.value):
                lineage.enter(part.value, node)
                lineage.enter(result, view=part)
            return result
        entry = lineage.entry(table.value)
        is_a_holder = isinstance(table.value, CONTAINERS) or not (
            entry or table.node or is_tabular(key.value)
        )
        if is_a_holder and (found := self._held(table, key, result)):
            return lineage.passing(found)
        result = result if isinstance(table.value, list) else own(result)
        if node := self.picker.read(table, key, result):
            node.defined = (*action.defined, *node.defined)
            lineage.give([Operand(result, node)])
        elif not (entry and entry.writes and is_number(result)):
            action.op = "getitem"
            lineage.give(self._deriver.derive(action, result))
        return result

    def _held(self, holder: Operand, key: Operand, result: Any) -> Operand | None:
        """What a container holds, unless that is to be read as a cell of a column."""
        found, entry = self._lineage.operand(result), self._lineage.entry(holder.value)
        if entry and entry.items and not isinstance(key.value, slice):
            at = key.value if isinstance(holder.value, dict) else key.value % len(holder.value)
            found.node = found.node or entry.items.get(at)
        if (owner := holder.node) and (owner.is_numeric or "source" in owner.marks):
            return conditioned(self._lineage, found, _signals(key.node)) if found.node else None
        if not owner and isinstance(key.value, slice) and is_numeric(result):
            return None
        return conditioned(self._lineage, found, _signals(key.node, owner))

    def method(self, action: Operation, result: Any) -> Any:
        """Of a list, a dict or the like."""
        container, *others = action.given
        values = container.value
        if action.op == "values":
            self.view(action, result)
        if action.op == "get" and others[0].value in values:
            return self._lineage.passing(
                self._held(container, others[0], result) or Operand(result)
            )
        if action.op == "sort" or (action.op == "index" and others[0].node):
            found = self.chosen(action, values if result is None else result)
            return None if result is None else found
        if action.op in ("append", "extend") and isinstance(values, list):
            added = others[0] if action.op == "append" else self._lineage.settled(others[0])
            nodes = [added.node]
            if action.op == "extend":
                size = len(added.value) if added.node and is_numeric(added.value) else 0
                items = (self.item(added, at, values[at - size]) for at in range(size))
                nodes = [item[0].node if item else None for item in items]
            if any(nodes):
                entry = self._lineage.entry(values) or self._lineage.enter(values)
                entry.items.update(enumerate(nodes, start=len(values) - len(nodes)))
        return result

    def chosen(self, action: Operation, result: Any) -> Any:
        """As ``max(results, key=...)``, which gives a record or a model that has its own nodes."""
        lineage = self._lineage
        choice = self._deriver.node(action, result, lineage.leaves(*action.given), None)
        if not choice or not (choice.marks & {"choice", "source"} or action.returned):
            return result
        choice.marks |= set() if "source" in choice.marks else {"ranked"}
        if isinstance(result, list):
            lineage.enter(result, choice)
            return result
        return lineage.passing(conditioned(self._lineage, lineage.operand(result), [choice]))

    def before_change(self, operands: list[Operand]) -> list[Operand]:
        """Note the cells of a table that is about to be changed in place."""
        settled = [self._lineage.settled(one) if is_numeric(one.value) else one for one in operands]
        for one in (one for one in settled if one.node and one.node.is_numeric):
            if isinstance(one.value, list):  # its floats keep their nodes, wherever they go
                for at, item in enumerate(one.value):
                    self.item(one, at, item)
                self._lineage.enter(one.value)
            else:
                one.before = one.cells
        return settled

    def labels(self, action: Operation, result: Any) -> None:
        """The labels of a table say nothing of its values, unless those have ranked or picked."""
        table = self._lineage.settled(action.given[0]).node
        if not table or action.op != "index" or result.dtype.kind != "O":
            return
        edge = Edge(table.number, "key") if "ranked" in table.marks else table.picker
        if edge and is_tabular(result):
            edge = edge._replace(rows=edge.rows._replace(target=ALL, pooled=True))
            node = self._lineage.add("index", layout_of(result), [edge], marks={"ranked"})
            self._lineage.enter(result, node)

    def view(self, action: Operation, result: Any) -> None:
        """An indexer, a window, a grouping or an iterator, which stands for the table behind it."""
        lineage, op = self._lineage, action.op
        if op in ("zip", "enumerate"):
            members = [lineage.settled(one) for one in action.given if one.keyword is None]
            members = members[:1] if op == "enumerate" else members
            lineage.enter(result, view=Operand(None, via={op: members}))
            return
        behind = lineage.behind(action.given[0].value)
        if isinstance(behind.value, dict):
            lineage.enter(result, view=Operand(None, via={"values": lineage.items(behind.value)}))
        if isinstance(table := behind.value, PANDAS):
            if op in ops.WINDOWS or op == "groupby":
                table = self._with_settings(action, table)
            via = behind.via | {op: None if op in ops.INDEXERS else result}
            lineage.enter(result, view=Operand(table, via=via))

    def _with_settings(self, action: Operation, table: Any) -> Any:
        """A window's length may have been chosen, and groups may be those of a signal."""
        lineage = self._lineage
        if (node := lineage.settled(Operand(table)).node) is None:
            return table
        signals = _signals(*(leaf.node for leaf in lineage.leaves(*action.given[1:])))
        keys, picker = [Edge(one.number, "key") for one in signals], None
        if action.op == "groupby":
            keys, picker = [], ranked_by(node, node, action.argument("by", 1))
            for one in signals:
                if one.traits.role.max() == Role.SIGNAL and one.shape[0] == node.shape[0]:
                    picker = Edge(one.number, "key", SAME)
        if keys or picker:
            table, edges = table.copy(deep=False), [Edge(node.number, "copy", SAME, SAME), *keys]
            lineage.enter(table, lineage.add(action.op, layout_of(table), edges, picker=picker))
        return table

    def item(self, source: Operand, at: int, item: Any) -> list[Operand]:
        """Give nodes to the `at`-th item of something that is looped over, and to its parts."""
        found = self._parts(source, at, item)
        self._lineage.give(found)
        self._lineage.last = None
        return found

    def _parts(self, source: Operand, at: int, item: Any) -> list[Operand]:
        node, via, cells = source.node, source.via, self.picker.cells
        if members := via.get("zip") or via.get("enumerate"):
            pairs = zip(members, item[-len(members) :], strict=False)
            return [found for one, part in pairs for found in self._parts(one, at, part)]
        if "values" in via:
            return via["values"][at : at + 1]  # type: ignore[no-any-return]
        if node is None or (not via and (known := self._lineage.entry(item)) and known.node):
            entry = self._lineage.entry(source.value)
            own_node = [Operand(item, entry.items[at])] if entry and at in entry.items else []
            return own_node + (self._lineage.items(item) if type(item) is tuple else [])
        value = item[1] if via.keys() & {"iterrows", "items", *ops.GROUPINGS} else item
        if "itertuples" in via:
            first = len(item) - node.shape[1]
            nodes = {
                k: cells(node, at, k - first, item[k])
                for k in range(first, len(item))
                if is_number(item[k])
            }
            self._lineage.enter(item).items = nodes
            return [Operand(item[k], one) for k, one in nodes.items()]
        is_a_column = isinstance(source.value, pd.DataFrame) and "iterrows" not in via
        if via.keys() & ops.GROUPINGS or not node.is_numeric or not (is_numeric(value) or via):
            is_plain = node.is_numeric and not via and "ranked" not in node.marks
            each = Operation("each", self._lineage.key[0], [Operand(source.value, node)])
            return [] if is_plain else self._deriver.derive(each, value, None)
        if is_a_column:
            return [Operand(value, cells(node, ALL, at, value))] if via else []
        if node.shape[0] == 1 < node.shape[1] and np.ndim(source.value) == 1:
            return [Operand(value, cells(node, 0, at, value))]
        return [Operand(value, cells(node, at, ALL, value))]

    def unpacked(self, action: Operation, result: Any) -> list[Operand]:
        lineage, whole = self._lineage, action.given[0]
        entry, source = lineage.entry(whole.value), lineage.settled(whole)
        if not source.node or not isinstance(result, tuple | list):
            return lineage.items(result)
        if source.node.is_numeric and np.ndim(whole.value) == 1:
            return [one for at, part in enumerate(result) for one in self.item(source, at, part)]
        parts = list(enumerate(result))
        if entry and entry.transposed:
            nodes = [self.picker.cells(entry.transposed, ALL, k, part) for k, part in parts]
        elif source.node.is_numeric or "source" in source.node.marks:
            nodes = [
                self._deriver.node(action, part, [source], RESULT - 1 - k) for k, part in parts
            ]
        else:
            return [conditioned(self._lineage, one, [source.node]) for one in lineage.items(result)]
        lineage.give(found := list(map(Operand, result, nodes)))
        return found

    def handed_over(self, operand: Operand, given: list[Operand]) -> Operand:
        """A row, a column or a group that a library passes to a function of the user's."""
        value, table = operand.value, self._lineage.settled(given[0]) if given else None
        if table is None or table.node is None or table.via.keys() & ops.WINDOWS:
            return operand
        index, labels = table.node.layout[2:]
        is_row = value.ndim == 1 and labels is not None and value.index.equals(labels)
        if is_row and index is not None and isinstance(at := index.get_loc(value.name), int):
            known = operand.node.edges[0].rows.source if operand.node else None
            if known != slice(at, at + 1):  # pandas fills one Series with each row in turn
                operand.node = self.picker.cells(table.node, at, ALL, value)
        elif operand.node is None:
            each = Operation("each", self._lineage.key[0], [])
            operand.node = self._deriver.node(each, value, [Operand(table.value, table.node)], None)
        self._lineage.give([operand])
        return operand


def _signals(*nodes: Node | None) -> list[Node]:
    return [node for node in nodes if node and is_signal(node)]
