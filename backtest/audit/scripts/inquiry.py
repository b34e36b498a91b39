"""The audit of one script: record it, find its scores, decide on each, and blame a line."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from backtest.audit.result import short_path
from backtest.audit.scripts import reasons
from backtest.audit.scripts.account import Account
from backtest.audit.scripts.experiment import Experiment
from backtest.audit.scripts.result import ScriptAudit
from backtest.audit.scripts.runner.cells import CodeCell, cells_of, imported_by
from backtest.audit.scripts.runner.processes import Pool, preload
from backtest.audit.scripts.runner.run import Failure, Outcome, Script
from backtest.audit.scripts.runs import FirstRun, record, run_plainly
from backtest.audit.scripts.unchecked import not_followed
from backtest.data import abbreviate
from backtest.errors import BacktestError, DataError, SettingsError, describe_error
from backtest.notes import Message, Option

# The runs get this share of the budget. The rest is for starting, judging and blaming.
_SHARE_FOR_RUNS = 0.92
# A script in a project's subfolder is often written to run from the project's root.
_MOST_FOLDERS_UP = 3


@dataclass(frozen=True)
class AuditOptions:
    budget: float
    timeout: float
    seed: int
    n_jobs: int
    known_ahead: tuple[str, ...]
    known_later: tuple[str, ...]
    named: CodeCell | None
    working_folder: Path
    arguments: tuple[str, ...]


def audit_files(
    paths: list[Path],
    options: AuditOptions,
    started: float,
    folder: Path,
    is_protected: bool,
    tell: Callable[[object], None],
) -> None:
    """Tell each file's `ScriptAudit`, and before it how many of its runs are done.

    `started` is when the audit began, in seconds since the epoch.
    """
    for path in paths:
        seconds = _SHARE_FOR_RUNS * options.budget - (time.time() - started)
        pool = Pool(
            folder, is_protected, time.monotonic() + seconds, options.timeout, options.n_jobs
        )
        inquiry = Inquiry(path, options, pool, tell)
        try:
            tell(inquiry.result())
        except (BacktestError, BrokenPipeError):
            raise
        except Exception as error:  # which is no fault of the script, and stops no other
            tell(inquiry.inconclusive(f"The audit itself failed on it ({describe_error(error)})."))
        started = time.time()


class Inquiry:
    def __init__(
        self, path: Path, options: AuditOptions, pool: Pool, progress: Callable[[int], None]
    ) -> None:
        self._path = path
        self._name = short_path(str(path))
        self._options = options
        self._pool = pool
        self._progress = progress
        self._cells: list[CodeCell] = []
        self._n_runs = 0

    def _count_run(self) -> None:
        self._n_runs += 1
        self._progress(self._n_runs)

    def inconclusive(self, *doubts: str) -> ScriptAudit:
        result = ScriptAudit(script=self._name, verdict="inconclusive", reasons=doubts)
        return self._with_settings(replace(result, _cells=tuple(self._cells)))

    def _with_settings(self, result: ScriptAudit) -> ScriptAudit:
        options = self._options
        settings = {
            "script": self._name,
            "seed": options.seed,
            "budget": options.budget,
            "known_ahead": list(options.known_ahead),
            "known_later": list(options.known_later),
        }
        return replace(result, settings=settings, n_runs=self._n_runs)

    def result(self) -> ScriptAudit:
        try:
            self._cells = cells_of(self._path)
            preload(imported_by(self._cells), self._path.parent)
        except DataError as error:
            return self.inconclusive(error.message)
        script, outcome = self._first_run()
        doubts = list(reasons.of_side_effects(outcome))
        if outcome.changed or (outcome.failure and outcome.refused):
            return self.inconclusive(*doubts)
        if outcome.failure:
            return self.inconclusive(*doubts, self._whose_fault(script, outcome.failure))
        assert outcome.result
        recording, scores, watchlist, modules = outcome.result
        doubts += not_followed(recording)
        if not recording.inputs.sources:
            reason = (
                "No table of numbers was seen to come in, so there is no future to alter. Have the "
                "script read a CSV file, or get a DataFrame from one call, as read_sql gives."
            )
            return self.inconclusive(*doubts, reason)
        self._require_known_columns(outcome.result)
        if watchlist is None:
            problem = "The audit found no score, forecast or position among what it shows. "
            return self.inconclusive(*doubts, Message(problem, reasons.NAME_THEM))
        preload(modules, self._path.parent)
        experiment = Experiment(script, recording, scores, watchlist, self._pool, self._count_run)
        experiment.run()
        account = Account(experiment, self._options.budget)
        return self._with_settings(account.result(self._name, doubts))

    def _first_run(self) -> tuple[Script, Outcome[FirstRun]]:
        """In the script's folder; or, if a file is missing there, in one that has it."""
        options = self._options
        facts = options.seed, options.arguments, options.known_ahead, options.known_later
        script = Script(self._path, self._path.parent, *facts, options.named)
        tried = {script: self._record(script)}
        for folder in self._other_folders(tried[script]):
            script = script._replace(folder=folder)
            tried[script] = self._record(script)
            if not _lacks_a_file(tried[script]):
                break
        else:
            script = max(tried, key=lambda attempt: _how_far(tried[attempt]))
        first_run = tried[script].result
        if (
            first_run
            and first_run.recording.inputs.has_draws
            and not first_run.recording.inputs.sources
        ):
            script = script._replace(draws_its_data=True)
            return script, self._record(script)
        return script, tried[script]

    def _record(self, script: Script) -> Outcome[FirstRun]:
        [outcome] = self._pool.run([partial(record, script, self._options.budget)])
        self._count_run()
        return outcome

    def _other_folders(self, outcome: Outcome[FirstRun]) -> list[Path]:
        if not _lacks_a_file(outcome):
            return []
        own = self._path.parent
        folders = [self._options.working_folder]
        if missing := _missing_file(outcome, own):
            folders += own.parents[:_MOST_FOLDERS_UP]
            folders = [folder for folder in folders if (folder / missing).exists()]
        return [folder for folder in dict.fromkeys(folders) if folder != own]

    def _whose_fault(self, script: Script, failure: Failure) -> str:
        """Run a script that fails under the audit without it, and say which of the two is wrong."""
        if failure.kind in ("error", "crash", "file"):
            [plain] = self._pool.run([partial(run_plainly, script)])
            self._count_run()
            if plain.failure is None:
                return reasons.of_watching(failure)
            if plain.failure.kind == "time" or plain.refused:
                return (
                    f"It fails{failure.place} ({failure.cause}), and could not be tried unwatched."
                )
            failure = plain.failure
        return reasons.of_failure(failure, self._options.budget, self._options.timeout)

    def _require_known_columns(self, first_run: FirstRun) -> None:
        sources = first_run.recording.inputs.sources
        columns = list(dict.fromkeys(name for one in sources for name in one.numbers.columns))
        for option in ("known_ahead", "known_later"):
            if unknown := [name for name in getattr(self._options, option) if name not in columns]:
                raise SettingsError(
                    Message(Option(option), f" names {abbreviate(unknown)}, which the data lacks."),
                    f"Choose among: {abbreviate(columns, 12)}.",
                )


def _lacks_a_file(outcome: Outcome[FirstRun]) -> bool:
    """Whether it may: a script can catch the error, and then stop or make up its data."""
    if outcome.changed or outcome.result is None:
        kind = outcome.failure.kind if outcome.failure else None
        return not outcome.changed and kind in ("file", "error", "exit")
    inputs = outcome.result.recording.inputs
    return all(source in inputs.made_up for source in inputs.sources)


def _missing_file(outcome: Outcome[FirstRun], folder: Path) -> str | None:
    if outcome.result is None:
        return outcome.failure.missing if outcome.failure else None
    read = (path for path, writes in outcome.result.recording.inputs.opened if not writes)
    missing = (path for path in read if path.is_relative_to(folder) and not path.exists())
    return next((str(path.relative_to(folder)) for path in missing), None)


def _how_far(outcome: Outcome[FirstRun]) -> tuple[bool, int, int]:
    place = outcome.failure.location if outcome.failure else None
    return (False, place.cell or 0, place.line) if place else (not outcome.failure, 0, 0)
