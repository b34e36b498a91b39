"""Read the top of a text table: where its rows start, and which line names its columns."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, permutations, takewhile
from typing import TypeAlias

from backtest.data.dates import is_date
from backtest.io.parse.names import field_of, is_time_name
from backtest.io.parse.numbers import is_missing, is_number

Row: TypeAlias = list[str]


def cell(row: Row, position: int) -> str:
    return row[position] if position < len(row) else ""


def filled_width(row: Row) -> int:
    return max((position + 1 for position, text in enumerate(row) if text), default=0)


@dataclass(frozen=True)
class Anchor:
    """The column that tells data from the text around it: dates, else (whole) numbers."""

    position: int
    fits: Callable[[str], bool]

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Anchor | None":
        numbers = Counter(p for row in rows for p, text in enumerate(row[:40]) if is_number(text))
        dates = Counter(p for row in rows for p in _ends(row) if is_date(row[p]))
        most = max((numbers | dates).values(), default=0)
        dated = [p for p, n in sorted(dates.items()) if 2 * n > most]
        if dated:
            return cls(max(dated, key=lambda position: dates[position]), is_date)
        wholes = Counter(p for row in rows for p, text in enumerate(row[:40]) if text.isdecimal())
        common = [p for p, n in numbers.items() if 2 * n > most]
        first = min(common, key=lambda p: (2 * wholes[p] <= most, p), default=None)
        return None if first is None else cls(first, is_number)

    def others(self, row: Row) -> Row:
        return row[: self.position] + row[self.position + 1 :]

    def holds(self, row: Row) -> bool:
        """Whether a row is data, even if its time is mistyped."""
        text = cell(row, self.position)
        return self.fits(text) or (text[:1].isdigit() and any(map(is_number, self.others(row))))


def _ends(row: Row) -> set[int]:
    """The positions worth searching for a date, in a row of perhaps thousands."""
    return {*range(min(len(row), 40)), len(row) - 1} - {-1}


def first_data_row(rows: Sequence[Row], anchor: Anchor) -> int:
    """The first row with a time and a value, or an earlier one that is only missing or mistyped."""
    held = [i for i, row in enumerate(rows) if anchor.holds(row)]
    full = [i for i in held if any(map(is_number, anchor.others(rows[i])))]
    start = (full or held)[0]
    numbers = [p for p, text in enumerate(rows[start]) if is_number(text) and p != anchor.position]
    for above in reversed([i for i in range(start) if any(rows[i])]):
        row = rows[above]
        is_empty = above in held and all(is_missing(cell(row, p)) for p in numbers)
        is_mistyped = (
            bool(numbers)
            and all(is_number(cell(row, p)) for p in numbers)
            and not is_time_name(cell(row, anchor.position))
            and not _holds_codes(row, anchor, numbers)
            and above > 0
            and all(cell(rows[above - 1], p) for p in numbers)
        )
        if not (is_mistyped or (is_empty and len(row) > max(numbers, default=0))):
            break
        start = above
    return start


def _holds_codes(row: Row, anchor: Anchor, numbers: Sequence[int]) -> bool:
    """Whether a word stands in place of the time, and small whole numbers in place of values."""
    label = cell(row, anchor.position)
    is_word = any(map(str.isalpha, label)) and not any(map(str.isdigit, label))
    return is_word and all(re.fullmatch(r"-?\d\d?(\.0+)?", cell(row, p)) for p in numbers)


def header_block(rows: Sequence[Row], start: int) -> list[int]:
    """The run of filled rows nearest above the data, nearest first."""
    above = range(start - 1, -1, -1)
    last = next((i for i in above if any(rows[i])), -1)
    return list(takewhile(lambda i: any(rows[i]), range(last, -1, -1)))


def names_row(rows: Sequence[Row], start: int, anchor: Anchor) -> int | None:
    """The row that names the columns best, rather than their units or groups."""

    def score(i: int) -> tuple[int, int, int, int]:
        named = [text for text in anchor.others(rows[i]) if any(map(str.isalnum, text))]
        known = sum(bool(field_of(text)) for text in named)
        known += bool(named) and any(is_time_name(cell(rows[i], p)) for p in (0, anchor.position))
        details = sum(map(is_date, named))
        words = sum(not is_number(text) for text in named)
        return len(set(named)) - details + 2 * known, known, words, sum(map(bool, rows[i]))

    best = max(header_block(rows, start), key=score, default=None)
    if best is None:
        return None
    n_names, known, *_ = score(best)
    return best if known or 2 * n_names >= filled_width(rows[start]) - 1 else None


def fields_and_ids(block: Sequence[Row]) -> tuple[Row, Row] | None:
    """The row of price fields and the row of tickers, if the header has several tickers."""
    width = max(map(len, block), default=0)
    # A merged cell leaves its text in the first of its columns.
    spread = [list(accumulate((cell(row, p) for p in range(width)), _or_last)) for row in block]
    found = [rows for rows in permutations(spread, 2) if _is_grid(*rows)]
    # Tickers such as LOW and OPEN make their row look like the fields too.
    best = max(found, key=lambda rows: _n_fields(rows[0]), default=None)
    return None if best is None else (best[0], best[1])


def _n_fields(row: Row) -> int:
    return sum(bool(field_of(name)) for name in row[1:])


def _is_grid(fields: Row, ids: Row) -> bool:
    """Whether two rows pair the same fields with each ticker, unlike stacked titles."""
    pairs = [(name, id_) for name, id_ in zip(fields[1:], ids[1:], strict=True) if field_of(name)]
    names, tickers = {name for name, _ in pairs}, {id_ for _, id_ in pairs}
    is_complete = len(set(pairs)) == len(pairs) > len(names)
    covers = 2 * sum(id_ in tickers for id_ in ids[1:]) > len(ids) - 1
    is_shared = 3 * len(pairs) >= 2 * len(names) * len(tickers)
    return is_complete and covers and is_shared and len(tickers) > 1 and all(tickers)


def _or_last(last: str, text: str) -> str:
    return text or last
