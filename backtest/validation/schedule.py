"""When each fold of a validation trains, takes over and hands on."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from backtest.data import Dataset, Ints, TimeAxis, positions_among
from backtest.errors import DataError, SettingsError
from backtest.evaluation.plan import plan_folds
from backtest.portfolio.market.bars import Bars
from backtest.splits.forward import ExpandingWindow, RollingOrigin, next_window
from backtest.splits.plan import Plan, Windows


def default_cv(bars: Bars) -> ExpandingWindow:
    """Train on two years at first, or on 60 bars if that is more; halved until half is left."""
    first = max(round(2 * bars.periods_per_year), 60)
    while 2 * first > len(bars.times) and first > 3:
        first //= 2
    return ExpandingWindow(first, first // 2)


@dataclass(frozen=True, eq=False)
class Schedule:
    """The folds on the bars. Here a row is a bar, however many assets it has."""

    data: Dataset
    bars: Bars
    plan: Plan
    cuts: Ints
    """For each bar, the cut of the data that is known at its close."""

    @classmethod
    def of(cls, data: Dataset, bars: Bars, cv: Any) -> "Schedule":
        plan = plan_folds(cv, TimeAxis.of(bars.times), bars.prices, unbroken=True).plan
        if (np.diff(plan.test.start) <= 0).any():
            raise SettingsError(
                "The folds must follow one another in time.",
                "Use ExpandingWindow or RollingOrigin.",
            )
        return cls(data, bars, plan, positions_among(bars.times, data.times))

    @classmethod
    def with_next_fold(
        cls, data: Dataset, bars: Bars, cv: ExpandingWindow | RollingOrigin
    ) -> "Schedule":
        """The folds that fit in the data, if any do, and one that starts after its last close."""
        axis, n = TimeAxis.of(bars.times), len(bars.times)
        window, bounds = next_window(cv, axis), np.empty((4, 0), int)
        if len(window) < 2:
            raise DataError(f"{cv!r} leaves no rows to train on.", "Load more history.")
        with suppress(DataError):
            plan = cv.plan(axis)
            bounds = np.array([plan.train.start, plan.train.stop, plan.test.start, plan.test.stop])
        bounds = np.column_stack([bounds, [window.start, window.stop, n, n]])
        return cls(data, bars, Plan.of(axis, bounds), positions_among(bars.times, data.times))

    def splitter(self, cv: object) -> ExpandingWindow | RollingOrigin:
        """The splitter of these folds, as one that goes on as rows arrive."""
        if isinstance(cv, ExpandingWindow | RollingOrigin):
            return cv
        train, test = self.plan.train, self.plan.test
        size, gap = int(test.sizes.max()), int(test.start[-1] - train.stop[-1])
        if train.start[-1] == 0:
            return ExpandingWindow(int(train.sizes[0]), size, gap=gap)
        return RollingOrigin(int(train.sizes[-1]), size, gap=gap)

    @property
    def tested(self) -> slice:
        """The bars from the first test block to the last."""
        return slice(int(self.plan.test.start[0]), int(self.plan.test.stop[-1]))

    def closes(self, fold: int) -> slice:
        """The closes at which a fold decides, starting with the last before its test block."""
        starts = self.plan.test.start
        stop = starts[fold + 1] - 1 if fold + 1 < len(starts) else self.plan.test.stop[-1]
        return slice(int(starts[fold]) - 1, int(stop))

    def rehearsal(self) -> "Schedule":
        """One fold inside the first training window, which tests on the last third of it."""
        start, stop = self.plan.train.start[:1], self.plan.test.start[:1] - 1
        split = start + np.maximum(2 * (self.plan.train.stop[:1] - start) // 3, 1)
        plan = Plan(self.plan.axis, Windows(start, split), Windows(split, np.maximum(stop, split)))
        return replace(self, plan=plan)

    def history(self, rows: range) -> Any:
        """A private copy of the data for some bars, as it was passed in."""
        first = self.cuts[rows.start] if rows.start else 0
        return self.data.until(int(self.cuts[rows.stop - 1]), since=int(first))
