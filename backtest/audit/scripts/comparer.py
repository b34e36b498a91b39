"""The watcher of every run after the first. It finds the cells that differ from the first run's.

A *probe* holds a value of the first run, and says where to find it again: at which *place* (one
execution of one operation), and in which *slot* there (an operand or the result, then positions
inside it). A cell has *moved* if this run has another value for it. It is *lost* if this run has
none, as when a filter drops its row.
"""

import math
import pickle
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.scripts.lineage.graph import (
    AFTERWARDS,
    RESULT,
    Fit,
    Input,
    Pair,
    Prediction,
    Probe,
)
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.registry import parts_of
from backtest.audit.scripts.runner.replayer import Replayer
from backtest.audit.scripts.runner.rewriting import Place
from backtest.audit.scripts.runner.timing import Alteration
from backtest.audit.scripts.runner.watcher import Execution, Loop
from backtest.audit.scripts.stand_ins import fit_by_loading, nudge_predictions
from backtest.audit.scripts.values import (
    Cells,
    cells_from,
    digest_of,
    is_discrete,
    names_as_cells,
    row_blocks,
    row_hashes,
)
from backtest.audit.tolerance import RELATIVE_TOLERANCE, differences, scale_of
from backtest.data import Flags, Floats, Ints

# These broadcast to a table of any shape.
ALL_CELLS = np.ones((1, 1), dtype=bool)
NO_CELLS = np.zeros((1, 1), dtype=bool)
# The kinds of numpy type that classes come in: booleans, integers, objects and text.
_CLASS_DTYPES = "biuOU"
# No rounding moves a number by this share of its size. It is ten times the widest tolerance.
_FAR = 1e-4

LastLaps = dict[Place, int]
"""For some loops, the number of the last pass that a run must make."""


@dataclass(eq=False)
class RunDiff:
    """How one run differs from the first.

    Probes go by their numbers. Flags broadcast to the shape of the probe's value in the first run,
    and a probe that has no such cell has no entry.
    """

    moved: dict[int, Flags] = field(default_factory=dict)
    """For each probe, the cells that have other values in this run."""
    lost: dict[int, Flags] = field(default_factory=dict)
    """For each probe, the cells that could not be compared, because this run lacks them."""
    unseen: set[int] = field(default_factory=set)
    """The probes whose operations did not run."""
    outcomes: dict[int, Floats] = field(default_factory=dict)
    """For each probe of outcomes, this run's values on the first run's rows, or NaN if none."""
    dropped: dict[int, Flags] = field(default_factory=dict)
    """For each probe of outcomes, the cells of the assets that this run does not hold at all."""
    moved_inputs: set[Input] = field(default_factory=set)
    """The tables that models were fitted on, and that differ in any way."""
    resized_inputs: set[Input] = field(default_factory=set)
    """Those of `moved_inputs` that have another number of rows."""
    moved_features: dict[int, Flags] = field(default_factory=dict)
    """For the probe of each prediction, a flag for each row: whether its features moved."""
    branches: dict[Place, list[int]] = field(default_factory=dict)
    """For each loop that branches on the data, a hash of the ways that each whole pass went."""
    orders: dict[Place, dict[int, int]] = field(default_factory=dict)
    """For each run of a backtesting library, a hash of the orders on each bar, by its tick."""
    is_complete: bool = True
    """False if the script failed on the way."""
    last_laps: LastLaps | None = None
    """The passes that it had to make, if it was ended there. None if it went on to the scores."""

    def has_reached(self, pair: Pair) -> bool:
        """Return whether the run surely got as far as the pass that made a pair."""
        if self.last_laps is None:
            return self.is_complete
        return pair.lap <= self.last_laps.get(pair.within[-1].place, -1)

    def has_moved(self, fits: Iterable[Fit]) -> bool:
        """Return whether any of these fits was given other data than in the first run."""
        return any(table in self.moved_inputs for fit in fits for table in fit.inputs)

    def has_resized(self, fits: Iterable[Fit]) -> bool:
        """Return whether any of these fits was given more or fewer rows than in the first run."""
        return any(table in self.resized_inputs for fit in fits for table in fit.inputs)


