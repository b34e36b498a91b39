"""The function under audit: call it on what was known at a cut, and put times to its output."""

import traceback
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import PANDAS, Data, Ints, count
from backtest.errors import BacktestError, DataError, FitError, SettingsError, cause
from backtest.leakage.timeline import Timeline
from backtest.packages import is_platform

UNNAMED = "output"


class Output(NamedTuple):
    frame: pd.DataFrame
    """Sorted by time, with distinct column names."""
    positions: Ints
    """The first cut that includes each row."""
    is_series: bool

    def until(self, cut: int) -> "Output":
        size = int(self.positions.searchsorted(cut, side="right"))
        if size == len(self.positions):
            return self
        return Output(self.frame.iloc[:size], self.positions[:size], self.is_series)


@dataclass(frozen=True, eq=False)
class Subject:
    fn: Callable[[Data], Any]
    timeline: Timeline
    name: str

    @classmethod
    def of(cls, fn: Callable[[Data], Any], data: Data) -> "Subject":
        if not callable(fn):
            raise SettingsError(
                f"Pass the function itself, not its result, and then the data; got a "
                f"{type(fn).__name__} where the function belongs."
            )
        return cls(fn, Timeline.of(data), function_name(fn))

    def call(self, cut: int, around: Callable[..., Any] | None = None) -> Any:
        """What the function gives at a cut. `around(fn, data)` makes the call, to watch it."""
        data = self.timeline.until(cut)
        try:
            with warnings.catch_warnings(action="ignore"):  # short prefixes provoke them
                return around(self.fn, data) if around else self.fn(data)
        except BacktestError:
            raise
        except (Exception, SystemExit) as error:
            raise failure(self.name, error) from error

    def run(self, cut: int, around: Callable[..., Any] | None = None) -> Output:
        return self.output(self.call(cut, around), cut)

    def attempt(self, cut: int, around: Callable[..., Any] | None = None) -> Output | None:
        """The output at a cut, or None if the function cannot give one there."""
        try:
            return self.run(cut, around)
        except BacktestError:
            return None

    def output(self, value: Any, cut: int) -> Output:
        """Put times to what the function gave at a cut."""
        if isinstance(value, tuple) and value and np.ndim(value[0]):
            value = dict(enumerate(value))
        if isinstance(value, Mapping) and value:
            parts = {key: self.output(part, cut) for key, part in value.items()}
            value = _side_by_side(parts)
        is_series = np.ndim(value) == 1
        frame, positions = self._stamped(value, cut)
        if (np.diff(positions) < 0).any():
            order = np.argsort(positions, kind="stable")
            frame, positions = frame.iloc[order], positions[order]
        if frame.columns.has_duplicates:
            frame = frame.set_axis([f"{name} ({at})" for at, name in enumerate(frame)], axis=1)
        return Output(frame, positions, is_series)

    def _stamped(self, value: Any, cut: int) -> tuple[pd.DataFrame, Ints]:
        if np.ndim(value) not in (1, 2):
            given = "None" if value is None else f"one {type(value).__name__}"
            raise DataError(
                f"{self.name} returned {given}. It must return a Series or a DataFrame with one "
                f"row per time, or an array, a tuple or a dict of those."
            )
        name = getattr(value, "name", None) if np.ndim(value) == 1 else None
        frame = pd.DataFrame(value if isinstance(value, PANDAS) else np.array(value), copy=False)
        if np.ndim(value) == 1:
            frame.columns = pd.Index([UNNAMED if name is None else name], tupleize_cols=False)
        index, positions = self.timeline.rows(cut)
        reset = type(frame.index) is pd.RangeIndex and frame.index.equals(pd.RangeIndex(len(index)))
        if (
            isinstance(value, PANDAS)
            and not reset
            and (stamped := self.timeline.stamp(frame.index))
        ):
            return frame if stamped[0] is frame.index else frame.set_axis(stamped[0]), stamped[1]

        for column, times in list(frame.select_dtypes(["datetime", "datetimetz"]).items())[:1]:
            stamped = self.timeline.stamp(pd.Index(times)) if frame.shape[1] > 1 else None
            if stamped and times.isin(self.timeline.times).all():
                return frame.drop(columns=[column]).set_axis(stamped[0]), stamped[1]
        rows = frame.index
        renumbered = len(rows) != len(index) and rows.equals(pd.RangeIndex(len(rows)))
        if rows.dtype.kind not in "iu" or renumbered or not rows.isin(range(len(index))).all():
            raise DataError(
                f"{self.name} returned {count(len(frame), 'row')} without times for the data's "
                f"{len(index):,}, so nothing says when each is known.",
                "Return them on the data's index.",
            )
        return frame.set_axis(index.take(rows)), positions[rows]


def _side_by_side(parts: Mapping[Any, Output]) -> pd.DataFrame:
    frames = [
        part.frame.set_axis([key if part.is_series else f"{key}.{c}" for c in part.frame], axis=1)
        for key, part in parts.items()
    ]
    return join(frames)


def join(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Frames side by side on all their rows. Rows that share a label pair off in order."""
    if all(frame.index.equals(frames[0].index) for frame in frames):
        return pd.concat(frames, axis=1, sort=False)
    return pd.concat(map(numbered, frames), axis=1, sort=True).droplevel(-1)


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame with one more index level, which tells rows of the same label apart."""
    repeats: Any = np.zeros(len(frame), dtype=int)
    if frame.index.has_duplicates:
        repeats = frame.groupby(level=list(range(frame.index.nlevels)), dropna=False).cumcount()
    return frame.set_index(pd.Index(np.asarray(repeats)), append=True)


def function_name(fn: Any) -> str:
    fn = getattr(fn, "func", fn)
    return str(getattr(fn, "__name__", type(fn).__name__))


def failure(name: str, error: BaseException) -> FitError:
    """An error in the user's function, with the line of theirs that raised it."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not is_platform(f.filename)]
    where = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return FitError(f"{name} failed{where}: {cause(error)}.")
