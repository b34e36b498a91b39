"""Read the rows of a text table, from the first to a footer or a second table."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import mode
from typing import Any, NamedTuple

import pandas as pd

from backtest.data import pluralise
from backtest.data.cells import name_lines, quote
from backtest.data.dates import ISO
from backtest.data.dtypes import TEXT
from backtest.errors import DataError
from backtest.io.layouts.header import Anchor, Row, cell, filled_width
from backtest.io.options import ReadOptions
from backtest.io.parse.names import CODES, key
from backtest.io.parse.numbers import is_number
from backtest.notes import Note

_WORD = re.compile(r"(?!true|false|inf|nan)[a-z]", re.IGNORECASE)
_PLAIN_MISSING = ["", ".", "null", "NA", "N/A", "NaN", "nan", "#N/A"]


class NumberedRow(NamedTuple):
    first: int
    """Its line number. A quoted cell may carry it on as far as `last`."""
    last: int
    row: Row


@dataclass(frozen=True)
class Shape:
    """What the top of a file says about the rest."""

    separator: str
    anchor: Anchor
    first_line: int
    names: Row
    ids: Row
    header: Sequence[Row]
    sample: Sequence[Row]


def numbered_rows(text: bytes, separator: str) -> Iterator[NumberedRow]:
    lines = map(bytes.decode, io.BytesIO(text))
    reader, last = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    try:
        for row in reader:
            yield NumberedRow(last + 1, reader.line_num, [text.strip() for text in row])
            last = reader.line_num
    except csv.Error as error:
        raise DataError(
            f"Line {last + 1} is not a row of a table ({error}).", "Look for an unclosed quote."
        ) from error


def read_body(
    text: bytes, shape: Shape, decimal: str | None, options: ReadOptions, notes: list[Note]
) -> pd.DataFrame:
    """The cells by line number: as text, or already converted where a column is plain."""
    plain = _conversions(shape, decimal or "." * (shape.separator == ","), options)
    end = _end_of_data(text, shape)
    if (cells := _regular_rows(text[:end], shape, plain)) is not None:
        tail = (
            numbered for numbered in numbered_rows(text[end:], shape.separator) if any(numbered.row)
        )
        _note_footer([cells.index[-1] + numbered.first for numbered in tail], notes)
        return cells
    body, lines = _checked_rows(text, shape, notes)
    try:
        cells = _parse(io.BytesIO(body), shape, plain)
    except ValueError:  # a later cell is not as plain as the first ones
        cells = _parse(io.BytesIO(body), shape, {"dtype": TEXT, "na_values": [""]})
    return cells.set_axis(pd.Index(lines))


def _conversions(shape: Shape, decimal: str, options: ReadOptions) -> dict[str, Any]:
    """Settings for pandas to convert what it can as it reads, losing no leading zero or digit."""
    number = re.compile(rf"-?(0|[1-9]\d{{0,15}})([{decimal or '.'}]\d+)?(e[-+]\d+)?")
    kinds: dict[int, str | pd.StringDtype] = {}
    dated, missing = [], {}
    for position, name in enumerate(shape.names):
        written = [cell(row, position) for row in shape.sample]
        texts = {*written} - {*_PLAIN_MISSING}
        is_free = bool(texts) and not (options.date_format and position == shape.anchor.position)
        missing[position] = [""]
        if is_free and position == shape.anchor.position and _are_iso(written):
            dated.append(position)
        elif is_free and decimal and key(name) not in CODES and all(map(number.fullmatch, texts)):
            kinds[position], missing[position] = "float64", _PLAIN_MISSING
        elif not (texts and all(_WORD.match(text) for text in texts)):
            kinds[position] = TEXT  # pandas is quicker when left to infer text
    return {"dtype": kinds, "parse_dates": dated, "na_values": missing, "decimal": decimal or "."}


def _are_iso(texts: list[str]) -> bool:
    """Whether pandas, which takes the format from the first date, can only take ISO 8601."""
    is_spelled = all(map(ISO.fullmatch, texts)) and min(texts) > "1"
    return is_spelled and not pd.to_datetime(texts, format="ISO8601", errors="coerce").hasnans


def _parse(source: io.BytesIO, shape: Shape, conversions: dict[str, Any]) -> pd.DataFrame:
    cells: pd.DataFrame = pd.read_csv(
        source,
        sep=shape.separator,
        names=range(len(shape.names)),
        keep_default_na=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
        **conversions,
    )
    for position, column in cells.items():
        if column.dtype == object:  # the text that pandas 2 infers
            cells[position] = column.astype(TEXT)
    return cells


def _end_of_data(text: bytes, shape: Shape) -> int:
    """The offset after the last line that is data."""
    end = len(text)
    while end:
        start = text.rfind(b"\n", 0, end - 1) + 1
        if shape.anchor.holds(next(numbered_rows(text[start:end], shape.separator)).row):
            break
        end = start
    return end


def _note_footer(lines: list[int], notes: list[Note]) -> None:
    if lines:
        notes.append(Note("repaired", f"Skipped {name_lines(lines)} below the data."))


def _regular_rows(text: bytes, shape: Shape, plain: dict[str, Any]) -> pd.DataFrame | None:
    """Every line from the first row on, if each is a full row. This spares a pass in Python."""
    width, source = len(shape.names), io.BytesIO(text)
    start = sum(map(len, islice(source, shape.first_line - 1)))
    # A column of floats is what makes pandas stop at a line of text.
    if "float64" not in plain["dtype"].values() or len(shape.sample[0]) != width:
        return None
    try:
        cells = _parse(source, shape, plain)
    except ValueError:
        return None
    is_full = not cells[width - 1].hasnans  # pandas refuses a long row, but pads a short one
    if text.find(b'"', start) >= 0:
        is_full &= len(cells) == text.count(b"\n", start, -1) + 1
    elif not is_full:
        is_full = text.count(shape.separator.encode(), start) == (width - 1) * len(cells)
    if is_full and len(cells) and not cells[shape.anchor.position].hasnans:
        return cells.set_axis(cells.index + shape.first_line)
    return None


def _checked_rows(text: bytes, shape: Shape, notes: list[Note]) -> tuple[bytes, list[int]]:
    """The table's rows alone, all of one width, and their line numbers."""
    width, lines, kept = len(shape.names), [], io.StringIO()
    least = filled_width(shape.names) or mode(map(filled_width, shape.sample))
    writer = csv.writer(kept, delimiter=shape.separator, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for first, last, row in _table_rows(text, shape, notes):
        if last > first and "".join(row).count(shape.separator) >= width - 1:
            raise DataError(f"Line {first} opens a quote that takes in later rows.", "Close it.")
        if len(row) < least or any(row[width:]):
            raise DataError(
                f"On line {first}, {quote(shape.separator.join(row))} has "
                f"{pluralise(len(row), 'field')} where the table has {width}.",
                "Correct or delete it; a number that holds the separator needs quotes.",
            )
        writer.writerow(row[:width] + [""] * (width - len(row)))
        lines.append(first)
    return kept.getvalue().encode(), lines


def _table_rows(text: bytes, shape: Shape, notes: list[Note]) -> Iterator[NumberedRow]:
    """The rows up to a footer or a second table, less blank lines and repeats of the header."""
    pending: list[NumberedRow] = []
    repeats: list[int] = []
    for numbered in numbered_rows(text, shape.separator):
        if numbered.first < shape.first_line:
            continue
        if not shape.anchor.holds(numbered.row):
            pending.append(numbered)
            continue
        filled = [other for other in pending if any(other.row)]
        if all(other.row in shape.header for other in filled):
            repeats += [other.first for other in filled]
        elif len(filled) < len(pending) and _is_header(filled[-1].row, shape):
            notes.append(
                Note(
                    "assumed",
                    f"Read the first table only; another starts on line {filled[0].first}.",
                )
            )
            break
        else:
            yield from filled
        pending = []
        yield numbered
    else:
        _note_footer([other.first for other in pending if any(other.row)], notes)
    if repeats:
        notes.append(
            Note("repaired", f"Skipped {name_lines(repeats)}, where the header is repeated.")
        )


def _is_header(row: Row, shape: Shape) -> bool:
    words = [text for text in row if text]
    return row in shape.header or (len(words) > 1 and not any(map(is_number, words)))
