"""Cut rows for users' code, so that nothing later can be reached from them."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import narwhals as nw
import numpy as np
import pandas as pd

from backtest.data.frames import is_foreign, is_one_array
from backtest.data.types import PANDAS, Array, Frame, Ints, Rows

TableT = TypeVar("TableT")


def row_numbers(rows: Rows) -> Ints:
    """Return a range of rows as an array, and an array as it is."""
    return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows


def private_copy(table: TableT, rows: Rows) -> TableT:
    """Copy some rows, so that no other row's value or time can be reached from the copy.

    The table may be of pandas, of polars or its kin, an array or a sparse matrix, and the copy is
    of the same kind. A slice would not do: it would keep the whole array as its `base`, a
    MultiIndex would keep every time among its levels, and `attrs` may hold anything.
    """
    if isinstance(table, PANDAS):
        return cast(TableT, _copy_pandas_rows(table, rows))
    # Indexing by an array always copies, where indexing by a slice would not.
    numbers = row_numbers(rows)
    native: Any = table
    if is_foreign(native):
        return cast(TableT, nw.from_native(native, allow_series=True)[numbers].to_native())
    return cast(TableT, native[numbers])


def _copy_pandas_rows(table: Frame, rows: Rows) -> Frame:
    """Return some rows, sharing no values, times or `attrs` with the table."""
    if isinstance(rows, range):
        part = table.iloc[rows.start : rows.stop]
        shares_memory = True
    else:
        part = table.take(rows)
        shares_memory = len(rows) == len(table)  # `take` may skip the copy if it takes every row
    if shares_memory:
        part = part.copy()
        part.index = part.index.copy(deep=True)  # even a deep copy of a table shares its index
    if isinstance(part.index, pd.MultiIndex):
        part.index = part.index.remove_unused_levels().copy(deep=True)
    part.attrs = {}
    return part


def copier(table: object) -> Callable[[Rows], Any]:
    """Return a function that takes rows and gives `private_copy(table, rows)`.

    Use it for many cuts of one table: it is quicker if the table has datetimes and one number type.
    """
    if isinstance(table, PANDAS) and _is_one_dated_array(table):
        times = cast(pd.arrays.DatetimeArray, table.index.array)
        return partial(_copy_from_arrays, table, table.to_numpy(), times)
    return partial(private_copy, table)


def _is_one_dated_array(table: Frame) -> bool:
    """Return whether the table can be rebuilt from one numpy array of numbers and its datetimes."""
    is_subclass = type(table) not in PANDAS
    return not is_subclass and isinstance(table.index, pd.DatetimeIndex) and is_one_array(table)


def _copy_from_arrays(
    table: Frame, values: Array, times: pd.arrays.DatetimeArray, rows: Rows
) -> Frame:
    """Do as `private_copy` does, from the table's values and times, without pandas' indexing."""
    if not isinstance(rows, range):
        return private_copy(table, rows)
    run = slice(rows.start, rows.stop)
    index = pd.DatetimeIndex(times[run], name=table.index.name, copy=True)
    if isinstance(table, pd.Series):
        return pd.Series(values[run].copy(), index, name=table.name, copy=False)
    # Column by column is how pandas lays out its own copies.
    return pd.DataFrame(values[run].copy(order="F"), index, table.columns.view(), copy=False)
