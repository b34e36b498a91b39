"""Forecast some folds of a panel's series: all at once if the model can, else in the fold loop."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from backtest.data import Flags, Floats, Ints
from backtest.engine.forecasting import Forecasting, Pooling
from backtest.engine.loop import Outcome, run_folds
from backtest.engine.panel import Panel, SeriesFolds
from backtest.engine.planning import CheckedPlan
from backtest.engine.problem import Problem
from backtest.errors import BacktestError, SettingsError
from backtest.linear.kernel import Request
from backtest.models.batched import batched_path
from backtest.models.protocol import TooShort, is_pooled, model_name
from backtest.notes import Note, Option, Words
from backtest.parallel import each
from backtest.splits.plan import Windows

_BLOCK, _MARGIN = 2_000_000, 64


@dataclass(eq=False)
class SeriesForecasts:
    """What a model made of some series' folds."""

    folds: SeriesFolds
    values: Floats
    """For each test item, entry by entry: the forecast, and any quantiles of the model's own."""
    failures: dict[int, BacktestError] = field(default_factory=dict)
    choices: dict[int, Mapping[str, Any]] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)

    def __post_init__(self) -> None:
        sizes = self.folds.test.sizes
        self._places = Windows(sizes.cumsum() - sizes, sizes.cumsum())

    def places(self, entries: Ints | Flags) -> Ints:
        """The rows of `values` that belong to some entries."""
        return Windows(self._places.start[entries], self._places.stop[entries]).flatten()[0]

    def lacking(self) -> Flags:
        """The entries that have no forecast for some test item."""
        is_bad = ~np.isfinite(self.values[:, 0])
        return np.logical_or.reduceat(is_bad, self._places.start) if len(is_bad) else is_bad

    def record(self, entry: int, outcome: Outcome) -> None:
        rows = slice(self._places.start[entry], self._places.stop[entry])
        self.values[rows] = np.nan if outcome.failure else outcome.values
        if outcome.failure:
            self.failures[entry] = outcome.failure
        elif outcome.choice:
            self.choices[entry] = outcome.choice


def forecast_series(
    model: Any, problem: Problem, checked: CheckedPlan, folds: SeriesFolds, may_fail: Flags
) -> SeriesForecasts:
    """A failure is raised at once, unless its entry `may_fail`."""
    width = 1 + len(problem.quantiles)
    made = SeriesForecasts(folds, np.full((folds.test.sizes.sum(), width), np.nan))
    if problem.refit > 1 and not hasattr(model, "update"):
        raise SettingsError(
            Words(
                Option("refit", problem.refit),
                f" needs {model_name(model)} to have update(y, X=None), which takes new history "
                f"under the old parameters.",
            ),
            Words("Use ", Option("refit", 1), "; or, if the model is your own, add that method."),
        )
    if is_pooled(model):
        _pooled(model, problem, checked, made, may_fail)
        return made
    _batched(model, problem, made)
    is_due = made.lacking()
    if problem.refit > 1:  # the folds of a series then depend on one another
        is_due = np.isin(folds.series, folds.series[is_due])
    due = np.flatnonzero(is_due)
    groups = np.split(due, np.flatnonzero(np.diff(folds.series[due])) + 1) if len(due) else []
    jobs = problem.n_jobs if len(groups) > 3 else 1  # with few series, their folds spread
    work = partial(_looped, model, problem, checked, folds, may_fail)
    runs = [work(groups[0])] if len(groups) == 1 else each(work, groups, "series", jobs)
    for entries, (outcomes, notes) in zip(groups, runs, strict=True):
        made.notes += notes
        for entry, outcome in zip(entries.tolist(), outcomes, strict=True):
            made.record(entry, outcome)
    return made


def series_task(
    model: Any, problem: Problem, checked: CheckedPlan, folds: SeriesFolds
) -> Forecasting:
    """The task of the one series that these folds belong to."""
    panel, series = problem.panel, int(folds.series[0])
    y, X, name, weighting = panel.one(series), problem.X, model_name(model), problem.weighting
    if panel.ids is not None:
        rows, name = panel.rows[panel.items(series)], f"{name} on {panel.id(series)}"
        X, weighting = X and X.take(rows).on(y.axis), weighting and weighting.take(rows)
    share = panel.share(series, folds, checked, y.axis)
    return Forecasting(model, name, y, X, problem.known_ahead, share, problem.quantiles, weighting)


