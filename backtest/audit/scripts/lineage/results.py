"""Follow what a call or an operator gives: tables, numbers, models, texts and views.

A *node* records a value that came from the data, and its parents. The methods here return the
nodes of a result, of which there are none if it owes nothing to the data. A *pair* is a forecast or
a position together with its outcome. A *view* is a rolling window, a grouping or an iterator. It
gets no node, but stands for the columns behind it.

`step` is an execution as the watcher saw it, and `operation` is the same with its operands' nodes.
"""

from dataclasses import replace
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from backtest.audit.scripts.lineage import pairs
from backtest.audit.scripts.lineage.alignment import Grid, new_pair, pair_from
from backtest.audit.scripts.lineage.arrivals import Arrivals
from backtest.audit.scripts.lineage.choices import Choices
from backtest.audit.scripts.lineage.computations import PREDICTING, add_computed
from backtest.audit.scripts.lineage.earnings import note_unfollowed_gains
from backtest.audit.scripts.lineage.executions import Executions
from backtest.audit.scripts.lineage.graph import (
    AFTERWARDS,
    RESULT,
    Choice,
    Display,
    Evidence,
    Node,
    Orders,
    Pair,
    Role,
    Shown,
    Stamps,
    Target,
    node_numbers,
)
from backtest.audit.scripts.lineage.models import Models, fits_behind, inputs_of
from backtest.audit.scripts.lineage.numbers import Numbers
from backtest.audit.scripts.lineage.operands import Operand, Operation, Where
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.registry import Registry, parts_of
from backtest.audit.scripts.lineage.tables import follow_table
from backtest.audit.scripts.operations import Kind, is_logical, runs_a_grid
from backtest.audit.scripts.runner.watcher import Execution
from backtest.audit.scripts.values import Cells, cells_from, number_of

CODE = (ModuleType, type, FunctionType, MethodType, BuiltinFunctionType)
"""The types of values that are code, and so hold no data."""
_PICKING = (Kind.EXTREME, Kind.RANKING)
_VIEWS = (Kind.WINDOW, Kind.GROUPING, Kind.ITERATOR)
# The kinds that say little of what an operation does, so that its values may show another.
_UNKNOWN_KINDS = (Kind.FORMULA, Kind.SUBSCRIPT, Kind.PLAIN)
# A longer tuple or dict is a collection of alike things, and no bundle of different results.
_MOST_PARTS = 40
# Only this many parts of a bundle are tried for numbers, since trying a table copies it.
_PARTS_TRIED = 4


