"""Follow what is taken out of tables and containers, and what is put into them.

A *node* records a value that came from the data, and its parents. A loop over the bars subscripts
its tables in every pass, and looking up a table's nodes means hashing all of its cells. So a table
is looked at only when it must be.

`step` is the execution of a subscript. Its `values` are the container and then the key, except in
a store.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.scripts.lineage import pairs
from backtest.audit.scripts.lineage.alignment import observed_names, pair_from
from backtest.audit.scripts.lineage.control import INNERMOST_CONDITIONS
from backtest.audit.scripts.lineage.executions import Executions
from backtest.audit.scripts.lineage.graph import AFTERWARDS, RESULT, Node, Role
from backtest.audit.scripts.lineage.numbers import Numbers, TakenCell
from backtest.audit.scripts.lineage.operands import Operand, Operation, Where
from backtest.audit.scripts.lineage.registry import Registry, parts_of
from backtest.audit.scripts.lineage.results import Results
from backtest.audit.scripts.lineage.tables import follow_table, note_selection
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.watcher import Execution, Watcher
from backtest.audit.scripts.values import (
    INTEGERS,
    TABLES,
    Cells,
    behind_indexer,
    cells_from,
    code_of,
    number_of,
)

_COLUMN_HOLDERS = (*TABLES, list)
_RECORDS = (pd.Series, dict)
# A row is placed in its table by one of its first few cells.
_CELLS_TRIED = 8

# The positions of the operands of `container[key]`.
_CONTAINER = 0
_KEY = 1
# Those of `table[key] = value`, in the order of their evaluation. With `+=`, the sum comes last.
_STORED_VALUE = 0
_STORED_INTO = 1
_STORED_KEY = 2
_UPDATED_VALUE = 3


class Subscripts:
    """Follows subscripts, attributes, stores and appends."""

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
        # The tables that the loops under way take rows from, by site and `id`.
        self._tables: dict[Hashable, Operand] = {}

    def forget_tables(self) -> None:
        """Forget the tables of loops that have ended, since they may now change."""
        self._tables.clear()

    # Taking out

    def read(self, step: Execution, result: Any) -> list[Node]:
        """Return the nodes of ``container[key]`` or ``container.key``.

        There are none for a column or an object that existed already, which is recognised wherever
        it is used, nor for a narrowed view. A known number does come back with a node.
        """
        container = behind_indexer(step.values[_CONTAINER])
        key = step.values[_KEY] if len(step.values) > _KEY else step.site.name
        if isinstance(result, str) or number_of(result) is not None:
            return self._read_cell(step, container, key, result)

        known = self._registry.object_operand(container)
        if known and known.via and not cells_from(result):  # `df.groupby("id")["close"]`
            self._registry.remember_object(result, _narrowed(known, key))
            return []
        if not known and not self._may_be_new(step, container, key, result):
            return []
        row = self._read_row(step, result) if _is_a_row_of(container, result) else None
        if row:
            return [row]
        operation = self._executions.operation(step)
        nodes = self._results.follow(step, operation, result)
        if len(operation.operands) > _KEY:
            note_selection(self._registry, operation, operation.operands[_KEY], nodes)
        return nodes

    def _may_be_new(self, step: Execution, container: object, key: object, result: object) -> bool:
        """Whether a subscript may make a value, and not just hand over one that existed."""
        if step.site.is_attribute:  # a library may hand over data that it holds: `dataset.data`
            is_a_librarys = type(container).__module__ not in self._watcher.user_modules
            is_a_holder = isinstance(container, ModuleType) or not hasattr(container, "__len__")
            return is_a_librarys and is_a_holder and isinstance(result, pd.DataFrame)
        if isinstance(container, pd.DataFrame):
            # `df["close"]` is nothing new, unless the data chose the name, as in `prices[best]`.
            is_key_from_the_data = _KEY in self._executions.notes(step).operands
            is_a_column = isinstance(result, pd.Series) and isinstance(key, str)
            is_through_an_indexer = step.values[_CONTAINER] is not container
            return is_key_from_the_data or is_through_an_indexer or not is_a_column
        if isinstance(container, dict | list | tuple):
            return isinstance(key, slice)
        return hasattr(container, "__len__")

    def _read_cell(
        self, step: Execution, container: object, key: object, result: object
    ) -> list[Node]:
        """Return the node of one number or word, as from ``close[i]`` or ``row["ticker"]``.

        A word is looked for by the number that `code_of` gives it. The list is empty if the value
        cannot be traced to the data.
        """
        is_a_word = isinstance(result, str)
        number = code_of(result) if isinstance(result, str) else number_of(result)
        assert number is not None
        known = None if is_a_word else self._registry.number_node(result)
        is_a_table = isinstance(container, _COLUMN_HOLDERS)
        is_a_record = isinstance(container, _RECORDS) or hasattr(container, "_fields")
        is_a_field = is_a_record and isinstance(key, str)
        if known and not (is_a_table or is_a_field):
            return [known]

        label, rows = _label_and_rows(container, key)
        where = self._executions.where(step, (RESULT,))

        def columns() -> Iterator[Node]:
            # A row from `iterrows` or `apply` does not know its table, but its fields have names.
            if is_a_field and (self._watcher.loops or self._watcher.under_way):
                for column in self._registry.columns_labelled(label):
                    if not _matches_only_by_chance(container, number, column):
                        yield column
            if is_a_table and not is_a_word:
                table = self._executions.operand(step, _CONTAINER)
                yield from table.nodes_labelled(label) or table.nodes

        cell = TakenCell(where, number, label, rows, columns)
        if known:
            # A price that is read again is a new read, with its own site and pass. It may also be
            # another row's, since prices recur.
            is_read_again = known.is_copy and known.role <= Role.CHANGE
            if not is_read_again and not self._numbers.is_a_price_or_return(cell):
                return [known]
        node = self._numbers.read(cell)
        is_a_price_in_a_loop = node and node.role is Role.LEVEL and self._watcher.loops
        if node and is_a_price_in_a_loop and self._executions.conditions(step.place[0]):
            self._numbers.note_guarded_read(self._executions.operation(step, []), node)
        node = node or known
        if node is None:
            return self._read_from_no_column(step, container, result, number, where)
        if not is_a_word:
            self._registry.remember_number(result, node)
        return [node]

    def _read_from_no_column(
        self, step: Execution, container: object, result: object, number: float, where: Where
    ) -> list[Node]:
        """Return the node of a number or word that depends on its container, or on its key."""
        if self._registry.object_operand(container):  # `stats["Sharpe Ratio"]`, from a library
            return self._results.follow(step, self._executions.operation(step), result)
        key = self._executions.notes(step).operands.get(_KEY)
        if not key or not key.nodes:
            return []
        # A constant that the data picked, as in `windows[np.argmax(sharpes)]`.
        node = self._registry.add(where, Kind.SUBSCRIPT, Role.CLASS, [], key.nodes)
        node.value = number
        return [node]

    def _read_row(self, step: Execution, row: "pd.Series[Any]") -> Node | None:
        """Make one node for ``df.iloc[i]``, which holds the fields or the assets at one time.

        Returns None if it has no cell from a known column, or is taken from a table with scores
        outside any loop. The caller then follows it like any other result.
        """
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

        # One cell tells which row this is. A whole number may recur, so a fraction is preferred.
        where = self._executions.where(step, (RESULT,))
        key = step.values[_KEY]
        label = max(labels[:_CELLS_TRIED], key=lambda name: numbers[name] % 1 != 0)
        _, rows = _label_and_rows(None, key)
        taken = TakenCell(where, numbers[label], label, rows, lambda: [by_label[label]])
        cell = self._numbers.read(taken)

        columns = [by_label[label] for label in labels]
        commonest_role, _ = Counter(column.role for column in columns).most_common(1)[0]
        node = self._registry.add(where, Kind.SUBSCRIPT, commonest_role, columns)
        node.is_pure = all(column.is_pure for column in columns)
        node.reads = cell.reads if cell else ()
        node.selector = columns[0].selector
        if isinstance(key, tuple):  # `returns.loc[day, winners]`
            names = self._registry.operand(key[1], where.in_slot(_KEY, 1))
            if names.role >= Role.CLASS:
                node.selector = observed_names(names, self._registry)
        self._registry.remember_columns(row, cells, where, {0: node})
        return node

    def _table(self, step: Execution) -> Operand:
        """Return the table that is subscripted. In a loop it is looked at in one pass only."""
        if not self._watcher.loops:
            return self._executions.operand(step, _CONTAINER)
        key = step.place[0], id(behind_indexer(step.values[_CONTAINER]))
        if key not in self._tables:
            self._tables[key] = self._executions.operand(step, _CONTAINER)
        return self._tables[key]

    def read_labels(self, step: Execution, labels: Any) -> list[Node]:
        """Return a node for the names of picked assets, as in ``momentum.nlargest(3).index``.

        Any other index, such as the dates or the names of all the assets, gets none.
        """
        table = step.values[_CONTAINER]
        is_the_index = isinstance(table, pd.Series | pd.DataFrame) and labels is table.index
        if not is_the_index or labels.inferred_type != "string":
            return []
        picked = [node for node in self._executions.operand(step, _CONTAINER).nodes if node.keys]
        if not picked:
            return []
        where = self._executions.where(step, (RESULT,))
        node = self._registry.add(where, Kind.LABELS, Role.SIGNAL, picked)
        self._registry.remember_object(labels, Operand(None, [node]))
        return [node]

    # Putting in

    def append(self, step: Execution) -> None:
        """Follow ``items.append(value)`` and its like, whose last operand is the value."""
        operation = self._executions.operation(step, [len(step.values) - 1])
        self._note_write(operation, step.values[_CONTAINER], None)

    def store(self, step: Execution) -> None:
        """Follow ``table[key] = value`` and ``table[key] += value``.

        Setting a whole column or many rows of a table makes nodes at once. Any other store is only
        noted as a write, for when the column or list is next used as a whole.
        """
        target = step.values[_STORED_INTO]
        key = step.values[_STORED_KEY]
        value_at = _UPDATED_VALUE if len(step.values) > _UPDATED_VALUE else _STORED_VALUE
        table = behind_indexer(target)
        is_one_label = isinstance(key, Hashable) and not isinstance(key, slice)
        sets_a_column = table is target and isinstance(table, pd.DataFrame) and is_one_label
        label = key if sets_a_column else _label_stored_under(table, key)
        sets_many_rows = self._picks_many_rows(key)
        if not isinstance(table, TABLES) or not (sets_a_column or sets_many_rows):
            # `position[i] = 1`. The column gets its node when it is next used as a whole.
            self._note_write(self._executions.operation(step, [value_at]), table, label)
            return

        operation = self._executions.operation(step, [value_at, _STORED_KEY])
        cells = _column_or_all(table, label)
        if cells is None:
            return
        if not sets_a_column:
            self._treat_as_where(operation, table, label)
        if operation.conditions:
            conditions = operation.conditions[-INNERMOST_CONDITIONS:]
            self._registry.note_write(table, label, [], conditions)
        where = operation.where.in_slot(AFTERWARDS, _STORED_INTO)
        follow_table(self._registry, operation, table, cells, where)

    def _picks_many_rows(self, key: object) -> bool:
        """Whether a key is a mask or a list of rows; or a slice, unless a loop fills by slices."""
        rows = key[0] if isinstance(key, tuple) else key
        if isinstance(rows, slice):
            return not self._watcher.loops
        return isinstance(rows, (list, pd.Index, *TABLES))

    def _note_write(self, operation: Operation, target: object, label: Hashable) -> None:
        """Remember one value, the operation's only operand, that is put into a list or a column."""
        stored = []
        if operation.operands:
            stored = self._numbers.stored(operation, operation.operands[0])
        if stored or operation.conditions:
            conditions = operation.conditions[-INNERMOST_CONDITIONS:]
            self._registry.note_write(target, label, stored, conditions)

    def _treat_as_where(self, operation: Operation, table: Any, label: Hashable) -> None:
        """Recast ``gain[mask] = returns`` as ``np.where(mask, returns, gain)``.

        The cells that are not set stay as they were, so the earlier column becomes an operand.
        """
        mask = operation.operands[1]
        if mask.nodes:
            operation.kind = Kind.WHERE
            found = pairs.match(operation, self._registry)
            if found:
                operation.pair = pair_from(found, operation, self._registry)
        if isinstance(table, pd.DataFrame) and label is not None:
            candidates = self._registry.columns_labelled(label)[:1]
        else:
            candidates = self._registry.last_columns_of(table)
        earlier = [node for node in candidates if node.rows == len(table)]
        if earlier:
            labels = [node.label for node in earlier]
            operation.operands.append(Operand(None, earlier, labels=labels))


