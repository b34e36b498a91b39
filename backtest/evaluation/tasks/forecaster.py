"""A forecaster that is fitted on each series by itself.

An *item* is one value of one series, as a `Panel` numbers them, and an *entry* is one series in one
fold. A built-in model can forecast all of its entries in a batch. The rest go through the loop.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from backtest.data import (
    Column,
    Flags,
    Floats,
    Ints,
    TimedTable,
    Times,
    one_series,
    pluralise,
    private_copy,
)
from backtest.errors import DataError, FitError
from backtest.evaluation.loop import FoldResult, results_by_fold
from backtest.evaluation.panel import SeriesFolds, by_period
from backtest.evaluation.plan import CheckedPlan
from backtest.evaluation.predictions import Predictions, require_finite_predictions
from backtest.evaluation.problem import Weighting
from backtest.evaluation.revisions import Revisions
from backtest.evaluation.tasks.base import Task
from backtest.evaluation.tasks.batches import predict_in_batches, predict_together, suits_batches
from backtest.evaluation.tasks.future import ComingRows, StepsAhead
from backtest.evaluation.tasks.pretrained import SharedModel
from backtest.evaluation.tasks.series import SeriesTask, rehearsal_bounds
from backtest.linear.request import WindowBounds
from backtest.models.ar import can_share_sums
from backtest.models.batched import batch_of, has_batch
from backtest.models.protocol import FoldContext, bridges_gaps, is_pretrained
from backtest.notes import Note
from backtest.parallel import jobs_for, parallel_map
from backtest.splits.plan import Fold, Plan, Windows
from backtest.stats.coverage import Quantiles


@dataclass(frozen=True, eq=False)
class ForecasterTask(SeriesTask):
    batch: Predictions | None = None
    """What `with_shared_folds` has made already. It serves only the folds that it was made for."""

    fits_each_series: ClassVar[bool] = True

    @classmethod
    def fallback_type(cls) -> "type[ForecasterTask]":
        return ForecasterTask

    def predict(self, may_fail: Flags) -> Predictions:
        """Forecast in batches where the model can, and loop over the entries that are left."""
        folds = self.folds
        is_one_final_fit = self.only_fits and len(folds) == 1  # which the user gets as it is
        if is_pretrained(self.model) and not (is_one_final_fit or self.fitted):
            return self._predict_with_one_copy(may_fail)
        made = self.batch
        if made is None or made.folds is not folds:
            made = predict_in_batches(self)
        is_due = ~made.is_made
        if self.problem.refit > 1 and is_due.any():  # a series' folds then depend on one another
            is_due = np.isin(folds.series, folds.series[is_due])
        due = np.flatnonzero(is_due)
        if not len(due):
            return made
        by_series = np.split(due, np.flatnonzero(np.diff(folds.series[due])) + 1)
        work = partial(self._loop_over_series, may_fail)
        if len(by_series) == 1:  # so that the progress shown is that of its folds
            runs = [work(due)]
        else:
            n_jobs = jobs_for(len(by_series), self.problem.n_jobs)
            runs = parallel_map(work, by_series, "series", n_jobs)
        for entries, (outcomes, notes) in zip(by_series, runs, strict=True):
            made.put_outcomes(entries, outcomes)
            made.notes += notes
        return made

    def _predict_with_one_copy(self, may_fail: Flags) -> Predictions:
        """Run a pretrained model on each entry in the order of the origins, whatever its series."""
        made = self.blank_predictions()
        shared = replace(self, model=SharedModel.of(self.model), given_folds=self.folds)
        origins = self.panel.positions(self.folds.train.stop - 1)
        for entry in origins.argsort(kind="stable")[:, None]:
            outcomes, notes = shared._loop_over_series(may_fail, entry)
            made.put_outcomes(entry, outcomes)
            made.notes += notes
        return made

    def _loop_over_series(
        self, may_fail: Flags, entries: Ints
    ) -> tuple[list[FoldResult], list[Note]]:
        """Run the fold loop on some entries of one series. The model sees that series alone."""
        panel = self.panel
        folds = self.folds.take(entries)
        series = int(folds.series[0])
        y = panel.one(series)
        X = self.X
        name = self.name
        weighting = self.problem.weighting
        if panel.ids is not None:
            rows = panel.rows[panel.items(series)]
            name = f"{name} on {panel.id(series)}"
            if X is not None:
                X = X.take(rows).on(y.axis)
            if weighting is not None:
                weighting = weighting.take(rows)
        steps = None
        if self.future:
            steps = self.future.of_series(series, panel.id(series))
            steps = steps._replace(n_missing=int(self._periods_missing[entries[0]]))
        checked = panel.share(series, folds, self.checked, y.axis)
        quantiles = self.problem.quantiles
        runner = SeriesRunner(
            self.model, name, y, X, self.known_ahead, checked, quantiles, weighting, steps
        )
        if self.problem.revisions is not None:
            real_time = VintageRunner(runner, self.problem.revisions)
            return self.loop(real_time, checked.plan, may_fail[entries], series)
        at_once = runner.predict_at_once if suits_batches(self) else None
        return self.loop(runner, checked.plan, may_fail[entries], series, at_once=at_once)

    @cached_property
    def _periods_missing(self) -> Ints:
        assert self.future
        return self.periods_missing(self.future)

    def stand_in(self, entries: Ints) -> "ForecasterTask":
        return stand_in_for(self, entries)

    def rehearsal(self, first: SeriesFolds, n_rows: int, n_steps: int) -> Self:
        floors = self.panel.edges[first.series]
        windows, bounds = rehearsal_bounds(first.train, floors, n_rows, n_steps, self.problem.refit)
        folds = SeriesFolds.of(first.series[windows], first.fold[windows], bounds)
        return replace(self, given_folds=folds)

    def lengthened(self, n_steps: int) -> Self:
        folds = self.folds
        series_ends = self.panel.edges[folds.series + 1]
        test = Windows(folds.train.stop, np.minimum(folds.train.stop + n_steps, series_ends))
        return replace(self, given_folds=replace(folds, test=test))

    def one_more_fold(self, record: Predictions) -> Self:
        """The task of fitting each series on a window that ends at its own last row."""
        panel = self.panel
        axis = self.problem.axis
        lookback = self.checked.lookback
        series = np.flatnonzero(np.diff(panel.edges))
        stops = panel.edges[series + 1]
        if self.checked.per_series is None or lookback.size is None:
            starts = panel.first_from(series, lookback.starts(axis, panel.positions(stops - 1) + 1))
        else:  # as in its folds, each series counts its own times
            axes = (panel.one(one).axis for one in series.tolist())
            offsets = [lookback.starts(own, np.array([len(own)]))[0] for own in axes]
            starts = panel.edges[series] + offsets
        numbers = np.full(len(series), len(self.checked.plan))
        folds = SeriesFolds(series, numbers, Windows(starts, stops), Windows(stops, stops))
        return replace(self, given_folds=folds, only_fits=True)

    def origins(self) -> Ints:
        return self.panel.rows.take(self.panel.edges[1:] - 1, mode="clip")

    def coming_times(self, future: StepsAhead, entries: Ints) -> list[Times]:
        series = self.folds.series[entries].tolist()
        return [future.of_series(one, self.panel.id(one)).times for one in series]


def with_shared_folds(tasks: Sequence[Task]) -> list[Task]:
    """Return the tasks, with the work done once that forecasters on the same folds have in common.

    That is their table of test points and, for autoregressions, the sums of their fits.
    """
    groups: dict[Hashable, list[ForecasterTask]] = defaultdict(list)
    for task in tasks:
        if isinstance(task, ForecasterTask):
            groups[task.problem, id(task.checked), task.given_folds].append(task)
    ready: dict[Task, Task] = {}
    for group in groups.values():
        first = group[0]
        first.panel.require_forecastable()
        orders = [task for task in group if can_share_sums(task.model)]
        batches = {}
        if len(orders) > 1 and all(map(suits_batches, orders)):
            on_shared_folds = [replace(task, given_folds=first.folds) for task in orders]
            batches = dict(zip(orders, predict_together(on_shared_folds), strict=True))
        if len(group) > 1:
            for task in group:
                ready[task] = replace(
                    task,
                    given_folds=first.folds,
                    shared_points=first.points,
                    batch=batches.get(task),
                )
    return [ready.get(task, task) for task in tasks]


def stand_in_for(task: SeriesTask, entries: Ints) -> ForecasterTask:
    """The task of running a forecaster's fallback on some entries, one series at a time."""
    return ForecasterTask(
        task.problem.fallback,
        task.problem_of_the_fallback,
        task.checked,
        task.folds.take(entries),
        only_fits=task.only_fits,
        future=task.future,
    )


