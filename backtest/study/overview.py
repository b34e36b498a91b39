"""What a study holds, as a result."""

from dataclasses import dataclass

import pandas as pd

from backtest.data import pluralise
from backtest.report.charts import Chart, Curve
from backtest.report.parts import Headline, Report, Table
from backtest.report.result import Result


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Overview(Result):
    runs: pd.DataFrame
    trials: pd.DataFrame
    vault_start: str | None
    openings: int
    is_open: bool

    def headline(self) -> Headline:
        vault = "There is no vault."
        if self.vault_start:
            vault = (
                f"The vault, from {self.vault_start} on, is {'open' if self.is_open else 'sealed'}."
            )
        passed = int((self.runs["verdict"] == "pass").sum())
        return Headline(
            f"The study holds {pluralise(len(self.trials), 'trial')} in "
            f"{pluralise(len(self.runs), 'run')}, of which {passed:,} passed.",
            vault,
        )

    def report(self) -> Report:
        runs = self.runs[["kind", "strategy", "first_time", "last_time", "sharpe", "verdict"]]
        if any(self.runs["vouched"]):
            runs = runs.assign(vouched=self.runs["vouched"].map(", ".join))
        sharpe = self.trials["sharpe"].dropna()
        traces = [Curve("trial", sharpe, "points"), Curve("best so far", sharpe.cummax(), "dashed")]
        caption = "The best so far can only rise, with or without skill."
        evidence: list[Table | Chart] = [
            Table("Runs, with their walk-forward Sharpe", runs, {"sharpe": ".2f"}),
            Chart("In-sample Sharpe of each trial", traces, caption, "trial", level=0),
        ]
        return Report("Study", self.headline(), evidence if len(runs) else [], self.notes)
