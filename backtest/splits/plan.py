"""The rows of every fold, held as bounds so that a fold costs four integers."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Flags, Ints, Rows, TimeAxis


class Fold(NamedTuple):
    number: int
    train: Rows
    test: Rows

    def describe(self, axis: TimeAxis) -> str:
        """Name the fold and its dates, for an error message."""
        spans = (
            f"{role} {axis.label(rows[0])} to {axis.label(rows[-1])}"
            for role, rows in (("train", self.train), ("test", self.test))
            if len(rows)  # the fold after the last has nothing to test
        )
        return f"fold {self.number} ({', '.join(spans)})"


@dataclass(frozen=True, eq=False)
class Windows:
    """One half-open window of rows per fold. A few splitters leave holes in them."""

    start: Ints
    stop: Ints
    holes: dict[int, Ints] = field(default_factory=dict)

    @classmethod
    def around(cls, row_sets: Iterable[Ints]) -> "Windows":
        """The tightest windows around sets of sorted rows, which are not kept."""
        bounds, holes = [], {}
        for fold, rows in enumerate(row_sets):
            start, stop = (rows[0], rows[-1] + 1) if len(rows) else (0, 0)
            bounds.append((start, stop))
            if len(rows) < stop - start:
                left_out = np.ones(stop - start, dtype=bool)
                left_out[rows - start] = False
                holes[fold] = np.flatnonzero(left_out) + start
        starts, stops = np.array(bounds, dtype=np.intp).reshape(-1, 2).T
        return cls(starts, stops, holes)

    def __getitem__(self, fold: int) -> Rows:
        start, stop = int(self.start[fold]), int(self.stop[fold])
        if fold in self.holes:
            return np.delete(np.arange(start, stop), self.holes[fold] - start)
        return range(start, stop)

    def array(self, fold: int) -> Ints:
        rows = self[fold]
        return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows

    def take(self, folds: Ints) -> "Windows":
        holes = (
            {at: self.holes[fold] for at, fold in enumerate(folds.tolist()) if fold in self.holes}
            if self.holes
            else {}
        )
        return Windows(self.start[folds], self.stop[folds], holes)

    @property
    def sizes(self) -> Ints:
        sizes = self.stop - self.start
        for fold, holes in self.holes.items():
            sizes[fold] -= len(holes)
        return sizes

    def flatten(self) -> tuple[Ints, Ints]:
        """Every row of every window, fold by fold, and the fold that each belongs to."""
        sizes = self.sizes
        folds = np.repeat(np.arange(len(sizes)), sizes)
        if self.holes:
            return np.concatenate([self.array(fold) for fold in range(len(sizes))]), folds
        return np.arange(len(folds)) + (self.start - np.cumsum(sizes) + sizes)[folds], folds


@dataclass(frozen=True, eq=False)
class Plan:
    """Which rows each fold trains and tests on."""

    axis: TimeAxis
    train: Windows
    test: Windows
    numbers: Ints | None = None
    """The folds' numbers, where this plan is one series' share of a larger one."""
    paths: Ints | None = None
    """The path of each test row, fold by fold, where the folds make several."""

    def __len__(self) -> int:
        return len(self.test.start)

    def __getitem__(self, at: int) -> Fold:
        number = at if self.numbers is None else int(self.numbers[at])
        return Fold(number, self.train[at], self.test[at])

    @classmethod
    def of(cls, axis: TimeAxis, bounds: Ints) -> "Plan":
        """From the rows at which the training windows start and stop, and then the test blocks."""
        return cls(axis, Windows(bounds[0], bounds[1]), Windows(bounds[2], bounds[3]))

    def take(self, folds: Ints) -> "Plan":
        """Some of the folds, under their own numbers."""
        numbers = folds if self.numbers is None else self.numbers[folds]
        return Plan(self.axis, self.train.take(folds), self.test.take(folds), numbers)

    @property
    def trains_on_future(self) -> Flags:
        """The folds with a training row at or after their first test time."""
        positions = self.axis.positions
        return np.asarray(positions[self.train.stop - 1] >= positions[self.test.start])

    def table(self) -> pd.DataFrame:
        """One row per fold, with the first and last times that it includes."""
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
