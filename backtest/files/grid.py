"""A file's table before its cells are understood, and the words for pointing into it."""

from dataclasses import dataclass, field
from typing import Any

from backtest.data import Data, count, name_some, show_time
from backtest.errors import DataError


@dataclass(frozen=True, eq=False)
class Grid:
    cells: Data
    """Rows by line number and columns by position. Cells are text unless already converted."""
    names: list[str]
    """The name over each column; empty where there is none."""
    ids: list[str] = field(default_factory=list)
    """The ticker over each column, in a download of several."""
    decimal: str | None = "."
    """The decimal mark, unless the numbers read both ways."""

    @property
    def positions(self) -> list[int]:
        return list(self.cells.columns)

    def label(self, position: int) -> str:
        return self.names[position] or f"column {position}"

    def column(self, position: int) -> Data:
        return self.cells[position].rename(self.label(position))

    def sample(self, position: int) -> list[str]:
        """Some filled cells from all along a column, as text."""
        cells = self.cells[position]
        some = cells.iloc[:: len(cells) // 100 + 1].dropna()
        return [as_text(cell) for cell in (some if len(some) else cells.dropna().iloc[:100])]


def as_text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else show_time(cell).strip()


def name_lines(lines: Any) -> str:
    """Say which lines, as in 'line 4' and 'lines 4, 9, 11 and 2 more'."""
    return f"line{'s' * (len(lines) > 1)} {name_some(lines, 3)}"


def quote(cell: object) -> str:
    text = as_text(cell)
    return repr(text if len(text) <= 50 else f"{text[:50]}...")


def refuse(cells: Data, bad: Any, problem: str) -> None:
    """Raise for the first of the bad cells of a column, if there is one."""
    if bad.any():
        found = cells[bad].astype(object).fillna("")
        more = f" (and {count(len(found) - 1, 'more line')})" if len(found) > 1 else ""
        raise DataError(
            f"On line {found.index[0]}{more}, {cells.name} is {quote(found.iloc[0])}, {problem}"
        )
