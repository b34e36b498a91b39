"""Lay out a plan's predictions as a table."""

from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Data, Floats, Ints
from backtest.engine.loop import Outcome
from backtest.splits.plan import Plan


def prediction_rows(plan: Plan, y: Data, origins: Ints, **predicted: Any) -> pd.DataFrame:
    """One row per test row. `origins` holds the last row that each fold's model saw."""
    axis = plan.axis
    rows, folds = plan.test.flatten()
    columns = {
        "fold": folds if plan.numbers is None else plan.numbers[folds],
        **({} if plan.paths is None else {"path": plan.paths}),
        "origin": axis.at(origins[folds]),
        "time": axis.at(rows),
        **({"id": axis.ids.take(rows)} if axis.is_panel else {}),
        "horizon": axis.positions[rows] - axis.positions[origins][folds],
        "actual": np.asarray(y)[rows],
        **predicted,
        "naive_mae": _naive_mae(plan, np.asarray(y))[folds],
    }
    return pd.DataFrame(columns, copy=False)


def choice_rows(plan: Plan, outcomes: list[Outcome]) -> pd.DataFrame:
    chosen = [(plan[at].number, o.choice) for at, o in enumerate(outcomes) if o.choice]
    return pd.DataFrame([{"fold": fold, **choice} for fold, choice in chosen])


def _naive_mae(plan: Plan, y: Any) -> Floats:
    """Each training window's mean absolute change, within ids; NaN if it has no changes."""
    if y.dtype.kind not in "biuf":
        return np.full(len(plan), np.nan)
    axis, values = plan.axis, pd.Series(y, dtype=float)
    changes = (values.groupby(axis.ids).diff() if axis.is_panel else values.diff()).abs().to_numpy()
    known = ~np.isnan(changes)
    total, number = (np.r_[0, np.cumsum(x)] for x in (np.where(known, changes, 0), known))
    second_time = np.minimum(axis.starts[axis.positions[plan.train.start] + 1], plan.train.stop)
    sums, sizes = (x[plan.train.stop] - x[second_time] for x in (total, number))
    for fold in plan.train.holes:
        rows = plan.train.array(fold)
        inside = rows[known[rows] & np.isin(axis.positions[rows] - 1, axis.positions[rows])]
        sums[fold], sizes[fold] = changes[inside].sum(), len(inside)
    return np.asarray(sums / np.where(sizes > 0, sizes, np.nan))
