"""The fold loop. Every model that this library scores, bar the batched ones, goes through it."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from backtest.data import Flags, Floats, Ints, pluralise
from backtest.errors import BacktestError, FitError, LeakageError, SettingsError, describe_error
from backtest.evaluation.spot_checks import SpotChecks, spot_checks_of_run
from backtest.models.protocol import FoldContext, clone_model, fold_context
from backtest.notes import Note
from backtest.parallel import parallel_map
from backtest.splits.plan import Fold, Plan

# The folds go to workers, and to the progress bar, in about this many chunks.
N_CHUNKS = 48
# A model may warn in every fold. Its commonest few warnings become notes.
_MOST_WARNINGS = 3


class Restart(FitError):
    """A runner has learned something that calls for running all its folds again."""


# No fallback stands in for these, since they say that the run itself is wrong.
_NEVER_EXCUSED = (LeakageError, SettingsError, Restart)


class FoldResult(NamedTuple):
    """What one fold gave: predictions, a failure, or just the fitted model."""

    values: Any
    """What the model gave for the fold's test rows."""
    notes: tuple[Note, ...] = ()
    quantiles: Floats | None = None
    """Those of the model's own."""
    choice: Mapping[str, Any] | None = None
    """What the model chose while it fitted, if it chooses."""
    failure: BacktestError | None = None
    """In place of values, for a fold that was allowed to fail."""
    model: Any = None
    """In place of values, for a fold that was only fitted."""


class FoldRunner(Protocol):
    """What it means to fit and to predict in one fold, for one kind of model."""

    @property
    def model(self) -> Any: ...

    @property
    def name(self) -> str: ...

    def context(self, fold: Fold) -> FoldContext:
        """What the model may ask about the fold."""

    def fit(self, model: Any, fold: Fold) -> None:
        """Fit a fresh model on the fold's training rows."""

    def update(self, model: Any, fold: Fold) -> None:
        """Show a model of an earlier fold this fold's history, and keep its parameters."""

    def predict(self, model: Any, fold: Fold) -> FoldResult:
        """Predict the fold's test rows."""


PredictAtOnce = Callable[[Any, Plan], list[FoldResult] | None]
"""Takes a fitted model and some later folds that its fit serves, and predicts them all in one go,
without changing the model. It returns None if they must be taken one at a time."""


def results_by_fold(folds: Plan, values: Any, quantiles: Floats | None = None) -> list[FoldResult]:
    """Share out predictions that lie end to end, one for each test row of the folds."""
    stops = folds.test.sizes.cumsum().tolist()
    results = []
    for rows in map(slice, [0, *stops], stops):
        own_quantiles = None if quantiles is None else quantiles[rows]
        results.append(FoldResult(values[rows], quantiles=own_quantiles))
    return results


def fitted_in(n_folds: int, refit: int, firsts: Ints | int = 0) -> Ints:
    """For each fold, the fold whose fit serves it. With `refit=3`: 0, 0, 0, 3, 3, 3 and so on.

    Where the folds of several series follow one another, each series counts from its own first
    fold. `firsts` then has, for each fold, the first fold of its series.
    """
    folds = np.arange(n_folds)
    return np.asarray(folds - (folds - firsts) % refit)


