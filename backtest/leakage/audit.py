"""`audit`: does what a function gives for a time change when later rows are taken away?"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import pandas as pd

from backtest.errors import BacktestError, LeakageError, SettingsError, require_count
from backtest.frames import Data, count, fingerprint, name_some
from backtest.leakage.findings import Audit, Finding, Location
from backtest.leakage.outside import is_fitted, overlaps, reachable
from backtest.leakage.search import GUIDING_STEPS, Search
from backtest.leakage.subject import Subject
from backtest.leakage.tracing import Tracer
from backtest.parallel import require_jobs

MAX_CUTS = 50_000
_SPARE_CALLS = 32
_CALLS_TO_LOCATE, _CALLS_FOR_GAPS = 12, 6
_FEWEST_CUTS = 8

Cuts = int | Literal["all"]


def audit(
    fn: Callable[[Data], Any], data: Data, *, cuts: Cuts = 32, seed: int = 0, n_jobs: int = 1
) -> Audit:
    """Find out whether `fn(data)` reads the future, and on which line.

    What `fn` gives on the rows up to a time must equal that part of what it gives on all of
    them. Each row's stamp is taken as the time at which it became known.

    Parameters
    ----------
    fn
        Takes the data. Returns a Series, a DataFrame, an array, or a tuple or dict of them.
    data
        A table indexed by time, a panel, or a dict of tables, which are all cut at one time.
    cuts
        How many times to cut at, or "all". Up to 32 more calls explain a leak or, if there is
        none, try further cuts.

    Examples
    --------
    >>> from backtest import load_sample
    >>> result = audit(lambda flow: flow.shift(-2), load_sample("nile"))
    >>> result.verdict, result.findings[0].reach
    ('leak', 2)
    """
    return examine(Subject.of(fn, data), cuts, seed, n_jobs)


def examine(
    subject: Subject,
    cuts: Cuts,
    seed: int,
    n_jobs: int = 1,
    *,
    holder: Any = None,
    also: Sequence[int] = (),
    since: int = 0,
) -> Audit:
    """Audit at cuts from `since` on, and `also` at some. A `holder` is searched in place of fn."""
    timeline = subject.timeline
    number = require_cuts(cuts, timeline.last)
    require_count(0, seed=seed)
    require_jobs(n_jobs)
    held = list(reachable(subject.fn if holder is None else holder))
    outside = [name for name, value in held if overlaps(value, timeline)]
    notes = [
        f"Unchecked: {name} was fitted before the audit, on rows that no cut can reach."
        for name, value in held
        if name and is_fitted(value)
    ]

    search = Search(subject, number + _SPARE_CALLS - 1, n_jobs)
    trace = Tracer(timeline.last + 1, GUIDING_STEPS)
    findings: tuple[Finding, ...] = ()
    latent: tuple[Finding, ...] = ()
    if unstable := search.reference.changes(subject.run(timeline.last, trace), timeline.last):
        reasons = [_unstable(list(unstable))]
    else:
        search.try_cuts(list(also))
        cut_everywhere(search, trace, number, seed, since)
        search.measure(search.calls_left - _CALLS_TO_LOCATE - _CALLS_FOR_GAPS)
        search.calls_left -= _CALLS_FOR_GAPS
        findings = search.findings(seed)
        latent = _latent(search, frozenset(f.column for f in findings), seed, since)
        # A cache is empty beforehand, so look again. Lists that grew are only logs.
        held = [] if holder is not None else list(reachable(subject.fn, lists=False))
        outside += [name for name, value in held if overlaps(value, timeline)]
        reasons = _too_few(search, number, since) + _outside(outside, trace, subject)

    table = _outcomes(search)
    if skipped := int((table["outcome"] == "skipped").sum()):
        notes.append(f"Skipped {count(skipped, 'cut')}, at which {subject.name} gave no output.")
    if isinstance(timeline.data, Mapping) and (whole := timeline.data.keys() - timeline.positions):
        notes.append(f"Passed whole, for want of times: {name_some(sorted(map(str, whole)))}.")
    return Audit(
        function=subject.name,
        verdict="leak" if findings else "inconclusive" if reasons else "no leak found",
        findings=findings,
        latent=latent,
        reasons=tuple(reasons),
        cuts=table,
        n_times=timeline.last + 1,
        notes=tuple(notes),
        settings={"cuts": cuts, "seed": seed, "data": fingerprint(timeline.tables)},
    )


def require_no_leak(result: Audit) -> None:
    if result.findings:
        raise LeakageError(result.summary(), result)


def require_cuts(cuts: Cuts, possible: int) -> int:
    if not (isinstance(cuts, str) and cuts == "all"):
        require_count(1, cuts=cuts)
    number = possible if cuts == "all" else min(int(cuts), possible)
    if number > MAX_CUTS:
        raise SettingsError(
            f"This would call the function {number:,} times; the limit is {MAX_CUTS:,}. Use a "
            f"shorter stretch of the data."
        )
    return number


def cut_everywhere(
    search: Search, trace: Tracer | None, number: int, seed: int, since: int = 0
) -> None:
    """Try `number` cuts. With no leak to explain, the spare calls go to further cuts."""
    if number >= search.last - since:
        search.try_cuts(list(range(since, search.last)))
        return
    cutter = search.cutter(trace, seed)
    search.try_cuts(cutter.deal(number, since))
    for _ in range(2):  # in two rounds, as the first shows how many rows the function needs
        if not search.revealing():
            spare = min(number, _SPARE_CALLS) * 9 // 32
            search.try_cuts(cutter.deal(spare, max(search.shortest_usable, since)))


def _latent(
    search: Search, known: frozenset[Hashable], seed: int, since: int
) -> tuple[Finding, ...]:
    """A fill from later rows is idle on complete data, so make gaps and cut inside them."""
    subject, span = search.subject, search.last - since
    gaps = sorted({since + span * 7 // 10, since + span * 9 // 10})
    try:
        gapped = replace(subject, timeline=subject.timeline.with_gaps(gaps))
        again = Search(gapped, _CALLS_FOR_GAPS)
    except BacktestError:  # it refuses gaps, which is safe
        return ()
    again.try_cuts(gaps)
    unfilled = {
        name
        for name, cuts in again.revealing().items()
        if cuts[0].changes[name].first < gaps[0]  # it changes before the gap, so it is no fill
    }
    return again.findings(seed, skip=known | unfilled)


def _unstable(columns: list[Hashable]) -> str:
    return (
        f"Two runs on the same data differ in {name_some(columns, 4)}. Seed the randomness "
        f"inside the function, and keep no state between calls."
    )


def _too_few(search: Search, number: int, since: int) -> list[str]:
    output = search.reference.output
    filled = output.positions[output.frame.notna().to_numpy().any(axis=1)]
    first = filled[0] if len(filled) else math.inf
    usable = sum(cut is not None and at >= first for at, cut in search.cuts.items())
    if usable >= max(min(_FEWEST_CUTS, (min(number, search.last - since) + 1) // 2), 1):
        return []
    return [
        f"Only {usable} of {count(len(search.cuts), 'cut')} had any output to compare. Use more "
        f"data, and let the function run on a part of it."
    ]


def _outside(names: list[str], trace: Tracer, subject: Subject) -> list[str]:
    loads = [
        f"the table loaded at {Location.at(step.key[0], call.line)}"
        for step in trace.steps
        for call in step.calls
        if call.loads and overlaps(call.value, subject.timeline)
    ]
    if not (found := list(dict.fromkeys(names + loads))):
        return []
    return [
        f"It also reads {name_some(found, 3)}, with data for the same dates that no cut can reach. "
        f"Pass it in, as one of a dict of tables."
    ]


def _outcomes(search: Search) -> pd.DataFrame:
    cuts = dict(sorted(search.cuts.items()))
    words = ["skipped" if not c else "differs" if c.changes else "same" for c in cuts.values()]
    return pd.DataFrame({"time": search.subject.timeline.times.take(list(cuts)), "outcome": words})
