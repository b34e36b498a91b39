"""When two runs disagree by more than rounding."""

from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Array, Flags, Floats, is_foreign, is_sparse, to_pandas
from backtest.introspection.identity import digest

RELATIVE, _SINGLE = 1e-9, 1e-5
_SCALE_SAMPLE = 2048


def as_matrix(values: Any) -> Array:
    """Rows by columns, as floats, integers or objects. Nullable types are unwrapped."""
    if is_sparse(values):
        values = values.toarray()
    elif is_foreign(values):
        values = to_pandas(values)
    if isinstance(values, pd.Series) and not isinstance(values.dtype, np.dtype):
        number = values.dtype.kind in "biuf"
        values = values.to_numpy(float, na_value=np.nan) if number else values.astype(object)
    matrix = np.asarray(values)
    matrix = matrix.reshape(len(matrix), int(np.prod(matrix.shape[1:])))
    if matrix.dtype.kind == "c":
        return np.asarray(matrix.real + np.pi * matrix.imag)
    return matrix.astype(object) if matrix.dtype.kind in "mMSUT" else matrix


def scale_of(matrix: Array) -> Floats:
    """Each column's typical size, which neither an outlier nor a run of zeros can set."""
    sample = matrix[:: max(1, len(matrix) // _SCALE_SAMPLE)]
    if sample.dtype.kind == "O":
        sample = np.frompyfunc(lambda cell: cell if isinstance(cell, float) else 0, 1, 1)(sample)
    sizes = np.abs(sample.astype(float))
    sizes[~np.isfinite(sizes)] = 0
    if not len(sizes):
        return np.zeros(matrix.shape[1])
    sizes.sort(axis=0)
    middle = len(sizes) - 1 - np.count_nonzero(sizes, axis=0) // 2
    # A transform such as the FFT spreads the rounding of the largest value over every row.
    return np.asarray(np.maximum(sizes[middle, np.arange(sizes.shape[1])], 1e-5 * sizes[-1]))


def differences(a: Array, b: Array, scale: Floats) -> Flags:
    """Which cells of two matrices of one shape differ.

    Floats may differ by a billionth of their own size or of their column's `scale`, and
    single precision by more. Anything else must be equal. Missing equals only missing.
    """
    if "O" in (a.dtype.kind, b.dtype.kind):
        return np.asarray(np.frompyfunc(_objects_differ, 3, 1)(a, b, scale), dtype=bool)
    differ: Flags = a != b
    floats = [side.dtype for side in (a, b) if side.dtype.kind == "f"]
    if floats and differ.any():
        at = np.unravel_index(np.flatnonzero(differ), differ.shape)
        left, right = a[at].astype(float), b[at].astype(float)
        relative = np.where(_were_single(left, right), _SINGLE, RELATIVE)
        relative = np.maximum(relative, max(100 * float(np.finfo(dtype).eps) for dtype in floats))
        with np.errstate(invalid="ignore", over="ignore"):
            allowed = relative * np.maximum(np.minimum(np.abs(left), np.abs(right)), scale[at[1]])
            close = np.abs(left - right) <= allowed
        differ[at] = ~(close | (np.isnan(left) & np.isnan(right)))
    return differ


def _were_single(left: Floats, right: Floats) -> Flags:
    """Pairs of fractions that were computed in single precision and widened afterwards."""
    with np.errstate(over="ignore"):
        fit = (left.astype(np.float32) == left) & (right.astype(np.float32) == right)
    return np.asarray(fit & ((left != np.floor(left)) | (right != np.floor(right))))


def _objects_differ(a: Any, b: Any, scale: float) -> bool:
    if not (pd.api.types.is_scalar(a) and pd.api.types.is_scalar(b)):
        return digest(a) != digest(b)
    if pd.isna(a) or pd.isna(b):
        return not (pd.isna(a) and pd.isna(b))
    if isinstance(a, float) and isinstance(b, float):
        return not (a == b or abs(a - b) <= RELATIVE * max(min(abs(a), abs(b)), scale))
    return bool(a != b)
