"""The three kinds of run. Each is called in a process of its own."""

import sys
from collections import Counter
from typing import NamedTuple

from backtest.audit.scripts.comparer import Comparer, Observation, Watchlist
from backtest.audit.scripts.lineage.graph import Node, Observed, Probe, Reads, Role, ancestry
from backtest.audit.scripts.lineage.recorder import Recorder
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.runner.processes import Workplace
from backtest.audit.scripts.runner.run import Outcome, Run, Script
from backtest.audit.scripts.runner.timing import Alteration, Timing
from backtest.audit.scripts.runner.watcher import Watcher
from backtest.audit.scripts.samples import Samples
from backtest.audit.scripts.scores import ReportedScore, Sample, find_scores
from backtest.audit.scripts.screens import screens_of
from backtest.audit.scripts.tuning import mark_tuned_scores

# For blame, this many of a site's values are compared. The rest are taken to be like them.
_PROBES_PER_SITE = 24


class FirstRun(NamedTuple):
    recording: Recording
    scores: list[ReportedScore]
    watchlist: Watchlist | None
    modules: list[str]
    """Those that were imported on the way, and that later runs can start with."""


def run_plainly(script: Script, workplace: Workplace) -> Outcome[None]:
    """Without any hooks, to tell whether a failure is the script's or the audit's."""
    watcher = Watcher(workplace.audit_folder, workplace.folder)
    return Run(script, watcher, is_rewritten=False).outcome(lambda: None)


def record(script: Script, budget: float, workplace: Workplace) -> Outcome[FirstRun]:
    folders = workplace.audit_folder, workplace.folder
    recorder = Recorder(*folders, budget, workplace.is_protected)
    loaded = set(sys.modules)

    def first_run() -> FirstRun:
        recording = recorder.complete()
        known = loaded | recorder.user_modules
        modules = [name for name in sys.modules if name not in known]
        scores = find_scores(recording) if recording.inputs.sources else []
        _set_timings(script, recording, scores)
        if not scores:
            recording.nodes = {}
            return FirstRun(recording, [], None, modules)
        mark_tuned_scores(recording, scores, Samples(recording))
        return FirstRun(recording, scores, _pruned(recording, scores), modules)

    recorder.inputs.counts_draws = script.draws_its_data
    recorder.inputs.listen()
    return Run(script, recorder).outcome(first_run)


def compare(
    script: Script,
    recording: Recording,
    watchlist: Watchlist,
    change: Alteration | None,
    workplace: Workplace,
) -> Outcome[Observation]:
    def finish() -> None:
        workplace.finish(run.ended(comparer.observation))

    folders = workplace.audit_folder, workplace.folder
    comparer = Comparer(*folders, recording, watchlist, change, finish)
    comparer.inputs.listen()
    run = Run(script, comparer)
    outcome = run.outcome(comparer.observation)
    if outcome.failure:  # what it showed before it failed still counts
        observation = comparer.observation()
        observation.is_complete = False
        return outcome._replace(result=observation)
    return outcome


def _set_timings(script: Script, recording: Recording, scores: list[ReportedScore]) -> None:
    """When a column is known depends on whether the outcomes come from it."""
    nodes = recording.nodes

    def before_any_statistic(node: Node) -> list[int]:
        parents = (nodes[number] for number in node.parents)
        return [one.number for one in parents if one.rows or one.role <= Role.CLASS]

    outcomes = {number for score in scores for one in score.samples for number in one.outcome_nodes}
    roots = [node.source for node in ancestry(outcomes, nodes, before_any_statistic).values()]
    for source in recording.inputs.sources:
        columns = {at for table, at in filter(None, roots) if table is source}
        timing = Timing(source, script.known_ahead, script.known_later, columns)
        recording.inputs.timings[source] = timing
        _ = timing.known, timing.leads  # worked out once, for all the later runs


def _pruned(recording: Recording, scores: list[ReportedScore]) -> Watchlist:
    """Forget all that no score rests on, and list what the later runs must compare."""
    samples: list[Sample] = list(dict.fromkeys(one for score in scores for one in score.samples))
    essential: dict[int, Probe] = {}
    starts: set[int] = set()
    for sample in samples:
        starts.update(sample.forecast_nodes, sample.outcome_nodes)
        for pair, _ in sample.parts:
            pair.screens = screens_of(pair, recording)
            starts.update(node.number for node in pair.screens)
            starts.update(pair.conditions if pair.screens else ())
            essential |= {node.probe.number: node.probe for node in pair.screens if node.probe}
            for side in (pair.forecast, pair.outcome):
                if isinstance(side, Observed):
                    essential[side.probe.number] = side.probe
                    side.probe.is_outcome |= side is pair.outcome
                elif isinstance(side, Reads):
                    columns = (recording.nodes[read.column] for row in side.rows for read in row)
                    essential |= {
                        one.probe.number: one.probe
                        for one in columns
                        if one.probe and not one.source
                    }

    def inputs(node: Node) -> list[int]:
        return [*node.parents, *node.keys, *(read.column for read in node.reads)]

    recording.nodes = ancestry(starts, recording.nodes, inputs)
    kept = {
        node.probe.number: node.probe
        for node in recording.nodes.values()
        if node.probe and not node.source
    }
    fits = {fit for node in recording.nodes.values() for fit in node.fits}
    recording.fits = [fit for fit in recording.fits if fit in fits or fit.saved]
    recording.predictions = [one for one in recording.predictions if one.probe.number in kept]
    recording.shown = []
    recording.scored = []
    recording.choices = []
    recording.guarded = {}
    probes = dict(essential)
    per_site: Counter[int] = Counter()
    for probe in reversed(kept.values()):
        per_site[probe.place[0]] += 1
        if per_site[probe.place[0]] <= _PROBES_PER_SITE and probe.slot:
            probes[probe.number] = probe
    last = max(scores, key=lambda score: score.shown.order).shown.place
    return Watchlist(list(probes.values()), set(essential), last)
