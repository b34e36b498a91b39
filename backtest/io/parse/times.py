"""Find the column or columns that hold the time, and make an index of them."""

import re
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd

from backtest.data import abbreviate
from backtest.data.cells import as_text, refuse_cells
from backtest.data.dates import CLOCK, is_date, parse_dates
from backtest.data.dtypes import TEXT, holds_text, in_microseconds_if_exact, to_times
from backtest.errors import DataError
from backtest.io.cells import RawTable
from backtest.io.parse.names import CODES, TIMES, field_of, is_date_name, is_time_name, key
from backtest.io.parse.numbers import mostly_numbers
from backtest.io.parse.years import calendar_parts, decimal_years, joined_parts
from backtest.notes import Message, Note, Option

_PACKED = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_EPOCHS: dict[Literal["s", "ms", "us", "ns"], float] = {
    "s": 1e10,
    "ms": 1e13,
    "us": 1e16,
    "ns": 9e18,
}
_SERIAL_DAYS = (10_000, 80_000)


def time_columns(raw: RawTable, chosen: int | None) -> list[int]:
    """The positions of the time: none, one, a date and a time of day, or a year and its parts."""
    main = _main_column(raw) if chosen is None else chosen
    if main is None:
        return []
    named = {key(raw.names[position]): position for position in raw.positions}
    if parts := calendar_parts(raw, main):
        return list(parts.values())
    _refuse_side_by_side(raw, main)
    if any(":" in cell for cell in raw.sample(main)):
        return [main]
    for other in (named.get("time"), main + 1, main - 1):
        if other is not None and other != main and other in raw.cells:
            packed = r"|\d{1,9}" if key(raw.names[other]) == "time" else ""
            if _most(re.fullmatch(f"{CLOCK}.*{packed}", cell) for cell in raw.sample(other)):
                return [main, other]
    return [main]


def _most(flags: Iterable[object]) -> bool:
    votes = [bool(flag) for flag in flags]
    return 2 * sum(votes) > len(votes)


def _main_column(raw: RawTable) -> int | None:
    """A column of dates, else one named for time, else a first column that counts."""
    positions = [p for p in raw.positions if key(raw.names[p]) not in CODES]
    worded = [p for p in raw.positions if raw.cells[p].dtype.kind not in "iuf"]
    dated = [p for p in worded if _most(map(is_date, raw.sample(p)))]
    named = [p for p in positions if is_time_name(raw.names[p]) and raw.sample(p)]
    if dated or named:
        ranks = {name: rank for rank, name in enumerate(TIMES)}
        return min(dated or named, key=lambda p: ranks.get(key(raw.names[p]), len(ranks)))
    for position in positions[:-1]:
        if calendar_parts(raw, position):
            return position
        sample = raw.sample(position)
        if _most(re.search(r"\d", cell) for cell in sample):
            is_text = not mostly_numbers(sample)
            return position if is_text or _counts(raw, position) else None
    return None


def _counts(raw: RawTable, position: int) -> bool:
    """Whether a column of numbers with no telling name could be the time."""
    values = pd.to_numeric(raw.cells[position], errors="coerce").dropna()
    if values.empty or field_of(raw.names[position]):
        return False
    in_order = values.is_monotonic_increasing or values.is_monotonic_decreasing
    in_order &= values.nunique() > 1
    if (values % 1 != 0).any():
        return bool(in_order and (values.min() > 1e9 or decimal_years(values) is not None))
    is_stamp = _packed_format(values) not in (None, "%Y") or values.min() > 1e9
    return bool(in_order or (is_stamp and (position == 0 or not raw.names[position])))


def _refuse_side_by_side(raw: RawTable, main: int) -> None:
    for other in raw.positions:
        twin = other != main and raw.names[other] == raw.names[main] != ""
        if twin and not raw.cells[other].equals(raw.cells[main]):
            raise DataError(
                f"Columns {main} and {other} are both named {raw.names[main]} and hold different "
                "times, so the rows do not line up.",
                "Save each table as a file of its own.",
            )


def read_times(
    raw: RawTable, positions: list[int], date_format: str | None, notes: list[Note]
) -> pd.Index:
    """The time of each row."""
    if not positions:
        notes.append(
            Note(
                "assumed",
                "Found no times, so numbered the rows in order; give ",
                Option("time_column", ...),
                " if a column holds them.",
            )
        )
        return pd.RangeIndex(len(raw.cells))
    for position in positions:
        cells = raw.column(position)
        refuse_cells(
            cells, cells.isna(), "but each row needs a time.", "Give it one, or delete the row."
        )
    cells = raw.column(positions[0])
    if len(positions) > 1:
        return parse_dates(_joined(raw, positions, notes), date_format, notes)
    if cells.dtype.kind == "M":
        return in_microseconds_if_exact(pd.DatetimeIndex(cells))
    sample = raw.sample(positions[0])
    if date_format or not _most(re.fullmatch(r"-?\d+([.,]\d+)?([eE]\+\d+)?", c) for c in sample):
        return parse_dates(_texts(cells), date_format, notes)
    return _from_numbers(cells, notes)


