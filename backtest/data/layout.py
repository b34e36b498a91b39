"""Find the table in a text: its separator, its header, its rows and where they end."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import mode
from typing import Any, NamedTuple

import pandas as pd

from backtest.data import header
from backtest.data.dates import CLOCK, is_date
from backtest.data.grid import Grid, name_lines, quote
from backtest.data.header import Anchor, Row, cell, filled_width
from backtest.data.names import CODES, key
from backtest.data.numbers import decimal_mark, is_number
from backtest.data.options import Options
from backtest.errors import DataError

_HEAD_ROWS = 200
_SEPARATORS = ",;\t| "
_PLAIN_MISSING = ["", ".", "null", "NA", "N/A", "NaN", "nan", "#N/A"]


class Record(NamedTuple):
    first: int
    """Its line number. A quoted cell may carry it on as far as `last`."""
    last: int
    row: Row


@dataclass(frozen=True)
class Shape:
    separator: str
    anchor: Anchor
    first_line: int
    names: Row
    above: Sequence[Row]
    sample: Sequence[Row]


def find_table(text: bytes, options: Options, notes: list[str]) -> Grid:
    """The first table in UTF-8 text."""
    if b"\r" in text:
        text = re.sub(rb"\r\r?\n?", b"\n", text) if text.count(b"\r") != text.count(b"\n") else text
    separator = max(
        _SEPARATORS if options.decimal != "," else ";,\t| ", key=lambda mark: _fit(text, mark)
    )
    head = list(islice(_records(text, separator), _HEAD_ROWS))
    shape, ids = _shape(head, separator, notes)
    sampled = (text for row in shape.sample for text in row[:40])
    decimal = options.decimal or decimal_mark(sampled)
    numeric = _plain_columns(shape, decimal or "." * (separator == ","), options)
    cells = _regular_rows(text, shape, numeric, decimal)
    if cells is None:
        cells = _checked_rows(text, shape, numeric, decimal, notes)
    unused = [p for p, name in enumerate(shape.names) if not name and cells[p].isna().all()]
    cells = cells.drop(columns=unused)
    return Grid(cells, shape.names, ids, decimal or _late_decimal(cells, shape, notes))


def _records(text: bytes, separator: str) -> Iterator[Record]:
    lines = map(bytes.decode, io.BytesIO(text))
    reader, last = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    try:
        for row in reader:
            yield Record(last + 1, reader.line_num, [text.strip() for text in row])
            last = reader.line_num
    except csv.Error as error:
        raise DataError(
            f"Line {last + 1} is not a row of a table ({error}). Look for an unclosed quote."
        ) from error


def _fit(text: bytes, separator: str) -> tuple[int, bool]:
    """How many digits a separator leaves in whole values, and whether the header agrees."""
    digits, agrees, previous = 0, None, None
    try:
        rows = [record.row for record in islice(_records(text, separator), _HEAD_ROWS)]
    except DataError:
        return 0, False
    for row in filter(any, rows):
        values = [t for t in row[:12] if is_number(t) or is_date(t) or re.fullmatch(CLOCK, t)]
        digits += sum(map(str.isdigit, "".join(values)))
        if values and agrees is None:
            agrees = previous in (None, len(row))
        previous = len(row)
    return digits, bool(agrees)


def _shape(head: Sequence[Record], separator: str, notes: list[str]) -> tuple[Shape, Row]:
    rows = [record.row for record in head]
    if (anchor := Anchor.of(rows)) is None:
        if not any(map(any, rows)):
            raise DataError("It is empty. Download or export it again.")
        first = separator.join(next(filter(any, rows)))
        raise DataError(
            f"It has no rows of times or numbers; it begins {quote(first)}. Export it again, as "
            f"a table with a row for each time."
        )
    start = header.first_data_row(rows, anchor)
    sample = list(filter(anchor.holds, rows[start:]))
    width = mode(map(len, sample))
    chosen = header.names_row(rows, start, anchor)
    names, ids = [""] * width if chosen is None else rows[chosen], []
    block = [rows[i] for i in reversed(header.header_block(rows, start))]
    if several := header.fields_and_ids(block):
        names, ids = several
    elif skipped := [head[i].first for i in range(start) if i != chosen and any(rows[i])]:
        notes.append(f"Skipped {name_lines(skipped)} above the data.")
    if separator in " \t" and len(names) == width - 1 == filled_width(rows[start]) - 1:
        names = ["", *names]  # aligned text has nothing over its times
    names = [" ".join(name.split()) for name in names]
    return Shape(separator, anchor, head[start].first, names, block, sample), ids


def _plain_columns(shape: Shape, decimal: str, options: Options) -> list[int]:
    """The columns that pandas can convert as it reads, losing no leading zero or digit."""
    if not decimal or options.missing:
        return []
    plain = re.compile(rf"-?(0|[1-9]\d{{0,15}})([{decimal}]\d+)?(e[-+]\d+)?")
    return [
        position
        for position, name in enumerate(shape.names)
        for texts in [{cell(row, position) for row in shape.sample} - {*_PLAIN_MISSING}]
        if texts and all(map(plain.fullmatch, texts)) and key(name) not in CODES
        if not (options.date_format and position == shape.anchor.position)
    ]


def _parse(
    source: io.BytesIO, shape: Shape, width: int, numeric: list[int], decimal: str | None
) -> pd.DataFrame:
    kinds: Any = dict.fromkeys(range(width), "str") | dict.fromkeys(numeric, "float64")
    missing: Any = {p: _PLAIN_MISSING if p in numeric else [""] for p in range(width)}
    return pd.read_csv(
        source,
        sep=shape.separator,
        header=None,
        names=range(width),
        dtype=kinds,
        decimal=decimal or ".",
        na_values=missing,
        keep_default_na=False,
        skipinitialspace=True,
        skip_blank_lines=False,
    )


def _regular_rows(
    text: bytes, shape: Shape, numeric: list[int], decimal: str | None
) -> pd.DataFrame | None:
    """Every line from the first row on, if each is a full row. This spares a pass in Python."""
    width, source = len(shape.names), io.BytesIO(text)
    start = sum(map(len, islice(source, shape.first_line - 1)))
    body = text[start:]
    last = next(_records(body[body.rfind(b"\n", 0, -1) + 1 :], shape.separator)).row
    if not numeric or len(shape.sample[0]) != width or not shape.anchor.holds(last):
        return None
    try:
        cells = _parse(io.BytesIO(body), shape, width, numeric, decimal)
    except ValueError:
        return None
    if cells[shape.anchor.position].hasnans or not isinstance(cells.index, pd.RangeIndex):
        return None
    if b'"' in body:
        is_full = not cells[width - 1].hasnans and len(cells) == body.count(b"\n", 0, -1) + 1
    else:  # pandas refuses a long row, but pads a short one
        marks = (width - 1) * len(cells)
        is_full = not cells[width - 1].hasnans or body.count(shape.separator.encode()) == marks
    return cells.set_axis(cells.index + shape.first_line) if is_full else None


def _checked_rows(
    text: bytes, shape: Shape, numeric: list[int], decimal: str | None, notes: list[str]
) -> pd.DataFrame:
    """The rows of the table, each looked at in turn."""
    width, lines = len(shape.names), []
    least = filled_width(shape.names) or mode(map(filled_width, shape.sample))
    kept = io.StringIO()
    writer = csv.writer(kept, delimiter=shape.separator, lineterminator="\n")
    records = (r for r in _records(text, shape.separator) if r.first >= shape.first_line)
    for first, last, row in _table_records(records, shape, notes):
        if last > first and "".join(row).count(shape.separator) >= width - 1:
            raise DataError(f"Line {first} opens a quote that takes in later rows. Close it.")
        if len(row) < least or any(row[width:]):
            raise DataError(
                f"Line {first} has {len(row)} fields where the table has {width}: "
                f"{quote(shape.separator.join(row))}. Correct or delete it; a number that holds "
                f"the separator needs quotes."
            )
        writer.writerow(row[:width] + [""] * (width - len(row)))
        lines.append(first)
    body = kept.getvalue().encode()
    try:
        cells = _parse(io.BytesIO(body), shape, width, numeric, decimal)
    except ValueError:  # a later cell is not a plain number
        cells = _parse(io.BytesIO(body), shape, width, [], decimal)
    return cells.set_axis(pd.Index(lines))


def _table_records(records: Iterable[Record], shape: Shape, notes: list[str]) -> Iterator[Record]:
    """The records up to a footer or a second table, less blank lines and repeats of the header."""
    pending: list[Record] = []
    repeats: list[int] = []
    for record in records:
        if not shape.anchor.holds(record.row):
            pending.append(record)
            continue
        filled = [other for other in pending if any(other.row)]
        if filled and all(other.row in shape.above for other in filled):
            repeats += [other.first for other in filled]
        elif 0 < len(filled) < len(pending) and _is_header(filled[-1].row, shape):
            notes.append(f"Read the first table only; another starts on line {filled[0].first}.")
            break
        else:
            yield from filled
        pending = []
        yield record
    else:
        if footer := [other.first for other in pending if any(other.row)]:
            notes.append(f"Skipped {name_lines(footer)} below the data.")
    if repeats:
        notes.append(f"Skipped {name_lines(repeats)}, where the header is repeated.")


def _is_header(row: Row, shape: Shape) -> bool:
    words = [text for text in row if text]
    return row in shape.above or (
        len(words) >= len(shape.names) / 2 + 0.5 and not any(map(is_number, words))
    )


def _late_decimal(cells: pd.DataFrame, shape: Shape, notes: list[str]) -> str | None:
    """The decimal mark, where the first rows did not show it."""
    texts = [
        text.strip()
        for _, column in cells.select_dtypes("str").items()
        for text in column[column.str.fullmatch(r"[^:.,]*([.,][^:/-]*)", na=False)].unique()
    ]
    if mark := decimal_mark(texts):
        return mark
    points = [text for text in texts if "." in text and is_number(text)]
    if shape.separator == ",":
        has_points = points or (cells.select_dtypes("float") % 1 > 0).any(axis=None)
        return "." if has_points else None
    if points and shape.separator != ";":
        notes.append(f"Took the point in {points[0]} as decimal; if not, give --decimal ,")
        return "."
    return None
