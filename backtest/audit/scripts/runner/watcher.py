"""The hooks that rewritten code calls. They find each operation's place, and change no value."""

import errno
import operator
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.scripts.operations import CLOCKS, Kind, is_a_network, kind_of, kind_of_attribute
from backtest.audit.scripts.runner.rewriting import Place, Site
from backtest.audit.scripts.runner.scratch import Scratch
from backtest.audit.scripts.runner.workers import in_this_thread
from backtest.audit.scripts.values import NUMBERS, ticks_from
from backtest.introspection.ownership import package_of

# These open files through Python, where they are redirected anyway.
_OPEN_THROUGH_PYTHON = {*sys.stdlib_module_names, "matplotlib", "seaborn"}
_REFUSALS = (errno.EACCES, errno.EXDEV)


@dataclass(slots=True, eq=False)
class Execution:
    """An operation that is under way."""

    site: Site
    place: Place
    frame: FrameType
    values: list[Any] = field(default_factory=list)
    """Its operands, as far as they have been evaluated."""
    callee: Any = None
    module: str = ""
    """Where the callee comes from."""
    kind: Kind | None = None
    """None for a call of the user's own code."""
    notes: Any = None
    """Whatever else the watcher keeps about it."""


@dataclass(slots=True, eq=False)
class Loop:
    """One run of a `for` or `while` statement."""

    place: Place
    branches: list[int] = field(default_factory=list)
    """For each pass, a hash of the ways that its branches went."""

    @property
    def lap(self) -> int:
        """The number of the pass that is under way."""
        return len(self.branches) - 1


