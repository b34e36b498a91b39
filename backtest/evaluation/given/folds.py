"""The folds that a table of forecasts implies.

A *window* is the forecasts for one series from one cutoff, and a fold has at most one window of
each series. An *item* is one value of one series, as a `Panel` numbers them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Ints
from backtest.data.codes import codes_of_keys
from backtest.evaluation.given.history import Placement
from backtest.evaluation.given.table import ForecastTable
from backtest.evaluation.panel import Panel, SeriesFolds
from backtest.evaluation.plan import CheckedPlan
from backtest.notes import Message, Option
from backtest.splits.plan import Plan


@dataclass(frozen=True, eq=False)
class GivenFolds:
    """The rows of a table, arranged in folds as `evaluate` arranges its predictions."""

    rows: Ints
    """The table's rows, in order of fold, time and id."""
    series: Ints
    """For those rows, the series in the panel."""
    points: pd.DataFrame
    """For those rows, the columns of `Evaluation.predictions` up to actual."""
    windows: SeriesFolds
    """Each trains on all of its series up to the origin, since the table does not say."""
    checked: CheckedPlan
    table: pd.DataFrame
    """`Evaluation.folds`."""

    @classmethod
    def of(cls, table: ForecastTable, placement: Placement) -> "GivenFolds":
        """Arrange a table's rows, and refuse any that repeat a series, a cutoff and a time."""
        panel = placement.problem.panel
        n_stamps = len(table.stamps)
        window_of_row, keys = codes_of_keys(placement.series * n_stamps + table.cutoffs)
        window_series, window_cutoffs = np.divmod(keys, n_stamps)
        window_folds = _fold_numbers(window_series, window_cutoffs)
        folds = window_folds[window_of_row]
        rows = _in_order(table, placement, folds)
        series = placement.series[rows]

        origins = np.empty(len(keys), dtype=int)
        origins[window_of_row] = placement.origins
        firsts = panel.edges[window_series + 1]
        np.minimum.at(firsts, window_of_row, placement.items)
        lasts = firsts.copy()
        np.maximum.at(lasts, window_of_row, placement.items)
        bounds = np.array([panel.edges[window_series], origins + 1, firsts, lasts + 1])
        windows = SeriesFolds.of(window_series, window_folds, bounds)
        return cls(
            rows,
            series,
            _points(placement, rows, series, folds[rows]),
            windows,
            _plan(panel, windows),
            _fold_table(placement, windows, np.bincount(folds)),
        )


def _fold_numbers(series: Ints, cutoffs: Ints) -> Ints:
    """Number the folds of windows that are sorted by series and then by cutoff.

    If most series have the same number of windows but not the same cutoffs, each counts back from
    its own last, as with `LastFolds` and Nixtla's libraries. Otherwise each cutoff is a fold.
    """
    by_cutoff, distinct_cutoffs = pd.factorize(cutoffs, sort=True)
    _, n_windows = np.unique(series, return_counts=True)
    most = n_windows.max()
    have_own_ends = len(distinct_cutoffs) > most and np.median(n_windows) == most
    if not have_own_ends:
        return by_cutoff
    stops = n_windows.cumsum().repeat(n_windows)
    return np.asarray(most - stops + np.arange(len(series)))


def _in_order(table: ForecastTable, placement: Placement, folds: Ints) -> Ints:
    """The rows in order of fold, time and series. No two may share all of those."""
    slots, _ = codes_of_keys(folds * len(table.stamps) + table.times)
    places, keys = codes_of_keys(slots * placement.problem.panel.n_series + placement.series)
    if len(keys) < len(places):
        table.refuse(
            pd.Index(places).duplicated(),
            "The table repeats a series, cutoff and time",
            Message(
                "Keep one row for each. If a column tells them apart, name it with ",
                Option("id", ...),
                " or ",
                Option("model_column", ...),
                ".",
            ),
        )
    rows = np.empty_like(places)
    rows[places] = np.arange(len(places))
    return rows


def _points(placement: Placement, rows: Ints, series: Ints, folds: Ints) -> pd.DataFrame:
    panel = placement.problem.panel
    items = placement.items[rows]
    columns: dict[str, Any] = {
        "fold": folds,
        "origin": panel.times(placement.origins[rows]),
        "time": panel.times(items),
    }
    if panel.ids is not None:
        columns["id"] = panel.ids.take(series)
    columns["horizon"] = placement.horizons[rows]
    columns["actual"] = panel.values[items]
    return pd.DataFrame(columns, copy=False)


def _plan(panel: Panel, windows: SeriesFolds) -> CheckedPlan:
    """The plan on which the scales and the naive forecast are computed.

    Each series has its own bounds. The plan's common ones are those of each fold's latest window.
    """
    n_folds = int(windows.fold.max()) + 1
    per_series = np.zeros((4, panel.n_series, n_folds), dtype=int)
    per_series[:, windows.series, windows.fold] = windows.bounds

    origin_rows = panel.rows[windows.train.stop - 1]
    latest = pd.Series(origin_rows).groupby(windows.fold).idxmax().to_numpy()
    test = windows.test.take(latest)
    in_rows = [
        np.zeros(n_folds, dtype=int),
        origin_rows[latest] + 1,
        panel.rows[test.start],
        panel.rows[test.stop - 1] + 1,
    ]
    return CheckedPlan(Plan.of(panel.y.axis, np.array(in_rows)), None, [], per_series=per_series)


def _fold_table(placement: Placement, windows: SeriesFolds, n_tested: Ints) -> pd.DataFrame:
    """`Evaluation.folds`. It has no train_start, and n_train counts the rows of history given."""
    times = placement.problem.panel.times
    by_window = pd.DataFrame(
        {
            "fold": windows.fold,
            "train_end": times(windows.train.stop - 1),
            "test_start": times(windows.test.start),
            "test_end": times(windows.test.stop - 1),
            "n_train": windows.train.sizes if placement.has_history else 0,
        }
    )
    summaries = {"train_end": "max", "test_start": "min", "test_end": "max", "n_train": "sum"}
    return by_window.groupby("fold").agg(summaries).reset_index().assign(n_test=n_tested)
