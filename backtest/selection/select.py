"""Choose among models by their out-of-sample loss on the same folds."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Unpack, cast

import numpy as np
import pandas as pd

from backtest.data import Ints, TableLike, pluralise, show_time
from backtest.errors import BacktestError, SettingsError, require_choice
from backtest.evaluation.evaluate import plan_for, require_usable, run
from backtest.evaluation.final import FinalFold
from backtest.evaluation.plan import CheckedPlan
from backtest.evaluation.problem import EvaluateKeywords, FeaturesLike, Problem, TargetLike
from backtest.evaluation.result import Evaluation
from backtest.evaluation.tasks import task_type
from backtest.evaluation.tasks.base import FinishedTask, Task
from backtest.evaluation.tasks.estimator import with_shared_sums
from backtest.evaluation.tasks.forecaster import with_shared_folds
from backtest.models.adapters import adapted
from backtest.models.protocol import Candidates, model_name
from backtest.notes import Note
from backtest.parallel import jobs_for, parallel_map
from backtest.report.charts import Heatmap
from backtest.report.parts import Headline, Part, Report, Table
from backtest.report.result import Result
from backtest.selection.comparable import attributed_notes, on_shared_points
from backtest.selection.rules import RULES, Scoreboard, loss_curve
from backtest.splits.splitter import SplitterLike
from backtest.stats.coverage import Quantiles, levels_of
from backtest.stats.losses import Loss, LossLike, loss_to_rank_by
from backtest.stats.needs import Needs

# How a headline begins under each rule, given what was chosen among.
_CHOICES = {
    "min": "The best {}",
    "one_se": "The simplest {} within one standard error of the best",
    "paired_se": "The simplest {} within one paired standard error of the best",
}
_CAPTION = "* the choice. Its loss is optimistic, because it was chosen for that loss."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Selection(Result):
    """Candidates scored on the same test rows, as returned by `select` and `select_lookback`.

    Attributes
    ----------
    table
        One row for each candidate, with its loss over all predictions, loss, and the standard error
        of that, se.
    best
        The label of the candidate that the rule chose.
    loss
        The chosen candidate's loss. It is optimistic, because the candidate was chosen for it.
        Evaluate a `Tuned` model for an honest figure.
    model
        The chosen candidate, fitted again on the latest rows: all of them, or with a rolling
        window as many as in its folds. Where each of many series has its own fit, it is a dict by
        id.
    evaluations
        Each candidate's `Evaluation` by label, ready for `compare`.

    Examples
    --------
    >>> import backtest as bt
    >>> models = {"mean": bt.Mean(), "ar2": bt.AR(2)}
    >>> chosen = bt.select(models, bt.load_sample("sunspots"), cv=bt.ExpandingWindow(100))
    >>> chosen.best, round(chosen.loss, 1)
    ('ar2', 296.9)
    >>> chosen.forecast(2).round({"predicted": 1})
       time  predicted
    0  2009       13.8
    1  2010       32.1
    """

    table: pd.DataFrame
    best: Hashable
    _evaluations: Mapping[Hashable, Evaluation]
    _least: Hashable
    """The label with the best loss. A rule other than "min" may choose another."""
    _final: FinalFold

    @property
    def model(self) -> Any:
        """The chosen candidate, fitted on the latest rows."""
        return self._final.models

    @property
    def evaluations(self) -> Mapping[Hashable, Evaluation]:
        """Each candidate's predictions, ready for `compare`."""
        return self._evaluations

    @property
    def loss(self) -> float:
        """The chosen candidate's score. It is optimistic: evaluate a `Tuned` for an honest one."""
        return float(self._row(self.best)["loss"])

    def _derived(self) -> dict[str, Any]:
        return {"loss": self.loss, "model": self.model}

    def forecast(
        self, steps: int, X: TableLike | None = None, quantiles: Iterable[float] | None = None
    ) -> pd.DataFrame:
        """Forecast what comes after the data, with the chosen model.

        Parameters
        ----------
        steps
            The number of periods to forecast.
        X
            The coming rows of the columns that are known ahead: one row for each step, and in a
            panel for each id too. An estimator needs all of its features.
        quantiles
            Levels between 0 and 1, such as [0.05, 0.95]. By default, those given to `select`.

        Returns
        -------
        pandas.DataFrame
            The columns time, id (for many series), predicted, and one such as q0.05 for each
            quantile.

        Notes
        -----
        The forecast is one more fold: it is what `evaluate` would predict from the last time, with
        the same window and quantiles. If the folds had shorter horizons than `steps`, quantiles
        that come from errors need them to be run again, which takes about as long as before.

        Each series goes on from its own last row; with a pooled model, from the panel's. The times
        keep to the data's calendar, such as month ends, or the weekdays and hours on which it has
        rows. Holidays are not known, unless X gives the times. A warning names any series that is
        too short to forecast.
        """
        return self._final.forecast(steps, X, self._levels(quantiles))

    def _levels(self, quantiles: Iterable[float] | None) -> Quantiles:
        """The levels of a forecast's quantiles: those given, or else those of the folds."""
        if quantiles is None:
            return self._final.record.task.problem.quantiles
        return levels_of(quantiles)

    def headline(self) -> Headline:
        what = " and ".join(map(str, self.table.index.names)).replace("label", "candidate")
        choice = _CHOICES[self.settings["rule"]].format(what)
        best = ", ".join(self._best_pair()) if self._is_a_grid() else self.best
        row = self._row(self.best)
        score = f"{self.settings['loss']} {row['loss']:.5g}, standard error {row['se']:.4g}"
        chosen = self._evaluations[self.best]
        times = chosen.predictions["time"]
        return Headline(
            f"{choice} is {best} ({score}).",
            f"All {len(self.table):,} were scored on {pluralise(len(times), 'prediction')}, from "
            f"{show_time(times.min())} to {show_time(times.max())}.",
            chosen.counts(),
        )

    def _is_a_grid(self) -> bool:
        """Whether each candidate is a pair of a model and a lookback."""
        return self.table.index.nlevels > 1

    def _best_pair(self) -> tuple[str, str]:
        """The chosen model and lookback of a grid, as text."""
        model, lookback = cast(tuple[Hashable, Hashable], self.best)
        return str(model), str(lookback)

    def _row(self, label: Hashable) -> "pd.Series[float]":
        """A candidate's row of `table`. It goes by position, since `loc` takes a tuple apart."""
        return self.table.iloc[list(self._evaluations).index(label)]

    def report(self) -> Report:
        if self._is_a_grid():
            return self._grid_report()
        what = str(self.table.index.name)
        named = self.table.set_axis(self.table.index.map(str))
        marks = {"chosen": str(self.best)}
        loss = self.settings["loss"]
        curve = loss_curve(named["loss"], named["se"], str(self._least), marks, what, loss)
        table = Table("Scores", self.table, marked=[(self.best, "loss")], caption=_CAPTION)
        title = f"Choice of {what.replace('label', 'model')}"
        return Report(title, self.headline(), [curve, table], self.notes)

    def _grid_report(self) -> Report:
        """A heatmap and a table of the losses, by model and lookback."""
        models = self.table.index.unique(0)
        lookbacks = self.table.index.unique(1)
        losses = self.table["loss"].to_numpy().reshape(len(models), len(lookbacks))
        grid = pd.DataFrame(losses, models.map(str), lookbacks.map(str))
        least = self._row(self._least)["loss"]
        percent_worse = 100 * (grid - least).abs() / (abs(least) or 1)
        reading = "Trust a broad valley; a lone pale cell is probably luck."
        title = f"Out-of-sample {self.settings['loss']}, in percent worse than the best"
        evidence: list[Part] = [
            Heatmap(title, percent_worse, reading, is_regret=True),
            Table("Scores, by lookback", grid, marked=[self._best_pair()], caption=_CAPTION),
        ]
        return Report("Choice of model and lookback", self.headline(), evidence, self.notes)


