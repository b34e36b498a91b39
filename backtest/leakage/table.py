"""`make_table`: audited features, and labels whose reach was measured."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from backtest.errors import DataError
from backtest.frames import Data, Flags, count, fingerprint, name_some
from backtest.leakage.audit import Cuts, examine, require_no_leak
from backtest.leakage.findings import Audit
from backtest.leakage.labels import labels_of
from backtest.leakage.outside import overlaps, reachable
from backtest.leakage.subject import UNNAMED, Subject
from backtest.report.charts import Chart, Trace
from backtest.report.parts import Report, Table
from backtest.report.result import Result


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
    y, ends, reach = labels_of(labeller, cuts, seed, n_jobs)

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
