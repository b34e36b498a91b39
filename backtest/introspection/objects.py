"""The one walker of objects: everything that a function or a model can reach."""

import functools
import gc
import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from importlib.util import resolve_name
from itertools import islice
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from backtest.data import PANDAS, is_foreign
from backtest.introspection.bytecode import mentions
from backtest.introspection.ownership import Globals, Owner, is_platform, owner_of, package_of

_MOST_ITEMS = 1000
_DEEPEST = 2
"""How many functions deep the walk follows a library that the user's code calls."""
_CALLED_BY_LIBRARIES = frozenset(
    {
        *("fit", "fit_transform", "transform", "inverse_transform", "update"),
        *("predict", "predict_proba", "forecast", "weights"),
    }
)
_SEALED = ("numpy", "pandas", "polars", "numba", "llvmlite", "logging", "unittest", "_pytest")
"""The objects of these packages hold nothing of the user's but what they wrap."""
_WRAPPED = ("__wrapped__", "py_func", "pyfunc", "obj")


class Reached(NamedTuple):
    name: str
    """How it is reached, as in ``settings['scaler'].mean_``."""
    value: Any
    variable: str
    """The name of the list or dict that it is in, or else its own."""
    depth: int = 0
    """How many functions of libraries lie on the way to it."""
    passed: bool = True
    """Whether it is part of what was passed, and not just named by that."""
    cached: bool = False
    """Whether it is a result that `functools` has kept."""
    word: str | None = None
    """The attribute or key that some code must mention, for this to be reached."""
    through: str = ""
    """The name of the first function on the way to it, after which names start anew."""

    def part(self, name: str, value: Any, word: str | None = None) -> "Reached":
        return self._replace(name=name, value=value, variable=name, word=word)

    def item(self, name: str, value: Any, word: str | None = None) -> "Reached":
        return self._replace(name=name, value=value, word=word)


def reachable(
    root: object,
    name: str = "",
    *,
    everything: bool = False,
    enters: Callable[[Reached], bool] | None = None,
) -> Iterator[Reached]:
    """What `root` holds and names, through globals, closures, defaults, containers and objects.

    Of the user's own objects, only the parts that some code mentions; or `everything`.
    Given `enters`, the walk looks only inside the values that it accepts.
    """
    return _Walk(everything, enters).starting_at(Reached(name, root, name))


def module_of(kind: type) -> Globals:
    """The namespace in which a class was written."""
    module = sys.modules.get(kind.__module__)
    names = vars(module) if module else {"__name__": kind.__module__}
    if not is_platform(names):
        return names
    # A class that `exec` made claims to be the platform's, but its methods know better.
    methods = (item for item in vars(kind).values() if isinstance(item, FunctionType))
    return next((method.__globals__ for method in methods), names)


def attributes_of(value: object) -> dict[str, Any]:
    """What an object stores itself. Nothing that it computes is asked for."""
    try:
        stored = object.__getattribute__(value, "__dict__")
    except AttributeError:
        stored = {}
    held = dict(stored) if isinstance(stored, dict) else {}
    for slot in (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())):
        if slot not in ("__dict__", "__weakref__"):
            held[slot] = getattr(value, slot, None)
    return held


