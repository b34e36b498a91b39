"""A file's table before its cells are understood."""

from dataclasses import dataclass, field

import pandas as pd

from backtest.data.cells import as_text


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