@dataclass(frozen=True, eq=False)
class SeriesRunner:
    """A forecaster gets its training rows, and later rows only of the columns known ahead."""

    model: Any
    name: str
    y: TimedTable
    X: TimedTable | None
    known_ahead: tuple[Hashable, ...]
    checked: CheckedPlan
    quantiles: Quantiles
    weighting: Weighting | None
    steps: ComingRows | None
    """What to forecast, for the fold that has no test rows."""

    def context(self, fold: Fold) -> FoldContext:
        context = self.checked.context(fold.train, self.known_ahead)
        steps = self.steps
        if steps and not steps.n_missing:
            return context._replace(future=lambda n_steps: steps.times[:n_steps])
        return context._replace(future=partial(self.y.axis.after, fold.train[-1]))

    def fit(self, model: Any, fold: Fold) -> None:
        if self.weighting is None:
            model.fit(*self._history(fold))
        else:
            model.fit(*self._history(fold), sample_weight=self._weights(self.weighting, fold))

    def update(self, model: Any, fold: Fold) -> None:
        model.update(*self._history(fold))

    def predict(self, model: Any, fold: Fold) -> FoldResult:
        if self.steps:
            horizons, ahead = self._past_the_data(self.steps)
        else:
            horizons, ahead = self._test_block(fold)
        # The model forecasts every period up to the last, also those in a gap or missing from y.
        n_steps = int(horizons[-1])
        forecasts = _forecasts(model, n_steps, ahead)[horizons - 1]
        require_finite_predictions(forecasts)
        quantiles = _own_quantiles(model, n_steps, ahead, self.quantiles)
        return FoldResult(
            forecasts, quantiles=None if quantiles is None else quantiles[horizons - 1]
        )

    def predict_at_once(self, model: Any, folds: Plan) -> list[FoldResult] | None:
        """Forecast later folds under the model's own fit, if it can do all of them in one batch."""
        if not has_batch(model, "forecast_origins"):
            return None
        periods = self.y.axis.periods
        history = [periods[folds.train.start], periods[folds.train.stop - 1] + 1]
        test = [periods[folds.test.start], periods[folds.test.stop - 1] + 1]
        request = WindowBounds(*history, *history, *test)
        y = self._by_period[: request.last.max()]
        batch = batch_of(model, "forecast_origins", y, request)
        if batch is None:
            return None
        values, _, quantiles, _ = batch.on_known_periods(y, request)
        if not np.isfinite(values).all():
            return None
        return results_by_fold(folds, values, quantiles if self.quantiles else None)

    def _test_block(self, fold: Fold) -> tuple[Ints, list[object]]:
        """The horizons of the test rows, and a list that is empty or holds the X for `forecast`.

        A horizon counts periods from the last training row. X covers all the rows after that one up
        to the last test row, including any between the two windows.
        """
        origin = fold.train[-1]
        last = fold.test[-1]
        periods = self.y.axis.periods
        horizons = periods[fold.test[0] : last + 1] - periods[origin]
        if self._known_columns is None:
            return horizons, []
        self._require_no_gap(range(origin, last + 1))
        return horizons, [self._known_columns.as_passed(range(origin + 1, last + 1))]

    def _past_the_data(self, steps: ComingRows) -> tuple[Ints, list[object]]:
        """The horizons of the coming steps, and the X for `forecast` if there is one."""
        horizons = steps.n_missing + np.arange(1, len(steps.times) + 1)
        if self._known_columns is None:
            return horizons, []
        return horizons, [self._known_columns.like(pd.DataFrame(steps.X).copy())]

    def _history(self, fold: Fold) -> list[object]:
        """The arguments of `fit` and `update`: private copies of the window's y, and of any X.

        A missing period is NaN in y for a model that can bridge it, while X gets no row for it. It
        is an error for any other model, and for every model if columns are known ahead.
        """
        all_periods = self.y.axis.periods
        rows = range(fold.train[0], fold.train[-1] + 1)
        periods = range(all_periods[rows[0]], all_periods[rows[-1]] + 1)
        if len(periods) == len(rows):
            y = self.y.as_passed(rows)
        else:
            if self.known_ahead or not bridges_gaps(self.model):
                self._require_no_gap(rows)
            y = private_copy(self._with_gaps, periods)
        return [y] if self.X is None else [y, self.X.as_passed(rows)]

    def _weights(self, weighting: Weighting, fold: Fold) -> Floats:
        """A weight for each period of the training window, which is zero for a missing one."""
        rows = np.asarray(fold.train)
        periods = self.y.axis.periods[rows] - self.y.axis.periods[rows[0]]
        weights = np.zeros(periods[-1] + 1)
        weights[periods] = weighting.of(rows)
        return weights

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
        return pd.Series(self._by_period, self.y.axis.calendar, name=one_series(self.y.values).name)

    @cached_property
    def _by_period(self) -> Floats:
        return by_period(self.y.values.to_numpy(float), self.y.axis)

    @cached_property
    def _known_columns(self) -> TimedTable | None:
        return self.X.select(self.known_ahead) if self.X and self.known_ahead else None


