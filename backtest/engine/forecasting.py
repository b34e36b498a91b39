"""Forecasters in the fold loop, and the built-in AR on the kernel."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from backtest.data import Data, Floats, count, name_some, private_copy
from backtest.engine.loop import Outcome, in_fold, run_folds
from backtest.engine.planning import CheckedPlan, fitted_in
from backtest.errors import DataError, FitError, SettingsError
from backtest.linear.kernel import Request, forecast_orders
from backtest.models.ar import AR
from backtest.models.protocol import FoldContext, history
from backtest.splits.plan import Fold, Plan


@dataclass(frozen=True, eq=False)
class Forecasting:
    """A forecaster gets its training rows, and later rows only of the columns known ahead."""

    model: Any
    name: str
    y: Data
    X: Data
    known_ahead: tuple[Hashable, ...]
    ahead: Data
    checked: CheckedPlan

    def context(self, fold: Fold) -> FoldContext:
        return self.checked.context(fold.train, self.known_ahead)

    def fit(self, model: Any, fold: Fold) -> None:
        model.fit(*self._history(fold))

    def update(self, model: Any, fold: Fold) -> None:
        model.update(*self._history(fold))

    def predict(self, model: Any, fold: Fold) -> Outcome:
        rows = range(fold.train[-1] + 1, fold.test[-1] + 1)
        known = () if self.ahead is None else (private_copy(self.ahead, rows),)
        forecast = np.array(model.forecast(len(rows), *known), dtype=float).ravel()
        if len(forecast) != len(rows):
            raise FitError(
                f"forecast({len(rows)}) must give one value a step, not {len(forecast)}."
            )
        tested = forecast[-len(fold.test) :]
        require_finite_predictions(tested)
        return Outcome(tested)

    def _history(self, fold: Fold) -> list[Data]:
        return [private_copy(data, fold.train) for data in (self.y, self.X) if data is not None]


def require_finite_predictions(values: Floats) -> None:
    if not np.isfinite(values).all():
        bad = int((~np.isfinite(values)).sum())
        raise FitError(
            f"It gave NaN or infinity for {bad} of {count(values.size, 'prediction')}.",
            "Check that the window is long enough and the model is stable.",
        )


def columns_ahead(X: Data, known_ahead: tuple[Hashable, ...]) -> Data:
    """The columns of X that are named as known ahead, or None if none are."""
    if not known_ahead:
        return None
    if X is None:
        raise SettingsError("known_ahead names columns of X, and there is no X.", "Pass X too.")
    columns = list(getattr(X, "columns", range(X.shape[1])))
    if unknown := [name for name in known_ahead if name not in columns]:
        raise SettingsError(
            f"known_ahead names {name_some(unknown)}, but the columns of X are "
            f"{name_some(columns)}.",
            "Choose among those.",
        )
    return X[list(known_ahead)] if hasattr(X, "columns") else X[:, list(known_ahead)]


def forecast_folds(
    task: Forecasting, values: Floats, refit: int, n_jobs: int
) -> tuple[Floats, list[Outcome], list[str]]:
    """One series' forecasts for every test row, with the loop's outcomes and notes."""
    plan = task.checked.plan
    if type(task.model) is AR:
        forecasts, notes = ar_forecasts(values, plan, task.model, [task.model.order], refit)
        return forecasts[0], [], notes
    if refit > 1 and not hasattr(task.model, "update"):
        raise SettingsError(
            f"refit={refit} needs {task.name} to have update(y, X=None), which takes new history "
            "under the old parameters.",
            "Add it, or use refit=1.",
        )
    outcomes, notes = run_folds(task, plan, refit, n_jobs)
    return np.concatenate([outcome.values for outcome in outcomes]), outcomes, notes


def ar_forecasts(
    y: Floats, plan: Plan, largest: AR, orders: Sequence[int], refit: int = 1
) -> tuple[Floats, list[str]]:
    """What the loop would give for each order, fitted on the same rows as `largest`."""
    source = fitted_in(plan, refit)
    if (short := plan.train.sizes[source] < largest.min_rows).any():
        fold = plan[int(short.argmax())]
        try:
            history(y[fold.train], largest.min_rows, largest)
        except DataError as error:
            raise in_fold(error, repr(largest), fold, plan) from None
    start = plan.train.start[source] + largest.first_target - largest.order
    request = Request(
        start, plan.train.stop[source], plan.train.stop, plan.test.start, plan.test.stop
    )
    forecasts = forecast_orders(y, request, orders)
    if (bad := ~np.isfinite(forecasts.values).all(axis=0)).any():
        fold = plan[int(plan.test.flatten()[1][bad.argmax()])]
        problem = FitError("Its forecast overflows.", "Shorten the horizon, or lower the order.")
        raise in_fold(problem, repr(largest), fold, plan)

    notes = []
    if redone := int(forecasts.ill_conditioned.sum()):
        dropped = int(forecasts.dependent.sum())
        notes.append(
            f"{redone:,} of {count(len(plan), 'window')} were ill-conditioned and were fitted by "
            f"QR; in {dropped:,}, lags that repeat earlier ones were dropped."
        )
    return forecasts.values, notes
