"""Tests of whether the expected losses of forecasts, or the gains of strategies, differ.

Every array has a row for each time, oldest first. A table has a column for each model or strategy.
"""

import warnings

import numpy as np

from backtest.data import Floats, Ints, finite_values, one_series, to_pandas
from backtest.errors import DataError, require_count
from backtest.stats.serial import cosine_error

# How many samples each bootstrap draws. More would give steadier p-values, and take longer.
_MCS_REPLICATIONS = 1000
_SPA_REPLICATIONS = 500

# Hansen's test gets at most this many sums of consecutive bars, so its cost does not grow with the
# history. With fewer, the bootstrap would have little to resample.
_SPA_ROWS = 250

# A standard error is raised to this share of the standard deviation, so that it is never 0.
_MIN_RELATIVE_ERROR = 1e-16

# Below this p-value, Bonferroni's bound is close to the range test's tail, and stands in for it.
_BONFERRONI_BELOW = 1e-9

# Two columns of losses are equal but for rounding if they differ by this share of the mean loss.
_DUPLICATE_TOLERANCE = 1e-10

# A column of gains whose whole range is no more than this is a constant with rounding errors.
_CONSTANT_RANGE = 1e-12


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
    values = finite_values(one_series(to_pandas(differences), "differences"), "differences")
    if len(values) <= max(horizon, lags):
        raise DataError(
            f"There are {len(values):,} differences, too few for a horizon of {horizon} and {lags} "
            "lags.",
            "Pass more differences, or use fewer lags.",
        )
    if np.ptp(values) == 0:
        if values[0] == 0:
            return 0.0, 1.0
        return float(np.sign(values[0]) * np.inf), 0.0

    # statsmodels wants outcomes and two forecasts. With a criterion that returns the forecast
    # itself, the differences serve as the first forecast's losses, and zeros as the second's.
    zeros = np.zeros(len(values))
    result = diebold_mariano_test(
        zeros,
        values,
        zeros,
        criterion=lambda _, forecast: forecast,
        lags=lags,
        harvey_adj=True,
        horizon=horizon,
    )
    return float(result.statistic), float(result.pvalue)


def cosine_test(differences: Floats, overlap: int) -> tuple[float, float]:
    """Test as `diebold_mariano` does, but with the cosine variance and its degrees of freedom.

    Return the statistic, which has the sign of the mean difference, and the two-sided p-value. That
    variance keeps the test's size when errors persist. `overlap` is the number of consecutive
    differences that share information, such as the horizon of the forecasts.
    """
    from scipy.special import stdtr

    if np.ptp(differences) == 0:  # a constant has no variance of any kind
        return diebold_mariano(differences, lags=0)
    error, degrees_of_freedom = cosine_error(differences, overlap)
    error = max(error, _MIN_RELATIVE_ERROR * float(differences.std()))
    statistic = float(differences.mean()) / error
    return statistic, float(2 * stdtr(degrees_of_freedom, -abs(statistic)))


def clark_west_terms(small_errors: Floats, large_errors: Floats) -> Floats:
    """Return Clark and West's (2007) adjusted difference in squared error, for each prediction.

    A large model that contains the true, small one still loses to it, by the noise of the extra
    parameters. That noise is the squared distance between their predictions, and is given back. So
    the terms have a mean of zero if the small model is true, and a positive mean if it is not.
    """
    noise = np.square(small_errors - large_errors)
    return np.asarray(np.square(small_errors) - (np.square(large_errors) - noise))


def adjust_pvalues(pvalues: Floats, rivals: int) -> Floats:
    """Raise the two-sided p-values of pairs, to allow for picking a pair among `rivals` models.

    The pair may be the two that are furthest apart, so this is Tukey's (1953) range test, on the
    normal scores of the p-values. With two rivals there is only one pair, and nothing changes.
    """
    from scipy.special import ndtri
    from scipy.stats import studentized_range

    if rivals <= 2:
        return pvalues
    normal_scores = -ndtri(pvalues / 2)
    ranges = normal_scores * 2**0.5  # a difference has twice the variance of either side

    bonferroni = pvalues * rivals * (rivals - 1) / 2
    adjusted = np.minimum(bonferroni, 1)
    takes_range_test = (pvalues > _BONFERRONI_BELOW) & (pvalues < 1)
    adjusted[takes_range_test] = studentized_range.sf(ranges[takes_range_test], rivals, np.inf)
    return np.asarray(np.maximum(adjusted, pvalues))


def duplicate_columns(losses: Floats) -> Ints:
    """Return, for each column, the position of the first column that equals it up to rounding.

    A column that repeats no earlier one gets its own position.
    """
    tolerance = _DUPLICATE_TOLERANCE * np.abs(losses).mean()
    originals = np.arange(losses.shape[1])
    distinct: list[int] = []
    for position, column in enumerate(losses.T):
        for earlier in distinct:
            if np.abs(column - losses[:, earlier]).max() <= tolerance:
                originals[position] = earlier
                break
        else:
            distinct.append(position)
    return originals


