"""Tell whether a forecast, or a position, meets its outcome among an operation's operands.

``position * returns`` and ``mean_absolute_error(actual, predicted)`` are scores, and
``close * volume`` is none. The rules go by the kind of operation and by each operand's *role*:
from the lowest to the highest, `CONSTANT`, `LEVEL` (prices), `CHANGE` (returns), `CLASS` (answers
such as ``close > 100``), `SIGNAL` (indicators), `PREDICTION`, and the scores `GAIN` and `ERROR`.

Each rule returns a `Match`, or None if it sees no score. An operand is *pure* if each of its cells
follows from a few cells of the data, with no statistic in between, as a return does.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from backtest.audit.scripts.lineage.graph import Evidence, Node, Role, Target, ancestry
from backtest.audit.scripts.lineage.operands import Operand, Operation
from backtest.audit.scripts.lineage.registry import Registry
from backtest.audit.scripts.lineage.roles import SHORTEST_SERIES
from backtest.audit.scripts.operations import PRICE_KEYWORD, Kind
from backtest.audit.scripts.values import autocorrelation, is_discrete
from backtest.data import Floats

# A position that is held for some bars correlates more than this with its next row.
_HELD = 0.5
# A position in shares stays exactly as it is on more than this share of the bars.
_STEPWISE = 0.5
# A fixed factor this near to one gives a price with its slippage, or a stop, and is no holding.
_LARGEST_MARKUP = 0.5
# A mask that keeps more of the rows than this drops bad data, and picks no trades.
_KEPT_BY_A_CLEAN_UP = 0.9
# The keywords under which scikit-learn's metrics take the forecasts.
_FORECAST_KEYWORDS = ("y_pred", "y_score")
_MATCHED = {
    *(Kind.SIMULATION, Kind.METRIC, Kind.NAMED, Kind.CORRELATION, Kind.WHERE),
    *(Kind.PRODUCT, Kind.DOT, Kind.DIFFERENCE, Kind.QUOTIENT, Kind.EQUALITY),
}


class Match(NamedTuple):
    """The two operands of a score."""

    forecast: Operand
    """The forecast, the position or the decision."""
    outcome: Operand
    target: Target
    """Whether the outcome is a value that was predicted, a return, or a price to trade at."""
    evidence: Evidence = Evidence.FIRM
    """How sure it is that this is a score, and no mere description of the data."""
    is_pending: bool = False
    """Whether it is a score only after one more step, as a residual is once it is squared."""
    is_clipped: bool = False
    """Whether the position is just the sign of the same return, as in ``(delta > 0) * delta``."""
    is_either_way: bool = False
    """Whether only their times can tell the forecast from the outcome, as in ``lagged == up``."""
    is_unseen: bool = False
    """Whether the two meet inside code that the audit cannot look into."""


def match(operation: Operation, registry: Registry) -> Match | None:
    """Return the forecast and the outcome that an operation is known to score, or may.

    Only operands that are numbers or tables count, and most rules look at just the first two of
    them. Masks in subscripts and unknown formulas are left to `match_mask` and `match_formula`.
    """
    kind = operation.kind
    if kind not in _MATCHED:
        return None
    numeric = [operand for operand in operation.operands if operand.rows]
    if kind is Kind.SIMULATION:
        return _match_simulation(operation, numeric)
    if kind is Kind.METRIC and len(numeric) == 1:
        return _match_table_of_forecasts(numeric[0])
    if len(numeric) < 2:
        return None
    first, second = numeric[:2]
    if kind is Kind.NAMED:  # by the user, with `--forecast` and `--outcome`
        return Match(first, second, Target.OUTCOME)
    if kind in (Kind.METRIC, Kind.CORRELATION):
        return _match_metric(kind, first, second)
    if kind in (Kind.PRODUCT, Kind.DOT):
        return _match_product(operation, first, second, registry)
    if kind in (Kind.DIFFERENCE, Kind.QUOTIENT, Kind.EQUALITY):
        return _match_difference(operation, first, second)
    return _match_where(numeric, registry)


# Metrics and correlations


def _match_metric(kind: Kind, a: Operand, b: Operand) -> Match | None:
    """Match ``accuracy_score(actual, predicted)``, or a correlation of two operands."""
    # Metrics take the outcome first. The roles overrule that, since people swap the two.
    as_passed = sorted((a, b), key=lambda one: one.keyword in _FORECAST_KEYWORDS)
    outcome, forecast = sorted(as_passed, key=_distance_from_the_data)
    if not outcome.nodes:
        return None
    if outcome.role is Role.ERROR:  # it goes on from a score, as the area under a curve does
        return None
    is_predicted = forecast.role is Role.PREDICTION and outcome.role < Role.PREDICTION
    if kind is Kind.METRIC or is_predicted:
        return Match(forecast, outcome, Target.OUTCOME)
    return _match_correlation(forecast, outcome)


def _match_correlation(forecast: Operand, outcome: Operand) -> Match | None:
    """Match ``signal.corr(returns)``, which has no model in it and may only describe the data."""
    if _is_pure(forecast) and not _is_pure(outcome):
        outcome, forecast = forecast, outcome
    is_a_signal = Role.CLASS <= forecast.role <= Role.SIGNAL or not _is_pure(forecast)
    if is_a_signal and outcome.role <= Role.CHANGE and not forecast.role.is_score:
        return Match(forecast, outcome, Target.OUTCOME, Evidence.LOOSE)
    return None


def _distance_from_the_data(operand: Operand) -> int:
    """Rank an operand of a metric. Of two, the one with the lower rank is the outcome.

    Levels, changes and classes are all likely outcomes, and so rank the same. Signals come next,
    then gains. A constant, such as a baseline of zeros, ties with an error, and a prediction ranks
    highest of all.
    """
    if operand.role in (Role.CONSTANT, Role.PREDICTION):
        return Role.ERROR + operand.role
    return max(operand.role, Role.CLASS)


def is_like_a_metric(operation: Operation) -> bool:
    """Whether it is given a prediction and as many rows of the data, and no other table.

    The data may be levels, changes, classes or signals. The caller uses this to recognise a metric
    whose name it does not know.
    """
    tables = [operand for operand in operation.operands if operand.rows > 1]
    if len(tables) != 2:
        return False
    outcome, forecast = sorted(tables, key=lambda one: one.role)
    if outcome.rows != forecast.rows:
        return False
    return Role.LEVEL <= outcome.role <= Role.SIGNAL and forecast.role is Role.PREDICTION


def _match_table_of_forecasts(table: Operand) -> Match | None:
    """Match a metric that is given one table of outcomes and forecasts, as in Nixtla and Prophet.

    Of the table's columns of data, the outcome is the one that is nearest to the first forecast.
    """
    if table.cells is None:
        return None
    columns = [_some_columns(table, [at]) for at in range(len(table.nodes))]
    forecasts_at = [at for at, node in enumerate(table.nodes) if node.role is Role.PREDICTION]
    outcomes = [column for column in columns if Role.LEVEL <= column.role <= Role.CLASS]
    if not forecasts_at or not outcomes:
        return None
    predicted = matrix_of(columns[forecasts_at[0]])
    outcome = min(outcomes, key=lambda column: mean_distance(matrix_of(column), predicted))
    return Match(_some_columns(table, forecasts_at), outcome, Target.OUTCOME)


def _some_columns(table: Operand, which: Sequence[int]) -> Operand:
    """Return some of a table's columns as an operand. `which` holds positions among its nodes."""
    assert table.cells
    positions = [table.positions[at] for at in which]
    nodes = [table.nodes[at] for at in which]
    cells = table.cells.take(positions)
    return Operand(None, nodes, table.where, cells=cells, positions=positions, via=Kind.SUBSCRIPT)


