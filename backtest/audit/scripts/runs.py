"""The three kinds of run of a script. Each is called in a process of its own.

`record` is the first run, on unaltered data. It notes what each value was made from, and finds the
scores. `compare` is any later run, which reports how it differs from the first. `run_plainly`
watches nothing.

In the recording, a *node* is a value, and a *probe* is where later runs find that value to compare
it. A *pair* is a forecast and its outcome, and a *sample* is its scored rows.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from backtest.audit.scripts.comparer import Comparer, LastLaps, RunDiff, Watchlist
from backtest.audit.scripts.lineage.graph import Node, Observed, Pair, Probe, Reads, Role, ancestry
from backtest.audit.scripts.lineage.recorder import Recorder
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.placebo.merits import Merit, find_merits
from backtest.audit.scripts.runner.inputs import Inputs
from backtest.audit.scripts.runner.processes import Workplace
from backtest.audit.scripts.runner.run import Run, RunResult, Script
from backtest.audit.scripts.runner.timing import Alteration, Timing
from backtest.audit.scripts.runner.watcher import Watcher
from backtest.audit.scripts.samples import Layout, Sample
from backtest.audit.scripts.scores import (
    ReportedScore,
    distinct_samples,
    find_scores,
    find_unfollowed_gains,
)
from backtest.audit.scripts.screens import find_screens
from backtest.audit.scripts.tuning import mark_tuned_scores
from backtest.audit.scripts.values import NEVER
from backtest.errors import describe_error

# An operation in a loop makes many values. For blame, the last this many are compared, and the
# rest are taken to be like them.
_PROBES_PER_SITE = 24


class FirstRun(NamedTuple):
    """What `record` has found."""

    recording: Recording
    scores: list[ReportedScore]
    watchlist: Watchlist | None
    """What the later runs must compare, or None if there is no score."""
    modules: list[str]
    """The libraries' modules that were imported on the way, which later runs can start with."""
    unfollowed: list[ReportedScore]
    """The gains that are shown and have no samples, since their positions were not seen."""
    merits: dict[ReportedScore, Merit]
    """The scores and unfollowed gains that a placebo may apply to; none if there is to be none."""


def run_plainly(script: Script, workplace: Workplace) -> RunResult[None]:
    """Run a script without hooks, to tell whether a failure is the script's or the audit's."""
    watcher = Watcher(workplace.audit_folder, workplace.folder)
    return Run(script, watcher, is_rewritten=False).outcome(lambda: None)


def record(
    script: Script,
    budget: float,
    workplace: Workplace,
    unedited: Inputs | None = None,
    *,
    finds_merits: bool = False,
) -> RunResult[FirstRun]:
    """Run a script on its own data, and find its scores. `budget` is the audit's, in seconds.

    For an edited copy, `unedited` is what the script itself took in, which is not fetched again.
    `finds_merits` is for a run that a placebo may follow.
    """
    recorder = Recorder(workplace.audit_folder, workplace.folder, budget, workplace.is_protected)
    modules_before = set(sys.modules)

    def analyse() -> FirstRun:
        """Find the scores once the script has ended, and keep only what they rest on."""
        recording = recorder.complete()
        not_to_preload = modules_before | recorder.user_modules
        modules = [name for name in sys.modules if name not in not_to_preload]
        scores = find_scores(recording) if recording.inputs.sources else []
        _set_timings(script, recording, scores)
        _put_forecasts_first(recording, scores)
        # Once the user has named the forecast, that is what is judged.
        unfollowed = [] if script.named else find_unfollowed_gains(recording)
        merits = _merits([*scores, *unfollowed], recording) if finds_merits else {}
        found = FirstRun(recording, scores, None, modules, unfollowed, merits)
        if not scores:
            recording.nodes = {}
            return found

        mark_tuned_scores(recording, scores, Layout(recording))
        samples = distinct_samples(scores)
        pairs = [pair for sample in samples for pair, _ in sample.parts]
        for pair in pairs:
            pair.screens = find_screens(pair, recording)
            if isinstance(pair.outcome, Observed):
                pair.outcome.probe.is_outcome = True
        shown = (node.number for score in scores for node in score.nodes)
        recording.scoring_sites = {node.site for node in ancestry(shown, recording.nodes).values()}
        _prune(recording, samples)
        return found._replace(watchlist=_watchlist(recording, scores, pairs))

    recorder.inputs.counts_draws = script.draws_its_data
    if unedited:
        recorder.inputs.take_over_fetches(unedited)
    recorder.inputs.keep_pages()
    return Run(script, recorder).outcome(analyse)


def compare(
    script: Script,
    recording: Recording,
    watchlist: Watchlist,
    alteration: Alteration | None,
    last_laps: LastLaps | None,
    workplace: Workplace,
) -> RunResult[RunDiff]:
    """Run a script again, on altered data, and report how it differs from the first run.

    If `alteration` is None, the data stays as it is. With `last_laps`, the run ends after those.
    """

    def finish_early() -> None:
        workplace.finish(run.ended(comparer.diff))

    folders = workplace.audit_folder, workplace.folder
    comparer = Comparer(*folders, recording, watchlist, alteration, last_laps, finish_early)
    comparer.inputs.keep_pages()
    run = Run(script, comparer)
    outcome = run.outcome(comparer.diff)
    if outcome.failure:  # what it showed before it failed still counts
        diff = comparer.diff()
        diff.is_complete = False
        return outcome._replace(result=diff)
    return outcome


