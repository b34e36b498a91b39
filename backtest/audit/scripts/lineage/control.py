"""Follow a script's branches, assignments and loops.

A *node* records a value that came from the data, and a *site* is the number of one operation in the
source. A flag, a small whole number or a word cannot be recognised by its value. So its node is
carried along: as `Executions.last` from one operation to the next, and in `Executions.variables`
under the name that it is assigned to.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.scripts.lineage.alignment import observed_names
from backtest.audit.scripts.lineage.executions import Executions
from backtest.audit.scripts.lineage.graph import Evidence, Node, Role, Shown, ancestry, node_numbers
from backtest.audit.scripts.lineage.numbers import Numbers, TakenCell
from backtest.audit.scripts.lineage.operands import Operand, Where
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.registry import Registry
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.rewriting import Place
from backtest.audit.scripts.runner.watcher import Loop
from backtest.audit.scripts.values import cells_from, is_discrete, number_of

# A value that is set under many conditions is put down to the innermost few.
INNERMOST_CONDITIONS = 2


class Control:
    """Records what a script's flow depends on. `loops` is the live list of the loops under way."""

    def __init__(
        self,
        registry: Registry,
        recording: Recording,
        executions: Executions,
        numbers: Numbers,
        loops: list[Loop],
    ) -> None:
        self._registry = registry
        self._recording = recording
        self._executions = executions
        self._numbers = numbers
        self._loops = loops

    # Branches

    def branch(self, site: int, value: object) -> None:
        """Note the test of an `if` or a `while`, as a condition of the code under it."""
        executions = self._executions
        variable = self._recording.sites[site].variables[0]
        node = executions.just_seen(value, variable)
        if node is None and number_of(value) is not None:
            node = self._registry.number_node(value)
        executions.last = None
        if node is None:  # the test does not come from the data
            executions.tests[site] = []
            return
        executions.tests[site] = [node]
        self._recording.ways.setdefault(node.site, set()).add(bool(value))
        if self._loops:
            loop = self._loops[-1]
            self._recording.loops[loop.place] = loop
            tests_by_lap = self._recording.decisions.setdefault(loop.place, {})
            tests_by_lap.setdefault(loop.lap, []).append(node.number)
        if node.pair and node.pair.evidence is Evidence.FIRM:
            # `if predicted == actual: hits += 1` counts in a plain integer, which cannot be
            # followed to where it is printed. So the test itself counts as printed.
            shown = Shown(_place_of(site), node.callers, (node.number,), "printed", node.number)
            self._recording.shown.append(shown)

    # Assignments

    def bind(self, site: int, value: object) -> object:
        """Note an assignment, and return the value that its variables are to get.

        That is `value` itself, except that a one-dimensional array or series which is unpacked into
        several variables comes back as a tuple. An arm of ``a if test else b`` counts as an
        assignment to no variable.
        """
        executions = self._executions
        assigned_from, *names = self._recording.sites[site].variables
        if len(names) > 1 and isinstance(value, np.ndarray | pd.Series) and value.ndim == 1:
            value = self._unpacked(site, value)
        node = executions.just_seen(value, assigned_from) or self._add_chosen_constant(site, value)
        executions.last = (value, node) if node and not names else None
        if node and len(names) == 1:
            executions.variables[names[0]] = value, node
        else:
            for name in names:
                executions.variables.pop(name, None)
        return value

    def _add_chosen_constant(self, site: int, value: object) -> Node | None:
        """Make a node for a constant that the data chose, as in ``if is_cheap: position = 1``.

        Returns None unless the value is a text or a number without a node, it is set under a test
        on the data, and the site may still be recorded.
        """
        number = number_of(value)
        is_an_unknown_number = number is not None and not self._registry.number_node(value)
        if not (is_an_unknown_number or isinstance(value, str)):
            return None
        conditions = self._executions.conditions(site)
        if not conditions or not self._executions.charge_number(site):
            return None
        where = Where(_place_of(site), slot=(), callers=())
        keys = conditions[-INNERMOST_CONDITIONS:]
        node = self._registry.add(where, Kind.WHERE, Role.CLASS, [], keys)
        node.value = number
        return node

    def _unpacked(self, site: int, column: Iterable[object]) -> tuple[object, ...]:
        """Return the numbers of ``slope, level = np.polyfit(...)`` as a tuple, each with its node.

        An array makes new objects each time that it is unpacked, so the script must get these.
        """
        items = tuple(column)
        where = Where(_place_of(site), slot=(), callers=())
        columns = self._registry.operand(column, where).nodes
        for row, item in enumerate(items):
            self._read_item(where, item, None, row, columns)
        return items

    # Loops

    def begin_loop(self, place: Place, iterable: Iterable[object]) -> Operand:
        """Note the start of a `for` loop, and return what it runs over, with its nodes.

        Once the site has run too often to be recorded, the operand comes without nodes.
        """
        site = place[0]
        where = Where(place, (), self._executions.callers())
        conditions = self._executions.conditions(site)
        if conditions:
            self._recording.loop_conditions[place] = node_numbers(conditions)
        if self._executions.charge_number((site, where.callers)):
            source = self._registry.operand(iterable, where)
        else:
            source = Operand(iterable, where=where)
        # `for ticker in winners` is a decision too: the data chose which passes are made.
        is_picked = source.role >= Role.CLASS and observed_names(source, self._registry) is not None
        self._executions.tests[site] = source.nodes[:1] if is_picked else []
        if is_picked and self._loops:
            loop = self._loops[-1]
            self._recording.loops[loop.place] = loop
        return source

    def items(self, source: Operand, iterable: Iterable[Any]) -> Iterator[Any]:
        """Yield each item of a loop, once its numbers have their nodes.

        `source` is what `begin_loop` returned for the iterable.
        """
        assert source.where
        variables = self._executions.variables
        _, *names = self._recording.sites[source.where.place[0]].variables
        columns = [node for node in source.nodes if node.rows]
        classes = self._classes_inside(source)
        n_rows_before = 0
        for lap, item in enumerate(iterable):
            self._executions.last = None
            if classes:
                n_rows_before += self._note_batch(source.where, item, classes, n_rows_before)
            parts = _flattened(item) if len(names) > 1 else [item]
            for at, (name, part) in enumerate(zip(names, parts, strict=False)):
                variables.pop(name, None)
                # The `i` of `for i, price in enumerate(close)` is no cell of the data.
                is_a_counter = type(part) is int and at == 0 and source.via is Kind.ITERATOR
                if not columns or is_a_counter:
                    continue
                node = self._read_item(source.where, part, at, lap, columns)
                if node:
                    variables[name] = part, node
            yield item

    def _classes_inside(self, loader: Operand) -> list[Node]:
        """Return the columns of classes that were handed to an object, such as a DataLoader.

        Any column that takes only a few distinct values counts, whatever its role. The list is
        empty for a loop that runs directly over columns.
        """

        def up_to_columns(node: Node) -> tuple[int, ...]:
            return () if node.rows else node.parents

        objects = [node.number for node in loader.nodes if not node.rows]
        given = ancestry(objects, self._registry.nodes, up_to_columns)
        return [node for node in given.values() if node.rows and is_discrete(node.values)]

    def _note_batch(self, where: Where, item: object, classes: list[Node], offset: int) -> int:
        """Give a batch of class labels its node, and return how many rows it has.

        Any two batches hold the same few values, so one is known by its place instead: it must
        equal one of the `classes` from row `offset` on.

        The rows are counted even if no column matches, so that the caller's offset keeps up. An
        item that does not end in a table counts as 0 rows.
        """
        labels = item
        while isinstance(labels, tuple | list) and labels:  # they come last, as in `(X, y)`
            labels = labels[-1]
        cells = cells_from(labels)
        if cells is None:
            return 0
        n_rows = len(cells.values)
        for column in classes:
            if np.array_equal(column.values[offset : offset + n_rows], cells.values.ravel()):
                node = self._registry.add_copy(where, Kind.SUBSCRIPT, column)
                node.offset = offset
                self._registry.remember_columns(labels, cells, where, {0: node})
                break
        return n_rows

    def _read_item(
        self, where: Where, item: object, position: int | None, row: int, columns: list[Node]
    ) -> Node | None:
        """Return the node of a number that a loop or an unpacking takes from one of some columns.

        `position` tells the loop's variables apart, and `row` is the position in the columns at
        which the number is expected. A computed number keeps its node, as does any number once the
        site has run too often. None means that the item is no number, or that it was not traced to
        a column.
        """
        number = number_of(item)
        if number is None:
            return None
        known = self._registry.number_node(item)
        was_computed = known is not None and not known.is_copy  # and has only been kept in a list

        def holders() -> list[Node]:
            aligned = [one for one in columns if row < one.rows and one.values[row] == number]
            return aligned or columns

        cell = TakenCell(where, number, position, [row], holders)
        if was_computed and not self._numbers.is_a_price_or_return(cell):
            return known
        if not self._executions.charge_number((where.place[0], where.callers)):
            return known
        node = self._numbers.read(cell)
        if node:
            self._registry.remember_number(item, node)
        return node


def _place_of(site: int) -> Place:
    """Return a stand-in place for a branch or an assignment, whose executions are not counted."""
    return site, 0, 0


def _flattened(item: object) -> list[object]:
    """Return the values that the variables of ``for i, (a, b) in ...`` take, in their order.

    An item that is no tuple gives an empty list, and then no variable is followed.
    """
    if not isinstance(item, tuple):
        return []
    values: list[object] = []
    for part in item:
        if type(part) is tuple:  # a named tuple is a row, and goes to one variable
            values += _flattened(part)
        else:
            values.append(part)
    return values
