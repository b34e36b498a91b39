"""The `backtest` command. Each subcommand parses, calls the library and prints.

A subcommand loads when it is called, and heavy libraries inside it, so that `--help` is quick.
"""

import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import fields, is_dataclass
from pathlib import Path

from cyclopts import App, CycloptsError, Parameter

from backtest.cli.output import (
    BAD_INPUT,
    INTERRUPTED,
    LEAK,
    Output,
    discard,
    results_only,
    say,
    showing_progress,
    spell,
    spelling_for,
)
from backtest.errors import BacktestError, LeakageError, describe_error


def _version() -> str:
    from importlib.metadata import version

    return version("strict-backtest")


app = App(
    version=_version,
    name="backtest",
    help="Time-series backtesting that checks it never saw the future.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
)
_COMMANDS = {
    "demo": "Take a tour on the S&P 500.",
    "order": "Choose an AR order.",
    "evaluate": "Score a forecaster out of sample.",
    "forecast": "Choose among forecasters, and forecast past the end of the data.",
    "lookback": "Choose the length of the training window.",
    "folds": "Draw where the folds fall.",
    "audit": "Run a script, a notebook or a function, and name the line that looks ahead.\n\n"
    "Without DATA, FILE is run as it is, many times, on altered copies of its data. What it "
    "writes goes to a scratch folder, but this is no sandbox: audit only code that you trust. "
    "The options under Data, and --scheduler, are for use with DATA. "
    "The status is 1 for a leak, and 3 if the audit is inconclusive.",
    "validate": "Audit a strategy, walk it forward, and judge it.",
    "weights": "Give the weights that a strategy would trade next.",
    "study": "Show a study, and seal or open its vault.",
}
for name, summary in _COMMANDS.items():
    app.command(f"backtest.cli.{name}:{name}", name=name, help=summary)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Its status is 0 if done, 1 for a leak, 2 for any failure, 3 if in doubt."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack signs such as "²"
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _, apps, _ = app.parse_commands(arguments)
        with spelling_for(apps[-1]):
            return _run(arguments)
    except CycloptsError:  # already printed
        return BAD_INPUT
    except KeyboardInterrupt:
        say("Interrupted.")
        return INTERRUPTED
    except MemoryError:
        say("error: The memory ran out. Use less data, fewer candidates or fewer jobs.")
    except OSError as error:
        discard(sys.stdout)
        say(
            f"error: The system refused ({describe_error(error)}). Check the disk's room and "
            f"permissions."
        )
    except BaseException as error:  # left to Python, the status would be that of a leak
        is_unread = isinstance(error.__context__, BrokenPipeError)
        if isinstance(error, SystemExit) and (is_unread or not error.code):  # as after --help
            return 0
        say(
            f"error: The command broke off ({describe_error(error)}). In Python, the call gives a "
            f"traceback."
        )
    return BAD_INPUT


def _run(arguments: Sequence[str] | None) -> int:
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=True)
        if isinstance(output := bound.arguments.get("output"), Output):
            output.require_apart(_texts([v for v in bound.arguments.values() if v is not output]))
        # --help and --version are methods of the app, and print to standard output themselves.
        is_built_in = isinstance(getattr(command, "__self__", None), App)
        with nullcontext() if is_built_in else results_only(), showing_progress():
            return int(command(*bound.args, **bound.kwargs) or 0)
    except BacktestError as error:
        say(f"error: {error.message.spelled(spell)}")
        return LEAK if isinstance(error, LeakageError) else BAD_INPUT


def _texts(value: object) -> Iterator[str]:
    """Whatever among the arguments may name a file, also as NAME=FILE or FILE:FUNCTION."""
    if isinstance(value, str | Path):
        yield from (str(value), str(value).partition("=")[2], str(value).rpartition(":")[0])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)
    elif is_dataclass(value):
        yield from _texts([getattr(value, field.name) for field in fields(value)])
