"""Find the closes, and the other fields of the bars, in any accepted data.

A *field* is the open, high, low, close or volume, or the quoted close. The data holds it in one of
three ways: as a column of that name, in any case, beside a close column; as a label in one of two
levels of columns, whose other level names the assets; or as a table under that key of a dict.

A table of bars may have an adjusted close beside its close, under any name that `read_frame` knows.
It is then traded as `read_frame` would give it: the adjusted values stand in for the close, the
open, high and low are scaled to match, and the table's own close is the quoted one.
"""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from backtest.data import Dataset, Floats, abbreviate, describe_rows, real_values
from backtest.data.columns import TARGET, unstack_ids
from backtest.data.dataset import PRICES
from backtest.errors import DataError
from backtest.io.fields import adjustment
from backtest.io.parse.names import FIELDS, key
from backtest.notes import Message, Note, Option

QUOTED_CLOSE = "raw_close"
"""The field that holds the close as it was quoted, where the close itself is adjusted."""
_ADJUSTED_CLOSE = "adjusted"
_SCALED_FIELDS = ("open", "high", "low")


def price_table(data: Dataset) -> pd.DataFrame:
    """Return the table that is traded, with one row for each time.

    A panel, and columns of two levels, give the closes with a column for each asset. Any other
    table comes whole, so a table of bars keeps its other fields. The closes are the adjusted
    ones, if the table has those too.
    """
    if data.entries and PRICES not in data.tables:
        raise DataError(
            f"The tables with times are {abbreviate(list(data.tables))}.",
            f"Name the one to trade {PRICES!r}.",
        )
    table = pd.DataFrame(data.main.values)
    axis = data.main.axis
    if isinstance(axis.index, pd.MultiIndex):
        return _with_adjusted_closes(unstack_ids(table[panel_close(table)]), table)
    if axis.is_panel:
        raise DataError(
            f"The prices repeat {describe_rows(axis.index, axis.index.duplicated())}.",
            "Keep one row for each time, or index several assets by (time, id), as as_panel does.",
        )
    prices = with_asset_columns(table, "The prices")
    if prices.columns.has_duplicates:
        raise DataError("Two price columns share a name.", "Give each its own.")
    return _with_adjusted_closes(prices, table)


