"""Look inside a fresh model for things that it learned before the folds."""

import sys
from typing import Any

from backtest.audit.functions.captured import holds_dated_rows
from backtest.errors import FitError, LeakageError, SettingsError, cause
from backtest.introspection.fitted import can_be_fitted, learned_state
from backtest.introspection.objects import reachable
from backtest.models.protocol import fresh
from backtest.notes import Note
from backtest.splits.forward import ExpandingWindow, RollingOrigin
from backtest.splits.purged import Purged
from backtest.splits.splitter import BoundSplitter


def check_model(model: object) -> list[Note]:
    """Refuse a model whose fresh copy has learned something. Return notes on the rest."""
    notes = []
    for found in reachable(unfitted_copy(model), type(model).__name__, everything=True):
        name = f"{found.name} in {found.through}" if found.through else found.name
        step = f"{name} ({type(found.value).__name__})"
        if learned := learned_state(found.value):
            raise LeakageError(
                f"The step {step} would enter fold 0 already fitted: {', '.join(learned[:3])} "
                f"survived cloning, and may come from the test rows.",
                "Pass the step itself, unfitted, so that each fold fits its own.",
            )
        if holds_dated_rows(found.value):
            text = f"Unchecked: {name} holds dated rows of its own, which no fold can cut."
            notes.append(Note("unchecked", text))
        if _searches_without_time(found.value):
            text = (
                f"The inner search of {step} ignores time. It cannot reach the test rows, so the "
                f"score is honest, but it may choose poorly."
            )
            notes.append(Note("warning", text))
    return notes


def unfitted_copy(model: object) -> Any:
    if isinstance(model, type):
        raise SettingsError(
            f"{model.__name__} is a class.", f"Pass a model, not its class: {model.__name__}(...)."
        )
    try:
        return fresh(model)
    except Exception as error:
        raise FitError(
            f"Each fold needs a fresh copy of {type(model).__name__}, and copying it failed: "
            f"{cause(error)}.",
            "Keep only settings in __init__, and open resources in fit.",
        ) from error


def _searches_without_time(step: Any) -> bool:
    if not (can_be_fitted(step) and hasattr(step, "cv")):
        return False
    cv = step.cv
    while isinstance(cv, Purged | BoundSplitter):
        cv = cv.cv
    theirs = getattr(sys.modules.get("sklearn.model_selection"), "TimeSeriesSplit", ())
    return not isinstance(cv, (ExpandingWindow, RollingOrigin, theirs)) and cv != "prefit"
