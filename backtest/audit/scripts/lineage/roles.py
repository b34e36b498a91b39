"""Decide what a computed value stands for: a price, a return, a signal, a prediction or a score.

That is its *role*. From the lowest to the highest the roles are `LEVEL` (prices), `CHANGE`
(returns), `CLASS` (answers such as ``close > 100``), `SIGNAL` (indicators and statistics),
`PREDICTION`, and the scores `GAIN` and `ERROR`. A result takes the highest role among its inputs,
unless a rule here says otherwise.

Throughout, `values` holds the result's cells if it is a column, and is None if it is not.
"""

from operator import attrgetter

import numpy as np

from backtest.audit.scripts.lineage.graph import Node, Role
from backtest.audit.scripts.lineage.operands import Operation
from backtest.audit.scripts.operations import ROW_BY_ROW, Kind, is_a_power
from backtest.audit.scripts.values import autocorrelation, is_discrete
from backtest.data import Floats

# With fewer rows than this, a value is a cross-section or a window, and has no statistics to read.
SHORTEST_SERIES = 20
# A series is a level, and no return, if each row correlates this much with the next.
_PERSISTENT = 0.8
# A return that is net of costs, or scaled by risk, still correlates this much with the plain one.
_STILL_A_RETURN = 0.7
# Two columns are one series, shifted, if one holds more than this share of the other's values.
_SHARED_VALUES = 0.5
# That share is estimated from at most this many values, to keep it quick.
_VALUES_COMPARED = 50
# A single return lies near 0, and one plus a return near 1. This is halfway.
_SMALLEST_GROSS_RETURN = 0.5

# What these make of a possible score, such as `close - average`, is an indicator or a forecast.
_MAKES_A_SIGNAL = {
    Kind.COMPARISON,
    Kind.EQUALITY,
    Kind.WHERE,
    Kind.CHANGE,
    Kind.PREDICT,
    Kind.TRANSFORM,
    Kind.COEFFICIENTS,
}

# A loop asks for these at each operation of each pass, and they are quicker than generators.
_role_of = attrgetter("role")
_is_pure = attrgetter("is_pure")
_is_picked = attrgetter("is_picked")
_is_clipped = attrgetter("is_clipped")
_is_coefficient = attrgetter("is_coefficient")
_may_score = attrgetter("may_score")
_selector = attrgetter("selector")
_pending = attrgetter("pending")


def set_role_and_traits(
    node: Node, operation: Operation, parents: list[Node], values: Floats | None
) -> None:
    """Set the role of a computed value, and the traits that it takes over from its parents."""
    kind = operation.kind
    peers = _peers(operation, parents, values)
    # One number, or a model, leaves a column much what it was: `close / close.iloc[0]` is a price.
    inputs = peers or parents
    role = _role(operation, inputs, values)
    is_over_a_window = operation.via is Kind.WINDOW
    is_row_by_row = kind in ROW_BY_ROW and not is_over_a_window

    is_a_longer_return = kind in (Kind.TOTAL, Kind.AVERAGE) and role is Role.CHANGE
    mixes_sizes = 0 < len(peers) < len(parents)
    keeps_purity = (is_row_by_row or is_a_longer_return) and not mixes_sizes
    node.is_pure = keeps_purity and all(map(_is_pure, parents))
    node.is_picked = role <= Role.CHANGE and any(map(_is_picked, inputs))
    node.is_clipped = role.is_score and all(map(_is_clipped, inputs))
    becomes_a_signal = kind in _MAKES_A_SIGNAL or is_over_a_window
    node.may_score = not becomes_a_signal and any(map(_may_score, inputs))
    node.is_coefficient = kind is Kind.COEFFICIENTS
    node.selector = next(filter(None, map(_selector, inputs)), None)

    has_rows = values is not None and len(values) > 0
    if role is Role.ERROR and kind is Kind.COMPARISON and has_rows:
        # `errors < 0.1`: the share of small errors is a score, but a large one may be traded on.
        role = Role.SIGNAL
        node.may_score = True
    if node.is_picked and role is Role.CHANGE:  # `exits - entries`, the prices of a loop's trades
        role = Role.GAIN
    node.role = role

    # A residual that is only scaled or shifted is still a score once it is squared.
    stays_pending = is_row_by_row and kind is not Kind.CHANGE
    if stays_pending and role not in (Role.CLASS, Role.ERROR):
        node.pending = next(filter(None, map(_pending, inputs)), None)


def _peers(operation: Operation, parents: list[Node], values: Floats | None) -> list[Node]:
    """Return the parents that are columns at least half as long as the resulting column.

    For a plain operation, any column of more than one row counts. The list is empty if the result
    is no column, or has at most one row.
    """
    if values is None or len(values) <= 1:
        return []
    if operation.kind is Kind.PLAIN:  # it may be joining short pieces end to end, as `concat` does
        return [parent for parent in parents if parent.rows > 1]
    return [parent for parent in parents if 2 * parent.rows >= len(values)]


def _role(operation: Operation, inputs: list[Node], values: Floats | None) -> Role:
    """Return the role of a result, from the operation and the parents that count."""
    kind = operation.kind
    highest: Role = max(map(_role_of, inputs))
    if kind in (Kind.PREDICT, Kind.ROLLING_FORECAST, Kind.COEFFICIENTS):
        return Role.PREDICTION
    if any(map(_is_coefficient, operation.nodes)):  # `slope * x + intercept`
        return Role.PREDICTION
    if operation.via is Kind.WINDOW:
        return _role_over_a_window(kind, inputs, highest)
    if kind is Kind.CHANGE and highest is Role.PREDICTION and inputs[0].pending:
        return Role.CHANGE  # `(y - beta * x).diff()`: a spread is a regression's residual
    if highest >= Role.PREDICTION:
        return highest
    if kind in (Kind.DIFFERENCE, Kind.QUOTIENT, Kind.SUM):
        return _role_of_arithmetic(operation, inputs, values)
    return _role_of_function(operation, inputs, highest, values)


