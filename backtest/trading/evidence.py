"""What a walk forward earned, and how much of that is luck, hindsight or cheap trading."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Data, Floats
from backtest.stats.comparison import superior_predictive_ability
from backtest.stats.overfitting import overfitting_probability
from backtest.stats.sharpe import (
    deflated_sharpe,
    min_track_record,
    probabilistic_sharpe,
    shape,
    sharpe_from_sums,
    sharpe_ratio,
)
from backtest.trading.accounting import Ledger, account, excess_returns, observed
from backtest.trading.benchmark import Benchmark, benchmark_of
from backtest.trading.candidates import Candidate, grid_table
from backtest.trading.market import Market
from backtest.trading.performance import Performance, performance_of
from backtest.trading.setup import Setup
from backtest.trading.stitching import Walk

_BLOCKS = 16


@dataclass(frozen=True, eq=False)
class Track:
    setup: Setup
    candidates: list[Candidate]
    walk: Walk
    bars: slice
    """The test bars."""
    ledger: Ledger
    benchmark: Benchmark

    @classmethod
    def of(cls, setup: Setup, candidates: list[Candidate], walk: Walk, benchmark: Data) -> "Track":
        bars = slice(int(setup.plan.test.start[0]), int(setup.plan.test.stop[-1]))
        ledger = account(walk.targets, setup.market)
        rival = benchmark_of(benchmark, ledger.assets, setup.market, bars)
        return cls(setup, candidates, walk, bars, ledger, rival)

    @property
    def market(self) -> Market:
        return self.setup.market

    @cached_property
    def performance(self) -> Performance:
        return performance_of(self.ledger, self.market, self.bars)

    @cached_property
    def factors(self) -> Floats:
        return observed(self.benchmark.excess, self.ledger.assets, self.bars)

    @cached_property
    def ratios(self) -> Floats:
        """Each candidate's Sharpe ratio per bar, in sample."""
        return _sharpe_ratios(self._each_excess(self.walk.hindsight))

    @cached_property
    def best(self) -> int:
        return int(np.nan_to_num(self.ratios, nan=-math.inf).argmax())

    def excess(self, ledger: Ledger, bars: slice | None = None) -> Floats:
        return excess_returns(ledger, self.market, bars or self.bars)

    def _each_excess(self, bars: slice) -> Floats:
        return observed(self.walk.returns - self.market.cash[:, None], self.ledger.assets, bars)

    def _yearly(self, ratio: Any) -> Any:
        return ratio * math.sqrt(self.ledger.assets.per_year)

    def table(self) -> pd.DataFrame:
        return grid_table(
            self.candidates,
            in_sample_sharpe=self._yearly(self.ratios),
            test_sharpe=self._yearly(_sharpe_ratios(self._each_excess(self.bars))),
            folds_chosen=np.bincount(self.walk.chosen, minlength=len(self.candidates)),
        )

    def scores(self) -> pd.DataFrame:
        labels = pd.Index([candidate.label for candidate in self.candidates], name="candidate")
        return pd.DataFrame(self._yearly(self.walk.scores), columns=labels).rename_axis("fold")

    def choices(self) -> pd.DataFrame:
        plan, chosen = self.setup.plan, self.walk.chosen
        blocks = [slice(*edges) for edges in pairwise([*plan.test.start, self.bars.stop])]
        tested = np.array([sharpe_ratio(self.excess(self.ledger, block)) for block in blocks])
        picks = grid_table(
            [self.candidates[at] for at in chosen],
            train_sharpe=self._yearly(self.walk.scores[np.arange(len(plan)), chosen]),
            test_sharpe=self._yearly(tested),
        )
        dates = plan.table()[["fold", "train_end", "test_start", "test_end"]]
        return pd.concat([dates, picks.reset_index(allow_duplicates=True)], axis=1)

    def best_returns(self) -> "pd.Series[float]":
        returns, name = self.walk.returns[self.bars, self.best], self.candidates[self.best].label
        return pd.Series(returns, self.market.times[self.bars], name=name)

    def luck(self, trials: Sequence[float]) -> dict[str, Any]:
        """What the search could have found by chance, given every trial's ratio per bar."""
        excess = self._each_excess(self.walk.hindsight)
        blocks = min(_BLOCKS, len(excess) // 4 * 2) if excess.shape[1] > 1 else 0
        return {
            "in_sample_sharpe": self._yearly(float(self.ratios[self.best])),
            "deflated_sharpe": _deflated(excess[:, self.best], trials),
            "pbo": overfitting_probability(excess, blocks) if blocks else math.nan,
            "spa_pvalue": self._spa(),
        }

    def _spa(self) -> float:
        """Hansen's test that no candidate has alpha, on returns less their benchmark exposure."""
        excess, factors = self._each_excess(self.bars), self.factors
        if len(excess) < _BLOCKS:
            return math.nan
        betas = np.linalg.lstsq(factors - factors.mean(axis=0), excess)[0]
        return superior_predictive_ability(excess - factors @ betas, self.setup.seed)

    def robustness(self) -> dict[str, Any]:
        """What the walk-forward returns themselves can bear."""
        market, excess = self.market, self.excess(self.ledger)
        sharpe, traded = sharpe_ratio(excess), self.ledger.turnover[self.bars].sum()
        moments = (0.0, 3.0) if math.isnan(sharpe) else shape(excess)
        later = account(self.walk.targets, market, lag=market.terms.lag + 1)
        dearer = account(self.walk.targets, market, cost=2)
        margin = 10_000 * excess.sum() / traded if traded else math.nan
        return {
            "probabilistic_sharpe": probabilistic_sharpe(sharpe, len(excess), *moments),
            "min_track_record": min_track_record(sharpe, *moments) / self.ledger.assets.per_year,
            "lagged_sharpe": self._yearly(sharpe_ratio(self.excess(later))),
            "double_cost_sharpe": self._yearly(sharpe_ratio(self.excess(dearer))),
            "break_even_bps": float(market.terms.cost_bps + margin),
        }


def _sharpe_ratios(excess: Floats) -> Floats:
    sums = excess.sum(axis=0), np.square(excess).sum(axis=0), np.float64(len(excess))
    return np.asarray(sharpe_from_sums(*sums))


def _deflated(excess: Floats, trials: Sequence[float]) -> float:
    sharpe, ratios = sharpe_ratio(excess), np.asarray(trials)[np.isfinite(trials)]
    if math.isnan(sharpe):
        return math.nan
    variance = float(ratios.var(ddof=1)) if len(ratios) > 1 else 0.0
    return deflated_sharpe(sharpe, len(excess), len(trials), variance, *shape(excess))
