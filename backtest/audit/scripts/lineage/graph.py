"""The record of a run: each column, number and object that came from the data, and its parents."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import Literal, NamedTuple

from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.rewriting import Place
from backtest.audit.scripts.runner.sources import Source
from backtest.audit.scripts.runner.watcher import Loop
from backtest.audit.scripts.values import Cells
from backtest.data import Floats, Ints

Slot = tuple[int, ...]
"""Where a value is in an execution: an operand's number or `RESULT`, then positions in it."""
RESULT = -1
AFTERWARDS = -2
"""Comes before the number of an operand that the operation changes in place."""


class Role(IntEnum):
    """What a value stands for, from the nearest to the data to the furthest."""

    CONSTANT = 0
    LEVEL = 1
    """Data as it came, such as prices or sales."""
    CHANGE = 2
    """Returns and differences of it."""
    CLASS = 3
    """The answer to a question about those, such as whether a price rose."""
    SIGNAL = 4
    """Indicators and statistics."""
    PREDICTION = 5
    GAIN = 6
    """What a position earned or is worth, and all that is computed from that."""
    ERROR = 7

    @property
    def is_score(self) -> bool:
        return self >= Role.GAIN


@dataclass(slots=True, eq=False)
class Probe:
    """A value of the first run, and where other runs find their own to compare with it."""

    number: int
    place: Place
    slot: Slot
    value: Cells | float
    columns: Sequence[int] | None = None
    """Which of the table's columns it holds, if not all."""
    holds_names: bool = False
    is_outcome: bool = False
    """Whether other runs report their values, and not only which moved."""


class Read(NamedTuple):
    """A cell that was taken out of a column."""

    column: int
    row: int
    site: int
    loop: Place | None
    lap: int
    """The number of the loop's pass."""


@dataclass(slots=True, eq=False)
class Node:
    number: int
    site: int
    kind: Kind
    role: Role
    parents: tuple[int, ...] = ()
    keys: tuple[int, ...] = ()
    """The masks, labels and conditions that picked its cells."""
    roots: frozenset[int] = frozenset()
    """The columns of the data that it comes from."""
    callers: tuple[int, ...] = ()
    probe: Probe | None = None
    column: int = 0
    """Which of the probe's columns it is."""
    signature: int | None = None
    """For a column: the hash of its cells."""
    offset: int | None = None
    """For a batch: the row of its parent at which it begins."""
    value: float | None = None
    """For a single number."""
    source: tuple[Source, int] | None = None
    """For a column of the data: its table, and its position there."""
    items: Sequence[int] = ()
    """For a column that was put together from single numbers: the node of each, or -1."""
    reads: tuple[Read, ...] = ()
    """For a single number or row: the cells that it was just made from."""
    fits: "tuple[Fit, ...]" = ()
    """For a model or a prediction."""
    inputs: tuple["Input", ...] = ()
    """For an object: the tables that were handed to it."""
    pair: "Pair | None" = None
    """The pair that its operation scored."""
    pending: "Pair | None" = None
    """A pair that it will score once its sign is dropped, or its cells are added up."""
    selector: "Observed | None" = None
    """The list of assets by which it was picked."""
    may_score: bool = False
    """Whether it comes from a pair that may be mere description. Its role is then as without it."""
    is_copy: bool = False
    """Whether its cells are those of its first parent."""
    is_pure: bool = False
    """Whether each cell follows from a few cells of the data, with no statistic in between."""
    is_picked: bool = False
    """Whether a loop chose it under a condition, as it chooses the prices of trades."""
    is_coefficient: bool = False
    is_loaded: bool = False
    """Whether it is a model that came ready-fitted from a file."""
    is_clipped: bool = False
    """Whether it is the gains or the losses among some changes, as in an RSI."""

    @property
    def is_score(self) -> bool:
        return self.role.is_score or self.may_score

    @property
    def is_a_model(self) -> bool:
        return bool(self.fits) and not self.rows and self.value is None

    @property
    def is_a_cell(self) -> bool:
        """Whether it is a number that was read from a column."""
        return self.is_copy and bool(self.reads) and not self.rows

    @property
    def cells(self) -> Cells | None:
        value = self.probe.value if self.probe else None
        return value if isinstance(value, Cells) else None

    @property
    def values(self) -> Floats:
        cells = self.cells
        assert cells is not None
        return cells.values[:, self.column]

    @property
    def label(self) -> Hashable:
        cells = self.cells
        return cells.labels[self.column] if cells and cells.labels else None

    @property
    def rows(self) -> int:
        """0 for a single number or an object."""
        cells = self.cells
        return len(cells.values) if cells else 0


Nodes = Sequence[Node] | Mapping[int, Node]


