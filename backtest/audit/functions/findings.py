"""The result of a function's audit, and its report, which marks each line as a compiler would."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from backtest.audit.result import AuditVerdict, Location, source_listing
from backtest.data import abbreviate, pluralise, show_time
from backtest.notes import Note
from backtest.report.charts import Chart, Curve
from backtest.report.parts import Headline, Listing, Report
from backtest.report.result import Result

# These keep the text readable when very many columns leak. The result's fields hold them all.
MAX_COLUMNS_NAMED = 4
_MAX_LINES_SHOWN = 8
_MAX_LATENT_CAVEATS = 3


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
    _needed_perturbation: bool = field(repr=False)
    """Whether it showed only when the later rows were altered, and not when they were removed."""
    _full_values: "pd.Series[Any] | None" = field(repr=False)
    """The column as computed on all the data, or None if that run has no such column."""
    _values_at_cuts: "pd.Series[Any]" = field(repr=False)
    """By the time of each cut that showed the leak, what the run at that cut gave for that time."""

    @property
    def remedy(self) -> str:
        return self.locations[0].remedy if self.locations else ""

    @property
    def fault(self) -> str:
        if self._full_values is None:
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
            return self._leak_headline()
        if self.reasons:
            return Headline(f"The audit of {self.function} is inconclusive.", *self.reasons)
        return Headline(
            f"No leak found in {self.function}.",
            f"Later rows did not move its past at {self.n_cuts:,} of "
            f"{pluralise(self.n_times - 1, 'possible cut')}, with each stamp taken as a release "
            f"time.",
        )

    def _leak_headline(self) -> Headline:
        first, *others = self.findings
        details = []
        if first.locations:
            details.append(f"The future enters at {first.locations[0]}.")
        if others:
            columns = [finding.column for finding in others]
            details.append(f"Also leaking: {abbreviate(columns, MAX_COLUMNS_NAMED)}.")
        return Headline(f"Leak in {self.function}: {first.fault}.", *details)

    @property
    def n_cuts(self) -> int:
        """How many cuts gave an output to compare."""
        return int((self.cuts["outcome"] != "failed").sum())

    def caveats(self) -> list[Note]:
        """Return the notes that a result which rests on this audit must pass on."""
        latent = [
            Note("latent", f"Latent, if the data has a gap: {finding}.")
            for finding in self.latent[:_MAX_LATENT_CAVEATS]
        ]
        unchecked = [note for note in self.notes if note.kind == "unchecked"]
        return latent + unchecked

    def report(self) -> Report:
        evidence = _evidence(self.findings, is_latent=False)
        evidence += _evidence(self.latent, is_latent=True)
        if not self.findings and len(self.cuts):
            evidence.append(self._chart_of_cuts())
        # Without a leak, the reasons are in the headline already.
        notes = (*self.reasons, *self.notes) if self.findings else self.notes
        return Report(f"Audit of {self.function}", self.headline(), evidence, notes, self.verdict)

    def _chart_of_cuts(self) -> Chart:
        outcomes = self.cuts.set_index("time")["outcome"].astype("category")
        caption = "At each, the function ran without the later rows."
        return Chart("Cuts", [Curve("cut", outcomes, "points")], caption)


def _evidence(findings: tuple[Finding, ...], *, is_latent: bool) -> list[Listing | Chart]:
    """Return a listing for each guilty line, however many columns it spoils.

    A finding goes by its likeliest line, and all those without a line share one listing. Beyond
    `_MAX_LINES_SHOWN`, lines are only counted. A listing of a leak that is not latent is followed
    by a chart of its first column, where that can be drawn.
    """
    by_line: dict[tuple[Location, ...], list[Finding]] = {}
    for finding in findings:
        by_line.setdefault(finding.locations[:1], []).append(finding)
    evidence: list[Listing | Chart] = []
    for first, *others in list(by_line.values())[:_MAX_LINES_SHOWN]:
        title = f"Latent, given a gap: {first}" if is_latent else str(first)
        remarks = _remarks(first, others)
        if first.locations:
            evidence.append(first.locations[0].listing(title, remarks))
        else:
            evidence.append(source_listing(title, (), (), remarks))
        chart = None if is_latent else _chart_of_leak(first)
        if chart is not None:
            evidence.append(chart)
    n_left_out = len(by_line) - _MAX_LINES_SHOWN
    if n_left_out > 0:
        evidence.append(Listing(f"{n_left_out:,} more lines are among the findings.", []))
    return evidence


def _remarks(finding: Finding, on_same_line: list[Finding]) -> list[str]:
    """Return the sentences that follow a finding's line of code."""
    condition = "With other" if finding._needed_perturbation else "Without the"
    size = "" if finding.size is None else f", by up to {finding.size:.3g}"
    remarks = [
        f"{condition} later rows, {pluralise(finding.rows, 'row')} changed at the cuts{size}; the "
        f"first is {show_time(finding.first_time)}."
    ]
    if on_same_line:
        columns = [other.column for other in on_same_line]
        remarks.append(f"The same line spoils {abbreviate(columns)}.")
    if finding.remedy:
        remarks.append(finding.remedy)
    for location in finding.locations[1:]:
        remarks.append(f"See also {location}: {location.source}")
    return remarks


def _chart_of_leak(finding: Finding) -> Chart | None:
    """Draw a column as computed on all the data, against what each cut gave for its own time.

    The result is None unless the column is one series of numbers, with one row for each time.
    """
    full = finding._full_values
    if full is None or full.dtype.kind not in "biuf":
        return None
    if not full.index.is_unique or full.index.nlevels > 1:
        return None
    full = full.astype(float)
    at_cuts = finding._values_at_cuts
    at_cuts = at_cuts[~at_cuts.index.duplicated()]
    at_cuts = pd.to_numeric(at_cuts, errors="coerce").astype(float)
    label = "with another future" if finding._needed_perturbation else "as known at the cut"
    curves = [
        Curve("as written, on all the data", full, "context"),
        Curve("as written, at a cut", full.reindex(at_cuts.index).dropna(), "ring"),
        Curve(label, at_cuts.dropna(), "points"),
        Curve("not known at the cut", at_cuts[at_cuts.isna()], "rug"),
    ]
    caption = "Honest code would put each dot inside its ring."
    return Chart(f"{finding.column}, as written and as known at the time", curves, caption)
