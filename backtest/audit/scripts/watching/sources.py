"""The dated tables that a script takes in, and the same tables with another future."""

import csv
import io
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import narwhals as nw
import numpy as np
import pandas as pd

from backtest.audit.perturbations import Perturbation, is_date_part, pushed_apart
from backtest.data import PANDAS, Floats, Ints, Times, is_dated, is_foreign, to_pandas, wall_clock
from backtest.data.columns import holds_dates
from backtest.errors import DataError
from backtest.files.cells import RawTable
from backtest.files.layout import find_table
from backtest.files.names import field_of
from backtest.files.numbers import mostly_numbers, number
from backtest.files.opening import MAX_BYTES
from backtest.files.options import ReadOptions
from backtest.files.times import read_times, time_columns

SourceT = TypeVar("SourceT", bound="DatedTable")
_FEW_VALUES, _FEWEST_TIMES, _MOST_COMPARED = 20, 8, 8
_DIGITS = re.compile(r"[-+]?\d[\d.,' ]*(?:[eE][-+]?\d+)?(?<=\d)|[-+]?[.,]\d+")


class Alteration(NamedTuple):
    """Another future, for the rows from one time on."""

    since: int
    future: Perturbation
    seed: int
    strength: float = 1.0
    spared: Collection[str] = ()
    """The names of the columns that are known ahead."""
    outcomes: Collection[str] = ()
    """The names of the columns that are to change even though they hold few values."""


