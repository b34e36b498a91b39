"""The bandwidth of a Gaussian kernel density, by cross-validation."""

import warnings

import numpy as np

from backtest.data import Floats, TableLike, finite_values, one_series, require_variation, to_pandas
from backtest.errors import DataError, require_choice

_EXACT_UP_TO = 500
_BINS_PER_BANDWIDTH = 400
_REACH = 12
"""Pairs further apart than this many bandwidths add nothing."""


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
    from scipy.optimize import minimize_scalar

    require_choice(("ucv", "bcv"), method=method)
    values = np.sort(finite_values(one_series(to_pandas(x), "x"), "x"))
    n = len(values)
    if n < 3:
        raise DataError(f"x has {n} values, and a bandwidth needs at least 3.", "Pass more.")
    require_variation(values, "x")
    widest = 1.144 * values.std(ddof=1) * n**-0.2
    distances, pairs = _pair_distances((values - values[0]) / widest)

    def criterion(h: float) -> float:
        d = np.square(distances / h)
        if method == "ucv":
            terms = np.exp(-d / 4) - np.sqrt(8) * n / (n - 1) * np.exp(-d / 2)
            return float((0.5 + pairs @ terms / n) / h)
        return float((1 + pairs @ (np.exp(-d / 4) * (d * d - 12 * d + 12)) / (32 * n)) / h)

    grid = np.geomspace(0.1, 1, 40)  # the criteria can have several local minima
    at = int(np.argmin([criterion(h) for h in grid]))
    bounds = grid[max(at - 1, 0)], grid[min(at + 1, len(grid) - 1)]
    best = minimize_scalar(criterion, bounds=bounds, method="bounded", options={"xatol": 1e-7}).x
    if not 0.1001 < best < 0.999:
        why = "lower edge, as many ties can cause" if best < 0.5 else "upper edge"
        warnings.warn(
            f"The {method} criterion is least at the edge of the range searched, "
            f"{0.1 * widest:.4g} to {widest:.4g}: the {why}.",
            stacklevel=2,
        )
    return float(best * widest)


def _pair_distances(ordered: Floats) -> tuple[Floats, Floats]:
    """Distances between pairs of points, and how many pairs have each."""
    from scipy.signal import fftconvolve
    from scipy.spatial.distance import pdist

    if len(ordered) <= _EXACT_UP_TO:
        distances = pdist(ordered[:, None])
        return distances, np.ones(len(distances))
    # Shorten the gaps that no kernel can bridge, so that an outlier costs no bins.
    packed = np.r_[0, np.minimum(np.diff(ordered), _REACH + 1).cumsum()]
    counts = np.bincount(np.rint(packed * _BINS_PER_BANDWIDTH).astype(int)).astype(float)
    pairs = np.rint(
        fftconvolve(counts, counts[::-1])[len(counts) - 1 :][: _REACH * _BINS_PER_BANDWIDTH]
    )
    pairs[0] = (pairs[0] - len(ordered)) / 2
    return np.arange(len(pairs)) / _BINS_PER_BANDWIDTH, pairs
