"""The fold loop. Every model that this library scores, bar the batched ones, goes through it."""

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

from backtest.data import Flags, count
from backtest.errors import BacktestError, FitError, LeakageError, SettingsError, cause
from backtest.models.protocol import FoldContext, fresh, within
from backtest.notes import Note
from backtest.parallel import each
from backtest.splits.plan import Fold, Plan

_CHUNKS = 48
_REMEDY = "Fit the model on those rows by hand to see why, and correct it or the data."


class Restart(FitError):
    """A task has learned something that calls for running all its folds again."""


_NEVER_EXCUSED = (LeakageError, SettingsError, Restart)


class Outcome(NamedTuple):
    values: Any
    """What the model gave for the fold's test rows."""
    notes: tuple[Note, ...] = ()
    choice: Mapping[str, Any] | None = None
    """What the model chose while it fitted, if it chooses."""
    failure: BacktestError | None = None
    """In place of values, for a fold that was allowed to fail."""


class Task(Protocol):
    """What it means to fit and to predict, for one kind of model."""

    @property
    def model(self) -> Any: ...

    @property
    def name(self) -> str: ...

    def context(self, fold: Fold) -> FoldContext: ...

    def fit(self, model: Any, fold: Fold) -> None: ...

    def update(self, model: Any, fold: Fold) -> None: ...

    def predict(self, model: Any, fold: Fold) -> Outcome: ...


def run_folds(
    task: Task, plan: Plan, refit: int = 1, n_jobs: int = 1, may_fail: Flags | None = None
) -> tuple[list[Outcome], list[Note]]:
    """Fit a fresh model every `refit` folds and predict each. Return outcomes and notes.

    A fold that `may_fail` gives its error as its outcome, unless that is a leak or a bad setting.
    """
    size = refit * -(-len(plan) // (refit * _CHUNKS))
    chunks = [range(at, min(at + size, len(plan))) for at in range(0, len(plan), size)]
    outcomes: list[Outcome] = []
    warned: Counter[str] = Counter()
    work = partial(_run_chunk, task, plan, refit, may_fail)
    for done, messages in each(work, chunks, "folds", n_jobs):
        outcomes += done
        warned.update(messages)
    notes = list(dict.fromkeys(note for outcome in outcomes for note in outcome.notes))
    for message, times in warned.most_common(3):
        notes.append(Note("warning", f"{task.name} warned {count(times, 'time')}: {message}."))
    return outcomes, notes


def _run_chunk(
    task: Task, plan: Plan, refit: int, may_fail: Flags | None, chunk: range
) -> tuple[list[Outcome], list[str]]:
    outcomes: list[Outcome] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for at in chunk:
            fold = plan[at]
            try:
                with within(task.context(fold)):
                    if at % refit == 0 or outcomes[-1].failure:
                        model = fresh(task.model)
                        task.fit(model, fold)
                    else:
                        task.update(model, fold)
                    outcome = task.predict(model, fold)
                    outcomes.append(outcome._replace(choice=getattr(model, "choice_", None)))
            except (Exception, SystemExit) as error:
                origin = error.__cause__ if isinstance(error, BacktestError) else error
                failure = in_fold(error, task.name, fold, plan)
                if may_fail is None or not may_fail[at] or isinstance(failure, _NEVER_EXCUSED):
                    raise failure from origin
                outcomes.append(Outcome(None, failure=failure))
    return outcomes, [cause(warning.message) for warning in caught]  # type: ignore[arg-type]


def fit_once(task: Task, rows: range) -> Any:
    """A fresh model fitted on some rows, with nothing to test."""
    fold, model = Fold(0, rows, range(0)), fresh(task.model)
    with on_latest(task.name, task.context(fold)):
        task.fit(model, fold)
    return model


@contextmanager
def on_latest(name: str, context: FoldContext) -> Iterator[None]:
    try:
        with within(context), warnings.catch_warnings(action="ignore"):  # the folds have said them
            yield
    except BacktestError as error:
        error.within(f"{name} failed on the latest data.")
        raise
    except Exception as error:
        raise FitError(f"{name} failed on the latest data: {cause(error)}.", _REMEDY) from error


def in_fold(error: BaseException, name: str, fold: Fold, plan: Plan) -> BacktestError:
    """The error again, saying which model and which fold."""
    where = fold.describe(plan.axis)
    if isinstance(error, BacktestError):
        verb = "leaks" if isinstance(error, LeakageError) else "failed"
        return error.within(f"{name} {verb} in {where}.")
    return FitError(f"{name} failed in {where}: {cause(error)}.", _REMEDY)
