"""Forecasters in the fold loop, and the built-in AR on the kernel."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import (
    Column,
    Floats,
    Ints,
    TimeAxis,
    TimedTable,
    count,
    name_some,
    one_series,
    private_copy,
)
from backtest.engine.loop import Outcome, in_fold, run_folds
from backtest.engine.planning import CheckedPlan, fitted_in
from backtest.errors import DataError, FitError, SettingsError
from backtest.linear.gaps import complete_rows
from backtest.linear.kernel import Request, forecast_orders
from backtest.models.ar import AR
from backtest.models.protocol import FoldContext, bridges_gaps
from backtest.notes import Note, Option, Words
from backtest.splits.plan import Fold, Plan, Windows


@dataclass(frozen=True, eq=False)
class Forecasting:
    """A forecaster gets its training rows, and later rows only of the columns known ahead."""

    model: Any
    name: str
    y: TimedTable
    X: TimedTable | None
    known_ahead: tuple[Hashable, ...]
    checked: CheckedPlan

    def context(self, fold: Fold) -> FoldContext:
        return self.checked.context(fold.train, self.known_ahead)

    def fit(self, model: Any, fold: Fold) -> None:
        model.fit(*self._history(fold))

    def update(self, model: Any, fold: Fold) -> None:
        model.update(*self._history(fold))

    def predict(self, model: Any, fold: Fold) -> Outcome:
        origin, periods = fold.train[-1], self.y.axis.periods
        horizons = periods[fold.test[0] : fold.test[-1] + 1] - periods[origin]
        steps, known = int(horizons[-1]), []
        if self._ahead is not None:
            self._require_no_gap(range(origin, fold.test[-1] + 1))
            known = [self._ahead.as_passed(range(origin + 1, fold.test[-1] + 1))]
        forecast = np.array(model.forecast(steps, *known), dtype=float).ravel()
        if len(forecast) != steps:
            raise FitError(
                f"forecast({steps}) must give one value a step, not {len(forecast)}.",
                "Return as many values as there are steps.",
            )
        require_finite_predictions(tested := forecast[horizons - 1])
        return Outcome(tested)

    def _history(self, fold: Fold) -> list[object]:
        axis, rows = self.y.axis, range(fold.train[0], fold.train[-1] + 1)
        periods = range(axis.periods[rows[0]], axis.periods[rows[-1]] + 1)
        if len(periods) == len(rows):
            y = self.y.as_passed(rows)
        else:
            if self.known_ahead or not bridges_gaps(self.model):
                self._require_no_gap(rows)
            y = private_copy(self._with_gaps, periods)
        return [y] if self.X is None else [y, self.X.as_passed(rows)]

    def _require_no_gap(self, rows: range) -> None:
        if missing := self.y.axis.first_gap(rows):
            unable = "the columns known ahead have" if self.known_ahead else "the data has"
            raise DataError(
                f"It cannot bridge a missing period, and {unable} no row for {missing}.",
                "Add a row for that period, filled from the past. If the rows follow one another "
                "whatever their dates, replace the dates with 0, 1, 2 and so on.",
            )

    @cached_property
    def _with_gaps(self) -> Column:
        """The series on all of its periods, with NaN for those that are missing."""
        axis = self.y.axis
        index = axis.frequency.completed(axis.times) if axis.frequency else axis.times
        values = by_period(self.y.values.to_numpy(float), axis)
        return pd.Series(values, index, name=one_series(self.y.values).name)

    @cached_property
    def _ahead(self) -> TimedTable | None:
        return self.X.select(list(self.known_ahead)) if self.X and self.known_ahead else None


def by_period(values: Floats, axis: TimeAxis) -> Floats:
    """One series' values, with NaN in the place of each missing period."""
    if not axis.has_gaps:
        return values
    spread = np.full(axis.periods[-1] + 1, np.nan)
    spread[axis.periods] = values
    return spread


def gap_notes(axis: TimeAxis, name: str) -> list[Note]:
    if not axis.has_gaps:
        return []
    missing = count(int(axis.periods[-1] + 1 - len(axis)), "period")
    text = (
        f"{name} lacks {missing}, first {axis.first_gap(range(axis.n_rows))}. Each keeps its "
        f"place, so lags, seasons and horizons count periods and not rows."
    )
    return [Note("assumed", text)]


