"""Which models can do many folds at once, and so need not be called one fold at a time.

A forecaster says so by having any of three methods. Each takes a whole series y, with NaN for each
missing period, and a `WindowBounds`. It returns a `Batch`, or None to leave every fold to the loop.

- ``forecast_windows`` fits each window, and forecasts from it.
- ``forecast_origins`` is for a fitted model, and forecasts from each window's history with the
  parameters that it has. It does what `update` and `forecast` would, and changes nothing.
- ``forecast_each_window`` is for an adapter whose library has a loop of its own over windows, with
  a fit for each. That may be slow, so it is given a few windows at a time.

scikit-learn's linear models are known by their exact type and settings, and are then fitted by the
kernel in `linear.ridge`. Either way, a batch gives what the loop over folds would give, or NaN to
leave a fold to that loop.
"""

import sys
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from numbers import Real
from types import FunctionType, MethodType
from typing import Any, Literal, NamedTuple

import numpy as np

from backtest.data import Flags, Floats
from backtest.linear.request import WindowBounds
from backtest.linear.ridge import Penalty
from backtest.models.protocol import bridges_gaps
from backtest.notes import Note

BatchMethod = Literal["forecast_windows", "forecast_origins", "forecast_each_window"]

# These settings change no prediction of a linear model that has an intercept and an exact solver.
_HARMLESS_SETTINGS = frozenset({"copy", "copy_X", "n_jobs", "random_state", "with_mean"})
# The estimators of these modules treat each row by itself. That is not true of all scikit-learn's:
# `NMF.transform` starts from the mean of its rows, and a dummy may draw at random.
_SCIKIT_LEARN_MODULES = (
    *("sklearn.linear_model", "sklearn.tree", "sklearn.ensemble", "sklearn.svm"),
    *("sklearn.neighbors", "sklearn.neural_network", "sklearn.kernel_ridge"),
    *("sklearn.naive_bayes", "sklearn.preprocessing", "sklearn.pipeline"),
    "sklearn.decomposition._pca",  # not the others there, such as NMF, which solve all rows at once
)
_ROW_WISE_MODULES = (*_SCIKIT_LEARN_MODULES, "lightgbm", "xgboost")
_METHODS = (FunctionType, MethodType)


class Batch(NamedTuple):
    """The forecasts of many windows."""

    values: Floats
    """The forecasts of all windows end to end, with NaN for those that are left to the loop."""
    notes: tuple[Note, ...] = ()
    quantiles: Floats | None = None
    """The model's own, at the levels of `current_fold`, with a row for each forecast."""
    choices: Sequence[Mapping[str, Any]] | None = None
    """For each window, the `choice_` that its fit would have."""

    def without(self, windows: Flags, request: WindowBounds) -> "Batch":
        """Leave the flagged windows of the request to the loop."""
        return self._replace(values=np.where(windows.repeat(request.sizes), np.nan, self.values))

    def on_known_periods(self, y: Floats, request: WindowBounds) -> "Batch":
        """Drop the forecasts of periods that y lacks. Those without finite quantiles become NaN."""
        is_known = ~np.isnan(y[request.targets()[1]])
        values = self.values[is_known]
        if self.quantiles is None:
            return self._replace(values=values)
        quantiles = np.sort(self.quantiles[is_known], axis=1)
        values[~np.isfinite(quantiles).all(axis=1)] = np.nan
        return self._replace(values=values, quantiles=quantiles)


def has_batch(model: object, method: BatchMethod) -> bool:
    """Whether a model's own class has the method. A subclass may fit in another way."""
    return method in vars(type(model))


def batch_of(model: object, method: BatchMethod, y: Floats, request: WindowBounds) -> Batch | None:
    """Return what the model's method gives, or None if it has none.

    Unless the model bridges gaps, a window that lacks a period is left to the loop to refuse.
    """
    if not has_batch(model, method):
        return None
    batch: Batch | None = getattr(model, method)(y, request)
    if batch is None or bridges_gaps(model):
        return batch
    is_missing = np.isnan(y)
    return batch.without(request.holding(is_missing), request) if is_missing.any() else batch


