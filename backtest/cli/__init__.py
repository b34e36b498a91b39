"""The `backtest` command. Each subcommand parses, calls the library and prints.

A subcommand loads when it is called, and heavy libraries inside it, so that `--help` is quick.
"""

import atexit
import gc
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
    SUCCESS,
    Output,
    discard_stream,
    print_message,
    results_only,
    spell,
    spelling_for,
)
from backtest.cli.progress import showing_progress
from backtest.errors import BacktestError, LeakageError, describe_error

# Python's own is 700. Importing pandas and scipy makes several hundred thousand, and frees none.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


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

# Each command has the name of its module. Its summary is here, so that `backtest --help` can list
# it without importing it.
_COMMANDS = {
    "demo": "Take a tour on the S&P 500.",
    "order": "Choose an AR order.",
    "evaluate": "Score a forecaster out of sample.",
    "forecast": "Choose among forecasters, and forecast past the end of the data.",
    "score": "Score and compare forecasts that were made elsewhere.",
    "lookback": "Choose the length of the training window.",
    "folds": "Draw where the folds fall.",
    "audit": "Run a script, a notebook or a function, and name the line that looks ahead.\n\n"
    "Without DATA, FILE is run as it is, many times, on altered copies of its data. What it "
    "writes goes to a scratch folder, but this is no sandbox: audit only code that you trust. "
    "The options under Data, and --scheduler, are for use with DATA. "
    "The status is 1 for a leak, and 3 if the audit is inconclusive.",
    "validate": "Audit a strategy, walk it forward, and judge it.",
    "signal": "Audit a signal, and measure how well it ranks later returns.",
    "weights": "Give the weights that a strategy would trade next.",
    "returns": "Test whether some returns, or the best of many, are more than luck.",
    "track": "Test whether live returns are consistent with a backtest.",
    "study": "Show a study, and seal or open its vault.",
}
for name, summary in _COMMANDS.items():
    app.command(f"backtest.cli.{name}:{name}", name=name, help=summary)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Its status is 0 if done, 1 for a leak, 2 for any failure, 3 if in doubt.

    It is 130 after Ctrl-C. A strategy that fails its validation is no failure of the command.
    With None for `arguments`, those of the process are used.

    Every exception is caught here, since Python would exit with 1, which would report a leak.
    """
    if arguments is None:
        _spare_the_collector()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack signs such as "²"
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _, apps, _ = app.parse_commands(arguments)
        subcommand = apps[-1]
        with spelling_for(subcommand):
            return _run(arguments)
    except CycloptsError:  # cyclopts has printed it already
        return BAD_INPUT
    except KeyboardInterrupt:
        print_message("Interrupted.")
        return INTERRUPTED
    except MemoryError:
        print_message("error: The memory ran out. Use less data, fewer candidates or fewer jobs.")
        return BAD_INPUT
    except OSError as error:
        discard_stream(sys.stdout)
        print_message(
            f"error: The system refused ({describe_error(error)}). Check the disk's room and "
            f"permissions."
        )
        return BAD_INPUT
    except BaseException as error:
        if _is_normal_exit(error):
            return SUCCESS
        print_message(
            f"error: The command broke off ({describe_error(error)}). In Python, the call gives a "
            f"traceback."
        )
        return BAD_INPUT


def _spare_the_collector() -> None:
    """Keep Python from searching the libraries' objects for cycles as they load, and at exit."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def _is_normal_exit(error: BaseException) -> bool:
    """Say whether this is an exit without a fault, as after --help, or when `| head` has left."""
    if not isinstance(error, SystemExit):
        return False
    return not error.code or isinstance(error.__context__, BrokenPipeError)


def _run(arguments: Sequence[str] | None) -> int:
    """Parse the arguments, call the command and return its status. Print the library's errors."""
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=True)
        output = bound.arguments.get("output")
        if isinstance(output, Output):
            others = [value for value in bound.arguments.values() if value is not output]
            output.require_report_apart_from(_possible_paths(others))

        # --help and --version are methods of the app, and print to standard output themselves.
        is_built_in = isinstance(getattr(command, "__self__", None), App)
        redirection = nullcontext() if is_built_in else results_only()
        with redirection, showing_progress():
            status = command(*bound.args, **bound.kwargs)
        return SUCCESS if status is None else int(status)
    except BacktestError as error:
        print_message(f"error: {error.message.spelled(spell)}")
        return LEAK if isinstance(error, LeakageError) else BAD_INPUT


def _possible_paths(value: object) -> Iterator[str]:
    """Yield every text that may name a file, in an argument or in the lists and groups in it.

    Many name none, and some are empty. They serve only to keep the report from replacing a file.
    """
    if isinstance(value, str | Path):
        text = str(value)
        yield text
        yield text.partition("=")[2]  # the FILE of NAME=FILE
        yield text.rpartition(":")[0]  # the FILE of FILE:FUNCTION
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _possible_paths(item)
    elif is_dataclass(value):
        for field in fields(value):
            yield from _possible_paths(getattr(value, field.name))
