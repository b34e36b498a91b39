"""A run that ends soon after its cut shows what a whole run does."""

import time
from functools import partial

import pytest

import backtest as bt
from backtest.audit.scripts.experiment import Experiment
from backtest.audit.scripts.runner.processes import ProcessPool
from backtest.audit.scripts.runner.run import Script
from backtest.audit.scripts.runner.timing import Cut
from backtest.audit.scripts.runs import record
from backtest.audit.scripts.server import call_in_server
from tests.audit.scripts.idioms import BARS, LOOPS, WIDE, written

ENDING_EARLY = {
    "branches": LOOPS["cash and shares"],
    "a line that may not run": LOOPS["compounding under a condition"],
    "a while loop, newest first": BARS
    + """\
side, i, total = np.sign(ret)«¦.shift()».values, len(df) - 1, 0.0
while i > 1:
    total += side[i] * ret.iloc[i]
    i -= 1
print(total)
""",
    "assets in an order that the data decides": WIDE
    + """\
total = 0.0
for name in sorted(px, key=lambda name: px[name].iloc[-1] % 1):
    gains = ret[name].values
    for i in range(2, len(gains)):
        if px[name].iloc[i«¦ - 1»] > px[name].iloc[i - 2]:
            total += gains[i]
print(total)
""",
}
SCORED_AFTERWARDS = LOOPS["cell by cell"]
SECONDS = 120


def check_both_ways(paths, scratch_folder, is_protected, send):
    """For each script, send what the rule finds at a cut in whole runs, and in short ones."""
    pool = ProcessPool(scratch_folder, is_protected, time.monotonic() + SECONDS, SECONDS, 1)
    for path in paths:
        script = Script(path, path.parent)
        [first] = pool.run([partial(record, script, SECONDS)])
        experiment = Experiment(script, *first.result[:3], pool, lambda: None)
        runs = experiment.runs
        cut = Cut(int(runs.layout.ticks[150]))
        found = []
        for is_whole in (True, False):
            runs.add_cut(cut, experiment._run_at(cut, for_blame=is_whole))
            checks = [runs.checks(sample)[cut] for sample in runs.samples]
            found.append([(one.early.tolist(), one.tied.tolist(), one.n_before) for one in checks])
        has_ended_early = all(run.last_laps for run in runs.by_cut[cut].values())
        send((*found, bool(runs.broken_at(cut)), has_ended_early))


@pytest.mark.parametrize("is_leaky", [True, False])
def test_a_short_run_finds_what_a_whole_one_does(folder, is_leaky):
    paths = []
    for name, text in (ENDING_EARLY | {"afterwards": SCORED_AFTERWARDS}).items():
        paths.append(folder / f"{name}.py")
        lines = written(text, is_leaky).splitlines()
        paths[-1].write_text("\n".join(line for line in lines if "sklearn" not in line))

    whole, short, is_broken, has_ended_early = zip(
        *call_in_server(partial(check_both_ways, paths)), strict=True
    )

    assert short == whole
    assert has_ended_early == (True,) * len(ENDING_EARLY) + (False,)
    assert sum(is_broken) >= 3 if is_leaky else not any(is_broken)


def test_a_price_that_equals_an_earlier_mean_or_gain_is_still_a_price(folder, audits):
    close = (bt.load_sample("sp500")["close"].tail(400) / 400).round(2)
    close.to_csv(folder / "cents.csv")
    read = 'import numpy as np, pandas as pd\nclose = pd.read_csv("cents.csv").close.to_numpy()\n'
    by_row = """\
gains, side = [], 0
for i in range(2, len(close)):
    gains.append(side * (close[i] / close[i - 1] - 1))
    side = 1 if close[i] > close[i - 2 : i].mean() else -1
print(np.mean(gains))
"""
    by_item = """\
gains, side, last = [], 0, close[0]
for price in close[1:]:
    gains.append(side * (price / last - 1))
    side = 1 if price > np.mean([last, price]) else -1
    last = price
print(np.mean(gains))
"""
    comprehension = """\
rows = range(3, len(close))
sides = [1 if close[i - 1] > close[i - 3 : i - 1].mean() else -1 for i in rows]
print(np.mean([side * (close[i] / close[i - 1] - 1) for side, i in zip(sides, rows)]))
"""
    scripts = {"by_row": by_row, "by_item": by_item, "comprehension": comprehension}
    found = audits({name: read + text for name, text in scripts.items()})
    assert [one.verdict for one in found.values()] == ["no leak found"] * 3, found
