"""The result of `evaluate`: every prediction, from which each score is derived."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Floats, Ints, pluralise, show_time
from backtest.data.codes import groups_of
from backtest.errors import SettingsError, require_choice
from backtest.evaluation.coverage import coverage_table, rows_with_quantiles
from backtest.evaluation.folds import fold_diagram
from backtest.evaluation.plan import CheckedPlan
from backtest.evaluation.predictions import Predictions
from backtest.evaluation.problem import Problem
from backtest.report.charts import Chart, Curve
from backtest.report.parts import Headline, Part, Report, Table
from backtest.report.result import Result
from backtest.stats.coverage import quantile_columns
from backtest.stats.losses import CHANCE_OF_CLASS, LOSSES, Loss, LossLike, losses_of
from backtest.stats.needs import Needs

_GROUPS = ("horizon", "fold", "id", "time", "path")
# A report has a table by horizon or by id only if it fits on a screen.
_MOST_GROUPS_SHOWN = 30
# The chart of the loss over time averages over a twentieth of the times.
_WINDOWS_IN_A_CHART = 20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(Result):
    """The out-of-sample predictions of one model, as returned by `evaluate`.

    `score` gives one loss over all the predictions, and `scores` gives a table of losses by group.

    Attributes
    ----------
    model
        The model's name, as text.
    forecasts
        True if the model is a forecaster, and False if it is an estimator.
    predictions
        One row for each prediction, with the columns fold, origin (the last time that the model
        saw), time, horizon (periods after the origin), actual and predicted. Where they apply, it
        also has id, path, fallback, a column such as q0.05 for each quantile, and a column such as
        probability_1 for each class.
    folds
        One row for each fold, after purging: fold, train_start, train_end, test_start, test_end,
        n_train and n_test. Each end is the last time included.
    choices
        What a model that chooses as it fits, such as `AutoAR` or `Tuned`, chose in each fold. It is
        empty for other models.
    fallbacks
        One row for each failed fit that the fallback model stood in for: fold, error and, for many
        series, id.
    overlap
        How many successive times can share information: the longest horizon, or the furthest that a
        label looks ahead. Standard errors and tests allow for it.
    left_out
        The ids of the series in a panel that have no prediction.
    coverage
        One row for each quantile, with n, hit_rate (the share of the n outcomes that fell below
        it), n_tested (how many independent outcomes those are worth), kupiec_pvalue and
        christoffersen_pvalue. It is empty if there are no quantiles.

    Notes
    -----
    A low Kupiec (1995) p-value says that the hit rate is wrong. It tests that very rate, as if from
    n_tested outcomes. That is less than n where forecasts overlap, or where a panel's series move
    together, so the test needs many times, however many series there are. An outcome that equals
    its quantile, as counts often do, is taken for a hit or a miss in the quantile's favour.

    A low Christoffersen (1998) p-value says that the rate is wrong or that the hits come in runs.
    Overlap makes runs by itself, so it looks for them only at the shortest horizon, and only among
    an estimator's rows that are `overlap` apart.

    With ``method="predict_proba"``, the column predicted holds the probability of the second of two
    classes, or the likeliest class if there are more. An estimator's origin is always the time
    before the row that it predicts.

    Examples
    --------
    >>> import backtest as bt
    >>> result = bt.evaluate(bt.Naive(), bt.load_sample("nile"), cv=bt.LastFolds(1, 2))
    >>> result.predictions
       fold origin  time  horizon  actual  predicted
    0     0   1968  1969        1   714.0      718.0
    1     0   1968  1970        2   740.0      718.0
    >>> result.score("mae")
    13.0
    """

    model: str
    forecasts: bool
    predictions: pd.DataFrame
    choices: pd.DataFrame
    fallbacks: pd.DataFrame
    overlap: int
    _classifies: bool
    _classes: "pd.Index[Any] | None"
    """The classes whose probabilities are the last columns of `predictions`."""
    _problem: Problem
    _plan: CheckedPlan
    _made: Predictions
    """All that the task made, even where `predictions` has only the rows shared with others."""
    _scales: dict[tuple[int, int], Floats] = field(default_factory=dict)
    """What `_scale` has worked out so far, by season and power."""

    @cached_property
    def folds(self) -> pd.DataFrame:
        """One row for each fold, with the times that it trained and tested on."""
        if self._plan.per_series is None:
            return self._plan.plan.table()
        return self._problem.panel.fold_table(self._made.folds)

    @property
    def left_out(self) -> "pd.Index[Any]":
        """The series of a panel that have no prediction."""
        if not self.forecasts or self._problem.panel.ids is None:
            return pd.Index([])
        ids = self._problem.panel.ids
        return ids[~ids.isin(self.predictions["id"].unique())]

    @property
    def coverage(self) -> pd.DataFrame:
        """By quantile: n, hit_rate, n_tested, kupiec_pvalue and christoffersen_pvalue.

        A hit is an outcome below the quantile. A low p-value rejects the quantile.
        """
        # An estimator has one horizon, and its labels may overlap there.
        spacing = 1 if self.forecasts else self.overlap
        return coverage_table(self.predictions, self._problem, self.overlap, spacing)

    def score(self, loss: LossLike = "mse", *, season: int = 1) -> float:
        """Compute one loss over all the predictions together, and not as a mean of fold means.

        Parameters
        ----------
        loss
            A name from the list below; or a function of the arrays (actual, predicted) that returns
            one number, or one for each prediction. With ``method="predict_proba"``, a function
            gets the probabilities if it takes them, and otherwise the likeliest classes.
        season
            For "mase" and "rmsse" only. They divide the errors by how much the series changed over
            this many periods, in all of its history up to the fold's last training row.

        Returns
        -------
        float
            The loss. Lower is better, except for "accuracy", "roc_auc" and "rank_correlation", and
            for "bias", which is best at zero.

        Notes
        -----
        - For any number: "mse", "rmse", "mae" and "bias", which is predicted less actual.
        - For series of different sizes: "mase" and "rmsse"; and "mape", "smape" and "wape", which
          are fractions.
        - For variances, "qlike"; and for quantiles, "pinball".
        - For classes: "accuracy"; and "log_loss" and "roc_auc", with ``method="predict_proba"``.
        - For rankings: "rank_correlation". In a panel it is the mean of each time's correlation.

        A series has no "mase" or "rmsse" in a fold before which it never changed, or was no
        longer than a season. One that is all zero has no "mape". The score leaves those out. Any
        other actual value of zero makes "mape" an error. Two-sided folds are scaled by the whole
        series.
        """
        [scorer] = losses_of([loss], season)
        return scorer.score(self.scored_rows(scorer))

    def scores(
        self, *losses: LossLike, by: str | Sequence[str] = "horizon", season: int = 1
    ) -> pd.DataFrame:
        """Compute losses for each group of predictions, such as each horizon.

        Parameters
        ----------
        *losses
            Names or functions, as in `score`. By default they are those of `usual_losses`.
        by
            The column to group by: "horizon", "fold", "id", "time" or "path"; or a list of them.
        season
            The season of "mase" and "rmsse", as in `score`.

        Returns
        -------
        pandas.DataFrame
            One row for each group, with its number of predictions, n, and a column for each loss.
            A loss that is undefined for only some of the groups is NaN there.
        """
        keys = [by] if isinstance(by, str) else list(by)
        possible = [key for key in _GROUPS if key in self.predictions]
        for key in keys or [""]:  # an empty list is refused too
            require_choice(possible, by=key)
        group_of_row, labels = groups_of(self.predictions, keys)
        table = pd.DataFrame({"n": np.bincount(group_of_row)}, labels)
        for loss in losses_of(losses or self.usual_losses(), season):
            table[loss.name] = loss.score_groups(self.scored_rows(loss), group_of_row)
        return table

    def on_points_of(self, other: "Evaluation") -> "Evaluation":
        """Keep only the predictions that another evaluation has too.

        Parameters
        ----------
        other
            The evaluation whose series, times and origins to keep.

        Returns
        -------
        Evaluation
            This evaluation with just those rows in `predictions`, in the other's order.
        """
        ours = points_of(self.predictions)
        theirs = points_of(other.predictions)
        if ours.equals(theirs):
            return self
        if ours.is_unique:
            places = ours.get_indexer(theirs.unique())
            rows = self.predictions.take(places[places >= 0])
        else:
            rows = self.predictions[ours.isin(theirs)]
        return replace(self, predictions=rows.reset_index(drop=True), _scales={})

    def _require_history(self, purpose: str) -> None:
        """Refuse a purpose that needs the series' past, if that is unknown. `evaluate` knows it."""

    def _as_scored_then(self) -> "Evaluation":
        """This evaluation with only the outcomes that a later origin may learn from.

        With `Vintages`, those are the first releases, less any that came after a later period's.
        Other data is never revised, so the evaluation is returned itself.
        """
        revisions = self._problem.revisions
        if revisions is None:
            return self
        rows = self._problem.axis.times.get_indexer(pd.Index(self.predictions["time"]))
        first_releases = self.predictions.assign(actual=self._problem.panel.values[rows])
        on_time = first_releases[revisions.known_from(rows) == rows]
        return replace(self, predictions=on_time.reset_index(drop=True), _scales={})

    def _scale(self, loss: Loss) -> Floats:
        """For each prediction, what MASE or RMSSE scales its error by, from `Panel.mean_changes`.

        For RMSSE that is a mean square, not its root. It is NaN after too short a history, and 0
        after one that never changed.
        """
        key = loss.season, loss.power
        if key not in self._scales:
            panel = self._problem.panel
            series = panel.series_of(self.predictions)
            stops = self._history_stops(series)
            revisions = self._problem.revisions
            if revisions is None:
                self._scales[key] = panel.mean_changes(series, stops, *key)
            else:
                self._scales[key] = revisions.mean_changes(panel, stops, *key)
        return self._scales[key]

    def _history_stops(self, series: Ints) -> Ints:
        """For each prediction, where its series' history stops, counted in the panel's items.

        That is after its fold's last training row. Two-sided folds take the whole series.
        """
        panel = self._problem.panel
        if self._plan.plan.trains_on_future.any():
            return panel.edges[series + 1]
        folds = self.predictions["fold"].to_numpy()
        if self._plan.per_series is not None:
            _, train_stop, _, _ = self._plan.per_series
            return np.asarray(train_stop[series, folds])
        return panel.located(series, self._plan.plan.train.stop[folds])

    def scored_rows(self, loss: Loss) -> pd.DataFrame:
        """The predictions, with the extra columns that a loss needs."""
        rows = self.predictions.copy(deep=False)
        if loss.power and rows["actual"].dtype.kind in "biuf":
            rows["scale"] = self._scale(loss)
        if self._classes is not None:
            return _with_chances(rows, self._classes, loss)
        if self._classifies and not loss.is_built_in:
            classes = pd.Index(np.unique(self._problem.y.values))
            if loss.needs(classes) is Needs.PROBABILITIES:
                raise SettingsError(
                    f"{loss.name} scores probabilities, and there are none.",
                    "Pass method='predict_proba'.",
                )
        return rows

    def overlap_of(self, terms: "pd.Series[float]") -> int:
        """`overlap`, counted in the rows of `terms` and rounded up.

        `terms` is a result of `Loss.by_time`, where one row may pool a block of times.
        """
        n_times = self.predictions["time"].nunique()
        return math.ceil(self.overlap * len(terms) / n_times)

    def usual_losses(self) -> list[str]:
        """Name the losses that suit these predictions.

        Returns
        -------
        list of str
            "mse", "rmse" and "mae" for numbers; "accuracy" for classes; and "log_loss" and
            "accuracy" for probabilities.
        """
        if self._classes is not None:
            return ["log_loss", "accuracy"]
        return ["accuracy"] if self._classifies else ["mse", "rmse", "mae"]

    def _overall(self) -> dict[str, float]:
        """The losses for a summary: the usual ones, and mase and pinball where they exist."""
        names = self.usual_losses()
        if not self._classifies and (self._scale(LOSSES["mase"]) > 0).any():
            names.append("mase")
        if len(rows_with_quantiles(self.predictions)):
            names.append("pinball")
        return {name: self.score(name) for name in names}

    def _derived(self) -> dict[str, Any]:
        shown = {name: getattr(self, name) for name in ("folds", "coverage", "left_out")}
        return {"scores": self._overall(), **shown}

    def counts(self) -> str:
        """Say how many series were left out, and how many fits the fallback stood in for.

        Returns
        -------
        str
            A sentence for each, or an empty string if neither happened.
        """
        sentences = []
        n_left_out = len(self.left_out)
        if n_left_out:
            total = self._problem.panel.n_series
            sentences.append(
                f"{total - n_left_out:,} of {total:,} series were scored, and {n_left_out:,} left "
                f"out."
            )
        if len(self.fallbacks):
            failed = pluralise(len(self.fallbacks), "failed fit")
            sentences.append(f"The fallback stood in for {failed}.")
        return " ".join(sentences)

    def headline(self) -> Headline:
        name = self.usual_losses()[0]
        if name == "mse":
            name = "rmse"  # which is in the units of y
        times = self.predictions["time"]
        how = "a two-sided" if self._plan.plan.trains_on_future.any() else "an out-of-sample"
        return Headline(
            f"{self.model} has {how} {name} of {self.score(name):.5g} over "
            f"{pluralise(len(self.folds), 'fold')}.",
            f"It made {pluralise(len(times), 'prediction')}, from {show_time(times.min())} to "
            f"{show_time(times.max())}.",
            self.counts(),
        )

    def report(self) -> Report:
        evidence: list[Part] = [self._overall_table()]
        evidence += self._coverage_tables()
        evidence += self._group_tables()
        evidence += self._choice_tables()
        if all(self.predictions[side].dtype.kind in "biuf" for side in ("actual", "predicted")):
            evidence.append(_prediction_chart(self.predictions))
        if self.forecasts and self.predictions["horizon"].nunique() > 1:
            evidence.append(self._horizon_chart())
        evidence.append(self._loss_chart())
        if self._plan.per_series is None:
            evidence.append(fold_diagram(self._plan.plan))
        return Report(f"Evaluation of {self.model}", self.headline(), evidence, self.notes)

    def _overall_table(self) -> Table:
        overall = pd.DataFrame([{"n": len(self.predictions), **self._overall()}])
        caption = ""
        if "mase" in overall:
            has_scale = self._scale(LOSSES["mase"]) > 0
            if not has_scale.all():
                left_out = pluralise(int((~has_scale).sum()), "prediction")
                caption = f"mase leaves out {left_out} after a constant or short history."
        return Table("All predictions, pooled", overall, caption=caption)

    def _coverage_tables(self) -> Iterator[Table]:
        coverage = self.coverage
        if coverage.empty:
            return
        formats = {
            "quantile": "g",
            "hit_rate": ".1%",
            "kupiec_pvalue": ".3f",
            "christoffersen_pvalue": ".3f",
        }
        reading = (
            "The null is that outcomes fall below each quantile at its rate, and not in runs. "
            "n_tested is how many independent outcomes the n are worth."
        )
        yield Table("Coverage", coverage, formats, caption=reading)

    def _group_tables(self) -> Iterator[Table]:
        """The losses by horizon or path, and by id, where there are a few of those."""
        for by in ("horizon" if self.forecasts else "path", "id"):
            if by in self.predictions and 1 < self.predictions[by].nunique() <= _MOST_GROUPS_SHOWN:
                yield Table(f"By {by}", self.scores(by=by))

    def _choice_tables(self) -> Iterator[Table]:
        """What a model chose inside the folds; for `Tuned`, also how its inner scores flatter."""
        if self.choices.empty:
            return
        picks = self.choices["choice"].value_counts().to_frame("folds")
        yield Table("Chosen inside the folds", picks)
        for loss in LOSSES:
            inner = self.choices.get(f"inner_{loss}")
            if inner is None:
                continue
            outer = self.scores(loss, by="fold")[loss].rename(f"outer_{loss}")
            caption = (
                f"The winners' inner {loss} averages {inner.mean():.5g}; the outer one, "
                f"{self.score(loss):.5g}, is the honest figure."
            )
            both = self.choices.join(outer, on="fold")
            yield Table("Inner and outer scores", both, caption=caption)

    def _horizon_chart(self) -> Chart:
        curve = Curve("rmse", self.scores("rmse")["rmse"], "curve")
        reading = "Horizons count steps after the origin."
        return Chart("Error by horizon", [curve], reading, "horizon", "rmse")

    def _loss_chart(self) -> Chart:
        loss = LOSSES[self.usual_losses()[0]]
        by_time = loss.by_time(self.scored_rows(loss))
        window = max(len(by_time) // _WINDOWS_IN_A_CHART, 1)
        return Chart(
            f"{loss.name} over time",
            [Curve(loss.name, by_time.rolling(window).mean().dropna())],
            f"A trailing mean over {pluralise(window, 'time')}; the dotted line is the overall "
            f"mean.",
            y_label=loss.name,
            level=float(by_time.mean()),
        )


def _with_chances(rows: pd.DataFrame, classes: "pd.Index[Any]", loss: Loss) -> pd.DataFrame:
    """Add what a loss needs to a classifier's rows, whose last columns are the probabilities.

    A class's *code* is its position in `classes`.
    """
    chances = rows.iloc[:, -len(classes) :].to_numpy(float)
    likeliest = chances.argmax(axis=1)
    needs = loss.needs(classes)
    if needs is Needs.CLASSES:
        return rows.assign(predicted=classes[likeliest])
    codes = classes.get_indexer(pd.Index(rows["actual"]))
    rows["chance_of_actual"] = chances[np.arange(len(rows)), codes]
    rows["is_hit"] = likeliest == codes
    if len(classes) == 2:  # the column predicted already holds the second class's probability
        return rows.assign(actual_code=codes)
    if needs > Needs.EITHER and not loss.is_built_in:  # a user's function gets the whole matrix
        matrix = {f"{CHANCE_OF_CLASS}{code}": chances[:, code] for code in range(len(classes))}
        return rows.assign(actual_code=codes, **matrix)
    return rows


def points_of(predictions: pd.DataFrame) -> pd.MultiIndex:
    """What each prediction is for: its time, its origin and, in a panel, its series."""
    keys = [key for key in ("time", "origin", "id") if key in predictions]
    return pd.MultiIndex.from_frame(predictions[keys])


def _prediction_chart(predictions: pd.DataFrame) -> Chart:
    """The actual values, and for each time the prediction at the shortest horizon."""
    has_ids = "id" in predictions
    keys = ["time", "id"] if has_ids else ["time"]
    latest = predictions.sort_values("horizon", kind="stable").drop_duplicates(keys)
    shown = ["actual", "predicted", *quantile_columns(predictions)]
    means = latest.groupby("time")[shown].mean()
    curves = [Curve("actual", means["actual"], "context"), *fan_chart(means)]
    averaged = ", averaged over the ids" if has_ids else ""
    return Chart("Predicted and actual", curves, f"Each time's latest prediction{averaged}.")


def fan_chart(forecasts: pd.DataFrame) -> list[Curve]:
    """A curve of the predictions, and a band for each pair of quantiles from the outermost in.

    `forecasts` is indexed by time. Of an odd number of quantiles, the middle one is a dashed line.
    """
    curves = [Curve("predicted", forecasts["predicted"])]
    names = list(quantile_columns(forecasts))
    while len(names) > 1:
        low = names.pop(0)
        high = names.pop()
        middle = (forecasts[high] + forecasts[low]) / 2
        half_width = (forecasts[high] - forecasts[low]) / 2
        curves.append(Curve(f"{low} to {high}", middle, "band", half_width))
    curves += [Curve(name, forecasts[name], "dashed") for name in names]
    return curves
