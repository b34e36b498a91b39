"""The numbers in a script's values, as matrices that can be recognised and compared."""

import zlib
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import (
    Array,
    Floats,
    Ints,
    Times,
    is_dated,
    is_foreign,
    is_sparse,
    times_of,
    to_pandas,
    wall_clock,
)
from backtest.data.frames import is_lazy

NUMBERS = (float, int, np.floating, np.integer, np.bool_)
NEVER = np.iinfo(np.int64).min
"""The time of a cell that has none."""

# A shorter tuple is a record or a setting, and no column.
_SHORTEST_COLUMN_AS_TUPLE = 9
# Signals and classes take a handful of values.
_MOST_CLASSES = 5
# Text with more different values than this, such as dates, is neither a signal nor a class.
_MOST_WORDS = 50
_SAMPLE = 400


@dataclass(frozen=True, slots=True, eq=False)
class Cells:
    """A table's numbers. Words are numbers that tell them apart, and dates are NaN."""

    values: Floats
    index: "Times | None" = None
    labels: tuple[Hashable, ...] | None = None
    dates: "Times | None" = None
    """Its column of dates, if it has one."""

    def take(self, columns: Sequence[int]) -> "Cells":
        if len(columns) == self.values.shape[1]:
            return self
        labels = self.labels and tuple(self.labels[at] for at in columns)
        return replace(self, values=self.values[:, columns], labels=labels)

    def stamps(self) -> Ints | None:
        """The date that each row carries. A row without one counts as the latest."""
        for dates in (self.index, self.dates):
            if dates is not None and is_dated(times_of(dates)):
                ticks = ticks_from(times_of(dates))
                return np.where(ticks == NEVER, ticks.max(initial=NEVER), ticks)
        return None


def ticks_from(times: Times) -> Ints:
    """Times as integers: microseconds on the wall clock, or the numbers that they are."""
    clock = wall_clock(times)
    return np.asarray(clock.astype("M8[us]") if is_dated(times) else clock).astype(np.int64)


def number_of(value: object) -> float | None:
    """The value as a float, if it is a single number."""
    if isinstance(value, NUMBERS):
        is_too_large = type(value) is int and value.bit_length() > 1000
        return None if is_too_large or isinstance(value, np.timedelta64) else float(value)
    if type(value) is np.ndarray and not value.ndim and value.dtype.kind in "biuf":
        return float(value)
    return None


def cells_from(value: Any) -> Cells | None:
    """A copy of the numbers in a table, an array or a list. None for anything else."""
    if isinstance(value, pd.Series):
        name = value.name if isinstance(value.name, Hashable) else None
        return Cells(_floats(value).reshape(-1, 1), value.index, (name,))
    if isinstance(value, pd.DataFrame):
        return _of_frame(value)
    if isinstance(value, pd.Index):
        return Cells(_floats(value).reshape(-1, 1))
    if isinstance(value, np.ndarray):
        return _of_array(value)
    if isinstance(value, list | deque | tuple):
        return _of_sequence(value)
    if (table := behind_indexer(value)) is not value:
        return cells_from(table)
    kind = type(value)
    if not hasattr(kind, "shape"):
        return None
    if hasattr(kind, "detach"):  # a tensor
        return _of_array(value.detach().cpu().numpy())
    if is_sparse(value):
        return _of_array(value.toarray())
    if is_foreign(value) and not is_lazy(value):
        cells = cells_from(to_pandas(value))
        return cells and replace(cells, index=None)
    return _of_array(value.numpy()) if hasattr(kind, "numpy") else None


def behind_indexer(value: Any) -> Any:
    """The table behind `.loc` and its like, or else the value itself."""
    return value.obj if type(value).__module__ == "pandas.core.indexing" else value


def labels_as_cells(value: Any) -> Cells | None:
    """A name or a list of names, as a column."""
    if isinstance(value, str):
        value = [value]
    if not isinstance(value, list | tuple | set | pd.Index | np.ndarray):
        return None
    return Cells(np.array(sorted(code_of(str(name)) for name in value)).reshape(-1, 1))


def _of_frame(frame: pd.DataFrame) -> Cells:
    labels = tuple(map(_short_label, frame.columns))
    dtypes = frame.dtypes.tolist()
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return Cells(frame.to_numpy(float, copy=True), frame.index, labels)
    values = np.empty(frame.shape, order="F")
    dates = None
    for at, (_, column) in enumerate(frame.items()):
        values[:, at] = _floats(column)
        if dates is None and column.dtype.kind == "M":
            dates = pd.Index(column)
    return Cells(values, frame.index, labels, dates)


def _short_label(label: Hashable) -> Hashable:
    """pandas pads a plain name that is set beside columns of several levels, as yfinance's are."""
    is_padded = isinstance(label, tuple) and all(part == "" for part in label[1:])
    return label[0] if is_padded and label else label  # type: ignore[index]


