"""Score a study's vault, once."""

from typing import Any

from backtest.frames import Data
from backtest.models.grids import Grid
from backtest.splits.forward import ExpandingWindow
from backtest.study.study import Study
from backtest.trading.benchmark import benchmark_of
from backtest.trading.market import price_table
from backtest.trading.validate import Job, require_study
from backtest.trading.validation import Validation
from backtest.trading.walk import walk_forward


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
    names = walk_forward(rehearsal.setup, rehearsal.candidates, n_jobs).targets.assets.names
    market = final.setup.market
    benchmark_of(benchmark, market.assets(tuple(names)), market, slice(known, total))
    return final.run(study, opening=study.record_opening(again=again))
