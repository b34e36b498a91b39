"""`evaluate_forecasts`: from a table of forecasts to an `Evaluation` of each of its models."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Floats, Ints, TableLike, abbreviate, pluralise, real_values
from backtest.data.types import NUMBER_KINDS
from backtest.errors import DataError, SettingsError
from backtest.evaluation.given.columns import ModelColumns, model_columns
from backtest.evaluation.given.copies import require_no_copy_of_outcome
from backtest.evaluation.given.folds import GivenFolds
from backtest.evaluation.given.history import Placement, place, read_history
from backtest.evaluation.given.result import UNAUDITED, UnauditedEvaluation
from backtest.evaluation.given.table import (
    ForecastTable,
    KeyColumns,
    as_frame,
    codes_of,
    with_cutoffs,
)
from backtest.evaluation.predictions import Predictions
from backtest.evaluation.problem import column_names_in
from backtest.evaluation.result import Evaluation
from backtest.notes import Message, Note, Option
from backtest.stats.coverage import column_names

# Columns of these names number the rows. They are scored only if the user asks for them.
_COUNTERS = ("fold", "horizon", "h", "step", "index", "Unnamed: 0")


def evaluate_forecasts(
    table: TableLike,
    *,
    history: TableLike | None = None,
    id: Hashable = "unique_id",
    cutoff: Hashable = "cutoff",
    time: Hashable = "ds",
    actual: Hashable = "y",
    models: Iterable[Hashable] | None = None,
    quantiles: Mapping[Hashable, float] | None = None,
    model_column: Hashable = None,
    horizon: int | None = None,
) -> dict[Hashable, Evaluation]:
    """Score forecasts that were made elsewhere, such as by statsforecast or a vendor.

    The table that `cross_validation` returns in statsforecast, mlforecast or neuralforecast needs
    no keywords. No code is audited: it is taken on trust that each forecast used nothing after its
    *cutoff*, the last time that its model saw.

    Parameters
    ----------
    table
        A pandas or polars frame, with a row for each series, cutoff and time, in any order, and a
        column for each model. Columns such as "ETS-lo-80", "ETS-hi-80", "ETS-median" and
        "ETS-q-0.1" are that model's quantiles. With one model, so are "0.1" and "q0.1".
    history
        The series themselves: a long table with the same names for its columns, or any y of
        `evaluate`. It may end at the first cutoff if the outcomes go on from there. The losses
        "mase" and "rmsse" need it, and so does the naive baseline of `compare`.
    id, cutoff, time, actual
        The columns, or levels of the index, that hold the series' id, the cutoff, the time that was
        forecast and the outcome. One series needs no id. A table without outcomes takes them from
        the history.
    models
        The models to score. By default every other column of numbers is one, but for counters such
        as "fold" and "horizon".
    quantiles
        The levels of quantile columns with other names, as in ``{"p10": 0.1, "p90": 0.9}``.
    model_column
        In a table with one column of forecasts for all models, the column that names each row's.
    horizon
        For a table without cutoffs: how many of its series' times earlier each forecast was made.
        Each series' first rows, which have no time that early, are then not scored.

    Returns
    -------
    dict of Evaluation
        One for each model, by name. `compare` takes them, also beside results of `evaluate`.

    Raises
    ------
    DataError
        If a forecast is missing, is repeated, or is for a time that is not after its cutoff; or if
        outcomes disagree between rows or with the history.
    LeakageError
        If a model's forecasts are the outcomes themselves, up to scale and shift.

    Notes
    -----
    A model without a column of point forecasts is scored on its median. Quantiles that cross are
    sorted, as in `evaluate`, with a note.

    Without a history, the calendar is worked out from the table's own times. A period that is in no
    row of the table may then go uncounted in the horizons.

    A table does not say where training began. So `folds` has no train_start, and its n_train counts
    the rows of history up to the cutoff.

    Examples
    --------
    >>> import backtest as bt
    >>> import pandas as pd
    >>> table = pd.DataFrame(
    ...     {"cutoff": [1, 1, 2, 2], "ds": [2, 3, 3, 4], "y": [5, 7, 7, 6], "ets": [4, 4, 6, 5]}
    ... )
    >>> bt.evaluate_forecasts(table)["ets"].scores("mae", by="horizon").reset_index()
       horizon  n  mae
    0        1  2  1.0
    1        2  2  2.0
    """
    if not isinstance(quantiles, Mapping | None):
        raise SettingsError(
            f"quantiles gives each column's level; got {quantiles!r}.",
            "Pass a dict, such as {'p10': 0.1, 'p90': 0.9}.",
        )
    keys = KeyColumns(id, cutoff, time, actual, model_column)
    wanted = column_names_in(models)
    frame = as_frame(table, keys)
    notes = []
    if horizon is not None:
        n_rows = len(frame)
        frame = with_cutoffs(frame, keys, horizon)
        left_out = pluralise(n_rows - len(frame), "row")
        notes.append(Note("method", f"Left out {left_out} at the start, with no time as a cutoff."))
    past = None if history is None else read_history(history, keys)
    given = ForecastTable.of(frame, keys, None if past is None else past.axis.times)
    placement = place(given, past)

    others = [name for name in frame.columns if name not in keys]
    labels = [name for name in others if name not in wanted and _is_a_label(frame[name])]
    candidates = [name for name in others if name not in labels]
    if labels and not wanted:
        text = f"Took {abbreviate(labels)} for labels, and not for forecasts."
        notes.append(Note("assumed", text))
    placement = replace(placement, notes=(*placement.notes, *notes))

    if model_column is None:
        folds = GivenFolds.of(given, placement)
        found = model_columns(candidates, wanted, quantiles or {})
        return {name: _evaluation(name, found[name], given, placement, folds) for name in found}

    columns = _only_model(model_columns(candidates, (), quantiles or {}))
    rows_by_model = _rows_by_model(frame, model_column, wanted)
    for column in (columns.point, *columns.quantiles.values()):
        _numbers(given, column)  # refuses text, even among the models that are not scored
    evaluations = {}
    for name, rows in rows_by_model.items():
        own = given.take(rows), placement.take(rows)
        evaluations[name] = _evaluation(name, columns, *own, GivenFolds.of(*own))
    return evaluations


def _is_a_label(column: "pd.Series[Any]") -> bool:
    """Whether a column only describes the rows: it is a counter, or has values but no number."""
    if column.name in _COUNTERS:
        return True
    if column.dtype.kind in NUMBER_KINDS:
        return False
    values = pd.Series(column.dropna().unique()).astype(str)
    return len(values) > 0 and bool(pd.to_numeric(values, errors="coerce").isna().all())


def _only_model(found: dict[Hashable, ModelColumns]) -> ModelColumns:
    """The columns that all the models of a long table share."""
    if len(found) > 1:
        raise DataError(
            Message(
                "With ",
                Option("model_column"),
                f" the forecasts are in one column, and it may be {abbreviate(list(found))}.",
            ),
            "Drop the others.",
        )
    [columns] = found.values()
    return columns


def _rows_by_model(
    frame: pd.DataFrame, column: Hashable, wanted: tuple[Hashable, ...]
) -> dict[Hashable, Ints]:
    """The rows of each wanted model in a long table, or of every model if none is named."""
    codes, labels = codes_of(frame, column, sort=False)
    names = labels.tolist()
    absent = [name for name in wanted if name not in names]
    if absent:
        raise SettingsError(
            Message(Option("models"), f" names {abbreviate(absent)}, which {column} lacks."),
            f"Choose among {abbreviate(names)}.",
        )
    return {name: np.flatnonzero(codes == names.index(name)) for name in wanted or names}


def _evaluation(
    name: Hashable,
    columns: ModelColumns,
    table: ForecastTable,
    placement: Placement,
    folds: GivenFolds,
) -> Evaluation:
    """Check one model's forecasts, and make its result."""
    predicted = _numbers(table, columns.point)
    table.refuse(
        ~np.isfinite(predicted),
        f"The forecast of {name} is missing or infinite",
        Message(
            "Fill in what would have been used instead, or drop those rows; or leave the model out "
            "of ",
            Option("models"),
            ".",
        ),
    )
    quantiles, notes = _quantiles(name, columns, table)
    forecasts = {"predicted": predicted, **quantiles}
    in_order = {column: values[folds.rows] for column, values in forecasts.items()}
    # `assign` would copy the points twice on pandas 2.
    predictions = pd.concat([folds.points, pd.DataFrame(in_order, copy=False)], axis=1)
    require_no_copy_of_outcome(name, predictions, folds.series)

    levels = tuple(columns.quantiles)
    settings = {"model": str(name), "cv": "the table's cutoffs", "history": placement.has_history}
    return UnauditedEvaluation(
        model=str(name),
        forecasts=True,
        predictions=predictions,
        _fold_table=folds.table,
        choices=pd.DataFrame(),
        fallbacks=pd.DataFrame(columns=["fold", "error"]),
        overlap=int(predictions["horizon"].max()),
        _classifies=False,
        _classes=None,
        _problem=placement.problem.with_settings(quantiles=levels),
        _plan=folds.checked._replace(quantiles=levels),
        _made=Predictions(folds.windows, np.zeros(len(folds.windows), dtype=int), len(levels)),
        _has_history=placement.has_history,
        notes=(UNAUDITED, *placement.notes, *notes),
        settings={**settings, "data": placement.problem.fingerprint},
    )