class Results:
    """Makes the nodes of what an operation returned, or changed in place."""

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
        self._arrivals = Arrivals(registry, recording.inputs, executions, numbers, models)
        self._choices = Choices(registry, recording)

    def follow(self, step: Execution, operation: Operation, result: object) -> list[Node]:
        """Return the nodes of an operation's result, and record any pair or choice that it made.

        It may change `operation` in place, by correcting its kind and setting its pair or its
        operands. A result that was made from no known value is looked at as possible new data.
        """
        is_a_librarys_formula = operation.kind is Kind.FORMULA and not operation.keeps_meaning
        # What gives back a list of all the results, as a pool of workers does, is no optimiser.
        if is_a_librarys_formula and not isinstance(result, list):
            self._choices.note_optimiser(operation, self._executions.inner_nodes(step))
        if operation.kind in _PICKING and not any(node.is_score for node in operation.nodes):
            self._choices.note_key_function(operation, self._executions.inner_nodes(step))
        note_unfollowed_gains(self._registry, operation)
        if not operation.nodes and operation.kind is not Kind.PREDICT:
            return self._arrivals.take_in(step, operation, result)

        operation.kind = _kind_by_its_values(step, operation, result)
        self._find_pair(step, operation, result)
        self._choices.note(operation)
        if operation.kind is Kind.NAMED:  # the pair that `--forecast` and `--outcome` name
            node = add_computed(self._registry, operation, operation.where, operation.nodes)
            self._recording.shown.append(self._shown(step, [node] if node else [], "named"))
            return []
        nodes = self._follow_value(step, operation, result, operation.where.part(RESULT))
        if _is_a_score_in_itself(operation):
            self._recording.scored.append(self._shown(step, nodes, "saved"))
        return nodes

    def _shown(self, step: Execution, nodes: list[Node], how: Display) -> Shown:
        callers = self._executions.notes(step).callers
        return Shown(step.place, callers, node_numbers(nodes), how, len(self._registry.nodes))

    def _find_pair(self, step: Execution, operation: Operation, result: object) -> None:
        """Set the pair that an operation scores, if it has one."""
        if operation.kind is Kind.SCORE:
            operation.pair = self._models.pair_of_score(operation)
        elif operation.kind is Kind.SEARCH_RESULT:
            operation.pair = self._models.pair_of_search(operation)
        elif operation.kind is Kind.CROSS_VALIDATION:
            if _has_a_row_for_each_row(operation, result):
                operation.kind = Kind.PREDICT  # `cross_val_predict` gives forecasts, not scores
            else:
                seconds = self._executions.seconds(step)
                operation.pair = self._models.pair_of_cross_validation(operation, result, seconds)
        else:
            found = pairs.match(operation, self._registry)
            if found:
                operation.pair = pair_from(found, operation, self._registry)
                operation.is_pending = found.is_pending
                operation.is_clipped = found.is_clipped

    # The result, by its type

    def _follow_value(
        self, step: Execution, operation: Operation, result: object, where: Where
    ) -> list[Node]:
        """Return the nodes of a result, or of the part of one that `where` points to.

        A view, and a list or dict whose items are known already, give an empty list even though
        they come from the data. A small bundle gives the nodes of all its parts, in their order.
        """
        number = number_of(result)
        if number is not None:
            return self._follow_number(operation, result, number, where)
        # A library's portfolio is followed as one object, even if it has a shape as tables do.
        cells = None if operation.kind is Kind.SIMULATION else cells_from(result)
        if cells is not None:
            return self._follow_table(step, operation, result, cells, where)
        if result is None:
            is_the_whole_result = where.slot == (RESULT,) and step.site.is_call
            if is_the_whole_result and operation.operands:
                self._follow_change_in_place(operation)
            return []

        parts = parts_of(result)
        is_rearranged = operation.keeps_meaning and isinstance(result, dict | list)
        if parts and is_rearranged and self._registry.operand(parts[0], where).nodes:
            return []  # its items are known already, as those of `list(results)` are
        if _is_a_bundle(parts) and operation.kind is not Kind.RANKING:
            nodes = []
            for at, part in enumerate(parts):
                nodes += self._follow_value(step, operation, part, where.part(at))
            return nodes
        if operation.kind in _VIEWS:
            self._registry.remember_object(result, _view(operation))
            return []
        return self._follow_object(operation, result, where)

    def _follow_table(
        self, step: Execution, operation: Operation, result: object, cells: Cells, where: Where
    ) -> list[Node]:
        """Return the nodes of a table's columns. Note it if it is a forecast, or drops columns."""
        inner = self._executions.inner_nodes(step)
        nodes = follow_table(self._registry, operation, result, cells, where, inner)
        if operation.kind in PREDICTING:
            self._models.note_prediction(operation, where, nodes)
        given = operation.operands[0].cells if operation.operands else None
        if given and given.labels and cells.labels and len(cells.labels) < len(given.labels):
            self._recording.selections.append((where.place[0], cells.labels))
        return nodes

    def _follow_number(
        self, operation: Operation, result: object, number: float, where: Where
    ) -> list[Node]:
        """Return the node of a single number, which may be one that the operation only picked."""
        same = [operand for operand in operation.operands if operand.value is result]
        # `max(a, b)` returns one of its operands. So does `a and b`, but that depends on both.
        if same and not is_logical(operation.name) and not operation.pair:
            return same[0].nodes
        is_an_extreme = operation.kind is Kind.EXTREME
        if is_an_extreme and any(node.is_score for node in operation.nodes):
            best = self._registry.number_node(result)  # `max(sharpes)` is one of those scores
            if best:
                return [best]
        node = self._numbers.follow(operation, number, where)
        if node is None:
            return []
        # An operand or an extreme is a number that exists already, and keeps the node that it has.
        if not same and not is_an_extreme:
            self._registry.remember_number(result, node)
        return [node]

    def _follow_object(self, operation: Operation, result: object, where: Where) -> list[Node]:
        """Return the node of a model, a text, or anything else in which no numbers can be seen.

        The list is empty for code, for an operand that is handed back, and for what is not from the
        data.
        """
        is_an_operand = any(result is operand.value for operand in operation.operands)
        if isinstance(result, CODE) or is_an_operand:
            return []
        parents = list(dict.fromkeys(operation.nodes))
        node = add_computed(self._registry, operation, where, parents)
        if node is None:
            return []
        if isinstance(result, str):  # a text shows whatever was put into it
            node.may_score = any(parent.may_score for parent in parents)
        else:
            node.fits = fits_behind(parents)
            node.inputs = tuple(inputs_of(operation.operands))
        # An asset's name is one object wherever it is used, so only its variable can be followed.
        if node.is_score or not isinstance(result, str):
            self._registry.remember_object(result, Operand(None, [node]))
        return [node]

    def _follow_change_in_place(self, operation: Operation) -> None:
        """Follow the first operand of a call that returned nothing, since it may have changed.

        Such are ``df.dropna(inplace=True)`` and ``cerebro.adddata(feed)``.
        """
        target = operation.operands[0]
        assert target.where
        where = target.where.in_slot(AFTERWARDS, target.where.slot[0])
        cells = cells_from(target.value) if target.cells else None
        if cells:
            follow_table(self._registry, operation, target.value, cells, where)
            return
        is_given_data = len(operation.nodes) > len(target.nodes)
        # What a plain container holds is recognised item by item.
        if is_given_data and not isinstance(target.value, str | dict | list | set):
            node = add_computed(self._registry, operation, where, operation.nodes)
            assert node
            node.fits = tuple(fit for earlier in target.nodes for fit in earlier.fits)
            self._registry.remember_object(target.value, Operand(None, [node]))

    # Fits and backtests

    def follow_fit(self, step: Execution, operation: Operation, result: object) -> list[Node]:
        """Return the node of a fitted model, or those of the tables that the fit gave back.

        The list is empty, and no fit is recorded, if no operand comes from the data.
        """
        if not operation.nodes:
            return []
        model = self._models.add_fitted(operation, result, self._executions.seconds(step))
        receiver = operation.operands[0]
        if not receiver.cells:  # it is the model of `model.fit(X)`, and no `y` of `auto_arima(y)`
            self._registry.remember_object(receiver.value, Operand(None, [model]))
        if cells_from(result) is None and not parts_of(result):
            if result is not None:  # statsmodels returns the fitted model as another object
                self._registry.remember_object(result, Operand(None, [model]))
            return [model]

        # It transforms or predicts too, as `fit_transform` does, so follow it as that second step.
        # Only a resampler gives the labels back beside the features.
        tables = [operand for operand in operation.operands if operand.cells]
        n_given_back = 2 if isinstance(result, tuple) else 1
        operation.kind = Kind.PREDICT if model.fits else Kind.TRANSFORM
        operation.operands = [Operand(receiver.value, [model]), *tables[:n_given_back]]
        return self._follow_value(step, operation, result, operation.where.part(RESULT))

    def follow_backtest(self, step: Execution, operation: Operation, result: Any) -> list[Node]:
        """Return the one node of a library's run over the bars, or of its search among settings.

        Every object from which the script could read the outcome then stands for that node.
        """
        inner = self._executions.inner_nodes(step)
        given = operation.nodes + self._arrivals.read_files(operation.where)
        node = self._registry.add(operation.where, operation.kind, Role.GAIN, given)
        # Weights that were handed to the library beforehand have made a pair of their own.
        was_given_weights = any(parent.role.is_score for parent in given)
        if step.place in self._recording.orders or not was_given_weights:
            node.pair = self._pair_of_orders(operation, given, inner)
        if operation.kind is Kind.OPTIMISE and node.pair:
            node.pair.is_best_of_many = True
            self._recording.choices.append(Choice(node.site, node.number, search=node.pair))

        engine: Any = operation.operands[0].value if operation.operands else None
        holders = [result, *parts_of(result)[:_MOST_PARTS]]
        if runs_a_grid(engine) and node.pair:  # backtrader's `optstrategy`
            node.pair.is_of_a_grid = True
            for strategies in result:  # one list for each setting
                holders += parts_of(strategies)
        if hasattr(engine, "broker"):  # as in `cerebro.broker.getvalue()`
            holders += [engine, engine.broker]
        for holder in holders:
            if holder is not None:
                self._registry.remember_object(holder, Operand(None, [node]))
        self._recording.scored.append(self._shown(step, [node], "saved"))
        return [node]

    def _pair_of_orders(self, operation: Operation, given: list[Node], inner: list[Node]) -> Pair:
        """Set a strategy's orders against the bars of the data that the library was `given`.

        `inner` holds the nodes that the strategy made. The bars' times are worked out later.
        """
        last_of_each_site = {node.site: node for node in inner}.values()
        orders = Orders(operation.where.place, node_numbers([*given, *last_of_each_site]))
        bars = Stamps(np.empty(0, dtype=np.int64), node_numbers(given))
        return new_pair(operation, self._registry, Grid(orders, bars, (0, 1)), Target.PRICE)


