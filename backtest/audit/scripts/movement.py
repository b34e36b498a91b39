"""Work out which forecasts and outcomes of a sample moved in a run on altered data.

A *pair* is a forecast and its outcome, and a *sample* is the scored rows of one or more pairs, its
*parts*. The data is altered from one moment on, the *cut*. A cell has *moved* if it differs from
the first run's, and is *lost* if it cannot be compared. The run reports both by *probe*, which is
one recorded value. This module turns that into flags on each pair's grid of cells.

A *screen* is a value that decides which assets or rows are scored at all, such as a ranking.
"""

from typing import NamedTuple

import numpy as np

from backtest.audit.scripts.comparer import ALL_CELLS, NO_CELLS, RunDiff, moved_cells
from backtest.audit.scripts.lineage.graph import (
    Branches,
    Node,
    Observed,
    Orders,
    Pair,
    Reads,
    Target,
)
from backtest.audit.scripts.lineage.roles import SHORTEST_SERIES
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.timing import Cut
from backtest.audit.scripts.samples import Layout, Part, Sample, on_pair_grid
from backtest.audit.scripts.values import NEVER, Cells, is_discrete
from backtest.data import Flags, Ints


class Movement(NamedTuple):
    """What one run did to a sample. Each array has a flag for each scored cell."""

    forecast_moved: Flags
    moved_by_fit_alone: Flags
    """The forecasts that moved with their model, while their own features stood still."""
    outcome_moved: Flags
    is_lost: Flags
    """The cells whose forecast or outcome could not be compared."""


class _Side(NamedTuple):
    """What one run did to a pair's forecasts, or to its outcomes. Both broadcast to its grid."""

    moved: Flags = NO_CELLS
    is_lost: Flags = NO_CELLS
    """The cells that could not be compared, or that are not scored."""

    def overridden(self, cells: Flags, moved: Flags) -> "_Side":
        """Return a copy in which some cells are not lost, and have moved as `moved` says."""
        return _Side(np.where(cells, moved, self.moved), self.is_lost & ~cells)


def movement_of(
    layout: Layout, sample: Sample, parts: list[Part], run: RunDiff, cut: Cut
) -> Movement:
    """Return what a run did to some parts of a sample."""
    forecasts = {}
    outcomes = {}
    for pair, _ in parts:
        forecasts[pair] = _compare_forecasts(layout, pair, run)
        outcomes[pair] = _compare_outcomes(layout, pair, run, cut)
        reselected = reselected_cells(layout, pair, run, cut)
        if reselected.any():
            # To hold other assets is to take other positions, whatever their weights. The outcomes
            # are then other assets' too, so only their dates can place them.
            is_after_the_cut = layout.outcome_moments(pair) >= cut.moment
            forecasts[pair] = forecasts[pair].overridden(reselected, ALL_CELLS)
            outcomes[pair] = outcomes[pair].overridden(reselected, is_after_the_cut)

    seen_to_move = layout.gather(parts, lambda pair: forecasts[pair].moved)
    moved_with_training = layout.gather(parts, lambda pair: _moved_with_training_rows(pair, run))
    has_still_features = _still_features_of_moved_model(layout, sample, parts, run, cut)
    if has_still_features is None:
        moved_by_fit_alone = moved_with_training & ~seen_to_move
    else:
        moved_by_fit_alone = seen_to_move & has_still_features
    return Movement(
        forecast_moved=seen_to_move | moved_with_training,
        moved_by_fit_alone=moved_by_fit_alone,
        outcome_moved=layout.gather(parts, lambda pair: outcomes[pair].moved),
        is_lost=layout.gather(parts, lambda pair: forecasts[pair].is_lost | outcomes[pair].is_lost),
    )


def reselected_cells(layout: Layout, pair: Pair, run: RunDiff, cut: Cut) -> Flags:
    """Return the dated cells of a pair that a run did not pick, or might not have.

    If a screen has moved, that is all of them. Otherwise it is those of the assets that the run
    does not hold, as when `returns[winners]` has other columns.
    """
    outcome = pair.outcome
    is_of_positions = pair.target is not Target.OUTCOME
    cells = NO_CELLS
    if moved_screens(layout, pair, run, cut):
        cells = ALL_CELLS
    elif is_of_positions and isinstance(outcome, Observed):
        cells = on_pair_grid(run.dropped.get(outcome.probe.number, NO_CELLS), outcome)
    if not cells.any():
        return NO_CELLS
    return np.asarray(cells & (layout.outcome_moments(pair) > NEVER))


