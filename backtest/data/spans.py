"""Sizes, which are counts of distinct times or calendar spans, and arithmetic with them."""

import re
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from backtest.data import Array, Ints, Times, is_dated, ticks_of, wall_clock
from backtest.errors import SettingsError, require_count
from backtest.notes import Message, Option

Size: TypeAlias = int | str | timedelta
Unit: TypeAlias = Literal["times", "microseconds", "days", "months"]

_SECOND = 1_000_000
_UNITS: dict[str, tuple[int, Unit]] = {
    "ms": (1000, "microseconds"),
    "s": (_SECOND, "microseconds"),
    "min": (60 * _SECOND, "microseconds"),
    "h": (3600 * _SECOND, "microseconds"),
    "D": (1, "days"),
    "W": (7, "days"),
    "M": (1, "months"),
    "Q": (3, "months"),
    "Y": (12, "months"),
}
_FORMS = {"months": "M8[M]", "days": "M8[D]", "microseconds": "M8[us]"}
_SHORTEST = {"microseconds": 1, "days": 23 * 3600 * _SECOND, "months": 28 * 86400 * _SECOND}
_ENDS = ", or '1ME' for the ends of months"
_LONGEST_SPAN = 5000 * 365 * 86400 * _SECOND


@dataclass(frozen=True, slots=True)
class Length:
    """A checked size: so many distinct times, or so much of the clock or the calendar."""

    amount: int
    unit: Unit
    to_period_end: bool = field(default=False, repr=False)
    """Whether it runs to the end of a calendar week, month, quarter or year."""

    @classmethod
    def of(cls, size: Size, name: str, least: int = 1, *, may_end: bool = False) -> "Length":
        """Parse a size, or refuse it under its argument's `name`. `may_end` admits "1ME".

        >>> Length.of("2Y", "min_train")
        Length(amount=24, unit='months')
        """
        if may_end and (ending := re.fullmatch(r"(\d*) ?([WMQY])E", str(size).strip())):
            return replace(cls.of(f"{ending[1] or 1}{ending[2]}", name), to_period_end=True)
        if isinstance(size, timedelta):
            days, rest = divmod(size, timedelta(days=1))
            micros = size // timedelta(microseconds=1)
            length = cls(micros, "microseconds") if rest else cls(days, "days")
        elif isinstance(size, str):
            match = re.fullmatch(r"(\d+) ?([A-Za-z]+)", size.strip())
            if not match or match[2] not in _UNITS:
                raise SettingsError(
                    Message(Option(name, size), " is not a span."),
                    f"Write a whole number and one of {', '.join(_UNITS)}, such as '30min', '5D' "
                    f"or '6M'{_ENDS * may_end}; or pass an int to count distinct times.",
                )
            factor, unit = _UNITS[match[2]]
            length = cls(int(match[1]) * factor, unit)
        else:
            require_count(least, **{name: size})
            return cls(min(int(size), 2**40), "times")  # past any data, and safe to add in int64
        if length.amount < least:
            raise SettingsError(
                Message(Option(name, size), " is too short."), "Make it longer than zero."
            )
        if length.amount * _SHORTEST[length.unit] > _LONGEST_SPAN:
            raise SettingsError(
                Message(Option(name, size), " is too long: the limit is 5,000 years."),
                "Shorten it.",
            )
        return length

    def periods(self, times: Times) -> Ints:
        """Which stretch of this length each time lies in. Weeks start on Monday."""
        if self.unit == "times":
            return np.arange(len(times)) // self.amount
        instants(times)  # refuses integers
        ticks = wall_clock(times).astype(_FORMS[self.unit]).astype(np.int64)
        return np.asarray((ticks + 3 * (self.unit == "days")) // self.amount)

    def most_steps(self, times: Times) -> int:
        """An upper bound on how many steps of this length lead through the times."""
        if self.unit == "times":
            return len(times) // self.amount + 1
        first, last = ticks_of(instants(times.take([0, -1])).as_unit("us"))
        return int(last - first) // (self.amount * _SHORTEST[self.unit]) + 2


def instants(times: Times) -> pd.DatetimeIndex:
    """The moment at which each time is known. A period is known as the next one starts."""
    if not is_dated(times):
        raise SettingsError(
            "A span such as '30D' needs a datetime or period index, and this data has integers "
            "for times.",
            "Give the size as a count, or index the data by date.",
        )
    return (
        (times + 1).to_timestamp() if isinstance(times, pd.PeriodIndex) else pd.DatetimeIndex(times)
    )


def shift(moments: pd.DatetimeIndex, amounts: "int | Array", unit: Unit) -> pd.DatetimeIndex:
    """Move each moment by its amount. Days and months follow the wall clock."""
    if moments.unit != "ns":
        moments = moments.as_unit("us")
    if unit == "microseconds":
        return moments + np.asarray(amounts).astype("m8[us]")
    wall = moments.tz_localize(None).to_numpy()
    if unit == "days":
        moved = wall + np.asarray(amounts).astype("m8[D]")
    else:
        day, month = wall.astype("M8[D]"), wall.astype("M8[M]")
        target = month + np.asarray(amounts).astype("m8[M]")
        last_day = (target + np.timedelta64(1, "M")).astype("M8[D]") - np.timedelta64(1, "D")
        moved = np.minimum(target + (day - month), last_day) + (wall - day)
    first_of_two = np.ones(len(moved), dtype=bool)
    local = pd.DatetimeIndex(moved).tz_localize(
        moments.tz, ambiguous=first_of_two, nonexistent="shift_forward"
    )
    return local.where(np.broadcast_to(amounts, len(local)) != 0, moments)


@dataclass(frozen=True, eq=False)
class Marks:
    """Boundaries on a time axis, which move by counts and by spans.

    Each is an anchor plus an offset. Offsets of one unit add up before they are applied, so
    two months after 31 January is 31 March and not 28 March.
    """

    times: Times
    anchors: Any
    """Positions while `unit` is "times", and moments otherwise."""
    offsets: Any = 0
    unit: Unit = "times"

    def plus(self, length: Length, repeats: Any = 1) -> "Marks":
        """Move by `repeats` times the length. One mark and many repeats give many marks."""
        if length.amount == 0:
            return self
        marks = self if length.unit == self.unit else self._anchored(length.unit)
        return replace(marks, offsets=marks.offsets + length.amount * repeats)

    def positions(self) -> Ints:
        """The position of the first time at or after each mark; at most the number of times."""
        if self.unit == "times":
            return np.asarray(np.clip(self.anchors + self.offsets, 0, len(self.times)))
        moments = self._moments()
        return np.asarray(instants(self.times).as_unit(moments.unit).searchsorted(moments))

    def _moments(self) -> pd.DatetimeIndex:
        if self.unit == "times":
            known, positions = instants(self.times), self.positions()
            inside = known.take(np.minimum(positions, len(known) - 1))
            return shift(inside, positions == len(known), "microseconds")
        anchors = self.anchors
        if len(anchors) == 1:
            anchors = anchors.repeat(np.size(self.offsets))
        return shift(anchors, self.offsets, self.unit)

    def _anchored(self, unit: Unit) -> "Marks":
        return Marks(self.times, self.positions() if unit == "times" else self._moments(), 0, unit)
