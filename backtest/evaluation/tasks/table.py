"""One fold of an estimator: which rows of the table it gets, to fit and to predict."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.tolerance import as_matrix, differences, scale_of
from backtest.data import (
    Array,
    Floats,
    Ints,
    Rows,
    TimedTable,
    abbreviate,
    any_in_row,
    private_copy,
    require_finite,
)
from backtest.errors import FitError
from backtest.evaluation import guard
from backtest.evaluation.loop import FoldResult, Restart, results_by_fold
from backtest.evaluation.pipelines import is_pipeline, steps_of
from backtest.evaluation.plan import CheckedPlan
from backtest.evaluation.predictions import require_finite_predictions
from backtest.evaluation.probe import probe
from backtest.evaluation.problem import Weighting
from backtest.models.batched import is_row_wise
from backtest.models.fitting import fit_weighted
from backtest.models.protocol import FoldContext, clone_model
from backtest.notes import Note
from backtest.splits.plan import Fold, Plan


@dataclass(frozen=True, eq=False)
class TableRunner:
    """An estimator gets its training rows, and then the features of its test rows."""

    model: Any
    name: str
    y: TimedTable
    X: TimedTable
    checked: CheckedPlan
    method: str
    classes: "pd.Index[Any] | None"
    weighting: Weighting | None
    probed: frozenset[int]
    """The folds in which the guard's probe is run."""
    with_history: bool
    """Whether the model reads earlier rows, as a rolling mean does, and so is given them."""
    coming: TimedTable | None
    """What to predict from, for the fold that has no test rows."""

    def context(self, fold: Fold) -> FoldContext:
        return self.checked.context(fold.train)

    def fit(self, model: Any, fold: Fold) -> None:
        """Fit on the training rows. If that fails, first look for a cause that can be named."""
        try:
            if self._warms_up(model, fold):
                self._fit_with_history(model, range(fold.train[0], fold.train[-1] + 1))
            else:
                self._fit_on(model, fold.train)
        except ValueError:
            # A step that reads ahead leaves NaN at the end: say that, not that NaN is refused.
            if len(fold.test):
                probe(model, None, self.X, fold)
            self._blame_gaps(lambda rows: self._fit_on(clone_model(self.model), rows), fold.train)
            raise

    def _fit_on(self, model: Any, rows: Rows) -> None:
        fit_weighted(model, self.X.as_passed(rows), self.y.as_passed(rows), self._weights(rows))

    def _weights(self, rows: Rows) -> Floats | None:
        return None if self.weighting is None else self.weighting.of(rows)

    def _warms_up(self, model: Any, fold: Fold) -> bool:
        """Whether a pipeline that looks back can be given the rows before its training window.

        It cannot if there are none, or if test rows may be among them.
        """
        if not (self.with_history and isinstance(fold.train, range) and is_pipeline(model)):
            return False
        is_tested_earlier = len(fold.test) > 0 and fold.test[0] <= fold.train[-1]
        return fold.train.start > 0 and not is_tested_earlier

    def _fit_with_history(self, pipeline: Any, train: range) -> None:
        """Fit a pipeline so that its window's first rows have their history.

        Each step learns from the window alone, but transforms it along with the rows before it.
        """
        table = self.X.as_passed(range(train.stop))
        window = train
        *transformers, last = (step for _, step in steps_of(pipeline, fitted=False))
        for step in transformers:
            rows = private_copy(table, window)
            y = self.y.as_passed(train)
            if not hasattr(step, "fit_transform"):
                step.fit(rows, y)
                table = step.transform(table)
                continue
            as_fitted = step.fit_transform(rows, y)
            as_transformed = step.transform(private_copy(table, window))
            if _agree(as_fitted, as_transformed):
                table = step.transform(table)
            else:
                # It cross-fits, as a target encoder does, so that no row is encoded by its own
                # label. Its own output must be kept then, and that has only the window's rows.
                table = as_fitted
                window = range(len(train))
        rows = private_copy(table, window)
        fit_weighted(last, rows, self.y.as_passed(train), self._weights(train))

    def update(self, model: Any, fold: Fold) -> None:
        """Do nothing, since an estimator has no state besides its parameters."""

    def predict(self, model: Any, fold: Fold) -> FoldResult:
        """Predict the test rows, or the coming ones. In some folds, probe for leaks first."""
        notes = self._probe(model, fold) if fold.number in self.probed else ()
        if self.coming:
            values = self._past_the_data(model, self.coming)
        else:
            values = self._test_block(model, fold)
        return FoldResult(self._as_scored(model, values), notes)

    def predict_at_once(self, model: Any, folds: Plan) -> list[FoldResult] | None:
        """Predict the test rows of later folds in one call, if no row can affect another."""
        if self.with_history or not is_row_wise(self.model):
            return None
        rows, _ = folds.test.flatten()
        values = self._predicted(model, self.X.as_passed(rows), len(rows))
        return results_by_fold(folds, self._as_scored(model, values))

    def _as_scored(self, model: Any, values: Array) -> Array:
        """Check what the model gave, and return it flat, or with a column for every class."""
        if values.dtype.kind == "f":
            require_finite_predictions(values)
        if self.classes is None:
            return values[:, 0]
        # A class that the training window lacked has a probability of zero.
        probabilities = np.zeros((len(values), len(self.classes)))
        probabilities[:, _places_among(self.classes, model.classes_)] = values
        return probabilities

    def _test_block(self, model: Any, fold: Fold) -> Array:
        """The predictions for the test rows, made with all earlier rows attached if they matter."""

        def predict_rows(rows: Rows) -> Array:
            return self._predicted(model, self.X.as_passed(rows), len(rows))

        rows = range(fold.test[-1] + 1) if self.with_history else fold.test
        try:
            values = predict_rows(rows)
        except ValueError:
            self._blame_gaps(predict_rows, rows)
            raise
        return values[fold.test] if self.with_history else values

    def _past_the_data(self, model: Any, coming: TimedTable) -> Array:
        """The predictions for the coming rows, made with all the data attached if that matters."""
        n_rows = coming.axis.n_rows
        if not self.with_history:
            return self._predicted(model, coming.as_passed(range(n_rows)), n_rows)
        earlier = pd.DataFrame(self.X.values)
        table = pd.concat([earlier, pd.DataFrame(coming.values).set_axis(earlier.columns, axis=1)])
        return self._predicted(model, self.X.like(table), len(table))[-n_rows:]

    def _predicted(self, model: Any, features: object, n_rows: int) -> Array:
        """Call the model. The result has one column, or one for each class's probability."""
        values = np.array(getattr(model, self.method)(features))
        width = 1 if self.classes is None else len(model.classes_)
        if values.size != n_rows * width:
            raise FitError(
                f"{self.method} gave the shape {values.shape} for {n_rows} rows.",
                "Return one prediction for each row.",
            )
        return values.reshape(n_rows, width)

    def _probe(self, model: Any, fold: Fold) -> tuple[Note, ...]:
        """Raise if the model reads later test rows. Return a note if that could not be decided.

        `Restart` is raised if it reads earlier rows that it was not given.
        """
        needs_history, unchecked = probe(model, self.method, self.X, fold)
        if needs_history and not self.with_history:
            raise Restart("It needs earlier rows.")
        if not unchecked:
            return ()
        return (Note("unchecked", f"Unchecked by the probe: {self.name}, because {unchecked}."),)

    def _blame_gaps(self, attempt: Callable[[Ints], object], rows: Rows) -> None:
        """Raise an error that names the gaps in X, if they are why the model failed on `rows`.

        A gap here is NaN or infinity in a numeric column, not a missing period. Gaps are left to
        the model, which may fill them. `attempt` repeats the failed call on all the complete rows
        of X up to the last of `rows`. The gaps are to blame if it works, or if there are no such
        rows. Otherwise this returns, and the caller raises the model's own error.
        """
        numbers = guard.numeric_columns(self.X).to_numpy(float, na_value=np.nan)
        failed = np.array(rows)
        is_complete = ~any_in_row(~np.isfinite(numbers))
        if is_complete[failed].all():
            return
        usable = np.flatnonzero(is_complete[: failed[-1] + 1])
        try:
            if len(usable):
                attempt(usable)
        except ValueError:  # it fails without the gaps too
            return
        require_finite(numbers[failed], self.X.axis.index[failed], "X")


def _places_among(classes: "pd.Index[Any]", learned: Iterable[Any]) -> list[int]:
    """The position among all the classes of each one that a model has learned.

    They are matched by Python's equality, since a library may hand True back as 1 or as 1.0.
    """
    places = {label: at for at, label in enumerate(classes.tolist())}
    unknown = [label for label in learned if label not in places]
    if unknown:
        raise FitError(
            f"Its classes_ hold {abbreviate(unknown)}, and y has {abbreviate(classes)}.",
            "Let classes_ be the labels themselves, or encode y as the model expects.",
        )
    return [places[label] for label in learned]


def _agree(first: object, second: object) -> bool:
    """Whether two tables have the same shape and, up to rounding, the same values."""
    left = as_matrix(first)
    right = as_matrix(second)
    return left.shape == right.shape and not differences(left, right, scale_of(left)).any()
