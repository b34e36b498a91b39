"""What the recorder knows of the operations that are under way: their operands and conditions.

A *site* is one operation in the source, and an *execution* is one run of it. A loop over the bars
may execute a site millions of times, so each site has an allowance of work. Once that is spent
the site is *saturated*, and its further executions are not recorded. A site in a function has one
allowance for each chain of calls that leads to it.
"""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from types import ModuleType

from backtest.audit.scripts.lineage.graph import Node, Slot
from backtest.audit.scripts.lineage.operands import Operand, Operation, Where
from backtest.audit.scripts.lineage.registry import Registry
from backtest.audit.scripts.operations import Kind, keeps_meaning
from backtest.audit.scripts.runner.inputs import Inputs
from backtest.audit.scripts.runner.watcher import Execution, Watcher
from backtest.audit.scripts.values import number_of

# A site's allowance, counted in cells. More would record longer loops in full, and take longer.
_WORK_PER_SITE = 5_000_000
# Recording a single number costs about as much as this many cells of a table.
_WORK_PER_NUMBER = 250
# A table costs about this much on top of its cells.
_WORK_PER_TABLE = 1000
# The allowance where the record matters less, or when time is short.
_BRIEF_WORK_PER_SITE = _WORK_PER_SITE // 25
# However large its tables, a site is recorded this often, which is enough to tell a search.
_FEWEST_EXECUTIONS = 16
_NAMESPACES = (ModuleType, type)


@dataclass(slots=True, eq=False)
class Account:
    """What has been recorded of one site, under one chain of calls."""

    work: int = 0
    n_recorded: int = 0
    latest: Sequence[Node] = ()
    """The nodes of the last result that had any."""


@dataclass(slots=True, eq=False)
class Notes:
    """What is kept about one execution while it is under way."""

    callers: tuple[int, ...]
    """The sites of the calls that it is inside."""
    account: Account
    is_saturated: bool
    """Whether its site has run too often to be recorded any more."""
    n_cells: int
    """How many cells the recorder had looked at when it began."""
    n_opened: int
    """How many files the script had opened by then."""
    n_requests: int
    """How often the script had gone to the network by then."""
    n_nodes: int
    """How many nodes there were when its last operand was known."""
    began: float
    """The time at that point, by `time.monotonic`."""
    operands: dict[int, Operand]
    """The operands that have been looked up, by position."""


