"""Cells as text, for parsing; and the words for pointing at a cell that cannot be read."""

from collections.abc import Sequence

import pandas as pd

from backtest.data.types import Flags
from backtest.data.words import abbreviate, pluralise, show_time
from backtest.errors import DataError

# Characters. That is enough to recognise a cell by, and keeps a message to a line or two.
LONGEST_QUOTE = 50


def as_text(cell: object) -> str:
    """Return a cell as it was probably typed: 3.0 as "3", a `pd.Timestamp` at midnight as its date.

    The file readers parse this text for numbers, dates and missing values, so it is never rounded
    or shortened. For a message, use `quote`.
    """
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, float):
        return str(cell).removesuffix(".0")
    return show_time(cell).strip()


def quote(cell: object) -> str:
    """Return a cell in quotation marks, cut short if it is long."""
    text = as_text(cell)
    if len(text) > LONGEST_QUOTE:
        text = f"{text[:LONGEST_QUOTE]}..."
    return repr(text)


def name_lines(lines: Sequence[int] | pd.Index) -> str:
    """Say which lines, as in 'lines 4, 9, 11 and 2 more'; or columns, in a transposed table."""
    noun = _line_or_column(lines)
    if len(lines) > 1:
        noun += "s"
    return f"{noun} {abbreviate(lines, most=3)}"


def refuse_cells(
    cells: pd.Series, bad: "Flags | pd.Series[bool]", problem: str, remedy: str
) -> None:
    """Raise a DataError that quotes the first of the cells flagged `bad`, if there is one.

    `problem` ends the sentence, as "which is not a number." would.
    """
    if not bad.any():
        return
    bad_cells = cells[bad]
    first = "" if pd.isna(bad_cells.iloc[0]) else bad_cells.iloc[0]
    noun = _line_or_column(cells.index)
    where = f"{noun} {bad_cells.index[0]}"
    if len(bad_cells) > 1:
        others = pluralise(len(bad_cells) - 1, f"more {noun}")
        where += f" (and {others})"
    raise DataError(f"On {where}, {cells.name} is {quote(first)}, {problem}", remedy)


def _line_or_column(lines: Sequence[int] | pd.Index) -> str:
    """Return the word for what these numbers count: the name of their index, or else 'line'."""
    return str(getattr(lines, "name", None) or "line")
