"""The numbers in a script's values, as matrices that can be recognised and compared.

A script may keep its data in frames, arrays, lists or tensors. `cells_from` turns each of them into
`Cells`, a matrix of floats. A column is then recognised by a hash of its contents, and so can be
followed through any container or library. A *tick* is a time as an integer.
"""

import math
import zlib
from collections import deque
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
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
PLAIN_NUMBERS = frozenset({float, int, bool, np.float64, np.int64, np.bool_})
"""The usual types of a single number. Unlike a subclass, none of them runs the user's code."""
INTEGERS = (int, np.integer)
TABLES = (np.ndarray, pd.Series, pd.DataFrame)
NEVER = np.iinfo(np.int64).min
"""The time of a cell that has none. It is what NaT is as an integer, and before any other time."""

# The kinds of numpy type that hold real numbers: booleans, integers and floats.
_NUMERIC_KINDS = "biuf"
# Those that hold durations, dates and complex numbers, which are not compared.
_IGNORED_KINDS = "mMc"
# A float overflows at 1,024 bits.
_MOST_INTEGER_BITS = 1000
# A shorter tuple, or list of rows, is a record or a setting, and no column.
_SHORTEST_COLUMN_AS_TUPLE = 9
# Signals and classes take a handful of values in a sample of their cells. The whole column may
# hold a few rare ones more.
_MOST_CLASSES_IN_SAMPLE = 5
_MOST_CLASSES = 10
# Text with more different values than this, such as dates, is neither a signal nor a class.
_MOST_WORDS = 50
# About this many cells are looked at to tell what a column holds, so that long ones cost no more.
_SAMPLE_SIZE = 400
# For the same reason, a correlation is taken from this many rows and columns at most.
_MOST_ROWS_CORRELATED = 4000
_MOST_COLUMNS_CORRELATED = 8
# A correlation of fewer pairs than this is mostly chance.
_FEWEST_PAIRS_CORRELATED = 9
# The arrays of a block of this many cells fit a processor's cache.
_CELLS_PER_BLOCK = 2**15
# NaN has many patterns of bits. This one, in single precision, stands for all.
_NAN_BITS = np.uint32(0x7FC00000)
# Multiplying by a large odd number spreads a change in one bit over the higher ones. This is
# 2**64 divided by the golden ratio.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, slots=True, eq=False)
class Cells:
    """A table's numbers. Words are numbers that tell them apart, and dates are NaN."""

    values: Floats
    """Rows by columns. A single column is a matrix too."""
    index: "Times | None" = None
    """The labels of its rows, if it comes from pandas."""
    labels: tuple[Hashable, ...] | None = None
    """The names of its columns, if it has any."""
    dates: "Times | None" = None
    """Its first column of dates, if it has one."""
    _hashes: dict[int, int] = field(default_factory=dict, init=False)

    def signatures(self, columns: Collection[int]) -> list[int]:
        """Return the `column_hashes` of the columns at some positions. Each is worked out once."""
        missing = [position for position in columns if position not in self._hashes]
        if missing:
            are_all = missing == list(range(self.values.shape[1]))
            hashes = column_hashes(self.values if are_all else self.values[:, missing])
            self._hashes.update(zip(missing, hashes, strict=True))
        return [self._hashes[position] for position in columns]

    def take(self, columns: Sequence[int]) -> "Cells":
        """Return the columns at some positions. As many as there are is taken to mean all."""
        if len(columns) == self.values.shape[1]:
            return self
        labels = self.labels
        if labels:
            labels = tuple(labels[position] for position in columns)
        return replace(self, values=self.values[:, columns], labels=labels)

    def stamps(self) -> Ints | None:
        """Return the tick of each row's date, from the index or a column; None if there is none.

        A row whose date is missing counts as the latest.
        """
        for dates in (self.index, self.dates):
            if dates is not None and is_dated(times_of(dates)):
                ticks = ticks_from(times_of(dates))
                return np.where(ticks == NEVER, ticks.max(initial=NEVER), ticks)
        return None


