"""The models of pmdarima, such as `AutoARIMA`.

The adapter has no `update`, because pmdarima's own also moves the fitted parameters.
"""

from typing import Self

import numpy as np

from backtest.data import Floats, TableLike
from backtest.models.adapters.base import Adapter
from backtest.models.inputs import window_values
from backtest.stats.coverage import Quantiles


class PmdarimaModel(Adapter):
    def fit(self, y: TableLike, X: TableLike | None = None) -> Self:
        self._begin_fit(X)
        values = window_values(y, 1, self).copy()
        self.model_.fit(values, self.regressors_.values(X, len(values)))
        return self

    def forecast(self, steps: int, X: TableLike | None = None) -> Floats:
        return np.asarray(self.model_.predict(steps, self.regressors_.values(X, steps)))

    def forecast_quantiles(
        self, steps: int, quantiles: Quantiles, X: TableLike | None = None
    ) -> Floats:
        """Return a row for each step and a column for each quantile.

        pmdarima gives central intervals, so each quantile is one end of an interval of its own.
        """
        regressors = self.regressors_.values(X, steps)
        columns = []
        for quantile in quantiles:
            alpha = 2 * min(quantile, 1 - quantile)  # the probability outside the interval
            _, intervals = self.model_.predict(steps, regressors, return_conf_int=True, alpha=alpha)
            lower, upper = np.asarray(intervals).T
            columns.append(upper if quantile > 0.5 else lower)
        return np.column_stack(columns)
