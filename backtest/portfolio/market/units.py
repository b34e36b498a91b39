"""Tell prices from returns, and fractions from percentages.

An array has a row for each time and a column for each asset, with NaN where it has no value. The
frame beside it has the same shape, and serves only to name assets and times in an error. `per_year`
is the number of rows in a year. The limits are judgements: each lies beyond what real markets
usually do, so that a slip of units is caught and true data is seldom refused.
"""

import numpy as np
import pandas as pd

from backtest.data import Flags, Floats, any_in_row, describe_rows, show_time
from backtest.errors import DataError
from backtest.notes import FlagAdvice, Message, Option

PERCENT_FLAG = FlagAdvice("percent", text=" For a file in percent, add --percent FILE.")
"""What the command line adds to the advice to divide percentages by 100."""

MOST_LEVERAGE = 20
"""Weights that add up to less are never taken for percentages."""
# Larger weights are percentages if they add up to 100 within this much, which allows for rounding;
# or if they give the portfolio a yearly volatility that no one would choose.
_ROUNDING_OF_PERCENTAGES = 0.5
_MAX_VOLATILITY = 1.5

# Prices with a larger share of negative values are taken for returns, and not for bad ticks.
_MAX_SHARE_NEGATIVE = 0.1
# Pounds among pence move a price by a factor of 100. Half of that allows for a true move with it.
_FACTOR_OF_ANOTHER_UNIT = 50
# Opens are compared with closes over stretches of this many bars: too many for every night to go
# one way by chance, and few enough to fit between two quarterly dividends.
_BARS_IN_STRETCH = 40

# Values that are always positive are prices if, as returns, they would typically earn this much.
_MAX_STEADY_RETURN = 0.6
_MIN_VALUES_FOR_PRICES = 3
# That is judged over a year only if there are more values than this, and they differ by more than
# rounding. A few returns, or a constant one, may well be all positive.
_MIN_VALUES_FOR_YEARLY_RETURN = 30
_ROUNDING = 1e-6
# It takes this many returns other than 0 to judge their typical size.
_MIN_MOVES_FOR_TYPICAL_SIZE = 20

# Nothing loses this much twice. But French's files mark a missing return as -99.99 percent.
_NEAR_TOTAL_LOSS = -0.999


def require_prices(values: Floats, table: pd.DataFrame, suffix: str = "") -> None:
    """Refuse prices that are zero or negative, and say so if they look like returns.

    `suffix` follows the asset's name in the error, as " at the open" does.
    """
    is_bad = values <= 0
    if not is_bad.any():
        return
    name = f"{table.columns[int(is_bad.any(axis=0).argmax())]}{suffix}"
    where = describe_rows(table.index, any_in_row(is_bad))
    is_often_negative = (values < 0).sum() > _MAX_SHARE_NEGATIVE * np.isfinite(values).sum()
    if is_often_negative or np.nanmax(values) < 1:
        raise DataError(
            f"{name} looks like returns, not prices: it is zero or negative at {where}.",
            Message("Pass ", Option("kind", "returns"), ", with fractions."),
        )
    raise DataError(
        f"The price of {name} is zero or negative at {where}, down to {np.nanmin(values):g}. "
        f"Returns are undefined there.",
        "Drop those rows, or set them to NaN to carry the holding across.",
    )


def require_one_unit(
    returns: Floats, has_value: Flags, table: pd.DataFrame, is_prices: bool
) -> None:
    """Refuse a one-bar move by a factor of 50 or more, as from pounds among pence.

    `has_value` flags where the user's table has a value, and `is_prices` says that it holds prices.
    Then a fall counts as well as a rise, but a move across a gap does not.
    """
    is_wild = returns[1:] >= _FACTOR_OF_ANOTHER_UNIT - 1
    if is_prices:  # a table of returns may well record a total loss
        is_wild_fall = returns[1:] <= 1 / _FACTOR_OF_ANOTHER_UNIT - 1
        is_wild = (is_wild | is_wild_fall) & has_value[:-1]
    if is_wild.any():
        row_before, asset = np.argwhere(is_wild)[0]
        row = row_before + 1
        raise DataError(
            f"The price of {table.columns[asset]} moves by a factor of "
            f"{1 + returns[row, asset]:.3g} on {show_time(table.index[row])}, as if it "
            f"were in another unit.",
            Message("Correct it; or, if the move is real, pass ", Option("vouch", "prices"), "."),
        )


