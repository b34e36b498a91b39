"""The top of a table whose times run down: where its data starts, and which rows lie above it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from backtest.data.dates import is_date
from backtest.io.cells import most
from backtest.io.layouts.lines import TELLING_COLUMNS, Row, cell
from backtest.io.parse.names import is_time_name
from backtest.io.parse.numbers import is_missing, is_number, number

# This many rows of data show what a row of this table looks like.
_SAMPLE_ROWS = 30
# At most this many rows, evenly spaced, show which column holds the times.
_ROWS_COUNTED = 60
# A label with this many digits is an attempt at a date, and not a name such as "Q1" or "10Y".
_DIGITS_IN_A_DATE = 4


@dataclass(frozen=True)
class Anchor:
    """The column that tells data from the text around it: one of dates, or else one of numbers."""

    position: int
    fits: Callable[[str], bool]

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Anchor | None":
        """Return the anchor of the rows, or None if they have neither dates nor numbers."""
        numbers: Counter[int] = Counter()
        wholes: Counter[int] = Counter()
        dates: Counter[int] = Counter()
        filled = [row for row in rows if any(row)]
        for row in filled[:: len(filled) // _ROWS_COUNTED + 1]:
            for position, text in enumerate(row[:TELLING_COLUMNS]):
                if is_number(text):
                    numbers[position] += 1
                    wholes[position] += text.isdecimal()
                elif is_date(text):
                    dates[position] += 1
            if len(row) > TELLING_COLUMNS and is_date(row[-1]):
                dates[len(row) - 1] += 1
        # A column counts if it is filled more than half as often as the fullest.
        half = max((numbers | dates).values(), default=0) / 2
        if dates and max(dates.values()) > half:
            return cls(max(sorted(dates), key=lambda position: dates[position]), is_date)
        for counts in (wholes, numbers):
            common = [position for position, count in counts.items() if count > half]
            if common:
                return cls(min(common), is_number)
        return None

    def others(self, row: Row) -> Row:
        return row[: self.position] + row[self.position + 1 :]

    def has_values(self, row: Row) -> bool:
        return any(map(is_number, self.others(row)))

    def holds(self, row: Row) -> bool:
        """Return whether a row is data. It is, too, if its time is only mistyped."""
        text = cell(row, self.position)
        if text[:1].isdigit() and self.has_values(row):
            return True
        return self.fits(text)


@dataclass(frozen=True)
class Top:
    """What the head of a page says about its table. Rows count from 0, as in `Page.rows`."""

    anchor: Anchor
    start: int
    """The first row of data."""
    header: list[int]
    """The run of filled rows nearest above the data."""
    sample: list[Row]
    """The first row of data, and some later ones."""


def find_top(rows: Sequence[Row]) -> Top | None:
    """Return the top of the table in a page's first rows; None if none has a time or a number."""
    anchor = Anchor.of(rows)
    if anchor is None:
        return None
    held = [at for at, row in enumerate(rows) if anchor.holds(row)]
    start = next((at for at in held if anchor.has_values(rows[at])), held[0])
    below = [rows[at] for at in held if at >= start]

    # A flawed row must not pass for a title: once it is part of the table, it is refused.
    columns = _number_columns(below[:_SAMPLE_ROWS], anchor)
    above = [at for at in range(start) if any(rows[at])]
    while above:
        previous = rows[above[-2]] if len(above) > 1 else []
        if not _is_data(rows[above[-1]], previous, anchor, columns):
            break
        start = above.pop()

    upwards = range(above[-1], -1, -1) if above else range(0)
    header = sorted(takewhile(lambda at: any(rows[at]), upwards))
    sample = [rows[start], *(rows[at] for at in held if at > start)]
    return Top(anchor, start, header, sample)


def _number_columns(rows: Sequence[Row], anchor: Anchor) -> dict[int, Row]:
    """Return the numbers in each column that has any, other than the anchor."""
    columns: dict[int, Row] = {}
    for row in rows:
        for position, text in enumerate(row[:TELLING_COLUMNS]):
            if position != anchor.position and is_number(text):
                columns.setdefault(position, []).append(text)
    return columns


def _is_data(row: Row, previous: Row, anchor: Anchor, columns: dict[int, Row]) -> bool:
    """Return whether a row just above the data belongs to it, though it lacks a time or values.

    Otherwise it holds names, units or codes. `previous` is the filled row above it, if any.
    """
    label = cell(row, anchor.position)
    if is_time_name(label):
        return False
    has_row_for_names = most(cell(previous, position) for position in columns)
    filled = [position for position in columns if not is_missing(cell(row, position))]
    if anchor.holds(row):
        is_full_width = len(row) > max(columns, default=0)
        return has_row_for_names or (is_full_width and not filled)

    written = {position: row[position] for position in filled if is_number(row[position])}
    if not written or 2 * len(written) < len(filled):
        return False
    if sum(map(str.isdigit, label)) >= _DIGITS_IN_A_DATE:
        return True
    is_near = most(_is_near(text, columns[position]) for position, text in written.items())
    has_fractions = any(_value(text) % 1 for text in written.values())
    if has_row_for_names:  # codes, such as FRED-MD's for transformations, are whole
        return is_near or has_fractions
    # Names may be numbers too: maturities, tickers in Tokyo, or the 0, 1, 2 that pandas writes.
    is_written_alike = most(
        bool(_value(text) % 1) == any(_value(other) % 1 for other in columns[position])
        for position, text in written.items()
    )
    return is_near and is_written_alike and (has_fractions or bool(label))


def _value(text: str) -> float:
    """Return a number's value under the first decimal mark that gives it one."""
    return number(text, ".") or number(text, ",") or 0.0


def _is_near(text: str, column: Row) -> bool:
    """Return whether a number lies within a column's range, widened to allow for one more step."""
    values = [_value(other) for other in column]
    margin = max(max(values) - min(values), abs(values[0]) / 2)
    return min(values) - margin <= _value(text) <= max(values) + margin
