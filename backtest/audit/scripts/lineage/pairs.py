"""Does a forecast, or a position, meet its outcome among an operation's operands?"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.scripts.lineage.graph import (
    Evidence,
    Node,
    Observed,
    Pair,
    Reads,
    Role,
    Stamps,
    Target,
    ancestry,
    numbers_of,
)
from backtest.audit.scripts.lineage.registry import Operand, Registry
from backtest.audit.scripts.lineage.roles import SHORTEST_SERIES, Operation
from backtest.audit.scripts.operations import PRICE_KEYWORD, Kind
from backtest.audit.scripts.values import Cells, is_discrete, labels_as_cells, persistence
from backtest.data import Floats, Ints, Times

# A position that is held for some bars correlates at least this much with its next row.
_HELD = 0.5
# A position in shares stays exactly as it is on at least this share of the bars.
_STEPWISE = 0.5
# A fixed factor this near to one gives a price with its slippage, or a stop, and is no holding.
_LARGEST_MARKUP = 0.5
# A mask that keeps more of the rows than this drops bad data, and picks no trades.
_KEPT_BY_A_CLEAN_UP = 0.9
_ONE_CELL = Cells(np.zeros((1, 1)))


class Match(NamedTuple):
    forecast: Operand
    outcome: Operand
    target: Target
    evidence: Evidence = Evidence.FIRM
    is_pending: bool = False
    """Whether it is a score only once its sign is dropped, as a residual is."""
    is_clipped: bool = False


def match(action: Operation, registry: Registry) -> Match | None:
    """The pair that an operation is known to score, or may."""
    numeric = [operand for operand in action.operands if operand.rows]
    kind = action.kind
    if kind in (Kind.METRIC, Kind.CORRELATION, Kind.NAMED):
        return _in_a_metric(action, numeric)
    if kind is Kind.SIMULATION:
        return _in_a_simulation(action, numeric)
    if len(numeric) >= 2:
        if kind in (Kind.PRODUCT, Kind.DOT):
            return _in_a_product(action, numeric[0], numeric[1], registry)
        if kind in (Kind.DIFFERENCE, Kind.QUOTIENT, Kind.EQUALITY):
            return _in_a_difference(action, numeric[0], numeric[1])
        if kind is Kind.WHERE:
            return _in_a_selection(numeric, registry)
    return None


def _in_a_metric(action: Operation, numeric: list[Operand]) -> Match | None:
    if action.kind is Kind.NAMED:
        if len(numeric) < 2:
            return None
        return Match(numeric[0], numeric[1], Target.OUTCOME)
    if len(numeric) == 1 and action.kind is Kind.METRIC:
        return in_one_table(numeric[0])
    if len(numeric) < 2 or min(numeric[0].rows, numeric[1].rows) < 1:
        return None
    # Metrics take the outcome first. The roles overrule that, since people swap the two.
    given = sorted(numeric[:2], key=lambda one: one.keyword in ("y_pred", "y_score"))
    outcome, forecast = sorted(given, key=_distance_from_the_data)
    if not outcome.nodes:
        return None
    if outcome.role is Role.ERROR:  # it goes on from a score, as the area under a curve does
        return None
    if action.kind is Kind.METRIC or forecast.role is Role.PREDICTION > outcome.role:
        return Match(forecast, outcome, Target.OUTCOME)
    if _is_pure(forecast) and not _is_pure(outcome):
        outcome, forecast = forecast, outcome
    is_a_signal = Role.CLASS <= forecast.role <= Role.SIGNAL or not _is_pure(forecast)
    if is_a_signal and outcome.role <= Role.CHANGE and not forecast.role.is_score:
        return Match(forecast, outcome, Target.OUTCOME, Evidence.LOOSE)
    return None


def is_like_a_metric(action: Operation) -> bool:
    """Whether it is given a prediction and as many rows of the data, and no other table."""
    tables = sorted((one for one in action.operands if one.rows > 1), key=lambda one: one.role)
    if len(tables) != 2 or tables[0].rows != tables[1].rows:
        return False
    return Role.LEVEL <= tables[0].role <= Role.SIGNAL and tables[1].role is Role.PREDICTION


def _distance_from_the_data(operand: Operand) -> int:
    if operand.role in (Role.CONSTANT, Role.PREDICTION):
        return Role.ERROR + operand.role
    return max(operand.role, Role.CLASS)


def in_one_table(table: Operand) -> Match | None:
    """A table with a column of outcomes and columns of forecasts, as Nixtla and Prophet give."""
    if table.cells is None:
        return None
    columns = [column_of(table, at) for at in range(len(table.nodes))]
    forecasts = [at for at, node in enumerate(table.nodes) if node.role is Role.PREDICTION]
    outcomes = [one for one in columns if Role.LEVEL <= one.role <= Role.CLASS]
    if not forecasts or not outcomes:
        return None
    predicted = _values(columns[forecasts[0]])
    outcome = min(outcomes, key=lambda one: distance(_values(one), predicted))
    return Match(column_of(table, *forecasts), outcome, Target.OUTCOME)


def column_of(table: Operand, *which: int) -> Operand:
    """Some of a table's known columns, as an operand."""
    assert table.cells
    positions = [table.positions[at] for at in which]
    nodes = [table.nodes[at] for at in which]
    cells = table.cells.take(positions)
    return Operand(None, nodes, table.where, cells=cells, positions=positions, via=Kind.SUBSCRIPT)


