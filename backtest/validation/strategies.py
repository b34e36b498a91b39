"""Strategies behind one protocol: whether fitted or not, each gives a rule for every fold."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd

from backtest.audit.functions.subject import Function
from backtest.data import Dataset, Times, positions_among
from backtest.errors import DataError, FitError
from backtest.evaluation.guard import check_model, unfitted_copy
from backtest.evaluation.loop import FoldLoop, FoldResult
from backtest.introspection.objects import reachable
from backtest.models.protocol import FoldContext
from backtest.notes import Note
from backtest.portfolio.weights import is_by_asset
from backtest.selection.tuned import Tuned
from backtest.splits.plan import Fold
from backtest.validation.optimizer import OptimizerStrategy
from backtest.validation.predictive import ForecastStrategy
from backtest.validation.schedule import Schedule

_CUTS, _CUTS_IN_ALL_FOLDS, _FEWEST_CUTS = 32, 64, 6


class Fittable(Protocol):
    """A user's strategy that learns: it is fitted in each fold, and then gives weights."""

    def fit(self, history: Any, /) -> object: ...

    def weights(self, data: Any, /) -> object: ...


StrategyLike: TypeAlias = Callable[..., object] | Fittable
"""What may be passed as a strategy: a function of the data, a `Fittable`, or what makes one."""


@dataclass(frozen=True, eq=False)
class Rule:
    """A function from the data to weights, and the closes at which it may decide."""

    name: str
    weights: Function
    closes: slice
    cuts: int = _CUTS
    """How many cuts its audit takes."""
    model: object = None
    """What was fitted to make it, if anything was."""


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
        """Rules for one stretch of closes after another. With `choosing`, it needs a record too."""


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
        return [Rule(self.name, self.weights, slice(0, len(schedule.cuts)))], []


@dataclass(frozen=True, eq=False)
class FittedStrategy:
    """An object with `fit` and `weights`, which the fold loop fits afresh in each fold."""

    name: str
    label: str
    params: dict[str, Any]
    model: Any

    def code(self) -> object:
        return unfitted_copy(self.model)

    def rules(
        self, schedule: Schedule, choosing: bool, n_jobs: int
    ) -> tuple[list[Rule], list[Note]]:
        """Its record in a window is what it earned there out of sample, in the earlier folds.

        So that the first window has one too, a rehearsal is fitted on two thirds of it.
        """
        notes, rules = check_model(self.model), []
        if choosing and (rehearsal := schedule.rehearsal()).plan.test.sizes[0]:
            try:
                rules += self._fitted(rehearsal, f"The rehearsal of {self.name}", 1)[0]
            except (DataError, FitError) as error:
                text = f"{self.name} had no score in the first fold. {error.problem}"
                notes.append(Note("warning", text))
        fitted, more = self._fitted(schedule, self.name, n_jobs)
        return rules + fitted, notes + more

    def _fitted(self, schedule: Schedule, name: str, n_jobs: int) -> tuple[list[Rule], list[Note]]:
        outcomes, notes = FoldLoop(_Fitting(self.model, name, schedule), schedule.plan).run(n_jobs)
        return [outcome.values for outcome in outcomes], notes


@dataclass(frozen=True, eq=False)
class _Fitting:
    """A fitted strategy in the fold loop. What it gives for a fold is a rule."""

    model: Any
    name: str
    schedule: Schedule

    def context(self, fold: Fold) -> FoldContext:
        return FoldContext()

    def fit(self, model: Any, fold: Fold) -> None:
        if isinstance(model, ForecastStrategy):
            model.kind = self.schedule.bars.terms.kind
        if isinstance(model, OptimizerStrategy):
            model.kind, universe = self.schedule.bars.terms.kind, self.schedule.bars.universe
            if universe is not None:
                model.members = tuple(
                    universe.columns[universe.iloc[self.schedule.closes(fold.number).start]]
                )
        model.fit(self.schedule.history(range(fold.train[0], fold.train[-1] + 1)))

    def update(self, model: Any, fold: Fold) -> None:
        """Strategies are fitted in every fold."""

    def predict(self, model: Any, fold: Fold) -> FoldResult:
        plan, closes = self.schedule.plan, self.schedule.closes(fold.number)
        name = f"{self.name} in {fold.describe(plan.axis)}"
        if type(model) is ForecastStrategy:  # each forecast is slow, and gets only its own past
            return FoldResult(
                Rule(name, partial(_weights, model, since=closes.start), closes, 1, model)
            )
        if type(model) is OptimizerStrategy:  # whose weights are fixed once it is fitted
            text = "The optimiser got only the assets with prices throughout each training window."
            notes = (Note("assumed", text),) if model.left_out_ else ()
            return FoldResult(Rule(name, model.weights, closes, 1, model), notes)
        cuts = max(_CUTS_IN_ALL_FOLDS // (len(plan) + 1), _FEWEST_CUTS)
        times, rebalances = self.schedule.bars.times, self.schedule.bars.rebalances
        due = np.arange(closes.start, closes.stop)
        due = due[(due == closes.start) | (rebalances is not None and rebalances[due])]
        ask = partial(_asked, model, self.schedule.bars.prices.iloc[:0], times[due])
        return FoldResult(Rule(name, ask, closes, cuts, model))


def _asked(model: Any, prices: pd.DataFrame, due: Times, history: object) -> object:
    """A fold's weights. One Series by asset is for the last row alone, so it is asked for anew
    at each time that is `due`, with the history up to then."""
    if not is_by_asset(given := _weights(model, history), prices):
        return given
    data = Dataset.of(history)
    due = due[due <= data.main.axis.times[-1]]
    rows = [_weights(model, data.until(cut)) for cut in positions_among(due, data.times)]
    return pd.DataFrame(rows, due).fillna(0.0).reindex(data.main.axis.times).ffill().bfill()


def inner_choices(model: object) -> dict[str, Any]:
    """What each `Tuned` in a fitted strategy chose. Several are told apart by their names."""
    tuned = [one for one in reachable(model, everything=True) if isinstance(one.value, Tuned)]
    chose = {
        one.name.lstrip("."): one.value.choice_ for one in tuned if "choice_" in vars(one.value)
    }
    return {
        f"{name} {key}" if len(chose) > 1 else key: value
        for name, choice in chose.items()
        for key, value in choice.items()
    }


def _weights(model: Any, history: object, **options: int) -> object:
    """Every call gets its own copy of the model, so that none can remember a later row."""
    return copy.deepcopy(model).weights(history, **options)
