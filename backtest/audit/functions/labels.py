"""Measure how far a label reads ahead, or check the end times that it states.

A *position* is the number of a time among the data's sorted times, and a *cut* is the position of
the last time that a run may see. A label is *open* at a cut if it changes when the later rows are
taken away. Its *end* is the first position at which it is no longer open, and its *reach* is how
many times that lies after its own row.
"""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.functions.audit import Cuts, require_cuts
from backtest.audit.functions.cuts import CutPicker
from backtest.audit.functions.diff import changed_rows
from backtest.audit.functions.search import Search
from backtest.audit.functions.subject import Subject, TimedOutput
from backtest.data import Column, Dataset, Floats, Ints, describe_rows, pluralise, show_time
from backtest.errors import DataError, LeakageError

# A label gets this many cuts for each one asked for. Its longest reach must be found, and not just
# one sign that it reads ahead.
_FIRST_CUTS_PER_CUT = 2
# A reach is not trusted unless this many cuts ran, or half of those asked for if that is fewer.
_MIN_WORKING_CUTS = 4
# Where the reach varies, a grid of about this many cuts for each one asked for looks for the
# longest. A finer grid would miss fewer long labels, at one call for each cut.
_GRID_CUTS_PER_CUT = 12
# A label that is still open after this share of the data is followed no further.
_MAX_OPEN_SHARE = 0.75


class Labels(NamedTuple):
    y: Column
    ends: Ints
    """The position of each label's end. Any position past the data's last means that it is not
    known yet. If the reach is infinite, no end can be given, and these are the rows' own
    positions."""
    reach: float | None
    """How many times ahead all of them reach. It is infinite if they read the whole sample, and
    None if the label states its own ends, or if an id of a panel skips times."""
    note: str
    """A clause that says how they were checked."""


def labels_of(subject: Subject, cuts: Cuts, seed: int, n_jobs: int) -> Labels:
    """Compute a label on all the data, and find out when each of its values is known.

    A function that returns two columns states the ends itself, and a `LeakageError` is raised if a
    label is open at or past its end. For one column, the longest reach that is found holds for all
    rows. Either way only some cuts are tried, so a rare long label can be missed.
    """
    last = subject.data.last
    output = subject.run(last).until(last)
    n_cuts = require_cuts(cuts, last)
    search = Search(subject, seed, n_jobs)
    n_columns = output.frame.shape[1]
    if n_columns not in (1, 2):
        raise DataError(
            f"The label has {n_columns} columns.",
            "Return the label alone, or the label and the time at which each is known.",
        )
    if search.reference.changes(output, last):
        raise DataError(
            "Two runs of the label differ, so its reach cannot be measured.",
            "Give its random numbers a fixed seed.",
        )

    picker = CutPicker.of(search.reference, seed)
    search.try_cuts(picker.pick(_FIRST_CUTS_PER_CUT * n_cuts))
    if not search.changed():
        search.try_cuts(picker.pick(n_cuts, search.shortest_usable))
    _require_working_cuts(search, n_cuts)
    if n_columns == 2:
        return _labels_with_stated_ends(output, search, n_cuts)
    return _labels_with_measured_reach(output, search, n_cuts)


def _require_working_cuts(search: Search, n_cuts: int) -> None:
    """Raise if the label fails at a cut past its warm-up, or runs at too few."""
    failed = [cut for cut in search.cuts.values() if cut.outcome == "failed"]
    shortest_usable = search.shortest_usable
    past_warm_up = [cut for cut in failed if cut.position >= shortest_usable]
    n_working = len(search.cuts) - len(failed)
    if past_warm_up or n_working < min(n_cuts / 2, _MIN_WORKING_CUTS):
        example = (past_warm_up or failed)[0]
        raise DataError(
            "The label cannot be computed on a part of the data, so its reach cannot be measured. "
            f"{example.error}",
            "Let it return NaN where it is not known yet.",
        )


