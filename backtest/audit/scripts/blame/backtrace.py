"""Walk back from a spoiled forecast through the values that moved, to the first that looks ahead.

    smooth = close.rolling(11, center=True).mean()      # the *origin*: it moves before `close` does
    position = np.sign(smooth.diff()).shift()           # moves early too, but only through `smooth`

A *node* is a value that the first run recorded. Its *parents* are what it was computed from, and
its *keys* are the masks and labels that picked its cells. It has *moved* where a run with the data
altered from a *cut* on gave other values. A *site* is an operation in the source.
"""

from collections.abc import Hashable, Iterable
from functools import cached_property

import numpy as np

from backtest.audit.blame import first_tainted
from backtest.audit.scripts.comparer import Watchlist
from backtest.audit.scripts.lineage.graph import Branches, Node, Role, ancestry, node_numbers
from backtest.audit.scripts.lineage.pairs import is_a_series, operand_of
from backtest.audit.scripts.lineage.rows import same_rows, source_rows
from backtest.audit.scripts.movement import reselected_cells
from backtest.audit.scripts.operations import Kind
from backtest.audit.scripts.runner.timing import Cut
from backtest.audit.scripts.samples import Layout, Sample
from backtest.audit.scripts.values import NEVER, is_discrete
from backtest.audit.scripts.violations import Violation
from backtest.data import Flags, Ints

# If more than this share of a column's rows moved where its inputs did not, its own operation
# spread the movement, as a rank over the whole sample does.
_SPREAD = 0.25
# The first few passes of a loop that went another way show why.
_PASSES_FOLLOWED = 5
# A value sums up a series if that has more than this many times its rows. A difference or a window
# loses far fewer.
_SHRINKAGE = 2
# These only pick or reorder rows. What that does to a score is blamed on the split, if at all.
_PICKING_ROWS = (Kind.SPLIT, Kind.RANKING, Kind.SUBSCRIPT, Kind.LOAD)