class Watchlist:
    """What the later runs are to compare.

    `essential` has the numbers of the probes that decide the verdict. The others serve to blame a
    line. `last_score` is where the last score is shown, and a run may stop there.
    """

    def __init__(self, probes: list[Probe], essential: set[int], last_score: Place) -> None:
        self.numbers = {probe.number for probe in probes}
        self.sites = {probe.place[0] for probe in probes}
        self.essential = essential
        self._probes = probes
        self.last_score = last_score
        self.due: dict[tuple[Place, int], list[Probe]] = {}
        """The probes by when they are compared: at an operand's number, or else at `RESULT`."""
        for probe in probes:
            is_an_operand = bool(probe.slot) and probe.slot[0] >= 0
            when = probe.slot[0] if is_an_operand else RESULT
            self.due.setdefault((probe.place, when), []).append(probe)

    def for_the_verdict(self) -> "Watchlist":
        """Return a list that is quicker to compare, and lacks the probes that only serve blame."""
        probes = [probe for probe in self._probes if probe.number in self.essential]
        return Watchlist(probes, self.essential, self.last_score)


class Comparer(Replayer):
    """Feeds a run its altered data, and fills a `RunDiff` as the script's operations go by.

    `alteration` is None for a run on unaltered data. `finish` ends the run, and is called once
    there is nothing more to see: at the last score or, with `last_laps`, once they are all made.
    """

    def __init__(
        self,
        audit_folder: Path,
        run_folder: Path,
        recording: Recording,
        watchlist: Watchlist,
        alteration: Alteration | None,
        last_laps: LastLaps | None,
        finish: Callable[[], None],
    ) -> None:
        super().__init__(
            audit_folder, run_folder, recording.inputs, recording.plain_sites, alteration
        )
        self._recording = recording
        self._watchlist = watchlist
        self._alteration = alteration
        self._last_laps = last_laps
        self._laps_to_make = dict(last_laps or {})
        self._finish = finish
        self._diff = RunDiff(unseen=set(watchlist.numbers))
        self._probes = watchlist.due

        fit_inputs = (table for fit in recording.fits for table in fit.inputs)
        self._fit_inputs = {(table.place, table.slot): table for table in fit_inputs}
        self._saved_fits = {fit.place: fit.saved for fit in recording.fits if fit.saved}
        self._predictions = {one.probe.place: one for one in recording.predictions}

        places = [*self._predictions, *self._saved_fits, *recording.replies, watchlist.last_score]
        places += [place for place, _ in self._fit_inputs]
        self.wanted_sites |= watchlist.sites | {place[0] for place in places}

    def diff(self) -> RunDiff:
        """Return how the run has differed so far, with the loops that are still under way."""
        for loop in self.loops:
            self.left(loop)
        self._diff.orders = self.orders
        return self._diff

    # The hooks that the running script calls

    def passed(self, loop: Loop) -> None:
        """End the run if every loop has made the passes that it must."""
        last_lap = self._laps_to_make.get(loop.place)
        if last_lap is None or loop.lap <= last_lap:
            return
        del self._laps_to_make[loop.place]
        if not self._laps_to_make and self.is_watching:
            self._diff.last_laps = self._last_laps
            self._finish()

    def left(self, loop: Loop) -> None:
        """Keep the ways that a loop's branches went, now that it has ended."""
        if loop.place in self._recording.loops:
            whole_passes = loop.branches if loop.has_ended else loop.branches[:-1]
            self._diff.branches[loop.place] = whole_passes

    def given(self, step: Execution, value: Any) -> None:
        """Compare an operand, before the operation can change it."""
        operand = len(step.values) - 1
        for probe in self._probes.get((step.place, operand), ()):
            self._compare(probe, value, probe.slot[1:])

        fit_input = self._fit_inputs and self._fit_inputs.get((step.place, operand))
        if fit_input:
            n_rows, cells_hash = digest_of(value)
            first_n_rows, first_cells_hash = fit_input.digest
            if n_rows != first_n_rows:
                self._diff.resized_inputs.add(fit_input)
            if n_rows != first_n_rows or cells_hash != first_cells_hash:
                self._diff.moved_inputs.add(fit_input)

    def called(self, step: Execution, function: Any) -> Any:
        """Return the function to call: the script's own, or a stand-in for a slow one."""
        place = step.place
        if place in self._recording.replies:  # a cross-validation
            return lambda *_, **__: pickle.loads(self._recording.replies[place])
        if place in self._saved_fits:
            return fit_by_loading(self._saved_fits[place], function)
        return super().called(step, function)

    def finished(self, step: Execution, result: Any) -> Any:
        """Compare an operation's result, and return the result that the script is to get."""
        place = step.place
        result = super().finished(step, result)
        prediction = self._predictions.get(place)
        if prediction:
            with suppress(Exception):  # this run has a value of another kind there
                result = self._responsive_predictions(prediction, step, result)

        for probe in self._probes.get((place, RESULT), ()):
            if not probe.slot:  # it only asks whether the operation runs
                self._diff.unseen.discard(probe.number)
            elif probe.slot[0] == AFTERWARDS:  # an operand that was changed in place
                self._compare(probe, step.values[probe.slot[1]], ())
            else:
                self._compare(probe, result, probe.slot[1:])

        is_the_last_score = place == self._watchlist.last_score
        if is_the_last_score and self._diff.unseen.isdisjoint(self._watchlist.essential):
            self._finish()
        return result

    # Comparing values

    def _compare(self, probe: Probe, value: Any, path: tuple[int, ...]) -> None:
        """Compare a value with a probe's. `path` leads into it, if it is a tuple or the like.

        This raises nothing: a value that cannot be compared is noted as lost in all of its cells.
        """
        self._diff.unseen.discard(probe.number)
        try:
            for position in path:
                value = parts_of(value)[position]
            if isinstance(probe.value, Cells):
                self._compare_table(probe, probe.value, value)
            elif _numbers_differ(float(value), probe.value):
                self._diff.moved[probe.number] = ALL_CELLS
        except Exception:  # this run has a value of another kind there
            self._diff.lost[probe.number] = ALL_CELLS

    def _compare_table(self, probe: Probe, first: Cells, value: Any) -> None:
        """Note which cells moved or are lost. It raises if `value` is no table in this run."""
        diff = self._diff
        now = names_as_cells(value) if probe.holds_names else cells_from(value)
        assert now is not None
        values, lost = _aligned_with_first_run(probe, first, now)
        moved = moved_cells(first.values, values) & ~lost
        if moved.any():
            diff.moved[probe.number] = moved
        if lost.any():
            diff.lost[probe.number] = lost
        if probe.is_outcome:
            diff.outcomes[probe.number] = values
            dropped = _dropped_assets(first, now)
            if dropped.any():
                diff.dropped[probe.number] = np.broadcast_to(dropped, values.shape)

    # Making predictions respond

    def _responsive_predictions(self, prediction: Prediction, step: Execution, result: Any) -> Any:
        """Return a model's predictions, changed in the rows where they hide that inputs moved.

        A classifier may give the same class whatever it is told, and a model that was loaded
        knows nothing of the altered rows that it would have been fitted on.
        """
        probe = prediction.probe
        first = probe.value
        assert isinstance(first, Cells)
        n_rows = len(first.values)
        moved_features = self._compare_features(prediction, step, n_rows)
        are_classes = _are_classes(first, result)

        should_move = np.zeros(n_rows, dtype=bool)
        if self._diff.has_moved(prediction.fits):
            was_loaded = any(fit.saved for fit in prediction.fits)
            should_move[:] = was_loaded or are_classes
        elif are_classes and prediction.reads_every_feature:
            should_move[:] = moved_features
        is_the_whole_result = probe.slot == (RESULT,)
        if not should_move.any() or not is_the_whole_result or not self._alteration:
            return result

        now = cells_from(result)
        assert now is not None
        values, _ = _aligned_with_first_run(probe, first, now)
        has_moved = differences(first.values, values, scale_of(values)).any(axis=1)
        model = step.values[0]
        return nudge_predictions(
            result,
            should_move & ~has_moved,
            first.labels,
            is_up=self._alteration.direction == "up",
            classes=getattr(model, "classes_", None),
        )

    def _compare_features(self, prediction: Prediction, step: Execution, n_rows: int) -> Flags:
        """Note and return, for each row of a prediction, whether its features moved.

        For a call without features, no flag is set and nothing is noted.
        """
        features = None if prediction.slot is None else cells_from(step.values[prediction.slot])
        if features is None:  # as in `model.forecast(12)`
            return np.zeros(n_rows, dtype=bool)
        moved: Flags = row_hashes(features.values) != prediction.row_hashes
        if len(moved) != n_rows:  # one row of features, for several steps ahead
            moved = np.full(n_rows, moved.any())
        self._diff.moved_features[prediction.probe.number] = moved
        return moved


