"""The rows of a table whose times run down, from the first to a footer or a second table."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from statistics import mode

import numpy as np
import pandas as pd

from backtest.data import pluralise
from backtest.data.cells import name_lines, quote
from backtest.data.dates import ISO
from backtest.data.dtypes import holds_text
from backtest.errors import DataError
from backtest.io.cells import RawTable
from backtest.io.layouts.columns import (
    first_decimal_mark,
    is_plain,
    late_decimal_mark,
    parse_columns,
)
from backtest.io.layouts.lines import (
    TELLING_COLUMNS,
    NumberedRow,
    Row,
    as_csv,
    cell,
    filled_width,
    numbered_rows,
)
from backtest.io.layouts.page import Page
from backtest.io.layouts.top import Anchor, Top
from backtest.io.options import ReadOptions
from backtest.io.parse.names import CODES, key
from backtest.io.parse.numbers import is_number, number
from backtest.notes import Note

# Digits that a number would lose: the zeros of 000123, and the rounding that 1.6E+12 admits to.
_LOST_AS_A_NUMBER = re.compile(r"^(?:0\d+|\d[.,]\d+E\+\d\d)$", re.MULTILINE)
# A piece of text this long stays in the processor's cache.
_CACHED_BYTES = 2**18
# How a row under the data says that its numbers are no observations.
_FOOTER_LABEL = re.compile(
    r"\W*((grand |sub)?tota+l\w*|sum|summe|gesamt|average|avg|mean|median|std|min(imum)?|max(imum)?"
    r"|count|rows|records|source|copyright|notes?|合计|合計|итого)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Body:
    """What is known of a table's rows before they are read."""

    page: Page
    top: Top
    names: Row
    decimal: str | None
    as_text: set[int]

    @property
    def first_line(self) -> int:
        return self.page.head[self.top.start].first

    @property
    def header(self) -> list[Row]:
        return [self.page.rows[at] for at in self.top.header]

    def parse(self, text: bytes, width: int, as_dates: Collection[int] = ()) -> pd.DataFrame:
        separator = self.page.separator
        return parse_columns(
            text, separator, width, self.decimal, as_text=self.as_text, as_dates=as_dates
        )


def read_body(
    page: Page, top: Top, names: Row, options: ReadOptions, notes: list[Note]
) -> RawTable:
    """Return the table under `names`, without the columns that have neither a name nor a cell."""
    names = [" ".join(name.split()) for name in names]
    decimal = options.decimal or first_decimal_mark(map(top.anchor.others, top.sample))
    body = _Body(page, top, names, decimal, _columns_to_keep_as_text(top, names, options))
    cells = _read_at_once(body, notes)
    if cells is None:
        cells = _read_row_by_row(body, notes)
    unnamed = [position for position in range(cells.shape[1]) if not names[position]]
    unused = [position for position in unnamed if cells[position].isna().all()]
    if unused:
        cells = cells.drop(columns=unused)
    decimal = decimal or late_decimal_mark(cells, page.separator, notes)
    return RawTable(cells, names, decimal=decimal, separator=page.separator)


def _columns_to_keep_as_text(top: Top, names: Row, options: ReadOptions) -> set[int]:
    positions = set()
    columns = zip_longest(*(row[:TELLING_COLUMNS] for row in top.sample), fillvalue="")
    for position, (name, written) in enumerate(zip(names, columns, strict=False)):
        if key(name) in CODES or _LOST_AS_A_NUMBER.search("\n".join(written)):
            positions.add(position)
    if options.date_format:
        positions.add(top.anchor.position)
    return positions


def _read_at_once(body: _Body, notes: list[Note]) -> pd.DataFrame | None:
    """Return the cells if every line down to the footer is a full row; otherwise None.

    This is the quick way, which gives what `_read_row_by_row` would.
    """
    text = body.page.text
    separator = body.page.separator
    anchor = body.top.anchor
    start = sum(len(line) for line in islice(io.BytesIO(text), body.first_line - 1))
    end = _end_of_data(text, separator, anchor)
    footer = list(numbered_rows(text[end:], separator))
    width = len(body.top.sample[0])
    if width < filled_width(body.names) or end <= start or _n_stray_rows(footer, anchor):
        return None
    rows = text[start:end]
    try:
        cells = body.parse(rows, width, [anchor.position] if _starts_with_iso(body) else [])
    except ValueError:  # a row is too long, or a quote is not closed
        return None

    # Blank lines and repeated headers show in the anchor's column.
    times = cells[anchor.position]
    header_cells = [cell(row, anchor.position) for row in body.header]
    repeats_header = holds_text(times) and times.isin(header_cells).any()
    if times.hasnans or repeats_header or not _are_full(rows, cells, separator):
        return None
    if width > len(body.names):  # the rows end in separators that the header lacks
        if cells.iloc[:, len(body.names) :].notna().any(axis=None):
            return None
        cells = cells.iloc[:, : len(body.names)]
    cells.index += body.first_line
    _note_footer([cells.index[-1] + line for line, _, row in footer if any(row)], notes)
    return cells


def _starts_with_iso(body: _Body) -> bool:
    """Return whether the anchor's first cell is a true ISO date, and so not 2020-13-01."""
    position = body.top.anchor.position
    first = cell(body.top.sample[0], position)
    # pandas takes a year such as 0001 for a day or a month.
    if position in body.as_text or not ISO.fullmatch(first) or first.startswith("0"):
        return False
    return pd.notna(pd.to_datetime(first, format="ISO8601", errors="coerce"))


