"""What the recorder knows of the operations that are under way: their operands and conditions."""

import time
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from backtest.audit.scripts.lineage.graph import Node, Slot
from backtest.audit.scripts.lineage.registry import Operand, Registry, Where
from backtest.audit.scripts.lineage.roles import Operation
from backtest.audit.scripts.operations import Kind, keeps_meaning
from backtest.audit.scripts.runner.inputs import Inputs
from backtest.audit.scripts.runner.watcher import Execution, Watcher
from backtest.audit.scripts.values import number_of

# Each site is recorded until it has used up this much work, counted in cells. A single number
# counts as 250 cells, and a table as 1,000 more than it has, since that is about what they cost.
_WORK_PER_SITE = 5_000_000
_WORK_PER_NUMBER = 250
_WORK_PER_TABLE = 1000
# Where the record matters less, or time is short, a site gets this many times less.
_BRIEFLY = 25
# However large its tables, a site is recorded this often, which is enough to tell a search.
_FEWEST_EXECUTIONS = 16


@dataclass(slots=True, eq=False)
class Notes:
    """On one execution. The counts are those from when it began."""

    callers: tuple[int, ...]
    is_saturated: bool
    """Whether its site has run too often to be recorded any more."""
    n_cells: int
    n_opened: int
    n_requests: int
    n_nodes: int = 0
    """From when its last operand was known."""
    began: float = 0.0
    operands: dict[int, Operand] = field(default_factory=dict)


class Executions:
    def __init__(self, watcher: Watcher, registry: Registry, inputs: Inputs) -> None:
        self._watcher = watcher
        self._registry = registry
        self._inputs = inputs
        # A flag, a small whole number or a word cannot be known by its value. So these keep the
        # last result, which may be the next operand, and what each variable was last given.
        self.last: tuple[Any, Node] | None = None
        self.variables: dict[str | None, tuple[Any, Node]] = {}
        self.tests: dict[int, list[Node]] = {}
        """For each branch or loop, what it last tested or ran over, if that came from the data."""
        self.is_in_a_hurry = False
        self._work: Counter[Hashable] = Counter()
        self._counts: Counter[Hashable] = Counter()

    def notes(self, step: Execution) -> Notes:
        if step.notes is None:
            callers = self.callers(step)
            key = step.place[0], callers
            is_saturated = self._work[key] > self._most_work()
            is_saturated &= self._counts[key] >= _FEWEST_EXECUTIONS
            counts = self._registry.cells_seen, len(self._inputs.opened), self._inputs.requests
            step.notes = Notes(callers, is_saturated, *counts)
            self.start_clock(step.notes)
        notes: Notes = step.notes
        return notes

    def _most_work(self) -> int:
        is_brief = self.is_in_a_hurry or self.is_in_a_library_run()
        return _WORK_PER_SITE // _BRIEFLY if is_brief else _WORK_PER_SITE

    def is_in_a_library_run(self) -> bool:
        """There the orders are what is judged, and the record serves only to blame."""
        return any(step.kind is Kind.ENGINE for step in self._watcher.under_way)

    def start_clock(self, notes: Notes) -> None:
        notes.n_nodes = len(self._registry.nodes)
        notes.began = time.monotonic()

    def seconds(self, step: Execution) -> float:
        return time.monotonic() - self.notes(step).began

    def callers(self, step: Execution | None = None) -> tuple[int, ...]:
        """The sites of the calls that the running code is inside."""
        frame = step.frame if step else None
        calls = (one for one in self._watcher.under_way if one.callee is not None)
        return tuple(call.place[0] for call in calls if call.frame is not frame)

    def charge(self, step: Execution) -> None:
        """Count what an execution has cost against its site."""
        notes = self.notes(step)
        key = step.place[0], notes.callers
        n_cells = self._registry.cells_seen - notes.n_cells
        self._work[key] += n_cells + _WORK_PER_TABLE if n_cells else _WORK_PER_NUMBER
        self._counts[key] += 1

    def has_room(self, key: Hashable) -> bool:
        """Whether one more number may be recorded at a site that is no operation."""
        self._work[key] += _WORK_PER_NUMBER
        return self._work[key] <= self._most_work()

    def just_seen(self, value: Any, variable: str | None) -> Node | None:
        for candidate in (self.last, self.variables.get(variable) if variable else None):
            if candidate and candidate[0] is value:
                return candidate[1]
        return None

    def note_if_just_seen(self, step: Execution, at: int) -> None:
        value = step.values[at]
        variables = step.site.variables
        if node := self.just_seen(value, variables[at] if at < len(variables) else None):
            operand = Operand(value, [node], self.where(step, (at,)), number_of(value))
            self.notes(step).operands[at] = operand

    def where(self, step: Execution, slot: Slot = ()) -> Where:
        return Where(step.place, slot, self.notes(step).callers)

    def operand(self, step: Execution, at: int) -> Operand:
        operands = self.notes(step).operands
        if at not in operands:
            operands[at] = self._registry.operand(step.values[at], self.where(step, (at,)))
        operand = operands[at]
        site = step.site
        operand.keyword = site.keywords[at] if at < len(site.keywords) else None
        operand.is_literal = at < len(site.literals) and site.literals[at]
        if operand.is_literal:
            operand.nodes = []
        return operand

    def operation(self, step: Execution, which: Iterable[int] | None = None) -> Operation:
        """With all of its operands, or some."""
        assert step.kind
        watcher = self._watcher
        which = range(len(step.values)) if which is None else which
        operands = [self.operand(step, at) for at in which]
        if step.site.is_method and operands and isinstance(operands[0].value, ModuleType | type):
            del operands[0]
        is_a_callback = any(one.kind and one.frame is not step.frame for one in watcher.under_way)
        return Operation(
            step.kind,
            step.site.name,
            self.where(step),
            operands,
            within=tuple(watcher.loops),
            is_repeated=bool(watcher.loops) or is_a_callback or step.site.loop is not None,
            conditions=self.conditions(step.place[0]),
            keeps_meaning=keeps_meaning(step.module),
        )

    def conditions(self, site: int) -> list[Node]:
        """The tests on the data under which a site runs, innermost last."""
        watcher = self._watcher
        where = watcher.sites[site]
        if not watcher.loops and where.loop is None and not watcher.under_way:
            return []  # it runs once, and so is no decision on a bar
        sites = [*(step.site for step in watcher.under_way if step.kind is None), where]
        guards = (guard for one in sites for guard in one.guards)
        return [node for guard in guards for node in self.tests.get(guard, ())]

    def inner_nodes(self, step: Execution) -> list[Node]:
        """Those that the user's functions made while a library called them back."""
        made = self._registry.nodes[self.notes(step).n_nodes :]
        return [node for node in made if step.place[0] in node.callers]
