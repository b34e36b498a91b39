"""A user's table of forecasts, and what each of its rows is a forecast of.

A row's *cutoff* is the last time that its model saw, its *time* is the one that was forecast, and
its *outcome* is what happened then.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import (
    Flags,
    Floats,
    Ints,
    Times,
    abbreviate,
    is_dated,
    is_foreign,
    pluralise,
    real_values,
    show_time,
    to_pandas,
)
from backtest.data.codes import encoded
from backtest.data.columns import ID, OTHER_NAMES, TARGET, TIME, index_from
from backtest.data.times import in_terms_of, is_zoned
from backtest.errors import DataError, SettingsError, require_count
from backtest.notes import Message, Option

CUTOFF = "cutoff"

# What to do about a key that the table lacks, by its keyword.
_REMEDIES = {
    "id": Message("Name the series' ids with ", Option("id", ...), "."),
    "cutoff": Message(
        "Name the last times that the models saw with ",
        Option("cutoff", ...),
        "; or, if each forecast was made one step before its time, give ",
        Option("horizon", 1),
        ".",
    ),
    "time": Message("Name the times that were forecast with ", Option("time", ...), "."),
    "actual": Message("Name the outcomes with ", Option("actual", ...), "."),
    "model_column": Message("Name the models' column with ", Option("model_column", ...), "."),
}


class KeyColumns(NamedTuple):
    """The names of the columns that hold no forecasts, by the keywords that give them."""

    id: Hashable = ID
    cutoff: Hashable = CUTOFF
    time: Hashable = TIME
    actual: Hashable = TARGET
    model_column: Hashable = None


@dataclass(frozen=True, eq=False)
class ForecastTable:
    """A table of forecasts whose keys are read. Each array has a value for each of its rows."""

    frame: pd.DataFrame
    ids: "pd.Index[Any] | None"
    """The distinct ids, sorted. None if the table has no column of them."""
    series: Ints
    """The row's id as a position in `ids`, or else 0."""
    stamps: Times
    """The distinct cutoffs and times together, sorted."""
    cutoffs: Ints
    """A position in `stamps`."""
    times: Ints
    """A position in `stamps`."""
    outcomes: Floats | None
    """None if the table has no column of them."""

    @classmethod
    def of(cls, frame: pd.DataFrame, keys: KeyColumns, like: "Times | None") -> "ForecastTable":
        """Read and check the keys. `like` has the history's times, whose kind the stamps take."""
        _require_keys(frame, keys)
        times = index_from(frame, (keys.time,), "The table")
        cutoffs = index_from(frame, (keys.cutoff,), "The table")
        _require_one_kind(cutoffs, times, keys)
        if like is None:
            like = times
        elif is_dated(like) != is_dated(times):
            raise DataError(
                f"The table has times such as {show_time(times[0])}, and the history such as "
                f"{show_time(like[0])}.",
                "Give both dates, or both integers.",
            )
        cutoff_codes, distinct_cutoffs = encoded(cutoffs)
        time_codes, distinct_times = encoded(times)
        both = in_terms_of(distinct_cutoffs, like).append(in_terms_of(distinct_times, like))
        positions, stamps = pd.factorize(both, sort=True)
        of_cutoffs, of_times = np.split(positions, [len(distinct_cutoffs)])

        ids = None
        series = np.zeros(len(frame), dtype=int)
        if keys.id in frame:
            series, ids = codes_of(frame, keys.id, sort=True)
        outcomes = None
        if keys.actual in frame:
            outcomes = real_values(frame[keys.actual], f"The column {keys.actual}")
        table = cls(
            frame, ids, series, stamps, of_cutoffs[cutoff_codes], of_times[time_codes], outcomes
        )
        table.refuse(
            table.times <= table.cutoffs,
            "A forecast must be for a time after its cutoff, and is not",
            "The cutoff is the last time that the model saw. Drop fitted values; or, if the "
            "column holds the first time that was forecast, move it one period back.",
        )
        if outcomes is not None:
            table.refuse(
                ~np.isfinite(outcomes),
                f"The outcome {keys.actual} is missing or infinite",
                "Drop the forecasts whose outcomes are not known yet.",
            )
        return table

    def refuse(self, is_bad: Flags, problem: str, remedy: str) -> None:
        """Raise a `DataError` that counts the flagged rows and names the first, if there is one."""
        if not is_bad.any():
            return
        row = int(is_bad.argmax())
        time = show_time(self.stamps[self.times[row]])
        cutoff = show_time(self.stamps[self.cutoffs[row]])
        whose = "" if self.ids is None else f"{self.ids[self.series[row]]} at "
        count = pluralise(int(is_bad.sum()), "row")
        raise DataError(
            Message(problem, f" in {count}. The first is for {whose}{time}, cutoff {cutoff}."),
            remedy,
        )

    def take(self, rows: Ints) -> "ForecastTable":
        """Some of the rows. They keep all the ids and stamps."""
        return replace(
            self,
            frame=self.frame.take(rows),
            series=self.series[rows],
            cutoffs=self.cutoffs[rows],
            times=self.times[rows],
            outcomes=None if self.outcomes is None else self.outcomes[rows],
        )


