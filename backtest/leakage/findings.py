"""The result of an audit, told as a compiler would tell it."""

import linecache
import math
import os
import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import pandas as pd

from backtest.data import count, name_some, show_time
from backtest.notes import Note
from backtest.report.charts import Chart, Trace
from backtest.report.parts import Headline, Listing, Report
from backtest.report.result import Result

AuditVerdict = Literal["leak", "no leak found", "inconclusive"]

_MOST_SHOWN = 8
# These only word the advice. What a line is called never decides a verdict or a location.
_REMEDIES = [
    (
        r"(shift|diff|pct_change|roll)\([^)]*-\s*\w",
        "A negative shift takes later rows. Keep it for labels.",
    ),
    (
        r"center\s*=\s*True|mode\s*=\s*.same",
        "A centred window takes rows on both sides. Use a trailing one.",
    ),
    (r"bfill|backfill|interpolate", "This fills gaps from later rows. Use ffill()."),
    (r"direction\s*=|nearest", "This joins later rows. Join backward in time."),
    (
        r"filtfilt|hpfilter|savgol|lowess|decompose|STL|gaussian_filter",
        "This filter runs both ways. Use a one-sided one, such as ewm().",
    ),
    (r"resample\(", "Stamp each bar at its end: label='right', closed='right'."),
    (r"groupby\(", "A group's statistic is known when it ends. Use the previous group's."),
    (
        r"\.fit|corrwith|polyfit|lstsq",
        "This learns from later rows. Fit it per fold, in a pipeline.",
    ),
    (
        r"(?<!\))\.(mean|std|var|median|quantile|min|max|sum|rank)\(|qcut|percentile",
        "A statistic of the whole sample includes later rows. Use expanding() or rolling().",
    ),
    (r"\[-1\]|len\(", "The end of the sample was not known at the time. Anchor on its start."),
]


@dataclass(frozen=True)
class Location:
    """A line of your code that an audit points to.

    Attributes
    ----------
    file
        The path of the file.
    line
        The line's number, from 1. In a notebook, it counts within the cell.
    source
        The text of the line, without its indentation. It is empty if Python keeps no source, as
        at a plain prompt.
    cell
        In a notebook, the cell's place among all cells, from 1. Otherwise it is None.
    remedy
        Advice that fits what the line does, or "" if there is none. It is guessed from the
        line's text, and has no part in the verdict.

    Examples
    --------
    >>> import backtest as bt
    >>> import pathlib, runpy, tempfile
    >>> code = '''def smooth(flow):
    ...     return flow.rolling(5, center=True).mean()
    ... '''
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "features.py")
    ...     _ = file.write_text(code)
    ...     result = bt.audit(runpy.run_path(str(file))["smooth"], bt.load_sample("nile"))
    >>> place = result.findings[0].locations[0]
    >>> place.line, place.source
    (2, 'return flow.rolling(5, center=True).mean()')
    >>> place.remedy
    'A centred window takes rows on both sides. Use a trailing one.'
    """

    file: str
    line: int
    source: str
    cell: int | None = None
    _context: tuple[tuple[int, str], ...] = field(default=(), repr=False, compare=False)

    @classmethod
    def at(cls, file: str, line: int, text: str | None = None, cell: int | None = None) -> Self:
        lines = linecache.getlines(file) if text is None else text.split("\n")
        near = {at: s.rstrip() for at, s in enumerate(lines, start=1) if -2 <= at - line <= 1}
        context = tuple((at, text) for at, text in near.items() if text or at == line)
        return cls(file, line, near.get(line, "").strip(), cell, context)

    def __str__(self) -> str:
        file = short_path(self.file)
        if not self.line:
            return file
        return f"{file}, cell {self.cell}, line {self.line}" if self.cell else f"{file}:{self.line}"

    def beside(self, file: str) -> str:
        """Without the file's name, if it is the one that has just been named."""
        if short_path(self.file) != short_path(file) or not self.line:
            return str(self)
        return f"cell {self.cell}, line {self.line}" if self.cell else f"line {self.line}"

    @property
    def remedy(self) -> str:
        return next((text for pattern, text in _REMEDIES if re.search(pattern, self.source)), "")

    def listing(self, title: str, remarks: Sequence[str]) -> Listing:
        return source_listing(title, self._context, [self.line], remarks)


def short_path(file: str) -> str:
    """From the working folder, or from the folder of installed packages."""
    return re.sub(r".*(site|dist)-packages.", "", file.removeprefix(os.getcwd() + os.sep))


def source_listing(
    title: str, lines: Sequence[tuple[int, str]], marked: Collection[int], remarks: Sequence[str]
) -> Listing:
    texts = [f"{'>' if at in marked else ' '} {at:>4} | {text}" for at, text in lines]
    places = [place for place, (at, _) in enumerate(lines) if at in marked]
    return Listing(title, texts, places, list(filter(None, remarks)))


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
        return f"{self.column!r} reads {count(int(self.reach), 'row')} ahead"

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
                f"Also leaking: {name_some(more, 4)}." if more else "",
            )
        if self.reasons:
            return Headline(f"The audit of {self.function} is inconclusive.", *self.reasons)
        return Headline(
            f"No leak found in {self.function}.",
            f"Later rows did not move its past at {self.n_cuts:,} of "
            f"{count(self.n_times - 1, 'possible cut')}, with each stamp taken as a release time.",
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
            outcomes = Trace(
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
            f"{count(first.rows, 'row')} changed at the cuts{size}; the first is "
            f"{show_time(first.first_time)}.",
            f"The same line spoils {name_some([f.column for f in others])}." if others else "",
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
        Trace("as written, on all the data", written.astype(float), "context"),
        Trace("as written, at a cut", written.astype(float).reindex(known.index).dropna(), "ring"),
        Trace(
            "with another future" if finding._altered else "as known at the cut",
            known.dropna(),
            "points",
        ),
        Trace("not known at the cut", known[known.isna()], "rug"),
    ]
    caption = "Honest code would put each dot inside its ring."
    yield Chart(f"{finding.column}, as written and as known at the time", traces, caption)
