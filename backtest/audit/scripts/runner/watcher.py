"""The hooks that a script's rewritten code calls as it runs.

A *site* is one operation in the source, and goes by its number. The code calls `begin` before each
operation, `callee` and `arg` with its function and its operands, and `end` with its result. Loops
and branches have hooks of their own. Each hook returns what the script is to go on with.

From these calls the watcher works out each execution's *place*, which names the same execution in
every run: its site, the pass of a loop or the call that it is in, and its count there.

The hooks run inside the user's loops, so they must be cheap. Several find the user's frame by
counting frames up from their own, so no call may be put between the rewritten code and them.
"""

import errno
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import get_ident
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from backtest.audit.scripts.operations import (
    CLOCKS,
    Kind,
    is_a_network,
    keeps_meaning,
    kind_of,
    kind_of_attribute,
)
from backtest.audit.scripts.runner.rewriting import Place, Site
from backtest.audit.scripts.runner.scratch import Scratch
from backtest.audit.scripts.runner.workers import in_this_thread
from backtest.audit.scripts.values import NUMBERS, ticks_from
from backtest.introspection.ownership import package_of

ValueT = TypeVar("ValueT")

# These packages open files through Python, where they are redirected anyway.
_OPEN_THROUGH_PYTHON = {*sys.stdlib_module_names, "matplotlib", "seaborn"}
# Calls that the watcher must see in every run, whatever their module. None is the user's own code.
_NOT_PLAIN = {None, Kind.WORKER, Kind.EXECUTOR, Kind.OPTIMISE, Kind.ENGINE, Kind.ORDER}
_PLAIN_CALLEES = (type, FunctionType, MethodType)
PATHS = (str, Path)
_PROGRAM_EVENTS = ("subprocess.Popen", "os.system")
_EVENTS = {"open", *_PROGRAM_EVENTS, "socket.connect", "http.client.send"}
# The error numbers with which Landlock refuses a write, and a move or a link.
_REFUSALS = (errno.EACCES, errno.EXDEV)


@dataclass(slots=True, eq=False)
class Execution:
    """An operation that is under way."""

    site: Site
    place: Place
    frame: FrameType
    """The frame of the user's code that it runs in."""
    values: list[Any]
    """Its operands, as far as they have been evaluated."""
    callee: Any = None
    """The function that it calls. None if it is no call, or the function is not yet evaluated."""
    module: str = ""
    """The name of the module that the callee comes from."""
    kind: Kind | None = None
    """What it does. None for a call of the user's own code, or until the callee is known."""
    mirrors_paths: bool = True
    """Whether the paths among its operands are led into the scratch copy, for a library."""
    notes: Any = None
    """Whatever else a subclass of `Watcher` keeps about it."""


@dataclass(slots=True, eq=False)
class Loop:
    """One run of a `for` or `while` statement."""

    place: Place
    branches: list[int] = field(default_factory=list)
    """For each pass, a hash of the ways that its branches went; 0 if it has met none.

    A loop that runs to its end has one more entry, for the attempt that found no further pass.
    """
    has_ended: bool = False
    """Whether it ran to its end or was left by a jump, so that even its last entry is whole."""

    @property
    def lap(self) -> int:
        """The number of the pass that is under way, from 0."""
        return len(self.branches) - 1


