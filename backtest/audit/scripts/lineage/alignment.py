"""Lay a forecast and its outcome on one grid of rows and columns, which makes them a *pair*.

The audit asks of each cell of that grid whether its forecast moved before its outcome was known.
So the two sides are lined up as the script's own operation lined them up: by label as in pandas,
or by position and broadcasting as in numpy. A side is usually `Observed`: a *probe*, which is a
value that later runs look up and compare, with the rows and columns to take from it.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.scripts.lineage.graph import (
    Evidence,
    Observed,
    Orders,
    Pair,
    Reads,
    Stamps,
    Target,
    node_numbers,
)
from backtest.audit.scripts.lineage.operands import Operand, Operation
from backtest.audit.scripts.lineage.pairs import Match, matrix_of
from backtest.audit.scripts.lineage.registry import Registry
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.values import Cells, names_as_cells
from backtest.data import Ints, Times

# Only this many labels of an index are looked up in another, to keep it quick.
_LABELS_TRIED = 5
# The shape of a side that is a single number.
_ONE_CELL = Cells(np.zeros((1, 1)))


class Grid(NamedTuple):
    """The two sides of a pair, lined up, and the numbers of rows and columns that they fill."""

    forecast: Observed | Orders
    outcome: Observed | Reads | Stamps
    shape: tuple[int, int]


class _Shared(NamedTuple):
    """The position of each shared label, on the forecast's axis and on the outcome's."""

    in_forecast: Ints
    in_outcome: Ints


def pair_from(found: Match, operation: Operation, registry: Registry) -> Pair | None:
    """Return the pair of two matched operands, or None if they cannot be lined up."""
    grid = _grid_of(found, operation.kind, registry)
    if grid is None:
        return None
    pair = new_pair(operation, registry, grid, found.target, found.evidence)
    pair.is_either_way = found.is_either_way
    pair.is_unseen = found.is_unseen
    return pair


def new_pair(
    operation: Operation,
    registry: Registry,
    grid: Grid,
    target: Target,
    evidence: Evidence = Evidence.FIRM,
) -> Pair:
    """Return a pair that an operation scores, with its site, loops, callers and conditions."""
    return Pair(
        site=operation.where.place[0],
        within=operation.within,
        order=len(registry.nodes),
        forecast=grid.forecast,
        outcome=grid.outcome,
        shape=grid.shape,
        target=target,
        evidence=evidence,
        lap=operation.within[-1].lap if operation.within else 0,
        callers=operation.where.callers,
        conditions=node_numbers(operation.conditions),
    )


def observed(operand: Operand, registry: Registry) -> Observed:
    """Return a number or a table as one side of a pair, with a probe for later runs to compare."""
    numbers = tuple(node.number for node in operand.nodes)
    if operand.where is None:  # it stands for one column, which is compared where it was made
        node = operand.nodes[0]
        assert node.probe
        return Observed(node.probe, numbers, columns=np.array([node.column]))
    value = operand.cells or operand.number
    assert value is not None
    is_part_of_a_table = operand.via is Kind.SUBSCRIPT
    columns = operand.positions if is_part_of_a_table else None
    return Observed(registry.probe(operand.where, value, columns), numbers)


def observed_names(key: Operand, registry: Registry) -> Observed | None:
    """Return the `winners` of ``returns[winners]`` as a forecast that moves as a whole.

    Returns None unless it is a collection of texts that later runs can look up.
    """
    names = names_as_cells(key.value)
    if names is None or key.where is None or not all(isinstance(one, str) for one in key.value):
        return None
    numbers = tuple(node.number for node in key.nodes)
    probe = registry.probe(key.where, names)
    probe.holds_names = True
    return Observed(probe, numbers, how="whole")


def _grid_of(found: Match, kind: Kind, registry: Registry) -> Grid | None:
    """Line up a match whose outcome is unseen, one number from a loop, or a table.

    None means that the sides cannot be lined up, or that the outcome is unseen and the forecast has
    no dates to go by.
    """
    forecast = observed(found.forecast, registry)

    if not found.outcome.rows:  # a library holds the prices, so each decision goes by its date
        stamps = found.forecast.cells.stamps() if found.forecast.cells else None
        if stamps is None:
            return None
        return Grid(forecast, Stamps(stamps), matrix_of(found.forecast).shape)

    if found.outcome.number is not None and found.outcome.nodes[0].reads:  # `returns[i]`
        cell = found.outcome.nodes[0]
        if found.forecast.number is None:
            forecast = forecast._replace(how="whole")
        return Grid(forecast, Reads([cell.reads], (cell.number,)), (1, 1))

    outcome = observed(found.outcome, registry)
    forecast_cells = found.forecast.cells or _ONE_CELL
    outcome_cells = found.outcome.cells or _ONE_CELL
    if _is_one_weight_per_asset(forecast_cells, outcome_cells):
        return _grid_of_weights(forecast, outcome, forecast_cells, outcome_cells)
    return _grid_of_tables(forecast, outcome, forecast_cells, outcome_cells, kind)


def _is_one_weight_per_asset(forecast: Cells, outcome: Cells) -> bool:
    """Whether the forecast runs along the outcome's columns, as in ``returns @ weights``."""
    n_rows, n_columns = forecast.values.shape
    is_a_vector = n_columns == 1 and n_rows > 1
    return is_a_vector and not _shares_rows(forecast, outcome) and outcome.values.shape[1] > 1


