"""Make the node of a value that an operator or a library computed."""

from collections import Counter
from typing import Any

import pandas as pd

from backtest.audit.scripts.following import learning
from backtest.audit.scripts.following import operations as ops
from backtest.audit.scripts.following.graph import (
    RESULT,
    SAME,
    Edge,
    Meeting,
    Node,
    Role,
    Span,
    Traits,
)
from backtest.audit.scripts.following.lineage import Lineage
from backtest.audit.scripts.following.links import aligned, links, shifted
from backtest.audit.scripts.following.marks import mark, steps_of
from backtest.audit.scripts.following.meetings import Match, match
from backtest.audit.scripts.following.operands import Operand, Operation
from backtest.audit.scripts.following.roles import blank, refine
from backtest.audit.scripts.following.subscripts import ALL
from backtest.audit.scripts.following.values import (
    Layout,
    frozen,
    is_number,
    is_numeric,
    layout_of,
    parts_of,
)
from backtest.files.dates import is_date
from backtest.files.numbers import is_number as spells_a_number
from backtest.introspection.ownership import package_of


class Deriver:
    def __init__(self, lineage: Lineage) -> None:
        self._lineage = lineage
        self._of_numbers: dict[Any, Traits] = {}
        self._reads: Counter[int] = Counter()
        self._of_tables: dict[int, Node] = {}

    def arithmetic(self, action: Operation, result: Any) -> Node | None:
        """The quick way for an operation on numbers that was seen before and was no meeting."""
        nodes = [one.node for one in action.given if one.node]
        traits = self._of_numbers.get(self._likeness(action)) if is_number(result) else None
        if traits is None:
            return None
        edges = [Edge(node.number, "formula") for node in nodes]
        facts = {"traits": traits, "frozen": frozen(result), "defined": action.defined}
        return self._lineage.add(action.op, Layout(), edges, **facts)

    def values(self, action: Operation) -> Node | None:
        """The node that ``table.values`` had before, for a loop that asks in each pass."""
        table = self._lineage.settled(action.given[0]).node
        return self._of_tables.get(table.number) if table else None

    def _likeness(self, action: Operation) -> Any:
        if action.op not in ops.OWN_ROW or not all(is_number(one.value) for one in action.given):
            return None
        nodes = (one.node for one in action.given)
        facts = (n and (*n.traits.of(0), n.is_recursive, *sorted(n.marks)) for n in nodes)
        return action.place[0], *facts

    def derive(self, action: Operation, value: Any, slot: int | None = RESULT) -> list[Operand]:
        """The value with its node, or its parts with theirs. With no slot it is not observed."""
        leaves = self._lineage.leaves(*action.given)
        parts = [] if is_numeric(value) else parts_of(value)
        if not any(map(is_numeric, parts)) or len(parts) > 100:
            return [Operand(value, self.node(action, value, leaves, slot))]
        found: list[Operand] = []
        for at, part in enumerate(parts):
            operands, like = leaves, None
            if action.op == "train_test_split":  # two parts of each table, with the same rows
                operands = learning.tables_among(leaves[at // 2 :])[:1]
                sibling = found[at - 2].node if at > 1 else None
                like = sibling.edges[0].rows if sibling and sibling.edges else None
            known = self._lineage.entry(part)
            if known and known.node and action.op != "train_test_split":
                found.append(Operand(part, known.node))
            else:
                inner = None if slot != RESULT else RESULT - 1 - at
                found.append(Operand(part, self.node(action, part, operands, inner, like)))
        return found

    def node(
        self,
        action: Operation,
        value: Any,
        operands: list[Operand],
        slot: int | None,
        like: Any = None,
    ) -> Node | None:
        lineage, op = self._lineage, action.op
        answers = [Operand(one.value, one.node, -1, "key") for one in action.returned]
        operands = operands + lineage.leaves(*answers)
        known = [one.node for one in operands if one.node]
        marks = set(action.marks)
        if known and all("source" in node.marks and not node.is_numeric for node in known):
            marks.add("source")
        if not (known or marks) or value is None or (type(value) is str and _is_a_date(value)):
            return None
        cells = frozen(value) if is_numeric(value) else None
        layout = layout_of(value) if cells else Layout()
        edges = self._edges(action, operands, layout, cells and cells.values, like)
        node = lineage.add(
            op, layout, edges, key=(action.place, slot or 0), frozen=cells, marks=marks
        )
        node.is_numeric, node.defined = cells is not None, action.defined
        node.is_observed = node.is_numeric and slot is not None
        if "source" in marks:
            node.traits, node.ordinal = _of_source(value, layout), self._reads[node.site]
            self._reads[node.site] += 1
        elif op == "reset_index" and isinstance(value, pd.DataFrame):
            are_labels = [dtype.kind not in "biuf" for dtype in value.dtypes]
            node.traits.role[are_labels] = node.traits.craft[are_labels] = 0
        mark(action, node, operands, value, lineage.nodes)
        refine(node, operands, package_of(action.module))
        plain = [one for one in operands if one.slot >= 0]
        is_plain = not any(one.via for one in plain) and slot is not None
        if is_plain and (found := match(op, plain, action.module, action.in_loop)):
            self.meet(action, node, found)
        elif op in ops.BARING and len(known) == 1 == len(operands) and node.shape == known[0].shape:
            self._of_tables[known[0].number] = node
        elif (likeness := self._likeness(action)) and node.shape == (1, 1) and not node.marks:
            self._of_numbers[likeness] = node.traits
        return node

    def _edges(
        self, action: Operation, operands: list[Operand], out: Layout, cells: Any, like: Any
    ) -> list[Edge]:
        op, first = action.op, operands[0] if operands else None
        if cells is None or first is None:
            is_ranked = first is not None and first.node and "ranked" in first.node.marks
            kind: Any = "formula" if op in ops.CHOICES or is_ranked else "loose"
            return [Edge(one.node.number, kind) for one in operands if one.node]
        steps = steps_of(action) if op == "shift" else 0
        if steps and first.node and out[:2] == first.node.shape:
            keys = [Edge(one.node.number, "loose") for one in operands[1:] if one.node]
            return [Edge(first.node.number, "copy", shifted(first, steps), SAME), *keys]
        if op in ops.PREDICTIONS and first.node and "fit" in first.node.marks:
            tables = learning.tables_among(operands[1:])
            if tables and tables[0].node and tables[0].node.layout.rows in (1, out.rows):
                is_known = any(edge.is_sure for edge in first.node.edges)
                edges = learning.predicting(first, tables[0])
                return edges if is_known else [edge._replace(kind="loose") for edge in edges]
        if op in ops.CONSTRUCTORS | {"apply"} and (by_row := self._by_row(action, out)):
            return by_row
        edges = links(op, operands, out, cells, like)
        if op in ("transform", "fit_transform") and hasattr(first.value, "get_support"):
            edges += learning.predicting(first, None)  # which columns it keeps
        return edges

    def _by_row(self, action: Operation, out: Layout) -> list[Edge]:
        """For a table that is made from a list of its rows."""
        rows = action.returned if any(one.node for one in action.returned) else []
        for one in action.given:
            known = self._lineage.settled(one).node
            if isinstance(one.value, list | tuple | dict) and not known and not rows:
                rows = self._lineage.items(one.value)
        are_columns = (isinstance(r.value, pd.Series) and len(r.value) == out.rows for r in rows)
        if len(rows) != out.rows or any(are_columns):
            return []
        edges = []
        for at, row in enumerate(rows):
            down, cells = Span(slice(at, at + 1), ALL, True), self._lineage.items(row.value)
            is_record = len(cells) == out.columns and not is_numeric(row.value)
            for place, cell in enumerate(cells if is_record else [row]):
                for node in filter(None, (leaf.node for leaf in self._lineage.leaves(cell))):
                    across = Span(slice(place, place + 1) if is_record else ALL, ALL, True)
                    is_alike = not is_record and node.layout.columns == out.columns
                    edges.append(Edge(node.number, "copy", down, SAME if is_alike else across))
        return edges

    def meet(self, action: Operation, node: Node, found: Match) -> None:
        forecast, outcome = (self._used(action, one) for one in (found.forecast, found.outcome))
        is_cellwise = action.op in ops.OWN_ROW and node.is_numeric
        grid = node.layout if is_cellwise else outcome.layout
        by_label = is_cellwise or action.op in ("corr", "corrwith", "dot", "crosstab")
        ours, theirs = (aligned(n, grid, "copy", by_label=by_label) for n in (forecast, outcome))
        node.meeting = Meeting(ours, theirs, grid[:2], found.kind, found.ties, found.is_weak)
        node.marks.discard("choice")
        if found.role is None:
            node.traits.gap[:] = True
        else:
            node.traits.role[:], node.traits.gap[:] = found.role, False

    def _used(self, action: Operation, operand: Operand) -> Node:
        """An operand as it is at this operation, whatever has been missed of its history."""
        layout, node = layout_of(operand.value), operand.node
        edges = [aligned(node, layout, "copy", by_label=False)] if node and node.is_numeric else []
        facts = {"key": (action.place, operand.slot), "defined": action.defined}
        cells = frozen(operand.value)
        return self._lineage.add("use", layout, edges, frozen=cells, is_observed=True, **facts)


def _is_a_date(text: str) -> bool:
    return len(text) < 33 and is_date(text)


def _of_source(value: Any, layout: Layout) -> Traits:
    """Dates and names are no data to forecast."""
    traits = blank(layout.columns, Role.LEVEL)
    if isinstance(value, pd.DataFrame):
        cells = value.dropna().iloc[:1] if len(value.dropna()) else value.iloc[:1]
        for at, (_, column) in enumerate(cells.items()):
            is_text = column.dtype.kind not in "biuf" and not column.map(_holds_a_number).any()
            traits.role[at] = Role.CONSTANT if is_text else Role.LEVEL
    return traits


def _holds_a_number(cell: object) -> bool:
    return isinstance(cell, float) or (isinstance(cell, str) and spells_a_number(cell.strip()))