def _set_timings(script: Script, recording: Recording, scores: list[ReportedScore]) -> None:
    """Work out when each column of the data is known.

    That has to wait for the scores. A column of zeros and ones may be a promotion, which is known
    in advance, but not if it is the outcome.
    """
    nodes = recording.nodes

    def parents_but_statistics(node: Node) -> list[int]:
        parents = (nodes[number] for number in node.parents)
        return [parent.number for parent in parents if parent.rows or parent.role <= Role.CLASS]

    outcomes = {number for sample in distinct_samples(scores) for number in sample.outcome_nodes}
    ancestors = ancestry(outcomes, nodes, parents_but_statistics).values()
    outcome_columns = [node.source for node in ancestors if node.source]
    for source in recording.inputs.sources:
        positions = {position for table, position in outcome_columns if table is source}
        timing = Timing(source, script.known_ahead, script.known_later, positions)
        recording.inputs.timings[source] = timing
        _ = timing.known, timing.leads  # cached now, so that no later run computes them again


def _put_forecasts_first(recording: Recording, scores: list[ReportedScore]) -> None:
    """In ``up.shift() == up``, take the earlier side for the forecast, wherever it stands."""
    layout = Layout(recording)
    for pair in {pair for score in scores for pair in score.pairs if pair.is_either_way}:
        if isinstance(pair.forecast, Observed) and isinstance(pair.outcome, Observed):
            forecasts = layout.forecast_moments(pair)
            outcomes = layout.outcome_moments(pair)
            is_dated = (forecasts > NEVER) & (outcomes > NEVER)
            if is_dated.any() and (forecasts > outcomes)[is_dated].all():
                pair.forecast, pair.outcome = pair.outcome, pair.forecast


def _merits(scores: list[ReportedScore], recording: Recording) -> dict[ReportedScore, Merit]:
    """Find the merits. An error in that is noted as a lapse, so that a leak can still be found."""
    try:
        return find_merits(scores, Layout(recording))
    except Exception as error:
        recording.lapses.setdefault(scores[0].shown.place[0], describe_error(error))
        return {}


def _prune(recording: Recording, samples: list[Sample]) -> None:
    """Forget all that no sample rests on, since the recording is handed to every later run."""
    needed: set[int] = set()
    for sample in samples:
        needed.update(sample.forecast_nodes, sample.outcome_nodes)
        for pair, _ in sample.parts:
            if pair.screens:
                needed.update(node.number for node in pair.screens)
                needed.update(pair.conditions)

    def inputs(node: Node) -> list[int]:
        return [*node.parents, *node.keys, *(read.column for read in node.reads)]

    recording.nodes = ancestry(needed, recording.nodes, inputs)

    # A saved fit stays even if no score needs it, so that later runs need not wait for it.
    used_fits = {fit for node in recording.nodes.values() for fit in node.fits}
    recording.fits = [fit for fit in recording.fits if fit in used_fits or fit.saved]
    probes = _probes_of_computed_values(recording)
    recording.predictions = [one for one in recording.predictions if one.probe.number in probes]
    recording.shown = []
    recording.scored = []
    recording.choices = []
    recording.guarded = {}
    recording.guarded_opens = {}


def _watchlist(recording: Recording, scores: list[ReportedScore], pairs: list[Pair]) -> Watchlist:
    """List what the later runs must compare: all that the rule needs, and some more for blame."""
    essential = {}
    for pair in pairs:
        for probe in _probes_for_the_rule(pair, recording):
            essential[probe.number] = probe

    probes = dict(essential)
    seen_at_site: Counter[int] = Counter()
    for probe in reversed(_probes_of_computed_values(recording).values()):
        site = probe.place[0]
        seen_at_site[site] += 1
        has_a_value = bool(probe.slot)  # others only ask whether their operation runs
        if has_a_value and seen_at_site[site] <= _PROBES_PER_SITE:
            probes[probe.number] = probe

    last_score = max(scores, key=lambda score: score.shown.order)
    return Watchlist(list(probes.values()), set(essential), last_score.shown.place)


def _probes_for_the_rule(pair: Pair, recording: Recording) -> Iterator[Probe]:
    """Yield the probes of a pair's screens, its forecasts and its outcomes."""
    for screen in pair.screens:
        if screen.probe:
            yield screen.probe
    for side in (pair.forecast, pair.outcome):
        if isinstance(side, Observed):
            yield side.probe
        elif isinstance(side, Reads):  # cells that a loop read, which are compared in their columns
            columns = (recording.nodes[read.column] for row in side.rows for read in row)
            yield from (column.probe for column in columns if column.probe and not column.source)


def _probes_of_computed_values(recording: Recording) -> dict[int, Probe]:
    """Return the probes by number, oldest first, without those of the data's own columns."""
    nodes = recording.nodes.values()
    return {node.probe.number: node.probe for node in nodes if node.probe and not node.source}
