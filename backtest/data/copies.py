"""Cut rows for users' code, so that nothing later can be reached from them."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import narwhals as nw
import numpy as np
import pandas as pd

from backtest.data.frames import is_foreign
from backtest.data.types import PANDAS, Array, Frame, Rows

Cuttable = TypeVar("Cuttable")


def private_copy(table: Cuttable, rows: Rows) -> Cuttable:
    """Copy some rows, so that no other row's value or time can be reached from the copy.

    A slice would keep the whole array as its `base`, a MultiIndex would keep every time
    among its levels, and `attrs` may hold anything.
    """
    copy: Any = table
    if not isinstance(table, PANDAS):
        numbers = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
        if is_foreign(table):
            copy = nw.from_native(copy, allow_series=True)[numbers].to_native()
        else:
            copy = copy[numbers]
    else:
        copy = table.iloc[rows.start : rows.stop] if isinstance(rows, range) else table.take(rows)
        if isinstance(rows, range) or len(rows) == len(table):  # take shares if it takes all
            copy = copy.copy()
            copy.index = copy.index.copy(deep=True)
        if isinstance(copy.index, pd.MultiIndex):
            copy.index = copy.index.remove_unused_levels().copy(deep=True)
        copy.attrs = {}
    return copy  # type: ignore[no-any-return]


def copier(table: object) -> Callable[[Rows], Any]:
    """`private_copy` for many cuts of one table: quicker if it has dates and one number type."""
    if not (isinstance(table, PANDAS) and isinstance(table.index, pd.DatetimeIndex)):
        return partial(private_copy, table)
    dtypes = set(table.dtypes) if isinstance(table, pd.DataFrame) else {table.dtype}
    plain = len(dtypes) == 1 and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes)
    if not plain or type(table) not in PANDAS:
        return partial(private_copy, table)
    return partial(_plain_copy, table, table.to_numpy(), table.index.array)


def _plain_copy(table: Frame, values: Array, times: Any, rows: Rows) -> Frame:
    if not isinstance(rows, range):
        return private_copy(table, rows)
    run = slice(rows.start, rows.stop)
    index = pd.DatetimeIndex(times[run], name=table.index.name, copy=True)
    if isinstance(table, pd.Series):
        return pd.Series(values[run].copy(), index, name=table.name, copy=False)
    return pd.DataFrame(values[run].copy(order="F"), index, table.columns.view(), copy=False)
