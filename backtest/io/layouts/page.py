"""A text with its separator, and what its first lines show: all that a layout is given."""

import io
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from backtest.data.dates import CLOCK, is_date, is_span
from backtest.errors import DataError
from backtest.io.layouts.lines import TELLING_COLUMNS, NumberedRow, Row, numbered_rows
from backtest.io.layouts.top import Top, find_top
from backtest.io.parse.numbers import is_number

# The *head* of a text is searched for the start of the table. It has room for a long preamble, but
# for fewer lines where they are very long.
_MOST_HEAD_LINES = 200
_FEWEST_HEAD_LINES = 16
_HEAD_BYTES = 100_000
# The separator is chosen on the first rows of the head, and on a share of the later ones.
_FIRST_ROWS_TRIED = 20
_LATER_ROWS_STEP = 8
# The wrong separator leaves a whole line in one cell, which is not worth searching.
_LONGEST_VALUE = 80

# A spreadsheet that took each line for one cell saves it in quotes. Two such lines show that. A
# header above them may have needed none.
_LINES_IN_QUOTES = re.compile(
    rb'((?=[^\n]*[,;])[^"\n]*+\n)?("(?=[^\n]*[^\d.,"\r\n][^\n]*[,;])([^"\n]|"")*"\r?\n){2}'
)
_LINE_IN_QUOTES = re.compile(rb'(?m)^"((?:[^"\n]|"")*)"(?=\r?$)')
_CLOCK = re.compile(CLOCK)


@dataclass(frozen=True, eq=False)
class Page:
    """UTF-8 text, and the character between its cells."""

    text: bytes
    separator: str

    @classmethod
    def of(cls, text: bytes, decimal: str | None) -> "Page":
        """Return the page with the separator that fits best. `decimal` is the user's, if given."""
        if b"\r" in text and text.count(b"\r") > text.count(b"\r\n"):
            text = re.sub(rb"\r\r\n|\r\n?", b"\n", text)
        if _LINES_IN_QUOTES.match(text):
            text = _LINE_IN_QUOTES.sub(lambda line: line[1].replace(b'""', b'"'), text)
        head = _head_of(text)
        # The first wins a tie. A column of decimal commas needs one that is absent.
        preferred = ";," if decimal == "," else ",;"
        others = [separator for separator in "\t| " if separator.encode() in head]
        return cls(text, max([*preferred, *others], key=lambda separator: _fit(head, separator)))

    @cached_property
    def head(self) -> list[NumberedRow]:
        return list(numbered_rows(_head_of(self.text), self.separator))

    @cached_property
    def rows(self) -> list[Row]:
        """The rows of the head."""
        return [numbered.row for numbered in self.head]

    @cached_property
    def top(self) -> Top | None:
        """Where the data starts, supposing that the times run down."""
        return find_top(self.rows)


def _head_of(text: bytes) -> bytes:
    size = 0
    for count, line in enumerate(islice(io.BytesIO(text), _MOST_HEAD_LINES)):
        if size > _HEAD_BYTES and count >= _FEWEST_HEAD_LINES:
            break
        size += len(line)
    return text[:size]


def _fit(head: bytes, separator: str) -> tuple[int, bool]:
    """Return how many digits a separator leaves in whole values, and whether the header agrees.

    It agrees if it has as many cells as the first row of values.
    """
    try:
        rows = [numbered.row for numbered in numbered_rows(head, separator) if any(numbered.row)]
    except DataError:
        return 0, False
    tried = rows[:_FIRST_ROWS_TRIED] + rows[_FIRST_ROWS_TRIED::_LATER_ROWS_STEP]
    digits = [_digits_in_values(row[:TELLING_COLUMNS], separator) for row in tried]
    if not any(digits):
        return 0, False
    first = next(at for at, count in enumerate(digits) if count)
    return sum(digits), first == 0 or len(tried[first - 1]) == len(tried[first])


def _digits_in_values(row: Row, separator: str) -> int:
    short = [text for text in row if 0 < len(text) <= _LONGEST_VALUE]
    values = list(filter(_is_a_value, short))
    if separator == " ":
        is_sentence = 2 * len(values) < len(row) - 1
        if is_sentence or "\t" in row[0]:
            return 0
    return sum(map(str.isdigit, "".join(values)))


def _is_a_value(text: str) -> bool:
    return is_number(text) or is_date(text) or is_span(text) or bool(_CLOCK.fullmatch(text))
