"""One table of the user's, understood once: its values as pandas, on a checked time axis.

A table is held in two forms. Its *values* are pandas, indexed by time, for the library to compute
on. Its *native* form is the kind of object that was passed in, such as a polars frame or an array,
for the user's own code. The *keys* are the columns of the native form that hold the time and the
id, if no index does. Rows are numbered in time order, which a long table may not have come in.

Throughout, `name` is what an error calls the table.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from backtest.data.axis import TimeAxis, has_repeats, require_sorted
from backtest.data.columns import index_from, is_in_panel_order, key_columns, panel_order
from backtest.data.copies import copier, private_copy, row_numbers
from backtest.data.frames import is_foreign, is_lazy, is_sparse, to_pandas, with_new_values
from backtest.data.times import is_dated, same_index, times_of
from backtest.data.types import INTEGER_KINDS, PANDAS, Flags, Frame, Ints, Rows, Times
from backtest.data.vintages import Vintages, not_one_table
from backtest.data.words import abbreviate, as_singular, describe_rows
from backtest.errors import DataError


@dataclass(frozen=True, eq=False)
class TimedTable:
    """A table in time order, both as pandas values and in its native form."""

    values: Frame
    """Indexed by time, or by (time, id). No column of times or ids is among them."""
    axis: TimeAxis
    source: Any
    """The native form; or a `partial` that makes it, where that is slow and may not be needed."""
    keys: tuple[Hashable, ...] = ()
    """The columns of `native` that hold the time and the id: both, the time alone, or none."""
    order: Ints | None = None
    """Where each row stood in the table that was passed in; None if that was in time order."""

    @classmethod
    def of(cls, table: object, name: str = "The data") -> "TimedTable":
        """Check a user's table, and find its times: in its index, a column, or its row numbers."""
        name = as_singular(name)
        native = _as_native(table, name)
        values = to_pandas(native)
        if isinstance(values, pd.DataFrame):
            _require_column_names(values, name)
            keys = key_columns(values, name)
            if keys:
                return cls._indexed_by_keys(keys, values, native, name)
        return cls(values, TimeAxis.of(values.index, name), native)

    @classmethod
    def _indexed_by_keys(
        cls, keys: tuple[Hashable, ...], frame: pd.DataFrame, native: Any, name: str
    ) -> "TimedTable":
        """Return the table of a frame whose times are in a column. `frame` is `native` as pandas.

        A table with ids may come in any order, and is sorted here. One without must be sorted.
        """
        index = index_from(frame, keys, name)
        values = frame.drop(columns=list(keys))
        source = native
        order = None
        has_ids = len(keys) > 1
        if not has_ids:
            remedy = f"Sort it by {keys[0]!r}; or, if it holds several series, use as_panel."
            require_sorted(index, name, remedy)
        elif not is_in_panel_order(index):
            order = panel_order(index)
            values = values.take(order)
            index = index.take(order)
            source = partial(private_copy, native, order)
            if has_repeats(index):
                raise DataError(
                    f"{name} repeats {describe_rows(index, index.duplicated())}.",
                    f"Keep one row for each, as with drop_duplicates({list(keys)}, keep='last').",
                )
        axis = replace(TimeAxis.of(index, name), labels=values.index)
        values.index = index  # `set_axis` would copy the values on pandas 2
        return cls(values, axis, source, keys, order)

    @cached_property
    def native(self) -> Any:
        """The rows in time order, in the kind of object that was passed in."""
        return self.source() if isinstance(self.source, partial) else self.source

    def as_passed(self, rows: Rows) -> Any:
        """Return a private copy of some rows, in the kind and the order that the user passed.

        `rows` are numbered in time order. The copy keeps any columns of times and ids.
        """
        if self.order is None:
            return self._copy_native_rows(rows)
        return self._copy_native_rows(self.passed_order(rows))

    def passed_order(self, rows: Rows) -> Ints:
        """Return these row numbers, in the order in which `as_passed` gives the rows."""
        numbers = row_numbers(rows)
        if self.order is None:
            return numbers
        return numbers[self.order[numbers].argsort()]

    @cached_property
    def _copy_native_rows(self) -> Callable[[Rows], Any]:
        return copier(self.native)

    def select(self, columns: Sequence[Hashable]) -> "TimedTable":
        """Return a table of just these columns, as a model gets them.

        Its native form is in time order, and has no columns of times or ids. It shares this axis.
        """
        values = pd.DataFrame(self.values)[list(columns)]
        native: Any
        if is_foreign(self.native):
            native = nw.from_native(self.native).select(columns).to_native()
        elif isinstance(self.native, PANDAS):
            native = values
        else:
            native = self.native[:, columns]
        return TimedTable(values, self.axis, native)

    def like(self, frame: pd.DataFrame) -> Any:
        """Convert a frame to the kind of object that this table was passed as.

        A sparse table gives a dense array.
        """
        if isinstance(self.native, PANDAS):
            return frame
        if not is_foreign(self.native):
            return frame.to_numpy()
        backend = nw.from_native(self.native, eager_only=True).implementation
        columns = {str(name): column.to_numpy() for name, column in frame.items()}
        return nw.from_dict(columns, backend=backend).to_native()

    def beside(self, table: object, name: str) -> "TimedTable":
        """Return another of the user's tables, with the same rows as this one, on this one's axis.

        One of the two is the target: the other table if `name` is "y", and else this one. If the
        other has an index or times of its own, they must match. If not, its rows are taken to be in
        the order in which this table was passed.
        """
        native = _as_native(table, name)
        values = to_pandas(native)
        _require_as_many_rows(self.axis.n_rows, len(values), name)

        both_are_pandas = isinstance(native, PANDAS) and isinstance(self.native, PANDAS)
        if has_times(values, name) or (both_are_pandas and not self._was_labelled(values.index)):
            other = TimedTable.of(native, name)
            _require_same_index(self.axis.index, other.axis.index, name)
            return replace(other, axis=self.axis)

        if self.order is not None:
            values = values.take(self.order)
            native = private_copy(native, self.order)
        values = values.set_axis(self.axis.index)
        if isinstance(native, PANDAS):
            native = values
        return TimedTable(values, self.axis, native)

    def _was_labelled(self, labels: Times) -> bool:
        """Return whether this table came with its times in a column, and with these row labels."""
        if self.axis.labels is None:
            return False
        order = np.arange(self.axis.n_rows) if self.order is None else self.order
        return labels.take(order).equals(self.axis.labels)

    def take(self, rows: Ints) -> "TimedTable":
        """Return a private copy of some of the rows, whose numbers must rise.

        Its `order` still holds row numbers of the whole table that was passed in.
        """
        values = private_copy(self.values, rows)
        native = values if self.native is self.values else private_copy(self.native, rows)
        labels = None if self.axis.labels is None else self.axis.labels.take(rows)
        axis = replace(TimeAxis.unchecked(values.index), labels=labels)
        order = None if self.order is None else self.order[rows]
        return TimedTable(values, axis, native, self.keys, order)

    def on(self, axis: TimeAxis) -> "TimedTable":
        """Return the same rows with the index of another axis, which has as many rows.

        A native form in pandas becomes the new values, and so loses its columns of times and ids.
        Any other stays as it is.
        """
        values = self.values.set_axis(axis.index)
        if isinstance(self.native, PANDAS):
            return TimedTable(values, axis, values)
        return replace(self, values=values, axis=axis)

    def with_values(self, values: Frame, rows: Flags) -> "TimedTable":
        """Return the table with new values, which differ from its own only in the flagged rows.

        `values` is the whole table, in time order. The native form gets the same changes.
        """
        if self.native is self.values:
            return replace(self, values=values, source=values)
        return replace(self, values=values, source=with_new_values(self.native, values, rows))

    def timed(self, result: object, n_rows: int) -> "Frame | None":
        """Return what a user's function made of the first `n_rows` rows, as pandas indexed by time.

        The times come from the first of these that gives them: the result's index; its columns;
        its row numbers, if it has `n_rows` of them; the row labels that it kept from this table.
        Return None if none does.
        """
        frame = to_pandas(result)
        is_pandas = isinstance(result, PANDAS)
        is_row_for_row = _is_default_index(frame.index, n_rows)

        if is_pandas and not is_row_for_row:
            index = self._time_index_in(frame.index)
            if index is frame.index:
                return frame
            if index is not None:
                return frame.set_axis(index)

        if isinstance(frame, pd.DataFrame):
            keys = self._key_columns_in(frame)
            if keys:
                index = index_from(frame, keys, "The result")
                return frame.drop(columns=list(keys)).set_axis(index)

        rows = None
        if is_row_for_row:
            rows = self.passed_order(range(n_rows))
        elif is_pandas:
            labels = frame.index.get_level_values(-1)  # a groupby puts its keys before them
            rows = self._rows_with_labels(labels, n_rows)
        if rows is None:
            return None
        return frame.set_axis(self.axis.index.take(rows))

    def _time_index_in(self, result_index: Times) -> "Times | None":
        """Return a result's index with its times first, or None if it holds no times."""
        index = time_first(result_index, self.axis.times)
        if index is None or is_dated(times_of(index)):
            return index
        # If the table's times are in a column, integers are its row labels, unless named as that.
        are_row_labels = bool(self.keys) and result_index.names[0] != self.keys[0]
        return None if are_row_labels else index

    def _key_columns_in(self, frame: pd.DataFrame) -> tuple[Hashable, ...]:
        """Return the columns of a result that hold this table's times and ids; () if none does.

        They are known by name. Failing that, the first column of datetimes is taken, if all of them
        are among the table's times.
        """
        # A lone column is the result itself, even if it holds times.
        if frame.shape[1] < 2 or frame.columns.has_duplicates or frame.columns.nlevels > 1:
            return ()
        key_names = self.keys or tuple(self.axis.index.names)
        if key_names[0] is not None and key_names[0] in frame.columns:
            return tuple(name for name in key_names[:2] if name in frame.columns)
        datetime_columns = [name for name, dtype in frame.dtypes.items() if dtype.kind == "M"]
        if datetime_columns and frame[datetime_columns[0]].isin(self.axis.times).all():
            return (datetime_columns[0],)
        return ()

    def _rows_with_labels(self, labels: Times, n_rows: int) -> Ints | None:
        """Return which of the first `n_rows` rows has each label; None unless all can be found."""
        own_labels = self.axis.labels
        if own_labels is None:
            # The function may have numbered the rows, and then left some out. But numbers that run
            # 0, 1, 2 and so on may have been given afterwards, and so do not say which are left.
            if labels.dtype.kind not in INTEGER_KINDS or labels.equals(pd.RangeIndex(len(labels))):
                return None
            own_labels = pd.RangeIndex(n_rows)
        passed_rows = self.passed_order(range(n_rows))
        if labels.equals(own_labels.take(passed_rows)):  # this holds even if labels repeat
            return passed_rows
        if not own_labels.is_unique:
            return None
        rows = own_labels[:n_rows].get_indexer(labels)  # -1 for a label that is not there
        return None if (rows < 0).any() else rows


