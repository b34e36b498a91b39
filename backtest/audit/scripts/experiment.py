"""Run a script again and again, with its data altered from one cut after another."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from backtest.audit.perturbations import Perturbation
from backtest.audit.scripts.following.comparer import Changes
from backtest.audit.scripts.judging.dating import Dates
from backtest.audit.scripts.judging.levels import Levels, Observations
from backtest.audit.scripts.judging.planning import first_cuts
from backtest.audit.scripts.judging.rule import Judge
from backtest.audit.scripts.judging.scores import Figure
from backtest.audit.scripts.runner.processes import run_each
from backtest.audit.scripts.running import Failure, Recording, Script, compare
from backtest.audit.scripts.watching.cells import CodeCell
from backtest.audit.scripts.watching.sources import Alteration
from backtest.data import name_some
from backtest.errors import SettingsError
from backtest.notes import Option, Words

MOST_RUNS = 30
_FOR_TIES, _MOST_FAILURES = 4, 4
"""How many runs are kept for dating a tie, and how many may fail."""
_GENTLE = 0.02


@dataclass(frozen=True)
class AuditOptions:
    timeout: float
    seed: int
    n_jobs: int
    known_ahead: tuple[str, ...]
    named: CodeCell | None
    working_folder: Path
    arguments: tuple[str, ...] = ()


Progress = Callable[[int, float], None]
"""Hears how many runs are done, and how many seconds they have taken."""


class Experiment:
    def __init__(
        self,
        script: Script,
        options: AuditOptions,
        recording: Recording,
        figures: list[Figure],
        progress: Progress,
    ) -> None:
        self.options, self.recording, self.figures = options, recording, figures
        self._script, self._progress, self._began = script, progress, time.monotonic()
        samples = [sample for figure in figures for sample in figure.samples]
        self.dates = Dates(recording.nodes, recording.inputs.sources, samples)
        self.seen, self.n_runs = Observations(), 1
        self.failures: list[Failure] = []
        self._outcomes, self._strength = self.dates.outcome_columns(), 1.0
        columns = [name for source in self.dates.sources for name in source.numbers.columns]
        if unknown := [name for name in options.known_ahead if name not in columns]:
            raise SettingsError(
                Words(Option("known_ahead"), f" names {name_some(unknown)}, which the data lacks."),
                f"Choose among: {name_some(list(dict.fromkeys(columns)), 12)}.",
            )

    def spared(self) -> list[str]:
        """The columns that no cut alters, apart from those of the calendar."""
        names = list(self.options.known_ahead)
        for source in self.dates.sources:
            kinds = zip(source.numbers.columns, source.measured, source.calendar, strict=True)
            names += [name for name, *known in kinds if not (any(known) or name in self._outcomes)]
        return list(dict.fromkeys(names))

    def judge(self) -> Judge | None:
        """None, if the script got through no cut."""
        [again] = self._run([None])
        if isinstance(again, Failure):
            self.failures.append(again)
            return None
        self.seen.unsteady = again.moved
        for cut in first_cuts(self.dates):
            self._cut(cut, MOST_RUNS - _FOR_TIES)
        if not self.seen.cuts:
            return None
        judge = Judge(self.figures, Levels(self.recording.nodes, self.seen))
        ties = [cut + 1 for check in judge.checks.values() for cut in check.possible_ties()[:2]]
        wanted = [cut for cut in dict.fromkeys(ties) if cut not in self.seen.cuts]
        for cut in wanted:
            self._cut(cut, MOST_RUNS)
        return Judge(self.figures, Levels(self.recording.nodes, self.seen)) if wanted else judge

    def _cut(self, cut: int, most_runs: int) -> None:
        """If the script fails on such a future, or drops its rows, go on with gentler ones."""
        if self.n_runs + 2 > most_runs or len(self.failures) >= _MOST_FAILURES:
            return
        since, seed = int(self.dates.ticks[cut]), self.options.seed
        how = seed, self._strength, self.options.known_ahead, self._outcomes
        results = self._run(
            [Alteration(since, Perturbation(kind), *how) for kind in ("up", "down")]
        )
        changes = [one for one in results if isinstance(one, Changes)]
        if self._strength > _GENTLE and (len(changes) < 2 or any(map(self._loses_rows, changes))):
            self._strength = _GENTLE
            self._cut(cut, most_runs)
        elif len(changes) < 2:
            self.failures += [one for one in results if isinstance(one, Failure)]
        else:
            for one in changes:
                self.seen.add(cut, one)

    def _loses_rows(self, changes: Changes) -> bool:
        tables = (sample for sample in self.dates.samples if len(sample.cells) == 1)
        lost = (changes.lost.get(sample.meeting.outcome.source) for sample in tables)
        return any(flags is not None and flags.mean() > 0.9 for flags in lost)

    def _run(self, changes: list[Alteration | None]) -> list[Changes | Failure]:
        runs, found = [partial(compare, self._script, self.recording, one) for one in changes], []
        for result in run_each(runs, self.options.timeout, self.options.n_jobs):
            found.append(result)
            self.n_runs += 1
            self._progress(self.n_runs, time.monotonic() - self._began)
        return found