def closes_in(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the closes of a table by time, adjusted if it has those; or else all its columns.

    `name` is what an error calls the table.
    """
    return _with_adjusted_closes(close_or_all(with_asset_columns(table, name)), table)


def is_adjusted_close(label: Hashable) -> bool:
    """Return whether a label spells an adjusted close, as "Adj Close" and "adjusted_close" do."""
    return key(str(label)) in FIELDS[_ADJUSTED_CLOSE]


def has_two_closes(data: Dataset) -> bool:
    """Return whether the closes that are traded are adjusted, and the quoted ones are there too."""
    main = pd.DataFrame(data.main.values)
    return has_field(data, QUOTED_CLOSE) or _adjusted_closes(main) is not None


def adjustment_notes(data: Dataset) -> list[Note]:
    """Return a note if an adjusted close stands in for the close, or is left in its own table."""
    main = pd.DataFrame(data.main.values)
    if _adjusted_closes(main) is not None:
        fields = main.columns.unique(_level_of_fields(main.columns))
        adjusted = _labels_of(_ADJUSTED_CLOSE, fields)[0]
        quoted = _labels_of("close", fields)[0]
        text = (
            f"Traded {adjusted} in place of {quoted}, with any open, high and low scaled to match. "
            f"The strategy's data is unchanged. To trade the quoted prices, drop {adjusted}."
        )
        return [Note("repaired", text)]
    apart = [name for name in data.tables if is_adjusted_close(name)]
    if not apart:
        return []
    text = (
        f"The table {PRICES!r} was traded, and not {apart[0]!r}. If it is not adjusted, its splits "
        f"count as losses: pass the adjusted closes as {PRICES!r}, and it as {QUOTED_CLOSE!r}."
    )
    return [Note("warning", text)]


def _with_adjusted_closes(prices: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Return `prices`, which were taken from `table`, with its adjusted closes as their closes."""
    adjusted = _adjusted_closes(table)
    if adjusted is None:
        return prices
    if prices.columns.equals(adjusted.columns):
        return adjusted
    prices = prices.copy()
    prices[adjusted.columns] = adjusted
    return prices


def _adjusted_closes(table: pd.DataFrame) -> pd.DataFrame | None:
    """Return the adjusted closes of a table of bars, in the shape and with the names of its closes.

    An asset that has no adjusted value at all keeps its closes. The result is None unless the
    table has both kinds of close, and they differ.
    """
    if not _has_column(table, _ADJUSTED_CLOSE) or table.columns.nlevels > 2:
        return None
    if table.columns.has_duplicates:
        raise DataError("Two price columns share a name.", "Give each its own.")
    closes = _field_in(table, "close")
    quoted = real_values(closes, "The close")
    beside = _field_in(table, _ADJUSTED_CLOSE).reindex(columns=closes.columns)
    adjusted = real_values(beside, "The adjusted close")
    adjusted = np.where(np.isnan(adjusted).all(axis=0), quoted, adjusted)
    if np.array_equal(adjusted, quoted, equal_nan=True):
        return None
    return pd.DataFrame(adjusted, closes.index, closes.columns)


def panel_close(panel: pd.DataFrame) -> Hashable:
    """Return the traded column of a panel: close, a long table's target, or the only one."""
    if TARGET in panel.columns and not _labels_of("close", panel.columns):
        return TARGET
    return sole_column(panel)


def with_asset_columns(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return a table with one level of columns as it is, and of one with two just the closes.

    If neither level has a close, one that has a single label is dropped. Any other table is
    refused, and `name` is what the error calls it.
    """
    columns = table.columns
    if columns.nlevels == 1:
        return table
    closes = _field_in_two_levels(table, "close")
    if closes is not None:
        return closes
    if columns.nlevels == 2:
        for level in (0, 1):
            if len(columns.unique(level)) == 1:
                return table.droplevel(level, axis=1)
    raise DataError(
        f"{name} came with {columns.nlevels} levels of columns, such as {columns[0]}, that are not "
        f"an asset and a field with a close.",
        "Keep one column for each asset, as with table[label] or table.droplevel(0, axis=1).",
    )


def sole_column(table: pd.DataFrame) -> Hashable:
    """Return the column that one series of weights trades: close, or the only one."""
    candidates = _labels_of("close", table.columns)[:1] or table.columns
    if len(candidates) != 1:
        raise DataError(
            "One series of weights trades the close column or the only one, and the prices have "
            f"{abbreviate(table.columns)}.",
            "Return a DataFrame whose columns name those to trade.",
        )
    return candidates[0]


def close_or_all(table: pd.DataFrame) -> pd.DataFrame:
    """Return just the close column of a table of bars, and any other table whole."""
    closes = _labels_of("close", table.columns)
    return table[closes[:1]] if closes else table


def columns_of(table: pd.DataFrame, names: Sequence[Hashable]) -> pd.DataFrame:
    """Return some columns. One or all of them, as is usual, share their memory with the table."""
    if list(names) == table.columns.tolist():
        return table
    if len(names) == 1 and table.columns.nlevels == 1:
        position = table.columns.get_loc(names[0])
        if isinstance(position, int):  # and no mask, as for a name that repeats
            return table.iloc[:, position : position + 1]
    return table[list(names)]


def has_field(data: Dataset, field: str) -> bool:
    """Return whether the data holds a field, whose name is in lower case, for any asset."""
    return field in data.tables or _has_column(pd.DataFrame(data.main.values), field)


def _has_column(table: pd.DataFrame, field: str) -> bool:
    """Return whether a table has a field beside a close."""
    level = _level_of_fields(table.columns)
    return level is not None and bool(_labels_of(field, table.columns.unique(level)))


def field_of_bars(data: Dataset, field: str, closes: pd.DataFrame, needed_by: Message) -> Floats:
    """Return a field for each row and column of `closes`, with NaN where it is missing.

    It is an error if an asset with a close has no value at all. `needed_by` opens that error. An
    open, high or low is scaled as the closes were, if adjusted ones stand in for those.
    """
    if not has_field(data, field):
        raise DataError(
            Message(needed_by, f", and the data has no {field}."),
            f"Pass bars with {field} and close columns; or, for one column per asset, a dict with "
            f"the closes as 'prices' and a table {field!r}.",
        )
    values = real_values(_field_beside(data, field, closes), f"The {field}")
    is_lacking = np.isnan(values[-1])
    is_lacking[is_lacking] = np.isnan(values[:, is_lacking]).all(axis=0)
    if is_lacking.any():
        is_lacking &= closes.notna().any().to_numpy()
    if is_lacking.any():
        lacking = closes.columns[np.flatnonzero(is_lacking)]
        raise DataError(
            Message(needed_by, f", and {abbreviate(lacking)} has no {field} beside its closes."),
            f"Give every traded asset its {field}, on the same index.",
        )
    main = pd.DataFrame(data.main.values)
    if field not in _SCALED_FIELDS or (adjusted := _adjusted_closes(main)) is None:
        return values
    factors = adjustment(adjusted, _field_in(main, "close").astype(float))
    return np.asarray(values * _like(closes, factors, main).to_numpy())


def quoted_closes(data: Dataset, closes: pd.DataFrame, *, are_prices: bool) -> Floats:
    """Return the closes as they were quoted, for each row and column of `closes`; NaN for none.

    They are all NaN unless the data has them beside what is traded. If that is returns and not
    prices, then so is a table's own close, and only the field of the quoted close counts.
    """
    main = pd.DataFrame(data.main.values)
    if has_field(data, QUOTED_CLOSE):
        return real_values(_field_beside(data, QUOTED_CLOSE, closes), "The quoted close")
    if are_prices and _adjusted_closes(main) is not None:
        return real_values(_like(closes, _field_in(main, "close"), main), "The quoted close")
    return np.full(closes.shape, np.nan)


def traded_value(data: Dataset, closes: pd.DataFrame, latest_prices: Floats | None) -> Floats:
    """Return the money that was traded, for each row and column of `closes`; NaN where unknown.

    It is the volume times the close as it was quoted. The level of an adjusted close is arbitrary,
    so `latest_prices` serves only the assets for which the data has no quoted one. It is None if
    `closes` holds returns, which say nothing of the price of a share.
    """
    need = Message("The market impact of ", Option("capital"), " needs the shares traded")
    quoted_name = _quoted_twin(closes, data)
    if quoted_name is not None:
        closes = price_table(data)[[quoted_name]]
        latest_prices = real_values(closes, "The prices")
    volume = field_of_bars(data, "volume", closes, need)
    if (volume < 0).any() or np.isinf(volume).any():
        raise DataError("The volume is negative or infinite on some bars.", "Set those to NaN.")

    quotes = quoted_closes(data, closes, are_prices=latest_prices is not None)
    quotes = pd.DataFrame(quotes).ffill().to_numpy()
    is_quoted = ~np.isnan(quotes).all(axis=0)
    if is_quoted.all():
        return volume * quotes
    if latest_prices is None:
        raise DataError(
            Message(need, " and their prices, and the data holds returns."),
            f"Pass a dict with the returns as 'prices', and tables 'volume' and {QUOTED_CLOSE!r}.",
        )
    return volume * np.where(is_quoted, quotes, latest_prices)


def _quoted_twin(closes: pd.DataFrame, data: Dataset) -> Hashable | None:
    """Return the close column of a table of bars, if what is traded is another version of it.

    That is so for the quoted close, for one. Otherwise return None.
    """
    if closes.shape[1] != 1:
        return None
    if "close" not in str(closes.columns[0]).lower():
        return None
    own_closes = _labels_of("close", price_table(data).columns)
    if not own_closes or own_closes[0] == closes.columns[0]:
        return None
    return own_closes[0]


def _field_beside(data: Dataset, field: str, closes: pd.DataFrame) -> pd.DataFrame:
    """Return a field that the data has, with the rows and columns of `closes`."""
    main = pd.DataFrame(data.main.values)
    if field in data.tables:
        table = price_table(Dataset.of(data.tables[field]))
        # With one asset in all the data, it does not matter what each table calls its column.
        if table.shape[1] == closes.shape[1] == 1 and close_or_all(price_table(data)).shape[1] == 1:
            table = table.set_axis(closes.columns, axis=1)
    else:
        table = _field_in(main, field)
    return _like(closes, table, main)


def _like(closes: pd.DataFrame, field: pd.DataFrame, main: pd.DataFrame) -> pd.DataFrame:
    """Return a field of the `main` table's assets with the rows and columns of `closes`.

    In a table of one asset's bars, the adjusted close is that asset under another name.
    """
    names: list[Hashable] = [*closes.columns.tolist()]
    if main.index.nlevels == main.columns.nlevels == 1 and _has_column(main, _ADJUSTED_CLOSE):
        adjusted = _labels_of(_ADJUSTED_CLOSE, main.columns)[0]
        names = [sole_column(main) if name == adjusted else name for name in names]
    return field.reindex(index=closes.index, columns=names).set_axis(closes.columns, axis=1)


def _field_in(table: pd.DataFrame, field: str) -> pd.DataFrame:
    """Return a field that a table of bars has, by time, with a column for each asset."""
    in_two_levels = _field_in_two_levels(table, field)
    if in_two_levels is not None:
        return in_two_levels
    column = table[_labels_of(field, table.columns)[0]]
    if column.index.nlevels > 1:
        return unstack_ids(column)
    return column.to_frame(sole_column(table))


def _field_in_two_levels(table: pd.DataFrame, field: str) -> pd.DataFrame | None:
    """Return a field with a column for each asset; None unless two levels of columns hold it."""
    level = _level_of_fields(table.columns)
    if table.columns.nlevels != 2 or level is None:
        return None
    labels = _labels_of(field, table.columns.unique(level))
    if not labels:
        return None
    is_field = table.columns.get_level_values(level) == labels[0]
    return table.loc[:, is_field].droplevel(level, axis=1)


def _level_of_fields(columns: pd.Index) -> int | None:
    """Return the first level of the columns that has a close, or None if none has."""
    for level in range(columns.nlevels):
        if _labels_of("close", columns.unique(level)):
            return level
    return None


def _labels_of(field: str, labels: pd.Index) -> list[Hashable]:
    """Return the labels that spell a field's name, in any case; the best spelling first."""
    if field == _ADJUSTED_CLOSE:
        spellings = FIELDS[field]
        found = filter(is_adjusted_close, labels)
        return sorted(found, key=lambda label: spellings.index(key(str(label))))
    return [label for label in labels.tolist() if str(label).lower() == field]
