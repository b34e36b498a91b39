"""The doubt `prices`: the gain may rest on a few wild moves, such as splits or bad ticks."""

import math

import numpy as np

from backtest.data import Flags, Floats, abbreviate, pluralise, show_time
from backtest.validation.doubts.case import Case
from backtest.validation.doubts.moments import centred_in_rows, typical_sizes
from backtest.validation.doubts.stress import Stress

# For normal data, the standard deviation is this many times the median distance from the centre.
DEVIATIONS_PER_MEDIAN = 1.4826

# A move of so many such deviations is wild. The lower bound applies if moves beyond it favour the
# strategy: fat tails make them too, but without taking sides.
WILD_DEVIATIONS = 8
LARGE_DEVIATIONS = 3.5

# Large moves favour it if their net gain is this share of their gains and losses together, which is
# 70 won to 30 lost, and is also so many standard errors from zero.
MIN_NET_SHARE = 0.4
STANDARD_ERRORS = 3

# A total loss has no logarithm, so it counts as this one.
_WORST_RETURN = -0.999


def stress(case: Case) -> Stress:
    """Set the wild moves to zero, if that lowers the alpha: a real crash must not be forgiven."""
    n_best = _fatal_best_bars(case)
    reading = ""
    if not math.isnan(n_best):
        reading = f"all of it comes from its {pluralise(int(n_best), 'best bar')}"
    is_wild = _wild_moves(case)
    if not is_wild.any():
        return Stress(case.alpha, reading, n_best)
    at_levels = np.sum(case.gains_at_levels, axis=1, where=is_wild)
    left = case.alpha_if(moves=np.where(is_wild, 0.0, case.moves), extra=-at_levels)
    if left.alpha >= case.alpha.alpha:
        return Stress(case.alpha, reading, n_best)

    concern = (
        f"Without {pluralise(int(is_wild.sum()), 'wild move')} ({_name_largest(case, is_wild)}), "
        f"{case.describe_fall(left)}. They may be splits or bad ticks: check them, and use "
        f"adjusted prices."
    )
    return Stress(left, reading, n_best, concern)


def _wild_moves(case: Case) -> Flags:
    """Flag the wild moves, by test bar and asset. A delisting's return is never one.

    Each is sized against its asset's typical move over all the bars, in logarithms, so that a
    halving is as large as a doubling. The bound is lower if large moves favour the strategy.
    """
    log_moves = np.log1p(np.maximum(case.returns * case.assets.priced, _WORST_RETURN))
    deviations = DEVIATIONS_PER_MEDIAN * typical_sizes(log_moves)
    sizes = np.abs(log_moves[case.rows]) / deviations
    large_moves = np.where(sizes > LARGE_DEVIATIONS, case.moves, 0.0)
    tilts = centred_in_rows(case.held, case.has_return)
    are_favoured = _is_lopsided(case.held * large_moves) or _is_lopsided(tilts * large_moves)
    return np.asarray(sizes > (LARGE_DEVIATIONS if are_favoured else WILD_DEVIATIONS))


def _is_lopsided(gains: Floats) -> bool:
    """Return whether some gains and losses add up to far more than chance would give."""
    by_chance = STANDARD_ERRORS * float(np.linalg.norm(gains))
    return bool(gains.sum() > max(MIN_NET_SHARE * np.abs(gains).sum(), by_chance))


def _name_largest(case: Case, is_wild: Flags) -> str:
    """Return the asset, size and time of the five largest wild moves."""
    bars, assets = np.nonzero(is_wild)
    moves = case.moves[bars, assets]
    times = case.bars.times[case.rows]
    named = [
        f"{case.assets.names[assets[at]]} {moves[at]:+.0%} on {show_time(times[bars[at]])}"
        for at in np.argsort(-np.abs(moves))[:5]
    ]
    return abbreviate(named, 5)


def _fatal_best_bars(case: Case) -> float:
    """Return how many of its best bars make up the whole alpha; NaN if that is not positive."""
    if case.alpha.alpha <= 0:
        return math.nan
    by_bar = np.sort(case.alpha.alpha + case.alpha.residuals)[::-1]
    return float(np.argmax(by_bar.cumsum() >= by_bar.sum()) + 1)
