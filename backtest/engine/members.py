"""Split a panel or a wide frame into its series, which all share each fold's cutoff."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Column, Ints, TimeAxis, TimedTable, name_some
from backtest.engine.planning import CheckedPlan
from backtest.errors import DataError
from backtest.notes import Note
from backtest.splits.plan import Plan, Windows


class Member(NamedTuple):
    id: Hashable
    """None for a series that was given alone."""
    y: TimedTable
    X: TimedTable | None
    checked: CheckedPlan
    rows: Ints
    """Its rows among those of the whole table."""

    @property
    def name(self) -> str:
        return "y" if self.id is None else f"The series {self.id}"


def members(
    y: TimedTable, X: TimedTable | None, checked: CheckedPlan
) -> tuple[list[Member], list[Note]]:
    """Each series with its share of the plan, and notes on those that miss some folds."""
    plan = checked.plan
    if y.values.ndim == 1 and not plan.axis.is_panel:
        return [Member(None, y, X, checked, np.arange(plan.axis.n_rows))], []
    found, absent = [], []
    for name, series, rows in _series(y):
        axis = replace(TimeAxis.of(series.index, f"The series {name}"), panel=plan.axis)
        share = _share(plan, axis, rows)
        if len(share):
            ends = checked.ends
            if ends is not None:
                ends = np.searchsorted(plan.axis.positions[rows], ends[rows])
            own_y, own_X = TimedTable(series, axis, series), X and X.take(rows).on(axis)
            found.append(Member(name, own_y, own_X, checked._replace(plan=share, ends=ends), rows))
        if len(share) < len(plan):
            absent.append(f"{name} ({len(plan) - len(share):,})")
    if not found:
        raise DataError(
            "No series has enough history for any fold.", "Shorten the training window."
        )
    text = (
        f"Left out of some of the {len(plan):,} folds, for a late start or no rows to test: "
        f"{name_some(absent)}."
    )
    return found, [Note("warning", text)] if absent else []


def _series(y: TimedTable) -> list[tuple[Hashable, Column, Ints]]:
    values = y.values
    if y.axis.is_panel and not isinstance(values.index, pd.MultiIndex):
        raise DataError(
            "y repeats some times, so a forecaster cannot tell which rows form a series.",
            "Index it by (time, id), as as_panel does, or keep one row per time.",
        )
    if isinstance(values, pd.Series):
        groups = values.groupby(level=1, observed=True).indices
        return [(id_, values.iloc[at].droplevel(1), np.asarray(at)) for id_, at in groups.items()]
    if y.axis.is_panel or values.columns.has_duplicates or not values.shape[1]:
        raise DataError(
            f"A wide y needs one row per time and one name per column, and this one has the "
            f"columns {name_some(values.columns)}.",
            "Give each series its own column. Of a panel, pass just the column to forecast.",
        )
    listed = (values.notna().cummax() & values.notna()[::-1].cummax()[::-1]).to_numpy()
    lives = [np.flatnonzero(column) for column in listed.T]
    return [(values.columns[at], values.iloc[rows, at], rows) for at, rows in enumerate(lives)]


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
