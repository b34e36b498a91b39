"""Find the scores that a script shows, and the forecasts and outcomes behind each.

    profit = position * returns     # a *pair*: a forecast or a position meets its outcome
    print(profit[200:].mean())      # a *score*, whose *sample* is the pair's rows from 200 on

The first run has recorded a *node* for each column and number, with the nodes that it was made
from, and has marked the pairs. This module walks back from each node that is shown to its pairs,
and works out on the way which rows count. Rows are given as flags, where None stands for all.

A *site* is one operation in the source, and a *lap* is one pass of a loop.
"""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from backtest.audit.scripts.lineage.graph import (
    Branches,
    Choice,
    Evidence,
    Node,
    Observed,
    Orders,
    Pair,
    Read,
    Reads,
    Role,
    Shown,
    Stamps,
    Target,
    ancestry,
)
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.roles import SHORTEST_SERIES
from backtest.audit.scripts.lineage.rows import source_rows
from backtest.audit.scripts.operations import ROW_BY_ROW, Kind
from backtest.audit.scripts.runner.rewriting import Place
from backtest.audit.scripts.samples import Part, Sample
from backtest.audit.scripts.values import Cells
from backtest.data import Flags

# A line that shows more numbers than this is in a loop, and they count as one score.
_MOST_FROM_ONE_LINE = 12
# Of the forecasts that are shown without their outcomes, only this many are checked: the last.
# The same holds for gains that could not be followed.
_MOST_BARE_FORECASTS = 12
_MOST_UNFOLLOWED_GAINS = 12
# If a larger share of a copy's rows cannot be traced to its parent, all the parent's rows count.
_MOST_UNTRACED_ROWS = 0.5
# In a loop over the bars, a single column with fewer rows than this is taken for a piece of one
# sample, such as a test window. A longer one is a sample by itself.
_FEWEST_ROWS_TO_STAND_ALONE = 1000
# A row of the result of any other operation may read all the earlier rows, as in `cumprod()`.
_READ_THEIR_OWN_ROWS = {*ROW_BY_ROW, Kind.TOTAL}


@dataclass(eq=False)
class ReportedScore:
    """A number, a table or a curve that the script shows, and that scores forecasts."""

    shown: Shown
    """Where and how it is shown."""
    nodes: list[Node]
    """What is shown: one node, or the many that one line shows in a loop."""
    samples: list[Sample]
    tuned_by: Choice | None = None
    """The search whose winner it reports, if it does so on the rows that chose the winner."""

    @cached_property
    def value(self) -> float | None:
        """The number that is shown, or None for a column, a curve or a loop's many numbers."""
        return self.nodes[0].value if len(self.nodes) == 1 else None

    @property
    def pairs(self) -> set[Pair]:
        return {pair for sample in self.samples for pair, _ in sample.parts}


def distinct_samples(scores: list[ReportedScore]) -> list[Sample]:
    """Return the samples of some scores, each once. A Sharpe ratio and a drawdown may share one."""
    return list(dict.fromkeys(sample for score in scores for sample in score.samples))


def find_scores(recording: Recording) -> list[ReportedScore]:
    """Return the scores that the script prints or draws.

    A score is *firm* if it surely judges forecasts, as an error does and a correlation may not.
    If no firm score is shown, the search widens step by step: to what is saved, to what is merely
    computed, and at last to forecasts that are shown without any outcome.
    """
    finder = ScoreFinder(recording)
    displayed = [shown for shown in recording.shown if shown.how != "saved"]
    saved = [shown for shown in recording.shown if shown.how == "saved"]

    scores = finder.scores_in(displayed)
    for fallback in (saved, recording.scored):
        if not any(map(_is_firm, scores)):
            scores += filter(_is_firm, finder.scores_in(fallback))

    # A backtesting library may print its own results, so its run is a score wherever they go.
    if not any(map(_rests_on_orders, scores)):
        library_runs = [shown for shown in recording.scored if _is_a_library_run(recording, shown)]
        scores += finder.scores_in(library_runs)

    if not any(map(_is_firm, scores)):
        scores += finder.bare_forecasts_in(displayed)
    return scores


