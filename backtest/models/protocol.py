"""What the fold loop asks of a model, and what a model may ask of the loop."""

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
    PANDAS,
    Floats,
    Ints,
    TableLike,
    TimeAxis,
    Times,
    abbreviate,
    finite_values,
    one_series,
    pluralise,
    real_values,
    to_pandas,
)
from backtest.errors import DataError, SettingsError
from backtest.notes import Message, Option


class Forecaster(Protocol):
    """The two methods that your own model needs in order to forecast a series.

    ``fit(y, X=None)`` learns from a training window. ``forecast(steps, X=None)`` returns one value
    for each of the next `steps` periods. Any class that has both will do, without inheriting from
    this one. It never receives the rows that it is scored on, except for the columns of X that
    `evaluate` was told are `known_ahead`.

    Notes
    -----
    A forecaster may also have any of these:

    - ``update(y, X=None)``, which `refit` above 1 needs. It receives the whole new training window,
      and should keep the fitted parameters.
    - ``forecast_quantiles(steps, quantiles, X=None)``, which returns one row for each step and one
      column for each quantile. If it is absent or returns None, the quantiles are made from the
      model's earlier errors.
    - ``bridges_gaps = True``, to get NaN in the place of a missing period. Without it, a training
      window that lacks a period is refused.
    - ``uses_features = False``, to say that it ignores X, so that `known_ahead` is refused and not
      swallowed.
    - ``pooled = True``, to be fitted once on all the series of a panel. Then y is a frame with one
      column for each series, and the forecast must be too.

    Examples
    --------
    >>> import backtest as bt
    >>> class Median:
    ...     def fit(self, y, X=None):
    ...         self.level_ = y.median()
    ...     def forecast(self, steps, X=None):
    ...         return [self.level_] * steps
    >>> bt.evaluate(Median(), bt.load_sample("nile"), cv=bt.LastFolds(2, 10)).score("mae")
    102.75
    """

    def fit(self, y: Any, X: Any = None) -> object: ...

    def forecast(self, steps: int, X: Any = None) -> TableLike: ...


class FoldContext(NamedTuple):
    """Facts about the fold in progress, for built-in models however deeply they are wrapped.

    `fit(y, X)` has no place for them, and its caller may be a scikit-learn pipeline or the user's
    own wrapper. So they alone travel in a context variable. Only public methods read it, and
    pass them on as arguments.
    """

    first_period: int = 0
    """Where the training window starts in the whole series."""
    known_ahead: tuple[Hashable, ...] | None = None
    """The columns of X that `forecast` will receive. Outside a fold, all of them."""
    label_ends: Callable[[TimeAxis], Ints] | None = None
    """Given the axis of the training rows, the position at which each one's label is known."""
    allow_future: bool = False
    future: Callable[[int], Times] | None = None
    """The times of so many steps after the origin."""


_context: ContextVar[FoldContext] = ContextVar("fold_context")


@contextmanager
def fold_context(context: FoldContext) -> Iterator[None]:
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
        return type(self)(
            **{field.name: clone_model(getattr(self, field.name)) for field in fields}
        )

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_"):
            raise NotFitted(f"{type(self).__name__} has no {name} until it is fitted: call fit.")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


class NotFitted(SettingsError, AttributeError):
    """A model was asked for something that it learns, before it was fitted."""


def clone_model(model: Any) -> Any:
    """An unfitted copy: scikit-learn's `clone`, without importing it for other objects."""
    if type(model) in (list, tuple):
        return type(model)(map(clone_model, model))
    if type(model) is dict:
        return {key: clone_model(value) for key, value in model.items()}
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


def is_pooled(model: object) -> bool:
    return is_forecaster(model) and getattr(model, "pooled", False) is True


def bridges_gaps(model: object) -> bool:
    return bool(getattr(model, "bridges_gaps", False))


def uses_features(model: object) -> bool:
    return bool(getattr(model, "uses_features", True))


def is_baseline(model: object) -> bool:
    """Whether it is there to be beaten, and so may ignore the features that its rivals get."""
    return bool(getattr(model, "is_baseline", False))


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
        raise too_short(model, f"{pluralise(least, 'row')} and has {len(values):,}")
    return values


class TooShort(DataError):
    """A model needs more history than this window has."""


def too_short(model: object, needs: str) -> TooShort:
    return TooShort(
        f"{model_name(model)} needs at least {needs}.",
        "Lengthen the training window, or use a smaller model.",
    )


def cannot_update(name: str, why: str = "") -> SettingsError:
    return SettingsError(
        f"{name} cannot take new history under old parameters{why}.",
        Message("Use ", Option("refit", 1), "."),
    )


class FirstWindow(NamedTuple):
    """Where a model's first training window lay, by which it can place a later one."""

    period: int
    times: "Times | None"

    @classmethod
    def of(cls, y: object) -> "FirstWindow":
        return cls(current_fold().first_period, y.index if isinstance(y, PANDAS) else None)

    def period_of(self, y: object) -> int:
        """The period at which another window starts. The fold says; else its times do."""
        other = FirstWindow.of(y)
        if current_fold().future or self.times is None or other.times is None:
            return other.period
        if other.times[0] < self.times[0]:
            return self.period - int(other.times.searchsorted(self.times[0]))
        return self.period + int(self.times.searchsorted(other.times[0]))


class Regressors(NamedTuple):
    """The columns of X whose future values a forecast will be given."""

    names: tuple[Hashable, ...]
    are_named: bool

    @classmethod
    def of(cls, X: TableLike | None) -> "Regressors":
        if X is None:
            return cls((), False)
        columns, known = pd.DataFrame(to_pandas(X)).columns, current_fold().known_ahead
        return cls(tuple(columns) if known is None else known, not isinstance(X, np.ndarray | list))

    def table(self, X: TableLike | None) -> pd.DataFrame:
        """Those columns of a table, by name. Only an array's go by position."""
        table = pd.DataFrame(None if X is None else to_pandas(X))
        if pd.Index(self.names, tupleize_cols=False).isin(table.columns).all():
            return table[list(self.names)]
        is_unnamed = isinstance(table.columns, pd.RangeIndex) or not self.are_named
        if is_unnamed and table.shape[1] == len(self.names):
            return table.set_axis(list(self.names), axis=1)
        raise DataError(
            f"The model was fitted with the columns {abbreviate(self.names)} of X, and now gets "
            f"{abbreviate(table.columns) or 'none'}.",
            "Pass X with those columns, and with one row for each step ahead.",
        )

    def values(self, X: TableLike | None, n_rows: int) -> Floats | None:
        if not self.names:
            return None
        values = real_values(self.table(X), "X")
        self.require_rows(len(values), n_rows)
        return values

    def require_rows(self, given: int, needed: int) -> None:
        if given != needed:
            raise DataError(
                f"The model was fitted with X, so it needs X for all {needed} steps.",
                "Pass one row of X for each step.",
            )