def require_finite_predictions(values: Floats) -> None:
    if not np.isfinite(values).all():
        bad = int((~np.isfinite(values)).sum())
        raise FitError(
            f"It gave NaN or infinity for {bad} of {count(values.size, 'prediction')}.",
            "Check that the window is long enough and the model is stable.",
        )


def require_known_ahead(X: TimedTable | None, known_ahead: tuple[Hashable, ...]) -> None:
    if known_ahead and X is None:
        raise SettingsError("known_ahead names columns of X, and there is no X.", "Pass X too.")
    columns = list(X.values.keys()) if X and known_ahead else []
    if unknown := [name for name in known_ahead if name not in columns]:
        raise SettingsError(
            f"known_ahead names {name_some(unknown)}, but the columns of X are "
            f"{name_some(columns)}.",
            "Choose among those.",
        )


def forecast_folds(
    task: Forecasting, values: Floats, refit: int, n_jobs: int
) -> tuple[Floats, list[Outcome], list[Note]]:
    """One series' forecasts for every test row, with the loop's outcomes and notes."""
    plan = task.checked.plan
    if type(task.model) is AR:
        forecasts, notes = ar_forecasts(values, plan, task.model, [task.model.order], refit)
        return forecasts[0], [], notes
    if refit > 1 and not hasattr(task.model, "update"):
        raise SettingsError(
            Words(
                Option("refit", refit),
                f" needs {task.name} to have update(y, X=None), which takes new history under the "
                f"old parameters.",
            ),
            Words("Add it, or use ", Option("refit", 1), "."),
        )
    outcomes, notes = run_folds(task, plan, refit, n_jobs)
    return np.concatenate([outcome.values for outcome in outcomes]), outcomes, notes


def ar_forecasts(
    values: Floats, plan: Plan, largest: AR, orders: Sequence[int], refit: int = 1
) -> tuple[Floats, list[Note]]:
    """What the loop would give for each order, fitted on the same rows as `largest`."""
    axis, source = plan.axis, fitted_in(plan, refit)
    y, periods = by_period(values, axis), axis.periods
    start, seen = periods[plan.train.start][source], periods[plan.train.stop - 1] + 1
    first, last = periods[plan.test.start], periods[plan.test.stop - 1] + 1
    _require_rows(y, start, seen[source], largest, plan)
    request = Request(start + largest.first_target - largest.order, seen[source], seen, first, last)
    forecasts, ill_conditioned, dependent = forecast_orders(y, request, orders)
    if axis.has_gaps:
        forecasts = forecasts[:, ~np.isnan(y[Windows(first, last).flatten()[0]])]
        ill_conditioned = dependent  # every window with a gap is fitted by QR
    if (bad := ~np.isfinite(forecasts).all(axis=0)).any():
        fold = plan[int(plan.test.flatten()[1][bad.argmax()])]
        problem = FitError("Its forecast overflows.", "Shorten the horizon, or lower the order.")
        raise in_fold(problem, repr(largest), fold, plan)
    text = (
        f"{ill_conditioned.sum():,} of {count(len(plan), 'window')} were ill-conditioned and were "
        f"fitted by QR; in {dependent.sum():,}, lags that repeat earlier ones were dropped."
    )
    return forecasts, [Note("method", text)] if ill_conditioned.any() else []


def _require_rows(y: Floats, start: Ints, stop: Ints, model: AR, plan: Plan) -> None:
    """Let the model itself refuse the first window that is too short for it."""
    short = stop - start < model.min_rows
    if plan.axis.has_gaps:
        complete = complete_rows(y, model.order)
        usable = complete[stop] - complete[np.minimum(start + model.first_target, stop)]
        short |= usable < model.order + 2
    if short.any():
        at = int(short.argmax())
        try:
            model.training_values(y[start[at] : stop[at]])
        except DataError as error:
            raise in_fold(error, repr(model), plan[at], plan) from None
