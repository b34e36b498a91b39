"""Results go to standard output; messages and progress go to standard error."""

import json
import os
import shlex
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from cyclopts import App, Argument, Parameter
from rich.console import Console

from backtest.errors import DataError, LeakageError, SettingsError
from backtest.notes import Message, Note, Option, printable
from backtest.parallel import reporting

if TYPE_CHECKING:
    import pandas as pd

    from backtest.report.result import Result

LEAK, BAD_INPUT, INCONCLUSIVE, INTERRUPTED = 1, 2, 3, 130
_results: ContextVar[TextIO] = ContextVar("results")
_command: ContextVar[App | None] = ContextVar("command", default=None)
_FLAG_NAMES = {"n_jobs": "jobs"}
"""The keywords whose flag has another name."""
_TOLD = ("notes", "reasons", "doubts", "text", "findings", "remedy", "audits")
"""The fields of results that hold sentences."""
_PATIENCE = 0.5


class _PipedConsole(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit with 1, which here means a leak."""
        raise BrokenPipeError


def discard(stream: TextIO) -> None:
    """Give up on a stream, or Python would try it again as it exits, and change the status."""
    with suppress(OSError, AttributeError, ValueError):  # it may be closed already
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(message: str) -> None:
    """It imports nothing, so that it still works when the memory has run out."""
    try:
        if sys.stderr:
            print(printable(message), file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)


@contextmanager
def spelling_for(command: App) -> Iterator[None]:
    """Inside the block, `spell` writes options as the flags of this command."""
    token = _command.set(command)
    try:
        yield
    finally:
        _command.reset(token)


def spell(option: Option) -> str:
    """An option as a flag, if the running command has that flag, and otherwise as in Python."""
    flag = "--" + _FLAG_NAMES.get(option.name, option.name).replace("_", "-")
    argument, value = _argument(flag), option.value
    if argument is None or value is False:  # no flag turns a setting off
        return str(option)
    if value is None or value is True or value is ...:
        return flag
    if not isinstance(value, list | tuple):
        return _with_value(flag, value)
    if not value:
        return str(option)
    _, may_repeat = argument.token_count()
    if may_repeat:
        return " ".join(_with_value(flag, item) for item in value)
    return _with_value(flag, ",".join(map(str, value)))


def _argument(flag: str) -> Argument | None:
    """The running command's argument that has this flag."""
    command = _command.get()
    if command is None or command.default_command is None:
        return None
    arguments = command.assemble_argument_collection(default_parameter=Parameter(negative=()))
    return next((argument for argument in arguments if flag in argument.names), None)


def _with_value(flag: str, value: object) -> str:
    text = str(value)
    joint = "=" if text.startswith("-") else " "  # or the value could pass for another flag
    return f"{flag}{joint}{shlex.quote(text)}"


def _with_flags(value: Any) -> Any:
    """The same result, with flags wherever its sentences name an option."""
    if isinstance(value, Message):
        text = value.spelled(spell)
        return Note(value.kind, text) if isinstance(value, Note) else Message(text)
    if type(value) is tuple:
        return tuple(map(_with_flags, value))
    if type(value) is dict:
        return {key: _with_flags(item) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        told = (name for name in _TOLD if name in {field.name for field in fields(value)})
        return replace(value, **{name: _with_flags(getattr(value, name)) for name in told})
    return value


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class Output:
    json: bool = False
    """Print the whole result as JSON."""
    report: Annotated[Path | None, Parameter(name="--report")] = None
    """Also write a report with charts, to FILE.html."""

    def __post_init__(self) -> None:
        """Refuse a bad path before the work."""
        path = self.report
        if path and not (
            path.suffix.lower() in (".html", ".htm")
            and path.parent.is_dir()
            and os.access(path.parent, os.W_OK)
            and not path.is_dir()
        ):
            raise SettingsError(
                Message(
                    Option("report", str(path)),
                    " must be an .html file, in a folder that exists and that you can write to.",
                ),
                "Give another path.",
            )

    def require_apart(self, inputs: Iterable[str]) -> None:
        """Refuse a report that would replace a file that the command reads or keeps."""
        if self.report and any(_is_same(self.report, name) for name in inputs):
            raise SettingsError(
                Message(
                    Option("report", str(self.report)), " would replace a file of this command."
                ),
                "Give the report another path.",
            )

    def show(self, result: "Result", notes: Sequence[Note] = ()) -> None:
        """Print a result, with the command's own notes before the library's."""
        from backtest.report.terminal import draw

        result = _with_flags(replace(result, notes=(*notes, *result.notes)))
        stream = _results.get()
        try:
            if self.json:
                print(json.dumps(result.to_dict(), allow_nan=False), file=stream, flush=True)
            else:
                draw(result.report(), _PipedConsole(file=stream))
        except BrokenPipeError:  # as under `| head`; the report and the status still stand
            discard(stream)
        except OSError as error:
            discard(stream)
            raise DataError(
                f"Cannot print the result: {error.strerror}.", "Send it to a place that has room."
            ) from error
        if self.report:
            say(f"Wrote the report {result.to_html(self.report)}.")

    def show_leak(self, error: LeakageError) -> int:
        """Show the audit that found a leak, as the command's result."""
        if error.audit is None:
            raise error
        self.show(error.audit)
        return LEAK


def _is_same(path: Path, name: str) -> bool:
    other = os.path.expanduser(name)
    if os.path.exists(path) and os.path.exists(other):
        return os.path.samefile(path, other)
    return os.path.realpath(path) == os.path.realpath(other)


CsvPath = Annotated[
    Path | None,
    Parameter(group="Output", help="Also write the table to this file, which must be new."),
]


def write_csv(table: "pd.DataFrame", path: Path | None) -> None:
    if path is None:
        return
    try:
        table.to_csv(path, index=False, mode="x")
    except OSError as error:
        raise DataError(
            f"Cannot write {path}: {error.strerror or error}.",
            "Name a new file, in a folder that exists.",
        ) from error
    say(f"Wrote {path}.")


@contextmanager
def results_only() -> Iterator[None]:
    """Send whatever the user's code prints to standard error: here, in C or in a worker."""
    if sys.stdout is None:
        raise DataError("Standard output is closed.", "Send it to a file or a terminal.")
    results: TextIO = sys.stdout
    if results is sys.__stdout__:  # for good: workers and exit hooks write to the descriptor
        results = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
        os.dup2(2, 1)
    _results.set(results)
    with redirect_stdout(sys.stderr):
        yield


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
