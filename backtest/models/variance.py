"""Forecasters of the variance of returns.

`EWMA`, `HAR` and `GARCH` take squared returns as their y, and forecast the next ones. `Volatility`
takes the returns themselves, and turns such a forecast into their quantiles.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from backtest.data import PANDAS, Flags, Floats, TableLike
from backtest.errors import DataError, SettingsError, require_count
from backtest.linear.gaps import forecast_ar
from backtest.linear.nonnegative import fit_nonnegative_windows
from backtest.linear.request import WindowBounds, forecast_linear
from backtest.linear.smoothing import GarchParameters, decayed_means, forecast_garch
from backtest.models.adapters import adapted
from backtest.models.batched import Batch, BatchMethod, batch_of
from backtest.models.inputs import optional_argument, window_values
from backtest.models.protocol import (
    Model,
    ModelLike,
    cannot_update,
    clone_model,
    current_fold,
    is_forecaster,
    model_name,
    uses_features,
)
from backtest.stats.coverage import Quantiles

# A rule of thumb for the shortest window on which GARCH's likelihood is worth maximising.
_GARCH_ROWS_PER_PARAMETER = 10
# More positive values in a row than this are taken for prices. Returns that rise as often as they
# fall make such a run less than once in a billion tries.
_MAX_POSITIVE_RUN = 30


def _variances(y: TableLike, min_rows: int, model: Model) -> Floats:
    """Return a window's values, which are squared already. Refuse a negative one.

    A window of fewer than `min_rows` rows is refused too. `model` is named in the errors.
    """
    values = window_values(y, min_rows, model)
    if (values < 0).any():
        raise DataError(
            f"{model!r} forecasts a variance, and y is negative in places.",
            f"Pass squared returns; or, for the returns' own quantiles, use Volatility({model!r}).",
        )
    return values


def _refused(y: Floats, request: WindowBounds, min_history: int) -> Flags:
    """Flag the windows that `_variances` would refuse: for a negative value or a short history."""
    return np.asarray(request.holding(y < 0) | (request.seen - request.since < min_history))


@dataclass
class EWMA(Model):
    """Forecast every step as an exponentially weighted mean of the training window.

    Given squared returns, it forecasts their variance. It also works on any other series.

    Parameters
    ----------
    decay
        The weight of each value relative to the one after it, strictly between 0 and 1. The default
        is the one that RiskMetrics uses for daily returns.

    Attributes
    ----------
    level_
        The weighted mean.

    Examples
    --------
    >>> import backtest as bt
    >>> returns = bt.load_sample("sp500")["close"].pct_change().dropna()
    >>> variance = bt.EWMA().fit(returns**2).forecast(1)
    >>> ((252 * variance) ** 0.5).round(3).tolist()  # the yearly volatility
    [0.281]
    """

    decay: float = 0.94
    uses_features = False

    def __post_init__(self) -> None:
        if not (isinstance(self.decay, float) and 0 < self.decay < 1):
            raise SettingsError(
                f"decay must lie between 0 and 1; got {self.decay!r}.", "Give one such as 0.94."
            )

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        values = window_values(y, 1, self)
        ages = np.arange(len(values))[::-1]
        self.level_ = np.average(values, weights=self.decay**ages)
        return self

    update = fit

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return np.full(steps, self.level_)

    def forecast_windows(self, y: Floats, request: WindowBounds) -> Batch:
        levels = decayed_means(y, request.since, request.seen, self.decay)
        return Batch(levels.repeat(request.sizes))

    forecast_origins = forecast_windows


@dataclass
class HAR(Model):
    """Forecast a variance from its own means over the last day, week and month.

    The series y holds squared returns or realised variances, and must not be negative.

    Parameters
    ----------
    windows
        The lengths of the trailing means, in rows. The default suits daily data.

    Attributes
    ----------
    coef_
        The intercept, followed by the weight of each of the `windows`.

    Notes
    -----
    This is the heterogeneous autoregression of Corsi (2009). It is fitted by least squares with no
    negative coefficient, so no forecast is negative. Later steps use earlier forecasts as lags. A
    training window needs at least ``max(windows) + len(windows) + 2`` rows.

    Examples
    --------
    >>> import backtest as bt
    >>> returns = bt.load_sample("sp500")["close"].pct_change().dropna()
    >>> model = bt.HAR().fit(returns**2)
    >>> model.coef_[1:].round(2).tolist()
    [0.0, 0.25, 0.59]
    >>> ((252 * model.forecast(2)) ** 0.5).round(3).tolist()  # the yearly volatility
    [0.314, 0.305]
    """

    windows: Sequence[int] = (1, 5, 22)
    uses_features = False

    def __post_init__(self) -> None:
        windows = np.ravel(self.windows)
        if not windows.size:
            require_count(1, windows=self.windows)  # which refuses an empty list
        for window in windows:
            require_count(1, windows=window)

    @property
    def _averaging(self) -> Floats:
        """The matrix that turns lags 1, 2 and so on into the mean over each window.

        It has a row for each lag up to the longest window, and a column for each window.
        """
        windows = np.ravel(self.windows)
        lags = np.arange(1, windows.max() + 1)[:, None]
        return np.where(lags <= windows, 1 / windows, 0.0)

    @property
    def _min_rows(self) -> int:
        longest, n_windows = self._averaging.shape
        return int(longest + n_windows + 2)

    def _columns(self, y: Floats, start: int, stop: int) -> Floats:
        """Return a row for each trailing mean before the targets ``y[start:stop]``, and those."""
        windows = np.ravel(self.windows).tolist()
        columns = np.empty((len(windows) + 1, stop - start))
        total = np.zeros(stop - start)
        for lag in range(1, max(windows) + 1):
            total += y[start - lag : stop - lag]
            if lag in windows:
                columns[np.flatnonzero(np.equal(windows, lag))] = total / lag
        columns[-1] = y[start:stop]
        return columns

    def _as_autoregression(self, coef: Floats) -> Floats:
        """Turn the weights of the means into those of the lags. There may be a column per fit."""
        by_lag = sum(map(np.multiply.outer, self._averaging.T, coef[1:]))
        return np.concatenate([coef[:1], by_lag])

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        from scipy.optimize import nnls

        longest = len(self._averaging)
        values = _variances(y, self._min_rows, self)
        # Variances are tiny beside the intercept's column of ones, so they are scaled to mean 1.
        unit = values.mean() or 1.0
        scaled = values / unit
        *means, target = self._columns(scaled, longest, len(scaled))
        coef, _ = nnls(np.column_stack([np.ones(len(target)), *means]), target)
        coef[0] *= unit  # only the intercept has the units of y
        self.coef_ = coef
        return self.update(values)

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        """Keep the window's latest values as the lags of the next forecast. `coef_` stays."""
        longest = len(self._averaging)
        self.recent_ = _variances(y, longest, self)[-longest:].copy()
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return forecast_ar(self.recent_, self._as_autoregression(self.coef_), steps)

    def forecast_windows(self, y: Floats, request: WindowBounds) -> Batch:
        longest, n_windows = self._averaging.shape
        can_fit = (request.stop - request.start >= self._min_rows) & ~_refused(y, request, longest)
        fitted = request.take(can_fit)
        columns = partial(self._columns, y)
        coef = fit_nonnegative_windows(columns, n_windows, fitted.start + longest, fitted.stop)
        values = forecast_linear(self._as_autoregression(coef), y, fitted)
        return Batch(request.spread(can_fit, values))

    def forecast_origins(self, y: Floats, request: WindowBounds) -> Batch:
        values = forecast_linear(self._as_autoregression(self.coef_), y, request)
        return Batch(values).without(_refused(y, request, len(self._averaging)), request)


