"""Find what changes in a function's past output when later rows are taken away, or perturbed.

A *position* is the number of a time among the data's sorted times, and a *cut* is the position of
the last time that a run sees unchanged. The *full run* is the one on all the data, as it is. Every
other run is compared with it on the *past*: the output rows up to and including the cut.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.functions.subject import Subject, TimedOutput
from backtest.audit.perturbations import Perturbation, jittered, perturb
from backtest.audit.tolerance import as_matrix, differences, scale_of
from backtest.data import PANDAS, Array, Dataset, Flags, Floats, Ints, any_in_row
from backtest.data.joins import number_repeats
from backtest.errors import BacktestError

# No change above this share of a column's typical size is ever put down to rounding, however
# unstable the column's arithmetic is.
_MAX_ROUNDING_SHARE = 1e-3
# A change may be this many times what jittering the data's last bit causes, and still be rounding.
# The jitter is a single random draw, so it shows only the order of magnitude.
_ROUNDING_MARGIN = 10
# A row's change is clear if it is at least this share of the column's largest. A fainter one may
# be lost in the tolerance when the values that led to it are compared.
_CLEAR_SHARE = 1e-4


class ColumnChange(NamedTuple):
    """How the past of one output column differs between a run and the full run."""

    first: int
    """The position of the first row that differs."""
    first_time: object
    """That row's time."""
    first_clear: int
    """The position of the first row whose difference is not tiny beside `size`."""
    packed_rows: Ints
    """Which of the full run's rows differ, as bits. `changed_rows` unpacks them."""
    n_extra_rows: int
    """How many rows differ that the full run lacks."""
    size: float | None
    """The largest absolute difference, where a missing value counts as zero. Text has None."""


def changed_rows(change: ColumnChange, size: int) -> Flags:
    """Flag the rows that differ, among the first `size` rows of the full run.

    `size` is a number of rows, and not `change.size`. The rows after the cut are never flagged.
    """
    return np.unpackbits(change.packed_rows.astype(np.uint8), count=size).astype(bool)


@dataclass(frozen=True, eq=False)
class RunAtCut:
    """What became of the past in one run at a cut."""

    position: int
    outcome: Literal["same", "changed", "failed"]
    perturbation: Perturbation | None = None
    """How the later rows were perturbed, or None if they were taken away."""
    changes: dict[Hashable, ColumnChange] = field(default_factory=dict)
    """The columns whose past changed. It is empty if the run failed."""
    values_at_cut: dict[Hashable, object] = field(default_factory=dict)
    """For each changed column, the value that the run gave for the cut's own time, if any. Of
    several rows at that time, as in a panel, the last is taken."""
    error: str = ""
    """Why the run failed, or "" if it did not."""

    def reach(self, column: Hashable) -> int:
        """Return how many times ahead a changed column must read, for this cut to change it.

        It counts the positions from the first changed row up to the cut, both included. So it is 1
        if only the cut's own time changed.
        """
        return self.position - self.changes[column].first + 1


