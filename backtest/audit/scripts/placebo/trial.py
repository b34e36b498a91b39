"""Make the placebo's runs, and add what they show to an audit's result.

They answer three questions about a *merit*, which is a gain or a hit rate:

- How large is a leak that has no repair? As large as the merit is with nothing to predict.
- Does a gain that could not be checked hide a leak? It does if it is there in every such run.
- Is a merit more than luck? Its p-value is the share of such runs that do as well.

For the first two, whole moves are flipped, so that an honest gain is near zero. For the third they
are flipped around each asset's mean, or else buying and holding would pass for skill; or for a hit
rate around the median, or else always guessing "up" would.
"""

import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from backtest.audit.result import verdict_of
from backtest.audit.scripts.findings import Findings, explain
from backtest.audit.scripts.lineage.graph import Evidence, Observed
from backtest.audit.scripts.lineage.roles import SHORTEST_SERIES
from backtest.audit.scripts.operations import names_a_gain, rank_of_gain
from backtest.audit.scripts.placebo.columns import PriceColumns
from backtest.audit.scripts.placebo.merits import Merit, Sort
from backtest.audit.scripts.placebo.prices import Centre, Placebo
from backtest.audit.scripts.placebo.reader import Address, Readings, read_run
from backtest.audit.scripts.result import Leak, Score, ScriptAudit, show_value
from backtest.audit.scripts.runner.processes import ProcessPool
from backtest.audit.scripts.runner.run import Script
from backtest.audit.scripts.runner.timing import Timing
from backtest.audit.scripts.runs import FirstRun
from backtest.audit.scripts.samples import Layout, Sample
from backtest.audit.scripts.scores import ReportedScore
from backtest.audit.tolerance import RELATIVE_TOLERANCE
from backtest.data import pluralise
from backtest.notes import Note, Option

# The size of a leak is the median of this many pairs of runs, on prices that mirror each other.
_PAIRS_TO_SIZE = 5
# Runs that the user has not asked for get this share of the budget.
_SHARE_FOR_SIZING = 0.2
# A gain is called a leak if each run of this many pairs shows it. An honest rule gains in half of
# its runs, and does so in all of these less than once in a million scripts.
_PAIRS_TO_ACCUSE = 20
# The least of those gains must be this share of the median. That spares a long position, which
# compounding favours a little, and an account that earns some interest.
_LEAST_GAIN_SHARE = 0.25
# On prices that move this much less, an account stays at its capital, less its costs.
_CALM = 1e-6
# A ratio that is this many times larger on such prices has a gain that is not from their moves.
_INTEREST_FACTOR = 10
# With fewer runs than this, no p-value can be 5% or less.
_FEWEST_USEFUL_RUNS = 19
# A score that is missing from a larger share of the runs is not summed up by the others.
_MOST_MISSING = 0.2


@dataclass(eq=False)
class _Tested:
    """One merit, and its values on the placebos."""

    score: Score
    merit: Merit
    address: Address
    is_suspect: bool
    """Whether the cuts could not check it, and it is surely meant as a gain."""
    leak: Leak | None = field(default=None, init=False)

    def values_in(self, runs: list[Readings]) -> list[float]:
        values = [run[self.address].value for run in runs if self.address in run]
        values = [value for value in values if math.isfinite(value)]
        return values if len(values) >= (1 - _MOST_MISSING) * len(runs) else []

    def has_no_gain_in(self, runs: list[Readings]) -> bool:
        """Return whether it is zero or less in some run, so that it cannot always gain."""
        values = (run[self.address].value for run in runs if self.address in run)
        return any(math.isfinite(value) and value <= 0 for value in values)


