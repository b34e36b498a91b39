"""Everything that a function can reach by name, besides its arguments."""

import dis
import functools
import gc
import inspect
from collections.abc import Iterator, Mapping
from itertools import islice, pairwise
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from backtest.data import PANDAS
from backtest.packages import is_installed

CACHE = "<cache>"
_MOST_ITEMS = 1000
_LOGGING = ("append", "appendleft", "extend", "update", "clear")
_CALLED_BY_LIBRARIES = frozenset(
    [
        "fit",
        "fit_transform",
        "transform",
        "predict",
        "predict_proba",
        "forecast",
        "update",
        "weights",
    ]
)


class _Child(NamedTuple):
    name: str
    value: Any
    word: str | None = None
    """The attribute or key that some code must mention, for this to be reached."""


class _Mentions(NamedTuple):
    variables: frozenset[str]
    """The globals and enclosing variables that it reads. A log that it only fills is not one."""
    words: frozenset[str]
    """The attributes that it reads, and its strings."""


def reachable(root: Any, *, everything: bool = False) -> Iterator[tuple[str, Any]]:
    """What the user's code names, through globals, closures, defaults, containers and objects.

    Of the user's own objects, only the parts that some code mentions; or `everything`.
    """
    seen: dict[int, Any] = {}
    waiting: list[_Child] = []
    words, queue = set(_CALLED_BY_LIBRARIES), [_Child("", root)]
    while queue:
        name, value, _ = queue.pop()
        if isinstance(value, str | bytes | int | float | None):
            yield name, value
        elif id(value) not in seen:
            seen[id(value)] = value
            yield name, value
            if is_own(value):
                words |= _mentions(value.__code__).words
            gated = not everything or isinstance(value, ModuleType)
            for child in reversed(_children(name, value, words)):
                (waiting if gated and child.word else queue).append(child)
        if not queue:
            queue = [child for child in waiting if child.word in words]
            waiting = [child for child in waiting if child.word not in words]


def is_own(value: Any) -> bool:
    """Whether this is a function that the user wrote."""
    return isinstance(value, FunctionType) and not is_installed(value.__code__.co_filename)


def named_by(function: FunctionType) -> dict[str, Any]:
    """The variables from outside that a function reads, and its defaults."""
    code, named = function.__code__, {}
    read = _mentions(code).variables
    if is_own(function):
        named = {
            name: function.__globals__[name]
            for name in sorted(read & function.__globals__.keys() - set(code.co_freevars))
        }
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        named |= {p.name: p.default for p in parameters if p.default is not p.empty}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            named |= {name: cell.cell_contents} if name in read else {}
        except ValueError:  # the enclosing function has not set it yet
            continue
    return named


@functools.lru_cache(maxsize=4096)
def _mentions(code: CodeType) -> _Mentions:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    stored = {_start(step) for step in steps if step.opname in ("STORE_SUBSCR", "STORE_ATTR")}
    variables, words = set(), {text for text in code.co_consts if isinstance(text, str)}
    for step, following in pairwise(steps):
        logs = following.opname in ("LOAD_ATTR", "LOAD_METHOD") and following.argval in _LOGGING
        if logs or _start(step) in stored:
            continue
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
            variables.add(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            words.add(step.argval)
    inner = [_mentions(part) for part in code.co_consts if isinstance(part, CodeType)]
    variables = variables.union(*(part.variables for part in inner)) - set(code.co_cellvars)
    return _Mentions(frozenset(variables), frozenset(words.union(*(part.words for part in inner))))


def _start(step: dis.Instruction) -> object:
    """Where its expression starts. In ``log[key] = value``, the name and the store start alike."""
    where = step.positions
    return (where.lineno, where.col_offset) if where and where.col_offset is not None else step


def _children(name: str, value: Any, words: set[str]) -> list[_Child]:
    if isinstance(value, FunctionType):
        return [_Child(*pair) for pair in named_by(value).items()]
    if isinstance(value, MethodType):
        return [_Child(name or "self", value.__self__), _Child(name, value.__func__)]
    if isinstance(value, functools.partial):
        parts = [(name, value.func), ("its arguments", value.args), *value.keywords.items()]
        return [_Child(*pair) for pair in parts]
    if isinstance(value, staticmethod | classmethod | property | functools.cached_property):
        return [_Child(name, getattr(value, part, None)) for part in ("__func__", "fget", "func")]
    if isinstance(value, list | tuple):
        items = enumerate(value[:_MOST_ITEMS])
        return [_Child(f"{name}[{at}]" if name else "", item) for at, item in items]
    if isinstance(value, Mapping):
        pairs = list(islice(value.items(), _MOST_ITEMS))
        by_name = bool(name) and any(key in words for key, _ in pairs)  # as settings are read
        return [
            _Child(f"{name}[{key!r}]" if name else str(key), item, str(key) if by_name else None)
            for key, item in pairs
        ]
    if isinstance(value, ModuleType):
        own = {} if is_installed(getattr(value, "__file__", None)) else vars(value)
        return [_Child(f"{name}.{key}", item, key) for key, item in own.items() if key[:2] != "__"]
    return _attributes(name or "self", value)


def _attributes(name: str, value: Any) -> list[_Child]:
    kind = value if isinstance(value, type) else type(value)
    package = kind.__module__.partition(".")[0]
    if package == "pandas" and not isinstance(value, (type, *PANDAS)):  # a window or an indexer
        return [_Child(name, getattr(value, "obj", None))]
    if package in ("pandas", "numpy", "logging", "unittest", "_pytest"):
        return []
    if hasattr(kind, "cache_info"):  # from functools, which shows its results only to the collector
        stores = [p.values() if type(p) is dict else [p] for p in gc.get_referents(value)]
        tables = [part for store in stores for part in store if isinstance(part, PANDAS)]
        cached = [_Child(f"{name}.{CACHE}", table) for table in tables]
        return [_Child(name, getattr(value, "__wrapped__", None)), *cached]
    held: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        if any(map(is_own, vars(base).values())) or base.__module__ in ("__main__", "<user>"):
            held |= {key: v for key, v in vars(base).items() if callable(v) or key[:2] != "__"}
    users = bool(held) or kind is SimpleNamespace
    if value is not kind:
        held.pop("__init__", None)  # it has run, and what it kept is among the attributes
        held |= getattr(value, "__dict__", {})
        held |= {slot: getattr(value, slot, None) for slot in getattr(kind, "__slots__", ())}
    return [
        _Child(f"{name}.{key}", item, key if users and key[:2] != "__" else None)
        for key, item in held.items()
    ]
