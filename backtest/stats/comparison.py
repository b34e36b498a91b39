"""Tests of whether expected losses differ. Each takes one loss per time."""

import warnings

import numpy as np

from backtest.data import Floats, Ints, finite_values, one_series, to_pandas
from backtest.errors import DataError, require_count
from backtest.stats.serial import cosine_error

_REPLICATIONS = 1000
_SPA_ROWS = 250


def diebold_mariano(
    differences: Floats, horizon: int = 1, lags: int | None = None
) -> tuple[float, float]:
    """Test whether two forecasts have the same expected loss.

    Parameters
    ----------
    differences
        The first forecast's loss less the second's, with one value for each time, in time order.
    horizon
        How many steps ahead the forecasts were made.
    lags
        How many autocovariances enter the variance. By default it is the horizon less one.

    Returns
    -------
    tuple of float
        The statistic, which is positive if the first forecast is worse, and the two-sided p-value
        for the null that the differences have a mean of zero.

    Notes
    -----
    This is the test of Diebold and Mariano (1995), with the small-sample correction of Harvey,
    Leybourne and Newbold (1997). The autocovariances get Bartlett weights, which keep the variance
    positive. Differences that are all zero give (0.0, 1.0), and any other constant gives an
    infinite statistic. To test the results of `evaluate`, use `compare`.

    Examples
    --------
    >>> import backtest as bt
    >>> errors = bt.select_order(bt.load_sample("sunspots"), max_order=2).errors
    >>> statistic, pvalue = bt.stats.diebold_mariano(errors[1] ** 2 - errors[2] ** 2)
    >>> round(statistic, 2), pvalue < 0.001
    (5.23, True)
    """
    from statsmodels.tsa.stattools import diebold_mariano_test

    require_count(1, horizon=horizon)
    lags = horizon - 1 if lags is None else lags
    require_count(0, lags=lags)
    d = finite_values(one_series(to_pandas(differences), "differences"), "differences")
    if len(d) <= max(horizon, lags):
        raise DataError(
            f"There are {len(d):,} differences, too few for a horizon of {horizon} and {lags} "
            "lags.",
            "Use fewer.",
        )
    if np.ptp(d) == 0:
        return (float(np.sign(d[0]) * np.inf), 0.0) if d[0] else (0.0, 1.0)
    zero = np.zeros(len(d))
    result = diebold_mariano_test(
        zero,
        d,
        zero,
        criterion=lambda _, loss: loss,
        lags=lags,
        harvey_adj=True,
        horizon=horizon,
    )
    return float(result.statistic), float(result.pvalue)


def cosine_test(differences: Floats, overlap: int) -> tuple[float, float]:
    """Diebold-Mariano with the cosine variance, which keeps its size when errors persist."""
    from scipy.special import stdtr

    if np.ptp(differences) == 0:
        return diebold_mariano(differences, lags=0)
    error, freedom = cosine_error(differences, overlap)
    statistic = float(differences.mean()) / max(error, 1e-16 * float(differences.std()))
    return statistic, float(2 * stdtr(freedom, -abs(statistic)))


def adjust_pvalues(pvalues: Floats, rivals: int) -> Floats:
    """Two-sided p-values of pairs, where the pair may be the furthest apart among some rivals.

    This is Tukey's (1953) range test, on the normal scores of the p-values.
    """
    from scipy.special import ndtri
    from scipy.stats import studentized_range

    if rivals <= 2:
        return pvalues
    ranges = -ndtri(pvalues / 2) * 2**0.5
    tail = np.minimum(pvalues * rivals * (rivals - 1) / 2, 1)  # Bonferroni, close where it is tiny
    inside = (pvalues > 1e-9) & (pvalues < 1)
    tail[inside] = studentized_range.sf(ranges[inside], rivals, np.inf)
    return np.asarray(np.maximum(tail, pvalues))


def duplicate_columns(losses: Floats) -> Ints:
    """For each column, the first one that equals it up to rounding."""
    tolerance, first = 1e-10 * np.abs(losses).mean(), list[int]()
    for at, column in enumerate(losses.T):
        same = (j for j in dict.fromkeys(first) if np.abs(column - losses[:, j]).max() <= tolerance)
        first.append(next(same, at))
    return np.array(first)


def confidence_set(losses: Floats, block: int, seed: int) -> Floats:
    """Each column's p-value for being among the best (Hansen, Lunde and Nason 2011).

    Columns that are equal up to rounding are tested as one.
    """
    from arch.bootstrap import MCS

    distinct, twin = np.unique(duplicate_columns(losses), return_inverse=True)
    if len(distinct) == 1:
        return np.ones(losses.shape[1])
    scaled = losses[:, distinct] / np.abs(losses).mean()
    test = MCS(scaled, 0.1, _REPLICATIONS, block, method="max", seed=seed)
    with warnings.catch_warnings(action="ignore"):  # of a gap that never varies, which decides
        test.compute()
    return np.asarray(test.pvalues["Pvalue"].sort_index().to_numpy()[twin])


def spa_sums(gains: Floats) -> Floats:
    """Consecutive blocks keep each mean and the serial dependence, and make the bootstrap quick."""
    edges = np.unique(np.linspace(0, len(gains), _SPA_ROWS, endpoint=False).astype(int))
    return np.asarray(np.add.reduceat(gains, edges, axis=0))


def superior_predictive_ability(sums: Floats, n_bars: int, seed: int) -> float:
    """Hansen's (2005) consistent p-value for the null that no column has a positive mean.

    It takes the `spa_sums` of so many bars, and studentises each column by their deviation.
    """
    from arch.bootstrap import SPA

    sums = sums[:, np.ptp(sums, axis=0) > 1e-12]
    if not sums.size:
        return 1.0
    sums = sums / sums.std(axis=0)  # or a loud column would drown a quiet one
    block = max(round(len(sums) / n_bars**0.5), 1)
    test = SPA(np.zeros(len(sums)), -sums, block, _REPLICATIONS // 2, studentize=False, seed=seed)
    test.compute()
    return float(test.pvalues["consistent"])
