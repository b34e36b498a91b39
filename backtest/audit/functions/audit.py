"""`audit`: does what a function gives for a time change when later rows are taken away?"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Literal

import numpy as np
import pandas as pd

from backtest.audit.functions.captured import CapturedData, tables_loaded, tables_met
from backtest.audit.functions.cuts import Cutter
from backtest.audit.functions.findings import Audit, Finding
from backtest.audit.functions.hints import all_hints, gap_starts
from backtest.audit.functions.locating import MOST_TRACES, findings_of
from backtest.audit.functions.memory import Memory, early_cut
from backtest.audit.functions.search import Search
from backtest.audit.functions.subject import Function, Subject, TimedOutput
from backtest.audit.functions.tracer import Tracer
from backtest.audit.functions.windows import Windowed
from backtest.audit.perturbations import STRONG_PERTURBATIONS, with_gaps
from backtest.audit.result import verdict_of
from backtest.data import DataLike, abbreviate, any_in_row, pluralise, show_time
from backtest.errors import BacktestError, LeakageError, SettingsError, require_count
from backtest.notes import Note
from backtest.parallel import require_jobs

MAX_CUTS = 50_000
_SPARE_CUTS, _FEWEST_CUTS = 20, 8
_GUIDING_STEPS, _WATCHED_STEPS = 3_000, 300

Cuts = int | Literal["all"]


def audit(
    fn: Function, data: DataLike, *, cuts: Cuts = 32, seed: int = 0, n_jobs: int = 1
) -> Audit:
    """Find out whether `fn(data)` reads the future, and on which line.

    Honest code gives the same value for a day whatever happens on later days. The audit runs `fn`
    on the data cut short at many times, which are called cuts. Where that changes the result, it
    runs `fn` again with the later rows altered. If the earlier values move, that is a leak.

    Parameters
    ----------
    fn
        Takes the data. Returns a Series, a DataFrame, an array, or a tuple or dict of them.
    data
        A table with times, a panel, or a dict of tables, which are all cut at one time. `fn`
        gets the same kind of object. Each row is taken to be known at its stamp, so restamp
        data that is published late with `as_known`.
    cuts
        How many times to cut at, or "all" for every time. About 30 more calls explain a leak or,
        if there is none, try further cuts. Each cut that changes the past or fails takes three
        more.
    seed
        Seeds the choice of cuts and the altered rows.
    n_jobs
        How many processes share the cuts.

    Returns
    -------
    Audit
        The `verdict`, and the `findings` with their lines. A leak raises no error here.

    Raises
    ------
    FitError
        If `fn` fails on the whole data.

    Notes
    -----
    An altered future keeps the rows up to a cut, and the dates after it. The later values go far
    up, far down, flat or into another order, and some series lose their values or their rows.
    So an ordered 80/20 split, a month's last trading day and `dropna()` after a label are honest,
    since they depend only on the calendar or the data's length. Knowing when an asset will list
    or leave is a leak, and so is choosing assets by their whole history. If no cut changes
    anything, three extreme futures are still tried, and a fourth that pushes assets apart.

    If `fn` keeps something between calls, a few more calls are made without it. If that changes
    the result, the audit is repeated with each call as a first call. What was taken away is put
    back. So a cached mean is a leak, and a cache that is keyed by its input is not.

    Two thirds of the cuts go to special rows, such as the edges of gaps, rare values and the
    largest moves. The rest are spread evenly. Outputs are compared by these rules:

    - They are aligned by time, and rows stamped after the cut are ignored.
    - A value against NaN or a missing row is a difference. So is a column that only one run
      has, unless it comes with later rows and is zero or missing until then, as a dummy is.
    - A row stamped between two input times must not change when the later one is altered.
    - Floats may differ by a billionth of their column's typical size, and single precision by a
      hundred-thousandth. Everything else must be equal.

    The verdict is "inconclusive" if no leak is found and one of these holds:

    - Two runs on the whole data differ, or too few cuts have any output to compare.
    - A cut changes the past or fails, and `fn` also fails on the altered futures.
    - `fn` reads dated data from a global, a closure, a cache or a file, or uses a model that was
      fitted beforehand. Pass the data in, and fit inside `fn`. A bare list of dates is fine.
    - `fn` reads an outside array or list that moves with some series of the data, at any lead.
    - `fn` has kept a number from other data, or one that the audit cannot take away.

    The line comes from tracing two runs back to the first statement whose past differs. Your code
    and the libraries that it calls are followed, but not pandas, numpy, scipy, scikit-learn and
    their like. The trace never decides the verdict.

    The audit cannot see stamps that are earlier than the release, revised figures, assets that
    are missing from the data, or a number that was computed outside `fn`. A leak on a few ordinary
    rows can fall between the cuts, unless ``cuts="all"``.

    Examples
    --------
    >>> import backtest as bt
    >>> flow = bt.load_sample("nile")
    >>> bt.audit(lambda flow: flow.rolling(5).mean(), flow).verdict
    'no leak found'
    >>> result = bt.audit(lambda flow: flow.shift(-2), flow)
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
    captured: CapturedData | None = None,
    also: Sequence[int] = (),
    since: int = 0,
    output: TimedOutput | None = None,
) -> Audit:
    """Audit at cuts from `since` on, and `also` at some.

    Given the `output` on all the data, it is sparing: on large data, most cuts get a window.
    """
    data = subject.data
    require_cuts(cuts, data.last)
    require_count(0, seed=seed)
    require_jobs(n_jobs)
    captured = captured or CapturedData.of(subject.fn, data)
    search, trace = Search(subject, seed, n_jobs, output), Tracer(data.last + 1, _GUIDING_STEPS)
    midway = captured.state.now()
    result, is_stable = _searched(search, trace, cuts, also, since, is_sparing=output is not None)
    if is_stable and not result.findings:
        memory = Memory.of(captured.code, captured.state, midway, search.reference)
        tables, matters = _outside_tables(search, captured, memory, since)
        reasons = captured.reasons([*tables, *tables_loaded(trace, data)])
        if matters and not reasons:
            result = _as_first_calls(result, search, memory, also, since)
        elif matters:
            reasons.append(_keeps(memory.names, "and its result depends on what was kept"))
        if stuck := memory.stuck:
            reasons.append(_keeps(stuck, "and the audit could not make it start afresh"))
        result = _with_reasons(result, reasons)
    return replace(result, notes=(*captured.notes(), *result.notes))


