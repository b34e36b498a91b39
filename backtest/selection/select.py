"""Choose among models by their out-of-sample loss on the same folds."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import TableLike, count, show_time
from backtest.engine.evaluate import run
from backtest.engine.evaluation import Evaluation
from backtest.engine.planning import CheckedPlan
from backtest.engine.problem import Problem
from backtest.engine.running import fit_on
from backtest.errors import BacktestError, SettingsError, require_choice
from backtest.leakage.table import CheckedTable
from backtest.models.protocol import is_forecaster, model_name
from backtest.parallel import each
from backtest.report.parts import Headline, Report, Table
from backtest.report.result import Result
from backtest.selection.rules import RULES, choose, loss_curve, score_with_error
from backtest.splits.purged import LabelEnd
from backtest.stats.losses import LossLike, loss_of


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Selection(Result):
    """Candidates scored on the same test rows."""

    table: pd.DataFrame
    """By label: the pooled loss, and its standard error."""
    best: Hashable
    model: Any
    """The best candidate, fitted again on the latest data; for many series, a dict by id."""
    _evaluations: Mapping[Hashable, Evaluation]
    _least: Hashable

    @property
    def evaluations(self) -> Mapping[Hashable, Evaluation]:
        """Each candidate's predictions, ready for `compare`."""
        return self._evaluations

    @property
    def loss(self) -> float:
        """The chosen candidate's score. It is optimistic: evaluate a `Tuned` for an honest one."""
        return float(self._row(self.best)["loss"])

    def headline(self) -> Headline:
        what, loss, row = str(self.table.index.name), self.settings["loss"], self._row(self.best)
        score = f"{loss} {row['loss']:.5g}, standard error {row['se']:.4g}"
        rule = "The simplest" if self.settings["rule"] == "one_se" else "The best"
        within = (
            " within one standard error of the best" if self.settings["rule"] == "one_se" else ""
        )
        times = self._evaluations[self.best].predictions["time"]
        return Headline(
            f"{rule} {what.replace('label', 'candidate')}{within} is {self.best} ({score}).",
            f"All {len(self.table):,} were scored on {count(len(times), 'prediction')}, from "
            f"{show_time(times.min())} to {show_time(times.max())}.",
        )

    def _row(self, label: Hashable) -> Any:
        return self.table.iloc[list(self._evaluations).index(label)]

    def report(self) -> Report:
        loss, what = self.settings["loss"], str(self.table.index.name)
        caption = "* the choice. Its loss is optimistic, because it was chosen for that loss."
        table = Table("Scores", self.table, marked=[(self.best, "loss")], caption=caption)
        named = self.table.set_axis(self.table.index.map(str))
        marks = {"chosen": str(self.best)}
        curve = loss_curve(named["loss"], named["se"], str(self._least), marks, what, loss)
        return Report(
            f"Choice of {what.replace('label', 'model')}",
            self.headline(),
            [curve, table],
            self.notes,
        )


def select(
    candidates: Mapping[Any, Any],
    y: TableLike | CheckedTable,
    X: TableLike | None = None,
    *,
    cv: Any,
    loss: LossLike = "mse",
    rule: str = "min",
    label_end: "LabelEnd | None" = None,
    known_ahead: Iterable[Hashable] = (),
    refit: int = 1,
    method: str = "predict",
    allow_future: bool = False,
    n_jobs: int = 1,
) -> Selection:
    """Evaluate each of ``{label: model}``, listed simplest first, and choose one.

    `rule` is "min", the best score, or "one_se", the simplest candidate within one standard
    error of it. The other keywords are those of `evaluate`.

    >>> from backtest import AR, ExpandingWindow, load_sample
    >>> select({1: AR(1), 2: AR(2)}, load_sample("sunspots"), cv=ExpandingWindow(50)).best
    2
    """
    problem = Problem.of(y, X, label_end, known_ahead, refit, method, allow_future, n_jobs)
    return select_on(candidates, problem, cv, loss, rule)


def select_on(
    candidates: Mapping[Any, Any], problem: Problem, cv: Any, loss: LossLike, rule: str
) -> Selection:
    require_candidates(candidates, loss, rule)
    for model in candidates.values():
        problem.require_usable(model)
    plan = problem.plan(cv, unbroken=any(map(is_forecaster, candidates.values())))
    entries = [(label, model, plan) for label, model in candidates.items()]
    return compete(entries, problem, model_name(cv), loss, rule)


def require_candidates(candidates: Mapping[Any, Any], loss: LossLike, rule: str) -> None:
    require_choice(RULES, rule=rule)
    loss_of(loss)
    if not isinstance(candidates, Mapping) or not candidates:
        raise SettingsError(
            "candidates must be a dict of one or more models by label.",
            "List them simplest first, as in {'ar1': AR(1), 'ar2': AR(2)}.",
        )


def compete(
    entries: Sequence[tuple[Hashable, Any, CheckedPlan]],
    problem: Problem,
    cv: str,
    loss: LossLike,
    rule: str,
    *,
    simplest_first: Sequence[int] | None = None,
    starts: Sequence[int] | None = None,
) -> Selection:
    """Run each labelled model on its plan. The winner is fitted again, from its row in `starts`."""
    jobs = problem.n_jobs if len(entries) > 3 else 1  # with few candidates, their folds spread
    evaluations = each(partial(_evaluate, problem, cv), entries, "candidates", jobs)
    scorer = loss_of(loss)
    scored = [score_with_error(one, scorer, one.losses_by_time(scorer)) for one in evaluations]
    scores, errors = np.array(scored).T
    order = np.array(simplest_first or range(len(entries)))
    lower_is_better = (-scores if scorer.higher_is_better else scores)[order]
    least, best = (order[choose(lower_is_better, errors[order], r)] for r in ("min", rule))
    labels = [label for label, _, _ in entries]
    index = pd.Index(labels, name="label" if starts is None else "lookback", tupleize_cols=False)
    return Selection(
        table=pd.DataFrame({"loss": scores, "se": errors}, index=index),
        best=labels[best],
        model=fit_on(entries[best][1], problem, entries[best][2], starts[best] if starts else 0),
        _evaluations=dict(zip(labels, evaluations, strict=True)),
        _least=labels[least],
        notes=tuple(dict.fromkeys(note for one in evaluations for note in one.notes)),
        settings=dict(evaluations[best].settings) | {"loss": scorer.name, "rule": rule},
    )


def _evaluate(problem: Problem, cv: str, entry: tuple[Hashable, Any, CheckedPlan]) -> Evaluation:
    label, model, plan = entry
    try:
        return run(model, problem, plan, cv)
    except BacktestError as error:
        error.within(f"Candidate {label}:")
        raise
