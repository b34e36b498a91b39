"""`evaluate`: check the inputs, plan the folds, and run the model through them."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Frame, TableLike
from backtest.engine.evaluation import Evaluation
from backtest.engine.planning import CheckedPlan
from backtest.engine.prefitted import check_model
from backtest.engine.problem import Problem
from backtest.engine.running import estimate, forecast
from backtest.engine.steps import steps_of
from backtest.leakage.table import CheckedTable
from backtest.models.baselines import Naive
from backtest.models.protocol import is_forecaster, model_name
from backtest.splits.purged import LabelEnd


def evaluate(
    model: Any,
    y: TableLike | CheckedTable,
    X: TableLike | None = None,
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
        In a long table of `unique_id`, `ds` and `y`, any further columns are X.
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
    done = (forecast if forecasts else estimate)(model, problem, checked)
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
        _classifies=not forecasts and _classifies(model, problem.y.values),
        _classes=done.classes,
        _problem=replace(
            problem, y=problem.y.take(np.arange(problem.axis.n_rows)).on(problem.axis), X=None
        ),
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
    nothing = problem.y.beside(np.zeros((problem.axis.n_rows, 1)), "X")
    result = run(dummy, replace(problem, X=nothing), other._plan, cv)
    return replace(result, model="the class shares" if other._classifies else "the training mean")


def _classifies(model: Any, y: Frame) -> bool:
    if np.asarray(y).dtype.kind not in "biuf" or hasattr(model, "predict_proba"):
        return True
    model = steps_of(model, fitted=False)[-1][1]
    tags = model.__sklearn_tags__() if hasattr(type(model), "__sklearn_tags__") else None
    return getattr(tags, "estimator_type", None) == "classifier"