def _role_over_a_window(kind: Kind, inputs: list[Node], highest: Role) -> Role:
    """Return the role of a statistic over a rolling window, which is usually an indicator."""
    if all(map(_is_clipped, inputs)):  # the average gain of an RSI
        return Role.SIGNAL
    if highest is Role.CHANGE and kind in (Kind.TOTAL, Kind.FORMULA):
        return Role.CHANGE  # `returns.rolling(5).sum()` is a week's return
    return max(highest, Role.SIGNAL)


def _role_of_function(
    operation: Operation, inputs: list[Node], highest: Role, values: Floats | None
) -> Role:
    """Return the role of what a function or a comparison makes of data, classes or signals."""
    match operation.kind:
        case Kind.COMPARISON | Kind.EQUALITY:
            return max(highest, Role.CLASS)
        case Kind.CHANGE:
            # `close.diff()` is a change, but `position.diff()` marks trades.
            is_of_a_signal = highest >= Role.CLASS or _holds_classes(values)
            return max(highest, Role.CLASS) if is_of_a_signal else Role.CHANGE
        case Kind.RUNNING | Kind.MAGNITUDE if highest is Role.CHANGE:
            # `returns.cumsum()` and `returns.abs()` are no returns, but `(1 + returns) ** 5` is.
            is_compounded = is_a_power(operation.name) and _is_gross_return(inputs[0])
            return Role.CHANGE if is_compounded else Role.LEVEL
        case Kind.TOTAL | Kind.AVERAGE:
            # Sales that are summed by month or across shops are sales. Their one mean is not.
            is_grouped = operation.via is Kind.GROUPING or len(inputs) > 1
            return highest if highest is Role.CHANGE or is_grouped else Role.SIGNAL
        case Kind.FORMULA if operation.keeps_meaning:  # `returns.apply(...)`
            return max(highest, Role.CLASS) if _holds_classes(values) else highest
        case Kind.STATISTIC | Kind.EXTREME | Kind.FORMULA | Kind.CORRELATION | Kind.DOT:
            return Role.SIGNAL
    # Anything else answers a question if it turns a series of many values into one of a few.
    if values is None or len(values) < SHORTEST_SERIES or not is_discrete(values):
        return highest
    was_discrete = all(parent.rows and is_discrete(parent.values) for parent in inputs)
    return highest if was_discrete else max(highest, Role.CLASS)


def _role_of_arithmetic(operation: Operation, inputs: list[Node], values: Floats | None) -> Role:
    """Return the role of a sum, a difference or a quotient of data, classes or signals."""
    kind = operation.kind
    roles = [parent.role for parent in inputs]
    highest = max(roles)
    if kind is Kind.QUOTIENT and roles == [Role.LEVEL] and not operation.operands[0].nodes:
        return Role.SIGNAL  # `10_000 / close`: money over a price is a number of shares
    compares_levels = kind is not Kind.SUM and len(roles) > 1 and highest is Role.LEVEL
    if values is None or len(values) < SHORTEST_SERIES:
        return Role.CHANGE if compares_levels else highest
    if compares_levels:
        return _role_of_two_levels(kind, inputs, values)
    if Role.CHANGE in roles and highest > Role.CHANGE:  # `returns - costs`, `returns / volatility`
        change = inputs[roles.index(Role.CHANGE)]
        if change.rows == len(values) and _correlation(change.values, values) > _STILL_A_RETURN:
            return Role.CHANGE
    return highest


def _role_of_two_levels(kind: Kind, levels: list[Node], values: Floats) -> Role:
    """Tell a return, such as ``close / close.shift()``, from a spread, such as ``high - low``.

    A spread is a `LEVEL`. It moves slowly, or keeps to one side of "no change". But if the first
    two levels are one series, shifted, the result is a `CHANGE` however it moves.
    """
    no_change = 1 if kind is Kind.QUOTIENT else 0
    goes_both_ways = (values > no_change).any() and (values < no_change).any()
    are_columns = all(level.rows for level in levels)
    is_of_one_series = are_columns and _share_values(levels[0], levels[1])
    is_a_spread = autocorrelation(values) > _PERSISTENT or not goes_both_ways
    return Role.LEVEL if is_a_spread and not is_of_one_series else Role.CHANGE


def _holds_classes(values: Floats | None) -> bool:
    """Whether the result is a column that takes only a few values."""
    return values is not None and is_discrete(values)


def _share_values(first: Node, second: Node) -> bool:
    """Whether most values of one column are in the other, as when one is the other shifted."""
    some = first.values[:: first.rows // _VALUES_COMPARED + 1]
    return bool(np.isin(some, second.values).mean() > _SHARED_VALUES)


def _is_gross_return(node: Node) -> bool:
    """Whether a column or a number of changes seems to be one plus a return.

    A column must be above 0 throughout, NaN aside, and a number above `_SMALLEST_GROSS_RETURN`.
    """
    if node.rows:
        return bool(np.nanmin(node.values) > 0)
    return node.value is not None and node.value > _SMALLEST_GROSS_RETURN


def _correlation(first: Floats, second: Floats) -> float:
    """Return the correlation on the rows where both are finite.

    It is 0 if there are fewer than `SHORTEST_SERIES` such rows, or if it is undefined.
    """
    is_known = np.isfinite(first) & np.isfinite(second)
    if is_known.sum() < SHORTEST_SERIES:
        return 0.0
    return float(np.nan_to_num(np.corrcoef(first[is_known], second[is_known])[0, 1]))
