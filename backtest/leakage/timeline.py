"""The data under audit: one table or several, which can be cut at any of their times."""

import copy
import re
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import (
    PANDAS,
    Data,
    Index,
    Ints,
    TimeAxis,
    as_data,
    copier,
    end_times,
    index_of,
    is_dated,
    times_of,
)
from backtest.errors import DataError, cause

_MANY_VALUES = 20


@dataclass(frozen=True, eq=False)
class Timeline:
    """A *cut* is the position of the last time that a run may see."""

    data: Data
    times: Index
    positions: dict[Hashable, Ints]
    """For each table that has times, the position of each of its rows."""
    strict: bool = False
    """Whether a stamp between two times belongs to the earlier cut, and not to the later."""

    @classmethod
    def of(cls, data: Data) -> "Timeline":
        if not isinstance(data, Mapping):
            data = as_data(data)
            axis = _axis(data, "The data")
            return cls(data, axis.times, {None: axis.positions})
        tables = {key: table for key, table in data.items() if _has_times(table, data)}
        axes = {key: _axis(table, f"The table {key!r}") for key, table in tables.items()}
        if not axes:
            raise DataError("None of the tables is indexed by time.", "Give them a datetime index.")
        stamps = [axis.times for axis in axes.values()]
        stamps.sort(key=lambda times: isinstance(times, pd.PeriodIndex))
        if len({times.dtype for times in stamps}) > 1:
            if len({getattr(t, "tz", None) is None for t in stamps if t.dtype.kind == "M"}) > 1:
                raise DataError("Only some of the tables have a time zone.", "Use tz_localize.")
            stamps = [_like(times, end_times(stamps[0])) for times in stamps]
        times = stamps[0].append(stamps[1:]).unique().sort_values()
        return cls(data, times, {k: _place(a.times, times)[a.positions] for k, a in axes.items()})

    @property
    def last(self) -> int:
        return len(self.times) - 1

    @property
    def tables(self) -> dict[Hashable, Data]:
        return {key: self.data if key is None else self.data[key] for key in self.positions}

    @property
    def main(self) -> Hashable:
        return "prices" if "prices" in self.positions else next(iter(self.positions))

    def rows(self, cut: int) -> tuple[Index, Ints]:
        """The main table's index and positions up to a cut. Output without times follows them."""
        key = self.main
        size = int(self.positions[key].searchsorted(cut, side="right"))
        return index_of(self.tables[key])[:size], self.positions[key][:size]

    def until(self, cut: int, since: int = 0) -> Data:
        """A private copy of what was known at a cut. Only the main table starts at `since`."""
        return self._map(partial(self._known, cut, since))

    def _known(self, cut: int, since: int, key: Hashable) -> Data:
        at = self.positions[key]
        start = at.searchsorted(since) if key == self.main else 0
        return self._copiers[key](range(start, at.searchsorted(cut, side="right")))

    @cached_property
    def _copiers(self) -> dict[Hashable, Callable[[range], Data]]:
        return {key: copier(table) for key, table in self.tables.items()}

    def head(self, cut: int) -> "Timeline":
        """The timeline as it was at a cut."""
        positions = {key: at[at <= cut] for key, at in self.positions.items()}
        return Timeline(self.until(cut), self.times[: cut + 1], positions)

    def stamp(self, index: Index) -> tuple[Index, Ints] | None:
        """An index with its time level first, and the first cut that includes each row."""
        for level in range(index.nlevels):
            stamps = index.get_level_values(level)
            if stamps.dtype == object and stamps.inferred_type in ("date", "datetime"):
                stamps = pd.to_datetime(stamps)
            if is_dated(stamps) if is_dated(self.times) else stamps.dtype.kind in "iu":
                others = [at for at in range(index.nlevels) if at != level]
                ordered = index.reorder_levels([level, *others]) if level else index
                return ordered, _place(stamps, self.times, self.strict)
        return None

    def perturbed(self, cut: int, seed: int) -> "Timeline":
        """The same past and another future: later quantities are scaled at random."""
        rng = np.random.default_rng(seed)

        def factors(at: Ints) -> Callable[[], Any]:
            shared = rng.normal(0.1, 0.3, len(at))  # so that a high stays above its low
            return lambda: np.exp((shared + rng.normal(0, 0.003, len(at))) * (at > cut))

        return self._scaled(factors)

    def with_gaps(self, cuts: list[int]) -> "Timeline":
        """The same data with its quantities missing at some times."""
        return self._scaled(lambda at: lambda: np.where(np.isin(at, cuts), np.nan, 1.0))

    def _scaled(self, factors: Callable[[Ints], Callable[[], Any]]) -> "Timeline":
        def scale(key: Hashable) -> Data:
            table, at = self.tables[key], self.positions[key]
            if not hasattr(table, "iloc"):
                return (table.T * factors(at)()).T if table.dtype.kind == "f" else table
            frame, draw = pd.DataFrame(table).copy(deep=False), factors(at)
            for place, (_, column) in enumerate(pd.DataFrame(table).items()):
                if column.dtype.kind == "f":
                    frame.isetitem(place, (column * draw()).astype(column.dtype))
                elif column.dtype.kind in "iu" and column.nunique() > _MANY_VALUES:
                    frame.isetitem(place, (column * draw()).round())
            return frame if table.ndim == 2 else pd.Series(frame.iloc[:, 0], name=table.name)

        return replace(self, data=self._map(scale))

    def _map(self, change: Callable[[Hashable], Data]) -> Data:
        """The data with each table that has times replaced by `change(its key)`."""
        if not isinstance(self.data, Mapping):
            return change(None)
        return {
            key: change(key) if key in self.positions else copy.deepcopy(table)
            for key, table in self.data.items()
        }


