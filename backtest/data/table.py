"""One table of the user's, understood once: its values as pandas, on a checked time axis."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from backtest.data.axis import TimeAxis, has_repeats, require_sorted
from backtest.data.columns import index_from, key_columns, panel_order
from backtest.data.copies import copier, private_copy
from backtest.data.frames import is_foreign, is_lazy, is_sparse, overwritten, to_pandas
from backtest.data.times import is_dated, same_index, times_of
from backtest.data.types import PANDAS, Flags, Frame, Ints, Rows, Times
from backtest.data.words import abbreviate, describe_rows
from backtest.errors import DataError


@dataclass(frozen=True, eq=False)
class TimedTable:
    """A table of a `Dataset`. Rows are counted in time order, however they were passed in."""

    values: Frame
    """Indexed by time, or by (time, id). No column of times or ids is among them."""
    axis: TimeAxis
    source: Any
    """`native`; or a function that makes it, where that is slow and may not be needed."""
    keys: tuple[Hashable, ...] = ()
    """The columns of `native` that hold the time and the id."""
    order: Ints | None = None
    """Where each row stood as it was passed in, if that was not in time order."""

    @classmethod
    def of(cls, table: object, name: str = "The data") -> "TimedTable":
        native = _accepted(table, name)
        values = to_pandas(native)
        if not isinstance(values, pd.DataFrame):
            return cls(values, TimeAxis.of(values.index, name), native)
        if values.columns.nlevels == 1 and values.columns.hasnans:
            raise DataError(
                f"{name} has a column whose name is missing (NaN), among "
                f"{abbreviate(values.columns)}.",
                "Name it. If it is the ticker NA, read the file with keep_default_na=False.",
            )
        if keys := key_columns(values, name):
            return cls._timed_by(keys, values, native, name)
        return cls(values, TimeAxis.of(values.index, name), native)

    @classmethod
    def _timed_by(
        cls, keys: tuple[Hashable, ...], frame: pd.DataFrame, native: Any, name: str
    ) -> "TimedTable":
        index, order, values = index_from(frame, keys, name), None, frame.drop(columns=list(keys))
        if not keys[1:]:
            remedy = f"Sort it by {keys[0]!r}; or, if it holds several series, use as_panel."
            require_sorted(index, name, remedy)
        elif not index.is_monotonic_increasing:
            order = panel_order(index)
            values, index = values.take(order), index.take(order)
            native = partial(private_copy, native, order)
        if keys[1:] and has_repeats(index):
            raise DataError(
                f"{name} repeats {describe_rows(index, index.duplicated())}.",
                f"Keep one row for each, as with drop_duplicates({list(keys)}, keep='last').",
            )
        axis = replace(TimeAxis.of(index, name), labels=values.index)
        return cls(values.set_axis(index), axis, native, keys, order)

    @cached_property
    def native(self) -> Any:
        """The same rows, in the kind of object that was passed in."""
        return self.source() if isinstance(self.source, partial) else self.source

    def as_passed(self, rows: Rows) -> Any:
        """A private copy of some rows, as the user's own functions expect them."""
        return self._copier(rows if self.order is None else self.passed_order(rows))

    def passed_order(self, rows: Rows) -> Ints:
        """These rows' numbers, in the order in which `as_passed` gives them."""
        numbers = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
        return numbers if self.order is None else numbers[self.order[numbers].argsort()]

    @cached_property
    def _copier(self) -> Callable[[Rows], Any]:
        return copier(self.native)

    def select(self, columns: Sequence[Hashable]) -> "TimedTable":
        """Just these columns, as a model gets them: in time order, with no times or ids."""
        values, native = pd.DataFrame(self.values)[list(columns)], self.native
        if is_foreign(native):
            native = nw.from_native(native).select(columns).to_native()
        else:
            native = values if isinstance(native, PANDAS) else native[:, columns]
        return TimedTable(values, self.axis, native)

    def like(self, frame: pd.DataFrame) -> Any:
        """Other rows of these columns, in the kind of object that was passed in."""
        if isinstance(self.native, PANDAS):
            return frame
        if not is_foreign(self.native):
            return frame.to_numpy()
        own = nw.from_native(self.native, eager_only=True)
        columns = {str(name): column.to_numpy() for name, column in frame.items()}
        return nw.from_dict(columns, backend=own.implementation).to_native()

    def beside(self, table: object, name: str) -> "TimedTable":
        """The X beside this y, or the y beside this X. Without times of its own, it gets these."""
        native = _accepted(table, name)
        values, own, partner = to_pandas(native), self.axis, "X" if name == "y" else name
        if len(values) != own.n_rows:
            n_y, n_other = (len(values), own.n_rows) if name == "y" else (own.n_rows, len(values))
            raise DataError(
                f"y has {n_y:,} rows and {partner} has {n_other:,}.",
                f"Keep the rows that they share: y, {partner} = y.align({partner}, join='inner', "
                f"axis=0).",
            )
        order = np.arange(own.n_rows) if self.order is None else self.order
        has_labels = isinstance(native, PANDAS) and isinstance(self.native, PANDAS)
        same_labels = own.labels is not None and values.index.take(order).equals(own.labels)
        if has_times(values, name) or (has_labels and not same_labels):
            other = TimedTable.of(native, name)
            if not same_index(other.axis.index, own.index):
                raise _other_index(own.index, other.axis.index, partner)
            return replace(other, axis=own)
        if self.order is not None:
            values, native = values.take(order), private_copy(native, order)
        values = values.set_axis(own.index)
        return TimedTable(values, own, values if isinstance(native, PANDAS) else native)

    def take(self, rows: Ints) -> "TimedTable":
        """Some of the rows, which must be in time order."""
        values = private_copy(self.values, rows)
        native = values if self.native is self.values else private_copy(self.native, rows)
        labels = None if self.axis.labels is None else self.axis.labels.take(rows)
        axis = replace(TimeAxis.unchecked(values.index), labels=labels)
        order = None if self.order is None else self.order[rows]
        return TimedTable(values, axis, native, self.keys, order)

    def on(self, axis: TimeAxis) -> "TimedTable":
        """The same rows under other times."""
        values = self.values.set_axis(axis.index)
        if isinstance(self.native, PANDAS):
            return TimedTable(values, axis, values)
        return replace(self, values=values, axis=axis)

    def with_values(self, values: Frame, rows: Flags) -> "TimedTable":
        """The table with other values, which differ from its own only in the flagged rows."""
        is_own = self.native is self.values
        native = values if is_own else overwritten(self.native, values, rows)
        return replace(self, values=values, source=native)

    def timed(self, result: object, n_rows: int) -> "Frame | None":
        """Put times to what a function made of the first `n_rows`. None if nothing gives them."""
        frame = to_pandas(result)
        renumbered = type(frame.index) is pd.RangeIndex and frame.index.equals(
            pd.RangeIndex(n_rows)
        )
        if isinstance(result, PANDAS) and not renumbered:
            index = time_first(frame.index, self.axis.times)
            are_labels = bool(self.keys) and frame.index.names[0] != self.keys[0]
            if index is not None and (is_dated(times_of(index)) or not are_labels):
                return frame if index is frame.index else frame.set_axis(index)
        if isinstance(frame, pd.DataFrame) and (keys := self._keys_in(frame)):
            return frame.drop(columns=list(keys)).set_axis(index_from(frame, keys, "The result"))
        if renumbered:
            return frame.set_axis(self.axis.index.take(self.passed_order(range(n_rows))))
        labels = frame.index.get_level_values(-1)  # a groupby puts its keys before them
        rows = self._rows_labelled(labels, n_rows) if isinstance(result, PANDAS) else None
        return None if rows is None else frame.set_axis(self.axis.index.take(rows))

    def _keys_in(self, frame: pd.DataFrame) -> tuple[Hashable, ...]:
        """The columns of a result that carry this table's times and ids."""
        names = self.keys or tuple(self.axis.index.names)
        if frame.shape[1] < 2 or frame.columns.has_duplicates or frame.columns.nlevels > 1:
            return ()
        if names[0] is not None and names[0] in frame.columns:
            return tuple(name for name in names[:2] if name in frame.columns)
        dated = [name for name, dtype in frame.dtypes.items() if dtype.kind == "M"][:1]
        return tuple(name for name in dated if frame[name].isin(self.axis.times).all())

    def _rows_labelled(self, labels: Times, n_rows: int) -> Ints | None:
        own = self.axis.labels
        if own is None:  # numbered by the function, which may then have left some out
            if labels.dtype.kind not in "iu" or labels.equals(pd.RangeIndex(len(labels))):
                return None
            own = pd.RangeIndex(n_rows)
        if labels.equals(own.take(passed := self.passed_order(range(n_rows)))):
            return passed
        rows = own[:n_rows].get_indexer(labels) if own.is_unique else None
        return None if rows is None or (rows < 0).any() else rows


