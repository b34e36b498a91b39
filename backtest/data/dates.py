"""The one reader of dates as text, in files and in frames. One spelling must fit a whole column.

A cell is split into a *date*, a *clock* (the time of day) and a *zone* (an offset from UTC, or a
name such as EST). The date is reduced to its *words*, as "3 mar 2020" for "Tuesday, 3. März 2020".
A *form* is a way to spell those words in strftime codes, such as "%d %b %Y". Every known form is
tried, and the dates that one gives are its *reading*.

Functions that take `notes` add to that list what they assumed or repaired. `refuse_cells` raises a
DataError if any cell is flagged.
"""

import calendar
import re
import unicodedata
from functools import cache, lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from backtest.data.cells import quote, refuse_cells
from backtest.data.dtypes import TEXT, in_microseconds_if_exact, to_times
from backtest.data.words import show_time
from backtest.errors import DataError, SettingsError, describe_error
from backtest.notes import Message, Note, Option

Dates: TypeAlias = pd.DatetimeIndex | pd.PeriodIndex
Texts: TypeAlias = "pd.Series[str]"
Readings: TypeAlias = dict[str, pd.DatetimeIndex]
"""For each form, the distinct dates of a column as that form reads them."""

DATE_FORMAT_ADVICE = Message("Use strftime codes, as in ", Option("date_format", "%d/%m/%Y"), ".")

# 2024-01-31, or 2024-01-31T09:30 with or without seconds
ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?")
# 9:30, 09:30:15.25 or 9:30 PM
CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"
SPAN_DASH = " - "
# Z, UTC, +01:00 or GMT-0500
_OFFSET = r" ?(?:Z|UTC|GMT|(?:UTC|GMT)?[-+]\d\d(?::?\d\d)?)"
# EST, CEST or US/Eastern. Times with such a name are kept as they are written.
_ZONE_NAME = r" [A-Z]{1,3}T| [A-Z][A-Za-z]+(?:/[A-Za-z_-]+)+"
# No place is further from UTC. "14:00-15:00" is an hour's span, and no offset.
_LARGEST_OFFSET = np.timedelta64(14, "h")
# The commonest shape of a time that is not ISO: 1/31/2024 9:30
_DATE_SPACE_CLOCK = r"[\d./-]+ \d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
_PLAIN_NUMBER = re.compile(r"-?\d*[.,]?\d*")
_DATE_CLOCK_ZONE = re.compile(
    rf"(.*?)(?:(?:T|[ ,_]+)({CLOCK})({_OFFSET}|{_ZONE_NAME})?)?", re.DOTALL
)
# 20240131T093015, with or without milliseconds or microseconds
_PACKED_CLOCK = re.compile(r"^(\d{8})[T ](\d\d)(\d\d)(\d\d)(?:(\d{3}|\d{6})|(?!\d))(?!\d)")
# The last colon of 09:30:15:250
_COLON_BEFORE_MILLISECONDS = re.compile(r"(?<=\d:\d\d:\d\d):(?=\d{3}\b)")
_ACCENTS = r"[\u0300-\u036f]"
# Weekdays, and the small words of "3rd of March", "3 de marzo" and "2020年3月3日"
_FILLER = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|st|nd|rd|th|of|de|[年月日]"
)
# pandas reads these as the present moment, whatever the format.
_WORDS_FOR_NOW = ["now", "today"]

# The strftime codes that imply a time of day; a day or less; and a month.
_CLOCK_CODES = "%[HIXcTR]"
_DAY_CODES = "%[djwuaAcxHIz]"
_MONTH_CODES = "%[mbB]"

# The languages whose month names are read.
_LANGUAGES = ("en", "de", "de_AT", "fr", "es", "it", "pt", "nl", "pl", "sv", "da", "tr", "ru")
# Two letters would not tell March from May, or June from July.
_SHORTEST_MONTH_ABBREVIATION = 3


