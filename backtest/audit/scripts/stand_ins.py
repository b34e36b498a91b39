"""Stand-ins for a model's methods, in the runs on altered data.

A slow fit is made only in the first run, and later runs load its result. Such a model cannot show
that its training rows were altered, and a classifier may give the same class whatever it is told.
So where their inputs moved, their predictions are *nudged*: replaced by other plausible ones.
"""

import pickle
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.scripts.runner.inputs import keeping_generators
from backtest.data import Array, Flags

# A level is nudged by this many standard deviations, so that a sign or a threshold is likely to
# flip. A part of its mean size is added, so that a constant forecast moves too.
_DEVIATIONS_NUDGED = 2
_SIZE_DIVISOR = 10


def fit_by_loading(saved: bytes, fit: Any) -> Callable[..., Any]:
    """Return a stand-in for a slow `fit`, which gives the model what it learned in the first run.

    `saved` is a pickle of the fitted model and of what `fit` returned. The model is None where
    `fit` is a plain function, such as `xgboost.train`. If the pickle cannot be loaded, the stand-in
    calls the real `fit`.
    """

    def load(*args: Any, **keywords: Any) -> Any:
        try:
            with keeping_generators():
                fitted, result = pickle.loads(saved)
        except Exception:  # it cannot be loaded after all
            return fit(*args, **keywords)
        if fitted is None:
            return result
        model = fit.__self__
        vars(model).update(vars(fitted))
        return model if result is fitted else result

    return load


def nudge_predictions(
    predictions: Any,
    rows: Flags,
    columns: Iterable[Hashable] | None,
    *,
    is_up: bool,
    classes: Array | None,
) -> Any:
    """Return a copy of a model's predictions, with other values in the flagged rows.

    If the predictions are a frame, only the floats among its `columns` change. `is_up` is the
    direction in which the data was altered, and `classes` are the model's, if it has any.
    """
    if isinstance(predictions, pd.DataFrame):
        assert columns is not None
        frame = predictions.copy()
        for column in columns:
            if frame[column].dtype.kind == "f":
                others = _other_predictions(frame[column].to_numpy(), is_up, classes=None)
                frame[column] = frame[column].mask(rows, others)
        return frame

    array = np.array(predictions)
    others = _other_predictions(array, is_up, classes)
    by_row = array.reshape(len(rows), -1)  # a view, so writing to it changes `array`
    by_row[rows] = others.reshape(by_row.shape)[rows]
    if isinstance(predictions, pd.Series):
        return pd.Series(array, predictions.index, name=predictions.name)
    return array


def _other_predictions(predictions: Array, is_up: bool, classes: Array | None) -> Array:
    """Return other predictions of the same sort: other classes, probabilities or levels."""
    step = 1 if is_up else -1
    if classes is not None and predictions.ndim == 1 and np.isin(predictions, classes).all():
        return _next_class(np.sort(classes), predictions, step)
    if predictions.dtype.kind != "f":
        return _next_class(np.unique(predictions), predictions, step)

    has_several_columns = predictions.ndim == 2 and predictions.shape[1] > 1
    if has_several_columns and np.allclose(predictions.sum(axis=1), 1):  # as from `predict_proba`
        return np.roll(predictions, step, axis=1)
    if predictions.min() >= 0 and predictions.max() <= 1:
        # A probability goes three quarters of the way to 0 or 1, and so ends on that side of 0.5.
        end = 1 if is_up else 0
        return np.asarray((predictions + 3 * end) / 4)

    size = np.abs(predictions).mean()
    distance = _DEVIATIONS_NUDGED * np.nanstd(predictions) + size / _SIZE_DIVISOR
    return np.asarray(predictions + step * distance)


def _next_class(classes: Array, predictions: Array, step: int) -> Array:
    """Return for each prediction the next of the sorted classes, going round at the ends.

    With a `step` of -1 it is the class before. If there is only one class, nothing changes.
    """
    positions = (classes.searchsorted(predictions) + step) % len(classes)
    return np.asarray(classes[positions])
