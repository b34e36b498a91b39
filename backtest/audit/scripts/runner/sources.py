"""The tables that a script takes in, and how to write other values into them.

Such a table is a *source*. It is either a file of text, which is altered on disk before the script
reads it, or a table that some call returned, which is altered on its way to the script.
"""

import csv
import io
import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from backtest.audit.scripts.runner.numerals import (
    as_written,
    decimals_for,
    line_starts,
    overwrite_plain_cells,
)
from backtest.audit.scripts.values import cells_from, code_of, row_blocks, ticks_from
from backtest.data import (
    PANDAS,
    Flags,
    Floats,
    Ints,
    Times,
    distinct,
    is_dated,
    is_foreign,
    to_pandas,
)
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

NewValues = dict[int, "pd.Series[float]"]
"""For some columns of `Source.numbers`, by position: the new values, by row position."""

# With fewer times than this there is no past and future to speak of.
_MIN_TIMES = 8
# A column of text with more words than this holds names, and no classes.
_MAX_CLASSES = 12
# A binary file nearly always has a zero byte near its start, so only this much is searched.
_BYTES_TO_SNIFF = 4096
# The number in a cell, with its sign, separators and exponent, but without a currency or a unit.
_DIGITS = re.compile(r"[-+]?\d[\d.,' ]*(?:[eE][-+]?\d+)?(?:(?<=\d)|(?<=\.)$)|[-+]?[.,]\d+")


@dataclass(frozen=True, eq=False)
class Source:
    """The part of a script's table that can be altered."""

    name: str
    """The file's path, or the call that returned the table."""
    times: Times
    """One for each row, in the table's own order. Without dates, they are the whole numbers in a
    file's column of time, or else the rows' positions."""
    numbers: pd.DataFrame
    """Its columns of numbers, and those of a few words, in which each word stands as its code."""
    positions: list[int]
    """Where each column of `numbers` stands among all the table's columns."""
    words: dict[int, dict[float, str]]
    """For the columns of words, by position in `numbers`: the word for each code."""
    groupings: list[Ints]
    """Where rows share their times: the codes of each column that may name their series."""

    @property
    def is_dated(self) -> bool:
        return is_dated(self.times)

    @cached_property
    def ticks(self) -> Ints:
        """The time of each row as an integer: microseconds for dates, or else as in `times`."""
        return ticks_from(self.times)

    @cached_property
    def distinct_ticks(self) -> Ints:
        return distinct(self.ticks)

    @cached_property
    def series(self) -> Ints | None:
        """For each row, a number for its series. None if nothing tells the rows of a time apart."""
        if self.times.is_unique:
            return np.zeros(len(self.times), dtype=np.int64)
        for codes in self.groupings:
            if pd.MultiIndex.from_arrays([self.times, codes]).is_unique:
                return codes
        return None


class _Block(NamedTuple):
    """New values for some rows of a file."""

    columns: list[int]
    """Their positions in `Source.numbers`, in order."""
    values: Floats
    is_new: Flags
    """Which of the values are to be written."""


