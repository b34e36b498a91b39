"""From the leaks that a search found to findings, each with its measures and its line."""

from collections.abc import Collection, Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from backtest.audit.functions.blame import Blame, Place, TracedRun
from backtest.audit.functions.diff import Cut, changed_rows
from backtest.audit.functions.findings import Finding
from backtest.audit.functions.futures import with_future
from backtest.audit.functions.search import Search
from backtest.audit.functions.tracer import Tracer
from backtest.audit.result import Location

MOST_TRACES = 8
_STEPS, _MOST_BLAMED = 100_000, 32


def findings_of(search: Search, skip: Collection[Hashable] = ()) -> tuple[Finding, ...]:
    leaks = {column: cuts for column, cuts in search.leaks().items() if column not in skip}
    places = _places(search, set(leaks)) if leaks else {}
    return tuple(
        _finding(search, column, cuts, places.get(column, [])) for column, cuts in leaks.items()
    )


def _finding(search: Search, column: Hashable, cuts: list[Cut], places: list[Place]) -> Finding:
    frame, changes = search.reference.output.frame, [cut.changes[column] for cut in cuts]
    rows = np.any([changed_rows(change, len(frame)) for change in changes], axis=0)
    times = search.subject.data.times.take([cut.position for cut in cuts])
    return Finding(
        column=column,
        first_time=min(changes, key=lambda change: change.first).first_time,
        reach=search.reach(column, cuts),
        rows=int(rows.sum()) + max(change.extra for change in changes),
        size=max((change.size for change in changes if change.size is not None), default=None),
        locations=tuple(Location.at(*place) for place in places),
        _altered=cuts[0].future is not None,
        _written=frame.get(column),
        _at_cuts=pd.Series([cut.latest.get(column, np.nan) for cut in cuts], index=times),
    )


def _places(search: Search, columns: set[Hashable]) -> dict[Hashable, list[Place]]:
    """Trace the full run, and then the runs whose altered futures moved these columns."""
    subject, last = search.subject, search.last
    full = TracedRun(Tracer(last + 1, _STEPS), subject.data)
    subject.attempt(last, full.trace)
    runs = [run for run in search.futures.values() if run]
    places: dict[Hashable, list[Place]] = {}
    for _ in range(MOST_TRACES - 1):
        cut = max(runs, key=lambda run: len(columns & run.changes.keys()))
        shown = columns & cut.changes.keys()
        if not (shown and cut.future):
            break
        data = with_future(subject.data, cut.position, cut.future, search.seed) or subject.data
        other = TracedRun(Tracer(last + 1, _STEPS), data)
        replace(subject, data=data).attempt(last, other.trace)
        traced = [column for column in cut.changes if column in shown]
        if len(traced) > _MOST_BLAMED:  # as for the assets of a universe, which one line serves
            traced = traced[:: len(traced) // 3]
        ends = {cut.changes[column].clear for column in traced}
        blames = {upto: Blame(full, other, upto, subject.earlier) for upto in ends}
        found = {column: blames[cut.changes[column].clear].places(column) for column in traced}
        shared = list(dict.fromkeys(place for own in found.values() for place in own))[:3]
        places |= dict.fromkeys(shown, shared) | found
        columns = columns - shown
    return places