class Reference:
    """The output of the full run, and the means to compare other runs with it."""

    def __init__(self, subject: Subject, output: TimedOutput) -> None:
        self.subject = subject
        self.output = output
        self.scales = np.zeros(output.frame.shape[1])
        """The typical size of each output column."""
        blocks = list(_blocks(output.frame))
        for block in blocks:
            self.scales[block.column_numbers] = scale_of(block.matrix)
        is_all_doubles = len(blocks) == 1 and blocks[0].matrix.dtype == float
        self._doubles = blocks[0].matrix if is_all_doubles else None

    @cached_property
    def filled(self) -> Ints:
        """The sorted positions at which the output has a value in some column."""
        is_missing = self.output.frame.isna() if self._doubles is None else np.isnan(self._doubles)
        return np.unique(self.output.positions[any_in_row(~is_missing)])

    @cached_property
    def _scale_by_name(self) -> dict[Hashable, float]:
        return dict(zip(self.output.frame.columns, self.scales, strict=True))

    def cut(self, position: int) -> RunAtCut:
        """Run on the rows up to a cut, and compare the past. A failure is an outcome too.

        A change that rounding could explain is left out, so the outcome may be "same" although the
        values are not equal.
        """
        try:
            value = self.subject.call(position)
            if self._is_exact_prefix(value, position):
                return RunAtCut(position, "same")
            other = self.subject.output(value, position)
        except BacktestError as error:
            return RunAtCut(position, "failed", error=error.problem)
        changes = {
            column: change
            for column, change in self.changes(other, position).items()
            if not self._is_rounding(column, change)
        }
        return self._outcome(other, position, None, changes)

    def _is_exact_prefix(self, value: object, position: int) -> bool:
        """Whether a result is doubles that equal the full run's rows up to a cut, bit for bit.

        This is a fast path for the usual case. False means only that a full comparison is needed.
        """
        if self._doubles is None or not self._is_labelled_alike(value, position):
            return False
        matrix = np.asarray(value).reshape(-1, self._doubles.shape[1])
        if matrix.dtype != float:
            return False
        # As integers, NaN equals NaN.
        return np.array_equal(matrix.view(np.int64), self._doubles[: len(matrix)].view(np.int64))

    def _is_labelled_alike(self, value: object, position: int) -> bool:
        """Whether a result has the full run's columns, and its rows up to a cut."""
        frame = self.output.frame
        n_rows = self.output.positions.searchsorted(position, side="right")
        if type(value) is np.ndarray:  # which goes row for row with the data, if that is in order
            main = self.subject.data.main
            shape = (n_rows,) if self.output.is_series else (n_rows, frame.shape[1])
            is_row_for_row = main.order is None and n_rows == self.subject.data.n_rows(position)
            return is_row_for_row and value.shape == shape and self._is_unlabelled
        if not isinstance(value, PANDAS) or len(value) != n_rows:
            return False
        if isinstance(value, pd.Series):
            has_same_columns = self.output.is_series
        else:
            has_same_columns = value.columns.equals(frame.columns)
        return has_same_columns and value.index.equals(frame.index[:n_rows])

    @cached_property
    def _is_unlabelled(self) -> bool:
        """Whether the full run has the labels that an array would get."""
        frame = self.output.frame
        is_numbered = self.output.is_series or frame.columns.equals(pd.RangeIndex(frame.shape[1]))
        return is_numbered and frame.index.equals(self.subject.data.main.axis.index)

    def _is_rounding(self, column: Hashable, change: ColumnChange) -> bool:
        """Whether a change is slight, and about what a change in the data's last bit causes.

        Some sums, such as pandas 2's rolling kurtosis, amplify rounding past the usual tolerance.
        """
        limit = _MAX_ROUNDING_SHARE * self._scale_by_name.get(column, 0)
        if not change.size or change.size > limit:
            return False
        if column not in self._changes_from_jitter:
            return False
        jitter_size = self._changes_from_jitter[column].size or 0
        return change.size / _ROUNDING_MARGIN <= jitter_size <= limit

    @cached_property
    def _changes_from_jitter(self) -> dict[Hashable, ColumnChange]:
        """The columns that change when the last bit of the data does. It costs one more run."""
        last = self.subject.data.last
        other = replace(self.subject, data=jittered(self.subject.data)).attempt(last)
        return self.changes(other, last) if other else {}

    def altered(
        self, at: tuple[int, Perturbation], seed: int, least_move: float = 0
    ) -> RunAtCut | None:
        """Perturb the data, run on it, and compare the past. `at` is the cut and the perturbation.

        The result is None if the perturbation has nothing to alter. Otherwise it is that of `on`.
        """
        position, perturbation = at
        data = perturb(self.subject.data, position, perturbation, seed)
        if data is None:
            return None
        return self.on(data, at, least_move)

    def on(
        self, data: Dataset, at: tuple[int, Perturbation], least_move: float = 0
    ) -> RunAtCut | None:
        """Run on data that is already perturbed, and compare the past.

        `at` is the cut and the perturbation. A change below `least_move`, a share of its column's
        typical size, is ignored. A failure is an outcome, and is not raised.

        The result is None if the perturbation is "gaps" and the output ends sooner than the full
        run's. Such a run shows nothing: to a function that drops the times with gaps, later gaps
        are only a shorter calendar.
        """
        position, perturbation = at
        try:
            other = replace(self.subject, data=data).run(data.last)
        except BacktestError as error:
            return RunAtCut(position, "failed", perturbation, error=error.problem)
        ends_sooner = other.positions.max(initial=-1) < self.output.positions.max(initial=-1)
        if perturbation.kind == "gaps" and ends_sooner:
            return None
        changes = {}
        for column, change in self.changes(other, position, is_shorter=False).items():
            least_size = least_move * self._scale_by_name.get(column, 0)
            is_slight = change.size is not None and change.size < least_size
            if not is_slight:
                changes[column] = change
        return self._outcome(other, position, perturbation, changes)

    def _outcome(
        self,
        other: TimedOutput,
        position: int,
        perturbation: Perturbation | None,
        changes: dict[Hashable, ColumnChange],
    ) -> RunAtCut:
        """Return the record of a run that did not fail, given the changes that count."""
        if not changes:
            return RunAtCut(position, "same", perturbation)
        past = self._with_same_name(other).until(position)
        values_at_cut = {}
        if len(past.positions) and past.positions[-1] == position:
            last_row = past.frame.iloc[-1].to_dict()
            values_at_cut = {column: last_row[column] for column in changes if column in last_row}
        return RunAtCut(position, "changed", perturbation, changes, values_at_cut)

    def changes(
        self, other: TimedOutput, position: int, *, is_shorter: bool = True
    ) -> dict[Hashable, ColumnChange]:
        """Return the columns in which `other` differs from the full run, up to a cut.

        The result is empty if the two agree within the tolerance, or differ only in the order of
        rows that share a label. A row or a column that one run lacks counts as missing values. But
        such a column is excused if it holds only zeros and gaps up to the cut, as the dummy for a
        later category does. `is_shorter` says that `other` saw no later rows, so that a column
        which only it has gets no such excuse.
        """
        rows = _aligned(self.output.until(position), self._with_same_name(other).until(position))
        full_frame = rows.full
        other_frame = rows.other
        scales = self.scales
        if not full_frame.columns.equals(other_frame.columns):
            columns = _columns_to_compare(full_frame, other_frame, is_shorter)
            # A column that the full run lacks has the number -1, and so gets the scale 0.
            scales = np.r_[scales, 0.0][full_frame.columns.get_indexer(columns)]
            full_frame = full_frame.reindex(columns=columns)
            other_frame = other_frame.reindex(columns=columns)

        changes = {}
        full_blocks = _blocks(full_frame, other_frame)
        other_blocks = _blocks(other_frame, full_frame)
        for full_block, other_block in zip(full_blocks, other_blocks, strict=True):
            left = full_block.matrix
            right = other_block.matrix
            differ = differences(left, right, scales[full_block.column_numbers])
            for at in np.flatnonzero(differ.any(axis=0)):
                column = other_frame.columns[full_block.column_numbers[at]]
                changes[column] = _column_change(rows, left[:, at], right[:, at], differ[:, at])
        if changes and _same_rows_in_another_order(full_frame, other_frame):
            return {}
        return changes

    def _with_same_name(self, other: TimedOutput) -> TimedOutput:
        """Give a Series the name of the full run's, since its name may depend on the data."""
        columns = self.output.frame.columns
        if other.is_series and self.output.is_series and not other.frame.columns.equals(columns):
            return other._replace(frame=other.frame.set_axis(columns, axis=1))
        return other


