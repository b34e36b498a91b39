"""How often `validate` passes, on markets where the truth is known. It takes some minutes."""

from collections import Counter
from unittest.mock import patch

import numpy as np
from joblib import Parallel, delayed

import backtest as bt
from backtest.data import Dataset
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.settings import TradingSettings
from backtest.validation.auditor import Auditor
from backtest.validation.evidence import Evidence
from backtest.validation.grid import candidates_of
from backtest.validation.schedule import Schedule, default_cv
from backtest.validation.verdict import Verdict
from backtest.validation.walk_forward import walk_forward
from tests.benchmarks.markets import DEBATABLE, EDGES, NULLS

SEEDS = 200
UNAUDITED = {
    "probe": lambda auditor, rule: (auditor.orders(rule), None),
    "audit": lambda auditor, rule: (auditor.orders(rule), None),
}


def judged(market, seed):
    """The verdict and its doubts, without the audit, which takes most of the time."""
    data, strategy, grid, terms = market(seed)
    terms, dataset = dict(terms), Dataset.of(data)
    benchmark = terms.pop("benchmark", None)
    bars = Bars.of(dataset, TradingSettings.of(terms))
    schedule = Schedule.of(dataset, bars, default_cv(bars))
    with patch.multiple(Auditor, **UNAUDITED):
        walk = walk_forward(schedule, candidates_of(strategy, grid, len(bars.times)), 0, 1)
    verdict = Verdict.of(Evidence.of(walk, benchmark, 0))
    return verdict.outcome, [doubt.kind for doubt in verdict.doubts]


def validated(market, seed):
    data, strategy, grid, keywords = market(seed)
    result = bt.validate(strategy, data, grid=grid, **keywords)
    return result.verdict, [doubt.kind for doubt in result.doubts]


def rates(market, seeds):
    """The shares that are significant and that pass, and the commonest doubt."""
    runs = [judged(market, seed) for seed in range(seeds)]
    assert runs[0] == validated(market, 0)
    doubts = Counter(kind for _, kinds in runs for kind in kinds)
    verdicts = np.array([verdict for verdict, _ in runs])
    commonest = max(doubts, key=doubts.get, default="")
    return np.mean(verdicts != "fail"), np.mean(verdicts == "pass"), commonest


def table(title, markets, seeds=SEEDS):
    print(f"\n| {title} | Significant | Pass | Commonest doubt |\n|---|---|---|---|")
    rows = Parallel(-1)(delayed(rates)(market, seeds) for market in markets.values())
    for name, (significant, passed, doubt) in zip(markets, rows, strict=True):
        print(f"| {name.replace('_', ' ')} | {significant:.1%} | {passed:.1%} | {doubt} |")
    significant, passed = np.mean([row[:2] for row in rows], axis=0)
    print(f"| **mean** | {significant:.1%} | {passed:.1%} | |", flush=True)


def main():
    table("Without skill", NULLS)
    table("No forecast, but a better Sharpe ratio", DEBATABLE)
    table("With an edge", EDGES)
