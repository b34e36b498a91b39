"""`evaluate`: check the inputs, plan the folds, and run the model through them."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.engine.estimating import Estimating, predict_folds
from backtest.engine.evaluation import Evaluation
from backtest.engine.forecasting import Forecasting, columns_ahead, forecast_folds
from backtest.engine.members import members
from backtest.engine.planning import CheckedPlan, fitted_in, plan_folds
from backtest.engine.rows import choice_rows, prediction_rows
from backtest.engine.state import check_model
from backtest.errors import DataError, SettingsError, require_choice, require_count
from backtest.frames import (
    PANDAS,
    Data,
    TimeAxis,
    as_data,
    fingerprint,
    finite_values,
    name_rows,
    name_some,
    one_series,
    require_variation,
)
from backtest.models.protocol import is_forecaster, model_name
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
) -> Evaluation:
    """Fit a fresh copy of `model` in each fold, and keep its out-of-sample predictions.

    Parameters
    ----------
    model
        A forecaster (`fit` and `forecast`) or a scikit-learn estimator.
    y, X
        The target and the features, row for row. A forecaster given a wide frame or a
        ``(time, id)`` panel is run on each series; an estimator is fitted on all rows.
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
    require_count(1, refit=refit)
    require_choice(("predict", "predict_proba"), method=method)
    ahead = (known_ahead,) if isinstance(known_ahead, str | int) else tuple(known_ahead)
    forecasts = is_forecaster(model)
    _require_usable(model, X, ahead, method)
    y, X, axis = aligned(y, X)
    notes = check_model(model)
    checked = plan_folds(
        cv, axis, y if X is None else X, y, label_end=label_end, refit=refit, unbroken=forecasts
    )
    if forecasts:
        run = _forecast(model, y, X, checked, ahead, refit)
    else:
        run = _estimate(model, y, X, checked, method, refit)
    horizon = int(run.rows["horizon"].max()) if forecasts else 1
    settings = {"model": model_name(model), "cv": model_name(cv), "refit": refit}
    if label_end is not None:
        settings["label_end"] = "<times>" if isinstance(label_end, pd.Series) else label_end
    return Evaluation(
        model=model_name(model),
        predictions=run.rows.drop(columns="naive_mae"),
        folds=checked.plan.table(),
        choices=run.choices,
        overlap=max(horizon, checked.label_reach),
        _naive_mae=run.rows["naive_mae"].to_numpy(),
        _classifies=not forecasts and _classifies(model, y),
        notes=tuple(dict.fromkeys(checked.notes + notes + run.notes)),
        settings=settings | {"data": fingerprint(y, X)},
    )


def _require_usable(model: Any, X: Data, ahead: tuple[Hashable, ...], method: str) -> None:
    name = type(model).__name__
    if is_forecaster(model) and hasattr(model, "fit"):
        if method != "predict":
            raise SettingsError(f"{name} is a forecaster and has no probabilities. Drop method=.")
    elif not (hasattr(model, "fit") and hasattr(model, method)):
        raise SettingsError(
            f"The model needs fit and forecast, or fit and {method}; {name} has neither pair. The "
            f"order of arguments is evaluate(model, y, X)."
        )
    elif X is None:
        raise SettingsError(
            f"{name} is an estimator and needs features. Pass X, or forecast y from its own past "
            f"with Lagged(estimator, lags=3)."
        )
    elif ahead:
        raise SettingsError("known_ahead is for forecasters: an estimator sees all of X. Drop it.")


