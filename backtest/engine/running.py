"""Take a checked problem through its folds, and gather the predictions."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Flags, Floats, Ints, count, name_some, require_variation
from backtest.engine.estimating import class_columns, estimator_task, predict_folds
from backtest.engine.forecasting import gap_notes
from backtest.engine.intervals import Errors, error_quantiles, errors_of, interval_notes, warm_up
from backtest.engine.panel import Panel, SeriesFolds
from backtest.engine.planning import CheckedPlan
from backtest.engine.problem import Problem
from backtest.engine.series import SeriesForecasts, forecast_series
from backtest.errors import BacktestError
from backtest.models.protocol import TooShort, is_pooled
from backtest.notes import Note
from backtest.splits.plan import Plan, Windows
from backtest.splits.purged import purge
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
    made.values[wanted, 1:] = made.values[wanted, :1] + spread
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
        f"Left out of some of the {count(n_folds, 'fold')}, for too short a history or no rows to "
        f"test: {name_some(names)}."
    )
    examples = [f" For one: {made.failures[min(made.failures)].problem}"] if made.failures else []
    return [Note("warning", text, *examples)]


def _few(notes: list[Note]) -> list[Note]:
    """Each of many series may warn."""
    warned = [note for note in dict.fromkeys(notes) if note.kind == "warning"]
    more = [Note("warning", f"And {count(len(warned) - _MOST_NOTES, 'more warning')}.")]
    others = [note for note in notes if note.kind != "warning"]
    return [*others, *warned[:_MOST_NOTES], *more * (len(warned) > _MOST_NOTES)]


def estimate(model: Any, problem: Problem, checked: CheckedPlan) -> Predictions:
    """Each row comes with its features, so its horizon is one step, however old the fit is."""
    task, plan, axis = estimator_task(model, problem, checked), checked.plan, problem.axis
    may_fail = np.full(len(plan), problem.fallback is not None)
    outcomes, notes = predict_folds(task, problem.refit, problem.n_jobs, may_fail)
    failures = {at: one.failure for at, one in enumerate(outcomes) if one.failure}
    if failures:
        second = checked._replace(plan=plan.take(np.array(list(failures))))
        redone, more = predict_folds(estimator_task(problem.fallback, problem, second), 1, 1)
        for at, outcome in zip(failures, redone, strict=True):
            outcomes[at] = outcome
        notes += more
    if not problem.audited:
        text = "X and y were taken as given: how they were computed was not checked."
        notes.insert(0, Note("unchecked", text))

    values, classes = np.concatenate([outcome.values for outcome in outcomes]), task.classes
    rows, folds = plan.test.flatten()
    columns = {
        "fold": folds,
        **({} if plan.paths is None else {"path": plan.paths}),
        "origin": axis.times.take(np.maximum(axis.positions[rows] - 1, 0)),
        "time": axis.at(rows),
        **({"id": axis.ids.take(rows)} if axis.is_panel else {}),
        "horizon": np.ones(len(rows), int),
        "actual": np.asarray(task.y.values)[rows],
        "predicted": values,
        **({} if problem.fallback is None else {"fallback": np.isin(folds, list(failures))}),
    }
    if len(classes):
        columns |= class_columns(values, classes)
    if problem.quantiles:
        errors = estimator_errors(problem, checked, rows, values)
        errors = _rehearsed(model, problem, checked).joined(errors)
        series, origins = axis.id_codes[0][rows], axis.positions[rows] - 1
        spread = error_quantiles(
            errors,
            Errors(series, 0 * rows + checked.label_reach, origins, values),
            problem.quantiles,
        )
        columns |= dict(zip(column_names(problem.quantiles), values + spread.T, strict=True))
        notes += interval_notes(spread)
    choices = [{"fold": at, **one.choice} for at, one in enumerate(outcomes) if one.choice]
    replaced = [{"fold": at, "error": str(error.problem)} for at, error in failures.items()]
    tables = pd.DataFrame(columns, copy=False), pd.DataFrame(choices), pd.DataFrame(replaced)
    return Predictions(*tables, notes, classes if len(classes) else None)


def estimator_errors(problem: Problem, checked: CheckedPlan, rows: Ints, values: Floats) -> Errors:
    """An error is known once its label is, and overlaps others as far as that reaches."""
    known_at = np.asarray(checked.ends)[rows]
    errors = np.asarray(problem.y.values, dtype=float)[rows] - values
    return Errors(problem.axis.id_codes[0][rows], 0 * rows + checked.label_reach, known_at, errors)


def _rehearsed(model: Any, problem: Problem, checked: CheckedPlan) -> Errors:
    """The errors on the last third of the first training window, after a fit on the rest."""
    axis, train = problem.axis, checked.plan.train
    first, last = axis.positions[[train.start[0], train.stop[0] - 1]]
    split = axis.starts[[first + 2 * (last + 1 - first) // 3]]
    plan = Plan(axis, Windows(train.start[:1], split), Windows(split, train.stop[:1]))
    rows, values = np.empty(0, int), np.empty(0)
    ends = np.asarray(checked.ends)
    if plan.train.sizes[0] and ends[train.start[0]] < axis.positions[split[0]]:
        plan = purge(plan, ends, 0)
        task = estimator_task(model, problem, checked._replace(plan=plan))
        [outcome], _ = predict_folds(task, 1, 1, np.ones(1, bool))
        if not outcome.failure:
            rows, values = plan.test.array(0), outcome.values
    return estimator_errors(problem, checked, rows, values)
