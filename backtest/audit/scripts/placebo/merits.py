"""Find the scores that a placebo applies to: the gains and hit rates, of which more is better.

Such a score is a *merit*. A Sharpe ratio is one. A volatility or a drawdown is none, although it is
made from the same earnings, and nor is an error, which has no value that chance alone would give.
The script's own names for its scores play no part: it goes by the operations on the way to each.

A *node* is a value that the first run recorded, and a *pair* is a forecast and its outcome.
"""

import math
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from backtest.audit.scripts import operations
from backtest.audit.scripts.lineage.glimpses import Glimpse
from backtest.audit.scripts.lineage.graph import Evidence, Node, Pair, Reads, Role, Target, ancestry
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.roles import SHORTEST_SERIES
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.sources import Source
from backtest.audit.scripts.runner.timing import Known
from backtest.audit.scripts.samples import Layout
from backtest.audit.scripts.scores import ReportedScore
from backtest.audit.scripts.values import autocorrelation

# A curve's last point sums it up only if each point carries on from the one before, as in equity.
_CUMULATIVE = 0.8
_LIBRARY_RUNS = (Kind.ENGINE, Kind.OPTIMISE, Kind.SIMULATION)
# The result of one of these rises with an operand. A product is taken to be by a positive factor.
_RISING = {
    Kind.SUM,
    Kind.PRODUCT,
    Kind.DOT,
    Kind.WHERE,
    Kind.CHANGE,
    Kind.RUNNING,
    Kind.TOTAL,
    Kind.AVERAGE,
    Kind.RANKING,
    Kind.SUBSCRIPT,
    Kind.STORE,
    Kind.APPEND,
    Kind.PLAIN,
    Kind.PREVIEW,
}


class Sort(Enum):
    """What a merit measures."""

    GAIN = auto()
    """A profit, a return or an account's worth."""
    RATIO = auto()
    """A gain for each unit of risk, which is zero when the gain is."""
    HIT_RATE = auto()
    LIBRARY_RESULT = auto()
    """What a backtesting library has returned, in which gains stand under the library's labels."""


class Merit(NamedTuple):
    """A score that a placebo applies to, if its outcomes are prices or returns."""

    sort: Sort
    value: float | None
    """The number, a table's entry or a curve's last point. None for a library's table."""
    unseen_site: int | None
    """Where its earnings were made in a way that the cuts cannot check, if they were."""
    is_the_best_of_some: bool
    """Whether it is a maximum, such as the best day's gain, which is above zero on any prices."""
    columns: set[tuple[Source, int]]
    """The data's columns behind its outcomes. A library may read them by a way that leaves none."""
    reads_opens: bool
    """Whether it rests on a bar's open."""


def find_merits(scores: list[ReportedScore], layout: Layout) -> dict[ReportedScore, Merit]:
    """Return the scores that are merits."""
    recording = layout.recording
    shown = {score: score.nodes[0] for score in scores if len(score.nodes) == 1}
    steps = ancestry((node.number for node in shown.values()), recording.nodes, _score_parents)
    sorts = _Sorts(recording, layout, scores)
    for node in steps.values():
        sorts.add(node)

    merits = {}
    for score, whole in shown.items():
        node = _telling_entry(whole, sorts, recording)
        sort = sorts.get(node)
        value = _shown_value(node)
        if sort and (value is not None or sort is Sort.LIBRARY_RESULT):
            roots = set().union(*map(layout.outcome_roots, score.samples)) or node.roots
            columns = set(filter(None, (recording.nodes[root].source for root in roots)))
            reads_opens = Known.AT_THE_OPEN in recording.when_known([whole.number])
            path = list(ancestry([node.number], recording.nodes, _score_parents).values())
            names = (recording.sites[step.site].name for step in path)
            is_the_best = any(map(operations.picks_the_highest, names))
            unseen_site = _unseen_site(score, path)
            merits[score] = Merit(sort, value, unseen_site, is_the_best, columns, reads_opens)
    return merits


def _telling_entry(node: Node, sorts: "_Sorts", recording: Recording) -> Node:
    """Return the first ratio in a short table of results, or else its first merit of any sort.

    For anything else, it is the node itself.
    """
    if not 0 < node.rows < SHORTEST_SERIES:
        return node
    table = node
    while table.is_copy and table.rows:  # it was sorted, say
        table = recording.nodes[table.parents[0]]
    entries = (recording.nodes[number] for number in table.parents)
    merits = [entry for entry in entries if sorts.get(entry) and entry.value in node.values]
    return min(merits, key=lambda entry: sorts.get(entry) is not Sort.RATIO, default=node)


def _score_parents(node: Node) -> tuple[int, ...]:
    return node.parents if node.is_score or node.pending else ()


def _shown_value(node: Node) -> float | None:
    if not node.rows:
        return node.value if node.value is not None and math.isfinite(node.value) else None
    points = node.values[np.isfinite(node.values)]
    is_a_curve = len(points) >= SHORTEST_SERIES and autocorrelation(points[:, None]) > _CUMULATIVE
    return float(points[-1]) if is_a_curve else None


def _unseen_site(score: ReportedScore, path: list[Node]) -> int | None:
    """Return the site at which a score may earn a bar that is over, without any cut showing it.

    `path` holds the scores that it was computed from. The site is that of an unfollowed gain, of
    compiled code, or of a loop whose passes book the prices of two bars. Such a loop is taken to
    trade at the later price, but ``equity * close[i] / close[i - 1]`` earns the move up to it.
    """
    sites = [step.site for step in path if step.is_unfollowed]
    for sample in score.samples:
        pair = sample.pair
        passes = pair.outcome.rows if isinstance(pair.outcome, Reads) else ()
        books_two_bars = any(len({read.row for read in reads}) > 1 for reads in passes)
        if pair.is_unseen or (pair.target is Target.PRICE and books_two_bars):
            sites.append(pair.site)
    return sites[0] if sites else None


