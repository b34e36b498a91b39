"""Show where a splitter's folds fall on some data."""

from dataclasses import dataclass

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
from backtest.splits.splitter import SplitterLike

# The drawing in text is this many characters wide, which fits a narrow terminal.
_WIDTH = 60
# A drawing shows this many folds, and this many pieces of a window that a shuffle has broken up.
_MOST_FOLDS = 16
_MOST_PIECES = 200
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
        first = self.folds["test_start"].min()
        last = self.folds["test_end"].max()
        return Headline(
            f"{self.settings['cv']} gives {pluralise(len(self.folds), 'fold')}, which test "
            f"{show_time(first)} to {show_time(last)}."
        )

    def report(self) -> Report:
        shown = _folds_to_show(self._plan)
        legend = "   ".join(f"{mark} {role}" for role, mark in _MARKS.items())
        title = "Folds" if len(shown) == len(self.folds) else f"{len(shown)} of the folds"
        evidence: list[Listing | Table | Bands] = [
            Listing(legend, _draw_in_text(self._plan, shown), terminal_only=True),
            fold_diagram(self._plan),
            Table(title, self.folds.iloc[shown]),
        ]
        return Report("Folds", self.headline(), evidence, self.notes)


def _folds_to_show(plan: Plan) -> Ints:
    """The places in `plan` of up to `_MOST_FOLDS` folds, evenly spaced from first to last."""
    return np.unique(np.linspace(0, len(plan) - 1, _MOST_FOLDS).round().astype(int))


def _rows_by_role(plan: Plan, fold: int) -> dict[str, Ints]:
    """A fold's rows to train and to test on. Its gap is every unused row between its two ends."""
    train = plan.train.array(fold)
    test = plan.test.array(fold)
    first = min(train[0], test[0])
    stop = max(train[-1], test[-1]) + 1
    is_unused = np.ones(stop - first, dtype=bool)
    is_unused[np.r_[train, test] - first] = False
    return {"train": train, "gap": np.flatnonzero(is_unused) + first, "test": test}


def _draw_in_text(plan: Plan, folds: Ints) -> list[str]:
    """A line of marks for each fold, and under them the first and the last time."""
    axis = plan.axis
    width = min(_WIDTH, len(axis))
    margin = len(str(folds[-1]))
    lines = []
    for fold in folds:
        cells = np.full(width, " ")
        for role, rows in _rows_by_role(plan, fold).items():
            cells[axis.positions[rows] * width // len(axis)] = _MARKS[role]
        lines.append(f"{fold:>{margin}} {''.join(cells).rstrip()}")

    first = axis.label(0)
    room_for_last = max(width - len(first) - 1, 0)
    lines.append(f"{'':{margin}} {first} {axis.label(-1):>{room_for_last}}")
    return lines


def fold_diagram(plan: Plan) -> Bands:
    """A chart with a bar for each of `_folds_to_show`, coloured by what its rows are used for."""
    shown = _folds_to_show(plan)
    last_row = plan.axis.n_rows - 1
    bars = []
    for fold in shown:
        for role, rows in _rows_by_role(plan, fold).items():
            for piece in _consecutive_pieces(rows)[:_MOST_PIECES]:
                start, stop = plan.axis.at(np.minimum([piece[0], piece[-1] + 1], last_row))
                bars.append((fold, role, start, stop))

    reading = "Each model is fitted on its train rows alone."
    if len(shown) < len(plan):
        reading += f" Shown: {len(shown)} of {len(plan):,} folds."
    frame = pd.DataFrame(bars, columns=["row", "role", "start", "stop"])
    return Bands("Folds", frame, reading, "fold")


def _consecutive_pieces(rows: Ints) -> list[Ints]:
    if not len(rows):
        return []
    breaks = np.flatnonzero(np.diff(rows) > 1) + 1
    return np.split(rows, breaks)


def show_folds(
    data: TableLike,
    *,
    cv: SplitterLike,
    label_end: "LabelEnd | None" = None,
    allow_future: bool = False,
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
