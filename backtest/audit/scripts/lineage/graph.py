"""The record of a run: each column, number and object that came from the data, and its parents.

Each such value is a *node*. Nodes are numbered in the order in which they are made, and refer to
one another by these numbers. A *pair* is a forecast or a position together with the outcome that
it is scored against, as in ``position * returns``.

A *site* is the number of one operation in the script's source. A *place* is one execution of a
site, named so that the same execution can be found in another run. A *lap* is the number of a
loop's pass, from 0.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import Enum, IntEnum, auto
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.rewriting import Place
from backtest.audit.scripts.runner.sources import Source
from backtest.audit.scripts.runner.watcher import Loop
from backtest.audit.scripts.values import Cells
from backtest.data import Floats, Ints

Slot = tuple[int, ...]
"""Where a value is in an execution: an operand's number or `RESULT`, then positions inside that.

So ``(1,)`` is the second operand, and ``(RESULT, 0)`` is the first item of a returned tuple.
The slot is empty for a value that other runs cannot look up.
"""
RESULT = -1
"""Stands in a slot for what the operation returned."""
AFTERWARDS = -2
"""Comes before the number of an operand that the operation changes in place."""


class Role(IntEnum):
    """What a value stands for, from the nearest to the data to the furthest.

    The order matters: a result usually takes the highest role among its operands.
    """

    CONSTANT = 0
    """Nothing that comes from the data."""
    LEVEL = 1
    """Data as it came, such as prices or sales."""
    CHANGE = 2
    """Returns and differences of levels."""
    CLASS = 3
    """The answer to a question about levels or changes, such as whether a price rose."""
    SIGNAL = 4
    """Indicators and statistics."""
    PREDICTION = 5
    """A fitted model, its coefficients, and what is computed from them."""
    GAIN = 6
    """What a position earned or is worth, and all that is computed from that."""
    ERROR = 7
    """How far forecasts are from their outcomes, and all that is computed from that."""

    @property
    def is_score(self) -> bool:
        return self >= _LOWEST_SCORE


_LOWEST_SCORE = Role.GAIN


@dataclass(slots=True, eq=False)
class Probe:
    """A value of the first run, and where other runs find their own to compare with it."""

    number: int
    place: Place
    slot: Slot
    value: Cells | float
    columns: Sequence[int] | None = None
    """Which of the table's columns it holds, by position; None for all."""
    holds_names: bool = False
    """Whether the value is a list of names, such as tickers, with a number for each name."""
    is_outcome: bool = False
    """Whether it is a pair's outcome, for which other runs report values and not only moves."""


class Read(NamedTuple):
    """A cell that was taken out of a column, as by ``close[i]``."""

    column: int
    """The number of the column's node."""
    row: int
    """The cell's position in that column, from 0."""
    site: int
    loop: Place | None
    """The innermost loop that was running, if any."""
    lap: int
    """The number of that loop's pass; 0 if there is no loop."""


