"""Other libraries' tables as pandas, and back. Polars and its kin go through narwhals."""

import sys
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from backtest.data.types import PANDAS, Column, Flags, Frame


def is_sparse(table: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(table))


def is_foreign(table: object) -> bool:
    """Whether this is a frame or a series of polars, or of another library that narwhals knows."""
    if isinstance(table, (*PANDAS, np.ndarray)) or not hasattr(type(table), "__len__"):
        return is_lazy(table)
    return bool(nw.dependencies.is_into_dataframe(table) or nw.dependencies.is_into_series(table))


def is_lazy(table: object) -> bool:
    return bool(nw.dependencies.is_polars_lazyframe(table))


def to_pandas(table: Any) -> Frame:
    """A table as pandas, with its rows numbered if it has no index."""
    if isinstance(table, PANDAS):
        return table
    if is_foreign(table):
        wrapped = nw.from_native(table.collect() if is_lazy(table) else table, allow_series=True)
        if isinstance(wrapped, nw.Series):
            return _column(wrapped)
        return pd.DataFrame({column.name: _column(column) for column in wrapped.iter_columns()})
    if is_sparse(table):  # too large to unpack, so each row is known by its number alone
        return pd.DataFrame({"row": pd.Categorical(np.arange(table.shape[0]))})
    array = np.asarray(table)
    if array.ndim == 1:
        return pd.Series(array, copy=False)
    return pd.DataFrame(array.reshape(len(array), int(np.prod(array.shape[1:]))), copy=False)


def _column(series: "nw.Series[Any]") -> Column:
    """Through numpy, which needs no pyarrow."""
    dtype, name = series.dtype, series.name or None
    if dtype.is_nested():
        return pd.Series(series.to_list(), name=name, dtype=object)
    if dtype == nw.Decimal or (dtype == nw.Boolean and series.null_count()):
        series = series.cast(nw.Float64)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
        return pd.Series(pd.DatetimeIndex(utc, tz="UTC").tz_convert(dtype.time_zone), name=name)
    values = series.to_numpy()
    return pd.Series(values.astype("M8[us]") if dtype == nw.Date else values, name=name)


def overwritten(table: Any, values: Frame, rows: Flags) -> Any:
    """A copy of a table, of its own kind, that holds `values` in the flagged rows."""
    if isinstance(table, pd.DataFrame):
        copy = table.copy(deep=False)
        for name, column in pd.DataFrame(values).items():
            copy[name] = column.array
        return copy
    if is_sparse(table):
        return table[pd.DataFrame(values)["row"].to_numpy(int)]
    if not is_foreign(table):
        return values.to_numpy().reshape(table.shape)
    wrapped = nw.from_native(table, allow_series=True)
    if isinstance(wrapped, nw.Series):
        return _spliced(wrapped, pd.DataFrame(values).iloc[:, 0], rows).to_native()
    columns = [_spliced(wrapped[name], column, rows) for name, column in values.items()]
    return wrapped.with_columns(columns).to_native()


def _spliced(old: "nw.Series[Any]", new: Column, rows: Flags) -> "nw.Series[Any]":
    """The other rows stay as they were, so that a null there is still not a NaN."""
    later, backend = new[rows], old.implementation
    if old.dtype.is_numeric() or old.dtype == nw.Boolean:
        numbers = nw.new_series(old.name, later.to_numpy(float), backend=backend)
        written = numbers.fill_nan(None).cast(old.dtype)
    else:
        cells = later.astype(object).where(later.notna(), None).tolist()
        written = nw.new_series(old.name, cells, old.dtype, backend=backend)
    return old.scatter(np.flatnonzero(rows).tolist(), written) if len(later) else old