def _are_full(rows: bytes, cells: pd.DataFrame, separator: str) -> bool:
    """Return whether each line was one row with all its fields. pandas pads a short one."""
    n_rows, width = cells.shape
    if is_plain(rows, separator):
        return _count(rows, separator) == (width - 1) * n_rows
    if rows.count(b"\n", 0, -1) + 1 != n_rows:
        return False
    if not cells[width - 1].hasnans:
        return True
    lines = io.StringIO(rows.decode())
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return all(len(row) == width for row in reader)


def _count(text: bytes, character: str) -> int:
    """Count an ASCII character, several times faster than `bytes.count` if it is frequent."""
    codes = np.frombuffer(text, np.uint8)
    chunks = (codes[at : at + _CACHED_BYTES] for at in range(0, len(codes), _CACHED_BYTES))
    return sum(int(np.count_nonzero(chunk == ord(character))) for chunk in chunks)


def _end_of_data(text: bytes, separator: str, anchor: Anchor) -> int:
    """Return the offset after the last line that the anchor holds."""
    end = len(text)
    while end:
        start = text.rfind(b"\n", 0, end - 1) + 1
        if anchor.holds(next(numbered_rows(text[start:end], separator)).row):
            break
        end = start
    return end


def _read_row_by_row(body: _Body, notes: list[Note]) -> pd.DataFrame:
    """Return the cells of the table's rows, and refuse a row that is too short or too long."""
    separator = body.page.separator
    width = len(body.names)
    least = filled_width(body.names) or mode(filled_width(row) for row in body.top.sample)
    rows = []
    lines = []
    for first, last, row in _table_rows(body, notes):
        if last > first and "".join(row).count(separator) >= width - 1:
            raise DataError(f"Line {first} opens a quote that takes in later rows.", "Close it.")
        if len(row) < least or any(row[width:]):
            raise DataError(
                f"On line {first}, {quote(separator.join(row))} has "
                f"{pluralise(len(row), 'field')} where the table has {width}.",
                "Correct or delete it; a number that holds the separator needs quotes.",
            )
        rows.append(row[:width] + [""] * (width - len(row)))
        lines.append(first)
    if _ends_in_total(rows, body):
        rows.pop()
        notes.append(Note("repaired", f"Skipped line {lines.pop()}, the total of those above."))
    return body.parse(as_csv(rows, separator), width).set_axis(pd.Index(lines))


def _ends_in_total(rows: list[Row], body: _Body) -> bool:
    """Return whether the last row has no time, and some number in it is its column's sum."""
    *above, last = rows
    if last[body.top.anchor.position] or len(above) < 2:
        return False
    for position, text in enumerate(last):
        total = number(text, body.decimal or ".")
        if total:
            column = (number(row[position], body.decimal or ".") or 0 for row in above)
            if np.isclose(sum(column), total):
                return True
    return False


def _table_rows(body: _Body, notes: list[Note]) -> Iterator[NumberedRow]:
    """Yield the rows up to a footer or a second table, less blank lines and repeated headers."""
    anchor = body.top.anchor
    header = body.header
    between: list[NumberedRow] = []  # the rows since the last that the anchor held
    repeated_headers: list[int] = []
    times_seen: set[str] = set()
    for numbered in numbered_rows(body.page.text, body.page.separator):
        if numbered.first < body.first_line:
            continue
        if not anchor.holds(numbered.row):
            between.append(numbered)
            continue
        time = numbered.row[anchor.position]
        if between:
            filled = [other for other in between if any(other.row)]
            if all(other.row in header for other in filled):
                repeated_headers += [other.first for other in filled]
            elif len(filled) < len(between) and _starts_table(
                filled[-1].row, time, times_seen, body
            ):
                text = f"Read the first table only; another starts on line {filled[0].first}."
                notes.append(Note("assumed", text))
                between = []
                break
            else:
                yield from filled
            between = []
        times_seen.add(time)
        yield numbered

    n_stray = _n_stray_rows(between, anchor)
    yield from (other for other in between[:n_stray] if any(other.row))
    _note_footer([other.first for other in between[n_stray:] if any(other.row)], notes)
    if repeated_headers:
        text = f"Skipped {name_lines(repeated_headers)}, where the header is repeated."
        notes.append(Note("repaired", text))


def _starts_table(row: Row, next_time: str, times_seen: set[str], body: _Body) -> bool:
    """Return whether a row is the header of another table, and no remark or page break in this one.

    Another table starts its times afresh, has another kind of time, or names other columns.
    """
    words = [text for text in row if text]
    is_same_header = row in body.header
    if not is_same_header and (len(words) < 2 or any(map(is_number, words))):
        return False
    if next_time in times_seen or len(next_time) not in {len(time) for time in times_seen}:
        return True
    n_names = sum(map(bool, body.names)) or len(body.names) - 1
    names_the_columns = len(words) >= n_names
    return names_the_columns and not is_same_header


def _n_stray_rows(below: list[NumberedRow], anchor: Anchor) -> int:
    """Count the rows under the last time that are data all the same. The rest is a footer.

    Numbers are dropped only if a label such as "Total", or a break above them, sets them apart.
    """
    n_stray = 0
    is_after_blank = False
    for count, (_, _, row) in enumerate(below, start=1):
        if not any(row):
            is_after_blank = True
            continue
        label = cell(row, anchor.position) or row[0]
        if _FOOTER_LABEL.match(label):
            break
        may_be_a_time = any(map(str.isdigit, label))
        if not anchor.has_values(row):
            if label[:1].isdigit():  # a time without values, and more may come
                continue
            break
        if is_after_blank and not may_be_a_time:
            break
        n_stray = count
    return n_stray


def _note_footer(lines: list[int], notes: list[Note]) -> None:
    if lines:
        notes.append(Note("repaired", f"Skipped {name_lines(lines)} below the data."))
