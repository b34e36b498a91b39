"""How often a search within one study passes a rule by luck, and how often it finds an edge."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import norm

import backtest as bt
from backtest.study.significance import charge
from backtest.validation.auditor import Auditor
from tests.benchmarks.calibration import UNAUDITED
from tests.generated import market

STUDIES, BARS, CV = 400, 2500, bt.ExpandingWindow(500, 250)


def unrelated(prices, lag):
    return np.sign(prices.diff().shift(lag))


def search(seed):
    """Whether any of 20 rules is significant within one study, and whether any is at 5%."""
    with tempfile.TemporaryDirectory() as folder, patch.multiple(Auditor, **UNAUDITED):
        study, prices = bt.Study(Path(folder) / "study.db"), market(BARS, seed)
        runs = [
            bt.validate(unrelated, prices, grid={"lag": [lag]}, cv=CV, cost_bps=0, study=study)
            for lag in range(20)
        ]
    alone = any(max(run.mean_pvalue, run.alpha_pvalue) < 0.05 for run in runs)
    return any(run.verdict != "fail" for run in runs), alone


def hurdles(correlations):
    """The t-statistic that each run needs, given the correlations of the runs' returns."""
    levels, shares = np.zeros((2, len(correlations)))
    for k, row in enumerate(correlations):
        levels[k], shares[k] = charge(row[:k], levels[:k], shares[:k])
    return norm.isf(levels)


def any_passes(correlations):
    draws = np.random.default_rng(0).multivariate_normal(0 * correlations[0], correlations, 100_000)
    return (draws > hurdles(correlations)).any(axis=1).mean()


def main():
    print(f"200 unrelated runs: any passes in {any_passes(np.eye(200)):.1%} (limit 15%)")
    tweaks = 0.98 ** np.abs(np.subtract.outer(np.arange(200), np.arange(200)))
    print(f"200 runs, each a tweak of the last: any passes in {any_passes(tweaks):.1%}")
    power = norm.sf(hurdles(np.eye(50))[-1] - 0.75 * 18**0.5)
    print(f"a Sharpe ratio of 0.75 over 18 years, as run 50: {power:.1%} (target 40%)", flush=True)
    kept, alone = np.mean(Parallel(-1)(delayed(search)(seed) for seed in range(STUDIES)), axis=0)
    print(
        f"20 rules on noise: any is significant in {kept:.1%} (limit 10%); at 5% each, {alone:.1%}"
    )
