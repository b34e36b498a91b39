"""One sheet of a workbook as a page of text, so that the same layouts read both."""

import io
import warnings
from dataclasses import replace

import pandas as pd

from backtest.data import Array, abbreviate
from backtest.data.cells import as_text, quote
from backtest.errors import DataError
from backtest.io.layouts.lines import as_csv
from backtest.io.layouts.page import Page
from backtest.io.options import ReadOptions
from backtest.io.parse.numbers import WHICH_MARK, decimal_mark, is_number
from backtest.notes import Message, Note, Option

OLD_EXCEL = b"\xd0\xcf\x11\xe0"
"""The first bytes of an .xls file."""

# A workbook leads with what it is about, and its inputs may follow in sheets that are a little
# fuller. A first sheet with less than this share of the fullest one's numbers is a mere summary.
_LEAST_SHARE_OF_NUMBERS = 0.5


def read_sheet(content: bytes, options: ReadOptions, notes: list[Note]) -> tuple[Page, ReadOptions]:
    """Return a sheet with a line for each of its rows, and the options with its decimal mark."""
    sheets = _read_sheets(content, options.sheet)
    name = next(iter(sheets))
    if len(sheets) > 1:
        name = _first_full_sheet(sheets)
        text = f"Read sheet {name}, the first full one of {abbreviate(list(sheets))}; give "
        notes.append(Note("assumed", text, Option("sheet", ...), " to read another."))
    cells = sheets[name]
    decimal = options.decimal or _decimal_mark_of_text(cells)
    rows = ([_written(cell, decimal) for cell in row] for row in cells.tolist())
    return Page(as_csv(rows, ";"), ";"), replace(options, decimal=decimal)


def _read_sheets(content: bytes, wanted: str | None) -> dict[str, Array]:
    """Return the cells of the sheet that is wanted, or of every sheet."""
    with warnings.catch_warnings():
        # openpyxl warns of styles and extensions that it leaves out, which hold no values.
        warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
        # pandas would rather read .xls with calamine, which a user can do nothing about.
        warnings.filterwarnings("ignore", category=DeprecationWarning, module=__name__)
        with _open_book(content) as book:
            names = [str(name) for name in book.sheet_names]
            if wanted is not None and wanted not in names:
                raise DataError(
                    f"The sheets are {abbreviate(names)}.",
                    Message("Give ", Option("sheet", ...), " to name one."),
                )
            chosen = names if wanted is None else [wanted]
            sheets = pd.read_excel(book, chosen, header=None, dtype=object, na_filter=False)
    return {str(name): sheet.to_numpy(na_value="") for name, sheet in sheets.items()}


def _open_book(content: bytes) -> pd.ExcelFile:
    """Open .xlsx or .xls. calamine is faster, but rejects what some banks and brokers export."""
    if content.startswith(OLD_EXCEL):
        # Without a log of its own, xlrd prints its remarks among a command's results.
        return pd.ExcelFile(io.BytesIO(content), "xlrd", engine_kwargs={"logfile": io.StringIO()})
    return pd.ExcelFile(io.BytesIO(content), "openpyxl")


def _first_full_sheet(sheets: dict[str, Array]) -> str:
    counts = {name: _n_numbers(cells) for name, cells in sheets.items()}
    enough = _LEAST_SHARE_OF_NUMBERS * max(counts.values())
    return next(name for name, count in counts.items() if count >= enough)


def _n_numbers(cells: Array) -> int:
    return sum(
        is_number(cell.strip()) if isinstance(cell, str) else isinstance(cell, int | float)
        for cell in cells.flat
    )


def _decimal_mark_of_text(cells: Array) -> str:
    """Return the mark of the numbers that are typed as text. True numbers have none."""
    texts = dict.fromkeys(cell.strip() for cell in cells.flat if isinstance(cell, str))
    mark = decimal_mark(texts)
    if mark:
        return mark
    for text in texts:
        if "," in text and is_number(text):
            raise DataError(
                f"The comma in the text {quote(text)} may set off either thousands or decimals.",
                WHICH_MARK,
            )
    return "."


def _written(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return as_text(cell).replace(".", decimal)
    text = as_text(cell).removesuffix(" 00:00:00")
    return " ".join(text.split())  # a line break in a cell would put the line numbers out
