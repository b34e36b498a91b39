"""The result of an audit, told as a compiler would tell it."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from backtest.audit.result import AuditVerdict, Location, source_listing
from backtest.data import abbreviate, pluralise, show_time
from backtest.notes import Note
from backtest.report.charts import Chart, Curve
from backtest.report.parts import Headline, Listing, Report
from backtest.report.result import Result

_MOST_SHOWN = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Finding:
    """One column of a function's output that reads the future, as found by `audit`.

    Attributes
    ----------
    column
        The name of the column.
    first_time
        The earliest time whose value was seen to change.
    reach
        How many times ahead it reads: a whole number, or `math.inf` for the whole sample.
    rows
        How many rows were seen to change.
    size
        The largest change, where a missing value counts as zero. It is None for text.
    locations
        The lines at which the future may enter, each a `Location`. There are at most three,
        the likeliest first, and none if the function could not be traced.
    fault
        What is wrong, in a few words.
    remedy
        Advice for the likeliest line, or "" if there is none.

    Notes
    -----
    The audit cuts the data at some times only, so `reach`, `rows` and `size` are lower bounds.
    `to_dict` writes an infinite reach as None.

    Examples
    --------
    >>> import backtest as bt
    >>> def features(flow):
    ...     return {"change": flow.diff(), "smooth": flow.rolling(5, center=True).mean()}
    >>> finding = bt.audit(features, bt.load_sample("nile")).findings[0]
    >>> finding.column, finding.reach
    ('smooth', 2)
    """

    column: Hashable
    first_time: object
    reach: float
    rows: int
    size: float | None
    locations: tuple[Location, ...]
    _altered: bool = field(repr=False)
    """Whether only altered futures showed it."""
    _written: "pd.Series[Any] | None" = field(repr=False)
    _at_cuts: "pd.Series[Any]" = field(repr=False)

    @property
    def remedy(self) -> str:
        return self.locations[0].remedy if self.locations else ""

    @property
    def fault(self) -> str:
        if self._written is None:
            return f"later rows decide whether there is a column {self.column!r}"
        if self.reach == math.inf:
            return f"{self.column!r} reads the whole sample"
        return f"{self.column!r} reads {pluralise(int(self.reach), 'row')} ahead"

    def __str__(self) -> str:
        return f"{self.locations[0]}: {self.fault}" if self.locations else self.fault


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Audit(Result):
    """The result of `audit`: whether a function's output for a time depends on later rows.

    Attributes
    ----------
    function
        The name of the function.
    verdict
        "leak", "no leak found" or "inconclusive".
    findings
        One `Finding` for each column that leaks.
    latent
        One `Finding` for each column that would leak once the data had a gap, as a backward fill
        does. They do not count toward the verdict.
    calendar
        The columns that depend on the calendar or the data's length alone, which is no leak.
    reasons
        What kept the audit from concluding, as sentences.
    cuts
        One row for each time at which the data was cut short, with that `time` and the
        `outcome` for the function's earlier values: "same", "changed" or "failed".
    n_cuts
        How many cuts gave an output to compare.
    n_times
        How many distinct times the data has.

    Examples
    --------
    >>> import backtest as bt
    >>> flow = bt.load_sample("nile")
    >>> result = bt.audit(lambda flow: {"filled": flow.bfill()}, flow)
    >>> result.verdict, [finding.column for finding in result.latent]
    ('no leak found', ['filled'])
    """

    function: str
    verdict: AuditVerdict
    findings: tuple[Finding, ...]
    latent: tuple[Finding, ...]
    calendar: tuple[Hashable, ...]
    reasons: tuple[str, ...]
    cuts: pd.DataFrame
    n_times: int

    def headline(self) -> Headline:
        if self.findings:
            first, more = self.findings[0], [finding.column for finding in self.findings[1:]]
            return Headline(
                f"Leak in {self.function}: {first.fault}.",
                f"The future enters at {first.locations[0]}." if first.locations else "",
                f"Also leaking: {abbreviate(more, 4)}." if more else "",
            )
        if self.reasons:
            return Headline(f"The audit of {self.function} is inconclusive.", *self.reasons)
        return Headline(
            f"No leak found in {self.function}.",
            f"Later rows did not move its past at {self.n_cuts:,} of "
            f"{pluralise(self.n_times - 1, 'possible cut')}, with each stamp taken as a release "
            f"time.",
        )

    @property
    def n_cuts(self) -> int:
        """How many cuts gave an output to compare."""
        return int((self.cuts["outcome"] != "failed").sum())

    def caveats(self) -> list[Note]:
        """What a result that rests on this audit must pass on."""
        latent = [Note("latent", f"Latent, if the data has a gap: {f}.") for f in self.latent[:3]]
        return [*latent, *(note for note in self.notes if note.kind == "unchecked")]

    def report(self) -> Report:
        evidence = [*_evidence(self.findings, ""), *_evidence(self.latent, "Latent, given a gap: ")]
        if not self.findings and len(self.cuts):
            outcomes = Curve(
                "cut", self.cuts.set_index("time")["outcome"].astype("category"), "points"
            )
            evidence.append(
                Chart("Cuts", [outcomes], "At each, the function ran without the later rows.")
            )
        notes = (*(self.reasons if self.findings else ()), *self.notes)
        return Report(f"Audit of {self.function}", self.headline(), evidence, notes, self.verdict)


def _evidence(findings: tuple[Finding, ...], prefix: str) -> Iterator[Listing | Chart]:
    """One entry for each guilty line, however many columns it spoils."""
    by_line: dict[tuple[Location, ...], list[Finding]] = {}
    for finding in findings:
        by_line.setdefault(finding.locations[:1], []).append(finding)
    for first, *others in list(by_line.values())[:_MOST_SHOWN]:
        size = "" if first.size is None else f", by up to {first.size:.3g}"
        said = [
            f"{'With other' if first._altered else 'Without the'} later rows, "
            f"{pluralise(first.rows, 'row')} changed at the cuts{size}; the first is "
            f"{show_time(first.first_time)}.",
            f"The same line spoils {abbreviate([f.column for f in others])}." if others else "",
            first.remedy,
        ]
        said += [f"See also {place}: {place.source}" for place in first.locations[1:]]
        title = f"{prefix}{first}"
        places = first.locations
        yield places[0].listing(title, said) if places else source_listing(title, (), (), said)
        if not prefix:
            yield from _chart(first)
    if len(by_line) > _MOST_SHOWN:
        yield Listing(f"{len(by_line) - _MOST_SHOWN:,} more lines are among the findings.", [])


def _chart(finding: Finding) -> Iterator[Chart]:
    written, known = finding._written, finding._at_cuts
    if written is None or written.dtype.kind not in "biuf" or not written.index.is_unique:
        return
    if written.index.nlevels > 1:
        return
    known = pd.to_numeric(known[~known.index.duplicated()], errors="coerce").astype(float)
    traces = [
        Curve("as written, on all the data", written.astype(float), "context"),
        Curve("as written, at a cut", written.astype(float).reindex(known.index).dropna(), "ring"),
        Curve(
            "with another future" if finding._altered else "as known at the cut",
            known.dropna(),
            "points",
        ),
        Curve("not known at the cut", known[known.isna()], "rug"),
    ]
    caption = "Honest code would put each dot inside its ring."
    yield Chart(f"{finding.column}, as written and as known at the time", traces, caption)
