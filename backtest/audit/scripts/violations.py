"""Keep the runs on altered data, and apply the rule to each sample at each cut.

A *sample* is the scored rows of a forecast and its outcome. A *cut* is the moment from which the
data is altered: upward in one run, and downward in another. The rule is that a forecast must not
move unless its outcome lies after the cut. A *violation* is a cut at which some forecast does. A
sample is *cleared* once a cut has shown that its forecasts come before their outcomes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from backtest.audit.scripts.comparer import RunDiff
from backtest.audit.scripts.lineage.graph import Role, Target
from backtest.audit.scripts.movement import (
    Movement,
    begun_before_the_cut,
    moved_screens,
    movement_of,
)
from backtest.audit.scripts.rule import Grid, RuleCheck, apply_rule
from backtest.audit.scripts.runner.timing import AFTER_ALL_ROWS, BEFORE_ALL_ROWS, Cut, Direction
from backtest.audit.scripts.samples import Layout, Part, Sample
from backtest.audit.scripts.values import NEVER
from backtest.data import Flags, Floats

RunsAtCut = Mapping[Direction, RunDiff]
"""The runs at one cut. A direction is missing if its run gave no result."""

# A value recurs, as a zero or a cap does, if it makes up more of the outcomes than this share and
# occurs more often than this count. Two outcomes may be equal by chance.
_RARE_SHARE = 0.02
_RARE_COUNT = 2
# A violation is put down to the fit if more than this share of its forecasts moved by that alone.
_MOSTLY = 0.5


class Violation(NamedTuple):
    """A cut at which a sample breaks the rule."""

    cut: Cut
    check: RuleCheck
    run: RunDiff
    """Of the runs at that cut, the one in which more of the offending forecasts moved."""
    by_fit_alone: bool
    """Whether most of them moved with their model, while their own features stood still."""


class _Result(NamedTuple):
    """What one cut shows of one sample."""

    check: RuleCheck
    violation: Violation | None


@dataclass(eq=False)
class AlteredRuns:
    """The runs that have been made so far, and what they show of each sample."""

    layout: Layout
    samples: list[Sample]
    by_cut: dict[Cut, RunsAtCut] = field(default_factory=dict)
    references: dict[Direction, RunDiff] = field(default_factory=dict)
    """The runs in which all of the data was altered."""
    unsteady: set[Sample] = field(default_factory=set)
    """The samples whose forecasts differ between two runs on the same data."""
    _results: dict[tuple[Sample, Cut], _Result] = field(default_factory=dict)

    def clear(self) -> None:
        """Forget the runs on altered data."""
        self.references.clear()
        self.by_cut.clear()
        self._results.clear()

    def add_cut(self, cut: Cut, runs: RunsAtCut) -> None:
        """Take in the runs at a cut, in place of any earlier ones there."""
        self.by_cut[cut] = runs
        for sample in self.samples:
            self._results.pop((sample, cut), None)

    def add_references(self, runs: RunsAtCut) -> None:
        """Take in the runs in which all of the data was altered. They bear on every cut."""
        self.references.update(runs)
        self._results.clear()

    def add_repeat(self, run: RunDiff) -> None:
        """Take in a run on unaltered data. Forecasts that move even there prove nothing."""
        for sample in self.samples:
            parts = self.layout.parts_near(sample, AFTER_ALL_ROWS)
            if movement_of(self.layout, sample, parts, run, AFTER_ALL_ROWS).forecast_moved.any():
                self.unsteady.add(sample)

    def checks(self, sample: Sample) -> dict[Cut, RuleCheck]:
        """Return what the rule makes of a sample at each cut."""
        return {cut: self._result(sample, cut).check for cut in self.by_cut}

    def broken_at(self, cut: Cut) -> list[Sample]:
        """Return the samples that break the rule at a cut, surely or not."""
        return [sample for sample in self.samples if self._result(sample, cut).violation]

    def violations(self, sample: Sample) -> list[Violation]:
        """Return the violations that are sure enough to accuse a sample, in the order of the runs.

        All count if there are several and no cut shows the forecasts to come first. Otherwise a tie
        that was found by the order of the rows alone does not, since it may be a misplaced cut. Nor
        does an early forecast of undated classes that rest on a statistic. A sample whose forecasts
        are unsteady has none.
        """
        results = [self._result(sample, cut) for cut in self.by_cut]
        found = [result.violation for result in results if result.violation]
        if not found or sample in self.unsteady:
            return []
        ever_comes_first = any(result.check.forecast_comes_first for result in results)
        if len(found) > 1 and not ever_comes_first:
            return found

        # A class such as `y > y.median()` may stay as it is although its data is altered. Without
        # dates, it then seems to lie before the cut, and an honest forecast seems early.
        facts = self.layout.facts(sample)
        is_undated = (self.layout.outcome_moments(sample.pair) == NEVER).all()
        may_seem_early = facts.has_discrete_outcomes and not facts.has_pure_outcomes and is_undated

        def is_sure(violation: Violation) -> bool:
            if violation.check.is_dated:
                return True
            return bool(violation.check.early.any()) and not may_seem_early

        return list(filter(is_sure, found))

    def is_cleared(self, sample: Sample) -> bool:
        """Return whether some cut showed that a sample's forecasts come before their outcomes.

        Another sample from the same operation, such as another fold, serves as well. A sample can
        be cleared by one cut and have a violation at another.
        """
        if sample in self.unsteady:
            return False
        span = self.layout.span(sample)
        is_at_the_last_close = len(span) > 0 and span[0] >= 2 * self.layout.ticks[-1]
        if is_at_the_last_close and sample.pair.target is Target.PRICE:
            return True  # `shares * close[-1]` has no future to see
        same_site = [other for other in self.samples if other.pair.site == sample.pair.site]
        return any(self._comes_first_at_some_cut(one) for one in (sample, *same_site))

    def _comes_first_at_some_cut(self, sample: Sample) -> bool:
        return any(check.forecast_comes_first for check in self.checks(sample).values())

    def has_moved_screen(self, sample: Sample, run: RunDiff, cut: Cut) -> bool:
        """Return whether a value moved that decides which assets or rows a sample scores."""
        return bool(moved_screens(self.layout, sample.pair, run, cut))

    def _is_split_elsewhere(self, sample: Sample, run: RunDiff, cut: Cut) -> bool:
        """Return whether a model was fitted on more or fewer rows, for an innocent reason.

        If `dropna()` drops other rows after the cut, `int(0.8 * len(table))` is another row. The
        model then moves although it has seen no later value.
        """
        has_resized = run.has_resized(self.layout.facts(sample).fits)
        return has_resized and not self.has_moved_screen(sample, run, cut)

    # Applying the rule

    def _result(self, sample: Sample, cut: Cut) -> _Result:
        if (sample, cut) not in self._results:
            self._results[sample, cut] = self._apply_rule(sample, cut)
        return self._results[sample, cut]

    def _apply_rule(self, sample: Sample, cut: Cut) -> _Result:
        """Apply the rule to both runs of a cut together. For blame, a violation keeps one run."""
        runs = self.by_cut[cut]
        parts = self.layout.parts_near(sample, cut)
        movements = {
            direction: movement_of(self.layout, sample, parts, run, cut)
            for direction, run in runs.items()
        }
        grid = self._grid(sample, parts, cut, movements)
        check = apply_rule(grid, cut.moment, may_tie=sample.pair.target is Target.PRICE)
        if not check.breaks_the_rule:
            return _Result(check, None)

        offending = check.early | check.tied
        clearest = max(movements, key=lambda way: (movements[way].forecast_moved & offending).sum())
        by_fit_alone = bool(movements[clearest].moved_by_fit_alone[offending].mean() > _MOSTLY)
        return _Result(check, Violation(cut, check, runs[clearest], by_fit_alone))

    def _grid(
        self, sample: Sample, parts: list[Part], cut: Cut, movements: dict[Direction, Movement]
    ) -> Grid:
        """Return all that the rule needs to know. A cell has moved if it did in either run."""
        layout = self.layout
        runs = self.by_cut[cut].values()
        outcomes = layout.gather(parts, layout.outcome_values)
        moments = layout.gather(parts, layout.outcome_moments)

        is_lost = np.any([one.is_lost for one in movements.values()], axis=0)
        is_valid = np.isfinite(outcomes) & ~is_lost
        if any(self._is_split_elsewhere(sample, run, cut) for run in runs):
            is_valid[:] = False

        # The rule asks whether an outcome responds only if it has no date.
        responds = np.zeros_like(is_valid)
        if (is_valid & (moments == NEVER)).any():
            responds = self._responsive_outcomes(sample, parts, cut, outcomes)

        repeats = np.zeros_like(is_valid)
        scored = layout.gather(parts, layout.scored_values)
        repeats[1:] = (scored[1:] == scored[:-1]) & (moments[1:] == moments[:-1])

        # If the first fit stood still, it did not learn from the row at the cut.
        fits = layout.facts(sample).fits
        may_share_a_row = not fits or any(run.has_moved([fits[0]]) for run in runs)
        return Grid(
            forecast_moved=np.any([one.forecast_moved for one in movements.values()], axis=0),
            outcome_moved=np.any([one.outcome_moved for one in movements.values()], axis=0),
            is_valid=is_valid,
            moments=moments,
            responds=responds,
            repeats=repeats,
            has_begun=self._begun_outcomes(sample, parts, cut, outcomes, movements),
            may_share_a_row=may_share_a_row,
        )

    def _responsive_outcomes(
        self, sample: Sample, parts: list[Part], cut: Cut, outcomes: Floats
    ) -> Flags:
        """Return the outcomes that can be trusted to move when their data is altered.

        They are those that moved when all of the data was altered. If no such run was made,
        outcomes other than classes are taken to respond. Either way, a value that often recurs is
        left out, unless the outcomes are classes.
        """
        responds = np.zeros(outcomes.shape, dtype=bool)
        for direction in self.by_cut[cut].keys() & self.references.keys():
            reference = self.references[direction]
            responds |= movement_of(
                self.layout, sample, parts, reference, BEFORE_ALL_ROWS
            ).outcome_moved
        if self.layout.facts(sample).has_discrete_outcomes:
            return responds
        # A value that recurs, such as zero sales, may stay as it is although its data is altered.
        if not self.references:
            return _is_rare(outcomes)
        return responds & _is_rare(outcomes)

    def _begun_outcomes(
        self,
        sample: Sample,
        parts: list[Part],
        cut: Cut,
        outcomes: Floats,
        movements: dict[Direction, Movement],
    ) -> Flags:
        """Return the outcomes that begin before the cut, and whose forecasts are due by then."""
        has_begun = np.zeros(outcomes.shape, dtype=bool)
        if not self.layout.facts(sample).has_pure_outcomes:
            return has_begun  # through a statistic, every outcome may rest on earlier data
        nodes = self.layout.recording.nodes
        if any(nodes[number].role is Role.GAIN for number in sample.pair.outcome.nodes):
            return has_begun  # and a strategy's earnings do, through its position
        runs = self.by_cut[cut]
        for direction in runs.keys() & self.references.keys():
            begun_in = partial(begun_before_the_cut, runs[direction], self.references[direction])
            begun = self.layout.gather(parts, begun_in)
            if sample.pair.target is Target.OUTCOME:
                # Features may know a part of the outcome, as they do of a year-on-year change. A
                # fit may not: its labels would reach into the test rows.
                has_begun |= begun & movements[direction].moved_by_fit_alone
            else:
                has_begun |= begun & _begins_at_a_fresh_price(outcomes)
        return has_begun


def _begins_at_a_fresh_price(returns: Floats) -> Flags:
    """Return the returns whose previous row has a return that is neither zero nor missing.

    After a halt, a return begins at a stale price. A position is not due as far back as that. The
    first row has no previous one, and counts as fresh.
    """
    is_fresh = np.ones(returns.shape, dtype=bool)
    is_fresh[1:] = np.nan_to_num(returns[:-1]) != 0
    return is_fresh


def _is_rare(values: Floats) -> Flags:
    """Return the cells whose value seldom recurs among the others. NaN equals no other."""
    most = int(max(_RARE_COUNT, _RARE_SHARE * values.size))
    ordered = np.sort(values, axis=None)
    frequent = ordered[most:][ordered[most:] == ordered[:-most]]
    return ~np.isin(values, np.unique(frequent))
