"""Run a script again and again, with its data altered from one cut after another.

A *cut* is the moment from which the data is altered: upward in one run, and downward in another.
Two *reference* runs alter all of it. A *sample* is the scored rows of a forecast and its outcome,
and a *violation* is a cut at which its forecasts moved too soon.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

from backtest.audit.scripts.comparer import LastLaps, RunDiff, Watchlist
from backtest.audit.scripts.cuts import choose_cuts
from backtest.audit.scripts.judgements import Judge
from backtest.audit.scripts.laps import last_laps
from backtest.audit.scripts.lineage.graph import Observed, Target
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.options import MOST_CUTS
from backtest.audit.scripts.runner.processes import ProcessPool
from backtest.audit.scripts.runner.run import Failure, Script
from backtest.audit.scripts.runner.timing import BEFORE_ALL_ROWS, Alteration, Cut, Direction
from backtest.audit.scripts.runs import compare
from backtest.audit.scripts.samples import Layout, Sample
from backtest.audit.scripts.scores import ReportedScore, distinct_samples
from backtest.audit.scripts.values import NEVER
from backtest.audit.scripts.violations import AlteredRuns, RunsAtCut

# Once more runs than this have failed, further cuts would only spend the budget.
_MOST_FAILURES = 8
# How far the data is moved. If a script fails on such data, or drops its rows, the next is tried.
_STRENGTHS = (1.0, 0.02, 0.0002)
_BOTH_WAYS: tuple[Direction, ...] = ("up", "down")
# A cut is begun only if there is time for its two runs, and for one more to confirm a leak.
_TIME_TO_SPARE = 1.5
# If a larger share of its outcomes cannot be compared, a run says nothing of a sample.
_MOST_LOST = 0.9


class Experiment:
    """The runs on altered data that one script's audit makes.

    `count_run` is called whenever a run is done. After `run`, `judge` can judge the scores.
    """

    def __init__(
        self,
        script: Script,
        recording: Recording,
        scores: list[ReportedScore],
        watchlist: Watchlist,
        pool: ProcessPool,
        count_run: Callable[[], None],
    ) -> None:
        self.script = script
        self.recording = recording
        self.scores = scores
        self.watchlist = watchlist
        self.pool = pool
        self.runs = AlteredRuns(Layout(recording), distinct_samples(scores))
        self.judge = Judge(self.runs, scores)
        self.failures: list[Failure] = []
        self.refused: list[str] = []
        """The paths that the system did not let some run write to."""
        self.is_out_of_time = False
        self._count_run = count_run
        self._strength = _STRENGTHS[0]
        self._seconds_per_cut = 0.0
        self._has_repeated = False
        self._for_the_verdict = watchlist.for_the_verdict()

    def run(self) -> None:
        """Make cuts until a leak is confirmed, or the cuts or the time are used up.

        If the first cut upsets the script, this starts again with a gentler alteration. If a
        violation is found, one run on unaltered data checks that the forecasts are steady.
        """
        for strength in _STRENGTHS:
            self._strength = strength
            self.runs.clear()
            self.failures.clear()
            could_take_it = self._try_cuts()
            if could_take_it or self.is_out_of_time:
                break
        self._repeat_unaltered()

    def _try_cuts(self) -> bool:
        """Make cuts at the present strength. Return False if the first needs a gentler one."""
        for cut in choose_cuts(self.runs):
            is_the_first = not self.runs.by_cut
            # Most leaks show at the first cut, and a sample that has broken the rule will again.
            expects_blame = is_the_first or any(map(self.runs.broken_at, self.runs.by_cut))
            runs_at_cut = self._run_at(cut, for_blame=expects_blame)
            if is_the_first and self._should_be_gentler(runs_at_cut, cut):
                return False
            if runs_at_cut:
                self.runs.add_cut(cut, runs_at_cut)
                if is_the_first and self._needs_references():
                    self.runs.add_references(self._run_at(BEFORE_ALL_ROWS, for_blame=False))
                if not expects_blame and self.runs.broken_at(cut):
                    self._repeat_for_blame(cut)
            if self._is_exhausted() or self._confirm_a_leak():
                break
        return True

    def _repeat_for_blame(self, cut: Cut) -> None:
        """Make a cut's runs again, with all probes. The first stay unless these show as much."""
        first_runs = self.runs.by_cut[cut]
        broken = self.runs.broken_at(cut)
        n_failures = len(self.failures)
        self.runs.add_cut(cut, {**first_runs, **self._run_at(cut, for_blame=True)})
        del self.failures[n_failures:]  # this cut's have been counted
        if self.runs.broken_at(cut) != broken:
            self.runs.add_cut(cut, first_runs)

    def _is_exhausted(self) -> bool:
        has_all_cuts = len(self.runs.by_cut) >= MOST_CUTS
        return has_all_cuts or len(self.failures) > _MOST_FAILURES or self.is_out_of_time

    def _should_be_gentler(self, runs_at_cut: RunsAtCut, cut: Cut) -> bool:
        """Return whether the altered data upset the script, and a smaller change can be tried.

        `assert returns.abs().max() < 0.5` fails on a large change, and a filter drops its rows.
        """
        if self._strength == _STRENGTHS[-1] or self.is_out_of_time:
            return False
        diffs = runs_at_cut.values()
        cases = [(sample, run) for sample in self.runs.samples for run in diffs]
        if any(self.runs.has_moved_screen(sample, run, cut) for sample, run in cases):
            return False  # later data picks other rows, which is a finding and explains the rest
        if len(diffs) < len(_BOTH_WAYS) or not all(run.is_complete for run in diffs):
            return True
        return any(self._has_other_rows(sample, run) for sample, run in cases)

    def _has_other_rows(self, sample: Sample, run: RunDiff) -> bool:
        """Return whether the script kept other rows in a run, which spoils the comparison."""
        if run.has_resized(self.runs.layout.facts(sample).fits):
            return True
        pair = sample.pair
        is_one_table = len(sample.parts) == 1 and pair.shape[0] > 1
        # A list of trades is another list on other data, and an equity curve beside it can be
        # judged in its place.
        is_needed = pair.target is Target.OUTCOME or len(self.runs.samples) == 1
        if not (is_one_table and is_needed and isinstance(pair.outcome, Observed)):
            return False
        probe = pair.outcome.probe.number
        if probe in run.unseen:
            return True
        return probe in run.lost and bool(run.lost[probe].mean() > _MOST_LOST)

    def _needs_references(self) -> bool:
        """Return whether the two runs with all of the data altered are worth their time.

        They place the outcomes that have no dates, and tell where the returns of a table begin.
        Trades at a price need neither, and nor does a sample that already has a violation.
        """
        layout = self.runs.layout
        for sample in self.runs.samples:
            if sample.pair.target is Target.PRICE or self.runs.violations(sample):
                continue
            if any(pair.has_a_table_of_outcomes for pair, _ in sample.parts):
                return True
            if (layout.gather(sample.parts, layout.outcome_moments) == NEVER).any():
                return True
        return False

    def _confirm_a_leak(self) -> bool:
        """Return whether a leak is sure and no score is left unchecked, so that cuts can stop.

        To be sure of it, this may make one more run, on unaltered data.
        """
        spoiled = []
        for score, by_sample in self.judge.judgements().items():
            for sample, judgement in by_sample.items():
                if judgement == "unchecked":
                    return False
                if judgement == "leak":
                    spoiled.append((score, sample))
        if not spoiled:
            return False
        # A chart of a model may begin among its training rows and end past them. A later cut tells.
        layout = self.runs.layout
        if all(score.shown.how == "drawn" and layout.facts(one).fits for score, one in spoiled):
            return False
        self._repeat_unaltered()
        return any(sample not in self.runs.unsteady for _, sample in spoiled)

    def _repeat_unaltered(self) -> None:
        """Check, once, that forecasts which moved do stand still when nothing is altered."""
        if self._has_repeated or not any(map(self.runs.violations, self.runs.samples)):
            return
        self._has_repeated = True
        [run] = self._run_with([None], self._for_the_verdict)
        if run:
            self.runs.add_repeat(run)

    def _run_at(self, cut: Cut, *, for_blame: bool) -> RunsAtCut:
        """Make the two runs of a cut if there is time, and return those that gave a result.

        Unless they are `for_blame`, they compare only what decides the verdict, and go only as far
        as that takes. Without time, it sets `is_out_of_time` and returns no runs.
        """
        if self.pool.seconds_left <= _TIME_TO_SPARE * self._seconds_per_cut:
            self.is_out_of_time = True
            return {}
        began = time.monotonic()
        alterations = [Alteration(cut, way, self._strength, self.script.seed) for way in _BOTH_WAYS]
        for timing, alteration in product(self.recording.inputs.timings.values(), alterations):
            timing.moved(alteration)  # kept here, so that no run computes it again
        if for_blame:
            diffs = self._run_with(alterations, self.watchlist)
        else:
            laps = last_laps(self.runs.layout, self.runs.samples, cut)
            diffs = self._run_with(alterations, self._for_the_verdict, laps)
        self._seconds_per_cut = time.monotonic() - began
        return {way: run for way, run in zip(_BOTH_WAYS, diffs, strict=True) if run}

    def _run_with(
        self,
        alterations: Sequence[Alteration | None],
        watchlist: Watchlist,
        laps: LastLaps | None = None,
    ) -> list[RunDiff | None]:
        """Make a run for each alteration, or on unaltered data for None, and return them in order.

        A run that crashes or takes too long gives None. One in which the script raises an error
        gives what it showed until then. Both are added to `failures`.
        """
        jobs = [
            partial(compare, self.script, self.recording, watchlist, alteration, laps)
            for alteration in alterations
        ]
        diffs = []
        for outcome in self.pool.run(jobs):
            self._count_run()
            self.refused += outcome.refused
            if outcome.failure:
                self.failures.append(outcome.failure)
                if outcome.failure.kind == "time":
                    self.is_out_of_time = True
            if outcome.result:  # blame must not think that the probes left out stood still
                outcome.result.unseen |= self.watchlist.numbers - watchlist.numbers
            diffs.append(outcome.result)
        return diffs
