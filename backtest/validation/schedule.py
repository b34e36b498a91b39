"""When each fold of a validation trains, takes over and hands on.

Here a *row* is a bar, however many assets it has, and is given by its position. A *close* is the
end of that bar. The data may have more times than the bars, as its other tables bring their own. A
*cut* is a position among all of those.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Dataset, Ints, TimeAxis, positions_among
from backtest.errors import DataError, SettingsError
from backtest.evaluation.plan import plan_folds
from backtest.portfolio.market.bars import Bars
from backtest.portfolio.market.prices import close_or_all
from backtest.splits.forward import ExpandingWindow, RollingOrigin, next_window
from backtest.splits.plan import Plan, Windows
from backtest.splits.splitter import SplitterLike

# The default first window. A longer one chooses better, and leaves less of the data to test on.
_FIRST_WINDOW_YEARS = 2
# Two years of monthly bars are too few to choose on, so it starts from at least this many.
_FIRST_WINDOW_BARS = 60
# A training window needs this many bars to hold one return.
_MIN_TRAINING_BARS = 2


def default_cv(bars: Bars) -> ExpandingWindow:
    """Return the folds that `validate` takes by default.

    The first window is two years, or 60 bars if that is more. It is halved until it leaves half of
    the bars to test on. Each test block is half as long as it.
    """
    first = max(round(_FIRST_WINDOW_YEARS * bars.periods_per_year), _FIRST_WINDOW_BARS)
    while 2 * first > len(bars.times) and first // 2 >= _MIN_TRAINING_BARS:
        first //= 2
    return ExpandingWindow(first, first // 2)


@dataclass(frozen=True, eq=False)
class Schedule:
    """The folds of a walk forward, oldest first, with the data that they cut."""

    data: Dataset
    """All that the strategy gets."""
    bars: Bars
    """The prices in it, and the terms on which they trade."""
    plan: Plan
    """The rows of each fold's training window and test block."""
    cuts: Ints
    """For each bar, the cut of the data that is known at its close."""

    @classmethod
    def of(cls, data: Dataset, bars: Bars, cv: SplitterLike) -> "Schedule":
        """Lay a splitter's folds on the bars. Each must test later than the one before."""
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
        """Lay out the folds that fit in the data, if any do, and one more after them.

        That one has an empty test block after the last bar, so it decides only at the last close.
        """
        axis = TimeAxis.of(bars.times)
        window = next_window(cv, axis)
        if len(window) < _MIN_TRAINING_BARS:
            raise DataError(f"{cv!r} leaves no rows to train on.", "Load more history.")
        n_bars = len(bars.times)
        next_fold = [window.start, window.stop, n_bars, n_bars]
        bounds = np.column_stack([_fold_bounds(cv, axis), next_fold])
        return cls(data, bars, Plan.of(axis, bounds), positions_among(bars.times, data.times))

    def splitter(self, cv: object) -> ExpandingWindow | RollingOrigin:
        """Return a splitter that goes on making folds like these as rows arrive.

        `cv` is what made them, and is returned if it can go on. Any other is imitated, with its
        longest test block and the gap of its last fold.
        """
        if isinstance(cv, ExpandingWindow | RollingOrigin):
            return cv
        train = self.plan.train
        test = self.plan.test
        test_size = int(test.sizes.max())
        gap = int(test.start[-1] - train.stop[-1])
        is_expanding = train.start[-1] == 0
        if is_expanding:
            return ExpandingWindow(int(train.sizes[0]), test_size, gap=gap)
        return RollingOrigin(int(train.sizes[-1]), test_size, gap=gap)

    @property
    def tested(self) -> slice:
        """The bars from the start of the first test block to the end of the last."""
        return slice(int(self.plan.test.start[0]), int(self.plan.test.stop[-1]))

    def closes(self, fold: int) -> slice:
        """Return the closes at which a fold decides.

        The first is the last close before its test block, since that decision earns the block's
        first return. They run until the next fold takes over, or to the end of the last block.
        """
        starts = self.plan.test.start
        is_last = fold + 1 == len(starts)
        stop = self.plan.test.stop[-1] if is_last else starts[fold + 1] - 1
        return slice(int(starts[fold]) - 1, int(stop))

    def members(self, fold: int) -> tuple[Hashable, ...] | None:
        """Name the assets in the universe at a fold's first close. None if there is no universe."""
        universe = self.bars.universe
        if universe is None:
            return None
        is_member = universe.iloc[self.closes(fold).start]
        return tuple(universe.columns[is_member])

    def rehearsal(self) -> "Schedule":
        """Return a schedule of one fold, which trains on two thirds of the first window.

        It tests from there up to the close at which the first real fold takes over. In a very short
        window, that test block is empty.
        """
        start = self.plan.train.start[:1]
        window_size = self.plan.train.stop[:1] - start
        split = start + np.maximum(2 * window_size // 3, 1)
        stop = np.maximum(self.plan.test.start[:1] - 1, split)
        plan = Plan(self.plan.axis, Windows(start, split), Windows(split, stop))
        return replace(self, plan=plan)

    @cached_property
    def is_table_of_assets(self) -> bool:
        """Whether the data was passed as a plain frame of pandas, with a column for each asset."""
        prices = self.bars.prices
        native = None if self.data.entries else self.data.main.native
        if type(native) is not pd.DataFrame or close_or_all(prices) is not prices:
            return False
        return native.index.identical(prices.index) and native.columns.identical(prices.columns)

    def history(self, rows: range) -> Any:
        """Return a private copy of the data for some bars, in the form in which it was passed.

        The data's other tables keep all their earlier rows.
        """
        first_cut = self.cuts[rows.start] if rows.start else 0
        last_cut = self.cuts[rows.stop - 1]
        return self.data.until(int(last_cut), since=int(first_cut))


def _fold_bounds(cv: ExpandingWindow | RollingOrigin, axis: TimeAxis) -> Ints:
    """Return a column for each fold: the start and stop of its training, and then of its test.

    There are no columns if the data is too short for a fold.
    """
    try:
        plan = cv.plan(axis)
    except DataError:
        return np.empty((4, 0), int)
    return np.array([plan.train.start, plan.train.stop, plan.test.start, plan.test.stop])
