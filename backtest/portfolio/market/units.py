"""Tell prices from returns, and fractions from percentages."""

import numpy as np
import pandas as pd

from backtest.data import Flags, Floats, any_in_row, describe_rows, show_time
from backtest.errors import DataError
from backtest.notes import Message, Option

MOST_LEVERAGE = 20
"""Weights that add up to less are never taken for percentages."""
_WILDEST, _STRETCH, _MOST_VOLATILITY = 50, 40, 1.5


def require_prices(values: Floats, table: pd.DataFrame) -> None:
    if not (bad := values <= 0).any():
        return
    name = table.columns[int(bad.any(axis=0).argmax())]
    if (values < 0).sum() > 0.1 * np.isfinite(values).sum() or np.nanmax(values) < 1:
        raise DataError(
            f"{name} looks like returns, not prices: it is zero or negative at "
            f"{describe_rows(table.index, any_in_row(bad))}.",
            Message("Pass ", Option("kind", "returns"), ", with fractions."),
        )
    raise DataError(
        f"The price of {name} is zero or negative at "
        f"{describe_rows(table.index, any_in_row(bad))}, "
        f"down to {np.nanmin(values):g}. Returns are undefined there.",
        "Drop those rows, or set them to NaN to carry the holding across.",
    )


def require_one_unit(returns: Floats, known: Flags, table: pd.DataFrame, is_prices: bool) -> None:
    """Refuse a one-bar move by a factor of 50, as from pounds among pence."""
    wild = returns[1:] >= _WILDEST - 1
    if is_prices:  # a table of returns may well record a total loss
        wild = (wild | (returns[1:] <= 1 / _WILDEST - 1)) & known[:-1]
    if wild.any():
        row, asset = np.argwhere(wild)[0]
        raise DataError(
            f"The price of {table.columns[asset]} moves by a factor of "
            f"{1 + returns[row + 1, asset]:.3g} on {show_time(table.index[row + 1])}, as if it "
            f"were in another unit.",
            Message("Correct it; or, if the move is real, pass ", Option("vouch", "prices"), "."),
        )


def require_same_basis(night: Floats, day: Floats, closes: pd.DataFrame) -> None:
    """Refuse opens that stand apart from the closes for weeks, as raw ones do from adjusted."""
    shape = (len(night) // _STRETCH, _STRETCH, night.shape[1])
    night, day = (legs[: shape[0] * _STRETCH].reshape(shape) for legs in (night, day))
    usual = np.abs((1 + night) * (1 + day) - 1).mean(axis=1)
    offset = np.median(night, axis=1)
    is_one_sided = np.abs(np.sign(night).sum(axis=1)) == _STRETCH
    if (apart := is_one_sided & (np.abs(offset) > usual) & (usual > 0)).any():
        stretch, asset = np.argwhere(apart)[0]
        raise DataError(
            f"The opens of {closes.columns[asset]} stay about {offset[stretch, asset]:+.1%} from "
            f"the closes for weeks after {show_time(closes.index[stretch * _STRETCH])}, as if "
            f"only one of the two were adjusted for splits and dividends.",
            Message(
                "Multiply each open by its day's adjusted close over its raw close; or, if the "
                "gaps are real, pass ",
                Option("vouch", "prices"),
                ".",
            ),
        )


def require_fractions(weights: Floats, returns: Floats, per_year: float) -> None:
    """Refuse weights that add up to 100, or that are too large for anyone to mean."""
    sums = np.abs(weights).sum(axis=1)
    if not sums.any() or (usual := np.median(sums[sums > 0])) < MOST_LEVERAGE:
        return
    volatility = (weights[:-1] * returns[1:]).sum(axis=1)[sums[:-1] > 0].std() * per_year**0.5
    is_too_large = volatility > _MOST_VOLATILITY and np.abs(weights).max() > 1
    if abs(usual - 100) < 0.5 or is_too_large:
        raise DataError(
            f"The weights look like percentages: long and short, they usually add up to "
            f"{usual:.4g} times the equity.",
            f"Divide them by {100 if abs(usual - 100) < 0.5 else 'their sum, or by 100'}, so that "
            f"1 means all of the equity.",
        )


def looks_like_prices(values: Floats, per_year: float) -> bool:
    """Always positive, and too large to be returns: at once, or over a year."""
    known = values[~np.isnan(values)]
    if len(known) < 3 or known.min() <= 0:
        return False
    varies = len(known) > 30 and np.ptp(known) > 1e-6 * known.max()
    return bool(np.median(known) * (per_year if varies else 1) > 0.6)


def require_returns(values: Floats, table: pd.DataFrame, per_year: float) -> None:
    """Refuse prices and percentages where fractions are expected."""
    limit = 0.1 if per_year > 100 else 0.2 if per_year > 20 else 0.35 if per_year > 2 else 1
    for name, column in zip(table.columns, values.T, strict=True):
        moves = np.abs(column[(column != 0) & ~np.isnan(column)])
        if looks_like_prices(column, per_year):
            raise DataError(
                f"{name} is always positive and typically {np.median(moves):.4g}: it looks like "
                "prices, or returns in percent.",
                Message("Pass ", Option("kind", "prices"), ", or returns as fractions."),
            )
        if (column < -1).any() or (len(moves) >= 20 and np.median(moves) > limit):
            raise DataError(
                f"The returns of {name} look like percent: they run from {np.nanmin(column):g} to "
                f"{np.nanmax(column):g}.",
                "Divide them by 100, so that 0.01 means 1%. Cumulative returns go in as prices.",
            )
