"""A file's table before its cells are understood, and the words for pointing into it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from backtest.data import Flags, count, name_some, show_time
from backtest.errors import DataError

LONGEST_QUOTE = 50


@dataclass(frozen=True, eq=False)
class RawTable:
    cells: pd.DataFrame
    """Rows by line number and columns by position. Cells are text unless already converted."""
    names: list[str]
    """The name over each column; empty where there is none."""
    ids: list[str] = field(default_factory=list)
    """The ticker over each column, in a download of several."""
    decimal: str | None = "."
    """The decimal mark, unless the numbers read both ways."""
    separator: str = ","

    @property
    def positions(self) -> list[int]:
        return [int(position) for position in self.cells.columns]

    @property
    def is_turned(self) -> bool:
        """Whether its rows were the file's columns, and so are numbered by column."""
        return self.cells.index.name is not None

    def label(self, position: int) -> str:
        return self.names[position] or f"column {position}"

    def column(self, position: int) -> pd.Series:
        return self.cells[position].rename(self.label(position))

    def sample(self, position: int) -> list[str]:
        """Some filled cells from all along a column, as text."""
        cells = self.cells[position]
        some = cells.iloc[:: len(cells) // 100 + 1].dropna()
        return [as_text(cell) for cell in (some if len(some) else cells.dropna().iloc[:100])]


def as_text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else show_time(cell).strip()


def name_lines(lines: Sequence[int] | pd.Index) -> str:
    """Say which lines, as in 'lines 4, 9, 11 and 2 more'; or columns, in a turned table."""
    return f"{_place(lines)}{'s' * (len(lines) > 1)} {name_some(lines, 3)}"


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
        more = f" (and {count(len(found) - 1, f'more {place}')})" if len(found) > 1 else ""
        raise DataError(
            f"On {place} {found.index[0]}{more}, {cells.name} is {quote(first)}, {problem}",
            remedy,
        )
