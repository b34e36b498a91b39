"""Read the numbers that a run shows, as it hands them to `print`, a chart or an f-string.

They are read there, and not where they are computed, so that a script's search counts: on other
prices another candidate wins, and it is the winner's score that gets shown.

A *site* is one operation in the source, and a *place* is one execution of it, the same in each run.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.roles import SHORTEST_SERIES
from backtest.audit.scripts.operations import formats_text
from backtest.audit.scripts.placebo.prices import Placebo
from backtest.audit.scripts.runner.processes import Workplace
from backtest.audit.scripts.runner.replayer import Replayer
from backtest.audit.scripts.runner.rewriting import Place
from backtest.audit.scripts.runner.run import Run, RunResult, Script
from backtest.audit.scripts.runner.watcher import Execution
from backtest.audit.scripts.values import Cells, cells_from, number_of

# Of a site in a loop, the last this many executions are kept. One that shows more is no one score.
_EXECUTIONS_KEPT = 50
# A table of results has no more entries than this, and is nested no deeper.
_MOST_ENTRIES = 100
_DEEPEST_NESTING = 4

Address = tuple[Place, tuple[int, ...]]
"""Where a number is shown: at which execution, and by which positions it is reached there."""


class Reading(NamedTuple):
    """One number that a run has shown."""

    value: float
    label: Hashable
    """The name of its entry or its column, or None."""
    is_a_last_point: bool
    """Whether it stands for a whole curve."""
    turn: int = 0
    """How many executions were read before its own."""


Readings = dict[Address, Reading]


def read_run(
    script: Script,
    recording: Recording,
    display_sites: Collection[int],
    placebo: Placebo | None,
    workplace: Workplace,
) -> RunResult[Readings]:
    """Run a script on a placebo's prices, or on its own for None, and return what it shows.

    If it fails on the way, what it has shown until then still counts.
    """
    reader = _Reader(workplace, recording, display_sites, placebo)
    reader.inputs.keep_pages()
    outcome = Run(script, reader).outcome(reader.readings)
    return outcome._replace(result=reader.readings()) if outcome.failure else outcome


class _Reader(Replayer):
    """Keeps the numbers at the sites that show scores, and at all those that format text."""

    def __init__(
        self,
        workplace: Workplace,
        recording: Recording,
        display_sites: Collection[int],
        placebo: Placebo | None,
    ) -> None:
        super().__init__(
            workplace.audit_folder,
            workplace.folder,
            recording.inputs,
            recording.plain_sites,
            placebo,
        )
        formats = {at for at, site in enumerate(recording.sites) if formats_text(site.name)}
        self._read_sites = {*display_sites, *formats}
        self.wanted_sites |= self._read_sites
        self._kept: dict[int, deque[Readings]] = defaultdict(lambda: deque(maxlen=_EXECUTIONS_KEPT))
        self._turn = 0

    def readings(self) -> Readings:
        executions = (one for at_site in self._kept.values() for one in at_site)
        return {address: reading for one in executions for address, reading in one.items()}

    def finished(self, step: Execution, result: Any) -> Any:
        site = step.place[0]
        if site in self._read_sites:
            self._turn += 1
            found = {}
            # A value that cannot be read must not stop the script. Its score then goes missing.
            with self.looking_away(), suppress(Exception):
                for path, reading in self._numbers_in([*step.values, result]):
                    found[step.place, path] = reading._replace(turn=self._turn)
            if found:
                self._kept[site].append(found)
        return super().finished(step, result)

    def _numbers_in(
        self, value: object, label: Hashable = None, path: tuple[int, ...] = ()
    ) -> Iterator[tuple[tuple[int, ...], Reading]]:
        """Yield the numbers inside a value, each with the positions that lead to it."""
        number = number_of(value)
        if number is not None:
            yield path, Reading(number, label, is_a_last_point=False)
        elif cells := _cells_of_curve(value):
            for at, column in enumerate(cells.values.T[:_MOST_ENTRIES]):
                points = column[np.isfinite(column)]
                if len(points):
                    yield (*path, at), Reading(float(points[-1]), label, is_a_last_point=True)
        elif len(path) < _DEEPEST_NESTING:
            for at, (name, entry) in enumerate(self._entries(value)[:_MOST_ENTRIES]):
                yield from self._numbers_in(entry, label if name is None else name, (*path, at))

    def _entries(self, value: object) -> list[tuple[Hashable, object]]:
        """Return the labelled parts of a container, a small table, or an object of the user's."""
        if isinstance(value, pd.DataFrame):  # its columns name the figures, and its rows do not
            return [(name, column.to_numpy()) for name, column in value.items()]
        if isinstance(value, Mapping | pd.Series):
            return list(value.items())
        if isinstance(value, list | tuple | np.ndarray):
            return [(None, entry) for entry in value[:_MOST_ENTRIES]]
        if type(value).__module__ in self.user_modules:
            return list(getattr(value, "__dict__", {}).items())
        return []


def _cells_of_curve(value: object) -> Cells | None:
    """Return a long value's cells. It is None for a short one, or one with a summary's names."""
    is_named = isinstance(value, pd.Series | pd.DataFrame) and value.dtypes is np.dtype(object)
    cells = None if is_named else cells_from(value)
    return cells if cells and len(cells.values) >= SHORTEST_SERIES else None
