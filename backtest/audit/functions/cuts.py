"""Pick the cuts of an audit: most at special rows, and the rest so as to leave no long stretch out.

A *position* is the number of a time among the data's sorted times, and a *cut* is the position of
the last time that a run may see.

Random cuts miss a leak that acts on a few rows, so rare rows get their own. A *hint* is a set of
positions at which one column is special in one way, such as the starts of its gaps. The column
may be of the input, of the output, or a value that the function computes on the way.

The weights below are judgements, and only their ratios count. They decide which hints get a cut
first, and have no part in what a cut shows.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from backtest.audit.functions.diff import Reference
from backtest.audit.functions.snapshots import tables_in
from backtest.audit.functions.subject import TimedOutput
from backtest.audit.functions.tracer import Tracer
from backtest.data import PANDAS, Array, Column, Dataset, Flags, Floats, Frame, Ints

# One cut in this many is spread evenly, for the leaks that no hint points to.
_ONE_SPREAD_CUT_IN = 3
# These positions and the last possible one are tried first, to show how the function behaves on
# very few rows and on nearly all. That is done only if enough cuts are left for the hints.
_SHORT_CUTS = (1, 7)
_MIN_CUTS_FOR_ENDS = 8
# A hint's weight is divided by (1 + its cuts so far) to this power, so that others get their turn.
_REPEAT_PENALTY = 1.5
# Each cut's score is scaled at random by no less than this, so that the seed breaks near ties.
_MIN_RANDOM_FACTOR = 0.95

# The weight of a hint by where it was found. The output is what is judged, while a value on the
# way may never reach it.
_OUTPUT_WEIGHT = 1.5
_INPUT_WEIGHT = 1.0
_TRACED_WEIGHT = 0.7
_BLOCK_EDGE_WEIGHT = 1.0
# This one hint stands for the gaps of all the series of large data, so it outweighs any other.
_ALL_GAPS_WEIGHT = 8.0

# The weight of a hint by its kind of row, which is multiplied by the weight of its source.
# A fill or a rare event acts on the first row of a run, so that comes first.
_RUN_START = 2.0
# Next come the rarest of a few values, and the steps of a column that is mostly constant.
_RARE_ROW = 1.0
# Then come the rows at which something happens: the end of a gap, a switch or a large move.
_EVENT_ROW = 0.5
# Last come the rows at which nothing has happened yet: a gap's last row, or a repeated value.
_QUIET_ROW = 0.3
# A hint with many rows is less special. Its weight falls with their number to this power.
_COMMONNESS_PENALTY = 0.25

# A column's largest moves are this many. A hint with no more rows than that has its full weight.
_N_LARGEST_MOVES = 3
# A column with no more distinct values than this holds states, such as a signal or the month.
_MAX_STATES = 12
# Data with more columns than this counts as large: one column's gaps could be crowded out.
_MAX_COLUMNS_OF_SMALL_DATA = 12
# A loop is taken to step through blocks, and not through rows, if it has this many rows a pass.
_MIN_ROWS_PER_BLOCK = 4

# These limits keep the search for hints cheap beside the runs themselves. Beyond them, rows and
# columns are sampled, and the larger traced tables are passed over.
_MAX_ROWS_PER_HINT = 24
_MAX_COLUMNS_PER_TABLE = 48
_SAMPLE_ROWS = 2000
_MAX_TRACED_CELLS = 3_000_000
# A traced table counts as at least this many cells, since even a small one takes time.
_MIN_CELLS_PER_TABLE = 10_000


@dataclass(frozen=True, eq=False)
class Hint:
    weight: float
    positions: Ints


class CutPicker:
    """Picks cuts below the position `last`, some at a time, and remembers which it has picked."""

    def __init__(self, last: int, hints: Iterable[Hint], rng: np.random.Generator) -> None:
        self._last = last
        self._rng = rng
        self._picked: set[int] = set()

        # Of hints with the same positions, the heaviest is kept.
        distinct: dict[bytes, Hint] = {}
        for hint in sorted(hints, key=lambda hint: hint.weight):
            possible = hint.positions[hint.positions < last]
            distinct[hint.positions.tobytes()] = Hint(hint.weight, possible)
        self._weights = np.array([hint.weight for hint in distinct.values()])
        self._n_cuts_by_hint = np.zeros(len(distinct))

        # An entry is one position of one hint, and a candidate is a position that some hint has.
        positions_by_hint = [hint.positions for hint in distinct.values()]
        n_entries = [len(positions) for positions in positions_by_hint]
        entries = np.concatenate([np.empty(0, int), *positions_by_hint])
        self._hint_of_entry = np.repeat(np.arange(len(distinct)), n_entries).astype(int)
        self._candidates, self._candidate_of_entry = np.unique(entries, return_inverse=True)

    @classmethod
    def of(
        cls,
        reference: Reference,
        seed: int,
        trace: Tracer | None = None,
        *,
        is_for_one_cut: bool = False,
    ) -> "CutPicker":
        """Return a picker with the hints in a function's data and output, and in a run's trace.

        A lone cut is always a spread one, so no hints are sought for it.
        """
        data = reference.subject.data
        rng = np.random.default_rng(seed)
        hints = [] if is_for_one_cut else _all_hints(reference.output, data, trace, rng)
        return cls(data.last, hints, rng)

    def pick(self, n_cuts: int, earliest: int = 0) -> list[int]:
        """Return up to `n_cuts` new cuts from the position `earliest` on, in time order.

        A cut is new if this picker has not picked it before. If `n_cuts` is at least the number of
        positions from `earliest` to just below `last`, all of them are returned, new or not, and
        they are not remembered.
        """
        if n_cuts >= self._last - earliest:
            return list(range(earliest, self._last))
        before = set(self._picked)
        if not before and n_cuts >= _MIN_CUTS_FOR_ENDS:
            ends = (*_SHORT_CUTS, self._last - 1)
            self._picked.update(cut for cut in ends if earliest <= cut < self._last)

        total = len(before) + n_cuts
        n_spread = max(n_cuts // _ONE_SPREAD_CUT_IN, 1)
        while len(self._picked) < total - n_spread:
            cut = self._hinted_cut(earliest)
            if cut is None:
                break
            self._picked.add(cut)
        while len(self._picked) < total:
            cut = self._spread_cut(earliest)
            if cut is None:
                break
            self._picked.add(cut)
        return sorted(self._picked - before)

    def _hinted_cut(self, earliest: int) -> int | None:
        """Return the new cut that does most for the hints which have had few, and count it.

        The result is None if no hint has a position left.
        """
        hint_needs = self._weights / (1 + self._n_cuts_by_hint) ** _REPEAT_PENALTY
        entry_needs = hint_needs[self._hint_of_entry]
        # As the root of a sum of squares, so that many light hints do not drown a heavy one.
        squares = np.bincount(self._candidate_of_entry, entry_needs**2, len(self._candidates))
        scores = np.sqrt(squares)
        scores *= self._rng.uniform(_MIN_RANDOM_FACTOR, 1, len(scores))
        scores[self._candidates < earliest] = 0
        scores[np.isin(self._candidates, list(self._picked))] = 0
        if not scores.any():
            return None
        best = scores.argmax()
        hints_served = self._hint_of_entry[self._candidate_of_entry == best]
        self._n_cuts_by_hint[hints_served] += 1
        return int(self._candidates[best])

    def _spread_cut(self, earliest: int) -> int | None:
        """Return a random cut in the middle third of the longest stretch that has none.

        The result is None if every position from `earliest` on has been picked.
        """
        picked = [cut for cut in self._picked if cut >= earliest]
        edges = np.array(sorted({earliest - 1, *picked, self._last}))
        lengths = np.diff(edges)
        if not len(lengths) or lengths.max() < 2:
            return None
        longest = lengths.argmax()
        low = edges[longest]
        high = edges[longest + 1]
        margin = max((high - low) // 3, 1)
        return int(self._rng.integers(low + margin, high - margin + 1))


def gap_starts(data: Dataset) -> Ints:
    """Return the sorted positions at which some series has its first missing time of a gap.

    A fill from later rows acts there. A gap may be missing values, or rows that an id lacks. It has
    values on both sides, so a late start or an early end is no gap.
    """
    starts = [np.empty(0, int)]
    for key, table in data.tables.items():
        positions = data.positions[key]
        ids = table.axis.id_codes[0]
        rows_by_id = np.argsort(ids, kind="stable")
        has_value = pd.DataFrame(table.values, copy=False).notna().to_numpy()
        incomplete_columns = has_value[:, ~has_value.all(axis=0)]
        # The complete columns share their gaps, the rows that are absent, so one stands for all.
        complete_column = np.ones(len(has_value), bool)
        for is_present in np.c_[incomplete_columns, complete_column].T:
            rows = rows_by_id[is_present[rows_by_id]]
            skips_a_time = np.diff(positions[rows]) > 1
            is_same_id = np.diff(ids[rows]) == 0
            rows_before_gaps = rows[:-1][skips_a_time & is_same_id]
            starts.append(positions[rows_before_gaps] + 1)
    return np.unique(np.concatenate(starts))


def _all_hints(
    output: TimedOutput, data: Dataset, trace: Tracer | None, rng: np.random.Generator
) -> list[Hint]:
    """Return the hints in the output, in the data, and in the trace if there is one."""
    hints = _hints_in_table(output.frame, output.positions, _OUTPUT_WEIGHT, rng)
    for key, table in data.tables.items():
        hints += _hints_in_table(table.values, data.positions[key], _INPUT_WEIGHT, rng)
    if _has_many_series(data):
        gaps = rng.permutation(gap_starts(data))[:_MAX_ROWS_PER_HINT]
        if len(gaps):
            hints.append(Hint(_ALL_GAPS_WEIGHT, np.sort(gaps)))
    if trace:
        hints += _hints_in_trace(trace, data, rng)
    return hints


def _has_many_series(data: Dataset) -> bool:
    """Whether some table is a panel, or is wide.

    The hints of single columns may then pass over the one series that has gaps.
    """
    for table in data.tables.values():
        values = table.values
        is_wide = isinstance(values, pd.DataFrame) and values.shape[1] > _MAX_COLUMNS_OF_SMALL_DATA
        if is_wide or values.index.nlevels > 1:
            return True
    return False


def _hints_in_table(
    table: "Frame | Array", positions: Ints, source_weight: float, rng: np.random.Generator
) -> list[Hint]:
    """Return the hints in the columns of a table whose rows are at these positions."""
    if len(positions) < _N_LARGEST_MOVES:
        return []
    frame = pd.DataFrame(table, copy=False)
    if frame.index.nlevels > 1:  # a panel: one id after another, so that neighbours are comparable
        order = np.argsort(frame.index.codes[1], kind="stable")  # type: ignore[attr-defined]
        frame = frame.iloc[order]
        positions = positions[order]
    hints = []
    for number in np.sort(rng.permutation(frame.shape[1])[:_MAX_COLUMNS_PER_TABLE]):
        for row_weight, rows in _special_rows(_as_floats(frame.iloc[:, number])):
            if not len(rows):
                continue
            rarity = (_N_LARGEST_MOVES / max(len(rows), _N_LARGEST_MOVES)) ** _COMMONNESS_PENALTY
            if len(rows) > _MAX_ROWS_PER_HINT:
                rows = rng.choice(rows, _MAX_ROWS_PER_HINT, replace=False)
            hints.append(Hint(source_weight * row_weight * rarity, np.unique(positions[rows])))
    return hints


def _hints_in_trace(trace: Tracer, data: Dataset, rng: np.random.Generator) -> list[Hint]:
    """Return the hints in the tables that a run computed, and at the edges of its loops' blocks."""
    input_positions = data.passed_positions(data.last)
    hints = []
    n_cells = 0
    for table in sorted(_last_tables(trace), key=lambda table: table.size):
        n_cells += max(table.size, _MIN_CELLS_PER_TABLE)
        if n_cells > _MAX_TRACED_CELLS:
            break
        positions = data.place(table.index) if isinstance(table, PANDAS) else None
        if positions is None and len(table) == len(input_positions):
            positions = input_positions  # it has no times, but a row for each row of the input
        if positions is not None:
            hints += _hints_in_table(table, positions, _TRACED_WEIGHT, rng)
    for edges in _block_edges(trace, data, input_positions):
        hints.append(Hint(_BLOCK_EDGE_WEIGHT, edges))
        hints.append(Hint(_BLOCK_EDGE_WEIGHT, edges[edges > 0] - 1))
    return hints


