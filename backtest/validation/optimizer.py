"""A portfolio optimiser as a fitted strategy."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from backtest.data import Column, DataLike, abbreviate
from backtest.errors import DataError, SettingsError, require_choice
from backtest.models.protocol import Model, clone_model
from backtest.portfolio.settings import KINDS
from backtest.validation.predictive import returns_of

_LONGEST_PAUSE = 5


@dataclass
class OptimizerStrategy(Model):
    """A strategy that fits a portfolio optimiser in each fold, and holds its weights.

    Pass it to `validate` with a rolling window. For example,
    ``cv=RollingOrigin("1Y", "1ME"), rebalance="1ME"`` fits and trades at each month's end.

    Parameters
    ----------
    estimator
        Anything with ``fit(returns)`` and ``weights_``, such as skfolio's `MeanRisk`; or a search
        or a pipeline around one.
    kind
        What the data holds: "prices", "returns" or "excess_returns". `validate` sets it.
    members
        The assets that may be held, by default all. `validate` sets it from its `universe`.

    Attributes
    ----------
    estimator_, weights_
        After `fit`, the fitted copy of the optimiser, and its weights by asset.
    left_out_
        The assets that it did not get, because their prices start too late.

    Notes
    -----
    The optimiser gets the assets that have a return in both the first five and the last five bars
    of the training window. A missing return in between is zero, as the next one holds its move.
    Without `rebalance`, the weights are kept constant through the fold.

    Examples
    --------
    >>> import backtest as bt
    >>> import pandas as pd
    >>> class InverseVolatility:
    ...     def fit(self, returns):
    ...         self.weights_ = 1 / returns.std() / (1 / returns.std()).sum()
    >>> prices = pd.DataFrame({"a": [100, 101, 99.99], "b": [100, 103, 99.91]})
    >>> bt.OptimizerStrategy(InverseVolatility()).fit(prices).weights(prices).round(2).to_dict()
    {'a': 0.75, 'b': 0.25}
    """

    estimator: Any
    kind: str = "prices"
    members: tuple[Hashable, ...] | None = None

    def __post_init__(self) -> None:
        require_choice(KINDS, kind=self.kind)
        if isinstance(self.estimator, type) or not hasattr(self.estimator, "fit"):
            raise SettingsError(
                "OptimizerStrategy needs an object with fit(returns).",
                "Pass one such as skfolio's MeanRisk().",
            )

    def __repr__(self) -> str:
        return f"OptimizerStrategy({type(self.estimator).__name__})"

    def fit(self, history: DataLike) -> Self:
        """Fit a copy of the optimiser on the assets' returns.

        Parameters
        ----------
        history
            The training rows.

        Returns
        -------
        OptimizerStrategy
            The strategy itself.
        """
        returns = returns_of(history, self.kind).dropna(how="all")
        if self.members is not None:
            returns = returns.loc[:, returns.columns.isin(self.members)]
        is_alive = returns.tail(_LONGEST_PAUSE).notna().any()
        is_whole = is_alive & returns.head(_LONGEST_PAUSE).notna().any()
        if not is_whole.any():
            raise DataError(
                "No asset that may be held has prices throughout the training window.",
                "Use a shorter, rolling window, as with cv=RollingOrigin('1Y', '1ME').",
            )
        self.left_out_ = tuple(returns.columns[is_alive & ~is_whole])
        self.estimator_ = clone_model(self.estimator)
        self.estimator_.fit(whole := returns.loc[:, is_whole].fillna(0.0))
        self.weights_ = _weights_in(self.estimator_, whole.columns)
        return self

    def weights(self, history: DataLike) -> Column:
        """Give the weights that the last fit found.

        Parameters
        ----------
        history
            Not used, since the weights change only with a fit.

        Returns
        -------
        Series
            One weight for each asset.
        """
        return self.weights_


def _weights_in(fitted: Any, assets: pd.Index) -> Column:
    if hasattr(fitted, "best_estimator_"):
        return _weights_in(fitted.best_estimator_, assets)
    if hasattr(fitted, "steps"):  # whose earlier steps may have dropped assets
        last = fitted.steps[-1][1]
        return _weights_in(last, pd.Index(getattr(last, "feature_names_in_", assets)))
    weights: Any = getattr(fitted, "weights_", None)
    if isinstance(weights, pd.Series | dict) and pd.Series(weights).index.isin(assets).all():
        weights = pd.Series(weights).reindex(assets, fill_value=0.0)
    if np.shape(weights) != (len(assets),) or not np.isfinite(np.asarray(weights, float)).all():
        raise DataError(
            f"{type(fitted).__name__} has no weights_ with one number for each of "
            f"{abbreviate(assets)}.",
            "Let its fit set them, for one portfolio, and raise an error where it finds none.",
        )
    return pd.Series(np.asarray(weights, float), assets)
