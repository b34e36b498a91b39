"""The doubt `fills`: the gain may need prices at which nobody could have traded.

A close may be a bid or an ask, stale, averaged, or set hours before another market's or before the
day's news. A rule that decides on such a bar and trades at its close earns the error. So here the
rule decides on data that is one bar older, on the same calendar, which leaves an effect on a known
date as it was. Its orders then wait for a *fresh* price: one that was set by trading on that bar.
"""

import math

import numpy as np

from backtest.data import Flags, Floats
from backtest.notes import Message, Option
from backtest.portfolio.orders import Instructions
from backtest.stats.regression import Alpha
from backtest.validation.doubts.case import Case
from backtest.validation.doubts.foresight import pairs_of, same_bar_correlation
from backtest.validation.doubts.moments import centred, slopes, typical_sizes
from backtest.validation.doubts.stress import Stress
from backtest.validation.doubts.variables import Variable, with_values

# An open is true if the night moves it by this share of a whole bar's move, on average over a
# quarter of days, and if the day before explains less than this share of that move.
MIN_NIGHT_SHARE = 0.15
NIGHT_WINDOW = 63
MAX_NIGHT_EXPLAINED = 0.8

# Steps that differ by less than this share of a typical move are equal, but for rounding.
STRAIGHT_TOLERANCE = 0.1

# Averaging gives returns an autocorrelation of 0.25 or more (Working 1960), and appraisal still
# more. Prices at which one can trade stay near 0.1 or below, even with a strong trend.
MIN_SMOOTHING = 0.2
# Smoothing is removed at up to a month of daily lags, each of which needs so many bars.
MAX_SMOOTHING_LAGS = 21
BARS_PER_LAG = 40

# A supplied column tells the calendar if it holds flags or counts days, up to a year of them. But
# if its news has this correlation with the prices' moves on the same bar, it was made from those.
MAX_CALENDAR_COUNT = 366
MAX_SAME_BAR_CORRELATION = 0.15

# The table looks for the delay that leaves no alpha up to a year of days, or this share of the
# bars.
MAX_DELAY = 250
MAX_DELAY_SHARE = 0.25


def stress(case: Case) -> Stress:
    """Trade on older prices, at fresh ones, with no fill inside a bar and no smoothing."""
    held = _holdings_at_fresh_prices(case)[case.rows]
    moves = _unsmoothed(case)
    left = case.alpha_if(held=held, moves=moves, extra=-case.gains_at_levels.sum(axis=1))

    reading, fatal_delay = _room_for_delay(case, left)
    seen = (
        f"If it decides on data that is one bar older, and trades at fresh prices, "
        f"{case.describe_fall(left)}. Bid-ask bounce, stale or averaged prices, and news that "
        f"came after the close do that. "
    )
    # A real edge may well need its fill at the close. The question is only whether it is real, so
    # what is left does not have to pay the costs.
    costs = float(case.costs.mean())
    return Stress(left, reading, fatal_delay, Message(seen, _remedy(case)), costs)


def _remedy(case: Case) -> Message:
    levels = ""
    if case.gains_at_levels.any():
        levels = "So do stops and targets that fill at prices which were barely traded. "
    if case.bars.terms.fill == "open":
        return Message(levels, "Use finer bars, with opens at which you could have traded.")
    if case.bars.terms.kind != "prices":
        return Message(
            "Use the returns of finer bars, or of prices at which you could have traded."
        )
    at_open = Option("fill", "open")
    return Message(levels, "Use finer bars, or trade at the open with ", at_open, ".")


def _room_for_delay(case: Case, left: Alpha) -> tuple[str, float]:
    """Return words on what late trading leaves of the alpha, and the first delay that leaves none.

    Here the trades themselves come late, whatever the calendar says. The delay is NaN if there is
    no alpha, or if some is left after every delay that is tried. It is 1 if the counterfactual
    `left` none.
    """
    if case.alpha.alpha <= 0:
        return "", math.nan
    if left.alpha <= 0:
        return "gone on data that is one bar older", 1
    longest = max(min(MAX_DELAY, int(MAX_DELAY_SHARE * len(case.rows))), 1)
    alphas = case.alphas_by_delay(longest)
    fatal = np.flatnonzero(alphas <= 0)
    if len(fatal) and fatal[0] == 1:
        return "gone if it trades one bar late", 1
    late = f"on older data; trades 1 bar late leave {alphas[1] * case.assets.per_year:.1%}"
    if not len(fatal):
        return late, math.nan
    return f"{late}, and {fatal[0]} bars late nothing", int(fatal[0])


def _holdings_at_fresh_prices(case: Case) -> Floats:
    """Return, for every bar, the holdings if each order rests on older prices than it fills at."""
    lag = case.bars.terms.lag
    has_true_open = _true_opens(case)
    held = case.sample.ledger.fills.held
    # With a longer lag or a true open, time already passes between the decision and the fill.
    if lag == 1 and not has_true_open[case.rows][case.has_return].all():
        orders = case.walk.orders if case.walk.is_fixed else _orders_on_older_data(case)
        held = np.where(has_true_open, held, _holdings_at_older_prices(orders, case))

    bars = np.arange(len(held))[:, None]
    is_fresh = (case.price_moves != 0) & ~_on_straight_lines(case)
    can_trade_before = has_true_open.copy()
    can_trade_before[1:] |= is_fresh[:-1]
    last_trade = np.maximum.accumulate(np.where(can_trade_before, bars, 0), axis=0)
    # With a longer lag, a price that was fresh during the wait is as good.
    return np.take_along_axis(held, np.minimum(last_trade + lag - 1, bars), axis=0)


