"""The `backtest` command. Each subcommand parses, calls the library and prints.

Heavy libraries load inside the subcommands, so that `--help` is quick.
"""

import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from cyclopts import App, CycloptsError, Parameter

from backtest.cli import audit, demo, evaluate, folds, lookback, order
from backtest.cli.output import BAD_INPUT, INTERRUPTED, LEAK, results_only, say, showing_progress
from backtest.errors import BacktestError, LeakageError

app = App(
    name="backtest",
    help="Time-series backtesting that checks it never saw the future.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
)
COMMANDS = (demo.demo, order.order, evaluate.evaluate, lookback.lookback, folds.folds, audit.audit)
for each_command in COMMANDS:
    app.command(each_command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 when done, 1 for a leak, 2 for bad input, 3 if inconclusive."""
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=True)
        with results_only() if command in COMMANDS else nullcontext(), showing_progress():
            return int(command(*bound.args, **bound.kwargs) or 0)
    except CycloptsError:  # already printed
        return BAD_INPUT
    except BacktestError as error:
        say(f"error: {error}")
        return LEAK if isinstance(error, LeakageError) else BAD_INPUT
    except KeyboardInterrupt:
        say("Interrupted.")
        return INTERRUPTED
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
