"""Prices that leap on one bar and fall back on the next, as a vendor's error does."""

import numpy as np

from backtest.data import Times, abbreviate, show_time
from backtest.notes import Note
from backtest.portfolio.market.assets import Assets

# A *spike* is a move by at least this factor, of which the next bar takes back over half.
_LEAST_FACTOR = 1.5
# It is also this many times the asset's typical move, so that a wild asset has none by habit.
_TYPICAL_MOVES = 15


def spike_notes(assets: Assets, times: Times) -> list[Note]:
    """Return a warning that names the first few spikes, if there are any."""
    returns = assets.returns
    is_large = (returns >= _LEAST_FACTOR - 1) | (returns <= 1 / _LEAST_FACTOR - 1)
    spikes = []
    for asset in np.flatnonzero(is_large.any(axis=0)).tolist():
        with np.errstate(divide="ignore", invalid="ignore"):  # after a total loss
            moves = np.log1p(returns[:, asset])
            is_taken_back = moves[1:] / moves[:-1] < -0.5
        is_unusual = np.abs(moves) > _TYPICAL_MOVES * np.median(np.abs(moves[moves != 0]))
        is_a_leap = is_large[:, asset] & is_unusual
        for bar in np.flatnonzero(is_a_leap[:-1] & is_taken_back).tolist():
            size = f"{returns[bar, asset]:+.0%}"
            spikes.append(f"{assets.names[asset]} on {show_time(times[bar])} ({size})")
    if not spikes:
        return []
    text = (
        f"These prices leap and go back on the next bar: {abbreviate(spikes, 3)}. If they are "
        f"errors, set them to NaN, since they distort every figure."
    )
    return [Note("warning", text)]
