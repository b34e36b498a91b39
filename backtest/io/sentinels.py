"""Numbers that stand for no value, such as -99.99, or -1 among prices.

Any of them may be a true value too. So a *suspect* is taken for missing only where the rest of the
table shows that it is no measurement. Otherwise it stays, and a note says how to drop it.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from backtest.data import Flags, Floats, Ints
from backtest.io.cells import RawTable
from backtest.io.parse.names import RETURNS
from backtest.io.values import place_of
from backtest.notes import Note, Option

_RUNS_OF_NINES = [
    float("9" * whole + "." + "9" * part) for whole in range(1, 9) for part in range(5)
]
# A change of -9.9 and a price of 9.99 are everyday values.
_LOW_NINES = {-nines for nines in _RUNS_OF_NINES if nines > 9.9}
_HIGH_NINES = [nines for nines in _RUNS_OF_NINES if nines >= 99]
# Shanghai and Shenzhen stop a day's fall at 10%, so -9.99 recurs as a true extreme. Nines from this
# one down have no such cause.
_UNCOMMON_NINES = -99
# CRSP's reasons for having no return. No simple return is below -1.
_RETURN_CODES = [-44.0, -55.0, -66.0, -77.0, -88.0, -99.0]

# A crash can be several times the next largest move, but hardly this many times.
_OUT_OF_SCALE = 10
# A suspect stands apart if no other value reaches this share of it. Industries' worst months in
# Kenneth French's files are near -60, beside a code of -99.99.
_APART = 0.75
# It takes this many values to show that a column is never negative, or that it moves smoothly.
_MIN_VALUES_TO_SHOW_HABIT = 10
# No measured series has the same extreme, to the cent, on this many rows in a row.
_LONG_RUN = 5
# A *level*, such as a price, changes by less than half on nearly all rows. The rest may be splits.
_LARGEST_USUAL_STEP = np.log(1.5)
_USUAL_SHARE = 0.98
# In typical steps. Even a monthly share price lies about fifteen of them above zero.
_SHEER_DROP = 8
# A change in percent that was worked out from rounded prices is off by at most this.
_PERCENT_ROUNDING = 0.05


@dataclass(frozen=True)
class _Suspect:
    value: float
    column: int
    rows: Flags
    is_missing: bool


def blank_sentinels(
    values: Floats,
    raw: RawTable,
    positions: list[int],
    notes: list[Note],
    *,
    series: Ints | None = None,
    prices: Collection[int] = (),
) -> None:
    """Put NaN in place of the sentinels in `values`, which `to_numbers` gave for `positions`.

    `series` numbers each row's series in a panel. `prices` has the positions of open, high, low and
    close, where a zero is suspect too.
    """
    if not values.size:
        return
    # The whole table is screened at once, and few columns ever need a closer look.
    lowest = np.fmin.reduce(values, axis=0)
    highest = np.fmax.reduce(values, axis=0)
    may_have_nines = (lowest <= max(_LOW_NINES)) | np.isin(highest, _HIGH_NINES)
    suspects = []
    for column in np.flatnonzero(may_have_nines).tolist():
        is_return = raw.keys[positions[column]] in RETURNS
        suspects += _judge_codes(values[:, column], column, raw, is_return=is_return)
    _settle(suspects, values, raw, positions, notes)

    if suspects:
        lowest = np.fmin.reduce(values, axis=0)
    if not (lowest <= 0).any():
        return
    suspects = []
    has_one_hole_value = (values <= 0).sum(axis=0) == (values == lowest).sum(axis=0)
    for column in np.flatnonzero(has_one_hole_value & (lowest <= 0) & (highest > 0)).tolist():
        is_price = positions[column] in prices
        suspects += _judge_holes(values[:, column], column, series, is_price=is_price)
    _settle(suspects, values, raw, positions, notes)


def _judge_codes(cells: Floats, column: int, raw: RawTable, *, is_return: bool) -> list[_Suspect]:
    """Judge the runs of nines in one column, or CRSP's codes in a column of returns."""
    low_cells = np.unique(cells[cells < -1])
    if is_return and len(low_cells) and np.isin(low_cells, _RETURN_CODES).all():
        return [_Suspect(code, column, cells == code, is_missing=True) for code in low_cells]
    found = sorted(_LOW_NINES.intersection(low_cells.tolist()))
    highest = float(np.nanmax(cells))
    if highest in _HIGH_NINES:
        found.append(highest)
    if not found:
        return []
    others = cells[~np.isin(cells, found) & ~np.isnan(cells)]
    suspects = []
    for nines in found:
        rows = cells == nines
        if nines > 0:
            is_missing = rows.sum() > 1 and _is_out_of_scale(nines, others)
        else:
            is_missing = _are_low_nines_missing(nines, rows, others, raw)
        # Nines in the thick of other values are chance, and not worth a note.
        is_ordinary = nines > _UNCOMMON_NINES and (others / nines > _APART).any()
        if is_missing or not is_ordinary:
            suspects.append(_Suspect(nines, column, rows, is_missing))
    return suspects


