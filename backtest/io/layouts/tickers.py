"""A download of several tickers, with one row of price fields and one of tickers over the data."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

from backtest.io.cells import RawTable
from backtest.io.layouts.body import read_body
from backtest.io.layouts.lines import Row, cell
from backtest.io.layouts.page import Page
from backtest.io.options import ReadOptions
from backtest.io.parse.names import field_of
from backtest.notes import Note

# Tickers share their fields, though an index may lack a volume. Titles that are stacked word by
# word fill less of the grid than this.
_MIN_SHARE_OF_GRID = 2 / 3


def read_by_ticker(page: Page, options: ReadOptions, notes: list[Note]) -> RawTable | None:
    """Return the table with a field and a ticker for each column, if its header has both."""
    top = page.top
    if top is None:
        return None
    grid = fields_and_ids([page.rows[at] for at in top.header])
    if grid is None:
        return None
    fields, ids = grid
    return replace(read_body(page, top, fields, options, notes), ids=ids)


def fields_and_ids(header: Sequence[Row]) -> tuple[Row, Row] | None:
    """Return the row of price fields and the row of tickers, if the header has several tickers."""
    if len(header) < 2:
        return None
    width = max(len(row) for row in header)
    rows = [_unmerged(row, width) for row in header]
    # Tickers such as LOW and OPEN make their row look like fields too, but less so.
    rows.sort(key=lambda row: sum(field_of(name) is not None for name in row[1:]), reverse=True)
    for fields, ids in permutations(rows, 2):
        if _is_grid(fields[1:], ids[1:]):
            return fields, ids
    return None


def _unmerged(row: Row, width: int) -> Row:
    """Repeat the text of a merged cell, which a file has only in the first of its columns."""
    cells = [cell(row, position) for position in range(width)]
    for position in range(1, width):
        cells[position] = cells[position] or cells[position - 1]
    return cells


def _is_grid(fields: Row, ids: Row) -> bool:
    """Return whether two rows pair the same fields, prices among them, with several tickers."""
    pairs = list(zip(fields, ids, strict=True))
    price_pairs = [(name, ticker) for name, ticker in pairs if field_of(name)]
    tickers = {ticker for _, ticker in price_pairs}
    if len(tickers) < 2 or "" in tickers or len(set(price_pairs)) < len(price_pairs):
        return False
    if len(price_pairs) == len({name for name, _ in price_pairs}):  # no field recurs
        return False
    return _fill_their_grid(price_pairs) and _fill_their_grid(pairs)


def _fill_their_grid(pairs: list[tuple[str, str]]) -> bool:
    fields, tickers = map(set, zip(*pairs, strict=True))
    return len(set(pairs)) >= _MIN_SHARE_OF_GRID * len(fields) * len(tickers)
