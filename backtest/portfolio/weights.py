"""Target weights, as orders at the bars' closes."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import (
    PANDAS,
    Flags,
    Frame,
    TimedTable,
    Times,
    abbreviate,
    any_in_row,
    is_dated,
    is_foreign,
    on_bars,
    real_values,
    require_finite,
    times_of,
    to_pandas,
)
from backtest.data.axis import has_repeats
from backtest.data.columns import holds_dates, index_from, key_columns, unstack_ids
from backtest.errors import DataError
from backtest.notes import Message, Option
from backtest.portfolio.fills import Orders
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.market.prices import close_or_all

_NAME = "The table of weights"
_GONE = ("open", "high", "low")


def orders_of(weights: Frame, bars: Bars) -> Orders:
    """A NaN weight is flat, and a time with no row places no order."""
    times, names = bars.times, traded_columns(weights, bars)
    if weights.shape[1:] == (0,):
        weights = pd.DataFrame(np.nan, weights.index, list(names))
    if not is_on_every_bar(weights, bars):
        weights = on_bars(pd.DataFrame(weights), times, "orders", _NAME)
    values = real_values(weights, "The weights").reshape(len(weights), len(names))
    first_given = 0
    if not np.isfinite(values.sum()):
        missing = np.isnan(values)
        values = np.where(missing, 0.0, values)
        if not np.isfinite(values.sum()):
            require_finite(values, weights.index, "A weight")
        first_given = first_true(any_in_row(~missing))

    placed = None
    if len(weights) < len(times):
        rows, placed = times.get_indexer(weights.index), np.zeros(len(times), dtype=bool)
        placed[rows] = True
        first_given = int(rows[first_given:].min(initial=len(times)))
        values = np.vstack([np.zeros(len(names)), values])[placed.cumsum()]
    if bars.rebalances is not None:
        placed = bars.rebalances
        latest = np.maximum.accumulate(np.where(placed, np.arange(len(placed)), -1))
        values = values[latest]
        values[latest < 0] = 0.0
    return Orders(bars.assets(names), values, placed, first_given)


def traded_columns(table: Frame, bars: Bars) -> tuple[Hashable, ...]:
    """The price columns that a table trades. One that names none is flat in the first."""
    if isinstance(table, pd.Series):
        return (bars.sole_column,)
    return _named_columns(table, bars) or (close_or_all(bars.prices).columns[0],)


def is_on_every_bar(table: Frame, bars: Bars) -> bool:
    return table.index.is_(bars.times) or table.index.equals(bars.times)


def is_by_asset(weights: object, prices: pd.DataFrame) -> bool:
    """Whether this is one Series of weights, with an asset and not a time for each."""
    if not isinstance(weights, pd.Series) or weights.index.nlevels > 1:
        return False
    if weights.index.dtype.kind in "iu":  # which may as well number the rows
        return is_dated(prices.index) and bool(weights.index.isin(prices.columns).all())
    return not holds_dates(weights.index)


def first_true(flags: Flags) -> int:
    """The position of the first flag that is set, or the length if none is."""
    return int(flags.argmax()) if flags.any() else len(flags)


def weights_by_time(weights: Any, bars: Bars, prices: TimedTable, n_rows: int) -> Frame:
    """What a strategy made of the first `n_rows` of some prices, with one row per time."""
    if isinstance(weights, PANDAS) and weights.index.is_(bars.times):
        return weights
    table: Frame | None = None
    if isinstance(weights, pd.Series) and is_by_asset(weights, bars.prices):
        times = _times_until(prices, n_rows)
        rows = np.tile(real_values(weights, "The weights"), (len(times), 1))
        table = pd.DataFrame(rows, times, weights.index)
    elif isinstance(weights, np.ndarray | list):
        table = _array_by_time(weights, bars, prices, n_rows)
    elif isinstance(weights, PANDAS) or is_foreign(weights):
        table = _frame_by_time(weights, bars, prices, n_rows)
    if table is not None and table.index.nlevels == 1:
        return table
    if table is not None and not has_repeats(table.index) and pd.DataFrame(table).shape[1] == 1:
        return unstack_ids(pd.DataFrame(table).iloc[:, 0])
    shape = f" of shape {weights.shape}" if hasattr(weights, "shape") else ""
    raise DataError(
        f"The weights are a {type(weights).__name__}{shape}, which does not fit the prices' times.",
        "Weights must be a Series, or a DataFrame with one column per asset, on the prices' index.",
    )


def _times_until(prices: TimedTable, n_rows: int) -> Times:
    return prices.axis.times[: prices.axis.positions[n_rows - 1] + 1 if n_rows else 0]


def _array_by_time(weights: Any, bars: Bars, prices: TimedTable, n_rows: int) -> "Frame | None":
    """One row for each time, or one weight for each row of a panel."""
    array = np.array(weights, dtype=None if isinstance(weights, np.ndarray) else object)
    times = _times_until(prices, n_rows)
    if array.shape == (len(times), bars.prices.shape[1]):
        return pd.DataFrame(array, times, bars.prices.columns)
    return prices.timed(array, n_rows) if array.shape == (n_rows,) else None


def _frame_by_time(weights: Any, bars: Bars, prices: TimedTable, n_rows: int) -> "Frame | None":
    given = to_pandas(weights)
    if is_dated(times_of(given.index)):
        return given
    table: Frame | None
    keys = key_columns(given, _NAME) if isinstance(given, pd.DataFrame) else ()
    if isinstance(given, pd.DataFrame) and keys and not prices.axis.is_panel:
        table = given.drop(columns=list(keys)).set_axis(index_from(given, keys, _NAME))
    else:
        table = prices.timed(weights, n_rows)
    # Times in a column need a frame to stand in, even beside a single series.
    if isinstance(table, pd.DataFrame) and (keys or is_foreign(weights)) and table.shape[1] == 1:
        return table if table.columns[0] in bars.prices.columns else table.iloc[:, 0]
    return table


def _named_columns(weights: pd.DataFrame, bars: Bars) -> tuple[Hashable, ...]:
    columns = bars.prices.columns
    if not weights.columns.equals(columns):
        if weights.columns.has_duplicates:
            raise DataError("Two columns of weights share a name.", "Give each its own.")
        if len(unknown := weights.columns[~weights.columns.isin(columns)]):
            raise DataError(
                f"The weights name {abbreviate(unknown)}, but the price columns are "
                f"{abbreviate(columns)}.",
                "Name each weight after its price column.",
            )
    fields = {str(name).lower(): name for name in columns}
    if "close" in fields and fields.get("volume", object()) in weights.columns:
        raise DataError(
            "The weights name the volume column, as if each field of a bar were an asset.",
            "Compute them from data['close'].",
        )
    if "close" in fields and (gone := [f for f in _GONE if fields.get(f, object()) in weights]):
        raise DataError(
            f"The weights name the {gone[0]} column, but a bar's {gone[0]} has passed by the time "
            f"that its row is known.",
            Message(
                "Return weights for close. To trade at the next open, pass ",
                Option("fill", "open"),
                ".",
            ),
        )
    return tuple(weights.columns.tolist())
