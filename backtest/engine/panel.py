"""The target as one series after another, and each series' share of the folds."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import (
    Flags,
    Floats,
    Ints,
    TimeAxis,
    TimedTable,
    Times,
    name_some,
    real_values,
    require_finite,
)
from backtest.engine.planning import CheckedPlan, require_few_predictions
from backtest.errors import DataError
from backtest.splits.forward import LastFolds
from backtest.splits.plan import Plan, Windows


class SeriesFolds(NamedTuple):
    """One entry for each series and fold, series by series. Windows count a panel's items."""

    series: Ints
    fold: Ints
    train: Windows
    test: Windows

    @classmethod
    def of(cls, series: Ints, fold: Ints, bounds: Ints) -> "SeriesFolds":
        """Those that have rows to train and to test on."""
        kept = (bounds[1] > bounds[0]) & (bounds[3] > bounds[2])
        return cls(series[kept], fold[kept], Windows(*bounds[:2, kept]), Windows(*bounds[2:, kept]))

    def take(self, entries: Ints | Flags) -> "SeriesFolds":
        train, test = (Windows(w.start[entries], w.stop[entries]) for w in (self.train, self.test))
        return SeriesFolds(self.series[entries], self.fold[entries], train, test)


@dataclass(frozen=True, eq=False)
class Panel:
    """An *item* is one value of one series. Items run series by series, each in time order."""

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
        table, axis = y.values, y.axis
        if isinstance(table, pd.DataFrame):
            return cls._of_columns(y, table)
        values = real_values(table, "y")
        if not axis.is_panel:
            return cls(y, None, np.array([0, len(values)]), np.arange(len(values)), values)
        codes, ids = axis.id_codes
        rows = codes.astype(np.min_scalar_type(len(ids))).argsort(kind="stable")
        return cls(y, ids, np.r_[0, np.bincount(codes).cumsum()], rows, values[rows])

    @classmethod
    def _of_columns(cls, y: TimedTable, table: pd.DataFrame) -> "Panel":
        """A series lasts from its column's first value to its last."""
        if y.axis.is_panel or table.columns.has_duplicates or not table.shape[1]:
            raise DataError(
                f"A wide y needs one row per time and one name per column, and this one has the "
                f"columns {name_some(table.columns)}.",
                "Give each series its own column. Of a panel, pass just the column to forecast.",
            )
        values = real_values(table, "y").T
        is_known = ~np.isnan(values)
        starts = is_known.argmax(axis=1)
        stops = np.where(is_known.any(axis=1), len(table) - is_known[:, ::-1].argmax(axis=1), 0)
        rows, series = Windows(starts, stops).flatten()
        return cls(
            y, table.columns, np.r_[0, (stops - starts).cumsum()], rows, values[series, rows]
        )

    @property
    def n_series(self) -> int:
        return len(self.edges) - 1

    @cached_property
    def series(self) -> Ints:
        return np.arange(self.n_series).repeat(np.diff(self.edges))

    @cached_property
    def periods(self) -> Ints:
        """Each item's period, from its series' first. With no calendar, rows are counted."""
        axis = self.y.axis
        periods = np.arange(len(self.rows)) if axis.frequency is None else axis.periods[self.rows]
        return np.asarray(
            periods - periods.take(self.edges[:-1], mode="clip").repeat(np.diff(self.edges))
        )

    def name(self, series: int) -> str:
        return "y" if self.ids is None else f"The series {self.ids[series]}"

    def id(self, series: int) -> Hashable:
        return None if self.ids is None else self.ids[series]

    def series_of(self, predictions: pd.DataFrame) -> Ints:
        if self.ids is None:
            return np.zeros(len(predictions), int)
        return self.ids.get_indexer(pd.Index(predictions["id"]))

    def items(self, series: int) -> slice:
        return slice(int(self.edges[series]), int(self.edges[series + 1]))

    def times(self, items: Ints | slice) -> Times:
        return self.y.axis.at(self.rows[items])

    def require_forecastable(self) -> None:
        if self.y.axis.is_panel and self.y.axis.index.nlevels == 1:
            raise DataError(
                "y repeats some times, so a forecaster cannot tell which rows form a series.",
                "Index it by (time, id), as as_panel does, or keep one row per time.",
            )
        if not (is_finite := np.isfinite(self.values)).all():
            series = int(self.series[is_finite.argmin()])
            items = self.items(series)
            require_finite(self.values[items], self.times(items), self.name(series))

    def one(self, series: int) -> TimedTable:
        """One series alone, on the panel's calendar."""
        table, rows = self.y.values, self.rows[self.items(series)]
        if self.ids is None:
            return self.y
        own = table.iloc[rows, series] if isinstance(table, pd.DataFrame) else table.iloc[rows]
        own = own.set_axis(self.y.axis.at(rows))
        return TimedTable(own, replace(TimeAxis.unchecked(own.index), panel=self.y.axis), own)

    def located(self, series: Ints, rows: Ints) -> Ints:
        """For each series and row of the table, its first item from that row on."""
        return np.asarray(self._keys.searchsorted(series * (self.y.axis.n_rows + 1) + rows))

    @cached_property
    def _keys(self) -> Ints:
        return self.series * (self.y.axis.n_rows + 1) + self.rows

    def bounds(self, checked: CheckedPlan, series: Ints, fold: Ints) -> Ints:
        """The items at which these series' training windows and test blocks start and stop."""
        if checked.per_series is not None:
            return np.asarray(checked.per_series[:, series, fold])
        train, test = checked.plan.train, checked.plan.test
        edges = train.start, train.stop, test.start, test.stop
        return np.array([self.located(series, rows[fold]) for rows in edges])

    def folds(self, checked: CheckedPlan) -> SeriesFolds:
        plan = checked.plan
        if checked.per_series is None:
            before = np.r_[0, np.bincount(self.rows, minlength=plan.axis.n_rows).cumsum()]
            require_few_predictions(int((before[plan.test.stop] - before[plan.test.start]).sum()))
        series, fold = np.divmod(np.arange(self.n_series * len(plan)), len(plan))
        folds = SeriesFolds.of(series, fold, self.bounds(checked, series, fold))
        require_few_predictions(int(folds.test.sizes.sum()))
        if not len(folds.series):
            raise DataError(
                "No series has rows both to train and to test on in any fold.",
                "Use folds that fall within the series' lives, such as LastFolds.",
            )
        return folds

    def from_own_ends(self, cv: LastFolds) -> Ints:
        """`bounds` for every series and fold, where each counts back from its own last row."""
        bounds, known = np.zeros((4, self.n_series, cv.n_folds), int), dict[bytes, Ints]()
        for series in np.flatnonzero(np.diff(self.edges)).tolist():
            items = self.items(series)
            if (key := self.y.axis.positions[self.rows[items]].tobytes()) not in known:
                known[key] = cv.bounds(self.times(items))
            bounds[:, series] = known[key] + items.start
        return bounds

    @property
    def mostly_ends_early(self) -> bool:
        lasts = self.rows[self.edges[1:][np.diff(self.edges) > 0] - 1]
        return bool(np.mean(self.y.axis.positions[lasts] < len(self.y.axis) - 1) > 0.5)

    def share(
        self, series: int, folds: SeriesFolds, checked: CheckedPlan, axis: TimeAxis
    ) -> CheckedPlan:
        """Some folds of one series, as a plan on its own rows."""
        items, ends = self.items(series), checked.ends
        train, test = (
            Windows(windows.start - items.start, windows.stop - items.start)
            for windows in (folds.train, folds.test)
        )
        if ends is not None and self.ids is not None:
            rows = self.rows[items]
            ends = np.searchsorted(self.y.axis.positions[rows], ends[rows])
        return checked._replace(
            plan=Plan(axis, train, test, folds.fold), ends=ends, per_series=None
        )
