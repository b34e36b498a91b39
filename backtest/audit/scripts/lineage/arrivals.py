"""Notice the data that a script takes in, by whatever way it comes.

A *source* is a table of data that later runs can alter: a text file, whose bytes are then changed,
or the result of a call such as a download, which is then replaced. Each of its columns is a *root*:
a node without parents, from which other values descend. A table is *built* if a constructor or an
operator made it from cells that it was given, and so cannot have fetched it.
"""

from pathlib import Path
from typing import Any

import numpy as np

from backtest.audit.scripts.lineage.executions import Executions
from backtest.audit.scripts.lineage.graph import RESULT, Node, Role
from backtest.audit.scripts.lineage.models import Models
from backtest.audit.scripts.lineage.numbers import Numbers, TakenCell
from backtest.audit.scripts.lineage.operands import Operand, Operation, Where
from backtest.audit.scripts.lineage.registry import Registry, tracked_columns
from backtest.audit.scripts.lineage.tables import follow_table
from backtest.audit.scripts.operations import Kind, is_a_random_draw, is_a_reader
from backtest.audit.scripts.runner.inputs import Inputs
from backtest.audit.scripts.runner.parsed import READ_CSV, parsed_file
from backtest.audit.scripts.runner.sources import Source, returned_table, text_file
from backtest.audit.scripts.runner.watcher import Execution
from backtest.audit.scripts.values import Cells, cells_from, is_discrete, number_of
from backtest.introspection.fitted import learned_state

# Fewer random numbers than this are weights or settings, and no series.
_FEWEST_DRAWS = 50


