"""Is one model really better than another, on the same test points?"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Array, Floats, abbreviate, pluralise
from backtest.errors import BacktestError, DataError, SettingsError, require_count
from backtest.evaluation.evaluate import naive_baseline
from backtest.evaluation.result import Evaluation
from backtest.notes import Note
from backtest.report.charts import Chart, Curve
from backtest.report.parts import Headline, Report, Table
from backtest.report.result import Result
from backtest.selection.comparable import attributed_notes, comparable_rows, on_shared_points
from backtest.selection.panels import ShortPanel, has_few_times, series_standings
from backtest.selection.rules import Scoreboard
from backtest.stats.comparison import (
    adjust_pvalues,
    clark_west_terms,
    confidence_set,
    cosine_test,
    diebold_mariano,
    duplicate_columns,
)
from backtest.stats.losses import (
    Loss,
    LossLike,
    bias,
    loss_to_rank_by,
    perfect_predictions,
    squared_errors,
)
from backtest.stats.serial import hac_lags, mean_by

# A model is in the confidence set if its p-value is at least this. So the set has 90% confidence.
_SET_LEVEL = 0.1
# With fewer test times than this, the tests cannot estimate a variance.
FEWEST_TIMES = 5
# With fewer independent test times than this, a note warns that the tests have little power.
_TIMES_FOR_POWER = 10
# More lines than this cannot be told apart in a chart.
MOST_CURVES = 8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Result):
    """Models tested against the best of them, as returned by `compare`.

    Attributes
    ----------
    table
        One row for each model, with these columns:

        - loss and se: the loss over all predictions, and its standard error.
        - skill: the share of the baseline's loss that the model removes. It is 0 for the baseline,
          1 for a perfect model, and negative for one that is worse than the baseline.
        - dm_statistic and dm_pvalue: the Diebold-Mariano test against the best model. A low p-value
          says that this model is really worse.
        - mcs_pvalue and in_set: the p-value for being among the best, and whether it is 0.1 or
          more.
        - cw_pvalue, if `nested` names a small model: the Clark-West test against it. A low p-value
          says that what this model adds has predictive power. The small model's own is 1.
        - win_rate and mean_rank, for a panel: the share of the series on which the model has the
          best loss, and its mean rank over them, where 1 is best. Models that tie share both.
    best
        The name of the model with the best loss.
    confidence_set
        The names of the models that cannot be ruled out as best, with 90% confidence.

    Notes
    -----
    The Diebold-Mariano (1995) test is two-sided. With more than two models, its p-value allows for
    the best having been picked with hindsight, by Tukey's (1953) range test. The confidence set is
    that of Hansen, Lunde and Nason (2011), except that no p-value is below that of the plain test
    against the best. Both use one mean loss for each time, since series may share their shocks.

    That leaves little power if the times are few. A panel of 20 or more series is then tested
    across its series too, with an allowance for the shocks that they are seen to share. Its p-value
    is twice the lower of the two, and its confidence set rests on `dm_pvalue`. A note says so.

    The Clark-West (2007) test is one-sided, with a Newey-West variance. It does not allow for the
    number of models, and a model that passes it may still have the higher loss.

    Examples
    --------
    >>> import backtest as bt
    >>> y, cv = bt.load_sample("nile"), bt.ExpandingWindow(30)
    >>> models = {"mean": bt.Mean(), "ewma": bt.EWMA(0.7)}
    >>> comparison = bt.compare({name: bt.evaluate(one, y, cv=cv) for name, one in models.items()})
    >>> comparison.best, comparison.confidence_set
    ('ewma', ('ewma',))
    """

    table: pd.DataFrame
    best: Hashable
    confidence_set: tuple[Hashable, ...]
    _losses: pd.DataFrame
    """The mean loss by time and model."""

    def headline(self) -> Headline:
        score = self.table["loss"].iloc[self._best_position()]
        rivals = [name for name in self.confidence_set if name != self.best]
        if rivals:
            standing = f"It cannot be told apart from {abbreviate(rivals)}"
        else:
            standing = "It is alone in the confidence set"
        return Headline(
            f"{self.best} has the best {self.settings['loss']}, {score:.5g}.",
            f"{standing}, at 90% confidence.",
        )

    def report(self) -> Report:
        formats = {"skill": ".1%", "dm_statistic": ".2f", "dm_pvalue": ".3f", "mcs_pvalue": ".3f"}
        caption = (
            f"Skill is the share of the loss of {self.settings['baseline']} that a model removes. "
            f"Diebold-Mariano's null is an expected loss equal to the best model's; its "
            f"p-value allows for the best having been picked with hindsight."
        )
        if "cw_pvalue" in self.table:
            formats["cw_pvalue"] = ".3f"
            caption += (
                f" Clark-West's null is that a model adds nothing to {self.settings['nested']}."
            )
        if "win_rate" in self.table:
            formats |= {"win_rate": ".1%", "mean_rank": ".2f"}
            caption += " The win rate is the share of the series on which a model is best."
        table = Table("Models", self.table, formats, [(self.best, "loss")], caption)
        return Report("Comparison", self.headline(), [table, self._excess_chart()], self.notes)

    def _best_position(self) -> int:
        return list(self.table.index).index(self.best)

    def _excess_chart(self) -> Chart:
        """Chart each other model's running sum of loss beyond that of the best one.

        Only the first `MOST_CURVES` of them are drawn, in the order of the table.
        """
        best = self._losses.iloc[:, self._best_position()]
        excess = self._losses.sub(best, axis=0).cumsum()
        curves = [Curve(str(name), one) for name, one in excess.items() if name != self.best]
        reading = (
            "A steady rise means that it is worse all along; a jump, that one episode decided."
        )
        title = f"Cumulative loss beyond that of {self.best}"
        if len(curves) > MOST_CURVES:
            title += f", for the first {MOST_CURVES} of {len(curves):,} others"
        return Chart(title, curves[:MOST_CURVES], reading, level=0)


def compare_models(
    evaluations: Mapping[Any, Evaluation],
    loss: LossLike | None,
    baseline: Hashable,
    lags: int | None,
    seed: int,
    season: int,
    nested: Hashable = None,
    horizon: int | None = None,
) -> Comparison:
    """Test each model against the best, and find the model confidence set.

    Without a `loss`, the first that suits all the models is used. `baseline` names the model that
    skill is measured from, and with None a naive one is run for that. If it cannot be scored, the
    skill is NaN and a note says why. With `lags` None, the pairwise tests use the cosine estimate
    of the variance. `seed` is for the bootstrap of the confidence set. `nested` and `horizon` are
    those of `compare`.
    """
    names = list(evaluations)
    require_count(0, lags=lags or 0, seed=seed)
    _require_among(names, baseline, "The baseline")
    _require_among(names, nested, "The nested model")
    if horizon is not None:
        require_count(1, horizon=horizon)
        evaluations = {name: _at_horizon(run, horizon, name) for name, run in evaluations.items()}
    runs, notes = on_shared_points(evaluations)
    scores = Scoreboard.of(runs, loss_to_rank_by(loss or _usual_loss(runs), season))
    best = scores.choose("min", np.arange(len(runs)))
    _require_times(scores)
    panel = ShortPanel.of(runs, scores) if lags is None else None
    tests = _tests_against(best, scores, panel, lags, seed)
    if nested is not None:
        tests["cw_pvalue"] = _clark_west(names.index(nested), runs, scores, panel, lags)
    standings, notes_on_standings = series_standings(runs, scores.loss)

    notes += scores.notes()
    notes += attributed_notes(evaluations)
    notes += [panel.note()] if panel else _notes_on_power(scores)
    notes += notes_on_standings
    skill: Floats | float
    try:
        if baseline is None:
            fullest = max(runs, key=_rank_for_baseline)
            rival = naive_baseline(fullest, with_quantiles=scores.loss.of_quantiles)
        else:
            rival = runs[names.index(baseline)]
        skill = _skill(scores, rival, runs)
        baseline_name = rival.model
    except BacktestError as error:
        skill = np.nan
        baseline_name = "the baseline"
        text = "Skill is undefined, as the baseline or a perfect model has no score. "
        notes.append(Note("undefined", text, error.message))

    index = pd.Index(names, name="model", tupleize_cols=False)
    columns = {"loss": scores.pooled, "se": scores.errors, "skill": skill, **tests, **standings}
    table = pd.DataFrame(columns, index=index)
    optional = {"nested": nested, "horizon": horizon}
    return Comparison(
        table=table,
        best=names[best],
        confidence_set=tuple(table.index[table["in_set"]]),
        _losses=scores.by_time.set_axis(index, axis=1),
        notes=tuple(dict.fromkeys(notes)),
        settings={
            "loss": scores.loss.name,
            "baseline": baseline_name,
            "lags": "cosine variance" if lags is None else lags,
            "season": season,
            "seed": seed,
            "data": runs[0].settings["data"],
            **{name: value for name, value in optional.items() if value is not None},
        },
    )


def _require_among(names: list[Any], name: Hashable, role: str) -> None:
    if name is not None and name not in names:
        raise SettingsError(
            f"{role} must be one of {abbreviate(names)}; got {name!r}.", "Name one of those."
        )


def _require_times(scores: Scoreboard) -> None:
    n_times = len(scores.by_time)
    if n_times < FEWEST_TIMES:
        raise DataError(
            f"The models share {pluralise(n_times, 'test time')}, and a comparison needs "
            f"{FEWEST_TIMES}.",
            "Use more folds, or longer test blocks.",
        )


def _at_horizon(run: Evaluation, horizon: int, name: Hashable) -> Evaluation:
    """Keep the predictions made so many steps ahead, with the overlap that is left among them."""
    horizons = run.predictions["horizon"]
    rows = run.predictions[horizons == horizon].reset_index(drop=True)
    if rows.empty:
        raise SettingsError(
            f"{name} has no predictions at horizon {horizon}, only at "
            f"{abbreviate(np.unique(horizons).tolist())}.",
            "Choose one of those, or evaluate it with longer test blocks.",
        )
    # A prediction overlaps those for the times after its origin, up to its own.
    origins = rows.groupby("time")["origin"].min()
    n_known = origins.index.searchsorted(pd.Index(origins), side="right")
    overlaps = np.arange(1, len(origins) + 1) - n_known
    overlap = max(min(int(overlaps.max()), horizon), run._plan.label_reach, 1)
    return replace(run, predictions=rows, overlap=overlap, _scales={})


def _usual_loss(runs: list[Evaluation]) -> str:
    """The first loss that suits the predictions of every run; "mse" if there is none."""
    suitable = runs[0].usual_losses()
    for run in runs[1:]:
        suitable = [name for name in suitable if name in run.usual_losses()]
    return suitable[0] if suitable else "mse"


def _notes_on_power(scores: Scoreboard) -> list[Note]:
    n_times = len(scores.by_time)
    if n_times >= _TIMES_FOR_POWER * scores.overlap:
        return []
    text = (
        f"The tests have little power: there are {pluralise(n_times, 'test time')}, and "
        "series that share a time, like steps from one origin, are not separate evidence."
    )
    return [Note("warning", text)]


def _rank_for_baseline(run: Evaluation) -> tuple[bool, bool, int, int, bytes]:
    """A sort key. The naive baseline is run on the folds of the run that ranks highest.

    That is a forecaster before an estimator, then one with probabilities, then the one that saw
    most rows, then the one that was refitted most often. The last item breaks any tie that is
    left, so that the order of the runs does not matter.
    """
    n_trained = run.folds["n_train"].to_numpy()[run.predictions["fold"]]
    has_probabilities = "log_loss" in run.usual_losses()
    freshness = -run.settings.get("refit", 1)
    return run.forecasts, has_probabilities, n_trained.sum(), freshness, n_trained.tobytes()


def _test_over_time(differences: Floats, overlap: int, lags: int | None) -> tuple[float, float]:
    """Return the statistic and the two-sided p-value, from one difference for each time."""
    horizon = min(overlap, len(differences) // 2)
    if lags is None:
        return cosine_test(differences, horizon)
    return diebold_mariano(differences, horizon, lags)


def _tests_against(
    best: int, scores: Scoreboard, panel: ShortPanel | None, lags: int | None, seed: int
) -> dict[str, Array]:
    """The table's columns that test each model against the one at position `best`.

    Each has a value for every model, the best included. A positive statistic says that the model is
    worse. "dm_pvalue" is adjusted for the number of distinct models, while the floor of
    "mcs_pvalue" is the p-value before that adjustment. With a `panel`, the two are the same.
    """
    losses = scores.by_time.to_numpy()
    results = []
    for position, column in enumerate(losses.T):
        result = _test_over_time(column - losses[:, best], scores.overlap, lags)
        if panel:
            result = panel.test(panel.losses[position] - panel.losses[best], result)
        results.append(result)
    statistics, pvalues = np.array(results).T
    # Models with equal losses gave the best one no further chance to win.
    n_distinct = len(set(duplicate_columns(losses)))
    adjusted = adjust_pvalues(pvalues, n_distinct)

    if panel:  # a bootstrap of so few times would have nothing to resample
        set_pvalues = adjusted
    else:
        if lags is None:
            lags = hac_lags(len(losses), scores.overlap)
        # With few independent blocks the bootstrap is too sure, so the pairwise test is a floor.
        set_pvalues = np.maximum(confidence_set(losses, lags + 1, seed), pvalues)
    return {
        "dm_statistic": statistics,
        "dm_pvalue": adjusted,
        "mcs_pvalue": set_pvalues,
        "in_set": set_pvalues >= _SET_LEVEL,
    }


def _clark_west(
    small: int,
    runs: list[Evaluation],
    scores: Scoreboard,
    panel: ShortPanel | None,
    lags: int | None,
) -> Floats:
    """Each run's one-sided p-value for the null that it adds nothing to the run at `small`."""
    _require_squared_error(scores.loss)
    tables = comparable_rows(runs, scores.loss)
    # Newey-West's variance is the paper's, but with few times it is surer than it should be.
    n_times = len(scores.by_time)
    if lags is None and not has_few_times(n_times, scores.overlap):
        lags = hac_lags(n_times, scores.overlap)

    errors = [bias(rows) for rows in tables]
    time_of_row, _ = pd.factorize(tables[small]["time"], sort=True)
    pvalues = []
    for own_errors in errors:
        terms = clark_west_terms(errors[small], own_errors)
        by_time = mean_by(terms, time_of_row)
        statistic, two_sided = _test_over_time(by_time, scores.overlap, lags)
        if panel:
            statistic, two_sided = panel.test(terms, (statistic, two_sided))
        if not terms.any():  # the very same predictions
            pvalues.append(1.0)
        else:
            pvalues.append(two_sided / 2 if statistic > 0 else 1 - two_sided / 2)
    return np.array(pvalues)


def _require_squared_error(loss: Loss) -> None:
    if loss.terms is not squared_errors:
        raise SettingsError(
            f"Clark and West's test is for squared errors, and the loss is {loss.name}.",
            "Pass loss='mse', or leave out nested.",
        )


def _skill(scores: Scoreboard, baseline: Evaluation, runs: list[Evaluation]) -> Floats:
    """For each run, the share of the way that it has come from the baseline to a perfect model.

    That is 0 at the baseline's loss, 1 at a perfect one, and negative for a run that is worse than
    the baseline. A baseline that is already perfect raises `DataError`.
    """
    loss = scores.loss
    rows = comparable_rows([baseline, *runs], loss)[0]
    of_baseline = loss.score(rows)
    of_perfect = loss.score(perfect_predictions(rows))
    if of_baseline == of_perfect:
        raise DataError(
            "The baseline has no error, so no skill can be measured against it.",
            "Name another model as the baseline.",
        )
    return (of_baseline - scores.pooled) / (of_baseline - of_perfect)
