"""Freeze the values that a trace meets, and take them apart into columns and scalars.

A *frozen* value is a copy that later statements cannot change. It is a scalar, a list of scalars,
a pandas table, an array, or a dict of frozen values, which stands for any container or object.
None stands for an *opaque* value, of which nothing was kept to compare.
"""

import datetime
from collections.abc import Hashable, Iterator, Mapping
from numbers import Number
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import PANDAS, Array, Frame, is_foreign, to_pandas
from backtest.data.frames import is_lazy
from backtest.introspection.objects import attributes_of
from backtest.introspection.ownership import package_of

SCALARS = (Number, str, np.generic, datetime.date, datetime.timedelta, pd.Period)

PartPath = tuple[Hashable, ...]
"""How a part is reached from a variable: its name, then attributes, keys and a column."""

# Objects are followed this many levels deep, and this many items of each are kept. A value is
# frozen at every statement that writes it, so more would slow the trace.
_MAX_DEPTH = 4
_MAX_ITEMS = 200
# A wider array stays one part, since each part may be compared with every other.
_MAX_ARRAY_COLUMNS = 64
# Memory is estimated as if every cell were a double.
_BYTES_PER_CELL = 8
# From pandas 3 on, a shallow copy is safe and shares most of its columns with other tables. So it
# is charged for this many columns at most.
_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_MAX_COLUMNS_CHARGED = 4


class Snapshots:
    """Freezes values until it has used about `max_bytes`. After that, only scalars are kept."""

    def __init__(self, max_bytes: int) -> None:
        self._bytes_left = max_bytes

    def freeze(self, value: Any, depth: int = _MAX_DEPTH) -> Any:
        """Return a frozen copy of a value, or None if it is opaque.

        Classes, modules and lazy tables are opaque, and so is all but a scalar once the bytes or
        the `depth` are used up. A container or an object loses its opaque members and those past
        the first `_MAX_ITEMS`, and is opaque itself if none is left.
        """
        if isinstance(value, SCALARS):
            return value
        if self._bytes_left < 0 or depth == 0:
            return None
        if isinstance(value, type | ModuleType) or is_lazy(value):
            return None
        if is_table(value) or isinstance(value, pd.Index):
            return self._freeze_table(value)
        # A list of scalars is a column that a loop fills, while a short tuple is several results.
        is_column = isinstance(value, list) or (type(value) is tuple and len(value) > _MAX_ITEMS)
        if is_column and value and isinstance(value[0], SCALARS):
            self._bytes_left -= _BYTES_PER_CELL * len(value)
            return list(value)
        frozen = {}
        for key, item in _members(value)[:_MAX_ITEMS]:
            frozen_item = self.freeze(item, depth - 1)
            if frozen_item is not None:
                frozen[key] = frozen_item
        return frozen or None

    def _freeze_table(self, table: Any) -> "Frame | Array":
        if is_foreign(table):
            table = _indexed_by_dates(to_pandas(table))
        if not isinstance(table, PANDAS):
            self._bytes_left -= _BYTES_PER_CELL * table.size
            return np.array(table, ndmin=1)
        if not _COPIES_ON_WRITE:
            self._bytes_left -= _BYTES_PER_CELL * table.size
            return table.copy()
        n_columns = table.shape[1] if isinstance(table, pd.DataFrame) else 1
        self._bytes_left -= _BYTES_PER_CELL * len(table) * min(n_columns, _MAX_COLUMNS_CHARGED)
        return table.copy(deep=False)


def is_table(value: object) -> bool:
    """Whether a value is an array, or a column or frame of any library that is not lazy."""
    return isinstance(value, (*PANDAS, np.ndarray)) or (is_foreign(value) and not is_lazy(value))


def _indexed_by_dates(table: Frame) -> Frame:
    """Index a frame by its first column of dates, if it has one.

    A frame from a library without indexes may be sorted any way, so its rows need their times.
    """
    if not isinstance(table, pd.DataFrame):
        return table
    date_columns = [name for name, dtype in table.dtypes.items() if dtype.kind == "M"]
    return table.set_index(date_columns[0]) if date_columns else table


def _members(value: object) -> list[tuple[Hashable, object]]:
    """Return the items of a container or the attributes of an object, each with its key."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    attributes = attributes_of(value)
    if package_of(type(value).__module__) == "pandas":  # a window or a grouping, of the table `obj`
        return [("obj", attributes.get("obj"))]
    return list(attributes.items())


def parts_in(frozen: Any, path: PartPath = ()) -> Iterator[tuple[PartPath, Any]]:
    """Yield each column, array, list and scalar in a frozen value, with the path to it.

    Each pair has the path first. An array that looks like a table is split into numbered columns,
    and any other is one part. An opaque value yields nothing.
    """
    if isinstance(frozen, dict | pd.DataFrame):
        for key, item in frozen.items():
            yield from parts_in(item, (*path, key))
    elif isinstance(frozen, np.ndarray) and _has_columns(frozen):
        for number, column in enumerate(frozen.T):
            yield (*path, number), column
    elif frozen is not None:
        yield path, frozen


def _has_columns(array: Array) -> bool:
    """Whether an array looks like a table: a few columns, and at least twice as many rows."""
    if array.ndim != 2:
        return False
    n_rows, n_columns = array.shape
    return bool(1 < n_columns <= min(n_rows // 2, _MAX_ARRAY_COLUMNS))


def tables_in(frozen: Any) -> "Iterator[Frame | Array]":
    """Yield each Series, frame and array in a frozen value."""
    if isinstance(frozen, dict):
        for item in frozen.values():
            yield from tables_in(item)
    elif isinstance(frozen, (*PANDAS, np.ndarray)):
        yield frozen
