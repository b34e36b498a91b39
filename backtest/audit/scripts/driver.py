"""Take each file through its audit: record a first run, run it on altered data, and report.

This code runs in a process of its own, apart from the caller of `audit_script`. Each run of a
script is a further process, which a `ProcessPool` starts, and gives a `RunResult`: a result, a
failure, or both. A *doubt* is a sentence that says why the verdict cannot be "no leak found".
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from backtest.audit.result import short_path, verdict_of
from backtest.audit.scripts import reasons
from backtest.audit.scripts.experiment import Experiment
from backtest.audit.scripts.findings import Findings, gather_findings
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.options import AuditOptions
from backtest.audit.scripts.placebo.trial import Trial
from backtest.audit.scripts.repair.proof import add_repair
from backtest.audit.scripts.result import ScriptAudit
from backtest.audit.scripts.runner.cells import CodeCell, cells_of, imported_modules
from backtest.audit.scripts.runner.processes import ProcessPool, preload
from backtest.audit.scripts.runner.run import Failure, RunResult, Script
from backtest.audit.scripts.runs import FirstRun, record, run_plainly
from backtest.data import abbreviate
from backtest.errors import BacktestError, DataError, SettingsError, describe_error
from backtest.notes import Message, Option

# The runs get this share of the budget. The rest is for starting, judging and blaming.
_SHARE_FOR_RUNS = 0.92
# A script in a project's subfolder is often written to run from the project's root.
_MOST_FOLDERS_UP = 3
# An error lists this many columns to choose among.
_MOST_COLUMNS_LISTED = 12


def audit_files(
    paths: list[Path],
    options: AuditOptions,
    started: float,
    scratch_folder: Path,
    is_protected: bool,
    send: Callable[[object], None],
) -> None:
    """Audit some files. For each, `send` a count after every run, and then its `ScriptAudit`.

    `started` is when the audit began, in seconds since the epoch, so the first file's budget pays
    for starting this process. `is_protected` says whether the system refuses writes outside the
    scratch folder.
    """
    for path in paths:
        seconds_left = _SHARE_FOR_RUNS * options.budget - (time.time() - started)
        deadline = time.monotonic() + seconds_left
        pool = ProcessPool(scratch_folder, is_protected, deadline, options.timeout, options.n_jobs)
        auditor = _ScriptAuditor(path, options, pool, send)
        try:
            send(auditor.audit())
        except (BacktestError, BrokenPipeError):
            raise
        except Exception as error:  # which is no fault of the script, and stops no other
            send(auditor.inconclusive(f"The audit itself failed on it ({describe_error(error)})."))
        started = time.time()


class _ScriptAuditor:
    """Audits one file. `on_progress` is told after each run how many have been made."""

    def __init__(
        self,
        path: Path,
        options: AuditOptions,
        pool: ProcessPool,
        on_progress: Callable[[int], None],
    ) -> None:
        self._path = path
        self._name = short_path(str(path))
        self._options = options
        self._pool = pool
        self._on_progress = on_progress
        self._cells: list[CodeCell] = []
        self._n_runs = 0

    def audit(self) -> ScriptAudit:
        """Return the file's audit. It is inconclusive if the first run leaves nothing to check."""
        try:
            self._cells = cells_of(self._path)
            preload(imported_modules(self._cells), self._path.parent)
        except DataError as error:
            return self.inconclusive(error.message)

        script, outcome = self._make_first_run()
        doubts = list(reasons.side_effects(outcome))
        # A script that writes to real files must not be given altered data, and a failure after a
        # refused write needs no other explanation.
        if outcome.changed or (outcome.failure and outcome.refused):
            return self.inconclusive(*doubts)
        if outcome.failure:
            return self.inconclusive(*doubts, self._diagnose(script, outcome.failure))

        assert outcome.result
        first_run = outcome.result
        doubts = reasons.of_first_run(outcome)
        if not first_run.recording.inputs.sources:
            return self.inconclusive(*doubts, reasons.NO_DATA)
        _require_named_columns(first_run.recording, self._options)
        if first_run.scores or first_run.unfollowed:  # or else it is not run again
            preload(first_run.modules, self._path.parent)

        findings = self._make_cuts(script, first_run, doubts)
        if findings:
            result = self._add_settings(findings.result)
        elif first_run.unfollowed:
            result = self.inconclusive(*doubts)
        else:
            result = self.inconclusive(*doubts, reasons.NO_SCORE)
        return self._go_on(result, findings, Trial(script, first_run, self._pool, self._show_life))

    def _make_cuts(self, script: Script, first_run: FirstRun, doubts: list[str]) -> Findings | None:
        """Run the script on altered data, and judge its scores. It is None if there are none."""
        recording, scores, watchlist, *_ = first_run
        if watchlist is None:
            return None
        experiment = Experiment(script, recording, scores, watchlist, self._pool, self._count_run)
        experiment.run()
        return gather_findings(experiment, self._name, self._options.budget, doubts)

    def _go_on(self, result: ScriptAudit, findings: Findings | None, trial: Trial) -> ScriptAudit:
        """Add the repair and the placebo to a result, as far as they are wanted."""
        options = self._options
        if findings and findings.causes and options.repair:
            findings = findings._replace(result=result)
            mend = partial(add_repair, findings, options.budget, options.working_folder)
            result = _attempt("repair", partial(mend, self._show_life), result)
        if options.placebo != 0:
            test = partial(trial.add_to, result, findings, options.placebo, options.budget)
            result = _attempt("placebo", test, result)
        return result

    def inconclusive(self, *doubts: str) -> ScriptAudit:
        """Return the result of an audit that stopped before it could judge any score."""
        result = ScriptAudit(
            script=self._name, verdict="inconclusive", reasons=doubts, _cells=tuple(self._cells)
        )
        return self._add_settings(result)

    def _add_settings(self, result: ScriptAudit) -> ScriptAudit:
        """Return a copy of a result that has the audit's settings and its number of runs."""
        options = self._options
        settings = {
            "script": self._name,
            "seed": options.seed,
            "budget": options.budget,
            "known_ahead": list(options.known_ahead),
            "known_later": list(options.known_later),
            "placebo": options.placebo,
        }
        return replace(result, settings=settings, n_runs=self._n_runs)

    def _count_run(self) -> None:
        self._n_runs += 1
        self._on_progress(self._n_runs)

    def _show_life(self) -> None:
        """Report a run that is no part of the audit's own count, so a lost caller is noticed."""
        self._on_progress(self._n_runs)

    def _make_first_run(self) -> tuple[Script, RunResult[FirstRun]]:
        """Record the script on unaltered data. Return how it was run, and what came of it."""
        options = self._options
        script = Script(
            path=self._path,
            folder=self._path.parent,
            seed=options.seed,
            arguments=options.arguments,
            known_ahead=options.known_ahead,
            known_later=options.known_later,
            named=options.naming_cell,
        )
        script, outcome = self._record_in_best_folder(script)
        if outcome.result:
            inputs = outcome.result.recording.inputs
            if inputs.has_draws and not inputs.sources:
                # It reads no table, so an array such as `rng.normal(size=500)` must be its data.
                script = script._replace(draws_its_data=True)
                outcome = self._record(script)
        return script, outcome

    def _record_in_best_folder(self, script: Script) -> tuple[Script, RunResult[FirstRun]]:
        """Record the script in its own folder or, if it lacks a file there, in one that has it.

        If it lacks a file everywhere, the attempt that got furthest is returned.
        """
        outcome = self._record(script)
        if not _may_lack_a_file(outcome):
            return script, outcome
        attempts = {script: outcome}
        for folder in self._other_folders(outcome):
            elsewhere = script._replace(folder=folder)
            attempts[elsewhere] = self._record(elsewhere)
            if not _may_lack_a_file(attempts[elsewhere]):
                return elsewhere, attempts[elsewhere]
        furthest = max(attempts, key=lambda attempt: _progress(attempts[attempt]))
        return furthest, attempts[furthest]

    def _record(self, script: Script) -> RunResult[FirstRun]:
        options = self._options
        job = partial(record, script, options.budget, finds_merits=options.placebo != 0)
        [outcome] = self._pool.run([job])
        self._count_run()
        return outcome

    def _other_folders(self, outcome: RunResult[FirstRun]) -> list[Path]:
        """Return the folders to try after a run in the script's own.

        If the missing file is known, they are those that have it, among the working folder and the
        script's nearest parents. Otherwise there is only the working folder.
        """
        own = self._path.parent
        folders = [self._options.working_folder]
        missing = _missing_file(outcome, own)
        if missing:
            folders += own.parents[:_MOST_FOLDERS_UP]
            folders = [folder for folder in folders if (folder / missing).exists()]
        return [folder for folder in dict.fromkeys(folders) if folder != own]

    def _diagnose(self, script: Script, failure: Failure) -> str:
        """Say why the first run failed. If the audit may be at fault, run it unwatched to see."""
        options = self._options
        if failure.kind not in ("error", "crash", "file"):
            return reasons.explain_failure(failure, options.budget, options.timeout)
        [unwatched] = self._pool.run([partial(run_plainly, script)])
        self._count_run()
        if unwatched.failure is None:
            return reasons.explain_failure_while_watched(failure)
        if unwatched.failure.kind == "time" or unwatched.refused:
            return f"It fails{failure.place} ({failure.cause}), and could not be tried unwatched."
        return reasons.explain_failure(unwatched.failure, options.budget, options.timeout)