@dataclass(slots=True, eq=False)
class Node:
    """A column, a single number, or an object such as a model or a text.

    A column has `rows`, a number has a `value`, and an object has neither.
    """

    number: int
    site: int
    kind: Kind
    """What kind of operation made it."""
    role: Role
    parents: tuple[int, ...] = ()
    """The nodes that its values were computed or copied from."""
    keys: tuple[int, ...] = ()
    """The masks, labels and conditions that picked its cells."""
    roots: frozenset[int] = frozenset()
    """The numbers of the data's columns behind its parents, or behind its keys if it has none."""
    callers: tuple[int, ...] = ()
    """The sites of the calls inside which it was made, outermost first."""
    probe: Probe | None = None
    """For a column, or a statistic of one: its values in the first run."""
    column: int = 0
    """Which of the probe's columns it is."""
    signature: int | None = None
    """For a column: the hash of its cells."""
    offset: int | None = None
    """For a batch of a data loader: the row of its parent at which it begins."""
    value: float | None = None
    """For a single number: that number. For a word that was read from a table: its code."""
    source: tuple[Source, int] | None = None
    """For a column of the data: its table, and its position there."""
    items: Sequence[int] = ()
    """For a column that was put together from single numbers: the node of each, or -1."""
    reads: tuple[Read, ...] = ()
    """For a single number or row: the cells that it was just made from, or the first few."""
    fits: "tuple[Fit, ...]" = ()
    """For a model or a prediction: the fits that it rests on."""
    inputs: tuple["Input", ...] = ()
    """For an object: the tables that were handed to it."""
    pair: "Pair | None" = None
    """The pair that its operation scored."""
    pending: "Pair | None" = None
    """A pair that it will score once its sign is dropped, or its cells are added up."""
    selector: "Observed | None" = None
    """The list of assets by which it was picked, such as `winners` in ``returns[winners]``."""
    may_score: bool = False
    """Whether it comes from a pair that may be mere description, and so did not change its role."""
    is_copy: bool = False
    """Whether its cells are those of its first parent, perhaps shifted, filtered or reordered."""
    is_pure: bool = False
    """Whether each cell follows from a few cells of the data, with no statistic in between."""
    is_picked: bool = False
    """Whether a loop chose it under a condition, as it chooses the prices of trades."""
    is_coefficient: bool = False
    """Whether it is a coefficient of a regression, such as a slope from `np.polyfit`."""
    is_loaded: bool = False
    """Whether it is a model that came ready-fitted from a file."""
    is_clipped: bool = False
    """Whether it is the gains or the losses among some changes, as in an RSI."""
    is_unfollowed: bool = False
    """Whether it is what a position earned, by its values alone: the position was not seen."""

    def __getstate__(self) -> tuple[object, ...]:
        """Return the fields in order. A loop makes many nodes, and a tuple pickles fastest."""
        state: tuple[object, ...] = _fields_of_node(self)
        return state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Node.__init__(self, *state)

    def with_value(self, value: float) -> "Node":
        """Return a copy that has another value, and the same number."""
        node = Node(*_fields_of_node(self))
        node.value = value
        return node

    @property
    def is_score(self) -> bool:
        """Whether it is a score, or may be one."""
        return self.role >= _LOWEST_SCORE or self.may_score

    @property
    def is_a_model(self) -> bool:
        return bool(self.fits) and not self.rows and self.value is None

    @property
    def is_a_cell(self) -> bool:
        """Whether it is a number that was read from a column."""
        return self.is_copy and bool(self.reads) and not self.rows

    @property
    def cells(self) -> Cells | None:
        """The table that it is a column of; None for a single number or an object."""
        value = self.probe.value if self.probe else None
        return value if isinstance(value, Cells) else None

    @property
    def values(self) -> Floats:
        """A column's values, one for each row."""
        cells = self.probe and self.probe.value
        assert isinstance(cells, Cells)
        return cells.values[:, self.column]

    @property
    def label(self) -> Hashable:
        """The name that a column had when it was first seen, or None."""
        cells = self.cells
        return cells.labels[self.column] if cells and cells.labels else None

    @property
    def rows(self) -> int:
        """The length of a column; 0 for a single number or an object."""
        cells = self.probe and self.probe.value
        return len(cells.values) if isinstance(cells, Cells) else 0


number_of_node = attrgetter("number")
_fields_of_node = attrgetter(*(one.name for one in fields(Node)))
Nodes = Sequence[Node] | Mapping[int, Node]
"""Nodes by their numbers."""


class Input(NamedTuple):
    """The tables in one operand that was handed to a model."""

    place: Place
    slot: int
    """The number of the operand."""
    digest: tuple[int, int]
    """How many rows the tables have, and a hash of their cells."""
    is_validation: bool = False
    """Whether the fit only watches these rows, to decide when to stop."""


@dataclass(eq=False)
class Fit:
    """One call that fitted a model."""

    place: Place
    inputs: tuple[Input, ...]
    columns: tuple[int, ...]
    """The nodes that it was fitted on."""
    check: "Pair | None" = None
    """Its features against its labels, to be judged if the script shows no score."""
    saved: bytes | None = None
    """The fitted model, pickled, if other runs are to load it and not fit it again."""


@dataclass(eq=False)
class Prediction:
    """A table that came out of a fitted model, and the features that went in."""

    probe: Probe
    fits: tuple[Fit, ...]
    features: tuple[int, ...]
    """The nodes of the features; empty for a call such as ``model.forecast(12)``."""
    slot: int | None
    """The number of the operand that holds the features; None if no table was given."""
    row_hashes: Floats | None
    """A hash of each row of the features."""
    reads_every_feature: bool
    """Whether the model surely uses all the columns that it is given."""


# The two sides of a pair. Each stands for one grid of cells.