def require_same_basis(night: Floats, whole: Floats, closes: pd.DataFrame) -> None:
    """Refuse opens that stand apart from the closes for weeks, as raw ones do from adjusted.

    `night` and `whole` are the price's returns up to each open and each close, without NaN. In a
    stretch that is refused, every night goes the same way, and typically further than a whole bar.
    """
    n_stretches = len(night) // _BARS_IN_STRETCH
    n_bars = n_stretches * _BARS_IN_STRETCH
    by_stretch = (n_stretches, _BARS_IN_STRETCH, night.shape[1])
    night = night[:n_bars].reshape(by_stretch)
    is_one_sided = (night > 0).all(axis=1) | (night < 0).all(axis=1)
    if not is_one_sided.any():
        return

    usual_move = np.abs(whole[:n_bars]).reshape(by_stretch).mean(axis=1)
    offset = np.median(night, axis=1)
    is_apart = is_one_sided & (np.abs(offset) > usual_move) & (usual_move > 0)
    if is_apart.any():
        stretch, asset = np.argwhere(is_apart)[0]
        since = show_time(closes.index[stretch * _BARS_IN_STRETCH])
        raise DataError(
            f"The opens of {closes.columns[asset]} stay about {offset[stretch, asset]:+.1%} from "
            f"the closes for weeks after {since}, as if only one of the two were adjusted for "
            f"splits and dividends.",
            Message(
                "Multiply each open by its day's adjusted close over its raw close; or, if the "
                "gaps are real, pass ",
                Option("vouch", "prices"),
                ".",
            ),
        )


def require_fractions(weights: Floats, returns: Floats, per_year: float) -> None:
    """Refuse weights that add up to 100, or that are too large for anyone to mean.

    The weights are those at each close, and the returns those of the assets. Neither has NaN.
    """
    exposure = np.abs(weights).sum(axis=1)
    if not exposure.any():
        return
    usual_exposure = np.median(exposure[exposure > 0])
    if usual_exposure < MOST_LEVERAGE:
        return

    gross_returns = (weights[:-1] * returns[1:]).sum(axis=1)
    volatility = gross_returns[exposure[:-1] > 0].std() * per_year**0.5
    is_too_large = volatility > _MAX_VOLATILITY and np.abs(weights).max() > 1
    adds_up_to_100 = abs(usual_exposure - 100) < _ROUNDING_OF_PERCENTAGES
    if adds_up_to_100 or is_too_large:
        divisor = "100" if adds_up_to_100 else "their sum, or by 100"
        raise DataError(
            f"The weights look like percentages: long and short, they usually add up to "
            f"{usual_exposure:.4g} times the equity.",
            f"Divide them by {divisor}, so that 1 means all of the equity.",
        )


def looks_like_prices(values: Floats, per_year: float) -> bool:
    """Return whether values of any shape are all positive, and too large to be returns."""
    known = values[~np.isnan(values)]
    if len(known) < _MIN_VALUES_FOR_PRICES or known.min() <= 0:
        return False
    typical_return = np.median(known)
    varies = np.ptp(known) > _ROUNDING * known.max()
    if varies and len(known) > _MIN_VALUES_FOR_YEARLY_RETURN:
        typical_return *= per_year
    return bool(typical_return > _MAX_STEADY_RETURN)


def require_returns(values: Floats, table: pd.DataFrame, per_year: float) -> None:
    """Refuse prices and percentages where returns as fractions are expected."""
    max_typical_move = _max_typical_move(per_year)
    for name, column in zip(table.columns, values.T, strict=True):
        moves = np.abs(column[(column != 0) & ~np.isnan(column)])
        if looks_like_prices(column, per_year):
            raise DataError(
                f"{name} is always positive and typically {np.median(moves):.4g}: it looks like "
                "prices, or returns in percent.",
                Message(
                    "Pass ", Option("kind", "prices"), ", or returns as fractions.", PERCENT_FLAG
                ),
            )
        near_total_losses = column[(column > -1) & (column <= _NEAR_TOTAL_LOSS)]
        if len(near_total_losses) > 1:
            raise DataError(
                f"{name} loses {-near_total_losses[0]:.2%} on {len(near_total_losses):,} bars, "
                f"like a code for a missing value.",
                "Set those to NaN.",
            )
        can_be_judged = len(moves) >= _MIN_MOVES_FOR_TYPICAL_SIZE
        are_too_large = can_be_judged and np.median(moves) > max_typical_move
        if are_too_large or (column < -1).any():
            raise DataError(
                f"The returns of {name} look like percent: they run from {np.nanmin(column):g} to "
                f"{np.nanmax(column):g}.",
                Message(
                    "Divide them by 100, so that 0.01 means 1%. Cumulative returns go in as "
                    "prices.",
                    PERCENT_FLAG,
                ),
            )


def _max_typical_move(per_year: float) -> float:
    """Return the largest median size that returns may have as fractions, at this frequency."""
    if per_year > 100:  # daily or shorter
        return 0.1
    if per_year > 20:  # weekly
        return 0.2
    if per_year > 2:  # monthly or quarterly
        return 0.35
    return 1.0
