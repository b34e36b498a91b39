"""The numbers in a script's values, as matrices that two runs can compare."""

import dataclasses
import zlib
from collections import deque
from collections.abc import ItemsView, ValuesView
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.functions.snapshots import is_table
from backtest.audit.tolerance import differences, scale_of
from backtest.data import PANDAS, Flags, Floats, Times, is_sparse, to_pandas

NUMBERS = (float, int, np.number, np.bool_)


class Layout(NamedTuple):
    """A table's rows and columns. A number is one cell, and so is anything else."""

    rows: int = 1
    columns: int = 1
    keys: "Times | None" = None
    """The index of its rows."""
    labels: "Times | None" = None


class Frozen(NamedTuple):
    values: Floats
    keys: "Times | None" = None
    labels: "Times | None" = None


def is_tabular(value: object) -> bool:
    if isinstance(value, (np.ndarray, *PANDAS, pd.Index)):
        return value.ndim > 0
    return hasattr(type(value), "shape") and (is_table(value) or is_sparse(value))


def is_number(value: object) -> bool:
    if type(value) is np.ndarray:
        return not value.ndim and value.dtype.kind in "biuf"
    return isinstance(value, NUMBERS) and not isinstance(value, np.timedelta64)


def is_number_list(value: object) -> bool:
    """Short tuples are settings or records, and not columns."""
    if not isinstance(value, list | deque | tuple) or len(value) <= 8 * isinstance(value, tuple):
        return False
    return all(isinstance(item, NUMBERS) for item in value)


def is_numeric(value: object) -> bool:
    return is_number(value) or is_tabular(value) or is_number_list(value)


def parts_of(value: object) -> list[Any]:
    """What a list, a tuple, a dict or a dataclass holds."""
    if isinstance(value, dict | ValuesView | ItemsView):
        return list(value.values() if isinstance(value, dict) else value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return list(value) if isinstance(value, list | tuple | deque) else []


def layout_of(value: Any) -> Layout:
    if isinstance(value, pd.DataFrame):
        return Layout(*value.shape, value.index, value.columns)
    if isinstance(value, pd.Series):
        return Layout(len(value), 1, value.index)
    if isinstance(value, np.ndarray) and value.dtype.names:
        return Layout(len(value), len(value.dtype.names), None, pd.Index(value.dtype.names))
    if is_tabular(value):
        labels = getattr(value, "columns", None)
        width = int(np.prod(value.shape[1:]))
        return Layout(value.shape[0], width, None, None if labels is None else pd.Index(labels))
    return Layout(len(value)) if isinstance(value, list | tuple | deque) else Layout()


def frozen(value: Any) -> Frozen:
    """A copy as floats, in which text and dates are numbers that tell them apart."""
    if is_number(value):
        return Frozen(np.full((1, 1), float(value)))
    rows, columns, index, labels = layout_of(value)
    if is_sparse(value):
        value = value.toarray()
    elif isinstance(value, np.ndarray) and value.dtype.names:
        value = pd.DataFrame(value)
    elif not isinstance(value, (*PANDAS, np.ndarray, pd.Index, list, tuple, deque)):
        value = to_pandas(value)
    if isinstance(value, pd.DataFrame) and any(dtype.kind not in "biuf" for dtype in value.dtypes):
        values = np.column_stack([_floats(column) for _, column in value.items()])
    else:
        values = _floats(value)
    return Frozen(values.reshape(rows, columns), index, labels)


def _floats(value: Any) -> Floats:
    array = np.asarray(value)
    if array.dtype.kind in "mM":
        return np.where(np.isnat(array), np.nan, array.view(np.int64))
    try:
        return np.array(array.real if array.dtype.kind == "c" else array, dtype=float)
    except (TypeError, ValueError):
        codes, distinct = pd.factorize(array.astype(str).ravel())
        hashes = np.array([zlib.crc32(text.encode(errors="replace")) for text in distinct], float)
        return np.where(pd.isna(array).ravel(), np.nan, hashes[codes])


def moved(base: Frozen, other: Frozen | None) -> tuple[Flags, Flags]:
    """The cells that differ in another run, and those that it lacks."""
    differ, lost = np.zeros(base.values.shape, dtype=bool), np.ones(base.values.shape, dtype=bool)
    if other is None or not differ.size or not other.values.size:
        return differ, lost
    rows = _twins(base.keys, other.keys, len(differ), len(other.values))
    columns = _twins(base.labels, other.labels, len(differ.T), len(other.values.T))
    if columns is None:
        return differ, lost
    first = np.arange(min(len(differ), len(other.values)))
    ours, theirs = rows or (first, first)
    a, b = base.values[ours][:, columns[0]], other.values[theirs][:, columns[1]]
    flags = False if a.tobytes() == b.tobytes() else differences(a, b, scale_of(a))
    at = np.ix_(ours, columns[0])
    if rows is None:  # a row that differs may be another row
        lost[at] = flags
    else:
        differ[at], lost[at] = flags, False
    return differ, lost


def _twins(ours: "Times | None", theirs: "Times | None", n: int, m: int) -> Any:
    """The places of the same rows, or columns, in two runs; None if nothing tells."""
    if ours is not None and theirs is not None and not ours.equals(theirs):
        if isinstance(ours, pd.RangeIndex) or not theirs.is_unique:
            return (np.arange(n), np.arange(n)) if n == m else None
        there = theirs.get_indexer(ours)
        return np.flatnonzero(there >= 0), there[there >= 0]
    return (np.arange(n), np.arange(n)) if n == m else None


def is_discrete(values: Floats) -> bool:
    """Whether they are signals or classes."""
    sample = values[:: max(len(values) // 200, 1)]
    return sample.size > 1 and len(np.unique(sample[~np.isnan(sample)])) <= min(5, sample.size / 2)