@dataclass(frozen=True, eq=False)
class TextFile(Source):
    """A table in a file of text.

    It is altered line by line, so that any reader finds the file as it was but for some cells.
    """

    line_numbers: Ints
    """The line of the file that each row stands on, from 1."""
    separator: str
    decimal: str

    def content(self, path: Path, new: NewValues) -> bytes:
        """Return the bytes of the file at `path`, with the new values in their cells."""
        content = path.read_bytes()
        columns = sorted(new)
        values = np.zeros((len(self.line_numbers), len(columns)))
        is_new = np.zeros(values.shape, dtype=bool)
        for at, column in enumerate(columns):
            values[new[column].index, at] = new[column]
            is_new[new[column].index, at] = True

        starts = line_starts(content)
        rows = np.flatnonzero(is_new.any(axis=1))
        values, is_new = values[rows], is_new[rows]
        pieces = []
        end = 0
        for block in row_blocks(values):
            lines = self.line_numbers[rows[block]] - 1
            start = starts[lines[0]]
            pieces.append(content[end:start])
            end = starts[lines[-1] + 1]
            cells = _Block(columns, as_written(values[block]), is_new[block])
            altered = self._altered_at_once(content[start:end], starts[lines] - start, cells)
            pieces.append(
                altered or self._altered_by_line(content[start:end], lines - lines[0], cells)
            )
        return b"".join([*pieces, content[end:]])

    def _altered_at_once(self, text: bytes, offsets: Ints, cells: _Block) -> bytes | None:
        """Do as `_altered_by_line` does, but quickly; or return None unless all is bare numbers.

        `offsets` says at which byte of the text each of the rows begins.
        """
        if not self.words.keys().isdisjoint(cells.columns):
            return None
        rows, columns = np.nonzero(cells.is_new)
        positions = np.array(self.positions)[cells.columns][columns]
        values = cells.values[cells.is_new]
        return overwrite_plain_cells(
            text, offsets[rows], positions, values, self.separator, self.decimal
        )

    def _altered_by_line(self, text: bytes, row_lines: Ints, cells: _Block) -> bytes:
        """Return a text with new values in some rows. `row_lines` has the line of each, from 0."""
        # Latin-1 gives every byte back as it was, whatever the file's real encoding.
        lines = [line.decode("latin-1") for line in text.splitlines(keepends=True)]
        rows = zip(row_lines.tolist(), cells.values.tolist(), cells.is_new.tolist(), strict=True)
        for at, values, is_new in rows:
            changes = compress(zip(cells.columns, values, strict=True), is_new)
            lines[at] = self._altered_line(lines[at], dict(changes))
        return "".join(lines).encode("latin-1")

    def _altered_line(self, line: str, changes: dict[int, float]) -> str:
        """Return a line with other values in some columns, given by position in `numbers`."""
        body = line.rstrip("\r\n")
        ending = line[len(body) :]
        is_quoted = '"' in body
        if is_quoted:
            cells = next(csv.reader([body], delimiter=self.separator))
        elif self.separator == " ":  # which stands for any run of white space
            cells = body.split()
        else:
            cells = body.split(self.separator)
        for column, value in changes.items():
            position = self.positions[column]
            if column in self.words:
                word = self.words[column][value]
                cells[position] = word.encode().decode("latin-1")  # so it is written as UTF-8
            else:
                cells[position] = self._altered_cell(cells[position], value)
        if not is_quoted:
            return self.separator.join(cells) + ending
        text = io.StringIO()
        csv.writer(text, delimiter=self.separator, lineterminator=ending).writerow(cells)
        return text.getvalue()

    def _altered_cell(self, cell: str, value: float) -> str:
        """Return a cell with a value in place of its digits. A currency or a unit stays.

        A cell without digits is returned as it is.
        """
        digits = _DIGITS.search(cell)
        if digits is None:
            return cell
        before = cell[: digits.start()]
        after = cell[digits.end() :]
        if before or after:
            # What stays may scale the digits: "1K" is a thousand, and "(1)" is minus one.
            unit = number(f"{before}1{after}", self.decimal) or 1
            value /= unit
        was_an_integer = self.decimal not in digits[0] and "e" not in digits[0].lower()
        if value % 1 == 0 and was_an_integer:
            text = str(int(value))  # so that a column of integers is still read as one
        else:
            text = f"{value:.{decimals_for(value)}f}".replace(".", self.decimal)
        return before + text + after


@dataclass(frozen=True, eq=False)
class ReturnedTable(Source):
    """A table that a call returned: from a server, a database, or a file that is not text."""

    def table(self, original: Any, new: NewValues) -> Any:
        """Return a copy of the call's result, of the same type, with the new values in it."""
        frame = _as_frame(original).copy()
        for at, values in new.items():
            self._write_column(frame, at, values)
        if isinstance(original, np.ndarray):
            return frame.to_numpy().reshape(original.shape)
        if isinstance(original, pd.Series):
            return pd.Series(frame.iloc[:, 0].array, original.index, name=original.name)
        if isinstance(original, pd.DataFrame):
            return frame
        altered_names = [frame.columns[self.positions[at]] for at in new]
        return _with_columns_of(original, frame, altered_names)

    def _write_column(self, frame: pd.DataFrame, at: int, values: "pd.Series[float]") -> None:
        """Put new values into the frame's copy of a column of `numbers`, and keep its dtype."""
        position = self.positions[at]
        column = frame.iloc[:, position]
        if at in self.words:
            altered = column.to_numpy(object, copy=True)
            altered[values.index] = values.map(self.words[at])
        else:
            altered = column.to_numpy(float, na_value=np.nan, copy=True)
            altered[values.index] = values
        frame.isetitem(position, pd.Series(altered).astype(column.dtype).array)


