"""What is to be predicted, checked once, however many models are then run on it."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.functions.table import CheckedTable
from backtest.data import (
    PANDAS,
    Floats,
    Ints,
    TableLike,
    TimeAxis,
    TimedTable,
    count,
    fingerprint,
    is_foreign,
    is_sparse,
    to_pandas,
)
from backtest.data.columns import TARGET, TIME
from backtest.data.table import has_times
from backtest.engine.features import copies_of_target
from backtest.engine.forecasting import require_known_ahead
from backtest.engine.panel import Panel
from backtest.engine.planning import CheckedPlan, plan_folds
from backtest.engine.steps import classifies
from backtest.engine.weights import Weighting
from backtest.errors import DataError, SettingsError, require_choice, require_count
from backtest.models.fitting import weight_keyword
from backtest.models.libraries import adapted
from backtest.models.protocol import is_forecaster, is_pooled, model_name
from backtest.notes import Note
from backtest.parallel import require_jobs
from backtest.splits.forward import LastFolds
from backtest.splits.purged import LabelEnd, label_ends
from backtest.stats.coverage import Quantiles, levels_of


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
    quantiles: Quantiles = ()
    weighting: Weighting | None = None
    fallback: Any = None
    audited: tuple[Note, ...] = ()
    """The notes of `make_table`, if the data came from there."""
    least_ends: Ints | None = None
    """Positions before which the labels are not known, whatever `label_end` says."""

    @classmethod
    def of(
        cls,
        y: TableLike | CheckedTable,
        X: TableLike | None = None,
        *,
        label_end: "LabelEnd | None" = None,
        known_ahead: Iterable[Hashable] = (),
        refit: int = 1,
        method: str = "predict",
        allow_future: bool = False,
        n_jobs: int = 1,
        quantiles: Iterable[float] | None = None,
        sample_weight: TableLike | None = None,
        fallback: Any = None,
        **unknown: object,
    ) -> "Problem":
        if unknown:
            raise SettingsError(
                f"There is no keyword {next(iter(unknown))!r}.",
                "help(evaluate) lists those there are.",
            )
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
        stored = features and (features.native if is_sparse(features.native) else features.values)
        ends = label_ends(table.label_end, target.axis) if table else None
        weighting = None if sample_weight is None else _weighting(sample_weight, y, target)
        if table and table.sample_weight is not None and ends is not None:
            if weighting:
                raise SettingsError("The table has sample weights already.", "Give just one set.")
            weighting = Weighting(
                None, np.array([target.axis.positions, ends, target.axis.id_codes[0]])
            )
        return cls(
            y=target,
            X=features,
            fingerprint=fingerprint(target.values, stored),
            label_end=label_end,
            known_ahead=ahead,
            refit=refit,
            method=method,
            allow_future=allow_future,
            n_jobs=n_jobs,
            quantiles=levels_of(quantiles),
            weighting=weighting,
            fallback=None if fallback is None else adapted(fallback),
            audited=table.notes if table else (),
            least_ends=ends,
        )

    @cached_property
    def panel(self) -> Panel:
        return Panel.of(self.y)

    @cached_property
    def copies_of_target(self) -> list[Hashable]:
        return [] if self.X is None else copies_of_target(self.y, self.X)

    def with_settings(self, **settings: Any) -> "Problem":
        """The same target, whose panel need not be made again."""
        other = replace(self, **settings)
        vars(other).update({name: value for name, value in vars(self).items() if name == "panel"})
        return other

    @property
    def axis(self) -> TimeAxis:
        return self.y.axis

    def plan(self, cv: Any, models: Collection[Any]) -> CheckedPlan:
        """Folds on which all of these models can run."""
        checked = plan_folds(
            cv,
            self.axis,
            (self.X or self.y).native,
            self.y.native,
            label_end=self.label_end,
            least_ends=self.least_ends,
            refit=self.refit,
            unbroken=any(map(is_forecaster, models)),
            allow_future=self.allow_future,
        )
        if self.weighting is not None and self.weighting.values is not None:
            checked = _with_some_weight(checked, self.weighting.values)
        if not isinstance(cv, LastFolds) or cv.per_series is False:
            return checked
        are_apart = checked.ends is None and all(
            is_forecaster(model) and not is_pooled(model) for model in models
        )
        if cv.per_series and not are_apart:
            raise SettingsError(
                "per_series needs forecasters that are fitted on one series at a time, with no "
                "label_end. Other models would learn from another series' later rows.",
                "Leave it out, for one cutoff in all series.",
            )
        if not (
            are_apart
            and self.panel.ids is not None
            and (cv.per_series or self.panel.mostly_ends_early)
        ):
            return checked
        note = Note("method", "Each series' folds were counted from its own last row.")
        return checked._replace(
            per_series=self.panel.from_own_ends(cv), notes=[*checked.notes, note]
        )

    def require_usable(self, model: Any) -> None:
        self._require_runnable(model)
        if self.weighting is not None:
            weight_keyword(model)
            if is_forecaster(model) and self.weighting.values is None:
                raise SettingsError(
                    "A label's uniqueness weighs the rows of an estimator, not a forecaster's.",
                    "Make the table without sample_weight.",
                )
        if (
            self.quantiles
            and not is_forecaster(model)
            and (self.allow_future or classifies(model, self.y.values))
        ):
            raise SettingsError(
                "Quantiles come from the earlier errors of a number that is predicted walking "
                "forward, and this run classifies or allows the future.",
                "Leave them out. A classifier has method='predict_proba'.",
            )
        if self.fallback is not None:
            if is_forecaster(self.fallback) != is_forecaster(model) or is_pooled(self.fallback):
                raise SettingsError(
                    f"The fallback {model_name(self.fallback)} is not of the model's kind.",
                    "Give a forecaster one such as Naive(), and an estimator an estimator.",
                )
            self._require_runnable(self.fallback)

    def _require_runnable(self, model: Any) -> None:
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


def _weighting(weights: TableLike, y: object, target: TimedTable) -> Weighting:
    """Weights without times follow the rows of y as it was passed in."""
    passed = target if isinstance(y, CheckedTable) else TimedTable.of(y, "y")
    return Weighting.given(weights, passed if passed.keys else target)


def _with_some_weight(checked: CheckedPlan, weights: Floats) -> CheckedPlan:
    plan, weighed = checked.plan, np.r_[0, np.cumsum(weights > 0)]
    if (has_some := weighed[plan.train.stop] > weighed[plan.train.start]).all():
        return checked
    if not has_some.any():
        raise DataError(
            "sample_weight is zero in every training window.", "Weigh earlier rows too."
        )
    text = (
        f"Left out {count(int((~has_some).sum()), 'fold')} whose training rows all weigh nothing."
    )
    plan = replace(plan.take(np.flatnonzero(has_some)), numbers=None)
    return checked._replace(plan=plan, notes=[*checked.notes, Note("warning", text)])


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
    is_array = isinstance(target.source, np.ndarray) and not (features and features.keys)
    values = values.copy()  # results score it later, when the caller's may have changed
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
