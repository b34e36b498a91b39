"""What changes in a function's past output when the future is taken away."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import PANDAS, Flags, Floats, Ints
from backtest.errors import BacktestError
from backtest.leakage.subject import Output, Subject, numbered
from backtest.leakage.tolerance import as_matrix, differences, scale_of


class Change(NamedTuple):
    first: int
    """The position of the first row that differs."""
    first_time: Any
    clear: int
    """The position of the first row that differs by a fair share of `size`."""
    rows: Ints
    """Which of the full run's rows differ, packed as bits."""
    extra: int
    """How many rows differ that the full run lacks."""
    size: float | None


class Cut(NamedTuple):
    position: int
    changes: dict[Hashable, Change]
    latest: dict[Hashable, Any]
    """For each changed column, the value that the run gave for its last row."""

    def reach(self, column: Hashable) -> int:
        """How many times ahead a changed column must have read, for this cut to change it."""
        return self.position - self.changes[column].first + 1


class Reference:
    """The output on all the data, with which other runs are compared."""

    def __init__(self, subject: Subject, output: Output) -> None:
        self.subject, self.output = subject, output
        self.scales = np.zeros(output.frame.shape[1])
        blocks = list(_blocks(output.frame))
        for places, matrix in blocks:
            self.scales[places] = scale_of(matrix)
        self._floats = blocks[0][1] if len(blocks) == 1 and blocks[0][1].dtype == float else None

    def _is_a_prefix(self, value: Any, position: int) -> bool:
        """A quick test for the usual case: floats that equal this output's first rows exactly."""
        frame, size = self.output.frame, self.output.positions.searchsorted(position, side="right")
        if self._floats is None or not isinstance(value, PANDAS) or len(value) != size:
            return False
        alike = self.output.is_series if value.ndim == 1 else value.columns.equals(frame.columns)
        if not (alike and value.index.equals(frame.index[:size])):
            return False
        a, b = value.to_numpy().reshape(size, frame.shape[1]), self._floats[:size]
        return a.dtype == float and np.array_equal(a.view(np.int64), b.view(np.int64))

    def cut(self, position: int) -> Cut | None:
        """Run on what was known at a cut, and compare. None if the function cannot run there."""
        try:
            value = self.subject.call(position)
            if self._is_a_prefix(value, position):
                return Cut(position, {}, {})
            other = self.subject.output(value, position)
        except BacktestError:
            return None
        changes = self.changes(other, position)
        known = self._named(other).until(position)
        has_last = len(known.positions) and known.positions[-1] == position
        latest = {
            name: known.frame[name].iloc[-1] for name in changes if has_last and name in known.frame
        }
        return Cut(position, changes, latest)

    def changes(self, other: Output, position: int) -> dict[Hashable, Change]:
        """The columns in which `other` differs from this output, up to a cut."""
        full, other = self.output.until(position), self._named(other).until(position)
        a, b, positions, own = _aligned(full, other)
        scales = self.scales
        if not a.columns.equals(b.columns):  # one that `other` does not have yet is no change
            scales = np.r_[scales, 0.0][a.columns.get_indexer(b.columns)]
            a = a.reindex(columns=b.columns)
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

    def altered(self, position: int) -> Cut | None:
        """Like `cut`, but with another future in place of none, so that all the rows are there."""
        timeline = self.subject.timeline
        other = replace(self.subject, timeline=timeline.perturbed(position, position))
        output = other.attempt(timeline.last)
        return Cut(position, self.changes(output, position), {}) if output else None

    def _named(self, other: Output) -> Output:
        """A Series is the same output whatever its name, which may depend on the data."""
        columns = self.output.frame.columns
        if other.is_series and self.output.is_series and not other.frame.columns.equals(columns):
            return other._replace(frame=other.frame.set_axis(columns, axis=1))
        return other


def changed_rows(change: Change, size: int) -> Flags:
    return np.unpackbits(change.rows.astype(np.uint8), count=size).astype(bool)


def _aligned(full: Output, other: Output) -> tuple[pd.DataFrame, pd.DataFrame, Ints, int]:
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


def _blocks(frame: pd.DataFrame, twin: pd.DataFrame | None = None) -> Iterator[tuple[Ints, Any]]:
    """The frame as matrices: one if it and its twin each hold one type, or else one a column."""
    kinds = [set(table.dtypes.tolist()) for table in (frame, twin) if table is not None]
    if all(len(kind) == 1 and isinstance(kind.pop(), np.dtype) for kind in kinds):
        yield np.arange(frame.shape[1]), as_matrix(frame.to_numpy())
    else:
        for at, (_, column) in enumerate(frame.items()):
            yield np.array([at]), as_matrix(column)


def _gaps(left: Any, right: Any) -> Floats | None:
    """The size of each change, where a missing value counts as zero. Text has none."""
    try:
        a, b = (np.where(pd.isna(side), 0, side).astype(float) for side in (left, right))
    except (TypeError, ValueError):
        return None
    with np.errstate(invalid="ignore"):
        return np.asarray(np.abs(a - b))


def _fair_share(gaps: Floats | None) -> Any:
    return slice(None) if gaps is None else ~(gaps < 1e-4 * gaps.max())


def _same_rows_in_another_order(a: pd.DataFrame, b: pd.DataFrame) -> bool:
    """Rows that merely share a time have no order, and a sort may shuffle them."""
    if a.index.is_unique:
        return False
    left, right = (np.sort(pd.util.hash_pandas_object(side).to_numpy()) for side in (a, b))
    return bool((left == right).all())
