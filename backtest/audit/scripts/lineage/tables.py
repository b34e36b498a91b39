"""Give each new column of an operation's result a node, with the columns that it came from.

A *node* records a value and its parents. A column whose cells have been seen before keeps the node
that it has. Any other is a *copy* of a parent's cells, as ``close.shift()`` is, or is put together
from known numbers, or is computed. A *pair* is a forecast or a position with its outcome.

Throughout, `inner` holds the nodes that the user's own functions made while the operation called
them, as ``df.apply(rule)`` does.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import pandas as pd

from backtest.audit.scripts.lineage import pairs
from backtest.audit.scripts.lineage.alignment import observed_names, pair_from
from backtest.audit.scripts.lineage.computations import PREDICTING, add_computed, mark_as_scoring
from backtest.audit.scripts.lineage.graph import Node, Role
from backtest.audit.scripts.lineage.operands import Operand, Operation, Where, label_at
from backtest.audit.scripts.lineage.registry import Registry, tracked_columns
from backtest.audit.scripts.lineage.roles import SHORTEST_SERIES
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.values import Cells, is_discrete
from backtest.data import Floats

# These do nothing but move cells about.
_ONLY_MOVES_CELLS = {Kind.SUBSCRIPT, Kind.SPLIT, Kind.RANKING, Kind.PREVIEW}
# Only these can hand cells on as they are. A rolling maximum holds prices too, but is no copy.
_MAY_COPY = _ONLY_MOVES_CELLS | {
    Kind.PLAIN,
    Kind.APPEND,
    Kind.FORMULA,
    Kind.AVERAGE,
    Kind.LOAD,
    Kind.ITERATOR,
    Kind.STORE,
}
# Only this many parents are searched for a column's cells, since each search may sort one.
_MOST_CANDIDATES = 64


class _Column(NamedTuple):
    """One column of an operation's result."""

    table: object
    """The result, as the script has it."""
    width: int
    """How many columns the result has."""
    position: int
    label: Hashable
    values: Floats


def follow_table(
    registry: Registry,
    operation: Operation,
    table: object,
    cells: Cells,
    where: Where,
    inner: Sequence[Node] = (),
) -> list[Node]:
    """Return the nodes of a result's columns, in their order, and make those that are new.

    `cells` holds the numbers of `table`. A column has no node if it owes nothing to the data, is
    all NaN, or is among the first of a wide array without labels. So a position in the list need
    not be that of the column.
    """
    columns = tracked_columns(cells)
    found = []
    new: dict[int, Node] = {}
    given = {node.signature: node for node in operation.nodes}
    picks_by_name = _picks_by_name(operation)
    is_of_picked_assets = any(node.selector for node in operation.nodes)
    for at, signature in zip(columns, cells.signatures(columns), strict=True):
        label = label_at(cells, at)
        known = registry.column_node(table, label, signature, given.get(signature))
        if known and not _needs_its_own_node(known, label, operation):
            # The same numbers say more if a signal has picked their asset.
            says_more = picks_by_name or (is_of_picked_assets and not known.selector)
            if not says_more:
                found.append(known)
                if label is not None:
                    registry.remember_label(known, label, signature)
                continue
        column = _Column(table, cells.values.shape[1], at, label, cells.values[:, at])
        node = _add_column(registry, operation, column, where, inner)
        if node:
            found.append(node)
            new[at] = node
    registry.remember_columns(table, cells, where, new)
    registry.cells_seen += cells.values.size
    return found


def _needs_its_own_node(known: Node, label: Hashable, operation: Operation) -> bool:
    """Whether a column of the result is another thing than a known column with the same cells."""
    if _has_another_source(known, label, operation):
        return True
    if operation.pair:  # the gain of a position that is always long equals the return
        return True
    if operation.kind in PREDICTING:
        # A perfect forecast equals its outcome. But a table of forecasts may also carry one of
        # the data's columns beside them, under its own label.
        is_carried = label is not None and known.label == label
        return not is_carried
    return False


def _has_another_source(known: Node, label: Hashable, operation: Operation) -> bool:
    """Whether the operands' columns with this label come from other data than `known` does.

    Two files may hold the same column, and only the operands tell which of them this one is from.
    """
    if label is None:
        return False
    namesakes = []
    for operand in operation.operands:
        if label in operand.labels:
            namesakes += operand.nodes_labelled(label)
    return bool(namesakes) and all(known.roots.isdisjoint(node.roots) for node in namesakes)


