"""Decide whether an array without dates was made from the data.

Nothing says which time or asset its numbers belong to, so each of its columns is compared with
each series of the data, at every lead. Random draws match none, and a rule built on them reads
nothing.

A *series* is one numeric column of the data, for one asset, and its *moves* are its changes from
one time to the next. At a *lead* of k, a column's row t is paired with the move at time t + k. A
column is compared by its *levels*, the values themselves, and by its *steps*, their changes. A
*score* is a rank correlation, in standard errors, and the *bar* is the score that makes a match.
"""

import array
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral, Real
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
import scipy  # which loads `fft` when it is first used

from backtest.data import (
    PANDAS,
    Array,
    Dataset,
    Flags,
    Floats,
    Ints,
    Times,
    is_dated,
    is_foreign,
    to_pandas,
)

# A perfect match of n values scores the root of n, so much shorter arrays could not reach the bar.
_MIN_VALUES = 30
# Shorter than this share of the data's times, an array is taken for weights or a kernel.
_MIN_SHARE_OF_TIMES = 0.1
# An array has about one value for each row if its length is between these multiples of the data's.
# It may have lost a warm-up, or have been made from a longer history.
_MIN_LENGTH_RATIO = 0.9
_MAX_LENGTH_RATIO = 2

# The bar is never lower than this, however few scores there are.
_MIN_BAR = 5.0
# The bar rises with the number of scores, so that one audit in ten thousand doubts random draws.
_FALSE_ALARM_RATE = 1e-4
# The leads of most labels. They are few, and so get a lower bar than all the others.
_NEAR_LEADS = np.arange(-2, 7)
# How many kinds of score `_share_of_bar` works out at the near leads, and at all leads.
_N_NEAR_SCORES = 2
_N_FAR_SCORES = 5
# A copy of the data peaks at a lead or two, and a smooth or seasonal array at many. So the best
# score is held against the one of this rank.
_RIVAL_RANK = 8
# An array that repeats with one of these is a calendar, though volume may follow it too.
_SEASONS = ("day_of_week", "day", "day_of_year", "month", "hour")
# Ranks that are spread evenly lie within 1.74 standard deviations. A rare flag lies far beyond,
# and one chance meeting of two such would look like a match. So the data's ranks are clipped here.
_MAX_STANDARD_RANK = 2.0

# Work is columns times series times rows. Beyond this much, which takes about a third of a second,
# columns are screened in sums, as far as the rows allow.
_USUAL_WORK = 1e7
# Beyond this much, about three seconds, they are summed whatever that may hide.
_MAX_WORK = 1e8
# A column still shows in a sum of columns, if there are this many rows for each of them.
_ROWS_PER_SUMMED_COLUMN = 150
# The columns of a sum are then scored one by one, against this many of its best series.
_SERIES_TO_RETRY = 4

# A flag has at most three values: down, flat and up.
_MAX_FLAG_VALUES = 3
# A flag that turns seldom has too few steps to score, so it is compared exactly. With fewer turns
# than this, it could agree by chance.
_MIN_TURNS = 6
# With more turns than this, its score shows it.
_MAX_TURNS = 100
# Only this many flags are compared exactly, since each is tried at every lead of every series.
_MAX_FLAGS = 20


def has_one_value_per_row(value: object, data: Dataset) -> bool:
    """Whether these are numbers without dates, about as many as the data has rows or times.

    Either of the first two dimensions may have that length, from 0.9 to 2 times the data's. Only
    the shape is judged: `made_from` looks at the values.
    """
    numbers = _undated_numbers(value, _MIN_VALUES)
    if numbers is None:
        return False
    for size in (data.main.axis.n_rows, len(data.times)):
        for length in numbers.shape[:2]:
            if _MIN_LENGTH_RATIO * size <= length <= _MAX_LENGTH_RATIO * size:
                return True
    return False