def _with_columns_of(foreign: Any, frame: pd.DataFrame, names: list[str]) -> Any:
    """Return a table of polars or the like, with the named columns taken from a pandas frame."""
    table = nw.from_native(foreign, eager_only=True)
    for name in names:
        column = nw.new_series(name, frame[name].to_numpy(), backend=table.implementation)
        if column.dtype.is_float():
            column = column.fill_nan(None)  # there a missing value is a null
        table = table.with_columns(column)
    return table.to_native()


# Finding the source in a file


def text_file(path: Path) -> TextFile | None:
    """Return the table in a file of text, or None if it has none that can be altered by line.

    That rules out a file that is missing, too large, binary or JSON, and a table whose times run
    across the top, that has no numbers, or that has fewer than `_MIN_TIMES` distinct times. Rows
    may share a time. Those whose time is blank are left out, and so are never altered.
    """
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        return None
    content = path.read_bytes()
    is_binary = b"\0" in content[:_BYTES_TO_SNIFF]
    if is_binary or _looks_like_json(content):
        return None
    utf8 = content.decode("utf-8-sig", "replace").encode()
    try:
        raw = find_table(utf8, ReadOptions(), [])
        time_positions = time_columns(raw, None)
    except DataError:
        return None
    if raw.is_turned:  # its times run across the top, so its lines are not its rows
        return None

    times = None
    if time_positions:
        raw = replace(raw, cells=raw.cells.dropna(subset=time_positions))
        times = _times_in_file(raw, time_positions)
    if times is None:
        time_positions = []
        times = pd.RangeIndex(len(raw.cells))

    positions = [position for position in raw.positions if position not in time_positions]
    columns = {position: _parsed_column(raw, position) for position in positions}
    coded = _coded(columns, [raw.label(position) for position in positions])
    source = TextFile(
        name=str(path),
        times=times,
        numbers=coded.numbers,
        positions=coded.positions,
        words=coded.words,
        groupings=_groupings(times, [raw.cells[position] for position in positions]),
        line_numbers=raw.cells.index.to_numpy(),
        separator=raw.separator,
        decimal=raw.decimal or ".",
    )
    return source if _is_worth_altering(source) else None


def _looks_like_json(content: bytes) -> bool:
    return content.lstrip().startswith((b"{", b"["))


def _times_in_file(raw: RawTable, positions: list[int]) -> "Times | None":
    """Return the dates or whole numbers in a file's columns of time, or None if there are none.

    Where our own reader refuses, as when day and month could be either way round, they are read
    as pandas would read them for the script.
    """
    try:
        times = read_times(raw, positions, None, [])
    except DataError:
        return _dates_as_pandas_reads(raw.cells[positions[0]])
    return times if is_dated(times) or times.dtype.kind in "iu" else None


def _dates_as_pandas_reads(texts: Any) -> "Times | None":
    """Return a series or an index of text as dates in UTC, or None unless all of it is dates."""
    if texts.dtype.kind in "iuf":
        return None
    for date_format in (None, "mixed"):
        with suppress(ValueError, TypeError, OverflowError):
            times: Times = pd.Index(pd.to_datetime(texts, format=date_format, utc=True))
            return None if times.hasnans else times
    return None


def _parsed_column(raw: RawTable, position: int) -> "pd.Series[Any]":
    """Return a file's column as floats if it is mostly numbers, and otherwise as it is."""
    cells = raw.cells[position]
    if not mostly_numbers(raw.sample(position)):
        return cells
    if cells.dtype.kind not in "iuf":
        decimal = raw.decimal or "."
        cells = cells.map(lambda text: number(text.strip(), decimal), na_action="ignore")
    return pd.Series(cells.to_numpy(float, na_value=np.nan))


# Finding the source in the result of a call


