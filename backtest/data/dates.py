"""The one reader of dates as text, in files and in frames. One spelling must fit a column."""

import re
import unicodedata
from functools import lru_cache
from typing import TypeAlias

import numpy as np
import pandas as pd

from backtest.data.cells import quote, refuse
from backtest.data.dtypes import TEXT, finest, to_times
from backtest.data.words import show_time
from backtest.errors import DataError, SettingsError, describe_error
from backtest.notes import Message, Note, Option

Dates: TypeAlias = pd.DatetimeIndex | pd.PeriodIndex

DATE_FORMAT_ADVICE = Message("Use strftime codes, as in ", Option("date_format", "%d/%m/%Y"), ".")
CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"
_ZONE = r" ?(?:Z|UTC|GMT|(?:UTC|GMT)?[-+]\d\d(?::?\d\d)?)"
_ZONE_NAME = r" [A-Z]{1,3}T"
_STAMP = re.compile(rf"(.*?)(?:(?:T|[ ,_]+)({CLOCK})({_ZONE}|{_ZONE_NAME})?)?", re.DOTALL)
_PACKED = re.compile(r"^(\d{8})[T ](\d\d)(\d\d)(\d\d)(?:(\d{3}|\d{6})|(?!\d))(?!\d)")
_COLON_FRACTION = re.compile(r"(?<=\d:\d\d:\d\d):(?=\d{3}\b)")
ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?")
_MONTHS = {
    "jan": "january janvier januar janner enero gennaio janeiro styczen",
    "feb": "february fevrier februari febrero febbraio fevereiro luty",
    "mar": "march mars marz mrz marzo marco maart mrt marzec",
    "apr": "april avril abril aprile kwiecien",
    "may": "may maio mayo maggio mei maj",
    "jun": "june juin junio giugno junho czerwiec",
    "jul": "july juillet julio luglio julho lipiec",
    "aug": "augustus aout agosto sierpien",
    "sep": "september septembre septiembre settembre setembro wrzesien",
    "oct": "october octobre oktober octubre ottobre outubro pazdziernik",
    "nov": "november novembre noviembre novembro listopad",
    "dec": "december decembre dezember diciembre dicembre dezembro grudzien",
}
_MONTH_OF = {
    name[:length]: month
    for month, names in _MONTHS.items()
    for name in names.split()
    for length in range(3, len(name) + 1)
}
_FILLER = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|st|nd|rd|th|of|de|[年月日]"
)
_SPELLINGS = {
    "D": "%Y %m %d|%m %d %Y|%d %m %Y|%m %d %y|%d %m %y|%y %m %d"
    "|%Y%m%d|%d%m%Y|%m%d%Y|%y%m%d|%d%m%y|%m%d%y"
    "|%b %d %Y|%d %b %Y|%Y %b %d|%b %d %y|%d %b %y",
    "M": "%Y %m|%m %Y|%Y m %m|%b %Y|%Y %b|%b %y",
    "Q": "%Y q %m|q %m %Y|%m q %Y",
}
_UNIT_OF = {form: unit for unit, forms in _SPELLINGS.items() for form in forms.split("|")}
_SHAPE = re.compile(r"\d{1,4}([-/.]) ?\d\d?\1 ?(\d\d?|\d{4})\.?|\d{4}[-/]\d\d?|\d\d?[-/]\d{4}")
_WORDY = re.compile(
    rf"(\d+ )?({'|'.join(_MONTHS)})( \d+){{1,2}}|\d{{4}} [qm] \d+|(\d q|q \d) \d{{4}}"
)


def _split(stamp: str) -> tuple[str, str, str]:
    """The date, the time of day and the offset from UTC."""
    spelled = _PACKED.sub(lambda found: "{} {}:{}:{}.{}".format(*found.groups("0")), stamp)
    parts = _STAMP.fullmatch(_COLON_FRACTION.sub(".", spelled))
    assert parts  # any text fits, as a date without a time of day
    return parts[1], parts[2] or "", parts[3] or ""


def _words(date: str) -> str:
    """A date's parts between single spaces, as in '3 mar 2020' for 'Tuesday, 3. März 2020'."""
    plain = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", date.casefold()))
    words = re.findall(r"\d+|[^\W\d_]+", plain)
    return " ".join(_MONTH_OF.get(word, word) for word in words if not _FILLER.fullmatch(word))


