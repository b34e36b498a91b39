"""Decide whether the values of two runs differ by more than rounding.

Values are compared as matrices of rows by columns. A column's *scale* is its typical size. Near
zero, where a relative tolerance would allow nothing, the tolerance is a share of that scale.
"""

from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Array, Flags, Floats, is_foreign, is_sparse, to_pandas
from backtest.introspection.identity import digest

# The share by which two doubles may differ. They hold about 16 digits, so this leaves 7 for the
# rounding that adds up in long sums. A wider tolerance would hide more of the faint leaks.
RELATIVE_TOLERANCE = 1e-9
# The same for numbers that were computed in single precision, which holds about 7 digits.
_RELATIVE_SINGLE = 1e-5
# A narrow type of float may differ by this many of its own rounding steps, if that is more.
_ROUNDING_STEPS = 100
# A scale is only a rough size, so about this many evenly spaced rows are enough to find it.
_SCALE_SAMPLE_ROWS = 2048
# A scale is at least this share of the column's largest value, because a transform such as the
# FFT spreads the rounding of the largest value over every row.
_MIN_SCALE_SHARE = 1e-5


def as_matrix(values: Any) -> Array:
    """Return a table, a column or an array of any library as rows by columns.

    The cells are booleans, integers, floats or objects. A column of nullable numbers becomes floats
    with NaN, and dates and text become objects. A complex number becomes one float that mixes its
    two parts. Any further dimensions are flattened into columns.
    """
    if is_sparse(values):
        values = values.toarray()
    elif is_foreign(values):
        values = to_pandas(values)
    if isinstance(values, pd.Series) and not isinstance(values.dtype, np.dtype):
        if values.dtype.kind in "biuf":
            values = values.to_numpy(float, na_value=np.nan)
        else:
            values = values.astype(object)
    matrix = np.asarray(values)
    matrix = matrix.reshape(len(matrix), int(np.prod(matrix.shape[1:])))
    if matrix.dtype.kind == "c":
        # With an irrational weight, changes in the two parts are unlikely to cancel.
        return np.asarray(matrix.real + np.pi * matrix.imag)
    if matrix.dtype.kind in "mMSUT":
        return matrix.astype(object)
    return matrix


def scale_of(matrix: Array) -> Floats:
    """Return each column's typical size, or 0 for a column that has no numbers but zero.

    It is the median of the absolute values that are finite and not zero, so that a run of zeros
    cannot set it, but at least `_MIN_SCALE_SHARE` of the largest. A long column is judged from a
    sample of its rows. Among objects, only floats count.
    """
    stride = max(1, len(matrix) // _SCALE_SAMPLE_ROWS)
    sample = matrix[::stride]
    if sample.dtype.kind == "O":
        sample = np.asarray(np.frompyfunc(_float_or_zero, 1, 1)(sample))
    sizes = np.abs(sample.astype(float))
    sizes[~np.isfinite(sizes)] = 0
    if not len(sizes):
        return np.zeros(matrix.shape[1])
    sizes.sort(axis=0)
    median_rows = len(sizes) - 1 - np.count_nonzero(sizes, axis=0) // 2
    medians = sizes[median_rows, np.arange(sizes.shape[1])]
    largest = sizes[-1]
    return np.asarray(np.maximum(medians, _MIN_SCALE_SHARE * largest))


def _float_or_zero(cell: object) -> float:
    return cell if isinstance(cell, float) else 0


def differences(a: Array, b: Array, scale: Floats) -> Flags:
    """Flag the cells in which two matrices of one shape differ.

    Floats may differ by a billionth of their own size or of their column's `scale`, whichever is
    larger. Single precision may differ by more, unless a matrix holds objects. Anything else must
    be equal. Missing equals only missing.
    """
    if "O" in (a.dtype.kind, b.dtype.kind):
        return np.asarray(np.frompyfunc(_objects_differ, 3, 1)(a, b, scale), dtype=bool)
    differ: Flags = a != b
    float_types = [side.dtype for side in (a, b) if side.dtype.kind == "f"]
    if not float_types or not differ.any():
        return differ

    # Only the cells that are not exactly equal need the tolerance, and they are usually few.
    rows, columns = np.unravel_index(np.flatnonzero(differ), differ.shape)
    left = a[rows, columns].astype(float)
    right = b[rows, columns].astype(float)
    coarsest_step = max(float(np.finfo(dtype).eps) for dtype in float_types)
    relative = np.where(_were_single_precision(left, right), _RELATIVE_SINGLE, RELATIVE_TOLERANCE)
    relative = np.maximum(relative, _ROUNDING_STEPS * coarsest_step)
    with np.errstate(invalid="ignore", over="ignore"):
        smaller = np.minimum(np.abs(left), np.abs(right))
        allowed = relative * np.maximum(smaller, scale[columns])
        is_close = np.abs(left - right) <= allowed
    are_both_missing = np.isnan(left) & np.isnan(right)
    differ[rows, columns] = ~(is_close | are_both_missing)
    return differ


def _were_single_precision(left: Floats, right: Floats) -> Flags:
    """Flag the pairs of doubles that seem to have been computed in single precision and widened.

    Both must fit into single precision exactly. Whole numbers do that anyway, so at least one of
    the two must have a fractional part.
    """
    with np.errstate(over="ignore"):
        both_fit = (left.astype(np.float32) == left) & (right.astype(np.float32) == right)
    has_fraction = (left != np.floor(left)) | (right != np.floor(right))
    return np.asarray(both_fit & has_fraction)


def _objects_differ(a: Any, b: Any, scale: float) -> bool:
    """Whether two cells of any type differ. Lists and the like are compared by their contents."""
    if not (pd.api.types.is_scalar(a) and pd.api.types.is_scalar(b)):
        return digest(a) != digest(b)
    if pd.isna(a) or pd.isna(b):
        return not (pd.isna(a) and pd.isna(b))
    if not (isinstance(a, float) and isinstance(b, float)):
        return bool(a != b)
    if a == b:  # two equal infinities have no difference to measure
        return False
    allowed = RELATIVE_TOLERANCE * max(min(abs(a), abs(b)), scale)
    is_close = abs(a - b) <= allowed
    return not is_close