def _keeps_only_winners(column: Node, parent: Node) -> bool:
    """Return whether a column has lost its parent's losses, as ``profit[profit > 0]`` has."""
    if not (column.rows and parent.rows) or (column.values < 0).any():
        return False
    has_dropped_some = column.rows < parent.rows or (column.values == 0).any()
    return bool(has_dropped_some and (parent.values < 0).any())


class _Sorts:
    """The sort of merit that each node is, if any. Nodes must be added oldest first."""

    def __init__(self, recording: Recording, layout: Layout, scores: list[ReportedScore]) -> None:
        self._recording = recording
        self._sorts: dict[Node, Sort | None] = {}
        self._named_gains: set[Node] = set()
        """The library's objects that were asked for by a gain's name, as `analyzers.sharpe` is."""
        samples = (sample for score in scores for sample in score.samples)
        self._pairs_of_classes = {
            pair
            for sample in samples
            if layout.facts(sample).has_discrete_outcomes
            for pair, _ in sample.parts
        }

    def get(self, node: Node) -> Sort | None:
        return self._sorts.get(node)

    def add(self, node: Node) -> None:
        parents = [self._recording.nodes[number] for number in node.parents]
        scored = [parent for parent in parents if parent.is_score or parent.pending]
        if node.kind in _LIBRARY_RUNS:
            self._sorts[node] = Sort.LIBRARY_RESULT
        elif any(self.get(parent) is Sort.LIBRARY_RESULT for parent in scored):
            self._sorts[node] = self._from_library(node, scored)
        elif node.pair:
            self._sorts[node] = self._of_pair(node.pair)
        elif node.role is Role.GAIN and (node.is_unfollowed or not scored):  # or a loop's account
            self._sorts[node] = Sort.GAIN
        elif scored:
            self._sorts[node] = self._computed(node, scored)

    def _of_pair(self, pair: Pair) -> Sort | None:
        if pair.target is not Target.OUTCOME:
            return Sort.GAIN if pair.evidence > Evidence.LOOSE else None
        is_a_hit_rate = operations.counts_hits(self._recording.sites[pair.site].name)
        if not is_a_hit_rate or pair not in self._pairs_of_classes:
            return None
        # The placebo leaves the sizes of moves as they are, so "a wild day" can still be foretold.
        steps = ancestry(pair.outcome.nodes, self._recording.nodes, lambda node: node.parents)
        is_about_size = any(
            step.kind in (Kind.MAGNITUDE, Kind.STATISTIC) for step in steps.values()
        )
        return None if is_about_size else Sort.HIT_RATE

    def _from_library(self, node: Node, parents: list[Node]) -> Sort | None:
        """Tell `stats["Sharpe Ratio"]` from `stats["# Trades"]`, by the library's own names."""
        site = self._recording.sites[node.site]
        glimpses = self._recording.operand_glimpses.get(node.site, ())
        written = zip(glimpses, site.literals, strict=False)
        keys = [glimpse.text for glimpse, is_literal in written if is_literal and glimpse.text]
        is_named = any(map(operations.names_a_gain, [site.name, *keys]))
        # backtrader's analyzers give dicts, such as {"sharperatio": 0.4}.
        returned = self._recording.result_glimpses.get(node.site, Glimpse()).columns
        if returned and all(operations.names_a_gain(str(key)) for key in returned):
            is_named = True
        is_inside_a_named_one = not keys and not self._named_gains.isdisjoint(parents)
        is_a_gain = is_named or is_inside_a_named_one
        if node.value is None and not (node.rows and is_a_gain):
            if is_a_gain:
                self._named_gains.add(node)
            return Sort.LIBRARY_RESULT
        return Sort.GAIN if is_a_gain else None

    def _computed(self, node: Node, parents: list[Node]) -> Sort | None:
        """Return the sort of a value that is computed from scores, if it rises with a merit."""
        site = self._recording.sites[node.site]
        first = self.get(parents[0])
        if operations.reverses_order(site.name):
            return None
        if node.kind in (Kind.DIFFERENCE, Kind.QUOTIENT):
            is_reversed = site.literals[:1] == (True,)  # `1 - equity / peak`
            others = [self._recording.sites[parent.site].name for parent in parents[1:]]
            if is_reversed or any(map(operations.picks_the_highest, others)):  # a drawdown
                return None
            is_for_risk = node.kind is Kind.QUOTIENT and any(map(self._is_a_spread, parents[1:]))
            return Sort.RATIO if first and is_for_risk else first
        if node.kind is Kind.COMPARISON:  # `profit > 0`
            return Sort.HIT_RATE if first else None
        if _keeps_only_winners(node, parents[0]):
            return None
        # `growth ** (1 / years)`, or a library's `sharpe_ratio(profit)`
        rises = operations.is_a_power(site.name) or operations.names_a_gain(site.name)
        if rises or node.kind in _RISING:
            return next(filter(None, map(self.get, parents)), None)
        return None

    def _is_a_spread(self, node: Node) -> bool:
        """Return whether a number is a statistic such as a standard deviation, perhaps scaled."""
        while node.kind in (Kind.PRODUCT, Kind.SUM, Kind.PLAIN) and node.parents:
            node = self._recording.nodes[node.parents[0]]
        return node.kind is Kind.STATISTIC
