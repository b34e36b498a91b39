"""`evaluate`: check the inputs, plan the folds, and run the model through them."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Floats, TableLike, abbreviate, fingerprint, pluralise
from backtest.errors import DataError, SettingsError
from backtest.evaluation import guard
from backtest.evaluation.intervals import FEWEST_ERRORS
from backtest.evaluation.plan import CheckedPlan, plan_folds
from backtest.evaluation.predictions import Predictions
from backtest.evaluation.problem import FeaturesLike, Problem, TargetLike
from backtest.evaluation.result import Evaluation
from backtest.evaluation.tasks import task_type
from backtest.evaluation.tasks.base import FinishedTask, Task
from backtest.models.adapters import adapted
from backtest.models.baselines import Naive
from backtest.models.fitting import weight_keyword
from backtest.models.protocol import ModelLike, is_baseline, model_name, uses_features
from backtest.notes import Note
from backtest.splits.forward import LastFolds
from backtest.splits.purged import LabelEnd
from backtest.splits.splitter import SplitterLike

# A selection has hundreds of these tables, and to copy one is ten times as quick as to make it.
_NO_CHOICES = pd.DataFrame([])
_NO_FALLBACKS = pd.DataFrame({"fold": np.empty(0, dtype=int), "error": []})


def evaluate(
    model: ModelLike,
    y: TargetLike,
    X: FeaturesLike | None = None,
    *,
    cv: SplitterLike,
    label_end: "LabelEnd | None" = None,
    known_ahead: Iterable[Hashable] = (),
    refit: int = 1,
    method: str = "predict",
    quantiles: Iterable[float] | None = None,
    sample_weight: TableLike | None = None,
    fallback: ModelLike | None = None,
    actual: str | None = None,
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
        A forecaster or an estimator. Models of statsforecast, mlforecast, sktime, skforecast,
        pmdarima and Prophet can be passed as they are.
    y, X
        The target and the features, row for row; or, as y alone, a table from `make_table`. A
        forecaster is run on each series of a wide frame or a panel, and an estimator on all rows.
        In a long table with the columns `unique_id`, `ds` and `y`, any further columns are X.
        For a forecaster, y may be `Vintages`, and X may be `Vintages` or a dict of them by name.
    cv
        The splitter that makes the folds, such as `ExpandingWindow` or one of scikit-learn's.
    label_end
        When each row of y is known: a count of times ahead (0 for at once), a span, or a Series of
        times. Training rows not known by the test block are dropped, as in `Purged`. An estimator
        needs it, unless `cv` is `Purged` or y comes from `make_table`.
    known_ahead
        The columns of X whose test rows a forecaster may see, such as holidays. The built-in
        forecasters use no other columns, but for the `feature_lags` of `Lagged`. A baseline ignores
        them, with a note; any other model that cannot use them is refused.
    refit
        Fit anew every this many folds. In between, an estimator is reused, and a forecaster gets
        the new training window through its `update` method.
    method
        "predict", or "predict_proba" for an estimator's class probabilities.
    quantiles
        Levels between 0 and 1. For example, [0.05, 0.95] adds the columns q0.05 and q0.95.
    sample_weight
        One weight for each row, for the fit of an estimator, `Lagged`, `AR` or `Mean`. Scores are
        not weighted.
    fallback
        A model of the same kind that stands in where a fit fails. By default a failure is an error.
    actual
        If y is `Vintages`, the release that the predictions are scored against: "first", which is
        the default, or "latest". It changes no prediction. Any other y refuses it.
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
        actual=actual,
    )
    model = adapted(model)
    require_usable([model], problem)
    task = task_type(model)(model, problem, plan_for([model], problem, cv))
    return run(task, model_name(cv))


def require_usable(models: Collection[Any], problem: Problem) -> None:
    """Refuse models that cannot take the problem's settings, and settings that none would use."""
    for model in models:
        _require_runnable(model, problem)
        if problem.weighting is not None:
            weight_keyword(model)
        fallback = problem.fallback
        if fallback is not None and task_type(fallback) is not task_type(model).fallback_type():
            raise SettingsError(
                f"The fallback {model_name(fallback)} is not of the model's kind.",
                "Give a forecaster one such as Naive(), and an estimator an estimator.",
            )
    if problem.fallback is not None:
        _require_runnable(problem.fallback, problem.with_settings(refit=1))
    # Beside a model that uses the columns, those that do not are its baselines.
    if problem.known_ahead and not any(map(uses_features, models)):
        unable = [model for model in models if not is_baseline(model)]
        if unable:
            raise SettingsError(
                f"{model_name(unable[0])} cannot use {abbreviate(problem.known_ahead)}, since it "
                f"takes no features.",
                "Leave out known_ahead, or use a model such as AR or Lagged.",
            )


