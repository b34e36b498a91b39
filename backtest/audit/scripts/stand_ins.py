"""Stand-ins for a model in the later runs: a fit that is loaded, and predictions that respond."""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.scripts.runner.inputs import keeping_generators
from backtest.data import Array, Flags


def loading(saved: bytes, fit: Any) -> Callable[..., Any]:
    """In the place of a slow `fit`: give the model what it learned in the first run."""

    def load(*args: Any, **keywords: Any) -> Any:
        try:
            with keeping_generators():
                model, result = pickle.loads(saved)
        except Exception:  # it cannot be loaded after all
            return fit(*args, **keywords)
        if model is None:
            return result
        vars(fit.__self__).update(vars(model))
        return fit.__self__ if result is model else result

    return load


def nudged(predictions: Any, rows: Flags, labels: Any, *, is_up: bool, classes: Any) -> Any:
    """The predictions, with other values in some rows. Of a frame, only in some columns."""
    if isinstance(predictions, pd.DataFrame):
        frame = predictions.copy()
        for label in labels:
            if frame[label].dtype.kind == "f":
                frame[label] = frame[label].mask(
                    rows, _others(frame[label].to_numpy(), is_up, None)
                )
        return frame
    array = np.array(predictions)
    others = _others(array, is_up, classes)
    by_row = array.reshape(len(rows), -1)
    by_row[rows] = others.reshape(by_row.shape)[rows]
    if isinstance(predictions, pd.Series):
        return pd.Series(array, predictions.index, name=predictions.name)
    return array


def _others(predictions: Array, is_up: bool, classes: Any) -> Array:
    """Other predictions of the same sort: another class, other odds, or another level."""
    step = 1 if is_up else -1
    has_classes = classes is not None and predictions.ndim == 1
    if has_classes and np.isin(predictions, classes).all():
        return _next_among(np.sort(classes), predictions, step)
    if predictions.dtype.kind != "f":
        return _next_among(np.unique(predictions), predictions, step)
    is_by_class = predictions.ndim == 2 and predictions.shape[1] > 1
    if is_by_class and np.allclose(predictions.sum(axis=1), 1):
        return np.roll(predictions, step, axis=1)
    if predictions.min() >= 0 and predictions.max() <= 1:  # towards an end, and past one half
        return np.asarray((predictions + 3 * is_up) / 4)
    distance = 2 * np.nanstd(predictions) + np.abs(predictions).mean() / 10
    return np.asarray(predictions + step * distance)


def _next_among(classes: Array, predictions: Array, step: int) -> Array:
    return np.asarray(classes[(classes.searchsorted(predictions) + step) % len(classes)])