def confidence_set(losses: Floats, block: int, seed: int) -> Floats:
    """Return each column's p-value for being among the best (Hansen, Lunde and Nason 2011).

    A low p-value puts a model outside the model confidence set. `block` is the mean length, in
    rows, of the bootstrap's blocks. Columns that are equal up to rounding are tested as one.
    """
    from arch.bootstrap import MCS

    distinct, place_among_distinct = np.unique(duplicate_columns(losses), return_inverse=True)
    if len(distinct) == 1:
        return np.ones(losses.shape[1])
    scaled = losses[:, distinct] / np.abs(losses).mean()
    # arch requires a size, but the p-values do not depend on it.
    test = MCS(scaled, size=0.1, reps=_MCS_REPLICATIONS, block_size=block, method="max", seed=seed)
    # arch warns if a difference in loss never varies, though such a difference is decisive.
    with warnings.catch_warnings(action="ignore"):
        test.compute()
    pvalues = test.pvalues["Pvalue"].sort_index().to_numpy()
    return np.asarray(pvalues[place_among_distinct])


def spa_sums(gains: Floats) -> Floats:
    """Sum each column over consecutive blocks of rows, leaving at most `_SPA_ROWS` rows.

    The sums keep each column's total and its serial dependence, and make the bootstrap quick.
    """
    evenly_spaced = np.linspace(0, len(gains), _SPA_ROWS, endpoint=False)
    block_starts = np.unique(evenly_spaced.astype(int))
    return np.asarray(np.add.reduceat(gains, block_starts, axis=0))


def superior_predictive_ability(sums: Floats, n_bars: int, seed: int) -> float:
    """Return Hansen's (2005) consistent p-value for the null that no column has a positive mean.

    `sums` are the `spa_sums` of `n_bars` rows of gains. A column whose sums are constant is left
    out, even if they are positive. If no column remains, the p-value is 1.

    It gives what arch's `SPA` gives with the same seed. To import arch would take longer than most
    validations do.
    """
    varying = sums[:, np.ptp(sums, axis=0) > _CONSTANT_RANGE]
    if varying.size == 0:
        return 1.0
    # On a common scale, a volatile column cannot drown the evidence of a steady one.
    studentised = varying / varying.std(axis=0)
    # So many rows of sums cover about the square root of `n_bars` bars.
    block = max(round(len(sums) / n_bars**0.5), 1)
    n_rows = len(studentised)
    means = studentised.mean(axis=0)
    variances = _bootstrap_variances(studentised - means, block)
    # A column that is clearly worse than zero keeps its mean, and so hardly ever comes first.
    is_contender = means >= -np.sqrt(variances / n_rows * 2 * np.log(np.log(n_rows)))
    resampled_means = _bootstrap_counts(n_rows, block, seed) @ studentised / n_rows
    best_by_chance = (resampled_means - np.where(is_contender, means, 0)).max(axis=1)
    return float((best_by_chance > means.max()).mean())


def _bootstrap_counts(n_rows: int, block: int, seed: int) -> Ints:
    """Return how often each sample of the stationary bootstrap draws each row, a sample to a row.

    A sample goes on from row to row, round the end, and jumps with a chance of 1 / `block`.
    """
    rng = np.random.default_rng(seed)
    landings = np.empty((_SPA_REPLICATIONS, n_rows), dtype=int)
    jumps = np.empty(landings.shape, dtype=bool)
    for sample in range(_SPA_REPLICATIONS):  # in arch's order of draws
        landings[sample] = rng.integers(n_rows, size=n_rows)
        jumps[sample] = rng.random(n_rows) <= 1 / block
    places = np.arange(n_rows)
    last_jumps = np.maximum.accumulate(jumps * places, axis=1)
    rows = (np.take_along_axis(landings, last_jumps, axis=1) + places - last_jumps) % n_rows
    cells = rows + n_rows * np.arange(_SPA_REPLICATIONS)[:, None]
    return np.bincount(cells.ravel(), minlength=rows.size).reshape(rows.shape)


def _bootstrap_variances(centred: Floats, block: int) -> Floats:
    """Return each column's long-run variance under that bootstrap (Politis and Romano 1994)."""
    n_rows = len(centred)
    lags = np.arange(n_rows)
    goes_on = 1 - 1 / block
    weights = (1 - lags / n_rows) * goes_on**lags + lags / n_rows * goes_on ** (n_rows - lags)
    by_pair = weights[np.abs(lags[:, None] - lags)]
    return np.asarray((centred * (by_pair @ centred)).sum(axis=0) / n_rows)