def has_times(values: Frame, name: str) -> bool:
    """Return whether a table has dates or ids, and not just numbers for its rows."""
    if values.index.nlevels > 1 or is_dated(values.index):
        return True
    return isinstance(values, pd.DataFrame) and bool(key_columns(values, name))


def time_first(index: Times, times: Times) -> "Times | None":
    """Return an index with its level of times moved to the front, or None if it has no such level.

    That level is the first with dates if `times` are dated, and else the first with integers.
    Python's date objects become datetimes. An index that needs no change is returned itself.
    """
    for level in range(index.nlevels):
        stamps = index.get_level_values(level)
        are_date_objects = stamps.dtype == object and stamps.inferred_type in ("date", "datetime")
        if are_date_objects:
            stamps = pd.to_datetime(stamps)
        holds_times = is_dated(stamps) if is_dated(times) else stamps.dtype.kind in INTEGER_KINDS
        if not holds_times:
            continue
        if level == 0 and not are_date_objects:
            return index
        if index.nlevels == 1:
            return stamps
        others = [index.get_level_values(other) for other in range(index.nlevels) if other != level]
        return pd.MultiIndex.from_arrays([stamps, *others])
    return None


def _as_native(table: Any, name: str) -> Any:
    """Return a user's table as an object whose rows can be cut, or refuse it.

    A list or a tuple becomes an array, a sparse matrix becomes CSR, and an index of dates becomes a
    frame with no columns.
    """
    if isinstance(table, Vintages):
        raise not_one_table(name)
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


