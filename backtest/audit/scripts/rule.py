"""The rule that decides whether a forecast has seen the future.

A forecast for Wednesday must not move when only the data from Wednesday on is altered. To test
that, the audit picks a time, the *cut*, alters the data from there on, and runs the script again.
A value has *moved* if it differs from the first run's. Here the cut is at Wednesday, and an x
marks what moved:

                            Mon  Tue  Wed  Thu
    outcomes                 .    .    x    x
    honest forecasts         .    .    .    x     They come first, as `sales.shift(1)` does.
    *tied* forecasts         .    .    x    x     They read their own day, as `sales` does.
    *early* forecasts        .    x    x    x     They read later days, as `sales.shift(-1)` does.

A position counts as a forecast, and the return that it earns as its outcome. Times are *moments*:
integers that order the opens and the closes of the bars. The rule sees only flags and moments, so
it knows no operation and no library.
"""

from typing import NamedTuple

import numpy as np

from backtest.audit.scripts.values import NEVER
from backtest.data import Flags, Ints

# An outcome that is dated before the cut should stand still. If more than this share of them
# moved, they were scaled by a statistic of the whole sample.
_MOST_MOVED_BEFORE_THE_CUT = 0.5
# Only a few outcomes can straddle the cut. If more than this share of the later ones depend on
# earlier data, that is through a hedge ratio or a scale, and says nothing of where they begin.
_MOST_STRADDLING = 0.6


class Grid(NamedTuple):
    """What the runs at one cut did to some forecasts and their outcomes.

    All the arrays have one shape: a row for each scored row, and a column for each asset or
    series. A cell stands for one forecast and its outcome.
    """

    forecast_moved: Flags
    outcome_moved: Flags
    is_valid: Flags
    """Whether the cell is scored, and could be compared between the runs."""
    moments: Ints
    """When the outcome is known, or `NEVER` if it could not be dated."""
    responds: Flags
    """For an outcome without a date: whether it can be trusted to move with its data."""
    repeats: Flags
    """Whether the outcome is that of the row above again, as after a forward fill."""
    has_begun: Flags
    """Whether the outcome begins before the cut, and the forecast is due by its beginning.

    A month's return that ends after the cut has begun, if the cut falls inside that month.
    """
    may_share_a_row: bool = True
    """Whether the first scored row may also be the last one that a model learned from."""


class RuleCheck(NamedTuple):
    """What the rule makes of one `Grid`. The flags have the grid's shape."""

    early: Flags
    """The forecasts that moved although their outcomes lie before the cut."""
    tied: Flags
    """The forecasts that moved although the cut falls on their own outcomes, or inside them."""
    n_before: int
    """How many outcomes lie before the cut, counted in cells and not in rows."""
    forecast_comes_first: bool
    """Whether the cut gave evidence that the forecasts are made before their outcomes.

    A cut that misses the scored rows breaks no rule, but gives no such evidence either.
    """
    is_dated: bool
    """Whether the outcomes at the cut were found by their times, and not by the rows' order.

    It is True as well where ties are allowed, since those outcomes need not be found.
    """

    @property
    def breaks_the_rule(self) -> bool:
        return bool(self.early.any() or self.tied.any())


def apply_rule(grid: Grid, moment: int, *, may_tie: bool) -> RuleCheck:
    """Find the forecasts that moved too soon, when the data was altered from `moment` on.

    `may_tie` lets a forecast know its outcome's own moment. That is for trades, which may be
    filled at the close that they were decided on.
    """
    is_before, is_after = _split_at_the_cut(grid, moment)
    n_before = int(is_before.sum())
    early = is_before & grid.forecast_moved

    if may_tie:
        only_the_outcome_moved = is_after & ~grid.forecast_moved
        return RuleCheck(
            early=early,
            tied=np.zeros_like(early),
            n_before=n_before,
            forecast_comes_first=n_before > 0 or bool(only_the_outcome_moved.any()),
            is_dated=True,
        )

    is_at_the_cut = _at_the_cut_by_time(grid, moment, is_before, is_after)
    is_found_by_time = bool(is_at_the_cut.any())
    # If the later outcomes do have dates, the cut has fallen into a gap between them.
    later_outcomes_have_dates = (is_after & (grid.moments > NEVER)).any()
    if not is_found_by_time and not later_outcomes_have_dates:
        is_at_the_cut = _at_the_cut_by_order(is_before, is_after)
    tied = is_at_the_cut & grid.forecast_moved

    stood_still_at_the_cut = is_at_the_cut.any() and not tied.any()
    stood_still_throughout = is_after.any() and not grid.forecast_moved[grid.is_valid].any()
    return RuleCheck(
        early=early,
        tied=tied,
        n_before=n_before,
        forecast_comes_first=bool(stood_still_at_the_cut or stood_still_throughout),
        is_dated=is_found_by_time,
    )


