"""Ask a fitted estimator whether its predictions depend on other rows than their own.

A step such as a backward fill reads later test rows, which is a leak. A step such as a rolling mean
reads earlier rows, which is honest, but it must then be given those rows. The probe tells the two
apart with the audit's search: it *cuts* one fold's test block short at a few times, and sees
whether the predictions before a cut change.

Only a few folds and cuts are tried, so a rare leak can be missed. A cut is a *position*, which
counts the distinct times of the rows being searched, and it is the last time that is kept. A *gap*
in this file is a missing value (NaN) in X, and not a missing period as it is elsewhere.
"""

import contextlib
import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.functions.diff import Reference, RunAtCut, changed_rows
from backtest.audit.functions.search import Search
from backtest.audit.functions.subject import Subject
from backtest.audit.tolerance import as_matrix
from backtest.data import Array, Dataset, Flags, Ints, TimedTable, any_in_row, show_time
from backtest.errors import BacktestError, LeakageError
from backtest.evaluation.pipelines import steps_of
from backtest.splits.plan import Fold, Plan

# The probe attaches at most this many earlier times to a test block, which bounds its cost.
_HISTORY_TIMES = 10_000
# A model that is only now and then random needs several runs to show it, before it is accused.
_REPEATS = 8
# About this many of the times at which rows interact get a cut of their own.
_RARE_CUTS = 10
# Of the folds or rows with NaN in X, at most this many are picked at a time. They are evenly spaced
# from the first, and need not reach the last.
_GAPS_TRIED = 4
_RANDOM = "its predictions are random. Seed it to have it checked"


class ProbeResult(NamedTuple):
    """What the probe learned of a model in which it found no leak."""

    needs_history: bool = False
    """Whether its predictions were seen to depend on other rows, so it must get earlier ones."""
    unchecked: str = ""
    """Why the probe could not decide, as a clause to follow "because". Otherwise it is empty."""


def folds_to_probe(plan: Plan, X: TimedTable, places: Iterable[int]) -> frozenset[int]:
    """The numbers of the folds at some places of a plan, and of some with NaN in their test rows.

    These are values of `Fold.number`, which differ from places in `plan` if it is part of a larger
    plan.
    """
    chosen = set(places)
    has_gap = _rows_with_gaps(X)
    if has_gap.any():
        n_gaps_before = np.r_[0, has_gap.cumsum()]
        start = plan.test.start
        # A forward fill reaches out of the block at its first time. A backward fill reads ahead at
        # any row but its last.
        after_first_time = plan.axis.starts[plan.axis.positions[start] + 1]
        last_row = plan.test.stop - 1
        for stop in (after_first_time, last_row):
            with_gaps = np.flatnonzero(n_gaps_before[stop] > n_gaps_before[start])
            chosen.update(_a_few(with_gaps))
    return frozenset(plan[at].number for at in chosen)


def probe(model: Any, method: str | None, X: TimedTable, fold: Fold) -> ProbeResult:
    """Raise `LeakageError` if later test rows change a prediction; say if earlier rows do.

    `model` is fitted, and X is the whole table. `method` names what to call on the last step. With
    None, only a pipeline's transformers are tried, and a model that has none passes untried. A
    model that fails on the test rows, both alone and after earlier rows, also gets the default
    result.
    """
    with contextlib.suppress(Exception):  # a copy keeps the model's own random state as it is
        model = copy.deepcopy(model)
    *transformers, last = steps_of(model)
    if not (method or transformers):
        return ProbeResult()
    steps = _PipelineCall([*transformers, last] if method else transformers, method)

    # The test block is tried alone, and with the rows before it attached.
    test = np.asarray(fold.test)
    first = X.axis.starts[max(X.axis.positions[test[0]] - _HISTORY_TIMES, 0)]
    alone = _search(steps, X.take(test))
    attached = _search(steps, X.take(np.r_[np.arange(first, test[0]), test]))
    if attached is None:
        if alone is None:
            return ProbeResult()  # the loop reports the failure itself
        _require_no_reading_ahead(steps, alone, _cuts(alone, len(test)))
        return ProbeResult(
            unchecked="it fails when earlier rows are attached, so it was given none"
        )
    if _is_random(attached, 1):
        # Its transformers may not be random, and they say whether it needs earlier rows.
        needs_history = bool(method) and probe(model, None, X, fold).needs_history
        return ProbeResult(needs_history, _RANDOM)

    interacting = _times_that_interact(steps, attached, fold.number)
    if alone and not interacting and _ends_as(attached, alone):
        unchecked = _require_no_reading_ahead(steps, alone, _cuts(alone, len(test)))
        return ProbeResult(needs_history=False, unchecked=unchecked)
    cuts = _cuts(attached, len(test)) + interacting
    unchecked = _require_no_reading_ahead(steps, attached, cuts)
    return ProbeResult(needs_history=True, unchecked=unchecked)


@dataclass(frozen=True, eq=False)
class _PipelineCall:
    """A pipeline as a function of X, which gives the estimator's input beside its output.

    With no transformers it gives only the output, and with no `method` only what the last
    transformer gives.
    """

    steps: list[tuple[str, Any]]
    method: str | None
    """What to call on the last step. None if all the steps are transformers."""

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
        if all(stage.dtype == float for stage in stages):
            return np.hstack(stages)
        return pd.concat(map(pd.DataFrame, stages), axis=1, ignore_index=True)