class Input(NamedTuple):
    """Tables that were handed to a model."""

    place: Place
    slot: int
    digest: tuple[int, int]
    is_validation: bool = False


@dataclass(eq=False)
class Fit:
    place: Place
    inputs: tuple[Input, ...]
    columns: tuple[int, ...]
    """What it was fitted on."""
    check: "Pair | None" = None
    """Its features against its labels."""
    saved: bytes | None = None
    """The fitted model, if other runs are to load it and not fit it again."""


@dataclass(eq=False)
class Prediction:
    probe: Probe
    fits: tuple[Fit, ...]
    features: tuple[int, ...]
    slot: int | None
    """The operand that holds the features."""
    row_hashes: Floats | None
    """Of the features."""
    reads_every_feature: bool


# The two sides of a pair. Each stands for one grid of cells.


class Observed(NamedTuple):
    """The cells of a probe, in the order that these rows and columns give."""

    probe: Probe
    nodes: tuple[int, ...]
    rows: Ints | None = None
    columns: Ints | None = None
    how: Literal["aligned", "turned", "by row", "whole"] = "aligned"
    """Weights are turned to lie along the columns. A row, or the whole, may count as one cell."""
    needs_to_run: bool = False
    """Whether it has moved if the operation did not run, as under a condition."""


class Branches(NamedTuple):
    """The ways that the branches of a loop went, in some of its passes."""

    loop: Place
    laps: Sequence[int]
    nodes: tuple[int, ...]


class Orders(NamedTuple):
    """The orders that a strategy gave to a backtesting library, on each bar."""

    run: Place
    nodes: tuple[int, ...]


class Reads(NamedTuple):
    """For each row, the cells of the data that it was made from."""

    rows: Sequence[Sequence[Read]]
    nodes: tuple[int, ...] = ()


class Stamps(NamedTuple):
    """No outcome but the time of each row, by which a decision was due."""

    ticks: Ints
    nodes: tuple[int, ...] = ()


class Evidence(IntEnum):
    """How sure it is that a pair is a claim about forecasts, and no mere description."""

    LOOSE = 0
    """Such as a correlation."""
    LIKELY = 1
    """Such as the mean return of the rows that a mask picks."""
    FIRM = 2


class Target(Enum):
    """What the forecast is scored against."""

    OUTCOME = auto()
    RETURN = auto()
    PRICE = auto()
    """A trade may know the price that it is filled at."""


@dataclass(slots=True, eq=False)
class Pair:
    """A forecast or a position, and its outcome."""

    site: int
    within: tuple[Loop, ...]
    """The loops that it is in, outermost first."""
    order: int
    """How many nodes were made before it."""
    forecast: Observed | Branches | Orders
    outcome: Observed | Reads | Stamps
    shape: tuple[int, int]
    target: Target
    evidence: Evidence = Evidence.FIRM
    callers: tuple[int, ...] = ()
    conditions: tuple[int, ...] = ()
    """The tests on the data under which it was made."""
    screens: Sequence[Node] = ()
    """The values that decide whether it is made, or on which assets and rows."""
    fits: tuple[Fit, ...] = ()
    """Where a model scores itself, the forecast stands for its features, and these are the rest."""
    folds: Sequence[tuple[Ints, Ints]] = ()
    """For a cross-validation: the training and test rows of each fold."""
    is_best_of_many: bool = False
    is_of_a_grid: bool = False
    """Whether it stands for many candidates, of which the script may go on to pick one."""


@dataclass(eq=False)
class Choice:
    """The best was picked from among some scores."""

    site: int
    order: int
    scores: list[int] = field(default_factory=list)
    picks_one: bool = True
    """False for a sort, or for a maximum that tells nothing of whose it is."""
    scored_at: list[int] = field(default_factory=list)
    """The site at which a candidate's score is summed up."""
    search: Pair | None = None
    """For a library's own search, the pair that it scored its candidates on."""


Display = Literal["printed", "drawn", "saved", "named"]


class Shown(NamedTuple):
    """Some values that the script puts before its reader."""

    place: Place
    callers: tuple[int, ...]
    nodes: tuple[int, ...]
    how: Display
    order: int


def numbers_of(nodes: Iterable[Node]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(node.number for node in nodes))


def ancestry(
    numbers: Iterable[int], nodes: Nodes, follow: Callable[[Node], Iterable[int]] | None = None
) -> dict[int, Node]:
    """Some nodes and all that they were made from, oldest first."""
    found = set()
    waiting = list(numbers)
    while waiting:
        if (number := waiting.pop()) not in found:
            found.add(number)
            node = nodes[number]
            waiting += follow(node) if follow else (*node.parents, *node.keys)
    return {number: nodes[number] for number in sorted(found)}
