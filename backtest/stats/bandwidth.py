"""The bandwidth of a Gaussian kernel density, by cross-validation.

The widest bandwidth that is tried is the **oversmoothed** one, 1.144 s n^-0.2. The private
functions measure all distances and bandwidths in units of it.
"""

import warnings
from collections.abc import Callable

import numpy as np

from backtest.data import Floats, TableLike, finite_values, one_series, require_variation, to_pandas
from backtest.errors import DataError, require_choice

# The search runs from this share of the oversmoothed bandwidth up to the whole of it.
_NARROWEST = 0.1

# The criteria can have several local minima, so a grid of this many points finds the lowest first.
_GRID_POINTS = 40

# The optimiser stops just short of a bound, so a result beyond one of these lies at the edge.
_LOWER_EDGE = 0.1001
_UPPER_EDGE = 0.999

# The number of pairs grows as n^2, so with more values than this their distances are binned.
_EXACT_UP_TO = 500

# The narrowest kernel that is tried then spans 40 bins. More would be more exact, and slower.
_BINS_PER_BANDWIDTH = 400

# A pair this many bandwidths apart has the weight exp(-36), so pairs beyond it are left out.
_REACH = 12


def select_bandwidth(x: TableLike, method: str = "ucv") -> float:
    """Choose the bandwidth of a Gaussian kernel density by cross-validation.

    Parameters
    ----------
    x
        The sample: at least three finite numbers, not all equal. Their order does not matter.
    method
        "ucv" for least-squares (unbiased) cross-validation, or "bcv" for biased cross-validation.

    Returns
    -------
    float
        The standard deviation of the kernel, in the units of x.

    Notes
    -----
    The criteria are those of Scott and Terrell (1987). The search runs from 0.1 to 1 times the
    oversmoothed bandwidth 1.144 s n^-0.2, for n values with the standard deviation s. A minimum at
    either end of that range is returned with a warning; many tied values can cause one at the lower
    end. With more than 500 values, the distances between them are binned.

    Examples
    --------
    >>> import backtest as bt
    >>> sample = bt.load_sample("sunspots")
    >>> round(bt.stats.select_bandwidth(sample, method="bcv"), 1)
    14.3
    """
    require_choice(("ucv", "bcv"), method=method)
    values = np.sort(finite_values(one_series(to_pandas(x), "x"), "x"))
    n = len(values)
    if n < 3:
        raise DataError(
            f"x has {n} values, and a bandwidth needs at least 3.", "Pass a larger sample."
        )
    require_variation(values, "x")

    oversmoothed = 1.144 * values.std(ddof=1) * n**-0.2
    distances, n_pairs = _pair_distances((values - values[0]) / oversmoothed)
    criterion = _unbiased_criterion if method == "ucv" else _biased_criterion
    best = _minimise(lambda bandwidth: criterion(bandwidth, distances, n_pairs, n))

    if not _LOWER_EDGE < best < _UPPER_EDGE:
        edge = "lower edge, as many ties can cause" if best <= _LOWER_EDGE else "upper edge"
        warnings.warn(
            f"The {method} criterion is least at the edge of the range searched, "
            f"{_NARROWEST * oversmoothed:.4g} to {oversmoothed:.4g}: the {edge}.",
            stacklevel=2,
        )
    return float(best * oversmoothed)


def _unbiased_criterion(bandwidth: float, distances: Floats, n_pairs: Floats, n: int) -> float:
    """Return the least-squares criterion of `n` values, up to a positive factor."""
    squares = np.square(distances / bandwidth)
    terms = np.exp(-squares / 4) - np.sqrt(8) * n / (n - 1) * np.exp(-squares / 2)
    return float((0.5 + n_pairs @ terms / n) / bandwidth)


def _biased_criterion(bandwidth: float, distances: Floats, n_pairs: Floats, n: int) -> float:
    """Return the biased cross-validation criterion of `n` values, up to a positive factor."""
    squares = np.square(distances / bandwidth)
    terms = np.exp(-squares / 4) * (squares * squares - 12 * squares + 12)
    return float((1 + n_pairs @ terms / (32 * n)) / bandwidth)


def _minimise(criterion: Callable[[float], float]) -> float:
    """Return the bandwidth, from `_NARROWEST` to 1, at which the criterion is least."""
    from scipy.optimize import minimize_scalar

    grid = np.geomspace(_NARROWEST, 1, _GRID_POINTS)
    lowest = int(np.argmin([criterion(bandwidth) for bandwidth in grid]))
    left = grid[max(lowest - 1, 0)]
    right = grid[min(lowest + 1, len(grid) - 1)]
    refined = minimize_scalar(
        criterion, bounds=(left, right), method="bounded", options={"xatol": 1e-7}
    )
    return float(refined.x)


def _pair_distances(sorted_values: Floats) -> tuple[Floats, Floats]:
    """Return the distances between pairs of values, and how many pairs have each distance.

    Up to `_EXACT_UP_TO` values, every pair is listed with a count of 1, so a distance may repeat.
    With more, the distances are binned, and those beyond `_REACH` are left out.
    """
    from scipy.spatial.distance import pdist

    if len(sorted_values) > _EXACT_UP_TO:
        return _binned_pair_distances(sorted_values)
    distances = pdist(sorted_values[:, None])
    return distances, np.ones(len(distances))


def _binned_pair_distances(sorted_values: Floats) -> tuple[Floats, Floats]:
    """Return evenly spaced distances, from 0 up to `_REACH`, and how many pairs have each."""
    from scipy.signal import fftconvolve

    # Shorten the gaps that no kernel can bridge, so that an outlier costs no bins.
    gaps = np.minimum(np.diff(sorted_values), _REACH + 1)
    positions = np.r_[0, gaps.cumsum()]
    bins = np.rint(positions * _BINS_PER_BANDWIDTH).astype(int)
    counts = np.bincount(bins).astype(float)

    # The counts' autocorrelation at lag k is the number of pairs that are k bins apart.
    from_lag_zero = fftconvolve(counts, counts[::-1])[len(counts) - 1 :]
    n_pairs = np.rint(from_lag_zero[: _REACH * _BINS_PER_BANDWIDTH])
    # At lag 0 it also pairs each value with itself, and counts every true pair twice.
    n_pairs[0] = (n_pairs[0] - len(sorted_values)) / 2
    return np.arange(len(n_pairs)) / _BINS_PER_BANDWIDTH, n_pairs
