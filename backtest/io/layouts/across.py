"""Tables whose times run across the top, with a series in each row, as the World Bank's do."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import pandas as pd

from backtest.data import abbreviate, pluralise
from backtest.data.dates import is_date
from backtest.errors import DataError
from backtest.io.cells import RawTable, most
from backtest.io.layouts.columns import first_decimal_mark, late_decimal_mark, parse_columns
from backtest.io.layouts.lines import Row, as_csv, cell, filled_width, numbered_rows
from backtest.io.layouts.page import Page
from backtest.io.options import ReadOptions
from backtest.io.parse.names import is_time_name
from backtest.io.parse.numbers import is_missing, is_number
from backtest.notes import Note, Option

# 1990, X1990 as R writes it, FY 1990, or 1990 [YR1990]
_YEAR = re.compile(r"(?:X|F|FY ?|YR)?((?:1[6-9]|2[01])\d\d)(?: ?\[.*\])?")
# V1 or d_1, as the forecasting competitions number their steps
_STEP = re.compile(r"([A-Za-z]{1,6}[_ ]?)(\d+)")
# A header may well name a first and a last date, or a few features x1, x2, x3.
_FEWEST_TIMES = 3
_FEWEST_STEPS = 10
# Censuses come every ten years. Numbers that jump further are values.
_MOST_YEARS_APART = 10
# The row of times is looked for among this many rows.
_ROWS_SEARCHED = 30


class _TimeRow(NamedTuple):
    line: int
    kind: str
    """What the times are, and so the name of their column: "date", "year" or "step"."""
    times: dict[int, str]
    """The time over each column of values, by position."""
    labels: dict[int, str]
    """The name over each of the other columns, which describe the series."""


def read_across(page: Page, options: ReadOptions, notes: list[Note]) -> RawTable | None:
    """Return the table turned, with a column for each series that has a value."""
    top = _find_time_row(page) if options.time_column is None else None
    if top is None:
        return None
    below = (row for line, _, row in numbered_rows(page.text, page.separator) if line > top.line)
    width = max(*top.times, *top.labels) + 1
    rows = [row + [""] * (width - len(row)) for row in below if _has_values(row, top.times)]
    _refuse_long_rows(rows, page, top)
    columns = list(zip(*rows, strict=False))
    names = _series_names([list(columns[position]) for position in top.labels])
    turned = [[time, *columns[position]] for position, time in top.times.items()]

    decimal = options.decimal or first_decimal_mark(row[1:] for row in turned)
    text = as_csv(turned, page.separator)
    cells = parse_columns(text, page.separator, len(names) + 1, decimal)
    cells.index = pd.Index([position + 1 for position in top.times], name="column")
    labels = abbreviate([name or f"column {position}" for position, name in top.labels.items()])
    notes.append(
        Note(
            "assumed",
            f"Read line {top.line} as the times, and {pluralise(len(rows), 'row')} under it as a "
            f"series each, described by {labels}; give ",
            Option("time_column", ...),
            " if the times run down a column.",
        )
    )
    decimal = decimal or late_decimal_mark(cells, page.separator, notes)
    return RawTable(cells, [top.kind, *names], decimal=decimal, separator=page.separator)


def _refuse_long_rows(rows: list[Row], page: Page, top: _TimeRow) -> None:
    """Refuse a row with numbers past the header's end, since its values may have slipped along."""
    width = max(*top.times, *top.labels) + 1
    for row in rows:
        if any(map(is_number, row[width:])):
            raise DataError(
                f"The row of {row[0]!r} has numbers beyond the last time on line {top.line}.",
                f"Give each a time; a cell that holds {page.separator!r} needs quotes.",
            )