def _searched(
    search: Search,
    trace: Tracer,
    cuts: Cuts,
    also: Sequence[int],
    since: int,
    *,
    is_sparing: bool,
) -> tuple[Audit, bool]:
    """What the cuts and the altered futures show, and whether two runs agree at all."""
    subject, data = search.subject, search.subject.data
    number = require_cuts(cuts, data.last)
    findings: tuple[Finding, ...] = ()
    latent: tuple[Finding, ...] = ()
    if unstable := search.reference.changes(subject.run(data.last, trace), data.last):
        reasons = [_unstable(list(unstable))]
    else:
        search.try_cuts(also)
        if is_sparing and not search.suspects:
            search.windowed = Windowed.of(search.reference)
        _look_everywhere(search, trace, number, since)
        between = _between(search, since)
        latent = () if between else _latent(search, since)
        if latent and not search.moved():
            _look_in_gaps(search, number, since)
            latent = () if search.moved() else latent
        search.measure(_SPARE_CUTS - MOST_TRACES - min(len(search.futures), 4))
        findings = findings_of(search) + between
        reasons = _unexplained(search) + _too_few(search, number, since)

    calendar = tuple(name for name in search.changed() if name not in search.moved())
    tried = sorted(search.cuts)
    outcomes = [search.cuts[at].outcome for at in tried]
    result = Audit(
        function=subject.name,
        verdict=verdict_of(findings, reasons),
        findings=findings,
        latent=latent,
        calendar=() if search.unexplained else calendar,
        reasons=tuple(reasons),
        cuts=pd.DataFrame({"time": data.times.take(tried), "outcome": outcomes}),
        n_times=data.last + 1,
        notes=tuple(_notes(search, calendar)),
        settings={"cuts": cuts, "seed": search.seed, "data": data.fingerprint},
    )
    return result, not unstable


