"""What is to be predicted, checked once, however many models are then run on it."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from backtest.data import (
    PANDAS,
    Data,
    Ints,
    TimeAxis,
    as_data,
    fingerprint,
    name_some,
    one_series,
)
from backtest.engine.planning import CheckedPlan, plan_folds
from backtest.errors import DataError, SettingsError, require_choice, require_count
from backtest.leakage.table import CheckedTable
from backtest.models.protocol import is_forecaster
from backtest.parallel import require_jobs
from backtest.splits.purged import LabelEnd, label_ends


@dataclass(frozen=True, eq=False)
class Problem:
    """The data and the keywords of `evaluate`."""

    y: Data
    X: Data
    axis: TimeAxis
    fingerprint: str
    label_end: "LabelEnd | None"
    known_ahead: tuple[Hashable, ...]
    refit: int
    method: str
    allow_future: bool
    n_jobs: int
    audited: tuple[str, ...] = ()
    """The notes of `make_table`, if the data came from there."""
    least_ends: Ints | None = None
    """Positions before which the labels are not known, whatever `label_end` says."""

    @classmethod
    def of(
        cls,
        y: Data,
        X: Data = None,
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
            raise SettingsError(f"allow_future must be True or False; got {allow_future!r}.")
        table = y if isinstance(y, CheckedTable) else None
        if table and X is not None:
            raise SettingsError("A table from make_table holds its own features.", "Drop X.")
        y, X, axis = _aligned(table.y, table.X) if table else _aligned(y, X)
        ahead = (
            (known_ahead,)
            if isinstance(known_ahead, str | int)
            else tuple(() if known_ahead is None else known_ahead)
        )
        checked = (table.notes, label_ends(table.label_end, axis)) if table else ()
        options = (label_end, ahead, refit, method, allow_future, n_jobs)
        return cls(y, X, axis, fingerprint(y, X), *options, *checked)

    def plan(self, cv: Any, *, unbroken: bool) -> CheckedPlan:
        return plan_folds(
            cv,
            self.axis,
            self.y if self.X is None else self.X,
            self.y,
            label_end=self.label_end,
            least_ends=self.least_ends,
            refit=self.refit,
            unbroken=unbroken,
            allow_future=self.allow_future,
        )

    def require_usable(self, model: Any) -> None:
        name, method = type(model).__name__, self.method
        if is_forecaster(model) and hasattr(model, "fit"):
            if method != "predict":
                raise SettingsError(
                    f"{name} is a forecaster and has no probabilities.", "Drop method=."
                )
        elif not (hasattr(model, "fit") and hasattr(model, method)):
            raise SettingsError(
                f"The model needs fit and forecast, or fit and {method}; {name} has neither pair. "
                f"The order of arguments is evaluate(model, y, X)."
            )
        elif self.X is None:
            raise SettingsError(
                f"{name} is an estimator and needs features.",
                "Pass X, or forecast y from its own past with Lagged(estimator, lags=3).",
            )
        elif self.known_ahead:
            raise SettingsError(
                "known_ahead is for forecasters: an estimator sees all of X.", "Drop it."
            )


def _aligned(y: Data, X: Data) -> tuple[Data, Data, TimeAxis]:
    """Check that y and X share their rows, and return them with their time axis."""
    y = as_data(y, "y")
    if y.ndim != 2 or y.shape[1] == 1:
        y = one_series(y)
    if X is None:
        return y, None, TimeAxis.of(y, "y")
    X = as_data(X, "X")
    if X.ndim == 1:
        X = X.to_frame() if isinstance(X, pd.Series) else X[:, None]
    if X.shape[0] != len(y):
        raise DataError(
            f"y has {len(y):,} rows and X has {X.shape[0]:,}.",
            "Keep the rows that they share: y, X = y.align(X, join='inner', axis=0).",
        )
    if isinstance(y, PANDAS) and isinstance(X, PANDAS) and not y.index.equals(X.index):
        raise DataError(
            f"y and X have different indexes: they start at {name_some(y.index[:1])} and "
            f"{name_some(X.index[:1])}, and end at {name_some(y.index[-1:])} and "
            f"{name_some(X.index[-1:])}.",
            "Give them the same index, in the same order.",
        )
    return y, X, TimeAxis.of(y, "y") if isinstance(y, PANDAS) else TimeAxis.of(X, "X")
