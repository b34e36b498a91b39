"""From the losses of candidates to a choice."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Floats, Ints, count, show_time
from backtest.engine.evaluation import Evaluation
from backtest.errors import DataError
from backtest.notes import Note
from backtest.report.charts import Chart, Trace
from backtest.stats.losses import Loss, oriented
from backtest.stats.serial import hac_lags, standard_error

RULES = ("min", "one_se", "paired_se")


class Scores(NamedTuple):
    """Of several evaluations on the same test points."""

    loss: Loss
    pooled: Floats
    errors: Floats
    by_time: pd.DataFrame
    """A column of losses for each, negated where higher is better."""
    overlap: int

    @classmethod
    def of(cls, evaluations: Sequence[Evaluation], loss: Loss) -> "Scores":
        tables = [one.scored_rows(loss) for one in evaluations]
        loss = oriented(loss, tables)
        pooled = np.array([loss.score(rows) for rows in tables])
        terms = pd.concat(
            [one.losses_by_time(loss) for one in evaluations], axis=1, sort=True
        ).dropna()
        overlap = max(one.overlap_of(terms.iloc[:, 0]) for one in evaluations)
        errors = np.array([loss_error(column, overlap) for column in terms.to_numpy().T])
        if loss.root:
            errors /= np.where(pooled > 0, 2 * pooled, 1)
        return cls(loss, pooled, errors, -terms if loss.higher_is_better else terms, overlap)

    def choose(self, rule: str, simplest_first: Ints) -> int:
        losses = (-self.pooled if self.loss.higher_is_better else self.pooled)[simplest_first]
        terms = self.by_time.to_numpy().T[simplest_first]
        return int(
            simplest_first[
                choose(losses, self.errors[simplest_first], rule, terms.__getitem__, self.overlap)
            ]
        )

    def notes(self) -> list[Note]:
        is_turned = self.loss.higher_is_better and not self.loss.is_built_in
        text = (
            f"Perfect predictions score highest on {self.loss.name}, so higher was taken as better."
        )
        return [Note("assumed", text)] if is_turned else []


def on_shared_points(named: Mapping[Any, Evaluation]) -> tuple[list[Evaluation], list[Note]]:
    """The evaluations on the same rows and origins. A series that one left out, all leave out."""
    first_name, runs = next(iter(named)), list(named.values())
    sizes = [len(one.predictions) for one in runs]
    is_panel = all(one.forecasts and "id" in one.predictions for one in runs)
    if (
        is_panel
        and len({one.folds["test_end"].iloc[-1] for one in runs})
        == len({len(one.folds) for one in runs})
        == 1
    ):
        common = reduce(Evaluation.on_points_of, runs)
        runs = [one.on_points_of(common) for one in runs] if len(common.predictions) else runs
    for name, one in zip(named, runs, strict=True):
        _require_same_points(first_name, runs[0], name, one)
    text = (
        f"All were scored on the {count(len(runs[0].predictions), 'prediction')} that they share, "
        f"of up to {max(sizes):,}."
    )
    return runs, [Note("method", text)] if len(runs[0].predictions) < max(sizes) else []


def _require_same_points(
    name: object, run: Evaluation, other_name: object, other: Evaluation
) -> None:
    keys = [key for key in ("time", "id", "origin") if key in run.predictions]
    ours, theirs = (one.predictions.filter([*keys, "actual"]) for one in (run, other))
    if ours.equals(theirs):
        return
    ours, theirs = (
        rows.sort_values(list(rows.columns[:-1]), kind="stable") for rows in (ours, theirs)
    )
    is_same = (
        ours.to_numpy() == theirs.to_numpy() if ours.shape == theirs.shape else np.zeros(1, bool)
    )
    if is_same.all():
        return
    if (
        run.forecasts != other.forecasts
        and max(one.predictions["horizon"].max() for one in (run, other)) > 1
    ):
        raise DataError(
            f"{name} and {other_name} predict from different origins. An estimator sees each row's "
            f"own features, so its horizon is always 1, and the forecaster's is longer.",
            "Wrap the estimator in Lagged, or use test blocks of one row with no gap.",
        )
    spans = [
        f"{len(rows):,} from {' to '.join(map(show_time, rows['time'].iloc[[0, -1]]))}"
        for rows in (ours, theirs)
    ]
    raise DataError(
        f"{name} and {other_name} were scored on different test points, origins or targets: "
        f"{spans[0]} against {spans[1]}.",
        "Evaluate both on the same y, with the same folds.",
    )


def loss_error(by_time: Floats, overlap: int) -> float:
    """The standard error of a mean loss, from one mean per time."""
    if len(by_time) < 2:
        raise DataError(
            "The folds test a single time, which is too little to choose on.",
            "Shorten the first training window, or load more history.",
        )
    return standard_error(by_time, hac_lags(len(by_time), overlap))


def choose(
    losses: Floats, errors: Floats, rule: str, by_time: Callable[[int], Floats], overlap: int
) -> int:
    """The position of the choice among candidates that are listed simplest first.

    The candidates' losses rise and fall together, so the error of their difference is far smaller
    than that of either. "paired_se" uses it, and "one_se" the best one's own.
    """
    least = int(losses.argmin())
    if rule == "paired_se":
        gaps = (by_time(at) - by_time(least) for at in range(least + 1))
        return next(at for at, gap in enumerate(gaps) if gap.mean() <= loss_error(gap, overlap))
    slack = errors[least] if rule == "one_se" else 0.0
    return int(np.argmax(losses <= losses[least] + slack))


def loss_curve(
    losses: "pd.Series[float]",
    errors: "pd.Series[float]",
    least: Any,
    marks: Mapping[str, Any],
    x_label: str,
    y_label: str,
) -> Chart:
    """The cross-validated loss with its band. `marks` names the candidates to ring."""
    rings = [Trace(name, losses.loc[[label]], "ring") for name, label in marks.items()]
    lower = losses[least] == losses.min()
    return Chart(
        f"Out-of-sample {y_label}",
        [Trace(f"{y_label}, and one standard error", losses, "curve", errors), *rings],
        "The dotted line is one standard error from the best.",
        x_label,
        y_label,
        level=losses[least] + (errors[least] if lower else -errors[least]),
    )
