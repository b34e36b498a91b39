"""The one parser of numbers as people write them: grouped, signed, with a currency or a unit."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from backtest.data import Floats
from backtest.notes import Message, Option

WHICH_MARK = Message(
    "Give ",
    Option("decimal", "."),
    " or ",
    Option("decimal", ","),
    " to say which is the decimal mark.",
)

# Statistical offices flag a value as provisional, estimated and so on, as in "1.5 p". "bn" and "bp"
# are billions and basis points, and no flags.
FLAG = re.compile(r" (?!b[np])[bcdefnprsuz]{1,3}$")
_MISSING = re.compile(
    r"""|\.+ | -+ | \*+ | [\u2013\u2014\u2026?] | :(?:\ [a-z]{1,3})?
    | n[./]?[ad]\.? | n/e | <na> | -?nan | null | none | nil | missing
    | \#n/?a\b.* | \#nv | \#[a-z/0]+[!?]  # a spreadsheet's errors
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Minus signs, apostrophes, spaces and marks that typesetters and Asian keyboards write.
_LOOKALIKES = str.maketrans("\u2212\u2013\u2019\xa0\u202f\u2009\uff0e\uff0c\uff0d", "--'   .,-")
# A currency, unless it stands between digits.
_CURRENCY = re.compile(
    r" *(?:[A-Z]{0,2}[$£¥\u20a0-\u20bf]|USD|EUR|GBP|CHF|JPY|CAD|AUD|PLN|zł|kr\.?) *(?!(?<=\d.)\d)"
)
_POWER_OF_UNIT = {None: 0, "%": -2, "k": 3, "K": 3, "M": 6, "B": 9, "T": 12}
_THOUSANDS_MARK = {".": ",", ",": "."}
_BARE_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?")
_DIGIT = re.compile(r"\d")
_PART_OF_A_TIME = re.compile(r"\d[-/:]\d")


def _any_spelling(decimal: str) -> re.Pattern[str]:
    return re.compile(
        rf"""(?P<sign>[-+]|(?P<bracket>\())?\ *  # accountants put a negative in brackets
        (?=[{decimal}]?\d)
        (?P<whole>\d*
          | [1-9]\d{{0,2}}(?P<mark>[{_THOUSANDS_MARK[decimal]}'\ ])
            (?:\d{{2,3}}(?P=mark))*\d{{3}})      # India groups by two: 1,00,000
        (?:[{decimal}](?P<part>\d+|(?<=\.)))?
        (?:[eE](?P<power>[-+]?\d{{1,3}}))?
        \ ?(?P<unit>[%kKMBT])?
        (?(bracket)\)|(?(sign)|(?P<minus>-)?))   # or the minus last
        """,
        re.VERBOSE,
    )


def _common_spelling(decimal: str) -> re.Pattern[str]:
    """Return the pattern of numbers such as -1234.5 and $1,234.50, which `float` nearly reads."""
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{_THOUSANDS_MARK[decimal]}]\d{{3}})+"
    return re.compile(rf"-?\$?(?:{whole})(?:[{decimal}]\d+)?")


_ANY_SPELLING = {decimal: _any_spelling(decimal) for decimal in ".,"}
_COMMON_SPELLING = {decimal: _common_spelling(decimal) for decimal in ".,"}


def is_missing(cell: str, markers: Sequence[str] = ()) -> bool:
    """Return whether a cell says that there is no value, in a usual way or by one of `markers`."""
    return cell in markers or bool(_MISSING.fullmatch(cell))


def number(cell: str, decimal: str) -> float | None:
    """Return the value of a cell under one decimal mark, or None if it has none.

    >>> number("($1,234.50)", "."), number("1.234,5 K", ","), number("12,5", ".")
    (-1234.5, 1234500.0, None)
    """
    if _COMMON_SPELLING[decimal].fullmatch(cell):
        digits = cell.replace("$", "").replace(_THOUSANDS_MARK[decimal], "")
        return float(digits.replace(",", "."))
    return _number_in_any_spelling(cell, decimal)


def _number_in_any_spelling(cell: str, decimal: str) -> float | None:
    if not _DIGIT.search(cell):
        return None
    bare = _CURRENCY.sub("", cell.translate(_LOOKALIKES), count=1)
    parts = _ANY_SPELLING[decimal].fullmatch(FLAG.sub("", bare))
    if parts is None:
        return None
    whole = parts["whole"].replace(parts["mark"] or " ", "")
    power = int(parts["power"] or 0) + _POWER_OF_UNIT[parts["unit"]]
    # The unit goes into the exponent, since 1.1 * 1000 is not exactly 1100.
    size = float(f"0{whole}.{parts['part'] or 0}e{power}")
    is_negative = parts["sign"] in ("-", "(") or parts["minus"]
    return -size if is_negative else size


def numbers(cells: "pd.Series[str]", decimal: str) -> Floats:
    """Return what `number` gives for each cell, with NaN for those that have no value."""
    values = np.full(len(cells), np.nan)
    is_common = cells.str.fullmatch(_COMMON_SPELLING[decimal].pattern).to_numpy(bool)
    digits = cells[is_common].str.replace("$", "").str.replace(_THOUSANDS_MARK[decimal], "")
    values[is_common] = digits.str.replace(",", ".").to_numpy(object).astype(float)
    others = [number(cell, decimal) for cell in cells[~is_common].tolist()]
    values[~is_common] = np.array(others, dtype=float)
    return values


def is_number(cell: str) -> bool:
    """Return whether a cell is a number under either decimal mark."""
    if _BARE_NUMBER.fullmatch(cell):
        return True
    if not cell or _PART_OF_A_TIME.search(cell):  # common, and quick to rule out
        return False
    return number(cell, ".") is not None or number(cell, ",") is not None


def mostly_numbers(cells: Iterable[str], markers: Sequence[str] = ()) -> bool:
    """Return whether at least half of the cells that are not missing are numbers."""
    filled = [cell for cell in cells if not is_missing(cell, markers)]
    return 2 * sum(map(is_number, filled)) >= len(filled)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the mark that most cells need; None if each reads under both marks or neither."""
    votes: Counter[str] = Counter()
    for cell in cells:
        marks = [mark for mark in ".," if number(cell, mark) is not None]
        if len(marks) == 1:
            votes[marks[0]] += 1
    return votes.most_common(1)[0][0] if votes else None
