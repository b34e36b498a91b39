"""The watcher of every run after the first. It finds the cells that differ from the first run's."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.scripts.lineage.graph import AFTERWARDS, RESULT, Fit, Input, Prediction, Probe
from backtest.audit.scripts.lineage.recording import Recording
from backtest.audit.scripts.lineage.registry import parts_of
from backtest.audit.scripts.runner.rewriting import Place
from backtest.audit.scripts.runner.timing import Alteration
from backtest.audit.scripts.runner.watcher import Execution, Loop, Watcher
from backtest.audit.scripts.stand_ins import loading, nudged
from backtest.audit.scripts.values import (
    Cells,
    cells_from,
    digest_of,
    is_discrete,
    labels_as_cells,
    row_hashes,
)
from backtest.audit.tolerance import RELATIVE, differences, scale_of
from backtest.data import Flags, Floats, Ints, Times

_YES = np.ones((1, 1), dtype=bool)


@dataclass(eq=False)
class Observation:
    """How one run differs from the first. Probes go by their numbers."""

    moved: dict[int, Flags] = field(default_factory=dict)
    lost: dict[int, Flags] = field(default_factory=dict)
    """The cells that could not be compared, because this run lacks them."""
    unseen: set[int] = field(default_factory=set)
    """The probes whose operations did not run."""
    outcomes: dict[int, Floats] = field(default_factory=dict)
    """The values of the outcomes, on the first run's rows."""
    dropped: dict[int, Flags] = field(default_factory=dict)
    """The outcomes of the assets that this run does not hold at all."""
    moved_inputs: set[Input] = field(default_factory=set)
    resized_inputs: set[Input] = field(default_factory=set)
    moved_features: dict[int, Flags] = field(default_factory=dict)
    """By the probe of their prediction."""
    branches: dict[Place, list[int]] = field(default_factory=dict)
    orders: dict[Place, dict[int, int]] = field(default_factory=dict)
    is_complete: bool = True
    """False if the script failed on the way."""

    def has_moved(self, fits: Iterable[Fit]) -> bool:
        return any(one in self.moved_inputs for fit in fits for one in fit.inputs)

    def has_resized(self, fits: Iterable[Fit]) -> bool:
        return any(one in self.resized_inputs for fit in fits for one in fit.inputs)


@dataclass(frozen=True, eq=False)
class Watchlist:
    """What the later runs are to look at."""

    probes: list[Probe]
    essential: set[int]
    """The probes of the pairs. The others serve to blame."""
    last: Place
    """Where the last score is shown."""


class Comparer(Watcher):
    """`finish` ends the run, once there is nothing more to see."""

    def __init__(
        self,
        audit_folder: Path,
        run_folder: Path,
        recording: Recording,
        watchlist: Watchlist,
        change: Alteration | None,
        finish: Callable[[], None],
    ) -> None:
        super().__init__(audit_folder, run_folder)
        self.inputs = recording.inputs
        self._recording = recording
        self._watchlist = watchlist
        self._change = change
        self._finish = finish
        self._seen = Observation(unseen={probe.number for probe in watchlist.probes})
        self._probes: dict[tuple[Place, int], list[Probe]] = defaultdict(list)
        for probe in watchlist.probes:
            # An operand is compared as it is given, and anything else when the operation ends.
            is_an_operand = bool(probe.slot) and probe.slot[0] >= 0
            self._probes[probe.place, probe.slot[0] if is_an_operand else RESULT].append(probe)
        self._fit_inputs = {one[:2]: one for fit in recording.fits for one in fit.inputs}
        self._saved_fits = {fit.place: fit.saved for fit in recording.fits if fit.saved}
        self._predictions = {one.probe.place: one for one in recording.predictions}
        places = [
            *(probe.place for probe in watchlist.probes),
            *self._predictions,
            *self.inputs.tables,
        ]
        self.wanted_sites = {place[0] for place in places}

    def observation(self) -> Observation:
        for loop in self.loops:
            self.left(loop)
        self._seen.orders = self.orders
        return self._seen

    def content(self, path: Path) -> bytes | None:
        return self.inputs.content(path, self._change)

    def left(self, loop: Loop) -> None:
        if loop.place in self._recording.loops:
            self._seen.branches[loop.place] = loop.branches

    def given(self, step: Execution, value: Any) -> None:
        at = len(step.values) - 1
        for probe in self._probes.get((step.place, at), ()):
            self._compare(probe, value, probe.slot[1:])
        if fitted_on := self._fit_inputs.get((step.place, at)):
            digest = digest_of(value)
            if digest != fitted_on.digest:
                self._seen.moved_inputs.add(fitted_on)
            if digest[0] != fitted_on.digest[0]:
                self._seen.resized_inputs.add(fitted_on)

    def called(self, step: Execution, function: Any) -> Any:
        place = step.place
        if place in self.inputs.replies:
            return lambda *_, **__: self.inputs.reply(place)
        if place in self._recording.replies:
            return lambda *_, **__: pickle.loads(self._recording.replies[place])
        if place in self._saved_fits:
            return loading(self._saved_fits[place], function)
        return function

    def finished(self, step: Execution, result: Any) -> Any:
        place = step.place
        if place in self.inputs.tables:
            result = self.inputs.table(place, result, self._change)
        if prediction := self._predictions.get(place):
            with suppress(Exception):  # this run has a value of another kind there
                result = self._made_sensitive(prediction, step, result)
        for probe in self._probes.get((place, RESULT), ()):
            if not probe.slot:  # only whether it runs is asked
                self._seen.unseen.discard(probe.number)
            elif probe.slot[0] == AFTERWARDS:
                self._compare(probe, step.values[probe.slot[1]], ())
            else:
                self._compare(probe, result, probe.slot[1:])
        if place == self._watchlist.last and self._seen.unseen.isdisjoint(
            self._watchlist.essential
        ):
            self._finish()
        return result

    def _compare(self, probe: Probe, value: Any, path: tuple[int, ...]) -> None:
        self._seen.unseen.discard(probe.number)
        try:
            for position in path:
                value = parts_of(value)[position]
            if isinstance(probe.value, Cells):
                self._compare_cells(probe, probe.value, value)
            elif _differ(float(value), probe.value):
                self._seen.moved[probe.number] = _YES
        except Exception:  # this run has a value of another kind there
            self._seen.lost[probe.number] = _YES

    def _compare_cells(self, probe: Probe, first: Cells, value: Any) -> None:
        seen = self._seen
        cells = labels_as_cells(value) if probe.holds_names else cells_from(value)
        ours, lost = _on_the_rows_of(probe, cells)
        if ours.tobytes() != first.values.tobytes():
            moved = differences(first.values, ours, scale_of(first.values)) & ~lost
            if moved.any():
                seen.moved[probe.number] = moved
        if lost.any():
            seen.lost[probe.number] = lost
        if probe.is_outcome:
            seen.outcomes[probe.number] = ours
            if cells and (dropped := _dropped_assets(first, cells)).any():
                seen.dropped[probe.number] = np.broadcast_to(dropped, ours.shape)

    def _made_sensitive(self, prediction: Prediction, step: Execution, result: Any) -> Any:
        """Move each prediction whose inputs moved, where the model itself would not show it.

        A classifier may give the same class whatever it is told, and a model that was loaded
        knows nothing of the altered rows that it would have been fitted on.
        """
        probe = prediction.probe
        first = probe.value
        assert isinstance(first, Cells)
        rows = self._moved_features(prediction, step, len(first.values))
        rows = rows & prediction.reads_every_feature
        is_classed = is_discrete(first.values) or np.asarray(result).dtype.kind in "biuOU"
        is_classed &= not isinstance(result, pd.DataFrame)
        if self._seen.has_moved(prediction.fits):
            is_loaded = any(fit.saved for fit in prediction.fits)
            rows[:] = is_loaded or is_classed
        elif not is_classed:
            return result
        if not rows.any() or probe.slot != (RESULT,) or not self._change:
            return result
        ours, _ = _on_the_rows_of(probe, cells_from(result))
        rows &= ~differences(first.values, ours, scale_of(ours)).any(axis=1)
        classes = getattr(step.values[0], "classes_", None)
        is_up = self._change.direction == "up"
        return nudged(result, rows, first.labels, is_up=is_up, classes=classes)

    def _moved_features(self, prediction: Prediction, step: Execution, n_rows: int) -> Flags:
        features = None if prediction.slot is None else cells_from(step.values[prediction.slot])
        if features is None:
            return np.zeros(n_rows, dtype=bool)
        moved: Flags = row_hashes(features.values) != prediction.row_hashes
        if len(moved) != n_rows:  # one row of features, for several steps ahead
            moved = np.full(n_rows, moved.any())
        self._seen.moved_features[prediction.probe.number] = moved
        return moved


