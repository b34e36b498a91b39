"""Files of forecasts, which have two columns of times, and repeat each time."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from backtest.data import Times, abbreviate
from backtest.data.columns import OTHER_NAMES
from backtest.data.dtypes import strip_text
from backtest.errors import DataError
from backtest.io.cells import RawTable
from backtest.io.columns import find
from backtest.io.options import ReadOptions
from backtest.io.parse.names import key
from backtest.io.parse.numbers import mostly_numbers
from backtest.io.parse.times import read_times
from backtest.io.read import with_table
from backtest.io.sentinels import blank_sentinels
from backtest.io.table import is_row_count
from backtest.io.values import to_numbers
from backtest.notes import Note


def load_columns(
    path: str | Path,
    options: ReadOptions,
    *,
    times: Sequence[str],
    labels: Sequence[str],
    numbers: Sequence[str],
) -> tuple[pd.DataFrame, list[Note]]:
    """Read a file's columns as they stand, without an index, and with notes on what was repaired.

    The keywords name the columns that hold times, labels and numbers, in any case or by position.
    Each gets the name that it is asked for by, and one that is not there is passed over. Any other
    column is read as numbers if most of its cells are.
    """

    def build(raw: RawTable, notes: list[Note]) -> pd.DataFrame:
        asked = {_position_of(raw, name): name for name in (*times, *labels, *numbers)}
        for name in set(times) - {asked[at] for at in asked if at is not None}:
            others = [at for at in raw.positions if raw.keys[at] in OTHER_NAMES.get(name, ())]
            if len(others) == 1:
                asked.setdefault(others[0], name)
        positions = [at for at in raw.positions if not is_row_count(raw, at)]
        names = {at: asked.get(at, raw.label(at)) for at in positions}
        if len(set(names.values())) < len(names):
            problem = f"Some columns share a name, among {abbreviate(raw.names)}."
            raise DataError(problem, "Rename them.")
        timed = [at for name in times for at in positions if names[at] == name]
        columns: dict[int, object] = {}
        columns.update(zip(timed, _read_together(raw, timed, options, notes), strict=True))

        numeric = []
        for at in positions:
            if at in timed:
                continue
            if names[at] in labels or not mostly_numbers(raw.sample(at), options.missing):
                columns[at] = strip_text(raw.cells[at])
            else:
                numeric.append(at)
        values = to_numbers(raw, numeric, options.missing, notes)
        blank_sentinels(values, raw, numeric, notes)
        columns.update(zip(numeric, values.T, strict=True))
        return pd.DataFrame({names[at]: columns[at] for at in positions}, raw.cells.index)

    return with_table(path, options, build)


def _position_of(raw: RawTable, name: str) -> int | None:
    """Return the column of that name, or else of one like it, as "Unique ID" for "unique_id"."""
    position = find(raw.names, name)
    if position is None and raw.keys.count(key(name)) == 1 and not name.isdecimal():
        return raw.keys.index(key(name))
    return position


def _read_together(
    raw: RawTable, positions: list[int], options: ReadOptions, notes: list[Note]
) -> list[Times]:
    """Read some columns of times as one, since a few cutoffs may not show which is the month.

    The last one's name says how to read numbers, such as a spreadsheet's count of days.

    If that fails, each is read alone: they may be spelled differently, and errors name the column.
    """
    if len({raw.cells[at].dtype for at in positions}) == 1:
        cells = pd.concat([raw.cells[at] for at in positions], ignore_index=True)
        stacked = RawTable(cells.to_frame(0), [raw.names[positions[-1]]])
        with suppress(DataError):
            times = read_times(stacked, [0], options.date_format, notes)
            n_rows = len(raw.cells)
            return [times[start : start + n_rows] for start in range(0, len(times), n_rows)]
    return [read_times(raw, [at], options.date_format, notes) for at in positions]
