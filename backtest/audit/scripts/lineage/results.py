"""Follow what a call or an operator gives: tables, numbers, models, texts and views."""

from collections.abc import Hashable
from dataclasses import replace
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from backtest.audit.scripts.lineage import pairs
from backtest.audit.scripts.lineage.arrivals import Arrivals
from backtest.audit.scripts.lineage.executions import Executions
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
    numbers_of,
)
from backtest.audit.scripts.lineage.models import Models, inputs_of
from backtest.audit.scripts.lineage.numbers import Numbers
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.registry import Operand, Registry, Where, parts_of
from backtest.audit.scripts.lineage.roles import Operation
from backtest.audit.scripts.lineage.tables import computed, follow_table
from backtest.audit.scripts.operations import Kind, is_logical, points_to_the_best, runs_a_grid
from backtest.audit.scripts.runner.watcher import Execution
from backtest.audit.scripts.values import Cells, cells_from, number_of

CODE = (ModuleType, type, FunctionType, MethodType, BuiltinFunctionType)
_VIEWS = (Kind.WINDOW, Kind.GROUPING, Kind.ITERATOR)
# A longer tuple or dict is a collection of alike things, and no bundle of different results.
_MOST_PARTS = 40


class Results:
    def __init__(
        self,
        registry: Registry,
        recording: Recording,
        executions: Executions,
        numbers: Numbers,
        models: Models,
    ) -> None:
        self._registry = registry
        self._recording = recording
        self._executions = executions
        self._numbers = numbers
        self._models = models
        self.arrivals = Arrivals(registry, recording.inputs, executions, numbers, models)
        self._contests: dict[Hashable, Choice] = {}

    def follow(self, step: Execution, action: Operation, result: Any) -> list[Node]:
        # What gives back a list of all the results, as a pool of workers does, has picked none.
        if action.kind is Kind.FORMULA and not (action.keeps_meaning or isinstance(result, list)):
            self._add_objective(step, action)
        if not action.nodes and action.kind is not Kind.PREDICT:
            return self.arrivals.take_in(step, action, result)
        is_from_a_model = any(node.is_a_model for node in action.nodes)
        is_unlisted = action.kind in (Kind.FORMULA, Kind.SUBSCRIPT, Kind.PLAIN)
        if is_unlisted and pairs.is_like_a_metric(action) and _is_one_number(result):
            action.kind = Kind.METRIC
        elif is_from_a_model and is_unlisted and cells_from(result):
            action.kind = Kind.PREDICT
        elif action.kind is Kind.COEFFICIENTS and step.site.is_attribute and not is_from_a_model:
            action.kind = Kind.SUBSCRIPT
        self._find_pair(step, action, result)
        self._note_choice(action)
        if action.kind is Kind.NAMED:
            node = computed(self._registry, action, action.where, action.nodes, (), None)
            self._recording.shown.append(self.shown(step, [node] if node else [], "named"))
            return []
        nodes = self._result(step, action, result, action.where.part(RESULT))
        if _is_a_score_in_itself(action):
            self._recording.scored.append(self.shown(step, nodes, "saved"))
        return nodes

    def _add_objective(self, step: Execution, action: Operation) -> None:
        """An optimiser's answer comes from what the user's function returned to it."""
        made = [node for node in self._executions.inner_nodes(step) if node.value is not None]
        returned = [node for node in made if node.site == made[-1].site]
        if len(returned) < 2:
            return
        action.operands.append(Operand(None, returned[-1:], labels=[None]))
        if returned[-1].is_score:
            choice = Choice(step.place[0], len(self._registry.nodes), list(numbers_of(returned)))
            self._recording.choices.append(choice)

    def shown(self, step: Execution, nodes: list[Node], how: Display) -> Shown:
        callers = self._executions.notes(step).callers
        return Shown(step.place, callers, numbers_of(nodes), how, len(self._registry.nodes))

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
                seconds = self._executions.seconds(step)
                action.pair = self._models.cross_validated(action, result, seconds)
        elif found := pairs.match(action, self._registry):
            action.pair = pairs.pair_from(found, action, self._registry)
            action.is_pending = found.is_pending
            action.is_clipped = found.is_clipped

    def _note_choice(self, action: Operation) -> None:
        scores = list(numbers_of(node for node in action.nodes if node.is_score))
        if not scores or action.via is Kind.WINDOW:
            return
        site = action.where.place[0]
        order = len(self._registry.nodes)
        are_single = all(operand.number is not None for operand in action.operands)
        is_a_test = action.kind is Kind.COMPARISON
        is_a_test &= not any(operand.is_literal for operand in action.operands)
        if are_single and (is_a_test or action.kind is Kind.EXTREME):  # against the best so far
            key = site, action.within[:1]
            if key not in self._contests:
                self._contests[key] = Choice(site, order, picks_one=is_a_test)
                self._recording.choices.append(self._contests[key])
            self._contests[key].scores += scores[:1]
        elif action.kind in (Kind.EXTREME, Kind.RANKING):
            names_the_best = points_to_the_best(action.name) or action.argument("key") is not None
            picks_one = names_the_best and action.kind is Kind.EXTREME
            self._recording.choices.append(Choice(site, order, scores, picks_one))

    def _result(self, step: Execution, action: Operation, result: Any, where: Where) -> list[Node]:
        if (number := number_of(result)) is not None:
            return self._number(action, result, number, where)
        if action.kind is not Kind.SIMULATION and (cells := cells_from(result)) is not None:
            return self._table(step, action, result, cells, where)
        if result is None:
            is_the_whole_result = where.slot == (RESULT,) and step.site.is_call
            if is_the_whole_result and action.operands:
                self._changed_in_place(action)
            return []
        parts = parts_of(result)
        is_rearranged = action.keeps_meaning and isinstance(result, dict | list)
        if parts and is_rearranged and self._registry.operand(parts[0], where).nodes:
            return []  # its items are known already
        holds_numbers = any(number_of(part) is not None or cells_from(part) for part in parts[:4])
        if holds_numbers and len(parts) <= _MOST_PARTS and action.kind is not Kind.RANKING:
            nodes = []
            for at, part in enumerate(parts):
                nodes += self._result(step, action, part, where.part(at))
            return nodes
        if action.kind in _VIEWS:
            self._registry.remember_object(result, _view(action))
            return []
        return self._object(action, result, where)

    def _table(
        self, step: Execution, action: Operation, result: Any, cells: Cells, where: Where
    ) -> list[Node]:
        inner = self._executions.inner_nodes(step)
        nodes = follow_table(self._registry, action, result, cells, where, inner)
        if action.kind in (Kind.PREDICT, Kind.ROLLING_FORECAST):
            self._models.predicted(action, where, cells, nodes)
        given = action.operands[0].cells if action.operands else None
        if given and given.labels and cells.labels and len(cells.labels) < len(given.labels):
            self._recording.selections.append((where.place[0], cells.labels))
        return nodes

    def _number(self, action: Operation, result: Any, number: float, where: Where) -> list[Node]:
        same = [operand for operand in action.operands if operand.value is result]
        if same and not is_logical(action.name) and not action.pair:  # as from max(a, b)
            return same[0].nodes
        is_an_item = action.kind is Kind.EXTREME
        is_of_scores = any(node.is_score for node in action.nodes)
        if is_an_item and is_of_scores and (known := self._registry.number_node(result)):
            return [known]
        node = self._numbers.follow(action, number, where)
        if node is None:
            return []
        if not same and not is_an_item:  # those are numbers of the data's own, and stay so
            self._registry.remember_number(result, node)
        return [node]

    def _object(self, action: Operation, result: Any, where: Where) -> list[Node]:
        """A model, a text, or anything else that holds no numbers which the audit can see."""
        is_an_operand = any(result is operand.value for operand in action.operands)
        if isinstance(result, CODE) or is_an_operand:
            return []
        node = computed(self._registry, action, where, list(dict.fromkeys(action.nodes)), (), None)
        if node is None:
            return []
        if isinstance(result, str):  # which shows whatever was put into it
            node.may_score = any(one.may_score for one in action.nodes)
        else:
            node.fits = tuple(dict.fromkeys(fit for one in action.nodes for fit in one.fits))
            node.inputs = tuple(inputs_of(action.operands))
        # An asset's name is one object wherever it is used, so only its variable can be followed.
        if node.is_score or not isinstance(result, str):
            self._registry.remember_object(result, Operand(None, [node]))
        return [node]

    def _changed_in_place(self, action: Operation) -> None:
        """A call that returns nothing has changed its first operand, if anything."""
        target = action.operands[0]
        assert target.where
        where = target.where._replace(slot=(AFTERWARDS, target.where.slot[0]))
        if target.cells and (cells := cells_from(target.value)):
            follow_table(self._registry, action, target.value, cells, where)
            return
        is_given_data = len(action.nodes) > len(target.nodes)
        if is_given_data and not isinstance(target.value, str | dict | list | set):
            node = computed(self._registry, action, where, action.nodes, (), None)
            assert node
            node.fits = tuple(fit for one in target.nodes for fit in one.fits)
            self._registry.remember_object(target.value, Operand(None, [node]))

    def fitted(self, step: Execution, action: Operation, result: Any) -> list[Node]:
        if not action.nodes:
            return []
        model = self._models.fitted(action, result, self._executions.seconds(step))
        receiver = action.operands[0]
        if not receiver.cells:
            self._registry.remember_object(receiver.value, Operand(None, [model]))
        if cells_from(result) is None and not parts_of(result):
            if result is not None:
                self._registry.remember_object(result, Operand(None, [model]))
            return [model]
        # It transforms or predicts too. Only a resampler gives the labels back.
        tables = [operand for operand in action.operands if operand.cells]
        n_given_back = 2 if isinstance(result, tuple) else 1
        action.kind = Kind.PREDICT if model.fits else Kind.TRANSFORM
        action.operands = [Operand(receiver.value, [model]), *tables[:n_given_back]]
        return self._result(step, action, result, action.where.part(RESULT))

    def backtested(self, step: Execution, action: Operation, result: Any) -> list[Node]:
        """A library has run a strategy over the bars, or searched among its settings."""
        registry = self._registry
        inner = self._executions.inner_nodes(step)
        given = action.nodes + self.arrivals.read_files(action.where)
        node = registry.add(action.where, action.kind, Role.GAIN, given)
        was_given_weights = any(parent.role.is_score for parent in given)
        if step.place in self._recording.orders or not was_given_weights:
            last_of_each_site = {one.site: one for one in inner}.values()
            orders = Orders(step.place, numbers_of([*given, *last_of_each_site]))
            bars = Stamps(np.empty(0, dtype=np.int64), numbers_of(given))
            node.pair = pairs.new_pair(action, registry, orders, bars, (0, 1), Target.PRICE)
        if action.kind is Kind.OPTIMISE and node.pair:
            node.pair.is_best_of_many = True
            self._recording.choices.append(Choice(node.site, node.number, search=node.pair))
        engine: Any = action.operands[0].value if action.operands else None
        holders = [result, *parts_of(result)[:_MOST_PARTS]]
        if runs_a_grid(engine) and node.pair:
            node.pair.is_of_a_grid = True
            holders += [strategy for strategies in result for strategy in parts_of(strategies)]
        if hasattr(engine, "broker"):  # which keeps the account
            holders += [engine, engine.broker]
        for holder in holders:
            if holder is not None:
                registry.remember_object(holder, Operand(None, [node]))
        self._recording.scored.append(self.shown(step, [node], "saved"))
        return [node]


def _is_one_number(value: object) -> bool:
    """A tensor of no dimensions is one too."""
    return number_of(value) is not None or getattr(value, "shape", None) == ()


def _is_a_score_in_itself(action: Operation) -> bool:
    """A holding's worth is only a part of an account, and a residual only of an error."""
    pair = action.pair
    if pair is None or pair.evidence is not Evidence.FIRM or action.is_pending:
        return False
    return pair.target is not Target.PRICE or action.kind is Kind.SIMULATION


def _view(action: Operation) -> Operand:
    """A rolling window, a grouping or an iterator, which stands for the columns behind it."""
    table, *settings = action.operands
    if action.kind is Kind.ITERATOR:
        return Operand(None, action.nodes, via=action.kind)
    if action.kind is Kind.WINDOW:
        return replace(table, via=action.kind, keys=())
    names = [name for one in settings for name in parts_of(one.value) or [one.value]]
    names = [name for name in names if isinstance(name, str)]
    keys = [node for node, label in zip(table.nodes, table.labels, strict=False) if label in names]
    keys += [node for operand in settings for node in operand.nodes]
    return replace(table, via=action.kind, keys=keys)
