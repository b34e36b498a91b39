"""What a result says about itself: a headline, evidence and notes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from backtest.data import show_time
from backtest.report.charts import Picture

MAX_ROWS = 40


@dataclass(frozen=True, eq=False)
class Table:
    title: str
    frame: pd.DataFrame
    """Its index is shown only if it has a name."""
    formats: Mapping[Any, str] = field(default_factory=dict)
    """Format specifications by column. Other numbers get about five significant digits."""
    marked: Collection[tuple[Any, str]] = ()
    """The (row label, column) cells to single out."""
    caption: str = ""
    whole: bool = False
    """Whether to show every row, however many there are."""
    headed: bool = True
    page_only: bool = False
    """Whether to spare a terminal this detail."""
    of_numbers: bool = False
    """Whether its texts are numbers, each in a format of its own."""

    def cells(self) -> "Cells":
        """The table as text. A long one keeps its first and last rows."""
        frame, half = self.frame, MAX_ROWS // 2
        hidden = 0 if self.whole else max(len(frame) - MAX_ROWS - 1, 0)
        if hidden:
            marked_rows = frame.index.isin([row for row, _ in self.marked])
            at = np.arange(len(frame))
            frame = frame[(at < half) | (at >= len(frame) - half) | marked_rows]
            hidden = len(self.frame) - len(frame)
        labels = frame.index
        if labels.name is not None:
            frame = frame.reset_index(allow_duplicates=True)
        columns = [
            [
                Cell(text, (label, name) in self.marked)
                for label, text in zip(
                    labels, _texts(values, self.formats.get(str(name))), strict=True
                )
            ]
            for name, values in frame.items()
        ]
        rows = [list(row) for row in zip(*columns, strict=True)]
        if hidden:
            rows.insert(half, [Cell(f"({hidden:,} more)")] + [Cell("")] * (len(columns) - 1))
        numeric = [values.dtype.kind in "iuf" or name == "value" for name, values in frame.items()]
        numeric[1:] = [is_number or self.of_numbers for is_number in numeric[1:]]
        return Cells([str(name) for name in frame.columns], rows, numeric)


class Cell(NamedTuple):
    text: str
    marked: bool = False


@dataclass(frozen=True)
class Cells:
    header: list[str]
    rows: list[list[Cell]]
    numeric: list[bool]


@dataclass(frozen=True, eq=False)
class Listing:
    """Lines whose spacing matters, such as source code or a diagram."""

    title: str
    lines: Sequence[str]
    marked: Collection[int] = ()
    """The numbers of the lines to single out."""
    remarks: Sequence[str] = ()
    """Sentences to follow the lines."""
    terminal_only: bool = False
    """Whether it stands in for a picture."""
    page_only: bool = False
    """Whether it is too long for a terminal."""


@dataclass(frozen=True)
class Section:
    """A heading, in a long report or one of several results."""

    title: str
    text: str = ""
    page_only: bool = False


Part = Table | Listing | Section | Picture


class Headline(str):
    """A result in plain words: one sentence with the finding, and perhaps some more."""

    finding: str
    rest: str

    def __new__(cls, finding: str, *more: str) -> Self:
        rest = " ".join(filter(None, more))
        headline = super().__new__(cls, f"{finding} {rest}".strip())
        headline.finding, headline.rest = finding, rest
        return headline


@dataclass(frozen=True, eq=False)
class Report:
    title: str
    headline: Headline
    evidence: Sequence[Part] = ()
    notes: Sequence[str] = ()
    verdict: str = ""
    """One word or a few, where the result is a judgement."""


def figures(title: str, rows: Sequence[tuple[str, float, str, str]]) -> Table:
    """A table of single figures: each with its name, its format, and how to read it."""
    cells = [(name, _text(float(value), spec), reading) for name, value, spec, reading in rows]
    return Table(title, pd.DataFrame(cells, columns=["figure", "value", "reading"]), headed=False)


def _texts(values: "pd.Series[Any]", spec: str | None) -> list[str]:
    if spec is None and values.dtype.kind == "f":
        spec = _shared_format(values.to_numpy())
    return [_text(value, spec) for value in values]


def _shared_format(values: Any) -> str:
    """One format for a column, so that its decimal points line up."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    magnitude = int(np.floor(np.log10(np.median(sizes)))) if len(sizes) else 0
    if not -4 < magnitude < 9 or (len(sizes) and sizes.max() >= 1e12):
        return ".4e"
    return f",.{max(4 - magnitude, 1)}f"


def _text(value: Any, spec: str | None) -> str:
    if value is None or value is pd.NaT or (isinstance(value, float) and np.isnan(value)):
        return "n/a"
    if isinstance(value, float) or (spec and isinstance(value, int)):
        return format(value, spec or ".5g")
    return show_time(value)
