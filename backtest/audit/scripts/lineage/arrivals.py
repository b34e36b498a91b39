"""Notice the data that a script takes in, by whatever way it comes."""

from pathlib import Path
from typing import Any

import numpy as np

from backtest.audit.scripts.lineage.graph import Node
from backtest.audit.scripts.lineage.registry import Registry, Where, tracked_columns
from backtest.audit.scripts.runner.inputs import Inputs
from backtest.audit.scripts.runner.sources import Source, returned_table, text_file
from backtest.audit.scripts.values import Cells, is_discrete


class Arrivals:
    def __init__(self, registry: Registry, inputs: Inputs) -> None:
        self._registry = registry
        self._inputs = inputs
        self.log: list[tuple[Path, bool]] = []
        """Each path that was opened, and whether for writing."""
        self._written: set[Path] = set()
        self._unread: dict[Path, None] = {}
        self._roots: dict[Path, list[Node]] = {}

    def opened(self, path: Path, writes: bool) -> None:
        self.log.append((path, writes))
        if writes:
            self._written.add(path)
        elif path not in self._written and path not in self._roots:
            self._unread[path] = None

    def read_files(self, where: Where) -> list[Node]:
        """Look into the files that were opened. Most hold no data, so this waits until it must."""
        roots = []
        while self._unread:
            path = next(iter(self._unread))
            del self._unread[path]
            self._roots[path] = []
            if source := text_file(path):
                self._inputs.files[path] = source
                self._roots[path] = self._registry.add_source(source, where)
                roots += self._roots[path]
        return roots

    def take_in(
        self, name: str, value: Any, cells: Cells, where: Where, opened: list[Path], is_built: bool
    ) -> list[Node]:
        """The data's columns behind a table that was made from no known value.

        `opened` holds the paths that its operation read. `is_built` says that the operation was
        given the cells, as a constructor is, and did not fetch them.
        """
        self.read_files(where)
        if is_built and cells.index is None and cells.labels is None:
            return []  # a bare array, which has no dates
        columns = [cells.values[:, at] for at in tracked_columns(cells)]
        telling = [values for values in columns if not is_discrete(values)] or columns
        from_files = [root for path in opened for root in self._roots.get(path, ())]
        was_written = any(path in self._written for path in opened)
        if from_files or is_built or was_written:
            registry = self._registry
            originals = (registry.original(one, from_files or registry.holders(one)) for one in telling)
            n_known = sum(original is not None for original in originals)
            if was_written or 2 * n_known >= len(telling):
                return from_files
        source = returned_table(str(opened[0]) if opened else name, value)
        is_fetched = bool(opened) or not is_built or self._inputs.requests > 0
        if source is None or not (source.is_dated or opened):
            return []
        if not is_fetched and not self._may_be_made_up(source):
            return []
        for path in opened:  # the file's own reading did not fit, so the result is altered instead
            self._inputs.files.pop(path, None)
        if not is_fetched and not self.log:
            self._inputs.made_up.append(source)
        self._inputs.tables[where.place] = source
        return self._registry.add_source(source, where)

    def _may_be_made_up(self, source: Source) -> bool:
        """Once real data has come in, a table that the script builds is a grid or random draws."""
        known = [*self._inputs.files.values(), *self._inputs.tables.values()]
        if any(one.is_dated and one not in self._inputs.made_up for one in known):
            return False
        steps = np.diff(source.numbers.to_numpy(), axis=0)
        return any(not is_discrete(column) for column in steps.T)