def _by_abbreviation(names: list[tuple[int, str]]) -> dict[str, str]:
    """Map each start of a month's name to what %b reads, unless two months start so."""
    months: dict[str, set[int]] = {}
    for month, name in names:
        for length in range(_SHORTEST_MONTH_ABBREVIATION, len(name) + 1):
            months.setdefault(name[:length], set()).add(month)
    return {
        start: calendar.month_abbr[min(found)].lower()
        for start, found in months.items()
        if len(found) == 1
    }


# In English, unless the program has set another locale.
_ENGLISH_MONTHS = _by_abbreviation([(n, calendar.month_name[n].lower()) for n in range(1, 13)])


@cache
def _all_months() -> dict[str, str]:
    """Return the months in `_LANGUAGES`. They take a while to load, and most files need none."""
    from babel.dates import get_month_names

    names = [(3, "mrz")]  # German spreadsheets' own abbreviation
    for language in _LANGUAGES:
        for width, context in (
            ("wide", "format"),
            ("wide", "stand-alone"),
            ("abbreviated", "format"),
        ):
            months = get_month_names(width, context, language)  # type: ignore[arg-type]
            names += [(month, _plain(name).rstrip(".")) for month, name in months.items()]
    return _by_abbreviation(names)


# If several forms give the same dates, the earliest in these lists is taken.
_NUMERIC_DAY_FORMS = ("%Y %m %d", "%m %d %Y", "%d %m %Y", "%m %d %y", "%d %m %y", "%y %m %d")
_PACKED_DAY_FORMS = ("%Y%m%d", "%d%m%Y", "%m%d%Y", "%y%m%d", "%d%m%y", "%m%d%y")
_WORDED_DAY_FORMS = ("%b %d %Y", "%d %b %Y", "%Y %b %d", "%b %d %y", "%d %b %y")
_MONTH_FORMS = ("%Y %m", "%m %Y", "%Y m %m", "%b %Y", "%Y %b", "%b %y")
# strftime has no code for a quarter, so its number is read as if it were a month's.
_QUARTER_FORMS = ("%Y q %m", "q %m %Y", "%m q %Y")
_FORMS = (
    *_NUMERIC_DAY_FORMS,
    *_PACKED_DAY_FORMS,
    *_WORDED_DAY_FORMS,
    *_MONTH_FORMS,
    *_QUARTER_FORMS,
)

_NUMERIC_DATE = re.compile(
    r"\d{1,4}([-/.]) ?\d\d?\1 ?(\d\d?|\d{4})\.?"  # 2024-01-31 or 31. 1. 2024.
    r"|\d{4}[-/]\d\d?"  # 2024-01
    r"|\d\d?[-/]\d{4}"  # 1/2024
)
_QUARTER_OR_MONTH = re.compile(r"\d{4} [qm] \d+|(\d q|q \d) \d{4}")  # 2024 q 1 or q 1 2024
# 31 jan 2024, jan 31 2024, jan 2024, 2024 jan or 2024 jan 31, with any word for the month
_WORDED_DATE = re.compile(
    r"(?:\d\d? )?([^\W\d]{3,})(?: \d\d?)? (?:\d\d|\d{4})|\d{4} ([^\W\d]{3,})(?: \d\d?)?"
)

# The shortest dates, such as 2024Q1 and 1/1/24, have six characters. The upper limit leaves room
# for a weekday, a clock and a zone, and spares the search through long prose.
_MIN_DATE_LENGTH = 6
_MAX_DATE_LENGTH = 59
# Packed digits that do not start with the year must give a year in this range. Otherwise 20120101
# could also be 20 December of the year 101.
_FIRST_PACKED_YEAR = 1600
_LAST_PACKED_YEAR = 2200
# A two-digit year that would be this many years ahead or more is taken as last century's. The
# margin is for dates that are rightly in the future, such as those of a forecast.
_YEARS_AHEAD_FOR_LAST_CENTURY = 5

# A series that seems to jump a century is mended only if that leaves no gap of this many days.
_LONGEST_GAP_OVER_A_CENTURY = 3660

