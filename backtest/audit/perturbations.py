"""Altered futures: the same past and the same calendar, and everything else changed after a cut."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import (
    Column,
    Dataset,
    Flags,
    Floats,
    Ints,
    TimedTable,
    Times,
    is_dated,
    wall_clock,
)
from backtest.data.columns import holds_dates
from backtest.io.parse.names import field_of

_MANY_VALUES = 20
_DATE_PARTS = ("year", "quarter", "month", "day", "day_of_week", "day_of_year", "hour")
_SAMPLE = 2000
_FURTHEST = math.log(100)


class Perturbation(NamedTuple):
    """One way to alter what comes after a cut.

    up, down
        Quantities leave the range that they ever had, and keep going.
    scrambled
        Each column takes other values of its own, text and flags too.
    flat
        Each series stays at its last value, so that gaps are filled.
    gaps, exits
        One half of the series loses its values, or its rows. `half` says which.
    """

    kind: Literal["up", "down", "scrambled", "flat", "gaps", "exits"]
    half: int = 0


STRONG_PERTURBATIONS = (Perturbation("up"), Perturbation("down"), Perturbation("scrambled"))
PERTURBATIONS = (
    *STRONG_PERTURBATIONS,
    Perturbation("flat"),
    *(Perturbation(k, half) for k in ("gaps", "exits") for half in (0, 1)),
)


def altered(data: Dataset, cut: int, future: Perturbation, seed: int) -> Dataset | None:
    """The data with another future; None if that kind of change has nothing to work on."""
    rng = np.random.default_rng([seed, cut])
    later = {
        key: _LaterRows(table, data.positions[key] - cut, future, rng)
        for key, table in data.tables.items()
    }
    if future.kind == "exits":
        kept = {key: rows.staying(key == data.main_key) for key, rows in later.items()}
        return None if all(flags.all() for flags in kept.values()) else data.keeping(kept)
    tables = {key: _rewritten(rows.table, rows.flags, rows.alter) for key, rows in later.items()}
    is_same = all(tables[key] is table for key, table in data.tables.items())
    return None if is_same else replace(data, tables=tables)


def with_gaps(data: Dataset, positions: list[int]) -> Dataset:
    """The same data with its quantities missing at some times."""

    def blanked(key: Hashable) -> TimedTable:
        rows = np.isin(data.positions[key], positions)
        return _rewritten(
            data.tables[key], rows, lambda _, c: c.mask(rows) if _is_quantity(c) else c
        )

    return replace(data, tables={key: blanked(key) for key in data.tables})


def jittered(data: Dataset) -> Dataset:
    """The same data but for the last bit of its floats."""
    rng = np.random.default_rng(0)

    def jitter(_: int, column: Column) -> Column:
        if column.dtype != np.float64:
            return column
        return column * (1 + 2.0**-52 * rng.integers(-1, 2, len(column)))

    tables = data.tables.items()
    every = {key: _rewritten(t, np.ones(t.axis.n_rows, dtype=bool), jitter) for key, t in tables}
    return replace(data, tables=every)


def _rewritten(
    table: TimedTable, rows: Flags, change: Callable[[int, Column], Column]
) -> TimedTable:
    """The table with `change(its place, a column)` for each column, which keeps the other rows."""
    frame = pd.DataFrame(table.values)
    old = [column for _, column in frame.items()]
    new = [change(at, column) for at, column in enumerate(old)] if rows.any() else old
    if all(a is b for a, b in zip(old, new, strict=True)):
        return table
    if isinstance(table.values, pd.Series):
        return table.with_values(pd.Series(new[0], name=table.values.name), rows)
    columns = {at: column.array for at, column in enumerate(new)}
    values = pd.DataFrame(columns, frame.index).set_axis(frame.columns, axis=1)
    return table.with_values(values, rows)


@dataclass(frozen=True, eq=False)
class _LaterRows:
    """The rows of one table that come after a cut."""

    table: TimedTable
    ahead: Ints
    """How many times after the cut each row is."""
    future: Perturbation
    rng: np.random.Generator

    @cached_property
    def flags(self) -> Flags:
        return self.ahead > 0

    @cached_property
    def _ids(self) -> Ints:
        axis = self.table.axis
        return pd.factorize(axis.ids)[0] if axis.is_panel else np.zeros(axis.n_rows, dtype=int)

    def staying(self, is_main: bool) -> Flags:
        """The main table keeps a row at each of its times, since those are the calendar."""
        axis = self.table.axis
        series = self._ids if axis.is_panel else axis.positions
        stays = ~self.flags | (series % 2 != self.future.half)
        if is_main:
            stays[axis.starts[:-1]] |= np.bincount(axis.positions, stays) == 0
        return np.asarray(stays)

    def alter(self, place: int, column: Column) -> Column:
        kind = self.future.kind
        if column.dtype.kind != "f" and self._is_calendar(column):
            return column
        if holds_dates(column):  # an earlier date would put a later row into the past
            is_movable = kind == "up" and column.dtype.kind == "M"
            return column.mask(self.flags, column + pd.Timedelta(days=3)) if is_movable else column
        if column.dtype.kind != "f" and _counts_up(column):  # and so would an earlier number
            return self._moved(column) if kind == "up" and column.dtype.kind in "iu" else column
        if kind in ("up", "down"):
            return self._moved(column) if _is_quantity(column) else column
        if kind == "gaps":
            series = self._ids if self.table.axis.is_panel else place
            blank = self.flags & (series % 2 == self.future.half)
            return column.mask(blank) if blank.any() and column.dtype.kind != "b" else column
        if kind == "scrambled" and column.dtype.kind == "b":
            return column ^ self.flags
        sources = self._last_known(column) if kind == "flat" else self._unlike(column)
        rows = np.where(self.flags, sources, np.arange(len(column)))
        return column.take(rows).set_axis(column.index)

    def _is_calendar(self, column: Column) -> bool:
        """Whether a column only repeats the rows' times or ids, or a part of their dates."""
        axis, values = self.table.axis, pd.Index(column)
        if any(axis.index.get_level_values(at).equals(values) for at in range(axis.index.nlevels)):
            return True
        return column.dtype.kind in "iu" and is_date_part(column, axis.times[axis.positions])

    @cached_property
    def _push(self) -> Floats:
        """The logarithm of a factor that all columns share, so that a high stays above its low."""
        size = _out_of_range(pd.DataFrame(self.table.values))
        steps = self.ahead[self.flags] - 1
        push = size * (1.5 - np.exp(-steps / 8) / 2) + self.rng.normal(0, 0.05, len(steps))
        return np.asarray(push if self.future.kind == "up" else -push)

    def _moved(self, column: Column) -> Column:
        numbers = column.to_numpy(float, na_value=np.nan)
        later, known = numbers[self.flags], numbers[np.isfinite(numbers)]
        largest = np.abs(known).max(initial=0) or 1.0
        if known.min(initial=0) < 0:  # returns, whose sign no factor would change
            moved = later + largest * (self._push + np.sign(self._push))
        else:
            moved = np.where(later == 0, largest * (self._push > 0), later) * np.exp(self._push)
        values: Any = column.array.copy()
        dtype: Any = getattr(column.dtype, "numpy_dtype", column.dtype)  # under a nullable type
        if dtype.kind == "f":
            values[self.flags] = moved.astype(dtype)
        else:
            limits = np.iinfo(dtype)
            whole = np.nan_to_num(moved).round().clip(limits.min // 2, limits.max // 2)
            values[self.flags] = whole.astype(dtype)
        return pd.Series(values, column.index, name=column.name, copy=False)

    def _last_known(self, column: Column) -> Ints:
        """For each row, the last one of its series that has a value by the cut."""
        rows = np.flatnonzero(column.notna().to_numpy() & ~self.flags)
        last = np.full(self._ids.max() + 1, rows[-1] if len(rows) else 0)
        last[self._ids[rows]] = rows
        return np.asarray(last[self._ids])

    def _unlike(self, column: Column) -> Ints:
        """For each row, a random one that holds another value."""
        if column.dtype.kind == "f" and column.iloc[:_SAMPLE].nunique() > _MANY_VALUES:
            return self.rng.integers(len(column), size=len(column))
        codes = pd.factorize(column.astype(str), use_na_sentinel=False)[0]
        examples = np.unique(codes, return_index=True)[1]
        steps = self.rng.integers(1, max(len(examples), 2), len(codes))
        return np.asarray(examples[(codes + steps) % len(examples)])


def pushed_apart(
    numbers: pd.DataFrame, ticks: Ints, future: Perturbation, seed: int, strength: float = 1.0
) -> pd.DataFrame:
    """Every row as it is in a future that is "up" or "down", for code that may drop odd rows.

    Signs, zeros and gaps stay, a high stays above its low, and returns stay above -1. Each cell
    also moves on its own, in opposite ways in the two futures, so that ratios and ranks change.
    That move depends on the cell's value and on the tick of its time alone. So a datum is altered
    in the same way wherever the cut is, and in whichever table it comes.
    """
    sign = 1 if future.kind == "up" else -1
    size = _out_of_range(numbers)
    moved = {}
    for at, (name, column) in enumerate(numbers.items()):
        noise = _noise(column, ticks, seed)
        lowest = column.min()
        if lowest < 0:
            shift = min(column.abs().max(), 8 * column.std())
            if lowest > -1:  # they may be returns
                shift = min(shift, (1 + lowest) / 3)
            moved[at] = column + strength * sign * shift * (0.5 + 1.5 * noise)
        else:
            edge = {"high": 2, "low": -2}.get(field_of(str(name)) or "", 0)
            moved[at] = column * np.exp(strength * (sign * size + (sign * noise + edge) / 8))
    return pd.DataFrame(moved).set_axis(numbers.columns, axis=1).mask(numbers == 0, 0.0)


def _noise(column: Column, ticks: Ints, seed: int) -> Floats:
    """Numbers that are spread evenly between -1 and 1."""
    bits = column.to_numpy(float).view(np.uint64) + np.uint64(seed % 2**63)
    hashes = pd.util.hash_array(pd.util.hash_array(bits) + ticks.astype(np.uint64))
    return np.asarray(hashes / 2.0**63 - 1)


def _out_of_range(table: pd.DataFrame) -> float:
    """The logarithm of a factor that takes a table's quantities past all that they have been."""
    frame = table.select_dtypes(["float64", "float32"])
    sample = frame.iloc[:: max(len(frame) // _SAMPLE, 1), :_MANY_VALUES].astype(float)
    ranges = (sample.max() / sample.min())[sample.min() > 0]
    return min(math.log(3 * (ranges.median() if len(ranges) else 1)), _FURTHEST)


def is_date_part(column: Column, times: Times) -> bool:
    """Whether it holds the year, the hour, the week or the like of each row's time."""
    if not is_dated(times):
        return False
    weeks = pd.DatetimeIndex(wall_clock(times)).isocalendar()["week"]
    parts = (*(getattr(times, part) for part in _DATE_PARTS), weeks)
    steps = (column.to_numpy(float, na_value=np.nan) - np.asarray(part, float) for part in parts)
    return any(step[0] in (-1, 0, 1) and not np.ptp(step) for step in steps)


def _counts_up(column: Column) -> bool:
    """Whether it may number the periods, as 202401 or '2024Q1' does."""
    is_ordered = column.dtype.kind != "b" and column.is_monotonic_increasing
    return bool(is_ordered and column.nunique() > 2)


def _is_quantity(column: Column) -> bool:
    """Integers that take few values are codes or flags."""
    kind = column.dtype.kind
    return kind == "f" or (kind in "iu" and column.nunique() > _MANY_VALUES)
