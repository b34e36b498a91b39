"""Decide: a forecast must not move when only the data from its outcome's time on is altered."""

from typing import NamedTuple

import numpy as np

from backtest.audit.scripts.values import NEVER
from backtest.data import Flags, Ints

# If more of the later outcomes than this depend on earlier data, that is through a hedge ratio or
# a scale, and says nothing of where they begin.
_MOST_BEGUN = 0.6


class Grid(NamedTuple):
    """For each cell of a sample, at one cut."""

    forecast_moved: Flags
    outcome_moved: Flags
    is_valid: Flags
    """Whether it is scored, and could be compared."""
    moments: Ints
    """When the outcome is known, or `NEVER` if the lineage does not tell."""
    responds: Flags
    """Whether the outcome moves when all of the data is altered."""
    repeats: Flags
    """Whether it is the outcome of the row above again, as after a forward fill."""
    has_begun: Flags
    """Whether the outcome begins before the cut, and the forecast is due by its beginning."""
    may_share_a_row: bool = True
    """Whether the first scored row may also be the last that was learned from."""


class Reading(NamedTuple):
    """What one cut shows of one sample."""

    early: Flags
    """The forecasts that moved although their outcomes lie before the cut."""
    tied: Flags
    """Those that moved with the first of their outcomes' data."""
    n_before: int
    leads: bool
    """Whether an outcome was seen to move before its forecast."""
    is_dated: bool
    """Whether the outcome at the cut was known by its time, and not only by the rows' order."""

    @property
    def breaks_the_rule(self) -> bool:
        return bool(self.early.any() or self.tied.any())


def apply_rule(grid: Grid, moment: int, *, may_tie: bool) -> Reading:
    """`may_tie` lets a forecast know its outcome's own moment, as a trade knows its price."""
    is_dated = grid.is_valid & (grid.moments > NEVER)
    is_earlier = is_dated & (grid.moments < moment)
    outcome_moved = grid.outcome_moved
    if is_earlier.sum() > 1 and outcome_moved[is_earlier].mean() > 0.5:
        # They were scaled by a statistic of the whole sample, so only their times can place them.
        outcome_moved = is_dated & ~is_earlier
    is_after = grid.is_valid & outcome_moved
    is_before = grid.is_valid & ~outcome_moved & np.where(is_dated, is_earlier, grid.responds)
    n_before = int(is_before.sum())
    early = is_before & grid.forecast_moved
    if may_tie:
        leads = bool(n_before or (is_after & ~grid.forecast_moved).any())
        return Reading(early, np.zeros_like(early), n_before, leads, is_dated=True)

    is_at_the_cut = _at_the_cut(grid, moment, is_before, is_after)
    is_placed = bool(is_at_the_cut.any())
    if not is_placed and not (is_dated & is_after).any():
        is_at_the_cut = _first_in_order(is_before, is_after)
    tied = is_at_the_cut & grid.forecast_moved
    comes_first = is_at_the_cut.any() and not tied.any()
    stands_still = is_after.any() and not grid.forecast_moved[grid.is_valid].any()
    return Reading(early, tied, n_before, bool(comes_first or stands_still), is_placed)


def _at_the_cut(grid: Grid, moment: int, is_before: Flags, is_after: Flags) -> Flags:
    """The outcomes that the cut falls on, or inside."""
    is_on = is_after & (grid.moments == moment) & ~grid.repeats
    times_are_wrong = (is_after & (grid.moments > NEVER) & (grid.moments < moment)).any()
    # One row of overlap with the training rows is let pass, as where a split falls inside a day.
    is_the_first_row = not is_before.any() and grid.is_valid.sum() > 1
    is_shared = grid.may_share_a_row and grid.forecast_moved[grid.is_valid].all()
    if times_are_wrong or (is_the_first_row and is_shared):
        is_on[:] = False
    is_inside = is_after & grid.has_begun
    if is_before.any() and is_inside.sum() > _MOST_BEGUN * is_after.sum():
        is_inside[:] = False
    return np.asarray(is_on | is_inside)


def _first_in_order(is_before: Flags, is_after: Flags) -> Flags:
    """In each column, the first row after the cut, if the rows run in time in either direction."""
    is_first = np.zeros_like(is_after)
    for column in range(is_after.shape[1]):
        after = np.flatnonzero(is_after[:, column])
        before = np.flatnonzero(is_before[:, column])
        if not len(after) or not len(before):
            continue
        if before[0] < after[0]:
            is_first[after[0], column] = is_before[after[0] - 1, column]
        elif after[-1] < before[-1]:
            is_first[after[-1], column] = is_before[after[-1] + 1, column]
    return is_first