def distance(first: Floats, second: Floats) -> float:
    gaps = np.abs(first - second)
    gaps = gaps[np.isfinite(gaps)]
    return float(np.mean(gaps)) if len(gaps) else np.inf


def _in_a_simulation(action: Operation, numeric: list[Operand]) -> Match | None:
    """Signals or sizes that are handed to a library, which trades them at the prices."""
    tables = [operand for operand in numeric if operand.rows > 1]
    prices = action.argument(PRICE_KEYWORD)
    if prices not in tables:
        prices = tables[0] if len(tables) > 1 else None
    decisions = [table for table in tables if table is not prices and table.role is not Role.LEVEL]
    if not decisions:
        return None
    return Match(decisions[0], prices or Operand(None), Target.PRICE)


def _in_a_product(action: Operation, a: Operand, b: Operand, registry: Registry) -> Match | None:
    is_a_regression = any(node.is_coefficient for node in action.nodes)
    if is_a_regression or (a.nodes and a.nodes == b.nodes):
        return None
    if a.is_literal or b.is_literal:
        return None
    candidates = [one for one in (a, b) if _is_a_return(one)]
    if candidates:
        outcome = min(candidates, key=lambda one: (_persistence(one) > _HELD, one.role))
        position = b if outcome is a else a
        return _earning(action, position, outcome, registry)
    prices = [one for one in (a, b) if one.role is Role.LEVEL and not _is_discrete(one)]
    if len(prices) != 1 or Role.ERROR in (a.role, b.role):
        return None
    shares = b if prices[0] is a else a
    if shares.number is not None:
        is_a_markup = not shares.nodes and 0 < abs(shares.number - 1) < _LARGEST_MARKUP
        is_held = action.is_repeated and (shares.nodes or action.conditions) and not is_a_markup
    elif _weighs_the_columns(shares, prices[0]):
        return Match(shares, prices[0], Target.PRICE, Evidence.LIKELY)
    else:
        is_a_cross_section = action.is_repeated and not is_a_series(shares)
        is_held = shares.nodes and (is_a_cross_section or _is_stepwise(shares))
    is_aligned = (shares.number is None) == (prices[0].number is None)
    return Match(shares, prices[0], Target.PRICE) if is_held and is_aligned else None


def _weighs_the_columns(weights: Operand, prices: Operand) -> bool:
    """Whether a signal gives one number for each asset, which is then bought and held."""
    n_assets = _values(prices).shape[1]
    is_one_each = _values(weights).shape == (n_assets, 1) and n_assets > 1
    return is_one_each and weights.role >= Role.CLASS and is_a_series(prices)


