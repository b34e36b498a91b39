"""Was an array without dates made from the data?

Nothing says which time or asset its numbers belong to, so each of its columns is compared with
each series of the data, at every lead. Random draws match none, and a rule built on them reads
nothing.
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
from scipy import fft

from backtest.data import (
    PANDAS,
    Dataset,
    Flags,
    Floats,
    Ints,
    Times,
    is_dated,
    is_foreign,
    to_pandas,
)

# A perfect match of n values scores the root of n, so shorter arrays could not reach _LEAST_SCORE.
_FEWEST_VALUES = 30
# Shorter than this share of the data's times, an array is taken for weights or a kernel.
_SHORTEST_SHARE = 0.1
# A score is a correlation in standard errors. The bar rises with the number of scores, so that
# one audit in ten thousand doubts random draws.
_LEAST_SCORE, _FALSE_ALARMS = 5.0, 1e-4
# The leads of most labels. They are few, and so get a lower bar than all the others.
_NEAR_LEADS = np.arange(-2, 7)
# A copy of the data peaks at a lead or two, and a smooth or seasonal array at many. So the best
# score is held against the one in this place.
_RIVAL = 8
# An array that repeats with one of these is a calendar, though volume may follow it too.
_SEASONS = ("day_of_week", "day", "day_of_year", "month", "hour")
# Ranks that are spread evenly lie within 1.74 standard deviations. A rare flag lies far beyond,
# and one chance meeting of two such would look like a match.
_FURTHEST_RANK = 2.0
# Columns times series times rows: the first takes about a third of a second, the second three.
_USUAL_WORK, _MOST_WORK = 1e7, 1e8
# A column still shows in a sum of columns, if there are this many rows for each of them.
_ROWS_PER_SUMMED = 150
_SERIES_TO_RETRY = 4
# A flag that turns seldom has too few steps to score, so it is compared exactly. Below the first
# number it could agree by chance, and above the second its score shows it.
_FEWEST_TURNS, _MOST_TURNS = 6, 100
_MOST_FLAGS = 20


def has_a_value_a_row(value: Any, data: Dataset) -> bool:
    """Whether these are numbers without dates, about as many as the data has rows or times."""
    numbers = _numbers(value, _FEWEST_VALUES)
    if numbers is None:
        return False
    sizes = (data.main.axis.n_rows, len(data.times))
    return any(0.9 * size <= length <= 2 * size for size in sizes for length in numbers.shape[:2])


def made_from(values: Iterable[tuple[str, Any]], data: Dataset, after: int = 0) -> list[str]:
    """The names of the values without dates that move with the data's rows after a cut."""
    fewest = max(_FEWEST_VALUES, int(_SHORTEST_SHARE * len(data.times)))
    names, columns = [], []
    for name, value in values:
        numbers = _numbers(value, fewest)
        for table in () if numbers is None else _layouts(numbers, data, fewest):
            varying = table[:, ~_is_calendar(table, data.times)]
            names += [name] * varying.shape[1]
            columns += list(varying.T)
    if not columns:
        return []
    own = np.full((max(map(len, columns)), len(columns)), np.nan)
    for at, column in enumerate(columns):
        own[: len(column), at] = column
    moves = _moves(data)
    moves[: after + 1] = np.nan
    matches = list(_Comparison(own, moves).matches())
    flags = [at for at, column in enumerate(columns) if _turns_seldom(column)]
    matches += [at for at in flags[:_MOST_FLAGS] if _is_a_direction(columns[at], moves)]
    return list(dict.fromkeys(names[at] for at in sorted(matches)))


def _numbers(value: Any, fewest: int) -> Any:
    """An array of the numbers that a value holds, if it has no dates and is long enough."""
    if is_foreign(value):
        value = to_pandas(value)
    if isinstance(value, PANDAS):
        if value.index.dtype.kind not in "iu" or max(value.shape) < fewest:
            return None
        value = pd.DataFrame(value).infer_objects().select_dtypes(["number", "bool"])
        value = value.to_numpy(float, na_value=np.nan)
    elif isinstance(value, Mapping) and len(value) >= fewest:
        is_by_row = all(isinstance(key, Integral) for key in value)
        value = [value[key] for key in sorted(value)] if is_by_row else None
    if isinstance(value, list | tuple | deque | array.array | pd.Index) and len(value) >= fewest:
        value = _from_items(list(value))
    if not isinstance(value, np.ndarray) or max(value.shape, default=0) < fewest:
        return None
    if value.dtype.kind in "OU" and value.ndim == 1:
        value = _from_items(value.tolist())
    is_numeric = value is not None and value.dtype.kind in "biuf" and value.size
    return np.asarray(value) if is_numeric else None


