"""What is to be predicted, checked once, however many models are then run on it."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, TypeAlias, TypedDict

import numpy as np
import pandas as pd

from backtest.audit.functions.labels import uniqueness
from backtest.audit.functions.table import CheckedTable
from backtest.data import (
    PANDAS,
    Floats,
    Ints,
    Rows,
    TableLike,
    TimeAxis,
    TimedTable,
    describe_rows,
    fingerprint,
    finite_values,
    is_foreign,
    is_sparse,
    one_series,
    to_pandas,
)
from backtest.data.codes import narrowed
from backtest.data.columns import TARGET, TIME
from backtest.data.table import has_times
from backtest.data.vintages import Vintages
from backtest.errors import DataError, SettingsError, require_choice, require_count
from backtest.evaluation import guard
from backtest.evaluation.panel import Panel
from backtest.evaluation.revisions import Revisions
from backtest.models.adapters import adapted
from backtest.models.protocol import ModelLike
from backtest.notes import Note
from backtest.parallel import require_jobs
from backtest.splits.purged import LabelEnd, label_ends
from backtest.stats.coverage import Quantiles, levels_of

TargetLike: TypeAlias = TableLike | CheckedTable | Vintages
FeaturesLike: TypeAlias = TableLike | Vintages | Mapping[Any, TableLike | Vintages]


class EvaluateKeywords(TypedDict, total=False):
    """The optional keywords of `evaluate`, for the functions that pass them on."""

    label_end: "LabelEnd | None"
    known_ahead: Iterable[Hashable]
    refit: int
    method: str | None
    quantiles: Iterable[float] | None
    sample_weight: TableLike | None
    fallback: ModelLike | None
    actual: str | None
    allow_future: bool
    n_jobs: int


@dataclass(frozen=True, eq=False)
class Weighting:
    """The sample weights of the training windows."""

    values: Floats | None
    """One for each row. None to weigh by uniqueness, which is how little a label overlaps others.

    That is worked out anew in each window, so that later labels cannot affect it.
    """
    spans: Ints | None = None
    """For uniqueness, three rows: each row's position, its label's end, and its series."""

    def of(self, rows: Rows) -> Floats:
        """The weights of a training window's rows."""
        at = np.asarray(rows)
        if self.spans is None:
            return np.asarray(self.values, dtype=float).take(at)
        return uniqueness(*self.spans[:, at])

    def take(self, rows: Ints) -> "Weighting":
        """The weights of a table that has only these rows, such as one series of a panel.

        This is for given weights only, since it does not cut `spans`.
        """
        return replace(self, values=self.of(rows))


@dataclass(frozen=True, eq=False)
class Problem:
    """The data and the keywords of `evaluate`, once they have been checked."""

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
    """For each row, a position before which its label is not known, whatever `label_end` says.
    None unless the data came from `make_table`."""
    revisions: Revisions | None = None
    """The vintages, if y or a feature has any. `y` and `X` then hold the first releases, and what
    an origin may see must be taken from here."""

    @classmethod
    def of(
        cls,
        y: TargetLike,
        X: FeaturesLike | None = None,
        *,
        label_end: "LabelEnd | None" = None,
        known_ahead: Iterable[Hashable] = (),
        refit: int = 1,
        method: str | None = "predict",
        allow_future: bool = False,
        n_jobs: int = 1,
        quantiles: Iterable[float] | None = None,
        sample_weight: TableLike | None = None,
        fallback: Any = None,
        actual: str | None = None,
        **unknown: object,
    ) -> "Problem":
        """Check what the user passed. The arguments are those of `evaluate`."""
        if unknown:
            raise SettingsError(
                f"There is no keyword {next(iter(unknown))!r}.",
                f"The options of a run are {', '.join(EvaluateKeywords.__annotations__)}.",
            )
        require_count(1, refit=refit)
        require_choice(("predict", "predict_proba"), method=method)
        require_jobs(n_jobs)
        if not isinstance(allow_future, bool | np.bool_):
            raise SettingsError(
                f"allow_future must be True or False; got {allow_future!r}.", "Pass one of those."
            )
        revisions = Revisions.of(y, X, actual)
        if revisions is not None:
            y, X = revisions.first_releases(X)
        if isinstance(y, CheckedTable):
            if X is not None:
                raise SettingsError("A table from make_table holds its own features.", "Drop X.")
            target, features = target_and_features(y.y, y.X)
        else:
            target, features = target_and_features(y, X)
        problem = cls(
            y=target,
            X=features,
            fingerprint=_fingerprint(target, features, revisions),
            label_end=label_end,
            known_ahead=column_names_in(known_ahead),
            refit=refit,
            method=str(method),
            allow_future=allow_future,
            n_jobs=n_jobs,
            quantiles=levels_of(quantiles),
            weighting=None if sample_weight is None else _weighting(sample_weight, y, target),
            fallback=None if fallback is None else adapted(fallback),
            revisions=revisions,
        )
        return problem._with_facts_of(y) if isinstance(y, CheckedTable) else problem

    def _with_facts_of(self, table: CheckedTable) -> "Problem":
        """Take over what `make_table` knows: when the labels end, their weights, and its notes."""
        ends = label_ends(table.label_end, self.axis)
        problem = replace(self, audited=table.notes, least_ends=ends)
        if table.sample_weight is None:
            return problem
        if self.weighting:
            raise SettingsError("The table has sample weights already.", "Give just one set.")
        spans = np.array([self.axis.positions, ends, self.axis.id_codes[0]])
        return replace(problem, weighting=Weighting(None, spans))

    @property
    def axis(self) -> TimeAxis:
        return self.y.axis

    @cached_property
    def panel(self) -> Panel:
        return Panel.of(self.y)

    @cached_property
    def copies_of_target(self) -> list[Hashable]:
        """The features that are the target itself, among those that a model sees at a test row.

        Those are the ones that are known ahead; or, if none is named so, all of them.
        """
        if self.X is None:
            return []
        seen = self.X.select(self.known_ahead) if self.known_ahead else self.X
        return guard.copies_of_target(self.y, seen)

    def with_settings(self, **settings: Any) -> "Problem":
        """A copy with some fields changed, which are not checked again.

        It keeps the panel, which is slow to make again, so `y` must not be among them.
        """
        other = replace(self, **settings)
        if "panel" in vars(self):
            vars(other)["panel"] = self.panel
        return other