def _of_array(array: Array) -> Cells | None:
    if array.dtype.names:
        return replace(_of_frame(pd.DataFrame(array)), index=None)
    if not array.ndim or not array.size:
        return None
    # One row of features is recognised as a column would be.
    matrix = np.asarray(array).reshape(len(array) if len(array) > 1 else array.size, -1)
    if matrix.dtype.kind in "biuf":
        return Cells(matrix.astype(float))
    return Cells(np.column_stack([_floats(column) for column in matrix.T]))


def _of_sequence(items: Sequence[Any]) -> Cells | None:
    if not items or (isinstance(items, tuple) and len(items) < _SHORTEST_COLUMN_AS_TUPLE):
        return None
    ends = items[0], items[-1]
    is_flat = all(isinstance(item, NUMBERS) for item in ends)
    is_long = len(items) >= _SHORTEST_COLUMN_AS_TUPLE
    is_nested = is_long and all(isinstance(item, np.ndarray | list) for item in ends)
    if not (is_flat or is_nested):
        return None
    try:
        return Cells(np.array(items, dtype=float).reshape(len(items), -1))
    except (TypeError, ValueError, OverflowError):  # it is ragged, or holds other things too
        return None


def _floats(column: Any) -> Floats:
    kind = column.dtype.kind
    if kind in "biuf":
        if isinstance(column.dtype, np.dtype):
            return np.array(column, dtype=float)
        return np.array(column.to_numpy(float, na_value=np.nan))
    blank = np.full(len(column), np.nan)
    if kind in "mMc" or isinstance(column, pd.MultiIndex):
        return blank
    array = getattr(column, "array", column)
    sample = np.asarray(array[:: len(array) // _SAMPLE + 1], dtype=object)
    is_text = [isinstance(item, str) for item in sample]
    if any(is_text) and not any(isinstance(item, float) and item == item for item in sample):
        if len(set(sample[is_text])) > _MOST_WORDS:
            return blank
        codes, words = pd.factorize(np.asarray(array, dtype=object).astype(str))
        return np.array([code_of(word) for word in words])[codes]
    if not any(isinstance(item, NUMBERS) for item in sample):
        return blank
    return np.array([float(item) if isinstance(item, NUMBERS) else np.nan for item in array])


def code_of(word: str) -> float:
    """A number for a word, small enough to be exact in single precision."""
    return float(zlib.crc32(word.encode(errors="replace")) >> 8)


def in_single_precision(values: Floats) -> Array:
    """Values are recognised in single precision, which parsers and networks all keep."""
    with np.errstate(over="ignore"):
        return np.asarray(values, dtype=np.float32) + np.float32(0)  # which makes -0 into 0


def signatures(values: Floats) -> list[int]:
    """A hash of each column of a matrix."""
    single = in_single_precision(values)
    bits = np.where(np.isnan(single), np.uint32(0x7FC00000), single.view(np.uint32))
    mixed = bits.astype(np.uint64) + np.arange(1, len(bits) + 1, dtype=np.uint64)[:, None] * _ODD
    mixed ^= mixed >> np.uint64(29)
    mixed *= _ODD
    mixed ^= mixed >> np.uint64(32)
    return list(mixed.sum(axis=0, dtype=np.uint64).tolist())


_ODD = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(values: Floats) -> Floats:
    """A number for each row, which changes when any of its cells does."""
    return np.asarray(np.array(signatures(values.T), dtype=np.uint64) >> np.uint64(44), float)


def digest_of(value: Any) -> tuple[int, int]:
    """How many rows all the tables in a value have, and a hash of their cells."""
    if (cells := cells_from(value)) is not None:
        return len(cells.values), hash(tuple(signatures(cells.values)))
    if not isinstance(value, list | tuple | dict):
        return 0, 0
    parts = [digest_of(item) for item in (value.values() if isinstance(value, dict) else value)]
    return sum(rows for rows, _ in parts), hash(tuple(parts))


def is_discrete(values: Floats) -> bool:
    """Whether they are signals or classes."""
    sample = values.ravel()[:: values.size // _SAMPLE + 1]
    sample = sample[~np.isnan(sample)]
    if sample.size < 2 or len(np.unique(sample)) > min(_MOST_CLASSES, max(sample.size // 2, 2)):
        return False
    return len(np.unique(values[~np.isnan(values)])) <= 2 * _MOST_CLASSES


def persistence(values: Floats) -> float:
    """The correlation of each row with the next: near 0 for returns, and near 1 for prices."""
    matrix = values.reshape(len(values), -1)[: 10 * _SAMPLE, :8]
    is_known = np.isfinite(matrix[1:]) & np.isfinite(matrix[:-1])
    if is_known.sum() < _SHORTEST_COLUMN_AS_TUPLE:
        return 0.0
    with np.errstate(all="ignore"):
        centred = matrix - np.nanmean(np.where(np.isfinite(matrix), matrix, np.nan), axis=0)
        later, earlier = centred[1:][is_known], centred[:-1][is_known]
        return float(np.nan_to_num(np.corrcoef(later, earlier)[0, 1], nan=1.0))
