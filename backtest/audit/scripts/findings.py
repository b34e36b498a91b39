"""Turn a finished experiment into the audit's result: its leaks, its scores and its notes.

The experiment has run a script with its data altered from several *cuts* on. A score rests on
*samples*, the scored rows of a forecast and its outcome, and each sample has been judged. A *cause*
is a kind of leak with the operations to blame for it, and becomes a `Leak` when it is worded.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from backtest.audit.result import Location, verdict_of
from backtest.audit.scripts import reasons
from backtest.audit.scripts.blame.backtrace import Backtrace
from backtest.audit.scripts.blame.causes import find_causes
from backtest.audit.scripts.blame.lines import Cause
from backtest.audit.scripts.blame.selection import blame_tuning
from backtest.audit.scripts.experiment import Experiment
from backtest.audit.scripts.judgements import Judgements
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.result import Judgement, Leak, LeakKind, Score, ScriptAudit
from backtest.audit.scripts.samples import Sample
from backtest.audit.scripts.scores import ReportedScore
from backtest.data import abbreviate, pluralise, show_time
from backtest.notes import Message, Note, Option

# A report stays short. Further leaks show up once these are mended.
_MOST_FINDINGS = 5
# A finding points to this many lines. More would be right more often, and say less.
_MOST_LOCATIONS = 3
# Each score's first few spoiled samples are blamed. The rest of a loop's have the same cause.
_SAMPLES_BLAMED = 3
# A score gets the worst of the judgements on its samples.
_WORST_FIRST: tuple[Judgement, ...] = ("leak", "unchecked", "in sample", "clean")

_IF_PLANNED = Message(
    " If a column is planned in advance, name it with ",
    Option("known_ahead"),
    ". If it holds a later outcome, keep it out of the features and name it with ",
    Option("known_later"),
    ".",
)
# For each kind of leak: what is wrong, and the remedy.
_EXPLANATIONS: dict[LeakKind, tuple[str, str]] = {
    "target in features": (
        "The target, or a column made from it, is among the features, so the model is told the "
        "answer.",
        "Take it out of the features.",
    ),
    "same-time features": (
        "The forecast uses data from the very time that it forecasts, which is not known until "
        "the answer is.",
        Message("Lag that data with shift(1), or forecast the next row.", _IF_PLANNED),
    ),
    "known label": (
        "The label belongs to the same time as the features, so it is already known when they are.",
        Message(
            "Take the label from a later row, with shift(-1), or lag the features.", _IF_PLANNED
        ),
    ),
    "shuffled split": (
        "The split does not follow time, so the model trains on rows from after those that it is "
        "tested on.",
        "Train on earlier rows and test on later ones: split with shuffle=False, and fold with "
        "TimeSeriesSplit, since KFold trains on later rows even unshuffled.",
    ),
    "whole sample": (
        "A figure that is taken from the whole sample is used on earlier rows, which could not "
        "have known it.",
        "Take it from the training rows alone, or use expanding() or rolling().",
    ),
    "later rows": (
        "The forecast or position for a row is made from later rows.",
        "Use only that row and earlier ones.",
    ),
    "scaler": (
        "A scaler, or another step that learns from data, is fitted with the test rows.",
        "Fit it on the training rows alone, and only transform the test rows.",
    ),
    "training rows": (
        "The score counts rows that the model was fitted on, or that are older than some of those.",
        "Score or trade only the rows that come after the training rows.",
    ),
    "tuning": (
        "The best candidate is chosen on the rows that are then scored, so the score includes its "
        "luck.",
        "Choose on earlier rows, and score the choice on later ones.",
    ),
    "early stopping": (
        "The fit watches the test rows to decide when to stop, so the model is tuned on them.",
        "Give it the last of the training rows as its validation set.",
    ),
    "newest first": (
        "The rows run from newest to oldest, so what the code takes for the past is the future.",
        "Sort the rows by date, oldest first, as soon as they are read.",
    ),
    "unpurged labels": (
        "The labels of the last training rows look several rows ahead, into the test period.",
        "Leave a gap before the test rows that is as long as the label looks ahead.",
    ),
    "same bar": (
        "A position earns the return of the bar that it was decided from, which is over by then.",
        "Hold it from the next bar on, with shift(1). In a loop, decide from the bar before.",
    ),
    "placebo": (
        "The gain is there even when the prices move at random, so the positions know the future.",
        "Check that each position earns only the bars after those that it was decided from.",
    ),
}


def explain(kind: LeakKind) -> tuple[str, str]:
    """Return what is wrong in a kind of leak, and the remedy."""
    return _EXPLANATIONS[kind]


class Findings(NamedTuple):
    """An audit's result, with what lies behind it, for a repair or a placebo to go on from."""

    result: ScriptAudit
    experiment: Experiment
    causes: dict[Leak, list[Cause]]
    """All the leaks, and the causes at the line of each; the surest first in both."""
    scores: dict[ReportedScore, Score]
    """The public form of each score that was judged."""