def _from_items(items: list[Any]) -> Any:
    """Numbers, rows of numbers, or words such as "buy" and "sell" by their codes."""
    first = next((item for item in items if item is not None), None)
    if isinstance(first, str):
        is_text = all(isinstance(item, str) for item in items)
        return pd.factorize(np.array(items, dtype=object))[0] if is_text else None
    if not isinstance(first, Real | np.bool_ | list | tuple | np.ndarray):
        return None
    try:
        return np.array(items, dtype=float)
    except (TypeError, ValueError, OverflowError):  # of several kinds or lengths
        return None


def _layouts(numbers: Any, data: Dataset, fewest: int) -> Iterator[Floats]:
    """Each way to read an array as a table with time running down its rows."""
    numbers, axis = numbers.astype(float), data.main.axis
    for direction, length in enumerate(numbers.shape):
        if length < fewest:
            continue
        table = np.moveaxis(numbers, direction, 0).reshape(length, -1)
        if axis.is_panel and length == axis.n_rows:
            ids = axis.id_codes[0]
            as_passed = data.main.passed_order(range(length))
            orders = (as_passed, np.arange(length), np.argsort(ids, kind="stable"))
            for rows in {order.tobytes(): order for order in orders}.values():
                yield _by_id(table, axis.positions[rows], ids[rows], len(axis))
            continue
        # Of a table's two directions, one that has the length of the data is its time.
        if length == len(axis) or len(axis) not in numbers.shape:
            yield table
        n_assets = len(axis.id_codes[1]) if axis.is_panel else data.main.values.iloc[:1].size
        if n_assets > 1 and length % n_assets == 0 and length > 2 * len(axis):  # it is flattened
            yield table.reshape(length // n_assets, -1)


def _is_calendar(table: Floats, times: Times) -> Flags:
    """Which columns are constant, or have one value for each weekday, each month or the like."""
    frame = pd.DataFrame(table)
    is_calendar = ~(frame.max() > frame.min()).to_numpy()
    if is_dated(times) and len(table) == len(times):
        for season in _SEASONS:
            groups = frame.groupby(np.asarray(getattr(times, season)))
            if 2 * groups.ngroups <= len(table):  # or anything would seem to repeat
                is_calendar |= ~(groups.max() > groups.min()).any().to_numpy()
    return np.asarray(is_calendar)


def _by_id(table: Floats, positions: Ints, ids: Ints, n_times: int) -> Floats:
    wide = np.full((n_times, ids.max(initial=0) + 1, table.shape[1]), np.nan)
    wide[positions, ids] = table
    return wide.reshape(n_times, wide[0].size)


def _moves(data: Dataset) -> Floats:
    """All the data's changes, with a row for each time and a column for each asset and field."""
    blocks = []
    for key, table in data.tables.items():
        numbers = pd.DataFrame(table.values).select_dtypes(["number", "bool"])
        values = numbers.to_numpy(float, na_value=np.nan)
        ids = table.axis.id_codes[0]
        wide = _by_id(values, data.positions[key], ids, len(data.times))
        # From the last known value, so that a series with rows at only some times has moves too.
        moves = pd.DataFrame(wide).ffill().diff()
        blocks.append(moves.where(np.isfinite(wide)).to_numpy())
    return np.hstack(blocks)


def _turns_seldom(column: Floats) -> bool:
    known = column[np.isfinite(column)]
    is_a_flag = len(np.unique(known)) <= len(("down", "flat", "up"))
    n_turns = int(np.count_nonzero(np.diff(known)))
    return is_a_flag and _FEWEST_TURNS <= n_turns <= _MOST_TURNS


def _is_a_direction(flag: Floats, moves: Floats) -> bool:
    """Whether a flag says, without one error, if a series is higher some fixed time later."""
    n_times, n_series = moves.shape
    flag = flag[:n_times]
    known = np.isfinite(flag)
    if not known.any():
        return False
    is_high = flag == flag[known].max()
    turns = np.flatnonzero((is_high[1:] != is_high[:-1]) & known[1:] & known[:-1])
    levels = np.r_[np.nancumsum(moves, axis=0), np.full(moves.shape, np.nan)]
    for direction in (1, -1):
        leads, series = np.divmod(np.arange(n_series, moves.size), n_series)
        turns_seen = np.zeros(len(leads), dtype=int)
        # The turns come first, as they rule out nearly every lead at once.
        rows = np.r_[np.c_[turns, turns + 1].ravel(), np.flatnonzero(known)]
        for step, row in enumerate(rows):
            change = direction * (levels[row + leads, series] - levels[row, series])
            agrees = change > 0 if is_high[row] else change < 0
            if step < 2 * len(turns):
                turns_seen += agrees
            stays = agrees | np.isnan(change) | (change == 0)
            leads, series, turns_seen = leads[stays], series[stays], turns_seen[stays]
            if not len(leads):
                break
        if (turns_seen >= 2 * _FEWEST_TURNS).any():
            return True
    return False


class _Comparison:
    """Columns of unknown origin, against the moves of the data's series."""

    def __init__(self, own: Floats, moves: Floats) -> None:
        if moves.shape[1] > 1:  # the market's move is only faintly in each asset's
            is_known = np.isfinite(moves).any(axis=1)
            moves = np.c_[moves, np.where(is_known, _scores(moves).mean(axis=1), np.nan)]
        self._size = fft.next_fast_len(len(own) + len(moves), real=True)
        self._n_times, self._n_series = moves.shape
        self._known = np.isfinite(moves).sum(axis=0)
        self._moves = self._spectra(_scores(moves).clip(-_FURTHEST_RANK, _FURTHEST_RANK))
        self._sizes = self._spectra(_scores(np.abs(moves)).clip(-_FURTHEST_RANK, _FURTHEST_RANK))
        self._levels = _scores(own)
        with np.errstate(invalid="ignore"):
            self._steps = _scores(np.diff(own, axis=0, prepend=np.nan))
        self._lengths = np.isfinite(own).sum(axis=0)
        n_pairs = own.shape[1] * max(self._n_series, 1)
        self._near_bar = _bar(2 * n_pairs * len(_NEAR_LEADS))
        self._far_bar = _bar(5 * n_pairs * self._size)

    def matches(self) -> Iterator[int]:
        """The columns that match some series. Where there are many, sums of them are screened."""
        if not self._n_series:
            return
        every, n_columns = np.arange(self._n_series), len(self._lengths)
        work = n_columns * self._n_series * self._size / 2
        summed = min(math.ceil(work / _USUAL_WORK), self._n_times // _ROWS_PER_SUMMED)
        summed = max(summed, math.ceil(work / _MOST_WORK), 1)
        for first in range(0, n_columns, summed):
            group, series = list(range(first, min(first + summed, n_columns))), every
            if len(group) > 1:
                series = np.argsort(self._excess(group, every))[-_SERIES_TO_RETRY:]
            yield from (at for at in group if self._excess([at], series).max() > 1)

    def _excess(self, columns: list[int], series: Ints) -> Floats:
        """For each series, its best score with the sum of some columns, as a share of the bar."""
        overlap = np.minimum(self._lengths[columns].max(), self._known[series]).clip(1)
        error = np.sqrt(overlap * len(columns)).astype(np.float32)[:, None]
        levels, steps = (
            self._spectra(side[:, columns].sum(axis=1, keepdims=True)).conj()
            for side in (self._levels, self._steps)
        )

        def by_lead(own: Any, other: Any) -> Any:
            return fft.irfft(own * other[series], self._size) / error

        of_levels, of_steps = by_lead(levels, self._moves), by_lead(steps, self._moves)
        near = np.abs(np.c_[of_levels[:, _NEAR_LEADS], of_steps[:, _NEAR_LEADS]]).max(axis=1)
        far = [of_levels, of_steps, by_lead(steps, self._sizes)]
        # A step in a return over many rows gains one move and loses another, which is near now.
        for lost in (0, 1):
            far.append((of_steps - of_steps[:, [lost]]) / math.sqrt(2))
        best = np.max([self._peak(scores) for scores in far], axis=0)
        return np.asarray(np.maximum(near / self._near_bar, best / self._far_bar))

    def _peak(self, scores: Any) -> Floats:
        """The best score of each series, by how far it stands out from those at other leads."""
        sizes = np.abs(scores)
        peaks = sizes.max(axis=1)
        is_high = peaks > self._far_bar
        rivals = np.sort(sizes[is_high], axis=1)[:, -_RIVAL]
        by_chance = -NormalDist().inv_cdf(_RIVAL / (2 * self._size))
        peaks[is_high] /= np.maximum(rivals / by_chance, 1)
        return np.asarray(peaks)

    def _spectra(self, table: Floats) -> Any:
        return fft.rfft(table.T.astype(np.float32), self._size)


def _scores(table: Floats) -> Floats:
    """Each column's ranks, with a mean of 0 and a variance of 1. A missing value counts as 0."""
    ranks = pd.DataFrame(table).rank()
    standard = (ranks - ranks.mean()) / ranks.std(ddof=0)
    return np.asarray(standard.fillna(0.0))


def _bar(n_scores: int) -> float:
    return max(_LEAST_SCORE, -NormalDist().inv_cdf(_FALSE_ALARMS / (2 * n_scores)))
