"""Forecasters in the fold loop: on one series, or pooled over a panel."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import (
    Column,
    Floats,
    TimeAxis,
    TimedTable,
    count,
    name_some,
    one_series,
    private_copy,
)
from backtest.engine.loop import Outcome
from backtest.engine.panel import Panel
from backtest.engine.planning import CheckedPlan
from backtest.engine.weights import Weighting
from backtest.errors import DataError, FitError, SettingsError
from backtest.models.protocol import FoldContext, bridges_gaps
from backtest.notes import Note
from backtest.splits.plan import Fold
from backtest.stats.coverage import Quantiles


@dataclass(frozen=True, eq=False)
class Forecasting:
    """A forecaster gets its training rows, and later rows only of the columns known ahead."""

    model: Any
    name: str
    y: TimedTable
    X: TimedTable | None
    known_ahead: tuple[Hashable, ...]
    checked: CheckedPlan
    quantiles: Quantiles = ()
    weighting: Weighting | None = None

    def context(self, fold: Fold) -> FoldContext:
        future = partial(self.y.axis.after, fold.train[-1])
        return self.checked.context(fold.train, self.known_ahead)._replace(future=future)

    def fit(self, model: Any, fold: Fold) -> None:
        weights = {} if self.weighting is None else {"sample_weight": self._weights(fold)}
        model.fit(*self._history(fold), **weights)

    def update(self, model: Any, fold: Fold) -> None:
        model.update(*self._history(fold))

    def predict(self, model: Any, fold: Fold) -> Outcome:
        origin, periods = fold.train[-1], self.y.axis.periods
        horizons = periods[fold.test[0] : fold.test[-1] + 1] - periods[origin]
        ahead = None
        if self._ahead is not None:
            self._require_no_gap(range(origin, fold.test[-1] + 1))
            ahead = self._ahead.as_passed(range(origin + 1, fold.test[-1] + 1))
        made = forecasts_of(model, int(horizons[-1]), ahead, self.quantiles)[horizons - 1]
        require_finite_predictions(made[:, 0])
        return Outcome(made)

    def _weights(self, fold: Fold) -> Floats:
        rows, axis = np.asarray(fold.train), self.y.axis
        weights = np.zeros(axis.periods[rows[-1]] - axis.periods[rows[0]] + 1)
        weights[axis.periods[rows] - axis.periods[rows[0]]] = self.weighting.of(rows)  # type: ignore[union-attr]
        return weights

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
        values = by_period(self.y.values.to_numpy(float), self.y.axis)
        return pd.Series(values, self.y.axis.calendar, name=one_series(self.y.values).name)

    @cached_property
    def _ahead(self) -> TimedTable | None:
        return self.X.select(list(self.known_ahead)) if self.X and self.known_ahead else None


@dataclass(frozen=True, eq=False)
class Pooling:
    """A pooled forecaster gets a column for each series that its training window has."""

    model: Any
    name: str
    panel: Panel
    X: TimedTable | None
    known_ahead: tuple[Hashable, ...]
    checked: CheckedPlan
    weighting: Weighting | None = None

    def context(self, fold: Fold) -> FoldContext:
        future = partial(self.panel.y.axis.after, fold.train[-1])
        return self.checked.context(fold.train, self.known_ahead)._replace(future=future)

    def fit(self, model: Any, fold: Fold) -> None:
        weights = {}
        if self.weighting is not None:
            by_item = self.weighting.of(self.panel.rows)
            weights["sample_weight"] = self._wide(by_item, fold).fillna(0.0).to_numpy()
        model.fit(*self._history(fold), **weights)

    def update(self, model: Any, fold: Fold) -> None:
        model.update(*self._history(fold))

    def predict(self, model: Any, fold: Fold) -> Outcome:
        origin, periods, ahead = fold.train[-1], self.panel.y.axis.periods, None
        steps = int(periods[fold.test[-1]] - periods[origin])
        if self.X and self.known_ahead:
            ahead = self._features(range(origin + 1, fold.test[-1] + 1))[list(self.known_ahead)]
        return Outcome(pooled_forecasts_of(model, steps, ahead, self.panel))

    def _history(self, fold: Fold) -> list[object]:
        y = self._wide(self.panel.values, fold)
        return (
            [y] if self.X is None else [y, self._features(range(fold.train[0], fold.train[-1] + 1))]
        )

    def _features(self, rows: range) -> pd.DataFrame:
        return pd.DataFrame(private_copy(self.X.values, rows))  # type: ignore[union-attr]

    def _wide(self, by_item: Floats, fold: Fold) -> pd.DataFrame:
        panel, axis, (first, last) = self.panel, self.panel.y.axis, (fold.train[0], fold.train[-1])
        items = np.flatnonzero((panel.rows >= first) & (panel.rows <= last))
        present, columns = np.unique(panel.series[items], return_inverse=True)
        times = axis.calendar[axis.periods[first] : axis.periods[last] + 1].copy(deep=True)
        values = np.full((len(times), len(present)), np.nan)
        values[axis.periods[panel.rows[items]] - axis.periods[first], columns] = by_item[items]
        return pd.DataFrame(values, times, _columns(panel).take(present), copy=False)


def _columns(panel: Panel) -> pd.Index:
    return pd.Index(["y"]) if panel.ids is None else panel.ids


def forecasts_of(model: Any, steps: int, X: object, quantiles: Quantiles) -> Floats:
    """For each step, the forecast and then its quantiles. Those are NaN if the model has none."""
    ahead, made = () if X is None else (X,), np.full((steps, 1 + len(quantiles)), np.nan)
    forecast = np.array(model.forecast(steps, *ahead), dtype=float).ravel()
    if len(forecast) != steps:
        raise FitError(
            f"forecast({steps}) must give one value a step, not {len(forecast)}.",
            "Return as many values as there are steps.",
        )
    made[:, 0] = forecast
    if quantiles and hasattr(model, "forecast_quantiles"):
        own = model.forecast_quantiles(steps, quantiles, *ahead)
        if own is not None and np.shape(own) != (steps, len(quantiles)):
            raise FitError(
                f"forecast_quantiles gave the shape {np.shape(own)} for {count(steps, 'step')} and "
                f"{count(len(quantiles), 'quantile')}.",
                "Return one row for each step, and one column for each quantile.",
            )
        if own is not None:
            made[:, 1:] = np.sort(own, axis=1)
            require_finite_predictions(made[:, 1:])
    return made


def pooled_forecasts_of(model: Any, steps: int, X: object, panel: Panel) -> Floats:
    """By step and series; NaN for a series that the model could not forecast."""
    made = model.forecast(steps, *(() if X is None else (X,)))
    if not isinstance(made, pd.DataFrame) or len(made) != steps:
        raise FitError(
            f"A pooled forecast({steps}) must give a DataFrame of {count(steps, 'row')}.",
            "Return one row for each step, and one column for each series.",
        )
    values = made.reindex(columns=_columns(panel)).to_numpy(float)
    require_finite_predictions(values[~np.isnan(values)])
    return values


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
