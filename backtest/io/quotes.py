"""Prices as a research database quotes them, beside the returns or factors that adjust them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from backtest.errors import DataError
from backtest.io.cells import RawTable
from backtest.io.fields import BAR, Fields
from backtest.io.options import ReadOptions
from backtest.io.parse.names import QUOTES, RETURNS, SPLIT_FACTORS
from backtest.io.parse.numbers import mostly_numbers
from backtest.io.values import to_numbers
from backtest.notes import Note

# Only CRSP's files have columns of these names.
_CRSP_ONLY = {"permno", "permco", "shrout", "cfacpr", "dlycumfacpr", "openprc", "askhi", "bidlo"}
# A price whose sign is only a mark keeps its size within this factor, typically, when the sign
# flips. The size of a return or a spread changes about threefold.
_SIZE_KEPT_WITHIN = 1.3

# A return and a change in price may differ by this much through rounding; but by no more than a
# share of the typical change, or a series that hardly moves would agree with anything.
_ROUNDING = 2e-3
_ROUNDING_AS_SHARE_OF_CHANGE = 0.05
# Dividends part the two on many rows, so it is enough that this share of rows agrees.
_AGREEING_SHARE = 0.25
# A gap this large is a split, of 5 for 4 or more. Splits fall on fewer than this share of rows.
_SPLIT_GAP = 0.15
_MOST_SPLITS = 0.1
# A quote's returns are of other periods if even the closest rows miss by more than a dividend, or
# if the return falls short of the change on more than this share of rows: dividends only add.
_LARGEST_DIVIDEND = 0.02
_MOST_SHORTFALLS = 0.2


def resolve_quotes(
    raw: RawTable, fields: Fields, index: pd.Index, options: ReadOptions, notes: list[Note]
) -> tuple[RawTable, Fields]:
    """Return the table with CRSP's signs removed, and with an adjusted close if it can give one."""
    if "close" not in fields:
        return raw, fields
    is_quote = raw.keys[fields["close"]] in QUOTES
    if is_quote:
        prices = _column(raw, fields["close"], index, options)
        is_crsp = not _CRSP_ONLY.isdisjoint(raw.keys)
        if not is_crsp and not _signs_are_marks(prices):
            return raw, {}  # a series that only shares the name
        raw = _unsigned(raw, fields, options, notes)
    if "adjusted" in fields:
        return raw, fields
    return _with_adjusted_close(raw, fields, index, options, is_quote=is_quote)


def _column(
    raw: RawTable, position: int, index: pd.Index, options: ReadOptions
) -> "pd.Series[float]":
    """Return a column's values. Its repairs are reported when it is read for the frame."""
    values = to_numbers(raw, [position], options.missing, notes=[])
    return pd.Series(values[:, 0], index, name=raw.label(position))


def _in_order(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.Index]:
    """Return the rows sorted and without repeats, and the series that each belongs to."""
    rows = rows[~rows.index.duplicated()].sort_index()
    is_panel = rows.index.nlevels > 1
    return rows, rows.index.get_level_values(1) if is_panel else pd.Index(np.zeros(len(rows)))


def _signs_are_marks(prices: "pd.Series[float]") -> bool:
    """Return whether any minus signs are only marks, under which the price goes on as before."""
    if not (prices < 0).any():
        return True
    rows, ids = _in_order(prices[prices.abs() > 0].to_frame("price"))
    ratios = rows["price"] / rows["price"].groupby(ids).shift()
    changes_of_size = np.abs(np.log(-ratios[ratios < 0].to_numpy()))
    return len(changes_of_size) > 0 and np.median(changes_of_size) < np.log(_SIZE_KEPT_WITHIN)


def _unsigned(raw: RawTable, fields: Fields, options: ReadOptions, notes: list[Note]) -> RawTable:
    """Remove the minus that marks a midpoint of bid and ask, and the zero that marks no price."""
    positions = [fields[field] for field in BAR if field in fields]
    values = to_numbers(raw, positions, options.missing, notes)
    cells = raw.cells.copy(deep=False)
    for position, prices in zip(positions, values.T, strict=True):
        cells[position] = np.where(prices == 0, np.nan, np.abs(prices))
        name = raw.label(position)
        if (prices < 0).any():
            text = f"Took the negative {name} as midpoints of bid and ask, unsigned."
            notes.append(Note("repaired", text))
        if (prices == 0).any():
            notes.append(Note("repaired", f"Took 0 in {name} for a missing value."))
    return replace(raw, cells=cells)


def _with_adjusted_close(
    raw: RawTable, fields: Fields, index: pd.Index, options: ReadOptions, *, is_quote: bool
) -> tuple[RawTable, Fields]:
    """Return the table with one more column, if it has returns or factors to adjust the close."""
    names = [name for name in (*RETURNS, *SPLIT_FACTORS) if name in raw.keys]
    if not names:
        return raw, fields
    close = fields["close"]
    adjuster = raw.keys.index(names[0])
    if not mostly_numbers(raw.sample(close)) or not mostly_numbers(raw.sample(adjuster)):
        return raw, fields
    try:
        prices = _column(raw, close, index, options)
        terms = _column(raw, adjuster, index, options)
    except DataError:
        if is_quote:
            raise
        return raw, fields  # the flaw is reported when its own column is asked for

    adjusted: pd.Series[float] | None
    if names[0] in SPLIT_FACTORS:
        adjusted = prices / terms.where(terms > 0)
    else:
        adjusted = _compounded(prices, terms, is_quote=is_quote)
    if adjusted is None:
        return raw, fields
    position = len(raw.names)
    cells = raw.cells.copy(deep=False)
    cells[position] = adjusted.to_numpy()
    longer = replace(raw, cells=cells, names=[*raw.names, f"Adjusted (by {raw.names[adjuster]})"])
    return longer, fields | {"adjusted": position}


def _compounded(
    prices: "pd.Series[float]", returns: "pd.Series[float]", *, is_quote: bool
) -> "pd.Series[float] | None":
    """Return each asset's first price grown by its returns, so that no split moves an earlier row.

    A close that is no quote is left alone, with None, unless the returns show a split in it.
    """
    rows, ids = _in_order(pd.DataFrame({"price": prices, "given": returns}))
    previous = rows["price"].groupby(ids).ffill().groupby(ids).shift()
    change = rows["price"] / previous - 1
    as_fraction_or_percent = (rows["given"], rows["given"] / 100)
    given = min(as_fraction_or_percent, key=lambda given: (given - change).abs().median())
    given = given.where(given >= -1)  # below that are codes for why there is none
    excess = ((1 + given) / (1 + change) - 1).dropna()
    if excess.empty:
        return None

    gaps = excess.abs()
    closest_gaps = gaps.quantile(_AGREEING_SHARE)
    rounding = min(_ROUNDING, _ROUNDING_AS_SHARE_OF_CHANGE * change.abs().median() + 1e-6)
    if is_quote:
        if closest_gaps > _LARGEST_DIVIDEND or (excess < -rounding).mean() > _MOST_SHORTFALLS:
            raise DataError(
                f"{returns.name} is not the return of {prices.name} from row to row, so it cannot "
                "adjust that price for splits.",
                f"Export every period, or delete {returns.name} to take the price as it is.",
            )
    elif closest_gaps >= rounding or not 0 < (gaps > _SPLIT_GAP).mean() < _MOST_SPLITS:
        return None

    growth = (1 + given.fillna(change)).where(previous.notna()).fillna(1)
    adjusted = growth.groupby(ids).cumprod() * rows["price"].groupby(ids).transform("first")
    return adjusted.where(rows["price"].notna()).reindex(prices.index)
