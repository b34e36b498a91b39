"""Call the function under audit on what was known at a cut, and put times to its output.

A *position* is the number of a time among the data's sorted times. A *cut* is the position of the
last time that a run may see.
"""

import traceback
import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.functions.tracer import Tracer
from backtest.data import (
    PANDAS,
    Dataset,
    Frame,
    Ints,
    TimedTable,
    abbreviate,
    is_foreign,
    pluralise,
    times_of,
    to_pandas,
)
from backtest.data.joins import join
from backtest.errors import BacktestError, DataError, FitError, SettingsError, describe_error
from backtest.introspection.ownership import is_platform

UNNAMED = "output"
"""The column name that a Series without a name gets."""

# An error names this many of a table's columns: all of a usual table's, and still on a few lines.
_MAX_COLUMNS_NAMED = 12

Function = Callable[[Any], object]
"""A function of the user's data, which it gets as the user passed it."""


class TimedOutput(NamedTuple):
    """What a function returned, as one frame whose rows are placed among the data's times."""

    frame: pd.DataFrame
    """The values, sorted by time, with distinct column names."""
    positions: Ints
    """For each row, the position of its time, which is the first cut that includes it. A row that
    is stamped between two times has the later one's, unless the subject is `earlier`."""
    is_series: bool
    """Whether the function returned a single Series, or the like of one."""

    def until(self, cut: int) -> "TimedOutput":
        """Return the rows up to and including a cut."""
        n_rows = int(self.positions.searchsorted(cut, side="right"))
        if n_rows == len(self.positions):
            return self
        return TimedOutput(self.frame.iloc[:n_rows], self.positions[:n_rows], self.is_series)


@dataclass(frozen=True, eq=False)
class Subject:
    """A function under audit, with the data that it runs on and its name for messages."""

    fn: Function
    data: Dataset
    name: str
    earlier: bool = False
    """Whether an output row stamped between two times belongs to the earlier, and not the later."""
    convert: Callable[[object, TimedTable, int], object] | None = None
    """Turns what `fn` returns into what is compared. It also gets the main table, and the number
    of that table's rows that the run saw."""

    @classmethod
    def of(cls, fn: Function, data: object) -> "Subject":
        """Check a user's function and data, and pair them."""
        if not callable(fn):
            raise SettingsError(
                f"Got a {type(fn).__name__} where the function belongs.",
                "Pass the function itself, not its result, and then the data.",
            )
        return cls(fn, Dataset.of(data), function_name(fn))

    def call(self, cut: int, trace: Tracer | None = None) -> object:
        """Return what the function gives for a private copy of the data up to a cut.

        The result has passed through `convert`, if there is one, but has no times put to it yet. A
        `trace` records the run. Warnings are silenced. An error in the user's code is raised as a
        `FitError`, unless it is one of this library's own, which is raised as it is.
        """
        data = self.data.until(cut)
        try:
            with warnings.catch_warnings(action="ignore"):  # short prefixes provoke them
                value = trace(self.fn, data) if trace else self.fn(data)
        except (BacktestError, KeyboardInterrupt):
            raise
        except BaseException as error:  # an exit, or a panic in polars, is a failure too
            raise user_code_error(self.name, error) from error
        if not self.convert:
            return value
        return self.convert(value, self.data.main, self.data.n_rows(cut))

    def run(self, cut: int, trace: Tracer | None = None) -> TimedOutput:
        """Return the output at a cut, or raise a `BacktestError` if there is none.

        It may have rows that are stamped after the cut. `TimedOutput.until` drops those.
        """
        return self.output(self.call(cut, trace), cut)

    def attempt(self, cut: int, trace: Tracer | None = None) -> TimedOutput | None:
        """Return the output at a cut, or None if the function cannot give one there."""
        try:
            return self.run(cut, trace)
        except BacktestError:
            return None

    def output(self, value: Any, cut: int) -> TimedOutput:
        """Put times to what the function returned at a cut, or raise a `DataError`.

        A Series without a name becomes the column `UNNAMED`. If any column name repeats, every name
        gets its column's number added.
        """
        table = self._indexed_by_time(self._as_one_table(value, cut), cut)
        frame = pd.DataFrame(table, copy=False)
        if isinstance(table, pd.Series):
            name = UNNAMED if table.name is None else table.name
            frame.columns = pd.Index([name], tupleize_cols=False)
        positions = self.data.positions_of(times_of(frame.index), earlier=self.earlier)
        if (np.diff(positions) < 0).any():
            order = np.argsort(positions, kind="stable")
            frame = frame.iloc[order]
            positions = positions[order]
        if frame.columns.has_duplicates:
            distinct_names = [f"{name} ({number})" for number, name in enumerate(frame)]
            frame = frame.set_axis(distinct_names, axis=1)
        return TimedOutput(frame, positions, isinstance(table, pd.Series))

    def _as_one_table(self, value: Any, cut: int) -> Any:
        """Join a tuple or a dict of results side by side, and return any other result as it is.

        A result that has neither one nor two dimensions, such as a scalar or None, is refused. An
        empty table is not.
        """
        if hasattr(value, "__backtest_tables__"):  # as Signals have
            value = value.__backtest_tables__()
        # A tuple of scalars is one column, and any other tuple is several results.
        if isinstance(value, tuple) and value and _n_dimensions(value[0]) > 0:
            value = dict(enumerate(value))
        if isinstance(value, Mapping) and value:
            value = _side_by_side({key: self.output(part, cut) for key, part in value.items()})
        if _n_dimensions(value) not in (1, 2):
            given = "None" if value is None else f"one {type(value).__name__}"
            raise DataError(
                f"{self.name} returned {given}.",
                "Return a Series or a DataFrame with one row per time, or an array, a tuple or a "
                "dict of those.",
            )
        return value

    def _indexed_by_time(self, table: Any, cut: int) -> Frame:
        """Return a result as pandas, on its own times or on those of the rows that it was given."""
        n_rows = self.data.n_rows(cut)
        timed = self.data.main.timed(table, n_rows)
        if timed is None:
            raise DataError(
                f"{self.name} returned {pluralise(len(table), 'row')} without times for the data's "
                f"{n_rows:,}, so nothing says when each is known.",
                "Return them on the data's index, or with its column of times.",
            )
        return timed


