"""Quantiles for a model that has none of its own, from its earlier errors.

A forecast's evidence is the errors of the same series at the same horizon that were known at its
origin. Their quantiles are added to the forecast. A *record* is all the errors of one series at one
horizon.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from backtest.data import Flags, Floats, Ints
from backtest.splits.plan import Windows
from backtest.stats.coverage import Quantiles
from backtest.stats.order_statistics import order_statistics

FEWEST_ERRORS = 2
"""With fewer, there is no spread to measure."""
# Quantiles rest on the latest errors, so that a long run follows the present in linear time.
_MOST_ERRORS = 2000
# Keeps a ratio finite where successive errors are all alike.
_TINY = 1e-9


class EvidenceKeys(NamedTuple):
    """For each forecast or error, what decides which errors are evidence for which forecasts."""

    series: Ints
    horizon: Ints
    position: Ints
    """A position counts the data's distinct times. For an error, this is the first at which it is
    known. For a forecast, it is that of its origin."""

    def take(self, rows: Ints | Flags) -> "EvidenceKeys":
        return EvidenceKeys._make(key[rows] for key in self)

    def joined(self, other: "EvidenceKeys") -> "EvidenceKeys":
        return EvidenceKeys._make(map(np.concatenate, zip(self, other, strict=True)))


class Errors(NamedTuple):
    """Actual less predicted; NaN where there was no prediction."""

    keys: EvidenceKeys
    values: Floats

    def joined(self, other: "Errors") -> "Errors":
        return Errors(self.keys.joined(other.keys), np.r_[self.values, other.values])


def error_quantiles(errors: Errors, forecasts: EvidenceKeys, quantiles: Quantiles) -> Floats:
    """Return the quantiles of the errors known to each forecast, by forecast and level.

    The rows are in the order of `forecasts`, and each rises from left to right. They are offsets,
    which the caller adds to the forecast. Errors that are not finite are ignored, and a forecast
    with fewer than `FEWEST_ERRORS` others gets NaN.
    """
    is_made = np.isfinite(errors.values)
    found = np.full((len(forecasts.series), len(quantiles)), np.nan)
    if not is_made.any():
        return found

    # With the errors in order of record and time, each forecast's evidence is a run of them.
    numbering = _Numbering.of(errors.keys, forecasts)
    known = numbering.moments(errors.keys)[is_made]
    in_order = known.argsort(kind="stable")
    known = known[in_order]
    values = errors.values[is_made][in_order]
    origins = numbering.moments(forecasts)
    firsts = known.searchsorted(origins - origins % numbering.n_positions)
    stops = known.searchsorted(origins, side="right")

    rows = np.flatnonzero(stops - firsts >= FEWEST_ERRORS)
    if not len(rows):
        return found
    rows = rows[stops[rows].argsort(kind="stable")]
    stops = stops[rows]
    windows = Windows(np.maximum(firsts[rows], stops - _MOST_ERRORS), stops)
    correlations = _autocorrelations(values, known // numbering.n_positions, stops)
    per_independent = _errors_per_independent_one(correlations, forecasts.horizon[rows])
    n_effective = np.maximum(windows.sizes / per_independent, FEWEST_ERRORS)
    by_level = _quantiles(values, windows, n_effective, np.array(quantiles))
    found[rows] = np.sort(by_level, axis=0).T
    return found


class _Numbering(NamedTuple):
    """Gives keys one number, a *moment*, which rises with the record and then with the position."""

    n_horizons: int
    first_position: int
    n_positions: int

    @classmethod
    def of(cls, *all_keys: EvidenceKeys) -> "_Numbering":
        longest = max(int(keys.horizon.max()) for keys in all_keys)
        first = min(int(keys.position.min()) for keys in all_keys)
        last = max(int(keys.position.max()) for keys in all_keys)
        return cls(longest + 1, first, last + 1 - first)

    def moments(self, keys: EvidenceKeys) -> Ints:
        records = keys.series * self.n_horizons + keys.horizon
        return records * self.n_positions + (keys.position - self.first_position)


def _autocorrelations(errors: Floats, records: Ints, stops: Ints) -> Floats:
    """For each stop, the first autocorrelation of all the errors before it in their record."""
    record_starts = np.flatnonzero(records[1:] != records[:-1]) + 1
    with np.errstate(all="ignore"):  # errors may all be zero, and an unstable model's may be huge
        terms = np.zeros((2, len(errors)))
        np.square(errors, out=terms[0])
        np.multiply(errors[1:], errors[:-1], out=terms[1, 1:])
        terms[1, record_starts] = 0
        # Summed within each record, so that a large series does not round a small one away.
        sums = pd.DataFrame(terms.T, copy=False).groupby(records, sort=False).cumsum()
        squares, products = sums.to_numpy()[stops - 1].T
        return np.asarray(np.nan_to_num(products / squares, posinf=0, neginf=0))


def _errors_per_independent_one(correlations: Floats, horizons: Ints) -> Floats:
    """How many errors are worth one independent error, in measuring their spread.

    It is (1 + r²) / (1 - r²) for an autocorrelation r, as for the squares of an AR(1). It is capped
    by what the overlap of forecasts at each horizon can explain.
    """
    r_squared = correlations**2
    by_correlation = (1 + r_squared) / np.maximum(1 - r_squared, _TINY)
    by_overlap = (horizons + 1) / 2
    return np.asarray(np.maximum(np.minimum(by_correlation, by_overlap), 1))


def _quantiles(errors: Floats, windows: Windows, n_effective: Floats, levels: Floats) -> Floats:
    """By level and window, the value that the next error falls below with that chance.

    Among n independent errors, that is the one of rank level * (n + 1). Errors that overlap and
    move together count as fewer, which moves the rank outwards. Past the outermost rank, Student's
    t takes over.
    """
    last_rank = windows.sizes - 1
    shares = (levels[:, None] * (n_effective + 1) - 1) / (n_effective - 1)
    exact_ranks = shares * last_rank
    ranks = np.floor(exact_ranks).astype(int)
    neighbours = np.clip([ranks, ranks + 1], 0, last_rank)
    below, above = order_statistics(errors, windows.start, windows.stop, neighbours)
    quantiles: Floats = below + (exact_ranks - ranks) * (above - below)

    # Past the outermost rank, both neighbours are the outermost error.
    at_level, at_window = np.nonzero((ranks < 0) | (ranks >= last_rank))
    if len(at_window):
        spread = _root_mean_squares(errors, windows.take(at_window))
        by_t = spread * stdtrit(n_effective[at_window], levels[at_level])
        outermost = below[at_level, at_window]
        is_low = ranks[at_level, at_window] < 0
        quantiles[at_level, at_window] = np.where(
            is_low, np.minimum(by_t, outermost), np.maximum(by_t, outermost)
        )
    return quantiles


def _root_mean_squares(errors: Floats, windows: Windows) -> Floats:
    """Each window is summed by itself, so that an outlier which has left it costs no precision."""
    edges = np.column_stack([windows.start, windows.stop]).ravel()
    with np.errstate(over="ignore"):
        # Every other sum is of what lies between two windows.
        sums = np.add.reduceat(np.r_[errors, 0] ** 2, edges)[::2]
    return np.asarray(np.sqrt(sums / windows.sizes))
