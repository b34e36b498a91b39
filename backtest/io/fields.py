"""Decide which columns are one instrument's open, high, low, close and volume.

A name alone does not settle it, since LOW, OPEN, LAST and PRC are tickers too.
"""

import re
from collections import Counter
from typing import TypeAlias, TypeVar

import numpy as np
import pandas as pd

from backtest.data import Floats, abbreviate
from backtest.data.cells import as_text
from backtest.io.cells import RawTable, most
from backtest.io.parse.names import FIELDS, RETURNS
from backtest.io.parse.numbers import number
from backtest.notes import Note

Fields: TypeAlias = dict[str, int]
"""The position of each price field that a table has."""
_Closes = TypeVar("_Closes", "pd.Series[float]", pd.DataFrame)

BAR = ("open", "high", "low", "close")
PRICES = (*BAR, "raw_close")
STANDARD = (*BAR, "volume", "raw_close")
"""The names that price fields get in a frame, in their order there."""
SCALED = ("open", "high", "low")
"""The fields that are scaled as the close was adjusted."""

# AAPL, BRK.B, 7203.T, ^GSPC or EURUSD=X
_TICKER = re.compile(r"\^?([A-Z]{1,5}\d{0,4}|\d{4,6})([.\-][A-Z]{1,4})?|[A-Z]+=[XF]")
# Short names that stand beside a price without being tickers.
_BESIDE_A_PRICE = {
    *RETURNS,
    "bid",
    "ask",
    "mid",
    "vwap",
    "oi",
    "size",
    "qty",
    "chg",
    "div",
    "yield",
}
_KNOWN_SPELLINGS = {spelling for spellings in FIELDS.values() for spelling in spellings}
# Rows from all along the table that show how its prices lie to each other.
_ROWS_COMPARED = 200
# A column whose ratio to the close varies by less than this share is a price, and no volume.
_STEADY_RATIO = 0.05
# As a share of the high. Even monthly bars of a volatile share are mostly narrower.
_WIDEST_USUAL_BAR = 0.25


def find_fields(
    raw: RawTable, positions: list[int], notes: list[Note], *, may_be_tickers: bool
) -> Fields:
    """Return the price fields among `positions`, with "adjusted" for an adjusted close.

    `may_be_tickers` is False if the file names its instruments in some other place.
    """
    if not any(raw.names):
        return _unnamed_bar(raw, positions, notes)
    fields = _by_name(raw, positions)
    if (
        "close" not in fields
        and "adjusted" in fields
        and raw.keys[fields["adjusted"]] == "adjusted"
    ):
        del fields["adjusted"]  # it may as well be seasonally adjusted
    close = fields.get("adjusted", fields.get("close"))
    if close is None:
        # Then Vol may be a volatility, High a portfolio, and LOW a ticker.
        fields = {field: at for field, at in fields.items() if raw.names[at].casefold() == field}
        return fields if "volume" in fields or _is_bar(raw, fields) else {}
    if not may_be_tickers or (_is_bar(raw, fields) and _is_narrow(raw, fields)):
        return fields
    if _is_among_tickers(raw, positions, fields, close):
        return {}
    if raw.names[close].isupper():
        return fields
    # Beside "Close", a name in capitals was not written by the same hand.
    return {field: at for field, at in fields.items() if not _TICKER.fullmatch(raw.names[at])}


def _by_name(raw: RawTable, positions: list[int]) -> Fields:
    """Return the column with the best spelling of each field, unless two share it."""
    keys = {position: raw.keys[position] for position in positions}
    prefixes = [name.removesuffix("open") for name in keys.values() if name.endswith("open")]
    if len(prefixes) == 1 and f"{prefixes[0]}close" in keys.values():  # VIX Open, VIX Close
        keys = {position: name.removeprefix(prefixes[0]) for position, name in keys.items()}
    known = {position: name for position, name in keys.items() if name in _KNOWN_SPELLINGS}
    fields = {}
    for field, spellings in FIELDS.items():
        ranks = {}
        for position, name in known.items():
            if name in spellings:
                is_decorated = raw.names[position].casefold() != field
                ranks[position] = (spellings.index(name), is_decorated)
        best = [position for position in ranks if ranks[position] == min(ranks.values())]
        if len(best) == 1:
            fields[field] = best[0]
    return fields


