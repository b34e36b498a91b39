"""Each command from its start to its end, against starting Python and reading the same file."""

import sys
from functools import partial

from tests.benchmarks.everything import inputs
from tests.benchmarks.everything.job import Command, Job, Work

COMMANDS = {
    "audit": "rule.py:trend prices.csv",
    "demo": "",
    "evaluate": "prices.csv --model ar:2",
    "folds": "prices.csv",
    "forecast": "prices.csv --steps 5",
    "lookback": "prices.csv --lookbacks 50,100,200",
    "order": "prices.csv",
    "returns": "returns.csv",
    "score": "forecasts.csv",
    "signal": "rule.py:trend assets.csv",
    "study": "show",
    "track": "returns.csv live.csv",
    "validate": "rule.py:trend prices.csv --no-study",
    "weights": "rule.py:trend prices.csv",
}


def backtest(*arguments, folder):
    return Command(sys.executable, "-m", "backtest", *arguments, folder=folder)


def command(name, n_rows, folder):
    close = inputs.closes(n_rows)
    returns = close.pct_change().dropna().rename("return")
    inputs.written(inputs.TREND, folder, "rule.py")
    inputs.saved(close, folder)
    inputs.saved(inputs.closes(n_rows, 20), folder, "assets.csv")
    inputs.saved(returns[:-250], folder, "returns.csv")
    inputs.saved(returns[-250:], folder, "live.csv")
    inputs.forecasts(n_rows // 200).to_csv(folder / "forecasts.csv", index=False)
    if name == "study":
        backtest("validate", "rule.py:trend", "prices.csv", folder=folder)()
    reading = "import pandas; pandas.read_csv('prices.csv', parse_dates=['date'])"
    theirs = Command(sys.executable, "-c", reading, folder=folder)
    return Work(backtest(name, *COMMANDS[name].split(), folder=folder), theirs, tolerance=None)


JOBS = [
    Job(f"backtest {name}", partial(command, name), 2500, "reading a file in pandas")
    for name in COMMANDS
]
