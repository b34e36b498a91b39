"""Fit an autoregression on one window by QR, which is slower than sums but loses fewer digits.

The *design* of order p has a row ``[1, y[t-1], ..., y[t-p], y[t]]`` for each *target* ``y[t]``. Its
*factor* is the upper triangular R of its QR decomposition, with p + 2 rows and columns. R has the
same sums of products as the design, so it can stand in for the design's rows. In particular, the
factor of two stacked factors is the factor of all their rows.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from backtest.data import Floats

# A regressor is dropped when the earlier ones explain all but this share of its norm. One that
# they span exactly is left with rounding errors, which start at about 1e-16 of its norm and grow
# with the rows. The limit leaves room for those, and drops little that is real.
_MIN_UNEXPLAINED_NORM = 1e-11
# Up to this many rows are factored directly. Smaller pieces would repeat less work between
# neighbouring windows, but take more calls of QR.
_MAX_DIRECT_ROWS = 256
# Windows come roughly in order of time, so only the latest pieces are worth their memory.
_CACHED_PIECES = 256
# A whole series is factored this many rows at a time, so that its design is never all in memory.
_BLOCK_ROWS = 65_536


class Factor(NamedTuple):
    """The factor of a design. It serves every order up to the design's own, on the same targets."""

    r: Floats
    """A dropped regressor has the identity's row and column here, and so a coefficient of zero."""
    n_dropped: int
    """How many regressors were dropped because the earlier ones span them."""

    def residual_sums(self) -> Floats:
        """Return the residual sum of squares of each order, from 0 up."""
        # Entry k of the last column is the part of the target that regressor k adds to the fit, and
        # the last entry is what none explains. An order leaves unexplained all that follow its own.
        squares = self.r[1:, -1] ** 2
        return np.cumsum(squares[::-1])[::-1]

    def coefficients(self, order: int) -> Floats:
        """Return the intercept, and then the weights of lags 1 to `order`."""
        return np.linalg.solve(self.r[: order + 1, : order + 1], self.r[: order + 1, -1])


WindowFactorer: TypeAlias = Callable[[int, int], Factor]
"""Takes `start` and `stop`, and returns the factor for the targets ``y[start:stop]``."""


def factor_series(y: Floats, order: int, first_target: int) -> Factor:
    """Factor the design for the targets ``y[first_target:]``.

    Rows that hold a NaN are left out, and at least ``order + 2`` must remain. `first_target` must
    be at least `order`, since the lags come from before it.
    """
    r: Floats = np.empty((0, order + 2))
    for start in range(first_target, len(y), _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, len(y))
        r = _factor_stacked(r, _design(y, order, start, stop))
    return _drop_dependent_regressors(r)


def window_factorer(y: Floats, order: int) -> WindowFactorer:
    """Return a function that factors the design for the targets ``y[start:stop]``.

    A long window is put together from the factors of pieces that are aligned to powers of two.
    Neighbouring windows share those, so a long run of them costs little more than the first.

    Rows that hold a NaN are left out, and at least ``order + 2`` must remain. `start` must be at
    least `order`. The pieces are cached, so neither y nor a returned factor may be changed.
    """

    @lru_cache(maxsize=_CACHED_PIECES)
    def factor_piece(start: int, stop: int) -> Floats:
        n_rows = stop - start
        if n_rows <= _MAX_DIRECT_ROWS:
            return _factor_stacked(_design(y, order, start, stop))
        # Split off the longest last piece whose length is a power of two that divides `stop`.
        largest_power_dividing_stop = stop & -stop
        largest_power_below_length = 2 ** ((n_rows - 1).bit_length() - 1)
        middle = stop - min(largest_power_dividing_stop, largest_power_below_length)
        return _factor_stacked(factor_piece(start, middle), factor_piece(middle, stop))

    def factor_window(start: int, stop: int) -> Factor:
        r = factor_piece(int(start), int(stop))  # NumPy's integers have no bit_length
        return _drop_dependent_regressors(r)

    return factor_window


def _design(y: Floats, order: int, start: int, stop: int) -> Floats:
    """Return the design's rows for the targets ``y[start:stop]``, less those that hold a NaN."""
    values = y[start - order : stop]
    newest_first = sliding_window_view(values, order + 1)[:, ::-1]
    if np.isnan(values).any():
        newest_first = newest_first[~np.isnan(newest_first).any(axis=1)]
    targets = newest_first[:, 0]
    lags = newest_first[:, 1:]
    return np.column_stack([np.ones(len(targets)), lags, targets])


def _factor_stacked(*blocks: Floats) -> Floats:
    """Return the R of the blocks' rows taken together."""
    return np.asarray(np.linalg.qr(np.vstack(blocks), mode="r"))


def _drop_dependent_regressors(r: Floats) -> Factor:
    """Drop, from left to right, each regressor that the earlier ones already span.

    The factor keeps its shape: a dropped regressor gets the identity's row and column.
    """
    n_columns = r.shape[1]
    norms = np.hypot.reduce(r, axis=0)  # unlike a sum of squares, this does not overflow
    kept = np.arange(n_columns)
    while True:
        # The diagonal holds what is left of each column's norm. The last column is the target.
        unexplained = np.abs(r.diagonal()[:-1])
        is_dependent = unexplained <= _MIN_UNEXPLAINED_NORM * norms[kept[:-1]]
        if not is_dependent.any():
            break
        # One at a time, because the diagonal after a dependent column is not reliable.
        first_dependent = is_dependent.argmax()
        kept = np.delete(kept, first_dependent)
        r = _factor_stacked(np.delete(r, first_dependent, axis=1))

    if len(kept) == n_columns:
        return Factor(r, n_dropped=0)
    padded = np.eye(n_columns)
    padded[np.ix_(kept, kept)] = r
    return Factor(padded, n_dropped=n_columns - len(kept))
