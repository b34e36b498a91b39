"""Rows of text to columns, by pandas' parser, which converts plain numbers as it reads."""

import io
import warnings
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

import pandas as pd

from backtest.data.dtypes import TEXT, holds_text
from backtest.io.layouts.lines import Row
from backtest.io.parse.numbers import decimal_mark, is_number
from backtest.notes import Note, Option

# The commonest marks for no value. A column with any other is left as text, and parsed later.
_COMMON_MARKS = ["", ".", "..", "-", "null", "NA", "N/A", "ND", "NaN", "nan", "#N/A"]
# No number has this decimal mark, so with it pandas converts whole numbers only.
_NO_DECIMAL = "\x01"
# This many cells with a point or a comma are asked for the decimal mark.
_VOTES = 200
_HAS_MARK = r"[^:.,]*[.,][^:/-]*"  # but is no date or time of day
# One decimal in ten ends in a zero, so this many all keep three digits once in fifty: 0.9 ** 37.
_MIN_GROUPED = 37


def first_decimal_mark(rows: Iterable[Row]) -> str | None:
    """Return the decimal mark, if a table's first rows of values show it."""
    marked = (text for row in rows for text in row if "." in text or "," in text)
    return decimal_mark(islice(marked, _VOTES))


def is_plain(text: bytes, separator: str) -> bool:
    """Return whether each separator in a text parts two cells, and each line is one row."""
    return separator != " " and b'"' not in text


def parse_columns(
    text: bytes,
    separator: str,
    width: int,
    decimal: str | None,
    *,
    as_text: Collection[int] = (),
    as_dates: Collection[int] = (),
) -> pd.DataFrame:
    """Return the cells of a text that has only rows.

    Columns `as_text` are not converted. Those `as_dates` must start with an ISO date, whose format
    pandas then holds the rest to; if any does not fit, the column stays text. In plain text, a row
    that is too long may be cut short without an error.
    """
    if decimal is None:
        decimal = "." if separator == "," else _NO_DECIMAL
    # pandas would take these for the present moment. The single letter is far quicker to rule out.
    if b"o" in text and (b"now" in text or b"today" in text):
        as_dates = ()
    cells = _read_csv(
        text,
        separator,
        width,
        decimal=decimal,
        na_values=_COMMON_MARKS,
        dtype=dict.fromkeys(as_text, TEXT) or None,
        parse_dates=list(as_dates),
    )
    altered = []
    for position, dtype in enumerate(cells.dtypes.tolist()):
        if dtype.kind in "iufM":
            continue
        if _may_be_altered(cells[position]):
            altered.append(position)
        elif not holds_text(cells[position]):  # pandas 2 leaves text as objects
            cells[position] = cells[position].astype(TEXT)
    if altered:
        as_written = _read_csv(text, separator, width, usecols=altered, dtype=TEXT, na_values=[""])
        cells = pd.concat([cells.drop(columns=altered), as_written], axis=1).sort_index(axis=1)
    return cells


def _read_csv(text: bytes, separator: str, width: int, **settings: Any) -> pd.DataFrame:
    with warnings.catch_warnings():
        # A column that is numbers in one chunk and text in the next is read again, as text.
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        cells: pd.DataFrame = pd.read_csv(
            io.BytesIO(text),
            sep=separator,
            names=range(width),
            keep_default_na=False,
            skipinitialspace=b" " in text,
            skip_blank_lines=False,
            low_memory=is_plain(text, separator),
            **settings,
        )
    return cells


def _may_be_altered(column: pd.Series) -> bool:
    """Return whether pandas may have changed a word: the ticker NA to NaN, or TRUE to a boolean."""
    if pd.api.types.infer_dtype(column, skipna=True) != "string":
        return True
    if not column.hasnans:
        return False
    words = column.dropna()
    return words.empty or not is_number(words.iloc[0])


def late_decimal_mark(cells: pd.DataFrame, separator: str, notes: list[Note]) -> str | None:
    """Return the decimal mark by all of a table, where its first rows did not show it."""
    texts = [column for _, column in cells.select_dtypes(exclude=["number", "datetime"]).items()]
    marked = []
    for column in texts:
        has_mark = column.str.fullmatch(_HAS_MARK, na=False)
        marked += [text.strip() for text in column[has_mark].unique()]
    if not marked:  # then no cell is left to which it matters
        return "." if separator == "," else None
    mark = decimal_mark(marked) or next(filter(None, map(_mark_by_grouping, texts)), None)
    if mark:
        return mark

    points = [text for text in marked if "." in text and is_number(text)]
    if separator == ",":
        has_fractions = (cells.select_dtypes("float").to_numpy() % 1 > 0).any()
        return "." if points or has_fractions else None
    # Semicolons are what spreadsheets write where the point sets off thousands.
    if not points or separator == ";":
        return None
    text = f"Took the point in {points[0]} as decimal; give "
    notes.append(Note("assumed", text, Option("decimal", ","), " if it sets off thousands."))
    return "."


def _mark_by_grouping(column: "pd.Series[str]") -> str | None:
    """Return the decimal mark if a column shows that the other one sets off thousands.

    It does if it has both 987 and many like 1,234. With three fixed decimals the first would be
    987,000, and without them some of the others would be shorter.
    """
    distinct = column.drop_duplicates()
    if not distinct.str.fullmatch(r"-?[1-9]\d\d", na=False).any():
        return None
    for thousands, decimal in (",.", ".,"):
        is_grouped = distinct.str.fullmatch(rf"-?\d{{1,3}}[{thousands}]\d{{3}}", na=False)
        if is_grouped.sum() >= _MIN_GROUPED:
            return decimal
    return None