def moved_cells(first: Floats, now: Floats) -> Flags:
    """Flag the cells that differ by more than rounding, on the scale of the `first` matrix.

    Altered data moves most cells far or not at all, so only the rest need `differences`.
    """
    scale = scale_of(first)
    moved = np.empty(first.shape, dtype=bool)
    for block in row_blocks(first):
        old, new = first[block], now[block]
        with np.errstate(all="ignore"):
            is_far = np.abs(new - old) > _FAR * (np.abs(old) + scale)
        is_in_doubt = ((old != new) & ~is_far).any(axis=1)
        if is_in_doubt.any():
            is_far[is_in_doubt] = differences(old[is_in_doubt], new[is_in_doubt], scale)
        moved[block] = is_far
    return moved


def _are_classes(first: Cells, predictions: Any) -> bool:
    """Return whether a model predicts classes, by its values in the first run or by their type."""
    if isinstance(predictions, pd.DataFrame):
        return False
    return is_discrete(first.values) or np.asarray(predictions).dtype.kind in _CLASS_DTYPES


def _numbers_differ(now: float, first: float) -> bool:
    """Return whether two numbers differ by more than rounding. NaN equals only NaN."""
    if now == first or (math.isnan(now) and math.isnan(first)):
        return False
    is_close = abs(now - first) <= RELATIVE_TOLERANCE * min(abs(now), abs(first))
    return not is_close


