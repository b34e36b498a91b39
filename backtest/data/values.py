"""The numbers in users' data, and their checks."""

import numpy as np
import pandas as pd

from backtest.data.types import PANDAS, Array, Column, Flags, Floats, Frame, Times
from backtest.data.words import abbreviate, describe_rows
from backtest.errors import DataError


def real_values(table: "Frame | Array", name: str) -> Floats:
    """The values of a numeric table as floats, with NaN where they are missing."""
    if isinstance(table, pd.Series) and table.dtype == np.float64:
        return table.to_numpy()
    dtypes = set(table.dtypes) if isinstance(table, pd.DataFrame) else {table.dtype}
    try:
        if wrong := [d for d in dtypes if d.kind in "cmM" or isinstance(d, pd.PeriodDtype)]:
            raise TypeError(f"its type is {wrong[0]}")
        if not isinstance(table, PANDAS):
            return np.asarray(table, dtype=float)
        if all(dtype.kind != "O" and isinstance(dtype, np.dtype) for dtype in dtypes):
            return np.asarray(table.to_numpy(), dtype=float)
        return np.asarray(table.to_numpy(float, na_value=np.nan))
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{name} must hold real numbers ({error}).", "Convert it with pd.to_numeric."
        ) from error


def finite_values(table: "Frame | Array", name: str = "y") -> Floats:
    """The values of a numeric table, which must all be finite."""
    values = real_values(table, name)
    if not np.isfinite(values).all():
        index = table.index if isinstance(table, PANDAS) else pd.RangeIndex(len(values))
        require_finite(values, index, name)
    return values


def require_finite(values: Floats, index: Times, name: str) -> None:
    """Refuse missing and infinite values, and name their rows."""
    missing, infinite = any_in_row(np.isnan(values)), any_in_row(np.isinf(values))
    if missing.any():
        apart = " If each column is a series to forecast, pass .stack().dropna()."
        raise DataError(
            f"{name} is missing (NaN) at {describe_rows(index, missing)}.",
            "Drop those rows with dropna(), or fill them from the past with ffill()."
            + apart * (values.ndim > 1 and values.shape[1] > 1),
        )
    if infinite.any():
        raise DataError(
            f"{name} is infinite at {describe_rows(index, infinite)}.",
            "Look for a division by zero or the log of zero, and drop or correct those rows.",
        )


def any_in_row(flags: "Frame | Array") -> Flags:
    return np.asarray(np.asarray(flags).any(axis=tuple(range(1, np.ndim(flags)))))


def one_series(table: Frame, name: str = "y") -> Column:
    """A Series; a frame must have a single column."""
    if isinstance(table, pd.Series):
        return table
    if table.shape[1] != 1:
        raise DataError(
            f"{name} must be one series, but it has {table.shape[1]} columns "
            f"({abbreviate(table.columns)}).",
            "Pass just one.",
        )
    return table.iloc[:, 0]


def require_variation(y: "Column | Array", name: str = "y") -> None:
    """Refuse a constant series, on which every model is perfect."""
    values = np.asarray(y)
    if len(values) > 1 and (values == values[0]).all():
        raise DataError(
            f"{name} is constant: all {len(values):,} rows are {values[0]}, so there is nothing "
            f"to predict.",
            "Check that it is the column you meant.",
        )