def _outside_tables(
    search: Search, captured: CapturedData, memory: Memory, since: int
) -> tuple[list[str], bool]:
    """The tables that no cut can reach, and whether what the function keeps changes its result."""
    subject, data = search.subject, search.subject.data
    cut = early_cut(data, since)
    trace = Tracer(cut + 1, _WATCHED_STEPS)
    if not memory.names:
        if tables := captured.held + captured.tables_now(data):
            return tables, False
        subject.attempt(cut, trace)
        return tables_met(trace, data, cut, since), False
    # A cache that is keyed by its input holds tables too, but a first call does not find them.
    with memory.blank.in_place():
        tables, short = captured.tables_kept(subject, cut, trace)
    tables += tables_loaded(trace, data)
    matters = memory.matters(search.reference, since, short)
    if matters or short is None:
        tables += captured.tables_kept(subject, cut).tables
    return tables or tables_met(trace, data, cut, since), matters


def _as_first_calls(
    result: Audit, search: Search, memory: Memory, also: Sequence[int], since: int
) -> Audit:
    """Audit again, taking away before each call what the function has kept."""
    subject, cuts = memory.first_calls(search.subject), result.settings["cuts"]
    output = subject.attempt(search.last)
    if output is None:
        return _with_reasons(result, [_keeps(memory.names, "and it fails without that")])
    again = Search(subject, search.seed, output=output)
    trace = Tracer(search.last + 1, _GUIDING_STEPS)
    first, _ = _searched(again, trace, cuts, also, since, is_sparing=False)
    if first.findings and search.reference.changes(output, search.last):
        # What it held came from other rows, which may or may not have been earlier ones.
        why = "from other data than this, and computes it from later rows if it is missing"
        return _with_reasons(result, [_keeps(memory.names, why)])
    text = (
        f"{subject.name} keeps {abbreviate(memory.names, 3)} between calls, so the audit took that "
        f"away before each run, and put it back afterwards."
    )
    return replace(first, notes=(Note("method", text), *first.notes))


def _keeps(names: list[str], why: str) -> str:
    return (
        f"It keeps {abbreviate(names, 3)} between calls, {why}. Compute it from the data in every "
        f"call, and keep it in a local variable."
    )


def _with_reasons(result: Audit, more: list[str]) -> Audit:
    reasons = (*result.reasons, *more)
    return replace(result, reasons=reasons, verdict=verdict_of(result.findings, reasons))


def require_no_leak(result: Audit) -> None:
    if result.findings:
        raise LeakageError(result.summary(), "Correct that, and run it again.", result)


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


