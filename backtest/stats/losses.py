"""The losses by which predictions are scored.

A loss is a function from a table of predictions to an array of **terms**, one for each row. Its
**score** is the mean of the terms, unless its `Loss` says otherwise. The terms are kept because
standard errors and tests are computed from them. A term is NaN where the loss is undefined for a
part of a panel, such as a series that never changes, and scores leave those terms out.

The table, called `rows` here, comes from `Evaluation.scored_rows`. Its columns are:

- `fold`, `time`, `actual` and `predicted`, always; and `id`, the row's series, in a panel.
- `q0.05` and the like, if quantiles were forecast.
- `scale`, for a loss that has a `power`.
- `chance_of_actual` and `is_hit`, if a classifier gave probabilities: the probability that it gave
  to the actual class, and whether that class was its likeliest.
- `actual_code`, the actual class as a number from 0, where probabilities are scored against it.
  With two classes, `predicted` is then the probability of class 1.

To add a loss, write the function that returns its terms, and give it a row in `LOSSES`. Where a
value lies outside its domain, refuse the row with `_refuse_rows`. Raise `Undefined` only if the
rows are sound but have no score as a group, as rows of one class have no area under the curve.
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
from backtest.stats.needs import LossFunction, Needs, needs_of

LossLike: TypeAlias = str | LossFunction
"""A loss as a user gives it: a name in `LOSSES`, or a function of (actual, predicted)."""

CHANCE_OF_CLASS = "chance_of_class_"
"""The prefix of the columns, one per class, that a user's function gets as its probabilities."""

# The jackknife calls a loss once for each block of times, so this bounds its cost.
_MAX_JACKKNIFE_BLOCKS = 200


class Undefined(DataError):
    """A loss has no value on these rows, though it may have one on others."""


