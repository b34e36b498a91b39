"""Read a file that gives each asset a group, such as its sector, with or without dates."""

from itertools import islice
from pathlib import Path

import pandas as pd

from backtest.data import abbreviate
from backtest.data.dates import is_date
from backtest.data.dtypes import TEXT, strip_text
from backtest.errors import DataError
from backtest.io.cells import RawTable
from backtest.io.layouts.find import read_page
from backtest.io.layouts.lines import filled_width, numbered_rows
from backtest.io.layouts.page import Page
from backtest.io.options import ReadOptions
from backtest.io.panel import panel_index
from backtest.io.parse.names import CODES, is_time_name
from backtest.io.parse.times import read_times
from backtest.io.read import with_table
from backtest.notes import Note

_SEPARATORS = ",;\t|"
# The separator is chosen from this many rows: enough to outweigh a title and a header.
_SAMPLED_ROWS = 20
_GROUP_NAMES = ("group", "sector", "industry", "country")
_REMEDY = "Keep one column of assets and one of their groups, with at most one of dates."


def load_groups(path: str | Path, options: ReadOptions) -> tuple["pd.Series[str]", list[Note]]:
    """Return each asset's group: by asset, or by (time, id) if the file has dates.

    The assets are in the column that is named for them, such as "ticker", or else in the first.
    Further columns are ignored only if one is named for the assets and one for the groups.
    """

    def build(raw: RawTable, notes: list[Note]) -> pd.DataFrame:
        filled = [at for at in raw.positions if raw.sample(at)]
        days = [at for at in filled if is_time_name(raw.names[at]) or is_date(raw.sample(at)[0])]
        others = [at for at in filled if at not in days]
        named_assets = [at for at in others if raw.keys[at] in CODES]
        named_groups = [at for at in others if raw.keys[at] in _GROUP_NAMES]
        if len(named_assets) == len(named_groups) == 1:
            others = named_assets + named_groups
        if len(others) != 2 or len(days) > 1:
            names = abbreviate([raw.label(at) for at in filled])
            raise DataError(f"It has the columns {names}.", _REMEDY)
        assets, groups = sorted(others, key=lambda at: raw.keys[at] not in CODES)
        index = pd.Index(strip_text(raw.column(assets)))
        if days:
            times = read_times(raw, days, options.date_format, notes)
            index = panel_index(raw, [assets], times, notes)
        return strip_text(raw.column(groups)).set_axis(index).to_frame()

    table, notes = with_table(path, options, build, find=_find_groups)
    return table.iloc[:, 0], notes


def _find_groups(page: Page, options: ReadOptions, notes: list[Note]) -> RawTable:
    """Return the table on a page. Without dates it is the rows of two cells, under their header.

    `read_page` tells data by its dates or numbers, and so cannot find a table of names alone.
    """
    # The page's own separator was chosen by its numbers, so it only wins a tie.
    separators = sorted(_SEPARATORS, key=lambda separator: separator != page.separator)
    separator = max(separators, key=lambda separator: _n_cells_at_top(page.text, separator))
    rows = [one for one in numbered_rows(page.text, separator) if filled_width(one.row) > 1]
    if any(is_date(cell) for one in rows[-1:] for cell in one.row):
        return read_page(page, options, notes)
    if len(rows) < 2:
        raise DataError("It has no rows of an asset and a group under a header.", _REMEDY)
    header, *body = rows
    width = max(len(one.row) for one in rows)
    names, *padded = (one.row + [""] * (width - len(one.row)) for one in (header, *body))
    cells = pd.DataFrame(padded, [one.first for one in body], dtype=TEXT)
    return RawTable(cells.mask(cells == ""), names)


def _n_cells_at_top(text: bytes, separator: str) -> int:
    return sum(len(one.row) for one in islice(numbered_rows(text, separator), _SAMPLED_ROWS))
