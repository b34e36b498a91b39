"""Autoregressions with an intercept, fitted by least squares.

The *order* is the number of lags. The *targets* are the values that a fit explains: those of the
window after the first few, which serve only as lags. The *regressors* are the columns of X that
are known ahead. NaN in y marks a missing period, and a row is *complete* if neither its target
nor any of its lags is missing.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from backtest.data import Flags, Floats, Ints, TableLike, pluralise, require_finite
from backtest.errors import DataError, SettingsError, require_choice, require_count
from backtest.linear.gaps import count_complete_rows, forecast_ar, latest_values
from backtest.linear.kernel import Forecasts, forecast_orders, residual_sums
from backtest.linear.orders import forecast_each_order
from backtest.linear.qr import factor_series
from backtest.linear.request import WindowBounds, forecast_linear
from backtest.models.batched import Batch
from backtest.models.inputs import Regressors, window_values, window_weights
from backtest.models.protocol import Model, too_short
from backtest.notes import Message, Note, Option
from backtest.stats.criteria import CRITERIA, information_criteria

# The work for each window grows with the cube of the order. This leaves room for a year of days.
MAX_ORDER = 500
# An error of this share of a typical value is taken for rounding. It is some hundreds of times the
# precision of a float, because rounding errors add up in a fit.
_RELATIVE_ROUNDING = 1e-13
# Criteria from sums and from QR differ by less than this for each row, so rounding decides no more.
_TIE_PER_ROW = 1e-9


def require_order(**orders: int) -> None:
    """Refuse any order that is not a whole number from 0 to `MAX_ORDER`, under its keyword."""
    require_count(0, **orders)
    for name, order in orders.items():
        if order > MAX_ORDER:
            raise SettingsError(
                Message(Option(name, order), f" is past the limit of {MAX_ORDER}."), "Lower it."
            )


def rounding_floor(y: Floats) -> float:
    """Return the mean squared error below which a fit to y is exact but for rounding.

    Raising errors to this floor keeps rounding from choosing among exact fits. It is never zero, so
    it has a logarithm.

    It is in the squared units of y, and goes by the median size of the known values.
    """
    typical_value = np.nanmedian(np.abs(y))
    return float((_RELATIVE_ROUNDING * typical_value) ** 2 + np.finfo(float).tiny)


def score_orders(y: Floats, max_order: int) -> dict[str, Floats]:
    """Score the orders from 0 to `max_order`, all fitted on the complete rows of the largest.

    The result maps the name of each information criterion, and "train_mse", to an array with one
    score for each order. Lower is better.
    """
    n_rows = int(count_complete_rows(y, max_order)[-1])
    rss = factor_series(y, max_order, first_target=max_order).residual_sums()
    rss = np.maximum(rss, n_rows * rounding_floor(y))
    n_parameters = np.arange(max_order + 1) + 2  # with the intercept and the error's variance
    criteria = information_criteria(rss, n_rows, n_parameters)
    return {**criteria, "train_mse": rss / n_rows}


def _score_orders_with_regressors(y: Floats, X: Floats, max_order: int) -> dict[str, Floats]:
    """Return each information criterion for the orders from 0 to `max_order`.

    All are fitted on ``y[max_order:]``, and y must have no gap. Unlike `score_orders`, it gives no
    "train_mse".
    """
    orders = np.arange(max_order + 1)
    n_rows = len(y) - max_order
    fits = [_fit_with_regressors(y, X, order, max_order) for order in orders.tolist()]
    rss = np.maximum([rss for _, rss in fits], n_rows * rounding_floor(y))
    n_parameters = orders + X.shape[1] + 2  # with the intercept and the error's variance
    return information_criteria(rss, n_rows, n_parameters)


def _fit_with_regressors(
    y: Floats, X: Floats, order: int, first_target: int
) -> tuple[Floats, float]:
    """Regress ``y[first_target:]`` on its own lags and on the same rows of X.

    Returns the coefficients and the residual sum of squares. The coefficients are the intercept,
    the weights of lags 1 to `order`, and then the weights of the columns of X.
    """
    rows = np.arange(first_target, len(y))
    return _fit_rows(y, X, order, rows, np.ones(len(rows)))


def _fit_rows(
    y: Floats, X: Floats, order: int, rows: Ints, weights: Floats
) -> tuple[Floats, float]:
    """Do as `_fit_with_regressors` does, on some complete rows that each have a positive weight."""
    lags = y[rows[:, None] - np.arange(1, order + 1)]
    design = np.column_stack([lags, X[rows]])
    shares = weights / weights.sum()
    # On standardised columns, the units of one cannot make least squares drop another. One that
    # never changes in the window gets an infinite scale, and so a slope of zero.
    means = shares @ design
    deviations = np.sqrt(shares @ np.square(design - means))
    changes = (np.ptp(design, axis=0) > 0) & (deviations > 0)
    scales = np.where(changes, deviations, np.inf)
    roots = np.sqrt(weights)
    standardised = roots[:, None] * (design - means) / scales
    target_mean = shares @ y[rows]
    target = roots * (y[rows] - target_mean)
    solution = np.linalg.lstsq(standardised, target, rcond=None)[0]
    residual_sum = np.square(target - standardised @ solution).sum()
    slopes = solution / scales
    intercept = target_mean - means @ slopes
    return np.r_[intercept, slopes], float(residual_sum)


def _finite_regressors(columns: Regressors, X: TableLike | None, n_rows: int) -> Floats | None:
    """Return the regressors' values in X, which must be finite; or None if there are none."""
    values = columns.values(X, n_rows)
    if values is not None:
        require_finite(values, columns.table(X).index, "X")
    return values