def _search(steps: _PipelineCall, rows: TimedTable) -> Search | None:
    """The audit's search of the steps, run once on all of `rows`; None if that run fails."""
    try:
        return Search(Subject(steps, Dataset.of(rows), "The model"))
    except BacktestError:
        return None


def _require_no_reading_ahead(steps: _PipelineCall, search: Search, cuts: list[int]) -> str:
    """Raise if a step reads past any of `cuts`, which are positions in the search's own rows.

    Return why that could not be decided, or "" if no such step was found. A change when the later
    rows are dropped is only a suspicion. The proof is a change when their values are altered.
    """
    search.try_cuts(cuts)
    if not search.suspects:
        return ""
    if _is_random(search, _REPEATS):
        return _RANDOM
    search.decide()
    cuts_by_column = search.moved()
    if cuts_by_column:
        cut = next(iter(cuts_by_column.values()))[0]
        data = search.subject.data
        raise LeakageError(
            f"The step {_culprit(steps, data, cut)} reads later test rows while it predicts: its "
            f"output up to {show_time(data.times[cut.position])} changes with the rows after that.",
            "Learn statistics in fit, and look only backward (shift(1), ffill, trailing windows).",
        )
    if search.unexplained or all(cut.outcome == "failed" for cut in search.cuts.values()):
        return "it fails on part of a test block"
    if search.changed():
        return "its predictions vary with the number of rows given"
    return ""


def _culprit(steps: _PipelineCall, data: Dataset, cut: RunAtCut) -> str:
    """The name of the first step whose output moves when the rows after a cut are altered.

    If no earlier step is seen to move, the last step is named without being tried.
    """
    for at, (name, _) in enumerate(steps.steps[:-1]):
        subject = Subject(_PipelineCall(steps.steps[: at + 1], None), data, name)
        output = subject.attempt(data.last) if cut.perturbation else None
        if cut.perturbation and output:
            run = Reference(subject, output).altered((cut.position, cut.perturbation), seed=0)
            if run and run.changes:
                return name
    return steps.steps[-1][0]


def _is_random(search: Search, repeats: int) -> bool:
    """Whether any of `repeats` more runs on the same rows fails or gives another output."""
    return any(search.reference.cut(search.last).outcome != "same" for _ in range(repeats))


def _ends_as(attached: Search, alone: Search) -> bool:
    """Whether the test rows get the same output with and without the rows before them."""
    own = alone.reference.output
    last_rows = attached.reference.output.frame.iloc[-len(own.frame) :]
    return not alone.reference.changes(own._replace(frame=last_rows), alone.last)


def _times_that_interact(steps: _PipelineCall, search: Search, seed: int) -> list[int]:
    """Some of the positions whose outputs change when the rows are shuffled, in two batches.

    A step that treats each row by itself has none. So two calls find a step that looks at a row's
    neighbours, or at a statistic of all the rows, even if it does that on only a few. The positions
    may lie before the test block. The list is also empty if the steps fail on the shuffled rows.
    """
    table = search.subject.data.main
    random = np.random.default_rng(seed)
    rows = random.permutation(table.axis.n_rows)
    # The rows of one time stay together, since a step may rightly compare them.
    batch_of_row = random.permutation(len(table.axis))[table.axis.positions[rows]] % 2
    batches = [rows[batch_of_row == batch] for batch in np.unique(batch_of_row)]
    order = np.concatenate(batches)

    def on_shuffled_rows(_: object) -> object:
        output = pd.concat(pd.DataFrame(steps(table.as_passed(batch))) for batch in batches)
        return output.take(order.argsort()).reset_index(drop=True)

    shuffled = replace(search.subject, fn=on_shuffled_rows).attempt(search.last)
    if not shuffled:
        return []
    changes = search.reference.changes(shuffled, search.last).values()
    if not changes:
        return []
    differs = np.any([changed_rows(change, len(order)) for change in changes], axis=0)
    positions = np.unique(search.reference.output.positions[differs])
    step = max(1, len(positions) // _RARE_CUTS)
    return list(positions[::step].tolist())


def _cuts(search: Search, n_test: int) -> list[int]:
    """The positions to cut the test block at: near both ends, in the middle, and at some NaN.

    The test block is the last `n_test` rows of the search's data. The list is unsorted, and may
    hold repeats and cuts with no later rows, which the search skips.
    """
    table = search.subject.data.main
    positions = table.axis.positions[-n_test:]
    first = int(positions[0])
    last = int(positions[-1])
    at_gaps = _a_few(positions[_rows_with_gaps(table)[-n_test:]])
    cuts = [first, first + 1, (first + last) // 2, last - 1, *at_gaps]
    return [cut for cut in cuts if cut >= first]


def _a_few(places: Ints) -> list[int]:
    """At most `_GAPS_TRIED` of `places`, evenly spaced from the first, and maybe not the last."""
    step = max(1, len(places) // (_GAPS_TRIED - 1))
    return list(places[::step][:_GAPS_TRIED].tolist())


def _rows_with_gaps(X: TimedTable) -> Flags:
    """For each row of X, whether any of its values is missing."""
    return any_in_row(X.values.isna())
