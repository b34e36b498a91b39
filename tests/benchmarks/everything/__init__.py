"""Every public model, strategy class, call and command, at a usual size and at ten times that.

``python -m tests.benchmarks everything`` prints a line for each job, and then the worst ratios.
With ``everything:WORD`` it runs only the jobs whose names have that word.
"""

import logging
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path

from tests.benchmarks.everything import calls, commands, models, peers, strategies
from tests.benchmarks.everything.job import GROWTH, MOST_GROWTH, measure

JOBS = [*peers.JOBS, *models.JOBS, *strategies.JOBS, *calls.JOBS, *commands.JOBS]
N_WORST = 12


def main(word=""):
    logging.getLogger("backtest").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    print(f"Each figure is at the usual size, and then at {GROWTH} times that.")
    measured = []
    for job in JOBS:
        if word not in job.name:
            continue
        if job.needs and not find_spec(job.needs):
            print(f"{job.name}: not timed, since {job.needs} is not installed")
            continue
        with tempfile.TemporaryDirectory() as folder:
            measured.append(measure(job, Path(folder)))
        print(measured[-1], flush=True)

    with_peers = [one for one in measured if one.ratios]
    print("\nThe slowest, in times the peer's time:")
    for one in sorted(with_peers, key=lambda one: -max(one.ratios))[:N_WORST]:
        print(f"  {max(one.ratios):.2f}  {one.job.name}, against {one.job.peer}")
    missed = [one.job.name for one in measured if one.misses_target]
    grown = [one.job.name for one in measured if one.grows_too_fast]
    print(f"Targets missed: {'; '.join(missed) or 'none'}.")
    print(f"Over {MOST_GROWTH} times the time or the memory: {'; '.join(grown) or 'none'}.")
