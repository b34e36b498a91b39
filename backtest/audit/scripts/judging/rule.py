"""The rule: a forecast must not move when only the data from its outcome's time on is altered."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Literal

import numpy as np

from backtest.audit.scripts.following.graph import Craft
from backtest.audit.scripts.judging.levels import NEVER, Levels
from backtest.audit.scripts.judging.scores import Figure, Sample
from backtest.data import Flags, Ints

Judgement = Literal["clean", "leak", "in sample", "unchecked"]


@dataclass(frozen=True, eq=False)
class Check:
    """One sample against the rule, with one entry for each of its cells."""

    sample: Sample
    levels: Levels

    @cached_property
    def forecast(self) -> Ints:
        return self.sample.forecasts(self.levels.sure)

    @cached_property
    def outcome(self) -> Ints:
        return self.sample.outcomes(self.levels.possible)

    @cached_property
    def responds(self) -> Flags:
        """An outcome that no cut has moved cannot be dated."""
        return self.sample.outcomes(self.levels.likely) > NEVER

    @cached_property
    def origin(self) -> Ints:
        """The last time that the forecast may know, where that is before the outcome's own.

        It is the row's time, if the outcome is a label from later rows, or if the outcome has
        itself been scaled by the whole sample. A trade may know the price that it is filled at,
        whichever row that is from, but not whatever picked the asset.
        """
        is_whole = np.mean(self.outcome >= self.levels.seen.cuts[-1]) > 0.5
        if is_whole or self.sample.is_ahead != (self.sample.meeting.kind == "worth"):
            rows = self.sample.outcomes(self.levels.rows)
            if np.mean(rows <= self.outcome) > 0.95:
                return np.minimum(rows, self.outcome)
        return self.outcome

    @cached_property
    def early(self) -> Flags:
        """The forecasts that move with data from after their origin."""
        return self.responds & (self.forecast > self.origin)

    @cached_property
    def tuned(self) -> Flags:
        chosen, selector = self.levels.chosen, self.sample.selector
        level = chosen[selector.number].max() if selector and chosen else NEVER
        return self.responds & (np.maximum(self.sample.forecasts(chosen), level) > self.origin)

    @cached_property
    def tied(self) -> Flags:
        """The forecasts that move with their outcome's own time, as two adjacent cuts show."""
        is_dated = np.isin(self.outcome + 1, self.levels.seen.cuts)
        is_barred = self.sample.meeting.ties != "allowed"
        return np.asarray(self.responds & is_dated & (self.forecast == self.outcome) & is_barred)

    @cached_property
    def leads(self) -> Flags:
        """The outcomes that were seen to move while their forecasts stood still."""
        moved = self.sample.outcomes(self.levels.likely)
        slack = self.sample.meeting.ties == "allowed"
        return self.responds & (self.sample.forecasts(self.levels.possible) < moved + slack)

    @property
    def breaks_the_rule(self) -> bool:
        ties = self.tied.any() and self.sample.meeting.ties == "barred"
        return bool(self.early.any() or self.tuned.any() or ties)

    def possible_ties(self) -> list[int]:
        """The cuts at which no outcome was seen to move before its forecast."""
        if self.sample.meeting.ties == "allowed" or self.early.any() or self.tied.any():
            return []
        leading = set(self.outcome[self.leads & (self.forecast > NEVER)].tolist())
        level = set(self.outcome[self.responds & (self.forecast == self.outcome)].tolist())
        return sorted(level - leading - {self.levels.seen.cuts[-1]}, reverse=True)


@dataclass(frozen=True, eq=False)
class Judge:
    figures: list[Figure]
    levels: Levels

    @cached_property
    def checks(self) -> dict[Sample, Check]:
        return {s: Check(s, self.levels) for figure in self.figures for s in figure.samples}

    @cached_property
    def _selections(self) -> dict[Sample, Check]:
        return {s: Check(s, self.levels) for figure in self.figures for s in figure.selections}

    def check(self, sample: Sample) -> Check:
        return (self._selections if sample.selector else self.checks)[sample]

    def samples_of(self, figure: Figure) -> list[Sample]:
        """With those that were picked in hindsight, from series that are sound in themselves."""
        return [*figure.samples, *(s for s in figure.selections if self.check(s).tuned.any())]

    def of_figure(self, figure: Figure) -> Judgement:
        found = {self.of_sample(figure, sample) for sample in self.samples_of(figure)}
        order: tuple[Judgement, ...] = ("leak", "unchecked", "in sample", "clean")
        return next(judgement for judgement in order if judgement in found)

    def of_sample(self, figure: Figure, sample: Sample) -> Judgement:
        check = self.check(sample)
        if check.breaks_the_rule or figure.best_of:
            return "in sample" if self._has_a_test(check) else "leak"
        return (
            "clean" if sample.node.site in self._cleared and not check.tied.any() else "unchecked"
        )

    @cached_property
    def _cleared(self) -> set[int]:
        """The sites at which forecasts have been seen to come before their outcomes."""
        return {sample.node.site for sample, check in self.checks.items() if check.leads.any()}

    @cached_property
    def _summed(self) -> set[frozenset[object]]:
        """The pairs of samples that go into one number, so that neither is a test of the other."""
        numbers = (figure for figure in self.figures if figure.value is not None)
        pairs = (pair for figure in numbers for pair in combinations(figure.samples, 2))
        return {frozenset((a.extent, b.extent)) for a, b in pairs}

    def _has_a_test(self, check: Check) -> bool:
        """Whether it is a training score, beside a score on later rows or on rows held out."""
        sample, nodes = check.sample, self.levels.nodes
        forecast = nodes[sample.meeting.forecast.source]
        if any("folds" in nodes[edge.source].marks for edge in forecast.edges):
            return False
        is_fitted = sample.meeting.kind == "error" and self._is_of_training_rows(sample)
        for other in self.checks.values():
            is_alike = other.sample.forecast_craft == Craft.LEARNED or (
                sample.forecast_craft < Craft.LEARNED
            )
            if other is check or frozenset((sample.extent, other.sample.extent)) in self._summed:
                continue
            if not (is_alike and other.responds.any()):
                continue
            first, last = np.quantile(other.origin[other.responds], [0.02, 1], method="lower")
            if check.origin.max() <= first and check.origin.max() < last:
                return True
            if is_fitted and other.leads.any() and not other.breaks_the_rule:
                return True
        return False

    def _is_of_training_rows(self, sample: Sample) -> bool:
        """Whether a model predicts the very table that it was fitted on."""
        nodes = self.levels.nodes
        node = nodes[sample.meeting.forecast.source]
        while "prediction" not in node.marks and len(node.edges) == 1:
            node = nodes[node.edges[0].source]
        inputs = {edge.source for edge in node.edges}
        fits = (nodes[number] for number in inputs if "fit" in nodes[number].marks)
        return node.op == "fittedvalues" or any(e.source in inputs for f in fits for e in f.edges)