@lru_cache(maxsize=4096)
def is_date(cell: str) -> bool:
    """Whether a cell has the shape of a date. Plain numbers do not."""
    if not 5 < len(cell) < 60 or '"' in cell:
        return False
    date, clock, _ = _split(cell)
    if _SHAPE.fullmatch(date) or (clock and len(date) == 8 and date.isdigit()):
        return True
    words = _words(date)
    return bool(_WORDY.fullmatch(words) or ("年" in date and words[:4].isdigit()))


def parse_dates(cells: "pd.Series[str]", date_format: str | None, notes: list[Note]) -> Dates:
    """A column of text as datetimes, or as periods where it names no day."""
    cells = cells.str.strip()
    if date_format and re.search("%[HIXcTR]", date_format):
        return _as_told(cells, date_format)
    local, zones = (None if date_format else _iso(cells)) or _spelled(cells, date_format, notes)
    if (zones == "").all() or isinstance(local, pd.PeriodIndex):
        return local
    refuse(cells, zones == "", "with no offset from UTC, unlike other rows.", "Give it one.")
    if not all(re.fullmatch(_ZONE, zone) for zone in zones.unique()):
        notes.append(
            Note(
                "assumed", f"Kept the times as written, without the zone in {quote(cells.iloc[0])}."
            )
        )
        return local
    if local.is_normalized:
        notes.append(
            Note(
                "assumed",
                "Every time is a local midnight, so kept the dates without their time zone.",
            )
        )
        return local
    if (offsets := _offsets(zones)).asi8.any():
        notes.append(Note("repaired", "Converted the times to UTC."))
    return (local - offsets).tz_localize("UTC")


def _iso(cells: "pd.Series[str]") -> tuple[pd.DatetimeIndex, "pd.Series[str]"] | None:
    """Local times and offsets, by slicing, if all are ISO 8601 to one precision. This is quick."""
    if not (first := ISO.match(cells.iloc[0])):
        return None
    local, zones = cells.str[: first.end()], cells.str[first.end() :]
    if not all(re.fullmatch(f"({_ZONE})?", zone) for zone in zones.unique()):
        return None
    times = pd.to_datetime(local, format="ISO8601", errors="coerce", cache=False)
    is_whole = not times.hasnans and local.str.fullmatch(ISO.pattern).all()
    return (finest(pd.DatetimeIndex(times)), zones) if is_whole else None


def _spelled(
    cells: "pd.Series[str]", date_format: str | None, notes: list[Note]
) -> tuple[Dates, "pd.Series[str]"]:
    """Local times and offsets, in any spelling."""
    parts = pd.DataFrame(map(_split, cells.tolist()), index=cells.index, dtype=TEXT)
    dates, clocks, zones = (parts[i].rename(str(cells.name)) for i in range(3))
    days = _as_told(dates, date_format) if date_format else _days(dates, notes)
    return days if isinstance(days, pd.PeriodIndex) else days + _since_midnight(clocks), zones


def _as_told(cells: "pd.Series[str]", form: str) -> Dates:
    try:
        times = to_times(cells, form)
    except (ValueError, re.error) as error:
        raise SettingsError(
            Message(Option("date_format", form), f" cannot be used ({describe_error(error)})."),
            DATE_FORMAT_ADVICE,
        ) from error
    bad = cells.isin(["now", "today"]) | np.asarray(times.isna())
    refuse(
        cells,
        bad,
        f"which does not fit {form}.",
        Message("Correct it, or give another ", Option("date_format"), "."),
    )
    if re.search("%[djwuaAcxHIz]", form):
        return times
    return times.to_period("M" if re.search("%[mbB]", form) else "Y")


def _days(dates: "pd.Series[str]", notes: list[Note]) -> Dates:
    codes, distinct = pd.factorize(dates)
    words = pd.Series([_words(date) or "?" for date in distinct.tolist()], dtype=TEXT)
    readings = {form: _reading(words, form) for form in _UNIT_OF}
    unread = (np.asarray(days.isna())[codes] for days in readings.values())
    refuse(
        dates,
        min(unread, key=np.sum),
        "which is not a time like the others.",
        Message(
            "Correct it, or give ", Option("date_format", ...), " to say how the dates are spelled."
        ),
    )
    whole = {form: days for form, days in readings.items() if not days.hasnans}
    form = _settle(whole, distinct, notes)
    days = whole[form]
    if "%y" in form:
        notes.append(
            Note("assumed", f"The years have two digits; took the earliest as {days.min().year}.")
        )
    if _UNIT_OF[form] == "Q":
        return pd.PeriodIndex([f"{day.year}Q{day.month}" for day in days], freq="Q").take(codes)
    return (days.to_period("M") if _UNIT_OF[form] == "M" else days).take(codes)


