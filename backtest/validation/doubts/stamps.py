"""The doubt `stamps`: the weights may use a row before a later time that the row itself points to.

The audit takes each stamp as a release time. A filing date beside it, or a stamp on the first day
of the period that the row sums up, says otherwise. So such rows are altered until that time, and
the weights must not change. A row is *pending* between its stamp and its release.

Times are given as *cuts*, which are positions among the times of all the data's tables.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.functions.diff import Reference
from backtest.audit.perturbations import STRONG_PERTURBATIONS, Perturbation, perturb
from backtest.data import Column, Dataset, Ints, Times, is_dated, positions_among, show_time
from backtest.data.columns import TARGET, holds_dates, rough_times
from backtest.data.types import NUMBER_KINDS
from backtest.portfolio.market.assets import Assets
from backtest.validation.doubts.case import Case
from backtest.validation.doubts.periods import period_ends
from backtest.validation.doubts.stress import Stress
from backtest.validation.doubts.variables import ROLE_OF_FIELD
from backtest.validation.strategies import Rule
from backtest.validation.walk_forward import WalkForward

# Each traded rule's closes are split into so many parts, and up to two are tried in each.
N_PARTS = 4


class Release(NamedTuple):
    """When the rows of one table may really have been known."""

    key: Hashable
    """The table's key in the dataset."""
    positions: Ints
    """For each row, the first cut at which it is known."""
    columns: "pd.Index[Any]"
    """The columns that come out then."""
    until: str
    """That time, in words."""
    remedy: str


def stress(case: Case) -> Stress:
    """Alter the pending rows of each table, and see whether the traded rules notice."""
    releases = list(_releases(case.walk.schedule.data, case.assets))
    if not releases:
        return Stress(case.alpha, "no row points to a later time")
    sentences = []
    for release in releases:
        finding = _first_early_use(case.walk, release)
        if finding:
            table = "the data" if release.key is None else f"the table {release.key!r}"
            sentences.append(
                f"{finding} rows of {table} are altered until {release.until}. {release.remedy}"
            )
    if not sentences:
        return Stress(case.alpha, "it uses no row before its release")
    return Stress(None, "it uses rows before their release", concern=" ".join(sentences))


def _first_early_use(walk: WalkForward, release: Release) -> str:
    """Return the start of a sentence on the first use of a pending row; empty if none is found."""
    schedule = walk.schedule
    stamps = schedule.data.positions[release.key]
    is_late = release.positions > stamps
    n_stamped = np.sort(stamps[is_late]).searchsorted(schedule.cuts, "right")
    n_released = np.sort(release.positions[is_late]).searchsorted(schedule.cuts, "right")
    n_pending = n_stamped - n_released  # at each close

    for rule in dict.fromkeys(walk.traded):
        closes = _closes_traded(walk, rule)
        closes = closes[n_pending[closes] > 0]
        if not len(closes):
            continue
        subject = walk.auditor.subject(rule)
        reference = Reference(subject, subject.run(subject.data.last))
        for close in _closes_to_try(closes, n_pending):
            time = show_time(schedule.bars.times[close])
            outcomes = set()
            for outcome in _outcomes(reference, subject.data, release, int(schedule.cuts[close])):
                if outcome == "changed":
                    return f"The weights up to {time} change when"
                outcomes.add(outcome)
            if outcomes == {"failed"}:
                return f"The strategy fails, and so could not be checked at {time}, when"
    return ""


def _closes_traded(walk: WalkForward, rule: Rule) -> Ints:
    spans = [walk.schedule.closes(fold) for fold, one in enumerate(walk.traded) if one is rule]
    return np.concatenate([np.arange(span.start, span.stop) for span in spans])


def _closes_to_try(closes: Ints, n_pending: Ints) -> list[int]:
    """Return, from each part of the closes, the last with the most rows pending, and the last."""
    latest_first = [part[::-1] for part in np.array_split(closes, N_PARTS) if len(part)]
    fullest = [int(part[n_pending[part].argmax()]) for part in latest_first]
    last = [int(part[0]) for part in latest_first]
    return list(dict.fromkeys(fullest + last))


