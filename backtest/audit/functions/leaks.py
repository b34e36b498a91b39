"""Describe the leaks that a search has found: how far each reads, since when, and on which line.

A *cut* is the position, among the data's times, of the last time that a run sees unchanged. A
column's *reach* is how many times ahead it reads. Nothing here decides whether a column leaks.
"""

import math
from collections.abc import Callable, Collection, Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from backtest.audit.functions.blame import MAX_PLACES, Blame, Place, TracedRun
from backtest.audit.functions.diff import RunAtCut, changed_rows
from backtest.audit.functions.findings import Finding
from backtest.audit.functions.search import Search
from backtest.audit.functions.subject import Subject
from backtest.audit.functions.tracer import Tracer
from backtest.audit.perturbations import perturb
from backtest.audit.result import Location

# Locating the leaks takes at most this many traced runs, with the one on the unaltered data.
# A column that none of them moves gets no line.
MAX_TRACED_RUNS = 8
# A trace stops after this many statements, which bounds its time and memory in a long loop.
_MAX_TRACE_STEPS = 100_000
# If one run moves more columns than this, they are likely the assets of a universe, which one line
# serves. Then only about `_SAMPLED_COLUMNS` of them are followed back.
_MAX_BLAMED_COLUMNS = 32
_SAMPLED_COLUMNS = 3
# A reach needs no more measuring once more than this many cuts show it, and more than this share
# of those that changed the column. A fixed shift does that, and a reach that varies does not.
_SETTLED_CUTS = 3
_SETTLED_SHARE = 0.25

_CutChooser = Callable[[Search, Hashable, list[RunAtCut]], int | None]
"""Given a column and the runs that changed it, returns a cut to try next, or None if none helps."""


def measure_leaks(search: Search, n_calls: int) -> None:
    """Try up to `n_calls` more cuts, to come closer to each leak's reach and then its first time.

    The runs stay in `search`, where `findings_of` reads them. All the leaks share the calls, and
    none is spent on a column that only perturbed runs have changed.
    """
    max_cuts = len(search.cuts) + n_calls
    for choose in (_cut_for_longer_reach, _cut_for_earlier_start):
        while len(search.cuts) < max_cuts:
            cut = _next_cut(search, choose)
            if cut is None:
                break
            search.try_cuts([cut])


def _next_cut(search: Search, choose: _CutChooser) -> int | None:
    """Return the cut that `choose` gives for the first leaking column that needs one, or None."""
    moved = search.moved()
    for column, runs in search.changed().items():
        if column not in moved:
            continue
        cut = choose(search, column, runs)
        if cut is not None:
            return cut
    return None


