"""The doubt `exposure`: the gain may come from what was held on average, and not from any decision.

Some assets drift up by luck, by interest or by a risk that has not come yet. Holding more of them
than the benchmark does is no skill. So only the gain from *changes* of holding counts here.
"""

import numpy as np

from backtest.data import Flags, Floats, abbreviate
from backtest.notes import Message, Option
from backtest.validation.doubts.case import Case, cautious_alpha, gains_of
from backtest.validation.doubts.moments import (
    betas_to,
    centred,
    centred_in_rows,
    mean_of_rows,
    medians,
)
from backtest.validation.doubts.prices import DEVIATIONS_PER_MEDIAN
from backtest.validation.doubts.stress import Stress

# An asset whose median return gives a yearly Sharpe ratio above this accrues, as bills, pegs and
# sold options do. In a short sample the ratio must also exceed so many of its standard errors.
MAX_SHARPE_OF_A_RISKY_ASSET = 2.5
STANDARD_ERRORS = 3

# With fewer assets than this, a rule is timing them and not picking among them.
MIN_ASSETS_TO_PICK = 10
MIN_ASSETS_TO_PICK_LONG_SHORT = 5
# A rule is long and short if its shorts make up this share of its positions.
MIN_SHORT_SHARE = 0.25

# Picks have not changed if those of the first tenth of the bars and of the last correlate so much.
SAME_PICKS_CORRELATION = 0.7
# Among so many assets, picks by a lasting trait such as beta are many separate bets, and one lucky
# drift cannot carry them. There only a fixed list counts as unchanged.
MIN_ASSETS_TO_SORT = 25
SAME_LIST_CORRELATION = 0.97


def stress(case: Case) -> Stress:
    """Regress the gain from changes of holding on the return of the average holding.

    The regression lets timing of volatility count: it forecasts no return, but it takes less risk
    than its average holding does for the same reward.
    """
    accrues = _accruing(case)
    is_risky = case.has_return & ~accrues
    held = np.where(accrues, 0.0, case.held)
    if _picks_among_many(held[:, ~accrues], case.has_return[:, ~accrues]):
        # Its slow tilts are decisions too, so only its exposure to the market is an average
        # holding.
        average_return = mean_of_rows(case.moves, is_risky)
        gains = _gains_of_picks(held, case.moves, average_return, is_risky)
    else:
        average_return = case.moves @ held.mean(axis=0)[:, None]
        gains = gains_of(_changes(held, case.has_return), centred(case.moves, case.has_return))
    net = gains + case.gains_at_levels.sum(axis=1) - case.costs
    left = cautious_alpha(net, average_return)

    means = case.held.mean(axis=0)
    names = case.assets.names
    largest = [f"{names[asset]} {means[asset]:.0%}" for asset in np.argsort(-np.abs(means))[:3]]
    seen = (
        f"Counting only changes of holding, {case.describe_fall(left)}. The rest comes from what "
        f"is held on average ({abbreviate(largest)})"
    )
    steady = names[accrues & case.held.any(axis=0)]
    if len(steady):
        seen += f", and from {abbreviate(steady, 3)}, whose steady rise looks like interest"
    concern = Message(f"{seen}. To tell skill from that, ", _remedy(case))
    # A significant gain from changes is skill, however much the average holding adds to it.
    return Stress(left, "its average holding is taken out", concern=concern, min_share=0)


def _remedy(case: Case) -> Message:
    by_benchmark = Message(
        "pass the returns of that average holding as the ", Option("benchmark"), "."
    )
    if len(case.assets.names) == 1 and case.sample.benchmark.is_buy_and_hold:
        by_benchmark = Message("test on a longer history.")  # that holding is the benchmark already
    if case.bars.cash.any():
        return by_benchmark
    return Message("say what cash earns, with ", Option("risk_free"), ", or ", by_benchmark)


def _changes(held: Floats, priced: Flags) -> Floats:
    """Return bets that sum to zero over each asset's life, so that a constant drift earns nothing.

    Each is a holding less its mean so far, and is paid back evenly over the later bars. The whole
    sample's mean would not do: it knows the later returns, and so favours contrarian rules.
    """
    bars_so_far = priced.cumsum(axis=0)
    bars_left = bars_so_far[-1] - bars_so_far
    mean_so_far = (held * priced).cumsum(axis=0) / np.maximum(bars_so_far, 1)
    bets = np.where(priced & (bars_left > 0), held - mean_so_far, 0.0)
    instalments = bets / np.maximum(bars_left, 1)
    bets[1:] -= instalments[:-1].cumsum(axis=0)
    return np.asarray(bets * priced)


def _gains_of_picks(held: Floats, moves: Floats, market: Floats, members: Flags) -> Floats:
    """Return each bar's gain from the assets' moves beyond the market's, and from timing that."""
    betas = betas_to(market, moves, members)
    own_moves = np.where(members, moves - market * betas, 0.0)
    market_exposure = (held @ betas)[:, None]
    timing = _changes(market_exposure, np.ones(market.shape, dtype=bool))
    return gains_of(held, own_moves) + gains_of(timing, market - market.mean())


def _picks_among_many(held: Floats, priced: Flags) -> bool:
    """Return whether the rule picks among many assets, and its picks change over the years."""
    sells_short = -np.minimum(held, 0).sum() > MIN_SHORT_SHARE * np.abs(held).sum()
    fewest = MIN_ASSETS_TO_PICK_LONG_SHORT if sells_short else MIN_ASSETS_TO_PICK
    invested = np.flatnonzero(held.any(axis=1))
    if held.shape[1] < fewest or not len(invested):
        return False

    tenth = max(len(invested) // 10, 1)
    early = invested[:tenth]
    late = invested[-tenth:]
    stayed = priced[early].any(axis=0) & priced[late].any(axis=0)
    if stayed.sum() < MIN_ASSETS_TO_PICK_LONG_SHORT:  # the assets themselves have changed
        return True
    early_tilts = centred_in_rows(held[early], priced[early]).sum(axis=0)[stayed]
    late_tilts = centred_in_rows(held[late], priced[late]).sum(axis=0)[stayed]
    norms = np.linalg.norm(early_tilts) * np.linalg.norm(late_tilts)
    is_broad = held.shape[1] >= MIN_ASSETS_TO_SORT
    unchanged = SAME_LIST_CORRELATION if is_broad else SAME_PICKS_CORRELATION
    return bool(early_tilts @ late_tilts < unchanged * norms)


def _accruing(case: Case) -> Flags:
    """Return, for each asset, whether it rises too steadily to have shown its risk."""
    assets = case.assets
    least_ratio = MAX_SHARPE_OF_A_RISKY_ASSET / assets.per_year**0.5
    excess = assets.returns - case.bars.cash[:, None]
    n_priced = assets.priced.sum(axis=0)
    median = np.where(n_priced > 0, medians(excess, assets.priced), 0.0)
    deviation = DEVIATIONS_PER_MEDIAN * medians(np.abs(excess - median), assets.priced)
    by_luck = STANDARD_ERRORS / np.maximum(n_priced, 1) ** 0.5
    return np.asarray(median > np.maximum(least_ratio, by_luck) * deviation)
