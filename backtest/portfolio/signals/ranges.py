"""The highs, lows and opens on which stops and targets are watched, and their checks."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Flags, Floats, real_values, show_time
from backtest.errors import DataError
from backtest.portfolio.market.units import require_prices

# A close may lie outside its bar's range by this fraction, as vendors round the fields differently.
_MAX_OUTSIDE_RANGE = 0.005
# This share of an asset's bars, and one more, may be faulty. Stray ones are common in real files,
# while more than that point to a fault of the whole table.
_MAX_FAULTY_SHARE = 0.02


class Ranges(NamedTuple):
    """The highs, lows and opens, by bar and asset. Highs and lows are NaN without a close.

    They may share their memory with the user's data.
    """

    highs: Floats
    lows: Floats
    opens: Floats

    @classmethod
    def of(cls, highs: Floats, lows: Floats, opens: Floats, *, closes: pd.DataFrame) -> "Ranges":
        """Check the fields against the closes, and repair the few bars that may be faulty.

        A range is widened to hold its open and its close. A missing open is taken as the price in
        the range that is nearest to the close before.
        """
        close_values = real_values(closes, "The prices")
        holds_close = (lows <= close_values) & (close_values <= highs)
        holds_open = (lows <= opens) & (opens <= highs)
        if holds_close.all() and holds_open.all() and lows.min() > 0:
            return cls(highs, lows, opens)

        for values, name in ((highs, "high"), (lows, "low"), (opens, "open")):
            require_prices(values, closes, suffix=f" at the {name}")
        has_close = ~np.isnan(close_values)
        if (has_close & ~holds_close).any():
            _require_few_faults(highs, lows, close_values, closes)
        highs = np.where(has_close, np.fmax(np.fmax(highs, opens), close_values), np.nan)
        lows = np.where(has_close, np.fmin(np.fmin(lows, opens), close_values), np.nan)
        lacks_open = has_close & np.isnan(opens)
        if lacks_open.any():
            previous_closes = closes.ffill().shift().to_numpy(float)
            opens = np.where(lacks_open, np.clip(previous_closes, lows, highs), opens)
        return cls(highs, lows, opens)


def _require_few_faults(
    highs: Floats, lows: Floats, close_values: Floats, closes: pd.DataFrame
) -> None:
    """Refuse an asset with many bars that lack a range, or that close outside it."""
    has_close = ~np.isnan(close_values)
    lacks_range = has_close & ~(highs >= lows)
    if found := _describe_if_many(lacks_range, closes):
        raise DataError(
            f"The high or the low of {found} is missing, or the two are swapped, so a stop "
            f"could be missed.",
            "Fill in or correct them, or drop those bars.",
        )
    is_above = close_values > highs * (1 + _MAX_OUTSIDE_RANGE)
    is_below = close_values < lows * (1 - _MAX_OUTSIDE_RANGE)
    if found := _describe_if_many(is_above | is_below, closes):
        raise DataError(
            f"The price of {found} ends outside its high and low, as if only the closes were "
            f"adjusted for splits and dividends.",
            "Multiply each open, high and low by its day's adjusted close over its raw close.",
        )


def _describe_if_many(is_faulty: Flags, closes: pd.DataFrame) -> str:
    """Return words for the first asset with more than a few faulty bars, or "" if none has."""
    allowed = _MAX_FAULTY_SHARE * closes.count().to_numpy() + 1
    has_many = is_faulty.sum(axis=0) > allowed
    if not has_many.any():
        return ""
    asset = int(has_many.argmax())
    days = closes.index[is_faulty[:, asset]]
    return f"{closes.columns[asset]}, on {len(days):,} bars from {show_time(days[0])},"
