"""Find the *screens*: the values that decide which assets or rows are scored at all.

    if coint(a, b)[1] < 0.05: ...               # a test that picks a pair of assets
    winners = returns.mean().nlargest(3).index  # a ranking of assets
    table = table[z_score.abs() < 3]            # a filter for outliers

Altered data seldom reverses a test, and a filter that it does change leaves other rows to compare.
So the later runs compare the screen itself, and the forecasts count as moved if it has.

A *pair* is a forecast and its outcome, and a *node* is a recorded value. A node that has a *probe*
can be compared between runs.
"""

from collections import defaultdict
from collections.abc import Iterable

from backtest.audit.scripts.lineage.graph import Branches, Node, Pair, ancestry
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.roles import SHORTEST_SERIES
from backtest.audit.scripts.operations import Kind


def find_screens(pair: Pair, recording: Recording) -> list[Node]:
    """Return the screens of a pair, oldest first. Each has a probe.

    A test or a key without a probe is replaced by its nearest ancestors that have one. The data's
    own columns are left out, and a pair of only a few bars has no screens.
    """
    if _n_bars(pair, recording) < SHORTEST_SERIES:
        return []  # it is one bar's trade, and its conditions are the strategy
    conditions = [recording.nodes[number] for number in pair.conditions]
    deciders = [node for node in conditions if not _always_goes_one_way(node, recording)]
    deciders += _keys_made_once(pair, recording)
    # To pick by a score is tuning, which has a rule of its own.
    numbers = [node.number for node in deciders if not node.is_score]

    def parents_up_to_probes(node: Node) -> tuple[int, ...]:
        return () if node.probe else node.parents

    nodes = ancestry(numbers, recording.nodes, parents_up_to_probes).values()
    return [node for node in nodes if node.probe and not node.source]


def _n_bars(pair: Pair, recording: Recording) -> int:
    """Return how many rows a pair has, or how many passes its loop made."""
    if isinstance(pair.forecast, Branches):
        return len(recording.loops[pair.forecast.loop].branches)
    return pair.shape[0]


def _always_goes_one_way(condition: Node, recording: Recording) -> bool:
    """Return whether a test only checks the data, as `if prices.min() > 0` does."""
    return len(recording.ways.get(condition.site, ())) == 1


def _keys_made_once(pair: Pair, recording: Recording) -> list[Node]:
    """Return the names and masks that picked the outcomes, or the rows that a model learned from.

    A key is what stands in the brackets, as in `returns[winners]`. One that is made again for each
    fold bears on that fold alone, and is left to the rule.
    """
    nodes = recording.nodes
    fits = {fit for node in _ancestors(pair.forecast.nodes, recording) for fit in node.fits}
    learned_from = [number for fit in fits for number in fit.columns]

    keys_by_site: dict[int, set[int]] = defaultdict(set)
    for node in _ancestors([*pair.outcome.nodes, *learned_from], recording):
        if node.kind is Kind.SUBSCRIPT and node.rows:
            for key in node.keys:
                keys_by_site[nodes[key].site].add(key)
    made_once = [nodes[min(keys)] for keys in keys_by_site.values() if len(keys) == 1]
    return [key for key in made_once if _filters_something(key)]


def _ancestors(numbers: Iterable[int], recording: Recording) -> Iterable[Node]:
    """Return some nodes and all that they were computed from, without the keys that picked them."""
    return ancestry(numbers, recording.nodes, lambda node: node.parents).values()


def _filters_something(key: Node) -> bool:
    """Return whether a key is a mask that drops some rows, or a name or a list of names."""
    if key.rows:
        return not key.values.all()
    return key.value is None  # a single number is only a position