@dataclass(frozen=True, eq=False)
class _AlignedRows:
    """Two outputs on the same rows: first the full run's, and then those only the other has."""

    full: pd.DataFrame
    other: pd.DataFrame
    positions: Ints
    n_full_rows: int


def _aligned(full: TimedOutput, other: TimedOutput) -> _AlignedRows:
    """Put two outputs on the same rows. Rows with one label are paired in their order."""
    n_full_rows = len(full.positions)
    full_frame = full.frame
    other_frame = other.frame
    if full_frame.index.equals(other_frame.index):
        return _AlignedRows(full_frame, other_frame, full.positions, n_full_rows)
    if not (full_frame.index.is_unique and other_frame.index.is_unique):
        full_frame = number_repeats(full_frame)
        other_frame = number_repeats(other_frame)
    index = full_frame.index
    is_extra = ~other_frame.index.isin(index)
    if is_extra.any():
        index = index.append(other_frame.index[is_extra])
    positions = np.r_[full.positions, other.positions[is_extra]]
    return _AlignedRows(
        full_frame.reindex(index), other_frame.reindex(index), positions, n_full_rows
    )


def _columns_to_compare(
    full: pd.DataFrame, other: pd.DataFrame, is_shorter: bool
) -> "pd.Index[Any]":
    """Return the columns that both frames have, and those of either one that are not blank.

    If `other` `is_shorter`, its blank columns are compared too.
    """
    only_in_full = _unshared_columns_in_use(full, other)
    if is_shorter:
        return other.columns.append(only_in_full)
    shared = full.columns[full.columns.isin(other.columns)]
    return shared.append([only_in_full, _unshared_columns_in_use(other, full)])


