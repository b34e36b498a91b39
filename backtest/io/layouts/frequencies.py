"""One series at several frequencies, as the ONS gives it: its years, then quarters, then months."""

import re
from dataclasses import replace

import pandas as pd

from backtest.data.cells import name_lines
from backtest.io.cells import RawTable
from backtest.io.layouts.down import read_down
from backtest.io.layouts.lines import cell
from backtest.io.layouts.page import Page
from backtest.io.options import ReadOptions
from backtest.notes import Note

# From the coarsest to the finest. Each starts with its year.
_PERIODS = {"yearly": r"\d{4}", "quarterly": r"\d{4} ?Q\d", "monthly": r"\d{4} [A-Za-z]{3}"}
_YEAR_DIGITS = 4


def read_finest(page: Page, options: ReadOptions, notes: list[Note]) -> RawTable | None:
    """Return a table that starts with a period, less any rows that finer ones tell again."""
    top = page.top
    if top is None:
        return None
    first_time = cell(top.sample[0], top.anchor.position)
    if not any(re.fullmatch(period, first_time) for period in _PERIODS.values()):
        return None
    table = read_down(page, options, notes)
    assert table is not None
    return _finest_rows(table, top.anchor.position, notes)


def _finest_rows(table: RawTable, time_column: int, notes: list[Note]) -> RawTable:
    """Keep the last block of rows, if each block before it is coarser and overlaps it in time."""
    times = table.cells[time_column].astype(str).str.strip()
    blocks = {name: times[times.str.fullmatch(period)] for name, period in _PERIODS.items()}
    blocks = {name: block for name, block in blocks.items() if len(block)}
    if len(blocks) < 2 or not pd.concat(blocks.values()).index.equals(times.index):
        return table
    *coarser, finest = blocks
    first_year = blocks[finest].str[:_YEAR_DIGITS].min()
    if any(blocks[name].str[:_YEAR_DIGITS].max() < first_year for name in coarser):
        return table  # the rows tell of different years, so none can be spared

    skipped = name_lines(times.index.difference(blocks[finest].index))
    text = f"Read the {finest} rows, and skipped the {' and '.join(coarser)} ones on {skipped}."
    notes.append(Note("assumed", text))
    return replace(table, cells=table.cells.loc[blocks[finest].index])
