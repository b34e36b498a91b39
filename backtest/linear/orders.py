"""Fit autoregressions of several orders on many windows, each on all the rows that it can use.

Order p has a row for each *segment* of p + 1 successive values in the window, so it has one row
fewer than the order below, and the two share no factor. But their Gram matrices differ in a simple
way. Call M the matrix of the segments of some length, each with a leading 1 for the intercept. Then
that of the segments one longer is M without its oldest segment, bordered by one more row. It is
also M without its newest segment, bordered on the other side.

So a few solutions of M lead to those of the next in some multiple of p steps, where a factor of its
own would take p**3. This is the recursion of Morf, Dickinson, Kailath and Vieira (1977) for the
covariance method, with an intercept added.

Time may run either way in all this, so each vector is held as ``vector[entry, side, window]``. On
side 0 the entries are the intercept's, and then those of a segment from its newest value to its
oldest. On side 1 they go from oldest to newest, and describe the series in reverse.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from backtest.data import Flags, Floats, Ints
from backtest.linear.cholesky import MIN_PIVOT_RATIO
from backtest.linear.gram import RunningSums, running_sums
from backtest.linear.request import WindowBounds, forecast_linear, sum_in_order

# Taking out a segment divides by 1 less its leverage, so one near 1 would amplify rounding.
_MAX_LEVERAGE = 0.99
# A window is trusted while its first normal equation holds to this precision.
_MAX_DEFECT = 1e-9
# A chunk of windows has about this many floats in each side of a vector. It changes no result.
_CHUNK_ENTRIES = 30_000
# Each piece of a chunk keeps its table of running sums in memory.
_MAX_PIECES = 4


def forecast_each_order(y: Floats, request: WindowBounds, orders: Sequence[int]) -> Floats:
    """Return a row of the request's forecasts for each of some distinct orders above 0.

    A window gets NaN if it is too short for the largest order or lacks a period. It also does from
    the order on at which it loses too many digits. The caller must fit those in another way.
    """
    max_order = max(orders)
    values = np.full((len(orders), request.sizes.sum()), np.nan)
    is_long_enough = request.stop - request.start >= 2 * max_order + 2
    fitted = request.take(is_long_enough)
    first_columns = request.offsets[is_long_enough]
    row_of_order = {order: row for row, order in enumerate(orders)}
    chunk_size = _CHUNK_ENTRIES // (max_order + 2)

    with np.errstate(all="ignore"):  # a window that fails is not trusted
        for pieces in _chunks(running_sums(y, fitted.start, fitted.stop, max_order), chunk_size):
            windows = np.concatenate([piece.windows for piece in pieces])
            part = fitted.take(windows)
            owners, places = part.targets()
            columns = (first_columns[windows] - part.first)[owners] + places
            for coefficients in _coefficients(y, part, pieces, max_order):
                row = row_of_order.get(len(coefficients) - 1)
                if row is not None:
                    values[row, columns] = forecast_linear(coefficients, y, part)
    return values


class _Piece(NamedTuple):
    """Some windows that share their running sums, and their places among all that do."""

    windows: Ints
    sums: RunningSums
    places: slice


def _chunks(batches: Iterable[tuple[Ints, RunningSums]], size: int) -> Iterator[list[_Piece]]:
    """Split large batches of windows and join small ones, so that each chunk has about `size`."""
    pieces: list[_Piece] = []
    for windows, sums in batches:
        for at in range(0, len(windows), size):
            places = slice(at, at + size)
            pieces.append(_Piece(windows[places], sums, places))
            if sum(len(piece.windows) for piece in pieces) >= size or len(pieces) == _MAX_PIECES:
                yield pieces
                pieces = []
    if pieces:
        yield pieces


def _coefficients(
    y: Floats, request: WindowBounds, pieces: Sequence[_Piece], max_order: int
) -> Iterator[Floats]:
    """Yield ``coefficients[term, window]`` for order 1, 2 and so on, with NaN if not trusted."""
    shifts = np.concatenate([sums.shifts[places] for _, sums, places in pieces])

    def first_row(order: int) -> Floats:
        """The newest value's row of M on side 0, in sums of y less the shifts."""
        return np.hstack([sums.of_target(order, places, order) for _, sums, places in pieces])

    def values_from_ends(depth: int) -> Floats:
        return np.asarray(y[[request.stop - 1 - depth, request.start + depth]] - shifts)

    total, squares = first_row(0)
    solutions = _Solutions(request.stop - request.start, total, squares, values_from_ends(0))
    for order in range(1, max_order + 1):
        solutions.lengthen(first_row(order), values_from_ends(order))
        # The first column of M's inverse is in proportion to the newest value less its prediction.
        column = solutions.first_column[:, 0]
        coefficients = np.delete(column, 1, axis=0)
        coefficients *= np.where(solutions.is_trusted, -1 / column[1], np.nan)
        coefficients[0] += shifts * (1 - sum_in_order(coefficients[1:]))
        yield coefficients


