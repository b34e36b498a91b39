"""Quantiles for a model that has none of its own, from its earlier errors."""

import math
from bisect import bisect_left, insort
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from backtest.data import Floats, Ints, count
from backtest.engine.panel import Panel, SeriesFolds
from backtest.engine.planning import CheckedPlan
from backtest.engine.problem import Problem
from backtest.engine.series import SeriesForecasts, forecast_series
from backtest.models.protocol import is_pooled
from backtest.notes import Note
from backtest.splits.plan import Plan, Windows
from backtest.stats.coverage import Quantiles

_WARM_UP, _MOST_ERRORS, _FEWEST_ERRORS, _LONGEST_REFIT = 60, 2000, 2, 10
_AT_LONGEST_HORIZON = 10


class Errors(NamedTuple):
    """Actual less predicted. Each is evidence for one series at one horizon, once it is known."""

    series: Ints
    horizon: Ints
    known_at: Ints
    """The position from which it is known; of a forecast that wants quantiles, its origin's."""
    values: Floats

    def joined(self, other: "Errors") -> "Errors":
        return Errors._make(map(np.concatenate, zip(self, other, strict=True)))


def errors_of(made: SeriesForecasts, problem: Problem) -> Errors:
    panel, (items, entries) = problem.panel, made.folds.test.flatten()
    horizons = panel.periods[items] - panel.periods[made.folds.train.stop - 1][entries]
    known_at = problem.axis.positions[panel.rows[items]]
    return Errors(panel.series[items], horizons, known_at, panel.values[items] - made.values[:, 0])


def warm_up(
    model: Any, problem: Problem, checked: CheckedPlan, first: SeriesFolds, steps: int
) -> Errors:
    """The errors of forecasts made inside each series' `first` training window, near its end."""
    panel, axis = problem.panel, problem.axis
    tail = min(min(level, 1 - level) for level in problem.quantiles)
    refit, size = min(problem.refit, _LONGEST_REFIT), max(_WARM_UP, math.ceil(2 / tail))
    if is_pooled(model):
        start, last = (panel.rows[items] for items in (first.train.start, first.train.stop - 1))
        window = axis.positions[[start.min(), last[first.fold == first.fold.min()].max()]] + [0, 1]
        _, bounds = _earlier(Windows(*window[:, None]), np.zeros(1, int), size, steps, refit)
        rows = axis.starts[bounds]
        checked = checked._replace(plan=Plan.of(axis, rows))
        series, fold = np.divmod(np.arange(panel.n_series * rows.shape[1]), max(rows.shape[1], 1))
        folds = SeriesFolds.of(series, fold, panel.bounds(checked, series, fold))
    else:
        own, bounds = _earlier(first.train, panel.edges[first.series], size, steps, refit)
        folds = SeriesFolds.of(first.series[own], 0 * own, bounds)
    plain, may_fail = (
        problem.with_settings(quantiles=(), refit=refit),
        np.ones(len(folds.fold), bool),
    )
    errors = errors_of(forecast_series(model, plain, checked, folds, may_fail), problem)
    # A fit on a shortened window may explode. No sound one misses by all that its series spans.
    spans, (items, own) = np.zeros(panel.n_series), first.train.flatten()
    values = pd.Series(panel.values[items]).groupby(first.series[own])
    spans[np.unique(first.series)] = values.max() - values.min()
    return errors._replace(
        values=np.where(np.abs(errors.values) > spans[errors.series], np.nan, errors.values)
    )


