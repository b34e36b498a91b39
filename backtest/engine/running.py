"""Take a forecaster through the folds of every series, and gather the predictions."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Flags, count, name_some, require_variation
from backtest.engine.forecasting import gap_notes
from backtest.engine.intervals import (
    Errors,
    error_quantiles,
    errors_of,
    floored,
    interval_notes,
    warm_up,
)
from backtest.engine.panel import Panel, SeriesFolds
from backtest.engine.planning import CheckedPlan
from backtest.engine.problem import Problem
from backtest.engine.series import SeriesForecasts, forecast_series
from backtest.errors import BacktestError
from backtest.models.protocol import TooShort, is_pooled
from backtest.notes import Note
from backtest.stats.coverage import column_names

_MOST_NOTES = 3


class Predictions(NamedTuple):
    rows: pd.DataFrame
    choices: pd.DataFrame
    fallbacks: pd.DataFrame
    notes: list[Note]
    classes: "pd.Index[Any] | None" = None
    """The classes whose probabilities are the last columns of `rows`."""


def forecast(model: Any, problem: Problem, checked: CheckedPlan) -> Predictions:
    panel = problem.panel
    panel.require_forecastable()
    require_variation(panel.values)
    folds = panel.folds(checked)
    is_young = _are_young(folds, checked)
    made = forecast_series(
        model, problem, checked, folds, is_young | (problem.fallback is not None)
    )
    replaced = _fall_back(problem, checked, made, is_young)
    _require_excused(made, is_young)
    is_kept = ~made.lacking()
    notes = [*_of_the_data(problem), *_left_out(panel, made, is_kept, checked), *_few(made.notes)]
    if problem.quantiles and np.isnan(made.values[made.places(is_kept), 1]).any():
        notes += _add_quantiles(model, problem, checked, made, is_kept)

    items, entries = folds.test.flatten()
    order = made.places(is_kept)
    if panel.ids is not None:
        order = order[
            np.lexsort(
                [problem.axis.positions[panel.rows[items[order]]], folds.fold[entries[order]]]
            )
        ]
    items, entries, values = items[order], entries[order], made.values[order]
    origins = folds.train.stop[entries] - 1
    columns = {
        "fold": folds.fold[entries],
        "origin": panel.times(origins),
        "time": panel.times(items),
        **({} if panel.ids is None else {"id": panel.ids.take(folds.series[entries])}),
        "horizon": panel.periods[items] - panel.periods[origins],
        "actual": panel.values[items],
        **dict(zip(["predicted", *column_names(problem.quantiles)], values.T, strict=True)),
        **({} if problem.fallback is None else {"fallback": np.isin(entries, list(replaced))}),
    }
    failures = {entry: {"error": str(error.problem)} for entry, error in replaced.items()}
    return Predictions(
        pd.DataFrame(columns, copy=False),
        _by_entry(made.choices, folds, None if is_pooled(model) else panel.ids),
        _by_entry(failures, folds, panel.ids),
        notes,
    )


def _are_young(folds: SeriesFolds, checked: CheckedPlan) -> Flags:
    """The entries whose series has fewer training rows than the fold has times."""
    if checked.per_series is not None:
        return np.asarray(folds.train.sizes < folds.train.sizes.max())
    train, positions = checked.plan.train, checked.plan.axis.positions
    lengths = positions[train.stop - 1] - positions[train.start] + 1
    return np.asarray(folds.train.sizes < lengths[folds.fold])


def _fall_back(
    problem: Problem, checked: CheckedPlan, made: SeriesForecasts, is_young: Flags
) -> dict[int, BacktestError]:
    """Forecast the failed entries with the fallback. Returns the failures that it made good."""
    if problem.fallback is None or not made.failures:
        return {}
    failed, each_time = (
        np.array(sorted(made.failures)),
        problem.with_settings(refit=1, weighting=None),
    )
    second = forecast_series(
        problem.fallback, each_time, checked, made.folds.take(failed), is_young[failed]
    )
    made.values[made.places(failed)] = second.values
    made.notes += second.notes
    return {entry: made.failures.pop(entry) for entry in failed[~second.lacking()].tolist()}


def _require_excused(made: SeriesForecasts, is_young: Flags) -> None:
    """A series sits a fold out if the model calls it too short, or never coped with so few rows."""
    sizes, is_done = made.folds.train.sizes, ~made.lacking()
    shortest = sizes[is_done].min(initial=sizes.max())
    for entry, error in sorted(made.failures.items()):
        is_short = isinstance(error, TooShort) or (is_young[entry] and sizes[entry] < shortest)
        if not (is_short and is_done.any()):
            raise error


def _add_quantiles(
    model: Any, problem: Problem, checked: CheckedPlan, made: SeriesForecasts, is_kept: Flags
) -> list[Note]:
    folds, errors = made.folds, errors_of(made, problem)
    wanted = made.places(is_kept)
    wanted = wanted[np.isnan(made.values[wanted, 1])]
    entries = folds.test.flatten()[1][wanted]
    first = folds.take(
        np.flatnonzero(is_kept)[np.unique(folds.series[is_kept], return_index=True)[1]]
    )
    first = first.take(np.isin(first.series, folds.series[entries]))
    earlier = warm_up(model, problem, checked, first, int(errors.horizon.max()))
    origins = problem.axis.positions[problem.panel.rows[folds.train.stop[entries] - 1]]
    asked = Errors(errors.series[wanted], errors.horizon[wanted], origins, 0.0 * origins)
    spread = error_quantiles(earlier.joined(errors), asked, problem.quantiles)
    made.values[wanted, 1:] = floored(
        made.values[wanted, :1] + spread, problem.panel, folds.train.stop[entries] - 1
    )
    return interval_notes(spread)


def _by_entry(
    found: dict[int, Any], folds: SeriesFolds, ids: "pd.Index[Any] | None"
) -> pd.DataFrame:
    entries = sorted(found)
    table = pd.DataFrame([{"fold": folds.fold[entry], **found[entry]} for entry in entries])
    return table if ids is None or not entries else table.assign(id=ids.take(folds.series[entries]))


def _of_the_data(problem: Problem) -> list[Note]:
    panel, notes = problem.panel, []
    if problem.X is not None:
        ahead = problem.known_ahead
        given = f"{name_some(ahead)}, taken as known ahead" if ahead else "no column"
        text = (
            f"{'' if problem.audited else 'X was taken as given. '}After each origin the "
            f"forecaster saw {given}; built-in models use no other columns."
        )
        notes.append(Note("assumed", text))
    sizes = np.diff(panel.edges)
    has_gaps = (panel.periods[panel.edges[1:] - 1] >= sizes) & (sizes > 0)
    for series in np.flatnonzero(has_gaps)[:_MOST_NOTES].tolist():
        notes += gap_notes(panel.one(series).axis, panel.name(series))
    return notes


def _left_out(
    panel: Panel, made: SeriesForecasts, is_kept: Flags, checked: CheckedPlan
) -> list[Note]:
    n_folds = len(checked.plan)
    missed = n_folds - np.bincount(made.folds.series[is_kept], minlength=panel.n_series)
    if not missed.any():
        return []
    names = [
        f"{panel.id(series)} ({missed[series]:,})" for series in np.flatnonzero(missed).tolist()
    ]
    text = (
        f"Some series miss folds, for too short a history or no rows to test. Of "
        f"{count(n_folds, 'fold')}, each misses so many: {name_some(names)}."
    )
    examples = [f" For one: {made.failures[min(made.failures)].problem}"] if made.failures else []
    return [Note("warning", text, *examples)]


def _few(notes: list[Note]) -> list[Note]:
    """Each of many series may warn."""
    warned = [note for note in dict.fromkeys(notes) if note.kind == "warning"]
    more = [Note("warning", f"And {count(len(warned) - _MOST_NOTES, 'more warning')}.")]
    others = [note for note in notes if note.kind != "warning"]
    return [*others, *warned[:_MOST_NOTES], *more * (len(warned) > _MOST_NOTES)]