def _split_at_the_cut(grid: Grid, moment: int) -> tuple[Flags, Flags]:
    """Return the cells whose outcomes lie before the cut, and those that lie at or after it.

    An outcome lies after the cut if it moved. That it stood still does not prove the opposite:
    `returns > 0` often stays as it is when the returns change. So it lies before the cut only if
    its date says so or, without a date, if it would have moved with its data. Other cells are on
    neither side.
    """
    is_dated = grid.is_valid & (grid.moments > NEVER)
    is_dated_earlier = is_dated & (grid.moments < moment)

    outcome_moved = grid.outcome_moved
    outcomes_were_rescaled = (
        is_dated_earlier.sum() > 1
        and outcome_moved[is_dated_earlier].mean() > _MOST_MOVED_BEFORE_THE_CUT
    )
    if outcomes_were_rescaled:
        # After `scaler.fit_transform(y)` every outcome moves, so only its date can place it.
        outcome_moved = is_dated & ~is_dated_earlier

    may_be_before = np.where(is_dated, is_dated_earlier, grid.responds)
    is_before = grid.is_valid & ~outcome_moved & may_be_before
    is_after = grid.is_valid & outcome_moved
    return is_before, is_after


def _at_the_cut_by_time(grid: Grid, moment: int, is_before: Flags, is_after: Flags) -> Flags:
    """Return the cells whose outcomes the cut falls on, or inside.

    The cut falls on no cell if the dates are seen to be off, or if its row seems to be shared with
    the training rows. It falls inside no cell if too many seem to straddle it.
    """
    # Friday's outcome, filled forward over the weekend, is due on Friday only.
    is_on_the_cut = is_after & (grid.moments == moment) & ~grid.repeats
    # An outcome that moved although it is dated before the cut shows that the dates are off.
    dates_are_wrong = (is_after & (grid.moments > NEVER) & (grid.moments < moment)).any()
    if dates_are_wrong or _is_on_a_row_shared_with_training(grid, is_before):
        is_on_the_cut[:] = False

    straddles_the_cut = is_after & grid.has_begun
    if is_before.any() and straddles_the_cut.sum() > _MOST_STRADDLING * is_after.sum():
        straddles_the_cut[:] = False

    return np.asarray(is_on_the_cut | straddles_the_cut)


def _is_on_a_row_shared_with_training(grid: Grid, is_before: Flags) -> bool:
    """Return whether the cut seems to fall on a first scored row that was also learned from.

    The model then moves, and every forecast with it. One row of overlap is let pass, because a
    split of a panel by position, such as `panel[:1000]`, usually falls inside a day.
    """
    is_on_the_first_row = not is_before.any() and grid.is_valid.sum() > 1
    every_forecast_moved = grid.forecast_moved[grid.is_valid].all()
    return bool(grid.may_share_a_row and is_on_the_first_row and every_forecast_moved)


def _at_the_cut_by_order(is_before: Flags, is_after: Flags) -> Flags:
    """Return, for outcomes without dates, the first cell after the cut in each column.

    The rows may run oldest first or newest first. A cell counts only if its neighbour is known to
    lie before the cut, since otherwise the cut may fall on that neighbour.
    """
    is_first = np.zeros_like(is_after)
    for column in range(is_after.shape[1]):
        rows_after = np.flatnonzero(is_after[:, column])
        rows_before = np.flatnonzero(is_before[:, column])
        if not len(rows_after) or not len(rows_before):
            continue
        if rows_before[0] < rows_after[0]:  # oldest first
            row = rows_after[0]
            is_first[row, column] = is_before[row - 1, column]
        elif rows_after[-1] < rows_before[-1]:  # newest first
            row = rows_after[-1]
            is_first[row, column] = is_before[row + 1, column]
    return is_first
