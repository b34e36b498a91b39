"""The doubt `inputs`: the future may have come in with the data, where no audit of code can see it.

A supplied column may have been made from later prices, as a centred average or a backward fill is.
Or the weights may be a copy of one, so that the code that really decides was never audited.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Flags, Floats, abbreviate, pluralise
from backtest.validation.doubts.case import Case
from backtest.validation.doubts.foresight import MAX_SERIES, foresight_of, pairs_of
from backtest.validation.doubts.smoothers import as_smoother
from backtest.validation.doubts.stress import Stress
from backtest.validation.doubts.variables import Variable, with_values

# For an honest signal, the share of its news that later moves explain is its squared Sharpe ratio
# for one bet. So a share that would give a yearly ratio above this one is not taken as honest.
MAX_SHARPE_OF_A_SIGNAL = 4

# That bound is kept between these shares, which are correlations of 0.22 and 0.5. Many small bets
# can have a high ratio honestly, and few large ones cannot reach it even by cheating.
LEAST_SUSPECT_SHARE = 0.05
MOST_HONEST_SHARE = 0.25

# The share must pass the bound by so many standard errors, since many columns may be tried.
STANDARD_ERRORS = 3

# A smoother shows in each of a variable's series, so a few are enough.
SERIES_TRIED_AS_SMOOTHERS = 2

# Weights are a copy if this share of their changes are the column's. A halt or a missing value may
# spoil the others.
MIN_SHARE_COPIED = 0.95

# Ready-made positions may have been shifted by a few bars on their way to the weights.
COPY_DELAYS = range(6)

# A column with no more values than long, flat and short is copied if it alone sets each side held.
MAX_SIDES = 3

# Flags whose spacing varies by less than this share of its mean follow a calendar, as meetings and
# reports do. Flags that are made from prices come at uneven times, with a share near 1.
MAX_UNEVENNESS_OF_A_SCHEDULE = 0.3

# A copy may differ by this share of the largest weight, as when it is held in 32 bits.
_ROUNDING = 1e-5


class Suspect(NamedTuple):
    """A variable that later prices explain too well."""

    variable: Variable
    share: float
    reach: int
    """How many bars ahead it seems to see."""


def stress(case: Case) -> Stress:
    """Delay each column that seems to see ahead by as far as it sees, and trade again."""
    supplied = [variable for variable in case.variables if variable.role != "close"]
    if not supplied:
        return Stress(case.alpha, "it gets only its prices")
    for variable in supplied:
        if _is_copied(variable, case):
            return _ready_made(variable)
    if case.walk.is_fixed:
        return Stress(case.alpha, "its weights come from its fits alone")

    suspects = [suspect for one in supplied if (suspect := _as_suspect(one, case))]
    if not suspects:
        return Stress(case.alpha, "none is made from later prices")
    delayed = {}
    for variable, _, reach in suspects:
        n_rows = math.ceil(reach * variable.rows_per_bar(case.bars.times))
        delayed[variable] = variable.delayed(n_rows)
    orders = case.orders_on(with_values(case.walk.schedule.data, delayed))
    held = case.holdings_of(orders)[case.rows]
    if np.array_equal(held, case.held):
        return Stress(case.alpha, "it uses none that sees ahead")

    left = case.alpha_if(held=held)
    worst = max(suspects, key=lambda suspect: suspect.share)
    names = abbreviate([suspect.variable.name for suspect in suspects], 3)
    concern = (
        f"Prices up to {pluralise(worst.reach, 'bar')} later explain {min(worst.share, 1):.0%} of "
        f"what is new in {worst.variable.name}. Centred averages, backward fills and rows that are "
        f"stamped too early do that. With a delay on {names}, "
        f"{case.describe_fall(left)}. Compute it inside the strategy, where it is audited, or "
        f"stamp it at its release with as_known."
    )
    return Stress(left, f"later prices explain {worst.variable.name}", concern=concern)


def _ready_made(variable: Variable) -> Stress:
    concern = (
        f"The weights are a copy of {variable.name}, so the code that made them was not audited. "
        f"Compute them inside the strategy, from the raw data."
    )
    return Stress(None, f"the weights copy {variable.name}", concern=concern)


def _as_suspect(variable: Variable, case: Case) -> Suspect | None:
    """Return a variable as a suspect, or None if it could be honest."""
    pairs = pairs_of(variable, case)
    for pair in pairs[:SERIES_TRIED_AS_SMOOTHERS]:
        smoother = as_smoother(pair)
        if smoother:
            return Suspect(variable, smoother.later_share, smoother.reach)

    measured = [foresight_of(pair) for pair in pairs]
    found = [foresight for foresight in measured if foresight is not None]
    if not found:
        return None
    shares, variances, reaches, bars_per_value = np.array(found).T
    error = math.sqrt(variances.sum()) / len(found)
    bets_per_year = case.assets.per_year / bars_per_value.mean() * len(found)
    honest_share = MAX_SHARPE_OF_A_SIGNAL**2 / bets_per_year
    honest_share = min(max(honest_share, LEAST_SUSPECT_SHARE), MOST_HONEST_SHARE)
    if shares.mean() - STANDARD_ERRORS * error <= honest_share:
        return None
    return Suspect(variable, float(shares.mean()), math.ceil(np.median(reaches)))


def _is_copied(variable: Variable, case: Case) -> bool:
    """Return whether the orders are a variable's values, on any scale, and it is no schedule."""
    targets = case.walk.orders.targets
    assets = case.assets.names.get_indexer(variable.series)
    series = np.flatnonzero(assets >= 0)
    is_named = len(series) > 0
    if is_named:
        targets = targets[:, assets[series]]
    else:  # a lone column, which may be the weight of any one asset
        series = np.arange(1)
    closes = case.rows[case.rows > max(COPY_DELAYS) + 1] - 1
    if case.bars.rebalances is not None:
        closes = closes[case.bars.rebalances[closes]]

    values = np.nan_to_num(variable.on_bars(case.bars.times, series), posinf=0, neginf=0)
    ordered = targets[closes]
    changing = np.flatnonzero((ordered != ordered[:1]).any(axis=0))[:MAX_SERIES]
    if not len(changing):
        return False
    ordered = ordered[:, changing]
    tried = values[:, changing] if is_named else values
    for delay in COPY_DELAYS:
        given = tried[closes - delay]
        suspects = np.flatnonzero(_may_be_copies(ordered, given))
        given = np.broadcast_to(given, ordered.shape)
        n_copies = sum(_is_a_copy(ordered[:, asset], given[:, asset]) for asset in suspects)
        if n_copies > (len(changing) / 2 if is_named else 0):
            return not _is_a_schedule(values[closes])
    return False


