"""What is to be predicted, checked once, however many models are then run on it."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import (
    PANDAS,
    Ints,
    TableLike,
    TimeAxis,
    TimedTable,
    fingerprint,
    is_foreign,
    is_sparse,
    to_pandas,
)
from backtest.data.columns import TARGET, TIME
from backtest.data.table import has_times
from backtest.engine.forecasting import require_known_ahead
from backtest.engine.planning import CheckedPlan, plan_folds
from backtest.errors import SettingsError, require_choice, require_count
from backtest.leakage.table import CheckedTable
from backtest.models.protocol import is_forecaster
from backtest.notes import Note
from backtest.parallel import require_jobs
from backtest.splits.purged import LabelEnd, label_ends


@dataclass(frozen=True, eq=False)
class Problem:
    """The data and the keywords of `evaluate`."""

    y: TimedTable
    X: TimedTable | None
    fingerprint: str
    label_end: "LabelEnd | None"
    known_ahead: tuple[Hashable, ...]
    refit: int
    method: str
    allow_future: bool
    n_jobs: int
    audited: tuple[Note, ...] = ()
    """The notes of `make_table`, if the data came from there."""
    least_ends: Ints | None = None
    """Positions before which the labels are not known, whatever `label_end` says."""

    @classmethod
    def of(
        cls,
        y: TableLike | CheckedTable,
        X: TableLike | None = None,
        label_end: "LabelEnd | None" = None,
        known_ahead: Iterable[Hashable] = (),
        refit: int = 1,
        method: str = "predict",
        allow_future: bool = False,
        n_jobs: int = 1,
    ) -> "Problem":
        require_count(1, refit=refit)
        require_choice(("predict", "predict_proba"), method=method)
        require_jobs(n_jobs)
        if not isinstance(allow_future, bool | np.bool_):
            raise SettingsError(
                f"allow_future must be True or False; got {allow_future!r}.", "Pass one of those."
            )
        table = y if isinstance(y, CheckedTable) else None
        if table and X is not None:
            raise SettingsError("A table from make_table holds its own features.", "Drop X.")
        target, features = target_and_features(*((table.y, table.X) if table else (y, X)))
        ahead = (
            (known_ahead,)
            if isinstance(known_ahead, str | int)
            else tuple(() if known_ahead is None else known_ahead)
        )
        checked = (table.notes, label_ends(table.label_end, target.axis)) if table else ()
        options = (label_end, ahead, refit, method, allow_future, n_jobs)
        stored = features and (features.native if is_sparse(features.native) else features.values)
        return cls(target, features, fingerprint(target.values, stored), *options, *checked)

    @property
    def axis(self) -> TimeAxis:
        return self.y.axis

    def plan(self, cv: Any, *, unbroken: bool) -> CheckedPlan:
        return plan_folds(
            cv,
            self.axis,
            (self.X or self.y).native,
            self.y.native,
            label_end=self.label_end,
            least_ends=self.least_ends,
            refit=self.refit,
            unbroken=unbroken,
            allow_future=self.allow_future,
        )

    def require_usable(self, model: Any) -> None:
        name, method = type(model).__name__, self.method
        if isinstance(model, type):
            raise SettingsError(
                f"{model.__name__} is a class, not a model.",
                f"Pass {model.__name__}(...); or, if it is from statsmodels, "
                f"Statsmodels({model.__name__}, ...).",
            )
        if is_forecaster(model) and hasattr(model, "fit"):
            require_known_ahead(self.X, self.known_ahead)
            if method != "predict":
                raise SettingsError(
                    f"{name} is a forecaster and has no probabilities.", "Drop method=."
                )
        elif not (hasattr(model, "fit") and hasattr(model, method)):
            raise SettingsError(
                f"The model needs fit and forecast, or fit and {method}; {name} has neither pair.",
                "Check the order of the arguments, which is evaluate(model, y, X).",
            )
        elif self.features_for(model) and self.known_ahead:
            raise SettingsError(
                "known_ahead is for forecasters: an estimator sees all of X.", "Drop it."
            )

    def features_for(self, estimator: object) -> TimedTable:
        if self.X is None:
            raise SettingsError(
                f"{type(estimator).__name__} is an estimator and needs features.",
                "Pass X, or forecast y from its own past with Lagged(estimator, lags=3).",
            )
        return self.X


def target_and_features(y: object, X: Any) -> tuple[TimedTable, TimedTable | None]:
    """Put y and X on one time axis. In a long table, the columns beside `y` are the features."""
    if X is None:
        target, features = TimedTable.of(y, "y"), None
    elif _claim_to_lead(X, "X") > _claim_to_lead(y, "y"):
        features = TimedTable.of(X, "X")
        target = features.beside(y, "y")
    else:
        target = TimedTable.of(y, "y")
        features = target.beside(X, "X")
    values = target.values
    if isinstance(values, pd.DataFrame):
        is_long = values.index.nlevels > 1 or TIME in target.keys
        if is_long and TARGET in values.columns:
            others = [name for name in values.columns if name != TARGET]
            features = features or (target.select(others) if others else None)
            values = values[TARGET]
        elif values.shape[1] == 1:
            values = values.iloc[:, 0]
    is_array = isinstance(target.native, np.ndarray) and not (features and features.keys)
    target = TimedTable(values, target.axis, values.to_numpy() if is_array else values)
    return target, features and _as_matrix(features)


def _claim_to_lead(table: object, name: str) -> int:
    """Dates or ids count for most, and then an index of integers."""
    if not (isinstance(table, PANDAS) or is_foreign(table)):
        return 0
    return 2 if has_times(to_pandas(table), name) else int(isinstance(table, PANDAS))


def _as_matrix(X: TimedTable) -> TimedTable:
    if isinstance(X.values, pd.DataFrame):
        return X.select(list(X.values.columns)) if X.keys else X
    frame = X.values.to_frame()
    native = X.native[:, None] if isinstance(X.native, np.ndarray) else X.native.to_frame()
    return TimedTable(frame, X.axis, frame if isinstance(native, PANDAS) else native)
