"""A scikit-learn regressor on past values, as a forecaster of one series or of a whole panel."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from backtest.data import (
    PANDAS,
    Flags,
    Floats,
    Ints,
    TableLike,
    TimeAxis,
    TimedTable,
    Times,
    is_dated,
    real_values,
    wall_clock,
)
from backtest.data.columns import TARGET
from backtest.errors import DataError, SettingsError, require_choice, require_count
from backtest.linear.kernel import Request
from backtest.linear.ridge import MAX_FEATURES, fit_windows
from backtest.models.batched import Batch, penalty_of
from backtest.models.fitting import fit_weighted
from backtest.models.protocol import (
    FoldContext,
    Model,
    Regressors,
    clone_model,
    current_fold,
    fold_context,
    history,
    too_short,
)

_CYCLES = {
    "hour": (0, 24),
    "dayofweek": (0, 7),
    "day": (1, 32),
    "month": (1, 13),
    "quarter": (1, 5),
}
_COUNTS = ("dayofyear", "week", "year")
_LONGEST_PAUSE = 30


class _History(NamedTuple):
    """By period and series."""

    values: Floats
    known_ahead: Floats
    """With one more axis, for the columns of X and of the calendar."""
    has_row: Flags
    """Where X has those columns."""


@dataclass(repr=False)
class Lagged(Model):
    """Turn a scikit-learn regressor into a forecaster that learns from past values of y.

    Its features are the lags, then the columns of X that are known ahead, then the calendar. The
    last two describe the time that is being forecast.

    Parameters
    ----------
    regressor
        An unfitted regressor or pipeline, such as ``Ridge()``.
    lags
        A count, where 3 means lags 1, 2 and 3; or a list of the lags themselves, such as [1, 12].
    pooled
        Fit one regressor on all the series of a panel. By default each series gets its own.
    direct
        Fit one regressor for each step ahead. By default one regressor forecasts a single step, and
        its forecasts serve as the lags of later steps.
    calendar
        Features of the date, for which y must be indexed by date. "hour", "dayofweek", "day",
        "month" and "quarter" get a column of 0 or 1 for each value but the first. "dayofyear",
        "week" and "year" stay numbers.

    Attributes
    ----------
    regressor_
        The fitted regressor for one step ahead.
    regressors_
        A list that starts with `regressor_`. With `direct`, the regressor of each further step is
        fitted and added when that step is first forecast.

    Notes
    -----
    If a period is missing from the data, the rows whose lags reach it are left out of the fit, and
    a lag that a forecast lacks is itself forecast. The `sample_weight` of `evaluate` is passed on
    to the regressor.

    Examples
    --------
    >>> import backtest as bt
    >>> from sklearn.linear_model import Ridge
    >>> model = bt.Lagged(Ridge(), lags=[1, 2, 9]).fit(bt.load_sample("sunspots"))
    >>> model.regressor_.coef_.round(2).tolist()
    [1.21, -0.51, 0.21]
    >>> model.forecast(3).round(1).tolist()
    [29.4, 62.0, 86.5]
    """

    regressor: Any
    lags: int | Sequence[int]
    _: KW_ONLY
    pooled: bool = False
    direct: bool = False
    calendar: Sequence[str] = ()
    bridges_gaps = True

    def __post_init__(self) -> None:
        if not hasattr(self.regressor, "predict") or isinstance(self.regressor, type):
            raise SettingsError(
                f"Lagged needs a regressor; got {self.regressor}.", "Pass one such as Ridge()."
            )
        for lag in list(np.ravel(self.lags)) or [self.lags]:
            require_count(1, lags=lag)
        self.pooled = bool(self.pooled)
        self.calendar = (self.calendar,) if isinstance(self.calendar, str) else tuple(self.calendar)
        for name in self.calendar:
            require_choice([*_CYCLES, *_COUNTS], calendar=name)

    def __repr__(self) -> str:
        chosen = ((name, getattr(self, name)) for name in ("pooled", "direct", "calendar"))
        rest = "".join(f", {name}={value!r}" for name, value in chosen if value)
        return f"Lagged(regressor={self.regressor!r}, lags={self.lags!r}{rest})"

    @property
    def _lags(self) -> Ints:
        lags = np.asarray(self.lags)
        return lags if lags.ndim else np.arange(1, lags + 1)

    def fit(
        self, y: TableLike, X: TableLike | None = None, sample_weight: TableLike | None = None
    ) -> Self:
        self.columns_ = Regressors.of(X)
        self._trained = self._take(y, X, int(self._lags.max()) + 1)
        shape = self._trained.values.shape
        self._weights = None
        if sample_weight is not None:
            self._weights = np.broadcast_to(np.reshape(sample_weight, (shape[0], -1)), shape)  # type: ignore[arg-type]
        self.regressor_ = self._fitted(1)
        self.regressors_ = [self.regressor_]
        self.choice_ = getattr(self.regressor_, "choice_", None)
        return self

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        self._take(y, X, int(self._lags.max()))
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats | pd.DataFrame:
        """If pooled, a column for each series; NaN for one that lacks the recent values."""
        recent, times = self._recent(), pd.Index(range(steps))
        if self.calendar or (self.pooled and self.columns_.names):
            future = current_fold().future
            times = future(steps) if future else TimeAxis.of(self.times_).after(-1, steps)
        known, has_row = self._known_ahead(X, times)
        path = np.vstack([recent, np.full((steps, recent.shape[1]), np.nan)])
        for step in range(steps):
            now = len(recent) + step
            if self.direct and step == len(self.regressors_):  # each is fitted once it is needed
                self.regressors_.append(self._fitted(step + 1))
            lags = path[(len(recent) if self.direct else now) - self._lags]
            regressor = self.regressors_[step if self.direct else 0]
            path[now] = _predicted(regressor, lags, known[step], has_row[step])
        ahead = path[len(recent) :]
        return pd.DataFrame(ahead, times, self.ids_) if self.pooled else ahead[:, 0]

    def forecast_windows(self, y: Floats, request: Request) -> Batch | None:
        """A linear regressor on lags alone goes to the kernel."""
        lags, penalty = self._lags, penalty_of(self.regressor)
        if not penalty or self.direct or self.calendar or len(lags) > MAX_FEATURES:
            return None
        longest, back = int(lags.max()), np.r_[lags, 0][:, None]
        is_long = (request.stop - request.start > longest) & (
            request.seen - request.since >= longest
        )
        start, stop, _, seen, first, last = request.take(is_long)
        [fits] = fit_windows(
            lambda low, high: y[np.arange(low, high) - back],
            len(lags),
            start + longest,
            stop,
            [penalty],
        )
        path = list(y[seen - np.arange(longest, 0, -1)[:, None]])
        values, sizes = (
            np.full((request.last - request.first).sum(), np.nan),
            request.last - request.first,
        )
        ends = sizes.cumsum()[is_long]
        for step in range(int((last - seen).max(initial=0))):
            with np.errstate(all="ignore"):
                path = [*path[1:], fits.predict([path[-lag] for lag in lags], np.s_[:])]
            is_due = (seen + step >= first) & (seen + step < last)
            values[(ends + seen + step - last)[is_due]] = path[-1][is_due]
        return Batch(values)

    def _take(self, y: TableLike, X: TableLike | None, least: int) -> _History:
        if self.pooled:
            table = _by_series(y)
            self.times_: Times = table.index
            self.ids_: pd.Index[Any] = table.columns
            values = real_values(table, "y")
        else:
            values, self.ids_ = history(y, least, self)[:, None], pd.Index([0])
            self.times_ = y.index if isinstance(y, PANDAS) else pd.RangeIndex(len(values))
        self._latest = _History(values.copy(), *self._known_ahead(X, self.times_))
        return self._latest

    def _known_ahead(self, X: TableLike | None, times: Times) -> tuple[Floats, Flags]:
        shape = (len(times), len(self.ids_))
        parts, has_row = [_calendar(times, self.calendar)[:, None]], np.ones(shape, dtype=bool)
        if self.pooled and self.columns_.names and isinstance(X, PANDAS) and X.index.nlevels > 1:
            table = self.columns_.table(X)
            rows = table.index.get_indexer(pd.MultiIndex.from_product([times, self.ids_]))
            parts.insert(0, real_values(table, "X")[rows.reshape(shape)])
            has_row = rows.reshape(shape) >= 0
        elif (shared := self.columns_.values(X, len(times))) is not None:
            parts.insert(0, shared[:, None])
        parts = [np.broadcast_to(part, (*shape, part.shape[-1])) for part in parts]
        return np.concatenate(parts, axis=2), has_row

    def _fitted(self, step: int) -> Any:
        """The regressor for so many steps ahead, on each target whose lags are all known."""
        values, known, has_row = self._trained
        lags, is_usable = self._lags + step - 1, ~np.isnan(values)
        is_target = is_usable & has_row
        is_target[: lags.max()] = False
        for lag in lags[lags < len(values)]:
            is_target[lag:] &= is_usable[:-lag]
        periods, series = np.nonzero(is_target)
        if not len(periods):
            raise too_short(self, f"{lags.max() + 1} rows, with no missing period among its lags")
        features = np.hstack([values[periods[:, None] - lags, series[:, None]], known[is_target]])
        target: Any = values[is_target]
        if self.pooled:  # so that a search or an early stop inside keeps each time on one side
            target = pd.Series(target, pd.MultiIndex.from_arrays([periods, series]))
        weights = None if self._weights is None else self._weights[is_target]
        with fold_context(FoldContext(label_ends=lambda axis: axis.positions + step - 1)):
            return fit_weighted(clone_model(self.regressor), features, target, weights)

    def _recent(self) -> Floats:
        """The values that serve as lags. A missing one is forecast from those before it."""
        (values, known, has_row), longest = self._latest, int(self._lags.max())
        padding = np.full((longest, values.shape[1]), np.nan)
        if len(values) >= longest and not np.isnan(values[-longest:]).any():
            return values[-longest:]
        path = np.vstack([padding, values])
        is_known = ~np.isnan(path)
        is_live = is_known[-longest - _LONGEST_PAUSE :].any(axis=0)
        counted = is_known.cumsum(axis=0)
        is_whole = counted[longest:] - counted[:-longest] == longest
        settled = np.where(is_whole.any(axis=0), len(values) - is_whole[::-1].argmax(axis=0), 0)
        is_due = ~is_known[longest:] & (counted[longest:] > 0) & is_live
        is_due &= np.arange(len(values))[:, None] >= settled
        for row in np.flatnonzero(is_due.any(axis=1)):
            lags, due = path[longest + row - self._lags], is_due[row]
            path[longest + row, due] = _predicted(
                self.regressor_, lags, known[row], due & has_row[row]
            )[due]
        return path[-longest:]


def _predicted(regressor: Any, lags: Floats, known: Floats, wanted: Flags) -> Floats:
    """One value for each series that has all of its lags."""
    values, able = np.full(len(wanted), np.nan), wanted & ~np.isnan(lags).any(axis=0)
    if able.any():
        values[able] = np.ravel(regressor.predict(np.hstack([lags.T, known])[able]))
    return values


def _by_series(y: TableLike) -> pd.DataFrame:
    """A wide frame, a panel or a long table, as one column for each series."""
    table = TimedTable.of(y, "y")
    values = table.values
    if values.index.nlevels > 1:
        column = values[TARGET] if isinstance(values, pd.DataFrame) else values
        return column.unstack(1).reindex(table.axis.calendar)
    return pd.DataFrame(values)


def _calendar(times: Times, names: Sequence[str]) -> Floats:
    columns = [np.empty((len(times), 0))]
    if names and not is_dated(times):
        raise DataError("Calendar features need dates, and y has none.", "Index y by date.")
    for name in names:
        days = pd.DatetimeIndex(wall_clock(times))
        values = np.asarray(
            days.isocalendar().week if name == "week" else getattr(days, name), float
        )
        columns.append(
            values[:, None] == np.arange(*_CYCLES[name])[1:] if name in _CYCLES else values[:, None]
        )
    return np.hstack(columns)