def made_from(values: Iterable[tuple[str, object]], data: Dataset, after: int = 0) -> list[str]:
    """Name those of some values that have no dates, and that move with a series of the data.

    `values` holds pairs of a name and a value of any type. Each name is returned once, in the order
    given. Only the data's moves after the position `after` count. The test is statistical, and
    passes over short arrays and calendars, so a value that is not named may still have come from
    the data.
    """
    names = []
    columns = []
    for name, value in values:
        for column in _candidate_columns(value, data):
            names.append(name)
            columns.append(column)
    if not columns:
        return []
    moves = _moves(data)
    moves[: after + 1] = np.nan

    matches = list(_LeadCorrelations(_padded_side_by_side(columns), moves).matches())
    flags = [number for number, column in enumerate(columns) if _is_flag_with_few_turns(column)]
    matches += [number for number in flags[:_MAX_FLAGS] if _tells_direction(columns[number], moves)]
    return list(dict.fromkeys(names[number] for number in sorted(matches)))


def _candidate_columns(value: object, data: Dataset) -> Iterator[Floats]:
    """Yield each column of numbers in a value that is long enough, and is no calendar."""
    min_length = max(_MIN_VALUES, int(_MIN_SHARE_OF_TIMES * len(data.times)))
    numbers = _undated_numbers(value, min_length)
    if numbers is None:
        return
    for table in _layouts(numbers.astype(float), data, min_length):
        yield from table[:, ~_is_calendar(table, data.times)].T


def _padded_side_by_side(columns: list[Floats]) -> Floats:
    """Return columns of any lengths as one matrix, with NaN below the shorter ones."""
    table = np.full((max(map(len, columns)), len(columns)), np.nan)
    for number, column in enumerate(columns):
        table[: len(column), number] = column
    return table


def _undated_numbers(value: Any, min_length: int) -> Array | None:
    """Return the numbers in a table, an array, a sequence or a dict by row number.

    The result is None for anything else, for a table whose index is not integers, and if no
    dimension is `min_length` long.
    """
    if is_foreign(value):
        value = to_pandas(value)
    if isinstance(value, PANDAS):
        if value.index.dtype.kind not in "iu" or max(value.shape) < min_length:
            return None
        numeric_columns = pd.DataFrame(value).infer_objects().select_dtypes(["number", "bool"])
        value = numeric_columns.to_numpy(float, na_value=np.nan)
    elif isinstance(value, Mapping) and len(value) >= min_length:
        if not all(isinstance(key, Integral) for key in value):
            return None
        value = [value[key] for key in sorted(value)]

    is_sequence = isinstance(value, list | tuple | deque | array.array | pd.Index)
    if is_sequence and len(value) >= min_length:
        value = _items_as_numbers(list(value))
    if not isinstance(value, np.ndarray) or max(value.shape, default=0) < min_length:
        return None
    if value.dtype.kind in "OU" and value.ndim == 1:
        value = _items_as_numbers(value.tolist())
    if value is None or value.dtype.kind not in "biuf" or value.size == 0:
        return None
    return np.asarray(value)


def _items_as_numbers(items: list[Any]) -> Array | None:
    """Convert numbers, rows of numbers, or words such as "buy" and "sell"; else return None.

    Words become codes, and None among numbers becomes NaN.
    """
    first = next((item for item in items if item is not None), None)
    if isinstance(first, str):
        if not all(isinstance(item, str) for item in items):
            return None
        return pd.factorize(np.array(items, dtype=object))[0]
    if not isinstance(first, Real | np.bool_ | list | tuple | np.ndarray):
        return None
    try:
        return np.array(items, dtype=float)
    except (TypeError, ValueError, OverflowError):  # of several kinds or lengths
        return None


