"""Combinatorial cross-validation (Lopez de Prado 2018, chapter 12)."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from backtest.data import TimeAxis, pluralise
from backtest.errors import DataError, SettingsError, require_count
from backtest.splits.plan import Plan, Windows
from backtest.splits.splitter import Splitter

MAX_FOLDS, MAX_FOLD_ROWS = 100_000, 100_000_000


@dataclass(frozen=True, slots=True, repr=False)
class Combinatorial(Splitter):
    """Cut time into groups, and test on every combination of a few of them.

    Each fold trains on all the other groups, including later ones. So it works with estimators
    only, and `evaluate` needs ``allow_future=True``. Use it to see how much a score depends on the
    training periods. Wrap it in `Purged` if the labels overlap.

    Parameters
    ----------
    n_groups
        The number of groups of consecutive times. Their lengths differ by at most one.
    n_test_groups
        How many groups each fold tests on. It must be less than `n_groups`.

    Notes
    -----
    Every group is tested equally often. A *path* joins the k-th test of each group, and so covers
    every time once. ``Evaluation.scores(by="path")`` scores each path. If the relation drifts,
    these scores flatter the model, because it has seen the regime that it is tested in.

    There may be at most 100,000 folds, and the folds times the rows may be at most 100 million. The
    method is from Lopez de Prado (2018), chapter 12.

    Examples
    --------
    >>> import backtest as bt
    >>> for train, test in bt.Combinatorial(3, 2).split([0] * 6):
    ...     print(train, test)
    [4 5] [0 1 2 3]
    [2 3] [0 1 4 5]
    [0 1] [2 3 4 5]
    """

    n_groups: int
    n_test_groups: int

    def __post_init__(self) -> None:
        require_count(1, n_test_groups=self.n_test_groups)
        require_count(self.n_test_groups + 1, n_groups=self.n_groups)
        n, k = self.n_groups, self.n_test_groups
        digits = (math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)) / math.log(10)
        if n > MAX_FOLDS or digits > math.log10(MAX_FOLDS):
            size = (
                f"{math.comb(n, k):,}"
                if digits < 18 and min(k, n - k) < 99
                else f"about 1e{digits:.0f}"
            )
            raise SettingsError(
                f"{k:,} of {n:,} groups make {size} folds; the limit is {MAX_FOLDS:,}.",
                "Use fewer groups.",
            )

    def plan(
        self, axis: TimeAxis, X: object = None, y: object = None, groups: object = None
    ) -> Plan:
        if len(axis) < self.n_groups:
            raise DataError(
                f"The data has {pluralise(len(axis), 'distinct time')}, too few for "
                f"{self.n_groups:,} "
                "groups.",
                "Use fewer groups, or load more history.",
            )
        tested = list(combinations(range(self.n_groups), self.n_test_groups))
        if len(tested) * axis.n_rows > MAX_FOLD_ROWS:
            raise SettingsError(
                f"{len(tested):,} folds of {axis.n_rows:,} rows make "
                f"{len(tested) * axis.n_rows:,} in all; the limit is {MAX_FOLD_ROWS:,}.",
                "Use fewer groups.",
            )
        sizes = [len(part) for part in np.array_split(np.arange(len(axis)), self.n_groups)]
        group = np.repeat(np.arange(self.n_groups), sizes)[axis.positions]
        uses, paths = np.zeros(self.n_groups, dtype=int), []
        for chosen in tested:
            paths.append(uses[group[np.isin(group, chosen)]])
            uses[list(chosen)] += 1
        train, test = (
            Windows.around(np.flatnonzero(np.isin(group, chosen, invert=side)) for chosen in tested)
            for side in (True, False)
        )
        return Plan(axis, train, test, paths=np.concatenate(paths))
