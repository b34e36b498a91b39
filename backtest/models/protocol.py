"""What the engine asks of a model, and what a model may ask of the engine."""

import copy
import dataclasses
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from backtest.data import Data, Floats, Ints, TimeAxis, count, finite_values, one_series
from backtest.errors import DataError, SettingsError


class Forecaster(Protocol):
    """A model that continues a series. It never receives the rows that it is scored on.

    To work with ``refit=k`` it also needs ``update(y, X=None)``, which receives the whole
    new training window and keeps the fitted parameters.
    """

    def fit(self, y: Data, X: Data = None) -> object: ...

    def forecast(self, steps: int, X: Data = None) -> Data: ...


class FoldContext(NamedTuple):
    """Facts about the fold in progress, for models however deeply they are wrapped."""

    first_row: int = 0
    """Where the training window starts in the whole series."""
    known_ahead: tuple[Hashable, ...] | None = None
    """The columns of X that `forecast` will receive. Outside the engine, all of them."""
    label_ends: Callable[[TimeAxis], Ints] | None = None
    """Given the axis of the training rows, the position at which each one's label is known."""
    allow_future: bool = False


_context: ContextVar[FoldContext] = ContextVar("fold_context")


@contextmanager
def within(context: FoldContext) -> Iterator[None]:
    token = _context.set(context)
    try:
        yield
    finally:
        _context.reset(token)


def current_fold() -> FoldContext:
    return _context.get(FoldContext())


class Model:
    """The base of the built-in models: dataclasses whose fields are their settings.

    What they learn is in attributes that end in an underscore, as in scikit-learn.
    """

    def __sklearn_clone__(self) -> Self:
        settings: Any = self
        fields = dataclasses.fields(settings)
        return type(self)(**{field.name: fresh(getattr(self, field.name)) for field in fields})

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_"):
            raise NotFitted(f"{type(self).__name__} has no {name} until it is fitted: call fit.")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


class NotFitted(SettingsError, AttributeError):
    """A model was asked for something that it learns, before it was fitted."""


def fresh(model: Any) -> Any:
    """An unfitted copy: scikit-learn's `clone`, without importing it for other objects."""
    if type(model) in (list, tuple):
        return type(model)(map(fresh, model))
    if type(model) is dict:
        return {key: fresh(value) for key, value in model.items()}
    if isinstance(model, type):
        return model
    if hasattr(model, "__sklearn_clone__"):
        return model.__sklearn_clone__()
    if hasattr(model, "get_params"):
        from sklearn.base import clone

        return clone(model)
    return copy.deepcopy(model)


def is_forecaster(model: object) -> bool:
    return hasattr(model, "forecast")


def model_name(model: object) -> str:
    """A model's repr on one line, or its class where the repr is only an address."""
    text = " ".join(repr(model).split())
    return type(model).__name__ if " at 0x" in text or len(text) > 90 else text


def history(y: Data, least: int, model: object) -> Floats:
    """The values of a training window, which must have at least `least` rows."""
    values = finite_values(one_series(y))
    if len(values) < least:
        raise DataError(
            f"{model_name(model)} needs at least {count(least, 'row')} and has {len(values):,}.",
            "Lengthen the training window, or use a smaller model.",
        )
    return values


def regressors(X: Data) -> Floats | None:
    """The columns of a training table whose future values a forecast will be given."""
    known = current_fold().known_ahead
    if X is None or known == ():
        return None
    if known is not None:
        X = X[list(known)] if hasattr(X, "columns") else X[:, list(known)]
    return np.asarray(X, dtype=float).reshape(len(X), -1)


def future_regressors(X: Data, steps: int) -> Floats:
    """The regressors for the steps ahead, for a model that was fitted with some."""
    if X is None or len(X) != steps:
        raise DataError(f"The model was fitted with X, so it needs X for all {steps} steps ahead.")
    return np.asarray(X, dtype=float).reshape(steps, -1)
