"""The tables that a script takes in, and how to write other values into them."""

import csv
import io
import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import narwhals as nw
import numpy as np
import pandas as pd

from backtest.audit.scripts.values import cells_from, code_of, ticks_from
from backtest.data import PANDAS, Floats, Ints, Times, is_dated, is_foreign, to_pandas
from backtest.data.columns import holds_dates
from backtest.data.frames import is_lazy
from backtest.errors import DataError
from backtest.io.cells import RawTable
from backtest.io.layouts.find import find_table
from backtest.io.opening import MAX_BYTES
from backtest.io.options import ReadOptions
from backtest.io.parse.names import field_of
from backtest.io.parse.numbers import mostly_numbers, number
from backtest.io.parse.times import read_times, time_columns

SourceT = TypeVar("SourceT", bound="Source")
NewValues = dict[int, "pd.Series[float]"]
"""For some columns of `Source.numbers`, by position: the new values, by row position."""

# With fewer times than this there is no past and future to speak of.
_FEWEST_TIMES = 8
# A column of text with more words than this holds names, and no classes.
_MOST_CLASSES = 12
_DIGITS = re.compile(r"[-+]?\d[\d.,' ]*(?:[eE][-+]?\d+)?(?<=\d)|[-+]?[.,]\d+")


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    times: Times
    """One for each row, in the table's own order. Without dates, the rows are numbered."""
    numbers: pd.DataFrame
    """Its columns of numbers, and those of a few words, in which each word stands as its code."""
    places: list[int]
    """Where each of those stands among all the columns."""
    words: dict[int, dict[float, str]]
    """For the columns of words, by position in `numbers`: the word for each code."""

    @property
    def is_dated(self) -> bool:
        return is_dated(self.times)

    @cached_property
    def ticks(self) -> Ints:
        return ticks_from(self.times)


@dataclass(frozen=True, eq=False)
class TextFile(Source):
    """Altered line by line, so that any reader finds it as it was but for some cells."""

    lines: list[int]
    separator: str
    decimal: str

    def content(self, path: Path, new: NewValues) -> bytes:
        # Latin-1 gives every byte back as it was, whatever the file's real encoding.
        lines = [line.decode("latin-1") for line in path.read_bytes().splitlines(keepends=True)]
        by_line: dict[int, dict[int, float]] = {}
        for column, values in new.items():
            for row, value in zip(values.index.tolist(), values.tolist(), strict=True):
                by_line.setdefault(self.lines[row] - 1, {})[column] = value
        for at, changes in by_line.items():
            lines[at] = self._rewritten(lines[at], changes)
        return "".join(lines).encode("latin-1")

    def _rewritten(self, line: str, changes: dict[int, float]) -> str:
        body = line.rstrip("\r\n")
        is_quoted = '"' in body
        if is_quoted:
            cells = next(csv.reader([body], delimiter=self.separator))
        else:
            cells = body.split(None if self.separator == " " else self.separator)
        for column, value in changes.items():
            place = self.places[column]
            if column in self.words:
                cells[place] = self.words[column][value].encode().decode("latin-1")
            else:
                cells[place] = self._spelled(cells[place], value)
        ending = line[len(body) :]
        if not is_quoted:
            return self.separator.join(cells) + ending
        text = io.StringIO()
        csv.writer(text, delimiter=self.separator, lineterminator=ending).writerow(cells)
        return text.getvalue()

    def _spelled(self, cell: str, value: float) -> str:
        """A number in the place of a cell's digits, with any currency or unit around it."""
        if not (digits := _DIGITS.search(cell)):
            return cell
        before, after = cell[: digits.start()], cell[digits.end() :]
        if before or after:
            value /= number(f"{before}1{after}", self.decimal) or 1
        if value % 1 == 0 and self.decimal not in digits[0]:
            text = str(int(value))
        else:
            text = f"{value:.12f}".replace(".", self.decimal)
        return before + text + after


@dataclass(frozen=True, eq=False)
class ReturnedTable(Source):
    """A table that a call returned: from a server, a database, or a file that is not text."""

    def table(self, original: Any, new: NewValues) -> Any:
        frame = _as_frame(original).copy()
        for at, values in new.items():
            column = frame.iloc[:, self.places[at]]
            if at in self.words:
                altered = column.to_numpy(object, copy=True)
                altered[values.index] = values.map(self.words[at])
            else:
                altered = column.to_numpy(float, na_value=np.nan, copy=True)
                altered[values.index] = values
            frame.isetitem(self.places[at], pd.Series(altered).astype(column.dtype).array)
        if isinstance(original, np.ndarray):
            return frame.to_numpy().reshape(original.shape)
        if isinstance(original, pd.Series):
            return pd.Series(frame.iloc[:, 0].array, original.index, name=original.name)
        if isinstance(original, pd.DataFrame):
            return frame
        native = nw.from_native(original, eager_only=True)
        for name in (frame.columns[self.places[at]] for at in new):
            series = nw.new_series(name, frame[name].to_numpy(), backend=native.implementation)
            is_float = series.dtype.is_float()
            native = native.with_columns(series.fill_nan(None) if is_float else series)
        return native.to_native()


