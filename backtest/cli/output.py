"""What a command gives back: its result, its messages and its exit status.

Results go to standard output, and nothing else does, so that they can be piped. Messages, and
whatever the user's code prints, go to standard error.

The library's sentences name a setting with an `Option`. Here each option is **spelled** as the flag
that the user would type, such as --max-order for ``max_order``.
"""

import json
import os
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from cyclopts import App, Argument, Parameter
from rich.console import Console

from backtest.errors import DataError, LeakageError, SettingsError
from backtest.notes import FlagAdvice, Message, Note, Option, printable

if TYPE_CHECKING:
    import pandas as pd

    from backtest.report.result import Result

# The exit statuses.
SUCCESS = 0
LEAK = 1
BAD_INPUT = 2  # and any other failure
INCONCLUSIVE = 3
INTERRUPTED = 130  # what a shell reports after Ctrl-C

# The real standard output, which `results_only` sets aside for results.
_results_stream: ContextVar[TextIO] = ContextVar("results")
# The running command, whose flags `spell` may use.
_command: ContextVar[App | None] = ContextVar("command", default=None)

# The keywords whose flag has another name.
_FLAG_NAMES = {"n_jobs": "jobs"}

# The fields in which results hold sentences, or hold other records that do.
_FIELDS_WITH_SENTENCES = ("notes", "reasons", "doubts", "text", "findings", "remedy", "audits")


def print_message(message: str) -> None:
    """Print to standard error, if it is open.

    This imports nothing, so that it still works when the memory has run out.
    """
    try:
        if sys.stderr and not sys.stderr.closed:
            print(printable(message), file=sys.stderr, flush=True)
    except OSError:
        discard_stream(sys.stderr)


def discard_stream(stream: TextIO) -> None:
    """Send a stream that has failed to the null device.

    Otherwise Python would flush it as it exits, fail again, and change the exit status.
    """
    with suppress(OSError, AttributeError, ValueError):  # it may be closed already
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def results_only() -> Iterator[None]:
    """Keep standard output for `Output.show`, and send all other printing to standard error.

    That includes what the user's code prints from C, or in a worker process.
    """
    if sys.stdout is None:
        raise DataError("Standard output is closed.", "Send it to a file or a terminal.")
    results: TextIO = sys.stdout
    if results is sys.__stdout__:
        # C code and workers write to descriptor 1 itself. So results get a copy of it, and it
        # becomes standard error. That is never undone, since exit hooks may still print.
        results = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
        os.dup2(2, 1)
    _results_stream.set(results)
    with redirect_stdout(sys.stderr):
        yield


@contextmanager
def spelling_for(command: App) -> Iterator[None]:
    """Inside the block, `spell` writes options as the flags of this command."""
    token = _command.set(command)
    try:
        yield
    finally:
        _command.reset(token)


def spell(option: Option) -> str:
    """Write an option as a flag if the running command has that flag, or else as in Python.

    An option that no flag can express, with False or an empty list as its value, also stays as in
    Python. So does every option outside `spelling_for`.
    """
    name = _FLAG_NAMES.get(option.name, option.name)
    flag = "--" + name.replace("_", "-")
    argument = _find_argument(flag)
    if argument is not None and isinstance(option, FlagAdvice):
        return option.text
    value = option.value
    if argument is None or value is False:  # no flag turns a setting off
        return str(option)
    if value is None or value is True or value is ...:  # there is no value to type after it
        return flag
    if not isinstance(value, list | tuple):
        return _flag_with_value(flag, value)

    if not value:  # no flag gives an empty list
        return str(option)
    _, may_repeat = argument.token_count()
    if may_repeat:
        return " ".join(_flag_with_value(flag, item) for item in value)
    return _flag_with_value(flag, ",".join(map(str, value)))


def _find_argument(flag: str) -> Argument | None:
    """Return the running command's argument that has this flag, or None if there is none."""
    command = _command.get()
    if command is None or command.default_command is None:
        return None
    for argument in command.assemble_argument_collection(default_parameter=Parameter(negative=())):
        if flag in argument.names:
            return argument
    return None


def _flag_with_value(flag: str, value: object) -> str:
    """Write a flag and its value so that they can be pasted into a shell."""
    text = str(value)
    separator = "=" if text.startswith("-") else " "  # or the value could pass for another flag
    return f"{flag}{separator}{shlex.quote(text)}"


