"""Split each candidate's expected error into bias, variance and noise, by simulation."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Floats, finite_values
from backtest.engine.evaluate import evaluate
from backtest.errors import DataError, FitError, SettingsError, cause, require_count
from backtest.parallel import each
from backtest.report.charts import Chart, Trace
from backtest.report.parts import Headline, Report, Table
from backtest.report.result import Result
from backtest.selection.select import usable
from backtest.splits.forward import ExpandingWindow

MAX_DRAWS = 1_000_000
Process = Callable[[np.random.Generator], tuple[Any, ...]]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BiasVariance(Result):
    table: pd.DataFrame
    """By label: squared_bias, variance, noise, and their sum, mse."""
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
        traces = [Trace(str(part), values, "curve") for part, values in named.items()]
        chart = Chart("Expected squared error", traces, "No model can get below the noise.")
        table = Table(f"Over {len(self._misses):,} draws", self.table, marked=[(self.best, "mse")])
        return Report("Bias and variance", self.headline(), [chart, table], self.notes)


def bias_variance(
    candidates: Mapping[Any, Any],
    process: Process,
    *,
    draws: int = 200,
    seed: int = 0,
    n_jobs: int = 1,
) -> BiasVariance:
    """Fit each of ``{label: model}`` on many draws from a known process.

    ``process(rng)`` returns ``(y, truth)`` for forecasters, or ``(y, X, truth)``. `truth` is the
    noise-free value of the last rows of y: those are tested, and the rows before them train.
    Bias and variance are the mean and the variance of prediction less truth, at each test point.

    >>> from backtest import Mean, Naive
    >>> bias_variance({"mean": Mean(), "last": Naive()}, lambda rng: (rng.normal(size=20), 0)).best
    'mean'
    """
    usable(candidates)
    require_count(2, draws=draws)
    require_count(0, seed=seed)
    if draws > MAX_DRAWS:
        raise SettingsError(f"draws={draws:,} is past the limit of {MAX_DRAWS:,}.", "Use fewer.")
    runs = each(
        partial(_draw, list(candidates.values()), process, seed), range(draws), "draws", n_jobs
    )
    if len({run.shape for run in runs}) > 1:
        raise DataError(
            "The process must give the same number of true values in every draw.",
            "Fix their number.",
        )
    stacked = np.array(runs)
    noise, misses = stacked[:, 0], stacked[:, 1:]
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


def _draw(models: list[Any], process: Process, seed: int, draw: int) -> Floats:
    """The actual values, and then each model's predictions, less the truth."""
    try:
        drawn = process(np.random.default_rng([seed, draw]))
    except Exception as error:
        raise FitError(
            f"The process must take a random generator, and failed: {cause(error)}.",
            "Write it as process(rng).",
        ) from error
    if not (
        isinstance(drawn, tuple) and len(drawn) in (2, 3) and np.size(drawn[-1]) < np.size(drawn[0])
    ):
        raise DataError(
            "The process must return (y, truth) or (y, X, truth).",
            "Give the truth for just the last rows of y.",
        )
    *data, truth = drawn
    truth = finite_values(np.ravel(truth), "The truth")
    cv = ExpandingWindow(len(data[0]) - np.size(truth), np.size(truth))
    rows = [evaluate(model, *data, cv=cv, label_end=0).predictions for model in models]
    return np.asarray(np.array([rows[0]["actual"], *(one["predicted"] for one in rows)]) - truth)
