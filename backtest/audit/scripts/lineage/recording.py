"""All that the first run leaves behind."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from backtest.audit.result import Location
from backtest.audit.scripts.lineage.graph import Choice, Fit, Node, Pair, Prediction, Shown
from backtest.audit.scripts.runner.inputs import Inputs
from backtest.audit.scripts.runner.rewriting import Place, Site
from backtest.audit.scripts.runner.timing import Known
from backtest.audit.scripts.runner.watcher import Loop


@dataclass(eq=False)
class Recording:
    sites: list[Site]
    nodes: dict[int, Node] = field(default_factory=dict)
    inputs: Inputs = field(default_factory=Inputs)
    shown: list[Shown] = field(default_factory=list)
    scored: list[Shown] = field(default_factory=list)
    """The result of each firm pair, whether or not it was seen to be shown."""
    choices: list[Choice] = field(default_factory=list)
    searches: list[Choice] = field(default_factory=list)
    """The choices that were among rivals, however few."""
    fits: list[Fit] = field(default_factory=list)
    predictions: list[Prediction] = field(default_factory=list)
    loops: dict[Place, Loop] = field(default_factory=dict)
    """Those that branch on the data."""
    decisions: dict[Place, dict[int, list[int]]] = field(default_factory=dict)
    """For each of those, and each pass: the nodes of its tests."""
    ways: dict[int, set[bool]] = field(default_factory=dict)
    """For the site of each test on the data, how it has come out."""
    loop_conditions: dict[Place, tuple[int, ...]] = field(default_factory=dict)
    """The tests on the data under which a loop began."""
    guarded: dict[tuple[Place, int], list[Pair]] = field(default_factory=dict)
    """For a pass of a loop: the returns and the opens that it used under a condition."""
    orders: dict[Place, dict[int, int]] = field(default_factory=dict)
    selections: list[tuple[int, tuple[Hashable, ...]]] = field(default_factory=list)
    """The sites at which some columns were taken from a table, and their labels."""
    training_sites: set[int] = field(default_factory=set)
    """Those of the losses that a network learns from."""
    replies: dict[Place, bytes] = field(default_factory=dict)
    """The results of slow cross-validations."""
    saturated: set[int] = field(default_factory=set)
    """The sites that ran too often for all of it to be recorded."""
    shortened: set[int] = field(default_factory=set)
    """The sites of the fits that were stopped early, to stay within the budget."""
    lapses: dict[int, str] = field(default_factory=dict)
    """The sites whose results could not be followed, and why."""
    unwatched: list[int] = field(default_factory=list)
    ran: set[int] = field(default_factory=set)

    def when_known(self, numbers: Iterable[int]) -> set[Known]:
        """For the columns of the data that some values come from."""
        roots = {root for number in set(numbers) for root in self.nodes[number].roots}
        columns = filter(None, (self.nodes[root].source for root in roots if root in self.nodes))
        timings = self.inputs.timings
        return {timings[source].known[at] for source, at in columns if source in timings}

    def location(self, site: int) -> Location:
        return self.sites[site].location
