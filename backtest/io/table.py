"""Give each column of a raw table its role, and build the frame or the one series asked for."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from backtest.data import abbreviate, pluralise
from backtest.data.cells import as_text
from backtest.data.dtypes import strip_text
from backtest.errors import DataError
from backtest.io.cells import RawTable
from backtest.io.columns import choose, locate, locate_several
from backtest.io.fields import PRICES, SCALED, STANDARD, adjust, find_fields, name_columns
from backtest.io.options import ReadOptions
from backtest.io.panel import index_with_ids, panel_index
from backtest.io.parse.names import CODES, TICKERS
from backtest.io.parse.numbers import is_missing, is_number, mostly_numbers
from backtest.io.parse.times import read_times, time_columns
from backtest.io.quotes import resolve_quotes
from backtest.io.rows import arrange
from backtest.io.sentinels import blank_sentinels
from backtest.io.values import to_numbers
from backtest.notes import Note


@dataclass(frozen=True, eq=False)
class IndexedTable:
    """A table whose times and ids are read.

    Values are converted on demand, so that a flaw in one column does not block another.
    """

    raw: RawTable
    options: ReadOptions
    index: pd.Index
    """The time, or the time and id, of each row."""
    labels: dict[int, str]
    """Each other column's name in the frame, by position. Tickers in the header share names."""
    texts: frozenset[int]
    """The columns that stay text."""

    @classmethod
    def of(cls, raw: RawTable, options: ReadOptions, notes: list[Note]) -> "IndexedTable":
        chosen = None
        if options.time_column is not None:
            chosen = locate(raw, options.time_column, "time_column")
        timed = time_columns(raw, chosen)
        index = read_times(raw, timed, options.date_format, notes)
        rest = [at for at in raw.positions if at not in timed and not is_row_count(raw, at)]
        texts = [position for position in rest if _holds_labels(raw, position, options)]

        if raw.ids:
            labels = _labels_under_tickers(raw, rest, notes)
        else:
            if options.id_column is None:
                index, keys = index_with_ids(raw, index, texts, notes)
            else:
                keys = locate_several(raw, options.id_column, "id_column")
                index = panel_index(raw, keys, index, notes) if keys else index
            rest = [position for position in rest if position not in keys]
            names_its_instrument = keys or any(raw.keys[at] in TICKERS for at in texts)
            fields = find_fields(raw, rest, notes, may_be_tickers=not names_its_instrument)
            raw, fields = resolve_quotes(raw, fields, index, options, notes)
            labels = name_columns(raw, rest, fields)

        # Text in a price column is a flaw, however much of it there is.
        texts = [at for at in texts if at in labels and labels[at] not in STANDARD]
        if len(texts) == len(labels):
            raise DataError("There is no column of numbers beside the times.", "Export it again.")
        return cls(raw, options, index, labels, frozenset(texts))

    def frame(self, notes: list[Note]) -> pd.DataFrame:
        """Return every column."""
        values, index = self._values(set(self.labels.values()), notes)
        frame = arrange(values, index, notes)
        _note_gaps(frame, notes)
        _note_impossible_bars(frame, notes)
        return frame

    def series(self, wanted: str | int | None, notes: list[Note]) -> "pd.Series[float]":
        """Return the column that a user means by `wanted`, without its missing values."""
        numeric = {at: name for at, name in self.labels.items() if at not in self.texts}
        if wanted is None and "close" not in numeric.values():
            numeric = {at: name for at, name in numeric.items() if self._has_values(at)} or numeric
        name = choose(self.raw.names, numeric, wanted)
        needed = {name}
        if name in SCALED and "raw_close" in numeric.values():
            needed |= {"close", "raw_close"}
        values, index = self._values(needed, notes)
        return arrange(values[[name]], index, notes)[name]

    def _has_values(self, position: int) -> bool:
        cells = self.raw.cells[position].dropna()
        return not all(is_missing(as_text(cell), self.options.missing) for cell in cells.array)

    def _values(self, wanted: Collection[str], notes: list[Note]) -> tuple[pd.DataFrame, pd.Index]:
        """Return some columns, by line number, and the time and id of each of their rows."""
        raw = self.raw
        positions = [position for position, name in self.labels.items() if name in wanted]
        numeric = [position for position in positions if position not in self.texts]
        numbers = to_numbers(raw, numeric, self.options.missing, notes)
        series = np.asarray(self.index.codes[1]) if isinstance(self.index, pd.MultiIndex) else None
        prices = {position for position in numeric if self.labels[position] in PRICES}
        blank_sentinels(numbers, raw, numeric, notes, series=series, prices=prices)

        values = pd.DataFrame(numbers, raw.cells.index, numeric, copy=False)
        if len(numeric) < len(positions):
            words = {at: strip_text(raw.cells[at]) for at in positions if at in self.texts}
            values = pd.concat([values, pd.DataFrame(words)], axis=1)[positions]
        values.columns = pd.Index([self.labels[position] for position in positions])
        index = self.index
        if raw.ids:
            values, index = _stacked(values, [raw.ids[at] for at in positions], index)
        self._note_renaming(wanted, notes)
        return adjust(values), index

    def _note_renaming(self, wanted: Collection[str], notes: list[Note]) -> None:
        written = {name: self.raw.names[at] for at, name in self.labels.items() if name in wanted}
        renamed = [name for name in STANDARD if written.get(name, "").casefold() not in ("", name)]
        if not renamed:
            return
        text = "Read " + ", ".join(f"{written[name]} as {name}" for name in renamed)
        scaled = [name for name in SCALED if name in written]
        if scaled and "raw_close" in written:
            text += f"; scaled {', '.join(scaled)} to match close"
        notes.append(Note("repaired", f"{text}."))


