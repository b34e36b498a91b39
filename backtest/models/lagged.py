"""A scikit-learn regressor on past values, as a forecaster of one series or of a whole panel.

Arrays here have a row for each period and a column for each series, so a single series is a panel
of one column. NaN marks a missing value. The *known features* are those whose values are known
ahead of time: some columns of X, and the calendar's. The *past features* are lags of the columns
in `feature_lags`, which are known only up to the origin. A category is held as its code.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from backtest.data import (
    PANDAS,
    Flags,
    Floats,
    Ints,
    TableLike,
    Times,
    abbreviate,
    is_dated,
    real_values,
    to_pandas,
    wall_clock,
)
from backtest.errors import DataError, SettingsError, require_choice, require_count
from backtest.linear.request import WindowBounds, forecast_recursively
from backtest.linear.ridge import MAX_FEATURES, fit_ridge_windows
from backtest.models.batched import Batch, is_row_wise, penalty_of
from backtest.models.categories import Categories, picks_columns
from backtest.models.fitting import fit_weighted
from backtest.models.inputs import Regressors, window_values
from backtest.models.panels import (
    coming_times,
    one_column_per_series,
    rows_by_series,
    weights_by_series,
)
from backtest.models.protocol import (
    Estimator,
    FoldContext,
    Model,
    clone_model,
    current_fold,
    fold_context,
    too_short,
)

# The calendar features that are categories, with the values that each can take.
_CALENDAR_CATEGORIES = {
    "hour": range(24),
    "dayofweek": range(7),
    "day": range(1, 32),
    "month": range(1, 13),
    "quarter": range(1, 5),
}
_CALENDAR_NUMBERS = ("dayofyear", "week", "year")
# A series whose last value lies more than this many periods before its oldest lag is taken to have
# ended. A longer limit would bridge longer pauses, but call the regressor for each period of them.
_LONGEST_PAUSE = 30


class _History(NamedTuple):
    """A window of the data."""

    values: Floats
    """y, as ``values[period, series]``."""
    known: Floats
    """The known features, as ``known[period, series, feature]``."""
    has_row: Flags
    """By period and series, whether X has that row. Where it does not, `known` is meaningless."""
    past: Floats
    """The columns in `feature_lags`, as ``past[period, series, column]``, and not yet lagged."""


@dataclass(repr=False)
class Lagged(Model):
    """Turn a scikit-learn regressor into a forecaster that learns from past values of y.

    Its features are the lags, then the columns of X that are known ahead, then the calendar, and
    then the `feature_lags`. The known columns and the calendar describe the time being forecast.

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
    feature_lags
        The columns of X of which only the past is known, each with its lags, as in
        ``{"temperature": 2, "orders": [1, 7]}``. Lag 1 is the value at the origin. Their later
        values are never used, so each step gets a regressor of its own, as with `direct`.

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
    to the regressor. Rows that lack one of the `feature_lags` are left out too, and a forecast that
    lacks one takes the column's last value before it.

    Columns of X may be pandas categoricals or text, if the regressor takes those. It then gets a
    DataFrame, with columns such as "lag_1", "price", "month_2" and "orders_lag_7". So does a
    pipeline with a `ColumnTransformer`, which gets text as text. For any other regressor, text is
    made a categorical.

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

    regressor: Estimator
    lags: int | Sequence[int]
    _: KW_ONLY
    pooled: bool = False
    direct: bool = False
    calendar: Sequence[str] = ()
    feature_lags: Mapping[Any, int | Sequence[int]] | None = None
    bridges_gaps = True

    def __post_init__(self) -> None:
        if not hasattr(self.regressor, "predict") or isinstance(self.regressor, type):
            raise SettingsError(
                f"Lagged needs a regressor; got {self.regressor}.", "Pass one such as Ridge()."
            )
        _require_lags(self.lags, "lags")
        if not isinstance(self.feature_lags, Mapping | None):
            raise SettingsError(
                f"feature_lags must give the lags of each column; got {self.feature_lags!r}.",
                "Pass a dict, such as {'temperature': 2, 'orders': [1, 7]}.",
            )
        for lags in (self.feature_lags or {}).values():
            _require_lags(lags, "feature_lags")
        self.pooled = bool(self.pooled)
        self.calendar = (self.calendar,) if isinstance(self.calendar, str) else tuple(self.calendar)
        for name in self.calendar:
            require_choice([*_CALENDAR_CATEGORIES, *_CALENDAR_NUMBERS], calendar=name)

    def __repr__(self) -> str:
        arguments = [f"regressor={self.regressor!r}", f"lags={self.lags!r}"]
        for name in ("pooled", "direct", "calendar", "feature_lags"):
            value = getattr(self, name)
            if value:
                arguments.append(f"{name}={value!r}")
        return f"Lagged({', '.join(arguments)})"

    @property
    def _lags(self) -> Ints:
        """The lags themselves, whether they were given as a list or as a count."""
        return _listed(self.lags)

    @property
    def _past_features(self) -> list[tuple[Hashable, int]]:
        """The column and the lag of each past feature."""
        pairs: list[tuple[Hashable, int]] = []
        for name, lags in (self.feature_lags or {}).items():
            pairs += [(name, lag) for lag in _listed(lags).tolist()]
        return pairs

    @property
    def _longest_lag(self) -> int:
        return int(self._lags.max())

    def fit(
        self, y: TableLike, X: TableLike | None = None, sample_weight: TableLike | None = None
    ) -> Self:
        self._choose_columns(X)
        # The window and its weights are kept, because `direct` fits more regressors on them later.
        self._trained = self._store_window(y, X, min_rows=self._longest_lag + 1)
        self._weights = None
        if sample_weight is not None:
            self._weights = weights_by_series(sample_weight, self._trained.values.shape)
        self.regressor_ = self._fit_regressor(horizon=1)
        self.regressors_ = [self.regressor_]
        self.choice_ = getattr(self.regressor_, "choice_", None)
        return self

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        """Keep a new window to forecast from. The regressors still learn only from the fit's."""
        self._store_window(y, X, min_rows=self._longest_lag)
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats | pd.DataFrame:
        """Return a flat array of the steps; if pooled, a frame with a column for each series.

        A forecast is NaN if one of its lags is missing and cannot itself be forecast, or if a
        panel's X has no row for it. With `direct`, the regressor of a step is fitted here, the
        first time that the step is asked for.
        """
        recent = self._recent_values()
        times = self._coming_times(steps)
        known, has_row = self._known_features(X, times)
        lags = self._lags
        first = len(recent)  # the row of the first forecast in `path`
        past = self._latest_past_features(len(self.times_))
        path = np.vstack([recent, np.full((steps, recent.shape[1]), np.nan)])
        for step in range(steps):
            if (
                self.direct or self.feature_lags
            ):  # each step has its own regressor, on the same lags
                if step == len(self.regressors_):
                    self.regressors_.append(self._fit_regressor(horizon=step + 1))
                regressor = self.regressors_[step]
                lagged = path[first - lags]
            else:  # every step has the same regressor, and earlier forecasts among its lags
                regressor = self.regressors_[0]
                lagged = path[first + step - lags]
            path[first + step] = self._predict_period(
                regressor, lagged, known[step], past, has_row[step]
            )
        forecasts = path[first:]
        return pd.DataFrame(forecasts, times, self.ids_) if self.pooled else forecasts[:, 0]

    def forecast_windows(self, y: Floats, request: WindowBounds) -> Batch | None:
        """Fit and forecast all the request's windows at once, or return None if that is impossible.

        It is possible for a linear regressor on lags alone. A window gets NaN if it is too short,
        has a gap or is ill-conditioned, and is then left to `fit` and `forecast`.
        """
        lags = self._lags
        penalty = penalty_of(self.regressor)
        if penalty is None or not self._recurs_on_lags_alone or len(lags) > MAX_FEATURES:
            return None
        longest = self._longest_lag
        has_a_target = request.stop - request.start > longest
        has_lags = request.seen - request.since >= longest
        can_fit = has_a_target & has_lags
        fitted = request.take(can_fit)
        lags_then_target = np.r_[lags, 0][:, None]

        def columns(start: int, stop: int) -> Floats:
            return np.asarray(y[np.arange(start, stop) - lags_then_target])

        [fits] = fit_ridge_windows(
            columns, len(lags), fitted.start + longest, fitted.stop, [penalty]
        )
        predict = partial(fits.predict, windows=slice(None))
        return Batch(request.spread(can_fit, forecast_recursively(predict, lags, y, fitted)))

    def forecast_origins(self, y: Floats, request: WindowBounds) -> Batch | None:
        """Call the regressor once for each step, with a row for each origin, if that is safe.

        The rows of later origins hold the future of earlier ones, so it is safe only for a
        regressor that is known to predict each row by itself.
        """
        if not self._recurs_on_lags_alone or self.columns_.names or not is_row_wise(self.regressor):
            return None
        no_features = np.empty((len(request.seen), 0))
        all_origins = np.ones(len(request.seen), dtype=bool)

        def predict(lagged: Floats) -> Floats:
            regressor = self.regressor_
            return self._predict_period(regressor, lagged, no_features, no_features, all_origins)

        return Batch(forecast_recursively(predict, self._lags, y, request))

    @property
    def _recurs_on_lags_alone(self) -> bool:
        return not (self.direct or self.calendar or self.feature_lags)

    def _choose_columns(self, X: TableLike | None) -> None:
        """Note which columns of X are known ahead, which are lagged, and which hold categories."""
        lagged = tuple(self.feature_lags or ())
        self.columns_ = Regressors.of(X)
        if current_fold().known_ahead is None:  # outside a fold, all the others are known ahead
            others = tuple(name for name in self.columns_.names if name not in lagged)
            self.columns_ = self.columns_._replace(names=others)
        used = list(dict.fromkeys([*self.columns_.names, *lagged]))
        table = pd.DataFrame(to_pandas(X) if used and X is not None else None)
        lacking = [name for name in lagged if name not in table.columns]
        if lacking:
            raise SettingsError(
                f"feature_lags names {abbreviate(lacking)}, but the columns of X are "
                f"{abbreviate(table.columns) or 'none'}.",
                "Pass an X that has those columns.",
            )
        self._categories = Categories(table.loc[:, table.columns.isin(used)], self.regressor)
        self._passes_frames = bool(self._categories.values) or picks_columns(self.regressor)

    def _store_window(self, y: TableLike, X: TableLike | None, min_rows: int) -> _History:
        """Keep a window as the one to forecast from, and return it.

        `min_rows` applies to a single series only. In a panel, short series are passed over later.
        """
        if self.pooled:
            table = one_column_per_series(y)
            self.times_: Times = table.index
            self.ids_: pd.Index[Any] = table.columns
            values = real_values(table, "y")
        else:
            values = window_values(y, min_rows, self)[:, None]
            self.ids_ = pd.Index([0])
            self.times_ = y.index if isinstance(y, PANDAS) else pd.RangeIndex(len(values))
        known, has_row = self._known_features(X, self.times_)
        self._latest = _History(values.copy(), known, has_row, self._past_columns(X, values))
        return self._latest

    def _past_columns(self, X: TableLike | None, values: Floats) -> Floats:
        """Return ``past[period, series, column]`` for a window, with NaN where X has no row."""
        if not self.feature_lags:
            return np.empty((*values.shape, 0))
        columns = Regressors(tuple(self.feature_lags), are_named=True)
        table = columns.table(X)
        if self.pooled or len(table) == len(values):
            rows = rows_by_series(table, self.times_, self.ids_)
        else:  # X has no row for a period that is missing from y
            is_known = ~np.isnan(values)
            columns.require_rows(len(table), int(is_known.sum()))
            rows = np.where(is_known, is_known.cumsum(axis=0) - 1, -1)
        return np.where(rows[..., None] >= 0, self._categories.encode(table)[rows], np.nan)

    def _lagged_columns(self, past: Floats, periods: Ints, series: Ints) -> Floats:
        """Return the past features for pairs of a series and the first period after an origin.

        The result has a row for each pair. A lag from before the window is NaN.
        """
        names = list(self.feature_lags or ())
        features = np.full((len(periods), len(self._past_features)), np.nan)
        for at, (name, lag) in enumerate(self._past_features):
            is_inside = periods >= lag
            column = past[:, :, names.index(name)]
            features[is_inside, at] = column[periods[is_inside] - lag, series[is_inside]]
        return features

    def _latest_past_features(self, period: int) -> Floats:
        """Return each series' past features for a forecast of `period` of the latest window.

        A missing value is filled with the last one before it.
        """
        n_series = len(self.ids_)
        if not self.feature_lags:
            return np.empty((n_series, 0))
        past = self._latest.past
        filled = pd.DataFrame(past.reshape(len(past), -1)).ffill().to_numpy().reshape(past.shape)
        return self._lagged_columns(filled, np.full(n_series, period), np.arange(n_series))

    def _as_passed(self, features: Floats, index: "pd.Index[Any] | None" = None) -> TableLike:
        """Return rows of features as the regressor gets them: an array, or a frame with names."""
        if not self._passes_frames:
            return features
        # Each feature has a name, and the column of X that it comes from, if it comes from one.
        sources: list[tuple[str, Hashable]] = [(f"lag_{lag}", None) for lag in self._lags]
        sources += [(str(name), name) for name in self.columns_.names]
        sources += [(name, None) for name in _calendar_names(self.calendar)]
        sources += [(f"{name}_lag_{lag}", name) for name, lag in self._past_features]
        columns = {}
        for (name, source), column in zip(sources, features.T, strict=True):
            if name in columns:
                raise DataError(f"Two features are named {name!r}.", "Rename that column of X.")
            columns[name] = self._categories.decode(source, column)
        return pd.DataFrame(columns, index)

    def _predict_period(
        self, regressor: Estimator, lagged: Floats, known: Floats, past: Floats, wanted: Flags
    ) -> Floats:
        """Predict one period of each series, from ``lagged[lag, series]`` and its other features.

        `known` and `past` have a row for each series. A series gets NaN if it is not `wanted`, or
        if one of its lags or past features is missing.
        """
        values = np.full(len(wanted), np.nan)
        can_predict = wanted & ~np.isnan(lagged).any(axis=0) & ~np.isnan(past).any(axis=1)
        if can_predict.any():
            features = np.hstack([lagged.T, known, past])[can_predict]
            values[can_predict] = np.ravel(regressor.predict(self._as_passed(features)))
        return values

    def _coming_times(self, steps: int) -> Times:
        """Return the times of the next steps, or 0, 1, 2 and so on if nothing depends on them.

        The calendar features and a pooled model's X do. The times then come from the fold, or
        outside one by continuing those of the latest window.
        """
        looks_up_X_by_time = self.pooled and self.columns_.names
        if not self.calendar and not looks_up_X_by_time:
            return pd.Index(range(steps))
        return coming_times(self.times_, steps)

    def _known_features(self, X: TableLike | None, times: Times) -> tuple[Floats, Flags]:
        """Return ``known[period, series, feature]`` at these times, and where X has a row.

        The features are the columns of X and then the calendar's. A pooled model looks up the rows
        of a panel's X by time and series, and the flags are False where one is absent. Any other X
        goes by position and is shared by all the series, so the flags are all True.
        """
        shape = (len(times), len(self.ids_))
        calendar = _calendar_features(times, self.calendar)[:, None]
        has_row = np.ones(shape, dtype=bool)
        is_panel = isinstance(X, PANDAS) and X.index.nlevels > 1
        if self.pooled and self.columns_.names and is_panel:
            table = self.columns_.table(X)
            rows = rows_by_series(table, times, self.ids_)
            has_row = rows >= 0
            parts = [self._categories.encode(table)[rows], calendar]
        elif self.columns_.names:
            shared = self._categories.encode(self.columns_.table(X))
            self.columns_.require_rows(len(shared), len(times))
            parts = [shared[:, None], calendar]
        else:
            parts = [calendar]
        for_each_series = [np.broadcast_to(part, (*shape, part.shape[-1])) for part in parts]
        return np.concatenate(for_each_series, axis=2), has_row

    def _fit_regressor(self, horizon: int) -> Estimator:
        """Fit a new regressor to forecast `horizon` steps ahead, on the window of the last fit.

        It gets a row for each value, of any series, that is known and whose lags are all known too.
        A value for which a panel's X has no row is left out. The rows are in the order of time.
        """
        values, known, has_row, past = self._trained
        lags = self._lags + horizon - 1  # counted back from the target, and not from the origin
        is_known = ~np.isnan(values)
        is_target = is_known & has_row
        is_target[: lags.max()] = False
        for lag in lags[lags < len(values)]:
            is_target[lag:] &= is_known[:-lag]
        periods, series = np.nonzero(is_target)
        past_features = self._lagged_columns(past, periods - horizon + 1, series)
        if self.feature_lags:
            is_complete = ~np.isnan(past_features).any(axis=1)
            is_target[periods, series] = is_complete
            periods, series = np.nonzero(is_target)
            past_features = past_features[is_complete]
        if not len(periods):
            longest = max([self._longest_lag, *(lag for _, lag in self._past_features)])
            raise too_short(
                self, f"{longest + horizon} rows, with no missing period among its lags"
            )

        lagged = values[periods[:, None] - lags, series[:, None]]
        index = None
        target: TableLike = values[is_target]
        if self.pooled:  # so that a search or an early stop inside keeps each time on one side
            index = pd.MultiIndex.from_arrays([periods, series])
            target = pd.Series(values[is_target], index)
        features = self._as_passed(np.hstack([lagged, known[is_target], past_features]), index)
        weights = None if self._weights is None else self._weights[is_target]
        # Such a search must also purge: a target lies `horizon - 1` periods further from its lags
        # than a one-step target does.
        with fold_context(FoldContext(label_ends=lambda axis: axis.positions + horizon - 1)):
            regressor: Estimator = clone_model(self.regressor)
            try:
                fit_weighted(regressor, features, target, weights)
            except ValueError as error:
                if self._categories.values and "could not convert string" in str(error):
                    raise DataError(
                        f"Its regressor takes only numbers, and X has categories in "
                        f"{abbreviate(list(self._categories.values))}.",
                        "Use HistGradientBoostingRegressor, or a pipeline with an encoder.",
                    ) from error
                raise
        return regressor

    def _recent_values(self) -> Floats:
        """Return the latest periods, as many as the longest lag, with missing values forecast.

        A value stays NaN if its series has ended, or never had all the lags to forecast it from.
        """
        values, known, has_row, _ = self._latest
        longest = self._longest_lag
        if len(values) >= longest and not np.isnan(values[-longest:]).any():
            return values[-longest:]

        padding = np.full((longest, values.shape[1]), np.nan)  # the lags of the first periods
        path = np.vstack([padding, values])
        needs_forecast = _gaps_to_fill(path, longest)
        for period in np.flatnonzero(needs_forecast.any(axis=1)):
            row = longest + period
            missing = needs_forecast[period]
            forecasts = self._predict_period(
                self.regressor_,
                path[row - self._lags],
                known[period],
                self._latest_past_features(int(period)),
                missing & has_row[period],
            )
            path[row, missing] = forecasts[missing]
        return path[-longest:]