def find_unfollowed_gains(recording: Recording) -> list[ReportedScore]:
    """Return what is shown of earnings whose positions were not seen. These have no samples."""
    nodes = recording.nodes
    if not any(node.is_unfollowed for node in nodes.values()):
        return []
    finder = ScoreFinder(recording)
    gains = []
    for shown in recording.shown:
        for node in finder.score_nodes_in(shown.nodes):
            steps = ancestry(
                [node.number], nodes, lambda step: step.parents if step.is_score else ()
            )
            if any(step.is_unfollowed for step in steps.values()):
                gains.append(ReportedScore(shown, [node], []))
    return gains[-_MOST_UNFOLLOWED_GAINS:]


def _is_firm(score: ReportedScore) -> bool:
    return any(sample.pair.evidence is Evidence.FIRM for sample in score.samples)


def _rests_on_orders(score: ReportedScore) -> bool:
    return any(isinstance(pair.forecast, Orders) for pair in score.pairs)


def _is_a_library_run(recording: Recording, shown: Shown) -> bool:
    return any(recording.nodes[number].kind is Kind.ENGINE for number in shown.nodes)


@dataclass
class _Ingredients:
    """What some scores were computed from."""

    pairs: dict[Pair, Flags | None] = field(default_factory=dict)
    """Each pair, with its rows that count."""
    loop_reads: dict[Place, dict[int, list[Read]]] = field(default_factory=dict)
    """The prices and returns that loops booked, as in `cash -= close[i]`, by loop and lap."""


