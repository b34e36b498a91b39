"""Find the column or columns that hold the time, and make an index of them."""

import re
import string

import numpy as np
import pandas as pd

from backtest.data import abbreviate
from backtest.data.cells import as_text, refuse_cells
from backtest.data.dates import CLOCK, SPAN_DASH, is_date, is_span, parse_dates
from backtest.data.dtypes import in_microseconds_if_exact
from backtest.errors import DataError
from backtest.io.cells import RawTable, most
from backtest.io.layouts.lines import TELLING_COLUMNS
from backtest.io.parse.names import CODES, TIME_RANKS, field_of, is_time_name
from backtest.io.parse.numbers import mostly_numbers
from backtest.io.parse.stamps import (
    SMALLEST_UNIX_TIME,
    are_unix_minutes,
    as_texts,
    packed_format,
    times_from_numbers,
)
from backtest.io.parse.years import (
    calendar_parts,
    decimal_years,
    hour_column,
    is_year_name,
    joined_parts,
)
from backtest.notes import Note, Option

_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE]\+\d+)?")
_STARTS_WITH_CLOCK = re.compile(CLOCK)
# 930, 093015 or 93015250: hours and minutes, then perhaps seconds and milliseconds
_PACKED_CLOCK = re.compile(r"\d{1,9}")
_PACKED_CLOCK_WIDTHS = (4, 6, 9)
# Without a name to say so, rising numbers are Unix time only from 2001 on.
_SMALLEST_UNNAMED_UNIX_TIME = 1e9


def time_columns(raw: RawTable, chosen: int | None) -> list[int]:
    """Return the time's positions: none, one, a date and a time of day, or a year and its parts.

    `chosen` is the column that the user named, if any.
    """
    main = _main_column(raw) if chosen is None else chosen
    if main is None:
        return []
    parts = calendar_parts(raw, main)
    if parts:
        return list(parts.values())
    _refuse_side_by_side(raw, main)
    clock = _clock_column(raw, main)
    if clock is None:
        clock = hour_column(raw, main)
    return [main] if clock is None else [main, clock]


def _main_column(raw: RawTable) -> int | None:
    """Return the column of times. What a column holds counts for more than its name."""
    candidates = [position for position in raw.positions if raw.keys[position] not in CODES]
    named = [p for p in candidates if is_time_name(raw.names[p]) and raw.sample(p)]
    named.sort(key=lambda position: _rank(raw, position))
    worded = [position for position in raw.positions if position not in raw.converted]
    dated = [position for position in worded if _holds_dates(raw, position)]
    stamped = [p for p in named if p not in dated and _holds_stamps(raw.sample(p))]
    if dated or stamped:
        return _best_of(raw, dated, stamped)

    for position in candidates[:TELLING_COLUMNS]:
        if is_year_name(raw.keys[position]) and len(calendar_parts(raw, position)) > 1:
            return position
        if field_of(raw.names[position]) is None and are_unix_minutes(raw.sample(position)):
            return position
    # The last column must be left for values.
    leading = _leading_column(raw, candidates[:-1])
    if leading is not None and _holds_stamps(raw.sample(leading)):
        return leading
    return named[0] if named else leading


def _rank(raw: RawTable, position: int) -> int:
    return TIME_RANKS.get(raw.keys[position], len(TIME_RANKS))


def _holds_dates(raw: RawTable, position: int) -> bool:
    return raw.cells[position].dtype.kind == "M" or most(map(is_date, raw.sample(position)))


def _holds_stamps(sample: list[str]) -> bool:
    """Return whether cells are packed dates, years, or numbers as large as Unix time."""
    if not sample or not all(map(_NUMBER.fullmatch, sample)):
        return False
    if packed_format(sample):
        return True
    return all(float(cell.replace(",", ".")) > SMALLEST_UNIX_TIME for cell in sample)


def _best_of(raw: RawTable, dated: list[int], stamped: list[int]) -> int:
    """Choose among columns that all hold times: by name, unless another tells more rows apart.

    So timestamps beat their dates, and a year beats the one day on which the file was updated.
    """
    finer_than_years = [p for p in stamped if packed_format(raw.sample(p)) != "%Y"]
    best = min(dated + finer_than_years or stamped, key=lambda position: _rank(raw, position))
    rivals = [p for p in dated + stamped if p != best and raw.keys[p] in TIME_RANKS]
    if not rivals or _clock_column(raw, best) is not None:
        return best
    return max([best, *rivals], key=lambda position: raw.cells[position].nunique())


def _leading_column(raw: RawTable, positions: list[int]) -> int | None:
    """Return the first column with digits in it, if it may be the time."""
    for position in positions:
        if calendar_parts(raw, position):
            return position
        sample = raw.sample(position)
        if most(any(map(str.isdigit, cell)) for cell in sample):
            # Text with digits may be dates in an unknown spelling, which are then refused.
            is_text = not mostly_numbers(sample)
            return position if is_text or _counts_time(raw, position) else None
    return None