def _may_be_copies(targets: Floats, values: Floats) -> Flags:
    """Flag the columns for which `_is_a_copy` may be true, all at once. One of values serves all.

    The targets must change at half of the values' changes, or else the values must be few.
    """
    values_change = values[1:] != values[:-1]
    both_change = values_change & (targets[1:] != targets[:-1])
    are_in_step = 2 * both_change.sum(axis=0) >= values_change.sum(axis=0)
    n_distinct = 1 + np.count_nonzero(np.diff(np.sort(values, axis=0), axis=0), axis=0)
    return np.asarray(are_in_step | (n_distinct <= MAX_SIDES))


def _is_a_copy(targets: Floats, values: Floats) -> bool:
    """Return whether some targets are the values on any scale, or take their side from them."""
    if _is_linear_in(targets, values):
        return True
    codes, distinct = pd.factorize(values)
    if len(distinct) > MAX_SIDES:
        return False
    sides = np.sign(targets)
    usual_sides = np.round(np.bincount(codes, sides) / np.bincount(codes))
    return _is_linear_in(sides, usual_sides[codes])


def _is_linear_in(targets: Floats, values: Floats) -> bool:
    """Return whether an asset's targets change in step with the values, by one fixed factor."""
    target_steps = np.diff(targets)
    value_steps = np.diff(values)
    if not value_steps.any():
        return False
    value_steps = value_steps / np.abs(value_steps).max()
    slope = np.median(target_steps[value_steps != 0] / value_steps[value_steps != 0])
    tolerance = _ROUNDING * np.abs(targets).max()
    is_on_line = np.abs(target_steps - slope * value_steps) <= tolerance
    either_changes = (target_steps != 0) | (value_steps != 0)
    return bool(slope and is_on_line[either_changes].mean() >= MIN_SHARE_COPIED)


def _is_a_schedule(values: Floats) -> bool:
    """Return whether these are flags that each series raises at regular intervals."""
    if not np.isin(values, (0, 1)).all():
        return False
    starts = [np.flatnonzero(np.diff(column) > 0) for column in values.T]
    intervals = np.concatenate([np.diff(rows) for rows in starts])
    if len(intervals) < 2:
        return False
    return bool(intervals.std() < MAX_UNEVENNESS_OF_A_SCHEDULE * intervals.mean())
