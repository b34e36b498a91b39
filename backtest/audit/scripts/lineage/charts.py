"""Find the forecasts that are drawn over their outcomes."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.scripts.lineage import pairs
from backtest.audit.scripts.lineage.graph import Node, Observed, Pair, Role, Shown, Target
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.registry import Operand, Registry
from backtest.audit.scripts.lineage.roles import Operation
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.values import is_discrete, ticks_from
from backtest.data import Array, Ints, is_dated

# A chart with more lines than this is drawn in a loop, one marker at a time.
_MOST_LINES = 40
_FEWEST_POINTS = 3


class _Line(NamedTuple):
    action: Operation
    node: Node
    x: Array


class Charts:
    def __init__(self, registry: Registry, recording: Recording) -> None:
        self._registry = registry
        self._recording = recording
        self._lines: list[_Line] = []

    def draw(self, action: Operation) -> list[Node]:
        """The nodes that a call draws."""
        names = [name for operand in action.operands for name in _names_in(operand.value)]
        drawn = []
        for operand in action.operands:
            labelled = list(zip(operand.nodes, operand.labels, strict=False))
            chosen = [node for node, label in labelled if label in names] or operand.nodes
            drawn += chosen
            if operand.cells and len(self._lines) < _MOST_LINES:
                x = _positions(action, operand)
                lines = [_Line(action, node, x) for node in chosen if node.rows == len(x)]
                self._lines += lines[-_MOST_LINES:]
        return drawn

    def finish(self) -> None:
        """Pair each line of predictions in the chart with the line of data that is nearest."""
        lines, self._lines = self._lines, []
        data = [line for line in lines if Role.LEVEL <= line.node.role <= Role.CLASS]
        for forecast in lines:
            if forecast.node.role is not Role.PREDICTION or forecast.node.pending:
                continue
            alike = [one for one in data if is_discrete(forecast.node.values) or not is_discrete(one.node.values)]
            overlaps = [(line, _shared(forecast, line)) for line in alike]
            overlaps = [one for one in overlaps if len(one[1][0]) >= _FEWEST_POINTS]
            if overlaps:
                outcome, rows = min(overlaps, key=lambda one: _distance(forecast, *one))
                self._show(forecast, outcome, rows)

    def _show(self, forecast: _Line, outcome: _Line, rows: tuple[Ints, Ints]) -> None:
        sides = []
        for line, its_rows in zip((forecast, outcome), rows, strict=True):
            side: Observed = pairs.observed(pairs.operand_of(line.node), self._registry)
            sides.append(side._replace(rows=its_rows))
        action = forecast.action
        shape = len(rows[0]), 1
        pair: Pair = pairs.new_pair(action, self._registry, *sides, shape, Target.OUTCOME)
        node = self._registry.add(action.where, Kind.DRAW, Role.ERROR, [forecast.node, outcome.node])
        node.pair = pair
        where = action.where
        shown = Shown(where.place, where.callers, (node.number,), "drawn", node.number)
        self._recording.shown.append(shown)


def _names_in(value: object) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items[:_MOST_LINES] if isinstance(item, str)]


def _positions(action: Operation, line: Operand) -> Array:
    """Where a line's points lie along the horizontal axis."""
    assert line.cells
    before = action.operands[: action.operands.index(line)]
    for operand in [action.argument("x"), *before[-1:]]:
        value = operand.value if operand and operand is not line else None
        is_a_list = isinstance(value, range | list | np.ndarray | pd.Series | pd.Index)
        is_an_axis = is_a_list and np.ndim(value) == 1 and len(value) == line.rows  # type: ignore[arg-type]
        if is_an_axis and operand and not (operand.nodes and operand.role > Role.LEVEL):
            axis = pd.Index(value)  # type: ignore[arg-type]
            if axis.is_unique and not (operand.nodes and axis.dtype.kind == "f"):
                return ticks_from(axis) if is_dated(axis) else axis.to_numpy()
    if (stamps := line.cells.stamps()) is not None:
        return stamps
    index = line.cells.index
    is_scatter = any(operand.cells and operand.nodes for operand in action.operands if operand is not line)
    return np.arange(line.rows) if index is None or is_scatter else index.to_numpy()


def _shared(forecast: _Line, outcome: _Line) -> tuple[Ints, Ints]:
    """The rows of each at which both have a point."""
    ours, theirs = pd.Index(forecast.x), pd.Index(outcome.x)
    if ours.equals(theirs):
        there = np.arange(len(ours))
    elif theirs.is_unique:
        there = theirs.get_indexer(ours)
    else:
        there = np.full(len(ours), -1)
    here = np.flatnonzero((there >= 0) & np.isfinite(forecast.node.values))
    return here, there[here]


def _distance(forecast: _Line, outcome: _Line, rows: tuple[Ints, Ints]) -> float:
    return pairs.distance(forecast.node.values[rows[0], None], outcome.node.values[rows[1], None])