def gather_findings(
    experiment: Experiment, name: str, budget: float, first_run_doubts: list[str]
) -> Findings:
    """Return the audit of the script called `name`, which had a `budget` of so many seconds.

    `first_run_doubts` are the reasons for an inconclusive verdict that the first run has given.
    """
    recording = experiment.recording
    judged = experiment.judge.judgements()
    # Each of these may bear on any score, so with one of them no score is clean.
    doubts = [
        *first_run_doubts,
        *reasons.unalterable_inputs(experiment.runs.layout, experiment.runs.samples),
        *reasons.refused_writes(experiment.refused),
    ]
    scores = {}
    for score, by_sample in judged.items():
        judgement = min(by_sample.values(), key=_WORST_FIRST.index)
        if doubts and judgement == "clean":
            judgement = "unchecked"
        scores[score] = Score(recording.location(score.shown.place[0]), score.value, judgement)

    causes = _leaks(experiment, judged, scores)
    leaks = list(causes)
    all_reasons = [*reasons.unchecked_scores(experiment, judged, budget), *doubts]
    cells = dict.fromkeys(site.cell for site in recording.sites)
    result = ScriptAudit(
        script=name,
        verdict=verdict_of(leaks, all_reasons),
        findings=tuple(leaks[:_MOST_FINDINGS]),
        scores=tuple(dict.fromkeys(scores.values())),
        reasons=tuple(dict.fromkeys(all_reasons)),
        known_ahead=_columns_known_ahead(recording, experiment.runs.samples),
        notes=(*_notes_on_the_data(experiment), *_notes_on_the_runs(experiment, budget)),
        _cells=tuple(cell for cell in cells if cell != experiment.script.named),
    )
    return Findings(result, experiment, causes, scores)


def _columns_known_ahead(recording: Recording, samples: list[Sample]) -> tuple[str, ...]:
    """Return the columns that were taken as known in advance, and that some forecast reads."""
    nodes = recording.nodes
    forecasts = {number for sample in samples for number in sample.forecast_nodes}
    data_columns = {root for number in forecasts for root in nodes[number].roots}
    names_read = {nodes[column].label for column in data_columns if column in nodes}
    assumed = (name for timing in recording.inputs.timings.values() for name in timing.assumed)
    return tuple(name for name in dict.fromkeys(assumed) if name in names_read)


# Leaks


def _leaks(
    experiment: Experiment, judged: Judgements, scores: dict[ReportedScore, Score]
) -> dict[Leak, list[Cause]]:
    """Return a leak for each line to change, however many scores it spoils. The surest are first.

    Traced causes come before untraced ones, and within each, those of drawn scores come last. Of
    the causes that put the same line first, the surest words the leak. `scores` has the public form
    of each score that was judged.
    """

    def uncertainty(blamed: tuple[ReportedScore, Cause]) -> tuple[bool, bool]:
        score, cause = blamed
        return not cause.is_traced, score.shown.how == "drawn"

    by_line: dict[Location, tuple[Leak, list[Cause]]] = {}
    for score, cause in sorted(_blame_scores(experiment, judged), key=uncertainty):
        worded = _worded(cause, experiment.recording)
        line = worded.locations[0]
        leak, causes = by_line.get(line, (worded, []))
        spoiled = dict.fromkeys([*leak.scores, scores[score]])
        by_line[line] = replace(leak, scores=tuple(spoiled)), [*causes, cause]
    return dict(by_line.values())


def _blame_scores(
    experiment: Experiment, judged: Judgements
) -> Iterator[tuple[ReportedScore, Cause]]:
    """Yield each spoiled score once with each of its causes."""
    causes_by_sample: dict[Sample, list[Cause]] = {}
    for score, by_sample in judged.items():
        spoiled = [sample for sample, judgement in by_sample.items() if judgement == "leak"]
        if not spoiled:
            continue
        causes = []
        for sample in spoiled[:_SAMPLES_BLAMED]:
            if sample not in causes_by_sample:
                causes_by_sample[sample] = _blame_sample(experiment, sample)
            causes += causes_by_sample[sample]
        for cause in _add_tuning(causes, score, experiment.recording):
            yield score, cause


def _blame_sample(experiment: Experiment, sample: Sample) -> list[Cause]:
    """Return why a sample's forecasts moved too soon. There is no cause if it was only tuned."""
    violations = experiment.runs.violations(sample)
    if not violations:
        return []
    # Forecasts that moved before the cut show more than ties do. And the later the cut, the less
    # has moved for honest reasons.
    clearest = max(violations, key=lambda one: (one.check.early.any(), one.cut.moment))
    return find_causes(Backtrace(experiment.runs.layout, experiment.watchlist, sample, clearest))