def _is_out_of_scale(value: float, others: Floats) -> bool:
    return len(others) > 0 and abs(value) > _OUT_OF_SCALE * np.abs(others).max()


def _are_low_nines_missing(nines: float, rows: Flags, others: Floats, raw: RawTable) -> bool:
    if (others < _APART * nines).any():
        return False
    if np.convolve(rows, np.ones(_LONG_RUN)).max() == _LONG_RUN:
        return True
    table = raw.cells[sorted(raw.converted)].to_numpy(float)
    if _is_change_of_a_price(nines, rows, table):
        return False
    is_never_negative = len(others) >= _MIN_VALUES_TO_SHOW_HABIT and others.min() >= 0
    is_foreign = is_never_negative or _is_out_of_scale(nines, others)
    if nines <= _UNCOMMON_NINES:
        recurs = rows.sum() > 1 or (table == nines).sum() > 1
        return bool(is_foreign or recurs)
    return bool(is_foreign and rows.sum() > 1)


def _is_change_of_a_price(percent: float, rows: Flags, table: Floats) -> bool:
    """Return whether some positive column falls by this percentage on all of these rows."""
    prices = table[:, (table > 0).all(axis=0)]
    for shift in (1, -1):  # the file may run either way
        changes = 100 * (prices / np.roll(prices, shift, axis=0) - 1)
        if (np.abs(changes[rows] - percent) < _PERCENT_ROUNDING).all(axis=0).any():
            return True
    return False


def _judge_holes(
    cells: Floats, column: int, series: Ints | None, *, is_price: bool
) -> list[_Suspect]:
    """Judge a value that is the only one at or below zero in a column of levels."""
    holes = cells[cells <= 0]
    value = float(holes[0])
    # A single negative other than -1 looks measured, as oil's -36.98 in April 2020 was.
    is_code = value in (0, -1) or len(holes) > 1
    if not is_code or not _are_holes_in_a_level(cells, series):
        return []
    rows = cells == value
    if value < 0:
        return [_Suspect(value, column, rows, is_missing=True)]
    # Sales can be zero on a holiday, and a price at the end. But no price comes back from zero.
    comes_back = not rows[0] and not rows[-1]
    return [_Suspect(value, column, rows, is_missing=is_price and comes_back)]


def _are_holes_in_a_level(cells: Floats, series: Ints | None) -> bool:
    """Return whether a column moves in small steps, but for sheer drops to zero or below."""
    is_positive = cells > 0
    positive = pd.Series(cells).where(is_positive)
    ids = np.zeros(len(cells), dtype=int) if series is None else series
    last_positive = positive.groupby(ids).ffill()
    previous = last_positive.groupby(ids).shift()
    log_steps = (positive / previous).dropna().transform(np.log).abs()
    # Flags of -1 and 1, or of 0 and 1, never move either.
    if len(log_steps) < _MIN_VALUES_TO_SHOW_HABIT or (log_steps > 0).mean() < 0.5:
        return False
    if (log_steps < _LARGEST_USUAL_STEP).mean() < _USUAL_SHARE:
        return False
    # A yield that sinks to zero gets there by ordinary steps.
    neighbours = last_positive.fillna(positive.groupby(ids).bfill())
    drops = (neighbours - cells)[cells <= 0]
    return bool(drops.median() > _SHEER_DROP * (positive - previous).abs().median())


def _settle(
    suspects: list[_Suspect], values: Floats, raw: RawTable, positions: list[int], notes: list[Note]
) -> None:
    """Blank the suspects that are missing, and write one note for each value and verdict."""
    cells_by_verdict: dict[tuple[float, bool], Flags] = {}
    for suspect in suspects:
        verdict = (suspect.value, suspect.is_missing)
        if verdict not in cells_by_verdict:
            cells_by_verdict[verdict] = np.zeros(values.shape, dtype=bool)
        cells_by_verdict[verdict][:, suspect.column] = suspect.rows
    for (value, is_missing), flagged in cells_by_verdict.items():
        what = f"{value:.12g} {place_of(raw, positions, flagged)}"
        if is_missing:
            values[flagged] = np.nan
            notes.append(Note("repaired", f"Took {what}, for a missing value."))
        else:
            option = Option("missing", [f"{value:.12g}"])
            notes.append(
                Note("assumed", f"Kept {what}; give ", option, " if it stands for no value.")
            )