def column_names_in(names: Iterable[Hashable] | Hashable) -> tuple[Hashable, ...]:
    """Column names as a tuple. The user may give None, one name, or several."""
    if names is None:
        return ()
    if isinstance(names, str) or not isinstance(names, Iterable):
        return (names,)
    return tuple(names)


def target_and_features(y: object, X: Any) -> tuple[TimedTable, TimedTable | None]:
    """Put y and X on one time axis, and return them in that order.

    If X is None and y is a long table, the columns beside `y` are the features. If there are none
    either, the features are None.
    """
    features: TimedTable | None = None
    if X is None:
        target = TimedTable.of(y, "y")
    elif _labels_of(X, "X") > _labels_of(y, "y"):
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
            if others and features is None:
                features = target.select(others)
            values = values[TARGET]
        elif values.shape[1] == 1:
            values = values.iloc[:, 0]
    if target.order is None:  # or sorting has made a copy
        values = values.copy()  # results score it later, when the caller's may have changed

    # A model gets y as an array if it came as one, unless X has times or ids in its columns.
    is_array = isinstance(target.source, np.ndarray) and not (features and features.keys)
    target = TimedTable(values, target.axis, values.to_numpy() if is_array else values)
    if features is None:
        return target, None
    return target, _as_matrix(features)


class _Labels(IntEnum):
    """What a table's rows are labelled by. Of y and X, the one that says more gives the axis."""

    NOTHING = 0
    INTEGERS = 1
    TIMES = 2


def _labels_of(table: object, name: str) -> _Labels:
    if not (isinstance(table, PANDAS) or is_foreign(table)):
        return _Labels.NOTHING
    if has_times(to_pandas(table), name):
        return _Labels.TIMES
    return _Labels.INTEGERS if isinstance(table, PANDAS) else _Labels.NOTHING


def _as_matrix(X: TimedTable) -> TimedTable:
    """A table of features and nothing else, even if it came as one column."""
    if isinstance(X.values, pd.DataFrame):
        return X.select(list(X.values.columns)) if X.keys else X
    frame = X.values.to_frame()
    native = X.native[:, None] if isinstance(X.native, np.ndarray) else X.native.to_frame()
    return TimedTable(frame, X.axis, frame if isinstance(native, PANDAS) else native)


def _fingerprint(
    target: TimedTable, features: TimedTable | None, revisions: Revisions | None
) -> str:
    if revisions is not None:
        return fingerprint([_fingerprint(target, features, None), revisions.fingerprint])
    tables = [target.values]
    if features is not None:
        tables.append(features.native if is_sparse(features.native) else features.values)
    axis = target.axis
    if axis.index.nlevels == 1:
        return fingerprint(*tables)
    # A panel's index is hashed once and by its codes, or it would outweigh the values.
    codes, ids = axis.narrow_id_codes
    keys = [axis.times.to_series(), axis.starts, ids.to_series(), narrowed(codes, len(ids))]
    return fingerprint(*tables, *keys, index=False)


def _weighting(weights: TableLike, y: object, target: TimedTable) -> Weighting:
    """Check the user's sample weights, and put them on the target's rows."""
    passed = target if isinstance(y, CheckedTable) else TimedTable.of(y, "y")
    # Weights without times follow the rows of y as it was passed in.
    partner = passed if passed.keys else target
    table = partner.beside(weights, "sample_weight")
    values = finite_values(one_series(table.values, "sample_weight"), "sample_weight")
    if (values < 0).any():
        raise DataError(
            f"sample_weight is negative at {describe_rows(partner.axis.index, values < 0)}.",
            "Give weights of zero or more.",
        )
    return Weighting(values.copy())
