"""What a candidate earned, and the choice among candidates on a training window."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from backtest.data import Floats, Ints, any_in_row
from backtest.errors import DataError
from backtest.portfolio.assets import Assets
from backtest.portfolio.bars import Bars
from backtest.portfolio.ledger import Instructions, book
from backtest.portfolio.orders import first_true
from backtest.stats.sharpe import sharpe_from_sums
from backtest.validation.schedule import Schedule

_FEWEST_BARS_TO_CHOOSE = 20


class TrackRecord(NamedTuple):
    """What one rule's orders would have earned."""

    names: tuple[Hashable, ...]
    net: Floats
    warm: int
    """The first bar earned by a weight that the strategy meant."""
    sure: bool
    """Whether it marked its warm-up with NaN. Zeros may be a warm-up, or a wish to be flat."""
    ruin: int | None

    @classmethod
    def of(cls, orders: Instructions, bars: Bars) -> "TrackRecord":
        ledger, names = book(orders, bars), orders.assets.key
        warm = (orders.first_given or first_true(any_in_row(orders.targets != 0))) + bars.terms.lag
        return cls(names, ledger.net, warm, orders.first_given > 0, ledger.ruin)


def traded_assets(schedule: Schedule, records: list[TrackRecord]) -> Assets:
    names = tuple(
        dict.fromkeys(name for group in dict.fromkeys(r.names for r in records) for name in group)
    )
    assets = schedule.bars.assets(names)
    if len(has_price := assets.open[schedule.tested]) and not has_price.any():
        raise DataError("No traded asset has a price in any test block.", "Drop the empty rows.")
    return assets


def training_scores(schedule: Schedule, assets: Assets, records: list[TrackRecord]) -> Floats:
    """Net Sharpe ratios on each training window, from the bar on which all have warmed up.

    A candidate that is still warming up near the window's end sits the fold out, so that it
    neither shortens the others' window nor affects it from the future.
    """
    train, n = schedule.plan.train, len(records[0].net)
    excess = np.array([record.net for record in records]).T - schedule.bars.cash[:n, None]
    warm, sure = np.array([[record.warm, record.sure] for record in records]).T
    ruin = np.array([n if record.ruin is None else record.ruin for record in records])
    sums = [
        np.vstack([np.zeros(x.shape[1]), x.cumsum(axis=0)])
        for x in (excess, excess**2, assets.open[:n, None])
    ]
    scores = []
    for fold in range(len(schedule.plan)):
        start, stop = max(int(train.start[fold]), assets.first_bar), int(train.stop[fold])
        latest = stop - min(_FEWEST_BARS_TO_CHOOSE, (stop - start) // 2)
        waited_for = warm <= np.where(sure, latest, start + 0.8 * (stop - start))
        start = min(int(warm[waited_for].max(initial=start)), stop)
        ratios = sharpe_from_sums(*(total[stop] - total[start] for total in sums))
        scores.append(np.where((waited_for | (sure == 0)) & (ruin >= stop), ratios, np.nan))
    return np.array(scores)


def best_of(scores: Floats) -> Ints:
    return np.asarray(np.where(np.isnan(scores), -math.inf, scores).argmax(axis=1))
