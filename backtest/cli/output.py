"""Results go to standard output; messages and progress go to standard error."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from rich.console import Console

from backtest.parallel import reporting

if TYPE_CHECKING:
    from backtest.report.result import Result

LEAK, BAD_INPUT = 1, 2
_PATIENCE = 0.5


def say(message: str) -> None:
    from backtest.report.terminal import plain

    Console(stderr=True).print(plain(message), soft_wrap=True)


def show(result: "Result", notes: Sequence[str] = (), *, as_json: bool = False) -> None:
    """Print a result, with the command's own notes before the library's."""
    from backtest.report.terminal import draw

    result = replace(result, notes=(*notes, *result.notes))
    if as_json:
        print(json.dumps(result.to_dict(), allow_nan=False))
    else:
        draw(result.report(), Console())


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show a bar in a terminal, once the work has kept the user waiting."""
    bar, began = None, time.monotonic()

    def advance(what: str, done: int, total: int) -> None:
        nonlocal bar
        if bar is None and done < total and time.monotonic() - began > _PATIENCE:
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            bar.add_task(what)
            bar.start()
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done, total=total)
            if done == total:
                bar.stop()
                bar = None

    try:
        with reporting(advance if Console(stderr=True).is_terminal else None):
            yield
    finally:
        if bar is not None:
            bar.stop()
