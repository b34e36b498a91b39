"""Prices as quoted, which a research database gives beside the returns that adjust them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from backtest.errors import DataError
from backtest.io.cells import RawTable
from backtest.io.options import ReadOptions
from backtest.io.parse.names import QUOTES, RETURNS, SPLIT_FACTORS, field_of, key
from backtest.io.parse.numbers import mostly_numbers, to_numbers
from backtest.notes import Note

_AGREES, _SPLIT = 2e-3, 0.15
"""How far a return and a change in price may differ by rounding, and must to show a split."""


def with_adjusted_close(
    raw: RawTable, positions: list[int], index: pd.Index, options: ReadOptions, notes: list[Note]
) -> RawTable:
    """The table with one more column, if the close is not adjusted and the file can adjust it."""
    keys = {key(raw.names[position]): position for position in reversed(positions)}
    closes = [position for position in positions if field_of(raw.names[position]) == "close"]
    quote = next((keys[name] for name in QUOTES if name in keys), None)
    if raw.ids or (quote is None and len(closes) != 1):
        return raw
    if quote is not None:
        raw = _unsigned(raw, positions, options, notes)
    close = closes[0] if quote is None else quote
    by = next((keys[name] for name in (*RETURNS, *SPLIT_FACTORS) if name in keys), None)
    is_adjusted = any(field_of(raw.names[position]) == "adjusted" for position in positions)
    if by is None or is_adjusted or not all(mostly_numbers(raw.sample(p)) for p in (close, by)):
        return raw
    try:
        prices, terms = (
            to_numbers(raw.column(position), raw.decimal, options.missing, []).set_axis(index)
            for position in (close, by)
        )
    except DataError:
        if quote is not None:
            raise
        return raw  # the flaw is reported when its own column is asked for
    if key(raw.names[by]) in SPLIT_FACTORS:
        adjusted = prices / terms.where(terms > 0)
    elif (compounded := _compounded(prices, terms, is_quote=quote is not None)) is None:
        return raw
    else:
        adjusted = compounded
    cells = raw.cells.copy(deep=False)
    cells[len(raw.names)] = adjusted.to_numpy()
    return replace(raw, cells=cells, names=[*raw.names, f"Adjusted (by {raw.names[by]})"])


def _unsigned(
    raw: RawTable, positions: list[int], options: ReadOptions, notes: list[Note]
) -> RawTable:
    """A minus marks a midpoint of bid and ask, on a day without trades; a zero marks no price."""
    cells = raw.cells.copy(deep=False)
    for position in positions:
        if key(raw.names[position]) in (*QUOTES, "openprc", "askhi", "bidlo"):
            values = to_numbers(raw.column(position), raw.decimal, options.missing, notes)
            cells[position] = values.abs().where(values != 0)
            if (values < 0).any():
                text = f"Took the negative {values.name} as midpoints of bid and ask, unsigned."
                notes.append(Note("repaired", text))
    return replace(raw, cells=cells)


def _compounded(
    prices: "pd.Series[float]", returns: "pd.Series[float]", *, is_quote: bool
) -> "pd.Series[float] | None":
    """Each asset's first price grown by its returns, so that no later split moves an earlier row.

    Another close is left alone unless the returns are plainly its own, and show a split.
    """
    rows = pd.DataFrame({"price": prices, "given": returns})
    rows = rows[~rows.index.duplicated()].sort_index()
    ids = rows.index.get_level_values(1) if rows.index.nlevels > 1 else np.zeros(len(rows))
    before = rows["price"].groupby(ids).ffill().groupby(ids).shift()
    change = rows["price"] / before - 1
    given = min(
        (rows["given"], rows["given"] / 100), key=lambda given: (given - change).abs().median()
    )
    given = given.where(given >= -1)  # below that are codes for why there is none
    excess = ((1 + given) / (1 + change) - 1).dropna()
    misses, rounding = excess.abs(), min(_AGREES, change.abs().median() / 20 + 1e-6)
    # Dividends part the two on many rows, so a quarter that agree is enough.
    agrees = misses.quantile(0.25) < rounding
    if not is_quote:
        if not (agrees and misses.max() > _SPLIT and (misses > _SPLIT).mean() < 0.1):
            return None
    elif misses.empty:
        return None
    elif misses.quantile(0.25) > 0.02 or (excess < -rounding).mean() > 0.2:  # dividends only add
        raise DataError(
            f"{returns.name} is not the return of {prices.name} from row to row, so it cannot "
            "adjust that price for splits.",
            f"Export every period, or delete {returns.name} to take the price as it is.",
        )
    growth = (1 + given.fillna(change)).where(before.notna()).fillna(1).groupby(ids).cumprod()
    adjusted = growth * rows["price"].groupby(ids).transform("first")
    return adjusted.where(rows["price"].notna()).reindex(prices.index)