def _cut_for_longer_reach(search: Search, column: Hashable, runs: list[RunAtCut]) -> int | None:
    """Return a cut that tests whether the row which reads furthest reads further still.

    It lies between the cut that shows the longest reach and the next cut that was tried. The
    result is None if those are neighbours, or if the reach is settled or infinite.
    """
    reaches = [run.reach(column) for run in runs]
    longest = max(reaches)
    is_settled = reaches.count(longest) > max(_SETTLED_SHARE * len(runs), _SETTLED_CUTS)
    if is_settled or search.reach(column, runs) == math.inf:
        return None
    low = runs[reaches.index(longest)].position
    high = min((cut for cut in search.cuts if cut > low), default=search.last)
    if high - low <= 1:
        return None
    return min(low + longest, (low + high) // 2)  # double the reach, or halve the interval


def _cut_for_earlier_start(search: Search, column: Hashable, runs: list[RunAtCut]) -> int | None:
    """Return the cut halfway between the first changed row and the cut that was tried before it.

    The result is None if there is no position between them.
    """
    high = min(run.changes[column].first for run in runs)
    low = max((cut for cut in search.cuts if cut < high), default=-1)
    if high - low <= 1:
        return None
    return (low + high) // 2


def findings_of(search: Search, skip: Collection[Hashable] = ()) -> tuple[Finding, ...]:
    """Return a finding for each leaking column that is not in `skip`, in the output's order.

    To find their lines, it calls the function up to `MAX_TRACED_RUNS` more times under a tracer. If
    there is no such column, it makes no call.
    """
    leaks = {column: runs for column, runs in search.leaks().items() if column not in skip}
    if not leaks:
        return ()
    places = _locate(search, set(leaks))
    return tuple(
        _finding(search, column, runs, places.get(column, [])) for column, runs in leaks.items()
    )


def _finding(
    search: Search, column: Hashable, runs: list[RunAtCut], places: list[Place]
) -> Finding:
    """Sum up what some runs, in all of which a column differs, show about its leak."""
    frame = search.reference.output.frame
    changes = [run.changes[column] for run in runs]
    earliest = min(changes, key=lambda change: change.first)
    ever_changed = np.any([changed_rows(change, len(frame)) for change in changes], axis=0)
    n_extra_rows = max(change.n_extra_rows for change in changes)
    sizes = [change.size for change in changes if change.size is not None]
    cut_times = search.subject.data.times.take([run.position for run in runs])
    values_at_cuts = [run.values_at_cut.get(column, np.nan) for run in runs]
    return Finding(
        column=column,
        first_time=earliest.first_time,
        reach=search.reach(column, runs),
        rows=int(ever_changed.sum()) + n_extra_rows,
        size=max(sizes, default=None),
        locations=tuple(Location.at(place.file, place.line) for place in places),
        _needed_perturbation=runs[0].perturbation is not None,
        _full_values=frame.get(column),
        _values_at_cuts=pd.Series(values_at_cuts, index=cut_times),
    )


def _locate(search: Search, columns: set[Hashable]) -> dict[Hashable, list[Place]]:
    """Return the lines at which the future may enter each of these leaking columns.

    It traces the run on the unaltered data, and then the perturbed runs that moved the columns.
    Each time it takes the run that moved the most of those that are left.

    A column may have an empty list, or no entry at all if the traced runs were used up first.
    """
    subject = search.subject
    full = _traced_run(subject, search.last)
    runs = [run for run in search.perturbed.values() if run]
    places: dict[Hashable, list[Place]] = {}
    remaining = set(columns)
    for _ in range(MAX_TRACED_RUNS - 1):
        best = max(runs, key=lambda run: len(remaining & run.changes.keys()))
        moved = [column for column in best.changes if column in remaining]
        perturbation = best.perturbation
        if not moved or perturbation is None:
            break
        data = perturb(subject.data, best.position, perturbation, search.seed) or subject.data
        perturbed = _traced_run(replace(subject, data=data), search.last)
        places |= _blame_columns(moved, best, full, perturbed, subject.earlier)
        remaining.difference_update(moved)
    return places


def _traced_run(subject: Subject, last: int) -> TracedRun:
    trace = Tracer(last + 1, _MAX_TRACE_STEPS)
    subject.attempt(last, trace)
    return TracedRun(trace, subject.data)


def _blame_columns(
    columns: list[Hashable], run: RunAtCut, full: TracedRun, perturbed: TracedRun, earlier: bool
) -> dict[Hashable, list[Place]]:
    """Return the likeliest lines for each of the columns that one perturbed `run` moved.

    `perturbed` is the trace of that run, and `earlier` is the subject's. Of very many columns only
    a sample is followed back, and the others get the first lines that were found for the sample.
    """
    sample = columns
    if len(columns) > _MAX_BLAMED_COLUMNS:
        sample = columns[:: len(columns) // _SAMPLED_COLUMNS]
    blames: dict[int, Blame] = {}
    places = {}
    all_places: list[Place] = []
    for column in sample:
        # The traces are compared only up to the column's first clear change, so that a value
        # which differs in later rows alone is not blamed for it.
        upto = run.changes[column].first_clear
        if upto not in blames:
            blames[upto] = Blame(full, perturbed, upto, earlier)
        places[column] = blames[upto].places(column)
        all_places += places[column]
    shared = list(dict.fromkeys(all_places))[:MAX_PLACES]
    return {column: places.get(column, shared) for column in columns}
