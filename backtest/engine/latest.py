"""A model that is fitted on the latest data, and its forecast of what follows."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import (
    Floats,
    TableLike,
    TimedTable,
    Times,
    count,
    name_some,
    show_time,
    to_pandas,
)
from backtest.data.table import has_times
from backtest.engine.estimating import class_columns, estimator_task
from backtest.engine.evaluation import Evaluation
from backtest.engine.forecasting import (
    forecasts_of,
    pooled_forecasts_of,
    require_finite_predictions,
)
from backtest.engine.intervals import Errors, error_quantiles, floored, warm_up
from backtest.engine.loop import fit_once, on_latest
from backtest.engine.panel import SeriesFolds
from backtest.engine.planning import CheckedPlan
from backtest.engine.problem import Problem
from backtest.engine.series import pooled_task, series_task
from backtest.engine.tabular import estimator_errors
from backtest.errors import BacktestError, DataError, SettingsError, require_count
from backtest.models.protocol import FoldContext, TooShort, is_forecaster, is_pooled, model_name
from backtest.notes import Note
from backtest.parallel import each
from backtest.splits.plan import Windows
from backtest.stats.coverage import Quantiles, column_names


@dataclass(frozen=True, eq=False)
class Latest:
    model: Any
    """As it was given."""
    problem: Problem
    checked: CheckedPlan
    windows: SeriesFolds | None
    """For a forecaster, each series that it can forecast, with its training window."""
    fitted: list[Any]
    """One for each of those series; or just one, if it is pooled or an estimator."""
    notes: tuple[Note, ...] = ()

    @classmethod
    def of(cls, model: Any, problem: Problem, checked: CheckedPlan, first_row: int) -> "Latest":
        """Fit on every row from `first_row` on."""
        rows = range(first_row, problem.axis.n_rows)
        if not is_forecaster(model):
            task = estimator_task(model, problem, checked)
            return cls(model, problem, checked, None, [fit_once(task, rows)])
        panel, series = problem.panel, np.arange(problem.panel.n_series)
        train = Windows(panel.located(series, 0 * series + first_row), panel.edges[1:])
        windows = SeriesFolds(series, 0 * series, train, train).take(train.sizes > 0)
        if is_pooled(model):
            fitted = fit_once(pooled_task(model, problem, checked), rows)
            return cls(model, problem, checked, windows, [fitted])
        fit = partial(_fit_one, model, problem, checked, windows)
        made = each(fit, range(len(windows.series)), "series", problem.n_jobs)
        failures = [error for _, error in made if error]
        is_fitted = np.array([one is not None for one, _ in made])
        if not is_fitted.any():
            raise failures[0]
        text = (
            f"On the latest data, {len(failures):,} series failed, and {(~is_fitted).sum():,} of "
            f"those have no model in their place. For one: "
        )
        notes = [Note("warning", text, error.problem) for error in failures[:1]]
        kept = [one for one, _ in made if one is not None]
        return cls(model, problem, checked, windows.take(is_fitted), kept, tuple(notes))

    @property
    def models(self) -> Any:
        """The fitted model; or, where each of many series has its own, a dict by id."""
        if self.windows is None or self.problem.panel.ids is None or is_pooled(self.model):
            return self.fitted[0]
        ids = self.problem.panel.ids.take(self.windows.series)
        return dict(zip(ids, self.fitted, strict=True))

    def forecast(
        self, steps: int, X: TableLike | None, quantiles: Quantiles, record: Evaluation
    ) -> pd.DataFrame:
        require_count(1, steps=steps)
        if self.windows is None:
            return self._predict(steps, X, quantiles, record)
        panel, windows, ahead = self.problem.panel, self.windows, self._ahead(X)
        if is_pooled(self.model):
            parts = self._of_pool(windows, steps, ahead, quantiles)
        else:
            parts = self._of_each(windows, dict(enumerate(self.fitted)), steps, ahead, quantiles)
        if panel.ids is not None and len(lacking := panel.ids.delete(windows.series[list(parts)])):
            warnings.warn(
                f"There is no forecast for {name_some(lacking)}, for want of history or of rows "
                f"of X. A fallback, such as Naive(), may give one.",
                stacklevel=3,
            )
        entries, times = np.array(list(parts)), [times for times, _ in parts.values()]
        values, windows = np.vstack([made for _, made in parts.values()]), windows.take(entries)
        series, horizons = (
            windows.series.repeat(steps),
            np.tile(np.arange(1, steps + 1), len(parts)),
        )
        if quantiles and (wanted := np.isnan(values[:, 1])).any():
            problem = self.problem.with_settings(quantiles=quantiles)
            errors = warm_up(self.model, problem, self.checked, windows, steps)
            errors = _before(errors, record, self.problem).joined(errors)
            asked = Errors(series, horizons, 0 * series + len(problem.axis), values[:, 0])
            bounds = values[:, :1] + _spread(errors, asked, quantiles)
            values[wanted, 1:] = floored(bounds, panel, windows.train.stop.repeat(steps) - 1)[
                wanted
            ]
        keys = {"time": times[0].append(times[1:])}
        keys |= {} if panel.ids is None else {"id": panel.ids.take(series)}
        columns = dict(zip(["predicted", *column_names(quantiles)], values.T, strict=True))
        return pd.DataFrame(keys | columns).sort_values("time", kind="stable", ignore_index=True)

    def _ahead(self, X: TableLike | None) -> pd.DataFrame | None:
        """The columns that are known ahead, on their times if they have any."""
        names = list(self.problem.known_ahead)
        table = None if X is None else pd.DataFrame(to_pandas(X))
        if table is not None and has_times(table, "X"):
            table = pd.DataFrame(TimedTable.of(X, "X").values)
        if lacking := [name for name in names if table is None or name not in table]:
            raise DataError(
                f"The model was chosen with {lacking[0]!r} known ahead, and X does not have it.",
                "Pass X with those columns, and with one row for each step.",
            )
        if table is not None and table.shape[1] and not names:
            raise SettingsError(
                "The model was chosen with no column of X known ahead, so it cannot use these.",
                "Leave X out, or select again with known_ahead.",
            )
        return None if table is None else table[names]

    def _of_each(
        self,
        windows: SeriesFolds,
        models: dict[int, Any],
        steps: int,
        X: pd.DataFrame | None,
        quantiles: Quantiles,
    ) -> dict[int, tuple[Times, Floats]]:
        panel, parts = self.problem.panel, {}
        by_id: Any = (
            dict(iter(X.groupby(level=1))) if X is not None and X.index.nlevels > 1 else None
        )
        for entry, fitted in models.items():
            series = int(windows.series[entry])
            own = (
                X if X is None or by_id is None else by_id.get(panel.id(series), X[:0]).droplevel(1)
            )
            last = int(panel.rows[windows.train.stop[entry] - 1])
            times, own = self._coming(last, steps, own, panel.id(series))
            with on_latest(model_name(self.model), self._context(times)):
                made = forecasts_of(
                    fitted, steps, own if self.problem.known_ahead else None, quantiles
                )
                require_finite_predictions(made[:, 0])
            parts[entry] = times, made
        return parts

    def _of_pool(
        self, windows: SeriesFolds, steps: int, X: pd.DataFrame | None, quantiles: Quantiles
    ) -> dict[int, tuple[Times, Floats]]:
        times, coming = self._coming(self.problem.axis.n_rows - 1, steps, X, None)
        with on_latest(model_name(self.model), self._context(times)):
            ahead = coming if self.problem.known_ahead else None
            made = pooled_forecasts_of(self.fitted[0], steps, ahead, self.problem.panel)
        parts = {
            entry: (times, np.c_[made[:, series], np.full((steps, len(quantiles)), np.nan)])
            for entry, series in enumerate(windows.series)
            if not np.isnan(made[:, series]).any()
        }
        if (fallback := self.problem.fallback) is not None:
            alone = self.problem.with_settings(fallback=None, weighting=None)
            lacking = (entry for entry in range(len(windows.series)) if entry not in parts)
            fits = {at: _fit_one(fallback, alone, self.checked, windows, at)[0] for at in lacking}
            standing_in = {entry: fitted for entry, fitted in fits.items() if fitted is not None}
            parts |= self._of_each(windows, standing_in, steps, X, quantiles)
        if not parts:
            raise DataError("No series has its recent values and its rows of X.", "Give them.")
        return dict(sorted(parts.items()))

    def _context(self, times: Times) -> FoldContext:
        return FoldContext(known_ahead=self.problem.known_ahead, future=lambda n: times[:n])

    def _coming(
        self, last_row: int, steps: int, X: pd.DataFrame | None, id_: Hashable
    ) -> tuple[Times, pd.DataFrame | None]:
        """The times of the steps, and their rows of X. With no calendar, X gives the times."""
        axis = self.problem.axis
        if X is None or not has_times(X, "X"):
            return axis.after(last_row, steps), X
        given = X.index.get_level_values(0)
        times = given[given > axis.at(np.array([last_row]))[0]].unique()[:steps]
        due = times if axis.frequency is None else axis.after(last_row, steps)
        if len(times) < steps or (times != due).any():
            raise DataError(
                f"X{'' if id_ is None else f' for {id_}'} lacks some of the {count(steps, 'step')} "
                f"after {axis.label(last_row)}.",
                f"Give it a row for each{f', from {show_time(due[0])} on' if len(due) else ''}.",
            )
        return times, X[given.isin(times)]

    def _predict(
        self, steps: int, X: TableLike | None, quantiles: Quantiles, record: Evaluation
    ) -> pd.DataFrame:
        """An estimator predicts each row of X, from that row's own features."""
        problem, features = self.problem, self.problem.features_for(self.model)
        table = None if X is None else TimedTable.of(X, "X")
        if table is None or len(table.axis) != steps:
            raise DataError(
                f"{model_name(self.model)} is an estimator, and needs X for each of the steps.",
                "Pass the features of those times; or forecast from past values with Lagged.",
            )
        problem.with_settings(quantiles=quantiles).require_usable(self.model)
        names = list(features.values.keys())
        if set(names) <= set(table.values.keys()):
            table = table.select(names)
        with on_latest(model_name(self.model), FoldContext()):
            values = getattr(self.fitted[0], problem.method)(
                table.as_passed(range(table.axis.n_rows))
            )
        columns: dict[str, Any] = {"time": table.axis.at(np.arange(table.axis.n_rows))}
        columns |= {"id": table.axis.ids} if table.axis.is_panel else {}
        if problem.method == "predict_proba":
            return pd.DataFrame(columns | class_columns(values, pd.Index(self.fitted[0].classes_)))
        columns["predicted"] = values = np.ravel(values)
        if quantiles:
            tested = self.checked.plan.test.flatten()[0]
            errors = estimator_errors(
                problem, self.checked, tested, record.predictions["predicted"].to_numpy()
            )
            series = problem.axis.id_codes[1].get_indexer(table.axis.ids)
            asked = Errors(
                series,
                0 * series + self.checked.label_reach,
                0 * series + len(problem.axis),
                values,
            )
            spread = _spread(errors, asked, quantiles)
            columns |= dict(zip(column_names(quantiles), values + spread.T, strict=True))
        return pd.DataFrame(columns)