def _reading(words: "pd.Series[str]", form: str) -> pd.DatetimeIndex:
    days = to_times(words, form).as_unit("us")
    fits = ~words.isin(["now", "today"]).to_numpy()
    if " " not in form:  # strptime would also take fewer digits
        fits &= (words.str.len() == (8 if "%Y" in form else 6)).to_numpy()
        fits &= form == "%Y%m%d" or (days.year >= 1600) & (days.year <= 2200)
    if _UNIT_OF[form] == "Q":
        fits &= days.month <= 4
    if "%y" in form:  # strptime would put 1950 in 2050
        is_recent = days.year < pd.Timestamp.now().year + 5
        days = pd.DatetimeIndex(days.where(is_recent, days - pd.DateOffset(years=100)))
    return pd.DatetimeIndex(days.where(fits))


def _settle(readings: dict[str, pd.DatetimeIndex], written: pd.Index, notes: list[Note]) -> str:
    """Choose among the spellings that fit every date: by order, and then by spacing."""
    readings = {
        form: days
        for form, days in readings.items()
        if days.is_monotonic_increasing or days.is_monotonic_decreasing
    } or readings
    if len(readings) > 1:  # hardly anyone writes a short year first
        readings.pop("%y %m %d", None)
    if "%y%m%d" in readings and len(written) > 2:  # unless it is packed, when most do
        spans = {form: days.max() - days.min() for form, days in readings.items()}
        readings = {f: days for f, days in readings.items() if spans[f] < 20 * min(spans.values())}
    (form, days), *others = readings.items()
    rivals = {other: rival for other, rival in others if not rival.equals(days)}
    if not rivals:
        return form
    gaps = {form: np.diff(days.sort_values().unique().asi8) for form, days in readings.items()}
    spread = {form: gap.max() / gap.min() for form, gap in gaps.items() if len(gap) > 3}
    ranked = sorted(spread, key=lambda form: spread[form])
    if len(ranked) > 1 and spread[ranked[0]] < 1.2 and spread[ranked[1]] > 20:
        notes.append(
            Note(
                "assumed",
                f"Day and month read either way round; took {_like(written[0], ranked[0])}, which "
                "spaces the rows evenly. Give ",
                Option("date_format", ...),
                " if that is wrong.",
            )
        )
        return ranked[0]
    other, rival = next(iter(rivals.items()))
    row = int(np.argmax(days != rival))
    raise DataError(
        f"The dates are ambiguous: {quote(written[row])} may be {show_time(days[row])} or "
        f"{show_time(rival[row])}, and every row reads both ways.",
        Message(
            "Give ",
            Option("date_format", _like(written[row], form)),
            " or ",
            Option("date_format", _like(written[row], other)),
            " to say which.",
        ),
    )


def _like(date: str, form: str) -> str:
    """A spelling with the punctuation of a date, as in %d/%m/%Y."""
    codes = iter(form.split())
    return re.sub(r"\d+", lambda digits: next(codes, digits[0]), date)


def _since_midnight(clocks: "pd.Series[str]") -> pd.TimedeltaIndex:
    codes, distinct = pd.factorize(clocks.replace("", "0:00"))
    parts = distinct.str.upper().str.extract(r"(\d+):(\d+):?([\d.,]*) ?(.M)?").fillna("")
    hour, minute = parts[0].astype(int), parts[1].astype(int)
    second = ("0" + parts[2].str.replace(",", ".")).astype(float)
    hour = hour.where((parts[3] == "") | (hour > 12), hour % 12 + 12 * (parts[3] == "PM"))
    seconds = 3600 * hour + 60 * minute + second
    bad = (seconds > 86_400) | (minute > 59) | (second > 60)
    refuse(clocks, bad.to_numpy()[codes], "which is not a time of day.", "Correct it.")
    return finest(pd.to_timedelta((seconds * 1e9).round().astype("int64").to_numpy())).take(codes)


def _offsets(zones: "pd.Series[str]") -> pd.TimedeltaIndex:
    codes, distinct = pd.factorize(zones)
    parts = distinct.str.extract(r"([-+])(\d\d):?(\d\d)?")
    minutes = 60 * parts[1].astype(float).fillna(0) + parts[2].astype(float).fillna(0)
    signed = minutes.where(parts[0] != "-", -minutes).to_numpy()
    return pd.to_timedelta(signed, unit="min").as_unit("us").take(codes)