def _is_a_row_of(table: object, result: object) -> bool:
    """Whether a subscript of a data frame gave a series that is none of its columns."""
    if not (isinstance(table, pd.DataFrame) and isinstance(result, pd.Series)):
        return False
    return result.name not in table.columns


def _column_or_all(table: object, label: Hashable) -> Cells | None:
    """Return the cells of the one column with this label, or else those of the whole table."""
    if isinstance(table, pd.DataFrame) and label is not None and label in table.columns:
        column = table[label]
        cells = cells_from(column) if isinstance(column, pd.Series) else None
        if cells:
            return replace(cells, labels=(label,))
    return cells_from(table)


def _narrowed(view: Operand, key: object) -> Operand:
    """Return a grouping or a window with only the columns that a key names, if it names any."""
    names = parts_of(key) or [key]
    kept = [at for at, label in enumerate(view.labels) if label in names]
    if not kept:
        return view
    nodes = [view.nodes[at] for at in kept]
    return replace(view, nodes=nodes, labels=[view.labels[at] for at in kept])


def _label_stored_under(table: object, key: object) -> Hashable:
    """Return the name of the column that ``df.loc[i, "position"] = 1`` writes to, or None."""
    label, _ = _label_and_rows(table, key)
    is_a_name = isinstance(label, str | tuple) and not isinstance(table, dict)
    return label if is_a_name else None