def mean_distance(first: Floats, second: Floats) -> float:
    """Return the mean absolute difference where it is finite; infinity if it nowhere is."""
    gaps = np.abs(first - second)
    gaps = gaps[np.isfinite(gaps)]
    return float(np.mean(gaps)) if len(gaps) else np.inf


# Positions, against returns or prices


def _match_simulation(operation: Operation, numeric: list[Operand]) -> Match | None:
    """Match signals or sizes that a library trades, as in ``from_signals(close, entries, exits)``.

    Only the first table of decisions is matched. If the call is given no prices, as with
    ``WeighTarget(weights)``, the outcome is an operand without rows.
    """
    tables = [operand for operand in numeric if operand.rows > 1]
    prices = operation.argument(PRICE_KEYWORD)
    if prices not in tables:
        prices = tables[0] if len(tables) > 1 else None
    decisions = [table for table in tables if table is not prices and table.role is not Role.LEVEL]
    if not decisions:
        return None
    return Match(decisions[0], prices or Operand(None), Target.PRICE)


def _match_product(
    operation: Operation, a: Operand, b: Operand, registry: Registry
) -> Match | None:
    """Match ``position * returns`` or ``shares * close``, in either order."""
    is_a_regression = any(node.is_coefficient for node in operation.nodes)  # `slope * returns`
    is_a_square = bool(a.nodes) and a.nodes == b.nodes
    is_a_change_of_units = a.is_literal or b.is_literal  # `returns * 100`
    if is_a_regression or is_a_square or is_a_change_of_units:
        return None

    like_returns = [one for one in (a, b) if _is_a_return(one)]
    if like_returns:
        # If both look like returns, the one that moves slowly is the position.
        returns = min(like_returns, key=lambda one: (_persistence(one) > _HELD, one.role))
        position = b if returns is a else a
        return _match_position(operation, position, returns, registry)

    like_prices = [one for one in (a, b) if one.role is Role.LEVEL and not _is_discrete(one)]
    if len(like_prices) != 1 or Role.ERROR in (a.role, b.role):
        return None
    prices = like_prices[0]
    shares = b if prices is a else a
    return _match_holding(operation, shares, prices)