# This many dates all fall on weekdays by chance less than once in a hundred: (5 / 7) ** 14.
_MIN_DATES_TO_JUDGE_WEEKDAYS = 14
_SATURDAY = 5
# A reading's unevenness is its longest step over its shortest. Month starts have at most 31 / 28.
# With day and month swapped they run from 1 to 12 January and then jump a year, which gives over
# 300. A reading wins only if it is below the first limit and all the others are above the second.
_EVEN_BELOW = 1.2
_UNEVEN_ABOVE = 20
# Fewer steps than this may be even by chance.
_MIN_STEPS_TO_JUDGE_EVENNESS = 4

_SECONDS_PER_DAY = 86_400


class _LocalTimes(NamedTuple):
    """A column's times as they were written, and the zone that was written after each, or ""."""

    times: Dates
    zones: "Texts | None"
    """None if no time has a zone."""


@lru_cache(maxsize=4096)
def is_date(cell: str) -> bool:
    """Return whether a cell has the shape of a date. Plain numbers, such as 20240131, do not."""
    if not _MIN_DATE_LENGTH <= len(cell) <= _MAX_DATE_LENGTH or '"' in cell:
        return False
    if ISO.fullmatch(cell):
        return True
    if _PLAIN_NUMBER.fullmatch(cell) or not any(map(str.isdigit, cell)):
        return False
    date, clock, _ = _split_date_clock_zone(cell)
    if _NUMERIC_DATE.fullmatch(date):
        return True
    if clock and len(date) == len("yyyymmdd") and date.isdigit():
        return True
    words = " ".join(_words(date))
    if _QUARTER_OR_MONTH.fullmatch(words):
        return True
    worded = _WORDED_DATE.fullmatch(words)
    if worded:
        return _month_of(worded[1] or worded[2]) is not None
    return "年" in date and words[:4].isdigit()  # the sign for "year" in Chinese and Japanese


def is_span(cell: str) -> bool:
    """Return whether a cell has two dates or times with a dash between them."""
    start, dash, end = cell.partition(SPAN_DASH)
    return bool(dash) and is_date(start) and is_date(end)


def parse_dates(cells: Texts, date_format: str | None, notes: list[Note]) -> Dates:
    """Return a column of text as datetimes, or as periods if it names no day.

    `date_format` has the user's strftime codes, with or without the time of day. If it is None, the
    spelling is worked out. Times with offsets come back in UTC. They come back as written, with no
    zone, if all are local midnights or some zone is only a name, unless the user's codes read the
    zone. A cell that cannot be read is refused, and never becomes NaT.
    """
    cells = cells.str.strip()
    if date_format and re.search(_CLOCK_CODES, date_format):
        return _parse_with_format(cells, date_format)
    local = None if date_format else _parse_iso(cells)
    if local is None:
        local = _parse_in_parts(cells, date_format, notes)
    if local.zones is None or isinstance(local.times, pd.PeriodIndex):
        return local.times
    return _apply_zones(cells, local.times, local.zones, notes)


def _parse_iso(cells: Texts) -> _LocalTimes | None:
    """Parse cells that are all ISO 8601, to one precision; return None if they are not.

    This is the quick way: it cuts every cell at the same place, and searches none for its parts.
    None is no error: the caller then takes the slow way.
    """
    first = ISO.match(cells.iloc[0])
    if not first:
        return None
    lengths = cells.str.len()
    if lengths.min() < first.end():
        return None
    local_texts = cells
    zones = None
    if lengths.max() > first.end():
        local_texts = cells.str[: first.end()]
        zones = cells.str[first.end() :]
        if not all(re.fullmatch(f"({_OFFSET})?", zone) for zone in zones.unique()):
            return None

    # Dates recur in a panel, and then each is parsed once. Times of day seldom do.
    codes = None
    if first.end() == len("yyyy-mm-dd"):
        codes, distinct = pd.factorize(local_texts)
        local_texts = pd.Series(distinct)
    times = pd.to_datetime(local_texts, format=_iso_format(first[0]), errors="coerce", cache=False)
    if times.hasnans:
        return None
    index = in_microseconds_if_exact(pd.DatetimeIndex(times))
    return _LocalTimes(index if codes is None else index.take(codes), zones)


