"""Times written as a year and its parts: in columns of their own, or after a decimal point."""

import re

import numpy as np
import pandas as pd

from backtest.io.cells import RawTable

# Numbers outside these are not taken for years.
FIRST_YEAR = 1600
LAST_YEAR = 2200

_SPELLINGS = {
    "year": "year yr yyyy jahr annee ano 年",
    "quarter": "quarter qtr quartal",
    "month": "month mo mon mm monat mois mes 月",
    "day": "day dy dd tag jour dia 日",
    "hour": "hour hr hh stunde heure hora",
    "minute": "minute",
}
_PART_OF = {name: part for part, names in _SPELLINGS.items() for name in names.split()}
# The Bureau of Labor Statistics has a column "period", with M01 for January or Q01 for a quarter.
_PERIOD_CODES = {"month": re.compile(r"M\d\d"), "quarter": re.compile(r"Q0?\d")}
_BOUNDS = {
    "year": (FIRST_YEAR, LAST_YEAR),
    "month": (1, 12),
    "day": (1, 31),
    "hour": (0, 24),
    "minute": (0, 59),
}
_WRITTEN_BEFORE = {"year": "", "quarter": "Q", "month": "-", "day": "-", "hour": " ", "minute": ":"}

# For months, quarters and years: how many there are in a year, and the power of ten that numbers
# them after the point, as in 1988.10 and 1988.4.
_FREQUENCIES = (("M", 12, 100), ("Q", 4, 10), ("Y", 1, 1))
# A fraction of a year that is rounded to two decimals is off by less than this share of a month.
_ROUNDING_IN_PERIODS = 0.1
# A reading holds if this share of at least so many steps leads to the very next period.
_SHARE_OF_SINGLE_STEPS = 0.9
_FEWEST_STEPS = 3


def is_year_name(name_key: str) -> bool:
    return _PART_OF.get(name_key) == "year"


def calendar_parts(raw: RawTable, year: int) -> dict[str, int]:
    """Return the position of the year and of each finer part; nothing, unless `year` has years."""
    is_named = any(map(str.isalpha, "".join(raw.names[year : year + 2])))
    if not is_named:
        return _unnamed_parts(raw, year)
    if not is_year_name(raw.keys[year]):
        return {}
    named = {_part_in(raw, position): position for position in reversed(raw.positions)}
    finer_parts = ["month", "day", "hour", "minute"] if "month" in named else ["quarter"]
    parts = {"year": year}
    for part in finer_parts:
        if part not in named:
            break
        parts[part] = named[part]
    return parts


def hour_column(raw: RawTable, dates: int) -> int | None:
    """Return the column that numbers the hours within each of some dates, if those repeat."""
    for position in raw.converted:
        if _PART_OF.get(raw.keys[position]) != "hour":
            continue
        hours = raw.cells[position]
        are_hours = (hours.between(*_BOUNDS["hour"]) & (hours % 1 == 0)).all()
        are_days = not any(":" in cell for cell in raw.sample(dates))
        if are_hours and are_days and (hours.groupby(raw.cells[dates]).nunique() > 1).any():
            return position
    return None


def _part_in(raw: RawTable, position: int) -> str | None:
    """Return the part of a date that a column holds, if its name and its cells agree on one."""
    name = raw.keys[position]
    if name == "period":
        for part, code in _PERIOD_CODES.items():
            if all(map(code.fullmatch, raw.sample(position))):
                return part
    if name not in _PART_OF:
        return None
    has_fractions = any(re.search(r"\d[.,]\d", cell) for cell in raw.sample(position))
    return None if has_fractions else _PART_OF[name]  # MO and DD are tickers too


def _unnamed_parts(raw: RawTable, year: int) -> dict[str, int]:
    """Return the columns from the year on, for as long as the times repeat and the values fit."""
    parts: dict[str, int] = {}
    for position, (part, bounds) in enumerate(_BOUNDS.items(), start=year):
        if parts and not raw.cells.duplicated(list(parts.values())).any():
            break
        if position not in raw.positions[:-1] or raw.cells[position].dtype.kind == "M":
            break
        if not all(cell.isdecimal() for cell in raw.sample(position)):
            break
        values = pd.to_numeric(raw.cells[position], errors="coerce")
        if not values.between(*bounds).all():
            break
        parts[part] = position
    if len(parts) == 2 and pd.to_numeric(raw.cells[parts["month"]]).max() == 4:
        parts["quarter"] = parts.pop("month")
    return parts if len(parts) > 1 else {}


def joined_parts(parts: dict[str, "pd.Series[str]"]) -> "pd.Series[str]":
    """Return the parts as one text, such as 1988Q1 or 1988-1-31 9:05."""
    texts = []
    for part, cells in parts.items():
        bare = cells.str.replace(r"^[QqM](\d)", r"\1", regex=True)
        texts.append(_WRITTEN_BEFORE[part] + (bare.str.zfill(2) if part == "minute" else bare))
    joined = sum(texts[1:], texts[0])
    return joined + ":00" if list(parts)[-1] == "hour" else joined


def decimal_years(values: "pd.Series[float]") -> pd.PeriodIndex | None:
    """Return months, quarters or years, if some reading makes nearly every row follow the last.

    October 1988 may be 1988.10, 1988.75 or 1988.79, and its quarter 1988.4, 1988.75 or 1988.875:
    by its number, by its start or by its middle.
    """
    if not values.between(FIRST_YEAR, LAST_YEAR).all():
        return None
    years, fractions = np.divmod(values.to_numpy(float), 1)
    for frequency, per_year, scale in _FREQUENCIES:
        by_number = (fractions * scale - 1, 1e-6)
        by_start = (fractions * per_year, _ROUNDING_IN_PERIODS)
        by_middle = (fractions * per_year - 0.5, _ROUNDING_IN_PERIODS)
        for elapsed, tolerance in (by_number, by_start, by_middle):
            whole = np.round(elapsed)
            fits = (np.abs(elapsed - whole) < tolerance) & (whole >= 0) & (whole < per_year)
            ordinals = ((years - 1970) * per_year + whole).astype("int64")
            steps = np.diff(np.unique(ordinals))
            if not fits.all() or len(steps) < _FEWEST_STEPS:
                continue
            if (steps == 1).mean() > _SHARE_OF_SINGLE_STEPS:
                return pd.PeriodIndex.from_ordinals(ordinals, freq=frequency)
    return None