def _match_position(
    operation: Operation, position: Operand, returns: Operand, registry: Registry
) -> Match | None:
    """Match ``position * returns``, unless the supposed position is something else."""
    is_one_number = position.number is not None
    if is_one_number:
        if not _is_a_position_in_a_loop(operation, position, returns):
            return None
    elif returns.number is not None or any(node.is_picked for node in position.nodes):
        return None  # a column that one return scales, or the prices of a loop's trades

    if position.role is Role.LEVEL and _is_pure(position) and not _is_discrete(position):
        return None  # `volume * returns`
    if position.role is Role.CHANGE and not _is_discrete(position):
        # `momentum * returns` may size a position, or be one term of a covariance.
        if is_one_number:
            return None
        is_held = _persistence(position) > _HELD and _persistence(returns) <= _HELD
        evidence = Evidence.LIKELY if is_held else Evidence.LOOSE
        return Match(position, returns, Target.RETURN, evidence)
    is_of_columns = returns.number is None
    is_clipped = is_of_columns and _is_sign_of(position.nodes, returns.nodes, registry)
    return Match(position, returns, Target.RETURN, is_clipped=is_clipped)


def _is_a_position_in_a_loop(operation: Operation, factor: Operand, returns: Operand) -> bool:
    """Whether one number that multiplies returns is a position, and not just a scale.

    It is one only in a loop or a callback, and never against a gain. There it must multiply one
    bar's return, or itself have a role of `CLASS` or higher other than `GAIN`.
    """
    if not operation.is_repeated or returns.role is Role.GAIN:
        return False
    is_one_bar = returns.number is not None
    is_decided = factor.role >= Role.CLASS and factor.role is not Role.GAIN
    return is_one_bar or is_decided


def _match_holding(operation: Operation, shares: Operand, prices: Operand) -> Match | None:
    """Match ``shares * close``, the worth of a holding."""
    if shares.number is not None:
        is_held = _is_a_holding_in_a_loop(operation, shares, shares.number)
    elif _weighs_the_columns(shares, prices):
        return Match(shares, prices, Target.PRICE, Evidence.LIKELY)
    else:
        is_a_cross_section = operation.is_repeated and not is_a_series(shares)
        is_held = bool(shares.nodes) and (is_a_cross_section or _is_stepwise(shares))
    # One number times a column only rescales that column.
    are_alike = (shares.number is None) == (prices.number is None)
    return Match(shares, prices, Target.PRICE) if is_held and are_alike else None