def _iso_format(example: str) -> str:
    """Return the strftime codes of one ISO time: '%Y-%m-%dT%H:%M' for '2024-01-31T09:30'."""
    codes = iter(("%Y", "%m", "%d", "%H", "%M", "%S", "%f"))
    return re.sub(r"\d+", lambda _: next(codes), example)


def _parse_in_parts(cells: Texts, date_format: str | None, notes: list[Note]) -> _LocalTimes:
    """Parse cells in any spelling, their dates and clocks apart. `date_format` is for the dates."""
    codes, distinct = pd.factorize(cells)
    texts = distinct.tolist()
    if distinct.str.fullmatch(_DATE_SPACE_CLOCK).all():
        parts = [[*text.split(" "), ""] for text in texts]
    else:
        parts = [list(_split_date_clock_zone(text)) for text in texts]
    table = pd.DataFrame(parts, dtype=TEXT).take(codes).set_axis(cells.index)
    # Errors quote the column's name.
    dates, clocks, zones = (table[part].rename(str(cells.name)) for part in range(3))
    days = _parse_with_format(dates, date_format) if date_format else _infer_days(dates, notes)
    if isinstance(days, pd.PeriodIndex) or (clocks == "").all():
        return _LocalTimes(days, None)
    return _LocalTimes(days + _parse_clocks(clocks), zones if (zones != "").any() else None)


def _split_date_clock_zone(cell: str) -> tuple[str, ...]:
    """Return the date, the clock and the zone of a cell, with "" for a part that it lacks."""
    cell = _PACKED_CLOCK.sub(_unpack_clock, cell)
    cell = _COLON_BEFORE_MILLISECONDS.sub(".", cell)
    parts = _DATE_CLOCK_ZONE.fullmatch(cell)
    assert parts  # any text fits, as a date without a time of day
    return parts.groups(default="")


def _unpack_clock(packed: re.Match[str]) -> str:
    """Rewrite 20240131T093015 as 20240131 09:30:15.0."""
    date, hour, minute, second, fraction = packed.groups(default="0")
    return f"{date} {hour}:{minute}:{second}.{fraction}"


def _plain(text: str) -> str:
    """Return text in small letters and without accents."""
    return re.sub(_ACCENTS, "", unicodedata.normalize("NFKD", text.casefold()))


def _words(date: str) -> list[str]:
    """Return a date's runs of digits and runs of letters, without weekdays and small words."""
    runs = re.findall(r"\d+|[^\W\d_]+", _plain(date))
    return [run for run in runs if not _FILLER.fullmatch(run)]


def _month_of(word: str) -> str | None:
    """Return the month that a word names or abbreviates, as %b reads it."""
    if word.isdigit() or len(word) < _SHORTEST_MONTH_ABBREVIATION:
        return None
    return _ENGLISH_MONTHS.get(word) or _all_months().get(word)


def month_number(name: str) -> int | None:
    """Return the month that a name such as "Jan", "Sept." or "März" stands for, from 1."""
    month = _month_of(_plain(name).rstrip("."))
    return None if month is None else list(calendar.month_abbr).index(month.title())


def _date_words(date: str) -> str:
    """Return a date's parts between single spaces, as in '3 mar 2020' for 'Tue, 3. März 2020'."""
    return " ".join(_month_of(word) or word for word in _words(date))


def _parse_with_format(cells: Texts, date_format: str) -> Dates:
    """Parse cells by the user's strftime codes. Codes that name no day give months or years."""
    try:
        times = to_times(cells, date_format)
    except (ValueError, re.error) as error:
        raise SettingsError(
            Message(
                Option("date_format", date_format), f" cannot be used ({describe_error(error)})."
            ),
            DATE_FORMAT_ADVICE,
        ) from error
    refuse_cells(
        cells,
        cells.isin(_WORDS_FOR_NOW) | np.asarray(times.isna()),
        f"which does not fit {date_format}.",
        Message("Correct it, or give another ", Option("date_format"), "."),
    )
    if re.search(_DAY_CODES, date_format):
        return times
    if re.search(_MONTH_CODES, date_format):
        return times.to_period("M")
    return times.to_period("Y")