def _last_tables(trace: Tracer) -> "list[Frame | Array]":
    """Return the tables of up to two dimensions that each statement made when it last ran."""
    last_steps = {step.key.site: step for step in trace.steps}
    found: list[Frame | Array] = []
    for step in last_steps.values():
        for call in step.calls:
            found += tables_in(call.value)
        found += tables_in(step.values)
    return [table for table in found if table.ndim <= 2]


def _block_edges(trace: Tracer, data: Dataset, input_positions: Ints) -> Iterator[Ints]:
    """Yield sets of positions at which a loop may start or end a block, as when it refits a model.

    They are the row numbers that a variable steps through, and the first and the last times of
    the slices that it holds. `input_positions` has the position of each row of the input.
    """
    n_rows = len(input_positions)
    values_by_variable: dict[Hashable, list[object]] = {}
    for step in trace.steps:
        for name, value in step.values.items():
            values_by_variable.setdefault((step.key.site, name), []).append(value)
    for values in values_by_variable.values():
        if not 1 < len(values) <= n_rows // _MIN_ROWS_PER_BLOCK:
            continue
        row_numbers = [v for v in values if isinstance(v, int | np.integer) and 0 < v < n_rows]
        yield np.unique(input_positions[np.array(row_numbers, dtype=int)])

        slices = [v.index for v in values if isinstance(v, PANDAS) and 0 < len(v) < n_rows]
        placed = [data.place(index[[0, -1]]) for index in slices[-_MAX_ROWS_PER_HINT:]]
        bounds = np.array([pair for pair in placed if pair is not None], dtype=int)
        if len(bounds):
            yield np.unique(bounds[:, 0])
            yield np.unique(bounds[:, 1])


