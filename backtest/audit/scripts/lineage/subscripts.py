"""Follow what is taken out of tables, and what is put into them.

A loop over the bars does this in every pass. So a table is looked at only when it must be.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.scripts.lineage import pairs
from backtest.audit.scripts.lineage.control import INNERMOST_CONDITIONS
from backtest.audit.scripts.lineage.executions import Executions
from backtest.audit.scripts.lineage.graph import AFTERWARDS, RESULT, Node, Role
from backtest.audit.scripts.lineage.numbers import Numbers
from backtest.audit.scripts.lineage.registry import Operand, Registry, parts_of
from backtest.audit.scripts.lineage.results import Results
from backtest.audit.scripts.lineage.roles import Operation
from backtest.audit.scripts.lineage.tables import follow_table, select_by
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.watcher import Execution, Watcher
from backtest.audit.scripts.values import Cells, behind_indexer, cells_from, code_of, number_of

_TABLES = (np.ndarray, pd.Series, pd.DataFrame)
# A row is placed in its table by one of its first few cells.
_CELLS_TRIED = 8


class Subscripts:
    def __init__(
        self,
        watcher: Watcher,
        registry: Registry,
        executions: Executions,
        numbers: Numbers,
        results: Results,
    ) -> None:
        self._watcher = watcher
        self._registry = registry
        self._executions = executions
        self._numbers = numbers
        self._results = results
        self._tables: dict[Hashable, Operand] = {}

    def forget_tables(self) -> None:
        """Once a loop has ended, its tables may be others."""
        self._tables.clear()

    def read(self, step: Execution, result: Any) -> list[Node]:
        """``container[key]``, or ``container.key``."""
        container = behind_indexer(step.values[0])
        key = step.values[1] if step.values[1:] else step.site.name
        if isinstance(result, str) or number_of(result) is not None:
            return self._cell(step, container, key, result)
        if known := self._registry.object_operand(container):
            if known.via and not cells_from(result):
                self._registry.remember_object(result, _narrowed(known, key))
                return []
        elif not self._may_be_new(step, container, key, result):
            return []
        is_a_row = isinstance(container, pd.DataFrame) and isinstance(result, pd.Series)
        if is_a_row and result.name not in container.columns and (row := self._row(step, result)):
            return [row]
        action = self._executions.operation(step)
        nodes = self._results.follow(step, action, result)
        if action.operands[1:]:
            select_by(self._registry, action, action.operands[1], nodes)
        return nodes

    def _may_be_new(self, step: Execution, container: Any, key: Any, result: Any) -> bool:
        """What existed already is known by its content wherever it is used."""
        if step.site.is_attribute:  # but a library may hand over data that it holds
            is_a_librarys = type(container).__module__ not in self._watcher.user_modules
            is_a_holder = isinstance(container, ModuleType) or not hasattr(container, "__len__")
            return is_a_librarys and is_a_holder and isinstance(result, pd.DataFrame)
        if isinstance(container, pd.DataFrame):
            is_a_column = isinstance(result, pd.Series) and isinstance(key, str)
            is_picked = 1 in self._executions.notes(step).operands
            return is_picked or not (is_a_column and step.values[0] is container)
        if isinstance(container, dict | list | tuple):
            return isinstance(key, slice)
        return hasattr(container, "__len__")

    def _cell(self, step: Execution, container: Any, key: Any, result: Any) -> list[Node]:
        registry = self._registry
        is_a_word = isinstance(result, str)
        number = code_of(result) if is_a_word else number_of(result)
        assert number is not None
        known = None if is_a_word else registry.number_node(result)
        is_a_table = isinstance(container, (*_TABLES, list))
        # A price that is read again is a new read, with its own site and pass.
        is_a_datum = known and known.is_copy and known.role <= Role.CHANGE
        if known and not (is_a_table and is_a_datum):
            return [known]
        label, rows = _label_and_rows(container, key)
        is_a_record = isinstance(container, pd.Series | dict) or hasattr(container, "_fields")
        is_a_field = is_a_record and isinstance(key, str)

        def columns() -> Iterator[Node]:
            if is_a_field and (self._watcher.loops or self._watcher.under_way):
                yield from registry.named(label)
            if is_a_table and not is_a_word:
                table = self._executions.operand(step, 0)
                labelled = zip(table.nodes, table.labels, strict=False)
                yield from [node for node, name in labelled if name == label] or table.nodes

        where = self._executions.where(step, (RESULT,))
        if node := self._numbers.read(where, number, label, rows, columns) or known:
            if not is_a_word:
                registry.remember_number(result, node)
            return [node]
        if registry.object_operand(container):  # such as a library's table of statistics
            return self._results.follow(step, self._executions.operation(step), result)
        picker = self._executions.notes(step).operands.get(1)
        if not picker or not picker.nodes:
            return []
        node = registry.add(where, Kind.SUBSCRIPT, Role.CLASS, [], picker.nodes)
        node.value = number
        return [node]

    def _row(self, step: Execution, row: "pd.Series[Any]") -> Node | None:
        """One time's row of a table, which holds its fields or its assets."""
        table = self._table(step)
        cells = cells_from(row)
        is_of_results = any(node.is_score for node in table.nodes) and not self._watcher.loops
        if not cells or is_of_results:
            return None
        by_label = dict(zip(table.labels, table.nodes, strict=True))
        numbers = dict(zip(row.index, cells.values[:, 0].tolist(), strict=True))
        labels = [label for label in numbers if label in by_label and not np.isnan(numbers[label])]
        if not labels:
            return None
        columns = [by_label[label] for label in labels]
        where = self._executions.where(step, (RESULT,))
        label = max(labels[:_CELLS_TRIED], key=lambda name: numbers[name] % 1 != 0)
        rows = _label_and_rows(None, step.values[1])[1]
        cell = self._numbers.read(where, numbers[label], label, rows, lambda: [by_label[label]])
        role = Counter(column.role for column in columns).most_common(1)[0][0]
        node = self._registry.add(where, Kind.SUBSCRIPT, role, columns)
        node.is_pure = all(column.is_pure for column in columns)
        node.reads = cell.reads if cell else ()
        node.selector = columns[0].selector
        if isinstance(step.values[1], tuple):  # as in `returns.loc[day, winners]`
            names = self._registry.operand(step.values[1][1], where._replace(slot=(1, 1)))
            if names.role >= Role.CLASS:
                node.selector = pairs.names_of(names, self._registry)
        self._registry.remember_columns(row, cells, where, {0: node})
        return node

    def _table(self, step: Execution) -> Operand:
        """A loop goes back to the same table in each pass, and it is looked at only once."""
        if not self._watcher.loops:
            return self._executions.operand(step, 0)
        key = step.place[0], id(behind_indexer(step.values[0]))
        if key not in self._tables:
            self._tables[key] = self._executions.operand(step, 0)
        return self._tables[key]

    def labels(self, step: Execution, labels: Any) -> list[Node]:
        """The names of the assets that a ranking or a mask has picked."""
        table = step.values[0]
        is_the_index = isinstance(table, pd.Series | pd.DataFrame) and labels is table.index
        if not is_the_index or labels.inferred_type != "string":
            return []
        picked = [node for node in self._executions.operand(step, 0).nodes if node.keys]
        if not picked:
            return []
        where = self._executions.where(step, (RESULT,))
        node = self._registry.add(where, Kind.LABELS, Role.SIGNAL, picked)
        self._registry.remember_object(labels, Operand(None, [node]))
        return [node]

    def append(self, step: Execution) -> None:
        action = self._executions.operation(step, [len(step.values) - 1])
        self._note_write(action, step.values[0], None)

    def _note_write(self, action: Operation, target: Any, label: Hashable) -> None:
        stored = self._numbers.stored(action, action.operands[0]) if action.operands else []
        if stored or action.conditions:
            conditions = action.conditions[-INNERMOST_CONDITIONS:]
            self._registry.note_write(target, label, stored, conditions)

    def store(self, step: Execution) -> None:
        """``table[key] = value``. After ``+=`` the new value is a fourth operand."""
        _, target, key, *updated = step.values
        value_at = 3 if updated else 0
        table = behind_indexer(target)
        is_a_column = table is target and isinstance(table, pd.DataFrame)
        is_a_column &= isinstance(key, Hashable) and not isinstance(key, slice)
        label = key if is_a_column else _label_and_rows(table, key)[0]
        if isinstance(table, dict) or not (is_a_column or isinstance(label, str | tuple)):
            label = None
        rows = key[0] if isinstance(key, tuple) else key
        sets_many = isinstance(rows, (list, pd.Index, *_TABLES))
        sets_many |= isinstance(rows, slice) and not self._watcher.loops
        if not isinstance(table, _TABLES) or not (is_a_column or sets_many):
            self._note_write(self._executions.operation(step, [value_at]), table, label)
            return
        action = self._executions.operation(step, [value_at, 2])
        cells = _column_or_all(table, label)
        if cells is None:
            return
        if not is_a_column:
            self._overlay(action, table, label)
        if action.conditions:
            self._registry.note_write(table, label, [], action.conditions[-INNERMOST_CONDITIONS:])
        where = action.where._replace(slot=(AFTERWARDS, 1))
        follow_table(self._registry, action, table, cells, where)

    def _overlay(self, action: Operation, table: Any, label: Hashable) -> None:
        """Some cells are set and the rest stay, so the result is as that of `where`."""
        mask = action.operands[1]
        if mask.nodes:
            action.kind = Kind.WHERE
            if found := pairs.match(action, self._registry):
                action.pair = pairs.pair_from(found, action, self._registry)
        if isinstance(table, pd.DataFrame) and label is not None:
            earlier = self._registry.named(label)[:1]
        else:
            earlier = self._registry.last_columns_of(table)
        if earlier := [node for node in earlier if node.rows == len(table)]:
            action.operands.append(Operand(None, earlier, labels=[one.label for one in earlier]))


