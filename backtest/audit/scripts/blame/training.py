"""Blame for a model that was fitted on later rows than those that it predicts."""

from collections.abc import Iterable

import numpy as np

from backtest.audit.scripts.blame.lines import Cause, assignments, on_its_line, passed_as
from backtest.audit.scripts.blame.trail import Trail
from backtest.audit.scripts.lineage.graph import Fit, Node, ancestry
from backtest.audit.scripts.lineage.rows import source_rows
from backtest.audit.scripts.operations import VALIDATION_KEYWORDS, Kind, kind_of

# Rows are shuffled if this share of them step back in time, or scattered if they skip ahead.
_BACKWARD_SHARE = 0.25
_SKIPPING_SHARE = 0.1
_FEWEST_ROWS = 5


def of_shuffling(trail: Trail, fit: Fit | None, features: Iterable[int]) -> Cause | None:
    """None unless the rows for training or for testing were taken from all over."""
    if _is_unpurged(trail) or _is_split_in_order(trail):
        return None
    starts = [*features, *trail.sample.outcome_nodes, *(fit.columns if fit else ())]
    split = next((node for node in _tables_behind(trail, starts) if _is_mixed(trail, node)), None)
    if split is None:
        return None
    keys = [trail.nodes[key].site for key in split.keys]
    sites = [split.site, *_splitter(trail, split.site), *keys]
    if split.kind not in (Kind.SPLIT, Kind.SUBSCRIPT):  # it was shuffled inside some object
        sites = [*_latest_split(trail, split.site), *sites]
    return Cause("shuffled split", [*sites, *assignments(trail.sites, split.site)])


def of_training(trail: Trail, fit: Fit | None, predicted_at: int) -> Cause:
    """`fit` is None for a network that is trained by hand, or inside a cross-validation."""
    if fit is None:
        kind = trail.sites[predicted_at].name
        is_folded = kind_of(kind, "sklearn") is Kind.CROSS_VALIDATION
        sites = [predicted_at, *passed_as(trail.sites, predicted_at, ["cv"]), trail.pair.site]
        return Cause("shuffled split" if is_folded else "training rows", sites)
    fitted_at = fit.place[0]
    moved_inputs = [one for one in fit.inputs if one in trail.run.moved_inputs]
    if _stopped_early(trail, fit):
        call = trail.sites[fitted_at]
        lines = [fitted_at, *passed_as(trail.sites, fitted_at, VALIDATION_KEYWORDS)]
        operands = range(fitted_at + 1, len(trail.sites))
        later = (at for at in operands if call.line < trail.sites[at].line <= call.last_line)
        return Cause("early stopping", [*lines, *list(later)[:1]])
    slices = [
        node.site
        for node in _tables_behind(trail, fit.columns)
        if node.is_copy and node.kind is not Kind.LOAD
        if node.rows < trail.nodes[node.parents[0]].rows
    ]
    if _is_unpurged(trail):
        return Cause("unpurged labels", [*slices[-1:], fitted_at, predicted_at])
    span = trail.samples.span(trail.sample)
    trained = trail.samples.training_span(trail.sample)
    if len(span) and len(trained) and trained[-1] < span[-1]:  # so the scoring goes too far back
        return Cause("training rows", [predicted_at, fitted_at, trail.pair.site])
    given_at = [one.place[0] for one in moved_inputs[:1]]
    sites = [*given_at, fitted_at, predicted_at, *assignments(trail.sites, given_at[0])]
    return Cause("training rows", sites)


def learned_from_earlier_rows(trail: Trail, fit: Fit) -> bool:
    """If so, the model moved because those rows knew too much."""
    if _is_unpurged(trail) or _stopped_early(trail, fit):
        return False
    return _is_split_in_order(trail)


def _is_split_in_order(trail: Trail) -> bool:
    """Whether the training rows end before the scored rows begin."""
    span = trail.samples.span(trail.sample)
    trained = trail.samples.training_span(trail.sample)
    return bool(len(span) and len(trained) and trained[-1] <= span[0])


def _stopped_early(trail: Trail, fit: Fit) -> bool:
    return all(one.is_validation for one in fit.inputs if one in trail.run.moved_inputs)


def _is_unpurged(trail: Trail) -> bool:
    return not trail.is_early and trail.violation.by_fit_alone


def _tables_behind(trail: Trail, numbers: Iterable[int]) -> list[Node]:
    nodes = ancestry(numbers, trail.nodes, lambda node: () if node.fits else node.parents)
    return [node for node in nodes.values() if node.rows]


def _is_mixed(trail: Trail, node: Node) -> bool:
    """Whether a column takes some of its parent's rows from all over."""
    parent = trail.nodes[node.parents[0]] if node.is_copy else None
    rows = source_rows(node, parent) if parent and parent.rows else None
    if rows is None or (rows >= 0).sum() < _FEWEST_ROWS:
        return False
    steps = np.diff(rows[rows >= 0])
    if node.kind is Kind.SPLIT:
        return bool((steps != 1).any())
    is_by_position = node.kind is Kind.SUBSCRIPT and not node.keys
    if is_by_position and ((steps > 1).mean() > _SKIPPING_SHARE or _splitter(trail, node.site)):
        return True
    is_reversed = (steps < 0).all()
    return (
        (steps < 0).mean() > _BACKWARD_SHARE and node.kind is not Kind.RANKING and not is_reversed
    )


def _latest_split(trail: Trail, site: int) -> list[int]:
    calls = (at for at in range(site) if trail.sites[at].is_call)
    ran = (at for at in calls if at in trail.samples.recording.ran)
    return [at for at in ran if kind_of(trail.sites[at].name, "") is Kind.SPLIT][-1:]


def _splitter(trail: Trail, site: int) -> list[int]:
    """The splitter and its loop, if that is where a line's row numbers come from."""
    sites = trail.sites
    for loop in (at for at in assignments(sites, site) if sites[at].name == "for"):
        names = (sites[at].name for at in on_its_line(sites, loop))
        if any(kind_of(name, "sklearn") is Kind.SPLIT for name in names):
            return [*assignments(sites, loop)[:1], loop]
    return []
