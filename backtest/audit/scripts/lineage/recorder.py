"""The watcher of the first run. It hands each operation to the part that can follow it."""

import time
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.scripts.lineage import pairs
from backtest.audit.scripts.lineage.arrivals import Arrivals
from backtest.audit.scripts.lineage.charts import Charts
from backtest.audit.scripts.lineage.graph import (
    AFTERWARDS,
    RESULT,
    Choice,
    Display,
    Evidence,
    Node,
    Orders,
    Role,
    Shown,
    Stamps,
    Target,
    ancestry,
)
from backtest.audit.scripts.lineage.models import Models, inputs_of
from backtest.audit.scripts.lineage.numbers import Numbers, label_and_rows
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.registry import Operand, Registry, Where, parts_of
from backtest.audit.scripts.lineage.roles import Operation
from backtest.audit.scripts.lineage.tables import computed, follow_table, select_by
from backtest.audit.scripts.operations import Kind, keeps_meaning, points_to_the_best
from backtest.audit.scripts.runner.rewriting import Place
from backtest.audit.scripts.runner.watcher import Execution, Loop, Watcher
from backtest.audit.scripts.values import Cells, behind_indexer, cells_from, code_of, number_of
from backtest.errors import cause
from backtest.introspection.fitted import learned_state
from backtest.introspection.ownership import package_of

# Each site is recorded until it has used up this much work, counted in cells. A single number
# counts as 250 cells and a table as 1,000 more than it has, since that is about what they cost.
_WORK_PER_SITE = 5_000_000
_WORK_PER_NUMBER = 250
_WORK_PER_TABLE = 1000
# However large its tables, a site is recorded this often, which is enough to tell a search.
_FEWEST_EXECUTIONS = 16
# A printed table with more rows than this is a look at the data, and no summary of results.
_LONGEST_SUMMARY = 60
_MOST_PARTS = 40

_CODE = (ModuleType, type, FunctionType, MethodType, BuiltinFunctionType)
_VIEWS = (Kind.WINDOW, Kind.GROUPING, Kind.ITERATOR)
_IGNORED = (None, Kind.STRUCTURE, Kind.INDEXER, Kind.EXISTS, Kind.EXECUTOR, Kind.ORDER)
_ALWAYS_RECORDED = (Kind.FIT, Kind.PREDICT, Kind.PRINT, Kind.APPEND, Kind.ENGINE)
_DISPLAYS: dict[Kind, Display] = {Kind.PRINT: "printed", Kind.DRAW: "drawn", Kind.SAVE: "saved"}


@dataclass(slots=True, eq=False)
class _Notes:
    """What the recorder keeps about an execution while it is under way."""

    callers: tuple[int, ...]
    is_saturated: bool
    n_nodes: int
    n_cells: int
    n_files: int
    n_requests: int
    began: float = 0.0
    operands: dict[int, Operand] = field(default_factory=dict)