def _is_a_holding_in_a_loop(operation: Operation, shares: Operand, number: float) -> bool:
    """Whether one number that multiplies a price in a loop is a count of shares.

    It is if it comes from the data. A constant is too, if it is used under a test on the data and
    is not near to one, as the factor in ``price * (1 + slippage)`` is.
    """
    if not operation.is_repeated:
        return False
    if shares.nodes:
        return True
    is_a_markup = 0 < abs(number - 1) < _LARGEST_MARKUP
    return bool(operation.conditions) and not is_a_markup


def _weighs_the_columns(weights: Operand, prices: Operand) -> bool:
    """Whether a signal gives one number for each asset, which is then bought and held."""
    n_assets = matrix_of(prices).shape[1]
    is_one_each = matrix_of(weights).shape == (n_assets, 1) and n_assets > 1
    return is_one_each and weights.role >= Role.CLASS and is_a_series(prices)


# Forecasts, against the values that they predict


def _match_difference(operation: Operation, a: Operand, b: Operand) -> Match | None:
    """Match ``actual - forecast``, ``forecast / actual`` or ``forecast == actual``.

    An operation that goes on from an earlier match, as ``(actual - forecast) / actual`` does,
    is no new one unless it is firm and the earlier one was not.
    """
    if not (a.nodes and b.nodes):  # a constant is neither a forecast nor an outcome
        return None
    found = _match_residual(operation, a, b)
    if found is None or any(node.is_coefficient for node in operation.nodes):
        return None
    residuals = (node for node in operation.nodes if not _is_carried_over(node, operation))
    earlier = [node.pending for node in residuals if node.pending]
    if found.evidence is Evidence.FIRM:
        goes_on = any(pair.evidence is Evidence.FIRM for pair in earlier)
    else:
        goes_on = bool(earlier) or any(node.is_score for node in operation.nodes)
    return None if goes_on else found


def _is_carried_over(node: Node, operation: Operation) -> bool:
    """Whether a value took in a residual of an earlier pass, as a smoother's trend does.

    It is then a part of the next forecast, and no longer a step towards that residual's score.
    """
    earlier = node.pending
    if earlier is None or earlier is node.pair or not earlier.within:
        return False
    loop = earlier.within[-1]
    return loop in operation.within and loop.lap != earlier.lap


def _match_residual(operation: Operation, a: Operand, b: Operand) -> Match | None:
    """Match the two sides of a difference, a quotient or an equality, whatever came before it."""
    outcome, forecast = sorted((a, b), key=lambda one: (one.role, not _is_pure(one)))
    if not _can_be_scored(forecast, outcome):
        return None
    is_predicted = forecast.role is Role.PREDICTION
    if operation.kind is Kind.EQUALITY:
        return _match_hits(forecast, outcome)
    if is_predicted:
        return Match(forecast, outcome, Target.OUTCOME, is_pending=True)
    if outcome.role > Role.CHANGE or forecast.role.is_score:
        return None
    if _is_an_earlier_level(outcome, operation):
        return None
    is_smoothed = forecast.role is Role.SIGNAL or not _is_pure(forecast)
    if is_smoothed:  # `close - close.rolling(20).mean()`
        return Match(forecast, outcome, Target.OUTCOME, Evidence.LIKELY, is_pending=True)
    if forecast.role is outcome.role and a.number is None:
        # `sales - sales.shift()` is at most the error of a naive forecast.
        return Match(b, a, Target.OUTCOME, Evidence.LOOSE, is_pending=True, is_either_way=True)
    return None


def _is_an_earlier_level(operand: Operand, operation: Operation) -> bool:
    """Whether it is a level that an earlier pass computed, as a smoother's is at its start."""
    if operand.number is None or operand.role is not Role.LEVEL or operand.nodes[0].is_copy:
        return False
    laps = {loop.place: loop.lap for loop in operation.within}
    reads = [read for read in operand.nodes[0].reads if read.loop in laps]
    return bool(reads) and all(read.lap < laps[read.loop] for read in reads if read.loop)