@dataclass
class GARCH(Model):
    """Forecast a variance from past squared returns and past variances.

    The series y holds squared returns. To pass the returns themselves and get their quantiles, use
    ``Volatility(GARCH())``.

    Parameters
    ----------
    p
        The number of lags of the squared returns, at least 1.
    q
        The number of lags of the variance. With 0 it is an ARCH model.

    Attributes
    ----------
    results_
        What the arch package returned from the fit, for returns that were divided by `unit_`.
    unit_
        The root mean square of the training returns. Forecasts are scaled back to the units of y.

    Notes
    -----
    This is the model of Bollerslev (1986), fitted by arch with a mean of zero and normal errors. A
    training window needs at least ``10 * (1 + p + q)`` rows.

    Examples
    --------
    >>> import backtest as bt
    >>> returns = bt.load_sample("sp500")["close"].pct_change().tail(1000)
    >>> variance = bt.GARCH().fit(returns**2).forecast(2)
    >>> ((252 * variance) ** 0.5).round(2).tolist()  # the yearly volatility
    [0.29, 0.29]
    """

    p: int = 1
    q: int = 1
    uses_features = False

    def __post_init__(self) -> None:
        require_count(1, p=self.p)
        require_count(0, q=self.q)

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        from arch import arch_model

        n_parameters = 1 + self.p + self.q
        squares = _variances(y, _GARCH_ROWS_PER_PARAMETER * n_parameters, self)
        self.unit_ = float(squares.mean()) ** 0.5  # arch's optimiser wants values of about 1
        if not self.unit_:
            raise DataError("GARCH needs a variance, and y is all zero.", "Leave this series out.")
        # arch wants returns. Their signs are lost, but with a mean of zero they do not matter.
        absolute_returns = np.sqrt(squares) / self.unit_
        model = arch_model(absolute_returns, mean="Zero", p=self.p, q=self.q, rescale=False)
        self.results_ = model.fit(disp="off")
        omega, *weights = self.results_.params
        alpha, beta = np.split(np.array(weights), [self.p])
        self._parameters = GarchParameters(omega * self.unit_**2, alpha, beta)
        return self.update(squares)

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        """Keep a new window to forecast from, with the parameters of the fit."""
        self._squares = _variances(y, self.p + self.q, self).copy()
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        request = WindowBounds.at_origins(np.array([len(self._squares)]), steps)
        return forecast_garch(self._parameters, self._squares, request)

    def forecast_origins(self, y: Floats, request: WindowBounds) -> Batch:
        is_usable = ~_refused(y, request, self.p + self.q)
        values = forecast_garch(self._parameters, y, request.take(is_usable))
        return Batch(request.spread(is_usable, values))