def as_frame(table: object, keys: KeyColumns) -> pd.DataFrame:
    """Return a table as pandas, with any keys that its index holds as columns."""
    frame = to_pandas(table) if is_foreign(table) else table
    if not isinstance(frame, pd.DataFrame):
        raise DataError(
            f"The table of forecasts is a {type(table).__name__}.",
            "Pass a pandas or polars DataFrame.",
        )
    if frame.columns.nlevels > 1 or frame.columns.has_duplicates:
        raise DataError(
            f"Each column needs one name of its own, and they are {abbreviate(frame.columns)}.",
            "Rename them.",
        )
    frame = _with_usual_names(frame, keys)
    named = [name for name in frame.index.names if name is not None]
    in_index = [name for name in named if name in keys and name not in frame]
    return frame.reset_index(in_index) if in_index else frame


def _with_usual_names(frame: pd.DataFrame, keys: KeyColumns) -> pd.DataFrame:
    """Rename a column or a level that stands for an absent key, as "date" does for "ds"."""
    present = [*frame.columns, *frame.index.names]
    renamed: dict[Hashable, Hashable] = {}
    for key, other_names in OTHER_NAMES.items():
        found = [name for name in present if name in other_names and name not in keys]
        if key in keys and key not in present and len(found) == 1:
            renamed[found[0]] = key
    if not renamed:
        return frame
    index = frame.index.set_names([renamed.get(name, name) for name in frame.index.names])
    return frame.set_axis(index).rename(columns=renamed)


def with_cutoffs(frame: pd.DataFrame, keys: KeyColumns, horizon: int) -> pd.DataFrame:
    """Give each row a cutoff that lies `horizon` of its series' times before its own.

    A series' first times have none that early, and their rows are left out.
    """
    require_count(1, horizon=horizon)
    if keys.cutoff in frame:
        raise SettingsError(
            Message("The table has cutoffs, so ", Option("horizon"), " has no use."),
            f"Leave it out, or drop the column {keys.cutoff}.",
        )
    _require_keys(frame, keys._replace(cutoff=None))
    series = codes_of(frame, keys.id, sort=False)[0] if keys.id in frame else 0
    times, stamps = pd.factorize(index_from(frame, (keys.time,), "The table"), sort=True)
    rows = pd.DataFrame({"series": series, "time": times})
    distinct = rows.drop_duplicates().sort_values("time")
    distinct["cutoff"] = distinct.groupby("series")["time"].shift(horizon, fill_value=-1)
    cutoffs = rows.merge(distinct, how="left")["cutoff"].to_numpy()

    has_cutoff = cutoffs >= 0
    kept = frame[has_cutoff].copy()
    kept[keys.time] = stamps[times[has_cutoff]]
    kept[keys.cutoff] = stamps[cutoffs[has_cutoff]]
    return kept


def codes_of(frame: pd.DataFrame, column: Hashable, *, sort: bool) -> tuple[Ints, "pd.Index[Any]"]:
    """Return each row's position among a column's distinct labels, and those labels."""
    codes, labels = encoded(frame[column], partial(pd.factorize, sort=sort))
    n_missing = int((codes < 0).sum())
    if n_missing:
        raise DataError(
            f"The table has no {column} in {pluralise(n_missing, 'row')}.", "Drop those rows."
        )
    return codes, labels


def _require_keys(frame: pd.DataFrame, keys: KeyColumns) -> None:
    """Refuse a key that is not there. The ids and outcomes may be absent, unless they are named."""
    for name, uses in Counter(name for name in keys if name is not None).items():
        if uses > 1:
            raise SettingsError(
                f"The column {name} is named for two purposes.",
                "Name a column of its own for each.",
            )
    optional = {"id": ID, "actual": TARGET}
    absent = {
        keyword: name
        for keyword, name in keys._asdict().items()
        if name not in frame and name not in (optional.get(keyword), None)
    }
    if absent:
        remedy = Message()
        for keyword in absent:
            space = " " if remedy else ""
            remedy = Message(remedy, space, _REMEDIES[keyword])
        raise DataError(
            f"The table has no column {' or '.join(map(repr, absent.values()))}; it has "
            f"{abbreviate(frame.columns)}.",
            remedy,
        )
    if not len(frame):
        raise DataError("The table has no rows.", "Check the filter or the file that it came from.")


def _require_one_kind(cutoffs: Times, times: Times, keys: KeyColumns) -> None:
    """Refuse integers beside dates, and a time zone on only one side."""
    if is_dated(cutoffs) != is_dated(times) or is_zoned(cutoffs) != is_zoned(times):
        raise DataError(
            f"The column {keys.cutoff} holds {cutoffs.dtype}, and {keys.time} holds {times.dtype}.",
            "Give both the same kind of time, and a zone to both or to neither.",
        )
