"""The steps after the data: their times, and the columns of X that are known for them."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import (
    Ints,
    TableLike,
    TimeAxis,
    TimedTable,
    Times,
    pluralise,
    show_time,
    to_pandas,
)
from backtest.data.table import has_times
from backtest.errors import DataError, SettingsError

# A coming step may last this many times the data's longest, as a holiday beside a weekend does.
_PAUSES_ALLOWED = 2


class ComingRows(NamedTuple):
    """What one model is to forecast: the times, and their rows of the columns known ahead."""

    times: Times
    X: pd.DataFrame | None
    n_missing: int = 0
    """How many periods are missing between the series' last value and the first of the times."""


@dataclass(frozen=True, eq=False)
class StepsAhead:
    """The steps that the user asked for, after the data on `axis`."""

    axis: TimeAxis
    n_steps: int
    X: pd.DataFrame | None
    origins: Ints
    """For each series, the row of the data after which its steps come."""
    _times: dict[int, Times] = field(default_factory=dict)
    """The calendar's next times, by the position that they follow. Many series share them."""

    def of_series(self, series: int, id_: Hashable) -> ComingRows:
        """The steps of one series, after its row in `origins`. X is cut to `id_` if it has ids."""
        X = self.X
        if X is not None and X.index.nlevels > 1:
            X = self._by_id.get(id_, X[:0]).droplevel(1)
        return self._after(int(self.origins[series]), X, id_)

    def of_all(self) -> ComingRows:
        """The steps of a pooled model, after the panel's last row."""
        return self._after(int(self.origins.max()), self.X, None)

    @cached_property
    def _by_id(self) -> dict[Any, pd.DataFrame]:
        assert self.X is not None
        return dict(iter(self.X.groupby(level=1)))

    def _after(self, row: int, X: pd.DataFrame | None, id_: Hashable) -> ComingRows:
        """The steps after a row of the data. `id_` names their series in an error.

        Their times follow the data's calendar. Where that is not regular, as with trading days,
        an X that has dates says which times come.
        """
        if X is None or not has_times(X, "X"):
            return ComingRows(self._calendar_after(row), X)
        given = X.index.get_level_values(0)
        [origin] = self.axis.at(np.array([row]))
        try:
            times = given[given > origin].unique()[: self.n_steps]
        except (TypeError, ValueError) as error:
            raise DataError(
                f"The times of X are {given.dtype}, and those of y are {self.axis.times.dtype}.",
                "Give X the same kind of index, with to_period, to_timestamp or tz_localize.",
            ) from error
        due = times if self.axis.frequency is None else self._calendar_after(row)
        if len(times) < self.n_steps or (times != due).any():
            whose = "X" if id_ is None else f"X for {id_}"
            since = f", from {show_time(due[0])} on" if len(due) else ""
            raise DataError(
                f"{whose} lacks some of the {pluralise(self.n_steps, 'step')} after "
                f"{self.axis.label(row)}.",
                f"Give it a row for each{since}.",
            )
        if self.axis.frequency is None:
            self._require_consecutive(row, times)
        return ComingRows(times, X[given.isin(times)])

    def _require_consecutive(self, row: int, times: Times) -> None:
        """Refuse a step of more than `_PAUSES_ALLOWED` times the longest in the data.

        Each time counts as one step, however far off it is. Only datetimes are checked.
        """
        longest = self._longest_step
        if longest is None:
            return
        [previous] = self.axis.at(np.array([row]))
        for time in times:
            if time - previous > _PAUSES_ALLOWED * longest:
                raise DataError(
                    f"X goes from {show_time(previous)} straight to {show_time(time)}, which is "
                    f"far more than any step in the data.",
                    f"Give it a row for each time after {self.axis.label(row)}.",
                )
            previous = time

    @cached_property
    def _longest_step(self) -> pd.Timedelta | None:
        """The longest wait between two times of the data. None if those are not timestamps."""
        known = self.axis.times
        if not isinstance(known, pd.DatetimeIndex):
            return None
        return (known[1:] - known[:-1]).max()

    def _calendar_after(self, row: int) -> Times:
        position = int(self.axis.positions[row])
        if position not in self._times:
            self._times[position] = self.axis.after(row, self.n_steps)
        return self._times[position]


def coming_columns(
    X: TableLike | None, known_ahead: tuple[Hashable, ...], *, are_needed: bool
) -> pd.DataFrame | None:
    """Check the user's X for a forecast, and return its columns that are known ahead.

    With `are_needed`, the model uses those columns, and X must have them all. Otherwise X may lack
    some, or be None, which gives None. Other columns are dropped; but if none is known ahead, an X
    with any column is refused.
    """
    if X is None and not are_needed:
        return None
    table = pd.DataFrame(None if X is None else to_pandas(X))
    if has_times(table, "X"):
        table = pd.DataFrame(TimedTable.of(X, "X").values)
    lacking = [name for name in known_ahead if name not in table]
    if lacking and are_needed:
        raise DataError(
            f"The model was chosen with {lacking[0]!r} known ahead, and X does not have it.",
            "Pass X with those columns, and with one row for each step.",
        )
    if table.shape[1] and not known_ahead:
        raise SettingsError(
            "The model was chosen with no column of X known ahead, so it cannot use these.",
            "Leave X out, or select again with known_ahead. Quantiles go in quantiles=.",
        )
    return table[[name for name in known_ahead if name in table]]
