"""Least squares and ridge regression on many windows of a table, as scikit-learn would fit them.

`sums.py` makes each window's Gram matrix. Ridge regression adds its penalty to the features'
diagonal entries. Standardising a feature is the same as multiplying its penalty by its variance,
which the same matrix holds. So one matrix for each window serves every model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from backtest.data import Flags, Floats, Ints
from backtest.linear.cholesky import back_substitute, cholesky
from backtest.linear.sums import Columns, window_sums

# Callers fit a wider table in the ordinary way. Cholesky's method takes about width**2 / 2 calls of
# NumPy for each chunk of windows, and the wider the table, the fewer windows a chunk holds.
MAX_FEATURES = 64

# In two cases scikit-learn departs from the exact solution. A window that comes near either is not
# trusted, so that scikit-learn itself decides.
# StandardScaler takes a feature for constant if its variance is at most (n * 2.2e-16 * mean)**2.
# This share of the squared level is above that for windows of up to 45 million rows.
_MIN_RELATIVE_VARIANCE = 1e-16
# LinearRegression drops a direction whose singular value is below 1e-6 of the largest, which is
# 1e-12 in squares. This limit is higher, because pivots only approximate squared singular values.
_MIN_RELATIVE_PIVOT = 1e-9


class Penalty(NamedTuple):
    """One model. It is least squares if `alpha` is zero, and ridge regression otherwise."""

    alpha: float
    standardises: bool
    """Whether the features are scaled to a variance of 1 before the fit."""


class Fits(NamedTuple):
    """One model, fitted on each window. Its slopes and level are NaN where sums are not trusted."""

    centres: Floats
    """The value from which each feature is measured, of shape ``(n_features, n_windows)``."""
    slopes: Floats
    """In the features' own units, of shape ``(n_features, n_windows)``."""
    level: Floats
    """For each window, the prediction when all features are at their centres."""

    def predict(self, features: Sequence[Floats] | Floats, windows: Ints | slice) -> Floats:
        """Predict some rows, given as ``features[feature][row]``, by the fit of each one's window.

        `windows` holds the number of that window for each row. The rows of an untrusted window get
        NaN.
        """
        predicted = self.level[windows].copy()
        for values, centre, slope in zip(features, self.centres, self.slopes, strict=True):
            predicted += (values - centre[windows]) * slope[windows]
        return predicted


def fit_ridge_windows(
    columns: Columns, width: int, start: Ints, stop: Ints, penalties: Sequence[Penalty]
) -> list[Fits]:
    """Fit each model, with an intercept, on the rows from each `start` to before its `stop`.

    `width` is the number of features. The result has one item for each of the `penalties`, in their
    order. A window whose sums cannot be trusted, as when it holds a NaN, gets NaN for its slopes
    and its level. The caller must fit it in the ordinary way.
    """
    shifts = np.empty((width + 1, len(start)))
    coefficients = np.empty((len(penalties), width + 1, len(start)))
    with np.errstate(all="ignore"):  # a window that fails is found by `_solve`, and becomes NaN
        for chunk in window_sums(columns, width, start, stop):
            shifts[:, chunk.windows] = chunk.shifts
            for of_model, penalty in zip(coefficients, penalties, strict=True):
                of_model[:, chunk.windows] = _solve(chunk.gram(), chunk.shifts[:-1], penalty)
    return [
        Fits(centres=shifts[:-1], slopes=of_model[1:], level=of_model[0] + shifts[-1])
        for of_model in coefficients
    ]


def _solve(gram: Floats, feature_shifts: Floats, penalty: Penalty) -> Floats:
    """Return each window's intercept and slopes as a column, which is NaN if it cannot be trusted.

    `gram` has the shape ``(n_features + 1, n_features + 2, n_windows)``, and is overwritten. It
    holds sums of shifted columns, so the intercept is that of the shifted target and features.
    """
    features = np.arange(1, len(gram))
    n_rows = gram[0, 0].copy()
    squares = gram[features, features]
    means = gram[0, 1:-1] / n_rows
    variances = squares / n_rows - np.square(means)
    # The square of the unit in which the model sees each feature.
    units = variances if penalty.standardises else np.ones_like(variances)

    # A feature that always equals its shift has a row and a column of zeros. A 1 on the diagonal
    # makes the equations solvable, and gives it no slope.
    is_constant = squares == 0
    gram[features, features] = np.where(is_constant, 1.0, squares + penalty.alpha * units)
    is_trusted = cholesky(gram)

    has_spread = variances > _MIN_RELATIVE_VARIANCE * feature_shifts**2
    is_trusted &= (has_spread | is_constant).all(axis=0)
    pivots = np.square(gram[features, features]) / units
    is_trusted &= _keeps_every_direction(pivots, n_rows * variances / units, is_constant)

    coefficients = back_substitute(gram, gram[:, -1].copy())
    return np.where(is_trusted, coefficients, np.nan)


def _keeps_every_direction(pivots: Floats, centred_squares: Floats, is_constant: Flags) -> Flags:
    """Return for each window whether scikit-learn would drop no direction as too small.

    The arguments have the shape ``(n_features, n_windows)``. A feature's pivot is the part of its
    centred sum of squares, plus its penalty, that the earlier features leave unexplained.
    """
    smallest = np.where(is_constant, np.inf, pivots).min(axis=0)
    largest = np.where(is_constant, 0, centred_squares).max(axis=0)
    return np.asarray(smallest > _MIN_RELATIVE_PIVOT * largest)