def _is_default_index(index: Times, n_rows: int) -> bool:
    """Return whether this is the index that pandas gives to `n_rows` rows that have no labels."""
    return type(index) is pd.RangeIndex and index.equals(pd.RangeIndex(n_rows))


def _require_column_names(frame: pd.DataFrame, name: str) -> None:
    if frame.columns.nlevels == 1 and frame.columns.hasnans:
        raise DataError(
            f"{name} has a column whose name is missing (NaN), among {abbreviate(frame.columns)}.",
            "Name it. If it is the ticker NA, read the file with keep_default_na=False.",
        )


def _require_as_many_rows(n_own: int, n_other: int, other_name: str) -> None:
    """Refuse y and a table beside it if their lengths differ. Either may be the "other" one."""
    if n_own == n_other:
        return
    if other_name == "y":
        n_of_y = n_other
        n_of_partner = n_own
    else:
        n_of_y = n_own
        n_of_partner = n_other
    partner = _partner_of_y(other_name)
    raise DataError(
        f"y has {n_of_y:,} rows and {partner} has {n_of_partner:,}.",
        f"Keep the rows that they share: y, {partner} = y.align({partner}, join='inner', axis=0).",
    )


def _require_same_index(own: Times, other: Times, other_name: str) -> None:
    """Refuse y and a table beside it if their indexes differ. Either may be the "other" one."""
    if same_index(other, own):
        return
    of_y = other if other_name == "y" else own
    of_partner = own if other_name == "y" else other
    raise DataError(
        f"y and {_partner_of_y(other_name)} have different indexes: they start at "
        f"{abbreviate(of_y[:1])} and {abbreviate(of_partner[:1])}, and end at "
        f"{abbreviate(of_y[-1:])} and {abbreviate(of_partner[-1:])}.",
        "Give them the same index, in the same order.",
    )


def _partner_of_y(other_name: str) -> str:
    """Return the name of the table of a pair that is not y. A y is only ever set beside an X."""
    return "X" if other_name == "y" else other_name
