"""Name the kind of a leak and the lines to change, from the trail that it leaves."""

from typing import NamedTuple

import numpy as np

from backtest.audit.scripts.following import operations as ops
from backtest.audit.scripts.following.graph import Node, ancestry
from backtest.audit.scripts.judging.kinds import LeakKind
from backtest.audit.scripts.judging.reach import Nodes, reached
from backtest.audit.scripts.judging.rule import Check
from backtest.audit.scripts.judging.trail import Moved, Trail, computes

_FEW_ROWS = 100
"""A table of statistics has fewer."""
_MOST_ROWS = 0.3
"""A statistic that spoils this share of the forecasts is one of the whole sample."""


class Cause(NamedTuple):
    kind: LeakKind
    sites: list[int]
    """Likeliest first."""
    cut: int | None = None
    column: object = None
    """The column of the data through which it comes, where the user may know it in advance."""


def causes(check: Check) -> list[Cause]:
    found, levels = [], check.levels
    if selector := check.sample.selector:
        history = ancestry([selector.number], levels.nodes).values()
        choices = [node for node in history if "choice" in node.marks]
        return [tuning(choices[-1], levels.nodes, int(levels.chosen[selector.number].max()))]
    if check.tuned.any():
        trail = Trail.of(check, check.tuned, levels.chosen)
        choices = [node for node, _ in trail.path(trail.start) if "choice" in node.marks]
        found += [tuning(choice, levels.nodes, trail.cut) for choice in choices[-1:]]
    if check.early.any():
        trail = Trail.of(check, check.early, levels.likely)
        found += _newest_first(trail) or _shuffled(trail, _entries(trail, trail.start))
    if check.tied.any() and not found:
        found += _tie(Trail.of(check, check.tied, levels.likely))
    return found


def tuning(choice: Node, nodes: Nodes, cut: int | None = None) -> Cause:
    """The choice, the call that scored its candidates, and the meeting inside that call."""
    reach = reached([nodes[edge.source] for edge in choice.edges], nodes)
    met = reach.meetings
    scoring = []
    for node, _ in met[:1]:
        calls = [site for site in node.callers if site not in choice.callers]
        totals = [one.site for one in reach.totals if len(one.callers) <= len(choice.callers) + 1][
            :1
        ]
        scoring = [*(calls[:1] or totals), node.site, *node.defined]
    if all(node.op in ops.CORRELATIONS for node, _ in met):  # of features, say
        return Cause("whole sample", [*scoring[:1], choice.site, *scoring], cut)
    return Cause("tuning", [choice.site, *scoring], cut)


def _newest_first(trail: Trail) -> list[Cause]:
    sample = trail.check.sample
    steps = np.diff(sample.outcomes(trail.check.levels.rows)[:: sample.meeting.shape[1]])
    if (steps < 0).sum() < max(2, 2 * (steps > 0).sum()):
        return []
    history = ancestry([sample.meeting.outcome.source], trail.nodes).values()
    turns = [node.site for node in history if _reverses(node)]
    reads = [(node.site, *node.callers[::-1]) for node in history if "source" in node.marks]
    uses = [node.site for node in history if node.steps or trail.takes_rows(node)]
    return [Cause("newest first", [*turns[-1:], *(reads[0] if reads else ()), *uses], trail.cut)]


def _shuffled(trail: Trail, found: list[Cause]) -> list[Cause]:
    """Test rows that are drawn at random leak through any model, a hand-written one too."""
    history = ancestry([trail.check.sample.meeting.outcome.source], trail.nodes).values()
    shuffles = [node for node in history if "shuffle" in node.marks]
    rows = trail.check.sample.outcomes(trail.check.levels.rows)
    if not shuffles or (np.diff(rows) >= 0).all() or "shuffled split" in (c.kind for c in found):
        return found
    others = [cause for cause in found if cause.kind in ("scaler", "target in features")]
    return [Cause("shuffled split", _shuffling(shuffles[0]), trail.cut), *others]


def _shuffling(node: Node) -> list[int]:
    """Rows that are picked by shuffled positions remember where those were drawn."""
    return [*(node.defined[:0:-1] if node.op == "getitem" else ()), node.site, *node.callers]


