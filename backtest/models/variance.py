"""Forecasters of a variance, whose y is squared returns; and returns' quantiles from one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from backtest.data import PANDAS, Floats, TableLike
from backtest.errors import DataError, SettingsError, require_count
from backtest.linear.gaps import continued
from backtest.models.adapters import adapted
from backtest.models.protocol import (
    Model,
    cannot_update,
    clone_model,
    history,
    is_forecaster,
    model_name,
    uses_features,
)
from backtest.stats.coverage import Quantiles


def _variances(y: TableLike, least: int, model: Model) -> Floats:
    if ((values := history(y, least, model)) < 0).any():
        raise DataError(
            f"{model!r} forecasts a variance, and y is negative in places.",
            f"Pass squared returns; or, for the returns' own quantiles, use Volatility({model!r}).",
        )
    return values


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
        values = history(y, 1, self)
        self.level_ = np.average(values, weights=self.decay ** np.arange(len(values))[::-1])
        return self

    update = fit

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return np.full(steps, self.level_)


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
        for window in list(np.ravel(self.windows)) or [self.windows]:
            require_count(1, windows=window)

    @property
    def _averaging(self) -> Floats:
        """From lags 1, 2 and so on to each window's mean."""
        windows = np.ravel(self.windows)
        return np.asarray((np.arange(windows.max())[:, None] < windows) / windows)

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        from scipy.optimize import nnls

        longest, n_windows = self._averaging.shape
        values = _variances(y, longest + n_windows + 2, self)
        unit = values.mean() or 1.0
        lags = np.lib.stride_tricks.sliding_window_view(values[:-1] / unit, longest)[:, ::-1]
        design = np.column_stack([np.ones(len(lags)), lags @ self._averaging])
        self.coef_ = nnls(design, values[longest:] / unit)[0] * np.r_[unit, np.ones(n_windows)]
        return self.update(values)

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        self.recent_ = _variances(y, longest := len(self._averaging), self)[-longest:].copy()
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return continued(
            self.recent_, np.r_[self.coef_[0], self._averaging @ self.coef_[1:]], steps
        )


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
        What the arch package returned, for returns that were divided by `unit_`.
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
        self.unit_ = float(_variances(y, 10 * (1 + self.p + self.q), self).mean()) ** 0.5
        if not self.unit_:
            raise DataError("GARCH needs a variance, and y is all zero.", "Leave this series out.")
        self.results_ = self._model(y).fit(disp="off")
        return self

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        self.results_ = self._model(y).fix(self.results_.params)
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        variances = self.results_.forecast(horizon=steps).variance.to_numpy()[-1]
        return np.asarray(variances * self.unit_**2)

    def _model(self, y: TableLike) -> Any:
        from arch import arch_model

        sizes = np.sqrt(_variances(y, self.p + self.q, self)) / self.unit_  # signs do not matter
        return arch_model(sizes, mean="Zero", p=self.p, q=self.q, rescale=False)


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

    variance: Any
    dof: float | None = None

    def __post_init__(self) -> None:
        self.variance = adapted(self.variance)
        if not is_forecaster(self.variance) or isinstance(self.variance, type):
            raise SettingsError("Volatility needs a forecaster.", "Pass one such as GARCH().")
        if self.dof is not None and not (isinstance(self.dof, int | float) and self.dof > 2):
            raise SettingsError(
                f"Student's t has a variance only if dof is above 2; got {self.dof!r}.",
                "Give one such as 5.",
            )

    @property
    def uses_features(self) -> bool:
        return uses_features(self.variance)

    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        if len(values := history(y, 1, self)) > 30 and values.min() > 0:
            raise DataError(
                "Volatility takes returns, and y is always positive.", "Use pct_change()."
            )
        self.model_ = clone_model(self.variance)
        self.model_.fit(*self._squares(y, X))
        return self

    def update(self, y: TableLike, X: TableLike | None = None) -> Self:
        if not hasattr(self.model_, "update"):
            raise cannot_update(model_name(self.variance))
        self.model_.update(*self._squares(y, X))
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return np.zeros(steps)

    def forecast_quantiles(
        self, steps: int, quantiles: Quantiles, X: TableLike | None = None
    ) -> Floats:
        from scipy.special import ndtri, stdtrit

        variances = np.ravel(self.model_.forecast(steps, *([] if X is None else [X])))
        if not (variances >= 0).all():
            raise DataError(
                f"{model_name(self.variance)} forecasts a negative variance.", "Use EWMA or GARCH."
            )
        dof = self.dof
        sizes = ndtri(quantiles) if dof is None else stdtrit(dof, quantiles) * (1 - 2 / dof) ** 0.5
        return np.outer(np.sqrt(variances), sizes)

    def _squares(self, y: TableLike, X: TableLike | None) -> list[object]:
        squares = history(y, 1, self) ** 2
        timed = pd.Series(squares, y.index) if isinstance(y, PANDAS) else squares
        return [timed] if X is None else [timed, X]
