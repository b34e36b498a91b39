"""What the runs at each cut show of each sample, by the rule."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from backtest.audit.scripts.comparer import Observation
from backtest.audit.scripts.lineage.graph import Target
from backtest.audit.scripts.movement import Movement, has_begun, moved_screens, movement_of
from backtest.audit.scripts.rule import Grid, Reading, apply_rule
from backtest.audit.scripts.runner.timing import EVERYTHING, NOTHING, Cut, Direction
from backtest.audit.scripts.samples import Samples
from backtest.audit.scripts.scores import Part, Sample
from backtest.audit.scripts.values import NEVER
from backtest.data import Flags, Floats

Runs = Mapping[Direction, Observation]
# A value that makes up more of the outcomes than this recurs, as a zero or a cap does.
_RARE_SHARE = 0.02


class Violation(NamedTuple):
    cut: Cut
    reading: Reading
    run: Observation
    """One in which the forecasts moved."""
    by_fit_alone: bool
    """Whether they moved with their model, while their own features stood still."""


@dataclass(eq=False)
class Readings:
    samples: Samples
    all_samples: list[Sample]
    references: dict[Direction, Observation] = field(default_factory=dict)
    """The runs in which all of the data was altered."""
    runs: dict[Cut, Runs] = field(default_factory=dict)
    unsteady: set[Sample] = field(default_factory=set)
    """Those that differ between two runs on the same data."""
    _read: dict[tuple[Sample, Cut], tuple[Reading, Violation | None]] = field(default_factory=dict)

    def start_again(self) -> None:
        self.references.clear()
        self.runs.clear()
        self._read.clear()

    def add_references(self, runs: Runs) -> None:
        self.references.update(runs)
        self._read.clear()

    def add_repeat(self, run: Observation) -> None:
        for sample in self.all_samples:
            parts = self.samples.parts_near(sample, NOTHING)
            if movement_of(self.samples, sample, parts, run, NOTHING).forecast.any():
                self.unsteady.add(sample)

    def of(self, sample: Sample) -> dict[Cut, Reading]:
        return {cut: self._at(sample, cut)[0] for cut in self.runs}

    def violations(self, sample: Sample) -> list[Violation]:
        """Those that stand. What rests on the order of the rows alone must show at every cut."""
        found = [violation for cut in self.runs if (violation := self._at(sample, cut)[1])]
        if not found or sample in self.unsteady:
            return []
        never_leads = not any(reading.leads for reading in self.of(sample).values())
        if len(found) > 1 and never_leads:
            return found
        # A class that a threshold defines may stay as it is, although its data is altered.
        facts = self.samples.facts(sample)
        is_undated = (self.samples.moments(sample.pair) == NEVER).all()
        is_vague = facts.is_discrete and not facts.is_pure and is_undated
        return [
            one
            for one in found
            if one.reading.is_dated or (one.reading.early.any() and not is_vague)
        ]

    def is_cleared(self, sample: Sample) -> bool:
        """Whether its forecasts, or others from the same site, were seen to come first."""
        if sample in self.unsteady:
            return False
        span = self.samples.span(sample)
        is_at_the_end = len(span) > 0 and span[0] >= 2 * self.samples.ticks[-1]
        if is_at_the_end and sample.pair.target is Target.PRICE:
            return True  # a holding that is valued at the last close has no future to see
        kin = (other for other in self.all_samples if other.pair.site == sample.pair.site)
        return any(reading.leads for one in (sample, *kin) for reading in self.of(one).values())

    def is_screened_otherwise(self, sample: Sample, run: Observation, cut: Cut) -> bool:
        return bool(moved_screens(self.samples, sample.pair, run, cut))

    def is_split_elsewhere(self, sample: Sample, run: Observation, cut: Cut) -> bool:
        """Whether the script dropped other rows after the cut, and so fitted on more or fewer."""
        has_resized = run.has_resized(self.samples.facts(sample).fits)
        return has_resized and not self.is_screened_otherwise(sample, run, cut)

    def _at(self, sample: Sample, cut: Cut) -> tuple[Reading, Violation | None]:
        if (sample, cut) not in self._read:
            self._read[sample, cut] = self._apply(sample, cut)
        return self._read[sample, cut]

    def _apply(self, sample: Sample, cut: Cut) -> tuple[Reading, Violation | None]:
        runs = self.runs[cut]
        parts = self.samples.parts_near(sample, cut)
        moves = {
            way: movement_of(self.samples, sample, parts, run, cut) for way, run in runs.items()
        }
        grid = self._grid(sample, parts, cut, moves)
        reading = apply_rule(grid, cut.moment, may_tie=sample.pair.target is Target.PRICE)
        if not reading.breaks_the_rule:
            return reading, None
        spoiled = reading.early | reading.tied
        way = max(moves, key=lambda way: (moves[way].forecast & spoiled).sum())
        by_fit_alone = bool(moves[way].by_fit_alone[spoiled].mean() > 0.5)
        return reading, Violation(cut, reading, runs[way], by_fit_alone)

    def _grid(
        self, sample: Sample, parts: list[Part], cut: Cut, moves: dict[Direction, Movement]
    ) -> Grid:
        """A cell has moved if it did in either direction."""
        samples = self.samples
        runs = self.runs[cut]
        facts = samples.facts(sample)
        values = samples.laid_out(parts, samples.outcome_values)
        moments = samples.laid_out(parts, samples.moments)
        is_lost = np.any([move.is_lost for move in moves.values()], axis=0)
        is_valid = np.isfinite(values) & ~is_lost
        if any(self.is_split_elsewhere(sample, run, cut) for run in runs.values()):
            is_valid[:] = False

        responds = np.zeros_like(is_valid)
        is_begun = np.zeros_like(is_valid)
        for way in runs.keys() & self.references.keys():
            reference = self.references[way]
            responds |= movement_of(samples, sample, parts, reference, EVERYTHING).outcome
            if not facts.is_pure:
                continue
            begun = samples.laid_out(parts, partial(has_begun, runs[way], reference))
            if sample.pair.target is Target.OUTCOME:
                # A model may know some of its outcome from its features, as of a year's change.
                is_begun |= begun & moves[way].by_fit_alone
            else:
                is_begun |= begun & _is_fresh(values)
        if not facts.is_discrete:
            responds = (responds | (not self.references)) & _is_rare(values)

        repeats = np.zeros_like(is_valid)
        repeats[1:] = (values[1:] == values[:-1]) & (moments[1:] == moments[:-1])
        first_fit = facts.fits[:1]
        first_fit_moved = any(run.has_moved(first_fit) for run in runs.values())
        return Grid(
            forecast_moved=np.any([move.forecast for move in moves.values()], axis=0),
            outcome_moved=np.any([move.outcome for move in moves.values()], axis=0),
            is_valid=is_valid,
            moments=moments,
            responds=responds,
            repeats=repeats,
            has_begun=is_begun,
            may_share_a_row=first_fit_moved or not first_fit,
        )


def _is_fresh(returns: Floats) -> Flags:
    """After a halt, a return begins at a stale price, which the position did not choose."""
    is_fresh = np.ones(returns.shape, dtype=bool)
    is_fresh[1:] = np.nan_to_num(returns[:-1]) != 0
    return is_fresh


def _is_rare(values: Floats) -> Flags:
    """A value that recurs may stay as it is, although its data is altered."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts[inverse].reshape(values.shape) <= max(2, _RARE_SHARE * values.size))