def _as_floats(column: Column) -> Floats:
    """Return a column's numbers, or for text and the like a code for each distinct value.

    A missing value becomes NaN.
    """
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    return np.where(column.isna(), np.nan, pd.factorize(column.astype(str))[0])


_WeightedRows = tuple[float, Ints]
"""A weight, and the numbers of some rows of a column. There may be no rows."""


def _special_rows(values: Floats) -> Iterator[_WeightedRows]:
    """Yield each set of rows in which a column is special in one way."""
    is_missing = ~np.isfinite(values)
    if is_missing.all():
        return
    if is_missing.any():
        yield from _rows_at_gaps(is_missing)

    sample = values[:: max(1, len(values) // _SAMPLE_ROWS)]
    distinct, counts = np.unique(sample[np.isfinite(sample)], return_counts=True)
    if not len(distinct):
        return
    holds_states = len(distinct) <= _MAX_STATES
    is_mostly_one_value = 2 * counts.max() > counts.sum()
    if holds_states or is_mostly_one_value:
        usual = distinct[counts.argmax()]
        yield from _rows_at_run_edges((values != usual) & ~is_missing)
    if not holds_states:
        yield from _rows_at_moves(values)
    elif len(distinct) > 2:  # with two states, the edges of the runs have said it all
        rarest = distinct[counts.argmin()]
        yield _RARE_ROW, np.flatnonzero(values == rarest)
        before_switches = np.flatnonzero(values[1:] != values[:-1])
        yield _EVENT_ROW, before_switches
        yield _EVENT_ROW, before_switches + 1


def _rows_at_gaps(is_missing: Flags) -> Iterator[_WeightedRows]:
    """Yield the rows at the edges of a column's gaps. Of its warm-up, only the end counts."""
    is_past_warm_up = np.arange(len(is_missing)) > is_missing.argmin()
    yield from _rows_at_run_edges(is_missing & is_past_warm_up)
    last_missing = np.flatnonzero(is_missing[:-1] & ~is_missing[1:])
    yield _QUIET_ROW, last_missing
    yield _EVENT_ROW, last_missing + 1


def _rows_at_moves(values: Floats) -> Iterator[_WeightedRows]:
    """Yield the rows at a column's largest moves, and at its steps or else its repeated values."""
    with np.errstate(invalid="ignore", over="ignore"):
        moves = np.abs(np.diff(values))
    moves[~np.isfinite(moves)] = 0
    repeats = np.flatnonzero(values[1:] == values[:-1]) + 1
    if 2 * len(repeats) > len(values):  # a step function, whose steps are all special
        before_steps = np.flatnonzero(moves)
        yield _RARE_ROW, before_steps
        yield _RARE_ROW, before_steps + 1
    else:
        yield _QUIET_ROW, repeats
    before_largest = np.argpartition(moves, -_N_LARGEST_MOVES)[-_N_LARGEST_MOVES:]
    yield _EVENT_ROW, before_largest
    yield _EVENT_ROW, before_largest + 1


def _rows_at_run_edges(flags: Flags) -> Iterator[_WeightedRows]:
    """Yield the first rows of the runs of set flags, their last rows, and the rows on each side."""
    edges = np.diff(np.r_[0, flags.astype(np.int8), 0])
    starts = np.flatnonzero(edges > 0)
    stops = np.flatnonzero(edges < 0)
    yield _RUN_START, starts
    yield _RUN_START / 2, stops - 1
    yield _RUN_START / 2, starts[starts > 0] - 1
    yield _RUN_START / 4, stops[stops < len(flags)]
