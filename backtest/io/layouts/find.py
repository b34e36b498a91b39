"""Find the table in a text: its separator, its header and its decimal mark."""

import re
from collections.abc import Sequence
from itertools import islice
from statistics import mode

import pandas as pd

from backtest.data.cells import name_lines, quote
from backtest.data.dates import CLOCK, is_date
from backtest.data.dtypes import holds_text
from backtest.errors import DataError
from backtest.io.cells import RawTable
from backtest.io.layouts import header
from backtest.io.layouts.across import read_across, time_row
from backtest.io.layouts.body import NumberedRow, Shape, numbered_rows, read_body
from backtest.io.layouts.header import Anchor, Row, filled_width
from backtest.io.options import ReadOptions
from backtest.io.parse.numbers import decimal_mark, is_number
from backtest.notes import Note, Option

_HEAD_ROWS = 200
# A spreadsheet that took each line for one cell saves it in quotes.
_WRAPPED = re.compile(rb'("(?=[^\n]*[^\d.,"\r\n][^\n]*[,;])([^"\n]|"")*"\r?\n){2}')


def find_table(text: bytes, options: ReadOptions, notes: list[Note]) -> RawTable:
    """The first table in UTF-8 text."""
    if b"\r" in text and re.search(rb"\r[^\n]", text):
        text = re.sub(rb"\r\r\n|\r\n?", b"\n", text)
    if _WRAPPED.match(text):
        text = re.sub(rb'(?m)^"(.*)"(?=\r?$)', lambda line: line[1].replace(b'""', b'"'), text)
    separators = ";,\t| " if options.decimal == "," else ",;\t| "
    separator = max(separators, key=lambda separator: _fit(text, separator))
    head = list(islice(numbered_rows(text, separator), _HEAD_ROWS))
    if options.time_column is None and (top := time_row(head)):
        return read_across(text, separator, top, options.decimal, notes)
    shape = _shape(head, separator, notes)
    decimal = options.decimal or decimal_mark(cell for row in shape.sample for cell in row[:40])
    cells = read_body(text, shape, decimal, options, notes)
    unused = [p for p, name in enumerate(shape.names) if not name and cells[p].isna().all()]
    cells = cells.drop(columns=unused)
    decimal = decimal or _late_decimal(cells, separator, notes)
    return RawTable(cells, shape.names, shape.ids, decimal, separator)


def _fit(text: bytes, separator: str) -> tuple[int, bool]:
    """How many digits a separator leaves in whole values, and whether the header agrees."""
    digits, agrees, previous = 0, None, None
    try:
        rows = [numbered.row for numbered in islice(numbered_rows(text, separator), _HEAD_ROWS)]
    except DataError:
        return 0, False
    for row in filter(any, rows):
        values = [t for t in row[:40] if is_number(t) or is_date(t) or re.fullmatch(CLOCK, t)]
        if separator == " " and (2 * len(values) < len(row[:40]) - 1 or "\t" in row[0]):
            values = []  # a sentence, or cells between tabs
        digits += sum(map(str.isdigit, "".join(values)))
        if values and agrees is None:
            agrees = previous in (None, len(row))
        previous = len(row)
    return digits, bool(agrees)


def _shape(head: Sequence[NumberedRow], separator: str, notes: list[Note]) -> Shape:
    rows = [numbered.row for numbered in head]
    if not any(map(any, rows)):
        raise DataError("It is empty.", "Download or export it again.")
    if (anchor := Anchor.of(rows)) is None:
        raise DataError(
            "It has no rows of times or numbers; it begins "
            f"{quote(separator.join(next(filter(any, rows))))}.",
            "Export it again, as a table with a row for each time.",
        )
    start = header.first_data_row(rows, anchor)
    sample = [rows[start], *filter(anchor.holds, rows[start + 1 :])]
    width = mode(map(len, sample))
    chosen = header.names_row(rows, start, anchor)
    names, ids = [""] * width if chosen is None else rows[chosen], Row()
    block = [rows[i] for i in reversed(header.header_block(rows, start))]
    if several := header.fields_and_ids(block):
        names, ids = several
    elif skipped := [head[i].first for i in range(start) if i != chosen and any(rows[i])]:
        notes.append(Note("repaired", f"Skipped {name_lines(skipped)} above the data."))
    if separator in " \t" and len(names) == width - 1 == filled_width(rows[start]) - 1:
        names = ["", *names]  # aligned text has nothing over its times
    names = [" ".join(name.split()) for name in names]
    return Shape(separator, anchor, head[start].first, names, ids, block, sample)


def _late_decimal(cells: pd.DataFrame, separator: str, notes: list[Note]) -> str | None:
    """The decimal mark, where the first rows did not show it."""
    texts = [
        text.strip()
        for _, column in cells.items()
        if holds_text(column)
        for text in column[column.str.fullmatch(r"[^:.,]*[.,][^:/-]*", na=False)].unique()
    ]
    if mark := decimal_mark(texts):
        return mark
    points = [text for text in texts if "." in text and is_number(text)]
    if separator == ",":
        return "." if points or (cells.select_dtypes("float") % 1 > 0).any(axis=None) else None
    if points and separator != ";":
        notes.append(
            Note(
                "assumed",
                f"Took the point in {points[0]} as decimal; give ",
                Option("decimal", ","),
                " if it sets off thousands.",
            )
        )
        return "."
    return None
