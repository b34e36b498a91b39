"""What the engine asks of a model, and what a model may ask of the engine."""

import copy
import dataclasses
import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from backtest.data import (
    Floats,
    Ints,
    TableLike,
    TimeAxis,
    count,
    finite_values,
    one_series,
    real_values,
    to_pandas,
)
from backtest.errors import DataError, SettingsError


class Forecaster(Protocol):
    """A model that continues a series. It never receives the rows that it is scored on.

    To work with ``refit=k`` it also needs ``update(y, X=None)``, which receives the whole
    new training window and keeps the fitted parameters. A window that lacks a period is refused,
    unless the model sets ``bridges_gaps = True``; it then gets NaN in that period's place.
    """

    def fit(self, y: Any, X: Any = None) -> object: ...

    def forecast(self, steps: int, X: Any = None) -> TableLike: ...


class FoldContext(NamedTuple):
    """Facts about the fold in progress, for built-in models however deeply they are wrapped.

    `fit(y, X)` has no place for them, and its caller may be a scikit-learn pipeline or the user's
    own wrapper. So they alone travel in a context variable. Only a `fit` or an `update` reads it,
    and passes them on as arguments.
    """

    first_period: int = 0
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


def bridges_gaps(model: object) -> bool:
    return bool(getattr(model, "bridges_gaps", False))


def model_name(model: object) -> str:
    """For display: a model's repr on one line, or its class if it has none or a long one."""
    if type(model).__repr__ is object.__repr__:
        return type(model).__name__
    text = re.sub(r" at 0x[0-9a-fA-F]+", "", " ".join(repr(model).split()))
    return text if len(text) <= 90 else type(model).__name__


def history(y: TableLike, least: int, model: object) -> Floats:
    """The values of a training window, which must have at least `least` rows."""
    series = y if isinstance(y, np.ndarray) and y.ndim == 1 else one_series(to_pandas(y))
    values = real_values(series, "y")
    if not np.isfinite(values).all():
        is_bridged = bridges_gaps(model) and np.isfinite(values[[0, -1]]).all()
        finite_values(series[~np.isnan(values)] if is_bridged else series)
    if len(values) < least:
        raise too_short(model, f"{count(least, 'row')} and has {len(values):,}")
    return values


def too_short(model: object, needs: str) -> DataError:
    return DataError(
        f"{model_name(model)} needs at least {needs}.",
        "Lengthen the training window, or use a smaller model.",
    )


def regressors(X: TableLike | None, known_ahead: tuple[Hashable, ...] | None) -> Floats | None:
    """The columns of a training table whose future values a forecast will be given."""
    if X is None or known_ahead == ():
        return None
    table = pd.DataFrame(to_pandas(X))
    return real_values(table if known_ahead is None else table[list(known_ahead)], "X")


def future_regressors(X: TableLike | None, steps: int) -> Floats:
    """The regressors for the steps ahead, for a model that was fitted with some."""
    values = regressors(X, None)
    if values is None or len(values) != steps:
        raise DataError(
            f"The model was fitted with X, so it needs X for all {steps} steps ahead.",
            "Pass one row of X for each step.",
        )
    return values
