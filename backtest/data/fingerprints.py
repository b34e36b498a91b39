"""Recognise the same data again, by a hash.

Studies store these hashes. So the bytes that are hashed, and their order, must never change.
"""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.frames import is_one_array, is_sparse, to_pandas
from backtest.data.types import REAL_KINDS, Array, Column, Times

# 64 bits are short enough to print, and far too many for two tables to share by chance.
_N_HEX_DIGITS = 16


def fingerprint(*tables: Any, index: bool = True) -> str:
    """Return a short hash of values, times and column names, whatever unit the times are stored in.

    Each argument is any kind of table, a dict of tables, or None, which adds nothing. The order of
    the arguments, rows, columns and keys counts, and so does the dtype of numbers. Zoned times are
    hashed in UTC, without their zone. Without `index`, the rows' labels are left out.
    """
    digest = hashlib.sha256()
    for table in tables:
        if table is None:
            continue
        if isinstance(table, Mapping):
            entries = [(key, fingerprint(entry)) for key, entry in table.items()]
            digest.update(str(entries).encode())
        elif is_sparse(table):
            cells = table.tocoo()
            digest.update(fingerprint(cells.row, cells.col, cells.data).encode())
        else:
            frame = pd.DataFrame(to_pandas(table), copy=False)
            digest.update(str(frame.columns.tolist()).encode())
            for level in _levels_as_numbers(frame.index) if index else ():
                digest.update(level.data)
            for column in _columns_as_numbers(frame):
                digest.update(column.data)
    return digest.hexdigest()[:_N_HEX_DIGITS]


def _columns_as_numbers(frame: pd.DataFrame) -> Iterator[Array]:
    if is_one_array(frame):  # to take each column out of a wide frame is slow
        return map(np.ascontiguousarray, frame.to_numpy().T)
    return (_as_numbers(column) for _, column in frame.items())


def _levels_as_numbers(index: Times) -> Iterator[Array]:
    """Yield, for each level of an index, one number for each row's label."""
    if isinstance(index, pd.MultiIndex) and index.nlevels > 1 and not _lacks_labels(index):
        # This gives the same numbers as the loop below, but converts each distinct label only once.
        for labels, codes in zip(index.levels, index.codes, strict=True):
            yield _as_numbers(labels).take(codes)
    else:
        for level in range(index.nlevels):
            yield _as_numbers(index.get_level_values(level))


def _lacks_labels(index: pd.MultiIndex) -> bool:
    """Return whether some row has a missing label, which pandas gives the code -1."""
    return any(codes.min(initial=0) < 0 for codes in index.codes)


def _as_numbers(values: "Column | Times") -> Array:
    """Return a contiguous array to hash, with one number for each value.

    Datetimes give microseconds, numpy's numbers stay as they are, and all else is hashed as text.
    """
    if values.dtype.kind == "M":
        return np.ascontiguousarray(pd.DatetimeIndex(values).as_unit("us").view("i8"))
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in REAL_KINDS:
        return np.ascontiguousarray(values.to_numpy())
    return pd.util.hash_array(np.asarray(values.astype(str), dtype=object))