def _layouts(numbers: Floats, data: Dataset, min_length: int) -> Iterator[Floats]:
    """Yield each way to read an array as a matrix with time running down its rows."""
    axis = data.main.axis
    n_times = len(axis)
    for dimension, length in enumerate(numbers.shape):
        if length < min_length:
            continue
        table = np.moveaxis(numbers, dimension, 0).reshape(length, -1)
        if axis.is_panel and length == axis.n_rows:
            yield from _panel_layouts(table, data)
            continue
        # If some dimension has the length of the data, that one is time and the others are not.
        if length == n_times or n_times not in numbers.shape:
            yield table
        n_assets = len(axis.id_codes[1]) if axis.is_panel else data.main.values.iloc[:1].size
        may_be_flattened = n_assets > 1 and length % n_assets == 0 and length > 2 * n_times
        if may_be_flattened:
            yield table.reshape(length // n_assets, -1)


def _panel_layouts(table: Floats, data: Dataset) -> Iterator[Floats]:
    """Yield a matrix that has a row for each row of a panel, with its ids side by side.

    Its rows may be in the order in which the panel was passed, by time, or by id.
    """
    axis = data.main.axis
    ids = axis.id_codes[0]
    as_passed = data.main.passed_order(range(len(table)))
    by_time = np.arange(len(table))
    by_id = np.argsort(ids, kind="stable")
    distinct_orders = {order.tobytes(): order for order in (as_passed, by_time, by_id)}
    for rows in distinct_orders.values():
        yield _unstacked(table, axis.positions[rows], ids[rows], len(axis))


def _is_calendar(table: Floats, times: Times) -> Flags:
    """Flag the columns that are constant, or have one value for each weekday, month or the like."""
    frame = pd.DataFrame(table)
    varies = (frame.max() > frame.min()).to_numpy()
    is_calendar = ~varies
    if is_dated(times) and len(table) == len(times):
        for season in _SEASONS:
            groups = frame.groupby(np.asarray(getattr(times, season)))
            if 2 * groups.ngroups > len(table):  # in such small groups anything seems to repeat
                continue
            varies_within_a_group = (groups.max() > groups.min()).any().to_numpy()
            is_calendar |= ~varies_within_a_group
    return np.asarray(is_calendar)


def _unstacked(table: Floats, positions: Ints, ids: Ints, n_times: int) -> Floats:
    """Return a matrix with a row for each time, and a column for each id and column of `table`.

    `positions` and `ids` number the time and the id of each row. Cells without a row are NaN.
    """
    wide = np.full((n_times, ids.max(initial=0) + 1, table.shape[1]), np.nan)
    wide[positions, ids] = table
    return wide.reshape(n_times, wide[0].size)


def _moves(data: Dataset) -> Floats:
    """Return all the data's moves, with a row for each time and a column for each series.

    A move is NaN where its series has no value, and at its first value.
    """
    blocks = []
    for key, table in data.tables.items():
        numbers = pd.DataFrame(table.values).select_dtypes(["number", "bool"])
        values = numbers.to_numpy(float, na_value=np.nan)
        wide = _unstacked(values, data.positions[key], table.axis.id_codes[0], len(data.times))
        # From the last known value, so that a series with rows at only some times has moves too.
        moves = pd.DataFrame(wide).ffill().diff()
        blocks.append(moves.where(np.isfinite(wide)).to_numpy())
    return np.hstack(blocks)


def _is_flag_with_few_turns(column: Floats) -> bool:
    """Whether a column is a flag to compare exactly. A turn is a change of its value."""
    known = column[np.isfinite(column)]
    is_flag = len(np.unique(known)) <= _MAX_FLAG_VALUES
    n_turns = int(np.count_nonzero(np.diff(known)))
    return is_flag and _MIN_TURNS <= n_turns <= _MAX_TURNS


def _tells_direction(flag: Floats, moves: Floats) -> bool:
    """Whether a flag says, without one error, if some series is higher a fixed time later.

    Its highest value may stand for a rise or for a fall.
    """
    flag = flag[: len(moves)]
    is_known = np.isfinite(flag)
    if not is_known.any():
        return False
    is_high = flag == flag[is_known].max()
    before_turns = np.flatnonzero((is_high[1:] != is_high[:-1]) & is_known[1:] & is_known[:-1])
    turn_rows = np.c_[before_turns, before_turns + 1].ravel()
    # The series up to a constant, followed by NaN for the leads that run past their end.
    levels = np.r_[np.nancumsum(moves, axis=0), np.full(moves.shape, np.nan)]
    known_rows = np.flatnonzero(is_known)
    if _marks_rises(is_high, turn_rows, known_rows, levels):
        return True
    return _marks_rises(is_high, turn_rows, known_rows, -levels)


def _marks_rises(is_high: Flags, turn_rows: Ints, known_rows: Ints, levels: Floats) -> bool:
    """Whether, at some lead, a series rises after every high row and falls after every other.

    `turn_rows` are the rows on both sides of the flag's turns, and `known_rows` all that have a
    value. `levels` has a row for each time, and then as many of NaN. A change that is zero or
    unknown contradicts nothing, but enough of the turns must really agree.
    """
    n_times = len(levels) // 2
    n_series = levels.shape[1]
    # Every pair of a lead, from 1 on, and a series. A pair is dropped at its first error.
    leads, series = np.divmod(np.arange(n_series, n_times * n_series), n_series)
    n_turn_rows_agreeing = np.zeros(len(leads), dtype=int)
    # The turns come first, as they rule out nearly every pair at once.
    for n_done, row in enumerate(np.r_[turn_rows, known_rows]):
        change = levels[row + leads, series] - levels[row, series]
        agrees = change > 0 if is_high[row] else change < 0
        if n_done < len(turn_rows):
            n_turn_rows_agreeing += agrees
        survives = agrees | np.isnan(change) | (change == 0)
        leads = leads[survives]
        series = series[survives]
        n_turn_rows_agreeing = n_turn_rows_agreeing[survives]
        if not len(leads):
            return False
    return bool((n_turn_rows_agreeing >= 2 * _MIN_TURNS).any())


class _LeadCorrelations:
    """Scores columns of unknown origin against the moves of the data's series, at every lead.

    Both arguments have time running down their rows. All leads are scored at once, by the FFT.
    """

    def __init__(self, columns: Floats, moves: Floats) -> None:
        if moves.shape[1] > 1:  # the market's move is only faintly in each asset's, so add it
            is_known = np.isfinite(moves).any(axis=1)
            market = np.where(is_known, _standard_ranks(moves).mean(axis=1), np.nan)
            moves = np.c_[moves, market]
        self._n_times, self._n_series = moves.shape
        # Long enough that no two leads wrap around onto each other.
        self._fft_size = scipy.fft.next_fast_len(len(columns) + len(moves), real=True)
        self._n_known_moves = np.isfinite(moves).sum(axis=0)
        self._move_spectra = self._spectra(_clipped_ranks(moves))
        self._move_size_spectra = self._spectra(_clipped_ranks(np.abs(moves)))

        self._n_columns = columns.shape[1]
        self._n_known_values = np.isfinite(columns).sum(axis=0)
        self._levels = _standard_ranks(columns)
        with np.errstate(invalid="ignore"):
            self._steps = _standard_ranks(np.diff(columns, axis=0, prepend=np.nan))

        n_pairs = self._n_columns * max(self._n_series, 1)
        self._near_bar = _bar(_N_NEAR_SCORES * n_pairs * len(_NEAR_LEADS))
        self._far_bar = _bar(_N_FAR_SCORES * n_pairs * self._fft_size)

    def matches(self) -> Iterator[int]:
        """Yield the numbers of the columns that match some series.

        Where there are many, the sum of a group of them picks the series that are worth trying.
        """
        if self._n_series == 0:
            return
        all_series = np.arange(self._n_series)
        group_size = self._group_size()
        for first in range(0, self._n_columns, group_size):
            group = list(range(first, min(first + group_size, self._n_columns)))
            series: Ints = all_series
            if len(group) > 1:
                series = np.argsort(self._share_of_bar(group, all_series))[-_SERIES_TO_RETRY:]
            for column in group:
                if self._share_of_bar([column], series).max() > 1:
                    yield column

    def _group_size(self) -> int:
        """Return how many columns to screen in one sum, which is 1 if there is little work."""
        work = self._n_columns * self._n_series * self._fft_size / 2
        wanted = math.ceil(work / _USUAL_WORK)
        harmless = self._n_times // _ROWS_PER_SUMMED_COLUMN
        needed = math.ceil(work / _MAX_WORK)
        return max(min(wanted, harmless), needed, 1)

    def _share_of_bar(self, columns: list[int], series: Ints) -> Floats:
        """For each series, return its best score with the sum of some columns, over the bar.

        A result above 1 is a match.
        """
        n_paired = np.minimum(self._n_known_values[columns].max(), self._n_known_moves[series])
        standard_error = np.sqrt(n_paired.clip(1) * len(columns)).astype(np.float32)[:, None]
        levels = self._spectra(self._levels[:, columns].sum(axis=1, keepdims=True)).conj()
        steps = self._spectra(self._steps[:, columns].sum(axis=1, keepdims=True)).conj()

        def scores_by_lead(own_spectrum: Array, series_spectra: Array) -> Floats:
            """Return a row for each series and a column for each lead, the negative ones last."""
            products = scipy.fft.irfft(own_spectrum * series_spectra[series], self._fft_size)
            return np.asarray(products / standard_error)

        level_scores = scores_by_lead(levels, self._move_spectra)
        step_scores = scores_by_lead(steps, self._move_spectra)
        near_scores = np.c_[level_scores[:, _NEAR_LEADS], step_scores[:, _NEAR_LEADS]]
        best_near = np.abs(near_scores).max(axis=1)

        far_scores = [level_scores, step_scores, scores_by_lead(steps, self._move_size_spectra)]
        # A step in a return over many rows gains one move and loses another, at the lead 0 or 1.
        for lost_lead in (0, 1):
            far_scores.append((step_scores - step_scores[:, [lost_lead]]) / math.sqrt(2))
        best_far = np.max([self._peak(scores) for scores in far_scores], axis=0)
        return np.asarray(np.maximum(best_near / self._near_bar, best_far / self._far_bar))

    def _peak(self, scores: Floats) -> Floats:
        """Return each series' best score, lowered if those at other leads are high too.

        A score above the bar is divided by the factor by which its rival exceeds what chance gives.
        """
        sizes = np.abs(scores)
        peaks = sizes.max(axis=1)
        is_high = peaks > self._far_bar
        rivals = np.sort(sizes[is_high], axis=1)[:, -_RIVAL_RANK]
        rival_by_chance = -NormalDist().inv_cdf(_RIVAL_RANK / (2 * self._fft_size))
        peaks[is_high] /= np.maximum(rivals / rival_by_chance, 1)
        return np.asarray(peaks)

    def _spectra(self, table: Floats) -> Array:
        """Return the Fourier transform of each column, as a row, in single precision."""
        spectra: Array = scipy.fft.rfft(table.T.astype(np.float32), self._fft_size)
        return spectra


def _standard_ranks(table: Floats) -> Floats:
    """Return each column's ranks, with a mean of 0 and a variance of 1. A gap counts as 0."""
    ranks = pd.DataFrame(table).rank()
    standard = (ranks - ranks.mean()) / ranks.std(ddof=0)
    return np.asarray(standard.fillna(0.0))


def _clipped_ranks(table: Floats) -> Floats:
    return _standard_ranks(table).clip(-_MAX_STANDARD_RANK, _MAX_STANDARD_RANK)


def _bar(n_scores: int) -> float:
    """Return the size that any of so many normal scores exceeds at most at the false alarm rate."""
    return max(_MIN_BAR, -NormalDist().inv_cdf(_FALSE_ALARM_RATE / (2 * n_scores)))
