"""The `backtest` command. Each subcommand parses, calls the library and prints.

A subcommand loads when it is called, and heavy libraries inside it, so that `--help` is quick.
"""

import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from cyclopts import App, CycloptsError, Parameter

from backtest.cli.output import (
    BAD_INPUT,
    INTERRUPTED,
    LEAK,
    results_only,
    say,
    showing_progress,
    spell,
    spelling_for,
)
from backtest.errors import BacktestError, LeakageError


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
    "Without DATA, FILE is run as it is, up to 30 times, on altered copies of its data. What it "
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
    """Run a command. Its status is 0 if done, 1 for a leak, 2 for bad input, 3 if in doubt."""
    try:
        _, apps, _ = app.parse_commands(arguments)
        with spelling_for(apps[-1]):
            return _run(arguments)
    except CycloptsError:  # already printed
        return BAD_INPUT
    except KeyboardInterrupt:
        say("Interrupted.")
        return INTERRUPTED
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def _run(arguments: Sequence[str] | None) -> int:
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=True)
        # --help and --version are methods of the app, and print to standard output themselves.
        is_built_in = isinstance(getattr(command, "__self__", None), App)
        with nullcontext() if is_built_in else results_only(), showing_progress():
            return int(command(*bound.args, **bound.kwargs) or 0)
    except BacktestError as error:
        say(f"error: {error.message.spelled(spell)}")
        return LEAK if isinstance(error, LeakageError) else BAD_INPUT
