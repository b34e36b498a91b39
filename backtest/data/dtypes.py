"""The types in which the reader holds text and times, the same under pandas 2 and 3."""

from datetime import UTC, datetime
from typing import TypeVar

import numpy as np
import pandas as pd

TEXT = pd.StringDtype(na_value=np.nan)
"""What pandas 3 calls "str". Under that name pandas 2 would turn NaN into the text "nan"."""
TimesT = TypeVar("TimesT", pd.DatetimeIndex, pd.TimedeltaIndex)

# Nanoseconds since 1970 reach only from September 1677 to April 2262.
_NANOSECOND_YEARS = range(1678, 2262)
_OTHER_YEAR = r"(?:0\d{3}|1[0-6]\d\d|226[2-9]|22[7-9]\d|2[3-9]\d\d|[3-9]\d{3})"


def holds_text(cells: pd.Series) -> bool:
    return isinstance(cells.dtype, pd.StringDtype)


def for_user(cells: pd.Series) -> pd.Series:
    """Text without its padding, in the type that the user's pandas gives text. Others stay."""
    if not holds_text(cells):
        return cells
    return cells.str.strip().astype(str).where(cells.notna())


def finest(times: TimesT) -> TimesT:
    """Times in microseconds, the default of pandas 3, unless that would round them."""
    coarse = times.as_unit("us")
    return coarse if coarse.as_unit(times.unit).equals(times) else times


def to_times(texts: "pd.Series[str]", form: str) -> pd.DatetimeIndex:
    """Texts as times in any year, and as NaT where they do not fit the strftime codes."""
    has_zone = "%z" in form.lower()
    parsed = pd.to_datetime(texts, format=form, errors="coerce", utc=has_zone)
    times = finest(pd.DatetimeIndex(parsed))
    if not times.hasnans or times.unit == "ns":
        return times
    # pandas 2 parses to nanoseconds, so what lies beyond them is left to Python's slower parser.
    values = times.tz_localize(None).to_numpy(copy=True)
    may_be_distant = texts.str.contains(rf"(?:^|\D){_OTHER_YEAR}|{_OTHER_YEAR}(?:\D|$)")
    again = np.isnat(values) & may_be_distant.to_numpy()
    values[again] = [_distant_time(text, form) for text in texts[again].tolist()]
    return pd.DatetimeIndex(values, name=times.name).tz_localize(times.tz)


def _distant_time(text: str, form: str) -> datetime | None:
    """The time, in UTC if it has a zone, provided that it is in a year beyond nanoseconds."""
    try:
        time = datetime.strptime(text, form)
        if time.tzinfo:
            time = time.astimezone(UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        return None
    return None if time.year in _NANOSECOND_YEARS else time
