"""One monthly series with a row for each year and a column for each month, as on a fact sheet."""

import numpy as np
import pandas as pd

from backtest.data import abbreviate
from backtest.data.cells import as_text
from backtest.data.dates import month_number
from backtest.data.dtypes import TEXT
from backtest.io.cells import RawTable
from backtest.io.layouts.down import read_down
from backtest.io.layouts.lines import Row
from backtest.io.layouts.page import Page
from backtest.io.options import ReadOptions
from backtest.io.parse.years import FIRST_YEAR, LAST_YEAR
from backtest.notes import Note, Option

_MONTHS = list(range(1, 13))


def read_by_month(page: Page, options: ReadOptions, notes: list[Note]) -> RawTable | None:
    """Return a row for each month, if each year has one row under the twelve months' names."""
    top = page.top
    if top is None or options.time_column is not None:
        return None
    year = top.anchor.position
    if not all(_is_a_year(row[year]) for row in top.sample):
        return None
    if not any(_months_after(year, page.rows[at]) for at in top.header):
        return None
    own_notes: list[Note] = []
    table = read_down(page, options, own_notes)
    assert table is not None
    months = _months_after(year, table.names)
    if not months or not table.cells[year].is_unique:
        return None

    years = table.cells[year].map(as_text).tolist()
    times = [f"{one}-{month:02}" for one in years for month in _MONTHS]
    values = np.column_stack([_as_written(table, position) for position in months]).ravel()
    lines = table.cells.index.repeat(len(_MONTHS))
    cells = pd.DataFrame({0: times, 1: values}, lines).astype(TEXT)

    others = [table.label(at) for at in table.positions if at != year and at not in months]
    left_out = f", without {abbreviate(others)}" if others else ""
    text = f"Read the years and their months as one series{left_out}; give "
    note = Note("assumed", text, Option("time_column", year), " to keep a row for each year.")
    notes += [*own_notes, note]
    return RawTable(cells, ["month", "value"], decimal=table.decimal, separator=table.separator)


def _is_a_year(text: str) -> bool:
    return text.isdecimal() and FIRST_YEAR <= int(text) <= LAST_YEAR


def _months_after(year: int, names: Row) -> list[int]:
    """Return the positions of January to December, if they follow the year's column in order."""
    positions = [year + month for month in _MONTHS]
    if len(names) <= positions[-1]:
        return []
    is_calendar = all(month_number(names[year + month]) == month for month in _MONTHS)
    return positions if is_calendar else []


def _as_written(table: RawTable, position: int) -> pd.Series:
    """Return a column as text, since only some of the months may have been converted to numbers."""
    cells = table.cells[position]
    if position not in table.converted:
        return cells.astype(object)
    decimal = table.decimal or "."
    return cells.map(lambda value: as_text(value).replace(".", decimal), na_action="ignore")