@dataclass(frozen=True, eq=False)
class VintageRunner:
    """A `SeriesRunner` that is given, in each fold, the data as it stood at that fold's origin."""

    runner: SeriesRunner
    revisions: Revisions

    @property
    def model(self) -> Any:
        return self.runner.model

    @property
    def name(self) -> str:
        return self.runner.name

    def context(self, fold: Fold) -> FoldContext:
        runner, fold = self._at_origin(fold)
        return runner.context(fold)

    def fit(self, model: Any, fold: Fold) -> None:
        runner, fold = self._at_origin(fold)
        runner.fit(model, fold)

    def update(self, model: Any, fold: Fold) -> None:
        runner, fold = self._at_origin(fold)
        runner.update(model, fold)

    def predict(self, model: Any, fold: Fold) -> FoldResult:
        runner, fold = self._at_origin(fold)
        return runner.predict(model, fold)

    def _at_origin(self, fold: Fold) -> tuple[SeriesRunner, Fold]:
        """Return the runner on the fold's own vintage, and the fold within what that has.

        The window starts at the first row for which y and the columns known ahead had values. The
        forecast past the data sees every release.
        """
        runner = self.runner
        origin = int(fold.train[-1])
        as_of = origin if len(fold.test) else None
        values = self.revisions.target_at(as_of)
        y = pd.Series(values, runner.y.axis.index, name=self.revisions.target.name)
        runner = replace(runner, y=TimedTable(y, runner.y.axis, y))

        features = self.revisions.features_at(as_of) if runner.X is not None else {}
        if runner.X is not None and features:
            X = pd.DataFrame({**dict(runner.X.values.items()), **features})
            runner = replace(runner, X=TimedTable(X, runner.X.axis, X))
        ahead = {name: features[name] for name in runner.known_ahead if name in features}

        is_complete = np.asarray(np.isfinite([values, *ahead.values()]).all(axis=0))
        start = int(fold.train[0] + is_complete[fold.train[0] : origin + 1].argmax())
        train = range(start, origin + 1)
        may_have_gaps = bridges_gaps(self.model) and not runner.known_ahead
        remedy = "Use a model that bridges gaps, such as AR without features; or a fallback."
        self._require_published("y", values, train[-1:] if may_have_gaps else train, remedy)

        stop = int(fold.test[-1]) + 1 if len(fold.test) else train.stop
        for name, column in ahead.items():
            remedy = _remedy_for_unpublished(column[start:stop])
            self._require_published(repr(name), column, range(start, stop), remedy)
        return runner, Fold(fold.number, train, fold.test)

    def _require_published(self, name: str, values: Floats, rows: range, remedy: str) -> None:
        is_lacking = np.isnan(values[rows.start : rows.stop])
        if is_lacking.any():
            period = self.runner.y.axis.label(rows[is_lacking.argmax()])
            raise DataError(f"At the origin, {name} had no published value for {period}.", remedy)


