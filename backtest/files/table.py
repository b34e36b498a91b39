"""Give each column of a grid its role, and build the frame or the one series asked for."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from backtest.data import Data, Index, count, name_some
from backtest.errors import DataError
from backtest.files.columns import PRICES, STANDARD, adjust, choose, locate, name_columns
from backtest.files.grid import Grid, as_text
from backtest.files.names import CODES, key
from backtest.files.numbers import is_missing, mostly_numbers, to_numbers
from backtest.files.options import Options
from backtest.files.rows import arrange, id_column, panel_index
from backtest.files.times import read_times, time_columns


@dataclass(frozen=True, eq=False)
class Table:
    """A grid whose times are read. Values are converted on demand, so that a flaw in one column
    does not stand in the way of another."""

    grid: Grid
    options: Options
    index: Index
    members: dict[str, dict[int, str]]
    """The name of each column by position, for each ticker in the header or for the one ""."""
    texts: list[int]

    @classmethod
    def of(cls, grid: Grid, options: Options, notes: list[str]) -> "Table":
        used = time_columns(grid, locate(grid, options.time_column, "--time-column"))
        index = read_times(grid, used, options.date_format, notes)
        rest = [p for p in grid.positions if p not in used and not _is_row_count(grid, p)]
        texts = [p for p in rest if _is_text(grid, p, options)]
        ids = locate(grid, options.id_column, "--id-column")
        if ids is None and not grid.ids:
            ids = id_column(grid, rest, texts, index)
        if ids is not None:
            index = panel_index(grid, ids, index)
            rest = [position for position in rest if position != ids]
        groups: dict[str, list[int]] = {}
        for position in rest:
            groups.setdefault(grid.ids[position] if grid.ids else "", []).append(position)
        members = {id_: name_columns(grid, group, notes) for id_, group in groups.items()}
        texts = [  # text in a price column is a flaw, however much of it there is
            p
            for names in members.values()
            for p in names
            if p in texts and names[p] not in STANDARD
        ]
        if len(texts) == len(rest):
            raise DataError("There is no column of numbers beside the times.", "Export it again.")
        return cls(grid, options, index, members, texts)

    @property
    def labels(self) -> dict[int, str]:
        return {p: name for names in self.members.values() for p, name in names.items()}

    def frame(self, notes: list[str]) -> pd.DataFrame:
        frame = arrange(*self._values(set(self.labels.values()), notes), notes)
        gaps = frame.select_dtypes("number").isna().sum()
        if counts := [f"{name} ({count(n, 'row')})" for name, n in gaps.items() if n]:
            notes.append(f"Values are missing in {name_some(counts)}.")
        return frame

    def series(self, wanted: str | int | None, notes: list[str]) -> Data:
        numeric = {p: name for p, name in self.labels.items() if p not in self.texts}
        if wanted is None:
            numeric = {p: name for p, name in numeric.items() if self._has_values(p)} or numeric
        name = choose(self.grid.names, numeric, wanted)
        is_scaled = name in PRICES[:3] and "raw_close" in numeric.values()
        values, index = self._values({name, *PRICES[3:]} if is_scaled else {name}, notes)
        return arrange(values[[name]], index, notes)[name]

    def _has_values(self, position: int) -> bool:
        cells = self.grid.cells[position].dropna()
        return not all(is_missing(as_text(cell), self.options.missing) for cell in cells.array)

    def _values(self, wanted: Collection[str], notes: list[str]) -> tuple[pd.DataFrame, Index]:
        """Some columns, by line number, and the time and id of each of their rows."""
        parts = [
            adjust(
                pd.DataFrame(
                    {name: self._column(p, notes) for p, name in names.items() if name in wanted},
                    index=self.grid.cells.index,
                    copy=False,
                )
            )
            for names in self.members.values()
        ]
        notes.extend(self._renamings(wanted))
        if not self.grid.ids:
            return parts[0], self.index
        times = self.index.take(np.tile(np.arange(len(self.index)), len(parts)))
        ids = np.repeat(list(self.members), len(self.index))
        return pd.concat(parts), pd.MultiIndex.from_arrays([times, ids])

    def _column(self, position: int, notes: list[str]) -> Data:
        cells = self.grid.column(position)
        if position in self.texts:
            return cells.str.strip() if cells.dtype == "str" else cells
        return to_numbers(cells, self.grid.decimal, self.options.missing, notes)

    def _renamings(self, wanted: Collection[str]) -> list[str]:
        written = {name: self.grid.names[p] for p, name in self.labels.items() if name in wanted}
        changes = [
            f"{written[name]} as {name}"
            for name in STANDARD
            if written.get(name, "").casefold() not in ("", name)
        ]
        scaled = [name for name in PRICES[:3] if name in written and "raw_close" in written]
        ending = f"; scaled {', '.join(scaled)} to match close." if scaled else "."
        return [f"Read {', '.join(changes)}{ending}"] if changes else []


def _is_text(grid: Grid, position: int, options: Options) -> bool:
    sample = grid.sample(position)
    if key(grid.names[position]) in CODES:  # CODE may also be the ticker over a column of prices
        return not any("." in cell and mostly_numbers([cell]) for cell in sample)
    return grid.cells[position].dtype.kind not in "iuf" and not mostly_numbers(
        sample, options.missing
    )


def _is_row_count(grid: Grid, position: int) -> bool:
    """Whether this is the unnamed first column in which pandas and R number their rows."""
    if position or not any(grid.names) or grid.names[0] not in ("", "Unnamed: 0"):
        return False
    return all(cell.isdecimal() for cell in grid.sample(0))