def _orders_on_older_data(case: Case) -> Instructions | None:
    """Return what is ordered if all but the calendar is known one bar later.

    A table with fewer rows than the bars has no place for its values to go to. If the rule uses
    one, the result is None.
    """
    data = case.walk.schedule.data
    older = {}
    older_by_a_row = {}
    for variable in case.variables:
        if _tells_the_calendar(variable, case):
            continue
        rows_per_bar = round(variable.rows_per_bar(case.bars.times))
        if rows_per_bar:
            older[variable] = variable.delayed(rows_per_bar)
        else:
            older_by_a_row[variable] = variable.delayed(1)
    if older_by_a_row:
        targets = case.orders_on(with_values(data, older_by_a_row)).targets
        if not np.array_equal(targets, case.walk.orders.targets):
            return None
    return case.orders_on(with_values(data, older))


def _holdings_at_older_prices(orders: Instructions | None, case: Case) -> Floats:
    """Return what orders on older data hold on every bar. Without any, the holdings come late."""
    if orders is None:
        drifted = case.sample.ledger.fills.held * (1 + case.price_moves)
        return np.vstack([np.zeros_like(drifted[:1]), drifted[:-1]])
    # The shares to hold are counted at the older price too. Without this, mere rebalancing would go
    # on buying at the bid and selling at the ask.
    return case.holdings_of(orders.scaled(1 + case.price_moves))


def _tells_the_calendar(variable: Variable, case: Case) -> bool:
    """Return whether a variable marks known dates, as a flag for a meeting or a countdown does."""
    if variable.role != "supplied":
        return False
    values = np.nan_to_num(variable.values())
    if not np.array_equal(values, np.clip(np.round(values), 0, MAX_CALENDAR_COUNT)):
        return False
    correlations = [same_bar_correlation(pair) for pair in pairs_of(variable, case)]
    return not correlations or abs(float(np.mean(correlations))) <= MAX_SAME_BAR_CORRELATION


def _true_opens(case: Case) -> Flags:
    """Return, for every bar, the opens that neither copy nor follow from the last close."""
    assets = case.assets
    if assets.overnight is None:
        return np.zeros(assets.returns.shape, dtype=bool)
    from scipy.ndimage import uniform_filter1d

    night, day = assets.legs()
    night_size = uniform_filter1d(np.abs(night), NIGHT_WINDOW, axis=0)
    bar_size = uniform_filter1d(np.abs(night + day), NIGHT_WINDOW, axis=0)
    brings_news = (night != 0) & (night_size > MIN_NIGHT_SHARE * bar_size)

    next_night = night[1:] - night[1:].mean(axis=0)
    day_before = day[:-1] - day[:-1].mean(axis=0)
    explained = slopes(next_night, day_before) * slopes(day_before, next_night)
    return np.asarray(brings_news & (explained < MAX_NIGHT_EXPLAINED) & ~np.isnan(assets.overnight))


def _on_straight_lines(case: Case) -> Flags:
    """Return, for every bar, the closes inside three or more equal steps, as if interpolated."""
    moves = case.price_moves
    tolerance = STRAIGHT_TOLERANCE * typical_sizes(moves)
    is_between = np.zeros((len(moves) + 2, moves.shape[1]), dtype=bool)
    is_between[1:-2] = np.abs(np.diff(moves, axis=0)) < tolerance
    return np.asarray(is_between[1:-1] & (is_between[:-2] | is_between[2:]))


def _unsmoothed(case: Case) -> Floats | None:
    """Return the moves without what earlier ones predict, in each asset whose price is smoothed.

    Return None if no asset's is. Noise on top of a smoothed price lowers its first autocorrelation,
    so the second counts too.
    """
    moves = centred(case.moves, case.has_return)
    first = slopes(moves[1:], moves[:-1])
    second = slopes(moves[2:], moves[:-2])
    smoothed = np.flatnonzero(np.maximum(first, second) > MIN_SMOOTHING)
    if not len(smoothed):
        return None
    unsmoothed = case.moves.copy()
    for asset in smoothed:
        is_priced = case.has_return[:, asset]
        unsmoothed[is_priced, asset] -= _autoregression(moves[is_priced, asset])
    return unsmoothed


def _autoregression(moves: Floats) -> Floats:
    """Return what the earlier moves predict of each centred move, by the Yule-Walker equations."""
    from scipy.linalg import solve_toeplitz

    n_lags = min(max(len(moves) // BARS_PER_LAG, 1), MAX_SMOOTHING_LAGS)
    sums = np.array([moves[lag:] @ moves[: len(moves) - lag] for lag in range(n_lags + 1)])
    coefficients = solve_toeplitz(sums[:-1], sums[1:])
    return np.convolve(moves, np.r_[0, coefficients])[: len(moves)]
