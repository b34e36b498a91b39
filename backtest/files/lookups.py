"""Files that have a row for each asset, and not for each time."""

from pathlib import Path

import pandas as pd

from backtest.data.columns import is_date
from backtest.files.cells import RawTable
from backtest.files.dtypes import for_user
from backtest.files.numbers import mostly_numbers, to_numbers
from backtest.files.options import ReadOptions
from backtest.files.reading import with_table
from backtest.files.table import IndexedTable
from backtest.files.times import read_times
from backtest.notes import Note


def load_terms(path: str | Path, options: ReadOptions) -> tuple[pd.DataFrame, list[Note]]:
    """Assets with a number each, or with their first and last days; or else a table by time."""

    def build(raw: RawTable, notes: list[Note]) -> pd.DataFrame:
        dated = [any(map(is_date, raw.sample(position)[:1])) for position in raw.positions]
        first, *rest = raw.positions
        if dated == [False, True, True]:
            spells = {raw.label(at): _days(raw, at, options, notes) for at in rest}
            return pd.DataFrame({raw.label(first): for_user(raw.column(first)), **spells})
        if dated == [False, False] and not mostly_numbers(raw.sample(first)):
            values = to_numbers(raw.column(rest[0]), raw.decimal, options.missing, notes)
            return values.set_axis(pd.Index(for_user(raw.column(first)))).to_frame()
        return IndexedTable.of(raw, options, notes).frame(notes)

    return with_table(path, options, build)


def _days(raw: RawTable, position: int, options: ReadOptions, notes: list[Note]) -> pd.Series:
    """A cell may be empty, for a member that has not left."""
    filled = raw.cells.dropna(subset=[position])
    days = read_times(RawTable(filled, raw.names), [position], options.date_format, notes)
    return pd.Series(days, filled.index)
