"""Information criteria of a least-squares fit with Gaussian errors. Lower is better."""

import numpy as np

from backtest.data import Floats, Ints

CRITERIA = ("aic", "aicc", "bic", "hqic")


def information_criteria(
    rss: float | Floats, n: int | Ints, k: float | Floats | Ints
) -> dict[str, Floats]:
    """Return each of the `CRITERIA`, by name, for one fit on `n` rows or for an array of them.

    `rss` is a fit's residual sum of squares, and `k` its number of parameters, which counts the
    error variance too.

    Each is -2 log L plus a penalty: 2k (Akaike 1974), 2k + 2k(k + 1) / (n - k - 1) (Hurvich
    and Tsai 1989), k log n (Schwarz 1978) and 2k log log n (Hannan and Quinn 1979). AICc is
    infinite where n is at most k + 1. Otherwise a perfect fit, whose `rss` is 0, gets -inf.
    """
    with np.errstate(divide="ignore"):
        deviance = n * (np.log(2 * np.pi * np.asarray(rss) / n) + 1)
        correction = 2 * k * (k + 1) / np.maximum(n - k - 1, 0)
    return {
        "aic": deviance + 2 * k,
        "aicc": deviance + 2 * k + correction,
        "bic": deviance + k * np.log(n),
        "hqic": deviance + 2 * k * np.log(np.log(n)),
    }
