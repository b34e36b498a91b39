"""What a task made of its folds, before that becomes a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from backtest.data import Array, Flags, Floats, Ints, pluralise
from backtest.errors import BacktestError, FitError
from backtest.evaluation.loop import FoldResult
from backtest.evaluation.panel import SeriesFolds
from backtest.notes import Note
from backtest.splits.plan import Windows


class Predictions:
    """The predictions of a task, filled in as they come from a batch, the loop or the fallback.

    An *entry* is one series in one fold, as listed in `folds`. `sizes` says how many predictions
    each has. `values` and `quantiles` have a row for each prediction, entry after entry.

    Only `is_made` says which entries have predictions. The rows of the others may hold NaN, zeros
    or part of a batch.
    """

    def __init__(self, folds: SeriesFolds, sizes: Ints, n_quantiles: int, width: int = 1) -> None:
        self.folds = folds
        stops = sizes.cumsum()
        self._rows = Windows(stops - sizes, stops)
        self.values: Array = np.full((sizes.sum(), width), np.nan)
        """One column of predictions, or a column of probabilities for each class."""
        self.quantiles: Floats = np.full((sizes.sum(), n_quantiles), np.nan)
        self.is_made = np.zeros(len(sizes), dtype=bool)
        """Whether each entry was predicted, or fitted if that was all that was asked. This and the
        dicts below go by the entries' positions in `folds`."""
        self.failures: dict[int, BacktestError] = {}
        self.replaced: dict[int, BacktestError] = {}
        """The failures that the fallback made good."""
        self.choices: dict[int, Mapping[str, Any]] = {}
        self.models: dict[int, Any] = {}
        """For the entries that were only fitted."""
        self.notes: list[Note] = []
        self.needs_history = False
        """Whether an estimator turned out to need the rows before those that it predicts."""

    def rows_of(self, entries: Ints | Flags) -> Ints:
        """The rows of `values` that belong to some entries."""
        return Windows(self._rows.start[entries], self._rows.stop[entries]).flatten()[0]

    @property
    def entries(self) -> Ints:
        """The entry of each row."""
        return np.arange(len(self.is_made)).repeat(self._rows.sizes)

    def is_whole_like(self, other: "Predictions") -> bool:
        """Whether every entry was made, on the very folds that another task has shared."""
        return self.folds is other.folds and bool(self.is_made.all())

    def put_batch(self, entries: Ints, values: Floats, quantiles: Floats | None = None) -> None:
        """Store the predictions of some entries, given end to end, and any quantiles of their own.

        An entry with any NaN or infinity among its predictions counts as not made. No failure is
        recorded, so the caller must run it in the loop or record one.
        """
        rows = self.rows_of(entries)
        self.values[rows, 0] = values
        sizes = self._rows.sizes[entries]
        starts = sizes.cumsum() - sizes
        self.is_made[entries] = np.logical_and.reduceat(np.isfinite(values), starts)
        if quantiles is not None:
            is_made = self.is_made[entries].repeat(sizes)
            self.quantiles[rows[is_made]] = quantiles[is_made]

    def put_outcomes(self, entries: Ints, outcomes: Sequence[FoldResult]) -> None:
        """Store what the fold loop gave for some entries."""
        made: dict[int, FoldResult] = {}
        for entry, outcome in zip(entries.tolist(), outcomes, strict=True):
            if outcome.choice:
                self.choices[entry] = outcome.choice
            if outcome.quantiles is not None:
                self.quantiles[self._rows.start[entry] : self._rows.stop[entry]] = outcome.quantiles
            if outcome.failure:
                self.fail(entry, outcome.failure)
            elif outcome.model is not None:
                self.models[entry] = outcome.model
                self.is_made[entry] = True
            else:
                made[entry] = outcome
        if made:
            values = np.concatenate([outcome.values for outcome in made.values()])
            self._put(np.array(list(made)), values)

    def fail(self, entry: int, failure: BacktestError) -> None:
        self.failures[entry] = failure
        self.is_made[entry] = False

    def fill_from(self, stand_in: "Predictions", entries: Ints) -> None:
        """Take over what the fallback made of some failed entries.

        `stand_in` has just those entries, in their order. Where it failed too, the failure stays.
        """
        rows = stand_in.rows_of(stand_in.is_made)
        mended = entries[stand_in.is_made]
        if len(rows):
            self._put(mended, stand_in.values[rows])
            self.quantiles[self.rows_of(mended)] = stand_in.quantiles[rows]
        self.is_made[mended] = True
        self.models |= {int(entries[at]): model for at, model in stand_in.models.items()}
        self.replaced |= {entry: self.failures.pop(entry) for entry in mended.tolist()}
        self.notes += stand_in.notes

    def _put(self, entries: Ints, values: Array) -> None:
        """Store predictions in their own type, since a classifier's may be words."""
        if values.dtype != self.values.dtype:
            if self.is_made.any():
                self.values = self.values.astype(np.promote_types(values.dtype, self.values.dtype))
            else:
                self.values = np.zeros(self.values.shape, values.dtype)
        self.values[self.rows_of(entries)] = values.reshape(len(values), -1)
        self.is_made[entries] = True


def require_finite_predictions(values: Floats) -> None:
    if not np.isfinite(values).all():
        n_bad = int((~np.isfinite(values)).sum())
        raise FitError(
            f"It gave NaN or infinity for {n_bad} of {pluralise(values.size, 'prediction')}.",
            "Check that the window is long enough and the model is stable.",
        )
