"""Strategies behind one protocol: whether fitted or not, each gives a rule for every fold.

A *candidate* is a strategy with one set of parameters. A *rule* is a function from the data to
weights that has nothing left to learn. A *close* is the position of a bar, at whose end a rule
decides. A *cut* is one run of the audit, on the data without its later rows.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd

from backtest.audit.functions.subject import Function
from backtest.data import Dataset, Times, positions_among
from backtest.errors import DataError, FitError
from backtest.evaluation.guard import check_model, unfitted_copy
from backtest.evaluation.loop import FoldLoop, FoldResult, Restart
from backtest.introspection.objects import are_of_the_platform, held_by, reachable
from backtest.models.protocol import FoldContext
from backtest.notes import Note
from backtest.portfolio.tables import is_by_asset
from backtest.selection.tuned import Tuned
from backtest.splits.plan import Fold
from backtest.validation.context import TradingFold, is_fixed_by_fit, is_row_by_row, trading_fold
from backtest.validation.optimizer import OptimizerStrategy
from backtest.validation.schedule import Schedule

# A rule that serves all the folds gets as many cuts as `audit` takes by default.
CUTS_OF_A_RULE = 32
# A fitted strategy has a rule in each fold. They share this many cuts, so that more folds do not
# slow the audit in proportion.
_CUTS_IN_ALL_FOLDS = 64
# But each of them gets this many, so that no fold goes almost unchecked.
_MIN_CUTS_PER_FOLD = 6
# A method that cannot read a later row is audited only for the tables that its model holds.
_CUTS_OF_MARKED_METHOD = 1


class Fittable(Protocol):
    """A user's strategy that learns: it is fitted in each fold, and then gives weights."""

    def fit(self, history: Any, /) -> object: ...

    def weights(self, data: Any, /) -> object: ...


StrategyLike: TypeAlias = Callable[..., object] | Fittable
"""What may be passed as a strategy: a function of the data, a `Fittable`, or what makes one."""


@dataclass(frozen=True, eq=False)
class Rule:
    """A function from the data to weights or signals, and the closes at which it may decide."""

    candidate: str
    """The name of the candidate that gave it."""
    weights: Function
    closes: slice
    cuts: int = CUTS_OF_A_RULE
    """How many cuts its audit takes."""
    model: object = None
    """The fitted strategy behind it. None for a plain function."""
    describe_fold: Callable[[], str] | None = None
    """Names the fold in which that was fitted. To spell out dates is slow, and seldom needed."""

    def __str__(self) -> str:
        if self.describe_fold is None:
            return self.candidate
        return f"{self.candidate} in {self.describe_fold()}"

    @property
    def is_fixed(self) -> bool:
        """Whether it ignores the data, and only gives back what its fit found."""
        return is_fixed_by_fit(self.weights)

    @cached_property
    def held(self) -> list[object]:
        """All that its fitted model holds. Several checks go through it."""
        return list(held_by(self.model))

    @cached_property
    def cannot_read_ahead(self) -> bool:
        """Whether it is fixed, or goes row by row and runs no code but the platform's."""
        if self.is_fixed:
            return True
        is_marked = is_row_by_row(getattr(self.model, "weights", None))
        return is_marked and are_of_the_platform(self.held)


class Strategy(Protocol):
    """A candidate: a strategy with one set of parameters."""

    @property
    def name(self) -> str:
        """Its name in messages, such as "trend(days=20)"."""

    @property
    def label(self) -> str:
        """Its name among the other candidates, such as "days=20"."""

    @property
    def params(self) -> dict[str, Any]:
        """Its values from the grid. Without a grid there are none."""

    @property
    def is_fitted(self) -> bool:
        """Whether it learns from each training window. A plain function does not."""

    def code(self) -> object:
        """Return the function or the unfitted model, in which the audit looks for held data."""

    def rules(
        self, schedule: Schedule, choosing: bool, n_jobs: int
    ) -> tuple[list[Rule], list[Note]]:
        """Return rules, in time order, that cover the closes of all the folds; and notes on them.

        `choosing` says that it competes with other candidates. It then needs a rule for closes
        inside the first training window too, so that the first fold has something to choose by.
        """


