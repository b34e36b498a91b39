"""Make the node of a computed value, and decide whether it is a score.

A *node* records a value and its parents. A *pair* is a forecast or a position together with its
outcome. Some operations score a pair at once, as ``position * returns`` does. Others leave it
*pending*: ``actual - forecast`` is a score only once it is squared, and ``returns[is_long]`` only
once it is added up.
"""

from collections.abc import Iterable, Sequence

from backtest.audit.scripts.lineage import pairs
from backtest.audit.scripts.lineage.alignment import Grid, new_pair, pair_from
from backtest.audit.scripts.lineage.graph import (
    Evidence,
    Node,
    Observed,
    Pair,
    Read,
    Reads,
    Role,
    Stamps,
    Target,
)
from backtest.audit.scripts.lineage.operands import Operation, Where
from backtest.audit.scripts.lineage.registry import Registry
from backtest.audit.scripts.lineage.roles import set_role_and_traits
from backtest.audit.scripts.operations import Kind, is_a_power
from backtest.data import Floats

PREDICTING = (Kind.PREDICT, Kind.ROLLING_FORECAST)
"""The kinds of operation whose result is a model's forecast."""
_ADDING_UP = (Kind.TOTAL, Kind.AVERAGE, Kind.RUNNING)
_MAY_IMPLY_A_PAIR = {*_ADDING_UP, Kind.FORMULA, Kind.MAGNITUDE}
# A value keeps this many of the cells that it was made from, so a long sum does not pile them up.
_MOST_READS = 4


def add_computed(
    registry: Registry,
    operation: Operation,
    where: Where,
    parents: list[Node],
    keys: Sequence[Node] = (),
    values: Floats | None = None,
) -> Node | None:
    """Make a node for a column, a number or an object that is no copy of another.

    `keys` are the masks or groups that picked its cells, and `values` is None unless it is a
    column. Without parents it owes nothing to the data and gets no node, unless it is a forecast.
    """
    if not parents and operation.kind not in PREDICTING:
        return None
    node = registry.add(where, operation.kind, Role.PREDICTION, parents, keys)
    if parents:
        set_role_and_traits(node, operation, parents, values)
    if values is not None and all(parent.reads for parent in parents):
        # It is computed from one bar's rows across the assets, and so belongs to that bar.
        node.reads = first_reads(read for parent in parents for read in parent.reads)
    if operation.pair:
        mark_as_scoring(node, operation.pair, is_pending=operation.is_pending)
        node.is_clipped = operation.is_clipped
    elif not node.role.is_score:
        _complete_score(registry, operation, node, parents)
    return node


def first_reads(reads: Iterable[Read]) -> tuple[Read, ...]:
    """Return the first `_MOST_READS` different reads of cells, in order, and drop the rest."""
    return tuple(dict.fromkeys(reads))[:_MOST_READS]


def mark_as_scoring(node: Node, pair: Pair, *, is_pending: bool) -> None:
    """Note that a node's operation scored a pair, or left it pending."""
    node.pair = pair
    if is_pending:
        node.pending = pair
    else:
        _count_as_score(node, pair)


def _count_as_score(node: Node, pair: Pair) -> None:
    """Make a node an error or a gain; or, if the pair is in doubt, only a possible score."""
    node.pending = None
    if pair.evidence is Evidence.FIRM:
        node.role = Role.ERROR if pair.target is Target.OUTCOME else Role.GAIN
    else:
        node.may_score = True


def _complete_score(
    registry: Registry, operation: Operation, node: Node, parents: list[Node]
) -> None:
    """Make a node a score if it completes one, as a squared residual or a sum of returns may."""
    pending = [parent.pending for parent in parents if parent.pending]
    if not pending and operation.kind not in _MAY_IMPLY_A_PAIR:
        return
    residuals = [pair for pair in pending if pair.target is Target.OUTCOME]
    if residuals and _drops_the_sign(operation, parents):
        _count_as_score(node, residuals[0])
        return

    masked = [pair for pair in pending if pair.target is Target.RETURN]
    if masked and operation.kind is Kind.COMPARISON:  # `returns[is_long] > 0`, for a hit rate
        _count_as_score(node, masked[0])
        return

    adds_up = operation.kind in _ADDING_UP and operation.via is not Kind.WINDOW
    summed_returns = [parent for parent in parents if adds_up and parent.role is Role.CHANGE]
    for returns in summed_returns:
        if returns.pending and returns.pending not in residuals:  # `returns[is_long].sum()`
            _count_as_score(node, returns.pending)
            return

    pair = _implied_pair(registry, operation, parents, summed_returns)
    if pair:
        mark_as_scoring(node, pair, is_pending=False)


def _drops_the_sign(operation: Operation, parents: list[Node]) -> bool:
    """Whether it is like ``abs(x)``, ``x ** 2`` or ``x * x``.

    Any power counts, even an odd one, unless its exponent is a column.
    """
    if operation.kind is Kind.MAGNITUDE:
        # `(1 + returns) ** position` compounds a return, and drops nothing.
        has_a_column_as_exponent = is_a_power(operation.name) and operation.operands[-1].rows > 1
        return not has_a_column_as_exponent
    if operation.kind in (Kind.PRODUCT, Kind.DOT):
        n_from_the_data = sum(bool(operand.nodes) for operand in operation.operands)
        return n_from_the_data == 2 and len(parents) == 1
    return False


def _implied_pair(
    registry: Registry, operation: Operation, parents: list[Node], summed_returns: list[Node]
) -> Pair | None:
    """Return a pair that is spread over several operations, or is inside an unknown formula.

    `summed_returns` holds the parents that are returns, if the operation adds them up. Only the
    first is used. None means that no pair was found, or that its sides cannot be lined up.
    """
    returns = summed_returns[0] if summed_returns else None
    if returns and returns.selector:  # `returns[winners].mean()`
        return _pair_of_picked_assets(registry, operation, returns.selector, returns)

    grouped_by = operation.operands[0].keys
    signals = [key for key in grouped_by if key.role >= Role.CLASS and key.rows]
    if returns and returns.rows and signals:  # `returns.groupby(signal).mean()`
        signal = pairs.operand_of(signals[0])
        by_group = pairs.Match(signal, pairs.operand_of(returns), Target.RETURN, Evidence.LIKELY)
        return pair_from(by_group, operation, registry)

    if not _may_mix_columns(operation):
        return None
    in_formula = pairs.match_formula(operation, parents)
    return pair_from(in_formula, operation, registry) if in_formula else None


def _pair_of_picked_assets(
    registry: Registry, operation: Operation, names: Observed, returns: Node
) -> Pair | None:
    """Set a list of assets against the times of their returns; None if those have no times."""
    stamps = returns.cells.stamps() if returns.cells else None
    if returns.reads:  # one bar's row
        grid = Grid(names, Reads([returns.reads]), (1, 1))
    elif stamps is not None:
        grid = Grid(names, Stamps(stamps, (returns.number,)), (len(stamps), 1))
    else:
        return None
    return new_pair(operation, registry, grid, Target.RETURN, Evidence.LIKELY)


def _may_mix_columns(operation: Operation) -> bool:
    """Whether it could combine a signal with returns in a way that no rule for pairs knows."""
    if operation.kind is Kind.TOTAL:
        # `table.prod(axis=1)` does, but a sum down each column leaves the columns apart.
        axis = operation.argument("axis", position=1)
        return axis is not None and axis.value in (1, "columns")
    return operation.kind is Kind.FORMULA or is_a_power(operation.name)
