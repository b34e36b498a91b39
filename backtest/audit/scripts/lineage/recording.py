"""All that the first run of a script leaves behind, for the rest of the audit to read.

A *site* is the number of one operation in the source, and a *place* is one execution of it.
A *node* is a value that came from the data, and is referred to by its number.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from backtest.audit.result import Location
from backtest.audit.scripts.lineage.glimpses import Glimpse
from backtest.audit.scripts.lineage.graph import Choice, Fit, Node, Pair, Prediction, Read, Shown
from backtest.audit.scripts.runner.inputs import Inputs
from backtest.audit.scripts.runner.rewriting import Place, Site
from backtest.audit.scripts.runner.timing import Known
from backtest.audit.scripts.runner.watcher import Loop


@dataclass(eq=False)
class Recording:
    """The graph of a run's values, and what the script did with them."""

    sites: list[Site]
    nodes: dict[int, Node] = field(default_factory=dict)
    inputs: Inputs = field(default_factory=Inputs)
    """The files, tables and downloads that the script took in."""
    shown: list[Shown] = field(default_factory=list)
    """What the script printed, drew or saved."""
    scored: list[Shown] = field(default_factory=list)
    """The results that are surely scores, and each library backtest, whether shown or not."""
    choices: list[Choice] = field(default_factory=list)
    """Each maximum, sort or comparison of scores."""
    searches: list[Choice] = field(default_factory=list)
    """The choices that were among rivals, however few. They are found after the run."""
    fits: list[Fit] = field(default_factory=list)
    predictions: list[Prediction] = field(default_factory=list)
    loops: dict[Place, Loop] = field(default_factory=dict)
    """The loops that branch on the data, or hold a loop over assets that the data picked."""
    decisions: dict[Place, dict[int, list[int]]] = field(default_factory=dict)
    """For each of those loops, and each of its passes: the nodes of its tests."""
    ways: dict[int, set[bool]] = field(default_factory=dict)
    """For the site of each test on the data: whether it has come out true, false or both."""
    loop_conditions: dict[Place, tuple[int, ...]] = field(default_factory=dict)
    """The tests on the data under which a loop began."""
    guarded: dict[tuple[Place, int], list[Pair]] = field(default_factory=dict)
    """For a pass of a loop: the returns and the opens that it used under a condition."""
    guarded_opens: dict[Read, Pair] = field(default_factory=dict)
    """For each open that a loop read under a condition: the pair, should it be traded at."""
    orders: dict[Place, dict[int, int]] = field(default_factory=dict)
    """For each run of a backtesting library: a hash of each bar's orders, by the bar's tick."""
    selections: list[tuple[int, tuple[Hashable, ...]]] = field(default_factory=list)
    """The sites at which some columns were taken from a table, and their labels."""
    training_sites: set[int] = field(default_factory=set)
    """The sites of the losses that a network learns from."""
    replies: dict[Place, bytes] = field(default_factory=dict)
    """The pickled results of slow cross-validations, which later runs load."""
    saturated: set[int] = field(default_factory=set)
    """The sites that ran too often for every execution to be recorded."""
    shortened: set[int] = field(default_factory=set)
    """The sites of the fits that were stopped early, to stay within the budget."""
    lapses: dict[int, str] = field(default_factory=dict)
    """The sites whose results could not be followed, and why."""
    unwatched: list[int] = field(default_factory=list)
    """The sites that ran in another thread or process, or started one."""
    ran: set[int] = field(default_factory=set)
    """The sites that ran at least once."""
    plain_sites: set[int] = field(default_factory=set)
    """Those of them whose hooks only reported: no path, callback or library's work was involved."""
    scoring_sites: set[int] = field(default_factory=set)
    """The sites that any score was computed through. They are found after the run."""
    operand_glimpses: dict[int, list[Glimpse]] = field(default_factory=dict)
    """For each site, what its operands were like after its first execution."""
    result_glimpses: dict[int, Glimpse] = field(default_factory=dict)
    """For each site but an assignment, what its first result was like."""

    def when_known(self, numbers: Iterable[int]) -> set[Known]:
        """Return the different rules for when the data's columns behind some nodes count as known.

        `numbers` are those of the nodes. Tables that the audit does not alter are left out, and so
        are columns whose nodes have been dropped, so the set may be empty.
        """
        roots: set[int] = set()
        for number in set(numbers):
            roots |= self.nodes[number].roots
        timings = self.inputs.timings
        known = set()
        for root in roots:
            node = self.nodes.get(root)  # nodes that no score rests on have been dropped
            if node is None or node.source is None:
                continue
            source, column = node.source
            if source in timings:
                known.add(timings[source].known[column])
        return known

    def location(self, site: int) -> Location:
        return self.sites[site].location
