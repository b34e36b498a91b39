"""Tell an edited strategy from the same one run again."""

import dis
import hashlib
from collections.abc import Mapping
from numbers import Real
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from backtest.frames import PANDAS, fingerprint
from backtest.leakage.outside import is_own, reachable


def code_hash(strategy: Any) -> str:
    """A hash of the compiled code, with the helpers, constants and settings that it names.

    Comments, docstrings, layout and the function's own name do not count.
    """
    described = [_describe(value) for _, value in reachable(strategy)]
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]


def _describe(value: Any) -> Any:
    if is_own(value):
        return _code(value.__code__)
    if isinstance(value, (*PANDAS, np.ndarray)):
        return fingerprint(value if value.ndim else np.ravel(value))
    if isinstance(value, type | FunctionType | ModuleType):
        return value.__name__
    if isinstance(value, Mapping):
        return list(map(repr, value))
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, Real) and not isinstance(value, bool):
        return float(value)
    plain = not (hasattr(value, "__dict__") or isinstance(value, list | tuple))
    return (
        repr(value)
        if plain and " at 0x" not in repr(value)
        else getattr(value, "__name__", type(value).__name__)
    )


def _code(code: CodeType) -> Any:
    steps = []
    for step in dis.get_instructions(code):
        if step.opname not in ("NOP", "EXTENDED_ARG"):
            value = step.argval
            if isinstance(value, CodeType):
                value = _code(value)
            steps.append(
                (step.opname, sorted(map(repr, value)) if type(value) is frozenset else value)
            )
    return steps