def _infer_days(dates: Texts, notes: list[Note]) -> Dates:
    """Find the one form that fits all the dates, and return them as days, months or quarters."""
    codes, distinct = pd.factorize(dates)
    # "?" stands in for a date that has no words, and fits no form.
    words = pd.Series([_date_words(date) or "?" for date in distinct.tolist()], dtype=TEXT)
    # A form that cannot read the first date cannot read them all, and is tried only to lay blame.
    forms = [form for form in _FORMS if _has_shape_of(form, words.iloc[0])]
    readings = {form: _read_as(words, form) for form in forms}
    if all(days.hasnans for days in readings.values()):
        readings = {form: _read_as(words, form) for form in _FORMS}

    # If no form fits every row, blame the rows that the best one cannot read.
    unread_by_form = (np.asarray(days.isna())[codes] for days in readings.values())
    refuse_cells(
        dates,
        min(unread_by_form, key=np.sum),
        "which is not a time like the others.",
        Message(
            "Correct it, or give ", Option("date_format", ...), " to say how the dates are spelled."
        ),
    )
    full_readings = {form: days for form, days in readings.items() if not days.hasnans}
    form = _choose_form(full_readings, distinct, notes)
    days = full_readings[form]
    if form == "%b %y" and not _is_in_order(days) and _unevenness(days) > _UNEVEN_ABOVE:
        raise DataError(
            f"In dates such as {quote(distinct[0])} the number may be a year or a day, and as "
            "years they are out of order.",
            Message("Write the years in full, or give ", Option("date_format", ...), "."),
        )
    if "%y" in form:
        text = f"The years have two digits; took the earliest as {days.min().year}."
        notes.append(Note("assumed", text))

    if form == "%Y %m" and len(days) > 1 and (days.month == (days.year + 1) % 100).all():
        raise DataError(
            f"Times such as {quote(distinct[0])} may be months, but look like fiscal years.",
            Message("Write each as one year, or give ", Option("date_format", ...), "."),
        )
    if form in _QUARTER_FORMS or _counts_quarters(form, days, notes):
        return pd.PeriodIndex([f"{day.year}Q{day.month}" for day in days], freq="Q").take(codes)
    if form in _MONTH_FORMS:
        return days.to_period("M").take(codes)
    return days.take(codes)


def _counts_quarters(form: str, days: pd.DatetimeIndex, notes: list[Note]) -> bool:
    """Return whether "months" such as 2020-3 only ever run from 1 to 4, year after year."""
    if form not in ("%Y %m", "%m %Y") or set(days.month) != {1, 2, 3, 4}:
        return False
    if days.year.nunique() < 2:
        return False
    text = "Each year's periods run from 1 to 4, so took them as quarters. Give "
    notes.append(Note("assumed", text, Option("date_format", ...), " if they are months."))
    return True


def _has_shape_of(form: str, words: str) -> bool:
    """Return whether a form has as many parts as a date's words, and letters in the same places."""
    has_letters = [part in ("%b", "m", "q") for part in form.split()]
    return has_letters == [not word.isdigit() for word in words.split()]


def _read_as(words: Texts, form: str) -> pd.DatetimeIndex:
    """Return the reading of the dates' words in one form, with NaT for each that does not fit."""
    days = to_times(words, form).as_unit("us")
    fits = ~words.isin(_WORDS_FOR_NOW).to_numpy()
    if form in _PACKED_DAY_FORMS:
        n_digits = len("yyyymmdd") if "%Y" in form else len("yymmdd")
        fits &= (words.str.len() == n_digits).to_numpy()  # strptime would also take fewer
        if form != "%Y%m%d":
            fits &= (days.year >= _FIRST_PACKED_YEAR) & (days.year <= _LAST_PACKED_YEAR)
    if form in _QUARTER_FORMS:
        fits &= days.month <= 4
    if "%y" in form:  # strptime would put 1950 in 2050
        is_plausible = days.year < pd.Timestamp.now().year + _YEARS_AHEAD_FOR_LAST_CENTURY
        days = pd.DatetimeIndex(days.where(is_plausible, days - pd.DateOffset(years=100)))
        if not days.hasnans:
            days = _over_a_century(days)
    return pd.DatetimeIndex(days.where(fits))


