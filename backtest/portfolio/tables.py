"""Read a table that a strategy returned: find its times, and the assets that it names.

The table holds target weights, or the flags or a setting of `Signals`. The messages call any of
them weights.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import (
    PANDAS,
    Frame,
    TimedTable,
    Times,
    abbreviate,
    is_dated,
    is_foreign,
    real_values,
    times_of,
    to_pandas,
)
from backtest.data.axis import has_repeats
from backtest.data.columns import holds_dates, index_from, key_columns, unstack_ids
from backtest.errors import DataError
from backtest.notes import Message, Option
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.market.prices import close_or_all, with_asset_columns

WEIGHTS_NAME = "The table of weights"

# These prices of a bar have passed by its close, so nothing can be traded at them.
_PASSED_FIELDS = ("open", "high", "low")


class TableReader(NamedTuple):
    """Puts times to what a strategy made of the first `n_rows` of `prices`.

    `prices` is the table as the strategy got it. If that is a panel, it has a row for each time and
    asset, whereas `bars` has one for each time.
    """

    bars: Bars
    prices: TimedTable
    n_rows: int

    def by_time(self, given: Any) -> Frame:
        """Return a Series by time, or a frame by time with a column for each asset.

        It may be `given` itself, and its times need not be those of the bars.
        """
        if isinstance(given, pd.DataFrame):
            given = with_asset_columns(given, "The weights")
        if isinstance(given, PANDAS) and given.index.is_(self.bars.times):
            return given
        table = self._with_times(given)
        if table is not None:
            if table.index.nlevels == 1:
                return table
            panel = pd.DataFrame(table)
            if panel.shape[1] == 1 and not has_repeats(panel.index):
                return unstack_ids(panel.iloc[:, 0])
            if panel.shape[1] > 1:
                raise DataError(
                    f"The weights have a row for each time and asset, and the columns "
                    f"{abbreviate(panel.columns)}. So did the prices, which are a panel.",
                    "Start from data['close'].unstack(), which has a column for each asset.",
                )
        shape = f" of shape {given.shape}" if hasattr(given, "shape") else ""
        raise DataError(
            f"The weights are a {type(given).__name__}{shape}, which does not fit the prices' "
            f"times.",
            "Weights must be a Series, or a DataFrame with one column per asset, on the prices' "
            "index.",
        )

    def _with_times(self, given: Any) -> "Frame | None":
        """Return a table by time or by (time, id), or None if `given` does not fit the prices."""
        if isinstance(given, pd.Series) and is_by_asset(given, self.bars.prices):
            times = self._times()
            rows = np.tile(real_values(given, "The weights"), (len(times), 1))
            return pd.DataFrame(rows, times, given.index)
        if isinstance(given, np.ndarray):
            return self._array_with_times(np.array(given))
        if isinstance(given, list):
            return self._array_with_times(np.array(given, dtype=object))
        if isinstance(given, PANDAS) or is_foreign(given):
            return self._frame_with_times(given)
        return None

    def _times(self) -> Times:
        """Return the distinct times of the rows that the strategy got."""
        axis = self.prices.axis
        if not self.n_rows:
            return axis.times[:0]
        return axis.times[: axis.positions[self.n_rows - 1] + 1]

    def _array_with_times(self, array: np.ndarray[Any, Any]) -> "Frame | None":
        """Read an array by time and price column, or with an item for each row of the prices."""
        times = self._times()
        columns = self.bars.prices.columns
        if array.shape == (len(times), len(columns)):
            return pd.DataFrame(array, times, columns)
        if array.shape == (self.n_rows,):
            return self.prices.timed(array, self.n_rows)
        return None

    def _frame_with_times(self, given: Any) -> "Frame | None":
        """Read a table with its times in the index or in a column, or on the rows of the prices."""
        native = to_pandas(given)
        if is_dated(times_of(native.index)):
            return native
        keys = key_columns(native, WEIGHTS_NAME) if isinstance(native, pd.DataFrame) else ()
        table: Frame | None
        if isinstance(native, pd.DataFrame) and keys and not self.prices.axis.is_panel:
            index = index_from(native, keys, WEIGHTS_NAME)
            table = native.drop(columns=list(keys)).set_axis(index)
        else:
            table = self.prices.timed(given, self.n_rows)

        # Times in a column need a frame to stand in, even beside a single series. So a lone column
        # is taken for a Series, unless it names an asset.
        had_to_be_frame = bool(keys) or is_foreign(given)
        if had_to_be_frame and isinstance(table, pd.DataFrame) and table.shape[1] == 1:
            names_asset = table.columns[0] in self.bars.prices.columns
            return table if names_asset else table.iloc[:, 0]
        return table


def is_by_asset(weights: object, prices: pd.DataFrame) -> bool:
    """Return whether this is one Series of weights, with an asset and not a time for each."""
    if not isinstance(weights, pd.Series) or weights.index.nlevels > 1:
        return False
    if weights.index.dtype.kind in "iu":  # whole numbers may as well be those of the rows
        return is_dated(prices.index) and bool(weights.index.isin(prices.columns).all())
    return not holds_dates(weights.index)


def is_on_every_bar(table: Frame, bars: Bars) -> bool:
    """Return whether the table's index is the bars' times, in their order."""
    return table.index.is_(bars.times) or table.index.equals(bars.times)


def traded_columns(table: Frame, bars: Bars) -> tuple[Hashable, ...]:
    """Return the price columns that a table by time trades, and refuse any that it cannot.

    A Series trades the close, or the only column. A frame without columns holds nothing, but the
    ledger needs an asset, so it gets the close or the first column.
    """
    if isinstance(table, pd.Series):
        return (bars.sole_column,)
    if not len(table.columns):
        return (close_or_all(bars.prices).columns[0],)
    return traded_names(table.columns, bars)


def traded_names(names: pd.Index, bars: Bars) -> tuple[Hashable, ...]:
    """Return some names of price columns as a tuple, and refuse any that cannot be traded."""
    _require_price_columns(names, bars.prices.columns)
    _require_tradable_fields(names, bars.prices.columns)
    return tuple(names.tolist())


def _require_price_columns(names: pd.Index, columns: pd.Index) -> None:
    """Refuse names that repeat, or that are not among the price columns."""
    if names.equals(columns):
        return
    if names.has_duplicates:
        raise DataError("Two columns of weights share a name.", "Give each its own.")
    unknown = names[~names.isin(columns)]
    if len(unknown):
        raise DataError(
            f"The weights name {abbreviate(unknown)}, but the price columns are "
            f"{abbreviate(columns)}.",
            "Name each weight after its price column.",
        )


def _require_tradable_fields(names: pd.Index, columns: pd.Index) -> None:
    """If the price columns are the fields of bars, refuse the volume, open, high and low."""
    fields = {str(column).lower(): column for column in columns.tolist()}
    if "close" not in fields:
        return
    if "volume" in fields and fields["volume"] in names:
        raise DataError(
            "The weights name the volume column, as if each field of a bar were an asset.",
            "Compute them from data['close'].",
        )
    for field in _PASSED_FIELDS:
        if field in fields and fields[field] in names:
            raise DataError(
                f"The weights name the {field} column, but a bar's {field} has passed by the time "
                f"that its row is known.",
                Message(
                    "Return weights for close. To trade at the next open, pass ",
                    Option("fill", "open"),
                    ".",
                ),
            )


def audited_values(table: Frame, bars: Bars) -> Frame:
    """Return a table by time as floats, with 0 for NaN and for each price column that it lacks.

    Both mean flat to a trader, so the audit must not see a change between them and 0.
    """
    values = real_values(table, "The weights")
    values = np.where(np.isnan(values), 0.0, values)
    if isinstance(table, pd.Series):
        return pd.Series(values, table.index, name=table.name, copy=False)
    named = pd.DataFrame(values, table.index, table.columns, copy=False)
    return named.reindex(columns=bars.prices.columns, fill_value=0.0)
