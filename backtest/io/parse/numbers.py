"""Numbers as people write them: grouped, signed, with a currency, a unit or a decimal comma."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from backtest.data import abbreviate
from backtest.data.cells import LONGEST_QUOTE, as_text, name_lines, refuse_cells
from backtest.io.parse.names import RETURNS, key
from backtest.notes import Message, Note, Option

WHICH_MARK = Message(
    "Give ",
    Option("decimal", "."),
    " or ",
    Option("decimal", ","),
    " to say which is the decimal mark.",
)
# Statistical offices flag a value as provisional, estimated and so on, as in "1.5 p".
_FLAG = "(?: (?!b[np])[bcdefnprsuz]{1,3})?"
_MISSING = re.compile(
    rf"|\.+|-+|\*+|:{_FLAG}|[\u2013\u2014?]|n[./]?[ad]\.?|<na>|-?nan|null|none|nil|missing"
    r"|#n/?a\b.*|#nv|#[a-z/0]+[!?]",
    re.IGNORECASE,
)
_CODE = re.compile(r"\.?[A-Z]|\.[a-z]")
_NINES = [float("9" * whole + "." + "9" * part) for whole in range(1, 8) for part in range(5)]
# Fewer nines than these are too often real: a change of -9.9, a price of 99.9, a count of 999.
_SENTINELS = [-n for n in _NINES if n > 9.9] + [n for n in _NINES if n > 99.9 and n != 999]
_RETURN_CODES = [-44.0, -55.0, -66.0, -77.0, -88.0, -99.0]
_LOOKALIKES = str.maketrans("\u2212\u2013\u2019\xa0\u202f\u2009\uff0e\uff0c\uff0d", "--'   .,-")
_CURRENCY = re.compile(
    r" *(?:[A-Z]{0,2}[$£¥\u20a0-\u20bf]|USD|EUR|GBP|CHF|JPY|CAD|AUD|PLN|zł|kr\.?) *(?!(?<=\d.)\d)"
)
_POWERS = {None: 0, "%": -2, "k": 3, "K": 3, "M": 6, "B": 9, "T": 12}
_FORMS = {
    point: re.compile(
        rf"(?P<sign>[-+]|(?P<bracket>\())? *(?=[{point}]?\d)"
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?P<mark>[{group}' ])(?:\d{{2,3}}(?P=mark))*\d{{3}})"
        rf"(?:[{point}](?P<part>\d+|(?<=\.)))?"
        rf"(?:[eE](?P<power>[-+]?\d{{1,3}}))? ?(?P<unit>[%kKMBT])?"
        rf"(?(bracket)\)|(?(sign)|(?P<minus>-)?)){_FLAG}"
    )
    for point, group in (".,", ",.")
}


def is_missing(cell: str, markers: Sequence[str] = ()) -> bool:
    return cell in markers or bool(_MISSING.fullmatch(cell))


def number(cell: str, decimal: str) -> float | None:
    """The value of a cell under one decimal mark, or None if it has none.

    >>> number("($1,234.50)", "."), number("1.234,5 K", ","), number("12,5", ".")
    (-1234.5, 1234500.0, None)
    """
    form = _FORMS[decimal].fullmatch(_CURRENCY.sub("", cell.translate(_LOOKALIKES), count=1))
    if form is None:
        return None
    whole = form["whole"].replace(form["mark"] or " ", "")
    size = float(f"0{whole}.{form['part'] or 0}e{int(form['power'] or 0) + _POWERS[form['unit']]}")
    return -size if form["sign"] in ("-", "(") or form["minus"] else size


@lru_cache(maxsize=4096)
def is_number(cell: str) -> bool:
    return number(cell, ".") is not None or number(cell, ",") is not None


def mostly_numbers(cells: Iterable[str], markers: Sequence[str] = ()) -> bool:
    filled = [cell for cell in cells if not is_missing(cell, markers)]
    return 2 * sum(map(is_number, filled)) >= len(filled)


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the cells need; None if each reads under both or neither."""
    votes: Counter[str] = Counter()
    for cell in cells:
        marks = [mark for mark in ".," if number(cell, mark) is not None]
        votes.update(marks if len(marks) == 1 else ())
    return votes.most_common(1)[0][0] if votes else None


