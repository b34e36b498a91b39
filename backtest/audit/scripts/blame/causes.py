"""The lines to change for a spoiled sample, each with its kind of leak."""

from collections.abc import Iterator

import numpy as np

from backtest.audit.scripts.blame import features, selection, training
from backtest.audit.scripts.blame.lines import Cause, assignments, on_its_line, passed_as
from backtest.audit.scripts.blame.trail import Trail
from backtest.audit.scripts.kinds import LeakKind
from backtest.audit.scripts.lineage.graph import (
    Choice,
    Fit,
    Node,
    Observed,
    Target,
    numbers_of,
)
from backtest.audit.scripts.lineage.roles import SHORTEST_SERIES
from backtest.audit.scripts.lineage.rows import same_rows
from backtest.audit.scripts.operations import ROW_BY_ROW, Kind
from backtest.audit.scripts.runner.rewriting import Site
from backtest.audit.scripts.scores import ReportedScore
from backtest.audit.scripts.values import NEVER

_MOST_ORIGINS = 3
# What holds for this share of a column's rows is taken to hold for the column.
_MOSTLY = 0.9
_FEWEST_ROWS = 9


def causes_of(trail: Trail) -> list[Cause]:
    cut = trail.violation.cut
    earliest = trail.earliest_tick()
    return [cause._replace(cut=cut, earliest=earliest) for cause in _causes(trail)]


def of_tuning(choice: Choice, score: ReportedScore, sites: list[Site]) -> Cause:
    """The lines that pick the winner, that score the candidates, and that score the winner."""
    chooser = sites[choice.site]

    def nearest(candidates: list[int]) -> int:
        """Of a site and the calls that it is in, the one beside the choice."""
        return min(
            candidates,
            key=lambda at: (sites[at].cell is not chooser.cell, abs(sites[at].line - chooser.line)),
        )

    places = [choice.site]
    if search := choice.search:
        places.append(nearest([*choice.scored_at, *search.callers, search.site]))
    winner = score.samples[0].pair
    places.append(nearest([*winner.callers, winner.site]))
    return Cause("tuning", places + assignments(sites, places[-1]))


def _causes(trail: Trail) -> Iterator[Cause]:
    if backward := _of_row_order(trail):
        yield backward
        return
    pair = trail.pair
    origins = trail.origins(trail.steps)[:_MOST_ORIGINS]
    if trail.is_reselected:
        yield selection.of_screening(trail)
        return
    fits = trail.samples.facts(trail.sample).fits
    fit = fits[-1] if trail.run.has_moved(fits) else None
    given = numbers_of(features.features_of(trail))
    if fit and (shuffled := training.of_shuffling(trail, fit, given)):
        yield shuffled
        # The model is explained by that, and a label in the table may be one that it ignores.
        others = [one for one in origins if not one.fits]
        origins = [one for one in others if one.number not in trail.behind_the_outcome]
        yield from (_of_origin(trail, origin) for origin in origins)
        return
    yield from (_of_origin(trail, origin) for origin in origins)
    if pair.folds and (trail.violation.by_fit_alone or (trail.is_early and not origins)):
        yield Cause("shuffled split", [pair.site, *passed_as(trail.sites, pair.site, ["cv"])])
    elif not origins and fit and pair.fits:
        yield _of_model(trail, fit, pair.site, given)
    elif not origins:
        yield _of_weights(trail) or _of_timing(trail)
    elif _reads_its_own_bar(trail, origins):
        yield Cause("same bar", [pair.site])


def _of_row_order(trail: Trail) -> Cause | None:
    def runs_backward(node: Node) -> bool:
        moments = trail.samples.clock.of_column(node.number)
        steps = np.diff(moments[moments > NEVER])
        return len(steps) > 0 and (steps < 0).mean() > _MOSTLY

    columns = [node for node in trail.behind_the_outcome.values() if node.rows >= _FEWEST_ROWS]
    if not trail.is_early or not columns or not runs_backward(columns[-1]):
        return None
    return Cause("newest first", [next(filter(runs_backward, columns)).site])