def ticks_from(times: Times) -> Ints:
    """Return times as integers: microseconds on the wall clock, or the numbers that they are.

    A missing date becomes `NEVER`.
    """
    clock = wall_clock(times)
    if is_dated(times):
        clock = clock.astype("M8[us]")
    return np.asarray(clock).astype(np.int64)


# From a script's values to numbers


def number_of(value: object) -> float | None:
    """Return the value as a float if it is a single number, and otherwise None.

    A boolean counts as a number. A duration does not, nor does an integer of over 1,000 bits.
    """
    if isinstance(value, float):  # by far the commonest, and numpy's doubles are among them
        return float(value)
    if isinstance(value, NUMBERS):
        is_too_large = type(value) is int and value.bit_length() > _MOST_INTEGER_BITS
        if is_too_large or isinstance(value, np.timedelta64):  # numpy counts that as an integer
            return None
        return float(value)
    if type(value) is np.ndarray and not value.ndim and value.dtype.kind in _NUMERIC_KINDS:
        return float(value)
    return None


def cells_from(value: Any) -> Cells | None:
    """Return a copy of the numbers in a table, an array or a list, and None for anything else.

    It is also None for an empty array or list, and for a short tuple or list of rows, which is
    taken for a record. An array of a single row becomes a single column.
    """
    if isinstance(value, pd.Series):
        name = value.name if isinstance(value.name, Hashable) else None
        return Cells(_as_floats(value).reshape(-1, 1), value.index, (name,))
    if isinstance(value, pd.DataFrame):
        return _cells_from_frame(value)
    if isinstance(value, pd.Index):
        return Cells(_as_floats(value).reshape(-1, 1))
    if isinstance(value, np.ndarray):
        return _cells_from_array(value)
    if isinstance(value, list | deque | tuple):
        return _cells_from_sequence(value)
    table = behind_indexer(value)
    if table is not value:
        return cells_from(table)
    # The class is asked, since asking the object could run the user's `__getattr__`.
    if not hasattr(type(value), "shape"):
        return None
    return _cells_from_other_library(value)


def behind_indexer(value: Any) -> Any:
    """Return the table behind `table.loc` and its like, or else the value itself."""
    return value.obj if type(value).__module__ == "pandas.core.indexing" else value


def names_as_cells(value: Any) -> Cells | None:
    """Return a name or a collection of names as a column, in which their order does not count.

    It is None for anything else.
    """
    if isinstance(value, str):
        value = [value]
    if not isinstance(value, list | tuple | set | pd.Index | np.ndarray):
        return None
    codes = sorted(code_of(str(name)) for name in value)
    return Cells(np.array(codes).reshape(-1, 1))


def _cells_from_frame(frame: pd.DataFrame) -> Cells:
    labels = tuple(map(_unpadded, frame.columns))
    dtypes = frame.dtypes.tolist()
    if all(isinstance(dtype, np.dtype) and dtype.kind in _NUMERIC_KINDS for dtype in dtypes):
        return Cells(frame.to_numpy(float, copy=True), frame.index, labels)
    values = np.empty(frame.shape, order="F")  # it is filled column by column
    dates = None
    for position, (_, column) in enumerate(frame.items()):
        values[:, position] = _as_floats(column)
        if dates is None and column.dtype.kind == "M":
            dates = pd.Index(column)
    return Cells(values, frame.index, labels, dates)


def _unpadded(label: Hashable) -> Hashable:
    """Return "signal" for the label ("signal", ""), and any other label as it is.

    pandas pads a plain name that is set beside columns of several levels, as yfinance's are.
    """
    if isinstance(label, tuple) and label and all(part == "" for part in label[1:]):
        name: Hashable = label[0]
        return name
    return label