def to_numbers(
    cells: pd.Series, decimal: str | None, markers: Sequence[str], notes: list[Note]
) -> "pd.Series[float]":
    """A column as floats. A cell that is neither a number nor a mark for none is an error."""
    if cells.dtype.kind in "iuf":
        values = cells.astype(float)
    else:
        values = _parse(cells.fillna(""), decimal, markers, notes)
    for marker in markers:
        values = values.mask(values == number(marker, decimal or "."))
    refuse_cells(
        cells, np.isinf(values), "which is not finite.", "Correct it, or leave the cell empty."
    )
    return _without_sentinels(values, notes)


def _parse(
    cells: pd.Series, decimal: str | None, markers: Sequence[str], notes: list[Note]
) -> "pd.Series[float]":
    codes, distinct = pd.factorize(cells)
    texts = [as_text(cell) for cell in distinct.tolist()]
    missing = np.array([is_missing(text, markers) for text in texts])[codes]

    def reading(mark: str) -> "pd.Series[float]":
        values = np.array([number(text, mark) for text in texts], dtype=float)[codes]
        return pd.Series(values, cells.index, name=cells.name).mask(missing)

    coded = np.array([bool(_CODE.fullmatch(text)) for text in texts])[codes] & ~missing
    if 0 < 2 * coded.sum() <= len(coded):
        letters, lines = abbreviate(cells[coded].unique()), name_lines(cells.index[coded])
        notes.append(
            Note("repaired", f"Took {letters} in {cells.name}, on {lines}, for a missing value.")
        )
        missing |= coded
    values = reading(decimal or ".")
    if (unread := values.isna() & ~missing).any():
        refuse_cells(
            cells,
            unread,
            f"which is not a number with the decimal mark '{decimal or '.'}'.",
            _remedy_for_text(as_text(cells[unread].iloc[0]), decimal, all(map(str.isascii, texts))),
        )
    if decimal is None:
        refuse_cells(
            cells,
            (values != reading(",")) & ~missing,
            "where the mark may set off either thousands or decimals.",
            WHICH_MARK,
        )
    percent = np.array(["%" in text for text in texts])[codes] & ~missing
    if percent.any():
        bare = ~percent & ~missing & (values != 0)
        refuse_cells(
            cells,
            min(percent, bare, key=np.sum),
            "but only part of the column has percent signs.",
            "Write all of it one way.",
        )
        notes.append(Note("repaired", f"Read the percentages in {cells.name} as fractions."))
    return values


def _remedy_for_text(text: str, decimal: str | None, is_ascii: bool) -> Message:
    """What may be done about a cell that is no number. `is_ascii` is said of its whole column."""
    other_mark = Option("decimal", "." if decimal == "," else ",")
    encoding = "" if is_ascii else Message(" or ", Option("encoding", ...))
    marker = Option("missing", [text] if len(text) <= LONGEST_QUOTE else ...)
    return Message(
        "Correct it, give ",
        other_mark,
        encoding,
        " if the file is written another way, or give ",
        marker,
        " if it stands for no value.",
    )


def _without_sentinels(values: "pd.Series[float]", notes: list[Note]) -> "pd.Series[float]":
    """Take a run of nines for a missing value, unless real values come near it."""
    least, most = values.min(), values.max()
    possible = [nines for nines in _SENTINELS if least <= nines < 0 or nines == most]
    if key(str(values.name)) in RETURNS and values[values < -1].isin(_RETURN_CODES).all():
        possible += _RETURN_CODES
    if not possible or not (suspect := values.isin(possible)).any():
        return values
    lowest, highest = values[~suspect].min(), values[~suspect].max()
    for sentinel in values[suspect].unique():
        found = values == sentinel
        what = f"{sentinel:g} in {values.name}, on {name_lines(values.index[found])}"
        if sentinel > 0 and not (found.sum() > 1 and highest < sentinel / 2):
            continue
        if sentinel < 0 and lowest < sentinel / (1 if found.sum() > 1 and sentinel < -10 else 2):
            notes.append(
                Note(
                    "assumed",
                    f"Kept {what}; give ",
                    Option("missing", [f"{sentinel:g}"]),
                    " if it stands for no value.",
                )
            )
        else:
            notes.append(Note("repaired", f"Took {what}, for a missing value."))
            values = values.mask(found)
    return values