def _kind_by_its_values(step: Execution, operation: Operation, result: object) -> Kind:
    """Return an operation's kind, corrected by what went in and what came out."""

    def is_from_a_model() -> bool:
        return any(node.is_a_model for node in operation.nodes)

    if operation.kind in _UNKNOWN_KINDS:
        if pairs.is_like_a_metric(operation) and _is_one_number(result):
            return Kind.METRIC
        if is_from_a_model() and cells_from(result):  # `model.fittedvalues`
            return Kind.PREDICT
    if step.site.is_attribute and operation.kind is Kind.COEFFICIENTS and not is_from_a_model():
        return Kind.SUBSCRIPT  # something else that happens to be called `params`
    return operation.kind


def _is_one_number(value: object) -> bool:
    """Whether it is a number, or a tensor of no dimensions."""
    return number_of(value) is not None or getattr(value, "shape", None) == ()


def _has_a_row_for_each_row(operation: Operation, result: object) -> bool:
    """Whether the result is a table that is as long as one of the operands."""
    cells = cells_from(result)
    if cells is None:
        return False
    return any(operand.rows == len(cells.values) for operand in operation.operands)


def _is_a_bundle(parts: list[object]) -> bool:
    """Whether these are a few numbers or tables, like the results of `train_test_split`.

    One number or table among the first `_PARTS_TRIED` is enough.
    """
    first_few = parts[:_PARTS_TRIED]
    holds_numbers = any(number_of(part) is not None or cells_from(part) for part in first_few)
    return holds_numbers and len(parts) <= _MOST_PARTS