class Watcher:
    """Subclasses record a run, or compare it with the recorded one."""

    keys = np.s_

    def __init__(self, audit_folder: Path, run_folder: Path) -> None:
        self.scratch = Scratch(audit_folder, run_folder / "mirror", self.content, self.opened)
        self.sites: list[Site] = []
        self.wanted_sites: set[int] | None = None
        """The sites that need hooks; None for all."""
        self.user_modules = {"__main__"}
        self.under_way: list[Execution] = []
        self.loops: list[Loop] = []
        self.orders: dict[Place, dict[int, int]] = {}
        """For each run of a backtesting library, a hash of the orders on each bar."""
        self.unwatched: dict[int, None] = {}
        """The sites that ran in another thread or process, or started one."""
        self.refused: list[str] = []
        """The paths that the system did not let the script write to, as far as they are known."""
        self.counts: dict[int, tuple[int, int]] = {}
        self._passes: dict[int | None, int] = {}
        self._libraries: set[str] = set()
        self.thread: int | None = threading.get_ident()
        """The one that is watched."""
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.stop)

    # What subclasses add

    def content(self, path: Path) -> bytes | None:
        """The bytes that a file shall have in this run, or None for its own."""
        return None

    def opened(self, path: Path, writes: bool) -> None:
        """Hear of a file that the script opens."""

    def given(self, step: Execution, value: Any) -> None:
        """Hear of an operand, before the operation can change it."""

    def called(self, step: Execution, function: Any) -> Any:
        """The function that is to be called."""
        return function

    def finished(self, step: Execution, result: Any) -> Any:
        """The result that the script is to get."""
        return result

    def iterated(self, place: Place, iterable: Iterable[Any]) -> Iterable[Any]:
        return iterable

    def branched(self, site: int, value: Any) -> None:
        """Hear of the test of a branch."""

    def left(self, loop: Loop) -> None:
        """Hear of a loop that has ended."""

    def bind(self, site: int, value: Any) -> Any:
        return value

    # Where an execution is

    @property
    def is_watching(self) -> bool:
        return threading.get_ident() == self.thread

    def stop(self) -> None:
        self.thread = None

    @contextmanager
    def looking_away(self) -> Iterator[None]:
        """For the audit's own calls of the user's code, which other runs will not make."""
        thread, self.thread = self.thread, None
        try:
            yield
        finally:
            self.thread = thread

    def place(self, site: int, frame: FrameType) -> Place:
        """Counts start anew in each pass and call, so that a branch not taken upsets few."""
        loop = self.sites[site].loop
        if loop is not None:
            within = self._passes.get(loop, 0)
        else:
            within = 0
            for step in reversed(self.under_way):
                if step.frame is not frame and step.site.is_call:
                    within = hash(step.place)
                    break
        last_within, count = self.counts.get(site, (None, 0))
        count = count + 1 if last_within == within else 0
        self.counts[site] = within, count
        return site, within, count

    def _under_way_at(self, site: int) -> Execution | None:
        if self.is_watching:
            while self.under_way:
                if self.under_way[-1].place[0] == site:
                    return self.under_way[-1]
                if not any(step.place[0] == site for step in self.under_way):
                    break
                self.under_way.pop()  # it ended in an exception
        return None

    # The hooks of an operation

    def begin(self, site: int) -> Execution | None:
        if not self.is_watching:
            if self.thread is not None:
                self.unwatched[site] = None
            return None
        frame = sys._getframe(1)
        where = self.sites[site]
        step = Execution(where, self.place(site, frame), frame)
        if where.is_attribute:
            step.kind = kind_of_attribute(where.name)
        elif not where.is_call:
            step.kind = kind_of(where.name, "")
        self.under_way.append(step)
        return step

    def callee(self, site: int, function: Any) -> Any:
        if not (step := self._under_way_at(site)):
            return function
        step.callee = function
        step.module = _module_of(function)
        if is_a_network(function):
            is_a_loss = kind_of("", step.module) is Kind.METRIC
            step.kind = Kind.METRIC if is_a_loss else Kind.PREDICT
        elif not self.is_users(function):
            name = step.site.name
            if not step.site.is_method and not name.startswith("__"):
                name = getattr(function, "__name__", name)  # it may go by an alias
            step.kind = kind_of(str(name), step.module)
        if step.kind is Kind.WORKER:
            self.unwatched[site] = None
        elif step.kind is Kind.EXECUTOR:
            function = in_this_thread(function)
        elif step.kind is Kind.OPTIMISE or is_a_network(function):
            function = self.looking_away()(function)  # its insides are its own business
        elif step.kind is Kind.ENGINE:
            self._listen_for_orders(package_of(step.module))
        return self.called(step, function)

    def is_users(self, callee: Any) -> bool:
        """Whether it is a class or a plain function of the rewritten code."""
        is_plain = isinstance(callee, type | FunctionType | MethodType)
        return is_plain and callee.__module__ in self.user_modules

    def arg(self, site: int, value: Any) -> Any:
        step = self._under_way_at(site)
        if step is None:
            is_in_a_thread = self.thread is not None and not self.is_watching
            return self.scratch.for_library(value) if is_in_a_thread else value
        if step.callee is not None and step.kind is not None:
            if isinstance(value, str | Path):
                if package_of(step.module) not in _OPEN_THROUGH_PYTHON:
                    value = self.scratch.for_library(value)
            elif isinstance(value, Iterator) and step.site.keywords[len(step.values)] == "cv":
                value = list(value)  # so that the audit can see the folds too
        step.values.append(value)
        self.given(step, value)
        return value

    def end(self, step: Execution | None, result: Any) -> Any:
        if step is None or self._under_way_at(step.place[0]) is None:
            return result
        self.under_way.pop()
        if step.kind is Kind.ORDER:
            strategy = step.frame.f_locals.get("self")
            self._note_order(package_of(step.module), strategy, [step.site.name, *step.values])
        return self.finished(step, result)

    def _listen_for_orders(self, package: str) -> None:
        """Some strategies leave it to their library's own classes to give the orders."""
        if package not in CLOCKS or package in self._libraries:
            return
        self._libraries.add(package)
        strategy_class = sys.modules[package].Strategy

        def heard(give: Any) -> Any:
            def give_order(strategy: Any, *args: Any, **keywords: Any) -> Any:
                self._note_order(package, strategy, [give.__name__, *args, *keywords.values()])
                return give(strategy, *args, **keywords)

            return give_order

        strategy_class.buy = heard(strategy_class.buy)
        strategy_class.sell = heard(strategy_class.sell)

    def _note_order(self, package: str, strategy: Any, terms: list[Any]) -> None:
        runs = [step for step in self.under_way if step.kind is Kind.ENGINE]
        if not (runs and self.is_watching and package in CLOCKS):
            return
        with suppress(AttributeError):  # the order comes from a helper, which has no clock
            bar = pd.Index([CLOCKS[package](strategy)])
            tick = int(ticks_from(bar)[0])
            facts = [f"{term:.7g}" for term in terms if isinstance(term, NUMBERS)]
            orders = self.orders.setdefault(runs[-1].place, {})
            orders[tick] = hash((orders.get(tick, 0), terms[0], *facts))

    def recover(self) -> None:
        """The script has caught an exception. Forget the operations that it has ended."""
        self.note_refusal(sys.exception())
        if self.is_watching:
            callers = set()
            frame = sys._getframe(1).f_back
            while frame:
                callers.add(frame)
                frame = frame.f_back
            self.under_way[:] = [step for step in self.under_way if step.frame in callers]

    def note_refusal(self, error: BaseException | None) -> None:
        """Note the path, if an exception is the system's refusal of a write."""
        while error and getattr(error, "errno", None) not in _REFUSALS:
            error = error.__cause__ or error.__context__
        if isinstance(error, OSError):
            operands = self.under_way[-1].values if self.under_way and self.is_watching else []
            paths = [error.filename] if error.filename else _paths_among(operands)
            self.refused.append(str(paths[0]) if paths else "")

    def in_place(self, site: int, target: Any, value: Any) -> Any:
        return getattr(operator, f"i{self.sites[site].name}")(target, value)

    def store(self, site: int, value: Any, table: Any, key: Any, *update: int) -> None:
        """``table[key] = value``; or, given the sites of its two steps, ``table[key] += value``."""
        if update:
            read, apply = update
            reading = self.begin(read)
            old = self.end(reading, self.arg(read, table)[self.arg(read, key)])
            applying = self.begin(apply)
            new = self.in_place(apply, self.arg(apply, old), self.arg(apply, value))
            value = self.arg(site, self.end(applying, new))
        table[key] = value

    # The hooks of loops and branches

    @contextmanager
    def loop(self, site: int) -> Iterator[None]:
        if not self.is_watching:
            yield
            return
        loop = Loop(self.place(site, sys._getframe(2)))
        self.loops.append(loop)
        try:
            yield
        finally:
            self.loops.remove(loop)
            self.left(loop)

    def _loop_at(self, site: int) -> Loop | None:
        return next((loop for loop in reversed(self.loops) if loop.place[0] == site), None)

    def each(self, site: int, iterable: Iterable[Any]) -> Iterable[Any]:
        if not self.is_watching:
            return iterable
        loop = self._loop_at(site)  # a comprehension has none
        place = loop.place if loop else self.place(site, sys._getframe(1))
        return self._counted(place, loop, self.iterated(place, iterable))

    def _counted(self, place: Place, loop: Loop | None, items: Iterable[Any]) -> Iterator[Any]:
        if loop:
            loop.branches.append(0)
        for at, item in enumerate(items):
            # A pass for another asset is another pass, wherever it comes in the loop.
            name = item if type(item) is str and os.sep not in item else ""
            self._passes[place[0]] = hash((place, name or at))
            yield item
            if loop:
                loop.branches.append(0)

    def test(self, site: int, value: Any) -> bool:
        is_true = bool(value)
        if self.is_watching:
            if self.sites[site].name == "while" and (loop := self._loop_at(site)):
                loop.branches.append(0)
                self._passes[site] = hash((loop.place, len(loop.branches)))
            if self.loops and (branches := self.loops[-1].branches):
                branches[-1] = hash((branches[-1], site, is_true))
            self.branched(site, value)
        return is_true


def _module_of(callee: Any) -> str:
    module = getattr(callee, "__module__", None)
    if not isinstance(module, str):  # a method that is written in C
        owner = getattr(callee, "__self__", callee)
        module = owner.__name__ if isinstance(owner, ModuleType) else type(owner).__module__
    return module


def _paths_among(values: Iterable[Any]) -> list[str]:
    found = []
    for value in values:
        if isinstance(value, str | os.PathLike) and os.path.isabs(value):
            found.append(os.fspath(value))
        elif isinstance(value, list | tuple | dict):
            found += _paths_among(value.values() if isinstance(value, dict) else value)
    return found
