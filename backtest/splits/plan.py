"""The rows of every fold, held as bounds so that a fold costs four integers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtest.data import Data, Flags, Ints, Rows, TimeAxis, index_of
from backtest.errors import SettingsError


class Fold(NamedTuple):
    number: int
    train: Rows
    test: Rows

    def describe(self, axis: TimeAxis) -> str:
        """Name the fold and its dates, for an error message."""
        train, test = (f"{axis.label(rows[0])} to {axis.label(rows[-1])}" for rows in self[1:])
        return f"fold {self.number} (train {train}, test {test})"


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


class Splitter:
    """Gives a class that can `plan` the two methods of scikit-learn's `cv=`."""

    __slots__ = ()

    def __repr__(self) -> str:
        """The call that makes this splitter, without the settings left at their defaults."""
        settings: Any = self
        first, *rest = ((field, getattr(self, field.name)) for field in fields(settings))
        shown = [repr(first[1])]
        for setting, value in rest:
            if isinstance(value, pd.Series):
                shown.append(f"{setting.name}=<times>")
            elif value != setting.default:
                shown.append(f"{setting.name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def plan(self, axis: TimeAxis, X: Data, y: Data = None, groups: Data = None) -> Plan:
        raise NotImplementedError

    def split(self, X: Data, y: Data = None, groups: Data = None) -> Iterator[tuple[Ints, Ints]]:
        """Yield each fold's training and test rows. Bad data is refused at the call."""
        plan = self._plan_for(X, y, groups)
        return ((plan.train.array(fold), plan.test.array(fold)) for fold in range(len(plan)))

    def get_n_splits(self, X: Data = None, y: Data = None, groups: Data = None) -> int:
        """The number of folds that `split` yields."""
        if X is None:
            raise SettingsError("The number of folds depends on the data: call get_n_splits(X).")
        return len(self._plan_for(X, y, groups))

    def _plan_for(self, X: Data, y: Data, groups: Data) -> Plan:
        dated = y if isinstance(y, pd.Series) and isinstance(index_of(X), pd.RangeIndex) else X
        return self.plan(TimeAxis.of(dated), X, y, groups)


def plan_of(cv: Any, axis: TimeAxis, X: Data, y: Data = None, groups: Data = None) -> Plan:
    """Plan any splitter: ours, scikit-learn's, the user's, or a list of (train, test) rows."""
    if isinstance(cv, Splitter) and type(cv).split is Splitter.split:
        return cv.plan(axis, X, y, groups)
    require_splitter(cv)
    tests: list[Ints] = []

    def training_rows() -> Iterator[Ints]:
        extra = {} if groups is None else {"groups": groups}
        pairs = cv.split(X, y, **extra) if hasattr(cv, "split") else cv
        for fold, (train, test) in enumerate(pairs):
            tests.append(_checked_rows(test, axis, f"test rows of fold {fold}"))
            yield _checked_rows(train, axis, f"training rows of fold {fold}")

    try:
        train = Windows.around(training_rows())
    except SettingsError:
        raise
    except (TypeError, ValueError) as error:
        raise SettingsError(
            f"The splitter {type(cv).__name__} could not split {axis.n_rows:,} rows: {error}"
        ) from error
    if not tests:
        raise SettingsError(f"The splitter {type(cv).__name__} gave no folds.", "Check its sizes.")
    return Plan(axis, train, Windows.around(tests))


def require_splitter(cv: Any) -> None:
    if isinstance(cv, str | type) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise SettingsError(
            f"cv must be a splitter, such as ExpandingWindow(min_train=100); got {cv!r}."
        )


def _checked_rows(given: Any, axis: TimeAxis, what: str) -> Ints:
    rows = np.asarray(given)
    if rows.dtype == bool and rows.shape == (axis.n_rows,):
        rows = np.flatnonzero(rows)
    if rows.size and rows.ndim == 1 and rows.dtype.kind in "iu":
        rows = np.sort(rows.astype(np.intp))
        if rows[0] >= 0 and rows[-1] < axis.n_rows and np.diff(rows).all():
            return rows
    raise SettingsError(
        f"The {what} must be one or more distinct row numbers from 0 to {axis.n_rows - 1}; the "
        f"splitter gave {np.array2string(rows, threshold=8)}.",
        "Correct the splitter.",
    )
