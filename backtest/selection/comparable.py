"""Make several evaluations comparable: the same predictions, scored in the same way.

A *point* is one thing to predict: a time, from an origin, in a series.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import abbreviate, pluralise, show_time
from backtest.errors import DataError, SettingsError
from backtest.evaluation.result import Evaluation, points_of
from backtest.notes import Note
from backtest.stats.coverage import quantile_columns
from backtest.stats.losses import Loss


class _Named(NamedTuple):
    name: Hashable
    evaluation: Evaluation


def on_shared_points(
    evaluations: Mapping[Hashable, Evaluation],
) -> tuple[list[Evaluation], list[Note]]:
    """Cut the evaluations down to the points that all of them have, in one order.

    They are returned in the order of the mapping, with a list of notes that has one if any
    prediction was dropped and is otherwise empty. Evaluations that share no point, or that disagree
    on an actual value, are refused.
    """
    evaluations = _with_the_lone_id(evaluations)
    first, *others = (_Named(*item) for item in evaluations.items())
    differing = [one for one in others if not _have_the_same_rows(first.evaluation, one.evaluation)]
    if not differing:
        return list(evaluations.values()), []
    for other in differing:
        _require_same_origins(first, other)

    common = reduce(Evaluation.on_points_of, evaluations.values())
    if common.predictions.empty:
        raise _different_points(first, differing[0])
    shared = [evaluation.on_points_of(common) for evaluation in evaluations.values()]
    for other, cut_down in zip(others, shared[1:], strict=True):
        if not _have_the_same_rows(shared[0], cut_down):
            _require_same_release(first, other)
            raise _different_points(first, other)

    n_shared = len(common.predictions)
    most = max(len(evaluation.predictions) for evaluation in evaluations.values())
    if n_shared >= most:
        return shared, []
    how_many = pluralise(n_shared, "prediction")
    text = f"All were scored on the {how_many} that they share, of up to {most:,}."
    return shared, [Note("method", text)]


def attributed_notes(evaluations: Mapping[Hashable, Evaluation]) -> list[Note]:
    """Return the evaluations' notes, each once. One that only some have starts with their names."""
    owners: dict[Note, list[Hashable]] = {}
    for name, evaluation in evaluations.items():
        for note in dict.fromkeys(evaluation.notes):
            owners.setdefault(note, []).append(name)
    notes = []
    for note, names in owners.items():
        if len(names) == len(evaluations):
            notes.append(note)
        else:
            notes.append(Note(note.kind, f"For {abbreviate(names)}: ", note))
    return notes


def _with_the_lone_id(evaluations: Mapping[Hashable, Evaluation]) -> Mapping[Hashable, Evaluation]:
    """Let a series without an id stand beside a panel of just one series, by giving it that id."""
    panels = [one.predictions for one in evaluations.values() if "id" in one.predictions]
    if len(panels) in (0, len(evaluations)):
        return evaluations
    ids = pd.concat([rows["id"] for rows in panels]).unique()
    if len(ids) > 1:
        return evaluations
    named = dict(evaluations)
    for name, evaluation in evaluations.items():
        if "id" not in evaluation.predictions:
            rows = evaluation.predictions.copy(deep=False)
            rows.insert(0, "id", ids[0])
            named[name] = replace(evaluation, predictions=rows)
    return named


def _have_the_same_rows(first: Evaluation, second: Evaluation) -> bool:
    """Whether two evaluations have the same points and actual values, in the same order."""
    ours = first.predictions
    theirs = second.predictions
    if len(ours) != len(theirs) or ("id" in ours) != ("id" in theirs):
        return False
    for key in ("time", "id", "origin", "actual"):
        if key in ours and not _are_equal(ours[key], theirs[key]):
            return False
    return True


def _are_equal(first: "pd.Series[Any]", second: "pd.Series[Any]") -> bool:
    """Whether two columns of one length have the same values, which may be held in other types."""
    if first.dtype == second.dtype:
        return bool(first.array.equals(second.array))
    return bool((first.to_numpy(object) == second.to_numpy(object)).all())


def _require_same_origins(first: _Named, second: _Named) -> None:
    """Refuse a panel beside a single series, and an estimator beside forecasts of several steps."""
    ours = first.evaluation
    theirs = second.evaluation
    if points_of(ours.predictions).names != points_of(theirs.predictions).names:
        raise _different_points(first, second)
    longest_horizon = max(ours.predictions["horizon"].max(), theirs.predictions["horizon"].max())
    if ours.forecasts != theirs.forecasts and longest_horizon > 1:
        raise DataError(
            f"{first.name} and {second.name} predict from different origins. An estimator sees "
            f"each row's own features, so its horizon is always 1, and the forecaster's is longer.",
            "Wrap the estimator in Lagged, or use test blocks of one row with no gap.",
        )


def _require_same_release(first: _Named, second: _Named) -> None:
    """Refuse first releases beside other values, for two evaluations whose outcomes differ."""
    ours = first.evaluation.settings.get("actual")
    theirs = second.evaluation.settings.get("actual")
    if ours == theirs or "first" not in (ours, theirs):
        return
    remedy = "Evaluate both with the same actual=."
    if None in (ours, theirs):
        remedy = "Evaluate the Vintages with actual='latest', and the other on their latest()."
    outcomes = {
        "first": "the first release",
        "latest": "the latest release",
        None: "a plain series",
    }
    raise DataError(
        f"{first.name} was scored against {outcomes[ours]} and {second.name} against "
        f"{outcomes[theirs]}, so their losses do not compare.",
        remedy,
    )


def _different_points(first: _Named, second: _Named) -> DataError:
    return DataError(
        f"{first.name} and {second.name} were scored on different test points, origins or targets: "
        f"{_describe_times(first.evaluation)} against {_describe_times(second.evaluation)}.",
        "Evaluate both on the same y, with the same folds.",
    )


def _describe_times(evaluation: Evaluation) -> str:
    times = evaluation.predictions["time"]
    return f"{len(times):,} from {show_time(times.min())} to {show_time(times.max())}"


def comparable_rows(evaluations: Sequence[Evaluation], loss: Loss) -> list[pd.DataFrame]:
    """Return each evaluation's rows to score, such that equal forecasts get equal losses.

    The evaluations must be on the same points already. A loss such as MASE divides by a scale from
    each model's own history, so all get the largest of those. A loss of quantiles gets only the
    quantiles that all of them have.
    """
    tables = [evaluation.scored_rows(loss) for evaluation in evaluations]
    if all("scale" in rows for rows in tables):
        scale = np.fmax.reduce([rows["scale"].to_numpy() for rows in tables])
        tables = [rows.assign(scale=scale) for rows in tables]
    if loss.of_quantiles:
        return _with_shared_quantiles(tables)
    return tables


def _with_shared_quantiles(tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Keep the quantile columns that all tables have, and the columns that are not quantiles.

    If any table has NaN in such a quantile, that row's quantiles become NaN in all of them. No row
    is dropped. Tables that each have quantiles, but none in common, are refused.
    """
    names = [list(quantile_columns(rows)) for rows in tables]
    shared = [name for name in names[0] if all(name in others for others in names)]
    if all(names) and not shared:
        raise SettingsError(
            "The models have no quantile in common.", "Evaluate them with the same quantiles."
        )
    is_lacking = np.any([rows[shared].isna().any(axis=1) for rows in tables], axis=0)
    kept = []
    for rows, own in zip(tables, names, strict=True):
        quantiles = {name: rows[name].mask(is_lacking) for name in shared}
        kept.append(rows.drop(columns=own).assign(**quantiles))
    return kept
