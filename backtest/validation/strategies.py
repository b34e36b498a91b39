"""Strategies behind one protocol: whether fitted or not, each gives a rule for every fold."""

import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

from backtest.engine.loop import Outcome, run_folds
from backtest.engine.prefitted import check_model, unfitted_copy
from backtest.leakage.subject import Function
from backtest.models.protocol import FoldContext
from backtest.notes import Note
from backtest.splits.plan import Fold
from backtest.validation.predictive import ForecastStrategy
from backtest.validation.schedule import Schedule

_CUTS, _CUTS_IN_ALL_FOLDS, _FEWEST_CUTS = 32, 64, 6


class Rule(NamedTuple):
    """A function from the data to weights, and the folds that it may be traded in."""

    name: str
    weights: Function
    folds: range
    cuts: int = _CUTS
    """How many cuts its audit takes."""
    model: object = None
    """What was fitted to make it, if anything was."""
    tested_weights: Function | None = None
    """A quicker function for the audit, which leaves out the training rows."""


class Strategy(Protocol):
    """A candidate: a strategy with one set of parameters."""

    @property
    def name(self) -> str: ...

    @property
    def label(self) -> str: ...

    @property
    def params(self) -> dict[str, Any]: ...

    def code(self) -> object:
        """Whatever it brings into the folds, besides its parameters."""

    def rules(
        self, schedule: Schedule, choosing: bool, n_jobs: int
    ) -> tuple[list[Rule], list[Note]]:
        """Rules that between them serve each fold once. `choosing` says that it has rivals."""


@dataclass(frozen=True, eq=False)
class RuleStrategy:
    """A function of the data and the parameters. The audit lets one run of it serve all folds."""

    name: str
    label: str
    params: dict[str, Any]
    function: Any

    def weights(self, data: object) -> object:
        return self.function(data, **self.params)

    def code(self) -> object:
        return self.function

    def rules(
        self, schedule: Schedule, choosing: bool, n_jobs: int
    ) -> tuple[list[Rule], list[Note]]:
        return [Rule(self.name, self.weights, range(len(schedule.plan)))], []


@dataclass(frozen=True, eq=False)
class FittedStrategy:
    """An object with `fit` and `weights`, which the engine's loop fits afresh in each fold."""

    name: str
    label: str
    params: dict[str, Any]
    model: Any

    def code(self) -> object:
        return unfitted_copy(self.model)

    def rules(
        self, schedule: Schedule, choosing: bool, n_jobs: int
    ) -> tuple[list[Rule], list[Note]]:
        notes, task = check_model(self.model), _Fitting(self.model, self.name, schedule, choosing)
        outcomes, more = run_folds(task, schedule.plan, 1, n_jobs)
        return [outcome.values for outcome in outcomes], notes + more


@dataclass(frozen=True, eq=False)
class _Fitting:
    """A fitted strategy as a task of the fold loop. What it gives for a fold is a rule."""

    model: Any
    name: str
    schedule: Schedule
    choosing: bool

    def context(self, fold: Fold) -> FoldContext:
        return FoldContext()

    def fit(self, model: Any, fold: Fold) -> None:
        if isinstance(model, ForecastStrategy):
            model.kind = self.schedule.bars.terms.kind
        model.fit(self.schedule.history(range(fold.train[0], fold.train[-1] + 1)))

    def update(self, model: Any, fold: Fold) -> None:
        """Strategies are fitted in every fold."""

    def predict(self, model: Any, fold: Fold) -> Outcome:
        plan = self.schedule.plan
        name, folds = (
            f"{self.name} in {fold.describe(plan.axis)}",
            range(fold.number, fold.number + 1),
        )
        if type(model) is not ForecastStrategy:
            cuts = max(_CUTS_IN_ALL_FOLDS // (len(plan) + 1), _FEWEST_CUTS)
            return Outcome(Rule(name, partial(_weights, model), folds, cuts, model))
        # Each of its forecasts is slow, and is given only its own past.
        tested = partial(_weights, model, since=self.schedule.closes(fold.number).start)
        scored = partial(_weights, model, since=int(fold.train[0])) if self.choosing else tested
        return Outcome(Rule(name, scored, folds, 1, model, tested))


def _weights(model: Any, history: object, **options: int) -> object:
    """Every call gets its own copy of the model, so that none can remember a later row."""
    return copy.deepcopy(model).weights(history, **options)
