"""Read the returns that a user brings, and refuse what is not returns.

A *variant* is one series of returns: a strategy with one set of parameters, or a fund.
"""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from backtest.data import (
    Dataset,
    Floats,
    TableLike,
    TimedTable,
    abbreviate,
    any_in_row,
    describe_rows,
    real_values,
    require_finite,
)
from backtest.data.columns import unstack_ids
from backtest.errors import DataError
from backtest.notes import FlagAdvice, Message, Note
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.market.units import looks_like_prices, require_returns
from backtest.portfolio.settings import TradingSettings
from backtest.stats.serial import autocorrelation

ReturnsLike: TypeAlias = TableLike | Mapping[Any, TableLike]

_PRICES_FLAG = FlagAdvice("kind", text="For a file of equity curves, add --kind prices. ")

# Running totals stay where they were, and grow far beyond any one bar's return. Interest on bills
# stays where it was too, but comes to much less than this a year.
_AUTOCORRELATION_OF_TOTALS = 0.9
_MAX_STEADY_YEARLY_RETURN = 0.3
_MIN_BARS_TO_TELL_TOTALS = 20
# Lower values are percentages or codes for a missing value, which `require_returns` names.
_LEAST_TOTAL = -0.999


class Variants(NamedTuple):
    """Series of returns on common bars."""

    names: "pd.Index[Any]"
    returns: Floats
    """By bar and variant, as fractions. NaN where a variant has none. No row is all NaN."""
    bars: Bars
    """The times, and what cash earns. Its columns are the variants' positions."""
    notes: list[Note]

    @property
    def excess(self) -> Floats:
        """The returns above cash."""
        return np.asarray(self.returns - self.bars.cash[:, None])


def variants_of(given: ReturnsLike, name: str, **terms: Any) -> Variants:
    """Check a Series, or a table or dict with a series for each variant. Errors call it `name`.

    `terms` are the keywords of `simulate` that say what cash earns and how many bars make a year.
    """
    table = _one_column_each(given, name)
    _require_numbers(table, name)
    values = real_values(table, name)
    is_missing = np.isnan(values)
    require_finite(np.where(is_missing, 0.0, values), table.index, "A return")
    empty = table.columns[np.flatnonzero(is_missing.all(axis=0))]
    if len(empty):
        raise DataError(
            f"{name} have no value for {abbreviate(empty)}.",
            "Drop any empty column. If they come from pct_change(), it takes two rows to give one.",
        )
    has_any = any_in_row(~is_missing)
    numbered = pd.DataFrame(values[has_any], table.index[has_any])
    bars = Bars.of(Dataset.of(numbered, name), TradingSettings(kind="returns", **terms))
    _require_fractions(values[has_any], table.columns, bars.periods_per_year)

    notes = list(bars.notes)
    is_inner_gap = ~has_any & (has_any.cumsum() > 0) & (has_any[::-1].cumsum()[::-1] > 0)
    if is_inner_gap.any():
        rows = describe_rows(table.index, is_inner_gap)
        notes.append(Note("repaired", f"Left out {rows} without any return."))
    return Variants(table.columns, values[has_any], bars, notes)


def one_series_of(given: ReturnsLike, name: str, **terms: Any) -> Variants:
    """Return the same for returns that must be a single series."""
    variants = variants_of(given, name, **terms)
    if len(variants.names) > 1:
        raise DataError(
            f"{name} have several columns: {abbreviate(variants.names)}.",
            "Pass one series.",
        )
    return variants


def _one_column_each(given: ReturnsLike, name: str) -> pd.DataFrame:
    """Return a frame by time. A variant whose column has several levels is named by a tuple."""
    if isinstance(given, Mapping):
        given = _side_by_side(given, name)
    timed = TimedTable.of(given, name)
    values = timed.values
    if isinstance(values, pd.Series):
        values = values.to_frame("returns" if values.name is None else values.name)
    if values.index.nlevels == 2 and values.shape[1] == 1:
        values = unstack_ids(values.iloc[:, 0])
    elif timed.axis.is_panel:
        raise DataError(
            f"{name} have several rows for a time, as a list of trades does.",
            "Pass the return of the whole account on each bar, with a column for each variant.",
        )
    names = pd.Index(values.columns.to_flat_index(), tupleize_cols=False, name="variant")
    if values.empty:
        raise DataError(f"{name} are empty.", "Check the filter or the file that they came from.")
    if names.has_duplicates:
        repeated = abbreviate(names[names.duplicated()])
        raise DataError(f"{name} repeat the column {repeated}.", "Give each its own name.")
    return values.set_axis(names, axis=1)


def _require_numbers(table: pd.DataFrame, name: str) -> None:
    """Refuse columns of text, dates or durations, as a broker's or a library's table may have."""
    kinds = [dtype.kind for dtype in table.infer_objects().dtypes]
    others = table.columns[[kind not in "biuf" for kind in kinds]]
    if len(others) and len(others) < len(kinds):
        raise DataError(
            f"{name} have columns that are not numbers: {abbreviate(others)}.",
            "Keep only the columns of returns; the command takes them with --column.",
        )


def _side_by_side(given: Mapping[Hashable, TableLike], name: str) -> pd.DataFrame:
    if not given:
        raise DataError(f"{name} are empty.", "Pass at least one series.")
    columns = []
    for key, series in given.items():
        table = _one_column_each(series, f"The returns of {key}")
        if table.shape[1] > 1:
            raise DataError(f"The returns of {key} have several columns.", "Pass one series each.")
        columns.append(table.iloc[:, 0])
    names = pd.Index(list(given), tupleize_cols=False)
    return pd.concat(columns, axis=1, sort=True).set_axis(names, axis=1)


def _require_fractions(values: Floats, names: "pd.Index[Any]", per_year: float) -> None:
    """Refuse prices, running totals and percentages."""
    for name, column in zip(names, values.T, strict=True):
        known = column[~np.isnan(column)]
        typical = float(np.median(np.abs(known)))
        if looks_like_prices(known, per_year):
            raise DataError(
                f"{name} is always positive and typically {typical:,.6g}: it looks like prices or "
                f"an equity curve, and not like returns.",
                Message(
                    _PRICES_FLAG,
                    "Pass its pct_change(). If it is 1 + r, subtract 1; if it is in percent, "
                    "divide it by 100.",
                ),
            )
        is_large = typical * per_year > _MAX_STEADY_YEARLY_RETURN
        is_long = len(known) >= _MIN_BARS_TO_TELL_TOTALS
        if (
            is_large
            and is_long
            and known.min() > _LEAST_TOTAL
            and autocorrelation(known) > _AUTOCORRELATION_OF_TOTALS
        ):
            raise DataError(
                f"{name} stays near its last value, like a cumulative return.",
                "Pass each bar's own return, as with (1 + cumulative).pct_change().",
            )
    require_returns(values, pd.DataFrame(columns=names), per_year)
