"""`evaluate`: check the inputs, plan the folds, and run the model through them."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.engine.estimating import Estimating, predict_folds
from backtest.engine.evaluation import Evaluation
from backtest.engine.forecasting import Forecasting, columns_ahead, forecast_folds
from backtest.engine.loop import fit_once
from backtest.engine.members import Member, members
from backtest.engine.planning import CheckedPlan, fitted_in
from backtest.engine.problem import Problem
from backtest.engine.rows import choice_rows, prediction_rows
from backtest.engine.state import check_model
from backtest.errors import DataError, SettingsError
from backtest.frames import Data, finite_values, name_rows, name_some, one_series, require_variation
from backtest.models.baselines import Naive
from backtest.models.protocol import is_forecaster, model_name
from backtest.parallel import each
from backtest.splits.purged import LabelEnd
from backtest.stats.losses import PROBABILITY


class _Run(NamedTuple):
    rows: pd.DataFrame
    choices: pd.DataFrame
    notes: list[str]


def evaluate(
    model: Any,
    y: Data,
    X: Data = None,
    *,
    cv: Any,
    label_end: "LabelEnd | None" = None,
    known_ahead: Iterable[Hashable] = (),
    refit: int = 1,
    method: str = "predict",
    allow_future: bool = False,
    n_jobs: int = 1,
) -> Evaluation:
    """Fit a fresh copy of `model` in each fold, and keep its out-of-sample predictions.

    Parameters
    ----------
    model
        A forecaster (`fit` and `forecast`) or a scikit-learn estimator.
    y, X
        The target and the features, row for row; or, as y, a table from `make_table`. A
        forecaster is run on each series of a wide frame or a panel; an estimator on all rows.
    cv
        Any splitter that trains only on the past.
    label_end
        When each row's label is known, as in `Purged`. An estimator's run must say.
    known_ahead
        The columns of X whose test rows a forecaster may see, such as a calendar.
    refit
        Fit anew every this many folds. In between, a forecaster is updated.
    method
        "predict", or "predict_proba" for class probabilities.
    allow_future
        Admit a splitter that trains on later rows, such as K-fold. The result says so.
    n_jobs
        How many processes share the folds or the series; -1 for one per core.

    Raises
    ------
    LeakageError
        If the splitter or a step of the model would see the future.

    Examples
    --------
    >>> from backtest import AR, ExpandingWindow, load_sample
    >>> result = evaluate(AR(9), load_sample("sunspots"), cv=ExpandingWindow(50))
    >>> round(result.score("rmse"), 2)
    16.39
    """
    problem = Problem.of(y, X, label_end, known_ahead, refit, method, allow_future, n_jobs)
    problem.require_usable(model)
    return run(model, problem, problem.plan(cv, unbroken=is_forecaster(model)), model_name(cv))


def run(model: Any, problem: Problem, checked: CheckedPlan, cv: str) -> Evaluation:
    """Evaluate a model on folds that are already planned. `cv` names their splitter."""
    notes, forecasts = check_model(model), is_forecaster(model)
    done = (_forecast if forecasts else _estimate)(model, problem, checked)
    horizon = int(done.rows["horizon"].max()) if forecasts else 1
    settings: dict[str, Any] = {"model": model_name(model), "cv": cv, "refit": problem.refit}
    if (label_end := problem.label_end) is not None:
        settings["label_end"] = "<times>" if isinstance(label_end, pd.Series) else label_end
    for name in ("known_ahead", "allow_future"):
        settings |= {name: getattr(problem, name)} if getattr(problem, name) else {}
    return Evaluation(
        model=model_name(model),
        forecasts=forecasts,
        predictions=done.rows,
        folds=checked.plan.table(),
        choices=done.choices,
        overlap=max(horizon, checked.label_reach),
        _classifies=not forecasts and _classifies(model, problem.y),
        _problem=replace(problem, y=problem.y.copy(), X=None),
        _plan=checked,
        _naive_mae=done.rows.pop("naive_mae").to_numpy(),
        notes=tuple(dict.fromkeys([*checked.notes, *problem.audited, *notes, *done.notes])),
        settings=settings | {"data": problem.fingerprint},
    )


def naive_baseline(other: Evaluation) -> Evaluation:
    """The same folds with no model: the last value, or the training mean or class shares."""
    problem, cv = replace(other._problem, known_ahead=(), n_jobs=1), other.settings["cv"]
    if other.forecasts:
        return run(Naive(), problem, other._plan, cv)
    from sklearn.dummy import DummyClassifier, DummyRegressor

    dummy = DummyClassifier() if other._classifies else DummyRegressor()
    result = run(dummy, replace(problem, X=np.zeros((len(problem.y), 1))), other._plan, cv)
    return replace(result, model="the class shares" if other._classifies else "the training mean")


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


def _forecast(model: Any, problem: Problem, checked: CheckedPlan) -> _Run:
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
    return _Run(rows, pd.concat((one.choices for one in runs), ignore_index=True), notes)


def _forecasting(model: Any, problem: Problem, member: Member) -> Forecasting:
    name = model_name(model) + ("" if member.id is None else f" on {member.id}")
    ahead = columns_ahead(member.X, problem.known_ahead)
    return Forecasting(model, name, member.y, member.X, problem.known_ahead, ahead, member.checked)


def _forecast_member(model: Any, problem: Problem, member: Member) -> _Run:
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
    return _Run(rows, chosen, notes)


def _estimating(model: Any, problem: Problem, checked: CheckedPlan) -> Estimating:
    y = one_series(problem.y)
    if y.dtype.kind in "iuf":
        finite_values(y)
    elif (missing := np.asarray(pd.isna(y))).any():
        raise DataError(
            f"y is missing at {name_rows(problem.axis.index, missing)}. Drop those rows."
        )
    require_variation(y)
    if checked.ends is None and not problem.allow_future:
        raise SettingsError(
            "An estimator's run must say when each label is known. Pass label_end=0 if y is known "
            "at its own row's time, label_end=5 if it looks 5 rows ahead, or a span or a Series "
            "of times; or let make_table measure it."
        )
    classes = pd.Index(np.unique(y) if problem.method == "predict_proba" else [])
    return Estimating(model, model_name(model), y, problem.X, checked, problem.method, classes)


def _estimate(model: Any, problem: Problem, checked: CheckedPlan) -> _Run:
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
    return _Run(rows, choice_rows(plan, outcomes), notes)


def _classifies(model: Any, y: Data) -> bool:
    if np.asarray(y).dtype.kind not in "biuf" or hasattr(model, "predict_proba"):
        return True
    tags = model.__sklearn_tags__() if hasattr(type(model), "__sklearn_tags__") else None
    return getattr(tags, "estimator_type", None) == "classifier"
