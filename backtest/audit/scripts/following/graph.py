"""The record of a run: each value that came from the data, and the cells that it was made from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np

from backtest.audit.scripts.following.values import Frozen, Layout
from backtest.audit.scripts.watching.rewriting import Place
from backtest.data import Array, Flags, Ints

Key = tuple[Place, int]
"""A place and a slot, which find the same value in another run."""
_LONGEST_FORMULA = 24
RESULT = -1
"""The slot of an operation's result. Operands count up from 0, and a result's parts down."""


class Role(IntEnum):
    """What a column stands for. By default an operation gives the highest of its inputs'."""

    CONSTANT = 0
    LEVEL = 1
    """Data as it came, such as prices or sales."""
    CHANGE = 2
    """Returns and differences of it."""
    SIGNAL = 3
    """Anything else made from it: indicators, classes, forecasts, positions."""
    WORTH = 4
    """Holdings times prices, or weights times returns. It may yet turn out to be a forecast."""
    ERROR = 5
    PROFIT = 6


class Craft(IntEnum):
    """How far a column is from the data. Of two that meet, the nearer is the outcome."""

    RAW = 0
    ARITHMETIC = 1
    CLASSED = 2
    SMOOTHED = 3
    LEARNED = 4


class Span(NamedTuple):
    """Which rows, or columns, of a value come from which of an input's."""

    target: "slice | Ints" = slice(None)
    source: "slice | Ints" = slice(None)
    pooled: bool = False
    """Whether each target comes from all of those sources, and not from one."""

    def reversed(self) -> "Span":
        return Span(self.source, self.target, self.pooled)


SAME, POOLED = Span(), Span(pooled=True)
EdgeKind = Literal["copy", "formula", "key", "reshape", "loose"]


class Edge(NamedTuple):
    """How a value depends on an input.

    A copy carries cells over, a formula computes from them, and a key or a condition picks by
    them: with each, the value surely depends on those cells. A reshape carries cells over from
    rows that are not known, and a loose edge is a best guess.
    """

    source: int
    kind: EdgeKind
    rows: Span = POOLED
    columns: Span = POOLED

    @property
    def is_sure(self) -> bool:
        return self.kind not in ("reshape", "loose")

    def is_likely(self, source: "Node") -> bool:
        """Whether it is sure, or leads from one row or one value, where little can be mistaken."""
        return self.is_sure or not self.rows.pooled or source.shape[0] == 1

    def spread(self, cells: Array, into: Array, *, back: bool = False) -> None:
        """Raise each cell of `into` to the highest of those `cells` that the edge links it to."""
        if cells.size == 1 == into.size:
            into[0, 0] = max(into[0, 0], cells[0, 0])
            return
        rows, columns = self.rows, self.columns
        if back:
            rows, columns = rows.reversed(), columns.reversed()
        block = cells[rows.source][:, columns.source]
        if not block.size:
            return
        block = block.max(axis=0, keepdims=True) if rows.pooled else block
        block = block.max(axis=1, keepdims=True) if columns.pooled else block
        at: Any = rows.target, columns.target
        if isinstance(at[0], np.ndarray) and isinstance(at[1], np.ndarray):
            at = np.ix_(*at)
        if not (rows.pooled or isinstance(rows.target, slice)):  # a row may come up twice
            np.maximum.at(into, at, block)
        else:
            into[at] = np.maximum(into[at], block)


MeetingKind = Literal["error", "profit", "worth"]
Ties = Literal["barred", "allowed", "unclear"]
"""Whether a forecast may know its outcome's own time, as shares that are bought at a close do."""


class Meeting(NamedTuple):
    """Where a forecast, or a position, meets its outcome. Both edges lead into one grid."""

    forecast: Edge
    outcome: Edge
    shape: tuple[int, int]
    kind: MeetingKind
    ties: Ties = "barred"
    is_weak: bool = False
    """Whether it may be mere description, such as a correlation."""


Mark = Literal[
    "source",
    "unaltered",
    "validation",
    "fit",
    "coefficient",
    "prediction",
    "choice",
    "ranked",
    "shuffle",
    "folds",
    "text",
]


@dataclass(slots=True, eq=False)
class Traits:
    """For each column of a value."""

    role: Ints
    craft: Ints
    ahead: Flags
    """Whether a negative shift went into it."""
    gap: Flags
    """Whether it is a forecast less its outcome, and so an error but for its sign."""

    def of(self, column: int) -> tuple[Any, ...]:
        return self.role[column], self.craft[column], self.ahead[column], self.gap[column]

    @property
    def scores(self) -> Flags:
        return self.role >= Role.WORTH


@dataclass(slots=True, eq=False)
class Node:
    number: int
    key: Key
    op: str
    layout: Layout
    edges: list[Edge]
    traits: Traits
    is_numeric: bool
    """False for a model, a text or the like, which another run cannot be compared with."""
    callers: tuple[int, ...] = ()
    """The sites of the calls that it was made inside."""
    defined: tuple[int, ...] = ()
    """The sites at which the variables among its operands were last assigned."""
    frozen: Frozen | None = None
    is_observed: bool = False
    """Whether other runs compare their value at its key with `frozen`."""
    meeting: Meeting | None = None
    picker: Edge | None = None
    """The signal by which its rows were picked, ranked or grouped."""
    steps: int = 0
    """For a shift, by how many rows."""
    ordinal: int = 0
    """For a value that was read, how many its site had read before."""
    depth: int = 0
    """For a number, through how many other numbers it has come."""
    filled: Flags | None = None
    """The gaps that it has filled with values from elsewhere."""
    marks: set[Mark] = field(default_factory=set)

    @property
    def is_recursive(self) -> bool:
        """Whether a loop has been updating it, as in exponential smoothing."""
        return self.depth > _LONGEST_FORMULA

    @property
    def site(self) -> int:
        return self.key[0][0]

    @property
    def shape(self) -> tuple[int, int]:
        return self.layout.rows, self.layout.columns


class Shown(NamedTuple):
    """Some values that the script puts before its reader."""

    site: int
    callers: tuple[int, ...]
    nodes: tuple[int, ...]
    how: Literal["printed", "drawn", "saved", "named"]


def ancestry(numbers: Iterable[int], nodes: Sequence[Node] | Mapping[int, Node]) -> dict[int, Node]:
    """Some nodes and all that they were made from, oldest first."""
    found, waiting = set(), list(numbers)
    while waiting:
        if (number := waiting.pop()) not in found:
            found.add(number)
            node = nodes[number]
            waiting += [edge.source for edge in (*node.edges, *(node.meeting or ())[:2])]
    return {number: nodes[number] for number in sorted(found)}


def signature(node: Node, nodes: Sequence[Node] | Mapping[int, Node]) -> tuple[int, bytes]:
    """What the meetings of rival candidates share: their site, and their last outcomes."""
    cells = nodes[node.meeting.outcome.source].frozen if node.meeting else None
    return node.site, cells.values[np.isfinite(cells.values)][-3:].tobytes() if cells else b""