@dataclass(frozen=True, eq=False)
class RuleStrategy:
    """A `Strategy` that is a function of the data and the parameters.

    The audit shows that no weight depends on a later row, so one run serves all the folds.
    """

    name: str
    label: str
    params: dict[str, Any]
    function: Callable[..., object]

    @property
    def is_fitted(self) -> bool:
        return False

    def weights(self, data: object) -> object:
        return self.function(data, **self.params)

    def code(self) -> object:
        return self.function

    def rules(
        self, schedule: Schedule, choosing: bool, n_jobs: int
    ) -> tuple[list[Rule], list[Note]]:
        every_close = slice(0, len(schedule.bars.times))
        return [Rule(self.name, self.weights, every_close)], []


@dataclass(frozen=True, eq=False)
class FittedStrategy:
    """A `Strategy` with `fit` and `weights`, of which each fold fits a fresh copy."""

    name: str
    label: str
    params: dict[str, Any]
    model: Fittable

    @property
    def is_fitted(self) -> bool:
        return True

    def code(self) -> object:
        return unfitted_copy(self.model)

    def rules(
        self, schedule: Schedule, choosing: bool, n_jobs: int
    ) -> tuple[list[Rule], list[Note]]:
        """Return a rule for each fold, after one for the rehearsal if it is `choosing`; and notes.

        Such a candidate is scored on what it earned in earlier test blocks. The first fold has
        none, so the *rehearsal* fits on two thirds of its window and trades the rest. If that
        fails, the candidate has no score there, and a note says so.
        """
        notes = check_model(self.model)
        rules: list[Rule] = []
        if choosing:
            try:
                rules += self._rehearsed(schedule)
            except (DataError, FitError) as error:
                text = f"{self.name} had no score in the first fold. {error.problem}"
                notes.append(Note("warning", text))
        fold_rules, fold_notes = _fit_folds(self.model, self.name, schedule, n_jobs)
        return rules + fold_rules, notes + fold_notes

    def _rehearsed(self, schedule: Schedule) -> list[Rule]:
        """Return the rehearsal's one rule, or none if the window leaves it no bar to trade."""
        rehearsal = schedule.rehearsal()
        if rehearsal.plan.test.sizes[0] == 0:
            return []
        rules, _ = _fit_folds(self.model, f"The rehearsal of {self.name}", rehearsal, n_jobs=1)
        return rules


def _fit_folds(
    model: Fittable, name: str, schedule: Schedule, n_jobs: int
) -> tuple[list[Rule], list[Note]]:
    """Fit a copy of the model in each fold, and return the folds' rules and notes.

    The folds run independently, unless a fit turns out to leave something for the next one.
    """

    template = _SharedSettings(unfitted_copy(model)) if type(model) is OptimizerStrategy else model

    def run(in_order: bool) -> tuple[list[Rule], list[Note]]:
        runner = _StrategyRunner(template, name, schedule, in_order)
        outcomes, notes = FoldLoop(runner, schedule.plan, in_order=in_order).run(n_jobs)
        return [outcome.values for outcome in outcomes], notes

    with suppress(Restart):
        return run(in_order=len(schedule.plan) == 1)
    return run(in_order=True)


@dataclass(frozen=True, eq=False)
class _SharedSettings:
    """Stands for a strategy whose `fit` copies its estimator, which its clones can then share."""

    strategy: OptimizerStrategy

    def __sklearn_clone__(self) -> OptimizerStrategy:
        return replace(self.strategy)


