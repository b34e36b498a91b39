"""Split a panel or a wide frame into its series, which all share each fold's cutoff."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Data, Ints, TimeAxis, name_some, rows_of
from backtest.engine.planning import CheckedPlan
from backtest.errors import DataError
from backtest.splits.plan import Plan, Windows


class Member(NamedTuple):
    id: Hashable
    """None for a series that was given alone."""
    y: Data
    X: Data
    checked: CheckedPlan
    rows: Ints
    """Its rows among those of the whole table."""


def members(y: Data, X: Data, checked: CheckedPlan) -> tuple[list[Member], list[str]]:
    """Each series with its share of the plan, and notes on those that miss some folds."""
    plan = checked.plan
    if y.ndim == 1 and not plan.axis.is_panel:
        return [Member(None, y, X, checked, np.arange(len(y)))], []
    found, absent = [], []
    for name, series, rows in _series(y, plan.axis):
        own_X: Data = None if X is None else rows_of(X, rows)
        if isinstance(getattr(own_X, "index", None), pd.MultiIndex):
            own_X = own_X.droplevel(1)
        share = _share(plan, TimeAxis.of(series, f"The series {name}"), rows)
        if len(share):
            ends = checked.ends
            if ends is not None:
                ends = np.searchsorted(plan.axis.positions[rows], ends[rows])
            found.append(Member(name, series, own_X, checked._replace(plan=share, ends=ends), rows))
        if len(share) < len(plan):
            absent.append(f"{name} ({len(plan) - len(share):,})")
    if not found:
        raise DataError(
            "No series has enough history for any fold.", "Shorten the training window."
        )
    note = (
        f"Left out of some of the {len(plan):,} folds, for a late start or no rows to test: "
        f"{name_some(absent)}."
    )
    return found, [note] if absent else []


def _series(y: Data, axis: TimeAxis) -> list[tuple[Hashable, Data, Ints]]:
    if y.ndim == 2:
        wide = pd.DataFrame(y)
        if axis.is_panel or wide.columns.has_duplicates:
            raise DataError("A wide y needs one row per time and one name per column.")
        listed = (wide.ffill().notna() & wide.bfill().notna()).to_numpy()
        lives = [np.flatnonzero(column) for column in listed.T]
        return [(wide.columns[at], wide.iloc[rows, at], rows) for at, rows in enumerate(lives)]
    if not isinstance(y.index, pd.MultiIndex):
        raise DataError(
            "y repeats some times, so a forecaster cannot tell which rows form a series.",
            "Index it by (time, id), or keep one row per time.",
        )
    groups = y.groupby(level=1, observed=True).indices
    return [(name, y.iloc[rows].droplevel(1), rows) for name, rows in groups.items()]


def _share(plan: Plan, axis: TimeAxis, rows: Ints) -> Plan:
    """A series joins the folds once it has been there as long as the first fold's window."""
    positions = plan.axis.positions
    first_window = positions[plan.train.stop[0] - 1] - positions[plan.train.start[0]]
    train, test = (
        np.searchsorted(rows, [windows.start, windows.stop]) for windows in (plan.train, plan.test)
    )
    old_enough = positions[plan.train.stop - 1] - positions[rows[0]] >= first_window
    joins = np.flatnonzero(old_enough & (train[1] > train[0]) & (test[1] > test[0]))
    return Plan(axis, Windows(*train[:, joins]), Windows(*test[:, joins]), joins)
