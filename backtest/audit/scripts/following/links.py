"""Work out which cells of an operation's result come from which cells of its operands."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object

from backtest.audit.scripts.following import operations as ops
from backtest.audit.scripts.following.graph import POOLED, SAME, Craft, Edge, EdgeKind, Node, Span
from backtest.audit.scripts.following.operands import Operand
from backtest.audit.scripts.following.values import Layout, is_discrete
from backtest.data import Floats, Ints

LONGEST_ROW = 512
"""A longer array that is laid on its side is taken to be a series still."""
_MOST_SEARCHED = 200_000_000
"""Past so many cells, a result is not searched for copies of its operands' columns."""


def links(
    op: str, operands: list[Operand], out: Layout, cells: Floats | None, like: Span | None = None
) -> list[Edge]:
    """The edges of a result with these cells. `like` has the rows that a sibling of it took."""
    known = [one for one in operands if one.node]
    if cells is None:
        return [Edge(one.node.number, "loose") for one in known if one.node]
    edges, left = [], np.ones(out.columns, dtype=bool)
    tables = [one for one in known if one.node and one.node.is_numeric]
    if op not in ops.OWN_ROW and 1 < cells.size < _MOST_SEARCHED:
        offset = 0
        for one in tables:
            if not one.via.keys() & ops.WINDOWS and (
                edge := _copied(one, out, cells, offset, like)
            ):
                edges.append(edge)
                left[edge.columns.target] = False
            offset += one.node.layout.rows if one.node else 0
    if op in ops.RESHAPES and left.any() and cells.size > 1:
        unexplained = np.flatnonzero(left)
        for edge in filter(None, (_reshaped(one, out, cells, unexplained) for one in tables)):
            edges.append(edge)
            left[edge.columns.target] = False
    if not left.any():
        known = [one for one in known if one.node and one.node.shape == (1, 1)]
        return edges + [Edge(one.node.number, "loose") for one in known if one.node]
    computed = slice(None) if left.all() else np.flatnonzero(left)
    return edges + [_computed(op, one, operands, out, cells, computed) for one in known]


def aligned(node: Node, out: Layout, kind: EdgeKind, *, by_label: bool = True) -> Edge:
    """The edge by which a value lines up with a grid, as in arithmetic."""
    given = node.layout
    rows = _by_label(given, out) if by_label else None
    rows = rows or (SAME if given.rows == out.rows else POOLED)
    twins = _namesakes(given, out)
    columns = Span(np.flatnonzero(twins >= 0), twins[twins >= 0]) if twins.max() >= 0 else POOLED
    return Edge(node.number, kind, rows, columns)