def returned_table(name: str, value: Any) -> ReturnedTable | None:
    """Return the result of a call as a source, or None unless it is a table of numbers.

    It must be a table or a series that is not lazy, or an array of one or two dimensions, with at
    least `_MIN_TIMES` distinct times. Without dates, each row counts as a time.
    """
    if not _is_a_table(value) or len(value) < _MIN_TIMES:
        return None
    frame = _as_frame(value)
    times = _times_in_frame(frame)
    columns = {at: column for at, (_, column) in enumerate(frame.items())}
    coded = _coded(columns, [_field_name(label) for label in frame.columns])
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    groupings = _groupings(times, [*levels, *columns.values()])
    source = ReturnedTable(name, times, coded.numbers, coded.positions, coded.words, groupings)
    return source if _is_worth_altering(source) else None


def _is_a_table(value: object) -> bool:
    if isinstance(value, PANDAS) or (is_foreign(value) and not is_lazy(value)):
        return True
    return isinstance(value, np.ndarray) and value.ndim in (1, 2) and value.dtype.kind in "iuf"


def _as_frame(table: Any) -> pd.DataFrame:
    return pd.DataFrame(to_pandas(table))


def _times_in_frame(frame: pd.DataFrame) -> Times:
    """Return the dates in the first index level, or else the first column, that holds dates.

    If there is none, or that one has a missing or unreadable date, return the rows' positions.
    """
    candidates = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    candidates += [pd.Index(column) for _, column in frame.items()]
    times = next(filter(holds_dates, candidates), None)
    if times is not None and not is_dated(times):
        times = _dates_as_pandas_reads(times)
    if times is None or times.hasnans:
        return pd.RangeIndex(len(frame))
    return times


def _field_name(label: Hashable) -> str:
    """Return a column's name. Of ("AAPL", "Close") that is the price field, and not the ticker.

    Of a label whose parts name no price field, it is the first part.
    """
    parts = label if isinstance(label, tuple) else (label,)
    names = [str(part) for part in parts]
    return next(filter(field_of, names), names[0])


# What both kinds share


class _CodedColumns(NamedTuple):
    """The fields of a `Source` that hold its columns."""

    numbers: pd.DataFrame
    positions: list[int]
    words: dict[int, dict[float, str]]


def _coded(columns: dict[int, "pd.Series[Any]"], names: list[str]) -> _CodedColumns:
    """Keep the columns of numbers and of classes, all as floats, and drop the rest.

    `columns` goes by position in the table, and `names` has one name for each. Infinities become
    NaN, and each word becomes its code.
    """
    kept: dict[int, Floats] = {}
    kept_names = []
    words = {}
    for name, (position, column) in zip(names, columns.items(), strict=True):
        if column.dtype.kind in "iuf":
            values = column.to_numpy(float, na_value=np.nan)
            kept[position] = np.where(np.isfinite(values), values, np.nan)
        elif _holds_classes(column):
            codes = cells_from(column)
            assert codes is not None  # a series always has cells
            words[len(kept)] = {code_of(word): word for word in column.dropna().unique()}
            kept[position] = np.where(column.isna(), np.nan, codes.values[:, 0])
        else:
            continue
        kept_names.append(name)
    numbers = pd.DataFrame(kept).set_axis(kept_names, axis=1)
    return _CodedColumns(numbers, list(kept), words)


def _groupings(times: Times, columns: list[Any]) -> list[Ints]:
    """Return the codes of the columns that may name a panel's series; none if it is no panel.

    Their names must recur, which the row numbers and the prices, that also tell rows apart, do not.
    """
    if times.is_unique:
        return []
    groupings = []
    for column in columns:
        if column.dtype.kind == "f" or not isinstance(next(iter(column)), Hashable):
            continue
        with suppress(TypeError):  # a later cell is a list or the like
            codes, names = pd.factorize(column)
            if len(names) * _MIN_TIMES <= len(times):
                groupings.append(np.asarray(codes))
    return groupings


def _holds_classes(column: "pd.Series[Any]") -> bool:
    is_text = pd.api.types.infer_dtype(column, skipna=True) == "string"
    return is_text and 1 < column.nunique() <= _MAX_CLASSES


def _is_worth_altering(source: Source) -> bool:
    """Return whether a source has a column that is not words, some value, and enough times."""
    has_only_words = len(source.words) == len(source.positions)
    if has_only_words or not source.numbers.notna().any(axis=None):
        return False
    return source.times.nunique() >= _MIN_TIMES