def _earlier(first: Windows, floors: Ints, size: int, steps: int, refit: int) -> tuple[Ints, Ints]:
    """Folds that forecast each window's last `size` rows from up to `steps` before.

    A fit on much less than the window is another model, so they keep two thirds of it to train on;
    or half, if they must to reach the longest horizon. Returns whose each is, and its bounds.
    """
    spared = np.clip(steps + _AT_LONGEST_HORIZON, first.sizes // 3, first.sizes // 2)
    room = (first.start - floors + spared) // refit
    numbers = np.minimum(-(-(size + steps - 1) // refit), room) * refit
    back, own = Windows(-numbers, 0 * numbers).flatten()
    start, stop, end = first.start[own] + back, first.stop[own] + back, first.stop[own]
    tested = np.maximum(stop, end - size), np.minimum(stop + steps, end)
    return own, np.array([np.maximum(start, floors[own]), stop, *tested])


def floored(quantiles: Floats, panel: Panel, origins: Ints) -> Floats:
    """A series that has reached zero and never passed it, such as a count, gets none below it."""
    least = pd.Series(panel.values).groupby(panel.series).cummin().to_numpy()[origins]
    return np.where((least == 0)[:, None], np.maximum(quantiles, 0), quantiles)


def error_quantiles(errors: Errors, asked: Errors, quantiles: Quantiles) -> Floats:
    """For each forecast that asks, the quantiles of its series' and horizon's known errors."""
    both, n_errors = errors.joined(asked), len(errors.values)
    order = np.lexsort([both.known_at, both.horizon, both.series])  # stable: errors come first
    order = order[(order >= n_errors) | np.isfinite(both.values[order])]
    is_new = np.r_[True, (np.diff(both.series[order]) != 0) | (np.diff(both.horizon[order]) != 0)]
    found = np.full((len(asked.values), len(quantiles)), np.nan)
    for at, value, starts in zip(order.tolist(), both.values[order].tolist(), is_new, strict=True):
        if starts:
            record = _ErrorRecord(int(both.horizon[at]))
        if at < n_errors:
            record.add(value)
        elif len(record.ranked) >= _FEWEST_ERRORS:
            found[at - n_errors] = sorted(map(record.quantile, quantiles))
    return found


class _ErrorRecord:
    """The latest errors of one series at one horizon."""

    def __init__(self, horizon: int) -> None:
        self._horizon, self._arrived, self.ranked = horizon, list[float](), list[float]()
        self._squares = self._products = 0.0

    def add(self, error: float) -> None:
        self._squares += error * error
        self._products += error * self._arrived[-1] if self._arrived else 0.0
        self._arrived.append(error)
        insort(self.ranked, error)
        if len(self.ranked) > _MOST_ERRORS:
            del self.ranked[bisect_left(self.ranked, self._arrived[-_MOST_ERRORS - 1])]

    def quantile(self, level: float) -> float:
        """A next error falls below the one of rank q (n + 1) with chance q, if all are independent.

        Errors that overlap and move together count as fewer, which moves the rank outwards. Past
        the ranks, Student's t takes over.
        """
        ranked, n = self.ranked, len(self.ranked)
        shared = (self._products / self._squares) ** 2 if self._squares else 0.0
        alike = min((1 + shared) / max(1 - shared, 1e-9), (self._horizon + 1) / 2)
        effective = max(n / max(alike, 1), _FEWEST_ERRORS)
        rank, part = divmod((level * (effective + 1) - 1) / (effective - 1) * (n - 1), 1)
        if 0 <= rank < n - 1:
            return ranked[int(rank)] + part * (ranked[int(rank) + 1] - ranked[int(rank)])
        beyond = float(math.hypot(*ranked) / n**0.5 * stdtrit(effective, level))
        return min(beyond, ranked[0]) if rank < 0 else max(beyond, ranked[-1])


def interval_notes(quantiles: Floats) -> list[Note]:
    text = (
        "The quantiles come from the model's own errors, as far as they were known at each origin."
    )
    notes = [Note("method", text)]
    if lacking := int(np.isnan(quantiles[:, 0]).sum()):
        text = (
            f"{count(lacking, 'prediction')} had fewer than {_FEWEST_ERRORS} earlier errors at "
            f"that horizon, and so no quantiles. A longer first training window gives more."
        )
        notes.append(Note("undefined", text))
    return notes
