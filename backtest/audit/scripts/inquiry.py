"""The audit of one script: run it as it is, run it with other futures, and judge its scores."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from backtest.audit.result import Location, short_path
from backtest.audit.scripts.experiment import AuditOptions, Experiment, Progress
from backtest.audit.scripts.judging import blame
from backtest.audit.scripts.judging.kinds import EXPLANATIONS
from backtest.audit.scripts.judging.rule import Judge
from backtest.audit.scripts.judging.scores import Figure, figures_of
from backtest.audit.scripts.result import Leak, Score, ScriptAudit
from backtest.audit.scripts.runner.processes import preload, run_each
from backtest.audit.scripts.running import Failure, Script, record
from backtest.audit.scripts.unchecked import ways_in
from backtest.audit.scripts.watching.cells import CodeCell, cells_of, imported_by
from backtest.data import name_some, show_time
from backtest.errors import DataError
from backtest.notes import Note, Option, Words

_MOST_FINDINGS = 5
_NAME_THEM = Words(
    "Name the forecast and its outcome, as top-level expressions, with ",
    Option("forecast"),
    " and ",
    Option("outcome"),
    ".",
)


def inquire(path: Path, options: AuditOptions, progress: Progress) -> ScriptAudit:
    name = short_path(str(path))
    cells: list[CodeCell] = []
    settings = {"script": name, "seed": options.seed, "known_ahead": list(options.known_ahead)}

    def inconclusive(reason: str) -> ScriptAudit:
        facts: dict[str, Any] = {"settings": settings, "_cells": tuple(cells)}
        return ScriptAudit(script=name, verdict="inconclusive", reasons=(reason,), **facts)

    try:
        preload(imported_by(cells := cells_of(path)), path.parent)
    except DataError as error:
        return inconclusive(error.message)
    for folder in dict.fromkeys([path.parent, options.working_folder]):
        script = Script(path, folder, options.seed, options.arguments, options.named)
        began = time.monotonic()
        [recording] = run_each([partial(record, script)], options.timeout, 1)
        if not (isinstance(recording, Failure) and recording.kind == "file"):
            break
    if isinstance(recording, Failure):
        return inconclusive(_told(recording, options))
    if not recording.inputs.sources:
        return inconclusive(
            "No table with dates and numbers was seen to come in, so there is no future to alter. "
            "Have the script's main process read a CSV file with a column of dates, or get such a "
            "DataFrame from one call, as read_parquet and read_sql give."
        )
    if not (figures := figures_of(recording.shown, recording.nodes, recording.repeats)):
        problem = "It shows no score in which a forecast or a position meets its outcome. "
        return inconclusive(Words(problem, _NAME_THEM))
    preload(recording.modules, path.parent)
    progress(1, time.monotonic() - began)
    experiment = Experiment(script, options, recording, figures, progress)
    return replace(_Account(experiment, experiment.judge()).result(name), settings=settings)


def _told(failure: Failure, options: AuditOptions) -> Words:
    place = f" at {failure.location}" if failure.location else ""
    if failure.kind == "time":
        problem = f"A run took over {options.timeout:g} seconds. Give it less data, or raise "
        return Words(problem, Option("timeout"), ".")
    if failure.kind == "exit":
        problem = f"It stops{place} ({failure.cause}). If it needs arguments, give them with "
        return Words(problem, Option("arguments"), ".")
    if failure.kind == "names":
        return Words(f"The forecast or the outcome cannot be found ({failure.cause}). ", _NAME_THEM)
    return Words(
        {
            "prompt": f"It waits for an answer{place}. Write the answer into the script.",
            "size": "It computes more values than the audit can keep. Give it less data.",
            "crash": f"Its process ended with {failure.cause}. Make it run with less memory.",
        }.get(failure.kind, f"It fails{place} ({failure.cause}). Make it run to its end first.")
    )


@dataclass(frozen=True, eq=False)
class _Account:
    """Tells what the runs showed."""

    experiment: Experiment
    judge: Judge | None

    def result(self, name: str) -> ScriptAudit:
        experiment, judge = self.experiment, self.judge
        scores = {
            figure: Score(
                self.experiment.recording.location(figure.shown.site),
                figure.value,
                judge.of_figure(figure) if judge else "unchecked",
            )
            for figure in experiment.figures
        }
        leaks = self._leaks(judge, scores) if judge else []
        ways = tuple(ways_in(experiment.recording, experiment.dates, judge))
        reasons = (*self._reasons(list(scores.values())), *ways)
        for figure, score in scores.items() if ways else ():
            if score.judgement == "clean":
                scores[figure] = replace(score, judgement="unchecked")
        cells = dict.fromkeys(site.cell for site in experiment.recording.sites)
        return ScriptAudit(
            script=name,
            verdict="leak" if leaks else "inconclusive" if reasons else "no leak found",
            findings=tuple(leaks[:_MOST_FINDINGS]),
            scores=tuple(scores.values()),
            reasons=reasons,
            n_runs=experiment.n_runs,
            notes=tuple(self._notes()),
            _cells=tuple(cell for cell in cells if cell != experiment.options.named),
        )

    def _leaks(self, judge: Judge, scores: dict[Figure, Score]) -> list[Leak]:
        """One for each line to change, however many scores it spoils."""
        leaks: dict[Location, Leak] = {}
        for figure in self.experiment.figures:
            spoiled = [s for s in judge.samples_of(figure) if judge.of_sample(figure, s) == "leak"]
            checks = [check for check in map(judge.check, spoiled) if check.breaks_the_rule]
            causes = [cause for check in checks[-3:][::-1] for cause in blame.causes(check)]
            if spoiled and figure.best_of:
                causes.append(blame.tuning(figure.best_of, self.experiment.recording.nodes))
            if spoiled and not causes:
                causes.append(blame.Cause("later rows", [spoiled[0].node.site]))
            for cause in causes:
                leak = self._leak(cause)
                leak = leaks.get(leak.locations[0], leak)
                spoils = tuple(dict.fromkeys([*leak.scores, scores[figure]]))
                leaks[leak.locations[0]] = replace(leak, scores=spoils)
        return list(leaks.values())

    def _leak(self, cause: blame.Cause) -> Leak:
        found = dict.fromkeys(map(self.experiment.recording.location, cause.sites))
        places = tuple(sorted(found, key=lambda place: not place.line))[:3]
        explanation, remedy = EXPLANATIONS[cause.kind]
        if cause.cut is None:
            evidence = "No later rows are scored with the winner."
        else:
            evidence = (
                f"When the data is altered from {show_time(self.experiment.dates.time(cause.cut))} "
                f"on, forecasts or positions that were due before then move, or their inputs do."
            )
        if cause.column is not None:
            evidence += f" It comes through the column {cause.column!r}."
        return Leak(
            kind=cause.kind,
            explanation=explanation,
            remedy=(cause.kind == "later rows" and places[0].remedy) or remedy,
            locations=places,
            evidence=evidence,
            scores=(),
        )

    def _reasons(self, scores: list[Score]) -> Iterator[str]:
        unchecked = dict.fromkeys(str(s.location) for s in scores if s.judgement == "unchecked")
        if self.experiment.failures and (unchecked or len(self.experiment.failures) > 2):
            yield Words(
                "With other data, the script does not finish. ",
                _told(self.experiment.failures[0], self.experiment.options),
            )
        elif unchecked and self.experiment.seen.unsteady:
            yield "It gives other numbers each time that it runs. Seed its models."
        elif unchecked or not any(s.judgement in ("clean", "leak") for s in scores):
            places = name_some(list(unchecked) or [scores[0].location], 3)
            problem = "the audit could not tell whether each forecast comes before its outcome. "
            yield Words(f"For the score at {places}, ", problem, _NAME_THEM)
        for site, cause in list(self.experiment.recording.lapses.items())[:1]:
            place = self.experiment.recording.location(site)
            yield f"The value at {place} could not be followed ({cause}). Write it another way."

    def _notes(self) -> Iterator[Note]:
        names = name_some([Path(source.name).name for source in self.experiment.dates.sources])
        yield Note("method", f"Altered {names}. Each row was taken to be known at its own date.")
        if spared := self.experiment.spared():
            text = "These columns were taken as known in advance, and left as they are: "
            yield Note("assumed", text, name_some(spared, 8), ".")
        if self.experiment.recording.inputs.is_made_up:
            text = "The table that the script makes up was taken as its raw data. How that is "
            yield Note("unchecked", text, "made went unchecked.")