@dataclass
class Volatility(Model):
    """Forecast the quantiles of returns from a forecast of their variance.

    The series y holds returns, and the forecast of the return itself is always zero. Pass
    `quantiles` to `evaluate` to test a value at risk.

    Parameters
    ----------
    variance
        Any forecaster, such as `EWMA`, `HAR` or `GARCH`. It is fitted on the squared returns.
    dof
        For fat tails, the degrees of freedom of Student's t, which must be above 2. The
        distribution is scaled to the forecast variance. By default the returns are taken to be
        normal.

    Attributes
    ----------
    model_
        The fitted copy of `variance`.

    Notes
    -----
    Each step's quantiles are those of that period's own return, and not of the return since the
    last value seen. A window of more than 30 values that are all positive looks like prices, and is
    refused.

    Examples
    --------
    >>> import backtest as bt
    >>> returns = bt.load_sample("sp500")["close"].pct_change().dropna()
    >>> model = bt.Volatility(bt.EWMA(), dof=5).fit(returns)
    >>> model.forecast_quantiles(1, [0.01, 0.05]).round(3).tolist()
    [[-0.046, -0.028]]
    """

    variance: ModelLike
    dof: float | None = None

    def __post_init__(self) -> None:
        self.variance = adapted(self.variance)
        if not is_forecaster(self.variance) or isinstance(self.variance, type):
            raise SettingsError("Volatility needs a forecaster.", "Pass one such as GARCH().")
        has_variance = isinstance(self.dof, int | float) and self.dof > 2
        if self.dof is not None and not has_variance:
            raise SettingsError(
                f"Student's t has a variance only if dof is above 2; got {self.dof!r}.",
                "Give one such as 5.",
            )

    @property
    def uses_features(self) -> bool:
        return uses_features(self.variance)

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        values = window_values(y, 1, self)
        if len(values) > _MAX_POSITIVE_RUN and values.min() > 0:
            raise DataError(
                "Volatility takes returns, and y is always positive.",
                "If y holds prices, pass y.pct_change().dropna().",
            )
        self.model_ = clone_model(self.variance)
        self.model_.fit(self._squares(y), *optional_argument(X))
        return self

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        if not hasattr(self.model_, "update"):
            raise cannot_update(model_name(self.variance))
        self.model_.update(self._squares(y), *optional_argument(X))
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        """Return zeros, the forecast of the returns. The variance shows only in the quantiles."""
        return np.zeros(steps)

    def forecast_quantiles(
        self, steps: int, quantiles: Quantiles, X: TableLike | None = None
    ) -> Floats:
        """Return quantiles of each step's own return, by step and then by level."""
        variances = np.ravel(self.model_.forecast(steps, *optional_argument(X)))
        if not (variances >= 0).all():
            raise DataError(
                f"{model_name(self.variance)} forecasts a negative variance.", "Use EWMA or GARCH."
            )
        return np.outer(np.sqrt(variances), _unit_variance_quantiles(quantiles, self.dof))

    def forecast_windows(self, y: Floats, request: WindowBounds) -> Batch | None:
        batch = self._batch(self.variance, "forecast_windows", y, request)
        fits = request._replace(since=request.start, seen=request.stop)
        looks_like_prices = (fits.stop - fits.start > _MAX_POSITIVE_RUN) & ~fits.holding(y <= 0)
        return None if batch is None else batch.without(looks_like_prices, request)

    def forecast_origins(self, y: Floats, request: WindowBounds) -> Batch | None:
        return self._batch(self.model_, "forecast_origins", y, request)

    def _batch(
        self, model: ModelLike, method: BatchMethod, y: Floats, request: WindowBounds
    ) -> Batch | None:
        """Return zeros, with the quantiles that follow from a batch of the variance's model."""
        variances = batch_of(model, method, y**2, request)
        if variances is None:
            return None
        deviations = np.sqrt(np.where(variances.values >= 0, variances.values, np.nan))
        quantiles = np.outer(
            deviations, _unit_variance_quantiles(current_fold().quantiles, self.dof)
        )
        zeros = np.where(np.isfinite(deviations), 0.0, np.nan)
        return Batch(zeros, variances.notes, quantiles)

    def _squares(self, y: TableLike) -> TableLike:
        """Return the squared returns, with the times of y if it has any."""
        squares = window_values(y, 1, self) ** 2
        return pd.Series(squares, y.index) if isinstance(y, PANDAS) else squares


def _unit_variance_quantiles(quantiles: Quantiles, dof: float | None) -> Floats:
    """Return quantiles of Student's t scaled to a variance of 1; without `dof`, the normal's."""
    from scipy.special import ndtri, stdtrit

    if dof is None:
        return np.asarray(ndtri(quantiles))
    # The variance of Student's t is dof / (dof - 2).
    return np.asarray(stdtrit(dof, quantiles) * (1 - 2 / dof) ** 0.5)
