"""The statistics that decide whether a backtest is run at all, as a test of cointegration does.

Altered data seldom reverses such a test. So a backtest counts as moved if the statistic has.
"""

from backtest.audit.scripts.lineage.graph import Branches, Node, Pair, ancestry
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.roles import SHORTEST_SERIES


def screens_of(pair: Pair, recording: Recording) -> list[Node]:
    """The values, each with a probe, behind the conditions that let a pair's asset through."""
    if _n_bars(pair, recording) < SHORTEST_SERIES:
        return []  # it is one bar's trade, and its conditions are the strategy
    conditions = [recording.nodes[number] for number in pair.conditions]
    screens = [node.number for node in conditions if _is_a_screen(node, recording)]
    behind = ancestry(screens, recording.nodes, lambda node: () if node.probe else node.parents)
    return [node for node in behind.values() if node.probe and not node.source]


def _n_bars(pair: Pair, recording: Recording) -> int:
    if isinstance(pair.forecast, Branches):
        return len(recording.loops[pair.forecast.loop].branches)
    return pair.shape[0]


def _is_a_screen(condition: Node, recording: Recording) -> bool:
    """A test that everything passes only checks the data, and a test of scores is tuning."""
    goes_one_way = len(recording.ways.get(condition.site, ())) == 1
    return not (goes_one_way or condition.is_score)
