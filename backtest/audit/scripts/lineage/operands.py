"""An operation of the script and its operands, as the rest of the package is handed them.

A *node* is the record of a column, a number or an object that came from the data. An operand
that holds no nodes is a constant, or a value that the audit does not recognise.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from backtest.audit.scripts.lineage.graph import Node, Pair, Role, Slot
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.rewriting import Place
from backtest.audit.scripts.runner.watcher import Loop
from backtest.audit.scripts.values import Cells


@dataclass(slots=True)
class Where:
    """Where a value was met."""

    place: Place
    """The execution of an operation. Its first item is the site: the operation's own number."""
    slot: Slot
    """Which of the operands or results it was."""
    callers: tuple[int, ...]
    """The sites of the calls that the operation was inside."""

    def in_slot(self, *slot: int) -> "Where":
        """Return where another value of the same execution is."""
        return Where(self.place, slot, self.callers)

    def part(self, position: int) -> "Where":
        """Return where an item of this value is, such as the second table of a tuple."""
        return Where(self.place, (*self.slot, position), self.callers)


@dataclass(slots=True, eq=False)
class Operand:
    """A value, and the nodes that it holds."""

    value: Any
    nodes: list[Node] = field(default_factory=list)
    where: Where | None = None
    """None if it is no operand that the script wrote, but one that the audit put together."""
    number: float | None = None
    """For a single number: that number."""
    cells: Cells | None = None
    """For a table, an array or a list of numbers: all of its cells."""
    positions: Sequence[int] = ()
    """For a table: the position of each node's column in `cells`. Some columns have no node."""
    labels: Sequence[Hashable] = ()
    """For a table, or a view of one: the label of each node."""
    via: Kind | None = None
    """For a view, such as a rolling window: what made it."""
    keys: Sequence[Node] = ()
    """For a grouping: the columns that it groups by."""
    keyword: str | None = None
    """The keyword that it was passed under, if any."""
    is_literal: bool = False
    """Whether it is written out in the source, as the 100 of ``returns * 100`` is."""

    @property
    def role(self) -> Role:
        """The highest role among its nodes; `CONSTANT` if it has none."""
        if len(self.nodes) == 1:  # as for any number in a loop, which asks for this many times
            return self.nodes[0].role
        return max((node.role for node in self.nodes), default=Role.CONSTANT)

    @property
    def rows(self) -> int:
        """The length of a table, 1 for a number, and 0 for anything else."""
        if self.cells:
            return len(self.cells.values)
        return 0 if self.number is None else 1

    def nodes_labelled(self, label: Hashable) -> list[Node]:
        """Return the nodes of its columns that have this label; an empty list if none has."""
        labelled = zip(self.nodes, self.labels, strict=False)
        return [node for node, name in labelled if name == label]


@dataclass(slots=True, eq=False)
class Operation:
    """An execution that has ended, with what is known of its operands."""

    kind: Kind
    name: str
    """The name of its function, method, attribute or operator."""
    where: Where
    operands: list[Operand]
    """For a method, the first is the object that it was called on."""
    within: tuple[Loop, ...]
    """The loops that it is in, outermost first."""
    is_repeated: bool
    """Whether it is in a loop, or in a function that a library calls for each row."""
    conditions: Sequence[Node] = field(default_factory=tuple)
    """The tests on the data under which it ran, innermost last."""
    keeps_meaning: bool = False
    """Whether it comes from numpy, pandas or Python, whose formulas are of single cells."""
    pair: Pair | None = None
    """The forecast and the outcome that it scores, if any."""
    is_pending: bool = False
    """Whether its result is a score only after one more step, as a residual is once squared."""
    is_clipped: bool = False
    """Whether it only keeps the changes of one sign, as ``(delta > 0) * delta`` does."""

    @property
    def nodes(self) -> list[Node]:
        """The nodes of all its operands, with repeats."""
        nodes = []
        for operand in self.operands:
            nodes += operand.nodes
        return nodes

    @property
    def via(self) -> Kind | None:
        """The view that it is called on, such as the window of ``close.rolling(5).mean()``."""
        return self.operands[0].via if self.operands else None

    def argument(self, keyword: str, position: int | None = None) -> Operand | None:
        """Return the operand that was passed under a keyword, or else at a position, or None.

        The position counts from 0 among the operands without a keyword, of which the object of a
        method is the first.
        """
        for operand in self.operands:
            if operand.keyword == keyword:
                return operand
        if position is None:
            return None
        positional = [operand for operand in self.operands if operand.keyword is None]
        return positional[position] if position < len(positional) else None


def label_at(cells: Cells, column: int) -> Hashable:
    """Return the label of the column at a position, or None if the table has no labels."""
    return cells.labels[column] if cells.labels else None