def _look_everywhere(search: Search, trace: Tracer, number: int, since: int) -> None:
    """Try `number` cuts. With no leak to explain, try more, and then some extreme futures."""
    cutter = cutter_for(search, trace)
    search.try_cuts(cutter.deal(number, since))
    search.decide()
    for _ in range(2):  # in two rounds, as the first shows how many rows the function needs
        if not search.moved():
            spare = min(number, 32) * _SPARE_CUTS // 64
            search.try_cuts(cutter.deal(spare, max(search.shortest_usable, since)))
            search.decide()
    if search.suspects and not search.moved():  # its rows may lie where few cuts fell
        filled = search.filled[search.filled >= since]
        search.try_cuts(filled[:: len(filled) // (2 * _FEWEST_CUTS) + 1].tolist())
        search.decide()
    if not search.moved() and number > 1:
        search.provoke(since)


def _look_in_gaps(search: Search, number: int, since: int) -> None:
    """A fill that would leak in a gap gets further cuts, in the gaps that the data has."""
    gaps = np.random.default_rng(search.seed).permutation(gap_starts(search.subject.data))
    untried = [cut for cut in gaps.tolist() if since <= cut and cut not in search.cuts]
    search.try_cuts(untried[: 2 * number])
    search.decide()


def cutter_for(search: Search, trace: Tracer | None = None) -> Cutter:
    rng = np.random.default_rng(search.seed)
    hints = all_hints(search.reference.output, search.subject.data, trace, rng)
    return Cutter(search.last, hints, rng)


def _between(search: Search, since: int) -> tuple[Finding, ...]:
    """Find rows that are stamped between two input times, and read the later one.

    Every cut that includes such a row includes that time too, so only another future shows it.
    """
    subject, output = replace(search.subject, earlier=True), search.reference.output
    earlier = subject.output(output.frame, search.last)._replace(is_series=output.is_series)
    if not (is_between := earlier.positions < output.positions).any():
        return ()
    cuts = np.unique(earlier.positions[is_between & any_in_row(output.frame.notna())])
    cuts = cuts[(cuts >= since) & (cuts < search.last)]
    again, rng = Search(subject, search.seed, output=earlier), np.random.default_rng(search.seed)
    again.try_futures(zip(rng.permutation(cuts)[:3].tolist(), cycle(STRONG_PERTURBATIONS[:2])))
    return findings_of(again, skip=search.moved())


def _latent(search: Search, since: int) -> tuple[Finding, ...]:
    """A fill from later rows is idle on complete data, so make gaps and cut inside them."""
    subject = search.subject
    if search.windowed:
        since = max(since, search.last - search.windowed.length)
        subject = replace(
            subject, data=subject.data.between(since - search.windowed.length, search.last)
        )
    span = search.last - since
    gaps = sorted({since + span * 7 // 10, since + span * 9 // 10})
    try:
        again = Search(replace(subject, data=with_gaps(subject.data, gaps)), search.seed)
    except BacktestError:  # it refuses gaps, which is safe
        return ()
    again.try_cuts(gaps)
    no_fills = {
        name for name, cuts in again.changed().items() if cuts[0].changes[name].first < gaps[0]
    }
    skip = no_fills | search.changed().keys() | search.moved().keys()
    if again.changed().keys() - skip:
        again.decide(skip)
    return findings_of(again, skip)


def _unstable(columns: list[Hashable]) -> str:
    return (
        f"Two runs on the same data differ in {abbreviate(columns, 4)}. Seed the randomness "
        f"inside the function, and keep no state between calls."
    )


def _unexplained(search: Search) -> list[str]:
    if not (cuts := search.unexplained):
        return []
    first = min(cuts, key=lambda cut: cut.position)
    runs = (search.futures.get((first.position, future)) for future in STRONG_PERTURBATIONS)
    return [
        f"At {pluralise(len(cuts), 'cut')}, first at "
        f"{show_time(search.subject.data.times[first.position])}, it "
        f"{'fails' if first.outcome == 'failed' else 'gives another past'} without the later "
        f"rows, and it fails when they are altered, so nothing shows whether it reads them. "
        f"{next(run.error for run in runs if run and run.error)} Let it accept other values."
    ]


def _too_few(search: Search, number: int, since: int) -> list[str]:
    first = max(int(search.filled.min(initial=search.last)), since)
    usable = sum(at >= first and cut.outcome != "failed" for at, cut in search.cuts.items())
    if usable >= max(min(_FEWEST_CUTS, (min(number, search.last - first) + 1) // 2), 1):
        return []
    return [
        f"Only {usable} of {pluralise(len(search.cuts), 'cut')} had any output to compare. Use "
        f"more data, and let the function run on a part of it."
    ]


def _notes(search: Search, calendar: Sequence[Hashable]) -> list[Note]:
    notes, name = [], search.subject.name
    if calendar and not search.unexplained:
        text = (
            f"The calendar or the length of the data affects {abbreviate(calendar, 4)}: the past "
            f"changed when the data was cut short, but never when later rows were altered. That "
            f"is no leak."
        )
        notes.append(Note("method", text))
    if failed := sum(cut.outcome == "failed" for cut in search.cuts.values()):
        text = f"{name} failed at {pluralise(failed, 'cut')}"
        checked = any(cut.outcome == "failed" for cut in search.suspects)
        ending = ", so the later rows were altered instead." if checked else ", before any output."
        notes.append(Note("method", text, ending))
    return notes
