"""The usual layout: a row for each time, under a row of names or under none."""

from statistics import mode

from backtest.data.cells import name_lines
from backtest.data.dates import is_date
from backtest.io.cells import RawTable
from backtest.io.layouts.body import read_body
from backtest.io.layouts.lines import TELLING_COLUMNS, Row, cell, filled_width
from backtest.io.layouts.page import Page
from backtest.io.layouts.top import Anchor, Top
from backtest.io.options import ReadOptions
from backtest.io.parse.names import SERIES_CODES, field_of, is_time_name, key
from backtest.io.parse.numbers import is_number
from backtest.notes import Note


def read_down(page: Page, options: ReadOptions, notes: list[Note]) -> RawTable | None:
    """Return the table under its best row of names. Other rows above the data are skipped."""
    top = page.top
    if top is None:
        return None
    width = mode(len(row) for row in top.sample)
    chosen = _row_of_names(page, top)
    names = [""] * width
    used: set[int] = set()
    if chosen is not None:
        names, used = _completed_names(page, top, chosen, width)
    above = page.head[: top.start]
    skipped = [line for at, (line, _, row) in enumerate(above) if at not in used and any(row)]
    if skipped:
        notes.append(Note("repaired", f"Skipped {name_lines(skipped)} above the data."))
    return read_body(page, top, names, options, notes)


def _row_of_names(page: Page, top: Top) -> int | None:
    """Return the row of the header that names the columns, and not their units or groups."""
    if not top.header:
        return None
    # Of equally good rows, the one nearest the data wins.
    merits = {at: _merit(page.rows[at], top.anchor) for at in reversed(top.header)}
    best = max(merits, key=lambda at: merits[at])
    row = page.rows[best]
    n_value_columns = filled_width(top.sample[0]) - 1
    # Dates do name columns where nothing else does, as the expiries of futures.
    names_half = 2 * len(set(top.anchor.others(row)) - {""}) >= n_value_columns
    return best if names_half or _n_known_names(row, top.anchor) else None  # or else it is a title


def _names_in(cells: Row) -> Row:
    """Return the cells that may be names. A date is a detail, such as a series' first day."""
    return [text for text in cells if any(map(str.isalnum, text)) and not is_date(text)]


def _n_known_names(row: Row, anchor: Anchor) -> int:
    """Count a row's names of price fields, and a label that says it holds names, as "Date" does."""
    names = _names_in(anchor.others(row[:TELLING_COLUMNS]))
    names_the_time = is_time_name(cell(row, 0)) or is_time_name(cell(row, anchor.position))
    is_labelled = names_the_time or key(cell(row, 0)) in SERIES_CODES
    return sum(field_of(name) is not None for name in names) + bool(names and is_labelled)


def _merit(row: Row, anchor: Anchor) -> tuple[int, ...]:
    """Return a key that is greater for a better row of names.

    Names differ from each other, unlike units. They are words, unlike counts of values. A known
    name counts as three.
    """
    names = _names_in(anchor.others(row[:TELLING_COLUMNS]))
    n_known = _n_known_names(row, anchor)
    n_distinct = len(set(names))
    n_words = sum(not is_number(name) for name in names)
    return n_distinct + 2 * n_known, n_known, n_words, len(row) - row.count("")


def _completed_names(page: Page, top: Top, chosen: int, width: int) -> tuple[Row, set[int]]:
    """Return the chosen row's names with gaps filled from the rows next to it; and the rows used.

    "Year" and "Month" often stand a row lower than the names of the series.
    """
    names = list(page.rows[chosen])
    used = {chosen}
    is_aligned_text = page.separator in " \t" and filled_width(top.sample[0]) == width
    if is_aligned_text and len(names) == width - 1:
        return ["", *names], used  # it has nothing over its times
    for at in (chosen + 1, chosen - 1):
        if at not in top.header:
            continue
        neighbour = page.rows[at]
        is_title = filled_width(neighbour) == 1 and not is_time_name(neighbour[0])
        if is_title:
            continue
        for position, text in enumerate(neighbour[: len(names)]):
            # Over the times, a word such as "Unit" says what its own row holds.
            may_name = position != top.anchor.position or is_time_name(text)
            if text and may_name and not names[position]:
                names[position] = text
        if set(neighbour) <= {"", *names}:
            used.add(at)
    return names, used
