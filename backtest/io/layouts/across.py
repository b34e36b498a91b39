"""Tables whose times run across the top, with a series in each row."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import pandas as pd

from backtest.data import pluralise
from backtest.data.dates import is_date
from backtest.data.dtypes import TEXT
from backtest.errors import DataError
from backtest.io.cells import RawTable
from backtest.io.layouts.body import NumberedRow, numbered_rows
from backtest.io.layouts.header import Row, cell, filled_width
from backtest.io.parse.names import is_time_name
from backtest.io.parse.numbers import decimal_mark, is_missing, is_number
from backtest.notes import Note, Option

_YEAR = re.compile(r"(?:X|F|FY ?|YR)?((?:1[6-9]|2[01])\d\d)(?: ?\[.*\])?")
_NUMBERED = re.compile(r"([A-Za-z]{1,6}[_ ]?)(\d+)")
_FEWEST_TIMES, _FEWEST_NUMBERED, _HEAD_ROWS = 3, 10, 30


class TimeRow(NamedTuple):
    line: int
    times: dict[int, str]
    """The time over each column of values, by position."""
    name: str
    labels: list[int]
    """The positions of the other columns, which describe the series."""


def time_row(head: Sequence[NumberedRow]) -> TimeRow | None:
    """The row of times, if the rows under it are named by words and not by times of their own."""
    for at, (line, _, row) in enumerate(head[:_HEAD_ROWS]):
        name, times = _times_in(row)
        if not times:
            continue
        below = [other.row for other in head[at + 1 :] if _has_values(other.row, times)]
        places = [position for position in range(filled_width(row)) if position not in times]
        labels = [[cell(other, position) for other in below] for position in places]
        is_dated = any(
            2 * sum(map(is_date, column)) > len(column) for column in labels[: min(times) or 1]
        )
        if below and not is_dated and any(map(_are_words, labels)):
            # Numbered columns beside a possible time are more likely features.
            may_be_timed = any(is_time_name(row[position]) for position in places) or any(
                is_number(column[0]) or is_date(column[0]) for column in labels
            )
            return None if name == "step" and may_be_timed else TimeRow(line, times, name, places)
    return None


def _times_in(row: Row) -> tuple[str, dict[int, str]]:
    """What kind of times make up most of a row, and each of them by position."""
    cells = dict(enumerate(row[: filled_width(row)]))
    if len(cells) <= _FEWEST_TIMES:
        return "", {}
    years = {p: found[1] for p, text in cells.items() if (found := _YEAR.fullmatch(text))}
    steps = {int(later) - int(earlier) for earlier, later in pairwise(years.values())}
    is_ordered = all(0 < step <= 10 for step in steps) or all(-10 <= step < 0 for step in steps)
    numbered = {p: found for p, text in cells.items() if p and (found := _NUMBERED.fullmatch(text))}
    is_counted = len(numbered) >= _FEWEST_NUMBERED and all(
        a[1] == b[1] and int(b[2]) == int(a[2]) + 1 for a, b in pairwise(numbered.values())
    )
    kinds = {
        "date": {p: text for p, text in cells.items() if is_date(text)},
        "year": years if is_ordered and not any(map(is_number, _others(cells, years))) else {},
        "step": {p: str(n) for n, p in enumerate(numbered, 1)} if is_counted else {},
    }
    for name, times in kinds.items():
        if len(times) >= _FEWEST_TIMES and len(cells) - min(times) <= 2 * len(times):
            return name, times
    return "", {}


def _others(cells: dict[int, str], times: dict[int, str]) -> Row:
    return [text for position, text in cells.items() if position not in times]


def _has_values(row: Row, times: dict[int, str]) -> bool:
    return any(is_number(cell(row, position)) for position in times)


def _are_words(column: Row) -> bool:
    return 2 * sum(text[:1].isalpha() and not is_missing(text) for text in column) > len(column)


def read_across(
    text: bytes, separator: str, top: TimeRow, decimal: str | None, notes: list[Note]
) -> RawTable:
    """The table turned, so that each series is a column. Rows without a value are left out."""
    rows = [
        numbered.row
        for numbered in numbered_rows(text, separator)
        if numbered.first > top.line and _has_values(numbered.row, top.times)
    ]
    names = _series_names([[cell(row, position) for position in top.labels] for row in rows])
    cells = pd.DataFrame(
        [[time, *(cell(row, p) or None for row in rows)] for p, time in top.times.items()],
        pd.Index([position + 1 for position in top.times], name="column"),
        dtype=TEXT,
    )
    some = (cell(row, p) for row in rows[:200] for p in islice(top.times, 200))
    notes.append(
        Note(
            "assumed",
            f"Read line {top.line} as the times, and {pluralise(len(rows), 'row')} under it as a "
            "series each; give ",
            Option("time_column", ...),
            " if the times run down a column.",
        )
    )
    mark = decimal or decimal_mark(some) or ("." if separator == "," else None)
    return RawTable(cells, [top.name, *names], decimal=mark, separator=separator)


def _series_names(labels: list[Row]) -> Row:
    """The first column of words that tells the rows apart, or else all those that vary."""
    columns = [list(column) for column in zip(*labels, strict=True)]
    varying = [column for column in columns if len(set(column)) > 1 or len(column) == 1]
    words = list(filter(_are_words, varying)) or varying
    joined = [" / ".join(filter(None, parts)) for parts in zip(*words, strict=True)]
    for names in (*words, joined):
        if len(set(names)) == len(labels):
            return names
    repeated = Counter(joined or [labels[0][0]]).most_common(1)[0][0]
    raise DataError(
        f"The times run across the top, and several rows are named {repeated!r}.",
        "Give each row a name of its own.",
    )
