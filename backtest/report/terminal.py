"""Render a report as text. Users' words are wrapped in `Text`, so they are never markup."""

import io
import textwrap

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from backtest.notes import printable
from backtest.report.charts import Picture
from backtest.report.parts import Listing, Report, Section, Table

_WIDEST = 200


def plain(words: str, style: str = "") -> Text:
    """Text that can neither style itself nor steer the terminal."""
    return Text(printable(words.replace("\t", " ")), style=style)


def draw(report: Report, console: Console) -> None:
    """Print all of a report but its pictures."""
    _paragraph(report.headline.finding, console, "bold")
    _paragraph(report.headline.rest, console)
    for part in report.evidence:
        if isinstance(part, Picture) or part.page_only:
            continue
        if isinstance(part, Section):
            console.print()
            console.print(plain(part.title, "bold cyan"))
            _paragraph(part.text, console)
        else:
            console.print()
            if part.title:
                console.print(plain(part.title, "bold"), soft_wrap=True)
            if isinstance(part, Table):
                _draw_table(part, console)
            else:
                _draw_listing(part, console)
    if report.notes:
        console.print()
    for note in report.notes:
        _paragraph(note, console, indent="- ")


def _paragraph(words: str, console: Console, style: str = "", indent: str = "") -> None:
    """Wrap between words only, so that a path stays whole."""
    width, hang = min(console.width, _WIDEST), " " * len(indent)
    for line in textwrap.wrap(
        words,
        width,
        initial_indent=indent,
        subsequent_indent=hang,
        break_long_words=False,
        break_on_hyphens=False,
    ):
        console.print(plain(line, style), soft_wrap=True)


def _draw_listing(listing: Listing, console: Console) -> None:
    for at, line in enumerate(listing.lines):
        console.print(plain(line, "bold red" if at in listing.marked else ""), soft_wrap=True)
    for remark in listing.remarks:
        _paragraph(remark, console, indent="  ")


def as_text(report: Report) -> str:
    page = io.StringIO()
    draw(report, Console(file=page, width=96, color_system=None, force_jupyter=False))
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines())


def _draw_table(table: Table, console: Console) -> None:
    cells = table.cells()
    grid = RichTable(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        show_header=table.headed,
    )
    for name, numeric in zip(cells.header, cells.numeric, strict=True):
        grid.add_column(plain(name), justify="right" if numeric else "left", no_wrap=True)
    starred = [any(row[at].marked for row in cells.rows) for at in range(len(cells.header))]
    for row in cells.rows:
        grid.add_row(
            *(
                plain(f"{text}*", "bold green") if marked else plain(text + "\xa0" * pad)
                for (text, marked), pad in zip(row, starred, strict=True)
            )
        )
    # At its natural width, however narrow the terminal: rich would cut digits to make it fit.
    grid.width = console.measure(grid, options=console.options.update(width=10_000)).maximum
    for line in console.render_lines(grid, console.options.update(width=grid.width), pad=False):
        parts = ((segment.text.replace("\xa0", " "), segment.style or "") for segment in line)
        text = Text.assemble(*parts)
        text.rstrip()
        console.print(text, soft_wrap=True)
    if table.caption:
        _paragraph(table.caption, console, "dim")
