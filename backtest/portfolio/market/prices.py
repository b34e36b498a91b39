"""Find the closes, and the other fields of the bars, in any accepted data."""

from collections.abc import Hashable

import pandas as pd

from backtest.data import Dataset, Floats, abbreviate, describe_rows, real_values
from backtest.data.columns import TARGET, unstack_ids
from backtest.data.dataset import PRICES
from backtest.errors import DataError
from backtest.notes import Message


def price_table(data: Dataset) -> pd.DataFrame:
    """The traded table of any accepted data, with one row per time."""
    if data.entries and PRICES not in data.tables:
        raise DataError(
            f"The tables with times are {abbreviate(list(data.tables))}.",
            f"Name the one to trade {PRICES!r}.",
        )
    table, axis = pd.DataFrame(data.main.values), data.main.axis
    if isinstance(axis.index, pd.MultiIndex):
        is_long = TARGET in table.columns and not _named(table, "close")
        return unstack_ids(table[TARGET if is_long else sole_column(table)])
    if axis.is_panel:
        raise DataError(
            f"The prices repeat {describe_rows(axis.index, axis.index.duplicated())}.",
            "Keep one row for each time, or index several assets by (time, id), as as_panel does.",
        )
    if table.columns.has_duplicates:
        raise DataError("Two price columns share a name.", "Give each its own.")
    return table


def sole_column(table: pd.DataFrame) -> Hashable:
    """The column that one series of weights trades: close, or the only one."""
    closes = _named(table, "close")
    if len(table.columns) == 1 or closes:
        return (closes or table.columns)[0]
    raise DataError(
        "One series of weights trades the close column or the only one, and the prices have "
        f"{abbreviate(table.columns)}.",
        "Return a DataFrame whose columns name those to trade.",
    )


def close_or_all(table: pd.DataFrame) -> pd.DataFrame:
    """Just the close column of a table of bars, and any other table whole."""
    return table[closes[:1]] if (closes := _named(table, "close")) else table


def has_field(data: Dataset, field: str) -> bool:
    table = pd.DataFrame(data.main.values)
    return field in data.tables or bool(_named(table, field) and _named(table, "close"))


def field_of_bars(data: Dataset, field: str, closes: pd.DataFrame, needed_by: Message) -> Floats:
    """The open, high, low or volume beside each of these closes."""
    if not has_field(data, field):
        raise DataError(
            Message(needed_by, f", and the data has no {field}."),
            f"Pass bars with {field} and close columns; or, for one column per asset, a dict with "
            f"the closes as 'prices' and a table {field!r}.",
        )
    if field in data.tables:
        table = price_table(Dataset.of(data.tables[field]))
        if table.shape[1] == closes.shape[1] == 1 and not table.columns.equals(closes.columns):
            is_alone = close_or_all(price_table(data)).shape[1] == 1
            table = table.set_axis(closes.columns, axis=1) if is_alone else table
    else:
        bars = pd.DataFrame(data.main.values)
        column, [close, *_] = bars[_named(bars, field)[0]], _named(bars, "close")
        table = unstack_ids(column) if column.index.nlevels > 1 else column.to_frame(close)
    aligned = table.reindex(index=closes.index, columns=closes.columns)
    if len(lacking := closes.columns[aligned.isna().all() & closes.notna().any()]):
        raise DataError(
            Message(needed_by, f", and {abbreviate(lacking)} has no {field} beside its closes."),
            f"Give every traded asset its {field}, on the same index.",
        )
    return real_values(aligned, f"The {field}")


def _named(table: pd.DataFrame, field: str) -> list[Hashable]:
    return [name for name in table.columns if str(name).lower() == field]
