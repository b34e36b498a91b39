"""Take a checked problem through the loop, for forecasters and for estimators."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import (
    Array,
    Floats,
    Ints,
    finite_values,
    name_rows,
    name_some,
    one_series,
    require_variation,
)
from backtest.engine.estimating import Estimating, predict_folds
from backtest.engine.forecasting import Forecasting, forecast_folds, gap_notes
from backtest.engine.loop import Outcome, fit_once
from backtest.engine.members import Member, members
from backtest.engine.planning import CheckedPlan, fitted_in
from backtest.engine.problem import Problem
from backtest.errors import DataError, SettingsError
from backtest.models.protocol import is_forecaster, model_name
from backtest.notes import Note
from backtest.parallel import each
from backtest.splits.plan import Plan

_MOST_GAP_NOTES = 3


class Predictions(NamedTuple):
    rows: pd.DataFrame
    choices: pd.DataFrame
    notes: list[Note]
    classes: "pd.Index[Any] | None" = None
    """The classes whose probabilities are the last columns of `rows`."""


def forecast(model: Any, problem: Problem, checked: CheckedPlan) -> Predictions:
    found, notes = members(problem.y, problem.X, checked)
    if problem.X is not None:
        ahead = problem.known_ahead
        given = f"{name_some(ahead)}, taken as known ahead" if ahead else "no column"
        text = (
            f"{'' if problem.audited else 'X was taken as given. '}After each origin the "
            f"forecaster saw {given}; built-in models use no other columns."
        )
        notes.append(Note("assumed", text))
    with_gaps = [member for member in found if member.y.axis.has_gaps][:_MOST_GAP_NOTES]
    notes += [note for member in with_gaps for note in gap_notes(member.y.axis, member.name)]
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
    return Predictions(rows, pd.concat((one.choices for one in runs), ignore_index=True), notes)


def _forecasting(model: Any, problem: Problem, member: Member) -> Forecasting:
    name = model_name(model) + ("" if member.id is None else f" on {member.id}")
    return Forecasting(model, name, member.y, member.X, problem.known_ahead, member.checked)


def _forecast_member(model: Any, problem: Problem, member: Member) -> Predictions:
    plan, values = member.checked.plan, finite_values(member.y.values, member.name)
    require_variation(values, member.name)
    task = _forecasting(model, problem, member)
    predicted, outcomes, notes = forecast_folds(task, values, problem.refit, problem.n_jobs)
    rows = _prediction_rows(plan, values, plan.train.stop - 1, {"predicted": predicted})
    chosen = _choice_rows(plan, outcomes)
    if member.id is not None:
        one_id = pd.Index([member.id], tupleize_cols=False)
        rows.insert(3, "id", one_id.repeat(len(rows)))
        chosen["id"] = one_id.repeat(len(chosen))
    return Predictions(rows, chosen, notes)


def _estimating(model: Any, problem: Problem, checked: CheckedPlan) -> Estimating:
    y = one_series(problem.y.values)
    if y.dtype.kind in "iuf":
        finite_values(y)
    elif (missing := y.isna().to_numpy()).any():
        raise DataError(f"y is missing at {name_rows(y.index, missing)}.", "Drop those rows.")
    require_variation(y)
    if checked.ends is None and not problem.allow_future:
        raise SettingsError(
            "An estimator's run must say when each label is known.",
            "Pass label_end=0 if y is known at its own row's time, label_end=5 if it looks 5 rows "
            "ahead, or a span or a Series of times; or let make_table measure it.",
        )
    classes = pd.Index(np.unique(y) if problem.method == "predict_proba" else [])
    X = problem.features_for(model)
    return Estimating(model, model_name(model), problem.y, X, checked, problem.method, classes)


def estimate(model: Any, problem: Problem, checked: CheckedPlan) -> Predictions:
    task, plan = _estimating(model, problem, checked), checked.plan
    outcomes, notes = predict_folds(task, problem.refit, problem.n_jobs)
    values, classes = np.concatenate([outcome.values for outcome in outcomes]), task.classes
    predicted = {"predicted": values}
    if len(classes):
        predicted = {
            "predicted": values[:, 1] if len(classes) == 2 else classes[values.argmax(axis=1)],
            **{f"probability_{name}": values[:, at] for at, name in enumerate(classes)},
        }
    if not problem.audited:
        text = "X and y were taken as given: how they were computed was not checked."
        notes.insert(0, Note("unchecked", text))
    origins = plan.train.stop[fitted_in(plan, problem.refit)] - 1
    rows = _prediction_rows(plan, np.asarray(task.y.values), origins, predicted)
    return Predictions(rows, _choice_rows(plan, outcomes), notes, classes if len(classes) else None)


def fit_on(model: Any, problem: Problem, checked: CheckedPlan, first_row: int) -> Any:
    """A fresh model fitted on every row from `first_row` on; for many series, one for each."""
    if not is_forecaster(model):
        task = _estimating(model, problem, checked)
        return fit_once(task, range(first_row, problem.axis.n_rows))
    fitted = {}
    for member in members(problem.y, problem.X, checked)[0]:
        size = len(member.rows)
        rows = range(min(int(member.rows.searchsorted(first_row)), size - 1), size)
        fitted[member.id] = fit_once(_forecasting(model, problem, member), rows)
    return fitted.get(None, fitted)


def _prediction_rows(
    plan: Plan, y: Array, origins: Ints, predicted: dict[str, Any]
) -> pd.DataFrame:
    """One row per test row. `origins` holds the last row that each fold's model saw."""
    axis = plan.axis
    rows, folds = plan.test.flatten()
    columns = {
        "fold": folds if plan.numbers is None else plan.numbers[folds],
        **({} if plan.paths is None else {"path": plan.paths}),
        "origin": axis.at(origins[folds]),
        "time": axis.at(rows),
        **({"id": axis.ids.take(rows)} if axis.is_panel else {}),
        "horizon": axis.periods[rows] - axis.periods[origins][folds],
        "actual": y[rows],
        **predicted,
        "naive_mae": _naive_mae(plan, y)[folds],
    }
    return pd.DataFrame(columns, copy=False)


def _choice_rows(plan: Plan, outcomes: list[Outcome]) -> pd.DataFrame:
    chosen = [(plan[at].number, o.choice) for at, o in enumerate(outcomes) if o.choice]
    return pd.DataFrame([{"fold": fold, **choice} for fold, choice in chosen])


def _naive_mae(plan: Plan, y: Array) -> Floats:
    """Each training window's mean absolute change from one period to the next, within ids."""
    if y.dtype.kind not in "biuf":
        return np.full(len(plan), np.nan)
    axis = plan.axis
    table = pd.DataFrame({"y": y.astype(float), "period": axis.periods})
    steps = table.groupby(axis.ids, observed=True).diff() if axis.is_panel else table.diff()
    changes = steps["y"].abs().to_numpy()
    known = ~np.isnan(changes) & ((steps["period"].to_numpy() == 1) | (axis.frequency is None))
    total, number = (np.r_[0, np.cumsum(x)] for x in (np.where(known, changes, 0), known))
    second_time = np.minimum(axis.starts[axis.positions[plan.train.start] + 1], plan.train.stop)
    sums, sizes = (x[plan.train.stop] - x[second_time] for x in (total, number))
    for fold in plan.train.holes:
        rows = plan.train.array(fold)
        inside = rows[known[rows] & np.isin(axis.positions[rows] - 1, axis.positions[rows])]
        sums[fold], sizes[fold] = changes[inside].sum(), len(inside)
    return np.asarray(sums / np.where(sizes > 0, sizes, np.nan))
