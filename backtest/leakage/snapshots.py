"""Freeze the values that a trace meets, and take them apart into columns and scalars."""

import datetime
from collections.abc import Hashable, Iterator, Mapping
from numbers import Number
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import PANDAS

SCALARS = (Number, str, np.generic, datetime.date, datetime.timedelta, pd.Period)
Path = tuple[Hashable, ...]
"""How a part is reached from a variable: its name, then attributes, keys and a column."""

_DEPTH, _MOST_ITEMS = 4, 200


class Camera:
    """Copies values until it has used up its memory. After that, all values are opaque."""

    def __init__(self, memory: int) -> None:
        self._memory = memory

    def freeze(self, value: Any, depth: int = _DEPTH) -> Any:
        """A copy that later statements cannot change; None where there is nothing to compare."""
        if isinstance(value, SCALARS):
            return value
        if self._memory < 0 or not depth or isinstance(value, type | ModuleType):
            return None
        if isinstance(value, (*PANDAS, np.ndarray, pd.Index)):
            return self._table(value)
        is_series = isinstance(value, list) or (type(value) is tuple and len(value) > _MOST_ITEMS)
        if is_series and value and isinstance(value[0], SCALARS):
            self._memory -= 8 * len(value)
            return list(value)
        held = _held(value)
        frozen = {key: self.freeze(item, depth - 1) for key, item in held[:_MOST_ITEMS]}
        return {key: item for key, item in frozen.items() if item is not None} or None

    def _table(self, value: Any) -> Any:
        if isinstance(value, PANDAS):  # copy-on-write, and most columns are shared with others
            self._memory -= 8 * len(value) * min(value.shape[1] if value.ndim > 1 else 1, 4)
            return value.copy(deep=False)
        self._memory -= 8 * value.size
        return np.array(value, ndmin=1)


def _held(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    attributes = getattr(value, "__dict__", {})
    if type(value).__module__.startswith("pandas."):  # a window or a grouping
        return [("obj", attributes.get("obj"))]
    return list(attributes.items()) if isinstance(attributes, dict) else []


def parts(frozen: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each Series, array, list and scalar in a frozen value."""
    if isinstance(frozen, dict | pd.DataFrame):
        for key, item in frozen.items():
            yield from parts(item, (*path, key))
    elif frozen is not None:
        yield path, frozen


def tables(frozen: Any) -> Iterator[Any]:
    """Each Series, frame and array in a frozen value."""
    if isinstance(frozen, dict):
        for item in frozen.values():
            yield from tables(item)
    elif isinstance(frozen, (*PANDAS, np.ndarray)):
        yield frozen