def _reshaped(operand: Operand, out: Layout, cells: Floats, targets: Ints) -> Edge | None:
    """The columns that hold nothing but values of an operand's, in some other arrangement."""
    assert operand.node
    given, pairs, whole = operand.cells, [], []
    for at in targets:
        finite = np.unique(cells[np.isfinite(cells[:, at]), at])
        sample = finite[:: max(len(finite) // 6, 1)]
        holders = np.isin(given, sample) if len(targets) * given.size < _MOST_SEARCHED else None
        if holders is not None and len(sample) and np.isin(sample, given[holders]).all():
            pairs.append((at, holders.sum(axis=0).argmax()))
            whole.append(np.isin(sample, given[:, pairs[-1][1]]).all())
    if not pairs:
        return None
    ours, theirs = np.array(pairs).T
    columns = Span(ours, theirs) if any(whole) else Span(ours, pooled=True)
    return Edge(operand.node.number, "reshape", _grouped(operand, out) or POOLED, columns)


def _grouped(operand: Operand, out: Layout) -> Span | None:
    """The rows of a result that has one for each group or period."""
    with suppress(Exception):  # a grouping that pandas itself cannot number
        if "resample" in operand.via and operand.value.index.is_monotonic_increasing:
            sizes = operand.via["resample"].size().to_numpy()
            groups = np.repeat(np.arange(len(sizes)), sizes)
        else:
            groups = operand.via["groupby"].ngroup().fillna(-1).to_numpy(int)
        if groups.max() + 1 == out.rows != len(groups) == len(operand.value):
            return Span(groups[groups >= 0], np.flatnonzero(groups >= 0))
    return None


def _copied(
    operand: Operand, out: Layout, cells: Floats, offset: int, like: Span | None
) -> Edge | None:
    """The columns that merely carry over some rows of an operand."""
    assert operand.node
    given, layout = operand.cells, operand.node.layout
    if given.size == cells.size <= LONGEST_ROW and 1 in given.shape and given.shape != cells.shape:
        is_same = _bytes(given) == _bytes(cells)  # a row, as a column
        return Edge(operand.node.number, "copy") if is_same else None
    for rows in chain([like] if like else [], _row_guesses(layout, out, given, cells, offset)):
        ours, theirs = cells[rows.target], given[rows.source]
        if not len(ours):
            continue
        places = {_bytes(column): at for at, column in enumerate(theirs.T)}
        namesakes, pairs = _namesakes(layout, out), []
        for at, column in enumerate(ours.T):
            content, twin = _bytes(column), namesakes[at]
            if twin >= 0 and content == _bytes(theirs[:, twin]):
                pairs.append((at, twin))
            elif content in places and (len(ours) == len(cells) or out.columns == 1):
                pairs.append((at, places[content]))
        if pairs and 2 * len(pairs) >= (namesakes >= 0).sum() * (rows is not SAME):
            targets, sources = np.array(pairs).T
            return Edge(operand.node.number, "copy", rows, Span(targets, sources))
    return None


def _bytes(values: Floats) -> bytes:
    return np.where(np.isnan(values), np.nan, values + 0.0).tobytes()


def _row_guesses(
    given: Layout, out: Layout, theirs: Floats, ours: Floats, offset: int
) -> Iterator[Span]:
    if by_label := _by_label(given, out):
        yield by_label
    if given.rows == out.rows and by_label is not SAME:
        yield SAME
    if given.rows < out.rows and offset + given.rows <= out.rows:  # one of several, stacked
        yield Span(slice(offset, offset + given.rows))
        yield Span(slice(out.rows - given.rows, None))
    if given.rows > out.rows and out.keys is None:
        yield Span(slice(None), slice(out.rows))
        yield Span(slice(None), slice(given.rows - out.rows, None))
    twins = _namesakes(given, out)
    shared = np.flatnonzero(twins >= 0)[:8]
    for columns in [shared, *shared[:, None]] if len(shared) > 1 else shared[:, None]:
        known, wanted = (
            pd.Index(hash_pandas_object(pd.DataFrame(cells), index=False))
            for cells in (theirs[:, twins[columns]], ours[:, columns])
        )
        first = np.flatnonzero(~known.duplicated())
        if len(first) > max(0.99 * given.rows, 2):
            found = known[first].get_indexer(wanted)
            if (found >= 0).all():
                yield Span(slice(None), first[found])
                return


def _by_label(given: Layout, out: Layout) -> Span | None:
    if given.keys is None or out.keys is None:
        return None
    if given.keys is out.keys or given.keys.equals(out.keys):
        return SAME
    with suppress(Exception):  # labels of kinds that pandas cannot compare
        if given.keys.is_unique and (found := given.keys.get_indexer(out.keys)).max() >= 0:
            return Span(np.flatnonzero(found >= 0), found[found >= 0])
    return None


def _namesakes(given: Layout, out: Layout) -> Ints:
    """For each column of the result, the operand's of the same name or place; or -1."""
    if given.labels is not None and out.labels is not None and given.labels.is_unique:
        with suppress(Exception):
            if (found := given.labels.get_indexer(out.labels)).max(initial=-1) >= 0:
                return np.asarray(found)
    return np.arange(out.columns) if given.columns == out.columns else np.full(out.columns, -1)


def _computed(
    op: str, operand: Operand, operands: list[Operand], out: Layout, cells: Floats, targets: Any
) -> Edge:
    assert operand.node
    given, number = operand.node.layout, operand.node.number
    if not operand.node.is_numeric:
        return Edge(number, "loose", POOLED, Span(targets, pooled=True))
    rows = _by_label(given, out) if op in ops.OWN_ROW or given.rows != out.rows else None
    rows = _grouped(operand, out) or rows or (SAME if given.rows == out.rows else None)
    is_window = bool(ops.WINDOWS & operand.via.keys())
    across = rows is SAME and out.rows > 1 and given.columns > 1 == out.columns
    kind: EdgeKind = "loose"
    if is_window:
        window = next(operand.via[name] for name in ops.WINDOWS & operand.via.keys())
        is_plain = len(operand.via) == 1 and not getattr(window, "closed", None)
        kind = "formula" if is_plain and rows is SAME and op != "apply" else "loose"
    elif (operand.via.keys() & ops.GROUPINGS and given.rows != out.rows) or (
        op in ops.DIFFERENCES and rows and _may_cancel(operands)
    ):
        kind = "loose"
    elif op in ops.OWN_ROW:
        kind = "formula" if rows or out.rows == 1 or given.rows in (1, out.columns) else "loose"
    elif (op in ops.EXTREMES | ops.CHOICES and (across or (not rows and not operand.via))) or (
        across and op in ops.TOTALS | ops.DOTS | {"any", "all"}
    ):
        kind = "formula"
    if (
        rows is None and op != "append" and 0 < given.rows - out.rows < out.rows / 4
    ):  # as a difference loses a row
        rows, kind = Span(slice(None), slice(given.rows - out.rows, None)), "loose"
    if (
        op in ops.SORTINGS and given.columns == 1 and rows and not operand.via
    ):  # an order depends on every row
        rows, kind = POOLED, "formula"
    twins = _namesakes(given, out)[targets]
    if op.startswith("read_"):  # what the script wrote comes back, but for its last digits
        targets, twins = np.arange(out.columns)[targets][twins >= 0], twins[twins >= 0]
    columns = Span(targets, twins) if (twins >= 0).all() else Span(targets, pooled=True)
    if op == "rank" and given.columns > 1:
        columns = Span(targets, pooled=True)
    rows = rows or POOLED
    if op in ops.CHOICES and out.rows == 1 and operand.keyword == "key":
        kind = "formula"
    if kind == "formula" and out.rows > 1 and (used := _used(op, operand, operands, cells)):
        rows = narrowed(rows, used[0], given.rows)
    return Edge(number, kind, rows, columns)


def _may_cancel(operands: list[Operand]) -> bool:
    """As a running total less the row's own value does."""
    nodes = [one.node for one in operands if one.node and one.node.layout.rows > 1]
    is_plain = all(node.traits.craft.max() < Craft.LEARNED for node in nodes)
    return len(nodes) == 2 and is_plain and not all(is_discrete(one.cells) for one in operands[:2])


def _used(op: str, operand: Operand, operands: list[Operand], cells: Floats) -> list[Any]:
    """The result's rows on which an operand counts, if those are not all."""
    if op in ops.CHOOSING_CELLS and _dtype_kind(operand.value) != "b":
        if operand.cells.shape in (cells.shape, (1, 1)):
            return [(operand.cells == cells).any(axis=1)]
        return [np.zeros(len(cells), dtype=bool)] if op == "fillna" and operand.slot else []
    if op in ops.PRODUCTS | {"and"}:
        masks = (one for one in operands if one is not operand and _is_a_mask(one, len(cells)))
        return [mask.cells[:, 0] != 0 for mask in masks]
    return []


def _is_a_mask(operand: Operand, rows: int) -> bool:
    is_constant = not operand.node or not operand.node.traits.role.any()
    return is_constant and getattr(operand.value, "shape", None) == (rows,)


def _dtype_kind(value: Any) -> str:
    if isinstance(value, pd.DataFrame):
        return str(value.dtypes.iloc[0].kind)
    return str(getattr(getattr(value, "dtype", None), "kind", ""))


def narrowed(rows: Span, used: Any, n_given: int) -> Span:
    targets = np.arange(len(used))[rows.target]
    kept = used[targets]
    sources = rows.source if rows.pooled else np.arange(n_given)[rows.source][kept]
    return Span(targets[kept], sources, rows.pooled)


def shifted(operand: Operand, steps: int) -> Span:
    """The rows of a shift, which may be within groups."""
    assert operand.node
    rows = pd.Series(np.arange(operand.node.layout.rows))
    groups = operand.via.get("groupby")
    sources = (rows if groups is None else rows.groupby(groups.ngroup().to_numpy())).shift(steps)
    known = sources.notna().to_numpy()
    return Span(np.flatnonzero(known), sources[known].to_numpy(int))
