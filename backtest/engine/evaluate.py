"""`evaluate`: check the inputs, plan the folds, and run the model through them."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Floats, TableLike, count, fingerprint
from backtest.engine.evaluation import Evaluation
from backtest.engine.planning import CheckedPlan
from backtest.engine.prefitted import check_model
from backtest.engine.problem import Problem
from backtest.engine.running import forecast
from backtest.engine.steps import classifies
from backtest.engine.tabular import estimate
from backtest.leakage.table import CheckedTable
from backtest.models.baselines import Naive
from backtest.models.libraries import adapted
from backtest.models.protocol import is_forecaster, model_name
from backtest.notes import Note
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
    quantiles: Iterable[float] | None = None,
    sample_weight: TableLike | None = None,
    fallback: Any = None,
    allow_future: bool = False,
    n_jobs: int = 1,
) -> Evaluation:
    """Fit a fresh copy of `model` in each fold, and keep its out-of-sample predictions.

    Parameters
    ----------
    model
        A forecaster (`fit` and `forecast`), a scikit-learn estimator, or a model of statsforecast,
        sktime, skforecast or pmdarima.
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
    quantiles
        Such as [0.05, 0.95], for the columns q0.05 and q0.95. They are the model's own if it has
        any, and otherwise come from its earlier errors at the same horizon.
    sample_weight
        One weight for each row, for fitting. Scores are not weighted.
    fallback
        A model to stand in where a fit fails. The result's `fallbacks` list each time it did.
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
    problem = Problem.of(
        y,
        X,
        label_end=label_end,
        known_ahead=known_ahead,
        refit=refit,
        method=method,
        allow_future=allow_future,
        n_jobs=n_jobs,
        quantiles=quantiles,
        sample_weight=sample_weight,
        fallback=fallback,
    )
    problem.require_usable(model := adapted(model))
    return run(model, problem, problem.plan(cv, [model]), model_name(cv))


def run(
    model: Any, problem: Problem, checked: CheckedPlan, cv: str, batch: Floats | None = None
) -> Evaluation:
    """Evaluate a model on folds that are already planned. `cv` names their splitter."""
    notes, forecasts = check_model(model), is_forecaster(model)
    notes += [] if problem.fallback is None else check_model(problem.fallback)
    done = (
        forecast(model, problem, checked) if forecasts else estimate(model, problem, checked, batch)
    )
    settings: dict[str, Any] = {"model": model_name(model), "cv": cv, "refit": problem.refit}
    if (label_end := problem.label_end) is not None:
        settings["label_end"] = "<times>" if isinstance(label_end, pd.Series) else label_end
    for name in ("known_ahead", "allow_future", "quantiles"):
        settings |= {name: getattr(problem, name)} if getattr(problem, name) else {}
    if weighting := problem.weighting:
        settings["sample_weight"] = (
            "uniqueness" if weighting.values is None else fingerprint(weighting.values)
        )
    if problem.fallback is not None:
        settings["fallback"] = model_name(problem.fallback)
    if len(done.fallbacks):
        text = f"{settings['fallback']} stood in for {count(len(done.fallbacks), 'fit')}. For one: "
        notes.append(Note("warning", text, done.fallbacks["error"].iloc[0]))
    return Evaluation(
        model=model_name(model),
        forecasts=forecasts,
        predictions=done.rows,
        folds=_fold_table(problem, checked),
        choices=done.choices,
        fallbacks=done.fallbacks.reindex(
            columns=["fold", *done.rows.columns.intersection(["id"]), "error"]
        ),
        overlap=max(int(done.rows["horizon"].max()), checked.label_reach),
        _classifies=not forecasts and classifies(model, problem.y.values),
        _classes=done.classes,
        _problem=problem.with_settings(X=None, weighting=None, fallback=None),
        _plan=checked,
        notes=tuple(dict.fromkeys([*checked.notes, *problem.audited, *notes, *done.notes])),
        settings=settings | {"data": problem.fingerprint},
    )


def _fold_table(problem: Problem, checked: CheckedPlan) -> pd.DataFrame:
    """Where each series has its own folds, a fold runs from their first time to their last."""
    if checked.per_series is None:
        return checked.plan.table()
    panel, folds = problem.panel, problem.panel.folds(checked)
    table: dict[str, Any] = {"fold": folds.fold}
    for role, windows in (("train", folds.train), ("test", folds.test)):
        table |= {
            f"{role}_start": panel.times(windows.start),
            f"{role}_end": panel.times(windows.stop - 1),
        }
    groups = pd.DataFrame(
        table | {"n_train": folds.train.sizes, "n_test": folds.test.sizes}
    ).groupby("fold")
    return groups.agg(
        dict(zip(checked.plan.table().columns[1:], ["min", "max"] * 2 + ["sum"] * 2, strict=True))
    ).reset_index()


def naive_baseline(other: Evaluation) -> Evaluation:
    """The same folds with no model: the last value, or the training mean or class shares."""
    problem, cv = other._problem.with_settings(known_ahead=(), n_jobs=1), other.settings["cv"]
    if other.forecasts:
        return run(Naive(), problem, other._plan, cv).on_points_of(other)
    from sklearn.dummy import DummyClassifier, DummyRegressor

    dummy = DummyClassifier() if other._classifies else DummyRegressor()
    nothing = problem.y.beside(np.zeros((problem.axis.n_rows, 1)), "X")
    result = run(dummy, replace(problem, X=nothing), other._plan, cv)
    return replace(result, model="the class shares" if other._classifies else "the training mean")