def _can_be_scored(forecast: Operand, outcome: Operand) -> bool:
    """Whether the roles and shapes of two operands allow one to be a forecast of the other."""
    if not Role.LEVEL <= outcome.role <= Role.SIGNAL or forecast.role is Role.ERROR:
        return False
    is_predicted = forecast.role is Role.PREDICTION
    are_alike = (forecast.number is None) == (outcome.number is None)
    # `close - close.mean()` only centres a column, but a model may give one number for many rows.
    if not are_alike and not (is_predicted and outcome.rows > 1):
        return False
    # A number that was read from no cell is a statistic, as in `returns.mean() / returns.std()`.
    is_a_statistic = outcome.number is not None and not any(node.reads for node in outcome.nodes)
    return is_predicted or not is_a_statistic


def _match_hits(forecast: Operand, outcome: Operand) -> Match | None:
    """Match ``predicted == actual``, or ``np.sign(signal) == np.sign(returns)``."""
    if forecast.role is Role.PREDICTION:
        return Match(forecast, outcome, Target.OUTCOME)
    are_classes = outcome.role is Role.CLASS and forecast.role <= Role.SIGNAL
    if are_classes and not (forecast.is_literal or outcome.is_literal):
        are_alike = forecast.role is outcome.role and _is_pure(forecast) and _is_pure(outcome)
        return Match(forecast, outcome, Target.OUTCOME, Evidence.LIKELY, is_either_way=are_alike)
    return None


# Masks and unknown formulas


def _match_where(numeric: list[Operand], registry: Registry) -> Match | None:
    """Match ``np.where(is_long, returns, 0)``, or a strategy's earnings in place of the returns.

    Earnings count only if they are set to zero elsewhere, which is to stay out of the market.
    """
    masks = [one for one in numeric if one.role >= Role.CLASS and _is_a_mask(one)]
    returns = [one for one in numeric if one.rows > 1 and _is_a_return(one)]
    if not masks or not returns:
        return None
    if returns[0].role is Role.GAIN and not any(one.number == 0 for one in numeric):
        return None
    if _is_sign_of(masks[0].nodes, returns[0].nodes, registry):  # `delta.where(delta > 0, 0)`
        return None
    return Match(masks[0], returns[0], Target.RETURN, Evidence.LIKELY)


def match_mask(mask: Operand, column: Operand, registry: Registry) -> Match | None:
    """Match ``returns[is_long]``, which is a score once its cells are added up.

    The column may hold prices too. There is no match for a mask that picks by name, keeps nearly
    all the rows, or only asks about that very column.
    """
    if column.role not in (Role.LEVEL, Role.CHANGE) or mask.role < Role.CLASS:
        return None
    if not _is_a_mask(mask) or _is_discrete(column):
        return None
    is_by_name = all(map(registry.is_of_words, mask.nodes))  # `df[df.ticker == "AAPL"]`
    is_a_clean_up = matrix_of(mask).mean() > _KEPT_BY_A_CLEAN_UP
    if is_by_name or is_a_clean_up or _is_sign_of(mask.nodes, column.nodes, registry):
        return None
    target = Target.RETURN if column.role is Role.CHANGE else Target.PRICE
    return Match(mask, column, target, Evidence.LIKELY, is_pending=True)


