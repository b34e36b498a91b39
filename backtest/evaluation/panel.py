"""The target as one series after another, and each series' share of the folds.

An *item* is one value of one series. Items are numbered series by series, each in time order, so a
window of one series is a range of items. A *row* is a row of the user's table, a *position* counts
its distinct times, and a *period* counts the steps of its calendar, missing ones included.

The *bounds* of some folds are an array with four rows: where their training windows start and stop,
and where their test blocks start and stop.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import (
    Flags,
    Floats,
    Ints,
    TimeAxis,
    TimedTable,
    Times,
    abbreviate,
    describe_rows,
    pluralise,
    real_values,
    require_finite,
)
from backtest.data.codes import narrowed, stable_order
from backtest.errors import DataError
from backtest.evaluation.plan import MAX_PREDICTIONS, CheckedPlan, require_few_predictions
from backtest.notes import Note
from backtest.splits.forward import LastFolds
from backtest.splits.plan import Plan, Windows

# Series count their folds from their own ends if more than this share end before the panel does.
_SHARE_ENDING_EARLY = 0.5


@dataclass(frozen=True, eq=False)
class SeriesFolds:
    """One *entry* for each series and fold, series by series. Windows count a panel's items.

    An estimator is fitted on all series together. It has the one series 0, and counts rows.
    """

    series: Ints
    fold: Ints
    train: Windows
    test: Windows

    @classmethod
    def of(cls, series: Ints, fold: Ints, bounds: Ints) -> "SeriesFolds":
        """Make the entries from their bounds, and keep those with rows to train and to test on."""
        train_start, train_stop, test_start, test_stop = bounds
        folds = cls(series, fold, Windows(train_start, train_stop), Windows(test_start, test_stop))
        return folds.take((train_stop > train_start) & (test_stop > test_start))

    def __len__(self) -> int:
        return len(self.series)

    @property
    def bounds(self) -> Ints:
        return np.array([self.train.start, self.train.stop, self.test.start, self.test.stop])

    def take(self, entries: Ints | Flags) -> "SeriesFolds":
        train = Windows(self.train.start[entries], self.train.stop[entries])
        test = Windows(self.test.start[entries], self.test.stop[entries])
        return SeriesFolds(self.series[entries], self.fold[entries], train, test)

    def joined(self, other: "SeriesFolds") -> "SeriesFolds":
        bounds = np.hstack([self.bounds, other.bounds])
        series = np.r_[self.series, other.series]
        fold = np.r_[self.fold, other.fold]
        return SeriesFolds(series, fold, Windows(*bounds[:2]), Windows(*bounds[2:]))


@dataclass(frozen=True, eq=False)
class Panel:
    """The target's values as items. A single series is a panel of one."""

    y: TimedTable
    ids: "pd.Index[Any] | None"
    """None for a series that was given alone."""
    edges: Ints
    """The first item of each series, and then the number of items."""
    rows: Ints
    """Each item's row in the table."""
    values: Floats

    @classmethod
    def of(cls, y: TimedTable) -> "Panel":
        """From one series, a panel by time and id, or a table with a column for each series."""
        table = y.values
        axis = y.axis
        if isinstance(table, pd.DataFrame):
            return cls._of_columns(y, table)
        values = real_values(table, "y")
        if not axis.is_panel:
            return cls(y, None, np.array([0, len(values)]), np.arange(len(values)), values)
        codes, ids = axis.narrow_id_codes
        rows = stable_order(codes, len(ids))
        edges = codes.searchsorted(np.arange(len(ids) + 1, dtype=codes.dtype), sorter=rows)
        return cls(y, ids, edges, rows, values[rows])

    @classmethod
    def _of_columns(cls, y: TimedTable, table: pd.DataFrame) -> "Panel":
        """From a wide table. A series lasts from its column's first value to its last."""
        if y.axis.is_panel or table.columns.has_duplicates or not table.shape[1]:
            raise DataError(
                f"A wide y needs one row per time and one name per column, and this one has the "
                f"columns {abbreviate(table.columns)}.",
                "Give each series its own column. Of a panel, pass just the column to forecast.",
            )
        values = real_values(table, "y").T
        is_known = ~np.isnan(values)
        starts = is_known.argmax(axis=1)
        n_missing_at_the_end = is_known[:, ::-1].argmax(axis=1)
        stops = np.where(is_known.any(axis=1), len(table) - n_missing_at_the_end, 0)
        rows, series = Windows(starts, stops).flatten()
        edges = np.r_[0, (stops - starts).cumsum()]
        return cls(y, table.columns, edges, rows, values[series, rows])

    @property
    def n_series(self) -> int:
        return len(self.edges) - 1

    @cached_property
    def series(self) -> Ints:
        """Each item's series, as a position in `ids`."""
        return np.arange(self.n_series).repeat(np.diff(self.edges))

    @cached_property
    def periods(self) -> Ints:
        """Each item's period, from its series' first. With no calendar, rows are counted."""
        return self.periods_of(np.arange(len(self.rows)), self.series)

    def periods_of(self, items: Ints, series: Ints) -> Ints:
        """`periods` of some items, given the series of each, without working out all the others."""
        return self.horizons(self.edges[series], items)

    def horizons(self, origins: Ints, items: Ints) -> Ints:
        """How many periods each item lies after its origin, which is an item of the same series."""
        if not self.have_gaps.any():
            return items - origins
        return self._periods_between(origins, items)

    def _periods_between(self, earlier: Ints, later: Ints) -> Ints:
        axis = self.y.axis
        if axis.frequency is None:
            return later - earlier
        periods = axis.period_of_position
        return np.asarray(periods[self.positions(later)] - periods[self.positions(earlier)])

    @cached_property
    def n_periods(self) -> Ints:
        """For each series, the number of periods from its first value to its last."""
        n_periods = np.diff(self.edges)
        series = np.flatnonzero(n_periods)
        last_items = self.edges[series + 1] - 1
        n_periods[series] = self._periods_between(self.edges[series], last_items) + 1
        return n_periods

    @cached_property
    def have_gaps(self) -> Flags:
        """For each series, whether it lacks a period between its first value and its last."""
        return np.asarray(self.n_periods > np.diff(self.edges))

    def name(self, series: int) -> str:
        """What a message calls a series."""
        return "y" if self.ids is None else f"The series {self.ids[series]}"

    def id(self, series: int) -> Hashable:
        return None if self.ids is None else self.ids[series]

    def series_of(self, predictions: pd.DataFrame) -> Ints:
        """For each row in a table of predictions, its series as a position in `ids`, or else 0."""
        if self.ids is None:
            return np.zeros(len(predictions), int)
        return self.ids.get_indexer(pd.Index(predictions["id"]))

    def items(self, series: int) -> slice:
        return slice(int(self.edges[series]), int(self.edges[series + 1]))

    def times(self, items: Ints | slice) -> Times:
        return self.y.axis.at(self.rows[items])

    def positions(self, items: Ints | slice) -> Ints:
        return self.y.axis.positions_at(self.rows[items])

    def require_forecastable(self) -> None:
        """Refuse rows that cannot be sorted into series, and values that are not finite."""
        if self.y.axis.is_panel and self.y.axis.index.nlevels == 1:
            raise DataError(
                "y repeats some times, so a forecaster cannot tell which rows form a series.",
                "Index it by (time, id), as as_panel does, or keep one row per time.",
            )
        _require_one_id_each(self.y.axis.index)
        is_finite = np.isfinite(self.values)
        if not is_finite.all():
            series = int(self.series[is_finite.argmin()])
            items = self.items(series)
            require_finite(self.values[items], self.times(items), self.name(series))

    def one(self, series: int) -> TimedTable:
        """One series alone, on the panel's calendar."""
        if self.ids is None:
            return self.y
        table = self.y.values
        rows = self.rows[self.items(series)]
        own = table.iloc[rows, series] if isinstance(table, pd.DataFrame) else table.iloc[rows]
        own = own.set_axis(self.y.axis.at(rows))
        return TimedTable(own, replace(TimeAxis.unchecked(own.index), panel=self.y.axis), own)

    def points(self, folds: SeriesFolds, outcomes: Floats) -> tuple[dict[str, Any], Ints]:
        """The columns of `Evaluation.predictions` up to actual, and the order of its rows.

        The table goes by fold and then by time. The order has, for each of its rows, the number of
        that test item among those of all the entries. `outcomes` has a value for each item.
        """
        items, entries = folds.test.flatten()
        positions = self.positions(items)
        order = np.arange(len(items))
        if self.ids is not None:
            narrow_folds = narrowed(folds.fold, folds.fold.max())
            order = np.lexsort([narrowed(positions, len(self.y.axis)), narrow_folds[entries]])
            items = items[order]
            entries = entries[order]
            positions = positions[order]
        origins = folds.train.stop - 1
        columns: dict[str, Any] = {
            "fold": folds.fold[entries],
            "origin": self.times(origins).array.take(entries),
            "time": self.y.axis.times.take(positions).array,
        }
        if self.ids is not None:
            ids = self.ids.take(folds.series[entries])
            columns["id"] = ids.to_series(pd.RangeIndex(len(ids)))
        columns["horizon"] = self.horizons(origins[entries], items)
        columns["actual"] = outcomes[items]
        return columns, order

    def fold_table(self, folds: SeriesFolds) -> pd.DataFrame:
        """`Plan.table` for series that have folds of their own. A row spans all of theirs."""
        times = self.times
        by_entry = pd.DataFrame(
            {
                "fold": folds.fold,
                "train_start": times(folds.train.start),
                "train_end": times(folds.train.stop - 1),
                "test_start": times(folds.test.start),
                "test_end": times(folds.test.stop - 1),
                "n_train": folds.train.sizes,
                "n_test": folds.test.sizes,
            }
        )
        summaries = {
            "train_start": "min",
            "train_end": "max",
            "test_start": "min",
            "test_end": "max",
            "n_train": "sum",
            "n_test": "sum",
        }
        return by_entry.groupby("fold").agg(summaries).reset_index()

    def located(self, series: Ints, rows: Ints) -> Ints:
        """For each pair of a series and a row, that series' first item at or after the row.

        If it has none, that is the number just past its last item, which serves as a window's stop.
        """
        if self.ids is None:
            return rows
        axis = self.y.axis
        items = self.first_from(series, axis.positions_at(np.minimum(rows, axis.n_rows - 1)))
        # The row may come after the series' own row of the same time.
        is_before = self.rows.take(items, mode="clip") < rows
        return items + (is_before & (items < self.edges[series + 1]))

    def first_from(self, series: Ints, positions: Ints) -> Ints:
        """As `located`, for pairs of a series and a position, which may be one past the last."""
        if self._first_positions is None:
            return self._keys.searchsorted(series * (len(self.y.axis) + 1) + positions)
        n_earlier = positions - self._first_positions[series]
        return np.asarray(self.edges[series] + n_earlier.clip(0, np.diff(self.edges)[series]))

    @cached_property
    def _first_positions(self) -> Ints | None:
        """Where each series starts; None if one is empty, skips a time or may repeat one."""
        sizes = np.diff(self.edges)
        if not sizes.all() or self.y.axis.index.nlevels > 2:
            return None
        firsts = self.positions(self.edges[:-1])
        lasts = self.positions(self.edges[1:] - 1)
        return firsts if np.array_equal(lasts - firsts + 1, sizes) else None

    @cached_property
    def _keys(self) -> Ints:
        """A number for each item that rises with its series and then its time, to search in."""
        keys = (np.arange(self.n_series) * (len(self.y.axis) + 1)).repeat(np.diff(self.edges))
        keys += self.positions(slice(None))
        return keys

    def bounds(self, checked: CheckedPlan, series: Ints, fold: Ints) -> Ints:
        """The bounds, in items, for each pair of a series and a fold of the plan."""
        if checked.per_series is not None:
            return np.asarray(checked.per_series[:, series, fold])
        plan = checked.plan
        in_rows = [plan.train.start, plan.train.stop, plan.test.start, plan.test.stop]
        return np.array([self.located(series, rows[fold]) for rows in in_rows])

    def shares_of(self, checked: CheckedPlan) -> SeriesFolds:
        """An entry for each series in each fold, where it has rows to train and to test on."""
        n_folds = len(checked.plan)
        series = np.arange(self.n_series).repeat(n_folds)
        fold = np.tile(np.arange(n_folds), self.n_series)
        return SeriesFolds.of(series, fold, self.bounds(checked, series, fold))

    def folds(self, checked: CheckedPlan) -> SeriesFolds:
        """`shares_of`, but refused if there is nothing to predict, or too much."""
        plan = checked.plan
        n_columns = self.n_series if self.y.values.ndim > 1 else 1
        may_be_too_many = plan.test.sizes.sum() * n_columns > MAX_PREDICTIONS
        if may_be_too_many and checked.per_series is None:  # the shares could fill the memory
            items_per_row = np.bincount(self.rows, minlength=plan.axis.n_rows)
            n_items_before = np.r_[0, items_per_row.cumsum()]
            n_tested = n_items_before[plan.test.stop] - n_items_before[plan.test.start]
            require_few_predictions(int(n_tested.sum()))
        folds = self.shares_of(checked)
        require_few_predictions(int(folds.test.sizes.sum()))
        if not len(folds):
            raise DataError(
                "No series has rows both to train and to test on in any fold.",
                "Use folds that fall within the series' lives, such as LastFolds.",
            )
        return folds

    def from_own_ends(self, cv: LastFolds) -> Ints:
        """The bounds by series and fold, where each series counts back from its own last row.

        They count items, and have the shape (4, n_series, n_folds). An empty series has zeros.
        """
        sizes = np.diff(self.edges)
        bounds = np.zeros((4, self.n_series, cv.n_folds), dtype=int)
        series_with_items = np.flatnonzero(sizes)
        if cv.counts_times:  # then every series has the longest one's folds, less their start
            of_longest = cv.bounds(pd.RangeIndex(sizes.max()))
            n_lacking = sizes.max() - sizes[series_with_items, None]
            own = np.maximum(of_longest[:, None] - n_lacking, 0)
            bounds[:, series_with_items] = own + self.edges[series_with_items, None]
            return bounds
        # Most series share their times with others, and those need working out only once.
        by_times: dict[bytes, Ints] = {}
        for series in series_with_items.tolist():
            items = self.items(series)
            key = self.positions(items).tobytes()
            if key not in by_times:
                by_times[key] = cv.bounds(self.times(items))
            bounds[:, series] = by_times[key] + items.start
        return bounds

    @property
    def mostly_ends_early(self) -> bool:
        """Whether most series end before the panel's last time, as in the M competitions."""
        has_items = np.diff(self.edges) > 0
        last_items = self.edges[1:][has_items] - 1
        ends_early = self.positions(last_items) < len(self.y.axis) - 1
        return bool(ends_early.sum() > _SHARE_ENDING_EARLY * len(ends_early))

    def share(
        self, series: int, folds: SeriesFolds, checked: CheckedPlan, axis: TimeAxis
    ) -> CheckedPlan:
        """Some folds of one series, as a plan on `axis`, which holds that series' own rows."""
        items = self.items(series)
        bounds = folds.bounds - items.start
        plan = Plan(axis, Windows(*bounds[:2]), Windows(*bounds[2:]), folds.fold)
        ends = checked.ends
        if ends is not None and self.ids is not None:
            rows = self.rows[items]
            ends = np.searchsorted(self.y.axis.positions[rows], ends[rows])
        return checked._replace(plan=plan, ends=ends, per_series=None)

    def mean_changes(self, series: Ints, stops: Ints, season: int, power: int) -> Floats:
        """What MASE and RMSSE divide by, for each pair of a series and an item at which it stops.

        That is the mean of |y[t] - y[t - season]| ** power over the series' items before the stop.
        It is NaN where the series has no two values a season apart by then.
        """
        # The keys rise by one with each period, and jump by more than a season between two series.
        keys = self.series * (int(self.periods.max()) + season + 1) + self.periods
        if self.have_gaps.any():
            earlier = keys.searchsorted(keys - season)
        else:
            earlier = np.arange(len(keys)) - season
        has_earlier = keys.take(earlier, mode="clip") == keys - season
        changes = np.abs(self.values - self.values.take(earlier, mode="clip")) ** power

        # Summed within each series, so that a large one does not round a small one away.
        totals = pd.Series(changes * has_earlier).groupby(self.series).cumsum().to_numpy()
        n_changes_before = np.r_[0, has_earlier.cumsum()]
        counts = n_changes_before[stops] - n_changes_before[self.edges[series]]
        return np.asarray(totals[stops - 1] / np.where(counts > 0, counts, np.nan))


