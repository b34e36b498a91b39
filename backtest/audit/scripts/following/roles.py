"""What each new value stands for: a price, a return, a signal, or a score."""

from typing import Any

import numpy as np

from backtest.audit.scripts.following import operations as ops
from backtest.audit.scripts.following.graph import Craft, Edge, Node, Role, Traits
from backtest.audit.scripts.following.operands import Operand
from backtest.audit.scripts.following.values import (
    is_discrete,
)

_PLAIN_PACKAGES = {
    "",
    "builtins",
    "math",
    "statistics",
    "_operator",
    "numpy",
    "pandas",
    "polars",
    "sklearn",
}


def blank(columns: int, role: Role = Role.CONSTANT) -> Traits:
    roles, flags = np.full((2, columns), [[role], [0]], np.int8), np.zeros((2, columns), dtype=bool)
    return Traits(roles[0], roles[1], flags[0], flags[1])


def inherited(edges: list[Edge], nodes: list[Node], rows: int, columns: int) -> Traits:
    """The highest of each trait among a value's inputs. A constant that a key picks is a signal."""
    traits, keyed = blank(columns), blank(columns)
    has_rows = rows > 2 and any(nodes[edge.source].shape[0] > 2 for edge in edges)
    for edge in edges:
        given, (target, source, pooled) = nodes[edge.source].traits, edge.columns
        role, into = given.role[source], keyed if edge.kind == "key" else traits
        if not len(craft := given.craft[source]):
            continue
        if edge.kind != "copy" and has_rows and nodes[edge.source].shape == (1, 1):
            # One number leaves a table much what it was, be it a scaler or a weight from a score.
            role, craft = np.minimum(role, Role.SIGNAL), np.minimum(craft, Craft.SMOOTHED)
        pairs: list[tuple[Any, Any]] = [(into.role, role), (into.craft, craft)]
        pairs += [(into.gap, given.gap[source]), (into.ahead, given.ahead[source])]
        for ours, theirs in pairs:
            ours[target] = np.maximum(ours[target], theirs.max() if pooled else theirs)
    if (picked := (traits.role == Role.CONSTANT) & (keyed.role > Role.CONSTANT)).any():
        traits.role[picked], traits.ahead[picked] = Role.SIGNAL, keyed.ahead[picked]
        traits.craft[picked] = np.maximum(keyed.craft[picked], Craft.CLASSED)
    return traits


def refine(node: Node, operands: list[Operand], package: str) -> None:
    """Adjust what a value inherited, for the columns that its operation computed."""
    traits = node.traits
    new = traits.role > Role.CONSTANT
    for edge in node.edges:
        if edge.kind in ("copy", "reshape"):
            new[edge.columns.target] = False
    if new.any() and any(map(role_of, operands)) and "source" not in node.marks:
        made = Traits(traits.role[new], traits.craft[new], traits.ahead[new], traits.gap[new])
        _adjust(made, node, operands, package)
        traits.role[new], traits.ahead[new], traits.gap[new] = made.role, made.ahead, made.gap
        traits.craft[new] = np.maximum(made.craft, Craft.ARITHMETIC)
    if node.frozen and node.layout.rows > 8 and (traits.role == Role.LEVEL).any():
        is_signed = (node.frozen.values < 0).mean(axis=0) > 0.1
        traits.role[(traits.role == Role.LEVEL) & is_signed] = Role.CHANGE