def _column_or_all(table: Any, label: Hashable) -> Cells | None:
    if isinstance(table, pd.DataFrame) and label is not None and label in table.columns:
        column = table[label]
        if isinstance(column, pd.Series) and (cells := cells_from(column)):
            return replace(cells, labels=(label,))
    return cells_from(table)


def _narrowed(view: Operand, key: Any) -> Operand:
    """A grouping or a window, with only some of its columns."""
    names = parts_of(key) or [key]
    kept = [at for at, label in enumerate(view.labels) if label in names]
    if not kept:
        return view
    nodes = [view.nodes[at] for at in kept]
    return replace(view, nodes=nodes, labels=[view.labels[at] for at in kept])


def _label_and_rows(container: Any, key: Any) -> tuple[Hashable, list[Any]]:
    """What a subscript says of the column that it reads, and of the row."""
    parts = key if isinstance(key, tuple) else (key,)
    rows = [part for part in parts[:1] if isinstance(part, int | np.integer)]
    if names := [part for part in parts if isinstance(part, str)]:
        return names[-1], rows
    if isinstance(container, pd.Series) and isinstance(container.name, str | tuple):
        return container.name, rows
    positions = [part for part in parts[1:2] if isinstance(part, int)]
    return (positions[0] if positions else None), rows
