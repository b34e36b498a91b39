"""Ask a fitted estimator whether its predictions depend on other rows than their own.

This is the audit's search, on one fold's test block and at a few cuts.
"""

import contextlib
import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.functions.diff import Cut, Reference, changed_rows
from backtest.audit.functions.search import Search
from backtest.audit.functions.subject import Subject
from backtest.audit.tolerance import as_matrix
from backtest.data import Array, Dataset, Flags, Ints, TimedTable, any_in_row, show_time
from backtest.errors import BacktestError, LeakageError
from backtest.evaluation.pipelines import steps_of
from backtest.splits.plan import Fold, Plan

_HISTORY_TIMES = 10_000
_REPEATS, _RARE_CUTS = 8, 10
_RANDOM = "its predictions are random. Seed it to have it checked"


class Probed(NamedTuple):
    needs_history: bool = False
    unchecked: str = ""
    """Why the probe could not decide."""


def folds_to_probe(plan: Plan, X: TimedTable) -> frozenset[int]:
    """The first, middle and last folds, and those in which a fill has work to do."""
    chosen = {0, len(plan) // 2, len(plan) - 1}
    missing = _rows_with_gaps(X)
    if missing.any():
        before = np.r_[0, missing.cumsum()]
        start, stop = plan.test.start, plan.test.stop
        first_time_stop = plan.axis.starts[plan.axis.positions[start] + 1]
        for end in (first_time_stop, stop - 1):  # where a forward and a backward fill reach out
            chosen.update(_a_few(np.flatnonzero(before[end] > before[start])))
    return frozenset(plan[at].number for at in chosen)


def probe(model: Any, method: str | None, X: TimedTable, fold: Fold) -> Probed:
    """Raise if later test rows change a prediction, and say whether earlier rows do.

    With no `method`, only a pipeline's transformers are tried.
    """
    with contextlib.suppress(Exception):  # a copy keeps the model's own random state as it is
        model = copy.deepcopy(model)
    *transformers, last = steps_of(model)
    if not (method or transformers):
        return Probed()
    steps = _Steps([*transformers, last] if method else transformers, method)
    test, axis = np.asarray(fold.test), X.axis
    first = axis.starts[max(axis.positions[test[0]] - _HISTORY_TIMES, 0)]
    alone = _search(steps, X.take(test))
    attached = _search(steps, X.take(np.r_[np.arange(first, test[0]), test]))
    if attached is None:
        if alone is None:
            return Probed()  # the loop reports the failure itself
        _read_ahead(steps, alone, _cuts(alone, len(test)))
        return Probed(unchecked="it fails when earlier rows are attached, so it was given none")
    if _is_random(attached, 1):
        needs_history = bool(method) and probe(model, None, X, fold).needs_history
        return Probed(needs_history, _RANDOM)
    interacting = _times_that_interact(steps, attached, fold.number)
    if alone and not interacting and _ends_as(attached, alone):
        return Probed(False, _read_ahead(steps, alone, _cuts(alone, len(test))))
    return Probed(True, _read_ahead(steps, attached, _cuts(attached, len(test)) + interacting))


@dataclass(frozen=True, eq=False)
class _Steps:
    """A pipeline as a function of X. It gives the estimator's input beside its output."""

    steps: list[tuple[str, Any]]
    method: str | None

    def __call__(self, table: Any) -> "Array | pd.DataFrame":
        transformers = self.steps[:-1] if self.method else self.steps
        for _, step in transformers:
            table = step.transform(table)
        stages = [as_matrix(table).copy()] if transformers else []
        if self.method:
            last = self.steps[-1][1]
            # Probabilities show a change that the predicted classes would hide.
            method = "predict_proba" if hasattr(last, "predict_proba") else self.method
            stages.append(as_matrix(getattr(last, method)(table)).copy())
        if len(stages) == 1:
            return stages[0]
        return pd.concat(map(pd.DataFrame, stages), axis=1, ignore_index=True)


def _search(steps: _Steps, rows: TimedTable) -> Search | None:
    try:
        return Search(Subject(steps, Dataset.of(rows), "The model"))
    except BacktestError:
        return None


def _read_ahead(steps: _Steps, search: Search, cuts: list[int]) -> str:
    """Raise if a step reads ahead. Return what kept that from being decided, if anything did."""
    search.try_cuts(cuts)
    if not search.suspects:
        return ""
    if _is_random(search, _REPEATS):
        return _RANDOM
    search.decide()
    if moved := search.moved():
        cut, data = next(iter(moved.values()))[0], search.subject.data
        raise LeakageError(
            f"The step {_culprit(steps, data, cut)} reads later test rows while it predicts: its "
            f"output up to {show_time(data.times[cut.position])} changes with the rows after that.",
            "Learn statistics in fit, and look only backward (shift(1), ffill, trailing windows).",
        )
    if search.unexplained or all(cut.outcome == "failed" for cut in search.cuts.values()):
        return "it fails on part of a test block"
    return "its predictions vary with the number of rows given" if search.changed() else ""


def _culprit(steps: _Steps, data: Dataset, cut: Cut) -> str:
    """The first step whose output the same future moves."""
    for at, (name, _) in enumerate(steps.steps[:-1]):
        subject = Subject(_Steps(steps.steps[: at + 1], None), data, name)
        if cut.future and (output := subject.attempt(data.last)):
            run = Reference(subject, output).altered((cut.position, cut.future), seed=0)
            if run and run.changes:
                return name
    return steps.steps[-1][0]


def _is_random(search: Search, repeats: int) -> bool:
    return any(search.reference.cut(search.last).outcome != "same" for _ in range(repeats))


def _ends_as(attached: Search, alone: Search) -> bool:
    """Whether the test rows get the same output with and without the rows before them."""
    own = alone.reference.output
    last_rows = attached.reference.output.frame.iloc[-len(own.frame) :]
    return not alone.reference.changes(own._replace(frame=last_rows), alone.last)


def _times_that_interact(steps: _Steps, search: Search, seed: int) -> list[int]:
    """Some of the positions whose outputs change when the rows are shuffled.

    One call so finds a step that looks at its neighbours on only a few rows.
    """
    table, output = search.subject.data.main, search.reference.output
    order = np.random.default_rng(seed).permutation(table.axis.n_rows)

    def shuffled(_: object) -> object:
        return (
            pd.DataFrame(steps(table.as_passed(order))).take(order.argsort()).reset_index(drop=True)
        )

    other = replace(search.subject, fn=shuffled).attempt(search.last)
    changes = search.reference.changes(other, search.last).values() if other else ()
    differ = np.any([changed_rows(change, len(order)) for change in changes], axis=0)
    positions = np.unique(output.positions[differ]) if changes else np.empty(0, int)
    return list(positions[:: max(1, len(positions) // _RARE_CUTS)].tolist())


def _cuts(search: Search, n_test: int) -> list[int]:
    """In the test block: near both ends, in the middle, and at some rows with gaps."""
    table = search.subject.data.main
    positions = table.axis.positions[-n_test:]
    first, last = int(positions[0]), int(positions[-1])
    at_gaps = _a_few(positions[_rows_with_gaps(table)[-n_test:]])
    return [
        cut for cut in (first, first + 1, (first + last) // 2, last - 1, *at_gaps) if first <= cut
    ]


def _a_few(places: Ints) -> list[int]:
    return list(places[:: max(1, len(places) // 3)][:4].tolist())


def _rows_with_gaps(X: TimedTable) -> Flags:
    return any_in_row(X.values.isna())