def _labels_under_tickers(raw: RawTable, positions: list[int], notes: list[Note]) -> dict[int, str]:
    """Name the columns of a header with several tickers: alike for each ticker."""
    first_with_name: dict[str, int] = {}
    seen = set()
    for position in positions:
        name = raw.names[position]
        first_with_name.setdefault(name, position)
        if (raw.ids[position], name) in seen:
            raise DataError(f"{raw.ids[position]} has two columns named {name!r}.", "Rename one.")
        seen.add((raw.ids[position], name))
    firsts = list(first_with_name.values())
    labels = name_columns(raw, firsts, find_fields(raw, firsts, notes, may_be_tickers=False))
    for position in positions:
        labels[position] = labels[first_with_name[raw.names[position]]]
    return labels


def _stacked(
    values: pd.DataFrame, ids: list[str], times: pd.Index
) -> tuple[pd.DataFrame, pd.MultiIndex]:
    """Return a table with a row for each time and id, from one with the ids over its columns."""
    tickers = sorted(set(ids))
    columns = {}
    for name in values.columns.unique():
        has_name = values.columns == name
        by_ticker = values.loc[:, has_name].set_axis(pd.Index(ids)[has_name], axis=1)
        columns[name] = by_ticker.reindex(columns=tickers).to_numpy().ravel()
    lines = values.index.repeat(len(tickers))
    return pd.DataFrame(columns, lines), pd.MultiIndex.from_product([times, tickers])


def _note_gaps(frame: pd.DataFrame, notes: list[Note]) -> None:
    """Add a note on the columns of numbers in which some values are missing."""
    numbers = frame.select_dtypes("number")
    gaps = zip(numbers.columns.tolist(), np.isnan(numbers.to_numpy()).sum(axis=0), strict=True)
    counts = [f"{name} ({pluralise(n_rows, 'row')})" for name, n_rows in gaps if n_rows]
    if counts:
        notes.append(Note("warning", f"Values are missing in {abbreviate(counts)}."))


def _note_impossible_bars(frame: pd.DataFrame, notes: list[Note]) -> None:
    if "high" not in frame or "low" not in frame:
        return
    n_rows = int((frame["high"] < frame["low"]).sum())
    if n_rows:
        text = f"The high is below the low on {pluralise(n_rows, 'row')}; check the columns' names."
        notes.append(Note("warning", text))


def _holds_labels(raw: RawTable, position: int, options: ReadOptions) -> bool:
    """Return whether a column holds words or codes, and not values."""
    if raw.keys[position] in CODES:  # but CODE may be the ticker over a column of prices
        return not any("." in cell and is_number(cell) for cell in raw.sample(position))
    if position in raw.converted:
        return False
    return not mostly_numbers(raw.sample(position), options.missing)


def is_row_count(raw: RawTable, position: int) -> bool:
    """Return whether this is the unnamed first column in which pandas and R number their rows."""
    if position != 0 or not any(raw.names) or raw.names[0] not in ("", "Unnamed: 0"):
        return False
    return all(cell.isdecimal() for cell in raw.sample(0))
