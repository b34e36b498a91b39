"""What trading and holding cost."""

from typing import NamedTuple

import numpy as np

from backtest.data import Floats
from backtest.portfolio.bars import Bars
from backtest.portfolio.fills import Fills


class Costs(NamedTuple):
    trading: float = 0
    """A fraction of the amount traded."""
    borrowing: float = 0
    """A fraction of the short positions, for each bar."""

    @classmethod
    def of(cls, bars: Bars) -> "Costs":
        return cls(bars.terms.cost_bps / 10_000, bars.terms.borrow_fee / bars.periods_per_year)

    def charged(self, fills: Fills) -> Floats:
        """Each bar's costs, as a fraction of equity."""
        charges = fills.traded * self.trading
        if self.borrowing:
            charges -= np.minimum(fills.held, 0).sum(axis=1) * self.borrowing
        return charges
