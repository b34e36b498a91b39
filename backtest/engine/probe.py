"""Ask a fitted estimator whether its predictions depend on other rows than their own."""

import contextlib
import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Data, Flags, Ints, TimeAxis, any_in_row, private_copy
from backtest.engine.steps import steps_of
from backtest.errors import LeakageError
from backtest.leakage.tolerance import as_matrix, differences, scale_of
from backtest.splits.plan import Fold, Plan

_HISTORY_TIMES = 10_000
_REPEATS, _RARE_CUTS = 8, 10
_RANDOM = "its predictions are random. Seed it to have it checked"
_PARTIAL = "it fails on part of a test block"

Stages = list[tuple[str, Any]]
"""What each step gave, by name, ending with the model's own output."""


class Finding(NamedTuple):
    needs_history: bool = False
    unchecked: str = ""


def folds_to_probe(plan: Plan, X: Data) -> frozenset[int]:
    """The first, middle and last folds, and those in which a fill has work to do."""
    chosen = {0, len(plan) // 2, len(plan) - 1}
    missing = _rows_with_gaps(X)
    if missing.any():
        before = np.r_[0, missing.cumsum()]
        start, stop = plan.test.start, plan.test.stop
        first_time_stop = plan.axis.starts[plan.axis.positions[start] + 1]
        for end in (first_time_stop, stop - 1):  # where a forward and a backward fill reach out
            with_gaps = np.flatnonzero(before[end] > before[start])
            chosen.update(with_gaps[:: max(1, len(with_gaps) // 3)][:4].tolist())
    return frozenset(chosen)


def _rows_with_gaps(X: Data) -> Flags:
    if hasattr(X, "tocsr"):
        return np.zeros(X.shape[0], dtype=bool)
    return any_in_row(pd.isna(X))


@dataclass(frozen=True, eq=False)
class Probe:
    model: Any
    method: str | None
    """None to try only a pipeline's transformers, when its estimator could not be fitted."""
    X: Data
    axis: TimeAxis
    fold: Fold

    def run(self) -> Finding:
        """Raise if later test rows change a prediction, and say whether earlier rows do."""
        model = self.model
        with contextlib.suppress(Exception):  # a copy keeps the model's own random state as it is
            model = copy.deepcopy(model)
        return replace(self, model=model)._run()

    def _run(self) -> Finding:
        test, axis = np.asarray(self.fold.test), self.axis
        first = axis.starts[max(axis.positions[test[0]] - _HISTORY_TIMES, 0)]
        rows = np.r_[np.arange(first, test[0]), test]
        known = len(rows) - len(test)
        alone, attached = self._stages(test), self._stages(rows)
        if attached is None:
            if alone is None:
                return Finding()  # the loop reports the failure itself
            return self._read_ahead(test, 0, self._cuts(test), alone)._replace(
                unchecked="it fails when earlier rows are attached, so it was given none"
            )
        if self._is_random(rows, attached, 1):
            if self.method and len(attached) > 1:  # its transformers can still be checked
                return replace(self, method=None)._run()._replace(unchecked=_RANDOM)
            return Finding(unchecked=_RANDOM)
        entangled = self._entangled(rows, attached)
        if alone and not len(entangled) and not self._culprit(attached, alone, slice(known, None)):
            return self._read_ahead(test, 0, self._cuts(test), alone)
        finding = self._read_ahead(rows, known, self._cuts(test) + known, attached)
        rare = self._read_ahead(rows, 0, entangled, attached)
        return Finding(True, finding.unchecked or rare.unchecked.replace(_PARTIAL, ""))

    def _entangled(self, rows: Ints, whole: Stages) -> Ints:
        """Cuts after some of the rows whose outputs change when the rows are shuffled.

        One call so finds a step that looks at its neighbours on only a few rows.
        """
        order = np.random.default_rng(self.fold.number).permutation(len(rows))
        shuffled = self._stages(rows[order])
        if not shuffled:
            return np.array([], dtype=int)
        differ = np.zeros(len(rows), dtype=bool)
        for (_, left), (_, right) in zip(whole[-2:], shuffled[-2:], strict=True):
            if left.shape == right.shape:
                differ[order] |= any_in_row(differences(left[order], right, scale_of(left)))
        ends = self.axis.starts[self.axis.positions[rows[differ]] + 1]
        cuts = np.unique(np.searchsorted(rows, ends))
        cuts = cuts[cuts < len(rows)]
        return np.asarray(cuts[:: max(1, len(cuts) // _RARE_CUTS)])

    def _read_ahead(self, rows: Ints, start: int, cuts: Ints, whole: Stages) -> Finding:
        """Compare the rows from `start` on with what each prefix gives for them."""
        finding, prefixes = Finding(), ((cut, self._stages(rows[:cut])) for cut in cuts)
        failures = 0
        for cut, stages in prefixes:
            shared, failures = slice(start, cut), failures + (stages is None)
            if stages is None or not self._culprit(whole, stages, shared, shared):
                continue
            if self._is_random(rows, whole, _REPEATS):
                return Finding(unchecked=_RANDOM)
            # The batch's length alone can move a seeded draw or the rounding, so keep the
            # length and change only what the later rows hold.
            for stand_in in (rows[cut - 1], self.fold.train[0]):
                altered = self._stages(rows, np.r_[rows[:cut], np.full(len(rows) - cut, stand_in)])
                if step := self._culprit(whole, altered or stages, shared, shared):
                    raise LeakageError(
                        f"The step {step} reads later test rows while it predicts: its output up "
                        f"to {self.axis.label(rows[cut - 1])} changes with the rows after that.",
                        "Learn statistics in fit, and look only backward (shift(1), ffill, "
                        "trailing windows).",
                    )
            finding = Finding(unchecked="its predictions vary with the number of rows given")
        return Finding(unchecked=_PARTIAL) if len(cuts) and failures == len(cuts) else finding

    def _cuts(self, test: Ints) -> Ints:
        """Lengths of prefixes of the test block, which never split a time."""
        positions = self.axis.positions[test]
        edges = np.flatnonzero(np.diff(positions)) + 1
        if not len(edges):
            return edges
        gaps = np.flatnonzero(_rows_with_gaps(private_copy(self.X, test)))
        after_gaps = np.searchsorted(edges, gaps[:: max(1, len(gaps) // 3)][:4], side="right")
        chosen = np.r_[0, 1, len(edges) // 2, len(edges) - 1, after_gaps]
        return np.unique(edges[np.minimum(chosen, len(edges) - 1)])

    def _is_random(self, rows: Ints, first: Stages, repeats: int) -> bool:
        runs = (self._stages(rows) for _ in range(repeats))
        return any(again is None or self._culprit(first, again, slice(None)) for again in runs)

    def _stages(self, rows: Ints, sources: Ints | None = None) -> Stages | None:
        """Run the steps on these rows, filled with the values of `sources` if given."""
        table = private_copy(self.X, rows if sources is None else sources)
        if sources is not None and hasattr(table, "iloc"):
            table.index = private_copy(self.X, rows).index
        *transformers, (last_name, last) = steps_of(self.model)
        try:
            stages = []
            for name, step in transformers:
                table = step.transform(table)
                stages.append((name, as_matrix(table).copy()))
            if self.method:
                # Probabilities show a change that the predicted classes would hide.
                method = "predict_proba" if hasattr(last, "predict_proba") else self.method
                stages.append((last_name, as_matrix(getattr(last, method)(table)).copy()))
        except Exception:
            return None
        return stages if all(len(values) == len(rows) for _, values in stages) else None

    def _culprit(self, a: Stages, b: Stages, rows: slice, b_rows: slice = slice(None)) -> str:
        """The first step that differs, if the estimator's input or output does."""
        differ = [
            left[rows].shape != right[b_rows].shape
            or bool(differences(left[rows], right[b_rows], scale_of(left)).any())
            for (_, left), (_, right) in zip(a, b, strict=True)
        ]
        return a[differ.index(True)][0] if any(differ[-2 if self.method else -1 :]) else ""
