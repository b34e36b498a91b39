"""Everything that a function can reach by name, besides its arguments."""

import functools
import gc
import inspect
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from backtest.frames import PANDAS
from backtest.packages import is_installed

CACHE = "<cache>"
_MOST_ITEMS = 1000


def reachable(fn: Any, *, lists: bool = True) -> Iterator[tuple[str, Any]]:
    """Everything that the user's code names, through globals, closures, defaults and objects."""
    seen: dict[int, Any] = {}
    queue: list[tuple[str, Any, frozenset[str]]] = [("", fn, frozenset())]
    while queue:
        name, value, words = queue.pop()
        if isinstance(value, str | bytes | int | float | None):
            yield name, value
        elif id(value) not in seen or isinstance(value, ModuleType):
            first_visit, seen[id(value)] = id(value) not in seen, value
            yield name, value
            if isinstance(value, FunctionType):
                words = _words(value.__code__)
            if (lists or not isinstance(value, list)) and (first_visit or "." not in name):
                queue += [(*child, words) for child in _children(name, value, words)][::-1]


def _words(code: CodeType) -> frozenset[str]:
    inner = (_words(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*inner)


def _children(name: str, value: Any, words: frozenset[str]) -> list[tuple[str, Any]]:
    if isinstance(value, FunctionType):
        return _named_by(value, words)
    if isinstance(value, MethodType):
        return [(name or "self", value.__self__), (name, value.__func__)]
    if isinstance(value, functools.partial):
        return [(name, value.func), ("its arguments", value.args), *value.keywords.items()]
    if isinstance(value, staticmethod | classmethod | property):
        return [(name, getattr(value, "__func__", None) or getattr(value, "fget", None))]
    if isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        return [
            (f"{name}[{key!r}]" if name else key if type(key) is str else "", item)
            for (key, item), _ in zip(items, range(_MOST_ITEMS), strict=False)
        ]
    if isinstance(value, ModuleType):
        own = {} if is_installed(getattr(value, "__file__", None)) else vars(value)
        return [(f"{name}.{key}", own[key]) for key in sorted(words & own.keys())]
    return _attributes(name or "self", value)


def _attributes(name: str, value: Any) -> list[tuple[str, Any]]:
    kind = value if isinstance(value, type) else type(value)
    package = kind.__module__.partition(".")[0]
    if package == "pandas" and not isinstance(value, (type, *PANDAS)):  # a window or an indexer
        return [(name, getattr(value, "obj", None))]
    if package in ("pandas", "numpy", "logging", "unittest", "_pytest"):
        return []
    held = dict(getattr(value, "__dict__", {})) if value is not kind else {}
    held |= {slot: getattr(value, slot, None) for slot in getattr(kind, "__slots__", ())}
    if hasattr(kind, "cache_info"):  # from functools, which shows its results only to the collector
        stores = [p.values() if type(p) is dict else [p] for p in gc.get_referents(value)]
        tables = tuple(part for store in stores for part in store if isinstance(part, PANDAS))
        held = {"__wrapped__": held.get("__wrapped__"), CACHE: tables}
    for base in kind.__mro__:
        if any(is_own(member) for member in vars(base).values()) or base.__module__ == "__main__":
            held = {k: v for k, v in vars(base).items() if callable(v) or k[:2] != "__"} | held
    return [(f"{name}.{key}", item) for key, item in held.items()]


def is_own(value: Any) -> bool:
    """Whether this is a function that the user wrote."""
    return isinstance(value, FunctionType) and not is_installed(value.__code__.co_filename)


def _named_by(function: FunctionType, words: frozenset[str]) -> list[tuple[str, Any]]:
    named: dict[str, Any] = {}
    if is_own(function):
        named = {
            word: function.__globals__[word] for word in sorted(words & function.__globals__.keys())
        }
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        named |= {p.name: p.default for p in parameters if p.default is not p.empty}
    for word, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            named[word] = cell.cell_contents
        except ValueError:  # the enclosing function has not set it yet
            continue
    return list(named.items())
