"""Give each new column of an operation's result a node, with the columns that it came from."""

from collections.abc import Hashable, Sequence
from typing import Any

import pandas as pd

from backtest.audit.scripts.lineage import pairs
from backtest.audit.scripts.lineage.graph import Evidence, Node, Pair, Reads, Role, Stamps, Target
from backtest.audit.scripts.lineage.registry import Operand, Registry, Where, tracked_columns
from backtest.audit.scripts.lineage.roles import SHORTEST_SERIES, Operation, describe
from backtest.audit.scripts.operations import Kind, is_a_power
from backtest.audit.scripts.values import Cells, is_discrete, signatures
from backtest.data import Floats

# Only these can hand cells on as they are. A rolling maximum holds prices too, but is no copy.
_MAY_COPY = {
    *(Kind.PLAIN, Kind.SUBSCRIPT, Kind.SPLIT, Kind.RANKING, Kind.PREVIEW, Kind.APPEND),
    *(Kind.FORMULA, Kind.AVERAGE, Kind.LOAD, Kind.ITERATOR, Kind.STORE),
}
_PREDICTING = (Kind.PREDICT, Kind.ROLLING_FORECAST)
_ADDING_UP = (Kind.TOTAL, Kind.AVERAGE, Kind.RUNNING)
_MOST_CANDIDATES = 64


def follow_table(
    registry: Registry,
    action: Operation,
    value: Any,
    cells: Cells,
    where: Where,
    inner: Sequence[Node] = (),
    columns: Sequence[int] | None = None,
) -> list[Node]:
    """The nodes of a table's columns, or of some.

    `inner` holds the nodes that the user's functions made while the operation called them.
    """
    columns = tracked_columns(cells) if columns is None else columns
    found = []
    new: dict[int, Node] = {}
    given = {node.signature: node for node in action.nodes}
    picks_by_name = _picks_by_name(action)
    is_of_picked_assets = any(node.selector for node in action.nodes)
    for at, signature in zip(columns, signatures(cells.values[:, columns]), strict=True):
        label = cells.labels[at] if cells.labels else None
        known = registry.column_node(value, label, signature, given.get(signature))
        if known and _has_another_source(known, label, action):
            known = None
        is_its_own = action.pair or (action.kind in _PREDICTING and not _is_carried(known, label))
        # The same numbers say more if a signal has picked their asset.
        says_more = picks_by_name or (is_of_picked_assets and not (known and known.selector))
        if known and not (is_its_own or says_more):
            found.append(known)
            if label is not None:
                registry.name(known, label, signature)
        elif node := _new_column(registry, action, value, cells, at, where, inner):
            found.append(node)
            new[at] = node
    registry.remember_columns(value, cells, where, new)
    registry.cells_seen += cells.values.size
    return found


def _has_another_source(known: Node, label: Hashable, action: Operation) -> bool:
    """Two files may hold the same column, and the operands tell which of them this one is from."""
    namesakes = [
        node
        for operand in action.operands
        if label is not None and label in operand.labels
        for node, name in zip(operand.nodes, operand.labels, strict=False)
        if name == label
    ]
    return bool(namesakes) and all(known.roots.isdisjoint(node.roots) for node in namesakes)


def _picks_by_name(action: Operation) -> bool:
    """Whether it takes the columns that a signal has named. They then depend on that signal."""
    if action.kind is not Kind.SUBSCRIPT:
        return False
    keys = [node for operand in action.operands[1:] for node in operand.nodes]
    return any(not key.rows and key.value is None for key in keys)


def _is_carried(column: Node | None, label: Hashable) -> bool:
    """Whether a table of forecasts merely has one of the data's columns beside them."""
    return column is not None and label is not None and column.label == label


