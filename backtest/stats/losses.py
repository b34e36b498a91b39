"""Losses. Each gives one term per prediction, and a score is the mean of the terms.

A term is NaN where the loss is undefined for a part of a panel, such as a series that never
changes. Scores leave those out.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from backtest.data import Flags, Floats, Ints, describe_rows
from backtest.errors import (
    BacktestError,
    DataError,
    FitError,
    SettingsError,
    describe_error,
    require_choice,
    require_count,
)
from backtest.notes import Message, Option
from backtest.stats.coverage import quantile_columns
from backtest.stats.needs import Needs, needs_of
from backtest.stats.serial import mean_by

LossLike: TypeAlias = str | Callable[[Any, Any], Any]
CHANCE_OF_CLASS = "chance_of_class_"
"""Begins the names of the columns that a function gets as its matrix of probabilities."""
# The jackknife calls a loss once for each block, so there are no more than this.
_MOST_BLOCKS = 200


class Undefined(DataError):
    """A loss has no value on these rows, though it may have one on others."""


@dataclass(frozen=True, slots=True)
class Loss:
    name: str
    terms: Callable[[pd.DataFrame], Floats]
    """From a table of predictions to one term for each row; or to just the score."""
    root: bool = False
    higher_is_better: bool = False
    whole: Callable[[pd.DataFrame], float] | None = None
    """The score, where a row's term depends on the other rows."""
    power: int = 0
    """If not 0, it needs a `scale`: the history's mean change over a season, so raised."""
    season: int = 1
    function: Callable[[Any, Any], Any] | None = None
    """The user's own, if it is not built in."""
    of_probabilities: bool = False
    """For a built-in loss, whether it scores a classifier's probabilities and not its classes."""
    of_quantiles: bool = False

    @property
    def is_built_in(self) -> bool:
        return self.function is None

    def needs(self, classes: "pd.Index[Any]") -> "Needs":
        """What a classifier with these classes should give it."""
        if self.function is not None:
            return needs_of(self.function, classes)
        return Needs.PREFERS_PROBABILITIES if self.of_probabilities else Needs.EITHER

    def by_time(self, rows: pd.DataFrame) -> "pd.Series[float]":
        """One mean loss for each time, as rows that share a time are not separate evidence.

        If the loss gives only a total, the jackknife supplies a value for each block of times.
        Where the total is a mean, that is the block's mean.
        """
        codes, times = pd.factorize(rows["time"], sort=True)
        terms = self.terms(rows)
        if terms.ndim:
            is_defined = ~np.isnan(terms)
            codes = codes[is_defined]
            has_terms = np.bincount(codes, minlength=len(times)) > 0
            return pd.Series(mean_by(terms[is_defined], codes), index=times[has_terms])
        n_blocks = min(len(times), _MOST_BLOCKS)
        if n_blocks == 1:
            return pd.Series([float(terms)], index=times)
        blocks = np.arange(len(times)) * n_blocks // len(times)
        without = np.array([self.score(rows[blocks[codes] != block]) for block in range(n_blocks)])
        shares = n_blocks * terms - (n_blocks - 1) * without
        return pd.Series(shares, index=times[np.searchsorted(blocks, np.arange(n_blocks))])

    def score(self, rows: pd.DataFrame) -> float:
        if self.whole:
            return self.whole(rows)
        mean = float(np.nanmean(self.terms(rows)))
        return float(np.sqrt(mean)) if self.root else mean

    def score_groups(self, rows: pd.DataFrame, groups: Ints) -> Floats:
        """The score of each group of rows, numbered from 0; NaN where only some have none."""
        if not self.whole:
            means = pd.Series(self.terms(rows)).groupby(groups).mean().to_numpy()
            return np.sqrt(means) if self.root else means
        scores, failure = [], None
        for _, part in rows.groupby(groups):
            try:
                scores.append(self.whole(part))
            except Undefined as error:
                scores.append(np.nan)
                failure = error
        if failure and np.isnan(scores).all():
            raise failure
        return np.array(scores)


