"""The numbers in users' data, and their checks."""

from typing import Any

import numpy as np
import pandas as pd

from backtest.data.axis import as_data, index_of
from backtest.data.kinds import PANDAS, Data, Flags, Floats, Index
from backtest.data.words import name_rows, name_some
from backtest.errors import DataError


def real_values(y: Data, name: str) -> Floats:
    """The values of a numeric table as floats, with NaN where they are missing."""
    if isinstance(y, pd.Series) and y.dtype == np.float64:
        return y.to_numpy()
    dtypes = y.dtypes if isinstance(y, pd.DataFrame) else [y.dtype]
    try:
        if wrong := [dtype for dtype in set(dtypes) if dtype.kind in "cmM"]:
            raise TypeError(f"its type is {wrong[0]}")
        if isinstance(y, PANDAS) and not all(
            dtype.kind != "O" and isinstance(dtype, np.dtype) for dtype in set(dtypes)
        ):
            return np.asarray(y.to_numpy(float, na_value=np.nan))
        return np.asarray(y.to_numpy() if isinstance(y, PANDAS) else y, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{name} must hold real numbers ({error}).", "Convert it with pd.to_numeric."
        ) from error


def finite_values(y: Data, name: str = "y") -> Floats:
    """The values of a numeric table, which must all be finite."""
    values = real_values(y, name)
    if not np.isfinite(values).all():
        require_finite(values, index_of(y), name)
    return values


def require_finite(values: Floats, index: Index, name: str) -> None:
    """Refuse missing and infinite values, and name their rows."""
    missing, infinite = any_in_row(np.isnan(values)), any_in_row(np.isinf(values))
    if missing.any():
        raise DataError(
            f"{name} is missing (NaN) at {name_rows(index, missing)}.",
            "Drop those rows with dropna(), or fill them from the past with ffill().",
        )
    if infinite.any():
        raise DataError(
            f"{name} is infinite at {name_rows(index, infinite)}.",
            "Look for a division by zero or the log of zero, and drop or correct those rows.",
        )


def any_in_row(flags: Any) -> Flags:
    return np.asarray(np.asarray(flags).any(axis=tuple(range(1, np.ndim(flags)))))


def one_series(y: Data, name: str = "y") -> Data:
    """A Series or a flat array; a table must have a single column."""
    y = as_data(y, name)
    if y.ndim == 2 and y.shape[1] == 1:
        return y.iloc[:, 0] if isinstance(y, pd.DataFrame) else y[:, 0]
    if y.ndim != 1:
        columns = f" ({name_some(y.columns)})" if isinstance(y, pd.DataFrame) else ""
        raise DataError(
            f"{name} must be one series, but it has {y.shape[1]} columns{columns}.",
            "Pass just one.",
        )
    return y


def require_variation(y: Data, name: str = "y") -> None:
    """Refuse a constant series, on which every model is perfect."""
    values = np.asarray(y)
    if len(values) > 1 and (values == values[0]).all():
        raise DataError(
            f"{name} is constant: all {len(values):,} rows are {values[0]}. There is nothing to "
            f"predict; check that it is the column you meant."
        )