@dataclass(frozen=True, slots=True)
class Loss:
    """A loss: how to compute it, what it needs, and how to read it."""

    name: str
    """What users pass as ``loss=``, and what tables call it."""
    terms: Callable[[pd.DataFrame], Floats]
    """Takes a table of predictions, and returns one term for each row.

    A user's function may return just the score, as an array of no dimensions.
    """
    root: bool = False
    """Whether the score is the square root of the mean term, as RMSE is."""
    higher_is_better: bool = False
    """Whether the best model is the one with the highest score, as with accuracy."""
    joint_score: Callable[[pd.DataFrame], float] | None = None
    """Computes the score, for a loss in which one row's term depends on the other rows.

    WAPE is one: it divides each error by the mean size of all the actual values. Such terms hold
    only for the rows that they came from, so each group of rows is then scored afresh. If it is
    None, the score is the mean of the terms.
    """
    power: int = 0
    """Asks for the column `scale`: the mean of ``abs(change) ** power`` in the series' history.

    It is 1 for MASE, 2 for RMSSE, and 0 for a loss that needs no scale.
    """
    season: int = 1
    """How many periods each of the changes in `scale` spans. The user chooses it."""
    function: LossFunction | None = None
    """The user's own function, or None if the loss is built in."""
    of_probabilities: bool = False
    """For a built-in loss, whether it scores a classifier's probabilities and not its classes."""
    of_quantiles: bool = False
    """Whether it scores quantiles. Models are then compared on the quantiles that all have."""

    @property
    def is_built_in(self) -> bool:
        return self.function is None

    def needs(self, classes: "pd.Index[Any]") -> Needs:
        """Say whether a classifier with these classes should give it classes or probabilities."""
        if self.function is not None:
            return needs_of(self.function, classes)
        return Needs.PREFERS_PROBABILITIES if self.of_probabilities else Needs.EITHER

    def score(self, rows: pd.DataFrame) -> float:
        """Return the loss of all these rows together.

        NaN terms are left out. If the rows have no score as a group, `Undefined` is raised.
        """
        if self.joint_score is not None:
            return self.joint_score(rows)
        terms = self.terms(rows)
        mean = float(terms.mean())
        if np.isnan(mean):
            mean = float(np.nanmean(terms))
        return float(np.sqrt(mean)) if self.root else mean

    def score_groups(self, rows: pd.DataFrame, groups: Ints) -> Floats:
        """Return the score of each group, where `groups` gives each row's group, from 0.

        The scores are in the order of the groups' numbers, each of which some row must have. A
        group on which the loss is undefined gets NaN. If that is so of all, it is an error.
        """
        if self.joint_score is None:
            # As categories, the groups' numbers need no hashing.
            categories: Any = pd.Categorical.from_codes(groups, pd.RangeIndex(groups.max() + 1))
            terms = pd.Series(self.terms(rows), copy=False)
            means: Floats = terms.groupby(categories, observed=False).mean().to_numpy()
            return np.sqrt(means) if self.root else means

        scores = []
        failure = None
        for _, group in rows.groupby(groups):
            try:
                scores.append(self.joint_score(group))
            except Undefined as error:
                scores.append(np.nan)
                failure = error
        if failure is not None and np.isnan(scores).all():
            raise failure
        return np.array(scores)

    def by_time(self, rows: pd.DataFrame) -> "pd.Series[float]":
        """Return the mean term at each time, oldest first, without times that have no term.

        Standard errors start from these, since rows that share a time are not separate evidence. No
        root is taken, so RMSE gives mean squares. A user's function that returns only a score has
        no terms, so the jackknife supplies them: one for each block of times, which in a long
        history is fewer than the times.
        """
        return self.by_time_of_all([rows])[0].rename(None)

    def by_time_of_all(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """Return `by_time` as a column for each table, at the times at which all have a term.

        The tables must have the same times, row for row.
        """
        time_of_row, times = pd.factorize(tables[0]["time"], sort=True)
        columns = []
        for rows in tables:
            terms = self.terms(rows)
            if terms.ndim == 0:
                by_block = self._jackknife(rows, float(terms), time_of_row, times)
                columns.append(by_block.reindex(times).to_numpy())
                continue
            is_defined = ~np.isnan(terms)
            totals = np.bincount(time_of_row, np.where(is_defined, terms, 0))
            n_terms = np.bincount(time_of_row, is_defined)
            columns.append(totals / np.where(n_terms > 0, n_terms, np.nan))
        means = np.array(columns)
        is_shared = ~np.isnan(means).any(axis=0)
        return pd.DataFrame(means[:, is_shared].T, times[is_shared], copy=False)

    def _jackknife(
        self, rows: pd.DataFrame, score: float, time_of_row: Ints, times: "pd.Index[Any]"
    ) -> "pd.Series[float]":
        """Return a pseudo-value for each block of consecutive times, under the block's first time.

        It comes from how the `score` of all the rows changes when the block is left out. If the
        score is a mean, it is the block's own mean. `time_of_row` holds positions in `times`.
        """
        n_blocks = min(len(times), _MAX_JACKKNIFE_BLOCKS)
        if n_blocks == 1:
            return pd.Series([score], index=times)

        block_of_time = np.arange(len(times)) * n_blocks // len(times)
        block_of_row = block_of_time[time_of_row]
        without_block = [self.score(rows[block_of_row != block]) for block in range(n_blocks)]
        pseudo_values = n_blocks * score - (n_blocks - 1) * np.array(without_block)
        first_times = times[np.searchsorted(block_of_time, np.arange(n_blocks))]
        return pd.Series(pseudo_values, index=first_times)


# What the built-in losses share.


def _actual_and_predicted(rows: pd.DataFrame) -> tuple[Floats, Floats]:
    """Return both columns as floats.

    The probability of one of two classes is scored against 0 or 1, whatever the classes are called.
    """
    actual = rows["actual_code" if "actual_code" in rows else "actual"]
    try:
        return actual.to_numpy(float), rows["predicted"].to_numpy(float)
    except (TypeError, ValueError):
        raise SettingsError(
            "This loss needs numbers, and the target holds class names.",
            "Use 'accuracy' or 'log_loss'.",
        ) from None


def _series_of(rows: pd.DataFrame) -> Ints:
    """Return each row's series, numbered from 0. Outside a panel they are all 0."""
    if "id" not in rows:
        return np.zeros(len(rows), dtype=int)
    return pd.factorize(rows["id"])[0]


def _refuse_rows(rows: pd.DataFrame, is_bad: Flags, problem: str, remedy: str) -> None:
    """Raise a `DataError` that names the times of the bad rows, if there are any."""
    if is_bad.any():
        raise DataError(f"{problem} at {describe_rows(pd.Index(rows['time']), is_bad)}.", remedy)


def _mean_of(terms: Callable[[pd.DataFrame], Floats]) -> Callable[[pd.DataFrame], float]:
    """Return the `joint_score` of a loss whose score is just the mean of these terms."""
    return lambda rows: float(terms(rows).mean())


# Losses of numbers.


def absolute_errors(rows: pd.DataFrame) -> Floats:
    actual, predicted = _actual_and_predicted(rows)
    return np.abs(actual - predicted)


def squared_errors(rows: pd.DataFrame) -> Floats:
    return absolute_errors(rows) ** 2


def bias(rows: pd.DataFrame) -> Floats:
    """Return each error with its sign, which is positive where the prediction was too high."""
    actual, predicted = _actual_and_predicted(rows)
    return predicted - actual


def mape(rows: pd.DataFrame) -> Floats:
    """Return each absolute error as a fraction of the size of the actual value.

    A series of a panel that is 0 in all these rows gets NaN, unless every series is. Any other
    actual value of 0 is an error.
    """
    actual, _ = _actual_and_predicted(rows)
    is_left_out = np.zeros(len(rows), dtype=bool)
    if actual.any():  # otherwise no series would remain to be scored
        series = _series_of(rows)
        nonzeros_in_series = np.bincount(series, weights=actual != 0)
        is_left_out = nonzeros_in_series[series] == 0
    _refuse_rows(
        rows,
        (actual == 0) & ~is_left_out,
        "MAPE divides by the actual value, which is 0",
        "Use 'mase' or 'wape'.",
    )
    return np.abs(absolute_errors(rows) / np.where(is_left_out, np.nan, actual))


def smape(rows: pd.DataFrame) -> Floats:
    """Return each absolute error over the mean size of the actual and the predicted value.

    The terms lie between 0 and 2. A forecast of zero for an actual zero is perfect.
    """
    actual, predicted = _actual_and_predicted(rows)
    sizes = np.abs(actual) + np.abs(predicted)
    return np.asarray(2 * absolute_errors(rows) / np.where(sizes > 0, sizes, 1))


def wape(rows: pd.DataFrame) -> Floats:
    """Return each absolute error as a fraction of the mean size of all the actual values."""
    actual, _ = _actual_and_predicted(rows)
    mean_size = np.abs(actual).mean()
    if mean_size == 0:
        raise Undefined("WAPE divides by the actual values, which are all 0.", "Use 'mae'.")
    return np.asarray(absolute_errors(rows) / mean_size)


def mase(rows: pd.DataFrame) -> Floats:
    """Return each absolute error over its series' mean change (Hyndman and Koehler 2006)."""
    return absolute_errors(rows) / _scale(rows)


def rmsse(rows: pd.DataFrame) -> Floats:
    """Return terms whose mean within each series is that series' RMSSE.

    The root of a mean has no terms of its own, so the root is replaced by its tangent. Where the
    mean square is r^2, the tangent takes a square s to (s / r + r) / 2, and those average r.
    """
    squares = _scaled_squares(rows)
    series = _series_of(rows)
    roots = _root_mean_by_series(squares, series).to_numpy()[series]
    return np.asarray((squares / np.where(roots > 0, roots, 1) + roots) / 2)


def _mean_rmsse(rows: pd.DataFrame) -> float:
    """Return the mean of the series' RMSSEs, in which each weighs the same however long it is."""
    return float(_root_mean_by_series(_scaled_squares(rows), _series_of(rows)).mean())


def _scaled_squares(rows: pd.DataFrame) -> Floats:
    return squared_errors(rows) / _scale(rows)


def _root_mean_by_series(squares: Floats, series: Ints) -> "pd.Series[float]":
    return pd.Series(squares).groupby(series).mean() ** 0.5


def _scale(rows: pd.DataFrame) -> Floats:
    """Return the divisor of each row's error; NaN if its series had not changed before the fold.

    If no row has a divisor, raise `Undefined`.
    """
    scale = rows["scale"].to_numpy(float)
    has_scale = scale > 0
    if not has_scale.any():
        raise Undefined(
            "MASE and RMSSE divide by the history's mean change, and there is none at "
            f"{describe_rows(pd.Index(rows['time']), ~has_scale)}.",
            "Start the folds later, or use 'mae'.",
        )
    return np.where(has_scale, scale, np.nan)


# Losses of variances and of quantiles.


def qlike(rows: pd.DataFrame) -> Floats:
    """Return Patton's (2011) loss for variances, in the form that allows an actual value of 0."""
    actual, predicted = _actual_and_predicted(rows)
    _refuse_rows(
        rows, actual < 0, "QLIKE scores variances, and y is negative", "Use squared returns."
    )
    _refuse_rows(
        rows,
        predicted <= 0,
        "QLIKE needs a positive forecast, and has none",
        "Use a model whose forecasts are positive, or 'mse'.",
    )
    return np.log(predicted) + actual / predicted


def pinball(rows: pd.DataFrame) -> Floats:
    """Return Koenker and Bassett's (1978) loss, averaged over each row's quantiles.

    An outcome above the quantile of level q costs q times the miss, and one below it 1 - q times.
    A row that has no quantiles gets NaN.
    """
    level_of_column = quantile_columns(rows)
    actual, _ = _actual_and_predicted(rows)
    misses = actual[:, None] - rows[list(level_of_column)].to_numpy(float)
    if np.isnan(misses).all():
        raise SettingsError(
            "The pinball loss scores quantiles, and there are none.",
            Message("Pass ", Option("quantiles", [0.05, 0.95]), ", with enough history."),
        )
    levels = np.array(list(level_of_column.values()))
    slopes = np.where(misses < 0, levels - 1, levels)
    return np.asarray((misses * slopes).mean(axis=1))


# Losses of classes and of their probabilities.


def accuracy(rows: pd.DataFrame) -> Floats:
    """Return 1 where the predicted class, or the likeliest one, is right, and 0 elsewhere."""
    if "is_hit" in rows:
        return rows["is_hit"].to_numpy(float)
    predicted = rows["predicted"].to_numpy()
    if predicted.dtype.kind == "f":
        _refuse_rows(
            rows,
            predicted % 1 != 0,
            "Accuracy compares classes, but got a fraction",
            "Use a classifier, or a loss such as 'mse'.",
        )
    return np.asarray(rows["actual"].to_numpy() == predicted, dtype=float)


def log_loss(rows: pd.DataFrame) -> Floats:
    """Return minus the logarithm of the probability that was given to each actual class."""
    if "chance_of_actual" not in rows:
        raise SettingsError(
            "log_loss scores probabilities, and there are none.", "Pass method='predict_proba'."
        )
    probabilities = rows["chance_of_actual"].to_numpy(float)
    floor = np.finfo(float).eps  # a probability of 0 would make the score infinite
    return np.asarray(-np.log(np.maximum(probabilities, floor)))


def roc_auc(rows: pd.DataFrame) -> Floats:
    """Return terms whose mean is the area under the ROC curve (DeLong and others 1988).

    A row's placement value is the share of the other class against which it is ranked rightly,
    with a tie as half. Within either class, the placement values average the area.
    """
    actual, predicted = _actual_and_predicted(rows)
    classes = np.unique(actual)
    if len(classes) != 2:
        # One group may happen to lack a class, while a third class makes the loss unsuitable.
        error_type = Undefined if len(classes) < 2 else DataError
        raise error_type(
            f"ROC AUC ranks two classes, and these rows have {len(classes):,}.",
            "Use 'log_loss' or 'accuracy'.",
        )
    is_positive = actual == classes[1]
    own_class_share = np.where(is_positive, is_positive.mean(), 1 - is_positive.mean())
    other_class_size = len(rows) * (1 - own_class_share)

    # A row's rank among all, less its rank in its class, counts the other class's rows below it.
    scores = pd.Series(predicted)
    others_below = (scores.rank() - scores.groupby(is_positive).rank()).to_numpy()
    share_below = others_below / other_class_size
    placements = np.where(is_positive, share_below, 1 - share_below)
    area = placements[is_positive].mean()
    # A row of the rarer class is in more of the pairs, and so moves the area more.
    return np.asarray(area + (placements - area) / own_class_share)


# The loss of a ranking.


def rank_correlation(rows: pd.DataFrame) -> Floats:
    """Return the product of each row's two standardised ranks, the actual and the predicted.

    Their mean within a cross-section is Spearman's correlation. They are NaN in a cross-section
    whose actual values, or whose predictions, are all equal.
    """
    sections = _cross_sections(rows)
    values = pd.DataFrame(np.column_stack(_actual_and_predicted(rows)))
    ranks = values.groupby(sections).rank()
    centred = ranks - ranks.groupby(sections).transform("mean")
    deviations = (centred**2).groupby(sections).transform("mean").to_numpy() ** 0.5
    if not deviations.prod(axis=1).any():
        actual_varies = deviations[:, 0].any()
        constant_side = "predictions" if actual_varies else "actual values"
        where = " within a time" if sections.any() else ""
        raise Undefined(
            f"Rank correlation is undefined: over {len(rows):,} rows, the "
            f"{constant_side} never vary{where}.",
            "Use another loss, or larger groups.",
        )
    standardised = centred.to_numpy() / np.where(deviations > 0, deviations, np.nan)
    return np.asarray(standardised.prod(axis=1))


def _mean_rank_correlation(rows: pd.DataFrame) -> float:
    """Return the mean of the cross-sections' correlations, in which each weighs the same."""
    correlations = pd.Series(rank_correlation(rows)).groupby(_cross_sections(rows)).mean()
    return float(correlations.mean())


def _cross_sections(rows: pd.DataFrame) -> Ints:
    """Return each row's cross-section, from 0: the rows that one fold predicted for one time.

    If no two rows share a fold and a time, as with a single series, all are in one section.
    """
    sections = rows.groupby(["fold", "time"], sort=False).ngroup().to_numpy()
    n_sections = sections.max() + 1
    if n_sections < len(rows):
        return sections
    return np.zeros_like(sections)


LOSSES = {
    loss.name: loss
    for loss in [
        Loss("mse", squared_errors),
        Loss("rmse", squared_errors, root=True),
        Loss("mae", absolute_errors),
        Loss("bias", bias),
        Loss("mape", mape),
        Loss("smape", smape),
        Loss("wape", wape, joint_score=_mean_of(wape)),
        Loss("mase", mase, power=1),
        Loss("rmsse", rmsse, joint_score=_mean_rmsse, power=2),
        Loss("qlike", qlike),
        Loss("pinball", pinball, of_quantiles=True),
        Loss("accuracy", accuracy, higher_is_better=True),
        Loss("log_loss", log_loss, of_probabilities=True),
        Loss(
            "roc_auc",
            roc_auc,
            joint_score=_mean_of(roc_auc),
            higher_is_better=True,
            of_probabilities=True,
        ),
        Loss(
            "rank_correlation",
            rank_correlation,
            joint_score=_mean_rank_correlation,
            higher_is_better=True,
        ),
    ]
}
"""The built-in losses, by name."""


def losses_of(losses: Sequence[LossLike], season: int = 1) -> list[Loss]:
    """Return the `Loss` for each name or function. Refuse a `season` that none of them uses."""
    require_count(1, season=season)
    found = [_as_loss(loss) for loss in losses]
    if season != 1 and not any(loss.power for loss in found):
        raise SettingsError(
            Message(Option("season"), " scales only mase and rmsse."), "Name one, or leave it out."
        )
    return [replace(loss, season=season) for loss in found]


def loss_to_rank_by(loss: LossLike, season: int = 1) -> Loss:
    """Return the `Loss` for a name or a function, provided that it can rank models.

    Only "bias" cannot. A user's function counts as lower-is-better until `with_direction` has tried
    it.
    """
    if loss == "bias":
        raise SettingsError(
            "A bias is bad on either side of zero, so it cannot rank models.", "Use 'mae' or 'mse'."
        )
    return losses_of([loss], season)[0]


def _as_loss(loss: LossLike) -> Loss:
    if callable(loss):
        return _users_loss(loss)
    require_choice(LOSSES, loss=loss)
    return LOSSES[loss]


def _users_loss(function: LossFunction) -> Loss:
    """Wrap ``function(actual, predicted)`` as a `Loss` that checks what the function returns."""
    name = getattr(function, "__name__", "loss").replace("<lambda>", "loss")

    def terms(rows: pd.DataFrame) -> Floats:
        # The function gets copies, in case it changes its arguments.
        actual = rows["actual"].to_numpy(copy=True)
        probabilities = rows.filter(like=CHANCE_OF_CLASS)
        if len(probabilities.columns):
            predicted = probabilities.to_numpy(copy=True)
        else:
            predicted = rows["predicted"].to_numpy(copy=True)

        try:
            values = np.asarray(function(actual, predicted), dtype=float)
        except Exception as error:
            raise FitError(
                f"The loss {name} failed: {describe_error(error)}.",
                "Let it take the arrays (actual, predicted).",
            ) from error

        has_right_shape = values.ndim == 0 or values.shape == (len(rows),)
        if not has_right_shape or not np.isfinite(values).all():
            raise FitError(
                f"The loss {name} must return one finite number, or one for each of the "
                f"{len(rows):,} predictions; it gave {np.array2string(values, threshold=6)}.",
                "Correct the loss.",
            )
        return values

    # Nothing is known of how the function combines rows, so each group is scored afresh.
    return Loss(name, terms, joint_score=_mean_of(terms), function=function)


def with_direction(loss: Loss, tables: Sequence[pd.DataFrame]) -> Loss:
    """Return the loss, with `higher_is_better` found by trial if it is a user's function.

    `tables` holds each candidate's rows. Higher is better if perfect predictions of the first table
    score at least as high as every candidate, and higher than one of them. If the function cannot
    score perfect predictions, the loss comes back as it is.
    """
    if loss.is_built_in:
        return loss
    try:
        with warnings.catch_warnings(action="ignore"):
            perfect_score = loss.score(perfect_predictions(tables[0]))
    except BacktestError:
        # It cannot score perfect predictions, as when it takes the logarithm of an error.
        return loss
    scores = np.array([loss.score(rows) for rows in tables])
    perfect_is_highest = (perfect_score >= scores).all() and (perfect_score > scores).any()
    return replace(loss, higher_is_better=bool(perfect_is_highest))


def perfect_predictions(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the same rows, as a model that knew every outcome would have predicted them."""
    outcomes = rows.get("actual_code", rows["actual"])
    forecast_columns = ["predicted", *quantile_columns(rows)]
    perfect = rows.assign(**dict.fromkeys(forecast_columns, outcomes))
    for code, column in enumerate(rows.filter(like=CHANCE_OF_CLASS)):
        perfect[column] = (rows["actual_code"] == code).astype(float)
    if "is_hit" in rows:
        return perfect.assign(chance_of_actual=1.0, is_hit=True)
    return perfect