class Trial:
    """The placebo of one script. `on_run` is called after each run."""

    def __init__(
        self, script: Script, first_run: FirstRun, pool: ProcessPool, on_run: Callable[[], None]
    ) -> None:
        self._script = script
        self._recording = first_run.recording
        self._layout = Layout(first_run.recording)
        self._first_run = first_run
        self._pool = pool
        self._on_run = on_run

    def add_to(
        self, result: ScriptAudit, findings: Findings | None, n_runs: int | None, budget: float
    ) -> ScriptAudit:
        """Return a result with the placebo's values and notes, and with any leak that it finds.

        `findings` are None if no score could be followed. `n_runs` is how many runs the user wants
        for p-values. With None, runs are made only to size a leak or to check a suspect gain.
        """
        scores = dict(findings.scores) if findings else {}
        scores |= {one: self._unchecked(one) for one in self._first_run.unfollowed}
        suspects = {one for one in scores if self._is_suspect(one, scores[one], findings)}
        if n_runs:  # time is being spent anyway, so the cuts get a second opinion
            suspects |= {one for one in scores if self._is_a_cleared_gain(one, scores[one])}
        suspects = {one for one in suspects if one in self._merits}
        has_a_leak_left = bool(result.repair.findings if result.repair else result.findings)
        spoiled = {one for one in scores if has_a_leak_left and scores[one].judgement == "leak"}
        wanted = scores.keys() if n_runs else suspects | spoiled
        if not wanted and not n_runs:
            return result

        merits = {one: scores[one] for one in self._merits if one in wanted}
        obstacle = self._obstacle(merits)
        tested = {} if obstacle else dict(self._find(merits, suspects))
        if not tested:
            why = obstacle or "its gains and hit rates could not be read in another run"
            note = Note("warning" if n_runs else "method", f"The placebo does not apply: {why}.")
            return _with_placebo(result, scores, {}, [note])

        deadline = time.monotonic() + _SHARE_FOR_SIZING * budget
        if not n_runs or suspects:
            self._size(list(tested.values()), deadline)
        notes = list(self._test_for_luck(list(tested.values()), n_runs)) if n_runs else []
        return _with_placebo(result, scores, tested, notes)

    # Which scores are tested

    @cached_property
    def _merits(self) -> dict[ReportedScore, Merit]:
        """The merits whose outcomes a placebo changes. Most audits never ask, and are spared it."""
        merits = self._first_run.merits
        tables = self._tables.values() if merits else ()
        flipped = {(table.timing.source, at) for table in tables for at in table.positions}
        return {
            score: merit
            for score, merit in merits.items()
            if (flipped & merit.columns if merit.columns else flipped)
        }

    def _unchecked(self, score: ReportedScore) -> Score:
        return Score(self._recording.location(score.shown.place[0]), score.value, "unchecked")

    def _is_suspect(self, score: ReportedScore, judged: Score, findings: Findings | None) -> bool:
        """Return whether a score is a gain that the cuts have left open, or only seem to clear.

        One that moved too soon and yet was not accused may be mere description, such as the mean
        return of the days that rose. That is as large on a placebo, and is still no leak.
        """
        merit = self._first_run.merits.get(score)
        if merit is None or not _may_accuse(merit):
            return False
        if judged.judgement in ("leak", "in sample"):
            return False
        seen = [sample for sample in score.samples if not sample.pair.is_unseen]
        if findings and any(map(findings.experiment.runs.violations, seen)):
            return False
        if merit.unseen_site is not None:
            return True
        return judged.judgement == "unchecked" and all(map(self._trades_over_time, score.samples))

    def _is_a_cleared_gain(self, score: ReportedScore, judged: Score) -> bool:
        is_cleared = judged.judgement == "clean" and _may_accuse(self._first_run.merits.get(score))
        return is_cleared and all(map(self._trades_over_time, score.samples))

    def _trades_over_time(self, sample: Sample) -> bool:
        """Return whether a sample is surely the earnings of a position that changes bar by bar.

        Fixed weights may be an optimiser's, whose gain on its training rows is shown as such.
        """
        forecast = sample.pair.forecast
        is_fixed = isinstance(forecast, Observed) and forecast.how != "aligned"
        is_long = len(self._layout.span(sample)) >= SHORTEST_SERIES
        return sample.pair.evidence is Evidence.FIRM and is_long and not is_fixed

    def _obstacle(self, merits: dict[ReportedScore, Score]) -> str | None:
        if not merits:
            return "it is for the gains and hit rates of a rule on prices, and none was found"
        if self._recording.shortened:
            return "each run would have to train the model in full, which takes too long"
        if self._pool.seconds_left <= 0:
            return "the budget has run out"
        return None

    def _find(
        self, merits: dict[ReportedScore, Score], suspects: set[ReportedScore]
    ) -> Iterator[tuple[ReportedScore, _Tested]]:
        """Run on the real prices, and yield the merits that are shown as in the first run."""
        for readings in self._run([None]):
            for score, judged in merits.items():
                merit = self._merits[score]
                address = _address_of(score, merit, readings)
                if address is None:
                    continue
                reading = readings[address]
                if judged.value is None:
                    part = "last point" if reading.is_a_last_point else _entry_name(reading.label)
                    judged = replace(judged, value=reading.value, part=part)
                yield score, _Tested(judged, merit, address, is_suspect=score in suspects)

    # The three questions

    def _size(self, tested: list[_Tested], deadline: float) -> None:
        """Give each merit its values on whole flipped moves, and accuse the suspects that gain."""

        def has_nothing_to_show(runs: list[Readings]) -> bool:
            """A score that the cuts have cleared needs no size, once it cannot be accused."""
            return all(
                one.score.judgement == "clean" and one.has_no_gain_in(runs) for one in tested
            )

        runs = self._run(self._mirrored_pairs(range(_PAIRS_TO_SIZE)), deadline, has_nothing_to_show)
        if has_nothing_to_show(runs):
            return
        suspects = [one for one in tested if one.is_suspect and not one.has_no_gain_in(runs)]
        calm = self._run([self._placebo(0, "zero", size=_CALM)]) if suspects else []
        suspects = [one for one in suspects if _always_gains(one, runs, calm)]
        if suspects:
            runs += self._run(self._mirrored_pairs(range(_PAIRS_TO_SIZE, _PAIRS_TO_ACCUSE)))
        for one in tested:
            one.score = replace(one.score, placebo=tuple(one.values_in(runs)) or None)
        for one in suspects:
            if len(runs) == 2 * _PAIRS_TO_ACCUSE and _always_gains(one, runs, calm):
                one.score = replace(one.score, judgement="leak")
                one.leak = self._leak(one)

    def _leak(self, one: _Tested) -> Leak:
        values = one.score.placebo or ()
        places = [one.score.location]
        if one.merit.unseen_site is not None:
            places.insert(0, self._recording.location(one.merit.unseen_site))
        explanation, remedy = explain("placebo")
        return Leak(
            kind="placebo",
            explanation=explanation,
            remedy=remedy,
            locations=tuple(dict.fromkeys(places)),
            evidence=(
                f"In {len(values)} runs on prices whose moves have random signs, the score lies "
                f"between {show_value(min(values))} and {show_value(max(values))}."
            ),
            scores=(),
        )

    def _test_for_luck(self, tested: list[_Tested], n_runs: int) -> Iterator[Note]:
        """Give each merit its p-value, and yield a note on what kept any from being as asked."""
        if n_runs < _FEWEST_USEFUL_RUNS:
            least = f"no p-value can be below {1 / (1 + n_runs):.2g}. Try "
            runs = pluralise(n_runs, "run")
            yield Note("warning", f"With {runs}, {least}", Option("placebo", 99), ".")
        hit_rates = [one for one in tested if one.merit.sort is Sort.HIT_RATE]
        gains = [one for one in tested if one not in hit_rates]
        if gains:
            yield from self._add_pvalues(gains, n_runs, "mean")
        if hit_rates:
            yield from self._add_pvalues(hit_rates, n_runs, "median")

    def _add_pvalues(self, tested: list[_Tested], n_runs: int, centre: Centre) -> Iterator[Note]:
        """Compare some merits with runs whose moves are flipped around a centre.

        Each run has signs of its own. A rule that treats a rise and a fall alike gains the same on
        mirrored prices, so a pair would count one draw twice.
        """
        runs = self._run(self._placebo(draw, centre) for draw in range(n_runs))
        if len(runs) < n_runs:
            made = f"The budget allowed {len(runs)} of the placebo's {pluralise(n_runs, 'run')}. "
            yield Note("warning", made, "Raise ", Option("budget"), ".")
        for one in tested:
            values = one.values_in(runs)
            real = one.score.value
            assert real is not None
            if values:
                n_as_good = sum(value >= real - RELATIVE_TOLERANCE * abs(real) for value in values)
                pvalue = (1 + n_as_good) / (1 + len(values))  # the real prices count as one draw
                one.score = replace(one.score, placebo=tuple(values), pvalue=pvalue)
            elif runs:
                missing = f"Too many of the placebo's runs show no number at {one.score.location}"
                yield Note("warning", f"{missing}, so it has no p-value.")

    # The runs

    def _mirrored_pairs(self, draws: range) -> Iterator[Placebo]:
        for draw in draws:
            for size in (1, -1):
                yield self._placebo(draw, "zero", size=size)

    @cached_property
    def _tables(self) -> dict[Timing, PriceColumns]:
        return {timing: PriceColumns(timing) for timing in self._recording.inputs.timings.values()}

    def _placebo(self, draw: int, centre: Centre, size: float = 1) -> Placebo:
        seed = self._script.seed, draw
        reads_opens = any(merit.reads_opens for merit in self._merits.values())
        return Placebo(self._tables, self._layout.ticks, seed, centre, reads_opens, size)

    def _run(
        self,
        placebos: Iterable[Placebo | None],
        deadline: float = math.inf,
        is_enough: Callable[[list[Readings]], bool] = lambda _: False,
    ) -> list[Readings]:
        """Return what each run shows. It stops once the runs so far are enough.

        It also stops when time is up, after an even number of runs.
        """
        display_sites = {score.shown.place[0] for score in self._merits}
        jobs = [
            partial(read_run, self._script, self._recording, display_sites, placebo)
            for placebo in placebos
        ]
        runs = []
        for outcome in self._pool.run(jobs):
            self._on_run()
            if outcome.failure and outcome.failure.kind == "time" and self._pool.seconds_left <= 0:
                break
            runs.append(outcome.result or {})
            if is_enough(runs) or (len(runs) % 2 == 0 and time.monotonic() > deadline):
                break
        return runs