def aligned(y: Data, X: Data) -> tuple[Data, Data, TimeAxis]:
    """Check that y and X share their rows, and return them with their time axis."""
    y = as_data(y, "y")
    if y.ndim != 2 or y.shape[1] == 1:
        y = one_series(y)
    if X is None:
        return y, None, TimeAxis.of(y, "y")
    X = as_data(X, "X")
    if X.ndim == 1:
        X = X.to_frame() if isinstance(X, pd.Series) else X[:, None]
    if X.shape[0] != len(y):
        raise DataError(
            f"y has {len(y):,} rows and X has {X.shape[0]:,}. Keep the rows that they share: "
            f"y, X = y.align(X, join='inner', axis=0)."
        )
    if isinstance(y, PANDAS) and isinstance(X, PANDAS) and not y.index.equals(X.index):
        raise DataError(
            f"y and X have different indexes: they start at {name_some(y.index[:1])} and "
            f"{name_some(X.index[:1])}, and end at {name_some(y.index[-1:])} and "
            f"{name_some(X.index[-1:])}. Give them the same index, in the same order."
        )
    return y, X, TimeAxis.of(y, "y") if isinstance(y, PANDAS) else TimeAxis.of(X, "X")


def _forecast(
    model: Any, y: Data, X: Data, checked: CheckedPlan, ahead: tuple[Hashable, ...], refit: int
) -> _Run:
    found, notes = members(y, X, checked.plan)
    if X is not None:
        given = f"{name_some(ahead)}, taken as known ahead" if ahead else "no column"
        notes.append(
            f"X was taken as given. After each origin the forecaster saw {given}; built-in "
            f"models use no other columns."
        )
    tables, choices = [], []
    for member in found:
        label = "y" if member.id is None else f"The series {member.id}"
        name = model_name(model) + ("" if member.id is None else f" on {member.id}")
        values = finite_values(member.y, label)
        require_variation(values, label)
        task = Forecasting(model, name, member.y, member.X, ahead, columns_ahead(member.X, ahead))
        predicted, outcomes, more = forecast_folds(task, values, member.plan, refit)
        rows = prediction_rows(member.plan, values, member.plan.train.stop - 1, predicted=predicted)
        chosen = choice_rows(member.plan, outcomes)
        if member.id is not None:
            one_id = pd.Index([member.id], tupleize_cols=False)
            rows.insert(3, "id", one_id.repeat(len(rows)))
            chosen["id"] = one_id.repeat(len(chosen))
        tables.append(rows)
        choices.append(chosen)
        notes += more
    if len(found) == 1:
        return _Run(tables[0], choices[0], notes)
    rows = pd.concat(tables).sort_values(["fold", "time"], kind="stable", ignore_index=True)
    return _Run(rows, pd.concat(choices, ignore_index=True), notes)


def _estimate(model: Any, y: Data, X: Data, checked: CheckedPlan, method: str, refit: int) -> _Run:
    plan, y = checked.plan, one_series(y)
    if y.dtype.kind in "iuf":
        finite_values(y)
    elif (missing := np.asarray(pd.isna(y))).any():
        raise DataError(f"y is missing at {name_rows(plan.axis.index, missing)}. Drop those rows.")
    require_variation(y)
    if checked.ends is None:
        raise SettingsError(
            "An estimator's run must say when each label is known. Pass label_end=0 if y is known "
            "at its own row's time, label_end=5 if it looks 5 rows ahead, or a span or a Series "
            "of times."
        )
    classes = pd.Index(np.unique(y) if method == "predict_proba" else [])
    task = Estimating(model, model_name(model), y, X, plan.axis, method, classes)
    outcomes, notes = predict_folds(task, plan, refit)
    values = np.concatenate([outcome.values for outcome in outcomes])
    predicted = {"predicted": values}
    if method == "predict_proba":
        predicted = {
            "predicted": values[:, 1] if len(classes) == 2 else classes[values.argmax(axis=1)],
            **{f"{PROBABILITY}{name}": values[:, at] for at, name in enumerate(classes)},
        }
    origins = plan.train.stop[fitted_in(plan, refit)] - 1
    given = "X and y were taken as given: how they were computed was not checked."
    rows = prediction_rows(plan, y, origins, **predicted)
    return _Run(rows, choice_rows(plan, outcomes), [given, *notes])


def _classifies(model: Any, y: Data) -> bool:
    if np.asarray(y).dtype.kind not in "biuf" or hasattr(model, "predict_proba"):
        return True
    tags = model.__sklearn_tags__() if hasattr(type(model), "__sklearn_tags__") else None
    return getattr(tags, "estimator_type", None) == "classifier"
