"""Decide: a forecast must not move when only the data from its outcome's time on is altered."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from backtest.audit.scripts.comparer import Observation
from backtest.audit.scripts.kinds import Judgement
from backtest.audit.scripts.lineage.graph import Evidence, Role, Stamps, Target
from backtest.audit.scripts.runner.timing import Cut, Direction
from backtest.audit.scripts.samples import Samples
from backtest.audit.scripts.scores import ReportedScore, Sample
from backtest.audit.scripts.values import NEVER
from backtest.data import Flags, Floats, Ints

Judged = dict[ReportedScore, dict[Sample, Judgement]]
Runs = Mapping[Direction, Observation]

# If this share of the earlier forecasts moves, the cause is a fit or a statistic, and no shift.
_FAR_REACHING = 0.2
_MOST_BEGUN = 0.6
# A later sample may begin this share of its rows before an earlier one ends, as in a panel's day.
_SHARED_EDGE = 0.02


class Grid(NamedTuple):
    """For each cell of a sample, at one cut."""

    forecast_moved: Flags
    outcome_moved: Flags
    is_valid: Flags
    moments: Ints
    """When the outcome is known, or `NEVER` if the lineage does not tell."""
    responds: Flags
    """Whether the outcome moves when all of the data is altered."""
    repeats: Flags
    """Whether it is the outcome of the row above again, as after a forward fill."""
    straddles: Flags
    """Whether the outcome begins before the cut, and the forecast is due by its beginning."""


class Reading(NamedTuple):
    """What one cut shows of one sample."""

    early: Flags
    """The forecasts that moved although their outcomes lie before the cut."""
    tied: Flags
    """Those that moved with the first of their outcomes' data."""
    n_before: int
    leads: bool
    """Whether an outcome was seen to move before its forecast."""
    is_dated: bool
    """Whether the outcome at the cut was known by its time, and not only by the rows' order."""

    @property
    def breaks_the_rule(self) -> bool:
        return bool(self.early.any() or self.tied.any())


def apply_rule(cells: Grid, moment: int, *, may_tie: bool) -> Reading:
    """`may_tie` lets a forecast know its outcome's own moment, as a trade knows its price."""
    forecast_moved, outcome_moved, is_valid, moments, responds, repeats, straddles = cells
    is_dated = is_valid & (moments > NEVER)
    is_earlier = is_dated & (moments < moment)
    is_rescaled = is_earlier.sum() > 1 and outcome_moved[is_earlier].mean() > 0.5
    if is_rescaled:  # by a statistic of the whole sample, so only their times can place them
        outcome_moved = is_dated & ~is_earlier
        responds = is_dated
    is_before = is_valid & ~outcome_moved & np.where(is_dated, is_earlier, responds)
    early = is_before & forecast_moved
    nothing = np.zeros_like(early)
    is_after = is_valid & outcome_moved
    if may_tie:
        leads = bool(is_before.any() or (is_after & ~forecast_moved).any())
        return Reading(early, nothing, int(is_before.sum()), leads, is_dated=True)
    times_agree = not (is_after & is_earlier).any()
    is_first = is_after & is_dated & (moments == moment) & ~repeats & times_agree
    # One row of overlap with the training rows is let pass, as where a split falls inside a day.
    is_first &= is_before.any() or not forecast_moved[is_valid].all() or is_valid.sum() == 1
    is_begun = is_after & straddles
    # If most later outcomes depend on earlier data, that is a hedge ratio or a scale, and no start.
    if not is_before.any() or is_begun.sum() <= _MOST_BEGUN * is_after.sum():
        is_first |= is_begun
    has_dates = bool(is_first.any())
    if not has_dates and not (is_dated & is_after).any():
        is_first = _first_in_order(is_after, is_before)
    tied = is_first & forecast_moved
    stands_still = is_after.any() and not forecast_moved[is_valid].any()
    leads = bool(is_first.any() and not tied.any()) or bool(stands_still)
    return Reading(early, tied, int(is_before.sum()), leads, has_dates)


def _first_in_order(is_after: Flags, is_before: Flags) -> Flags:
    """In each column, the first row after the cut, if the rows run in time, one way or the other."""
    is_first = np.zeros_like(is_after)
    for column in range(is_after.shape[1]):
        after = np.flatnonzero(is_after[:, column])
        before = np.flatnonzero(is_before[:, column])
        if not len(after) or not len(before):
            continue
        if before[0] < after[0]:
            is_first[after[0], column] = is_before[after[0] - 1, column]
        elif after[-1] < before[-1]:
            is_first[after[-1], column] = is_before[after[-1] + 1, column]
    return is_first


class Violation(NamedTuple):
    cut: Cut
    reading: Reading
    run: Observation
    """One in which the forecasts moved."""
    by_fit_alone: bool