def _new_column(
    registry: Registry,
    action: Operation,
    value: Any,
    cells: Cells,
    at: int,
    where: Where,
    inner: Sequence[Node],
) -> Node | None:
    values = cells.values[:, at]
    label = cells.labels[at] if cells.labels else None
    parents, keys = _parents(action, cells, at)
    if action.kind in _PREDICTING:
        namesakes = registry.named(label)
        namesakes = [node for node in namesakes if node.role < Role.PREDICTION]
        if isinstance(value, pd.DataFrame) and (copied := registry.original(values, namesakes)):
            return registry.add_copy(where, Kind.PLAIN, copied)
        return computed(registry, action, where, action.nodes, [], values)
    may_copy = action.kind in _MAY_COPY and action.via is not Kind.WINDOW and not action.pair
    if may_copy and (copied := _copied_from(registry, action, values, parents)):
        copy = registry.add_copy(where, action.kind, copied, keys)
        copy.reads = copied.reads
        return copy
    has_tables = any(parent.rows for parent in parents) and not isinstance(value, list)
    may_copy |= isinstance(value, list) and not action.pair
    if may_copy and (inner or not has_tables or len(values) < len(parents)):
        if node := registry.adopt(value, label, values, where):
            return node
        is_of_words = isinstance(value, pd.DataFrame) and value.dtypes.iloc[at].kind not in "biuf"
        if (
            not has_tables
            and cells.values.shape[1] > 1
            and not is_of_words
            and action.keeps_meaning
        ):
            return None  # a column of settings, in a table of results
    if inner and (returned := _returned(inner, label)):
        node = registry.add(where, action.kind, returned[-1].role, returned, parents)
        node.is_pure = returned[-1].is_pure
        node.may_score = returned[-1].may_score
        if action.via is Kind.WINDOW:
            node.role = max(node.role, Role.SIGNAL)
        return node
    return computed(registry, action, where, parents, keys, values)


def _copied_from(
    registry: Registry, action: Operation, values: Floats, parents: list[Node]
) -> Node | None:
    """Any two signals hold the same few values, so for those the operation must say it too."""
    if len(values) > 1 and is_discrete(values):
        only_moves_cells = action.kind in (Kind.SUBSCRIPT, Kind.SPLIT, Kind.RANKING, Kind.PREVIEW)
        if not (
            only_moves_cells or (action.kind in (Kind.PLAIN, Kind.STORE) and len(parents) == 1)
        ):
            return None
        if len(values) >= SHORTEST_SERIES:
            parents = [one for one in parents if one.rows and is_discrete(one.values)]
    return registry.original(values, parents[:_MOST_CANDIDATES])


def _returned(inner: Sequence[Node], label: Hashable) -> list[Node]:
    """What a function that was called for each group or row seems to have returned."""
    namesakes = [node for node in inner if label is not None and node.label == label]
    last = (namesakes or inner)[-1]
    return [node for node in namesakes or inner if node.site == last.site]


def _parents(action: Operation, cells: Cells, at: int) -> tuple[list[Node], list[Node]]:
    """The columns that a column of the result may come from, and those that picked its cells."""
    label = cells.labels[at] if cells.labels else None
    operands = [operand for operand in action.operands if operand.nodes]
    keys = [key for operand in operands for key in operand.keys]
    if action.kind is Kind.SUBSCRIPT and action.operands[0].nodes:
        keys += [node for operand in operands[1:] for node in operand.nodes]
        operands = operands[:1]
    elif action.kind is Kind.RANKING:
        keys += action.nodes[:1]
    is_labelled = label is not None and any(label in operand.labels for operand in operands)
    width = cells.values.shape[1]
    likely: list[Node] = []
    others: list[Node] = []
    for operand in operands:
        has_same_width = operand.cells is not None and operand.cells.values.shape[1] == width
        if is_labelled and label in operand.labels:
            named = zip(operand.nodes, operand.labels, strict=True)
            likely += [node for node, name in named if name == label]
        elif has_same_width and width > 1:
            placed = zip(operand.nodes, operand.positions, strict=True)
            likely += [node for node, position in placed if position == at]
        elif has_same_width:
            likely += operand.nodes
        elif not (is_labelled and len(operand.nodes) > 1 and action.kind in _MAY_COPY):
            others += operand.nodes
    if action.kind is Kind.SPLIT and likely:  # each part comes from one of the operands
        others = []
    return list(dict.fromkeys(likely + others)), keys


def computed(
    registry: Registry,
    action: Operation,
    where: Where,
    parents: list[Node],
    keys: Sequence[Node],
    values: Floats | None,
) -> Node | None:
    """A node for a column, a number or an object that is no copy."""
    if not parents and action.kind not in _PREDICTING:
        return None
    node = registry.add(where, action.kind, Role.PREDICTION, parents, keys)
    if parents:
        describe(node, action, parents, values)
    if values is not None and all(parent.reads for parent in parents):  # rows across assets
        node.reads = tuple(dict.fromkeys(read for parent in parents for read in parent.reads))[:4]
    if action.pair:
        mark_as_scoring(node, action.pair, is_pending=action.is_pending)
        node.is_clipped = action.is_clipped
    elif not node.role.is_score:
        _settle(registry, action, node, parents)
    return node


