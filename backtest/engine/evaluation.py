"""The result of `evaluate`: every prediction, from which each score is derived."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Floats, count, show_time
from backtest.engine.folds import fold_diagram
from backtest.engine.planning import CheckedPlan
from backtest.engine.problem import Problem
from backtest.errors import require_choice
from backtest.report.charts import Chart, Trace
from backtest.report.parts import Headline, Part, Report, Table
from backtest.report.result import Result
from backtest.stats.losses import LOSSES, Loss, LossLike, loss_of
from backtest.stats.serial import mean_by

_BLOCKS = 200


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(Result):
    """Out-of-sample predictions of one model."""

    model: str
    forecasts: bool
    """Whether the model is a forecaster, and not an estimator."""
    predictions: pd.DataFrame
    """fold, origin, time, horizon, actual, predicted; also id, path and class probabilities."""
    folds: pd.DataFrame
    """The first and last times and the sizes of each fold, after purging."""
    choices: pd.DataFrame
    """What a model that chooses as it fits chose in each fold. Empty for other models."""
    overlap: int
    """How many successive times can share information, through horizons or labels."""
    _naive_mae: Floats
    _classifies: bool
    _classes: "pd.Index[Any] | None"
    """The classes whose probabilities are the last columns of `predictions`."""
    _problem: Problem
    _plan: CheckedPlan

    def score(self, loss: LossLike = "mse") -> float:
        """The loss, pooled over all predictions: never a mean of fold means.

        `loss` is a name, or a function of (actual, predicted) that gives one number or one
        for each prediction.
        """
        return loss_of(loss).score(self.scored_rows())

    def scores(self, *losses: LossLike, by: str = "horizon") -> pd.DataFrame:
        """One row per "horizon", "fold", "id" or "path": its size, and each loss."""
        rows = self.scored_rows()
        require_choice([name for name in ("horizon", "fold", "id", "path") if name in rows], by=by)
        groups = rows.groupby(by, observed=True)
        table = groups.size().to_frame("n")
        for loss in map(loss_of, losses or self.usual_losses()):
            table[loss.name] = loss.score_groups(rows, groups.ngroup().to_numpy())
        return table

    def scored_rows(self) -> pd.DataFrame:
        """The predictions, with what the losses need besides."""
        rows, classes = self.predictions.assign(naive_mae=self._naive_mae), self._classes
        if classes is None:
            return rows
        probabilities = self.predictions.iloc[:, -len(classes) :].to_numpy(float)
        actual = classes.get_indexer(pd.Index(rows["actual"]))
        rows["chance_of_actual"] = probabilities[np.arange(len(rows)), actual]
        rows["is_hit"] = probabilities.argmax(axis=1) == actual
        return rows.assign(actual_code=actual) if len(classes) == 2 else rows

    def losses_by_time(self, loss: Loss) -> "pd.Series[float]":
        """One mean loss for each time. Rows that share a time are not independent evidence.

        A loss that gives only a total has none, so the jackknife supplies one for each of many
        blocks of times. Where the total is a mean, that is the block's mean.
        """
        rows, (codes, times) = self.scored_rows(), pd.factorize(self.predictions["time"], sort=True)
        if (terms := loss.terms(rows)).ndim:
            return pd.Series(mean_by(terms, codes), index=times)
        n = min(len(times), _BLOCKS)
        blocks = np.arange(len(times)) * n // len(times)
        without = [loss.score(rows[blocks[codes] != block]) for block in range(n if n > 1 else 0)]
        shares = n * terms - (n - 1) * np.array(without or [0.0])
        return pd.Series(shares, index=times[np.searchsorted(blocks, np.arange(n))])

    def overlap_of(self, terms: "pd.Series[float]") -> int:
        """`overlap`, counted in the terms of `losses_by_time`."""
        return int(-(-self.overlap * len(terms) // self.predictions["time"].nunique()))

    def usual_losses(self) -> list[str]:
        if self._classes is not None:
            return ["log_loss", "accuracy"]
        return ["accuracy"] if self._classifies else ["mse", "rmse", "mae"]

    def _overall(self) -> dict[str, float]:
        scaled = ["mase"] if not self._classifies and (self._naive_mae > 0).all() else []
        return {name: self.score(name) for name in self.usual_losses() + scaled}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"scores": self._overall()}

    def headline(self) -> Headline:
        name = self.usual_losses()[0].replace("mse", "rmse")
        times = self.predictions["time"]
        how = "a two-sided" if self._plan.plan.trains_on_future.any() else "an out-of-sample"
        return Headline(
            f"{self.model} has {how} {name} of {self.score(name):.5g} over "
            f"{count(len(self.folds), 'fold')}.",
            f"It made {count(len(times), 'prediction')}, from {show_time(times.min())} to "
            f"{show_time(times.max())}.",
        )

    def report(self) -> Report:
        overall = pd.DataFrame([{"n": len(self.predictions), **self._overall()}])
        tables = [Table("All predictions, pooled", overall)]
        for by in ("horizon" if self.forecasts else "path", "id"):
            if by in self.predictions and 1 < self.predictions[by].nunique() <= 30:
                tables.append(Table(f"By {by}", self.scores(by=by)))
        evidence: list[Part] = [
            *tables,
            *self._choice_tables(),
            *self._charts(),
            fold_diagram(self._plan.plan),
        ]
        return Report(f"Evaluation of {self.model}", self.headline(), evidence, self.notes)

    def _choice_tables(self) -> Iterator[Table]:
        if not len(self.choices):
            return
        picks = self.choices["choice"].value_counts().to_frame("folds")
        yield Table("Chosen inside the folds", picks)
        for loss in LOSSES:
            if (column := f"inner_{loss}") in self.choices:
                outer = self.scores(loss, by="fold")[loss].rename(f"outer_{loss}")
                caption = (
                    f"The winners' inner {loss} averages {self.choices[column].mean():.5g}; the "
                    f"outer one, {self.score(loss):.5g}, is the honest figure."
                )
                yield Table(
                    "Inner and outer scores", self.choices.join(outer, on="fold"), caption=caption
                )

    def _charts(self) -> Iterator[Chart]:
        rows, loss = self.predictions, loss_of(self.usual_losses()[0])
        if all(rows[side].dtype.kind in "biuf" for side in ("actual", "predicted")):
            latest = rows.sort_values("horizon", kind="stable")
            keys = ["time", "id"] if "id" in rows else ["time"]
            means = latest.drop_duplicates(keys).groupby("time")[["actual", "predicted"]].mean()
            traces = [
                Trace("actual", means["actual"], "context"),
                Trace("predicted", means["predicted"]),
            ]
            averaged = ", averaged over the ids" if "id" in rows else ""
            yield Chart("Predicted and actual", traces, f"Each time's latest prediction{averaged}.")
        if self.forecasts and rows["horizon"].nunique() > 1:
            curve = Trace("rmse", self.scores("rmse")["rmse"], "curve")
            yield Chart(
                "Error by horizon",
                [curve],
                "Horizons count steps after the origin.",
                "horizon",
                "rmse",
            )
        terms = self.losses_by_time(loss)
        window = max(len(terms) // 20, 1)
        yield Chart(
            f"{loss.name} over time",
            [Trace(loss.name, terms.rolling(window).mean().dropna())],
            f"A trailing mean over {count(window, 'time')}; the dotted line is the overall mean.",
            y_label=loss.name,
            level=float(terms.mean()),
        )