class ScoreFinder:
    """Walks back through one recording, from what is shown to the samples behind it."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._nodes = recording.nodes
        self._samples: dict[Hashable, Sample] = {}
        self._loop_pairs: dict[Hashable, Pair] = {}

    def scores_in(self, displays: Iterable[Shown]) -> list[ReportedScore]:
        """Return the scores among the values that some calls print, draw or save."""
        by_line: dict[Hashable, dict[Node, Shown]] = defaultdict(dict)
        for shown in displays:
            line = shown.place[0], shown.callers, shown.how
            for node in self.score_nodes_in(shown.nodes):
                by_line[line][node] = shown

        scores = []
        for shown_by_node in by_line.values():
            if len(shown_by_node) > _MOST_FROM_ONE_LINE:
                groups = [list(shown_by_node)]
            else:
                groups = [[node] for node in shown_by_node]
            for nodes in groups:
                samples = self.samples_behind(nodes)
                if samples:
                    scores.append(ReportedScore(shown_by_node[nodes[-1]], nodes, samples))
        return scores

    def score_nodes_in(self, numbers: Iterable[int]) -> Iterator[Node]:
        """Yield the scores among some nodes, looking inside text such as `f"Sharpe {sharpe}"`."""
        waiting = list(numbers)[::-1]
        seen = set()
        while waiting:
            node = self._nodes[waiting.pop()]
            if node.number in seen or not node.is_score:
                continue
            seen.add(node.number)
            holds_numbers = node.rows > 0 or node.value is not None
            if holds_numbers or node.pair:
                yield node
            else:
                waiting += reversed(node.parents)

    def samples_behind(self, nodes: Iterable[Node]) -> list[Sample]:
        """Return the samples that some scores were computed from, oldest first.

        A loss that a network learns from is left out, and so is a pair none of whose rows count.
        """
        ingredients = self._walk_back(nodes)
        rows_by_pair = ingredients.pairs
        for loop, reads_by_lap in ingredients.loop_reads.items():
            if loop in self._recording.loops:  # it branches on the data
                rows_by_pair[self._loop_pair(loop, reads_by_lap)] = None
            # `if signal[i]: equity *= 1 + returns[i]` sets a condition against a return.
            for lap, reads in reads_by_lap.items():
                for pair in self._guarded_pairs(loop, lap, reads):
                    rows_by_pair[pair] = None

        groups: dict[Hashable, list[Part]] = defaultdict(list)
        for pair in sorted(rows_by_pair, key=lambda pair: pair.order):
            rows = rows_by_pair[pair]
            is_a_training_loss = pair.site in self._recording.training_sites
            if not is_a_training_loss and (rows is None or rows.any()):
                groups[_sample_key(pair)].append(Part(pair, rows))
        return [self._shared_sample(parts) for parts in groups.values()]

    def _guarded_pairs(self, loop: Place, lap: int, booked: list[Read]) -> list[Pair]:
        """Return the pairs of what one pass booked under conditions."""
        pairs = self._recording.guarded.get((loop, lap), [])
        outcomes = (pair.outcome for pair in pairs if isinstance(pair.outcome, Reads))
        used = {read for outcome in outcomes for read in outcome.rows[0]}
        opens = self._recording.guarded_opens
        return pairs + [opens[read] for read in booked if read in opens and read not in used]

    def _shared_sample(self, parts: list[Part]) -> Sample:
        """Return the one `Sample` for these rows, whichever scores they go into."""
        key = tuple((id(pair), None if rows is None else rows.tobytes()) for pair, rows in parts)
        return self._samples.setdefault(key, Sample(parts))

    def _loop_pair(self, loop: Place, reads_by_lap: dict[int, list[Read]]) -> Pair:
        """Return the pair of a loop that keeps its own cash and shares.

            if close[i] > average[i]:       # the forecast: which way each lap's branches go
                cash -= shares * close[i]   # the outcome: the prices that the lap books

        It has a row for each lap that books a price.
        """
        laps = sorted(reads_by_lap)
        key = loop, tuple(laps)
        if key in self._loop_pairs:
            return self._loop_pairs[key]

        tests_by_lap = self._recording.decisions.get(loop, {})
        tests = tuple(number for lap in laps for number in tests_by_lap.get(lap, ()))
        first_test = min((numbers[0] for numbers in tests_by_lap.values()), default=0)
        pair = Pair(
            site=loop[0],
            within=(),
            order=first_test,
            forecast=Branches(loop, laps, tests),
            outcome=Reads([list(dict.fromkeys(reads_by_lap[lap])) for lap in laps]),
            shape=(len(laps), 1),
            target=Target.PRICE,
            callers=self._nodes[first_test].callers if tests_by_lap else (),
            conditions=self._recording.loop_conditions.get(loop, ()),
        )
        self._loop_pairs[key] = pair
        return pair

    def _walk_back(self, starts: Iterable[Node]) -> _Ingredients:
        """Follow some scores back to their pairs, keeping track of the rows that count.

        The newest node is taken first, so all of a node's uses are known when its turn comes.
        """
        found = _Ingredients()
        wanted_rows: dict[int, Flags | None] = {node.number: None for node in starts}
        waiting = [-number for number in wanted_rows]  # a heap gives its smallest item first
        heapq.heapify(waiting)
        while waiting:
            node = self._nodes[-heapq.heappop(waiting)]
            rows = wanted_rows.pop(node.number)
            if node.pair:
                scored = _rows_of_pair(node, node.pair, rows)
                found.pairs[node.pair] = _union(found.pairs.get(node.pair, scored), scored)
            for parent, parent_rows in self._parents_with_rows(node, rows):
                if parent.reads and not parent.is_score and not parent.rows:
                    self._note_loop_reads(parent, found)
                if not _is_part_of_the_score(parent, node):
                    continue
                if parent.number in wanted_rows:
                    parent_rows = _union(wanted_rows[parent.number], parent_rows)
                else:
                    heapq.heappush(waiting, -parent.number)
                wanted_rows[parent.number] = parent_rows
        return found

    def _note_loop_reads(self, number: Node, found: _Ingredients) -> None:
        """Note the prices and returns, read inside a loop, that a single number was made from."""
        for read in number.reads:
            if read.loop and self._nodes[read.column].role <= Role.CHANGE:
                reads_by_lap = found.loop_reads.setdefault(read.loop, {})
                booked = reads_by_lap.setdefault(read.lap, [])
                booked += [read, *self._reads_that_reach(number, read)]

    def _reads_that_reach(self, level: Node, read: Read) -> Iterator[Read]:
        """Yield the cells that a booked stop or target was tested against, in the pass of a read.

        After ``stop = entry * 0.98``, the trade of ``if low[j] <= stop`` is on bar j.
        """
        assert read.loop
        if level.is_copy:
            return
        for number in self._recording.decisions.get(read.loop, {}).get(read.lap, ()):
            test = self._nodes[number]
            if level.number in test.parents:
                yield from (cell for cell in test.reads if cell.loop == read.loop)

    def _parents_with_rows(
        self, node: Node, rows: Flags | None
    ) -> Iterator[tuple[Node, Flags | None]]:
        """Yield each node that goes into some rows of `node`, with its own rows that do."""
        if node.items and rows is not None:
            # In `np.array(errors)[-10:]`, each row is a node of its own, and only ten count.
            items = {item for item, counts in zip(node.items, rows, strict=True) if counts}
            for item in items:
                if item >= 0:  # -1 is a number that does not come from the data
                    yield self._nodes[item], None
            return
        for number in node.parents:
            parent = self._nodes[number]
            if parent.rows and _is_part_of_the_score(parent, node):
                yield parent, _rows_of_parent(node, parent, rows)
            else:
                yield parent, None

    def bare_forecasts_in(self, displays: list[Shown]) -> list[ReportedScore]:
        """Return the forecasts that are shown without outcomes, as by `plt.plot(predicted)`.

        Each counts as a score, whose rows are checked against the dates that they carry.
        """
        fitted_on = {number for fit in self._recording.fits for number in fit.columns}
        scores = []
        for shown in displays:
            for number in shown.nodes:
                if number in fitted_on:
                    continue
                node = self._nodes[number]
                samples = self._samples_by_date(node, shown)
                if samples:
                    scores.append(ReportedScore(shown, [node], samples))
        return scores[-_MOST_BARE_FORECASTS:]

    def _samples_by_date(self, node: Node, shown: Shown) -> list[Sample]:
        """Return a sample that sets a shown column against its own dates.

        If a model made the column, a second sample sets that model's features against its labels.
        There is none unless the column has dates, and is a prediction or a drawn signal.
        """
        is_a_long_signal = node.role >= Role.CLASS and node.rows >= SHORTEST_SERIES
        is_a_drawn_signal = is_a_long_signal and shown.how == "drawn"
        is_a_prediction = node.role is Role.PREDICTION and node.rows > 1
        stamps = node.cells.stamps() if node.cells else None
        if not (is_a_drawn_signal or is_a_prediction) or stamps is None or not node.probe:
            return []

        against_dates = Pair(
            site=node.site,
            within=(),
            order=node.number,
            forecast=Observed(node.probe, (node.number,), columns=np.array([node.column])),
            outcome=Stamps(stamps),
            shape=(node.rows, 1),
            target=Target.PRICE,  # so a row may know the data of its own date
            evidence=Evidence.LOOSE,
        )
        ancestors = ancestry([node.number], self._nodes).values()
        fits = {fit for ancestor in ancestors for fit in ancestor.fits}
        against_labels = [fit.check for fit in fits if fit.check]
        pairs = [against_dates, *against_labels[-1:]]
        return [self._shared_sample([Part(pair, None)]) for pair in pairs]


def _is_part_of_the_score(parent: Node, node: Node) -> bool:
    """Return whether the walk goes on from a node to its parent.

    It stops at a pair, whose parents are the forecast and the outcome, unless one of them is
    itself a gain that is carried along.
    """
    if node.pair is None:
        return parent.is_score or parent.pending is not None or parent.is_picked
    if parent.role is not Role.GAIN:
        return False
    # The gain so far, as in `equity *= 1 + returns[i]`; or a strategy's returns, traded in turn.
    is_compounded = parent.value is not None or parent.number in node.pair.outcome.nodes
    is_given_to_a_library = isinstance(node.pair.forecast, Orders)
    return is_compounded or is_given_to_a_library


def _rows_of_parent(node: Node, parent: Node, rows: Flags | None) -> Flags | None:
    """Return the rows of a parent that go into some rows of a node.

    None stands for all the rows, and is also the answer when they cannot be told. All earlier rows
    count too, as in `cumprod()`, unless the node reads only its own rows or is a *copy*, which only
    selects or moves values.
    """
    if not node.rows:
        return _row_behind_number(node, parent)
    sources = source_rows(node, parent)  # -1 for a row that cannot be traced
    if sources is None or (node.is_copy and (sources < 0).mean() > _MOST_UNTRACED_ROWS):
        return None
    if rows is not None:
        sources = sources[rows]
    counts = np.zeros(parent.rows, dtype=bool)
    counts[sources[sources >= 0]] = True
    if not node.is_copy and node.kind not in _READ_THEIR_OWN_ROWS:
        counts = np.maximum.accumulate(counts[::-1])[::-1]  # all rows up to the last that counts
    return None if counts.all() else counts


def _row_behind_number(number: Node, parent: Node) -> Flags | None:
    """Return the one row that `errors[3]` or `equity.iloc[-1]` takes, or None if all rows count.

    A cell counts as its one row only in a list of results, a copy, or a running sum or product.
    """
    if not number.is_a_cell:  # a total, a mean or the like
        return None
    counts = np.zeros(parent.rows, dtype=bool)
    counts[number.reads[0].row] = True
    is_a_list_of_results = bool(parent.items) or parent.is_copy
    if is_a_list_of_results or parent.kind is Kind.RUNNING:
        return counts
    return None


def _rows_of_pair(node: Node, pair: Pair, rows: Flags | None) -> Flags | None:
    """Return the rows of a pair that go into some rows of its result, `node`. None is for all."""
    if rows is None or node.is_copy:
        return None
    if len(rows) == pair.shape[0]:
        return rows
    # pandas has aligned two indexes, and the result has other rows than the pair. Match by label.
    outcome = pair.outcome
    if not isinstance(outcome, Observed) or outcome.rows is None:
        return None
    outcome_cells = outcome.probe.value
    outcome_index = outcome_cells.index if isinstance(outcome_cells, Cells) else None
    result_index = node.cells.index if node.cells else None
    if outcome_index is None or result_index is None:
        return None
    return np.asarray(outcome_index[outcome.rows].isin(result_index[rows]))


def _union(first: Flags | None, second: Flags | None) -> Flags | None:
    if first is None or second is None:
        return None
    return first | second


def _sample_key(pair: Pair) -> Hashable:
    """Return a key that is equal for the pairs that make up one sample.

    A large pair is a sample by itself. A small one, such as one step of a walk forward, belongs
    with the others that the same loop made at the same site.
    """
    n_rows, n_columns = pair.shape
    loops_over_bars = [loop for loop in pair.within if len(loop.branches) > SHORTEST_SERIES]
    is_one_column = isinstance(pair.outcome, Observed) and n_columns == 1
    is_a_piece = bool(loops_over_bars) and is_one_column and n_rows < _FEWEST_ROWS_TO_STAND_ALONE
    is_small = n_rows < SHORTEST_SERIES or is_a_piece
    if not is_small or isinstance(pair.forecast, Orders):
        return pair
    if isinstance(pair.forecast, Branches):
        return pair.site, pair.callers
    # The innermost loop over the bars, or else the outermost loop, if there is any.
    loop = tuple(loops_over_bars[-1:] or pair.within[:1])
    return pair.site, pair.callers, loop, pair.target, pair.forecast.needs_to_run
