"""Run a function at many cuts, and decide which of its output columns leak.

A *cut* is the position, among the data's times, of the last time that a run sees unchanged. The
*past* is the output up to the cut, which is compared with that of the *full run* on all the data.

There are two kinds of run. One takes the later rows away. If the past then *changes*, or the run
fails, the cut is a *suspect*. That is no proof, since honest code may depend on the data's length.
The other kind keeps the later times and perturbs their values. If the past of a column then
*moves*, that column leaks.

The caller chooses the cuts. Those of `audit` are chosen in `policy.py`.
"""

import math
from collections.abc import Collection, Hashable, Iterable
from functools import partial

from backtest.audit.functions.diff import Reference, RunAtCut
from backtest.audit.functions.subject import Subject, TimedOutput
from backtest.audit.functions.windows import WindowCheck
from backtest.audit.perturbations import (
    DIVERGING_PERTURBATIONS,
    PERTURBATIONS,
    STRONG_PERTURBATIONS,
    Perturbation,
)
from backtest.parallel import parallel_map

# Every perturbation is tried at this many of a column's suspects, and only the strong ones at the
# rest. All of them everywhere would about triple the cost of clearing an honest column.
_THOROUGH_SUSPECTS = 3
# To clear a suspect, the function must not fail on this many of the three strong perturbations.
# One failure is allowed, since code may rightly refuse one kind of odd data.
_MIN_WORKING_PERTURBATIONS = 2
# Suspects are tried in order of their distance from this share of the data, which is clear of the
# warm-up and of the end. On long data, the position below is already past any usual warm-up.
_PREFERRED_SHARE = 0.6
_MAX_PREFERRED_POSITION = 1000
# A reach that only one cut shows is taken for a fixed one up to this share of the data. Beyond
# that, it more likely grows with the sample.
_MAX_FIXED_REACH_SHARE = 0.25

_ANY_COLUMN = None
"""Stands for the columns in doubt after a failed run, which shows none of them."""


