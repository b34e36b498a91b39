"""Take a checked problem through the loop, for each of the two kinds of model."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import finite_values, name_rows, name_some, one_series, require_variation
from backtest.engine.estimating import Estimating, predict_folds
from backtest.engine.forecasting import Forecasting, columns_ahead, forecast_folds
from backtest.engine.loop import fit_once
from backtest.engine.members import Member, members
from backtest.engine.planning import CheckedPlan, fitted_in
from backtest.engine.problem import Problem
from backtest.engine.rows import choice_rows, prediction_rows
from backtest.errors import DataError, SettingsError
from backtest.models.protocol import is_forecaster, model_name
from backtest.parallel import each
from backtest.stats.losses import PROBABILITY


class Run(NamedTuple):
    rows: pd.DataFrame
    choices: pd.DataFrame
    notes: list[str]


def forecast(model: Any, problem: Problem, checked: CheckedPlan) -> Run:
    found, notes = members(problem.y, problem.X, checked)
    if problem.X is not None:
        ahead = problem.known_ahead
        given = f"{name_some(ahead)}, taken as known ahead" if ahead else "no column"
        notes.append(
            f"{'' if problem.audited else 'X was taken as given. '}After each origin the "
            f"forecaster saw {given}; built-in models use no other columns."
        )
    if len(found) == 1:
        runs = [_forecast_member(model, problem, found[0])]
    else:
        jobs = problem.n_jobs if len(found) > 3 else 1  # with few series, their folds spread
        runs = each(partial(_forecast_member, model, problem), found, "series", jobs)
    notes += [note for one in runs for note in one.notes]
    if len(runs) == 1:
        return runs[0]._replace(notes=notes)
    rows = pd.concat(one.rows for one in runs)
    rows = rows.sort_values(["fold", "time"], kind="stable", ignore_index=True)
    return Run(rows, pd.concat((one.choices for one in runs), ignore_index=True), notes)


def _forecasting(model: Any, problem: Problem, member: Member) -> Forecasting:
    name = model_name(model) + ("" if member.id is None else f" on {member.id}")
    ahead = columns_ahead(member.X, problem.known_ahead)
    return Forecasting(model, name, member.y, member.X, problem.known_ahead, ahead, member.checked)


def _forecast_member(model: Any, problem: Problem, member: Member) -> Run:
    label, plan = "y" if member.id is None else f"The series {member.id}", member.checked.plan
    values = finite_values(member.y, label)
    require_variation(values, label)
    task = _forecasting(model, problem, member)
    predicted, outcomes, notes = forecast_folds(task, values, problem.refit, problem.n_jobs)
    rows = prediction_rows(plan, values, plan.train.stop - 1, predicted=predicted)
    chosen = choice_rows(plan, outcomes)
    if member.id is not None:
        one_id = pd.Index([member.id], tupleize_cols=False)
        rows.insert(3, "id", one_id.repeat(len(rows)))
        chosen["id"] = one_id.repeat(len(chosen))
    return Run(rows, chosen, notes)


def _estimating(model: Any, problem: Problem, checked: CheckedPlan) -> Estimating:
    y = one_series(problem.y)
    if y.dtype.kind in "iuf":
        finite_values(y)
    elif (missing := np.asarray(pd.isna(y))).any():
        raise DataError(
            f"y is missing at {name_rows(problem.axis.index, missing)}.", "Drop those rows."
        )
    require_variation(y)
    if checked.ends is None and not problem.allow_future:
        raise SettingsError(
            "An estimator's run must say when each label is known.",
            "Pass label_end=0 if y is known at its own row's time, label_end=5 if it looks 5 "
            "rows ahead, or a span or a Series of times; or let make_table measure it.",
        )
    classes = pd.Index(np.unique(y) if problem.method == "predict_proba" else [])
    return Estimating(model, model_name(model), y, problem.X, checked, problem.method, classes)


def estimate(model: Any, problem: Problem, checked: CheckedPlan) -> Run:
    task, plan = _estimating(model, problem, checked), checked.plan
    outcomes, notes = predict_folds(task, problem.refit, problem.n_jobs)
    values, classes = np.concatenate([outcome.values for outcome in outcomes]), task.classes
    predicted = {"predicted": values}
    if problem.method == "predict_proba":
        predicted = {
            "predicted": values[:, 1] if len(classes) == 2 else classes[values.argmax(axis=1)],
            **{f"{PROBABILITY}{name}": values[:, at] for at, name in enumerate(classes)},
        }
    if not problem.audited:
        notes.insert(0, "X and y were taken as given: how they were computed was not checked.")
    origins = plan.train.stop[fitted_in(plan, problem.refit)] - 1
    rows = prediction_rows(plan, task.y, origins, **predicted)
    return Run(rows, choice_rows(plan, outcomes), notes)


def fit_on(model: Any, problem: Problem, checked: CheckedPlan, first_row: int) -> Any:
    """A fresh model fitted on every row from `first_row` on; for many series, one for each."""
    if not is_forecaster(model):
        task = _estimating(model, problem, checked)
        return fit_once(task, range(first_row, problem.axis.n_rows))
    fitted = {}
    for member in members(problem.y, problem.X, checked)[0]:
        rows = range(
            min(int(member.rows.searchsorted(first_row)), len(member.y) - 1), len(member.y)
        )
        fitted[member.id] = fit_once(_forecasting(model, problem, member), rows)
    return fitted.get(None, fitted)
