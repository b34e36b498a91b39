"""A selection's forecast, as a result that a command can show."""

from collections.abc import Hashable
from dataclasses import dataclass

import pandas as pd

from backtest.data import Column, pluralise, show_time
from backtest.evaluation.result import fan
from backtest.report.charts import Chart, Curve
from backtest.report.parts import Headline, Part, Report, Table
from backtest.report.result import Result
from backtest.selection.select import Selection

_SHOWN_STEPS = 6
"""How many times the forecast's length the chart shows of the history."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Forecast(Result):
    model: Hashable
    forecast: pd.DataFrame
    scores: pd.DataFrame
    _choice: Headline
    _history: Column

    @classmethod
    def of(cls, selection: Selection, y: Column, steps: int) -> "Forecast":
        forecast = selection.forecast(steps)
        if "id" in forecast:  # a mean over series that come and go would jump
            latest = forecast["id"][forecast["time"] == forecast["time"].max()]
            y = y[y.index.get_level_values(1).isin(latest)]
        return cls(
            model=selection.best,
            forecast=forecast,
            scores=selection.table,
            _choice=selection.headline(),
            _history=y.groupby(level=0).mean().tail(max(_SHOWN_STEPS * steps, 60)),
            notes=selection.notes,
            settings=selection.settings,
        )

    def headline(self) -> Headline:
        first, last = map(show_time, self.forecast["time"].iloc[[0, -1]])
        return Headline(
            f"{self.model} gives {pluralise(len(self.forecast), 'forecast')}, from {first} to "
            f"{last}.",
            self._choice,
        )

    def report(self) -> Report:
        coming = self.forecast[self.forecast["time"] > self._history.index[-1]]
        means = coming.drop(columns="id", errors="ignore").groupby("time").mean()
        traces = [Curve("actual", self._history, "context"), *fan(means)]
        evidence: list[Part] = [
            Chart(
                "Forecast",
                traces,
                "The mean over the ids that run to the end." * ("id" in self.forecast),
            ),
            Table("Forecasts", self.forecast),
            Table("Scores", self.scores, marked=[(self.model, "loss")], caption="* the choice."),
        ]
        return Report("Forecast", self.headline(), evidence, self.notes)
