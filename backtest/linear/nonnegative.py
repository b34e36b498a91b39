"""Least squares with no negative coefficient, on many windows of a table at once.

The answer is the plain fit on some of the regressors, the *free* ones, such that none of them has a
negative coefficient and none of the others would lower the error. All start free, and in each round
those that break either condition change sides. This is block principal pivoting, as in Kim and Park
(2011).
"""

import numpy as np

from backtest.data import Flags, Floats, Ints
from backtest.linear.cholesky import back_substitute, cholesky
from backtest.linear.sums import Columns, window_sums

# Nearly all windows settle in three rounds. One that goes round in circles is given up after these.
_MAX_ROUNDS = 8


def fit_nonnegative_windows(columns: Columns, width: int, start: Ints, stop: Ints) -> Floats:
    """Return ``coefficients[term, window]`` on the rows from each `start` to before its `stop`.

    Term 0 is the intercept, which may not be negative either. A window that is ill-conditioned,
    holds a NaN or does not settle gets NaN, and the caller must fit it in the ordinary way.
    """
    coefficients = np.empty((width + 1, len(start)))
    with np.errstate(all="ignore"):
        # A shift would move the intercept's bound away from zero.
        for chunk in window_sums(columns, width, start, stop, shifted=False):
            coefficients[:, chunk.windows] = _solve(chunk.gram())
    return coefficients


def _solve(gram: Floats) -> Floats:
    """Return the coefficients for a batch of Gram matrices, whose lower triangles get filled in."""
    rows, columns = np.triu_indices(len(gram), 1)
    gram[columns, rows] = gram[rows, columns]
    solved = np.full(gram[:, 0].shape, np.nan)
    is_free = np.ones(solved.shape, dtype=bool)
    windows = np.arange(gram.shape[-1])
    for _ in range(_MAX_ROUNDS):
        coefficients, is_trusted = _fit_free(gram, is_free)
        descent = gram[:, -1].copy()  # X'(y - Xb), which is positive where a rise would help
        for term, coefficient in enumerate(coefficients):
            descent -= gram[:, term] * coefficient
        changes_sides = np.where(is_free, coefficients < 0, descent > 0)
        is_unsettled = changes_sides.any(axis=0)
        is_solved = is_trusted & ~is_unsettled
        solved[:, windows[is_solved]] = coefficients[:, is_solved]

        goes_on = is_trusted & is_unsettled
        if not goes_on.any():
            break
        windows = windows[goes_on]
        gram = gram.compress(goes_on, axis=2)
        is_free = (is_free ^ changes_sides).compress(goes_on, axis=1)
    return solved


def _fit_free(gram: Floats, is_free: Flags) -> tuple[Floats, Flags]:
    """Return the fit on the free regressors, with zeros for the others, and whether to trust it."""
    # A regressor that is held at zero gets the identity's row and column.
    r = gram * is_free[:, None]
    r[:, :-1] *= is_free
    terms = np.arange(len(r))
    r[terms, terms] += ~is_free
    is_trusted = cholesky(r)
    return back_substitute(r, r[:, -1].copy()), is_trusted