def _numbers(rows: pd.DataFrame) -> tuple[Floats, Floats]:
    """The probability of one of two classes is scored against 0 or 1, whatever they are called."""
    try:
        return rows.get("actual_code", rows["actual"]).to_numpy(float), rows["predicted"].to_numpy(
            float
        )
    except (TypeError, ValueError):
        raise SettingsError(
            "This loss needs numbers, and the target holds class names.",
            "Use 'accuracy' or 'log_loss'.",
        ) from None


def _refuse(rows: pd.DataFrame, bad: Flags, problem: str, remedy: str) -> None:
    if bad.any():
        raise DataError(f"{problem} at {describe_rows(pd.Index(rows['time']), bad)}.", remedy)


def _absolute(rows: pd.DataFrame) -> Floats:
    actual, predicted = _numbers(rows)
    return np.abs(actual - predicted)


def _squared(rows: pd.DataFrame) -> Floats:
    return _absolute(rows) ** 2


def _bias(rows: pd.DataFrame) -> Floats:
    actual, predicted = _numbers(rows)
    return predicted - actual


def _series_of(rows: pd.DataFrame) -> Ints:
    return pd.factorize(rows["id"])[0] if "id" in rows else np.zeros(len(rows), dtype=int)


def _percentage(rows: pd.DataFrame) -> Floats:
    actual, series = _numbers(rows)[0], _series_of(rows)
    is_idle = (np.bincount(series, actual != 0) == 0)[series] & actual.any()
    problem = "MAPE divides by the actual value, which is 0"
    _refuse(rows, (actual == 0) & ~is_idle, problem, "Use 'mase' or 'wape'.")
    return np.abs(_absolute(rows) / np.where(is_idle, np.nan, actual))


def _symmetric(rows: pd.DataFrame) -> Floats:
    """From 0 to 2. A forecast of zero for zero is perfect."""
    sizes = np.abs(_numbers(rows)).sum(axis=0)
    return np.asarray(2 * _absolute(rows) / np.where(sizes > 0, sizes, 1))


def _weighted(rows: pd.DataFrame) -> Floats:
    if not (size := np.abs(_numbers(rows)[0]).mean()):
        raise Undefined("WAPE divides by the actual values, which are all 0.", "Use 'mae'.")
    return np.asarray(_absolute(rows) / size)


def _scale(rows: pd.DataFrame) -> Floats:
    """Hyndman and Koehler (2006), from the history up to each fold."""
    scale = rows["scale"].to_numpy(float)
    if not (scale > 0).any():
        raise Undefined(
            "MASE and RMSSE divide by the history's mean change, and there is none at "
            f"{describe_rows(pd.Index(rows['time']), ~(scale > 0))}.",
            "Start the folds later, or use 'mae'.",
        )
    return np.where(scale > 0, scale, np.nan)


def _scaled(rows: pd.DataFrame) -> Floats:
    return _absolute(rows) / _scale(rows)


def _roots(rows: pd.DataFrame) -> tuple[Floats, "pd.Series[float]"]:
    """Each row's scaled squared error, and each series' root of their mean."""
    squares = _squared(rows) / _scale(rows)
    return squares, pd.Series(squares).groupby(_series_of(rows)).mean() ** 0.5


def _root_scaled(rows: pd.DataFrame) -> Floats:
    """The tangent to each series' root, whose mean is that root."""
    squares, roots = _roots(rows)
    root = roots.to_numpy()[_series_of(rows)]
    return np.asarray((squares / np.where(root > 0, root, 1) + root) / 2)


def _pinball(rows: pd.DataFrame) -> Floats:
    """Koenker and Bassett (1978), averaged over the quantiles."""
    levels = quantile_columns(rows)
    misses = _numbers(rows)[0][:, None] - rows[list(levels)].to_numpy(float)
    if np.isnan(misses).all():
        raise SettingsError(
            "The pinball loss scores quantiles, and there are none.",
            Message("Pass ", Option("quantiles", [0.05, 0.95]), ", with enough history."),
        )
    return np.asarray((misses * (np.array(list(levels.values())) - (misses < 0))).mean(axis=1))


