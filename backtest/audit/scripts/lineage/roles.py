"""What a new value stands for: a price, a return, a signal, a prediction or a score."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from backtest.audit.scripts.lineage.graph import Node, Pair, Role
from backtest.audit.scripts.lineage.registry import Operand, Where
from backtest.audit.scripts.operations import ROW_BY_ROW, Kind, is_a_power
from backtest.audit.scripts.runner.watcher import Loop
from backtest.audit.scripts.values import is_discrete, persistence
from backtest.data import Floats

# A series is a level, and no return, if each row correlates this much with the next.
PERSISTENT = 0.8
# With fewer rows than this, a value is a cross-section or a window, and has no statistics to read.
SHORTEST_SERIES = 20
# A return that is net of costs, or scaled by risk, still correlates this much with the plain one.
_STILL_A_RETURN = 0.7

_ASKING = {
    *(Kind.COMPARISON, Kind.EQUALITY, Kind.WHERE, Kind.CHANGE),
    *(Kind.PREDICT, Kind.TRANSFORM, Kind.COEFFICIENTS),
}


@dataclass(slots=True, eq=False)
class Operation:
    """An execution that has ended, with what is known of its operands."""

    kind: Kind
    name: str
    where: Where
    operands: list[Operand]
    within: tuple[Loop, ...]
    """The loops that it is in, outermost first."""
    is_repeated: bool
    """Whether it is in a loop, or in a function that a library calls for each row."""
    conditions: Sequence[Node] = field(default_factory=tuple)
    """The tests on the data under which it ran."""
    keeps_meaning: bool = False
    """Whether it comes from numpy, pandas or Python, whose formulas are of single cells."""
    pair: Pair | None = None
    """The pair that it scores."""
    is_pending: bool = False
    is_clipped: bool = False

    @property
    def nodes(self) -> list[Node]:
        return [node for operand in self.operands for node in operand.nodes]

    @property
    def via(self) -> Kind | None:
        return self.operands[0].via if self.operands else None

    def argument(self, keyword: str, position: int | None = None) -> Operand | None:
        positional = [operand for operand in self.operands if operand.keyword is None]
        default = positional[position] if position is not None and positional[position:] else None
        return next((one for one in self.operands if one.keyword == keyword), default)


def describe(node: Node, action: Operation, parents: list[Node], values: Floats | None) -> None:
    """Set the role and the traits of a computed value. `values` is None unless it is a column."""
    rows = 0 if values is None else len(values)
    # One number, or a model, leaves a column much what it was.
    peers = [parent for parent in parents if 2 * parent.rows >= rows > 1]
    if action.kind is Kind.PLAIN:  # it may be joining pieces end to end
        peers = [parent for parent in parents if parent.rows > 1 and rows > 1]
    inputs = peers or parents
    node.role = _role(action, inputs, values)
    is_local = action.kind in ROW_BY_ROW and action.via is not Kind.WINDOW
    is_a_longer_return = action.kind in (Kind.TOTAL, Kind.AVERAGE) and node.role is Role.CHANGE
    node.is_pure = (is_local or is_a_longer_return) and all(parent.is_pure for parent in parents)
    node.is_pure &= len(peers) in (0, len(parents))
    node.is_picked = any(parent.is_picked for parent in inputs) and node.role <= Role.CHANGE
    node.is_clipped = all(parent.is_clipped for parent in inputs) and node.role.is_score
    becomes_a_signal = action.kind in _ASKING or action.via is Kind.WINDOW
    node.may_score = any(parent.may_score for parent in inputs) and not becomes_a_signal
    if node.role is Role.ERROR and action.kind is Kind.COMPARISON and rows:
        # The share of small errors is a score, but a large residual may be a signal to trade.
        node.role = Role.SIGNAL
        node.may_score = True
    node.is_coefficient = action.kind is Kind.COEFFICIENTS
    node.selector = next((parent.selector for parent in inputs if parent.selector), None)
    if node.is_picked and node.role is Role.CHANGE:  # from a trade's entry to its exit
        node.role = Role.GAIN
    if is_local and node.role not in (Role.CLASS, Role.ERROR) and action.kind is not Kind.CHANGE:
        node.pending = next((parent.pending for parent in inputs if parent.pending), None)


def _role(action: Operation, inputs: list[Node], values: Floats | None) -> Role:
    kind = action.kind
    role = max(parent.role for parent in inputs)
    has_coefficients = any(node.is_coefficient for node in action.nodes)
    if kind in (Kind.PREDICT, Kind.ROLLING_FORECAST, Kind.COEFFICIENTS) or has_coefficients:
        return Role.PREDICTION
    if action.via is Kind.WINDOW:
        is_an_indicator = all(parent.is_clipped for parent in inputs)
        is_a_longer_return = role is Role.CHANGE and kind in (Kind.TOTAL, Kind.FORMULA)
        if is_an_indicator:
            return Role.SIGNAL
        return role if is_a_longer_return else max(role, Role.SIGNAL)
    if kind is Kind.CHANGE and role is Role.PREDICTION and inputs[0].pending:
        return Role.CHANGE  # of a spread, which is a regression's residual
    if role >= Role.PREDICTION:
        return role
    if kind in (Kind.COMPARISON, Kind.EQUALITY):
        return max(role, Role.CLASS)
    if kind is Kind.CHANGE:
        is_of_a_signal = role >= Role.CLASS or (values is not None and is_discrete(values))
        return max(role, Role.CLASS) if is_of_a_signal else Role.CHANGE
    if kind in (Kind.RUNNING, Kind.MAGNITUDE) and role is Role.CHANGE:
        is_compounded = is_a_power(action.name) and _is_gross(inputs[0])
        return Role.CHANGE if is_compounded else Role.LEVEL
    if kind in (Kind.TOTAL, Kind.AVERAGE):
        is_grouped = action.via is Kind.GROUPING or len(inputs) > 1
        return role if role is Role.CHANGE or is_grouped else Role.SIGNAL
    if kind in (Kind.DIFFERENCE, Kind.QUOTIENT, Kind.SUM):
        return _of_arithmetic(action, inputs, values)
    if kind is Kind.FORMULA and action.keeps_meaning:
        is_classed = values is not None and is_discrete(values)
        return max(role, Role.CLASS) if is_classed else role
    if kind in (Kind.STATISTIC, Kind.EXTREME, Kind.FORMULA, Kind.CORRELATION, Kind.DOT):
        return Role.SIGNAL
    if values is not None and len(values) >= SHORTEST_SERIES and is_discrete(values):
        was_discrete = all(parent.rows and is_discrete(parent.values) for parent in inputs)
        return role if was_discrete else max(role, Role.CLASS)
    return role


def _of_arithmetic(action: Operation, inputs: list[Node], values: Floats | None) -> Role:
    roles = [parent.role for parent in inputs]
    role = max(roles)
    is_series = values is not None and len(values) >= SHORTEST_SERIES
    if action.kind is Kind.QUOTIENT and roles == [Role.LEVEL] and not action.operands[0].nodes:
        return Role.SIGNAL  # money over a price is a number of shares
    if action.kind is not Kind.SUM and len(roles) > 1 and role is Role.LEVEL:
        if values is None or not is_series:
            return Role.CHANGE
        neutral = int(action.kind is Kind.QUOTIENT)
        goes_both_ways = (values > neutral).any() and (values < neutral).any()
        is_of_one_series = all(parent.rows for parent in inputs) and _share_values(*inputs[:2])
        is_a_spread = persistence(values) > PERSISTENT or not goes_both_ways
        return Role.CHANGE if is_of_one_series or not is_a_spread else Role.LEVEL
    if Role.CHANGE in roles and role > Role.CHANGE and values is not None and is_series:
        change = inputs[roles.index(Role.CHANGE)]
        if change.rows == len(values) and _correlation(change.values, values) > _STILL_A_RETURN:
            return Role.CHANGE
    return role


def _share_values(first: Node, second: Node) -> bool:
    some = first.values[:: first.rows // 50 + 1]
    return bool(np.isin(some, second.values).mean() > 0.5)


def _is_gross(node: Node) -> bool:
    """Whether it is one plus a return."""
    return bool(np.nanmin(node.values) > 0 if node.rows else (node.value or 0) > 0.5)


def _correlation(first: Floats, second: Floats) -> float:
    is_known = np.isfinite(first) & np.isfinite(second)
    if is_known.sum() < SHORTEST_SERIES:
        return 0.0
    return float(np.nan_to_num(np.corrcoef(first[is_known], second[is_known])[0, 1]))