def _labels_with_measured_reach(output: TimedOutput, search: Search, n_cuts: int) -> Labels:
    """Return a label of one column, each of whose rows ends the longest reach ahead.

    In a panel, the reach is counted in each id's own rows. If that is further than in the data's
    times for some row, the result has no one `reach`.
    """
    y = output.frame.iloc[:, 0]
    reach = _longest_reach(search, y.name, n_cuts)
    possible = pluralise(search.last, "possible cut")
    note = f"its reach was measured at {len(search.cuts):,} of {possible}"
    if reach == math.inf:
        return Labels(y, output.positions, reach, note)
    ends = output.positions + int(reach)
    if y.index.nlevels == 1 or reach == 0:
        return Labels(y, ends, reach, note)

    # In a panel the label may count its id's own rows, and an id that skips times reaches further.
    positions_by_id = pd.Series(output.positions, y.index).groupby(level=1, observed=True)
    ends_by_id = positions_by_id.shift(-int(reach)).fillna(search.last + 1).to_numpy(int)
    skips_times = ((ends_by_id > ends) & (ends_by_id <= search.last)).any()
    return Labels(y, ends_by_id, None if skips_times else reach, note)


def _longest_reach(search: Search, column: Hashable, n_cuts: int) -> float:
    """Return the longest reach that can be found: a whole number of times, or infinity.

    It is 0 if no cut changes the label. More cuts are tried unless all so far show one reach, and
    every time has as many rows.
    """
    reaches = _reach_by_cut(search, column)
    longest = max(reaches.values(), default=0)
    # A cut with fewer earlier times than the reach cannot show all of it.
    reaches_seen = {
        reaches.get(cut.position, 0)
        for cut in search.cuts.values()
        if cut.outcome != "failed" and cut.position >= longest
    }
    rows_per_time = np.bincount(search.reference.output.positions)
    if len(reaches_seen) > 1 or np.ptp(rows_per_time[rows_per_time > 0]) > 0:
        _search_grid(search, column, longest, rows_per_time, _GRID_CUTS_PER_CUT * n_cuts)
    runs = search.changed().get(column)
    return search.reach(column, runs) if runs else 0


