"""Freeze the values that a trace meets, and take them apart into columns and scalars."""

import datetime
from collections.abc import Hashable, Iterator, Mapping
from numbers import Number
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import PANDAS, Frame, is_foreign, to_pandas
from backtest.data.frames import is_lazy
from backtest.introspection.objects import attributes_of
from backtest.introspection.ownership import package_of

SCALARS = (Number, str, np.generic, datetime.date, datetime.timedelta, pd.Period)
Path = tuple[Hashable, ...]
"""How a part is reached from a variable: its name, then attributes, keys and a column."""

_DEPTH, _MOST_ITEMS, _MOST_COLUMNS = 4, 200, 64
_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


class Snapshots:
    """Copies values until it has used up its memory. After that, all values are opaque."""

    def __init__(self, memory: int) -> None:
        self._memory = memory

    def freeze(self, value: Any, depth: int = _DEPTH) -> Any:
        """A copy that later statements cannot change; None where there is nothing to compare."""
        if isinstance(value, SCALARS):
            return value
        if self._memory < 0 or not depth or isinstance(value, type | ModuleType) or is_lazy(value):
            return None
        if is_table(value) or isinstance(value, pd.Index):
            return self._table(value)
        is_series = isinstance(value, list) or (type(value) is tuple and len(value) > _MOST_ITEMS)
        if is_series and value and isinstance(value[0], SCALARS):
            self._memory -= 8 * len(value)
            return list(value)
        held = _held(value)
        frozen = {key: self.freeze(item, depth - 1) for key, item in held[:_MOST_ITEMS]}
        return {key: item for key, item in frozen.items() if item is not None} or None

    def _table(self, value: Any) -> Any:
        if is_foreign(value):
            value = _by_first_dates(to_pandas(value))
        if isinstance(value, PANDAS) and _COPIES_ON_WRITE:  # most columns are shared with others
            self._memory -= 8 * len(value) * min(value.shape[1] if value.ndim > 1 else 1, 4)
            return value.copy(deep=False)
        self._memory -= 8 * value.size
        return value.copy() if isinstance(value, PANDAS) else np.array(value, ndmin=1)


def is_table(value: object) -> bool:
    return isinstance(value, (*PANDAS, np.ndarray)) or (is_foreign(value) and not is_lazy(value))


def _by_first_dates(table: Frame) -> Frame:
    """A frame without an index may be sorted any way, so let its rows carry their times."""
    dated = [name for name, dtype in pd.DataFrame(table).dtypes.items() if dtype.kind == "M"]
    return table.set_index(dated[0]) if dated and isinstance(table, pd.DataFrame) else table


def _held(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    attributes = attributes_of(value)
    if package_of(type(value).__module__) == "pandas":  # a window or a grouping
        return [("obj", attributes.get("obj"))]
    return list(attributes.items())


def parts(frozen: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each column, array, list and scalar in a frozen value."""
    if isinstance(frozen, dict | pd.DataFrame):
        for key, item in frozen.items():
            yield from parts(item, (*path, key))
    elif isinstance(frozen, np.ndarray) and _has_columns(frozen.shape):
        for at, column in enumerate(frozen.T):
            yield (*path, at), column
    elif frozen is not None:
        yield path, frozen


def _has_columns(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and 1 < shape[1] <= min(shape[0] // 2, _MOST_COLUMNS)


def tables(frozen: Any) -> Iterator[Any]:
    """Each Series, frame and array in a frozen value."""
    if isinstance(frozen, dict):
        for item in frozen.values():
            yield from tables(item)
    elif isinstance(frozen, (*PANDAS, np.ndarray)):
        yield frozen
