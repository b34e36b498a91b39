"""The numbers in users' data, and their checks. `name` is what an error calls the data."""

import numpy as np
import pandas as pd

from backtest.data.types import PANDAS, Array, Column, Flags, Floats, Frame, Ints, Times
from backtest.data.words import abbreviate, as_singular, describe_rows
from backtest.errors import DataError

# Complex numbers, durations and datetimes. They would convert to floats, but meaningless ones.
_UNREAL_KINDS = "cmM"


def real_values(table: "Frame | Array", name: str) -> Floats:
    """Return the values of a numeric table as floats, with NaN where they are missing.

    The array has the table's shape, and may share its memory.
    """
    if isinstance(table, pd.Series) and table.dtype == np.float64:
        return table.to_numpy()
    try:
        return _as_floats(table)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{as_singular(name)} must hold real numbers ({error}).",
            "Convert it with pd.to_numeric.",
        ) from error


def _as_floats(table: "Frame | Array") -> Floats:
    """Do the work of `real_values`. Raise TypeError or ValueError if the values do not convert."""
    dtypes = set(table.dtypes) if isinstance(table, pd.DataFrame) else {table.dtype}
    for dtype in dtypes:
        if dtype.kind in _UNREAL_KINDS or isinstance(dtype, pd.PeriodDtype):
            raise TypeError(f"its type is {dtype}")
    if not isinstance(table, PANDAS):
        return np.asarray(table, dtype=float)
    may_hold_na = any(dtype.kind == "O" or not isinstance(dtype, np.dtype) for dtype in dtypes)
    if may_hold_na:  # pd.NA has no float of its own
        return np.asarray(table.to_numpy(float, na_value=np.nan))
    return np.asarray(table.to_numpy(), dtype=float)


def finite_values(table: "Frame | Array", name: str = "y") -> Floats:
    """Return the values of a numeric table as floats, and refuse missing and infinite ones."""
    values = real_values(table, name)
    if not np.isfinite(values).all():
        index = table.index if isinstance(table, PANDAS) else pd.RangeIndex(len(values))
        require_finite(values, index, name)
    return values


def require_finite(values: Floats, index: Times, name: str) -> None:
    """Refuse missing and infinite values, and name their rows by `index`."""
    name = as_singular(name)
    is_missing = any_in_row(np.isnan(values))
    if is_missing.any():
        remedy = "Drop those rows with dropna(), or fill them from the past with ffill()."
        if values.ndim > 1 and values.shape[1] > 1:
            remedy += " If each column is a series to forecast, pass .stack().dropna()."
        raise DataError(f"{name} is missing (NaN) at {describe_rows(index, is_missing)}.", remedy)
    is_infinite = any_in_row(np.isinf(values))
    if is_infinite.any():
        raise DataError(
            f"{name} is infinite at {describe_rows(index, is_infinite)}.",
            "Look for a division by zero or the log of zero, and drop or correct those rows.",
        )


def any_in_row(flags: "Frame | Array") -> Flags:
    """Return, for each row, whether any of its flags is set. Rows may have any number of axes."""
    axes_of_a_row = tuple(range(1, np.ndim(flags)))
    return np.asarray(np.asarray(flags).any(axis=axes_of_a_row))


def distinct(integers: Ints) -> Ints:
    """Return what `np.unique` does. That hashes integers, which for many is far slower."""
    ordered = np.sort(integers, axis=None)
    is_new = np.ones(len(ordered), dtype=bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_new]


def one_series(table: Frame, name: str = "y") -> Column:
    """Return a Series as it is, or the only column of a frame. Refuse any other frame."""
    if isinstance(table, pd.Series):
        return table
    if table.shape[1] != 1:
        raise DataError(
            f"{as_singular(name)} must be one series, but it has {table.shape[1]} columns "
            f"({abbreviate(table.columns)}).",
            "Pass just one.",
        )
    return table.iloc[:, 0]


def require_variation(y: "Column | Array", name: str = "y") -> None:
    """Refuse a constant series, on which every model is perfect.

    A series passes if it has fewer than two values, or if any is NaN.
    """
    values = np.asarray(y)
    if len(values) > 1 and (values == values[0]).all():
        raise DataError(
            f"{name} is constant: all {len(values):,} rows are {values[0]}, so there is nothing "
            f"to predict.",
            "Check that it is the column you meant.",
        )
