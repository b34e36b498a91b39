"""Tell an edited strategy from the same one run again."""

import dis
import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from numbers import Real
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import PANDAS, fingerprint
from backtest.leakage.namespace import CACHE, is_own, reachable

Description = list[tuple[str, Any]]


def described(strategy: Any) -> Description:
    """The compiled code, with the helpers, constants and settings that it names."""
    held = [
        (name, value) for name, value in reachable(strategy, everything=True) if CACHE not in name
    ]
    return [(re.split(r"\[", name)[0], _describe(value)) for name, value in held]


def code_hash(strategy: Any, before: Description | None = None) -> str:
    """Comments, layout and names do not count; nor does a log that has changed since `before`."""
    now = described(strategy)
    old, new = (Counter(map(repr, side)) for side in (now if before is None else before, now))
    changed = {name for name, what in now if old[repr((name, what))] != new[repr((name, what))]}
    kept = [what for name, what in now if name not in changed]
    return hashlib.sha256(repr(kept).encode()).hexdigest()[:16]


def _describe(value: Any) -> Any:
    if is_own(value):
        return _code(value.__code__)
    if isinstance(value, (*PANDAS, np.ndarray, pd.Index)):
        return fingerprint(value if isinstance(value, PANDAS) else np.ravel(value))
    if isinstance(value, type | FunctionType | ModuleType):
        return value.__name__
    if isinstance(value, list | tuple):
        return len(value)
    if isinstance(value, Mapping):
        return list(map(repr, value))
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, Real) and not isinstance(value, bool):
        return float(value)
    text = repr(value)
    return getattr(value, "__name__", type(value).__name__) if " at 0x" in text else text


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