def moved_screens(layout: Layout, pair: Pair, run: RunDiff, cut: Cut) -> list[Node]:
    """Return the screens of a pair that moved in a run, oldest first.

    A mask of rows counts only if it moved in a row that is dated before the cut.
    """
    found = []
    for screen in pair.screens:
        assert screen.probe
        moved = run.moved.get(screen.probe.number, NO_CELLS)
        is_a_mask_of_rows = screen.rows >= SHORTEST_SERIES and is_discrete(screen.values)
        if is_a_mask_of_rows:
            # `volume > 1000` is free to move from the cut on, so only its earlier rows count.
            moments = layout.clock.of_column(screen.number)[:, None]
            moved = moved & (moments > NEVER) & (moments < cut.moment)
        if moved.any():
            found.append(screen)
    return found


def begun_before_the_cut(run: RunDiff, reference: RunDiff, pair: Pair) -> Flags:
    """Return the outcomes of a pair that rest on some data from before a run's cut.

    `reference` is a run in which all of the data was altered in the same direction. A datum is
    altered in the same way wherever the cut is. So an outcome that lies wholly after the cut is
    equal in the two runs, and one that differs begins before it. No flag is set for an outcome that
    is missing in either run, or that is no recorded value.
    """
    outcome = pair.outcome
    if not isinstance(outcome, Observed):
        return NO_CELLS
    at_the_cut = run.outcomes.get(outcome.probe.number)
    all_altered = reference.outcomes.get(outcome.probe.number)
    if at_the_cut is None or all_altered is None:
        return NO_CELLS
    are_known = np.isfinite(at_the_cut) & np.isfinite(all_altered)
    differ = moved_cells(all_altered, at_the_cut)
    return on_pair_grid(differ & are_known, outcome)


# Forecasts


def _compare_forecasts(layout: Layout, pair: Pair, run: RunDiff) -> _Side:
    """Return which forecasts of a pair moved, be they a table, a loop's branches or orders."""
    forecast = pair.forecast
    if isinstance(forecast, Orders):
        return _compare_orders(layout, pair, forecast, run)
    if isinstance(forecast, Branches):
        return _compare_branches(layout, forecast, run)
    if forecast.probe.number in run.unseen:
        # In `if signal[i]: equity *= 1 + returns[i]`, whether the line runs is the position.
        if forecast.needs_to_run and run.has_reached(pair):
            return _Side(moved=ALL_CELLS)
        return _Side(is_lost=ALL_CELLS)
    side = _compare_table(forecast, run)
    if forecast.how == "whole":  # such as a list of assets, which has changed if it lacks one
        return _Side(moved=side.moved | side.is_lost)
    return side


def _compare_orders(layout: Layout, pair: Pair, forecast: Orders, run: RunDiff) -> _Side:
    """Return the bars on which a strategy gave a backtesting library other orders.

    All the bars are lost if this run failed, or if the first run gave no order.
    """
    first = layout.orders_by_bar(pair, layout.recording.orders.get(forecast.run, {}))
    now = layout.orders_by_bar(pair, run.orders.get(forecast.run, {}))
    # Without any order, the strategy may be trading by a way that was not seen.
    can_compare = run.is_complete and first.any()
    return _Side(moved=(first != now)[:, None], is_lost=NO_CELLS if can_compare else ALL_CELLS)


def _compare_branches(layout: Layout, forecast: Branches, run: RunDiff) -> _Side:
    """Return the passes of a loop that went another way. Those that were not reached are lost."""
    first = layout.recording.loops[forecast.loop].branches
    now = run.branches.get(forecast.loop, [])
    moved = [lap < len(now) and now[lap] != first[lap] for lap in forecast.laps]
    is_lost = np.array(forecast.laps) >= len(now)
    return _Side(np.array(moved)[:, None], is_lost[:, None])


