"""The guard: the checks that keep the future from a model, in the order in which they run.

1. No fold trains on a row at or after its first test time (`require_forward`). With
   `allow_future` it may, but never on a test row itself (`admit_future`).
2. A fit serves later folds only if they walk forward (`require_reusable`).
3. A fresh copy of the model has learned nothing (`check_model`).
4. No feature that the model sees at a test row is the target (`require_no_copy_of_target`).
5. No step of an estimator reads later test rows while it predicts. That takes an experiment on
   the fitted model, which is in `probe.py`.

Two things need no check, because there is no other way. `plan.py` drops the training rows whose
labels reach into the test block, and a model gets its rows only as `data.private_copy` cuts them.
"""

import sys
import warnings
from collections.abc import Hashable, Iterable
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from backtest.audit.functions.captured import holds_dated_rows
from backtest.data import Flags, Floats, Frame, Ints, TimedTable, is_sparse, pluralise, ticks_of
from backtest.errors import FitError, LeakageError, SettingsError, describe_error
from backtest.evaluation.loop import fitted_in
from backtest.introspection.fitted import can_be_fitted, learned_state
from backtest.introspection.objects import attributes_of, reachable_objects
from backtest.models.batched import replaced_methods
from backtest.models.protocol import clone_model
from backtest.notes import Note
from backtest.splits.forward import ExpandingWindow, LastFolds, RollingOrigin
from backtest.splits.plan import Plan
from backtest.splits.purged import unwrapped

# A copy of the target shares this much of its variance. Only rounding is left over.
_COPY_R_SQUARED = 1 - 1e-8
# With fewer rows than this, two columns can lie on a line by chance.
FEWEST_ROWS = 4
# An array that has the values of this many last rows of y is taken for a copy of it.
_LAST_ROWS = 20
# An error names this many of the attributes that a step has learned.
_ATTRIBUTES_NAMED = 3
# An unknown splitter is tried on this many made-up days, which hold the usual windows of years.
_TRIAL_DAYS = 4000
# Its first folds show its kind, and some splitters make thousands.
_TRIAL_FOLDS = 20


# 1. The folds


def require_forward(plan: Plan, splitter: Any, *, may_be_two_sided: bool) -> None:
    """Refuse a plan in which any fold trains on a row at or after its first test time.

    `splitter` is only named in the error. `may_be_two_sided` says whether the model could run with
    `allow_future`, and decides only whether the error suggests that.
    """
    if not plan.trains_on_future.any():
        return
    fold = plan[int(plan.trains_on_future.argmax())]
    positions = plan.axis.positions
    n_late = int((positions[fold.train] >= positions[fold.test[0]]).sum())
    remedy = (
        "Use ExpandingWindow or RollingOrigin, which keep each time on one side and train only on "
        "the past."
    )
    if may_be_two_sided:
        remedy += " To score an estimator with hindsight on purpose, pass allow_future=True."
    raise LeakageError(
        f"The splitter {type(splitter).__name__} leaks in {fold.describe(plan.axis)}: "
        f"{pluralise(n_late, 'training row')} at or after the first test time.",
        remedy,
    )


def admit_future(plan: Plan, splitter: Any, *, may_be_two_sided: bool) -> list[Note]:
    """Let folds train on later rows, as `allow_future` asks, and return a warning if any does.

    Such a fold is *two-sided*. It is still refused if it trains on its own test rows, or if
    `may_be_two_sided` is False, as for a forecaster, which continues its training window. A plan
    with no such fold passes for any model, with no note.
    """
    two_sided = np.flatnonzero(plan.trains_on_future).tolist()
    if not two_sided:
        return []
    if not may_be_two_sided:
        raise SettingsError(
            f"A forecaster continues its training window, and {type(splitter).__name__} trains on "
            "rows after the test block.",
            "Use ExpandingWindow, or an estimator on a table of lags.",
        )
    for at in two_sided:
        if np.isin(plan.test.array(at), plan.train.array(at), kind="table").any():
            raise LeakageError(
                f"The splitter {type(splitter).__name__} leaks in {plan[at].describe(plan.axis)}: "
                "it trains on test rows, which allow_future does not admit.",
                "Use a splitter that keeps each fold's test rows out of its training rows.",
            )
    text = (
        f"allow_future=True: {len(two_sided):,} of {pluralise(len(plan), 'fold')} trained on later "
        f"rows than they tested, so this is not what a forecast at the time would have scored."
    )
    return [Note("warning", text)]


# 2. A fit that is used again


