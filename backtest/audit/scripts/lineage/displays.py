"""Note what a script prints, saves and draws, and find the forecasts drawn over their outcomes.

A *node* records a value that came from the data. The audit starts from the nodes that are shown,
and walks back to the scores behind them. A chart of predictions over the data is a score in
itself, although no operation compares the two.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.scripts.lineage.alignment import Grid, new_pair, observed
from backtest.audit.scripts.lineage.graph import Display, Node, Role, Shown, Target, node_numbers
from backtest.audit.scripts.lineage.operands import Operand, Operation
from backtest.audit.scripts.lineage.pairs import mean_distance, operand_of
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.registry import Registry
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.values import is_discrete, ticks_from
from backtest.data import Array, Ints, is_dated

# A printed table with more rows than this is a look at the data, and no summary of results.
_LONGEST_SUMMARY = 60
# A chart with more lines than this is drawn in a loop, one marker at a time.
_MOST_LINES = 40
# Lines that share fewer points than this merely touch, as a forecast does the history before it.
_FEWEST_POINTS = 3


class _Line(NamedTuple):
    """A column that is drawn in the current chart."""

    operation: Operation
    """The call that drew it."""
    node: Node
    x: Array
    """Where each of its rows lies along the horizontal axis."""


class _Overlap(NamedTuple):
    """Where a line of forecasts and a line of data both have a point."""

    outcome: _Line
    forecast_rows: Ints
    outcome_rows: Ints


class Displays:
    """Adds to the recording's `shown`. `user_modules` names the modules of the user's own code."""

    def __init__(
        self, registry: Registry, recording: Recording, user_modules: Collection[str]
    ) -> None:
        self._registry = registry
        self._recording = recording
        self._user_modules = user_modules
        self._lines: list[_Line] = []

    def show(self, operation: Operation) -> None:
        """Record the nodes that a call draws, saves or prints.

        What is printed of a long table is recorded as "saved", and not as "printed".
        """
        if operation.kind is Kind.DRAW:
            self._note(operation, self._draw(operation), "drawn")
        elif operation.kind is Kind.SAVE:
            self._note(operation, operation.nodes, "saved")
        else:
            nodes = [node for operand in operation.operands for node in self._printed(operand)]
            # Like what is saved, a glance counts as a score only if the script shows no better one.
            glances = [node for node in nodes if self._is_a_glance(node)]
            self._note(operation, glances, "saved")
            self._note(operation, [node for node in nodes if node not in glances], "printed")

    def _note(self, operation: Operation, nodes: list[Node], how: Display) -> None:
        if nodes:
            where = operation.where
            order = len(self._registry.nodes)
            shown = Shown(where.place, where.callers, node_numbers(nodes), how, order)
            self._recording.shown.append(shown)

    def _printed(self, operand: Operand) -> list[Node]:
        """Return the nodes that a printed value shows. An object of the user's shows its fields."""
        is_the_users_own = type(operand.value).__module__ in self._user_modules
        if operand.nodes or not is_the_users_own or not operand.where:
            return operand.nodes
        fields = dict(getattr(operand.value, "__dict__", {}))
        return self._registry.operand(fields, operand.where).nodes

    def _is_a_glance(self, node: Node) -> bool:
        """Whether printing it is a look at a long working table, as ``print(df.head())`` is.

        The length is that of the column before any preview or plain operation, so it does not
        matter how few rows are printed.
        """
        while node.parents and node.rows and node.kind in (Kind.PREVIEW, Kind.PLAIN):
            node = self._registry.nodes[node.parents[0]]
        return node.rows > _LONGEST_SUMMARY

    def _draw(self, operation: Operation) -> list[Node]:
        """Add a call's lines to the current chart, and return the nodes that it draws.

        Of a table, those are the columns that the call names, as in ``df.plot(y="close")``, or all.
        """
        names = [name for operand in operation.operands for name in _names_in(operand.value)]
        drawn = []
        for operand in operation.operands:
            labelled = zip(operand.nodes, operand.labels, strict=False)
            chosen = [node for node, label in labelled if label in names] or operand.nodes
            drawn += chosen
            if operand.cells and chosen and len(self._lines) < _MOST_LINES:
                x = _x_positions(operation, operand)
                lines = [_Line(operation, node, x) for node in chosen if node.rows == len(x)]
                self._lines += lines[-_MOST_LINES:]
        return drawn

    def finish_chart(self) -> None:
        """Pair each line of predictions with the nearest line of data, and begin a new chart.

        Residuals get no pair, and nor does a line that shares too few points with any data.
        """
        lines = self._lines
        self._lines = []
        data = [line for line in lines if self._is_data(line.node)]
        for line in lines:
            is_a_residual = line.node.pending is not None
            if line.node.role is Role.PREDICTION and not is_a_residual:
                overlap = _nearest_overlap(line, data)
                if overlap:
                    self._add_pair(line, overlap)

    def _is_data(self, node: Node) -> bool:
        """Whether it could be what a model predicts: levels, changes or classes, but no names."""
        return Role.LEVEL <= node.role <= Role.CLASS and not self._registry.is_of_words(node)

    def _add_pair(self, line: _Line, overlap: _Overlap) -> None:
        """Record the gap between a line of forecasts and its outcomes as an error that is drawn."""
        registry = self._registry
        forecast = observed(operand_of(line.node), registry)
        outcome = observed(operand_of(overlap.outcome.node), registry)
        grid = Grid(
            forecast._replace(rows=overlap.forecast_rows),
            outcome._replace(rows=overlap.outcome_rows),
            shape=(len(overlap.forecast_rows), 1),
        )
        parents = [line.node, overlap.outcome.node]
        node = registry.add(line.operation.where, Kind.DRAW, Role.ERROR, parents)
        node.pair = new_pair(line.operation, registry, grid, Target.OUTCOME)
        self._note(line.operation, [node], "drawn")