@dataclass
class AR(Model):
    """An autoregression: forecast each value from the `order` values before it.

    It has an intercept and is fitted by least squares. To forecast several steps, it feeds each
    forecast back as a lag. It also regresses on the columns of X that are known ahead, each at the
    time that is being forecast.

    Parameters
    ----------
    order
        The number of lags, from 0 to 500. Order 0 forecasts the mean.
    hold_back
        How many rows at the start of a training window serve only as lags. It is at least `order`,
        which is the default. Give several orders the same value to fit them on the same rows.

    Attributes
    ----------
    coef_
        The intercept, followed by the weights of lag 1, lag 2 and so on.
    feature_coef_
        The weight of each of those columns of X.
    lags_
        The last `order` values that it saw, newest first.

    Notes
    -----
    A training window needs at least ``hold_back + order + 2`` rows, and one more for each column of
    X. If a period is missing from the data, the rows whose lags reach it are left out of the fit,
    and a lag that a forecast lacks is itself forecast. With X, no period may be missing.

    With `sample_weight`, the fit is by weighted least squares. A row's weight applies where it is
    the value to be explained, and not where it is a lag.

    Examples
    --------
    >>> import backtest as bt
    >>> model = bt.AR(2).fit(bt.load_sample("sunspots"))
    >>> model.coef_.round(2).tolist()
    [14.91, 1.39, -0.69]
    >>> model.forecast(3).round(1).tolist()
    [13.8, 32.1, 50.0]
    """

    order: int
    hold_back: int | None = None
    bridges_gaps = True

    def __post_init__(self) -> None:
        require_order(order=self.order)
        require_count(self.order, hold_back=self.first_target)

    def __repr__(self) -> str:
        hold_back = "" if self.hold_back is None else f", hold_back={self.hold_back}"
        return f"{type(self).__name__}({self.order}{hold_back})"

    @property
    def first_target(self) -> int:
        """The number of the first row of a window that is a target, and not only a lag."""
        return self.order if self.hold_back is None else self.hold_back

    @property
    def _min_targets(self) -> int:
        """One for each lag, one for the intercept, and one to leave a degree of freedom."""
        return self.order + 2

    @property
    def min_rows(self) -> int:
        """The length of the shortest window that can be fitted without regressors."""
        return self.first_target + self._min_targets

    def training_values(self, y: TableLike) -> Floats:
        """Return the values of a window, or refuse it if it has too few complete rows.

        All the values are returned, with those that are held back and the NaN of missing periods.
        """
        values = window_values(y, self.min_rows, self)
        if np.isnan(values).any():
            n_complete = count_complete_rows(values, self.order)
            if n_complete[-1] - n_complete[self.first_target] < self._min_targets:
                needs = f"{self._min_targets} rows whose lags reach no missing period"
                raise too_short(self, needs)
        return values

    def fit(
        self, y: TableLike, X: TableLike | None = None, sample_weight: TableLike | None = None
    ) -> Self:
        values = self.training_values(y)
        self.regressors_ = Regressors.of(X)
        regressors = self.training_regressors(self.regressors_, values, X)
        if sample_weight is not None:
            weights = window_weights(sample_weight, len(values))
            coef = self._weighted_coefficients(values, regressors, weights)
        elif regressors is None:
            coef = factor_series(values, self.order, self.first_target).coefficients(self.order)
        else:
            coef, _ = _fit_with_regressors(values, regressors, self.order, self.first_target)
        self.coef_ = coef[: self.order + 1]
        self.feature_coef_ = coef[self.order + 1 :]
        return self.update(values)

    def _weighted_coefficients(self, y: Floats, X: Floats | None, weights: Floats) -> Floats:
        """Fit the complete rows that have a weight, or refuse the window if they are too few."""
        if X is None:
            X = np.empty((len(y), 0))
        is_complete = np.diff(count_complete_rows(y, self.order)) > 0
        rows = np.flatnonzero(is_complete & (weights > 0))
        rows = rows[rows >= self.first_target]
        needed = self._min_targets + X.shape[1]
        if len(rows) < needed:
            raise too_short(self, f"{needed} rows with a weight above zero, and has {len(rows)}")
        coefficients, _ = _fit_rows(y, X, self.order, rows, weights[rows])
        return coefficients

    def training_regressors(
        self, columns: Regressors, y: Floats, X: TableLike | None
    ) -> Floats | None:
        """Return the regressors' values for the window y, or None if there are no regressors.

        With regressors, a window is refused if it has a gap or is too short for their weights.
        """
        if columns.names and np.isnan(y).any():
            raise DataError(
                f"With X, {self!r} cannot bridge a missing value of y.",
                "Fill it from the past, or leave X out.",
            )
        needed = self.min_rows + len(columns.names)
        if len(y) < needed:
            raise too_short(
                self, f"{pluralise(needed, 'row')} with these features, and has {len(y):,}"
            )
        return _finite_regressors(columns, X, len(y))

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        """Take `lags_` from the end of a new window, and keep the coefficients.

        A missing lag is forecast from the values before it. X is not used, even for that.
        """

        def next_value(lags: Floats) -> float:
            return float(forecast_ar(lags, self.coef_, steps=1)[0])

        values = window_values(y, self.order, self)
        self.lags_ = latest_values(values, self.order, next_value)[::-1]
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        regressors = _finite_regressors(self.regressors_, X, steps)
        effects = None if regressors is None else regressors @ self.feature_coef_
        return forecast_ar(self.lags_[::-1], self.coef_, steps, effects)

    def forecast_windows(self, y: Floats, request: WindowBounds) -> Batch:
        """Fit and forecast all the request's windows at once. One that is too short gets NaN."""
        batch = self.forecast_nested(y, request, [self.order])
        return batch._replace(values=batch.values[0])

    def forecast_nested(
        self, y: Floats, request: WindowBounds, orders: Sequence[int], due: Flags | bool = True
    ) -> Batch:
        """Return a row of forecasts for each order, all fitted on the same rows as this model.

        Its own order must be the largest. The windows that are not `due` get NaN.
        """
        can_fit, has_gap = self._screen_windows(y, request)
        can_fit &= due
        forecasts = self._forecast_orders(y, request.take(can_fit), orders)
        notes = _conditioning_notes(forecasts, has_gap[can_fit], n_windows=len(can_fit))
        return Batch(request.spread(can_fit, forecasts.values), notes)

    def _forecast_for_smaller(
        self, y: Floats, request: WindowBounds, orders: Sequence[int]
    ) -> Floats:
        """As `forecast_nested`, but only where each order would get the same by itself.

        So a window gets NaN if it lacks a period, which costs a smaller order fewer rows, or if it
        is ill-conditioned, which it may not be for a smaller order.
        """
        can_fit, has_gap = self._screen_windows(y, request)
        can_fit &= ~has_gap
        fitted = request.take(can_fit)
        forecasts = self._forecast_orders(y, fitted, orders)
        forecasts.values[:, forecasts.ill_conditioned.repeat(fitted.sizes)] = np.nan
        return request.spread(can_fit, forecasts.values)

    def _forecast_orders(
        self, y: Floats, request: WindowBounds, orders: Sequence[int]
    ) -> Forecasts:
        # The kernel holds back just `order` rows, so any further ones are cut from the window.
        trimmed = request._replace(start=request.start + self.first_target - self.order)
        return forecast_orders(y, trimmed, orders)

    def forecast_origins(self, y: Floats, request: WindowBounds) -> Batch | None:
        return None if self.regressors_.names else Batch(forecast_linear(self.coef_, y, request))

    def _screen_windows(self, y: Floats, request: WindowBounds) -> tuple[Flags, Flags]:
        """Return two flags for each window: whether it can be fitted, and whether it has a gap.

        The first needs enough complete rows in the fit, and `order` periods of history to forecast
        from. The second says that some row of the fit is incomplete.
        """
        n_targets = request.stop - request.start - self.first_target
        n_complete = n_targets
        if np.isnan(y).any():
            running = count_complete_rows(y, self.order)
            target_start = np.minimum(request.start + self.first_target, request.stop)
            n_complete = running[request.stop] - running[target_start]
        has_lags = request.seen - request.since >= self.order
        return (n_complete >= self._min_targets) & has_lags, n_complete != n_targets