def _moved_with_training_rows(pair: Pair, run: RunDiff) -> Flags:
    """Return the unseen forecasts that must have moved, because their training rows did.

    `model.score(X, y)` and `cross_val_score(model, X, y)` never show their forecasts. The pair
    holds the features in their place, and this adds what comes in through the fit.
    """
    if not pair.folds:
        return ALL_CELLS if run.has_moved(pair.fits) else NO_CELLS
    row_moved = np.zeros(pair.shape[0], dtype=bool)
    for side in (pair.forecast, pair.outcome):
        assert isinstance(side, Observed)
        row_moved |= _compare_table(side, run).moved.any(axis=1)
    forecast_moved = np.zeros((len(row_moved), 1), dtype=bool)
    for train, test in pair.folds:
        forecast_moved[test] |= row_moved[train].any()
    return forecast_moved


def _still_features_of_moved_model(
    layout: Layout, sample: Sample, parts: list[Part], run: RunDiff, cut: Cut
) -> Flags | None:
    """Return the scored cells whose features stood still, although their model's fit moved.

    It is None if no fit moved, or if the cells cannot be matched with their features.
    """
    facts = layout.facts(sample)
    if not facts.prediction or len(parts) > 1 or not run.has_moved(facts.fits):
        return None
    features_moved = run.moved_features.get(facts.prediction.probe.number)
    if features_moved is not None and len(features_moved) == sample.pair.shape[0]:
        return ~layout.gather(parts, lambda _: features_moved[:, None])

    # `pd.concat(forecasts)` joins the forecasts of many models. Then their dates must tell.
    forecast = sample.pair.forecast
    if not isinstance(forecast, Observed) or not isinstance(forecast.probe.value, Cells):
        return None
    stamps = forecast.probe.value.stamps()
    if stamps is None:
        return None
    return layout.gather(parts, lambda _: on_pair_grid(stamps[:, None] < cut.tick, forecast))


# Outcomes


def _compare_outcomes(layout: Layout, pair: Pair, run: RunDiff, cut: Cut) -> _Side:
    """Return which outcomes of a pair moved, and which are lost: not comparable, or in no fold."""
    outcome = pair.outcome
    if isinstance(outcome, Reads):
        return _compare_reads(layout, pair, run, cut)
    if not isinstance(outcome, Observed):  # there are only dates, and no values to compare
        return _Side(moved=layout.outcome_moments(pair) >= cut.moment)
    if outcome.probe.number in run.unseen:
        return _Side(is_lost=ALL_CELLS)
    side = _compare_table(outcome, run)
    if not pair.folds:
        return side
    # A cross-validation scores only the rows that are in some fold's test set.
    is_untested = np.ones((pair.shape[0], 1), dtype=bool)
    for _, test in pair.folds:
        is_untested[test] = False
    return _Side(side.moved, side.is_lost | is_untested)


def _compare_reads(layout: Layout, pair: Pair, run: RunDiff, cut: Cut) -> _Side:
    """Return which outcomes moved, where each is made of a few cells such as `close[i]`.

    A cell is looked up in its column, since this run may take another branch and never read it.
    """
    moved = np.zeros((pair.shape[0], 1), dtype=bool)
    is_lost = np.zeros_like(moved)
    for number, (outcomes, rows) in layout.cells_read(pair).items():
        column = layout.recording.nodes[number]
        assert column.probe
        probe = column.probe.number
        is_unseen = probe in run.unseen
        # A column of the data, or a mere selection that did not run, is altered as its dates say.
        if column.source or (is_unseen and column.kind is Kind.SUBSCRIPT):
            moved[outcomes[layout.clock.of_column(number)[rows] >= cut.moment]] = True
            continue
        if probe in run.moved:
            moved[outcomes[_flags_at(run.moved[probe], rows, column)]] = True
        if is_unseen:
            is_lost[outcomes] = True
        elif probe in run.lost:
            is_lost[outcomes[_flags_at(run.lost[probe], rows, column)]] = True
    return _Side(moved, is_lost)


def _flags_at(flags: Flags, rows: Ints, column: Node) -> Flags:
    """Return a probe's flags in some rows of one of its columns."""
    return np.full(len(rows), flags[0, 0]) if flags.size == 1 else flags[rows, column.column]


def _compare_table(side: Observed, run: RunDiff) -> _Side:
    """Return what a run reports of a recorded table or number, on the grid of its pair."""
    moved = run.moved.get(side.probe.number, NO_CELLS)
    is_lost = run.lost.get(side.probe.number, NO_CELLS)
    return _Side(on_pair_grid(moved, side), on_pair_grid(is_lost, side))