def _placements(rows: pd.DataFrame) -> Floats:
    """DeLong and others (1988): what each row adds to the area under the ROC curve."""
    actual, predicted = _numbers(rows)
    if len(classes := np.unique(actual)) != 2:
        raise (Undefined if len(classes) < 2 else DataError)(
            f"ROC AUC ranks two classes, and these rows have {len(classes):,}.",
            "Use 'log_loss' or 'accuracy'.",
        )
    is_one, scores = actual == classes[1], pd.Series(predicted)
    share = np.where(is_one, is_one.mean(), 1 - is_one.mean())
    below = (scores.rank() - scores.groupby(is_one).rank()).to_numpy() / (len(rows) * (1 - share))
    placed, area = np.where(is_one, below, 1 - below), below[is_one].mean()
    return np.asarray(area + (placed - area) / share)


def _qlike(rows: pd.DataFrame) -> Floats:
    """Patton (2011), in the form that allows an actual variance of zero."""
    actual, predicted = _numbers(rows)
    _refuse(rows, actual < 0, "QLIKE scores variances, and y is negative", "Use squared returns.")
    remedy = "Use a model whose forecasts are positive, or 'mse'."
    _refuse(rows, predicted <= 0, "QLIKE needs a positive forecast, and has none", remedy)
    return np.log(predicted) + actual / predicted


def _hits(rows: pd.DataFrame) -> Floats:
    if "is_hit" in rows:
        return rows["is_hit"].to_numpy(float)
    predicted = rows["predicted"].to_numpy()
    if predicted.dtype.kind == "f":
        remedy = "Use a classifier, or a loss such as 'mse'."
        _refuse(rows, predicted % 1 != 0, "Accuracy compares classes, but got a fraction", remedy)
    return np.asarray(rows["actual"].to_numpy() == predicted, dtype=float)


def _log_loss(rows: pd.DataFrame) -> Floats:
    if "chance_of_actual" not in rows:
        raise SettingsError(
            "log_loss scores probabilities, and there are none.", "Pass method='predict_proba'."
        )
    given = rows["chance_of_actual"].to_numpy(float)
    return np.asarray(-np.log(np.maximum(given, np.finfo(float).eps)))


def perfected(rows: pd.DataFrame) -> pd.DataFrame:
    """The same rows, as a model that knew every outcome would have predicted them."""
    known = dict.fromkeys(
        ["predicted", *quantile_columns(rows)], rows.get("actual_code", rows["actual"])
    )
    perfect = rows.assign(**known)
    for code, name in enumerate(rows.filter(like=CHANCE_OF_CLASS)):
        perfect[name] = (rows["actual_code"] == code).astype(float)
    return perfect.assign(chance_of_actual=1.0, is_hit=True) if "is_hit" in rows else perfect


def _cross_sections(rows: pd.DataFrame) -> Ints:
    """In a panel, the rows that were predicted together for one time. Else all the rows."""
    sections = rows.groupby(["fold", "time"], sort=False).ngroup().to_numpy()
    return sections if sections.max() + 1 < len(rows) else 0 * sections


def _rank_products(rows: pd.DataFrame) -> Floats:
    """Products of standardised ranks, whose mean is Spearman's correlation."""
    sections = _cross_sections(rows)
    ranks = pd.DataFrame(np.column_stack(_numbers(rows))).groupby(sections).rank()
    centred = ranks - ranks.groupby(sections).transform("mean")
    spread = (centred**2).groupby(sections).transform("mean").to_numpy() ** 0.5
    if not spread.prod(axis=1).any():
        raise Undefined(
            f"Rank correlation is undefined: over {len(rows):,} rows, the "
            f"{'predictions' if spread[:, 0].any() else 'actual values'} never vary"
            f"{' within a time' if sections.any() else ''}.",
            "Use another loss, or larger groups.",
        )
    return np.asarray((centred.to_numpy() / np.where(spread > 0, spread, np.nan)).prod(axis=1))