def _picks_by_name(operation: Operation) -> bool:
    """Whether it takes the columns that a signal has named, as ``returns[winners]`` does."""
    if operation.kind is not Kind.SUBSCRIPT:
        return False
    keys = [node for operand in operation.operands[1:] for node in operand.nodes]
    return any(not key.rows and key.value is None for key in keys)  # neither a mask nor a number


def _add_column(
    registry: Registry, operation: Operation, column: _Column, where: Where, inner: Sequence[Node]
) -> Node | None:
    """Make the node of a new column, or return None if it owes nothing to the data."""
    parents, keys = _parents_and_keys(operation, column)
    if operation.kind in PREDICTING:
        return _add_predicted(registry, operation, column, where)

    is_over_a_window = operation.via is Kind.WINDOW
    may_copy = operation.kind in _MAY_COPY and not is_over_a_window and not operation.pair
    original = _original_of(registry, operation, column.values, parents) if may_copy else None
    if original:
        copy = registry.add_copy(where, operation.kind, original, keys)
        copy.reads = original.reads
        return copy

    # It may be put together from single numbers, as by `pd.Series(gains)` or a comprehension.
    is_a_list = isinstance(column.table, list)
    may_collect = may_copy or (is_a_list and not operation.pair)
    is_from_columns = not is_a_list and any(parent.rows for parent in parents)
    has_more_parents_than_rows = len(parents) > len(column.values)
    if may_collect and (inner or not is_from_columns or has_more_parents_than_rows):
        adopted = registry.adopt(column.table, column.label, column.values, where)
        if adopted:
            return adopted
        if not is_from_columns and _may_hold_settings(operation, column):
            return None

    if inner:
        return _add_returned(registry, operation, _returned(inner, column.label), parents, where)
    return add_computed(registry, operation, where, parents, keys, column.values)


def _add_predicted(
    registry: Registry, operation: Operation, column: _Column, where: Where
) -> Node | None:
    """Make the node of a column that a model gave: a forecast, or data that it hands back."""
    if isinstance(column.table, pd.DataFrame):  # such as the `y` beside Prophet's `yhat`
        namesakes = registry.columns_labelled(column.label)
        data = [node for node in namesakes if node.role < Role.PREDICTION]
        original = registry.cell_index.original(column.values, data)
        if original:
            return registry.add_copy(where, Kind.PLAIN, original)
    return add_computed(registry, operation, where, operation.nodes, values=column.values)


def _may_hold_settings(operation: Operation, column: _Column) -> bool:
    """Whether unknown numbers may be settings, like the windows in a table of results.

    The caller then gives the column no node, so that it does not inherit the scores beside it.
    """
    if isinstance(column.table, pd.DataFrame):
        holds_numbers = column.table.dtypes.iloc[column.position].kind in "biuf"
        if not holds_numbers:
            return False
    return column.width > 1 and operation.keeps_meaning


def _original_of(
    registry: Registry, operation: Operation, values: Floats, parents: list[Node]
) -> Node | None:
    """Return the first parent that seems to hold these values, or None if they are no copy.

    Only a few of the values are looked up, and only in the first `_MOST_CANDIDATES` parents.
    """
    if len(values) > 1 and is_discrete(values):
        # Any two signals hold the same few values, so the operation must show that it copies.
        is_plain = operation.kind in (Kind.PLAIN, Kind.STORE) and len(parents) == 1
        if operation.kind not in _ONLY_MOVES_CELLS and not is_plain:
            return None
        if len(values) >= SHORTEST_SERIES:  # a long signal can only be a copy of a signal
            parents = [one for one in parents if one.rows and is_discrete(one.values)]
    return registry.cell_index.original(values, parents[:_MOST_CANDIDATES])


def _returned(inner: Sequence[Node], label: Hashable) -> list[Node]:
    """Return what a function that was called for each group or row seems to have returned.

    That is all that it made at the site which ran last, among the columns with this label if any.
    """
    namesakes = [node for node in inner if label is not None and node.label == label]
    candidates = namesakes or inner
    last_site = candidates[-1].site
    return [node for node in candidates if node.site == last_site]


