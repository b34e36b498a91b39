"""How a pooled forecaster reads its window, which has a column for each series.

A pooled model is of one of two kinds. A *global* model learns one rule from the rows of all the
series, which may differ in length. A *joint* model, such as a VAR, forecasts each series from the
others too, and so needs them side by side. NaN marks a period in which a series has no value.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import (
    Floats,
    Ints,
    TableLike,
    TimeAxis,
    TimedTable,
    Times,
    abbreviate,
    real_values,
    show_time,
)
from backtest.data.columns import TARGET
from backtest.errors import DataError
from backtest.models.inputs import Regressors
from backtest.models.protocol import current_fold
from backtest.notes import Message, Option


def one_column_per_series(y: TableLike) -> pd.DataFrame:
    """Return a wide frame, a panel or a long table as a frame with one column for each series."""
    table = TimedTable.of(y, "y")
    values = table.values
    if values.index.nlevels == 1:
        return pd.DataFrame(values)
    column = values[TARGET] if isinstance(values, pd.DataFrame) else values
    return column.unstack(1).reindex(table.axis.calendar)  # with a row for each missing period


def coming_times(window: Times, steps: int) -> Times:
    """Return the times of the steps after a window: the fold's, or else the window's continued."""
    future = current_fold().future
    if future:
        return future(steps)
    return TimeAxis.of(window).after(-1, steps)


def live_series(wide: pd.DataFrame) -> pd.DataFrame:
    """Return the series that have a value in the last period, and warn of any others."""
    is_live = wide.iloc[-1].notna().to_numpy()
    if not is_live.all():
        ended = abbreviate(wide.columns[~is_live])
        warnings.warn(f"It was fitted without {ended}, for want of a latest value", stacklevel=2)
    return wide.loc[:, is_live]


def fitted_series(wide: pd.DataFrame, ids: "pd.Index[Any]") -> pd.DataFrame:
    """Return the series `ids` of a later window, and refuse it if one of them has ended."""
    window = wide.reindex(columns=ids)
    ended = ids[window.iloc[-1].isna().to_numpy()]
    if len(ended):
        raise DataError(
            f"It was fitted with {abbreviate(ended)}, for which the latest time has no value.",
            Message("Use ", Option("refit", 1), "."),
        )
    return window


def common_periods(wide: pd.DataFrame) -> pd.DataFrame:
    """Return the periods since the youngest series began, and warn if that leaves any out."""
    starts = wide.notna().to_numpy().argmax(axis=0)
    if starts.any():
        youngest = wide.columns[starts.argmax()]
        warnings.warn(
            f"It needs all the series side by side, so it was fitted only on the periods since "
            f"{youngest} began",
            stacklevel=2,
        )
    return wide.iloc[starts.max() :]


def require_unbroken(wide: pd.DataFrame) -> None:
    """Refuse a window in which a series lacks a period between its first value and its last."""
    is_known = wide.notna().to_numpy()
    has_begun = np.logical_or.accumulate(is_known)
    goes_on = np.logical_or.accumulate(is_known[::-1])[::-1]
    periods, series = np.nonzero(has_begun & goes_on & ~is_known)
    if len(periods):
        raise DataError(
            f"It cannot bridge a missing period, and {wide.columns[series[0]]} has no value for "
            f"{show_time(wide.index[periods[0]])}.",
            "Add a row for that period, filled from the past.",
        )


def rows_by_series(X: pd.DataFrame, times: Times, ids: "pd.Index[Any]") -> Ints:
    """Return the row of X for each time and series, as ``rows[time, series]``, or -1 for none.

    An X without ids is shared by all the series. It goes by position if it has one row for each
    time, and is otherwise looked up by time.
    """
    shape = (len(times), len(ids))
    if X.index.nlevels > 1:
        return X.index.get_indexer(pd.MultiIndex.from_product([times, ids])).reshape(shape)
    rows = np.arange(len(X)) if len(X) == len(times) else X.index.get_indexer(times)
    return np.broadcast_to(rows[:, None], shape)


def shared_regressors(
    regressors: Regressors, X: TableLike | None, n_periods: int
) -> pd.DataFrame | None:
    """Return a joint model's regressors for the last `n_periods` of X, or None if it has none.

    A joint model takes one row for each period. So a panel's X is refused if a column differs
    between the series at one time.
    """
    if not regressors.names:
        return None
    table = regressors.table(X)
    if table.index.nlevels > 1:
        by_time = table.groupby(level=0)
        differs = by_time.nunique().max() > 1
        if differs.any():
            raise DataError(
                f"A joint model takes one X for all the series, and {differs.idxmax()!r} differs "
                f"between them.",
                "Pass y with a column for each series, and X with a column for each of theirs.",
            )
        table = by_time.first()
    latest = table.tail(n_periods)
    regressors.require_rows(len(latest), n_periods)
    return latest


def as_floats(wide: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of a window in floats, which a library is free to overwrite."""
    return pd.DataFrame(real_values(wide, "y"), wide.index, wide.columns, copy=True)


def quantile_table(values: Floats, ids: "pd.Index[Any]", levels: Sequence[float]) -> pd.DataFrame:
    """Lay out ``values[step, series, level]`` as a pooled `forecast_quantiles` returns them."""
    columns = pd.MultiIndex.from_product([ids, levels])
    return pd.DataFrame(values.reshape(len(values), -1), columns=columns)


def weights_by_series(sample_weight: TableLike, shape: tuple[int, ...]) -> Floats:
    """Return a read-only weight for each period and series of a window that has this shape.

    `sample_weight` has one for each period, or already one for each period and series.
    """
    by_period = np.asarray(sample_weight).reshape(shape[0], -1)
    return np.broadcast_to(by_period, shape)