class Search:
    """The runs of one function so far, and what they show.

    `output` is that of the full run, if the caller has it. Otherwise that run is made here, and
    its failure is raised.
    """

    def __init__(
        self, subject: Subject, seed: int = 0, n_jobs: int = 1, output: TimedOutput | None = None
    ) -> None:
        self.subject = subject
        self.seed = seed
        self.last = subject.data.last
        """The position of the data's last time."""
        self.reference = Reference(subject, output or subject.run(self.last))
        self.cuts: dict[int, RunAtCut] = {}
        """The runs without the later rows, by cut."""
        self.perturbed: dict[tuple[int, Perturbation], RunAtCut | None] = {}
        """The runs with perturbed later rows, by cut and perturbation. None stands for one that
        had nothing to alter, or that altered the function's own calendar."""
        self._n_jobs = n_jobs
        self._window_check: WindowCheck | None = None

    def use_windows(self) -> None:
        """From now on, try to clear each cut on a short window first, where that saves time.

        A *window* is a stretch of the data just before a cut. Finding its length may take a few
        runs. If the data is small or no length serves, nothing changes, and `window_length` stays
        None.
        """
        self._window_check = WindowCheck.of(self.reference)

    @property
    def window_length(self) -> int | None:
        """How many times a window holds, or None if every run sees the whole past."""
        return self._window_check.length if self._window_check else None

    def try_cuts(self, positions: Iterable[int]) -> None:
        """Run without the later rows at each of these cuts that is new and has later rows.

        The runs are added to `cuts`, the failed ones too. One that a window clears counts as
        "same".
        """
        new = [cut for cut in dict.fromkeys(positions) if cut not in self.cuts and cut < self.last]
        runs = parallel_map(self._run_cut_short, new, "cuts", self._n_jobs)
        self.cuts.update(zip(new, runs, strict=True))

    def _run_cut_short(self, position: int) -> RunAtCut:
        if self._window_check and self._window_check.clears(position):
            return RunAtCut(position, "same")
        return self.reference.cut(position)

    def try_perturbations(
        self, pairs: Iterable[tuple[int, Perturbation]], least_move: float = 0
    ) -> None:
        """Run with perturbed later rows, for each pair of a cut and a perturbation that is new.

        The runs are added to `perturbed`. A `least_move` above 0 is for cuts that are no suspects.
        A move below that share of a column's typical size is then ignored, and a window may clear
        the cut.
        """
        new = [pair for pair in dict.fromkeys(pairs) if pair not in self.perturbed]
        run = partial(self._run_perturbed, least_move)
        runs = parallel_map(run, new, "futures", self._n_jobs)
        self.perturbed.update(zip(new, runs, strict=True))

    def _run_perturbed(self, least_move: float, pair: tuple[int, Perturbation]) -> RunAtCut | None:
        position, perturbation = pair
        window_check = self._window_check if least_move else None
        if window_check and window_check.clears(position, perturbation, self.seed):
            return RunAtCut(position, "same", perturbation)
        return self.reference.altered(pair, self.seed, least_move)

    def decide(self, skip: Collection[Hashable] = ()) -> None:
        """Perturb the later rows at the suspects, to find out which changed columns leak.

        A column is *in doubt* if it changed at a suspect and no perturbation has moved it yet.
        First, the perturbations are tried one by one at a few suspects for each such column, until
        nothing there is in doubt. Then the strong ones are tried at all the suspects that still
        leave a column in doubt.

        Read the result from `moved` or `leaks`, and the suspects that could not be decided from
        `unexplained`. `skip` holds any columns whose change is not of interest to the caller. No
        runs are spent on them, but they still appear in the result if they move.
        """
        for _ in range(_THOROUGH_SUSPECTS):
            self._try_one_suspect_per_column(skip)
        pairs = []
        for suspect in self._undecided(skip):
            pairs += [(suspect.position, perturbation) for perturbation in STRONG_PERTURBATIONS]
        self.try_perturbations(pairs)

    def _try_one_suspect_per_column(self, skip: Collection[Hashable]) -> None:
        """For each column in doubt, try every perturbation at a suspect that has not had them."""
        served: set[Hashable] = set()
        for suspect in self._undecided(skip):
            columns = self._columns_in_doubt(suspect, skip) - served
            has_had_all = (suspect.position, PERTURBATIONS[-1]) in self.perturbed
            if not columns or has_had_all:
                continue
            served |= columns
            for perturbation in (*PERTURBATIONS, *DIVERGING_PERTURBATIONS):
                if not self._columns_in_doubt(suspect, skip):
                    break
                self.try_perturbations([(suspect.position, perturbation)])

    def _columns_in_doubt(self, suspect: RunAtCut, skip: Collection[Hashable]) -> set[Hashable]:
        """Return the columns that changed at a suspect, and that no perturbation has moved yet.

        A failure casts doubt on `_ANY_COLUMN`, unless some column has moved or is to be skipped.
        """
        moved: set[Hashable] = set()
        for run in self.perturbed.values():
            if run:
                moved.update(run.changes)
        if suspect.outcome != "failed":
            return suspect.changes.keys() - moved - set(skip)
        if moved or skip:
            return set()
        return {_ANY_COLUMN}

    def _undecided(self, skip: Collection[Hashable] = ()) -> list[RunAtCut]:
        """Return the suspects that leave a column in doubt, in the order in which to try them.

        Those that change the most columns come first, and then those nearest the preferred
        position.
        """
        preferred = min(_PREFERRED_SHARE * self.last, _MAX_PREFERRED_POSITION)
        undecided = [cut for cut in self.suspects if self._columns_in_doubt(cut, skip)]
        return sorted(undecided, key=lambda cut: (-len(cut.changes), abs(cut.position - preferred)))

    @property
    def first_filled(self) -> int:
        """The first position at which the full run has a value, or `last` if there is none."""
        return int(self.reference.filled.min(initial=self.last))

    @property
    def suspects(self) -> list[RunAtCut]:
        """The cuts that changed the past, or failed although there was a past, in time order.

        A cut stays among them after `decide`, whether it was cleared or showed a leak.
        """
        first_filled = self.first_filled
        suspects = []
        for position, cut in sorted(self.cuts.items()):
            fails_with_a_past = cut.outcome == "failed" and position >= first_filled
            if cut.outcome == "changed" or fails_with_a_past:
                suspects.append(cut)
        return suspects

    @property
    def unexplained(self) -> list[RunAtCut]:
        """The suspects past the warm-up that cannot be decided, as the perturbed runs fail.

        Each leaves a column in doubt, and failed under at least two of the three strong
        perturbations. So the list says nothing until `decide` has run. It is not in time order.
        """
        shortest_usable = self.shortest_usable
        unexplained = []
        for suspect in self._undecided():
            n_working = len(STRONG_PERTURBATIONS) - len(self.strong_failures(suspect.position))
            if suspect.position >= shortest_usable and n_working < _MIN_WORKING_PERTURBATIONS:
                unexplained.append(suspect)
        return unexplained

    def strong_failures(self, position: int) -> list[RunAtCut]:
        """Return the runs at a cut that failed under one of the strong perturbations."""
        runs = [self.perturbed.get((position, one)) for one in STRONG_PERTURBATIONS]
        return [run for run in runs if run and run.outcome == "failed"]

    @property
    def shortest_usable(self) -> int:
        """The position just after the last failed cut that comes before every working one.

        Those cuts are taken to have failed for want of rows, whatever their errors say. It is 0 if
        there are none.
        """
        working = [position for position, cut in self.cuts.items() if cut.outcome != "failed"]
        first_working = min(working, default=self.last)
        too_short = [position for position in self.cuts if position < first_working]
        return max(too_short, default=-1) + 1

    def changed(self) -> dict[Hashable, list[RunAtCut]]:
        """For each column that changes when the later rows go, return the runs that show it.

        The runs are in time order. A change alone is no leak: `moved` has the columns that leak.
        """
        return self._by_column(self.cuts.values())

    def moved(self) -> dict[Hashable, list[RunAtCut]]:
        """For each column that leaks, return the perturbed runs that moved its past.

        The runs are in time order. An empty result means only that no run so far has moved
        anything.
        """
        return self._by_column(run for run in self.perturbed.values() if run)

    def leaks(self) -> dict[Hashable, list[RunAtCut]]:
        """For each column that leaks, return the runs by which to measure the leak.

        Those are the runs without later rows that changed it, or if none did, the perturbed ones.
        """
        changed = self.changed()
        return {column: changed.get(column, runs) for column, runs in self.moved().items()}

    def _by_column(self, runs: Iterable[RunAtCut]) -> dict[Hashable, list[RunAtCut]]:
        """Group runs, in time order, by the columns that differ in them.

        The columns come in the full run's order, followed by any that it lacks.
        """
        by_column: dict[Hashable, list[RunAtCut]] = {}
        for run in sorted(runs, key=lambda run: run.position):
            for column in run.changes:
                by_column.setdefault(column, []).append(run)
        if not by_column:
            return {}
        columns = self.reference.output.frame.columns.tolist()
        in_order = {column: by_column[column] for column in columns if column in by_column}
        return in_order | by_column

    def reach(self, column: Hashable, runs: list[RunAtCut]) -> float:
        """Return how many times ahead a column reads, going by runs in which it differs.

        There must be at least one run. The result is the longest reach that any shows, and so a
        lower bound. It is infinite if it seems to grow with the sample: if the longest one shows at
        a single cut, and spans more than about a quarter of the data.
        """
        reach_by_cut = {run.position: run.reach(column) for run in runs}
        reaches = list(reach_by_cut.values())
        longest = max(reaches)
        recurs = reaches.count(longest) > 1
        if recurs or longest <= _MAX_FIXED_REACH_SHARE * self.last + 1:
            return longest
        return math.inf
