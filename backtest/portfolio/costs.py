"""What trading and holding cost."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Floats
from backtest.errors import DataError
from backtest.portfolio.fills import Fills
from backtest.portfolio.market.assets import Assets
from backtest.portfolio.market.rates import Rate

_TRAILING_BARS, _FEWEST_RETURNS, _EARLY_VOLATILITY = 21, 5, 0.3


class Costs(NamedTuple):
    trading: Rate
    """A fraction of the amount traded."""
    borrowing: Rate
    """A fraction of the short positions, for each bar."""
    impact: Rate
    """What a trade of the whole equity would add to `trading`."""

    def scaled(self, trading: float = 1, borrowing: float = 1, impact: float = 1) -> "Costs":
        return Costs(*map(Rate.scaled, self, (trading, borrowing, impact)))

    def of_trades(self, amounts: Floats, cells: Any) -> Floats:
        """The cost of each trade. Both are fractions of equity."""
        charges = self.trading.on(amounts, cells)
        return (
            charges + self.impact.on(amounts * np.sqrt(amounts), cells) if self.impact else charges
        )

    def of_shorts(self, held: Floats, cells: Any) -> Floats:
        return self.borrowing.on(np.maximum(-held, 0), cells)

    def charged(self, fills: Fills) -> Floats:
        """Each bar's costs, as a fraction of the equity at the close before."""
        if isinstance(self.trading.values, float) and not self.impact:
            charges = fills.turnover * self.trading.values
        else:
            charges = np.r_[0, self.of_trades(fills.changes, np.s_[1:]).sum(axis=1)]
        if fills.overnight is not None:
            charges *= fills.equity_at_fill
        if self.borrowing:
            charges += self.of_shorts(fills.held, np.s_[:]).sum(axis=1)
        return charges


def unit_impact(assets: Assets, volume: Floats, times: pd.Index) -> Rate:
    """The square-root law (Tóth and others 2011), for a capital of 1.

    A trade worth Q moves the price by volatility * sqrt(Q / traded value), both of them per bar.
    """
    if (volume < 0).any() or np.isinf(volume).any():
        raise DataError("The volume is negative or infinite on some bars.", "Set those to NaN.")
    returns = pd.DataFrame(np.where(assets.priced, assets.returns, np.nan))
    volatility = returns.rolling(_TRAILING_BARS, _FEWEST_RETURNS).std().ffill()
    volatility = volatility.fillna(_EARLY_VOLATILITY / assets.per_year**0.5)
    traded = pd.DataFrame(volume * assets.closes).rolling(_TRAILING_BARS, 1)
    impact = volatility / np.sqrt(traded.mean().where(traded.max() > 0).ffill())
    return Rate("volume", pd.DataFrame(impact).shift().to_numpy(), times, assets.names)
