"""The lines of a text, as rows of cells."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from backtest.errors import DataError

Row: TypeAlias = list[str]

# In a row of perhaps thousands of cells, this many show what kind of row it is.
TELLING_COLUMNS = 40


class NumberedRow(NamedTuple):
    first: int
    """Its line number. A quoted cell may carry it on as far as `last`."""
    last: int
    row: Row


def cell(row: Row, position: int) -> str:
    """Return a row's cell, or "" if the row ends before it."""
    return row[position] if position < len(row) else ""


def filled_width(row: Row) -> int:
    """Return the length of a row without the empty cells at its end."""
    width = len(row)
    while width and not row[width - 1]:
        width -= 1
    return width


def numbered_rows(text: bytes, separator: str) -> Iterator[NumberedRow]:
    """Yield each row of a text, with its cells stripped."""
    lines = map(bytes.decode, io.BytesIO(text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    last_line = 0
    try:
        for row in reader:
            yield NumberedRow(last_line + 1, reader.line_num, list(map(str.strip, row)))
            last_line = reader.line_num
    except csv.Error as error:
        raise DataError(
            f"Line {last_line + 1} is not a row of a table ({error}).",
            "Look for an unclosed quote.",
        ) from error


def as_csv(rows: Iterable[Sequence[str]], separator: str) -> bytes:
    """Return rows as UTF-8 text, with quotes where they are needed."""
    text = io.StringIO()
    # Between spaces, an empty cell shows only in quotes.
    quoting: Any = csv.QUOTE_ALL if separator == " " else csv.QUOTE_MINIMAL
    csv.writer(text, delimiter=separator, lineterminator="\n", quoting=quoting).writerows(rows)
    return text.getvalue().encode()
