"""The result of `evaluate`: every prediction, from which each score is derived."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from backtest.errors import require_choice
from backtest.frames import Floats, count, show_time
from backtest.report.parts import Report, Table
from backtest.report.result import Result
from backtest.stats.losses import PROBABILITY, LossLike, loss_of


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(Result):
    """Out-of-sample predictions of one model."""

    model: str
    predictions: pd.DataFrame
    """fold, origin, time, horizon, actual, predicted; also id and class probabilities, if any."""
    folds: pd.DataFrame
    """The first and last times and the sizes of each fold, after purging."""
    choices: pd.DataFrame
    """What a model that chooses as it fits chose in each fold. Empty for other models."""
    overlap: int
    """How many successive times can share information, through horizons or labels."""
    _naive_mae: Floats
    _classifies: bool

    def score(self, loss: LossLike = "mse") -> float:
        """The loss, pooled over all predictions: never a mean of fold means.

        `loss` is a name, or a function of (actual, predicted) that gives one number or one
        for each prediction.
        """
        return loss_of(loss).score(self.scored_rows())

    def scores(self, *losses: LossLike, by: str = "horizon") -> pd.DataFrame:
        """One row per "horizon", "fold" or "id": the number of predictions, and each loss."""
        rows = self.scored_rows()
        require_choice([name for name in ("horizon", "fold", "id", "path") if name in rows], by=by)
        groups = rows.groupby(by, observed=True)
        table = groups.size().to_frame("n")
        for loss in map(loss_of, losses or self._usual_losses()):
            table[loss.name] = loss.score_groups(rows, groups.ngroup().to_numpy())
        return table

    def scored_rows(self) -> pd.DataFrame:
        """The predictions, with what the losses need besides."""
        return self.predictions.assign(naive_mae=self._naive_mae)

    def _usual_losses(self) -> list[str]:
        if any(column.startswith(PROBABILITY) for column in self.predictions.columns):
            return ["log_loss", "accuracy"]
        return ["accuracy"] if self._classifies else ["mse", "rmse", "mae"]

    def _overall(self) -> dict[str, float]:
        scaled = ["mase"] if not self._classifies and (self._naive_mae > 0).all() else []
        return {name: self.score(name) for name in self._usual_losses() + scaled}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"scores": self._overall()}

    def headline(self) -> str:
        name = self._usual_losses()[0].replace("mse", "rmse")
        times = self.predictions["time"]
        return (
            f"{self.model} has an out-of-sample {name} of {self.score(name):.5g} over "
            f"{count(len(self.folds), 'fold')}. It made {count(len(times), 'prediction')}, from "
            f"{show_time(times.min())} to {show_time(times.max())}."
        )

    def report(self) -> Report:
        overall = pd.DataFrame([{"n": len(self.predictions), **self._overall()}])
        tables = [Table("All predictions, pooled", overall)]
        for by in ("horizon", "id"):
            if by in self.predictions and 1 < self.predictions[by].nunique() <= 30:
                tables.append(Table(f"By {by}", self.scores(by=by)))
        if len(self.choices):
            picks = self.choices.groupby("choice", sort=False).size().to_frame("folds")
            tables.append(Table("Chosen inside the folds", picks))
        return Report(f"Evaluation of {self.model}", self.headline(), tables, self.notes)
