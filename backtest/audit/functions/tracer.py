"""Watch a function run: what each statement gave, and which earlier statements it used.

A *step* is one execution of one statement. Steps are recorded in the user's code and in the
libraries that it calls, but not in the *platform*: pandas, numpy and their like. Of a call into
the platform, only the result is kept. Values are kept *frozen*, as copies that later statements
cannot change, or as None where nothing can be compared.
"""

import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from backtest.audit.functions.snapshots import SCALARS, Snapshots, is_table
from backtest.audit.functions.statements import Statement, StatementFinder
from backtest.introspection.ownership import is_platform

RESULT = "<result>"
"""Among a step's values, the name of the one that its function returned."""

# About this much is frozen in one trace. Later values are not kept, which may cost a leak its
# line, but keeps the audit of large data within an ordinary machine's memory.
_MAX_SNAPSHOT_BYTES = 400_000_000
# A loop on one line may call the platform once for each row, so only the first calls are kept.
_MAX_CALLS_PER_STEP = 200

_TraceFunction = Callable[[FrameType, str, Any], Any]
"""What `sys.settrace` calls, with a frame, the name of an event and that event's value."""

Use = tuple["Step", str | None]
"""An input of a step: the step that made it, and the name that it had there. The name is None for
the `if`, `for` or `while` that let the step run."""


class Call(NamedTuple):
    """A call from a statement into the platform that returned a table or a scalar."""

    line: int
    value: Any
    """What it returned, frozen."""
    loads: bool
    """Whether its first argument was a name or a path, so that its result comes from outside."""


class StepKey(NamedTuple):
    """Identifies a step across runs: the same step has the same key in another run."""

    file: str
    line: int
    function: str
    execution: int
    """1 for the first time that the statement runs, 2 for the second, and so on."""

    @property
    def site(self) -> tuple[str, int, str]:
        """What all the executions of one statement share."""
        return self.file, self.line, self.function


@dataclass(eq=False)
class Step:
    """One execution of one statement."""

    key: StepKey
    statement: Statement
    order: int
    """How many steps began before it."""
    caller: "Step | None"
    """The step that called its function, or None in the outermost function."""
    uses: list[Use] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)
    """The variables that it assigned or may have changed, frozen as it left them."""
    calls: list[Call] = field(default_factory=list)


@dataclass(eq=False)
class _Scope:
    """A running function."""

    caller: Step | None
    bindings: dict[str, Step] = field(default_factory=dict)
    """For each variable, the last step that wrote it."""
    last_steps: dict[Statement, Step] = field(default_factory=dict)
    step: Step | None = None
    """The step that is under way."""


