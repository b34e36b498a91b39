"""Tell what the runs showed: the leaks, the scores, and what went unchecked."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from backtest.audit.result import Location, verdict_of
from backtest.audit.scripts.blame.causes import causes_of, of_tuning
from backtest.audit.scripts.blame.lines import Cause
from backtest.audit.scripts.blame.trail import Trail
from backtest.audit.scripts.experiment import Experiment
from backtest.audit.scripts.judgements import Judged
from backtest.audit.scripts.kinds import EXPLANATIONS, Judgement
from backtest.audit.scripts.reasons import NAME_THEM, of_refusals
from backtest.audit.scripts.result import Leak, Score, ScriptAudit
from backtest.audit.scripts.scores import ReportedScore, Sample
from backtest.audit.scripts.unchecked import ways_in
from backtest.data import abbreviate, pluralise, show_time
from backtest.notes import Message, Note, Option

_MOST_FINDINGS = 5
_MOST_LOCATIONS = 3
# Each score's first few spoiled samples are blamed. The rest of a loop's have the same cause.
_SAMPLES_BLAMED = 3
_WORST_FIRST: tuple[Judgement, ...] = ("leak", "unchecked", "in sample", "clean")


@dataclass(frozen=True, eq=False)
class Account:
    experiment: Experiment
    budget: float

    def result(self, name: str, doubts: list[str]) -> ScriptAudit:
        """`doubts` holds the reasons that the first run has already given."""
        experiment = self.experiment
        recording = experiment.recording
        judged = experiment.judge.judgements()
        doubts = [*doubts, *ways_in(recording, experiment.readings)]
        doubts += of_refusals(experiment.refused)
        scores = {}
        for score, by_sample in judged.items():
            judgement = min(by_sample.values(), key=_WORST_FIRST.index)
            if doubts and judgement == "clean":
                judgement = "unchecked"
            scores[score] = Score(recording.location(score.shown.place[0]), score.value, judgement)
        leaks = self._leaks(judged, scores)
        reasons = tuple(dict.fromkeys([*self._reasons(judged), *doubts]))
        cells = dict.fromkeys(site.cell for site in recording.sites)
        return ScriptAudit(
            script=name,
            verdict=verdict_of(leaks, reasons),
            findings=tuple(leaks[:_MOST_FINDINGS]),
            scores=tuple(dict.fromkeys(scores.values())),
            reasons=reasons,
            known_ahead=self._known_ahead(),
            notes=(*self._notes_on_the_data(), *self._notes_on_the_runs()),
            _cells=tuple(cell for cell in cells if cell != experiment.script.named),
        )

    def _known_ahead(self) -> tuple[str, ...]:
        """The columns that were taken as known in advance, and that some forecast comes from."""
        recording = self.experiment.recording
        samples = self.experiment.readings.all_samples
        forecasts = {number for sample in samples for number in sample.forecast_nodes}
        roots = {root for number in forecasts for root in recording.nodes[number].roots}
        read = {recording.nodes[root].label for root in roots if root in recording.nodes}
        assumed = (name for timing in recording.inputs.timings.values() for name in timing.assumed)
        return tuple(name for name in dict.fromkeys(assumed) if name in read)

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
        readings = self.experiment.readings
        violations = readings.violations(sample)
        if not violations:
            return []
        # The later the cut, the less has moved for honest reasons.
        latest = max(violations, key=lambda one: (one.reading.early.any(), one.cut.moment))
        return causes_of(Trail(readings.samples, self.experiment.watchlist, sample, latest))

    def _leak(self, cause: Cause) -> Leak:
        found = dict.fromkeys(map(self.experiment.recording.location, cause.sites))
        places = tuple(sorted(found, key=lambda place: not place.line))[:_MOST_LOCATIONS]
        explanation, remedy = EXPLANATIONS[cause.kind]
        if cause.cut is None:
            evidence = "The winner is scored on the rows on which it beat the other candidates."
        else:
            evidence = (
                f"When the data is altered from {self._time(cause.cut.tick)} on, forecasts or "
                f"positions that were due before then move, or their inputs do."
            )
        if cause.earliest is not None:
            evidence += f" The first is for {self._time(cause.earliest)}."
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

    def _time(self, tick: int) -> str:
        if self.experiment.recording.inputs.sources[0].is_dated:
            return show_time(pd.Timestamp(tick, unit="us"))
        return f"row {tick}"

    def _reasons(self, judged: Judged) -> Iterator[str]:
        """Why some score went unchecked, or none was a test."""
        experiment = self.experiment
        readings = experiment.readings
        verdicts = [(score, *one) for score, found in judged.items() for one in found.items()]
        unchecked = {score: sample for score, sample, verdict in verdicts if verdict == "unchecked"}
        if not unchecked and any(verdict in ("clean", "leak") for *_, verdict in verdicts):
            return
        sites = (score.shown.place[0] for score in unchecked or judged)
        locations = dict.fromkeys(str(experiment.recording.location(site)) for site in sites)
        places = abbreviate(list(locations), 3)
        if any(sample in readings.unsteady for sample in unchecked.values()):
            yield "It gives other numbers each time that it runs. Seed its models."
        elif any(map(readings.violations, unchecked.values())):
            yield Message(
                f"What is shown at {places} sets a signal against data that the signal already "
                f"knows. That is a leak if it is meant as a score, and none if it only describes "
                f"the past. If it is no score, remove it for the audit. If it is one: ",
                NAME_THEM,
            )
        elif experiment.is_out_of_time:
            cuts = pluralise(len(readings.runs), "cut")
            problem = f"The budget of {self.budget:g} seconds allowed {cuts}, too few to check "
            yield Message(problem, f"the score at {places}. Raise ", Option("budget"), ".")
        elif experiment.failures:
            failure = experiment.failures[0]
            yield (
                f"With altered data, the script does not finish: it stops{failure.place} "
                f"({failure.cause}). Let that line accept other values."
            )
        else:
            problem = "the audit could not tell whether each forecast comes before its outcome. "
            yield Message(f"For the score at {places}, ", problem, NAME_THEM)

    def _notes_on_the_data(self) -> Iterator[Note]:
        inputs = self.experiment.recording.inputs
        sources = inputs.sources
        names = abbreviate(list(dict.fromkeys(Path(source.name).name for source in sources)))
        altered = f"Made {pluralise(len(self.experiment.readings.runs), 'cut')} in {names}."
        if sources[0].is_dated:
            yield Note("method", altered, " Each row was taken to be known at its own date.")
        else:
            yield Note("method", altered)
            text = "The data has no dates, so its rows were taken to run in time, oldest first."
            yield Note("assumed", text)
        for timing in inputs.timings.values():
            for at, lead in timing.leads.items():
                name = timing.source.numbers.columns[at]
                text = f"The column {name!r} was taken to be known {pluralise(lead, 'row')} later."
                yield Note("assumed", text)
        if any(source in inputs.made_up for source in sources):
            text = "The table that the script makes up was taken as its raw data. How that is "
            yield Note("unchecked", text, "made went unchecked.")

    def _notes_on_the_runs(self) -> Iterator[Note]:
        experiment = self.experiment
        recording = experiment.recording
        if experiment.is_out_of_time:
            cuts = pluralise(len(experiment.readings.runs), "cut")
            text = (
                f"The budget of {self.budget:g} seconds ran out after {cuts}, so a leak on a few "
            )
            yield Note("unchecked", text, "rows may be missed. Raise ", Option("budget"), ".")
        if recording.saturated & {sample.pair.site for sample in experiment.readings.all_samples}:
            text = "A loop ran too often to be recorded whole, so its first passes were checked."
            yield Note("unchecked", text)
        if recording.shortened:
            place = recording.location(min(recording.shortened))
            text = f"The training at {place} was cut short to fit the budget, so the scores' "
            yield Note("warning", text, "values are not those of a full run.")
        if not experiment.pool.is_protected:
            text = "This system cannot refuse writes to real files. The audit redirected those "
            yield Note("warning", text, "that it saw, and checked the paths that the script names.")