def _is_a_score_in_itself(operation: Operation) -> bool:
    """Whether its result is surely a score, even if the script is not seen to show it.

    A residual is not, being only a step towards an error. Nor is ``shares * close``, which is only
    a part of an account.
    """
    pair = operation.pair
    if pair is None or pair.evidence is not Evidence.FIRM or operation.is_pending:
        return False
    return pair.target is not Target.PRICE or operation.kind is Kind.SIMULATION


def _view(operation: Operation) -> Operand:
    """Return what a rolling window, a grouping or an iterator stands for: the columns behind it."""
    table, *settings = operation.operands
    if operation.kind is Kind.ITERATOR:
        return Operand(None, operation.nodes, via=Kind.ITERATOR)
    if operation.kind is Kind.WINDOW:
        return replace(table, via=Kind.WINDOW, keys=())
    return replace(table, via=operation.kind, keys=_grouped_by(table, settings))


def _grouped_by(table: Operand, settings: list[Operand]) -> list[Node]:
    """Return the columns that a table is grouped by: its own by name, then any passed as values."""
    names: list[str] = []
    for setting in settings:
        items = parts_of(setting.value) or [setting.value]
        names += [item for item in items if isinstance(item, str)]
    labelled = zip(table.nodes, table.labels, strict=False)
    keys = [node for node, label in labelled if label in names]
    for setting in settings:
        keys += setting.nodes
    return keys
