"""Times written as a year and its parts: in columns of their own, or after a decimal point."""

import numpy as np
import pandas as pd

from backtest.io.cells import RawTable
from backtest.io.parse.names import key

_SPELLINGS = {
    "year": "year yr yyyy jahr annee ano 年",
    "quarter": "quarter qtr quartal",
    "month": "month mo mon mm monat mois mes 月",
    "day": "day dy dd tag jour dia 日",
    "hour": "hour hr hh stunde heure hora",
    "minute": "minute",
}
_PART_OF = {name: part for part, names in _SPELLINGS.items() for name in names.split()}
_RANGES = {"month": (1, 12), "day": (1, 31), "hour": (0, 24), "minute": (0, 59)}
_JOINTS = {"year": "", "quarter": "Q", "month": "-", "day": "-", "hour": " ", "minute": ":"}
_YEARS = (1600, 2200)


def calendar_parts(raw: RawTable, year: int) -> dict[str, int]:
    """The position of the year and of each finer part; none, unless `year` holds years."""
    if not any(map(str.isalpha, "".join(raw.names[year : year + 2]))):
        return _unnamed_parts(raw, year)
    if _PART_OF.get(key(raw.names[year])) != "year":
        return {}
    named = {_PART_OF.get(key(raw.names[position])): position for position in raw.positions}
    parts = {"year": year}
    for part in _RANGES if "month" in named else ["quarter"]:
        if part not in named:
            break
        parts[part] = named[part]
    return parts


def _unnamed_parts(raw: RawTable, year: int) -> dict[str, int]:
    """The columns after the year, for as long as the times repeat and the values fit."""
    parts: dict[str, int] = {}
    for position, (part, bounds) in enumerate({"year": _YEARS, **_RANGES}.items(), year):
        if parts and not raw.cells.duplicated(list(parts.values())).any():
            break
        if position not in raw.positions[:-1] or raw.cells[position].dtype.kind == "M":
            break
        values = pd.to_numeric(raw.cells[position], errors="coerce")
        if not (values.between(*bounds) & (values % 1 == 0)).all():
            break
        parts[part] = position
    if len(parts) == 2 and pd.to_numeric(raw.cells[parts["month"]]).max() == 4:
        parts["quarter"] = parts.pop("month")
    return parts if len(parts) > 1 else {}


def joined_parts(parts: dict[str, "pd.Series[str]"]) -> "pd.Series[str]":
    """The parts as one text, such as 1988Q1 or 1988-1-31 9:05."""
    texts = [
        _JOINTS[part] + cells.str.lstrip("Qq").str.zfill(2 if part == "minute" else 1)
        for part, cells in parts.items()
    ]
    return sum(texts[1:], texts[0]) + (":00" if list(parts)[-1] == "hour" else "")


def decimal_years(values: "pd.Series[float]") -> pd.PeriodIndex | None:
    """Months, quarters or years, if one way of writing them makes nearly every row follow the last.

    October 1988 may be 1988.10, 1988.75 or 1988.79, and its quarter 1988.4, 1988.75 or 1988.875.
    """
    if len(values) < 4 or not values.between(*_YEARS).all():
        return None
    years, rest = np.divmod(values.to_numpy(float), 1)
    for frequency, n, scale in (("M", 12, 100), ("Q", 4, 10), ("Y", 1, 1)):
        numbered, starts, middles = rest * scale - 1, rest * n, rest * n - 0.5
        for parts, slack in ((numbered, 1e-6), (starts, 0.1), (middles, 0.1)):
            whole = np.round(parts)
            ordinals = ((years - 1970) * n + whole).astype("int64")
            fits = (np.abs(parts - whole) < slack) & (whole >= 0) & (whole < n)
            steps = np.diff(np.unique(ordinals))
            if fits.all() and len(steps) > 2 and (steps == 1).mean() > 0.9:
                return pd.PeriodIndex.from_ordinals(ordinals, freq=frequency)
    return None
