"""The rows of every fold, held as bounds so that a fold costs four integers.

A *fold* is a set of training rows with a set of test rows, and a *plan* is all the folds of one
table. Rows are numbered from 0, in order of time. A *position* counts distinct times instead, so
it differs from the row number only in a panel, where several rows share a time.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Flags, Ints, Rows, TimeAxis


class Fold(NamedTuple):
    """One fold's rows, and its number in the whole plan, which `Plan.take` does not change."""

    number: int
    train: Rows
    test: Rows

    def describe(self, axis: TimeAxis) -> str:
        """Name the fold and its dates, for an error message."""
        spans = []
        for role, rows in (("train", self.train), ("test", self.test)):
            if len(rows):  # the fold that forecasts past the data has no test rows
                spans.append(f"{role} {axis.label(rows[0])} to {axis.label(rows[-1])}")
        return f"fold {self.number} ({', '.join(spans)})"


@dataclass(frozen=True, eq=False)
class Windows:
    """For each fold, the rows from `start` to before `stop`, less any holes."""

    start: Ints
    stop: Ints
    holes: dict[int, Ints] = field(default_factory=dict)
    """By fold, the rows between its bounds that are left out, as K-fold leaves its test rows out
    of the training window. A fold without holes has no entry."""

    @classmethod
    def around(cls, row_sets: Iterable[Ints]) -> "Windows":
        """Return a window for each set of rows, which must be sorted and distinct.

        Each window holds exactly its set, and an empty set gives the bounds (0, 0). The sets are
        not kept, so a generator of them needs the memory of only one at a time.
        """
        bounds = []
        holes = {}
        for fold, rows in enumerate(row_sets):
            if not len(rows):
                bounds.append((0, 0))
                continue
            start = rows[0]
            stop = rows[-1] + 1
            bounds.append((start, stop))
            if len(rows) < stop - start:
                is_left_out = np.ones(stop - start, dtype=bool)
                is_left_out[rows - start] = False
                holes[fold] = np.flatnonzero(is_left_out) + start
        starts, stops = np.array(bounds, dtype=np.intp).reshape(-1, 2).T
        return cls(starts, stops, holes)

    def __getitem__(self, fold: int) -> Rows:
        """Return one fold's rows: a range, or an array if the window has holes."""
        start = int(self.start[fold])
        stop = int(self.stop[fold])
        if fold in self.holes:
            return np.delete(np.arange(start, stop), self.holes[fold] - start)
        return range(start, stop)

    def array(self, fold: int) -> Ints:
        """Return one fold's rows, always as an array."""
        rows = self[fold]
        return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows

    def take(self, folds: Ints) -> "Windows":
        """Return the windows of some folds, numbered anew from 0 in the order given."""
        holes = {}
        if self.holes:  # most plans have none, and may have too many folds to loop over
            for at, fold in enumerate(folds.tolist()):
                if fold in self.holes:
                    holes[at] = self.holes[fold]
        return Windows(self.start[folds], self.stop[folds], holes)

    @property
    def sizes(self) -> Ints:
        """The number of rows in each window."""
        sizes = self.stop - self.start
        for fold, holes in self.holes.items():
            sizes[fold] -= len(holes)
        return sizes

    def flatten(self) -> tuple[Ints, Ints]:
        """Return the rows of all the windows end to end, and the fold that each belongs to."""
        sizes = self.sizes
        folds = np.repeat(np.arange(len(sizes)), sizes)
        if self.holes:
            rows = np.concatenate([self.array(fold) for fold in range(len(sizes))])
        else:
            n_in_earlier_folds = np.cumsum(sizes) - sizes
            rows = np.arange(len(folds)) + (self.start - n_in_earlier_folds)[folds]
        return rows, folds


@dataclass(frozen=True, eq=False)
class Plan:
    """Which rows each fold trains and tests on."""

    axis: TimeAxis
    train: Windows
    test: Windows
    numbers: Ints | None = None
    """If these folds were taken from a larger plan, their numbers in it. None for 0, 1, 2, ..."""
    paths: Ints | None = None
    """For `Combinatorial`, which tests each row several times: which of a row's tests this is,
    from 0, in the order of ``test.flatten()``. None for other splitters."""

    def __len__(self) -> int:
        return len(self.test.start)

    def __getitem__(self, at: int) -> Fold:
        """Return the fold at this place in the plan. After `take`, its number may differ."""
        number = at if self.numbers is None else int(self.numbers[at])
        return Fold(number, self.train[at], self.test[at])

    @classmethod
    def of(cls, axis: TimeAxis, bounds: Ints) -> "Plan":
        """Make a plan without holes from row numbers, in an array of shape ``(4, n_folds)``.

        It holds the training windows' starts, their stops, the test blocks' starts and their stops.
        """
        train = Windows(bounds[0], bounds[1])
        test = Windows(bounds[2], bounds[3])
        return cls(axis, train, test)

    def take(self, folds: Ints) -> "Plan":
        """Return a plan of the folds at these places, which keep their numbers. It has no paths."""
        numbers = folds if self.numbers is None else self.numbers[folds]
        return Plan(self.axis, self.train.take(folds), self.test.take(folds), numbers)

    @property
    def trains_on_future(self) -> Flags:
        """For each fold, whether it has a training row at or after its first test time."""
        last_trained = self.axis.positions_at(self.train.stop - 1)
        first_tested = self.axis.positions_at(self.test.start)
        return np.asarray(last_trained >= first_tested)

    def table(self) -> pd.DataFrame:
        """Return one row for each fold, with the first and last times that it includes.

        Its column `fold` counts from 0, whatever `numbers` holds. `n_train` and `n_test` count
        rows, without the holes.
        """
        return pd.DataFrame(
            {
                "fold": np.arange(len(self)),
                "train_start": self.axis.at(self.train.start),
                "train_end": self.axis.at(self.train.stop - 1),
                "test_start": self.axis.at(self.test.start),
                "test_end": self.axis.at(self.test.stop - 1),
                "n_train": self.train.sizes,
                "n_test": self.test.sizes,
            }
        )