def _cells_from_array(array: Array) -> Cells | None:
    """Return an array's cells, with all axes after the first as columns.

    A single row becomes a single column. It is None for a plain array without axes or cells.
    """
    if array.dtype.names:  # a record array
        return replace(_cells_from_frame(pd.DataFrame(array)), index=None)
    if not array.ndim or not array.size:
        return None
    # One row of features is recognised as a column would be.
    n_rows = len(array) if len(array) > 1 else array.size
    matrix = np.asarray(array).reshape(n_rows, -1)
    if matrix.dtype.kind in _NUMERIC_KINDS:
        return Cells(matrix.astype(float))
    return Cells(np.column_stack([_as_floats(column) for column in matrix.T]))


def _cells_from_sequence(items: Sequence[Any]) -> Cells | None:
    """Return the cells of a list of numbers or of rows, and None for any other list."""
    is_long = len(items) >= _SHORTEST_COLUMN_AS_TUPLE
    if not items or (isinstance(items, tuple) and not is_long):
        return None
    ends = items[0], items[-1]  # enough to turn most other lists away cheaply
    holds_numbers = all(isinstance(item, NUMBERS) for item in ends)
    holds_rows = is_long and all(isinstance(item, np.ndarray | list) for item in ends)
    if not (holds_numbers or holds_rows):
        return None
    try:
        return Cells(np.array(items, dtype=float).reshape(len(items), -1))
    except (TypeError, ValueError, OverflowError):  # it is ragged, or holds other things too
        return None


def _cells_from_other_library(value: Any) -> Cells | None:
    """Return the cells of a tensor, a sparse matrix or a frame such as polars', or else None."""
    if hasattr(type(value), "detach"):  # PyTorch
        return _cells_from_array(value.detach().cpu().numpy())
    if is_sparse(value):
        return _cells_from_array(value.toarray())
    if is_foreign(value) and not is_lazy(value):
        cells = cells_from(to_pandas(value))
        # The index is only what the conversion has added.
        return None if cells is None else replace(cells, index=None)
    if hasattr(type(value), "numpy"):  # TensorFlow
        return _cells_from_array(value.numpy())
    return None


def _as_floats(column: Any) -> Floats:
    """Return a series, an index or a flat array as new floats.

    Words of a small vocabulary get codes, and whatever else is no number becomes NaN. Among words,
    a missing one gets a code too.
    """
    kind = column.dtype.kind
    if kind in _NUMERIC_KINDS:
        if isinstance(column.dtype, np.dtype):
            return np.array(column, dtype=float)
        return np.array(column.to_numpy(float, na_value=np.nan))  # a nullable type
    if kind in _IGNORED_KINDS or isinstance(column, pd.MultiIndex):
        return np.full(len(column), np.nan)
    return _objects_as_floats(getattr(column, "array", column))


