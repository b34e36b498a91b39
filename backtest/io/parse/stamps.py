"""Times that are written as numbers: 20240131, Unix time, a spreadsheet's days, or a counter."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from backtest.data.cells import as_text, refuse_cells
from backtest.data.dates import parse_dates
from backtest.data.dtypes import TEXT, holds_text, in_microseconds_if_exact, to_times
from backtest.errors import DataError
from backtest.io.parse.names import is_date_name
from backtest.io.parse.years import FIRST_YEAR, LAST_YEAR, decimal_years, is_year_name
from backtest.notes import Message, Note, Option

# *Packed* dates have no punctuation, and are known by their number of digits.
_PACKED = {
    4: "%Y",
    6: "%Y%m",
    8: "%Y%m%d",
    10: "%Y%m%d%H",
    12: "%Y%m%d%H%M",
    14: "%Y%m%d%H%M%S",
}
# If this share of a column fits a packed format, the rest are flaws. Years alone must all fit.
_PACKED_SHARE = 0.75
# Ten digits that start below 1900 are today's Unix seconds.
_FIRST_YEAR_WITH_HOURS = 1900
_CELLS_TRIED = 200
_FRIDAY = 4

# Unix time from 1973 on is above the first number, and in each unit it is below that unit's.
SMALLEST_UNIX_TIME = 1e8
_UNIX_LIMITS: dict[Literal["s", "ms", "us", "ns"], float] = {
    "s": 1e10,
    "ms": 1e13,
    "us": 1e16,
    "ns": 9e18,
}
# Unix seconds from 2001 to 2100
_RECENT_SECONDS = range(10**9, 41 * 10**8)
# Units differ a thousandfold, and times in one unit never by this much.
_UNIT_GAP = 100

# A spreadsheet's days from 1927 to 2119
_FIRST_SERIAL_DAY = 10_000
_LAST_SERIAL_DAY = 80_000
# Under a name for dates, larger numbers are packed in another order, such as ddmmyy.
_LARGEST_COUNT_OF_DAYS = 100_000


def packed_format(cells: Sequence[str]) -> str | None:
    """Return the format of numbers such as 20240131, if that is what nearly all the cells are."""
    length = int(np.median([len(cell) for cell in cells]))
    if length not in _PACKED:
        return None
    form = _PACKED[length]
    fitting = [cell for cell in cells if len(cell) == length and cell.isdecimal()]
    years = to_times(pd.Series(fitting, dtype=TEXT), form).year
    first_year = _FIRST_YEAR_WITH_HOURS if form == "%Y%m%d%H" else FIRST_YEAR
    share = ((years >= first_year) & (years <= LAST_YEAR)).sum() / len(cells)
    return form if share >= (1 if form == "%Y" else _PACKED_SHARE) else None


def are_unix_minutes(cells: Sequence[str]) -> bool:
    """Return whether the cells are all whole minutes in recent Unix time, unlike volumes."""
    if len(set(cells)) < 2 or not all(cell.isdecimal() for cell in cells):
        return False
    for per_second in (1, 10**3, 10**6, 10**9):
        stamps = [divmod(int(cell), per_second) for cell in cells]
        if all(not rest and whole in _RECENT_SECONDS and whole % 60 == 0 for whole, rest in stamps):
            return True
    return False


def as_texts(cells: pd.Series) -> "pd.Series[str]":
    """Return a column as it was probably typed, with 3.0 as "3"."""
    return (cells.map(as_text) if cells.dtype.kind == "f" else cells).astype(TEXT)


def times_from_numbers(cells: pd.Series, name_key: str, notes: list[Note]) -> pd.Index:
    """Return the times that a column of numbers stands for. A plain counter stays as it is."""
    values = _as_numbers(cells)
    is_fractional = values % 1 != 0
    is_whole = not is_fractional.any()
    if is_whole:
        some = values.iloc[:: len(values) // _CELLS_TRIED + 1]
        form = packed_format([as_text(value) for value in some.tolist()])
        if form:
            return _from_packed(cells, values, form, notes)
    if values.abs().max() > SMALLEST_UNIX_TIME:
        return _from_unix_time(cells, values, notes)

    # The quarter may also follow its year without a point, as in 19884.
    periods = decimal_years(values / 10 if is_whole else values)
    if periods is not None and (not is_whole or periods.freqstr.startswith("Q")):
        example = f"{as_text(cells.iloc[-1])} as {periods[-1]}"
        notes.append(Note("assumed", f"Read {cells.name} as years and their parts: {example}."))
        return periods

    is_dated = is_date_name(name_key)
    if is_dated and is_whole and values.max() > _LARGEST_COUNT_OF_DAYS:
        n_digits = len("yymmdd") if values.max() < 1e6 else len("yyyymmdd")
        return parse_dates(as_texts(values.astype("int64")).str.zfill(n_digits), None, notes)
    if values.between(_FIRST_SERIAL_DAY, _LAST_SERIAL_DAY).all() and (is_dated or not is_whole):
        text = f"Read {cells.name} as a spreadsheet's count of days since 1899-12-30."
        notes.append(Note("assumed", text))
        days = pd.to_datetime(values, unit="D", origin="1899-12-30")
        return in_microseconds_if_exact(pd.DatetimeIndex(days).round("s"))

    remedy = Message(
        "Give ",
        Option("date_format", ...),
        " to say how it is spelled, or ",
        Option("time_column", ...),
        " to use another column.",
    )
    is_unclear = is_fractional | (is_dated & (values >= _FIRST_SERIAL_DAY))
    refuse_cells(cells, is_unclear, "which is no known kind of time.", remedy)
    if is_year_name(name_key) and values.between(1000, 9999).all():
        return parse_dates(as_texts(values), "%Y", notes)
    return pd.Index(values.astype("int64"))


def _as_numbers(cells: pd.Series) -> "pd.Series[float]":
    values = cells
    if holds_text(cells):
        is_rounded = cells.str.fullmatch(r"\d[.,]\d{1,5}E\+\d\d")
        problem = "a time that a spreadsheet has rounded."
        refuse_cells(cells, is_rounded, problem, "Use the original file.")
        values = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
    is_possible = values.abs() < _UNIX_LIMITS["ns"]
    refuse_cells(cells, ~is_possible, "which is not a time.", "Correct it.")
    return values


def _from_packed(
    cells: pd.Series, values: "pd.Series[float]", form: str, notes: list[Note]
) -> pd.Index:
    texts = as_texts(values.astype("int64"))
    lengths = texts.str.len()
    problem = f"which does not fit {form} like the others."
    refuse_cells(cells, lengths != lengths.median(), problem, "Correct it.")
    if form == "%Y%m":
        _refuse_if_as_likely_days(texts)
        # The parser of text tells months from quarters.
        return parse_dates(texts.str[:4] + "-" + texts.str[4:], None, notes)
    return parse_dates(texts, form, notes)


def _refuse_if_as_likely_days(texts: "pd.Series[str]") -> None:
    """Refuse months such as 180910 that, read as yymmdd, are a few weekdays or month starts."""
    days = to_times(texts.drop_duplicates(), "%y%m%d")
    if days.hasnans:
        return
    are_weekdays_of_a_month = days.month.nunique() == 1 and days.day_of_week.max() <= _FRIDAY
    if are_weekdays_of_a_month or days.is_month_start.all():
        ways = (Option("date_format", "%Y%m"), " or ", Option("date_format", "%y%m%d"))
        raise DataError(
            f"The times are ambiguous: {texts.iloc[0]} may be a month or a day.",
            Message("Give ", *ways, " to say which."),
        )


def _from_unix_time(
    cells: pd.Series, values: "pd.Series[float]", notes: list[Note]
) -> pd.DatetimeIndex:
    sizes = values.abs()
    unit = next(unit for unit, limit in _UNIX_LIMITS.items() if sizes.max() < limit)
    # Times near 1970 are small too, but then others lead up to them.
    is_small = sizes.between(SMALLEST_UNIX_TIME, sizes.max() / _UNIT_GAP)
    if is_small.any() and sizes[~is_small].min() / _UNIT_GAP > sizes[is_small].max():
        odd_ones = min(is_small, ~is_small, key=np.sum)
        problem = "an epoch time in another unit than the rest."
        refuse_cells(cells, odd_ones, problem, "Write all in one unit.")
    if (values % 1 == 0).all():  # numpy keeps the unit, and so reaches past the year 2262
        times = pd.DatetimeIndex(values.to_numpy("int64").astype(f"datetime64[{unit}]"))
    else:
        times = pd.DatetimeIndex(pd.to_datetime(values, unit=unit)).round("us")
    notes.append(Note("assumed", f"Read {cells.name} as Unix time ({unit}), in UTC."))
    return in_microseconds_if_exact(times)
