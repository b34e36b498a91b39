"""Look inside a scikit-learn pipeline, without importing scikit-learn."""

import sys
from typing import Any

import numpy as np

from backtest.data import Frame
from backtest.models.protocol import Model


def is_pipeline(model: Any) -> bool:
    """A subclass does not count, since it may run its steps in another way."""
    return type(model) is getattr(sys.modules.get("sklearn.pipeline"), "Pipeline", None)


def steps_of(model: Any, *, fitted: bool = True) -> list[tuple[str, Any]]:
    """A pipeline's steps in order and by name, through nested pipelines and fitted searches."""
    if fitted:
        model = getattr(model, "model_" if isinstance(model, Model) else "best_estimator_", model)
    if not is_pipeline(model):
        return [(type(model).__name__, model)]
    return [
        (f"{name!r} ({inner_name})", inner)
        for name, step in model.steps
        if step is not None and not isinstance(step, str)
        for inner_name, inner in steps_of(step, fitted=fitted)
    ]


def classifies(model: Any, y: Frame) -> bool:
    if np.asarray(y).dtype.kind not in "biuf" or hasattr(model, "predict_proba"):
        return True
    model = steps_of(model, fitted=False)[-1][1]
    tags = model.__sklearn_tags__() if hasattr(type(model), "__sklearn_tags__") else None
    return getattr(tags, "estimator_type", None) == "classifier"
