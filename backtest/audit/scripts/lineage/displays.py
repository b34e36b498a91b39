"""Note what a script prints, saves and draws, and find the forecasts drawn over their outcomes."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.scripts.lineage import pairs
from backtest.audit.scripts.lineage.graph import Display, Node, Role, Shown, Target, numbers_of
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.registry import Operand, Registry
from backtest.audit.scripts.lineage.roles import Operation
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.values import is_discrete, ticks_from
from backtest.data import Array, Ints, is_dated

# A printed table with more rows than this is a look at the data, and no summary of results.
_LONGEST_SUMMARY = 60
# A chart with more lines than this is drawn in a loop, one marker at a time.
_MOST_LINES = 40
_FEWEST_POINTS = 3


class _Line(NamedTuple):
    action: Operation
    node: Node
    x: Array


class _Overlap(NamedTuple):
    """Where a line of forecasts and a line of data both have a point."""

    outcome: _Line
    forecast_rows: Ints
    outcome_rows: Ints


class Displays:
    def __init__(
        self, registry: Registry, recording: Recording, user_modules: Collection[str]
    ) -> None:
        self._registry = registry
        self._recording = recording
        self._user_modules = user_modules
        self._lines: list[_Line] = []

    def show(self, action: Operation) -> None:
        if action.kind is Kind.DRAW:
            self._note(action, self._drawn(action), "drawn")
        elif action.kind is Kind.SAVE:
            self._note(action, action.nodes, "saved")
        else:
            nodes = [node for operand in action.operands for node in self._printed(operand)]
            glances = [node for node in nodes if self._is_a_glance(node)]
            self._note(action, glances, "saved")
            self._note(action, [node for node in nodes if node not in glances], "printed")

    def _note(self, action: Operation, nodes: list[Node], how: Display) -> None:
        if nodes:
            where = action.where
            order = len(self._registry.nodes)
            shown = Shown(where.place, where.callers, numbers_of(nodes), how, order)
            self._recording.shown.append(shown)

    def _printed(self, operand: Operand) -> list[Node]:
        """An object of the user's own class shows its fields."""
        is_a_record = type(operand.value).__module__ in self._user_modules
        if operand.nodes or not is_a_record or not operand.where:
            return operand.nodes
        fields = dict(getattr(operand.value, "__dict__", {}))
        return self._registry.operand(fields, operand.where).nodes

    def _is_a_glance(self, node: Node) -> bool:
        """Whether it is a look at the working table."""
        while node.parents and node.rows and node.kind in (Kind.PREVIEW, Kind.PLAIN):
            node = self._registry.nodes[node.parents[0]]
        return node.rows > _LONGEST_SUMMARY

    def _drawn(self, action: Operation) -> list[Node]:
        """Of a table, the columns that the call names; or else all."""
        names = [name for operand in action.operands for name in _names_in(operand.value)]
        drawn = []
        for operand in action.operands:
            labelled = zip(operand.nodes, operand.labels, strict=False)
            chosen = [node for node, label in labelled if label in names] or operand.nodes
            drawn += chosen
            if operand.cells and chosen and len(self._lines) < _MOST_LINES:
                x = _positions(action, operand)
                lines = [_Line(action, node, x) for node in chosen if node.rows == len(x)]
                self._lines += lines[-_MOST_LINES:]
        return drawn

    def finish_chart(self) -> None:
        """Pair each line of predictions in the chart with the line of data that is nearest."""
        lines, self._lines = self._lines, []
        data = [line for line in lines if Role.LEVEL <= line.node.role <= Role.CLASS]
        data = [line for line in data if not self._registry.is_of_words(line.node)]
        for forecast in lines:
            if forecast.node.role is not Role.PREDICTION or forecast.node.pending:
                continue
            is_classed = is_discrete(forecast.node.values)
            alike = [line for line in data if is_classed or not is_discrete(line.node.values)]
            overlaps = [_overlap(forecast, line) for line in alike]
            overlaps = [one for one in overlaps if len(one.forecast_rows) >= _FEWEST_POINTS]
            if overlaps:
                self._pair(forecast, min(overlaps, key=lambda one: _distance(forecast, one)))

    def _pair(self, line: _Line, overlap: _Overlap) -> None:
        registry = self._registry
        nodes = [line.node, overlap.outcome.node]
        forecast, outcome = (pairs.observed(pairs.operand_of(node), registry) for node in nodes)
        forecast = forecast._replace(rows=overlap.forecast_rows)
        outcome = outcome._replace(rows=overlap.outcome_rows)
        shape = len(overlap.forecast_rows), 1
        node = registry.add(line.action.where, Kind.DRAW, Role.ERROR, nodes)
        node.pair = pairs.new_pair(line.action, registry, forecast, outcome, shape, Target.OUTCOME)
        self._note(line.action, [node], "drawn")


def _names_in(value: object) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items[:_MOST_LINES] if isinstance(item, str)]


def _positions(action: Operation, line: Operand) -> Array:
    """Where a line's points lie along the horizontal axis."""
    assert line.cells
    others = [operand for operand in action.operands if operand is not line]
    before = action.operands[: action.operands.index(line)]
    for operand in (action.argument("x"), *before[-1:]):
        if operand and operand is not line and _is_an_axis(operand, line.rows):
            axis = pd.Index(operand.value)
            return ticks_from(axis) if is_dated(axis) else axis.to_numpy()
    is_a_scatter = any(other.rows == line.rows and other.role > Role.CONSTANT for other in others)
    is_a_table = line.cells.values.shape[1] > 1
    if line.cells.index is None or (is_a_scatter and not is_a_table):
        return np.arange(line.rows)
    stamps = line.cells.stamps()
    return line.cells.index.to_numpy() if stamps is None else stamps


def _is_an_axis(operand: Operand, n_points: int) -> bool:
    """Dates or positions, and not another line of numbers."""
    value = operand.value
    is_a_list = isinstance(value, range | list | np.ndarray | pd.Series | pd.Index)
    if not is_a_list or np.ndim(value) != 1 or len(value) != n_points:
        return False
    axis = pd.Index(value)
    return axis.is_unique and not (operand.nodes and axis.dtype.kind == "f")


def _overlap(forecast: _Line, outcome: _Line) -> _Overlap:
    ours, theirs = pd.Index(forecast.x), pd.Index(outcome.x)
    if ours.equals(theirs):
        there = np.arange(len(ours))
    elif theirs.is_unique:
        there = theirs.get_indexer(ours)
    else:
        there = np.full(len(ours), -1)
    here = np.flatnonzero((there >= 0) & np.isfinite(forecast.node.values))
    return _Overlap(outcome, here, there[here])


def _distance(forecast: _Line, overlap: _Overlap) -> float:
    ours = forecast.node.values[overlap.forecast_rows]
    return pairs.distance(ours, overlap.outcome.node.values[overlap.outcome_rows])