def _require_lags(lags: int | Sequence[int], keyword: str) -> None:
    """Refuse anything but a count or a list of counts. An error names `keyword`."""
    listed = np.ravel(lags).tolist()
    for lag in listed or [lags]:  # an empty list is refused as it is
        require_count(1, **{keyword: lag})


def _listed(lags: int | Sequence[int]) -> Ints:
    """Return lags as an array, where a count of 3 stands for 1, 2 and 3."""
    given = np.asarray(lags)
    is_count = given.ndim == 0
    return np.arange(1, given + 1) if is_count else given


def _gaps_to_fill(padded: Floats, longest: int) -> Flags:
    """Flag, by period and series, the missing values on which the next forecast depends.

    `padded` holds `longest` rows of NaN and then the periods. The result has no such padding. In
    each series it flags the gaps since the last run of `longest` known values, or since its first
    value if it has no such run. A series with no value in its last ``longest + _LONGEST_PAUSE``
    periods has ended, and gets no flags.
    """
    n_periods = len(padded) - longest
    is_known = ~np.isnan(padded)
    is_live = is_known[-longest - _LONGEST_PAUSE :].any(axis=0)
    n_known = is_known.cumsum(axis=0)
    has_started = n_known[longest:] > 0

    ends_a_run = n_known[longest:] - n_known[:-longest] == longest
    after_last_run = n_periods - ends_a_run[::-1].argmax(axis=0)
    first_to_fill = np.where(ends_a_run.any(axis=0), after_last_run, 0)
    is_recent = np.arange(n_periods)[:, None] >= first_to_fill
    return np.asarray(~is_known[longest:] & has_started & is_live & is_recent)


def _calendar_names(names: Sequence[str]) -> list[str]:
    """Return a name for each column of `_calendar_features`, such as "month_2" or "year"."""
    columns = []
    for name in names:
        if name in _CALENDAR_CATEGORIES:
            columns += [f"{name}_{value}" for value in _CALENDAR_CATEGORIES[name][1:]]
        else:
            columns.append(name)
    return columns


def _calendar_features(times: Times, names: Sequence[str]) -> Floats:
    """Return the named features of the date, with a row for each time. No names give no columns."""
    if not names:
        return np.empty((len(times), 0))
    if not is_dated(times):
        raise DataError("Calendar features need dates, and y has none.", "Index y by date.")
    dates = pd.DatetimeIndex(wall_clock(times))
    columns = []
    for name in names:
        field = dates.isocalendar().week if name == "week" else getattr(dates, name)
        values = np.asarray(field, float)[:, None]
        if name in _CALENDAR_CATEGORIES:
            # The first category has no column, since with it the columns would add up to 1.
            categories = np.array(_CALENDAR_CATEGORIES[name][1:])
            values = (values == categories).astype(float)
        columns.append(values)
    return np.hstack(columns)