def pooled_task(model: Any, problem: Problem, checked: CheckedPlan) -> Pooling:
    name, ahead = model_name(model), problem.known_ahead
    return Pooling(model, name, problem.panel, problem.X, ahead, checked, problem.weighting)


def _looped(
    model: Any,
    problem: Problem,
    checked: CheckedPlan,
    folds: SeriesFolds,
    may_fail: Flags,
    entries: Ints,
) -> tuple[list[Outcome], list[Note]]:
    task = series_task(model, problem, checked, folds.take(entries))
    return run_folds(task, task.checked.plan, problem.refit, problem.n_jobs, may_fail[entries])


def _pooled(
    model: Any, problem: Problem, checked: CheckedPlan, made: SeriesForecasts, may_fail: Flags
) -> None:
    folds, panel, whole = made.folds, problem.panel, checked.plan
    numbers, own = np.unique(folds.fold, return_inverse=True)
    plan, task = whole.take(numbers), pooled_task(model, problem, checked)
    all_may_fail = np.bincount(own, ~may_fail) == 0
    outcomes, made.notes = run_folds(task, plan, problem.refit, problem.n_jobs, all_may_fail)
    periods = whole.axis.periods
    for at, outcome in enumerate(outcomes):
        entries = np.flatnonzero(own == at)
        if outcome.failure:
            made.failures |= dict.fromkeys(entries.tolist(), outcome.failure)
            continue
        items = folds.take(entries).test.flatten()[0]
        steps = periods[panel.rows[items]] - periods[plan.train.stop[at] - 1]
        made.values[made.places(entries), 0] = outcome.values[steps - 1, panel.series[items]]
        made.choices |= {int(entries[0]): outcome.choice} if outcome.choice else {}
    for entry in np.flatnonzero(made.lacking()).tolist():
        text = f"{task.name} lacks the recent values of {panel.id(folds.series[entry])}."
        made.failures.setdefault(entry, TooShort(text, "Load more history, or use fewer lags."))


def _batched(model: Any, problem: Problem, made: SeriesForecasts) -> None:
    if (path := batched_path(model)) is None or problem.weighting or problem.known_ahead:
        return
    panel, folds = problem.panel, made.folds
    firsts = folds.series.searchsorted(folds.series)
    fitted_in = firsts + (np.arange(len(firsts)) - firsts) // problem.refit * problem.refit
    for entries, y, places in _blocks(panel, folds):
        own, fitted = folds.take(entries), folds.take(fitted_in[entries])
        edges = (fitted.train, own.train, own.test)
        request = Request._make(
            edge for one in edges for edge in (places(one.start), places(one.stop - 1) + 1)
        )
        if (batch := path(y, request)) is not None:
            has_gaps = len(batch.values) > own.test.sizes.sum()
            is_item = ~np.isnan(y[request.targets()[1]]) if has_gaps else np.s_[:]
            made.values[made.places(entries), 0] = batch.values[is_item]
            made.notes += batch.notes


def _blocks(panel: Panel, folds: SeriesFolds) -> Iterator[tuple[Ints, Floats, Any]]:
    """Some series end to end, by period; their entries; and a function from items to places.

    Each starts at a multiple of a power of two, after copies of its first value. So the kernel's
    sums are those of the series alone, whatever the other series hold.
    """
    stride = 1 << int(panel.periods.max() + _MARGIN).bit_length()
    size = max(_BLOCK // stride, 1)
    for first in range(0, panel.n_series, size):
        last = min(first + size, panel.n_series)
        entries = np.arange(*folds.series.searchsorted([first, last]))
        if not len(entries):
            continue
        items = slice(panel.edges[first], panel.edges[last])
        lead = stride * (panel.n_series > 1)
        places = (panel.series[items] - first) * stride + panel.periods[items] + lead
        lives = np.flatnonzero(panel.periods[items] == 0)
        starts, stops = places[lives], places[np.r_[lives[1:], len(places)] - 1] + 1
        y = panel.values[items][lives].repeat(np.diff(np.r_[0, stops]))
        if (stops - starts).sum() > len(places):
            y[Windows(starts, stops).flatten()[0]] = np.nan
        y[places] = panel.values[items]
        yield entries, y, partial(_places, places, items.start)


def _places(places: Ints, first_item: int, items: Ints) -> Ints:
    return places[items - first_item]