def _of_origin(trail: Trail, origin: Node) -> Cause:
    """For a value that looks ahead."""
    pooled = [one for one in trail.inputs(origin) if same_rows(origin, one) is None]
    fits = [fit for one in (origin, *pooled) for fit in one.fits]
    if trail.run.has_moved(fits):
        return _of_model(trail, fits[-1], origin.site, origin.parents)
    if origin.kind is Kind.PREDICT and not pooled:
        # A fit that is known and stood still is not the cause. Another model has won, then.
        return _of_model(trail, None, origin.site, origin.parents)._replace(is_traced=not fits)
    if statistic := next(filter(None, map(trail.statistic_behind, pooled)), None):
        kind: LeakKind = "scaler" if statistic.kind is Kind.FIT else "whole sample"
        if statistic.is_score:
            kind = "tuning"
        sites = [*trail.with_caller(statistic), origin.site]
        return Cause(kind, [*sites, *assignments(trail.sites, statistic.site)])
    moved = trail.moved(origin)
    reaches_the_start = moved is not None and moved[: len(moved) // 4].mean() > 0.5
    users = [node.site for node in trail.steps if origin.number in (*node.parents, *node.keys)]
    made_at = [one.site for one in pooled[:1] if one.kind is not Kind.LOAD]
    sites = [*trail.with_caller(origin), *made_at, *users]
    if reaches_the_start and not origin.is_copy:
        # Arithmetic reads no later rows, so it was given another asset or another number.
        is_local = origin.kind in ROW_BY_ROW
        picked_at = selection.where_picked(trail.sites, origin.site) if is_local else []
        return Cause("whole sample", [*picked_at, *sites])
    if trail.pair.target is Target.OUTCOME and origin.number in trail.behind_the_outcome:
        return features.of_target_in_features(trail, origin)
    return Cause("later rows", sites)


def _of_model(trail: Trail, fit: Fit | None, predicted_at: int, given: tuple[int, ...]) -> Cause:
    if shuffled := training.of_shuffling(trail, fit, given):
        return shuffled
    if fit and training.learned_from_earlier_rows(trail, fit):
        origins = trail.origins(trail.behind(fit.columns))
        if origins := [origin for origin in origins if not origin.fits]:
            return _of_origin(trail, origins[-1])
    return training.of_training(trail, fit, predicted_at)


def _of_weights(trail: Trail) -> Cause | None:
    """Weights that hold for all the rows, and that were fitted on them."""
    forecast = trail.pair.forecast
    if not isinstance(forecast, Observed):
        return None
    outcomes = [trail.nodes[number] for number in trail.pair.outcome.nodes]
    is_of_means = any(
        node.kind in (Kind.AVERAGE, Kind.TOTAL)
        and node.rows < trail.nodes[node.parents[0]].rows / SHORTEST_SERIES
        for node in outcomes
    )
    if forecast.how == "aligned" and not is_of_means:
        return None
    weights = (trail.nodes[number] for number in trail.sample.forecast_nodes[::-1][:_MOST_ORIGINS])
    statistic = next(filter(None, map(trail.statistic_behind, weights)), None)
    scored_at = [*trail.pair.callers[:1], trail.pair.site]
    if statistic is None:
        return (
            Cause("whole sample", [*scored_at, *assignments(trail.sites, scored_at[0])])
            if is_of_means
            else None
        )
    fitters = [node for node in trail.steps if node.kind is Kind.FORMULA]
    fitted_at = [site for node in fitters[-1:] for site in (*node.callers[:1], node.site)]
    return Cause("whole sample", [statistic.site, *fitted_at[:1], *scored_at])


def _of_timing(trail: Trail) -> Cause:
    """No column looks ahead. So a loop reads too far, or the wrong rows are set side by side."""
    pair = trail.pair
    read_at = _reads_in_loops(trail)
    made_at = [node.site for node in reversed(trail.steps) if node.kind is not Kind.LOAD]
    statistics = [node.site for node in trail.steps if _is_of_the_whole_sample(trail, node)]
    if trail.is_early and statistics:
        return Cause("whole sample", [statistics[0], *read_at])
    is_a_position = isinstance(pair.forecast, Observed)
    is_at_the_open = pair.target is Target.PRICE and not trail.violation.cut.includes_open
    if not is_a_position or (trail.is_early and not is_at_the_open):
        return Cause("later rows", [*read_at, *made_at, pair.site], is_traced=False)
    if pair.target is Target.OUTCOME:
        by_hand = Cause("same-time features", [*read_at[:1], *made_at, pair.site])
        return features.of_same_time(trail) or by_hand
    own_line = on_its_line(trail.sites, pair.site)
    others = [site for site in made_at if site not in own_line]
    if pair.shape == (1, 1):
        return Cause("same bar", [*read_at[:1], pair.site, *others])
    return Cause("same bar", [pair.site, *read_at[:1], *others])


def _is_of_the_whole_sample(trail: Trail, node: Node) -> bool:
    """Whether it pools many rows once, into figures that have no dates of their own."""
    is_dated = node.cells is not None and node.rows and node.cells.stamps() is not None
    is_once = trail.sites[node.site].loop is None
    return bool(node.probe) and is_once and not is_dated and trail.pools(node)


def _reads_in_loops(trail: Trail) -> list[int]:
    """The sites at which loops read cells that moved, furthest ahead first; then their slices."""
    cells = (node for node in trail.steps if node.is_a_cell and node.kind is Kind.SUBSCRIPT)
    leads = {node.site: node.reads[0].row - node.reads[0].lap for node in cells}
    slices = [
        node.site
        for node in trail.steps
        if node.is_copy and node.rows and trail.sites[node.site].loop is not None
    ]
    found = sorted(leads, key=lambda site: -leads[site])
    if not found:  # a library hands out the bars, and the audit cannot tell their rows
        reads = (node for node in reversed(trail.steps) if node.kind is Kind.SUBSCRIPT)
        return slices[-1:] + [node.site for node in reads if node.value is not None]
    # A cell may be read from a row that was picked above, as in `bar = table.iloc[i]`.
    read = trail.sites[found[0]]
    rows = assignments(trail.sites, found[0], read.variables[:1]) if any(read.variables) else []
    picked_at = [site for site in rows if trail.sites[site].loop == read.loop]
    return [*picked_at, *found, *slices[-1:]]


def _reads_its_own_bar(trail: Trail, origins: list[Node]) -> bool:
    """Whether a position would know the bar that it earns, even without a leaking statistic."""
    forecast = trail.pair.forecast
    if trail.pair.target is not Target.RETURN or not isinstance(forecast, Observed):
        return False
    if any(origin.is_copy or origin.kind not in ROW_BY_ROW for origin in origins):
        return False
    due = trail.samples.moments(trail.pair)
    known = trail.samples.forecast_moments(trail.pair)
    return len(known) == len(due) and bool(((known >= due) & (due > NEVER)).mean() > _MOSTLY)
