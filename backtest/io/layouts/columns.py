"""Rows of text to columns, by pandas' parser, which converts plain numbers as it reads."""

import io
import re
from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd

from backtest.data.dtypes import TEXT, holds_text
from backtest.io.layouts.lines import TELLING_COLUMNS, Row
from backtest.io.parse.numbers import decimal_mark, is_number
from backtest.notes import Note, Option

# The commonest marks for no value. A column with any other is left as text, and parsed later.
_COMMON_MARKS = ["", ".", "..", "-", "null", "NA", "N/A", "ND", "NaN", "nan", "#N/A"]
# No number has this decimal mark, so with it pandas converts whole numbers only.
_NO_DECIMAL = "\x01"
# This many cells with a point or a comma are asked for the decimal mark.
_VOTES = 200
_HAS_MARK = re.compile(r"[^:.,]*[.,][^:/-]*")  # but is no date or time of day


def first_decimal_mark(rows: Sequence[Row]) -> str | None:
    """Return the decimal mark, if a table's first rows of values show it."""
    cells = (text for row in rows for text in row[:TELLING_COLUMNS])
    marked = [text for text in cells if "." in text or "," in text]
    return decimal_mark(marked[:_VOTES]) or decimal_mark(marked[_VOTES:])


def parse_columns(
    text: bytes, separator: str, width: int, decimal: str | None, as_text: Collection[int]
) -> pd.DataFrame:
    """Return the cells of a text whose every line is a row. Columns `as_text` are not converted."""
    if decimal is None:
        decimal = "." if separator == "," else _NO_DECIMAL
    layout = {"sep": separator, "names": range(width)}
    text_dtypes = dict.fromkeys(as_text, TEXT) or None
    cells = _read_csv(text, **layout, decimal=decimal, dtype=text_dtypes, na_values=_COMMON_MARKS)

    altered = []
    for position, dtype in enumerate(cells.dtypes.tolist()):
        if dtype.kind in "iuf":
            continue
        if _may_be_altered(cells[position]):
            altered.append(position)
        elif not holds_text(cells[position]):  # pandas 2 leaves text as objects
            cells[position] = cells[position].astype(TEXT)
    if altered:
        cells[altered] = _read_csv(text, **layout, usecols=altered, dtype=TEXT, na_values=[""])
    return cells


def _read_csv(text: bytes, **settings: Any) -> pd.DataFrame:
    cells: pd.DataFrame = pd.read_csv(
        io.BytesIO(text),
        keep_default_na=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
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
    is_text = [dtype.kind not in "iuf" for dtype in cells.dtypes]
    marked = []
    for _, column in cells.loc[:, is_text].items():
        has_mark = column.str.fullmatch(_HAS_MARK.pattern, na=False)
        marked += [text.strip() for text in column[has_mark].unique()]
    mark = decimal_mark(marked)
    points = [text for text in marked if "." in text and is_number(text)]
    if separator == ",":
        has_fractions = (cells.select_dtypes("float").to_numpy() % 1 > 0).any()
        return mark or ("." if points or has_fractions else None)
    # Semicolons are what spreadsheets write where the point sets off thousands.
    if mark or not points or separator == ";":
        return mark
    text = f"Took the point in {points[0]} as decimal; give "
    notes.append(Note("assumed", text, Option("decimal", ","), " if it sets off thousands."))
    return "."