def _earning(
    action: Operation, position: Operand, returns: Operand, registry: Registry
) -> Match | None:
    if position.number is not None:
        # One number times a series scales it. In a loop, or from a signal, it is a position.
        is_decided = position.role >= Role.CLASS and position.role is not Role.GAIN
        is_each_bar = action.is_repeated and returns.number is not None
        if not (is_each_bar or (is_decided and action.is_repeated and returns.role < Role.GAIN)):
            return None
        if returns.role is Role.GAIN:
            return None
    elif returns.number is not None or any(node.is_picked for node in position.nodes):
        return None
    if position.role is Role.LEVEL and _is_pure(position) and not _is_discrete(position):
        return None  # a volume, say
    if position.role is Role.CHANGE and not _is_discrete(position):
        is_held = _persistence(position) > _HELD and not _persistence(returns) > _HELD
        if position.number is not None:
            return None
        return Match(
            position, returns, Target.RETURN, Evidence.LIKELY if is_held else Evidence.LOOSE
        )
    is_clipped = _is_sign_of(position.nodes, returns.nodes, registry)
    return Match(position, returns, Target.RETURN, is_clipped=is_clipped)


def _in_a_difference(action: Operation, a: Operand, b: Operand) -> Match | None:
    """None also if it goes on from a score that is as sure, as a relative error does."""
    found = _as_residual(action, a, b)
    if found is None or any(node.is_coefficient for node in action.nodes):
        return None
    residuals = [node.pending for node in action.nodes if node.pending]
    if found.evidence is Evidence.FIRM:
        return None if any(pair.evidence is Evidence.FIRM for pair in residuals) else found
    return None if residuals or any(node.is_score for node in action.nodes) else found


def _as_residual(action: Operation, a: Operand, b: Operand) -> Match | None:
    outcome, forecast = sorted((a, b), key=lambda one: (one.role, not _is_pure(one)))
    if not Role.LEVEL <= outcome.role <= Role.SIGNAL or forecast.role is Role.ERROR:
        return None
    is_predicted = forecast.role is Role.PREDICTION
    if (a.number is None) != (b.number is None) and not (is_predicted and outcome.rows > 1):
        return None
    is_a_statistic = outcome.number is not None and not any(node.reads for node in outcome.nodes)
    if is_a_statistic and not is_predicted:  # as a mean is, over a standard deviation
        return None
    if action.kind is Kind.EQUALITY:
        if is_predicted:
            return Match(forecast, outcome, Target.OUTCOME)
        are_classes = outcome.role is Role.CLASS and forecast.role <= Role.SIGNAL
        if are_classes and not (a.is_literal or b.is_literal):
            return Match(forecast, outcome, Target.OUTCOME, Evidence.LIKELY)
        return None
    if is_predicted:
        return Match(forecast, outcome, Target.OUTCOME, is_pending=True)
    if outcome.role > Role.CHANGE or forecast.role.is_score:
        return None
    is_smoothed = forecast.role is Role.SIGNAL or not _is_pure(forecast)
    if forecast.role is outcome.role and not is_smoothed:  # at most a naive forecast
        if a.number is not None:
            return None
        return Match(b, a, Target.OUTCOME, Evidence.LOOSE, is_pending=True)
    if is_smoothed:
        return Match(forecast, outcome, Target.OUTCOME, Evidence.LIKELY, is_pending=True)
    return None


def _in_a_selection(numeric: list[Operand], registry: Registry) -> Match | None:
    """As in ``where(is_long, returns, 0)``."""
    masks = [one for one in numeric if one.role >= Role.CLASS and _is_a_mask(one)]
    returns = [one for one in numeric if one.rows > 1 and _is_a_return(one)]
    if not masks or not returns or returns[0].role is Role.GAIN:
        return None
    if _is_sign_of(masks[0].nodes, returns[0].nodes, registry):
        return None
    return Match(masks[0], returns[0], Target.RETURN, Evidence.LIKELY)


def by_mask(mask: Operand, column: Operand, registry: Registry) -> Match | None:
    """As in ``returns[is_long]``, which is a score once its cells are added up."""
    if column.role not in (Role.LEVEL, Role.CHANGE) or mask.role < Role.CLASS:
        return None
    if not _is_a_mask(mask) or _is_discrete(column):
        return None
    is_by_name = all(map(registry.is_of_words, mask.nodes))
    is_a_clean_up = _values(mask).mean() > _KEPT_BY_A_CLEAN_UP
    if is_by_name or is_a_clean_up or _is_sign_of(mask.nodes, column.nodes, registry):
        return None
    target = Target.RETURN if column.role is Role.CHANGE else Target.PRICE
    return Match(mask, column, target, Evidence.LIKELY, is_pending=True)


