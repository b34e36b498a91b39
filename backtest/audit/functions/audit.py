"""`audit`: does what a function gives for a time change when later rows are taken away?

A *cut* is the position, among the data's times, of the last time that a run sees unchanged.
`policy.py` searches the cuts for a leak. They reach only the function's argument, so if they show
none, this module asks two more questions before it says so. Does the function read *outside
tables*, from a global or a file? And does it keep something from one call to the next?
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import pandas as pd

from backtest.audit.functions.captured import (
    MAX_VALUES_NAMED,
    CapturedData,
    tables_loaded,
    tables_with_later_rows,
)
from backtest.audit.functions.findings import MAX_COLUMNS_NAMED, Audit
from backtest.audit.functions.memory import Memory, early_cut
from backtest.audit.functions.policy import CutPlan, SearchOutcome, search_for_leaks
from backtest.audit.functions.search import Search
from backtest.audit.functions.subject import Function, Subject, TimedOutput
from backtest.audit.functions.tracer import Tracer
from backtest.audit.result import verdict_of
from backtest.data import DataLike, abbreviate, pluralise
from backtest.errors import LeakageError, SettingsError, require_count
from backtest.notes import Note
from backtest.parallel import require_jobs

# Each cut is a call on the whole past, so the work for all cuts grows with the square of the
# data's length. A request for more than this is refused, and not left to run.
MAX_CUTS = 50_000
# Tracing slows a run, so the trace that guides the cuts stops after this many statements.
_GUIDING_TRACE_STEPS = 3_000
# The trace that looks for outside tables is shorter still: code tends to fetch its data first.
_OUTSIDE_TRACE_STEPS = 300

Cuts = int | Literal["all"]
"""How many cuts to try, or "all" for one at every time."""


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
    makes_gaps: bool = True,
) -> Audit:
    """Audit a function on its data. This is `audit`, with some more settings for `validate`.

    Parameters
    ----------
    captured
        What the code held before it first ran, if it has run already.
    also
        Cuts to try besides those that the audit picks.
    since
        The first position at which the audit may pick a cut.
    output
        The output on all the data, if the caller has it. Giving it also lets most cuts on large
        data run on a short window.
    makes_gaps
        Whether to look for latent leaks. A function that ignores its argument can have none.
    """
    data = subject.data
    plan = CutPlan(require_cuts(cuts, data.last), also, since, makes_gaps)
    require_count(0, seed=seed)
    require_jobs(n_jobs)
    captured = captured or CapturedData.of(subject.fn, data)
    search = Search(subject, seed, n_jobs, output)
    state_after_first_call = captured.state.now()

    trace = Tracer(data.last + 1, _GUIDING_TRACE_STEPS)
    outcome = search_for_leaks(search, trace, plan, may_use_windows=output is not None)
    result = _audit_of(search, outcome, cuts)
    if outcome.is_repeatable and not outcome.findings:
        memory = Memory.of(captured.code, captured.state, state_after_first_call, search.reference)
        outside = _look_outside_the_argument(search, captured, memory, since)
        reasons = captured.reasons([*outside.tables, *tables_loaded(trace, data)])
        if outside.memory_matters and reasons:
            reasons.append(
                _reason_for_kept(memory.names, "and its result depends on what was kept")
            )
        elif outside.memory_matters:
            result = _audit_as_first_calls(result, search, memory, plan)
        if memory.stuck:
            why = "and the audit could not make it start afresh"
            reasons.append(_reason_for_kept(memory.stuck, why))
        result = _with_reasons(result, reasons)
    return replace(result, notes=(*captured.notes(), *result.notes))


def require_cuts(cuts: Cuts, possible: int) -> int:
    """Check the setting `cuts`, and return how many of the `possible` cuts it asks for.

    A number above `possible` is lowered to it. A result above `MAX_CUTS` raises a `SettingsError`.
    """
    if isinstance(cuts, str) and cuts == "all":
        n_cuts = possible
    else:
        require_count(1, cuts=cuts)
        n_cuts = min(int(cuts), possible)
    if n_cuts > MAX_CUTS:
        raise SettingsError(
            f"This would call the function {n_cuts:,} times; the limit is {MAX_CUTS:,}.",
            "Use a shorter stretch of the data.",
        )
    return n_cuts


def require_no_leak(result: Audit) -> None:
    """Raise a `LeakageError` if an audit found a leak. An inconclusive one passes."""
    if result.findings:
        raise LeakageError(result.summary(), "Correct that, and run it again.", result)


def _audit_of(search: Search, outcome: SearchOutcome, cuts: Cuts) -> Audit:
    """Return the result of a finished search. `cuts` is the setting as the user gave it."""
    data = search.subject.data
    # A column that changes without the later rows, but never moves when they are perturbed,
    # depends on the calendar alone. That cannot be said if some perturbed runs failed.
    calendar: tuple[Hashable, ...] = ()
    if not search.unexplained:
        moved = search.moved()
        calendar = tuple(column for column in search.changed() if column not in moved)
    positions = sorted(search.cuts)
    outcomes = [search.cuts[position].outcome for position in positions]
    return Audit(
        function=search.subject.name,
        verdict=verdict_of(outcome.findings, outcome.reasons),
        findings=outcome.findings,
        latent=outcome.latent,
        calendar=calendar,
        reasons=outcome.reasons,
        cuts=pd.DataFrame({"time": data.times.take(positions), "outcome": outcomes}),
        n_times=data.last + 1,
        notes=tuple(_method_notes(search, calendar)),
        settings={"cuts": cuts, "seed": search.seed, "data": data.fingerprint},
    )


def _method_notes(search: Search, calendar: Sequence[Hashable]) -> list[Note]:
    """Return notes on the columns that depend on the `calendar`, and on the cuts that failed."""
    notes = []
    if calendar:
        columns = abbreviate(calendar, MAX_COLUMNS_NAMED)
        text = (
            f"The calendar or the length of the data affects {columns}: the past changed when the "
            f"data was cut short, but never when later rows were altered. That is no leak."
        )
        notes.append(Note("method", text))
    n_failed = sum(cut.outcome == "failed" for cut in search.cuts.values())
    if n_failed:
        text = f"{search.subject.name} failed at {pluralise(n_failed, 'cut')}"
        if any(cut.outcome == "failed" for cut in search.suspects):
            ending = ", so the later rows were altered instead."
        else:
            ending = ", before any output."
        notes.append(Note("method", text, ending))
    return notes


class _OutsideInputs(NamedTuple):
    """What a function gets by other ways than its argument."""

    tables: list[str]
    """The names of the tables that hold data for the audited times."""
    memory_matters: bool
    """Whether its result depends on what it keeps between calls."""


def _look_outside_the_argument(
    search: Search, captured: CapturedData, memory: Memory, since: int
) -> _OutsideInputs:
    """Find the outside tables that a function reads, and whether what it keeps matters.

    Tables that the code does not simply hold are found by a traced run on early rows alone: any
    table with later rows in that run has come from outside.
    """
    subject = search.subject
    data = subject.data
    cut = early_cut(data, since)
    trace = Tracer(cut + 1, _OUTSIDE_TRACE_STEPS)
    if not memory.names:
        tables = captured.held + captured.tables_now(data)
        if not tables:
            subject.attempt(cut, trace)
            tables = tables_with_later_rows(trace, data, cut, since)
        return _OutsideInputs(tables, memory_matters=False)

    # A cache that is keyed by its input holds tables too, but a first call does not find them.
    with memory.blank.in_place():
        first_call = captured.run_and_find_tables(subject, cut, trace)
    tables = first_call.tables + tables_loaded(trace, data)
    memory_matters = memory.matters(search.reference, since, first_call.output)
    if memory_matters or first_call.output is None:
        tables += captured.run_and_find_tables(subject, cut).tables
    if not tables:
        tables = tables_with_later_rows(trace, data, cut, since)
    return _OutsideInputs(tables, memory_matters)


def _audit_as_first_calls(result: Audit, search: Search, memory: Memory, plan: CutPlan) -> Audit:
    """Audit again, taking away before each call what the function has kept.

    `result` and `search` are those of the first audit, which the second replaces. But the first is
    returned, with a reason why it is inconclusive, if a first call fails on all the data, or if the
    second finds a leak in an output that is not the one which the first audited.
    """
    subject = memory.first_calls(search.subject)
    output = subject.attempt(search.last)
    if output is None:
        return _with_reasons(result, [_reason_for_kept(memory.names, "and it fails without that")])
    second_search = Search(subject, search.seed, output=output)
    trace = Tracer(search.last + 1, _GUIDING_TRACE_STEPS)
    outcome = search_for_leaks(second_search, trace, plan, may_use_windows=False)
    if outcome.findings and search.reference.changes(output, search.last):
        # What it held came from other rows, which may or may not have been earlier ones.
        why = "from other data than this, and computes it from later rows if it is missing"
        return _with_reasons(result, [_reason_for_kept(memory.names, why)])
    second_result = _audit_of(second_search, outcome, result.settings["cuts"])
    text = (
        f"{subject.name} keeps {abbreviate(memory.names, MAX_VALUES_NAMED)} between calls, so the "
        f"audit took that away before each run, and put it back afterwards."
    )
    return replace(second_result, notes=(Note("method", text), *second_result.notes))


def _reason_for_kept(names: list[str], why: str) -> str:
    """Word the reason that a function keeps some values. `why` is a clause on what follows."""
    return (
        f"It keeps {abbreviate(names, MAX_VALUES_NAMED)} between calls, {why}. Compute it from the "
        f"data in every call, and keep it in a local variable."
    )


def _with_reasons(result: Audit, more: list[str]) -> Audit:
    """Return a result with more reasons for doubt, and the verdict that follows from them."""
    reasons = (*result.reasons, *more)
    return replace(result, reasons=reasons, verdict=verdict_of(result.findings, reasons))
