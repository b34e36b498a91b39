"""The doubt `levels`: the rule may read the level of a price that was adjusted backward.

Each split and dividend lowers all of the adjusted prices before it. So a low early price marks a
stock that went on to split, which is one that rose. Rescaling each asset's whole history by a
constant changes no return, and takes that knowledge away.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from backtest.data import Floats
from backtest.portfolio.orders import Instructions
from backtest.validation.doubts.case import Case
from backtest.validation.doubts.stress import MIN_SHARE_LEFT, Stress
from backtest.validation.doubts.variables import Variable, with_values

# Prices are rescaled by powers of two, which leave every ratio exactly as it was. These are the
# powers that splits of 2, 4 and 8 for 1, or their reverse, would give.
POWERS = (-3, -2, -1, 1, 2, 3)

# A rule that reads levels is run on so many draws, each with its mirror image, and they are
# averaged.
N_DRAWS = 2

# A supplied column is on the prices' own basis if this share of its values is within this factor of
# them. Prices as they were quoted stand a factor of 2 or more apart, before any split.
NEAR_THE_PRICE = 1.5
MIN_SHARE_NEAR = 0.95

# Orders that change by less than this share of their size are the same, but for rounding.
SAME_ORDERS = 0.01

# Levels that mean nothing still give a rule some of its gain by chance, so more than half must
# last.
MIN_SHARE_KEPT = 2 / 3

# What an adjusted level knows plays out over years, so its gain outlasts a delay of this share of
# the test bars. That of a peg or of a tight spread, whose level is honest, does not.
DELAY_SHARE = 0.05


def stress(case: Case) -> Stress:
    """Give each asset a price level that says nothing about it, and trade again."""
    if case.bars.terms.kind != "prices":
        return Stress(case.alpha, "it gets returns, which have no level")
    unchanged = Stress(case.alpha, "price levels do not change its weights")
    if case.walk.is_fixed:
        return unchanged
    draws = _factors(case)
    exponents = _find_exponents(case, draws[0])
    if exponents is None:
        return unchanged

    holdings = [case.holdings_of(_rescaled_orders(case, exponents, draw)) for draw in draws]
    left = case.alpha_if(held=np.mean(holdings, axis=0)[case.rows])
    if not _is_slow(case):
        return Stress(left, "it reads levels, but gains too fast for splits")
    concern = (
        f"The weights depend on the level of the prices. With each asset's history rescaled by a "
        f"constant, {case.describe_fall(left)}. Prices that were adjusted backward hold later "
        f"splits and dividends in their level. Decide on returns or ratios, or on a table "
        f"'raw_close' of the prices as they were quoted."
    )
    return Stress(
        left, "its weights depend on price levels", concern=concern, min_share=MIN_SHARE_KEPT
    )


def _factors(case: Case) -> list[Floats]:
    """Return draws of a factor for each asset, which brings its first price near the others'."""
    first_prices = pd.DataFrame(case.assets.closes).bfill().iloc[0].fillna(1.0).to_numpy()
    first_powers = np.log2(first_prices)
    to_common = np.round(np.median(first_powers) - first_powers)
    # Ranks by name, so that the order of the columns does not matter.
    ranks = case.assets.names.map(str).argsort().argsort()
    rng = np.random.default_rng(case.sample.seed)
    draws = []
    for _ in range(N_DRAWS):
        powers = rng.permutation(np.resize(POWERS, len(ranks)))[ranks]
        draws += [2.0 ** (to_common + powers), 2.0 ** (to_common - powers)]
    return draws


def _find_exponents(case: Case, factors: Floats) -> dict[Variable, int] | None:
    """Return which variables go with the price: as a figure per share (1), or a count of them (-1).

    Nothing in the data says which they are, so each is tried, and kept if it brings the orders
    closer to the true ones. Return None as soon as the orders are the true ones.
    """
    exponents = {
        variable: 1 for variable in case.variables if _is_an_adjusted_price(variable, case)
    }
    distance = _distance(case, _rescaled_orders(case, exponents, factors))
    for variable in case.variables:
        if variable in exponents or variable.role == "raw" or not _is_by_asset(variable, case):
            continue
        for exponent in (1, -1):
            if distance < SAME_ORDERS:
                return None
            tried = exponents | {variable: exponent}
            new_distance = _distance(case, _rescaled_orders(case, tried, factors))
            if new_distance < distance:
                exponents = tried
                distance = new_distance
                break
    return None if distance < SAME_ORDERS else exponents


def _is_an_adjusted_price(variable: Variable, case: Case) -> bool:
    """Return whether a variable is a price of the bars, or stays near one as an average does."""
    if variable.role != "supplied":
        return variable.role in ("close", "quote")
    if not _is_by_asset(variable, case):
        return False
    assets = case.assets.names.get_indexer(variable.series)
    series = np.flatnonzero(assets >= 0) if len(case.assets.names) > 1 else np.arange(1)
    closes = case.assets.closes[:, np.maximum(assets[series], 0)]
    ratios = variable.on_bars(case.bars.times, series) / np.where(closes > 0, closes, np.nan)
    ratios = ratios[~np.isnan(ratios)]
    is_near = (ratios > 1 / NEAR_THE_PRICE) & (ratios < NEAR_THE_PRICE)
    return bool(len(ratios) and is_near.mean() >= MIN_SHARE_NEAR)


def _is_by_asset(variable: Variable, case: Case) -> bool:
    """Return whether a variable can be a figure of the traded assets. A flag or a label cannot."""
    names = case.assets.names
    is_theirs = len(names) == 1 or variable.series.isin(names).any()
    if not is_theirs or variable.labels is not None:
        return False
    return not np.isin(np.nan_to_num(variable.values()), (-1, 0, 1)).all()


def _rescaled_orders(
    case: Case, exponents: Mapping[Variable, int], factors: Floats
) -> Instructions:
    """Return the orders on rescaled data, shrunk if need be to the true orders' overall size."""
    rescaled = {}
    for variable, exponent in exponents.items():
        assets = case.assets.names.get_indexer(variable.series)
        of_unnamed = factors[0] if len(factors) == 1 else 1.0
        by_series = np.where(assets >= 0, factors[assets], of_unnamed)
        rescaled[variable] = variable.values() * by_series**exponent
    orders = case.orders_on(with_values(case.walk.schedule.data, rescaled))

    size = np.abs(orders.targets).sum()
    true_size = np.abs(case.walk.orders.targets).sum()
    if size <= true_size:
        return orders
    return orders.scaled(np.full(orders.targets.shape, true_size / size))


def _distance(case: Case, orders: Instructions) -> float:
    """Return how far some orders are from the true ones, as a share of the size of those."""
    true_targets = case.walk.orders.targets
    size = np.abs(true_targets).sum()
    return float(np.abs(orders.targets - true_targets).sum() / size) if size else 0.0


def _is_slow(case: Case) -> bool:
    """Return whether most of the alpha before costs is still there after a long delay."""
    delay = max(round(DELAY_SHARE * len(case.rows)), 1)
    costs = case.costs.mean()
    delayed = case.alpha_if(held=case.delayed_holdings(delay))
    return bool(delayed.alpha + costs >= MIN_SHARE_LEFT * (case.alpha.alpha + costs))