@dataclass(eq=False)
class Judge:
    """Gathers what each cut shows, and judges the scores by it."""

    samples: Samples
    scores: list[ReportedScore]
    references: dict[Direction, Observation] = field(default_factory=dict)
    """The runs in which all of the data was altered."""
    runs: dict[Cut, Runs] = field(default_factory=dict)
    unsteady: set[Sample] = field(default_factory=set)
    """Those that differ between two runs on the same data."""
    _readings: dict[tuple[Sample, Cut], tuple[Reading, Violation | None]] = field(default_factory=dict)

    @property
    def all_samples(self) -> list[Sample]:
        return list(dict.fromkeys(sample for score in self.scores for sample in score.samples))

    def start_again(self) -> None:
        self.references.clear()
        self.runs.clear()
        self._readings.clear()

    def add_reference(self, direction: Direction, run: Observation) -> None:
        self.references[direction] = run
        self._readings.clear()

    def add_repeat(self, run: Observation) -> None:
        never = Cut(2**61)
        for sample in self.all_samples:
            movement = self.samples.movement(sample, self.samples.parts_near(sample, never), run, never)
            if movement.forecast.any():
                self.unsteady.add(sample)

    def _read(self, sample: Sample, cut: Cut) -> tuple[Reading, Violation | None]:
        if (sample, cut) not in self._readings:
            self._readings[sample, cut] = self._first_reading(sample, cut)
        return self._readings[sample, cut]

    def _first_reading(self, sample: Sample, cut: Cut) -> tuple[Reading, Violation | None]:
        samples = self.samples
        runs = self.runs[cut]
        parts = samples.parts_near(sample, cut)
        facts = samples.facts(sample)
        target = sample.pair.target
        moves = {way: samples.movement(sample, parts, run, cut) for way, run in runs.items()}
        values = samples.laid_out(parts, samples.outcome_values)
        is_valid = np.isfinite(values) & ~np.any([move.is_lost for move in moves.values()], axis=0)
        inputs = {one for fit in facts.fits for one in fit.inputs}
        if any(run.resized_inputs & inputs for run in runs.values()):
            is_valid &= False  # the script dropped other rows, and so split the rest elsewhere
        responds = np.zeros_like(is_valid)
        straddles = np.zeros_like(is_valid)
        for way in runs.keys() & self.references.keys():
            reference = self.references[way]
            responds |= samples.movement(sample, parts, reference, Cut(NEVER // 4)).outcome
            if facts.is_pure and target is not Target.PRICE:
                begun = samples.laid_out(parts, lambda p: samples.straddles(p, runs[way], reference))  # noqa: B023
                # A model may know some of an outcome from its own features, as of a year's change.
                straddles |= begun & (moves[way].by_fit_alone if target is Target.OUTCOME else _is_fresh(values))
        if not facts.is_discrete:
            responds = (responds | (not self.references)) & _is_rare(values)
        moments = samples.laid_out(parts, samples.moments)
        repeats = np.zeros_like(is_valid)
        repeats[1:] = (values[1:] == values[:-1]) & (moments[1:] == moments[:-1])
        cells = Grid(
            np.any([move.forecast for move in moves.values()], axis=0),
            np.any([move.outcome for move in moves.values()], axis=0),
            is_valid,
            moments,
            responds,
            repeats,
            straddles,
        )
        reading = apply_rule(cells, cut.moment, may_tie=target is Target.PRICE)
        if not reading.breaks_the_rule:
            return reading, None
        spoiled = reading.early | reading.tied
        way = max(moves, key=lambda way: (moves[way].forecast & spoiled).sum())
        by_fit_alone = bool(moves[way].by_fit_alone[spoiled].mean() > 0.5)
        return reading, Violation(cut, reading, runs[way], by_fit_alone)

    def readings(self, sample: Sample) -> list[Reading]:
        return [self._read(sample, cut)[0] for cut in self.runs]

    def violations(self, sample: Sample) -> list[Violation]:
        """Those that stand. What rests on the order of the rows alone must show at every cut."""
        found = [one for cut in self.runs if (one := self._read(sample, cut)[1])]
        if not found or sample in self.unsteady:
            return []
        facts = self.samples.facts(sample)
        is_undated = (self.samples.laid_out(sample.parts[:1], self.samples.moments) == NEVER).all()
        is_vague = facts.is_discrete and not facts.is_pure and is_undated
        always = len(found) > 1 and not any(reading.leads for reading in self.readings(sample))
        return [
            one
            for one in found
            if always or (one.reading.early.any() and not is_vague) or one.reading.is_dated
        ]

    def is_cleared(self, sample: Sample) -> bool:
        """Whether its forecasts, or others from the same line, were seen to come first."""
        if sample in self.unsteady:
            return False
        kin = [one for one in self.all_samples if one.pair.site == sample.pair.site]
        return any(reading.leads for one in [sample, *kin] for reading in self.readings(one))

    def judgements(self) -> Judged:
        """For each score that is a claim, and not mere description."""
        strongest = max(sample.pair.evidence for sample in self.all_samples)
        found: Judged = {}
        for score in self.scores:
            for sample in score.samples:
                if judgement := self._judgement(score, sample, strongest):
                    found.setdefault(score, {})[sample] = judgement
        return found

    def _judgement(self, score: ReportedScore, sample: Sample, strongest: Evidence) -> Judgement | None:
        evidence = sample.pair.evidence
        if evidence is Evidence.LOOSE and strongest is not Evidence.LOOSE:
            return None
        violations = self.violations(sample)
        if not violations and not score.tuned_by:
            return "clean" if self.is_cleared(sample) else "unchecked"
        if self._is_in_sample(score, sample, violations):
            return "in sample"
        is_a_claim = evidence is strongest or not violations
        if evidence is Evidence.LOOSE:
            is_a_line = isinstance(sample.pair.outcome, Stamps)
            is_a_claim &= any(one.reading.early.any() for one in violations) and not is_a_line
        return "leak" if is_a_claim else "unchecked"

    def _is_in_sample(self, score: ReportedScore, sample: Sample, violations: list[Violation]) -> bool:
        """Whether it is a score on the rows that were learned from, shown beside a test."""
        facts = self.samples.facts(sample)
        is_by_fit = all(one.run.has_moved(facts.fits) or sample.pair.folds for one in violations)
        reaches_far = [one.reading.early.sum() > _FAR_REACHING * one.reading.n_before for one in violations]
        if violations and not is_by_fit and not any(reaches_far):
            return False
        # What is added up with it into one number is no test of it.
        tests = [one for one in self.all_samples if one is not sample and one.pair.evidence is Evidence.FIRM]
        if score.value is not None:
            tests = [one for one in tests if one not in score.samples]
        if any(self._comes_after(test, sample) for test in tests):
            return True
        if score.tuned_by or sample.pair.target is not Target.OUTCOME or sample.pair.folds:
            return False
        if not is_by_fit:
            return False
        if score.shown.how == "drawn" and self._ends_out_of_sample(sample, violations):
            return True
        if self._predicts_its_training_rows(sample):
            return any(not self._predicts_its_training_rows(test) for test in tests)
        clean = [test for test in tests if not self.violations(test)]
        shares_a_fit = any(set(self.samples.facts(test).fits) & set(facts.fits) for test in clean)
        is_a_fitted_line = score.shown.how == "drawn" and self._covers_its_training_rows(sample)
        return shares_a_fit or (is_a_fitted_line and bool(clean))

    def _comes_after(self, test: Sample, sample: Sample) -> bool:
        ours, theirs = self.samples.span(sample), self.samples.span(test)
        if not len(ours) or not len(theirs):
            return False
        return bool(ours[-1] <= theirs[int(_SHARED_EDGE * len(theirs))] and ours[-1] < theirs[-1])

    def _ends_out_of_sample(self, sample: Sample, violations: list[Violation]) -> bool:
        last = max(one.cut.moment for one in violations)
        return any(self._read(sample, cut)[0].leads for cut in self.runs if cut.moment > last)

    def _predicts_its_training_rows(self, sample: Sample) -> bool:
        facts = self.samples.facts(sample)
        nodes = self.samples.recording.nodes
        if facts.prediction and facts.prediction.features:
            given = set(facts.prediction.features)
        elif facts.prediction:  # fitted values or residuals
            return self._covers_its_training_rows(sample)
        else:
            given = {number for number in sample.forecast_nodes if nodes[number].role < Role.PREDICTION}
        return bool(given) and any(given <= set(fit.columns) for fit in facts.fits)

    def _covers_its_training_rows(self, sample: Sample) -> bool:
        span = self.samples.span(sample)
        trained = self.samples.training_span(sample)
        return bool(len(span) and len(trained) and np.isin(trained, span).mean() > 0.8)


def _is_fresh(returns: Floats) -> Flags:
    """After a halt, a return begins at a stale price, which the position did not choose."""
    is_fresh = np.ones(returns.shape, dtype=bool)
    is_fresh[1:] = np.nan_to_num(returns[:-1]) != 0
    return is_fresh


def _is_rare(values: Floats) -> Flags:
    """A value that recurs, such as zero or a cap, may stay as it is although its data is altered."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts[inverse].reshape(values.shape) <= max(2, values.size // 50))