def has_times(values: Frame, name: str) -> bool:
    """Whether a table has dates or ids, and not just numbers for its rows."""
    if values.index.nlevels > 1 or is_dated(values.index):
        return True
    return isinstance(values, pd.DataFrame) and bool(key_columns(values, name))


def _other_index(a: Times, b: Times, name: str) -> DataError:
    return DataError(
        f"y and {name} have different indexes: they start at {abbreviate(a[:1])} and "
        f"{abbreviate(b[:1])}, and end at {abbreviate(a[-1:])} and {abbreviate(b[-1:])}.",
        "Give them the same index, in the same order.",
    )


def time_first(index: Times, times: Times) -> "Times | None":
    """An index with the level that holds such times put first; None if it has no such level."""
    for level in range(index.nlevels):
        stamps = index.get_level_values(level)
        if stamps.dtype == object and stamps.inferred_type in ("date", "datetime"):
            stamps = pd.to_datetime(stamps)
        elif level == 0 and (is_dated(stamps) if is_dated(times) else stamps.dtype.kind in "iu"):
            return index
        if is_dated(stamps) if is_dated(times) else stamps.dtype.kind in "iu":
            others = [index.get_level_values(at) for at in range(index.nlevels) if at != level]
            return pd.MultiIndex.from_arrays([stamps, *others]) if others else stamps
    return None


def _accepted(table: Any, name: str) -> Any:
    if is_lazy(table):
        raise DataError(f"{name} is a LazyFrame, which has no rows yet.", "Call collect() on it.")
    if isinstance(table, pd.Index) and is_dated(times_of(table)):
        return pd.DataFrame(index=table)
    if isinstance(table, PANDAS) or is_foreign(table):
        return table
    if is_sparse(table):
        return table.tocsr()
    if isinstance(table, list | tuple) or getattr(table, "shape", None):
        return np.asarray(table)
    raise DataError(
        f"{name} must be a Series, a DataFrame or an array; got {type(table).__name__}.",
        "Pass a table with one row per observation.",
    )