def select(
    candidates: Candidates,
    y: TargetLike,
    X: FeaturesLike | None = None,
    *,
    cv: SplitterLike,
    loss: LossLike = "mse",
    season: int = 1,
    rule: str = "min",
    **options: Unpack[EvaluateKeywords],
) -> Selection:
    """Evaluate several models on the same folds, and choose one by its out-of-sample loss.

    Parameters
    ----------
    candidates
        A dict of models by label, listed simplest first. `from_grid` makes one from a grid.
    y, X
        The target and the features, as in `evaluate`.
    cv
        The splitter that makes the folds, such as `ExpandingWindow`.
    loss, season
        The loss to choose by, and the season of "mase" and "rmsse", as in `Evaluation.score`.
        "bias" is refused, because it is bad on either side of zero.
    rule
        How to choose. "min" takes the best score, which is often luck. "paired_se" takes the
        simplest candidate whose difference from the best is within one standard error of that
        difference, and is the better guard against luck. "one_se" is the classic rule, which uses
        the best one's own, much larger, standard error and so tends to choose too simple a model.
    **options
        Further keywords of `evaluate`, such as `label_end`, `quantiles` and `n_jobs`. By default
        `method` is "predict_proba" if the loss scores probabilities and the candidates have them.

    Returns
    -------
    Selection
        Every candidate's score, the chosen label, and that model fitted again on the latest rows.

    Notes
    -----
    The winner's loss is optimistic, because it won. For an honest figure, evaluate a `Tuned` model,
    which repeats the choice inside each training window.

    In a panel, the candidates are scored on the predictions that all of them have. A loss function
    on which perfect predictions score highest, such as `r2_score`, is maximised. Standard errors
    are those of Newey and West (1987), on one mean loss for each time.

    If `cv` is a rolling window, the final fit has a window of that length, since that is the model
    which was scored.

    Examples
    --------
    >>> import backtest as bt
    >>> models = bt.from_grid(bt.AR, {"order": [1, 2, 9, 12]})
    >>> y, cv = bt.load_sample("sunspots"), bt.ExpandingWindow(100)
    >>> chosen = bt.select(models, y, cv=cv, rule="paired_se")
    >>> chosen.best, chosen.table["loss"].round().tolist()
    ('order=9', [570.0, 297.0, 242.0, 255.0])
    """
    criterion = Criterion.of(loss, season, rule)
    models = adapted_candidates(candidates)
    problem = criterion.problem(models.values(), y, X, **options)
    tasks = tasks_on(models, problem, plan_for(models.values(), problem, cv))
    return with_final_fit(compete(tasks, model_name(cv), criterion))


