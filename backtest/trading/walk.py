"""Walk forward: choose on each training window, and trade the choice on the test block."""

from backtest.leakage.outside import Outside
from backtest.trading.candidates import Candidate
from backtest.trading.setup import Setup
from backtest.trading.stitching import Walk
from backtest.trading.walk_fitted import walk_fitted
from backtest.trading.walk_rules import walk_rules


def held_by(candidates: list[Candidate], setup: Setup) -> Outside:
    """What the candidates hold besides their data. Look before any of them runs."""
    params = {
        f"the grid's {name}": tuple(c.params.get(name) for c in candidates)
        for name in candidates[0].params
    }
    return Outside.of((candidates[0].rule, candidates[0].model, params), setup.timeline)


def walk_forward(setup: Setup, candidates: list[Candidate], outside: Outside, n_jobs: int) -> Walk:
    walk = (walk_fitted if candidates[0].rule is None else walk_rules)(
        setup, candidates, outside, n_jobs
    )
    if (setup.plan.test.start[1:] != setup.plan.test.stop[:-1]).any():
        walk.notes.append(
            "The test blocks overlap or leave gaps, so each choice was traded until the next."
        )
    return walk
