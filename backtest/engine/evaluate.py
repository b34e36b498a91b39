"""`evaluate`: check the inputs, plan the folds, and run the model through them."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.functions.table import CheckedTable
from backtest.data import Floats, TableLike, count, fingerprint
from backtest.engine.evaluation import Evaluation
from backtest.engine.planning import CheckedPlan
from backtest.engine.prefitted import check_model
from backtest.engine.problem import Problem
from backtest.engine.running import forecast
from backtest.engine.steps import classifies
from backtest.engine.tabular import estimate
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
    """Fit a fresh copy of a model in each fold, and keep its out-of-sample predictions.

    The model is one of two kinds. A *forecaster* has `fit` and `forecast`, and continues a series
    past the *origin*, the last time that it saw. An *estimator* follows scikit-learn, and predicts
    each row of y from the same row of X.

    Parameters
    ----------
    model
        A forecaster or an estimator. Models of statsforecast, sktime, skforecast and
        pmdarima can be passed as they are.
    y, X
        The target and the features, row for row; or, as y alone, a table from `make_table`. A
        forecaster is run on each series of a wide frame or a panel, and an estimator on all rows.
        In a long table with the columns `unique_id`, `ds` and `y`, any further columns are X.
    cv
        The splitter that makes the folds, such as `ExpandingWindow` or one of scikit-learn's.
    label_end
        When each row of y is known: a count of times ahead (0 for at once), a span, or a Series of
        times. Training rows not known by the test block are dropped, as in `Purged`. An estimator
        needs it, unless `cv` is `Purged` or y comes from `make_table`.
    known_ahead
        The columns of X whose test rows a forecaster may see, such as holidays. The built-in
        forecasters use no other columns.
    refit
        Fit anew every this many folds. In between, an estimator is reused, and a forecaster gets
        the new training window through its `update` method.
    method
        "predict", or "predict_proba" for an estimator's class probabilities.
    quantiles
        Levels between 0 and 1. For example, [0.05, 0.95] adds the columns q0.05 and q0.95.
    sample_weight
        One weight for each row, for the fit of an estimator or `Lagged`. Scores are not weighted.
    fallback
        A model of the same kind that stands in where a fit fails. By default a failure is an error.
    allow_future
        Let an estimator train on later rows than it is tested on, as in K-fold. The score is then
        not what a forecast at the time would have had, and the result says so.
    n_jobs
        How many processes share the folds or the series; -1 for one per core.

    Returns
    -------
    Evaluation
        Every prediction beside its actual value, with methods to score them.

    Raises
    ------
    LeakageError
        If the splitter trains on the future, a step of the model stays fitted even in a fresh copy,
        a step reads later test rows, or a feature is the target itself up to scale and shift.
    FitError
        If the model fails in a fold, and there is no `fallback`.

    Notes
    -----
    An estimator sees each test row's own features, so its horizon is always 1. To forecast several
    steps from past values, wrap it in `Lagged`.

    The check for steps that read later test rows runs on a few folds only, so it can miss a rare
    leak. How a ready-made X and y were computed is not checked at all; `make_table` checks that.

    In a panel, a series joins the folds once it has enough history for the model. The result's
    `left_out` names the series that never did.

    Quantiles are the model's own if it has any. Otherwise they come from its earlier errors for the
    same series and horizon, as far as those were known at the origin. So that the first fold has
    some errors, a forecaster first forecasts the last third of the first training window, up to 60
    rows (more for extreme quantiles). That takes about as many extra fits.

    Examples
    --------
    >>> import backtest as bt
    >>> cv = bt.ExpandingWindow(100, test_size=3, step=1)
    >>> result = bt.evaluate(bt.AR(9), bt.load_sample("sunspots"), cv=cv)
    >>> result.scores("rmse", "mase", by="horizon").round(2).reset_index()
       horizon    n   rmse  mase
    0        1  209  15.55  0.70
    1        2  208  23.14  1.01
    2        3  207  27.46  1.20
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
