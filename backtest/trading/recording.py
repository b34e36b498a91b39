"""A validation, as the plain values that a study stores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import fingerprint
from backtest.study.ledger import Run, Trial
from backtest.trading.evidence import Track
from backtest.trading.identity import code_hash


def as_run(
    track: Track, name: str, code: str, settings: Mapping[str, Any], opening: int | None
) -> Run:
    market, assets, plan = track.market, track.ledger.assets, track.setup.plan
    folds = np.array([plan.train.start, plan.train.stop, plan.test.start, plan.test.stop])
    moves = np.where(assets.priced, assets.returns, np.nan)
    each = zip(track.candidates, track.ratios.tolist(), track.walk.returns.T, strict=True)
    return Run(
        strategy=name,
        code_hash=code,
        terms=market.terms.settings(),
        cv=settings["cv"],
        design=fingerprint(
            folds, track.benchmark.excess if track.benchmark.given else None, market.cash
        ),
        fingerprint=settings["data"],
        market=pd.DataFrame(moves, market.times, assets.names),
        returns=track.ledger.net,
        sharpe=track.performance.sharpe,
        periods_per_year=assets.per_year,
        trials=[Trial(one.params, code_hash(one.params), ratio, net) for one, ratio, net in each],
        opening=opening,
    )