def match_formula(operation: Operation, parents: list[Node]) -> Match | None:
    """Match an unknown formula of a signal and returns, such as ``df.eval("position * ret")``.

    Only long columns among the `parents` of its result count. The decision is the last signal that
    takes a few values, or else the last of any kind. The outcome is the first column of returns.
    Failing that it is the first of prices, unless the formula is from numpy, pandas or Python.
    """
    series = [node for node in parents if node.rows >= SHORTEST_SERIES]
    signals = [node for node in series if Role.CLASS <= node.role <= Role.PREDICTION]
    outcomes = [node for node in series if node.role is Role.CHANGE]
    if not operation.keeps_meaning:  # a compiled loop over the bars may work from prices
        outcomes += [node for node in series if node.role is Role.LEVEL]
    positions = [node for node in signals if is_discrete(node.values)]
    decisions = positions or signals
    if not decisions or not outcomes:
        return None
    decision = operand_of(decisions[-1])
    outcome = operand_of(outcomes[0])
    if decision.role is Role.PREDICTION and not _is_discrete(decision):
        target = Target.OUTCOME
    elif outcome.role is Role.CHANGE:
        target = Target.RETURN
    else:
        target = Target.PRICE
    is_unseen = not operation.keeps_meaning and target is not Target.OUTCOME
    return Match(decision, outcome, target, Evidence.LIKELY, is_unseen=is_unseen)


# What an operand is like


def operand_of(node: Node) -> Operand:
    """Return a column as an operand, with the cells that it had when it was first seen."""
    assert node.cells
    return Operand(None, [node], cells=node.cells.take([node.column]))


def matrix_of(operand: Operand) -> Floats:
    """Return an operand's values as rows by columns. A single number is one by one."""
    return operand.cells.values if operand.cells else np.full((1, 1), operand.number)


def is_a_series(operand: Operand) -> bool:
    """Whether its rows seem to be times: there are many, and they are not named as assets are.

    That is `SHORTEST_SERIES` rows or more, with no index of texts. No dates are needed.
    """
    index = operand.cells.index if operand.cells else None
    is_named = index is not None and index.inferred_type == "string"
    return operand.rows >= SHORTEST_SERIES and not is_named


def _is_sign_of(masks: Sequence[Node], columns: Sequence[Node], registry: Registry) -> bool:
    """Whether a mask only asks about the very column that it picks from, as ``delta > 0`` does.

    A shifted mask does not. It is a copy, at which the walk back from the mask stops.
    """

    def asked_about(node: Node) -> Sequence[int]:
        is_a_question = node.role >= Role.CLASS or node.kind is Kind.MAGNITUDE
        is_cell_by_cell = node.kind in (Kind.COMPARISON, Kind.EQUALITY, Kind.PLAIN, Kind.MAGNITUDE)
        return node.parents if is_a_question and is_cell_by_cell and not node.is_copy else ()

    walked = ancestry((node.number for node in masks), registry.nodes, asked_about)
    subjects = [node for node in walked.values() if node.rows and not asked_about(node)]
    return bool(subjects) and all(node in columns for node in subjects)


def _is_pure(operand: Operand) -> bool:
    return all(node.is_pure for node in operand.nodes)


def _is_discrete(operand: Operand) -> bool:
    """Whether it has many rows and only a few values, as a signal of -1, 0 and 1 has."""
    return operand.rows >= SHORTEST_SERIES and is_discrete(matrix_of(operand))


def _is_a_mask(operand: Operand) -> bool:
    return operand.rows > 1 and bool(np.isin(matrix_of(operand), (0, 1)).all())


def _persistence(operand: Operand) -> float:
    """Return the correlation of each row with the next; 0 if it is no series."""
    return autocorrelation(matrix_of(operand)) if is_a_series(operand) else 0.0


def _is_stepwise(operand: Operand) -> bool:
    """Whether it takes few values, or mostly stays as it is from row to row, as holdings do.

    NaN counts as 0.
    """
    values = np.nan_to_num(matrix_of(operand))
    return _is_discrete(operand) or bool((values[1:] == values[:-1]).mean() > _STEPWISE)


def _is_a_return(operand: Operand) -> bool:
    """Whether it is something that a position could earn."""
    if _is_discrete(operand):
        return False
    # What a strategy earned can be scaled or timed in its turn. So can a hedged return, such as
    # `stock - beta * market`, which is on record as a regression's residual.
    is_hedged = operand.role is Role.PREDICTION and all(node.pending for node in operand.nodes)
    if operand.role is Role.GAIN or is_hedged:
        return is_a_series(operand) and _persistence(operand) < _HELD  # and so no equity curve
    return operand.role is Role.CHANGE
