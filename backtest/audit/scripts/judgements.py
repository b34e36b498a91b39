"""From the samples' readings to a judgement on each score: is it a claim, and does it stand?"""

import numpy as np

from backtest.audit.scripts.kinds import Judgement
from backtest.audit.scripts.lineage.graph import Evidence, Role, Stamps, Target
from backtest.audit.scripts.readings import Readings, Violation
from backtest.audit.scripts.scores import ReportedScore, Sample

Judged = dict[ReportedScore, dict[Sample, Judgement]]

# If this share of the earlier forecasts moves, the cause is a fit or a statistic, and no shift.
_FAR_REACHING = 0.2
# A later sample may begin this share of its rows before an earlier one ends, as in a panel's day.
_SHARED_EDGE = 0.02
# A line that spans this share of a model's training rows shows its fit, and not its forecasts.
_COVERED = 0.8


class Judge:
    def __init__(self, readings: Readings, scores: list[ReportedScore]) -> None:
        self._readings = readings
        self._samples = readings.samples
        self._scores = scores
        self._strongest = max(sample.pair.evidence for sample in readings.all_samples)
        # Once the user has named the forecast, what merely may be a score is none.
        is_named = any(score.shown.how == "named" for score in scores)
        self._weakest = self._strongest if is_named else min(self._strongest, Evidence.LIKELY)

    def judgements(self) -> Judged:
        """For each score that may be a claim, and is not mere description."""
        found: Judged = {}
        for score in self._scores:
            for sample in score.samples:
                if sample.pair.evidence >= self._weakest:
                    found.setdefault(score, {})[sample] = self._judgement(score, sample)
        return found

    def _judgement(self, score: ReportedScore, sample: Sample) -> Judgement:
        violations = self._readings.violations(sample)
        if not violations and not score.tuned_by:
            return "clean" if self._readings.is_cleared(sample) else "unchecked"
        if self._is_in_sample(score, sample, violations):
            return "in sample"
        return "leak" if self._is_a_claim(sample, violations) else "unchecked"

    def _is_a_claim(self, sample: Sample, violations: list[Violation]) -> bool:
        """What may be description is accused only if the script shows nothing surer."""
        evidence = sample.pair.evidence
        if evidence is not Evidence.LOOSE:
            return evidence is self._strongest or not violations
        is_a_line = isinstance(sample.pair.outcome, Stamps)
        return not is_a_line and any(violation.reading.early.any() for violation in violations)

    def _is_in_sample(
        self, score: ReportedScore, sample: Sample, violations: list[Violation]
    ) -> bool:
        """Whether it is a score on the rows that were learned from, shown beside a test."""
        pair = sample.pair
        fits = self._samples.facts(sample).fits
        is_by_fit = bool(pair.folds) or all(one.run.has_moved(fits) for one in violations)
        if not is_by_fit and not any(map(_reaches_far, violations)):
            return False
        tests = self._tests_beside(score, sample)
        if any(self._comes_after(test, sample) for test in tests):
            return True
        # A gain on training rows is always a leak. An error on them is a model's usual report.
        if not is_by_fit or score.tuned_by or pair.folds or pair.target is not Target.OUTCOME:
            return False
        is_drawn = score.shown.how == "drawn"
        if is_drawn and self._ends_out_of_sample(sample, violations):
            return True
        if self._predicts_its_training_rows(sample):
            return not all(map(self._predicts_its_training_rows, tests))
        clean = [test for test in tests if self._is_clean(test)]
        if is_drawn and clean and self._covers_its_training_rows(sample):
            return True
        return any(set(self._samples.facts(test).fits) & set(fits) for test in clean)

    def _is_clean(self, sample: Sample) -> bool:
        return self._readings.is_cleared(sample) and not self._readings.violations(sample)

    def _tests_beside(self, score: ReportedScore, sample: Sample) -> list[Sample]:
        """The other firm samples. What goes into one number with it is no test of it."""
        own = score.samples if score.value is not None else [sample]
        others = (other for other in self._readings.all_samples if other not in own)
        return [other for other in others if other.pair.evidence is Evidence.FIRM]

    def _comes_after(self, test: Sample, sample: Sample) -> bool:
        ours = self._samples.span(sample)
        theirs = self._samples.span(test)
        if not len(ours) or not len(theirs):
            return False
        return bool(ours[-1] <= theirs[int(_SHARED_EDGE * len(theirs))] and ours[-1] < theirs[-1])

    def _ends_out_of_sample(self, sample: Sample, violations: list[Violation]) -> bool:
        last = max(violation.cut.moment for violation in violations)
        readings = self._readings.of(sample).items()
        return any(reading.leads for cut, reading in readings if cut.moment > last)

    def _predicts_its_training_rows(self, sample: Sample) -> bool:
        facts = self._samples.facts(sample)
        if facts.prediction and not facts.prediction.features:  # fitted values, or residuals
            return self._covers_its_training_rows(sample)
        nodes = self._samples.recording.nodes
        given = facts.prediction.features if facts.prediction else sample.forecast_nodes
        features = {number for number in given if nodes[number].role < Role.PREDICTION}
        return bool(features) and any(features <= set(fit.columns) for fit in facts.fits)

    def _covers_its_training_rows(self, sample: Sample) -> bool:
        span = self._samples.span(sample)
        trained = self._samples.training_span(sample)
        return bool(len(span) and len(trained) and np.isin(trained, span).mean() > _COVERED)


def _reaches_far(violation: Violation) -> bool:
    return bool(violation.reading.early.sum() > _FAR_REACHING * violation.reading.n_before)
