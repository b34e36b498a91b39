"""The watcher of the first run. It hands each operation to the part that can follow it."""

import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from backtest.audit.scripts.lineage.control import Control
from backtest.audit.scripts.lineage.displays import Displays
from backtest.audit.scripts.lineage.executions import Executions
from backtest.audit.scripts.lineage.graph import Node, ancestry, numbers_of
from backtest.audit.scripts.lineage.models import Models
from backtest.audit.scripts.lineage.numbers import Numbers
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.registry import Operand, Registry
from backtest.audit.scripts.lineage.results import CODE, Results
from backtest.audit.scripts.lineage.subscripts import Subscripts
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.rewriting import Place
from backtest.audit.scripts.runner.watcher import Execution, Loop, Watcher
from backtest.audit.scripts.values import number_of
from backtest.errors import describe_error

ValueT = TypeVar("ValueT")
# These shares of the budget may go into the recorder's own work, and into training networks.
# After that, loops are recorded more briefly and training is cut short.
_SHARE_FOR_RECORDING = 0.08
_SHARE_FOR_TRAINING = 0.3
_IGNORED = {None, Kind.STRUCTURE, Kind.INDEXER, Kind.EXISTS, Kind.EXECUTOR, Kind.ORDER}
# These change no table, so their operands are looked at only if they turn out to be needed.
_LAZY = {*_IGNORED, Kind.SUBSCRIPT, Kind.STORE, Kind.APPEND, Kind.LABELS}
_NEVER_SKIPPED = {Kind.FIT, Kind.PREDICT, Kind.PRINT, Kind.APPEND, Kind.ENGINE}