def _attempt(step: str, work: Callable[[], ScriptAudit], so_far: ScriptAudit) -> ScriptAudit:
    """Return what a further step gives. If it fails, a leak stands, and nothing counts as clean."""
    try:
        return work()
    except BrokenPipeError:
        raise
    except Exception as error:
        reason = f"The audit itself failed in the {step} ({describe_error(error)})."
        doubts = (*so_far.reasons, reason)
        return replace(so_far, verdict=verdict_of(so_far.findings, doubts), reasons=doubts)


def _require_named_columns(recording: Recording, options: AuditOptions) -> None:
    """Refuse a name in `known_ahead` or `known_later` that is no column of numbers or classes."""
    sources = recording.inputs.sources
    columns = list(dict.fromkeys(name for source in sources for name in source.numbers.columns))
    named = {"known_ahead": options.known_ahead, "known_later": options.known_later}
    for option, names in named.items():
        unknown = [name for name in names if name not in columns]
        if unknown:
            raise SettingsError(
                Message(
                    Option(option), f" names {abbreviate(unknown)}, which is no column of numbers."
                ),
                f"Choose among: {abbreviate(columns, _MOST_COLUMNS_LISTED)}.",
            )


def _may_lack_a_file(outcome: RunResult[FirstRun]) -> bool:
    """Return whether a run may have missed a file, so that another folder is worth a try.

    A script can catch the error, and then exit, fail in another way, or make up its data. So a run
    that finished counts too, if it has no data but what it made up.
    """
    if outcome.changed:  # it wrote to real files, and must not be run again
        return False
    if outcome.result is None:
        return outcome.failure is not None and outcome.failure.kind in ("file", "error", "exit")
    inputs = outcome.result.recording.inputs
    return all(source in inputs.made_up for source in inputs.sources)


def _missing_file(outcome: RunResult[FirstRun], folder: Path) -> str | None:
    """Return the path of a file that a run in `folder` tried to read in vain, if one is known.

    For a run that finished, it is the first file under `folder` that was opened for reading and
    does not exist, relative to that folder.
    """
    if outcome.result is None:
        return outcome.failure.missing if outcome.failure else None
    for path, is_written in outcome.result.recording.inputs.opened:
        if not is_written and path.is_relative_to(folder) and not path.exists():
            return str(path.relative_to(folder))
    return None


class _Progress(NamedTuple):
    """How far a run got. One that got further compares as greater."""

    has_finished: bool
    cell: int = 0
    line: int = 0


def _progress(outcome: RunResult[FirstRun]) -> _Progress:
    if outcome.failure is None:
        return _Progress(has_finished=True)
    location = outcome.failure.location
    if location is None:
        return _Progress(has_finished=False)
    return _Progress(has_finished=False, cell=location.cell or 0, line=location.line)
