"""The function under audit: call it on what was known at a cut, and put times to its output."""

import traceback
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.audit.functions.tracer import Tracer
from backtest.data import (
    PANDAS,
    Dataset,
    Ints,
    TimedTable,
    abbreviate,
    is_foreign,
    pluralise,
    positions_among,
    times_of,
    to_pandas,
)
from backtest.data.joins import join
from backtest.errors import BacktestError, DataError, FitError, SettingsError, describe_error
from backtest.introspection.ownership import is_platform

UNNAMED = "output"

Function = Callable[[Any], object]
"""A function of the user's data, which it gets as the user passed it."""


class TimedOutput(NamedTuple):
    frame: pd.DataFrame
    """Sorted by time, with distinct column names."""
    positions: Ints
    """The first cut that includes each row."""
    is_series: bool

    def until(self, cut: int) -> "TimedOutput":
        size = int(self.positions.searchsorted(cut, side="right"))
        if size == len(self.positions):
            return self
        return TimedOutput(self.frame.iloc[:size], self.positions[:size], self.is_series)


@dataclass(frozen=True, eq=False)
class Subject:
    fn: Function
    data: Dataset
    name: str
    earlier: bool = False
    """Whether a stamp between two times belongs to the earlier cut, and not to the later."""
    convert: Callable[[object, TimedTable, int], object] | None = None
    """Given a result, the main table and how many of its rows made it: what is to be compared."""

    @classmethod
    def of(cls, fn: Function, data: object) -> "Subject":
        if not callable(fn):
            raise SettingsError(
                f"Got a {type(fn).__name__} where the function belongs.",
                "Pass the function itself, not its result, and then the data.",
            )
        return cls(fn, Dataset.of(data), function_name(fn))

    def call(self, cut: int, trace: Tracer | None = None) -> object:
        data = self.data.until(cut)
        try:
            with warnings.catch_warnings(action="ignore"):  # short prefixes provoke them
                value = trace(self.fn, data) if trace else self.fn(data)
        except (BacktestError, KeyboardInterrupt):
            raise
        except BaseException as error:  # an exit, or a panic in polars, is a failure too
            raise failure(self.name, error) from error
        return self.convert(value, self.data.main, self.data.n_rows(cut)) if self.convert else value

    def run(self, cut: int, trace: Tracer | None = None) -> TimedOutput:
        return self.output(self.call(cut, trace), cut)

    def attempt(self, cut: int, trace: Tracer | None = None) -> TimedOutput | None:
        """The output at a cut, or None if the function cannot give one there."""
        try:
            return self.run(cut, trace)
        except BacktestError:
            return None

    def output(self, value: Any, cut: int) -> TimedOutput:
        """Put times to what the function gave at a cut."""
        if hasattr(value, "__backtest_tables__"):  # as Signals have
            value = value.__backtest_tables__()
        if isinstance(value, tuple) and value and _dimensions(value[0]):
            value = dict(enumerate(value))
        if isinstance(value, Mapping) and value:
            value = _side_by_side({key: self.output(part, cut) for key, part in value.items()})
        if _dimensions(value) not in (1, 2):
            given = "None" if value is None else f"one {type(value).__name__}"
            raise DataError(
                f"{self.name} returned {given}.",
                "Return a Series or a DataFrame with one row per time, or an array, a tuple or a "
                "dict of those.",
            )
        timed = self.data.main.timed(value, n_rows := self.data.n_rows(cut))
        if timed is None:
            raise DataError(
                f"{self.name} returned {pluralise(len(value), 'row')} without times for the data's "
                f"{n_rows:,}, so nothing says when each is known.",
                "Return them on the data's index, or with its column of times.",
            )
        frame = pd.DataFrame(timed, copy=False)
        if isinstance(timed, pd.Series):
            name = UNNAMED if timed.name is None else timed.name
            frame.columns = pd.Index([name], tupleize_cols=False)
        positions = positions_among(times_of(frame.index), self.data.times, earlier=self.earlier)
        if (np.diff(positions) < 0).any():
            order = np.argsort(positions, kind="stable")
            frame, positions = frame.iloc[order], positions[order]
        if frame.columns.has_duplicates:
            frame = frame.set_axis([f"{name} ({at})" for at, name in enumerate(frame)], axis=1)
        return TimedOutput(frame, positions, isinstance(timed, pd.Series))


def _dimensions(value: Any) -> int:
    if isinstance(value, PANDAS):
        return value.ndim
    return to_pandas(value.head(0)).ndim if is_foreign(value) else int(np.ndim(value))


def _side_by_side(parts: Mapping[Any, TimedOutput]) -> pd.DataFrame:
    frames = [
        part.frame.set_axis([key if part.is_series else f"{key}.{c}" for c in part.frame], axis=1)
        for key, part in parts.items()
    ]
    return join(frames)


def function_name(fn: object) -> str:
    fn = getattr(fn, "func", fn)
    return str(getattr(fn, "__name__", type(fn).__name__))


def failure(name: str, error: BaseException) -> FitError:
    """An error in the user's function, with the line of theirs that raised it."""
    calls = list(traceback.walk_tb(error.__traceback__))
    own = [(frame, line) for frame, line in calls if not is_platform(frame.f_globals)]
    where = f" at {own[-1][0].f_code.co_filename}:{own[-1][1]}" if own else ""
    remedy = "Correct the code, or the data that it was given."
    asked = (frame.f_locals.get("self") for frame, _ in calls if is_platform(frame.f_globals))
    is_lookup = isinstance(error, KeyError | AttributeError)
    if is_lookup and (tables := [table for table in asked if isinstance(table, pd.DataFrame)]):
        remedy = f"The table's columns are {abbreviate(tables[-1].columns, 12)}. {remedy}"
        if "close" in tables[-1].columns:
            remedy += (
                " A file's prices are renamed as they are read, so write 'close' for 'Close' or "
                "'Adj Close', and 'open', 'high', 'low' and 'volume' in lower case."
            )
    return FitError(f"{name} failed{where}: {describe_error(error)}.", remedy)