@dataclass(frozen=True, eq=False)
class DatedTable:
    name: str
    times: Times
    """One for each row, in the table's own order."""
    numbers: pd.DataFrame
    """The columns of numbers, by name."""
    places: list[int]
    """Where each of those stands among all the columns."""

    @cached_property
    def ticks(self) -> Ints:
        times = wall_clock(self.times)
        return np.asarray(times.astype("M8[us]") if is_dated(self.times) else times, np.int64)

    @cached_property
    def matrix(self) -> Floats:
        return self.numbers.to_numpy()

    @cached_property
    def calendar(self) -> list[bool]:
        """For each column, whether it counts the rows or the times, or repeats a part of them."""
        order = np.argsort(self.ticks, kind="stable")

        def is_calendar(column: "pd.Series[float]") -> bool:
            counts = column.is_monotonic_increasing or column.iloc[order].is_monotonic_increasing
            is_even = counts and np.unique(np.diff(np.unique(column))).size <= 2
            return bool((column % 1 == 0).all() and (is_even or is_date_part(column, self.times)))

        return [is_calendar(column) for _, column in self.numbers.items()]

    @cached_property
    def measured(self) -> list[bool]:
        """For each column, whether it is known only at its own time."""
        return [*map(any, zip(self.varied, self.derived, strict=True))]

    @cached_property
    def varied(self) -> list[bool]:
        """For each column, whether it takes too many values to be a flag, a plan or an id."""
        per_time = np.unique(self.ticks, return_counts=True)[1]
        few = max(min(_FEW_VALUES, len(per_time) // 2), per_time.max() * 1.5)
        counts = self.numbers.nunique().tolist()
        return [n > few and not fixed for n, fixed in zip(counts, self.calendar, strict=True)]

    @cached_property
    def derived(self) -> list[bool]:
        """For each flag, whether it only says which way another column moved in its own row."""
        are_flags = [not any(kinds) for kinds in zip(self.varied, self.calendar, strict=True)]
        if not any(are_flags):
            return are_flags
        rows = self.numbers.iloc[np.argsort(self.ticks, kind="stable")]
        values = rows.loc[:, self.varied].iloc[:, :_MOST_COMPARED]
        pairs = combinations(range(values.shape[1]), 2)
        moves = [
            *values.diff().T.to_numpy(),
            *(values.iloc[:, a] - values.iloc[:, b] for a, b in pairs),
        ]

        def follows(flag: "pd.Series[float]", move: Any) -> bool:
            up, down = (flag[np.asarray(side)].dropna() for side in (move > 0, move < 0))
            is_split = up.nunique() == down.nunique() == 1 and up.iloc[0] != down.iloc[0]
            return is_split and min(len(up), len(down)) >= _FEW_VALUES

        return [
            is_flag and any(follows(column, move) for move in moves)
            for (_, column), is_flag in zip(rows.items(), are_flags, strict=True)
        ]

    def altered(self, change: Alteration) -> dict[int, "pd.Series[float]"]:
        """The new values, by the place of their column and the position of their row."""
        moved = pushed_apart(self.numbers, change.future, change.seed, change.strength)
        changed = {}
        for at, (name, column) in enumerate(self.numbers.items()):
            is_free = name not in change.spared
            if self.varied[at] and is_free:
                new = moved.iloc[:, at]
            elif (
                name in change.outcomes or (self.derived[at] and is_free)
            ) and column.nunique() > 1:
                kinds, step = np.unique(column.dropna()), 1 if change.future.kind == "up" else -1
                new = column.map(dict(zip(kinds, np.roll(kinds, step), strict=True)))
            else:
                continue
            # A bar's open is known before the rest of it, and so counts as the time before.
            later = self.ticks >= change.since + (field_of(str(name)) == "open")
            is_whole = (column.dropna() % 1 == 0).all()
            new = (np.ceil(new.clip(upper=2.0**62)) if is_whole else new)[later]
            changed[self.places[at]] = new.dropna()
        return changed


@dataclass(frozen=True, eq=False)
class TextFile(DatedTable):
    """Altered line by line, so that any reader finds it as it was but for some numbers."""

    lines: list[int]
    separator: str
    decimal: str

    def content(self, path: Path, change: Alteration) -> bytes:
        lines = [line.decode("latin-1") for line in path.read_bytes().splitlines(keepends=True)]
        rows: dict[int, dict[int, float]] = {}
        for place, values in self.altered(change).items():
            for row, value in zip(values.index.tolist(), values.tolist(), strict=True):
                rows.setdefault(self.lines[row] - 1, {})[place] = value
        for at, values_by_place in rows.items():
            lines[at] = self._rewritten(lines[at], values_by_place)
        return "".join(lines).encode("latin-1")

    def _rewritten(self, line: str, values: dict[int, float]) -> str:
        spaced = self.separator == " "
        cells = line.split() if spaced else next(csv.reader([line], delimiter=self.separator))
        for place, value in values.items():
            cells[place] = self._spelled(cells[place], value)
        text, ending = io.StringIO(), line[len(line.rstrip("\r\n")) :]
        csv.writer(text, delimiter=self.separator, lineterminator=ending).writerow(cells)
        return text.getvalue()

    def _spelled(self, cell: str, value: float) -> str:
        """A number in the place of a cell's digits, with any currency or unit around it."""
        if not (digits := _DIGITS.search(cell)):
            return cell
        before, after = cell[: digits.start()], cell[digits.end() :]
        if before or after:
            value /= number(f"{before}1{after}", self.decimal) or 1
        is_whole = value % 1 == 0 and self.decimal not in digits[0]
        text = str(int(value)) if is_whole else np.format_float_positional(value, 12, trim="0")
        return before + text.replace(".", self.decimal) + after


@dataclass(frozen=True, eq=False)
class Download(DatedTable):
    """A table that a call returned: from a server, a database, or a file that is not text."""

    def table(self, original: Any, change: Alteration) -> Any:
        frame = pd.DataFrame(to_pandas(original)).copy()
        for place, values in self.altered(change).items():
            column = frame.iloc[:, place]
            new = column.to_numpy(float, na_value=np.nan, copy=True)
            new[values.index] = values
            frame.isetitem(place, pd.Series(new, frame.index).astype(column.dtype).array)
        if isinstance(original, PANDAS):
            is_a_frame = isinstance(original, pd.DataFrame)
            return frame if is_a_frame else frame.iloc[:, 0].rename(getattr(original, "name", None))
        native = nw.from_native(original, eager_only=True)
        columns = {name: frame[name].to_numpy() for name in self.numbers.columns}
        kind = native.implementation
        return native.with_columns(
            nw.new_series(name, values, backend=kind).fill_nan(None)
            for name, values in columns.items()
        ).to_native()


def text_file(path: Path) -> TextFile | None:
    """The dated table in a file of text, if it holds one."""
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        return None
    content = path.read_bytes()
    if b"\0" in content[:4096] or content.lstrip()[:1] in (b"{", b"["):
        return None
    with suppress(DataError):
        raw = find_table(content.decode("utf-8-sig", "replace").encode(), ReadOptions(), [])
        if not raw.is_turned and (at := time_columns(raw, None)):
            raw = replace(raw, cells=raw.cells.dropna(subset=at))
            places = [p for p in raw.positions if p not in at and mostly_numbers(raw.sample(p))]
            numbers = pd.DataFrame({p: _numbers(raw, p) for p in places}, range(len(raw.cells)))
            numbers = numbers.set_axis(list(map(raw.label, places)), axis=1)
            layout = raw.cells.index.tolist(), raw.separator, raw.decimal or "."
            return _if_usable(TextFile(str(path), _times(raw, at), numbers, places, *layout))
    return None


def _times(raw: RawTable, positions: list[int]) -> Times:
    """Where day and month could be either way round, pandas' own reading stands."""
    try:
        return read_times(raw, positions, None, [])
    except DataError:
        return _as_pandas_reads(raw.cells[positions[0]])


def _as_pandas_reads(dates: Any) -> Times:
    times: Times = pd.Index(pd.to_datetime(dates, format="mixed", errors="coerce", utc=True))
    if times.hasnans:
        raise DataError("Some of its dates cannot be read.", "Correct them.")
    return times


def _numbers(raw: RawTable, position: int) -> Any:
    cells = raw.cells[position]
    if cells.dtype.kind not in "iuf":
        cells = cells.map(lambda text: number(text.strip(), raw.decimal or "."), na_action="ignore")
    values = cells.to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(values), values, np.nan)


def download(name: str, value: object) -> Download | None:
    """The value as a source, if it is a table with dates."""
    if not (isinstance(value, PANDAS) or (is_foreign(value) and hasattr(value, "shape"))):
        return None
    frame = pd.DataFrame(to_pandas(value))
    keys = [frame.index.get_level_values(at) for at in range(frame.index.nlevels)]
    keys += [pd.Index(column) for _, column in frame.items()]
    if (dates := next(filter(holds_dates, keys), None)) is None or dates.hasnans:
        return None
    places = [at for at, dtype in enumerate(frame.dtypes) if dtype.kind in "iuf"]
    labels = frame.columns.get_level_values(0)[places].map(str)
    numbers = pd.DataFrame(frame.iloc[:, places].to_numpy(float, na_value=np.nan), columns=labels)
    with suppress(DataError):
        times = dates if is_dated(dates) else _as_pandas_reads(dates)
        return _if_usable(Download(name, times, numbers, places))
    return None


def _if_usable(source: SourceT) -> SourceT | None:
    is_ordered = is_dated(source.times) or source.times.dtype.kind in "iu"
    has_numbers = is_ordered and source.numbers.notna().any(axis=None)
    return source if has_numbers and source.times.nunique() >= _FEWEST_TIMES else None