def _axis(table: Data, name: str) -> TimeAxis:
    """Row numbers can stand for times, unless a column of dates contradicts them."""
    axis = TimeAxis.of(table, name)
    if isinstance(table, pd.DataFrame) and not is_dated(axis.times) and not axis.is_panel:
        for column, dates in list(table.select_dtypes(["datetime", "datetimetz"]).items())[:1]:
            if not (dates.is_monotonic_increasing and dates.is_unique):
                raise DataError(
                    f"{name} is indexed by row number, and its {column!r} column repeats or is "
                    "out of order.",
                    f"Index it by time: set_index({column!r}).sort_index().",
                )
    return axis


def _has_times(table: Any, among: Mapping[Hashable, Any]) -> bool:
    """Whether an entry of a dict is cut. One without times, such as sectors, is passed whole."""
    if not isinstance(table, (*PANDAS, np.ndarray)) or not table.ndim:
        return False
    index = index_of(table)
    levels = getattr(index, "levels", [index])
    if any(is_dated(level) or _spells_dates(level) for level in levels):
        return True
    if not any(isinstance(t, PANDAS) and is_dated(times_of(t.index)) for t in among.values()):
        return bool(levels[0].dtype.kind in "iu")
    if isinstance(table, pd.DataFrame) and any(dtype.kind == "M" for dtype in table.dtypes):
        raise DataError(
            f"The table with the columns {list(table.columns[:4])} has dates in a column, where "
            "no cut can reach them.",
            "Index it by release time, with as_known(table, at=...).",
        )
    return False


def _spells_dates(level: Index) -> bool:
    first = level[0] if len(level) else None
    return isinstance(first, date) or bool(
        re.match(r"\d{4}-\d\d", first if type(first) is str else "")
    )


def _like(stamps: Index, times: Index) -> Index:
    """Stamps in the terms of `times`, where a period stands for its end."""
    if stamps.dtype == times.dtype or not is_dated(times):
        return stamps
    stamps = end_times(stamps)
    if isinstance(times, pd.PeriodIndex):
        return stamps.tz_localize(None).to_period(times.freqstr)
    if stamps.tz is not None and times.tz is not None:
        stamps = stamps.tz_convert(times.tz)
    elif stamps.tz is not times.tz:
        later = np.zeros(len(stamps), dtype=bool)
        stamps = stamps.tz_localize(times.tz, ambiguous=later, nonexistent="shift_forward")
    return stamps


def _place(stamps: Index, times: Index, strict: bool = False) -> Ints:
    if stamps.dtype == times.dtype and stamps.equals(times[: len(stamps)]):
        return np.arange(len(stamps))
    try:
        stamps = _like(stamps, times)
        if stamps.dtype.kind == "M" and stamps.unit != times.unit:
            unit = "ns" if "ns" in (stamps.unit, times.unit) else "us"
            stamps, times = stamps.as_unit(unit), times.as_unit(unit)
        return np.asarray(
            times.searchsorted(stamps, "right") - 1 if strict else times.searchsorted(stamps)
        )
    except (TypeError, ValueError) as error:
        raise DataError(f"Two sets of times cannot be compared ({cause(error)}).") from error
