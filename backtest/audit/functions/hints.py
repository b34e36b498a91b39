"""Random cuts miss a leak that acts on a few rows, so rare rows get their own.

A *hint* is a set of rows that are special in one way, in one series: the input, the output,
or a value that the function computes on the way.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.functions.snapshots import tables
from backtest.audit.functions.subject import TimedOutput
from backtest.audit.functions.tracer import Tracer
from backtest.data import PANDAS, Array, Dataset, Flags, Floats, Frame, Ints

_ROWS_PER_HINT = 24
_LARGEST = 3
_GAPS = 8.0
_FEW_VALUES = 12
_MOST_COLUMNS = 48
_MOST_TRACED_CELLS = 3_000_000

Hint = tuple[float, Ints]
"""A weight, and the positions at which to cut."""


def all_hints(
    output: TimedOutput, data: Dataset, trace: Tracer | None, rng: np.random.Generator
) -> list[Hint]:
    hints = _in_table(output.frame, output.positions, 1.5, rng)
    for key, table in data.tables.items():
        hints += _in_table(table.values, data.positions[key], 1.0, rng)
    if _is_large(data) and len(gaps := rng.permutation(gap_starts(data))[:_ROWS_PER_HINT]):
        hints.append((_GAPS, np.sort(gaps)))
    return hints + list(_in_trace(trace, data, rng) if trace else ())


def _is_large(data: Dataset) -> bool:
    """Whether the hints of single columns may pass over the one series that has gaps."""
    shapes = (
        (table.values.index.nlevels, table.values.shape[1:]) for table in data.tables.values()
    )
    return any(levels > 1 or width > (_MOST_COLUMNS // 4,) for levels, width in shapes)


def gap_starts(data: Dataset) -> Ints:
    """The times at which some series stops, to go on later. A fill from later rows acts there."""
    starts = [np.empty(0, int)]
    for key, table in data.tables.items():
        frame, positions = pd.DataFrame(table.values, copy=False), data.positions[key]
        filled, ids = frame.notna().to_numpy(), table.axis.id_codes[0]
        order = np.argsort(ids, kind="stable")
        # Series that have every row share their gaps, which are then rows that are absent.
        for rows in np.c_[filled[:, ~filled.all(axis=0)], np.ones(len(frame), bool)].T:
            kept = order[rows[order]]
            resumes = (np.diff(positions[kept]) > 1) & (np.diff(ids[kept]) == 0)
            starts.append(positions[kept[:-1][resumes]] + 1)
    return np.unique(np.concatenate(starts))


def _in_table(
    table: "Frame | Array", positions: Ints, weight: float, rng: np.random.Generator
) -> list[Hint]:
    """The hints in each column of a table whose rows are at these positions."""
    if len(positions) < 3:
        return []
    frame = pd.DataFrame(table, copy=False)
    if frame.index.nlevels > 1:  # a panel: one id after another, so that neighbours are comparable
        order = np.argsort(frame.index.codes[1], kind="stable")  # type: ignore[attr-defined]
        frame, positions = frame.iloc[order], positions[order]
    found = []
    for at in np.sort(rng.permutation(frame.shape[1])[:_MOST_COLUMNS]):
        for share, rows in _special_rows(_numbers(frame.iloc[:, at])):
            rarity = (_LARGEST / max(len(rows), _LARGEST)) ** 0.25
            if len(rows) > _ROWS_PER_HINT:
                rows = rng.choice(rows, _ROWS_PER_HINT, replace=False)
            if len(rows):
                found.append((weight * share * rarity, np.unique(positions[rows])))
    return found


def _in_trace(trace: Tracer, data: Dataset, rng: np.random.Generator) -> Iterator[Hint]:
    """The hints in each statement's last values, and at the edges of the blocks in its loops."""
    rows, cells = data.passed_positions(data.last), 0
    latest = {step.key[:3]: step for step in trace.steps}.values()
    values = [v for step in latest for v in (*(call.value for call in step.calls), step.values)]
    found = [table for value in values for table in tables(value) if table.ndim <= 2]
    for table in sorted(found, key=lambda table: table.size):
        if (cells := cells + max(table.size, 10_000)) > _MOST_TRACED_CELLS:
            break
        placed = data.place(table.index) if isinstance(table, PANDAS) else None
        if placed is not None or len(table) == len(rows):
            yield from _in_table(table, rows if placed is None else placed, 0.7, rng)
    for edges in _block_edges(trace, data, rows):
        yield from ((1.0, edges), (1.0, edges[edges > 0] - 1))


