"""The values that moved on the way to a spoiled forecast, and the first that looked ahead."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from backtest.audit.blame import first_tainted
from backtest.audit.scripts.comparer import Watchlist
from backtest.audit.scripts.lineage.graph import Branches, Node, Role, ancestry, numbers_of
from backtest.audit.scripts.lineage.pairs import is_a_series, operand_of
from backtest.audit.scripts.lineage.rows import same_rows, source_rows
from backtest.audit.scripts.movement import reselected
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.readings import Violation
from backtest.audit.scripts.runner.timing import Cut
from backtest.audit.scripts.samples import Samples
from backtest.audit.scripts.scores import Sample
from backtest.audit.scripts.values import NEVER, is_discrete
from backtest.data import Flags

# If this much more of a column moved than of its inputs, its operation spread the movement.
_SPREAD = 0.25
# The first few passes of a loop that went another way show why.
_PASSES_FOLLOWED = 5
_PICKING_ROWS = (Kind.SPLIT, Kind.RANKING, Kind.SUBSCRIPT, Kind.LOAD)


class Trail:
    """For one sample, at a cut where it breaks the rule."""

    def __init__(
        self, samples: Samples, watchlist: Watchlist, sample: Sample, violation: Violation
    ) -> None:
        self.samples = samples
        self.nodes = samples.recording.nodes
        self.sites = samples.recording.sites
        self.sample = sample
        self.pair = sample.pair
        self.violation = violation
        self.run = violation.run
        self._compared = {probe.number for probe in watchlist.probes} - violation.run.unseen

    @property
    def is_early(self) -> bool:
        """Whether forecasts moved before their outcomes' time, and not only with it."""
        return bool(self.violation.reading.early.any())

    def earliest_tick(self) -> int | None:
        """The time of the first outcome before the cut whose forecast moved, if it is known."""
        parts = self.samples.parts_near(self.sample, self.violation.cut)
        moments = self.samples.laid_out(parts, self.samples.moments)
        early = moments[self.violation.reading.early & (moments > NEVER)]
        return Cut.at(early.min()).tick if len(early) else None

    @property
    def is_reselected(self) -> bool:
        """Whether other assets or rows were scored, or might have been."""
        return bool(reselected(self.samples, self.pair, self.run, self.violation.cut).any())

    def moved(self, node: Node) -> Flags | None:
        """Its rows that moved; None if it was not compared."""
        if node.source:
            return self.samples.clock.of_column(node.number) >= self.violation.cut.moment
        if node.probe is None or node.probe.number not in self._compared:
            return None
        if _cells_of(node, self.run.lost.get(node.probe.number)).all():
            return None
        return _cells_of(node, self.run.moved.get(node.probe.number))

    def inputs(self, node: Node) -> list[Node]:
        """Those of its parents and keys that moved, or may have."""
        given = (self.nodes[number] for number in (*node.parents, *node.keys))
        return [one for one in given if self._may_have_moved(one)]

    def _may_have_moved(self, node: Node) -> bool:
        if node.is_a_model:
            return self.run.has_moved(node.fits)
        if node.is_a_cell:
            moved = self.moved(self.nodes[node.reads[0].column])
            return moved is None or bool(moved[node.reads[0].row])
        moved = self.moved(node)
        return moved is None or bool(moved.any())

    def behind(self, numbers: Iterable[int]) -> list[Node]:
        """What moved on the way to some values, oldest first. It stops at fitted models."""

        def inputs(node: Node) -> tuple[int, ...]:
            return () if node.kind is Kind.FIT and node.fits else numbers_of(self.inputs(node))

        return list(ancestry(numbers, self.nodes, inputs).values())

    @cached_property
    def steps(self) -> list[Node]:
        """What moved on the way to the forecasts."""
        decisions = self.samples.recording.decisions
        passes = [
            (pair.forecast.loop, lap)
            for pair, _ in self.samples.parts_near(self.sample, self.violation.cut)
            if isinstance(pair.forecast, Branches)
            for lap in pair.forecast.laps
        ]
        if not passes:
            return self.behind(self.sample.forecast_nodes)
        rows = np.flatnonzero(self.violation.reading.early[:, 0])[:_PASSES_FOLLOWED]
        tests = (decisions.get(passes[row][0], {}).get(passes[row][1], ()) for row in rows)
        return self.behind(number for numbers in tests for number in numbers)

    @cached_property
    def behind_the_outcome(self) -> dict[int, Node]:
        return ancestry(self.sample.outcome_nodes, self.nodes, lambda node: node.parents)

    def origins(self, steps: list[Node]) -> list[Node]:
        """The values that look ahead, and have no input that does. One for each line."""
        by_line: dict[object, Node] = {}
        for node in first_tainted(steps, self.inputs, self._looks_ahead):
            site = self.sites[node.site]
            by_line.setdefault((site.cell.name, site.line), node)
        return list(by_line.values())

    def _looks_ahead(self, node: Node) -> bool:
        """Whether a column moved in rows before any in which its inputs did."""
        moved = self.moved(node)
        if not node.rows or moved is None or not moved.any():
            return False
        is_given_its_rows = node.source or node.items or node.reads
        if is_given_its_rows or (node.is_copy and node.kind in _PICKING_ROWS):
            return False
        explained = np.zeros(node.rows, dtype=bool)
        peers = []
        for parent in (self.nodes[number] for number in (*node.parents, *node.keys)):
            # Against the same rows and not its source rows, a shift shows where it reads.
            is_resized = node.is_copy and parent.rows != node.rows
            rows = source_rows(node, parent) if is_resized else same_rows(node, parent)
            if rows is None:
                continue
            theirs = self.moved(parent)
            if theirs is None:
                return False
            explained |= (rows >= 0) & theirs[rows]
            peers.append(parent)
        if not peers:
            return self._is_early_by_itself(node)
        # A signal moves only here and there, so the rows between say nothing.
        is_sporadic = any(is_discrete(peer.values) for peer in peers)
        stamps = node.cells.stamps() if node.cells else None
        if stamps is not None and explained.any() and not is_sporadic:
            return bool((moved & (stamps < stamps[explained].min())).any())
        first = explained.argmax() if explained.any() else len(explained)
        is_spread = not is_sporadic and (moved & ~explained).mean() > _SPREAD
        return bool(moved[:first].any() or is_spread)

    def _is_early_by_itself(self, node: Node) -> bool:
        """For a column whose rows are none of its inputs', as after a resampling or a forecast."""
        inputs = self.inputs(node)
        if node.role is Role.PREDICTION and any(one.fits for one in inputs):
            # If all of its features moved too, it is a forecast from after the cut.
            features = self.run.moved_features.get(node.probe.number) if node.probe else None
            return features is None or not features.all()
        return self._is_before_its_stamp(node) and not any(map(self._is_before_its_stamp, inputs))

    def _is_before_its_stamp(self, node: Node) -> bool:
        stamps = node.cells.stamps() if node.cells else None
        moved = self.moved(node)
        if stamps is None or moved is None:
            return False
        return bool((moved & (stamps < self.violation.cut.tick)).any())

    def statistic_behind(self, node: Node) -> Node | None:
        """The operation that took a number, a short table or a scaler from many rows."""

        def inputs(one: Node) -> tuple[int, ...]:
            return () if self.pools(one) else numbers_of(self.inputs(one))

        found = list(filter(self.pools, ancestry([node.number], self.nodes, inputs).values()))
        fitted = [one for one in found if one.kind is Kind.FIT]
        return next(iter(fitted or found), None)

    def pools(self, node: Node) -> bool:
        """Whether it is computed from many more rows of a series than it has."""
        longer = (one for one in self.inputs(node) if one.cells and one.rows > 2 * node.rows)
        is_computed = not (node.is_copy and node.rows)
        return is_computed and any(is_a_series(operand_of(one)) for one in longer)

    def with_caller(self, node: Node) -> list[int]:
        """A value's site, and that of the call which it was made in."""
        return [node.site, *node.callers[-1:]]


def _cells_of(node: Node, flags: Flags | None) -> Flags:
    """A node's own column among the flags of its probe."""
    if flags is None:
        return np.zeros(max(node.rows, 1), dtype=bool)
    return flags[:, node.column if flags.shape[1] > 1 else 0]