def _names_in(value: object) -> list[str]:
    """Return the texts in an argument, which may be the names of columns."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items[:_MOST_LINES] if isinstance(item, str)]


def _x_positions(operation: Operation, line: Operand) -> Array:
    """Return where a line's points lie along the horizontal axis. Dates are given as integers.

    They come from the `x` keyword or the argument before the line, if that is an axis. Otherwise
    they are the line's own dates or index, or the positions from 0 if it has no index or is drawn
    against another column of the same length.
    """
    assert line.cells
    at = operation.operands.index(line)
    previous = operation.operands[at - 1] if at > 0 else None  # as in `plt.plot(dates, close)`
    for operand in (operation.argument("x"), previous):
        if operand and operand is not line and _is_an_axis(operand, line.rows):
            axis = pd.Index(operand.value)
            return ticks_from(axis) if is_dated(axis) else axis.to_numpy()

    # `plt.scatter(actual, predicted)` pairs its two columns off by position, whatever their index.
    others = [operand for operand in operation.operands if operand is not line]
    is_a_scatter = any(other.rows == line.rows and other.role > Role.CONSTANT for other in others)
    is_a_table = line.cells.values.shape[1] > 1
    if line.cells.index is None or (is_a_scatter and not is_a_table):
        return np.arange(line.rows)
    stamps = line.cells.stamps()
    return line.cells.index.to_numpy() if stamps is None else stamps


def _is_an_axis(operand: Operand, n_points: int) -> bool:
    """Whether an argument holds a date or a position for each point, and is no line of its own."""
    value = operand.value
    is_a_list = isinstance(value, range | list | np.ndarray | pd.Series | pd.Index)
    if not is_a_list or np.ndim(value) != 1 or len(value) != n_points:
        return False
    axis = pd.Index(value)
    is_a_line = bool(operand.nodes) and axis.dtype.kind == "f"
    return axis.is_unique and not is_a_line


def _nearest_overlap(forecast: _Line, data: list[_Line]) -> _Overlap | None:
    """Return a forecast's overlap with the line of data that has the least mean gap to it.

    No gap is too large. None means that no suitable line shares `_FEWEST_POINTS` points with it.
    """
    if not is_discrete(forecast.node.values):  # a forecast of amounts is not scored on classes
        data = [line for line in data if not is_discrete(line.node.values)]
    overlaps = [_overlap(forecast, line) for line in data]
    overlaps = [overlap for overlap in overlaps if len(overlap.forecast_rows) >= _FEWEST_POINTS]
    return min(overlaps, key=lambda overlap: _mean_gap(forecast, overlap), default=None)


def _overlap(forecast: _Line, outcome: _Line) -> _Overlap:
    """Return the rows at which a line of forecasts has a value, and the other line the same x.

    The rows are positions from 0, in the forecast's order. There are none if the other line's x
    repeats, unless the two lines have exactly the same x.
    """
    forecast_x = pd.Index(forecast.x)
    outcome_x = pd.Index(outcome.x)
    if forecast_x.equals(outcome_x):
        outcome_rows = np.arange(len(forecast_x))
    elif outcome_x.is_unique:
        outcome_rows = outcome_x.get_indexer(forecast_x)
    else:
        outcome_rows = np.full(len(forecast_x), -1)
    shared = np.flatnonzero((outcome_rows >= 0) & np.isfinite(forecast.node.values))
    return _Overlap(outcome, shared, outcome_rows[shared])


def _mean_gap(forecast: _Line, overlap: _Overlap) -> float:
    forecasts = forecast.node.values[overlap.forecast_rows]
    outcomes = overlap.outcome.node.values[overlap.outcome_rows]
    return mean_distance(forecasts, outcomes)
