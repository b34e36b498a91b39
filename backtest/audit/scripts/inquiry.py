"""The audit of one script: record it, find its scores, decide on each, and blame a line."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from backtest.audit.result import short_path
from backtest.audit.scripts.account import NAME_THEM, Account, reasons_from, told
from backtest.audit.scripts.experiment import Experiment
from backtest.audit.scripts.result import ScriptAudit
from backtest.audit.scripts.rule import Judge
from backtest.audit.scripts.runner.cells import CodeCell, cells_of, imported_by
from backtest.audit.scripts.runner.processes import Pool, preload
from backtest.audit.scripts.runner.run import Failure, Outcome, Script
from backtest.audit.scripts.runs import FirstRun, record, run_plainly
from backtest.audit.scripts.samples import Samples
from backtest.audit.scripts.unchecked import not_followed
from backtest.data import name_some
from backtest.errors import BacktestError, DataError, SettingsError, cause
from backtest.notes import Option, Words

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
        pool = Pool(folder, is_protected, time.monotonic() + seconds, options.timeout, options.n_jobs)
        inquiry = Inquiry(path, options, pool, tell)
        try:
            tell(inquiry.result())
        except (BacktestError, BrokenPipeError):
            raise
        except Exception as error:  # which is no fault of the script, and stops no other
            if __import__("os").environ.get("BT_DEBUG"):
                __import__("traceback").print_exc(file=open("/dev/shm/bt_debug.log", "a", 1))
            tell(inquiry.inconclusive(f"The audit itself failed on it ({cause(error)})."))
        started = time.time()


class Inquiry:
    def __init__(
        self, path: Path, options: AuditOptions, pool: Pool, progress: Callable[[int], None]
    ) -> None:
        self._path = path
        self._options = options
        self._pool = pool
        self._progress = progress
        self._cells: list[CodeCell] = []
        self._n_runs = 0

    def inconclusive(self, *reasons: str) -> ScriptAudit:
        name = short_path(str(self._path))
        result = ScriptAudit(script=name, verdict="inconclusive", reasons=reasons)
        return self._with_settings(replace(result, n_runs=self._n_runs, _cells=tuple(self._cells)))

    def _with_settings(self, result: ScriptAudit) -> ScriptAudit:
        options = self._options
        settings = {
            "script": result.script,
            "seed": options.seed,
            "budget": options.budget,
            "known_ahead": list(options.known_ahead),
            "known_later": list(options.known_later),
        }
        return replace(result, settings=settings)

    def result(self) -> ScriptAudit:
        try:
            self._cells = cells_of(self._path)
            preload(imported_by(self._cells), self._path.parent)
        except DataError as error:
            return self.inconclusive(error.message)
        script, outcome = self._first_run()
        doubts = list(reasons_from(outcome))
        if outcome.changed:
            return self.inconclusive(*doubts)
        if outcome.failure or outcome.result is None:
            assert outcome.failure
            if outcome.refused:
                return self.inconclusive(*doubts)
            return self.inconclusive(self._whose_fault(script, outcome.failure), *doubts)
        recording, scores, watchlist, modules = outcome.result
        doubts += not_followed(recording)
        if not recording.inputs.sources:
            reason = (
                "No table of numbers was seen to come in, so there is no future to alter. Have the "
                "script read a CSV file, or get a DataFrame from one call, as read_sql gives."
            )
            return self.inconclusive(reason, *doubts)
        self._require_known_columns(outcome.result)
        if watchlist is None:
            problem = "The audit found no score, forecast or position among what it shows. "
            return self.inconclusive(*doubts, Words(problem, NAME_THEM))
        preload(modules, self._path.parent)
        judge = Judge(Samples(recording), scores)
        experiment = Experiment(script, recording, watchlist, judge, self._pool, self._progress)
        experiment.n_runs = self._n_runs
        experiment.run()
        account = Account(experiment, self._options.budget, self._options.timeout)
        return self._with_settings(account.result(short_path(str(self._path)), doubts))

    def _first_run(self) -> tuple[Script, Outcome[FirstRun]]:
        """In the script's folder; or, if a file is missing there, in one that has it."""
        options = self._options
        facts = options.seed, options.arguments, options.known_ahead, options.known_later
        tried: list[tuple[Script, Outcome[FirstRun]]] = []
        for folder in self._folders(tried):
            script = Script(self._path, folder, *facts, options.named)
            job = partial(record, script, options.budget)
            [outcome] = self._pool.run([job])
            self._n_runs += 1
            self._progress(self._n_runs)
            tried.append((script, outcome))
            if outcome.changed or not outcome.failure or outcome.failure.kind != "file":
                return script, outcome
        return max(tried, key=lambda one: _how_far(one[1].failure))

    def _folders(self, tried: list[tuple[Script, Outcome[FirstRun]]]) -> Iterator[Path]:
        own = self._path.parent
        yield own
        failure = tried[0][1].failure
        missing = failure.missing if failure else None
        others = [self._options.working_folder, *own.parents[:_MOST_FOLDERS_UP]]
        for folder in dict.fromkeys(others):
            is_promising = (folder / missing).exists() if missing else folder == others[0]
            if folder != own and is_promising:
                yield folder

    def _whose_fault(self, script: Script, failure: Failure) -> str:
        """Run a script that fails under the audit without it, and say which of the two is wrong."""
        options = self._options
        if failure.kind in ("error", "crash", "file"):
            [plain] = self._pool.run([partial(run_plainly, script)])
            self._n_runs += 1
            place = f" at {failure.location}" if failure.location else ""
            if plain.failure is None:
                return (
                    f"It runs by itself, but not while the audit watches it: it fails{place} "
                    f"({failure.cause}). That is the audit's fault. Another way of writing that "
                    f"line may avoid it."
                )
            if plain.failure.kind == "time":
                return f"It fails{place} ({failure.cause}), and no time was left to try it unwatched."
            failure = plain.failure
        return told(failure, options.budget, options.timeout)

    def _require_known_columns(self, first_run: FirstRun) -> None:
        sources = first_run.recording.inputs.sources
        columns = list(dict.fromkeys(name for one in sources for name in one.numbers.columns))
        for option in ("known_ahead", "known_later"):
            if unknown := [name for name in getattr(self._options, option) if name not in columns]:
                raise SettingsError(
                    Words(Option(option), f" names {name_some(unknown)}, which the data lacks."),
                    f"Choose among: {name_some(columns, 12)}.",
                )


def _how_far(failure: Failure | None) -> tuple[int, int]:
    place = failure.location if failure else None
    return (place.cell or 0, place.line) if place else (0, 0)
