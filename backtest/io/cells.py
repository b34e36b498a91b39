"""A file's table before its cells are understood."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from backtest.data.cells import as_text
from backtest.io.parse.names import key

# About this many cells, from all along a column, show what kind of column it is.
_SAMPLE_SIZE = 40


@dataclass(frozen=True, eq=False)
class RawTable:
    """What every layout gives. A *position* is the place of a column in the file, from 0."""

    cells: pd.DataFrame
    """Rows by line number and columns by position. A column of plain numbers is already
    converted, and any other is text."""
    names: list[str]
    """The name over each column; empty where there is none."""
    ids: list[str] = field(default_factory=list)
    """The ticker over each column, in a download of several."""
    decimal: str | None = "."
    """The decimal mark; None if the numbers read both ways."""
    separator: str = ","

    @cached_property
    def positions(self) -> list[int]:
        return [int(position) for position in self.cells.columns.tolist()]

    @cached_property
    def keys(self) -> list[str]:
        """The names in the form in which they are compared, as `key` gives it."""
        return [key(name) for name in self.names]

    @cached_property
    def converted(self) -> frozenset[int]:
        """The positions of the columns that are held as numbers, or are empty."""
        dtypes = zip(self.positions, self.cells.dtypes.tolist(), strict=True)
        return frozenset(position for position, dtype in dtypes if dtype.kind in "iuf")

    @property
    def is_turned(self) -> bool:
        """Whether its rows were the file's columns, and so are numbered by column."""
        return self.cells.index.name is not None

    def label(self, position: int) -> str:
        """Return what a message calls a column."""
        return self.names[position] or f"column {position}"

    def column(self, position: int) -> pd.Series:
        return self.cells[position].rename(self.label(position))

    def sample(self, position: int) -> list[str]:
        """Return some filled cells from all along a column, as text."""
        if position not in self._samples:
            cells = self.cells[position]
            some = cells.iloc[:: len(cells) // _SAMPLE_SIZE + 1].dropna()
            if some.empty:
                some = cells.dropna().iloc[:_SAMPLE_SIZE]
            self._samples[position] = [as_text(cell) for cell in some.tolist()]
        return self._samples[position]

    @cached_property
    def _samples(self) -> dict[int, list[str]]:
        return {}


def most(votes: Iterable[object]) -> bool:
    """Return whether more than half of the votes are true. With no votes, they are not."""
    flags = [bool(vote) for vote in votes]
    return 2 * sum(flags) > len(flags)