class Recorder(Watcher):
    """`budget` is the seconds that the whole audit may take."""

    def __init__(
        self, audit_folder: Path, run_folder: Path, budget: float, is_protected: bool
    ) -> None:
        super().__init__(audit_folder, run_folder)
        self._is_protected = is_protected
        self._seconds_left = _SHARE_FOR_RECORDING * budget
        self.recording = recording = Recording(self.sites, orders=self.orders)
        self.inputs = recording.inputs
        self._registry = registry = Registry()
        self._executions = executions = Executions(self, registry, self.inputs)
        numbers = Numbers(registry, recording, self.loops)
        self._models = Models(registry, recording, _SHARE_FOR_TRAINING * budget)
        self._control = Control(registry, recording, executions, numbers, self.loops)
        self._results = Results(registry, recording, executions, numbers, self._models)
        self._subscripts = Subscripts(self, registry, executions, numbers, self._results)
        self._displays = Displays(registry, recording, self.user_modules)
        self._latest_results: dict[Hashable, list[Node]] = {}

    def complete(self) -> Recording:
        self._displays.finish_chart()
        recording = self.recording
        recording.nodes = dict(enumerate(self._registry.nodes))
        recording.unwatched = list(self.unwatched)
        recording.ran = set(self.counts)
        return recording

    def _carefully(self, site: int, work: Callable[..., ValueT], *args: Any) -> ValueT | None:
        """A value that the audit cannot follow must not stop the script, nor pass unnoticed."""
        thread, self.thread = self.thread, None  # any of the user's code that this runs is ours
        began = time.monotonic()
        try:
            with np.errstate(all="ignore"):
                return work(*args)
        except Exception as error:
            self.recording.lapses.setdefault(site, describe_error(error))
            return None
        finally:
            self.thread = thread
            self._seconds_left -= time.monotonic() - began
            self._executions.is_in_a_hurry = self._seconds_left < 0

    def opened(self, path: Path, writes: bool) -> None:
        self.inputs.opened.append((path, writes))

    def given(self, step: Execution, value: Any) -> None:
        if not self._is_protected and isinstance(value, str | Path):
            self.scratch.remember(str(value))
        awaits_its_callee = step.site.is_call and step.callee is None
        if step.kind in _IGNORED and not awaits_its_callee:
            return
        at = len(step.values) - 1
        self._executions.note_if_just_seen(step, at)
        self._look_beforehand(step, at)

    def called(self, step: Execution, function: Any) -> Any:
        if step.values:
            self._look_beforehand(step, 0)
        if step.kind is Kind.FIT:
            return self._models.within_budget(step.place[0], function)
        return function

    def _look_beforehand(self, step: Execution, at: int) -> None:
        """The operation may change its operand in place."""
        if step.kind not in _LAZY and not self._is_skipped(step):
            self._carefully(step.place[0], self._executions.operand, step, at)
            self._executions.start_clock(step.notes)

    def _is_skipped(self, step: Execution) -> bool:
        executions = self._executions
        if not executions.notes(step).is_saturated:
            return False
        return step.kind not in _NEVER_SKIPPED or executions.is_in_a_library_run()

    def branched(self, site: int, value: Any) -> None:
        self._control.branch(site, value)

    def bind(self, site: int, value: Any) -> Any:
        if not self.is_watching:
            return value
        bound = self._carefully(site, self._control.bind, site, value)
        return value if bound is None else bound

    def iterated(self, place: Place, iterable: Iterable[Any]) -> Iterable[Any]:
        source = self._carefully(place[0], self._control.run_over, place, iterable)
        return self._control.items(source, iterable) if source else iterable

    def left(self, loop: Loop) -> None:
        if not self.loops:
            self._subscripts.forget_tables()

    def finished(self, step: Execution, result: Any) -> Any:
        executions = self._executions
        if step.kind is None:  # the user's own function, whose insides have been followed
            if executions.last and executions.last[0] is not result:
                executions.last = None
            return result
        executions.last = None
        if step.kind in _IGNORED or (isinstance(result, CODE) and not step.site.is_call):
            return result
        key = step.place[0], executions.notes(step).callers
        if self._is_skipped(step):
            self.recording.saturated.add(step.place[0])
            self._take_for(result, self._latest_results.get(key, []))
            return result
        if nodes := self._carefully(step.place[0], self._follow, step, result):
            self._latest_results[key] = nodes
            if len(nodes) == 1 and not nodes[0].rows:
                executions.last = result, nodes[0]
        executions.charge(step)
        return result

    def _take_for(self, result: Any, nodes: list[Node]) -> None:
        """Let the result of a site that is no longer recorded count as its last recorded one."""
        if not nodes:
            return
        if (number := number_of(result)) is not None:
            self._executions.last = result, nodes[0]
            if not nodes[0].is_copy:
                self._registry.remember_number(result, replace(nodes[0], value=number))
        elif isinstance(result, np.ndarray | pd.Series | pd.DataFrame):
            labels = [node.label for node in nodes]
            self._registry.remember_object(result, Operand(None, nodes, labels=labels))

    def _follow(self, step: Execution, result: Any) -> list[Node]:
        match step.kind:
            case Kind.SUBSCRIPT:
                return self._subscripts.read(step, result)
            case Kind.LABELS:
                return self._subscripts.labels(step, result)
            case Kind.STORE:
                self._subscripts.store(step)
                return []
            case Kind.APPEND:
                self._subscripts.append(step)
                return []
        action = self._executions.operation(step)
        match step.kind:
            case Kind.FIT:
                return self._results.fitted(step, action, result)
            case Kind.ENGINE | Kind.OPTIMISE:
                return self._results.backtested(step, action, result)
            case Kind.PRINT | Kind.DRAW | Kind.SAVE:
                self._displays.show(action)
            case Kind.NEW_CHART:
                self._displays.finish_chart()
            case Kind.BACKPROPAGATION:
                self._note_training_loss(action.nodes)
            case _:
                return self._results.follow(step, action, result)
        return []

    def _note_training_loss(self, loss: list[Node]) -> None:
        """What a network learns from is a score on its training rows, and claims nothing."""

        def up_to_pairs(node: Node) -> tuple[int, ...]:
            return () if node.pair else node.parents

        nodes = ancestry(numbers_of(loss), self._registry.nodes, up_to_pairs).values()
        self.recording.training_sites |= {node.site for node in nodes if node.pair}
