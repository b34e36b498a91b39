"""The values that decide what is scored at all: which assets, which pairs, or which rows.

Such are a test of cointegration, a ranking of assets and a filter for outliers. Altered data
seldom reverses a test, and a filter that it does change leaves other rows to compare. So the
forecasts count as moved if their screen has.
"""

from collections import defaultdict
from collections.abc import Iterable

from backtest.audit.scripts.lineage.graph import Branches, Node, Pair, ancestry
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.roles import SHORTEST_SERIES
from backtest.audit.scripts.operations import Kind


def screens_of(pair: Pair, recording: Recording) -> list[Node]:
    """Each has a probe, by which other runs tell whether it has moved."""
    if _n_bars(pair, recording) < SHORTEST_SERIES:
        return []  # it is one bar's trade, and its conditions are the strategy
    nodes = recording.nodes
    conditions = [nodes[number] for number in pair.conditions]
    deciders = [node for node in conditions if _goes_both_ways(node, recording)]
    deciders += _keys_used_once(pair, recording)
    numbers = [node.number for node in deciders if not node.is_score]  # that would be tuning
    behind = ancestry(numbers, nodes, lambda node: () if node.probe else node.parents)
    return [node for node in behind.values() if node.probe and not node.source]


def _n_bars(pair: Pair, recording: Recording) -> int:
    if isinstance(pair.forecast, Branches):
        return len(recording.loops[pair.forecast.loop].branches)
    return pair.shape[0]


def _goes_both_ways(condition: Node, recording: Recording) -> bool:
    """A test that everything passes only checks the data."""
    return len(recording.ways.get(condition.site, ())) != 1


def _keys_used_once(pair: Pair, recording: Recording) -> list[Node]:
    """The names and masks that picked the outcomes, or the rows that a model was fitted on.

    One that is made again for each fold bears on that fold alone, and is left to the rule.
    """
    nodes = recording.nodes
    fits = {fit for node in _made_from(pair.forecast.nodes, recording) for fit in node.fits}
    learned = [number for fit in fits for number in fit.columns]
    by_site: dict[int, set[int]] = defaultdict(set)
    for node in _made_from([*pair.outcome.nodes, *learned], recording):
        if node.kind is Kind.SUBSCRIPT and node.rows:
            for key in node.keys:
                by_site[nodes[key].site].add(key)
    only_keys = [nodes[min(keys)] for keys in by_site.values() if len(keys) == 1]
    return [key for key in only_keys if _filters_something(key)]


def _made_from(numbers: Iterable[int], recording: Recording) -> Iterable[Node]:
    return ancestry(numbers, recording.nodes, lambda node: node.parents).values()


def _filters_something(key: Node) -> bool:
    """A number picks a place, and a mask that keeps every row picks nothing."""
    return not key.values.all() if key.rows else key.value is None