def can_share_sums(model: object) -> bool:
    """Whether a model is one that `forecast_together` takes."""
    return type(model) is AR and model.first_target > 0


def forecast_together(models: Sequence[AR], y: Floats, request: WindowBounds) -> list[Batch]:
    """Return each model's `forecast_windows`, for little more than the cost of the largest's."""
    # Orders that hold back the same rows share a factor. The others each use all that they can.
    held_back = {model.first_target for model in models if model.first_target > model.order}
    families: dict[int | None, set[int]] = defaultdict(set)
    for model in models:
        families[model.first_target if model.first_target in held_back else None].add(model.order)
    shared = {}
    for hold_back, family in families.items():
        orders = sorted(family)
        if hold_back is None:
            rows = forecast_each_order(y, request, orders)
        else:
            rows = AR(orders[-1], hold_back)._forecast_for_smaller(y, request, orders)
        for order, row in zip(orders, rows, strict=True):
            shared[order, hold_back or order] = row

    batches = []
    for model in models:
        values = shared[model.order, model.first_target]
        is_due = np.logical_or.reduceat(np.isnan(values), request.offsets)
        batch = Batch(values)
        if is_due.any():
            own = model.forecast_nested(y, request, [model.order], is_due)
            batch = Batch(np.where(is_due.repeat(request.sizes), own.values[0], values), own.notes)
        batches.append(batch)
    return batches


