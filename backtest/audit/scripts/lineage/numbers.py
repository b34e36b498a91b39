"""Follow single numbers, as a loop over the bars reads them and keeps its accounts."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from backtest.audit.scripts.lineage import pairs
from backtest.audit.scripts.lineage.graph import (
    Node,
    Observed,
    Read,
    Reads,
    Role,
    Target,
)
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.registry import Operand, Registry, Where
from backtest.audit.scripts.lineage.roles import Operation
from backtest.audit.scripts.lineage.tables import computed
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.watcher import Loop
from backtest.io.parse.names import field_of

# A difference of two prices that spans the same number of rows this many times is a bar's return.
# One whose span varies is a trade's.
_STEADY_SPANS = 12
_MOST_READS = 4
_SPENDING = (Kind.SUM, Kind.DIFFERENCE, Kind.PRODUCT, Kind.QUOTIENT, Kind.APPEND)


class Numbers:
    def __init__(self, registry: Registry, recording: Recording, loops: list[Loop]) -> None:
        self._registry = registry
        self._recording = recording
        self._loops = loops
        self._columns: dict[Hashable, dict[Hashable, Node]] = defaultdict(dict)
        self._spans: dict[Hashable, list[int]] = defaultdict(list)

    def read(
        self,
        where: Where,
        number: float,
        label: Hashable,
        guesses: Sequence[Any],
        columns: Callable[[], Iterable[Node]],
    ) -> Node | None:
        """A node for a cell that is taken out of a column.

        The column is nearly always the one that this site read last, so `columns` is seldom asked.
        `guesses` are the rows that it is likely to be in.
        """
        laps = [loop.lap for loop in self._loops[-1:]]
        last_read = self._columns[where.place[0], self._loops[0].place] if self._loops else {}

        def candidates() -> Iterable[Node]:
            if label in last_read:
                yield last_read[label]
            yield from columns()

        for column in candidates():
            row = self._registry.row_of(column, number, (*guesses, *laps)) if column.rows else None
            if row is not None:
                last_read[label] = column
                return self._cell(where, column, row, number)
        return None

    def _cell(self, where: Where, column: Node, row: int, number: float) -> Node:
        node = self._registry.add_copy(where, Kind.SUBSCRIPT, column)
        node.value = number
        loop = self._loops[-1] if self._loops else None
        lap = loop.lap if loop else 0
        node.reads = (Read(column.number, row, where.place[0], loop.place if loop else None, lap),)
        return node

    def follow(self, action: Operation, number: float, where: Where) -> Node | None:
        """A node for a number that an operation computed."""
        registry = self._registry
        parents = list(dict.fromkeys(action.nodes))
        is_the_best_score = action.kind is Kind.EXTREME and parents and parents[0].is_score
        if is_the_best_score and (best := self.read(where, number, None, (), lambda: parents)):
            return best
        node = computed(registry, action, where, parents, (), None)
        if node is None:
            return None
        node.value = number
        if any(parent.rows for parent in parents):
            node.probe = registry.probe(where, number)  # a statistic
            return node
        is_plain = action.kind is Kind.PLAIN and len(parents) == 1 and parents[0].value == number
        node.is_copy = is_plain
        node.reads = self._fresh(parents)
        if node.role is Role.CHANGE and all(parent.role is Role.LEVEL for parent in parents):
            node.role = self._of_two_prices(action, parents)
        if node.role is Role.LEVEL and action.kind in (Kind.SUM, Kind.DIFFERENCE) and node.reads:
            is_carried = [
                not one.is_literal and not self._fresh(one.nodes) for one in action.operands
            ]
            if any(is_carried) and action.conditions:  # cash, from which a price is paid
                node.role = Role.GAIN
            elif any(is_carried) and len(parents) > 1:  # a running average
                node.role = Role.SIGNAL
        if action.conditions and action.kind in _SPENDING:
            self.note_use(action, parents)
            is_added = action.kind is Kind.SUM and not any(o.is_literal for o in action.operands)
            if is_added and node.role is Role.CHANGE and self.is_earned(action, parents):
                node.role = Role.GAIN
        return node

    def _fresh(self, parents: Iterable[Node]) -> tuple[Read, ...]:
        """The reads behind some numbers that were made in the passes now under way."""
        now = {loop.place: loop.lap for loop in self._loops}
        reads = (read for parent in parents if not parent.is_score for read in parent.reads)
        fresh = (read for read in reads if read.loop is None or now.get(read.loop) == read.lap)
        return tuple(dict.fromkeys(fresh))[:_MOST_READS]

    def _of_two_prices(self, action: Operation, prices: list[Node]) -> Role:
        """A difference of two prices is a bar's return, a trade's gain, or a spread."""
        reads = [price.reads[-1] for price in prices if price.reads]
        if not self._loops:
            return Role.GAIN if any(read.loop for read in reads) else Role.CHANGE
        if len(reads) < 2:
            return Role.GAIN
        span = abs(reads[0].row - reads[1].row)
        if not span and reads[0].lap == reads[1].lap and not any(map(self._is_an_open, prices)):
            return Role.LEVEL
        spans = self._spans[action.where.place[0], self._loops[0].place]
        if len(spans) < _STEADY_SPANS or spans[0] != span:
            spans.append(span)
        if span > 1 and reads[0].lap != reads[1].lap:
            return Role.GAIN
        is_steady = min(spans[-_STEADY_SPANS - 1 :]) == max(spans[-_STEADY_SPANS - 1 :]) == spans[0]
        is_proved = len(spans) >= _STEADY_SPANS or not action.conditions
        return Role.CHANGE if is_steady and is_proved else Role.GAIN

    def _is_an_open(self, node: Node) -> bool:
        sources = [self._registry.nodes[root] for root in node.roots]
        return bool(sources) and all(field_of(str(root.label)) == "open" for root in sources)

    def _is_a_stop(self, price: Node, condition: Node) -> bool:
        """Whether a trade is made at a level that it waited for, and so later than at the open."""
        tests = [condition, *map(self._registry.nodes.__getitem__, condition.parents)]
        return not price.is_copy and any(price.number in test.parents for test in tests)

    def is_earned(self, action: Operation, used: Sequence[Node]) -> bool:
        """Whether a return is taken under a condition that is not merely about that return."""
        own = {read[:2] for node in used if node.role is Role.CHANGE for read in node.reads}
        asked = {read[:2] for condition in action.conditions[-1:] for read in condition.reads}
        return bool(own) and not (asked and asked <= own)

    def note_use(self, action: Operation, used: Sequence[Node]) -> None:
        """The condition of a trade may know its close, but neither its return nor past its open."""
        for node in used:
            reads = self._fresh([node])
            if not reads or reads[-1].loop is None:
                continue
            if node.role is Role.CHANGE and self.is_earned(action, [node]):
                target = Target.RETURN
            elif node.role is Role.LEVEL and self._is_an_open(node):
                if self._is_a_stop(node, action.conditions[-1]):
                    continue
                target = Target.PRICE
            else:
                continue
            probe = self._registry.probe(action.where._replace(slot=()), 0.0)
            conditions = tuple(condition.number for condition in action.conditions)
            has_run = Observed(probe, conditions, needs_to_run=True)
            outcome = Reads([reads], (node.number,))
            pair = pairs.new_pair(action, self._registry, has_run, outcome, (1, 1), target)
            key = reads[-1].loop, reads[-1].lap
            self._recording.guarded.setdefault(key, []).append(pair)

    def stored(self, action: Operation, stored: Operand) -> list[Node]:
        """The nodes of what a loop puts into a list or a column, as picked by its conditions."""
        if not action.conditions:
            return stored.nodes
        cells = [node for node in stored.nodes if node.value is not None]
        if stored.number is not None:
            self.note_use(action, cells)
        for node in cells:
            node.is_picked |= node.role is Role.LEVEL and bool(node.reads)
        if stored.number is not None and self.is_earned(action, cells):
            gain = self._registry.add(action.where, Kind.APPEND, Role.GAIN, cells)
            gain.value = stored.number
            self._registry.remember_number(stored.value, gain)
            return [gain]
        return stored.nodes
