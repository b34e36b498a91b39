"""What MASE and RMSSE divide by: how much a series changed in each fold's training window."""

import numpy as np
import pandas as pd

from backtest.data import Floats, Ints
from backtest.engine.panel import Panel
from backtest.engine.planning import CheckedPlan


def scales(
    panel: Panel, checked: CheckedPlan, series: Ints, fold: Ints, season: int, power: int
) -> Floats:
    """For each series and fold, the mean of the absolute changes over a season, so raised."""
    keys = panel.series * (int(panel.periods.max()) + season + 1) + panel.periods
    earlier = np.arange(len(keys)) - season
    if (np.diff(keys)[panel.periods[1:] > 0] > 1).any():
        earlier = keys.searchsorted(keys - season)
    is_known = keys.take(earlier, mode="clip") == keys - season
    changes = np.abs(panel.values - panel.values.take(earlier, mode="clip")) ** power * is_known
    # Summed within each series, so that a large one does not round a small one away.
    total = pd.Series(changes).groupby(panel.series).cumsum().to_numpy()
    number = is_known.cumsum()

    pairs, back = np.unique(series * len(checked.plan) + fold, return_inverse=True)
    series, fold = np.divmod(pairs, len(checked.plan))
    start, stop = panel.bounds(checked, series, fold)[:2]
    start = panel.edges[series] if checked.scales_on_all_history else start
    last = np.maximum(stop - 1, 0)
    before = np.minimum(keys.searchsorted(keys.take(start, mode="clip") + season) - 1, last)
    sums, sizes = total[last] - total[before], (number[last] - number[before]) * (stop > start)
    for at in np.flatnonzero(np.isin(fold, list(checked.plan.train.holes))):
        items = np.arange(start[at], stop[at])
        items = items[np.isin(panel.rows[items], checked.plan.train.array(fold[at]))]
        inside = items[is_known[items] & np.isin(earlier[items], items)]
        sums[at], sizes[at] = changes[inside].sum(), len(inside)
    return np.asarray(sums / np.where(sizes > 0, sizes, np.nan))[back]
