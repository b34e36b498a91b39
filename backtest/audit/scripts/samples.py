"""The cells of a sample: their times and their values in the first run."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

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
from backtest.audit.scripts.runner.timing import Cut
from backtest.audit.scripts.scores import Part, Sample
from backtest.audit.scripts.values import NEVER, Cells, is_discrete
from backtest.data import Array, Floats, Ints

# Of a loop's many pairs, a cut looks at this many beside it, and as many again all over.
_PARTS_PER_CUT = 200
_UNDATED = np.full((1, 1), NEVER)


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
        return frozenset().union(
            *(self._nodes[number].roots for number in set(sample.outcome_nodes))
        )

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
        return self._moments_behind(fits[-1].columns if fits else ())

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
        return (len(self.moments(pair)), 1) if isinstance(pair.forecast, Orders) else pair.shape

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
            moments = np.array([[self.clock.of_reads(list(row))] for row in outcome.rows])
            if isinstance(pair.forecast, Branches):
                # A pass may go on to its close. A trade at its open is a pair of its own.
                return np.where(moments > NEVER, moments + moments % 2, moments)
            return moments
        return self._of_side(outcome)

    def forecast_moments(self, pair: Pair) -> Ints:
        """The latest data that each forecast is made from, leaving aside models and statistics."""
        forecast = pair.forecast
        if not isinstance(forecast, Observed) or forecast.how in ("turned", "whole"):
            return _UNDATED
        return np.asarray(self._of_side(forecast).max(axis=1, keepdims=True))

    def _of_side(self, side: Observed) -> Ints:
        cells = side.probe.value
        nodes = [self._nodes[number] for number in side.nodes]
        if not isinstance(cells, Cells):
            return np.full((1, 1), max(map(self.clock.of_number, nodes), default=NEVER))
        columns = [self.clock.of_column(n.number) for n in nodes if n.rows == len(cells.values)]
        if not columns:
            return _UNDATED
        moments = np.column_stack(columns)
        if moments.shape != cells.values.shape:
            moments = moments.max(axis=1, keepdims=True)
        return in_grid(moments, side._replace(how="aligned"))

    def _bars(self, pair: Pair) -> Ints:
        """The moments of the closes that a backtesting library was given."""
        ticks = np.unique((self._moments_behind(pair.outcome.nodes) + 1) // 2)
        return np.asarray(2 * (ticks if len(ticks) else self.ticks))

    def _moments_behind(self, numbers: Iterable[int]) -> Ints:
        """Those of the tables that some objects were given."""
        given = ancestry(numbers, self._nodes, lambda node: () if node.rows else node.parents)
        columns = [self.clock.of_column(node.number) for node in given.values() if node.rows]
        moments = np.unique(np.concatenate([[NEVER], *columns]))
        return np.asarray(moments[moments > NEVER])

    def outcome_values(self, pair: Pair) -> Floats:
        outcome = pair.outcome
        if not isinstance(outcome, Observed):
            return np.ones((1, 1))
        value = outcome.probe.value
        return (
            in_grid(value.values, outcome) if isinstance(value, Cells) else np.full((1, 1), value)
        )

    def forecast_values(self, pair: Pair) -> Floats:
        """Numbers that change where the forecast, the position or the decision does."""
        forecast = pair.forecast
        if isinstance(forecast, Branches):
            branches = self.recording.loops[forecast.loop].branches
            return np.array([[branches[lap] % 2**40] for lap in forecast.laps], dtype=float)
        if isinstance(forecast, Orders):
            orders = self.by_bar(pair, self.recording.orders.get(forecast.run, {}))
            return np.asarray(np.cumsum(orders != 0)[:, None], dtype=float)
        value = forecast.probe.value
        if not isinstance(value, Cells):
            return np.full((1, 1), value)
        if forecast.how in ("by row", "whole"):
            return np.full((1, 1), np.nansum(value.values))
        return in_grid(value.values, forecast)

    def by_bar(self, pair: Pair, orders: dict[int, int]) -> Ints:
        """A hash of the orders on each bar, and zero where there are none."""
        bars = self.moments(pair)[:, 0]
        by_bar = np.zeros(len(bars), dtype=np.int64)
        for tick, order in orders.items():  # a library may stamp a day's bar at its end
            bar = int(bars.searchsorted(2 * tick, side="right")) - 1
            by_bar[max(bar, 0)] ^= order | 1  # which is never zero
        return by_bar


def in_grid(cells: Array, side: Observed) -> Array:
    """A probe's cells, as one side of a pair has them."""
    if cells.size == 1:
        return cells
    if side.how == "whole":
        return np.asarray(cells.max(keepdims=True))
    if side.rows is not None:
        cells = cells[side.rows]
    if side.columns is not None and cells.shape[1] > 1:
        cells = cells[:, side.columns]
    if side.how == "by row":
        return np.asarray(cells.max(axis=1, keepdims=True))
    return cells.T if side.how == "turned" else cells
