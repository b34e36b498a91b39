"""The `backtest` command. Each subcommand parses, calls the library and prints.

Heavy libraries load inside the subcommands, so that `--help` is quick.
"""

import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from cyclopts import App, CycloptsError, Parameter

from backtest.cli import audit, demo, evaluate, folds, lookback, order, study, validate
from backtest.cli.output import BAD_INPUT, INTERRUPTED, LEAK, results_only, say, showing_progress
from backtest.errors import BacktestError, LeakageError

app = App(
    name="backtest",
    help="Time-series backtesting that checks it never saw the future.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
)
study_app = App(name="study", help="Show a study, and seal or open its vault.")
for command in (
    demo.demo,
    order.order,
    evaluate.evaluate,
    lookback.lookback,
    folds.folds,
    audit.audit,
    validate.validate,
):
    app.command(command)
app.command(study_app)
study_app.command(study.show)
study_app.command(study.seal)
study_app.command(study.open_vault, name="open")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Its status is 0 if done, 1 for a leak, 2 for bad input, 3 if in doubt."""
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=True)
        is_ours = command.__module__.startswith("backtest")  # and not --help or --version
        with results_only() if is_ours else nullcontext(), showing_progress():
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
