"""Samples, and the times and values that their cells had in the first run.

A *pair* is a forecast and its outcome, such as the two sides of `position * returns`. A *sample*
is the rows of a pair that go into a score: `(position * returns)[200:].sum()` scores those from
200 on. A pair's *grid* has a row for each of its rows, and a column for each asset or series.

A *tick* is a time of the data, as an integer. A *moment* counts half bars: a bar's close is at
twice its tick, and its open one before. `NEVER` is the moment of a cell that cannot be dated.
Values are named by the numbers of their nodes in the recording.

A *probe* is a value of the first run that the later runs look up and compare.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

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
from backtest.audit.scripts.values import NEVER, Cells, is_discrete
from backtest.data import Array, Flags, Floats, Ints, distinct

# A loop may make thousands of pairs. To save time, a cut looks at this many that lie beside it,
# and about as many again from all over.
_PARTS_PER_CUT = 200
# Outcomes count as classes by their values only if there are more than this many. A few outcomes
# take few values, whatever they are.
_TOO_FEW_TO_TELL_CLASSES = 20
# A hash is reduced to this range so that a float holds it exactly.
_HASH_RANGE = 2**40
# This broadcasts to a grid of any shape.
_UNDATED = np.full((1, 1), NEVER)


class Part(NamedTuple):
    """One pair of a sample."""

    pair: Pair
    rows: Flags | None
    """Which of its rows are scored, or None for all."""


@dataclass(eq=False)
class Sample:
    """The scored rows of one pair, or of the many small pairs that one line makes in a loop.

    `misses.append(abs(actual - level))` makes a pair in each pass, and together they are a sample.
    """

    parts: list[Part]

    @property
    def pair(self) -> Pair:
        """The first pair, which stands for the others."""
        return self.parts[0].pair

    @property
    def forecast_nodes(self) -> list[int]:
        return [number for pair, _ in self.parts for number in pair.forecast.nodes]

    @property
    def outcome_nodes(self) -> list[int]:
        """The outcomes, and the columns out of which a loop read outcomes one at a time."""
        numbers = [number for pair, _ in self.parts for number in pair.outcome.nodes]
        for pair, _ in self.parts:
            if isinstance(pair.outcome, Reads):
                numbers += {read.column for row in pair.outcome.rows for read in row}
        return numbers


@dataclass(frozen=True, eq=False)
class SampleFacts:
    """What the first run tells about the models and the outcomes of a sample."""

    fits: tuple[Fit, ...]
    """The fits of the models that made its forecasts."""
    prediction: Prediction | None
    """The latest call of a model that its forecasts come from, if there is one."""
    has_pure_outcomes: bool
    """Whether each outcome follows from a few cells of the data, with no statistic in between."""
    has_discrete_outcomes: bool
    """Whether the outcomes are classes, such as up and down."""


class Layout:
    """Lays out the times and values of any pair as a grid.

    A forecast may be a table, the branches that a loop took, or the orders that a library was
    given. As grids they all look alike, so the rule needs to know none of them. The methods that
    take a pair return an array that broadcasts to its grid, and `gather` picks the scored rows.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.clock = Clock(recording.nodes, recording.inputs.timings)
        self._nodes = recording.nodes
        self._predictions = {one.probe.number: one for one in recording.predictions}
        self._facts: dict[Sample, SampleFacts] = {}
        self._spans: dict[Sample, Ints] = {}
        self._last_moments: dict[Sample, Ints] = {}
        self._outcome_moments: dict[Pair, Ints] = {}
        self._cells_read: dict[Pair, dict[int, Ints]] = {}

    @cached_property
    def ticks(self) -> Ints:
        """All the distinct times of the data, in order."""
        return distinct(np.concatenate([source.ticks for source in self.recording.inputs.timings]))

    # Whole samples

    def facts(self, sample: Sample) -> SampleFacts:
        if sample not in self._facts:
            self._facts[sample] = self._find_facts(sample)
        return self._facts[sample]

    def _find_facts(self, sample: Sample) -> SampleFacts:
        """Walk back from a sample's forecasts to their nearest models, and look at its outcomes."""

        def parents_up_to_models(node: Node) -> tuple[int, ...]:
            return () if node.fits else node.parents

        fits = list(sample.pair.fits)
        prediction = None
        for node in ancestry(sample.forecast_nodes, self._nodes, parents_up_to_models).values():
            fits += node.fits
            if node.probe and node.probe.number in self._predictions:
                prediction = self._predictions[node.probe.number]

        outcomes = [self._nodes[number] for number in set(sample.outcome_nodes)]
        values = self.gather(sample.parts[:_PARTS_PER_CUT], self.outcome_values)
        are_classes = bool(outcomes) and all(node.role is Role.CLASS for node in outcomes)
        has_enough_values = values.size > _TOO_FEW_TO_TELL_CLASSES
        return SampleFacts(
            fits=tuple(dict.fromkeys(fits)),
            prediction=prediction,
            has_pure_outcomes=all(node.is_pure for node in outcomes),
            has_discrete_outcomes=are_classes or (has_enough_values and is_discrete(values)),
        )

    def outcome_roots(self, sample: Sample) -> frozenset[int]:
        """Return the columns of the data that a sample's outcomes come from."""
        roots = (self._nodes[number].roots for number in set(sample.outcome_nodes))
        return frozenset().union(*roots)

    def span(self, sample: Sample) -> Ints:
        """Return the distinct moments of a sample's outcomes, in order.

        If no outcome can be dated, the forecasts' moments serve. It is empty if neither can be.
        """
        if sample not in self._spans:
            moments = self.gather(sample.parts, self.outcome_moments)
            if (moments == NEVER).all():
                moments = self.gather(sample.parts, self.forecast_moments)
            self._spans[sample] = distinct(moments[moments > NEVER])
        return self._spans[sample]

    def training_span(self, sample: Sample) -> Ints:
        """Return the distinct moments that a sample's latest model was fitted on, in order.

        They are those of its labels as well as its features, so a label from later rows makes the
        span end later. It is empty if there is no model, or if its rows cannot be dated.
        """
        fits = self.facts(sample).fits
        return self._moments_of_tables(fits[-1].columns if fits else ())

    def parts_near(self, sample: Sample, cut: Cut) -> list[Part]:
        """Return the parts to check at a cut: all of them, unless a loop has made very many.

        Then they are those nearest to the cut and some from all over, in the sample's order.
        """
        parts = sample.parts
        if len(parts) <= 2 * _PARTS_PER_CUT:
            return parts
        if sample not in self._last_moments:
            moments = [self.outcome_moments(pair).max() for pair, _ in parts]
            self._last_moments[sample] = np.array(moments)
        distances = np.abs(self._last_moments[sample] // 2 - cut.tick)
        nearest = np.argsort(distances, kind="stable")[:_PARTS_PER_CUT]
        spread = np.arange(0, len(parts), len(parts) // _PARTS_PER_CUT)
        return [parts[at] for at in np.union1d(nearest, spread)]

    def gather(self, parts: list[Part], grid_of: Callable[[Pair], Array]) -> Array:
        """Return the scored rows of what `grid_of` gives for each part's pair.

        One part keeps its columns. The cells of several parts are stacked into a single column.
        """
        grids = []
        for pair, rows in parts:
            cells = grid_of(pair)
            shape = self._shape(pair)
            if cells.shape != shape:
                cells = np.broadcast_to(cells, shape)
            grids.append(cells if rows is None else cells[rows])
        if len(grids) == 1:
            return grids[0]
        return np.concatenate([grid.reshape(-1, 1) for grid in grids])

    def _shape(self, pair: Pair) -> tuple[int, int]:
        if isinstance(pair.forecast, Orders):  # a row for each bar
            return len(self.outcome_moments(pair)), 1
        return pair.shape

    # The times of one pair

    def outcome_moments(self, pair: Pair) -> Ints:
        """Return when each outcome is known, or `NEVER` where that cannot be told."""
        if pair not in self._outcome_moments:
            self._outcome_moments[pair] = self._date_outcomes(pair)
        return self._outcome_moments[pair]

    def _date_outcomes(self, pair: Pair) -> Ints:
        """Work out `outcome_moments`: from a library's bars, dates, a table or a loop's reads."""
        outcome = pair.outcome
        if isinstance(pair.forecast, Orders):
            return self._closes_given_to_library(pair)[:, None]
        if isinstance(outcome, Stamps):
            return 2 * outcome.ticks[:, None]
        if isinstance(outcome, Observed):
            return self._date_cells(outcome)
        if not isinstance(pair.forecast, Branches):
            return np.full((1, 1), self.clock.of_outcome(outcome.rows[0]))
        moments = np.array([[self.clock.of_reads(row)] for row in outcome.rows])
        # A pass that reads a bar's open may go on to its close, so opens (odd moments) are rounded
        # up. A trade at the open is a pair of its own.
        return np.where(moments > NEVER, moments + moments % 2, moments)

    def cells_read(self, pair: Pair) -> dict[int, Ints]:
        """Return the cells that a loop made a pair's outcomes from, by the node of their column.

        Each matrix has two rows: the outcomes' rows in the pair, and the cells' in their column.
        """
        if pair not in self._cells_read:
            assert isinstance(pair.outcome, Reads)
            by_column = defaultdict(list)
            for outcome, reads in enumerate(pair.outcome.rows):
                for read in reads:
                    by_column[read.column].append((outcome, read.row))
            self._cells_read[pair] = {at: np.array(cells).T for at, cells in by_column.items()}
        return self._cells_read[pair]

    def forecast_moments(self, pair: Pair) -> Ints:
        """Return, for each row, the moment of the latest data that its forecasts are made from.

        Data that comes in through a model or a statistic does not count. It is `NEVER` for
        branches, orders, and weights that hold for all the rows.
        """
        forecast = pair.forecast
        if not isinstance(forecast, Observed) or forecast.how in ("turned", "whole"):
            return _UNDATED
        return np.asarray(self._date_cells(forecast).max(axis=1, keepdims=True))

    def _date_cells(self, side: Observed) -> Ints:
        """Return the moment of the latest data behind each cell of a forecast or an outcome."""
        cells = side.probe.value
        nodes = [self._nodes[number] for number in side.nodes]
        if not isinstance(cells, Cells):  # a single number
            return np.full((1, 1), max(map(self.clock.of_number, nodes), default=NEVER))
        n_rows = len(cells.values)
        columns = [self.clock.of_column(node.number) for node in nodes if node.rows == n_rows]
        if not columns:
            return _UNDATED
        moments = np.column_stack(columns)
        if moments.shape != cells.values.shape:  # not every column has a node, so go by rows
            moments = moments.max(axis=1, keepdims=True)
        return on_pair_grid(moments, side._replace(how="aligned"))

    def _closes_given_to_library(self, pair: Pair) -> Ints:
        """Return the moments at which a backtesting library's bars close.

        If its bars cannot be dated, they are taken to be all those of the data.
        """
        moments = self._moments_of_tables(pair.outcome.nodes)
        ticks = distinct((moments + 1) // 2)
        if not len(ticks):
            ticks = self.ticks
        return np.asarray(2 * ticks)

    def _moments_of_tables(self, numbers: Iterable[int]) -> Ints:
        """Return the distinct moments of some columns, or of those that some objects were given."""

        def parents_up_to_columns(node: Node) -> tuple[int, ...]:
            return () if node.rows else node.parents

        nodes = ancestry(numbers, self._nodes, parents_up_to_columns).values()
        columns = [self.clock.of_column(node.number) for node in nodes if node.rows]
        moments = distinct(np.concatenate([[NEVER], *columns]))  # there may be no columns
        return np.asarray(moments[moments > NEVER])

    # The values of one pair

    def outcome_values(self, pair: Pair) -> Floats:
        """Return the outcomes of the first run, or 1 where they are no recorded table or number."""
        outcome = pair.outcome
        if not isinstance(outcome, Observed):
            return np.ones((1, 1))
        value = outcome.probe.value
        if isinstance(value, Cells):
            return on_pair_grid(value.values, outcome)
        return np.full((1, 1), value)

    def scored_values(self, pair: Pair) -> Floats:
        """Return `outcome_values`; but for an outcome that a loop made, the sum of its cells."""
        outcome = pair.outcome
        if not isinstance(outcome, Reads) or isinstance(pair.forecast, Branches):
            return self.outcome_values(pair)
        cells = [self._nodes[read.column].values[read.row] for read in outcome.rows[0]]
        return np.full((1, 1), sum(cells))

    def forecast_values(self, pair: Pair) -> Floats:
        """Return numbers that change from row to row where the forecast or the position does.

        For a loop they are hashes of its branches, and for a library they count the bars that
        have had orders so far.
        """
        forecast = pair.forecast
        if isinstance(forecast, Branches):
            hashes = self.recording.loops[forecast.loop].branches
            return np.array([[hashes[lap] % _HASH_RANGE] for lap in forecast.laps], dtype=float)
        if isinstance(forecast, Orders):
            orders = self.orders_by_bar(pair, self.recording.orders.get(forecast.run, {}))
            return np.asarray(np.cumsum(orders != 0)[:, None], dtype=float)
        value = forecast.probe.value
        if not isinstance(value, Cells):
            return np.full((1, 1), value)
        if forecast.how in ("by row", "whole"):
            return np.full((1, 1), np.nansum(value.values))
        return on_pair_grid(value.values, forecast)

    def orders_by_bar(self, pair: Pair, orders: dict[int, int]) -> Ints:
        """Return a hash of the orders on each of a pair's bars, and zero where there are none.

        `orders` holds a hash for each tick at which some were given.
        """
        closes = self.outcome_moments(pair)[:, 0]
        by_bar = np.zeros(len(closes), dtype=np.int64)
        for tick, order_hash in orders.items():
            # A library may stamp a day's bar at the day's end, so take the last bar by that time.
            bar = int(closes.searchsorted(2 * tick, side="right")) - 1
            by_bar[max(bar, 0)] ^= order_hash | 1  # an odd hash is never zero
        return by_bar


def on_pair_grid(cells: Array, side: Observed) -> Array:
    """Rearrange an array that is shaped like a recorded table, so that it fits a pair's grid.

    `side` is the pair's forecast or outcome. It says which of the table's rows and columns the
    pair uses, as after pandas has aligned `position * returns`. Where a row or the whole table
    counts as one cell, that cell gets their maximum, which for flags means "any".
    """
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