def _reverses(node: Node) -> bool:
    rows = node.edges[0].rows.source if node.edges else slice(None)
    if isinstance(rows, slice):
        return bool(rows.step and rows.step < 0)
    return len(rows) > 2 and bool(np.mean(np.diff(rows) < 0) > 0.9)


def _entries(trail: Trail, start: Moved, fit: Node | None = None) -> list[Cause]:
    """Where the future enters some cells. `fit` is the one that they are the training data of."""
    path = trail.path(start)
    nodes = [node for node, _ in path]
    also: list[Cause] = []
    for at, cells in enumerate(path):
        if "choice" in cells.node.marks and trail.check.tuned.any():
            return also
        if trail.is_a_fit(cells.node) and (tables := trail.training(cells)):
            late = _late_rows(trail, cells, nodes[:at])
            return (late or _entries(trail, tables[0], cells.node)) + also
        if "prediction" in cells.node.marks:  # its input may leak, and its model too
            models = (one for one in trail.inputs(cells)[1:] if trail.is_a_fit(one.node))
            also += [found for one in models for found in _late_rows(trail, one, nodes[: at + 1])]
    return [_entry(trail, path, fit), *also]


def _entry(trail: Trail, path: list[Moved], fit: Node | None) -> Cause:
    """The future enters where cells that are early are made from cells that are not."""
    nodes, early = [node for node, _ in path], list(map(trail.is_early, path))
    at = None
    poolings: list[Node] = []
    for step, node in enumerate(nodes):
        if poolings and (early[step] or not (trail.pools(node) or node.shape[0] < _FEW_ROWS)):
            break
        at = step if early[step] or (node.op in ops.JOINS and not any(early[step:])) else at
        if (at is not None or node.shape[0] < _FEW_ROWS) and not early[step] and trail.pools(node):
            poolings.append(node)
    made = [node.site for node in reversed(nodes[:at]) if computes(node)]
    is_whole = trail.check.early.mean() > _MOST_ROWS
    kind: LeakKind = "whole sample" if is_whole else "later rows"
    if at is not None and nodes[at].steps < 0:
        return _shift(trail, nodes[at], nodes[:at], fit)
    entry = [] if at is None else [nodes[at].site]
    for pooling in poolings[-1:]:
        before = [node for node in nodes[nodes.index(pooling) :][1:3] if trail.takes_rows(node)]
        window = [node.site for node in before if not is_whole]
        sites = [
            pooling.site,
            *window,
            poolings[0].site,
            *entry,
            *pooling.callers[::-1],
            *pooling.defined,
            *made,
        ]
        return Cause(kind, sites, trail.cut)
    if at is None or nodes[at].shape[0] == 1:  # rows are lined up wrongly, or a loop peeks
        picks = [node.site for node in nodes if node.op == "getitem" and node.shape[0] == 1]
        return Cause("later rows", [*picks[-1:], trail.meeting.site, *made[::-1]], trail.cut)
    return Cause(kind, [*entry, *nodes[at].callers[::-1], *made], trail.cut)


def _shift(trail: Trail, shift: Node, users: list[Node], fit: Node | None) -> Cause:
    sample = trail.check.sample
    is_the_label = sample.is_ahead and shift.number in ancestry(
        [sample.meeting.outcome.source], trail.nodes
    )
    if fit and (is_the_label or shift.steps < -1):
        splits = [(node.site, *node.defined[1:2]) for node in users if trail.takes_rows(node)]
        rows = splits[0] if splits else fit.defined[:1]
        return Cause("unpurged labels", [*rows, shift.site, fit.site], trail.cut)
    if is_the_label and any("prediction" in node.marks for node in users):
        return Cause("target in features", [*_features(trail, users), shift.site], trail.cut)
    made = [node.site for node in reversed(users) if computes(node)]
    return Cause("later rows", [shift.site, *made, *shift.callers[::-1]], trail.cut)