def _is_among_tickers(raw: RawTable, positions: list[int], fields: Fields, close: int) -> bool:
    """Return whether the supposed close is named like a ticker, and the table bears that out."""
    name = raw.names[close]
    is_one_case = name.isupper() or name.islower()
    if name == "close" or not is_one_case or not _TICKER.fullmatch(name.upper()):
        return False
    if not _keeps_order(raw, fields):
        return True
    rest = [at for at in positions if at not in fields.values()]
    others = [raw.names[at] for at in rest if raw.keys[at] not in _BESIDE_A_PRICE]
    if name.isupper() and most(other != other.upper() for other in others):
        return True  # capitals are not this header's style
    in_same_case = [other for other in others if other.islower() == name.islower()]
    if name.islower():
        in_same_case = [other.upper() for other in in_same_case]
    n_tickers = sum(bool(_TICKER.fullmatch(other)) for other in in_same_case)
    fewest = 2 if name.islower() else 1  # any short word looks like a ticker in small letters
    return n_tickers >= fewest and 2 * n_tickers >= len(others)


def _is_bar(raw: RawTable, fields: Fields) -> bool:
    """Return whether there is a high and a low, and they enclose the other prices."""
    return "high" in fields and "low" in fields and _keeps_order(raw, fields)


def _is_narrow(raw: RawTable, fields: Fields) -> bool:
    """Return whether high and low lie close, unlike two tickers that merely enclose a third."""
    highs, lows = _some_rows(raw, [fields["high"], fields["low"]]).T
    return most(highs - lows <= _WIDEST_USUAL_BAR * np.abs(highs))


def _keeps_order(raw: RawTable, fields: Fields) -> bool:
    """Return whether on most rows no price is under the low or over the high."""
    present = [field for field in BAR if field in fields]
    if "high" not in present and "low" not in present:
        return True
    prices = _some_rows(raw, [fields[field] for field in present])
    is_in_order = np.ones(len(prices), dtype=bool)
    if "low" in present:
        is_in_order &= prices[:, present.index("low")] == prices.min(axis=1)
    if "high" in present:
        is_in_order &= prices[:, present.index("high")] == prices.max(axis=1)
    return most(is_in_order)


def _some_rows(raw: RawTable, positions: list[int]) -> Floats:
    """Return the values of some rows in which all of these columns have one."""
    step = len(raw.cells) // _ROWS_COMPARED + 1
    cells = raw.cells.iloc[::step][positions]
    if not raw.converted.issuperset(positions):
        decimal = raw.decimal or "."
        cells = cells.map(lambda x: number(as_text(x), decimal) if isinstance(x, str) else x)
    values = cells.to_numpy(float)
    full_rows: Floats = values[~np.isnan(values).any(axis=1)]
    return full_rows


def _unnamed_bar(raw: RawTable, positions: list[int], notes: list[Note]) -> Fields:
    """Return the first columns as open, high, low, close and volume, if they behave so."""
    if len(positions) < len(BAR):
        return {}
    opens, highs, lows, closes, *fifth = _some_rows(raw, positions[: len(BAR) + 1]).T
    is_enclosed = (lows <= np.minimum(opens, closes)) & (np.maximum(opens, closes) <= highs)
    if not len(is_enclosed) or not is_enclosed.all():
        return {}
    fields = dict(zip(BAR, positions, strict=False))
    if fifth and not _follows(fifth[0], closes):
        fields["volume"] = positions[len(BAR)]
    taken = f"{abbreviate(list(fields.values()))} as {abbreviate(list(fields))}"
    text = f"There is no header; took columns {taken}, which their values fit."
    notes.append(Note("assumed", text))
    return fields


def _follows(column: Floats, closes: Floats) -> bool:
    """Return whether a column moves with the close, as an average or an adjusted price does."""
    if not column.all():
        return False
    ratios = closes / column
    return bool(ratios.std() < _STEADY_RATIO * ratios.mean())


def name_columns(raw: RawTable, positions: list[int], fields: Fields) -> dict[int, str]:
    """Return each column's name in the frame: the standard one for a field, or else its own."""
    fields = dict(fields)
    if "adjusted" in fields:
        if "close" in fields:
            fields["raw_close"] = fields["close"]
        fields["close"] = fields.pop("adjusted")
    names = {fields[field]: field for field in STANDARD if field in fields}
    own = {at: raw.names[at] or f"column_{at}" for at in positions if at not in names}
    uses = Counter([*own.values(), *names.values()])
    for position, name in own.items():
        names[position] = name if uses[name] == 1 else f"{name}_{position}"
    return names


def adjustment(adjusted: _Closes, quoted: _Closes) -> _Closes:
    """Return the factors that put quoted prices on the basis of the adjusted closes."""
    return (adjusted / quoted.replace(0, np.nan)).mask(adjusted == quoted, 1)


def adjust(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a frame with its open, high and low scaled as its close was adjusted."""
    if "raw_close" not in frame or "close" not in frame:
        return frame
    factors = adjustment(frame["close"], frame["raw_close"])
    return frame.assign(**{name: frame[name] * factors for name in SCALED if name in frame})
