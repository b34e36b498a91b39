"""The command `backtest score`."""

import os
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from backtest.cli.output import Output
from backtest.cli.source import Source
from backtest.errors import SettingsError
from backtest.notes import Message, Note, Option

if TYPE_CHECKING:
    import pandas as pd


@Parameter(name="*", group="Data")
@dataclass(frozen=True, kw_only=True)
class Columns(Source):
    """The flags for reading a file, and those that name the columns of a table of forecasts."""

    id_column: Annotated[str, Parameter(name=["--id", "--id-column"])] = "unique_id"
    """The column that tells the series apart. One series needs none."""
    time_column: Annotated[str, Parameter(name=["--time", "--time-column"])] = "ds"
    """The column of the times that were forecast."""
    cutoff: str = "cutoff"
    """The column of the last times that the models saw."""
    actual: str = "y"
    """The column of outcomes."""
    model_column: str | None = None
    """The column that names each row's model, if all forecasts are in one column."""

    def table(self, path: str) -> tuple["pd.DataFrame", list[Note]]:
        """Read a file with these columns, or with as many of them as it has."""
        from backtest.io.forecasts import load_columns

        labels = [name for name in (self.id_column, self.model_column) if name is not None]
        times = [self.cutoff, self.time_column]
        options = self._read_options()
        return load_columns(path, options, times=times, labels=labels, numbers=[self.actual])

    def history(self, name: str) -> tuple["pd.Series[float] | pd.DataFrame", list[Note]]:
        """Read a long table with these columns, or else any other file or a sample."""
        if os.path.isfile(name):
            frame, notes = replace(self, sheet=None).table(name)
            if self.time_column in frame and self.actual in frame:
                return frame, notes
        source = Source(
            date_format=self.date_format,
            decimal=self.decimal,
            missing=self.missing,
            encoding=self.encoding,
        )
        return source.load(name)


def score(
    table: str,
    /,
    *,
    history: str | None = None,
    models: Annotated[
        tuple[str, ...], Parameter(name=["--models", "--model"], show_default=False)
    ] = (),
    quantiles: str | None = None,
    horizon: int | None = None,
    loss: str = "mse",
    season: int = 1,
    baseline: str | None = None,
    columns: Columns = Columns(),
    output: Output = Output(),
) -> None:
    """Score and compare forecasts that were made elsewhere. No code is audited.

    Parameters
    ----------
    table
        A file with a row for each series, cutoff and time, and a column for each model.
    history
        A file or a sample with the series themselves, for mase, rmsse and the naive baseline.
    models
        A model to score. May be repeated. By default every other column is one.
    quantiles
        The levels of quantile columns whose names do not say them, as in p10=0.1,p90=0.9.
    horizon
        For a table without cutoffs: how many steps before its time each forecast was made.
    loss
        What to compare by: mse, rmse, mae, mape, smape, wape, mase, rmsse, qlike or pinball.
    season
        The season by which mase and rmsse are scaled.
    baseline
        The model that skill is measured against. By default the naive forecast.
    """
    import backtest
    from backtest.selection.scorecard import Scorecard

    levels = _parse_levels(quantiles)
    frame, notes = columns.table(table)
    if columns.model_column in frame:  # flags name models by text, even if they are numbers
        frame[columns.model_column] = frame[columns.model_column].astype("string")
    past = None
    if history is not None:
        past, history_notes = columns.history(history)
        notes += [Note(note.kind, "In the history: ", note) for note in history_notes]
    evaluations = backtest.evaluate_forecasts(
        frame,
        history=past,
        id=columns.id_column,
        cutoff=columns.cutoff,
        time=columns.time_column,
        actual=columns.actual,
        models=models,
        quantiles=levels,
        model_column=columns.model_column,
        horizon=horizon,
    )
    output.show(Scorecard.of(evaluations, loss, season, baseline), notes)


def _parse_levels(text: str | None) -> dict[Hashable, float]:
    """Read text such as "p10=0.1,p90=0.9" as each column's level."""
    if text is None:
        return {}
    try:
        pairs = [pair.rsplit("=", 1) for pair in text.split(",")]
        return {column.strip(): float(level) for column, level in pairs}
    except ValueError:
        raise SettingsError(
            Message(Option("quantiles", text), " does not give a level for each column."),
            Message("Write it as in ", Option("quantiles", "p10=0.1,p90=0.9"), "."),
        ) from None