def _fit_one(
    model: Any, problem: Problem, checked: CheckedPlan, windows: SeriesFolds, entry: int
) -> tuple[Any, BacktestError | None]:
    """The fitted model, or else the fallback; and the error, where a short series may have one."""
    failure, is_young = None, windows.train.sizes[entry] < windows.train.sizes.max()
    for one in [model] if problem.fallback is None else [model, problem.fallback]:
        own = problem if one is model else problem.with_settings(weighting=None)
        task = series_task(one, own, checked, windows.take(np.array([entry])))
        train = task.checked.plan.train
        try:
            return fit_once(task, range(train.start[0], train.stop[0])), failure
        except BacktestError as error:
            failure = error
    if failure and not (is_young or isinstance(failure, TooShort)):
        raise failure
    return None, failure


def _before(latest: Errors, record: Evaluation, problem: Problem) -> Errors:
    """The evaluation's errors from before those of each series in `latest`."""
    rows = record.predictions
    series = problem.panel.series_of(rows)
    known_at, since = (
        problem.axis.times.get_indexer(pd.Index(rows["time"])),
        np.full(problem.panel.n_series, len(problem.axis)),
    )
    np.minimum.at(since, latest.series, latest.known_at)
    errors = Errors(
        series,
        rows["horizon"].to_numpy(),
        known_at,
        (rows["actual"] - rows["predicted"]).to_numpy(),
    )
    return Errors._make(values[known_at < since[series]] for values in errors)


def _spread(errors: Errors, asked: Errors, quantiles: Quantiles) -> Floats:
    spread = error_quantiles(errors, asked, quantiles)
    if np.isnan(spread).any():
        lacking = np.isnan(spread[:, 0])
        warnings.warn(
            f"{count(int(lacking.sum()), 'forecast')} had too few earlier errors at that horizon, "
            f"and so no quantiles. Load more history, or forecast fewer steps.",
            stacklevel=4,
        )
    return spread