def _counts_time(raw: RawTable, position: int) -> bool:
    """Return whether numbers without a telling name are times. Rising values alone are not."""
    values = pd.to_numeric(raw.cells[position], errors="coerce").dropna()
    if values.nunique() < min(len(raw.cells), 2) or field_of(raw.names[position]):
        return False
    is_in_order = values.is_monotonic_increasing or values.is_monotonic_decreasing
    is_unix_time = values.min() > _SMALLEST_UNNAMED_UNIX_TIME
    if (values % 1 != 0).any():
        return bool(is_in_order and (is_unix_time or decimal_years(values) is not None))
    form = packed_format(raw.sample(position))
    is_packed = form not in (None, "%Y")
    if is_packed and (is_in_order or position == 0):
        return True
    if (is_packed or is_unix_time) and not raw.names[position]:
        return True
    steps = np.abs(np.diff(values.unique()))
    if not is_in_order or not len(steps):
        return False
    is_counter = (steps == steps.min()).mean() >= 0.5
    return bool(is_counter or form == "%Y")


def _refuse_side_by_side(raw: RawTable, main: int) -> None:
    """Refuse tables that stand side by side, each with its own times, as "Date" and "Date.1"."""
    stem = raw.keys[main].rstrip(string.digits)
    for other in raw.positions:
        if abs(other - main) < 2 or raw.keys[other].rstrip(string.digits) != stem:
            continue
        is_namesake = raw.names[other] == raw.names[main] != ""
        holds_times = is_namesake or (other not in raw.converted and _holds_dates(raw, other))
        is_last = other == raw.positions[-1]  # so no values go with it
        if holds_times and not is_last and not _have_same_times(raw, main, other):
            raise DataError(
                f"Columns {main} and {other} are named alike and hold different times, so the rows "
                "do not line up.",
                "Save each table as a file of its own.",
            )


def _have_same_times(raw: RawTable, main: int, other: int) -> bool:
    """Return whether two columns agree on every row on which the second is filled."""
    filled = raw.cells[[main, other]].dropna()
    return bool((filled[main].map(as_text) == filled[other].map(as_text)).all())


def _clock_column(raw: RawTable, main: int) -> int | None:
    """Return the column with the time of day for the dates in `main`, if there is one."""
    if any(":" in cell for cell in raw.sample(main)):
        return None
    named = [position for position in raw.positions if raw.keys[position] == "time"]
    for other in (*named, main + 1, main - 1):
        if other == main or other not in raw.cells:
            continue
        if other in raw.converted and other not in named:
            continue
        sample = raw.sample(other)
        if most(map(_STARTS_WITH_CLOCK.match, sample)):
            is_beyond_doubt = other in named or not raw.names[other]  # or it may be a duration
        elif other in named and most(map(_PACKED_CLOCK.fullmatch, sample)):
            is_beyond_doubt = len(set(sample)) == 1  # or it may be a value
        else:
            continue
        if is_beyond_doubt or not raw.cells[main].is_unique:
            return other
    return None


def read_times(
    raw: RawTable, positions: list[int], date_format: str | None, notes: list[Note]
) -> pd.Index:
    """Return the time of each row, from the columns that `time_columns` found."""
    if not positions:
        text = "Found no times, so numbered the rows in order; give "
        notes.append(Note("assumed", text, Option("time_column", ...), " if a column holds them."))
        return pd.RangeIndex(len(raw.cells))
    for position in positions:
        cells = raw.column(position)
        remedy = "Give it one, or delete the row."
        refuse_cells(cells, cells.isna(), "but each row needs a time.", remedy)
    if len(positions) > 1:
        return parse_dates(_joined(raw, positions, date_format, notes), date_format, notes)
    [position] = positions
    cells = raw.column(position)
    if cells.dtype.kind == "M":
        return in_microseconds_if_exact(pd.DatetimeIndex(cells))
    if date_format is None and most(map(_NUMBER.fullmatch, raw.sample(position))):
        return times_from_numbers(cells, raw.keys[position], notes)
    return parse_dates(_ends_of_spans(raw, position, notes), date_format, notes)


def _ends_of_spans(raw: RawTable, position: int, notes: list[Note]) -> "pd.Series[str]":
    """Return a column as text. A span gives its end, since its value is not known before."""
    texts = as_texts(raw.column(position))
    if not all(map(is_span, raw.sample(position))):
        return texts
    notes.append(Note("assumed", f"Stamped each span in {texts.name} by its end."))
    return texts.str.split(SPAN_DASH).str[-1].astype(texts.dtype)


def _joined(
    raw: RawTable, positions: list[int], date_format: str | None, notes: list[Note]
) -> "pd.Series[str]":
    """Return several columns of a time as one text."""
    columns = [as_texts(raw.column(position)).str.strip() for position in positions]
    parts = calendar_parts(raw, positions[0])
    if parts:
        if not any(map(str.isalpha, raw.names[positions[0]])):
            taken = f"{abbreviate(positions)} as {abbreviate(list(parts))}"
            notes.append(Note("assumed", f"Took the unnamed columns {taken}."))
        return joined_parts(dict(zip(parts, columns, strict=True))).rename("the time")
    dates, clocks = columns
    if date_format is None and dates.str.fullmatch(r"\d{5,6}").all():
        days = times_from_numbers(dates, raw.keys[positions[0]], notes)
        dates = as_texts(pd.Series(days, dates.index))
    if positions[1] == hour_column(raw, positions[0]):
        clocks += ":00"
    elif clocks.str.fullmatch(_PACKED_CLOCK.pattern).all():
        longest = clocks.str.len().max()
        width = min(width for width in _PACKED_CLOCK_WIDTHS if width >= longest)
        digits = clocks.str.zfill(width).str.ljust(max(_PACKED_CLOCK_WIDTHS), "0")
        clocks = digits.str.replace(r"(..)(..)(..)", r"\1:\2:\3.", n=1, regex=True)
    return (dates + " " + clocks).rename("the time")