def _late_rows(trail: Trail, fit: Moved, users: list[Node]) -> list[Cause]:
    """The cause, if a fit has seen rows that it should not have."""
    model, cut = fit.node, trail.cut
    moved = trail.inputs(fit)
    if moved and all("validation" in node.marks for node, _ in moved):
        watched = [node.site for node, _ in trail.path(moved[0])[1:3]]
        return [Cause("early stopping", [model.site, *watched], cut)]
    late = [table for table in trail.training(fit) if trail.is_too_late(model, table.node)]
    if not late:
        return []
    history = [node for node, _ in trail.path(late[0])]
    fitting = [model.site, *model.callers[::-1]]
    using = next((node for node in reversed(users) if computes(node)), trail.meeting)
    if using.op in ops.TRANSFORMS:
        return [Cause("scaler", [*fitting, using.site, *model.defined], cut)]
    if "folds" in model.marks:
        return [Cause("shuffled split", [*model.defined[:1], *fitting], cut)]
    for node in [node for node in history if "shuffle" in node.marks][-1:]:
        return [Cause("shuffled split", [*_shuffling(node), *fitting], cut)]
    split = [node.site for node in history if trail.takes_rows(node)][:1]
    rows = [*split, *model.defined[1:2], *history[0].defined[:1]]
    predicting = [node for node in users if "prediction" in node.marks][:1]
    if not (trail.check.leads.any() and predicting):
        sites = [model.site, *rows[:1], *(node.site for node in predicting), *rows, using.site]
        return [Cause("training rows", sites, cut)]
    # Some of the scored rows are new to the model, so the fault is in scoring the others.
    features = trail.nodes[predicting[0].edges[-1].source]
    loops = [node.site for node in users if node.op == "getitem" and node.shape[0] == 1][-1:]
    scoring = loops or features.defined[:1]
    sites = [predicting[0].site, *scoring, trail.meeting.site, *rows, *fitting]
    return [Cause("training rows", sites, cut)]


def _tie(trail: Trail) -> list[Cause]:
    path, outcome, cut = trail.path(trail.start), trail.outcome.site, trail.cut
    nodes = [node for node, _ in path]
    at = next((at for at, node in enumerate(nodes) if "prediction" in node.marks), None)
    behind = nodes if at is None else nodes[at + 1 :]
    made = [node.site for node in behind if computes(node) and node.op not in ops.TRANSFORMS]
    if at is not None and behind and trail.is_a_fit(behind[0]):
        return _late_rows(trail, path[at + 1], nodes[: at + 1])
    for shift in [node for node in behind if node.steps < 0][:1]:
        return [Cause("later rows", [shift.site, *made, trail.meeting.site], cut)]
    if trail.check.sample.meeting.kind != "error":
        return [Cause("same bar", [trail.meeting.site, *made[:1], outcome, *made], cut)]
    if at is None:
        return [
            Cause("same-time features", [*_made_at(behind), trail.meeting.site, *made[::-1]], cut)
        ]
    features, joins = _features(trail, nodes), [n.site for n in behind if n.op in ops.JOINS]
    fits = [trail.nodes[e.source] for e in nodes[at].edges if not trail.nodes[e.source].is_numeric]
    others = [*joins, outcome, *(fit.site for fit in fits)]
    if made and path[at + 1].flags.any(axis=0).mean() > 0.5:
        return [
            Cause("known label", [outcome, *_shifts(trail)[:1], *features[:1], *made, *others], cut)
        ]
    flags, labels = path[-1].flags, path[-1].node.layout.labels
    column = None if labels is None or made else labels[int(flags.any(axis=0).argmax())]
    formulas = [fit.site for fit in fits if not features]
    return [Cause("same-time features", [*made[:1], *features, *formulas, *others], cut, column)]


def _shifts(trail: Trail) -> list[int]:
    """The shifts that the outcome was computed from directly, which may go the wrong way."""
    inputs = [trail.nodes[edge.source] for edge in trail.outcome.edges]
    history = ancestry((node.number for node in inputs), trail.nodes).values()
    return [node.site for node in history if node.op == "shift"][::-1]


def _made_at(nodes: list[Node]) -> list[int]:
    """The last computation, as the top level sees it."""
    return [(*node.callers, node.site)[0] for node in nodes if computes(node)][:1]


def _features(trail: Trail, nodes: list[Node]) -> list[int]:
    """Where a model's columns were listed, or else where they were taken from the table."""
    for node in nodes:
        if node.shape[1] > 1 and trail.takes_columns(node):
            return [*node.defined[1:2]] or [node.site]
    return []