class Watcher:
    """Follows one run of a script. Subclasses record it, or compare it with the recorded one.

    `audit_folder` is the temporary folder of the whole audit, and `run_folder` this run's own.
    """

    keys = np.s_
    """Rewritten code passes ``a[1:, 0]``'s key to a hook as ``keys[1:, 0]``, which returns it."""

    def __init__(self, audit_folder: Path, run_folder: Path) -> None:
        self.scratch = Scratch(audit_folder, run_folder / "mirror", self.content, self.opened)
        self.sites: list[Site] = []
        """By number. It grows as the script's files and cells are rewritten."""
        self.needed_calls: set[int] = set()
        """The calls whose hooks have done more than to report, and so are needed in every run."""
        self.user_modules = {"__main__"}
        self.under_way: list[Execution] = []
        """The operations that have begun and not ended, innermost last."""
        self.loops: list[Loop] = []
        """The loops that are running, innermost last."""
        self.orders: dict[Place, dict[int, int]] = {}
        """For each run of a backtesting library, a hash of the orders on each bar, by its tick.

        A tick is a time as an integer, which for a date counts microseconds.
        """
        self.unwatched: dict[int, None] = {}
        """The sites that ran in another thread or process, or started one, as an ordered set."""
        self.refused: list[str] = []
        """The paths that the system did not let the script write to; "" for one not known."""
        self.counts: dict[int, tuple[int, int]] = {}
        """For each site that has run, the pass or call and the count of its latest place."""
        self._passes: dict[int, int] = {}
        """For the site of each loop, a hash that stands for its present pass."""
        self.has_met_an_engine = False
        """Whether a backtesting library has been told to run a strategy."""
        self._patched_libraries: set[str] = set()
        self.thread: int | None = get_ident()
        """The thread that is watched. None while none is."""
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.stop)

    # What subclasses override

    def wants_hooks(self, site: int) -> bool:
        return True

    def content(self, path: Path) -> bytes | None:
        """Return the bytes that a real file shall have in this run, or None for its own."""
        return None

    def opened(self, path: Path, writes: bool) -> None:
        """Take note of a file that the script opens."""

    def requested(self) -> None:
        """Take note of a connection that is opened, or of a request that is sent."""

    def given(self, step: Execution, value: Any) -> None:
        """Take note of an operand, before the operation can change it."""

    def called(self, step: Execution, function: Any) -> Any:
        """Return the function to call in place of the one that the script names."""
        return function

    def finished(self, step: Execution, result: Any) -> Any:
        """Return what the script is to get in place of an operation's result."""
        return result

    def iterated(self, place: Place, iterable: Iterable[Any]) -> Iterable[Any]:
        """Return what a loop is to run over in place of its iterable."""
        return iterable

    def branched(self, site: int, value: Any) -> None:
        """Take note of the value that a branch has tested."""

    def passed(self, loop: Loop) -> None:
        """Take note of a loop that has ended a pass, and has opened the next."""

    def left(self, loop: Loop) -> None:
        """Take note of a loop that has ended."""

    def bind(self, site: int, value: Any) -> Any:
        """Return what an assignment is to store. This is a hook, so any thread may call it."""
        return value

    def listen(self) -> None:
        """Follow Python's audit events, which tell what gets past the replaced functions."""

        # One plain function for all: Python calls each such hook for every `id` and every `begin`.
        def on_event(event: str, args: tuple[Any, ...]) -> None:
            if event not in _EVENTS:
                return
            if event == "open":  # through a library that holds on to the original `open`
                self.scratch.before_unredirected_open(path=args[0], flags=args[2])
            elif event in _PROGRAM_EVENTS:
                self.scratch.before_program()
            else:
                self.requested()

        sys.addaudithook(on_event)

    # Whether it watches

    @property
    def is_watching(self) -> bool:
        """Whether the calling thread is being watched."""
        return get_ident() == self.thread

    def stop(self) -> None:
        self.thread = None

    @contextmanager
    def looking_away(self) -> Iterator[None]:
        """Watch nothing inside the block.

        This is for calls of the user's code that other runs may not make, and that must therefore
        not count towards any place.
        """
        thread = self.thread
        self.thread = None
        try:
            yield
        finally:
            self.thread = thread

    # Where an execution is

    def place(self, site: int, frame: FrameType) -> Place:
        """Count one more execution of a site, in a frame of the user's, and return its place.

        The count starts anew in each pass of the loop around the site or, without a loop, in each
        call of its function. So if a run takes another branch, only a few places are out of step.
        """
        loop_site = self.sites[site].loop
        if loop_site is not None:
            within = self._passes.get(loop_site, 0)
        else:
            within = 0  # at the top level
            for step in reversed(self.under_way):
                if step.frame is not frame and step.site.is_call:
                    within = hash(step.place)
                    self.needed_calls.add(step.place[0])
                    break
        last_within, last_count = self.counts.get(site, (None, 0))
        count = last_count + 1 if last_within == within else 0
        self.counts[site] = within, count
        return site, within, count

    def _under_way_at(self, site: int) -> Execution | None:
        """Return a site's innermost execution; None if it has none, or this thread is not watched.

        Operations that began after it and are still listed have ended in an exception, and are
        dropped.
        """
        if get_ident() != self.thread:
            return None
        under_way = self.under_way
        while under_way:
            step = under_way[-1]
            if step.place[0] == site:
                return step
            if not any(outer.place[0] == site for outer in under_way):
                return None
            under_way.pop()
        return None

    # The hooks of an operation

    def begin(self, site: int) -> Execution | None:
        """Start an operation, and return it for `end`. None means that it is not watched."""
        if get_ident() != self.thread:
            if self.thread is not None:  # so this is another thread
                self.unwatched[site] = None
            return None
        frame = sys._getframe(1)
        operation = self.sites[site]
        step = Execution(operation, self.place(site, frame), frame, [])
        if operation.is_attribute:
            step.kind = kind_of_attribute(operation.name)
        elif not operation.is_call:  # a call's kind waits for its callee
            step.kind = kind_of(operation.name, "")
        self.under_way.append(step)
        return step

    def callee(self, site: int, function: Any) -> Any:
        """Work out what kind of operation a call is, and return the function to call."""
        step = self._under_way_at(site)
        if step is None:
            return function
        step.callee = function
        step.module = _module_of(function)
        calls_a_network = is_a_network(function)
        if calls_a_network:
            is_a_loss = kind_of("", step.module) is Kind.METRIC
            step.kind = Kind.METRIC if is_a_loss else Kind.PREDICT
        elif not self.is_users(function):
            name = step.site.name
            if not step.site.is_method and not name.startswith("__"):
                name = getattr(function, "__name__", name)  # it may go by an alias
            step.kind = kind_of(str(name), step.module)

        if step.kind in _NOT_PLAIN or calls_a_network or not keeps_meaning(step.module):
            self.needed_calls.add(site)
            function = self._supervised(step, function, is_a_network=calls_a_network)
        return self.called(step, function)

    def _supervised(self, step: Execution, function: Any, *, is_a_network: bool) -> Any:
        """Prepare for a call that may run code out of sight, and return the function to call."""
        if step.kind is Kind.WORKER:
            self.unwatched[step.place[0]] = None
        elif step.kind is Kind.EXECUTOR:
            function = in_this_thread(function)
        elif step.kind is Kind.OPTIMISE or is_a_network:
            # Such a call counts as one operation, whatever code of the user's it runs.
            function = self.looking_away()(function)
        elif step.kind is Kind.ENGINE:
            self.has_met_an_engine = True
            self._listen_for_orders(package_of(step.module))
        return function

    def is_users(self, callee: object) -> bool:
        """Return whether a callee is a class, a function or a method of the rewritten code."""
        is_plain = isinstance(callee, _PLAIN_CALLEES)
        return is_plain and callee.__module__ in self.user_modules

    def arg(self, site: int, value: Any) -> Any:
        """Note an operand, and return it. A path for a library is led into the scratch copy."""
        # Nearly always it is the innermost one, and no call is needed to find that out.
        step = self.under_way[-1] if get_ident() == self.thread and self.under_way else None
        if step is None or step.place[0] != site:
            step = self._under_way_at(site)
        if step is None:
            # In another thread nothing tells whose function is called, so any path is redirected.
            is_in_another_thread = self.thread is not None and not self.is_watching
            return self.scratch.for_library(value) if is_in_another_thread else value
        is_for_a_library = step.callee is not None and step.kind is not None
        if is_for_a_library:
            if isinstance(value, PATHS):
                if step.mirrors_paths and package_of(step.module) not in _OPEN_THROUGH_PYTHON:
                    self.needed_calls.add(site)
                    value = self.scratch.for_library(value)
            elif step.site.keywords[len(step.values)] == "cv" and isinstance(value, Iterator):
                self.needed_calls.add(site)
                value = list(value)  # so that the audit can see the folds too
        step.values.append(value)
        self.given(step, value)
        return value

    def end(self, step: Execution | None, result: Any) -> Any:
        """End the operation that `begin` returned, and return the result for the script."""
        if step is None:
            return result
        innermost = self._under_way_at(step.place[0])
        if innermost is None:
            return result
        if innermost is step:
            self.under_way.pop()
        else:  # a recursive call at this site has ended in an exception that `suppress` swallowed
            while step in self.under_way:
                self.under_way.pop()
        if self.has_met_an_engine and step.kind is Kind.ORDER:
            strategy = step.frame.f_locals.get("self")
            self._note_order(package_of(step.module), strategy, step.site.name, step.values)
        return self.finished(step, result)

    def in_place(self, site: int, target: Any, value: Any) -> Any:
        """Return the result of ``target += value``, or of whichever operator the site has."""
        return getattr(operator, f"i{self.sites[site].name}")(target, value)

    def store(self, site: int, value: Any, table: Any, key: Any, *update: int) -> None:
        """Do ``table[key] = value``.

        For ``table[key] += value``, `update` holds two more sites: that of reading the old value,
        and that of the operator. Their hooks are called here, as rewritten code would call them.
        """
        if update:
            read_site, operator_site = update
            reading = self.begin(read_site)
            old = self.arg(read_site, table)[self.arg(read_site, key)]
            old = self.end(reading, old)

            updating = self.begin(operator_site)
            left = self.arg(operator_site, old)
            right = self.arg(operator_site, value)
            new = self.end(updating, self.in_place(operator_site, left, right))
            value = self.arg(site, new)
        table[key] = value

    # Orders that are given to a backtesting library

    def _listen_for_orders(self, package: str) -> None:
        """Wrap `buy` and `sell` of a library's `Strategy`, once, so that all their calls are noted.

        Some strategies leave the orders to their library's own classes, which have no hooks.
        """
        if package not in CLOCKS or package in self._patched_libraries:
            return
        self._patched_libraries.add(package)
        strategy_class = sys.modules[package].Strategy

        def noting_orders(method: Callable[..., ValueT]) -> Callable[..., ValueT]:
            def give_order(strategy: object, *args: Any, **keywords: Any) -> ValueT:
                self._note_order(package, strategy, method.__name__, [*args, *keywords.values()])
                return method(strategy, *args, **keywords)

            return give_order

        strategy_class.buy = noting_orders(strategy_class.buy)
        strategy_class.sell = noting_orders(strategy_class.sell)

    def _note_order(
        self, package: str, strategy: object, method: str, arguments: list[Any]
    ) -> None:
        """Add an order's method and numbers to the hash of the bar that the strategy is on."""
        backtests = [step for step in self.under_way if step.kind is Kind.ENGINE]
        if not backtests or not self.is_watching or package not in CLOCKS:
            return
        with suppress(AttributeError):  # the order comes from a helper, which has no clock
            bar_time = CLOCKS[package](strategy)
            tick = int(ticks_from(pd.Index([bar_time]))[0])
            # Seven digits, so that a difference in rounding does not make it another order.
            numbers = [f"{value:.7g}" for value in arguments if isinstance(value, NUMBERS)]
            orders = self.orders.setdefault(backtests[-1].place, {})
            orders[tick] = hash((orders.get(tick, 0), method, *numbers))

    # Exceptions

    def recover(self) -> None:
        """Forget the operations that an exception has ended. Each `except` block calls this."""
        self.note_refusal(sys.exception())
        if not self.is_watching:
            return
        # Only those in the callers of the frame that has caught it can still be under way.
        callers = set()
        frame = sys._getframe(1).f_back
        while frame:
            callers.add(frame)
            frame = frame.f_back
        self.under_way[:] = [step for step in self.under_way if step.frame in callers]

    def note_refusal(self, error: BaseException | None) -> None:
        """Add to `refused`, if an exception or one behind it is the system's refusal of a write.

        Only the error's number tells, so any other denial of permission counts too, even of a read.
        """
        while error and getattr(error, "errno", None) not in _REFUSALS:
            error = error.__cause__ or error.__context__
        if not isinstance(error, OSError):
            return
        if error.filename:
            paths = [error.filename]
        elif self.under_way and self.is_watching:  # compiled code may not say which path it was
            paths = _absolute_paths_among(self.under_way[-1].values)
        else:
            paths = []
        self.refused.append(str(paths[0]) if paths else "")

    # The hooks of loops and branches

    @contextmanager
    def loop(self, site: int) -> Iterator[None]:
        """Keep a `Loop` in `loops` while a `for` or `while` statement runs inside the block."""
        if not self.is_watching:
            yield
            return
        users_frame = sys._getframe(2)  # the context manager's `__enter__` lies in between
        loop = Loop(self.place(site, users_frame))
        self.loops.append(loop)
        try:
            yield
            loop.has_ended = True
        finally:
            self.loops.remove(loop)
            self.left(loop)

    def _loop_at(self, site: int) -> Loop | None:
        """Return the innermost running loop of a site, or None, as for a comprehension."""
        for loop in reversed(self.loops):
            if loop.place[0] == site:
                return loop
        return None

    def each(self, site: int, iterable: Iterable[Any]) -> Iterable[Any]:
        """Return the items for a `for` statement or a comprehension, and count its passes."""
        if not self.is_watching:
            return iterable
        loop = self._loop_at(site)
        place = loop.place if loop else self.place(site, sys._getframe(1))
        return self._counting_passes(place, loop, self.iterated(place, iterable))

    def _counting_passes(
        self, place: Place, loop: Loop | None, items: Iterable[Any]
    ) -> Iterator[Any]:
        """Yield the items, and start a new pass for each.

        A pass is opened before its item is fetched, so a loop that runs out ends on an empty one.
        """
        if loop:
            loop.branches.append(0)
        for at, item in enumerate(items):
            # A pass over a name, such as a ticker, goes by that name and not by its position.
            # A path will not do, since it may lead into this run's own scratch folder.
            is_a_name = type(item) is str and item != "" and os.sep not in item
            self._passes[place[0]] = hash((place, item if is_a_name else at))
            yield item
            if loop:
                loop.branches.append(0)
                self.passed(loop)

    def test(self, site: int, value: Any) -> bool:
        """Return whether the test of a branch is true, and note which way it went."""
        is_true = bool(value)
        if get_ident() != self.thread:
            return is_true
        if self.sites[site].name == "while":  # whose every test starts a pass
            loop = self._loop_at(site)
            if loop:
                loop.branches.append(0)
                self._passes[site] = hash((loop.place, len(loop.branches)))
                self.passed(loop)
        if self.loops and self.loops[-1].branches:
            branches = self.loops[-1].branches
            branches[-1] = hash((branches[-1], site, is_true))
        self.branched(site, value)
        return is_true


def _module_of(callee: object) -> str:
    """Return the name of the module that a function, a method or a callable object comes from."""
    module = getattr(callee, "__module__", None)
    if isinstance(module, str):
        return module
    owner = getattr(callee, "__self__", callee)  # of a method that is written in C
    return owner.__name__ if isinstance(owner, ModuleType) else type(owner).__module__


def _absolute_paths_among(values: Iterable[object]) -> list[str]:
    """Return the absolute paths among some values, and inside their lists, tuples and dicts."""
    paths = []
    for value in values:
        if isinstance(value, str | os.PathLike) and os.path.isabs(value):
            paths.append(os.fspath(value))
        elif isinstance(value, dict):
            paths += _absolute_paths_among(value.values())
        elif isinstance(value, list | tuple):
            paths += _absolute_paths_among(value)
    return paths