def require_reusable(plan: Plan, refit: int) -> None:
    """Refuse a `refit` at which a fit would serve a fold whose test rows it may have learned from.

    With `refit` at 1, each fold has its own fit. Above that, a fit serves the next folds too. That
    is unsafe if it trained on later rows than it tested, or if one of those tests earlier rows.
    """
    if refit == 1:
        return
    source = fitted_in(len(plan), refit)
    goes_back = plan.test.start < plan.test.start[source]
    is_served_by_another = source != np.arange(len(plan))
    is_unsafe = is_served_by_another & (goes_back | plan.trains_on_future[source])
    if is_unsafe.any():
        fold = int(is_unsafe.argmax())
        raise LeakageError(
            f"With refit={refit}, the model of fold {source[fold]} would serve "
            f"{plan[fold].describe(plan.axis)}, and these folds do not walk forward in time.",
            "Use refit=1.",
        )


# 3. The model


def check_model(model: object, y: "Frame | None" = None) -> list[Note]:
    """Refuse a model whose fresh copy, or any object inside that, has learned something.

    Return a note for each object in the copy that holds dated rows of its own or the last values
    of y, and for each inner search that ignores time. None is refused. The model itself may be
    fitted, so long as copying it drops what it learned.
    """
    notes = []
    for found in reachable_objects(unfitted_copy(model), type(model).__name__, everything=True):
        name = f"{found.name} in {found.through}" if found.through else found.name
        step = f"{name} ({type(found.value).__name__})"
        learned = learned_state(found.value)[:_ATTRIBUTES_NAMED]
        if learned:
            raise LeakageError(
                f"The step {step} would enter fold 0 already fitted: {', '.join(learned)} "
                f"survived cloning, and may come from the test rows.",
                "Pass the step itself, unfitted, so that each fold fits its own.",
            )
        if holds_dated_rows(found.value):
            text = f"Unchecked: {name} holds dated rows of its own, which no fold can cut."
            notes.append(Note("unchecked", text))
        if y is not None and _holds_last_values(found.value, y):
            text = f"Unchecked: {name} holds the values of y to their end, which no fold can cut."
            notes.append(Note("unchecked", text))
        if _searches_without_time(found.value):
            text = (
                f"The inner search of {step} ignores time. It cannot reach the test rows, so the "
                f"score is honest, but it may choose poorly."
            )
            notes.append(Note("warning", text))
    return notes


def unfitted_copy(model: object) -> Any:
    """Return a copy as each fold would get it. Raise for a class, or if copying fails.

    This does not check that the copy has learned nothing; `check_model` does.
    """
    if isinstance(model, type):
        raise SettingsError(
            f"{model.__name__} is a class.", f"Pass a model, not its class: {model.__name__}(...)."
        )
    try:
        copy = clone_model(model)
    except Exception as error:
        raise FitError(
            f"Each fold needs a fresh copy of {type(model).__name__}, and copying it failed: "
            f"{describe_error(error)}.",
            "Keep only settings in __init__, and open resources in fit.",
        ) from error
    for name in replaced_methods(model):
        if name not in attributes_of(copy):
            raise SettingsError(
                f"The method {name} was replaced on this {type(model).__name__}, and each fold's "
                f"copy would go back to the usual one.",
                "Write a subclass with that method.",
            )
    return copy


def _holds_last_values(value: object, y: Frame) -> bool:
    """Whether an array has all the last values of y, if those are too varied to recur by chance."""
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        return False
    last = np.ravel(y.iloc[-_LAST_ROWS:].to_numpy())
    if last.dtype.kind != "f" or not (last % 1).any():  # whole numbers are in any `arange`
        return False
    return len(np.unique(last)) > _LAST_ROWS / 2 and bool(np.isin(last, value).all())


def _searches_without_time(step: Any) -> bool:
    """Whether a step has an inner cross-validation, such as K-fold, that may ignore time.

    Any `cv` counts, even None, unless it is "prefit" or is seen to walk forward.
    """
    if not (can_be_fitted(step) and hasattr(step, "cv")):
        return False
    cv = unwrapped(step.cv)
    if isinstance(cv, str):
        return cv != "prefit"
    # If scikit-learn's splitters were never imported, cv is none of them.
    time_series_split = getattr(sys.modules.get("sklearn.model_selection"), "TimeSeriesSplit", ())
    if isinstance(cv, (ExpandingWindow, RollingOrigin, LastFolds, time_series_split)):
        return False
    return not _walks_forward(cv)


def _walks_forward(cv: Any) -> bool:
    """Whether a list of folds, or a splitter on made-up days, trains only before it tests.

    It is False for anything that cannot be tried, such as a number of folds.
    """
    days = pd.DataFrame({"x": 0.0}, pd.date_range("2000-01-01", periods=_TRIAL_DAYS))
    try:
        with warnings.catch_warnings(action="ignore"):
            folds = cv if isinstance(cv, list | tuple) else islice(cv.split(days), _TRIAL_FOLDS)
            is_forward = [np.max(train) < np.min(test) for train, test in folds]
    except Exception:
        return False
    return bool(is_forward) and all(is_forward)


