"""Put a table's rows on a sorted index, with one row for each time and id."""

import numpy as np
import pandas as pd

from backtest.data import Flags, abbreviate, pluralise, show_time, times_of
from backtest.data.cells import name_lines, refuse_cells
from backtest.data.dtypes import strip_text
from backtest.errors import DataError
from backtest.io.cells import RawTable
from backtest.io.parse.names import CODES, TICKERS, key
from backtest.notes import Message, Note, Option


def id_column(raw: RawTable, positions: list[int], texts: list[int], times: pd.Index) -> int | None:
    """The column that tells the members of a panel apart, if the file is one."""
    named = {key(raw.names[position]): position for position in positions}
    ticker = next((named[name] for name in TICKERS if name in named), None)
    if ticker in texts and raw.cells[ticker].nunique() > 1:
        return ticker
    if not texts or times.is_unique or times.duplicated(keep=False).mean() < 0.5:
        return None
    codes = [named[name] for name in CODES if name in named]
    for position in (*codes, *texts):
        ids = raw.cells[position]
        if not ids.hasnans and 1 < ids.nunique() < len(ids):
            repeats = pd.MultiIndex.from_arrays([times, ids]).duplicated().sum()
            if repeats < times.duplicated().sum() / 2:
                return position
    return None


def panel_index(raw: RawTable, position: int, times: pd.Index, notes: list[Note]) -> pd.MultiIndex:
    ids = raw.column(position)
    refuse_cells(ids, ids.isna(), "but each row of a panel needs an id.", "Give it one.")
    if ids.dtype.kind == "f" and (ids % 1 == 0).all():
        ids = ids.astype("int64")
    index = pd.MultiIndex.from_arrays([times, strip_text(ids)])
    names = index.levels[1]
    if len(alike := names[names.astype(str).map(key).duplicated(keep=False)]):
        text = f"Kept {abbreviate(alike)} apart, though some differ only in case or punctuation."
        notes.append(Note("warning", text))
    return index


def arrange(values: pd.DataFrame, index: pd.Index, notes: list[Note]) -> pd.DataFrame:
    """Move rows that are indexed by line number to `index`: filled, distinct and sorted."""
    numbers = values.select_dtypes("number")
    empty = np.asarray(numbers.isna().all(axis=1))
    if empty.all():
        raise DataError(
            f"There is no value in {abbreviate(numbers.columns)}.", "Export the file again."
        )
    if empty.any():
        what = numbers.columns[0] if numbers.shape[1] == 1 else "every value"
        lines = name_lines(values.index[empty].unique())
        notes.append(
            Note(
                "repaired",
                f"Left out {pluralise(int(empty.sum()), 'row')} where {what} is missing, on "
                f"{lines}.",
            )
        )
        values, index = values[~empty], index[~empty]
    if not index.is_unique:
        repeated = _repeats(values, index, notes)
        values, index = values[~repeated], index[~repeated]
    is_panel = index.nlevels > 1
    frame = values.set_axis(index.set_names(["time", "id"] if is_panel else "time"))
    if index.is_monotonic_increasing:
        return frame
    times = times_of(index)
    if is_panel:
        notes.append(Note("repaired", f"Sorted the {pluralise(len(frame), 'row')} by time and id."))
    elif times.is_monotonic_decreasing:
        notes.append(
            Note(
                "repaired", f"Reversed the {pluralise(len(frame), 'row')}, which came newest first."
            )
        )
    else:
        back = np.asarray(times[1:] < times[:-1])
        lines = name_lines(values.index[1:][min(back, ~back, key=np.sum)])
        notes.append(
            Note("repaired", f"Sorted the rows by time, which is out of order on {lines}.")
        )
    return frame.sort_index()


def _is_clock_change(repeated: pd.Index, n_rows: int) -> bool:
    """Whether the few times that repeat are all in the small hours of an autumn Sunday."""
    if not isinstance(repeated, pd.DatetimeIndex) or 4 * len(repeated) > n_rows:
        return False
    is_autumn = repeated.month.isin([3, 4, 9, 10, 11])  # of either hemisphere
    return bool((is_autumn & (repeated.day_of_week == 6) & repeated.hour.isin([1, 2, 3])).all())


def _repeats(values: pd.DataFrame, index: pd.Index, notes: list[Note]) -> Flags:
    """Flag the rows that say again what an earlier one said. Any other repeat is an error."""
    repeated, codes = index.duplicated(), index.factorize()[0]
    conflict = repeated & ~values.set_index(codes).reset_index(allow_duplicates=True).duplicated()
    if conflict.any():
        row = int(np.argmax(conflict))
        first = values.index[int(np.argmax(codes == codes[row]))]
        if _is_clock_change(times_of(index)[conflict], n_rows=len(index)):
            raise DataError(
                f"Lines {first} and {values.index[row]} both have the time "
                f"{show_time(index[row])}, as when clocks go back from daylight saving time.",
                "Export the times in UTC or with their offsets, or delete the repeated hour.",
            )
        raise DataError(
            f"Lines {first} and {values.index[row]} are duplicates of the time "
            f"{show_time(index[row])} with different values.",
            Message(
                "Keep one; or, if the file holds several series, give ",
                Option("id_column", ...),
                " to name the column that tells them apart.",
            ),
        )
    lines = values.index[repeated]
    notes.append(
        Note(
            "repaired", f"Left out {pluralise(len(lines), 'repeated row')}, on {name_lines(lines)}."
        )
    )
    return repeated