class Recorder(Watcher):
    def __init__(self, audit_folder: Path, run_folder: Path, training_seconds: float) -> None:
        super().__init__(audit_folder, run_folder)
        self.recording = Recording(self.sites)
        self.inputs = self.recording.inputs
        self._registry = Registry()
        self._arrivals = Arrivals(self._registry, self.inputs)
        self._numbers = Numbers(self._registry, self.recording, self.loops)
        self._models = Models(self._registry, self.recording, training_seconds)
        self._charts = Charts(self._registry, self.recording)
        # A flag, a small whole number or a word cannot be known by its value. So the recorder
        # keeps the last result, which may be the next operand, and what each variable was given.
        self._last: tuple[Any, Node] | None = None
        self._variables: dict[str | None, tuple[Any, Node]] = {}
        self._tests: dict[int, list[Node]] = {}
        self._contests: dict[Hashable, Choice] = {}
        self._work: Counter[Hashable] = Counter()
        self._executions: Counter[Hashable] = Counter()
        self._latest_results: dict[Hashable, list[Node]] = {}
        self._containers: dict[Hashable, Operand] = {}

    def complete(self) -> Recording:
        self._charts.finish()
        recording = self.recording
        recording.nodes = dict(enumerate(self._registry.nodes))
        recording.orders = self.orders
        recording.unwatched = list(self.unwatched)
        recording.ran = set(self.counts)
        return recording

    @contextmanager
    def _carefully(self, site: int) -> Iterator[None]:
        """A value that the audit cannot follow must not stop the script, nor pass unnoticed."""
        try:
            with self.looking_away(), np.errstate(all="ignore"):
                yield
        except Exception as error:
            if __import__("os").environ.get("BT_DEBUG"):
                __import__("traceback").print_exc(file=open("/dev/shm/bt_debug.log", "a", 1))
            self.recording.lapses.setdefault(site, cause(error))

    # Operands

    def opened(self, path: Path, writes: bool) -> None:
        self._arrivals.opened(path, writes)

    def _notes(self, step: Execution) -> _Notes:
        if step.notes is None:
            callers = tuple(one.place[0] for one in self.under_way if one.site.is_call and one.callee is not None and one.frame is not step.frame)
            key = step.place[0], callers
            is_saturated = self._work[key] > _WORK_PER_SITE
            is_saturated &= self._executions[key] >= _FEWEST_EXECUTIONS
            registry = self._registry
            counts = len(registry.nodes), registry.cells_seen, len(self._arrivals.log)
            step.notes = _Notes(callers, is_saturated, *counts, self.inputs.requests)
        return step.notes  # type: ignore[no-any-return]

    def given(self, step: Execution, value: Any) -> None:
        if isinstance(value, str) and not self.is_protected:
            self.scratch.remember(value)
        if step.kind in _IGNORED and (step.callee is not None or not step.site.is_call):
            return
        at = len(step.values) - 1
        notes = self._notes(step)
        variables = step.site.variables
        if node := self._just_seen(value, variables[at] if at < len(variables) else None):
            where = Where(step.place, (at,), notes.callers)
            notes.operands[at] = Operand(value, [node], where, number_of(value))
        elif self._may_change_operands(step):
            with self._carefully(step.place[0]):
                self._operand(step, at)
        notes.n_nodes = len(self._registry.nodes)
        notes.began = time.monotonic()

    def _may_change_operands(self, step: Execution) -> bool:
        """If so they are looked at beforehand. Otherwise that waits until it is needed, if ever."""
        is_lazy = step.kind in (*_IGNORED, Kind.SUBSCRIPT, Kind.APPEND, Kind.LABELS)
        return not (is_lazy or step.site.name == "setitem" or self._is_skipped(step))

    def _is_skipped(self, step: Execution) -> bool:
        return self._notes(step).is_saturated and step.kind not in _ALWAYS_RECORDED

    def called(self, step: Execution, function: Any) -> Any:
        notes = self._notes(step)
        if step.values and self._may_change_operands(step):
            with self._carefully(step.place[0]):
                self._operand(step, 0)
        notes.n_nodes = len(self._registry.nodes)
        notes.began = time.monotonic()
        if step.kind is Kind.FIT and package_of(step.module) == "keras":
            return self._models.within_budget(step.place[0], function)
        return function

    def _just_seen(self, value: Any, variable: str | None) -> Node | None:
        seen = self._variables.get(variable) if variable else None
        for candidate in (self._last, seen):
            if candidate and candidate[0] is value:
                return candidate[1]
        return None

    def _operand(self, step: Execution, at: int) -> Operand:
        notes = self._notes(step)
        if at not in notes.operands:
            where = Where(step.place, (at,), notes.callers)
            notes.operands[at] = self._registry.operand(step.values[at], where)
        operand = notes.operands[at]
        site = step.site
        operand.keyword = site.keywords[at] if at < len(site.keywords) else None
        operand.is_literal = at < len(site.literals) and site.literals[at]
        if operand.is_literal:
            operand.nodes = []
        return operand

    def _action(self, step: Execution, which: Iterable[int] | None = None) -> Operation:
        assert step.kind
        which = range(len(step.values)) if which is None else which
        operands = [self._operand(step, at) for at in which]
        if operands and isinstance(operands[0].value, ModuleType | type) and step.site.is_method:
            del operands[0]
        callers = self._notes(step).callers
        callbacks = [one for one in self.under_way if one.kind and one.frame is not step.frame]
        within = tuple(self.loops)
        action = Operation(
            step.kind,
            step.site.name,
            Where(step.place, (), callers),
            operands,
            within,
            is_repeated=bool(self.loops or callbacks) or step.site.loop is not None,
            conditions=self._conditions(step.place[0]),
            keeps_meaning=keeps_meaning(step.module),
        )
        return action

    # Branches and loops

    def _conditions(self, site: int) -> list[Node]:
        """The tests on the data under which a site runs in a loop, innermost last."""
        if not self.loops and self.sites[site].loop is None and not self.under_way:
            return []
        sites = [*(step.site for step in self.under_way if step.kind is None), self.sites[site]]
        return [node for one in sites for guard in one.guards for node in self._tests.get(guard, ())]

    def branched(self, site: int, value: Any) -> None:
        node = self._just_seen(value, self.sites[site].variables[0])
        if node is None and number_of(value) is not None:
            node = self._registry.number_node(value)
        self._last = None
        self._tests[site] = [node] if node else []
        if node is None:
            return
        if self.loops:
            loop = self.loops[-1]
            self.recording.loops[loop.place] = loop
            laps = self.recording.decisions.setdefault(loop.place, {})
            laps.setdefault(len(loop.branches) - 1, []).append(node.number)
        if node.pair and node.pair.evidence is Evidence.FIRM:  # as in counting the hits
            shown = Shown((site, 0, 0), node.callers, (node.number,), "printed", node.number)
            self.recording.shown.append(shown)

    def bind(self, site: int, value: Any) -> Any:
        if not self.is_watching:
            return value
        given, *names = self.sites[site].variables
        if len(names) > 1 and isinstance(value, np.ndarray | pd.Series) and value.ndim == 1:
            value = self._unpacked(site, value)
        node = self._just_seen(value, given)
        is_simple = isinstance(value, str) or number_of(value) is not None
        if node is None and is_simple:
            conditions = self._conditions(site)
            is_known = not isinstance(value, str) and self._registry.number_node(value)
            if conditions and not is_known and self._has_room((site, ())):
                where = Where((site, 0, 0), (), ())
                node = self._registry.add(where, Kind.WHERE, Role.CLASS, [], conditions[-2:])
                node.value = number_of(value)
        self._last = (value, node) if node and not names else None
        for name in names:
            if node and len(names) == 1:
                self._variables[name] = value, node
            else:
                self._variables.pop(name, None)
        return value

    def _unpacked(self, site: int, column: Any) -> tuple[Any, ...]:
        """As in ``slope, offset = np.polyfit(...)``, whose numbers are made only as it is unpacked."""
        items = tuple(column)
        where = Where((site, 0, 0), (), ())
        with self._carefully(site):
            columns = self._registry.operand(column, where).nodes
            for at, item in enumerate(items):
                if (number := number_of(item)) is not None:
                    self._item(where, item, number, None, at, columns)
        return items

    def _has_room(self, key: Hashable) -> bool:
        self._work[key] += _WORK_PER_NUMBER
        return self._work[key] <= _WORK_PER_SITE

    def iterated(self, place: Place, iterable: Iterable[Any]) -> Iterator[Any]:
        site = place[0]
        callers = tuple(step.place[0] for step in self.under_way if step.kind is None)
        where = Where(place, (), callers)
        source = Operand(iterable)
        if self._has_room((site, callers)):
            with self._carefully(site):
                source = self._registry.operand(iterable, where)
        columns = [node for node in source.nodes if node.rows]
        names = self.sites[site].variables[1:]
        is_picked = source.role >= Role.CLASS and pairs.names_of(source, self._registry)
        self._tests[site] = source.nodes[:1] if is_picked else []
        if is_picked and self.loops:
            self.recording.loops[self.loops[-1].place] = self.loops[-1]
        for lap, item in enumerate(iterable):
            self._last = None
            parts = _flat(item) if len(names) > 1 else [item]
            for at, (name, part) in enumerate(zip(names, parts, strict=False)):
                self._variables.pop(name, None)
                is_a_counter = type(part) is int and at == 0 and source.via is Kind.ITERATOR
                if columns and not is_a_counter and (number := number_of(part)) is not None:
                    node = self._item(where, part, number, at, lap, columns)
                    if node:
                        self._variables[name] = part, node
            yield item

    def _item(
        self, where: Where, item: Any, number: float, at: int | None, lap: int, columns: list[Node]
    ) -> Node | None:
        known = self._registry.number_node(item)
        if (known and not known.is_copy) or not self._has_room((where.place[0], where.callers)):
            return known
        aligned = [one for one in columns if lap < one.rows and one.values[lap] == number]
        node = self._numbers.read(where, number, at, [lap], lambda: aligned or columns)
        if node:
            self._registry.remember_number(item, node)
        return node

    def left(self, loop: Loop) -> None:
        self._containers.clear() if not self.loops else None

    # Results

    def finished(self, step: Execution, result: Any) -> Any:
        if step.kind is None:  # the user's own function, whose insides have been followed
            if self._last and self._last[0] is not result:
                self._last = None
            return result
        self._last = None
        if step.kind in _IGNORED or (isinstance(result, _CODE) and not step.site.is_call):
            return result
        notes = self._notes(step)
        key = step.place[0], notes.callers
        with self._carefully(step.place[0]):
            if self._is_skipped(step):
                self.recording.saturated.add(step.place[0])
                self._take_for(result, self._latest_results.get(key, []))
                return result
            nodes = self._follow(step, result)
            if nodes:
                self._latest_results[key] = nodes
                if len(nodes) == 1 and not nodes[0].rows:
                    self._last = result, nodes[0]
        n_cells = self._registry.cells_seen - notes.n_cells
        self._work[key] += n_cells + _WORK_PER_TABLE if n_cells else _WORK_PER_NUMBER
        self._executions[key] += 1
        return result

    def _take_for(self, result: Any, nodes: list[Node]) -> None:
        """Let the result of a site that is no longer recorded count as its last recorded one."""
        if not nodes or result is None:
            return
        if number_of(result) is not None:
            self._last = result, nodes[0]
            self._registry.remember_number(result, replace(nodes[0], value=number_of(result)))
        elif isinstance(result, np.ndarray | pd.Series | pd.DataFrame):
            labels = [node.label for node in nodes]
            self._registry.remember_object(result, Operand(None, nodes, labels=labels))

    def _follow(self, step: Execution, result: Any) -> list[Node]:
        if step.site.name == "setitem":
            return self._stored(step)
        match step.kind:
            case Kind.SUBSCRIPT:
                return self._subscripted(step, result)
            case Kind.APPEND:
                self._appended(step)
            case Kind.LABELS:
                return self._labels(step, result)
            case Kind.NEW_CHART:
                self._charts.finish()
            case Kind.PRINT | Kind.DRAW | Kind.SAVE:
                self._show(step)
            case Kind.BACKPROPAGATION:
                losses = ancestry(map(_number, self._action(step).nodes), self._registry.nodes, _scores)
                self.recording.training_sites |= {n.site for n in losses.values() if n.pair}
            case Kind.FIT:
                return self._fitted(step, result)
            case Kind.ENGINE | Kind.OPTIMISE:
                return self._backtested(step, result)
            case _:
                return self._calculated(step, self._action(step), result)
        return []

    def _calculated(self, step: Execution, action: Operation, result: Any) -> list[Node]:
        if not action.nodes and action.kind is not Kind.PREDICT:
            return self._from_outside(step, action, result)
        is_from_a_model = any(node.fits and not node.rows and node.value is None for node in action.nodes)
        if is_from_a_model and action.kind in (Kind.FORMULA, Kind.SUBSCRIPT, Kind.PLAIN):
            action.kind = Kind.PREDICT if cells_from(result) else action.kind
        elif action.kind is Kind.COEFFICIENTS and step.site.is_attribute and not is_from_a_model:
            action.kind = Kind.SUBSCRIPT
        self._find_pair(step, action, result)
        self._note_choice(action)
        nodes = self._result(step, action, result, action.where.part(RESULT))
        pair = action.pair
        is_a_holding = pair and pair.target is Target.PRICE and action.kind is not Kind.SIMULATION
        if pair and pair.evidence is Evidence.FIRM and not (action.is_pending or is_a_holding):
            how: Display = "named" if action.kind is Kind.NAMED else "saved"
            if action.kind is Kind.NAMED:
                node = computed(self._registry, action, action.where, action.nodes, (), None)
                nodes = [node] if node else []
            shown = self._shown(step, nodes, how)
            (self.recording.shown if how == "named" else self.recording.scored).append(shown)
        return nodes

    def _find_pair(self, step: Execution, action: Operation, result: Any) -> None:
        if action.kind is Kind.SCORE:
            action.pair = self._models.own_score(action)
        elif action.kind is Kind.SEARCH_RESULT:
            action.pair = self._models.search_behind(action)
        elif action.kind is Kind.CROSS_VALIDATION:
            cells = cells_from(result)
            if cells and any(operand.rows == len(cells.values) for operand in action.operands):
                action.kind = Kind.PREDICT  # it gives the forecasts, and not their scores
            else:
                seconds = time.monotonic() - self._notes(step).began
                action.pair = self._models.cross_validated(action, result, seconds)
        elif found := pairs.match(action, self._registry):
            action.pair = pairs.pair_from(found, action, self._registry)
            action.is_pending = found.is_pending
            action.is_clipped = found.is_clipped

    def _result(self, step: Execution, action: Operation, result: Any, where: Where) -> list[Node]:
        registry = self._registry
        if (number := number_of(result)) is not None:
            return self._number(action, result, number)
        if (cells := cells_from(result)) is not None:
            if action.kind is Kind.SIMULATION:
                return self._object(action, result, where)
            inner = registry.nodes[self._notes(step).n_nodes :] if step.site.is_call else []
            inner = [node for node in inner if step.place[0] in node.callers]
            nodes = follow_table(registry, action, result, cells, where, inner)
            if action.kind in (Kind.PREDICT, Kind.ROLLING_FORECAST):
                self._models.predicted(action, where, cells, nodes)
            self._note_selection(action, cells)
            return nodes
        parts = parts_of(result)
        holds_numbers = any(number_of(part) is not None or cells_from(part) for part in parts[:4])
        is_rearranged = action.kind is Kind.RANKING or action.keeps_meaning and isinstance(result, dict | list)
        if holds_numbers and len(parts) <= _MOST_PARTS and not is_rearranged:
            each = (self._result(step, action, part, where.part(at)) for at, part in enumerate(parts))
            return [node for nodes in each for node in nodes]
        if result is None:
            return self._changed_in_place(step, action) if where.slot == (RESULT,) else []
        if parts and is_rearranged and registry.operand(parts[0], where).nodes:
            return []  # its items are known already
        return self._object(action, result, where)

    def _number(self, action: Operation, result: Any, number: float) -> list[Node]:
        same = [operand for operand in action.operands if operand.value is result]
        is_logic = action.name in ("and", "or")
        if same and not is_logic and not action.pair:  # as from max(a, b) or float(a)
            return same[0].nodes
        is_an_item = action.kind is Kind.EXTREME and action.role_is_score
        if is_an_item and (known := self._registry.number_node(result)):
            return [known]
        node = self._numbers.follow(action, number)
        if node and not same and action.kind is not Kind.EXTREME:  # which is one of the data's own
            self._registry.remember_number(result, node)
        return [node] if node else []

    def _object(self, action: Operation, result: Any, where: Where) -> list[Node]:
        """A model, a text, or a view such as a rolling window."""
        registry = self._registry
        table = action.operands[0]
        if action.kind in _VIEWS:
            by = [name for one in action.operands[1:] for name in parts_of(one.value) or [one.value]]
            by = [name for name in by if isinstance(name, str)]
            named = zip(table.nodes, table.labels, strict=False)
            keys = [node for node, label in named if label in by]
            keys += [node for operand in action.operands[1:] for node in operand.nodes]
            view = replace(table, via=action.kind, keys=keys if action.kind is Kind.GROUPING else ())
            if action.kind is Kind.ITERATOR:
                view = Operand(None, action.nodes, via=action.kind)
            registry.remember_object(result, view)
            return []
        if isinstance(result, _CODE) or result is table.value:
            return []
        node = computed(registry, action, where, list(dict.fromkeys(action.nodes)), (), None)
        if node is None:
            return []
        node.fits = tuple(dict.fromkeys(fit for one in action.nodes for fit in one.fits))
        if not isinstance(result, str):
            node.inputs = tuple(inputs_of(action.operands))
        if action.kind is Kind.RANKING or action.role_is_score:
            node.role = max(node.role, action.operands[0].role)
        if not isinstance(result, str) or not any(result is one.value for one in action.operands):
            registry.remember_object(result, Operand(None, [node]))
        return [node]

    def _changed_in_place(self, step: Execution, action: Operation) -> list[Node]:
        """A call that returns nothing has changed its first operand, if anything."""
        if not action.operands or not step.site.is_call or action.kind is Kind.NAMED:
            return []
        target = action.operands[0]
        assert target.where
        where = target.where._replace(slot=(AFTERWARDS, target.where.slot[0]))
        if target.cells and (cells := cells_from(target.value)):
            follow_table(self._registry, action, target.value, cells, where)
        elif not isinstance(target.value, str | dict | list | set) and len(action.nodes) > len(target.nodes):
            node = computed(self._registry, action, where, action.nodes, (), None)
            if node:
                node.fits = tuple(fit for one in target.nodes for fit in one.fits)
                self._registry.remember_object(target.value, Operand(None, [node]))
        return []

    def _note_selection(self, action: Operation, result: Cells) -> None:
        table = action.operands[0].cells if action.operands else None
        if table and table.labels and result.labels and len(result.labels) < len(table.labels):
            self.recording.selections.append((action.where.place[0], result.labels))

    def _from_outside(self, step: Execution, action: Operation, result: Any) -> list[Node]:
        """A result that comes from no known value."""
        notes = self._notes(step)
        where = action.where.part(RESULT)
        if (number := number_of(result)) is not None:
            is_parsed = step.site.is_call and any(isinstance(value, str) for value in step.values)
            if is_parsed and action.keeps_meaning and action.is_repeated:
                self._arrivals.read_files(where)
                if node := self._numbers.read(where, number, None, (), lambda: self._registry.roots):
                    self._registry.remember_number(result, node)
                    return [node]
            return []
        log = self._arrivals.log[notes.n_files :]
        opened = list(dict.fromkeys(path for path, writes in log if not writes))
        is_remote = self.inputs.requests > notes.n_requests
        if is_remote and not opened:
            self.inputs.keep(step.place, result)
        if action.kind is Kind.LOAD and learned_state(result):
            return self._loaded_model(where, result)
        cells = cells_from(result)
        if cells is None or not cells.values.size:
            return []
        inner = self._registry.nodes[notes.n_nodes :]
        is_built = not step.site.is_call and step.site.name != "import" and not step.site.is_attribute
        is_built |= action.keeps_meaning and not opened and not _fetches(step)
        name = f"{step.site.name}() at line {step.site.line}"
        roots = self._arrivals.take_in(name, result, cells, where, opened, is_built)
        if step.place in self.inputs.tables and step.site.is_call and not is_built:
            self.inputs.keep(step.place, result)
        action.kind = Kind.LOAD
        action.operands = [Operand(None, roots, labels=[root.label for root in roots])]
        if roots:
            self._registry.forget_content(cells)
        return follow_table(self._registry, action, result, cells, where, () if roots else inner)

    def _loaded_model(self, where: Where, model: Any) -> list[Node]:
        """One that the script has fitted and saved itself is known. Any other may know anything."""
        node = self._models.latest if any(writes for _, writes in self._arrivals.log) else None
        if node is None:
            node = self._registry.add(where, Kind.LOAD, Role.PREDICTION, [])
            node.is_loaded = True
        self._registry.remember_object(model, Operand(None, [node]))
        return [node]

    # Subscripts and stores

    def _subscripted(self, step: Execution, result: Any) -> list[Node]:
        container = behind_indexer(step.values[0])
        key = step.values[1] if step.values[1:] else step.site.name
        if isinstance(result, str) or number_of(result) is not None:
            return self._cell(step, container, key, result)
        if known := self._registry.object_operand(container):
            if known.via and not cells_from(result):  # some columns of a view
                names = parts_of(key) or [key]
                kept = [at for at, label in enumerate(known.labels) if label in names]
                if kept:
                    known.nodes = [known.nodes[at] for at in kept]
                    known.labels = [known.labels[at] for at in kept]
                self._registry.remember_object(result, known)
                return []
        elif isinstance(container, ModuleType) or not hasattr(container, "__len__"):
            is_a_librarys = type(container).__module__ not in self.user_modules
            if is_a_librarys and isinstance(result, pd.DataFrame):
                return self._from_outside(step, self._action(step), result)
            if not isinstance(container, ModuleType):
                return []
        elif _is_handed_on(container, key, result) or step.site.is_attribute:
            return []
        if isinstance(container, pd.DataFrame) and isinstance(result, pd.Series) and result.name not in container.columns:
            if row := self._row(step, result):
                return row
        action = self._action(step)
        nodes = self._calculated(step, action, result)
        if action.operands[1:]:
            select_by(self._registry, action, action.operands[1], nodes)
        return nodes

    def _cached_container(self, step: Execution) -> Operand:
        """A loop goes back to the same table in each pass, and it is looked at only once."""
        key = step.place[0], id(behind_indexer(step.values[0]))
        if not self.loops:
            return self._operand(step, 0)
        if key not in self._containers:
            self._containers[key] = self._operand(step, 0)
        return self._containers[key]

    def _row(self, step: Execution, row: "pd.Series[Any]") -> list[Node]:
        """One time's row of a table, which holds its fields or its assets."""
        table = self._cached_container(step)
        cells = cells_from(row)
        if not table.nodes or not cells or (table.role.is_score and table.rows <= _LONGEST_SUMMARY * 20 and not self.loops):
            return []
        where = Where(step.place, (RESULT,), self._notes(step).callers)
        by_label = dict(zip(table.labels, table.nodes, strict=True))
        numbers = dict(zip(row.index, cells.values[:, 0].tolist(), strict=True))
        known = [label for label, x in numbers.items() if label in by_label and x == x]
        if not known:
            return []
        columns = [by_label[label] for label in known]
        role = Counter(column.role for column in columns).most_common(1)[0][0]
        label = max(known[:8], key=lambda name: numbers[name] % 1 != 0)
        guesses = label_and_rows(None, step.values[1])[1]
        cell = self._numbers.read(where, numbers[label], label, guesses, lambda: [by_label[label]])
        node = self._registry.add(where, Kind.SUBSCRIPT, role, columns)
        node.is_pure = all(column.is_pure for column in columns)
        node.reads = cell.reads if cell else ()
        node.selector = columns[0].selector
        self._registry.remember_columns(row, cells, where, {0: node})
        if isinstance(step.values[1], tuple):
            key = self._operand(step, 1)
            if key.role >= Role.CLASS and key.where:
                picker = self._registry.operand(key.value[1], key.where.part(1))
                node.selector = pairs.names_of(picker, self._registry) if picker.nodes else None
        return [node]

    def _cell(self, step: Execution, container: Any, key: Any, result: Any) -> list[Node]:
        registry = self._registry
        is_text = isinstance(result, str)
        number = code_of(result) if is_text else number_of(result)
        assert number is not None
        where = Where(step.place, (RESULT,), self._notes(step).callers)
        known = None if is_text else registry.number_node(result)
        is_a_table = isinstance(container, np.ndarray | pd.Series | pd.DataFrame | list)
        if known and not (is_a_table and known.role <= Role.CHANGE and known.is_copy):
            return [known]
        label, guesses = label_and_rows(container, key)
        is_a_row = isinstance(key, str) and (isinstance(container, pd.Series | dict) or hasattr(container, "_fields"))

        def columns() -> Iterator[Node]:
            if is_a_row and (self.loops or self.under_way):
                yield from registry.named(label)
            if is_a_table and not is_text:
                table = self._operand(step, 0)
                labelled = zip(table.nodes, table.labels, strict=False)
                yield from [node for node, name in labelled if name == label] or table.nodes

        node = self._numbers.read(where, number, label, guesses, columns) or known
        if node is None:
            if registry.object_operand(container) and not is_a_table:
                return self._calculated(step, self._action(step), result)
            picker = self._notes(step).operands.get(1)
            if not (picker and picker.nodes):
                return []
            node = registry.add(where, Kind.SUBSCRIPT, Role.CLASS, [], picker.nodes)
            node.value = number
        elif not is_text:
            registry.remember_number(result, node)
        return [node]

    def _labels(self, step: Execution, labels: Any) -> list[Node]:
        """The names of the assets that a ranking or a mask has picked."""
        if not isinstance(labels, pd.Index) or labels.inferred_type != "string":
            return []
        table = step.values[0]
        if not isinstance(table, pd.Series) and len(labels) == len(table.index):
            is_across = isinstance(table, pd.DataFrame) and labels is table.index
            if not is_across:
                return []
        picked = [node for node in self._operand(step, 0).nodes if node.keys]
        if not picked:
            return []
        where = Where(step.place, (RESULT,), self._notes(step).callers)
        node = self._registry.add(where, Kind.LABELS, Role.SIGNAL, picked)
        self._registry.remember_object(labels, Operand(None, [node]))
        return [node]

    def _appended(self, step: Execution) -> None:
        action = self._action(step, [len(step.values) - 1])
        stored = self._numbers.stored(action, action.operands[0]) if action.operands else []
        if stored or action.conditions:
            self._registry.note_write(step.values[0], None, stored, action.conditions[-2:])

    def _stored(self, step: Execution) -> list[Node]:
        """``table[key] = value``. The value comes first, since Python evaluates it first."""
        value, target, key = step.values[-1] if step.values[3:] else step.values[0], *step.values[1:3]
        table = behind_indexer(target)
        at = 3 if step.values[3:] else 0
        label = label_and_rows(table, key)[0]
        label = label if isinstance(label, str | tuple) and not isinstance(table, dict) else None
        first = key[0] if isinstance(key, tuple) else key
        is_whole_column = table is target and isinstance(table, pd.DataFrame) and isinstance(key, Hashable)
        sets_many = isinstance(first, slice | list | np.ndarray | pd.Series | pd.DataFrame | pd.Index)
        is_a_table = isinstance(table, np.ndarray | pd.Series | pd.DataFrame)
        if not is_a_table or not (is_whole_column or (sets_many and not self.loops) or sets_many and not isinstance(first, slice)):
            action = self._action(step, [at])
            stored = self._numbers.stored(action, action.operands[0])
            if stored or action.conditions:
                self._registry.note_write(table, label, stored, action.conditions[-2:])
                if isinstance(table, pd.DataFrame) and label is None:
                    self._registry.note_write(table, None, stored, action.conditions[-2:])
            return []
        action = self._action(step, [at, 2])
        where = action.where._replace(slot=(AFTERWARDS, 1))
        is_one_column = isinstance(table, pd.DataFrame) and (is_whole_column or label is not None)
        label = key if is_whole_column else label
        if is_one_column and isinstance(table[label], pd.Series):
            column = cells_from(table[label])
            assert column
            cells = column._replace(labels=(label,))
            old = None if is_whole_column else next(iter(self._registry.named(label)), None)
            if old and old.rows == len(table):
                action.operands.append(pairs.operand_of(old))
        else:
            found = cells_from(table)
            if found is None:
                return []
            cells = found
            if earlier := self._registry.earlier(table):
                action.operands.append(earlier)
        if not is_whole_column and (mask := action.operands[1]).nodes and value is not None:
            found_pair = pairs.match(replace(action, kind=Kind.WHERE), self._registry)
            if found_pair and is_one_column and mask.rows == found_pair.outcome.rows:
                action.pair = pairs.pair_from(found_pair, action, self._registry)
            action.kind = Kind.WHERE
        if action.conditions:
            self._registry.note_write(table, label, [], action.conditions[-2:])
        follow_table(self._registry, action, table, cells, where)
        return []

    # Models, backtesting libraries, choices and what is shown

    def _fitted(self, step: Execution, result: Any) -> list[Node]:
        action = self._action(step)
        if not action.nodes:
            return []
        model = self._models.fitted(action, result, time.monotonic() - self._notes(step).began)
        assert model
        receiver = action.operands[0]
        if not receiver.cells:
            self._registry.remember_object(receiver.value, Operand(None, [model]))
        if cells_from(result) is None and not parts_of(result):
            if result is not None:
                self._registry.remember_object(result, Operand(None, [model]))
            return [model]
        action.kind = Kind.PREDICT if model.fits else Kind.TRANSFORM
        tables = [operand for operand in action.operands if operand.cells]
        action.operands = [Operand(receiver.value, [model]), *tables[: 2 if isinstance(result, tuple) else 1]]
        return self._result(step, action, result, action.where.part(RESULT))

    def _backtested(self, step: Execution, result: Any) -> list[Node]:
        """A library has run a strategy over the bars, or searched among its settings."""
        registry = self._registry
        action = self._action(step)
        inner = registry.nodes[self._notes(step).n_nodes :]
        parents = action.nodes + self._arrivals.read_files(action.where)
        node = registry.add(action.where, action.kind, Role.GAIN, parents or registry.roots[-1:])
        if not any(parent.is_score for parent in parents) or step.place in self.orders:
            sample = {one.site: one.number for one in inner}  # the last from each site
            orders = Orders(step.place, (*map(_number, parents), *sample.values()))
            bars = Stamps(np.empty(0, dtype=np.int64), tuple(map(_number, parents)))
            node.pair = pairs.new_pair(action, registry, orders, bars, (0, 1), Target.PRICE)
            if action.kind is Kind.OPTIMISE:
                node.pair.is_best_of_many = True
                self.recording.choices.append(Choice(node.site, node.number, search=node.pair))
        for holder in (result, *parts_of(result)[:_MOST_PARTS], action.operands[0].value):
            if holder is not None and (holder is not action.operands[0].value or hasattr(holder, "broker")):
                registry.remember_object(holder, Operand(None, [node]))
        self.recording.scored.append(self._shown(step, [node], "saved"))
        return [node]

    def _note_choice(self, action: Operation) -> None:
        site = action.where.place[0]
        if not action.role_is_score or action.via is Kind.WINDOW:
            return
        scores = [node.number for node in action.nodes if node.is_score]
        are_single = all(operand.number is not None for operand in action.operands)
        is_a_test = action.kind is Kind.COMPARISON and not any(o.is_literal for o in action.operands)
        order = len(self._registry.nodes)
        if are_single and (is_a_test or action.kind is Kind.EXTREME):  # with the best so far
            key = site, self.loops[0].place if self.loops else None
            if key not in self._contests:
                self._contests[key] = Choice(site, order, picks_one=is_a_test)
                self.recording.choices.append(self._contests[key])
            self._contests[key].scores += scores[:1]
        elif action.kind in (Kind.EXTREME, Kind.RANKING):
            picks_one = points_to_the_best(action.name) or action.argument("key") is not None
            picks_one &= action.kind is Kind.EXTREME
            self.recording.choices.append(Choice(site, order, scores, picks_one))

    def _show(self, step: Execution) -> None:
        action = self._action(step)
        how = _DISPLAYS[action.kind]
        nodes = self._charts.draw(action) if how == "drawn" else action.nodes
        for operand in action.operands if how == "printed" else ():
            is_a_record = type(operand.value).__module__ in self.user_modules
            if is_a_record and not operand.nodes and operand.where:
                fields = getattr(operand.value, "__dict__", {})
                nodes += self._registry.operand(dict(fields), operand.where._replace(slot=())).nodes
        glances = [node for node in nodes if how == "printed" and self._is_a_glance(node)]
        if glances:
            self.recording.shown.append(self._shown(step, glances, "saved"))
        if nodes := [node for node in nodes if node not in glances]:
            self.recording.shown.append(self._shown(step, nodes, how))

    def _is_a_glance(self, node: Node) -> bool:
        """Whether it is a look at the working table."""
        while node.parents and (node.kind is Kind.PREVIEW or (node.kind is Kind.PLAIN and node.rows)):
            node = self._registry.nodes[node.parents[0]]
        return node.rows > _LONGEST_SUMMARY

    def _shown(self, step: Execution, nodes: list[Node], how: Display) -> Shown:
        numbers = tuple(dict.fromkeys(map(_number, nodes)))
        return Shown(step.place, self._notes(step).callers, numbers, how, len(self._registry.nodes))


def _number(node: Node) -> int:
    return node.number


def _scores(node: Node) -> Iterable[int]:
    return () if node.pair else node.parents


def _flat(item: Any) -> list[Any]:
    """The values that a loop's variables take."""
    if not isinstance(item, tuple):
        return []
    return [value for part in item for value in (_flat(part) if type(part) is tuple else [part])]


def _is_handed_on(container: Any, key: Any, result: Any) -> bool:
    """Whether a subscript gives something that exists already, and so is known by its content."""
    if isinstance(container, pd.DataFrame):
        return isinstance(result, pd.Series) and isinstance(key, Hashable) and not isinstance(key, tuple) and result.name == key and key in container.columns
    return isinstance(container, dict | list | tuple) and not isinstance(key, slice)


def _fetches(step: Execution) -> bool:
    """Whether a call of pandas or numpy was told where the data is, and not given it."""
    first = step.values[step.site.is_method :][:1]
    return bool(first) and isinstance(first[0], str | Path) and step.module.startswith(("pandas.io", "polars.io"))
