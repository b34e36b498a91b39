"""The cells of a sample: their times, and how they moved in a run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from backtest.audit.scripts.comparer import Observation
from backtest.audit.scripts.lineage.graph import (
    Branches,
    Fit,
    Node,
    Observed,
    Orders,
    Pair,
    Prediction,
    Reads,
    Role,
    Stamps,
    ancestry,
)
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.rows import Clock
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.timing import Cut
from backtest.audit.scripts.scores import Part, Sample
from backtest.audit.scripts.values import NEVER, Cells, is_discrete
from backtest.audit.tolerance import differences, scale_of
from backtest.data import Array, Flags, Floats, Ints

# Of a loop's many pairs, a cut looks at this many beside it, and as many again all over.
_PARTS_PER_CUT = 200
_NO = np.zeros((1, 1), dtype=bool)


class Movement(NamedTuple):
    """For each cell of a sample, in one run."""

    forecast: Flags
    by_fit_alone: Flags
    """The forecasts that moved with their model, while their own features stood still."""
    outcome: Flags
    is_lost: Flags


@dataclass(frozen=True, eq=False)
class Facts:
    """What the first run tells of a sample."""

    fits: tuple[Fit, ...]
    prediction: Prediction | None
    """The latest that its forecasts come from."""
    is_pure: bool
    is_discrete: bool
    """Of its outcomes."""


class Samples:
    """Lays out any side of any pair as a grid, so that the rule needs to know none of them."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self._nodes = recording.nodes
        self.clock = Clock(recording.nodes, recording.inputs.timings)
        self._predictions = {one.probe.number: one for one in recording.predictions}
        self.facts = cache(self._facts)
        self.span = cache(self._span)
        self._part_moments = cache(self._moments_of)

    @cached_property
    def ticks(self) -> Ints:
        """All the times of the data."""
        return np.unique(np.concatenate([source.ticks for source in self.recording.inputs.timings]))

    def outcome_roots(self, sample: Sample) -> frozenset[int]:
        return frozenset().union(*(self._nodes[number].roots for number in set(sample.outcome_nodes)))

    def _facts(self, sample: Sample) -> Facts:
        def up_to_models(node: Node) -> tuple[int, ...]:
            return () if node.fits else node.parents

        nodes = ancestry(sample.forecast_nodes, self._nodes, up_to_models).values()
        fits = [*sample.pair.fits, *(fit for node in nodes for fit in node.fits)]
        probes = [node.probe.number for node in nodes if node.probe]
        predictions = [self._predictions[probe] for probe in probes if probe in self._predictions]
        outcomes = [self._nodes[number] for number in set(sample.outcome_nodes)]
        values = self.laid_out(sample.parts[:_PARTS_PER_CUT], self.outcome_values)
        is_classed = all(node.role is Role.CLASS for node in outcomes) and bool(outcomes)
        return Facts(
            tuple(dict.fromkeys(fits)),
            predictions[-1] if predictions else None,
            is_pure=all(node.is_pure for node in outcomes),
            is_discrete=is_classed or (values.size > 20 and is_discrete(values)),
        )

    def _span(self, sample: Sample) -> Ints:
        """The moments of its outcomes, in order, as far as they are known."""
        moments = self.laid_out(sample.parts, self.moments)
        if (moments == NEVER).all():
            moments = self.laid_out(sample.parts, self.forecast_moments)
        return np.unique(moments[moments > NEVER])

    def training_span(self, sample: Sample) -> Ints:
        """The moments of the data that its latest model was fitted on."""
        fits = self.facts(sample).fits
        numbers = fits[-1].columns if fits else ()
        given = ancestry(numbers, self._nodes, lambda node: () if node.rows else node.parents)
        columns = [self.clock.of_column(node.number) for node in given.values() if node.rows]
        return np.unique(np.concatenate([[NEVER], *columns]))[1:]

    def parts_near(self, sample: Sample, cut: Cut) -> list[Part]:
        parts = sample.parts
        if len(parts) <= 2 * _PARTS_PER_CUT:
            return parts
        moments = np.array([self.moments(pair).max() for pair, _ in parts])
        nearest = np.argsort(np.abs(moments // 2 - cut.tick), kind="stable")[:_PARTS_PER_CUT]
        spread = np.arange(0, len(parts), len(parts) // _PARTS_PER_CUT)
        return [parts[at] for at in np.union1d(nearest, spread)]

    def laid_out(self, parts: list[Part], grid: Callable[[Pair], Array]) -> Array:
        """The scored rows of one pair's grid; or those of many, as one column."""
        grids = []
        for pair, rows in parts:
            cells = grid(pair)
            if cells.shape != (shape := self.shape(pair)):
                cells = np.broadcast_to(cells, shape)
            grids.append(cells if rows is None else cells[rows])
        return grids[0] if len(grids) == 1 else np.concatenate([g.reshape(-1, 1) for g in grids])

    def shape(self, pair: Pair) -> tuple[int, int]:
        return (len(self._bars(pair)), 1) if isinstance(pair.forecast, Orders) else pair.shape

    # The first run

    def moments(self, pair: Pair) -> Ints:
        """When each outcome is known; `NEVER` where the lineage does not tell."""
        return self._part_moments(pair)

    def _moments_of(self, pair: Pair) -> Ints:
        outcome = pair.outcome
        if isinstance(pair.forecast, Orders):
            return self._bars(pair)[:, None]
        if isinstance(outcome, Stamps):
            return 2 * outcome.ticks[:, None]
        if isinstance(outcome, Reads):
            return np.array([[self.clock.of_reads(list(row))] for row in outcome.rows])
        return self._of_side(outcome)

    def forecast_moments(self, pair: Pair) -> Ints:
        is_aligned = isinstance(pair.forecast, Observed) and pair.forecast.how in ("aligned", "by row")
        moments = self._of_side(pair.forecast) if is_aligned else np.full((1, 1), NEVER)  # type: ignore[arg-type]
        return moments.max(axis=1, keepdims=True)

    def _of_side(self, side: Observed) -> Ints:
        cells = side.probe.value
        nodes = [self._nodes[number] for number in side.nodes]
        if not isinstance(cells, Cells):
            return np.full((1, 1), max((self.clock.of_number(node) for node in nodes), default=NEVER))
        columns = [self.clock.of_column(n.number) for n in nodes if n.rows == len(cells.values)]
        if not columns:
            return np.full((1, 1), NEVER)
        moments = np.column_stack(columns)
        if moments.shape != cells.values.shape:
            moments = moments.max(axis=1, keepdims=True)
        return _in_grid(moments, side._replace(how="aligned"))

    def _bars(self, pair: Pair) -> Ints:
        """The moments of the bars that a backtesting library was given."""
        def up_to_columns(node: Node) -> tuple[int, ...]:
            return () if node.rows else node.parents

        given = ancestry(pair.outcome.nodes, self._nodes, up_to_columns).values()
        columns = [self.clock.of_column(node.number) for node in given if node.rows]
        ticks = np.unique((np.concatenate([[NEVER], *columns]) + 1) // 2)[1:]
        return np.asarray(2 * (ticks if len(ticks) else self.ticks))

    def outcome_values(self, pair: Pair) -> Floats:
        outcome = pair.outcome
        if not isinstance(outcome, Observed):
            return np.ones((1, 1))
        value = outcome.probe.value
        return _in_grid(value.values, outcome) if isinstance(value, Cells) else np.full((1, 1), value)

    def forecast_values(self, pair: Pair) -> Floats:
        """Numbers that change where the forecast, the position or the decision does."""
        forecast = pair.forecast
        if isinstance(forecast, Branches):
            branches = self.recording.loops[forecast.loop].branches
            return np.array([[branches[lap] % 2**40] for lap in forecast.laps], dtype=float)
        if isinstance(forecast, Orders):
            orders = self._by_bar(pair, self.recording.orders.get(forecast.run, {}))
            return np.asarray(np.cumsum(orders != 0)[:, None], dtype=float)
        value = forecast.probe.value
        if not isinstance(value, Cells):
            return np.full((1, 1), value)
        if forecast.how in ("by row", "whole"):
            return np.full((1, 1), np.nansum(value.values))
        return _in_grid(value.values, forecast)

    def _by_bar(self, pair: Pair, orders: dict[int, int]) -> Ints:
        bars = self.moments(pair)[:, 0]
        by_bar = np.zeros(len(bars), dtype=np.int64)
        for tick, order in orders.items():  # a library may stamp a day's bar at its end
            by_bar[max(bars.searchsorted(2 * tick, side="right") - 1, 0)] ^= order | 1
        return by_bar

    # A later run

    def movement(self, sample: Sample, parts: list[Part], run: Observation, cut: Cut) -> Movement:
        forecasts = {pair: self._forecast(pair, run) for pair, _ in parts}
        outcomes = {pair: self._outcome(pair, run, cut) for pair, _ in parts}
        facts = self.facts(sample)
        own = self.laid_out(parts, lambda pair: forecasts[pair][0])
        inherited = self.laid_out(parts, lambda pair: self._inherited(pair, run))
        by_fit_alone = inherited & ~own
        if facts.prediction and len(parts) == 1 and run.has_moved(facts.fits):
            features = run.moved_features.get(facts.prediction.probe.number)
            if features is not None and len(features) == parts[0][0].shape[0]:
                by_fit_alone = own & ~self.laid_out(parts, lambda _: features[:, None])
        return Movement(
            own | inherited,
            by_fit_alone,
            self.laid_out(parts, lambda pair: outcomes[pair][0]),
            self.laid_out(parts, lambda pair: forecasts[pair][1] | outcomes[pair][1]),
        )

    def _forecast(self, pair: Pair, run: Observation) -> tuple[Flags, Flags]:
        """Which forecasts moved, and which could not be compared."""
        forecast = pair.forecast
        if isinstance(forecast, Orders):
            first = self._by_bar(pair, self.recording.orders.get(forecast.run, {}))
            moved = first != self._by_bar(pair, run.orders.get(forecast.run, {}))
            return moved[:, None], ~_NO if not run.is_complete or not first.any() else _NO
        if isinstance(forecast, Branches):
            first = self.recording.loops[forecast.loop].branches
            ours = run.branches.get(forecast.loop, [])
            is_lost = np.array([[lap >= len(ours) - 1] for lap in forecast.laps])
            moved = np.array([[ours[lap : lap + 1] != first[lap : lap + 1]] for lap in forecast.laps])
            return moved & ~is_lost, is_lost
        number = forecast.probe.number
        if number in run.unseen:
            return (~_NO, _NO) if forecast.needs_to_run and run.is_complete else (_NO, ~_NO)
        moved, is_lost = (_flags(found, forecast) for found in (run.moved, run.lost))
        return (moved | is_lost, _NO) if forecast.how == "whole" else (moved, is_lost)

    def _inherited(self, pair: Pair, run: Observation) -> Flags:
        """Inside a model's own score or a cross-validation, what moves with the training rows."""
        if not pair.folds:
            return ~_NO if run.has_moved(pair.fits) else _NO
        assert isinstance(pair.forecast, Observed)
        assert isinstance(pair.outcome, Observed)
        rows = _flags(run.moved, pair.forecast) | _flags(run.moved, pair.outcome).any(axis=1)[:, None]
        rows = np.broadcast_to(rows, (pair.shape[0], 1))
        inherited = np.zeros(rows.shape, dtype=bool)
        for train, test in pair.folds:
            inherited[test] |= rows[train].any()
        return inherited

    def _outcome(self, pair: Pair, run: Observation, cut: Cut) -> tuple[Flags, Flags]:
        """Which outcomes moved, and which could not be compared or are not scored."""
        outcome = pair.outcome
        if isinstance(outcome, Stamps):
            return self.moments(pair) >= cut.moment, _NO
        if isinstance(outcome, Reads):
            cells = [[self._cell(read.column, read.row, run, cut) for read in row] for row in outcome.rows]
            moved = np.array([[any(has_moved for has_moved, _ in row)] for row in cells])
            return moved, np.array([[any(is_lost for _, is_lost in row)] for row in cells])
        if outcome.probe.number in run.unseen:
            return _NO, ~_NO
        is_lost = _flags(run.lost, outcome)
        if pair.folds:
            is_tested = np.isin(np.arange(pair.shape[0]), np.concatenate([t for _, t in pair.folds]))
            is_lost = is_lost | ~is_tested[:, None]
        return _flags(run.moved, outcome), is_lost

    def _cell(self, number: int, row: int, run: Observation, cut: Cut) -> tuple[bool, bool]:
        column = self._nodes[number]
        assert column.probe
        probe = column.probe.number
        if column.source or (probe in run.unseen and column.kind is Kind.SUBSCRIPT):
            return bool(self.clock.of_column(number)[row] >= cut.moment), False
        moved, lost = run.moved.get(probe), run.lost.get(probe)
        is_lost = probe in run.unseen or (lost is not None and (lost.size == 1 or lost[row, column.column]))
        return moved is not None and bool(moved[row, column.column]), bool(is_lost)

    def straddles(self, pair: Pair, run: Observation, reference: Observation) -> Flags:
        """The outcomes that are not as they are when all of the data is altered.

        A datum is altered in the same way wherever the cut is. So these begin before the cut.
        """
        outcome = pair.outcome
        if not isinstance(outcome, Observed):
            return _NO
        ours, theirs = (one.outcomes.get(outcome.probe.number) for one in (run, reference))
        if ours is None or theirs is None:
            return _NO
        differs = differences(ours, theirs, scale_of(theirs)) & np.isfinite(ours) & np.isfinite(theirs)
        return _in_grid(differs, outcome)


def _flags(found: dict[int, Flags], side: Observed) -> Flags:
    flags = found.get(side.probe.number)
    return _NO if flags is None else _in_grid(flags, side)


def _in_grid(cells: Array, side: Observed) -> Array:
    """A probe's cells, as one side of a pair has them."""
    if cells.size == 1:
        return cells
    if side.how == "whole":
        return cells.max(keepdims=True)
    if side.rows is not None:
        cells = cells[side.rows]
    if side.columns is not None and cells.shape[1] > 1:
        cells = cells[:, side.columns]
    if side.how == "by row":
        return cells.max(axis=1, keepdims=True)
    return cells.T if side.how == "turned" else cells