def _add_returned(
    registry: Registry,
    operation: Operation,
    returned: list[Node],
    given: list[Node],
    where: Where,
) -> Node:
    """Make the node of a column that holds what a user's function returned for `given` columns."""
    last = returned[-1]
    node = registry.add(where, operation.kind, last.role, returned, keys=given)
    node.is_pure = last.is_pure
    node.may_score = last.may_score
    if operation.via is Kind.WINDOW:  # `close.rolling(20).apply(slope)` is an indicator
        node.role = max(node.role, Role.SIGNAL)
    return node


def _parents_and_keys(operation: Operation, column: _Column) -> tuple[list[Node], list[Node]]:
    """Return the nodes that a column of the result may come from, and those that picked its cells.

    Of the parents, the likeliest come first.
    """
    operands = [operand for operand in operation.operands if operand.nodes]
    keys = [key for operand in operands for key in operand.keys]
    if operation.kind is Kind.SUBSCRIPT and operation.operands[0].nodes:  # `table[mask]`
        for subscript in operands[1:]:
            keys += subscript.nodes
        operands = operands[:1]
    elif operation.kind is Kind.RANKING:  # the first column is taken to decide the order
        keys += operation.nodes[:1]
    return _parents(operation.kind, operands, column), keys


def _parents(kind: Kind, operands: list[Operand], column: _Column) -> list[Node]:
    """Return the operands' columns that line up with a column, then any others that bear on it."""
    label = column.label
    is_labelled = label is not None and any(label in operand.labels for operand in operands)
    lined_up: list[Node] = []
    others: list[Node] = []
    for operand in operands:
        counterparts = _counterparts(operand, column)
        if counterparts is not None:
            lined_up += counterparts
            continue
        # In `left.join(right)`, a column of one table owes nothing to the other table.
        is_another_table = is_labelled and len(operand.nodes) > 1 and kind in _MAY_COPY
        if not is_another_table:
            others += operand.nodes
    if kind is Kind.SPLIT and lined_up:  # each part comes from one of the operands
        others = []
    return list(dict.fromkeys(lined_up + others))


def _counterparts(operand: Operand, column: _Column) -> list[Node] | None:
    """Return an operand's columns with the same label as `column`, or else the same position.

    None means that the operand has neither that label nor the width of the result.

    An empty list means that the column at that position has no node, and so is not from the data.
    """
    if column.label is not None and column.label in operand.labels:
        labelled = zip(operand.nodes, operand.labels, strict=True)
        return [node for node, label in labelled if label == column.label]
    if operand.cells is None or operand.cells.values.shape[1] != column.width:
        return None
    if column.width == 1:
        return operand.nodes
    placed = zip(operand.nodes, operand.positions, strict=True)
    return [node for node, position in placed if position == column.position]


def note_selection(
    registry: Registry, operation: Operation, key: Operand, results: list[Node]
) -> None:
    """Note on the new columns of ``table[key]`` which mask, or list of assets, picked them."""
    site = operation.where.place[0]
    new = [node for node in results if node.is_copy and node.site == site]
    if key.role < Role.CLASS or not new:
        return
    assert key.where
    if not isinstance(key.value, tuple):
        _note_picker(registry, operation, key, new)
        return
    for at, part in enumerate(key.value):  # `returns.loc[is_long, winners]`
        picker = registry.operand(part, key.where.part(at))
        if picker.role >= Role.CLASS:
            _note_picker(registry, operation, picker, new)


def _note_picker(
    registry: Registry, operation: Operation, picker: Operand, picked: list[Node]
) -> None:
    """Give the picked columns their list of assets, or else a pending pair with their mask."""
    names = observed_names(picker, registry)
    if names:
        for node in picked:
            node.selector = names
        return
    for node in picked:
        whole = registry.nodes[node.parents[0]]
        # A source's own column is no value in any run, so later runs could not compare it.
        if whole.rows != picker.rows or whole.source:
            continue
        found = pairs.match_mask(picker, pairs.operand_of(whole), registry)
        pair = pair_from(found, operation, registry) if found else None
        if pair:
            mark_as_scoring(node, pair, is_pending=True)
