"""The one test for "fitted": what has an object learned that a new one would not know?"""

import functools
import inspect
import sys
from contextlib import suppress
from types import FunctionType
from typing import Any

from backtest.introspection.bytecode import assigned_attributes
from backtest.introspection.identity import digest
from backtest.introspection.objects import attributes_of

_FITTING = ("fit", "partial_fit", "fit_transform")
_RESULTS = {
    "statsmodels.base.wrapper": "ResultsWrapper",
    "statsmodels.base.model": "Results",
    "arch.univariate.base": "ARCHModelFixedResult",
    "xgboost.core": "Booster",
    "lightgbm.basic": "Booster",
}
"""The classes whose objects exist only once something has been fitted."""


def can_be_fitted(value: object) -> bool:
    return not isinstance(value, type) and callable(getattr(type(value), "fit", None))


def learned_state(value: object) -> list[str]:
    """The attributes that fitting has set. Settings, wherever they are kept, are not among them."""
    if isinstance(value, _result_classes()):
        return ["its parameters"]
    if not can_be_fitted(value) or _says_it_is_unfitted(value):
        return []
    kind: type = type(value)
    held, parameters = attributes_of(value), _parameters(kind)
    by_fit = {name for method in _FITTING for name in _assigned(kind, method)}
    suspects = [
        name
        for name, item in held.items()
        if item is not None and name not in parameters and name[:2] != "__"
        if name in by_fit or (name[-1] == "_" and name[0] != "_")  # scikit-learn's convention
    ]
    if not suspects:
        return []
    try:
        new, again = (attributes_of(kind(**_settings(value, parameters))) for _ in range(2))
    except Exception:  # no second one can be made, so go by what __init__ assigns
        return [name for name in suspects if name not in _assigned(kind, "__init__")]
    return [
        name
        for name in suspects
        if digest(held[name]) != (at_first := digest(new.get(name)))
        and digest(again.get(name)) == at_first  # or it starts at random
    ]


def _says_it_is_unfitted(step: object) -> bool:
    """Only a no is taken at its word, since a step that has nothing to learn always says yes."""
    for name in ("__sklearn_is_fitted__", "is_fitted"):
        if inspect.isfunction(ask := inspect.getattr_static(step, name, None)):
            with suppress(Exception):
                return not ask(step)
    return False


def _result_classes() -> tuple[type, ...]:
    loaded = (getattr(sys.modules.get(module), name, None) for module, name in _RESULTS.items())
    return tuple(filter(None, loaded))


def _settings(step: Any, parameters: tuple[str, ...]) -> dict[str, Any]:
    if hasattr(step, "get_params"):
        return dict(step.get_params(deep=False))
    return {name: getattr(step, name) for name in parameters if hasattr(step, name)}


@functools.lru_cache(maxsize=1024)
def _parameters(kind: type) -> tuple[str, ...]:
    try:
        return tuple(inspect.signature(kind).parameters)
    except ValueError:
        return ()


@functools.lru_cache(maxsize=1024)
def _assigned(kind: type, method: str) -> frozenset[str]:
    """The attributes that a method, or another method that it calls, assigns."""
    names: set[str] = set()
    queue, seen = [method], set()
    while queue:
        function = inspect.unwrap(inspect.getattr_static(kind, queue.pop(), len))
        if isinstance(function, FunctionType) and function not in seen:
            seen.add(function)
            names |= assigned_attributes(function.__code__)
            queue += function.__code__.co_names
    return frozenset(names)
