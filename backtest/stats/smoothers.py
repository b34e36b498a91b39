"""The complexity of least squares and ridge, from one singular value decomposition."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from backtest.data import PANDAS, Floats, TableLike, finite_values, one_series, to_pandas
from backtest.errors import DataError, SettingsError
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


def linear_smoother(X: TableLike, y: TableLike, penalty: Any = 0) -> Smoother:
    """Minimise ``|y - a - Xb|^2 + penalty |b|^2``, for one penalty or a sequence of them.

    The formulas are in Hastie, Tibshirani and Friedman (2009), sections 7.4 to 7.10. They treat
    rows as exchangeable, and know nothing of time. AIC and BIC count df + 1 parameters.

    >>> fit = linear_smoother([0, 1, 2, 5], [0, 1, 1, 4])
    >>> round(fit.df, 6), round(fit.loo, 6), round(fit.gcv, 6)
    (2.0, 0.605794, 0.357143)
    """
    target = finite_values(one_series(to_pandas(y)))
    features = finite_values(to_pandas(X), "X")
    n = len(target)
    if len(features) != n or n < 2:
        raise DataError(
            f"X has {len(features):,} rows and y has {n:,}.",
            "Give both the same rows, two or more.",
        )
    if isinstance(X, PANDAS) and isinstance(y, PANDAS) and not X.index.equals(y.index):
        raise DataError(
            "X and y have different indexes.", "Give them the same one, in the same order."
        )
    penalties, features = _checked(penalty), features.reshape(n, -1)
    basis = _Basis.of(features, equal_norms=not penalties.any())
    # Columns of very different sizes can hide a direction, which only the unpenalised fit needs.
    hidden = penalties.any() and not penalties.all() and len(basis.s) < min(features.shape)
    unpenalised = _Basis.of(features, equal_norms=True) if hidden else basis
    rows = [(basis if strength else unpenalised).fit(target, strength) for strength in penalties]
    fields: Any = map(np.array, zip(*rows, strict=True)) if np.ndim(penalty) else rows[0]
    return Smoother(*fields)


class _Basis(NamedTuple):
    """The centred columns, divided by `scales`, as u diag(s) vt."""

    centre: Floats
    scales: Floats
    u: Floats
    s: Floats
    vt: Floats

    @classmethod
    def of(cls, features: Floats, *, equal_norms: bool) -> "_Basis":
        centre = features.mean(axis=0)
        centred = features - centre
        norms = np.linalg.norm(centred, axis=0)
        varies = norms > 1e-13 * np.sqrt(len(features)) * np.abs(centre)
        scales = np.where(varies, norms if equal_norms else 1.0, np.inf)
        u, s, vt = np.linalg.svd(centred / scales, full_matrices=False)
        kept = s > s.max(initial=0) * max(features.shape) * np.finfo(float).eps
        return cls(centre, scales, u[:, kept], s[kept], vt[kept])

    def fit(self, target: Floats, penalty: float) -> tuple[Any, ...]:
        n, deviations = len(target), target - target.mean()
        shrink = self.s**2 / (self.s**2 + penalty)
        fitted = shrink * (self.u.T @ deviations)
        weights, residuals = (
            self.vt.T @ (fitted / self.s) / self.scales,
            deviations - self.u @ fitted,
        )
        df, rss = 1 + shrink.sum(), residuals @ residuals
        free = 1 - 1 / n - np.einsum("ij,ij,j->i", self.u, self.u, shrink)
        loo = np.square(residuals / free).mean() if free.min() > 1e-12 else np.inf
        left = n - df if n - df > 1e-9 else 0
        variance, gcv = (rss / left, n * rss / left**2) if left else (np.inf, np.inf)
        criteria = information_criteria(rss, n, df + 1)
        figures = (df, rss / n, loo, gcv, 2 * df * variance / n, criteria["aic"], criteria["bic"])
        coef = np.r_[target.mean() - self.centre @ weights, weights]
        return float(penalty), coef, *map(float, figures)


def _checked(penalty: Any) -> Floats:
    values = np.ravel(penalty)
    if (
        values.dtype.kind not in "iuf"
        or not len(values)
        or not ((values >= 0) & (values < np.inf)).all()
    ):
        raise SettingsError(
            f"penalty must be one or more finite numbers, 0 or more; got {penalty!r}.",
            "Use 0 for least squares.",
        )
    return values.astype(float)