def text_file(path: Path) -> TextFile | None:
    """The table in a file of text, if it holds one with a row for each time."""
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        return None
    content = path.read_bytes()
    if b"\0" in content[:4096] or content.lstrip()[:1] in (b"{", b"["):
        return None
    try:
        raw = find_table(content.decode("utf-8-sig", "replace").encode(), ReadOptions(), [])
        timing = time_columns(raw, None)
    except DataError:
        return None
    if raw.is_turned:
        return None
    times = None
    if timing:
        raw = replace(raw, cells=raw.cells.dropna(subset=timing))
        times = _times(raw, timing)
    if times is None:
        timing = []
        times = pd.RangeIndex(len(raw.cells))
    columns = {}
    for place in (place for place in raw.positions if place not in timing):
        is_numeric = mostly_numbers(raw.sample(place))
        columns[place] = _numbers(raw, place) if is_numeric else raw.cells[place]
    names = [raw.label(place) for place in columns]
    layout = raw.cells.index.tolist(), raw.separator, raw.decimal or "."
    return _if_usable(TextFile(str(path), times, *_coded(columns, names), *layout))


def _times(raw: RawTable, positions: list[int]) -> "Times | None":
    """Where day and month could be either way round, pandas' own reading stands."""
    try:
        times = read_times(raw, positions, None, [])
    except DataError:
        return _as_pandas_reads(raw.cells[positions[0]])
    return times if is_dated(times) or times.dtype.kind in "iu" else None


def _as_pandas_reads(dates: Any) -> "Times | None":
    if dates.dtype.kind in "iuf":
        return None
    for spelling in (None, "mixed"):
        with suppress(ValueError, TypeError, OverflowError):
            times: Times = pd.Index(pd.to_datetime(dates, format=spelling, utc=True))
            return None if times.hasnans else times
    return None


def _numbers(raw: RawTable, position: int) -> "pd.Series[float]":
    cells = raw.cells[position]
    if cells.dtype.kind not in "iuf":
        cells = cells.map(lambda text: number(text.strip(), raw.decimal or "."), na_action="ignore")
    return pd.Series(cells.to_numpy(float, na_value=np.nan))


def returned_table(name: str, value: object) -> ReturnedTable | None:
    """The value as a source, if it is a table of numbers."""
    is_table = isinstance(value, PANDAS) or (is_foreign(value) and not is_lazy(value))
    is_array = isinstance(value, np.ndarray) and value.ndim in (1, 2) and value.dtype.kind in "iuf"
    if not (is_table or is_array) or len(value) < _FEWEST_TIMES:  # type: ignore[arg-type]
        return None
    frame = _as_frame(value)
    keys = [frame.index.get_level_values(at) for at in range(frame.index.nlevels)]
    keys += [pd.Index(column) for _, column in frame.items()]
    times = next(filter(holds_dates, keys), None)
    if times is not None and not is_dated(times):
        times = _as_pandas_reads(times)
    if times is None or times.hasnans:
        times = pd.RangeIndex(len(frame))
    columns = {at: column for at, (_, column) in enumerate(frame.items())}
    names = [_field_name(label) for label in frame.columns]
    return _if_usable(ReturnedTable(name, times, *_coded(columns, names)))


def _as_frame(table: Any) -> pd.DataFrame:
    return pd.DataFrame(to_pandas(table))


def _field_name(label: Hashable) -> str:
    """In a download of several assets, the field and not the ticker."""
    parts = [str(part) for part in (label if isinstance(label, tuple) else [label])]
    return next(filter(field_of, parts), parts[0])


def _coded(
    columns: dict[int, "pd.Series[Any]"], names: list[str]
) -> tuple[pd.DataFrame, list[int], dict[int, dict[float, str]]]:
    """The `numbers`, `places` and `words` of a source."""
    kept: dict[int, Floats] = {}
    kept_names = []
    words = {}
    for name, (place, column) in zip(names, columns.items(), strict=True):
        if column.dtype.kind in "iuf":
            values = column.to_numpy(float, na_value=np.nan)
            kept[place] = np.where(np.isfinite(values), values, np.nan)
        elif _holds_classes(column) and (cells := cells_from(column)):
            words[len(kept)] = {code_of(word): word for word in column.dropna().unique()}
            kept[place] = np.where(column.isna(), np.nan, cells.values[:, 0])
        else:
            continue
        kept_names.append(name)
    return pd.DataFrame(kept).set_axis(kept_names, axis=1), list(kept), words


def _holds_classes(column: "pd.Series[Any]") -> bool:
    is_text = pd.api.types.infer_dtype(column, skipna=True) == "string"
    return is_text and 1 < column.nunique() <= _MOST_CLASSES


def _if_usable(source: SourceT) -> SourceT | None:
    has_numbers = len(source.words) < len(source.places) and source.numbers.notna().any(axis=None)
    return source if has_numbers and source.times.nunique() >= _FEWEST_TIMES else None
