"""Measure how far a label reads ahead, or check the end times that it states."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.functions.audit import Cuts, cutter_for, require_cuts
from backtest.audit.functions.diff import changed_rows
from backtest.audit.functions.search import Search
from backtest.audit.functions.subject import Subject, TimedOutput
from backtest.data import Column, Floats, Ints, describe_rows, pluralise, show_time
from backtest.errors import DataError, LeakageError

_COMB = 12
"""How many cuts the comb may take for each one asked for."""


class Labels(NamedTuple):
    y: "pd.Series[Any]"
    ends: Ints
    """The position at which each label is known."""
    reach: float | None
    """How many times ahead all of them reach, if one number says it; infinite if none does."""
    note: str


def labels_of(subject: Subject, cuts: Cuts, seed: int, n_jobs: int) -> Labels:
    whole = subject.run(subject.data.last).until(subject.data.last)
    number, search = require_cuts(cuts, subject.data.last), Search(subject, seed, n_jobs)
    if whole.frame.shape[1] not in (1, 2):
        raise DataError(
            f"The label has {whole.frame.shape[1]} columns.",
            "Return one, or one and its end times.",
        )
    if search.reference.changes(whole, search.last):
        raise DataError(
            "Two runs of the label differ, so its reach cannot be measured.", "Seed it."
        )
    cutter = cutter_for(search)
    search.try_cuts(cutter.deal(2 * number))
    if not search.changed():
        search.try_cuts(cutter.deal(number, search.shortest_usable))
    failed = [cut for cut in search.cuts.values() if cut.outcome == "failed"]
    past_warm_up = [cut for cut in failed if cut.position >= search.shortest_usable]
    if past_warm_up or 2 * (len(search.cuts) - len(failed)) < min(number, 8):
        raise DataError(
            "The label cannot be computed on a part of the data, so its reach cannot be measured. "
            f"{(past_warm_up or failed)[0].error}",
            "Let it return NaN where it is not known yet.",
        )
    if whole.frame.shape[1] == 2:
        y, ends = _declared(whole, search, number, seed)
        return Labels(y, ends, None, f"its end times held at {pluralise(len(search.cuts), 'cut')}")

    y = whole.frame.iloc[:, 0]
    reach = _longest_reach(search, y.name, number)
    possible = pluralise(search.last, "possible cut")
    note = f"its reach was measured at {len(search.cuts):,} of {possible}"
    if reach == math.inf:
        return Labels(y, whole.positions, reach, note)
    ends = whole.positions + int(reach)
    if y.index.nlevels > 1 and reach:  # an id that skips times reaches further on the calendar
        own = pd.Series(whole.positions, y.index).groupby(level=1, observed=True).shift(-int(reach))
        later = own.fillna(search.last + 1).to_numpy(int)
        skips = ((later > ends) & (later <= search.last)).any()
        return Labels(y, later, None if skips else reach, note)
    return Labels(y, ends, reach, note)


def _longest_reach(search: Search, column: Hashable, number: int) -> float:
    """Unless every cut shows one reach, comb the data for the label that stays open longest.

    A label that is open for longer than any seen so far spans a cut of the comb, and one more
    cut then shows it.
    """
    found, rows = _reaches(search, column), np.bincount(search.reference.output.positions)
    reach, most = max(found.values(), default=0), _COMB * number
    settled = [at for at, cut in search.cuts.items() if cut.outcome != "failed" and at >= reach]
    if len({found.get(cut, 0) for cut in settled}) > 1 or np.ptp(rows[rows > 0]):
        comb = range(0, search.last, max(reach // 2, search.last // most, 1))
        halts = np.flatnonzero(np.diff(rows))[:most]  # where an id of a panel stops or resumes
        search.try_cuts([*comb, *halts.tolist()])
        found = _reaches(search, column)
        reach = max(found.values(), default=0)
        for cut in sorted(found, key=lambda cut: -found[cut])[:most]:
            row, limit = cut - found[cut] + 1, min(cut + comb.step, search.last)
            while row + reach < limit and _is_open(search, column, row, row + reach):
                reach += 1
    revealing = search.changed().get(column)
    return search.reach(column, revealing) if revealing else 0


def _reaches(search: Search, column: Hashable) -> dict[int, int]:
    shown = search.changed().get(column, [])
    return {cut.position: cut.reach(column) for cut in shown}


def _is_open(search: Search, column: Hashable, row: int, cut: int) -> bool:
    """Whether a label can still change after a cut. Past most of the data, it is unbounded."""
    if 4 * (cut - row) > 3 * search.last:
        return False
    search.try_cuts([cut])
    changes = search.cuts[cut].changes
    return column in changes and changes[column].first <= row


def _declared(whole: TimedOutput, search: Search, number: int, seed: int) -> tuple[Column, Ints]:
    """The labels and the positions of their stated ends, by which they must have settled."""
    data, frame = search.subject.data, whole.frame
    stated_first = frame.dtypes.iloc[0].kind in "MO" and frame.dtypes.iloc[1].kind not in "MO"
    y, stated = (
        frame.iloc[:, int(stated_first)],
        frame.iloc[:, int(not stated_first)].infer_objects(),
    )
    known = stated.notna().to_numpy()
    times = (
        stated[known].astype(int)
        if stated.dtype.kind == "f" and data.times.dtype.kind in "iu"
        else stated[known]
    )
    if (placed := data.place(pd.Index(times))) is None:
        raise DataError(
            "Neither of the label's two columns holds times.",
            "Return the label, and then the time at which each label is known.",
        )
    ends = np.full(len(y), data.last + 1)
    ends[known] = placed
    if (early := ends < whole.positions).any():
        raise DataError(
            f"The label's end is before its own time at {describe_rows(y.index, early)}.",
            "Correct the end times.",
        )
    distinct = np.unique(ends)
    search.try_cuts(np.random.default_rng(seed).permutation(distinct)[:number].tolist())
    for cut in search.changed().get(y.name, []):
        changed = changed_rows(cut.changes[y.name], len(y))
        if (late := changed & (ends <= cut.position)).any():
            row = int(late.argmax())
            raise LeakageError(
                f"The label of {show_time(y.index[row])} is said to end at "
                f"{show_time(stated.iloc[row])}, but it changes with the rows after "
                f"{show_time(data.times[cut.position])}.",
                "Give the last time that it reads.",
            )
    return y, ends


def uniqueness(positions: Ints, ends: Ints, series: Ints) -> Floats:
    """For each label, the mean over its span of one over the labels that share it.

    López de Prado (2018), chapter 4. A label spans the times after its row, up to its end; one that
    is known at once spans its own time. Only labels of one series overlap.

    >>> uniqueness(np.array([0, 1, 5]), np.array([2, 3, 6]), np.zeros(3, int)).tolist()
    [0.75, 0.75, 1.0]
    """
    offsets = series * (ends.max() + 2)
    starts, stops = np.minimum(positions + 1, ends) + offsets, ends + 1 + offsets
    edges, (first, last) = np.unique([starts, stops], return_inverse=True)
    sharing = (np.bincount(first, minlength=len(edges)) - np.bincount(last)).cumsum()[:-1]
    so_far = np.r_[0, (np.diff(edges) / np.maximum(sharing, 1)).cumsum()]
    return np.asarray((so_far[last] - so_far[first]) / (stops - starts))
