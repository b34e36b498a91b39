"""Note what an operation has done that a judgement, or the blame, will ask about."""

from typing import Any

import numpy as np

from backtest.audit.scripts.following import operations as ops
from backtest.audit.scripts.following.graph import (
    Edge,
    Node,
    Role,
    Span,
)
from backtest.audit.scripts.following.operands import Operand, Operation
from backtest.audit.scripts.following.picking import carry_picker, ranked_by
from backtest.audit.scripts.following.roles import role_of
from backtest.audit.scripts.following.subscripts import ALL, is_signal
from backtest.audit.scripts.following.values import (
    is_number,
)
from backtest.data import PANDAS


def mark(
    action: Operation, node: Node, operands: list[Operand], value: Any, nodes: list[Node]
) -> None:
    op, first = action.op, operands[0].node if operands else None
    if op in ("shift", "roll") or (op in ops.CHANGES and isinstance(value, PANDAS)):
        node.steps = steps_of(action)
        node.traits.ahead |= node.steps < 0
    if op in ops.FILLS and first and node.frozen and first.shape == node.shape:
        node.filled = np.isnan(operands[0].cells) & (np.nan_to_num(node.frozen.values) != 0)
    if op in ops.PREDICTIONS or op in ("forecast", "cross_val_predict"):
        node.marks.add("prediction")
    if op in ops.COEFFICIENTS:
        node.marks.add("coefficient")
    if isinstance(value, str):
        node.marks.add("text")
    _mark_shuffle(action, node, first)
    carry_picker(node, nodes)
    if first and op in ops.RANKINGS:
        _mark_ranking(action, node, first)
    elif first and node.edges and node.edges[0].kind == "copy":
        node.marks |= first.marks & {"ranked", "coefficient"}
    if first and op in ops.RANKINGS and isinstance(value, PANDAS):
        _order_by_score(node, first, _sort_keys(action))
    elif _chooses(node, operands):
        node.marks.add("choice")


def _mark_shuffle(action: Operation, node: Node, first: Node | None) -> None:
    rows = node.edges[0].rows.source if node.edges else ALL
    is_mixed = (
        action.op in ops.SHUFFLES and not isinstance(rows, slice) and (np.diff(rows) < 0).any()
    )
    if is_mixed or (action.op == "train_test_split" and action.argument("shuffle", default=True)):
        node.marks.add("shuffle")
    if first and "shuffle" in first.marks and not is_signal(node):  # of positions
        node.marks.add("shuffle")
        node.defined += (first.site, *first.defined)


def _mark_ranking(action: Operation, node: Node, table: Node) -> None:
    node.picker = ranked_by(node, table, _sort_keys(action)) or node.picker
    if node.picker or (1 in table.shape and is_signal(table)):
        node.marks.add("ranked")


def _chooses(node: Node, operands: list[Operand]) -> bool:
    """Whether it picks among scores, or tests one against the best so far."""
    if node.op in ("either", "not"):
        return any(one.node and "choice" in one.node.marks for one in operands)
    roles = [role_of(one) for one in operands]
    is_a_test = node.op in ops.COMPARISONS and node.shape == (1, 1) and Role.SIGNAL not in roles
    return (node.op in ops.CHOICES or is_a_test) and max(roles, default=0) >= Role.WORTH


def steps_of(action: Operation) -> int:
    is_plain = not any(one.keyword in ("freq", "axis") for one in action.given)
    steps = action.argument("shift" if action.op == "roll" else "periods", 1, 1)
    return int(steps) if is_plain and is_number(steps) else 0


def _sort_keys(action: Operation) -> Any:
    return action.argument("by", 1) if action.op in ops.SORTINGS else action.argument("columns", 2)


def _order_by_score(node: Node, table: Node, names: Any) -> None:
    """Sorting results by their score is a choice among them."""
    name, labels = names[0] if isinstance(names, list) else names, table.layout.labels
    at = np.flatnonzero(labels == name) if labels is not None and name else np.arange(1)
    if len(at) and table.traits.role[at[0]] >= Role.ERROR:
        node.edges.append(Edge(table.number, "key", columns=Span(ALL, at, True)))
        node.traits.role[node.traits.role == Role.CONSTANT] = Role.SIGNAL
        node.marks.add("choice")
