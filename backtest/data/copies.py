"""Cut rows for users' code, so that nothing later can be reached from them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from backtest.data.kinds import PANDAS, Data, Rows


def private_copy(data: Data, rows: Rows) -> Data:
    """Copy some rows, so that no other row's value or time can be reached from the copy.

    A slice would keep the whole array as its `base`, a MultiIndex would keep every time
    among its levels, and `attrs` may hold anything.
    """
    if not isinstance(data, PANDAS):
        return data[np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows]
    copy = data.iloc[rows.start : rows.stop] if isinstance(rows, range) else data.take(rows)
    if isinstance(rows, range) or len(rows) == len(data):  # take shares the rows if it takes all
        copy = copy.copy()
        copy.index = copy.index.copy(deep=True)
    if isinstance(copy.index, pd.MultiIndex):
        copy.index = copy.index.remove_unused_levels().copy(deep=True)
    copy.attrs = {}
    return copy


def copier(data: Data) -> Callable[[Rows], Data]:
    """`private_copy` for many cuts of one table: quicker if it has dates and one number type."""
    if not (isinstance(data, PANDAS) and isinstance(data.index, pd.DatetimeIndex)):
        return partial(private_copy, data)
    dtypes = set(data.dtypes) if isinstance(data, pd.DataFrame) else {data.dtype}
    plain = len(dtypes) == 1 and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes)
    if not plain or type(data) not in PANDAS:
        return partial(private_copy, data)
    return partial(_plain_copy, data, data.to_numpy(), data.index.array)


def _plain_copy(data: Data, values: Any, times: Any, rows: Rows) -> Data:
    if not isinstance(rows, range):
        return private_copy(data, rows)
    run = slice(rows.start, rows.stop)
    index = pd.DatetimeIndex(times[run], name=data.index.name, copy=True)
    if values.ndim == 1:
        return pd.Series(values[run].copy(), index, name=data.name, copy=False)
    return pd.DataFrame(values[run].copy(order="F"), index, data.columns.view(), copy=False)


def rows_of(data: Data, rows: Any) -> Data:
    """Some rows by number, as a view where there is one. Never hand this to users' code."""
    return data.iloc[rows] if isinstance(data, PANDAS) else data[rows]
