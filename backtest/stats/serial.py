"""Standard errors of means whose terms are serially dependent."""

import numpy as np

from backtest.data import Floats, Ints


def hac_lags(n: int, overlap: int = 1) -> int:
    """Lags for `n` terms, each of which shares information with the next ``overlap - 1``.

    Newey and West's (1994) rule covers mild dependence. Overlap adds twice its length,
    because Bartlett weights count the lags near their end for little.
    """
    return min(int(4 * (n / 100) ** (2 / 9)) + 2 * max(overlap - 1, 0), (n - 1) // 2)


def standard_error(terms: Floats, lags: int) -> float:
    """The Newey-West (1987) standard error of the terms' mean, with the factor n / (n - 1).

    The Bartlett-weighted sum of autocovariances equals the mean square of moving sums, which
    takes one pass whatever the number of lags.
    """
    n = len(terms)
    padded = np.r_[np.zeros(lags + 1), terms - terms.mean(), np.zeros(lags)].cumsum()
    moving = padded[lags + 1 :] - padded[: -lags - 1]
    return float(np.sqrt(np.square(moving).sum() / ((lags + 1) * n * (n - 1))))


def cosine_error(terms: Floats, overlap: int = 1) -> tuple[float, int]:
    """The equal-weighted cosine standard error of the terms' mean, and its degrees of freedom.

    Lazarus, Lewis, Stock and Watson (2018), with 0.4 n^(2/3) cosines. It is less
    biased than Newey-West's under strong dependence, and takes Student's critical values. Where
    terms overlap, it keeps only the cosines that are long beside the overlap.
    """
    from scipy.fft import dct

    n = len(terms)
    freedom = max(min(int(0.4 * n ** (2 / 3)), n // (2 * overlap)), 1)
    weights = dct(terms, norm="ortho")[1 : freedom + 1]
    return float(np.sqrt(np.square(weights).mean() / n)), freedom


def mean_by(values: Floats, groups: Ints) -> Floats:
    """The mean of the values in each group that has any, in the groups' order."""
    sizes = np.bincount(groups)
    return np.asarray(np.bincount(groups, values)[sizes > 0] / sizes[sizes > 0])
