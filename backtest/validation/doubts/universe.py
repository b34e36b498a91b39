"""The doubt `universe`: the stocks may be in the data because they survived, or because they won.

Picking stocks by how they ended changes their mean returns, and so the gain of any position that
lasts. An asset's *own* moves are those beyond its response to the group's mean move.
"""

import math

import numpy as np
from scipy.special import pdtr

from backtest.data import Floats
from backtest.notes import Message, Option
from backtest.portfolio.market.assets import Assets
from backtest.validation.doubts.case import Case
from backtest.validation.doubts.delistings import leavers
from backtest.validation.doubts.moments import betas_to, centred, centred_in_rows, mean_of_rows
from backtest.validation.doubts.stress import Stress

# Among fewer assets than this, it is no surprise that all survive.
MIN_ASSETS = 10

# The median yearly volatility of own moves is 23% for 20 large stocks since 1990, and 18% since
# 2010. For 49 industries it is 15% since 1926, and less in later years.
MIN_MEDIAN_VOLATILITY = 0.17
# A pool of futures can reach that by its commodities, but its bonds and currencies are far calmer
# than any stock. So three quarters of the assets must have at least this.
MIN_QUARTILE_VOLATILITY = 0.15

# About this share of listed stocks leave in a year, by failure or by merger. Too few have left if
# so few would be this unlikely.
YEARLY_LEAVING_RATE = 0.05
UNLIKELY = 0.05
# If two or more leave, and this share of all, the data was not built from a list of today's stocks.
MIN_SHARE_LEAVING = 1 / 30
# Those that leave in this last share of the bars do not count, since the list may be a little old.
LAST_STRETCH = 0.05

# Picking by outcome can move a stock's mean return by about so many of its standard errors.
BIAS_IN_STANDARD_ERRORS = 2
# That is only a guess at the bias, so well over half of the gain must be left after it.
MIN_SHARE_KEPT = 2 / 3


def stress(case: Case) -> Stress:
    """If the assets look like surviving stocks, charge each lasting position a likely bias."""
    listings = case.listings
    n_assets = int(listings.priced.any(axis=0).sum())
    if n_assets < MIN_ASSETS:
        return Stress(case.alpha, f"there are fewer than {MIN_ASSETS} assets")
    n_leaving = _count_leaving(listings)
    if not _are_too_few(n_leaving, n_assets, listings):
        return Stress(case.alpha, f"{n_leaving:,} of {n_assets:,} assets leave")
    volatilities = _own_volatilities(case)
    if not _are_like_stocks(volatilities):
        return Stress(case.alpha, "the assets do not move like single stocks")

    per_year = case.assets.per_year
    years = listings.open.sum() / per_year
    bias = BIAS_IN_STANDARD_ERRORS * float(np.median(volatilities)) / math.sqrt(years)
    lasting = _lasting_positions(case)
    left = case.alpha_if(extra=-lasting * bias / per_year)

    reading = ""
    fatal_bias = math.nan
    if case.alpha.alpha > 0 and lasting > 0:
        fatal_bias = case.alpha.alpha * per_year / lasting
        reading = f"picks are charged {bias:.1%} a year; gone at {fatal_bias:.1%}"
    concern = Message(
        f"The {n_assets:,} assets move like single stocks, and in {years:.0f} years "
        f"{'none' if not n_leaving else f'only {n_leaving:,}'} left. They may have been picked for "
        f"how they ended, which could add {bias:.0%} a year to each lasting position. Without "
        f"that, {case.describe_fall(left)}. Add the stocks that were delisted, or pass the members "
        f"at each time, with those that left, as ",
        Option("universe"),
        ".",
    )
    return Stress(left, reading, fatal_bias, concern, min_share=MIN_SHARE_KEPT)


def _count_leaving(assets: Assets) -> int:
    """Return how many assets stop, have a long gap, or drop out of the universe, before the end."""
    end = int((1 - LAST_STRETCH) * len(assets.closes))
    holdable = assets.holdable[:end]
    has_left = np.asarray((holdable[:-1] & ~holdable[1:]).any(axis=0))
    leaving, bars = leavers(assets)
    has_left[leaving[bars < end]] = True
    return int(has_left.sum())


def _are_too_few(n_leaving: int, n_assets: int, assets: Assets) -> bool:
    if n_leaving >= max(2, MIN_SHARE_LEAVING * n_assets):
        return False
    asset_years = assets.priced.sum() / assets.per_year
    return bool(pdtr(n_leaving, YEARLY_LEAVING_RATE * asset_years) < UNLIKELY)


def _own_volatilities(case: Case) -> Floats:
    """Return the yearly volatility of own moves, for each asset that has some returns."""
    moves = case.price_moves
    priced = case.assets.priced
    market = mean_of_rows(moves, priced)
    own_moves = centred(moves - market * betas_to(market, moves, priced), priced)
    n_returns = priced.sum(axis=0)
    variances = np.square(own_moves).sum(axis=0)[n_returns > 1] / n_returns[n_returns > 1]
    return np.asarray(np.sqrt(variances * case.assets.per_year))


def _are_like_stocks(volatilities: Floats) -> bool:
    if not len(volatilities):
        return False
    quartile, median = np.quantile(volatilities, [0.25, 0.5])
    return bool(median >= MIN_MEDIAN_VOLATILITY and quartile >= MIN_QUARTILE_VOLATILITY)


def _lasting_positions(case: Case) -> float:
    """Return the size of the positions that last: that of each year's mean holdings, on average.

    Buy and hold has the same survivors. Against it, only the tilts among them count.
    """
    held = case.held
    if case.sample.benchmark.is_buy_and_hold:
        held = centred_in_rows(held, case.has_return)
    year_starts = np.arange(0, len(held), max(round(case.assets.per_year), 1))
    return float(np.abs(np.add.reduceat(held, year_starts)).sum() / len(held))
