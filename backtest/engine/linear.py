"""Linear estimators on the kernel: every fold of a plan, for several models at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Floats, is_sparse, real_values
from backtest.engine.planning import CheckedPlan, fitted_in
from backtest.engine.problem import Problem
from backtest.linear.ridge import MAX_FEATURES, fit_windows
from backtest.models.batched import penalty_of


def linear_predictions(
    problem: Problem, models: Sequence[Any], checked: CheckedPlan
) -> list[Floats | None]:
    """For each model, a prediction for every test row; None or NaN where the loop must make it."""
    plan, penalties = checked.plan, [penalty_of(model) for model in models]
    known = [penalty for penalty in penalties if penalty]
    if not (known and _is_modelled(problem)) or plan.train.holes or problem.X is None:
        return [None] * len(models)
    X, y = real_values(problem.X.values, "X"), real_values(problem.y.values, "y")
    sources, own = np.unique(fitted_in(plan, problem.refit), return_inverse=True)
    fits = fit_windows(
        lambda start, stop: np.vstack([X[start:stop].T, y[start:stop]]),
        X.shape[1],
        plan.train.start[sources],
        plan.train.stop[sources],
        known,
    )
    rows, folds = plan.test.flatten()
    with np.errstate(all="ignore"):
        made = iter([one.predict(X.T[:, rows], own[folds]) for one in fits])
    return [next(made) if penalty else None for penalty in penalties]


def _is_modelled(problem: Problem) -> bool:
    """scikit-learn would compute single-precision features in single precision."""
    X, y = problem.X, problem.y.values
    if X is None or problem.weighting or is_sparse(X.native) or y.ndim > 1:
        return False
    dtypes = set(pd.DataFrame(X.values).dtypes)
    is_plain = all(
        isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in {*dtypes, y.dtype}
    )
    if not (is_plain and 0 < X.values.shape[1] <= MAX_FEATURES):
        return False
    return bool(np.result_type(*dtypes, np.float32) == np.float64)
