"""Tell edited code from the same code run again, and one object's state from another's."""

import functools
import hashlib
import pickle
from collections import Counter, deque
from collections.abc import Mapping
from contextvars import ContextVar
from numbers import Real
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import PANDAS, fingerprint, is_foreign
from backtest.introspection.bytecode import instructions
from backtest.introspection.objects import Reached, attributes_of, reachable
from backtest.introspection.ownership import is_platform

Description = list[tuple[str, str]]
"""For each thing that some code reaches, its variable and a text that stands for its value."""
_DEEPEST = 2
_depth: ContextVar[int] = ContextVar("depth", default=0)


def describe(root: object) -> Description:
    """The compiled code, with the helpers, constants and settings that it names."""
    held = (found for found in reachable(root, everything=True) if _counts(found))
    return [(found.variable, ascii(_essence(found.value))) for found in held]


def digest(root: object, before: Description | None = None) -> str:
    """Comments and layout do not count; nor does a log that has changed since `before`."""
    now = describe(root)
    old, new = Counter(now if before is None else before), Counter(now)
    logs = {variable for variable, _ in (old - new) + (new - old)}
    kept = ", ".join(text for variable, text in now if variable not in logs)
    return hashlib.sha256(f"[{kept}]".encode()).hexdigest()[:16]


def digest_of_code(root: object) -> str:
    """Like `digest`, without the values that the code holds, which may be its own state."""
    held = (found.value for found in reachable(root, everything=True) if _counts(found))
    code = [_essence(value) for value in held if isinstance(value, type | FunctionType)]
    return hashlib.sha256(ascii([type(root).__name__, code]).encode()).hexdigest()[:16]


def _counts(found: Reached) -> bool:
    """Caches, and whatever else a library keeps for itself, are no part of what was tried."""
    return not found.cached and (not found.depth or isinstance(found.value, FunctionType))


def _essence(value: Any) -> object:
    """What tells a value from others, leaving aside the parts that the walk goes on to."""
    if isinstance(value, str | bytes | bool | None):
        return ascii(value)
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, FunctionType) and not is_platform(value.__globals__):
        return _code(value.__code__)
    if isinstance(value, type | FunctionType | ModuleType):
        return value.__name__
    if isinstance(value, np.ndarray | pd.Index):
        return fingerprint(np.ravel(value))
    if isinstance(value, PANDAS) or is_foreign(value):
        return fingerprint(value)
    if isinstance(value, list | tuple | deque):
        return len(value)
    if isinstance(value, Mapping):
        return [_essence(key) if type(key) is str else _of_member(key) for key in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_of_member, value))
    if isinstance(value, functools.partial):
        return list(value.keywords)
    return type(value).__name__, _state(value)


def _of_member(value: object) -> str:
    """A key or a member of a set may lead back to what holds it."""
    if _depth.get() == _DEEPEST:
        return type(value).__name__
    token = _depth.set(_depth.get() + 1)
    try:
        return digest(value)
    finally:
        _depth.reset(token)


def _state(value: object) -> object:
    """Dates, spans, patterns and their like keep their state where only pickling reaches it."""
    walk = reachable(value, everything=True)
    if next(walk) and next(walk, None):
        return [name for name in attributes_of(value) if name[0] != "_"]
    try:
        return hashlib.sha256(pickle.dumps(value, protocol=5)).hexdigest()
    except Exception:  # a lock or a connection, which holds no setting
        return None


def _code(code: CodeType) -> list[tuple[str, object]]:
    return [(step.opname, _argument(step.argval)) for step in instructions(code)]


def _argument(value: object) -> object:
    if isinstance(value, CodeType):
        return _code(value)
    return sorted(map(ascii, value)) if isinstance(value, frozenset) else value