@dataclass(frozen=True, eq=False)
class _StrategyRunner:
    """What `FoldLoop` needs in order to fit a strategy. Its "prediction" for a fold is a `Rule`."""

    model: Fittable | _SharedSettings
    name: str
    schedule: Schedule
    in_order: bool
    """Whether the folds run one after another in this process, so that each can hand on."""
    folds: dict[int, TradingFold] = field(default_factory=dict)
    """The folds that have been fitted, by number."""

    def context(self, fold: Fold) -> FoldContext:
        return FoldContext()

    def fit(self, model: Fittable, fold: Fold) -> None:
        """Fit on the training rows. Raise `Restart` if the folds must run in order, and do not."""
        rows = range(fold.train[0], fold.train[-1] + 1)
        bars = self.schedule.bars
        history = self.schedule.history(rows)
        context = TradingFold(
            kind=bars.terms.kind,
            prices=partial(bars.prices.take, rows),
            axes=history.axes if self.schedule.is_table_of_assets else None,
            members=self.schedule.members(fold.number),
        )
        if self.in_order and fold.number > 0:
            context.inherited = tuple(self.folds[fold.number - 1].handed_on)
        with trading_fold(context):
            model.fit(history)
        if context.handed_on and not self.in_order:
            raise Restart("Each fit needs the one before.", "Run the folds in order.")
        self.folds[fold.number] = context

    def update(self, model: Fittable, fold: Fold) -> None:
        """Do nothing. A strategy is fitted in every fold, so this is never called."""

    def predict(self, model: Fittable, fold: Fold) -> FoldResult:
        """Return the fold's rule, with the notes that the strategy left."""
        rule = self._rule(model, fold)
        context = self.folds[fold.number]
        is_last = fold.number == len(self.schedule.plan) - 1
        if is_last and context.has_notes_on_weights:
            # The rule runs again for its audit, which reports any error.
            with trading_fold(context), suppress(Exception):
                rule.weights(self.schedule.history(range(rule.closes.stop)))
        return FoldResult(rule, tuple(context.notes))

    def _rule(self, model: Fittable, fold: Fold) -> Rule:
        plan = self.schedule.plan
        closes = self.schedule.closes(fold.number)
        describe_fold = partial(fold.describe, plan.axis)
        rule = partial(Rule, self.name, closes=closes, model=model, describe_fold=describe_fold)
        if is_fixed_by_fit(model.weights):
            return rule(model.weights, cuts=_CUTS_OF_MARKED_METHOD)
        if is_row_by_row(model.weights):  # each row is slow, so the earlier ones are skipped
            from_first_close = partial(_weights_of_copy, model, since=closes.start)
            return rule(from_first_close, cuts=_CUTS_OF_MARKED_METHOD)

        cuts = max(_CUTS_IN_ALL_FOLDS // (len(plan) + 1), _MIN_CUTS_PER_FOLD)
        no_prices = self.schedule.bars.prices.iloc[:0]  # the rule must hold no row of the data
        weights = partial(_fold_weights, model, no_prices, self._times_due(closes))
        return rule(weights, cuts=cuts)

    def _times_due(self, closes: slice) -> Times:
        """Return the time of a fold's first close, and those of its rebalances."""
        bars = self.schedule.bars
        is_due = np.zeros(len(bars.times), dtype=bool)
        if bars.rebalances is not None:
            is_due[closes] = bars.rebalances[closes]
        is_due[closes.start] = True
        return bars.times[is_due]


def _fold_weights(model: Fittable, prices: pd.DataFrame, due: Times, history: object) -> object:
    """Return a fitted model's weights, by time, for some history.

    A model may answer with one Series by asset, which is valid for the last row alone. It is then
    asked anew at each time that is `due`, with the history up to then, and each answer holds until
    the next. Rows before the first are never traded, and repeat it. `prices` needs no rows: its
    columns and its kind of index tell a Series by asset from one by time.
    """
    weights = _weights_of_copy(model, history)
    if not is_by_asset(weights, prices):
        return weights
    data = Dataset.of(history)
    times = data.main.axis.times
    due = due[due <= times[-1]]
    answers = [_weights_of_copy(model, data.until(cut)) for cut in positions_among(due, data.times)]
    when_due = pd.DataFrame(answers, due).fillna(0.0)
    return when_due.reindex(times).ffill().bfill()


def _weights_of_copy(model: Any, history: object, **options: int) -> object:
    """Call `weights` on a copy of the model, so that no call can remember a later row."""
    return copy.deepcopy(model).weights(history, **options)


def inner_choices(rule: Rule) -> dict[str, Any]:
    """Return the `choice_` of each fitted `Tuned` in a strategy: its winner, and its inner loss.

    They become columns of a validation's `choices`. If there are several, each key starts with the
    path to its `Tuned`. With none, it is empty.
    """
    # Finding the paths takes long, since it reads the code of the model's library.
    if not any(isinstance(value, Tuned) for value in rule.held):
        return {}
    choices = {}
    for found in reachable(rule.model, everything=True):
        if isinstance(found.value, Tuned) and "choice_" in vars(found.value):
            choices[found.name.lstrip(".")] = found.value.choice_
    columns = {}
    for path, choice in choices.items():
        for key, value in choice.items():
            column = f"{path} {key}" if len(choices) > 1 else key
            columns[column] = value
    return columns