class Executions:
    """Turns the watcher's executions into operations on nodes, and keeps the sites' allowances."""

    def __init__(self, watcher: Watcher, registry: Registry, inputs: Inputs) -> None:
        self._watcher = watcher
        self._registry = registry
        self._inputs = inputs
        # A flag, a small whole number or a word cannot be recognised by its value. The next two
        # attributes carry it from the operation that made it to the one that uses it.
        self.last: tuple[object, Node] | None = None
        """The latest result with its node. It may be the next operand."""
        self.variables: dict[str | None, tuple[object, Node]] = {}
        """For the name of a variable: the value that it was last given, with its node."""
        self.tests: dict[int, list[Node]] = {}
        """For each branch or loop, what it last tested or ran over, if that came from the data."""
        self.is_in_a_hurry = False
        """Whether the recorder has used up its share of the audit's time."""
        self._accounts: dict[Hashable, Account] = defaultdict(Account)

    def notes(self, step: Execution) -> Notes:
        """Return the notes on an execution. They are begun when first asked for."""
        notes: Notes | None = step.notes
        if notes is None:
            callers = self.callers(step)
            account = self._accounts[step.place[0], callers]
            is_saturated = self._is_spent(account) and account.n_recorded >= _FEWEST_EXECUTIONS
            notes = step.notes = Notes(
                callers,
                account,
                is_saturated,
                self._registry.cells_seen,
                len(self._inputs.opened),
                self._inputs.requests,
                len(self._registry.nodes),
                time.monotonic(),
                {},
            )
        return notes

    def callers(self, step: Execution | None = None) -> tuple[int, ...]:
        """Return the sites of the calls that the running code is inside, outermost first.

        A call in the same frame as `step` is left out: in ``f(a * b)``, `f` has yet to begin.
        """
        frame = step.frame if step else None
        sites: tuple[int, ...] = ()
        for call in self._watcher.under_way:
            if call.frame is not frame and call.callee is not None:
                sites += (call.place[0],)
        return sites

    def where(self, step: Execution, slot: Slot = ()) -> Where:
        return Where(step.place, slot, (step.notes or self.notes(step)).callers)

    # Time and work

    def start_clock(self, notes: Notes) -> None:
        """Mark the start of the operation itself, for `seconds` and `inner_nodes` to count from."""
        notes.n_nodes = len(self._registry.nodes)
        notes.began = time.monotonic()

    def seconds(self, step: Execution) -> float:
        """Return how long an execution has taken since its last operand was known."""
        return time.monotonic() - self.notes(step).began

    def _is_spent(self, account: Account) -> bool:
        if account.work <= _BRIEF_WORK_PER_SITE:
            return False
        return account.work > _WORK_PER_SITE or self.is_in_a_hurry or self.is_in_a_library_run()

    def is_in_a_library_run(self) -> bool:
        """Whether a backtesting library is running a strategy, as inside ``cerebro.run()``.

        The audit then judges the strategy's orders, and needs the record only to name a line.
        """
        watcher = self._watcher
        return watcher.has_met_an_engine and any(
            one.kind is Kind.ENGINE for one in watcher.under_way
        )

    def charge(self, notes: Notes) -> None:
        """Count what an execution has cost against its site's allowance."""
        n_cells = self._registry.cells_seen - notes.n_cells
        notes.account.work += n_cells + _WORK_PER_TABLE if n_cells else _WORK_PER_NUMBER
        notes.account.n_recorded += 1

    def charge_number(self, key: Hashable) -> bool:
        """Charge an assignment or a loop for one number, and return whether it may be recorded.

        `key` names the allowance: a site, or a site with its callers. The charge is made even if
        the answer is False, and no least number of executions is granted here.
        """
        account = self._accounts[key]
        account.work += _WORK_PER_NUMBER
        return not self._is_spent(account)

    # Operands

    def just_seen(self, value: object, variable: str | None) -> Node | None:
        """Return a value's node if it is the latest result, or what `variable` was last given.

        It must be the very same object, and not just an equal one. Otherwise the answer is None.
        """
        known = self.last
        if known is None or known[0] is not value:
            known = self.variables.get(variable) if variable else None
        return known[1] if known and known[0] is value else None

    def note_if_just_seen(self, step: Execution, at: int, value: object) -> None:
        """Keep the node of the operand at a position, before a later result takes over `last`."""
        variables = step.site.variables
        node = self.just_seen(value, variables[at] if at < len(variables) else None)
        if node:
            notes = step.notes or self.notes(step)
            where = Where(step.place, (at,), notes.callers)
            notes.operands[at] = Operand(value, [node], where, number_of(value))

    def operand(self, step: Execution, at: int) -> Operand:
        """Return the operand at a position, with its nodes as they were when first asked for.

        The position counts all of `step.values`, including the object of a method. A literal never
        has nodes.
        """
        notes = step.notes or self.notes(step)
        operand = notes.operands.get(at)
        if operand is None:
            where = Where(step.place, (at,), notes.callers)
            operand = notes.operands[at] = self._registry.operand(step.values[at], where)
        site = step.site
        if site.is_call:
            operand.keyword = site.keywords[at]
        if at < len(site.literals) and site.literals[at]:
            operand.is_literal = True
            operand.nodes = []  # it can equal a number of the data only by chance
        return operand

    def operation(self, step: Execution, positions: Iterable[int] | None = None) -> Operation:
        """Describe an execution with all of its operands, or with those at some positions.

        A module or a class before a method's name is left out, so a position among the operands may
        be one less than in `step.values`.
        """
        assert step.kind
        watcher = self._watcher
        if positions is None:
            positions = range(len(step.values))
        operands = [self.operand(step, at) for at in positions]
        site = step.site
        if site.is_method and operands and isinstance(operands[0].value, _NAMESPACES):
            del operands[0]  # the `np` of `np.mean(x)`
        within = tuple(watcher.loops)
        is_repeated = bool(within) or site.loop is not None or self._is_in_a_callback(step)
        where = self.where(step)
        conditions = self.conditions(step.place[0])
        return Operation(
            step.kind,
            site.name,
            where,
            operands,
            within,
            is_repeated,
            conditions,
            keeps_meaning(step.module),
        )

    def _is_in_a_callback(self, step: Execution) -> bool:
        """Whether a library's operation is under way in another frame, as ``df.apply(rule)`` is."""
        return any(one.kind and one.frame is not step.frame for one in self._watcher.under_way)

    def conditions(self, site: int) -> list[Node]:
        """Return the tests on the data under which a site runs, innermost last.

        In a function of the user's, these include the tests under which it was called. The list is
        empty for code that is in no loop and no call, even if it is under such a test.
        """
        watcher = self._watcher
        own_site = watcher.sites[site]
        if not watcher.loops and own_site.loop is None and not watcher.under_way:
            return []  # it runs once, and so is no decision on a bar
        guards: tuple[int, ...] = ()
        for step in watcher.under_way:
            if step.kind is None:  # a call of the user's own code
                guards += step.site.guards
        tests: list[Node] = []
        for guard in guards + own_site.guards:
            tests += self.tests.get(guard, ())
        return tests

    def inner_nodes(self, step: Execution) -> list[Node]:
        """Return the nodes that the user's functions made while this operation called them.

        They come oldest first, and include every intermediate value, not only what was returned.
        """
        made = self._registry.nodes[self.notes(step).n_nodes :]
        return [node for node in made if step.place[0] in node.callers]
