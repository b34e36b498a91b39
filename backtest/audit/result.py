"""What the results of all audits are made of: a verdict, and the lines that they point to."""

import linecache
import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

from backtest.report.parts import Listing

AuditVerdict = Literal["leak", "no leak found", "inconclusive"]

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


def verdict_of(findings: Collection[object], reasons: Collection[object]) -> AuditVerdict:
    """A leak is a leak whatever else went unchecked, and what went unchecked is never clean."""
    if findings:
        return "leak"
    return "inconclusive" if reasons else "no leak found"


def worst_verdict(verdicts: Iterable[AuditVerdict]) -> AuditVerdict:
    found = set(verdicts)
    return verdict_of(found & {"leak"}, found & {"inconclusive"})
