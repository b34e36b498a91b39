"""Find the table in a text, by trying each layout in turn."""

from collections.abc import Callable

from backtest.data.cells import quote
from backtest.errors import DataError
from backtest.io.cells import RawTable
from backtest.io.layouts.across import read_across
from backtest.io.layouts.down import read_down
from backtest.io.layouts.frequencies import read_finest
from backtest.io.layouts.months import read_by_month
from backtest.io.layouts.page import Page
from backtest.io.layouts.tickers import read_by_ticker
from backtest.io.options import ReadOptions
from backtest.notes import Note

Layout = Callable[[Page, ReadOptions, list[Note]], RawTable | None]
"""Gives a page's table. If the page is laid out otherwise, it gives None and adds no note."""

# The first that gives a table wins, so the more particular ones come first.
LAYOUTS: tuple[Layout, ...] = (
    read_across,
    read_by_ticker,
    read_by_month,
    read_finest,
    read_down,
)


def find_table(text: bytes, options: ReadOptions, notes: list[Note]) -> RawTable:
    """Return the first table in UTF-8 text."""
    return read_page(Page.of(text, options.decimal), options, notes)


def read_page(page: Page, options: ReadOptions, notes: list[Note]) -> RawTable:
    """Return the first table on a page."""
    filled_rows = [row for row in page.rows if any(row)]
    if not filled_rows:
        raise DataError("It is empty.", "Download or export it again.")
    for layout in LAYOUTS:
        table = layout(page, options, notes)
        if table is not None:
            return table
    beginning = quote(page.separator.join(filled_rows[0]))
    raise DataError(
        f"It has no rows of times or numbers; it begins {beginning}.",
        "Export it again, as a table with a row for each time.",
    )