def _with_flags(value: Any) -> Any:
    """Return a copy of a result, or of a piece of one, in whose sentences options are flags.

    Only a `Message` is respelled, and in a dataclass only the `_FIELDS_WITH_SENTENCES` are
    searched. Anything else, a list too, is returned as it is.
    """
    if isinstance(value, Note):
        return Note(value.kind, value.spelled(spell))
    if isinstance(value, Message):
        return Message(value.spelled(spell))
    # Only plain tuples and dicts are rebuilt, since a named tuple would lose its type.
    if type(value) is tuple:
        return tuple(_with_flags(item) for item in value)
    if type(value) is dict:
        return {key: _with_flags(item) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value) if field.name in _FIELDS_WITH_SENTENCES]
        respelled = {name: _with_flags(getattr(value, name)) for name in names}
        return replace(value, **respelled)
    return value


class _PipedConsole(Console):
    """A console that leaves a broken pipe to its caller. rich would exit with 1, as for a leak."""

    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class Output:
    """The flags that say where a result goes. Their docstrings are their help text."""

    json: bool = False
    """Print the whole result as JSON."""
    report: Annotated[Path | None, Parameter(name="--report")] = None
    """Also write a report with charts, to FILE.html."""

    def __post_init__(self) -> None:
        """Refuse a bad path for the report now, and not after the work is done."""
        if self.report and not _is_writable_html_path(self.report):
            raise SettingsError(
                Message(
                    Option("report", str(self.report)),
                    " must be an .html file, in a folder that exists and that you can write to.",
                ),
                "Give another path.",
            )

    def require_report_apart_from(self, paths: Iterable[str]) -> None:
        """Refuse a report that would replace one of the files that the command reads or keeps."""
        if self.report and any(_is_same_file(self.report, path) for path in paths):
            raise SettingsError(
                Message(
                    Option("report", str(self.report)), " would replace a file of this command."
                ),
                "Give the report another path.",
            )

    def show(self, result: "Result", notes: Sequence[Note] = ()) -> None:
        """Print a result, and write its report if one was asked for.

        `notes` are the command's own, and come before those of the result. This needs the stream
        that `results_only` sets aside.
        """
        result = replace(result, notes=(*notes, *result.notes))
        result = _with_flags(result)
        self._print(result)
        if self.report:
            written = result.to_html(self.report)
            print_message(f"Wrote the report {written}.")

    def show_leak(self, error: LeakageError) -> int:
        """Show the audit that found a leak as the command's result, and return the exit status.

        If no audit lies behind the error, it is raised again.
        """
        if error.audit is None:
            raise error
        self.show(error.audit)
        return LEAK

    def _print(self, result: "Result") -> None:
        """Print a result to the real standard output, as JSON or as text."""
        from backtest.report.terminal import print_report

        stream = _results_stream.get()
        try:
            if self.json:
                print(json.dumps(result.to_dict(), allow_nan=False), file=stream, flush=True)
            else:
                print_report(result.report(), _PipedConsole(file=stream))
        except BrokenPipeError:
            # The reader has left, as `| head` does. The report and the exit status still matter.
            discard_stream(stream)
        except OSError as error:
            discard_stream(stream)
            raise DataError(
                f"Cannot print the result: {error.strerror}.", "Send it to a place that has room."
            ) from error


def _is_writable_html_path(path: Path) -> bool:
    """Say whether the path is .html or .htm, is no folder, and is in one that can be written to.

    An existing file's own permissions are not checked until the report is saved.
    """
    if path.suffix.lower() not in (".html", ".htm"):
        return False
    has_writable_folder = path.parent.is_dir() and os.access(path.parent, os.W_OK)
    return has_writable_folder and not path.is_dir()


def _is_same_file(path: Path, typed_path: str) -> bool:
    """Say whether two paths lead to one file, which need not exist yet."""
    other = os.path.expanduser(typed_path)
    if os.path.exists(path) and os.path.exists(other):
        return os.path.samefile(path, other)
    return os.path.realpath(path) == os.path.realpath(other)


CsvPath = Annotated[
    Path | None,
    Parameter(group="Output", help="Also write the table to this file, which must be new."),
]


# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _without_formulas(table: "pd.DataFrame") -> "pd.DataFrame":
    """Return a table with an apostrophe before each text, or name, that would be a formula."""

    def as_text(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
        return f"'{cell}" if is_formula else cell

    safe = table.copy(deep=False)
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            safe.isetitem(position, table.iloc[:, position].map(as_text).array)
    return safe.rename(columns=as_text)


def write_csv(table: "pd.DataFrame", path: Path | None) -> None:
    """Write a table, without its index, to a file that must be new. With no path, do nothing."""
    if path is None:
        return
    try:
        _without_formulas(table).to_csv(path, index=False, mode="x")
    except OSError as error:
        raise DataError(
            f"Cannot write {path}: {error.strerror or error}.",
            "Name a new file, in a folder that exists.",
        ) from error
    print_message(f"Wrote {path}.")
