"""How a supplied series moves with the traded prices: on the same bar, and on later ones.

A series' *news* is the part of each value that the value before does not predict. For a level it is
the change, and for noise it is the value itself.
"""

from typing import NamedTuple

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from backtest.data import Floats, Ints
from backtest.validation.doubts.case import Case
from backtest.validation.doubts.variables import Variable

# So many series stand for a variable, or for the assets. That keeps a wide table quick to check.
MAX_SERIES = 40

# Fewer values than this give correlations that mean nothing.
MIN_VALUES = 20

# Half a year of days, which is as far as smoothers and labels commonly reach.
MAX_LEADS = 128

# Each lead adds noise to the share that is explained, so each needs this many values.
VALUES_PER_LEAD = 20

# A step, or a change of slope, below this share of the typical step is mere rounding or drift.
_FLAT_SHARE = 0.05

_ROUNDING = 1e-9


class Pair(NamedTuple):
    """A series at each close, beside the moves of the price that it goes with."""

    values: Floats
    """NaN outside the bars on which both are known."""
    moves: Floats


class Foresight(NamedTuple):
    """How much of a series' news is explained by later moves of the price."""

    share: float
    """The share of the news' variance, less what chance would explain. It may be below zero."""
    variance: float
    """That of `share`, if the series knows nothing."""
    reach: int
    """How many bars ahead the moves lie that explain it."""
    bars_per_value: float
    """How many bars pass between changes of the series, on average."""


def pairs_of(variable: Variable, case: Case) -> list[Pair]:
    """Return up to `MAX_SERIES` series of a variable, each beside the moves of one price.

    That is the series' own asset if it is named after one. Otherwise it is the market, or the asset
    whose moves it is most correlated with, at any lead.
    """
    series = _spread_over(len(variable.series))
    assets = case.assets.names.get_indexer(variable.series.take(series))
    pairs = []
    for values, asset in zip(variable.on_bars(case.bars.times, series).T, assets, strict=True):
        if asset >= 0:
            values = np.where(case.assets.priced[:, asset], values, np.nan)
        is_known = np.isfinite(values)
        if is_known.sum() < MIN_VALUES or values[is_known].min() == values[is_known].max():
            continue
        values = values / np.abs(values[is_known]).max()  # so that no square overflows
        moves = case.price_moves[:, asset] if asset >= 0 else _closest_moves(values, case)
        pairs.append(Pair(values, moves))
    return pairs


def same_bar_correlation(pair: Pair) -> float:
    """Return the correlation of a series' news with the price's move on the same bar."""
    is_known = np.isfinite(pair.values)
    news = _news(pair.values[is_known])
    return float(news @ _standardised(pair.moves[is_known][1:]) / len(news))


def foresight_of(pair: Pair) -> Foresight | None:
    """Return how much of a series the later moves explain; None if it changes too seldom to tell.

    The series is taken on its own clock, with the price's move from each of its changes to the
    next. So a monthly figure that was filled backward over the days shows as plainly as a daily
    one. Moves are close to uncorrelated, so the share is the sum of the squared correlations by
    lead.
    """
    values, changes = _steps(pair.values)
    if len(changes) <= MIN_VALUES:
        return None
    moves = _standardised(np.diff(pair.moves.cumsum()[changes]))
    coming_moves = moves[1:]
    # What the last move explains is not news, or a mere copy of a trending price would see ahead.
    news = _beyond(_news(values[changes[:-1]]), moves[:-1])
    n_leads = min(max(len(news) // VALUES_PER_LEAD, 1), MAX_LEADS)

    squares = np.square(_sums_by_lead(news, coming_moves, n_leads) / len(news))
    by_chance = _sums_by_lead(news**2, coming_moves**2, n_leads) / len(news) ** 2
    shares = squares - by_chance
    # The furthest lead that matters: one that explains a quarter as much as the best does.
    last_lead = int(np.flatnonzero(squares >= squares.max() / 4)[-1]) + 1
    bars_per_value = float(np.ptp(changes)) / (len(changes) - 1)
    return Foresight(
        share=float(shares.sum()),
        variance=float(2 * np.square(by_chance).sum()),
        reach=int(np.ceil(last_lead * bars_per_value)),
        bars_per_value=bars_per_value,
    )


def _steps(values: Floats) -> tuple[Floats, Ints]:
    """Return a series, or its slope if it runs in straight lines; and the bars of its own clock.

    Those are the bars on which it changes, if it is mostly flat, and otherwise all that it has.
    Interpolation leaves straight lines, and each slope tells the value at the line's far end.
    """
    known = np.flatnonzero(np.isfinite(values))
    steps = np.diff(values[known])
    least_change = _FLAT_SHARE * np.sqrt(np.square(steps).mean())
    is_moving = np.abs(steps) > least_change
    if is_moving.mean() < 0.5:
        return values, known[1:][is_moving]
    is_bent = np.abs(np.diff(steps)) > least_change
    if is_bent.mean() < 0.5:
        slopes = np.full(len(values), np.nan)
        slopes[known[1:]] = steps
        return slopes, known[2:][is_bent]
    return values, known


def _closest_moves(values: Floats, case: Case) -> Floats:
    """Return the moves of the market or of one asset, whichever a series follows or leads most."""
    moves = case.price_moves
    if moves.shape[1] == 1:
        return moves[:, 0]
    choices = np.column_stack([moves.mean(axis=1), moves[:, _spread_over(moves.shape[1])]])
    is_known = np.isfinite(values)
    news = _news(values[is_known])
    sums = _sums_by_lead(news[:, None], _standardised(choices[is_known][1:]), MAX_LEADS)
    return choices[:, np.abs(sums).max(axis=0).argmax()]


def _spread_over(n_items: int) -> Ints:
    """Return the numbers of up to `MAX_SERIES` items, evenly spaced."""
    return np.linspace(0, n_items - 1, min(n_items, MAX_SERIES)).round().astype(int)


def _news(values: Floats) -> Floats:
    """Return the standardised news of each value but the first."""
    return _beyond(_standardised(values[1:]), values[:-1])


def _beyond(standard: Floats, regressor: Floats) -> Floats:
    """Return what a regressor leaves of a standardised series, standardised again.

    That is all zeros if only rounding errors are left, as of a series that just counts up.
    """
    known = _standardised(regressor)
    rest = standard - (standard @ known / len(known)) * known
    return _standardised(rest) if rest.std() > _ROUNDING else np.zeros_like(rest)


def _standardised(values: Floats) -> Floats:
    """Return each column with a mean of 0 and a deviation of 1. A constant one becomes 0."""
    deviations = values.std(axis=0)
    return np.asarray((values - values.mean(axis=0)) / np.where(deviations > 0, deviations, 1.0))


def _sums_by_lead(early: Floats, late: Floats, n_leads: int) -> Floats:
    """Return the sums of ``early[t] * late[t + lead]``, with a row for each lead from 0 on."""
    size = next_fast_len(len(early) + len(late), real=True)
    products = rfft(late, size, axis=0) * rfft(early, size, axis=0).conj()
    return np.asarray(irfft(products, size, axis=0)[: min(n_leads, len(late))])
