"""Score a study's vault, once."""

from typing import Any

from backtest.data import Data
from backtest.errors import VaultError
from backtest.models.grids import Grid
from backtest.splits.forward import ExpandingWindow
from backtest.study.study import Study
from backtest.trading.benchmark import benchmark_of
from backtest.trading.market import price_table
from backtest.trading.validate import Job, require_study
from backtest.trading.validation import Validation


def validate_vault(
    strategy: Any,
    data: Data,
    *,
    study: Study,
    grid: Grid | None = None,
    benchmark: Data = None,
    again: bool = False,
    seed: int = 0,
    n_jobs: int = 1,
    **terms: Any,
) -> Validation:
    """Choose the parameters on the development data, open the vault, and judge the strategy there.

    The strategy first runs, and is audited, on the development data alone, so that a mistake in
    it does not use up the opening. The result is stored in the study.
    """
    development = require_study(study).rehearse(data, again=again)
    known, total = len(price_table(development)), len(price_table(data))
    arguments = (benchmark, seed, n_jobs, terms)
    final = Job.of(strategy, data, grid, ExpandingWindow(known, max(total - known, 1)), *arguments)
    held_out = max(known // 4, 1)
    rehearsal = Job.of(
        strategy, development, grid, ExpandingWindow(known - held_out, held_out), *arguments
    )
    walk, market = rehearsal.walk(), final.setup.market
    if doubts := [reason for audit in walk.audits for reason in audit.reasons]:
        raise VaultError(f"The vault stays shut, because the audit is inconclusive. {doubts[0]}")
    assets = market.assets(tuple(walk.targets.assets.names))
    benchmark_of(benchmark, assets, market, slice(known, total))  # refuses one that falls short
    return final.run(study, opening=study.record_opening(again=again))