def _add_tuning(causes: list[Cause], score: ReportedScore, recording: Recording) -> list[Cause]:
    """Return a score's causes, with a search in the place of the untraced ones if it is to blame.

    It is if the score is known to be tuned. If no cause is traced, the last search before the score
    is blamed, since a winner that changes with the data moves every forecast, and no line shows
    why. Without such a search, the causes stay as they are.
    """
    traced = [cause for cause in causes if cause.is_traced]
    search = score.tuned_by
    if search is None:
        earlier = [one for one in recording.searches if one.order < score.shown.order]
        if traced or not earlier:
            return causes
        search = earlier[-1]
    return [*traced, blame_tuning(search, score, recording.sites)]


def _worded(cause: Cause, recording: Recording) -> Leak:
    """Return the leak for a cause, as yet without the scores that it spoils."""
    distinct = dict.fromkeys(map(recording.location, cause.sites))
    # Line 0 is no line that the user could change, so it goes last.
    locations = sorted(distinct, key=lambda location: not location.line)[:_MOST_LOCATIONS]
    explanation, remedy = explain(cause.kind)
    if cause.kind == "later rows":  # the line's text may suggest better advice, as `bfill` does
        remedy = locations[0].remedy or remedy
    return Leak(
        kind=cause.kind,
        explanation=explanation,
        remedy=remedy,
        locations=tuple(locations),
        evidence=_evidence(cause, recording),
        scores=(),
    )


def _evidence(cause: Cause, recording: Recording) -> str:
    """Return what the runs showed of a cause, in a few sentences."""
    if cause.cut is None:
        evidence = "The winner is scored on the rows on which it beat the other candidates."
    else:
        evidence = (
            f"When the data is altered from {_show_tick(cause.cut.tick, recording)} on, forecasts "
            f"or positions that were due before then move, or their inputs do."
        )
    if cause.earliest is not None:
        evidence += f" The first is for {_show_tick(cause.earliest, recording)}."
    if cause.column is not None:
        evidence += f" It comes through the column {cause.column!r}."
    return evidence


def _show_tick(tick: int, recording: Recording) -> str:
    """Spell out a time of the data, which is in microseconds or, without dates, a row's number."""
    if recording.inputs.sources[0].is_dated:
        return show_time(pd.Timestamp(tick, unit="us"))
    return f"row {tick}"


# Notes


def _notes_on_the_data(experiment: Experiment) -> Iterator[Note]:
    """Yield which data was altered, and what was assumed about when it is known."""
    inputs = experiment.recording.inputs
    sources = inputs.sources
    files = abbreviate(list(dict.fromkeys(Path(source.name).name for source in sources)))
    altered = f"Made {pluralise(len(experiment.runs.by_cut), 'cut')} in {files}."
    if sources[0].is_dated:
        yield Note("method", altered, " Each row was taken to be known at its own date.")
    else:
        yield Note("method", altered)
        text = "The data has no dates, so its rows were taken to run in time, oldest first."
        yield Note("assumed", text)
    for timing in inputs.timings.values():
        for position, lead in timing.leads.items():
            name = timing.source.numbers.columns[position]
            text = f"The column {name!r} was taken to be known {pluralise(lead, 'row')} later."
            yield Note("assumed", text)
    if any(source in inputs.made_up for source in sources):
        yield Note(
            "unchecked",
            "The table that the script makes up was taken as its raw data. How that is made went "
            "unchecked.",
        )


def _notes_on_the_runs(experiment: Experiment, budget: float) -> Iterator[Note]:
    """Yield what was cut short to save time, and whether real files were protected."""
    recording = experiment.recording
    if experiment.is_out_of_time:
        cuts = pluralise(len(experiment.runs.by_cut), "cut")
        yield Note(
            "unchecked",
            f"The budget of {budget:g} seconds ran out after {cuts}, so a leak on a few rows may "
            f"be missed. Raise ",
            Option("budget"),
            ".",
        )
    if any(sample.pair.site in recording.saturated for sample in experiment.runs.samples):
        text = "A loop ran too often to be recorded whole, so its first passes were checked."
        yield Note("unchecked", text)
    if recording.shortened:
        place = recording.location(min(recording.shortened))
        yield Note(
            "warning",
            f"The training at {place} was cut short to fit the budget, so the scores' values are "
            f"not those of a full run.",
        )
    if not experiment.pool.is_protected:
        yield Note(
            "warning",
            "This system cannot refuse writes to real files. The audit redirected those that it "
            "saw, and checked the paths that the script names.",
        )