def _dropped_assets(first: Cells, now: Cells) -> Flags:
    """Return one row of flags: for each of the first run's columns, whether this run lacks it.

    The columns count as assets only if all of this run's are named by text, as tickers are.
    Otherwise no flag is set.
    """
    names = set(now.labels or ())
    if not names or not all(isinstance(name, str) for name in names):
        return NO_CELLS
    return np.array([[label not in names for label in first.labels or ()]], dtype=bool)


def _aligned_with_first_run(probe: Probe, first: Cells, now: Cells) -> tuple[Floats, Flags]:
    """Return this run's values in the shape of the first run's, and the cells that are lost.

    A cell that this run lacks is NaN. Rows that cannot be matched are taken by position, and then
    each cell that differs counts as lost, so that none counts as moved.
    """
    column_positions = _matching_columns(probe, first, now)
    first_columns = np.flatnonzero(column_positions >= 0)
    columns_now = column_positions[first_columns]

    has_same_columns = np.array_equal(column_positions, np.arange(now.values.shape[1]))
    if has_same_columns and first.values.shape == now.values.shape and _go_by_position(first, now):
        return now.values, np.zeros(now.values.shape, dtype=bool)

    matching_rows = _matching_rows(first, now)
    if matching_rows is None:
        by_position: Ints = np.arange(min(len(first.values), len(now.values)))
        first_rows = by_position
        rows_now = by_position
    else:
        first_rows, rows_now = matching_rows

    values = np.full(first.values.shape, np.nan)
    lost = np.ones(first.values.shape, dtype=bool)
    matched = np.ix_(first_rows, first_columns)
    values[matched] = now.values[np.ix_(rows_now, columns_now)]
    lost[matched] = False
    if matching_rows is None:  # a row that differs may be another row, and not one that moved
        lost |= moved_cells(first.values, values)
    return values, lost


def _matching_columns(probe: Probe, first: Cells, now: Cells) -> Ints:
    """Return the position in this run's table of each of the first run's columns, or -1.

    Columns go by name if a frame's names have changed and are unique, and otherwise by position.
    """
    width = now.values.shape[1]
    is_a_frame = now.index is not None and (width > 1 or bool(probe.columns))
    is_relabelled = bool(first.labels) and first.labels != now.labels
    by_label = {label: position for position, label in enumerate(now.labels or ())}
    if is_a_frame and is_relabelled and len(by_label) == width:
        return np.array([by_label.get(label, -1) for label in first.labels or ()])
    if probe.columns is None:
        positions = np.arange(first.values.shape[1])
    else:
        positions = np.array(probe.columns)
    return np.where(positions < width, positions, -1)


def _go_by_position(first: Cells, now: Cells) -> bool:
    return first.index is None or now.index is None or first.index.equals(now.index)


def _matching_rows(first: Cells, now: Cells) -> tuple[Ints, Ints] | None:
    """Return the positions of the rows that both runs have: in the first, and in this one.

    If the labels are equal, or a run has none, rows go by position, and it is None unless there are
    as many. Otherwise they go by label, and it is None if this run's labels repeat or the first
    run's are plain row numbers.
    """
    if _go_by_position(first, now):
        n_rows = len(first.values)
        if len(now.values) != n_rows:
            return None
        return np.arange(n_rows), np.arange(n_rows)
    assert first.index is not None
    assert now.index is not None
    # Plain row numbers, as after `reset_index()`, do not tell which row is which.
    if not now.index.is_unique or isinstance(first.index, pd.RangeIndex):
        return None
    positions = now.index.get_indexer(first.index)
    is_found = positions >= 0
    return np.flatnonzero(is_found), positions[is_found]
