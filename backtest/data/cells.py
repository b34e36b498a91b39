"""The words for pointing at a cell that cannot be read."""

from collections.abc import Sequence

import pandas as pd

from backtest.data.types import Flags
from backtest.data.words import abbreviate, pluralise, show_time
from backtest.errors import DataError

LONGEST_QUOTE = 50


def as_text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else show_time(cell).strip()


def name_lines(lines: Sequence[int] | pd.Index) -> str:
    """Say which lines, as in 'lines 4, 9, 11 and 2 more'; or columns, in a turned table."""
    return f"{_place(lines)}{'s' * (len(lines) > 1)} {abbreviate(lines, 3)}"


def _place(lines: Sequence[int] | pd.Index) -> str:
    return str(getattr(lines, "name", None) or "line")


def quote(cell: object) -> str:
    text = as_text(cell)
    return repr(text if len(text) <= LONGEST_QUOTE else f"{text[:LONGEST_QUOTE]}...")


def refuse(cells: pd.Series, bad: "Flags | pd.Series[bool]", problem: str, remedy: str) -> None:
    """Raise for the first of the bad cells of a column, if there is one."""
    if bad.any():
        found = cells[bad]
        first = "" if pd.isna(found.iloc[0]) else found.iloc[0]
        place = _place(cells.index)
        more = f" (and {pluralise(len(found) - 1, f'more {place}')})" if len(found) > 1 else ""
        raise DataError(
            f"On {place} {found.index[0]}{more}, {cells.name} is {quote(first)}, {problem}",
            remedy,
        )
