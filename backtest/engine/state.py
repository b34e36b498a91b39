"""Look inside a fresh model for things that it learned before the folds."""

import dis
import functools
import inspect
from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from backtest.data import PANDAS, is_dated, times_of
from backtest.errors import FitError, LeakageError, SettingsError, cause
from backtest.leakage.namespace import named_by
from backtest.models.protocol import fresh
from backtest.splits.forward import ExpandingWindow, RollingOrigin
from backtest.splits.purged import Purged

_FITTING = ("fit", "partial_fit", "fit_transform")
_USING = ("transform", "predict", "forecast", "weights", "__call__")


def check_model(model: Any) -> list[str]:
    """Refuse a model whose fresh copy has learned something. Return notes on the rest."""
    if isinstance(model, type):
        raise SettingsError(f"Pass a model, not its class: {model.__name__}(...).")
    try:
        copy = fresh(model)
    except Exception as error:
        raise FitError(
            f"Each fold needs a fresh copy of {type(model).__name__}, and copying it failed: "
            f"{cause(error)}.",
            "Keep only settings in __init__, and open resources in fit.",
        ) from error
    notes = []
    for path, part in _parts(copy, type(model).__name__, {}):
        if learned := _learned(part):
            raise LeakageError(
                f"The step {path} ({type(part).__name__}) would enter fold 0 already fitted: "
                f"{', '.join(learned[:3])} survived cloning, and may come from the test rows.",
                "Pass the step itself, unfitted, so that each fold fits its own.",
            )
        if (
            isinstance(part, PANDAS)
            and is_dated(times_of(part.index))
            and not path.endswith("label_end")
        ):
            notes.append(f"Unchecked: {path} holds dated rows of its own, which no fold can cut.")
        if _searches_without_time(part):
            notes.append(
                f"The inner search of {path} ({type(part).__name__}) ignores time. It cannot "
                f"reach the test rows, so the score is honest, but it may choose poorly."
            )
    return notes


def _parts(part: Any, path: str, seen: dict[int, Any]) -> Iterator[tuple[str, Any]]:
    """Everything that the model holds, through steps, containers, methods and closures."""
    if id(part) in seen or isinstance(part, type | ModuleType | str | int | float | np.ndarray):
        return
    seen[id(part)] = part  # kept alive, so that its id is not used again
    yield path, part
    for name, child in _children(part):
        yield from _parts(child, f"{path}.{name}" if name else path, seen)


def _children(part: Any) -> list[tuple[str, Any]]:
    if isinstance(part, SimpleNamespace):
        return list(vars(part).items())
    if isinstance(part, Mapping):
        return [(str(key), value) for key, value in part.items()]
    if isinstance(part, tuple) and len(part) > 1 and isinstance(part[0], str):
        return [(part[0], item) for item in part[1:]]  # a named step
    if isinstance(part, list | tuple):
        return [("" if isinstance(item, tuple) else str(at), item) for at, item in enumerate(part)]
    if isinstance(part, MethodType):
        return [("", part.__self__)]
    if isinstance(part, functools.partial):
        return [("", part.func), ("", part.args), ("", part.keywords)]
    if isinstance(part, FunctionType):
        return _captured(part)
    if _is_step(part) or (callable(part) and hasattr(part, "__dict__")):
        return list(getattr(part, "__dict__", {}).items()) + _captured_by_methods(part)
    return []


def _captured(function: FunctionType) -> list[tuple[str, Any]]:
    """The steps and helpers that a function reaches by name. Its logs and caches are its own."""
    return [
        (name, value)
        for name, value in named_by(function).items()
        if any(map(_is_model, [value, *_contents(value)]))
        or isinstance(value, (MethodType, *PANDAS))
        or (isinstance(value, FunctionType) and value.__module__ == function.__module__)
    ]


def _contents(value: Any) -> list[Any]:
    value = vars(value) if isinstance(value, SimpleNamespace) else value
    items = value.values() if isinstance(value, Mapping) else value
    return list(items)[:100] if isinstance(value, Mapping | list | tuple) else []


def _is_model(part: Any) -> bool:
    return _is_step(part) or _is_results(part)


def _is_results(part: Any) -> bool:
    """Whether this is what a statsmodels model returns when it is fitted."""
    return type(part).__module__.startswith("statsmodels.") and "Results" in type(part).__name__


def _captured_by_methods(part: Any) -> list[tuple[str, Any]]:
    if type(part).__module__.partition(".")[0] in ("sklearn", "backtest"):
        return []
    methods = (inspect.unwrap(getattr(type(part), name, len)) for name in _USING)
    return [pair for m in methods if isinstance(m, FunctionType) for pair in _captured(m)]


def _is_step(part: Any) -> bool:
    return not isinstance(part, type) and callable(getattr(type(part), "fit", None))


def _learned(part: Any) -> list[str]:
    """The attributes of a step that fitting sets, and that a newly made one would not have."""
    if _is_results(part):
        return ["params"]
    if not _is_step(part):
        return []
    kind: type = type(part)
    held = {name: getattr(part, name, None) for name in _attribute_names(part)}
    by_fit = {name for method in _FITTING for name in _assigned(kind, method)}
    parameters = _parameters(kind)
    suspects = [
        name
        for name, value in held.items()
        if value is not None and name not in parameters and not name.startswith("__")
        if name in by_fit or (name.endswith("_") and not name.startswith("_"))
    ]
    if not suspects:
        return []
    try:
        settings = {name: getattr(part, name) for name in parameters if hasattr(part, name)}
        new, again = kind(**settings), kind(**settings)
    except Exception:  # no second one can be made, so go by what __init__ assigns
        return [name for name in suspects if name not in _assigned(kind, "__init__")]
    return [
        name
        for name in suspects
        if not _same(held[name], getattr(new, name, None))
        and _same(getattr(again, name, None), getattr(new, name, None))  # not a random start
    ]


def _attribute_names(part: Any) -> list[str]:
    return [*getattr(part, "__dict__", ()), *getattr(type(part), "__slots__", ())]


def _parameters(kind: type) -> list[str]:
    try:
        return list(inspect.signature(kind).parameters)
    except ValueError:
        return []


@functools.lru_cache(maxsize=1024)
def _assigned(kind: type, method: str) -> frozenset[str]:
    """The attributes that a method, or another method that it calls, assigns."""
    names: set[str] = set()
    queue, seen = [method], set()
    while queue:
        function = inspect.unwrap(inspect.getattr_static(kind, queue.pop(), len))
        if isinstance(function, FunctionType) and function not in seen:
            seen.add(function)
            names |= {i.argval for i in dis.get_instructions(function) if i.opname == "STORE_ATTR"}
            queue += function.__code__.co_names
    return frozenset(names)


def _same(a: Any, b: Any) -> bool:
    return type(a) is type(b) and (" at 0x" in repr(a) or repr(a) == repr(b))


def _searches_without_time(part: Any) -> bool:
    if not (_is_step(part) and hasattr(part, "cv")):
        return False
    cv = part.cv.cv if isinstance(part.cv, Purged) else part.cv
    walks_forward = (
        isinstance(cv, ExpandingWindow | RollingOrigin) or type(cv).__name__ == "TimeSeriesSplit"
    )
    return not walks_forward and cv != "prefit"
