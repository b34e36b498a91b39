"""Files that have a row for each asset, and not for each time."""

import re
from pathlib import Path

import pandas as pd

from backtest.data.dates import is_date
from backtest.data.dtypes import strip_text
from backtest.errors import DataError
from backtest.io.cells import RawTable
from backtest.io.options import ReadOptions
from backtest.io.parse.names import CODES, is_time_name
from backtest.io.parse.numbers import mostly_numbers
from backtest.io.parse.times import read_times
from backtest.io.read import with_table
from backtest.io.sentinels import blank_sentinels
from backtest.io.table import IndexedTable
from backtest.io.values import to_numbers
from backtest.notes import Note

_FIRST_OR_LAST_DAY = re.compile(r"(start|end|ending|from|to|thru|added|removed)(date|dt)?")


def load_terms(path: str | Path, options: ReadOptions) -> tuple[pd.DataFrame, list[Note]]:
    """Read a number for each asset, or its first and last days; or else a table by time."""

    def build(raw: RawTable, notes: list[Note]) -> pd.DataFrame:
        days = [at for at in raw.positions if _holds_days(raw, at)]
        codes = [at for at in raw.positions if raw.keys[at] in CODES]
        rest = [at for at in raw.positions if at not in days + codes and raw.sample(at)]
        words = [at for at in rest if not mostly_numbers(raw.sample(at))]
        numbers = [at for at in rest if at not in words]
        labels = codes + words

        # The assets of a list of members may be numbers, but then it has no other labels.
        if len(days) == 2 and bool(labels) != bool(numbers):
            # Unless a header says which column holds the assets, only the prices can show it.
            assets = [strip_text(raw.column(at)) for at in codes[:1] or labels or numbers[:1]]
            spells = _first_and_last_days(raw, days, options, notes)
            return pd.concat([*assets, *spells], axis=1, sort=True)
        is_timed = bool(days) or any(is_time_name(raw.names[at]) for at in numbers)
        if labels and len(numbers) == 1 and not is_timed:
            values = to_numbers(raw, numbers, options.missing, notes)
            blank_sentinels(values, raw, numbers, notes)
            index = pd.Index(strip_text(raw.column(labels[0])))
            return pd.DataFrame(values, index, [raw.label(numbers[0])])
        return IndexedTable.of(raw, options, notes).frame(notes)

    return with_table(path, options, build)


def _holds_days(raw: RawTable, position: int) -> bool:
    """Return whether a column has dates. Under a name such as "end", numbers or nothing do."""
    sample = raw.sample(position)
    if _FIRST_OR_LAST_DAY.fullmatch(raw.keys[position]) and all(map(str.isdecimal, sample)):
        return True
    return bool(sample) and is_date(sample[0])


def _first_and_last_days(
    raw: RawTable, positions: list[int], options: ReadOptions, notes: list[Note]
) -> list[pd.Series]:
    """Return the first days, and then the last, which members that have not left do not have."""
    columns = []
    for position in positions:
        name = raw.label(position)
        filled = raw.cells[position].dropna()
        days: pd.Index = pd.DatetimeIndex([])
        if len(filled):
            # The word "date" in the name lets a spreadsheet's count of days be read as one.
            alone = RawTable(filled.to_frame(0), [f"{name} date"])
            days = read_times(alone, [0], options.date_format, notes)
        columns.append(pd.Series(days, filled.index, name=name))
    left, right = columns
    try:
        is_reversed = len(right) > len(left) or (left > right.reindex(left.index)).mean() > 0.5
    except TypeError as error:
        problem = f"{left.name} and {right.name} hold different kinds of time."
        raise DataError(problem, "Write both as dates.") from error
    return [right, left] if is_reversed else [left, right]