def _objects_as_floats(items: Any) -> Floats:
    """Return an array of words or of mixed objects as floats. A sample tells which it is."""
    sample = np.asarray(items[:: len(items) // _SAMPLE_SIZE + 1], dtype=object)
    is_text = [isinstance(item, str) for item in sample]
    # A column of words may have NaN for those that are missing, but no other float.
    known_floats = (isinstance(item, float) and not math.isnan(item) for item in sample)
    if any(is_text) and not any(known_floats):
        if len(set(sample[is_text])) > _MOST_WORDS:
            return np.full(len(items), np.nan)
        positions, words = pd.factorize(np.asarray(items, dtype=object).astype(str))
        return np.array([code_of(word) for word in words])[positions]
    if not any(isinstance(item, NUMBERS) for item in sample):
        return np.full(len(items), np.nan)
    return np.array([float(item) if isinstance(item, NUMBERS) else np.nan for item in items])


def code_of(word: str) -> float:
    """Return a number for a word. It has 24 bits, and so is exact in single precision."""
    return float(zlib.crc32(word.encode(errors="replace")) >> 8)


def row_blocks(matrix: Array) -> Iterator[slice]:
    """Yield a matrix's rows in blocks, on which a chain of operations stays in the cache."""
    n_rows = _CELLS_PER_BLOCK // max(matrix.shape[1], 1) + 1
    for start in range(0, len(matrix), n_rows):
        yield slice(start, start + n_rows)


# Recognising values


def in_single_precision(values: Floats) -> Array:
    """Round values for hashing, to the single precision that parsers and networks all keep."""
    with np.errstate(over="ignore"):
        return np.asarray(values, dtype=np.float32) + np.float32(0)  # adding 0 makes -0 into 0


def column_hashes(values: Floats) -> list[int]:
    """Return a hash of 64 bits for each column of a matrix. The order of the rows counts."""
    sums = np.zeros(values.shape[1], dtype=np.uint64)
    for rows in row_blocks(values):
        single = in_single_precision(values[rows])
        bits = single.view(np.uint32)
        bits[np.isnan(single)] = _NAN_BITS
        # Each cell is combined with its row's number and scrambled, so that a sum can join them.
        row_numbers = np.arange(rows.start + 1, rows.start + len(bits) + 1, dtype=np.uint64)
        mixed: Array = bits + row_numbers[:, None] * _MIXER
        mixed ^= mixed >> np.uint64(29)
        mixed *= _MIXER
        mixed ^= mixed >> np.uint64(32)
        sums += mixed.sum(axis=0, dtype=np.uint64)
    return list(sums.tolist())


def row_hashes(values: Floats) -> Floats:
    """Return a hash of 20 bits for each row of a matrix, as a float."""
    hashes = np.array(column_hashes(values.T), dtype=np.uint64)
    return np.asarray(hashes >> np.uint64(44), float)


def digest_of(value: Any) -> tuple[int, int]:
    """Return how many rows all the tables in a value have, and a hash of their cells.

    It looks inside lists, tuples and dicts. Anything else that is no table gives (0, 0).
    """
    cells = cells_from(value)
    if cells is not None:
        return len(cells.values), hash(tuple(column_hashes(cells.values)))
    if not isinstance(value, list | tuple | dict):
        return 0, 0
    items = value.values() if isinstance(value, dict) else value
    digests = [digest_of(item) for item in items]
    return sum(n_rows for n_rows, _ in digests), hash(tuple(digests))


# Telling what values stand for


def is_discrete(values: Floats) -> bool:
    """Return whether some values are a few that recur, as signals and classes are.

    NaN is ignored, and fewer than two known values do not count as discrete.
    """
    sample = values.ravel()[:: values.size // _SAMPLE_SIZE + 1]
    sample = sample[~np.isnan(sample)]
    if sample.size < 2:
        return False
    # In a short column, values must occur twice on average, unless there are only two.
    most_in_sample = min(_MOST_CLASSES_IN_SAMPLE, max(sample.size // 2, 2))
    if len(np.unique(sample)) > most_in_sample:
        return False
    return len(np.unique(values[~np.isnan(values)])) <= _MOST_CLASSES


def autocorrelation(values: Floats) -> float:
    """Return the correlation of each row with the next: near 0 for returns, near 1 for prices.

    It is 0 for too few rows, and 1 for values that never change. A table gives one figure for its
    first few columns together, and only the first rows are used.
    """
    matrix = values.reshape(len(values), -1)[:_MOST_ROWS_CORRELATED, :_MOST_COLUMNS_CORRELATED]
    is_finite = np.isfinite(matrix)
    both_known = is_finite[1:] & is_finite[:-1]
    if both_known.sum() < _FEWEST_PAIRS_CORRELATED:
        return 0.0
    with np.errstate(all="ignore"):
        centred = matrix - np.nanmean(np.where(is_finite, matrix, np.nan), axis=0)
        later = centred[1:][both_known]
        earlier = centred[:-1][both_known]
        correlation = np.corrcoef(later, earlier)[0, 1]
        return float(np.nan_to_num(correlation, nan=1.0))
