"""Choose the length of the training window."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.functions.table import CheckedTable
from backtest.data import Ints, TableLike, TimeAxis, pluralise
from backtest.data.spans import Length, Marks, Size
from backtest.errors import DataError, SettingsError
from backtest.evaluation.evaluate import plan_for
from backtest.evaluation.tasks import task_type
from backtest.models.grids import expand
from backtest.selection.select import Criterion, Selection, compete, usable, with_final_fit
from backtest.splits.forward import ExpandingWindow
from backtest.splits.plan import Plan, Windows
from backtest.splits.splitter import Splitter
from backtest.stats.losses import LossLike

EXPANDING = "expanding"


def select_lookback(
    model: Any,
    y: TableLike | CheckedTable,
    X: TableLike | None = None,
    *,
    lookbacks: Iterable[Size],
    test_size: Size = 1,
    step: Size | None = None,
    gap: Size = 0,
    loss: LossLike = "mse",
    season: int = 1,
    rule: str = "min",
    **options: Any,
) -> Selection:
    """Find the length of training window, or lookback, with which a model predicts best.

    All lookbacks are scored on the same test dates, which start after the longest one.

    Parameters
    ----------
    model
        One model; or a dict of models by label, to try every model with every lookback.
    y, X
        The target and the features, as in `evaluate`.
    lookbacks
        The lengths to try. Each is a count of distinct times, a span such as "2Y", or "expanding"
        for all history so far. At least one must not be "expanding".
    test_size, step, gap
        The size of each test block, how far apart the folds start, and how much to leave out before
        each block, as in `ExpandingWindow`. By default every time is forecast one step ahead.
    loss, season, rule
        How to score and choose, as in `select`. The longest lookback counts as the simplest.
    **options
        Further keywords of `evaluate`, such as `label_end`, `refit` and `n_jobs`.

    Returns
    -------
    Selection
        Its `best` is the chosen lookback, or a pair of a label and a lookback if there are several
        models. Its `model` is fitted on the latest window of that length.

    Examples
    --------
    >>> import backtest as bt
    >>> y = bt.load_sample("nile")
    >>> chosen = bt.select_lookback(bt.Mean(), y, lookbacks=[5, 10, 40, "expanding"], loss="rmse")
    >>> chosen.best, chosen.table["loss"].round(1).to_dict()
    (10, {5: 146.8, 10: 131.6, 40: 151.0, 'expanding': 169.3})
    """
    criterion = Criterion.of(loss, season, rule)
    is_several = isinstance(model, Mapping)
    models = usable(model if is_several else {None: model})
    problem = criterion.problem(models.values(), y, X, **options)
    axis = problem.axis
    windows = [one["lookbacks"] for one in expand({"lookbacks": lookbacks}).values()]
    reaches = [_first_window(window, axis) for window in windows]
    if not (finite := [reach for reach in reaches if reach <= len(axis)]):
        raise SettingsError(
            "There is no lookback besides 'expanding'.", "Add one, such as 250 or '2Y'."
        )
    if max(finite) + 2 > len(axis):
        raise DataError(
            f"The data has {pluralise(len(axis), 'distinct time')}, and the lookback "
            f"{windows[reaches.index(max(finite))]!r} leaves too few to test.",
            "Drop it, or load more history.",
        )
    cv = ExpandingWindow(max(finite), test_size, step, gap)
    shared = cv.plan(axis)
    plans = [plan_for(models.values(), problem, _Trailing(window, shared)) for window in windows]
    tasks = {
        (label, window) if is_several else window: task_type(one)(one, problem, plan)
        for label, one in models.items()
        for window, plan in zip(windows, plans, strict=True)
    }
    labels = pd.Index(windows, name="lookback", tupleize_cols=False)
    if is_several:
        labels = pd.MultiIndex.from_tuples(
            list(tasks),
            names=["model", "lookback"],
        )
    longest_first = np.argsort(np.negative(reaches), kind="stable")
    simplest_first = (len(windows) * np.arange(len(models))[:, None] + longest_first).ravel()
    return with_final_fit(compete(tasks, repr(cv), criterion, labels, simplest_first))


@dataclass(frozen=True, eq=False, repr=False)
class _Trailing(Splitter):
    """The folds of a shared plan, with only the end of each training window."""

    lookback: Size
    shared: Plan

    @property
    def train_size(self) -> Size | None:
        return None if self.lookback == EXPANDING else self.lookback

    def plan(
        self, axis: TimeAxis, X: object = None, y: object = None, groups: object = None
    ) -> Plan:
        stop = self.shared.train.stop
        return replace(self.shared, train=Windows(_starts(self.lookback, axis, stop), stop))


def _first_window(lookback: Size, axis: TimeAxis) -> int:
    if lookback == EXPANDING:
        return len(axis) + 1
    return int(
        Marks(axis.times, np.array([0])).plus(Length.of(lookback, "lookback")).positions()[0]
    )


def _starts(lookback: Size, axis: TimeAxis, stops: Ints) -> Ints:
    """The first row of each window."""
    if lookback == EXPANDING:
        return np.zeros_like(stops)
    ends = np.r_[axis.positions, len(axis)][stops]
    starts = axis.starts[
        Marks(axis.times, ends).plus(Length.of(lookback, "lookback"), -1).positions()
    ]
    if (starts >= stops).any():
        raise DataError(
            f"The lookback {lookback!r} holds no rows in some folds.",
            "Lengthen it, or give it as a count.",
        )
    return starts