class Tracer:
    """Records one run, when called as ``tracer(fn, data)``, and returns what `fn` does.

    The record is in `steps`, in the order in which they began. After `max_steps` steps the
    recording stops, and the function runs on. `n_times` is the number of distinct times that the
    run sees, by which a callback on one window or group is told from one on all the data, and left
    out.
    """

    def __init__(self, n_times: int, max_steps: int) -> None:
        self.steps: list[Step] = []
        self.result: Step | None = None
        """The step at which the outermost function returned, if the trace got that far."""
        self._n_times = n_times
        self._max_steps = max_steps
        self._statements = StatementFinder()
        self._snapshots = Snapshots(_MAX_SNAPSHOT_BYTES)
        self._scopes: dict[FrameType, _Scope] = {}
        self._executions: Counter[tuple[str, int, str]] = Counter()
        # The last write to each object, by its id, since it may be read under another name. The
        # objects are kept alive too, or their ids would be used again.
        self._last_writes: dict[int, Use] = {}
        self._written_objects: dict[int, object] = {}

    def __call__(self, fn: Callable[[Any], object], data: object) -> object:
        previous = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            return fn(data)
        finally:
            sys.settrace(previous)
            self._scopes.clear()
            self._last_writes.clear()
            self._written_objects.clear()

    def _on_call(self, frame: FrameType, event: str, value: Any) -> _TraceFunction | None:
        """Decide, as a function starts, how to follow it. None means not at all.

        The platform and a module that is being imported are watched only for what they return, and
        only if traced code called them.
        """
        is_called_by_traced_code = frame.f_back in self._scopes
        if is_platform(frame.f_globals) or frame.f_code.co_name == "<module>":
            frame.f_trace_lines = False
            return self._on_platform_event if is_called_by_traced_code else None

        outer = next(reversed(self._scopes.values()), None)
        is_callback = outer is not None and not is_called_by_traced_code
        if is_callback and not any(map(self._may_span_the_data, frame.f_locals.values())):
            return None  # it gets one window or group, so any fault is in how that was cut
        caller = outer.step if outer else None
        scope = _Scope(caller)
        self._scopes[frame] = scope
        if caller:
            self._record_arguments(frame, scope, caller)
        return self._on_event

    def _may_span_the_data(self, value: Any) -> bool:
        """Whether a value is a mapping, or a table with a row for at least half of the times."""
        shape: tuple[int, ...] = value.shape if is_table(value) else ()
        if isinstance(value, Mapping):
            return True
        return len(shape) > 0 and 2 * shape[0] >= self._n_times

    def _record_arguments(self, frame: FrameType, scope: _Scope, caller: Step) -> None:
        """Record a function's arguments as one more step of the statement that calls it."""
        step = self._new_step(frame, caller.statement, caller.caller, caller.key.file)
        step.uses = list(caller.uses)
        step.calls = list(caller.calls)
        for name, argument in frame.f_locals.items():
            step.values[name] = self._snapshots.freeze(argument)
            scope.bindings[name] = step

    def _on_platform_event(self, frame: FrameType, event: str, value: Any) -> _TraceFunction:
        """Record the table or the scalar that a call into the platform returns."""
        caller = frame.f_back
        if event != "return" or caller is None or caller not in self._scopes:
            return self._on_platform_event
        step = self._scopes[caller].step
        is_comparable = is_table(value) or isinstance(value, SCALARS)
        if is_comparable and step and len(step.calls) < _MAX_CALLS_PER_STEP:
            frozen = self._snapshots.freeze(value)
            step.calls.append(Call(caller.f_lineno, frozen, _takes_a_path(frame)))
        return self._on_platform_event

    def _on_event(self, frame: FrameType, event: str, value: Any) -> _TraceFunction:
        """Follow a traced function from statement to statement, until it returns."""
        scope = self._scopes[frame]
        if len(self.steps) >= self._max_steps:
            sys.settrace(None)
        elif event == "line":
            statement = self._statements.find(frame.f_code, frame.f_lineno)
            # A statement that spans several lines is still one step.
            if not scope.step or scope.step.statement is not statement:
                self._finish_step(frame, scope)
                self._start_step(frame, scope, statement)
        elif event == "return":
            self._finish_step(frame, scope)
            del self._scopes[frame]
            self._record_result(scope, value)
        return self._on_event

    def _record_result(self, scope: _Scope, value: object) -> None:
        """Add what a function returns to its last step, and to the inputs of the calling step."""
        if not scope.step:
            return
        scope.step.values[RESULT] = self._snapshots.freeze(value)
        if scope.caller:
            scope.caller.uses.append((scope.step, RESULT))
        else:
            self.result = scope.step

    def _new_step(
        self, frame: FrameType, statement: Statement, caller: Step | None, file: str
    ) -> Step:
        site = (file, statement.line, frame.f_code.co_name)
        self._executions[site] += 1
        step = Step(StepKey(*site, self._executions[site]), statement, len(self.steps), caller)
        self.steps.append(step)
        return step

    def _start_step(self, frame: FrameType, scope: _Scope, statement: Statement) -> None:
        """Begin a step, and link it to the steps that made the variables which it reads.

        That is the step which last bound the name, or a later one that wrote into the same object.
        For an argument it is always the object's own last write, which says more than the call.
        """
        step = self._new_step(frame, statement, scope.caller, frame.f_code.co_filename)
        variables = frame.f_locals
        for name in sorted(statement.reads):
            binding = scope.bindings.get(name)
            last_write = self._last_writes.get(id(variables[name])) if name in variables else None
            if binding and last_write:
                writer, _ = last_write
                is_argument = binding.caller is not scope.caller
                prefers_write = is_argument or writer.order > binding.order
                step.uses.append(last_write if prefers_write else (binding, name))
            elif binding:
                step.uses.append((binding, name))
            elif last_write:
                step.uses.append(last_write)
        if statement.header in scope.last_steps:
            step.uses.append((scope.last_steps[statement.header], None))
        scope.step = step
        scope.last_steps[statement] = step

    def _finish_step(self, frame: FrameType, scope: _Scope) -> None:
        """Freeze the variables that the step under way has written, or may have."""
        step = scope.step
        if not step:
            return
        statement = step.statement
        variables = frame.f_locals
        for name in statement.binds | statement.changes | statement.calls_on:
            if name not in variables:
                continue
            value = variables[name]
            is_written = name in statement.binds or name in statement.changes
            # A method whose result is used may change a model, but it leaves a table as it is.
            if not is_written and (is_table(value) or isinstance(value, SCALARS)):
                continue
            frozen = self._snapshots.freeze(value)
            step.values[name] = frozen
            scope.bindings[name] = step
            if frozen is not None and not isinstance(value, SCALARS):
                self._last_writes[id(value)] = (step, name)
                self._written_objects[id(value)] = value


def _takes_a_path(frame: FrameType) -> bool:
    """Whether a function's first argument is text or a path, as that of `read_csv` is."""
    code = frame.f_code
    name = code.co_varnames[0] if code.co_argcount else "args"  # a wrapper takes only *args
    first = frame.f_locals.get(name)
    if type(first) is tuple and first:
        first = first[0]
    return isinstance(first, str | os.PathLike)
