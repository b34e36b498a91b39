"""`make_table`: audited features, and labels whose reach was measured."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from backtest.errors import DataError, LeakageError
from backtest.frames import Data, Flags, Ints, count, fingerprint, name_rows, name_some, show_time
from backtest.leakage.audit import Cuts, cut_everywhere, examine, require_cuts, require_no_leak
from backtest.leakage.comparison import changed_rows
from backtest.leakage.findings import Audit
from backtest.leakage.outside import overlaps, reachable
from backtest.leakage.search import Search
from backtest.leakage.subject import UNNAMED, Output, Subject
from backtest.report.charts import Chart, Trace
from backtest.report.parts import Report, Table
from backtest.report.result import Result

_MEASURING_CALLS = 48


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CheckedTable(Result):
    """Features and labels that `evaluate` and `select` take in place of y."""

    X: pd.DataFrame
    y: "pd.Series[Any]"
    label_end: "int | pd.Series[Any]"
    """How many times ahead the labels reach, or the time at which each is known."""
    dropped: dict[str, int]
    """How many rows were left out as "warm_up" and as "unlabelled"."""
    audit: Audit

    def headline(self) -> str:
        reach = "each label has its own end time"
        if isinstance(self.label_end, int):
            reach = f"the label reaches {count(self.label_end, 'row')} ahead"
        found = "The audit is inconclusive" if self.audit.reasons else "No leak was found"
        return (
            f"{count(len(self.X), 'row')} of {count(self.X.shape[1], 'feature')}; {reach}. "
            f"{found} in the features."
        )

    def report(self) -> Report:
        rows = pd.DataFrame([{"kept": len(self.X), **self.dropped}])
        values = (
            self.y
            if self.y.dtype.kind in "biuf"
            else pd.Series(pd.factorize(self.y)[0], self.y.index)
        )
        label = Trace("label", values.astype(float).groupby(level=0).mean(), "context")
        evidence: list[Table | Chart] = [Table("Rows", rows), Chart("The label", [label])]
        return Report("Table", self.headline(), evidence, self.notes)


def make_table(
    data: Data,
    *,
    features: Callable[[Data], Any],
    label: Callable[[Data], Any],
    cuts: Cuts = 32,
    seed: int = 0,
    n_jobs: int = 1,
) -> CheckedTable:
    """Audit `features(data)`, measure how far `label(data)` reaches, and line the two up.

    A label whose reach varies returns its end times as well: a pair of Series, or a frame of
    two columns. They are checked at the cuts. Rows before all features have a value, and rows
    whose label is not known yet, are dropped and counted.

    Raises
    ------
    LeakageError
        If a feature reads ahead, or the label reads past its ends or the whole sample.

    Examples
    --------
    >>> from backtest import load_sample
    >>> flow = load_sample("nile")
    >>> table = make_table(flow, features=pd.Series.diff, label=lambda x: x.shift(-3))
    >>> table.label_end, table.dropped
    (3, {'warm_up': 1, 'unlabelled': 3})
    """
    subject = Subject.of(features, data)
    audit = examine(subject, cuts, seed, n_jobs)
    require_no_leak(audit)
    timeline = subject.timeline
    X = subject.run(timeline.last).until(timeline.last).frame
    labeller = Subject.of(label, data)
    y, ends, reach = _labels(labeller, cuts, seed, n_jobs)

    if not X.index.equals(y.index):
        if not (X.index.is_unique and y.index.is_unique):
            raise DataError(
                "The features and the label repeat times and have different rows. Index both "
                "by (time, id)."
            )
        y, ends = y.reindex(X.index), ends.reindex(X.index, fill_value=timeline.last + 1)
    warm = _warmed_up(X)
    labelled = y.notna().to_numpy() & (ends.to_numpy() <= timeline.last)
    kept = warm & labelled
    if not kept.any():
        raise DataError(
            f"No row has both its features and its label: of {len(X):,}, {warm.sum():,} are past "
            f"the warm-up and {labelled.sum():,} have a label on the same index. Shorten the "
            f"windows, or load more history."
        )
    y = y[kept].infer_objects()
    dropped = {"warm_up": int((~warm).sum()), "unlabelled": int((warm & ~labelled).sum())}
    # A count of times stands for the same ends only on the data's own calendar.
    counted = reach is not None and _has_every_time(X[kept], subject)
    outside = [name for name, value in reachable(label) if overlaps(value, timeline)]
    notes = [
        f"The features were audited ({audit.verdict}), and the label's reach was measured.",
        *(f"Unchecked: {reason}" for reason in audit.reasons),
        *(f"Unchecked: the label reads {name}, which no cut can reach." for name in outside),
        *(f"Latent, if the data has a gap: {finding}." for finding in audit.latent[:3]),
        *(note for note in audit.notes if note.startswith("Unchecked")),
    ]
    return CheckedTable(
        X=X[kept],
        y=y.rename(None) if y.name == UNNAMED else y,
        label_end=reach
        if counted and reach is not None
        else pd.Series(timeline.times.take(ends[kept]), index=y.index),
        dropped=dropped,
        audit=audit,
        notes=tuple(notes),
        settings={"cuts": cuts, "seed": seed, "data": fingerprint(timeline.tables)},
    )


def _warmed_up(X: pd.DataFrame) -> Flags:
    """The rows from the first complete one on, within each id. Later gaps are the model's."""
    if empty := X.columns[X.isna().all()].tolist():
        raise DataError(f"The feature {name_some(empty)} has no values. Shorten its window.")
    complete = X.notna().all(axis=1)
    return np.asarray(
        complete.groupby(level=1).cummax() if X.index.nlevels > 1 else complete.cummax()
    )


def _has_every_time(X: pd.DataFrame, subject: Subject) -> bool:
    stamped: Any = subject.timeline.stamp(X.index)
    return bool((np.diff(stamped[1]) <= 1).all())


def _labels(subject: Subject, cuts: Cuts, seed: int, n_jobs: int) -> tuple[Any, Any, int | None]:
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
