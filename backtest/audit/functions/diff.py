"""What changes in a function's past output when the future is taken away, or altered."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.functions.futures import with_future
from backtest.audit.functions.subject import Subject, TimedOutput
from backtest.audit.perturbations import Perturbation, jittered
from backtest.audit.tolerance import as_matrix, differences, scale_of
from backtest.data import PANDAS, Array, Dataset, Flags, Floats, Ints, any_in_row
from backtest.data.joins import numbered
from backtest.errors import BacktestError

_SLIGHT = 1e-3
"""The most, as a share of a column's size, that is ever put down to rounding."""


class Change(NamedTuple):
    first: int
    """The position of the first row that differs."""
    first_time: object
    clear: int
    """The position of the first row that differs by a fair share of `size`."""
    rows: Ints
    """Which of the full run's rows differ, packed as bits."""
    extra: int
    """How many rows differ that the full run lacks."""
    size: float | None


@dataclass(frozen=True, eq=False)
class Cut:
    """What became of the past in one run."""

    position: int
    outcome: Literal["same", "changed", "failed"]
    future: Perturbation | None = None
    """How the later rows were altered; None if they were taken away."""
    changes: dict[Hashable, Change] = field(default_factory=dict)
    latest: dict[Hashable, object] = field(default_factory=dict)
    """For each changed column, the value that the run gave for its last row."""
    error: str = ""
    """Why it failed."""

    def reach(self, column: Hashable) -> int:
        """How many times ahead a changed column must have read, for this cut to change it."""
        return self.position - self.changes[column].first + 1


class Reference:
    """The output on all the data, with which other runs are compared."""

    def __init__(self, subject: Subject, output: TimedOutput) -> None:
        self.subject, self.output = subject, output
        self.scales = np.zeros(output.frame.shape[1])
        blocks = list(_blocks(output.frame))
        for places, matrix in blocks:
            self.scales[places] = scale_of(matrix)
        self._floats = blocks[0][1] if len(blocks) == 1 and blocks[0][1].dtype == float else None

    def _is_a_prefix(self, value: object, position: int) -> bool:
        """A quick test for the usual case: floats that equal this output's first rows exactly."""
        frame, size = self.output.frame, self.output.positions.searchsorted(position, side="right")
        if self._floats is None or not isinstance(value, PANDAS) or len(value) != size:
            return False
        alike = (
            self.output.is_series
            if isinstance(value, pd.Series)
            else value.columns.equals(frame.columns)
        )
        if not (alike and value.index.equals(frame.index[:size])):
            return False
        a, b = value.to_numpy().reshape(size, frame.shape[1]), self._floats[:size]
        return a.dtype == float and np.array_equal(a.view(np.int64), b.view(np.int64))

    @cached_property
    def filled(self) -> Ints:
        """The positions at which the output has a value."""
        missing = self.output.frame.isna() if self._floats is None else np.isnan(self._floats)
        return np.unique(self.output.positions[any_in_row(~missing)])

    def cut(self, position: int) -> Cut:
        """Run on what was known at a cut, and compare."""
        try:
            value = self.subject.call(position)
            if self._is_a_prefix(value, position):
                return Cut(position, "same")
            other = self.subject.output(value, position)
        except BacktestError as error:
            return Cut(position, "failed", error=error.problem)
        changes = self.changes(other, position)
        real = {name: one for name, one in changes.items() if not self._is_rounding(name, one)}
        return self._compared(other, position, None, real)

    def _is_rounding(self, column: Hashable, change: Change) -> bool:
        """Some sums, such as pandas 2's rolling kurtosis, are that sensitive to any last bit."""
        slight = _SLIGHT * self._scale_by_name.get(column, 0)
        if not change.size or change.size > slight or column not in self._noise:
            return False
        return change.size / 10 <= (self._noise[column].size or 0) <= slight

    @cached_property
    def _noise(self) -> dict[Hashable, Change]:
        last = self.subject.data.last
        other = replace(self.subject, data=jittered(self.subject.data)).attempt(last)
        return self.changes(other, last) if other else {}

    @cached_property
    def _scale_by_name(self) -> dict[Hashable, float]:
        return dict(zip(self.output.frame.columns, self.scales, strict=True))

    def altered(self, at: tuple[int, Perturbation], seed: int, least_move: float = 0) -> Cut | None:
        """Run with another future after a cut, and compare. None if that can show nothing."""
        data = with_future(self.subject.data, *at, seed)
        return None if data is None else self.on(data, at, least_move)

    def on(self, data: Dataset, at: tuple[int, Perturbation], least_move: float = 0) -> Cut | None:
        """Run on data that has been altered after a cut, and compare."""
        position, future = at
        try:
            other = replace(self.subject, data=data).run(data.last)
        except BacktestError as error:
            return Cut(position, "failed", future, error=error.problem)
        ends = [output.positions.max(initial=-1) for output in (other, self.output)]
        if future.kind == "gaps" and ends[0] < ends[1]:
            return None  # it drops times that have gaps, so to it this was a shorter calendar
        scales = self._scale_by_name
        changes = {
            column: change
            for column, change in self.changes(other, position, is_shorter=False).items()
            if change.size is None or not change.size < least_move * scales.get(column, 0)
        }
        return self._compared(other, position, future, changes)

    def _compared(
        self,
        other: TimedOutput,
        position: int,
        future: Perturbation | None,
        changes: dict[Hashable, Change],
    ) -> Cut:
        known = self._named(other).until(position)
        has_last = changes and len(known.positions) and known.positions[-1] == position
        last_row = known.frame.iloc[-1].to_dict() if has_last else {}
        latest = {name: last_row[name] for name in changes if name in last_row}
        return Cut(position, "changed" if changes else "same", future, changes, latest)

    def changes(
        self, other: TimedOutput, position: int, *, is_shorter: bool = True
    ) -> dict[Hashable, Change]:
        """The columns in which `other` differs from this output, up to a cut.

        A column that one side lacks is a change, unless it is blank so far, as a later dummy is.
        A run that `is_shorter` has no later rows to excuse a blank column of its own.
        """
        full, other = self.output.until(position), self._named(other).until(position)
        a, b, positions, own = _aligned(full, other)
        scales = self.scales
        if not a.columns.equals(b.columns):
            columns = b.columns.append(_used_only_in(a, b)) if is_shorter else _columns_in_use(a, b)
            scales = np.r_[scales, 0.0][a.columns.get_indexer(columns)]
            a, b = a.reindex(columns=columns), b.reindex(columns=columns)
        found = {}
        for (places, left), (_, right) in zip(_blocks(a, b), _blocks(b, a), strict=True):
            differ = differences(left, right, scales[places])
            for at in np.flatnonzero(differ.any(axis=0)):
                rows = differ[:, at]
                first = np.flatnonzero(rows)[positions[rows].argmin()]
                time, gaps = a.index[first], _gaps(left[rows, at], right[rows, at])
                found[b.columns[places[at]]] = Change(
                    int(positions[first]),
                    time[0] if isinstance(time, tuple) else time,
                    int(positions[rows][_fair_share(gaps)].min()),
                    np.packbits(rows[:own]),
                    int(rows[own:].sum()),
                    None if gaps is None else float(gaps.max()),
                )
        return {} if found and _same_rows_in_another_order(a, b) else found

    def _named(self, other: TimedOutput) -> TimedOutput:
        """A Series is the same output whatever its name, which may depend on the data."""
        columns = self.output.frame.columns
        if other.is_series and self.output.is_series and not other.frame.columns.equals(columns):
            return other._replace(frame=other.frame.set_axis(columns, axis=1))
        return other