def _require_runnable(model: Any, problem: Problem) -> None:
    """Refuse a class, an object that is no model, and a model that cannot take the settings."""
    if isinstance(model, type):
        raise SettingsError(
            f"{model.__name__} is a class, not a model.",
            f"Pass {model.__name__}(...); or, if it is from statsmodels, "
            f"Statsmodels({model.__name__}, ...).",
        )
    if not hasattr(model, "fit"):
        raise SettingsError(
            f"The model needs fit and forecast, or fit and {problem.method}; "
            f"{type(model).__name__} has neither pair.",
            "Check the order of the arguments, which is evaluate(model, y, X).",
        )
    if problem.revisions is not None and not task_type(model).fits_each_series:
        raise SettingsError(
            f"Vintages need a forecaster of one series, and {model_name(model)} is not one.",
            "Wrap an estimator in Lagged, and leave out pooled.",
        )
    task_type(model).require_usable(model, problem)


def plan_for(models: Collection[Any], problem: Problem, cv: SplitterLike) -> CheckedPlan:
    """Make folds on which all of these models can run, and have the guard check them."""
    kinds = set(map(task_type, models))
    checked = plan_folds(
        cv,
        problem.axis,
        (problem.X or problem.y).native,
        problem.y.native,
        label_end=problem.label_end,
        least_ends=problem.least_ends,
        refit=problem.refit,
        unbroken=any(kind.forecasts for kind in kinds),
        allow_future=problem.allow_future,
    )
    checked = checked._replace(quantiles=problem.quantiles)
    if problem.revisions is not None:
        checked = problem.revisions.real_time_folds(checked)
    if problem.weighting is not None and problem.weighting.values is not None:
        checked = _without_weightless_folds(checked, problem.weighting.values)
    if isinstance(cv, LastFolds) and cv.per_series is not False:
        # Only then can no series learn from another's rows.
        are_independent = checked.ends is None and all(kind.fits_each_series for kind in kinds)
        checked = _from_own_ends(checked, problem, cv, are_independent=are_independent)
    return checked


def _without_weightless_folds(checked: CheckedPlan, weights: Floats) -> CheckedPlan:
    """Leave out the folds in which every training row has a weight of zero, with a note."""
    plan = checked.plan
    n_weighed_before = np.r_[0, np.cumsum(weights > 0)]
    has_weight = n_weighed_before[plan.train.stop] > n_weighed_before[plan.train.start]
    if has_weight.all():
        return checked
    if not has_weight.any():
        raise DataError(
            "sample_weight is zero in every training window.",
            "Give some of the earlier rows a weight above zero.",
        )
    n_left_out = int((~has_weight).sum())
    text = f"Left out {pluralise(n_left_out, 'fold')} whose training rows all weigh nothing."
    plan = replace(plan.take(np.flatnonzero(has_weight)), numbers=None)
    return checked._replace(plan=plan, notes=[*checked.notes, Note("warning", text)])


def _from_own_ends(
    checked: CheckedPlan, problem: Problem, cv: LastFolds, *, are_independent: bool
) -> CheckedPlan:
    """Let each series of a panel count its folds from its own last row, where that is safe.

    It is done if the user asks for it, or by default if most series end before the panel does. It
    is safe if `are_independent`, which says that no series can learn from another's rows. Where it
    is not, asking for it is an error, and by default `checked` comes back as it is.
    """
    if cv.per_series and not are_independent:
        raise SettingsError(
            "per_series needs forecasters that are fitted on one series at a time, with no "
            "label_end. Other models would learn from another series' later rows.",
            "Leave it out, for one cutoff in all series.",
        )
    if not are_independent or problem.panel.ids is None:
        return checked
    if not (cv.per_series or problem.panel.mostly_ends_early):
        return checked
    note = Note("method", "Each series' folds were counted from its own last row.")
    per_series = problem.panel.from_own_ends(cv)
    return checked._replace(per_series=per_series, notes=[*checked.notes, note])


def run(task: Task, cv: str) -> Evaluation:
    """Evaluate a model on folds that are already planned. `cv` names their splitter."""
    problem = task.problem
    notes = [*task.checked.notes, *problem.audited]
    notes += guard.check_model(task.model, problem.y.values)
    if problem.fallback is not None:
        notes += guard.check_model(problem.fallback)
    notes += task.check_data()

    made = task.run()
    added = task.add_quantiles(made, FinishedTask(task, made))

    notes += _notes_on_the_fallback(task, made)
    notes += task.remarks(made)
    if added is not None:
        notes += _notes_on_quantiles(added)
        if problem.revisions is not None and problem.revisions.actual == "latest":
            text = (
                "The quantiles are those of the first release, since the latest was not known at "
                "the origins. They leave no room for revisions."
            )
            notes.append(Note("warning", text))
    predictions = task.table(made)
    return Evaluation(
        model=task.name,
        forecasts=task.forecasts,
        predictions=predictions,
        choices=_choice_table(task, made),
        fallbacks=_fallback_table(task, made),
        overlap=max(int(predictions["horizon"].max()), task.checked.label_reach),
        _classifies=task.classifies,
        _classes=task.classes,
        _problem=problem.with_settings(X=None, known_ahead=(), weighting=None, fallback=None),
        _plan=task.checked,
        _made=made,
        notes=tuple(dict.fromkeys(notes)),
        settings=_settings(task, cv),
    )