class Observed(NamedTuple):
    """The cells of a probe at these positions of rows and columns, in order; None takes all."""

    probe: Probe
    nodes: tuple[int, ...]
    rows: Ints | None = None
    columns: Ints | None = None
    how: Literal["aligned", "turned", "by row", "whole"] = "aligned"
    """How the cells lie on the grid.

    "aligned" is cell by cell. One weight for each asset is "turned" to lie along the columns.
    With "by row" each row counts as one cell, and with "whole" the entire table does.
    """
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
    """Stands in for outcomes that are not seen: the time by which each row's decision was due."""

    ticks: Ints
    """Times as integers, which for dates are microseconds. Against `Orders` it starts empty."""
    nodes: tuple[int, ...] = ()


class Evidence(IntEnum):
    """How sure it is that a pair is a claim about forecasts, and no mere description."""

    LOOSE = 0
    """Such as a correlation."""
    LIKELY = 1
    """Such as the mean return of the rows that a mask picks."""
    FIRM = 2
    """Such as a metric, or ``position * returns``."""


class Target(Enum):
    """What the forecast is scored against."""

    OUTCOME = auto()
    """The value that it tried to predict."""
    RETURN = auto()
    """The return that a position earns."""
    PRICE = auto()
    """The price that a trade is filled at, which the trade may know."""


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
    """The rows and columns of the grid on which the two sides are lined up."""
    target: Target
    evidence: Evidence = Evidence.FIRM
    lap: int = 0
    """The pass of the innermost of those loops that made it."""
    callers: tuple[int, ...] = ()
    """The sites of the calls inside which it was made."""
    conditions: tuple[int, ...] = ()
    """The tests on the data under which it was made."""
    screens: Sequence[Node] = ()
    """The values that decide whether it is made, or on which assets and rows."""
    fits: tuple[Fit, ...] = ()
    """For ``model.score(X, y)``: the model's fits. `X` stands in for the unseen forecasts."""
    folds: Sequence[tuple[Ints, Ints]] = ()
    """For a cross-validation: the positions of the training and test rows of each fold kept."""
    is_best_of_many: bool = False
    """Whether a library's search picked it from several candidates, as with `best_score_`."""
    is_of_a_grid: bool = False
    """Whether it stands for many candidates, of which the script may go on to pick one."""
    is_either_way: bool = False
    """Whether its sides are alike, so that only their times tell which one is the forecast."""
    is_unseen: bool = False
    """Whether its sides meet inside compiled code or a library, which may delay the position."""

    @property
    def has_a_table_of_outcomes(self) -> bool:
        """Whether its outcomes are a recorded table, whose values later runs report."""
        return isinstance(self.outcome, Observed) and isinstance(self.outcome.probe.value, Cells)


@dataclass(eq=False)
class Choice:
    """A point at which the best was picked from among some scores."""

    site: int
    order: int
    """How many nodes were made before it."""
    scores: list[int] = field(default_factory=list)
    """The nodes of the candidates' scores."""
    picks_one: bool = True
    """False for a sort, or for a maximum that does not tell which candidate it belongs to."""
    scored_at: list[int] = field(default_factory=list)
    """The site at which a candidate's score is summed up."""
    search: Pair | None = None
    """For a library's own search, the pair that it scored its candidates on."""


Display = Literal["printed", "drawn", "saved", "named"]
"""How values are shown. "named" is for those given with `--forecast` and `--outcome`."""


class Shown(NamedTuple):
    """Some values that the script puts before its reader."""

    place: Place
    callers: tuple[int, ...]
    nodes: tuple[int, ...]
    how: Display
    order: int
    """How many nodes were made before they were shown."""


def node_numbers(nodes: Iterable[Node]) -> tuple[int, ...]:
    """Return the numbers of some nodes, in their order and without repeats."""
    return tuple(dict.fromkeys(map(number_of_node, nodes)))


def ancestry(
    numbers: Iterable[int], nodes: Nodes, follow: Callable[[Node], Iterable[int]] | None = None
) -> dict[int, Node]:
    """Return some nodes and all that they were made from, by number and oldest first.

    `follow` gives the numbers to go on to from a node. By default they are its parents and keys.
    The nodes at which the walk starts and those at which it stops are all in the result.
    """
    found = set()
    waiting = list(numbers)
    while waiting:
        number = waiting.pop()
        if number in found:
            continue
        found.add(number)
        node = nodes[number]
        waiting += follow(node) if follow else node.parents + node.keys
    return {number: nodes[number] for number in sorted(found)}
