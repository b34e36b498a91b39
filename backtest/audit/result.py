"""What the results of all audits are made of: a verdict, and the lines that they point to."""

import linecache
import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

from backtest.report.parts import Listing

AuditVerdict = Literal["leak", "no leak found", "inconclusive"]

# A line is shown with a little of the code around it, and more of what leads up to it.
_LINES_BEFORE = 2
_LINES_AFTER = 1

# Pairs of a pattern in a line's text and the advice for it. The first that matches is given.
# They only word the advice: a line's text never decides a verdict or a location.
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
    """The number and the text of this line and of its neighbours that are not blank."""

    @classmethod
    def at(cls, file: str, line: int, text: str | None = None, cell: int | None = None) -> Self:
        """Look up a line in `text`, the source of a file or a cell, or else in the file itself.

        `line` counts from 1. If there is no such line, the location's `source` is empty.
        """
        lines = linecache.getlines(file) if text is None else text.split("\n")
        nearby = {
            number: code.rstrip()
            for number, code in enumerate(lines, start=1)
            if line - _LINES_BEFORE <= number <= line + _LINES_AFTER
        }
        context = tuple((number, code) for number, code in nearby.items() if code or number == line)
        source = nearby.get(line, "").strip()
        return cls(file, line, source, cell, context)

    def __str__(self) -> str:
        file = short_path(self.file)
        if not self.line:  # line 0 stands for the whole file
            return file
        if self.cell:
            return f"{file}, cell {self.cell}, line {self.line}"
        return f"{file}:{self.line}"

    def beside(self, file: str) -> str:
        """Word this location for a text that has just named `file`, without repeating that name.

        A location in another file, or one that stands for a whole file, is worded in full.
        """
        if short_path(self.file) != short_path(file) or not self.line:
            return str(self)
        if self.cell:
            return f"cell {self.cell}, line {self.line}"
        return f"line {self.line}"

    @property
    def remedy(self) -> str:
        for pattern, advice in _REMEDIES:
            if re.search(pattern, self.source):
                return advice
        return ""

    def listing(self, title: str, remarks: Sequence[str]) -> Listing:
        """Return this line, marked among its neighbours, as a part of a report."""
        return source_listing(title, self._context, [self.line], remarks)


def short_path(file: str) -> str:
    """Return a path relative to the working folder or to the folder of installed packages.

    A path that lies in neither stays as it is.
    """
    relative = file.removeprefix(os.getcwd() + os.sep)
    return re.sub(r".*(site|dist)-packages.", "", relative)


def source_listing(
    title: str, lines: Sequence[tuple[int, str]], marked: Collection[int], remarks: Sequence[str]
) -> Listing:
    """Return numbered lines of code as a part of a report.

    `lines` holds each line's number and text. Those whose numbers are in `marked` get a ">".
    The `remarks` follow the code, without the empty ones.
    """
    texts = []
    marked_rows = []
    for row, (number, code) in enumerate(lines):
        marker = " "
        if number in marked:
            marker = ">"
            marked_rows.append(row)
        texts.append(f"{marker} {number:>4} | {code}")
    return Listing(title, texts, marked_rows, [remark for remark in remarks if remark])


def verdict_of(findings: Collection[object], reasons: Collection[object]) -> AuditVerdict:
    """Return the verdict, given the leaks found and the reasons why something went unchecked.

    A leak is a leak whatever else went unchecked, and what went unchecked is never clean.
    """
    if findings:
        return "leak"
    if reasons:
        return "inconclusive"
    return "no leak found"


def worst_verdict(verdicts: Iterable[AuditVerdict]) -> AuditVerdict:
    """Return the verdict on several audits together, which is the worst among them.

    A leak is worse than an inconclusive audit. No verdicts at all give "no leak found".
    """
    found = set(verdicts)
    if "leak" in found:
        return "leak"
    if "inconclusive" in found:
        return "inconclusive"
    return "no leak found"