def _numbers(table: ForecastTable, column: Hashable) -> Floats:
    try:
        return real_values(table.frame[column], f"The column {column}")
    except DataError as error:
        remedy = Message(
            "If it holds no forecasts, drop it, or name those that do with ",
            Option("models", ...),
            ".",
        )
        raise DataError(error.problem, remedy) from error


def _quantiles(
    name: Hashable, columns: ModelColumns, table: ForecastTable
) -> tuple[dict[str, Floats], list[Note]]:
    """A model's quantiles, by their names in `Evaluation.predictions`; and notes.

    As in `evaluate`, each row's quantiles rise, and a row has all of them or none.
    """
    if not columns.quantiles:
        return {}, []
    values = np.array([_numbers(table, column) for column in columns.quantiles.values()])
    has_none = np.isnan(values).all(axis=0)
    table.refuse(
        ~np.isfinite(values).all(axis=0) & ~has_none,
        f"Some of the quantiles of {name} are missing or infinite",
        "Give each row all of them or none.",
    )
    notes = []
    if has_none.any():
        count = pluralise(int(has_none.sum()), "row")
        text = f"{name} has no quantiles in {count}, which pinball and the coverage leave out."
        notes.append(Note("undefined", text))
    do_cross = (np.diff(values, axis=0) < 0).any(axis=0)
    if do_cross.any():
        values.sort(axis=0)
        count = pluralise(int(do_cross.sum()), "row")
        notes.append(Note("repaired", f"Sorted the quantiles of {name}, which cross in {count}."))
    return dict(zip(column_names(tuple(columns.quantiles)), values, strict=True)), notes
