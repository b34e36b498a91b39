"""The watcher of the first run. It hands each operation to the part that can follow it.

The rewritten script calls the watcher's hooks around every operation. A *site* is one operation in
the source, and `step` is one execution of it. To *follow* a result is to give it *nodes*: a record
of what each of its columns, numbers or objects was made from.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from contextvars import Context
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from backtest.audit.scripts.lineage.control import Control
from backtest.audit.scripts.lineage.displays import Displays
from backtest.audit.scripts.lineage.executions import Executions
from backtest.audit.scripts.lineage.glimpses import glimpse_of
from backtest.audit.scripts.lineage.graph import Node, ancestry, node_numbers
from backtest.audit.scripts.lineage.models import Models
from backtest.audit.scripts.lineage.numbers import Numbers
from backtest.audit.scripts.lineage.operands import Operand
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.registry import Registry
from backtest.audit.scripts.lineage.results import CODE, Results
from backtest.audit.scripts.lineage.subscripts import Subscripts
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.rewriting import Place
from backtest.audit.scripts.runner.watcher import PATHS, Execution, Loop, Watcher
from backtest.audit.scripts.values import PLAIN_NUMBERS, TABLES, number_of
from backtest.errors import describe_error

ValueT = TypeVar("ValueT")

# This share of the budget may go into the recorder's own work. Loops are then recorded briefly.
_SHARE_FOR_RECORDING = 0.08
# This share may go into training networks, which are then stopped early.
_SHARE_FOR_TRAINING = 0.3

# These give nothing to follow. None is the kind of a call of the user's own code.
_IGNORED = {None, Kind.STRUCTURE, Kind.INDEXER, Kind.EXISTS, Kind.EXECUTOR, Kind.ORDER}
# The operands of these are looked at only if they turn out to be needed, and not beforehand.
_LAZY = {*_IGNORED, Kind.SUBSCRIPT, Kind.STORE, Kind.APPEND, Kind.LABELS}
# These are recorded however often they run, since a score could be lost with any one of them.
# The exception is inside a backtesting library's run, where the orders are judged instead.
_NEVER_SKIPPED = {Kind.FIT, Kind.PREDICT, Kind.PRINT, Kind.APPEND, Kind.ENGINE}


class Recorder(Watcher):
    """Builds the `Recording` of a run, without changing what the script computes.

    `budget` is the seconds that the whole audit may take. `is_protected` says whether the system
    itself refuses the script's writes to real files.
    """

    def __init__(
        self, audit_folder: Path, run_folder: Path, budget: float, is_protected: bool
    ) -> None:
        super().__init__(audit_folder, run_folder)
        self._is_protected = is_protected
        self._seconds_left = _SHARE_FOR_RECORDING * budget
        # numpy keeps its handling of errors in a context. To switch contexts costs far less than to
        # set it for each piece of the recorder's work.
        self._ignoring_errors = Context()
        self._ignoring_errors.run(np.seterr, all="ignore")

        recording = Recording(self.sites, orders=self.orders)
        registry = Registry()
        executions = Executions(self, registry, recording.inputs)
        numbers = Numbers(registry, recording, self.loops)
        self.recording = recording
        self.inputs = recording.inputs
        self._registry = registry
        self._executions = executions
        self._models = Models(registry, recording, _SHARE_FOR_TRAINING * budget)
        self._control = Control(registry, recording, executions, numbers, self.loops)
        self._results = Results(registry, recording, executions, numbers, self._models)
        self._subscripts = Subscripts(self, registry, executions, numbers, self._results)
        self._displays = Displays(registry, recording, self.user_modules)
        # What records each special kind of operation, and returns any nodes of its result.
        self._followers: dict[Kind, Callable[[Execution, Any], list[Node] | None]] = {
            Kind.SUBSCRIPT: self._subscripts.read,
            Kind.LABELS: self._subscripts.read_labels,
            Kind.STORE: lambda step, _: self._subscripts.store(step),
            Kind.APPEND: lambda step, _: self._subscripts.append(step),
            Kind.FIT: self._follow_fit,
            Kind.ENGINE: self._follow_backtest,
            Kind.OPTIMISE: self._follow_backtest,
            Kind.PRINT: self._show,
            Kind.DRAW: self._show,
            Kind.SAVE: self._show,
            Kind.NEW_CHART: lambda *_: self._displays.finish_chart(),
            Kind.BACKPROPAGATION: self._note_training_loss,
        }

    def complete(self) -> Recording:
        """Finish the recording, once the script has ended, and return it."""
        self._displays.finish_chart()
        recording = self.recording
        recording.nodes = dict(enumerate(self._registry.nodes))
        recording.unwatched = list(self.unwatched)
        recording.ran = set(self.counts)
        recording.plain_sites = recording.ran - self.needed_calls - self.unwatched.keys()
        return recording

    def _carefully(self, site: int, work: Callable[..., ValueT], *args: object) -> ValueT | None:
        """Do some of the recorder's own work, count its time, and return what `work` returns.

        A value that cannot be followed must not stop the script, nor pass unnoticed. So an error
        gives None, and the first one at each site is recorded as a lapse.
        """
        # Any of the user's code that this runs, such as a property, is not the script's doing.
        thread = self.thread
        self.thread = None
        began = time.monotonic()
        try:
            return self._ignoring_errors.run(work, *args)
        except Exception as error:
            self.recording.lapses.setdefault(site, describe_error(error))
            return None
        finally:
            self.thread = thread
            self._seconds_left -= time.monotonic() - began
            self._executions.is_in_a_hurry = self._seconds_left < 0

    # Before an operation

    def opened(self, path: Path, writes: bool) -> None:
        self.inputs.opened.append((path, writes))

    def requested(self) -> None:
        self.inputs.requests += 1

    def given(self, step: Execution, value: Any) -> None:
        """Look at an operand that has just been evaluated."""
        if not self._is_protected and isinstance(value, PATHS):
            self.scratch.remember(str(value))  # to tell afterwards if a real file was changed
        kind = step.kind
        # The `df` of `df.dropna()` comes before its method, so the kind is not known yet.
        if kind in _IGNORED and not (step.site.is_call and step.callee is None):
            return
        at = len(step.values) - 1
        self._executions.note_if_just_seen(step, at, value)
        if kind in _LAZY:
            return
        # An operator gets no notes for as long as it has only counters, as in `i - 1`.
        may_be_a_counter = type(value) is int and step.notes is None and not step.site.is_call
        if not may_be_a_counter or self._registry.number_node(value):
            self._look_beforehand(step, at)

    def called(self, step: Execution, function: Any) -> Any:
        """Look at the object of a method, and return the function that is to be called."""
        if step.values and step.kind not in _LAZY:
            self._look_beforehand(step, 0)
        if step.kind is Kind.FIT:
            return self._models.within_budget(step.place[0], function)
        return self.inputs.fetched_earlier(step.site) or function

    def _look_beforehand(self, step: Execution, at: int) -> None:
        """Find the nodes of the operand at a position, before the operation can change it."""
        executions = self._executions
        notes = step.notes or executions.notes(step)
        if notes.is_saturated and not self._is_kept(step):
            return
        if at not in notes.operands:
            if type(step.values[at]) in PLAIN_NUMBERS:  # whose look-up is quick, and cannot fail
                executions.operand(step, at)
            else:
                self._carefully(step.place[0], executions.operand, step, at)
        executions.start_clock(notes)

    def _is_kept(self, step: Execution) -> bool:
        """Whether an execution is recorded even if its site has run too often."""
        return step.kind in _NEVER_SKIPPED and not self._executions.is_in_a_library_run()

    # Branches, assignments and loops

    def branched(self, site: int, value: Any) -> None:
        self._control.branch(site, value)

    def bind(self, site: int, value: Any) -> Any:
        """Note an assignment, and return the value that its variables are to get."""
        if not self.is_watching:
            return value
        if site not in self.recording.operand_glimpses:
            self.recording.operand_glimpses[site] = [glimpse_of(value)]
        bound = self._carefully(site, self._control.bind, site, value)
        return value if bound is None else bound

    def iterated(self, place: Place, iterable: Iterable[Any]) -> Iterable[Any]:
        """Return the same items for a loop to run over, each followed as it is taken."""
        source = self._carefully(place[0], self._control.begin_loop, place, iterable)
        return self._control.items(source, iterable) if source else iterable

    def left(self, loop: Loop) -> None:
        if not self.loops:
            self._subscripts.forget_tables()

    # After an operation

    def finished(self, step: Execution, result: Any) -> Any:
        """Follow an operation's result, and return it unchanged."""
        executions = self._executions
        site = step.place[0]
        if site not in self.recording.result_glimpses:
            self.recording.result_glimpses[site] = glimpse_of(result)
            self.recording.operand_glimpses[site] = list(map(glimpse_of, step.values))
        if step.kind is None:
            # The user's own function, whose insides have been followed. If it returns its last
            # result, as with `return close > average`, that stays the latest.
            if executions.last:
                last_result, _ = executions.last
                if last_result is not result:
                    executions.last = None
            return result
        executions.last = None
        if step.kind in _IGNORED:
            return result
        if not step.site.is_call:
            is_of_counters = step.notes is None and step.kind not in _LAZY and step.values
            if is_of_counters or isinstance(result, CODE):  # `i - 1`, or `np.random`
                return result

        notes = step.notes or executions.notes(step)
        if notes.is_saturated and not self._is_kept(step):
            self.recording.saturated.add(site)
            self._reuse_nodes(result, notes.account.latest)
            return result
        nodes = self._carefully(site, self._followers.get(step.kind, self._follow), step, result)
        if nodes:
            notes.account.latest = nodes
            if len(nodes) == 1 and not nodes[0].rows:  # a column is recognised by its cells
                executions.last = result, nodes[0]
        executions.charge(notes)
        return result

    def _reuse_nodes(self, result: object, nodes: Sequence[Node]) -> None:
        """Let the result of a site that is no longer recorded count as its last recorded one.

        No node is added to the graph. This keeps what is computed from the result tied to the data,
        though to the cells of an earlier execution.
        """
        if not nodes:
            return
        number = number_of(result)
        if number is not None:
            self._executions.last = result, nodes[0]
            if not nodes[0].is_copy:  # a copy is one particular cell, and this is another
                self._registry.remember_number(result, nodes[0].with_value(number))
        elif isinstance(result, TABLES):
            labels = [node.label for node in nodes]
            self._registry.remember_object(result, Operand(None, list(nodes), labels=labels))

    def _follow(self, step: Execution, result: object) -> list[Node]:
        return self._results.follow(step, self._executions.operation(step), result)

    def _follow_fit(self, step: Execution, result: object) -> list[Node]:
        return self._results.follow_fit(step, self._executions.operation(step), result)

    def _follow_backtest(self, step: Execution, result: object) -> list[Node]:
        return self._results.follow_backtest(step, self._executions.operation(step), result)

    def _show(self, step: Execution, _: object) -> None:
        self._displays.show(self._executions.operation(step))

    def _note_training_loss(self, step: Execution, _: object) -> None:
        """Note the sites at which the loss of ``loss.backward()`` was scored.

        It is a score on the training rows, and claims nothing about forecasts.
        """

        def up_to_pairs(node: Node) -> tuple[int, ...]:
            return () if node.pair else node.parents

        loss = self._executions.operation(step).nodes
        nodes = ancestry(node_numbers(loss), self._registry.nodes, up_to_pairs).values()
        self.recording.training_sites |= {node.site for node in nodes if node.pair}
