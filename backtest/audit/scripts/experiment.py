"""Run a script again and again, with its data altered from one cut after another."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from backtest.audit.scripts.comparer import Observation, Watchlist
from backtest.audit.scripts.cuts import cuts_for
from backtest.audit.scripts.lineage.graph import Observed, Target
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.rule import Judge
from backtest.audit.scripts.runner.processes import Pool
from backtest.audit.scripts.runner.run import Failure, Script
from backtest.audit.scripts.runner.timing import Alteration, Cut, Direction
from backtest.audit.scripts.runs import compare
from backtest.audit.scripts.values import NEVER

# How far the data is moved. If a script fails on such data, or drops its rows, the next is tried.
_STRENGTHS = (1.0, 0.02, 0.0002)
_BOTH_WAYS: tuple[Direction, ...] = ("up", "down")
_EVERYTHING = Cut(NEVER // 4)
# After this many cuts, more of them seldom show more.
MOST_CUTS = 16


@dataclass(eq=False)
class Experiment:
    script: Script
    recording: Recording
    watchlist: Watchlist
    judge: Judge
    pool: Pool
    progress: Callable[[int], None]
    """Hears how many runs are done."""
    n_runs: int = 1
    failures: list[Failure] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    is_out_of_time: bool = False
    _strength: float = _STRENGTHS[0]
    _seconds_per_batch: float = 0.0

    def run(self) -> None:
        """Until every score is judged, the cuts are used up, or the time is."""
        for self._strength in _STRENGTHS:
            self.judge.start_again()
            self.failures.clear()
            if self._try_cuts() or self.is_out_of_time:
                break
        if any(map(self.judge.violations, self.judge.all_samples)) and not self._is_confirmed:
            self._confirm()

    _is_confirmed = False

    def _try_cuts(self) -> bool:
        """False if the script cannot take data that is altered this much."""
        judge = self.judge
        for cut in cuts_for(judge):
            runs = self._run([(cut, way) for way in _BOTH_WAYS])
            if self.is_out_of_time and not runs:
                return True
            is_last_resort = self._strength == _STRENGTHS[-1]
            if not is_last_resort and not judge.runs and not self._are_usable(runs):
                return False
            if runs:
                judge.runs[cut] = runs
            if len(judge.runs) == 1 and not judge.references and self._needs_references():
                for way, run in self._run([(_EVERYTHING, way) for way in _BOTH_WAYS]).items():
                    judge.add_reference(way, run)
            if len(judge.runs) >= MOST_CUTS or self.is_out_of_time or len(self.failures) > MOST_CUTS // 2:
                break
            if self._has_found_a_leak():
                break
        return True

    def _are_usable(self, runs: dict[Direction, Observation]) -> bool:
        if len(runs) < len(_BOTH_WAYS):
            return False
        fits = {fit for sample in self.judge.all_samples for fit in self.judge.samples.facts(sample).fits}
        inputs = {one for fit in fits for one in fit.inputs}
        for run in runs.values():
            if not run.is_complete or run.resized_inputs & inputs:
                return False
            for pair in (sample.pair for sample in self.judge.all_samples if len(sample.parts) == 1):
                if isinstance(pair.outcome, Observed) and pair.shape[0] > 1:
                    lost = run.lost.get(pair.outcome.probe.number)
                    if pair.outcome.probe.number in run.unseen or (lost is not None and lost.mean() > 0.9):
                        if pair.target is Target.OUTCOME or len(self.judge.all_samples) == 1:
                            return False
        return True

    def _needs_references(self) -> bool:
        """They date the outcomes that the lineage cannot, and tell where a return begins."""
        return any(
            sample.pair.target is not Target.PRICE and not self.judge.violations(sample)
            for sample in self.judge.all_samples
        )

    def _has_found_a_leak(self) -> bool:
        """Once a score is spoiled, each of the others gets one cut and no more."""
        judge = self.judge
        judged = [one for by_sample in judge.judgements().values() for one in by_sample.items()]
        leaks = [sample for sample, judgement in judged if judgement == "leak"]
        is_drawn = {sample for score in judge.scores if score.shown.how == "drawn" for sample in score.samples}
        is_printed = {sample for score in judge.scores if score.shown.how != "drawn" for sample in score.samples}
        may_end_well = all(s in is_drawn - is_printed and judge.samples.facts(s).fits for s in leaks)
        if not leaks or may_end_well or any(judgement == "unchecked" for _, judgement in judged):
            return False
        self._confirm()
        return any(map(judge.violations, leaks)) or not judge.unsteady

    def _confirm(self) -> None:
        """What moved must stand still when nothing is altered."""
        if not self._is_confirmed and any(map(self.judge.violations, self.judge.all_samples)):
            self._is_confirmed = True
            for run in self._run([(None, "up")], is_essential=True).values():
                self.judge.add_repeat(run)

    def _run(
        self, wanted: list[tuple[Cut | None, Direction]], *, is_essential: bool = False
    ) -> dict[Direction, Observation]:
        # Time is kept back for the run that confirms a leak.
        needed = 0 if is_essential else 1.5 * self._seconds_per_batch
        if self.pool.seconds_left <= needed:
            self.is_out_of_time = True
            return {}
        began = time.monotonic()
        changes = [cut and Alteration(cut, way, self._strength, self.script.seed) for cut, way in wanted]
        jobs = [partial(compare, self.script, self.recording, self.watchlist, one) for one in changes]
        runs = {}
        for (_, way), outcome in zip(wanted, self.pool.run(jobs), strict=True):
            self.n_runs += 1
            self.progress(self.n_runs)
            self.refused += outcome.refused
            if outcome.failure:
                self.failures.append(outcome.failure)
                self.is_out_of_time |= outcome.failure.kind == "time"
            if outcome.result is not None:
                runs[way] = outcome.result
        self._seconds_per_batch = time.monotonic() - began
        return runs
