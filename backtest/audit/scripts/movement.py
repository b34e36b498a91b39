"""How the cells of a sample moved in a later run."""

from typing import NamedTuple

import numpy as np

from backtest.audit.scripts.comparer import Observation
from backtest.audit.scripts.lineage.graph import (
    Branches,
    Node,
    Observed,
    Orders,
    Pair,
    Read,
    Reads,
    Target,
)
from backtest.audit.scripts.lineage.roles import SHORTEST_SERIES
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.timing import Cut
from backtest.audit.scripts.samples import Samples, in_grid
from backtest.audit.scripts.scores import Part, Sample
from backtest.audit.scripts.values import NEVER, Cells, is_discrete
from backtest.audit.tolerance import differences, scale_of
from backtest.data import Flags

# Either of these stands for all the cells of a grid.
_NONE = np.zeros((1, 1), dtype=bool)
_ALL = np.ones((1, 1), dtype=bool)


class Movement(NamedTuple):
    """For each cell of a sample, in one run."""

    forecast: Flags
    by_fit_alone: Flags
    """The forecasts that moved with their model, while their own features stood still."""
    outcome: Flags
    is_lost: Flags


class _Side(NamedTuple):
    moved: Flags = _NONE
    is_lost: Flags = _NONE
    """The cells that could not be compared, or that are not scored."""

    def with_known(self, cells: Flags, moved: Flags) -> "_Side":
        return _Side(np.where(cells, moved, self.moved), self.is_lost & ~cells)


def movement_of(
    samples: Samples, sample: Sample, parts: list[Part], run: Observation, cut: Cut
) -> Movement:
    forecasts = {pair: _forecast(samples, pair, run) for pair, _ in parts}
    outcomes = {pair: _outcome(samples, pair, run, cut) for pair, _ in parts}
    for pair, _ in parts:
        # To hold other assets is to take other positions, whatever their weights.
        if (cells := reselected(samples, pair, run, cut)).any():
            is_later = samples.moments(pair) >= cut.moment
            forecasts[pair] = forecasts[pair].with_known(cells, _ALL)
            outcomes[pair] = outcomes[pair].with_known(cells, is_later)
    own = samples.laid_out(parts, lambda pair: forecasts[pair].moved)
    inherited = samples.laid_out(parts, lambda pair: _inherited(pair, run))
    by_fit_alone = inherited & ~own
    if (is_still := _with_still_features(samples, sample, parts, run, cut)) is not None:
        by_fit_alone = own & is_still
    return Movement(
        own | inherited,
        by_fit_alone,
        samples.laid_out(parts, lambda pair: outcomes[pair].moved),
        samples.laid_out(parts, lambda pair: forecasts[pair].is_lost | outcomes[pair].is_lost),
    )


def reselected(samples: Samples, pair: Pair, run: Observation, cut: Cut) -> Flags:
    """The dated cells whose assets a run does not hold, or whose screen has moved in it."""
    outcome = pair.outcome
    cells = _NONE
    if moved_screens(samples, pair, run, cut):
        cells = _ALL
    elif pair.target is not Target.OUTCOME and isinstance(outcome, Observed):
        cells = in_grid(run.dropped.get(outcome.probe.number, _NONE), outcome)
    return np.asarray(cells & (samples.moments(pair) > NEVER)) if cells.any() else _NONE


def moved_screens(samples: Samples, pair: Pair, run: Observation, cut: Cut) -> list[Node]:
    """A mask is free to move from the cut on, so only its earlier rows count."""
    found = []
    for node in pair.screens:
        assert node.probe
        moved = run.moved.get(node.probe.number, _NONE)
        if node.rows >= SHORTEST_SERIES and is_discrete(node.values):
            moments = samples.clock.of_column(node.number)[:, None]
            moved = moved & (moments > NEVER) & (moments < cut.moment)
        if moved.any():
            found.append(node)
    return found


def _with_still_features(
    samples: Samples, sample: Sample, parts: list[Part], run: Observation, cut: Cut
) -> "Flags | None":
    """The forecasts of a model that moved, for which its features did not. None if unknown."""
    facts = samples.facts(sample)
    forecast = sample.pair.forecast
    if not facts.prediction or len(parts) > 1 or not run.has_moved(facts.fits):
        return None
    features = run.moved_features.get(facts.prediction.probe.number)
    if features is not None and len(features) == sample.pair.shape[0]:
        return ~samples.laid_out(parts, lambda _: features[:, None])
    # The forecasts of many models may be put together. Then their dates tell.
    if not isinstance(forecast, Observed) or not isinstance(forecast.probe.value, Cells):
        return None
    stamps = forecast.probe.value.stamps()
    if stamps is None:
        return None
    return samples.laid_out(parts, lambda _: in_grid(stamps[:, None] < cut.tick, forecast))


