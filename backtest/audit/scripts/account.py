"""Tell what the runs showed: the leaks, the scores, and what went unchecked."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from backtest.audit.result import Location, verdict_of
from backtest.audit.scripts.blame.causes import causes_of, of_tuning
from backtest.audit.scripts.blame.lines import Cause
from backtest.audit.scripts.blame.trail import Trail
from backtest.audit.scripts.experiment import Experiment
from backtest.audit.scripts.kinds import EXPLANATIONS, Judgement
from backtest.audit.scripts.result import Leak, Score, ScriptAudit
from backtest.audit.scripts.rule import Judged
from backtest.audit.scripts.runner.run import Failure, Outcome
from backtest.audit.scripts.runner.timing import Cut
from backtest.audit.scripts.scores import ReportedScore, Sample
from backtest.audit.scripts.unchecked import ways_in
from backtest.data import count, name_some, show_time
from backtest.notes import Note, Option, Words

NAME_THEM = Words(
    "Name the forecast and its outcome, as top-level expressions, with ",
    Option("forecast"),
    " and ",
    Option("outcome"),
    ".",
)
_MOST_FINDINGS = 5
_MOST_LOCATIONS = 3
# Each score's first few spoiled samples are blamed. The rest of a loop's have the same cause.
_SAMPLES_BLAMED = 3
_WORST_FIRST: tuple[Judgement, ...] = ("leak", "unchecked", "in sample", "clean")


def told(failure: Failure, budget: float, timeout: float) -> Words:
    """Why a run did not finish, and what to do."""
    place = f" at {failure.location}" if failure.location else ""
    match failure.kind:
        case "time" if timeout < budget:
            problem = f"A run took over {timeout:g} seconds. Give it less data, or raise "
            return Words(problem, Option("timeout"), ".")
        case "time":
            problem = f"One run did not end within the budget of {budget:g} seconds, so nothing "
            return Words(problem, "was checked. Give it less data, or raise ", Option("budget"), ".")
        case "exit":
            problem = f"It stops{place} ({failure.cause}). If it needs arguments, give them with "
            return Words(problem, Option("arguments"), ".")
        case "names":
            return Words(f"The forecast or the outcome cannot be found ({failure.cause}). ", NAME_THEM)
        case "prompt":
            return Words(f"It waits for an answer{place}. Write the answer into the script.")
        case "audit":
            return Words(f"The audit itself failed on it ({failure.cause}).")
        case "crash":
            return Words(f"Its process ended with {failure.cause}. Make it run with less memory.")
    return Words(f"It fails{place} ({failure.cause}), also unwatched. Make it run to its end first.")


def reasons_from(outcome: Outcome[Any]) -> Iterator[str]:
    """What a run did, or was kept from doing, that leaves the audit in doubt."""
    if outcome.changed:
        yield (
            f"It changed {name_some(list(map(str, outcome.changed)))} on the real disk, and this "
            f"system cannot refuse such writes. So it was run once only, on unaltered data. Have "
            f"it write to a relative path."
        )
    yield from _refusals(outcome.refused)
    if outcome.skipped:
        yield (
            f"The audit runs no shell lines and few magics, and left out {outcome.skipped[0]} "
            f"({outcome.skipped[0].source}). Run that beforehand and remove it, or write it in Python."
        )


def _refusals(paths: tuple[str, ...] | list[str]) -> Iterator[str]:
    if paths:
        named = name_some([path for path in dict.fromkeys(paths) if path] or ["a real file"])
        yield (
            f"It tried to write to {named}, which was refused so that no altered data could reach "
            f"your files. Have it write to a relative path."
        )


@dataclass(frozen=True, eq=False)
class Account:
    experiment: Experiment
    budget: float
    timeout: float

    def result(self, name: str, doubts: list[str]) -> ScriptAudit:
        experiment = self.experiment
        recording = experiment.recording
        judged = experiment.judge.judgements()
        doubts = [*doubts, *ways_in(recording, experiment.judge), *_refusals(experiment.refused)]
        scores = {}
        for score, by_sample in judged.items():
            judgement = min(by_sample.values(), key=_WORST_FIRST.index)
            if doubts and judgement == "clean":
                judgement = "unchecked"
            scores[score] = Score(recording.location(score.shown.place[0]), score.value, judgement)
        leaks = self._leaks(judged, scores)
        reasons = tuple(dict.fromkeys([*self._reasons(judged), *doubts]))
        cells = dict.fromkeys(site.cell for site in recording.sites)
        assumed = [name for timing in recording.inputs.timings.values() for name in timing.assumed]
        return ScriptAudit(
            script=name,
            verdict=verdict_of(leaks, reasons),
            findings=tuple(leaks[:_MOST_FINDINGS]),
            scores=tuple(dict.fromkeys(scores.values())),
            reasons=reasons,
            known_ahead=tuple(name for name in dict.fromkeys(assumed) if name in self._columns_read()),
            n_runs=experiment.n_runs,
            notes=tuple(self._notes()),
            _cells=tuple(cell for cell in cells if cell != experiment.script.named),
        )

    def _columns_read(self) -> set[str]:
        """Those of the data that some forecast comes from."""
        nodes = self.experiment.recording.nodes
        forecasts = {n for sample in self.experiment.judge.all_samples for n in sample.forecast_nodes}
        roots = {root for number in forecasts for root in nodes[number].roots}
        return {str(nodes[root].label) for root in roots if root in nodes}

    def _leaks(self, judged: Judged, scores: dict[ReportedScore, Score]) -> list[Leak]:
        """One for each line to change, however many scores it spoils. The surest come first."""
        blamed: dict[Sample, list[Cause]] = {}
        found = []
        for score, by_sample in judged.items():
            spoiled = [sample for sample, judgement in by_sample.items() if judgement == "leak"]
            for sample in spoiled[:_SAMPLES_BLAMED]:
                if sample not in blamed:
                    blamed[sample] = self._causes(sample)
            causes = [cause for sample in spoiled[:_SAMPLES_BLAMED] for cause in blamed[sample]]
            if spoiled:
                found += [(score, cause) for cause in self._with_tuning(score, causes)]
        found.sort(key=lambda one: (not one[1].is_traced, one[0].shown.how == "drawn"))
        leaks: dict[Location, Leak] = {}
        for score, cause in found:
            leak = self._leak(cause)
            leak = leaks.get(leak.locations[0], leak)
            spoils = tuple(dict.fromkeys([*leak.scores, scores[score]]))
            leaks[leak.locations[0]] = replace(leak, scores=spoils)
        return list(leaks.values())

    def _with_tuning(self, score: ReportedScore, causes: list[Cause]) -> list[Cause]:
        """A winner that changes with the data moves every forecast, and no line shows why."""
        recording = self.experiment.recording
        traced = [cause for cause in causes if cause.is_traced]
        earlier = [search for search in recording.searches if search.order < score.shown.order]
        search = score.tuned_by or (earlier[-1] if earlier and not traced else None)
        return [*traced, of_tuning(search, score, recording.sites)] if search else causes

    def _causes(self, sample: Sample) -> list[Cause]:
        judge = self.experiment.judge
        violations = judge.violations(sample)
        if not violations:
            return []
        # The later the cut, the less has moved for honest reasons.
        latest = max(violations, key=lambda one: (one.reading.early.any(), one.cut.moment))
        return causes_of(Trail(judge.samples, self.experiment.watchlist, sample, latest))

    def _leak(self, cause: Cause) -> Leak:
        found = dict.fromkeys(map(self.experiment.recording.location, cause.sites))
        places = tuple(sorted(found, key=lambda place: not place.line))[:_MOST_LOCATIONS]
        explanation, remedy = EXPLANATIONS[cause.kind]
        if cause.cut is None:
            evidence = "No later rows are scored with the winner."
        else:
            evidence = (
                f"When the data is altered from {self._time(cause.cut)} on, forecasts or positions "
                f"that were due before then move, or their inputs do."
            )
        if cause.column is not None:
            evidence += f" It comes through the column {cause.column!r}."
        if cause.kind == "later rows":
            remedy = places[0].remedy or remedy
        return Leak(
            kind=cause.kind,
            explanation=explanation,
            remedy=remedy,
            locations=places,
            evidence=evidence,
            scores=(),
        )

    def _time(self, cut: Cut) -> str:
        if self.experiment.recording.inputs.sources[0].is_dated:
            return show_time(pd.Timestamp(cut.tick, unit="us"))
        return f"row {cut.tick}"

    def _reasons(self, judged: Judged) -> Iterator[str]:
        experiment = self.experiment
        judge = experiment.judge
        unchecked = {
            score: sample
            for score, by_sample in judged.items()
            for sample, judgement in by_sample.items()
            if judgement == "unchecked"
        }
        is_tested = any(one in ("clean", "leak") for found in judged.values() for one in found.values())
        if is_tested and not unchecked:
            return
        locations = (experiment.recording.location(score.shown.place[0]) for score in unchecked or judged)
        places = name_some(list(dict.fromkeys(map(str, locations))), 3)
        if experiment.is_out_of_time:
            yield Words(
                f"The budget of {self.budget:g} seconds allowed {count(len(judge.runs), 'cut')}, too "
                f"few to check the score at {places}. Raise ",
                Option("budget"),
                ".",
            )
        elif any(sample in judge.unsteady for sample in unchecked.values()):
            yield "It gives other numbers each time that it runs. Seed its models."
        elif any(map(judge.violations, unchecked.values())):
            yield Words(
                f"What is shown at {places} sets a signal against data that it already knows. That "
                f"is a leak if it is meant as a score, and none if it only describes the past. "
                f"Remove it for the audit, or name it with ",
                Option("forecast"),
                " and ",
                Option("outcome"),
                ".",
            )
        elif experiment.failures:
            failure = experiment.failures[0]
            place = f" at {failure.location}" if failure.location else ""
            yield (
                f"With altered data, the script does not finish: it stops{place} ({failure.cause}). "
                f"Let that line accept other values."
            )
        else:
            problem = "the audit could not tell whether each forecast comes before its outcome. "
            yield Words(f"For the score at {places}, ", problem, NAME_THEM)

    def _notes(self) -> Iterator[Note]:
        experiment = self.experiment
        recording = experiment.recording
        sources = recording.inputs.sources
        names = name_some(list(dict.fromkeys(Path(source.name).name for source in sources)))
        cuts = count(len(experiment.judge.runs), "cut")
        if sources[0].is_dated:
            yield Note("method", f"Altered {names} at {cuts}. Each row was taken to be known at its own date.")
        else:
            yield Note("method", f"Altered {names} at {cuts}.")
            yield Note("assumed", "The data has no dates, so its rows were taken to be in order of time, oldest first.")
        for timing in recording.inputs.timings.values():
            for at, lead in timing.leads.items():
                name = timing.source.numbers.columns[at]
                yield Note("assumed", f"The column {name!r} was taken to be known {count(lead, 'row')} after its own.")
        if experiment.is_out_of_time:
            yield Note("unchecked", f"The budget of {self.budget:g} seconds ran out after {cuts}, so a leak on a few rows may be missed. To try more, raise ", Option("budget"), ".")
        if recording.saturated & {sample.pair.site for sample in experiment.judge.all_samples}:
            yield Note("unchecked", "A loop ran too often to be recorded whole. Its first passes were checked, and the rest run the same code.")
        if recording.shortened:
            place = recording.location(min(recording.shortened))
            yield Note("method", f"The training at {place} was cut short to fit the budget, so the scores' values are not those of a full run.")
        if any(source in recording.inputs.made_up for source in sources):
            text = "The table that the script makes up was taken as its raw data. How that is "
            yield Note("unchecked", text, "made went unchecked.")
        if not experiment.pool.is_protected:
            yield Note("warning", "This system cannot refuse writes to real files. The audit redirected those that it saw, and checked the paths that the script names.")