def is_row_wise(estimator: Any) -> bool:
    """Whether an estimator is known to predict each row by itself, and so may get many at once.

    It is if it consists of the exact classes of `_ROW_WISE_MODULES` and of plain values. So it is
    not if it has any function or class of the user's among its settings.
    """
    return all(_is_plain(part) or _is_of_row_wise_class(part) for part in _parts(estimator))


def ignores_names(estimator: Any, columns: Collection[Hashable]) -> bool:
    """Whether an estimator does the same with an array as with a frame of these columns.

    It does if it is row-wise and all scikit-learn's, and no setting names a column.
    """
    for part in _parts(estimator):
        may_name_columns = isinstance(part, np.ndarray) and part.dtype.kind not in "biuf"
        if may_name_columns or (isinstance(part, str) and part in columns):
            return False
        if not (_is_plain(part) or _is_of_row_wise_class(part, _SCIKIT_LEARN_MODULES)):
            return False
    return True


def _parts(value: Any) -> Iterator[Any]:
    """Yield an estimator and all its settings at any depth, without the lists and dicts."""
    if type(value) in (list, tuple):
        for item in value:
            yield from _parts(item)
    elif type(value) is dict:
        yield from _parts(list(value.items()))
    else:
        yield value
        if _is_of_row_wise_class(value):
            yield from _parts(list(value.get_params(deep=False).values()))


def _is_plain(value: object) -> bool:
    return isinstance(value, str | Real | np.ndarray | np.bool_ | None)


def _is_of_row_wise_class(value: Any, modules: Sequence[str] = _ROW_WISE_MODULES) -> bool:
    """Whether a value is exactly of a class of these modules, and has no method replaced."""
    kind = type(value)
    if not hasattr(kind, "get_params"):
        return False
    classes = (getattr(sys.modules.get(name), kind.__name__, None) for name in modules)
    return kind in classes and not replaced_methods(value)


def replaced_methods(model: object) -> list[str]:
    """Name the methods of a model's class for which the model has a function of its own."""
    names = []
    for name, value in getattr(model, "__dict__", {}).items():
        if callable(value) and isinstance(getattr(type(model), name, None), _METHODS):
            names.append(name)
    return names


def penalty_of(estimator: Any) -> Penalty | None:
    """Describe an estimator for the ridge kernel, or return None if the kernel cannot fit it.

    The kernel fits `LinearRegression` and `Ridge`, alone or in a pipeline after `StandardScaler`.

    Only `alpha`, `with_std` and settings that change no prediction may differ from the defaults.
    `LinearRegression` gets a penalty of zero, and not None.
    """
    steps = [estimator]
    if _is_stock(estimator, "pipeline", "Pipeline", "steps"):
        steps = [step for _, step in estimator.steps]
    *scalers, last = steps
    if not all(_is_stock(step, "preprocessing", "StandardScaler", "with_std") for step in scalers):
        return None
    standardises = any(step.with_std for step in scalers)
    if _is_stock(last, "linear_model", "LinearRegression"):
        return Penalty(0.0, standardises)
    if _is_stock(last, "linear_model", "Ridge", "alpha") and isinstance(last.alpha, Real):
        alpha = float(last.alpha)
        if alpha >= 0:  # any other is left for scikit-learn to refuse
            return Penalty(alpha, standardises)
    return None


def _is_stock(model: Any, module: str, class_name: str, *free_settings: str) -> bool:
    """Whether a model is exactly of the class ``sklearn.<module>.<class_name>``, with its defaults.

    Only the `free_settings`, which the caller takes into account, and harmless ones may differ.
    """
    # If the module was never imported, the model cannot be of its class.
    stock_class: Any = getattr(sys.modules.get(f"sklearn.{module}"), class_name, None)
    if stock_class is None or type(model) is not stock_class:
        return False
    if any(map(callable, vars(model).values())):  # a method may have been replaced on the instance
        return False
    stock = stock_class(**{name: getattr(model, name) for name in free_settings})
    for name, default in stock.get_params(deep=False).items():
        if name in _HARMLESS_SETTINGS or name in free_settings:
            continue
        value = getattr(model, name)
        # The types come first, since an array would compare element by element.
        if type(value) is not type(default) or value != default:
            return False
    return True
