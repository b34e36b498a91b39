"""Show where a splitter's folds fall on some data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Ints, TableLike, TimedTable, fingerprint, pluralise, show_time
from backtest.evaluation.plan import plan_folds
from backtest.models.protocol import model_name
from backtest.report.charts import Bands
from backtest.report.parts import Headline, Listing, Report, Table
from backtest.report.result import Result
from backtest.splits.plan import Plan
from backtest.splits.purged import LabelEnd

_WIDTH = 60
_MOST_FOLDS = 16
_MARKS = {"train": "=", "gap": ".", "test": "#"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Folds(Result):
    """Where a splitter's folds fall on some data, as returned by `show_folds`.

    `summary` draws the folds as text, and `plot` as a figure. Each shows up to 16 of them, evenly
    spaced.

    Attributes
    ----------
    folds
        One row for each fold, after purging: fold, train_start, train_end, test_start, test_end,
        n_train and n_test. Each end is the last time included.

    Examples
    --------
    >>> import backtest as bt
    >>> result = bt.show_folds(bt.load_sample("nile"), cv=bt.RollingOrigin(40, 30))
    >>> result.folds
       fold train_start train_end test_start test_end  n_train  n_test
    0     0        1871      1910       1911     1940       40      30
    1     1        1901      1940       1941     1970       40      30
    """

    folds: pd.DataFrame
    _plan: Plan

    def headline(self) -> Headline:
        first, last = self.folds["test_start"].min(), self.folds["test_end"].max()
        return Headline(
            f"{self.settings['cv']} gives {pluralise(len(self.folds), 'fold')}, which test "
            f"{show_time(first)} to {show_time(last)}."
        )

    def report(self) -> Report:
        shown = _shown(self._plan)
        axis, margin = self._plan.axis, len(str(shown[-1]))
        first, last = axis.label(0), axis.label(-1)
        width = min(_WIDTH, len(axis))
        lines = [f"{fold:>{margin}} {self._line(fold, width)}" for fold in shown]
        lines.append(f"{'':{margin}} {first} {last:>{max(width - len(first) - 1, 0)}}")
        legend = "   ".join(f"{mark} {role}" for role, mark in _MARKS.items())
        title = "Folds" if len(shown) == len(self.folds) else f"{len(shown)} of the folds"
        evidence: list[Listing | Table | Bands] = [
            Listing(legend, lines, terminal_only=True),
            fold_diagram(self._plan),
            Table(title, self.folds.iloc[shown]),
        ]
        return Report("Folds", self.headline(), evidence, self.notes)

    def _line(self, fold: int, width: int) -> str:
        plan, cells = self._plan, np.full(width, " ")
        for role, rows in _roles(plan, fold).items():
            cells[plan.axis.positions[rows] * width // len(plan.axis)] = _MARKS[role]
        return "".join(cells).rstrip()


def _shown(plan: Plan) -> Ints:
    return np.unique(np.linspace(0, len(plan) - 1, _MOST_FOLDS).round().astype(int))


def _roles(plan: Plan, fold: int) -> dict[str, Ints]:
    train, test = plan.train.array(fold), plan.test.array(fold)
    first, stop = min(train[0], test[0]), max(train[-1], test[-1]) + 1
    unused = np.ones(stop - first, dtype=bool)
    unused[np.r_[train, test] - first] = False
    return {"train": train, "gap": np.flatnonzero(unused) + first, "test": test}


def fold_diagram(plan: Plan) -> Bands:
    stretches, shown = [], _shown(plan)
    for fold in shown:
        for role, rows in _roles(plan, fold).items():
            for part in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)[:200]:
                if len(part):
                    ends = plan.axis.at(np.minimum([part[0], part[-1] + 1], plan.axis.n_rows - 1))
                    stretches.append((fold, role, *ends))
    some = "" if len(shown) == len(plan) else f" Shown: {len(shown)} of {len(plan):,} folds."
    frame = pd.DataFrame(stretches, columns=["row", "role", "start", "stop"])
    return Bands("Folds", frame, f"Each model is fitted on its train rows alone.{some}", "fold")


def show_folds(
    data: TableLike, *, cv: Any, label_end: "LabelEnd | None" = None, allow_future: bool = False
) -> Folds:
    """Show the folds that a splitter makes on some data, without fitting a model.

    Parameters
    ----------
    data
        A series, table or panel. Only its times and its number of rows matter.
    cv
        Any splitter, as in `evaluate`.
    label_end
        When each row's label is known, as in `Purged`. By default nothing more is purged.
    allow_future
        Admit a splitter that trains on later rows than it tests, such as K-fold.

    Returns
    -------
    Folds
        The table of folds, which `summary` and `plot` draw.

    Raises
    ------
    LeakageError
        If a fold trains on the future, and `allow_future` is False.

    Notes
    -----
    It shows one cutoff for all the series of a panel, even where `evaluate` would let `LastFolds`
    count from each series' own end.

    Examples
    --------
    >>> import backtest as bt
    >>> result = bt.show_folds(bt.load_sample("nile"), cv=bt.ExpandingWindow(40, 20, gap=5))
    >>> for line in result.summary().splitlines()[2:7]:
    ...     print(line)
    = train   . gap   # test
    0 ========================...############
    1 ====================================...############
    2 ================================================...#########
      1871                                                    1970
    """
    table = TimedTable.of(data)
    checked = plan_folds(
        cv, table.axis, table.native, label_end=label_end, allow_future=allow_future
    )
    settings = {"cv": model_name(cv), "data": fingerprint(table.values)}
    plan = checked.plan
    return Folds(folds=plan.table(), _plan=plan, notes=tuple(checked.notes), settings=settings)