class _Walk:
    def __init__(self, everything: bool, enters: Callable[[Reached], bool] | None) -> None:
        self._everything, self._enters = everything, enters
        self._words = set(_CALLED_BY_LIBRARIES)
        self._passed: set[str] = set()

    def starting_at(self, root: Reached) -> Iterator[Reached]:
        seen: dict[int, Any] = {}
        waiting: list[Reached] = []
        queue = [root]
        while queue:
            found = queue.pop()
            if isinstance(found.value, str | bytes | int | float | None):
                yield found
            elif id(found.value) not in seen:
                seen[id(found.value)] = found.value  # kept alive, or its id would be used again
                yield found
                gated = not self._everything or isinstance(found.value, ModuleType | FunctionType)
                for child in reversed(self._children(found)):
                    (waiting if child.word and (gated or child.depth) else queue).append(child)
            if not queue:
                queue = [child for child in waiting if child.word in self._words]
                waiting = [child for child in waiting if child.word not in self._words]

    def _owner(self, module: Globals, found: Reached) -> Owner:
        """Code that lies too deep in a library is left alone, as the platform's is."""
        if found.passed:
            self._passed.add(package_of(module.get("__name__")))
        owner = owner_of(module, self._passed)
        return "platform" if owner == "library" and found.depth >= _DEEPEST else owner

    def _children(self, found: Reached) -> list[Reached]:
        name, value = found.name, found.value
        if self._enters and not self._enters(found):
            return []
        if isinstance(value, FunctionType | functools.partial):
            found = found._replace(through=found.through or name)
        if isinstance(value, FunctionType):
            return self._named_by(value, found)
        if isinstance(value, MethodType):
            return [found.part(name or "self", value.__self__), found.part(name, value.__func__)]
        if isinstance(value, functools.partial):
            parts = [(name, value.func), ("its arguments", value.args), *value.keywords.items()]
            return [found.part(*pair) for pair in parts]
        if isinstance(value, staticmethod | classmethod | property | functools.cached_property):
            return [found.part(name, getattr(value, f, None)) for f in ("__func__", "fget", "func")]
        if isinstance(value, ModuleType):
            if self._owner(vars(value), found := found._replace(passed=False)) == "platform":
                return []
            return [found.part(f"{name}.{key}", item, key) for key, item in vars(value).items()]
        if isinstance(value, list | tuple | deque | Mapping):
            return self._items(found)
        return self._attributes(found)

    def _named_by(self, function: FunctionType, found: Reached) -> list[Reached]:
        """The variables from outside that a function reads, its defaults and its attributes."""
        code, owner, children = function.__code__, self._owner(function.__globals__, found), []
        if owner != "platform":
            self._words |= mentions(code).words
            found = found._replace(depth=found.depth + (owner == "library"))
            named = found._replace(passed=False)
            children += [named.part(*pair) for pair in _globals_read(function).items()]
            parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
            children += [
                found.part(p.name, p.default) for p in parameters if p.default is not p.empty
            ]
            children += [
                found.part(f"{function.__name__}.{key}", item, key)
                for key, item in vars(function).items()
                if key[:2] != "__"
            ]
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name in mentions(code).variables and gc.get_referents(cell):  # or it is not set yet
                children.append(found.part(name, cell.cell_contents))
        return children

    def _items(self, found: Reached) -> list[Reached]:
        name, value, most = found.name, found.value, None if self._everything else _MOST_ITEMS
        if isinstance(value, Mapping):
            pairs = list(islice(value.items(), most))
            by_name = bool(name) and any(key in self._words for key, _ in pairs)  # as settings are
            return [
                found.item(f"{name}[{key!r}]", item, key if by_name and type(key) is str else None)
                if name
                else found.part(str(key), item)
                for key, item in pairs
            ]
        items = [
            found.item(f"{name}[{at}]" if name else "", item)
            for at, item in enumerate(islice(value, most))
        ]
        if type(value) is tuple and len(value) > 1 and isinstance(value[0], str):
            named = f"{name.rpartition('[')[0]}[{value[0]!r}]"  # a step of a pipeline
            return [items[0], *(item._replace(name=named) for item in items[1:])]
        return items

    def _attributes(self, found: Reached) -> list[Reached]:
        name, value = found.name or "self", found.value
        kind = value if isinstance(value, type) else type(value)
        stored = {} if value is kind else attributes_of(value)
        if isinstance(value, np.ufunc):  # one from frompyfunc shows its function to the collector
            return [found.part(name, f) for f in gc.get_referents(value) if inspect.isfunction(f)]
        if package_of(kind.__module__) in _SEALED and is_platform(module_of(kind)):
            return [found.part(name, stored[key]) for key in _WRAPPED if key in stored]
        if hasattr(kind, "cache_info"):
            return [found.part(name, stored.get("__wrapped__")), *_cached_tables(found)]
        methods = self._class_members(kind, found)
        if value is not kind:
            methods.pop("__init__", None)  # it has run, and what it kept is among the attributes
        by_name = bool(methods) or kind is SimpleNamespace
        # A cached property's result hides the code that made it, and so what that code read.
        hidden = [
            (key, item)
            for key, item in methods.items()
            if key in stored and isinstance(item, functools.cached_property)
        ]
        return [
            found.part(f"{name}.{key}", item, key if by_name and key[:2] != "__" else None)
            for key, item in [*(methods | stored).items(), *hidden]
        ]

    def _class_members(self, kind: type, found: Reached) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for base in reversed(kind.__mro__):
            if self._owner(module_of(base), found) != "platform":
                members |= {k: v for k, v in vars(base).items() if callable(v) or k[:2] != "__"}
        return members


def _globals_read(function: FunctionType) -> dict[str, Any]:
    code, known = function.__code__, function.__globals__
    read = mentions(code).variables & known.keys() - set(code.co_freevars)
    named = {name: known[name] for name in sorted(read)}
    for module, dots in sorted(mentions(code).modules):
        if known.get("__package__") or not dots:
            name = resolve_name("." * dots + module, known.get("__package__"))
            named |= {name: sys.modules[name]} if name in sys.modules else {}
    return named


def _cached_tables(found: Reached) -> list[Reached]:
    """`functools` shows its results only to the collector."""
    stores = [p.values() if type(p) is dict else [p] for p in gc.get_referents(found.value)]
    cache = found._replace(cached=True)
    return [
        cache.part(f"the cache of {found.name}", kept)
        for store in stores
        for kept in store
        if isinstance(kept, (*PANDAS, np.ndarray)) or is_foreign(kept)
    ]
