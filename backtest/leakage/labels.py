"""Measure how far a label reads ahead, or check the end times that it states."""

import math
from typing import Any

import numpy as np
import pandas as pd

from backtest.errors import DataError, LeakageError
from backtest.frames import Ints, name_rows, show_time
from backtest.leakage.audit import Cuts, cut_everywhere, examine, require_cuts
from backtest.leakage.comparison import changed_rows
from backtest.leakage.search import Search
from backtest.leakage.subject import Output, Subject

_MEASURING_CALLS = 48


def labels_of(subject: Subject, cuts: Cuts, seed: int, n_jobs: int) -> tuple[Any, Any, int | None]:
    """The labels, the position at which each is known, and their reach if all share one."""
    timeline = subject.timeline
    whole = subject.run(timeline.last).until(timeline.last)
    if whole.frame.shape[1] not in (1, 2):
        raise DataError(
            f"The label has {whole.frame.shape[1]} columns. Return one, or one and its end times."
        )
    search = Search(subject, math.inf, n_jobs)
    if search.reference.changes(whole, timeline.last):
        raise DataError("Two runs of the label differ, so its reach cannot be measured. Seed it.")
    number = require_cuts(cuts, timeline.last)
    cut_everywhere(search, None, 2 * number, seed)
    if 2 * sum(cut is not None for cut in search.cuts.values()) < min(number, 8):
        raise DataError(
            "The label cannot be computed on a part of the data, so its reach cannot be measured. "
            "Let it return NaN where it is not known yet."
        )
    if whole.frame.shape[1] == 2:
        y, ends = _declared(whole, search, number, seed)
        return y, pd.Series(ends, y.index), None

    search.measure(_MEASURING_CALLS)
    y = whole.frame.iloc[:, 0]
    reach = max((search.reach(*shown) for shown in search.revealing().items()), default=0)
    if reach == math.inf:
        evidence = examine(subject, cuts, seed, n_jobs)
        where = (
            f" ({evidence.findings[0].locations[0]})"
            if evidence.findings and evidence.findings[0].locations
            else ""
        )
        raise LeakageError(
            f"The label reads the whole sample{where}, so no purge can separate it from a test "
            f"block. Compute it from a fixed stretch ahead, or return its end times too.",
            evidence,
        )
    ends = whole.positions + int(reach)
    if y.index.nlevels > 1 and reach:  # an id that skips times reaches further on the calendar
        own = pd.Series(whole.positions, y.index).groupby(level=1).shift(-int(reach))
        later = own.fillna(timeline.last + 1).to_numpy(int)
        if ((later > ends) & (later <= timeline.last)).any():
            return y, pd.Series(later, y.index), None
        ends = later
    return y, pd.Series(ends, y.index), int(reach)


def _declared(whole: Output, search: Search, number: int, seed: int) -> tuple[Any, Ints]:
    """The labels and the positions of their stated ends, by which they must have settled."""
    timeline, frame = search.subject.timeline, whole.frame
    stated_first = frame.dtypes.iloc[0].kind in "MO" and frame.dtypes.iloc[1].kind not in "MO"
    y, stated = (
        frame.iloc[:, int(stated_first)],
        frame.iloc[:, int(not stated_first)].infer_objects(),
    )
    known = stated.notna().to_numpy()
    times = (
        stated[known].astype(int)
        if stated.dtype.kind == "f" and timeline.times.dtype.kind in "iu"
        else stated[known]
    )
    if not (stamped := timeline.stamp(pd.Index(times))):
        raise DataError(
            "Of a label's two columns, the second must hold the time at which each label is known."
        )
    ends = np.full(len(y), timeline.last + 1)
    ends[known] = stamped[1]
    if (early := ends < whole.positions).any():
        raise DataError(
            f"The label's end is before its own time at {name_rows(y.index, early)}. Correct "
            f"the end times."
        )
    distinct = np.unique(ends)
    search.try_cuts(np.random.default_rng(seed).permutation(distinct)[:number].tolist())
    for cut in search.revealing().get(y.name, []):
        changed = changed_rows(cut.changes[y.name], len(y))
        if (late := changed & (ends <= cut.position)).any():
            row = int(late.argmax())
            raise LeakageError(
                f"The label of {show_time(y.index[row])} is said to end at "
                f"{show_time(stated.iloc[row])}, but it changes with the rows after "
                f"{show_time(timeline.times[cut.position])}. Give the last time that it reads."
            )
    return y, ends
