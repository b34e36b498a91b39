"""The figures beside a verdict: how much of the result is luck, hindsight or cheap trading."""

import math
from collections.abc import Sequence

import numpy as np

from backtest.frames import Floats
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
from backtest.trading.market import Market
from backtest.trading.verdict import Benchmark
from backtest.trading.walk import Walk

_BLOCKS = 16


def candidate_excess(walk: Walk, market: Market, bars: slice) -> Floats:
    return observed(walk.returns - market.cash[:, None], walk.targets.assets, bars)


def sharpe_ratios(excess: Floats) -> Floats:
    return np.asarray(
        sharpe_from_sums(excess.sum(axis=0), np.square(excess).sum(axis=0), np.float64(len(excess)))
    )


def robustness(walk: Walk, ledger: Ledger, market: Market, bars: slice) -> dict[str, float]:
    """What the walk-forward returns themselves can bear."""
    excess, per_year = excess_returns(ledger, market, bars), market.periods_per_year
    sharpe, traded = sharpe_ratio(excess), ledger.turnover[bars].sum()
    moments = (0.0, 3.0) if math.isnan(sharpe) else shape(excess)
    later = account(walk.targets, market, lag=market.terms.lag + 1)
    dearer = account(walk.targets, market, cost=2)
    margin = 10_000 * excess.sum() / traded if traded else math.nan
    return {
        "probabilistic_sharpe": probabilistic_sharpe(sharpe, len(excess), *moments),
        "min_track_record": min_track_record(sharpe, *moments) / per_year,
        "lagged_sharpe": sharpe_ratio(excess_returns(later, market, bars)) * math.sqrt(per_year),
        "double_cost_sharpe": sharpe_ratio(excess_returns(dearer, market, bars))
        * math.sqrt(per_year),
        "break_even_bps": float(market.terms.cost_bps + margin),
    }


def deflated(excess: Floats, trials: Sequence[float]) -> float:
    """Deflate the best candidate's returns, given every trial's Sharpe ratio per bar."""
    sharpe, ratios = sharpe_ratio(excess), np.asarray(trials)[np.isfinite(trials)]
    if math.isnan(sharpe):
        return math.nan
    variance = float(ratios.var(ddof=1)) if len(ratios) > 1 else 0.0
    return deflated_sharpe(sharpe, len(excess), len(trials), variance, *shape(excess))


def overfitting(excess: Floats) -> float:
    blocks = min(_BLOCKS, len(excess) // 4 * 2)
    return overfitting_probability(excess, blocks) if excess.shape[1] > 1 and blocks else math.nan


def spa(walk: Walk, market: Market, bars: slice, benchmark: Benchmark, seed: int) -> float:
    """Hansen's test that no candidate has alpha, on returns less their benchmark exposure."""
    excess = candidate_excess(walk, market, bars)
    if len(excess) < _BLOCKS:
        return math.nan
    factors = observed(benchmark.excess, walk.targets.assets, bars)
    betas = np.linalg.lstsq(factors - factors.mean(axis=0), excess)[0]
    return superior_predictive_ability(excess - factors @ betas, seed)