def _spearman(rows: pd.DataFrame) -> float:
    return float(pd.Series(_rank_products(rows)).groupby(_cross_sections(rows)).mean().mean())


LOSSES = {
    loss.name: loss
    for loss in [
        Loss("mse", _squared),
        Loss("rmse", _squared, root=True),
        Loss("mae", _absolute),
        Loss("bias", _bias),
        Loss("mape", _percentage),
        Loss("smape", _symmetric),
        Loss("wape", _weighted, whole=lambda rows: float(_weighted(rows).mean())),
        Loss("mase", _scaled, power=1),
        Loss("rmsse", _root_scaled, whole=lambda rows: float(_roots(rows)[1].mean()), power=2),
        Loss("qlike", _qlike),
        Loss("pinball", _pinball, of_quantiles=True),
        Loss("accuracy", _hits, higher_is_better=True),
        Loss("log_loss", _log_loss, of_probabilities=True),
        Loss(
            "roc_auc",
            _placements,
            higher_is_better=True,
            whole=lambda rows: float(_placements(rows).mean()),
            of_probabilities=True,
        ),
        Loss("rank_correlation", _rank_products, higher_is_better=True, whole=_spearman),
    ]
}


def losses_of(losses: Sequence[LossLike], season: int = 1) -> list[Loss]:
    """Look each loss up by name, or wrap ``loss(actual, predicted)``."""
    require_count(1, season=season)
    for name in (loss for loss in losses if not callable(loss)):
        require_choice(LOSSES, loss=name)
    found = [_wrapped(loss) if callable(loss) else LOSSES[loss] for loss in losses]
    if season != 1 and not any(loss.power for loss in found):
        raise SettingsError(
            Message(Option("season"), " scales only mase and rmsse."), "Name one, or leave it out."
        )
    return [replace(loss, season=season) for loss in found]


def loss_to_rank_by(loss: LossLike, season: int = 1) -> Loss:
    if loss == "bias":
        raise SettingsError(
            "A bias is bad on either side of zero, so it cannot rank models.", "Use 'mae' or 'mse'."
        )
    return losses_of([loss], season)[0]


def oriented(loss: Loss, tables: Sequence[pd.DataFrame]) -> Loss:
    """A function is a score, and not a loss, if it gives perfect predictions more than any here."""
    if loss.is_built_in:
        return loss
    try:
        with warnings.catch_warnings(action="ignore"):
            perfect = loss.score(perfected(tables[0]))
    except BacktestError:  # as a loss does that takes the logarithm of an error
        return loss
    scores = np.array([loss.score(rows) for rows in tables])
    return replace(
        loss, higher_is_better=bool((perfect >= scores).all() & (perfect > scores).any())
    )


def _wrapped(loss: Callable[[Any, Any], Any]) -> Loss:
    name = getattr(loss, "__name__", "loss").replace("<lambda>", "loss")

    def call(rows: pd.DataFrame) -> Floats:
        actual = rows["actual"].to_numpy(copy=True)
        chances = rows.filter(like=CHANCE_OF_CLASS)
        predicted = (chances if chances.shape[1] else rows["predicted"]).to_numpy(copy=True)
        try:
            values = np.asarray(loss(actual, predicted), dtype=float)
        except Exception as error:
            raise FitError(
                f"The loss {name} failed: {describe_error(error)}.",
                "Let it take the arrays (actual, predicted).",
            ) from error
        if values.shape not in ((), (len(rows),)) or not np.isfinite(values).all():
            raise FitError(
                f"The loss {name} must return one finite number, or one for each of the "
                f"{len(rows):,} predictions; it gave {np.array2string(values, threshold=6)}.",
                "Correct the loss.",
            )
        return values

    return Loss(name, call, whole=lambda rows: float(call(rows).mean()), function=loss)