def in_any_formula(action: Operation, columns: list[Node]) -> Match | None:
    """A formula that the table does not know, over both a signal and returns or prices."""
    series = [node for node in columns if node.rows >= SHORTEST_SERIES]
    decisions = [node for node in series if Role.CLASS <= node.role <= Role.PREDICTION]
    outcomes = [node for node in series if node.role is Role.CHANGE]
    if not action.keeps_meaning:  # such as a compiled loop over the bars
        outcomes += [node for node in series if node.role is Role.LEVEL]
    decisions = [node for node in decisions if is_discrete(node.values)] or decisions
    if not decisions or not outcomes:
        return None
    decision, outcome = operand_of(decisions[-1]), operand_of(outcomes[0])
    if decisions[-1].role is Role.PREDICTION and not _is_discrete(decision):
        return Match(decision, outcome, Target.OUTCOME, Evidence.LIKELY)
    target = Target.RETURN if outcome.role is Role.CHANGE else Target.PRICE
    return Match(decision, outcome, target, Evidence.LIKELY)


def operand_of(node: Node) -> Operand:
    """A column as it was when it was first seen."""
    assert node.cells
    return Operand(None, [node], cells=node.cells.take([node.column]))


def _is_sign_of(masks: Sequence[Node], columns: Sequence[Node], registry: Registry) -> bool:
    """Whether a mask only asks about the very column that it picks from."""

    def unshifted_parents(node: Node) -> Sequence[int]:
        is_a_question = node.role >= Role.CLASS or node.kind is Kind.MAGNITUDE
        is_local = node.kind in (Kind.COMPARISON, Kind.EQUALITY, Kind.PLAIN, Kind.MAGNITUDE)
        return node.parents if is_a_question and is_local and not node.is_copy else ()

    asked = ancestry((node.number for node in masks), registry.nodes, unshifted_parents)
    leaves = [node for node in asked.values() if node.rows and not unshifted_parents(node)]
    return bool(leaves) and all(node in columns for node in leaves)


def _values(operand: Operand) -> Floats:
    return operand.cells.values if operand.cells else np.full((1, 1), operand.number)


def _is_pure(operand: Operand) -> bool:
    return all(node.is_pure for node in operand.nodes)


def _is_discrete(operand: Operand) -> bool:
    return operand.rows >= SHORTEST_SERIES and is_discrete(_values(operand))


def _is_a_mask(operand: Operand) -> bool:
    return operand.rows > 1 and bool(np.isin(_values(operand), (0, 1)).all())


def is_a_series(operand: Operand) -> bool:
    """And no cross-section, whose rows are assets."""
    index = operand.cells.index if operand.cells else None
    is_named = index is not None and index.inferred_type == "string"
    return operand.rows >= SHORTEST_SERIES and not is_named


def _persistence(operand: Operand) -> float:
    return persistence(_values(operand)) if is_a_series(operand) else 0.0


def _is_stepwise(operand: Operand) -> bool:
    values = np.nan_to_num(_values(operand))
    return _is_discrete(operand) or bool((values[1:] == values[:-1]).mean() > _STEPWISE)


def _is_a_return(operand: Operand) -> bool:
    if _is_discrete(operand):
        return False
    # What a strategy earned can be scaled or timed in its turn, and so can a hedged return.
    is_hedged = operand.role is Role.PREDICTION and all(node.pending for node in operand.nodes)
    if operand.role is Role.GAIN or is_hedged:
        return is_a_series(operand) and _persistence(operand) < _HELD
    return operand.role is Role.CHANGE


# From a match to a pair, whose two sides lie on one grid


def pair_from(found: Match, action: Operation, registry: Registry) -> Pair | None:
    """None if the two sides cannot be lined up."""
    forecast = observed(found.forecast, registry)
    outcome: Observed | Reads | Stamps
    if not found.outcome.rows:
        stamps = found.forecast.cells.stamps() if found.forecast.cells else None
        if stamps is None:
            return None
        outcome = Stamps(stamps)
        shape = _values(found.forecast).shape
    elif found.outcome.number is not None and found.outcome.nodes[0].reads:
        outcome = Reads([found.outcome.nodes[0].reads], (found.outcome.nodes[0].number,))
        shape = (1, 1)
        if found.forecast.number is None:
            forecast = forecast._replace(how="whole")
    else:
        outcome = observed(found.outcome, registry)
        lined_up = _lined_up(forecast, outcome, found, action)
        if lined_up is None:
            return None
        forecast, outcome, shape = lined_up
    return new_pair(action, registry, forecast, outcome, shape, found.target, found.evidence)


