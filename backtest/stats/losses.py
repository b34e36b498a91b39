"""Losses. Each gives one term per prediction, and a score is the mean of the terms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from backtest.data import Flags, Floats, Ints, name_rows
from backtest.errors import DataError, FitError, SettingsError, cause, require_choice
from backtest.stats.serial import mean_by

LossLike: TypeAlias = str | Callable[[Any, Any], Any]


@dataclass(frozen=True, slots=True)
class Loss:
    name: str
    terms: Callable[[pd.DataFrame], Floats]
    """From a table of predictions to one term for each row; or to just the score."""
    root: bool = False
    higher_is_better: bool = False
    whole: Callable[[pd.DataFrame], float] | None = None
    """The score, where a row's term depends on the other rows."""

    def score(self, rows: pd.DataFrame) -> float:
        if self.whole:
            return self.whole(rows)
        mean = float(self.terms(rows).mean())
        return float(np.sqrt(mean)) if self.root else mean

    def score_groups(self, rows: pd.DataFrame, groups: Ints) -> Floats:
        """The score of each group of rows, numbered from 0."""
        if self.whole:
            return np.array([self.whole(part) for _, part in rows.groupby(groups)])
        means = mean_by(self.terms(rows), groups)
        return np.sqrt(means) if self.root else means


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
        raise DataError(f"{problem} at {name_rows(pd.Index(rows['time']), bad)}.", remedy)


def _absolute(rows: pd.DataFrame) -> Floats:
    actual, predicted = _numbers(rows)
    return np.abs(actual - predicted)


def _squared(rows: pd.DataFrame) -> Floats:
    return _absolute(rows) ** 2


def _percentage(rows: pd.DataFrame) -> Floats:
    actual, _ = _numbers(rows)
    _refuse(rows, actual == 0, "MAPE divides by the actual value, which is 0", "Use 'mase'.")
    return np.abs(_absolute(rows) / actual)


def _scaled(rows: pd.DataFrame) -> Floats:
    """Hyndman and Koehler (2006), scaled by each fold's own training window."""
    errors, scale = _absolute(rows), rows["naive_mae"].to_numpy(float)
    problem = "MASE divides by the training window's mean absolute change, and there is none"
    _refuse(rows, ~(scale > 0), problem, "Lengthen the window, or use 'mae'.")
    return np.asarray(errors / scale)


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
    perfect = rows.assign(predicted=rows.get("actual_code", rows["actual"]))
    return perfect.assign(chance_of_actual=1.0, is_hit=True) if "is_hit" in rows else perfect


def _rank_products(rows: pd.DataFrame) -> Floats:
    """Products of standardised ranks, whose mean is Spearman's correlation."""
    ranks = pd.DataFrame(np.column_stack(_numbers(rows))).rank().to_numpy()
    spread = ranks.std(axis=0)
    if not spread.all():
        raise DataError(
            f"Rank correlation is undefined: over {len(rows):,} rows, the "
            f"{'predictions' if spread[0] else 'actual values'} never vary.",
            "Use another loss, or larger groups.",
        )
    return np.asarray(((ranks - ranks.mean(axis=0)) / spread).prod(axis=1))


def _spearman(rows: pd.DataFrame) -> float:
    return float(_rank_products(rows).mean())


LOSSES = {
    loss.name: loss
    for loss in [
        Loss("mse", _squared),
        Loss("rmse", _squared, root=True),
        Loss("mae", _absolute),
        Loss("mape", _percentage),
        Loss("mase", _scaled),
        Loss("qlike", _qlike),
        Loss("accuracy", _hits, higher_is_better=True),
        Loss("log_loss", _log_loss),
        Loss("rank_correlation", _rank_products, higher_is_better=True, whole=_spearman),
    ]
}


def loss_of(loss: LossLike) -> Loss:
    """Look a loss up by name, or wrap ``loss(actual, predicted)``, where lower is better."""
    if not callable(loss):
        require_choice(LOSSES, loss=loss)
        return LOSSES[loss]
    name = getattr(loss, "__name__", "loss").replace("<lambda>", "loss")

    def call(rows: pd.DataFrame) -> Floats:
        actual, predicted = (rows[side].to_numpy(copy=True) for side in ("actual", "predicted"))
        try:
            values = np.asarray(loss(actual, predicted), dtype=float)
        except Exception as error:
            raise FitError(
                f"The loss {name} failed: {cause(error)}.",
                "Let it take the arrays (actual, predicted).",
            ) from error
        if values.shape not in ((), (len(rows),)) or not np.isfinite(values).all():
            raise FitError(
                f"The loss {name} must return one finite number, or one for each of the "
                f"{len(rows):,} predictions; it gave {np.array2string(values, threshold=6)}.",
                "Correct the loss.",
            )
        return values

    return Loss(name, call, whole=lambda rows: float(call(rows).mean()))