@dataclass(frozen=True, eq=False)
class FoldLoop:
    """Fit a fresh model every `refit` folds, and predict each fold."""

    runner: FoldRunner
    plan: Plan
    refit: int = 1
    may_fail: Flags | None = None
    """For each fold, whether it gives its error as its outcome. With None, no fold does. A leak, a
    bad setting and a `Restart` are always raised."""
    only_fits: bool = False
    """Whether to keep each fitted model, and predict nothing."""
    fitted: Any = None
    """The model that an earlier run kept, for a plan of that one fold."""
    in_order: bool = False
    """Whether the folds run one after another in this process, as each needs the one before."""
    at_once: PredictAtOnce | None = None
    spot_checks: SpotChecks = field(default_factory=spot_checks_of_run)

    def run(self, n_jobs: int = 1) -> tuple[list[FoldResult], list[Note]]:
        """Return each fold's outcome in the plan's order, and the notes of all of them.

        Each note comes once. Of the Python warnings raised in the folds, the commonest few become
        notes and the rest are dropped.
        """
        n_folds = len(self.plan)
        # A chunk is a whole number of fits with the folds that they serve, so it begins with a fit.
        size = self.refit * math.ceil(n_folds / (self.refit * N_CHUNKS))
        if self.in_order:
            size = n_folds
        chunks = [range(at, min(at + size, n_folds)) for at in range(0, n_folds, size)]
        outcomes: list[FoldResult] = []
        warned: list[str] = []
        for done, messages in parallel_map(self._run_chunk, chunks, "folds", n_jobs):
            outcomes += done
            warned += messages
        notes = list(dict.fromkeys(note for outcome in outcomes for note in outcome.notes))
        return outcomes, notes + notes_on_warnings(self.runner.name, warned)

    def _run_chunk(self, chunk: range) -> tuple[list[FoldResult], list[str]]:
        """Run some consecutive folds. Return their outcomes, and the warnings that they raised."""
        outcomes: list[FoldResult] = []
        with recorded_warnings() as messages:
            for first in range(0, len(chunk), self.refit):
                outcomes += self._run_one_fit(chunk[first : first + self.refit])
        return outcomes, messages

    def _run_one_fit(self, served: range) -> list[FoldResult]:
        """Run the folds that one fit serves. After a failure, the next of them is fitted anew."""
        runner = self.runner
        outcomes: list[FoldResult] = []
        for at in served:
            fold = self.plan[at]
            needs_a_fit = not outcomes or outcomes[-1].failure is not None
            later: list[FoldResult] = []
            try:
                with fold_context(runner.context(fold)), self.spot_checks.during_a_fold():
                    if self.fitted is not None:
                        model = self.fitted
                    elif needs_a_fit:
                        model = clone_model(runner.model)
                        runner.fit(model, fold)
                    else:
                        runner.update(model, fold)
                    outcome = self._outcome(model, fold)
                    if at == served.start:
                        later = self._predicted_at_once(model, served[1:])
            except (Exception, SystemExit) as error:  # a model may call sys.exit
                outcome = self._excused(error, at)
            outcomes.append(outcome)
            if later and outcome.choice:
                later = [one._replace(choice=outcome.choice) for one in later]
            if later:
                return outcomes + later
        return outcomes

    def _predicted_at_once(self, model: Any, folds: range) -> list[FoldResult]:
        """Return an outcome for each of these folds, or none if they must go one at a time."""
        if self.at_once is None or not folds:
            return []
        with suppress(Exception):  # one at a time, the failure will come in the fold that has it
            return self.at_once(model, self.plan.take(np.arange(folds.start, folds.stop))) or []
        return []

    def _outcome(self, model: Any, fold: Fold) -> FoldResult:
        if self.only_fits:
            return FoldResult(None, model=model)
        outcome = self.runner.predict(model, fold)
        return outcome._replace(choice=getattr(model, "choice_", None))

    def _excused(self, error: BaseException, at: int) -> FoldResult:
        """Return a fold's error as its outcome if the fold may fail, and raise it otherwise.

        `at` is the fold's place in the plan. The errors of `_NEVER_EXCUSED` are always raised.
        """
        original = error.__cause__ if isinstance(error, BacktestError) else error
        failure = in_fold(error, self.runner.name, self.plan[at], self.plan)
        may_fail = self.may_fail is not None and self.may_fail[at]
        if not may_fail or isinstance(failure, _NEVER_EXCUSED):
            raise failure from original
        return FoldResult(None, failure=failure)


@contextmanager
def recorded_warnings() -> Iterator[list[str]]:
    """Keep Python's warnings from being shown. When the block ends, the list has their texts."""
    messages: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield messages
    messages += [describe_error(warning.message) for warning in caught]  # type: ignore[arg-type]


def notes_on_warnings(name: str, messages: Iterable[str]) -> list[Note]:
    """Return a note for each of the commonest few warnings of a model."""
    notes = []
    for message, times in Counter(messages).most_common(_MOST_WARNINGS):
        notes.append(Note("warning", f"{name} warned {pluralise(times, 'time')}: {message}."))
    return notes


def in_fold(error: BaseException, name: str, fold: Fold, plan: Plan) -> BacktestError:
    """Return the error as one of ours, which says in which model and which fold it arose."""
    where = f"in {fold.describe(plan.axis)}"
    if not len(fold.test):
        where = f"on the latest data, {where}"
    if isinstance(error, BacktestError):
        verb = "leaks" if isinstance(error, LeakageError) else "failed"
        return error.within(f"{name} {verb} {where}.")
    return FitError(
        f"{name} failed {where}: {describe_error(error)}.",
        "Fit the model on those rows by hand to see why, and correct it or the data.",
    )
