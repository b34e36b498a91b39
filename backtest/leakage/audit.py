"""`audit`: does what a function gives for a time change when later rows are taken away?"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from backtest.data import Data, count, fingerprint, name_some
from backtest.errors import BacktestError, LeakageError, SettingsError, require_count
from backtest.leakage.findings import Audit, Finding
from backtest.leakage.outside import Outside
from backtest.leakage.search import GUIDING_STEPS, Search
from backtest.leakage.subject import Subject
from backtest.leakage.tracing import Tracer
from backtest.parallel import require_jobs

MAX_CUTS = 50_000
_SPARE_CALLS = 32
_CALLS_TO_LOCATE, _CALLS_FOR_GAPS = 10, 6
_CUTS_BETWEEN, _FEWEST_CUTS = 4, 8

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
    outside: Outside | None = None,
    also: Sequence[int] = (),
    since: int = 0,
) -> Audit:
    """Audit at cuts from `since` on, and `also` at some."""
    timeline = subject.timeline
    number = require_cuts(cuts, timeline.last)
    require_count(0, seed=seed)
    require_jobs(n_jobs)
    outside = outside or Outside.of(subject.fn, timeline)
    search = Search(subject, number + _SPARE_CALLS - 1, n_jobs)
    trace = Tracer(timeline.last + 1, GUIDING_STEPS)
    findings: tuple[Finding, ...] = ()
    latent: tuple[Finding, ...] = ()
    if unstable := search.reference.changes(subject.run(timeline.last, trace), timeline.last):
        reasons = [_unstable(list(unstable))]
    else:
        search.try_cuts(list(also))
        cut_everywhere(search, trace, number, seed, since)
        search.calls_left -= _CALLS_FOR_GAPS
        between = _between(search, seed, since)
        search.measure(search.calls_left - _CALLS_TO_LOCATE)
        findings = search.findings(seed) + between
        if not between:  # or it has used the calls
            latent = _latent(search, frozenset(f.column for f in findings), seed, since)
        reasons = _too_few(search, number, since) + outside.reasons(trace, timeline)

    table, notes = _outcomes(search), list(outside.notes)
    if skipped := int((table["outcome"] == "skipped").sum()):
        notes.append(f"Skipped {count(skipped, 'cut')}, at which {subject.name} gave no output.")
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
        raise LeakageError(result.summary(), audit=result)


def require_cuts(cuts: Cuts, possible: int) -> int:
    if not (isinstance(cuts, str) and cuts == "all"):
        require_count(1, cuts=cuts)
    number = possible if cuts == "all" else min(int(cuts), possible)
    if number > MAX_CUTS:
        raise SettingsError(
            f"This would call the function {number:,} times; the limit is {MAX_CUTS:,}.",
            "Use a shorter stretch of the data.",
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
            spare = min(number, _SPARE_CALLS) * 10 // 32
            search.try_cuts(cutter.deal(spare, max(search.shortest_usable, since)))


def _between(search: Search, seed: int, since: int) -> tuple[Finding, ...]:
    """Find rows that are stamped between two input times, and read the later one.

    Every cut that includes such a row includes that time too, so alter the future instead.
    """
    subject, output = search.subject, search.reference.output
    strict = replace(subject, timeline=replace(subject.timeline, strict=True))
    earlier = strict.output(output.frame, search.last)._replace(is_series=output.is_series)
    has_value = output.frame.notna().to_numpy().any(axis=1)
    cuts = np.unique(earlier.positions[(earlier.positions < output.positions) & has_value])
    cuts = np.random.default_rng(seed).permutation(cuts[(cuts >= since) & (cuts < search.last)])
    if not len(cuts):
        return ()
    again = Search(strict, _CALLS_FOR_GAPS + _CUTS_BETWEEN, output=earlier)
    again.try_cuts(cuts[:_CUTS_BETWEEN].tolist())
    search.calls_left -= len(again.cuts)
    return again.findings(seed, skip=frozenset(search.revealing()))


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


def _outcomes(search: Search) -> pd.DataFrame:
    cuts = dict(sorted(search.cuts.items()))
    words = ["skipped" if not c else "differs" if c.changes else "same" for c in cuts.values()]
    return pd.DataFrame({"time": search.subject.timeline.times.take(list(cuts)), "outcome": words})
