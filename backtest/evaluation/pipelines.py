"""Look inside a scikit-learn pipeline, without importing scikit-learn."""

import sys
from typing import Any

import numpy as np

from backtest.data import Frame
from backtest.models.protocol import Model


def is_pipeline(model: Any) -> bool:
    """Whether it is scikit-learn's own `Pipeline`. A subclass may run its steps in another way."""
    return type(model) is getattr(sys.modules.get("sklearn.pipeline"), "Pipeline", None)


def steps_of(model: Any, *, fitted: bool = True) -> list[tuple[str, Any]]:
    """A model's steps in order, as pairs of a name for messages and the step.

    A plain model is its one step. Nested pipelines are flattened, and steps that are None or
    "passthrough" are left out. With `fitted`, a search stands for the model that it chose, and one
    of our own models for its `model_`, if it has one.
    """
    if fitted:
        winner = "model_" if isinstance(model, Model) else "best_estimator_"
        model = getattr(model, winner, model)
    if not is_pipeline(model):
        return [(type(model).__name__, model)]
    steps = []
    for name, step in model.steps:
        if step is None or isinstance(step, str):  # as "passthrough" is
            continue
        for inner_name, inner in steps_of(step, fitted=fitted):
            steps.append((f"{name!r} ({inner_name})", inner))
    return steps


def classifies(model: Any, y: Frame) -> bool:
    """Whether a model predicts classes, by its target, its methods or its scikit-learn tags."""
    if np.asarray(y).dtype.kind not in "biuf" or hasattr(model, "predict_proba"):
        return True
    _, last = steps_of(model, fitted=False)[-1]
    if not hasattr(type(last), "__sklearn_tags__"):
        return False
    return getattr(last.__sklearn_tags__(), "estimator_type", None) == "classifier"
