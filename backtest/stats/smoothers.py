"""The complexity of least squares and ridge, from one singular value decomposition."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from backtest.data import PANDAS, Floats, TableLike, finite_values, one_series, to_pandas
from backtest.errors import DataError, SettingsError
from backtest.stats.criteria import information_criteria


@dataclass(frozen=True, eq=False)
class Smoother:
    """A least-squares or ridge fit and its complexity, as returned by `linear_smoother`.

    For a sequence of penalties, each attribute is an array with one entry, or row, for each. Below,
    n is the number of rows, RSS is the residual sum of squares, and the smoother S is the matrix
    that turns y into the fitted values.

    Attributes
    ----------
    penalty
        The ridge penalty.
    coef
        The intercept, followed by one weight for each column of X.
    df
        The effective degrees of freedom: the trace of S, including 1 for the intercept.
    train_mse
        The mean squared error in sample, RSS / n.
    loo
        The leave-one-out mean squared error. It is infinite if a row determines its own fit.
    gcv
        The generalised cross-validation error, (RSS / n) / (1 - df / n)^2.
    optimism
        How far `train_mse` is expected to understate the error: 2 df sigma^2 / n, where sigma^2 is
        RSS / (n - df).
    aic, bic
        The information criteria, as in `select_order`, counting df + 1 parameters.

    Examples
    --------
    >>> import backtest as bt
    >>> fit = bt.stats.linear_smoother([0, 1, 2, 5], [0, 1, 1, 4])
    >>> fit.coef.round(2).tolist(), round(fit.df, 2), round(fit.loo, 2)
    ([-0.07, 0.79], 2.0, 0.61)
    """

    penalty: Any
    coef: Floats
    df: Any
    train_mse: Any
    loo: Any
    gcv: Any
    optimism: Any
    aic: Any
    bic: Any


def linear_smoother(X: TableLike, y: TableLike, penalty: Any = 0) -> Smoother:
    """Fit least squares or ridge regression, and estimate its out-of-sample error by formula.

    It minimises ``|y - a - Xb|^2 + penalty |b|^2``. The estimates treat the rows as exchangeable
    and know nothing of time. For a choice that respects time, use `select`.

    Parameters
    ----------
    X, y
        The features and the target, row for row. An intercept is added, and is not penalised. The
        columns are not standardised, so the effect of a penalty depends on their units.
    penalty
        The ridge penalty, 0 or more, or a sequence of them. The default is least squares.

    Returns
    -------
    Smoother
        The fields penalty, coef, df, train_mse, loo, gcv, optimism, aic and bic. For a sequence of
        penalties, each is an array with one entry for each.

    Notes
    -----
    The formulas are in Hastie, Tibshirani and Friedman (2009), sections 7.4 to 7.10. A sequence of
    penalties shares one singular value decomposition, and no n by n matrix is formed.

    Examples
    --------
    >>> import backtest as bt
    >>> macro = bt.load_sample("macro").tail(20)
    >>> X, y = macro[["unemp", "tbilrate"]], macro["infl"]
    >>> path = bt.stats.linear_smoother(X, y, penalty=[0, 10, 1000])
    >>> path.df.round(1).tolist(), path.loo.round(1).tolist()
    ([3.0, 2.4, 1.1], [19.2, 17.7, 16.2])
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
