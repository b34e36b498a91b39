"""Watch a function run: what each statement gave, and which earlier statements it used."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from backtest.audit.functions.snapshots import SCALARS, Snapshots, is_table
from backtest.audit.functions.statements import Statement, Statements
from backtest.introspection.ownership import is_platform

RESULT = "<result>"
_MEMORY = 400_000_000
_CALLS_PER_STEP = 200


class Call(NamedTuple):
    """What a statement got back from pandas or another library that is not followed."""

    line: int
    value: Any
    loads: bool
    """Whether it was given only a name or a path, so that its result comes from outside."""


@dataclass(eq=False)
class Step:
    """One execution of one statement."""

    key: tuple[str, int, str, int]
    """File, line, function and a count: the same step has the same key in another run."""
    statement: Statement
    order: int
    caller: "Step | None"
    uses: list[tuple["Step", str | None]] = field(default_factory=list)
    """The steps that made its inputs, each with the name that the input had there."""
    values: dict[str, Any] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)


@dataclass(eq=False)
class _Scope:
    """A running function."""

    caller: Step | None
    bound: dict[str, Step] = field(default_factory=dict)
    latest: dict[Statement, Step] = field(default_factory=dict)
    step: Step | None = None


class Tracer:
    """Call it as ``tracer(fn, data)``. It stops recording after `limit` steps."""

    def __init__(self, n_times: int, limit: int) -> None:
        self.steps: list[Step] = []
        self.result: Step | None = None
        self._n_times, self._limit = n_times, limit
        self._statements, self._snapshots = Statements(), Snapshots(_MEMORY)
        self._scopes: dict[FrameType, _Scope] = {}
        self._counts: Counter[tuple[str, int, str]] = Counter()
        self._changed: dict[int, tuple[Step, str, Any]] = {}

    def __call__(self, fn: Callable[[Any], Any], data: Any) -> Any:
        previous = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            return fn(data)
        finally:
            sys.settrace(previous)
            self._scopes.clear()
            self._changed.clear()

    def _on_call(self, frame: FrameType, event: str, value: Any) -> Any:
        direct = frame.f_back in self._scopes
        if is_platform(frame.f_globals) or frame.f_code.co_name == "<module>":
            frame.f_trace_lines = False
            return self._on_library_return if direct else None
        outer = next(reversed(self._scopes.values()), None)
        if outer and not direct and not any(map(self._spans_the_data, frame.f_locals.values())):
            return None  # a callback for one window or group: the fault is in how it was cut
        scope = self._scopes[frame] = _Scope(outer.step if outer else None)
        if caller := scope.caller:  # the arguments are one more value of the calling statement
            entry = self._begin(frame, caller.statement, caller.caller, caller.key[0])
            entry.uses, entry.calls = list(caller.uses), list(caller.calls)
            for name, argument in frame.f_locals.items():
                entry.values[name], scope.bound[name] = self._snapshots.freeze(argument), entry
        return self._on_event

    def _spans_the_data(self, value: Any) -> bool:
        shape: tuple[int, ...] = value.shape if is_table(value) else ()
        return isinstance(value, Mapping) or (bool(shape) and 2 * shape[0] >= self._n_times)

    def _on_library_return(self, frame: FrameType, event: str, value: Any) -> Any:
        caller = frame.f_back
        step = self._scopes[caller].step if caller in self._scopes else None
        kept = event == "return" and (is_table(value) or isinstance(value, SCALARS))
        if kept and caller and step and len(step.calls) < _CALLS_PER_STEP:
            step.calls.append(Call(caller.f_lineno, self._snapshots.freeze(value), _loads(frame)))
        return self._on_library_return

    def _on_event(self, frame: FrameType, event: str, value: Any) -> Any:
        scope = self._scopes[frame]
        if len(self.steps) >= self._limit:
            sys.settrace(None)
        elif event == "line":
            statement = self._statements.statement(frame.f_code, frame.f_lineno)
            if not scope.step or scope.step.statement is not statement:
                self._finish(frame, scope)
                self._start(frame, scope, statement)
        elif event == "return":
            self._finish(frame, scope)
            del self._scopes[frame]
            if step := scope.step:
                step.values[RESULT] = self._snapshots.freeze(value)
                if scope.caller:
                    scope.caller.uses.append((step, RESULT))
                else:
                    self.result = step
        return self._on_event

    def _begin(
        self, frame: FrameType, statement: Statement, caller: Step | None, file: str
    ) -> Step:
        place = (file, statement.line, frame.f_code.co_name)
        self._counts[place] += 1
        self.steps.append(Step((*place, self._counts[place]), statement, len(self.steps), caller))
        return self.steps[-1]

    def _start(self, frame: FrameType, scope: _Scope, statement: Statement) -> None:
        step = self._begin(frame, statement, scope.caller, frame.f_code.co_filename)
        variables = frame.f_locals
        for name in sorted(statement.reads):
            bound = scope.bound.get(name)
            changed = self._changed.get(id(variables.get(name, self)))
            # An argument's own history says more than the call that passed it.
            passed = bound and bound.caller is not scope.caller
            if changed and (not bound or passed or changed[0].order > bound.order):
                step.uses.append(changed[:2])
            elif bound:
                step.uses.append((bound, name))
        if statement.header in scope.latest:
            step.uses.append((scope.latest[statement.header], None))
        scope.step = scope.latest[statement] = step

    def _finish(self, frame: FrameType, scope: _Scope) -> None:
        if not (step := scope.step):
            return
        statement, variables = step.statement, frame.f_locals
        for name in filter(
            variables.__contains__, statement.binds | statement.changes | statement.calls_on
        ):
            value = variables[name]
            written = name in statement.binds or name in statement.changes
            if not written and (is_table(value) or isinstance(value, SCALARS)):
                continue
            step.values[name], scope.bound[name] = self._snapshots.freeze(value), step
            if step.values[name] is not None and not isinstance(value, SCALARS):
                self._changed[id(value)] = step, name, value  # kept alive, or its id is reused


def _loads(frame: FrameType) -> bool:
    names = frame.f_code.co_varnames[: frame.f_code.co_argcount] or ["args"]
    first = frame.f_locals.get(names[0], ())
    return isinstance(first[0] if type(first) is tuple and first else first, str | os.PathLike)
