"""From the losses of candidates to a choice."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Floats
from backtest.engine.evaluation import Evaluation
from backtest.errors import DataError
from backtest.report.charts import Chart, Trace
from backtest.stats.losses import Loss
from backtest.stats.serial import hac_lags, standard_error

RULES = ("min", "one_se")


def score_with_error(
    evaluation: Evaluation, loss: Loss, terms: "pd.Series[float]"
) -> tuple[float, float]:
    """The pooled score, and its standard error. `terms` are the evaluation's losses by time."""
    score = loss.score(evaluation.scored_rows())
    error = loss_error(terms.to_numpy(), evaluation.overlap_of(terms))
    return score, error / (2 * score) if loss.root and score else error


def loss_error(by_time: Floats, overlap: int) -> float:
    """The standard error of a mean loss, from one mean per time."""
    if len(by_time) < 2:
        raise DataError(
            "The folds test a single time, which is too little to choose on.",
            "Shorten the first training window, or load more history.",
        )
    return standard_error(by_time, hac_lags(len(by_time), overlap))


def choose(losses: Floats, errors: Floats, rule: str) -> int:
    """The position of the choice among candidates that are listed simplest first."""
    least = int(losses.argmin())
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
