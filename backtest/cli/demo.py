"""The command `backtest demo`. Its work is in `tour.py`, whose imports would slow --help."""

from dataclasses import replace
from pathlib import Path

from backtest.cli.output import Output

_DEFAULT_REPORT = Path("backtest-demo.html")


def demo(*, output: Output = Output()) -> None:
    """A tour: choose an order, catch two leaks, and see a rule get each of the three verdicts.

    It writes its report to backtest-demo.html, unless --report names another file.
    """
    from backtest.cli.tour import run_tour

    output = replace(output, report=output.report or _DEFAULT_REPORT)
    output.show(run_tour())
