"""Split each candidate's expected error into bias, variance and noise, by simulation."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Floats, finite_values
from backtest.errors import DataError, FitError, SettingsError, describe_error, require_count
from backtest.evaluation.evaluate import plan_for, require_usable
from backtest.evaluation.problem import Problem
from backtest.models.protocol import Candidates
from backtest.parallel import parallel_map
from backtest.report.charts import Chart, Curve
from backtest.report.parts import Headline, Report, Table
from backtest.report.result import Result
from backtest.selection.select import adapted_candidates, evaluate_all, tasks_on
from backtest.splits.forward import ExpandingWindow

# Every draw's predictions are kept, and each takes a fit of every model.
MAX_DRAWS = 1_000_000
Process = Callable[[np.random.Generator], tuple[Any, ...]]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BiasVariance(Result):
    """Each model's expected squared error in three parts, as returned by `bias_variance`.

    Attributes
    ----------
    table
        One row for each model's label, with the columns squared_bias (the error of its average
        prediction), variance (how much that error varies between draws), noise (what no model can
        predict), and their sum, mse.
    best
        The label with the least mse.

    Examples
    --------
    >>> import backtest as bt
    >>> models = {"mean": bt.Mean(), "last": bt.Naive()}
    >>> result = bt.bias_variance(models, lambda rng: (rng.normal(size=20), 0), draws=10)
    >>> result.best, result.table["variance"].round(2).to_dict()
    ('mean', {'mean': 0.06, 'last': 0.46})
    """

    table: pd.DataFrame
    best: Hashable
    _misses: Floats
    """Prediction less truth, by draw, candidate and test point."""

    def headline(self) -> Headline:
        row = self.table.iloc[int(self.table["mse"].argmin())]
        return Headline(
            f"{self.best} has the least expected error, {row['mse']:.4g}.",
            f"Of that, {row['squared_bias']:.3g} is squared bias, {row['variance']:.3g} "
            f"variance and {row['noise']:.3g} noise.",
        )

    def report(self) -> Report:
        named = self.table.set_axis(self.table.index.map(str))
        traces = [Curve(str(part), values, "curve") for part, values in named.items()]
        chart = Chart("Expected squared error", traces, "No model can get below the noise.")
        table = Table(f"Over {len(self._misses):,} draws", self.table, marked=[(self.best, "mse")])
        return Report("Bias and variance", self.headline(), [chart, table], self.notes)


def bias_variance(
    candidates: Candidates,
    process: Process,
    *,
    draws: int = 200,
    seed: int = 0,
    n_jobs: int = 1,
) -> BiasVariance:
    """Split each model's expected squared error into bias, variance and noise, by simulation.

    Every model is fitted on the same random draws from a process whose true values you know.

    Parameters
    ----------
    candidates
        A dict of models by label.
    process
        A function that takes a NumPy random generator and returns ``(y, truth)``, or
        ``(y, X, truth)`` for estimators. `truth` is the noise-free value of the last row or rows of
        y. Those rows are tested, and the rows before them are trained on.
    draws
        The number of data sets to draw, from 2 to 1,000,000.
    seed
        The seed of the draws. The result does not depend on `n_jobs`.
    n_jobs
        How many processes share the draws; -1 for one per core.

    Returns
    -------
    BiasVariance
        The three parts and their sum for each model, and the best label.

    Notes
    -----
    The bias and the variance are the mean and the variance, over the draws, of prediction less
    truth. The squared bias and the variance are then averaged over the test rows. If the truth
    changes from draw to draw, what a model leaves out shows as variance. Hold the test point fixed
    to see it as bias. With few draws the squared bias is too high, by about the variance over
    `draws`.

    Examples
    --------
    >>> import backtest as bt
    >>> def trend(rng):
    ...     return [0, 1, 2, 3, 4] + rng.normal(size=5), 4
    >>> result = bt.bias_variance({"mean": bt.Mean(), "drift": bt.Drift()}, trend, draws=15)
    >>> result.table.round(1).reset_index()
       label  squared_bias  variance  noise  mse
    0   mean           5.9       0.3    1.1  7.3
    1  drift           0.1       1.7    1.1  2.9
    """
    models = adapted_candidates(candidates)
    require_count(2, draws=draws)
    require_count(0, seed=seed)
    if draws > MAX_DRAWS:
        raise SettingsError(f"draws={draws:,} is past the limit of {MAX_DRAWS:,}.", "Use fewer.")
    run_draw = partial(_misses_in_draw, models, process, seed)
    runs = parallel_map(run_draw, range(draws), "draws", n_jobs)
    if len({run.shape for run in runs}) > 1:
        raise DataError(
            "The process must give the same number of true values in every draw.",
            "Return a truth of one fixed length.",
        )
    stacked = np.array(runs)
    noise = stacked[:, 0]
    misses = stacked[:, 1:]
    parts = {
        "squared_bias": np.square(misses.mean(axis=0)).mean(axis=1),
        "variance": misses.var(axis=0, ddof=1).mean(axis=1),
        "noise": np.square(noise).mean(),
    }
    table = pd.DataFrame(parts, pd.Index(list(candidates), name="label", tupleize_cols=False))
    table["mse"] = table.sum(axis=1)
    best = list(candidates)[int(table["mse"].argmin())]
    return BiasVariance(
        table=table, best=best, _misses=misses, settings={"draws": draws, "seed": seed}
    )


def _misses_in_draw(models: Candidates, process: Process, seed: int, draw: int) -> Floats:
    """Draw one data set, and return each value less the truth, with a column for each test row.

    The first row of the result is for the actual values, and so holds the noise. Then there is a
    row for each model's predictions. The differences keep their signs. `draw` is the number of the
    draw, which with `seed` fixes its random numbers.
    """
    try:
        drawn = process(np.random.default_rng([seed, draw]))
    except Exception as error:
        raise FitError(
            f"The process must take a random generator, and failed: {describe_error(error)}.",
            "Write it as process(rng).",
        ) from error
    if not _is_data_and_truth(drawn):
        raise DataError(
            "The process must return (y, truth) or (y, X, truth).",
            "Give the truth for just the last rows of y.",
        )
    *data, truth = drawn
    truth = finite_values(np.ravel(truth), "The truth")
    n_test = len(truth)
    cv = ExpandingWindow(len(data[0]) - n_test, n_test)
    problem = Problem.of(*data, label_end=0)
    require_usable(models.values(), problem)
    tasks = tasks_on(models, problem, plan_for(models.values(), problem, cv))
    tables = [run.predictions for run in evaluate_all(tasks, repr(cv)).values()]
    actual = tables[0]["actual"]
    predicted = [table["predicted"] for table in tables]
    return np.asarray(np.array([actual, *predicted]) - truth)


def _is_data_and_truth(drawn: object) -> bool:
    """Whether it is (y, truth) or (y, X, truth), with a truth that is shorter than y."""
    if not isinstance(drawn, tuple) or not 2 <= len(drawn) <= 3:
        return False
    return np.size(drawn[-1]) < np.size(drawn[0])