def new_pair(action: Operation, registry: Registry, *facts: object) -> Pair:
    place = action.where.place
    pair = Pair(place[0], action.within, len(registry.nodes), *facts)  # type: ignore[arg-type]
    pair.callers = action.where.callers
    pair.conditions = numbers_of(action.conditions)
    return pair


def observed(operand: Operand, registry: Registry) -> Observed:
    numbers = tuple(node.number for node in operand.nodes)
    if operand.where is None:
        node = operand.nodes[0]
        assert node.probe
        return Observed(node.probe, numbers, columns=np.array([node.column]))
    value = operand.cells or operand.number
    assert value is not None
    columns = operand.positions if operand.via is Kind.SUBSCRIPT else None
    return Observed(registry.probe(operand.where, value, columns), numbers)


def _lined_up(
    forecast: Observed, outcome: Observed, found: Match, action: Operation
) -> tuple[Observed, Observed, tuple[int, int]] | None:
    """The two sides on one grid, as pandas aligns them or numpy broadcasts them; and its shape."""
    ours = found.forecast.cells or _ONE_CELL
    theirs = found.outcome.cells or _ONE_CELL
    our_rows, our_columns = ours.values.shape
    n_rows, n_columns = theirs.values.shape
    is_a_vector = our_columns == 1 < our_rows and not _shares_rows(ours, theirs)
    if is_a_vector and n_columns > 1:  # weights for the assets, which hold for all the rows
        forecast = forecast._replace(how="turned")
        if assets := _twins(ours.index, pd.Index(theirs.labels or ())):
            shape = n_rows, len(assets[0])
            return forecast._replace(rows=assets[0]), outcome._replace(columns=assets[1]), shape
        return (forecast, outcome, (n_rows, n_columns)) if our_rows == n_columns else None

    ignores_labels = action.kind is Kind.METRIC and our_rows == n_rows
    if not ignores_labels and (rows := _twins(ours.index, theirs.index)):
        forecast = forecast._replace(rows=rows[0])
        outcome = outcome._replace(rows=rows[1])
        n_rows = len(rows[0])
    elif our_rows not in (1, n_rows):
        if n_rows > 1 and action.kind is not Kind.DOT:
            return None
        forecast = forecast._replace(how="whole")

    if min(our_columns, n_columns) == 1:
        return forecast, outcome, (n_rows, max(our_columns, n_columns))
    if columns := _twins(pd.Index(ours.labels or ()), pd.Index(theirs.labels or ())):
        shape = n_rows, len(columns[0])
        return forecast._replace(columns=columns[0]), outcome._replace(columns=columns[1]), shape
    if our_columns != n_columns:  # the first outcome stands for all
        outcome = outcome._replace(columns=np.zeros(1, dtype=int))
    return forecast, outcome, (n_rows, our_columns)


def _shares_rows(ours: Cells, theirs: Cells) -> bool:
    if ours.index is not None and theirs.index is not None:
        return bool(ours.index[:: len(ours.index) // 5 + 1].isin(theirs.index).any())
    return len(ours.values) == len(theirs.values) != theirs.values.shape[1]


def _twins(ours: "Times | None", theirs: "Times | None") -> tuple[Ints, Ints] | None:
    """The positions of the labels that two axes share; None if they pair off as they stand."""
    if ours is None or theirs is None or not len(theirs) or ours.equals(theirs):
        return None
    if not ours.is_unique or ours.nlevels != theirs.nlevels:
        return None
    there = ours.get_indexer(theirs)
    shared = np.flatnonzero(there >= 0)
    return (there[shared], shared) if len(shared) else None


def names_of(key: Operand, registry: Registry) -> Observed | None:
    """The key as a forecast, if it is a list of the assets that a signal picked."""
    names = labels_as_cells(key.value)
    if names is None or key.where is None or not all(isinstance(one, str) for one in key.value):
        return None
    numbers = tuple(node.number for node in key.nodes)
    probe = registry.probe(key.where, names)
    probe.holds_names = True
    return Observed(probe, numbers, how="whole")