class Criterion(NamedTuple):
    """What to choose by: a loss, and one of the rules "min", "one_se" and "paired_se"."""

    loss: Loss
    rule: str

    @classmethod
    def of(cls, loss: LossLike, season: int, rule: str) -> "Criterion":
        require_choice(RULES, rule=rule)
        return cls(loss_to_rank_by(loss, season), rule)

    def problem(
        self,
        models: Collection[Any],
        y: TargetLike,
        X: FeaturesLike | None,
        **options: Unpack[EvaluateKeywords],
    ) -> Problem:
        """Check the data and the keywords, and refuse any model that cannot take them.

        Unless `method` is given, classifiers predict probabilities if the loss scores those.
        """
        method = options.get("method")
        options["method"] = method or "predict"
        problem = Problem.of(y, X, **options)
        if method is None and all(hasattr(model, "predict_proba") for model in models):
            classes = pd.Index(np.ravel(problem.y.values)).dropna().unique().sort_values()
            if self.loss.needs(classes) >= Needs.PREFERS_PROBABILITIES:
                problem = problem.with_settings(method="predict_proba")
        require_usable(models, problem)
        return problem


def adapted_candidates(candidates: Candidates) -> dict[Any, Any]:
    """Check the dict of candidates, and put other libraries' models into their adapters."""
    if not isinstance(candidates, Mapping) or not candidates:
        raise SettingsError(
            "candidates must be a dict of one or more models by label.",
            "List them simplest first, as in {'ar1': AR(1), 'ar2': AR(2)}.",
        )
    return {label: adapted(model) for label, model in candidates.items()}


