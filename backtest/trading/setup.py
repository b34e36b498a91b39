"""What all the candidates of one validation share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from backtest.data import Data, Ints, TimeAxis
from backtest.engine.planning import plan_folds
from backtest.errors import LeakageError, SettingsError
from backtest.leakage.subject import Subject
from backtest.leakage.timeline import Timeline
from backtest.splits.forward import ExpandingWindow
from backtest.splits.plan import Plan
from backtest.trading.market import Market
from backtest.trading.targets import as_traded


def default_cv(market: Market) -> ExpandingWindow:
    """Train on two years at first, or on 60 bars if that is more; halved until half is left."""
    first = max(round(2 * market.periods_per_year), 60)
    while 2 * first > len(market.times) and first > 3:
        first //= 2
    return ExpandingWindow(first, first // 2)


@dataclass(frozen=True, eq=False)
class Setup:
    """Rows and folds count the market's times."""

    timeline: Timeline
    market: Market
    plan: Plan
    cuts: Ints
    """For each row of the market, its cut on the timeline of all the tables."""
    seed: int
    choosing: bool

    @classmethod
    def of(cls, data: Data, market: Market, cv: Any, seed: int, choosing: bool) -> "Setup":
        timeline = Timeline.of(data)
        try:
            plan = plan_folds(cv, TimeAxis.of(market.prices), market.prices, unbroken=True).plan
        except LeakageError as error:  # less the advice on allow_future, which is not for traders
            raise LeakageError(str(error).partition(" To score")[0]) from None
        if (np.diff(plan.test.start) <= 0).any():
            raise SettingsError(
                "The folds must follow one another in time.",
                "Use ExpandingWindow or RollingOrigin.",
            )
        stamped: Any = timeline.stamp(market.times)
        return cls(timeline, market, plan, stamped[1], seed, choosing)

    @property
    def decisions(self) -> Ints:
        """The close at which each fold takes over, and then the end of the last one."""
        return np.asarray(np.r_[self.plan.test.start - 1, self.plan.test.stop[-1]])

    def history(self, rows: range) -> Data:
        first = self.cuts[rows.start] if rows.start else 0
        return self.timeline.until(int(self.cuts[rows.stop - 1]), since=int(first))

    def subject(self, weights: Callable[[Data], Any], name: str, timeline: Timeline) -> Subject:
        """A strategy for the audit, which compares its weights as they would be traded."""

        def traded(data: Data) -> Any:
            rows = len(data["prices"] if isinstance(data, dict) else data)
            return as_traded(weights(data), self.market, rows)

        return Subject(traded, timeline, name)
