"""Means and slopes of tables of bars by assets, in which only the flagged cells count."""

import numpy as np

from backtest.data import Flags, Floats

# A floor under a sum of squares, so that a constant column has a slope of 0 and not NaN.
_TINY = 1e-300


def centred(values: Floats, known: Flags) -> Floats:
    """Return each column less the mean of its known cells. The other cells are zero."""
    means = np.sum(values, axis=0, where=known) / np.maximum(known.sum(axis=0), 1)
    return np.where(known, values - means, 0.0)


def centred_in_rows(values: Floats, known: Flags) -> Floats:
    """Return each row less the mean of its known cells. The other cells are zero."""
    return centred(values.T, known.T).T


def mean_of_rows(values: Floats, known: Flags) -> Floats:
    """Return the mean of each row's known cells, as a column. It is zero for a row with none."""
    sums = np.sum(values, axis=1, where=known, keepdims=True)
    return np.asarray(sums / np.maximum(known.sum(axis=1, keepdims=True), 1))


def slopes(y: Floats, x: Floats) -> Floats:
    """Return the slope of each column of `y` on that of `x`. Both must be centred."""
    return np.asarray(np.einsum("ij,ij->j", x, y) / np.maximum(np.einsum("ij,ij->j", x, x), _TINY))


def betas_to(market: Floats, moves: Floats, known: Flags) -> Floats:
    """Return each asset's slope on a column of the market's moves, over the bars that it has."""
    return slopes(centred(moves, known), centred(np.broadcast_to(market, moves.shape), known))


def medians(values: Floats, known: Flags) -> Floats:
    """Return the median of each column's known cells; infinite for a column with none."""
    in_order = np.sort(np.where(known, values, np.inf).T)
    n_known = known.sum(axis=0)
    columns = np.arange(len(in_order))
    lower = in_order[columns, (n_known - 1) // 2]
    upper = in_order[columns, n_known // 2]
    return np.asarray((lower + upper) / 2)


def typical_sizes(moves: Floats) -> Floats:
    """Return the median size of each column's moves that are not zero; infinite if none is."""
    return medians(np.abs(moves), moves != 0)