def _conditioning_notes(forecasts: Forecasts, has_gap: Flags, n_windows: int) -> tuple[Note, ...]:
    """Return a note that counts the ill-conditioned windows, or no note if there are none.

    `has_gap` flags the fitted windows that lack a period, and `n_windows` counts all that were
    asked for.
    """
    # A window with a gap always goes to QR, which says nothing about its condition.
    is_ill_conditioned = (forecasts.ill_conditioned & ~has_gap) | forecasts.dependent
    if not is_ill_conditioned.any():
        return ()
    text = (
        f"{is_ill_conditioned.sum():,} of {pluralise(n_windows, 'window')} were ill-conditioned "
        f"and were fitted by QR; in {forecasts.dependent.sum():,}, lags that repeat earlier ones "
        "were dropped."
    )
    return (Note("method", text),)


@dataclass
class AutoAR(Model):
    """An autoregression that chooses its own order each time it is fitted.

    It scores the orders from 0 to `max_order` on the same rows, and then fits the best one on the
    whole training window. Each order regresses on the columns of X that are known ahead.

    Parameters
    ----------
    max_order
        The largest number of lags to try, at most 500.
    criterion
        The information criterion that scores the orders: "aic", "aicc", "bic" or "hqic".

    Attributes
    ----------
    order_
        The chosen order. After `evaluate`, the result's `choices` lists it for each fold.
    model_
        The fitted `AR` of that order.

    Notes
    -----
    A training window needs at least ``2 * max_order + 2`` rows. Missing periods are treated as in
    `AR`, and the criteria are those of `select_order`.

    Examples
    --------
    >>> import backtest as bt
    >>> model = bt.AutoAR(max_order=12, criterion="bic").fit(bt.load_sample("sunspots"))
    >>> model.order_
    9
    >>> model.forecast(2).round(1).tolist()
    [31.5, 63.0]
    """

    max_order: int = 12
    criterion: str = "aic"
    bridges_gaps = True

    def __post_init__(self) -> None:
        require_order(max_order=self.max_order)
        require_choice(CRITERIA, criterion=self.criterion)

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        largest = AR(self.max_order)
        # Its length is checked here first, so that the error names this model and not `largest`.
        values = largest.training_values(window_values(y, largest.min_rows, self))
        regressors = largest.training_regressors(Regressors.of(X), values, X)
        if regressors is None:
            scores = score_orders(values, self.max_order)
        else:
            scores = _score_orders_with_regressors(values, regressors, self.max_order)
        self.order_ = int(scores[self.criterion].argmin())
        self.model_ = AR(self.order_).fit(values, X)
        self.choice_ = {"choice": self.order_}
        return self

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        """Give the fitted `AR` a new window. Neither its order nor its coefficients change."""
        self.model_.update(y)
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return self.model_.forecast(steps, X)

    def forecast_windows(self, y: Floats, request: WindowBounds) -> Batch:
        """Score the orders on all the windows at once, and then fit each order where it won."""
        orders = self._clear_winners(y, request)
        values = np.full(request.sizes.sum(), np.nan)
        for order in np.unique(orders[orders >= 0]).tolist():
            has_won = orders == order
            batch = AR(order).forecast_windows(y, request.take(has_won))
            values[has_won.repeat(request.sizes)] = batch.values
        return Batch(values, choices=[{"choice": order} for order in orders.tolist()])

    def _clear_winners(self, y: Floats, request: WindowBounds) -> Ints:
        """Return each window's best order, or -1 if its scores are not trusted or all but tie."""
        can_fit = request.stop - request.start >= AR(self.max_order).min_rows
        start, stop, *_ = request.take(can_fit)
        rss = residual_sums(y, start, stop, self.max_order)
        n_targets = stop - start - self.max_order
        n_parameters = np.arange(self.max_order + 1)[:, None] + 2
        scores = information_criteria(rss, n_targets, n_parameters)[self.criterion]
        n_near_the_best = (scores <= scores.min(axis=0) + _TIE_PER_ROW * n_targets).sum(axis=0)
        orders = np.full(len(can_fit), -1)
        orders[can_fit] = np.where(n_near_the_best == 1, scores.argmin(axis=0), -1)
        return orders

    def forecast_origins(self, y: Floats, request: WindowBounds) -> Batch | None:
        return self.model_.forecast_origins(y, request)
