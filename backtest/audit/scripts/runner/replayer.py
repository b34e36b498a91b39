"""The watcher that gives a later run the first run's data, with some of its values changed."""

from collections.abc import Container
from pathlib import Path
from typing import Any

from backtest.audit.scripts.runner.inputs import Change, Inputs
from backtest.audit.scripts.runner.parsed import READ_CSV
from backtest.audit.scripts.runner.watcher import Execution, Watcher


class Replayer(Watcher):
    """Serves a run from the first run's `inputs`. If `change` is None, the data stays as it is.

    `plain_sites` are those whose hooks did nothing but report in the first run.
    """

    def __init__(
        self,
        audit_folder: Path,
        run_folder: Path,
        inputs: Inputs,
        plain_sites: Container[int],
        change: Change | None,
    ) -> None:
        super().__init__(audit_folder, run_folder)
        self.inputs = inputs
        self.wanted_sites = {place[0] for place in (*inputs.tables, *inputs.replies)}
        """The sites whose operands or results this run must see."""
        self._plain_sites = plain_sites
        self._change = change

    def wants_hooks(self, site: int) -> bool:
        """Return whether a site is wanted, or is a call that is not known to be a plain one."""
        if site in self.wanted_sites:
            return True
        return self.sites[site].is_call and site not in self._plain_sites

    def content(self, path: Path) -> bytes | None:
        """Return the changed bytes of a data file, or None if the file is to be read as it is."""
        return self.inputs.content(path, self._change)

    def called(self, step: Execution, function: Any) -> Any:
        """Return the function to call, which for a download or a query gives the kept result."""
        place = step.place
        if place in self.inputs.replies:
            return lambda *_, **__: self.inputs.reply(place)
        if function is READ_CSV and self.inputs.parsed:
            step.mirrors_paths = False  # which would write the altered file
            return self._read_csv
        return function

    def _read_csv(self, *args: Any, **keywords: Any) -> Any:
        """Stand in for `pd.read_csv`, and spare it the file if its result is known."""
        path = self.scratch.untouched(args[0]) if len(args) == 1 else None
        if path in self.inputs.parsed and self.inputs.parsed[path].is_read_with(keywords):
            table = self.inputs.parsed_table(path, self._change)
            if table is not None:
                return table
        mirrored = {name: self.scratch.for_library(value) for name, value in keywords.items()}
        return READ_CSV(*map(self.scratch.for_library, args), **mirrored)

    def finished(self, step: Execution, result: Any) -> Any:
        """Return an operation's result, with its values changed if it is a table of the data."""
        if step.place in self.inputs.tables:
            return self.inputs.table(step.place, result, self._change)
        return result
