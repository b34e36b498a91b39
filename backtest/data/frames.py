"""Other libraries' tables as pandas, and back.

A *foreign* table is a frame or a series of polars, or of another library that narwhals knows. Such
tables are read and written through narwhals.
"""

import sys
from typing import Any
from weakref import WeakSet

import narwhals as nw
import numpy as np
import pandas as pd

from backtest.data.types import PANDAS, REAL_KINDS, Column, Flags, Frame

# A sparse matrix is too large to unpack. As pandas it is one column, of this name, of row numbers.
_SPARSE_ROW = "row"
# Narwhals takes long to say that a value is no table, and a walk through a model meets thousands.
_NOT_FOREIGN: WeakSet[type] = WeakSet()


def is_sparse(table: object) -> bool:
    """Return whether this is a sparse matrix of scipy, without the cost of importing scipy."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(table))


def is_foreign(table: object) -> bool:
    """Return whether this is a foreign frame or series. A LazyFrame of polars counts as one."""
    if isinstance(table, (*PANDAS, np.ndarray)) or type(table) in _NOT_FOREIGN:
        return False
    if is_lazy(table):
        return True
    has_length = hasattr(type(table), "__len__")  # of all tables, only a lazy one has none
    checks = (nw.dependencies.is_into_dataframe, nw.dependencies.is_into_series)
    if has_length and any(check(table) for check in checks):
        return True
    _NOT_FOREIGN.add(type(table))
    return False


def is_lazy(table: object) -> bool:
    """Return whether this is a LazyFrame of polars, which has no rows until it is collected."""
    return bool(nw.dependencies.is_polars_lazyframe(table))


def to_pandas(table: Any) -> Frame:
    """Return any kind of table as pandas, with its rows numbered if it has no index.

    The result may share the table's memory, and a pandas table is returned itself. An array of more
    than two dimensions gets one column for each cell of a row. A sparse matrix gives only its row
    numbers.
    """
    if isinstance(table, PANDAS):
        return table
    if is_foreign(table):
        return _foreign_to_pandas(table)
    if is_sparse(table):
        return pd.DataFrame({_SPARSE_ROW: pd.Categorical(np.arange(table.shape[0]))})
    array = np.asarray(table)
    if array.ndim == 1:
        return pd.Series(array, copy=False)
    n_columns = int(np.prod(array.shape[1:]))
    return pd.DataFrame(array.reshape(len(array), n_columns), copy=False)


def _foreign_to_pandas(table: Any) -> Frame:
    if is_lazy(table):
        table = table.collect()
    wrapped = nw.from_native(table, allow_series=True)
    if isinstance(wrapped, nw.Series):
        return _series_to_pandas(wrapped)
    columns = {series.name: _series_to_pandas(series) for series in wrapped.iter_columns()}
    return pd.DataFrame(columns)


def _series_to_pandas(series: "nw.Series[Any]") -> Column:
    """Convert a foreign series through numpy, because its own `to_pandas` would need pyarrow."""
    dtype = series.dtype
    name = series.name or None
    if dtype.is_nested():
        return pd.Series(series.to_list(), name=name, dtype=object)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:  # numpy has no zones
        utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.Series(pd.DatetimeIndex(utc, tz="UTC").tz_convert(dtype.time_zone), name=name)
    if dtype == nw.Date:
        return pd.Series(series.to_numpy().astype("M8[us]"), name=name)
    # numpy would hold either of these as objects, and not as numbers.
    if dtype == nw.Decimal or (dtype == nw.Boolean and series.null_count()):
        series = series.cast(nw.Float64)
    return pd.Series(series.to_numpy(), name=name)


def with_new_values(table: Any, values: Frame, rows: Flags) -> Any:
    """Return a copy of a table, of its own kind, that holds `values` in the flagged rows.

    `values` is the whole table as pandas, changed in those rows only. Columns that it lacks, such
    as one of times, stay as they are. For a sparse matrix it holds row numbers, as `to_pandas`
    gives them, and each row of the result is the matrix's row of that number.
    """
    if isinstance(table, pd.DataFrame):
        copy = table.copy(deep=False)
        for name, column in pd.DataFrame(values).items():
            copy[name] = column.array  # as an array, since the two indexes differ
        return copy
    if is_sparse(table):
        return table[pd.DataFrame(values)[_SPARSE_ROW].to_numpy(int)]
    if not is_foreign(table):
        return values.to_numpy().reshape(table.shape)
    wrapped = nw.from_native(table, allow_series=True)
    if isinstance(wrapped, nw.Series):
        return _replace_rows(wrapped, pd.DataFrame(values).iloc[:, 0], rows).to_native()
    columns = [_replace_rows(wrapped[name], column, rows) for name, column in values.items()]
    return wrapped.with_columns(columns).to_native()


def _replace_rows(old: "nw.Series[Any]", new: Column, rows: Flags) -> "nw.Series[Any]":
    """Return a foreign series with its flagged rows taken from `new`, where NaN becomes null.

    The other rows are not rewritten: pandas cannot tell their nulls from their NaNs.
    """
    changed = new[rows]
    backend = old.implementation
    if old.dtype.is_numeric() or old.dtype == nw.Boolean:
        numbers = nw.new_series(old.name, changed.to_numpy(float), backend=backend)
        replacements = numbers.fill_nan(None).cast(old.dtype)
    else:
        cells = changed.astype(object).where(changed.notna(), None).tolist()
        replacements = nw.new_series(old.name, cells, old.dtype, backend=backend)
    if not len(changed):
        return old
    return old.scatter(np.flatnonzero(rows).tolist(), replacements)


def is_one_array(table: Frame) -> bool:
    """Return whether all of a table's values are real numbers of one of numpy's types."""
    dtypes = set(table.dtypes) if isinstance(table, pd.DataFrame) else {table.dtype}
    if len(dtypes) != 1:
        return False
    [dtype] = dtypes
    return isinstance(dtype, np.dtype) and dtype.kind in REAL_KINDS