def by_period(values: Floats, axis: TimeAxis) -> Floats:
    """One series' values, with NaN for each missing period. With none missing, `values` itself."""
    if not axis.has_gaps:
        return values
    spread = np.full(axis.periods[-1] + 1, np.nan)
    spread[axis.periods] = values
    return spread


def gap_notes(axis: TimeAxis, name: str) -> list[Note]:
    """A note that the series `name` has missing periods, if it has."""
    if not axis.has_gaps:
        return []
    missing = pluralise(int(axis.periods[-1] + 1 - len(axis)), "period")
    text = (
        f"{name} lacks {missing}, first {axis.first_gap(range(axis.n_rows))}. Each keeps its "
        f"place, so lags, seasons and horizons count periods and not rows."
    )
    return [Note("assumed", text)]


def _require_one_id_each(index: Times) -> None:
    """Refuse a MultiIndex whose second level does not tell each row's series."""
    if not isinstance(index, pd.MultiIndex):
        return
    if np.min(index.codes[1]) < 0:
        raise DataError(
            f"y lacks the id of {describe_rows(index, np.asarray(index.codes[1]) < 0)}.",
            "Give each row an id, or drop those rows.",
        )
    if index.nlevels > 2 and index.droplevel(list(range(2, index.nlevels))).has_duplicates:
        raise DataError(
            f"y is indexed by {index.nlevels} levels, and the first two, its time and id, repeat.",
            "Join the levels that name a series into one id.",
        )