def _differ(ours: float, first: float) -> bool:
    if ours == first or (ours != ours and first != first):
        return False
    return not abs(ours - first) <= RELATIVE * min(abs(ours), abs(first))


def _dropped_assets(first: Cells, cells: Cells) -> Flags:
    """For each of the first run's columns, whether it has a name that this run's table lacks."""
    names = set(cells.labels or ())
    if not all(isinstance(name, str) for name in names) or not names:
        return ~_YES
    return np.array([[label not in names for label in first.labels or ()]], dtype=bool)


def _on_the_rows_of(probe: Probe, cells: Cells | None) -> tuple[Floats, Flags]:
    """This run's values, laid out as the probe's are, and the cells for which it has none."""
    first = probe.value
    assert isinstance(first, Cells)
    assert cells is not None
    values = np.full(first.values.shape, np.nan)
    lost = np.ones(first.values.shape, dtype=bool)
    theirs = _columns(probe, first, cells)
    columns = np.flatnonzero(theirs >= 0)
    rows = _rows(first.index, cells.index, len(values), len(cells.values))
    shared = np.arange(min(len(values), len(cells.values)))
    here, there = rows or (shared, shared)
    at = np.ix_(here, columns)
    values[at] = cells.values[np.ix_(there, theirs[columns])]
    lost[at] = False
    if rows is None:  # a row that differs may be another row
        lost |= differences(first.values, values, scale_of(first.values))
    return values, lost


def _columns(probe: Probe, first: Cells, cells: Cells) -> Ints:
    """Where this run has each of the probe's columns, or -1."""
    width = cells.values.shape[1]
    is_a_frame = cells.index is not None and (width > 1 or bool(probe.columns))
    is_relabelled = bool(first.labels) and first.labels != cells.labels
    places = {label: at for at, label in enumerate(cells.labels or ())}
    if is_a_frame and is_relabelled and len(places) == width:
        return np.array([places.get(label, -1) for label in first.labels or ()])
    columns = np.arange(first.values.shape[1]) if probe.columns is None else np.array(probe.columns)
    return np.where(columns < width, columns, -1)


def _rows(ours: "Times | None", theirs: "Times | None", n: int, m: int) -> tuple[Ints, Ints] | None:
    """The positions of the same rows in two runs; None if nothing tells."""
    if ours is not None and theirs is not None and not ours.equals(theirs):
        if theirs.is_unique and not isinstance(ours, pd.RangeIndex):
            there = theirs.get_indexer(ours)
            return np.flatnonzero(there >= 0), there[there >= 0]
        return None
    return (np.arange(n), np.arange(n)) if n == m else None