def changed_rows(change: Change, size: int) -> Flags:
    return np.unpackbits(change.rows.astype(np.uint8), count=size).astype(bool)


def _aligned(full: TimedOutput, other: TimedOutput) -> tuple[pd.DataFrame, pd.DataFrame, Ints, int]:
    """Both frames on the same rows, the full run's first; their positions; and how many are its."""
    if full.frame.index.equals(other.frame.index):
        return full.frame, other.frame, full.positions, len(full.positions)
    a, b = full.frame, other.frame
    if not (a.index.is_unique and b.index.is_unique):
        a, b = numbered(a), numbered(b)
    extra = ~b.index.isin(a.index)
    rows = a.index.append(b.index[extra]) if extra.any() else a.index
    positions = np.r_[full.positions, other.positions[extra]]
    return a.reindex(rows), b.reindex(rows), positions, len(full.positions)


def _columns_in_use(a: pd.DataFrame, b: pd.DataFrame) -> "pd.Index[Any]":
    """The columns of both frames, and those of either that hold more than zeros and gaps."""
    shared = a.columns[a.columns.isin(b.columns)]
    return shared.append([_used_only_in(a, b), _used_only_in(b, a)])


def _used_only_in(side: pd.DataFrame, other: pd.DataFrame) -> "pd.Index[Any]":
    alone = side.loc[:, ~side.columns.isin(other.columns)]
    is_used = np.zeros(alone.shape[1], dtype=bool)
    for places, matrix in _blocks(alone):
        is_used[places] = (np.where(pd.isna(matrix), 0, matrix) != 0).any(axis=0)
    return alone.columns[is_used]


def _blocks(frame: pd.DataFrame, twin: pd.DataFrame | None = None) -> Iterator[tuple[Ints, Array]]:
    """The frame as matrices: one for each pair of types that it and its twin hold."""
    places: dict[tuple[object, ...], list[int]] = {}
    sides = [table.dtypes.tolist() for table in (frame, twin) if table is not None]
    for at, dtypes in enumerate(zip(*sides, strict=True)):
        is_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
        places.setdefault(dtypes if is_plain else (at,), []).append(at)
    for group in places.values():
        block = frame if len(places) == 1 else frame.iloc[:, group]
        yield np.array(group), as_matrix(block.to_numpy() if group[1:] else block.iloc[:, 0])


def _gaps(left: Array, right: Array) -> Floats | None:
    """The size of each change, where a missing value counts as zero. Text has none."""
    try:
        a, b = (np.where(pd.isna(side), 0, side).astype(float) for side in (left, right))
    except (TypeError, ValueError):
        return None
    with np.errstate(invalid="ignore"):
        return np.asarray(np.abs(a - b))


def _fair_share(gaps: Floats | None) -> slice | Flags:
    return slice(None) if gaps is None else ~(gaps < 1e-4 * gaps.max())


def _same_rows_in_another_order(a: pd.DataFrame, b: pd.DataFrame) -> bool:
    """Rows that merely share a time have no order, and a sort may shuffle them."""
    if a.index.is_unique:
        return False
    left, right = (np.sort(pd.util.hash_pandas_object(side).to_numpy()) for side in (a, b))
    return bool((left == right).all())