def _remedy_for_unpublished(feature: Floats) -> str:
    """Say what to do about NaN in a feature's values over a fold's training and test rows."""
    is_published = ~np.isnan(feature)
    n_late = int(is_published[::-1].argmax())  # the rows after the last published one
    if n_late:
        return f"Pass its lag({n_late}) in its place, which moves each value that many periods on."
    return "Add that period to its table of vintages, or use a fallback."


def _forecasts(model: Any, n_steps: int, ahead: list[object]) -> Floats:
    """The model's forecast for each step. `ahead` is empty, or holds the X that is known ahead."""
    forecasts = np.array(model.forecast(n_steps, *ahead), dtype=float).ravel()
    if len(forecasts) != n_steps:
        raise FitError(
            f"forecast({n_steps}) must give one value a step, not {len(forecasts)}.",
            "Return as many values as there are steps.",
        )
    return forecasts


def _own_quantiles(
    model: Any, n_steps: int, ahead: list[object], levels: Quantiles
) -> Floats | None:
    """The model's own quantiles, by step and level. None if it has none, or none are wanted."""
    if not levels or not hasattr(model, "forecast_quantiles"):
        return None
    given = model.forecast_quantiles(n_steps, levels, *ahead)
    if given is None:
        return None
    if np.shape(given) != (n_steps, len(levels)):
        raise FitError(
            f"forecast_quantiles gave the shape {np.shape(given)} for "
            f"{pluralise(n_steps, 'step')} and {pluralise(len(levels), 'quantile')}.",
            "Return one row for each step, and one column for each quantile.",
        )
    quantiles = np.sort(np.asarray(given, dtype=float), axis=1)
    require_finite_predictions(quantiles)
    return quantiles