def _search_grid(
    search: Search, column: Hashable, longest: int, rows_per_time: Ints, max_cuts: int
) -> None:
    """Try the cuts that would show a label which stays open for more than `longest` times.

    The cuts lie on a grid of half that reach, unless that would take more than about `max_cuts`.
    A longer label is then open at one of them, and is followed from there one cut at a time.
    """
    spacing = max(longest // 2, search.last // max_cuts, 1)
    grid = range(0, search.last, spacing)
    where_ids_change = np.flatnonzero(np.diff(rows_per_time))[:max_cuts]
    search.try_cuts([*grid, *where_ids_change.tolist()])

    reaches = _reach_by_cut(search, column)
    longest = max(reaches.values(), default=0)
    longest_first = sorted(reaches, key=lambda cut: -reaches[cut])
    for cut in longest_first[:max_cuts]:
        oldest_open = cut - reaches[cut] + 1
        next_on_grid = min(cut + spacing, search.last)
        while oldest_open + longest < next_on_grid:
            if not _is_open(search, column, oldest_open, oldest_open + longest):
                break
            longest += 1


def _reach_by_cut(search: Search, column: Hashable) -> dict[int, int]:
    """For each cut at which some label is open, return the least reach that this shows."""
    runs = search.changed().get(column, [])
    return {run.position: run.reach(column) for run in runs}


def _is_open(search: Search, column: Hashable, position: int, cut: int) -> bool:
    """Try a cut, and say whether the label at a position, or an earlier one, is open there.

    If the cut is too far from the position, it is not tried, and the answer is False. It is also
    False if the run fails.
    """
    if cut - position > _MAX_OPEN_SHARE * search.last:
        return False
    search.try_cuts([cut])
    changes = search.cuts[cut].changes
    return column in changes and changes[column].first <= position


def _labels_with_stated_ends(output: TimedOutput, search: Search, n_cuts: int) -> Labels:
    """Return a label that comes with its end times, or raise if one is open at or past its end."""
    data = search.subject.data
    y, end_times = _split_label_and_end_times(output.frame)
    ends = _end_positions(end_times, data)
    ends_too_early = ends < output.positions
    if ends_too_early.any():
        raise DataError(
            f"The label's end is before its own time at {describe_rows(y.index, ends_too_early)}.",
            "Correct the end times.",
        )

    # A label that reads just one time too far is open only at its stated end, so cut there.
    shuffled_ends = np.random.default_rng(search.seed).permutation(np.unique(ends))
    search.try_cuts(shuffled_ends[:n_cuts].tolist())
    for run in search.changed().get(y.name, []):
        is_open = changed_rows(run.changes[y.name], len(y))
        is_overdue = is_open & (ends <= run.position)
        if is_overdue.any():
            row = int(is_overdue.argmax())
            raise LeakageError(
                f"The label of {show_time(y.index[row])} is said to end at "
                f"{show_time(end_times.iloc[row])}, but it changes with the rows after "
                f"{show_time(data.times[run.position])}.",
                "Give the last time that it reads.",
            )
    return Labels(y, ends, None, f"its end times held at {pluralise(len(search.cuts), 'cut')}")


def _split_label_and_end_times(frame: pd.DataFrame) -> tuple[Column, Column]:
    """Return the label and its end times, which come second unless only the first can be dates."""
    first = frame.iloc[:, 0]
    second = frame.iloc[:, 1]
    if first.dtype.kind in "MO" and second.dtype.kind not in "MO":
        return second, first.infer_objects()
    return first, second.infer_objects()


def _end_positions(end_times: Column, data: Dataset) -> Ints:
    """Return the position of each end time. A missing one lies just beyond the data."""
    is_known = end_times.notna().to_numpy()
    known_times = end_times[is_known]
    if end_times.dtype.kind == "f" and data.times.dtype.kind in "iu":
        known_times = known_times.astype(int)  # the missing values had made them floats
    positions = data.place(pd.Index(known_times))
    if positions is None:
        raise DataError(
            "Neither of the label's two columns holds times.",
            "Return the label, and then the time at which each label is known.",
        )
    ends = np.full(len(end_times), data.last + 1)
    ends[is_known] = positions
    return ends


def uniqueness(positions: Ints, ends: Ints, series: Ints) -> Floats:
    """For each label, return the mean over its span of one over the labels that share each time.

    López de Prado (2018), chapter 4. The arguments hold each label's position, the position of its
    end, and the number of its series. A label spans the times after its row, up to its end; one
    that is known at once spans its own time. Only labels of one series overlap.

    >>> uniqueness(np.array([0, 1, 5]), np.array([2, 3, 6]), np.zeros(3, int)).tolist()
    [0.75, 0.75, 1.0]
    """
    # Lay the series end to end on one line, so that the spans of different ones never meet.
    offsets = series * (ends.max() + 2)
    starts = np.minimum(positions + 1, ends) + offsets
    stops = ends + 1 + offsets

    # From one start or stop to the next, the number of labels that share a time stays the same.
    edges, (start_edges, stop_edges) = np.unique([starts, stops], return_inverse=True)
    net_starts = np.bincount(start_edges, minlength=len(edges)) - np.bincount(stop_edges)
    n_sharing = net_starts.cumsum()[:-1]
    sum_by_stretch = np.diff(edges) / np.maximum(n_sharing, 1)
    sum_up_to_edge = np.r_[0, sum_by_stretch.cumsum()]
    sum_by_label = sum_up_to_edge[stop_edges] - sum_up_to_edge[start_edges]
    return np.asarray(sum_by_label / (stops - starts))