def _unshared_columns_in_use(frame: pd.DataFrame, other: pd.DataFrame) -> "pd.Index[Any]":
    """Return the columns of `frame` that `other` lacks, and that hold more than zeros and gaps."""
    unshared = frame.loc[:, ~frame.columns.isin(other.columns)]
    is_used = np.zeros(unshared.shape[1], dtype=bool)
    for block in _blocks(unshared):
        is_used[block.column_numbers] = (_missing_as_zero(block.matrix) != 0).any(axis=0)
    return unshared.columns[is_used]


@dataclass(frozen=True, eq=False)
class _Block:
    """Some columns of a frame, as one matrix."""

    column_numbers: Ints
    matrix: Array


def _blocks(frame: pd.DataFrame, twin: pd.DataFrame | None = None) -> Iterator[_Block]:
    """Split a frame into matrices of one dtype each, so that many columns are compared at once.

    Columns of numpy's numbers are grouped by dtype, and any other column stands alone. Given a
    `twin` with the same columns, a group has one dtype in the twin too, so both split alike.
    """
    dtypes_by_frame = [table.dtypes.tolist() for table in (frame, twin) if table is not None]
    groups: dict[Hashable, list[int]] = {}
    for number, dtypes in enumerate(zip(*dtypes_by_frame, strict=True)):
        is_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
        key = dtypes if is_plain else (number,)
        groups.setdefault(key, []).append(number)
    for numbers in groups.values():
        columns = frame if len(groups) == 1 else frame.iloc[:, numbers]
        values = columns.to_numpy() if len(numbers) > 1 else columns.iloc[:, 0]
        yield _Block(np.array(numbers), as_matrix(values))


def _column_change(rows: _AlignedRows, full: Array, other: Array, differs: Flags) -> ColumnChange:
    """Measure the change in one column, given its values in both runs and the rows that differ."""
    positions = rows.positions[differs]
    first_row = np.flatnonzero(differs)[positions.argmin()]
    label = rows.full.index[first_row]

    size = None
    clear_positions = positions
    sizes = _absolute_differences(full[differs], other[differs])
    if sizes is not None:
        size = float(sizes.max())
        is_faint = sizes < _CLEAR_SHARE * sizes.max()
        clear_positions = positions[~is_faint]
    return ColumnChange(
        first=int(rows.positions[first_row]),
        first_time=label[0] if isinstance(label, tuple) else label,
        first_clear=int(clear_positions.min()),
        packed_rows=np.packbits(differs[: rows.n_full_rows]),
        n_extra_rows=int(differs[rows.n_full_rows :].sum()),
        size=size,
    )


def _absolute_differences(left: Array, right: Array) -> Floats | None:
    """Return the size of each difference, where a missing value counts as zero.

    The result is None if a value cannot be cast to a float, as with most text.
    """
    try:
        left_numbers = _missing_as_zero(left).astype(float)
        right_numbers = _missing_as_zero(right).astype(float)
    except (TypeError, ValueError):
        return None
    with np.errstate(invalid="ignore"):
        return np.asarray(np.abs(left_numbers - right_numbers))


def _missing_as_zero(values: Array) -> Array:
    return np.where(pd.isna(values), 0, values)


def _same_rows_in_another_order(a: pd.DataFrame, b: pd.DataFrame) -> bool:
    """Whether two aligned frames differ only in the order of rows that share a time.

    Such rows have no order of their own, and a sort may shuffle them.
    """
    if a.index.is_unique:
        return False
    hashes_of_a = np.sort(pd.util.hash_pandas_object(a).to_numpy())
    hashes_of_b = np.sort(pd.util.hash_pandas_object(b).to_numpy())
    return bool((hashes_of_a == hashes_of_b).all())