def mark_as_scoring(node: Node, pair: Pair, *, is_pending: bool) -> None:
    node.pair = pair
    if is_pending:
        node.pending = pair
    else:
        _count_as_score(node, pair)


def _count_as_score(node: Node, pair: Pair) -> None:
    node.pending = None
    if pair.evidence is Evidence.FIRM:
        node.role = Role.ERROR if pair.target is Target.OUTCOME else Role.GAIN
    else:
        node.may_score = True


def _settle(registry: Registry, action: Operation, node: Node, parents: list[Node]) -> None:
    """Make a score of what completes one: a squared residual, or a sum of picked returns."""
    pending = [parent.pending for parent in parents if parent.pending]
    residuals = [pair for pair in pending if pair.target is Target.OUTCOME]
    is_squared = action.kind in (Kind.PRODUCT, Kind.DOT) and len(parents) == 1
    is_squared &= sum(bool(operand.nodes) for operand in action.operands) == 2
    adds_up = action.kind in _ADDING_UP and action.via is not Kind.WINDOW
    returns = [parent for parent in parents if parent.role is Role.CHANGE]
    selections = [one.pending for one in returns if one.pending and one.pending not in residuals]
    # As an exponent, a position compounds a return.
    is_an_exponent = is_a_power(action.name) and action.operands[-1].rows > 1
    drops_the_sign = action.kind is Kind.MAGNITUDE and not is_an_exponent
    if residuals and (drops_the_sign or is_squared):
        _count_as_score(node, residuals[0])
    elif adds_up and selections:
        _count_as_score(node, selections[0])
    elif pair := _unlisted_pair(registry, action, parents, returns if adds_up else []):
        mark_as_scoring(node, pair, is_pending=False)


def _unlisted_pair(
    registry: Registry, action: Operation, parents: list[Node], returns: list[Node]
) -> Pair | None:
    """A pair that no single operation shows, or that is in a formula which the table lacks."""
    if returns and (selector := returns[0].selector):
        picked = returns[0]
        stamps = picked.cells.stamps() if picked.cells else None
        if picked.reads:
            facts: Any = Reads([picked.reads]), (1, 1)
        elif stamps is not None:
            facts = Stamps(stamps, (picked.number,)), (len(stamps), 1)
        else:
            return None
        return pairs.new_pair(action, registry, selector, *facts, Target.RETURN, Evidence.LIKELY)
    signals = [key for key in action.operands[0].keys if key.role >= Role.CLASS and key.rows]
    if returns and returns[0].rows and signals:
        found: pairs.Match | None = pairs.Match(
            pairs.operand_of(signals[0]), pairs.operand_of(returns[0]), Target.RETURN
        )
        found = found and found._replace(evidence=Evidence.LIKELY)
    elif action.kind in (Kind.FORMULA, Kind.TOTAL) or is_a_power(action.name):
        found = pairs.in_any_formula(action, parents) if _mixes(action) else None
    else:
        return None
    return found and pairs.pair_from(found, action, registry)


def _mixes(action: Operation) -> bool:
    """A sum down each column of a table leaves the columns apart."""
    axis = action.argument("axis", 1)
    return action.kind is not Kind.TOTAL or (axis is not None and axis.value in (1, "columns"))


def select_by(registry: Registry, action: Operation, key: Operand, results: list[Node]) -> None:
    """Note on a subscript's new columns which mask, or which list of assets, picked them."""
    new = [node for node in results if node.is_copy and node.site == action.where.place[0]]
    if key.role < Role.CLASS or not new:
        return
    parts = key.value if isinstance(key.value, tuple) else [key.value]
    for at, part in enumerate(parts):
        assert key.where
        where = key.where.part(at) if isinstance(key.value, tuple) else key.where
        picker = registry.operand(part, where) if isinstance(key.value, tuple) else key
        if picker.role < Role.CLASS:
            continue
        if names := pairs.names_of(picker, registry):
            for node in new:
                node.selector = names
            continue
        for node in new:
            column = registry.nodes[node.parents[0]]
            if column.rows != picker.rows or column.source:
                continue
            found = pairs.by_mask(picker, pairs.operand_of(column), registry)
            if found and (pair := pairs.pair_from(found, action, registry)):
                mark_as_scoring(node, pair, is_pending=True)