def _texts(cells: pd.Series) -> "pd.Series[str]":
    return (cells.map(as_text) if cells.dtype.kind == "f" else cells).astype(TEXT)


def _joined(raw: RawTable, positions: list[int], notes: list[Note]) -> "pd.Series[str]":
    """Several columns as one text."""
    columns = [_texts(raw.column(position)).str.strip() for position in positions]
    if parts := calendar_parts(raw, positions[0]):
        if not any(map(str.isalpha, raw.names[positions[0]])):
            taken = f"{abbreviate(positions)} as {abbreviate(list(parts))}"
            notes.append(Note("assumed", f"Took the unnamed columns {taken}."))
        return joined_parts(dict(zip(parts, columns, strict=True))).rename("the time")
    dates, clocks = columns
    if dates.str.fullmatch(r"\d{5,6}").all():
        dates = _texts(pd.Series(_from_numbers(dates, notes), dates.index))
    if clocks.str.isdigit().all():
        longest = clocks.str.len().max()
        width = 4 if longest <= 4 else 6 if longest <= 6 else 9
        digits = clocks.str.zfill(width).str.ljust(9, "0")
        clocks = digits.str.replace(r"(..)(..)(..)", r"\1:\2:\3.", n=1, regex=True)
    return (dates + " " + clocks).rename("the time")


def _packed_format(values: "pd.Series[float]") -> str | None:
    """The format of numbers such as 20240131, if that is what nearly all of them are."""
    some = values.iloc[:: len(values) // 200 + 1].map(as_text)
    length = int(some.str.len().median())
    if length not in _PACKED:
        return None
    times = to_times(some, _PACKED[length])
    share = ((times.year >= 1600) & (times.year <= 2200) & (some.str.len() == length)).mean()
    return _PACKED[length] if share >= (1 if length == 4 else 0.75) else None


def _from_numbers(cells: pd.Series, notes: list[Note]) -> pd.Index:
    """Packed dates, epoch times, a spreadsheet's days, or a plain counter."""
    values, name = cells, key(str(cells.name))
    if holds_text(cells):
        rounded = cells.str.fullmatch(r"\d[.,]\d{1,5}E\+\d\d")
        refuse_cells(
            cells, rounded, "a time that a spreadsheet has rounded.", "Use the original file."
        )
        values = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
    refuse_cells(cells, ~(values.abs() < _EPOCHS["ns"]), "which is not a time.", "Correct it.")
    fractional = values % 1 != 0
    if not fractional.any() and (form := _packed_format(values)):
        texts = _texts(values.astype("int64"))
        short = texts.str.len() != texts.str.len().median()
        refuse_cells(cells, short, f"which does not fit {form} like the others.", "Correct it.")
        return parse_dates(texts, form, notes)
    if values.abs().max() > 1e8:
        return _from_epoch(cells, values, notes)
    is_dated = is_date_name(name)
    if (periods := decimal_years(values) if fractional.any() else None) is not None:
        last = f"{as_text(cells.iloc[-1])} as {periods[-1]}"
        notes.append(Note("assumed", f"Read {cells.name} as years and their parts: {last}."))
        return periods
    if is_dated and not fractional.any() and values.min() > 100 and values.max() > 100_000:
        digits = _texts(values.astype("int64")).str.zfill(6 if values.max() < 1e6 else 8)
        return parse_dates(digits, None, notes)
    if values.between(*_SERIAL_DAYS).all() and (is_dated or fractional.any()):
        notes.append(
            Note("assumed", f"Read {cells.name} as a spreadsheet's count of days since 1899-12-30.")
        )
        days = pd.to_datetime(values, unit="D", origin="1899-12-30")
        return in_microseconds_if_exact(pd.DatetimeIndex(days).round("s"))
    unclear = fractional | (is_dated & (values >= _SERIAL_DAYS[0]))
    refuse_cells(
        cells,
        unclear,
        "which is no known kind of time.",
        Message(
            "Give ",
            Option("date_format", ...),
            " to say how it is spelled, or ",
            Option("time_column", ...),
            " to use another column.",
        ),
    )
    if name == "year" and values.between(1000, 9999).all():
        return parse_dates(_texts(values), "%Y", notes)
    return pd.Index(values.astype("int64"))


def _from_epoch(
    cells: pd.Series, values: "pd.Series[float]", notes: list[Note]
) -> pd.DatetimeIndex:
    sizes = values.abs()
    unit = next(unit for unit, limit in _EPOCHS.items() if sizes.max() < limit)
    small = sizes < sizes.max() / 500
    if small.any() and sizes[~small].min() > 100 * sizes[small].max() > 1e10:
        odd = min(small, ~small, key=np.sum)
        refuse_cells(
            cells, odd, "an epoch time in another unit than the rest.", "Write all in one unit."
        )
    if (values % 1 == 0).all():  # numpy keeps the unit, and so reaches past the year 2262
        times = pd.DatetimeIndex(values.to_numpy("int64").astype(f"datetime64[{unit}]"))
    else:
        times = pd.DatetimeIndex(pd.to_datetime(values, unit=unit)).round("us")
    notes.append(Note("assumed", f"Read {cells.name} as Unix time ({unit}), in UTC."))
    return in_microseconds_if_exact(times)
