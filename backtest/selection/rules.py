"""From the losses of candidates to a choice, by one of three rules.

"min" takes the least loss. "one_se" and "paired_se" take the simplest candidate that is within one
standard error of it, since the least loss is partly luck.
"""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Floats, Ints
from backtest.errors import DataError
from backtest.evaluation.result import Evaluation
from backtest.notes import Note
from backtest.report.charts import Chart, Curve
from backtest.selection.comparable import comparable_rows
from backtest.stats.losses import Loss, with_direction
from backtest.stats.serial import hac_lags, standard_error

RULES = ("min", "one_se", "paired_se")
# A standard error squares the losses, and a float ends at 1e308.
_LARGEST_LOSS = 1e140


class Scoreboard(NamedTuple):
    """The losses of several candidates on the same test points."""

    loss: Loss
    pooled: Floats
    """Each candidate's loss over all of its predictions."""
    errors: Floats
    """The standard errors of those."""
    by_time: pd.DataFrame
    """The mean loss by time and candidate. It is negated where higher is better."""
    overlap: int
    """How many successive rows of `by_time` can share information."""

    @classmethod
    def of(cls, evaluations: Sequence[Evaluation], loss: Loss) -> "Scoreboard":
        """Score evaluations that are on the same points already.

        The candidates keep their order. `pooled` and `errors` are in the units of the loss, and are
        never negated. For a root such as RMSE, `by_time` holds the terms before the root. It leaves
        out any time at which some candidate has no loss.
        """
        tables = comparable_rows(evaluations, loss)
        loss = with_direction(loss, tables)
        with np.errstate(over="ignore", invalid="ignore"):  # an overflow is refused below
            pooled = np.array([loss.score(rows) for rows in tables])
            by_time = loss.by_time_of_all(tables)
        largest = np.abs(pooled).max()
        if not largest < _LARGEST_LOSS:  # which is true of NaN too
            raise DataError(
                f"The {loss.name} reaches {largest:.3g}, which is too large to compute with.",
                "Divide y by a constant, or leave out a model whose forecasts explode.",
            )

        overlap = max(evaluations, key=attrgetter("overlap")).overlap_of(by_time[0])
        errors = np.array([loss_error(column, overlap) for column in by_time.to_numpy().T])
        if loss.root:
            # The terms are squared errors. By the delta method, se(sqrt(m)) = se(m) / (2 sqrt(m)).
            errors /= np.where(pooled > 0, 2 * pooled, 1)
        if loss.higher_is_better:
            by_time = -by_time
        return cls(loss, pooled, errors, by_time, overlap)

    def choose(self, rule: str, simplest_first: Ints) -> int:
        """Return the position of the candidate that a rule picks, in the order of `pooled`.

        `simplest_first` holds the candidates' positions, in the order of their complexity. A tie
        goes to the simpler.
        """
        losses = -self.pooled if self.loss.higher_is_better else self.pooled
        terms = self.by_time.to_numpy().T[simplest_first]
        rank = choose(
            losses[simplest_first],
            self.errors[simplest_first],
            rule,
            lambda at: terms[at],
            self.overlap,
        )
        return int(simplest_first[rank])

    def notes(self) -> list[Note]:
        """Say so if a user's loss function was taken to be better when higher."""
        if self.loss.is_built_in or not self.loss.higher_is_better:
            return []
        name = self.loss.name
        text = f"Perfect predictions score highest on {name}, so higher was taken as better."
        return [Note("assumed", text)]


def loss_error(by_time: Floats, overlap: int) -> float:
    """Return the standard error of a mean loss, from one mean for each time.

    `overlap` is how many successive values can share information, and is 1 if none do. It adds to
    the lags of the Newey-West estimate, which stay below half of the times. Fewer than two times
    are refused.
    """
    if len(by_time) < 2:
        raise DataError(
            "The folds test a single time, which is too little to choose on.",
            "Shorten the first training window, or load more history.",
        )
    return standard_error(by_time, hac_lags(len(by_time), overlap))


def choose(
    losses: Floats, errors: Floats, rule: str, by_time: Callable[[int], Floats], overlap: int
) -> int:
    """Return the position of the choice among candidates that are listed simplest first.

    `errors` holds the standard errors of `losses`, and `by_time(at)` gives one candidate's loss at
    each time. The candidates' losses rise and fall together, so the error of their difference is
    far smaller than that of either. "paired_se" uses that one, and "one_se" the best one's own.

    Lower losses must be better. Only "paired_se" uses `by_time` and `overlap`. If no simpler
    candidate is near enough, the choice is the first with the least loss.
    """
    least = int(losses.argmin())
    if rule == "min":
        return least
    if rule == "one_se":
        is_near_the_least = losses <= losses[least] + errors[least]
        return int(is_near_the_least.argmax())
    for simpler in range(least):
        excess = by_time(simpler) - by_time(least)
        if excess.mean() <= loss_error(excess, overlap):
            return simpler
    return least


def loss_curve(
    losses: "pd.Series[float]",
    errors: "pd.Series[float]",
    best: Any,
    marks: Mapping[str, Any],
    x_label: str,
    y_label: str,
) -> Chart:
    """Chart each candidate's loss in a band of one standard error.

    A dotted line lies one standard error on the worse side of the candidate `best`. `marks` holds
    the candidates to ring, by their names in the legend.

    `best` is the label with the best loss, which need not be the one chosen. Higher is taken to be
    better unless its loss is the least.
    """
    band = Curve(f"{y_label}, and one standard error", losses, "curve", errors)
    rings = [Curve(name, losses.loc[[label]], "ring") for name, label in marks.items()]
    lower_is_better = losses[best] == losses.min()
    margin = errors[best] if lower_is_better else -errors[best]
    return Chart(
        f"Out-of-sample {y_label}",
        [band, *rings],
        "The dotted line is one standard error from the best.",
        x_label,
        y_label,
        level=losses[best] + margin,
    )