def _outcomes(reference: Reference, data: Dataset, release: Release, cut: int) -> Iterator[str]:
    """Yield how the weights up to a cut fare under each way of altering the unreleased rows."""
    for perturbation in STRONG_PERTURBATIONS:
        altered = _with_unreleased_altered(data, release, cut, perturbation)
        if altered is None:
            continue
        run = reference.on(altered, (cut, perturbation))
        if run:
            yield run.outcome


def _with_unreleased_altered(
    data: Dataset, release: Release, cut: int, perturbation: Perturbation
) -> Dataset | None:
    """Return the data with other values in the rows that are not released by a cut.

    Return None if this perturbation can change none of them.
    """
    table = data.tables[release.key]
    positions = release.positions[: table.axis.n_rows]
    stamped_by_release = Dataset({None: table}, data.times, {None: positions})
    altered = perturb(stamped_by_release, cut, perturbation, seed=0)
    if altered is None:
        return None
    values = altered.main.values
    if isinstance(values, pd.DataFrame):
        on_time = values.columns.difference(release.columns, sort=False)
        if len(on_time):
            values = values.copy()
            values[on_time] = pd.DataFrame(table.values)[on_time]
    tables = {**data.tables, release.key: table.with_values(values, positions > cut)}
    return replace(data, tables=tables)


def _releases(data: Dataset, assets: Assets) -> Iterator[Release]:
    """Yield a release for each column of later dates, and each table that starts its periods."""
    if not is_dated(data.times):
        return
    for key, table in data.tables.items():
        frame = pd.DataFrame(table.values)
        stamps = data.positions[key]
        for name, dates in _columns_of_dates(frame):
            positions = np.maximum(_first_cuts_from(dates, data.times), stamps)
            if not (positions > stamps).any():
                continue
            columns = frame.columns
            if key == data.main_key:
                columns = _filed_with(frame, dates, table.axis.is_panel, assets.names)
            remedy = f"Index it by that date, with as_known(table, at={name!r})."
            yield Release(key, positions, columns, f"their date in {name!r}", remedy)

        if key == data.main_key:
            continue
        periods = period_ends(table, data.main.axis.times, assets)
        if periods:
            ends = positions_among(periods.last_bars, data.times)[table.axis.positions]
            until = f"the end of the {periods.name} whose start they are stamped with"
            yield Release(key, np.maximum(ends, stamps), frame.columns, until, periods.remedy)


def _columns_of_dates(frame: pd.DataFrame) -> list[tuple[Hashable, Column]]:
    """Return the columns and the inner index levels that hold dates, with their names."""
    places = [at for at, dtype in enumerate(frame.dtypes) if dtype.kind not in NUMBER_KINDS]
    columns: list[tuple[Hashable, Column]] = [
        (frame.columns[at], frame.iloc[:, at]) for at in places
    ]
    for number in range(1, frame.index.nlevels):
        level = frame.index.get_level_values(number)
        columns.append((level.name, pd.Series(level, frame.index)))
    return [(name, column) for name, column in columns if holds_dates(column)]


def _first_cuts_from(dates: Column, times: Times) -> Ints:
    """Return the first cut at or after each date. It is 0 for a missing or unreadable one."""
    read = rough_times(dates)
    is_known = np.asarray(read.notna())
    positions = np.zeros(len(dates), dtype=int)
    positions[is_known] = positions_among(read[is_known], times)
    return positions


def _filed_with(
    frame: pd.DataFrame, dates: Column, is_panel: bool, traded: "pd.Index[Any]"
) -> "pd.Index[Any]":
    """Return the columns beside the prices that change only when the date does."""
    is_a_field = frame.columns.map(str).str.lower().isin([*ROLE_OF_FIELD, TARGET])
    others = frame.loc[:, ~(is_a_field | frame.columns.isin(traded))]
    keys = [dates.to_numpy()]
    if is_panel:
        keys.append(frame.index.get_level_values(1).to_numpy())
    return others.columns[others.groupby(keys).nunique().max() <= 1]