def _notes_on_the_fallback(task: Task, made: Predictions) -> list[Note]:
    if not made.replaced:
        return []
    fallback = model_name(task.problem.fallback)
    text = f"{fallback} stood in for {pluralise(len(made.replaced), 'fit')}. For one: "
    first_failure = made.replaced[min(made.replaced)]
    return [Note("warning", text, first_failure.problem)]


def _notes_on_quantiles(added: Floats) -> list[Note]:
    """`added` holds the quantiles that came from past errors, with NaN where those were too few."""
    text = (
        "The quantiles come from the model's own errors, as far as they were known at each origin."
    )
    notes = [Note("method", text)]
    n_lacking = int(np.isnan(added[:, 0]).sum())
    if n_lacking:
        text = (
            f"{pluralise(n_lacking, 'prediction')} had fewer than {FEWEST_ERRORS} earlier errors "
            f"at that horizon, and so no quantiles. A longer first training window gives more."
        )
        notes.append(Note("undefined", text))
    return notes


def _settings(task: Task, cv: str) -> dict[str, Any]:
    """What a result needs to say how it was made.

    A keyword at its default is left out, except `refit`. `method` and `n_jobs` are never there.
    """
    problem = task.problem
    settings: dict[str, Any] = {"model": task.name, "cv": cv, "refit": problem.refit}
    label_end = problem.label_end
    if label_end is not None:
        settings["label_end"] = "<times>" if isinstance(label_end, pd.Series) else label_end
    for name in ("known_ahead", "allow_future", "quantiles"):
        value = getattr(problem, name)
        if value:
            settings[name] = value
    if problem.weighting:
        weights = problem.weighting.values
        settings["sample_weight"] = "uniqueness" if weights is None else fingerprint(weights)
    if problem.fallback is not None:
        settings["fallback"] = model_name(problem.fallback)
    if problem.revisions is not None and problem.revisions.actual is not None:
        settings["actual"] = problem.revisions.actual
    settings["data"] = problem.fingerprint
    return settings


def _choice_table(task: Task, made: Predictions) -> pd.DataFrame:
    """`Evaluation.choices`: what the model chose in each fit, if it chooses."""
    if not made.choices:
        return _NO_CHOICES.copy()
    entries = sorted(made.choices)
    table = pd.DataFrame([{"fold": task.folds.fold[at], **made.choices[at]} for at in entries])
    if not task.fits_each_series:
        return table
    ids = task.ids_of(np.array(entries))
    return table if ids is None else table.assign(id=ids)


def _fallback_table(task: Task, made: Predictions) -> pd.DataFrame:
    """`Evaluation.fallbacks`: the failed fits that the fallback stood in for."""
    problem = task.problem
    has_ids = problem.panel.ids is not None if task.forecasts else problem.axis.is_panel
    if not made.replaced and not has_ids:
        return _NO_FALLBACKS.copy()
    entries = np.array(sorted(made.replaced), dtype=int)
    columns: dict[str, Any] = {"fold": task.folds.fold[entries]}
    if has_ids:
        ids = task.ids_of(entries)
        columns["id"] = np.full(len(entries), np.nan) if ids is None else ids
    columns["error"] = [str(made.replaced[entry].problem) for entry in entries.tolist()]
    return pd.DataFrame(columns)


def naive_baseline(other: Evaluation, *, with_quantiles: bool) -> Evaluation:
    """Evaluate the simplest forecast on another evaluation's folds and points.

    That is the last value for a forecaster, and the training mean or class shares for an estimator.
    Its quantiles take far longer than its forecasts, so it has them only `with_quantiles`.
    """
    other._require_history("The naive forecast")
    problem = other._problem.with_settings(n_jobs=1)
    if not with_quantiles:
        problem = problem.with_settings(quantiles=())
    if other.forecasts:
        model = Naive()
        name = model_name(model)
    else:
        from sklearn.dummy import DummyClassifier, DummyRegressor

        model = DummyClassifier() if other._classifies else DummyRegressor()
        name = "the class shares" if other._classifies else "the training mean"
        # These ignore their features, but an estimator must be given some.
        zeros = problem.y.beside(np.zeros((problem.axis.n_rows, 1)), "X")
        problem = problem.with_settings(X=zeros)
    result = run(task_type(model)(model, problem, other._plan), other.settings["cv"])
    return replace(result.on_points_of(other), model=name)
