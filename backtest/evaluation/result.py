"""The result of `evaluate`: every prediction, from which each score is derived."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from backtest.data import Floats, Ints, pluralise, show_time
from backtest.errors import SettingsError, require_choice
from backtest.evaluation.folds import fold_diagram
from backtest.evaluation.plan import CheckedPlan
from backtest.evaluation.predictions import Predictions
from backtest.evaluation.problem import Problem
from backtest.report.charts import Chart, Curve
from backtest.report.parts import Headline, Part, Report, Table
from backtest.report.result import Result
from backtest.stats.coverage import (
    hits_of,
    independent_rows,
    quantile_columns,
    rate_statistic,
    runs_statistic,
)
from backtest.stats.losses import CHANCE_OF_CLASS, LOSSES, Loss, LossLike, losses_of
from backtest.stats.needs import Needs

_COVERAGE = ["quantile", "n", "hit_rate", "n_tested", "kupiec_pvalue", "christoffersen_pvalue"]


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
    folds: pd.DataFrame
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

    @property
    def left_out(self) -> "pd.Index[Any]":
        """The series of a panel that have no prediction."""
        ids = self._problem.panel.ids if self.forecasts else None
        return pd.Index([]) if ids is None else ids[~ids.isin(self.predictions["id"].unique())]

    @property
    def coverage(self) -> pd.DataFrame:
        """By quantile: n, hit_rate, n_tested, kupiec_pvalue and christoffersen_pvalue.

        A hit is an outcome below the quantile. A low p-value rejects the quantile.
        """
        rows = self._with_quantiles()
        levels = quantile_columns(rows) if len(rows) else {}
        table = [self._coverage_of(rows, name, level) for name, level in levels.items()]
        return pd.DataFrame(table, columns=_COVERAGE).set_index("quantile")

    def _coverage_of(self, rows: pd.DataFrame, column: str, level: float) -> tuple[float, ...]:
        hits = hits_of(rows["actual"].to_numpy(), rows[column].to_numpy(), level)
        times = pd.factorize(rows["time"], sort=True)[0]
        n_tested = independent_rows(hits, times, self.overlap, level)
        of_rate = rate_statistic(hits.mean(), n_tested, level)

        apart, series = self._apart(rows)
        # An outcome that equals its quantile is not in the tail, on either side.
        in_the_tail = np.less if level <= 0.5 else np.greater
        is_beyond = in_the_tail(apart["actual"].to_numpy(), apart[column].to_numpy())
        of_runs = runs_statistic(is_beyond, series, pd.factorize(apart["time"])[0])
        pvalues = chdtrc(1, of_rate), chdtrc(2, of_rate + of_runs)
        return level, len(rows), hits.mean(), n_tested, *pvalues

    def _with_quantiles(self) -> pd.DataFrame:
        names = list(quantile_columns(self.predictions))
        return self.predictions.dropna(subset=names) if names else self.predictions[:0]

    def _apart(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, Ints]:
        """The rows that do not overlap, series by series; and the series of each."""
        nearest = rows[rows["horizon"] == rows["horizon"].min()]
        nearest = nearest.sort_values([key for key in ("id", "time") if key in rows], kind="stable")
        series = self._problem.panel.series_of(nearest)
        spacing = 1 if self.forecasts else self.overlap  # an estimator's labels may overlap
        is_apart = nearest.groupby(series).cumcount().to_numpy() % spacing == 0
        return nearest[is_apart], series[is_apart]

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
        rows, keys = self.predictions, [by] if isinstance(by, str) else list(by)
        for key in keys or [""]:
            require_choice(
                [k for k in ("horizon", "fold", "id", "time", "path") if k in rows], by=key
            )
        groups = rows.groupby(keys, observed=True)
        table = groups.size().to_frame("n")
        for loss in losses_of(losses or self.usual_losses(), season):
            table[loss.name] = loss.score_groups(self.scored_rows(loss), groups.ngroup().to_numpy())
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

    def _scale(self, loss: Loss) -> Floats:
        key = loss.season, loss.power
        if key not in self._scales:
            panel = self._problem.panel
            series = panel.series_of(self.predictions)
            self._scales[key] = panel.mean_changes(series, self._history_stops(series), *key)
        return self._scales[key]

    def _history_stops(self, series: Ints) -> Ints:
        """For each prediction, the item at which its series' history stops."""
        panel = self._problem.panel
        if self._plan.plan.trains_on_future.any():
            return panel.edges[series + 1]
        folds = self.predictions["fold"].to_numpy()
        if self._plan.per_series is not None:
            return np.asarray(self._plan.per_series[1, series, folds])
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
        """`overlap` in rows of `Loss.by_time`, where one may stand for a block of times."""
        return int(-(-self.overlap * len(terms) // self.predictions["time"].nunique()))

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
        names = self.usual_losses()
        if not self._classifies and (self._scale(LOSSES["mase"]) > 0).any():
            names.append("mase")
        if len(self._with_quantiles()):
            names.append("pinball")
        return {name: self.score(name) for name in names}

    def _derived(self) -> dict[str, Any]:
        return {"scores": self._overall(), "coverage": self.coverage, "left_out": self.left_out}

    def counts(self) -> str:
        """Say how many series were left out, and how many fits the fallback stood in for.

        Returns
        -------
        str
            A sentence for each, or an empty string if neither happened.
        """
        said = []
        if missed := len(self.left_out):
            total = self._problem.panel.n_series
            said.append(
                f"{total - missed:,} of {total:,} series were scored, and {missed:,} left out."
            )
        if len(self.fallbacks):
            said.append(
                f"The fallback stood in for {pluralise(len(self.fallbacks), 'failed fit')}."
            )
        return " ".join(said)

    def headline(self) -> Headline:
        name = self.usual_losses()[0].replace("mse", "rmse")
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
        overall = pd.DataFrame([{"n": len(self.predictions), **self._overall()}])
        caption = ""
        if "mase" in overall and (unscaled := int((~(self._scale(LOSSES["mase"]) > 0)).sum())):
            left_out = pluralise(unscaled, "prediction")
            caption = f"mase leaves out {left_out} after a constant or short history."
        tables = [Table("All predictions, pooled", overall, caption=caption)]
        if len(coverage := self.coverage):
            formats = {"quantile": "g", "hit_rate": ".1%"} | dict.fromkeys(
                coverage.columns[3:], ".3f"
            )
            reading = (
                "The null is that outcomes fall below each quantile at its rate, and not in runs. "
                "n_tested is how many independent outcomes the n are worth."
            )
            tables.append(Table("Coverage", coverage, formats, caption=reading))
        for by in ("horizon" if self.forecasts else "path", "id"):
            if by in self.predictions and 1 < self.predictions[by].nunique() <= 30:
                tables.append(Table(f"By {by}", self.scores(by=by)))
        evidence: list[Part] = [
            *tables,
            *self._choice_tables(),
            *self._charts(),
            *([fold_diagram(self._plan.plan)] if self._plan.per_series is None else ()),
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
        rows, loss = self.predictions, LOSSES[self.usual_losses()[0]]
        if all(rows[side].dtype.kind in "biuf" for side in ("actual", "predicted")):
            latest = rows.sort_values("horizon", kind="stable")
            keys = ["time", "id"] if "id" in rows else ["time"]
            shown = ["actual", "predicted", *quantile_columns(rows)]
            means = latest.drop_duplicates(keys).groupby("time")[shown].mean()
            traces = [Curve("actual", means["actual"], "context"), *fan(means)]
            averaged = ", averaged over the ids" if "id" in rows else ""
            yield Chart("Predicted and actual", traces, f"Each time's latest prediction{averaged}.")
        if self.forecasts and rows["horizon"].nunique() > 1:
            curve = Curve("rmse", self.scores("rmse")["rmse"], "curve")
            yield Chart(
                "Error by horizon",
                [curve],
                "Horizons count steps after the origin.",
                "horizon",
                "rmse",
            )
        terms = loss.by_time(self.scored_rows(loss))
        window = max(len(terms) // 20, 1)
        yield Chart(
            f"{loss.name} over time",
            [Curve(loss.name, terms.rolling(window).mean().dropna())],
            f"A trailing mean over {pluralise(window, 'time')}; the dotted line is the overall "
            f"mean.",
            y_label=loss.name,
            level=float(terms.mean()),
        )


def _with_chances(rows: pd.DataFrame, classes: "pd.Index[Any]", loss: Loss) -> pd.DataFrame:
    chances = rows.iloc[:, -len(classes) :].to_numpy(float)
    likeliest = chances.argmax(axis=1)
    if loss.needs(classes) is Needs.CLASSES:
        return rows.assign(predicted=classes[likeliest])
    codes = classes.get_indexer(pd.Index(rows["actual"]))
    rows["chance_of_actual"] = chances[np.arange(len(rows)), codes]
    rows["is_hit"] = likeliest == codes
    if len(classes) == 2:
        return rows.assign(actual_code=codes)
    if loss.needs(classes) > Needs.EITHER and not loss.is_built_in:
        matrix = {f"{CHANCE_OF_CLASS}{code}": chances[:, code] for code in range(len(classes))}
        return rows.assign(actual_code=codes, **matrix)
    return rows


def points_of(predictions: pd.DataFrame) -> pd.MultiIndex:
    keys = [key for key in ("time", "origin", "id") if key in predictions]
    return pd.MultiIndex.from_frame(predictions[keys])


def fan(forecasts: pd.DataFrame) -> list[Curve]:
    """The predictions by time, in a band for each pair of quantiles from the outermost in."""
    names, traces = list(quantile_columns(forecasts)), [Curve("predicted", forecasts["predicted"])]
    while len(names) > 1:
        (low, *names, high) = names
        middle, half = ((forecasts[high] + sign * forecasts[low]) / 2 for sign in (1, -1))
        traces.append(Curve(f"{low} to {high}", middle, "band", half))
    return traces + [Curve(name, forecasts[name], "dashed") for name in names]
