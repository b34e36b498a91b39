"""Follow single numbers, as a loop over the bars reads them and keeps its accounts.

A *node* records a value and its parents. A number that is taken out of a column, as by
``close[i]``, is a *read*: it remembers its column, its row, and the loop's pass (its *lap*). The
numbers that are computed from it carry that read for as long as the pass lasts. An operation's
*conditions* are the tests on the data under which it runs, such as ``if signal[i] > 0``.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from backtest.audit.scripts.lineage.alignment import Grid, new_pair
from backtest.audit.scripts.lineage.computations import add_computed, first_reads
from backtest.audit.scripts.lineage.graph import Node, Observed, Pair, Read, Reads, Role, Target
from backtest.audit.scripts.lineage.operands import Operand, Operation, Where
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.registry import Registry
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.watcher import Loop
from backtest.io.parse.names import field_of

# A difference of two prices that spans the same number of rows this many times is a bar's return.
# One whose span varies is a trade's.
_STEADY_SPANS = 12
# By these a loop puts a price or a return into its accounts.
_BOOKKEEPING = (Kind.SUM, Kind.DIFFERENCE, Kind.PRODUCT, Kind.QUOTIENT, Kind.APPEND)


class TakenCell(NamedTuple):
    """A number that the script takes out of a table, and where to look for it."""

    where: Where
    number: float
    label: Hashable
    """The name or the position of its column, or None."""
    guesses: Sequence[object]
    """The positions of the rows that it is likely to be in."""
    columns: Callable[[], Iterable[Node]]
    """Gives the columns that may hold it, which can take long."""


class Numbers:
    """Makes the nodes of single numbers. `loops` is the live list of the loops under way."""

    def __init__(self, registry: Registry, recording: Recording, loops: list[Loop]) -> None:
        self._registry = registry
        self._recording = recording
        self._loops = loops
        # Both are kept for each site in each run of an outermost loop.
        self._last_read: dict[Hashable, dict[Hashable, Node]] = defaultdict(dict)
        self._spans: dict[Hashable, list[int]] = defaultdict(list)
        # For each site, with its callers and a label: where `is_a_price_or_return` last found one.
        self._last_holders: dict[Hashable, Node | None] = {}

    def read(self, cell: TakenCell) -> Node | None:
        """Make a node for a cell that is taken out of a column; None if no column holds it.

        The first column that holds the number is taken. In a loop, the one that this site last read
        under this label is tried first, so the others are seldom asked for, and the innermost
        loop's lap is tried after the guesses.
        """
        where, number, label, guesses, columns = cell
        last_read: dict[Hashable, Node] = {}
        if self._loops:
            last_read = self._last_read[where.place[0], self._loops[0].place]
            guesses = (*guesses, self._loops[-1].lap)

        cell_index = self._registry.cell_index
        column = last_read.get(label)
        row = cell_index.row_of(column, number, guesses) if column else None
        if column and row is not None:
            return self._add_cell(where, column, row, number)
        for column in columns():
            row = cell_index.row_of(column, number, guesses) if column.rows else None
            if row is not None:
                last_read[label] = column
                return self._add_cell(where, column, row, number)
        return None

    def is_a_price_or_return(self, cell: TakenCell) -> bool:
        """Whether a cell is exactly one of its column's prices or returns.

        Then it is that, whatever other number it equals: a mean of prices in cents is often a
        price, and the gain of a long position is the return. A site that has once taken out
        something else is not looked into again.
        """

        def holds_it(column: Node) -> bool:
            if not column.rows or column.role > Role.CHANGE or column.items:
                return False
            row = self._registry.cell_index.row_of(column, cell.number, cell.guesses)
            return row is not None and bool(column.values[row] == cell.number)

        key = cell.where.place[0], cell.where.callers, cell.label
        if key in self._last_holders:
            last = self._last_holders[key]
            if last is None:
                return False
            if holds_it(last):
                return True
        self._last_holders[key] = next(filter(holds_it, cell.columns()), None)
        return self._last_holders[key] is not None

    def _add_cell(self, where: Where, column: Node, row: int, number: float) -> Node:
        node = self._registry.add_copy(where, Kind.SUBSCRIPT, column)
        node.value = number
        site = where.place[0]
        if self._loops:
            loop = self._loops[-1]
            node.reads = (Read(column.number, row, site, loop.place, loop.lap),)
        else:
            node.reads = (Read(column.number, row, site, loop=None, lap=0),)
        return node

    def follow(self, operation: Operation, number: float, where: Where) -> Node | None:
        """Make a node for a number that an operation computed; None if it is not from the data."""
        parents = list(dict.fromkeys(operation.nodes))
        if operation.kind is Kind.EXTREME and parents and parents[0].is_score:
            # `sharpes.max()` is a cell
            best = self.read(TakenCell(where, number, None, (), lambda: parents))
            if best:
                return best
        node = add_computed(self._registry, operation, where, parents)
        if node is None:
            return None
        node.value = number
        if any(parent.rows for parent in parents):  # a statistic, which later runs can compare
            node.probe = self._registry.probe(where, number)
            return node

        converts_one_number = operation.kind is Kind.PLAIN and len(parents) == 1  # `float(price)`
        node.is_copy = converts_one_number and parents[0].value == number
        node.reads = self._fresh_reads(parents)
        if node.role is Role.CHANGE and all(parent.role is Role.LEVEL for parent in parents):
            node.role = self._role_of_two_prices(operation, parents)
        if node.role is Role.LEVEL and operation.kind in (Kind.SUM, Kind.DIFFERENCE) and node.reads:
            node.role = self._role_of_running_total(operation, parents)
        if operation.conditions and operation.kind in _BOOKKEEPING:
            self._note_guarded_uses(operation, parents)
            if node.role is Role.CHANGE and _adds_to_a_total(operation, parents):
                node.role = Role.GAIN
        return node

    def _fresh_reads(self, nodes: Iterable[Node]) -> tuple[Read, ...]:
        """Return the first few reads behind some numbers, except those from passes that are over.

        A read that was made outside any loop stays fresh until a pass has worked it in, as it does
        the first value of a running average. A score hands on none, since its reads have been
        accounted for where it was made.
        """
        laps_under_way = {loop.place: loop.lap for loop in self._loops}
        fresh = []
        for node in nodes:
            if node.is_score:
                continue
            kept = []
            for read in node.reads:
                if read.loop is None or laps_under_way.get(read.loop) == read.lap:
                    kept.append(read)
            is_carried_over = len(kept) < len(node.reads) and not any(read.loop for read in kept)
            if not is_carried_over:
                fresh += kept
        return first_reads(fresh)

    def _role_of_two_prices(self, operation: Operation, prices: list[Node]) -> Role:
        """Tell what a difference or a ratio of two prices is.

        ``close[i] - close[i - 1]`` is a bar's return, a `CHANGE`. ``close[i] - entry`` is a
        trade's `GAIN`. ``high[i] - low[i]`` is a spread, which is a `LEVEL`.

        In a loop it goes by the span: how many rows apart the two prices were read. Each call adds
        to the site's history of spans, so the same span can give another answer in a later pass.
        """
        reads = [price.reads[-1] for price in prices if price.reads]
        if not self._loops:  # prices that a loop has kept for afterwards are those of its trades
            return Role.GAIN if any(read.loop for read in reads) else Role.CHANGE
        if len(reads) < 2:  # one was computed from earlier passes alone, as `entry * 0.95` is
            return Role.GAIN
        span = abs(reads[0].row - reads[1].row)
        are_of_one_pass = reads[0].lap == reads[1].lap
        # `close[i] - open[i]` is on one row too, but is what the bar returned.
        if span == 0 and are_of_one_pass and not any(map(self._is_an_open, prices)):
            return Role.LEVEL

        spans = self._spans[operation.where.place[0], self._loops[0].place]
        if len(spans) < _STEADY_SPANS or spans[0] != span:  # after that, only the exceptions
            spans.append(span)
        if span > 1 and not are_of_one_pass:
            return Role.GAIN
        latest = spans[-_STEADY_SPANS - 1 :]
        is_steady = min(latest) == max(latest) == spans[0]
        # Under a condition, the first few trades may last equally long by chance.
        is_proved = len(spans) >= _STEADY_SPANS or not operation.conditions
        return Role.CHANGE if is_steady and is_proved else Role.GAIN

    def _role_of_running_total(self, operation: Operation, parents: list[Node]) -> Role:
        """Tell what a price becomes when it is added to, or taken from, another number.

        If one operand is carried over from earlier, the result is a `GAIN` under a condition, and
        otherwise a `SIGNAL` if it has several parents. Anything else stays a `LEVEL`.
        """
        is_carried_over = any(
            not operand.is_literal and not self._fresh_reads(operand.nodes)
            for operand in operation.operands
        )
        if not is_carried_over:  # `high[i] + low[i]`
            return Role.LEVEL
        if operation.conditions:  # `if buys: cash -= close[i]`
            return Role.GAIN
        if len(parents) > 1:  # `total += close[i]`, towards a running average
            return Role.SIGNAL
        return Role.LEVEL

    def _is_an_open(self, price: Node) -> bool:
        """Whether a number comes from nothing but the data's opening prices."""
        roots = [self._registry.nodes[root] for root in price.roots]
        return bool(roots) and all(field_of(str(root.label)) == "open" for root in roots)

    def _is_a_stop(self, price: Node, condition: Node) -> bool:
        """Whether a trade is made at a level that it waited for, and so later than at the open.

        Such is ``stop = open[i] * 0.99``, if it is then used under ``if low[i] < stop``.
        """
        if price.is_copy:
            return False
        parts = [self._registry.nodes[number] for number in condition.parents]  # of an `and`, say
        return any(price.number in test.parents for test in (condition, *parts))

    def _note_guarded_uses(self, operation: Operation, used: Sequence[Node]) -> None:
        """Record a pair for each return or open that an operation uses under a condition.

        A trade's condition may know the close that it is filled at. It may not know the return
        that it earns, as in ``if signal[i]: total += ret[i]``, nor anything later than
        an open that it is filled at. The pair's forecast is whether the operation runs at all.
        """
        for node in used:
            reads = self._fresh_reads([node])
            if not reads:
                continue
            latest = reads[-1]
            if latest.loop is None or self._is_an_entry_being_watched(latest):
                continue
            target = self._guarded_target(operation, node)
            if target is None:
                continue
            pair = self._pair_of_running(operation, Reads([reads], (node.number,)), target)
            self._recording.guarded.setdefault((latest.loop, latest.lap), []).append(pair)

    def _is_an_entry_being_watched(self, read: Read) -> bool:
        """Whether an open was taken under a condition, and an inner loop now follows that trade."""
        return read in self._recording.guarded_opens and read.loop != self._loops[-1].place

    def note_guarded_read(self, operation: Operation, cell: Node) -> None:
        """Record a pair for an open that is read under a condition.

        ``if is_rising: entry = bar.open`` trades at the open, though no sum uses it until the exit.
        """
        if self._is_an_open(cell):
            outcome = Reads([cell.reads], (cell.number,))
            pair = self._pair_of_running(operation, outcome, Target.PRICE)
            self._recording.guarded_opens[cell.reads[0]] = pair

    def _pair_of_running(self, operation: Operation, outcome: Reads, target: Target) -> Pair:
        """Return a pair whose forecast is whether an operation runs."""
        probe = self._registry.probe(operation.where.in_slot(), 0.0)  # value unused
        conditions = tuple(condition.number for condition in operation.conditions)
        has_run = Observed(probe, conditions, needs_to_run=True)
        return new_pair(operation, self._registry, Grid(has_run, outcome, (1, 1)), target)

    def _guarded_target(self, operation: Operation, node: Node) -> Target | None:
        """Return `RETURN` for a return that is earned, `PRICE` for an open that is traded at.

        None means that this use needs no pair, as with a close, a stop, or a return that is only
        sorted by its sign.
        """
        if node.role is Role.CHANGE and _is_earned(operation, [node]):
            return Target.RETURN
        is_an_open = node.role is Role.LEVEL and self._is_an_open(node)
        if is_an_open and not self._is_a_stop(node, operation.conditions[-1]):
            return Target.PRICE
        return None

    def stored(self, operation: Operation, stored: Operand) -> list[Node]:
        """Return the nodes of what a loop puts into a list or a column.

        Under a condition, as in ``if is_long: gains.append(ret[i])``, a return becomes a gain, and
        a price is marked as picked for a trade.
        """
        if not operation.conditions:
            return stored.nodes
        numbers = [node for node in stored.nodes if node.value is not None]
        is_one_number = stored.number is not None
        if is_one_number:
            self._note_guarded_uses(operation, numbers)
        for node in numbers:
            if node.role is Role.LEVEL and node.reads:
                node.is_picked = True
        if is_one_number and _is_earned(operation, numbers):
            gain = self._registry.add(operation.where, Kind.APPEND, Role.GAIN, numbers)
            gain.value = stored.number
            self._registry.remember_number(stored.value, gain)
            return [gain]
        return stored.nodes


def _adds_to_a_total(operation: Operation, parents: list[Node]) -> bool:
    """Whether it is like ``if is_long: total += ret[i]``, and not merely ``1 + ret[i]``."""
    if operation.kind is not Kind.SUM or any(operand.is_literal for operand in operation.operands):
        return False
    return _is_earned(operation, parents)


def _is_earned(operation: Operation, used: Sequence[Node]) -> bool:
    """Whether a return is used under a condition that is not merely about that very return.

    ``if change > 0: gains += change`` only sorts changes by their sign, as an RSI does.

    The operation must have a condition, and only the innermost is looked at. The answer is False if
    none of the nodes is a return that was read from cells.
    """
    returns = [node for node in used if node.role is Role.CHANGE]
    cells_used = {(read.column, read.row) for node in returns for read in node.reads}
    innermost = operation.conditions[-1]
    cells_tested = {(read.column, read.row) for read in innermost.reads}
    tests_only_itself = bool(cells_tested) and cells_tested <= cells_used
    return bool(cells_used) and not tests_only_itself