def _shares_rows(vector: Cells, table: Cells) -> bool:
    """Whether a vector runs along the table's rows.

    If both have an index, one shared label among the few that are tried is enough. Otherwise the
    lengths must agree, and a square table gives False, so the vector counts as weights.
    """
    if vector.index is not None and table.index is not None:
        some_labels = vector.index[:: len(vector.index) // _LABELS_TRIED + 1]
        return bool(some_labels.isin(table.index).any())
    n_rows, n_columns = table.values.shape
    return bool(len(vector.values) == n_rows and n_rows != n_columns)


def _grid_of_weights(
    forecast: Observed, outcome: Observed, weights: Cells, table: Cells
) -> Grid | None:
    """Set one weight for each asset against all the rows of that asset's column.

    Assets are matched by label, and those on one side only are left out. Failing that they go by
    position, and None means that there is not one weight for each column.
    """
    n_rows, n_columns = table.values.shape
    forecast = forecast._replace(how="turned")
    assets = _shared_labels(weights.index, _column_labels(table))
    if assets:
        forecast = forecast._replace(rows=assets.in_forecast)
        outcome = outcome._replace(columns=assets.in_outcome)
        return Grid(forecast, outcome, (n_rows, len(assets.in_forecast)))
    if len(weights.values) != n_columns:
        return None
    return Grid(forecast, outcome, (n_rows, n_columns))


def _grid_of_tables(
    forecast: Observed, outcome: Observed, forecast_cells: Cells, outcome_cells: Cells, kind: Kind
) -> Grid | None:
    """Line up two tables, first by their rows and then by their columns.

    Where labels are matched, only the shared ones are kept. Returns None if rows that go by
    position differ in number, unless one side has a single row or it is a dot product.
    """
    forecast_length, forecast_width = forecast_cells.values.shape
    n_rows, outcome_width = outcome_cells.values.shape

    # A metric turns its operands into arrays, and so pairs them off by position.
    ignores_labels = kind is Kind.METRIC and forecast_length == n_rows
    rows = None if ignores_labels else _shared_labels(forecast_cells.index, outcome_cells.index)
    if rows:
        forecast = forecast._replace(rows=rows.in_forecast)
        outcome = outcome._replace(rows=rows.in_outcome)
        n_rows = len(rows.in_forecast)
    elif forecast_length not in (1, n_rows):
        if n_rows > 1 and kind is not Kind.DOT:
            return None
        forecast = forecast._replace(how="whole")  # all of it bears on each outcome

    if min(forecast_width, outcome_width) == 1:  # the one column is broadcast
        return Grid(forecast, outcome, (n_rows, max(forecast_width, outcome_width)))
    columns = _shared_labels(_column_labels(forecast_cells), _column_labels(outcome_cells))
    if columns:
        forecast = forecast._replace(columns=columns.in_forecast)
        outcome = outcome._replace(columns=columns.in_outcome)
        return Grid(forecast, outcome, (n_rows, len(columns.in_forecast)))
    if forecast_width != outcome_width:  # the first outcome stands for all
        outcome = outcome._replace(columns=np.zeros(1, dtype=int))
    return Grid(forecast, outcome, (n_rows, forecast_width))


def _column_labels(cells: Cells) -> Times:
    return pd.Index(cells.labels or ())


def _shared_labels(forecast: "Times | None", outcome: "Times | None") -> _Shared | None:
    """Return the positions of the labels that two axes share, in the outcome's order.

    None means that only positions are left to go by: the axes are equal, one has no labels, they
    share none or differ in their levels, or the forecast's labels repeat.
    """
    if forecast is None or outcome is None or not len(outcome) or forecast.equals(outcome):
        return None
    if not forecast.is_unique or forecast.nlevels != outcome.nlevels:
        return None
    in_forecast = forecast.get_indexer(outcome)
    in_outcome = np.flatnonzero(in_forecast >= 0)
    if not len(in_outcome):
        return None
    return _Shared(in_forecast[in_outcome], in_outcome)