def _find_time_row(page: Page) -> _TimeRow | None:
    """Return the row of times, if the rows under it are named by words and have no times."""
    top = page.top
    last_searched = _ROWS_SEARCHED
    if top is not None and top.anchor.fits is is_date:
        if top.anchor.position == 0 and len(top.sample) >= _FEWEST_TIMES:
            return None  # the rows start with dates
        last_searched = min(last_searched, top.start + 1)
    for at, (line, _, whole_row) in enumerate(page.head[:last_searched]):
        row = whole_row[: filled_width(whole_row)]
        kind, times = _times_in(row)
        if not times:
            continue
        below = [other for other in page.rows[at + 1 :] if _has_values(other, times)]
        labels = {position: name for position, name in enumerate(row) if position not in times}
        columns = [[cell(other, position) for other in below] for position in labels]
        leading_columns = columns[: max(min(times), 1)]
        has_own_dates = any(most(map(is_date, column)) for column in leading_columns)
        if has_own_dates or not any(map(_are_words, columns)):
            continue
        # Numbered columns beside a possible time are more likely features.
        may_be_timed = any(map(is_time_name, labels.values())) or any(
            is_number(column[0]) or is_date(column[0]) for column in columns
        )
        if kind == "step" and may_be_timed:
            return None
        return _TimeRow(line, kind, times, labels)
    return None


def _times_in(row: Row) -> tuple[str, dict[int, str]]:
    """Return what kind of times fill most of a row after its labels, and each by position."""
    for kind, find in (("date", _dates_in), ("year", _years_in), ("step", _steps_in)):
        times = find(row)
        if len(times) >= _FEWEST_TIMES and 2 * len(times) >= len(row) - min(times):
            # A time in another spelling, such as 2020*, must be refused and not pass for a label.
            for position in range(min(times), len(row)):
                if position not in times and _YEAR.match(row[position]):
                    times[position] = row[position]
            return kind, dict(sorted(times.items()))
    return "", {}


def _dates_in(row: Row) -> dict[int, str]:
    return {position: text for position, text in enumerate(row) if is_date(text)}


def _years_in(row: Row) -> dict[int, str]:
    years = {}
    for position, text in enumerate(row):
        year = _YEAR.fullmatch(text)
        if year:
            years[position] = year[1]
        elif text[:1].isdigit() and is_number(text):  # then this is a row of values
            return {}
    steps = [int(later) - int(earlier) for earlier, later in pairwise(years.values())]
    rises = all(0 < step <= _MOST_YEARS_APART for step in steps)
    falls = all(0 < -step <= _MOST_YEARS_APART for step in steps)
    return years if rises or falls else {}


def _steps_in(row: Row) -> dict[int, str]:
    """Return 1, 2, 3 and so on for the names that count up. The first column names the series."""
    matches = {position: _STEP.fullmatch(text) for position, text in enumerate(row) if position}
    steps = {position: (match[1], int(match[2])) for position, match in matches.items() if match}
    counts_up = all(later == (stem, n + 1) for (stem, n), later in pairwise(steps.values()))
    if len(steps) < _FEWEST_STEPS or not counts_up:
        return {}
    return {position: str(step) for step, position in enumerate(steps, start=1)}


def _has_values(row: Row, times: dict[int, str]) -> bool:
    return any(is_number(cell(row, position)) for position in times)


def _are_words(column: Sequence[str]) -> bool:
    return most(text[:1].isalpha() and not is_missing(text) for text in column)


def _series_names(columns: list[Row]) -> Row:
    """Return the first column of words that tells the rows apart, or else all that vary, joined."""
    n_series = len(columns[0])
    varying = [column for column in columns if len(set(column)) > 1 or n_series == 1]
    worded = [column for column in varying if _are_words(column)] or varying
    joined = [" / ".join(filter(None, parts)) for parts in zip(*worded, strict=True)]
    for names in (*worded, joined):
        if len(set(names)) == n_series:
            return names
    [(repeated, _)] = Counter(joined or columns[0]).most_common(1)
    raise DataError(
        f"The times run across the top, and several rows are named {repeated!r}.",
        "Give each row a name of its own.",
    )
