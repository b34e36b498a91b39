"""The complexity of least squares and ridge, from one singular value decomposition."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from backtest.errors import DataError, SettingsError
from backtest.frames import Data, Floats, as_data, finite_values, one_series
from backtest.stats.criteria import information_criteria


@dataclass(frozen=True, eq=False)
class Smoother:
    """For a path of penalties, each figure is an array with one entry, or row, for each."""

    penalty: Any
    coef: Floats
    """The intercept, then one weight per column."""
    df: Any
    """The trace of the smoother, with the intercept's 1."""
    train_mse: Any
    loo: Any
    """The leave-one-out mean squared error. Infinite if a row determines its own fit."""
    gcv: Any
    optimism: Any
    """2 df sigma^2 / n, where sigma^2 is the residual sum of squares over n - df."""
    aic: Any
    bic: Any


def linear_smoother(X: Data, y: Data, penalty: Any = 0) -> Smoother:
    """Minimise ``|y - a - Xb|^2 + penalty |b|^2``, for one penalty or a sequence of them.

    The formulas are in Hastie, Tibshirani and Friedman (2009), sections 7.4 to 7.10. They treat
    rows as exchangeable, and know nothing of time. AIC and BIC count df + 1 parameters.

    >>> fit = linear_smoother([0, 1, 2, 5], [0, 1, 1, 4])
    >>> round(fit.df, 6), round(fit.loo, 6), round(fit.gcv, 6)
    (2.0, 0.605794, 0.357143)
    """
    target = finite_values(one_series(y))
    features = finite_values(as_data(X, "X"), "X")
    n = len(target)
    if len(features) != n or n < 2:
        raise DataError(
            f"X has {len(features):,} rows and y has {n:,}. Give both the same rows, two or more."
        )
    penalties = _checked(penalty)
    features = features.reshape(n, -1)
    centre = features.mean(axis=0)
    centred, deviations = features - centre, target - target.mean()
    # Without a penalty the fit ignores the columns' units, and equal norms keep more digits.
    norms = np.linalg.norm(centred, axis=0)
    varies = norms > 1e-13 * np.sqrt(n) * np.abs(centre)
    scales = np.where(varies, 1.0 if penalties.any() else norms, np.inf)
    u, s, vt = np.linalg.svd(centred / scales, full_matrices=False)
    kept = s > s.max(initial=0) * max(features.shape) * np.finfo(float).eps
    u, s, vt = u[:, kept], s[kept], vt[kept]
    projected, squares = u.T @ deviations, u**2

    rows: list[tuple[Any, ...]] = []
    for strength in penalties:
        shrink = s**2 / (s**2 + strength)
        weights = vt.T @ (shrink * projected / s) / scales
        residuals, df = deviations - u @ (shrink * projected), 1 + shrink.sum()
        free, left, rss = 1 - 1 / n - squares @ shrink, n - df, residuals @ residuals
        loo = np.square(residuals / free).mean() if free.min() > 1e-12 else np.inf
        variance = rss / left if left > 1e-9 else np.inf
        gcv = n * variance / left if left > 1e-9 else np.inf
        criteria = information_criteria(rss, n, df + 1)
        coef = np.r_[target.mean() - centre @ weights, weights]
        figures = (df, rss / n, loo, gcv, 2 * df * variance / n, criteria["aic"], criteria["bic"])
        rows.append((float(strength), coef, *map(float, figures)))
    return (
        Smoother(*map(np.array, zip(*rows, strict=True)))
        if np.ndim(penalty)
        else Smoother(*rows[0])
    )


def _checked(penalty: Any) -> Floats:
    values = np.ravel(penalty)
    if (
        values.dtype.kind not in "iuf"
        or not len(values)
        or not ((values >= 0) & (values < np.inf)).all()
    ):
        raise SettingsError(
            f"penalty must be one or more finite numbers, 0 or more; got {penalty!r}."
        )
    return values.astype(float)
