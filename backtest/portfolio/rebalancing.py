"""The bars on which a portfolio is rebalanced."""

import re
from typing import NamedTuple

import numpy as np

from backtest.data import Flags, Times, wall_clock
from backtest.splits.spans import Length, Size, instants


class Rebalancing(NamedTuple):
    period: Length
    at_end: bool

    @classmethod
    def of(cls, size: Size) -> "Rebalancing":
        """A span, with an E after it for the period's last bar, as pandas writes "1ME"."""
        if isinstance(size, str) and (ending := re.fullmatch(r"(\d*) ?([WMQY])E", size.strip())):
            return cls(Length.of(f"{ending[1] or 1}{ending[2]}", "rebalance"), True)
        return cls(Length.of(size, "rebalance"), False)

    def flags(self, times: Times) -> Flags:
        """Weeks start on Monday, and a count is so many bars.

        The last bar of all earns nothing, so it need not be known whether it ends a period.
        """
        amount, unit = self.period.amount, self.period.unit
        if unit == "times":
            ticks = np.arange(len(times))
        else:
            instants(times)  # refuses integers
            form = {"months": "M8[M]", "days": "M8[D]", "microseconds": "M8[us]"}[unit]
            ticks = wall_clock(times).astype(form).astype(np.int64) + 3 * (unit == "days")
        turns = np.diff(ticks // amount) != 0
        return np.asarray(np.r_[turns, False] if self.at_end else np.r_[True, turns])
