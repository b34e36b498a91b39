"""Combinatorial cross-validation (Lopez de Prado 2018, chapter 12)."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from backtest.data import Ints, TimeAxis, pluralise
from backtest.errors import DataError, SettingsError, require_count
from backtest.splits.plan import Plan, Windows
from backtest.splits.splitter import Splitter

# The folds grow explosively with the groups: 20 of 40 make over 1e11. Each fold costs a fit, so
# a number beyond this is taken for a mistake.
MAX_FOLDS = 100_000
# These folds have holes, which a plan lists row by row. So its memory grows as folds times rows.
MAX_FOLD_ROWS = 100_000_000

# An error message spells out a number of folds only if it is short enough to read.
_MAX_DIGITS_SHOWN = 18
# It also never multiplies out this many factors. That guards against a huge number of groups, for
# which the estimate of the digits is lost to rounding.
_MAX_FACTORS = 99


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
        _require_few_enough_folds(self.n_groups, self.n_test_groups)

    def plan(
        self, axis: TimeAxis, X: object = None, y: object = None, groups: object = None
    ) -> Plan:
        if len(axis) < self.n_groups:
            raise DataError(
                f"The data has {pluralise(len(axis), 'distinct time')}, too few for "
                f"{self.n_groups:,} groups.",
                "Use fewer groups, or load more history.",
            )
        folds = list(combinations(range(self.n_groups), self.n_test_groups))
        if len(folds) * axis.n_rows > MAX_FOLD_ROWS:
            raise SettingsError(
                f"{len(folds):,} folds of {axis.n_rows:,} rows make "
                f"{len(folds) * axis.n_rows:,} in all; the limit is {MAX_FOLD_ROWS:,}.",
                "Use fewer groups.",
            )
        group_of_row = _group_of_each_time(len(axis), self.n_groups)[axis.positions]
        train = Windows.around(np.flatnonzero(~np.isin(group_of_row, tested)) for tested in folds)
        test = Windows.around(np.flatnonzero(np.isin(group_of_row, tested)) for tested in folds)
        return Plan(axis, train, test, paths=_paths(folds, group_of_row, self.n_groups))


def _require_few_enough_folds(n_groups: int, n_test_groups: int) -> None:
    """Refuse more than `MAX_FOLDS` combinations, without computing a number that may be huge."""
    n_train_groups = n_groups - n_test_groups
    # lgamma(n + 1) is the logarithm of n factorial.
    log_folds = (
        math.lgamma(n_groups + 1) - math.lgamma(n_test_groups + 1) - math.lgamma(n_train_groups + 1)
    )
    digits = log_folds / math.log(10)
    # There are at least as many folds as groups, even where rounding has spoiled the logarithm.
    if n_groups <= MAX_FOLDS and digits <= math.log10(MAX_FOLDS):
        return
    if digits < _MAX_DIGITS_SHOWN and min(n_test_groups, n_train_groups) < _MAX_FACTORS:
        n_folds = f"{math.comb(n_groups, n_test_groups):,}"
    else:
        n_folds = f"about 1e{digits:.0f}"
    raise SettingsError(
        f"{n_test_groups:,} of {n_groups:,} groups make {n_folds} folds; the limit is "
        f"{MAX_FOLDS:,}.",
        "Use fewer groups.",
    )


def _group_of_each_time(n_times: int, n_groups: int) -> Ints:
    """Number the times by group, from 0. The first groups take any times that are left over."""
    sizes = [len(group) for group in np.array_split(np.arange(n_times), n_groups)]
    return np.repeat(np.arange(n_groups), sizes)


def _paths(folds: list[tuple[int, ...]], group_of_row: Ints, n_groups: int) -> Ints:
    """Return the path of each test row, fold by fold: how often its group was tested before.

    `folds` holds the groups that each fold tests.
    """
    n_earlier_tests = np.zeros(n_groups, dtype=int)
    paths = []
    for tested in folds:
        group_of_test_row = group_of_row[np.isin(group_of_row, tested)]
        paths.append(n_earlier_tests[group_of_test_row])
        n_earlier_tests[list(tested)] += 1
    return np.concatenate(paths)