def _n_dimensions(value: Any) -> int:
    if isinstance(value, PANDAS):
        return value.ndim
    if is_foreign(value):
        return to_pandas(value.head(0)).ndim
    return int(np.ndim(value))


def _side_by_side(outputs: Mapping[Hashable, TimedOutput]) -> pd.DataFrame:
    """Join outputs by time. A Series is named for its key, and a frame's columns "key.column"."""
    frames = []
    for key, output in outputs.items():
        names = [key if output.is_series else f"{key}.{column}" for column in output.frame]
        frames.append(output.frame.set_axis(names, axis=1))
    return join(frames)


def function_name(fn: object) -> str:
    """Return the name of a function, of the function in a `partial`, or of a callable's class."""
    fn = getattr(fn, "func", fn)
    return str(getattr(fn, "__name__", type(fn).__name__))


def user_code_error(name: str, error: BaseException) -> FitError:
    """Return a `FitError` for an error in the user's function, with their line that raised it.

    The error is returned, and not raised. It names the innermost line outside pandas, numpy and
    their like, and no line if the traceback has none.
    """
    where = ""
    platform_frames = []  # those of pandas, numpy and their like
    for frame, line in traceback.walk_tb(error.__traceback__):
        if is_platform(frame.f_globals):
            platform_frames.append(frame)
        else:  # the innermost of the user's lines is named
            where = f" at {frame.f_code.co_filename}:{line}"
    remedy = "Correct the code, or the data that it was given."
    if isinstance(error, KeyError | AttributeError):
        remedy = _with_advice_on_columns(remedy, platform_frames)
    elif isinstance(error, TypeError):
        remedy = _with_advice_on_text(remedy, platform_frames)
    return FitError(f"{name} failed{where}: {describe_error(error)}.", remedy)


def _tables_at_work(frames: list[FrameType]) -> list[pd.DataFrame]:
    """Return the DataFrames whose methods were running, outermost first."""
    receivers = [frame.f_locals.get("self") for frame in frames]
    return [receiver for receiver in receivers if isinstance(receiver, pd.DataFrame)]


def _with_advice_on_text(remedy: str, frames: list[FrameType]) -> str:
    """Add to a remedy the columns of text in the DataFrame on which a computation failed."""
    tables = _tables_at_work(frames)
    if not tables:
        return remedy
    texts = [name for name, column in tables[0].items() if pd.api.types.is_string_dtype(column)]
    return f"The table holds text in {abbreviate(texts)}. {remedy}" if texts else remedy


def _with_advice_on_columns(remedy: str, frames: list[FrameType]) -> str:
    """Add to a remedy the columns of the DataFrame in which a lookup failed, if it was one."""
    tables = _tables_at_work(frames)
    if not tables:
        return remedy
    columns = tables[-1].columns
    remedy = f"The table's columns are {abbreviate(columns, _MAX_COLUMNS_NAMED)}. {remedy}"
    if "close" in columns:
        remedy += (
            " A file's prices are renamed as they are read, so write 'close' for 'Close' or "
            "'Adj Close', and 'open', 'high', 'low' and 'volume' in lower case."
        )
    return remedy