class Arrivals:
    """Adds the script's sources to `inputs`, and their roots to the registry."""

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
        self._roots_by_file: dict[Path, list[Node]] = {}
        self._n_looked_into = 0  # among `inputs.opened`

    def read_files(self, where: Where) -> list[Node]:
        """Look for data in the files that were opened since the last call, and return its roots.

        Most files hold none, so this is put off until a value turns up that may come from one.
        A file that the script wrote itself is no source.

        Only the roots of newly found sources are returned, so an empty list does not mean that no
        data has been read.
        """
        roots = []
        opened = self._inputs.opened
        for path, writes in opened[self._n_looked_into :]:
            if writes:
                self._written.add(path)
            elif path not in self._written and path not in self._roots_by_file:
                self._roots_by_file[path] = []
                source = text_file(path)
                if source:
                    self._inputs.files[path] = source
                    self._roots_by_file[path] = self._registry.add_source(source, where)
                    roots += self._roots_by_file[path]
        self._n_looked_into = len(opened)
        return roots

    def take_in(self, step: Execution, operation: Operation, result: object) -> list[Node]:
        """Return the nodes of a result that was made from no known value, and so may be data.

        The list is empty if nothing in it is from the data. For a table, `operation` is changed in
        place into a load whose only operand holds the roots behind that table.
        """
        where = operation.where.part(RESULT)
        number = number_of(result)
        if number is not None:
            return self._parsed_number(operation, result, number, where)

        notes = self._executions.notes(step)
        opened = self._inputs.opened[notes.n_opened :]
        paths = list(dict.fromkeys(path for path, writes in opened if not writes))
        went_to_the_network = self._inputs.requests > notes.n_requests
        if went_to_the_network and not paths:  # so that later runs do not download it again
            self._inputs.keep_fetched(step.site, step.place, result, is_a_request=True)
        if operation.kind is Kind.LOAD and learned_state(result):
            return self._loaded_model(result, where)
        cells = cells_from(result)
        if cells is None or not cells.values.size:
            return []

        inner = self._executions.inner_nodes(step)
        self.read_files(where)
        roots = self._roots_behind(step, operation, result, cells, paths)
        if roots:
            self._registry.forget_content(cells)
            inner = []  # what the user's callbacks made on the way is not where it comes from
        operation.kind = Kind.LOAD
        operation.operands = [Operand(None, roots, labels=[root.label for root in roots])]
        return follow_table(self._registry, operation, result, cells, where, inner)

    def _parsed_number(
        self, operation: Operation, result: object, number: float, where: Where
    ) -> list[Node]:
        """Return the node of ``float(row["close"])`` in a loop over a file's lines.

        The list is empty unless a repeated operation made the number from a text, and some column
        of the data holds it.
        """
        is_from_text = any(isinstance(operand.value, str) for operand in operation.operands)
        if not (is_from_text and operation.keeps_meaning and operation.is_repeated):
            return []
        self.read_files(where)
        node = self._numbers.read(TakenCell(where, number, None, (), lambda: self._registry.roots))
        if node is None:
            return []
        self._registry.remember_number(result, node)
        return [node]

    def _loaded_model(self, model: object, where: Where) -> list[Node]:
        """Return the node of a fitted model that is loaded from a file.

        If the script has fitted a model and opened any file for writing, this is taken to be the
        model that was fitted last. Otherwise it gets a new node that is marked as loaded, since it
        may have been fitted on any rows.
        """
        has_saved = any(writes for _, writes in self._inputs.opened)
        node = self._models.latest if has_saved else None
        if node is None:
            node = self._registry.add(where, Kind.LOAD, Role.PREDICTION, [])
            node.is_loaded = True
        self._registry.remember_object(model, Operand(None, [node]))
        return [node]

    def _roots_behind(
        self, step: Execution, operation: Operation, table: object, cells: Cells, paths: list[Path]
    ) -> list[Node]:
        """Return the roots that a table comes from. It becomes a source itself if it is new data.

        `paths` are the files that the operation read. There are no roots for a table that is no
        data, nor for one that the script has made from data that is known already.
        """
        where = operation.where.part(RESULT)
        if is_a_random_draw(step.module) and len(cells.values) >= _FEWEST_DRAWS:
            return self._add_random_draws(step, table, where)
        is_built = _is_built(step, operation, paths)
        if is_built and cells.index is None and cells.labels is None:
            return []  # a bare array, which has no dates
        if any(path in self._written for path in paths):
            return []
        from_files = [root for path in paths for root in self._roots_by_file.get(path, ())]
        if (from_files or is_built) and self._is_mostly_known(cells, from_files):
            if step.callee is READ_CSV and len(paths) == 1:
                self._keep_parsed(step, paths[0], table)
            return from_files
        return self._add_returned_table(step, table, paths, where, is_built=is_built)

    def _keep_parsed(self, step: Execution, path: Path, table: object) -> None:
        """Keep the table of a call such as ``read_csv(path, index_col=0)``, for later runs."""
        inputs = self._inputs
        operands = list(zip(step.site.keywords, step.values, strict=True))
        path_at = 1 if step.site.is_method else 0  # after the `pd`
        keywords = {name: value for name, value in operands[path_at + 1 :] if name}
        are_all_named = len(keywords) == len(operands) - path_at - 1
        is_given_a_path = isinstance(step.values[path_at], str | Path)
        if are_all_named and is_given_a_path and path in inputs.files and path not in inputs.parsed:
            parsed = parsed_file(inputs.files[path], keywords, table)
            if parsed:
                inputs.parsed[path] = parsed

    def _add_random_draws(self, step: Execution, draws: Any, where: Where) -> list[Node]:
        """Make an array of random floats a source, if this run counts such draws as data.

        Returns its roots, or an empty list if it is no source. Either way, `inputs` notes that the
        script has drawn random numbers.
        """
        self._inputs.has_draws = True
        source = returned_table(_name_of_call(step), draws)
        if not (source and self._inputs.counts_draws and draws.dtype.kind == "f"):
            return []
        self._inputs.made_up.append(source)
        self._inputs.tables[step.place] = source
        return self._registry.add_source(source, where)

    def _add_returned_table(
        self, step: Execution, table: object, paths: list[Path], where: Where, *, is_built: bool
    ) -> list[Node]:
        """Make an operation's result a source, if it has dates or was read from a file.

        Returns its roots, or an empty list if it is no source. Unless the script has gone to the
        network, a built table must also pass `_may_be_the_data`.
        """
        inputs = self._inputs
        name = str(paths[0]) if paths else _name_of_call(step)
        source = returned_table(name, table)
        if source is None or not (source.is_dated or paths):
            return []
        if is_built and not inputs.requests:  # after a request, it may be built from the reply
            if not self._may_be_the_data(source):
                return []
            if not inputs.opened:
                inputs.made_up.append(source)
        for path in paths:  # the file's own reading did not fit, so the result is altered instead
            inputs.files.pop(path, None)
        inputs.tables[step.place] = source
        if step.site.is_call and not is_built:
            if paths:
                inputs.keep(step.place, table)
            else:
                inputs.keep_fetched(step.site, step.place, table, is_a_request=False)
        return self._registry.add_source(source, where)

    def _is_mostly_known(self, cells: Cells, candidates: list[Node]) -> bool:
        """Whether at least half of a table's columns hold the cells of some candidate.

        Without candidates, any known column will do. Columns that take only a few distinct values
        could match by chance, and are left out unless there are no others.
        """
        index = self._registry.cell_index
        columns = [cells.values[:, at] for at in tracked_columns(cells)]
        telling = [values for values in columns if not is_discrete(values)] or columns
        n_known = 0
        for values in telling:
            if index.original(values, candidates or index.candidates(values)):
                n_known += 1
        return 2 * n_known >= len(telling)

    def _may_be_the_data(self, built: Source) -> bool:
        """Whether a dated table that the script built could be the data that it studies.

        Once real data has come in, such a table is a grid of settings or random draws. And one
        whose columns all move in a few fixed steps is a counter or a constant.
        """
        known = [*self._inputs.files.values(), *self._inputs.tables.values()]
        if any(source.is_dated and source not in self._inputs.made_up for source in known):
            return False
        steps = np.diff(built.numbers.to_numpy(), axis=0)
        return any(not is_discrete(column) for column in steps.T)


def _is_built(step: Execution, operation: Operation, paths: list[Path]) -> bool:
    """Whether it only arranged cells that it was given, as ``pd.DataFrame(rows)`` does."""
    if paths or is_a_reader(step.module) or not operation.keeps_meaning:
        return False
    # An attribute or an import may hand over a table that a library loaded earlier.
    return not step.site.is_attribute and step.site.name != "import"


def _name_of_call(step: Execution) -> str:
    return f"{step.site.name}() at line {step.site.line}"