def _over_a_century(days: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Move early dates back a century if that puts all in order, as for years from 26 to 20."""
    if _is_in_order(days):
        return days
    for latest in (days[-1], days[0]):
        moved = pd.DatetimeIndex(days.where(days <= latest, days - pd.DateOffset(years=100)))
        longest_gap = np.abs(np.diff(moved.to_numpy())).max()
        if _is_in_order(moved) and longest_gap < np.timedelta64(_LONGEST_GAP_OVER_A_CENTURY, "D"):
            return moved
    return days


def _is_in_order(days: pd.DatetimeIndex) -> bool:
    """Return whether dates run oldest first or newest first."""
    return days.is_monotonic_increasing or days.is_monotonic_decreasing


def _choose_form(readings: Readings, written: pd.Index, notes: list[Note]) -> str:
    """Choose among forms that each fit every date, or refuse the dates as ambiguous.

    Each kind of evidence in turn rules readings out, until the rest agree. `written` has the
    distinct dates as text, in the order that each reading has them.
    """
    if not _rivals(readings):
        return next(iter(readings))
    evidence = {
        "keeps the rows in order": _readings_in_order,
        "puts every row on a weekday": _readings_on_weekdays,
        "spaces the rows evenly": _reading_with_even_steps,
    }
    for reason, narrow in evidence.items():
        readings = narrow(readings) or readings
        if not _rivals(readings):
            form = next(iter(readings))
            taken = _punctuate(form, written[0])
            text = f"The dates read in more than one way; took {taken}, which {reason}. Give "
            notes.append(Note("assumed", text, Option("date_format", ...), " if that is wrong."))
            return form
    raise _ambiguous_dates_error(readings, written, next(iter(readings)), _rivals(readings)[0])


def _rivals(readings: Readings) -> list[str]:
    """Return the forms whose dates differ from those of the first."""
    first = next(iter(readings.values()))
    return [form for form, days in readings.items() if not days.equals(first)]


def _readings_in_order(readings: Readings) -> Readings:
    return {form: days for form, days in readings.items() if _is_in_order(days)}


def _readings_on_weekdays(readings: Readings) -> Readings:
    return {
        form: days
        for form, days in readings.items()
        if len(days) >= _MIN_DATES_TO_JUDGE_WEEKDAYS and days.day_of_week.max() < _SATURDAY
    }


def _reading_with_even_steps(readings: Readings) -> Readings:
    """Return the reading that spaces the dates evenly, if all others clearly do not."""
    unevenness = {form: _unevenness(days) for form, days in readings.items()}
    best, second_best = sorted(unevenness, key=lambda form: unevenness[form])[:2]
    has_enough_steps = len(readings[best]) > _MIN_STEPS_TO_JUDGE_EVENNESS
    if (
        has_enough_steps
        and unevenness[best] < _EVEN_BELOW < _UNEVEN_ABOVE < unevenness[second_best]
    ):
        return {best: readings[best]}
    return {}


def _unevenness(days: pd.DatetimeIndex) -> float:
    """Return the longest step between the sorted dates over the shortest."""
    steps = np.diff(np.unique(days.asi8))
    return float(steps.max() / steps.min()) if len(steps) else 1.0


def _ambiguous_dates_error(
    readings: Readings, written: pd.Index, form: str, rival_form: str
) -> DataError:
    """Return the error that shows the first date on which two forms disagree."""
    days = readings[form]
    rival_days = readings[rival_form]
    row = int(np.argmax(days != rival_days))
    return DataError(
        f"The dates are ambiguous: {quote(written[row])} may be {show_time(days[row])} or "
        f"{show_time(rival_days[row])}, and every row reads both ways.",
        Message(
            "Give ",
            Option("date_format", _punctuate(form, written[row])),
            " or ",
            Option("date_format", _punctuate(rival_form, written[row])),
            " to say which.",
        ),
    )


def _punctuate(form: str, date: str) -> str:
    """Return a form with the punctuation of a date: '%d/%m/%Y' for '%d %m %Y' and '1/2/2024'."""
    codes = iter(form.split())
    # Each run of digits gives way to the next code, and stays as it is once the codes run out.
    return re.sub(r"\d+", lambda digits: next(codes, digits[0]), date)


def _parse_clocks(clocks: Texts) -> pd.TimedeltaIndex:
    """Return times of day, such as '9:30 PM', as the time since midnight. "" is midnight."""
    codes, distinct = pd.factorize(clocks.replace("", "0:00"))
    pattern = r"(?P<hour>\d+):(?P<minute>\d+):?(?P<second>[\d.,]*) ?(?P<am_pm>.M)?"
    parts = distinct.str.upper().str.extract(pattern).fillna("")
    hour = parts["hour"].astype(int)
    minute = parts["minute"].astype(int)
    second = ("0" + parts["second"].str.replace(",", ".")).astype(float)  # so "" is 0

    is_24_hour = (parts["am_pm"] == "") | (hour > 12)
    hours_for_pm = np.where(parts["am_pm"] == "PM", 12, 0)
    hour = hour.where(is_24_hour, hour % 12 + hours_for_pm)
    seconds = 3600 * hour + 60 * minute + second

    # 24:00 is allowed, and so is the 60 of a leap second.
    is_impossible = (seconds > _SECONDS_PER_DAY) | (minute > 59) | (second > 60)
    refuse_cells(
        clocks, is_impossible.to_numpy()[codes], "which is not a time of day.", "Correct it."
    )
    nanoseconds = (seconds * 1e9).round().astype("int64").to_numpy()
    return in_microseconds_if_exact(pd.to_timedelta(nanoseconds)).take(codes)


def _apply_zones(
    cells: Texts, local: pd.DatetimeIndex, zones: Texts, notes: list[Note]
) -> pd.DatetimeIndex:
    """Return local times in UTC, by the zone of each. Refuse a cell that has no zone.

    They stay as they are, without a zone, if some zone is only a name, or if all are midnights.
    """
    refuse_cells(cells, zones == "", "with no offset from UTC, unlike other rows.", "Give it one.")
    if not all(re.fullmatch(_OFFSET, zone) for zone in zones.unique()):
        is_elsewhere = zones.str.contains("/") & (zones != zones.iloc[0])
        refuse_cells(cells, is_elsewhere, "in another zone than the first row.", "Use one zone.")
        text = f"Kept the times as written, without the zone in {quote(cells.iloc[0])}."
        notes.append(Note("assumed", text))
        return local
    if local.is_normalized:
        text = "Every time is a local midnight, so kept the dates without their time zone."
        notes.append(Note("assumed", text))
        return local
    offsets = _parse_offsets(zones)
    problem = "which ends in no possible offset from UTC."
    remedy = "If it is a span of time, keep only its start or its end."
    refuse_cells(cells, np.abs(offsets.to_numpy()) > _LARGEST_OFFSET, problem, remedy)
    if offsets.asi8.any():
        notes.append(Note("repaired", "Converted the times to UTC."))
    return (local - offsets).tz_localize("UTC")


def _parse_offsets(zones: Texts) -> pd.TimedeltaIndex:
    """Return how far each zone, such as '-05:00', is ahead of UTC. One without digits is UTC."""
    codes, distinct = pd.factorize(zones)
    parts = distinct.str.extract(r"(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?")
    hours = parts["hours"].astype(float).fillna(0)
    minutes = 60 * hours + parts["minutes"].astype(float).fillna(0)
    signed_minutes = minutes.where(parts["sign"] != "-", -minutes).to_numpy()
    return pd.to_timedelta(signed_minutes, unit="min").as_unit("us").take(codes)