def _address_of(score: ReportedScore, merit: Merit, readings: Readings) -> Address | None:
    """Return where a merit is shown: at its display, or else in the last formatted text."""
    displayed = [address for address in readings if address[0] == score.shown.place]
    if merit.value is None:  # a library's table, of which the likeliest gain is taken
        labels = {at: str(readings[at].label) for at in displayed}
        gains = [at for at in displayed if names_a_gain(labels[at])]
        return min(gains, key=lambda at: rank_of_gain(labels[at]), default=None)
    equal = [address for address, reading in readings.items() if reading.value == merit.value]
    return max(equal, key=lambda at: (at in displayed, readings[at].turn), default=None)


def _entry_name(label: Hashable) -> str:
    return label if isinstance(label, str) else "first entry"


def _may_accuse(merit: Merit | None) -> bool:
    """Return whether a merit is near zero on a placebo unless it leaks."""
    return merit is not None and merit.sort is not Sort.HIT_RATE and not merit.is_the_best_of_some


def _always_gains(one: _Tested, runs: list[Readings], calm: list[Readings]) -> bool:
    """Return whether a merit lies well above the value that it has without a gain, in every run.

    That is its value on calm prices, such as the capital and its interest, unless costs have
    brought that below zero. A ratio does not shrink with the moves, so it is held against zero.
    """
    values = one.values_in(runs)
    on_calm_prices = one.values_in(calm)
    if not values or not on_calm_prices:
        return False
    at_rest = max(on_calm_prices[0], 0)
    earns_interest = at_rest > _INTEREST_FACTOR * max(values)
    if one.merit.sort is Sort.RATIO and not earns_interest:
        at_rest = 0
    gains = np.array(values) - at_rest
    return bool(gains.min() > max(_LEAST_GAIN_SHARE * np.median(gains), 0))


def _with_placebo(
    result: ScriptAudit,
    scores: dict[ReportedScore, Score],
    tested: dict[ReportedScore, _Tested],
    notes: list[Note],
) -> ScriptAudit:
    """Return a result in which the tested scores take the places of their earlier forms."""
    # The columns of one table are listed as one score, for which the first stands.
    new = {scores[score]: one.score for score, one in reversed(tested.items())}

    def renewed(old: Iterable[Score]) -> tuple[Score, ...]:
        return tuple(new.get(score, score) for score in old)

    leaks = {
        leak.locations[0]: replace(leak, scores=renewed(leak.scores)) for leak in result.findings
    }
    for one in tested.values():
        if one.leak:
            leak = leaks.get(one.leak.locations[0], one.leak)
            leaks[leak.locations[0]] = replace(leak, scores=(*leak.scores, one.score))
    return replace(
        result,
        verdict=verdict_of(leaks, result.reasons),
        findings=tuple(leaks.values()),
        scores=renewed(dict.fromkeys([*result.scores, *scores.values()])),
        notes=(*result.notes, *notes),
    )
