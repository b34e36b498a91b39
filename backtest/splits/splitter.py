"""Our splitters under scikit-learn's protocol, and the plan of anyone else's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import Ints, TableLike, TimeAxis, TimedTable, to_pandas
from backtest.data.table import has_times
from backtest.errors import DataError, SettingsError
from backtest.splits.plan import Plan, Windows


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

    def plan(
        self, axis: TimeAxis, X: object = None, y: object = None, groups: object = None
    ) -> Plan:
        raise NotImplementedError

    def split(
        self, X: TableLike, y: TableLike | None = None, groups: object = None
    ) -> Iterator[tuple[Ints, Ints]]:
        """Yield the training and test rows of each fold. Bad data is refused at the call.

        Parameters
        ----------
        X
            The table to split. Its times come from its index or its column of dates. An array or a
            list counts its rows as times.
        y, groups
            As in scikit-learn. If X has no times and y is a Series, the times come from y.

        Returns
        -------
        iterator
            For each fold, two arrays of row positions: the training rows and the test rows.
        """
        return self.on(_dated(X, y)).split(X, y, groups)

    def get_n_splits(
        self, X: TableLike | None = None, y: TableLike | None = None, groups: object = None
    ) -> int:
        """Count the folds that `split` yields.

        Parameters
        ----------
        X, y, groups
            As in `split`. X is required, because the number of folds depends on the data.

        Returns
        -------
        int
            The number of folds.
        """
        if X is None:
            raise SettingsError("The number of folds depends on the data.", "Call get_n_splits(X).")
        return self.on(_dated(X, y)).get_n_splits(X, y, groups)

    def on(self, X: TableLike) -> "BoundSplitter":
        """Bind the splitter to a table's times, for callers that pass it bare arrays.

        scikit-learn's `LassoCV`, for one, drops the index before it splits. The rows of a panel
        that share a date could then fall on both sides of a fold.

        Parameters
        ----------
        X
            The table that will be split, with its times.

        Returns
        -------
        BoundSplitter
            A splitter for ``cv=``, which splits only tables with this number of rows.

        Examples
        --------
        >>> import backtest as bt
        >>> import pandas as pd
        >>> panel = pd.Series(0.0, pd.MultiIndex.from_product([[1, 2], ["a", "b"]]))
        >>> for train, test in bt.ExpandingWindow(1).on(panel).split(panel.to_numpy()):
        ...     print(train, test)
        [0 1] [2 3]
        """
        table = TimedTable.of(X)
        return BoundSplitter(self, table.axis, table.order)


@dataclass(frozen=True, eq=False)
class BoundSplitter:
    """A splitter with the times of the one table that it splits."""

    cv: Splitter
    axis: TimeAxis
    order: Ints | None
    """The table's own number for each row of the axis, if it is not sorted by time."""

    def __repr__(self) -> str:
        return f"{self.cv!r}.on(<{self.axis.n_rows:,} rows>)"

    def split(
        self, X: TableLike | None = None, y: TableLike | None = None, groups: object = None
    ) -> Iterator[tuple[Ints, Ints]]:
        plan = self._plan(X, y, groups)
        pairs = ((plan.train.array(fold), plan.test.array(fold)) for fold in range(len(plan)))
        order = self.order
        return pairs if order is None else ((order[train], order[test]) for train, test in pairs)

    def get_n_splits(
        self, X: TableLike | None = None, y: TableLike | None = None, groups: object = None
    ) -> int:
        return len(self._plan(X, y, groups))

    def require_rows(self, n_rows: int) -> None:
        if n_rows != self.axis.n_rows:
            raise DataError(
                f"The splitter is bound to a table of {self.axis.n_rows:,} rows, and was asked to "
                f"split {n_rows:,}.",
                "Call on() with the very rows that are fitted. Inside evaluate, use Tuned.",
            )

    def _plan(self, X: Any, y: object, groups: object) -> Plan:
        if X is not None:
            self.require_rows(X.shape[0] if hasattr(X, "shape") else len(X))
        return self.cv.plan(self.axis, self.axis.index if X is None else X, y, groups)


def _dated(X: TableLike, y: TableLike | None) -> TableLike:
    """A pipeline may have stripped the times from X, and never does from y."""
    if not isinstance(y, pd.Series) or isinstance(X, pd.Index):
        return X
    values = to_pandas(X)
    return y if isinstance(values.index, pd.RangeIndex) and not has_times(values, "X") else X


def plan_of(cv: Any, axis: TimeAxis, X: object, y: object = None, groups: object = None) -> Plan:
    """Plan any splitter: ours, scikit-learn's, the user's, or a list of (train, test) rows."""
    if isinstance(cv, BoundSplitter):
        cv.require_rows(axis.n_rows)
        return replace(cv.cv.plan(cv.axis, X, y, groups), axis=axis)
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
            f"The splitter {type(cv).__name__} could not split {axis.n_rows:,} rows: {error}",
            "Check its sizes against the data.",
        ) from error
    if not tests:
        raise SettingsError(f"The splitter {type(cv).__name__} gave no folds.", "Check its sizes.")
    return Plan(axis, train, Windows.around(tests))


def require_splitter(cv: Any) -> None:
    if isinstance(cv, str | type) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise SettingsError(
            f"cv must be a splitter; got {cv!r}.",
            "Pass one such as ExpandingWindow(min_train=100).",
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
