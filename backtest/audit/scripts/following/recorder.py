"""The watcher of the first run: it makes a node for each value that comes from the data."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.scripts.following import operations as ops
from backtest.audit.scripts.following.arrivals import Arrivals, Effects
from backtest.audit.scripts.following.calls import Follower
from backtest.audit.scripts.following.conditions import conditioned
from backtest.audit.scripts.following.graph import RESULT, Node
from backtest.audit.scripts.following.lineage import Lineage, is_shared
from backtest.audit.scripts.following.operands import Operand, Operation
from backtest.audit.scripts.following.subscripts import is_signal
from backtest.audit.scripts.following.values import is_number, is_numeric, is_tabular
from backtest.audit.scripts.watching.inputs import Inputs
from backtest.audit.scripts.watching.rewriting import Place
from backtest.audit.scripts.watching.watcher import OpenOperation, Watcher
from backtest.errors import cause
from backtest.introspection.ownership import package_of

MOST_NODES, MOST_CELLS = 600_000, 400_000_000


class TooLarge(BaseException):
    """The script computes more than can be kept. Its own handlers do not catch this."""


@dataclass(slots=True, eq=False)
class Notes:
    requests: int
    operands: list[Operand] = field(default_factory=list)
    returned: list[Operand] = field(default_factory=list)
    files: list[tuple[Path, bool]] = field(default_factory=list)


class Recorder(Watcher):
    def __init__(self, inputs: Inputs, folder: Path) -> None:
        super().__init__(inputs, folder)
        self.lineage = Lineage()
        self.follower = Follower(self.lineage)
        self._carrier = self.follower.carrier
        self.lapses: dict[int, str] = {}
        """The sites whose results could not be followed, and why."""
        self._conditions: dict[int, Node | None] = {}
        self._arrivals = Arrivals(inputs, self.lineage)
        self._parts: list[Operand] = []

    def opened(self, path: Path, writes: bool) -> None:
        if self.is_watching:
            self._arrivals.opened(path, writes)
            if self.steps:
                self._notes(self.steps[-1]).files.append((path, writes))

    def _notes(self, step: OpenOperation) -> Notes:
        step.notes = step.notes or Notes(self.inputs.requests)
        return step.notes  # type: ignore[no-any-return]

    def callee(self, site: int, function: Any) -> Any:
        if step := self.step_at(site):
            self._notes(step)
        return super().callee(site, function)

    def arg(self, site: int, value: Any) -> Any:
        value = super().arg(site, value)
        if not (step := self.step_at(site)):
            return value
        at, where = len(step.values) - 1, step.site
        operand = self._operand(value, where.variables[at] if at < len(where.variables) else None)
        operand.slot, operand.keyword = at, where.keywords[at] if at < len(where.keywords) else None
        operands = self._notes(step).operands
        is_kept = where.op == "listed" or isinstance(step.callee, type) or not operand.node
        is_an_order = (
            is_kept and is_number(value) and (where.op == "listed" or self.is_users(step.callee))
        )
        if (
            is_an_order
            or (where.op == "append" and at == 1)
            or (where.op == "setitem" and at in (0, 3))
        ):
            operand = self._guarded(site, operand)
        operands.append(operand)
        if operand.keyword == "inplace" or (where.op in ops.MUTATORS and at < 2):
            with self._carefully(step.place):
                operands[:] = self._carrier.before_change(operands)
        return operand.value

    def _operand(self, value: Any, variable: str | None) -> Operand:
        operand = self.lineage.operand(value, variable)
        if not variable or not self.steps or self.lineage.is_bound(variable, value):
            return operand
        if is_shared(value) or isinstance(value, tuple | dict):  # a parameter, perhaps
            calls = (s for s in reversed(self.steps) if s.notes and self.is_users(s.callee))
            passed = (one for call in calls for one in call.notes.operands if one.value is value)
            return Operand(value, next((one.node for one in passed if one.node), operand.node))
        if isinstance(value, pd.Series | pd.DataFrame):
            frame = sys._getframe(2)
            call = next((s for s in reversed(self.steps) if s.frame is not frame), None)
            if call and call.callee and not self.is_users(call.callee):
                with self._carefully(call.place):
                    return self._carrier.handed_over(operand, self._notes(call).operands)
        return operand

    @contextmanager
    def _carefully(self, place: Place, matters: bool = True) -> Iterator[None]:
        """Make nodes at a place. If that fails, the script has done nothing wrong, and goes on."""
        self.lineage.key = place, RESULT
        self.lineage.callers = tuple(step.place[0] for step in self.steps if step.callee)
        try:
            yield
        except Exception as error:
            if self.sites[place[0]].op == "__named__":
                raise
            if matters:
                self.lapses[place[0]] = cause(error)

    def _guarded(self, site: int, operand: Operand) -> Operand:
        calls = (step.site for step in self.steps if step.site.guards and step.callee)
        sites = [at for where in (*calls, self.sites[site]) for at in where.guards]
        guards = [node for at in dict.fromkeys(sites) if (node := self._conditions.get(at))]
        if not guards:
            return operand
        with self._carefully((site, 0, 0)):
            return conditioned(self.lineage, operand, guards, is_guarded=True)
        return operand

    def test(self, site: int, value: Any) -> Any:
        if self.is_watching:
            node = self._operand(value, self.sites[site].variables[0]).node
            self._conditions[site] = node if node and node.is_numeric and is_signal(node) else None
        return super().test(site, value)

    def bind(self, site: int, value: Any) -> Any:
        if not self.is_watching:
            return value
        given, *names = self.sites[site].variables
        operand, parts = self._operand(value, given), self._parts
        operand = self._guarded(site, operand) if len(names) == 1 else operand
        self._bind(site, names, [operand] if len(names) == 1 else parts)
        return operand.value

    def _bind(self, site: int, names: Iterable[str | None], operands: list[Operand]) -> None:
        held = [(o.value, o.node) for o in operands if is_shared(o.value) or _is_chosen(o)]
        for name in filter(None, names):
            self.lineage.bind(name, site, held)

    def returns(self, site: int, value: Any) -> Any:
        if not self.is_watching:
            return value
        operand = self._guarded(site, self._operand(value, self.sites[site].variables[0]))
        if self.steps:
            self._notes(self.steps[-1]).returned.append(operand)
        return operand.value

    def each(self, site: int, iterable: Iterable[Any]) -> Iterable[Any]:
        if not self.is_watching:
            return iterable
        place, source = self.place(site, sys._getframe(1)), self._operand(iterable, None)
        with self._carefully(place):
            source = self.lineage.settled(source)
        return self._items(place, source, iterable)

    def _items(self, place: Place, source: Operand, iterable: Iterable[Any]) -> Iterator[Any]:
        names = self.sites[place[0]].variables[1:]
        for at, item in enumerate(self.passes(place, iterable)):
            with self._carefully(place):
                found = self._carrier.item(source, at, item)
                row = found[0] if len(names) > 1 and found and found[0].value is item else None
                if row and row.node and isinstance(item, np.ndarray | list | tuple):
                    item = tuple(item)
                    found = [p for k, v in enumerate(item) for p in self._carrier.item(row, k, v)]
                self._bind(place[0], names, found or [Operand(item)])
            yield item

    def finished(self, step: OpenOperation, result: Any) -> Any:
        if len(self.lineage.nodes) > MOST_NODES or self.lineage.cells > MOST_CELLS:
            raise TooLarge
        self.lineage.last = None
        if isinstance(result, ModuleType | type | FunctionType | MethodType) or not step.notes:
            return result
        with self._carefully(step.place, is_numeric(result) or step.site.op == "setitem"):
            return self._followed(step, result)
        return result

    def _followed(self, step: OpenOperation, result: Any) -> Any:
        site, notes = step.site, self._notes(step)
        is_of_module = notes.operands and isinstance(notes.operands[0].value, ModuleType)
        given = notes.operands[1:] if is_of_module and site.is_method else notes.operands
        owner = getattr(step.callee, "__self__", None)
        module = getattr(step.callee, "__module__", None) or type(owner).__module__
        defined = tuple(at for at in map(self.lineage.bound_at, site.variables) if at is not None)
        is_own = site.is_method or package_of(module) == "backtest"
        op = site.op if is_own else getattr(step.callee, "__name__", site.op)
        in_loop = any(
            one.site.loop is not None or one.site.op == "apply" for one in (step, *self.steps)
        )
        action = Operation(op, step.place, given, module if site.is_call else "", notes.returned)
        action.defined, action.in_loop = defined, in_loop
        action.is_call, action.is_attribute = site.is_call, site.is_attribute
        if site.is_call or (site.is_method and is_tabular(result)):
            self._arrivals.notice(action, self._call(step), result)
        if site.is_call and self.is_users(step.callee) and not action.marks:
            return self.follower.passed_on(action, result)
        if op == "unpack":
            parts = self._carrier.unpacked(action, result)
            self._parts = [self._guarded(step.place[0], part) for part in parts]
            is_plain = type(result) is tuple and len(parts) == len(result)
            return tuple(part.value for part in self._parts) if is_plain else result
        return self.follower.follow(action, result)

    def _call(self, step: OpenOperation) -> Effects:
        notes, is_users = self._notes(step), self.is_users(step.callee)
        return Effects(
            name=str(notes.files[0][0])
            if notes.files
            else f"{step.site.op}() at line {step.site.line}",
            files=notes.files,
            is_remote=self.inputs.requests > notes.requests and not is_users,
            is_users=is_users,
            may_be_skipped=step.site.is_call
            and getattr(step.callee, "__module__", "") != "__main__",
        )


def _is_chosen(operand: Operand) -> bool:
    return isinstance(operand.value, tuple | dict | list) and bool(
        operand.node and not operand.node.is_numeric
    )
