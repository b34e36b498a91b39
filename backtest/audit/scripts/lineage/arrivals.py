"""Notice the data that a script takes in, by whatever way it comes."""

from pathlib import Path
from typing import Any

import numpy as np

from backtest.audit.scripts.lineage.executions import Executions
from backtest.audit.scripts.lineage.graph import RESULT, Node, Role
from backtest.audit.scripts.lineage.models import Models
from backtest.audit.scripts.lineage.numbers import Numbers
from backtest.audit.scripts.lineage.registry import Operand, Registry, Where, tracked_columns
from backtest.audit.scripts.lineage.roles import Operation
from backtest.audit.scripts.lineage.tables import follow_table
from backtest.audit.scripts.operations import Kind, is_a_random_draw, is_a_reader
from backtest.audit.scripts.runner.inputs import Inputs
from backtest.audit.scripts.runner.sources import Source, returned_table, text_file
from backtest.audit.scripts.runner.watcher import Execution
from backtest.audit.scripts.values import Cells, cells_from, is_discrete, number_of
from backtest.introspection.fitted import learned_state

# Fewer random numbers than this are weights or settings, and no series.
_FEWEST_DRAWS = 50


class Arrivals:
    def __init__(
        self,
        registry: Registry,
        inputs: Inputs,
        executions: Executions,
        numbers: Numbers,
        models: Models,
    ) -> None:
        self._registry = registry
        self._inputs = inputs
        self._executions = executions
        self._numbers = numbers
        self._models = models
        self._written: set[Path] = set()
        self._roots: dict[Path, list[Node]] = {}
        self._n_looked_into = 0

    def read_files(self, where: Where) -> list[Node]:
        """Look into the files that were opened. Most hold no data, so this waits until it must."""
        roots = []
        opened = self._inputs.opened
        for path, writes in opened[self._n_looked_into :]:
            if writes:
                self._written.add(path)
            elif path not in self._written and path not in self._roots:
                self._roots[path] = []
                if source := text_file(path):
                    self._inputs.files[path] = source
                    self._roots[path] = self._registry.add_source(source, where)
                    roots += self._roots[path]
        self._n_looked_into = len(opened)
        return roots

    def take_in(self, step: Execution, action: Operation, result: Any) -> list[Node]:
        """The nodes of a result that was made from no known value."""
        where = action.where.part(RESULT)
        if (number := number_of(result)) is not None:
            return self._parsed(action, result, number, where)
        notes = self._executions.notes(step)
        opened = self._inputs.opened[notes.n_opened :]
        paths = list(dict.fromkeys(path for path, writes in opened if not writes))
        if self._inputs.requests > notes.n_requests and not paths:
            self._inputs.keep(step.place, result)
        if action.kind is Kind.LOAD and learned_state(result):
            return self._loaded_model(result, where)
        cells = cells_from(result)
        if cells is None or not cells.values.size:
            return []
        inner = self._executions.inner_nodes(step)
        self.read_files(where)
        roots = self._roots_behind(step, action, result, cells, paths)
        if roots:
            self._registry.forget_content(cells)
        action.kind = Kind.LOAD
        action.operands = [Operand(None, roots, labels=[root.label for root in roots])]
        return follow_table(self._registry, action, result, cells, where, () if roots else inner)

    def _parsed(self, action: Operation, result: Any, number: float, where: Where) -> list[Node]:
        """A number that a loop has made from a file's text."""
        is_from_text = any(isinstance(operand.value, str) for operand in action.operands)
        if not (is_from_text and action.keeps_meaning and action.is_repeated):
            return []
        self.read_files(where)
        node = self._numbers.read(where, number, None, (), lambda: self._registry.roots)
        if node is None:
            return []
        self._registry.remember_number(result, node)
        return [node]

    def _loaded_model(self, model: Any, where: Where) -> list[Node]:
        """One that the script has fitted and saved itself is known. Any other may know anything."""
        has_saved = any(writes for _, writes in self._inputs.opened)
        node = self._models.latest if has_saved else None
        if node is None:
            node = self._registry.add(where, Kind.LOAD, Role.PREDICTION, [])
            node.is_loaded = True
        self._registry.remember_object(model, Operand(None, [node]))
        return [node]

    def _roots_behind(
        self, step: Execution, action: Operation, table: Any, cells: Cells, paths: list[Path]
    ) -> list[Node]:
        """The columns of the data that a table holds. It becomes a source if it holds none yet."""
        inputs = self._inputs
        # A constructor or an operator was given its cells. Anything else may have fetched them.
        is_built = action.keeps_meaning and not paths and not is_a_reader(step.module)
        is_built &= not step.site.is_attribute and step.site.name != "import"
        if is_a_random_draw(step.module) and cells.values.shape[0] >= _FEWEST_DRAWS:
            inputs.has_draws = True
            source = returned_table(f"{step.site.name}() at line {step.site.line}", table)
            if not (source and inputs.counts_draws and table.dtype.kind == "f"):
                return []
            inputs.made_up.append(source)
            inputs.tables[step.place] = source
            return self._registry.add_source(source, action.where.part(RESULT))
        if is_built and cells.index is None and cells.labels is None:
            return []  # a bare array, which has no dates
        if any(path in self._written for path in paths):
            return []
        from_files = [root for path in paths for root in self._roots.get(path, ())]
        if (from_files or is_built) and self._is_mostly_known(cells, from_files):
            return from_files
        name = str(paths[0]) if paths else f"{step.site.name}() at line {step.site.line}"
        source = returned_table(name, table)
        if source is None or not (source.is_dated or paths):
            return []
        if is_built and not inputs.requests:
            if not self._may_be_the_data(source):
                return []
            if not inputs.opened:
                inputs.made_up.append(source)
        for path in paths:  # the file's own reading did not fit, so the result is altered instead
            inputs.files.pop(path, None)
        inputs.tables[step.place] = source
        if step.site.is_call and not is_built:
            inputs.keep(step.place, table)
        return self._registry.add_source(source, action.where.part(RESULT))

    def _is_mostly_known(self, cells: Cells, candidates: list[Node]) -> bool:
        registry = self._registry
        columns = [cells.values[:, at] for at in tracked_columns(cells)]
        telling = [values for values in columns if not is_discrete(values)] or columns
        originals = [registry.original(one, candidates or registry.holders(one)) for one in telling]
        return 2 * sum(original is not None for original in originals) >= len(telling)

    def _may_be_the_data(self, built: Source) -> bool:
        """Once real data has come in, a table that the script builds is a grid or random draws."""
        known = [*self._inputs.files.values(), *self._inputs.tables.values()]
        if any(source.is_dated and source not in self._inputs.made_up for source in known):
            return False
        steps = np.diff(built.numbers.to_numpy(), axis=0)
        return any(not is_discrete(column) for column in steps.T)
