"""The hooks that rewritten code calls. They find each operation's place, and change no value."""

import operator
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from threading import get_ident
from types import FrameType, FunctionType, MethodType
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.scripts.runner.scratch import Scratch
from backtest.audit.scripts.watching.inputs import Inputs
from backtest.audit.scripts.watching.rewriting import Place, Site


@dataclass(slots=True, eq=False)
class OpenOperation:
    """An operation that is under way."""

    site: Site
    place: Place
    frame: FrameType
    values: list[Any] = field(default_factory=list)
    """Its operands."""
    callee: Any = None
    notes: Any = None
    """Whatever else the watcher keeps about it."""


class Watcher:
    keys = np.s_

    def __init__(self, inputs: Inputs, folder: Path) -> None:
        self.sites: list[Site] = []
        self.inputs, self.scratch = (
            inputs,
            Scratch(folder.parents[1], folder / "mirror", self.content, self.opened),
        )
        self.user_modules = {"__main__"}
        self.steps: list[OpenOperation] = []
        self._passes: dict[int | None, int] = {}
        self.counts: dict[int, tuple[int, int]] = {}
        self._thread = get_ident()

    def content(self, path: Path) -> bytes | None:
        return None

    def opened(self, path: Path, writes: bool) -> None:
        """Hear of a file that the script opens."""

    def finished(self, step: OpenOperation, result: Any) -> Any:
        return result

    @property
    def is_watching(self) -> bool:
        return get_ident() == self._thread

    def place(self, site: int, frame: FrameType) -> Place:
        """Counts start anew in each pass and call, so that a branch not taken upsets few."""
        loop = self.sites[site].loop
        if loop is not None:
            within = self._passes.get(loop, 0)
        else:
            caller = next((s for s in reversed(self.steps) if s.frame is not frame), None)
            within = hash(caller.place) if caller else 0
        last, count = self.counts.get(site, (None, 0))
        count = count + 1 if last == within else 0
        self.counts[site] = within, count
        return site, within, count

    def begin(self, site: int) -> OpenOperation | None:
        if not self.is_watching:
            return None
        frame = sys._getframe(1)
        self.steps.append(step := OpenOperation(self.sites[site], self.place(site, frame), frame))
        return step

    def step_at(self, site: int) -> OpenOperation | None:
        while self.is_watching and self.steps:
            if self.steps[-1].place[0] == site:
                return self.steps[-1]
            self.steps.pop()  # it ended in an exception
        return None

    def arg(self, site: int, value: Any) -> Any:
        if step := self.step_at(site):
            if step.callee is not None:
                value = self._for_callee(step, value)
            step.values.append(value)
        return value

    def _for_callee(self, step: OpenOperation, value: Any) -> Any:
        site, at = step.site, len(step.values)
        owner = getattr(step.callee, "__self__", None)
        module = getattr(step.callee, "__module__", None) or type(owner).__module__
        is_library = module.partition(".")[0] not in sys.stdlib_module_names
        if is_library and at >= site.is_method and not self.is_users(step.callee):
            value = self.scratch.for_library(value)
        return list(value) if isinstance(value, Iterator) and site.keywords[at] == "cv" else value

    def callee(self, site: int, function: Any) -> Any:
        if step := self.step_at(site):
            step.callee = function
        return function

    def is_users(self, callee: Any) -> bool:
        """Whether it is a class or a plain function of the rewritten code."""
        is_plain = isinstance(callee, type | FunctionType | MethodType)
        return is_plain and callee.__module__ in self.user_modules

    def end(self, step: OpenOperation | None, result: Any) -> Any:
        if step is None or self.step_at(step.place[0]) is None:
            return result
        self.steps.pop()
        return self.finished(step, result)

    def recover(self) -> None:
        """Forget the operations that an exception has ended."""
        callers, frame = set(), sys._getframe(1).f_back
        while frame:
            callers.add(frame)
            frame = frame.f_back
        if self.is_watching:
            self.steps[:] = [step for step in self.steps if step.frame in callers]

    def in_place(self, site: int, target: Any, value: Any) -> Any:
        return getattr(operator, f"i{self.sites[site].op}")(target, value)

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

    def each(self, site: int, iterable: Iterable[Any]) -> Iterable[Any]:
        if not self.is_watching:
            return iterable
        return self.passes(self.place(site, sys._getframe(1)), iterable)

    def passes(self, place: Place, iterable: Iterable[Any]) -> Iterator[Any]:
        for at, item in enumerate(iterable):
            self._passes[place[0]] = hash((place, at))
            yield item

    def test(self, site: int, value: Any) -> Any:
        if self.sites[site].op == "while":
            self._passes[site] = self._passes.get(site, 0) + 1
        return value

    def unpack(self, value: Any) -> Any:
        return tuple(value) if isinstance(value, np.ndarray | pd.Series | map) else value

    def bind(self, site: int, value: Any) -> Any:
        return value

    def returns(self, site: int, value: Any) -> Any:
        return value
