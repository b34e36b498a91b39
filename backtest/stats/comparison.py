"""Tests of whether expected losses differ. Each takes one loss per time."""

import warnings

import numpy as np

from backtest.data import Floats, finite_values, one_series, to_pandas
from backtest.errors import DataError, require_count

_REPLICATIONS = 1000
_SPA_ROWS = 250


def diebold_mariano(
    differences: Floats, horizon: int = 1, lags: int | None = None
) -> tuple[float, float]:
    """The statistic and two-sided p-value for the null that loss differences have mean zero.

    Diebold and Mariano (1995), with the correction of Harvey, Leybourne and Newbold (1997) and
    Bartlett weights over `lags` (by default the horizon less one), which keep the variance
    positive. Identical losses are a tie.

    >>> diebold_mariano(np.zeros(10))
    (0.0, 1.0)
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


def confidence_set(losses: Floats, block: int, seed: int) -> Floats:
    """Each column's p-value for being among the best (Hansen, Lunde and Nason 2011).

    Columns that are equal up to rounding are tested as one.
    """
    from arch.bootstrap import MCS

    tolerance = 1e-10 * np.abs(losses).mean()
    distinct: list[int] = []
    twin = []
    for at, column in enumerate(losses.T):
        same = (
            k for k, j in enumerate(distinct) if np.abs(column - losses[:, j]).max() <= tolerance
        )
        twin.append(next(same, len(distinct)))
        distinct += [at] * (twin[-1] == len(distinct))
    if len(distinct) == 1:
        return np.ones(losses.shape[1])
    scaled = losses[:, distinct] / np.abs(losses).mean()
    test = MCS(scaled, 0.1, _REPLICATIONS, block, method="max", seed=seed)
    with warnings.catch_warnings(action="ignore"):  # of a gap that never varies, which decides
        test.compute()
    return np.asarray(test.pvalues["Pvalue"].sort_index().to_numpy()[twin])


def superior_predictive_ability(gains: Floats, seed: int) -> float:
    """Hansen's (2005) consistent p-value for the null that no column has a positive mean.

    Long samples are first summed into consecutive blocks, which keeps each mean and the serial
    dependence, and makes the bootstrap quick. Each column is studentised by its sums' deviation.
    """
    from arch.bootstrap import SPA

    edges = np.unique(np.linspace(0, len(gains), _SPA_ROWS, endpoint=False).astype(int))
    sums = np.add.reduceat(gains, edges, axis=0)
    sums = sums[:, np.ptp(sums, axis=0) > 1e-12]
    if not sums.size:
        return 1.0
    sums = sums / sums.std(axis=0)  # or a loud column would drown a quiet one
    block = max(round(len(gains) ** 0.5 * len(sums) / len(gains)), 1)
    test = SPA(np.zeros(len(sums)), -sums, block, _REPLICATIONS // 2, studentize=False, seed=seed)
    test.compute()
    return float(test.pvalues["consistent"])
