"""Solve the normal equations ``X'X b = X'y`` of many windows at once.

With k regressors, a batch of *Gram matrices* is an array of shape ``(k, k + 1, n_windows)``. For
each window it holds the upper triangle of ``X'X``, and ``X'y`` as one more column. What lies below
the diagonal is never read.

Cholesky's method turns that into the upper triangular R for which ``R'R = X'X``, and turns the last
column into the c for which ``R'c = X'y``. The coefficients then solve ``R b = c``. In terms of the
decomposition ``X = QR``, c is ``Q'y``.
"""

import numpy as np

from backtest.data import Flags, Floats

# The *pivot* of a regressor is the part of its sum of squares that the earlier regressors leave
# unexplained. It is found by subtraction, so a pivot that is 1e-5 of the whole has lost about 5 of
# a float's 16 digits. A higher limit would lose fewer, and send more windows to a slower method.
MIN_PIVOT_RATIO = 1e-5
# Floats lose digits below about 1e-308, so a pivot near that size may be made of underflowed terms.
_MIN_PIVOT = 1e-280


def cholesky(gram: Floats) -> Flags:
    """Overwrite each Gram matrix with R and c, and return for each whether they can be trusted.

    An untrusted window may hold anything afterwards, and one with a NaN is never trusted. The
    caller must silence NumPy's warnings about such windows.
    """
    is_trusted = np.ones(gram.shape[-1], dtype=bool)
    scratch = np.empty(gram.shape[1:])
    for j in range(len(gram)):
        row = gram[j, j:]  # a view, which starts at the diagonal
        product = scratch[j:]
        least_pivot = MIN_PIVOT_RATIO * row[0]
        for k in range(j):
            row -= np.multiply(gram[k, j:], gram[k, j], out=product)
        pivot = row[0]
        is_trusted &= (pivot > least_pivot) & (pivot > _MIN_PIVOT) & np.isfinite(row[-1])
        row /= np.sqrt(pivot)
    return is_trusted


def back_substitute(r: Floats, right_side: Floats) -> Floats:
    """Overwrite `right_side` with the b that solves ``R b = right_side``, and return it.

    `r` is a batch that `cholesky` has factored. `right_side` has one entry for each regressor on
    its first axis, and its other axes must broadcast with those of ``r[i, j]``.
    """
    for k in reversed(range(len(r))):
        right_side[k] /= r[k, k]
        right_side[:k] -= r[:k, k] * right_side[k]
    return right_side
