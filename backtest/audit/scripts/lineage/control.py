"""Follow a script's branches, loops and variables."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.scripts.lineage import pairs
from backtest.audit.scripts.lineage.executions import Executions
from backtest.audit.scripts.lineage.graph import Evidence, Node, Role, Shown, ancestry, numbers_of
from backtest.audit.scripts.lineage.numbers import Numbers
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.registry import Operand, Registry, Where
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.rewriting import Place
from backtest.audit.scripts.runner.watcher import Loop
from backtest.audit.scripts.values import cells_from, is_discrete, number_of

# A value that is set under many conditions is put down to the innermost few.
INNERMOST_CONDITIONS = 2


class Control:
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

    def branch(self, site: int, value: Any) -> None:
        executions = self._executions
        node = executions.just_seen(value, self._recording.sites[site].variables[0])
        if node is None and number_of(value) is not None:
            node = self._registry.number_node(value)
        executions.last = None
        executions.tests[site] = [node] if node else []
        if node is None:
            return
        self._recording.ways.setdefault(node.site, set()).add(bool(value))
        if self._loops:
            loop = self._loops[-1]
            self._recording.loops[loop.place] = loop
            laps = self._recording.decisions.setdefault(loop.place, {})
            laps.setdefault(loop.lap, []).append(node.number)
        if node.pair and node.pair.evidence is Evidence.FIRM:
            # Hits that are counted by hand go into a plain integer, which cannot be followed.
            shown = Shown((site, 0, 0), node.callers, (node.number,), "printed", node.number)
            self._recording.shown.append(shown)

    def bind(self, site: int, value: Any) -> Any:
        """The value that the variables are to get."""
        executions = self._executions
        given, *names = self._recording.sites[site].variables
        if len(names) > 1 and isinstance(value, np.ndarray | pd.Series) and value.ndim == 1:
            value = self._unpacked(site, value)
        node = executions.just_seen(value, given) or self._chosen(site, value)
        executions.last = (value, node) if node and not names else None
        for name in names:
            if node and len(names) == 1:
                executions.variables[name] = value, node
            else:
                executions.variables.pop(name, None)
        return value

    def _chosen(self, site: int, value: Any) -> Node | None:
        """A node for a constant that is assigned under a condition, as in `position = 1`."""
        number = number_of(value)
        is_a_constant = isinstance(value, str)
        is_a_constant |= number is not None and not self._registry.number_node(value)
        conditions = self._executions.conditions(site) if is_a_constant else []
        if not conditions or not self._executions.has_room(site):
            return None
        where = Where((site, 0, 0), (), ())
        keys = conditions[-INNERMOST_CONDITIONS:]
        node = self._registry.add(where, Kind.WHERE, Role.CLASS, [], keys)
        node.value = number
        return node

    def _unpacked(self, site: int, column: Any) -> tuple[Any, ...]:
        """An array makes its numbers anew each time, so do it once, as in `a, b = polyfit(...)`."""
        items = tuple(column)
        where = Where((site, 0, 0), (), ())
        columns = self._registry.operand(column, where).nodes
        for row, item in enumerate(items):
            self._item(where, item, None, row, columns)
        return items

    def run_over(self, place: Place, iterable: Iterable[Any]) -> Operand:
        """What a loop is about to run over."""
        site = place[0]
        where = Where(place, (), self._executions.callers())
        if conditions := self._executions.conditions(site):
            self._recording.loop_conditions[place] = numbers_of(conditions)
        source = Operand(iterable, where=where)
        if self._executions.has_room((site, where.callers)):
            source = self._registry.operand(iterable, where)
        is_picked = source.role >= Role.CLASS and pairs.names_of(source, self._registry)
        self._executions.tests[site] = source.nodes[:1] if is_picked else []
        if is_picked and self._loops:
            self._recording.loops[self._loops[-1].place] = self._loops[-1]
        return source

    def items(self, source: Operand, iterable: Iterable[Any]) -> Iterator[Any]:
        """Each item, once the numbers in it are known."""
        assert source.where
        variables = self._executions.variables
        names = self._recording.sites[source.where.place[0]].variables[1:]
        columns = [node for node in source.nodes if node.rows]
        classes = self._classes_inside(source)
        n_rows_before = 0
        for lap, item in enumerate(iterable):
            self._executions.last = None
            if classes:
                n_rows_before += self._batch(source.where, item, classes, n_rows_before)
            parts = _flattened(item) if len(names) > 1 else [item]
            for at, (name, part) in enumerate(zip(names, parts, strict=False)):
                variables.pop(name, None)
                is_a_counter = type(part) is int and at == 0 and source.via is Kind.ITERATOR
                if not columns or is_a_counter:
                    continue
                if node := self._item(source.where, part, at, lap, columns):
                    variables[name] = part, node
            yield item

    def _classes_inside(self, loader: Operand) -> list[Node]:
        """The columns of class labels that were handed to an object, such as a DataLoader."""
        objects = [node.number for node in loader.nodes if not node.rows]
        given = ancestry(objects, self._registry.nodes, lambda n: () if n.rows else n.parents)
        return [node for node in given.values() if node.rows and is_discrete(node.values)]

    def _batch(self, where: Where, item: Any, classes: list[Node], offset: int) -> int:
        """Know a batch of labels by its place, since any two hold the same few values.

        Returns its number of rows.
        """
        tensor = item
        while isinstance(tensor, tuple | list) and tensor:
            tensor = tensor[-1]
        cells = cells_from(tensor)
        if cells is None:
            return 0
        n_rows = len(cells.values)
        for column in classes:
            if np.array_equal(column.values[offset : offset + n_rows], cells.values.ravel()):
                node = self._registry.add_copy(where, Kind.SUBSCRIPT, column)
                node.offset = offset
                self._registry.remember_columns(tensor, cells, where, {0: node})
                break
        return n_rows

    def _item(
        self, where: Where, item: Any, position: int | None, row: int, columns: list[Node]
    ) -> Node | None:
        number = number_of(item)
        if number is None:
            return None
        known = self._registry.number_node(item)
        if known and not known.is_copy:
            return known
        if not self._executions.has_room((where.place[0], where.callers)):
            return known
        aligned = [one for one in columns if row < one.rows and one.values[row] == number]
        node = self._numbers.read(where, number, position, [row], lambda: aligned or columns)
        if node:
            self._registry.remember_number(item, node)
        return node


def _flattened(item: Any) -> list[Any]:
    """The values that a loop's variables take."""
    if not isinstance(item, tuple):
        return []
    nested = (_flattened(part) if type(part) is tuple else [part] for part in item)
    return [value for values in nested for value in values]