def _adjust(made: Traits, node: Node, operands: list[Operand], package: str) -> None:
    op, role, craft, gap = node.op, made.role, made.craft, made.gap
    data = [one for one in operands if role_of(one)]
    via = {name for one in data for name in one.via}
    is_table = node.frozen is not None and node.layout.rows > 1
    is_classed = is_table and node.frozen is not None and is_discrete(node.frozen.values)
    is_squared = op in ops.PRODUCTS | ops.DOTS and len(data) == 2 and data[0].node is data[1].node
    peers = (one.node for one in data if one.node and one.node.shape[0] == node.shape[0])
    is_mixed = not all(peer.traits.gap.any() for peer in peers)
    is_summed = node.is_recursive and op == "add"
    if (
        op in ops.RUNNING
        or is_summed
        or (is_mixed and op in ops.PRODUCTS | ops.DIFFERENCES | {"add"})
    ):
        gap[:] = False
    if op in ops.POINTERS or (op in ops.CHOICES and _is_a_setting(node, data)):
        role[:], craft[:], gap[:] = Role.SIGNAL, np.maximum(craft, Craft.SMOOTHED), False
    elif op in ops.SOLVERS or node.marks & {"fit", "prediction"} or is_regressed(op, data):
        role[:], craft[:], gap[:], made.ahead[:] = Role.SIGNAL, Craft.LEARNED, False, False
    elif via & ops.WINDOWS:
        is_total = op in ("sum", "apply") and role.max() == Role.CHANGE
        role[:], gap[:] = Role.SIGNAL, False
        np.maximum(craft, Craft.CLASSED if is_total else Craft.SMOOTHED, out=craft)
    elif op in ops.CLASSING or (op in ("apply", "map") and is_classed):
        role[role != Role.PROFIT], gap[:] = Role.SIGNAL, False
        np.maximum(craft, Craft.CLASSED, out=craft)
    elif gap.any() and (op in ops.UNSIGNING or is_squared):
        role[gap], gap[:] = Role.ERROR, False
    elif _smooths(op, node, via, package):
        role[:], gap[:] = np.maximum(role, Role.SIGNAL), False
        np.maximum(craft, Craft.SMOOTHED, out=craft)
    elif (op in ops.CHANGES and not is_classed) or (op in ops.DIFFERENCES and _are_alike(data)):
        craft[gap & (role <= Role.SIGNAL)] = Craft.ARITHMETIC  # of a spread
        role[(role <= Role.SIGNAL) & (craft < Craft.SMOOTHED)] = Role.CHANGE
        role[role == Role.WORTH], gap[:] = Role.PROFIT, False
    elif op in ops.QUOTIENTS | {"floordiv"} and len(operands) == 2 and _buys(*operands):
        role[:], craft[:] = Role.SIGNAL, Craft.SMOOTHED
    elif op in ops.DIFFERENCES | ops.QUOTIENTS and len(data) == 2:
        if role_of(data[0]) <= Role.CHANGE:
            is_scaled = (role == Role.SIGNAL) & (role_of(data[0]) == Role.CHANGE)
            role[(role <= Role.CHANGE) | is_scaled] = Role.CHANGE
    elif op in ops.RUNNING or op in ("abs", "fabs"):
        role[role <= Role.CHANGE] = Role.LEVEL
    if node.is_recursive and role[0] <= Role.SIGNAL and not gap[0]:
        role[:], craft[:] = Role.SIGNAL, np.maximum(craft, Craft.SMOOTHED)


def is_regressed(op: str, operands: list[Operand]) -> bool:
    """Whether it applies a regression's coefficients."""
    has_some = any(one.node and "coefficient" in one.node.marks for one in operands)
    return has_some and op in ops.PRODUCTS | ops.DOTS | {"polyval"}


def _are_alike(operands: list[Operand]) -> bool:
    """Whether they are two values of a spread, or of an account."""
    are_spreads = all(one.node and one.node.traits.gap.all() for one in operands)
    return len(operands) == 2 and (are_spreads or {*map(role_of, operands)} == {Role.WORTH})


def _is_a_setting(chosen: Node, scores: list[Operand]) -> bool:
    """Whether a choice gave the number that a score belongs to, and not that score."""
    is_keyed = any(one.keyword == "key" for one in scores)
    return is_keyed and chosen.is_numeric and chosen.shape == (1, 1)


def _buys(money: Operand, price: Operand) -> bool:
    """Money over a price is a number of shares."""
    return (
        role_of(money) in (Role.CONSTANT, Role.WORTH, Role.PROFIT) and role_of(price) == Role.LEVEL
    )


def _smooths(op: str, node: Node, via: set[str], package: str) -> bool:
    if op == "mean":  # by period or across assets, a mean of outcomes is an outcome
        is_across = any(not edge.rows.pooled for edge in node.edges) and node.layout.rows > 1
        return not (is_across or via & ops.GROUPINGS)
    return (
        op in ops.SMOOTHING or (op == "transform" and bool(via)) or package not in _PLAIN_PACKAGES
    )


def role_of(operand: Operand) -> Role:
    return Role(operand.node.traits.role.max(initial=0)) if operand.node else Role.CONSTANT