def has_begun(run: Observation, reference: Observation, pair: Pair) -> Flags:
    """The outcomes that are not as they are when all of the data is altered.

    A datum is altered in the same way wherever the cut is. So these begin before the cut.
    """
    outcome = pair.outcome
    if not isinstance(outcome, Observed):
        return _NONE
    ours = run.outcomes.get(outcome.probe.number)
    theirs = reference.outcomes.get(outcome.probe.number)
    if ours is None or theirs is None:
        return _NONE
    are_known = np.isfinite(ours) & np.isfinite(theirs)
    return in_grid(differences(ours, theirs, scale_of(theirs)) & are_known, outcome)


def _forecast(samples: Samples, pair: Pair, run: Observation) -> _Side:
    forecast = pair.forecast
    if isinstance(forecast, Orders):
        first = samples.by_bar(pair, samples.recording.orders.get(forecast.run, {}))
        moved = first != samples.by_bar(pair, run.orders.get(forecast.run, {}))
        # Without any order, the strategy may be trading by a way that was not seen.
        return _Side(moved[:, None], _NONE if run.is_complete and first.any() else _ALL)
    if isinstance(forecast, Branches):
        return _branches(samples, forecast, run)
    if forecast.probe.number in run.unseen:
        return (
            _Side(moved=_ALL) if forecast.needs_to_run and run.is_complete else _Side(_NONE, _ALL)
        )
    side = _observed(forecast, run)
    return _Side(side.moved | side.is_lost) if forecast.how == "whole" else side


def _branches(samples: Samples, forecast: Branches, run: Observation) -> _Side:
    first = samples.recording.loops[forecast.loop].branches
    # The last entry is for a pass that was not finished, or not begun.
    ours = run.branches.get(forecast.loop, [])[:-1]
    moved = [[lap < len(ours) and ours[lap] != first[lap]] for lap in forecast.laps]
    return _Side(np.array(moved), np.array([[lap >= len(ours)] for lap in forecast.laps]))


def _inherited(pair: Pair, run: Observation) -> Flags:
    """Inside a model's own score or a cross-validation, what moves with the training rows."""
    if not pair.folds:
        return _ALL if run.has_moved(pair.fits) else _NONE
    rows = np.zeros(pair.shape[0], dtype=bool)
    for side in (pair.forecast, pair.outcome):
        assert isinstance(side, Observed)
        rows |= _observed(side, run).moved.any(axis=1)
    inherited = np.zeros((len(rows), 1), dtype=bool)
    for train, test in pair.folds:
        inherited[test] |= rows[train].any()
    return inherited


def _outcome(samples: Samples, pair: Pair, run: Observation, cut: Cut) -> _Side:
    outcome = pair.outcome
    if isinstance(outcome, Reads):
        rows = [[_cell(samples, read, run, cut) for read in row] for row in outcome.rows]
        flags = np.array([np.any(cells, axis=0) for cells in rows])
        return _Side(flags[:, :1], flags[:, 1:])
    if not isinstance(outcome, Observed):
        return _Side(samples.moments(pair) >= cut.moment)
    if outcome.probe.number in run.unseen:
        return _Side(is_lost=_ALL)
    side = _observed(outcome, run)
    if not pair.folds:
        return side
    is_untested = np.ones((pair.shape[0], 1), dtype=bool)
    for _, test in pair.folds:
        is_untested[test] = False
    return side._replace(is_lost=side.is_lost | is_untested)


def _cell(samples: Samples, read: Read, run: Observation, cut: Cut) -> tuple[bool, bool]:
    """Whether it moved and whether it is lost. Its column tells, since the read may not recur."""
    column = samples.recording.nodes[read.column]
    assert column.probe
    probe = column.probe.number
    if column.source or (probe in run.unseen and column.kind is Kind.SUBSCRIPT):
        return bool(samples.clock.of_column(read.column)[read.row] >= cut.moment), False

    def is_flagged(found: dict[int, Flags]) -> bool:
        flags = found.get(probe, _NONE)
        return bool(flags[0, 0] if flags.size == 1 else flags[read.row, column.column])

    return is_flagged(run.moved), probe in run.unseen or is_flagged(run.lost)


def _observed(side: Observed, run: Observation) -> _Side:
    moved = run.moved.get(side.probe.number, _NONE)
    is_lost = run.lost.get(side.probe.number, _NONE)
    return _Side(in_grid(moved, side), in_grid(is_lost, side))