def tasks_on(
    models: Mapping[Any, Any], problem: Problem, checked: CheckedPlan
) -> dict[Hashable, Task]:
    """For each label, the task of running that model through the same folds."""
    return {label: task_type(model)(model, problem, checked) for label, model in models.items()}


def compete(
    tasks: Mapping[Hashable, Task],
    cv: str,
    criterion: Criterion,
    labels: "pd.Index[Any] | None" = None,
    simplest_first: Ints | None = None,
) -> Selection:
    """Evaluate every task, score them on the points that they share, and choose one.

    `cv` names the splitter. `labels` is the index of the result's table, by default the tasks'
    keys. `simplest_first` holds the tasks' positions by complexity, by default their own order.

    The winner is not yet fitted on the latest rows. `with_final_fit` does that at once, and
    otherwise it is done on first use.
    """
    names = list(tasks)
    if labels is None:
        labels = pd.Index(names, name="label", tupleize_cols=False)
    if simplest_first is None:
        simplest_first = np.arange(len(names))

    evaluations = evaluate_all(tasks, cv)
    shared = list(evaluations.values())
    notes: list[Note] = []
    if not all(one._made.is_whole_like(shared[0]._made) for one in shared):
        shared, notes = on_shared_points(evaluations)
    scores = Scoreboard.of(shared, criterion.loss)
    least = scores.choose("min", simplest_first)
    best = scores.choose(criterion.rule, simplest_first)

    notes += scores.notes()
    notes += attributed_notes(evaluations)
    settings = {**shared[best].settings, "loss": scores.loss.name, "rule": criterion.rule}
    if scores.loss.power:  # only a loss that is scaled by the series' changes has a season
        settings["season"] = scores.loss.season
    # The forecast's quantiles come from all of the winner's errors, whatever its rivals lack.
    winner = names[best]
    record = FinishedTask(tasks[winner], evaluations[winner]._made)
    return Selection(
        table=pd.DataFrame({"loss": scores.pooled, "se": scores.errors}, index=labels),
        best=winner,
        _evaluations=dict(zip(names, shared, strict=True)),
        _least=names[least],
        _final=FinalFold(record),
        notes=tuple(dict.fromkeys(notes)),
        settings=settings,
    )


def with_final_fit(selection: Selection) -> Selection:
    """Fit the winner on the latest rows now, before the caller's data can change.

    The result has a note if that fit failed.
    """
    return replace(selection, notes=(*selection.notes, *selection._final.notes))


def evaluate_all(tasks: Mapping[Hashable, Task], cv: str) -> dict[Hashable, Evaluation]:
    """Return each task's evaluation under its label, in the order of the tasks.

    `cv` is only the splitter's name, since the tasks have their folds already.
    """
    batched = with_shared_folds(with_shared_sums(list(tasks.values())))
    candidates = list(zip(tasks, batched, strict=True))
    n_jobs = jobs_for(len(candidates), batched[0].problem.n_jobs)
    evaluations = parallel_map(partial(_evaluate, cv), candidates, "candidates", n_jobs)
    return dict(zip(tasks, evaluations, strict=True))


def _evaluate(cv: str, candidate: tuple[Hashable, Task]) -> Evaluation:
    """Evaluate one candidate, and name it in any error."""
    label, task = candidate
    try:
        return run(task, cv)
    except BacktestError as error:
        error.within(f"Candidate {label}:")
        raise