# 4. The features


def require_no_copy_of_target(copies: Iterable[Hashable], name: str, plan: Plan) -> None:
    """Refuse the model `name` if `copies` names any feature, as found by `copies_of_target`."""
    features = list(copies)
    if features:
        raise LeakageError(
            f"{name} leaks from {plan[0].describe(plan.axis)} on: its feature {features[0]!r} is "
            f"the target itself, up to scale and shift.",
            "Drop the column, or lag it.",
        )


def copies_of_target(y: TimedTable, X: TimedTable) -> list[Hashable]:
    """Name the features that are the target up to scale and shift, over all the rows.

    In a panel, each series may have its own scale and shift. If y has several columns, a copy of
    any one counts. An empty list does not prove that there is no copy: only `numeric_columns` are
    tried, and none is named for a target that `is_foreseeable`.
    """
    features = numeric_columns(X)
    columns = features.to_numpy(float, na_value=np.nan).T
    # The rows are taken all together, and in a panel series by series as well.
    groupings = [np.zeros(y.axis.n_rows, dtype=int)]
    if y.axis.index.nlevels > 1:
        groupings.append(y.axis.id_codes[0])
    is_copy = np.zeros(len(columns), dtype=bool)
    for _, series in pd.DataFrame(y.values).items():
        target = _as_numbers(series)
        for groups in groupings:
            found = _are_lines(columns, target, groups)
            if found.any() and not is_foreseeable(target, y, groups):
                is_copy |= found
    return list(features.columns[is_copy])


def numeric_columns(X: TimedTable) -> pd.DataFrame:
    """The features that are real numbers or booleans, with categories as their codes.

    A missing category is -1, not NaN. A sparse X gives a table with no columns.
    """
    table = pd.DataFrame(X.values)
    if is_sparse(X.native):
        return table.iloc[:, :0]
    categories = table.select_dtypes("category")
    if categories.shape[1]:
        codes = {name: column.cat.codes for name, column in categories.items()}
        table = pd.DataFrame(dict(table.items()) | codes)
    return table.infer_objects().select_dtypes(["number", "bool"], exclude=["timedelta", "complex"])


def _as_numbers(target: "pd.Series[Any]") -> Floats:
    """The target as floats. Classes that are words get a code each."""
    if target.dtype.kind in "biuf":
        return target.to_numpy(float, na_value=np.nan)
    return pd.factorize(target)[0].astype(float)


def is_foreseeable(target: Floats, y: TimedTable, groups: Ints) -> bool:
    """Whether the target is a line in time, or in its own previous value, within each group.

    Time is tried as the position among the distinct times, as the row number, and as the time
    elapsed. For such a target an honest feature, such as a counter or a lag, is a line in it too,
    and cannot be told from a copy.
    """
    axis = y.axis
    ticks = ticks_of(axis.times)[axis.positions]
    last_value = pd.Series(target).groupby(groups).shift().to_numpy()
    clocks = [axis.positions, np.arange(axis.n_rows), ticks - ticks[0], last_value]
    return bool(_are_lines(np.array(clocks, dtype=float), target, groups).any())


def _are_lines(features: Floats, target: Floats, groups: Ints) -> Flags:
    """`is_a_line` for each feature. `features` has a row for each, and so is X transposed."""
    return np.array([is_a_line(feature, target, groups) for feature in features], dtype=bool)


def is_a_line(feature: Floats, target: Floats, groups: Ints) -> bool:
    """Whether a feature is a * target + b, with a not zero, in every group that can tell.

    `groups` has a code from 0 for each row, and each group has its own a and b. Rows where either
    value is not finite are left out. A group can tell if it then has `FEWEST_ROWS` rows and its
    target varies. If none can, the answer is False.
    """
    has_target = np.isfinite(target)
    is_known = np.isfinite(feature) & has_target
    # A feature that is mostly missing is no copy, even if its few values lie on a line.
    if is_known.sum() < max(FEWEST_ROWS, has_target.sum() // 2):
        return False
    groups = groups[is_known]
    sizes = np.bincount(groups)

    def centred(values: Floats) -> Floats:
        means = np.bincount(groups, values) / np.maximum(sizes, 1)
        return np.asarray(values - means[groups])

    x = centred(feature[is_known])
    y = centred(target[is_known])
    x_squares = np.bincount(groups, x * x)
    y_squares = np.bincount(groups, y * y)
    products = np.bincount(groups, x * y)
    is_telling = (sizes >= FEWEST_ROWS) & (y_squares > 0)
    fits = (x_squares > 0) & (products**2 >= _COPY_R_SQUARED * x_squares * y_squares)
    return bool(is_telling.any() and fits[is_telling].all())
