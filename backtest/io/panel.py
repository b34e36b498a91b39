"""Find the columns that tell a long table's series apart, and index its rows by time and id."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Ints, abbreviate
from backtest.data.cells import refuse_cells
from backtest.data.columns import joined_ids
from backtest.data.dtypes import strip_text
from backtest.io.cells import RawTable
from backtest.io.parse.names import CODES, TICKERS
from backtest.io.rows import sort_keys
from backtest.notes import Note, Option

# In a panel most rows share their time with another. A few repeats are flaws in one series.
_SHARE_OF_REPEATS_IN_A_PANEL = 0.5
_PUNCTUATION = re.compile(r"[\W_]")


def index_with_ids(
    raw: RawTable, times: pd.Index, texts: list[int], notes: list[Note]
) -> tuple[pd.Index, list[int]]:
    """Return the (time, id) index and the columns of ids; or `times` and none, for one series.

    `texts` are the columns that may hold ids.
    """
    index = times
    index_notes: list[Note] = []
    keys = _ticker_column(raw, texts)
    if keys:
        index = panel_index(raw, keys, times, index_notes)
    others = [position for position in texts if position not in keys]
    if others and _mostly_repeats(index):
        further_keys = _telling_columns(raw, others, sort_keys(index))
        if further_keys:
            keys = sorted(keys + further_keys)
            index_notes = []
            index = panel_index(raw, keys, times, index_notes)
    notes += index_notes
    if len(keys) > 1:
        names = abbreviate([raw.label(position) for position in keys])
        text = f"Told the series apart by {names} together; give "
        notes.append(Note("assumed", text, Option("id_column", ...), " to use other columns."))
    return index, keys


def _ticker_column(raw: RawTable, texts: list[int]) -> list[int]:
    """Return the column that is named for tickers, if it has several; or else nothing."""
    named = [position for position in texts if raw.keys[position] in TICKERS]
    if not named:
        return []
    best = min(named, key=lambda position: TICKERS.index(raw.keys[position]))
    has_several = len(set(raw.sample(best))) > 1 or raw.cells[best].nunique() > 1
    return [best] if has_several else []


def _mostly_repeats(index: pd.Index) -> bool:
    keys = sort_keys(index)
    if (np.diff(keys) > 0).all():
        return False
    return bool(pd.Index(keys).duplicated(keep=False).mean() >= _SHARE_OF_REPEATS_IN_A_PANEL)


def _telling_columns(raw: RawTable, texts: list[int], row_keys: Ints) -> list[int]:
    """Return the fewest columns that tell apart the rows with equal keys; none if they cannot."""
    # Codes are preferred to descriptions, and full columns to flags that are often empty.
    ranked = sorted(texts, key=lambda at: (raw.cells[at].hasnans, raw.keys[at] not in CODES))
    labels = {position: pd.factorize(raw.cells[position])[0] + 1 for position in ranked}
    # An id recurs, unlike a remark or a row's own number.
    labels = {at: codes for at, codes in labels.items() if 0 < codes.max() < len(codes)}

    def n_repeats(positions: list[int]) -> int:
        groups, distinct = pd.factorize(row_keys)
        for position in positions:
            groups, distinct = pd.factorize(
                groups * (labels[position].max() + 1) + labels[position]
            )
        return len(groups) - len(distinct)

    needed = list(labels)
    fewest = n_repeats(needed)
    if 2 * fewest >= n_repeats([]):
        return []
    for position in needed:
        if n_repeats([position]) == fewest:
            return [position]
    for position in reversed(list(labels)):
        without = [other for other in needed if other != position]
        if n_repeats(without) == fewest:
            needed = without
    return needed


def panel_index(
    raw: RawTable, positions: list[int], times: pd.Index, notes: list[Note]
) -> pd.MultiIndex:
    """Return the (time, id) of each row, with sorted levels. Several columns make one id."""
    columns = [_as_ids(raw.column(position)) for position in positions]
    ids = columns[0]
    if len(columns) > 1:
        ids = joined_ids([strip_text(column) for column in columns])
    codes, distinct = pd.factorize(ids)
    refuse_cells(ids, codes < 0, "but each row of a panel needs an id.", "Give it one.")
    # Padding is stripped from the distinct ids only, which may make some of them equal.
    merged_codes, names = pd.factorize(strip_text(pd.Series(distinct)), sort=True)
    time_codes, distinct_times = pd.factorize(times, sort=True)

    bare_names = pd.Index([_bare(str(name)) for name in names.tolist()])
    alike = names[bare_names.duplicated(keep=False)]
    if len(alike) and len(columns) == 1:
        text = f"Kept {abbreviate(alike)} apart, though some differ only in case or punctuation."
        notes.append(Note("warning", text))
    levels: Any = [distinct_times, names]  # the stubs allow only lists
    level_codes: Any = [time_codes, merged_codes[codes]]
    return pd.MultiIndex(levels, level_codes, verify_integrity=False)


def _bare(name: str) -> str:
    return _PUNCTUATION.sub("", unicodedata.normalize("NFKC", name)).casefold()


def _as_ids(column: pd.Series) -> pd.Series:
    is_whole_floats = column.dtype.kind == "f" and (column % 1 == 0).all()
    return column.astype("int64") if is_whole_floats else column
