"""Put a table's rows on a sorted index, with one row for each time and id."""

import numpy as np
import pandas as pd

from backtest.data import Flags, Ints, abbreviate, pluralise, show_time, times_of
from backtest.data.cells import name_lines
from backtest.errors import DataError
from backtest.notes import Message, Note, Option

# Clocks go back in the small hours of a Sunday, in the autumn of either hemisphere.
_AUTUMN_MONTHS = [3, 4, 9, 10, 11]
_SMALL_HOURS = [1, 2, 3]
_SUNDAY = 6
# If more of the rows than this repeat a time, the cause is not that one hour.
_MOST_REPEATS_BY_CLOCK_CHANGE = 0.25


def sort_keys(index: pd.Index) -> Ints:
    """Return integers that compare as the rows of an index do. A panel's levels must be sorted."""
    if isinstance(index, pd.MultiIndex):
        times, ids = (np.asarray(codes, dtype=np.int64) for codes in index.codes)
        return times * len(index.levels[1]) + ids
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        return index.asi8
    return index.to_numpy(np.int64)


def arrange(values: pd.DataFrame, index: pd.Index, notes: list[Note]) -> pd.DataFrame:
    """Move rows that are indexed by line number to `index`: filled, distinct and sorted."""
    is_empty = _empty_rows(values, notes)
    if is_empty.any():
        values = values[~is_empty]
        index = index[~is_empty]
        if isinstance(index, pd.MultiIndex):
            # Made afresh, so that its levels are sorted and have no label that is not in use.
            index = pd.MultiIndex.from_arrays([times_of(index), index.get_level_values(1)])
    index = index.set_names(["time", "id"] if index.nlevels > 1 else "time")
    keys = sort_keys(index)
    if (np.diff(keys) > 0).all():
        return values.set_axis(index)

    order = np.argsort(keys, kind="stable")
    is_repeat = np.zeros(len(keys), dtype=bool)
    is_repeat[order[1:]] = np.diff(keys[order]) == 0
    if is_repeat.any():
        _refuse_conflicts(values, index, keys, is_repeat)
        lines = values.index[is_repeat]
        text = f"Left out {pluralise(len(lines), 'repeated row')}, on {name_lines(lines)}."
        notes.append(Note("repaired", text))
    _note_sorting(keys[~is_repeat], values.index[~is_repeat], notes, is_panel=index.nlevels > 1)
    return values.set_axis(index).take(order[~is_repeat[order]])


def _empty_rows(values: pd.DataFrame, notes: list[Note]) -> Flags:
    """Flag the rows that have no number, and refuse a table that has none at all."""
    numbers = values.select_dtypes("number")
    is_empty = np.asarray(numbers.isna().to_numpy().all(axis=1))
    if is_empty.all():
        names = abbreviate(numbers.columns)
        raise DataError(f"There is no value in {names}.", "Export the file again.")
    if is_empty.any():
        what = numbers.columns[0] if numbers.shape[1] == 1 else "every value"
        count = pluralise(int(is_empty.sum()), "row")
        lines = name_lines(values.index[is_empty].unique())
        notes.append(Note("repaired", f"Left out {count} where {what} is missing, on {lines}."))
    return is_empty


def _note_sorting(keys: Ints, lines: pd.Index, notes: list[Note], *, is_panel: bool) -> None:
    steps_back = np.diff(keys) < 0
    if not steps_back.any():
        return
    count = pluralise(len(keys), "row")
    if is_panel:
        text = f"Sorted the {count} by time and id."
    elif steps_back.all():
        text = f"Reversed the {count}, which came newest first."
    else:
        against_the_flow = min(steps_back, ~steps_back, key=np.sum)
        where = name_lines(lines[1:][against_the_flow])
        text = f"Sorted the rows by time, which is out of order on {where}."
    notes.append(Note("repaired", text))


def _refuse_conflicts(values: pd.DataFrame, index: pd.Index, keys: Ints, is_repeat: Flags) -> None:
    """Refuse a row that repeats an earlier row's time and id with other values."""
    keyed = values.set_index(keys).reset_index(allow_duplicates=True)
    is_conflict = is_repeat & ~keyed.duplicated().to_numpy()
    if not is_conflict.any():
        return
    row = int(np.argmax(is_conflict))
    earlier_row = int(np.argmax(keys == keys[row]))
    lines = f"Lines {values.index[earlier_row]} and {values.index[row]}"
    time = show_time(index[row])
    if _is_clock_change(times_of(index)[is_conflict], n_rows=len(index)):
        raise DataError(
            f"{lines} both have the time {time}, as when clocks go back from daylight saving time.",
            "Export the times in UTC or with their offsets, or delete the repeated hour.",
        )
    n_others = int(is_conflict.sum()) - 1
    others = f" The same goes for {pluralise(n_others, 'other row')}." if n_others else ""
    raise DataError(
        f"{lines} are duplicates of the time {time} with different values.{others}",
        Message(
            "Keep one; or, if the file holds several series, give ",
            Option("id_column", ...),
            " to name the column that tells them apart, or several with commas between.",
        ),
    )


def _is_clock_change(repeated: pd.Index, n_rows: int) -> bool:
    if not isinstance(repeated, pd.DatetimeIndex):
        return False
    if len(repeated) > _MOST_REPEATS_BY_CLOCK_CHANGE * n_rows:
        return False
    is_autumn_sunday = repeated.month.isin(_AUTUMN_MONTHS) & (repeated.day_of_week == _SUNDAY)
    return bool((is_autumn_sunday & repeated.hour.isin(_SMALL_HOURS)).all())
