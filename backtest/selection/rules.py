"""From the losses of candidates to a choice."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Floats, Ints, pluralise, show_time
from backtest.errors import DataError, SettingsError
from backtest.evaluation.result import Evaluation, points_of
from backtest.notes import Note
from backtest.report.charts import Chart, Curve
from backtest.stats.coverage import quantile_columns
from backtest.stats.losses import Loss, oriented
from backtest.stats.serial import hac_lags, standard_error

RULES = ("min", "one_se", "paired_se")
# A standard error squares the losses, and a float ends at 1e308.
_LARGEST_LOSS = 1e140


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
        tables = comparable_rows(evaluations, loss)
        loss = oriented(loss, tables)
        with np.errstate(over="ignore", invalid="ignore"):  # which is refused below
            pooled = np.array([loss.score(rows) for rows in tables])
            terms = pd.concat([loss.by_time(rows) for rows in tables], axis=1, sort=True).dropna()
        if not np.abs(pooled).max() < _LARGEST_LOSS:
            raise DataError(
                f"The {loss.name} reaches {np.abs(pooled).max():.3g}, which is too large to "
                f"compute with.",
                "Divide y by a constant, or leave out a model whose forecasts explode.",
            )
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


def comparable_rows(evaluations: Sequence[Evaluation], loss: Loss) -> list[pd.DataFrame]:
    """The rows of evaluations on the same points, such that equal forecasts get equal losses.

    They have one scale, and only the quantiles that all of them have.
    """
    tables = [one.scored_rows(loss) for one in evaluations]
    if all("scale" in rows for rows in tables):
        scale = np.fmax.reduce([rows["scale"].to_numpy() for rows in tables])
        tables = [rows.assign(scale=scale) for rows in tables]
    return _with_shared_quantiles(tables) if loss.of_quantiles else tables


def _with_shared_quantiles(tables: list[pd.DataFrame]) -> list[pd.DataFrame]:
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


def on_shared_points(named: Mapping[Any, Evaluation]) -> tuple[list[Evaluation], list[Note]]:
    """The evaluations on the times, origins and series that all of them have, in one order."""
    (first_name, first), *others = named.items()
    differing = [(name, one) for name, one in others if not _have_the_same_rows(first, one)]
    if not differing:
        return list(named.values()), []
    for name, one in differing:
        _require_same_origins(first_name, first, name, one)
    common = reduce(Evaluation.on_points_of, named.values())
    runs = [one.on_points_of(common) for one in named.values()]
    for (name, one), shared in zip(named.items(), runs, strict=True):
        if not len(common.predictions) or not _have_the_same_rows(runs[0], shared):
            rivals = (name, one) if one is not first else differing[0]
            raise _different_points(first_name, first, *rivals)
    n_shared = len(common.predictions)
    most = max(len(one.predictions) for one in named.values())
    shared_ones = pluralise(n_shared, "prediction")
    text = f"All were scored on the {shared_ones} that they share, of up to {most:,}."
    return runs, [Note("method", text)] if n_shared < most else []


def _have_the_same_rows(first: Evaluation, second: Evaluation) -> bool:
    keys = ["time", "id", "origin", "actual"]
    ours = first.predictions.filter(keys)
    theirs = second.predictions.filter(keys)
    if ours.equals(theirs):
        return True
    # The same values may be held in other types.
    return ours.shape == theirs.shape and bool((ours.to_numpy() == theirs.to_numpy()).all())


def _require_same_origins(
    name: object, run: Evaluation, other_name: object, other: Evaluation
) -> None:
    if points_of(run.predictions).names != points_of(other.predictions).names:
        raise _different_points(name, run, other_name, other)
    longest = max(one.predictions["horizon"].max() for one in (run, other))
    if run.forecasts != other.forecasts and longest > 1:
        raise DataError(
            f"{name} and {other_name} predict from different origins. An estimator sees each row's "
            f"own features, so its horizon is always 1, and the forecaster's is longer.",
            "Wrap the estimator in Lagged, or use test blocks of one row with no gap.",
        )


def _different_points(
    name: object, run: Evaluation, other_name: object, other: Evaluation
) -> DataError:
    def span(one: Evaluation) -> str:
        times = one.predictions["time"]
        return f"{len(times):,} from {show_time(times.min())} to {show_time(times.max())}"

    return DataError(
        f"{name} and {other_name} were scored on different test points, origins or targets: "
        f"{span(run)} against {span(other)}.",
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
    rings = [Curve(name, losses.loc[[label]], "ring") for name, label in marks.items()]
    lower = losses[least] == losses.min()
    return Chart(
        f"Out-of-sample {y_label}",
        [Curve(f"{y_label}, and one standard error", losses, "curve", errors), *rings],
        "The dotted line is one standard error from the best.",
        x_label,
        y_label,
        level=losses[least] + (errors[least] if lower else -errors[least]),
    )
