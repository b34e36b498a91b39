"""Which runs an audit makes, in what order, and how many of each.

A *cut* is the position, among the data's times, of the last time that a run sees unchanged. A cut
at which the earlier output *changes* without the later rows, or the run fails, is a *suspect*. A
column leaks if its earlier output *moves* when the later rows are perturbed. A `Search` makes such
runs and remembers them, and `search_for_leaks` tells it where:

1. Run on all the data again. If the output differs, nothing can be decided.
2. Try the cuts that were asked for, and perturb the later rows at the suspects.
3. If nothing has moved, try spare cuts, and then perturb at a few cuts that are no suspects.
4. Test the output rows that are stamped between two input times.
5. Make gaps in the data, to find *latent* leaks: fills from later rows that have no gap to fill.
6. Measure and locate the leaks, and say what could not be decided.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from backtest.audit.functions.cuts import CutPicker, gap_starts
from backtest.audit.functions.findings import MAX_COLUMNS_NAMED, Finding
from backtest.audit.functions.leaks import MAX_TRACED_RUNS, findings_of, measure_leaks
from backtest.audit.functions.search import Search
from backtest.audit.functions.tracer import Tracer
from backtest.audit.perturbations import (
    DIVERGING_PERTURBATIONS,
    DOWN,
    STRONG_PERTURBATIONS,
    UP,
    with_gaps,
)
from backtest.data import Ints, abbreviate, any_in_row, pluralise, show_time
from backtest.errors import BacktestError

# Beyond the cuts that were asked for, an audit has this many calls to spend: on explaining a leak
# or, if there is none, on more cuts. So its cost is about the same either way.
_SPARE_CALLS = 20
# The default number of cuts. An audit with fewer gets fewer spare cuts, in proportion.
_USUAL_CUTS = 32
# The spare cuts come in rounds, since one round shows how many rows the function needs.
_SPARE_ROUNDS = 2
# At most this many perturbed runs are charged to the spare calls, so that some are always left to
# measure a leak.
_MAX_PERTURBED_RUNS_CHARGED = 4
# "No leak found" needs this many cuts with an output to compare. Fewer would be too little
# evidence, and more would leave functions with a long warm-up inconclusive.
_MIN_USABLE_CUTS = 8
# An output with few rows gets up to this many cuts on those rows, well above that minimum.
_MAX_CUTS_ON_OUTPUT_ROWS = 2 * _MIN_USABLE_CUTS
# After a latent leak, the data's own gaps get this many cuts for each one that was asked for.
_GAP_CUTS_PER_CUT = 2

# The strong perturbations are tried without suspicion at these tenths of the output's rows: one
# each, past most warm-ups and with rows still to come.
_PROVOKING_TENTHS = (6, 7, 8)
# Assets diverge after the first of this many parts of the rows. That is early, so that the later
# rows outweigh the earlier ones in an asset's mean.
_PARTS_BEFORE_DIVERGING = 20
# A leak that no cut showed is a step, so a move below this share of a column's size is rounding.
_MIN_PROVOKED_MOVE = 0.01
# Only this many columns of a wide output are read to find its active rows, to save time.
_MAX_ACTIVITY_COLUMNS = 100

# Rows between two input times get one run for each of these. How they are stamped is a habit of
# the whole function, so a few cuts show it.
_BETWEEN_PERTURBATIONS = (UP, DOWN, UP)
# Gaps are made at these tenths of the audited times, late enough to be past most warm-ups.
_GAP_TENTHS = (7, 9)


class CutPlan(NamedTuple):
    """The cuts that an audit was asked for."""

    n_cuts: int
    """How many the audit is to pick."""
    also: Sequence[int]
    """The positions of those that it must try besides, even before `since`."""
    since: int
    """The first position at which it may pick one."""
    makes_gaps: bool
    """Whether it also cuts in gaps of its own making, to find latent leaks."""


class SearchOutcome(NamedTuple):
    findings: tuple[Finding, ...]
    latent: tuple[Finding, ...]
    reasons: tuple[str, ...]
    """What could not be decided, as sentences."""
    is_repeatable: bool
    """Whether two runs on all the data agree. If they do not, no cut was tried."""


def search_for_leaks(
    search: Search, trace: Tracer, plan: CutPlan, *, may_use_windows: bool
) -> SearchOutcome:
    """Make the runs of an audit, which stay in `search`, and return what they show.

    `trace` is a new tracer. It records the second run on all the data, whose values guide the
    cuts. With `may_use_windows`, most cuts on large data run on a short stretch of it.
    """
    second_output = search.subject.run(search.last, trace)
    unstable = search.reference.changes(second_output, search.last)
    if unstable:
        return SearchOutcome((), (), (_reason_for_unstable(list(unstable)),), is_repeatable=False)

    search.try_cuts(plan.also)
    if may_use_windows and not search.suspects:
        search.use_windows()
    _try_picked_cuts(search, trace, plan)
    if search.suspects and not search.moved():
        _try_cuts_on_output_rows(search, plan.since)
    if not search.moved() and plan.n_cuts > 1:
        _provoke(search, plan.since)

    between = _leaks_between_times(search, plan.since)
    latent = _latent_leaks(search, plan.since) if plan.makes_gaps and not between else ()
    if latent and not search.moved():
        _try_cuts_in_real_gaps(search, plan)
        if search.moved():  # the leak is a real one after all
            latent = ()

    perturbed_runs_charged = min(len(search.perturbed), _MAX_PERTURBED_RUNS_CHARGED)
    measure_leaks(search, _SPARE_CALLS - MAX_TRACED_RUNS - perturbed_runs_charged)
    findings = findings_of(search) + between
    reasons = (*_reasons_for_unexplained(search), *_reasons_for_too_few_cuts(search, plan))
    return SearchOutcome(findings, latent, reasons, is_repeatable=True)


def _try_picked_cuts(search: Search, trace: Tracer, plan: CutPlan) -> None:
    """Try and decide the planned number of cuts, and then spare ones while nothing has moved."""
    picker = CutPicker.of(search.reference, search.seed, trace, is_for_one_cut=plan.n_cuts == 1)
    search.try_cuts(picker.pick(plan.n_cuts, plan.since))
    search.decide()
    n_spare = _SPARE_CALLS * min(plan.n_cuts, _USUAL_CUTS) // _USUAL_CUTS
    for _ in range(_SPARE_ROUNDS):
        if search.moved():
            return
        earliest = max(search.shortest_usable, plan.since)
        search.try_cuts(picker.pick(n_spare // _SPARE_ROUNDS, earliest))
        search.decide()


def _try_cuts_on_output_rows(search: Search, since: int) -> None:
    """Spread cuts over the times at which the output has values, where few may have fallen."""
    filled = search.reference.filled
    filled = filled[filled >= since]
    stride = len(filled) // _MAX_CUTS_ON_OUTPUT_ROWS + 1
    search.try_cuts(filled[::stride].tolist())
    search.decide()


def _provoke(search: Search, since: int) -> None:
    """Perturb at a few cuts that are no suspects, for a leak that this data never triggered.

    The runs stay in `search`. Where the function may choose among assets and nothing has moved, one
    more run makes them diverge.
    """
    positions = _active_positions(search, since)
    if not len(positions):
        return
    cuts = [int(positions[len(positions) * tenths // 10]) for tenths in _PROVOKING_TENTHS]
    search.try_perturbations(zip(cuts, STRONG_PERTURBATIONS, strict=True), _MIN_PROVOKED_MOVE)
    if _may_choose_assets(search) and not search.moved():
        early_cut = int(positions[len(positions) // _PARTS_BEFORE_DIVERGING])
        search.try_perturbations([(early_cut, DIVERGING_PERTURBATIONS[0])], _MIN_PROVOKED_MOVE)


def _active_positions(search: Search, since: int) -> Ints:
    """Return the position of each output row that holds a number other than zero.

    There a leak has something to change. Only positions from `since` on that have later rows are
    returned. They are sorted, and repeat if a time has several such rows. If there is no such row,
    the positions at which the output has any value stand in, and those may be none too.
    """

    def possible_cuts(positions: Ints) -> Ints:
        return positions[(positions >= since) & (positions < search.last)]

    output = search.reference.output
    numbers = output.frame.iloc[:, :_MAX_ACTIVITY_COLUMNS].select_dtypes(["number", "bool"])
    values = np.nan_to_num(numbers.to_numpy(float, na_value=np.nan))
    active = possible_cuts(output.positions[any_in_row(values != 0)])
    return active if len(active) else possible_cuts(search.reference.filled)


def _may_choose_assets(search: Search) -> bool:
    """Whether the data is a panel, or has several columns of which the output names some."""
    tables = search.subject.data.tables.values()
    if any(table.axis.is_panel for table in tables):
        return True
    input_columns: list[Hashable] = []
    for table in tables:
        input_columns.extend(getattr(table.values, "columns", ()))
    output_columns = search.reference.output.frame.columns
    return len(input_columns) > 1 and not set(input_columns).isdisjoint(output_columns)


def _leaks_between_times(search: Search, since: int) -> tuple[Finding, ...]:
    """Find output rows that are stamped between two input times, and read the later one.

    Such a row normally counts toward the later time, so every cut that includes it includes that
    time too. Here it counts toward the earlier time, and the later one is perturbed.

    These runs are not kept in `search`, and the columns that it already shows to leak are left out.
    """
    subject = replace(search.subject, earlier=True)
    output = search.reference.output
    moved_back = subject.output(output.frame, search.last)._replace(is_series=output.is_series)
    is_between = moved_back.positions < output.positions
    if not is_between.any():
        return ()
    has_value = any_in_row(output.frame.notna())
    cuts = np.unique(moved_back.positions[is_between & has_value])
    cuts = cuts[(cuts >= since) & (cuts < search.last)]
    shuffled_cuts = np.random.default_rng(search.seed).permutation(cuts).tolist()
    between_search = Search(subject, search.seed, output=moved_back)
    between_search.try_perturbations(zip(shuffled_cuts, _BETWEEN_PERTURBATIONS, strict=False))
    return findings_of(between_search, skip=search.moved())


def _latent_leaks(search: Search, since: int) -> tuple[Finding, ...]:
    """Find the columns that would leak if the data had gaps, by making gaps and cutting in them.

    These runs are not kept in `search`. The columns that changed or moved on the data as it is are
    left out. The result is also empty if the function fails on data with gaps.
    """
    data = search.subject.data
    window_length = search.window_length
    if window_length is not None:  # one window to hold the gaps, and one before it to warm up
        since = max(since, search.last - window_length)
        data = data.between(since - window_length, search.last)
    span = search.last - since
    gaps = sorted({since + span * tenths // 10 for tenths in _GAP_TENTHS})
    try:
        gap_search = Search(replace(search.subject, data=with_gaps(data, gaps)), search.seed)
    except BacktestError:  # it refuses gaps, which is safe
        return ()
    gap_search.try_cuts(gaps)

    # A fill changes nothing before the first gap, and nothing on the data as it is.
    changed = gap_search.changed()
    skip = {column for column, runs in changed.items() if runs[0].changes[column].first < gaps[0]}
    skip.update(search.changed(), search.moved())
    if changed.keys() - skip:
        gap_search.decide(skip)
    return findings_of(gap_search, skip)


def _try_cuts_in_real_gaps(search: Search, plan: CutPlan) -> None:
    """Cut in the gaps that the data itself has, where a latent leak would be a real one."""
    gaps = np.random.default_rng(search.seed).permutation(gap_starts(search.subject.data))
    untried = [cut for cut in gaps.tolist() if cut >= plan.since and cut not in search.cuts]
    search.try_cuts(untried[: _GAP_CUTS_PER_CUT * plan.n_cuts])
    search.decide()


def _reason_for_unstable(columns: list[Hashable]) -> str:
    return (
        f"Two runs on the same data differ in {abbreviate(columns, MAX_COLUMNS_NAMED)}. Seed the "
        f"randomness inside the function, and keep no state between calls."
    )


def _reasons_for_unexplained(search: Search) -> list[str]:
    """Return one reason if the perturbed runs fail at some suspects, and otherwise none."""
    suspects = search.unexplained
    if not suspects:
        return []
    first = min(suspects, key=lambda suspect: suspect.position)
    time = show_time(search.subject.data.times[first.position])
    symptom = "fails" if first.outcome == "failed" else "gives another past"
    error = next(run.error for run in search.strong_failures(first.position) if run.error)
    return [
        f"At {pluralise(len(suspects), 'cut')}, first at {time}, it {symptom} without the later "
        f"rows, and it fails when they are altered, so nothing shows whether it reads them. "
        f"{error} Let it accept other values."
    ]


def _reasons_for_too_few_cuts(search: Search, plan: CutPlan) -> list[str]:
    """Return one reason if too few cuts had an output to compare, and otherwise none.

    Where few cuts were asked for or are possible, half of them are enough, but never none.
    """
    first = max(search.first_filled, plan.since)
    n_usable = sum(
        cut.position >= first and cut.outcome != "failed" for cut in search.cuts.values()
    )
    n_possible = min(plan.n_cuts, search.last - first)
    half_of_possible = (n_possible + 1) // 2
    n_needed = max(min(_MIN_USABLE_CUTS, half_of_possible), 1)
    if n_usable >= n_needed:
        return []
    return [
        f"Only {n_usable} of {pluralise(len(search.cuts), 'cut')} had any output to compare. Use "
        f"more data, and let the function run on a part of it."
    ]
