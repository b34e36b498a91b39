"""The doubt `delistings`: prices that end early seldom show the loss that ended them.

An asset *leaves* if its prices stop before the data does, or stand still from some bar to the end.
"""

import math

import numpy as np

from backtest.data import Flags, Ints, pluralise
from backtest.notes import Message, Option
from backtest.portfolio.market.assets import Assets
from backtest.stats.regression import Alpha
from backtest.validation.doubts.case import Case
from backtest.validation.doubts.stress import Stress

# What Shumway and Warther (1999) found for Nasdaq stocks that were delisted for poor performance.
REALISTIC_LOSS = 0.55

# A last move of this size or worse is taken to be the loss at delisting itself. Shumway (1997)
# found an average of 30% on the NYSE and AMEX.
SHOWN_LOSS = 0.25

# A price that has not moved for the last month, and for at least so many bars, was carried forward.
MIN_BARS_STILL = 3


def stress(case: Case) -> Stress:
    """Let each asset lose as it leaves, in the strategy and in buy and hold alike."""
    if case.bars.terms.delisting_return is not None:
        return Stress(case.alpha, "you gave a delisting return")
    is_leaving = _unshown_delistings(case)[case.rows]
    n_held = int(np.count_nonzero(case.held[is_leaving]))
    if not n_held:
        return Stress(case.alpha, "no holding ends without showing a loss")

    def alpha_at(loss: float) -> Alpha:
        return case.alpha_if(moves=case.moves - loss * is_leaving)

    left = alpha_at(REALISTIC_LOSS)
    if left.alpha >= case.alpha.alpha:
        return Stress(case.alpha, "losses at delisting would raise its alpha")
    reading = f"delisted holdings lose {REALISTIC_LOSS:.0%}"
    fatal_loss = math.nan
    if case.alpha.alpha > 0 > alpha_at(1).alpha:
        from scipy.optimize import brentq

        fatal_loss = brentq(lambda loss: alpha_at(loss).alpha, 0, 1, xtol=1e-3)
        reading = f"gone if delisted holdings lose {fatal_loss:.0%}"
    concern = Message(
        f"The prices of {pluralise(n_held, 'holding')} end without showing a loss. If each loses "
        f"{REALISTIC_LOSS:.0%}, as failed stocks have on average, {case.describe_fall(left)}. Say "
        f"what they earned, with ",
        Option("delisting_return"),
        ".",
    )
    return Stress(left, reading, fatal_loss, concern)


def leavers(assets: Assets) -> tuple[Ints, Ints]:
    """Return the assets that leave, and for each the bar after its last move."""
    n_bars = len(assets.closes)
    has_moved = assets.priced & (assets.closes != np.roll(assets.closes, 1, axis=0))
    after_last_move = n_bars - has_moved[::-1].argmax(axis=0)
    last_month = max(round(assets.per_year / 12), MIN_BARS_STILL)
    has_left = (assets.last < n_bars - 1) | (after_last_move <= n_bars - last_month)
    leaving = np.flatnonzero(has_left & has_moved.any(axis=0))
    return leaving, after_last_move[leaving]


def _unshown_delistings(case: Case) -> Flags:
    """Flag, among all the bars, the one after each last price that shows no loss.

    A long gap in an asset's prices counts too, if the holding is sold at its start.
    """
    leaving, bars = leavers(case.assets)
    absent, first_bars_absent, _ = case.assets.absences.T
    leaving = np.concatenate([leaving, absent])
    bars = np.concatenate([bars, first_bars_absent])
    is_unshown = case.price_moves[bars - 1, leaving] > -SHOWN_LOSS
    flags = np.zeros(case.price_moves.shape, dtype=bool)
    flags[bars[is_unshown], leaving[is_unshown]] = True
    return flags
