"""The out-of-sample predictions behind what a walk forward traded.

A *predictor* is an `EstimatorStrategy` or a `ForecastStrategy`. It may be the traded strategy
itself, or be held by a strategy of the user's.
"""

import copy
from typing import Any

import pandas as pd

from backtest.data import Column, Frame, times_of
from backtest.introspection.objects import held_by
from backtest.validation.context import is_row_by_row
from backtest.validation.grid import blamed
from backtest.validation.predictive import EstimatorStrategy, ForecastStrategy
from backtest.validation.walk_forward import WalkForward


def traded_predictions(walk: WalkForward) -> "Column | None":
    """Return the predictions by time, or by (time, id), each from the fold that traded there.

    A fold has none unless its strategy has just one predictor. If no fold has any, return None.
    """
    schedule = walk.schedule
    by_fold = []
    for fold, rule in enumerate(walk.traded):
        if rule.model is None or sum(map(_is_fitted_predictor, rule.held)) != 1:
            continue
        closes = schedule.closes(fold)
        with blamed(rule):
            made = _predictions_made(rule.model, schedule.history(range(closes.stop)), closes.start)
        if made is None:
            continue
        predictions = _as_series(made).dropna()
        positions = schedule.data.positions_of(times_of(predictions.index))
        cuts = schedule.cuts[closes]
        by_fold.append(predictions[(positions >= cuts[0]) & (positions <= cuts[-1])])
    return pd.concat(by_fold).rename("prediction") if by_fold else None


def _predictors_in(model: object) -> list[Any]:
    """Return the fitted predictors that a strategy is or holds, each once."""
    return [one for one in held_by(model) if _is_fitted_predictor(one)]


def _is_fitted_predictor(value: object) -> bool:
    if isinstance(value, EstimatorStrategy):
        return hasattr(value, "estimator_")
    return isinstance(value, ForecastStrategy) and hasattr(value, "models_")


def _predictions_made(model: Any, history: object, first_close: int) -> "Frame | None":
    """Ask a copy of a strategy for weights, and return what its predictor last predicted for them.

    To call `predict` directly would not do, since a subclass or a wrapper may hand it other data
    than it was given itself. The result is None if `predict` is never called.
    """
    twin = copy.deepcopy(model)
    [predictor] = _predictors_in(twin)
    if predictor is _predictors_in(model)[0]:  # one that copies share, which must not be changed
        return None
    method = "predict" if isinstance(predictor, EstimatorStrategy) else "_forecasts"
    predict = getattr(predictor, method)
    made: list[Frame] = []

    def recorded(*arguments: Any, **keywords: Any) -> Frame:
        predictions: Frame = predict(*arguments, **keywords)
        made.append(copy.copy(predictions))  # the caller may go on to change them
        return predictions

    setattr(predictor, method, recorded)
    if is_row_by_row(twin.weights):  # each row is slow, so the earlier ones are skipped
        twin.weights(history, since=first_close)
    else:
        twin.weights(history)
    return made[-1] if made and isinstance(made[-1], pd.Series | pd.DataFrame) else None


def _as_series(predictions: Frame) -> Column:
    """Return a Series as it is, and a frame by time and asset as a Series by (time, id)."""
    if isinstance(predictions, pd.Series):
        return predictions
    index = pd.MultiIndex.from_product(
        [predictions.index, predictions.columns], names=["time", "id"]
    )
    return pd.Series(predictions.to_numpy().ravel(), index)