def _block_edges(trace: Tracer, data: Dataset, rows: Ints) -> Iterator[Ints]:
    """Where a loop refits: the row numbers that it steps through, and the ends of its slices."""
    seen: dict[Any, list[Any]] = {}
    for step in trace.steps:
        for name, value in step.values.items():
            seen.setdefault((*step.key[:3], name), []).append(value)
    for values in seen.values():
        if not 1 < len(values) <= len(rows) // 4:
            continue
        numbers = [v for v in values if isinstance(v, int | np.integer) and 0 < v < len(rows)]
        yield np.unique(rows[np.array(numbers, dtype=int)])
        slices = [v.index for v in values if isinstance(v, PANDAS) and 0 < len(v) < len(rows)]
        ends = [data.place(index[[0, -1]]) for index in slices[-_ROWS_PER_HINT:]]
        yield from map(
            np.unique, np.array([pair for pair in ends if pair is not None], dtype=int).T
        )


def _numbers(column: "pd.Series[Any]") -> Floats:
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    return np.where(column.isna(), np.nan, pd.factorize(column.astype(str))[0])


def _special_rows(values: Floats) -> Iterator[tuple[float, Ints]]:
    missing = ~np.isfinite(values)
    if missing.all():
        return
    if missing.any():
        warm = np.arange(len(values)) > missing.argmin()
        yield from _runs(missing & warm, 2.0)
        yield 0.3, np.flatnonzero(missing[:-1] & ~missing[1:])
        yield 0.5, np.flatnonzero(missing[:-1] & ~missing[1:]) + 1
    sample = values[:: max(1, len(values) // 2000)]
    kinds, counts = np.unique(sample[np.isfinite(sample)], return_counts=True)
    if len(kinds) and (len(kinds) <= _FEW_VALUES or 2 * counts.max() > counts.sum()):
        usual = kinds[counts.argmax()]
        yield from _runs((values != usual) & ~missing, 2.0)
        if 2 < len(kinds) <= _FEW_VALUES:
            yield 1.0, np.flatnonzero(values == kinds[counts.argmin()])
            changes = np.flatnonzero(values[1:] != values[:-1])
            yield from ((0.5, changes), (0.5, changes + 1))
    if len(kinds) > _FEW_VALUES:
        with np.errstate(invalid="ignore", over="ignore"):
            moves = np.abs(np.diff(values))
        moves[~np.isfinite(moves)] = 0
        repeats = np.flatnonzero(values[1:] == values[:-1]) + 1
        if 2 * len(repeats) > len(values):  # a step function, whose steps are all special
            yield from ((1.0, np.flatnonzero(moves)), (1.0, np.flatnonzero(moves) + 1))
        else:
            yield 0.3, repeats
        largest = np.argpartition(moves, -_LARGEST)[-_LARGEST:]
        yield from ((0.5, largest), (0.5, largest + 1))


def _runs(flags: Flags, share: float) -> Iterator[tuple[float, Ints]]:
    """The first row of each run of flags, its last row, and the rows on either side."""
    edges = np.diff(np.r_[0, flags.astype(np.int8), 0])
    first, after = np.flatnonzero(edges > 0), np.flatnonzero(edges < 0)
    yield share, first
    yield share / 2, after - 1
    yield share / 2, first[first > 0] - 1
    yield share / 4, after[after < len(flags)]
