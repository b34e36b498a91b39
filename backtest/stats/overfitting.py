"""The probability of backtest overfitting (Bailey, Borwein, Lopez de Prado and Zhu 2017)."""

import functools
from itertools import combinations

import numpy as np

from backtest.data import Floats, finite_values
from backtest.errors import DataError, SettingsError, require_count

MAX_BLOCKS = 20
_CHUNK_CELLS = 50_000


def overfitting_probability(returns: Floats, blocks: int = 16) -> float:
    """How often the best column on half of the blocks is in the worse half on the others.

    Rows are times and columns are candidates, ranked by Sharpe ratio; a tie with the median
    counts as half. Every half of the blocks is tried, from sums over each block.
    """
    require_count(2, blocks=blocks)
    if blocks % 2 or blocks > MAX_BLOCKS:
        raise SettingsError(
            f"blocks must be even, and at most {MAX_BLOCKS}; got {blocks}.", "Use 16."
        )
    values = finite_values(returns, "returns")
    if values.ndim != 2 or values.shape[1] < 2 or len(values) < 2 * blocks:
        raise DataError(
            f"This needs two or more columns of {2 * blocks} or more returns.", "Use fewer blocks."
        )
    return probability_from_sums(*block_sums(values, blocks))


def block_sums(returns: Floats, blocks: int) -> Floats:
    """The sums, and the sums of squares. The oldest few rows may fit in no block."""
    size = len(returns) // blocks
    stacked = returns[len(returns) - size * blocks :].reshape(blocks, size, -1)
    return np.array([stacked.sum(axis=1), np.einsum("bij,bij->bj", stacked, stacked)])


def probability_from_sums(sums: Floats, squares: Floats) -> float:
    halves, total = _halves(len(sums)), 0.0
    step = max(_CHUNK_CELLS // sums.shape[1], 1)
    for at in range(0, len(halves), step):
        half = halves[at : at + step]
        # On halves of one size, this ranks as the Sharpe ratio does.
        a, b = (side @ sums / np.sqrt(side @ squares + 1e-300) for side in (half, 1 - half))
        total += _failures(a, b) + _failures(b, a)
    return total / (2 * len(halves))


@functools.cache
def _halves(blocks: int) -> Floats:
    """One of each complementary pair of halves, as rows of ones and zeros."""
    chosen = np.array(list(combinations(range(1, blocks), blocks // 2)))
    halves = np.zeros((len(chosen), blocks))
    np.put_along_axis(halves, chosen, 1.0, axis=1)
    return halves


def _failures(inside: Floats, outside: Floats) -> float:
    winner = np.take_along_axis(outside, inside.argmax(axis=1)[:, None], axis=1)
    lead = np.count_nonzero(outside < winner, axis=1) - np.count_nonzero(outside > winner, axis=1)
    return float((lead < 0).sum() + (lead == 0).sum() / 2)
