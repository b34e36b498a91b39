"""Render a report as text. Users' words are wrapped in `Text`, so they are never markup."""

import io
import re

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from backtest.report.parts import Listing, Report, Table

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def plain(words: str, style: str = "") -> Text:
    """Text that can neither style itself nor steer the terminal."""
    return Text(_CONTROL.sub(" ", words), style=style)


def draw(report: Report, console: Console) -> None:
    console.print(plain(report.headline, "bold"))
    for part in report.evidence:
        if not isinstance(part, Table | Listing):
            continue
        console.print()
        if part.title:
            console.print(plain(part.title, "bold"), soft_wrap=isinstance(part, Listing))
        if isinstance(part, Listing):
            for at, line in enumerate(part.lines):
                console.print(plain(line, "bold red" if at in part.marked else ""), soft_wrap=True)
        else:
            _draw_table(part, console)
    if report.notes:
        console.print()
    for note in report.notes:
        bullet = RichTable.grid(padding=(0, 1))
        bullet.add_column()
        bullet.add_column(overflow="fold")
        bullet.add_row("-", plain(note))
        console.print(Padding(bullet, 0, expand=False))


def as_text(report: Report) -> str:
    page = io.StringIO()
    draw(report, Console(file=page, width=96, color_system=None, force_jupyter=False))
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines())


def _draw_table(table: Table, console: Console) -> None:
    cells = table.cells()
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, numeric in zip(cells.header, cells.numeric, strict=True):
        grid.add_column(plain(name), justify="right" if numeric else "left", no_wrap=True)
    starred = [any(row[at].endswith("*") for row in cells.rows) for at in range(len(cells.header))]
    for row in cells.rows:
        grid.add_row(
            *(
                plain(text, "bold green") if text.endswith("*") else plain(text + "\xa0" * pad)
                for text, pad in zip(row, starred, strict=True)
            )
        )
    # At its natural width, however narrow the terminal: rich would cut digits to make it fit.
    grid.width = console.measure(grid, options=console.options.update(width=10_000)).maximum
    for line in console.render_lines(grid, console.options.update(width=grid.width), pad=False):
        parts = ((segment.text.replace("\xa0", " "), segment.style or "") for segment in line)
        console.print(Text.assemble(*parts), soft_wrap=True)
    if table.caption:
        console.print(plain(table.caption, "dim"))
