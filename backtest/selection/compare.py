"""Is one model really better than another, on the same test points?"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Floats, abbreviate, pluralise
from backtest.errors import BacktestError, DataError, SettingsError, require_count
from backtest.evaluation.evaluate import naive_baseline
from backtest.evaluation.result import Evaluation
from backtest.notes import Note
from backtest.report.charts import Chart, Curve
from backtest.report.parts import Headline, Report, Table
from backtest.report.result import Result
from backtest.selection.rules import Scores, comparable_rows, on_shared_points
from backtest.stats.comparison import (
    adjust_pvalues,
    confidence_set,
    cosine_test,
    diebold_mariano,
    duplicate_columns,
)
from backtest.stats.losses import Loss, LossLike, loss_to_rank_by, perfected
from backtest.stats.serial import hac_lags

SET_SIZE = 0.1
_FEWEST_TIMES = 5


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
    best
        The name of the model with the best loss.
    confidence_set
        The names of the models that cannot be ruled out as best, with 90% confidence.

    Notes
    -----
    The Diebold-Mariano (1995) test is two-sided. With more than two models, its p-value allows for
    the best having been picked with hindsight, by Tukey's (1953) range test. The confidence set is
    that of Hansen, Lunde and Nason (2011), except that no p-value is below that of the plain test
    against the best. Both use one mean loss for each time, so the series of a panel do not count as
    separate evidence.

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

    def headline(self) -> Headline:
        score = self.table["loss"].iloc[list(self.table.index).index(self.best)]
        rivals = [name for name in self.confidence_set if name != self.best]
        told = (
            f"It cannot be told apart from {abbreviate(rivals)}"
            if rivals
            else "It is alone in the confidence set"
        )
        return Headline(
            f"{self.best} has the best {self.settings['loss']}, {score:.5g}.",
            f"{told}, at 90% confidence.",
        )

    def report(self) -> Report:
        formats = {"skill": ".1%", "dm_statistic": ".2f", "dm_pvalue": ".3f", "mcs_pvalue": ".3f"}
        caption = (
            f"Skill is the share of the loss of {self.settings['baseline']} that a model removes. "
            f"Diebold-Mariano's null is an expected loss equal to the best model's; its "
            f"p-value allows for the best having been picked with hindsight."
        )
        table = Table("Models", self.table, formats, [(self.best, "loss")], caption)
        at = list(self.table.index).index(self.best)
        behind = self._losses.sub(self._losses.iloc[:, at], axis=0).cumsum()
        traces = [Curve(str(name), gap) for name, gap in behind.items() if name != self.best][:8]
        reading = (
            "A steady rise means that it is worse all along; a jump, that one episode decided."
        )
        chart = Chart(f"Cumulative loss beyond that of {self.best}", traces, reading, level=0)
        return Report("Comparison", self.headline(), [table, chart], self.notes)


def compare_models(
    evaluations: Mapping[Any, Evaluation],
    loss: LossLike | None,
    baseline: Hashable,
    lags: int | None,
    seed: int,
    season: int,
) -> Comparison:
    """Test each model against the best, and find the model confidence set."""
    names = list(evaluations)
    if baseline is not None and baseline not in evaluations:
        raise SettingsError(
            f"The baseline must be one of {abbreviate(names)}; got {baseline!r}.",
            "Name one of those.",
        )
    runs, notes = on_shared_points(evaluations)
    shared = [
        name for name in runs[0].usual_losses() if all(name in r.usual_losses() for r in runs)
    ]
    scored = Scores.of(runs, loss_to_rank_by(loss or [*shared, "mse"][0], season))
    scorer, scores, errors, by_time, overlap = scored
    best = scored.choose("min", np.arange(len(runs)))
    tests = _tests(by_time.to_numpy(), best, overlap, lags, seed)

    notes += [*scored.notes(), *(note for run in runs for note in run.notes)]
    if len(by_time) < 10 * overlap:
        text = (
            f"The tests have little power: there are {pluralise(len(by_time), 'test time')}, and "
            "series that share a time, like steps from one origin, are not separate evidence."
        )
        notes.append(Note("warning", text))
    try:
        if baseline is None:
            rival = naive_baseline(max(runs, key=_claim_to_the_baseline))
        else:
            rival = runs[names.index(baseline)]
        rows, *_ = comparable_rows([rival, *runs], scorer)
        skill, against = _skill(scores, rows, scorer), rival.model
    except BacktestError as error:
        skill, against = np.nan, "the baseline"
        text = f"Skill is undefined, as the baseline or a perfect model has no score. {error}"
        notes.append(Note("undefined", text))
    index = pd.Index(names, name="model", tupleize_cols=False)
    table = pd.DataFrame({"loss": scores, "se": errors, "skill": skill, **tests}, index=index)
    return Comparison(
        table=table,
        best=names[best],
        confidence_set=tuple(table.index[table["in_set"]]),
        _losses=by_time.set_axis(index, axis=1),
        notes=tuple(dict.fromkeys(notes)),
        settings={
            "loss": scorer.name,
            "baseline": against,
            "lags": "cosine variance" if lags is None else lags,
            "season": season,
            "seed": seed,
            "data": runs[0].settings["data"],
        },
    )


def _claim_to_the_baseline(run: Evaluation) -> tuple[Any, ...]:
    """The baseline takes the folds of the run that saw most, whatever the order of the runs."""
    n_trained = run.folds["n_train"].to_numpy()[run.predictions["fold"]]
    has_probabilities = "log_loss" in run.usual_losses()
    freshness = -run.settings["refit"]
    return run.forecasts, has_probabilities, n_trained.sum(), freshness, n_trained.tobytes()


def _tests(losses: Floats, best: int, overlap: int, lags: int | None, seed: int) -> dict[str, Any]:
    require_count(0, lags=lags or 0, seed=seed)
    if len(losses) < _FEWEST_TIMES:
        raise DataError(
            f"The models share {pluralise(len(losses), 'test time')}, and a comparison needs "
            f"{_FEWEST_TIMES}.",
            "Test on more.",
        )
    horizon = min(overlap, len(losses) // 2)
    test = cosine_test if lags is None else partial(diebold_mariano, lags=lags)
    statistics, pvalues = np.array([test(one - losses[:, best], horizon) for one in losses.T]).T
    block = (hac_lags(len(losses), overlap) if lags is None else lags) + 1
    # With few independent blocks the bootstrap is too sure, so the pairwise test is a floor.
    in_set = np.maximum(confidence_set(losses, block, seed), pvalues)
    return {
        "dm_statistic": statistics,
        "dm_pvalue": adjust_pvalues(pvalues, len(set(duplicate_columns(losses)))),
        "mcs_pvalue": in_set,
        "in_set": in_set >= SET_SIZE,
    }


def _skill(scores: Any, rows: pd.DataFrame, loss: Loss) -> Any:
    """How much of the way from the baseline's `rows` to a perfect model each score has come."""
    start, perfect = loss.score(rows), loss.score(perfected(rows))
    if start == perfect:
        raise DataError("The baseline is already perfect.", "Name another.")
    return (start - scores) / (start - perfect)