class _Solutions:
    """The solutions of M that lead from one length of segment to the next, starting at length 1.

    The arguments are each window's number of values, their sum, the sum of their squares, and its
    last and first value as two rows.
    """

    def __init__(self, n_values: Ints, total: Floats, squares: Floats, ends: Floats) -> None:
        ones = np.ones_like(ends)
        mean = total / n_values
        spread = squares - total * mean
        self.first_column: Floats = np.array([-mean * ones, ones]) / spread
        """The column of M's inverse that belongs to a segment's first value."""
        self.segment: Floats = np.array([ones, ends])
        """The newest segment on side 0, and the oldest on side 1."""
        self.gain: Floats = self.first_column * (ends - mean)
        """M's inverse times that segment."""
        self.gain[0] += 1 / n_values
        self._least_pivot = MIN_PIVOT_RATIO * squares
        self.is_trusted: Flags = spread > self._least_pivot

    def lengthen(self, first_row: Floats, next_values: Floats) -> None:
        """Go on to segments that are longer by one, given the new M's row for the newest value."""
        # Take the segment at the far end out of M, by the formula of Sherman and Morrison.
        far_gain = _mirrored(self.gain)
        leverage = _dot(self.segment, self.gain)[::-1]
        overlap = _dot(self.segment, far_gain)
        column = _padded(self.first_column + far_gain * (far_gain[1] / (1 - leverage)))
        gain = _padded(self.gain + far_gain * (overlap / (1 - leverage)))

        # Each padded column solves the new M but for one entry at the far end, its `excess`.
        far_column = _mirrored(column)
        excess, diagonal = _dot(first_row[:, None], np.stack([far_column[:, 0], column[:, 0]], 1))
        excesses = np.array([excess * column[1, 0] / column[1, 1], excess])
        self.first_column = (column - far_column * excesses) / (1 - excesses.prod(axis=0))

        self.segment = np.concatenate([self.segment, next_values[None]])
        last_column = _mirrored(self.first_column)
        self.gain = gain + last_column * (_dot(last_column, self.segment) / last_column[-1])

        pivots = 1 / self.first_column[1]
        is_sound = (leverage < _MAX_LEVERAGE) & (pivots > self._least_pivot)
        self.is_trusted &= is_sound.all(axis=0) & (np.abs(diagonal - 1) < _MAX_DEFECT)


def _mirrored(vector: Floats) -> Floats:
    """Return each side's vector as the other side would write it."""
    return np.concatenate([vector[:1, ::-1], vector[:0:-1, ::-1]])


def _padded(vector: Floats) -> Floats:
    return np.concatenate([vector, np.zeros_like(vector[:1])])


def _dot(left: Floats, right: Floats) -> Floats:
    return np.asarray((left * right).sum(axis=0))