class Backtrace:
    """What moved on the way to a sample's forecasts, at a cut where they moved too soon.

    The sample is the scored rows of a `pair`: a forecast and its outcome. `run` is the run on
    altered data that showed the violation.
    """

    def __init__(
        self, layout: Layout, watchlist: Watchlist, sample: Sample, violation: Violation
    ) -> None:
        self.layout = layout
        self.nodes = layout.recording.nodes
        self.sites = layout.recording.sites
        self.sample = sample
        self.pair = sample.pair
        self.violation = violation
        self.cut = violation.cut
        self.run = violation.run
        self._compared_probes = watchlist.numbers - self.run.unseen

    # The violation

    @property
    def is_early(self) -> bool:
        """Whether forecasts moved before their outcomes' time, and not only with it."""
        return bool(self.violation.check.early.any())

    @property
    def is_reselected(self) -> bool:
        """Whether the run scored other assets or rows, or might have."""
        return bool(reselected_cells(self.layout, self.pair, self.run, self.cut).any())

    def earliest_tick(self) -> int | None:
        """Return the tick of the first outcome before the cut whose forecast moved.

        A tick is a time of the data, as an integer. It is None if no such outcome can be dated.
        """
        parts = self.layout.parts_near(self.sample, self.cut)
        moments = self.layout.gather(parts, self.layout.outcome_moments)
        early = moments[self.violation.check.early & (moments > NEVER)]
        return Cut.at(early.min()).tick if len(early) else None

    # What moved

    def moved_rows(self, node: Node) -> Flags | None:
        """Return a flag for each row of a node: whether it moved. A single number has one row.

        It is None if the node was not compared, or if the run lacks all of its rows. If the run
        lacks only some, those count as unmoved. A column of the data is not compared, but is taken
        to have moved from the cut on.
        """
        if node.source:  # a column of the data
            return self.layout.clock.of_column(node.number) >= self.cut.moment
        if node.probe is None or node.probe.number not in self._compared_probes:
            return None
        if _own_column(node, self.run.lost.get(node.probe.number)).all():
            return None
        return _own_column(node, self.run.moved.get(node.probe.number))

    def moved_inputs(self, node: Node) -> list[Node]:
        """Return those of a node's parents and keys that moved, or that could not be compared."""
        inputs = (self.nodes[number] for number in (*node.parents, *node.keys))
        return [one for one in inputs if self._may_have_moved(one)]

    def _may_have_moved(self, node: Node) -> bool:
        if node.is_a_model:
            return self.run.has_moved(node.fits)
        if node.is_a_cell:  # `close[i]` is looked up in its column
            read = node.reads[0]
            moved = self.moved_rows(self.nodes[read.column])
            return moved is None or bool(moved[read.row])
        moved = self.moved_rows(node)
        return moved is None or bool(moved.any())

    def moved_ancestors(self, numbers: Iterable[int]) -> list[Node]:
        """Return some nodes and what moved on the way to them, oldest first.

        The given nodes are included whether or not they moved. A fitted model is included too, but
        the walk does not go on to its training data.
        """

        def inputs(node: Node) -> tuple[int, ...]:
            is_a_fitted_model = node.kind is Kind.FIT and bool(node.fits)
            return () if is_a_fitted_model else node_numbers(self.moved_inputs(node))

        return list(ancestry(numbers, self.nodes, inputs).values())

    @cached_property
    def forecast_steps(self) -> list[Node]:
        """The forecasts, and what moved on the way to them, oldest first.

        For a loop that branches on the data, the forecasts are the tests of the first few passes
        that went another way although their outcomes lie before the cut. If no pass did, the list
        is empty.
        """
        passes = []
        for pair, _ in self.layout.parts_near(self.sample, self.cut):
            if isinstance(pair.forecast, Branches):
                passes += [(pair.forecast.loop, lap) for lap in pair.forecast.laps]
        if not passes:
            return self.moved_ancestors(self.sample.forecast_nodes)

        tests: list[int] = []
        early_rows = np.flatnonzero(self.violation.check.early[:, 0])
        for row in early_rows[:_PASSES_FOLLOWED]:
            loop, lap = passes[row]
            tests += self.layout.recording.decisions.get(loop, {}).get(lap, ())
        return self.moved_ancestors(tests)

    @cached_property
    def outcome_ancestors(self) -> dict[int, Node]:
        """The outcomes and all that they were computed from, by number and oldest first."""
        return ancestry(self.sample.outcome_nodes, self.nodes, lambda node: node.parents)

    # What looks ahead

    def origins(self, steps: list[Node]) -> list[Node]:
        """Return the steps that look ahead, and that come from no other step that does.

        `steps` must be oldest first, and so is the result. Of several on one line, it has the
        oldest.
        """
        by_line: dict[Hashable, Node] = {}
        for node in first_tainted(steps, self.moved_inputs, self._looks_ahead):
            site = self.sites[node.site]
            by_line.setdefault((site.cell.name, site.line), node)
        return list(by_line.values())

    def _looks_ahead(self, node: Node) -> bool:
        """Return whether a column moved in rows that the same rows of its inputs cannot explain.

        It is False for a number or an object, and wherever the column or an input with matching
        rows could not be compared.
        """
        moved = self.moved_rows(node)
        if not node.rows or moved is None or not moved.any() or _only_collects_rows(node):
            return False

        inputs_moved = np.zeros(node.rows, dtype=bool)
        aligned_inputs = []
        for number in (*node.parents, *node.keys):
            parent = self.nodes[number]
            rows = _comparable_rows(node, parent)
            if rows is None:
                continue
            parent_moved = self.moved_rows(parent)
            if parent_moved is None:  # it may explain everything
                return False
            inputs_moved |= (rows >= 0) & parent_moved[rows]
            aligned_inputs.append(parent)
        if not aligned_inputs:
            return self._looks_ahead_without_aligned_inputs(node)
        if self._gives_values_earlier_dates(node, aligned_inputs):
            return True

        # A signal of a few values moves only here and there, so the rows between say nothing.
        is_sporadic = any(is_discrete(parent.values) for parent in aligned_inputs)
        return _moves_before_its_inputs(node, moved, inputs_moved, is_sporadic=is_sporadic)

    def _looks_ahead_without_aligned_inputs(self, node: Node) -> bool:
        """Decide for a column whose rows are none of its inputs', as after `resample("W")`."""
        inputs = self.moved_inputs(node)
        if node.role is Role.PREDICTION and any(one.fits for one in inputs):
            # Its model moved. If all of its features did too, it is a forecast from after the cut.
            features_moved = self.run.moved_features.get(node.probe.number) if node.probe else None
            return features_moved is None or not features_moved.all()
        if not self._moved_before_the_cut(node):
            return False
        return not any(map(self._moved_before_the_cut, inputs))

    def _gives_values_earlier_dates(self, node: Node, sources: list[Node]) -> bool:
        """Return whether a copy with other rows dates its values too early, as `resample` may.

        Such a copy is held against the rows that its values come from, which always explain it.
        """
        if not node.is_copy or any(source.rows == node.rows for source in sources):
            return False
        are_dated = all(one.cells and one.cells.stamps() is not None for one in sources)
        were_in_time = are_dated and not any(map(self._moved_before_the_cut, sources))
        return were_in_time and self._moved_before_the_cut(node)

    def _moved_before_the_cut(self, node: Node) -> bool:
        """Return whether a column moved in a row that carries a date from before the cut."""
        stamps = node.cells.stamps() if node.cells else None
        moved = self.moved_rows(node)
        if stamps is None or moved is None:
            return False
        return bool((moved & (stamps < self.cut.tick)).any())

    # Statistics

    def statistic_behind(self, node: Node) -> Node | None:
        """Return the node that summed up a moved series on the way to a node, or else None.

        It may be a number, a short table or a fitted scaler, and may be the node itself. Each path
        back ends at its first statistic. Of those, the oldest scaler is taken, or else the oldest.
        """

        def inputs_up_to_statistics(one: Node) -> tuple[int, ...]:
            return () if self.is_a_statistic(one) else node_numbers(self.moved_inputs(one))

        ancestors = ancestry([node.number], self.nodes, inputs_up_to_statistics).values()
        statistics = [one for one in ancestors if self.is_a_statistic(one)]
        scalers = [one for one in statistics if one.kind is Kind.FIT]
        if scalers:
            return scalers[0]
        return statistics[0] if statistics else None

    def is_a_statistic(self, node: Node) -> bool:
        """Return whether a node is computed from a moved series with many more rows than it has."""
        if node.is_copy and node.rows:  # a slice
            return False
        columns = (one for one in self.moved_inputs(node) if one.cells)
        longer = (one for one in columns if one.rows > _SHRINKAGE * node.rows)
        return any(is_a_series(operand_of(one)) for one in longer)


