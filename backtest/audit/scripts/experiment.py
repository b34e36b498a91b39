"""Run a script again and again, with its data altered from one cut after another."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from backtest.audit.scripts.comparer import Observation, Watchlist
from backtest.audit.scripts.cuts import cuts_for
from backtest.audit.scripts.judgements import Judge
from backtest.audit.scripts.lineage.graph import Observed, Target
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.readings import Readings, Runs
from backtest.audit.scripts.runner.processes import Pool
from backtest.audit.scripts.runner.run import Failure, Script
from backtest.audit.scripts.runner.timing import EVERYTHING, Alteration, Cut, Direction
from backtest.audit.scripts.runs import compare
from backtest.audit.scripts.samples import Samples
from backtest.audit.scripts.scores import ReportedScore, Sample

MOST_CUTS = 16
"""After this many, more cuts seldom show more."""
_MOST_FAILURES = 8
# How far the data is moved. If a script fails on such data, or drops its rows, the next is tried.
_STRENGTHS = (1.0, 0.02, 0.0002)
_BOTH_WAYS: tuple[Direction, ...] = ("up", "down")
# A cut is begun only if there is time for its two runs, and for one more to confirm a leak.
_TIME_TO_SPARE = 1.5
# With more of its outcomes lost than this, a run says nothing of a sample.
_MOST_LOST = 0.9


class Experiment:
    """`count_run` hears of each run that is done."""

    def __init__(
        self,
        script: Script,
        recording: Recording,
        scores: list[ReportedScore],
        watchlist: Watchlist,
        pool: Pool,
        count_run: Callable[[], None],
    ) -> None:
        self.script = script
        self.recording = recording
        self.watchlist = watchlist
        self.pool = pool
        self._scores = scores
        self._count_run = count_run
        samples = list(dict.fromkeys(sample for score in scores for sample in score.samples))
        self.readings = Readings(Samples(recording), samples)
        self.judge = Judge(self.readings, scores)
        self.failures: list[Failure] = []
        self.refused: list[str] = []
        self.is_out_of_time = False
        self._strength = _STRENGTHS[0]
        self._seconds_per_cut = 0.0
        self._is_repeated = False

    def run(self) -> None:
        """Until every score is judged, the cuts are used up, or the time is."""
        for strength in _STRENGTHS:
            self._strength = strength
            self.readings.start_again()
            self.failures.clear()
            if self._try_cuts() or self.is_out_of_time:
                break
        self._confirm()

    def _try_cuts(self) -> bool:
        """False if the script cannot take data that is altered this much."""
        readings = self.readings
        for cut in cuts_for(readings):
            runs = self._run_at(cut)
            is_the_first = not readings.runs
            can_be_gentler = self._strength != _STRENGTHS[-1] and not self.is_out_of_time
            if is_the_first and can_be_gentler and not self._are_usable(runs, cut):
                return False
            if runs:
                readings.runs[cut] = runs
            if is_the_first and runs and self._needs_references():
                readings.add_references(self._run_at(EVERYTHING))
            is_used_up = len(readings.runs) >= MOST_CUTS or len(self.failures) > _MOST_FAILURES
            if is_used_up or self.is_out_of_time or self._has_found_a_leak():
                break
        return True

    def _are_usable(self, runs: Runs, cut: Cut) -> bool:
        samples = self.readings.all_samples
        in_each_run = [(sample, run) for sample in samples for run in runs.values()]
        if any(self.readings.is_screened_otherwise(*one, cut) for one in in_each_run):
            return True  # which explains whatever else went wrong
        if len(runs) < len(_BOTH_WAYS) or not all(run.is_complete for run in runs.values()):
            return False
        return not any(self._is_upset(sample, run) for sample, run in in_each_run)

    def _is_upset(self, sample: Sample, run: Observation) -> bool:
        """Whether the script kept other rows in this run, so that a sample cannot be compared."""
        if run.has_resized(self.readings.samples.facts(sample).fits):
            return True
        pair = sample.pair
        is_one_table = len(sample.parts) == 1 and pair.shape[0] > 1
        # A list of trades is another list on other data, and an account beside it can be judged.
        is_needed = pair.target is Target.OUTCOME or len(self.readings.all_samples) == 1
        if not (is_one_table and is_needed and isinstance(pair.outcome, Observed)):
            return False
        probe = pair.outcome.probe.number
        return probe in run.unseen or (probe in run.lost and run.lost[probe].mean() > _MOST_LOST)

    def _needs_references(self) -> bool:
        """They date the outcomes that the lineage cannot, and tell where a return begins."""
        readings = self.readings
        open_samples = (
            sample for sample in readings.all_samples if not readings.violations(sample)
        )
        return any(sample.pair.target is not Target.PRICE for sample in open_samples)

    def _has_found_a_leak(self) -> bool:
        """Once a score is spoiled, each of the others gets one cut and no more."""
        spoiled = []
        for score, by_sample in self.judge.judgements().items():
            if "unchecked" in by_sample.values():
                return False
            spoiled += [(score, one) for one, judged in by_sample.items() if judged == "leak"]
        # A chart of a model may begin among its training rows and end past them. A later cut tells.
        facts = self.readings.samples.facts
        if all(score.shown.how == "drawn" and facts(sample).fits for score, sample in spoiled):
            return False
        self._confirm()
        return any(sample not in self.readings.unsteady for _, sample in spoiled)

    def _confirm(self) -> None:
        """What moved must stand still when nothing is altered."""
        readings = self.readings
        if self._is_repeated or not any(map(readings.violations, readings.all_samples)):
            return
        self._is_repeated = True
        for run in filter(None, self._run([None])):
            readings.add_repeat(run)

    def _run_at(self, cut: Cut) -> Runs:
        if self.pool.seconds_left <= _TIME_TO_SPARE * self._seconds_per_cut:
            self.is_out_of_time = True
            return {}
        began = time.monotonic()
        changes = [Alteration(cut, way, self._strength, self.script.seed) for way in _BOTH_WAYS]
        runs = self._run(changes)
        self._seconds_per_cut = time.monotonic() - began
        return {way: run for way, run in zip(_BOTH_WAYS, runs, strict=True) if run}

    def _run(self, changes: Sequence[Alteration | None]) -> list[Observation | None]:
        facts = self.script, self.recording, self.watchlist
        runs = []
        for outcome in self.pool.run([partial(compare, *facts, change) for change in changes]):
            self._count_run()
            self.refused += outcome.refused
            if outcome.failure:
                self.failures.append(outcome.failure)
                self.is_out_of_time |= outcome.failure.kind == "time"
            runs.append(outcome.result)
        return runs
