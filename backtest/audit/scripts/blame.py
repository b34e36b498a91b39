"""Blame: walk back from a spoiled forecast to the first value whose past moved."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from backtest.audit.scripts.comparer import Watchlist
from backtest.audit.scripts.kinds import LeakKind
from backtest.audit.scripts.lineage.graph import (
    Branches,
    Choice,
    Fit,
    Node,
    Observed,
    Orders,
    Role,
    Target,
    ancestry,
)
from backtest.audit.scripts.lineage.rows import same_rows, source_rows
from backtest.audit.scripts.operations import Kind, kind_of
from backtest.audit.scripts.rule import Violation
from backtest.audit.scripts.runner.rewriting import Site
from backtest.audit.scripts.runner.timing import Cut
from backtest.audit.scripts.samples import Samples
from backtest.audit.scripts.scores import ReportedScore, Sample
from backtest.audit.scripts.values import NEVER, is_discrete
from backtest.data import Flags

# If this much more of a column moved than of its inputs, the operation spread the movement.
_SPREAD = 0.25
_OWN_ROW = {
    *(Kind.SUM, Kind.DIFFERENCE, Kind.PRODUCT, Kind.QUOTIENT, Kind.MAGNITUDE, Kind.WHERE),
    *(Kind.EQUALITY, Kind.COMPARISON, Kind.CHANGE, Kind.PLAIN, Kind.SUBSCRIPT),
}
_POOLING = (Kind.TOTAL, Kind.AVERAGE, Kind.STATISTIC, Kind.EXTREME, Kind.RANKING, Kind.CORRELATION)


class Cause(NamedTuple):
    kind: LeakKind
    sites: list[int]
    """The likeliest first."""
    cut: Cut | None = None
    column: object = None
    is_traced: bool = True
    """False if no value was seen to look ahead, and the forecasts moved far back all the same."""


def of_tuning(choice: Choice, score: ReportedScore, sites: list[Site]) -> Cause:
    """The line that picks the winner, the line that scores the candidates, and the one that reruns it."""
    places = [choice.site]
    for pair in filter(None, [choice.search, score.samples[0].pair]):
        nearby = [site for site in (*pair.callers, pair.site) if sites[site].cell == sites[choice.site].cell]
        nearby += [site for site in choice.scored_at if pair is choice.search]
        places += sorted(nearby or [pair.site], key=lambda at: abs(sites[at].line - sites[choice.site].line))[:1]
    return Cause("tuning", places + assignments(sites, places[-1]))


def assignments(sites: list[Site], site: int) -> list[int]:
    """The sites that last assigned the variables which the line of a site reads, latest first."""
    line = sites[site]
    beside = [one for one in sites if one.line == line.line and one.cell == line.cell]
    names = {name for one in beside for name in (one.variables[:1] if one.name == "bind" else one.variables)}
    first = next(at for at, one in enumerate(sites) if one in beside)
    found = []
    for at in reversed(range(first)):
        if sites[at].name in ("bind", "for") and (assigned := names & set(sites[at].variables[1:]) - {None}):
            names -= assigned
            found.append(at)
    return found


class Blame:
    """For one sample, at a cut where it breaks the rule."""

    def __init__(self, samples: Samples, watchlist: Watchlist, sample: Sample, violation: Violation):
        self._samples = samples
        self._nodes = samples.recording.nodes
        self._sites = samples.recording.sites
        self._watched = {probe.number for probe in watchlist.probes}
        self._sample = sample
        self._pair = sample.pair
        self._violation = violation
        self._run = violation.run

    def causes(self) -> list[Cause]:
        found = list(self._causes())
        return [cause._replace(cut=self._violation.cut) for cause in found]

    def _causes(self) -> Iterator[Cause]:
        if backward := self._newest_first():
            yield backward
            return
        origins = self._origins()
        fits = self._samples.facts(self._sample).fits
        if fits and self._run.has_moved(fits):
            of_model = self._of_model(fits[-1], self._pair.site, [one.number for one in self._features()])
            if of_model.kind == "shuffled split":
                yield of_model
                others = [one for one in origins if not one.fits and one.number not in self._behind_the_outcome]
                yield from map(self._of_origin, others[:2])
                return
        yield from (self._of_origin(origin) for origin in origins[:3])
        if self._pair.folds and (self._violation.by_fit_alone or not origins and self._is_early):
            site = self._pair.site
            splitters = [at for at in assignments(self._sites, site)]
            yield Cause("shuffled split", [site, *self._named_by_keyword(site, "cv"), *splitters])
        elif not origins and self._pair.fits and self._run.has_moved(self._pair.fits):
            yield self._of_model(self._pair.fits[-1], self._pair.site, self._pair.forecast.nodes)
        elif not origins:
            yield self._of_weights() or self._of_timing()
        elif self._pair.target is Target.RETURN and self._reads_its_own_row(origins):
            yield Cause("same bar", [self._pair.site])

    @property
    def _is_early(self) -> bool:
        return bool(self._violation.reading.early.any())

    def _named_by_keyword(self, site: int, keyword: str) -> list[int]:
        where = self._sites[site]
        names = {name for key, name in zip(where.keywords, where.variables, strict=False) if key == keyword}
        return [at for at in assignments(self._sites, site) if names & set(self._sites[at].variables[1:])]

    # What moved

    def _moved(self, node: Node) -> Flags | None:
        """Its rows that moved; None if it was not compared."""
        if node.source:
            return self._samples.clock.of_column(node.number) >= self._violation.cut.moment
        if node.probe is None or node.probe.number not in self._watched - self._run.unseen:
            return None
        moved = self._run.moved.get(node.probe.number)
        if moved is None:
            return np.zeros(max(node.rows, 1), dtype=bool)
        return moved[:, node.column if moved.shape[1] > 1 else 0]

    def _may_have_moved(self, node: Node) -> bool:
        if node.fits and not node.rows:
            return self._run.has_moved(node.fits)
        if node.is_copy and node.reads and not node.rows:  # a cell
            moved = self._moved(self._nodes[node.reads[0].column])
            return moved is None or bool(moved[node.reads[0].row])
        moved = self._moved(node)
        return moved is None or bool(moved.any())

    def _inputs(self, node: Node) -> list[Node]:
        numbers = (*node.parents, *node.keys)
        return [one for one in map(self._nodes.__getitem__, numbers) if self._may_have_moved(one)]

    @cached_property
    def _trail(self) -> dict[int, Node]:
        """The values that moved on the way to the forecasts. A model's training rows come apart."""

        def inputs(node: Node) -> list[int]:
            return [] if node.fits and node.kind is Kind.FIT else [one.number for one in self._inputs(node)]

        return ancestry(self._starts(), self._nodes, inputs)

    def _starts(self) -> list[int]:
        forecast = self._pair.forecast
        if not isinstance(forecast, Branches):
            return self._sample.forecast_nodes
        decisions = self._samples.recording.decisions.get(forecast.loop, {})
        rows = np.flatnonzero(self._violation.reading.early[:, 0])
        return [number for row in rows[:5] for number in decisions.get(forecast.laps[row], ())]

    def _looks_ahead(self, node: Node) -> bool:
        """Whether a column moved in rows before any in which its inputs did."""
        moved = self._moved(node)
        if not node.rows or node.source or node.items or node.reads or moved is None or not moved.any():
            return False
        explained = np.zeros(node.rows, dtype=bool)
        has_peers = False
        is_sporadic = False
        for parent in map(self._nodes.__getitem__, (*node.parents, *node.keys)):
            rows = same_rows(node, parent) if parent.rows == node.rows or not node.is_copy else source_rows(node, parent)
            if node.is_copy and node.kind in (Kind.SPLIT, Kind.RANKING, Kind.SUBSCRIPT, Kind.LOAD):
                return False
            if rows is not None:
                theirs = self._moved(parent)
                if theirs is None:
                    return False
                has_peers = True
                is_sporadic |= is_discrete(parent.values)
                explained |= (rows >= 0) & theirs[rows]
        if not has_peers:
            return self._is_before_its_stamp(node) and not any(map(self._is_before_its_stamp, self._inputs(node))) or (
                node.role is Role.PREDICTION and any(one.fits for one in self._inputs(node))
            )
        if node.cells and node.cells.index is not None and not is_sporadic:
            stamps = node.cells.stamps()
            if stamps is not None and explained.any():
                return bool((moved & (stamps < stamps[explained].min())).any())
        first = explained.argmax() if explained.any() else len(explained)
        return bool(moved[:first].any() or (not is_sporadic and (moved & ~explained).mean() > _SPREAD))

    def _is_before_its_stamp(self, node: Node) -> bool:
        stamps = node.cells.stamps() if node.cells else None
        moved = self._moved(node)
        if stamps is None or moved is None:
            return False
        return bool((moved & (stamps < self._violation.cut.tick)).any())

    def _origins(self) -> list[Node]:
        """The values that look ahead, and have no input that does. One for each line."""
        tainted: set[int] = set()
        origins: dict[object, Node] = {}
        for node in self._trail.values():
            is_inherited = any(number in tainted for number in (*node.parents, *node.keys))
            if is_inherited:
                tainted.add(node.number)
            elif self._looks_ahead(node):
                tainted.add(node.number)
                site = self._sites[node.site]
                origins.setdefault((site.cell, site.line), node)
        return list(origins.values())

    # What kind of leak it is

    def _of_origin(self, origin: Node) -> Cause:
        pooled = [one for one in self._inputs(origin) if same_rows(origin, one) is None]
        fits = [fit for one in (origin, *pooled) for fit in one.fits]
        if fits and self._run.has_moved(fits):
            return self._of_model(fits[-1], origin.site, origin.parents)
        if origin.kind is Kind.PREDICT and not pooled:  # a network, or a cross-validation
            return self._of_model(None, origin.site, origin.parents)
        if statistic := next(filter(None, map(self._statistic_behind, pooled)), None):
            kind: LeakKind = "scaler" if statistic.kind is Kind.FIT and not statistic.fits else "whole sample"
            users = [origin.site] if self._sites[origin.site].line != self._sites[statistic.site].line else []
            if statistic.role.is_score:
                kind = "tuning"
            return Cause(kind, [statistic.site, *self._callers(statistic), *users, *assignments(self._sites, statistic.site)])
        sites = [origin.site, *self._callers(origin)]
        if self._pair.target is Target.OUTCOME and origin.number in self._behind_the_outcome:
            return Cause("target in features", [*self._feature_selection(), *sites], column=self._spoiled_feature())
        moved = self._moved(origin)
        is_everywhere = moved is not None and moved[: len(moved) // 4].mean() > 0.5
        is_pooled = origin.kind in (*_POOLING, Kind.FORMULA, Kind.PLAIN) and not origin.is_copy
        kind = "whole sample" if is_everywhere and is_pooled else "later rows"
        return Cause(kind, [*sites, *self._users_of(origin)])

    def _of_weights(self) -> Cause | None:
        """Weights that hold for all the rows, and were fitted on them."""
        forecast = self._pair.forecast
        is_one_for_all = isinstance(forecast, Observed) and len(self._sample.parts) == 1
        is_one_for_all = is_one_for_all and (forecast.how in ("turned", "whole") or not self._violation.reading.n_before)  # type: ignore[union-attr]
        if not is_one_for_all or not forecast.nodes:
            return None
        statistic = self._statistic_behind(self._nodes[forecast.nodes[0]])
        if statistic is None:
            return None
        fitters = [node.site for node in self._trail.values() if node.kind is Kind.FORMULA and node.number > statistic.number]
        outermost = [site for at in fitters[-1:] for site in (*[n for n in self._trail.values() if n.site == at][0].callers[:1], at)]
        return Cause("whole sample", [statistic.site, *outermost, self._pair.site])

    def _statistic_behind(self, node: Node) -> Node | None:
        """The operation that took a number, a short table or a model from many rows."""

        def inputs(one: Node) -> list[int]:
            return [] if pools(one) else [parent.number for parent in self._inputs(one)]

        def pools(one: Node) -> bool:
            is_smaller = any(parent.rows > 2 * one.rows for parent in self._inputs(one))
            return is_smaller and (not one.is_copy or not one.rows)

        found = [one for one in ancestry([node.number], self._nodes, inputs).values() if pools(one)]
        fitted = [one for one in found if one.kind is Kind.FIT]
        return next(iter(fitted or found), None)

    def _callers(self, node: Node) -> list[int]:
        return [site for site in node.callers[-1:] if self._sites[site].line != self._sites[node.site].line]

    def _users_of(self, origin: Node) -> list[int]:
        return [node.site for node in self._trail.values() if origin.number in (*node.parents, *node.keys)]

    @cached_property
    def _behind_the_outcome(self) -> dict[int, Node]:
        return ancestry(self._sample.outcome_nodes, self._nodes, lambda node: node.parents)

    def _of_model(self, fit: Fit | None, predicted_at: int, given: Iterable[int]) -> Cause:
        """A model that knows later rows than those that it predicts."""
        features = ancestry([*given, *self._sample.outcome_nodes], self._nodes, self._copied_from)
        trained_on = ancestry(fit.columns if fit else (), self._nodes, self._copied_from)
        splits = [node for node in (features | trained_on).values() if self._is_shuffled(node)]
        fitted_at = [fit.place[0]] if fit else []
        moved_inputs = [one for one in fit.inputs if one in self._run.moved_inputs] if fit else []
        if moved_inputs and all(one.is_validation for one in moved_inputs):
            lines = [at for at, site in enumerate(self._sites) if self._is_within(site, fitted_at[0])]
            return Cause("early stopping", [*fitted_at, *lines])
        span = self._samples.span(self._sample)
        trained = self._samples.training_span(self._sample)
        is_unpurged = not self._is_early and self._violation.by_fit_alone
        overlaps = len(span) and len(trained) and np.isin(span, trained).mean() > 0.5
        if splits and not is_unpurged:
            site = splits[0].site
            keys = [self._nodes[key].site for key in splits[0].keys]
            return Cause("shuffled split", [site, *self._splitters(site), *keys, *assignments(self._sites, site)])
        cut_at = [node.site for node in trained_on.values() if node.is_copy and node.kind is not Kind.LOAD and node.rows < self._nodes[node.parents[0]].rows]
        if is_unpurged:
            return Cause("unpurged labels", [*cut_at[-1:], *fitted_at, *assignments(self._sites, predicted_at)])
        if fit and len(span) and len(trained) and trained[-1] <= span[0]:  # its rows knew too much
            inner = Blame.__new__(Blame)
            vars(inner).update(vars(self))
            inner.__dict__["_trail"] = ancestry(fit.columns, self._nodes, lambda node: [one.number for one in self._inputs(node)])
            if origins := [one for one in inner._origins() if not one.fits]:
                return inner._of_origin(origins[-1])
        kind: LeakKind = "training rows" if overlaps or fit else "shuffled split"
        return Cause(kind, [predicted_at, *fitted_at, self._pair.site] if self._covers_more(fit) else [*fitted_at, predicted_at, *assignments(self._sites, (fitted_at or [predicted_at])[0])])

    def _covers_more(self, fit: Fit | None) -> bool:
        """Whether the fit is on a part of the rows, so that it is the scoring that goes too far."""
        span = self._samples.span(self._sample)
        trained = self._samples.training_span(self._sample)
        return bool(fit and len(span) and len(trained) and trained[-1] < span[-1])

    def _is_within(self, site: Site, call: int) -> bool:
        """Whether it is on one of the next few lines of a call, and reads its validation data."""
        where = self._sites[call]
        return site.cell == where.cell and where.line < site.line <= where.line + 6 and False

    def _splitters(self, site: int) -> list[int]:
        """Rows that are picked by a loop's variables come from the splitter that it runs over."""
        loops = [at for at in assignments(self._sites, site) if self._sites[at].name == "for"]
        loops = [at for at in loops if any(kind_of(one.name, "sklearn") is Kind.SPLIT for one in self._sites if (one.cell, one.line) == (self._sites[at].cell, self._sites[at].line))]
        return [found for loop in loops[:1] for found in (*assignments(self._sites, loop)[:1], loop)]

    def _copied_from(self, node: Node) -> list[int]:
        return [] if node.fits else list(node.parents)

    def _is_shuffled(self, node: Node) -> bool:
        """Whether it takes some of its parent's rows from all over."""
        if not node.is_copy or not node.rows:
            return False
        parent = self._nodes[node.parents[0]]
        rows = source_rows(node, parent) if parent.rows else None
        if rows is None:
            return False
        steps = np.diff(rows[rows >= 0])
        is_mixed = len(steps) > 4 and (steps < 0).mean() > 0.25
        if node.kind is Kind.SPLIT:
            return bool(is_mixed or (steps != 1).any() or self._is_a_panel_split(node))
        is_a_fold = node.kind is Kind.SUBSCRIPT and not node.keys and bool(self._splitters(node.site))
        is_scattered = node.kind is Kind.SUBSCRIPT and not node.keys and (steps > 1).mean() > 0.1
        return bool((is_mixed and node.kind is not Kind.RANKING) or is_a_fold or is_scattered)

    def _is_a_panel_split(self, node: Node) -> bool:
        return False

    def _newest_first(self) -> Cause | None:
        def runs_backward(node: Node) -> bool:
            moments = self._samples.clock.of_column(node.number) if node.rows else np.empty(0)
            steps = np.diff(moments[moments > NEVER])
            return len(steps) > 4 and (steps < 0).mean() > 0.9

        outcomes = [self._nodes[number] for number in self._sample.outcome_nodes[:1]]
        if not self._is_early or not outcomes:
            return None
        columns = [node for node in self._behind_the_outcome.values() if node.rows > 8]
        if not columns or not runs_backward(columns[-1]):
            return None
        first = next(node for node in columns if runs_backward(node))
        return Cause("newest first", [first.site])

    def _of_timing(self) -> Cause:
        """No value looks ahead, so the forecast is set against the wrong outcome."""
        pair = self._pair
        cells = [node for node in self._trail.values() if node.is_copy and not node.rows and node.reads]
        slices = [node for node in self._trail.values() if node.is_copy and node.rows and self._sites[node.site].loop is not None]
        statistics = [node for node in self._trail.values() if node.value is not None and node.probe and self._sites[node.site].loop is None and not node.callers[1:]]
        in_loops = self._furthest_ahead(cells) + [node.site for node in slices[-1:]]
        if statistics and self._is_early:
            return Cause("whole sample", [statistics[0].site, *in_loops])
        made = [node.site for node in reversed(self._trail.values()) if not node.source and node.kind is not Kind.LOAD]
        if self._is_early or isinstance(pair.forecast, Branches | Orders):
            kind: LeakKind = "later rows"
            if pair.target is Target.PRICE and not self._violation.cut.includes_open and not isinstance(pair.forecast, Branches | Orders):
                return Cause("same bar", [pair.site, *self._definitions(made)])
            return Cause(kind, [*in_loops, *made, pair.site], is_traced=False)
        if pair.target is not Target.OUTCOME:
            is_scalar = isinstance(pair.forecast, Observed) and pair.shape == (1, 1)
            first = in_loops[:1] if is_scalar else []
            return Cause("same bar", [*first, pair.site, *in_loops[:1], *self._definitions(made)])
        return self._of_features(made, in_loops)

    def _definitions(self, made: list[int]) -> list[int]:
        """Other lines than the pair's own, which made the position."""
        own = self._sites[self._pair.site]
        return [site for site in made if (self._sites[site].line, self._sites[site].cell) != (own.line, own.cell)]

    def _furthest_ahead(self, cells: list[Node]) -> list[int]:
        """The sites that read cells in a loop, by how far their rows are ahead of the pass."""
        leads = {node.site: node.reads[0].row - node.reads[0].lap for node in cells}
        return sorted(leads, key=lambda site: -leads[site])

    def _of_features(self, made: list[int], in_loops: list[int]) -> Cause:
        """Features that are known only when the outcome is."""
        features = self._tied_features()
        labels = [node for node in self._behind_the_outcome.values() if not node.is_copy and node.rows and not node.source and node.kind is not Kind.TRANSFORM]
        label_sites = [node.site for node in reversed(labels)] or assignments(self._sites, self._pair.site)[-1:]
        selection = self._feature_selection()
        if not features:
            return Cause("same-time features", [*in_loops[:1], *made, self._pair.site])
        makers = [self._maker(node) for node in features]
        is_target = any(node.number in self._behind_the_outcome and not node.source and node.role > Role.LEVEL and node.role < Role.CLASS and False for node in makers)
        computed = [node.site for node in makers if not node.source and node.kind is not Kind.LOAD]
        column = self._name_of(features[0])
        if labels and labels[-1].role is Role.CLASS and not is_target:
            return Cause("known label", [label_sites[0], *selection[:1], *computed[:1], *self._callers(labels[-1])], column=column)
        return Cause("same-time features", [*computed[:1], *selection, *computed[1:2], *label_sites], column=column)

    def _features(self) -> list[Node]:
        prediction = self._samples.facts(self._sample).prediction
        numbers = prediction.features if prediction else self._pair.forecast.nodes
        is_by_row = isinstance(self._pair.forecast, Observed) and self._pair.forecast.how == "by row"
        return [self._nodes[number] for number in numbers if self._nodes[number].rows] if prediction or is_by_row else []

    def _tied_features(self) -> list[Node]:
        """Those that move soonest."""
        firsts = {}
        for node in self._features():
            moved = self._moved(node)
            if moved is not None and moved.any():
                firsts[node] = -int(moved.sum()), int(moved.argmax())
        soonest = min((first for _, first in firsts.values()), default=0)
        return [node for node, (_, first) in firsts.items() if first == soonest]

    def _spoiled_feature(self) -> object:
        features = self._tied_features()
        return self._name_of(features[0]) if features else None

    def _name_of(self, node: Node) -> object:
        while node.label is None and node.parents and self._nodes[node.parents[0]].rows:
            node = self._nodes[node.parents[0]]
        return node.label

    def _maker(self, node: Node) -> Node:
        """The operation that computed a feature, before it was scaled and sliced."""
        while node.parents and (node.is_copy or node.kind is Kind.TRANSFORM):
            parents = [self._nodes[number] for number in node.parents if self._nodes[number].rows]
            if not parents:
                break
            node = parents[0]
        return node

    def _feature_selection(self) -> list[int]:
        """The line that picks the features from the table, and the one that lists them."""
        names = tuple(self._name_of(node) for node in self._features())
        matching = [site for site, labels in self._samples.recording.selections if set(labels) >= set(names) and len(labels) <= len(names) + 2]
        exact = [site for site, labels in self._samples.recording.selections if labels == names]
        site = next(iter(exact or matching), None)
        if site is None or not names:
            return []
        keys = set(self._sites[site].variables[1:]) - {None}
        lists = [at for at in assignments(self._sites, site) if keys & set(self._sites[at].variables[1:])]
        return [*lists[:1], site]

    def _reads_its_own_row(self, origins: list[Node]) -> bool:
        """Whether, even without what looks ahead, a position would know the bar that it earns."""
        moments = self._samples.laid_out([(self._pair, None)], self._samples.moments)[:, 0]
        forecast = self._pair.forecast
        if not isinstance(forecast, Observed) or len(self._sample.parts) > 1 or not forecast.nodes:
            return False
        node = self._nodes[forecast.nodes[0]]
        is_plain = all(origin.kind in _OWN_ROW and not origin.is_copy for origin in origins)
        if not is_plain or not node.rows or forecast.how != "aligned":
            return False
        own = self._samples.clock.of_column(node.number)
        own = own if forecast.rows is None else own[forecast.rows]
        return len(own) == len(moments) and bool(((own >= moments) & (moments > NEVER)).mean() > 0.9)