def _label_and_rows(container: object, key: object) -> tuple[Hashable, list[object]]:
    """Return what a subscript says of its column, and of its row.

    The column is a name, a position or None. The list holds the key's first part if that is an
    integer, and is otherwise empty. It is only a guess at the row's position, since it may be a
    label. So ``df.loc[3, "close"]`` gives ``("close", [3])``, and ``array[3, 1]`` gives
    ``(1, [3])``.
    """
    parts = key if isinstance(key, tuple) else (key,)
    rows: list[object] = []
    if parts and isinstance(parts[0], INTEGERS):
        rows = [parts[0]]
    for part in reversed(parts):
        if isinstance(part, str):
            return part, rows
    if isinstance(container, pd.Series) and isinstance(container.name, str | tuple):
        return container.name, rows
    if len(parts) > 1 and isinstance(parts[1], int):
        return parts[1], rows
    return None, rows


def _matches_only_by_chance(container: object, number: float, column: Node) -> bool:
    """Whether a dict's whole number is being looked for in a column of fractions.

    In ``shares["AAPL"]``, 112 is a count, even if the column "AAPL" once had a price of 112.00.
    """
    if not isinstance(container, dict) or number % 1 != 0:
        return False
    return bool((column.values[-_CELLS_TRIED:] % 1 > 0).any())
