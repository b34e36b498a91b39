"""Equity, its drawdowns, and returns by calendar period."""

from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Column, Floats, is_dated, wall_clock
from backtest.errors import DataError, require_choice


def growth(returns: Column) -> Column:
    return (1 + returns).cumprod()


def share_of_peak(equity: Floats) -> Floats:
    # Floats that are not negative sort as their bits do, and integers accumulate much faster.
    peak = np.maximum(equity, 1.0)
    np.maximum.accumulate(peak.view(np.int64), axis=-1, out=peak.view(np.int64))
    return np.asarray(np.divide(equity, peak, out=peak))


def growth_figures(returns: Floats, years: Any) -> tuple[Any, Any]:
    """The CAGR and the worst drawdown of a series, or of each row."""
    with np.errstate(over="ignore", invalid="ignore"):
        equity = returns + 1
        equity.cumprod(axis=-1, out=equity)
        return equity[..., -1] ** (1 / years) - 1, share_of_peak(equity).min(axis=-1) - 1


def drawdown_table(equity: Column) -> pd.DataFrame:
    """Each fall from a peak, the deepest first. The equity's first row is its start, at 1."""
    times, depths = equity.index, share_of_peak(equity.to_numpy()) - 1
    is_under = depths < 0
    turns = np.flatnonzero(np.diff(is_under, append=False))
    starts, ends = turns[0::2], turns[1::2] + 1
    under = pd.Series(depths)[is_under]
    troughs = under.groupby((~is_under).cumsum()[is_under]).idxmin().to_numpy(int)
    table = pd.DataFrame(
        {
            "start": times.take(starts),
            "trough": times.take(troughs),
            "end": pd.Series(times).reindex(ends).array,
            "depth": depths[troughs],
            "bars": np.minimum(ends, len(times) - 1) - starts,
        }
    )
    return table.sort_values("depth", kind="stable", ignore_index=True)


def periods_of(times: pd.Index, period: str) -> pd.Index:
    """The year or the month of each time."""
    require_choice(("year", "month"), period=period)
    if not is_dated(times):
        raise DataError(f"The bars have no dates, and so no {period}s.", "Index them by date.")
    days = pd.DatetimeIndex(wall_clock(times))
    return pd.Index(days.year if period == "year" else days.to_period("M"), name=period)