def site_and_caller(node: Node) -> list[int]:
    """Return a node's site and, if it was made inside a function, that of the innermost call."""
    return [node.site, *node.callers[-1:]]


def _own_column(node: Node, flags: Flags | None) -> Flags:
    """Return a node's column among the flags of its whole table. None stands for no flag set."""
    if flags is None:
        return np.zeros(max(node.rows, 1), dtype=bool)
    return flags[:, node.column if flags.shape[1] > 1 else 0]


def _only_collects_rows(node: Node) -> bool:
    """Return whether a column is data, single numbers put together, or a selection of rows."""
    if node.source or node.items or node.reads:
        return True
    return node.is_copy and node.kind in _PICKING_ROWS


def _comparable_rows(node: Node, parent: Node) -> Ints | None:
    """Return, for each row of a column, the parent's row to hold it against, or -1.

    That is the row with the same label, so that `shift(-1)` is seen to move a row before its
    parent. Only a copy of another length is held against the rows that its values come from. It is
    None if the rows cannot be matched.
    """
    if node.is_copy and parent.rows != node.rows:
        return source_rows(node, parent)
    return same_rows(node, parent)


def _moves_before_its_inputs(
    node: Node, moved: Flags, inputs_moved: Flags, *, is_sporadic: bool
) -> bool:
    """Return whether a column begins to move before its inputs do, or moves in many more rows.

    Both arrays have a flag for each of its rows. If the rows have dates and some input moved, only
    the dates decide. Otherwise "before" goes by the rows' order, and many more moved rows count
    too. If an input `is_sporadic`, as a signal of a few values is, only the order decides.
    """
    stamps = node.cells.stamps() if node.cells else None
    if stamps is not None and inputs_moved.any() and not is_sporadic:
        inputs_begin = stamps[inputs_moved].min()
        return bool((moved & (stamps < inputs_begin)).any())
    first_moved_input = inputs_moved.argmax() if inputs_moved.any() else len(inputs_moved)
    if moved[:first_moved_input].any():
        return True
    return not is_sporadic and bool((moved & ~inputs_moved).mean() > _SPREAD)
