"""Take an estimator through the folds of a table, and gather the predictions."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Floats, Ints
from backtest.engine.estimating import Estimating, class_columns, estimator_task, predict_folds
from backtest.engine.intervals import Errors, error_quantiles, interval_notes
from backtest.engine.linear import linear_predictions
from backtest.engine.loop import Outcome
from backtest.engine.planning import CheckedPlan, fitted_in
from backtest.engine.problem import Problem
from backtest.engine.running import Predictions
from backtest.errors import BacktestError
from backtest.notes import Note
from backtest.splits.plan import Plan, Windows
from backtest.splits.purged import purge
from backtest.stats.coverage import column_names


def estimate(
    model: Any, problem: Problem, checked: CheckedPlan, batch: Floats | None = None
) -> Predictions:
    """Each row comes with its features, so its horizon is one step, however old the fit is.

    `batch` is what the kernel made for this model along with others.
    """
    task, plan, axis = estimator_task(model, problem, checked), checked.plan, problem.axis
    (rows, folds), classes = plan.test.flatten(), task.classes
    batch = linear_predictions(problem, [model], checked)[0] if batch is None else batch
    due = np.arange(len(plan))
    if batch is not None:  # the loop takes all the folds that share a fit, or none of them
        sources = fitted_in(plan, problem.refit)
        due = due[np.isin(sources, sources[folds[~np.isfinite(batch)]])]
    outcomes, failures, notes = _in_the_loop(task, problem, due)
    values = np.concatenate([outcome.values for outcome in outcomes.values()] or [np.empty(0)])
    if batch is not None:
        looped, values = values, batch.copy()
        values[np.isin(folds, due)] = looped
    if not problem.audited:
        text = "X and y were taken as given: how they were computed was not checked."
        notes.insert(0, Note("unchecked", text))

    columns = {
        "fold": folds,
        **({} if plan.paths is None else {"path": plan.paths}),
        "origin": axis.times.take(np.maximum(axis.positions[rows] - 1, 0)),
        "time": axis.at(rows),
        **({"id": axis.ids.take(rows)} if axis.is_panel else {}),
        "horizon": np.ones(len(rows), int),
        "actual": np.asarray(task.y.values)[rows],
        "predicted": values,
        **({} if problem.fallback is None else {"fallback": np.isin(folds, list(failures))}),
    }
    if len(classes):
        columns |= class_columns(values, classes)
    if problem.quantiles:
        errors = estimator_errors(problem, checked, rows, values)
        errors = _rehearsed(model, problem, checked).joined(errors)
        series, origins = axis.id_codes[0][rows], axis.positions[rows] - 1
        spread = error_quantiles(
            errors,
            Errors(series, 0 * rows + checked.label_reach, origins, values),
            problem.quantiles,
        )
        columns |= dict(zip(column_names(problem.quantiles), values + spread.T, strict=True))
        notes += interval_notes(spread)
    choices = [{"fold": at, **one.choice} for at, one in outcomes.items() if one.choice]
    replaced = [{"fold": at, "error": str(error.problem)} for at, error in failures.items()]
    tables = pd.DataFrame(columns, copy=False), pd.DataFrame(choices), pd.DataFrame(replaced)
    return Predictions(*tables, notes, classes if len(classes) else None)


def _in_the_loop(
    task: Estimating, problem: Problem, due: Ints
) -> tuple[dict[int, Outcome], dict[int, BacktestError], list[Note]]:
    """The outcomes of some folds, and the failures that the fallback made good."""
    if not len(due):
        return {}, {}, []
    plan, may_fail = task.checked.plan, np.full(len(due), problem.fallback is not None)
    own = replace(task, checked=task.checked._replace(plan=plan.take(due)))
    made, notes = predict_folds(own, problem.refit, problem.n_jobs, may_fail)
    outcomes = dict(zip(due.tolist(), made, strict=True))
    if failures := {at: one.failure for at, one in outcomes.items() if one.failure}:
        failed = task.checked._replace(plan=plan.take(np.array(list(failures))))
        redone, more = predict_folds(estimator_task(problem.fallback, problem, failed), 1, 1)
        outcomes, notes = outcomes | dict(zip(failures, redone, strict=True)), notes + more
    return outcomes, failures, notes


def estimator_errors(problem: Problem, checked: CheckedPlan, rows: Ints, values: Floats) -> Errors:
    """An error is known once its label is, and overlaps others as far as that reaches."""
    known_at = np.asarray(checked.ends)[rows]
    errors = np.asarray(problem.y.values, dtype=float)[rows] - values
    return Errors(problem.axis.id_codes[0][rows], 0 * rows + checked.label_reach, known_at, errors)


def _rehearsed(model: Any, problem: Problem, checked: CheckedPlan) -> Errors:
    """The errors on the last third of the first training window, after a fit on the rest."""
    axis, train = problem.axis, checked.plan.train
    first, last = axis.positions[[train.start[0], train.stop[0] - 1]]
    split = axis.starts[[first + 2 * (last + 1 - first) // 3]]
    plan = Plan(axis, Windows(train.start[:1], split), Windows(split, train.stop[:1]))
    rows, values = np.empty(0, int), np.empty(0)
    ends = np.asarray(checked.ends)
    if plan.train.sizes[0] and ends[train.start[0]] < axis.positions[split[0]]:
        plan = purge(plan, ends, 0)
        task = estimator_task(model, problem, checked._replace(plan=plan))
        [outcome], _ = predict_folds(task, 1, 1, np.ones(1, bool))
        if not outcome.failure:
            rows, values = plan.test.array(0), outcome.values
    return estimator_errors(problem, checked, rows, values)
